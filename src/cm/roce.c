/*
 * A remote here is a host, by one pair of addresses. Nothing tells of a process's death there, as
 * its kernel or its orderly exit ends its connections.
 */
#include "cm/roce.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/random.h"
#include "cm/id.h"
#include "cm/links.h"
#include "wire/roce/roce.h"

#define BUCKETS 256
/* In the low half of a remote id's handle: it is looking up a datagram queue pair. */
#define LOOKS_UP 1
/* In the low half of a handle of ours: there is no such id. */
#define NO_INDEX UINT32_MAX
/* For which a REQ that was under way as its connection ended is known for a duplicate. */
#define TIMEWAIT (10 * VB_SECOND)

struct host {
    struct vb_cm_remote remote;
    struct vb_node node; /* until it is lost */
    struct vb_ends ends;
    uint32_t interface;
    uint32_t references;
    char name[INET6_ADDRSTRLEN + sizeof(" by RoCE")];
    char loss[INET6_ADDRSTRLEN + sizeof(" " VB_PORT_IS_SHUT)];
};

struct ended {
    uint64_t key;
    uint64_t until;
};

static struct {
    struct vb_list buckets[BUCKETS];
    struct ended ended[1024]; /* connections in timewait; a newer one may take the place */
    uint64_t transaction;     /* of the message that is being acted on */
    uint32_t first_stamp;
    uint32_t psn;
} hosts;

static void forget_hosts(void)
{
    vb_disown(hosts);
}

static struct host *own(const struct vb_cm_remote *remote)
{
    return vb_container_of(remote, struct host, remote);
}

static struct vb_list *bucket_of(const struct vb_host *address)
{
    return &hosts.buckets[address->ip[sizeof(address->ip) - 1] % BUCKETS];
}

static void get(struct vb_cm_remote *remote)
{
    own(remote)->references++;
}

static void put(struct vb_cm_remote *remote)
{
    struct host *host = own(remote);

    if (--host->references)
        return;
    vb_list_remove(bucket_of(&host->ends.remote), &host->node);
    free(host);
}

static const char *name_of(const struct vb_cm_remote *remote)
{
    return own(remote)->name;
}

static const char *loss_of(const struct vb_cm_remote *remote)
{
    return own(remote)->loss[0] ? own(remote)->loss : NULL;
}

/* The seat's last holder must not have had the same ones. */
static uint32_t stamp(uint32_t serial)
{
    if (!hosts.first_stamp)
        hosts.first_stamp = (uint32_t)vb_random() | 1;
    return vb_roce_seat() << VB_SEAT_SHIFT | (hosts.first_stamp + serial) % (1U << VB_SEAT_SHIFT);
}

static uint64_t key_of(const struct host *host, uint64_t remote_handle)
{
    const uint8_t *ip = host->ends.remote.ip;

    return vb_mix(vb_mix(vb_get(ip, 8), vb_get(ip + 8, 8)), remote_handle);
}

static struct ended *place_of(uint64_t key)
{
    return &hosts.ended[key % VB_COUNT(hosts.ended)];
}

static void begin_timewait(const struct host *host, uint64_t remote_handle)
{
    uint64_t key = key_of(host, remote_handle);

    *place_of(key) = (struct ended){key, vb_now() + TIMEWAIT};
}

static bool is_in_timewait(const struct host *host, uint64_t remote_handle)
{
    uint64_t key = key_of(host, remote_handle);

    return place_of(key)->key == key && vb_now() < place_of(key)->until;
}

static void send_mad(const struct host *host, const struct vb_mad *mad)
{
    uint8_t bytes[VB_MAD_SIZE];
    struct vb_packet packet = vb_mad_write(mad, bytes);

    packet.envelope = (struct vb_envelope){host->ends.local, host->ends.remote, host->interface};
    packet.psn = hosts.psn++ & VB_PSN_MASK;
    vb_roce_settle(); /* a DREQ must not overtake the last ACK */
    vb_roce_send(&packet);
    vb_roce_flush();
}

