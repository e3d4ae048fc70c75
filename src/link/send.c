/* Putting frames on a link, and making sure that somebody at the other end takes them. */
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/system.h"
#include "link/net/network.h"

/*
 * How long a frame waits for a polling thread before the peer's service thread is woken. A poller
 * that has been dependable gets longer: it was probably interrupted, a wake-up would interrupt it
 * again, and two peers can keep each other in that state.
 */
#define SHORT_GRACE (5 * VB_MICROSECOND)
#define LONG_GRACE (100 * VB_MICROSECOND)
#define FRAMES_TO_TRUST 16
#define NUDGED UINT64_MAX

/* A frame that could not wait for room in the ring. */
struct vb_parcel {
    struct vb_node node;
    uint64_t header[VB_HEADER_SIZE / sizeof(uint64_t)];
    uint32_t length;
    uint8_t service;
    _Alignas(uint64_t) char payload[];
};

static struct vb_ready_set suspects;

void vb_links_forget_suspects(void)
{
    memset(&suspects, 0, sizeof(suspects));
}

static void ring_doorbell(const struct vb_link *link)
{
    syscall(SYS_sendto, link->socket.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

static void alert_peer(struct vb_link *link)
{
    struct vb_signals *signals = link->peer_signals;

    vb_fence(); /* pairs with those in cool() and prepare_to_sleep() */
    if (vb_load_relaxed(&link->out.ring->polling) == VB_NOT_POLLED)
        vb_ready_mark(&signals->links, link->index_at_peer);

    /* Only the sleeper clears it: a waker that stopped half-way would silence all the others. */
    uint32_t sleep = atomic_load(&signals->sleep);

    if (vb_unlikely(sleep && sleep != link->sleep_rung)) {
        link->sleep_rung = sleep;
        ring_doorbell(link);
    }
}

VB_INLINE void signal_peer(struct vb_link *link)
{
    if (vb_unlikely(!link->peer_signals))
        return;
    if (!vb_is_leased(&link->out.ring->polling))
        alert_peer(link);
    if (vb_unlikely(!vb_load_relaxed(&link->suspected))) {
        vb_store_relaxed(&link->suspected, true);
        vb_ready_mark(&suspects, link->index);
    }
}

void vb_link_signal(struct vb_link *link)
{
    signal_peer(link);
}

/* Under the link's lock. Returns whether it still holds frames. */
static bool nudge_if_ignored(struct vb_link *link, uint64_t now)
{
    vb_ring_refresh(&link->out);
    if (link->out.consumed == link->out.produced)
        return false;

    bool trusted = link->out.consumed - link->nudged_position >= FRAMES_TO_TRUST;

    if (!link->suspect_since || link->suspect_position != link->out.consumed) {
        link->suspect_position = link->out.consumed;
        link->suspect_since = now;
    } else if (link->suspect_since == NUDGED) {
        return false;
    } else if (now - link->suspect_since >= (trusted ? LONG_GRACE : SHORT_GRACE)) {
        link->nudged_position = link->out.consumed;
        link->suspect_since = NUDGED;
        if (link->peer_signals && !vb_load_relaxed(&link->peer_signals->sleep))
            ring_doorbell(link);
    }
    return true;
}

static void examine_suspect(void *now, uint32_t index)
{
    struct vb_link *link = vb_table_get(&vb_links, index);

    if (!link)
        return;
    vb_lock(&link->lock);
    if (nudge_if_ignored(link, *(uint64_t *)now))
        vb_ready_mark(&suspects, index);
    else
        vb_store_relaxed(&link->suspected, false);
    vb_unlock(&link->lock);
}

bool vb_links_are_suspect(void)
{
    return vb_ready_any(&suspects);
}

void vb_links_nudge(void)
{
    uint64_t now = vb_now();

    vb_ready_take(&suspects, vb_links.end, examine_suspect, &now);
}

/* Asks to hear of room. Gives the room instead if it has come meanwhile. */
static void *stall(struct vb_link *link, uint32_t length)
{
    bool was_stalled = atomic_exchange(&link->stalled, true);

    if (!vb_load_relaxed(&link->out.ring->stalled)) {
        vb_store_relaxed(&link->out.ring->stalled, 1);
        vb_fence(); /* pairs with the one in announce_room() */
    }

    void *room = vb_ring_reserve(&link->out, length);

    if (room)
        vb_store_relaxed(&link->stalled, was_stalled);
    return room;
}

/* A far link has no room until it has a stream, which never refuses what is urgent. */
static void *find_room(struct vb_link *link, uint32_t length, bool urgent)
{
    if (link->far.stream)
        return vb_stream_reserve(link, length, urgent, false);
    if (!link->is_far)
        return stall(link, length);
    vb_store_relaxed(&link->stalled, true);
    return NULL;
}

static VB_NOINLINE void *reserve_slowly(struct vb_link *link, uint32_t length, bool urgent)
{
    void *payload =
        !link->closed && vb_list_is_empty(&link->outbox) ? find_room(link, length, urgent) : NULL;

    if (!payload && urgent && !link->closed && !link->far.stream) {
        link->open_parcel = malloc(sizeof(struct vb_parcel) + length);
        if (link->open_parcel)
            return link->open_parcel->payload;
        vb_explain("there is no memory to keep a frame for %s, so the connection to it is closed",
                   link->peer);
        vb_link_break(link);
    }
    if (!payload)
        vb_unlock(&link->lock);
    return payload;
}

void *vb_link_reserve(struct vb_link *link, uint32_t length, bool urgent)
{
    vb_lock(&link->lock);
    link->open_length = length;

    void *payload = vb_likely(!link->closed && !link->is_far && vb_list_is_empty(&link->outbox))
                        ? vb_ring_reserve(&link->out, length)
                        : NULL;

    return vb_likely(payload) ? payload : reserve_slowly(link, length, urgent);
}

void vb_link_commit(struct vb_link *link, enum vb_service_id id, const void *header)
{
    struct vb_parcel *parcel = link->open_parcel;

    if (vb_unlikely(parcel)) {
        memcpy(parcel->header, header, VB_HEADER_SIZE);
        parcel->length = link->open_length;
        parcel->service = (uint8_t)id;
        vb_list_append(&link->outbox, &parcel->node);
        link->open_parcel = NULL;
    } else if (vb_unlikely(link->is_far)) {
        vb_stream_commit(link, id, header, NULL);
    } else {
        vb_ring_push(&link->out, (uint8_t)id, header, link->open_length);
        signal_peer(link);
    }
    vb_unlock(&link->lock);
}

bool vb_link_is_stalled(struct vb_link *link)
{
    vb_lock(&link->lock);

    bool stalled = vb_load_relaxed(&link->stalled);

    vb_unlock(&link->lock);
    return stalled;
}

void vb_link_abandon(struct vb_link *link)
{
    if (link->far.stream)
        vb_stream_abandon(link->far.stream);
    free(link->open_parcel);
    link->open_parcel = NULL;
    vb_unlock(&link->lock);
}

void vb_link_send(struct vb_link *link, enum vb_service_id id, const void *header,
                  const void *payload, uint32_t length)
{
    void *room = vb_link_reserve(link, length, true);

    if (!room)
        return;
    if (length)
        memcpy(room, payload, length);
    vb_link_commit(link, id, header);
}

/* Returns whether the outbox is empty and the largest frame would fit. */
static bool empty_outbox(struct vb_link *link)
{
    while (!vb_list_is_empty(&link->outbox)) {
        struct vb_parcel *parcel = vb_container_of(link->outbox.first, struct vb_parcel, node);
        void *room = stall(link, parcel->length);

        if (!room)
            return false;
        memcpy(room, parcel->payload, parcel->length);
        vb_ring_push(&link->out, parcel->service, parcel->header, parcel->length);
        signal_peer(link);
        vb_list_take_first(&link->outbox);
        free(parcel);
    }
    return vb_ring_reserve(&link->out, VB_PAYLOAD_MAX) || stall(link, VB_PAYLOAD_MAX);
}

void vb_link_attach(struct vb_link *link, struct vb_stream *stream, uint16_t channel)
{
    vb_lock(&link->lock);
    link->far.stream = stream;
    link->far.channel = channel;
    link->far.was_connected = true;
    for (struct vb_node *node; (node = vb_list_take_first(&link->outbox));) {
        struct vb_parcel *parcel = vb_container_of(node, struct vb_parcel, node);
        void *room = vb_stream_reserve(link, parcel->length, true, false);

        link->open_length = parcel->length;
        if (room) {
            memcpy(room, parcel->payload, parcel->length);
            vb_stream_commit(link, parcel->service, parcel->header, NULL);
        }
        free(parcel);
    }
    vb_unlock(&link->lock);
    vb_link_resume(link);
}

bool vb_link_has_parcels(struct vb_link *link)
{
    vb_lock(&link->lock);

    bool has_some = !vb_list_is_empty(&link->outbox);

    vb_unlock(&link->lock);
    return has_some;
}

void vb_link_resume(struct vb_link *link)
{
    vb_lock(&link->lock);

    bool roomy = !link->closed && (link->is_far || empty_outbox(link));

    if (roomy)
        vb_store_relaxed(&link->stalled, false);
    vb_unlock(&link->lock);
    for (unsigned id = 0; roomy && id < VB_SERVICE_COUNT; id++) {
        if (vb_services[id] && vb_services[id]->room)
            vb_services[id]->room(link);
    }
}

void vb_link_stop_sending(struct vb_link *link)
{
    vb_lock(&link->lock);
    link->closed = true;
    link->peer_signals = NULL;
    link->far.stream = NULL;
    for (struct vb_node *node; (node = vb_list_take_first(&link->outbox));)
        free(vb_container_of(node, struct vb_parcel, node));
    vb_unlock(&link->lock);
}
