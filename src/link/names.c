#include "link/names.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "base/cluster.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/system.h"
#include "memory/tables.h"

#define OVERFLOW_UID 65534

/* Shown to peers, so that one who has a link already need not make another. */
struct held_names {
    _Atomic uint64_t bits[VB_SPACE_COUNT][(UINT16_MAX + 1) / 64];
};

static const char *const space_names[VB_SPACE_COUNT] = {
    [VB_SPACE_QP_BLOCKS] = "qps",       [VB_SPACE_TCP_PORTS] = "tcp",
    [VB_SPACE_UDP_PORTS] = "udp",       [VB_SPACE_IB_PORTS] = "ib",
    [VB_SPACE_PORT_BLOCKS] = "ports",   [VB_SPACE_MULTICASTERS] = "multicast",
    [VB_SPACE_SRQ_BLOCKS] = "srqs",     [VB_SPACE_FABRIC_PORTS] = "fabric",
    [VB_SPACE_PROCESSES] = "process",   [VB_SPACE_GROUPS] = "groups",
    [VB_SPACE_SHARED_PORTS] = "shared",
};

static _Atomic uint64_t *word_of(char *tables, struct vb_name name)
{
    return &((struct held_names *)(tables + VB_AT_NAMES))->bits[name.space][name.number / 64];
}

static uint64_t bit_of(struct vb_name name)
{
    return UINT64_C(1) << name.number % 64;
}

void vb_name_record(struct vb_name name, bool shown)
{
    if (shown)
        atomic_fetch_or(word_of(vb_tables, name), bit_of(name));
    else
        atomic_fetch_and(word_of(vb_tables, name), ~bit_of(name));
}

void vb_names_each_shown(void (*visit)(struct vb_name name, void *context), void *context)
{
    for (enum vb_space space = 0; space < VB_SPACE_COUNT; space++) {
        for (uint32_t first = 0; first <= UINT16_MAX; first += 64) {
            uint64_t bits = *word_of(vb_tables, (struct vb_name){space, (uint16_t)first});

            for (; bits; bits &= bits - 1)
                visit((struct vb_name){space, (uint16_t)(first + __builtin_ctzll(bits))}, context);
        }
    }
}

bool vb_name_is_shown(char *tables, struct vb_name name)
{
    return vb_load_relaxed(word_of(tables, name)) & bit_of(name);
}

socklen_t vb_name_address(struct vb_name name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};

    int length = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "verbatim/%s%s/%u",
                          vb_cluster_scope(), space_names[name.space], name.number);

    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

/* In a user namespace, every user that it does not map looks like the overflow user. */
static bool every_user_is_mapped(void)
{
    int map = vb_fd_make(syscall(SYS_openat, AT_FDCWD, "/proc/self/uid_map", O_RDONLY | O_CLOEXEC));
    char line[64] = "";

    if (map < 0)
        return true;

    bool whole = syscall(SYS_read, map, line, sizeof(line) - 1) > 0 && strstr(line, " 4294967295");

    vb_fd_close(map);
    return whole;
}

bool vb_peer_is_own_user(int fd, struct ucred *peer)
{
    int cancelling;

    *peer = (struct ucred){.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof(*peer)});
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);

    /* A user whom a cluster does not map cannot enter its hosts' network namespaces either. */
    bool same = peer->uid == geteuid() &&
                (peer->uid != OVERFLOW_UID || vb_is_on_cluster_host(VB_CLUSTER_NAMESPACES) ||
                 every_user_is_mapped());

    pthread_setcancelstate(cancelling, NULL);
    return same;
}

/* Not a name of the kernel's choice, since gVisor cannot choose. */
static bool bind_for_handoff(int fd)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                          "verbatim/handoff/%" PRIx64, vb_random());

    return bind(fd, (struct sockaddr *)&address, (socklen_t)(VB_UNBOUND + 1 + (size_t)length)) == 0;
}

int vb_name_connect(struct vb_name name, enum vb_purpose purpose, int *fd)
{
    struct sockaddr_un address;
    socklen_t length = vb_name_address(name, &address);
    int made = vb_fd_make(socket(AF_UNIX, VB_NAME_SOCKET_TYPE, 0));

    if (made >= 0 && (purpose == VB_FOR_LINK || bind_for_handoff(made)) &&
        syscall(SYS_connect, made, &address, length) == 0) {
        *fd = made;
        return 0;
    }

    int error = errno;

    vb_fd_close(made);
    return error;
}
