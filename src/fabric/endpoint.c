#include "fabric/endpoint.h"

#include <inttypes.h>
#include <stdlib.h>

#include "fabric/devices.h"
#include "fabric/eq.h"
#include "fabric/info.h"
#include "fabric/limits.h"
#include "fabric/receive.h"
#include "fabric/refusals.h"
#include "fabric/region.h"
#include "fabric/service.h"

static const uint64_t counter_flags[VB_FI_COUNTED_KINDS] = {
    [VB_FI_SENDS] = FI_SEND,
    [VB_FI_RECEIVES] = FI_RECV,
    [VB_FI_READS] = FI_READ,
    [VB_FI_WRITES] = FI_WRITE,
    [VB_FI_REMOTE_READS] = FI_REMOTE_READ,
    [VB_FI_REMOTE_WRITES] = FI_REMOTE_WRITE,
};

static struct vb_fi_endpoint *endpoint_of(struct fid *fid)
{
    return vb_container_of(fid, struct vb_fi_endpoint, fid.fid);
}

int vb_fi_refuse_caps(const struct vb_fi_endpoint *endpoint, uint64_t caps, const char *call)
{
    if (!endpoint->usable_caps)
        return vb_refuse(FI_EOPBADSTATE, "%s was refused: the endpoint is not enabled", call);
    return vb_refuse(FI_EOPNOTSUPP,
                     "%s was refused: a datagram endpoint lacks capabilities %#" PRIx64, call,
                     caps & ~endpoint->usable_caps);
}

static int refuse_binding(const char *why)
{
    return vb_refuse(FI_EINVAL, "fi_ep_bind was refused: %s", why);
}

static void bind_side(struct vb_fi_side *side, struct vb_fi_cq *cq, uint64_t flags)
{
    side->cq = cq;
    side->always = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
    cq->users++;
}

static int bind_cq(struct vb_fi_endpoint *endpoint, struct vb_fi_cq *cq, uint64_t flags)
{
    if (vb_fi_check_flags(flags, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION, "fi_ep_bind"))
        return FI_EBADFLAGS;
    if (((flags & FI_TRANSMIT) && endpoint->tx.cq) || ((flags & FI_RECV) && endpoint->rx.cq))
        return refuse_binding("that direction has a completion queue already");
    if (flags & FI_TRANSMIT)
        bind_side(&endpoint->tx, cq, flags);
    if (flags & FI_RECV)
        bind_side(&endpoint->rx, cq, flags);
    return 0;
}

static int bind_counter(struct vb_fi_endpoint *endpoint, struct vb_fi_counter *counter,
                        uint64_t flags)
{
    uint64_t known = 0;

    for (size_t kind = 0; kind < VB_FI_COUNTED_KINDS; kind++) {
        known |= counter_flags[kind];
        if ((flags & counter_flags[kind]) && endpoint->counters[kind])
            return refuse_binding("that kind of operation has a counter already");
    }
    if (vb_fi_check_flags(flags, known, "fi_ep_bind"))
        return FI_EBADFLAGS;
    for (size_t kind = 0; kind < VB_FI_COUNTED_KINDS; kind++) {
        if (flags & counter_flags[kind]) {
            endpoint->counters[kind] = counter;
            counter->users++;
        }
    }
    return 0;
}

static int bind_av(struct vb_fi_endpoint *endpoint, struct vb_fi_av *av)
{
    if (endpoint->av)
        return refuse_binding("the endpoint has an address vector already");
    endpoint->av = av;
    vb_list_append(&av->endpoints, &endpoint->in_av);
    return 0;
}

/* A second one replaces the first. */
static int bind_eq(struct vb_fi_endpoint *endpoint, struct fid *other)
{
    struct vb_fi_eq *eq = NULL;
    int error = vb_fi_eq_hold(other, &eq, "fi_ep_bind");

    if (!error) {
        vb_fi_eq_release(endpoint->eq);
        endpoint->eq = eq;
    }
    return error;
}

