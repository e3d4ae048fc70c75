/*
 * Who acts on frames: a polling thread if there is one, and otherwise the service thread.
 *
 * While threads poll and frames flow, the service thread only naps, and peers do not ring for it. A
 * peer whose frame is not taken within microseconds rings all the same. With no poller it spins for
 * as long as that has lately paid, and then sleeps until it is rung.
 */
#include <errno.h>
#include <sched.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/hooks.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/thread.h"
#include "base/timer.h"
#include "base/users.h"
#include "link/service/service.h"
#include "link/shm/shm.h"
#include "link/source.h"
#include "link/tcp/tcp.h"
#include "memory/guard.h"
#include "memory/pages.h"

#define NAP_MILLISECONDS 1
/* Each waking can cost a poller tens of microseconds, so naps grow while they prove needless. */
#define LONGEST_NAP_MILLISECONDS 4
#define SHORTEST_SPIN (3 * VB_MICROSECOND)
#define LONGEST_SPIN (50 * VB_MICROSECOND)
/* Sockets and timers wait for no longer than this while frames keep coming. */
#define SPIN_TURN (500 * VB_MICROSECOND)
#define SHORT_SLICE (100 * VB_MICROSECOND)

#define POLLS_TO_NUDGE 64
#define POLLS_TO_YIELD 1024

static struct progress {
    _Atomic int thread_id;
    _Atomic pid_t pid; /* of the process that has the thread: a child of vfork shares this memory */
    pthread_t thread;
    atomic_bool is_ready;
    atomic_bool is_stopping;
    atomic_bool napping;
    atomic_bool is_punctual;
    /* Since the service thread last looked: */
    atomic_bool polled;
    atomic_bool flowed;
    atomic_bool handed_over;

    _Atomic(const struct vb_engine *) engine;
    bool deferred; /* the last look at the links left a frame for later */
    struct vb_descriptor timers;
    struct vb_timer alarm;
    uint32_t sleeps;
    int nap;
    uint64_t spin;
} progress;

static struct vb_hooks beginners;

VB_INLINE bool links_are_active(void)
{
    return vb_shm_is_active() || vb_hot_count(&vb_hot_streams) ||
           vb_load_relaxed(&vb_source_is_hot) || vb_load_relaxed(&progress.engine);
}

/* Holds the lock. Acts on a batch from each link that has frames, and returns whether any had. */
VB_INLINE bool receive_batches(enum vb_reader reader)
{
    progress.deferred = false;

    unsigned count = vb_shm_receive(&progress.deferred);

    if (vb_unlikely(vb_hot_count(&vb_hot_streams)))
        count += vb_streams_receive(reader, &progress.deferred);
    if (vb_unlikely(vb_load_relaxed(&vb_source_is_hot)))
        count += vb_source_receive(reader == VB_POLLER);

    /* Last, since the frames may have made completions for it. */
    const struct vb_engine *engine = vb_load_relaxed(&progress.engine);

    if (vb_unlikely(engine))
        count += engine->poll();
    return count != 0;
}

/* As receive_batches(), and lets the service thread know that frames are flowing. */
VB_INLINE bool receive(enum vb_reader reader)
{
    if (!receive_batches(reader))
        return false;
    vb_store_relaxed(&progress.flowed, true);
    return true;
}

static VB_NOINLINE bool receive_as_poller(void)
{
    if (!vb_load_relaxed(&progress.polled))
        vb_store_relaxed(&progress.polled, true);
    if (!vb_progress_trylock())
        return false;

    bool flowed = receive(VB_POLLER);

    vb_progress_unlock();
    return flowed;
}

void vb_progress_be_punctual(bool is_punctual)
{
    progress.is_punctual = is_punctual;
}

