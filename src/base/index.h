/* A hash table in which entries with one key keep their order. A zeroed index is empty. */
#pragma once

#include "base/list.h"

struct vb_entry {
    struct vb_node node;
    uint64_t key;
};

struct vb_index {
    size_t count;
    unsigned bits; /* 0 while `only` is the one bucket, so that adding can never fail */
    struct vb_list *buckets;
    struct vb_list only;
};

void vb_index_grow(struct vb_index *index);
void vb_index_free(struct vb_index *index);

static inline size_t vb_index_size(const struct vb_index *index)
{
    return (size_t)1 << index->bits % 64;
}

static inline struct vb_list *vb_index_at(struct vb_index *index, size_t place)
{
    return index->bits ? &index->buckets[place] : &index->only;
}

/* It may hold other keys too. */
VB_INLINE struct vb_list *vb_index_bucket(struct vb_index *index, uint64_t key)
{
    if (!index->bits)
        return &index->only;
    return &index->buckets[(key ^ key >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> (64 - index->bits)];
}

VB_INLINE struct vb_entry *vb_entry_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_entry, node);
}

VB_INLINE void vb_index_add(struct vb_index *index, struct vb_entry *entry, uint64_t key)
{
    if (vb_unlikely(++index->count > 2 * vb_index_size(index)))
        vb_index_grow(index);
    entry->key = key;
    vb_list_append(vb_index_bucket(index, key), &entry->node);
}

VB_INLINE void vb_index_remove(struct vb_index *index, struct vb_entry *entry)
{
    index->count--;
    vb_list_remove(vb_index_bucket(index, entry->key), &entry->node);
}

/* The oldest entry with the key, or NULL. */
static inline struct vb_entry *vb_index_find(struct vb_index *index, uint64_t key)
{
    for (struct vb_node *node = vb_index_bucket(index, key)->first; node; node = node->next) {
        if (vb_entry_of(node)->key == key)
            return vb_entry_of(node);
    }
    return NULL;
}
