/* The frame wire's requester. Everything here holds its QPC's lock unless it says otherwise. */
#pragma once

#include "wire/frame/frames.h"
#include "wire/retries.h"

/* In place of a PSN, which has only 24 bits. */
#define VB_NO_PSN UINT32_MAX

struct vb_frame_requester {
    struct vb_requester common;
    uint32_t fetched_offset; /* into the oldest request */
    uint64_t idle_until;     /* a silence of the peer's host counts against it from here on */
    uint64_t idle_in;  /* when the silence began in which it was last seen with nothing to send */
    uint32_t late_psn; /* of an ACK that an observer keeps back, or VB_NO_PSN */
    struct vb_timer late_timer;

    /* See outage.c. */
    bool is_in_outage;
    struct vb_list kept_replies;
    struct vb_timer outage_timer;
};

static inline struct vb_frame_requester *vb_frames_of(struct vb_requester *requester)
{
    return vb_container_of(requester, struct vb_frame_requester, common);
}

/* For connections. */
extern const struct vb_wire vb_frame_wire VB_HIDDEN;

/* For datagrams, each of which names its own destination. */
extern const struct vb_wire vb_datagram_wire VB_HIDDEN;

/*
 * Gives room for a frame on the requester's path, and the link's lock, as vb_link_reserve() does.
 * If there is none, the requester is advanced when there is.
 */
void *vb_frames_reserve(struct vb_requester *requester, uint32_t length);

/* Members of struct vb_wire. */
enum vb_step vb_frames_transmit(struct vb_requester *requester, struct vb_wqe *wqe,
                                bool has_progress_lock);
void vb_frames_go_back(struct vb_requester *requester);
void vb_frames_open(struct vb_requester *requester);
void vb_frames_renew(struct vb_requester *requester);
void vb_frames_lose_path(struct vb_requester *requester);
void vb_frames_settle(struct vb_requester *requester);
void vb_frames_follow_port(struct vb_requester *requester);

/* Keeps a reply that has come during an outage of the requester's own port. */
void vb_frames_keep_reply(struct vb_requester *requester, const struct vb_arrival *reply);

/* Drops the replies that are kept, and stops counting time-outs. */
void vb_frames_end_outage(struct vb_requester *requester);

/* Acts on an ACK, a response or a NAK to the present attempt. */
void vb_frames_take_answer(struct vb_requester *requester, const struct vb_arrival *reply);

/* After an RNR NAK, which has the responder's min_rnr_timer. */
void vb_frames_await_receive(struct vb_requester *requester, uint32_t timer_code);

/* Says in `obstacle` why a link to that queue pair was lost before it connected. */
void vb_frames_describe_failed_dial(struct vb_requester *requester, const struct vb_link *link,
                                    uint32_t qp_number);

/* Counts a far link's silence against the budget of retries. Holds the progress lock too. */
enum vb_interest vb_frames_count_silence(struct vb_requester *requester, const struct vb_link *link,
                                         const struct vb_silence *silence);

/* Takes a reply, RESUME or PAUSE. Holds only the progress lock. */
void vb_frames_take_reply(const struct vb_arrival *reply);

/* The timer of an ACK that was kept back. */
void vb_frames_take_late_ack(struct vb_timer *timer);
