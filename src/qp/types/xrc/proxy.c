/* Proxies: responders for XRC targets of other processes, so that requests reach this one's SRQs.
 */
#include <stdlib.h>

#include "qp/types/xrc/internal.h"

#define BUCKETS 256
#define FIRST_SWEEP 16
/* For the path to the target's process. The request holds up its own path meanwhile. */
#define HELLO_PATIENCE (100 * VB_MILLISECOND)

struct proxy {
    struct vb_qpc qpc; /* a copy of the target's */
    struct vb_receiver receiver;
    _Atomic uint32_t psn;
    struct vb_xrc_identity domain;
    struct vb_path_user home; /* the target's process */
    struct vb_node node;
    bool is_offline; /* as the target's own process sees its port */
    uint64_t born;
    uint64_t session;
    uint64_t connection;
};

/* Under the progress lock. */
static struct proxies {
    uint32_t count;
    uint32_t sweep_at;
    struct vb_list buckets[BUCKETS];
} proxies;

static void forget_proxies(void)
{
    vb_disown(proxies);
}

static struct proxy *proxy_at(struct vb_node *node)
{
    return vb_container_of(node, struct proxy, node);
}

static struct proxy *proxy_with(struct vb_qpc *qpc)
{
    return vb_container_of(qpc, struct proxy, qpc);
}

static void tell_target(const struct proxy *proxy, enum vb_xrc_call call, uint32_t event)
{
    struct vb_frame frame = {
        .kind = VB_FRAME_CALL, .target = proxy->qpc.number, .code = call, .immediate = event};

    vb_frame_send(proxy->home.path, &frame, NULL, 0);
}

static void raise_on_target(struct vb_qpc *qpc, enum ibv_event_type type)
{
    tell_target(proxy_with(qpc), VB_XRC_RAISE, type);
}

static void fail_with_target(struct vb_qpc *qpc, const char *cause)
{
    vb_qpc_note_cause(qpc, cause);
    qpc->state = IBV_QPS_ERR;
    tell_target(proxy_with(qpc), VB_XRC_FAIL, 0);
    vb_executor_flush(&proxy_with(qpc)->receiver.responder.executor);
}

static struct vb_srq *find_srq(struct vb_qpc *qpc, uint32_t number, char why[VB_SENTENCE_MAX])
{
    return vb_xrc_find_srq(&proxy_with(qpc)->domain, qpc->number, number, why);
}

static const struct vb_transport_ops ops = {.qpc = {raise_on_target, fail_with_target, find_srq},
                                            VB_XRC_RESPONDS};

/* A receive that it was filling is flushed. */
static void disconnect(struct proxy *proxy)
{
    vb_qpc_note_cause(&proxy->qpc, "its connection has ended");
    vb_executor_flush(&proxy->receiver.responder.executor);
    vb_responder_close(&proxy->receiver.responder);
}

static void destroy(struct proxy *proxy)
{
    disconnect(proxy);
    vb_list_remove(&proxies.buckets[proxy->qpc.number % BUCKETS], &proxy->node);
    vb_path_use(&proxy->home, NULL);
    proxies.count--;
    free(proxy);
}

static void lose_home(struct vb_path_user *user, const char *loss)
{
    destroy(vb_container_of(user, struct proxy, home));
}

/* `visit` may destroy its proxy. */
void vb_xrc_proxies_each(void (*visit)(struct vb_executor *executor, void *context), void *context)
{
    for (uint32_t bucket = 0; proxies.count && bucket < BUCKETS; bucket++) {
        vb_list_each (node, &proxies.buckets[bucket])
            visit(&proxy_at(node)->receiver.responder.executor, context);
    }
}

static void destroy_if_closed(struct vb_executor *executor, void *unused)
{
    struct proxy *proxy = proxy_with(executor->qpc);
    const struct vb_qp_record *record = vb_record_find(proxy->home.path, proxy->qpc.number);

    if (record && !vb_load_relaxed(&record->session))
        destroy(proxy);
}

