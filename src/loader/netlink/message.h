/* Reading netlink requests, and writing their replies. */
#pragma once

#include <linux/netlink.h>

#include "base/compiler.h"

/* Messages, one after another. Starts zeroed. */
struct vb_replies {
    char *bytes;
    size_t length;
    size_t capacity;
    bool is_cut_short; /* for lack of memory */
};

/* A request, and where its replies go. */
struct vb_exchange {
    struct nlmsghdr header;
    const char *attributes;
    size_t attributes_length;
    uint32_t port_id; /* of the socket */
    struct vb_replies *replies;
};

static inline bool vb_is_dump(const struct vb_exchange *exchange)
{
    return (exchange->header.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
}

/* Takes the structure that comes before a request's attributes. What it lacks of that is 0. */
void vb_request_take_fixed(struct vb_exchange *exchange, void *fixed, size_t size);

/* Gives an attribute's bytes and their number, or NULL. */
const char *vb_request_find(const struct vb_exchange *exchange, uint16_t type, size_t *size);

/* Returns false unless the request has that attribute, with 32 bits in it. */
bool vb_request_u32(const struct vb_exchange *exchange, uint16_t type, uint32_t *value);

/* Begins a reply of the request's type. Gives what vb_reply_end() takes. */
size_t vb_reply_begin(struct vb_exchange *exchange);

/* Begins a reply of any type, with the structure that comes before its attributes. */
size_t vb_reply_begin_with(struct vb_exchange *exchange, uint16_t type, const void *fixed,
                           size_t size);

void vb_reply_end(struct vb_exchange *exchange, size_t start);

/* Ends the exchange as the kernel would: with the end of the dump, an error, an ACK or nothing. */
void vb_reply_conclude(struct vb_exchange *exchange, int error);

/* Begins an attribute that holds others. Gives what vb_nest_end() takes. */
size_t vb_nest_begin(struct vb_exchange *exchange, uint16_t type);
void vb_nest_end(struct vb_exchange *exchange, size_t start);

void vb_put(struct vb_exchange *exchange, uint16_t type, const void *value, size_t size);
void vb_put_u8(struct vb_exchange *exchange, uint16_t type, uint8_t value);
void vb_put_u32(struct vb_exchange *exchange, uint16_t type, uint32_t value);
void vb_put_u64(struct vb_exchange *exchange, uint16_t type, uint64_t value);
void vb_put_text(struct vb_exchange *exchange, uint16_t type, const char *text);
