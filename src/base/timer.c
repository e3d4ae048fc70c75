#include "base/timer.h"

#include <errno.h>
#include <pthread.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"

#define LENGTHS 48

static struct timers {
    pthread_mutex_t mutex;
    /* Soonest first. Timers of about one length share a list, so a new one belongs near its end. */
    struct vb_list running[LENGTHS];
    _Atomic uint64_t alarm; /* when the descriptor goes off, or 0 */
    _Atomic int fd;
} timers = {.fd = -1};

static struct vb_timer *timer_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_timer, node);
}

static void forget_timers(void)
{
    timers = (struct timers){.fd = -1};
}

__attribute__((constructor)) static void register_fork_hook(void)
{
    vb_on_fork(forget_timers);
}

/* Also makes the descriptor unreadable. Holds the mutex. */
static void set_alarm(uint64_t deadline)
{
    struct itimerspec when = {.it_value = vb_timespec(deadline)};

    timers.alarm = deadline;
    if (timers.fd >= 0)
        timerfd_settime(timers.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void stop(struct vb_timer *timer)
{
    vb_list_remove(&timers.running[timer->list], &timer->node);
}

void vb_timer_start(struct vb_timer *timer, uint64_t nanoseconds)
{
    pthread_mutex_lock(&timers.mutex);
    stop(timer);
    timer->deadline = vb_now() + nanoseconds;
    timer->list = (uint8_t)VB_MIN(vb_log2_ceil(nanoseconds), LENGTHS - 1);

    struct vb_node *previous = timers.running[timer->list].last;

    while (previous && timer_of(previous)->deadline > timer->deadline)
        previous = previous->previous;
    vb_list_insert_after(&timers.running[timer->list], previous, &timer->node);
    if (timers.alarm == 0 || timer->deadline < timers.alarm)
        set_alarm(timer->deadline);
    pthread_mutex_unlock(&timers.mutex);
}

/* The alarm stays set: one idle wake-up is cheaper than a system call for each cancel. */
void vb_timer_cancel(struct vb_timer *timer)
{
    pthread_mutex_lock(&timers.mutex);
    stop(timer);
    pthread_mutex_unlock(&timers.mutex);
}

static struct vb_timer *soonest(void)
{
    struct vb_timer *found = NULL;

    for (const struct vb_list *list = timers.running; list < timers.running + LENGTHS; list++) {
        if (list->first && (!found || timer_of(list->first)->deadline < found->deadline))
            found = timer_of(list->first);
    }
    return found;
}

int vb_timers_open(int *fd)
{
    *fd = vb_fd_make(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (*fd < 0)
        return errno;
    pthread_mutex_lock(&timers.mutex);
    timers.fd = *fd;
    set_alarm(soonest() ? soonest()->deadline : 0);
    pthread_mutex_unlock(&timers.mutex);
    return 0;
}

void vb_timers_close(void)
{
    pthread_mutex_lock(&timers.mutex);
    vb_fd_close(atomic_exchange(&timers.fd, -1));
    pthread_mutex_unlock(&timers.mutex);
}

bool vb_timers_ring(void)
{
    struct itimerspec at_once = {.it_value.tv_nsec = 1};
    int fd = timers.fd;

    return vb_fd_is_ours(fd) && timerfd_settime(fd, TFD_TIMER_ABSTIME, &at_once, NULL) == 0;
}

static struct vb_timer *take_expired(uint64_t now)
{
    pthread_mutex_lock(&timers.mutex);

    struct vb_timer *timer = soonest();

    if (timer && timer->deadline <= now) {
        stop(timer);
    } else {
        set_alarm(timer ? timer->deadline : 0);
        timer = NULL;
    }
    pthread_mutex_unlock(&timers.mutex);
    return timer;
}

bool vb_timers_are_due(void)
{
    uint64_t alarm = vb_load_relaxed(&timers.alarm);

    return alarm && alarm <= vb_now();
}

void vb_timers_run(void)
{
    uint64_t now = vb_now();

    for (struct vb_timer *timer; (timer = take_expired(now));)
        timer->expire(timer);
}
