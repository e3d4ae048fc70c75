#include "qp/sender.h"

#include <inttypes.h>

#include "execute/windows.h"
#include "qp/vendor.h"

#define LONGEST_ALLOWANCE 1024

static bool change_key(const struct vb_qpc *qpc, const struct vb_wqe *wqe, char *why)
{
    if (wqe->opcode == IBV_WR_BIND_MW)
        return vb_mw_bind(&wqe->bind, qpc->domain, qpc->number, why);
    if (vb_key_is_mkey(wqe->immediate))
        return vb_mkey_invalidate(wqe->immediate, qpc->domain, false, why);
    return vb_mw_invalidate(wqe->immediate, qpc->domain, qpc->number, why);
}

static VB_NOINLINE enum vb_step execute_locally(struct vb_requester *requester,
                                                const struct vb_wqe *wqe)
{
    enum ibv_wc_status status = IBV_WC_SUCCESS;
    char why[VB_SENTENCE_MAX];

    if (vb_wqe_traits(wqe) & VB_VENDOR)
        status = vb_vendor_execute(requester->qpc, wqe, why);
    else if (!change_key(requester->qpc, wqe, why))
        status = IBV_WC_MW_BIND_ERR;
    return status ? vb_requester_fail_in_turn(requester, status, why)
                  : vb_requester_succeed(requester);
}

static bool length_is_right(const struct vb_requester *requester, const struct vb_wqe *wqe,
                            char *why)
{
    uint32_t most = vb_qp_sq(vb_qp_with(requester->qpc))->max_length;

    if (wqe->length > most)
        return vb_because(why, "it has %" PRIu64 " bytes, and a message at most %u (max_msg_sz)",
                          wqe->length, most);
    if ((vb_wqe_traits(wqe) & VB_ONE_WORD) && !vb_is_word_length(vb_wqe_traits(wqe), wqe->length))
        return vb_because(why, "its buffer has %" PRIu64 " bytes, and an atomic operation needs 8",
                          wqe->length);
    return true;
}

static VB_NOINLINE bool is_vendors(const struct vb_requester *requester, const struct vb_wqe *wqe)
{
    return vb_opcode_is_in(vb_with_vendor_opcodes(requester->ops->opcodes), wqe->opcode) &&
           (requester->wire->uses_links || !(vb_wqe_traits(wqe) & VB_MASKED));
}

static bool is_allowed(const struct vb_requester *requester, const struct vb_wqe *wqe, char *why)
{
    if (vb_unlikely(!vb_opcode_is_in(requester->ops->opcodes, wqe->opcode)) &&
        !is_vendors(requester, wqe))
        return vb_because(why, "%s has no such operation",
                          vb_transport_name(requester->ops->transport));
    if ((vb_wqe_traits(wqe) & VB_FETCHES) && requester->qpc->attr.max_rd_atomic == 0)
        return vb_because(why, "the QP has a max_rd_atomic of 0, so it starts no reads or atomics");
    return true;
}

/* Whether a request has to wait for some of those in flight. */
static bool is_held_back(const struct vb_requester *requester, const struct vb_wqe *wqe)
{
    uint32_t traits = vb_wqe_traits(wqe);

    return requester->allowance == 0 || (traits & VB_LOCAL) ||
           ((wqe->flags & IBV_SEND_FENCE) && requester->fetching) ||
           ((traits & VB_FETCHES) && requester->fetches >= requester->qpc->attr.max_rd_atomic);
}

/* What follows a request waits with it, as the order of a send queue demands. */
static VB_COLD bool is_delayed(struct vb_requester *requester, const struct vb_wqe *wqe)
{
    uint64_t now = vb_now();

    if (now < wqe->not_before)
        vb_requester_pause(requester, VB_PAUSED_ON_PURPOSE, wqe->not_before - now);
    return now < wqe->not_before;
}

static VB_COLD enum vb_step lose_try(struct vb_requester *requester, struct vb_wqe *wqe)
{
    vb_requester_spend_loss(requester);
    return requester->wire->lose_try(requester, wqe);
}

/* The source GID of a request that names its own destination, or NULL. */
VB_INLINE const struct vb_gid *own_source(const struct vb_requester *requester,
                                          const struct vb_wqe *wqe)
{
    return requester->ops->has_one_peer ? NULL : wqe->destination.route.source;
}

