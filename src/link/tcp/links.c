/* Far links: each waits for a dial, and is then carried by a stream. */
#include <errno.h>
#include <stdio.h>

#include "link/tcp/route.h"
#include "link/tcp/stream.h"

/* A link has no room until it has a stream, which never refuses what is urgent. */
static void *reserve(struct vb_link *link, uint32_t length, bool urgent)
{
    struct vb_tcp_link *far = vb_tcp_link_of(link);

    vb_lock(&link->lock);
    link->open_length = length;
    if (vb_unlikely(!far->stream)) {
        vb_store_relaxed(&link->stalled, true);
        return vb_backlog_reserve(link, urgent);
    }

    void *payload = vb_stream_reserve(far, length, urgent, false);

    if (!payload)
        vb_unlock(&link->lock);
    return payload;
}

static void commit(struct vb_link *link, enum vb_service_id id, const void *header)
{
    if (vb_unlikely(link->open_kept))
        vb_backlog_commit(link, id, header);
    else
        vb_stream_commit(vb_tcp_link_of(link), id, header, NULL);
    vb_unlock(&link->lock);
}

static void abandon(struct vb_link *link)
{
    if (link->open_kept)
        vb_backlog_abandon(link);
    else
        vb_stream_abandon(vb_tcp_link_of(link)->stream);
    vb_unlock(&link->lock);
}

static bool flush(struct vb_link *link)
{
    struct vb_tcp_link *far = vb_tcp_link_of(link);

    for (const struct vb_kept_frame *frame; far->stream && (frame = vb_backlog_first(link));) {
        void *room = vb_stream_reserve(far, frame->length, true, false);

        link->open_length = frame->length;
        if (room) {
            memcpy(room, frame->payload, frame->length);
            vb_stream_commit(far, frame->service, frame->header, NULL);
        }
        vb_backlog_pop(link);
    }
    return far->stream != NULL;
}

/* Only a link that has no stream yet can be broken, and it is lost when its dial ends. */
static void hang_up(struct vb_link *link)
{
}

static bool speaks_for(const struct vb_link *link, struct vb_name name)
{
    const struct vb_tcp_link *far = vb_tcp_link_of(link);

    return far->stream && !far->node.previous && vb_stream_speaks_for(far->stream, name);
}

static uint64_t pulse(const struct vb_link *link)
{
    const struct vb_stream *stream = vb_tcp_link_of(link)->stream;

    return stream ? stream->in.received + stream->received + stream->out.acknowledged : 0;
}

/* Its kernel answers for a stopped process. A host that does not is a matter for the retries. */
static enum vb_liveness liveness(const struct vb_link *link)
{
    const struct vb_tcp_link *far = vb_tcp_link_of(link);
    const struct vb_stream *stream = far->stream;
    bool host_answers = stream && stream->fd >= 0 ? !stream->was_troubled && !stream->stalled_since
                                                  : vb_dial_is_answered(far);

    return host_answers ? VB_MAY_BE_STOPPED : VB_NO_SIGN_OF_A_STOP;
}

struct vb_tcp_link *vb_tcp_link_new(const struct vb_ends *ends)
{
    static const struct vb_link_ops stream_ops = {
        .reserve = reserve,
        .commit = commit,
        .abandon = abandon,
        .flush = flush,
        .hang_up = hang_up,
        .speaks_for = speaks_for,
        .pulse = pulse,
        .liveness = liveness,
    };
    struct vb_link *link = vb_link_new(sizeof(struct vb_tcp_link), &stream_ops);

    if (!link)
        return NULL;

    struct vb_tcp_link *far = vb_tcp_link_of(link);

    link->is_far = true;
    far->is_distant = ends != NULL;
    if (ends)
        far->ends = *ends;
    snprintf(link->peer, sizeof(link->peer), "%s",
             ends ? vb_host_text(&ends->remote) : "another user");
    return far;
}

void vb_tcp_link_attach(struct vb_tcp_link *far, struct vb_stream *stream, uint16_t id)
{
    const struct vb_peer *peer = &stream->peer;
    struct vb_link *link = &far->link;

    vb_lock(&link->lock);
    if (link->closed) {
        vb_unlock(&link->lock);
        vb_tcp_link_end(far, ENOMEM, link->break_clause);
        return;
    }
    snprintf(link->peer, sizeof(link->peer), "process %u %s%s", peer->pid,
             peer->is_distant ? "on " : "of another user",
             peer->is_distant ? vb_host_text(&peer->ends.remote) : "");
    /* The hosts of a cluster have the same pids. */
    if (vb_host_is_in_cluster(&peer->ends.remote, &(unsigned){0}, &(unsigned){0}))
        link->pid = (pid_t)peer->pid;
    vb_list_append(&stream->links, &far->node);
    far->stream = stream;
    far->id = id;
    far->was_connected = true;
    if (vb_host_is_wildcard(&far->ends.local))
        far->ends.local = peer->ends.local;
    flush(link);
    vb_unlock(&link->lock);
    vb_link_resume(link);
}

