#include "wire/roce/port.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/system.h"
#include "link/descriptors.h"
#include "link/names.h"
#include "packet/mad.h"
#include "wire/numbers.h"
#include "wire/roce/roce.h"
#include "wire/roce/sockets.h"

#define PATIENCE (5 * VB_SECOND)
#define ANSWER_PATIENCE (100 * VB_MILLISECOND)
/* For the sockets of processes that have just exited to close. */
#define PORT_PATIENCE (250 * VB_MILLISECOND)
#define DESCRIPTORS_SEARCHED 65536
#define REFUSAL "--wire roce cannot use UDP port 4791: "

_Static_assert(VB_SEATS == 1 << (32 - VB_SEAT_SHIFT), "a communication id can name every seat");

struct name {
    struct sockaddr_un address;
    socklen_t length;
};

/* The version is that of the filter, and of what the rack holds. */
static struct name name_of(const char *kind, uint32_t number)
{
    struct name name = {{AF_UNIX}};
    int length = snprintf(name.address.sun_path + 1, sizeof(name.address.sun_path) - 1,
                          "verbatim/roce1/%s/%u", kind, number);

    name.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return name;
}

/* Gives -1 and errno if it fails, with EADDRINUSE if the name is another's. */
static int claim(struct name name, int type)
{
    int fd = vb_fd_make(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

    if (fd < 0 || bind(fd, (struct sockaddr *)&name.address, name.length) == 0)
        return fd;
    vb_fd_close(fd);
    return -1;
}

static bool connect_to(int fd, struct name name)
{
    return syscall(SYS_connect, fd, &name.address, name.length) == 0;
}

static bool is_rack(int fd)
{
    const struct name rack = name_of("rack", 0);
    struct name own = {.length = sizeof(own.address)};

    return getsockname(fd, (struct sockaddr *)&own.address, &own.length) == 0 &&
           own.length == rack.length && memcmp(&own.address, &rack.address, rack.length) == 0;
}

/* A stopped process cannot answer, but the kernel may let us help ourselves. */
static int take_rack_from(pid_t pid)
{
    int process = vb_fd_make(syscall(SYS_pidfd_open, pid, 0));
    int rack = -1;

    for (int number = 0; process >= 0 && rack < 0 && number < DESCRIPTORS_SEARCHED; number++) {
        char path[64];
        char target[sizeof("socket")] = "";

        /* Taking and closing a copy of a file would drop this process's own locks on it. */
        snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, number);
        if (syscall(SYS_readlinkat, AT_FDCWD, path, target, sizeof(target) - 1) < 0 ||
            strcmp(target, "socket") != 0)
            continue;
        vb_forks_exclude();

        int copy = (int)syscall(SYS_pidfd_getfd, process, number, 0);

        if (copy >= 0 && is_rack(copy))
            rack = vb_fd_keep(copy);
        else if (copy >= 0)
            vb_close(copy);
        vb_forks_admit();
    }
    vb_fd_close(process);
    return rack;
}

/* Gives the rack, or -1. If the seat has a holder, `why` says what came of asking it. */
static int ask_for_rack(uint32_t seat, bool *is_hopeless, char *why)
{
    int fd = vb_fd_make(socket(AF_UNIX, VB_NAME_SOCKET_TYPE, 0));
    struct timespec patience = vb_timespec(ANSWER_PATIENCE);
    struct ucred holder;
    int rack = -1;

    if (fd < 0 || !connect_to(fd, name_of("seat", seat))) {
        vb_fd_close(fd);
        return -1;
    }
    if (!vb_peer_is_own_user(fd, &holder)) {
        *is_hopeless = true;
        vb_because(why, "process %d of user %u has it, and only one user's processes can share it",
                   holder.pid, holder.uid);
    } else if (syscall(SYS_ppoll, &(struct pollfd){fd, POLLIN}, 1, &patience, NULL, 0) > 0) {
        vb_receive_with_descriptor(fd, &(char){0}, 1, &rack);
    } else if ((rack = take_rack_from(holder.pid)) < 0) {
        vb_because(why, "process %d has it, and is stopped or does not answer", holder.pid);
    }
    vb_fd_close(fd);
    return rack;
}

/* The rack is connected to itself, so that nobody else can put anything in it. */
static int get_rack(struct vb_seat *seat, uint64_t deadline)
{
    char why[VB_SENTENCE_MAX] = "another process has it, and offers no share";
    bool is_hopeless = false;

    for (unsigned round = 0; !is_hopeless && vb_now() < deadline; vb_back_off(&round)) {
        seat->rack = claim(name_of("rack", 0), SOCK_DGRAM);
        if (seat->rack >= 0 && connect_to(seat->rack, name_of("rack", 0)))
            return 0;
        if (errno != EADDRINUSE)
            return vb_refuse(errno, REFUSAL "no Unix socket could be opened: %m");
        for (uint32_t other = 1; other < VB_SEATS && vb_now() < deadline; other++) {
            if ((seat->rack = ask_for_rack(other, &is_hopeless, why)) >= 0)
                return 0;
        }
    }
    return vb_refuse(EADDRINUSE, REFUSAL "%s", why);
}

