/* A requester's budget of retries, whichever wire it uses. Everything holds its QPC's lock. */
#pragma once

#include "wire/requester.h"

/* As rnr_retry. */
#define VB_RETRY_FOR_EVER 7
/* Between tries that have no limit. */
#define VB_UNHURRIED (100 * VB_MILLISECOND)

/* The time that a min_rnr_timer stands for. */
uint64_t vb_rnr_delay(uint32_t code);

/* The ACK time-out, for a queue pair that has one. */
uint64_t vb_ack_timeout(const struct ibv_qp_attr *attr);

/* How long it waits for an answer before vb_retries_count() is due. */
uint64_t vb_retries_patience(const struct vb_requester *requester);

/* Counts a try that is still in flight as lost. Returns false if that has failed the request. */
bool vb_retries_count(struct vb_requester *requester);

/* Counts a try that got no answer, and pauses for the ACK time-out. `obstacle` says why. */
void vb_retries_time_out(struct vb_requester *requester);

/* The usual `expire` of a requester's timer. Holds only the progress lock. */
void vb_retries_end_pause(struct vb_timer *timer);

/* The usual `lose_try` of struct vb_wire. */
enum vb_step vb_retries_lose_try(struct vb_requester *requester, struct vb_wqe *wqe);

/* Says so once, when a request has waited for a second and `setting` lets it wait for ever. */
void vb_retries_explain_stall(struct vb_requester *requester, const char *setting);

/* Fails the oldest request, whose last RNR NAK had that min_rnr_timer. */
void vb_retries_fail_without_receive(struct vb_requester *requester, uint32_t timer_code);

VB_INLINE void vb_retries_renew(struct vb_requester *requester)
{
    requester->timeouts = 0;
    requester->stuck_since = 0;
}
