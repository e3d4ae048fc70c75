/*
 * The RoCE wire's requester. Everything here holds the progress lock and its QPC's, unless it says
 * otherwise.
 *
 * The send queue's `sent` and the requester's `psn` only move on. Go-back-N has a cursor of its own
 * behind them, so the layers above see each request start once.
 */
#pragma once

#include "wire/requester.h"
#include "wire/roce/roce.h"
#include "wire/roce/window.h"

struct vb_roce_requester {
    struct vb_requester common;
    struct vb_window window;
    uint32_t in_flight;    /* the PSNs before `psn` that are not acknowledged */
    uint32_t to_resend;    /* the last so many of those are to be sent again */
    uint32_t resend_index; /* of the request that has the first of them, or of an earlier one */
    uint32_t unasked;      /* packets since the last that asked for an ACK, or in a burst */

    /* Nothing holds responses back, so a READ is asked for in parts that there is room for. */
    uint32_t read_part; /* in packets, and a power of two */
    uint32_t reserved;  /* of vb_roce_buffer */

    /* Indexes of the send queue: the ends of what has gone to the outbox, and of what has left it.
     */
    uint32_t offered;
    uint32_t departed;
    uint32_t emptyings; /* of the outbox, when it was last offered any */

    /* Since anything was last acknowledged: */
    bool has_gone_back;
    bool awaits_receive;
    uint8_t rnr_naks;
    uint8_t early_resends;
    uint64_t try_since;   /* the ACK time-out counts from here */
    uint64_t quiet_since; /* and an early resend from here */

    bool is_timed;
    struct vb_timer timer;
    uint64_t last_loss;
    uint64_t last_notice;
    uint64_t round_trip; /* smoothed */
    uint64_t sampled_at; /* when `sampled_psn` was sent, or 0 */
    uint32_t sampled_psn;
    bool has_stray_psn; /* a reply has shown what the responder expects, and it is none of ours */
    uint32_t stray_psn;
};

static inline struct vb_roce_requester *vb_roce_of(struct vb_requester *requester)
{
    return vb_container_of(requester, struct vb_roce_requester, common);
}

static inline uint8_t vb_roce_service_of(const struct vb_transport_ops *ops)
{
    return ops->is_reliable ? VB_OP_RC : VB_OP_UC;
}

static inline uint32_t vb_roce_oldest_psn(const struct vb_roce_requester *roce)
{
    return (roce->common.psn - roce->in_flight) & VB_PSN_MASK;
}

/* So many more responses are to come, or with a negative number fewer. */
static inline void vb_roce_reserve(struct vb_roce_requester *roce, int32_t packets)
{
    int32_t bytes = packets * (int32_t)vb_buffer_cost(roce->common.qpc->attr.path_mtu);

    roce->reserved += (uint32_t)bytes;
    vb_roce_buffer.reserved += (uint64_t)(int64_t)bytes;
}

/* transmit.c */

/* Members of struct vb_wire. The first may lack the progress lock. */
enum vb_step vb_roce_transmit(struct vb_requester *requester, struct vb_wqe *wqe,
                              bool has_progress_lock);
void vb_roce_flush_requester(struct vb_requester *requester);

/* Sends again what the window allows, and then what is new. */
void vb_roce_go_on(struct vb_roce_requester *roce);

/* retransmit.c */

/* Members of struct vb_wire. The second may lack the progress lock. */
void vb_roce_open(struct vb_requester *requester);
void vb_roce_forget_flight(struct vb_requester *requester);

/* Before packets are sent that take `count` new PSNs. */
void vb_roce_note_departure(struct vb_roce_requester *roce, uint32_t count);

/* The oldest `count` PSNs have been acknowledged. */
void vb_roce_note_progress(struct vb_roce_requester *roce, uint32_t count);

/* The oldest PSN has been lost, and so it goes back, unless it has already. */
void vb_roce_note_loss(struct vb_roce_requester *roce);

/* After an RNR NAK for the oldest PSN. */
void vb_roce_await_receive(struct vb_roce_requester *roce, uint32_t timer_code);

/* After a CNP. `burst` is that of the queue pair's responses. */
void vb_roce_take_notice(struct vb_roce_requester *roce, struct vb_window *burst);

/* replies.c */
void vb_roce_take_reply(struct vb_roce_requester *roce, const struct vb_packet *reply);

/* service.c. Acts on a batch of the packets that have come. Holds only the progress lock. */
void vb_roce_catch_up(void);
