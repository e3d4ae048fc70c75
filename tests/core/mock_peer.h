/* A peer made by hand, which dials this process's own device and may say anything. */
#pragma once

#include "link/ring.h"
#include "memory/remote.h"
#include "wire/frame/frames.h"

/* The first message on a link. */
struct hello {
    uint32_t magic;
    uint32_t version;
    struct vb_place ring;
    uint32_t index;
    uint32_t reserved;
};

struct mock {
    int socket;
    int arena;
    char *memory;
    struct hello hello; /* a right one, until the case changes it */
    struct vb_producer out;
    struct vb_consumer in;
    struct vb_signals *device_signals;
    uint32_t index_at_device;
};

/* Makes an arena that is not sealed yet, dials the holder of a QP, and takes its hello. */
void mock_dial(struct mock *mock, uint32_t qp_number);
void mock_seal(const struct mock *mock);
/* Sends `length` bytes, of the hello and then of zeros, with a descriptor unless it is -1. */
void mock_greet(const struct mock *mock, size_t length, int descriptor);
/* All three, done right. Returns once the device has accepted. */
void mock_connect(struct mock *mock, uint32_t qp_number);
void mock_close(struct mock *mock);

/* Tells the device to look at the ring. */
void mock_signal(const struct mock *mock);
/* The payload is `length` bytes of 0xee. Replies are dropped while there is no room for it. */
void mock_send(struct mock *mock, const struct vb_frame *frame, uint32_t length);
struct vb_frame mock_receive(struct mock *mock);
void mock_expect_hang_up(const struct mock *mock);

/* Stays in a guard that holds one of the device's keys, as a peer that has stopped there. */
void mock_hold_key(const struct mock *mock, uint32_t key);
