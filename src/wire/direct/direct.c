#include "wire/direct/direct.h"

#include "base/run/run.h"
#include "base/settings.h"
#include "memory/dma_buf.h"
#include "wire/direct/srq.h"
#include "wire/path.h"

/* A receiver that is only a little behind is cheaper to wait for than to send the message to by
 * wire. */
#define RECEIVE_PATIENCE (4 * VB_MICROSECOND)
#define PAUSES_PER_LOOK 16
#define TRIES_TO_CLAIM 8

static bool serves_anyone(const struct vb_terms *terms)
{
    return terms->origin.whereabouts == VB_ANYWHERE;
}

static bool is_partner(const struct vb_direct *direct, const struct vb_requester *requester)
{
    const struct vb_terms *terms = &direct->terms;

    if (terms->number != requester->peer.qp_number || terms->transport != requester->ops->partner ||
        !vb_tags_match(terms->port_tag, requester->peer.route.far_tag) ||
        terms->origin.is_roce_v1 != vb_route_is_roce_v1(&requester->peer.route))
        return false;
    if (serves_anyone(terms))
        return direct->own_cursor && terms->access_key == direct->access_key && !terms->ring_size &&
               !(terms->strangers >> requester->qpc->port->slot & 1);
    return terms->peer == requester->qpc->number && terms->origin.whereabouts == VB_ON_THIS_HOST &&
           vb_tags_match(terms->origin.tag, requester->qpc->port->tag);
}

static bool terms_fit(const struct vb_terms *terms, uint32_t mtu)
{
    return terms->mtu == mtu && terms->max_sge <= VB_MAX_SGE &&
           terms->ring_size <= vb_receives_ring_size(VB_MAX_QP_WR) &&
           (!(terms->format & VB_FORMAT_PADDED) || (terms->format & VB_FORMAT_WIDE)) &&
           (terms->srq_size == 0 ||
            (vb_is_power_of_two(terms->srq_size) && !(terms->format & ~VB_FORMAT_NO_PAYLOAD))) &&
           (terms->ring_size == 0 || vb_is_power_of_two(terms->ring_size));
}

static bool map_srq(struct vb_direct *direct)
{
    uint32_t size = direct->terms.srq_size;
    uint32_t stride = vb_receive_stride(direct->terms.max_sge);

    direct->srq = (struct vb_srq_ring){
        vb_remote_place(direct->remote, direct->terms.srq, vb_srq_ring_bytes(size, stride)), size,
        stride};
    direct->lane_read = vb_load_acquire(&direct->cursor->read);
    return direct->srq.head;
}

static bool map_queues(struct vb_direct *direct)
{
    const struct vb_terms *terms = &direct->terms;

    if (serves_anyone(terms)) {
        direct->cursor = direct->own_cursor;
        return true;
    }

    uint32_t max_sge = terms->srq_size ? 0 : terms->max_sge;

    direct->cursor = vb_remote_place(direct->remote, terms->queues,
                                     vb_queues_size(terms->ring_size, max_sge, terms->format));
    direct->cq_page = vb_remote_place(direct->remote, terms->cq_page, sizeof(struct vb_cq_page));
    if (!direct->cursor || !direct->cq_page)
        return false;
    direct->lane = vb_lane_after(direct->cursor);
    direct->smalls = vb_smalls_after(direct->cursor, terms->ring_size, terms->format);
    direct->receives = vb_receives_after(direct->cursor, terms->ring_size, terms->format);
    direct->stride = vb_receive_stride(max_sge);
    return !terms->srq_size || map_srq(direct);
}

/* Maps the peer's queues, if it has offered a session that fits. */
static VB_NOINLINE bool open_session(struct vb_direct *direct, const struct vb_requester *requester)
{
    const struct vb_path *path = requester->path;

    direct->session = 0;
    direct->cuts_writes = direct->cuts_sends = false;
    direct->remote = path ? vb_link_remote(path->link) : NULL;
    direct->record = direct->remote ? vb_record_find(path, requester->peer.qp_number) : NULL;

    uint64_t session = direct->record ? vb_record_read(direct->record, &direct->terms) : 0;

    if (!session || session == direct->refused_session)
        return false;
    if (!is_partner(direct, requester) ||
        !terms_fit(&direct->terms, requester->qpc->attr.path_mtu) || !map_queues(direct)) {
        direct->refused_session = session;
        return false;
    }
    direct->session = session;
    direct->presence = direct->remote->guards.presence;
    direct->identity = direct->remote->identity;
    direct->token = vb_token(direct->identity, VB_TOKEN_QUEUE_PAIR, direct->terms.number);
    direct->plain_lengths =
        direct->terms.format || direct->terms.wants_timestamps || direct->terms.srq_size
            ? 0
            : VB_LANE_PAYLOAD + 1;
    direct->burst_room = 0;
    direct->noticed = 0;
    direct->uses_views = vb_settings()->route == VB_ROUTE_MAPPED;
    return true;
}

