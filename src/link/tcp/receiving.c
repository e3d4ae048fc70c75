/* Reading a stream, and acting on what it holds. */
#include <errno.h>
#include <limits.h>

#include "base/system.h"
#include "link/tcp/stream.h"

/* A batch ends with acknowledgements, and lets go of the progress lock. */
#define BATCH_BYTES (256 * VB_KIB)
#define NOT_TAKEN LONG_MIN

enum reading {
    READ_NOTHING,
    READ_THE_REST,
    READ_SOME, /* as much as was asked for */
    READ_THE_END,
};

struct batch {
    struct vb_stream *stream;
    struct vb_tcp_link *far; /* of the last frame */
    bool is_draining;
    bool has_acknowledgement;
    uint32_t acknowledged;
    bool must_answer;
    const char *ending; /* why the stream is to be lost, or NULL */
    int error;
};

static void end_run(struct batch *batch)
{
    if (batch->far)
        vb_link_end_batch(&batch->far->link);
    batch->far = NULL;
}

static bool end_with(struct batch *batch, int error, const char *ending)
{
    batch->error = error;
    batch->ending = ending;
    return false;
}

/* Returns false if the service left it for later, or the stream is to be lost. */
static bool deliver(struct batch *batch, const struct vb_item *item, const struct vb_part *part)
{
    const struct vb_service *service = vb_services[item->prefix.service];

    if (!batch->far || batch->far->id != item->prefix.link_id) {
        end_run(batch);
        batch->far = vb_stream_link(batch->stream, item->prefix.link_id);
    }
    if (!batch->far)
        return end_with(batch, ENOMEM, "was cut off, since there is no memory for another link");
    if (!service)
        return true;

    struct vb_link *link = &batch->far->link;

    link->deferred = false;
    link->draining = batch->is_draining;
    if (item->prefix.kind == VB_PREFIX_FRAME)
        service->receive(link, item->header, part->bytes, part->length);
    else if (service->receive_part)
        service->receive_part(link, item->header, part);
    else
        return end_with(batch, EPROTO, "sent a malformed frame");
    batch->stream->is_deferred = link->deferred;
    return !link->deferred;
}

static bool act_on(struct batch *batch, const struct vb_item *item)
{
    const struct vb_prefix *prefix = &item->prefix;

    batch->has_acknowledgement = true;
    batch->acknowledged = prefix->acknowledged;
    batch->must_answer |= prefix->wants_answer && item->part.offset == 0;
    if (vb_likely(prefix->kind == VB_PREFIX_FRAME || prefix->kind == VB_PREFIX_DIVISIBLE))
        return deliver(batch, item, &item->part);
    if (prefix->kind == VB_PREFIX_GOODBYE)
        return end_with(batch, ECONNRESET, prefix->number ? VB_HAS_CLOSED : "has exited");
    if (prefix->kind != VB_PREFIX_ALONE)
        vb_stream_note_name(batch->stream, (struct vb_name){prefix->service, prefix->number},
                            prefix->kind == VB_PREFIX_SHOW);
    return true;
}

/* Returns whether it got through all that the inbox holds. */
static bool empty_inbox(struct batch *batch)
{
    struct vb_stream *stream = batch->stream;
    enum vb_parsed parsed;

    stream->is_deferred = false;
    while ((parsed = vb_inbox_peek(&stream->in)) == VB_PARSED_ITEM) {
        if (!act_on(batch, &stream->in.item))
            return false;
        vb_inbox_pop(&stream->in);
        stream->declines_bypass &= stream->in.is_in_parts;
    }
    if (parsed == VB_PARSED_GARBAGE)
        return end_with(batch, EPROTO, "sent a malformed frame");
    if (parsed == VB_PARSED_FORGERY)
        return end_with(batch, EPROTO, "was cut off, since a frame was changed on its way here");
    return true;
}

