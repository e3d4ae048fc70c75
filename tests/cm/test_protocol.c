/*
 * What no program can bring about, or only in minutes: frames that are malformed, stale or cross
 * each other, and time-outs. Both ends are in this process.
 */
#include <string.h>

#include "base/clock.h"
#include "cm/id.h"
#include "cm/links.h"
#include "support/case.h"
#include "support/explanation.h"
#include "support/process.h"

#define REJECT_TIMEOUT 4
#define REJECT_NO_SERVICE 8
#define REJECT_VERSION 31

/* expect_explanation asks libibverbs for the device, which this program does not go through. */
#define expect_line(...) wait_until(count_explanations(__VA_ARGS__) > 0)

static const struct vb_cm_offer offer = {.param.qp_num = 5};

static struct rdma_event_channel *client_channel;
static struct rdma_event_channel *server_channel;
static struct vb_cm_id *client;
static struct vb_cm_id *server;

static int close_channel(void *channel)
{
    vb_cm_channel_close(channel);
    return 0;
}

static int destroy_id(void *id)
{
    vb_cm_id_destroy(id);
    return 0;
}

static struct vb_cm_id *open_id(struct rdma_event_channel **channel)
{
    struct vb_cm_id *id;

    check_equal(vb_cm_channel_open(channel), 0);
    keep(*channel, close_channel);
    check_equal(vb_cm_id_create(*channel, RDMA_PS_TCP, IBV_QPT_RC, NULL, &id), 0);
    return keep(id, destroy_id);
}

#define expect(channel, type, status) TRACED(await(channel, RDMA_CM_EVENT_##type, status))

static void await(struct rdma_event_channel *channel, enum rdma_cm_event_type type, int status)
{
    struct vb_cm_event *event;

    check(is_readable(channel->fd, PATIENCE_MS));
    check_equal(vb_cm_event_take(channel, &event), 0);
    check_equal(event->visible.event, type);
    check_equal(event->visible.status, status);
    if (event->request) {
        server = keep(event->request, destroy_id);
        vb_cm_id_adopt(server, channel, NULL);
    }
    vb_cm_event_acknowledge(event);
}

static void send_request(void)
{
    struct vb_cm_address loopback = vb_cm_loopback(AF_INET);
    struct vb_cm_id *listener = open_id(&server_channel);

    check_equal(vb_cm_bind(listener, &loopback), 0);
    check_equal(vb_cm_listen(listener, 1), 0);
    client = open_id(&client_channel);
    check_equal(vb_cm_resolve_address(client, NULL, &listener->local), 0);
    expect(client_channel, ADDR_RESOLVED, 0);
    check_equal(vb_cm_resolve_route(client), 0);
    expect(client_channel, ROUTE_RESOLVED, 0);
    check_equal(vb_cm_connect(client, &offer), 0);
    expect(server_channel, CONNECT_REQUEST, 0);
}

static void send_reply(void)
{
    send_request();
    check_equal(vb_cm_prepare_accept(server, &offer), 0);
    check_equal(vb_cm_accept(server, &offer), 0);
    expect(client_channel, CONNECT_RESPONSE, 0);
}

static void establish(void)
{
    send_reply();
    check_equal(vb_cm_establish(client), 0);
    expect(server_channel, ESTABLISHED, 0);
}

static void age(struct vb_cm_id *id, unsigned seconds)
{
    vb_progress_lock();
    id->wait.since -= seconds * VB_SECOND;
    vb_progress_unlock();
}

static void an_unanswered_request_is_explained_and_then_times_out(void)
{
    send_request();
    age(client, 5);
    expect_line("has waited", "rdma_accept or rdma_reject");
    check(!is_readable(client_channel->fd, WATCH_MS));
    age(client, 65);
    expect(client_channel, UNREACHABLE, -ETIMEDOUT);
    expect_line("timed out", "rdma_accept or rdma_reject");
    check_equal(count_explanations("has waited"), 1);
    wait_until(vb_cm_prepare_accept(server, &offer) == EINVAL);
}

static void an_unanswered_reply_times_out(void)
{
    send_reply();
    age(server, 70);
    expect(server_channel, UNREACHABLE, -ETIMEDOUT);
    expect_line("timed out", "rdma_establish");
    expect(client_channel, REJECTED, REJECT_TIMEOUT);
    check_equal(vb_cm_establish(client), ECONNRESET);
}

static void an_unanswered_disconnect_times_out(void)
{
    establish();
    check_equal(vb_cm_disconnect(client), 0);
    expect(server_channel, DISCONNECTED, 0);
    age(client, 70);
    expect(client_channel, DISCONNECTED, -ETIMEDOUT);
    expect_line("timed out", "rdma_disconnect");
    /* The late reply finds nobody. */
    check_equal(vb_cm_disconnect(server), 0);
    expect(client_channel, TIMEWAIT_EXIT, 0);
}

static void a_reply_that_crosses_a_withdrawal_is_rejected(void)
{
    send_request();
    /* Under one hold of the lock, so that the withdrawal cannot arrive first. */
    vb_progress_lock();
    vb_cm_abandon(client, "is being destroyed");
    vb_cm_send(server, VB_CM_REPLY,
               &(struct vb_cm_body){server->local, server->remote, .port_space = RDMA_PS_TCP,
                                    .mtu = IBV_MTU_4096});
    vb_cm_set_state(server, VB_CM_REPLY_SENT);
    vb_progress_unlock();
    expect(server_channel, REJECTED, REJECT_TIMEOUT);
}

