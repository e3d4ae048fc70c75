/*
 * Packets on their way out. Those for one queue pair that have one size form a bundle, which goes
 * through the kernel as a single datagram (GSO), and one call sends many bundles.
 */
#include <errno.h>
#include <stdlib.h>

#include "adapter/observer.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/system.h"
#include "base/timer.h"
#include "wire/roce/internal.h"
#include "wire/roce/sockets.h"

#define CAPACITY (3 * VB_BUNDLE_BYTES_MAX)
#define BUNDLES_MAX 48
/* So many ACKs and MADs still fit when requests and responses must wait. */
#define SPARE_PACKETS 16
#define SPARE_PACKET_BYTES 512
#define LONGEST_BLOCKAGE (100 * VB_MILLISECOND)

struct bundle {
    struct vb_envelope envelope;
    int fd;
    uint32_t target_qp;
    uint32_t segment; /* the size of each packet but the last, which may be less */
    uint32_t count;
    struct iovec bytes;
};

static struct {
    uint8_t *bytes;
    uint32_t used;
    uint32_t count;
    uint32_t sent; /* of the bundles */
    uint32_t emptyings;
    bool takes_bundles;
    bool is_blocked;        /* by a socket's buffer, until the timer */
    uint64_t blocked_since; /* or 0, if the last bundle that was tried has left */
    struct vb_timer timer;
    struct bundle bundles[BUNDLES_MAX];
} outbox;

static void forget_outbox(void)
{
    vb_disown(outbox);
}

/* Sends the first bundles that leave by one socket. Gives how many have left, or -1 and errno. */
static long send_some(void)
{
    const struct bundle *first = &outbox.bundles[outbox.sent];
    struct vb_udp_label labels[BUNDLES_MAX];
    struct mmsghdr messages[BUNDLES_MAX];
    uint32_t count = 0;

    for (; outbox.sent + count < outbox.count && first[count].fd == first->fd; count++) {
        const struct bundle *bundle = &first[count];

        messages[count] =
            (struct mmsghdr){{.msg_iov = (struct iovec *)&bundle->bytes, .msg_iovlen = 1}};
        vb_udp_address(&messages[count].msg_hdr, &labels[count], &bundle->envelope,
                       (uint16_t)(bundle->count > 1 ? bundle->segment : 0));
    }
    return syscall(SYS_sendmmsg, first->fd, messages, count, MSG_DONTWAIT);
}

static VB_COLD void lose_first(int error)
{
    const struct bundle *bundle = &outbox.bundles[outbox.sent++];

    /* Before Linux 6.11, GSO needs an interface that computes checksums. */
    if (error == EIO && bundle->count > 1)
        outbox.takes_bundles = false;
    if (error == ENOBUFS)
        return;
    vb_outlets_note_trouble(&bundle->envelope.to, error);
    errno = error;
    vb_verbose("RoCE packets to %s were lost: %m", vb_host_text(&bundle->envelope.to));
}

void vb_roce_flush(void)
{
    if (outbox.sent == outbox.count || outbox.is_blocked)
        return;

    int saved_errno = errno;

    while (outbox.sent < outbox.count && !outbox.is_blocked) {
        long count = send_some();

        /* The error may be that of an earlier packet, and then nothing was tried. */
        if (count < 0 && errno != EAGAIN && errno != ENOBUFS)
            count = send_some();
        if (count > 0) {
            outbox.sent += (uint32_t)count;
            outbox.blocked_since = 0;
        } else if (errno == EAGAIN) {
            outbox.is_blocked = true;
            outbox.blocked_since = outbox.blocked_since ?: vb_now();
        } else {
            lose_first(errno);
        }
    }
    if (outbox.is_blocked) {
        vb_timer_start(&outbox.timer, VB_ROOM_PATIENCE);
    } else {
        outbox.used = outbox.count = outbox.sent = 0;
        outbox.emptyings++;
    }
    errno = saved_errno;
}

uint32_t vb_roce_emptyings(void)
{
    return outbox.emptyings;
}

