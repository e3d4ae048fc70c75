#include "memory/pages/pins.h"

#include <link.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>

#include "memory/pages/proc.h"
#include "memory/pages/sys.h"

/* Their drivers pin host memory without counting it in VmPin. */
static const char *const gpu_runtimes[] = {
    "libcuda.so",   "libhsa-runtime64.so", "libze_intel_gpu.so",
    "libigdrcl.so", "libnvidia-opencl.so",
};

static int is_gpu_runtime(struct dl_phdr_info *library, size_t size, void *unused)
{
    const char *slash = strrchr(library->dlpi_name, '/');

    for (size_t i = 0; i < VB_COUNT(gpu_runtimes); i++) {
        if (vb_after_label(slash ? slash + 1 : library->dlpi_name, gpu_runtimes[i]))
            return 1;
    }
    return 0;
}

static bool was_exempt_at_start;

/* io_uring does not count the pages that it pins for a process that may lock any amount. */
static bool is_exempt_from_counting(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    return was_exempt_at_start || syscall(SYS_capget, &header, sets) != 0 ||
           (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].permitted & CAP_TO_MASK(CAP_IPC_LOCK));
}

__attribute__((constructor)) static void note_exemption(void)
{
    was_exempt_at_start = is_exempt_from_counting();
}

static bool is_ring_with_buffers(int folder, int fd)
{
    char path[64];
    char target[32] = "";
    uint64_t buffers;

    snprintf(path, sizeof(path), "%d", fd);
    if (readlinkat(folder, path, target, sizeof(target) - 1) < 0 ||
        strcmp(target, "anon_inode:[io_uring]") != 0)
        return false;
    snprintf(path, sizeof(path), VB_PROC "fdinfo/%d", fd);
    return vb_proc_number(path, "UserBufs:", &buffers) != 0 || buffers != 0;
}

static bool may_have_fixed_buffers(void)
{
    struct vb_numbers descriptors;
    bool found = vb_numbers_open(&descriptors, VB_PROC "fd") != 0;

    for (int fd; !found && (fd = vb_numbers_next(&descriptors)) >= 0;)
        found = is_ring_with_buffers(descriptors.fd, fd);
    vb_numbers_close(&descriptors);
    return found;
}

const char *vb_pins_suspect(void)
{
    uint64_t pinned;

    if (vb_proc_number(VB_PROC "status", "VmPin:", &pinned) != 0)
        return "/proc does not say whether pages are pinned";
    if (pinned || (is_exempt_from_counting() && may_have_fixed_buffers()))
        return "the process has pinned pages, such as io_uring's fixed buffers";
    if (dl_iterate_phdr(is_gpu_runtime, NULL))
        return "a GPU runtime is loaded, and may have pinned them";
    return NULL;
}
