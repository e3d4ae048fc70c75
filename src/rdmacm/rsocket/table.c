/* The sockets by descriptor: opening, locking and closing them, and what a fork and an exit do. */
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "base/run/holdings.h"
#include "base/system.h"
#include "rdmacm/rsocket/preload.h"
#include "rdmacm/rsocket/socket.h"

/* Together they reach the kernel's usual ceiling on descriptors. */
#define BLOCK_SIZE 256
#define BLOCK_COUNT 4096

#define LOCK_ATTEMPTS 200
#define CLOSE_SECONDS 10
#define EXIT_TIME VB_SECOND
#define EXIT_LOCK_TIME (50 * VB_MILLISECOND)

static _Atomic(struct vb_rs_socket *) blocks[BLOCK_COUNT];
static atomic_int descriptors_end;

static struct vb_rs_socket *slot_of(int fd)
{
    if (fd < 0 || fd >= BLOCK_SIZE * BLOCK_COUNT)
        return NULL;

    struct vb_rs_socket *block = vb_load_acquire(&blocks[fd / BLOCK_SIZE]);

    return block ? &block[fd % BLOCK_SIZE] : NULL;
}

struct vb_rs_socket *vb_rs_find(int fd)
{
    struct vb_rs_socket *socket = slot_of(fd);

    return socket && vb_load_relaxed(&socket->state) >= VB_RS_CLOSING ? socket : NULL;
}

/* A thread that polls takes the lock again and again, so each lets those that wait go first. */
void vb_rs_lock(struct vb_rs_socket *socket)
{
    for (int i = 0; i < LOCK_ATTEMPTS && vb_load_relaxed(&socket->contenders); i++)
        sched_yield();
    if (vb_likely(pthread_mutex_trylock(&socket->mutex) == 0))
        return;
    socket->contenders++;
    for (int i = 0; pthread_mutex_trylock(&socket->mutex) != 0; i++) {
        if (i == LOCK_ATTEMPTS) {
            pthread_mutex_lock(&socket->mutex);
            break;
        }
        vb_cpu_relax();
    }
    socket->contenders--;
}

static VB_COLD int refuse_descriptor(const char *call, int fd, bool is_set)
{
    return vb_refuse(EBADF, "%s was refused: descriptor %d is not an open %s", call, fd,
                     is_set ? "repoll set" : "rsocket");
}

/* A child may have closed the descriptor by close(2), and opened another file with its number. */
struct vb_rs_socket *vb_rs_inherited(const char *call, int fd)
{
    struct vb_rs_socket *socket = slot_of(fd);

    if (!socket || vb_load_relaxed(&socket->state) != VB_RS_INHERITED || !vb_fd_is_ours(fd))
        return NULL;
    vb_explain("%s was refused: rsocket %d was made before fork, so this process can only close it",
               call, fd);
    return socket;
}

int vb_rs_enter(const char *call, int fd, bool is_set, struct vb_rs_socket **result)
{
    struct vb_rs_socket *socket = slot_of(fd);

    if (vb_unlikely(!socket))
        return refuse_descriptor(call, fd, is_set);
    vb_rs_lock(socket);

    enum vb_rs_state state = vb_load_relaxed(&socket->state);

    if (vb_likely(state >= VB_RS_IDLE && is_set == !socket->type)) {
        *result = socket;
        return 0;
    }
    vb_rs_unlock(socket);
    return vb_rs_inherited(call, fd) ? EIO : refuse_descriptor(call, fd, is_set);
}

static void disown_all(void)
{
    for (int fd = 0; fd < descriptors_end; fd++) {
        struct vb_rs_socket *socket = slot_of(fd);

        if (!socket)
            continue;
        socket->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        socket->contenders = 0;
        socket->watches = (struct vb_list){0};
        socket->in_backlog = (struct vb_node){0};
        socket->life++;
        socket->state = socket->state == VB_RS_FREE ? VB_RS_FREE : VB_RS_INHERITED;
    }
}

static int add_block(int index)
{
    struct vb_rs_socket *block = calloc(BLOCK_SIZE, sizeof(*block));
    struct vb_rs_socket *none = NULL;

    if (!block)
        return vb_refuse(ENOMEM, "there is no memory for the table of rsockets");
    for (int i = 0; i < BLOCK_SIZE; i++) {
        block[i].mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        block[i].fd = index * BLOCK_SIZE + i;
    }
    if (!atomic_compare_exchange_strong(&blocks[index], &none, block))
        free(block);
    return 0;
}

static int make_slot(int fd)
{
    if (fd >= BLOCK_SIZE * BLOCK_COUNT)
        return vb_refuse(EMFILE, "an rsocket cannot have descriptor %d: the highest is %d", fd,
                         BLOCK_SIZE * BLOCK_COUNT - 1);
    vb_on_fork(disown_all);
    for (int end = descriptors_end;
         end <= fd && !atomic_compare_exchange_weak(&descriptors_end, &end, fd + 1);)
        continue;
    return slot_of(fd) ? 0 : add_block(fd / BLOCK_SIZE);
}

