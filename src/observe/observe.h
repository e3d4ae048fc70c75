/*
 * Setting up the observers: faults, the checker and traces. adapter/observer.h has their hooks.
 *
 * Programs post and poll through their context's table of calls. An observed process has other
 * functions there, so the usual ones need not ask whether it is observed.
 */
#pragma once

#include <infiniband/verbs.h>

struct vb_context;

/* Before a context is opened. Returns 0 or an error that it has explained. */
int vb_observers_prepare(void);

/* After a context has got its operations, and after a fault has been added. Holds no lock. */
int vb_observers_refresh(void);

/* After injected faults have come or gone. Holds the progress lock. */
void vb_observers_review(void);

/* Lets `verbatim inject` find a process that has opened a context. Holds no lock. */
int vb_orders_expect(const struct vb_context *context);

/*
 * Before a wait for an asynchronous event, which an injected fault can only raise if there is a
 * service thread. Holds no lock.
 */
void vb_orders_listen_for_events(const struct vb_context *context);

/* Gives an extended CQ the checker's functions, if that is on. */
void vb_observe_cq(struct ibv_cq_ex *cq);
