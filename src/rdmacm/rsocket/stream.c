/* The data path of a stream. */
#include "rdmacm/rsocket/stream.h"

/* The reader copies one piece while the writer copies the next, and each stays in a cache. */
#define PIECE_SIZE (32 * 1024)
#define BATCH_SIZE 32

static uint32_t immediate(enum vb_rs_message message, uint32_t count)
{
    return htobe32((uint32_t)message << VB_RS_COUNT_BITS | count);
}

/* The least that is worth an update. It is rounded up, so that no more can be on their way. */
static uint32_t update_size(uint32_t whole)
{
    return (whole + VB_RS_UPDATES - 1) / VB_RS_UPDATES;
}

static bool is_open(const struct vb_rs_socket *socket)
{
    return socket->stream && vb_load_relaxed(&socket->state) != VB_RS_CONNECTING;
}

static bool can_post(const struct vb_rs_stream *stream)
{
    return stream->free_slots &&
           stream->staging.size - stream->staging.used >= update_size(stream->staging.size);
}

static bool owes_window(const struct vb_rs_stream *stream)
{
    return stream->owed_window >= update_size(stream->ring_size) && !stream->peer_has_ended;
}

static bool owes_credits(const struct vb_rs_stream *stream)
{
    return stream->owed_credits >= update_size(stream->receive_count) && !stream->peer_has_ended;
}

static bool owes_mapping(const struct vb_rs_stream *stream)
{
    return stream->mapping_news && stream->credits && !stream->has_sent_end;
}

static bool owes_end(const struct vb_rs_socket *socket)
{
    return socket->is_shut_for_writing && !socket->stream->has_sent_end;
}

static int events_of(const struct vb_rs_socket *socket)
{
    const int ended = VB_RS_READABLE | POLLRDHUP;
    const struct vb_rs_stream *stream = socket->stream;
    int events = socket->error ? VB_RS_READABLE | POLLERR | POLLHUP : 0;

    if (vb_load_relaxed(&socket->state) == VB_RS_CONNECTING)
        return 0;
    if (!stream)
        return events | VB_RS_WRITABLE | POLLHUP | VB_RS_DRAINED;
    if (stream->unread)
        events |= VB_RS_READABLE;
    if (stream->peer_has_ended || socket->is_shut_for_reading)
        events |= ended | (socket->is_shut_for_writing ? POLLHUP : 0);
    if (stream->is_broken)
        events |= ended | VB_RS_DRAINED | (stream->peer_has_ended ? 0 : POLLHUP);
    if (stream->is_broken || socket->is_shut_for_writing)
        events |= VB_RS_WRITABLE | VB_RS_CAN_POST;
    if (can_post(stream))
        events |= VB_RS_CAN_POST;
    if (can_post(stream) && stream->credits && stream->window >= stream->peer.ring_size / 4)
        events |= VB_RS_WRITABLE;
    if (stream->has_sent_end && stream->free_slots == stream->slot_count)
        events |= VB_RS_DRAINED;
    return events;
}

static void notify(struct vb_rs_socket *socket)
{
    vb_rs_notify(socket, vb_list_is_empty(&socket->watches) ? 0 : events_of(socket));
}

static void fail(struct vb_rs_socket *socket, int error)
{
    if (socket->stream->is_broken)
        return;
    socket->stream->is_broken = true;
    socket->error = socket->stream->peer_has_ended ? 0 : error;
    rdma_disconnect(socket->id);
    notify(socket);
}

static struct vb_rs_mapping *receive_buffer(const struct vb_rs_stream *stream, uint64_t index)
{
    return (struct vb_rs_mapping *)(stream->staging.bytes + stream->staging.size) + index;
}

int vb_rs_stream_post_receive(struct vb_rs_stream *stream, uint64_t index)
{
    struct ibv_sge buffer = {(uintptr_t)receive_buffer(stream, index), sizeof(struct vb_rs_mapping),
                             stream->own.mr->lkey};
    struct ibv_recv_wr receive = {.wr_id = index, .sg_list = &buffer, .num_sge = 1};
    struct ibv_recv_wr *refused;

    return ibv_post_recv(stream->qp, &receive, &refused);
}

