/*
 * Obeying `verbatim inject` and `verbatim heal`. An order's fault is in the plan from when it
 * begins until it ends or is healed, so the plan knows nothing of the boards or their clock.
 *
 * A command rings a bell that the service thread waits for with its other descriptors. A process
 * with no such thread looks at the boards in each control call, and starts one if it finds an
 * order.
 */
#include <fcntl.h>
#include <sys/stat.h>

#include "adapter/fault_page.h"
#include "base/faults/run_board.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/system.h"
#include "base/users.h"
#include "link/descriptors.h"
#include "observe/faults/faults.h"
#include "observe/observe.h"

enum stage {
    WAITING,
    IN_FORCE,
    OVER, /* or it is not for this process */
};

/* An order that has been seen on a board. */
struct known {
    struct vb_order order;
    uint64_t begins;
    uint64_t ends;
    enum stage stage;
    unsigned fault; /* its place in the plan, while it is in force */
};

/* Under the progress lock. */
static struct {
    bool holds_core;
    struct vb_descriptor bell;
    struct vb_timer change;
    unsigned counts[VB_BOARD_COUNT];
    /* The members below are also read without it. */
    _Atomic uint64_t joined; /* when this process first looked */
    atomic_bool is_served;   /* the service thread is running */
    _Atomic uint64_t obeyed[VB_BOARD_COUNT];
    _Atomic(struct vb_fault_page *) page; /* NULL while there is no arena */
    atomic_bool has_work;                 /* some order is not over */
} state;

static struct known known[VB_BOARD_COUNT][VB_FAULTS_MAX];

static const struct vb_board *clusters_board(void)
{
    const struct vb_cluster_board *cluster = vb_cluster_board(false);

    return cluster && vb_cluster()->host ? &cluster->board : NULL;
}

/* The one that holds for more processes than this. NULL if there is none. */
static const struct vb_board *shared_board(void)
{
    return clusters_board() ?: vb_run_board();
}

static const struct vb_order *find_order(const struct vb_orders *orders, uint64_t id)
{
    for (uint64_t i = 0; i < orders->count; i++) {
        if (orders->items[i].id == id)
            return &orders->items[i];
    }
    return NULL;
}

static bool is_known(enum vb_board_id board, uint64_t id)
{
    for (unsigned i = 0; i < state.counts[board]; i++) {
        if (known[board][i].order.id == id)
            return true;
    }
    return false;
}

static bool is_for_us(const struct vb_order *order, const struct vb_spec *spec)
{
    return (!spec->when.host || (vb_cluster() && spec->when.host == vb_cluster()->host)) &&
           (!*order->program || vb_process_is_program(getpid(), order->program));
}

static struct known learn(const struct vb_order *order)
{
    struct vb_timed_spec timed;

    if (!vb_order_parse(order, &timed) || timed.ends < state.joined ||
        !is_for_us(order, &timed.spec))
        return (struct known){*order, .stage = OVER};
    return (struct known){*order, timed.begins, timed.ends, WAITING};
}

static void begin(struct known *one)
{
    struct vb_timed_spec timed;

    one->stage = OVER;
    if (!vb_order_parse(&one->order, &timed) ||
        vb_fault_add_injected(&timed.spec, one->order.id, &one->fault) != 0)
        return;
    one->stage = IN_FORCE;
    vb_log_about(VB_LOG_INJECT, one->order.text, "fault %s is in force", one->order.text);
    /* With no thread there is nothing for an event to strike, but a port or a device can be down.
     */
    if (state.is_served || one->ends > one->begins)
        vb_moments_start(one->fault);
}

static void end(struct known *one)
{
    if (one->stage == IN_FORCE) {
        vb_moments_lift(one->fault);
        vb_log_about(VB_LOG_HEAL, one->order.text, "fault %s has been lifted", one->order.text);
    }
    one->stage = OVER;
}

