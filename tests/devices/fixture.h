/* Ends on a chosen device and port. The tests run with --devices 3 --ports 2. */
#pragma once

#include "support/support.h"

#define DEVICE_COUNT 3
#define PORT_COUNT 2

struct place {
    int device;
    uint8_t port;
};

/* It is kept: see process.h. */
struct ibv_context *open_device_at(int index);

struct ibv_port_attr query_port_at(struct ibv_context *context, uint8_t port);

/* The GID that is made from the port's address. */
union ibv_gid gid_at(struct ibv_context *context, uint8_t port);

/* As end_open(). The end keeps its context, if it has one. */
void open_at(struct end *end, struct place place);

/* As end_aim(), from the end's own port. */
void aim_from_port(struct end *end, const struct card *remote);

/* Opens both ends, and takes them to RTS. */
void connect_at(struct end *one, struct place here, struct end *other, struct place there);

/* Takes two open ends from any state to RTS. */
void reconnect(struct end *one, struct end *other);

/* The number in a file of a port's folder in /sys, such as "counters/port_xmit_data". */
uint64_t port_number_in(struct place place, const char *file);
