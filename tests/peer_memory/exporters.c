#include "exporters.h"

#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <linux/udmabuf.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "support/process.h"

struct exporter_faults exporter_faults;
_Atomic unsigned syncs_started;
_Atomic unsigned syncs_ended;

/* Marks a memfd as a mock, for every process that gets a descriptor of it. */
#define MOCK_MODE (S_IFREG | S_ISVTX | 0606)

static struct {
    pthread_mutex_t mutex;
    struct sessions {
        ino_t inode;
        unsigned readers;
        unsigned writers;
    } buffers[32];
    struct mapping {
        void *base;
        size_t length;
        int protection;
        ino_t inode;
    } mappings[32];
} mock = {PTHREAD_MUTEX_INITIALIZER};

/* Gives 0 for any other file. */
static ino_t mock_inode(int fd)
{
    struct stat status;

    return fd >= 0 && fstat(fd, &status) == 0 && status.st_mode == MOCK_MODE ? status.st_ino : 0;
}

/* This and the next hold the mutex. */
static struct sessions *sessions_of(ino_t inode)
{
    struct sessions *found = mock.buffers;

    while (found->inode && found->inode != inode)
        check(++found < mock.buffers + COUNT_OF(mock.buffers));
    found->inode = inode;
    return found;
}

static void protect_mappings(const struct sessions *sessions)
{
    int allowed = (sessions->readers ? PROT_READ : 0) | (sessions->writers ? PROT_WRITE : 0);

    for (struct mapping *each = mock.mappings; each < mock.mappings + COUNT_OF(mock.mappings);
         each++) {
        if (each->base && each->inode == sessions->inode && !exporter_faults.faults_when_touched)
            check_equal(mprotect(each->base, each->length, each->protection & allowed), 0);
    }
}

int fstatfs(int fd, struct statfs *system)
{
    int result = (int)syscall(SYS_fstatfs, fd, system);

    if (result == 0 && mock_inode(fd))
        system->f_type = DMA_BUF_MAGIC;
    return result;
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    if (!mock_inode(fd))
        return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
    /* Like many drivers, it maps only from the start. */
    if (exporter_faults.mmap_error || offset) {
        errno = offset ? EINVAL : exporter_faults.mmap_error;
        return MAP_FAILED;
    }

    void *base = (void *)syscall(SYS_mmap, address, length, PROT_NONE, flags, fd, offset);
    struct mapping *vacant = mock.mappings;

    check(base != MAP_FAILED);
    pthread_mutex_lock(&mock.mutex);
    while (vacant->base)
        check(++vacant < mock.mappings + COUNT_OF(mock.mappings));
    *vacant = (struct mapping){base, length, protection, mock_inode(fd)};
    protect_mappings(sessions_of(vacant->inode));
    pthread_mutex_unlock(&mock.mutex);
    return base;
}

int munmap(void *address, size_t length)
{
    pthread_mutex_lock(&mock.mutex);
    for (size_t i = 0; i < COUNT_OF(mock.mappings); i++) {
        if ((uintptr_t)mock.mappings[i].base - (uintptr_t)address < length)
            mock.mappings[i].base = NULL;
    }
    pthread_mutex_unlock(&mock.mutex);
    return (int)syscall(SYS_munmap, address, length);
}

/* Returns 0 or an errno value. */
static int synchronise_mock(ino_t inode, uint64_t flags)
{
    unsigned step = flags & DMA_BUF_SYNC_END ? -1U : 1;

    check((flags & DMA_BUF_SYNC_RW) && !(flags & ~(uint64_t)DMA_BUF_SYNC_VALID_FLAGS_MASK));
    if (exporter_faults.interruptions) {
        exporter_faults.interruptions--;
        return EINTR;
    }
    if (exporter_faults.sync_error)
        return exporter_faults.sync_error;
    pthread_mutex_lock(&mock.mutex);

    struct sessions *sessions = sessions_of(inode);

    sessions->readers += flags & DMA_BUF_SYNC_READ ? step : 0;
    sessions->writers += flags & DMA_BUF_SYNC_WRITE ? step : 0;
    check((int)sessions->readers >= 0 && (int)sessions->writers >= 0);
    protect_mappings(sessions);
    pthread_mutex_unlock(&mock.mutex);
    return 0;
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;

    va_start(arguments, request);

    void *argument = va_arg(arguments, void *);

    va_end(arguments);
    if (request != DMA_BUF_IOCTL_SYNC)
        return (int)syscall(SYS_ioctl, fd, request, argument);

    uint64_t flags = ((const struct dma_buf_sync *)argument)->flags;

    if (mock_inode(fd) ? (errno = synchronise_mock(mock_inode(fd), flags))
                       : syscall(SYS_ioctl, fd, request, argument))
        return -1;
    (*(flags & DMA_BUF_SYNC_END ? &syncs_ended : &syncs_started))++;
    return 0;
}

