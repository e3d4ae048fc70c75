#include "region/peer_memory/import.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/fd.h"
#include "base/system.h"
#include "memory/arena.h"
#include "memory/dma_buf.h"
#include "memory/guard.h"
#include "region/peer_memory/allocation_file.h"

#define STAGE_INSTEAD "; with --dmabuf off, programs stage through host memory instead"

#define fail(error, ...) (vb_because(why, __VA_ARGS__), (error))

static struct imports {
    pthread_mutex_t mutex;
    struct vb_list all;
} imports;

static void forget_imports(void)
{
    vb_disown(imports);
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    vb_on_fork(forget_imports);
}

static int describe_file(int fd, struct vb_import *wanted, char *why)
{
    int mode = fcntl(fd, F_GETFL) & O_ACCMODE;
    struct statfs system;
    struct stat status;

    if (fstat(fd, &status) != 0 || fstatfs(fd, &system) != 0)
        return fail(EBADF, "the descriptor is not open");
    /* Only files in memory know of seals. */
    if (!vb_is_dma_buf(fd) && fcntl(fd, F_GET_SEALS) < 0)
        return fail(EINVAL, "it is neither a dma-buf nor a memfd");
    if (mode != O_RDWR && (wanted->writable || mode != O_RDONLY))
        return fail(EACCES, "the descriptor is %s",
                    mode == O_RDONLY ? "read-only, and the region has IBV_ACCESS_LOCAL_WRITE"
                                     : "not open for reading");
    if (status.st_size == 0)
        return fail(EINVAL, "the buffer is empty");
    wanted->device = status.st_dev;
    wanted->inode = status.st_ino;
    wanted->file_size = (uint64_t)status.st_size;
    wanted->page_size = system.f_type == HUGETLBFS_MAGIC ? (size_t)system.f_bsize : vb_page_size();
    return 0;
}

/* Many exporters map only from the start of a buffer, which is one reason to map all of it. */
static int map_whole(struct vb_import *import, int fd, struct vb_layout layout)
{
    int protection = PROT_READ | (import->writable ? PROT_WRITE : 0);
    uint64_t end = vb_round_up(layout.length, import->page_size);
    int error = vb_aperture_reserve(end, import->page_size, &import->aperture);

    for (uint64_t at = 0; at < end && !error;) {
        struct verbatim_peer_run run = vb_layout_run(layout, fd, at, end);

        if (mmap(import->aperture.base + at, run.length, protection, MAP_SHARED | MAP_FIXED, fd,
                 (off_t)run.offset) == MAP_FAILED)
            error = errno;
        at += run.length;
    }
    if (!error)
        vb_aperture_seclude(&import->aperture);
    import->length = layout.length;
    return error;
}

static struct vb_layout in_order(const struct vb_import *import)
{
    return (struct vb_layout){import->file_size, vb_round_up(import->file_size, import->page_size)};
}

static int map_memfd(struct vb_import *import, int fd, char *why)
{
    struct vb_layout layout = in_order(import);

    vb_allocation_file_recognise(fd, import->file_size, &layout);

    int error = map_whole(import, fd, layout);

    if (error)
        return fail(error, "its %" PRIu64 " bytes could not be mapped%s: %s", layout.length,
                    import->writable ? " for writing" : "", strerror(error));
    return 0;
}

/*
 * An exporter may map a buffer and then answer a touch with SIGBUS. The kernel's touch only fails.
 */
static int try_reading(const struct vb_import *import)
{
    int ends[2];

    vb_forks_exclude();

    int error = pipe2(ends, O_CLOEXEC) == 0 ? 0 : errno;

    if (!error) {
        ends[0] = vb_fd_keep(ends[0]);
        ends[1] = vb_fd_keep(ends[1]);
    }
    vb_forks_admit();
    if (error)
        return error;

    bool readable =
        syscall(SYS_write, ends[1], import->aperture.base, 1UL) == 1 &&
        syscall(SYS_write, ends[1], import->aperture.base + import->length - 1, 1UL) == 1;

    vb_fd_close(ends[0]);
    vb_fd_close(ends[1]);
    return readable ? 0 : EFAULT;
}

