/* A link's life: the hellos that set it up, and its loss. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/system.h"
#include "link/internal.h"

#define HELLO_MAGIC UINT32_C(0x6d746276)
#define HELLO_PATIENCE (250 * VB_MILLISECOND)

/* The first message each way, which carries the sender's arena. Later ones only wake the reader. */
struct hello {
    uint32_t magic;
    uint32_t version;
    struct vb_place ring;
    uint32_t index;
    uint32_t reserved;
};

_Static_assert(sizeof(struct hello) == 32, "wire layout");

struct vb_table vb_links;
const struct vb_service *vb_services[VB_SERVICE_COUNT];

static uint64_t links_made;
/* Those with a socket, even if they are lost. */
static struct vb_list open_links;

static void forget_links(void)
{
    vb_disown(vb_links);
    vb_disown(open_links);
    vb_views_forget();
    vb_links_forget_activity();
    vb_links_forget_suspects();
}

void vb_link_serve(enum vb_service_id id, const struct vb_service *service)
{
    vb_services[id] = service;
}

struct vb_link *vb_link_get(struct vb_link *link)
{
    link->references++;
    return link;
}

void vb_link_put(struct vb_link *link)
{
    if (--link->references == 0)
        free(link);
}

const char *vb_link_loss(const struct vb_link *link)
{
    return vb_load_acquire(&link->lost) ? link->loss : NULL;
}

pid_t vb_link_pid(const struct vb_link *link)
{
    return link->pid;
}

const char *vb_link_peer(const struct vb_link *link)
{
    return link->peer;
}

void **vb_link_state(struct vb_link *link, enum vb_service_id id)
{
    return &link->states[id];
}

struct vb_remote *vb_link_remote(const struct vb_link *link)
{
    struct vb_remote *remote = vb_load_acquire(&link->remote);

    return remote && !vb_link_loss(link) && vb_load_acquire(&link->out.ring->accepted) ? remote
                                                                                       : NULL;
}

static bool has_met(const struct vb_link *link)
{
    return link->far.was_connected || vb_link_remote(link);
}

void vb_link_meet(struct vb_name name)
{
    uint64_t deadline = vb_now() + HELLO_PATIENCE;
    char why[VB_SENTENCE_MAX];
    struct vb_link *link;
    unsigned round = 0;

    vb_progress_lock();
    if (vb_link_dial(name, &link, why) == 0) {
        while (!link->was_awaited && !has_met(link) && !vb_link_loss(link) && vb_now() < deadline) {
            vb_progress_unlock();
            vb_back_off(&round);
            vb_progress_lock();
        }
        link->was_awaited = true;
        vb_link_put(link);
    }
    vb_progress_unlock();
}

