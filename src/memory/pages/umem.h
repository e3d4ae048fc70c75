/* The inside of a umem. All of it is under the lock of the pages. */
#pragma once

#include "memory/pages/extents.h"
#include "memory/pages/share.h"
#include "memory/umem.h"

struct vb_umem {
    uintptr_t address;
    size_t length;
    bool writable;
    bool is_indirect;
    atomic_bool may_have_changed;
    uint32_t key; /* 0 unless it is published */
    struct vb_list extents;
    struct vb_holding holding;
    struct vb_interval among_published;
    struct vb_interval by_key; /* among the indirect ones */
    struct vb_interval inodes; /* of the files that it maps, or empty */
    struct vb_node suspended;
    struct vb_node unshared;
};

/* The umems that map files. */
extern struct vb_intervals vb_umems_by_inode VB_HIDDEN;

static inline struct vb_umem *vb_umem_owning(const struct vb_extent *extent)
{
    return vb_container_of(extent->owner, struct vb_umem, extents);
}

/*
 * Stops all access to the umems that have pages in a range, so that their extents may change. It
 * may be called again for more ranges only after vb_umems_resume().
 */
void vb_umems_suspend(uintptr_t start, uintptr_t end, const char *call);
void vb_umems_resume(void);

/* Picks the umems that share pages in a range, for vb_umems_unshare() and vb_umems_reshare(). */
void vb_umems_pick(uintptr_t start, uintptr_t end);

/* Gives back the pages of the picked umems, where it can. Peers then take slower routes to them. */
void vb_umems_unshare(void);

/* Tries to share the pages of at most `most` picked umems again, and forgets the pick. */
void vb_umems_reshare(size_t most);

/* For the child of a fork. */
void vb_umems_forget(void);

/* Keeps out whoever would read the extents of an indirect umem, or the index of such umems. */
void vb_umems_write_lock(void);
void vb_umems_write_unlock(void);
void vb_umem_set_indirect(struct vb_umem *umem, bool indirect);
void vb_umems_forget_indirect(void);
