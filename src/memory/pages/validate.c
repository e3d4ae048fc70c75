#include "memory/pages/validate.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "memory/advice.h"
#include "memory/arena.h"
#include "memory/pages/maps.h"
#include "memory/pages/sys.h"

/* Up to this length it does no harm to fault a range in, as an adapter's driver would. */
#define SMALL_RANGE (64 * VB_KIB)

static int blame(uintptr_t address, const char *lack, char why[VB_SENTENCE_MAX])
{
    snprintf(why, VB_SENTENCE_MAX, "0x%" PRIxPTR " is not %s", address, lack);
    return EFAULT;
}

static uintptr_t page_of(uintptr_t address)
{
    return vb_round_down(address, vb_page_size());
}

static bool is_mapped(uintptr_t address, uintptr_t end)
{
    return vb_sys_msync(page_of(address), end - page_of(address), MS_ASYNC) == 0 || errno != ENOMEM;
}

static bool faults_in(uintptr_t address, uintptr_t end, int advice)
{
    return vb_sys_madvise(page_of(address), end - page_of(address), advice) == 0;
}

/*
 * A page beyond the end of a file is mapped, and raises SIGBUS. The arena has no end to speak of.
 */
static bool is_beyond_file(const struct vb_mapping *mapping, uintptr_t address)
{
    struct stat arena;

    if (mapping->backing != VB_BACKING_FILE ||
        (fstat(vb_arena_fd(), &arena) == 0 && arena.st_dev == mapping->device &&
         arena.st_ino == mapping->inode))
        return false;
    return !faults_in(address, address + 1, MADV_POPULATE_READ) && errno == EFAULT;
}

static int check_part(const struct vb_mapping *part, bool writable, char why[VB_SENTENCE_MAX])
{
    uintptr_t last_page = VB_MAX(part->start, page_of(part->end - 1));

    if (!(part->protection & PROT_READ))
        return blame(part->start, "readable", why);
    if (writable && !(part->protection & PROT_WRITE))
        return blame(part->start, "writable", why);
    return is_beyond_file(part, last_page) ? blame(last_page, "backed by its file", why) : 0;
}

/* Returns 0, EFAULT, or another errno value if it cannot tell. */
static int check_mappings(uintptr_t address, uintptr_t end, bool writable,
                          char why[VB_SENTENCE_MAX])
{
    struct vb_maps maps;
    struct vb_mapping mapping = {0};
    int error = vb_maps_open(&maps);

    for (; !error && address < end; address = mapping.end) {
        error = vb_maps_find(&maps, address, &mapping);
        if (error == ENOENT || (!error && mapping.start > address)) {
            error = blame(address, "mapped", why);
        } else if (!error) {
            mapping = vb_mapping_clip(&mapping, address, end);
            error = check_part(&mapping, writable, why);
        }
    }
    vb_maps_close(&maps);
    return error;
}

static uintptr_t first_unmapped(uintptr_t address, uintptr_t end)
{
    while (end - address > 1) {
        uintptr_t middle = address + (end - address) / 2;

        *(is_mapped(address, middle) ? &address : &end) = middle;
    }
    return address;
}

static int probe_page(uintptr_t address, bool writable, char why[VB_SENTENCE_MAX])
{
    if (!faults_in(address, address + 1, MADV_POPULATE_READ))
        return blame(address, "readable", why);
    if (writable && !faults_in(address, address + 1, MADV_POPULATE_WRITE))
        return blame(address, "writable", why);
    return 0;
}

/* With no /proc, holes are all found, but protection is only tried at the start and the end. */
static int probe(uintptr_t address, uintptr_t end, bool writable, char why[VB_SENTENCE_MAX])
{
    if (!is_mapped(address, end))
        return blame(first_unmapped(address, end), "mapped", why);
    if (vb_sys_madvise(0, 0, MADV_POPULATE_READ) != 0)
        return 0;

    uintptr_t sample_end = address + VB_MIN(end - address, SMALL_RANGE);

    for (uintptr_t at = address; at < sample_end; at = page_of(at) + vb_page_size()) {
        if (probe_page(at, writable, why) != 0)
            return EFAULT;
    }
    return probe_page(VB_MAX(address, page_of(end - 1)), writable, why);
}

int vb_range_validate(uintptr_t address, size_t length, bool writable, char why[VB_SENTENCE_MAX])
{
    uintptr_t end = address + length;

    if (length == 0)
        return 0;
    if (end < address || end > page_of(UINTPTR_MAX)) {
        snprintf(why, VB_SENTENCE_MAX,
                 "%zu bytes at 0x%" PRIxPTR " run past the end of the address space", length,
                 address);
        return EFAULT;
    }
    if (vb_maps_are_slow() && length <= SMALL_RANGE && vb_advice_is_heeded() &&
        faults_in(address, end, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
        return 0;

    int error = check_mappings(address, end, writable, why);

    return error == 0 || error == EFAULT ? error : probe(address, end, writable, why);
}
