/*
 * What two rsockets say to each other. It is not rdma-core's protocol. Numbers are big-endian.
 *
 * Each end of a stream has a ring, which its peer fills in order by RDMA WRITEs with immediate. A
 * sender needs a window (room in that ring) and a credit (a posted receive). The receiver gives
 * each back once it owes a quarter of the whole. So at most four such updates of each kind can be
 * on their way, and they and the end of the stream use receives that are kept for them.
 */
#pragma once

#include <linux/types.h>
#include <netinet/in.h>
#include <stdint.h>

#define VB_RS_MAGIC "VBRS"
#define VB_RS_VERSION 1

#define VB_RS_MIN_BUFFER (UINT32_C(1) << 12)
#define VB_RS_MAX_BUFFER (UINT32_C(1) << 28)
#define VB_RS_MIN_QUEUE 16
#define VB_RS_MAX_QUEUE 4096
#define VB_RS_MAX_MAPPINGS 4096

#define VB_RS_UPDATES 4
#define VB_RS_KEPT_RECEIVES (2 * VB_RS_UPDATES + 1)

/* The private data of every request, reply and rejection. Only streams fill in more than a name. */
struct vb_rs_hello {
    char magic[4];
    __be32 version;
    __be64 ring;
    __be32 ring_size;
    __be32 rkey;
    __be32 credits;
    __be32 mappings;
};

/* The top bits of an immediate. The others are a count. */
enum vb_rs_message {
    VB_RS_DATA,    /* a WRITE of that many bytes to the ring; it takes a credit */
    VB_RS_MAPPING, /* a SEND of the mapping with that index; it takes a credit */
    VB_RS_WINDOW,  /* that many bytes have been read */
    VB_RS_CREDITS, /* that many receives have been posted again */
    VB_RS_END,     /* no data or mapping follows */
};

#define VB_RS_COUNT_BITS 29

/* Where riowrite may write. A length of 0 withdraws it. */
struct vb_rs_mapping {
    __be64 offset;
    __be64 length;
    __be64 address;
    __be32 rkey;
    __be32 unused;
};

/* It leads each datagram, and names the sender. An IPv4 address is mapped. */
struct vb_rs_header {
    __be16 version;
    __be16 port;
    struct in6_addr address;
};

_Static_assert(sizeof(struct vb_rs_hello) == 32, "the protocol's version must change");
_Static_assert(sizeof(struct vb_rs_mapping) == 32, "the protocol's version must change");
_Static_assert(sizeof(struct vb_rs_header) == 20, "the protocol's version must change");
