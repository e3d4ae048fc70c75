/*
 * Faults of the RoCE wire's packets, and of the links that they cross. As for frames, a requester
 * acts out both ways of a link, so nothing is applied twice when both ends have the fault.
 * Everything holds the progress lock.
 */
#include <stdlib.h>

#include "base/users.h"
#include "observe/faults/faults.h"

/* For another packet to overtake one, after which that is only late. */
#define PACKET_PATIENCE VB_MILLISECOND
#define DATAGRAM_PATIENCE (100 * VB_MILLISECOND)
/* A slow link drops what its queue has no room for. */
#define QUEUE_MAX 4096

struct copy {
    struct vb_node node;
    struct vb_passage passage;
    struct vb_packet packet;
    char payload[];
};

/* The packets that wait on one way of one link, oldest first. */
struct line {
    struct vb_node node;
    struct vb_ends ends;
    bool is_leaving;
    uint32_t count;
    struct vb_list copies;
    struct vb_timer timer;
};

/* The packet that is being overtaken, in one direction. */
struct laggard {
    struct copy *copy;
    struct vb_timer timer;
};

static struct {
    struct vb_list lines;
    struct laggard laggards[2]; /* by whether it is leaving */
    uint64_t draws;
} held;

static void forget_held(void)
{
    vb_disown(held);
}

static struct copy *copy_of(const struct vb_packet *packet)
{
    struct copy *copy = malloc(sizeof(*copy) + packet->length);

    if (!copy)
        return NULL;
    *copy = (struct copy){.passage.since = vb_now(), .packet = *packet};
    copy->packet.payload = copy->payload;
    if (packet->length)
        memcpy(copy->payload, packet->payload, packet->length);
    return copy;
}

static void pass(const struct vb_packet *packet, bool is_leaving)
{
    if (is_leaving)
        vb_roce_pass_out(packet);
    else
        vb_roce_pass_in(packet);
}

static struct vb_ends ends_of(const struct vb_envelope *envelope, bool is_leaving)
{
    return is_leaving ? (struct vb_ends){envelope->from, envelope->to}
                      : (struct vb_ends){envelope->to, envelope->from};
}

static struct vb_way way_of(const struct vb_ends *ends, bool is_leaving)
{
    struct vb_link_faults faults;

    vb_link_faults_between(ends, &faults);
    return is_leaving ? faults.out : faults.back;
}

static struct line *line_at(struct vb_node *node)
{
    return vb_container_of(node, struct line, node);
}

static void free_line(struct line *line)
{
    for (struct vb_node *node; (node = vb_list_take_first(&line->copies));)
        free(vb_container_of(node, struct copy, node));
    vb_timer_cancel(&line->timer);
    vb_list_remove(&held.lines, &line->node);
    free(line);
}

static void advance(struct vb_timer *timer)
{
    struct line *line = vb_container_of(timer, struct line, timer);
    const struct vb_way way = way_of(&line->ends, line->is_leaving);
    uint64_t wait = 0;

    while (!wait && !vb_list_is_empty(&line->copies)) {
        struct copy *copy = vb_container_of(line->copies.first, struct copy, node);
        uint64_t due = vb_way_due(&way, &copy->passage, copy->packet.length);
        uint64_t now = vb_now();

        if ((wait = due - VB_MIN(due, now)))
            break;
        vb_list_take_first(&line->copies);
        line->count--;
        if (!way.down_since)
            pass(&copy->packet, line->is_leaving);
        free(copy);
    }
    if (wait)
        vb_timer_start(timer, wait);
    else
        free_line(line);
    vb_roce_settle();
}

static struct line *find_line(const struct vb_ends *ends, bool is_leaving)
{
    vb_list_each (node, &held.lines) {
        if (line_at(node)->is_leaving == is_leaving &&
            memcmp(&line_at(node)->ends, ends, sizeof(*ends)) == 0)
            return line_at(node);
    }
    return NULL;
}

static struct line *open_line(const struct vb_ends *ends, bool is_leaving)
{
    struct line *line = malloc(sizeof(*line));

    if (!line)
        return NULL;
    *line = (struct line){.ends = *ends, .is_leaving = is_leaving, .timer.expire = advance};
    vb_list_append(&held.lines, &line->node);
    vb_timer_start(&line->timer, 0);
    return line;
}

