/*
 * The connection manager's messages, which are InfiniBand's under plainer names.
 *
 *     active                passive          either                the other
 *     REQUEST (REQ) -->                      DISCONNECT (DREQ) -->
 *                   <-- REPLY (REP)                            <-- DISCONNECT_REPLY (DREP)
 *                       or REJECT (REJ)
 *     READY (RTU)   -->
 *
 * A REQUEST, a REPLY and a DISCONNECT are sent again until they are answered. A RECEIPT (MRA)
 * answers a repeated REQUEST or REPLY that the program has yet to deal with.
 *
 * Looking up a datagram queue pair (SIDR) is a REQUEST and its answer, with no READY or RECEIPT.
 */
#pragma once

#include "packet/cm_address.h"

#define VB_CM_VERSION 2
#define VB_CM_PRIVATE_DATA_MAX 196

enum vb_cm_kind {
    VB_CM_REQUEST,
    VB_CM_REPLY,
    VB_CM_REJECT,
    VB_CM_READY,
    VB_CM_DISCONNECT,
    VB_CM_DISCONNECT_REPLY,
    VB_CM_RECEIPT,
    VB_CM_KIND_COUNT,
};

/* Finer than InfiniBand's reject reasons, so that the receiver can explain. */
enum vb_cm_cause {
    VB_CM_BY_PROGRAM,
    VB_CM_OVER_ECE,
    VB_CM_ID_DESTROYED,
    VB_CM_WITHDRAWN,
    VB_CM_NO_LISTENER,
    VB_CM_ONLY_BOUND,
    VB_CM_OTHER_ADDRESS,
    VB_CM_OTHER_QP_TYPE,
    VB_CM_NO_RESOURCES,
    VB_CM_NOT_UNDERSTOOD,
    VB_CM_OTHER_DEVICE,
    VB_CM_OTHER_PROCESS, /* another process of that host has the port too, at other addresses */
    VB_CM_BACKLOG_FULL,
    VB_CM_STALE,
    VB_CM_FAILED_CALL,
    VB_CM_OTHER_REASON, /* a MAD gave a number that none of the others has */
    VB_CM_CAUSE_COUNT,
};

/* Every version keeps this layout and the numbers of REQUEST and REJECT, so that it can refuse. */
struct vb_cm_header {
    uint8_t version;
    uint8_t kind;
    uint8_t cause;   /* of a REJECT */
    uint8_t subject; /* the kind that a RECEIPT or a REJECT is for */
    uint8_t unused[4];
    union ibv_gid destination; /* the IP address that it is sent to */
    uint64_t to;               /* 0 until the active side has heard from the passive */
    uint64_t from;
};

/* All from the sender's point of view. */
struct vb_cm_body {
    struct vb_cm_address source;
    struct vb_cm_address destination;
    union ibv_gid gid;
    uint64_t guid; /* of the device, in network order */
    uint32_t qp_number;
    uint32_t psn; /* the first that the sender expects */
    uint32_t flow_label;
    uint32_t ece_vendor;
    uint32_t ece_options;
    uint16_t lid;
    uint16_t port_space;
    uint8_t qp_type;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t flow_control;
    uint8_t retry_count;
    uint8_t rnr_retry_count;
    uint8_t srq;
    uint8_t mtu;
    uint8_t service_level;
    uint8_t traffic_class;
    uint8_t ack_timeout; /* that the path calls for */
    uint8_t unused[7];
    uint16_t reason; /* of a REJECT, as its MAD has it, or 0 for that of its cause */
    uint8_t private_data[VB_CM_PRIVATE_DATA_MAX];
};

_Static_assert(sizeof(struct vb_cm_address) == 24, "a new layout needs a new VB_CM_VERSION");
_Static_assert(sizeof(struct vb_cm_header) == 40, "every version has this layout");
_Static_assert(sizeof(struct vb_cm_body) == 312, "a new layout needs a new VB_CM_VERSION");

#define VB_CM_24_BITS 0xffffff
#define VB_CM_RETRY_MAX 7
#define VB_CM_SERVICE_LEVEL_MAX 15
#define VB_CM_FLOW_LABEL_MAX 0xfffff

/* A time is an exponent: it stands for 4.096 microseconds times two to that power. */
#define VB_CM_TIME_MAX 31
/* How long Linux waits for an answer, how long a RECEIPT asks for, and how often it sends again. */
#define VB_CM_RESPONSE_TIME 20
#define VB_CM_SERVICE_TIME 24
#define VB_CM_RESENDS 15

static inline bool vb_cm_has_body(enum vb_cm_kind kind)
{
    return kind == VB_CM_REQUEST || kind == VB_CM_REPLY || kind == VB_CM_REJECT;
}

/* The room for private data in InfiniBand's messages. An event shows all of it, zero-padded. */
static inline uint8_t vb_cm_private_data_size(enum vb_cm_kind kind, enum ibv_qp_type qp_type)
{
    if (qp_type == IBV_QPT_UD)
        return kind == VB_CM_REQUEST ? 180 : 136;
    return kind == VB_CM_REQUEST ? 56 : kind == VB_CM_REPLY ? VB_CM_PRIVATE_DATA_MAX : 148;
}
