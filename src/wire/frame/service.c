/* The frame wire's two tables: its operations, and what it does with the news of a link. */
#include <errno.h>

#include "base/fork.h"
#include "wire/directory.h"
#include "wire/frame/datagram.h"
#include "wire/frame/requester.h"

const struct vb_wire vb_frame_wire = {
    .uses_links = true,
    .open = vb_frames_open,
    .transmit = vb_frames_transmit,
    .lose_try = vb_retries_lose_try,
    .renew = vb_frames_renew,
    .settle = vb_frames_settle,
    .go_back = vb_frames_go_back,
    .lose_path = vb_frames_lose_path,
    .follow_port = vb_frames_follow_port,
    .resume = vb_frames_resume,
    .reset = vb_frames_reset,
};

static const struct vb_frame_client *client;

void vb_frames_set_client(const struct vb_frame_client *given)
{
    client = given;
}

static void pass_to_client(const struct vb_arrival *arrival)
{
    struct vb_frame answer = {
        .kind = VB_FRAME_ANSWER, .code = EINVAL, .address = arrival->frame->address};

    if (arrival->path->is_far)
        return;
    if (client)
        client->hear(arrival);
    else if (arrival->frame->kind == VB_FRAME_CALL)
        vb_frame_send(arrival->path, &answer, NULL, 0);
}

static void pass_to_type(const struct vb_arrival *arrival)
{
    const struct vb_endpoint *endpoint = vb_directory_find(arrival->frame->target);
    const struct vb_responder *responder = endpoint ? endpoint->responder : NULL;

    if (!responder || !responder->ops->hear)
        return;
    vb_lock(&responder->executor.qpc->lock);
    responder->ops->hear(responder->executor.qpc, arrival);
    vb_unlock(&responder->executor.qpc->lock);
}

VB_INLINE void dispatch(const struct vb_arrival *arrival)
{
    switch (arrival->frame->kind) {
    case VB_FRAME_REQUEST:
        vb_frames_execute(arrival, client);
        break;
    case VB_FRAME_DATAGRAM:
    case VB_FRAME_MULTICAST:
        vb_datagram_receive(arrival);
        break;
    case VB_FRAME_ACK:
    case VB_FRAME_RESPONSE:
    case VB_FRAME_NAK:
    case VB_FRAME_RESUME:
    case VB_FRAME_PAUSE:
        vb_frames_take_reply(arrival);
        break;
    case VB_FRAME_CONNECT:
    case VB_FRAME_DISCONNECT:
        pass_to_type(arrival);
        break;
    case VB_FRAME_CALL:
    case VB_FRAME_ANSWER:
    case VB_FRAME_EVENT:
        pass_to_client(arrival);
        break;
    default:
        break;
    }
}

/* The arrival has its payload, and its offset within the frame's. */
VB_INLINE void act_on(struct vb_link *link, const void *header, struct vb_arrival arrival)
{
    struct vb_frame frame;

    memcpy(&frame, header, sizeof(frame));
    arrival.frame = &frame;
    arrival.offset += vb_frame_offset(&frame);
    arrival.path = vb_path_of(link);
    /* There may be memory for a path later. */
    if (vb_unlikely(!arrival.path)) {
        vb_link_defer(link);
        return;
    }
    /* Another host's tags mean nothing here, but its link has come to one of our addresses. */
    if (arrival.path->is_distant)
        frame.to_port = arrival.path->port_tag;
    if ((!arrival.is_part || frame.kind == VB_FRAME_REQUEST || frame.kind == VB_FRAME_RESPONSE) &&
        !vb_ask_observers(frame_arriving, &arrival))
        dispatch(&arrival);
}

static void receive(struct vb_link *link, const void *header, const void *payload, uint32_t length)
{
    act_on(link, header, (struct vb_arrival){.payload = payload, .length = length});
}

/* A part is a shorter piece of its message. */
static void receive_part(struct vb_link *link, const void *header, const struct vb_part *part)
{
    act_on(link, header,
           (struct vb_arrival){.payload = part->bytes,
                               .length = part->length,
                               .offset = part->offset,
                               .is_part = true});
}

/* A requester that fills the ring goes to the back, and the link says when there is room again. */
static void share_room(struct vb_link *link)
{
    struct vb_path *path = *vb_link_state(link, VB_SERVICE_TRANSPORT);
    struct vb_node *node;

    if (path)
        vb_store_relaxed(&path->congested, false);
    while (path && !vb_link_is_stalled(link) && (node = vb_path_take_waiter(path))) {
        struct vb_requester *requester = vb_container_of(node, struct vb_requester, waiting);

        vb_lock(&requester->qpc->lock);
        vb_requester_advance(requester, true);
        vb_unlock(&requester->qpc->lock);
    }
}

/* `place` is that of the list's nodes in a requester. */
static enum vb_interest tell_of_silence(const struct vb_list *requesters, size_t place,
                                        struct vb_link *link, const struct vb_silence *silence)
{
    enum vb_interest greatest = VB_INDIFFERENT;

    vb_list_each (node, requesters) {
        struct vb_requester *requester = (struct vb_requester *)((char *)node - place);

        vb_lock(&requester->qpc->lock);

        enum vb_interest interest = requester->wire->uses_links
                                        ? vb_frames_count_silence(requester, link, silence)
                                        : VB_INDIFFERENT;

        vb_unlock(&requester->qpc->lock);
        greatest = VB_MAX(greatest, interest);
    }
    return greatest;
}

static enum vb_interest count_silence(struct vb_link *link, const struct vb_silence *silence)
{
    const struct vb_path *path = *vb_link_state(link, VB_SERVICE_TRANSPORT);
    const size_t in_company = offsetof(struct vb_requester, in_company);

    if (!path)
        return VB_INDIFFERENT;
    /* A host that has gone silent also concerns those that have only responded to it. */
    if (silence->length)
        return tell_of_silence(vb_requesters(), offsetof(struct vb_requester, node), link, silence);

    enum vb_interest settled = tell_of_silence(&path->requesters, in_company, link, silence);
    enum vb_interest roaming = tell_of_silence(vb_roaming_requesters(), in_company, link, silence);

    return VB_MAX(settled, roaming);
}

static void lose(struct vb_link *link)
{
    struct vb_path *path = vb_path_withdraw(link);

    if (!path)
        return;
    vb_observe(path_going, path);
    vb_requesters_lose(path);
    vb_path_free(path);
}

void vb_frames_serve(void)
{
    static const struct vb_service service = {receive,    vb_frames_acknowledge, lose,
                                              share_room, receive_part,          count_silence};

    vb_on_fork(vb_frames_forget_ack);
    vb_link_serve(VB_SERVICE_TRANSPORT, &service);
}
