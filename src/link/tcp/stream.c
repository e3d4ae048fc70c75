/* A stream's life: its connections, its links, and the names that its peer shows. */
#include "link/tcp/stream.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/system.h"
#include "link/names.h"
#include "link/tcp/route.h"

#define SPREAD_PATIENCE (250 * VB_MILLISECOND)

_Static_assert(_Alignof(struct vb_stream) <= _Alignof(max_align_t), "it comes from calloc");

struct vb_table vb_streams;

/* The table changes under this as well, for those who cannot take the progress lock. */
static pthread_mutex_t table_mutex;
static _Atomic uint32_t stream_count;
static uint64_t streams_made;

void vb_streams_forget(void)
{
    vb_disown(vb_streams);
    table_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    stream_count = 0;
}

bool vb_streams_exist(void)
{
    return vb_load_relaxed(&stream_count);
}

struct vb_stream *vb_stream_find(const struct vb_peer *peer)
{
    vb_streams_each (stream) {
        if (vb_paths_equal(&stream->peer, peer))
            return stream;
    }
    return NULL;
}

static bool is_of_key(const struct vb_loan *loan, const void *key)
{
    return loan->key == *(const uint32_t *)key;
}

/* A loan is checked and made under its stream's lock, so none can slip past this. */
void vb_streams_recall(uint32_t key)
{
    pthread_mutex_lock(&table_mutex);
    vb_streams_each (stream) {
        vb_lock(&stream->lock);
        vb_outbox_recall(&stream->out, is_of_key, &key);
        vb_unlock(&stream->lock);
    }
    pthread_mutex_unlock(&table_mutex);
}

static void show(struct vb_stream *stream, struct vb_name name, bool shown)
{
    vb_stream_tell(stream, (struct vb_prefix){.kind = shown ? VB_PREFIX_SHOW : VB_PREFIX_HIDE,
                                              .service = (uint8_t)name.space,
                                              .number = name.number});
}

void vb_streams_show(struct vb_name name, bool shown)
{
    vb_streams_each (stream)
        show(stream, name, shown);
}

static void show_held(struct vb_name name, void *stream)
{
    show(stream, name, true);
}

static bool names_have_spread(void)
{
    bool spread = true;

    vb_streams_each (stream)
        spread &= stream->out.acknowledged >= stream->names_end;
    return spread;
}

void vb_links_spread_names(void)
{
    uint64_t deadline = vb_now() + SPREAD_PATIENCE;
    unsigned round = 0;

    vb_progress_lock();
    vb_streams_each (stream)
        stream->names_end = vb_stream_tell(
            stream, (struct vb_prefix){.kind = VB_PREFIX_ALONE, .wants_answer = true});
    while (!names_have_spread() && vb_now() < deadline) {
        vb_progress_unlock();
        vb_back_off(&round);
        vb_progress_lock();
    }
    vb_progress_unlock();
}

void vb_stream_note_name(struct vb_stream *stream, struct vb_name name, bool shown)
{
    uint64_t *word = &stream->names[name.space][name.number / 64];
    uint64_t bit = UINT64_C(1) << name.number % 64;

    *word = shown ? *word | bit : *word & ~bit;
}

bool vb_stream_shows(const struct vb_stream *stream, struct vb_name name)
{
    return stream->names[name.space][name.number / 64] >> name.number % 64 & 1;
}

bool vb_stream_is_connected(const struct vb_stream *stream)
{
    return stream->fd >= 0;
}

/* The oldest that is connected, so that datagrams change their path only when it fails. */
static bool is_better(const struct vb_stream *one, const struct vb_stream *other)
{
    if (vb_stream_is_connected(one) != vb_stream_is_connected(other))
        return vb_stream_is_connected(one);
    return one->serial < other->serial;
}

bool vb_stream_speaks_for(const struct vb_stream *stream, struct vb_name name)
{
    for (const struct vb_stream *other = stream->sibling; other != stream; other = other->sibling) {
        if (other->links.first && vb_stream_shows(other, name) && is_better(other, stream))
            return false;
    }
    return vb_stream_shows(stream, name);
}

static void join_siblings(struct vb_stream *stream)
{
    stream->sibling = stream;
    vb_streams_each (other) {
        if (other != stream && other->peer.identity == stream->peer.identity) {
            stream->sibling = other->sibling;
            other->sibling = stream;
            return;
        }
    }
}

static void leave_siblings(struct vb_stream *stream)
{
    struct vb_stream *before = stream;

    while (before->sibling != stream)
        before = before->sibling;
    before->sibling = stream->sibling;
}

static void discard(struct vb_stream *stream)
{
    vb_outbox_free(&stream->out);
    explicit_bzero(&stream->in.cipher, sizeof(stream->in.cipher));
    free(stream);
}