VB_INLINE bool passes_port(const struct vb_requester *requester, const struct vb_wqe *wqe)
{
    const struct vb_qpc *qpc = requester->qpc;

    return !vb_qpc_is_offline(qpc) && !vb_gid_is_withdrawn(own_source(requester, wqe)) &&
           vb_port_carries(qpc->port, qpc->attr.path_mtu, wqe->length);
}

static VB_COLD enum vb_step lose_at_port(struct vb_requester *requester, struct vb_wqe *wqe)
{
    const struct vb_qpc *qpc = requester->qpc;
    char active[VB_SENTENCE_MAX];

    if (vb_sq_has_in_flight(&requester->sq))
        return VB_WAIT;
    if (vb_qpc_is_offline(qpc))
        vb_requester_describe_outage(requester);
    else if (vb_gid_is_withdrawn(own_source(requester, wqe)))
        vb_gid_describe_loss(own_source(requester, wqe), requester->obstacle);
    else
        vb_because(requester->obstacle, "path_mtu is %u, and by now %s",
                   vb_mtu_bytes(qpc->attr.path_mtu), vb_port_describe_mtu(qpc->port, active));
    return lose_try(requester, wqe);
}

/*
 * Requests may follow each other on a wire, but the direct routes must wait for them. So each time
 * that those turn one down, twice as many follow it before the sender waits and tries them again.
 */
static void renew_allowance(struct vb_sender *sender, bool needs_wire)
{
    struct vb_requester *requester = &sender->requester;

    if (requester->course == VB_GOING_BACK)
        requester->allowance = 1;
    else if (!sender->direct.is_allowed)
        requester->allowance = UINT32_MAX;
    else if (needs_wire)
        requester->allowance = LONGEST_ALLOWANCE;
    else
        requester->allowance = sender->last_allowance =
            VB_MIN(VB_MAX(2 * sender->last_allowance, 1), LONGEST_ALLOWANCE);
}

static enum vb_step dispatch(struct vb_sender *sender, struct vb_wqe *wqe, bool needs_wire,
                             bool has_progress_lock)
{
    struct vb_requester *requester = &sender->requester;
    const struct vb_qp_type *type = vb_qp_with(requester->qpc)->type;
    enum vb_step step = type->aim ? type->aim(sender, wqe, has_progress_lock) : VB_GO_ON;

    if (step != VB_GO_ON)
        return step;
    if (vb_unlikely(vb_requester_will_lose_try(requester)))
        return lose_try(requester, wqe);
    if (!vb_sq_has_in_flight(&requester->sq)) {
        if (sender->direct.is_allowed && requester->course == VB_ON_COURSE && !needs_wire &&
            !(type->sends_behind_acks && wqe->opcode == IBV_WR_SEND) &&
            !(wqe->length > VB_LONGEST_RAW_COPY && vb_qp_with(requester->qpc)->raw) &&
            vb_direct_execute(&sender->direct, requester, wqe)) {
            sender->last_allowance = 0;
            requester->wire->renew(requester);
            return vb_requester_succeed(requester);
        }
        renew_allowance(sender, needs_wire);
    }
    if (vb_unlikely(!requester->stall.is_watched))
        vb_stall_watch(requester);
    return requester->wire->transmit(requester, wqe, has_progress_lock);
}

static enum vb_step start(struct vb_sender *sender, struct vb_wqe *wqe, bool has_progress_lock)
{
    struct vb_requester *requester = &sender->requester;
    char why[VB_SENTENCE_MAX];

    if (vb_sq_has_in_flight(&requester->sq) && is_held_back(requester, wqe))
        return VB_WAIT;
    if (vb_unlikely(!is_allowed(requester, wqe, why)))
        return vb_requester_fail_in_turn(requester, IBV_WC_LOC_QP_OP_ERR, why);
    if (vb_unlikely(wqe->not_before) && is_delayed(requester, wqe))
        return VB_WAIT;

    enum vb_fate fate = vb_ask_observers(wqe_starting, requester, wqe);

