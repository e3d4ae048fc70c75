#include "fabric/av.h"

#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "fabric/abi.h"
#include "fabric/eq.h"
#include "fabric/receive.h"
#include "fabric/refusals.h"

#define INSERTION_MAX (16 * 1024 * 1024)
#define INSERTION_FLAGS (FI_MORE | VB_FI_AV_USER_ID | VB_FI_FIREWALL_ADDR)

static struct vb_fi_av *av_of(struct fid_av *av)
{
    return vb_container_of(av, struct vb_fi_av, fid);
}

int vb_fi_av_refuse(fi_addr_t index, const char *call)
{
    return vb_refuse(FI_EINVAL, "%s was refused: address %#" PRIx64 " is not in the address vector",
                     call, index);
}

fi_addr_t vb_fi_av_find(const struct vb_fi_av *av, const struct vb_fi_address *address)
{
    for (fi_addr_t index = 0; index < av->end; index++) {
        if (vb_fi_av_get(av, index) && vb_fi_addresses_agree(&av->addresses[index], address))
            return av->sources[index];
    }
    return FI_ADDR_NOTAVAIL;
}

static int make_room(struct vb_fi_av *av, size_t count)
{
    if (count <= av->capacity - av->end)
        return 0;

    size_t capacity = 2 * av->capacity + count;
    struct vb_fi_address *grown = reallocarray(av->addresses, capacity, sizeof(*grown));
    fi_addr_t *sources = reallocarray(av->sources, capacity, sizeof(*sources));

    av->addresses = grown ? grown : av->addresses;
    av->sources = sources ? sources : av->sources;
    if (!grown || !sources)
        return vb_refuse(FI_ENOMEM, "there is no memory for %zu more addresses", count);
    av->capacity = capacity;
    return 0;
}

static fi_addr_t add(struct vb_fi_av *av, const struct vb_fi_address *address,
                     const fi_addr_t *user_id)
{
    if (!address->family)
        return FI_ADDR_NOTAVAIL;
    while (vb_fi_av_get(av, av->first_free))
        av->first_free++;
    av->end = VB_MAX(av->end, av->first_free + 1);
    av->addresses[av->first_free] = *address;
    av->sources[av->first_free] = user_id ? *user_id : av->first_free;
    av->changes++;
    return av->first_free++;
}

static int check_insertion(const struct vb_fi_av *av, const void *source, size_t count,
                           uint64_t flags, const void *context)
{
    if (count > INSERTION_MAX)
        return vb_refuse(FI_EINVAL, "inserting %zu addresses at once was refused: the limit is %d",
                         count, INSERTION_MAX);
    if ((count && !source) || ((flags & FI_SYNC_ERR) && !context))
        return vb_refuse(FI_EINVAL, "inserting %zu addresses was refused: a pointer is NULL",
                         count);
    if (av->inserts_by_event && !av->eq)
        return vb_refuse(FI_ENOEQ, "fi_av_insert was refused: FI_EVENT needs an event queue");
    return vb_fi_check_flags(flags, INSERTION_FLAGS | (av->inserts_by_event ? 0 : FI_SYNC_ERR),
                             "fi_av_insert");
}

/* Gives room for the addresses of an insertion that it has checked. None has a family yet. */
static int begin_insertion(const struct vb_fi_av *av, const void *source, size_t count,
                           uint64_t flags, const void *context, struct vb_fi_address **addresses)
{
    int error =
        vb_unless_injected("fi_av_insert", check_insertion(av, source, count, flags, context));

    if (error)
        return error;
    *addresses = vb_fi_allocate((count + 1) * sizeof(**addresses), "fi_av_insert");
    return *addresses ? 0 : FI_ENOMEM;
}