static VB_NOINLINE void wait_politely(unsigned idle)
{
    if (vb_load_relaxed(&progress.is_punctual) && vb_timers_are_due() && vb_progress_trylock()) {
        vb_timers_run();
        vb_progress_unlock();
    }
    if (vb_shm_has_suspects() && vb_progress_trylock()) {
        vb_shm_nudge();
        vb_progress_unlock();
    }
    if (vb_streams_exist() && vb_progress_trylock()) {
        vb_streams_discover();
        vb_progress_unlock();
    }
    if (vb_load_relaxed(&vb_source_is_open) && !vb_load_relaxed(&vb_source_is_hot) &&
        vb_progress_trylock()) {
        vb_source_receive(true);
        vb_progress_unlock();
    }
    if (idle >= POLLS_TO_YIELD)
        sched_yield();
}

bool vb_progress_poll(unsigned idle)
{
    if (links_are_active() && receive_as_poller())
        return true;
    if (vb_likely(idle % POLLS_TO_NUDGE != POLLS_TO_NUDGE - 1))
        return false;
    /*
     * Look again afterwards. libfabric takes an empty poll for fresh news: it may go on to hear of
     * a disconnect and destroy the queue pair, with whatever completed while it was off the core.
     */
    wait_politely(idle);
    if (links_are_active())
        receive_as_poller();
    return true;
}

/* Holds the lock. Frames that came before it are the caller's to take. */
static void ask_to_be_rung(void)
{
    vb_store_relaxed(&vb_signals_of(vb_tables)->sleep, ++progress.sleeps | UINT32_C(1) << 31);
    vb_shm_rest();
    vb_streams_rest();
    vb_source_rest();
    if (progress.engine)
        progress.engine->rest();
    vb_fence(); /* pairs with the one in alert_peer() */
}

void vb_progress_catch_up(void)
{
    vb_progress_lock();
    receive_batches(VB_HELPER);
    vb_progress_unlock();
}

void vb_progress_hand_over(void)
{
    atomic_store(&progress.handed_over, true);
    if (!atomic_exchange(&progress.napping, false))
        return;
    vb_progress_lock();
    ask_to_be_rung();
    receive_batches(VB_HELPER);
    vb_progress_unlock();
}

void vb_progress_wake(void)
{
    vb_timer_start(&progress.alarm, 0);
}

void vb_progress_set_engine(const struct vb_engine *engine)
{
    progress.engine = engine;
}

void vb_progress_stand_in(void)
{
    vb_store_relaxed(&vb_signals_of(vb_tables)->sleep, 0);
}

void vb_progress_wake_from_timer(void)
{
    if (gettid() != vb_load_relaxed(&progress.thread_id))
        vb_progress_wake();
}

/* A poller that runs timers must not keep the service thread from waking. */
static void just_wake(struct vb_timer *alarm)
{
    vb_progress_wake_from_timer();
}

void vb_progress_stand_down(void)
{
    ask_to_be_rung();
    /* More may be waiting than one batch takes, and nobody will ring for those. */
    if (receive_batches(VB_HELPER) || progress.deferred)
        vb_timer_start(&progress.alarm, 0);
}

/* Returns whether frames are still coming. */
static bool spin(void)
{
    uint64_t start = vb_now();
    uint64_t last_frame = start;
    uint64_t now = start;

    while (now - last_frame < progress.spin) {
        bool flowed = false;

        if (now - start >= SPIN_TURN || vb_load_relaxed(&progress.polled))
            return true;
        if (vb_progress_trylock()) {
            flowed = receive(VB_HELPER);
            vb_progress_unlock();
        }
        now = vb_now();
        if (flowed) {
            last_frame = now;
            progress.spin = LONGEST_SPIN;
        }
    }
    /* This thread may be taking the core from the very thread that would send the next frame. */
    progress.spin = VB_MAX(progress.spin / 4, SHORTEST_SPIN);
    return false;
}

static int prepare_to_sleep(void)
{
    vb_progress_lock();
    ask_to_be_rung();

    bool flowed = receive(VB_HELPER);
    bool deferred = progress.deferred;

    vb_progress_unlock();
    if (flowed)
        return 0;
    return deferred ? NAP_MILLISECONDS : -1;
}

