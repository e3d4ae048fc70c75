/*
 * Putting frames on a stream, and deciding when they are written.
 *
 * A system call costs as much as a hundred short frames, so two kinds are held back. After a few
 * writes with no word from the peer, the stream asks for one and collects frames until it comes or
 * the program polls. And while a program answers each message at once, the acknowledgement waits to
 * leave with the answer. Neither needs the program to call again.
 *
 * Every static function holds the stream's lock.
 */
#include <errno.h>

#include "base/system.h"
#include "link/tcp/stream.h"
#include "memory/umem.h"

/*
 * Unacknowledged bytes. Short frames may go beyond it, so that they never wait behind long ones.
 * Urgent ones do not count, or a peer that reads without pause would leave us no turn.
 */
#define WINDOW (4 * VB_MIB)
#define SLACK (256 * VB_KIB)
#define ACKNOWLEDGE_EVERY (256 * VB_KIB)

#define EAGER_WRITES 3
#define FRAMES_OF_A_STREAMER 8
#define SHORT_FRAMES_TO_WRITE (32 * VB_KIB)
#define LOANS_TO_WRITE (256 * VB_KIB)
#define ANSWERS_TO_TRUST 8
#define ONE_ACKNOWLEDGEMENT (sizeof(struct vb_record) + VB_FRAME_FRONT)
#define VECTORS_MAX 64

static uint64_t unwritten(const struct vb_stream *stream)
{
    return stream->out.end - stream->out.written;
}

static long write_once(struct vb_stream *stream)
{
    struct iovec vectors[VECTORS_MAX];
    struct msghdr message = {.msg_iov = vectors};
    int flags = MSG_DONTWAIT | MSG_NOSIGNAL;

    message.msg_iovlen = vb_outbox_gather(&stream->out, vectors, VECTORS_MAX);
    if (message.msg_iovlen == 1)
        return syscall(SYS_sendto, stream->fd, vectors->iov_base, vectors->iov_len, flags, NULL, 0);
    return syscall(SYS_sendmsg, stream->fd, &message, flags);
}

static bool has_left_its_addresses(const struct vb_loan *loan, const void *unused)
{
    return vb_umem_is_indirect(loan->key);
}

/* The program may unmap what it has lent, and map something else there. */
static long write_with_loans(struct vb_stream *stream)
{
    for (uint64_t changes; (changes = vb_umems_read_lock()) != stream->out.umem_changes;) {
        vb_umems_read_unlock();
        stream->out.umem_changes = changes;
        vb_outbox_recall(&stream->out, has_left_its_addresses, NULL);
    }

    long written = write_once(stream);

    vb_umems_read_unlock();
    return written;
}

/* A connection that has failed counts as full: the reader finds out, after the last bytes. */
static void write_out(struct vb_stream *stream)
{
    int saved_errno = errno;

    while (stream->fd >= 0 && !stream->is_blocked && !stream->failure && unwritten(stream)) {
        long written = stream->out.loans ? write_with_loans(stream) : write_once(stream);

        if (vb_likely(written > 0))
            vb_outbox_advance(&stream->out, (size_t)written);
        else if (errno != EFAULT)
            stream->is_blocked = true;
        else if (!vb_outbox_copy_unwritten(&stream->out))
            vb_stream_fail(stream,
                           "was cut off, since memory that was being sent to it has been unmapped");
    }
    vb_store_relaxed(&stream->has_unwritten, unwritten(stream) != 0);
    vb_stream_update_events(stream);
    vb_stream_monitor(stream);
    errno = saved_errno;
}

static void write_held(struct vb_stream *stream)
{
    stream->is_blocked = false;
    write_out(stream);
}

static void stamp(struct vb_stream *stream, struct vb_prefix *prefix)
{
    stream->announced = vb_load_relaxed(&stream->received);
    prefix->acknowledged = (uint32_t)stream->announced;
}

