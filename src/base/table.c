#include "base/table.h"

#include <errno.h>
#include <stdlib.h>

static int grow(struct vb_table *table)
{
    uint32_t capacity = table->capacity ? 2 * table->capacity : 4;
    void **items = reallocarray(table->items, capacity, sizeof(*items));

    if (!items)
        return ENOMEM;
    table->items = items;

    uint32_t *vacant = reallocarray(table->vacant, capacity, sizeof(*vacant));

    if (!vacant)
        return ENOMEM;
    table->vacant = vacant;
    table->capacity = capacity;
    return 0;
}

int vb_table_add(struct vb_table *table, void *item, uint32_t *index)
{
    if (vb_table_count(table) == table->capacity && grow(table) != 0)
        return ENOMEM;
    *index = table->vacant_count ? table->vacant[--table->vacant_count] : table->end++;
    table->items[*index] = item;
    return 0;
}

void vb_table_remove(struct vb_table *table, uint32_t index)
{
    table->items[index] = NULL;
    table->vacant[table->vacant_count++] = index;
}

void vb_table_free(struct vb_table *table)
{
    free(table->items);
    free(table->vacant);
    *table = (struct vb_table){0};
}
