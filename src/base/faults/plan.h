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

/* As vb_inject(), for a call that makes something on the device with that index. */
int vb_inject_with_device(const char *call, uint32_t device);

/* Whether device= and port= allow a place. A `port` of 0 is none, which no port= allows. */
static inline bool vb_when_covers(const struct vb_when *when, uint32_t device, uint32_t port)
{
    return (!when->device || when->device - 1 == device) && (!when->port || when->port == port);
}

/* In place of a device's index, for what is on none. */
#define VB_NO_DEVICE UINT32_MAX

/* Something that is about to happen. */
struct vb_occasion {
    enum vb_target target;
    const char *names[3]; /* of the subjects that it is one of; the rest are NULL */
    uint16_t exposures;
    uint32_t device; /* its index */
    uint32_t port;   /* its number, or 0 */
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

/*
 * Whether some fault of a target could strike at a place now: its time has come and is not over,
 * and it has strikes left. `changes_in` gets the nanoseconds until the time of any fault of that
 * target next begins or ends, or 0 if none will.
 */
bool vb_faults_may_strike(enum vb_target target, uint32_t device, uint32_t port,
                          uint64_t *changes_in);

/* Whether a drop also takes a repetition of its request, which `repetition` names in this run. */
bool vb_fault_strikes_again(struct vb_verdict verdict, uint64_t repetition);

/* Set once the plan has had a fault on the verbs' traffic. */
extern atomic_bool vb_faults_on_verbs VB_HIDDEN;

/* Set once the plan has had a fault on libfabric's traffic. */
extern atomic_bool vb_faults_on_fabric VB_HIDDEN;

/* Reads the variables and joins the run, once. Returns 0, or EINVAL if they are wrong. */
int vb_faults_start(void);

/* Returns 0, ENOSPC, or EINVAL for a device or port that there is not. It has explained. */
int vb_fault_add(const struct vb_spec *spec, unsigned *fault);
void vb_fault_remove(unsigned fault);
uint64_t vb_fault_fired(unsigned fault);

/* Copies the spec, if there is a fault there for this process. */
bool vb_fault_spec(unsigned fault, struct vb_spec *spec);

/* Set once the plan has had a fault whose moment is the posting of a work request. */
extern atomic_bool vb_faults_count_requests VB_HIDDEN;

/* Counts a work request that is posted on a port, and gives a bit for each fault that is due. */
uint64_t vb_faults_count_request(uint32_t device, uint32_t port);

/* Says that a fault has struck at its moment, with the format's words for what it did. */
VB_PRINTF(2) void vb_fault_note_strike(unsigned fault, const char *format, ...);

/* Reports the faults that never fired, but for those of the run. Returns how many. */
unsigned vb_faults_report_unfired(void);
void vb_fault_report_unfired(const struct vb_spec *spec, uint64_t occasions);