static char *find_room(struct vb_stream *stream, uint32_t size, bool for_loan)
{
    bool is_full = stream->out.footprint >= VB_BACKLOG_MAX;
    char *room = is_full ? NULL : vb_outbox_reserve(&stream->out, size, for_loan);

    if (vb_unlikely(!room) && !stream->failure)
        vb_stream_fail(stream, is_full ? VB_BACKLOG_IS_FULL : VB_BACKLOG_HAS_NO_MEMORY);
    return room;
}

static void append_prefix(struct vb_stream *stream, struct vb_prefix prefix)
{
    char *room = find_room(stream, sizeof(prefix), false);

    if (!room)
        return;
    stamp(stream, &prefix);
    memcpy(room, &prefix, sizeof(prefix));
    vb_outbox_commit(&stream->out, sizeof(prefix), NULL);
}

uint64_t vb_stream_tell(struct vb_stream *stream, struct vb_prefix prefix)
{
    vb_lock(&stream->lock);
    append_prefix(stream, prefix);
    if (!stream->is_corked)
        write_out(stream);

    uint64_t end = stream->out.end;

    vb_unlock(&stream->lock);
    return end;
}

void vb_stream_flush(struct vb_stream *stream)
{
    vb_lock(&stream->lock);
    stream->burst = 0;
    write_held(stream);
    vb_unlock(&stream->lock);
}

static bool has_room(const struct vb_stream *stream, uint32_t length)
{
    return stream->out.charged + length <= WINDOW + (length < VB_LOAN_MIN ? SLACK : 0);
}

static uint32_t own_size(uint32_t length, bool for_loan)
{
    return VB_FRAME_FRONT + vb_wire_padding(length) + (for_loan ? 0 : length);
}

void *vb_stream_reserve(struct vb_tcp_link *far, uint32_t length, bool urgent, bool for_loan)
{
    struct vb_stream *stream = far->stream;

    /* What is sealed is not what the program wrote. */
    if (for_loan && stream->in.cipher.kind != VB_NO_CIPHER)
        return NULL;
    vb_lock(&stream->lock);
    if (vb_likely(urgent || has_room(stream, length))) {
        stream->open_frame = find_room(stream, own_size(length, for_loan), for_loan);
        stream->is_open_urgent = urgent;
    } else {
        stream->open_frame = NULL;
        vb_store_relaxed(&far->link.stalled, true);
        write_out(stream);
    }
    if (vb_likely(stream->open_frame))
        return stream->open_frame + VB_FRAME_FRONT;
    vb_unlock(&stream->lock);
    return NULL;
}

void vb_stream_abandon(struct vb_stream *stream)
{
    vb_unlock(&stream->lock);
}

static bool is_worth_writing(const struct vb_stream *stream)
{
    return unwritten(stream) >=
           (stream->is_corked || stream->out.loans ? LOANS_TO_WRITE : SHORT_FRAMES_TO_WRITE);
}

