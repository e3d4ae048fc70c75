#include "base/fork.h"

#include <errno.h>
#include <pthread.h>

#include "base/barrier.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/hooks.h"
#include "base/report.h"

/*
 * A fork and an exclusion wait for each other no longer than this. They would otherwise deadlock if
 * a handler that is older than ours wanted a mutex of the excluding thread.
 */
#define PATIENCE (250 * VB_MILLISECOND)

uint32_t vb_epoch;

static _Atomic(const struct vb_fork_hooks *) pages;
static struct vb_hooks forgetters;

static struct {
    _Atomic uint32_t exclusions;
    _Atomic uint32_t forks;
    _Atomic uint64_t fork_began;
} turns;

/* Of this thread's exclusions and forks, which never wait for each other. */
static VB_THREAD_LOCAL unsigned depth;

void vb_forks_exclude(void)
{
    unsigned round = 0;

    if (depth++)
        return;
    for (turns.exclusions++; turns.forks && vb_now() < turns.fork_began + PATIENCE;
         turns.exclusions++) {
        turns.exclusions--;
        vb_back_off(&round);
    }
}

void vb_forks_admit(void)
{
    if (--depth == 0)
        turns.exclusions--;
}

static void await_turn(void)
{
    uint64_t start = vb_now();
    unsigned round = 0;

    if (!turns.forks)
        turns.fork_began = start;
    turns.forks++;
    /* A signal handler may fork in the middle of its thread's exclusion. */
    if (depth++)
        return;
    while (turns.exclusions && vb_now() < start + PATIENCE)
        vb_back_off(&round);
}

/* A stage that gets its hooks in the middle of a fork has not been prepared, so it is not resumed.
 */
static VB_THREAD_LOCAL const struct vb_fork_hooks *prepared;

static void prepare(void)
{
    int saved_errno = errno;

    prepared = vb_load_acquire(&pages);
    if (prepared)
        prepared->prepare();
    await_turn();
    errno = saved_errno;
}

static void resume_parent(void)
{
    int saved_errno = errno;

    turns.forks--;
    depth--;
    if (prepared)
        prepared->parent();
    errno = saved_errno;
}

static void resume_child(void)
{
    int saved_errno = errno;

    /* First, or the parent's names and connections would stay for as long as pages are copied. */
    vb_fds_close_inherited();
    if (prepared)
        prepared->child();
    vb_fds_forget();
    vb_hooks_run(&forgetters);
    turns.forks = 0;
    turns.exclusions = --depth != 0;
    vb_epoch++;
    errno = saved_errno;
}

__attribute__((constructor)) void vb_fork_install(void)
{
    static atomic_bool is_installed;

    if (!atomic_exchange(&is_installed, true))
        pthread_atfork(prepare, resume_parent, resume_child);
}

void vb_on_fork(void (*forget)(void))
{
    vb_hooks_add(&forgetters, forget);
}

void vb_fork_set_hooks(enum vb_fork_stage stage, const struct vb_fork_hooks *hooks)
{
    vb_store_release(&pages, hooks);
}

uint32_t vb_current_epoch(void)
{
    return vb_epoch;
}

int vb_refuse_inherited(const char *call)
{
    return vb_refuse(EIO,
                     "%s was refused: its object was made before fork() and belongs to the parent "
                     "process, so the child has to make its own",
                     call);
}
