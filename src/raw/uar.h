/* User access regions (UARs): pages of doorbell registers, and the queues that are rung there. */
#pragma once

#include "adapter/context.h"
#include "base/table.h"

/* The send doorbells, which programs use by turns. */
#define VB_FIRST_DOORBELL 0x800
#define VB_DOORBELL_SIZE 0x100
#define VB_DOORBELL_COUNT 4

/* For the one that the queues of the verbs share. */
#define VB_DEVICE_UAR UINT32_MAX

/* All but `page` and `id` is under the progress lock. */
struct vb_uar {
    struct vb_object object; /* unused in the device's own */
    char *page;
    uint32_t id;
    uint32_t users;
    struct vb_node in_use;
    struct vb_table qps;
    struct vb_list cqs;
    /* A register shows only its last doorbell, so after any the records of all `qps` are read. */
    uint32_t unread;
    uint32_t cursor;
    bool has_armings; /* so the records of `cqs` are to be read */
    bool is_watched;  /* by userfaultfd */
    bool is_protected;
    uint64_t woken_at; /* by a store that has not been seen yet; otherwise 0 */
};

int vb_uar_create(struct ibv_context *context, struct vb_uar **uar);
int vb_uar_destroy(struct vb_uar *uar);

/* Adds a user, and starts the engine. Returns 0, ENOENT or ENOMEM. Holds no lock. */
int vb_uar_hold(struct ibv_context *context, uint32_t id, struct vb_uar **uar);

/* Does nothing for NULL. Holds no lock. */
void vb_uar_release(struct vb_uar *uar);

/* Those that have users. Holds the progress lock. */
extern struct vb_list vb_uars VB_HIDDEN;

static inline struct vb_uar *vb_uar_in_list(struct vb_node *node)
{
    return vb_container_of(node, struct vb_uar, in_use);
}

/* doorbells.c. Everything holds the progress lock. */

/* Has stores to the page noticed from now on, if the kernel allows that. */
void vb_doorbells_add(struct vb_uar *uar);

/* It has left vb_uars. */
void vb_doorbells_remove(struct vb_uar *uar);

/* Clears a register, and gives what it held: 0 if it has not been rung. */
uint64_t vb_doorbell_clear(struct vb_uar *uar, size_t offset);

VB_INLINE uint64_t vb_doorbell_peek(const struct vb_uar *uar, size_t offset)
{
    return vb_load_relaxed((_Atomic uint64_t *)(uar->page + offset));
}

VB_INLINE uint64_t vb_doorbell_take(struct vb_uar *uar, size_t offset)
{
    return vb_doorbell_peek(uar, offset) ? vb_doorbell_clear(uar, offset) : 0;
}

/* Has the next doorbell wake the service thread. Returns false if some will not. */
bool vb_doorbells_listen(void);
