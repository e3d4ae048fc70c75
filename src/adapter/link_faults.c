#include "adapter/link_faults.h"

#include <pthread.h>

#include "base/faults/board.h"
#include "base/fork.h"
#include "base/hooks.h"
#include "base/random.h"
#include "base/timer.h"
#include "link/progress.h"

/* What a thread that was off its core may make up for, by sending faster than the rate. */
#define LONGEST_CATCH_UP (10 * VB_MILLISECOND)
#define METER_PROBES 16
/* A meter that has been idle for this long may go to another link. */
#define METER_LEASE VB_SECOND
/* The usual ACK timeout of a queue pair, 14. */
#define RESENDING_TIME (UINT64_C(4096) << 14)
#define MOST_RESENDINGS 64

struct active {
    struct vb_spec spec;
    uint64_t began;
    unsigned fault;
    bool has_struck;
};

atomic_bool vb_links_have_faults;

/* The mutex is taken under any other lock but the plan's. */
static struct {
    pthread_mutex_t mutex;
    unsigned count;
    struct vb_timer change;
    struct active items[VB_FAULTS_MAX];
} actives;

static struct vb_hooks reviews;

/* For a process that cannot share the cluster's. */
static struct vb_meter own_meters[VB_METERS];

static void forget_faults(void)
{
    actives.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    actives.count = 0;
    actives.change = (struct vb_timer){0};
    vb_links_have_faults = false;
}

static struct vb_end end_at(const struct vb_host *address)
{
    const struct vb_port *port = NULL;
    struct vb_end end = {0};
    union ibv_gid gid;
    unsigned host;
    unsigned rail;

    memcpy(end.address, address, sizeof(end.address));
    memcpy(&gid, address, sizeof(gid));
    if (vb_host_is_in_cluster(address, &host, &rail)) {
        end.host = (uint8_t)host;
        end.device = (uint8_t)(rail / vb_settings()->ports_per_device + 1);
    } else if ((port =
                    vb_host_is_loopback(address) ? vb_port_for(address) : vb_port_with_gid(&gid))) {
        end.host = vb_cluster() ? (uint8_t)vb_cluster()->host : 0;
        end.device = (uint8_t)(port->device->index + 1);
    }
    return end;
}

static uint64_t mix_address(uint64_t key, const struct vb_end *end)
{
    uint64_t halves[2];

    memcpy(halves, end->address, sizeof(halves));
    return vb_mix(vb_mix(key, halves[0]), halves[1]);
}

static uint64_t earlier_of(uint64_t one, uint64_t other)
{
    return one && other ? VB_MIN(one, other) : one | other;
}

/* Delays add up, losses compound, and the lowest rate holds. */
static void apply(const struct active *active, const struct vb_end *from, const struct vb_end *to,
                  struct vb_way *way)
{
    const struct vb_spec *spec = &active->spec;

    if (vb_spec_cuts_links(spec)) {
        way->down_since = earlier_of(way->down_since, active->began);
    } else if (spec->result.effect == VB_DELAY) {
        way->delay += spec->delay;
    } else if (spec->result.effect == VB_DROP) {
        way->losses |= UINT64_C(1) << active->fault;
    } else if (!way->rate || spec->rate < way->rate) {
        way->rate = spec->rate;
        way->meter = mix_address(mix_address(spec->rate, from), to) | 1;
    }
}

/* A loss is announced each time, and any other fault when it first meets traffic. */
static void announce(struct active *active, const struct vb_way *way, const struct vb_ends *ends)
{
    if (active->has_struck || (way->losses >> active->fault & 1))
        return;
    active->has_struck = true;
    vb_fault_note_strike(active->fault, "the link between %s and %s", vb_host_text(&ends->local),
                         vb_host_text(&ends->remote));
}

static bool look_up(const struct vb_ends *ends, bool announces, struct vb_link_faults *faults)
{
    const struct vb_end here = end_at(&ends->local);
    const struct vb_end there = end_at(&ends->remote);
    bool has_any = false;

    pthread_mutex_lock(&actives.mutex);
    for (struct active *active = actives.items; active < actives.items + actives.count; active++) {
        bool goes_out = vb_link_set_carries(&active->spec.links, &here, &there);
        bool comes_back = vb_link_set_carries(&active->spec.links, &there, &here);

        if (goes_out)
            apply(active, &here, &there, &faults->out);
        if (comes_back)
            apply(active, &there, &here, &faults->back);
        if (announces && (goes_out || comes_back))
            announce(active, goes_out ? &faults->out : &faults->back, ends);
        has_any |= goes_out || comes_back;
    }
    pthread_mutex_unlock(&actives.mutex);
    return has_any;
}

bool vb_link_faults_between(const struct vb_ends *ends, struct vb_link_faults *faults)
{
    *faults = (struct vb_link_faults){0};
    return vb_links_have_faults && look_up(ends, true, faults);
}

static struct vb_host far_address(const struct vb_route *route, const struct ibv_ah_attr *address)
{
    if (route->host != &vb_this_host)
        return route->host->ends.remote;
    if (address->is_global)
        return vb_gid_address(&address->grh.dgid);

