#include "fabric/receive.h"

#include <inttypes.h>
#include <stdlib.h>

#include "fabric/buffers.h"
#include "fabric/limits.h"
#include "fabric/progress.h"
#include "fabric/responder.h"

/* The family of a source that is not in the address vector yet. */
#define AWAITED UINT8_MAX

_Static_assert(sizeof(struct vb_fi_message) + 16 <= VB_FI_ENVELOPE_COST, "the budget covers it");

static struct vb_fi_receive *receive_of(struct vb_fi_posted *posted)
{
    return vb_container_of(posted, struct vb_fi_receive, posted);
}

static struct vb_fi_message *message_of(struct vb_fi_unexpected *unexpected)
{
    return unexpected ? vb_container_of(unexpected, struct vb_fi_message, unexpected) : NULL;
}

static struct vb_fi_matcher *matcher_for(struct vb_fi_endpoint *endpoint, bool tagged)
{
    return &endpoint->matchers[tagged];
}

int vb_fi_receive_new(struct vb_fi_endpoint *endpoint, struct vb_fi_receive **receive)
{
    if (vb_unlikely(endpoint->receive_count >= VB_FI_RECEIVES_MAX ||
                    vb_fi_cq_is_full(endpoint->rx.cq)))
        return FI_EAGAIN;

    struct vb_node *spare = vb_list_take_first(&endpoint->spare_receives);
    struct vb_fi_receive *made =
        vb_likely(spare) ? vb_container_of(spare, struct vb_fi_receive, posted.pattern.entry.node)
                         : vb_fi_allocate(sizeof(*made), "a receive");

    if (!made)
        return FI_ENOMEM;
    endpoint->receive_count++;
    made->used = made->landings = made->buffers.count = 0;
    made->retired = false;
    *receive = made;
    return 0;
}

void vb_fi_receive_drop(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive)
{
    endpoint->receive_count--;
    vb_list_insert_after(&endpoint->spare_receives, NULL, &receive->posted.pattern.entry.node);
}

VB_INLINE void retire(struct vb_fi_receive *receive)
{
    receive->retired = true;
    if (receive->posted.pattern.entry.node.linked)
        vb_pattern_remove(&receive->posted.pattern);
}

VB_INLINE struct vb_fi_landing land(const struct vb_fi_endpoint *endpoint,
                                    struct vb_fi_receive *receive, uint64_t length)
{
    struct vb_fi_landing landing = {receive, receive->used,
                                    VB_MIN(length, receive->capacity - receive->used)};

    receive->used += landing.room;
    receive->landings++;
    if (!(receive->flags & FI_MULTI_RECV) ||
        receive->capacity - receive->used < VB_MAX(endpoint->min_multi_recv, 1))
        retire(receive);
    return landing;
}

VB_INLINE uint64_t flags_of(const struct vb_fi_frame *frame)
{
    return FI_RECV | (frame->flags & VB_FI_TAGGED ? FI_TAGGED : FI_MSG) |
           (frame->flags & VB_FI_HAS_DATA ? FI_REMOTE_CQ_DATA : 0);
}

/* Failures are reported even if completion is selective, and so is the release of a buffer. */
VB_INLINE void report(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive,
                      struct vb_fi_completion completion)
{
    bool released = receive->retired && !receive->landings;

    completion.entry.op_context = receive->context;
    completion.entry.flags |= released ? receive->flags & FI_MULTI_RECV : 0;
    if (endpoint->rx.cq && vb_likely(endpoint->usable_caps) &&
        ((receive->flags & FI_COMPLETION) || completion.fault ||
         (completion.entry.flags & FI_MULTI_RECV)))
        vb_fi_cq_add(endpoint->rx.cq, completion);
    if (released)
        vb_fi_receive_drop(endpoint, receive);
}

