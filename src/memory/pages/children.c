#include "memory/pages/children.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/socket.h>

#include "base/fork.h"
#include "memory/pages/adoption.h"
#include "memory/pages/files.h"
#include "memory/pages/freeze.h"
#include "memory/pages/move.h"
#include "memory/pages/sys.h"

#define EXIT_CANNOT_START 127

enum side {
    PARENT,
    CHILD
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool kept_from_children;

static struct handover {
    /* The child speaks when it has its copy. They are made early: a fork cannot be refused. */
    int ends[2];
    bool under_way;
    uint64_t signal_mask;
    struct vb_mapping withheld_stack;
} handover = {.ends = {-1, -1}};

static void close_end(enum side end)
{
    vb_sys_close(handover.ends[end]);
    handover.ends[end] = -1;
}

/* A process with no adopted pages keeps no descriptors for them. */
static void settle_descriptors(void)
{
    if (!vb_adoptions_exist()) {
        close_end(PARENT);
        close_end(CHILD);
        vb_freeze_close_descriptor();
    } else if (handover.ends[PARENT] < 0 &&
               socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, handover.ends) != 0) {
        handover.ends[PARENT] = handover.ends[CHILD] = -1;
    }
}

/* A thread or a coroutine may have been given registered memory as its stack. */
static void withhold_adopted_stack(void)
{
    struct vb_mapping *stack = &handover.withheld_stack;
    struct vb_maps maps;

    if (vb_maps_open(&maps) != 0 ||
        vb_maps_find(&maps, (uintptr_t)__builtin_frame_address(0), stack) != 0 ||
        !vb_is_adopted(stack) || vb_pages_are_kept_from_children()) {
        *stack = (struct vb_mapping){0};
    } else {
        vb_explain("the child of fork() will crash: its stack is registered memory at 0x%" PRIxPTR
                   ", which it cannot share with its parent",
                   stack->start);
        vb_sys_madvise(stack->start, vb_mapping_length(stack), MADV_DONTFORK);
    }
    vb_maps_close(&maps);
}

static void prepare(void)
{
    pthread_mutex_lock(&mutex);
    handover.under_way = vb_adoptions_exist();
    if (!handover.under_way)
        return;
    /* A handler on either side would write to pages that the two still share. */
    handover.signal_mask = vb_swap_signal_mask(UINT64_MAX);
    withhold_adopted_stack();
    settle_descriptors();
    if (handover.ends[PARENT] < 0)
        vb_explain("fork() cannot wait while the child copies registered memory: socketpair: %m");
}

static void resume_parent(void)
{
    const struct vb_mapping *stack = &handover.withheld_stack;
    char byte;

    if (handover.under_way) {
        /* The read also ends if the child dies, or was never made. */
        vb_sys_close(handover.ends[CHILD]); /* not close_end(): the child may yet read this page */
        while (syscall(SYS_read, handover.ends[PARENT], &byte, 1L) < 0 && errno == EINTR)
            continue;
        handover.ends[CHILD] = -1;
        close_end(PARENT);
        vb_sys_madvise(stack->start, vb_mapping_length(stack), MADV_DOFORK);
        vb_swap_signal_mask(handover.signal_mask);
    }
    vb_pages_unlock();
}

/* Every other mapping of the arena was kept out of the child. */
static bool copy_adopted_pages(void)
{
    struct vb_maps maps;
    struct vb_mapping mapping = {0};
    int error = vb_maps_open(&maps);

    if (error)
        return false;
    while (!error && (error = vb_maps_find(&maps, mapping.end, &mapping)) == 0) {
        if (mapping.shared && vb_maps_arena(&mapping) &&
            !(vb_arena_is_still_open() && vb_move_to_copy(&mapping)))
            error = ENOMEM;
    }
    vb_maps_close(&maps);
    return error == ENOENT;
}

static void resume_child(void)
{
    if (handover.under_way) {
        /* Not close_end(): nothing but the stack may be written yet. It frees a descriptor. */
        vb_sys_close(handover.ends[PARENT]);
        if (!copy_adopted_pages()) {
            vb_print("the child of fork() has to exit: it has no memory to copy its parent's "
                     "registered pages to, or the program has closed the device's descriptors");
            _exit(EXIT_CANNOT_START);
        }
        handover.ends[PARENT] = -1;
        syscall(SYS_sendto, handover.ends[CHILD], "", 1L, MSG_NOSIGNAL, NULL, 0);
        close_end(CHILD);
        vb_swap_signal_mask(handover.signal_mask);
    }
    vb_adoptions_forget();
    vb_files_forget();
    vb_freeze_close_descriptor();
    pthread_mutex_unlock(&mutex);
}

/* Not at the first move, which a fork that was already under way would copy half done. */
__attribute__((constructor)) static void watch_forks(void)
{
    static const struct vb_fork_hooks hooks = {prepare, resume_parent, resume_child};

    vb_fork_watch(VB_FORK_PAGES, &hooks);
}

void vb_pages_lock(void)
{
    pthread_mutex_lock(&mutex);
}

void vb_pages_unlock(void)
{
    settle_descriptors();
    pthread_mutex_unlock(&mutex);
}

static void hide_adopted_pages(void)
{
    struct vb_maps maps;
    struct vb_mapping mapping = {0};
    int error = vb_maps_open(&maps);

    while (!error && (error = vb_maps_find(&maps, mapping.end, &mapping)) == 0) {
        if (vb_is_adopted(&mapping))
            vb_sys_madvise(mapping.start, vb_mapping_length(&mapping), MADV_DONTFORK);
    }
    vb_maps_close(&maps);
}

void vb_pages_keep_from_children(void)
{
    vb_pages_lock();
    if (vb_adoptions_exist())
        hide_adopted_pages();
    vb_store_relaxed(&kept_from_children, true);
    vb_pages_unlock();
}

bool vb_pages_are_kept_from_children(void)
{
    return vb_load_relaxed(&kept_from_children);
}
