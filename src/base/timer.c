#include "base/timer.h"

#include <errno.h>
#include <pthread.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"

static struct timers {
    pthread_mutex_t mutex;
    struct vb_list running; /* soonest first */
    uint64_t alarm;         /* when the descriptor goes off, or 0 */
    int fd;
} timers = {.fd = -1};

static struct vb_timer *timer_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_timer, node);
}

void vb_timers_close(void)
{
    if (timers.fd >= 0)
        close(timers.fd);
    timers.fd = -1;
}

static void forget_timers(void)
{
    timers = (struct timers){.fd = -1};
}

int vb_timers_open(int *fd)
{
    static const struct vb_fork_hooks hooks = {.child = forget_timers};

    vb_fork_watch(VB_FORK_TIMERS, &hooks);
    timers.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (timers.fd < 0)
        return errno;
    *fd = timers.fd;
    return 0;
}

/* Also makes the descriptor unreadable. Holds the mutex. */
static void set_alarm(uint64_t deadline)
{
    struct itimerspec when = {.it_value = vb_timespec(deadline)};

    timers.alarm = deadline;
    timerfd_settime(timers.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void vb_timer_start(struct vb_timer *timer, uint64_t nanoseconds)
{
    pthread_mutex_lock(&timers.mutex);
    vb_list_remove(&timers.running, &timer->node);
    timer->deadline = vb_now() + nanoseconds;

    /* Timers tend to have equal lengths, so the place is near the end. */
    struct vb_node *previous = timers.running.last;

    while (previous && timer_of(previous)->deadline > timer->deadline)
        previous = previous->previous;
    vb_list_insert_after(&timers.running, previous, &timer->node);
    if (timers.alarm == 0 || timer->deadline < timers.alarm)
        set_alarm(timer->deadline);
    pthread_mutex_unlock(&timers.mutex);
}

/* The alarm stays set: one idle wake-up is cheaper than a system call for each cancel. */
void vb_timer_cancel(struct vb_timer *timer)
{
    pthread_mutex_lock(&timers.mutex);
    vb_list_remove(&timers.running, &timer->node);
    pthread_mutex_unlock(&timers.mutex);
}

static struct vb_timer *take_expired(uint64_t now)
{
    pthread_mutex_lock(&timers.mutex);

    struct vb_timer *timer = timers.running.first ? timer_of(timers.running.first) : NULL;

    if (timer && timer->deadline <= now) {
        vb_list_remove(&timers.running, &timer->node);
    } else {
        set_alarm(timer ? timer->deadline : 0);
        timer = NULL;
    }
    pthread_mutex_unlock(&timers.mutex);
    return timer;
}

void vb_timers_run(void)
{
    uint64_t now = vb_now();

    for (struct vb_timer *timer; (timer = take_expired(now));)
        timer->expire(timer);
}
