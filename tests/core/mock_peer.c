#include "core/mock_peer.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "link/internal.h"
#include "memory/arena.h"
#include "memory/guard.h"
#include "memory/keys.h"
#include "support/check.h"
#include "wire/numbers.h"

#define RING_KEY (1 << VB_KEY_TAG_BITS)
#define RING_ADDRESS 0x10000000
#define RING_ROOM MIB
#define ARENA_SIZE (VB_ARENA_FIXED_SIZE + RING_ROOM)

static struct vb_presence *presence_of(const struct mock *mock)
{
    return (struct vb_presence *)(mock->memory + VB_AT_PRESENCE);
}

static void make_arena(struct mock *mock)
{
    mock->arena = memfd_create("mock", MFD_ALLOW_SEALING);
    check_equal(ftruncate(mock->arena, ARENA_SIZE), 0);
    mock->memory = vb_map_shared(mock->arena, 0, ARENA_SIZE, true);
    check(mock->memory);
    presence_of(mock)->identity = ~vb_identity;

    struct vb_key_entry *entry = (struct vb_key_entry *)(mock->memory + VB_AT_KEYS) + 1;
    struct vb_run run = {VB_ARENA_FIXED_SIZE, RING_ROOM, .fd = VB_RUN_IN_ARENA};

    entry->range = (struct vb_key_range){RING_ADDRESS, RING_ROOM, RING_ADDRESS, VB_DEVICE_DOMAIN};
    entry->serial = 1;
    entry->state =
        (uint64_t)RING_KEY << 32 | VB_KEY_LIVE | VB_KEY_HELD | VB_KEY_SHARED | VB_LOCAL_WRITE;
    *(struct vb_key_share *)(mock->memory + vb_key_share_offset(RING_KEY)) =
        (struct vb_key_share){RING_ADDRESS, RING_ADDRESS + RING_ROOM, 1, run};
    mock->out.ring = (struct vb_ring *)(mock->memory + VB_ARENA_FIXED_SIZE);
}

void mock_dial(struct mock *mock, uint32_t qp_number)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = (size_t)snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                                     "verbatim/qps/%u", vb_block_of(qp_number));
    struct hello theirs;

    *mock = (struct mock){.socket = socket(AF_UNIX, SOCK_SEQPACKET, 0)};
    make_arena(mock);
    check_equal(connect(mock->socket, (struct sockaddr *)&address,
                        (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length)),
                0);
    check(is_readable(mock->socket, PATIENCE_MS));
    check_equal(recv(mock->socket, &theirs, sizeof(theirs), MSG_TRUNC), sizeof(theirs));
    check_equal(theirs.version, VB_PROTOCOL_VERSION);
    mock->hello = (struct hello){theirs.magic, VB_PROTOCOL_VERSION, {RING_ADDRESS, RING_KEY}};
    /* The device is in this process, so its memory needs no mapping. */
    mock->in.ring = (struct vb_ring *)theirs.ring.address;
    mock->device_signals = vb_signals_of(vb_tables);
    mock->index_at_device = theirs.index;
}

void mock_seal(const struct mock *mock)
{
    check_equal(fcntl(mock->arena, F_ADD_SEALS, F_SEAL_SHRINK), 0);
}

void mock_greet(const struct mock *mock, size_t length, int descriptor)
{
    struct hello padded[2] = {mock->hello};
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)),
                            .cmsg_level = SOL_SOCKET,
                            .cmsg_type = SCM_RIGHTS}};
    struct iovec data = {padded, length};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = descriptor < 0 ? 0 : sizeof(control)};

    check(length <= sizeof(padded));
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof(int));
    check_equal(sendmsg(mock->socket, &message, MSG_NOSIGNAL), length);
}

void mock_connect(struct mock *mock, uint32_t qp_number)
{
    mock_dial(mock, qp_number);
    mock_seal(mock);
    mock_greet(mock, sizeof(mock->hello), mock->arena);
    wait_until(mock->out.ring->accepted);
}

void mock_close(struct mock *mock)
{
    close(mock->socket);
    close(mock->arena);
    munmap(mock->memory, ARENA_SIZE);
}

void mock_signal(const struct mock *mock)
{
    vb_ready_mark(&mock->device_signals->links, mock->index_at_device);
    if (atomic_load(&mock->device_signals->sleep))
        send(mock->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void *reserve(struct mock *mock, uint32_t length)
{
    void *room = vb_ring_reserve(&mock->out, length);

    while (!room && vb_ring_has_frame(&mock->in))
        vb_ring_pop(&mock->in);
    return room;
}

void mock_send(struct mock *mock, const struct vb_frame *frame, uint32_t length)
{
    void *room;

    wait_until((room = reserve(mock, length)));
    memset(room, 0xee, length);
    vb_ring_push(&mock->out, VB_SERVICE_TRANSPORT, frame, length);
    mock_signal(mock);
}

struct vb_frame mock_receive(struct mock *mock)
{
    struct vb_ring_frame raw;
    struct vb_frame frame;

    wait_until(vb_ring_has_frame(&mock->in));
    check(vb_ring_read(&mock->in, &raw));
    memcpy(&frame, raw.header, sizeof(frame));
    vb_ring_pop(&mock->in);
    return frame;
}

void mock_expect_hang_up(const struct mock *mock)
{
    char doorbell;

    do
        check(is_readable(mock->socket, PATIENCE_MS));
    while (recv(mock->socket, &doorbell, 1, 0) > 0);
}

void mock_hold_key(const struct mock *mock, uint32_t key)
{
    struct vb_guard *guard = (struct vb_guard *)(mock->memory + VB_AT_GUARDS);

    presence_of(mock)->guard_count = 1;
    guard->tokens[0] = vb_token(vb_identity, VB_TOKEN_KEY, key);
    guard->state = 1;
}
