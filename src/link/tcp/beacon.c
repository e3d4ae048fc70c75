/*
 * How processes that use multicast find each other on one network segment. Each announces itself to
 * an IP multicast group, and whoever hears a process that it has no stream to dials it. The
 * datagrams themselves go over the streams.
 */
#include <errno.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/settings.h"
#include "base/system.h"
#include "link/tcp/notes.h"

/* A beacon may be lost, and a stream too, so they go on at ever longer intervals. */
#define FIRST_INTERVAL (10 * VB_MILLISECOND)
#define LAST_INTERVAL (10 * VB_SECOND)
#define TIME_TO_BE_HEARD (100 * VB_MILLISECOND)
#define BEACONS_PER_TURN 32

static struct beacon {
    struct vb_descriptor socket;
    struct vb_timer timer;
    uint64_t interval;
    struct vb_note note;
} beacon;

void vb_beacon_forget(void)
{
    vb_disown(beacon);
}

void vb_beacon_close(void)
{
    vb_timer_cancel(&beacon.timer);
    if (beacon.socket.is_registered)
        vb_descriptor_close(&beacon.socket);
}

static socklen_t group_address(struct sockaddr_storage *address)
{
    const struct vb_host ipv4 = vb_host_of_ipv4((uint8_t[]){239, 255, 47, 91});
    const struct vb_host ipv6 = {{0xff, 0x02, [14] = 0x47, 0x91}};

    return vb_host_export(vb_host_is_ipv4(&vb_home()->address) ? &ipv4 : &ipv6, vb_settings()->port,
                          address);
}

static void send_beacon(struct vb_timer *timer)
{
    struct sockaddr_storage group;
    socklen_t length = group_address(&group);

    syscall(SYS_sendto, beacon.socket.fd, &beacon.note, sizeof(beacon.note), MSG_DONTWAIT, &group,
            length);
    vb_timer_start(&beacon.timer, beacon.interval);
    beacon.interval = VB_MIN(2 * beacon.interval, LAST_INTERVAL);
}

/* A stream that is cut off counts only if it is being dialled at that address already. */
static bool has_stream_to(const struct vb_note *note)
{
    vb_streams_each (stream) {
        if (stream->peer.identity == note->identity &&
            (vb_stream_is_connected(stream) ||
             vb_host_equals(&stream->peer.own_address, &note->address)))
            return true;
    }
    return false;
}

/* The proof covers the address, so repeating a beacon leads nobody anywhere new. */
static void answer_beacon(const struct vb_note *note)
{
    struct vb_ends ends = {.remote = note->address};
    struct vb_name name = {VB_SPACE_PROCESSES, note->seat};
    struct vb_handshake handshake;
    char why[VB_SENTENCE_MAX];
    struct vb_link *link;

    vb_handshake_start(&handshake, &vb_network.secret, false);
    if (vb_note_form(note) == VB_NOTE_IS_SOUND && note->kind == VB_NOTE_BEACON &&
        !has_stream_to(note) && vb_handshake_verify(&handshake, note) &&
        !vb_host_is_local(&note->address) && !vb_tcp_find(&ends, name))
        vb_tcp_dial(&ends, name, NULL, &link, why);
}

static void read_beacons(struct vb_descriptor *socket)
{
    for (unsigned turn = 0; turn < BEACONS_PER_TURN; turn++) {
        struct vb_note note;
        long length = syscall(SYS_recvfrom, socket->fd, &note, sizeof(note),
                              MSG_DONTWAIT | MSG_TRUNC, NULL, NULL);

        if (length < 0)
            return;
        if (length == sizeof(note))
            answer_beacon(&note);
    }
}

static int open_socket(void)
{
    struct group_req membership = {.gr_interface = vb_home()->interface_index};
    socklen_t length = group_address(&membership.gr_group);
    int family = membership.gr_group.ss_family;
    int fd = vb_fd_make(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));

    if (fd < 0)
        return errno;
    beacon.socket = (struct vb_descriptor){.fd = fd, .ready = read_beacons};

    bool joined = setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                  /* The RoCE wire shares its port in this way only. */
                  setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int)) == 0 &&
                  setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &membership.gr_interface,
                             sizeof(membership.gr_interface)) == 0 &&
                  bind(fd, (struct sockaddr *)&membership.gr_group, length) == 0 &&
                  setsockopt(fd, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP,
                             &membership, sizeof(membership)) == 0;
    int error = joined ? vb_descriptor_register(&beacon.socket, false) : errno;

    if (error)
        vb_fd_close(fd);
    return error;
}

static bool start_beacon(void)
{
    struct vb_handshake handshake;

    errno = open_socket();
    if (errno) {
        vb_explain("multicast will stay within this host, since UDP port %u of its group cannot be "
                   "used: %m",
                   vb_settings()->port);
        return false;
    }
    beacon.note = vb_note_introduce(VB_NOTE_BEACON, &vb_home()->address);
    vb_handshake_start(&handshake, &vb_network.secret, false);
    vb_handshake_sign(&handshake, &beacon.note);
    beacon.interval = FIRST_INTERVAL;
    beacon.timer.expire = send_beacon;
    send_beacon(&beacon.timer);
    return true;
}

void vb_links_seek_other_hosts(void)
{
    if (!vb_settings()->secret_file || vb_host_is_loopback(&vb_home()->address))
        return;
    vb_progress_lock();

    bool is_new = !beacon.socket.is_registered && start_beacon();

    vb_progress_unlock();
    if (!is_new)
        return;

    struct timespec pause = vb_timespec(TIME_TO_BE_HEARD);

    while (syscall(SYS_nanosleep, &pause, &pause) != 0 && errno == EINTR)
        continue;
    vb_links_spread_names();
}
