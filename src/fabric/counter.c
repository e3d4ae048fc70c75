#include "fabric/counter.h"

#include <stdlib.h>

#include "fabric/progress.h"
#include "fabric/refusals.h"

enum which {
    SUCCESSES,
    ERRORS,
};

struct goal {
    const struct vb_fi_counter *counter;
    uint64_t successes;
    uint64_t errors; /* at the start of the wait */
};

static struct vb_fi_counter *counter_of(struct fid_cntr *counter)
{
    return vb_container_of(counter, struct vb_fi_counter, fid);
}

static uint64_t read_value(struct fid_cntr *fid, enum which which)
{
    struct vb_fi_counter *counter = counter_of(fid);

    if (vb_fi_enter(counter->domain, "fi_cntr_read") != 0)
        return counter->values[which];

    unsigned idle = vb_fi_poll(counter->domain);
    uint64_t value = counter->values[which];
    bool changed = value != counter->seen[which];

    counter->seen[which] = value;
    vb_fi_leave(counter->domain);
    if (!changed)
        vb_progress_poll(idle);
    return value;
}

static int change(struct fid_cntr *fid, enum which which, bool adding, uint64_t value)
{
    struct vb_fi_counter *counter = counter_of(fid);
    int error = vb_fi_enter(counter->domain, "a change to a counter");

    if (error)
        return -error;
    counter->values[which] = value + (adding ? counter->values[which] : 0);
    if (!adding)
        counter->seen[which] = value;
    vb_fi_wait_wake(&counter->wait);
    vb_fi_leave(counter->domain);
    return 0;
}

static uint64_t read_successes(struct fid_cntr *fid)
{
    return read_value(fid, SUCCESSES);
}

static uint64_t read_errors(struct fid_cntr *fid)
{
    return read_value(fid, ERRORS);
}

static int add_successes(struct fid_cntr *fid, uint64_t value)
{
    return change(fid, SUCCESSES, true, value);
}

static int set_successes(struct fid_cntr *fid, uint64_t value)
{
    return change(fid, SUCCESSES, false, value);
}

static int add_errors(struct fid_cntr *fid, uint64_t value)
{
    return change(fid, ERRORS, true, value);
}

static int set_errors(struct fid_cntr *fid, uint64_t value)
{
    return change(fid, ERRORS, false, value);
}

static bool is_decided(void *argument)
{
    const struct goal *goal = argument;

    return goal->counter->values[SUCCESSES] >= goal->successes ||
           goal->counter->values[ERRORS] != goal->errors;
}

static int wait_for(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
    struct vb_fi_counter *counter = counter_of(fid);
    int error = vb_fi_enter(counter->domain, "fi_cntr_wait");

    if (error)
        return -error;

    /* An error that came just before the call, and has not been seen, must end the wait too. */
    struct goal goal = {counter, threshold, counter->seen[ERRORS]};

    if (!vb_fi_wait_until(&counter->wait, is_decided, &goal, timeout)) {
        error = FI_ETIMEDOUT;
    } else if (counter->values[SUCCESSES] < threshold) {
        error = FI_EAVAIL;
        counter->seen[ERRORS] = counter->values[ERRORS];
    }
    counter->seen[SUCCESSES] = counter->values[SUCCESSES];
    vb_fi_leave(counter->domain);
    return -error;
}

/* A change is news once, so that a program which reads only one value can still go to sleep. */
static bool has_news(struct vb_fi_wait *wait)
{
    struct vb_fi_counter *counter = vb_container_of(wait, struct vb_fi_counter, wait);
    bool changed = memcmp(counter->seen, counter->values, sizeof(counter->seen)) != 0;

    memcpy(counter->seen, counter->values, sizeof(counter->seen));
    return changed;
}

static int close_counter(struct fid *fid)
{
    struct vb_fi_counter *counter = vb_container_of(fid, struct vb_fi_counter, fid.fid);
    int error = vb_unless_injected("fi_close", vb_fi_check_unused(counter->users, "counter"));

    if (!error)
        error = vb_fi_enter(counter->domain, "fi_close");
    if (error)
        return -error;
    vb_fi_wait_close(&counter->wait);
    vb_fi_leave(counter->domain);
    counter->domain->users--;
    vb_fi_object_free(counter);
    return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
    return -vb_fi_wait_control(&vb_container_of(fid, struct vb_fi_counter, fid.fid)->wait, command,
                               argument);
}

static struct fi_ops base_ops = VB_FI_BASE_OPS(close_counter, vb_fi_no_bind, control);

static struct fi_ops_cntr counter_ops = {
    .size = sizeof(struct fi_ops_cntr),
    .read = read_successes,
    .readerr = read_errors,
    .add = add_successes,
    .set = set_successes,
    .wait = wait_for,
    .adderr = add_errors,
    .seterr = set_errors,
};

struct vb_fi_counter *vb_fi_counter_from(struct fid *fid, const struct vb_fi_domain *domain)
{
    struct vb_fi_counter *counter = vb_container_of(fid, struct vb_fi_counter, fid.fid);

    return fid->ops == &base_ops && counter->domain == domain ? counter : NULL;
}

int vb_fi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
                       struct fid_cntr **counter, void *context)
{
    if (!attr)
        return -vb_refuse(FI_EINVAL, "fi_cntr_open was refused: its attributes are NULL");
    if (attr->events != FI_CNTR_EVENTS_COMP)
        vb_explain("fi_cntr_open ignores events %d: every counter counts completions",
                   attr->events);
    if (vb_fi_check_flags(attr->flags, 0, "fi_cntr_open"))
        return -FI_EBADFLAGS;

    struct vb_fi_counter *made =
        vb_fi_object_new(sizeof(*made), "fi_cntr_open", "libfabric counter");

    if (!made)
        return -errno;
    made->domain = vb_fi_domain_of(domain);
    made->wait = (struct vb_fi_wait){.outlasts_signals = true,
                                     .lock = &made->domain->lock,
                                     .domain = made->domain,
                                     .has_news = has_news};

    int error = vb_fi_wait_open(&made->wait, attr->wait_obj, "fi_cntr_open");

    if (error) {
        vb_fi_object_free(made);
        return -error;
    }
    made->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &base_ops}, &counter_ops};
    made->domain->users++;
    *counter = &made->fid;
    return 0;
}