static VB_COLD void explain_truncation(const struct vb_fi_frame *frame, uint64_t room)
{
    vb_explain("a message of %" PRIu64 " bytes was cut to the %" PRIu64 " that its receive has",
               frame->length, room);
}

VB_INLINE void complete(struct vb_fi_endpoint *endpoint, const struct vb_fi_landing *landing,
                        const struct vb_fi_frame *frame, fi_addr_t source, enum vb_fi_fault fault)
{
    struct vb_fi_receive *receive = landing->receive;
    char *start = receive->buffers.count ? receive->buffers.items[0].iov_base : NULL;
    struct vb_fi_completion completion = {
        .entry = {NULL, flags_of(frame), fault ? 0 : landing->room,
                  start ? start + landing->offset : NULL, frame->data, frame->tag},
        .source = source,
        .fault = fault,
    };

    if (vb_unlikely(!fault && landing->room < frame->length)) {
        explain_truncation(frame, landing->room);
        completion.overflow = frame->length - landing->room;
        completion.fault = VB_FI_TRUNCATED;
    }
    receive->landings--;
    vb_stats_add(&endpoint->stats->receive_bytes, completion.entry.len);
    vb_fi_stats_outcome(endpoint, &endpoint->stats->receives, completion.fault);
    report(endpoint, receive, completion);
    if (vb_likely(endpoint->usable_caps))
        vb_fi_count(endpoint->counters[VB_FI_RECEIVES], completion.fault);
}

static fi_addr_t source_of(struct vb_fi_endpoint *endpoint, const struct vb_fi_message *message)
{
    if (message->responder)
        return vb_fi_responder_source(message->responder);
    return endpoint->caps & FI_SOURCE ? vb_fi_av_find(endpoint->av, &message->unexpected.source)
                                      : FI_ADDR_NOTAVAIL;
}

static void finish(struct vb_fi_endpoint *endpoint, struct vb_fi_message *message)
{
    if (message->landing.receive)
        complete(endpoint, &message->landing, &message->frame, source_of(endpoint, message),
                 message->fault);
    free(message);
}

/* Once all that is coming has come. A message counts as delivered when it is kept whole. */
static void settle(struct vb_fi_endpoint *endpoint, struct vb_fi_message *message)
{
    uint8_t *flags = &message->frame.flags;

    if (message->arrived < message->expected && !message->fault)
        return;
    if (message->responder && (*flags & VB_FI_WANTS_DONE) &&
        (message->is_bound || !(*flags & VB_FI_WANTS_PULL))) {
        *flags &= ~VB_FI_WANTS_DONE;
        vb_fi_reply(message->responder, (struct vb_fi_frame){VB_FI_DONE, .id = message->frame.id});
    }
    if (message->is_bound)
        finish(endpoint, message);
}

VB_INLINE void place(const struct vb_fi_landing *landing, uint64_t offset, const void *bytes,
                     uint64_t length)
{
    if (offset < landing->room)
        vb_fi_scatter(&landing->receive->buffers, landing->offset + offset, bytes,
                      VB_MIN(length, landing->room - offset));
}

static void pull(struct vb_fi_responder *responder, struct vb_fi_message *message)
{
    uint64_t room = message->landing.room;

    vb_fi_reply(responder,
                (struct vb_fi_frame){VB_FI_PULL, .id = message->frame.id, .length = room});
    if (room <= message->expected)
        return;
    message->expected = room;
    vb_list_append(&responder->pulls, &message->in_pulls);
    responder->channel.awaited++;
    vb_fi_progress_expect(&responder->channel, false);
}

/* A NULL receive discards the message. */
static void bind_message(struct vb_fi_endpoint *endpoint, struct vb_fi_message *message,
                         struct vb_fi_receive *receive)
{
    struct vb_fi_responder *responder = message->responder;

    message->is_bound = true;
    if (receive)
        message->landing = land(endpoint, receive, message->frame.length);
    if (responder && (message->frame.flags & VB_FI_WANTS_PULL))
        pull(responder, message);
    if (message->arrived)
        place(&message->landing, 0, message->bytes, message->arrived);
    if (responder)
        vb_fi_responder_release(responder, vb_fi_cost(message->frame.eager));
}