static int close_kept(void *fd)
{
    return close((int)(intptr_t)fd);
}

static int keep_descriptor(int fd, const char *what)
{
    if (fd < 0)
        fail_case("%s: %m", what);
    keep((void *)(intptr_t)fd, close_kept);
    return fd;
}

int make_memfd(size_t size)
{
    int fd = keep_descriptor(memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");

    check_equal(ftruncate(fd, (off_t)size), 0);
    return fd;
}

struct dma_buf make_mock_dma_buf(size_t size)
{
    int fd = make_memfd(size);

    check_equal(fchmod(fd, MOCK_MODE & ~S_IFMT), 0);
    return (struct dma_buf){fd, fd};
}

size_t count_mock_descriptors(void)
{
    size_t count = 0;

    for (int fd = 0; fd < 1024; fd++)
        count += mock_inode(fd) != 0;
    return count;
}

struct dma_buf make_udmabuf(size_t size)
{
    if (access("/dev/udmabuf", F_OK) != 0)
        skip_case("this kernel has no udmabuf");

    int device = keep_descriptor(open("/dev/udmabuf", O_RDWR | O_CLOEXEC), "/dev/udmabuf");
    int memfd = make_memfd(size);
    struct udmabuf_create create = {(uint32_t)memfd, UDMABUF_FLAGS_CLOEXEC, 0, size};

    check_equal(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    return (struct dma_buf){keep_descriptor(ioctl(device, UDMABUF_CREATE, &create), "udmabuf"),
                            memfd};
}

/* The kernel's drm_mode_create_dumb and drm_prime_handle, whose headers come with libdrm. */
struct dumb_buffer {
    uint32_t height, width, bits_per_pixel, flags, handle, pitch;
    uint64_t size;
};

struct prime_handle {
    uint32_t handle, flags;
    int32_t fd;
};

#define CREATE_DUMB _IOWR('d', 0xb2, struct dumb_buffer)
#define HANDLE_TO_FD _IOWR('d', 0x2d, struct prime_handle)

struct dma_buf make_vgem_buffer(size_t size)
{
    int device = keep_descriptor(open("/dev/dri/card0", O_RDWR | O_CLOEXEC), "/dev/dri/card0");
    struct dumb_buffer dumb = {(uint32_t)(size / 4096), 1024, 32};

    check_equal(ioctl(device, CREATE_DUMB, &dumb), 0);
    check_equal(dumb.size, size);

    struct prime_handle prime = {dumb.handle, O_RDWR | O_CLOEXEC};

    check_equal(ioctl(device, HANDLE_TO_FD, &prime), 0);
    return (struct dma_buf){keep_descriptor(prime.fd, "vgem"), -1};
}

static void bracket(int fd, uint64_t edge)
{
    struct dma_buf_sync sync = {edge | DMA_BUF_SYNC_RW};

    check_equal(syscall(SYS_ioctl, fd, DMA_BUF_IOCTL_SYNC, &sync), 0);
}

void dma_buf_copy(struct dma_buf buffer, size_t offset, void *bytes, size_t length, bool writes)
{
    if (buffer.memfd >= 0) {
        check_equal(writes ? pwrite(buffer.memfd, bytes, length, (off_t)offset)
                           : pread(buffer.memfd, bytes, length, (off_t)offset),
                    length);
        return;
    }

    size_t size = (size_t)lseek(buffer.fd, 0, SEEK_END);
    char *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, buffer.fd, 0);

    check(base != MAP_FAILED);
    bracket(buffer.fd, DMA_BUF_SYNC_START);
    memcpy(writes ? base + offset : bytes, writes ? bytes : base + offset, length);
    bracket(buffer.fd, DMA_BUF_SYNC_END);
    check_equal(munmap(base, size), 0);
}
