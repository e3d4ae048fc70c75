#include "cli/cluster/shaper.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cluster.h"
#include "base/random.h"
#include "cli/cluster/netlink.h"
#include "cli/cluster/switch.h"

/* Beyond this, or beyond LONGEST_BACKLOG at a limited rate, packets are dropped as a switch would.
 */
#define MOST_HELD 65536
#define LONGEST_BACKLOG (100 * VB_MILLISECOND)
/* Slow links still queue this many, or TCP would lose most of its first window. */
#define SHORTEST_BACKLOG_PACKETS 16
#define KERNEL_QUEUE_LENGTH 8192
#define PACKETS_PER_TURN 64

struct packet {
    uint64_t due;
    uint64_t serial; /* keeps those that are due together in order */
    size_t length;
    uint8_t bytes[VB_RAIL_MTU];
};

/* A pair of addresses whose rate is limited. The entry is free once its time has passed. */
struct pace {
    in_addr_t from;
    in_addr_t to;
    uint64_t busy_until;
};

/* What all the impairments of a pair of addresses come to. */
struct treatment {
    bool is_lost;
    uint64_t delay;
    uint64_t rate;
};

static struct {
    int fd;
    uint32_t index;
    struct vb_impairment in_force[VB_CONTROL_ITEMS_MAX];
    size_t count;
    uint64_t serial;
    uint64_t draws;
    struct pace *paces;
    size_t pace_count;
} shaper = {.fd = -1};

/* A binary heap, with the earliest first. */
static struct packet *held[MOST_HELD];
static size_t held_count;

static bool bring_up(uint32_t index)
{
    struct ifinfomsg link = {.ifi_index = (int)index, IFF_UP, IFF_UP};
    struct vb_nl_message message;

    vb_nl_begin(&message, RTM_SETLINK, 0, &link, sizeof(link));
    vb_nl_add_u32(&message, IFLA_MTU, VB_RAIL_MTU);
    vb_nl_add_u32(&message, IFLA_TXQLEN, KERNEL_QUEUE_LENGTH);
    return vb_nl_submit(vb_switch_socket(), &message);
}

uint32_t vb_shaper_open(void)
{
    struct ifreq request = {.ifr_name = VB_SHAPER_INTERFACE, .ifr_flags = IFF_TUN | IFF_NO_PI};

    if (shaper.index)
        return shaper.index;

    int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return 0;
    if (ioctl(fd, TUNSETIFF, &request) != 0 || !bring_up(if_nametoindex(VB_SHAPER_INTERFACE))) {
        close(fd);
        return 0;
    }
    /* The usual 50 µs would be 5% of a millisecond's delay. */
    prctl(PR_SET_TIMERSLACK, 1);
    shaper.fd = fd;
    shaper.index = if_nametoindex(VB_SHAPER_INTERFACE);
    return shaper.index;
}

int vb_shaper_descriptor(void)
{
    return shaper.fd;
}

void vb_shaper_set(const struct vb_impairment *in_force, size_t count)
{
    memcpy(shaper.in_force, in_force, count * sizeof(*in_force));
    shaper.count = count;
}

static bool is_earlier(const struct packet *one, const struct packet *other)
{
    return one->due != other->due ? one->due < other->due : one->serial < other->serial;
}

static void hold(struct packet *packet)
{
    size_t at = held_count++;

    for (; at && is_earlier(packet, held[(at - 1) / 2]); at = (at - 1) / 2)
        held[at] = held[(at - 1) / 2];
    held[at] = packet;
}

static struct packet *take_earliest(void)
{
    struct packet *earliest = held[0];
    struct packet *last = held[--held_count];
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < held_count; at = child) {
        child += child + 1 < held_count && is_earlier(held[child + 1], held[child]);
        if (!is_earlier(held[child], last))
            break;
        held[at] = held[child];
    }
    held[at] = last;
    return earliest;
}

