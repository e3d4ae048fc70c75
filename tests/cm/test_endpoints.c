/* Synchronous ids and endpoints, and the queues that the library makes for an id. */
#include <stdio.h>

#include "cm/fixture.h"

#define MESSAGE_SIZE 500

static const struct ibv_qp_init_attr small_qp = {
    .cap = {.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1},
    .sq_sig_all = 1,
};

static int destroy_endpoint(void *id)
{
    rdma_destroy_ep(id);
    return 0;
}

/* Passive if the port is 0. A NULL `attr` makes no queue pair. */
static struct rdma_cm_id *create_endpoint(enum ibv_qp_type type, unsigned port,
                                          const struct ibv_qp_init_attr *attr)
{
    struct rdma_addrinfo hints = {
        .ai_flags = port ? 0 : RAI_PASSIVE,
        .ai_qp_type = type,
        .ai_port_space = type == IBV_QPT_RC ? RDMA_PS_TCP : RDMA_PS_IB,
    };
    struct ibv_qp_init_attr copy = attr ? *attr : small_qp;
    struct rdma_addrinfo *info;
    struct rdma_cm_id *id;
    char service[16];

    snprintf(service, sizeof(service), "%u", port);
    check_ok(rdma_getaddrinfo(stand_in(server_ip(LOOPBACK)), service, &hints, &info));
    check_ok(rdma_create_ep(&id, info, NULL, attr ? &copy : NULL));
    rdma_freeaddrinfo(info);
    if (!port)
        check_ok(rdma_listen(id, 1));
    return keep(id, destroy_endpoint);
}

