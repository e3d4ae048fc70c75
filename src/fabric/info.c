/* fi_getinfo: what the provider offers, cut to a program's hints. */
#include "fabric/info.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/faults/plan.h"
#include "base/report.h"
#include "base/settings.h"
#include "fabric/devices.h"
#include "fabric/limits.h"
#include "fabric/provider.h"
#include "memory/keys.h"

#define MESSAGE_MODIFIERS (FI_SEND | FI_RECV)
#define MEMORY_MODIFIERS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
/* Even without a key: MPI asks for remote communication when all its ranks are on one host. */
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define DATAGRAM_CAPS                                                                              \
    (VB_FI_MESSAGE_CAPS | MESSAGE_MODIFIERS | DOMAIN_CAPS | FI_MULTI_RECV | FI_DIRECTED_RECV |     \
     FI_SOURCE)
#define RELIABLE_CAPS                                                                              \
    (DATAGRAM_CAPS | VB_FI_MEMORY_CAPS | MEMORY_MODIFIERS | FI_RMA_EVENT | FI_FENCE)
#define TX_CAPS (VB_FI_MESSAGE_CAPS | VB_FI_MEMORY_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE)
#define RX_CAPS (RELIABLE_CAPS & ~(FI_SEND | FI_READ | FI_WRITE | FI_FENCE | DOMAIN_CAPS))
/* Programs copy one set of capabilities to both sides, and each side passes over the other's. */
#define TX_CAPS_UNOFFERED (FI_MULTICAST | FI_NAMED_RX_CTX)
#define RX_CAPS_UNOFFERED FI_SOURCE_ERR

