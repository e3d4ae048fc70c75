/* A stream's life: its connections, its links, and the names that its peer shows. */
#include "link/net/stream.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/system.h"

#define SPREAD_PATIENCE (250 * VB_MILLISECOND)

_Static_assert(_Alignof(struct vb_stream) <= _Alignof(max_align_t), "it comes from calloc");

struct vb_table vb_streams;

/* The table changes under this as well, for those who cannot take the progress lock. */
static pthread_mutex_t table_mutex;
static _Atomic uint32_t stream_count;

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

struct vb_stream *vb_stream_find(uint64_t identity)
{
    vb_streams_each (stream) {
        if (stream->peer.identity == identity)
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
    stream->watch.expire = vb_stream_check;
    /* Each end numbers channels of its own, and they share the first. */
    stream->next_channel = vb_identity < peer->identity ? 1 : 2;
    pthread_mutex_lock(&table_mutex);

    int error = vb_table_add(&vb_streams, stream, &stream->index);

    pthread_mutex_unlock(&table_mutex);
    if (error) {
        discard(stream);
        return NULL;
    }
    stream_count++;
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
    stream->is_heeded = true;
    vb_stream_update_events(stream);
    stream->fd = -1;
    stream->is_heeded = stream->is_deferred;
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
               stream->peer.is_distant ? vb_host_text(&stream->peer.host) : "this host",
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
        if (vb_load_relaxed(&vb_link_in_stream(node)->stalled))
            vb_link_resume(vb_link_in_stream(node));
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
        vb_link_stop_sending(vb_link_in_stream(node));
    /* No thread can reach it through a link now, so none can start its timer. */
    vb_timer_cancel(&stream->watch);
    vb_stream_deactivate(stream);
    pthread_mutex_lock(&table_mutex);
    vb_table_remove(&vb_streams, stream->index);
    pthread_mutex_unlock(&table_mutex);
    stream_count--;
    for (struct vb_node *node; (node = vb_list_take_first(&stream->links));)
        vb_link_end_far(vb_link_in_stream(node), error, clause);
    discard(stream);
}

static void attach(struct vb_stream *stream, struct vb_link *link, uint16_t channel)
{
    const struct vb_peer *peer = &stream->peer;

    if (link->closed) {
        vb_link_end_far(link, ENOMEM, "was sent more than there was memory to keep");
        return;
    }
    snprintf(link->peer, sizeof(link->peer), "process %u %s%s", peer->pid,
             peer->is_distant ? "on " : "of another user",
             peer->is_distant ? vb_host_text(&peer->host) : "");
    vb_list_append(&stream->links, &link->far.node);
    vb_link_attach(link, stream, channel);
}

void vb_stream_adopt_first(struct vb_stream *stream, struct vb_link *link)
{
    attach(stream, link, 0);
}

void vb_stream_adopt(struct vb_stream *stream, struct vb_link *link)
{
    uint16_t channel = stream->next_channel;

    if (channel >= VB_CHANNELS_MAX) {
        vb_link_end_far(link, EMLINK, "has been dialled under too many names that it lacks");
        return;
    }
    stream->next_channel += 2;
    attach(stream, link, channel);
}

struct vb_link *vb_stream_link(struct vb_stream *stream, uint16_t channel)
{
    for (struct vb_node *node = stream->links.first; node; node = node->next) {
        if (vb_link_in_stream(node)->far.channel == channel)
            return vb_link_in_stream(node);
    }

    struct vb_link *link = vb_link_new_far(stream->peer.is_distant ? &stream->peer.host : NULL);

    if (link)
        attach(stream, link, channel);
    return link;
}
