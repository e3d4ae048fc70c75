/* The parser of a stream. It can stop and go on at any byte, does no I/O and never allocates. */
#pragma once

#include <sys/uio.h>

#include "link/tcp/cipher.h"

/* A frame, or a part of a divisible one. */
struct vb_item {
    struct vb_prefix prefix;
    uint64_t header[VB_HEADER_SIZE / sizeof(uint64_t)];
    struct vb_part part;
};

/* Starts zeroed, but for `cipher`. */
struct vb_inbox {
    struct vb_cipher cipher;
    uint64_t received;
    /* A byte's place in the buffer and its place in the stream are aligned alike. */
    uint32_t start;
    uint32_t end;
    uint32_t opened;   /* how many bytes from `start` on are of a record that has been opened */
    bool is_in_parts;  /* `item` is a divisible frame, and `item.part.offset` of it is behind us */
    bool expects_bulk; /* the last frame was divisible */
    struct vb_item item;
    _Alignas(16) char buffer[VB_RECORD_MAX + VB_WIRE_ALIGNMENT];
};

/* Where the next bytes go, once vb_inbox_peek() has asked for more. */
struct iovec vb_inbox_space(struct vb_inbox *inbox);

/* Says how many bytes went into that space. */
void vb_inbox_fill(struct vb_inbox *inbox, size_t length);

enum vb_parsed {
    VB_PARSED_ITEM, /* `inbox->item` is there until vb_inbox_pop() */
    VB_PARSED_TOO_LITTLE,
    VB_PARSED_GARBAGE,
    VB_PARSED_FORGERY,
};

enum vb_parsed vb_inbox_peek(struct vb_inbox *inbox);
void vb_inbox_pop(struct vb_inbox *inbox);

/*
 * After VB_PARSED_TOO_LITTLE: how many of the next bytes are payload that may go straight to its
 * place. The last VB_TAIL bytes of a frame never may, and always come as one part.
 */
uint32_t vb_inbox_bypassable(const struct vb_inbox *inbox);

/* Where the bytes go that follow all the bypassable ones. */
struct iovec vb_inbox_space_beyond(struct vb_inbox *inbox);

/* Says that `length` bytes came, counting those that bypassed the inbox and those beyond. */
void vb_inbox_bypass(struct vb_inbox *inbox, size_t length);
