#include "fabric/requester.h"

#include <inttypes.h>
#include <stdlib.h>

#include "fabric/buffers.h"
#include "fabric/detour.h"
#include "fabric/progress.h"
#include "fabric/service.h"

/* Messages this short go whole even when the requester is sparing. */
#define ALWAYS_EAGER 256

_Static_assert(VB_FI_TARGETS_MAX * sizeof(struct fi_rma_iov) + 2 * VB_FI_ATOMIC_MAX <=
                   VB_PAYLOAD_MAX,
               "an atomic is one frame");

static struct vb_fi_requester *requester_of(struct vb_fi_channel *channel)
{
    return vb_container_of(channel, struct vb_fi_requester, channel);
}

static void report(struct vb_fi_endpoint *endpoint, const struct vb_fi_operation *operation,
                   enum vb_fi_fault fault)
{
    if (!fault && (operation->flags & VB_FI_CUT))
        fault = VB_FI_ACCESS_CUT;
    /* A datagram is done when it has left, whatever becomes of it. */
    vb_fi_report(endpoint, vb_fi_operation_class(&operation->frame), operation->flags,
                 operation->context, endpoint->is_datagram ? VB_FI_OK : fault);
}

static void dequeue(struct vb_fi_requester *requester, struct vb_fi_operation *operation)
{
    requester->queued -= operation->in_queue.linked;
    vb_list_remove(&requester->queue, &operation->in_queue);
}

static void forget(struct vb_fi_requester *requester, struct vb_fi_operation *operation)
{
    dequeue(requester, operation);
    vb_list_remove(&requester->pulled, &operation->in_pulled);
    vb_table_remove(&requester->operations, operation->frame.id);
    requester->channel.awaited--;
    requester->accesses -= operation->frame.kind != VB_FI_MESSAGE;
    requester->reads -= operation->frame.kind == VB_FI_READ && operation->started;
    free(operation);
}

static void finish(struct vb_fi_requester *requester, struct vb_fi_operation *operation,
                   enum vb_fi_fault fault)
{
    report(requester->channel.endpoint, operation, fault);
    forget(requester, operation);
}

static bool has_sent_all(const struct vb_fi_operation *operation)
{
    return !operation->in_queue.linked && !operation->in_pulled.linked && !operation->awaits_pull;
}

static void finish_if_over(struct vb_fi_requester *requester, struct vb_fi_operation *operation)
{
    if (has_sent_all(operation) && !operation->awaits_done)
        finish(requester, operation, VB_FI_OK);
}

/* The target reads its memory only as it has room for the results, so the rest wait for reads. */
static bool may_start(const struct vb_fi_requester *requester,
                      const struct vb_fi_operation *operation)
{
    if (operation->flags & FI_FENCE)
        return requester->channel.awaited == requester->queued;
    return operation->frame.kind == VB_FI_READ || !requester->reads;
}

static bool start(struct vb_fi_requester *requester, struct vb_fi_operation *operation)
{
    const struct vb_fi_frame *frame = &operation->frame;
    uint32_t prefix = frame->targets * (uint32_t)sizeof(struct fi_rma_iov);
    uint64_t most = frame->kind == VB_FI_ATOMIC
                        ? VB_PAYLOAD_MAX
                        : vb_fi_piece_size(&requester->channel, operation->unasked);
    uint32_t piece = (uint32_t)VB_MIN(operation->unasked, VB_MIN(most, VB_PAYLOAD_MAX - prefix));
    char *room = may_start(requester, operation)
                     ? vb_fi_channel_reserve(&requester->channel, prefix + piece)
                     : NULL;

    if (!room)
        return false;
    memcpy(room, operation->targets, prefix);
    vb_relay_gather(&requester->channel.pace, room + prefix, &operation->source, 0, piece);
    vb_fi_channel_commit(&requester->channel, frame, prefix + piece);
    operation->started = true;
    operation->sent = piece;
    requester->reads += frame->kind == VB_FI_READ;
    return true;
}

/* Each gives how much of `length` it sent. */
static uint32_t lend_piece(struct vb_fi_channel *channel, const struct vb_fi_operation *operation,
                           const struct vb_fi_frame *frame, uint32_t length)
{
    struct vb_buffers slice;

    if (!channel->is_far || !operation->awaits_done)
        return 0;
    vb_buffers_slice(&operation->source, operation->sent, length, &slice);
    return vb_fi_channel_lend(channel, *frame, slice.items[0]) ? (uint32_t)slice.items[0].iov_len
                                                               : 0;
}

