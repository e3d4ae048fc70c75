/* Starting and stopping the RoCE wire, and its tables of operations. */
#include <fcntl.h>
#include <stdio.h>

#include "base/cluster.h"
#include "base/fork.h"
#include "base/system.h"
#include "base/users.h"
#include "link/descriptors.h"
#include "link/interfaces.h"
#include "link/source.h"
#include "wire/directory.h"
#include "wire/retries.h"
#include "wire/roce/internal.h"
#include "wire/roce/port.h"
#include "wire/roce/requester.h"
#include "wire/roce/responder.h"
#include "wire/roce/sockets.h"

#define BATCH 32
#define STALE_PACKETS_MAX 65536
#define WELCOME_AGAIN (100 * VB_MILLISECOND)

vb_crc32 *vb_roce_crc32;
struct vb_roce_buffer vb_roce_buffer;
const struct vb_roce_manager *vb_roce_manager;

static struct {
    pthread_mutex_t starting;
    atomic_bool is_started;
    bool was_idle; /* at the last look */
    struct vb_seat seat;
    struct vb_descriptor common;
    struct vb_descriptor name;
    struct vb_timer welcome;
} service;

static void forget_service(void)
{
    vb_disown(service);
    vb_disown(vb_roce_buffer);
}

void vb_roce_set_manager(const struct vb_roce_manager *manager)
{
    vb_roce_manager = manager;
}

uint32_t vb_roce_seat(void)
{
    return service.seat.number;
}

/* The kernel chooses the hop limit, as it does for an adapter. */
struct vb_packet vb_roce_blank(const struct vb_qpc *qpc, uint8_t service_bits)
{
    const struct ibv_global_route *route = &qpc->attr.ah_attr.grh;
    const struct vb_host to = vb_gid_address(&route->dgid);

    return (struct vb_packet){
        .envelope = {vb_gid_address(&qpc->gid->value), to,
                     vb_host_is_link_local(&to) ? qpc->gid->interface_index : 0,
                     route->flow_label & 0xfffff,
                     .traffic_class = (route->traffic_class & ~VB_ECN_CONGESTED) | VB_ECN_CAPABLE},
        .opcode = service_bits,
        .target_qp = qpc->attr.dest_qp_num & VB_QPN_MASK,
    };
}

void vb_roce_settle(void)
{
    vb_roce_send_acks(false);
    vb_roce_flush();
}

/* After a pause, one datagram is likely all that there is, and a poller is waiting for it. */
static bool receive(bool comes_again)
{
    vb_roce_begin_batch();

    unsigned count = vb_roce_inbox_read(service.seat.own, VB_OWN_DOOR,
                                        comes_again && service.was_idle ? 1 : BATCH);

    service.was_idle = count == 0;
    vb_roce_send_acks(comes_again);
    vb_roce_flush();
    return count;
}

void vb_roce_catch_up(void)
{
    receive(false);
}

static void depart(void)
{
    vb_roce_settle();
    vb_roce_manager->depart();
}

static void read_common(struct vb_descriptor *common)
{
    vb_roce_inbox_read(common->fd, VB_COMMON_DOOR, BATCH);
    vb_roce_settle();
}

static void welcome_again(struct vb_timer *timer)
{
    if (!vb_seat_welcome(&service.seat))
        vb_timer_start(timer, WELCOME_AGAIN);
}

static void welcome(struct vb_descriptor *name)
{
    welcome_again(&service.welcome);
}

/* Holds the progress lock. */
static void close_all(void)
{
    vb_timer_cancel(&service.welcome);
    vb_source_close();
    vb_descriptor_unregister(&service.common);
    vb_descriptor_unregister(&service.name);
    vb_roce_groups_close();
    vb_roce_outbox_close();
    vb_outlets_close();
    vb_roce_inbox_close();
    vb_seat_leave(&service.seat);
    service.is_started = false;
}

static void stop(void)
{
    vb_progress_lock();
    if (service.is_started)
        close_all();
    vb_progress_unlock();
}