static void deliver(struct vb_fi_endpoint *endpoint, struct vb_fi_message *message,
                    struct vb_fi_receive *receive)
{
    bind_message(endpoint, message, receive);
    settle(endpoint, message);
}

static void absorb(struct vb_fi_responder *responder, struct vb_fi_message *message,
                   const void *payload, uint32_t length)
{
    if (message->is_bound)
        place(&message->landing, message->arrived, payload, length);
    else
        vb_relay_out(message->bytes + message->arrived, payload, length);
    message->arrived += length;
    if (message == responder->arriving && message->arrived == message->frame.eager)
        responder->arriving = NULL;
    if (message->in_pulls.linked && message->arrived == message->expected) {
        vb_list_remove(&responder->pulls, &message->in_pulls);
        responder->channel.awaited--;
    }
    settle(responder->channel.endpoint, message);
}

static VB_NOINLINE enum vb_fi_fault begin_slowly(struct vb_fi_responder *responder,
                                                 const struct vb_fi_frame *frame,
                                                 struct vb_fi_posted *posted, const void *payload,
                                                 uint32_t length)
{
    struct vb_fi_endpoint *endpoint = responder->channel.endpoint;
    struct vb_fi_message *message = malloc(sizeof(*message) + (posted ? 0 : frame->eager));

    if (!message)
        return VB_FI_NO_MEMORY;
    *message = (struct vb_fi_message){
        .unexpected = {.tag = frame->tag, .source = responder->channel.peer},
        .responder = responder,
        .frame = *frame,
        .expected = frame->eager,
    };
    responder->arriving = message;
    if (posted)
        bind_message(endpoint, message, receive_of(posted));
    else
        vb_fi_match_keep(matcher_for(endpoint, frame->flags & VB_FI_TAGGED), &message->unexpected);
    absorb(responder, message, payload, length);
    return VB_FI_OK;
}

enum vb_fi_fault vb_fi_message_begin(struct vb_fi_responder *responder,
                                     const struct vb_fi_frame *frame, const void *payload,
                                     uint32_t length)
{
    struct vb_fi_endpoint *endpoint = responder->channel.endpoint;
    bool whole = !(frame->flags & VB_FI_WANTS_PULL);

    responder->held += vb_fi_cost(frame->eager);
    if (vb_unlikely(length > frame->eager ||
                    frame->eager > VB_MIN(frame->length, VB_FI_EAGER_MAX) ||
                    (whole && frame->eager != frame->length) || responder->held > VB_FI_BUDGET))
        return VB_FI_BAD_FRAME;

    struct vb_fi_posted *posted = vb_fi_match_receive(
        matcher_for(endpoint, frame->flags & VB_FI_TAGGED), frame->tag, &responder->channel.peer);

    if (vb_unlikely(!posted || !whole || length < frame->length))
        return begin_slowly(responder, frame, posted, payload, length);

    struct vb_fi_landing landing = land(endpoint, receive_of(posted), length);

    place(&landing, 0, payload, length);
    complete(endpoint, &landing, frame, vb_fi_responder_source(responder), VB_FI_OK);
    if (vb_unlikely(frame->flags & VB_FI_WANTS_DONE))
        vb_fi_reply(responder, (struct vb_fi_frame){VB_FI_DONE, .id = frame->id});
    vb_fi_responder_release(responder, vb_fi_cost(length));
    return VB_FI_OK;
}

static struct vb_fi_message *first_pulled(const struct vb_fi_responder *responder)
{
    struct vb_node *node = responder->pulls.first;

    return node ? vb_container_of(node, struct vb_fi_message, in_pulls) : NULL;
}

