/*
 * Noticing that a peer's host has gone silent. Its kernel acknowledges TCP segments even while its
 * process is stopped or starved, so those are what counts, and not frames.
 */
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "link/tcp/stream.h"

#define TICK (40 * VB_MILLISECOND)

void vb_stream_monitor(struct vb_stream *stream)
{
    if (vb_likely(stream->is_monitored) || !stream->peer.is_distant || stream->fd < 0)
        return;
    stream->is_monitored = true;
    vb_timer_start(&stream->monitor, TICK);
}

VB_COLD void vb_stream_hurry(struct vb_stream *stream)
{
    if (!stream->is_monitored)
        vb_timer_start(&stream->monitor, 0);
    stream->is_monitored = true;
}

VB_COLD void vb_stream_fail(struct vb_stream *stream, const char *clause)
{
    stream->failure = stream->failure ? stream->failure : clause;
    stream->is_monitored = true;
    vb_timer_start(&stream->monitor, 0);
}

enum vb_interest vb_stream_report(struct vb_stream *stream, const struct vb_silence *silence)
{
    enum vb_interest greatest = VB_INDIFFERENT;

    vb_list_each (node, &stream->links) {
        enum vb_interest interest = vb_link_report(&vb_link_in_stream(node)->link, silence);

        greatest = VB_MAX(greatest, interest);
    }
    return greatest;
}

bool vb_stream_is_in_transit(const struct vb_stream *stream)
{
    int queued = 0;

    return stream->fd >= 0 && stream->peer.is_distant &&
           ioctl(stream->fd, SIOCOUTQ, &queued) == 0 && queued > 0;
}

/* For how long the kernel has been sending in vain, or 0. One look may catch a mere probe. */
static uint64_t silence_of(struct vb_stream *stream)
{
    struct tcp_info info = {0};
    bool was_troubled = stream->was_troubled;

    getsockopt(stream->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    stream->was_troubled = info.tcpi_retransmits || info.tcpi_probes;
    stream->round_trip = info.tcpi_rtt * VB_MICROSECOND;

    uint64_t unheard = info.tcpi_last_ack_recv * VB_MILLISECOND;
    uint64_t first_timeout = (info.tcpi_rto * VB_MICROSECOND) >> VB_MIN(info.tcpi_backoff, 15);

    if (!was_troubled || !stream->was_troubled ||
        unheard < TICK + 4 * VB_MICROSECOND * info.tcpi_rtt)
        return 0;
    return VB_MIN(unheard, first_timeout + TICK);
}

/* A path that drops long packets lets each handshake through, so no dial would find it silent. */
static void report_stall(struct vb_stream *stream)
{
    struct vb_silence silence = {
        .since = stream->stalled_since,
        .length = vb_now() - stream->stalled_since,
        .clause = "takes connections, but what is sent on them does not arrive: the path may "
                  "drop packets that the interfaces' MTU allows",
    };

    if (stream->out.acknowledged != stream->stalled_at || !vb_stream_is_in_transit(stream))
        stream->stalled_since = 0;
    else if (stream->was_troubled)
        vb_stream_report(stream, &silence);
}

/* A new connection gets through sooner than this one would, with its ever longer waits. */
static void start_over(struct vb_stream *stream, uint64_t silence)
{
    if (!stream->stalled_since) {
        stream->stalled_since = vb_now() - silence;
        stream->stalled_at = stream->out.acknowledged;
    }
    vb_stream_break(stream, silence);
}

void vb_stream_check(struct vb_timer *monitor)
{
    struct vb_stream *stream = vb_container_of(monitor, struct vb_stream, monitor);

    vb_lock(&stream->lock);

    const char *failure = stream->failure;
    uint64_t bytes = stream->out.written + stream->in.received;
    bool is_busy = bytes != stream->monitored_bytes;

    stream->monitored_bytes = bytes;
    stream->is_monitored = false;
    vb_unlock(&stream->lock);
    if (failure) {
        vb_explain("a connection was closed: process %u %s", stream->peer.pid, failure);
        vb_stream_lose(stream, EIO, failure);
        return;
    }
    if (stream->fd < 0) {
        if (stream->dial)
            vb_dial_hurry(stream->dial);
        return;
    }

    uint64_t silence = silence_of(stream);

    if (stream->stalled_since)
        report_stall(stream);
    if (silence) {
        start_over(stream, silence);
    } else if (is_busy || vb_stream_is_in_transit(stream)) {
        vb_lock(&stream->lock);
        vb_stream_monitor(stream);
        vb_unlock(&stream->lock);
    } else if (vb_stream_report(stream, &(struct vb_silence){0}) == VB_WAITING) {
        vb_stream_tell(stream, (struct vb_prefix){.kind = VB_PREFIX_ALONE});
    }
}
