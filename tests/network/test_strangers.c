/* Those who lack the key get nowhere, and hold up nobody who has it. */
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cm/fixture.h"
#include "memory/tables.h"
#include "network/mock_dialler.h"
#include "network/relay.h"
#include "support/xrc.h"

#define CROWD 1000
/* Four lobbies, in one of which each has two sockets, and a few on their way between them. */
#define GUESTS_MAX 330
#define ORDINARY_USER 64002
#define FEW_FILES 512

static void use_another_key(void)
{
    char path[4096];
    char why[VB_SENTENCE_MAX];

    snprintf(path, sizeof(path), "%s.%d", getenv("VERBATIM_KEY"), getpid());
    check(vb_secret_create(path, why));
    setenv("VERBATIM_KEY", path, true);
}

static void use_no_key(void)
{
    unsetenv("VERBATIM_KEY");
}

static void expect_nothing_to_arrive(void)
{
    initiator->attr.timeout = 10;
    initiator->attr.retry_cnt = 1;
    connect_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, KIB, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, KIB);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
    }
    on (target)
        check_zeros(target->buffer, target->size);
}

static void wrong_key_gets_nowhere(void)
{
    start_pair();
    on (initiator)
        use_another_key();
    expect_nothing_to_arrive();
    expect_explanation("retries exceeded", "10.77.0.2", "another key");
    expect_explanation("connection from 10.77.0.1 was refused", "another key");
}

static void without_a_key_no_port_is_open_and_the_remedy_is_given(void)
{
    start_pair();
    on (initiator)
        use_no_key();
    expect_nothing_to_arrive();
    expect_explanation("retries exceeded", "10.77.0.2", "--key", "keygen");
    on (initiator) {
        struct rdma_cm_id *id = create_id(NULL, RDMA_PS_TCP);

        check_fails(rdma_resolve_addr(id, NULL, at(server_ip(LOOPBACK), 7471), 1000), EHOSTUNREACH);
        expect_explanation("rdma_resolve_addr", "--key", "keygen");
        check_equal(count_tcp_sockets(TCP_LISTEN) + count_tcp_sockets(TCP_ESTABLISHED), 0);
    }
}

static void keep_the_port_open(struct peer parent)
{
    struct end end = default_end();

    end_open(&end);
    meet(parent);
    meet(parent);
}

static void process_without_a_key_is_not_reached_through_its_neighbour(void)
{
    struct peer neighbour = spawn(keep_the_port_open);

    meet(neighbour);
    start_pair();
    on (target)
        use_no_key();
    expect_nothing_to_arrive();
    expect_explanation("retries exceeded", "started without a key");
    on (initiator)
        meet(neighbour);
}

static void other_program_on_the_port_is_named(void)
{
    start_pair();
    on (target)
        listen_on_port(DEFAULT_PORT);
    open_pair();
    expect_explanation(decimal(DEFAULT_PORT), "another program", "--port");
}

static void replayed_handshake_gets_nowhere(void)
{
    connect_pair();
    on (initiator) {
        struct dialler first;

        dialler_connect(&first, initiator->remote.qp_num);

        int again = connect_to_other_host(DEFAULT_PORT);

        send_bytes(again, &first.greeting, sizeof(first.greeting));
        expect_note(again, VB_NOTE_PASSED_ON);
        expect_note(again, VB_NOTE_CHALLENGE);
        send_bytes(again, &first.claim, sizeof(first.claim));
        check_equal(await_hang_up(again), 0);
        expect_explanation("10.77.0.1", "did not answer the challenge");
    }
    check_transfer(IBV_WR_SEND, 100);
}

static void challenge_is_no_answer_to_itself(void)
{
    connect_pair();
    on (initiator) {
        struct dialler dialler;

        dialler_start(&dialler, initiator->remote.qp_num);
        send_bytes(dialler.socket, &dialler.greeting, sizeof(dialler.greeting));
        expect_note(dialler.socket, VB_NOTE_PASSED_ON);

        struct vb_note challenge = expect_note(dialler.socket, VB_NOTE_CHALLENGE);

        challenge.kind = VB_NOTE_CLAIM;
        send_bytes(dialler.socket, &challenge, sizeof(challenge));
        check_equal(await_hang_up(dialler.socket), 0);
    }
}

static void garbage_gets_nowhere(void)
{
    connect_pair();
    on (initiator) {
        for (uint64_t seed = 0; seed < 50; seed++) {
            int socket = connect_to_other_host(DEFAULT_PORT);

            fill_pattern(initiator->buffer, KIB, seed);
            send_bytes(socket, initiator->buffer, 1 + seed * 20);
            shutdown(socket, SHUT_WR);
            check_equal(await_hang_up(socket), 0);
            close(socket);
        }
        memset(initiator->buffer, 0, KIB);
    }
    check_transfer(IBV_WR_SEND, 100);
    expect_silence();
}

