/* Personalities: what differs between the kinds of adapter that --device names. */
#pragma once

#include <infiniband/verbs.h>

#include "base/compiler.h"

/* Those that differ between adapters. adapter/limits.h has the others, and bounds these. */
struct vb_limits {
    uint32_t qp_wr; /* that ibv_query_device reports */
    uint32_t sge;
    uint32_t srq_wr;
    uint32_t srq_sge;
    uint32_t message;
    uint32_t multicast_qps;
    uint64_t window; /* its length */
    /* Of each object on a device. 0 leaves the limit as adapter/limits.h has it. */
    uint32_t qps;
    uint32_t cqs;
    uint32_t cqes;
    uint32_t regions;
    uint32_t pds;
    uint32_t address_handles;
};

/* For the refusals on which providers disagree. */
struct vb_errnos {
    int oversized_request; /* too many SGEs, or too much inline data */
    int receive_past_srq;  /* ibv_post_recv on a queue pair that has an SRQ */
    int unknown_cq_flags;
};

/* The vendor_err of a failed completion, by its status. */
struct vb_syndromes {
    uint8_t of_request[IBV_WC_GENERAL_ERR + 1];
    uint8_t of_receive[IBV_WC_GENERAL_ERR + 1];
};

#define VB_NO_PCI_VENDOR 0x7662

struct vb_personality {
    uint32_t vendor_id;
    uint16_t pci_vendor; /* by which UCX chooses its transports */
    uint32_t part_id;
    const char *part_prefix; /* in front of the part's number, in hca_type */
    struct vb_limits limits;
    struct vb_errnos errnos;
    struct vb_syndromes syndromes;
    const char *const *missing_calls; /* that would make an object; NULL, or ends with NULL */

    bool has_tag_matching;

    /* The link layer is Ethernet, which has no LIDs and gives every packet a GRH. */
    bool is_roce;
    bool has_roce_v1;           /* so each address has a GID for v1 and then one for v2 */
    bool mtu_follows_interface; /* unless --mtu says otherwise */
    /* It has the mlx5dv calls and the MLX5_* variables, and counts its kinds of CQE. */
    bool has_direct_verbs;
    bool allows_empty_srq;      /* a max_wr of 0 is rounded up */
    bool allows_empty_regions;  /* if their address is inside a page, as Linux needs */
    bool numbers_every_srq;     /* and not only those for XRC */
    bool allows_undeclared_ops; /* ibv_wr_* operations that send_ops_flags did not name */
    bool sizes_queues_in_bytes; /* see qp/caps.c */
    bool keeps_spare_srq_slot;  /* so max_wr and max_sge are one less than a power of two */
    bool lacks_srq_resizing;
    bool lacks_sqd;
    bool rounds_read_depths;     /* up to a power of two, and a max_rd_atomic of 0 to 1 */
    bool keeps_read_limit;       /* even towards a RoCE peer that has a higher one */
    bool takes_early_posts;      /* it drops a send before RTS, and keeps a receive in RESET */
    bool takes_foreign_opcodes;  /* one that the QP's type lacks is posted, and then fails */
    bool fails_long_datagrams;   /* where others send nothing and report success */
    bool checks_binds_early;     /* ibv_bind_mw refuses zero-based windows and regions itself */
    bool omits_invalidation_nak; /* for a SEND whose key cannot be invalidated */
    bool omits_failed_opcode;    /* from a completion */

    /* It has the efadv calls. Its transports are SRD and UD, and its queues as qp/caps.c says. */
    bool has_srd;
    bool has_only_gids;       /* one for each port, on a link layer that has no name */
    bool has_short_numbers;   /* see wire/numbers.h */
    bool numbers_addresses;   /* see adapter/address_numbers.h */
    bool has_plain_requests;  /* each is signalled, none is fenced or solicited, none goes to ERR */
    bool lacks_extensions;    /* atomics, flushes, paging on demand, timestamps and the like */
    bool vouches_for_opcodes; /* of failed completions too, so the checker leaves them */
    bool writes_in_any_order; /* as if every region had IBV_ACCESS_RELAXED_ORDERING */
};

/* All of a process's devices have the same one. */
const struct vb_personality *vb_personality(void);
