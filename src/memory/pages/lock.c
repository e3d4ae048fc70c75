/* A ticket lock on a futex. */
#include "memory/pages/lock.h"

#include <limits.h>
#include <linux/futex.h>

#include "memory/hooks.h"
#include "memory/pages/sys.h"

VB_THREAD_LOCAL unsigned vb_hooks_bypassed;

static struct lock {
    _Atomic uint32_t next;
    _Atomic uint32_t serving;
    bool forking;
} lock;

void vb_pages_lock(void)
{
    vb_hooks_bypassed++;

    uint32_t ticket = lock.next++;

    for (uint32_t serving; (serving = lock.serving) != ticket;)
        syscall(SYS_futex, &lock.serving, FUTEX_WAIT_PRIVATE, serving, NULL);
}

void vb_pages_unlock(void)
{
    uint32_t serving = ++lock.serving;

    if (serving != lock.next)
        syscall(SYS_futex, &lock.serving, FUTEX_WAKE_PRIVATE, INT_MAX);
    vb_hooks_bypassed--;
}

static bool is_wanted(void)
{
    return lock.next - lock.serving > 1;
}

bool vb_pages_are_urgent(void)
{
    return lock.forking || is_wanted();
}

void vb_pages_yield(void)
{
    if (lock.forking || !is_wanted())
        return;
    vb_pages_unlock();
    vb_pages_lock();
}

void vb_pages_set_forking(bool forking)
{
    lock.forking = forking;
}

void vb_pages_forget_lock(void)
{
    lock = (struct lock){0};
    vb_hooks_bypassed = 0;
}