static void send_message(struct vb_cm_remote *remote, const struct vb_cm_id *id,
                         const struct vb_cm_header *header, const struct vb_cm_body *body)
{
    const struct host *host = own(remote);
    const struct vb_cm_address local = {vb_gid_of(&host->ends.local)};
    struct vb_mad mad = {*header, *body, hosts.transaction, .is_lookup = header->to & LOOKS_UP};

    id = id ?: vb_cm_find_by_stamp(remote, vb_communication_id(header->from));
    if (id) {
        mad.transaction = id->peer.transaction;
        mad.receiving_qp = id->terms.remote_qp_number;
        mad.is_lookup = vb_cm_is_datagram(id);
    }
    if (header->kind == VB_CM_REQUEST || header->kind == VB_CM_DISCONNECT)
        mad.transaction = (uint64_t)vb_communication_id(header->from) << 32 | header->kind;
    if (header->kind == VB_CM_DISCONNECT)
        begin_timewait(host, header->to);
    mad.body.guid = vb_node_guid((id ? id->path.port : vb_cm_port_at(&local))->device);
    /* A lookup cannot be withdrawn. */
    if (!mad.is_lookup || header->kind == VB_CM_REQUEST || header->to)
        send_mad(host, &mad);
}

static const struct vb_cm_wire wire = {send_message, get, put, name_of, loss_of, stamp};

/* Gives a reference, or NULL without memory. */
static struct host *host_at(const struct vb_ends *ends, uint32_t interface)
{
    struct host *host;

    vb_list_each (node, bucket_of(&ends->remote)) {
        host = vb_container_of(node, struct host, node);
        if (memcmp(&host->ends, ends, sizeof(*ends)) == 0) {
            host->references++;
            return host;
        }
    }
    if (!(host = malloc(sizeof(*host))))
        return NULL;
    *host = (struct host){
        .remote = {&wire, .is_distant = true},
        .ends = *ends,
        .interface = vb_host_is_link_local(&ends->remote) ? interface : 0,
        .references = 1,
    };
    snprintf(host->name, sizeof(host->name), "%s by RoCE", vb_host_text(&ends->remote));
    vb_on_fork(forget_hosts);
    vb_list_append(bucket_of(&ends->remote), &host->node);
    return host;
}

int vb_cm_roce_dial(const struct vb_ends *ends, uint32_t interface, struct vb_cm_remote **remote,
                    char why[VB_SENTENCE_MAX])
{
    struct host *host = host_at(ends, interface);

    if (!host) {
        vb_because(why, "there is no memory for another connection");
        return ENOMEM;
    }
    *remote = &host->remote;
    return 0;
}

/* Turns the ids of a MAD into handles. Gives the id that it is for, or NULL. */
static struct vb_cm_id *identify(struct vb_cm_remote *remote, struct vb_mad *mad)
{
    struct vb_cm_header *header = &mad->header;

    if (header->kind == VB_CM_REQUEST && mad->is_lookup)
        header->from |= LOOKS_UP;
    if (!header->to)
        return vb_cm_find_by_handle(remote, header->from);

    struct vb_cm_id *id = vb_cm_find_by_stamp(remote, vb_communication_id(header->to));

    if (id && (vb_cm_is_datagram(id) != mad->is_lookup ||
               (header->from && id->peer.remote_handle && header->from != id->peer.remote_handle)))
        id = NULL;
    header->to = id ? id->peer.local_handle : header->to | NO_INDEX;
    if (id)
        mad->body.source = id->remote;
    return id;
}

static void act_on(struct host *host, struct vb_mad *mad, enum vb_mad_form form)
{
    const struct vb_cm_header *header = &mad->header;
    struct vb_cm_id *id = identify(&host->remote, mad);

    hosts.transaction = mad->transaction;
    if (form == VB_MAD_IS_UNSERVED) {
        vb_explain("a connection request from %s was rejected: it is for a port space, a transport "
                   "or an MTU that this device does not serve by RoCE",
                   host->name);
        vb_cm_turn_away(&host->remote, header, header->cause,
                        &(struct vb_cm_body){.reason = mad->body.reason});
        return;
    }
    /* No answer is due to one that has come twice, or too late. */
    if (!id &&
        (header->kind == VB_CM_REQUEST ? is_in_timewait(host, header->from) : mad->is_lookup))
        return;
    if (header->kind == VB_CM_DISCONNECT)
        begin_timewait(host, header->from);
    if (id && header->kind != VB_CM_RECEIPT && header->kind != VB_CM_DISCONNECT_REPLY)
        id->peer.transaction = mad->transaction;
    vb_cm_on_message(&host->remote, header, &mad->body);
    if (header->kind == VB_CM_REQUEST && (id = vb_cm_addressee(&host->remote, header)))
        id->peer.transaction = mad->transaction;
}

