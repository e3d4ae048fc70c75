#include "memory/pages/children.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "memory/heap.h"
#include "memory/hooks.h"
#include "memory/pages/adoption.h"
#include "memory/pages/files.h"
#include "memory/pages/freeze.h"
#include "memory/pages/lock.h"
#include "memory/pages/sys.h"
#include "memory/pages/umem.h"
#include "memory/sleepers.h"
#include "memory/unlocked.h"

/* Each costs two moves at every fork. The others take slower routes from the first fork on. */
#define MOST_RESHARED 256
#define EXIT_CANNOT_START 127

enum side {
    PARENT,
    CHILD
};

static struct handover {
    /* The child speaks when it has its copy. They are made early: a fork cannot be refused. */
    int ends[2];
    bool under_way;
    uint64_t signal_mask;
    struct vb_mapping withheld_stack;
    /* Where the adopted pages are, if /proc cannot tell the child. It ends with an empty one. */
    struct vb_mapping *list;
    size_t list_size;
} handover = {.ends = {-1, -1}};

/* A signal handler is forking in the middle of this thread's own work on pages. */
static VB_THREAD_LOCAL bool interrupts_work;

static void close_end(enum side end)
{
    vb_fd_close(handover.ends[end]);
    handover.ends[end] = -1;
}

static void open_ends(void)
{
    if (vb_fd_is_ours(handover.ends[PARENT]) && vb_fd_is_ours(handover.ends[CHILD]))
        return;
    close_end(PARENT);
    close_end(CHILD);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, handover.ends) != 0)
        handover.ends[PARENT] = handover.ends[CHILD] = -1;
    for (enum side end = PARENT; end <= CHILD; end++) {
        handover.ends[end] = vb_fd_lift(handover.ends[end]);
        vb_fd_tag(handover.ends[end]);
    }
}

/* A process with no region on adopted pages keeps no descriptors for them. */
void vb_pages_settle_descriptors(void)
{
    if (vb_ledger_has_holds()) {
        open_ends();
        return;
    }
    close_end(PARENT);
    close_end(CHILD);
    vb_freeze_close_descriptor();
}

/* The mapping of an arena that the caller's stack is in, or an empty one. */
static struct vb_mapping find_stack(void)
{
    struct vb_mapping stack;
    struct vb_maps maps;
    bool found = vb_maps_open(&maps) == 0 &&
                 vb_maps_find(&maps, (uintptr_t)__builtin_frame_address(0), &stack) == 0 &&
                 stack.backing == VB_BACKING_ARENA;

    vb_maps_close(&maps);
    return found ? stack : (struct vb_mapping){0};
}

/*
 * A child copies its pages only after the fork. That is too late for the stack that it runs on. It
 * is also too late for malloc's headers, since glibc lets the parent's other threads at them by
 * then.
 */
static void take_back_what_cannot_wait(void)
{
    struct vb_mapping stack = find_stack();
    bool has_threads = vb_thread_count() != 1;

    vb_umems_pick(stack.start, stack.end);
    vb_intervals_each (found, &vb_adopted, 0, has_threads ? UINT64_MAX : 0) {
        if (vb_adoption_owning(vb_extent_of(found)->owner)->in_heap)
            vb_umems_pick(found->start, found->end);
    }
    vb_umems_unshare();
    vb_adoptions_sweep();
}

/* A thread or a coroutine may have been given registered memory as its stack. */
static void hand_over_stack(void)
{
    struct vb_mapping stack = find_stack();
    struct vb_adoption *adoption = vb_adoption_of(&stack);

    if (adoption && !stack.shared) {
        adoption->inherited = true;
    } else if (adoption) {
        vb_explain("the child of fork() will crash: its stack is registered memory at 0x%" PRIxPTR
                   ", which could not be made private again",
                   stack.start);
        vb_sys_madvise(stack.start, vb_mapping_length(&stack), MADV_DONTFORK);
        handover.withheld_stack = stack;
    }
}

static size_t count_adopted(struct vb_walk walk, struct vb_mapping *list)
{
    struct vb_mapping part;
    size_t count = 0;

    while (vb_walk_next(&walk, &part)) {
        if (part.backing != VB_BACKING_ARENA)
            continue;
        if (list)
            list[count] = (struct vb_mapping){part.start, part.end, part.protection};
        count++;
    }
    return count;
}