void vb_link_break(struct vb_link *link)
{
    /* A far one that has no stream yet is lost when its dial ends. */
    if (!link->closed && !link->is_far)
        vb_timer_start(&link->breaking, 0);
    link->closed = true;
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
void vb_link_lose(struct vb_link *link)
{
    if (link->lost)
        return;
    vb_link_stop_receiving(link);
    vb_link_stop_sending(link);
    if (!link->loss[0])
        snprintf(link->loss, sizeof(link->loss), "process %d %s", link->pid,
                 guess_fate(link->remote));
    vb_store_release(&link->lost, true);
    vb_table_remove(&vb_links, link->index);
    for (unsigned id = 0; id < VB_SERVICE_COUNT; id++) {
        if (vb_services[id])
            vb_services[id]->lose(link);
    }
}

static void finish_breaking(struct vb_timer *timer)
{
    struct vb_link *link = vb_container_of(timer, struct vb_link, breaking);

    vb_link_lose(link);
    shutdown(link->socket.fd, SHUT_WR);
}

/* The peer has shut its socket, which it does only once it has stopped using our memory. */
static void close_link(struct vb_link *link)
{
    struct vb_remote *remote = link->remote;

    vb_link_lose(link);
    vb_timer_cancel(&link->breaking);
    vb_timer_cancel(&link->probe);
    vb_list_remove(&open_links, &link->node);
    vb_store_relaxed(&link->remote, NULL);
    if (remote)
        vb_remote_close(remote);
    vb_descriptor_close(&link->socket);
    vb_queue_memory_give(&link->memory);
    vb_link_put(link);
}

void vb_links_close(void)
{
    while (open_links.first)
        close_link(vb_container_of(open_links.first, struct vb_link, node));
}

static int attach(struct vb_link *link, const struct hello *hello, int arena_fd)
{
    struct vb_remote *remote;
    int error = vb_remote_open(arena_fd, link->pid, &remote);

    if (error)
        return error;
    link->in.ring = vb_remote_place(remote, hello->ring, sizeof(struct vb_ring));
    if (!link->in.ring) {
        vb_remote_close(remote);
        return ENOMEM;
    }
    vb_timer_cancel(&link->probe);
    vb_store_release(&link->remote, remote);
    vb_store_release(&link->in.ring->accepted, 1);

    /* Either end may have sent frames before it could say so. */
    vb_ready_mark(&vb_signals_of(vb_tables)->links, link->index);
    vb_lock(&link->lock);
    link->peer_signals = vb_signals_of(remote->tables);
    link->index_at_peer = hello->index;
    if (link->out.produced)
        vb_link_signal(link);
    vb_unlock(&link->lock);
    return 0;
}

/* On failure, says why in the link's loss. */
static bool greet(struct vb_link *link, const struct hello *hello, long length, int arena_fd)
{
    bool is_other_version = hello->magic == HELLO_MAGIC && hello->version != VB_PROTOCOL_VERSION;

    if (is_other_version)
        snprintf(link->loss, sizeof(link->loss),
                 "process %d speaks version %u of Verbatim's protocol, and this one version %u",
                 link->pid, hello->version, VB_PROTOCOL_VERSION);
    else if (length != sizeof(*hello) || hello->magic != HELLO_MAGIC)
        snprintf(link->loss, sizeof(link->loss), "process %d does not speak Verbatim's protocol",
                 link->pid);
    if (link->loss[0]) {
        vb_fd_close(arena_fd);
        return false;
    }
    errno = arena_fd < 0 ? EMFILE : attach(link, hello, arena_fd);
    if (errno)
        snprintf(link->loss, sizeof(link->loss), "the memory of process %d could not be mapped: %m",
                 link->pid);
    return !link->loss[0];
}

static void read_socket(struct vb_descriptor *socket)
{
    struct vb_link *link = vb_container_of(socket, struct vb_link, socket);
    struct hello hello = {0};
    int arena_fd;
    long length = vb_receive_with_descriptor(socket->fd, &hello, sizeof(hello), &arena_fd);

    /* A reset is reported before the messages that came ahead of it. */
    if (length < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET))
        return;
    if (length > 0 && !link->remote && !link->loss[0]) {
        if (greet(link, &hello, length, arena_fd))
            return;
        vb_explain("a connection was closed: %s", link->loss);
        vb_lock(&link->lock);
        vb_link_break(link);
        vb_unlock(&link->lock);
        return;
    }
    vb_fd_close(arena_fd);
    if (length <= 0)
        close_link(link);
}

static int send_hello(const struct vb_link *link)
{
    struct hello hello = {HELLO_MAGIC, VB_PROTOCOL_VERSION, link->memory.place, link->index};
    int error = vb_send_with_descriptor(link->socket.fd, &hello, sizeof(hello), vb_arena_fd());

    /* A peer that has gone already may have left frames, which are read as usual. */
    return error == EPIPE || error == ECONNRESET ? 0 : error;
}

static int enlist(struct vb_link *link)
{
    int error = vb_table_add(&vb_links, link, &link->index);

    if (error)
        return error;
    error = vb_descriptor_watch(&link->socket, false);
    if (!error)
        error = send_hello(link);
    if (error)
        vb_table_remove(&vb_links, link->index);
    return error;
}

struct vb_link *vb_link_new(void)
{
    struct vb_link *link = calloc(1, sizeof(*link));

    if (!link)
        return NULL;
    vb_on_fork(forget_links);
    link->serial = ++links_made;
    link->references = 1;
    return link;
}

int vb_link_open(int fd, pid_t pid, struct vb_link **link)
{
    struct vb_link *made = vb_link_new();

    if (!made) {
        vb_fd_close(fd);
        return ENOMEM;
    }
    made->socket = (struct vb_descriptor){.fd = fd, .ready = read_socket};
    made->breaking.expire = finish_breaking;
    made->pid = pid;
    snprintf(made->peer, sizeof(made->peer), "process %d", pid);

    int error = vb_queue_memory_take(sizeof(struct vb_ring), &made->memory);

    made->out.ring = made->memory.address;
    if (!error)
        error = enlist(made);
    if (error) {
        vb_descriptor_close(&made->socket);
        vb_queue_memory_give(&made->memory);
        free(made);
        return error;
    }
    vb_list_append(&open_links, &made->node);
    *link = made;
    return 0;
}
