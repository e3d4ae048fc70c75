/* All ids between two processes share one link. */
#include "cm/links.h"

#include <errno.h>
#include <stdlib.h>

#include "adapter/observer.h"
#include "cm/roce.h"

/* In place of a kind, for a frame that has a struct vb_cm_relayed. */
#define RELAYED 0xfe

_Static_assert(sizeof(struct vb_cm_header) == VB_HEADER_SIZE, "a link's headers have one size");

struct linked_remote {
    struct vb_cm_remote remote;
    struct vb_link *link;
    uint32_t references; /* each also holds the link */
    bool is_kept;        /* as the link's state, until the link is lost */
};

static struct linked_remote *own(const struct vb_cm_remote *remote)
{
    return vb_container_of(remote, struct linked_remote, remote);
}

struct vb_link *vb_cm_link_of(const struct vb_cm_remote *remote)
{
    return own(remote)->link;
}

static struct linked_remote *kept_with(struct vb_link *link)
{
    return *vb_link_state(link, VB_SERVICE_CM);
}

static void get(struct vb_cm_remote *remote)
{
    own(remote)->references++;
    vb_link_get(own(remote)->link);
}

static void put(struct vb_cm_remote *remote)
{
    struct vb_link *link = vb_cm_link_of(remote);

    if (--own(remote)->references == 0 && !own(remote)->is_kept)
        free(own(remote));
    vb_link_put(link);
}

static const char *name_of(const struct vb_cm_remote *remote)
{
    return vb_link_peer(own(remote)->link);
}

static const char *loss_of(const struct vb_cm_remote *remote)
{
    return vb_link_loss(own(remote)->link);
}

static uint32_t body_size(const struct vb_cm_header *header)
{
    return vb_cm_has_body(header->kind) ? sizeof(struct vb_cm_body) : 0;
}

static void send_message(struct vb_cm_remote *remote, const struct vb_cm_id *id,
                         const struct vb_cm_header *header, const struct vb_cm_body *body)
{
    struct vb_link *link = vb_cm_link_of(remote);

    vb_observe(cm_message, link, true, id, header, body);
    vb_link_send(link, VB_SERVICE_CM, header, body, body_size(header));
}

static uint32_t stamp(uint32_t serial)
{
    return serial ?: 1;
}

static const struct vb_cm_wire wire = {send_message, get, put, name_of, loss_of, stamp};

/* Gives a reference, or NULL without memory. */
static struct vb_cm_remote *remote_of(struct vb_link *link)
{
    struct linked_remote *linked = kept_with(link);

    if (linked)
        return vb_cm_remote_get(&linked->remote);
    linked = malloc(sizeof(*linked));
    if (!linked)
        return NULL;
    *linked = (struct linked_remote){
        .remote = {&wire, .is_distant = vb_link_is_distant(link)},
        .link = link,
        .is_kept = !vb_link_loss(link),
    };
    if (linked->is_kept)
        *vb_link_state(link, VB_SERVICE_CM) = linked;
    return vb_cm_remote_get(&linked->remote);
}

static struct vb_name name_of_port(enum rdma_port_space space, uint16_t number)
{
    if (space == RDMA_PS_IB)
        return (struct vb_name){VB_SPACE_IB_PORTS, number};
    return (struct vb_name){space == RDMA_PS_TCP ? VB_SPACE_TCP_PORTS : VB_SPACE_UDP_PORTS, number};
}

static struct vb_name name_of_block(uint16_t number)
{
    return (struct vb_name){VB_SPACE_PORT_BLOCKS,
                            (uint16_t)((number - VB_CM_FIRST_PICKED) / VB_CM_BLOCK_SIZE)};
}

static struct vb_name name_of_address(enum rdma_port_space space,
                                      const struct vb_cm_address *address)
{
    return (struct vb_name){
        VB_SPACE_SHARED_PORTS,
        (uint16_t)vb_cm_hash_ip(address, (uint64_t)space << 16 | address->port)};
}

int vb_cm_wire_claim_port(enum rdma_port_space space, uint16_t number, struct vb_claim **claim)
{
    return vb_name_claim(name_of_port(space, number), claim);
}

int vb_cm_wire_claim_address(enum rdma_port_space space, const struct vb_cm_address *address,
                             struct vb_claim **claim)
{
    return vb_name_claim(name_of_address(space, address), claim);
}

int vb_cm_wire_claim_block(uint16_t first, struct vb_claim **claim)
{
    return vb_name_claim(name_of_block(first), claim);
}

void vb_cm_wire_release(struct vb_claim *claim)
{
    vb_name_release(claim);
}