static uint32_t copy_piece(struct vb_fi_channel *channel, const struct vb_fi_operation *operation,
                           const struct vb_fi_frame *frame, uint32_t length)
{
    void *room = vb_fi_channel_reserve(channel, length);

    if (!room)
        return 0;
    vb_relay_gather(&channel->pace, room, &operation->source, operation->sent, length);
    vb_fi_channel_commit(channel, frame, length);
    return length;
}

/* Returns false if there was no room for everything up to `end`. */
static bool send_pieces(struct vb_fi_requester *requester, struct vb_fi_operation *operation,
                        enum vb_fi_frame_kind kind, uint64_t end)
{
    struct vb_fi_channel *channel = &requester->channel;
    const struct vb_fi_frame frame = {(uint8_t)kind};

    while (operation->sent < end) {
        uint32_t piece = (uint32_t)VB_MIN(end - operation->sent, vb_fi_piece_size(channel, end));
        uint32_t sent = lend_piece(channel, operation, &frame, piece);

        if (!sent && !(sent = copy_piece(channel, operation, &frame, piece)))
            return false;
        operation->sent += sent;
    }
    return true;
}

/* Returns whether it got to the end of the oldest operation in the list. */
static bool send_queued(struct vb_fi_requester *requester)
{
    if (!requester->queued)
        return false;

    struct vb_fi_operation *operation =
        vb_container_of(requester->queue.first, struct vb_fi_operation, in_queue);

    if ((!operation->started && !start(requester, operation)) ||
        !send_pieces(requester, operation, VB_FI_MORE, operation->unasked))
        return false;
    dequeue(requester, operation);
    finish_if_over(requester, operation);
    return true;
}

static bool send_pulled(struct vb_fi_requester *requester)
{
    if (vb_list_is_empty(&requester->pulled))
        return false;

    struct vb_fi_operation *operation =
        vb_container_of(requester->pulled.first, struct vb_fi_operation, in_pulled);

    if (operation->in_queue.linked ||
        !send_pieces(requester, operation, VB_FI_REST, operation->wanted))
        return false;
    vb_list_remove(&requester->pulled, &operation->in_pulled);
    finish_if_over(requester, operation);
    return true;
}

static void pump(struct vb_fi_channel *channel)
{
    struct vb_fi_requester *requester = requester_of(channel);

    /* What went into the ring now would be reported as sent. The goodbye will fail it instead. */
    while (!vb_fi_peer_has_left(channel) && (send_pulled(requester) || send_queued(requester)))
        ;
    vb_fi_channel_flush(channel, requester->queued || !vb_list_is_empty(&requester->pulled));
}

static enum vb_fi_fault take_pull(struct vb_fi_requester *requester,
                                  struct vb_fi_operation *operation, uint64_t wanted)
{
    if (!operation->awaits_pull || wanted > operation->outgoing)
        return VB_FI_BAD_FRAME;
    operation->awaits_pull = false;
    operation->wanted = wanted;
    if (wanted > operation->unasked) {
        vb_list_append(&requester->pulled, &operation->in_pulled);
        requester->channel.backlog = true;
    }
    finish_if_over(requester, operation);
    return VB_FI_OK;
}

static enum vb_fi_fault take_result(struct vb_fi_operation *operation, const void *payload,
                                    uint32_t length)
{
    if (!vb_fi_fetches(&operation->frame) || length > operation->frame.length - operation->fetched)
        return VB_FI_BAD_FRAME;
    vb_fi_scatter(&operation->result, operation->fetched, payload, length);
    operation->fetched += length;
    return VB_FI_OK;
}

static enum vb_fi_fault take_done(struct vb_fi_requester *requester,
                                  struct vb_fi_operation *operation, const struct vb_fi_frame *done)
{
    if (!has_sent_all(operation) || (!done->status && vb_fi_fetches(&operation->frame) &&
                                     operation->fetched != operation->frame.length))
        return VB_FI_BAD_FRAME;
    if (done->tag && operation->frame.targets)
        vb_fi_grants_note(&requester->grants,
                          (struct vb_fi_grant){operation->targets[0].key, done->data, done->length,
                                               (uint32_t)done->tag});
    finish(requester, operation, vb_fi_fault_from(done->status));
    return VB_FI_OK;
}

