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

/* A queue pair draws for p= by its own counts, so that what strikes it depends on no other. */
struct vb_draws {
    uint32_t place;                 /* how many queue pairs the process made before it */
    uint32_t multicasts;            /* that have come to it over a lossy link */
    uint32_t additions;             /* how many faults had been added when it last drew */
    uint32_t counts[VB_FAULTS_MAX]; /* of the occasions of each fault */
};

/* Names the nth draw of the queue pair in that place. */
static inline uint64_t vb_draw_for(uint32_t place, uint32_t nth)
{
    return (uint64_t)(place + 1) << 32 | nth;
}

/* Something that is about to happen. */
struct vb_occasion {
    enum vb_target target;
    const char *names[3]; /* of the subjects that it is one of; the rest are NULL */
    uint16_t exposures;
    uint32_t device;        /* its index */
    uint32_t port;          /* its number, or 0 */
    struct vb_draws *draws; /* of its queue pair, or NULL */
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

/* Whether p= of a fault strikes a draw. It is a pure function of that, the seed and the process. */
bool vb_fault_is_unlucky(unsigned fault, uint64_t draw);

/* Set while the plan has a fault on the verbs' traffic, other than a link's. */
extern atomic_bool vb_faults_on_verbs VB_HIDDEN;

/* Set while the plan has a fault of links. */
extern atomic_bool vb_faults_on_links VB_HIDDEN;

/* Set while the plan has a fault on libfabric's operations. */
extern atomic_bool vb_faults_on_fabric VB_HIDDEN;

/* Reads the variables and joins the run, once. Returns 0, or EINVAL if they are wrong. */
int vb_faults_start(void);

/*
 * Has vb_inject() call `look` first, or with NULL no longer. That is how a process with no service
 * thread learns of injected faults.
 */
void vb_faults_poll_with(void (*look)(void));

/* Does only that, for what shows the device without a call of its own. Holds no lock. */
void vb_faults_poll(void);

/* Returns 0, ENOSPC, or EINVAL for a place that there is not. It has explained. */
int vb_fault_add(const struct vb_spec *spec, unsigned *fault);

/*
 * As vb_fault_add(), for one that `verbatim inject` has ordered. It is never reported as unfired,
 * and a child of fork does not keep it.
 */
int vb_fault_add_injected(const struct vb_spec *spec, uint64_t order, unsigned *fault);
void vb_fault_remove(unsigned fault);
uint64_t vb_fault_fired(unsigned fault);

/* Copies the spec, if there is a fault there for this process. */
bool vb_fault_spec(unsigned fault, struct vb_spec *spec);

/* When its time began, or 0 if it is not in its time. */
uint64_t vb_fault_began(unsigned fault);

/* Set while the plan has a fault whose moment is the posting of a work request. */
extern atomic_bool vb_faults_count_requests VB_HIDDEN;

/* Counts a work request that is posted on a port, and gives a bit for each fault that is due. */
uint64_t vb_faults_count_request(uint32_t device, uint32_t port, struct vb_draws *draws);

/* Says that a fault has struck at its moment, with the format's words for what it did. */
VB_PRINTF(2) void vb_fault_note_strike(unsigned fault, const char *format, ...);

/* A fault of the plan, as `verbatim ps` reads it. */
struct vb_shown_fault {
    char text[VB_SPEC_MAX]; /* empty if the place is free */
    uint64_t order;         /* that injected it, or 0 */
    uint64_t begins;
    uint64_t ends; /* UINT64_MAX if no time ends it, and 0 once it has no strikes left */
    uint64_t fired;
};

struct vb_shown_faults {
    uint64_t end; /* of the places that have been used */
    struct vb_shown_fault items[VB_FAULTS_MAX];
};

/* Keeps a copy of the plan in zeroed memory from now on, or with NULL no longer. */
void vb_faults_show_in(struct vb_shown_faults *shown);

/* Reports the faults that never fired, but for those of the run. Returns how many. */
unsigned vb_faults_report_unfired(void);
void vb_fault_report_unfired(const struct vb_spec *spec, uint64_t occasions);