static void other_version_is_told_so(void)
{
    connect_pair();
    on (initiator) {
        struct dialler dialler;

        dialler_start(&dialler, initiator->remote.qp_num);
        dialler.greeting.version++;
        send_bytes(dialler.socket, &dialler.greeting, sizeof(dialler.greeting));
        check_equal(expect_note(dialler.socket, VB_NOTE_OTHER_VERSION).version,
                    VB_PROTOCOL_VERSION);
    }
}

static const struct crowd {
    const char *name;
    size_t bytes_of_greeting;
} crowds[] = {
    {"silent", 0}, {"stuck in the greeting", 1}, {"replaying one", sizeof(struct vb_note)}};

static void make_room_for_the_crowd(void)
{
    struct rlimit limit;

    check_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    if (limit.rlim_max < CROWD + 100)
        skip_case("only %lu files may be open", (unsigned long)limit.rlim_max);
    limit.rlim_cur = limit.rlim_max;
    check_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

static void crowd_does_not_hold_up_a_rightful_peer(void)
{
    size_t descriptors = 0;

    make_room_for_the_crowd();
    /* A datagram's target dials nobody, so the only way in is through the crowd. */
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    open_pair();
    on (target) {
        end_raise(target, IBV_QPS_RTS);
        post_receive(target, 0, KIB);
        descriptors = count_descriptors();
    }
    on (initiator) {
        struct dialler dialler;

        dialler_start(&dialler, initiator->remote.qp_num);
        for (int i = 0; i < CROWD; i++)
            send_bytes(connect_to_other_host(DEFAULT_PORT), &dialler.greeting,
                       ((const struct crowd *)case_row())->bytes_of_greeting);
        end_raise(initiator, IBV_QPS_RTS);
        perform(initiator, IBV_WR_SEND, 8);
    }
    on (target) {
        expect_completion(target->cq, IBV_WC_SUCCESS);
        check(count_descriptors() <= descriptors + GUESTS_MAX);
    }
}

static void open_as_ordinary_user(struct end *end)
{
    check_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){FEW_FILES, FEW_FILES}), 0);
    become_user(ORDINARY_USER);
    end_open(end);
}

static void give_qp_number_and_stay(struct peer parent)
{
    struct end end = default_end();

    open_as_ordinary_user(&end);
    tell_number(parent, end.card.qp_num);
    meet(parent);
}

/* The kernel counts descriptors in flight against the sender's user, unless that is root. */
static void greetings_for_a_stopped_process_do_not_shut_out_its_user(void)
{
    struct end reads_the_key = default_end();
    struct dialler dialler;

    if (geteuid() != 0 || is_sanitized())
        skip_case("it takes root, and a fork after the first thread");
    end_open(&reads_the_key);

    struct peer stopped = spawn(give_qp_number_and_stay);

    start_pair();
    on (target)
        open_as_ordinary_user(target);
    on (initiator) {
        dialler_start(&dialler, hear_number(stopped));
        stop_child(stopped);
        for (int i = 0; i < 4 * FEW_FILES; i++) {
            int socket = connect_to_other_host(DEFAULT_PORT);

            send_bytes(socket, &dialler.greeting, sizeof(dialler.greeting));
            close(socket);
        }
    }
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 8);
    on (initiator)
        kill_child(stopped);
}

static void handshake_has_a_deadline(void)
{
    connect_pair();
    on (initiator) {
        struct dialler at_the_listener;
        struct dialler challenged;

        dialler_start(&at_the_listener, initiator->remote.qp_num);
        dialler_start(&challenged, initiator->remote.qp_num);
        send_bytes(at_the_listener.socket, &at_the_listener.greeting, 10);
        send_bytes(challenged.socket, &challenged.greeting, sizeof(challenged.greeting));
        expect_note(at_the_listener.socket, VB_NOTE_BUSY);
        check_equal(await_hang_up(at_the_listener.socket), 0);
        check_equal(await_hang_up(challenged.socket), 3 * sizeof(struct vb_note));
    }
}

