/* The UDP port space: looking up a queue pair, and multicast groups. */
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "cm/fixture.h"

#define GRH_SIZE 40
#define MESSAGE_SIZE 300
#define REQUEST_DATA 180
#define REPLY_DATA 136

static void send_datagram(struct end *end, struct rdma_ud_param *to, uint64_t seed)
{
    struct ibv_ah *ah = ibv_create_ah(end->pd, &to->ah_attr);
    size_t offset = end->size / 2;

    check(ah);
    fill_pattern(end->buffer + offset, MESSAGE_SIZE, seed);
    prepare(end, IBV_WR_SEND, MESSAGE_SIZE);
    end->sges[0] = sge_at(end, offset, MESSAGE_SIZE);
    end->wr.wr.ud.ah = ah;
    end->wr.wr.ud.remote_qpn = to->qp_num;
    end->wr.wr.ud.remote_qkey = to->qkey;
    complete(end, IBV_WC_SUCCESS);
    check_equal(ibv_destroy_ah(ah), 0);
}

static struct ibv_wc receive_datagram(struct end *end, uint64_t seed)
{
    struct ibv_wc completion = expect_completion(end->cq, IBV_WC_SUCCESS);

    check_equal(completion.byte_len, GRH_SIZE + MESSAGE_SIZE);
    check_pattern(end->buffer + GRH_SIZE, MESSAGE_SIZE, seed);
    return completion;
}

static const struct network {
    const char *name;
    const char *ip;
} networks[] = {{"ipv4", LOOPBACK}, {"address_without_a_gid", "127.4.5.6"}, {"ipv6", "::1"}};

static void answer_lookup_and_datagram(struct side *server, uint8_t *data)
{
    struct event request = take_request(server);
    struct end *end = &server->end;
    struct rdma_ud_param sender = {.qkey = RDMA_UDP_QKEY};

    check_equal(request.ud.private_data_len, REQUEST_DATA);
    check_pattern(request.data, REQUEST_DATA, 1);
    post_receive(end, 0, GRH_SIZE + MESSAGE_SIZE);
    check_equal(server->id->route.num_paths, 0);
    check_ok(rdma_accept(server->id, &(struct rdma_conn_param){data, 9}));

    struct ibv_wc completion = receive_datagram(end, 2);

    sender.qp_num = completion.src_qp;
    check_ok(ibv_init_ah_from_wc(end->context, PORT, &completion, (struct ibv_grh *)end->buffer,
                                 &sender.ah_attr));
    send_datagram(end, &sender, 3);
}

static void a_lookup_finds_the_server_s_queue_pair(void)
{
    const struct network *row = case_row();
    struct side side = start_sides(RDMA_PS_UDP, row->ip);
    uint8_t data[256];

    fill_pattern(data, sizeof(data), 1);
    if (side.is_server) {
        answer_lookup_and_datagram(&side, data);
    } else {
        give_qp(side.id, &side.end);
        check_equal(qp_state(side.id->qp), IBV_QPS_RTS);
        check_fails(rdma_connect(side.id, &(struct rdma_conn_param){data, REQUEST_DATA + 1}),
                    EINVAL);
        expect_explanation("private data", "181", "180");
        check_ok(rdma_connect(side.id, &(struct rdma_conn_param){data, REQUEST_DATA}));

        struct event found = expect_event(side.channel, ESTABLISHED);

        check_equal(found.ud.qkey, RDMA_UDP_QKEY);
        check_equal(found.ud.private_data_len, REPLY_DATA);
        check_pattern(found.data, 9, 1);
        check_zeros(found.data + 9, REPLY_DATA - 9);
        post_receive(&side.end, 0, GRH_SIZE + MESSAGE_SIZE);
        send_datagram(&side.end, &found.ud, 2);
        receive_datagram(&side.end, 3);
    }
    /* There is no connection, so nothing more is heard of it. */
    dispose(&side.id->qp);
    if (side.is_server)
        dispose(side.id);
    meet(side.peer);
    expect_no_event(side.channel);
}

static void a_failed_lookup_is_unreachable(void)
{
    struct side side = start_sides(RDMA_PS_UDP, LOOPBACK);

    if (side.is_server) {
        check_ok(rdma_reject(expect_request(side.channel).id, "no", 2));
        return;
    }
    check_ok(rdma_connect(side.id, NULL));

    struct event event = expect_failure(side.channel, UNREACHABLE, LOOKUP_REJECTED);

    check(strcmp((const char *)event.data, "no") == 0);
    join_child(side.peer);
    check_ok(rdma_connect(
        route_to(side.channel, RDMA_PS_UDP, LOOPBACK, ntohs(rdma_get_dst_port(side.id))), NULL));
    expect_failure(side.channel, UNREACHABLE, LOOKUP_UNSUPPORTED);
    expect_explanation("nobody listens");
}

