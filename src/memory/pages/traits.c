#include "memory/pages/traits.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <string.h>

#include "base/report.h"
#include "memory/arena.h"
#include "memory/pages/sys.h"

/* Above every usual vm.mmap_min_addr, and below every usual program. */
#define WINDOW_HINT VB_MIB
#define MAX_NUMA_NODES 1024
#define NO_ADVICE (-1)

/* In the order of the bits. */
static const struct advice {
    char code[3];
    int set;
    int clear; /* the others only give way to their opposite */
} kept_advice[] = {
    {"dc", MADV_DONTFORK, MADV_DOFORK},   {"dd", MADV_DONTDUMP, MADV_DODUMP},
    {"hg", MADV_HUGEPAGE, NO_ADVICE},     {"nh", MADV_NOHUGEPAGE, NO_ADVICE},
    {"sr", MADV_SEQUENTIAL, MADV_NORMAL}, {"rr", MADV_RANDOM, MADV_NORMAL},
};

/* Protection, sharing, locks, accounting and same-page merging. Any other code is unkeepable. */
static const char harmless_codes[] = "rd wr ex mr mw me sh ms lo lf ac nr sd mg";

/* The second page ends the reading of smaps before it reaches anything large. */
uintptr_t vb_traits_open_window(void)
{
    return vb_sys_reserve(WINDOW_HINT, 2 * vb_page_size());
}

void vb_traits_close_window(uintptr_t window)
{
    vb_sys_munmap(window, 2 * vb_page_size());
}

static void note_code(const char code[3], struct vb_traits *traits)
{
    for (unsigned i = 0; i < VB_COUNT(kept_advice); i++) {
        if (strcmp(code, kept_advice[i].code) == 0) {
            traits->advice |= 1U << i;
            return;
        }
    }
    traits->unkeepable |= !strstr(harmless_codes, code);
}

/* Returns true at the last line of an entry. */
static bool note_line(const char *line, struct vb_traits *traits)
{
    const char *key = vb_after_label(line, "ProtectionKey:");
    const char *codes = vb_after_label(line, "VmFlags:");

    if (key && strtol(key, NULL, 10) != 0)
        traits->unkeepable = true;
    for (const char *at = codes; at && strnlen(at, 3) == 3; at += 3)
        note_code((const char[]){at[1], at[2], '\0'}, traits);
    return codes != NULL;
}

bool vb_traits_read(uintptr_t window, struct vb_traits *traits)
{
    struct vb_lines lines;
    struct vb_mapping mapping;
    bool inside = false;
    bool complete = false;

    *traits = (struct vb_traits){0};
    if (vb_lines_open(&lines, VB_PROC "smaps") != 0)
        return false;
    for (const char *line; !complete && (line = vb_lines_next(&lines));) {
        if (inside)
            complete = note_line(line, traits);
        else
            inside = vb_mapping_parse(line, &mapping) && mapping.end > window;
    }
    vb_lines_close(&lines);
    return complete;
}

bool vb_traits_of_shared(uintptr_t address, struct vb_traits *traits)
{
    uintptr_t window = vb_traits_open_window();
    long flags = MREMAP_MAYMOVE | MREMAP_FIXED;

    if (window == VB_NO_ADDRESS)
        return false;

    /* An old length of zero makes a second mapping of the same pages. */
    bool known = syscall(SYS_mremap, address, 0L, vb_page_size(), flags, window) != -1 &&
                 vb_traits_read(window, traits);

    vb_traits_close_window(window);
    return known;
}

bool vb_traits_advise(uintptr_t address, size_t length, unsigned had, unsigned wanted)
{
    bool done = true;

    for (unsigned i = 0; i < VB_COUNT(kept_advice); i++) {
        if ((had & ~wanted & 1U << i) && kept_advice[i].clear != NO_ADVICE)
            done &= vb_sys_madvise(address, length, kept_advice[i].clear) == 0;
    }
    for (unsigned i = 0; i < VB_COUNT(kept_advice); i++) {
        if (wanted & 1U << i)
            done &= vb_sys_madvise(address, length, kept_advice[i].set) == 0;
    }
    return done;
}

bool vb_traits_copy_numa_policy(uintptr_t from, uintptr_t to, size_t length)
{
    unsigned long nodes[MAX_NUMA_NODES / (CHAR_BIT * sizeof(long))];
    unsigned long bits = MAX_NUMA_NODES + 1;
    int mode = MPOL_DEFAULT;

    /* Where it cannot be asked for, the program cannot have set one either. */
    if (syscall(SYS_get_mempolicy, &mode, nodes, bits, from, (long)MPOL_F_ADDR) != 0 ||
        mode == MPOL_DEFAULT)
        return true;
    return syscall(SYS_mbind, to, length, (long)mode, nodes, bits, 0) == 0;
}

static bool is_resident(const struct vb_mapping *part)
{
    uint8_t resident[512];
    size_t page_size = vb_page_size();

    for (uintptr_t at = part->start; at < part->end; at += sizeof(resident) * page_size) {
        size_t pages = VB_MIN(sizeof(resident), (part->end - at) / page_size);

        if (syscall(SYS_mincore, at, pages * page_size, resident) != 0 ||
            memchr(resident, 0, pages))
            return false;
    }
    return true;
}

bool vb_traits_unlock(const struct vb_mapping *part, enum vb_locking *locking)
{
    size_t length = vb_mapping_length(part);

    *locking = VB_NOT_LOCKED;
    if (!vb_sys_is_locked(part->start, length))
        return true;
    *locking = is_resident(part) ? VB_LOCKED : VB_LOCKED_ON_FAULT;
    /* Locking it once more is a way to ask about the limit. */
    return syscall(SYS_mlock2, part->start, length, MLOCK_ONFAULT) == 0 &&
           syscall(SYS_munlock, part->start, length) == 0;
}

void vb_traits_lock(const struct vb_mapping *part, enum vb_locking locking)
{
    size_t length = vb_mapping_length(part);

    if (locking == VB_NOT_LOCKED ||
        (locking == VB_LOCKED && syscall(SYS_mlock, part->start, length) == 0))
        return;
    if (syscall(SYS_mlock2, part->start, length, MLOCK_ONFAULT) != 0)
        vb_explain("%zu bytes at 0x%" PRIxPTR " could not be locked in memory again: %m", length,
                   part->start);
}