/* The message that a frame goes on with, or NULL unless that is owed at least `length` more. */
static struct vb_fi_message *continued(const struct vb_fi_responder *responder,
                                       const struct vb_fi_frame *frame, uint64_t length)
{
    bool is_rest = frame->kind == VB_FI_REST;
    struct vb_fi_message *message = is_rest ? first_pulled(responder) : responder->arriving;

    if (!message || (is_rest && message == responder->arriving) ||
        length > (is_rest ? message->expected : message->frame.eager) - message->arrived)
        return NULL;
    return message;
}

enum vb_fi_fault vb_fi_message_continue(struct vb_fi_responder *responder,
                                        const struct vb_fi_frame *frame, const void *payload,
                                        uint32_t length)
{
    struct vb_fi_message *message = continued(responder, frame, length);

    if (!message)
        return VB_FI_BAD_FRAME;
    absorb(responder, message, payload, length);
    return VB_FI_OK;
}

void vb_fi_message_take(struct vb_fi_responder *responder, const struct vb_fi_frame *frame,
                        uint32_t length)
{
    /* The last bytes are left to absorb(). */
    struct vb_fi_message *message = continued(responder, frame, (uint64_t)length + 1);
    struct vb_buffers slice;

    if (!message || message->arrived + length > message->landing.room)
        return;
    vb_buffers_slice(&message->landing.receive->buffers, message->landing.offset + message->arrived,
                     length, &slice);
    message->arrived += vb_link_take(responder->channel.link, &slice);
}

void vb_fi_receive_post(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive)
{
    struct vb_fi_matcher *matcher = matcher_for(endpoint, receive->flags & FI_TAGGED);

    while (!vb_list_is_empty(&matcher->arrivals)) {
        struct vb_fi_message *message = message_of(vb_fi_match_message(matcher, &receive->posted));

        if (!message)
            break;
        vb_fi_match_take(matcher, &message->unexpected);
        bind_message(endpoint, message, receive);

        bool retired = receive->retired;

        settle(endpoint, message);
        if (retired)
            return;
    }
    vb_fi_match_post(matcher, &receive->posted);
}

static void fail(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive,
                 enum vb_fi_fault fault)
{
    retire(receive);
    report(endpoint, receive,
           (struct vb_fi_completion){
               .entry = {.flags = FI_RECV | (receive->flags & (FI_MSG | FI_TAGGED)),
                         .tag = receive->posted.pattern.tag},
               .source = FI_ADDR_NOTAVAIL,
               .fault = fault,
           });
}

void vb_fi_receive_fail(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive,
                        enum vb_fi_fault fault)
{
    fail(endpoint, receive, fault);
    vb_fi_count(endpoint->counters[VB_FI_RECEIVES], true);
    vb_fi_stats_outcome(endpoint, &endpoint->stats->receives, fault);
}

/* Completes a peek or a discard, which moves no bytes and is not counted. */
static void describe(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive,
                     const struct vb_fi_message *message)
{
    const struct vb_fi_frame *frame = &message->frame;

    retire(receive);
    report(endpoint, receive,
           (struct vb_fi_completion){
               {NULL, flags_of(frame), frame->length, NULL, frame->data, frame->tag},
               source_of(endpoint, message)});
}

void vb_fi_receive_peek(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive,
                        uint64_t flags)
{
    struct vb_fi_matcher *matcher = matcher_for(endpoint, true);
    uintptr_t context = (uintptr_t)receive->context;

    /* A program that peeks in a loop always has a completion to read, so its reads do not poll. */
    vb_fi_poll(endpoint->domain);

    struct vb_fi_message *message = message_of(vb_fi_match_message(matcher, &receive->posted));

    if (!message) {
        fail(endpoint, receive, VB_FI_NO_MESSAGE);
        return;
    }
    describe(endpoint, receive, message);
    if (flags & (FI_CLAIM | FI_DISCARD))
        vb_fi_match_take(matcher, &message->unexpected);
    if (flags & FI_DISCARD)
        deliver(endpoint, message, NULL);
    else if (flags & FI_CLAIM)
        vb_index_add(&endpoint->claimed, &message->claim, context);
}

