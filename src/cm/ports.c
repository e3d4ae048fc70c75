/*
 * Which ids have which port numbers. A port here is that of an IP address, and not of a device.
 *
 * A port that a program names, or listens on, is claimed from the host, which takes a descriptor.
 * Ports that we pick come from blocks, each claimed as a whole. Nothing is ever sent to a source
 * port, so it does no harm that another process can still name one of those and listen on it.
 *
 * Processes can share a port, as far as their marks (bindings.h) do not clash. One of them has the
 * claim of the port, and the listeners of the others claim their addresses.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/capability.h"
#include "base/fork.h"
#include "base/random.h"
#include "cm/bindings.h"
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

    if (vb_cm_port_is_shared(name.space, name.number))
        return true;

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

static struct vb_cm_binding binding_of(const struct vb_cm_id *id)
{
    return (struct vb_cm_binding){id->space, id->local, id->options.is_reusable,
                                  id->options.has_one_family};
}

static bool has_mark(const struct vb_cm_port *port, uint64_t mark)
{
    vb_list_each (node, &port->ids)
        if (id_of(node)->binding.mark == mark)
            return true;
    return false;
}

static void clear_if_unused(const struct vb_cm_port *port, uint64_t mark)
{
    if (mark && !has_mark(port, mark))
        vb_cm_mark_clear(mark);
}

/* `mark` is set already, or is 0. */
static void replace_mark(struct vb_cm_id *id, uint64_t mark)
{
    uint64_t old = id->binding.mark;

    id->binding.mark = mark;
    clear_if_unused(id->binding.port, old);
}

static const char *what_clashes(int error)
{
    return error == EADDRINUSE ? "at the same address" : "and one of the two is at the wildcard";
}

/* Checks a binding against all others of the host, and sets its mark. */
static int take_mark(const struct vb_cm_id *id, const char *call, const struct vb_cm_port *port,
                     const struct vb_cm_binding *binding)
{
    int error;

    vb_list_each (node, &port->ids) {
        struct vb_cm_binding other = binding_of(id_of(node));

        if (id_of(node) != id && (error = vb_cm_clash(binding, &other)) != 0)
            return vb_refuse(error, "%s was refused for %s: another id of this process has %s",
                             call, vb_cm_address_text(&binding->address),
                             vb_cm_address_text(&other.address));
    }
    error = has_mark(port, vb_cm_mark_of(binding)) ? 0 : vb_cm_mark_take(binding);
    if (error)
        vb_explain("%s was refused for %s: another process has that port, %s", call,
                   vb_cm_address_text(&binding->address), what_clashes(error));
    return error;
}

/* It succeeds without the claim if marks show that the port is shared. */
static int claim_port(struct vb_cm_port *port, const char *call,
                      const struct vb_cm_address *address)
{
    const struct name name = port->name;
    int error = port->claim ? 0 : vb_cm_wire_claim_port(name.space, name.number, &port->claim);

    if (error != EADDRINUSE)
        return error;
    if (vb_cm_port_is_shared(name.space, name.number))
        return 0;
    return vb_refuse(vb_cm_is_wildcard(address) ? EADDRNOTAVAIL : EADDRINUSE,
                     "%s was refused: another process has connection manager port %u", call,
                     name.number);
}

static int claim_address(struct vb_cm_id *id)
{
    int error = vb_cm_wire_claim_address(id->space, &id->local, &id->binding.claim);

    if (error == EADDRINUSE)
        vb_explain("rdma_listen was refused for %s: another process has the port, and a third "
                   "listener has the name that would tell this one from it",
                   vb_cm_address_text(&id->local));
    return error;
}

/* The mark comes before the claim and goes after it, so a claim without one is a stranger's. */
static int mark_and_claim(const struct vb_cm_id *id, const char *call, struct vb_cm_port *port,
                          const struct vb_cm_binding *binding)
{
    int error = take_mark(id, call, port, binding);

    if (error)
        return error;
    error = claim_port(port, call, &binding->address);
    if (error)
        clear_if_unused(port, vb_cm_mark_of(binding));
    return error;
}

static int take_named_port(const struct vb_cm_id *id, const char *call,
                           const struct vb_cm_address *address, struct vb_cm_port **result)
{
    struct name name = {id->space, address->port};
    struct vb_cm_port *port = find_port(name);

    if (name.number < IPPORT_RESERVED && !vb_has_capability(CAP_NET_BIND_SERVICE))
        return vb_refuse(EACCES,
                         "%s was refused: port %u is below %d, and as on hardware that takes "
                         "CAP_NET_BIND_SERVICE",
                         call, name.number, IPPORT_RESERVED);

    struct vb_cm_binding binding = binding_of(id);
    int error = port ? 0 : add_port(name, NULL, &port);

    if (error)
        return error;
    binding.address = *address;
    error = mark_and_claim(id, call, port, &binding);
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
    id->binding.is_named = address->port != 0;
    vb_list_append(&port->ids, &id->binding.node);
    vb_cm_port_update(id, may_listen);
    return 0;
}

/* The kernel's locks are a list, so the thousands of source ports that we may pick have no marks.
 */
void vb_cm_port_update(struct vb_cm_id *id, bool may_listen)
{
    const struct vb_cm_binding binding = binding_of(id);

    if (!id->binding.port)
        return;

    uint64_t mark = may_listen || id->binding.is_named ? vb_cm_mark_of(&binding) : 0;

    if (mark)
        vb_cm_mark_set(mark);
    replace_mark(id, mark);
}

int vb_cm_port_open(struct vb_cm_id *id)
{
    struct vb_cm_port *port = id->binding.port;
    struct vb_cm_binding binding = binding_of(id);

    binding.is_reusable = false;

    int error = mark_and_claim(id, "rdma_listen", port, &binding);

    if (!error && !port->claim && (error = claim_address(id)) != 0)
        clear_if_unused(port, vb_cm_mark_of(&binding));
    if (error)
        return error;
    id->options.is_reusable = false;
    replace_mark(id, vb_cm_mark_of(&binding));
    return 0;
}

void vb_cm_port_unbind(struct vb_cm_id *id)
{
    struct vb_cm_port *port = id->binding.port;

    if (!port)
        return;
    vb_list_remove(&port->ids, &id->binding.node);
    if (id->binding.claim)
        vb_cm_wire_release(id->binding.claim);

    uint64_t mark = has_mark(port, id->binding.mark) ? 0 : id->binding.mark;

    remove_if_unused(port);
    if (mark)
        vb_cm_mark_clear(mark);
    memset(&id->binding, 0, sizeof(id->binding));
}

/* Whether an id would get the requests for an address on its port. */
static bool covers(const struct vb_cm_id *id, const struct vb_cm_address *address)
{
    if (!vb_cm_is_wildcard(&id->local))
        return vb_cm_same_ip(&id->local, address);
    return id->local.family == address->family || !id->options.has_one_family;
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
        if (covers(id, address))
            return id;
        if (id->state == VB_CM_LISTENING)
            *other = id;
    }
    return NULL;
}

void vb_cm_ports_forget(void)
{
    vb_disown(ports);
    vb_cm_marks_forget();
}

void vb_cm_ports_close(void)
{
    for (struct vb_node *node; (node = vb_list_take_first(&ports.blocks));)
        free(block_of(node));
    vb_cm_marks_close();
}
