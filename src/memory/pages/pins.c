#include "memory/pages/pins.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "memory/pages/proc.h"

/* The operations of io_uring that commonly wait, and have no buffer. */
#define RING_POLL 6
#define RING_ACCEPT 13
#define RING_CONNECT 16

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

static bool is_ring(int folder, int fd)
{
    char name[16];
    char target[32] = "";

    snprintf(name, sizeof(name), "%d", fd);
    return readlinkat(folder, name, target, sizeof(target) - 1) > 0 &&
           strcmp(target, "anon_inode:[io_uring]") == 0;
}

/* It may complete on the very thread that is moving the pages, where no freeze can delay it. */
static bool is_waiting_transfer(const char *line)
{
    const char *operation = vb_after_label(line, "  op=");
    long code = operation ? strtol(operation, NULL, 10) : RING_POLL;

    return code != RING_POLL && code != RING_ACCEPT && code != RING_CONNECT;
}

/* VmPin leaves out fixed buffers if the ring was made with CAP_IPC_LOCK, as root's are. */
static bool ring_holds_memory(int fd)
{
    struct vb_lines lines;
    bool has_no_buffers = false;
    bool transferring = false;
    char path[64];

    snprintf(path, sizeof(path), VB_PROC "fdinfo/%d", fd);
    if (vb_lines_open(&lines, path) != 0)
        return true;
    for (const char *line; (line = vb_lines_next(&lines));) {
        has_no_buffers |= strcmp(line, "UserBufs:\t0") == 0;
        transferring |= is_waiting_transfer(line);
    }
    vb_lines_close(&lines);
    return !has_no_buffers || transferring;
}

static bool any_ring_holds_memory(void)
{
    struct vb_numbers descriptors;
    bool found = vb_numbers_open(&descriptors, VB_PROC "fd") != 0;

    for (int fd; !found && (fd = vb_numbers_next(&descriptors)) >= 0;)
        found = is_ring(descriptors.fd, fd) && ring_holds_memory(fd);
    vb_numbers_close(&descriptors);
    return found;
}

const char *vb_pins_suspect(void)
{
    uint64_t pinned;

    if (vb_proc_number(VB_PROC "status", "VmPin:", &pinned) != 0)
        return "/proc does not say whether pages are pinned";
    if (pinned)
        return "the process has pinned pages (VmPin)";
    if (any_ring_holds_memory())
        return "io_uring has pinned pages, or is waiting to transfer into or out of some";
    if (dl_iterate_phdr(is_gpu_runtime, NULL))
        return "a GPU runtime is loaded, and may have pinned them";
    return NULL;
}