/* Returns whether the protocol allows the message. */
static bool act_on(struct vb_rs_stream *stream, const struct ibv_wc *wc)
{
    uint32_t count = be32toh(wc->imm_data) & ((UINT32_C(1) << VB_RS_COUNT_BITS) - 1);

    if (!(wc->wc_flags & IBV_WC_WITH_IMM))
        return false;
    switch (be32toh(wc->imm_data) >> VB_RS_COUNT_BITS) {
    case VB_RS_DATA:
        if (stream->peer_has_ended || count > stream->ring_size - stream->unread)
            return false;
        stream->unread += count;
        stream->owed_credits++;
        return true;
    case VB_RS_MAPPING:
        if (count >= stream->mapping_count || wc->byte_len != sizeof(struct vb_rs_mapping))
            return false;
        stream->peer_mappings[count] = *receive_buffer(stream, wc->wr_id);
        stream->owed_credits++;
        return true;
    case VB_RS_WINDOW:
        stream->window += count;
        return stream->window <= stream->peer.ring_size;
    case VB_RS_CREDITS:
        stream->credits += count;
        return stream->credits <= stream->peer.credits;
    case VB_RS_END:
        stream->peer_has_ended = true;
        return true;
    default:
        return false;
    }
}

static int take_receive(struct vb_rs_socket *socket, const struct ibv_wc *wc)
{
    if (vb_unlikely(wc->status != IBV_WC_SUCCESS))
        return ECONNRESET;
    if (vb_unlikely(!act_on(socket->stream, wc)))
        return vb_refuse(EPROTO,
                         "rsocket %d was reset: %s sent a message that the protocol does not "
                         "allow, with the immediate %#x",
                         socket->fd, vb_rs_address_text(&socket->peer.any).text,
                         be32toh(wc->imm_data));
    return vb_rs_stream_post_receive(socket->stream, wc->wr_id) == 0 ? 0 : ECONNRESET;
}

static void take_receives(struct vb_rs_socket *socket)
{
    struct vb_rs_stream *stream = socket->stream;
    struct ibv_wc wcs[BATCH_SIZE];

    for (int count = BATCH_SIZE; count == BATCH_SIZE && !stream->is_broken;) {
        count = ibv_poll_cq(stream->receive_cq.ibv, BATCH_SIZE, wcs);

        int error = count < 0 ? ECONNRESET : 0;

        for (int i = 0; i < count && !error; i++)
            error = take_receive(socket, &wcs[i]);
        if (vb_unlikely(error))
            fail(socket, error);
        else if (count)
            notify(socket);
    }
}

void vb_rs_stream_break(struct vb_rs_socket *socket, int error)
{
    take_receives(socket);
    fail(socket, error);
}

/* `staged` bytes of the staging area are free again when it completes. */
static void post(struct vb_rs_socket *socket, struct ibv_send_wr *request, uint32_t staged)
{
    struct ibv_send_wr *refused;

    request->wr_id = staged;
    request->send_flags |= IBV_SEND_SIGNALED;
    socket->stream->free_slots--;
    if (vb_unlikely(ibv_post_send(socket->stream->qp, request, &refused) != 0))
        vb_rs_stream_break(socket, ECONNRESET);
}

/* The last credit wakes the peer's dispatcher, since its program may never call. */
static unsigned spend_credit(struct vb_rs_stream *stream)
{
    return --stream->credits ? 0 : IBV_SEND_SOLICITED;
}

static void post_notice(struct vb_rs_socket *socket, enum vb_rs_message message, uint32_t count)
{
    struct ibv_send_wr request = {.opcode = IBV_WR_SEND_WITH_IMM,
                                  .imm_data = immediate(message, count)};

    post(socket, &request, 0);
}