struct vb_stream *vb_stream_new(uint64_t id, const struct vb_peer *peer,
                                const struct vb_ciphers *ciphers)
{
    /* On the heap, where a program's leak checker can follow its pointers. */
    struct vb_stream *stream = calloc(1, sizeof(*stream));

    if (!stream)
        return NULL;
    stream->fd = -1;
    stream->id = id;
    stream->peer = *peer;
    stream->out.cipher = ciphers->out;
    stream->in.cipher = ciphers->in;
    stream->monitor.expire = vb_stream_check;
    /* One end gives links odd ids and the other even ones. They share 0. */
    stream->next_link_id = vb_identity < peer->identity ? 1 : 2;
    pthread_mutex_lock(&table_mutex);

    int error = vb_table_add(&vb_streams, stream, &stream->index);

    pthread_mutex_unlock(&table_mutex);
    if (error) {
        discard(stream);
        return NULL;
    }
    stream_count++;
    stream->serial = ++streams_made;
    join_siblings(stream);
    if (peer->is_distant)
        vb_route_check(&peer->ends);
    vb_names_each_shown(show_held, stream);
    return stream;
}

static void disconnect(struct vb_stream *stream)
{
    int fd = stream->fd;

    if (stream->dial)
        vb_dial_cancel(stream->dial);
    if (fd < 0)
        return;
    vb_lock(&stream->lock);
    stream->is_polled = true;
    vb_stream_update_events(stream);
    stream->fd = -1;
    stream->is_polled = stream->is_deferred;
    vb_unlock(&stream->lock);
    vb_fd_close(fd);
}

bool vb_stream_rewind(struct vb_stream *stream, uint64_t received)
{
    disconnect(stream);
    vb_lock(&stream->lock);

    bool rewound = vb_outbox_rewind(&stream->out, received);

    vb_unlock(&stream->lock);
    if (!rewound)
        vb_stream_lose(stream, EPROTO, "claims to have bytes that it cannot have");
    return rewound;
}

void vb_stream_connect(struct vb_stream *stream, int fd)
{
    stream->connection = ++vb_network.connections;
    stream->was_troubled = false;
    vb_verbose("connected to process %u on %s, %s", stream->peer.pid,
               stream->peer.is_distant ? vb_host_text(&stream->peer.ends.remote) : "this host",
               stream->in.cipher.kind == VB_NO_CIPHER ? "in plain" : "encrypted");
    vb_lock(&stream->lock);
    stream->fd = fd;
    stream->announced = stream->in.received;
    vb_unlock(&stream->lock);
    vb_stream_flush(stream);
    vb_stream_resume_links(stream);
}

void vb_stream_resume_links(struct vb_stream *stream)
{
    vb_list_each (node, &stream->links) {
        struct vb_link *link = &vb_link_in_stream(node)->link;

        if (vb_load_relaxed(&link->stalled))
            vb_link_resume(link);
    }
}

void vb_stream_break(struct vb_stream *stream, uint64_t silence)
{
    disconnect(stream);
    /* Nothing but an exit breaks a connection within a host. */
    if (!stream->peer.is_distant || vb_network.is_leaving)
        vb_stream_lose(stream, ECONNRESET, "has exited, or closed its connection");
    else if (vb_dial_for_stream(stream, silence) != 0)
        vb_stream_lose(stream, ENOMEM, "was cut off, and there is no memory to dial it again");
}

void vb_stream_lose(struct vb_stream *stream, int error, const char *clause)
{
    vb_stream_drain(stream);
    disconnect(stream);
    vb_list_each (node, &stream->links)
        vb_tcp_link_close(vb_link_in_stream(node));
    /* No thread can reach it through a link now, so none can start its timer. */
    vb_timer_cancel(&stream->monitor);
    vb_stream_cool(stream);
    pthread_mutex_lock(&table_mutex);
    vb_table_remove(&vb_streams, stream->index);
    pthread_mutex_unlock(&table_mutex);
    stream_count--;
    leave_siblings(stream);
    for (struct vb_node *node; (node = vb_list_take_first(&stream->links));)
        vb_tcp_link_end(vb_link_in_stream(node), error, clause);
    discard(stream);
}

void vb_stream_adopt(struct vb_stream *stream, struct vb_tcp_link *far)
{
    uint16_t id = stream->next_link_id;

    if (id >= VB_LINKS_PER_STREAM) {
        vb_tcp_link_end(far, EMLINK, "has been dialled under too many names that it lacks");
        return;
    }
    stream->next_link_id += 2;
    vb_tcp_link_attach(far, stream, id);
}

struct vb_tcp_link *vb_stream_link(struct vb_stream *stream, uint16_t id)
{
    for (struct vb_node *node = stream->links.first; node; node = node->next) {
        if (vb_link_in_stream(node)->id == id)
            return vb_link_in_stream(node);
    }

    struct vb_tcp_link *far = vb_tcp_link_new(stream->peer.is_distant ? &stream->peer.ends : NULL);

    if (far)
        vb_tcp_link_attach(far, stream, id);
    return far;
}
