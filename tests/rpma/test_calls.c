/*
 * What any librpma does. It is built against ours, and against the system's, and that second binary
 * runs on both libraries: so the system's vouches for the expectations.
 */
#include <arpa/inet.h>
#include <stdlib.h>

#include "rpma/fixture.h"

#define CONTEXT(number) ((const void *)(uintptr_t)(number))

static void settings_have_their_defaults_and_keep_what_is_set(void)
{
    static const struct {
        int (*get)(const struct rpma_conn_cfg *cfg, uint32_t *size);
        int (*set)(struct rpma_conn_cfg *cfg, uint32_t size);
        uint32_t at_first;
    } sizes[] = {
        {rpma_conn_cfg_get_cq_size, rpma_conn_cfg_set_cq_size, 10},
        {rpma_conn_cfg_get_rcq_size, rpma_conn_cfg_set_rcq_size, 0},
        {rpma_conn_cfg_get_sq_size, rpma_conn_cfg_set_sq_size, 10},
        {rpma_conn_cfg_get_rq_size, rpma_conn_cfg_set_rq_size, 10},
    };
    struct rpma_conn_cfg *cfg = new_cfg();
    struct rpma_srq *srq = new_srq(0);
    struct rpma_srq *found = srq;
    uint32_t size;
    int timeout;
    bool shared;

    for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
        ok(sizes[i].get(cfg, &size));
        check_equal(size, sizes[i].at_first);
        ok(sizes[i].set(cfg, 100 + i));
    }
    for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
        ok(sizes[i].get(cfg, &size));
        check_equal(size, 100 + i);
    }
    check(rpma_conn_cfg_get_timeout(cfg, &timeout) == 0 && timeout == RPMA_DEFAULT_TIMEOUT_MS);
    ok(rpma_conn_cfg_set_timeout(cfg, 0));
    check(rpma_conn_cfg_get_timeout(cfg, &timeout) == 0 && timeout == 0);
    check(rpma_conn_cfg_get_compl_channel(cfg, &shared) == 0 && !shared);
    ok(rpma_conn_cfg_set_compl_channel(cfg, true));
    check(rpma_conn_cfg_get_compl_channel(cfg, &shared) == 0 && shared);
    check(rpma_conn_cfg_get_srq(cfg, &found) == 0 && found == NULL);
    ok(rpma_conn_cfg_set_srq(cfg, srq));
    check(rpma_conn_cfg_get_srq(cfg, &found) == 0 && found == srq);
}

static void a_declaration_travels_as_one_byte(void)
{
    for (uint8_t wanted = 0; wanted <= 1; wanted++) {
        struct rpma_peer_cfg *sent;
        struct rpma_peer_cfg *received;
        uint8_t descriptor;
        size_t size;
        bool found;

        ok(rpma_peer_cfg_new(&sent));
        check(rpma_peer_cfg_get_direct_write_to_pmem(sent, &found) == 0 && !found);
        ok(rpma_peer_cfg_set_direct_write_to_pmem(sent, wanted));
        check(rpma_peer_cfg_get_descriptor_size(sent, &size) == 0 && size == 1);
        check(rpma_peer_cfg_get_descriptor(sent, &descriptor) == 0 && descriptor == wanted);
        ok(rpma_peer_cfg_from_descriptor(&descriptor, size, &received));
        check(rpma_peer_cfg_get_direct_write_to_pmem(received, &found) == 0 && found == wanted);
        check(rpma_peer_cfg_delete(&sent) == 0 && !sent);
        ok(rpma_peer_cfg_delete(&received));
    }
}

static void regions_know_their_size_and_usage(void)
{
    uint8_t *bytes = allocate_pages(REGION_SIZE);
    struct region region =
        offer(bytes + 3, 5000, RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY);
    void *start;
    size_t size;
    int type;

    check(rpma_mr_get_ptr(region.local, &start) == 0 && start == bytes + 3);
    check(rpma_mr_get_size(region.local, &size) == 0 && size == 5000);
    check(rpma_mr_remote_get_size(region.remote, &size) == 0 && size == 5000);
    ok(rpma_mr_remote_get_flush_type(region.remote, &type));
    check_equal(type, RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY);
}

static void both_kinds_of_address_find_the_device(void)
{
    struct ibv_context *local;
    struct ibv_context *remote;
    int capable = -1;

    ok(rpma_utils_get_ibv_context(own_address(), RPMA_UTIL_IBV_CONTEXT_LOCAL, &local));
    ok(rpma_utils_get_ibv_context(own_address(), RPMA_UTIL_IBV_CONTEXT_REMOTE, &remote));
    check(local && local == remote);
    ok(rpma_utils_ibv_context_is_odp_capable(local, &capable));
    check(capable == 1 || (capable == 0 && !is_verbatim()));
}