/*
 * Packets for a host that does not answer ARP stay in their socket's buffer for seconds. New
 * sockets let the others through, at the price of the packets that are sealed for the old ones.
 */
static void try_again(struct vb_timer *timer)
{
    outbox.is_blocked = false;
    vb_roce_flush();
    if (!outbox.is_blocked || vb_now() - outbox.blocked_since < LONGEST_BLOCKAGE)
        return;
    vb_outlets_close();
    outbox.is_blocked = false;
    outbox.blocked_since = outbox.used = outbox.count = outbox.sent = 0;
}

static bool has_room(uint32_t spare)
{
    return outbox.bytes && outbox.count + spare < BUNDLES_MAX &&
           outbox.used + VB_LONGEST_TRANSPORT + spare * SPARE_PACKET_BYTES <= CAPACITY;
}

static bool make_room(uint32_t spare)
{
    if (vb_unlikely(!has_room(spare)))
        vb_roce_flush();
    return has_room(spare);
}

void *vb_roce_room(uint8_t opcode)
{
    return make_room(SPARE_PACKETS) ? outbox.bytes + outbox.used + vb_packet_headers_size(opcode)
                                    : NULL;
}

static bool is_full(const struct bundle *bundle)
{
    return !outbox.takes_bundles || bundle->count == VB_BUNDLE_PACKETS_MAX ||
           bundle->bytes.iov_len + bundle->segment > VB_BUNDLE_BYTES_MAX;
}

static struct bundle *bundle_for(const struct vb_packet *packet, uint32_t size)
{
    struct vb_outlet outlet = vb_outlet_for(packet);
    struct vb_envelope envelope = packet->envelope;
    struct bundle *last = outbox.count > outbox.sent ? &outbox.bundles[outbox.count - 1] : NULL;

    envelope.source_port = outlet.port;
    if (last && last->target_qp == packet->target_qp && size <= last->segment &&
        last->bytes.iov_len == (size_t)last->count * last->segment && !is_full(last) &&
        memcmp(&last->envelope, &envelope, sizeof(envelope)) == 0)
        return last;
    outbox.bundles[outbox.count] = (struct bundle){envelope, outlet.fd, packet->target_qp, size,
                                                   .bytes.iov_base = outbox.bytes + outbox.used};
    return &outbox.bundles[outbox.count++];
}

static VB_COLD void show(struct vb_packet packet, const struct bundle *bundle)
{
    packet.envelope = bundle->envelope;
    vb_observe(packet_passing, &packet, true);
}

bool vb_roce_pass_out(const struct vb_packet *packet)
{
    if (!make_room(0))
        return false;

    uint32_t size = vb_packet_size(packet);
    struct bundle *bundle = bundle_for(packet, size);
    uint8_t *bytes = outbox.bytes + outbox.used;

    vb_packet_write(packet, bytes);
    /* The kernel numbers the packets of a bundle from 0. */
    vb_icrc_seal(vb_roce_crc32,
                 (struct vb_sealed){&bundle->envelope, bytes, size, (uint16_t)bundle->count++});
    bundle->bytes.iov_len += size;
    outbox.used += size;
    if (vb_has_observers())
        show(*packet, bundle);
    /* While its bytes are still in the cache. */
    if (is_full(bundle) && outbox.used > VB_BUNDLE_BYTES_MAX / 2)
        vb_roce_flush();
    return true;
}

bool vb_roce_send(const struct vb_packet *packet)
{
    return vb_ask_observers(packet_leaving, packet) || vb_roce_pass_out(packet);
}

bool vb_roce_outbox_open(void)
{
    vb_on_fork(forget_outbox);
    outbox.timer.expire = try_again;
    outbox.takes_bundles = vb_udp_takes_bundles(vb_outlet_for(&(struct vb_packet){0}).fd);
    outbox.bytes = malloc(CAPACITY);
    return outbox.bytes;
}

void vb_roce_outbox_close(void)
{
    vb_timer_cancel(&outbox.timer);
    free(outbox.bytes);
    memset(&outbox, 0, sizeof(outbox));
}
