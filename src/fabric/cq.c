#include "fabric/cq.h"

#include <stdlib.h>

#include "fabric/progress.h"
#include "fabric/refusals.h"

#define FIRST_CAPACITY 64
/* Posting stops far earlier. Only a multi-receive buffer can fill a queue this far. */
#define CAPACITY_MAX (8 * VB_FI_CQ_FULL)

/* What libfabric 1.20 made of the error entry. */
struct error_with_source {
    char before[offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t)];
    fi_addr_t source;
};

struct threshold {
    struct vb_fi_cq *cq;
    size_t count;
    uint32_t signals; /* at the start of the wait */
};

static struct vb_fi_cq *cq_of(struct fid_cq *cq)
{
    return vb_container_of(cq, struct vb_fi_cq, fid);
}

VB_INLINE struct vb_fi_completion *completion_at(const struct vb_fi_cq *cq, size_t place)
{
    return &cq->completions[(cq->first + place) & (cq->capacity - 1)];
}

VB_NOINLINE bool vb_fi_cq_grow(struct vb_fi_cq *cq)
{
    size_t capacity = VB_MAX(2 * cq->capacity, FIRST_CAPACITY);
    struct vb_fi_completion *grown =
        capacity <= CAPACITY_MAX ? malloc(capacity * sizeof(*grown)) : NULL;

    if (!grown) {
        cq->overrun = true;
        vb_explain("a completion queue has overrun, with %zu completions unread", cq->count);
        return false;
    }
    for (size_t place = 0; place < cq->count; place++)
        grown[place] = *completion_at(cq, place);
    free(cq->completions);
    cq->completions = grown;
    cq->capacity = capacity;
    cq->first = 0;
    return true;
}

/* Field by field, as they were stored a moment ago: a wider load would wait for those stores. */
VB_INLINE void *put_entry(enum fi_cq_format format, void *to,
                          const volatile struct fi_cq_tagged_entry *entry)
{
    switch (format) {
    case FI_CQ_FORMAT_TAGGED:
        *(struct fi_cq_tagged_entry *)to = (struct fi_cq_tagged_entry){
            entry->op_context, entry->flags, entry->len, entry->buf, entry->data, entry->tag};
        return (struct fi_cq_tagged_entry *)to + 1;
    case FI_CQ_FORMAT_DATA:
        *(struct fi_cq_data_entry *)to = (struct fi_cq_data_entry){
            entry->op_context, entry->flags, entry->len, entry->buf, entry->data};
        return (struct fi_cq_data_entry *)to + 1;
    case FI_CQ_FORMAT_MSG:
        *(struct fi_cq_msg_entry *)to =
            (struct fi_cq_msg_entry){entry->op_context, entry->flags, entry->len};
        return (struct fi_cq_msg_entry *)to + 1;
    default:
        ((struct fi_cq_entry *)to)->op_context = entry->op_context;
        return (struct fi_cq_entry *)to + 1;
    }
}

VB_INLINE void drop(struct vb_fi_cq *cq, size_t count)
{
    cq->count -= count;
    /* Starting over keeps a queue that once grew from wandering through the cache. */
    cq->first = cq->count ? cq->first + count : 0;
    if (!cq->count)
        vb_fi_wait_clear(&cq->wait);
}

VB_INLINE ssize_t take(struct vb_fi_cq *cq, void *buffer, size_t count, fi_addr_t *sources)
{
    size_t taken = 0;

    if (!cq->count) {
        cq->signalled &= !cq->wait.readable;
        vb_fi_wait_clear(&cq->wait);
        return cq->overrun ? -FI_EOVERRUN : -FI_EAGAIN;
    }
    if (vb_unlikely(completion_at(cq, 0)->fault))
        return -FI_EAVAIL;
    for (; taken < VB_MIN(count, cq->count) && !completion_at(cq, taken)->fault; taken++) {
        buffer = put_entry(cq->format, buffer, &completion_at(cq, taken)->entry);
        if (sources)
            sources[taken] = completion_at(cq, taken)->source;
    }
    drop(cq, taken);
    return (ssize_t)taken;
}

VB_INLINE ssize_t poll_and_take(struct fid_cq *fid, void *buffer, size_t count, fi_addr_t *sources)
{
    struct vb_fi_cq *cq = cq_of(fid);
    struct vb_fi_domain *domain = cq->domain;
    int error = vb_fi_enter(domain, "fi_cq_read");

    if (vb_unlikely(error))
        return -error;

    unsigned idle = cq->count < count || !count ? vb_fi_poll(domain) : 0;
    ssize_t result = take(cq, buffer, count, sources);

    vb_fi_leave(domain);
    if (result == -FI_EAGAIN)
        vb_progress_poll(idle);
    return result;
}

static ssize_t read_from(struct fid_cq *fid, void *buffer, size_t count, fi_addr_t *sources)
{
    return poll_and_take(fid, buffer, count, sources);
}

static ssize_t read_entries(struct fid_cq *fid, void *buffer, size_t count)
{
    return poll_and_take(fid, buffer, count, NULL);
}

/* The structure has grown twice, and a program has the one of the version that it asked for. */
static void put_error(const struct vb_fi_completion *completion, uint32_t version,
                      struct fi_cq_err_entry *error)
{
    memcpy(error, &completion->entry, sizeof(completion->entry));
    error->olen = completion->overflow;
    error->err = vb_fi_fault_error(completion->fault);
    error->prov_errno = (int)completion->fault;
    if (FI_VERSION_LT(version, FI_VERSION(1, 5)) || !error->err_data_size)
        error->err_data = NULL;
    if (FI_VERSION_GE(version, FI_VERSION(1, 5)))
        error->err_data_size = 0;
    if (FI_VERSION_GE(version, FI_VERSION(1, 20)))
        memcpy((char *)error + offsetof(struct error_with_source, source), &completion->source,
               sizeof(fi_addr_t));
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct vb_fi_cq *cq = cq_of(fid);
    int error = vb_fi_enter(cq->domain, "fi_cq_readerr");

