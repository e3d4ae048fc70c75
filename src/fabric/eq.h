/* Event queues. Endpoints have no connections, so events come from the program's own calls. */
#pragma once

#include "fabric/fault.h"
#include "fabric/wait.h"

struct vb_fi_eq {
    struct fid_eq fid;
    struct vb_lock lock;
    struct vb_fi_wait wait;
    struct vb_fi_fabric *fabric;
    struct vb_list events;
    _Atomic uint32_t users;
};

int vb_fi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
                  void *context);

/* Binds an object to `fid`, if that is an event queue and the object has none yet. */
int vb_fi_eq_hold(struct fid *fid, struct vb_fi_eq **eq, const char *call);

/* Does nothing for NULL. */
void vb_fi_eq_release(struct vb_fi_eq *eq);

/* Adds an error entry instead if there is a fault. */
int vb_fi_eq_report(struct vb_fi_eq *eq, uint32_t kind, struct fi_eq_entry entry,
                    enum vb_fi_fault fault);
