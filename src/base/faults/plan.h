/*
 * The faults that this process has been given, and the deciding of when each strikes. The layers
 * above say what is about to happen, and carry out the verdict. Its lock is taken under any other.
 */
#pragma once

#include "base/faults/spec.h"

/*
 * Comes first in each call that can be made to fail, with its name in vocabulary.c. Returns 0, or
 * the error to fail with. It may sleep.
 */
int vb_inject(const char *call);

/* The error of an injected fault, or else that of `work`, which is then done. */
#define vb_unless_injected(call, work) (vb_inject(call) ?: (work))

/* From now on, calls that need a working adapter fail with EIO. */
void vb_calls_lose_device(void);

/* Something that is about to happen. */
struct vb_occasion {
    enum vb_target target;
    const char *names[3]; /* of the subjects that it is one of; the rest are NULL */
    uint16_t exposures;
};

/* What is to be done to it. Nothing, when zeroed. */
struct vb_verdict {
    uint32_t microseconds; /* of delay, before anything else */
    uint16_t code;
    uint8_t effect;
    uint8_t fault; /* its place in the plan */
};

/* Counts the occasion. If a fault strikes it says so, with the format's words for the victim. */
VB_PRINTF(2)
struct vb_verdict vb_faults_judge(const struct vb_occasion *occasion, const char *format, ...);

/* Whether a drop also takes a repetition of its request, which `repetition` names in this run. */
bool vb_fault_strikes_again(struct vb_verdict verdict, uint64_t repetition);

/* Set once there has been a fault on traffic, for the verbs or for libfabric. */
extern atomic_bool vb_faults_on_verbs VB_HIDDEN;
extern atomic_bool vb_faults_on_fabric VB_HIDDEN;

/* The rest is for faults that strike at a moment, and for <verbatim/fault.h>. */

/* Reads the variables and joins the run, once. Returns 0, or EINVAL if they are wrong. */
int vb_faults_start(void);

/* Returns 0, or ENOSPC having explained. */
int vb_fault_add(const struct vb_spec *spec, unsigned *fault);
void vb_fault_remove(unsigned fault);
uint64_t vb_fault_fired(unsigned fault);

/* Copies the spec, if there is a fault there for this process. */
bool vb_fault_spec(unsigned fault, struct vb_spec *spec);

/* Set once there has been one that waits for a work request. */
extern atomic_bool vb_faults_count_requests VB_HIDDEN;

/* Counts a work request, and gives a bit for each fault whose moment that is. */
uint64_t vb_faults_count_request(void);

/* Says that such a fault has struck, with the format's words for what it did. */
VB_PRINTF(2) void vb_fault_note_strike(unsigned fault, const char *format, ...);

/* Reports the faults that never fired, but for those of the run. Returns how many. */
unsigned vb_faults_report_unfired(void);
void vb_fault_report_unfired(const struct vb_spec *spec, uint64_t occasions);