/* Until a picked port is listened on, only its block leads to its process. */
static int dial_port(const struct vb_ends *ends, const struct vb_cm_service *service,
                     struct vb_link **link, char *why)
{
    uint16_t number = service->address.port;
    struct vb_name block = name_of_block(number);

    return vb_link_dial_at(ends, name_of_port(service->space, number),
                           number >= VB_CM_FIRST_PICKED ? &block : NULL, link, why);
}

static int dial_address(const struct vb_ends *ends, const struct vb_cm_service *service,
                        struct vb_link **link, char *why)
{
    struct vb_cm_address wildcard = vb_cm_wildcard(service->address.family);

    wildcard.port = service->address.port;

    struct vb_name fallback = name_of_address(service->space, &wildcard);

    return vb_link_dial_at(ends, name_of_address(service->space, &service->address), &fallback,
                           link, why);
}

int vb_cm_links_dial(const struct vb_ends *ends, const struct vb_cm_service *service,
                     struct vb_cm_remote **remote, char why[VB_SENTENCE_MAX])
{
    char unused[VB_SENTENCE_MAX];
    struct vb_link *link;
    int error = (service->is_shared ? dial_address : dial_port)(ends, service, &link, why);

    /* The port's holder is another user, and the listener may still be ours. */
    if (error == EACCES && !service->is_shared && dial_address(ends, service, &link, unused) == 0)
        error = 0;
    if (error)
        return error;
    *remote = remote_of(link);
    vb_link_put(link);
    if (!*remote)
        vb_because(why, "there is no memory for another connection");
    return *remote ? 0 : ENOMEM;
}

/* The sender is not known to be listed, so nothing is kept for a holder that has no room. */
bool vb_cm_links_relay(const struct vb_cm_service *service, const struct vb_cm_relayed *relayed)
{
    char why[VB_SENTENCE_MAX];
    struct vb_link *link;

    if (dial_address(NULL, service, &link, why) != 0 && dial_port(NULL, service, &link, why) != 0)
        return false;

    bool is_near = !vb_link_is_far(link);
    void *room = is_near ? vb_link_reserve(link, sizeof(*relayed), false) : NULL;

    if (room) {
        memcpy(room, relayed, sizeof(*relayed));
        vb_link_commit(link, VB_SERVICE_CM, &(struct vb_cm_header){VB_CM_VERSION, RELAYED});
    }
    vb_link_put(link);
    return is_near;
}

static void take_message(struct vb_link *link, const void *header, const void *payload,
                         uint32_t length)
{
    struct vb_cm_remote *remote = remote_of(link);
    struct vb_cm_body body = {0};
    bool fits = length == body_size(header);

    if (!remote) {
        vb_explain("there is no memory for a connection manager message from %s, so it is lost",
                   vb_link_peer(link));
        return;
    }
    /* The peer can still change the payload, so only the copy is checked and used. */
    if (fits && length)
        memcpy(&body, payload, sizeof(body));
    if (fits && vb_cm_message_is_sound(header, &body)) {
        vb_observe(cm_message, link, false, vb_cm_addressee(remote, header), header, &body);
        vb_cm_on_message(remote, header, &body);
    } else {
        vb_cm_on_bad_message(remote, header, length);
    }
    vb_cm_remote_put(remote);
}

static void receive(struct vb_link *link, const void *header, const void *payload, uint32_t length)
{
    struct vb_cm_relayed relayed;

    if (((const struct vb_cm_header *)header)->kind == RELAYED && length == sizeof(relayed) &&
        !vb_link_is_far(link))
        vb_cm_roce_take_relayed(memcpy(&relayed, payload, sizeof(relayed)));
    else
        take_message(link, header, payload, length);
}

static void lose(struct vb_link *link)
{
    struct linked_remote *linked = kept_with(link);

    if (!linked)
        return;
    vb_cm_remote_get(&linked->remote);
    vb_cm_on_loss(&linked->remote, vb_link_dial_error(link));
    *vb_link_state(link, VB_SERVICE_CM) = NULL;
    linked->is_kept = false;
    vb_cm_remote_put(&linked->remote);
}

static enum vb_interest report_silence(struct vb_link *link, const struct vb_silence *silence)
{
    if (silence->length && kept_with(link))
        vb_cm_on_silence(&kept_with(link)->remote);
    return VB_INDIFFERENT;
}

int vb_cm_links_start(void)
{
    static const struct vb_service service = {
        .receive = receive, .lose = lose, .note_silence = report_silence};
    int error = vb_progress_start();

    if (error)
        return error;
    vb_progress_lock();
    vb_link_serve(VB_SERVICE_CM, &service);
    vb_progress_unlock();
    return 0;
}