static bool is_end(struct in_addr address, uint32_t host, uint32_t rails)
{
    unsigned its_host;
    unsigned its_rail;

    return vb_cluster_locate(address, &its_host, &its_rail) && (!host || host == its_host) &&
           rails >> its_rail & 1;
}

static bool draw(double chance)
{
    return (double)(vb_mix(vb_seed(), shaper.draws++) >> 11) * 0x1p-53 < chance;
}

static struct treatment treatment_of(const struct ip *header)
{
    struct treatment treatment = {.rate = UINT64_MAX};

    for (size_t i = 0; i < shaper.count; i++) {
        const struct vb_impairment *impairment = &shaper.in_force[i];

        if (!is_end(header->ip_src, impairment->from_host, impairment->from_rails) ||
            !is_end(header->ip_dst, impairment->to_host, impairment->to_rails))
            continue;
        treatment.is_lost |= impairment->is_down || draw(impairment->loss);
        treatment.delay += impairment->delay;
        treatment.rate = VB_MIN(treatment.rate, impairment->rate ?: UINT64_MAX);
    }
    return treatment;
}

/* NULL without memory. */
static struct pace *pace_of(const struct ip *header, uint64_t now)
{
    struct pace *unused = NULL;

    for (size_t i = 0; i < shaper.pace_count; i++) {
        struct pace *pace = &shaper.paces[i];

        if (pace->busy_until <= now)
            unused = pace;
        else if (pace->from == header->ip_src.s_addr && pace->to == header->ip_dst.s_addr)
            return pace;
    }
    if (!unused) {
        struct pace *grown = reallocarray(shaper.paces, shaper.pace_count + 1, sizeof(*grown));

        if (!grown)
            return NULL;
        shaper.paces = grown;
        unused = &grown[shaper.pace_count++];
    }
    *unused = (struct pace){header->ip_src.s_addr, header->ip_dst.s_addr, now};
    return unused;
}

static uint64_t time_on_wire(size_t length, uint64_t rate)
{
    return length * 8 * VB_SECOND / rate;
}

/* Returns false if the packet is to be dropped. */
static bool schedule(struct packet *packet, uint64_t now)
{
    struct ip header;

    memcpy(&header, packet->bytes, sizeof(header));

    struct treatment treatment = treatment_of(&header);

    if (treatment.is_lost || held_count == MOST_HELD)
        return false;
    packet->serial = shaper.serial++;
    packet->due = now + treatment.delay;
    if (treatment.rate == UINT64_MAX)
        return true;

    struct pace *pace = pace_of(&header, now);
    uint64_t shortest = SHORTEST_BACKLOG_PACKETS * time_on_wire(VB_RAIL_MTU, treatment.rate);

    if (!pace || pace->busy_until - now > VB_MAX(LONGEST_BACKLOG, shortest))
        return false;
    pace->busy_until += time_on_wire(packet->length, treatment.rate);
    packet->due = pace->busy_until + treatment.delay;
    return true;
}

/* Returns whether there may be more. */
static bool take_packet(void)
{
    struct packet arrival;
    ssize_t length = read(shaper.fd, arrival.bytes, sizeof(arrival.bytes));

    if (length < (ssize_t)sizeof(struct ip))
        return length >= 0;
    arrival.length = (size_t)length;

    size_t size = offsetof(struct packet, bytes) + arrival.length;
    struct packet *copy = schedule(&arrival, vb_now()) ? malloc(sizeof(*copy)) : NULL;

    if (copy)
        hold(memcpy(copy, &arrival, size));
    return true;
}

uint64_t vb_shaper_work(void)
{
    for (unsigned turn = 0; shaper.fd >= 0 && turn < PACKETS_PER_TURN && take_packet(); turn++)
        continue;
    for (uint64_t now = vb_now(); held_count && held[0]->due <= now;) {
        struct packet *packet = take_earliest();

        /* One that the kernel refuses is lost, as it might be on any network. */
        (void)!write(shaper.fd, packet->bytes, packet->length);
        free(packet);
    }
    return held_count ? held[0]->due : UINT64_MAX;
}
