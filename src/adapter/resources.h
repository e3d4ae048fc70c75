/*
 * What `rdma resource` shows of a process's objects. The records lie in its tables, where
 * census.h reads them. A reader may see one half written.
 */
#pragma once

#include "base/settings.h"
#include "memory/tables.h"
#include "packet/cm_address.h"

#define VB_RESOURCES_LISTED (1 << 17)
#define VB_AT_RESOURCES (VB_AT_COUNTERS - 11 * VB_MIB)

/* In place of a device's index, for an id that listens on the wildcard address. */
#define VB_EVERY_DEVICE VB_MAX_DEVICES

/* In the order of the kernel's summary. */
enum vb_resource_kind {
    VB_NO_RESOURCE,
    VB_RESOURCE_PD,
    VB_RESOURCE_CQ,
    VB_RESOURCE_QP,
    VB_RESOURCE_CM_ID,
    VB_RESOURCE_MR,
    VB_RESOURCE_CONTEXT,
    VB_RESOURCE_SRQ,
    VB_RESOURCE_KIND_COUNT,
};

/* How to find the completions that peers have left in a QP's lane. */
struct vb_lane_view {
    uint64_t marks;     /* as in struct vb_lane; 0 if it has no lane */
    uint32_t key;       /* of the queue memory that they lie in */
    uint32_t stats;     /* the index of those that count its receives */
    uint32_t dropped;   /* receives that went with no completion */
    uint8_t ring_order; /* the logarithm of its size */
    uint8_t has_srq;    /* its cursor then says how many entries have been read */
    uint8_t mark_shift;
};

struct vb_resource {
    uint8_t kind;
    uint8_t type;   /* of a QP, an SRQ or an id's QP, as the verbs number it */
    uint8_t state;  /* of a QP or an id, as the kernel numbers it */
    uint8_t port;   /* 0 if it has none yet */
    uint8_t device; /* its index, or VB_EVERY_DEVICE */
    uint32_t id;    /* never 0, and all but surely no other process's */
    /* The id of the context of a PD or a CQ, and otherwise that of the PD. 0 if there is none. */
    uint32_t parent;
    uint32_t users;
    union {
        uint32_t next_free;
        struct {
            uint32_t size;
            uint32_t page_key;
            uint64_t page; /* the address of its struct vb_cq_page */
        } cq;
        uint32_t srq_cq; /* the id of an XRC SRQ's CQ */
        struct {
            uint64_t iova;
            uint64_t length;
            uint32_t key;
        } mr;
        struct {
            uint32_t number;
            uint32_t peer_number;
            uint32_t send_psn;
            uint32_t receive_psn;
            uint32_t srq;        /* its id */
            uint32_t send_cq;    /* its id */
            uint32_t receive_cq; /* its id */
            struct vb_lane_view lane;
        } qp;
        struct {
            struct vb_cm_address local;
            struct vb_cm_address remote;
            uint32_t space;
            uint32_t qp_number;
        } cm;
    };
};

struct vb_resource_summary {
    /* By device and kind, with those that found the table full. */
    uint32_t counts[VB_EVERY_DEVICE + 1][VB_RESOURCE_KIND_COUNT];
    uint32_t end;        /* of the records that have ever been used */
    uint32_t first_free; /* its index plus 1 */
};

struct vb_resource_table {
    struct vb_resource_summary summary;
    struct vb_resource records[VB_RESOURCES_LISTED];
    pthread_mutex_t mutex; /* here, so that a child starts with it free */
};

_Static_assert(sizeof(struct vb_resource) == 80, "shared layout");
_Static_assert(sizeof(struct vb_resource_table) <= VB_AT_COUNTERS - VB_AT_RESOURCES, "it fits");

/* An object's place in the table. Starts zeroed, but for its device. */
struct vb_listing {
    struct vb_resource *record;
    enum vb_resource_kind kind;
    uint8_t device;    /* as in a record; it does not change while the object is listed */
    uint64_t identity; /* of the tables, which a fork or a stop of the core replaces */
};

/* For a user of the core. Lists an object if it is not yet, and gives its record or NULL. */
struct vb_resource *vb_resource_list(struct vb_listing *listing, enum vb_resource_kind kind);
void vb_resource_unlist(struct vb_listing *listing);

/* NULL if the object has no record. */
struct vb_resource *vb_resource_of(const struct vb_listing *listing);

/* 0 if the object has no record. */
uint32_t vb_resource_id(const struct vb_listing *listing);
