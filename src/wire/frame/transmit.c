/* Cutting the requests of a connection into frames. */
#include "adapter/traffic.h"
#include "wire/frame/lending.h"
#include "wire/frame/requester.h"

void *vb_frames_reserve(struct vb_requester *requester, uint32_t length)
{
    struct vb_path *path = requester->path;
    void *room = vb_link_reserve(path->link, length, false);

    if (vb_likely(room))
        return room;
    vb_path_wait(path, &requester->waiting);
    requester->waits_on = path;
    /* The room may have been announced before the requester was in the list. */
    return vb_link_reserve(path->link, length, false);
}

void vb_frames_go_back(struct vb_requester *requester)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);

    if (vb_requester_is_busy(requester)) {
        requester->psn = vb_sq_oldest(&requester->sq)->psn;
        requester->course = VB_MAX(requester->course, VB_GOING_BACK);
        if (requester->path)
            vb_link_recall(requester->path->link, requester);
        /* An unreliable message is not sent again, and the next must not be taken for it. */
        if (!requester->ops->is_reliable)
            requester->psn = vb_psn_add(requester->psn, 1);
    }
    if (requester->path)
        requester->path->fetching -= requester->fetching;
    if (frames->late_psn != VB_NO_PSN)
        vb_timer_cancel(&frames->late_timer);
    vb_frames_end_outage(requester);
    frames->late_psn = VB_NO_PSN;
    frames->fetched_offset = 0;
    requester->sq.sent = requester->sq.completed;
    requester->attempt++;
    requester->sent_offset = 0;
    requester->fetching = 0;
    requester->fetches = 0;
}

VB_INLINE struct vb_frame frame_for(const struct vb_requester *requester, const struct vb_wqe *wqe)
{
    const struct vb_qpc *qpc = requester->qpc;

    return (struct vb_frame){
        .kind = VB_FRAME_REQUEST,
        .target = requester->peer.qp_number,
        .code = wqe->opcode,
        .source = qpc->number,
        .attempt = requester->attempt,
        .psn = wqe->psn,
        .transport = requester->ops->transport,
        .sets_psn = requester->sequence == VB_TO_ANNOUNCE && !vb_sq_has_in_flight(&requester->sq),
        .mtu = qpc->attr.path_mtu,
        .solicited = !!(wqe->flags & IBV_SEND_SOLICITED),
        .srq = wqe->srq | requester->connection,
        .address = wqe->address,
        .key = wqe->key,
        .immediate = wqe->immediate,
        .length = (uint32_t)wqe->length,
        .piece = (uint16_t)(requester->sent_offset / VB_PAYLOAD_MAX),
        .from_port = qpc->port->tag,
        .is_roce_v1 = vb_route_is_roce_v1(&requester->peer.route),
        .to_port = requester->peer.route.far_tag,
    };
}

static bool may_fetch(const struct vb_requester *requester, uint32_t length)
{
    return requester->fetching == 0 ||
           vb_load_relaxed(&requester->path->fetching) + length <= requester->path->fetch_window;
}

/* Only a reliable request is sure to keep its buffer until the peer has the bytes. */
static VB_NOINLINE bool lend_piece(struct vb_requester *requester, const struct vb_wqe *wqe,
                                   uint32_t length)
{
    struct vb_piece piece = {(uint32_t)wqe->length, requester->sent_offset, length};
    struct vb_frame frame = frame_for(requester, wqe);

    /* What is lent may come in parts, and SRD's senders must each fill a receive at one go. */
    if (requester->ops->transport == VB_SRD && !vb_operations[wqe->opcode].right)
        return false;
    return requester->ops->is_reliable && !vb_has_observers() &&
           vb_lend_from_sges(requester->path->link, &frame, wqe->sges, requester->qpc->domain,
                             piece, requester);
}

static enum vb_step copy_piece(struct vb_requester *requester, const struct vb_wqe *wqe,
                               uint32_t carried)
{
    void *payload = vb_frames_reserve(requester, carried);
    char why[VB_SENTENCE_MAX];

    if (!payload)
        return VB_WAIT;
    if (vb_wqe_traits(wqe) & VB_OPERANDS) {
        memcpy(payload, (const char *)wqe + offsetof(struct vb_wqe, operands), carried);
    } else if (carried &&
               !vb_requester_load(requester, wqe, requester->sent_offset, payload, carried, why)) {
        vb_link_abandon(requester->path->link);
        return vb_requester_fail_in_turn(requester, IBV_WC_LOC_PROT_ERR, why);
    }

    struct vb_frame frame = frame_for(requester, wqe);

    vb_observe(request_sending, wqe, &requester->peer, &frame, payload, carried);
    vb_link_commit(requester->path->link, VB_SERVICE_TRANSPORT, &frame);
    return VB_GO_ON;
}

static void note_start(struct vb_requester *requester, const struct vb_wqe *wqe)
{
    vb_stats_note_route(requester->sq.stats,
                        requester->path->is_far ? VB_USED_TCP : VB_USED_MESSAGE);
    requester->allowance--;
    if (vb_wqe_traits(wqe) & VB_FETCHES)
        requester->fetches++;
    if (vb_unlikely(vb_is_persistent_flush(wqe->opcode, &wqe->operands)))
        requester->allowance = 0; /* see execute/durability/syncs.h */
    if (vb_unlikely(requester->ops->note_start))
        requester->ops->note_start(requester);
}

static enum vb_step note_end(struct vb_requester *requester, const struct vb_wqe *wqe)
{
    uint32_t length = (uint32_t)wqe->length;
    uint32_t mtu = requester->qpc->attr.path_mtu;

    requester->sent_offset = 0;
    vb_flow_add_message(&requester->sq.stats->framed,
                        vb_wqe_traits(wqe) & VB_CARRIES_DATA ? length : 0, mtu);
    requester->psn = vb_psn_add(wqe->psn, vb_packets(length, mtu));
    if (!requester->ops->is_reliable)
        return vb_requester_succeed(requester);
    requester->sq.sent++;
    return VB_GO_ON;
}

static enum vb_step send_piece(struct vb_requester *requester, struct vb_wqe *wqe)
{
    uint32_t traits = vb_wqe_traits(wqe);
    uint32_t length = VB_MIN((uint32_t)wqe->length - requester->sent_offset, VB_PAYLOAD_MAX);
    uint32_t carried = vb_payload_size(traits, length);

    if ((traits & VB_FETCHES) && !may_fetch(requester, length))
        return VB_WAIT;
    if (requester->sent_offset == 0)
        wqe->psn = requester->psn;
    if (!(carried >= VB_LOAN_MIN && lend_piece(requester, wqe, length)) &&
        copy_piece(requester, wqe, carried) != VB_GO_ON)
        return VB_WAIT;
    if (requester->sent_offset == 0)
        note_start(requester, wqe);
    if (traits & VB_FETCHES) {
        requester->fetching += length;
        requester->path->fetching += length;
    }
    requester->sent_offset += length;
    return requester->sent_offset < wqe->length ? VB_GO_ON : note_end(requester, wqe);
}

enum vb_step vb_frames_transmit(struct vb_requester *requester, struct vb_wqe *wqe,
                                bool has_progress_lock)
{
    if (vb_unlikely(!requester->path)) {
        if (!has_progress_lock)
            return VB_NEED_PROGRESS_LOCK;
        if (!vb_requester_find_path(requester))
            return vb_retries_lose_try(requester, wqe);
        vb_frames_of(requester)->idle_until = vb_now();
    }
    if (vb_unlikely(requester->ops->connect) && !requester->sent_offset)
        requester->ops->connect(requester);
    return send_piece(requester, wqe);
}
