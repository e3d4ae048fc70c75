/* The link layer by itself: which pairs of addresses share a stream, and what a link says of them.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/users.h"
#include "network/cables.h"
#include "network/mock_dialler.h"
#include "wire/numbers.h"

#define GROUP ((struct vb_name){VB_SPACE_GROUPS, 7})

static struct peer peer;
static bool is_other_host;
static struct vb_claim *claim;
static _Atomic(struct vb_link *) last_heard;
static _Atomic unsigned frames_heard;

static void receive(struct vb_link *link, const void *header, const void *payload, uint32_t length)
{
    last_heard = link;
    frames_heard++;
}

static void lose(struct vb_link *link)
{
}

static struct vb_name name_of(bool on_other_host)
{
    return (struct vb_name){VB_SPACE_QP_BLOCKS, (uint16_t)(1 + on_other_host)};
}

static struct vb_host host_of(const char *ip)
{
    struct vb_host host = {{[10] = 0xff, 0xff}};

    check(inet_pton(AF_INET, ip, &host.ip[VB_HOST_IPV4_AT]) == 1 ||
          inet_pton(AF_INET6, ip, &host) == 1);
    return host;
}

static int leave_network(void *unused)
{
    vb_core_release();
    return 0;
}

static void join_network(void)
{
    static const struct vb_service service = {.receive = receive, .lose = lose};

    vb_core_hold();
    keep(&claim, leave_network);
    check_equal(vb_progress_start(), 0);
    vb_progress_lock();
    vb_link_serve(VB_SERVICE_CM, &service);
    check_equal(vb_name_claim(name_of(is_other_host), &claim), 0);
    vb_progress_unlock();
}

static void start(void)
{
    is_other_host = fork_peer(&peer);
    join_network();
    meet(peer);
}

static struct vb_link *dial_from(const char *local, unsigned cable)
{
    struct vb_ends ends = {host_of(local), host_of(cable_address(cable, !is_other_host))};
    char why[VB_SENTENCE_MAX];
    struct vb_link *link;

    vb_progress_lock();
    check_equal(vb_link_dial_at(&ends, name_of(!is_other_host), NULL, &link, why), 0);
    /* It lasts until it is lost, which none is while a case looks at it. */
    vb_link_put(link);
    vb_progress_unlock();
    return link;
}

static struct vb_link *dial_over(unsigned cable)
{
    return dial_from(cable_address(cable, is_other_host), cable);
}

static void send_frame(struct vb_link *link)
{
    vb_link_send(link, VB_SERVICE_CM, (uint64_t[VB_HEADER_SIZE / 8]){0}, NULL, 0);
}

static bool comes_from(const struct vb_link *link, const char *ip)
{
    struct vb_host address = host_of(ip);

    vb_progress_lock();

    bool does = vb_link_comes_from(link, &address);

    vb_progress_unlock();
    return does;
}

static void check_local_address(const struct vb_link *link, const char *ip)
{
    struct vb_host expected = host_of(ip);

    vb_progress_lock();

    struct vb_host local = vb_link_local_address(link);

    vb_progress_unlock();
    check(vb_host_equals(&local, &expected));
}

static const struct source {
    const char *name;
} wildcards[] = {{"::"}, {"0.0.0.0"}, {"127.0.0.2"}, {"fd77::1"}};

static void source_that_cannot_be_one_is_left_to_the_routes(void)
{
    const struct source *source = case_row();

    lay_cables(TWO_SUBNETS);
    start();
    if (!is_other_host) {
        struct vb_link *link = dial_from(source->name, 1);

        check(dial_over(1) == link);
        send_frame(link);
        wait_until(frames_heard == 1);
        check(dial_from(source->name, 1) == link);
        check_local_address(link, "10.78.0.1");
        check_equal(count_tcp_sockets(TCP_ESTABLISHED), 1);
    } else {
        wait_until(frames_heard == 1);
        check(dial_over(1) == last_heard);
        send_frame(last_heard);
    }
    meet(peer);
}

static void link_knows_its_own_pair(void)
{
    lay_cables(TWO_SUBNETS);
    start();
    for (unsigned pair = 0; pair < CABLES * CABLES; pair++) {
        unsigned from = pair / CABLES;
        unsigned to = pair % CABLES;

        if (!is_other_host) {
            send_frame(dial_from(cable_address(from, false), to));
        } else {
            wait_until(frames_heard == pair + 1);
            check_local_address(last_heard, cable_address(to, true));
            check(comes_from(last_heard, cable_address(from, false)));
            check(!comes_from(last_heard, cable_address(!from, false)));
        }
        meet(peer);
    }
    check_equal(count_tcp_sockets(TCP_ESTABLISHED), CABLES * CABLES);
    meet(peer);
}

