#include "fabric/eq.h"

#include <stdlib.h>

#include "fabric/refusals.h"

struct event {
    struct vb_node node;
    uint32_t kind;
    enum vb_fi_fault fault; /* with one, the bytes are a struct fi_eq_entry */
    size_t length;
    char bytes[];
};

static struct vb_fi_eq *eq_of(struct fid_eq *eq)
{
    return vb_container_of(eq, struct vb_fi_eq, fid);
}

static struct event *first_event(struct vb_fi_eq *eq)
{
    return eq->events.first ? vb_container_of(eq->events.first, struct event, node) : NULL;
}

static bool has_event(void *eq)
{
    return first_event(eq) != NULL;
}

static bool has_news(struct vb_fi_wait *wait)
{
    return has_event(vb_container_of(wait, struct vb_fi_eq, wait));
}

static int add(struct vb_fi_eq *eq, uint32_t kind, enum vb_fi_fault fault, const void *bytes,
               size_t length)
{
    struct event *event = vb_fi_allocate(sizeof(*event) + length, "an event");

    if (!event)
        return FI_ENOMEM;
    *event = (struct event){.kind = kind, .fault = fault, .length = length};
    if (length)
        memcpy(event->bytes, bytes, length);
    vb_lock(&eq->lock);
    vb_list_append(&eq->events, &event->node);
    vb_fi_wait_wake(&eq->wait);
    vb_unlock(&eq->lock);
    return 0;
}

int vb_fi_eq_report(struct vb_fi_eq *eq, uint32_t kind, struct fi_eq_entry entry,
                    enum vb_fi_fault fault)
{
    return add(eq, kind, fault, &entry, sizeof(entry));
}

static void drop_first(struct vb_fi_eq *eq)
{
    free(vb_container_of(vb_list_take_first(&eq->events), struct event, node));
    if (!has_event(eq))
        vb_fi_wait_clear(&eq->wait);
}

static ssize_t take(struct vb_fi_eq *eq, uint32_t *kind, void *buffer, size_t size, uint64_t flags)
{
    const struct event *event = first_event(eq);

    if (!event)
        return -FI_EAGAIN;
    if (event->fault)
        return -FI_EAVAIL;

    size_t length = buffer ? VB_MIN(event->length, size) : 0;

    if (kind)
        *kind = event->kind;
    if (length)
        memcpy(buffer, event->bytes, length);
    if (!(flags & FI_PEEK))
        drop_first(eq);
    return (ssize_t)length;
}

static ssize_t wait_and_read(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size,
                             int timeout, uint64_t flags)
{
    struct vb_fi_eq *eq = eq_of(fid);

    vb_lock(&eq->lock);
    if (timeout)
        vb_fi_wait_until(&eq->wait, has_event, eq, timeout);

    ssize_t result = take(eq, kind, buffer, size, flags);

    vb_unlock(&eq->lock);
    return result;
}

static ssize_t read_event(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size,
                          uint64_t flags)
{
    return wait_and_read(fid, kind, buffer, size, 0, flags);
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *error, uint64_t flags)
{
    struct vb_fi_eq *eq = eq_of(fid);
    struct fi_eq_entry entry;

    vb_lock(&eq->lock);

    const struct event *event = first_event(eq);
    bool found = event && event->fault;

    if (found) {
        memcpy(&entry, event->bytes, sizeof(entry));
        *error = (struct fi_eq_err_entry){
            entry.fid,         entry.context,
            entry.data,        vb_fi_fault_error(event->fault),
            (int)event->fault, error->err_data_size ? error->err_data : NULL};
        if (!(flags & FI_PEEK))
            drop_first(eq);
    }
    vb_unlock(&eq->lock);
    return found ? (ssize_t)sizeof(*error) : -FI_EAGAIN;
}

static ssize_t write_event(struct fid_eq *fid, uint32_t kind, const void *bytes, size_t length,
                           uint64_t flags)
{
    if ((length && !bytes) || length > INT32_MAX)
        return -vb_refuse(FI_EINVAL, "fi_eq_write of %zu bytes at %p was refused", length, bytes);

    int error = add(eq_of(fid), kind, VB_FI_OK, bytes, length);

    return error ? -error : (ssize_t)length;
}

static const char *describe(struct fid_eq *fid, int fault, const void *data, char *buffer,
                            size_t size)
{
    return vb_fi_fault_text(fault, buffer, size);
}

static int close_eq(struct fid *fid)
{
    struct vb_fi_eq *eq = vb_container_of(fid, struct vb_fi_eq, fid.fid);
    int error = vb_unless_injected("fi_close", vb_fi_check_unused(eq->users, "event queue"));

    if (error)
        return -error;
    while (has_event(eq))
        drop_first(eq);
    vb_fi_wait_close(&eq->wait);
    eq->fabric->users--;
    vb_fi_object_free(eq);
    return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
    return -vb_fi_wait_control(&vb_container_of(fid, struct vb_fi_eq, fid.fid)->wait, command,
                               argument);
}

static struct fi_ops base_ops = VB_FI_BASE_OPS(close_eq, vb_fi_no_bind, control);

static struct fi_ops_eq eq_ops = {
    sizeof(struct fi_ops_eq), read_event, read_error, write_event, wait_and_read, describe,
};

int vb_fi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
                  void *context)
{
    if (!attr)
        return -vb_refuse(FI_EINVAL, "fi_eq_open was refused: its attributes are NULL");
    if (vb_fi_check_flags(attr->flags, FI_WRITE | FI_AFFINITY, "fi_eq_open"))
        return -FI_EBADFLAGS;

    struct vb_fi_eq *made = vb_fi_object_new(sizeof(*made), "fi_eq_open", "libfabric event queue");

    if (!made)
        return -errno;
    made->wait = (struct vb_fi_wait){.lock = &made->lock, .has_news = has_news};

    int error = vb_fi_wait_open(&made->wait, attr->wait_obj, "fi_eq_open");

    if (error) {
        vb_fi_object_free(made);
        return -error;
    }
    made->fid = (struct fid_eq){{FI_CLASS_EQ, context, &base_ops}, &eq_ops};
    made->fabric = vb_container_of(fabric, struct vb_fi_fabric, fid);
    made->fabric->users++;
    *eq = &made->fid;
    return 0;
}

int vb_fi_eq_hold(struct fid *fid, struct vb_fi_eq **eq, const char *call)
{
    if (!fid || fid->ops != &base_ops || *eq)
        return vb_refuse(FI_EINVAL, "%s was refused: %s", call,
                         *eq ? "an event queue is bound already"
                             : "the object is not an event queue of this provider");
    *eq = vb_container_of(fid, struct vb_fi_eq, fid.fid);
    (*eq)->users++;
    return 0;
}

void vb_fi_eq_release(struct vb_fi_eq *eq)
{
    if (eq)
        eq->users--;
}