static int try_access(const struct vb_import *import, char *why)
{
    struct vb_section section = vb_section_open();
    int denial = vb_dma_buf_begin(import->dma_buf, false);
    int error = denial ? 0 : try_reading(import);

    vb_section_close(&section);
    if (denial)
        return fail(EOPNOTSUPP,
                    "its exporter denies the CPU access (DMA_BUF_IOCTL_SYNC: %s), and this adapter "
                    "is the CPU" STAGE_INSTEAD,
                    strerror(denial));
    if (error == EFAULT)
        return fail(EOPNOTSUPP, "the CPU can map the dma-buf but not read it, and this adapter is "
                                "the CPU" STAGE_INSTEAD);
    return error ? fail(error, "it could not be tried out: %s", strerror(error)) : 0;
}

static int map_dma_buf(struct vb_import *import, int fd, char *why)
{
    int error = map_whole(import, fd, in_order(import));
    uintptr_t start = (uintptr_t)import->aperture.base;

    if (error)
        return fail(error == ENOMEM ? ENOMEM : EOPNOTSUPP,
                    "the CPU cannot map the dma-buf (mmap: %s), and this adapter is the "
                    "CPU" STAGE_INSTEAD,
                    strerror(error));
    import->dma_buf = vb_fd_make(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (import->dma_buf < 0)
        return fail(EMFILE, "each dma-buf takes a descriptor, and there is none left (ulimit -n)");
    import->run =
        (struct vb_run){0, import->length, import->device, import->inode, import->dma_buf};
    import->share = (struct vb_share){start, start + import->length, 1, &import->run};
    return try_access(import, why);
}

static void close_import(struct vb_import *import)
{
    vb_aperture_close(&import->aperture);
    if (import->dma_buf >= 0)
        vb_fd_close(import->dma_buf);
    free(import);
}

/* This and the next hold the mutex. */
static struct vb_import *find(const struct vb_import *wanted)
{
    vb_list_each (node, &imports.all) {
        struct vb_import *import = vb_container_of(node, struct vb_import, node);

        if (import->device == wanted->device && import->inode == wanted->inode &&
            import->file_size == wanted->file_size && import->writable == wanted->writable)
            return import;
    }
    return NULL;
}

static int add(const struct vb_import *wanted, int fd, struct vb_import **import, char *why)
{
    struct vb_import *made = malloc(sizeof(*made));

    if (!made)
        return fail(ENOMEM, "the process is out of memory");
    *made = *wanted;

    int error = vb_is_dma_buf(fd) ? map_dma_buf(made, fd, why) : map_memfd(made, fd, why);

    if (error) {
        close_import(made);
        return error;
    }
    vb_list_insert_after(&imports.all, NULL, &made->node);
    *import = made;
    return 0;
}

int vb_import_hold(int fd, bool writable, struct vb_import **import, char why[VB_SENTENCE_MAX])
{
    struct vb_import wanted = {.writable = writable, .dma_buf = -1};
    int error = describe_file(fd, &wanted, why);

    if (error)
        return error;
    pthread_mutex_lock(&imports.mutex);
    *import = find(&wanted);
    if (!*import)
        error = add(&wanted, fd, import, why);
    if (*import)
        (*import)->holds++;
    pthread_mutex_unlock(&imports.mutex);
    return error;
}

void vb_import_drop(struct vb_import *import)
{
    pthread_mutex_lock(&imports.mutex);

    bool is_last = --import->holds == 0;

    if (is_last)
        vb_list_remove(&imports.all, &import->node);
    pthread_mutex_unlock(&imports.mutex);
    if (is_last)
        close_import(import);
}