static int bind_object(struct vb_fi_endpoint *endpoint, struct fid *other, uint64_t flags)
{
    const struct vb_fi_domain *domain = endpoint->domain;

    if (!other)
        return refuse_binding("the object is NULL");
    if (other->fclass == FI_CLASS_EQ)
        return bind_eq(endpoint, other);
    if (vb_fi_cq_from(other, domain))
        return bind_cq(endpoint, vb_fi_cq_from(other, domain), flags);
    if (vb_fi_counter_from(other, domain))
        return bind_counter(endpoint, vb_fi_counter_from(other, domain), flags);
    if (vb_fi_av_from(other, domain))
        return bind_av(endpoint, vb_fi_av_from(other, domain));
    return refuse_binding("the object is no queue, counter or address vector of the same domain");
}

static int bind_endpoint(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct vb_fi_endpoint *endpoint = endpoint_of(fid);
    int error = vb_unless_injected("fi_ep_bind", vb_fi_enter(endpoint->domain, "fi_ep_bind"));

    if (error)
        return -error;
    error = bind_object(endpoint, other, flags);

    bool has_peers = !vb_list_is_empty(&endpoint->channels);

    vb_fi_leave(endpoint->domain);
    /* Only the target can count, and peers may have been let in by themselves already. */
    if (!error && has_peers && (flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
        vb_fi_regions_close_direct_routes(endpoint->domain, "fi_ep_bind");
    return -error;
}

static int take_address(struct vb_fi_endpoint *endpoint, const char *call)
{
    int error = vb_fi_enter_with_progress(endpoint->domain, call);

    if (error)
        return error;
    if (!endpoint->claim)
        error = vb_fi_service_listen(endpoint);
    vb_fi_leave_with_progress(endpoint->domain);
    return error;
}

static int check_bindings(const struct vb_fi_endpoint *endpoint)
{
    struct vb_fi_counter *const *counters = endpoint->counters;
    bool tx_is_heard =
        endpoint->tx.cq || counters[VB_FI_SENDS] || counters[VB_FI_READS] || counters[VB_FI_WRITES];

    if (!endpoint->av)
        return vb_refuse(FI_ENOAV, "fi_enable was refused: no address vector is bound");
    if (!tx_is_heard && !endpoint->rx.cq && !counters[VB_FI_RECEIVES] &&
        (endpoint->caps & (FI_SEND | FI_RECV | FI_READ | FI_WRITE)))
        return vb_refuse(FI_ENOCQ, "fi_enable was refused: no completion queue is bound");
    return 0;
}

static int enable(struct vb_fi_endpoint *endpoint)
{
    int error = vb_unless_injected("fi_enable", check_bindings(endpoint));

    if (!error)
        error = take_address(endpoint, "fi_enable");
    if (error)
        return error;
    vb_fi_enter(endpoint->domain, "fi_enable");
    endpoint->usable_caps = vb_fi_caps_complete(endpoint->is_datagram ? FI_EP_DGRAM : FI_EP_RDM, 0);
    vb_stats_say(endpoint->stats->state, "ENABLED");
    vb_stats_say(endpoint->stats->address, "%s", vb_fi_spell(&endpoint->address));
    vb_log_about(VB_LOG_STATE, "ENABLED", "endpoint %s is enabled", endpoint->stats->address);
    vb_fi_leave(endpoint->domain);
    return 0;
}

static int access_op_flags(struct vb_fi_endpoint *endpoint, bool setting, uint64_t *flags)
{
    uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
    struct vb_fi_side *side = direction == FI_TRANSMIT ? &endpoint->tx : &endpoint->rx;
    uint64_t known = direction == FI_TRANSMIT ? VB_FI_TX_OP_FLAGS : VB_FI_RX_OP_FLAGS;

    if (direction != FI_TRANSMIT && direction != FI_RECV)
        return vb_refuse(FI_EINVAL, "fi_control was refused: it needs FI_TRANSMIT or FI_RECV");
    if (setting && vb_fi_check_flags(*flags, known | direction, "FI_SETOPSFLAG"))
        return FI_EBADFLAGS;
    if (setting)
        side->op_flags = *flags & known;
    else
        *flags = side->op_flags;
    return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
    if (command == FI_ENABLE)
        return -enable(endpoint_of(fid));
    if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
        return -access_op_flags(endpoint_of(fid), command == FI_SETOPSFLAG, argument);
    return vb_fi_no_control(fid, command, argument);
}

static void unbind(struct vb_fi_endpoint *endpoint)
{
    if (endpoint->av)
        vb_list_remove(&endpoint->av->endpoints, &endpoint->in_av);
    if (endpoint->tx.cq)
        endpoint->tx.cq->users--;
    if (endpoint->rx.cq)
        endpoint->rx.cq->users--;
    for (size_t kind = 0; kind < VB_FI_COUNTED_KINDS; kind++) {
        if (endpoint->counters[kind])
            endpoint->counters[kind]->users--;
    }
    vb_fi_eq_release(endpoint->eq);
}

static int close_endpoint(struct fid *fid)
{
    struct vb_fi_endpoint *endpoint = endpoint_of(fid);
    int error =
        vb_unless_injected("fi_close", vb_fi_enter_with_progress(endpoint->domain, "fi_close"));

    if (error)
        return -error;
    endpoint->usable_caps = 0;
    vb_fi_service_leave(endpoint);
    vb_fi_discard_receives(endpoint);
    unbind(endpoint);
    vb_fi_leave_with_progress(endpoint->domain);
    endpoint->domain->users--;
    vb_log_about(VB_LOG_STATE, "DESTROYED", "endpoint %s is closed", endpoint->stats->address);
    vb_stats_give(endpoint->stats);
    free(endpoint->destinations);
    vb_fi_object_free(endpoint);
    return 0;
}

static ssize_t cancel(struct fid *fid, void *context)
{
    struct vb_fi_endpoint *endpoint = endpoint_of(fid);
    int error = vb_fi_enter(endpoint->domain, "fi_cancel");

    if (error)
        return -error;
    vb_fi_cancel_receive(endpoint, context);
    vb_fi_leave(endpoint->domain);
    return 0;
}

static bool read_option(const struct vb_fi_endpoint *endpoint, int name, size_t *value)
{
    /* The largest message, tagged message, RMA and atomic; then the largest inject of each. */
    const size_t limits[] = {
        endpoint->message_max, endpoint->message_max, endpoint->message_max, VB_FI_ATOMIC_MAX,
        VB_FI_INJECT_MAX,      VB_FI_INJECT_MAX,      VB_FI_INJECT_MAX,      VB_FI_INJECT_MAX,
    };
    size_t limit = (size_t)name - VB_FI_OPT_MAX_MSG_SIZE;

    if (name != FI_OPT_MIN_MULTI_RECV && limit >= VB_COUNT(limits))
        return false;
    *value = name == FI_OPT_MIN_MULTI_RECV ? endpoint->min_multi_recv : limits[limit];
    return true;
}

static int get_option(struct fid *fid, int level, int name, void *bytes, size_t *size)
{
    size_t value;

    if (level != FI_OPT_ENDPOINT || !read_option(endpoint_of(fid), name, &value))
        return -vb_refuse_probe(FI_ENOPROTOOPT, "fi_getopt was refused: option %d is unknown",
                                name);
    if (!bytes || !size)
        return -vb_refuse(FI_EINVAL, "fi_getopt was refused: a pointer is NULL");

    size_t room = *size;

    *size = sizeof(value);
    if (room < sizeof(value))
        return -vb_refuse(FI_ETOOSMALL, "fi_getopt was refused: %zu bytes hold no size_t", room);
    memcpy(bytes, &value, sizeof(value));
    return 0;
}

/* A lower limit is a promise of the program's, which changes nothing here. */
static int set_option(struct fid *fid, int level, int name, const void *bytes, size_t size)
{
    struct vb_fi_endpoint *endpoint = endpoint_of(fid);
    size_t limit;
    size_t value;

    if (level != FI_OPT_ENDPOINT || !read_option(endpoint, name, &limit))
        return -vb_refuse_probe(FI_ENOPROTOOPT, "fi_setopt was refused: option %d is unknown",
                                name);
    if (!bytes || size != sizeof(value))
        return -vb_refuse(FI_EINVAL, "fi_setopt was refused: option %d takes a size_t", name);
    memcpy(&value, bytes, sizeof(value));
    if (name != FI_OPT_MIN_MULTI_RECV)
        return value <= limit
                   ? 0
                   : -vb_refuse(FI_EINVAL, "fi_setopt of %zu was refused: the limit is %zu", value,
                                limit);

    int error = vb_fi_enter(endpoint->domain, "fi_setopt");

    if (error)
        return -error;
    endpoint->min_multi_recv = value;
    vb_fi_leave(endpoint->domain);
    return 0;
}

/* A full peer can refuse the very next post, so no number could be promised. */
static ssize_t no_size_left(struct fid_ep *ep)
{
    return -vb_refuse_probe(FI_ENOSYS, "fi_tx_size_left and fi_rx_size_left are not supported");
}

static int read_source(const struct vb_fi_domain *domain, struct vb_fi_address *source,
                       const void *bytes, size_t size, const char *call)
{
    struct vb_fi_address address;

    if (!vb_fi_address_read(bytes, size, &address))
        return vb_refuse(FI_EINVAL, "%s was refused: its %zu bytes are no IP socket address", call,
                         size);
    if (!address.is_here)
        return vb_refuse(FI_EINVAL, "%s was refused: %s is not on this host", call,
                         vb_fi_spell(&address));
    /* Peers need an address that they can dial. */
    if (vb_host_is_wildcard(&address.host))
        address.host = vb_fi_own_address(domain->device, address.family).host;
    *source = address;
    return 0;
}

/* Holds both locks. One that is enabled is left at the new address, or else at the old. */
static int move_to(struct vb_fi_endpoint *endpoint, const struct vb_fi_address *address)
{
    struct vb_fi_address old = endpoint->address;

    if (!vb_list_is_empty(&endpoint->channels))
        return vb_refuse(FI_EOPBADSTATE, "fi_setname was refused: the endpoint has peers already");
    vb_fi_service_leave(endpoint);
    endpoint->address = *address;

    int error = endpoint->usable_caps ? vb_fi_service_listen(endpoint) : 0;

    if (error) {
        endpoint->address = old;
        vb_fi_service_listen(endpoint);
    }
    vb_stats_say(endpoint->stats->address, "%s", vb_fi_spell(&endpoint->address));
    return error;
}

static int set_name(struct fid *fid, void *bytes, size_t size)
{
    struct vb_fi_endpoint *endpoint = endpoint_of(fid);
    struct vb_fi_address address;
    int error = read_source(endpoint->domain, &address, bytes, size, "fi_setname");

    if (!error)
        error = vb_fi_enter_with_progress(endpoint->domain, "fi_setname");
    if (error)
        return -error;
    error = move_to(endpoint, &address);
    vb_fi_leave_with_progress(endpoint->domain);
    return -error;
}

static int get_name(struct fid *fid, void *bytes, size_t *size)
{
    struct vb_fi_endpoint *endpoint = endpoint_of(fid);
    int error = size ? take_address(endpoint, "fi_getname")
                     : vb_refuse(FI_EINVAL, "fi_getname was refused: the size is NULL");

    if (error)
        return -error;
    return vb_fi_address_write(&endpoint->address, bytes, size) ? 0 : -FI_ETOOSMALL;
}

static struct fi_ops base_ops = VB_FI_BASE_OPS(close_endpoint, bind_endpoint, control);

static struct fi_ops_ep endpoint_ops = {
    .size = sizeof(struct fi_ops_ep),
    .cancel = cancel,
    .getopt = get_option,
    .setopt = set_option,
    .tx_ctx = vb_fi_no_tx_context,
    .rx_ctx = vb_fi_no_rx_context,
    .rx_size_left = no_size_left,
    .tx_size_left = no_size_left,
};

static struct fi_ops_cm cm_ops = {
    .size = sizeof(struct fi_ops_cm),
    .setname = set_name,
    .getname = get_name,
    .getpeer = vb_fi_no_getpeer,
    .connect = vb_fi_no_connect,
    .listen = vb_fi_no_listen,
    .accept = vb_fi_no_accept,
    .reject = vb_fi_no_reject,
    .shutdown = vb_fi_no_shutdown,
    .join = vb_fi_no_join,
};

static int configure(struct vb_fi_endpoint *endpoint, const struct fi_info *info)
{
    enum fi_ep_type type = info && info->ep_attr ? info->ep_attr->type : FI_EP_UNSPEC;

    if (type != FI_EP_RDM && type != FI_EP_DGRAM)
        return vb_refuse(FI_EINVAL,
                         "fi_endpoint was refused: type %d is not FI_EP_RDM or FI_EP_DGRAM", type);
    endpoint->caps = vb_fi_caps_complete(type, info->caps);
    if (!endpoint->caps)
        return vb_refuse(FI_EINVAL,
                         "fi_endpoint was refused: capabilities %#" PRIx64 " are not all offered",
                         info->caps);
    endpoint->is_datagram = type == FI_EP_DGRAM;
    endpoint->message_max = endpoint->is_datagram ? VB_FI_DATAGRAM_MAX : VB_FI_MESSAGE_MAX;
    endpoint->orders_after_sends =
        info->tx_attr && (info->tx_attr->msg_order & VB_FI_ORDERS_AFTER_SENDS);
    endpoint->tx.op_flags = info->tx_attr ? info->tx_attr->op_flags & VB_FI_TX_OP_FLAGS : 0;
    endpoint->rx.op_flags = info->rx_attr ? info->rx_attr->op_flags & VB_FI_RX_OP_FLAGS : 0;
    endpoint->min_multi_recv = VB_FI_MIN_MULTI_RECV;
    endpoint->address = vb_fi_own_address(endpoint->domain->device, endpoint->domain->family);
    return info->src_addr ? read_source(endpoint->domain, &endpoint->address, info->src_addr,
                                        info->src_addrlen, "fi_endpoint")
                          : 0;
}

int vb_fi_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                        void *context)
{
    struct vb_fi_endpoint *made =
        vb_fi_object_new(sizeof(*made), "fi_endpoint", "libfabric endpoint");

    if (!made)
        return -errno;
    made->domain = vb_fi_domain_of(domain);

    int error = configure(made, info);

    if (error) {
        vb_fi_object_free(made);
        return -error;
    }
    made->fid = (struct fid_ep){
        .fid = {FI_CLASS_EP, context, &base_ops},
        .ops = &endpoint_ops,
        .cm = &cm_ops,
        .msg = &vb_fi_msg_ops,
        .rma = &vb_fi_rma_ops,
        .tagged = &vb_fi_tagged_ops,
        .atomic = &vb_fi_atomic_ops,
    };
    made->stats = vb_stats_take();
    vb_stats_say(made->stats->type, made->is_datagram ? "FI_EP_DGRAM" : "FI_EP_RDM");
    vb_stats_say(made->stats->state, "OPEN");
    made->domain->users++;
    *ep = &made->fid;
    return 0;
}
