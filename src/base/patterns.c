#include "base/patterns.h"

void vb_patterns_visit(struct vb_patterns *patterns,
                       void (*visit)(struct vb_pattern *pattern, void *context), void *context)
{
    for (size_t mask = 0; mask < VB_COUNT(patterns->indices); mask++) {
        struct vb_index *index = &patterns->indices[mask];

        for (size_t place = 0; index->count && place < vb_index_size(index); place++) {
            vb_list_each (node, vb_index_at(index, place))
                visit(vb_pattern_of(node), context);
        }
    }
}

void vb_patterns_free(struct vb_patterns *patterns)
{
    for (size_t mask = 0; mask < VB_COUNT(patterns->indices); mask++)
        vb_index_free(&patterns->indices[mask]);
}
