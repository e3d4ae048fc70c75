#include "fabric/responder.h"

#include <inttypes.h>
#include <stdlib.h>

#include "fabric/arithmetic.h"
#include "fabric/progress.h"
#include "fabric/region.h"

/* An operation has at most a pull, a credit and its end waiting. */
#define REPLIES_MAX (3 * VB_FI_OPERATIONS_MAX)

/* For a read or an atomic it stands for all the results, and the VB_FI_DONE after them. */
struct reply {
    struct vb_node node;
    struct vb_fi_access access;
    char fetched[]; /* by an atomic */
};

static struct vb_fi_responder *responder_of(struct vb_fi_channel *channel)
{
    return vb_container_of(channel, struct vb_fi_responder, channel);
}

static bool try_to_send(struct vb_fi_responder *responder, const struct vb_fi_frame *frame)
{
    if (!vb_fi_channel_reserve(&responder->channel, 0))
        return false;
    vb_fi_channel_commit(&responder->channel, frame, 0);
    responder->overflow = 0;
    return true;
}

/* An initiator that keeps to its limit cannot be owed more. */
static bool may_overflow(const struct vb_fi_responder *responder)
{
    return responder->overflow < VB_FI_OPERATIONS_MAX;
}

/* The link always has room, so a finished operation is answered even if the target then exits. */
static void send_in_any_case(struct vb_fi_responder *responder, struct vb_fi_frame frame)
{
    if (try_to_send(responder, &frame))
        return;
    vb_fi_channel_tell(&responder->channel, frame);
    responder->overflow++;
}

static struct reply *add_reply(struct vb_fi_responder *responder, size_t fetched)
{
    struct reply *reply =
        responder->reply_count < REPLIES_MAX ? malloc(sizeof(*reply) + fetched) : NULL;

    if (!reply)
        return NULL;
    vb_list_append(&responder->replies, &reply->node);
    responder->reply_count++;
    return reply;
}

void vb_fi_reply(struct vb_fi_responder *responder, struct vb_fi_frame frame)
{
    struct vb_fi_channel *channel = &responder->channel;
    bool waiting = responder->reply_count > 0;

    if ((frame.kind == VB_FI_CREDIT || (frame.kind == VB_FI_DONE && !waiting)) &&
        may_overflow(responder)) {
        send_in_any_case(responder, frame);
    } else if (waiting || !try_to_send(responder, &frame)) {
        struct reply *reply = add_reply(responder, 0);

        /* The caller is in the middle of something, so it is the pump that ends the channel. */
        if (reply)
            reply->access.frame = frame;
        else
            responder->out_of_memory = true;
        waiting = true;
    }
    vb_fi_channel_flush(channel, waiting || responder->out_of_memory);
    if (waiting)
        vb_fi_progress_expect(channel, false);
}

VB_NOINLINE void vb_fi_responder_give_credit(struct vb_fi_responder *responder)
{
    vb_fi_reply(responder, (struct vb_fi_frame){VB_FI_CREDIT, .length = responder->released});
    responder->held -= responder->released;
    responder->released = 0;
}

static enum vb_fi_fault resolve(const struct vb_fi_responder *responder,
                                const struct vb_fi_access *access, const struct fi_rma_iov *target,
                                char **bytes)
{
    return vb_fi_region_resolve(responder->channel.domain, target, vb_fi_rights_for(&access->frame),
                                bytes);
}

static enum vb_fi_fault check_access(const struct vb_fi_responder *responder,
                                     const struct vb_fi_access *access)
{
    const struct vb_fi_endpoint *endpoint = responder->channel.endpoint;
    uint64_t caps = vb_fi_rights_for(&access->frame) |
                    (access->frame.kind == VB_FI_ATOMIC ? FI_ATOMIC : FI_RMA);
    enum vb_fi_fault fault = VB_FI_OK;
    char *bytes;

    if (vb_fi_check_caps(endpoint, caps, "a peer's access to memory") != 0)
        return VB_FI_FORBIDDEN;
    if ((access->frame.flags & VB_FI_HAS_DATA) && vb_fi_cq_is_full(endpoint->rx.cq))
        return vb_refuse(VB_FI_TARGET_FULL,
                         "a peer's access with CQ data failed: %zu completions are unread",
                         endpoint->rx.cq->count);
    /* An access of no bytes needs no region, as on adapters. */
    for (uint32_t i = 0; i < access->frame.targets && !fault; i++) {
        if (access->targets[i].len)
            fault = resolve(responder, access, &access->targets[i], &bytes);
    }
    return fault;
}

