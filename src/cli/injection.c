#include "cli/injection.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/random.h"
#include "cli/audience.h"
#include "cli/cluster_faults.h"

/* The cluster's board, which this command alone may change for as long as `lock` is open. */
struct locked_board {
    int lock;
    struct vb_cluster_board *cluster;
    struct vb_orders before;
    struct vb_orders orders;
};

static enum vb_status lock_board(struct locked_board *board)
{
    board->lock = open(vb_cluster_path(0, VB_BOARD_FILE), O_RDWR | O_CLOEXEC);
    if (board->lock < 0 && errno == EACCES) {
        vb_print("the cluster in %s is another user's", vb_cluster()->folder);
        return VB_STATUS_USAGE;
    }
    if (board->lock < 0 || flock(board->lock, LOCK_EX) != 0) {
        vb_print("%s cannot be used: %m", vb_cluster_path(0, VB_BOARD_FILE));
        return VB_STATUS_FAILED;
    }
    board->cluster = vb_cluster_board(true);
    if (!board->cluster) {
        vb_print("the cluster in %s is of another version of Verbatim", vb_cluster()->folder);
        return VB_STATUS_FAILED;
    }
    vb_board_read(&board->cluster->board, &board->before);
    board->orders = board->before;
    return VB_STATUS_OK;
}

static void unlock_board(const struct locked_board *board)
{
    if (board->lock >= 0)
        close(board->lock);
}

/*
 * The processes are woken before they are looked for, since the search takes longer. A host loses
 * its power only once they have cut its links, so that none of them hears of it.
 */
static enum vb_status order_cluster(struct locked_board *board)
{
    uint64_t generation = vb_board_write(&board->cluster->board, &board->orders);
    struct vb_audience audience;

    vb_cluster_ring();

    enum vb_status status = vb_audience_find_behind(generation, &audience);

    status = status ?: vb_audience_await(&audience);
    vb_audience_free(&audience);
    return vb_cluster_follow_orders(&board->before, &board->orders, &board->cluster->shape)
               ? status
               : VB_STATUS_FAILED;
}

/* A variable that names no cluster must not widen the choice to all of the user's processes. */
static bool is_cluster_gone(const struct vb_choice *choice)
{
    const char *folder = getenv(VB_CLUSTER_VARIABLE);
    char quoted[VB_CLUSTER_FOLDER_MAX + 8];

    if (vb_cluster() || !folder || !*folder || choice->pid_count)
        return false;
    vb_print("there is no cluster in %s (" VB_CLUSTER_VARIABLE "), or no longer",
             vb_quote(folder, quoted, sizeof(quoted)));
    return true;
}

static void remove_order(struct vb_orders *orders, uint64_t index)
{
    memmove(&orders->items[index], &orders->items[index + 1],
            (--orders->count - index) * sizeof(struct vb_order));
}

/* Orders that are over stay for the sake of stopped processes, until their room is needed. */
static bool make_room(struct vb_orders *orders, uint64_t needed)
{
    struct vb_timed_spec timed;

    for (uint64_t i = 0; i < orders->count && orders->count + needed > VB_FAULTS_MAX;) {
        if (vb_order_parse(&orders->items[i], &timed) && timed.ends > vb_now())
            i++;
        else
            remove_order(orders, i);
    }
    if (orders->count + needed > VB_FAULTS_MAX)
        vb_print("there can be at most %d faults at one time: verbatim heal lifts some",
                 VB_FAULTS_MAX);
    return orders->count + needed <= VB_FAULTS_MAX;
}

static void add_orders(struct vb_orders *orders, const struct vb_specs *specs, const char *program,
                       uint64_t now)
{
    for (unsigned i = 0; i < specs->count; i++) {
        struct vb_order *order = &orders->items[orders->count++];

        *order = (struct vb_order){vb_random() | 1, now};
        snprintf(order->text, sizeof(order->text), "%s", specs->items[i].text);
        snprintf(order->program, sizeof(order->program), "%s", program ?: "");
    }
}

/* Gives the first that names something which there is not, or NULL. */
static const struct vb_spec *find_misfit(const struct vb_specs *specs, struct vb_shape shape,
                                         char why[VB_SENTENCE_MAX])
{
    shape.prefix[VB_NAME_PREFIX_MAX] = '\0';
    vb_make_printable(shape.prefix);
    for (unsigned i = 0; i < specs->count; i++) {
        if (!vb_spec_fits(&specs->items[i], &shape, why))
            return &specs->items[i];
    }
    return NULL;
}

static bool check_places(const struct vb_specs *specs, struct vb_shape shape)
{
    char why[VB_SENTENCE_MAX];
    const struct vb_spec *misfit = find_misfit(specs, shape, why);

    if (misfit)
        vb_print("fault %s was refused: %s", misfit->text, why);
    return !misfit;
}