uint32_t vb_link_take(struct vb_link *link, const struct vb_buffers *buffers)
{
    struct vb_stream *stream = vb_tcp_link_of(link)->stream;
    struct iovec vectors[VB_BUFFERS_MAX + 1];
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = buffers->count + 1};

    for (uint32_t i = 0; i < buffers->count; i++) {
        vectors[i] = buffers->items[i];
        if (!vectors[i].iov_base)
            return 0;
    }
    vectors[buffers->count] = vb_inbox_space_beyond(&stream->in);

    long length = syscall(SYS_recvmsg, stream->fd, &message, MSG_DONTWAIT);

    /* The copy from the inbox then does what it would on any other route. */
    if (length < 0 && errno == EFAULT)
        return 0;
    stream->taken = length < 0 ? -errno : length;
    return (uint32_t)VB_MIN(VB_MAX(length, 0), vb_inbox_bypassable(&stream->in));
}

static enum reading judge(struct vb_stream *stream, long length, size_t wanted)
{
    vb_store_relaxed(&stream->received, stream->in.received);
    if (length > 0)
        return (size_t)length == wanted ? READ_SOME : READ_THE_REST;
    return length == -EAGAIN || length == -EINTR ? READ_NOTHING : READ_THE_END;
}

static enum reading read_into_inbox(struct vb_stream *stream)
{
    struct iovec space = vb_inbox_space(&stream->in);
    long length =
        syscall(SYS_recvfrom, stream->fd, space.iov_base, space.iov_len, MSG_DONTWAIT, NULL, NULL);

    if (length > 0)
        vb_inbox_fill(&stream->in, (size_t)length);
    return judge(stream, length < 0 ? -errno : length, space.iov_len);
}

static enum reading read_more(struct batch *batch)
{
    struct vb_stream *stream = batch->stream;
    struct vb_part part = {NULL, stream->in.item.part.offset, vb_inbox_bypassable(&stream->in)};

    if (stream->fd < 0)
        return READ_NOTHING;
    if (!part.length || stream->declines_bypass)
        return read_into_inbox(stream);
    stream->taken = NOT_TAKEN;
    deliver(batch, &stream->in.item, &part);
    if (stream->taken == NOT_TAKEN) {
        stream->declines_bypass = true;
        return read_into_inbox(stream);
    }
    if (stream->taken > 0)
        vb_inbox_bypass(&stream->in, (size_t)stream->taken);
    return judge(stream, stream->taken, part.length + vb_inbox_space_beyond(&stream->in).iov_len);
}

static void finish(struct batch *batch, enum vb_reader reader)
{
    end_run(batch);
    if (batch->has_acknowledgement && !batch->ending &&
        !vb_stream_acknowledge(batch->stream, batch->acknowledged))
        end_with(batch, EPROTO, "acknowledged bytes that were never sent");
    vb_stream_uncork(batch->stream, reader, batch->must_answer);
}

static VB_COLD void cut_off(const struct batch *batch)
{
    const struct vb_peer *peer = &batch->stream->peer;

    if (batch->error != ECONNRESET)
        vb_explain("a connection was closed: process %u on %s %s", peer->pid,
                   peer->is_distant ? vb_host_text(&peer->ends.remote) : "this host",
                   batch->ending);
    vb_stream_lose(batch->stream, batch->error, batch->ending);
}

enum vb_outcome vb_stream_attend(struct vb_stream *stream, enum vb_reader reader)
{
    struct batch batch = {stream};
    uint64_t before = stream->in.received;
    uint32_t start = stream->in.start;
    bool was_deferred = stream->is_deferred;

    vb_stream_settle(stream, reader);

    enum reading reading = was_deferred ? READ_SOME : read_more(&batch);

    if (reading == READ_NOTHING && !batch.ending)
        return VB_FOUND_NOTHING;
    vb_stream_cork(stream);
    while (empty_inbox(&batch) && reading == READ_SOME &&
           stream->in.received - before < BATCH_BYTES)
        reading = read_more(&batch);
    finish(&batch, reader);
    if (vb_unlikely(batch.ending)) {
        cut_off(&batch);
        return VB_FOUND_THE_END;
    }
    if (vb_unlikely(reading == READ_THE_END)) {
        vb_stream_break(stream, 0);
        return VB_FOUND_THE_END;
    }
    return stream->in.received == before && stream->in.start == start ? VB_FOUND_NOTHING
                                                                      : VB_FOUND_SOMETHING;
}

void vb_stream_drain(struct vb_stream *stream)
{
    struct batch batch = {stream, .is_draining = true};

    if (stream->is_deferred)
        empty_inbox(&batch);
    end_run(&batch);
}