/* To this process the mock dialler looks like one whose address has been translated. */
static void link_comes_from_both_sides_of_a_translation(void)
{
    is_other_host = fork_peer(&peer);
    if (is_other_host) {
        join_network();
        meet(peer);
        wait_until(frames_heard == 1);
        check(comes_from(last_heard, "10.77.0.1"));
        check(comes_from(last_heard, "192.0.2.7"));
        check(!comes_from(last_heard, "192.0.2.8"));
        meet(peer);
        return;
    }

    struct dialler dialler;
    struct {
        struct vb_prefix prefix;
        char header[VB_HEADER_SIZE];
    } frame = {{.kind = VB_PREFIX_FRAME, .service = VB_SERVICE_CM}};

    meet(peer);
    dialler_connect_as(&dialler, name_of(true).number * VB_BLOCK_SIZE, host_of("192.0.2.7"));
    send_bytes(dialler.socket, &frame, sizeof(frame));
    meet(peer);
    close(dialler.socket);
}

static void dials_that_cross_end_in_one_stream_for_each_pair(void)
{
    lay_cables(TWO_SUBNETS);
    for (int round = 0; round < 20; round++) {
        size_t mark = kept_so_far();

        frames_heard = 0;
        start();
        send_frame(dial_over(is_other_host));
        send_frame(dial_over(!is_other_host));
        wait_until(frames_heard == CABLES);
        wait_until(count_connections_on(0) == 1 && count_connections_on(1) == 1);
        meet(peer);
        if (is_other_host)
            return;
        join_child(peer);
        dispose_since(mark);
    }
    expect_silence();
}

static void stream_is_dialled_again_by_its_own_pair(void)
{
    lay_cables(ONE_SUBNET_ROUTED_BY_SOURCE);
    start();

    struct vb_link *link = dial_over(1);

    for (unsigned round = 1; round <= 6; round++) {
        if (is_other_host == round % 2)
            wait_until(round == 1 || reset_connection());
        send_frame(link);
        wait_until(frames_heard == round && count_connections_on(1) == 1);
        meet(peer);
    }
    expect_silence();
}

/* The peer would be refused at that address, and take the process for dead. */
static void stream_from_an_address_that_is_not_listened_at_outlasts_an_outage(void)
{
    lay_cables(TWO_SUBNETS);
    is_other_host = fork_peer(&peer);
    if (!is_other_host)
        setenv("VERBATIM_LISTEN", ((const struct source *)case_row())->name, true);
    join_network();
    meet(peer);

    struct vb_link *link = is_other_host ? NULL : dial_over(1);

    if (!is_other_host) {
        send_frame(link);
        meet(peer);
        /* So that it does not dial again before the peer would have given up. */
        vb_progress_lock();
        check(reset_connection());
        sleep_ms(1200);
        vb_progress_unlock();
        send_frame(link);
    } else {
        wait_until(frames_heard == 1);
        check(comes_from(last_heard, "10.78.0.1"));
        meet(peer);
        wait_until(frames_heard == 2);
    }
    meet(peer);
}

static const struct source listenings[] = {{"10.77.0.1"}, {"eth0"}};

static void send_copy(struct vb_link *link, void *count)
{
    send_frame(link);
    ++*(unsigned *)count;
}

static unsigned send_to_group(void)
{
    unsigned count = 0;

    vb_progress_lock();
    vb_name_visit(GROUP, send_copy, &count);
    vb_progress_unlock();
    return count;
}

static void group_member_gets_one_copy_over_a_cable_that_works(void)
{
    lay_cables(TWO_SUBNETS);
    start();
    for (unsigned cable = 0; cable < CABLES; cable++) {
        struct vb_link *link = dial_over(cable);

        wait_until(!vb_link_is_connecting(link));
    }
    meet(peer);
    if (is_other_host) {
        vb_progress_lock();
        vb_name_show(GROUP, true);
        vb_progress_unlock();
        vb_links_spread_names();
        meet(peer);
        wait_until(frames_heard == 1);
        check(comes_from(last_heard, cable_address(0, false)));
        meet(peer);
        wait_until(frames_heard == 2);
        check(comes_from(last_heard, cable_address(1, false)));
    } else {
        meet(peer);
        check_equal(send_to_group(), 1);
        meet(peer);
        pull_cable(0);
        check_equal(send_to_group(), 1);
        wait_until(count_connections_on(0) == 0);
        check_equal(send_to_group(), 1);
    }
    meet(peer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(link_comes_from_both_sides_of_a_translation),
        CASE_FOR_EACH(source_that_cannot_be_one_is_left_to_the_routes, wildcards),
        CASE(link_knows_its_own_pair),
        CASE(dials_that_cross_end_in_one_stream_for_each_pair),
        CASE(stream_is_dialled_again_by_its_own_pair),
        CASE_FOR_EACH(stream_from_an_address_that_is_not_listened_at_outlasts_an_outage,
                      listenings),
        CASE(group_member_gets_one_copy_over_a_cable_that_works),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
