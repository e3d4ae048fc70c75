/* An adapter on the other host, which a case plays by hand, one packet at a time. */
#pragma once

#include "packet/icrc.h"
#include "support/support.h"

#define MOCK_QP 0x11
#define MOCK_ADDRESS 0x700000000000
#define MOCK_RKEY 0x1234
/* Both are so high that most cases see them wrap. */
#define MOCK_PSN 0xfffffe
#define DEVICE_PSN 0xfffffd
#define MTU 1024

/* A packet as bytes, which a case may spoil. */
struct encoding {
    struct vb_envelope envelope;
    uint32_t size;
    uint8_t bytes[2 * VB_LONGEST_TRANSPORT];
};

/* Call it before the device is opened. */
void open_mock(int family);
int mock_socket(void);

/* Opens the end and connects it to MOCK_QP. It opens the mock too, if that is still to do. */
void connect_to_mock(struct end *end);

/* The PSNs of the mock's own requests and of the device's, counted from the first. */
uint32_t mock_psn(uint32_t index);
uint32_t device_psn(uint32_t index);

/* From the mock to the end that it is connected to. */
struct vb_packet packet_of(uint8_t opcode, uint32_t psn);
struct vb_envelope mock_envelope(void);

struct encoding *encode(const struct vb_packet *packet);
/* Makes the ICRC right again. */
void seal(struct encoding *encoding);
void send_encoding(const struct encoding *encoding);
void send_packet(struct vb_packet packet);

/* Acknowledges the device's PSNs up to that index, or refuses that one. */
void send_reply(uint32_t index, uint8_t syndrome);

/* The next packet, which must be sound. Its payload lasts until the next call. */
#define expect_packet(opcode, psn) TRACED(await_packet(opcode, psn))
#define expect_reply(index, syndrome) TRACED(await_reply(index, syndrome))
#define expect_no_packet() check(!is_readable(mock_socket(), WATCH_MS))

struct vb_packet next_packet(void);
struct vb_packet await_packet(uint8_t opcode, uint32_t psn);
struct vb_packet await_reply(uint32_t index, uint8_t syndrome);