static void a_rejection_that_crosses_ready_is_a_disconnect(void)
{
    send_reply();
    vb_progress_lock();
    vb_cm_abandon(server, "is being destroyed");
    vb_cm_send(client, VB_CM_READY, NULL);
    vb_cm_set_state(client, VB_CM_ESTABLISHED);
    vb_progress_unlock();
    expect(client_channel, DISCONNECTED, 0);
}

struct frame {
    struct vb_cm_header header;
    struct vb_cm_body body;
    uint32_t length;
};

static struct frame sound_frame(const struct vb_cm_id *sender, enum vb_cm_kind kind)
{
    return (struct frame){
        {VB_CM_VERSION, kind, .to = sender->peer.remote_handle, .from = sender->peer.local_handle},
        {sender->local, sender->remote, .port_space = RDMA_PS_TCP, .qp_type = IBV_QPT_RC,
         .mtu = IBV_MTU_4096},
        kind < VB_CM_READY ? sizeof(struct vb_cm_body) : 0,
    };
}

static void send_frame(const struct vb_cm_id *sender, const struct frame *frame)
{
    vb_progress_lock();
    vb_link_send(vb_cm_link_of(sender->peer.remote), VB_SERVICE_CM, &frame->header, &frame->body,
                 frame->length);
    vb_progress_unlock();
}

/* clang-format off */
#define FLAW(field, fill)                                                                          \
    {#field, offsetof(struct frame, field), sizeof(((struct frame *)NULL)->field), fill}
/* clang-format on */

static const struct flaw {
    const char *name;
    size_t offset;
    size_t size;
    uint8_t fill;
} flaws[] = {
    FLAW(header.version, VB_CM_VERSION + 1),
    FLAW(header.kind, VB_CM_KIND_COUNT),
    FLAW(header.cause, VB_CM_CAUSE_COUNT),
    FLAW(length, 0),
    FLAW(body.source.family, 0xff),
    FLAW(body.destination.family, 0),
    FLAW(body.port_space, 0),
    FLAW(body.qp_number, 1),
    FLAW(body.psn, 1),
    FLAW(body.responder_resources, 17),
    FLAW(body.initiator_depth, 17),
    FLAW(body.retry_count, 8),
    FLAW(body.rnr_retry_count, 8),
    FLAW(body.mtu, IBV_MTU_4096 + 1),
    FLAW(body.service_level, 16),
};

static struct frame flawed_frame(const struct vb_cm_id *sender, enum vb_cm_kind kind)
{
    const struct flaw *flaw = case_row();
    struct frame frame = sound_frame(sender, kind);

    memset((char *)&frame + flaw->offset, flaw->fill, flaw->size);
    return frame;
}

static void a_malformed_request_is_rejected(void)
{
    send_request();

    struct frame frame = flawed_frame(client, VB_CM_REQUEST);

    send_frame(client, &frame);
    expect(client_channel, REJECTED, REJECT_VERSION);
    expect_line("malformed|speaks version 2");
    check(!is_readable(server_channel->fd, 0));
}

static void a_malformed_reply_ends_the_attempt(void)
{
    send_request();

    struct frame frame = flawed_frame(server, VB_CM_REPLY);

    send_frame(server, &frame);
    expect(client_channel, REJECTED, REJECT_NO_SERVICE);
    expect_line("rdma_connect", "could not be understood");
}

static void stale_and_misplaced_frames_change_nothing(void)
{
    const uint64_t wrong_handles[] = {UINT64_C(1) << 32, 1000, UINT32_MAX};

    establish();
    for (size_t i = 0; i < COUNT_OF(wrong_handles); i++) {
        struct frame frame = sound_frame(client, VB_CM_DISCONNECT);

        frame.header.to += wrong_handles[i];
        send_frame(client, &frame);
    }

    const struct frame misplaced[] = {
        sound_frame(client, VB_CM_REPLY), sound_frame(client, VB_CM_READY),
        sound_frame(client, VB_CM_DISCONNECT_REPLY),
        /* Its event shows that those before it have been dealt with. */
        sound_frame(client, VB_CM_REQUEST)};

    for (size_t i = 0; i < COUNT_OF(misplaced); i++)
        send_frame(client, &misplaced[i]);

    struct vb_cm_id *established = server;

    expect(server_channel, CONNECT_REQUEST, 0);
    check_equal(established->state, VB_CM_ESTABLISHED);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(an_unanswered_request_is_explained_and_then_times_out),
        CASE(an_unanswered_reply_times_out),
        CASE(an_unanswered_disconnect_times_out),
        CASE(a_reply_that_crosses_a_withdrawal_is_rejected),
        CASE(a_rejection_that_crosses_ready_is_a_disconnect),
        CASE_FOR_EACH(a_malformed_request_is_rejected, flaws),
        CASE_FOR_EACH(a_malformed_reply_ends_the_attempt, flaws),
        CASE(stale_and_misplaced_frames_change_nothing),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
