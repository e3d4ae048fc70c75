#include "base/run/findings.h"

#include <errno.h>
#include <pthread.h>

#include "base/run/suppressions.h"

static struct vb_suppressions suppressions;
static int reading_error;

static void read_suppressions(void)
{
    const char *path = vb_settings()->suppression_file;

    if (vb_settings()->checks && path && !vb_suppressions_read(path, &suppressions))
        reading_error = EINVAL;
}

int vb_findings_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_suppressions);
    return reading_error;
}

static bool is_suppressed(enum vb_rule rule, const struct vb_caller *caller)
{
    static const struct vb_locations nowhere;

    if (vb_suppressions_hide(&suppressions, rule, &nowhere))
        return true;

    struct vb_locations *locations = vb_caller_locate(caller, VB_LOCATIONS_MAX);
    bool is_hidden = locations && vb_suppressions_hide(&suppressions, rule, locations);

    vb_locations_free(locations);
    return is_hidden;
}

bool vb_rule_binds(enum vb_rule rule, struct vb_caller *caller)
{
    uint32_t bit = 1U << rule;

    if (!vb_rule_is_on(rule) || !(suppressions.rules & bit))
        return vb_rule_is_on(rule);
    if (!caller)
        return !is_suppressed(rule, NULL);
    if (!(caller->judged & bit)) {
        caller->suppressed |= is_suppressed(rule, caller) ? bit : 0;
        caller->judged |= bit;
    }
    return !(caller->suppressed & bit);
}

bool vb_finding_note(enum vb_rule rule, struct vb_caller *caller)
{
    const char *path = vb_settings()->new_suppression_file;

    if (!vb_rule_binds(rule, caller) ||
        (caller && (atomic_fetch_or(&caller->reported, 1U << rule) & 1U << rule)))
        return false;

    struct vb_locations *locations = path ? vb_caller_locate(caller, VB_LOCATIONS_MAX) : NULL;

    if (locations && locations->count)
        vb_suppressions_add(path, rule, locations);
    vb_locations_free(locations);
    return true;
}