static const struct malformation {
    const char *name;
    struct vb_prefix prefix;
    const char *explanation;
} malformations[] = {
    {"oversized", {.length = VB_PAYLOAD_MAX + 1}, "malformed"},
    {"huge", {.length = UINT32_MAX}, "malformed"},
    {"unknown kind", {.kind = VB_PREFIX_KIND_COUNT}, "malformed"},
    {"unknown service", {.service = VB_SERVICE_COUNT}, "malformed"},
    {"unknown link", {.link_id = VB_LINKS_PER_STREAM}, "malformed"},
    {"unknown space", {.kind = VB_PREFIX_SHOW, .service = VB_SPACE_COUNT}, "malformed"},
    {"divisible and short", {.length = 8, .kind = VB_PREFIX_DIVISIBLE}, "malformed"},
    {"acknowledges too much", {.acknowledged = 1 << 20, .kind = VB_PREFIX_ALONE}, "never sent"},
};

static void malformed_frame_closes_that_connection_alone(void)
{
    const struct malformation *row = case_row();

    connect_pair();
    check_transfer(IBV_WR_SEND, 100);
    on (initiator) {
        struct dialler dialler;

        dialler_connect(&dialler, initiator->remote.qp_num);
        send_bytes(dialler.socket, &row->prefix, sizeof(row->prefix));
        await_hang_up(dialler.socket);
        expect_explanation("connection was closed", "10.77.0.1", row->explanation);
    }
    check_transfer(IBV_WR_SEND, 100);
    check_equal(count_explanations(""), 1);
}

static const struct wish {
    const char *name;
    bool initiator_encrypts;
    bool target_encrypts;
} wishes[] = {
    {"neither", false, false},
    {"the dialler", true, false},
    {"the other end", false, true},
    {"both", true, true},
};

static struct relay relay;

static void start_relay(const struct wish *wish)
{
    start_pair();
    on (initiator)
        choose_sealing(&sealings[wish->initiator_encrypts]);
    on (target) {
        choose_sealing(&sealings[wish->target_encrypts]);
        relay_start(&relay);
    }
}

static void either_end_can_insist_on_encryption(void)
{
    const struct wish *row = case_row();

    start_relay(row);
    connect_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, 20 * KIB, 1);
        perform(initiator, IBV_WR_RDMA_WRITE, 20 * KIB);
    }
    on (target) {
        relay_stop(&relay);
        check_pattern(target->buffer, 20 * KIB, 1);
        check(relay.seen_length > 20 * KIB);
        check_equal(!memmem(relay.seen, relay.seen_length, target->buffer + KIB, 16),
                    row->initiator_encrypts || row->target_encrypts);
    }
}

static const struct tampering {
    const char *name;
    size_t at;
    const char *explanation;
} tamperings[] = {
    {"the wish for it", offsetof(struct vb_note, flags), "another key"},
    {"a frame", 10 * KIB, "changed on its way"},
};

static void tampering_with_an_encrypted_stream_is_found_out(void)
{
    const struct tampering *row = case_row();

    relay.corrupt_at = row->at;
    initiator->attr.timeout = 14;
    start_relay(&wishes[1]);
    connect_pair();
    /* The QP dials again, and that gets through unharmed. */
    on (initiator) {
        fill_pattern(initiator->buffer, 20 * KIB, 1);
        perform(initiator, IBV_WR_RDMA_WRITE, 20 * KIB);
        expect_explanation(row->explanation);
    }
    on (target) {
        relay_stop(&relay);
        check_pattern(target->buffer, 20 * KIB, 1);
        check(!memmem(relay.seen, relay.seen_length, target->buffer + KIB, 16));
    }
}

/* Its target would take it for a new one, and may have executed it. */
static void xrc_request_is_not_sent_again_on_a_new_stream(void)
{
    relay.corrupt_at = 10 * KIB;
    initiator->attr.timeout = 12;
    start_relay(&wishes[1]);
    connect_xrc_pair(-1);
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        prepare(initiator, IBV_WR_RDMA_WRITE, 20 * KIB);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
    }
    on (target)
        relay_stop(&relay);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(wrong_key_gets_nowhere),
        CASE(without_a_key_no_port_is_open_and_the_remedy_is_given),
        CASE(process_without_a_key_is_not_reached_through_its_neighbour),
        CASE(other_program_on_the_port_is_named),
        CASE(replayed_handshake_gets_nowhere),
        CASE(challenge_is_no_answer_to_itself),
        CASE(garbage_gets_nowhere),
        CASE(other_version_is_told_so),
        CASE_FOR_EACH(crowd_does_not_hold_up_a_rightful_peer, crowds),
        CASE(greetings_for_a_stopped_process_do_not_shut_out_its_user),
        CASE(handshake_has_a_deadline),
        CASE_FOR_EACH(malformed_frame_closes_that_connection_alone, malformations),
        CASE_FOR_EACH(either_end_can_insist_on_encryption, wishes),
        CASE_FOR_EACH(tampering_with_an_encrypted_stream_is_found_out, tamperings),
        CASE(xrc_request_is_not_sent_again_on_a_new_stream),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
