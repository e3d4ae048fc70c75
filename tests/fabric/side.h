/*
 * Two endpoints, each with a domain of its own: in two processes, or in one thread. Blocks marked
 * `at (side)` run where that side is, so those of different sides may run at the same time.
 */
#pragma once

#include <netinet/in.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/abi.h"
#include "support/case.h"
#include "support/explanation.h"
#include "support/hosts.h"
#include "support/pattern.h"
#include "support/process.h"

#define ALL_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SOURCE | FI_DIRECTED_RECV)
#define CONTEXT(number) ((void *)(uintptr_t)(number))

union address {
    struct sockaddr_in four;
    struct sockaddr_in6 six;
};

struct side {
    /* A case may change these before it opens the side. */
    enum fi_ep_type type;
    uint64_t caps;
    uint32_t addr_format;
    const char *node; /* these two name its own address */
    const char *service;
    int mr_mode;
    uint64_t order;
    enum fi_threading threading;
    enum fi_av_type av_type;
    enum fi_cq_format format;
    enum fi_wait_obj wait;
    uint64_t cq_flags;
    enum fi_cq_wait_cond condition;
    bool has_no_sent_counter;
    uint64_t remote_counted; /* what `remote` counts */

    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *tx;
    struct fid_cq *rx;
    struct fid_cntr *sent; /* also reads and writes */
    struct fid_cntr *received;
    struct fid_cntr *remote;
    struct fid_ep *ep;
    union address address;
    fi_addr_t peer;
};

extern struct side *const sender;
extern struct side *const receiver;

/* How the provider is reached: through libfabric, unless a program changes them. */
extern __typeof__(fi_getinfo) *get_info;
extern __typeof__(fi_fabric) *open_fabric;

#define at(side) for (bool once_ = is_here(side); once_; once_ = false)
bool is_here(const struct side *side);

/* "verbatim", unless TEST_PROVIDER names another. */
const char *provider_name(void);

struct side default_side(void);
struct fi_info *hints_for(const struct side *side);
void open_side(struct side *side);
fi_addr_t insert_address(struct side *side, const union address *address);

/* Opens both, and gives each the other's address. Nothing has been sent yet. */
void open_sides(void);

/* The same, and then exchanges enough messages that both directions have settled on their route. */
void connect_sides(void);
void warm_up(struct side *side, fi_addr_t peer);
void be_warmed_up(struct side *side);

/* Returns when both sides have got here. */
void step(void);

/* Gives the other side a value that `owner` has. */
void share(const struct side *owner, void *value, size_t size);

/* Closed when the process finishes, or by dispose(). */
void keep_fid(struct fid *fid);
struct fi_info *keep_info(struct fi_info *info);

/* Page-aligned and zeroed, or with a pattern. Freed when the process finishes. */
char *new_buffer(size_t size);
char *new_pattern(size_t size, uint64_t seed);

/* Repeats a post while it gives -FI_EAGAIN, and checks that it then succeeds. */
#define POST(call)                                                                                 \
    do {                                                                                           \
        ssize_t posted_;                                                                           \
        wait_until((posted_ = (call)) != -FI_EAGAIN);                                              \
        check_equal(posted_, 0);                                                                   \
    } while (0)

/* Each waits for the next entry, and checks its kind and context. */
#define completion(cq, context) TRACED(await_completion(cq, CONTEXT(context), NULL))
#define failure(cq, context, error) TRACED(await_failure(cq, CONTEXT(context), error))
struct fi_cq_tagged_entry await_completion(struct fid_cq *cq, void *context, fi_addr_t *source);
struct fi_cq_err_entry await_failure(struct fid_cq *cq, void *context, int error);

/* With any context. */
struct fi_cq_tagged_entry next_completion(struct fid_cq *cq, fi_addr_t *source);

/* As expect_explanation(), which would ask the verbs device whether it explains. */
#define expect_line(...) wait_until(count_explanations(__VA_ARGS__) > 0)

/* Polls for a moment, and checks that nothing comes. */
#define expect_empty(cq) TRACED(watch_empty(cq))
void watch_empty(struct fid_cq *cq);

/* Cuts a buffer into `count` pieces of uneven lengths. */
void split(char *buffer, size_t length, struct iovec *iov, size_t count, uint64_t seed);
