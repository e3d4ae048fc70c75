/* The calls of fi_atomic(3). */
#include "fabric/atomic.h"

#include <inttypes.h>

#include "fabric/arithmetic.h"
#include "fabric/requester.h"

#define CALL "an atomic"

/* The three families of calls. */
#define PLAIN 0
#define FETCH FI_FETCH_ATOMIC
#define COMPARE FI_COMPARE_ATOMIC

struct list {
    const struct fi_ioc *items;
    size_t count;
};

struct request {
    uint64_t family;
    struct list comparands;
    struct list results;
    uint64_t flags;
};

/* 0 unless the family has the operation for the datatype. */
static size_t element_size(uint64_t family, enum fi_datatype datatype, enum fi_op op)
{
    bool belongs = family == COMPARE ? op >= FI_CSWAP
                                     : op < FI_CSWAP && (family == FETCH || op != FI_ATOMIC_READ);

    return belongs ? vb_fi_atomic_size(datatype, op) : 0;
}

/* A count that is too large stays so, and cannot wrap around. */
static size_t bytes_of(size_t count, size_t size)
{
    return VB_MIN(count, VB_FI_ATOMIC_MAX + 1) * size;
}

static int add_list(struct vb_buffers *buffers, struct list list, size_t size, uint64_t expected)
{
    struct iovec iov[VB_FI_IOV_MAX];
    uint64_t length = 0;

    for (size_t i = 0; list.items && i < VB_MIN(list.count, VB_FI_IOV_MAX); i++)
        iov[i] = (struct iovec){list.items[i].addr, bytes_of(list.items[i].count, size)};

    int error = vb_fi_buffers_add(buffers, list.items ? iov : NULL, list.count, &length, CALL);

    if (error || length == expected)
        return error;
    return vb_refuse(FI_EINVAL,
                     CALL " was refused: its targets have %" PRIu64
                          " elements, and one of its lists %" PRIu64,
                     expected / size, length / size);
}

static int add_targets(struct vb_fi_operation *operation, const struct fi_msg_atomic *msg,
                       size_t size)
{
    if (!msg->rma_iov || msg->rma_iov_count - 1 >= VB_FI_TARGETS_MAX)
        return vb_refuse(FI_EINVAL, CALL " with %zu targets at %p was refused: it takes 1 to %d",
                         msg->rma_iov_count, (const void *)msg->rma_iov, VB_FI_TARGETS_MAX);
    for (size_t i = 0; i < msg->rma_iov_count; i++) {
        const struct fi_rma_ioc *target = &msg->rma_iov[i];

        operation->targets[operation->frame.targets++] =
            (struct fi_rma_iov){target->addr, bytes_of(target->count, size), target->key};
        operation->frame.length += bytes_of(target->count, size);
    }
    if (operation->frame.length > VB_FI_ATOMIC_MAX)
        return vb_refuse(FI_EMSGSIZE, CALL " was refused: the limit is %zu elements of this type",
                         (size_t)VB_FI_ATOMIC_MAX / size);
    return 0;
}

static ssize_t post(struct fid_ep *ep, const struct fi_msg_atomic *msg, struct request request)
{
    size_t size = element_size(request.family, msg->datatype, msg->op);
    unsigned operands = vb_fi_atomic_operands(msg->op);
    struct vb_fi_operation operation;
    struct vb_fi_frame *frame = &operation.frame;

    if (!size)
        return -vb_refuse(FI_EOPNOTSUPP,
                          CALL " was refused: this call has no operation %d for datatype %d",
                          msg->op, msg->datatype);
    vb_fi_operation_init(&operation, VB_FI_ATOMIC, request.flags, msg->data, msg->context);
    frame->flags |= request.family == PLAIN ? 0 : VB_FI_FETCHES;
    frame->datatype = (uint16_t)msg->datatype;
    frame->op = (uint16_t)msg->op;

    int error = add_targets(&operation, msg, size);

    if (!error && operands >= 1)
        error = add_list(&operation.source, (struct list){msg->msg_iov, msg->iov_count}, size,
                         frame->length);
    if (!error && operands == 2)
        error = add_list(&operation.source, request.comparands, size, frame->length);
    if (!error && request.family != PLAIN)
        error = add_list(&operation.result, request.results, size, frame->length);
    operation.outgoing = operands * frame->length;
    return -(error ? error : vb_fi_transmit(vb_fi_endpoint_of(ep), msg->addr, &operation, CALL));
}

static ssize_t post_message(struct fid_ep *ep, const struct fi_msg_atomic *msg,
                            struct request request)
{
    int error =
        request.flags & FI_TAGGED
            ? vb_refuse(FI_EBADFLAGS, CALL " was refused: its target cannot be a tagged receive")
            : vb_fi_check_message(msg, &request.flags, VB_FI_TRANSMIT_FLAGS, CALL);

    return error ? -error : post(ep, msg, request);
}

/* To one target, with as many elements as the lists have. */
static ssize_t post_simple(struct fid_ep *ep, struct list operands, fi_addr_t peer,
                           uint64_t address, uint64_t key, enum fi_datatype datatype, enum fi_op op,
                           void *context, struct request request)
{
    struct list counted = op == FI_ATOMIC_READ ? request.results : operands;
    struct fi_rma_ioc target = {address, 0, key};
    struct fi_msg_atomic msg = {operands.items, NULL, operands.count, peer, &target, 1,
                                datatype,       op,   context};

    for (size_t i = 0; counted.items && i < VB_MIN(counted.count, VB_FI_IOV_MAX); i++)
        target.count += bytes_of(counted.items[i].count, 1);
    return post(ep, &msg, request);
}

