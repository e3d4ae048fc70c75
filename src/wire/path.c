#include "wire/path.h"

#include <errno.h>
#include <stdlib.h>

#include "observe/observe.h"
#include "qp/dc/dc.h"
#include "qp/xrc/xrc.h"
#include "wire/frame/datagram.h"
#include "wire/frame/requester.h"
#include "wire/frame/responder.h"
#include "wire/numbers.h"

/* What a ring holds, and what keeps a network busy. */
#define NEAR_FETCH_WINDOW (7 * VB_PAYLOAD_MAX)
#define FAR_FETCH_WINDOW (32 * VB_PAYLOAD_MAX)

static struct vb_list roaming;

/* A process keeps its blocks while it has links, so an entry holds until its link is lost. */
static _Atomic(struct vb_path *) *entry_for(struct vb_site *site, struct vb_name name)
{
    return &site->paths[(name.space == VB_SPACE_SRQ_BLOCKS) * VB_BLOCK_NAMES + name.number];
}

struct vb_path *vb_path_find(struct vb_site *site, struct vb_name name)
{
    return vb_load_acquire(entry_for(site, name));
}

struct vb_path *vb_path_of(struct vb_link *link)
{
    void **state = vb_link_state(link, VB_SERVICE_TRANSPORT);

    if (!*state) {
        struct vb_path *path = calloc(1, sizeof(*path));

        if (path) {
            path->link = link;
            path->route = vb_link_is_far(link) ? VB_USED_TCP : VB_USED_MESSAGE;
            path->fetch_window = vb_link_is_far(link) ? FAR_FETCH_WINDOW : NEAR_FETCH_WINDOW;
        }
        *state = path;
    }
    return *state;
}

int vb_path_dial(struct vb_site *site, struct vb_name name, const struct vb_name *fallback,
                 struct vb_path **path, char why[VB_SENTENCE_MAX])
{
    struct vb_path *found = vb_path_find(site, name);
    struct vb_link *link;

    if (!found) {
        int error =
            vb_link_dial_at(site == &vb_this_site ? NULL : &(struct vb_ends){.remote = site->host},
                            name, fallback, &link, why);

        if (error)
            return error;
        found = vb_path_of(link);
        /* The link lasts until it is lost, which is as long as the path needs it. */
        vb_link_put(link);
    }
    if (!found) {
        vb_because(why, "there is no memory for a path");
        return ENOMEM;
    }
    /* An address that has moved to this host gives a path that another site has listed. */
    if (!found->site || found->site == site) {
        found->site = site;
        vb_store_release(entry_for(site, name), found);
    }
    *path = found;
    return 0;
}

int vb_path_dial_qp(struct vb_site *site, uint32_t qp_number, struct vb_path **path,
                    char why[VB_SENTENCE_MAX])
{
    char reason[VB_SENTENCE_MAX];
    int error = vb_path_dial(site, vb_name_of_qp(qp_number), NULL, path, reason);

    if (error == ECONNREFUSED)
        vb_because(why, "there is no QP %#x on this host", qp_number);
    else if (error)
        vb_because(why, "QP %#x cannot be reached: %s", qp_number, reason);
    return error;
}

static bool has_one_peer(const struct vb_qp *qp)
{
    return qp->transport == VB_RC || qp->transport == VB_UC;
}

static struct vb_list *company_of(const struct vb_qp *qp)
{
    struct vb_path *path = qp->requester.path;
    const struct vb_link *own = path ? path->link : NULL;
    const struct vb_responder *responder = &qp->responder;

    if (!qp->node.linked)
        return NULL;
    if (!has_one_peer(qp) || (responder->starved_link && responder->starved_link != own) ||
        (responder->borrower && responder->borrower != own))
        return &roaming;
    return path ? &path->members : NULL;
}

void vb_path_enrol(struct vb_qp *qp)
{
    struct vb_list *company = company_of(qp);

    if (company == qp->company)
        return;
    if (qp->company)
        vb_list_remove(qp->company, &qp->in_company);
    if (company)
        vb_list_append(company, &qp->in_company);
    qp->company = company;
}

const struct vb_list *vb_roaming_qps(void)
{
    return &roaming;
}

void vb_path_choose(struct vb_qp *qp, struct vb_path *path)
{
    struct vb_requester *requester = &qp->requester;
    struct vb_path *old = requester->path;

    if (old == path)
        return;
    if (old && requester->may_be_waiting) {
        pthread_mutex_lock(&old->mutex);
        vb_list_remove(&old->waiting, &requester->waiting);
        pthread_mutex_unlock(&old->mutex);
    }
    requester->may_be_waiting = false;
    requester->path = path;
    requester->direct.session = 0;
    requester->direct.refused_session = 0;
    if (has_one_peer(qp))
        vb_path_enrol(qp);
    if (path && qp->transport != VB_UD && qp->transport != VB_DCI)
        vb_stats_say(qp->stats->peer, "%s", vb_link_peer(path->link));
}

void *vb_path_reserve(struct vb_qp *qp, uint32_t length)
{
    struct vb_path *path = qp->requester.path;
    void *room = vb_link_reserve(path->link, length, false);

    if (vb_likely(room))
        return room;
    pthread_mutex_lock(&path->mutex);
    if (!qp->requester.waiting.linked)
        vb_list_append(&path->waiting, &qp->requester.waiting);
    pthread_mutex_unlock(&path->mutex);
    qp->requester.may_be_waiting = true;
    /* The room may have been announced before the queue pair was in the list. */
    return vb_link_reserve(path->link, length, false);
}

static struct vb_qp *take_waiting(struct vb_path *path)
{
    pthread_mutex_lock(&path->mutex);

    struct vb_node *node = vb_list_take_first(&path->waiting);