static bool try_to_nap(void)
{
    atomic_store(&progress.napping, true);
    if (!atomic_exchange(&progress.handed_over, false))
        return true;
    vb_store_relaxed(&progress.napping, false);
    return false;
}

/*
 * Finds out without the lock. A poller holds that most of the time, and to ask for it would stop
 * both threads until the scheduler has run each of them again.
 */
static bool pollers_keep_up(void)
{
    return vb_load_relaxed(&progress.napping) && vb_load_relaxed(&progress.flowed) &&
           atomic_exchange(&progress.polled, false) && atomic_exchange(&progress.flowed, false);
}

/* Returns how long to wait for descriptors before the next turn. */
static int take_turn(const struct vb_readiness *readiness)
{
    if (readiness->count == 0 && pollers_keep_up()) {
        progress.nap = VB_MIN(progress.nap + 1, LONGEST_NAP_MILLISECONDS);
        return progress.nap;
    }
    progress.nap = NAP_MILLISECONDS;
    vb_store_relaxed(&progress.napping, false);
    vb_store_relaxed(&vb_signals_of(vb_tables)->sleep, 0);
    vb_progress_lock();
    /* libc's setuid() signals every thread, which interrupts the wait. */
    if (readiness->count < 0)
        vb_claims_follow_user();
    vb_descriptors_dispatch(readiness);
    receive(VB_HELPER);

    bool flowed = atomic_exchange(&progress.flowed, false);

    vb_progress_unlock();
    if (atomic_exchange(&progress.polled, false)) {
        if (flowed && try_to_nap())
            return NAP_MILLISECONDS;
    } else if (flowed && spin()) {
        return 0;
    }
    return prepare_to_sleep();
}

/*
 * Has the kernel mark our presence when this thread dies. It takes no robust mutex, so its robust
 * list can be ours.
 */
static void register_robust_futex(int thread_id)
{
    static struct robust_list_head head;
    static struct robust_list entry = {&head.list};

    head.list.next = &entry;
    head.futex_offset = (long)((uintptr_t)&vb_presence()->life - (uintptr_t)&entry);
    vb_store_relaxed(&vb_presence()->life, (uint32_t)thread_id);
    syscall(SYS_set_robust_list, &head, sizeof(head));
}