static void codes_and_events_have_names(void)
{
    check(!strcmp(rpma_err_2str(0), "Success"));
    check(!strcmp(rpma_err_2str(RPMA_E_INVAL), "Invalid argument"));
    check(!strcmp(rpma_err_2str(7), rpma_err_2str(RPMA_E_UNKNOWN)));
    for (int one = RPMA_E_NOT_SHARED_CHNL; one <= RPMA_E_UNKNOWN; one++) {
        for (int other = RPMA_E_NOT_SHARED_CHNL; other < one; other++)
            check(strcmp(rpma_err_2str(one), rpma_err_2str(other)) != 0);
    }
    check(!strcmp(rpma_utils_conn_event_2str(RPMA_CONN_CLOSED), "Connection closed"));
    for (int one = RPMA_CONN_UNDEFINED; one <= RPMA_CONN_UNREACHABLE + 1; one++) {
        for (int other = RPMA_CONN_UNDEFINED; other < one; other++)
            check(strcmp(rpma_utils_conn_event_2str(one), rpma_utils_conn_event_2str(other)) != 0);
    }
}

static void check_private_data(struct rpma_conn_private_data data, size_t length, uint64_t seed)
{
    check(data.len >= length);
    check_pattern(data.ptr, length, seed);
}

static void a_connection_carries_private_data_and_closes(void)
{
    uint8_t bytes[196];
    struct rpma_conn_private_data data;
    struct rpma_conn_req *request = new_request(NULL);

    fill_pattern(bytes, 56, 1);

    struct side client = connect_request(&request, &(struct rpma_conn_private_data){bytes, 56});

    check(rpma_conn_get_private_data(client.conn, &data) == 0 && !data.ptr && !data.len);
    request = next_request(NULL);
    ok(rpma_conn_req_get_private_data(request, &data));
    check_private_data(data, 56, 1);
    fill_pattern(bytes, 196, 2);

    struct side server = connect_request(&request, &(struct rpma_conn_private_data){bytes, 196});

    expect_conn_event(client.conn, ESTABLISHED);
    expect_conn_event(server.conn, ESTABLISHED);
    ok(rpma_conn_get_private_data(server.conn, &data));
    check_private_data(data, 56, 1);
    ok(rpma_conn_get_private_data(client.conn, &data));
    check_private_data(data, 196, 2);

    ok(rpma_conn_disconnect(client.conn));
    expect_conn_event(server.conn, CLOSED);
    ok(rpma_conn_disconnect(server.conn));
    expect_conn_event(client.conn, CLOSED);
}

static void a_request_can_be_rejected(void)
{
    struct rpma_conn_req *request = new_request(NULL);
    struct side client = connect_request(&request, NULL);
    char port[8];

    request = next_request(NULL);
    check(rpma_conn_req_delete(&request) == 0 && !request);
    expect_conn_event(client.conn, REJECTED);

    pick_port(port);
    ok(rpma_conn_req_new(the_peer(), own_address(), port, NULL, &request));
    expect_conn_event(connect_request(&request, NULL).conn, REJECTED);

    request = new_request(NULL);
    check(rpma_conn_req_delete(&request) == 0 && !request);
}

static void a_port_is_listened_on_once(void)
{
    struct rpma_ep *second = NULL;

    check_equal(rpma_ep_listen(the_peer(), own_address(), the_port(), &second), RPMA_E_PROVIDER);
    check(!second);
}

static void descriptors_can_be_made_non_blocking(void)
{
    struct link link = connect_link(NULL, NULL);
    struct rpma_conn_req *request;
    enum rpma_conn_event event;
    int fd;

    ok(rpma_cq_get_fd(link.client.cq, &fd));
    set_nonblocking(fd);
    check_equal(rpma_cq_wait(link.client.cq), RPMA_E_NO_COMPLETION);
    ok(rpma_ep_get_fd(the_listener(), &fd));
    set_nonblocking(fd);
    check(rpma_ep_next_conn_req(the_listener(), NULL, &request) < 0);
    ok(rpma_conn_get_event_fd(link.client.conn, &fd));
    set_nonblocking(fd);
    check(rpma_conn_next_event(link.client.conn, &event) < 0);
}