    if (error)
        return -error;

    bool found = cq->count && completion_at(cq, 0)->fault;

    if (found) {
        put_error(completion_at(cq, 0), cq->domain->fabric->fid.api_version, entry);
        drop(cq, 1);
    }
    vb_fi_leave(cq->domain);
    return found ? 1 : -FI_EAGAIN;
}

static bool is_met(void *argument)
{
    const struct threshold *threshold = argument;
    const struct vb_fi_cq *cq = threshold->cq;

    for (size_t place = 0; place < VB_MIN(cq->count, threshold->count); place++) {
        if (completion_at(cq, place)->fault)
            return true;
    }
    return cq->count >= threshold->count || cq->signalled || cq->signals != threshold->signals ||
           cq->overrun;
}

/* Some providers take the argument itself for the number, and others what it points to. */
static size_t threshold_of(const void *condition)
{
    return (uintptr_t)condition <= VB_FI_CQ_FULL ? (uintptr_t)condition
                                                 : *(const size_t *)condition;
}

static ssize_t wait_and_read_from(struct fid_cq *fid, void *buffer, size_t count,
                                  fi_addr_t *sources, const void *condition, int timeout)
{
    struct vb_fi_cq *cq = cq_of(fid);
    size_t wanted = cq->has_threshold ? threshold_of(condition) : 1;
    int error = vb_fi_enter(cq->domain, "fi_cq_sread");

    if (error)
        return -error;

    struct threshold threshold = {cq, VB_MAX(VB_MIN(wanted, count), 1), cq->signals};

    vb_fi_wait_until(&cq->wait, is_met, &threshold, timeout);
    if (cq->count < threshold.count)
        cq->signalled = false;

    ssize_t result = take(cq, buffer, count, sources);

    vb_fi_leave(cq->domain);
    return result;
}

static ssize_t wait_and_read(struct fid_cq *fid, void *buffer, size_t count, const void *condition,
                             int timeout)
{
    return wait_and_read_from(fid, buffer, count, NULL, condition, timeout);
}

static int signal_waiter(struct fid_cq *fid)
{
    struct vb_fi_cq *cq = cq_of(fid);
    int error = vb_fi_enter(cq->domain, "fi_cq_signal");

    if (error)
        return -error;
    cq->signalled = true;
    cq->signals++;
    vb_fi_wait_wake(&cq->wait);
    vb_fi_leave(cq->domain);
    return 0;
}

static const char *describe(struct fid_cq *fid, int fault, const void *data, char *buffer,
                            size_t size)
{
    return vb_fi_fault_text(fault, buffer, size);
}

static bool has_news(struct vb_fi_wait *wait)
{
    return vb_container_of(wait, struct vb_fi_cq, wait)->count > 0;
}

static int close_cq(struct fid *fid)
{
    struct vb_fi_cq *cq = vb_container_of(fid, struct vb_fi_cq, fid.fid);
    int error = vb_unless_injected("fi_close", vb_fi_check_unused(cq->users, "completion queue"));

    if (!error)
        error = vb_fi_enter(cq->domain, "fi_close");
    if (error)
        return -error;
    vb_fi_wait_close(&cq->wait);
    vb_fi_leave(cq->domain);
    cq->domain->users--;
    free(cq->completions);
    vb_fi_object_free(cq);
    return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
    return -vb_fi_wait_control(&vb_container_of(fid, struct vb_fi_cq, fid.fid)->wait, command,
                               argument);
}

static struct fi_ops base_ops = VB_FI_BASE_OPS(close_cq, vb_fi_no_bind, control);

static struct fi_ops_cq cq_ops = {
    .size = sizeof(struct fi_ops_cq),
    .read = read_entries,
    .readfrom = read_from,
    .readerr = read_error,
    .sread = wait_and_read,
    .sreadfrom = wait_and_read_from,
    .signal = signal_waiter,
    .strerror = describe,
};

struct vb_fi_cq *vb_fi_cq_from(struct fid *fid, const struct vb_fi_domain *domain)
{
    struct vb_fi_cq *cq = vb_container_of(fid, struct vb_fi_cq, fid.fid);

    return fid->ops == &base_ops && cq->domain == domain ? cq : NULL;
}

int vb_fi_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
                  void *context)
{
    if (!attr)
        return -vb_refuse(FI_EINVAL, "fi_cq_open was refused: its attributes are NULL");
    if (attr->format > FI_CQ_FORMAT_TAGGED)
        return -vb_refuse(FI_ENOSYS, "fi_cq_open was refused: format %d is unknown", attr->format);
    if (vb_fi_check_flags(attr->flags, FI_AFFINITY, "fi_cq_open"))
        return -FI_EBADFLAGS;

    struct vb_fi_cq *made =
        vb_fi_object_new(sizeof(*made), "fi_cq_open", "libfabric completion queue");

    if (!made)
        return -errno;
    made->domain = vb_fi_domain_of(domain);
    made->wait = (struct vb_fi_wait){
        .lock = &made->domain->lock, .domain = made->domain, .has_news = has_news};

    int error = vb_fi_wait_open(&made->wait, attr->wait_obj, "fi_cq_open");

    if (error) {
        vb_fi_object_free(made);
        return -error;
    }
    made->fid = (struct fid_cq){{FI_CLASS_CQ, context, &base_ops}, &cq_ops};
    made->format = attr->format;
    made->has_threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD;
    made->domain->users++;
    *cq = &made->fid;
    return 0;
}