int vb_rs_open(int fd, struct vb_rs_socket **result)
{
    const size_t kept = offsetof(struct vb_rs_socket, kind);

    /* The socket that has the number is given the descriptor to keep. */
    for (; vb_rs_find(fd); fd = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0))
        vb_explain("rsocket %d is still open: its descriptor was closed without rclose", fd);
    if (fd < 0)
        return vb_refuse(vb_rs_errno(), "no descriptor could be made for an rsocket: %m");

    int error = make_slot(fd);

    if (error) {
        vb_close(fd);
        return error;
    }

    struct vb_rs_socket *socket = slot_of(fd);

    vb_fd_tag(fd);
    vb_rs_lock(socket);
    memset((char *)socket + kept, 0, sizeof(*socket) - kept);
    socket->state = VB_RS_IDLE;
    *result = socket;
    return 0;
}

int vb_rs_open_socket(int family, int type, struct vb_rs_socket **socket)
{
    int error = vb_rs_dispatcher_hold();

    if (error)
        return error;
    error = vb_rs_open(vb_rs_renumber(eventfd(0, EFD_CLOEXEC)), socket);
    if (error) {
        vb_rs_dispatcher_release();
        return error;
    }
    (*socket)->family = family;
    (*socket)->type = type;
    return 0;
}

/* Returns whether all that was sent has gone. */
static bool drain(struct vb_rs_socket *socket, uint64_t deadline)
{
    socket->kind->finish(socket);
    while (!(socket->kind->poll(socket) & VB_RS_DRAINED)) {
        int error = vb_rs_await(socket, VB_RS_DRAINED, deadline);

        if (error && error != EINTR)
            return false;
    }
    return true;
}

static bool can_drain(const struct vb_rs_socket *socket)
{
    return socket->state >= VB_RS_IDLE && socket->state != VB_RS_CONNECTING && socket->kind &&
           socket->kind->finish;
}

/* The calls that wait for it give up. */
static void end_life(struct vb_rs_socket *socket, enum vb_rs_state state)
{
    socket->state = state;
    socket->life++;
    vb_rs_notify(socket, POLLNVAL);
}

static void linger(struct vb_rs_socket *socket)
{
    const struct linger *option = &socket->options.linger;
    unsigned seconds = option->l_onoff ? (unsigned)option->l_linger : CLOSE_SECONDS;

    end_life(socket, VB_RS_CLOSING);
    if (seconds && !drain(socket, vb_now() + seconds * VB_SECOND))
        vb_explain("rclose gave up on rsocket %d: what it had sent did not arrive within %u s",
                   socket->fd, seconds);
}

void vb_rs_close(struct vb_rs_socket *socket)
{
    bool holds_dispatcher = socket->type;

    if (can_drain(socket))
        linger(socket);
    /* No fault is injected here, since nobody could try again. */
    vb_own_work_begin();
    if (socket->kind)
        socket->kind->destroy(socket);
    vb_rs_destroy_id(socket);
    vb_own_work_end();
    end_life(socket, VB_RS_FREE);
    vb_rs_unlock(socket);
    vb_close(socket->fd);
    if (holds_dispatcher)
        vb_rs_dispatcher_release();
}

bool vb_rs_close_inherited(int fd)
{
    struct vb_rs_socket *socket = slot_of(fd);
    enum vb_rs_state state = VB_RS_INHERITED;

    if (!socket || !atomic_compare_exchange_strong(&socket->state, &state, VB_RS_FREE))
        return false;
    vb_close(fd);
    return true;
}

static bool lock_in_time(struct vb_rs_socket *socket)
{
    uint64_t deadline = vb_now() + EXIT_LOCK_TIME;
    int error;

    socket->contenders++;
    while ((error = pthread_mutex_trylock(&socket->mutex)) && vb_now() < deadline)
        vb_sleep(VB_MILLISECOND);
    socket->contenders--;
    return !error;
}

/* With no `drain_by`, it only tries the locks. Returns false at one that it cannot have. */
static bool visit_all(const uint64_t *drain_by)
{
    for (int fd = 0; fd < descriptors_end; fd++) {
        struct vb_rs_socket *socket = vb_rs_find(fd);

        if (!socket)
            continue;
        if (!lock_in_time(socket))
            return false;
        if (drain_by && can_drain(socket))
            drain(socket, *drain_by);
        vb_rs_unlock(socket);
    }
    return true;
}

/*
 * Programs leave it to the kernel to end their streams, and peers must not take that for a crash.
 * But if a signal handler exits in the middle of a call, the device's locks may be held too.
 */
__attribute__((destructor)) static void drain_all(void)
{
    if (visit_all(NULL) && visit_all(&(uint64_t){VB_RS_AT_ONCE}))
        visit_all(&(uint64_t){vb_now() + EXIT_TIME});
}