static void writes_and_reads_move_their_ranges(void)
{
    struct region near = new_region();
    struct region far = new_region();
    struct side client = connect_link(NULL, NULL).client;
    uint32_t number;

    fill_pattern(near.bytes + 5, 20000, 1);
    ok(rpma_write(client.conn, far.remote, 77, near.local, 5, 20000, ALWAYS, CONTEXT(1)));

    struct ibv_wc wc = expect_wc(client.cq, IBV_WC_SUCCESS);

    ok(rpma_conn_get_qp_num(client.conn, &number));
    check(wc.opcode == IBV_WC_RDMA_WRITE && wc.wr_id == 1 && wc.qp_num == number);
    check_zeros(far.bytes, 77);
    check_pattern(far.bytes + 77, 20000, 1);
    check_zeros(far.bytes + 20077, 100);

    ok(rpma_read(client.conn, near.local, REGION_SIZE - 20000, far.remote, 77, 20000, ALWAYS,
                 CONTEXT(2)));
    wc = expect_wc(client.cq, IBV_WC_SUCCESS);
    check(wc.opcode == IBV_WC_RDMA_READ && wc.wr_id == 2);
    check_pattern(near.bytes + REGION_SIZE - 20000, 20000, 1);
}

static void operations_of_no_bytes_need_no_regions(void)
{
    struct link link = connect_link(NULL, NULL);

    ok(rpma_write(link.client.conn, NULL, 0, NULL, 0, 0, ALWAYS, NULL));
    expect_opcode(link.client.cq, IBV_WC_RDMA_WRITE);
    ok(rpma_read(link.client.conn, NULL, 0, NULL, 0, 0, ALWAYS, NULL));
    expect_opcode(link.client.cq, IBV_WC_RDMA_READ);
    ok(rpma_recv(link.server.conn, NULL, 0, 0, NULL));
    ok(rpma_send(link.client.conn, NULL, 0, 0, ALWAYS, NULL));
    expect_opcode(link.client.cq, IBV_WC_SEND);
    check_equal(expect_wc(link.server.cq, IBV_WC_SUCCESS).byte_len, 0);
}

static void only_what_asks_or_fails_completes(void)
{
    struct region near = new_region();
    struct region read_only = offer(allocate_pages(KIB), KIB, RPMA_MR_USAGE_READ_SRC);
    struct side client = connect_link(NULL, NULL).client;
    struct ibv_wc wcs[4];
    int total = 0;
    int count;

    for (int i = 1; i <= 6; i++)
        ok(rpma_read(client.conn, near.local, 0, read_only.remote, 0, 8, i % 2 ? ON_ERROR : ALWAYS,
                     CONTEXT(i)));
    wait_until(rpma_cq_get_wc(client.cq, 4 - total, wcs + total, &count) == 0 &&
               (total += count) >= 3);
    check(total == 3 && wcs[0].wr_id == 2 && wcs[1].wr_id == 4 && wcs[2].wr_id == 6);
    ok(rpma_write(client.conn, read_only.remote, 0, near.local, 0, 8, ON_ERROR, CONTEXT(7)));
    check_equal(expect_wc(client.cq, IBV_WC_REM_ACCESS_ERR).wr_id, 7);
}

/* From 1.3 on, the system's library shows the opcodes of the native operations. */
static enum ibv_wc_opcode opcode_for(enum ibv_wc_opcode emulated, int native)
{
    return getenv("TEST_NATIVE_OPCODES") ? (enum ibv_wc_opcode)native : emulated;
}

#define WC_FLUSH opcode_for(IBV_WC_RDMA_READ, 8)
#define WC_ATOMIC_WRITE opcode_for(IBV_WC_RDMA_WRITE, 9)

static void an_atomic_write_follows_a_flush(void)
{
    struct region near = new_region();
    struct region far = offer(allocate_pages(REGION_SIZE), REGION_SIZE,
                              RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY);
    struct side client = connect_link(NULL, NULL).client;
    char word[] = "eight ch";

    fill_pattern(near.bytes, 9000, 3);
    ok(rpma_write(client.conn, far.remote, 64, near.local, 0, 9000, ON_ERROR, NULL));
    ok(rpma_flush(client.conn, far.remote, 64, 9000, VISIBILITY, ALWAYS, CONTEXT(1)));
    ok(rpma_atomic_write(client.conn, far.remote, 8, word, ALWAYS, CONTEXT(2)));
    memset(word, 0, sizeof(word));

    struct ibv_wc wc = expect_wc(client.cq, IBV_WC_SUCCESS);

    check(wc.opcode == WC_FLUSH && wc.wr_id == 1);
    check_pattern(far.bytes + 64, 9000, 3);
    wc = expect_wc(client.cq, IBV_WC_SUCCESS);
    check(wc.opcode == WC_ATOMIC_WRITE && wc.wr_id == 2);
    check(!memcmp(far.bytes + 8, "eight ch", 8));
    check_equal(rpma_atomic_write(client.conn, far.remote, 4, word, ALWAYS, NULL), RPMA_E_INVAL);
}

