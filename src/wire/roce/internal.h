/* What the files of this folder share. Everything holds the progress lock. */
#pragma once

#include "packet/icrc.h"
#include "wire/roce/roce.h"

/* service.c */

extern vb_crc32 *vb_roce_crc32 VB_HIDDEN;
extern const struct vb_roce_manager *vb_roce_manager VB_HIDDEN;

/* A packet of a connection, with its envelope and its target. */
struct vb_packet vb_roce_blank(const struct vb_qpc *qpc, uint8_t service);

/* inbox.c */

/* Returns false if there is no memory. */
bool vb_roce_inbox_open(void);
void vb_roce_inbox_close(void);

enum vb_door {
    VB_OWN_DOOR,
    VB_COMMON_DOOR, /* the socket that all processes read */
};

/* Acts on up to `most` datagrams, and gives how many there were. Holds no other lock. */
unsigned vb_roce_inbox_read(int fd, enum vb_door door, unsigned most);

/* outbox.c */

/* Returns false if there is no memory. */
bool vb_roce_outbox_open(void);
void vb_roce_outbox_close(void);

/* How many times all its packets have left. */
uint32_t vb_roce_emptyings(void);

/* Where the payload of the next packet will be, so that it can be put there. NULL without room. */
void *vb_roce_room(uint8_t opcode);

/* How long to wait when there is none. */
#define VB_ROOM_PATIENCE (100 * VB_MICROSECOND)

/* outlets.c */

/* A socket that packets leave by. */
struct vb_outlet {
    int fd;
    uint16_t port;
};

struct vb_outlet vb_outlet_for(const struct vb_packet *packet);

/* `spare` stands in for an outlet that cannot be made. */
void vb_outlets_open(int spare);

/* Each is made anew when it is next needed. */
void vb_outlets_close(void);

/* Remembers why packets do not reach a host. */
void vb_outlets_note_trouble(const struct vb_host *host, int error);

/* Adds that to a clause, if it was since then. */
void vb_outlets_describe_trouble(const struct vb_host *host, uint64_t since,
                                 char why[VB_SENTENCE_MAX]);

/* datagram.c. Holds no other lock. */
void vb_roce_take_datagram(const struct vb_packet *packet);

/* groups.c */
void vb_roce_groups_close(void);