#define ONE(buffer, count) ((struct list){&(struct fi_ioc){(void *)(buffer), count}, 1})

static ssize_t plain_one(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
                         fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
                         enum fi_op op, void *context)
{
    return post_simple(ep, ONE(buffer, count), peer, address, key, datatype, op, context,
                       (struct request){PLAIN, .flags = vb_fi_tx_flags(ep)});
}

static ssize_t plain_list(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
                          fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
                          enum fi_op op, void *context)
{
    return post_simple(ep, (struct list){iov, count}, peer, address, key, datatype, op, context,
                       (struct request){PLAIN, .flags = vb_fi_tx_flags(ep)});
}

static ssize_t plain_message(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
    return post_message(ep, msg, (struct request){PLAIN, .flags = flags});
}

static ssize_t fetch_one(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
                         void *result, void *result_desc, fi_addr_t peer, uint64_t address,
                         uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
    return post_simple(
        ep, ONE(buffer, count), peer, address, key, datatype, op, context,
        (struct request){FETCH, .results = ONE(result, count), .flags = vb_fi_tx_flags(ep)});
}

static ssize_t fetch_list(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
                          struct fi_ioc *results, void **result_desc, size_t result_count,
                          fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
                          enum fi_op op, void *context)
{
    return post_simple(
        ep, (struct list){iov, count}, peer, address, key, datatype, op, context,
        (struct request){FETCH, .results = {results, result_count}, .flags = vb_fi_tx_flags(ep)});
}

static ssize_t fetch_message(struct fid_ep *ep, const struct fi_msg_atomic *msg,
                             struct fi_ioc *results, void **result_desc, size_t result_count,
                             uint64_t flags)
{
    return post_message(
        ep, msg, (struct request){FETCH, .results = {results, result_count}, .flags = flags});
}

static ssize_t compare_one(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
                           const void *comparand, void *comparand_desc, void *result,
                           void *result_desc, fi_addr_t peer, uint64_t address, uint64_t key,
                           enum fi_datatype datatype, enum fi_op op, void *context)
{
    return post_simple(
        ep, ONE(buffer, count), peer, address, key, datatype, op, context,
        (struct request){COMPARE, ONE(comparand, count), ONE(result, count), vb_fi_tx_flags(ep)});
}

static ssize_t compare_list(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
                            const struct fi_ioc *comparands, void **comparand_desc,
                            size_t comparand_count, struct fi_ioc *results, void **result_desc,
                            size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
                            enum fi_datatype datatype, enum fi_op op, void *context)
{
    return post_simple(
        ep, (struct list){iov, count}, peer, address, key, datatype, op, context,
        (struct request){
            COMPARE, {comparands, comparand_count}, {results, result_count}, vb_fi_tx_flags(ep)});
}

static ssize_t compare_message(struct fid_ep *ep, const struct fi_msg_atomic *msg,
                               const struct fi_ioc *comparands, void **comparand_desc,
                               size_t comparand_count, struct fi_ioc *results, void **result_desc,
                               size_t result_count, uint64_t flags)
{
    return post_message(
        ep, msg,
        (struct request){COMPARE, {comparands, comparand_count}, {results, result_count}, flags});
}

static ssize_t inject(struct fid_ep *ep, const void *buffer, size_t count, fi_addr_t peer,
                      uint64_t address, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
    return post_simple(ep, ONE(buffer, count), peer, address, key, datatype, op, NULL,
                       (struct request){PLAIN, .flags = VB_FI_INJECTED});
}

static int most_elements(uint64_t family, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
    size_t size = element_size(family, datatype, op);

    if (size && count)
        *count = VB_FI_ATOMIC_MAX / size;
    return size ? 0 : -FI_EOPNOTSUPP;
}

static int plain_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
    return most_elements(PLAIN, datatype, op, count);
}

static int fetch_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
    return most_elements(FETCH, datatype, op, count);
}

static int compare_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
    return most_elements(COMPARE, datatype, op, count);
}

int vb_fi_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
                       struct fi_atomic_attr *attr, uint64_t flags)
{
    if (flags & FI_TAGGED)
        return -FI_EOPNOTSUPP;
    if (flags != PLAIN && flags != FETCH && flags != COMPARE)
        return -vb_refuse(
            FI_EBADFLAGS,
            "fi_query_atomic was refused: flags %#" PRIx64 " name no one family of calls", flags);

    int error = most_elements(flags, datatype, op, attr ? &attr->count : NULL);

    if (!error && attr)
        attr->size = vb_fi_atomic_size(datatype, op);
    return error;
}

struct fi_ops_atomic vb_fi_atomic_ops = {
    .size = sizeof(struct fi_ops_atomic),
    .write = plain_one,
    .writev = plain_list,
    .writemsg = plain_message,
    .writevalid = plain_valid,
    .readwrite = fetch_one,
    .readwritev = fetch_list,
    .readwritemsg = fetch_message,
    .readwritevalid = fetch_valid,
    .compwrite = compare_one,
    .compwritev = compare_list,
    .compwritemsg = compare_message,
    .compwritevalid = compare_valid,
    .inject = inject,
};
