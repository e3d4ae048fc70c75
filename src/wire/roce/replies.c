/* What a requester does with ACKs, NAKs and responses. */
#include <inttypes.h>

#include "adapter/counters.h"
#include "adapter/traffic.h"
#include "base/run/run.h"
#include "wire/roce/opcodes.h"
#include "wire/roce/requester.h"

/* The kinds of an AETH's syndrome, in the bits above a credit count, a timer or a NAK's code. */
#define KIND_BITS 0xe0
#define DETAIL_BITS 0x1f

static void complete_oldest(struct vb_requester *requester)
{
    vb_note_traffic();
    requester->ops->complete(requester, IBV_WC_SUCCESS);
}

/* How many of the oldest request's PSNs have been acknowledged. */
static uint32_t done_of(const struct vb_roce_requester *roce, const struct vb_wqe *oldest)
{
    return (vb_roce_oldest_psn(roce) - oldest->psn) & VB_PSN_MASK;
}

/* Returns false if it has met a request whose response is missing. */
static bool acknowledge(struct vb_roce_requester *roce, uint32_t count)
{
    struct vb_requester *requester = &roce->common;

    while (count && roce->in_flight) {
        const struct vb_wqe *wqe = vb_sq_oldest(&requester->sq);
        uint32_t left =
            vb_packets((uint32_t)wqe->length, requester->qpc->attr.path_mtu) - done_of(roce, wqe);
        uint32_t taken = VB_MIN(count, left);

        if (vb_roce_has_response(wqe->opcode))
            return false;
        vb_roce_note_progress(roce, taken);
        count -= taken;
        if (taken == left)
            complete_oldest(requester);
    }
    return true;
}

static bool is_fitting(const struct vb_wqe *wqe, const struct vb_packet *response, uint32_t length)
{
    bool is_atomic = (vb_wqe_traits(wqe) & VB_FETCHES) && (vb_wqe_traits(wqe) & VB_ONE_WORD);

    return vb_roce_has_response(wqe->opcode) &&
           is_atomic == (response->opcode == VB_OP_ATOMIC_ACKNOWLEDGE) &&
           response->length == (wqe->opcode == IBV_WR_RDMA_READ ? length : 0);
}

static bool store(struct vb_requester *requester, const struct vb_wqe *wqe, struct vb_piece piece,
                  const struct vb_packet *response)
{
    const void *bytes = wqe->opcode == IBV_WR_RDMA_READ ? response->payload : &response->original;
    const struct vb_qpc *qpc = requester->qpc;
    char why[VB_SENTENCE_MAX];

    if (vb_ask_observers(response_storing, requester, &piece, 0, why) ||
        (piece.length && !vb_sges_store(wqe->sges, qpc->domain, piece, bytes, why))) {
        vb_requester_fail(requester, IBV_WC_LOC_PROT_ERR, why);
        return false;
    }
    requester->fetching -= piece.length;
    vb_flow_add(&vb_traffic(qpc->port)->received, 1, piece.length);
    return true;
}

/* It has the oldest PSN. */
static void take_response(struct vb_roce_requester *roce, const struct vb_packet *response)
{
    struct vb_requester *requester = &roce->common;
    const struct vb_wqe *wqe = vb_sq_oldest(&requester->sq);
    uint32_t mtu = vb_mtu_bytes(requester->qpc->attr.path_mtu);
    uint32_t done = done_of(roce, wqe);
    struct vb_piece piece = {(uint32_t)wqe->length, done * mtu};
    char why[VB_SENTENCE_MAX];

    piece.length = VB_MIN(piece.total - piece.offset, mtu);
    if (!is_fitting(wqe, response, piece.length)) {
        vb_because(why, "its peer answered with opcode %#x and %u bytes, at a path_mtu of %u",
                   response->opcode, response->length, mtu);
        vb_requester_fail(requester, IBV_WC_BAD_RESP_ERR, why);
        return;
    }
    if ((vb_wqe_traits(wqe) & VB_FETCHES) && !store(requester, wqe, piece, response))
        return;

    bool is_last = piece.offset + piece.length == piece.total;

    if (is_last || (done + 1) % roce->read_part == 0)
        requester->fetches--;
    vb_roce_reserve(roce, -1);
    vb_roce_note_progress(roce, 1);
    if (is_last)
        complete_oldest(requester);
}