static void a_flush_needs_its_usage_and_a_declaration(void)
{
    void *file = map_new_file(is_verbatim() ? disk_folder() : "/tmp", REGION_SIZE, MAP_SHARED);
    struct region durable = offer(file, REGION_SIZE, RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT);
    struct region visible = offer(file, REGION_SIZE, RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY);
    struct side client = connect_link(NULL, NULL).client;

    check_equal(rpma_flush(client.conn, visible.remote, 0, 8, PERSISTENT, ALWAYS, NULL),
                RPMA_E_NOSUPP);
    check_equal(rpma_flush(client.conn, durable.remote, 0, 8, VISIBILITY, ALWAYS, NULL),
                RPMA_E_NOSUPP);
    ok(rpma_flush(client.conn, durable.remote, 0, REGION_SIZE, PERSISTENT, ALWAYS, NULL));
    expect_opcode(client.cq, WC_FLUSH);
    declare_durable(client.conn, false);
    check_equal(rpma_flush(client.conn, durable.remote, 0, 8, PERSISTENT, ALWAYS, NULL),
                RPMA_E_NOSUPP);
}

static void messages_and_immediates_arrive(void)
{
    struct region near = new_region();
    struct region far = new_region();
    struct rpma_conn_req *request = new_request(NULL);
    struct side client = connect_request(&request, NULL);

    request = next_request(NULL);
    ok(rpma_conn_req_recv(request, far.local, 100, 500, CONTEXT(1)));

    struct side server = connect_request(&request, NULL);

    expect_conn_event(client.conn, ESTABLISHED);
    fill_pattern(near.bytes + 9, 300, 4);
    ok(rpma_send(client.conn, near.local, 9, 300, ON_ERROR, NULL));

    struct ibv_wc wc = expect_wc(server.cq, IBV_WC_SUCCESS);

    check(wc.opcode == IBV_WC_RECV && wc.wr_id == 1 && wc.byte_len == 300);
    check(!(wc.wc_flags & IBV_WC_WITH_IMM));
    check_pattern(far.bytes + 100, 300, 4);

    ok(rpma_recv(server.conn, far.local, 1000, 300, CONTEXT(2)));
    ok(rpma_send_with_imm(client.conn, near.local, 9, 300, ON_ERROR, 0x01020304, NULL));
    wc = expect_wc(server.cq, IBV_WC_SUCCESS);
    check(wc.wr_id == 2 && (wc.wc_flags & IBV_WC_WITH_IMM) && ntohl(wc.imm_data) == 0x01020304);
    check_pattern(far.bytes + 1000, 300, 4);

    ok(rpma_recv(server.conn, NULL, 0, 0, CONTEXT(3)));
    ok(rpma_write_with_imm(client.conn, far.remote, 2000, near.local, 9, 300, ALWAYS, 77, NULL));
    wc = expect_wc(server.cq, IBV_WC_SUCCESS);
    check(wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc.wr_id == 3 && ntohl(wc.imm_data) == 77);
    check_pattern(far.bytes + 2000, 300, 4);
    expect_opcode(client.cq, IBV_WC_RDMA_WRITE);
}

static void receives_can_complete_apart(void)
{
    struct rpma_conn_cfg *cfg = new_cfg();
    struct rpma_cq *rcq;
    int fd;

    ok(rpma_conn_cfg_set_rcq_size(cfg, 4));

    struct link link = connect_link(NULL, cfg);

    check(rpma_conn_get_rcq(link.client.conn, &rcq) == 0 && !rcq);
    check(rpma_conn_get_rcq(link.server.conn, &rcq) == 0 && rcq);
    check_equal(rpma_conn_get_compl_fd(link.server.conn, &fd), RPMA_E_NOT_SHARED_CHNL);
    check_equal(rpma_conn_wait(link.server.conn, 0, &rcq, NULL), RPMA_E_NOT_SHARED_CHNL);
    ok(rpma_cq_get_fd(rcq, &fd));
    for (int round = 0; round < 3; round++) {
        check(!is_readable(fd, 0));
        ok(rpma_recv(link.server.conn, NULL, 0, 0, NULL));
        ok(rpma_send(link.client.conn, NULL, 0, 0, ON_ERROR, NULL));
        check(is_readable(fd, PATIENCE_MS));
        ok(rpma_cq_wait(rcq));
        expect_opcode(rcq, IBV_WC_RECV);
    }
    expect_no_wc(link.server.cq);
}

