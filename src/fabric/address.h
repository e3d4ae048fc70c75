/*
 * An endpoint's address is a sockaddr_in. The port is in a space of its own, apart from the
 * kernel's. A port that the provider picked comes with a nonce in the padding, so that a stale
 * address does not reach the port's next holder.
 */
#pragma once

#include <netinet/in.h>

#include "base/compiler.h"

/* The nonce above the port. As a source to match, 0 is anyone. */
typedef uint64_t vb_fi_name;

#define VB_FI_PORT_BITS 16
#define VB_FI_ADDRESS_TEXT_MAX 48

static inline uint16_t vb_fi_port(vb_fi_name name)
{
    return (uint16_t)name;
}

/* A name without a nonce stands for whoever has the port. */
static inline bool vb_fi_names_agree(vb_fi_name one, vb_fi_name other)
{
    return one == other || one == vb_fi_port(other) || other == vb_fi_port(one);
}

vb_fi_name vb_fi_name_of(const struct sockaddr_in *address);
struct sockaddr_in vb_fi_address_of(struct in_addr host, vb_fi_name name);

/* Copies a program's address, which may be misaligned. Returns whether it is one. */
bool vb_fi_address_read(const void *bytes, size_t size, struct sockaddr_in *address);

/* Copies what fits, and sets `size` to the whole size. Returns whether all of it did. */
bool vb_fi_address_write(const struct sockaddr_in *address, void *bytes, size_t *size);

/* Either may be NULL. `node` may also be what vb_fi_address_text() gives. */
bool vb_fi_address_resolve(const char *node, const char *service, bool numeric,
                           struct sockaddr_in *address);

const char *vb_fi_address_text(const struct sockaddr_in *address,
                               char text[VB_FI_ADDRESS_TEXT_MAX]);

bool vb_fi_is_this_host(struct in_addr host);
