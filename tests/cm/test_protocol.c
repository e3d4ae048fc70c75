/*
 * What no program can bring about, or only in minutes: frames that are malformed, stale or cross
 * each other, and time-outs, which these cases hasten. Both ends are in this process.
 */
#include <string.h>

#include "adapter/port_state.h"
#include "base/clock.h"
#include "cm/id.h"
#include "cm/links.h"
#include "support/case.h"
#include "support/explanation.h"
#include "support/process.h"

#define REJECT_TIMEOUT 4
#define REJECT_BY_CONSUMER 28
#define REJECT_VERSION 31

/* expect_explanation asks libibverbs for the device, which this program does not go through. */
#define expect_line(...) wait_until(count_explanations(__VA_ARGS__) > 0)

static const struct vb_cm_offer offer = {.param.qp_num = 5};
static const struct vb_cm_offer answer = {.param.qp_num = 6};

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

static void resolve(void)
{
    struct sockaddr_storage shown;
    struct vb_cm_address loopback = vb_cm_loopback(AF_INET);
    struct vb_cm_id *listener = open_id(&server_channel);

    check_equal(vb_cm_bind(listener, &loopback), 0);
    check_equal(vb_cm_listen(listener, 1), 0);
    client = open_id(&client_channel);
    check_equal(vb_cm_resolve_address(client, NULL, &listener->local, &shown), 0);
    expect(client_channel, ADDR_RESOLVED, 0);
    check_equal(vb_cm_resolve_route(client), 0);
    expect(client_channel, ROUTE_RESOLVED, 0);
}

static void send_request(void)
{
    resolve();
    check_equal(vb_cm_connect(client, &offer), 0);
    expect(server_channel, CONNECT_REQUEST, 0);
}

static void send_reply(void)
{
    send_request();
    check_equal(vb_cm_accept(server, &answer), 0);
    expect(client_channel, CONNECT_RESPONSE, 0);
}

static void establish(void)
{
    send_reply();
    check_equal(vb_cm_establish(client), 0);
    expect(server_channel, ESTABLISHED, 0);
}

/* Gives how often the id's message may still be sent again. */
static unsigned resends_left(const struct vb_cm_id *id)
{
    vb_progress_lock();

    unsigned left = id->wait.resends_left;

    vb_progress_unlock();
    return left;
}

static uint64_t interval_ms(const struct vb_cm_id *id)
{
    vb_progress_lock();

    uint64_t interval = id->wait.interval;

    vb_progress_unlock();
    return interval / VB_MILLISECOND;
}

/* Ends the present wait for an answer. */
static void hasten(struct vb_cm_id *id, unsigned resends)
{
    vb_progress_lock();
    id->wait.due = vb_now();
    id->wait.resends_left = resends;
    vb_progress_unlock();
}

static void resend(struct vb_cm_id *id)
{
    hasten(id, VB_CM_RESENDS);
    wait_until(resends_left(id) == VB_CM_RESENDS - 1);
}

static void set_port_down(bool is_down)
{
    vb_progress_lock();
    (is_down ? vb_ports_hold_down : vb_ports_release)(1);
    vb_progress_unlock();
}

static void expect_nothing(void)
{
    check(!is_readable(client_channel->fd, WATCH_MS) && !is_readable(server_channel->fd, 0));
}

#define lose_message_of(call)                                                                      \
    (set_port_down(true), check_equal(call, 0), set_port_down(false), expect_nothing())

static void every_lost_message_is_made_good(void)
{
    resolve();
    lose_message_of(vb_cm_connect(client, &offer));
    hasten(client, 1);
    expect(server_channel, CONNECT_REQUEST, 0);

    lose_message_of(vb_cm_accept(server, &answer));
    hasten(server, 1);
    expect(client_channel, CONNECT_RESPONSE, 0);

    lose_message_of(vb_cm_establish(client));
    hasten(server, 1);
    expect(server_channel, ESTABLISHED, 0);

    lose_message_of(vb_cm_disconnect(client));
    hasten(client, 1);
    expect(server_channel, DISCONNECTED, 0);

    lose_message_of(vb_cm_disconnect(server));
    hasten(client, 1);
    expect(client_channel, DISCONNECTED, 0);
}

static void a_disconnect_stands_for_a_lost_ready(void)
{
    send_reply();
    lose_message_of(vb_cm_establish(client));
    check_equal(vb_cm_disconnect(client), 0);
    expect(server_channel, DISCONNECTED, 0);
}

static void a_lost_rejection_brings_the_request_again(void)
{
    send_request();
    lose_message_of(vb_cm_reject(server, false, NULL, 0));
    hasten(client, 1);
    expect(server_channel, CONNECT_REQUEST, 0);
}

static const struct failed_dial {
    const char *name;
    int error;
    bool is_first;
    bool ends_attempt;
} failed_dials[] = {
    {"silent host", ETIMEDOUT, true, false},
    {"missing host", EHOSTUNREACH, true, true},
    {"host that went missing", EHOSTUNREACH, false, false},
};