static struct rdma_cm_id *look_up(struct rdma_cm_id *listener)
{
    struct rdma_cm_id *id =
        route_to(create_event_channel(), RDMA_PS_UDP, LOOPBACK, port_of(listener));

    check_ok(rdma_connect(id, NULL));
    return id;
}

static void an_answer_that_is_too_long_rejects_the_lookup(void)
{
    static const uint8_t data[REPLY_DATA + 1];
    struct rdma_cm_id *listener = listen_on(create_event_channel(), RDMA_PS_UDP, LOOPBACK);
    struct rdma_cm_id *asker = look_up(listener);
    struct rdma_cm_id *id = expect_request(listener->channel).id;
    struct end end = default_end();

    give_qp(id, &end);
    check_fails(rdma_reject(asker, NULL, 0), EINVAL);
    check_fails(rdma_accept(id, &(struct rdma_conn_param){data, sizeof(data)}), EINVAL);
    check_equal(qp_state(id->qp), IBV_QPS_ERR);
    expect_failure(asker->channel, UNREACHABLE, LOOKUP_REJECTED);
}

static void a_full_backlog_rejects_and_a_forsaken_lookup_can_be_answered(void)
{
    struct rdma_cm_id *listener = create_id(create_event_channel(), RDMA_PS_UDP);

    check_ok(rdma_listen(listener, 1));

    struct rdma_cm_id *first = look_up(listener);

    check(is_readable(listener->channel->fd, PATIENCE_MS));
    dispose(first);
    expect_failure(look_up(listener)->channel, UNREACHABLE, LOOKUP_REJECTED);
    expect_explanation("backlog is full");
    check_ok(rdma_accept(expect_request(listener->channel).id, bare_terms()));
}

static void a_synchronous_lookup_has_its_status_for_an_errno(void)
{
    unsigned port = port_of(route_to(NULL, RDMA_PS_UDP, LOOPBACK, 7));

    check_fails(rdma_connect(route_to(NULL, RDMA_PS_UDP, LOOPBACK, port), NULL),
                LOOKUP_UNSUPPORTED);
}

static void synchronous_lookups_wait_on_the_active_side_only(void)
{
    struct peer peer;

    if (fork_peer(&peer)) {
        struct rdma_cm_id *listener = listen_on(NULL, RDMA_PS_UDP, server_ip(LOOPBACK));
        struct rdma_cm_id *id;

        tell_number(peer, port_of(listener));
        check_ok(rdma_get_request(listener, &id));
        check_ok(rdma_accept(keep_id(id), &(struct rdma_conn_param){.qp_num = 0x1234}));
        check(!id->event);
        return;
    }

    struct rdma_cm_id *id = route_to(NULL, RDMA_PS_UDP, server_ip(LOOPBACK), hear_number(peer));

    check_ok(rdma_connect(id, NULL));
    check_equal(id->event->param.ud.qp_num, 0x1234);
    /* Upstream's library waits for an event that cannot come. */
    if (is_verbatim())
        check_ok(rdma_disconnect(id));
}

/* Groups are host-wide, so each run of a case has its own. */
static struct sockaddr *own_group(bool ipv6, unsigned number)
{
    static char text[INET6_ADDRSTRLEN];
    unsigned pid = (unsigned)getpgrp();

    if (ipv6)
        snprintf(text, sizeof(text), "ff15::%x:%x:%x", number, pid >> 16, pid & 0xffff);
    else
        snprintf(text, sizeof(text), "239.%u.%u.%u", number << 6 | pid >> 16, pid >> 8 & 0xff,
                 pid & 0xff);
    return at(text, 0);
}

static struct rdma_cm_id *open_member(struct rdma_event_channel *channel, const char *ip,
                                      struct end *end)
{
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_UDP);

    check_ok(rdma_bind_addr(id, at(ip, 0)));
    give_qp(id, end);
    return id;
}

static struct rdma_ud_param join(struct rdma_cm_id *id, struct sockaddr *group, uint32_t flag)
{
    struct rdma_cm_join_mc_attr_ex attr = {
        RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, flag, group};

    if (flag == RDMA_MC_JOIN_FLAG_FULLMEMBER)
        check_ok(rdma_join_multicast(id, group, &attr));
    else
        check_ok(rdma_join_multicast_ex(id, &attr, &attr));

    struct event event = expect_event(id->channel, MULTICAST_JOIN);

    check(event.id == id && event.ud.private_data == &attr);
    check(event.ud.ah_attr.is_global);
    check(is_on_roce(id) || (event.ud.ah_attr.dlid >= 0xc000 && event.ud.ah_attr.dlid < 0xffff));
    check_equal(event.ud.qp_num, 0xffffff);
    check_equal(event.ud.qkey, RDMA_UDP_QKEY);
    return event.ud;
}

