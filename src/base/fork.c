#include "base/fork.h"

#include <errno.h>
#include <pthread.h>

#include "base/report.h"
#include "base/system.h"

uint32_t vb_epoch;

static _Atomic(const struct vb_fork_hooks *) stages[VB_FORK_STAGE_COUNT];
/* A stage that registers in the middle of a fork has not been prepared, so it is not resumed. */
static VB_THREAD_LOCAL uint64_t prepared_stages;

/* Up to the kernel's usual ceiling on descriptors. Untouched pages cost nothing. */
static uint64_t closed_in_children[(1 << 20) / 64];
static size_t words_used;

void vb_close_in_children(int fd, bool closed)
{
    size_t word = (size_t)fd / 64;
    uint64_t bit = UINT64_C(1) << fd % 64;

    if (word >= VB_COUNT(closed_in_children))
        return;
    closed_in_children[word] =
        closed ? closed_in_children[word] | bit : closed_in_children[word] & ~bit;
    words_used = VB_MAX(words_used, word + 1);
}

static void close_descriptors(void)
{
    for (size_t word = 0; word < words_used; word++) {
        for (uint64_t *bits = &closed_in_children[word]; *bits; *bits &= *bits - 1)
            vb_close((int)word * 64 + __builtin_ctzll(*bits));
    }
}

static void prepare(void)
{
    prepared_stages = 0;
    for (unsigned stage = 0; stage < VB_FORK_STAGE_COUNT; stage++) {
        const struct vb_fork_hooks *hooks = vb_load_acquire(&stages[stage]);

        if (hooks && hooks->prepare) {
            hooks->prepare();
            prepared_stages |= UINT64_C(1) << stage;
        }
    }
}

static void resume(bool in_child)
{
    int saved_errno = errno;

    for (unsigned stage = 0; stage < VB_FORK_STAGE_COUNT; stage++) {
        const struct vb_fork_hooks *hooks = vb_load_acquire(&stages[stage]);

        if (!hooks || (hooks->prepare && !(prepared_stages & UINT64_C(1) << stage)))
            continue;

        void (*hook)(void) = in_child ? hooks->child : hooks->parent;

        if (hook)
            hook();
    }
    errno = saved_errno;
}

static void resume_parent(void)
{
    resume(false);
}

static void resume_child(void)
{
    resume(true);
    close_descriptors();
    vb_epoch++;
}

/* At load time, so that in the child our hooks run before those of the program. */
__attribute__((constructor)) static void install(void)
{
    pthread_atfork(prepare, resume_parent, resume_child);
}

void vb_fork_watch(enum vb_fork_stage stage, const struct vb_fork_hooks *hooks)
{
    vb_store_release(&stages[stage], hooks);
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