/* One request on its way. */
struct job {
    struct vb_requester *requester;
    struct vb_direct *direct;
    const struct vb_wqe *wqe;
    uint32_t length;
    uint32_t traits;
    uint32_t right;
    uint64_t taken;    /* the number of its lane entry, and without an SRQ of its receive */
    uint64_t position; /* of its receive in an SRQ */
    bool was_outrun;   /* another sender has claimed that */
};

VB_INLINE const struct vb_receive_entry *look_for_receive(struct job *job)
{
    return job->direct->terms.srq_size
               ? vb_direct_find_shared(job->direct, job->taken, &job->position)
               : vb_direct_find_own(job->direct, job->taken);
}

static VB_NOINLINE const struct vb_receive_entry *await_receive(struct job *job)
{
    const struct vb_receive_entry *entry = NULL;

    for (uint64_t deadline = vb_now() + RECEIVE_PATIENCE; !entry && vb_now() < deadline;) {
        /* First, so that the receiver gets ahead, and off the cache line that we read next. */
        for (unsigned i = 0; i < PAUSES_PER_LOOK; i++)
            vb_cpu_relax();
        entry = look_for_receive(job);
    }
    return entry;
}

/* Ahead of the guard: if the session then turns out to hold, the owner has not taken it. */
static const struct vb_receive_entry *find_receive(struct job *job)
{
    if (job->direct->terms.ring_size == 0)
        return NULL;
    job->taken = vb_load_relaxed(&job->direct->cursor->taken);

    const struct vb_receive_entry *entry = look_for_receive(job) ?: await_receive(job);

    return entry && !vb_load_relaxed(&entry->needs_owner) ? entry : NULL;
}

static bool claim_receive(struct job *job)
{
    job->was_outrun = (job->traits & VB_TAKES_RECEIVE) && job->direct->terms.srq_size &&
                      !vb_direct_claim(job->direct, job->taken, job->position);
    return !job->was_outrun;
}

static bool resolve_span(const struct job *job, uint32_t key, uint32_t flags, uint64_t start,
                         uint32_t length, struct vb_span *span)
{
    struct vb_access access = {key, job->direct->terms.domain, VB_KEY_LIVE | VB_KEY_PLAIN | flags,
                               start, length};

    span->key = key;
    span->length = length;
    if (vb_likely(
            vb_key_allows(&job->direct->remote->keys[vb_key_index(key)], access, &span->address)))
        return true;
    /* A short SEND may travel in its completion, and whoever polls that makes no sync calls. */
    return job->direct->uses_views && (job->right || job->length > VB_WIDE_PAYLOAD) &&
           vb_view_begin_dma_buf(job->direct->remote, access, &span->address);
}

/* Gives how many spans the message goes to or comes from, or -1. */
static int resolve_remote(const struct job *job, struct vb_sges receive, struct vb_span *spans)
{
    uint32_t left = job->length;
    int count = 0;

    if (job->right && left)
        return resolve_span(job, job->wqe->key, job->right, job->wqe->address, left, spans) ? 1
                                                                                            : -1;
    for (const struct ibv_sge *sge = receive.items; left && sge < receive.items + receive.count;
         sge++) {
        uint32_t used = VB_MIN(sge->length, left);

        if (used && !resolve_span(job, sge->lkey, VB_LOCAL_WRITE, sge->addr, used, &spans[count++]))
            return -1;
        left -= used;
    }
    return left ? -1 : count;
}

static bool resolve_local(const struct job *job, struct vb_buffers *buffers)
{
    if (job->wqe->flags & IBV_SEND_INLINE) {
        vb_sges_take_as_given(job->wqe->sges, buffers);
        return true;
    }

    struct vb_sges sges = job->wqe->sges;
    uint32_t flags = VB_LKEY | (job->traits & VB_FETCHES ? VB_LOCAL_WRITE : 0);

    return vb_likely(vb_sges_resolve(sges, job->requester->qpc->domain, flags, job->length, buffers,
                                     NULL)) ||
           vb_sges_begin_dma_bufs(sges, job->requester->qpc->domain, flags, job->length, buffers);
}

static char *find_mapped(const struct job *job, const struct vb_span *span)
{
    if (vb_unlikely(!job->direct->uses_views))
        return NULL;
    return vb_view_find(vb_view(job->direct->remote, span->key), span->address, span->length);
}