static void a_host_that_does_not_answer_is_dialled_again(void)
{
    const struct failed_dial *row = case_row();

    resolve();
    lose_message_of(vb_cm_connect(client, &offer));
    vb_progress_lock();
    client->wait.resends_left -= !row->is_first;
    vb_cm_handle_unreachable(client, row->error, "its host does not answer");
    vb_progress_unlock();
    if (row->ends_attempt) {
        expect(client_channel, UNREACHABLE, -row->error);
        return;
    }
    expect_nothing();
    hasten(client, 1);
    expect(server_channel, CONNECT_REQUEST, 0);
}

static void a_repeated_request_gets_a_receipt_and_at_last_times_out(void)
{
    send_request();
    check_equal(resends_left(client), 15);
    check_equal(interval_ms(client), 4096 + 2 * 32);
    resend(client);
    wait_until(interval_ms(client) == 65536 + 64);
    resend(client);
    expect_nothing();
    check_equal(count_explanations("has waited", "rdma_accept or rdma_reject"), 1);
    hasten(client, 0);
    expect(client_channel, UNREACHABLE, -ETIMEDOUT);
    expect_line("timed out", "rdma_accept or rdma_reject");
    wait_until(vb_cm_prepare_accept(server, &answer, true) == EINVAL);
}

static void a_repeated_reply_gets_a_receipt_and_at_last_times_out(void)
{
    send_reply();
    check_equal(interval_ms(server), 4096);
    resend(server);
    wait_until(interval_ms(server) == 65536 + 64);
    expect_nothing();
    hasten(server, 0);
    expect(server_channel, UNREACHABLE, -ETIMEDOUT);
    expect_line("timed out", "rdma_establish");
    expect(client_channel, REJECTED, REJECT_TIMEOUT);
    check_equal(vb_cm_establish(client), EINVAL);
}

static void a_repeated_disconnect_gives_one_event_and_at_last_times_out(void)
{
    establish();
    check_equal(vb_cm_disconnect(client), 0);
    expect(server_channel, DISCONNECTED, 0);
    resend(client);
    expect_nothing();
    hasten(client, 0);
    expect(client_channel, DISCONNECTED, -ETIMEDOUT);
    expect_line("timed out", "rdma_disconnect");
    /* The late reply finds nobody. */
    check_equal(vb_cm_disconnect(server), 0);
    expect(client_channel, TIMEWAIT_EXIT, 0);
}

static void disconnects_that_cross_need_one_reply(void)
{
    establish();
    vb_progress_lock();
    vb_cm_start_disconnecting(client);
    vb_cm_start_disconnecting(server);
    vb_progress_unlock();
    expect(client_channel, DISCONNECTED, 0);
    expect(server_channel, DISCONNECTED, 0);
    check_equal(vb_cm_disconnect(client), 0);
    expect(client_channel, TIMEWAIT_EXIT, 0);
    expect(server_channel, TIMEWAIT_EXIT, 0);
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
    FLAW(body.flow_label, 1),
    FLAW(body.ack_timeout, 32),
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
    expect_line("malformed|speaks version 3");
    check(!is_readable(server_channel->fd, 0));
}

static void a_malformed_reply_ends_the_attempt(void)
{
    send_request();

    struct frame frame = flawed_frame(server, VB_CM_REPLY);

    send_frame(server, &frame);
    expect(client_channel, REJECTED, REJECT_BY_CONSUMER);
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

    const enum vb_cm_kind misplaced[] = {VB_CM_REQUEST, VB_CM_REPLY, VB_CM_READY,
                                         VB_CM_DISCONNECT_REPLY, VB_CM_RECEIPT};
    struct frame frame;

    for (size_t i = 0; i < COUNT_OF(misplaced); i++) {
        frame = sound_frame(client, misplaced[i]);
        send_frame(client, &frame);
    }
    /* Its event shows that those before it have been dealt with. */
    frame = sound_frame(client, VB_CM_REQUEST);
    frame.header.from++;
    send_frame(client, &frame);

    struct vb_cm_id *established = server;

    expect(server_channel, CONNECT_REQUEST, 0);
    check_equal(established->state, VB_CM_ESTABLISHED);
    check(!is_readable(server_channel->fd, WATCH_MS));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(every_lost_message_is_made_good),
        CASE(a_disconnect_stands_for_a_lost_ready),
        CASE(a_lost_rejection_brings_the_request_again),
        CASE_FOR_EACH(a_host_that_does_not_answer_is_dialled_again, failed_dials),
        CASE(a_repeated_request_gets_a_receipt_and_at_last_times_out),
        CASE(a_repeated_reply_gets_a_receipt_and_at_last_times_out),
        CASE(a_repeated_disconnect_gives_one_event_and_at_last_times_out),
        CASE(disconnects_that_cross_need_one_reply),
        CASE(a_reply_that_crosses_a_withdrawal_is_rejected),
        CASE(a_rejection_that_crosses_ready_is_a_disconnect),
        CASE_FOR_EACH(a_malformed_request_is_rejected, flaws),
        CASE_FOR_EACH(a_malformed_reply_ends_the_attempt, flaws),
        CASE(stale_and_misplaced_frames_change_nothing),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