static enum vb_fi_fault receive(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                                const void *payload, uint32_t length)
{
    struct vb_fi_requester *requester = requester_of(channel);
    struct vb_fi_operation *operation = vb_table_get(&requester->operations, frame->id);

    if (frame->kind == VB_FI_CREDIT && frame->length <= requester->charged) {
        requester->charged -= frame->length;
        return VB_FI_OK;
    }
    if (!operation || !operation->started)
        return VB_FI_BAD_FRAME;
    switch (frame->kind) {
    case VB_FI_PULL:
        return take_pull(requester, operation, frame->length);
    case VB_FI_RESULT:
        return take_result(operation, payload, length);
    case VB_FI_DONE:
        return take_done(requester, operation, frame);
    default:
        return VB_FI_BAD_FRAME;
    }
}

static void end(struct vb_fi_channel *channel, enum vb_fi_fault fault)
{
    struct vb_fi_requester *requester = requester_of(channel);
    struct vb_fi_endpoint *endpoint = channel->endpoint;
    const char *loss = vb_link_loss(channel->link);

    if (fault && channel->awaited && !endpoint->is_datagram)
        vb_explain("%u operation%s to %s failed: %s", channel->awaited, vb_plural(channel->awaited),
                   vb_fi_spell(&channel->peer), loss ? loss : vb_fi_fault_text(fault, NULL, 0));
    if (channel->awaited)
        vb_link_recall(channel->link, channel);
    for (uint32_t id = 0; channel->awaited; id++) {
        struct vb_fi_operation *operation = vb_table_get(&requester->operations, id);

        if (operation && fault)
            finish(requester, operation, fault);
        else if (operation)
            forget(requester, operation);
    }
    vb_table_free(&requester->operations);
    for (size_t i = 0; i < endpoint->destination_count; i++) {
        if (endpoint->destinations[i] == requester)
            endpoint->destinations[i] = NULL;
    }
}

struct vb_fi_channel *vb_fi_requester_new(void)
{
    static const struct vb_fi_role role = {true, receive, pump, end};
    struct vb_fi_requester *made = calloc(1, sizeof(*made));

    if (!made)
        return NULL;
    made->channel.role = &role;
    return &made->channel;
}

/* What is in a ring has been delivered, but on a link that is only known from the reply. */
static bool needs_reply(const struct vb_fi_channel *channel, uint64_t flags)
{
    const struct vb_fi_endpoint *endpoint = channel->endpoint;
    bool is_unheard = (flags & VB_FI_SILENT) && !endpoint->counters[VB_FI_SENDS];

    if (endpoint->is_datagram)
        return false;
    if (flags & VB_FI_REMOTE_LEVELS)
        return true;
    return (!channel->in.ring || vb_fi_has_detours(channel)) &&
           !(channel->is_accepted && is_unheard);
}

/* Decides how much of a message goes unasked. Returns false if the peer is full. */
static bool plan_message(const struct vb_fi_requester *requester, struct vb_fi_operation *operation)
{
    const struct vb_fi_channel *channel = &requester->channel;
    struct vb_fi_frame *frame = &operation->frame;
    bool whole = (operation->flags & FI_INJECT) || channel->endpoint->is_datagram;
    bool sparing = !whole && vb_fi_is_sparing(requester) && frame->length > ALWAYS_EAGER;

    frame->eager = sparing ? 0 : (uint32_t)VB_MIN(frame->length, VB_FI_EAGER_MAX);
    operation->unasked = frame->eager;
    operation->awaits_pull = frame->eager < frame->length || (operation->flags & FI_MATCH_COMPLETE);
    operation->awaits_done = needs_reply(channel, operation->flags);
    frame->flags |= (operation->awaits_pull ? VB_FI_WANTS_PULL : 0) |
                    (operation->awaits_done ? VB_FI_WANTS_DONE : 0);
    return requester->charged + vb_fi_cost(frame->eager) <= VB_FI_BUDGET;
}

