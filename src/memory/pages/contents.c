#include "memory/pages/contents.h"

#include <errno.h>
#include <sys/sysinfo.h>

#include "memory/arena.h"
#include "memory/pages/sys.h"

#define BATCH_PAGES 512
#define PAGEMAP_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)

struct vb_copier vb_copier_for_loading(void)
{
    return (struct vb_copier){.arena = vb_arena_fd(), .pagemap = -1, .page_size = vb_page_size()};
}

bool vb_copier_open_for_storing(struct vb_copier *copier)
{
    struct sysinfo system;

    *copier = vb_copier_for_loading();
    copier->pagemap = vb_sys_open(VB_PROC "pagemap", O_RDONLY);
    /* A process that has changed its user cannot open that, and mincore(2) misses swapped pages. */
    return copier->pagemap >= 0 || (sysinfo(&system) == 0 && system.totalswap == 0);
}

void vb_copier_close(struct vb_copier *copier)
{
    vb_sys_close(copier->pagemap);
}

static bool transfer(const struct vb_copier *copier, long call, uintptr_t address, size_t length,
                     uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        long count = syscall(call, copier->arena, address + done, length - done, offset + done);

        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

/* Sets the lowest bit of a byte for each page that was touched. */
static bool find_touched(const struct vb_copier *copier, uintptr_t address, size_t pages,
                         uint8_t touched[BATCH_PAGES])
{
    uint64_t entries[BATCH_PAGES];
    size_t size = pages * sizeof(entries[0]);
    uint64_t position = address / copier->page_size * sizeof(entries[0]);

    if (copier->pagemap < 0)
        return syscall(SYS_mincore, address, pages * copier->page_size, touched) == 0;
    if (syscall(SYS_pread64, copier->pagemap, entries, size, position) != (long)size)
        return false;
    for (size_t i = 0; i < pages; i++)
        touched[i] = (entries[i] & PAGEMAP_PRESENT_OR_SWAPPED) != 0;
    return true;
}

/* Where the run of pages like the one at `first` ends. */
static size_t run_end(const uint8_t *touched, size_t first, size_t pages)
{
    size_t end = first + 1;

    while (end < pages && (touched[end] & 1) == (touched[first] & 1))
        end++;
    return end;
}

bool vb_copier_store(const struct vb_copier *copier, uintptr_t from, const struct vb_mapping *view)
{
    size_t page_size = copier->page_size;
    size_t total = vb_mapping_length(view);
    uint8_t touched[BATCH_PAGES];

    for (size_t batch = 0; batch < total; batch += BATCH_PAGES * page_size) {
        size_t pages = VB_MIN(BATCH_PAGES, (total - batch) / page_size);

        if (!find_touched(copier, from + batch, pages, touched))
            return false;
        for (size_t first = 0, end; first < pages; first = end) {
            end = run_end(touched, first, pages);

            size_t at = batch + first * page_size;
            size_t length = (end - first) * page_size;

            if (!(touched[first] & 1))
                continue;
            if (!transfer(copier, SYS_pwrite64, from + at, length, view->offset + at))
                return false;
            /* In a memfd even a read fault gives a writable page, and it maps many at a time. */
            vb_sys_madvise(view->start + at, length, MADV_POPULATE_READ);
        }
    }
    return true;
}

/* SEEK_HOLE would walk on past the mapping, so mincore(2) finds where the data ends. */
int vb_copier_next_data(const struct vb_copier *copier, const struct vb_mapping *view,
                        struct vb_data *data)
{
    uint64_t from = VB_MAX(view->offset, data->offset + data->length);
    uint64_t end = view->offset + vb_mapping_length(view);
    uint8_t resident[BATCH_PAGES];

    if (from >= end)
        return ENXIO;

    long found = syscall(SYS_lseek, copier->arena, from, SEEK_DATA);

    if (found < 0)
        return errno;
    if ((uint64_t)found >= end)
        return ENXIO;

    uintptr_t address = view->start + ((uint64_t)found - view->offset);
    size_t pages = VB_MIN(BATCH_PAGES, (view->end - address) / copier->page_size);

    if (syscall(SYS_mincore, address, pages * copier->page_size, resident) != 0)
        return errno;
    resident[0] = 1; /* it may be swapped out */
    *data = (struct vb_data){(uint64_t)found, run_end(resident, 0, pages) * copier->page_size};
    return 0;
}

bool vb_copier_load(const struct vb_copier *copier, const struct vb_data *data, uintptr_t to)
{
    vb_sys_madvise(to, data->length, MADV_POPULATE_WRITE);
    return transfer(copier, SYS_pread64, to, data->length, data->offset);
}

__attribute__((no_sanitize("address", "thread"))) static void copy_words(uintptr_t from,
                                                                         uintptr_t to,
                                                                         size_t length)
{
    /* Not memcpy(), which a sanitizer would check against the program's redzones. */
    for (size_t i = 0; i < length / sizeof(uint64_t); i++)
        ((volatile uint64_t *)to)[i] = ((const uint64_t *)from)[i];
}

bool vb_copy_touched(const struct vb_mapping *part, uintptr_t to)
{
    uintptr_t from = part->start;
    size_t length = vb_mapping_length(part);
    size_t page_size = vb_page_size();
    uint8_t resident[BATCH_PAGES];
    struct sysinfo system;
    bool may_be_on_disk = part->backing == VB_BACKING_FILE || sysinfo(&system) != 0 ||
                          system.freeswap != system.totalswap;

    for (size_t batch = 0; batch < length; batch += BATCH_PAGES * page_size) {
        size_t pages = VB_MIN(BATCH_PAGES, (length - batch) / page_size);

        if (syscall(SYS_mincore, from + batch, pages * page_size, resident) != 0)
            return false;
        for (size_t page = 0, at = batch; page < pages; page++, at += page_size) {
            if (may_be_on_disk || (resident[page] & 1))
                copy_words(from + at, to + at, page_size);
        }
    }
    return true;
}
