#include "base/index.h"

#include <stdlib.h>

/* Without memory the buckets only get longer. */
VB_NOINLINE void vb_index_grow(struct vb_index *index)
{
    struct vb_index grown = {.count = index->count, .bits = index->bits + 2};

    grown.buckets = calloc(vb_index_size(&grown), sizeof(*grown.buckets));
    if (!grown.buckets)
        return;
    for (size_t place = 0; place < vb_index_size(index); place++) {
        for (struct vb_node *node; (node = vb_list_take_first(vb_index_at(index, place)));)
            vb_list_append(vb_index_bucket(&grown, vb_entry_of(node)->key), node);
    }
    free(index->buckets);
    *index = grown;
}

void vb_index_free(struct vb_index *index)
{
    free(index->buckets);
    *index = (struct vb_index){0};
}
