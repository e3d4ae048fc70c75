#include "memory/slab.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/settings.h"
#include "base/system.h"
#include "memory/aperture.h"
#include "memory/keys.h"
#include "memory/unlocked.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif
#ifndef MFD_HUGE_SHIFT
#define MFD_HUGE_SHIFT 26
#endif

/* Maps one more slab of a hugetlb file. The kernel refuses unless it can reserve the pages. */
static bool extend_hugetlb(struct vb_slab_source *source, int fd, struct vb_slab *slab)
{
    uint64_t end = source->hugetlb_used + source->slab_size;
    struct rlimit limit;
    struct stat status;

    /* Growing a file past the limit would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || end > limit.rlim_cur ||
        ftruncate(fd, (off_t)end) != 0 || fstat(fd, &status) != 0)
        return false;
    slab->base = vb_map_shared(fd, source->hugetlb_used, source->slab_size, true);
    if (!slab->base)
        return false;
    /* A control group may refuse reserved pages, with SIGBUS if they are first touched later. */
    if (!vb_fault_in((uintptr_t)slab->base, source->slab_size, true)) {
        munmap(slab->base, source->slab_size);
        return false;
    }
    slab->pages = VERBATIM_PAGES_HUGETLB;
    slab->run =
        (struct vb_run){source->hugetlb_used, source->slab_size, status.st_dev, status.st_ino, fd};
    source->hugetlb_fd = fd;
    source->hugetlb_used = end;
    return true;
}

static bool map_hugetlb(struct vb_slab_source *source, struct vb_slab *slab)
{
    if (source->hugetlb_fd >= 0)
        return extend_hugetlb(source, source->hugetlb_fd, slab);
    for (size_t size = source->page_size; size >= VB_SMALLEST_HUGE_PAGE; size /= 2) {
        int fd = memfd_create(VB_ARENA_NAME "-huge", MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_HUGETLB |
                                                         vb_log2_ceil(size) << MFD_HUGE_SHIFT);

        if (fd < 0)
            continue;
        if (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0 && extend_hugetlb(source, fd, slab))
            return true;
        vb_close(fd);
    }
    return false;
}

/* What one entry of the second level of page tables covers. */
static size_t transparent_page_size(void)
{
    return vb_page_size() * (vb_page_size() / sizeof(uint64_t));
}

static char *map_aligned(uint64_t offset, size_t length, size_t alignment)
{
    struct vb_aperture room;

    if (vb_aperture_reserve(length, alignment, &room) != 0)
        return NULL;
    if (!vb_map_unlocked_at(room.base, length, PROT_READ | PROT_WRITE, MAP_SHARED, vb_arena_fd(),
                            offset)) {
        vb_aperture_close(&room);
        return NULL;
    }
    madvise(room.base, length, MADV_DONTFORK);
    return room.base;
}

/* Touching the first byte of a huge page brings in its last. */
static bool make_page_huge(char *page, size_t size)
{
    unsigned char resident = 0;

    *(volatile char *)page = 0;
    if (mincore(page + size - vb_page_size(), vb_page_size(), &resident) == 0 && (resident & 1))
        return true;
    /* This works even where the host gives shared memory no huge pages by itself. */
    return madvise(page, size, MADV_COLLAPSE) == 0;
}

static bool make_transparent_huge(char *base, size_t length)
{
    size_t size = transparent_page_size();

    if (length % size != 0 || madvise(base, length, MADV_HUGEPAGE) != 0)
        return false;
    for (size_t done = 0; done < length; done += size) {
        if (!make_page_huge(base + done, size))
            return false;
    }
    return true;
}

static void unmap_slab(const struct vb_slab_source *source, const struct vb_slab *slab)
{
    /* Peers may still have it mapped. */
    madvise(slab->base, source->slab_size, MADV_REMOVE);
    munmap(slab->base, source->slab_size);
    if (slab->run.fd == VB_RUN_IN_ARENA)
        vb_arena_free(slab->run.offset, slab->run.length);
}

static int map_from_arena(const struct vb_slab_source *source, struct vb_slab *slab)
{
    bool huge = source->page_size >= VB_SMALLEST_HUGE_PAGE;

    slab->run = (struct vb_run){.length = source->slab_size, .fd = VB_RUN_IN_ARENA};
    if (vb_arena_reserve(source->slab_size, &slab->run.offset) != 0)
        return vb_refuse(ENOMEM,
                         "the limit on file size (ulimit -f) leaves no room for %zu more bytes of "
                         "shared memory",
                         source->slab_size);
    slab->base = map_aligned(slab->run.offset, source->slab_size,
                             huge ? transparent_page_size() : vb_page_size());
    if (!slab->base) {
        vb_explain("a slab of %zu bytes could not be mapped: %m", source->slab_size);
        vb_arena_free(slab->run.offset, source->slab_size);
        return ENOMEM;
    }
    if (!huge)
        madvise(slab->base, source->slab_size, MADV_NOHUGEPAGE);
    slab->pages = huge && make_transparent_huge(slab->base, source->slab_size)
                      ? VERBATIM_PAGES_TRANSPARENT_HUGE
                      : VERBATIM_PAGES_PLAIN;
    if (slab->pages != VERBATIM_PAGES_PLAIN || !source->require_huge_pages)
        return 0;
    unmap_slab(source, slab);
    return vb_refuse(ENOMEM,
                     "a slab of %zu bytes must have huge pages, and the host has neither hugetlb "
                     "pages (vm.nr_hugepages) nor transparent ones to give",
                     source->slab_size);
}

static void publish(const struct vb_slab_source *source, const struct vb_slab *slab)
{
    uintptr_t start = (uintptr_t)slab->base;
    struct vb_share share = {start, start + source->slab_size, 1, &slab->run};
    struct vb_key_range range = {start, source->slab_size, start, source->domain};
    uint32_t flags = VB_LOCAL_WRITE | VB_REMOTE_WRITE | VB_REMOTE_READ | VB_REMOTE_ATOMIC |
                     VB_KEY_REGION | VB_KEY_PLAIN;

    if ((source->domain == VB_DEVICE_DOMAIN || vb_settings()->route == VB_ROUTE_MAPPED) &&
        vb_key_share(slab->key, &share))
        flags |= VB_KEY_SHARED;
    vb_key_publish(slab->key, &range, flags);
}

int vb_slab_create(struct vb_slab_source *source, struct vb_slab *slab)
{
    int error = vb_key_create(&slab->key);

    if (error)
        return error;
    if (!map_hugetlb(source, slab))
        error = map_from_arena(source, slab);
    if (error)
        vb_key_destroy(slab->key);
    else
        publish(source, slab);
    return error;
}

void vb_slab_destroy(const struct vb_slab_source *source, const struct vb_slab *slab)
{
    vb_key_retire(slab->key);
    vb_key_destroy(slab->key);
    unmap_slab(source, slab);
}

void vb_slab_source_close(const struct vb_slab_source *source)
{
    if (source->hugetlb_fd >= 0)
        vb_close(source->hugetlb_fd);
}