    pthread_mutex_unlock(&path->mutex);
    return node ? vb_container_of(node, struct vb_qp, requester.waiting) : NULL;
}

/* One that fills the ring goes to the back, and the link says when there is room again. */
static void share_room(struct vb_link *link)
{
    struct vb_path *path = *vb_link_state(link, VB_SERVICE_TRANSPORT);
    struct vb_qp *qp;

    if (path)
        vb_store_relaxed(&path->congested, false);
    while (path && !vb_link_is_stalled(link) && (qp = take_waiting(path)))
        vb_requester_take_room(qp);
}

static void dispatch(const struct vb_arrival *arrival)
{
    uint32_t kind = arrival->frame->kind;

    /* XRC domains are a matter among one user's processes on one host. */
    if (vb_unlikely(kind >= VB_FRAME_XRC_CALL && kind <= VB_FRAME_XRC_EVENT) &&
        vb_link_is_far(arrival->link))
        return;
    switch (kind) {
    case VB_FRAME_REQUEST:
        vb_responder_execute(arrival);
        break;
    case VB_FRAME_DATAGRAM:
    case VB_FRAME_MULTICAST:
        vb_datagram_receive(arrival);
        break;
    case VB_FRAME_ACK:
    case VB_FRAME_RESPONSE:
    case VB_FRAME_REFUSAL:
    case VB_FRAME_RESUME:
        vb_requester_hear(arrival);
        break;
    case VB_FRAME_CONTACT:
    case VB_FRAME_NOTICE:
        vb_responder_hear(arrival);
        break;
    case VB_FRAME_XRC_CALL:
        vb_xrc_serve(arrival);
        break;
    case VB_FRAME_XRC_ANSWER:
    case VB_FRAME_XRC_EVENT:
        vb_xrc_hear(arrival);
        break;
    case VB_FRAME_DC_CONNECT:
    case VB_FRAME_DC_DISCONNECT:
        vb_dct_hear(arrival);
        break;
    default:
        break;
    }
}

VB_INLINE void act_on(const struct vb_arrival *arrival)
{
    if (vb_unlikely(vb_is_watched))
        vb_watch_arrival(arrival, dispatch);
    else
        dispatch(arrival);
}

static void receive(struct vb_link *link, const void *header, const void *payload, uint32_t length)
{
    struct vb_frame frame;

    memcpy(&frame, header, sizeof(frame));
    act_on(&(struct vb_arrival){link, &frame, payload, length});
}

/* A part is a shorter piece of its message. */
static void receive_part(struct vb_link *link, const void *header, const struct vb_part *part)
{
    struct vb_frame frame;
    struct vb_arrival arrival = {link, &frame, part->bytes, part->length, .is_part = true};

    memcpy(&frame, header, sizeof(frame));
    frame.offset += part->offset;
    if (frame.kind == VB_FRAME_REQUEST || frame.kind == VB_FRAME_RESPONSE)
        act_on(&arrival);
}

static enum vb_interest tell_of_silence(struct vb_qp *qp, struct vb_link *link,
                                        const struct vb_silence *silence, enum vb_interest others)
{
    vb_lock(&qp->lock);

    enum vb_interest interest = qp->transport == VB_DCI ? vb_dci_endure(qp, link, silence)
                                                        : vb_requester_endure(qp, link, silence);

    vb_unlock(&qp->lock);
    return VB_MAX(others, interest);
}

static enum vb_interest endure(struct vb_link *link, const struct vb_silence *silence)
{
    const struct vb_path *path = *vb_link_state(link, VB_SERVICE_TRANSPORT);
    enum vb_interest greatest = VB_INDIFFERENT;

    if (!path)
        return greatest;
    /* A host that has gone silent also concerns those that have only responded to it. */
    if (silence->length) {
        vb_list_each (node, vb_qps())
            greatest = tell_of_silence(vb_qp_in_list(node), link, silence, greatest);
        return greatest;
    }
    vb_list_each (node, &path->members)
        greatest = tell_of_silence(vb_qp_in_company(node), link, silence, greatest);
    vb_list_each (node, &roaming)
        greatest = tell_of_silence(vb_qp_in_company(node), link, silence, greatest);
    return greatest;
}

static void tell_of_loss(const struct vb_list *company, struct vb_link *link,
                         const struct vb_path *path)
{
    vb_list_each (node, company) {
        struct vb_qp *qp = vb_qp_in_company(node);

        vb_lock(&qp->lock);

        bool was_peer = path && qp->requester.path == path;

        vb_responder_lose(qp, link, was_peer);
        vb_dc_lose(qp, link);
        if (was_peer)
            vb_requester_lose(qp, link);
        vb_unlock(&qp->lock);
    }
}

static void lose(struct vb_link *link)
{
    struct vb_path *path = *vb_link_state(link, VB_SERVICE_TRANSPORT);
    struct vb_site *site = path ? path->site : NULL;

    for (uint32_t block = 0; site && block < VB_COUNT(site->paths); block++) {
        if (vb_load_relaxed(&site->paths[block]) == path)
            vb_store_relaxed(&site->paths[block], NULL);
    }
    if (path)
        tell_of_loss(&path->members, link, path);
    tell_of_loss(&roaming, link, path);
    vb_xrc_lose(link);
    if (path)
        free(path->gathered);
    free(path);
}

static void forget_traffic(void)
{
    vb_disown(roaming);
    vb_responder_forget();
}

void vb_paths_serve(void)
{
    static const struct vb_service service = {
        receive, vb_responder_acknowledge, lose, share_room, receive_part, endure};

    vb_on_fork(forget_traffic);
    vb_link_serve(VB_SERVICE_TRANSPORT, &service);
}
