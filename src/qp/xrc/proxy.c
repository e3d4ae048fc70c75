/*
 * Proxies: responders for XRC targets of other processes, so that requests reach this one's SRQs.
 */
#include <stdlib.h>

#include "qp/xrc/calls.h"
#include "wire/frame/responder.h"
#include "wire/path.h"

#define BUCKETS 256
#define FIRST_SWEEP 16
/* For the link to the target's process. The request holds up its own link meanwhile. */
#define HELLO_PATIENCE (100 * VB_MILLISECOND)

struct proxy {
    struct vb_qp qp;
    struct vb_node in_bucket;
    uint64_t born;
    uint64_t session;
    uint64_t connection;
    struct vb_queue_memory memory;
};

/* What a queue pair would share. Nobody looks at a proxy's. */
struct unshared {
    struct vb_cursor cursor;
    struct vb_qp_record record;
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

static struct proxy *proxy_of(struct vb_node *node)
{
    return vb_container_of(node, struct proxy, in_bucket);
}

void vb_xrc_proxy_tell(const struct vb_qp *proxy, enum vb_xrc_call call, uint32_t event)
{
    struct vb_frame frame = {
        .kind = VB_FRAME_XRC_CALL, .target = proxy->number, .code = call, .immediate = event};

    vb_frame_send(proxy->xrc.home, &frame);
}

/* A receive that it was filling is flushed. */
static void disconnect(struct vb_qp *qp)
{
    vb_qp_note_cause(qp, "its connection has ended");
    vb_responder_flush(qp);
    vb_responder_reset(qp);
}

static void destroy(struct proxy *proxy)
{
    disconnect(&proxy->qp);
    vb_qps_remove(&proxy->qp);
    vb_list_remove(&proxies.buckets[proxy->qp.number % BUCKETS], &proxy->in_bucket);
    vb_link_put(proxy->qp.xrc.home);
    vb_queue_memory_give(&proxy->memory);
    proxies.count--;
    free(proxy);
}

static const struct vb_qp_record *record_of(const struct proxy *proxy)
{
    const struct vb_remote *remote = vb_link_remote(proxy->qp.xrc.home);

    return remote ? vb_record_find(remote, proxy->qp.number) : NULL;
}

/* Those whose target's process is on `lost`, or with NULL those whose target has closed. */
static void sweep(const struct vb_link *lost)
{
    for (uint32_t bucket = 0; proxies.count && bucket < BUCKETS; bucket++) {
        vb_list_each (node, &proxies.buckets[bucket]) {
            const struct vb_qp_record *record = lost ? NULL : record_of(proxy_of(node));

            if (lost ? proxy_of(node)->qp.xrc.home == lost
                     : record && !vb_load_relaxed(&record->session))
                destroy(proxy_of(node));
        }
    }
    proxies.sweep_at = 2 * proxies.count + FIRST_SWEEP;
}

void vb_xrc_proxies_lose(const struct vb_link *link)
{
    sweep(link);
}

static struct proxy *create(uint32_t number, char *why)
{
    struct proxy *made = calloc(1, sizeof(*made));
    struct vb_path *home;

    vb_on_fork(forget_proxies);
    vb_because(why, "there is no memory to stand in for QP %#x", number);
    if (proxies.count >= proxies.sweep_at)
        sweep(NULL);
    if (!made || vb_path_dial_qp(&vb_this_site, number, &home, why) != 0 ||
        vb_queue_memory_take(sizeof(struct unshared), &made->memory) != 0) {
        free(made);
        return NULL;
    }
    made->born = vb_now();
    made->qp.transport = VB_XRC_RECV;
    made->qp.number = number;
    made->qp.stats = &vb_spare_stats;
    made->qp.site = &vb_this_site;
    made->qp.lane.cursor = &((struct unshared *)made->memory.address)->cursor;
    made->qp.record = &((struct unshared *)made->memory.address)->record;
    made->qp.xrc = (struct vb_xrc_part){.is_proxy = true, .home = vb_link_get(home->link)};
    vb_qps_add(&made->qp);
    vb_list_append(&proxies.buckets[number % BUCKETS], &made->in_bucket);
    proxies.count++;
    return made;
}

static struct proxy *find(uint32_t number)
{
    vb_list_each (node, &proxies.buckets[number % BUCKETS]) {
        if (proxy_of(node)->qp.number == number)
            return proxy_of(node);
    }
    return NULL;
}

static void adopt_terms(struct proxy *proxy, const struct vb_terms *terms)
{
    struct vb_qp *qp = &proxy->qp;

    qp->xrc.domain = terms->xrc.domain;
    qp->attr = (struct ibv_qp_attr){
        .path_mtu = terms->mtu % 8,
        .rq_psn = terms->xrc.rq_psn & VB_PSN_MASK,
        .dest_qp_num = terms->peer,
        .qp_access_flags = terms->rights,
        .max_dest_rd_atomic = VB_MAX_RD_ATOMIC,
        .min_rnr_timer = (uint8_t)terms->xrc.min_rnr_timer,
    };
    if (proxy->connection == terms->xrc.connection)
        return;
    proxy->connection = terms->xrc.connection;
    disconnect(qp);
    qp->state = terms->wants_first_contact ? IBV_QPS_RTR : IBV_QPS_RTS;
    vb_responder_start(qp);
}

/* Returns whether the target is ready. */
static bool follow(struct proxy *proxy)
{
    const struct vb_qp_record *record = record_of(proxy);
    struct vb_terms terms;

    if (!record)
        return false;
    if (proxy->session && vb_load_relaxed(&record->session) == proxy->session)
        return true;
    proxy->session = vb_record_read(record, &terms);
    if (proxy->session && terms.transport != VB_XRC_RECV)
        proxy->session = 0;
    if (proxy->session)
        adopt_terms(proxy, &terms);
    return proxy->session != 0;
}

struct vb_qp *vb_xrc_proxy(const struct vb_arrival *request, bool *deferred,
                           char why[VB_SENTENCE_MAX])
{
    uint32_t number = request->frame->target;
    struct proxy *proxy = find(number);

    if (!proxy)
        proxy = create(number, why);
    if (!proxy)
        return NULL;
    *deferred = !vb_link_remote(proxy->qp.xrc.home) && vb_now() - proxy->born < HELLO_PATIENCE &&
                vb_link_defer(request->link);
    if (!*deferred && follow(proxy))
        return &proxy->qp;
    vb_because(why, "%s has no XRC receive QP %#x that is in RTR and not in ERR",
               vb_link_peer(proxy->qp.xrc.home), number);
    return NULL;
}