/* The kernel's copy is not atomic, so these take the mapped route or none. */
static bool move_word(const struct job *job, const struct vb_span *span,
                      const struct vb_buffers *buffers)
{
    char *word = find_mapped(job, span);
    uint64_t value;

    if (!word || ((uintptr_t)word | job->wqe->address) % sizeof(value) != 0)
        return false;
    if (job->traits & VB_OPERANDS) {
        value = vb_apply_atomic(job->wqe->opcode, word, job->wqe->operands);
        vb_scatter(buffers, 0, &value, sizeof(value));
    } else {
        vb_gather(&value, buffers, 0, sizeof(value));
        vb_store_release((_Atomic uint64_t *)word, value);
    }
    return true;
}

static bool transfer(const struct job *job, struct vb_section *section, const struct vb_span *spans,
                     int count, const struct vb_buffers *buffers)
{
    if (!vb_remote_transfer(job->direct->remote, section,
                            job->traits & VB_FETCHES ? VB_FROM_REMOTE : VB_TO_REMOTE, spans,
                            (uint32_t)count, buffers))
        return false;
    /* It goes by the middle of the first buffer, since a region's edges are seldom mapped. */
    vb_stats_note_route(
        job->requester->sq.stats,
        find_mapped(job, &(struct vb_span){.key = spans->key,
                                           .address = spans->address + spans->length / 2,
                                           .length = 1})
            ? VB_USED_MAPPED
            : VB_USED_COPY);
    return true;
}

static bool move_bytes(const struct job *job, struct vb_section *section,
                       const struct vb_span *spans, int count, const struct vb_buffers *buffers)
{
    bool fetches = job->traits & VB_FETCHES;

    /* A read must not pass the writes before it, and under a lease nothing else fences. */
    if (fetches)
        vb_fence();
    if (job->traits & VB_ONE_WORD)
        return count == 1 && move_word(job, spans, buffers);
    if (count == 0)
        return true;

    char *mapped = vb_likely(count == 1 && buffers->count == 1) ? find_mapped(job, spans) : NULL;

    if (vb_unlikely(!mapped))
        return transfer(job, section, spans, count, buffers);
    vb_stats_note_route(job->requester->sq.stats, VB_USED_MAPPED);
    if (fetches)
        vb_copy_in_order(buffers->items[0].iov_base, mapped, job->length);
    else
        vb_copy_in_order(mapped, buffers->items[0].iov_base, job->length);
    return true;
}

static VB_NOINLINE uint32_t complete_formatted(const struct job *job, uint32_t flags,
                                               const struct vb_buffers *payload)
{
    char bytes[VB_WIDE_PAYLOAD];
    struct vb_cqe cqe = {job->length, flags, job->wqe->immediate, bytes};

    if (payload)
        vb_gather(bytes, payload, 0, job->length);
    return vb_direct_complete_formatted(job->direct, job->taken, &cqe);
}

static uint32_t complete_receive(const struct job *job, const struct vb_buffers *payload)
{
    struct vb_lane_entry *entry = vb_direct_entry(job->direct, job->taken);
    uint32_t flags = (job->traits & VB_IMMEDIATE ? VB_CQE_IMMEDIATE : 0) |
                     (job->right ? VB_CQE_WRITE : 0) | (payload ? VB_CQE_PAYLOAD_HERE : 0) |
                     vb_lane_solicitation(job->wqe->flags);

    if (vb_unlikely(job->direct->terms.format))
        return complete_formatted(job, flags, payload);
    if (job->direct->terms.wants_timestamps)
        entry->timestamp = vb_now();
    if (payload)
        vb_gather(entry->payload, payload, 0, job->length);
    entry->immediate = job->wqe->immediate;
    return vb_direct_complete(job->direct, job->taken, job->length, flags);
}

uint32_t vb_direct_announce(const struct vb_direct *direct)
{
    vb_fence(); /* pairs with those in arm() and cool() */
    if (vb_load_relaxed(&direct->cursor->polling) == VB_NOT_POLLED)
        vb_ready_mark(&direct->cq_page->lanes, direct->terms.lane);
    return vb_load_relaxed(&direct->cq_page->arming);
}

/* After a request that went into one buffer. */
static void open_short_cut(const struct job *job)
{
    struct vb_direct *direct = job->direct;

    /* The short cut takes one SGE on trust, and a builder's inline data needs none. */
    if (job->requester->qpc->attr.cap.max_send_sge == 0)
        return;
    direct->cuts_writes |= job->wqe->opcode == IBV_WR_RDMA_WRITE && direct->uses_views;
    direct->cuts_sends |= job->wqe->opcode == IBV_WR_SEND;
}

