/*
 * Faults of links, as ids meet them. A message that was lost would be sent again only after four
 * seconds, so none is. The receiver keeps it until it is due, and so does the sender while the link
 * is down. An id that waits for an answer gives up after VB_OUTAGE_PATIENCE.
 */
#include <stdlib.h>

#include "adapter/link_faults.h"
#include "adapter/observer.h"
#include "base/fork.h"
#include "base/timer.h"
#include "base/users.h"
#include "cm/id.h"

#define TICK (100 * VB_MILLISECOND)

struct held_message {
    struct vb_node node;
    struct vb_passage passage;
    bool is_loss; /* of the remote, for the id that the header is addressed to */
    struct vb_cm_header header;
    struct vb_cm_body body;
};

/* The messages that wait on one way of one link, oldest first. */
struct line {
    struct vb_node node;
    struct vb_cm_remote *remote;
    struct vb_ends ends;
    bool is_outgoing;
    struct vb_list held;
    struct vb_timer timer;
};

static struct {
    struct vb_list lines;
    struct vb_timer tick;
    bool is_ticking;
    uint64_t draws;
} waits;

static struct line *line_at(struct vb_node *node)
{
    return vb_container_of(node, struct line, node);
}

static struct held_message *message_at(struct vb_node *node)
{
    return vb_container_of(node, struct held_message, node);
}

static bool faults_of(const struct vb_cm_id *id, struct vb_link_faults *faults)
{
    *faults = (struct vb_link_faults){0};
    if (!vb_links_have_faults || !id->path.port || id->state < VB_CM_ROUTE_RESOLVED)
        return false;

    struct vb_ends ends = vb_cm_ends(id);

    return vb_link_faults_between(&ends, faults);
}

static struct vb_way way_of(const struct vb_ends *ends, bool is_outgoing)
{
    struct vb_link_faults faults;

    vb_link_faults_between(ends, &faults);
    return is_outgoing ? (struct vb_way){faults.out.down_since} : faults.back;
}

static void free_line(struct line *line)
{
    for (struct vb_node *node; (node = vb_list_take_first(&line->held));)
        free(message_at(node));
    vb_timer_cancel(&line->timer);
    vb_list_remove(&waits.lines, &line->node);
    vb_cm_remote_put(line->remote);
    free(line);
}

static void release_first(struct line *line)
{
    struct held_message *message = message_at(vb_list_take_first(&line->held));
    struct vb_cm_id *id;

    if (line->is_outgoing)
        vb_cm_wire_send(line->remote, NULL, &message->header, &message->body);
    else if (!message->is_loss)
        vb_cm_take_message(line->remote, &message->header, &message->body);
    else if ((id = vb_cm_addressee(line->remote, &message->header)))
        vb_cm_lose_peer(id, vb_cm_remote_loss(line->remote));
    free(message);
}

/* It may free the line. */
static void advance(struct line *line)
{
    const struct vb_way way = way_of(&line->ends, line->is_outgoing);

    while (!way.down_since && !vb_list_is_empty(&line->held)) {
        struct vb_passage *passage = &message_at(line->held.first)->passage;
        uint64_t due = vb_way_due(&way, passage, 0) + (way.losses ? passage->until : 0);
        uint64_t now = vb_now();

        if (now < due) {
            vb_timer_start(&line->timer, due - now);
            return;
        }
        release_first(line);
    }
    if (vb_list_is_empty(&line->held))
        free_line(line);
}

static void advance_on_time(struct vb_timer *timer)
{
    advance(vb_container_of(timer, struct line, timer));
}

static void check_cut_off(struct vb_cm_id *id, uint64_t cut_since)
{
    bool is_overdue = vb_now() - VB_MAX(cut_since, id->wait.since) >= VB_OUTAGE_PATIENCE;

    if ((id->state == VB_CM_REQUEST_SENT || id->state == VB_CM_REPLY_SENT) && is_overdue) {
        vb_explain("%s %s failed: the link is down, since " VB_INJECTED,
                   id->is_passive ? "rdma_accept of a request from" : "rdma_connect to",
                   vb_cm_address_text(&id->remote));
        vb_cm_time_out(id);
    } else if (id->state == VB_CM_ESTABLISHED || is_overdue) {
        vb_cm_handle_silence(id);
    }
}

static void keep_ticking(void);

static void tick(struct vb_timer *unused)
{
    waits.is_ticking = false;
    vb_list_each (node, vb_cm_ids()) {
        struct vb_cm_id *id = vb_container_of(node, struct vb_cm_id, node);
        struct vb_link_faults faults;

        if (id->state < VB_CM_REQUEST_SENT || id->state > VB_CM_DISCONNECT_SENT ||
            !faults_of(id, &faults) || !vb_link_cut_since(&faults))
            continue;
        keep_ticking();
        check_cut_off(id, vb_link_cut_since(&faults));
    }
}

static void keep_ticking(void)
{
    if (waits.is_ticking)
        return;
    waits.is_ticking = true;
    waits.tick.expire = tick;
    vb_timer_start(&waits.tick, TICK);
}

static struct line *find_line(const struct vb_cm_remote *remote, const struct vb_ends *ends,
                              bool is_outgoing)
{
    vb_list_each (node, &waits.lines) {
        struct line *line = line_at(node);

        if (line->remote == remote && line->is_outgoing == is_outgoing &&
            memcmp(&line->ends, ends, sizeof(*ends)) == 0)
            return line;
    }
    return NULL;
}

