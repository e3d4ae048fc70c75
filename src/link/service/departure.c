/*
 * Leaving, at exit or when the core stops: what has been sent reaches its peers, and they are told.
 * A program may see what a frame did, and leave, before the batch has been acknowledged.
 *
 * The service thread does it all. The thread that exits may be in a signal handler that has
 * interrupted it under any lock, so it takes none, and only waits.
 */
#include "base/clock.h"
#include "link/service/service.h"
#include "link/source.h"
#include "link/tcp/tcp.h"

/* A departure goes on for as long as frames move, and waits this long for each to do so. */
#define STEP_PATIENCE (500 * VB_MILLISECOND)
/* For a service thread that has stopped taking steps, since it needs a lock of the exiting one. */
#define EXIT_PATIENCE (250 * VB_MILLISECOND)

enum stage {
    STAYING,
    ASKED,
    DIALLING, /* frames wait for a stream */
    DRAINING,
    GONE,
};

static struct departure {
    _Atomic enum stage stage;
    _Atomic uint32_t steps;
    uint64_t written;
    uint64_t deadline;
} departure;

void vb_departure_reset(void)
{
    departure = (struct departure){0};
}

void vb_departure_ask(void)
{
    atomic_compare_exchange_strong(&departure.stage, &(enum stage){STAYING}, ASKED);
}

bool vb_departure_is_under_way(void)
{
    enum stage stage = vb_load_relaxed(&departure.stage);

    return stage != STAYING && stage != GONE;
}

bool vb_departure_is_over(void)
{
    return departure.stage == GONE;
}

static bool links_have_backlog(void)
{
    for (uint32_t i = 0; i < vb_links.end; i++) {
        struct vb_link *link = vb_table_get(&vb_links, i);

        if (link && vb_link_has_backlog(link))
            return true;
    }
    return false;
}

static bool is_worth_waiting(void)
{
    uint64_t written;
    bool is_done = vb_network_is_drained(&written) && !links_have_backlog();

    if (written != departure.written)
        departure.deadline = vb_now() + STEP_PATIENCE;
    departure.written = written;
    return !is_done && vb_now() < departure.deadline;
}

static void enter(enum stage stage)
{
    departure.deadline = vb_now() + STEP_PATIENCE;
    departure.stage = stage;
}

void vb_departure_step(bool is_exit)
{
    departure.steps++;
    if (departure.stage == ASKED) {
        vb_source_depart();
        enter(DIALLING);
    }
    if (departure.stage == DIALLING && !(vb_dials_hold_frames() && is_worth_waiting())) {
        vb_network_say_goodbye(is_exit);
        enter(DRAINING);
    }
    /* Closing a socket that has unread bytes throws away the unsent ones. */
    if (departure.stage == DRAINING && !is_worth_waiting())
        enter(GONE);
}

void vb_departure_await(void)
{
    uint64_t deadline = vb_now() + EXIT_PATIENCE;
    uint32_t seen = departure.steps;
    unsigned round = 0;

    while (vb_departure_is_under_way() && vb_now() < deadline && (seen || vb_timers_ring())) {
        vb_back_off(&round);
        if (seen != departure.steps)
            deadline = vb_now() + EXIT_PATIENCE;
        seen = departure.steps;
    }
}