static void post_mapping(struct vb_rs_socket *socket)
{
    struct vb_rs_mapping news;
    struct ibv_send_wr request = {
        .sg_list = &(struct ibv_sge){(uintptr_t)&news, sizeof(news)},
        .num_sge = 1,
        .opcode = IBV_WR_SEND_WITH_IMM,
        .send_flags = IBV_SEND_INLINE | spend_credit(socket->stream),
        .imm_data = immediate(VB_RS_MAPPING, vb_rs_mappings_take_news(socket->stream, &news)),
    };

    post(socket, &request, 0);
}

static bool owes_any(const struct vb_rs_socket *socket)
{
    const struct vb_rs_stream *stream = socket->stream;

    return !stream->is_broken && (owes_window(stream) || owes_credits(stream) ||
                                  owes_mapping(stream) || owes_end(socket));
}

static void pay_one(struct vb_rs_socket *socket)
{
    struct vb_rs_stream *stream = socket->stream;

    if (owes_window(stream)) {
        post_notice(socket, VB_RS_WINDOW, stream->owed_window);
        stream->owed_window = 0;
    } else if (owes_credits(stream)) {
        post_notice(socket, VB_RS_CREDITS, stream->owed_credits);
        stream->owed_credits = 0;
    } else if (owes_mapping(stream)) {
        post_mapping(socket);
    } else {
        post_notice(socket, VB_RS_END, 0);
        stream->has_sent_end = true;
    }
}

static void take_sends(struct vb_rs_socket *socket)
{
    struct vb_rs_stream *stream = socket->stream;
    bool was_short = !can_post(stream) || stream->has_sent_end;
    uint32_t free_before = stream->free_slots;
    struct ibv_wc wcs[BATCH_SIZE];

    for (int count = BATCH_SIZE; count == BATCH_SIZE && stream->free_slots < stream->slot_count;) {
        count = ibv_poll_cq(stream->send_cq.ibv, BATCH_SIZE, wcs);
        if (vb_unlikely(count < 0))
            vb_rs_stream_break(socket, ECONNRESET);
        for (int i = 0; i < count; i++) {
            stream->free_slots++;
            stream->staging.used -= (uint32_t)wcs[i].wr_id;
            if (vb_unlikely(wcs[i].status != IBV_WC_SUCCESS))
                vb_rs_stream_break(socket, ECONNRESET);
        }
    }
    if (!stream->staging.used)
        stream->staging.next = 0;
    if (was_short && stream->free_slots != free_before)
        notify(socket);
}

/* What finds no room in the send queue is left to the dispatcher. */
static void pay(struct vb_rs_socket *socket)
{
    struct vb_rs_stream *stream = socket->stream;

    while (owes_any(socket)) {
        if (!stream->free_slots)
            take_sends(socket);
        if (stream->is_broken)
            return;
        if (stream->free_slots)
            pay_one(socket);
        else if (!vb_rs_cq_arm(&stream->send_cq, VB_RS_ARMED_FOR_ANY))
            return;
    }
}

void vb_rs_stream_progress(struct vb_rs_socket *socket)
{
    take_receives(socket);
    if (!can_post(socket->stream) || socket->stream->has_sent_end)
        take_sends(socket);
    pay(socket);
}

static int poll_stream(struct vb_rs_socket *socket)
{
    if (is_open(socket))
        vb_rs_stream_progress(socket);
    return events_of(socket);
}

static void arm(struct vb_rs_socket *socket)
{
    const int room = VB_RS_WRITABLE | VB_RS_CAN_POST;
    struct vb_rs_stream *stream = socket->stream;

    /* What the last poll takes may change what is waited for. */
    while (is_open(socket) && !stream->is_broken) {
        int awaited = vb_rs_awaited(socket);
        bool is_news = vb_rs_cq_arm(&stream->receive_cq, awaited || stream->mapping_news
                                                             ? VB_RS_ARMED_FOR_ANY
                                                             : VB_RS_ARMED_FOR_SOLICITED);

        if (((awaited & room) && !can_post(stream)) || (awaited & VB_RS_DRAINED))
            is_news |= vb_rs_cq_arm(&stream->send_cq, VB_RS_ARMED_FOR_ANY);
        if (!is_news)
            return;
        vb_rs_stream_progress(socket);
    }
}

