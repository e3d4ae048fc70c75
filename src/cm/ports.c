/*
 * Which ids have which port numbers. A port here is that of an IP address, and not of a device.
 *
 * A port that a program names, or listens on, is claimed from the host, which takes a descriptor.
 * Ports that we pick come from blocks, each claimed as a whole. Nothing is ever sent to a source
 * port, so it does no harm that another process can still name one of those and listen on it.
 */
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/random.h"
#include "cm/id.h"

#define BLOCK_COUNT ((65536 - VB_CM_FIRST_PICKED) / VB_CM_BLOCK_SIZE)
#define BUCKET_COUNT 512

struct block {
    struct vb_node node;
    struct vb_claim *claim;
    uint64_t picked; /* a bit for each port */
    uint16_t first;
};

struct name {
    enum rdma_port_space space;
    uint16_t number;
};

struct vb_cm_port {
    struct vb_node node;
    struct name name;
    struct vb_claim *claim; /* NULL while peers cannot dial it */
    struct block *block;    /* NULL unless we picked it */
    struct vb_list ids;
};

static struct ports {
    struct vb_list buckets[BUCKET_COUNT];
    struct vb_list blocks; /* the newest first */
    unsigned turn;         /* so that a port is not picked again at once */
} ports;

static struct vb_cm_id *id_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_cm_id, binding.node);
}

static struct block *block_of(struct vb_node *node)
{
    return vb_container_of(node, struct block, node);
}

static struct vb_list *bucket_of(struct name name)
{
    return &ports.buckets[name.number % BUCKET_COUNT];
}

static struct vb_cm_port *find_port(struct name name)
{
    vb_list_each (node, bucket_of(name)) {
        struct vb_cm_port *port = vb_container_of(node, struct vb_cm_port, node);

        if (port->name.space == name.space && port->name.number == name.number)
            return port;
    }
    return NULL;
}

static int add_port(struct name name, struct block *block, struct vb_cm_port **result)
{
    struct vb_cm_port *port = malloc(sizeof(*port));

    if (!port)
        return vb_refuse(ENOMEM, "there is no memory for port %u", name.number);
    *port = (struct vb_cm_port){.name = name, .block = block};
    if (block)
        block->picked |= UINT64_C(1) << (name.number - block->first);
    vb_list_append(bucket_of(name), &port->node);
    *result = port;
    return 0;
}

/* The last block is kept, or a program with one connection at a time would claim one for each. */
static void return_to_block(struct block *block, uint16_t number)
{
    block->picked &= ~(UINT64_C(1) << (number - block->first));
    if (block->picked == 0 && ports.blocks.first != ports.blocks.last) {
        vb_list_remove(&ports.blocks, &block->node);
        vb_cm_wire_release(block->claim);
        free(block);
    }
}

static void remove_if_unused(struct vb_cm_port *port)
{
    if (!vb_list_is_empty(&port->ids))
        return;
    vb_list_remove(bucket_of(port->name), &port->node);
    if (port->claim)
        vb_cm_wire_release(port->claim);
    if (port->block)
        return_to_block(port->block, port->name.number);
    free(port);
}

static int claim_block(const char *call, struct block **result)
{
    struct block *block = calloc(1, sizeof(*block));
    unsigned start = (unsigned)(vb_random() % BLOCK_COUNT);
    int error = EADDRINUSE;

    if (!block)
        return vb_refuse(ENOMEM, "there is no memory for a block of ports");
    for (unsigned step = 0; step < BLOCK_COUNT && error == EADDRINUSE; step++) {
        uint16_t number = (start + step) % BLOCK_COUNT;

        block->first = VB_CM_FIRST_PICKED + number * VB_CM_BLOCK_SIZE;
        error = vb_cm_wire_claim_block(block->first, &block->claim);
    }
    if (error) {
        free(block);
        if (error != EADDRINUSE)
            return error;
        return vb_refuse(EADDRNOTAVAIL,
                         "%s was refused: no port is left to pick, as the processes of this host "
                         "hold all %d blocks of %d",
                         call, BLOCK_COUNT, VB_CM_BLOCK_SIZE);
    }
    vb_list_insert_after(&ports.blocks, NULL, &block->node);
    *result = block;
    return 0;
}

static bool is_claimed_elsewhere(struct name name)
{
    struct vb_claim *claim;
    int error = vb_cm_wire_claim_port(name.space, name.number, &claim);

    if (!error)
        vb_cm_wire_release(claim);
    return error == EADDRINUSE;
}

/* Changes the number in `name` to that of a free port of the block, if there is one. */
static bool pick_in_block(const struct block *block, bool may_listen, struct name *name)
{
    if (block->picked == UINT64_MAX)
        return false;
    for (unsigned step = 0; step < VB_CM_BLOCK_SIZE; step++) {
        unsigned offset = ports.turn++ % VB_CM_BLOCK_SIZE;

        name->number = block->first + offset;
        if (!(block->picked >> offset & 1) && !find_port(*name) &&
            !(may_listen && is_claimed_elsewhere(*name)))
            return true;
    }
    return false;
}

