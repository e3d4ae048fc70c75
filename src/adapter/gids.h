/*
 * GID tables. They are read without a lock, and changed under the progress lock or before anyone
 * can see them.
 */
#pragma once

#include <infiniband/verbs.h>

#include "link/host.h"

/* How many addresses a table holds. With RoCE v1 each takes two entries. */
#define VB_GID_ADDRESSES 16
#define VB_GID_TABLE_MAX (2 * VB_GID_ADDRESSES)

/*
 * An entry. It lasts as long as the process, and an address that comes back gets the same one, so a
 * queue pair can keep a pointer to the GID that it sends from.
 */
struct vb_gid {
    union ibv_gid value; /* an IPv6 address, or an IPv4 address mapped into one */
    struct vb_host netmask;
    _Atomic uint32_t interface_index;
    bool is_roce_v1;
    bool is_default; /* it stands for the port itself, and no change of addresses touches it */
    atomic_bool is_withdrawn; /* programs do not see it, and nothing goes to or from it */
    struct vb_gid *next;      /* among all that the process has ever had */
};

/* Starts zeroed. An entry that is only withdrawn keeps its index. */
struct vb_gid_table {
    _Atomic(struct vb_gid *) entries[VB_GID_TABLE_MAX];
};

/* What programs see as gid_tbl_len. */
uint32_t vb_gid_table_size(void);

/* NULL if the index is empty, or past the end. */
static inline struct vb_gid *vb_gid_at(const struct vb_gid_table *table, uint32_t index)
{
    /* Pairs with the release in vb_gid_add(). */
    return index < VB_GID_TABLE_MAX ? vb_load_acquire(&table->entries[index]) : NULL;
}

/* `gid` may be NULL, as it is where there is no GRH. */
VB_INLINE bool vb_gid_is_withdrawn(const struct vb_gid *gid)
{
    return gid && vb_load_relaxed(&gid->is_withdrawn);
}

/* Gives a clause about a GID that is withdrawn. */
void vb_gid_describe_loss(const struct vb_gid *gid, char why[VB_SENTENCE_MAX]);

/* As vb_gid_at(), but NULL for one that is withdrawn too. */
static inline const struct vb_gid *vb_gid_in_use(const struct vb_gid_table *table, uint32_t index)
{
    const struct vb_gid *gid = vb_gid_at(table, index);

    return vb_gid_is_withdrawn(gid) ? NULL : gid;
}

/* The index of a GID of that version of RoCE, or -1. */
int vb_gid_find(const struct vb_gid_table *table, const union ibv_gid *value, bool is_roce_v1);

uint32_t vb_gid_count_addresses(const struct vb_gid_table *table);

/* Copies `model` to the first empty index, for each version of RoCE. False if there is no room. */
bool vb_gid_add(struct vb_gid_table *table, const struct vb_gid *model);

/* Withdraws an entry, and frees its index. */
void vb_gid_remove(struct vb_gid_table *table, uint32_t index);

/* Says which indices are in use, as in "0 to 3 and 6". */
void vb_gid_list_indices(const struct vb_gid_table *table, char text[VB_SENTENCE_MAX]);

/* The link-local GID that stands for an IPv4 address. An IPv6 address does not fit in one. */
union ibv_gid vb_gid_made_from(const struct vb_host *address);

union ibv_gid vb_gid_of(const struct vb_host *address);

/*
 * Whether it is the link-local address that the kernel makes from an interface's MAC address. On
 * Linux that is the port's default GID, so its coming and going changes nothing.
 */
bool vb_gid_is_automatic(const union ibv_gid *gid);

/* The address that a GID stands for. */
struct vb_host vb_gid_address(const union ibv_gid *gid);

struct vb_host_text vb_gid_format(const union ibv_gid *gid);

/* For messages. The string lasts until the end of the statement. */
#define vb_gid_text(gid) (vb_gid_format(gid).text)
