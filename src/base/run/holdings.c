#include "base/run/holdings.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/run/findings.h"
#include "base/run/run.h"
#include "base/settings.h"

#define MOST_LINES 20

struct holding {
    const void *thing;
    const char *noun;
    const char *releasing_call;
    struct vb_caller *holder;
    struct vb_node node;
};

static struct {
    pthread_mutex_t mutex;
    void *tree;
    struct vb_list all; /* the oldest first */
} holdings;

static VB_THREAD_LOCAL unsigned own_work;

void vb_own_work_begin(void)
{
    own_work++;
}

void vb_own_work_end(void)
{
    own_work--;
}

bool vb_is_own_work(void)
{
    return own_work;
}

bool vb_holdings_are_kept(void)
{
    return vb_settings()->checks || vb_run_is_sweep();
}

static int compare(const void *one, const void *other)
{
    uintptr_t left = (uintptr_t)((const struct holding *)one)->thing;
    uintptr_t right = (uintptr_t)((const struct holding *)other)->thing;

    return (left > right) - (left < right);
}

static void forget_holdings(void)
{
    vb_disown(holdings);
}

static void lock_holdings(void)
{
    vb_on_fork(forget_holdings);
    pthread_mutex_lock(&holdings.mutex);
}

/* Holds the lock. */
static struct holding *find(const void *thing)
{
    struct holding **place = tfind(&(struct holding){thing}, &holdings.tree, compare);

    return place ? *place : NULL;
}

void vb_hold(const void *thing, const char *noun, const char *releasing_call)
{
    struct holding *made = vb_holdings_are_kept() && !own_work ? malloc(sizeof(*made)) : NULL;

    if (!made)
        return;
    *made = (struct holding){thing, noun, releasing_call, vb_caller()};
    lock_holdings();
    if (!find(thing) && tsearch(made, &holdings.tree, compare))
        vb_list_append(&holdings.all, &made->node);
    else
        free(made);
    pthread_mutex_unlock(&holdings.mutex);
}

static void end(const void *thing, bool is_released)
{
    if (!vb_holdings_are_kept())
        return;
    lock_holdings();

    struct holding *holding = find(thing);

    if (holding)
        tdelete(holding, &holdings.tree, compare);
    if (holding && is_released) {
        vb_list_remove(&holdings.all, &holding->node);
        free(holding);
    }
    pthread_mutex_unlock(&holdings.mutex);
}

void vb_let_go(const void *thing)
{
    end(thing, true);
}

void vb_let_leak(const void *thing)
{
    end(thing, false);
}

struct vb_caller *vb_holder_of(const void *thing)
{
    lock_holdings();

    const struct holding *holding = find(thing);
    struct vb_caller *holder = holding ? holding->holder : NULL;

    pthread_mutex_unlock(&holdings.mutex);
    return holder;
}

static struct holding *holding_of(struct vb_node *node)
{
    return vb_container_of(node, struct holding, node);
}

/* Things of one kind from one place. */
struct group {
    const struct holding *first;
    unsigned count;
};

/* Returns false if there is no room for its group. */
static bool join_group(struct group groups[MOST_LINES], const struct holding *holding)
{
    for (struct group *group = groups; group < groups + MOST_LINES; group++) {
        if (!group->count)
            group->first = holding;
        if (group->first->noun == holding->noun && group->first->holder == holding->holder)
            return ++group->count;
    }
    return false;
}

void vb_holdings_report(void)
{
    struct group groups[MOST_LINES] = {0};
    unsigned others = 0;
    bool checks = vb_settings()->checks;

    if (!vb_mutex_lock_at_exit(&holdings.mutex))
        return;
    vb_list_each (node, &holdings.all) {
        vb_run_note_leftover(holding_of(node)->noun);
        if (!checks || !vb_rule_binds(VB_RULE_LEFTOVER, holding_of(node)->holder))
            continue;
        vb_finding_note(VB_RULE_LEFTOVER, holding_of(node)->holder);
        others += !join_group(groups, holding_of(node));
    }
    for (const struct group *group = groups; group < groups + MOST_LINES; group++) {
        if (group->count)
            vb_report_bug("%u %s%s left over at exit, with no %s: %s came from %s", group->count,
                          group->first->noun, group->count == 1 ? " was" : "s were",
                          group->first->releasing_call, group->count == 1 ? "it" : "they",
                          vb_caller_text(group->first->holder));
    }
    if (others)
        vb_report_bug("%u more object%s left over at exit", others,
                      others == 1 ? " was" : "s were");
    pthread_mutex_unlock(&holdings.mutex);
}