/* Takes the list of targets off the front of the payload. Returns false if it is malformed. */
static bool begin_access(const struct vb_fi_responder *responder, const struct vb_fi_frame *frame,
                         const char **payload, uint32_t *length, struct vb_fi_access *access)
{
    uint32_t size = frame->targets * (uint32_t)sizeof(struct fi_rma_iov);
    uint64_t left = frame->length;

    if (frame->targets > VB_FI_TARGETS_MAX || size > *length)
        return false;
    access->frame = *frame;
    access->moved = 0;
    memcpy(access->targets, *payload, size);
    *payload += size;
    *length -= size;
    for (uint32_t i = 0; i < frame->targets; i++) {
        if (__builtin_sub_overflow(left, access->targets[i].len, &left))
            return false;
    }
    access->fault = left ? VB_FI_OK : check_access(responder, access);
    return left == 0;
}

/*
 * Where the next bytes of an access are: up to `*length`, and in one target. NULL after a fault.
 * The region is looked up each time, since the program may close it between two frames.
 */
static char *next_bytes(const struct vb_fi_responder *responder, struct vb_fi_access *access,
                        uint64_t *length)
{
    const struct fi_rma_iov *target = access->targets;
    uint64_t offset = access->moved;
    char *bytes = NULL;

    for (; offset >= target->len; target++)
        offset -= target->len;
    *length = VB_MIN(*length, target->len - offset);
    if (!access->fault)
        access->fault =
            resolve(responder, access,
                    &(struct fi_rma_iov){target->addr + offset, *length, target->key}, &bytes);
    return access->fault ? NULL : bytes;
}

static struct vb_fi_region *region_of(const struct vb_fi_responder *responder,
                                      const struct fi_rma_iov *target)
{
    return vb_fi_region_find(responder->channel.domain, target->key);
}

/* Lets the initiator do such accesses itself from now on, unless they must be seen here. */
static void grant_direct_access(const struct vb_fi_responder *responder,
                                const struct vb_fi_access *access, struct vb_fi_frame *done)
{
    const struct vb_fi_endpoint *endpoint = responder->channel.endpoint;
    const struct vb_fi_region *region = region_of(responder, access->targets);

    if (!region || !region->direct_key || endpoint->counters[VB_FI_REMOTE_READS] ||
        endpoint->counters[VB_FI_REMOTE_WRITES])
        return;
    done->tag = region->direct_key;
    done->data = vb_load_relaxed(&vb_own_key(region->direct_key)->serial);
    done->length = endpoint->usable_caps;
}

static void count_in_regions(const struct vb_fi_responder *responder,
                             const struct vb_fi_access *access)
{
    for (uint32_t i = 0; i < access->frame.targets; i++) {
        const struct vb_fi_region *region = region_of(responder, &access->targets[i]);
        bool is_new = region != NULL;

        for (uint32_t earlier = 0; earlier < i; earlier++)
            is_new &= access->targets[earlier].key != access->targets[i].key;
        if (is_new)
            vb_fi_count(region->counter, false);
    }
}

