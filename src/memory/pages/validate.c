#include "memory/pages/validate.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "memory/advice.h"
#include "memory/arena.h"
#include "memory/pages/maps.h"
#include "memory/pages/pins.h"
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
    return vb_sys_is_mapped(page_of(address), end - page_of(address));
}

static bool faults_in(uintptr_t address, uintptr_t end, int advice)
{
    return vb_sys_madvise(page_of(address), end - page_of(address), advice) == 0;
}

/* A page beyond the end of a file is mapped, and raises SIGBUS. */
static bool is_beyond_file(const struct vb_mapping *mapping, uintptr_t address)
{
    return mapping->backing == VB_BACKING_FILE &&
           !faults_in(address, address + 1, MADV_POPULATE_READ) && errno == EFAULT;
}

/* A GPU's runtime reserves the addresses of the device's memory, and maps nothing there. */
static int blame_unreadable(uintptr_t address, char why[VB_SENTENCE_MAX])
{
    const char *runtime = vb_pins_gpu_runtime();

    blame(address, "readable", why);
    if (runtime)
        vb_append(
            why, VB_SENTENCE_MAX,
            " by the CPU and %s is loaded, so it seems to be a device pointer of a GPU, whose "
            "memory Verbatim cannot reach: use host memory, or a dma-buf that the CPU can map",
            runtime);
    return EFAULT;
}

static void note_inode(const struct vb_mapping *part, struct vb_interval *inodes)
{
    if (part->backing != VB_BACKING_FILE)
        return;
    inodes->start = inodes->end ? VB_MIN(inodes->start, part->inode) : part->inode;
    inodes->end = VB_MAX(inodes->end, part->inode + 1);
}

static int check_part(const struct vb_mapping *part, bool writable, char why[VB_SENTENCE_MAX])
{
    uintptr_t last_page = VB_MAX(part->start, page_of(part->end - 1));

    if (!(part->protection & PROT_READ))
        return blame_unreadable(part->start, why);
    if (writable && !(part->protection & PROT_WRITE))
        return blame(part->start, "writable", why);
    return is_beyond_file(part, last_page) ? blame(last_page, "backed by its file", why) : 0;
}

/* Returns 0, EFAULT, or another errno value if it cannot tell. */
static int check_mappings(uintptr_t address, uintptr_t end, bool writable,
                          struct vb_interval *inodes, char why[VB_SENTENCE_MAX])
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
            note_inode(&mapping, inodes);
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
        return blame_unreadable(address, why);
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

int vb_range_inspect(uintptr_t address, size_t length, bool writable, struct vb_interval *inodes,
                     char why[VB_SENTENCE_MAX])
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

    int error = check_mappings(address, end, writable, inodes, why);

    return error == 0 || error == EFAULT ? error : probe(address, end, writable, why);
}

int vb_range_validate(uintptr_t address, size_t length, bool writable, char why[VB_SENTENCE_MAX])
{
    return vb_range_inspect(address, length, writable, &(struct vb_interval){0}, why);
}