/* Holds the progress lock. */
static int open_all(void)
{
    static const struct vb_source_ops ops = {receive, vb_roce_settle, depart};

    service.common = (struct vb_descriptor){service.seat.common, .ready = read_common};
    service.name = (struct vb_descriptor){service.seat.name, .ready = welcome};
    service.welcome.expire = welcome_again;
    vb_outlets_open(service.seat.own);
    if (!vb_roce_inbox_open() || !vb_roce_outbox_open())
        errno = ENOMEM;
    else
        errno = vb_source_open(service.seat.own, &ops)
                    ?: vb_descriptor_register(&service.common, false)
                    ?: vb_descriptor_register(&service.name, true);
    if (errno) {
        int error = vb_refuse(errno, "--wire roce could not be started: %m");

        close_all();
        return error;
    }
    vb_directory_keep_to_seat(service.seat.number);
    vb_on_stop(VB_STOP_CONNECTIONS, stop);
    service.is_started = true;
    return 0;
}

/* Such an adapter keeps RoCE packets from the kernel's UDP, though the port can be bound. */
static void look_for_adapters(void)
{
    for (uint32_t slot = 0; slot < vb_port_count(); slot++) {
        char name[IF_NAMESIZE];
        char path[128];

        if (!vb_interface_name(vb_port_at(slot)->interface_index, name))
            continue;
        snprintf(path, sizeof(path), "/sys/class/net/%s/device/infiniband", name);
        if (syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0)
            vb_explain("--wire roce may get no packets on %s: the kernel has an RDMA device there, "
                       "which takes UDP port 4791 while its RoCE is on",
                       name);
    }
}

static int start(void)
{
    char why[VB_SENTENCE_MAX];

    if (vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK))
        return vb_refuse(EOPNOTSUPP, "--wire roce needs a cluster with namespaces, and this one "
                                     "runs on loopback addresses");
    if (!vb_roce_crc32 && !(vb_roce_crc32 = vb_crc32_load(why)))
        return vb_refuse(ELIBACC, "%s", why);

    int error = vb_seat_take(&service.seat);

    if (error)
        return error;
    /* They were for the seat's last holder. */
    for (unsigned i = 0; i < STALE_PACKETS_MAX &&
                         syscall(SYS_recvfrom, service.seat.own, NULL, 0, MSG_DONTWAIT, 0, 0) >= 0;)
        i++;
    vb_roce_buffer.capacity = vb_udp_capacity(service.seat.own);
    if (vb_roce_buffer.capacity < VB_UDP_BUFFER_BYTES)
        vb_verbose(
            "a burst of more than %u KiB of RoCE packets is lost: sysctl net.core.rmem_max=%d "
            "makes room for more",
            vb_roce_buffer.capacity / 2048, VB_UDP_BUFFER_BYTES);
    look_for_adapters();
    vb_progress_lock();
    error = open_all();
    vb_progress_unlock();
    return error;
}

int vb_roce_start(void)
{
    int cancelling;

    if (!vb_settings()->speaks_roce || service.is_started)
        return 0;
    vb_on_fork(forget_service);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    pthread_mutex_lock(&service.starting);

    int error = service.is_started ? 0 : start();

    pthread_mutex_unlock(&service.starting);
    pthread_setcancelstate(cancelling, NULL);
    return error;
}

static void renew(struct vb_requester *requester)
{
    vb_retries_renew(requester);
}

/* The rest of a UC message is lost with the port. */
static void follow_port(struct vb_requester *requester)
{
    if (!requester->ops->is_reliable && vb_qpc_is_offline(requester->qpc))
        requester->sent_offset = 0;
    vb_roce_go_on(vb_roce_of(requester));
}

const struct vb_wire vb_roce_wire = {
    .open = vb_roce_open,
    .transmit = vb_roce_transmit,
    .flush = vb_roce_flush_requester,
    .lose_try = vb_retries_lose_try,
    .renew = renew,
    .go_back = vb_roce_forget_flight,
    .follow_port = follow_port,
    .reset = vb_roce_reset,
};