void vb_stream_commit(struct vb_tcp_link *far, enum vb_service_id id, const void *header,
                      const struct vb_loan *loan)
{
    struct vb_stream *stream = far->stream;
    uint32_t size = own_size(far->link.open_length, loan);
    uint32_t padding = vb_wire_padding(far->link.open_length);
    bool is_eager = !stream->is_corked && stream->burst < EAGER_WRITES;

    /* A program that is streaming would gain nothing from more than one eager write. */
    if (is_eager && stream->collected >= FRAMES_OF_A_STREAMER)
        stream->burst = EAGER_WRITES - 1;
    stream->collected = is_eager ? 0 : stream->collected + !stream->is_corked;

    struct vb_prefix prefix = {
        .length = far->link.open_length,
        .link_id = far->id,
        .kind = loan ? VB_PREFIX_DIVISIBLE : VB_PREFIX_FRAME,
        .service = (uint8_t)id,
        .wants_answer = is_eager && ++stream->burst == EAGER_WRITES,
    };

    stamp(stream, &prefix);
    memcpy(stream->open_frame, &prefix, sizeof(prefix));
    memcpy(stream->open_frame + sizeof(prefix), header, VB_HEADER_SIZE);
    if (padding)
        memset(stream->open_frame + size - padding, 0, padding);
    vb_outbox_commit(&stream->out, size, loan);
    if (!stream->is_open_urgent) {
        vb_outbox_charge(&stream->out, size + (loan ? loan->length : 0));
        if (vb_unlikely(stream->fd < 0))
            vb_stream_hurry(stream);
    }
    if (is_eager && vb_load_relaxed(&stream->expects_answer)) {
        vb_store_relaxed(&stream->expects_answer, false);
        stream->answers += stream->answers < ANSWERS_TO_TRUST;
    }
    if (is_eager || is_worth_writing(stream))
        write_out(stream);
    else
        vb_store_relaxed(&stream->has_unwritten, true);
    vb_unlock(&stream->lock);
}

static bool is_of_lender(const struct vb_loan *loan, const void *lender)
{
    return loan->lender == lender;
}

void vb_stream_recall(struct vb_stream *stream, const void *lender)
{
    vb_lock(&stream->lock);
    vb_outbox_recall(&stream->out, is_of_lender, lender);
    vb_unlock(&stream->lock);
}

void vb_stream_settle(struct vb_stream *stream, enum vb_reader reader)
{
    if (vb_likely(!vb_load_relaxed(&stream->has_unwritten) &&
                  !vb_load_relaxed(&stream->expects_answer)))
        return;
    vb_lock(&stream->lock);

    bool went_unanswered = vb_load_relaxed(&stream->expects_answer);

    if (went_unanswered)
        stream->answers = 0;
    vb_store_relaxed(&stream->expects_answer, false);
    if (went_unanswered || reader == VB_POLLER || stream->is_blocked)
        write_held(stream);
    vb_unlock(&stream->lock);
}

void vb_stream_cork(struct vb_stream *stream)
{
    vb_lock(&stream->lock);
    stream->is_corked = true;
    vb_unlock(&stream->lock);
}

bool vb_stream_acknowledge(struct vb_stream *stream, uint32_t acknowledged)
{
    vb_lock(&stream->lock);

    /* A frame that is sent again says what was true when it was made. */
    int32_t news = (int32_t)(acknowledged - (uint32_t)stream->out.acknowledged);
    bool is_sound =
        news <= 0 || vb_outbox_acknowledge(&stream->out, stream->out.acknowledged + (uint32_t)news);
    bool is_roomy = has_room(stream, ACKNOWLEDGE_EVERY);

    vb_unlock(&stream->lock);
    if (is_sound && is_roomy)
        vb_stream_resume_links(stream);
    return is_sound;
}

void vb_stream_uncork(struct vb_stream *stream, enum vb_reader reader, bool must_answer)
{
    vb_lock(&stream->lock);
    must_answer |= vb_load_relaxed(&stream->received) - stream->announced >= ACKNOWLEDGE_EVERY;
    if (must_answer && (!unwritten(stream) || stream->announced != stream->in.received))
        append_prefix(stream, (struct vb_prefix){.kind = VB_PREFIX_ALONE});

    bool only_acknowledges = reader == VB_POLLER && !must_answer && unwritten(stream) &&
                             unwritten(stream) <= ONE_ACKNOWLEDGEMENT;

    stream->is_corked = false;
    stream->burst = 0;
    vb_store_relaxed(&stream->expects_answer, only_acknowledges);
    if (only_acknowledges && stream->answers == ANSWERS_TO_TRUST && vb_service_is_near())
        vb_store_relaxed(&stream->has_unwritten, true);
    else if (unwritten(stream))
        write_held(stream);
    vb_unlock(&stream->lock);
}
