#include "memory/aperture.h"

#include <errno.h>
#include <sys/mman.h>

#include "memory/arena.h"
#include "memory/unlocked.h"

#define NOTHING (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

int vb_aperture_reserve(size_t length, size_t alignment, struct vb_aperture *aperture)
{
    size_t slack = alignment - vb_page_size();

    if (length > SIZE_MAX - slack)
        return ENOMEM;

    char *room = vb_map_unlocked(length + slack, PROT_NONE, NOTHING, -1, 0);

    if (!room)
        return ENOMEM;

    size_t lead = vb_round_up((uintptr_t)room, alignment) - (uintptr_t)room;

    if (lead)
        munmap(room, lead);
    if (slack > lead)
        munmap(room + lead + length, slack - lead);
    *aperture = (struct vb_aperture){room + lead, length};
    return 0;
}

void vb_aperture_seclude(const struct vb_aperture *aperture)
{
    madvise(aperture->base, aperture->length, MADV_DONTFORK);
    madvise(aperture->base, aperture->length, MADV_DONTDUMP);
}

void vb_aperture_empty(const struct vb_aperture *aperture)
{
    /* A process at its limit of mappings can make no new one, but can still close the old. */
    if (aperture->base &&
        mmap(aperture->base, aperture->length, PROT_NONE, NOTHING | MAP_FIXED, -1, 0) == MAP_FAILED)
        mprotect(aperture->base, aperture->length, PROT_NONE);
}

void vb_aperture_close(struct vb_aperture *aperture)
{
    if (aperture->base)
        munmap(aperture->base, aperture->length);
    *aperture = (struct vb_aperture){0};
}