/* Outside a cluster. */
static bool check_no_hosts(const struct vb_specs *specs)
{
    for (const struct vb_spec *spec = specs->items; spec < specs->items + specs->count; spec++) {
        unsigned host = (unsigned)spec->when.host ?: spec->links.from.host ?: spec->links.to.host;

        if (host) {
            vb_print("there is no host h%u outside verbatim cluster", host);
            return false;
        }
    }
    return true;
}

static enum vb_status inject_into_cluster(const struct vb_specs *specs, const char *program)
{
    struct locked_board board;
    enum vb_status status = lock_board(&board);

    if (!status &&
        (!check_places(specs, board.cluster->shape) || !make_room(&board.orders, specs->count)))
        status = VB_STATUS_USAGE;
    if (!status) {
        add_orders(&board.orders, specs, program, vb_now());
        status = order_cluster(&board);
    }
    unlock_board(&board);
    return status;
}

/* Those that it was started with, or has added itself. */
static uint64_t count_own_faults(const struct vb_shown_faults *shown)
{
    uint64_t count = 0;

    for (uint64_t i = 0; i < VB_MIN(shown->end, VB_FAULTS_MAX); i++)
        count += *shown->items[i].text && !shown->items[i].order;
    return count;
}

/* With nothing chosen, a process is spared if it is in a cluster, or lacks a device that is named.
 */
static bool is_struck(const struct vb_listener *listener, const struct vb_specs *specs,
                      const struct vb_choice *choice)
{
    char unused[VB_SENTENCE_MAX];

    return choice->pid_count || ((choice->program || !listener->presence->cluster) &&
                                 !find_misfit(specs, listener->page->shape, unused));
}

static bool prepare(const struct vb_listener *listener, const struct vb_specs *specs,
                    struct vb_orders *orders)
{
    vb_board_read(&listener->page->board, orders);
    return check_places(specs, listener->page->shape) &&
           make_room(orders, specs->count + count_own_faults(&listener->page->shown));
}

static void explain_no_victim(const struct vb_audience *audience, const struct vb_specs *specs,
                              const struct vb_choice *choice)
{
    char quoted[80];

    if (!audience->count && !check_no_hosts(specs))
        return;
    for (size_t i = 0; i < audience->count; i++) {
        if (!check_places(specs, audience->listeners[i].page->shape))
            return;
    }
    if (choice->program)
        vb_print("no process of yours called %s is using the device",
                 vb_quote(choice->program, quoted, sizeof(quoted)));
    else
        vb_print("no process of yours is using the device outside a cluster");
}

static enum vb_status inject_into(struct vb_audience *audience, const struct vb_specs *specs,
                                  const struct vb_choice *choice)
{
    struct vb_listener *end = audience->listeners + audience->count;
    struct vb_orders orders;
    bool has_victim = false;

    for (struct vb_listener *listener = audience->listeners; listener < end; listener++) {
        if (!is_struck(listener, specs, choice))
            continue;
        if (!prepare(listener, specs, &orders))
            return VB_STATUS_USAGE;
        has_victim = true;
    }
    if (!has_victim) {
        explain_no_victim(audience, specs, choice);
        return VB_STATUS_USAGE;
    }

    uint64_t now = vb_now();

    for (struct vb_listener *listener = audience->listeners; listener < end; listener++) {
        if (is_struck(listener, specs, choice) && prepare(listener, specs, &orders)) {
            add_orders(&orders, specs, NULL, now);
            vb_listener_order(listener, &orders);
        }
    }
    return vb_audience_await(audience);
}

/* Gives NULL, or why a host cannot be switched off so. */
static const char *object_to_outage(const struct vb_spec *spec, const struct vb_choice *choice)
{
    if (!vb_cluster())
        return "there are no hosts outside verbatim cluster";
    if (choice->pid_count || choice->program || spec->when.process)
        return "a host loses power with all its processes, so none can be chosen";
    if (!spec->links.from.host)
        return "it needs a host, as with --host h2";
    return spec->links.from.host == 1 ? "h1 runs the cluster's script, and keeps its power" : NULL;
}

static bool check_outages(const struct vb_specs *specs, const struct vb_choice *choice)
{
    for (const struct vb_spec *spec = specs->items; spec < specs->items + specs->count; spec++) {
        const char *why = spec->result.target == VB_ON_HOST ? object_to_outage(spec, choice) : NULL;

        if (why) {
            vb_print("fault %s was refused: %s", spec->text, why);
            return false;
        }
    }
    return true;
}

enum vb_status vb_inject_faults(const struct vb_specs *specs, const struct vb_choice *choice)
{
    struct vb_audience audience;

    if (is_cluster_gone(choice) || !check_outages(specs, choice))
        return VB_STATUS_USAGE;
    if (vb_cluster() && !choice->pid_count)
        return inject_into_cluster(specs, choice->program);

    enum vb_status status = vb_audience_find(choice, &audience);

