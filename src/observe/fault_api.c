/* <verbatim/fault.h>. */
#include <verbatim/fault.h>

#include "base/random.h"
#include "observe/faults/faults.h"
#include "observe/observe.h"

/* A handle stands for a place in the plan. */
struct verbatim_fault {
    char unused;
};

static struct verbatim_fault handles[VB_FAULTS_MAX];

static unsigned place_of(const struct verbatim_fault *fault)
{
    return (unsigned)(fault - handles);
}

/* Requests that it has struck keep their verdicts, so its observer stays. */
static void remove_at(unsigned place)
{
    vb_progress_lock();
    vb_moments_lift(place);
    vb_link_faults_review();
    vb_moments_review();
    vb_progress_unlock();
}

static int add(const char *text, unsigned *place)
{
    struct vb_mistake mistake;
    struct vb_spec spec;

    if (!vb_spec_parse(text, &spec, &mistake)) {
        vb_mistake_print(&mistake, text, "verbatim_fault_add");
        return EINVAL;
    }

    int error = vb_faults_start();

    if (error || (error = vb_fault_add(&spec, place)))
        return error;
    error = vb_observers_refresh();
    if (error)
        remove_at(*place);
    return error;
}

int verbatim_fault_add(const char *spec, struct verbatim_fault **fault)
{
    unsigned place = 0;
    int error = add(spec ? spec : "", &place);

    if (fault)
        *fault = error ? NULL : &handles[place];
    return error;
}

uint64_t verbatim_fault_fired(const struct verbatim_fault *fault)
{
    return fault ? vb_fault_fired(place_of(fault)) : 0;
}

void verbatim_fault_remove(struct verbatim_fault *fault)
{
    if (fault)
        remove_at(place_of(fault));
}

void verbatim_fault_seed(uint64_t seed)
{
    vb_seed_set(seed);
}