static struct rdma_cm_id *serve_one(struct peer client, enum ibv_qp_type type,
                                    const struct ibv_qp_init_attr *attr)
{
    struct rdma_cm_id *listener = create_endpoint(type, 0, attr);
    struct rdma_cm_id *id;

    tell_number(client, port_of(listener));
    check_ok(rdma_get_request(listener, &id));
    check_equal(id->event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
    check(id->event->listen_id == listener && id->channel != listener->channel);
    return keep(id, destroy_endpoint);
}

static struct ibv_mr *message_buffer(struct rdma_cm_id *id)
{
    return keep_mr(rdma_reg_msgs(id, allocate_pages(MESSAGE_SIZE), MESSAGE_SIZE));
}

static struct ibv_mr *post_buffer(struct rdma_cm_id *id)
{
    struct ibv_mr *mr = message_buffer(id);

    check_ok(rdma_post_recv(id, NULL, mr->addr, mr->length, mr));
    return mr;
}

static void receive_message(struct rdma_cm_id *id, const struct ibv_mr *posted)
{
    struct ibv_wc completion;

    check_equal(rdma_get_recv_comp(id, &completion), 1);
    check_equal(completion.status, IBV_WC_SUCCESS);
    check_pattern(posted->addr, MESSAGE_SIZE, 1);
}

static void send_message(struct rdma_cm_id *id, uint32_t xrc_srq_number)
{
    struct ibv_mr *mr = message_buffer(id);
    struct ibv_sge piece = {(uintptr_t)mr->addr, MESSAGE_SIZE, mr->lkey};
    struct ibv_send_wr request = {.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
    struct ibv_send_wr *bad;
    struct ibv_wc completion;

    fill_pattern(mr->addr, MESSAGE_SIZE, 1);
    request.qp_type.xrc.remote_srqn = xrc_srq_number;
    check_equal(ibv_post_send(id->qp, &request, &bad), 0);
    check_equal(rdma_get_send_comp(id, &completion), 1);
    check_equal(completion.status, IBV_WC_SUCCESS);
}

static const struct service {
    const char *name;
    enum ibv_qp_type type;
} services[] = {{"rc", IBV_QPT_RC}, {"uc", IBV_QPT_UC}};

static void endpoints_connect_talk_and_disconnect(void)
{
    const struct service *row = case_row();
    struct rdma_cm_id *id;
    struct peer peer;

    if (fork_peer(&peer)) {
        id = serve_one(peer, row->type, &small_qp);
        check(strcmp(id->event->param.conn.private_data, "hello") == 0);

        struct ibv_mr *posted = post_buffer(id);

        check_ok(rdma_accept(id, NULL));
        check_equal(id->event->event, RDMA_CM_EVENT_ESTABLISHED);
        receive_message(id, posted);
    } else {
        id = create_endpoint(row->type, hear_number(peer), &small_qp);
        check_ok(rdma_connect(id, &(struct rdma_conn_param){"hello", 5, .retry_count = 7}));
        check_equal(id->event->event, RDMA_CM_EVENT_ESTABLISHED);
        send_message(id, 0);
    }
    check_equal(id->qp->qp_type, row->type);
    meet(peer);
    check_ok(rdma_disconnect(id));
    check_equal(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
    check_ok(rdma_disconnect(id));
    expect_silence();
}

static void a_synchronous_rejection_is_an_errno_and_an_event(void)
{
    struct peer peer;

    if (fork_peer(&peer)) {
        check_ok(rdma_reject(serve_one(peer, IBV_QPT_RC, NULL), "no", 2));
        return;
    }

    struct rdma_cm_id *id = create_endpoint(IBV_QPT_RC, hear_number(peer), &small_qp);

    check_fails(rdma_connect(id, NULL), ECONNREFUSED);
    check_equal(id->event->status, REJECT_BY_CONSUMER);
    check(strcmp(id->event->param.conn.private_data, "no") == 0);
    /* No event can come of this. Upstream's library waits for one all the same. */
    if (is_verbatim())
        check_ok(rdma_disconnect(id));
}

static void a_listener_of_another_type_rejects(void)
{
    struct peer peer;

    if (fork_peer(&peer)) {
        tell_number(peer, port_of(create_endpoint(IBV_QPT_UC, 0, NULL)));
    } else {
        struct rdma_cm_id *id = route_to(NULL, RDMA_PS_IB, server_ip(LOOPBACK), hear_number(peer));

        check_fails(rdma_connect(id, bare_terms()), ECONNREFUSED);
        expect_relayed_explanation("rdma_connect", "is UC", "is RC");
    }
    meet(peer);
}

static void an_id_can_receive_through_a_shared_queue(void)
{
    struct peer peer;

    if (fork_peer(&peer)) {
        struct rdma_cm_id *id = serve_one(peer, IBV_QPT_RC, NULL);
        struct ibv_srq_init_attr shared = {.attr = {.max_wr = 4, .max_sge = 1}};
        struct ibv_qp_init_attr attr = small_qp;

        attr.qp_type = IBV_QPT_RC;
        check_ok(rdma_create_srq(id, NULL, &shared));
        check_ok(rdma_create_qp(id, NULL, &attr));
        check(id->qp->srq == id->srq);

        struct ibv_mr *posted = post_buffer(id);

        check_ok(rdma_accept(id, NULL));
        receive_message(id, posted);
    } else {
        struct rdma_cm_id *id = create_endpoint(IBV_QPT_RC, hear_number(peer), &small_qp);

        check_ok(rdma_connect(id, NULL));
        check_equal(id->event->param.conn.srq, 1);
        send_message(id, 0);
    }
    meet(peer);
}

static void xrc_endpoints_get_a_default_domain(void)
{
    uint32_t srq_number;
    struct peer peer;

    require_feature(query_device(open_device()).device_cap_flags & IBV_DEVICE_XRC, "XRC");
    require_frames("there is no XRC");
    if (fork_peer(&peer)) {
        struct rdma_cm_id *id = serve_one(peer, IBV_QPT_XRC_RECV, &(struct ibv_qp_init_attr){0});
        struct ibv_srq_init_attr shared = {.attr = {.max_wr = 4, .max_sge = 1}};

        check_ok(rdma_create_srq(id, NULL, &shared));
        check_equal(ibv_get_srq_num(id->srq, &srq_number), 0);

        struct ibv_mr *posted = post_buffer(id);

        check_ok(rdma_accept(id, &(struct rdma_conn_param){&srq_number, sizeof(srq_number)}));
        receive_message(id, posted);
    } else {
        struct ibv_qp_init_attr attr = {.cap = {.max_send_wr = 4, .max_send_sge = 1},
                                        .sq_sig_all = 1};
        struct rdma_cm_id *id = create_endpoint(IBV_QPT_XRC_SEND, hear_number(peer), &attr);

        check_ok(rdma_connect(id, NULL));
        memcpy(&srq_number, id->event->param.conn.private_data, sizeof(srq_number));
        send_message(id, srq_number);
    }
    meet(peer);
}

static void the_library_s_queues_come_and_go_with_the_queue_pair(void)
{
    struct rdma_cm_id *id = route_to(NULL, RDMA_PS_TCP, LOOPBACK, 7);
    struct ibv_qp_init_attr attr = small_qp;

    attr.qp_type = IBV_QPT_RC;
    attr.cap.max_inline_data = 1 << 20;
    check_fails(rdma_create_qp(id, NULL, &attr), EINVAL);
    check(!id->qp && !id->send_cq && !id->recv_cq_channel && !attr.send_cq);

    attr.cap.max_inline_data = 16;
    check_ok(rdma_create_qp(id, NULL, &attr));
    check(id->qp->pd == id->pd && id->qp->send_cq == id->send_cq && attr.recv_cq == id->recv_cq);
    check(id->send_cq->cq_context == id && id->send_cq->channel == id->send_cq_channel);
    check(id->recv_cq != id->send_cq && attr.cap.max_inline_data >= 16);
    check_fails(rdma_create_qp(id, NULL, &attr), EINVAL);

    size_t descriptors = count_descriptors();

    rdma_destroy_qp(id);
    check(!id->qp && !id->send_cq && !id->recv_cq && !id->send_cq_channel && !id->recv_cq_channel);
    check_equal(count_descriptors(), descriptors - 2);
}

static void create_qp_ex_takes_the_program_s_domain_and_queues(void)
{
    struct rdma_cm_id *id = route_to(NULL, RDMA_PS_TCP, LOOPBACK, 7);
    struct ibv_cq *cq = create_cq(id->verbs, 8, NULL);
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = small_qp.cap,
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = create_pd(open_device()),
    };

    check_fails(rdma_create_qp_ex(id, &attr), EINVAL);
    expect_explanation("protection domain", "id->verbs");
    attr.pd = create_pd(id->verbs);
    check_ok(rdma_create_qp_ex(id, &attr));
    check(id->pd == attr.pd && id->qp->send_cq == cq && !id->send_cq);
    rdma_destroy_qp(id);
}

static void a_failed_endpoint_leaves_nothing(void)
{
    struct rdma_addrinfo info = {.ai_port_space = RDMA_PS_TCP,
                                 .ai_dst_len = sizeof(struct sockaddr_in),
                                 .ai_dst_addr = at("203.0.113.77", 7)};
    struct rdma_cm_id *id = NULL;

    route_to(NULL, RDMA_PS_TCP, LOOPBACK, 7);

    size_t descriptors = count_descriptors();
    bool asks_kernel = !is_verbatim() || (is_between_hosts() && !is_by_roce());

    check_fails(rdma_create_ep(&id, &info, NULL, NULL), asks_kernel ? ENETUNREACH : EHOSTUNREACH);
    check(!id);
    check_equal(count_descriptors(), descriptors);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(endpoints_connect_talk_and_disconnect, services),
        CASE(a_synchronous_rejection_is_an_errno_and_an_event),
        CASE(a_listener_of_another_type_rejects),
        CASE(an_id_can_receive_through_a_shared_queue),
        CASE(xrc_endpoints_get_a_default_domain),
        CASE(the_library_s_queues_come_and_go_with_the_queue_pair),
        CASE(create_qp_ex_takes_the_program_s_domain_and_queues),
        CASE(a_failed_endpoint_leaves_nothing),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
