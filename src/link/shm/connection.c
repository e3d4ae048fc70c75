/* The life of a link of rings: the hellos that set it up, and its loss. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <strings.h>

#include "base/fd.h"
#include "base/fork.h"
#include "base/system.h"
#include "link/names.h"
#include "link/shm/internal.h"

#define HELLO_MAGIC UINT32_C(0x6d746276)

/* The first message each way, which carries the sender's arena. Later ones only wake the reader. */
struct hello {
    uint32_t magic;
    uint32_t version;
    struct vb_place ring;
    uint32_t index;
    uint32_t reserved;
};

_Static_assert(sizeof(struct hello) == 32, "wire layout");

/* The links that have a socket, even if they are lost. */
static struct vb_list open_links;

static void forget_links(void)
{
    vb_disown(open_links);
    vb_disown(vb_hot_rings);
    vb_views_forget();
    vb_shm_forget_suspects();
}

struct vb_remote *vb_link_remote(const struct vb_link *link)
{
    if (link->is_far)
        return NULL;

    const struct vb_shm_link *shm = vb_shm_link_of(link);
    struct vb_remote *remote = vb_load_acquire(&shm->remote);

    return remote && !vb_load_acquire(&link->lost) && vb_load_acquire(&shm->out.ring->accepted)
               ? remote
               : NULL;
}

bool vb_shm_shows(const struct vb_shm_link *shm, struct vb_name name)
{
    const struct vb_remote *remote = shm->remote;

    return remote && vb_is_alive(remote->guards.presence) && vb_name_is_shown(remote->tables, name);
}

/* Two processes that dial each other at once get two links, and so does one that dials itself. */
static bool has_older_twin(const struct vb_shm_link *shm)
{
    for (uint32_t i = 0; i < vb_links.end; i++) {
        const struct vb_shm_link *other = vb_shm_link_at(i);

        if (other && other->remote && other->remote->identity == shm->remote->identity &&
            other->link.serial < shm->link.serial)
            return true;
    }
    return false;
}

static bool speaks_for(const struct vb_link *link, struct vb_name name)
{
    return vb_shm_shows(vb_shm_link_of(link), name) && !has_older_twin(vb_shm_link_of(link));
}

static const char *guess_fate(const struct vb_remote *remote)
{
    if (!remote)
        return "has exited, or did not take the connection";
    if (vb_is_alive(remote->guards.presence))
        return "has exited, or closed its connection";
    return remote->guards.presence->life == VB_LIFE_CLOSED ? VB_HAS_CLOSED : "has exited";
}

/* Stops all use of the peer's memory. */
static void lose(struct vb_shm_link *shm)
{
    if (shm->link.lost)
        return;
    vb_shm_stop_receiving(shm);
    vb_lock(&shm->link.lock);
    vb_link_close(&shm->link);
    shm->peer_signals = NULL;
    vb_unlock(&shm->link.lock);
    vb_link_lose(&shm->link, guess_fate(shm->remote));
}

static void hang_up(struct vb_link *link)
{
    vb_timer_start(&vb_shm_link_of(link)->breaking, 0);
}

static void finish_breaking(struct vb_timer *timer)
{
    struct vb_shm_link *shm = vb_container_of(timer, struct vb_shm_link, breaking);

    lose(shm);
    shutdown(shm->socket.fd, SHUT_WR);
}

/* The peer has shut its socket, which it does only once it has stopped using our memory. */
static void close_link(struct vb_shm_link *shm)
{
    struct vb_remote *remote = shm->remote;

    lose(shm);
    vb_timer_cancel(&shm->breaking);
    vb_timer_cancel(&shm->probe);
    vb_list_remove(&open_links, &shm->node);
    vb_store_relaxed(&shm->remote, NULL);
    if (remote)
        vb_remote_close(remote);
    vb_descriptor_close(&shm->socket);
    vb_queue_memory_give(&shm->memory);
    vb_link_put(&shm->link);
}

void vb_shm_close(void)
{
    while (open_links.first)
        close_link(vb_container_of(open_links.first, struct vb_shm_link, node));
}

static int attach(struct vb_shm_link *shm, const struct hello *hello, int arena_fd)
{
    struct vb_remote *remote;
    int error = vb_remote_open(arena_fd, shm->link.pid, &remote);

    if (error)
        return error;
    shm->in.ring = vb_remote_place(remote, hello->ring, sizeof(struct vb_ring));
    if (!shm->in.ring) {
        vb_remote_close(remote);
        return ENOMEM;
    }
    vb_timer_cancel(&shm->probe);
    vb_store_release(&shm->remote, remote);
    vb_store_release(&shm->in.ring->accepted, 1);

    /* Either end may have sent frames before it could say so. */
    vb_ready_mark(&vb_signals_of(vb_tables)->links, shm->link.index);
    vb_lock(&shm->link.lock);
    shm->peer_signals = vb_signals_of(remote->tables);
    shm->index_at_peer = hello->index;
    if (shm->out.produced)
        vb_shm_signal(shm);
    vb_unlock(&shm->link.lock);
    return 0;
}

