#include "memory/pages/pins.h"

#include <link.h>
#include <string.h>

#include "memory/pages/proc.h"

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

const char *vb_pins_suspect(void)
{
    uint64_t pinned;

    if (vb_proc_number(VB_PROC "status", "VmPin:", &pinned) != 0)
        return "/proc does not say whether pages are pinned";
    if (pinned)
        return "the process has pinned pages (VmPin), such as io_uring's fixed buffers";
    if (dl_iterate_phdr(is_gpu_runtime, NULL))
        return "a GPU runtime is loaded, and may have pinned them";
    return NULL;
}