static struct line *open_line(struct vb_cm_remote *remote, const struct vb_ends *ends,
                              bool is_outgoing)
{
    struct line *line = malloc(sizeof(*line));

    if (!line)
        return NULL;
    *line = (struct line){.remote = vb_cm_remote_get(remote),
                          .ends = *ends,
                          .is_outgoing = is_outgoing,
                          .timer.expire = advance_on_time};
    vb_list_append(&waits.lines, &line->node);
    vb_timer_start(&line->timer, 0);
    return line;
}

/* Returns false if it is to go on at once, as it does if there is no memory. */
static bool hold(struct vb_cm_remote *remote, const struct vb_ends *ends, bool is_outgoing,
                 struct held_message message)
{
    const struct vb_way way = way_of(ends, is_outgoing);
    struct line *line = find_line(remote, ends, is_outgoing);

    if (!line && !way.down_since && !way.delay && !way.losses)
        return false;

    struct held_message *kept = malloc(sizeof(*kept));

    if (!kept || !(line = line ?: open_line(remote, ends, is_outgoing))) {
        free(kept);
        return false;
    }
    *kept = message;
    /* With no bytes it books no meter, so `until` is free to keep the time that its losses cost. */
    kept->passage = (struct vb_passage){vb_now(), vb_way_resending_time(&way, ~waits.draws++)};
    vb_list_append(&line->held, &kept->node);
    return true;
}

bool vb_cm_link_is_down(const struct vb_cm_id *id)
{
    struct vb_link_faults faults;

    if (faults_of(id, &faults) && vb_link_cut_since(&faults))
        keep_ticking();
    return faults.out.down_since;
}

bool vb_cm_hold_outgoing(struct vb_cm_remote *remote, const struct vb_cm_id *id,
                         const struct vb_cm_header *header, const struct vb_cm_body *body)
{
    if (!id || !vb_cm_link_is_down(id))
        return false;

    struct vb_ends ends = vb_cm_ends(id);

    return hold(remote, &ends, true, (struct held_message){.header = *header, .body = *body});
}

/* The withdrawal of a request that is still held names no id of ours. */
static bool find_ends_of_request(const struct vb_cm_remote *remote, uint64_t sender,
                                 struct vb_ends *ends)
{
    vb_list_each (node, &waits.lines) {
        const struct line *line = line_at(node);

        for (struct vb_node *held = line->held.last;
             held && line->remote == remote && !line->is_outgoing; held = held->previous) {
            if (message_at(held)->header.from == sender) {
                *ends = line->ends;
                return true;
            }
        }
    }
    return false;
}

bool vb_cm_hold_incoming(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                         const struct vb_cm_body *body)
{
    if (!vb_links_have_faults)
        return false;

    const struct vb_cm_id *id = vb_cm_addressee(remote, header);
    struct vb_ends ends;

    if (header->kind == VB_CM_REQUEST)
        ends = (struct vb_ends){vb_gid_address(&body->destination.ip),
                                vb_gid_address(&body->source.ip)};
    else if (id && id->path.port)
        ends = vb_cm_ends(id);
    else if (!find_ends_of_request(remote, header->from, &ends))
        return false;
    return hold(remote, &ends, false, (struct held_message){.header = *header, .body = *body});
}

static void drop_requests(struct line *line)
{
    vb_list_each (node, &line->held) {
        if (message_at(node)->header.kind == VB_CM_REQUEST) {
            vb_list_remove(&line->held, node);
            free(message_at(node));
        }
    }
}

static struct line *first_line_to_end(const struct vb_cm_remote *remote)
{
    vb_list_each (node, &waits.lines) {
        struct line *line = line_at(node);

        if (line->remote != remote)
            continue;
        drop_requests(line);
        if (line->is_outgoing || !way_of(&line->ends, false).down_since)
            return line;
    }
    return NULL;
}

void vb_cm_settle_held(const struct vb_cm_remote *remote)
{
    for (struct line *line; (line = first_line_to_end(remote));) {
        while (!line->is_outgoing && !vb_list_is_empty(&line->held))
            release_first(line);
        free_line(line);
    }
}

bool vb_cm_hold_loss(const struct vb_cm_id *id)
{
    struct vb_link_faults faults;

    if (!faults_of(id, &faults) || !faults.back.down_since)
        return false;

    struct vb_ends ends = vb_cm_ends(id);
    struct held_message loss = {.is_loss = true,
                                .header = {.kind = VB_CM_DISCONNECT,
                                           .to = id->peer.local_handle,
                                           .from = id->peer.remote_handle}};

    return hold(id->peer.remote, &ends, false, loss);
}

/*
 * What a line lets go of may be answered, so those that go out are emptied first. A request that
 * could not leave does so now.
 */
static void review(void)
{
    for (int is_outgoing = true; is_outgoing >= false; is_outgoing--) {
        vb_list_each (node, &waits.lines) {
            if (line_at(node)->is_outgoing == is_outgoing)
                advance(line_at(node));
        }
    }
    vb_list_each (node, vb_cm_ids()) {
        struct vb_cm_id *id = vb_container_of(node, struct vb_cm_id, node);

        if (!vb_cm_link_is_down(id) && id->state == VB_CM_REQUEST_SENT && !id->peer.remote)
            vb_cm_send_request(id);
    }
}

static void forget_waits(void)
{
    vb_disown(waits);
}

static void free_lines(void)
{
    vb_progress_lock();
    while (!vb_list_is_empty(&waits.lines))
        free_line(line_at(waits.lines.first));
    vb_progress_unlock();
}

void vb_cm_link_faults_start(void)
{
    vb_on_fork(forget_waits);
    vb_on_stop(VB_STOP_MEMORY, free_lines);
    vb_on_link_faults_change(review);
}
