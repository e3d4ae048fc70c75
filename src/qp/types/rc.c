/* Reliable connections (RC). */
#include "qp/types/types.h"

#define AT_INIT (VB_QP_PLACE | IBV_QP_ACCESS_FLAGS)
#define AT_RTS (VB_QP_RUNNING | IBV_QP_MIN_RNR_TIMER)

/*
 * Two processes that dial each other at once get two links. An answer must not overtake the ACK of
 * its question, so it takes the same one. The responder has checked where that leads.
 */
static void expect_answer(struct vb_responder *responder, struct vb_path *path)
{
    struct vb_requester *requester = &vb_qp_with(responder->executor.qpc)->sender.requester;

    if (requester->sq.completed == requester->sq.posted)
        vb_requester_set_path(requester, path);
}

/* clang-format off */

/* What the two types have in common. */
#define RC                                                                                         \
    .transport.qpc = {vb_qp_raise_event, vb_qp_enter_error},                                       \
    .transport.transport = VB_RC,                                                                  \
    .transport.partner = VB_RC,                                                                    \
    .transport.opcodes = VB_RELIABLE_OPCODES,                                                      \
    .transport.served_opcodes = VB_RELIABLE_OPCODES,                                               \
    .transport.is_reliable = true,                                                                 \
    .transport.has_one_peer = true,                                                                \
    .transport.advance = vb_sender_advance,                                                        \
    .transport.fail_requester = vb_sender_fail_qp,                                                 \
    .transport.reroute = vb_sender_reroute,                                                        \
    .transport.expect_answer = expect_answer,                                                      \
    .verbs_type = IBV_QPT_RC,                                                                      \
    .has_send_queue = true,                                                                        \
    .has_receives = true,                                                                          \
    .goes_direct = true,                                                                           \
    .goes_by_roce = true,                                                                          \
    .rules.masks = {                                                                               \
        [VB_RESET_TO_INIT] = {AT_INIT},                                                            \
        [VB_INIT_TO_INIT] = {0, AT_INIT},                                                          \
        [VB_INIT_TO_RTR] = {VB_QP_PATH | VB_QP_RESPONDING, VB_QP_READYING},                        \
        [VB_RTR_TO_RTS] = {IBV_QP_SQ_PSN | VB_QP_REQUESTING, AT_RTS},                              \
        [VB_RTS_TO_RTS] = {0, AT_RTS},                                                             \
        [VB_RTS_TO_SQD] = {0, IBV_QP_EN_SQD_ASYNC_NOTIFY},                                         \
        [VB_SQD_TO_RTS] = {0, AT_RTS},                                                             \
        [VB_SQD_TO_SQD] = {0, VB_QP_DRAINED | IBV_QP_PORT | VB_QP_REQUESTING | VB_QP_RESPONDING},  \
    },                                                                                             \
    .offer = vb_qp_offer_queues

/* clang-format on */

static const struct vb_qp_type for_tags = {
    RC,
    .transport.complete = vb_rendezvous_complete,
    .sends_behind_acks = true,
    .prepare = vb_rendezvous_prepare,
    .enter = vb_rendezvous_enter,
    .check_request = vb_rendezvous_object,
};

const struct vb_qp_type vb_rc = {
    RC,
    .transport.complete = vb_sender_complete,
    .shares_receives = true,
    .for_tags = &for_tags,
};
