/*
 * An endpoint's address, which programs see as a sockaddr_in or a sockaddr_in6. The port is in a
 * space of its own, apart from the kernel's. A port that the provider picked comes with a nonce, in
 * the padding or the flow label, so that a stale address does not reach the port's next holder.
 */
#pragma once

#include "link/host.h"

#define VB_FI_ADDRESS_TEXT_MAX 80

/* A zeroed one is no address. As a source to match, that is anyone. */
struct vb_fi_address {
    struct vb_host host;
    uint32_t nonce;
    uint16_t port;
    uint8_t family; /* of the form that the program sees */
    bool is_here;   /* on this host, which may have many addresses */
};

/* An address without a nonce stands for whoever has the port on that host. */
static inline bool vb_fi_addresses_agree(const struct vb_fi_address *one,
                                         const struct vb_fi_address *other)
{
    if (one->port != other->port)
        return false;
    if (one->nonce && other->nonce)
        return one->nonce == other->nonce;
    if (one->is_here || other->is_here)
        return one->is_here == other->is_here;
    return vb_host_equals(&one->host, &other->host);
}

/* With no nonce, and the shorter form if it can have that. */
struct vb_fi_address vb_fi_address_at(const struct vb_host *host, uint16_t port);

/* Returns false, and changes nothing, if the host cannot be written in that family. */
bool vb_fi_address_convert(struct vb_fi_address *address, int family);

/* Of the program's form. 0 for other families. */
size_t vb_fi_address_size(int family);

/* Copies a program's address, which may be misaligned. Returns whether it is one. */
bool vb_fi_address_read(const void *bytes, size_t size, struct vb_fi_address *address);

/* Copies what fits, and sets `size` to the whole size. Returns whether all of it did. */
bool vb_fi_address_write(const struct vb_fi_address *address, void *bytes, size_t *size);

/*
 * Either name may be NULL, and `node` may also be what vb_fi_address_text() gives. The result has
 * the `preferred` family if that is possible.
 */
bool vb_fi_address_resolve(const char *node, const char *service, bool numeric, int preferred,
                           struct vb_fi_address *address);

/*
 * The node `steps` after another: the next IP address, or the next number at the end of a name.
 * Returns false if there is none, or it does not fit.
 */
bool vb_fi_node_after(const char *node, uint32_t steps, char *later, size_t size);

const char *vb_fi_address_text(const struct vb_fi_address *address,
                               char text[VB_FI_ADDRESS_TEXT_MAX]);

/* An address as text, in a buffer that lasts to the end of the caller's block. */
#define vb_fi_spell(address) vb_fi_address_text(address, (char[VB_FI_ADDRESS_TEXT_MAX]){0})