void vb_tcp_link_close(struct vb_tcp_link *far)
{
    vb_lock(&far->link.lock);
    vb_link_close(&far->link);
    far->stream = NULL;
    vb_unlock(&far->link.lock);
}

void vb_tcp_link_end(struct vb_tcp_link *far, int error, const char *clause)
{
    vb_tcp_link_close(far);
    far->link.dial_error = far->was_connected ? 0 : error;
    vb_link_lose(&far->link, clause);
    vb_link_put(&far->link);
}

static bool has_name(const struct vb_tcp_link *far, struct vb_name name)
{
    const struct vb_stream *stream = far->stream;

    /* Between connections a peer may be dead, and its names another's. A new dial finds out. */
    if (stream && !vb_stream_is_connected(stream))
        return false;
    /* A stream begins with the peer's names. */
    return stream && stream->in.received ? vb_stream_shows(stream, name)
                                         : vb_link_was_dialled_as(&far->link, name);
}

struct vb_link *vb_tcp_find(const struct vb_ends *ends, struct vb_name name)
{
    struct vb_host source;
    bool has_source = false;

    for (uint32_t i = 0; i < vb_links.end; i++) {
        struct vb_link *link = vb_table_get(&vb_links, i);

        if (!link || !link->is_far || !has_name(vb_tcp_link_of(link), name))
            continue;
        if (!ends && !vb_link_is_distant(link))
            return link;
        if (!ends || !vb_link_leads_to(link, &ends->remote))
            continue;
        /* Not sooner, since it may have to ask the kernel. */
        if (!has_source)
            source = vb_route_source(ends);
        has_source = true;
        if (vb_host_is_wildcard(&source) ||
            vb_host_equals(&source, &vb_tcp_link_of(link)->ends.local))
            return link;
    }
    return NULL;
}

int vb_tcp_dial(const struct vb_ends *ends, struct vb_name name, const struct vb_name *fallback,
                struct vb_link **link, char why[VB_SENTENCE_MAX])
{
    struct vb_tcp_link *far =
        vb_tcp_link_new(ends ? &(struct vb_ends){vb_route_source(ends), ends->remote} : NULL);

    if (far) {
        far->link.was_dialled = true;
        far->link.dialled = name;
    }
    if (far && vb_dial_for_link(far, fallback) == 0) {
        *link = &far->link;
        return 0;
    }
    if (far)
        vb_link_discard(&far->link);
    vb_because(why, "there is no memory for another link");
    return ENOMEM;
}

bool vb_link_is_connecting(struct vb_link *link)
{
    vb_lock(&link->lock);

    bool is_connecting = link->is_far && !vb_tcp_link_of(link)->was_connected;

    vb_unlock(&link->lock);
    return is_connecting;
}

bool vb_link_is_distant(const struct vb_link *link)
{
    return link->is_far && vb_tcp_link_of(link)->is_distant;
}

bool vb_link_leads_to(const struct vb_link *link, const struct vb_host *other_host)
{
    return vb_link_is_distant(link) &&
           vb_host_equals(&vb_tcp_link_of(link)->ends.remote, other_host);
}

bool vb_link_comes_from(const struct vb_link *link, const struct vb_host *address)
{
    if (!vb_link_is_distant(link))
        return false;

    const struct vb_tcp_link *far = vb_tcp_link_of(link);

    return vb_host_equals(&far->ends.remote, address) ||
           (far->stream && (vb_host_equals(&far->stream->peer.own_address, address) ||
                            vb_host_equals(&far->stream->peer.ends.remote, address)));
}

struct vb_host vb_link_local_address(const struct vb_link *link)
{
    const struct vb_host *local =
        vb_link_is_distant(link) ? &vb_tcp_link_of(link)->ends.local : NULL;

    return local && !vb_host_is_wildcard(local) ? *local : vb_host_own();
}

struct vb_host vb_link_host(const struct vb_link *link)
{
    return vb_link_is_distant(link) ? vb_tcp_link_of(link)->ends.remote : vb_host_own();
}

bool vb_link_begin_loan(struct vb_link *link, uint32_t length, bool urgent)
{
    if (!link->is_far)
        return false;

    struct vb_tcp_link *far = vb_tcp_link_of(link);

    vb_lock(&link->lock);
    link->open_length = length;
    if (far->stream && vb_stream_reserve(far, length, urgent, true))
        return true;
    vb_unlock(&link->lock);
    return false;
}

void vb_link_lend(struct vb_link *link, enum vb_service_id id, const void *header,
                  const struct vb_loan *loan)
{
    vb_stream_commit(vb_tcp_link_of(link), id, header, loan);
    vb_unlock(&link->lock);
}

void vb_link_recall(struct vb_link *link, const void *lender)
{
    if (!link->is_far)
        return;
    vb_lock(&link->lock);
    if (vb_tcp_link_of(link)->stream)
        vb_stream_recall(vb_tcp_link_of(link)->stream, lender);
    vb_unlock(&link->lock);
}
