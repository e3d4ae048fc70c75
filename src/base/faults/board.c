#include "base/faults/board.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fork.h"
#include "base/system.h"

#define EVERYONE_READS (S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH)

static struct mapped_board {
    pthread_mutex_t mutex;
    _Atomic uint64_t cluster; /* the id of the one that it was last looked for in */
    struct vb_cluster_board *board;
    bool is_writable;
} mapped;

uint64_t vb_board_read(const struct vb_board *board, struct vb_orders *orders)
{
    uint64_t generation;

    do {
        generation = board->generation;

        const struct vb_orders *list = &board->lists[generation % 2];

        orders->count = list->count;
        orders->count = VB_MIN(orders->count, VB_FAULTS_MAX);
        memcpy(orders->items, list->items, orders->count * sizeof(struct vb_order));
        vb_fence(); /* pairs with the store of the generation in vb_board_write() */
    } while (generation != board->generation);
    for (struct vb_order *order = orders->items; order < orders->items + orders->count; order++)
        order->text[VB_SPEC_MAX - 1] = order->program[VB_PROGRAM_NAME_MAX - 1] = '\0';
    return generation;
}

uint64_t vb_board_write(struct vb_board *board, const struct vb_orders *orders)
{
    struct vb_orders *list = &board->lists[(board->generation + 1) % 2];

    list->count = orders->count;
    memcpy(list->items, orders->items, orders->count * sizeof(struct vb_order));
    return ++board->generation;
}

bool vb_order_parse(const struct vb_order *order, struct vb_timed_spec *timed)
{
    struct vb_spec *spec = &timed->spec;
    struct vb_mistake mistake;

    if (!order->id || !vb_spec_parse(order->text, spec, &mistake))
        return false;
    timed->begins = order->given + spec->when.after;
    timed->ends = vb_spec_is_instant(spec) ? timed->begins : UINT64_MAX;
    spec->when.after = 0;
    /* Where a work request takes a port down, for= is the length of each outage. */
    if (spec->when.lasting && (spec->result.target != VB_ON_PORT || vb_spec_is_timed(spec))) {
        timed->ends = timed->begins + spec->when.lasting;
        spec->when.lasting = 0;
    }
    return true;
}

/* It is no cancellation point. */
static int open_file(const char *path, int flags)
{
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, EVERYONE_READS);
}

/* Whether a file in a process's folder of /proc begins with a path to the program. */
static bool names(pid_t pid, const char *file, const char *program)
{
    char text[1024];

    snprintf(text, sizeof(text), "/proc/%d/%s", pid, file);

    int fd = open_file(text, O_RDONLY);
    long length = fd < 0 ? 0 : syscall(SYS_read, fd, text, sizeof(text) - 1);

    if (fd >= 0)
        vb_close(fd);
    text[VB_MAX(length, 0)] = '\0';
    text[strcspn(text, "\n")] = '\0';
    return strcmp(basename(text), program) == 0;
}

bool vb_process_is_program(pid_t pid, const char *program)
{
    return names(pid, "comm", program) || names(pid, "cmdline", program);
}

/* A daemon that has given up root must still be able to read both, whatever the umask. */
bool vb_cluster_board_create(const struct vb_shape *shape)
{
    const uint64_t version = VB_BOARD_VERSION;
    int fd = open_file(vb_cluster_path(0, VB_BOARD_FILE), O_WRONLY | O_CREAT | O_EXCL);
    bool is_made =
        fd >= 0 && fchmod(fd, EVERYONE_READS) == 0 &&
        ftruncate(fd, sizeof(struct vb_cluster_board)) == 0 &&
        vb_write_at(fd, shape, sizeof(*shape), offsetof(struct vb_cluster_board, shape)) &&
        vb_write_at(fd, &version, sizeof(version), 0) &&
        mkfifo(vb_cluster_path(0, VB_BELL_FILE), EVERYONE_READS) == 0 &&
        chmod(vb_cluster_path(0, VB_BELL_FILE), EVERYONE_READS) == 0;

    if (fd >= 0)
        vb_close(fd);
    return is_made;
}

static struct vb_cluster_board *map_board(bool writable)
{
    int fd = open_file(vb_cluster_path(0, VB_BOARD_FILE), writable ? O_RDWR : O_RDONLY);
    struct vb_cluster_board *board = MAP_FAILED;
    struct stat status;

    if (fd < 0)
        return NULL;
    if (fstat(fd, &status) == 0 && status.st_size == sizeof(*board))
        board =
            mmap(NULL, sizeof(*board), PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    vb_close(fd);
    if (board == MAP_FAILED)
        return NULL;
    if (board->version == VB_BOARD_VERSION)
        return board;
    munmap(board, sizeof(*board));
    return NULL;
}

static void unlock_in_child(void)
{
    mapped.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

struct vb_cluster_board *vb_cluster_board(bool writable)
{
    const struct vb_cluster *cluster = vb_cluster();

    if (!cluster)
        return NULL;
    if (mapped.cluster != cluster->id) {
        vb_on_fork(unlock_in_child);
        pthread_mutex_lock(&mapped.mutex);
        if (mapped.cluster != cluster->id) {
            mapped.board = map_board(true);
            mapped.is_writable = mapped.board;
            mapped.board = mapped.board ?: map_board(false);
            mapped.cluster = mapped.board ? cluster->id : 0;
        }
        pthread_mutex_unlock(&mapped.mutex);
    }
    return mapped.is_writable || !writable ? mapped.board : NULL;
}
