#include "execute/durability/storage.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "memory/media.h"

static const char *const flaws[] = {
    [VB_ON_STORAGE] = NULL,
    [VB_ON_VOLATILE_OVERLAY] = "is a file on a volatile overlay, which ignores syncs",
    [VB_IN_MEMORY] = "has no file behind it, or one that is kept only in memory",
    [VB_ON_UNKNOWN_MEDIUM] = "is a file whose file system /proc does not name",
};

static struct vb_stored_file file_of(const struct vb_mapping *mapping)
{
    return (struct vb_stored_file){mapping->device, mapping->inode};
}

static const char *judge(const struct vb_mapping *mapping, const struct vb_stored_file *trusted)
{
    if (mapping->backing != VB_BACKING_FILE)
        return "has no file behind it";
    if (!mapping->shared)
        return "is a private mapping (MAP_PRIVATE), so no file gets what is written to it";
    if (!(mapping->protection & PROT_WRITE))
        return "is mapped read-only, so the kernel would not sync it";
    return trusted && vb_is_same_file(*trusted, file_of(mapping)) ? NULL
                                                                  : flaws[vb_medium_of(mapping)];
}

static bool survey(struct vb_maps *maps, uintptr_t start, uintptr_t end,
                   const struct vb_stored_file *trusted, struct vb_stored_file *file, char *why)
{
    struct vb_mapping mapping;

    for (uintptr_t next = start; next < end; next = mapping.end) {
        bool is_mapped = vb_maps_find(maps, next, &mapping) == 0 && mapping.start <= next;
        const char *flaw = is_mapped ? judge(&mapping, trusted) : "is not mapped";

        if (flaw)
            return vb_because(why, "the memory at %#" PRIxPTR " %s", next, flaw);
        if (next == start)
            *file = file_of(&mapping);
        else if (!vb_is_same_file(*file, file_of(&mapping)))
            *file = (struct vb_stored_file){0};
    }
    return true;
}

bool vb_storage_find(struct vb_surveyor *surveyor, uint64_t key_serial, uintptr_t address,
                     uint64_t length, struct vb_stored_file *file, char why[VB_SENTENCE_MAX])
{
    const struct vb_stored_file *trusted =
        surveyor->key_serial == key_serial ? &surveyor->file : NULL;
    int error = surveyor->is_open ? 0 : vb_maps_open(&surveyor->maps);

    if (error)
        return vb_because(why, "/proc does not say what is at %#" PRIxPTR " (%s)", address,
                          strerrorname_np(error));
    surveyor->is_open = true;
    vb_maps_refresh(&surveyor->maps);
    if (!survey(&surveyor->maps, address, address + length, trusted, file, why))
        return false;
    surveyor->file = *file;
    surveyor->key_serial = key_serial;
    return true;
}

void vb_surveyor_close(struct vb_surveyor *surveyor)
{
    if (surveyor->is_open)
        vb_maps_close(&surveyor->maps);
    surveyor->is_open = false;
}