/* Tells the target's program what it asked to hear of. Gives the reply. */
static struct vb_fi_frame conclude(struct vb_fi_responder *responder,
                                   const struct vb_fi_access *access)
{
    struct vb_fi_endpoint *endpoint = responder->channel.endpoint;
    const struct vb_fi_frame *frame = &access->frame;
    struct vb_fi_frame done = {VB_FI_DONE, .status = (uint8_t)access->fault, .id = frame->id};
    bool fetches = vb_fi_rights_for(frame) & FI_REMOTE_READ;

    if (access->fault)
        return done;
    if (frame->targets)
        grant_direct_access(responder, access, &done);
    if (vb_fi_rights_for(frame) & FI_REMOTE_WRITE)
        count_in_regions(responder, access);
    vb_fi_count(endpoint->counters[fetches ? VB_FI_REMOTE_READS : VB_FI_REMOTE_WRITES], false);
    if ((frame->flags & VB_FI_HAS_DATA) && endpoint->rx.cq) {
        uint64_t flags = (frame->kind == VB_FI_ATOMIC ? FI_ATOMIC : FI_RMA) | FI_REMOTE_CQ_DATA |
                         (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE);

        vb_fi_cq_add(endpoint->rx.cq,
                     (struct vb_fi_completion){{NULL, flags, frame->length, NULL, frame->data},
                                               vb_fi_responder_source(responder)});
    }
    return done;
}

static enum vb_fi_fault continue_write(struct vb_fi_responder *responder, const char *payload,
                                       uint32_t length)
{
    struct vb_fi_access *access = &responder->access;

    if (length > access->frame.length - access->moved)
        return VB_FI_BAD_FRAME;
    for (const char *end = payload + length; payload < end;) {
        uint64_t piece = (uint64_t)(end - payload);
        char *bytes = next_bytes(responder, access, &piece);

        if (bytes)
            vb_relay_out_in_order(bytes, payload, piece);
        payload += piece;
        access->moved += piece;
    }
    responder->writing = access->moved < access->frame.length;
    if (!responder->writing)
        vb_fi_reply(responder, conclude(responder, access));
    return VB_FI_OK;
}

/* Returns false if there was no room for all of them. */
static bool send_results(struct vb_fi_responder *responder, struct reply *reply)
{
    struct vb_fi_access *access = &reply->access;
    const struct vb_fi_frame result = {VB_FI_RESULT, .id = access->frame.id};
    uint64_t total = access->frame.length;

    while (access->moved < total) {
        uint64_t piece =
            VB_MIN(total - access->moved, vb_fi_piece_size(&responder->channel, total));
        const char *bytes = access->frame.kind == VB_FI_ATOMIC
                                ? reply->fetched + access->moved
                                : next_bytes(responder, access, &piece);

        if (!bytes)
            break;

        void *room = vb_fi_channel_reserve(&responder->channel, (uint32_t)piece);

        if (!room)
            return false;
        vb_relay_in(&responder->channel.pace, room, bytes, piece);
        vb_fi_channel_commit(&responder->channel, &result, (uint32_t)piece);
        access->moved += piece;
    }
    return true;
}

static bool send_reply(struct vb_fi_responder *responder, struct reply *reply)
{
    struct vb_fi_frame *frame = &reply->access.frame;

    if (frame->kind == VB_FI_READ || frame->kind == VB_FI_ATOMIC) {
        if (!send_results(responder, reply))
            return false;
        *frame = conclude(responder, &reply->access);
    }
    if (frame->kind != VB_FI_DONE || !may_overflow(responder))
        return try_to_send(responder, frame);
    send_in_any_case(responder, *frame);
    return true;
}

static void drop_first_reply(struct vb_fi_responder *responder)
{
    free(vb_container_of(vb_list_take_first(&responder->replies), struct reply, node));
    responder->reply_count--;
}

static void pump(struct vb_fi_channel *channel)
{
    struct vb_fi_responder *responder = responder_of(channel);

    if (responder->out_of_memory) {
        vb_explain("there is no memory for a reply to %s, which has left %u untaken",
                   vb_fi_spell(&channel->peer), responder->reply_count);
        vb_fi_channel_end(channel, VB_FI_NO_MEMORY);
        return;
    }
    while (responder->reply_count &&
           send_reply(responder, vb_container_of(responder->replies.first, struct reply, node)))
        drop_first_reply(responder);
    vb_fi_channel_flush(channel, responder->reply_count > 0);
}

/* The pump follows every batch of frames, so the reply need only join the backlog. */
static struct reply *answer_later(struct vb_fi_responder *responder,
                                  const struct vb_fi_access *access, size_t fetched)
{
    struct reply *reply = add_reply(responder, fetched);

    if (reply) {
        reply->access = *access;
        responder->channel.backlog = true;
    }
    return reply;
}

