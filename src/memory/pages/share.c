#include "memory/pages.h"

#include <stdio.h>

#include "memory/pages/validate.h"

static atomic_bool kept_from_children;

int vb_pages_acquire(uintptr_t address, size_t length, bool writable, struct vb_share **share,
                     char why[VB_SENTENCE_MAX])
{
    *share = NULL;
    snprintf(why, VB_SENTENCE_MAX, "its pages stay private");
    return vb_range_validate(address, length, writable, why);
}

void vb_pages_release(struct vb_share *share)
{
}

void vb_pages_keep_from_children(void)
{
    kept_from_children = true;
}

bool vb_pages_are_kept_from_children(void)
{
    return kept_from_children;
}

void vb_pages_set_guard(const struct vb_move_guard *guard)
{
}
