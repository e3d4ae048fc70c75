/*
 * The RoCE wire: RoCE v2 on ordinary UDP sockets, to the hosts that --peers lists. All of it runs
 * under the progress lock, and so does everything here unless it says otherwise.
 */
#pragma once

#include "packet/packet.h"
#include "wire/wire.h"

/* For RC and UC. */
extern const struct vb_wire vb_roce_wire VB_HIDDEN;

/*
 * Under --wire roce, takes a seat at the UDP port. It comes after vb_progress_start(), and before
 * any QP number is taken. Returns 0 or an error that it has explained. Holds no lock.
 */
int vb_roce_start(void);

/* Messages for a communication id come to the seat that is in its highest bits. */
#define VB_SEAT_SHIFT 25
uint32_t vb_roce_seat(void);

/* Adds a packet to those that leave together. False if there is no room, and it is lost. */
bool vb_roce_send(const struct vb_packet *packet);
void vb_roce_flush(void);

/* The same, with every ACK that is owed. */
void vb_roce_settle(void);

/* For an observer: sends, or acts on, a packet that it has taken. The latter holds no other lock.
 */
bool vb_roce_pass_out(const struct vb_packet *packet);
void vb_roce_pass_in(const struct vb_packet *packet);

/* Checks the bytes of a packet, and acts on it. Holds no other lock. */
void vb_roce_take(const struct vb_envelope *envelope, const uint8_t *bytes, uint32_t size);

/* The connection manager, which has QP 1. Its functions hold no other lock. */
struct vb_roce_manager {
    /*
     * Any process may get a packet that names no seat. This passes one on, unread, if it is a
     * request for another's port, and returns whether it was.
     */
    bool (*relay)(const struct vb_envelope *envelope, const uint8_t *bytes, uint32_t size);
    void (*take)(const struct vb_packet *packet);
    /* A host has answered that nothing has its UDP port. */
    void (*lose_host)(const struct vb_host *host);
    /* The process is about to exit. */
    void (*depart)(void);
};

/* From a constructor. */
void vb_roce_set_manager(const struct vb_roce_manager *manager);

/* Completes "10.0.0.2 ...". */
#define VB_PORT_IS_SHUT "says that nothing has its UDP port 4791"

/* Whether a datagram for a listed host or a group is fit to be sent. Holds only the QPC's lock. */
bool vb_roce_takes_datagram(const struct vb_requester *requester, const struct vb_wqe *wqe);

/* Sends the datagram at `sent`, and leaves it there. Holds the QPC's lock too. */
enum vb_step vb_roce_send_datagram(struct vb_requester *requester, const struct vb_wqe *wqe);

/* Completes it. Holds the QPC's lock too. */
enum vb_step vb_roce_finish_datagram(struct vb_requester *requester, const struct vb_wqe *wqe);

/* Has a group's packets come from a port's interface. Returns 0 or an error that it has explained.
 */
int vb_roce_join_group(const struct vb_port *port, const union ibv_gid *gid);

/* Leaves those in which this process no longer has a member. */
void vb_roce_leave_empty_groups(void);
