/* Gives objects small dense indices. A zeroed table is empty. The caller does the locking. */
#pragma once

#include "base/compiler.h"

struct vb_table {
    void **items;
    uint32_t *vacant; /* a stack of the indices below `end` that hold nothing */
    uint32_t vacant_count;
    uint32_t end;
    uint32_t capacity;
};

/* Returns 0 or ENOMEM. */
int vb_table_add(struct vb_table *table, void *item, uint32_t *index);
void vb_table_remove(struct vb_table *table, uint32_t index);
void vb_table_free(struct vb_table *table);

/* Safe for any index, so a peer may name one. */
static inline void *vb_table_get(const struct vb_table *table, uint32_t index)
{
    return index < table->end ? table->items[index] : NULL;
}

static inline uint32_t vb_table_count(const struct vb_table *table)
{
    return table->end - table->vacant_count;
}
