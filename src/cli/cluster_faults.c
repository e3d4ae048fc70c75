#include "cli/cluster_faults.h"

#include "cli/cluster/control.h"
#include "link/host.h"

#define ALL_RAILS UINT32_MAX

_Static_assert(3 * VB_FAULTS_MAX <= VB_CONTROL_ITEMS_MAX, "an order makes up to three impairments");

struct effects {
    /* The sums of the ids of the orders behind each, by which a change shows. */
    uint64_t link_orders;
    uint64_t host_orders;
    size_t impairment_count;
    size_t outage_count;
    struct vb_impairment impairments[VB_CONTROL_ITEMS_MAX];
    struct vb_outage outages[VB_FAULTS_MAX];
};

struct side {
    uint32_t host; /* 0 for any */
    uint32_t rails;
};

static struct side side_of(const struct vb_end *end, const struct vb_shape *shape)
{
    uint32_t ports = (UINT32_C(1) << shape->port_count) - 1;
    struct vb_host address;
    unsigned host;
    unsigned rail;

    memcpy(&address, end->address, sizeof(address));
    if (vb_host_is_in_cluster(&address, &host, &rail))
        return (struct side){host, UINT32_C(1) << rail};
    if (!vb_host_equals(&address, &(struct vb_host){0}))
        return (struct side){0};
    return (struct side){end->host,
                         end->device ? ports << (end->device - 1) * shape->port_count : ALL_RAILS};
}

static void add_way(struct effects *effects, const struct vb_timed_spec *timed, struct side from,
                    struct side to)
{
    const struct vb_spec *spec = &timed->spec;
    struct vb_impairment *way = &effects->impairments[effects->impairment_count];

    if (!from.rails || !to.rails)
        return;
    effects->impairment_count++;
    way->from_host = from.host;
    way->to_host = to.host;
    way->from_rails = from.rails;
    way->to_rails = to.rails;
    way->begins = timed->begins;
    way->ends = timed->ends == UINT64_MAX ? 0 : timed->ends;
    way->is_down = vb_spec_cuts_links(spec);
    way->loss = way->is_down ? 0 : (double)spec->when.chance / VB_CERTAIN;
    way->delay = spec->delay;
    way->rate = spec->rate;
}

static void add_links(struct effects *effects, const struct vb_timed_spec *timed,
                      const struct vb_shape *shape)
{
    struct side one = side_of(&timed->spec.links.from, shape);
    struct side other = side_of(&timed->spec.links.to, shape);

    add_way(effects, timed, one, other);
    if (!timed->spec.links.is_both_ways)
        return;
    if (one.host || other.host) {
        add_way(effects, timed, other, one);
        return;
    }
    /* The way back leaves out what the first way has, or that would be delayed twice. */
    add_way(effects, timed, (struct side){0, other.rails & ~one.rails}, one);
    add_way(effects, timed, (struct side){0, other.rails & one.rails},
            (struct side){0, one.rails & ~other.rails});
}

/* A fault that is only for some processes is none of the cluster's. */
static void find_effects(const struct vb_orders *orders, const struct vb_shape *shape,
                         struct effects *effects)
{
    memset(effects, 0, sizeof(*effects));
    for (uint64_t i = 0; i < orders->count; i++) {
        struct vb_timed_spec timed;

        if (!vb_order_parse(&orders->items[i], &timed) || *orders->items[i].program ||
            timed.spec.when.process)
            continue;
        if (timed.spec.result.target == VB_ON_LINK) {
            effects->link_orders += orders->items[i].id;
            add_links(effects, &timed, shape);
        } else if (timed.spec.result.target == VB_ON_HOST) {
            struct vb_outage *outage = &effects->outages[effects->outage_count++];

            effects->host_orders += orders->items[i].id;
            outage->host = timed.spec.links.from.host;
            outage->begins = timed.begins;
            outage->ends = timed.ends == UINT64_MAX ? 0 : timed.ends;
        }
    }
}

bool vb_cluster_follow_orders(const struct vb_orders *before, const struct vb_orders *after,
                              const struct vb_shape *shape)
{
    static struct effects old;
    static struct effects new;

    find_effects(before, shape, &old);
    find_effects(after, shape, &new);
    return (old.link_orders == new.link_orders ||
            vb_cluster_impair(new.impairments, new.impairment_count) == 0) &&
           (old.host_orders == new.host_orders ||
            vb_cluster_power(new.outages, new.outage_count) == 0);
}
