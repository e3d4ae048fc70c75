#include "support/pair.h"

#include "support/case.h"

static struct end ends[2];
struct end *const initiator = &ends[0];
struct end *const target = &ends[1];

static bool started;
static bool opened;
static bool has_partner;
static bool in_child;
static struct peer partner;

__attribute__((constructor)) static void set_defaults(void)
{
    *initiator = default_end();
    *target = default_end();
    /* So that an id never matches at the wrong end. */
    target->last_id = 1000000;
}

/* Neither end may destroy its objects while the other is still using them. */
static void finish_together(void)
{
    if (has_partner)
        meet(partner);
}

void start_pair(void)
{
    if (started || case_is_in_one_process())
        return;
    started = has_partner = true;
    in_child = fork_peer(&partner);
    before_finishing(finish_together);
}

void open_pair(void)
{
    if (opened)
        return;
    opened = true;
    start_pair();
    on (initiator)
        end_open(initiator);
    on (target) {
        end_open(target);
        end_aim(target, &initiator->card);
    }
    on (initiator)
        end_aim(initiator, &target->card);
}

void connect_pair(void)
{
    open_pair();
    on (initiator)
        end_raise(initiator, IBV_QPS_RTS);
    on (target)
        end_raise(target, IBV_QPS_RTS);
}

void reconnect_pair(void)
{
    on (initiator)
        move_qp(initiator->qp, IBV_QPS_RESET);
    on (target)
        move_qp(target->qp, IBV_QPS_RESET);
    connect_pair();
}

bool is_here(const struct end *end)
{
    return case_is_in_one_process() || in_child == (end == target);
}

void share(const struct end *end, void *variable, size_t size)
{
    if (!is_here(end))
        hear(partner, variable, size);
    else if (has_partner)
        tell(partner, variable, size);
}

struct peer target_process(void)
{
    check(has_partner && !in_child);
    return partner;
}

void kill_target(void)
{
    kill_child(target_process());
    has_partner = false;
}

bool begin_turn(struct end *end)
{
    check(started || case_is_in_one_process());
    return is_here(end) || finish_turn(end);
}

bool finish_turn(struct end *end)
{
    share(end, &end->card, sizeof(end->card));
    (end == target ? initiator : target)->remote = end->card;
    return false;
}