#define ORDERS                                                                                     \
    (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_SAR | FI_ORDER_SAW |     \
     FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW |    \
     FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

/* Utility providers ask with this flag of libfabric's, and would only put a slower protocol on top.
 */
#define CORE_PROVIDERS_ONLY (UINT64_C(1) << 59)
/* They ask with this one for a provider of collectives. */
#define OFFLOAD_PROVIDERS_ONLY (UINT64_C(1) << 61)

#define PROTOCOL (VB_FI_PROV_SPECIFIC | 0x7662)
#define OBJECTS_MAX 65536
#define GENERIC_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)

/* Hints with none of their parts missing. */
struct wishes {
    struct fi_info info;
    struct fi_tx_attr tx;
    struct fi_rx_attr rx;
    struct fi_ep_attr ep;
    struct fi_domain_attr domain;
    struct fi_fabric_attr fabric;
    uint32_t version;
    const struct vb_device *device; /* that is being considered */
    struct vb_fi_address source;
    bool names_only_source_port;      /* so that each device has it at its own address */
    struct vb_fi_address destination; /* it has no family if there is none */
};

uint64_t vb_fi_caps_complete(enum fi_ep_type type, uint64_t caps)
{
    uint64_t offered = type == FI_EP_DGRAM ? DATAGRAM_CAPS : RELIABLE_CAPS;

    if (caps & ~offered)
        return 0;
    if (!(caps & (VB_FI_MESSAGE_CAPS | VB_FI_MEMORY_CAPS)))
        caps |= offered & (VB_FI_MESSAGE_CAPS | VB_FI_MEMORY_CAPS);
    if ((caps & VB_FI_MESSAGE_CAPS) && !(caps & MESSAGE_MODIFIERS))
        caps |= MESSAGE_MODIFIERS;
    if ((caps & VB_FI_MEMORY_CAPS) && !(caps & MEMORY_MODIFIERS))
        caps |= MEMORY_MODIFIERS;
    return caps | DOMAIN_CAPS | (caps & FI_RECV ? FI_MULTI_RECV : 0);
}

static uint64_t message_max(enum fi_ep_type type)
{
    return type == FI_EP_DGRAM ? VB_FI_DATAGRAM_MAX : VB_FI_MESSAGE_MAX;
}

/* libfabric's own providers refuse no other size, and answer with the limit that they have. */
static bool sizes_fit(const struct wishes *wishes, enum fi_ep_type type, char *why)
{
#define SIZE(field, most) ((struct size){#field, wishes->field, most})
    const struct size {
        const char *name;
        uint64_t wanted;
        uint64_t most;
    } sizes[] = {
        SIZE(tx.inject_size, VB_FI_INJECT_MAX),
        SIZE(tx.size, VB_FI_OPERATIONS_MAX),
        SIZE(tx.iov_limit, VB_FI_IOV_MAX),
        SIZE(tx.rma_iov_limit, VB_FI_TARGETS_MAX),
        SIZE(rx.size, VB_FI_RECEIVES_MAX),
        SIZE(rx.iov_limit, VB_FI_IOV_MAX),
        SIZE(ep.max_msg_size, type == FI_EP_DGRAM ? VB_FI_DATAGRAM_MAX : SIZE_MAX),
        SIZE(ep.protocol_version, VB_PROTOCOL_VERSION),
        SIZE(ep.tx_ctx_cnt, 1),
        SIZE(ep.rx_ctx_cnt, 1),
        SIZE(ep.auth_key_size, 0),
        SIZE(domain.cq_data_size, sizeof(uint64_t)),
        SIZE(domain.cntr_cnt, OBJECTS_MAX),
        SIZE(domain.mr_iov_limit, 1),
        SIZE(domain.mr_cnt, VB_KEY_COUNT / 2),
        SIZE(domain.auth_key_size, 0),
    };
#undef SIZE

    for (size_t i = 0; i < VB_COUNT(sizes); i++) {
        if (sizes[i].wanted > sizes[i].most)
            return vb_because(why, "%s is %" PRIu64 ", and the limit is %" PRIu64, sizes[i].name,
                              sizes[i].wanted, sizes[i].most);
    }
    return true;
}

static bool bits_fit(const struct wishes *wishes, enum fi_ep_type type, char *why)
{
#define BITS(field, offered) ((struct bits){#field, wishes->field & ~(uint64_t)(offered)})
    uint64_t caps = type == FI_EP_DGRAM ? DATAGRAM_CAPS : RELIABLE_CAPS;
    const struct bits {
        const char *name;
        uint64_t lacking;
    } fields[] = {
        BITS(info.caps, caps),
        BITS(tx.caps, caps | RX_CAPS_UNOFFERED),
        BITS(rx.caps, caps | TX_CAPS_UNOFFERED),
        BITS(domain.caps, DOMAIN_CAPS),
        BITS(tx.op_flags, VB_FI_TX_OP_FLAGS),
        BITS(rx.op_flags, VB_FI_RX_OP_FLAGS | VB_FI_COMPLETION_LEVELS),
        BITS(tx.msg_order, ORDERS | VB_FI_ORDERS_AFTER_SENDS),
        BITS(rx.msg_order, ORDERS | VB_FI_ORDERS_AFTER_SENDS),
        BITS(tx.comp_order, 0),
        BITS(rx.comp_order, 0),
    };
#undef BITS

    for (size_t i = 0; i < VB_COUNT(fields); i++) {
        if (fields[i].lacking)
            return vb_because(why, "bits %#" PRIx64 " of %s are not offered", fields[i].lacking,
                              fields[i].name);
    }
    return true;
}

static bool is_other(const char *name)
{
    return name && strcmp(name, VB_FI_NAME) != 0;
}

static int family_of(uint32_t format)
{
    return format == FI_SOCKADDR_IN ? AF_INET : format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

static bool kinds_fit(const struct wishes *wishes, enum fi_ep_type type, char *why)
{
    uint32_t format = wishes->info.addr_format;

    if (wishes->ep.type != FI_EP_UNSPEC && wishes->ep.type != type)
        return vb_because(why, "the type of endpoint is %d", wishes->ep.type);
    if (format != FI_FORMAT_UNSPEC && format != FI_SOCKADDR && format != VB_FI_SOCKADDR_IP &&
        !family_of(format))
        return vb_because(
            why, "the address format is %u, and not FI_SOCKADDR_IN or FI_SOCKADDR_IN6", format);
    if (wishes->ep.protocol != FI_PROTO_UNSPEC && wishes->ep.protocol != PROTOCOL)
        return vb_because(why, "the protocol is %#x", wishes->ep.protocol);
    if (is_other(wishes->fabric.name))
        return vb_because(why, "the fabric is not called " VB_FI_NAME);
    return true;
}

/*
 * No bit is required. FI_MR_ALLOCATED is taken if it is offered, since it opens the mapped route.
 * Those that change addresses or keys are not: Open MPI uses one domain for two sets of hints.
 */
static int mr_mode(const struct wishes *wishes)
{
    int mode = wishes->domain.mr_mode;

    if (mode == VB_FI_MR_BASIC || mode == VB_FI_MR_SCALABLE)
        return mode;
    if (FI_VERSION_LT(wishes->version, FI_VERSION(1, 5)))
        return VB_FI_MR_SCALABLE;
    if ((mode & VB_FI_MR_BASIC) && !(mode & VB_FI_MR_BASIC_BITS))
        return VB_FI_MR_BASIC;
    return mode & FI_MR_ALLOCATED;
}

#define OR_ELSE(wish, otherwise) ((wish) ? (wish) : (otherwise))

/* Field by field, since a newer libfabric's structure is longer. */
static void describe_domain(const struct wishes *wishes, struct fi_domain_attr *domain)
{
    domain->domain = wishes->domain.domain;
    domain->threading = OR_ELSE(wishes->domain.threading, FI_THREAD_SAFE);
    domain->control_progress = OR_ELSE(wishes->domain.control_progress, FI_PROGRESS_AUTO);
    domain->data_progress = OR_ELSE(wishes->domain.data_progress, FI_PROGRESS_AUTO);
    domain->resource_mgmt = FI_RM_ENABLED;
    domain->av_type = wishes->domain.av_type;
    domain->mr_mode = mr_mode(wishes);
    domain->mr_key_size = domain->cq_data_size = sizeof(uint64_t);
    domain->cq_cnt = domain->cntr_cnt = OBJECTS_MAX;
    domain->ep_cnt = domain->tx_ctx_cnt = domain->rx_ctx_cnt = VB_FI_ENDPOINTS_MAX;
    domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = domain->mr_iov_limit = 1;
    domain->caps = DOMAIN_CAPS;
    domain->mr_cnt = VB_KEY_COUNT / 2;
}

/* A side's hint narrows that side alone, as fi_endpoint(3) has it. */
static uint64_t side_caps(enum fi_ep_type type, uint64_t hint, uint64_t whole, uint64_t possible)
{
    uint64_t kinds = VB_FI_MESSAGE_CAPS | VB_FI_MEMORY_CAPS;

    hint &= possible;
    if (!hint)
        return whole & possible;
    return vb_fi_caps_complete(type, hint & kinds ? hint : hint | (whole & kinds)) & possible;
}

static void describe_endpoint(const struct wishes *wishes, enum fi_ep_type type,
                              struct fi_info *info)
{
    uint64_t everything = type == FI_EP_DGRAM ? DATAGRAM_CAPS : RELIABLE_CAPS;
    uint64_t whole = vb_fi_caps_complete(type, OR_ELSE(wishes->info.caps, everything));
    uint64_t tx_caps = side_caps(type, wishes->tx.caps, whole, TX_CAPS);
    uint64_t rx_caps = side_caps(type, wishes->rx.caps, whole, RX_CAPS);
    uint64_t orders = ORDERS | wishes->tx.msg_order | wishes->rx.msg_order;

    info->caps = (wishes->info.caps ? whole : DOMAIN_CAPS) | tx_caps | rx_caps;
    info->addr_format = wishes->source.family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    *info->tx_attr = (struct fi_tx_attr){
        .caps = tx_caps,
        .op_flags = wishes->tx.op_flags,
        .msg_order = orders,
        .inject_size = VB_FI_INJECT_MAX,
        .size = OR_ELSE(wishes->tx.size, VB_FI_QUEUE_SIZE),
        .iov_limit = VB_FI_IOV_MAX,
        .rma_iov_limit = VB_FI_TARGETS_MAX,
    };
    *info->rx_attr = (struct fi_rx_attr){
        .caps = rx_caps,
        .op_flags = wishes->rx.op_flags,
        .msg_order = orders,
        .size = OR_ELSE(wishes->rx.size, VB_FI_QUEUE_SIZE),
        .iov_limit = VB_FI_IOV_MAX,
    };
    *info->ep_attr = (struct fi_ep_attr){
        .type = type,
        .protocol = PROTOCOL,
        .protocol_version = VB_PROTOCOL_VERSION,
        .max_msg_size = message_max(type),
        .max_order_raw_size = message_max(type),
        .max_order_war_size = message_max(type),
        .max_order_waw_size = message_max(type),
        .mem_tag_format = OR_ELSE(wishes->ep.mem_tag_format, GENERIC_TAG_FORMAT),
        .tx_ctx_cnt = 1,
        .rx_ctx_cnt = 1,
    };
}

static bool give_address(const struct vb_fi_address *address, void **copy, size_t *size)
{
    if (!address->family)
        return true;
    *size = vb_fi_address_size(address->family);
    *copy = malloc(*size);
    return *copy && vb_fi_address_write(address, *copy, size);
}

static bool describe(const struct wishes *wishes, enum fi_ep_type type, struct fi_info *info)
{
    describe_endpoint(wishes, type, info);
    describe_domain(wishes, info->domain_attr);
    info->fabric_attr->fabric = wishes->fabric.fabric;
    info->fabric_attr->name = strdup(VB_FI_NAME);
    info->domain_attr->name = strdup(wishes->domain.name ?: vb_fi_domain_name(wishes->device));
    return info->fabric_attr->name && info->domain_attr->name &&
           give_address(&wishes->source, &info->src_addr, &info->src_addrlen) &&
           give_address(&wishes->destination, &info->dest_addr, &info->dest_addrlen);
}

static void read_hints(const struct fi_info *hints, struct wishes *wishes)
{
    wishes->info = *hints;
    if (hints->tx_attr)
        wishes->tx = *hints->tx_attr;
    if (hints->rx_attr)
        wishes->rx = *hints->rx_attr;
    if (hints->ep_attr)
        wishes->ep = *hints->ep_attr;
    if (hints->domain_attr)
        wishes->domain = *hints->domain_attr;
    if (hints->fabric_attr)
        wishes->fabric = *hints->fabric_attr;
}

/* Both get the family that the hints ask for, or else the shortest that can hold them. */
static bool settle_family(struct wishes *wishes, char *why)
{
    struct vb_fi_address *addresses[] = {&wishes->source, &wishes->destination};
    int family = family_of(wishes->info.addr_format);

    if (!family && wishes->destination.family == AF_INET6)
        family = AF_INET6;
    if (!wishes->source.family)
        wishes->source = vb_fi_own_address(wishes->device, family);
    if (!family)
        family = wishes->source.family;
    for (size_t i = 0; i < VB_COUNT(addresses); i++) {
        if (addresses[i]->family && !vb_fi_address_convert(addresses[i], family))
            return vb_because(why, "%s is no FI_SOCKADDR_IN", vb_fi_spell(addresses[i]));
    }
    return true;
}

static bool find_addresses(const char *node, const char *service, uint64_t flags,
                           struct wishes *wishes, char *why)
{
    const struct fi_info *hints = &wishes->info;
    struct vb_fi_address *named = flags & FI_SOURCE ? &wishes->source : &wishes->destination;
    int preferred = vb_fi_own_address(vb_device_at(0), family_of(hints->addr_format)).family;

    if ((hints->src_addr &&
         !vb_fi_address_read(hints->src_addr, hints->src_addrlen, &wishes->source)) ||
        (hints->dest_addr &&
         !vb_fi_address_read(hints->dest_addr, hints->dest_addrlen, &wishes->destination)))
        return vb_because(why, "an address in the hints is no sockaddr_in or sockaddr_in6");
    if ((node || service) &&
        !vb_fi_address_resolve(node, service, flags & FI_NUMERICHOST, preferred, named))
        return vb_because(why, "the node and service name no IP address and port");
    wishes->names_only_source_port = named == &wishes->source && service && !node;
    if (wishes->source.family && !wishes->source.is_here)
        return vb_because(why, "%s is not on this host", vb_fi_spell(&wishes->source));
    if (wishes->destination.family && !wishes->destination.is_here && !vb_settings()->secret_file)
        return vb_because(why, "%s is on another host: " VB_SECRET_ADVICE,
                          vb_fi_spell(&wishes->destination));
    return true;
}

static bool check_domain_name(const char *name, char *why)
{
    const char *found = vb_fi_domain_name(vb_fi_device_named(name));

    return !is_other(name) || strcmp(name, found) == 0 ||
           vb_because(why, "no domain has that name: the first is called %s", found);
}

/* The provider's own name stands for the first. libfabric 2 drops offers that have another name. */
static bool is_wanted(const struct wishes *wishes, const struct vb_device *device)
{
    const char *name = wishes->domain.name;

    return !device->is_removed && (!name || vb_fi_device_named(name) == device) &&
           (!wishes->source.family || vb_fi_device_has(device, &wishes->source));
}

/* Puts a device's offers in front of the others. Returns false if memory ran out. */
static bool add_offers(const struct vb_fi_allocator *allocator, struct wishes wishes,
                       const struct vb_device *device, struct fi_info **offers, char *why)
{
    static const enum fi_ep_type types[] = {FI_EP_DGRAM, FI_EP_RDM};

    wishes.device = device;
    if (wishes.names_only_source_port)
        wishes.source.host = vb_fi_own_address(device, wishes.source.family).host;
    if (!is_wanted(&wishes, device) || !settle_family(&wishes, why))
        return true;
    for (size_t i = 0; i < VB_COUNT(types); i++) {
        if (wishes.ep.type == types[1 - i] || !kinds_fit(&wishes, types[i], why) ||
            !bits_fit(&wishes, types[i], why) || !sizes_fit(&wishes, types[i], why))
            continue;

        struct fi_info *offer = allocator->duplicate(NULL);

        if (!offer)
            return false;
        offer->next = *offers;
        *offers = offer;
        if (!describe(&wishes, types[i], offer))
            return false;
    }
    return true;
}

int vb_fi_getinfo(const struct vb_fi_allocator *allocator, uint32_t version, const char *node,
                  const char *service, uint64_t flags, const struct fi_info *hints,
                  struct fi_info **info)
{
    struct wishes wishes = {.version = version};
    struct fi_info *offers = NULL;
    char why[VB_SENTENCE_MAX] = "no domain has both that name and that source address";
    int error = vb_inject("fi_getinfo");

    if (error)
        return -error;
    if (vb_settings()->error || (flags & (CORE_PROVIDERS_ONLY | OFFLOAD_PROVIDERS_ONLY)))
        return -FI_ENODATA;
    if (hints)
        read_hints(hints, &wishes);

    bool addressed = check_domain_name(wishes.domain.name, why) &&
                     find_addresses(node, service, flags, &wishes, why);

    for (uint32_t index = vb_device_count(); addressed && index-- > 0;) {
        if (!add_offers(allocator, wishes, vb_device_at(index), &offers, why)) {
            allocator->release(offers);
            return -vb_refuse(FI_ENOMEM, "fi_getinfo ran out of memory");
        }
    }
    if (!offers)
        return -vb_refuse_probe(FI_ENODATA, "fi_getinfo has nothing for these hints: %s", why);
    *info = offers;
    return 0;
}