/* The free bytes that lie together. */
static uint32_t staging_room(const struct vb_rs_staging *staging)
{
    return staging->size - VB_MAX(staging->used, staging->next);
}

/* How much of `length` one request can take now. */
static uint32_t room_for(struct vb_rs_socket *socket, uint64_t length)
{
    struct vb_rs_stream *stream = socket->stream;

    /* If all has completed, the copy goes to the start of the area, which is still in a cache. */
    if (!stream->free_slots || (length > stream->inline_size && stream->staging.used))
        take_sends(socket);
    pay(socket);
    if (!stream->free_slots || stream->is_broken)
        return 0;
    if (length <= stream->inline_size)
        return (uint32_t)length;
    return (uint32_t)VB_MIN(length, VB_MIN(staging_room(&stream->staging), PIECE_SIZE));
}

/*
 * Gives a place for the bytes, and how much of the area that takes. A copy is quickest between
 * places that lie alike in their cache lines.
 */
static char *stage(struct vb_rs_staging *staging, uint32_t length, uint64_t target, uint32_t *taken)
{
    uint32_t gap = (uint32_t)(target - staging->next) % VB_CACHE_LINE;

    *taken = length + (length + gap <= staging_room(staging) ? gap : 0);

    char *end = staging->bytes + staging->next + *taken;

    staging->used += *taken;
    staging->next = end == staging->bytes + staging->size ? 0 : staging->next + *taken;
    return end - length;
}

/* room_for() has allowed the length. */
static void post_bytes(struct vb_rs_socket *socket, struct ibv_send_wr request,
                       struct vb_rs_cursor *bytes, uint32_t length)
{
    struct vb_rs_stream *stream = socket->stream;
    uint32_t staged = 0;
    char small[VB_RS_MAX_INLINE];
    char *copy = length > stream->inline_size
                     ? stage(&stream->staging, length, request.wr.rdma.remote_addr, &staged)
                     : small;
    struct ibv_sge buffer = {(uintptr_t)copy, length, stream->own.mr->lkey};

    vb_rs_gather(bytes, copy, length);
    request.sg_list = &buffer;
    request.num_sge = 1;
    request.send_flags |= staged ? 0 : IBV_SEND_INLINE;
    post(socket, &request, staged);
}

uint32_t vb_rs_stream_write(struct vb_rs_socket *socket, struct vb_rs_cursor *bytes,
                            uint64_t length, uint64_t address, uint32_t rkey)
{
    struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {address, rkey}};
    uint32_t piece = room_for(socket, length);

    if (piece)
        post_bytes(socket, request, bytes, piece);
    return piece;
}

/* Returns whether there was room. */
static bool send_piece(struct vb_rs_socket *socket, struct vb_rs_cursor *bytes)
{
    struct vb_rs_stream *stream = socket->stream;

    if (stream->window < VB_MIN(bytes->left, PIECE_SIZE) || stream->credits <= 1)
        take_receives(socket);

    uint32_t space = VB_MIN(stream->window, stream->peer.ring_size - stream->write_at);
    uint32_t length = room_for(socket, VB_MIN(bytes->left, space));

    if (!length || !stream->credits)
        return false;

    struct ibv_send_wr request = {
        .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
        .send_flags = spend_credit(stream),
        .imm_data = immediate(VB_RS_DATA, length),
        .wr.rdma = {stream->peer.ring + stream->write_at, stream->peer.rkey},
    };

    stream->window -= length;
    stream->write_at += length;
    if (stream->write_at == stream->peer.ring_size)
        stream->write_at = 0;
    post_bytes(socket, request, bytes, length);
    return true;
}