/* `board` may be NULL. Returns the generation that it has taken in. */
static uint64_t follow(enum vb_board_id id, const struct vb_board *board)
{
    static struct vb_orders orders;
    uint64_t generation = board ? vb_board_read(board, &orders) : (orders.count = 0);
    bool has_healed = false;
    unsigned kept = 0;

    for (struct known *one = known[id]; one < known[id] + state.counts[id]; one++) {
        if (find_order(&orders, one->order.id)) {
            known[id][kept++] = *one;
        } else {
            has_healed |= one->stage == IN_FORCE;
            end(one);
        }
    }
    state.counts[id] = kept;
    for (uint64_t i = 0; i < orders.count && state.counts[id] < VB_FAULTS_MAX; i++) {
        if (!is_known(id, orders.items[i].id))
            known[id][state.counts[id]++] = learn(&orders.items[i]);
    }
    if (has_healed)
        vb_requests_end_delays();
    return generation;
}

#define each_known(one)                                                                            \
    for (unsigned board_ = 0; board_ < VB_BOARD_COUNT; board_++)                                   \
        for (struct known * (one) = known[board_]; (one) < known[board_] + state.counts[board_];   \
             (one)++)

/* One whose whole time has passed unseen, as in a stopped process, still gives its events. */
static void keep_time(void)
{
    uint64_t now = vb_now();

    each_known (one) {
        if (one->stage == IN_FORCE && one->ends <= now)
            end(one);
    }
    each_known (one) {
        if (one->stage == WAITING && one->begins <= now)
            begin(one);
        if (one->stage == IN_FORCE && one->ends <= now)
            end(one);
    }
}

static void obey_on_time(struct vb_timer *unused);

/*
 * A program may close the device and open it again to recover, and its own board goes with the
 * arena. So the core does not stop while an order there is not over.
 */
static void plan_ahead(void)
{
    uint64_t next = UINT64_MAX;
    bool needs_arena = false;
    bool has_work = false;

    each_known (one) {
        if (one->stage != OVER)
            next = VB_MIN(next, one->stage == WAITING ? one->begins : one->ends);
        has_work |= one->stage != OVER;
        needs_arena |= one->stage != OVER && board_ == VB_OWN_BOARD;
    }
    state.has_work = has_work;
    state.change.expire = obey_on_time;
    if (next != UINT64_MAX)
        vb_timer_start(&state.change, next - VB_MIN(next, vb_now()));
    if (state.holds_core && !needs_arena)
        vb_core_release_later();
    state.holds_core = needs_arena && (state.holds_core || vb_core_try_to_hold());
}

static void acknowledge(const uint64_t generations[VB_BOARD_COUNT])
{
    struct vb_cluster_board *cluster = vb_cluster_board(true);

    for (unsigned id = 0; id < VB_BOARD_COUNT; id++) {
        state.obeyed[id] = generations[id];
        if (state.is_served)
            state.page->obeyed[id] = generations[id];
    }
    if (cluster)
        cluster->receipts[getpid() % VB_RECEIPTS] =
            vb_receipt(getpid(), generations[VB_CLUSTERS_BOARD]);
}

/* Holds the progress lock. */
static void obey(void)
{
    uint64_t generations[VB_BOARD_COUNT];

    if (!state.joined)
        state.joined = vb_now();
    generations[VB_OWN_BOARD] = follow(VB_OWN_BOARD, state.is_served ? &state.page->board : NULL);
    generations[VB_CLUSTERS_BOARD] = follow(VB_CLUSTERS_BOARD, shared_board());
    keep_time();
    vb_observers_review();
    plan_ahead();
    acknowledge(generations);
}

static void obey_on_time(struct vb_timer *unused)
{
    obey();
}

static bool is_news(enum vb_board_id id, const struct vb_board *board)
{
    return board && board->generation != state.obeyed[id];
}

/* The bell is never read, since a cluster's is shared: each write to it is an edge. */
static void answer_bell(struct vb_descriptor *unused)
{
    if (is_news(VB_OWN_BOARD, &state.page->board) || is_news(VB_CLUSTERS_BOARD, shared_board()))
        obey();
}

