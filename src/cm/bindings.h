/*
 * The addresses and ports that the processes of a host are bound to, and which of them clash.
 *
 * No kernel keeps the list, so each process marks its bindings with read locks on single bytes of
 * its network namespace's file in /proc. Any user can see those, also while their process is
 * stopped, and they go with it. Where they cannot be had, no mark is set and none is seen.
 *
 * Every function here holds the progress lock.
 */
#pragma once

#include <rdma/rdma_cma.h>

#include "packet/cm_address.h"

struct vb_cm_binding {
    enum rdma_port_space space;
    struct vb_cm_address address;
    bool is_reusable;    /* RDMA_OPTION_ID_REUSEADDR, until it listens */
    bool has_one_family; /* RDMA_OPTION_ID_AFONLY */
};

/* For two bindings of one port: 0 if they fit, or else EADDRNOTAVAIL or EADDRINUSE as in Linux. */
int vb_cm_clash(const struct vb_cm_binding *one, const struct vb_cm_binding *other);

/* Equal bindings have one mark. None is 0. */
uint64_t vb_cm_mark_of(const struct vb_cm_binding *binding);
void vb_cm_mark_set(uint64_t mark);
void vb_cm_mark_clear(uint64_t mark);

/*
 * Sets a binding's mark, unless it clashes with that of another process. Returns what
 * vb_cm_clash() does, without explaining. This process must not have the mark yet.
 */
int vb_cm_mark_take(const struct vb_cm_binding *binding);

/* Whether another process has a mark on the port. */
bool vb_cm_port_is_shared(enum rdma_port_space space, uint16_t number);

void vb_cm_marks_forget(void);

/* When the core stops. Holds no lock. */
void vb_cm_marks_close(void);
