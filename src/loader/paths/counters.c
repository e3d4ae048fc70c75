#include "loader/paths/counters.h"

#include <string.h>

#include "adapter/census.h"

/* The unit of the standard's data counters. */
#define WORD_SIZE 4

enum source {
    SENT_WORDS,
    RECEIVED_WORDS,
    SENT_PACKETS,
    RECEIVED_PACKETS,
    SENT_UNICASTS,
    RECEIVED_UNICASTS,
    SENT_MULTICASTS,
    RECEIVED_MULTICASTS,
    OUTAGES,
    /* It counts troubles of cables, switches and buffers, and the port has none of those. */
    NO_SOURCE,
};

static const struct standard_counter {
    const char *name;
    enum source source;
} standard_counters[] = {
    {"port_xmit_data", SENT_WORDS},
    {"port_rcv_data", RECEIVED_WORDS},
    {"port_xmit_packets", SENT_PACKETS},
    {"port_rcv_packets", RECEIVED_PACKETS},
    {"unicast_xmit_packets", SENT_UNICASTS},
    {"unicast_rcv_packets", RECEIVED_UNICASTS},
    {"multicast_xmit_packets", SENT_MULTICASTS},
    {"multicast_rcv_packets", RECEIVED_MULTICASTS},
    {"link_downed", OUTAGES},
    {"VL15_dropped", NO_SOURCE},
    {"excessive_buffer_overrun_errors", NO_SOURCE},
    {"link_error_recovery", NO_SOURCE},
    {"local_link_integrity_errors", NO_SOURCE},
    {"port_rcv_constraint_errors", NO_SOURCE},
    {"port_rcv_errors", NO_SOURCE},
    {"port_rcv_remote_physical_errors", NO_SOURCE},
    {"port_rcv_switch_relay_errors", NO_SOURCE},
    {"port_xmit_constraint_errors", NO_SOURCE},
    {"port_xmit_discards", NO_SOURCE},
    {"port_xmit_wait", NO_SOURCE},
    {"symbol_error", NO_SOURCE},
};

static const struct standard_counter *find_standard(const char *name)
{
    for (size_t i = 0; i < VB_COUNT(standard_counters); i++) {
        if (!strcmp(name, standard_counters[i].name))
            return &standard_counters[i];
    }
    return NULL;
}

/* VB_COUNTER_COUNT if there is none. */
static enum vb_counter find_own(const char *name)
{
    unsigned counter = 0;

    while (counter < VB_COUNTER_COUNT && strcmp(name, vb_counter_name(counter)) != 0)
        counter++;
    return counter;
}

bool vb_counter_file_exists(const char *last_name)
{
    return find_standard(last_name) || find_own(last_name) < VB_COUNTER_COUNT;
}

static uint64_t value_of(enum source source, const struct vb_traffic *traffic)
{
    const uint64_t values[] = {
        [SENT_WORDS] = traffic->sent.bytes / WORD_SIZE,
        [RECEIVED_WORDS] = traffic->received.bytes / WORD_SIZE,
        [SENT_PACKETS] = traffic->sent.packets,
        [RECEIVED_PACKETS] = traffic->received.packets,
        [SENT_UNICASTS] = traffic->sent.packets - traffic->multicasts_sent,
        [RECEIVED_UNICASTS] = traffic->received.packets - traffic->multicasts_received,
        [SENT_MULTICASTS] = traffic->multicasts_sent,
        [RECEIVED_MULTICASTS] = traffic->multicasts_received,
        [OUTAGES] = traffic->outages,
        [NO_SOURCE] = 0,
    };

    return values[source];
}

int vb_counter_file_read(const struct vb_port *port, const char *last_name, uint64_t *value)
{
    const struct standard_counter *standard = find_standard(last_name);
    struct vb_traffic traffic = {0};
    int error =
        standard && standard->source != NO_SOURCE ? vb_census_of_traffic(port, &traffic) : 0;

    if (!error)
        *value = standard ? value_of(standard->source, &traffic)
                          : vb_counter_read(port, find_own(last_name));
    return error;
}