/* A NAK has no room for a reason, so this gives those that the specification has for each. */
static VB_COLD void take_refusal(struct vb_requester *requester, uint8_t syndrome)
{
    const struct vb_wqe *wqe = vb_sq_oldest(&requester->sq);
    enum ibv_wc_status status = IBV_WC_BAD_RESP_ERR;
    char why[VB_SENTENCE_MAX];

    vb_because(why, "QP %#x at %s ", requester->peer.qp_number,
               vb_host_text(&requester->peer.route.host->ends.remote));
    if (wqe->verdict.effect == VB_FAIL && syndrome == VB_AETH_ACCESS_ERROR) {
        status = IBV_WC_REM_ACCESS_ERR;
        vb_append(why, sizeof(why), "was sent a spoilt rkey, since " VB_INJECTED);
    } else if (syndrome == VB_AETH_ACCESS_ERROR) {
        status = IBV_WC_REM_ACCESS_ERR;
        vb_append(why, sizeof(why), "refused rkey %#x",
                  vb_wqe_traits(wqe) & VB_INVALIDATES ? wqe->immediate : wqe->key);
        if (vb_operations[wqe->opcode].right)
            vb_append(why, sizeof(why), " for %" PRIu64 " bytes at %#" PRIx64, wqe->length,
                      wqe->address);
        vb_append(why, sizeof(why), ": the key is wrong, or its range, its PD or a right");
    } else if (syndrome == VB_AETH_INVALID_REQUEST) {
        status = IBV_WC_REM_INV_REQ_ERR;
        vb_append(why, sizeof(why),
                  "refused it: the receive is too small for %" PRIu64 " bytes, path_mtu is not %u "
                  "there, an atomic is not aligned, or the QP lacks a right or max_dest_rd_atomic",
                  wqe->length, vb_mtu_bytes(requester->qpc->attr.path_mtu));
    } else if (syndrome == VB_AETH_OPERATION_ERROR) {
        status = IBV_WC_REM_OP_ERR;
        vb_append(why, sizeof(why), "could not do it, most often because its receive is faulty");
    } else {
        vb_append(why, sizeof(why), "sent the unknown syndrome %#x", syndrome);
    }
    vb_requester_fail(requester, status, why);
}

/* It has the oldest PSN. */
static void take_nak(struct vb_roce_requester *roce, uint8_t syndrome)
{
    if ((syndrome & KIND_BITS) == VB_AETH_RNR_NAK) {
        vb_roce_await_receive(roce, syndrome & DETAIL_BITS);
    } else if (syndrome == VB_AETH_SEQUENCE_ERROR) {
        vb_count_error(roce->common.qpc->port, VB_COUNT_SEQUENCE_NAKS_TAKEN);
        vb_roce_note_loss(roce);
    } else {
        take_refusal(&roce->common, syndrome);
    }
}

void vb_roce_take_reply(struct vb_roce_requester *roce, const struct vb_packet *reply)
{
    uint32_t before = (reply->psn - vb_roce_oldest_psn(roce)) & VB_PSN_MASK;
    bool is_response = reply->opcode != VB_OP_ACKNOWLEDGE;
    bool is_ack = !is_response && !(reply->syndrome & KIND_BITS);

    /* Usually a duplicate. Before any success, it more likely shows that the PSNs never agreed. */
    if (before >= roce->in_flight) {
        roce->has_stray_psn = roce->common.sequence == VB_AT_START && !is_response;
        roce->stray_psn = vb_psn_add(reply->psn, is_ack);
        return;
    }
    if (!acknowledge(roce, before + is_ack)) {
        if (!roce->has_gone_back)
            vb_count_error(roce->common.qpc->port, VB_COUNT_IMPLIED_NAKS);
        vb_roce_note_loss(roce);
    } else if (roce->in_flight && is_response) {
        take_response(roce, reply);
    } else if (roce->in_flight && !is_ack) {
        take_nak(roce, reply->syndrome);
    }
    vb_roce_go_on(roce);
}
