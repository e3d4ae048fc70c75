#include "memory/pages/pins.h"

#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fork.h"
#include "memory/pages/maps.h"
#include "memory/pages/sys.h"

/* With more, the mappings are looked at only if nothing else can tell. */
#define FEW_MAPPINGS 128

static const char has_ring[] = "the process uses io_uring, which may have pinned them";

/* Their drivers pin host memory without counting it in VmPin. */
static const char *const gpu_runtimes[] = {
    "libcuda.so",   "libhsa-runtime64.so", "libze_intel_gpu.so",
    "libigdrcl.so", "libnvidia-opencl.so",
};

static _Atomic(const char *) gpu_runtime;

static int is_gpu_runtime(struct dl_phdr_info *library, size_t size, void *found)
{
    const char *slash = strrchr(library->dlpi_name, '/');

    for (size_t i = 0; i < VB_COUNT(gpu_runtimes); i++) {
        if (vb_after_label(slash ? slash + 1 : library->dlpi_name, gpu_runtimes[i])) {
            *(const char **)found = gpu_runtimes[i];
            return 1;
        }
    }
    return 0;
}

void vb_pins_look_for_gpu(void)
{
    const char *found = NULL;

    /* A child would find the loader's list locked. */
    vb_forks_exclude();
    dl_iterate_phdr(is_gpu_runtime, &found);
    vb_forks_admit();
    vb_store_relaxed(&gpu_runtime, found);
}

const char *vb_pins_gpu_runtime(void)
{
    return vb_load_relaxed(&gpu_runtime);
}

struct look {
    bool is_whole;
    const char *finding;
};

static bool is_ring(int fd, const struct stat *status)
{
    char path[64];
    char target[32] = "";

    /* An anonymous inode has no type, or in some kernels that of an empty file. */
    if ((status->st_mode & S_IFMT) && !(S_ISREG(status->st_mode) && status->st_size == 0))
        return false;
    snprintf(path, sizeof(path), VB_PROC "fd/%d", fd);
    return syscall(SYS_readlinkat, AT_FDCWD, path, target, sizeof(target) - 1) > 0 &&
           strcmp(target, "anon_inode:[io_uring]") == 0;
}

static const char *examine_descriptor(int fd, long flags, bool threads_run)
{
    struct stat status;

    if ((flags & O_PATH) || syscall(SYS_fstat, fd, &status) != 0)
        return NULL;
    if (threads_run && (flags & O_DIRECT) && !S_ISFIFO(status.st_mode))
        return "another thread is running, and may be reading into them with O_DIRECT";
    return is_ring(fd, &status) ? has_ring : NULL;
}

static struct look look_at_descriptors(size_t length, bool threads_run)
{
    struct vb_open_files files;
    const char *finding = NULL;
    long flags;

    vb_open_files_begin(&files, length, threads_run);
    for (int fd; !finding && (fd = vb_open_files_next(&files, &flags)) >= 0;)
        finding = examine_descriptor(fd, flags, threads_run);
    return (struct look){files.is_whole, finding};
}

/* A ring stays mapped, and busy, whichever descriptors are closed. */
static struct look look_at_mappings(void)
{
    struct vb_maps maps;
    struct vb_mapping mapping = {0};
    const char *finding = NULL;
    int error = vb_maps_open(&maps);

    while (!error && !finding && (error = vb_maps_find_shared(&maps, mapping.end, &mapping)) == 0) {
        if (mapping.backing == VB_BACKING_AIO_RING)
            finding = "the process uses AIO, which may be reading into them";
        else if (mapping.backing == VB_BACKING_IO_URING)
            finding = has_ring;
    }
    vb_maps_close(&maps);
    return (struct look){error == ENOENT, finding};
}

const char *vb_pins_of_io(struct vb_io_inquiry *inquiry, bool threads_run)
{
    struct look descriptors = look_at_descriptors(inquiry->length, threads_run);
    uint64_t aio = UINT64_MAX;

    if (descriptors.finding)
        return descriptors.finding;
    if (!descriptors.is_whole &&
        (threads_run || inquiry->mappings > vb_affordable_looks(inquiry->length)))
        return "to look for direct I/O among so many descriptors would cost more than the pages do";
    vb_proc_number("/proc/sys/fs/aio-nr", "", &aio);
    if (descriptors.is_whole && inquiry->mappings > FEW_MAPPINGS && aio != UINT64_MAX &&
        (!aio || aio == inquiry->others_aio))
        return NULL;

    struct look mappings = look_at_mappings();

    if (!mappings.is_whole)
        return mappings.finding ? mappings.finding : "its mappings cannot be read from /proc";
    inquiry->others_aio = aio;
    return NULL;
}