static struct vb_fi_message *claimed_message(struct vb_entry *entry)
{
    return vb_container_of(entry, struct vb_fi_message, claim);
}

int vb_fi_receive_claim(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive,
                        uint64_t flags)
{
    void *context = receive->context;
    struct vb_entry *entry = vb_index_find(&endpoint->claimed, (uintptr_t)context);

    if (!entry) {
        vb_fi_receive_drop(endpoint, receive);
        return vb_refuse(FI_EINVAL, "FI_CLAIM was refused: context %p has claimed no message",
                         context);
    }
    vb_index_remove(&endpoint->claimed, entry);
    if (flags & FI_DISCARD)
        describe(endpoint, receive, claimed_message(entry));
    deliver(endpoint, claimed_message(entry), flags & FI_DISCARD ? NULL : receive);
    return 0;
}

struct search {
    struct vb_fi_endpoint *endpoint;
    void *context;
    const struct vb_fi_address *peer;
    struct vb_fi_receive *found;
};

static void search_receives(struct search *search,
                            void (*visit)(struct vb_pattern *pattern, void *search))
{
    vb_patterns_visit(&matcher_for(search->endpoint, false)->posted, visit, search);
    vb_patterns_visit(&matcher_for(search->endpoint, true)->posted, visit, search);
}

static void note_if_wanted(struct vb_pattern *pattern, void *argument)
{
    struct vb_fi_posted *posted = vb_fi_posted_of(pattern);
    struct search *search = argument;

    if (receive_of(posted)->context == search->context &&
        (!search->found || pattern->serial < search->found->posted.pattern.serial))
        search->found = receive_of(posted);
}

void vb_fi_cancel_receive(struct vb_fi_endpoint *endpoint, void *context)
{
    struct search search = {endpoint, context};

    search_receives(&search, note_if_wanted);
    if (search.found)
        vb_fi_receive_fail(endpoint, search.found, VB_FI_CANCELLED);
}

/* It has port 0, as no sender does, and the index in place of a nonce. */
struct vb_fi_address vb_fi_await_address(struct vb_fi_endpoint *endpoint, fi_addr_t index)
{
    vb_explain("a receive waits for address %#" PRIx64 ", which is not in the address vector yet",
               index);
    endpoint->awaits_addresses = true;
    return (struct vb_fi_address){.nonce = (uint32_t)VB_MIN(index, UINT32_MAX), .family = AWAITED};
}

static void fill_in_source(struct vb_pattern *pattern, void *argument)
{
    struct vb_fi_endpoint *endpoint = ((struct search *)argument)->endpoint;
    struct vb_fi_address *source = &vb_fi_posted_of(pattern)->source;

    if (source->family != AWAITED)
        return;
    if (vb_fi_av_get(endpoint->av, source->nonce))
        *source = *vb_fi_av_get(endpoint->av, source->nonce);
    else
        endpoint->awaits_addresses = true;
}

void vb_fi_note_new_addresses(struct vb_fi_endpoint *endpoint)
{
    if (!endpoint->awaits_addresses)
        return;
    endpoint->awaits_addresses = false;
    search_receives(&(struct search){endpoint}, fill_in_source);
    for (size_t i = 0; i < VB_COUNT(endpoint->matchers); i++) {
        struct vb_fi_matcher *matcher = &endpoint->matchers[i];

        vb_list_each (node, &matcher->arrivals) {
            struct vb_fi_unexpected *arrival = vb_container_of(node, struct vb_fi_unexpected, node);
            struct vb_fi_posted *posted =
                vb_fi_match_receive(matcher, arrival->tag, &arrival->source);

            if (posted) {
                vb_fi_match_take(matcher, arrival);
                deliver(endpoint, message_of(arrival), receive_of(posted));
            }
        }
    }
}

