/* Every kind of memory that is not the program's own, as a region behind one interface. */
#pragma once

#include <unistd.h>
#include <verbatim/accelerator.h>

#include "mock_client.h"
#include "support/support.h"

/* A region starts this far into its memory, so the end of a run is at BOUNDARY. */
#define SKEW 40
#define BOUNDARY (64 * KIB - SKEW)
#define MEMORY_SIZE (192 * KIB)

struct memory {
    struct ibv_mr *mr;
    uint64_t iova;
    /* One of these holds the bytes. */
    uint8_t *device;
    struct mock_client *client;
    struct ibv_dm *dm;
    struct dma_buf dma_buf;
};

struct memory_kind {
    const char *name;
    struct memory (*make)(struct ibv_pd *pd);
    bool is_bracketed;
    bool is_never_mapped; /* by peers */
};

/* Rows for CASE_FOR_EACH, besides the scattered memory below. */
extern const struct memory_kind memory_kinds[8];
extern const struct memory_kind kernel_memory_kinds[2];

struct memory make_scattered_memory(struct ibv_pd *pd);
struct memory make_mock_exported(struct ibv_pd *pd);
struct memory make_client_memory(struct ibv_pd *pd);
struct memory make_clients_dma_buf(struct ibv_pd *pd);

/* The whole region, by its device's own means. */
void memory_store(const struct memory *memory, const void *bytes);
void memory_load(const struct memory *memory, void *bytes);

/*
 * Makes the region the end's buffer, which the CPU must then leave alone, and puts it on the card.
 */
void end_use_memory(struct end *end, const struct memory *memory);

/* A kept allocation of the accelerator's. */
uint8_t *allocate_on_device(size_t size, unsigned flags);

/* Whether the kernel lets this process copy the descriptors of another. */
bool may_borrow_from(pid_t pid);

/* Without touching it. */
bool cpu_can_read(const void *address);
bool cpu_can_write(const void *address);
