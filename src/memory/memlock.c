#include "memory/memlock.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/capability.h"
#include "base/fork.h"
#include "base/settings.h"
#include "memory/arena.h"
#include "memory/media.h"

/* The kernel's fixed number for it. */
#define INITIAL_USER_NAMESPACE 0xeffffffd

/* Linux's default limit before 5.16. A peak within it is not worth a note. */
#define LOWEST_DEFAULT_KIB 64

/* In pages. */
static struct {
    _Atomic uint64_t pinned;
    _Atomic uint64_t peak;
} account;

/* As on Linux, a child starts with nothing pinned. */
static void forget_account(void)
{
    account.pinned = 0;
    account.peak = 0;
}

static uint64_t in_kib(uint64_t pages)
{
    return pages * (vb_page_size() / VB_KIB);
}

/* The capability counts only in the initial user namespace, and so not in a rootless container. */
static bool is_exempt(void)
{
    struct stat namespace;

    return vb_has_capability(CAP_IPC_LOCK) &&
           (stat(VB_PROC "ns/user", &namespace) != 0 || namespace.st_ino == INITIAL_USER_NAMESPACE);
}

static int check_limit(uint64_t pages, uint64_t total, char *why)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || total <= limit.rlim_cur / vb_page_size() ||
        is_exempt())
        return 0;
    vb_because(why,
               "it would pin %" PRIu64 " KiB on top of %" PRIu64
               " KiB, and without CAP_IPC_LOCK the "
               "limit on locked memory is %" PRIu64 " KiB (ulimit -l, RLIMIT_MEMLOCK)",
               in_kib(pages), in_kib(total - pages), (uint64_t)limit.rlim_cur / VB_KIB);
    return limit.rlim_cur ? ENOMEM : EPERM;
}

int vb_memlock_charge(uintptr_t address, size_t length, struct vb_charge *charge,
                      char why[VB_SENTENCE_MAX])
{
    *charge = (struct vb_charge){0};
    if (!length || !(vb_settings()->enforces_memlock || vb_settings()->checks))
        return 0;
    vb_on_fork(forget_account);

    uint64_t pages = (address + length - 1) / vb_page_size() - address / vb_page_size() + 1;
    uint64_t total = atomic_fetch_add(&account.pinned, pages) + pages;
    int error = vb_settings()->enforces_memlock ? check_limit(pages, total, why) : 0;

    if (error)
        account.pinned -= pages;
    else
        charge->pages = pages;
    return error;
}

void vb_memlock_confirm(struct vb_charge charge)
{
    uint64_t pinned = charge.pages ? account.pinned : 0;
    uint64_t peak = account.peak;

    while (pinned > peak && !atomic_compare_exchange_weak(&account.peak, &peak, pinned))
        continue;
}

void vb_memlock_refund(struct vb_charge charge)
{
    if (charge.pages)
        account.pinned -= charge.pages;
}

static bool is_written_back(const struct vb_mapping *mapping)
{
    if (mapping->backing != VB_BACKING_FILE || !(mapping->protection & PROT_WRITE))
        return false;

    enum vb_medium medium = vb_medium_of(mapping);

    return medium == VB_ON_STORAGE || medium == VB_ON_VOLATILE_OVERLAY;
}

int vb_memlock_check_files(uintptr_t address, size_t length, char why[VB_SENTENCE_MAX])
{
    uintptr_t end = address + length;
    struct vb_mapping mapping = {.end = address};
    struct vb_maps maps;
    bool is_found = false;

    if (!vb_settings()->enforces_memlock)
        return 0;
    if (vb_maps_open(&maps) == 0) {
        while (!is_found && mapping.end < end &&
               vb_maps_find_shared(&maps, mapping.end, &mapping) == 0 && mapping.start < end)
            is_found = is_written_back(&mapping);
    }
    vb_maps_close(&maps);
    if (!is_found)
        return 0;
    vb_because(why,
               "%#" PRIxPTR
               " is a shared mapping of a file on storage, which Linux does not pin for "
               "writing: use IBV_ACCESS_ON_DEMAND, or a file on tmpfs or hugetlbfs",
               VB_MAX(mapping.start, address));
    return EFAULT;
}

/* A note, and no finding: the limit is the host's, and the program may well be right. */
__attribute__((destructor)) static void report_peak(void)
{
    if (account.peak && in_kib(account.peak) > LOWEST_DEFAULT_KIB && vb_settings()->checks)
        vb_explain("note: %s had up to %" PRIu64 " KiB registered at once, which on an adapter "
                   "counts against ulimit -l (see --memlock)",
                   program_invocation_short_name, in_kib(account.peak));
}