/* On failure, says why in the link's loss. */
static bool greet(struct vb_shm_link *shm, const struct hello *hello, long length, int arena_fd)
{
    bool is_other_version = hello->magic == HELLO_MAGIC && hello->version != VB_PROTOCOL_VERSION;

    if (is_other_version)
        snprintf(shm->link.loss, sizeof(shm->link.loss),
                 "process %d speaks version %u of Verbatim's protocol, and this one version %u",
                 shm->link.pid, hello->version, VB_PROTOCOL_VERSION);
    else if (length != sizeof(*hello) || hello->magic != HELLO_MAGIC)
        snprintf(shm->link.loss, sizeof(shm->link.loss),
                 "process %d does not speak Verbatim's protocol", shm->link.pid);
    if (shm->link.loss[0]) {
        vb_fd_close(arena_fd);
        return false;
    }
    errno = arena_fd < 0 ? EMFILE : attach(shm, hello, arena_fd);
    if (errno)
        snprintf(shm->link.loss, sizeof(shm->link.loss),
                 "the memory of process %d could not be mapped: %m", shm->link.pid);
    return !shm->link.loss[0];
}

static void read_socket(struct vb_descriptor *socket)
{
    struct vb_shm_link *shm = vb_container_of(socket, struct vb_shm_link, socket);
    struct hello hello = {0};
    int arena_fd;
    long length = vb_receive_with_descriptor(socket->fd, &hello, sizeof(hello), &arena_fd);

    /* A reset is reported before the messages that came ahead of it. */
    if (length < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET))
        return;
    if (length > 0 && !shm->remote && !shm->link.loss[0]) {
        if (greet(shm, &hello, length, arena_fd))
            return;
        vb_explain("a connection was closed: %s", shm->link.loss);
        vb_shm_break(shm);
        return;
    }
    vb_fd_close(arena_fd);
    if (length <= 0)
        close_link(shm);
}

static int send_hello(const struct vb_shm_link *shm)
{
    struct hello hello = {HELLO_MAGIC, VB_PROTOCOL_VERSION, shm->memory.place, shm->link.index};
    int error = vb_send_with_descriptor(shm->socket.fd, &hello, sizeof(hello), vb_arena_fd());

    /* A peer that has gone already may have left frames, which are read as usual. */
    return error == EPIPE || error == ECONNRESET ? 0 : error;
}

static uint64_t pulse(const struct vb_link *link)
{
    const struct vb_shm_link *shm = vb_shm_link_of(link);

    return link->lost
               ? 0
               : (uint64_t)shm->in.consumed << 32 | vb_load_relaxed(&shm->out.ring->consumed);
}

/* A frozen control group shows no state of its own, and another PID namespace none at all. */
static enum vb_liveness liveness(const struct vb_link *link)
{
    char path[64];
    char status[64] = "";

    if (link->pid == getpid())
        return VB_NO_SIGN_OF_A_STOP;
    snprintf(path, sizeof(path), "/proc/%d/stat", link->pid);

    int fd = vb_fd_make(syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC));

    vb_read_at(fd, status, sizeof(status) - 1, 0);
    vb_fd_close(fd);

    const char *after_name = strrchr(status, ')') ?: "";

    return strncasecmp(after_name, ") T", 3) == 0 ? VB_IS_STOPPED : VB_MAY_BE_STOPPED;
}

static const struct vb_link_ops ring_ops = {
    .reserve = vb_shm_reserve,
    .commit = vb_shm_commit,
    .abandon = vb_shm_abandon,
    .flush = vb_shm_flush,
    .hang_up = hang_up,
    .speaks_for = speaks_for,
    .pulse = pulse,
    .liveness = liveness,
};

int vb_shm_open(int fd, pid_t pid, struct vb_shm_link **shm)
{
    struct vb_link *link = vb_link_new(sizeof(**shm), &ring_ops);

    if (!link) {
        vb_fd_close(fd);
        return ENOMEM;
    }

    struct vb_shm_link *made = vb_shm_link_of(link);

    vb_on_fork(forget_links);
    made->socket = (struct vb_descriptor){.fd = fd, .ready = read_socket};
    made->breaking.expire = finish_breaking;
    link->pid = pid;
    snprintf(link->peer, sizeof(link->peer), "process %d", pid);

    int error = vb_queue_memory_take(sizeof(struct vb_ring), &made->memory);

    made->out.ring = made->memory.address;
    if (!error)
        error = vb_descriptor_register(&made->socket, false);
    if (!error)
        error = send_hello(made);
    if (error) {
        vb_descriptor_close(&made->socket);
        vb_queue_memory_give(&made->memory);
        vb_link_discard(link);
        return error;
    }
    vb_list_append(&open_links, &made->node);
    *shm = made;
    return 0;
}