/* For a process with no service thread. Holds no lock. */
static void look(void)
{
    bool has_users = vb_core_try_to_hold();
    bool has_news = (has_users && state.page && is_news(VB_OWN_BOARD, &state.page->board)) ||
                    is_news(VB_CLUSTERS_BOARD, shared_board());

    if (!state.joined)
        state.joined = vb_now();
    if (has_users && (has_news || state.has_work))
        vb_progress_start();
    if (has_news || state.has_work) {
        vb_progress_lock();
        obey();
        vb_progress_unlock();
    }
    if (has_users)
        vb_core_release();
}

/* Only those who may open this process's descriptors in /proc can get at it. */
static int make_pipe(void)
{
    int ends[2];

    if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) != 0)
        return -1;
    vb_close(ends[1]);
    fchmod(ends[0], DEFFILEMODE);
    syscall(SYS_fcntl, ends[0], F_SETPIPE_SZ, 1);
    return ends[0];
}

/* While a FIFO has other writers, the command's close of it wakes nobody a second time. */
static int open_bell(void)
{
    if (!clusters_board())
        return vb_fd_make(make_pipe());

    int mode =
        faccessat(AT_FDCWD, vb_cluster_path(0, VB_BELL_FILE), W_OK, AT_EACCESS) ? O_RDONLY : O_RDWR;

    return vb_fd_make(syscall(SYS_openat, AT_FDCWD, vb_cluster_path(0, VB_BELL_FILE),
                              mode | O_NONBLOCK | O_CLOEXEC));
}

/* The command changes a board and then looks for the bell, and this does the reverse. */
static void begin_listening(void)
{
    struct stat status;

    state.is_served = true;
    state.bell = (struct vb_descriptor){open_bell(), .ready = answer_bell};
    if (state.bell.fd >= 0 && fstat(state.bell.fd, &status) == 0 &&
        vb_descriptor_register(&state.bell, true) == 0) {
        state.page->bell_inode = status.st_ino;
        state.page->bell = state.bell.fd;
        vb_faults_poll_with(NULL);
    } else {
        vb_verbose("injected faults will only be noticed in control calls: %m");
        vb_fd_close(state.bell.fd);
    }
    obey();
}

static void stop_listening(void)
{
    vb_faults_show_in(NULL);
    vb_progress_lock();
    if (state.bell.is_registered)
        vb_descriptor_close(&state.bell);
    if (state.page)
        state.page->version = 0;
    state.page = NULL;
    state.is_served = false;
    state.obeyed[VB_OWN_BOARD] = 0;
    vb_faults_poll_with(look);
    vb_progress_unlock();
}

static void open_page(void)
{
    struct vb_fault_page *page = (struct vb_fault_page *)(vb_tables + VB_AT_FAULTS);
    struct vb_cluster_board *cluster = vb_cluster_board(true);
    unsigned pid = (unsigned)getpid() % VB_PIDS;

    if (cluster)
        cluster->members[pid / 64] |= UINT64_C(1) << pid % 64;
    vb_on_stop(VB_STOP_CONNECTIONS, stop_listening);
    page->shape = vb_own_shape();
    vb_faults_show_in(&page->shown);
    page->version = VB_BOARD_VERSION;
    state.page = page;
}

int vb_orders_expect(const struct vb_context *context)
{
    return context->holds_core && clusters_board() ? vb_progress_start() : vb_tables_open();
}

void vb_orders_listen_for_events(const struct vb_context *context)
{
    if (state.is_served || (fcntl(context->events.fd, F_GETFL) & O_NONBLOCK) ||
        !vb_core_try_to_hold())
        return;
    vb_progress_start();
    vb_core_release();
}

static void forget_orders(void)
{
    memset(&state, 0, sizeof(state));
    vb_faults_poll_with(look);
}

__attribute__((constructor)) static void await_orders(void)
{
    vb_on_fork(forget_orders);
    vb_tables_on_open(open_page);
    vb_progress_on_start(begin_listening);
    vb_faults_poll_with(look);
}