static int check_connection(struct vb_rs_socket *socket, const char *call)
{
    if (vb_load_relaxed(&socket->state) == VB_RS_CONNECTING)
        return EAGAIN;
    return vb_rs_take_error(socket)
               ?: vb_refuse(ENOTCONN, "%s was refused: rsocket %d is not connected", call,
                            socket->fd);
}

int vb_rs_stream_check_sending(struct vb_rs_socket *socket, const char *call)
{
    if (vb_unlikely(!is_open(socket)))
        return check_connection(socket, call);
    if (vb_likely(!socket->stream->is_broken && !socket->is_shut_for_writing))
        return 0;
    return vb_rs_take_error(socket) ?: EPIPE;
}

static int send_bytes(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer)
{
    size_t start = transfer->bytes.done;

    for (bool has_room = true;; has_room = send_piece(socket, &transfer->bytes)) {
        /* An error is kept for the next call, since this one gives a count. */
        if (transfer->bytes.done && (!transfer->bytes.left || socket->stream->is_broken))
            return 0;

        int error = vb_rs_stream_check_sending(socket, transfer->call);

        if (error || !transfer->bytes.left)
            return error;
        if (!has_room)
            return EAGAIN;
        if (transfer->bytes.done != start && vb_load_relaxed(&socket->contenders))
            return EINPROGRESS;
    }
}

static void copy_out(const struct vb_rs_stream *stream, struct vb_rs_cursor *bytes, uint32_t skip,
                     uint32_t length)
{
    uint32_t start = stream->read_at + skip;

    start -= start >= stream->ring_size ? stream->ring_size : 0;

    uint32_t first = VB_MIN(length, stream->ring_size - start);

    vb_rs_scatter(bytes, stream->ring.bytes + start, first);
    vb_rs_scatter(bytes, stream->ring.bytes, length - first);
}

/* Room goes back to the writer as soon as it is worth an update, so that it need not wait. */
static void consume(struct vb_rs_socket *socket, struct vb_rs_cursor *bytes)
{
    struct vb_rs_stream *stream = socket->stream;

    for (size_t left = VB_MIN(bytes->left, stream->unread); left;) {
        uint32_t length = (uint32_t)VB_MIN(left, PIECE_SIZE);

        copy_out(stream, bytes, 0, length);
        left -= length;
        stream->unread -= length;
        stream->owed_window += length;
        stream->read_at += length;
        stream->read_at -= stream->read_at >= stream->ring_size ? stream->ring_size : 0;
        pay(socket);
    }
}

static int receive_bytes(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer)
{
    struct vb_rs_stream *stream = socket->stream;
    struct vb_rs_cursor *bytes = &transfer->bytes;

    if (vb_unlikely(!is_open(socket)))
        return check_connection(socket, transfer->call);

    size_t peeked = transfer->flags & MSG_PEEK ? VB_MIN(bytes->done, stream->unread) : 0;

    if (stream->unread < peeked + bytes->left)
        take_receives(socket);
    if (transfer->flags & MSG_PEEK)
        copy_out(stream, bytes, (uint32_t)peeked,
                 (uint32_t)VB_MIN(bytes->left, stream->unread - peeked));
    else
        consume(socket, bytes);
    pay(socket);
    if (!bytes->left || (bytes->done && !(transfer->flags & MSG_WAITALL)))
        return 0;
    /* A failure to pay may have taken more. */
    if (stream->is_broken && stream->unread && !(transfer->flags & MSG_PEEK))
        consume(socket, bytes);
    if (stream->is_broken || stream->peer_has_ended || socket->is_shut_for_reading)
        return bytes->done ? 0 : vb_rs_take_error(socket);
    return EAGAIN;
}

static void finish(struct vb_rs_socket *socket)
{
    socket->is_shut_for_writing = true;
    if (is_open(socket))
        vb_rs_stream_progress(socket);
}

const struct vb_rs_kind vb_rs_stream_kind = {
    .poll = poll_stream,
    .arm = arm,
    .handle = vb_rs_stream_handle,
    .send = send_bytes,
    .receive = receive_bytes,
    .finish = finish,
    .destroy = vb_rs_stream_destroy,
};