static enum vb_fi_fault execute_atomic(struct vb_fi_responder *responder,
                                       struct vb_fi_access *access, const char *payload,
                                       uint32_t length)
{
    const struct vb_fi_frame *frame = &access->frame;
    size_t size = vb_fi_atomic_size(frame->datatype, frame->op);
    struct reply *reply = NULL;

    if (!size || frame->length > VB_FI_ATOMIC_MAX ||
        length != frame->length * vb_fi_atomic_operands(frame->op))
        return VB_FI_BAD_FRAME;
    for (uint32_t i = 0; i < frame->targets; i++) {
        if (access->targets[i].len % size)
            return VB_FI_BAD_FRAME;
    }
    if (!access->fault && (frame->flags & VB_FI_FETCHES) &&
        !(reply = answer_later(responder, access, frame->length)))
        return VB_FI_NO_MEMORY;
    while (access->moved < frame->length) {
        uint64_t piece = frame->length;
        uint64_t at = access->moved;
        char *bytes = next_bytes(responder, access, &piece);

        if (bytes)
            vb_fi_atomic_apply(frame->datatype, frame->op, bytes, payload + at,
                               payload + frame->length + at, reply ? reply->fetched + at : NULL,
                               piece);
        access->moved += piece;
    }
    if (reply && access->fault)
        reply->access.frame = conclude(responder, access);
    else if (!reply)
        vb_fi_reply(responder, conclude(responder, access));
    return VB_FI_OK;
}

static VB_NOINLINE enum vb_fi_fault receive_access(struct vb_fi_responder *responder,
                                                   const struct vb_fi_frame *frame,
                                                   const char *payload, uint32_t length)
{
    struct vb_fi_access *access = &responder->access;

    if (!begin_access(responder, frame, &payload, &length, access))
        return VB_FI_BAD_FRAME;
    if (frame->kind == VB_FI_WRITE)
        return continue_write(responder, payload, length);
    if (frame->kind == VB_FI_ATOMIC)
        return execute_atomic(responder, access, payload, length);
    return answer_later(responder, access, 0) ? VB_FI_OK : VB_FI_NO_MEMORY;
}

static enum vb_fi_fault receive(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                                const void *payload, uint32_t length)
{
    struct vb_fi_responder *responder = responder_of(channel);
    bool between_requests = !responder->arriving && !responder->writing;

    if (vb_likely(frame->kind == VB_FI_MESSAGE && between_requests))
        return vb_fi_message_begin(responder, frame, payload, length);
    if (frame->kind == VB_FI_MORE && responder->writing)
        return continue_write(responder, payload, length);
    if (frame->kind == VB_FI_MORE || frame->kind == VB_FI_REST)
        return vb_fi_message_continue(responder, frame, payload, length);
    if (frame->kind >= VB_FI_WRITE && frame->kind <= VB_FI_ATOMIC && between_requests)
        return receive_access(responder, frame, payload, length);
    return VB_FI_BAD_FRAME;
}

void vb_fi_responder_take(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                          uint32_t length)
{
    struct vb_fi_responder *responder = responder_of(channel);
    struct vb_fi_access *access = &responder->access;
    uint64_t piece = length;

    if (frame->kind != VB_FI_MORE || !responder->writing) {
        vb_fi_message_take(responder, frame, length);
    } else if (length < access->frame.length - access->moved) {
        char *bytes = next_bytes(responder, access, &piece);

        if (bytes && piece == length)
            access->moved +=
                vb_link_take(channel->link, &(struct vb_buffers){1, {{bytes, length}}});
    }
}

static void end(struct vb_fi_channel *channel, enum vb_fi_fault fault)
{
    struct vb_fi_responder *responder = responder_of(channel);

    vb_fi_messages_orphan(responder, fault);
    while (responder->reply_count)
        drop_first_reply(responder);
}

struct vb_fi_channel *vb_fi_responder_new(void)
{
    static const struct vb_fi_role role = {false, receive, pump, end};
    struct vb_fi_responder *made = calloc(1, sizeof(*made));

    if (!made)
        return NULL;
    made->channel.role = &role;
    return &made->channel;
}