/* From Linux 6.12 a short slice lets a thread that wakes get ahead of one that spins. */
static void ask_for_short_slices(void)
{
    struct {
        uint32_t size;
        uint32_t policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime;
        uint64_t deadline;
        uint64_t period;
    } attributes = {0};

    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime = SHORT_SLICE;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/* Returns how long to wait for descriptors, given how long it would otherwise. */
static int depart(int patience)
{
    vb_progress_lock();
    vb_departure_step(!progress.is_stopping);
    vb_progress_unlock();
    return patience ? NAP_MILLISECONDS : 0;
}

static void *serve(void *unused)
{
    struct vb_readiness readiness;
    int patience = 0;
    int self = gettid();

    pthread_setname_np(pthread_self(), "verbatim");
    ask_for_short_slices();
    vb_lock_decline_favours();
    register_robust_futex(self);
    vb_store_release(&progress.thread_id, self);
    while (vb_descriptors_wait(&readiness, patience)) {
        if (vb_load_relaxed(&progress.thread_id) != self)
            return NULL;
        patience = take_turn(&readiness);
        if (vb_departure_is_under_way())
            patience = depart(patience);
        if (progress.is_stopping && vb_departure_is_over()) {
            vb_store_relaxed(&vb_presence()->life, VB_LIFE_CLOSED);
            return NULL;
        }
    }
    vb_explain("the device has stopped, since the program closed its descriptors");
    return NULL;
}

static bool hold_writers(bool (*is_urgent)(void))
{
    vb_store_relaxed(&vb_presence()->moving, 1);
    if (vb_guards_wait(VB_TOKEN_COPY_ROUTE, 0, VB_MOVE_PATIENCE, "moving pages") &&
        vb_progress_lock_for_a_move(is_urgent))
        return true;
    vb_store_relaxed(&vb_presence()->moving, 0);
    return false;
}

static void release_writers(void)
{
    vb_progress_unlock();
    vb_store_release(&vb_presence()->moving, 0);
}

static int service_thread(void)
{
    return vb_load_relaxed(&progress.thread_id);
}

static void run_timers(struct vb_descriptor *unused)
{
    vb_timers_run();
}

static int create_thread(void)
{
    int error = vb_thread_start(&progress.thread, serve, NULL);

    if (error)
        return error;
    for (unsigned round = 0; !vb_load_acquire(&progress.thread_id);)
        vb_back_off(&round);
    progress.pid = getpid();
    return 0;
}

static void stop_thread(void)
{
    if (!progress.pid)
        return;
    vb_thread_retire();
    progress.is_stopping = true;
    vb_departure_ask();
    /* Nothing can wake a thread whose descriptors the program has closed. */
    if (vb_fd_is_ours(progress.timers.fd)) {
        vb_timer_start(&progress.alarm, 0);
        pthread_join(progress.thread, NULL);
    } else {
        pthread_detach(progress.thread);
    }
    progress.pid = 0;
}

static void close_connections(void)
{
    vb_pages_set_guard(NULL);
    vb_progress_lock();
    vb_descriptors_close();
    vb_timers_close();
    progress.timers.is_registered = false;
    vb_shm_close();
    vb_network_close();
    vb_claims_close();
    vb_departure_reset();
    progress.thread_id = 0;
    progress.is_ready = progress.is_stopping = progress.napping = false;
    vb_progress_unlock();
}

static int start(void)
{
    static const struct vb_move_guard guard = {hold_writers, release_writers, service_thread};
    int error = vb_tables_open();

    if (error)
        return error;
    vb_on_stop(VB_STOP_THREADS, stop_thread);
    vb_on_stop(VB_STOP_CONNECTIONS, close_connections);
    vb_barriers_prepare();
    vb_pages_set_guard(&guard);
    progress.spin = LONGEST_SPIN;
    progress.timers.ready = run_timers;
    progress.alarm.expire = just_wake;
    error = vb_descriptors_open();
    if (!error)
        error = vb_timers_open(&progress.timers.fd);
    if (!error)
        error = vb_descriptor_register(&progress.timers, false);
    if (!error)
        error = create_thread();
    if (!error) {
        vb_hooks_run(&beginners);
        return 0;
    }
    vb_descriptor_unregister(&progress.timers);
    vb_timers_close();
    vb_descriptors_close();
    errno = error;
    return vb_refuse(error, "the device's service thread could not be started: %m");
}

static int join_network(void)
{
    uint16_t seat;
    int error = vb_claim_seat(&seat);

    return error ? error : vb_network_start(seat);
}

void vb_progress_on_start(void (*begin)(void))
{
    vb_hooks_add(&beginners, begin);
}

int vb_progress_start(void)
{
    if (vb_load_acquire(&progress.is_ready))
        return 0;

    int error = vb_network_prepare();

    if (error)
        return error;
    vb_progress_lock();
    if (!vb_load_relaxed(&progress.thread_id))
        error = start();
    if (!error && !progress.is_ready && vb_settings()->secret_file)
        error = join_network();
    vb_store_release(&progress.is_ready, !error);
    vb_progress_unlock();
    return error;
}

static void forget_progress(void)
{
    vb_pages_set_guard(NULL);
    vb_departure_reset();
    memset(&progress, 0, sizeof(progress));
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    vb_on_fork(forget_progress);
}

__attribute__((destructor)) static void leave(void)
{
    if (progress.pid != getpid())
        return;
    vb_departure_ask();
    vb_departure_await();
}