static int insert(struct fid_av *fid, const struct vb_fi_address *addresses, size_t count,
                  fi_addr_t *indices, uint64_t flags, void *context)
{
    struct vb_fi_av *av = av_of(fid);
    size_t inserted = 0;
    int error = vb_fi_enter(av->domain, "fi_av_insert");

    if (error)
        return -error;
    error = make_room(av, count);
    for (size_t i = 0; i < count && !error; i++) {
        fi_addr_t index =
            add(av, &addresses[i], indices && (flags & VB_FI_AV_USER_ID) ? &indices[i] : NULL);

        inserted += index != FI_ADDR_NOTAVAIL;
        if (indices)
            indices[i] = index;
        if (flags & FI_SYNC_ERR)
            ((int *)context)[i] = index == FI_ADDR_NOTAVAIL ? FI_EINVAL : 0;
        if (index == FI_ADDR_NOTAVAIL && av->inserts_by_event)
            error = vb_fi_eq_report(av->eq, FI_AV_COMPLETE,
                                    (struct fi_eq_entry){&fid->fid, context, i}, VB_FI_BAD_ADDRESS);
    }
    vb_list_each (node, &av->endpoints)
        vb_fi_note_new_addresses(vb_container_of(node, struct vb_fi_endpoint, in_av));
    vb_fi_leave(av->domain);
    if (error || !av->inserts_by_event)
        return error ? -error : (int)inserted;
    return -vb_fi_eq_report(av->eq, FI_AV_COMPLETE,
                            (struct fi_eq_entry){&fid->fid, context, inserted}, VB_FI_OK);
}

/* Each is as long as its family makes it, and one that is no address as long as the domain's. */
static int insert_array(struct fid_av *fid, const void *array, size_t count, fi_addr_t *indices,
                        uint64_t flags, void *context)
{
    struct vb_fi_address *addresses;
    const char *next = array;
    int error = begin_insertion(av_of(fid), array, count, flags, context, &addresses);

    if (error)
        return -error;
    for (size_t i = 0; i < count; i++) {
        bool valid = vb_fi_address_read(next, SIZE_MAX, &addresses[i]);

        if (!valid)
            vb_explain("address %zu was not inserted: its family is not AF_INET or AF_INET6", i);
        next += vb_fi_address_size(valid ? addresses[i].family : av_of(fid)->domain->family);
    }

    int result = insert(fid, addresses, count, indices, flags, context);

    free(addresses);
    return result;
}

/* Fills in the addresses of one node, whose ports count up from the service. */
static void resolve_node(const struct vb_fi_av *av, const char *first_node, uint32_t steps,
                         const char *service, size_t services, struct vb_fi_address *addresses)
{
    struct vb_fi_address address;
    char later[NI_MAXHOST];
    char quoted[80];

    if ((steps && !vb_fi_node_after(first_node, steps, later, sizeof(later))) ||
        !vb_fi_address_resolve(steps ? later : first_node, service, false, av->domain->family,
                               &address)) {
        vb_explain("node %s, counted up by %u, and its service name no IP address and port",
                   vb_quote(first_node, quoted, sizeof(quoted)), steps);
        return;
    }
    for (size_t i = 0; i < services && address.port + i <= UINT16_MAX; i++) {
        addresses[i] = address;
        addresses[i].port += (uint16_t)i;
    }
}

static int insert_range(struct fid_av *fid, const char *node, size_t nodes, const char *service,
                        size_t services, fi_addr_t *indices, uint64_t flags, void *context)
{
    struct vb_fi_address *addresses;
    size_t count;

    if (__builtin_mul_overflow(nodes, services, &count))
        count = SIZE_MAX;

    int error = begin_insertion(av_of(fid), node, count, flags, context, &addresses);

    if (error)
        return -error;
    for (uint32_t i = 0; count && i < nodes; i++)
        resolve_node(av_of(fid), node, i, service, services, &addresses[i * services]);

    int result = insert(fid, addresses, count, indices, flags, context);

    free(addresses);
    return result;
}

static int insert_service(struct fid_av *fid, const char *node, const char *service,
                          fi_addr_t *index, uint64_t flags, void *context)
{
    return insert_range(fid, node, 1, service, 1, index, flags, context);
}

static int remove_addresses(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
    struct vb_fi_av *av = av_of(fid);
    int error = count && !indices
                    ? vb_refuse(FI_EINVAL, "fi_av_remove was refused: the array is NULL")
                    : vb_fi_check_flags(flags, 0, "fi_av_remove");

    if (!error)
        error = vb_fi_enter(av->domain, "fi_av_remove");
    if (error)
        return -error;
    for (size_t i = 0; i < count; i++) {
        if (!vb_fi_av_get(av, indices[i])) {
            error = vb_fi_av_refuse(indices[i], "fi_av_remove");
            continue;
        }
        av->addresses[indices[i]].family = 0;
        av->first_free = VB_MIN(av->first_free, indices[i]);
        av->changes++;
        vb_list_each (node, &av->endpoints) {
            struct vb_fi_endpoint *endpoint = vb_container_of(node, struct vb_fi_endpoint, in_av);

            if (indices[i] < endpoint->destination_count)
                endpoint->destinations[indices[i]] = NULL;
        }
    }
    vb_fi_leave(av->domain);
    return -error;
}

