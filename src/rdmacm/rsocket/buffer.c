/*
 * Buffers are stretches of one sparse memfd. Private memory would have to be adopted, which takes
 * longer and fails beside threads that do not sleep.
 */
#include <sys/resource.h>

#include "base/fd.h"
#include "rdmacm/rsocket/socket.h"

static struct {
    pthread_mutex_t mutex;
    size_t users;
    int fd;
    off_t size;
    off_t used; /* no stretch is used twice */
} file;

static void forget(void)
{
    vb_disown(file);
}

/* Holds the mutex. */
static void release_file(void)
{
    if (--file.users == 0)
        vb_fd_close(file.fd);
}

/* Holds the mutex. */
static bool make_room(off_t more)
{
    off_t size = 2 * (file.used + more);

    if (file.used + more > file.size && ftruncate(file.fd, size) == 0)
        file.size = size;
    return file.used + more <= file.size;
}

/* Under a limit on the size of files, growing one may raise SIGXFSZ. */
static void *map_from_file(size_t size)
{
    struct rlimit limit;
    void *bytes = MAP_FAILED;

    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY)
        return MAP_FAILED;
    vb_on_fork(forget);
    pthread_mutex_lock(&file.mutex);
    if (file.users++ == 0) {
        file.fd = vb_fd_make(memfd_create("verbatim-rsockets", MFD_CLOEXEC));
        file.size = file.used = 0;
    }
    if (vb_fd_is_ours(file.fd) && make_room((off_t)size))
        bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd, file.used);
    if (bytes == MAP_FAILED)
        release_file();
    else
        file.used += (off_t)size;
    pthread_mutex_unlock(&file.mutex);
    return bytes;
}

int vb_rs_buffer_create(struct vb_rs_buffer *buffer, struct ibv_pd *pd, size_t size, int access)
{
    size = vb_round_up(size, (uint64_t)getpagesize());

    void *bytes = map_from_file(size);
    bool is_in_file = bytes != MAP_FAILED;

    if (!is_in_file)
        bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return vb_refuse(ENOMEM, "there is no memory for an rsocket's buffer of %zu bytes", size);
    madvise(bytes, size, MADV_DONTFORK);
    *buffer = (struct vb_rs_buffer){bytes, size, ibv_reg_mr(pd, bytes, size, access), is_in_file};
    return buffer->mr ? 0 : vb_rs_errno();
}

void vb_rs_buffer_destroy(struct vb_rs_buffer *buffer)
{
    if (buffer->mr)
        ibv_dereg_mr(buffer->mr);
    if (buffer->is_in_file) {
        madvise(buffer->bytes, buffer->size, MADV_REMOVE);
        pthread_mutex_lock(&file.mutex);
        release_file();
        pthread_mutex_unlock(&file.mutex);
    }
    if (buffer->bytes)
        munmap(buffer->bytes, buffer->size);
}