static struct vb_section enter_guard(const struct job *job, struct vb_sges receive)
{
    uint64_t peer = job->direct->identity;
    struct vb_section section = vb_section_open();

    vb_section_add(&section, job->direct->token);
    if (job->right)
        vb_section_add(&section, vb_token(peer, VB_TOKEN_KEY, job->wqe->key));
    else
        vb_sges_guard(receive, peer, &section);
    if (!(job->wqe->flags & IBV_SEND_INLINE))
        vb_sges_guard(job->wqe->sges, vb_identity, &section);
    vb_section_enter_with(&section, job->direct->presence);
    return section;
}

static void move_cursor(const struct job *job)
{
    struct vb_stats *stats = job->requester->sq.stats;
    bool fetches = job->traits & VB_FETCHES;

    /* The request of a fetch is one packet, and its bytes come the other way. */
    stats->direct.packets += fetches;
    vb_direct_move_cursor(job->direct, job->requester, job->length,
                          fetches ? &stats->fetched : &stats->direct);
}

/* Under the guard. Gives the CQ's arming if it completed a receive. */
static bool act(struct job *job, struct vb_section *section, struct vb_sges receive,
                uint32_t *arming)
{
    struct vb_span spans[VB_MAX_SGE];
    struct vb_buffers buffers;
    bool in_entry = !job->right && vb_format_carries(job->direct->terms.format, job->length);

    if (!vb_direct_session_holds(job->direct) ||
        (job->direct->terms.rights & job->right) != job->right)
        return false;

    int count = resolve_remote(job, receive, spans);

    if (count < 0 || !resolve_local(job, &buffers) || !claim_receive(job) ||
        (!in_entry && !move_bytes(job, section, spans, count, &buffers)))
        return false;
    /* Before the receive completes, which tells the program that its device may read. */
    if (vb_unlikely(vb_section_debts) && !in_entry)
        vb_dma_bufs_end();
    if (in_entry || (job->traits & VB_ONE_WORD))
        vb_stats_note_route(job->requester->sq.stats, VB_USED_MAPPED);
    vb_note_traffic();
    if (job->traits & VB_TAKES_RECEIVE)
        *arming = complete_receive(job, in_entry ? &buffers : NULL);
    if ((job->traits & VB_TAKES_RECEIVE) && job->direct->terms.srq_size)
        vb_direct_end_claim(job->direct);
    move_cursor(job);
    if (count == 1 && (vb_load_relaxed(&job->requester->sq.stats->routes) & VB_USED_MAPPED))
        open_short_cut(job);
    return true;
}

static bool execute(struct job *job)
{
    struct ibv_sge receive_items[VB_MAX_SGE];
    struct vb_sges receive = {receive_items, 0};
    uint32_t arming = 0;

    if (job->traits & VB_TAKES_RECEIVE) {
        const struct vb_receive_entry *entry = find_receive(job);

        if (!entry)
            return false;
        if (!job->right)
            receive.count = vb_receive_entry_read(entry, job->direct->terms.max_sge, receive_items);
    }

    struct vb_section section = enter_guard(job, receive);
    bool done = act(job, &section, receive, &arming);

    vb_section_close(&section);
    if (vb_unlikely(done && job->direct->terms.wants_first_contact)) {
        job->direct->terms.wants_first_contact = false;
        vb_direct_greet(job->requester);
    }
    if (vb_unlikely(arming & VB_ARMED))
        vb_direct_notify(job->direct, job->requester, job->wqe->flags, arming);
    return done;
}

bool vb_direct_execute(struct vb_direct *direct, struct vb_requester *requester,
                       const struct vb_wqe *wqe)
{
    const struct vb_operation *operation = &vb_operations[wqe->opcode];

    if (!direct->is_allowed ||
        (operation->traits & (VB_LOCAL | VB_INVALIDATES | VB_BUILDER_ONLY)) ||
        ((operation->traits & VB_FETCHES) && requester->qpc->attr.max_rd_atomic == 0) ||
        ((operation->traits & VB_ONE_WORD) && wqe->length != sizeof(uint64_t)))
        return false;
    if ((!direct->session || vb_load_relaxed(&direct->record->session) != direct->session) &&
        !open_session(direct, requester))
        return false;
    if (!vb_direct_is_in_step(direct, requester) && !serves_anyone(&direct->terms))
        return false;

    struct job job = {
        .requester = requester,
        .direct = direct,
        .wqe = wqe,
        .length = (uint32_t)wqe->length,
        .traits = operation->traits,
        .right = operation->right,
    };

    for (unsigned tries = 0; tries < TRIES_TO_CLAIM; tries++) {
        job.was_outrun = false;
        if (execute(&job))
            return true;
        if (!job.was_outrun)
            break;
    }
    return false;
}