static void take(const struct vb_packet *packet)
{
    const struct vb_ends ends = {packet->envelope.to, packet->envelope.from};
    struct vb_mad mad;
    enum vb_mad_form form = vb_mad_read(packet, &mad);

    if (form == VB_MAD_IS_FOREIGN) {
        vb_verbose("a packet from %s for QP 1 was dropped: it is no message of the connection "
                   "manager's that this device has",
                   vb_host_text(&ends.remote));
        return;
    }

    struct host *host = host_at(&ends, packet->envelope.interface);

    if (!host)
        return;
    vb_cm_prepare();
    act_on(host, &mad, form);
    put(&host->remote);
}

/* As the kernel's filter does, it goes by a few bytes at fixed places. */
static bool relay(const struct vb_envelope *envelope, const uint8_t *bytes, uint32_t size)
{
    struct vb_cm_relayed relayed = {*envelope};
    const struct vb_cm_id *other;

    if (size != sizeof(relayed.bytes))
        return false;

    uint64_t attribute = vb_get(bytes + VB_MAD_ATTRIBUTE_AT, 2);
    const struct vb_cm_service service = {
        (enum rdma_port_space)vb_get(bytes + VB_MAD_SERVICE_AT + 4, 2),
        {vb_gid_of(&envelope->to), .family = vb_host_is_ipv4(&envelope->to) ? AF_INET : AF_INET6,
         .port = (uint16_t)vb_get(bytes + VB_MAD_SERVICE_AT + 6, 2)},
    };

    memcpy(relayed.bytes, bytes, size);
    return (attribute == VB_MAD_REQ || attribute == VB_MAD_SIDR_REQ) &&
           !vb_cm_port_find_listener(service.space, &service.address, &other) &&
           vb_cm_links_relay(&service, &relayed);
}

void vb_cm_roce_take_relayed(const struct vb_cm_relayed *relayed)
{
    if (vb_roce_seat())
        vb_roce_take(&relayed->envelope, relayed->bytes, sizeof(relayed->bytes));
    else
        vb_explain("a connection request from %s was dropped: it came by RoCE, and this process "
                   "was started without --wire roce",
                   vb_host_text(&relayed->envelope.from));
}

/* An id may ask again at once, and must then get a new remote. */
static void lose_host(const struct vb_host *address)
{
    struct vb_list lost = {0};

    vb_list_each (node, bucket_of(address)) {
        struct host *host = vb_container_of(node, struct host, node);

        if (!vb_host_equals(&host->ends.remote, address))
            continue;
        snprintf(host->loss, sizeof(host->loss), "%s " VB_PORT_IS_SHUT, vb_host_text(address));
        vb_list_remove(bucket_of(address), node);
        vb_list_append(&lost, node);
        host->references++;
    }
    for (struct vb_node *node; (node = vb_list_take_first(&lost));) {
        struct host *host = vb_container_of(node, struct host, node);

        vb_cm_on_loss(&host->remote, 0);
        put(&host->remote);
    }
}

/* A kernel would do this for the process. */
static void depart(void)
{
    vb_list_each (node, vb_cm_ids()) {
        struct vb_cm_id *id = vb_container_of(node, struct vb_cm_id, node);

        if (id->peer.remote && id->peer.remote->wire == &wire)
            vb_cm_send_farewell(id);
    }
}

__attribute__((constructor)) static void offer_to_wire(void)
{
    static const struct vb_roce_manager manager = {relay, take, lose_host, depart};

    vb_roce_set_manager(&manager);
}