static struct proxy *create(uint32_t number, char *why)
{
    struct proxy *made = calloc(1, sizeof(*made));
    struct vb_path *home;

    vb_on_fork(forget_proxies);
    vb_because(why, "there is no memory to stand in for QP %#x", number);
    if (proxies.count >= proxies.sweep_at) {
        vb_xrc_proxies_each(destroy_if_closed, NULL);
        proxies.sweep_at = 2 * proxies.count + FIRST_SWEEP;
    }
    if (!made || vb_path_dial_qp(&vb_this_host, number, &home, why) != 0) {
        free(made);
        return NULL;
    }
    made->qpc = (struct vb_qpc){.number = number, .ops = &ops.qpc, .stats = &vb_spare_stats};
    made->receiver.responder =
        (struct vb_responder){.executor.qpc = &made->qpc, .ops = &ops, .psn = &made->psn};
    made->home.lose = lose_home;
    made->born = vb_now();
    vb_path_use(&made->home, home);
    vb_list_append(&proxies.buckets[number % BUCKETS], &made->node);
    proxies.count++;
    return made;
}

static struct proxy *find(uint32_t number)
{
    vb_list_each (node, &proxies.buckets[number % BUCKETS]) {
        if (proxy_at(node)->qpc.number == number)
            return proxy_at(node);
    }
    return NULL;
}

static void adopt_terms(struct proxy *proxy, const struct vb_terms *terms)
{
    struct vb_responder *responder = &proxy->receiver.responder;
    struct vb_qpc *qpc = &proxy->qpc;

    proxy->domain = terms->xrc.domain;
    qpc->port = vb_port_at(terms->port_tag - 1U) ?: vb_port_at(0);
    qpc->attr = (struct ibv_qp_attr){
        .path_mtu = terms->mtu % 8,
        .qp_access_flags = terms->rights,
        .max_dest_rd_atomic = VB_MAX_RD_ATOMIC,
        .min_rnr_timer = (uint8_t)terms->xrc.min_rnr_timer,
    };
    responder->origin = terms->origin;
    proxy->is_offline = terms->xrc.is_offline;
    if (proxy->connection == terms->xrc.connection)
        return;
    proxy->connection = terms->xrc.connection;
    disconnect(proxy);
    qpc->state = terms->wants_first_contact ? IBV_QPS_RTR : IBV_QPS_RTS;
    vb_responder_open(
        responder, &vb_frame_wire,
        (struct vb_introduction){terms->peer, terms->xrc.rq_psn & VB_PSN_MASK, qpc->port->lid});
}

/* Returns whether the target is ready. */
static bool follow(struct proxy *proxy)
{
    const struct vb_qp_record *record = vb_record_find(proxy->home.path, proxy->qpc.number);
    struct vb_terms terms;

    if (!record)
        return false;
    if (proxy->session && vb_load_relaxed(&record->session) == proxy->session)
        return true;
    proxy->session = vb_record_read(record, &terms);
    if (proxy->session && (terms.transport != VB_XRC_RECV || !terms.xrc.connection))
        proxy->session = 0;
    if (proxy->session)
        adopt_terms(proxy, &terms);
    return proxy->session != 0;
}

struct vb_responder *vb_xrc_proxy_for(const struct vb_arrival *request, char why[VB_SENTENCE_MAX])
{
    uint32_t number = request->frame->target;
    struct proxy *proxy = find(number) ?: create(number, why);

    if (!proxy)
        return NULL;
    why[0] = '\0';
    if (!vb_records_are_shown(proxy->home.path) && vb_now() - proxy->born < HELLO_PATIENCE &&
        vb_arrival_defer(request))
        return NULL;
    if (!follow(proxy))
        vb_because(why, "%s has no XRC receive QP %#x that is in RTR and not in ERR",
                   vb_path_peer(proxy->home.path), number);
    else if (proxy->is_offline)
        vb_because(why, "the port of QP %#x is down, or its GID is gone", number);
    else
        return &proxy->receiver.responder;
    return NULL;
}
