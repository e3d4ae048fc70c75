/*
 * The threads that sync. There is one for each sync under way, so that a slow one delays no other.
 * They last until the core stops, and write to the heap only under the progress lock, so pages
 * can move while they run.
 */
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/system.h"
#include "base/thread.h"
#include "base/users.h"
#include "execute/durability/failures.h"
#include "execute/durability/syncs.h"
#include "link/progress.h"
#include "memory/guard.h"
#include "memory/umem.h"

#define MOST_WORKERS VB_MOST_HELPER_THREADS
#define LINGER (100 * VB_MICROSECOND)

struct outcome {
    struct vb_stored_file file;
    int error;                 /* of msync */
    char why[VB_SENTENCE_MAX]; /* empty if it succeeded */
};

struct sync {
    struct vb_node node;
    struct vb_flush_range flush;
    vb_sync_done *done;
    void *context;
    struct outcome outcome;
    uint64_t ended;
};

struct worker {
    struct vb_node node;
    pthread_t thread;
    sem_t has_work;
    struct sync *sync;           /* NULL tells it to end */
    struct vb_flush_range flush; /* a copy, away from the heap */
    /* When its msync began, or 0 outside one. The surveyor's file is constant meanwhile. */
    _Atomic uint64_t began;
    struct vb_surveyor surveyor;
};

/* Under the progress lock, but for what is atomic. */
static struct syncs {
    struct worker workers[MOST_WORKERS];
    uint32_t worker_count;
    struct vb_list idle;
    struct vb_list waiting;
    struct vb_list ended;
    _Atomic uint64_t clock;
} syncs;

static void forget_syncs(void)
{
    for (uint32_t i = 0; i < syncs.worker_count; i++)
        vb_surveyor_close(&syncs.workers[i].surveyor);
    vb_disown(syncs);
    vb_sync_failures_forget();
    vb_pages_forget_helpers();
}

static uint64_t tick(void)
{
    return atomic_fetch_add(&syncs.clock, 1) + 1;
}

static struct sync *sync_of(struct vb_node *node)
{
    return vb_container_of(node, struct sync, node);
}

/* Finds the pages from `done` bytes into a flush that lie together, wherever the program left them.
 */
static uintptr_t find_stretch(const struct vb_flush_range *flush, size_t done, size_t *length)
{
    struct vb_umem_range range = {flush->region, flush->address + done, flush->length - done};
    uintptr_t address = vb_umem_locate(&range);

    *length = range.length;
    return address;
}

static void sync_stretches(const struct vb_flush_range *flush, struct outcome *outcome)
{
    for (size_t done = 0, length; done < flush->length && !outcome->error; done += length) {
        uintptr_t address = find_stretch(flush, done, &length);
        uintptr_t first = vb_round_down(address, vb_page_size());

        if (msync((void *)first, address + length - first, MS_SYNC) != 0)
            outcome->error = errno;
        else if (find_stretch(flush, done, &(size_t){0}) != address)
            length = 0; /* it has moved meanwhile */
    }
    if (outcome->error)
        vb_because(outcome->why, "the sync of %" PRIu64 " bytes at %#" PRIxPTR " failed with %s",
                   flush->length, flush->address, strerrorname_np(outcome->error));
}

/* The guard keeps ibv_dereg_mr from returning, and the program from unmapping the range. */
static void sync_range(const struct vb_flush_range *flush, struct outcome *outcome)
{
    uint32_t key = flush->key;
    struct vb_section section = vb_section_open();

    vb_section_add(&section, vb_token(vb_identity, VB_TOKEN_KEY, key));
    vb_section_enter(&section);
    if (!vb_key_has(vb_own_key(key), key, VB_KEY_LIVE) ||
        vb_load_relaxed(&vb_own_key(key)->serial) != flush->key_serial)
        vb_because(outcome->why, "the region of rkey %#x was deregistered before it was synced",
                   key);
    else
        sync_stretches(flush, outcome);
    vb_section_close(&section);
}

static bool find_storage(struct worker *worker, struct outcome *outcome)
{
    const struct vb_flush_range *flush = &worker->flush;
    struct vb_stored_file file;

    for (size_t done = 0, length; done < flush->length; done += length) {
        uintptr_t address = find_stretch(flush, done, &length);

        if (!address)
            return vb_because(outcome->why, "the memory at %#" PRIxPTR " is not mapped",
                              flush->address + done);
        if (!vb_storage_find(&worker->surveyor, flush->key_serial, address, length, &file,
                             outcome->why))
            return false;
        outcome->file =
            done && !vb_is_same_file(file, outcome->file) ? (struct vb_stored_file){0} : file;
    }
    worker->surveyor.file = outcome->file;
    return true;
}

/* Holds no lock. */
static void perform(struct worker *worker, struct outcome *outcome)
{
    outcome->error = 0;
    outcome->why[0] = '\0';
    if (!find_storage(worker, outcome))
        return;
    atomic_store(&worker->began, tick());
    sync_range(&worker->flush, outcome);
}

/* Whether another sync of the file may yet turn out to have been told of this one's failure. */
static bool is_in_doubt(const struct sync *sync)
{
    for (uint32_t i = 0; i < syncs.worker_count; i++) {
        const struct worker *worker = &syncs.workers[i];
        uint64_t began = atomic_load(&worker->began);

        if (began && began < sync->ended &&
            vb_may_be_same_file(worker->surveyor.file, sync->outcome.file))
            return true;
    }
    return false;
}

