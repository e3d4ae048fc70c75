/* The forks that run no handlers. Their children would share adopted pages with the parent. */
#include <errno.h>
#include <sched.h>
#include <stdarg.h>

#include "loader/hooks/hooks.h"
#include "loader/interpose.h"

/* The two sides tell each other through descriptors that they must not have in common. */
bool vb_is_bare_fork(unsigned long flags)
{
    return !(flags & (CLONE_VM | CLONE_FILES)) && vb_hooks_apply();
}

long vb_after_bare_fork(long child)
{
    int saved_errno = errno;

    if (child == 0)
        vb_pages_after_fork_in_child();
    else
        vb_pages_after_fork_in_parent();
    errno = saved_errno;
    return child;
}

DEFINE(pid_t, _Fork, void)
{
    if (!vb_is_bare_fork(0))
        return NEXT(_Fork)();
    vb_pages_before_fork();
    return (pid_t)vb_after_bare_fork(NEXT(_Fork)());
}

struct start {
    int (*function)(void *argument);
    void *argument;
};

static int start_child(void *argument)
{
    struct start start = *(const struct start *)argument;

    vb_after_bare_fork(0);
    return start.function(start.argument);
}

DEFINE(int, clone, int (*function)(void *), void *stack, int flags, void *argument, ...)
{
    va_list list;

    va_start(list, argument);

    void *parent_id = va_arg(list, void *);
    void *tls = va_arg(list, void *);
    void *child_id = va_arg(list, void *);

    va_end(list);
    if (!function || (flags & CLONE_SETTLS) || !vb_is_bare_fork((unsigned)flags))
        return NEXT(clone)(function, stack, flags, argument, parent_id, tls, child_id);
    vb_pages_before_fork();
    return (int)vb_after_bare_fork(NEXT(clone)(
        start_child, stack, flags, &(struct start){function, argument}, parent_id, tls, child_id));
}