    if (vb_unlikely(fate >= VB_IS_HELD))
        return fate == VB_IS_LOST ? lose_try(requester, wqe) : VB_WAIT;
    if (vb_unlikely(vb_wqe_traits(wqe) & VB_LOCAL))
        return execute_locally(requester, wqe);
    if (vb_unlikely(!passes_port(requester, wqe)))
        return lose_at_port(requester, wqe);
    if (vb_unlikely(!length_is_right(requester, wqe, why)))
        return vb_requester_fail_in_turn(requester, IBV_WC_LOC_LEN_ERR, why);
    return dispatch(sender, wqe, fate == VB_NEEDS_WIRE, has_progress_lock);
}

/* In SQD, only what had begun goes on. */
static bool may_send(const struct vb_requester *requester)
{
    const struct vb_send_queue *sq = &requester->sq;
    enum ibv_qp_state state = requester->qpc->state;

    if (sq->sent == sq->posted || requester->pause != VB_NOT_PAUSED)
        return false;
    return state == IBV_QPS_RTS ||
           (state == IBV_QPS_SQD &&
            (requester->sent_offset ||
             (vb_requester_is_repeating(requester) && !vb_sq_has_in_flight(sq))));
}

bool vb_sender_send(struct vb_sender *sender, bool has_progress_lock)
{
    struct vb_requester *requester = &sender->requester;
    enum vb_step step = VB_GO_ON;

    while (step == VB_GO_ON && may_send(requester)) {
        struct vb_wqe *wqe = vb_sq_at(&requester->sq, requester->sq.sent);

        if (!requester->sent_offset)
            step = start(sender, wqe, has_progress_lock);
        else if (vb_unlikely(vb_qpc_is_offline(requester->qpc)))
            step = VB_WAIT;
        else
            step = requester->wire->transmit(requester, wqe, has_progress_lock);
    }
    if (vb_unlikely(requester->has_unflushed))
        requester->wire->flush(requester);
    return step != VB_NEED_PROGRESS_LOCK;
}

static void finish_draining(struct vb_requester *requester)
{
    struct vb_qpc *qpc = requester->qpc;

    if (vb_requester_is_busy(requester) || vb_requester_is_repeating(requester))
        return;
    qpc->attr.sq_draining = false;
    if (qpc->attr.en_sqd_async_notify)
        qpc->ops->raise(qpc, IBV_EVENT_SQ_DRAINED);
}

bool vb_sender_advance(struct vb_requester *requester, bool has_progress_lock)
{
    bool finished = vb_sender_send(vb_sender_of(requester), has_progress_lock);

    if (vb_unlikely(requester->qpc->state >= IBV_QPS_SQE &&
                    requester->sq.completed != requester->sq.posted))
        vb_requester_flush(requester);
    if (vb_unlikely(requester->qpc->attr.sq_draining))
        finish_draining(requester);
    return finished;
}

void vb_sender_allow_direct(struct vb_sender *sender, bool is_allowed)
{
    if (is_allowed == sender->direct.is_allowed)
        return;
    sender->direct.is_allowed = is_allowed;
    sender->requester.allowance = 0;
    vb_direct_close(&sender->direct);
}

void vb_sender_complete(struct vb_requester *requester, enum ibv_wc_status status)
{
    vb_sq_complete(&requester->sq, vb_sq_oldest(&requester->sq), status);
}

void vb_sender_reroute(struct vb_requester *requester)
{
    struct vb_qp *qp = vb_qp_with(requester->qpc);

    vb_direct_close(&vb_sender_of(requester)->direct);
    if (!requester->ops->has_one_peer)
        return;
    if (requester->path)
        vb_stats_say(qp->qpc.stats->peer, "%s", vb_path_peer(requester->path));
    else /* the peer may have died between writing an entry and announcing it */
        vb_lane_empty(&qp->lane, true);
}

void vb_sender_fail_qp(struct vb_requester *requester, const char *cause)
{
    vb_qp_fail(vb_qp_with(requester->qpc), cause);
}

void vb_sender_fail_queue(struct vb_requester *requester, const char *cause)
{
    requester->qpc->state = IBV_QPS_SQE;
    vb_qpc_note_cause(requester->qpc, cause);
    vb_qp_show(vb_qp_with(requester->qpc));
    vb_requester_flush(requester);
}
