#include "fabric/index.h"

#include <stdlib.h>

/* Without memory the buckets only get longer. */
VB_NOINLINE void vb_fi_index_grow(struct vb_fi_index *index)
{
    struct vb_fi_index grown = {.count = index->count, .bits = index->bits + 2};

    grown.buckets = calloc(vb_fi_index_size(&grown), sizeof(*grown.buckets));
    if (!grown.buckets)
        return;
    for (size_t place = 0; place < vb_fi_index_size(index); place++) {
        for (struct vb_node *node; (node = vb_list_take_first(vb_fi_index_at(index, place)));)
            vb_list_append(vb_fi_index_bucket(&grown, vb_fi_entry_of(node)->key), node);
    }
    free(index->buckets);
    *index = grown;
}

void vb_fi_index_free(struct vb_fi_index *index)
{
    free(index->buckets);
    *index = (struct vb_fi_index){0};
}
