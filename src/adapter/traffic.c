#include "adapter/traffic.h"

static void add_flow(struct vb_flow *total, struct vb_flow flow)
{
    vb_flow_add(total, flow.packets, flow.bytes);
}

void vb_traffic_add_stats(struct vb_traffic ports[VB_MAX_PORTS], const struct vb_stats *stats)
{
    struct vb_traffic *near = &ports[stats->slot % VB_MAX_PORTS];
    struct vb_traffic *far = &ports[stats->far_slot % VB_MAX_PORTS];

    add_flow(&near->sent, stats->framed);
    add_flow(&near->sent, stats->direct);
    add_flow(&far->received, stats->direct);
    add_flow(&far->sent, stats->fetched);
    add_flow(&near->received, stats->fetched);
}

/* Copies a queue pair's counts into the table. The caller clears them before end_move(). */
static struct vb_traffic_table *begin_move(const struct vb_stats *stats)
{
    struct vb_traffic_table *table = (struct vb_traffic_table *)(vb_tables + VB_AT_TRAFFIC);

    pthread_mutex_lock(&table->mutex);
    table->version++;
    vb_traffic_add_stats(table->retired, stats);
    return table;
}

static void end_move(struct vb_traffic_table *table)
{
    table->version++;
    pthread_mutex_unlock(&table->mutex);
}

void vb_traffic_aim(struct vb_stats *stats, const struct vb_port *port, uint8_t far_tag)
{
    /* A process with a single port has the first slot. */
    uint8_t far_slot = far_tag == VB_ANY_PORT ? 0 : far_tag - 1;

    if (stats == &vb_spare_stats ||
        (stats->port_number && stats->slot == port->slot && stats->far_slot == far_slot))
        return;

    struct vb_traffic_table *table = begin_move(stats);

    stats->direct = stats->fetched = stats->framed = (struct vb_flow){0};
    stats->slot = port->slot;
    stats->far_slot = far_slot;
    end_move(table);
    stats->port_number = port->number;
    vb_stats_say(stats->device, "%s", port->device->ibv.name);
}

void vb_traffic_retire_stats(struct vb_stats *stats)
{
    if (stats == &vb_spare_stats)
        return;

    struct vb_traffic_table *table = begin_move(stats);

    vb_stats_give(stats);
    end_move(table);
}