static int look_up(struct fid_av *fid, fi_addr_t index, void *bytes, size_t *size)
{
    struct vb_fi_av *av = av_of(fid);
    int error = size ? vb_fi_enter(av->domain, "fi_av_lookup")
                     : vb_refuse(FI_EINVAL, "fi_av_lookup was refused: the size is NULL");

    if (error)
        return -error;
    if (vb_fi_av_get(av, index))
        vb_fi_address_write(vb_fi_av_get(av, index), bytes, size);
    else
        error = vb_fi_av_refuse(index, "fi_av_lookup");
    vb_fi_leave(av->domain);
    return -error;
}

static const char *spell(struct fid_av *fid, const void *bytes, char *buffer, size_t *size)
{
    struct vb_fi_address address;
    bool valid = vb_fi_address_read(bytes, SIZE_MAX, &address);

    *size = 1 + (size_t)snprintf(buffer, buffer ? *size : 0, "%s",
                                 valid ? vb_fi_spell(&address) : "no IP address");
    return buffer;
}

static int close_av(struct fid *fid)
{
    struct vb_fi_av *av = vb_container_of(fid, struct vb_fi_av, fid.fid);
    uint32_t users = 0;
    int error = vb_unless_injected("fi_close", vb_fi_enter(av->domain, "fi_close"));

    if (error)
        return -error;
    vb_list_each (node, &av->endpoints)
        users++;
    vb_fi_leave(av->domain);
    if (vb_fi_check_unused(users, "address vector"))
        return -FI_EBUSY;
    vb_fi_eq_release(av->eq);
    av->domain->users--;
    free(av->addresses);
    free(av->sources);
    vb_fi_object_free(av);
    return 0;
}

static int bind_av(struct fid *fid, struct fid *other, uint64_t flags)
{
    return -vb_fi_eq_hold(other, &vb_container_of(fid, struct vb_fi_av, fid.fid)->eq, "fi_av_bind");
}

static struct fi_ops base_ops = VB_FI_BASE_OPS(close_av, bind_av, vb_fi_no_control);

static struct fi_ops_av av_ops = {
    .size = sizeof(struct fi_ops_av),
    .insert = insert_array,
    .insertsvc = insert_service,
    .insertsym = insert_range,
    .remove = remove_addresses,
    .lookup = look_up,
    .straddr = spell,
};

struct vb_fi_av *vb_fi_av_from(struct fid *fid, const struct vb_fi_domain *domain)
{
    struct vb_fi_av *av = vb_container_of(fid, struct vb_fi_av, fid.fid);

    return fid->ops == &base_ops && av->domain == domain ? av : NULL;
}

int vb_fi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
                  void *context)
{
    if (!attr || attr->type > FI_AV_TABLE)
        return -vb_refuse(FI_EINVAL, "fi_av_open was refused: it needs a map or a table");
    if (attr->name)
        return -vb_refuse_probe(FI_ENOSYS, "fi_av_open was refused: vectors cannot be shared");
    if (vb_fi_check_flags(attr->flags, FI_EVENT | FI_READ | FI_SYMMETRIC, "fi_av_open"))
        return -FI_EBADFLAGS;

    struct vb_fi_av *made =
        vb_fi_object_new(sizeof(*made), "fi_av_open", "libfabric address vector");

    if (!made)
        return -errno;
    if (attr->type == FI_AV_UNSPEC)
        attr->type = FI_AV_TABLE;
    made->fid = (struct fid_av){{FI_CLASS_AV, context, &base_ops}, &av_ops};
    made->domain = vb_fi_domain_of(domain);
    made->domain->users++;
    made->changes = 1;
    made->inserts_by_event = attr->flags & FI_EVENT;
    *av = &made->fid;
    return 0;
}