static void two_queues_can_share_a_channel(void)
{
    struct rpma_conn_cfg *cfg = new_cfg();
    struct rpma_cq *rcq;
    struct rpma_cq *woken;
    bool is_rcq;
    int fd;

    ok(rpma_conn_cfg_set_rcq_size(cfg, 4));
    ok(rpma_conn_cfg_set_compl_channel(cfg, true));

    struct link link = connect_link(NULL, cfg);

    ok(rpma_conn_get_rcq(link.server.conn, &rcq));
    ok(rpma_conn_get_compl_fd(link.server.conn, &fd));
    check_equal(rpma_cq_wait(rcq), RPMA_E_SHARED_CHANNEL);
    for (int round = 0; round < 2; round++) {
        ok(rpma_recv(link.server.conn, NULL, 0, 0, NULL));
        ok(rpma_send(link.client.conn, NULL, 0, 0, ON_ERROR, NULL));
        check(is_readable(fd, PATIENCE_MS));
        check(rpma_conn_wait(link.server.conn, 0, &woken, &is_rcq) == 0 && is_rcq && woken == rcq);
        expect_opcode(woken, IBV_WC_RECV);
        ok(rpma_write(link.server.conn, NULL, 0, NULL, 0, 0, ALWAYS, NULL));
        check(rpma_conn_wait(link.server.conn, 0, &woken, &is_rcq) == 0 && !is_rcq);
        check(woken == link.server.cq);
        expect_opcode(woken, IBV_WC_RDMA_WRITE);
    }
}

static const struct sharing {
    const char *name;
    uint32_t srq_completions;
    uint32_t own_completions;
} sharings[] = {{"its own CQ", 8, 0}, {"each receive CQ", 0, 8}, {"each main CQ", 0, 0}};

static void connections_can_share_receives(void)
{
    const struct sharing *sharing = case_row();
    struct region near = new_region();
    struct region far = new_region();
    struct rpma_srq *srq = new_srq(sharing->srq_completions);
    struct rpma_conn_cfg *cfg = new_cfg();
    struct rpma_cq *common;

    ok(rpma_conn_cfg_set_srq(cfg, srq));
    ok(rpma_conn_cfg_set_rcq_size(cfg, sharing->own_completions));
    check(rpma_srq_get_rcq(srq, &common) == 0 && !common == !sharing->srq_completions);
    for (size_t i = 0; i < 2; i++)
        ok(rpma_srq_recv(srq, far.local, i * KIB, KIB, CONTEXT(i)));
    for (size_t i = 0; i < 2; i++) {
        struct link link = connect_link(NULL, cfg);
        struct rpma_cq *own;
        uint32_t number;

        fill_pattern(near.bytes, 100, i);
        ok(rpma_send(link.client.conn, near.local, 0, 100, ALWAYS, NULL));
        expect_opcode(link.client.cq, IBV_WC_SEND);
        check(rpma_conn_get_rcq(link.server.conn, &own) == 0 && !own == !sharing->own_completions);

        struct ibv_wc wc = expect_wc(common ? common : own ? own : link.server.cq, IBV_WC_SUCCESS);

        check(rpma_conn_get_qp_num(link.server.conn, &number) == 0 && wc.qp_num == number);
        check_pattern(far.bytes + wc.wr_id * KIB, 100, i);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(settings_have_their_defaults_and_keep_what_is_set),
        CASE(a_declaration_travels_as_one_byte),
        CASE(regions_know_their_size_and_usage),
        CASE(both_kinds_of_address_find_the_device),
        CASE(codes_and_events_have_names),
        CASE(a_connection_carries_private_data_and_closes),
        CASE(a_request_can_be_rejected),
        CASE(a_port_is_listened_on_once),
        CASE(descriptors_can_be_made_non_blocking),
        CASE(writes_and_reads_move_their_ranges),
        CASE(operations_of_no_bytes_need_no_regions),
        CASE(only_what_asks_or_fails_completes),
        CASE(an_atomic_write_follows_a_flush),
        CASE(a_flush_needs_its_usage_and_a_declaration),
        CASE(messages_and_immediates_arrive),
        CASE(receives_can_complete_apart),
        CASE(two_queues_can_share_a_channel),
        CASE_FOR_EACH(connections_can_share_receives, sharings),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