static int pick_port(const char *call, struct name name, bool may_listen, struct vb_cm_port **port)
{
    struct block *block;

    vb_list_each (node, &ports.blocks)
        if (pick_in_block(block_of(node), may_listen, &name))
            return add_port(name, block_of(node), port);
    do {
        int error = claim_block(call, &block);

        if (error)
            return error;
    } while (!pick_in_block(block, may_listen, &name));
    return add_port(name, block, port);
}

/* Whether an id would get the requests for an address on its port. */
static bool covers(const struct vb_cm_id *id, const struct vb_cm_address *own,
                   const struct vb_cm_address *address)
{
    if (!vb_cm_is_wildcard(own))
        return vb_cm_same_ip(own, address);
    return own->family == address->family || (own->family == AF_INET6 && !id->binding.ipv6_only);
}

static int check_sharing(const struct vb_cm_id *id, const char *call,
                         const struct vb_cm_address *address, const struct vb_cm_port *port,
                         bool reusable)
{
    vb_list_each (node, &port->ids) {
        const struct vb_cm_id *other = id_of(node);

        if (other == id || (reusable && other->binding.reusable))
            continue;
        if (covers(id, address, &other->local) || covers(other, &other->local, address))
            return vb_refuse(EADDRINUSE, "%s was refused for %s: another id of this process has %s",
                             call, vb_cm_address_text(address), vb_cm_address_text(&other->local));
    }
    return 0;
}

static int claim_port(struct vb_cm_port *port, const char *call)
{
    int error =
        port->claim ? 0 : vb_cm_wire_claim_port(port->name.space, port->name.number, &port->claim);

    if (error == EADDRINUSE)
        vb_explain("%s was refused: another process has connection manager port %u", call,
                   port->name.number);
    return error;
}

static bool may_bind_reserved_ports(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    syscall(SYS_capget, &header, sets);
    return sets[0].effective & CAP_TO_MASK(CAP_NET_BIND_SERVICE);
}

static int take_named_port(const struct vb_cm_id *id, const char *call,
                           const struct vb_cm_address *address, struct vb_cm_port **result)
{
    struct name name = {id->space, address->port};
    struct vb_cm_port *port = find_port(name);

    if (name.number < IPPORT_RESERVED && !may_bind_reserved_ports())
        return vb_refuse(EACCES,
                         "%s was refused: port %u is below %d, and as on hardware that takes "
                         "CAP_NET_BIND_SERVICE",
                         call, name.number, IPPORT_RESERVED);

    int error = port ? check_sharing(id, call, address, port, id->binding.reusable)
                     : add_port(name, NULL, &port);

    if (error)
        return error;
    error = claim_port(port, call);
    if (error)
        remove_if_unused(port);
    else
        *result = port;
    return error;
}

int vb_cm_port_bind(struct vb_cm_id *id, const char *call, const struct vb_cm_address *address,
                    bool may_listen)
{
    struct vb_cm_port *port;
    int error = address->port ? take_named_port(id, call, address, &port)
                              : pick_port(call, (struct name){id->space}, may_listen, &port);

    if (error)
        return error;
    id->local = *address;
    id->local.port = port->name.number;
    id->binding.port = port;
    vb_list_append(&port->ids, &id->binding.node);
    return 0;
}

int vb_cm_port_open(struct vb_cm_id *id)
{
    int error = check_sharing(id, "rdma_listen", &id->local, id->binding.port, false);

    if (!error)
        error = claim_port(id->binding.port, "rdma_listen");
    if (!error)
        id->binding.reusable = false;
    return error;
}

void vb_cm_port_unbind(struct vb_cm_id *id)
{
    struct vb_cm_port *port = id->binding.port;

    if (!port)
        return;
    id->binding.port = NULL;
    vb_list_remove(&port->ids, &id->binding.node);
    remove_if_unused(port);
}

struct vb_cm_id *vb_cm_port_find_listener(enum rdma_port_space space,
                                          const struct vb_cm_address *address,
                                          const struct vb_cm_id **other)
{
    struct vb_cm_port *port = find_port((struct name){space, address->port});

    *other = NULL;
    if (!port)
        return NULL;
    vb_list_each (node, &port->ids) {
        struct vb_cm_id *id = id_of(node);

        if (id->state != VB_CM_LISTENING && id->state != VB_CM_BOUND)
            continue;
        if (covers(id, &id->local, address))
            return id;
        if (id->state == VB_CM_LISTENING)
            *other = id;
    }
    return NULL;
}

void vb_cm_ports_forget(void)
{
    vb_disown(ports);
}

void vb_cm_ports_close(void)
{
    for (struct vb_node *node; (node = vb_list_take_first(&ports.blocks));)
        free(block_of(node));
}
