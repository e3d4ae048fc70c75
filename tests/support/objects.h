/*
 * Verbs objects on the first device. Each call fails the case instead of returning NULL, and what
 * it makes is kept (see process.h), so a case need not destroy it.
 */
#pragma once

#include <infiniband/verbs.h>

#include "support/check.h"

#define PORT 1
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

/* Whether the case's devices are Verbatim's. The tests also run on Soft-RoCE and on adapters. */
bool is_verbatim(void);
void require_verbatim(const char *because);
/* Verbatim must have the feature. On another device that lacks it, the case is skipped. */
void require_feature(bool present, const char *name);
/* Whether VERBATIM_ROUTE leaves the mapped route open. */
bool is_route_auto(void);

struct ibv_context *open_device(void);
struct ibv_device_attr query_device(struct ibv_context *context);
struct ibv_port_attr query_port(struct ibv_context *context);
/* One of this process's, from the port's hw_counters. */
uint64_t hw_counter(const char *name);
/* The GID to send from: RDMA_GID_INDEX, or else 1 on Ethernet and 0 on InfiniBand. */
uint8_t gid_index(struct ibv_context *context);
/* That of the host's address in fd00::/8, which tools/on_two_hosts.py gives it. */
uint8_t ipv6_gid_index(struct ibv_context *context);

struct ibv_pd *create_pd(struct ibv_context *context);
struct ibv_comp_channel *create_channel(struct ibv_context *context);
struct ibv_cq *create_cq(struct ibv_context *context, int size, struct ibv_comp_channel *channel);
struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init);
struct ibv_mr *register_memory(struct ibv_pd *pd, void *address, size_t length, unsigned access);

/* For objects that a case made with another call. */
struct ibv_pd *keep_pd(struct ibv_pd *pd);
struct ibv_cq *keep_cq(struct ibv_cq *cq);
struct ibv_qp *keep_qp(struct ibv_qp *qp);
struct ibv_mr *keep_mr(struct ibv_mr *mr);
struct ibv_ah *keep_ah(struct ibv_ah *ah);
struct ibv_srq *keep_srq(struct ibv_srq *srq);

/* Zeroed heap memory that starts on a page boundary. */
void *allocate_pages(size_t length);
/* Untouched anonymous memory. The case may unmap it. */
void *map_pages(size_t length, int protection);
size_t page_size(void);

enum ibv_qp_state qp_state(struct ibv_qp *qp);
/* For the states that need no attributes. */
void move_qp(struct ibv_qp *qp, enum ibv_qp_state state);
