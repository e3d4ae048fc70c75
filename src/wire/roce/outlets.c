/*
 * The sockets that packets leave by. A receiver's kernel merges packets with the same ports (GRO),
 * and steers the bundle by its first. So each seat of the receiver gets a source port of its own.
 */
#include <errno.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "link/descriptors.h"
#include "packet/mad.h"
#include "wire/numbers.h"
#include "wire/roce/internal.h"
#include "wire/roce/sockets.h"

#define ERRORS_PER_TURN 32

struct outlet {
    struct vb_descriptor socket;
    uint16_t port;
};

struct trouble {
    struct vb_host host;
    uint64_t when;
    int error;
};

static struct {
    int spare;
    struct outlet by_seat[VB_SEATS];
    struct trouble troubles[16];
} outlets;

static void forget_outlets(void)
{
    vb_disown(outlets);
}

static struct trouble *trouble_with(const struct vb_host *host)
{
    return &outlets.troubles[host->ip[sizeof(host->ip) - 1] % VB_COUNT(outlets.troubles)];
}

void vb_outlets_note_trouble(const struct vb_host *host, int error)
{
    *trouble_with(host) = (struct trouble){*host, vb_now(), error};
}

void vb_outlets_describe_trouble(const struct vb_host *host, uint64_t since,
                                 char why[VB_SENTENCE_MAX])
{
    const struct trouble *trouble = trouble_with(host);

    if (trouble->when < since || !vb_host_equals(&trouble->host, host))
        return;
    errno = trouble->error;
    if (trouble->error == ECONNREFUSED)
        vb_append(why, VB_SENTENCE_MAX, ", and that host " VB_PORT_IS_SHUT);
    else if (trouble->error == EMSGSIZE)
        vb_append(why, VB_SENTENCE_MAX, ", and path_mtu is too large for a link on the way");
    else
        vb_append(why, VB_SENTENCE_MAX, ", and packets to it fail: %m");
}

static void read_errors(struct vb_descriptor *socket)
{
    struct vb_host host;
    int error;

    for (unsigned turn = 0;
         turn < ERRORS_PER_TURN && (error = vb_udp_take_error(socket->fd, &host)); turn++) {
        vb_outlets_note_trouble(&host, error);
        if (error == ECONNREFUSED)
            vb_roce_manager->lose_host(&host);
    }
}

static VB_COLD bool make(struct outlet *outlet)
{
    outlet->socket = (struct vb_descriptor){vb_udp_open(NULL, 0, 0), .ready = read_errors};
    if (outlet->socket.fd < 0)
        return false;
    outlet->port = vb_udp_make_outlet(outlet->socket.fd);
    if (vb_descriptor_register(&outlet->socket, false) != 0)
        vb_fd_close(outlet->socket.fd);
    return outlet->socket.is_registered;
}

/* As the receiver's filter finds it. */
static uint32_t seat_for(const struct vb_packet *packet)
{
    if (packet->target_qp == VB_MANAGEMENT_QP && packet->length == VB_MAD_SIZE)
        return vb_mad_addressee(packet->payload) >> VB_SEAT_SHIFT;
    return vb_block_of(packet->target_qp) % VB_SEATS;
}

struct vb_outlet vb_outlet_for(const struct vb_packet *packet)
{
    struct outlet *outlet = &outlets.by_seat[seat_for(packet)];

    if (vb_likely(outlet->socket.is_registered) || make(outlet))
        return (struct vb_outlet){outlet->socket.fd, outlet->port};
    return (struct vb_outlet){outlets.spare, VB_ROCE_PORT};
}

void vb_outlets_open(int spare)
{
    vb_on_fork(forget_outlets);
    outlets.spare = spare;
}

void vb_outlets_close(void)
{
    for (struct outlet *outlet = outlets.by_seat; outlet < outlets.by_seat + VB_SEATS; outlet++) {
        if (outlet->socket.is_registered)
            vb_descriptor_close(&outlet->socket);
    }
}
