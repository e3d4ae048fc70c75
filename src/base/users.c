#include "base/users.h"

#include <errno.h>
#include <pthread.h>

#include "base/fork.h"
#include "base/hooks.h"

static struct users {
    pthread_mutex_t mutex; /* for the first to come, and the last to go */
    _Atomic uint32_t count;
} users;

static struct vb_hooks steps[VB_STOP_STEP_COUNT];

static void forget_users(void)
{
    users = (struct users){0};
}

static bool add_if_above(uint32_t least, int change)
{
    uint32_t count = users.count;

    while (count > least &&
           !atomic_compare_exchange_weak(&users.count, &count, count + (uint32_t)change))
        continue;
    return count > least;
}

void vb_core_hold(void)
{
    if (add_if_above(0, 1))
        return;
    vb_on_fork(forget_users);
    pthread_mutex_lock(&users.mutex);
    users.count++;
    pthread_mutex_unlock(&users.mutex);
}

bool vb_core_try_to_hold(void)
{
    return add_if_above(0, 1);
}

static void stop_core(void)
{
    int saved_errno = errno;
    int cancelling;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    for (unsigned step = 0; step < VB_STOP_STEP_COUNT; step++)
        vb_hooks_run(&steps[step]);
    pthread_setcancelstate(cancelling, NULL);
    errno = saved_errno;
}

void vb_core_release(void)
{
    if (add_if_above(1, -1))
        return;
    pthread_mutex_lock(&users.mutex);
    if (--users.count == 0)
        stop_core();
    pthread_mutex_unlock(&users.mutex);
}

void vb_core_release_later(void)
{
    users.count--;
}

void vb_on_stop(enum vb_stop_step step, void (*stop)(void))
{
    vb_hooks_add(&steps[step], stop);
}
