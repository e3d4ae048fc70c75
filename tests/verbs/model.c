#include "verbs/model.h"

#include <string.h>

#include "support/work.h"

static struct request take_first(struct queue *queue)
{
    struct request first = queue->entries[0];

    memmove(queue->entries, queue->entries + 1, --queue->count * sizeof(first));
    return first;
}

static void finish_first(struct queue *queue, struct outcomes *outcomes, enum ibv_wc_status status,
                         size_t length)
{
    struct request request = take_first(queue);

    if (request.signalled || status != IBV_WC_SUCCESS)
        outcomes->entries[outcomes->count++] = (struct outcome){request, status, length};
}

void model_fail(struct host *host, size_t connection)
{
    struct model_qp *qp = &host->qps[connection];

    qp->failed = true;
    while (qp->sends.count)
        finish_first(&qp->sends, &host->sent, IBV_WC_WR_FLUSH_ERR, 0);
    while (qp->receives.count)
        finish_first(&qp->receives, &host->received, IBV_WC_WR_FLUSH_ERR, 0);
}

bool model_allows(const struct host *host, struct access access, unsigned rights)
{
    const struct region *region = &host->regions[access.region];

    return access.length == 0 ||
           (region->live && region->serial == access.serial &&
            (region->rights & rights) == rights && access.offset >= region->start &&
            access.offset + access.length <= region->start + region->length);
}

static enum ibv_wc_status deliver(const uint8_t *bytes, size_t length, struct host *to,
                                  size_t connection)
{
    struct queue *receives = &to->qps[connection].receives;
    struct access room = receives->entries[0].local;

    if (length > room.length) {
        finish_first(receives, &to->received, IBV_WC_LOC_LEN_ERR, 0);
        return IBV_WC_REM_INV_REQ_ERR;
    }
    room.length = length;
    if (!model_allows(to, room, IBV_ACCESS_LOCAL_WRITE)) {
        finish_first(receives, &to->received, IBV_WC_LOC_PROT_ERR, 0);
        return IBV_WC_REM_OP_ERR;
    }
    memcpy(to->memory + room.offset, bytes, length);
    finish_first(receives, &to->received, IBV_WC_SUCCESS, length);
    return IBV_WC_SUCCESS;
}

static void apply_atomic(const struct request *request, uint8_t *local, uint8_t *remote)
{
    uint64_t value;

    memcpy(&value, remote, sizeof(value));
    memcpy(local, &value, sizeof(value));
    if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        value += request->compare_add;
    else if (value == request->compare_add)
        value = request->swap;
    memcpy(remote, &value, sizeof(value));
}

static enum ibv_wc_status respond(const struct request *request, uint8_t *local, struct host *to,
                                  size_t connection)
{
    uint8_t *remote = to->memory + request->remote.offset;

    if (consumes_receive(request->opcode))
        return deliver(local, request->local.length, to, connection);
    if (!model_allows(to, request->remote, right_for(request->opcode)))
        return IBV_WC_REM_ACCESS_ERR;
    if (is_atomic(request->opcode))
        apply_atomic(request, local, remote);
    else if (request->opcode == IBV_WR_RDMA_READ)
        memcpy(local, remote, request->local.length);
    else
        memcpy(remote, local, request->local.length);
    return IBV_WC_SUCCESS;
}

/* Returns false if there is no request, or it must wait for a receive. */
static bool execute_first(struct host *from, struct host *to, size_t connection)
{
    struct queue *sends = &from->qps[connection].sends;
    const struct request *request = &sends->entries[0];
    enum ibv_wc_status status;

    if (sends->count == 0)
        return false;
    if (!model_allows(from, request->local, 0)) {
        status = IBV_WC_LOC_PROT_ERR;
    } else if (to->qps[connection].failed) {
        status = IBV_WC_RETRY_EXC_ERR;
    } else if (consumes_receive(request->opcode) && to->qps[connection].receives.count == 0) {
        return false;
    } else {
        status = respond(request, from->memory + request->local.offset, to, connection);
        if (status != IBV_WC_SUCCESS)
            model_fail(to, connection);
    }
    finish_first(sends, &from->sent, status, 0);
    if (status != IBV_WC_SUCCESS)
        model_fail(from, connection);
    return true;
}

void model_settle(struct host hosts[2], size_t connection)
{
    for (size_t side = 0; side < 2; side++) {
        if (hosts[side].qps[connection].failed)
            model_fail(&hosts[side], connection);
    }
    while (execute_first(&hosts[0], &hosts[1], connection) ||
           execute_first(&hosts[1], &hosts[0], connection))
        continue;
}