    const struct vb_port *port = route->far_tag ? vb_port_at(route->far_tag - 1U) : NULL;

    return (port ?: vb_port_at(0))->address;
}

bool vb_link_faults_on(const struct vb_route *route, const struct ibv_ah_attr *address,
                       struct vb_link_faults *faults)
{
    *faults = (struct vb_link_faults){0};
    return vb_links_have_faults && route->host &&
           look_up(&(struct vb_ends){vb_route_local_address(route), far_address(route, address)},
                   true, faults);
}

bool vb_port_has_faulty_neighbour(const struct vb_port *port)
{
    struct vb_link_faults faults = {0};
    bool has_one = false;

    for (uint32_t slot = 0; vb_links_have_faults && !has_one && slot < vb_port_count(); slot++)
        has_one =
            look_up(&(struct vb_ends){port->address, vb_port_at(slot)->address}, false, &faults);
    return has_one;
}

uint64_t vb_link_cut_since(const struct vb_link_faults *faults)
{
    return earlier_of(faults->out.down_since, faults->back.down_since);
}

bool vb_way_loses(const struct vb_way *way, uint64_t draw)
{
    for (uint64_t losses = way->losses; losses; losses &= losses - 1) {
        unsigned fault = (unsigned)__builtin_ctzll(losses);

        if (vb_fault_is_unlucky(fault, draw)) {
            vb_fault_note_strike(fault, "a message");
            return true;
        }
    }
    return false;
}

uint64_t vb_way_resending_time(const struct vb_way *way, uint64_t draw)
{
    uint64_t tries = 0;

    while (tries < MOST_RESENDINGS && vb_way_loses(way, vb_mix(draw, tries)))
        tries++;
    return tries * RESENDING_TIME;
}

/* The processes of a cluster share a link's rate. If the table is full, so do two links. */
static struct vb_meter *find_meter(uint64_t key, uint64_t now)
{
    struct vb_cluster_board *board = vb_cluster_board(true);
    struct vb_meter *meters = board ? board->meters : own_meters;
    struct vb_meter *spare = NULL;

    for (uint64_t probe = 0; probe < METER_PROBES; probe++) {
        struct vb_meter *meter = &meters[(key / 2 + probe) % VB_METERS];

        if (meter->key == key)
            return meter;
        if (!spare && meter->busy_until + METER_LEASE < now)
            spare = meter;
    }
    spare = spare ?: &meters[key / 2 % VB_METERS];
    spare->key = key;
    return spare;
}

/* Gives the time at which the last of the bytes has passed. */
static uint64_t book(const struct vb_way *way, uint64_t arrival, uint64_t bytes, uint64_t now)
{
    struct vb_meter *meter = find_meter(way->meter, now);
    uint64_t length = (uint64_t)((double)bytes * 8 * VB_SECOND / (double)way->rate);
    uint64_t earliest = VB_MAX(arrival, now - LONGEST_CATCH_UP);
    uint64_t busy_until = meter->busy_until;

    while (!atomic_compare_exchange_weak(&meter->busy_until, &busy_until,
                                         VB_MAX(busy_until, earliest) + length))
        continue;
    return VB_MAX(busy_until, earliest) + length;
}

uint64_t vb_way_due(const struct vb_way *way, struct vb_passage *passage, uint64_t bytes)
{
    uint64_t now = vb_now();

    if (!passage->since)
        passage->since = now;

    uint64_t arrival = passage->since + way->delay;

    if (!way->rate || !bytes || now < arrival)
        return arrival;
    if (passage->meter != (uint32_t)way->meter) {
        passage->meter = (uint32_t)way->meter;
        passage->until = book(way, arrival, bytes, now);
    }
    return passage->until;
}

void vb_on_link_faults_change(void (*review)(void))
{
    vb_hooks_add(&reviews, review);
}

static void review_on_time(struct vb_timer *unused)
{
    vb_link_faults_review();
}

/* Holds the mutex. */
static void gather_actives(void)
{
    actives.count = 0;
    for (unsigned fault = 0; vb_faults_on_links && fault < VB_FAULTS_MAX; fault++) {
        struct active *active = &actives.items[actives.count];

        if (!vb_fault_spec(fault, &active->spec) || !vb_spec_is_of_links(&active->spec) ||
            !(active->began = vb_fault_began(fault)))
            continue;
        active->fault = fault;
        active->has_struck = vb_fault_fired(fault);
        actives.count++;
    }
}

void vb_link_faults_review(void)
{
    uint64_t changes_in;

    if (!vb_faults_on_links && !vb_links_have_faults)
        return;
    vb_on_fork(forget_faults);
    /* Before the faults are gathered, so that none can begin unnoticed between the two. */
    vb_faults_may_strike(VB_ON_LINK, VB_NO_DEVICE, 0, &changes_in);
    actives.change.expire = review_on_time;
    if (changes_in)
        vb_timer_start(&actives.change, changes_in);
    pthread_mutex_lock(&actives.mutex);
    gather_actives();
    vb_links_have_faults = actives.count;
    pthread_mutex_unlock(&actives.mutex);
    vb_progress_be_punctual(vb_links_have_faults);
    vb_hooks_run(&reviews);
}