/* A packet that is too short for a load goes to socket 0 too. */
static bool steer(int fd)
{
    static struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, VB_QPN_MASK),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, VB_MANAGEMENT_QP, 3, 0),
        BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, VB_BLOCK_BITS),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, VB_SEATS - 1),
        BPF_STMT(BPF_RET | BPF_A, 0),
        /* A request names no id of ours. A SIDR_REP has ours first, and all others have it second.
         */
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, VB_MAD_ATTRIBUTE_AT),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, VB_MAD_REQ, 7, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, VB_MAD_SIDR_REQ, 6, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, VB_MAD_SIDR_REP, 0, 2),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, VB_MAD_FIRST_ID_AT),
        BPF_STMT(BPF_JMP | BPF_JA, 1),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, VB_MAD_SECOND_ID_AT),
        BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, VB_SEAT_SHIFT),
        BPF_STMT(BPF_RET | BPF_A, 0),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    const struct sock_fprog filter = {VB_COUNT(steps), steps};

    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &filter, sizeof(filter)) == 0;
}

static int await_free_port(void)
{
    uint64_t deadline = vb_now() + PORT_PATIENCE;

    for (unsigned round = 0; vb_udp_port_is_taken(VB_ROCE_PORT); vb_back_off(&round)) {
        if (vb_now() < deadline)
            continue;
        if (syscall(SYS_faccessat, AT_FDCWD, "/sys/module/rdma_rxe", F_OK) != 0)
            return vb_refuse(EADDRINUSE, REFUSAL "another program has it");
        return vb_refuse(EADDRINUSE,
                         REFUSAL "the kernel's Soft-RoCE has it, so unload rdma_rxe, or run in a "
                                 "network namespace with an address of its own");
    }
    return 0;
}

/* Gives a copy of the socket at an index of the group, which it makes if that is the next. */
static int get_socket(int rack, int index, int *fd)
{
    bool is_parked = setsockopt(rack, SOL_SOCKET, SO_PEEK_OFF, &index, sizeof(index)) == 0 &&
                     vb_peek_with_descriptor(rack, &(char){0}, 1, fd) == 1;

    if (is_parked)
        return *fd >= 0 ? 0 : vb_refuse(EMFILE, REFUSAL "no descriptor is left (ulimit -n)");
    if (errno != EAGAIN)
        return vb_refuse(errno, REFUSAL "this kernel cannot share it between processes: %m");
    if (index == 0 && await_free_port() != 0)
        return EADDRINUSE;
    *fd = vb_udp_open(NULL, 0, VB_ROCE_PORT);
    if (*fd < 0 && errno == EADDRINUSE)
        return vb_refuse(EADDRINUSE, REFUSAL "another program or user has it");
    if (*fd < 0 || !steer(*fd) || (errno = vb_send_with_descriptor(rack, "", 1, *fd)))
        return vb_refuse(errno, REFUSAL "%m");
    return 0;
}

/* Holds the turn, so that sockets are parked in the order in which they join the group. */
static int sit_down(struct vb_seat *seat)
{
    int error = get_socket(seat->rack, 0, &seat->common);

    for (seat->number = 1; !error && seat->number < VB_SEATS; seat->number++) {
        vb_fd_close(seat->own);
        seat->own = -1;
        if ((error = get_socket(seat->rack, (int)seat->number, &seat->own)))
            break;
        seat->name = claim(name_of("seat", seat->number), SOCK_SEQPACKET);
        if (seat->name >= 0 && listen(seat->name, SOMAXCONN) == 0)
            return 0;
        if (errno != EADDRINUSE)
            error = vb_refuse(errno, REFUSAL "no Unix socket could be opened: %m");
    }
    return error
               ?: vb_refuse(EADDRINUSE, REFUSAL "%d processes share it, which is the limit",
                            VB_SEATS - 1);
}

static int sit_down_in_turn(struct vb_seat *seat, uint64_t deadline)
{
    unsigned round = 0;
    int turn;

    while ((turn = claim(name_of("turn", 0), SOCK_DGRAM)) < 0 && errno == EADDRINUSE &&
           vb_now() < deadline)
        vb_back_off(&round);
    if (turn < 0)
        return vb_refuse(errno, REFUSAL "this process did not get its turn to take a share: %m");

    int error = sit_down(seat);

    vb_fd_close(turn);
    return error;
}

int vb_seat_take(struct vb_seat *seat)
{
    *seat = (struct vb_seat){0, -1, -1, -1, -1};

    int error = get_rack(seat, vb_now() + PATIENCE);

    if (!error)
        error = sit_down_in_turn(seat, vb_now() + PATIENCE);
    if (error)
        vb_seat_leave(seat);
    return error;
}

bool vb_seat_welcome(const struct vb_seat *seat)
{
    for (;;) {
        struct ucred newcomer;
        int fd = vb_fd_make(syscall(SYS_accept4, seat->name, NULL, NULL, SOCK_CLOEXEC));

        if (fd < 0)
            return errno == EAGAIN;
        if (vb_peer_is_own_user(fd, &newcomer) || newcomer.uid == 0)
            vb_send_with_descriptor(fd, "", 1, seat->rack);
        vb_fd_close(fd);
    }
}

void vb_seat_leave(struct vb_seat *seat)
{
    vb_fd_close(seat->own);
    vb_fd_close(seat->common);
    vb_fd_close(seat->name);
    vb_fd_close(seat->rack);
    seat->number = 0;
}
