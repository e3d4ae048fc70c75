/* The language of faults, WHAT:WHEN:RESULT, which docs/faults.md describes. */
#pragma once

#include "base/faults/places.h"

#define VB_SPEC_MAX 128
#define VB_FAULTS_MAX 64

/* What a fault counts and strikes. Those from VB_ON_PORT up strike at a moment. */
enum vb_target {
    VB_ON_CALL,
    VB_ON_REQUEST,
    VB_ON_RECEIVE,
    VB_ON_PACKET,
    VB_ON_FABRIC,
    VB_ON_CM_STEP,
    VB_ON_LINK,
    VB_ON_HOST,
    VB_ON_PORT,
    VB_ON_DEVICE,
    VB_ON_QP,
    VB_ON_CQ,
    VB_ON_SRQ,
    VB_ON_CM_IDS,
};

enum vb_effect {
    VB_NO_EFFECT,
    VB_FAIL, /* with an errno value, a completion status or an event */
    VB_DELAY,
    VB_DROP,
    VB_REORDER,
    VB_DUPLICATE,
    VB_THROTTLE,
    VB_UNPLUG,
};

/* What a result needs of its victim, and what a subject may offer. */
enum vb_exposure {
    VB_IS_SENT = 1 << 0,
    VB_IS_ACKNOWLEDGED = 1 << 1,
    VB_IS_DATAGRAM = 1 << 2,
    VB_RESOLVES_ADDRESS = 1 << 3,
    VB_RESOLVES_ROUTE = 1 << 4,
    VB_CONNECTS = 1 << 5,
    VB_JOINS = 1 << 6,
};

enum vb_call_trait {
    VB_CREATES = 1 << 0,  /* on a device, so it takes device= and fails if that is lost */
    VB_RELEASES = 1 << 1, /* so what its failure leaves behind is not the program's fault */
    VB_ON_DATA_PATH = 1 << 2,
};

struct vb_subject {
    const char *name;
    enum vb_target target;
    uint16_t traits;     /* of a call; otherwise its exposures */
    const char *aliases; /* with a space after each */
};

extern const struct vb_subject vb_subjects[];
extern const unsigned vb_subject_count;

struct vb_result {
    const char *name;
    enum vb_target target;
    enum vb_effect effect;
    int code;
    uint16_t needs;
};

extern const struct vb_result vb_results[];
extern const unsigned vb_result_count;

/* Whether the subjects of a target may name it. */
bool vb_result_suits(const struct vb_result *result, enum vb_target target);

/* Occurrences are counted from 1, in each process, while the time is right. 0 is no condition. */
struct vb_when {
    uint64_t first;
    uint64_t last;
    uint64_t every;
    uint64_t times;
    uint64_t chance; /* in parts of VB_CERTAIN */
    uint64_t after;
    uint64_t lasting;
    uint64_t process;
    uint64_t device; /* its index plus 1 */
    uint64_t port;
    uint64_t host; /* of the cluster, whose processes it is for */
};

#define VB_CERTAIN UINT64_C(1000000000)

struct vb_spec {
    char text[VB_SPEC_MAX];
    const struct vb_subject *subject;
    struct vb_when when;
    struct vb_result result; /* whose target is the fault's */
    uint64_t delay;
    uint64_t rate;            /* in bits a second */
    struct vb_link_set links; /* of a link's fault, or those that a host loses with its power */
};

/* Where a spec is wrong, and how. */
struct vb_mistake {
    size_t start;
    size_t length;
    char why[VB_SENTENCE_MAX];
};

bool vb_spec_parse(const char *text, struct vb_spec *spec, struct vb_mistake *mistake);

/* Where its WHEN ends in its text, so that more conditions can go there. */
size_t vb_spec_end_of_when(const struct vb_spec *spec);

/* Returns false, with a clause, if the fault names a host, device or port that there is not. */
bool vb_spec_fits(const struct vb_spec *spec, const struct vb_shape *shape,
                  char why[VB_SENTENCE_MAX]);

/* As vb_spec_fits(), but it says why. */
bool vb_spec_check_place(const struct vb_spec *spec, const struct vb_shape *shape);

/* As vb_spec_check_place(), for a fault that comes with a program, and is not injected. */
bool vb_spec_check_own(const struct vb_spec *spec, const struct vb_shape *shape);

static inline bool vb_spec_is_of_links(const struct vb_spec *spec)
{
    return spec->result.target == VB_ON_LINK || spec->result.target == VB_ON_HOST;
}

/* Whether such a fault lets nothing at all through. */
static inline bool vb_spec_cuts_links(const struct vb_spec *spec)
{
    return spec->result.effect == VB_FAIL ||
           (spec->result.effect == VB_DROP && spec->when.chance % VB_CERTAIN == 0);
}

/* Whether it waits for the clock, and for no work request. */
static inline bool vb_spec_is_timed(const struct vb_spec *spec)
{
    return spec->result.target >= VB_ON_PORT && !spec->when.first && !spec->when.every &&
           !spec->when.chance;
}

/* Whether it strikes once at its time, and leaves nothing that could be lifted. */
bool vb_spec_is_instant(const struct vb_spec *spec);

struct vb_specs {
    unsigned count;
    bool is_terse; /* a mistake gets one line, and is not marked */
    struct vb_spec items[VB_FAULTS_MAX];
};

/*
 * Adds to the list, or returns false having pointed at the mistake on stderr. Specs end at a
 * semicolon or a newline, and `#` starts a comment. `origin` is such as "--fault".
 */
bool vb_specs_read(struct vb_specs *specs, const char *text, const char *origin);

/* As vb_specs_read(), with the contents of a file. */
bool vb_specs_read_file(struct vb_specs *specs, const char *path);

/* Says what is wrong with `text`, and marks the place under it. */
void vb_mistake_print(const struct vb_mistake *mistake, const char *text, const char *origin);