static void answer(struct sync *sync)
{
    char *why = sync->outcome.why;
    int earlier = *why ? 0 : vb_sync_failure_find(sync->outcome.file, sync->flush.key_serial);

    if (earlier)
        vb_because(
            why,
            "a sync of its file has failed with %s since rkey %#x was registered, so data may "
            "have been lost",
            strerrorname_np(earlier), sync->flush.key);
    sync->done(sync->context, *why ? why : NULL);
    free(sync);
}

static void finish(struct worker *worker, const struct outcome *outcome)
{
    worker->sync->outcome = *outcome;
    worker->sync->ended = tick();
    atomic_store(&worker->began, 0);
    if (outcome->error)
        vb_sync_failure_note(outcome->file, outcome->error);
    vb_list_append(&syncs.ended, &worker->sync->node);
    vb_list_each (node, &syncs.ended) {
        if (!sync_of(node)->outcome.why[0] && is_in_doubt(sync_of(node)))
            continue;
        vb_list_remove(&syncs.ended, node);
        answer(sync_of(node));
    }
}

static void assign(struct worker *worker, struct sync *sync)
{
    worker->sync = sync;
    worker->flush = sync->flush;
    sem_post(&worker->has_work);
}

static void look_for_work(struct worker *worker)
{
    struct vb_node *next = vb_list_take_first(&syncs.waiting);

    if (next)
        assign(worker, sync_of(next));
    else
        vb_list_insert_after(&syncs.idle, NULL, &worker->node);
}

/*
 * A client that commits one thing after another sends its next flush at once. To wake the service
 * thread for that, and then this one, would cost half as much again as a quick disk's sync.
 */
static void linger(struct worker *worker, uint64_t since)
{
    for (int posted = 0; !posted && vb_now() - since < LINGER;) {
        vb_progress_catch_up();
        sem_getvalue(&worker->has_work, &posted);
        if (!posted)
            sched_yield();
    }
    vb_progress_lock();
    vb_progress_stand_down();
    vb_progress_unlock();
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct vb_section first = vb_section_open(); /* which may allocate */
    struct outcome outcome = {0};
    uint64_t idle_since = 0;

    vb_section_close(&first);
    pthread_setname_np(pthread_self(), "verbatim-sync");
    vb_lock_decline_favours();
    vb_pages_enlist_helper();
    for (;;) {
        if (sem_wait(&worker->has_work) != 0)
            continue;
        if (!worker->sync)
            return NULL;

        /* Twice, since this wait may have included the waking of two threads. */
        bool is_in_demand = vb_now() - idle_since < 2 * LINGER;

        perform(worker, &outcome);
        vb_progress_lock();
        if (is_in_demand)
            vb_progress_stand_in();
        finish(worker, &outcome);
        look_for_work(worker);
        vb_progress_unlock();
        idle_since = vb_now();
        if (is_in_demand)
            linger(worker, idle_since);
    }
}

static struct worker *await_idle_worker(void)
{
    for (unsigned round = 0;; vb_back_off(&round)) {
        vb_progress_lock();

        struct vb_node *idle = vb_list_take_first(&syncs.idle);

        vb_progress_unlock();
        if (idle)
            return vb_container_of(idle, struct worker, node);
    }
}

/* No queue pair is left to ask for another sync. */
static void stop_workers(void)
{
    for (uint32_t i = 0; i < syncs.worker_count; i++) {
        struct worker *worker = await_idle_worker();

        vb_thread_retire();
        worker->sync = NULL;
        sem_post(&worker->has_work);
        pthread_join(worker->thread, NULL);
        vb_surveyor_close(&worker->surveyor);
    }
    syncs.worker_count = 0;
    vb_pages_forget_helpers();
}

static int hire(void)
{
    struct worker *worker = &syncs.workers[syncs.worker_count];

    vb_on_fork(forget_syncs);
    vb_on_stop(VB_STOP_THREADS, stop_workers);
    *worker = (struct worker){0};
    sem_init(&worker->has_work, 0, 0);

    int error = vb_thread_start(&worker->thread, work, worker);

    if (error)
        return error;
    syncs.worker_count++;
    vb_list_append(&syncs.idle, &worker->node);
    return 0;
}

bool vb_sync_begin(const struct vb_flush_range *range, vb_sync_done *done, void *context,
                   char why[VB_SENTENCE_MAX])
{
    int error = vb_list_is_empty(&syncs.idle) && syncs.worker_count < MOST_WORKERS ? hire() : 0;

    if (syncs.worker_count == 0)
        return vb_because(why, "no thread could be started to sync it (%s)",
                          strerrorname_np(error));

    struct sync *sync = malloc(sizeof(*sync));

    if (!sync)
        return vb_because(why, "there is no memory to keep it while it is synced");
    *sync = (struct sync){.flush = *range, .done = done, .context = context};

    struct vb_node *idle = vb_list_take_first(&syncs.idle);

    if (idle)
        assign(vb_container_of(idle, struct worker, node), sync);
    else
        vb_list_append(&syncs.waiting, &sync->node);
    return true;
}
