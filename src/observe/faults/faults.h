/* What injected faults do to the device. base/faults decides when they strike. */
#pragma once

#include "base/faults/plan.h"
#include "wire/frame/requester.h"

/* Completes "failed with a remote access error:", and the like. */
#define VB_INJECTED "a fault was injected"

/* requests.c. These hold the queue pair's lock. */

/* As a request is posted, so that the program's own order decides which one is struck. */
void vb_faults_judge_request(const struct vb_qp *qp, struct vb_request *request);

enum vb_fate {
    VB_PROCEEDS,
    VB_IS_HELD, /* or has failed; something will advance the queue pair again */
    VB_IS_LOST, /* on its way, and `obstacle` says why */
};

/* As the request is about to begin, and again each time that it is sent anew. */
enum vb_fate vb_faults_interfere(struct vb_qp *qp, struct vb_request *request);

/* For the frames of a request: see `doom` in frames.h. */
uint8_t vb_faults_doom(const struct vb_request *request);

/* The status with which the receive that a message has found is to fail, or IBV_WC_SUCCESS. */
enum ibv_wc_status vb_faults_judge_receive(const struct vb_qp *qp);

/* stragglers.c. These hold the progress lock too. */

/* Delivers a datagram, or keeps it for the next to overtake. */
void vb_straggler_pass(struct vb_qp *qp, const struct vb_frame *frame, const char *payload,
                       uint32_t size);
void vb_straggler_drop(struct vb_qp *qp);

/* moments.c: faults of the port, the device, its queues and connections. These hold no lock. */

/* Starts the clocks of those that have none yet. Returns 0 or an error that it has explained. */
int vb_moments_arm(void);
void vb_moments_remove(unsigned fault);

/* Before a request is posted. */
void vb_moments_count(struct vb_qp *qp);