static bool plan(const struct vb_fi_requester *requester, struct vb_fi_operation *operation)
{
    operation->in_queue = operation->in_pulled = (struct vb_node){0};
    operation->sent = operation->wanted = operation->fetched = 0;
    operation->started = operation->awaits_pull = false;
    operation->awaits_done = true;
    operation->unasked = operation->outgoing;
    return requester->channel.awaited < VB_FI_OPERATIONS_MAX &&
           (operation->frame.kind != VB_FI_MESSAGE || plan_message(requester, operation));
}

/* An inject that waits for a link which is down needs its bytes after the call has returned. */
static struct vb_fi_operation *copy_of(const struct vb_fi_operation *original, bool keeps_bytes)
{
    struct vb_fi_operation *copy = malloc(sizeof(*copy) + (keeps_bytes ? original->outgoing : 0));

    if (copy)
        *copy = *original;
    if (copy && keeps_bytes) {
        vb_gather(copy + 1, &original->source, 0, original->outgoing);
        copy->source = (struct vb_buffers){1, {{copy + 1, original->outgoing}}};
    }
    return copy;
}

static int enqueue(struct vb_fi_requester *requester, const struct vb_fi_operation *original)
{
    bool is_inject = original->flags & FI_INJECT;
    bool is_blocked = requester->channel.detour && vb_fi_detour_is_blocked(&requester->channel);
    struct vb_fi_operation *operation = copy_of(original, is_inject && is_blocked);

    if (!operation || vb_table_add(&requester->operations, operation, &operation->frame.id) != 0) {
        free(operation);
        return vb_refuse(FI_ENOMEM, "there is no memory for another operation");
    }
    vb_list_append(&requester->queue, &operation->in_queue);
    requester->queued++;
    requester->channel.awaited++;
    requester->accesses += operation->frame.kind != VB_FI_MESSAGE;

    /* No other inject is left waiting, so it needs no copy, and it outlives its endpoint. */
    if (is_inject && !is_blocked && (requester->queued > 1 || !start(requester, operation))) {
        forget(requester, operation);
        return FI_EAGAIN;
    }
    if (operation->frame.kind == VB_FI_MESSAGE)
        requester->charged += vb_fi_cost(operation->frame.eager);
    return 0;
}

static int submit(struct vb_fi_requester *requester, struct vb_fi_operation *operation)
{
    struct vb_fi_channel *channel = &requester->channel;
    bool is_access = operation->frame.kind != VB_FI_MESSAGE;

    if (vb_unlikely(channel->detour) && channel->endpoint->is_datagram &&
        vb_fi_detour_loses(channel)) {
        report(channel->endpoint, operation, VB_FI_OK);
        return 0;
    }
    if (is_access && !requester->accesses && !requester->queued &&
        !channel->endpoint->orders_after_sends && !vb_fi_has_detours(channel) &&
        vb_fi_access_directly(channel->remote, &requester->grants, operation)) {
        vb_stats_note_route(channel->endpoint->stats, VB_USED_MAPPED);
        report(channel->endpoint, operation, VB_FI_OK);
        return 0;
    }

    int error = plan(requester, operation) ? enqueue(requester, operation) : FI_EAGAIN;

    if (error == FI_EAGAIN)
        vb_fi_progress_starved(channel);
    if (error)
        return error;
    vb_stats_note_route(channel->endpoint->stats, channel->is_far ? VB_USED_TCP : VB_USED_MESSAGE);
    pump(channel);
    if (channel->awaited)
        vb_fi_progress_expect(channel, is_access);
    if (vb_unlikely(channel->detour))
        vb_fi_detour_expect(channel);
    return 0;
}

static int remember(struct vb_fi_endpoint *endpoint, fi_addr_t destination,
                    struct vb_fi_requester *requester)
{
    if (destination >= endpoint->destination_count) {
        size_t count = endpoint->av->capacity;
        void **grown = reallocarray(endpoint->destinations, count, sizeof(void *));

        if (!grown)
            return vb_refuse(FI_ENOMEM, "there is no memory for %zu destinations", count);
        memset(grown + endpoint->destination_count, 0,
               (count - endpoint->destination_count) * sizeof(void *));
        endpoint->destinations = (struct vb_fi_requester **)grown;
        endpoint->destination_count = count;
    }
    endpoint->destinations[destination] = requester;
    return 0;
}