/* As after chroot(2). The child cannot go by the extents, because it lacks their heap. */
static void list_adopted_if_blind(void)
{
    struct vb_walk walk;

    vb_walk_begin(&walk, &vb_adopted, 0, UINTPTR_MAX);
    if (walk.is_blind) {
        handover.list_size = (count_adopted(walk, NULL) + 1) * sizeof(*handover.list);
        handover.list = vb_map_unlocked(handover.list_size, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        count_adopted(walk, handover.list);
    }
    vb_walk_end(&walk);
}

static void drop_list(void)
{
    if (handover.list)
        vb_sys_munmap((uintptr_t)handover.list, handover.list_size);
    handover.list = NULL;
}

void vb_pages_before_fork(void)
{
    interrupts_work = vb_hooks_bypassed;
    if (!interrupts_work) {
        vb_pages_lock();
        vb_pages_set_forking(true);
        if (vb_adoptions_exist())
            take_back_what_cannot_wait();
    }
    handover.under_way = vb_adoptions_exist();
    if (!handover.under_way)
        return;
    /* A handler on either side would write to pages that the two still share. */
    handover.signal_mask = vb_swap_signal_mask(UINT64_MAX);
    handover.withheld_stack = (struct vb_mapping){0};
    if (!interrupts_work) {
        hand_over_stack();
        list_adopted_if_blind();
    }
    open_ends();
    if (handover.ends[PARENT] < 0)
        vb_explain("fork() cannot wait while the child copies registered memory: socketpair: %m");
}

void vb_pages_after_fork_in_parent(void)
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
        drop_list();
        vb_swap_signal_mask(handover.signal_mask);
    }
    if (interrupts_work)
        return;
    vb_umems_reshare(MOST_RESHARED);
    vb_pages_settle_descriptors();
    vb_pages_set_forking(false);
    vb_pages_unlock();
}

/* The child lacks the pages that have MADV_DONTFORK. */
static uintptr_t end_of_inherited(uintptr_t start, uintptr_t end)
{
    if (vb_sys_is_mapped(start, vb_page_size()) && vb_sys_is_mapped(start, end - start))
        return end;
    while (vb_sys_is_mapped(start, vb_page_size()))
        start += vb_page_size();
    return start;
}

static bool copy_listed_pages(void)
{
    for (const struct vb_mapping *listed = handover.list; listed->end; listed++) {
        for (struct vb_mapping part = *listed; part.start < listed->end;
             part.start = part.end + vb_page_size()) {
            part.end = end_of_inherited(part.start, listed->end);
            if (part.start < part.end && !vb_move_to_copy(&part))
                return false;
        }
    }
    return true;
}

/* Leftovers too, since the parent will use their offsets again. Its other mappings are not here. */
static bool copy_adopted_pages(void)
{
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    struct vb_maps maps;
    struct vb_mapping mapping = {0};
    int error = vb_maps_open(&maps);

    if (error)
        return handover.list && copy_listed_pages();
    while (!error && (error = vb_maps_find(&maps, mapping.end, &mapping)) == 0) {
        if (mapping.backing == VB_BACKING_ARENA &&
            frame - mapping.start >= vb_mapping_length(&mapping) && !vb_move_to_copy(&mapping))
            error = ENOMEM;
    }
    vb_maps_close(&maps);
    return error == ENOENT;
}

void vb_pages_after_fork_in_child(void)
{
    if (handover.under_way) {
        /* Not close_end(): nothing but the stack may be written yet. It frees a descriptor. */
        vb_sys_close(handover.ends[PARENT]);
        if (!copy_adopted_pages()) {
            vb_print("the child of fork() has to exit: it cannot copy its parent's registered "
                     "pages, for want of memory or of /proc");
            _exit(EXIT_CANNOT_START);
        }
        handover.ends[PARENT] = -1;
        drop_list();
        syscall(SYS_sendto, handover.ends[CHILD], "", 1L, MSG_NOSIGNAL, NULL, 0);
        vb_swap_signal_mask(handover.signal_mask);
    }
    vb_extents_forget();
    vb_umems_forget();
    vb_adoptions_forget();
    vb_files_forget();
    vb_heap_forget();
    vb_sleepers_forget();
    vb_pages_settle_descriptors();
    vb_pages_forget_lock();
}

/* Not at the first move, which a fork that was already under way would copy half done. */
__attribute__((constructor)) static void prepare_for_forks(void)
{
    static const struct vb_fork_hooks hooks = {vb_pages_before_fork, vb_pages_after_fork_in_parent,
                                               vb_pages_after_fork_in_child};

    vb_fork_set_hooks(VB_FORK_PAGES, &hooks);
}