static void require_infiniband(void)
{
    if (query_port(open_device()).link_layer != IBV_LINK_LAYER_INFINIBAND)
        skip_case("only for InfiniBand");
}

static const struct naming {
    const char *name;
    enum rdma_port_space space;
    const char *group;
    const char *mgid;
} namings[] = {
    {"ipv4", RDMA_PS_UDP, "239.1.2.3", "ff12:4001:ffff::f01:203"},
    {"ipv6", RDMA_PS_UDP, "ff15:1:2:3:4:5:6:7", "ff12:6001:ffff:3:4:5:6:7"},
    {"assigned", RDMA_PS_UDP, "ff15:a01b:2:3:4:5:6:7", "ff15:a01b:2:3:4:5:6:7"},
    {"ib_port_space", RDMA_PS_IB, "239.1.2.3", "ff12:401b:ffff::f01:203"},
};

static void a_group_s_gid_is_made_from_its_address(void)
{
    const struct naming *row = case_row();
    struct rdma_addrinfo info = {.ai_flags = RAI_PASSIVE,
                                 .ai_qp_type = IBV_QPT_UD,
                                 .ai_port_space = row->space,
                                 .ai_src_len = sizeof(struct sockaddr_in),
                                 .ai_src_addr = at(LOOPBACK, 0)};
    char mgid[INET6_ADDRSTRLEN];
    struct rdma_cm_id *id;

    require_infiniband();
    check_ok(rdma_create_ep(&id, &info, NULL, NULL));
    check_ok(rdma_join_multicast(keep_id(id), at(row->group, 0), NULL));
    check(inet_ntop(AF_INET6, &id->event->param.ud.ah_attr.grh.dgid, mgid, sizeof(mgid)));
    if (strcmp(mgid, row->mgid) != 0)
        fail_case("the MGID is %s", mgid);
}

static const struct family {
    const char *name;
    bool ipv6;
} families[] = {{"ipv4", false}, {"ipv6", true}};

static void members_receive_until_they_leave(void)
{
    bool ipv6 = ((const struct family *)case_row())->ipv6;
    struct end end = default_end();
    struct peer peer;

    if (ipv6)
        require_infiniband();

    bool receives = fork_peer(&peer);
    /* No packet leaves a host from a loopback address. */
    const char *own_ip = !is_by_roce() ? LOOPBACK : receives ? server_ip(LOOPBACK) : parent_ip();
    struct rdma_cm_id *id = open_member(create_event_channel(), ipv6 ? "::1" : own_ip, &end);
    uint32_t flag = receives ? RDMA_MC_JOIN_FLAG_FULLMEMBER : RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER;
    struct rdma_ud_param groups[] = {join(id, own_group(ipv6, 0), flag),
                                     join(id, own_group(ipv6, 1), flag)};

    post_receive(&end, 0, GRH_SIZE + MESSAGE_SIZE);
    meet(peer);
    if (receives) {
        receive_datagram(&end, 1);
        check_ok(rdma_leave_multicast(id, own_group(ipv6, 0)));
        post_receive(&end, 0, GRH_SIZE + MESSAGE_SIZE);
        meet(peer);
        receive_datagram(&end, 3);
    } else {
        send_datagram(&end, &groups[0], 1);
        meet(peer);
        send_datagram(&end, &groups[0], 2);
        send_datagram(&end, &groups[1], 3);
    }
    meet(peer);
    expect_no_completion(end.cq);
    check_ok(rdma_leave_multicast(id, own_group(ipv6, 1)));
}

static void a_queue_pair_that_is_still_in_a_group_is_not_destroyed(void)
{
    struct end end = default_end();
    struct rdma_cm_id *id = open_member(create_event_channel(), LOOPBACK, &end);
    struct ibv_ah_attr group = join(id, own_group(false, 0), RDMA_MC_JOIN_FLAG_FULLMEMBER).ah_attr;

    dispose(&id->qp);
    expect_explanation("still attached");
    check(!id->qp);
    check_equal(ibv_detach_mcast(end.qp, &group.grh.dgid, group.dlid), 0);
    keep_qp(end.qp);
}

static void resolving_a_group_finds_a_device_to_join_on(void)
{
    struct rdma_cm_id *id = create_id(NULL, RDMA_PS_UDP);

    require_infiniband();
    check_ok(rdma_resolve_addr(id, NULL, own_group(false, 0), 1000));
    check(id->verbs);
    check_fails(rdma_resolve_route(id, 1000), EINVAL);
    check_ok(rdma_join_multicast(id, own_group(false, 0), NULL));
    check_equal(id->event->event, RDMA_CM_EVENT_MULTICAST_JOIN);
}