/* Lets go of the domain's lock for a moment, since the progress lock comes first. */
static VB_NOINLINE int reach(struct vb_fi_endpoint *endpoint, fi_addr_t destination,
                             const char *call)
{
    struct vb_fi_channel *channel;

    vb_fi_leave(endpoint->domain);
    vb_progress_lock();
    vb_lock(&endpoint->domain->lock);

    const struct vb_fi_address *address = vb_fi_av_get(endpoint->av, destination);
    int error = address ? vb_fi_service_connect(endpoint, address, &channel)
                        : vb_fi_av_refuse(destination, call);

    vb_progress_unlock();
    return address && !error ? remember(endpoint, destination, requester_of(channel)) : error;
}

static int post(struct vb_fi_endpoint *endpoint, fi_addr_t destination,
                struct vb_fi_operation *operation, const char *call)
{
    const struct vb_fi_requester *known = vb_fi_requester_for(endpoint, destination);

    /* Credit may be waiting: a program whose sends all complete at once never has to poll. */
    if (known && vb_fi_is_sparing(known)) {
        vb_fi_poll(endpoint->domain);
        known = vb_fi_requester_for(endpoint, destination);
    }
    if (vb_fi_cq_is_full(endpoint->tx.cq))
        return FI_EAGAIN;

    int error =
        known && !vb_fi_peer_has_left(&known->channel) ? 0 : reach(endpoint, destination, call);

    if (error != FI_EHOSTUNREACH)
        return error ? error : submit(endpoint->destinations[destination], operation);
    report(endpoint, operation, VB_FI_UNREACHABLE);
    return 0;
}

static int check_size(const struct vb_fi_endpoint *endpoint,
                      const struct vb_fi_operation *operation, const char *call)
{
    bool injected = operation->flags & FI_INJECT;
    uint64_t limit = injected ? VB_FI_INJECT_MAX : endpoint->message_max;

    if (operation->frame.length <= limit)
        return 0;
    return vb_refuse(FI_EMSGSIZE, "%s of %" PRIu64 " bytes was refused: the limit%s is %" PRIu64,
                     call, operation->frame.length, injected ? " for an inject" : "", limit);
}

/*
 * An operation that had to be tried again is judged once, so that counts do not depend on timing.
 */
static VB_THREAD_LOCAL bool is_retrying;

/* FI_EAGAIN is the call's answer, and any other error an entry's. A dropped datagram succeeds. */
static VB_COLD int post_with_fault(struct vb_fi_endpoint *endpoint,
                                   const struct vb_fi_operation *operation,
                                   struct vb_verdict verdict)
{
    if (verdict.code == FI_EAGAIN)
        return FI_EAGAIN;
    vb_fi_report(endpoint, vb_fi_operation_class(&operation->frame), operation->flags,
                 operation->context,
                 verdict.effect == VB_FAIL ? VB_FI_INJECTED_FAULT + verdict.code : VB_FI_OK);
    return 0;
}

int vb_fi_transmit(struct vb_fi_endpoint *endpoint, fi_addr_t destination,
                   struct vb_fi_operation *operation, const char *call)
{
    uint64_t class = vb_fi_operation_class(&operation->frame);
    int error = vb_fi_check_caps(endpoint, class, call);
    struct vb_verdict verdict = {0};

    if (!error)
        error = check_size(endpoint, operation, call);
    if (vb_unlikely(vb_faults_on_fabric) && !error && !is_retrying)
        verdict = vb_fi_judge(class, endpoint->is_datagram);
    if (!error)
        error = vb_fi_enter(endpoint->domain, call);
    if (error)
        return error;
    error = vb_unlikely(verdict.effect) ? post_with_fault(endpoint, operation, verdict)
                                        : post(endpoint, destination, operation, call);
    is_retrying = error == FI_EAGAIN && !verdict.effect;
    if (!error && !verdict.effect)
        vb_stats_add(&endpoint->stats->request_bytes, operation->frame.length);

    /* A program may do nothing but try again. */
    unsigned idle = error == FI_EAGAIN ? vb_fi_poll(endpoint->domain) : 0;

    vb_fi_leave(endpoint->domain);
    if (error == FI_EAGAIN)
        vb_progress_poll(idle);
    return error;
}
