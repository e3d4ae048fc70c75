/* The clients of <verbatim/peer_memory.h>, and which pins each has out. */
#pragma once

#include <pthread.h>
#include <verbatim/peer_memory.h>

#include "base/list.h"
#include "memory/aperture.h"

#define VB_MAX_PEER_CLIENTS 64

enum vb_client_state {
    VB_CLIENT_VACANT,
    VB_CLIENT_ACTIVE,
    VB_CLIENT_LEAVING,
};

struct verbatim_peer_client {
    char name[32];
    struct verbatim_peer_ops ops;
    void *context;
    /* Under the mutex of the clients. */
    enum vb_client_state state;
    uint32_t askers; /* threads that are in its `claim` */
    struct vb_list pins;
};

/* A range that a client holds in place, for a region or for a caller of verbatim_peer_pin(). */
struct vb_pin {
    struct verbatim_peer_range range;
    struct verbatim_peer_client *client;
    void *handle; /* the client's own */
    uintptr_t address;
    size_t length;
    uint32_t epoch;
    int dma_buf; /* the kernel dma-buf that its runs are in, or -1 */

    /* Under the mutex of the clients. */
    struct vb_node node;
    uint32_t visitors;

    /* Taken before the pages lock, and never held while the client is called. */
    pthread_mutex_t mutex;
    bool is_revoked;
    uint32_t key; /* of its region, or 0 */
    struct vb_aperture aperture;
};

/* False until a client has registered, so that other programs pay nothing. */
bool vb_clients_exist(void);

/*
 * Finds the client that claims the pin's range, and puts the pin on its list. False if none does.
 */
bool vb_clients_enlist(struct vb_pin *pin);

/* Waits for the pin's visitors. Afterwards its client may be gone. */
void vb_clients_delist(struct vb_pin *pin);

/* Calls `visit`, with no lock held, for each of the client's pins that has a byte in the range. */
void vb_client_visit(struct verbatim_peer_client *client, uintptr_t address, size_t length,
                     void (*visit)(struct vb_pin *pin, void *context), void *context);

/* Returns 0, or EINVAL having explained that the client is not registered. */
int vb_client_check(const struct verbatim_peer_client *client, const char *call);