static void the_wildcard_makes_a_new_group_that_its_gid_names(void)
{
    struct rdma_cm_id *id = create_id(create_event_channel(), RDMA_PS_UDP);
    struct sockaddr_in6 named = {.sin6_family = AF_INET6};

    require_infiniband();
    check_ok(rdma_bind_addr(id, at(LOOPBACK, 0)));

    struct ibv_ah_attr first = join(id, at("::", 0), 0).ah_attr;
    struct ibv_ah_attr second = join(id, at("::", 0), 0).ah_attr;

    memcpy(&named.sin6_addr, first.grh.dgid.raw, 16);

    struct ibv_ah_attr again = join(id, (struct sockaddr *)&named, 0).ah_attr;

    check(memcmp(first.grh.dgid.raw, second.grh.dgid.raw, 16) != 0);
    check(memcmp(first.grh.dgid.raw, again.grh.dgid.raw, 16) == 0);
    check_equal(first.dlid, again.dlid);
}

static void leaving_early_cancels_the_event(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_UDP);

    check_ok(rdma_bind_addr(id, at(LOOPBACK, 0)));
    check_ok(rdma_join_multicast(id, own_group(false, 0), NULL));
    check_ok(rdma_join_multicast(id, own_group(false, 1), channel));
    check_ok(rdma_leave_multicast(id, own_group(false, 0)));
    check(expect_event(channel, MULTICAST_JOIN).ud.private_data == channel);
    expect_no_event(channel);
    check_fails(rdma_leave_multicast(id, own_group(false, 0)), EADDRNOTAVAIL);
    expect_explanation("rdma_leave_multicast", "has not joined");
}

static atomic_bool has_left;

static void *leave_group(void *id)
{
    check_ok(rdma_leave_multicast(id, at("239.1.2.3", 9)));
    has_left = true;
    return NULL;
}

static void leaving_takes_the_same_port_and_waits_for_the_acknowledgement(void)
{
    struct rdma_cm_id *id = create_id(create_event_channel(), RDMA_PS_UDP);

    check_ok(rdma_bind_addr(id, at(LOOPBACK, 0)));
    check_ok(rdma_join_multicast(id, at("239.1.2.3", 9), NULL));

    struct rdma_cm_event *event = take_event(id->channel, MULTICAST_JOIN);

    check_fails(rdma_leave_multicast(id, at("239.1.2.3", 0)), EADDRNOTAVAIL);

    pthread_t thread = start_thread(leave_group, id);

    expect_explanation("rdma_leave_multicast", "rdma_ack_cm_event");
    expect_no_event(id->channel);
    check(!has_left);
    check_ok(rdma_ack_cm_event(event));
    join_thread(thread);
}

static void bad_joins_are_refused(void)
{
    struct rdma_cm_id *id = create_id(NULL, RDMA_PS_UDP);
    struct rdma_cm_id *connected = create_id(NULL, RDMA_PS_TCP);
    struct rdma_cm_join_mc_attr_ex attr = {RDMA_CM_JOIN_MC_ATTR_ADDRESS};

    check_fails(rdma_join_multicast(id, own_group(false, 0), NULL), EINVAL);
    check_ok(rdma_bind_addr(id, at("0.0.0.0", 0)));
    check_fails(rdma_join_multicast(id, own_group(false, 0), NULL), EINVAL);
    expect_explanation("rdma_join_multicast", "wildcard");
    check_ok(rdma_bind_addr(connected, at(LOOPBACK, 0)));
    check_fails(rdma_join_multicast(connected, own_group(false, 0), NULL), EINVAL);
    expect_explanation("rdma_join_multicast", "RC", "UD");

    check_fails(rdma_join_multicast_ex(id, &attr, NULL), EINVAL);
    attr.comp_mask = RDMA_CM_JOIN_MC_ATTR_RESERVED;
    check_fails(rdma_join_multicast_ex(id, &attr, NULL), EOPNOTSUPP);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(a_lookup_finds_the_server_s_queue_pair, networks),
        CASE(a_failed_lookup_is_unreachable),
        CASE(an_answer_that_is_too_long_rejects_the_lookup),
        CASE(a_full_backlog_rejects_and_a_forsaken_lookup_can_be_answered),
        CASE(a_synchronous_lookup_has_its_status_for_an_errno),
        CASE(synchronous_lookups_wait_on_the_active_side_only),
        CASE_FOR_EACH(a_group_s_gid_is_made_from_its_address, namings),
        CASE_FOR_EACH(members_receive_until_they_leave, families),
        CASE(a_queue_pair_that_is_still_in_a_group_is_not_destroyed),
        CASE(resolving_a_group_finds_a_device_to_join_on),
        CASE(the_wildcard_makes_a_new_group_that_its_gid_names),
        CASE(leaving_early_cancels_the_event),
        CASE(leaving_takes_the_same_port_and_waits_for_the_acknowledgement),
        CASE(bad_joins_are_refused),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
