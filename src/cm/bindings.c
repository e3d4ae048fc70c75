#include "cm/bindings.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cluster.h"
#include "base/fd.h"
#include "base/random.h"

/*
 * A mark is an offset in the file. From its top it has the host, the port, the binding's traits and
 * a hash of the address. So one range covers a port, and another the bindings of it that are alike.
 */
#define HOST_BITS 21
#define HASH_BITS 20
#define TRAIT_BITS 4

enum trait {
    IS_REUSABLE = 1,
    HAS_ONE_FAMILY = 2,
    IS_IPV6 = 4,
    IS_WILDCARD = 8,
};

#define LONGEST_BACK_OFF (200 * VB_MICROSECOND)

static int namespace_fd = -1;

static unsigned traits_of(const struct vb_cm_binding *binding)
{
    return (binding->is_reusable ? IS_REUSABLE : 0) |
           (binding->has_one_family ? HAS_ONE_FAMILY : 0) |
           (binding->address.family == AF_INET6 ? IS_IPV6 : 0) |
           (vb_cm_is_wildcard(&binding->address) ? IS_WILDCARD : 0);
}

/* EADDRINUSE holds only if the addresses are the same too. */
static int clash_of_traits(unsigned one, unsigned other)
{
    bool families_differ = (one ^ other) & IS_IPV6;

    if ((one & other & IS_REUSABLE) || (families_differ && (one & other & HAS_ONE_FAMILY)))
        return 0;
    if ((one | other) & IS_WILDCARD)
        return EADDRNOTAVAIL;
    return families_differ ? 0 : EADDRINUSE;
}

/* A link-local address is a different one on each interface. */
static uint32_t scope_of(const struct vb_cm_address *address)
{
    return vb_cm_is_link_local(address) ? address->scope : 0;
}

int vb_cm_clash(const struct vb_cm_binding *one, const struct vb_cm_binding *other)
{
    int error = clash_of_traits(traits_of(one), traits_of(other));
    bool is_same = vb_cm_same_ip(&one->address, &other->address) &&
                   scope_of(&one->address) == scope_of(&other->address);

    return error == EADDRINUSE && !is_same ? 0 : error;
}

/* The hosts of a cluster on loopback share one network namespace. Any other host is 0. */
static uint64_t host_number(void)
{
    if (!vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK))
        return 0;
    return (vb_cluster()->id << 8 | vb_cluster()->host) % (UINT64_C(1) << HOST_BITS);
}

static uint64_t first_mark(enum rdma_port_space space, uint16_t number, unsigned traits)
{
    uint64_t spaces = space == RDMA_PS_TCP ? 1 : space == RDMA_PS_UDP ? 2 : 3;

    return (((host_number() << 2 | spaces) << 16 | number) << TRAIT_BITS | traits) << HASH_BITS;
}

static uint64_t hash_of(const struct vb_cm_address *address)
{
    return vb_cm_hash_ip(address, scope_of(address)) % (UINT64_C(1) << HASH_BITS);
}

uint64_t vb_cm_mark_of(const struct vb_cm_binding *binding)
{
    return first_mark(binding->space, binding->address.port, traits_of(binding)) +
           hash_of(&binding->address);
}

/* Gives the type that the kernel leaves in the request, and F_UNLCK if the call fails. */
static int control(int command, short type, uint64_t first, uint64_t count)
{
    struct flock range = {
        .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)first, .l_len = (off_t)count};

    if (!vb_fd_is_ours(namespace_fd))
        namespace_fd = vb_fd_make(
            syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
    return fcntl(namespace_fd, command, &range) == 0 ? range.l_type : F_UNLCK;
}

/* A process's own locks are never in its way. */
static bool is_marked_elsewhere(uint64_t first, uint64_t count)
{
    return control(F_GETLK, F_WRLCK, first, count) != F_UNLCK;
}

void vb_cm_mark_set(uint64_t mark)
{
    control(F_SETLK, F_RDLCK, mark, 1);
}

void vb_cm_mark_clear(uint64_t mark)
{
    control(F_SETLK, F_UNLCK, mark, 1);
}

bool vb_cm_port_is_shared(enum rdma_port_space space, uint16_t number)
{
    return is_marked_elsewhere(first_mark(space, number, 0), UINT64_C(1)
                                                                 << (TRAIT_BITS + HASH_BITS));
}

static int clash_elsewhere(const struct vb_cm_binding *binding)
{
    if (!vb_cm_port_is_shared(binding->space, binding->address.port))
        return 0;
    for (unsigned traits = 0; traits < 1 << TRAIT_BITS; traits++) {
        uint64_t first = first_mark(binding->space, binding->address.port, traits);
        int error = clash_of_traits(traits_of(binding), traits);

        if (error == EADDRNOTAVAIL && is_marked_elsewhere(first, UINT64_C(1) << HASH_BITS))
            return error;
        if (error == EADDRINUSE && is_marked_elsewhere(first + hash_of(&binding->address), 1))
            return error;
    }
    return 0;
}

/* Of two that mark at once, at least one sees the other. Those that do step back and start over. */
int vb_cm_mark_take(const struct vb_cm_binding *binding)
{
    int error;

    while ((error = clash_elsewhere(binding)) == 0) {
        vb_cm_mark_set(vb_cm_mark_of(binding));
        if (clash_elsewhere(binding) == 0)
            break;
        vb_cm_mark_clear(vb_cm_mark_of(binding));
        vb_sleep(vb_random() % LONGEST_BACK_OFF);
    }
    return error;
}

void vb_cm_marks_forget(void)
{
    namespace_fd = -1;
}

void vb_cm_marks_close(void)
{
    vb_fd_close(namespace_fd);
    vb_cm_marks_forget();
}