/* The connection manager meets the faults of links by itself. Returns whether it has the packet. */
static bool meets_link(const struct vb_packet *packet, bool is_leaving)
{
    if ((!vb_links_have_faults && vb_list_is_empty(&held.lines)) ||
        packet->target_qp == VB_MANAGEMENT_QP)
        return false;

    const struct vb_ends ends = ends_of(&packet->envelope, is_leaving);
    const struct vb_way way = way_of(&ends, is_leaving);
    bool is_reply = vb_opcode_traits(packet->opcode) & VB_IS_REPLY;
    struct line *line = find_line(&ends, is_leaving);

    /* Each member of a group draws for itself. */
    if (packet->target_qp == VB_MULTICAST_QP)
        return !is_leaving && (way.down_since || vb_way_loses(&way, held.draws++));
    if (way.down_since || is_reply == is_leaving)
        return way.down_since;
    if (vb_way_loses(&way, held.draws++))
        return true;
    if (!line && !way.delay && !way.rate)
        return false;
    line = line ?: open_line(&ends, is_leaving);

    struct copy *copy = line && line->count < QUEUE_MAX ? copy_of(packet) : NULL;

    if (copy) {
        vb_list_append(&line->copies, &copy->node);
        line->count++;
    }
    return true;
}

static void go_on(const struct vb_packet *packet, bool is_leaving)
{
    if (!meets_link(packet, is_leaving))
        pass(packet, is_leaving);
}

static void release(struct laggard *laggard)
{
    struct copy *copy = laggard->copy;

    if (!copy)
        return;
    laggard->copy = NULL;
    vb_timer_cancel(&laggard->timer);
    go_on(&copy->packet, laggard == &held.laggards[true]);
    free(copy);
}

static void stop_waiting(struct vb_timer *timer)
{
    release(vb_container_of(timer, struct laggard, timer));
    vb_roce_settle();
}

/* Its queue pair is locked, and has the request at `sent`. */
static bool is_of_reordered_request(const struct vb_packet *packet)
{
    const struct vb_qp *qp =
        vb_service_of(packet->opcode) == VB_OP_UD ? vb_qp_find(packet->source_qp) : NULL;

    return qp && vb_sq_at(vb_qp_sq(qp), vb_qp_sq(qp)->sent)->verdict.effect == VB_REORDER;
}

static enum vb_effect judge(const struct vb_packet *packet, bool is_leaving)
{
    const struct vb_ends ends = ends_of(&packet->envelope, is_leaving);
    const struct vb_port *port = vb_port_for(&ends.local);
    const struct vb_occasion occasion = {
        VB_ON_PACKET,
        {"packet", is_leaving ? "tx_packet" : "rx_packet"},
        .device = port->device->index,
        .port = port->number,
    };

    return vb_faults_judge(&occasion, "a packet %s %s, with opcode %#x and PSN %#x for QP %#x",
                           is_leaving ? "to" : "from", vb_host_text(&ends.remote), packet->opcode,
                           packet->psn, packet->target_qp)
        .effect;
}

static void drop_held(void)
{
    vb_progress_lock();
    while (!vb_list_is_empty(&held.lines))
        free_line(line_at(held.lines.first));
    for (size_t i = 0; i < VB_COUNT(held.laggards); i++) {
        vb_timer_cancel(&held.laggards[i].timer);
        free(held.laggards[i].copy);
        held.laggards[i].copy = NULL;
    }
    vb_progress_unlock();
}

/* The payload of a packet that is leaving lies where the next one goes, so it is copied first. */
static bool intercept(const struct vb_packet *packet, bool is_leaving)
{
    struct laggard *laggard = &held.laggards[is_leaving];
    enum vb_effect effect = vb_faults_on_verbs ? judge(packet, is_leaving) : VB_NO_EFFECT;
    bool is_request_late = is_leaving && is_of_reordered_request(packet);

    vb_on_fork(forget_held);
    vb_on_stop(VB_STOP_MEMORY, drop_held);
    if (effect == VB_DROP)
        return true;

    struct copy *copy = effect || is_request_late || laggard->copy ? copy_of(packet) : NULL;

    if (!copy)
        return meets_link(packet, is_leaving);
    if ((effect == VB_REORDER || is_request_late) && !laggard->copy) {
        laggard->copy = copy;
        laggard->timer.expire = stop_waiting;
        vb_timer_start(&laggard->timer, is_request_late ? DATAGRAM_PATIENCE : PACKET_PATIENCE);
        return true;
    }
    go_on(&copy->packet, is_leaving);
    if (effect == VB_DUPLICATE)
        go_on(&copy->packet, is_leaving);
    free(copy);
    release(laggard);
    return true;
}

bool vb_packets_leave(const struct vb_packet *packet)
{
    return intercept(packet, true);
}

bool vb_packets_arrive(const struct vb_packet *packet)
{
    return intercept(packet, false);
}

bool vb_packets_explain_silence(struct vb_requester *requester)
{
    struct vb_link_faults faults;

    vb_link_faults_on(&requester->peer.route, &requester->peer.address, &faults);
    if (!vb_link_cut_since(&faults))
        return false;
    vb_because(requester->obstacle, "the link %s its peer is down, since " VB_INJECTED,
               faults.out.down_since ? "to" : "from");
    return true;
}

void vb_packets_review(void)
{
    vb_list_each (node, &held.lines)
        vb_timer_start(&line_at(node)->timer, 0);
}
