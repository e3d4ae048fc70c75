#include "adapter/port_state.h"

#include "adapter/context.h"
#include "adapter/netdev.h"
#include "adapter/personality.h"
#include "adapter/traffic.h"
#include "base/fd.h"
#include "base/hooks.h"
#include "base/users.h"
#include "link/descriptors.h"
#include "link/interfaces.h"
#include "link/progress.h"
#include "link/rtnetlink.h"

static struct vb_hooks reviews;

/* Under the progress lock. */
static struct vb_descriptor subscription;

/* The ports that each event is due for. */
struct changes {
    uint64_t gone_down;
    uint64_t come_up;
    uint64_t new_gids;
};

void vb_on_ports_change(void (*review)(void))
{
    vb_hooks_add(&reviews, review);
}

void vb_ports_review(void)
{
    vb_hooks_run(&reviews);
}

static struct vb_port *lowest_of(uint64_t slots)
{
    return vb_port_at((uint32_t)__builtin_ctzll(slots));
}

void vb_ports_announce(uint64_t slots, enum ibv_event_type type)
{
    for (; slots; slots &= slots - 1) {
        const struct vb_port *port = lowest_of(slots);

        vb_raise_everywhere(port->device, (struct ibv_async_event){.element.port_num = port->number,
                                                                   .event_type = type});
    }
}

static void settle_port(struct vb_port *port, struct changes *changes)
{
    uint64_t bit = UINT64_C(1) << port->slot;
    bool is_down = port->outages || port->netdev != VB_NETDEV_WORKS;

    if (vb_netdev_settle_gids(port))
        changes->new_gids |= bit;
    if (atomic_exchange(&port->is_down, is_down) == is_down)
        return;
    *(is_down ? &changes->gone_down : &changes->come_up) |= bit;
    /* A process that only asks about the port has no counters. */
    if (is_down && vb_tables && (subscription.is_registered || port->outages))
        vb_traffic(port)->outages++;
}

/* Queue pairs are reviewed first, so that a program which has heard finds them changed. */
static void settle(struct changes changes)
{
    for (uint32_t slot = 0; slot < vb_port_count(); slot++)
        settle_port(vb_port_at(slot), &changes);
    vb_ports_review();
    vb_ports_announce(changes.gone_down, IBV_EVENT_PORT_ERR);
    vb_ports_announce(changes.come_up, IBV_EVENT_PORT_ACTIVE);
    vb_ports_announce(changes.new_gids, IBV_EVENT_GID_CHANGE);
}

void vb_ports_hold_down(uint64_t slots)
{
    for (; slots; slots &= slots - 1)
        lowest_of(slots)->outages++;
    settle((struct changes){0});
}

void vb_ports_release(uint64_t slots)
{
    for (; slots; slots &= slots - 1)
        lowest_of(slots)->outages--;
    settle((struct changes){0});
}

/* Returns the ports that programs will miss a GID of. */
static uint64_t follow_addresses(void)
{
    struct ifaddrs *all = vb_personality()->is_roce ? vb_host_list_addresses() : NULL;
    uint64_t slots = 0;

    if (!all)
        return 0;
    for (uint32_t slot = 0; slot < vb_port_count(); slot++)
        slots |= (uint64_t)vb_netdev_drop_gids(vb_port_at(slot), all) << slot;
    vb_ports_take_addresses(all);
    freeifaddrs(all);
    return slots;
}

/* The kernel's messages only say when to look: they can be lost, and the host's state cannot. */
static void look_at_interfaces(void)
{
    struct changes changes = {.new_gids = follow_addresses()};

    for (uint32_t slot = 0; slot < vb_port_count(); slot++)
        vb_netdev_inspect(vb_port_at(slot));
    settle(changes);
}

static void take_news(struct vb_descriptor *descriptor)
{
    if (vb_fd_is_ours(descriptor->fd) && vb_interfaces_take_news(descriptor->fd))
        look_at_interfaces();
}

static void forget_subscription(void)
{
    subscription = (struct vb_descriptor){0};
}

static void unsubscribe(void)
{
    vb_progress_lock();
    if (subscription.is_registered)
        vb_fd_close(subscription.fd);
    forget_subscription();
    vb_progress_unlock();
}

static void subscribe(void)
{
    subscription = (struct vb_descriptor){vb_interfaces_subscribe(), .ready = take_news};

    int error = subscription.fd < 0 ? errno : vb_descriptor_register(&subscription, false);

    if (!error) {
        look_at_interfaces();
        return;
    }
    vb_fd_close(subscription.fd);
    errno = error;
    vb_explain("changes of the host's interfaces will raise no event, since they cannot be "
               "followed: %m");
}

void vb_ports_follow_interfaces(void)
{
    if (!vb_netdevs_matter() || vb_progress_start() != 0)
        return;
    vb_on_fork(forget_subscription);
    vb_on_stop(VB_STOP_CONNECTIONS, unsubscribe);
    vb_progress_lock();
    if (!subscription.is_registered)
        subscribe();
    vb_progress_unlock();
}

void vb_ports_catch_up(void)
{
    int saved_errno = errno;

    if (!vb_netdevs_matter())
        return;
    vb_progress_lock();
    if (subscription.is_registered)
        take_news(&subscription);
    else
        look_at_interfaces();
    vb_progress_unlock();
    errno = saved_errno;
}