    status = status ?: inject_into(&audience, specs, choice);
    vb_audience_free(&audience);
    return status;
}

/* What is being healed, and which of the faults that name it have been found. */
struct remedy {
    const struct vb_specs *specs;
    enum vb_healing healing;
    bool is_found[VB_FAULTS_MAX];
};

static bool is_same_but_for_place(const struct vb_spec *one, const struct vb_spec *other)
{
    struct vb_when when = one->when;

    when.host = other->when.host;
    return one->subject == other->subject && one->result.effect == other->result.effect &&
           one->result.code == other->result.code && one->delay == other->delay &&
           one->rate == other->rate && memcmp(&when, &other->when, sizeof(when)) == 0;
}

static bool stands_for(const struct vb_spec *given, enum vb_healing healing,
                       const struct vb_spec *ordered)
{
    if (healing == VB_HEAL_EXACTLY)
        return strcmp(given->text, ordered->text) == 0;
    if (healing == VB_HEAL_THESE && !is_same_but_for_place(given, ordered))
        return false;
    if (vb_spec_is_of_links(ordered))
        return vb_link_set_contains(&given->links, &ordered->links);
    if (healing == VB_HEAL_THESE)
        return !given->when.host || given->when.host == ordered->when.host;
    return healing == VB_HEAL_HOSTS && given->links.from.host == ordered->when.host;
}

static bool lifts(struct remedy *remedy, const struct vb_order *order)
{
    struct vb_mistake mistake;
    struct vb_spec ordered;
    bool is_lifted = false;

    if (remedy->healing == VB_HEAL_ANYTHING || !vb_spec_parse(order->text, &ordered, &mistake))
        return true;
    for (unsigned i = 0; i < remedy->specs->count; i++) {
        bool is_match = stands_for(&remedy->specs->items[i], remedy->healing, &ordered);

        remedy->is_found[i] |= is_match;
        is_lifted |= is_match;
    }
    return is_lifted;
}

/* Returns whether it has taken any out. `program` is NULL for the orders of any. */
static bool lift_from(struct vb_orders *orders, struct remedy *remedy, const char *program)
{
    uint64_t before = orders->count;

    for (uint64_t i = orders->count; i--;) {
        if ((!program || strcmp(program, orders->items[i].program) == 0) &&
            lifts(remedy, &orders->items[i]))
            remove_order(orders, i);
    }
    return orders->count != before;
}

static bool lift_own(const struct vb_listener *listener, struct remedy *remedy,
                     struct vb_orders *orders)
{
    vb_board_read(&listener->page->board, orders);
    return lift_from(orders, remedy, NULL);
}

static bool has_found_all(const struct remedy *remedy)
{
    for (unsigned i = 0; remedy->healing == VB_HEAL_THESE && i < remedy->specs->count; i++) {
        if (!remedy->is_found[i]) {
            vb_print("fault %s has not been injected there: verbatim ps lists those that have",
                     remedy->specs->items[i].text);
            return false;
        }
    }
    return true;
}

/* `board` is NULL unless the cluster's is to be healed too. */
static enum vb_status heal(struct vb_audience *audience, struct locked_board *board,
                           struct remedy *remedy, const char *program)
{
    struct vb_listener *end = audience->listeners + audience->count;
    bool changes_cluster = board && lift_from(&board->orders, remedy, program);
    struct vb_orders orders;

    for (struct vb_listener *listener = audience->listeners; listener < end; listener++)
        lift_own(listener, remedy, &orders);
    if (!has_found_all(remedy))
        return VB_STATUS_USAGE;
    for (struct vb_listener *listener = audience->listeners; listener < end; listener++) {
        if (lift_own(listener, remedy, &orders))
            vb_listener_order(listener, &orders);
    }

    enum vb_status status = changes_cluster ? order_cluster(board) : VB_STATUS_OK;

    return vb_audience_await(audience) ?: status;
}

enum vb_status vb_heal_faults(const struct vb_specs *specs, enum vb_healing healing,
                              const struct vb_choice *choice)
{
    struct remedy remedy = {specs, healing};
    struct locked_board board = {.lock = -1};
    struct vb_audience audience = {0};
    bool is_for_cluster = vb_cluster() && !choice->pid_count;

    if (is_cluster_gone(choice))
        return VB_STATUS_USAGE;

    enum vb_status status = is_for_cluster ? lock_board(&board) : VB_STATUS_OK;

    if (!status && is_for_cluster && specs && !check_places(specs, board.cluster->shape))
        status = VB_STATUS_USAGE;
    if (!status && !vb_cluster() && !choice->pid_count && !choice->program && specs &&
        !check_no_hosts(specs))
        status = VB_STATUS_USAGE;
    status = status ?: vb_audience_find(choice, &audience);
    status = status ?: heal(&audience, is_for_cluster ? &board : NULL, &remedy, choice->program);
    vb_audience_free(&audience);
    unlock_board(&board);
    return status;
}