static void fail_if_directed(struct vb_pattern *pattern, void *argument)
{
    struct vb_fi_posted *posted = vb_fi_posted_of(pattern);
    const struct search *search = argument;

    if (!posted->source.family || !vb_fi_addresses_agree(&posted->source, search->peer))
        return;
    vb_explain("a receive from %s failed: %s", vb_fi_spell(search->peer),
               vb_fi_fault_text(VB_FI_PEER_LOST, NULL, 0));
    vb_fi_receive_fail(search->endpoint, receive_of(posted), VB_FI_PEER_LOST);
}

void vb_fi_fail_receives_from(struct vb_fi_endpoint *endpoint, const struct vb_fi_address *peer)
{
    search_receives(&(struct search){endpoint, .peer = peer}, fail_if_directed);
}

/* Returns whether the message was the responder's, and can never be whole. */
static bool orphan(struct vb_fi_message *message, const struct vb_fi_responder *responder)
{
    if (message->responder != responder)
        return false;
    message->responder = NULL;
    if (message->arrived < (message->is_bound ? message->expected : message->frame.length))
        message->fault = responder->channel.fault;
    return message->fault;
}

static void fail_if_bound(struct vb_fi_responder *responder, struct vb_fi_message *message,
                          enum vb_fi_fault fault)
{
    if (!message || !message->is_bound)
        return;
    if (fault)
        vb_explain("a message of %" PRIu64 " bytes from %s broke off after %" PRIu64 ": %s",
                   message->frame.length, vb_fi_spell(&responder->channel.peer), message->arrived,
                   vb_fi_fault_text(fault, NULL, 0));
    vb_list_remove(&responder->pulls, &message->in_pulls);
    orphan(message, responder);
    finish(responder->channel.endpoint, message);
}

void vb_fi_messages_orphan(struct vb_fi_responder *responder, enum vb_fi_fault fault)
{
    struct vb_fi_endpoint *endpoint = responder->channel.endpoint;

    fail_if_bound(responder, responder->arriving, fault);
    vb_list_each (node, &responder->pulls)
        fail_if_bound(responder, vb_container_of(node, struct vb_fi_message, in_pulls), fault);
    for (size_t place = 0; place < vb_index_size(&endpoint->claimed); place++) {
        vb_list_each (node, vb_index_at(&endpoint->claimed, place))
            orphan(claimed_message(vb_entry_of(node)), responder);
    }
    for (size_t i = 0; i < VB_COUNT(endpoint->matchers); i++) {
        vb_list_each (node, &endpoint->matchers[i].arrivals) {
            struct vb_fi_message *message =
                vb_container_of(node, struct vb_fi_message, unexpected.node);

            if (orphan(message, responder)) {
                vb_fi_match_take(&endpoint->matchers[i], &message->unexpected);
                free(message);
            }
        }
    }
}

static void free_receive(struct vb_pattern *pattern, void *unused)
{
    free(receive_of(vb_fi_posted_of(pattern)));
}

void vb_fi_discard_receives(struct vb_fi_endpoint *endpoint)
{
    search_receives(&(struct search){endpoint}, free_receive);
    vb_list_each (node, &endpoint->spare_receives)
        free(vb_container_of(node, struct vb_fi_receive, posted.pattern.entry.node));
    for (size_t i = 0; i < VB_COUNT(endpoint->matchers); i++) {
        vb_list_each (node, &endpoint->matchers[i].arrivals)
            free(vb_container_of(node, struct vb_fi_message, unexpected.node));
        vb_fi_match_free(&endpoint->matchers[i]);
    }
    for (size_t place = 0; place < vb_index_size(&endpoint->claimed); place++) {
        vb_list_each (node, vb_index_at(&endpoint->claimed, place))
            free(claimed_message(vb_entry_of(node)));
    }
    vb_index_free(&endpoint->claimed);
}
