/* Datagrams: their header, their addresses, and the ways in which they vanish. */
#include <endian.h>
#include <string.h>

#include "support/support.h"

static void connect_ud_pair(void)
{
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    connect_pair();
}

static size_t mtu_of(const struct end *end)
{
    return (size_t)128 << query_port(end->context).active_mtu;
}

static bool is_infiniband(const struct end *end)
{
    return query_port(end->context).link_layer == IBV_LINK_LAYER_INFINIBAND;
}

static void prepare_datagram(struct end *end, enum ibv_wr_opcode opcode, size_t length)
{
    fill_pattern(end->buffer, length, length);
    prepare(end, opcode, length);
}

static struct ibv_wc expect_datagram(struct end *end, size_t length)
{
    struct ibv_wc wc = expect_completion(end->cq, IBV_WC_SUCCESS);

    check_equal(wc.opcode, IBV_WC_RECV);
    check_equal(wc.wr_id, end->last_id);
    check_equal(wc.qp_num, end->qp->qp_num);
    check_equal(wc.byte_len, GRH_SIZE + length);
    check_pattern(end->buffer + GRH_SIZE, length, length);
    return wc;
}

static void check_datagram(enum ibv_wr_opcode opcode, size_t length)
{
    on (target)
        post_receive(target, 0, GRH_SIZE + length);
    on (initiator) {
        prepare_datagram(initiator, opcode, length);
        check_equal(complete(initiator, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
    }
    on (target) {
        struct ibv_wc wc = expect_datagram(target, length);

        check_equal(wc.src_qp, initiator->card.qp_num);
        check_equal(wc.wc_flags & IBV_WC_WITH_IMM, opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM);
        check(opcode == IBV_WR_SEND || be32toh(wc.imm_data) == IMMEDIATE);
        check_equal(!(wc.wc_flags & IBV_WC_GRH), is_infiniband(target));
        if (is_infiniband(target))
            check_equal(wc.slid, initiator->card.lid);
    }
}

static const struct interface {
    const char *name;
    uint64_t send_ops;
} interfaces[] = {
    {"ibv_post_send", 0},
    {"ibv_wr_*", IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM},
};

static void payload_follows_forty_bytes(void)
{
    initiator->send_ops = ((const struct interface *)case_row())->send_ops;
    connect_ud_pair();

    size_t mtu = mtu_of(is_here(initiator) ? initiator : target);

    for (size_t length = 0; length < 130; length++)
        check_datagram(length % 2 ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM, length);
    check_datagram(IBV_WR_SEND, mtu - 1);
    check_datagram(IBV_WR_SEND_WITH_IMM, mtu);
    expect_silence();
}

static void header_may_have_a_piece_of_its_own(void)
{
    target->init.cap.max_recv_sge = 2;
    connect_ud_pair();
    for (size_t length = 8; length <= 800; length *= 10) {
        on (target) {
            struct ibv_sge sges[] = {sge_at(target, 2000, GRH_SIZE), sge_at(target, GRH_SIZE, 800)};

            check_equal(try_post_receive(target, sges, 2), 0);
        }
        on (initiator) {
            prepare_datagram(initiator, IBV_WR_SEND, length);
            complete(initiator, IBV_WC_SUCCESS);
        }
        on (target)
            expect_datagram(target, length);
    }
}

static void global_route_fills_the_header(void)
{
    connect_ud_pair();
    on (target) {
        if (!is_infiniband(target))
            skip_case("RoCE v2 puts an IP header there");
        post_receive(target, 0, KIB);
    }
    on (initiator) {
        struct ibv_ah_attr address = initiator->attr.ah_attr;

        address.is_global = 1;
        address.sl = 3;
        address.grh.traffic_class = 0x28;
        address.grh.flow_label = 0x12345;
        address.grh.hop_limit = 9;
        initiator->ah = keep_ah(ibv_create_ah(initiator->pd, &address));
        prepare_datagram(initiator, IBV_WR_SEND, 100);
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target) {
        struct ibv_wc wc = expect_datagram(target, 100);
        const struct ibv_grh *grh = (const struct ibv_grh *)target->buffer;

        check(wc.wc_flags & IBV_WC_GRH);
        check_equal(wc.sl, 3);
        check_equal(be32toh(grh->version_tclass_flow), 0x62812345);
        check_equal(grh->next_hdr, 0x1b);
        check_equal(grh->hop_limit, 9);
        check_equal(memcmp(&grh->sgid, &initiator->card.gid, sizeof(grh->sgid)), 0);
        check_equal(memcmp(&grh->dgid, &target->card.gid, sizeof(grh->dgid)), 0);
    }
}

static const struct scope {
    const char *name;
    bool is_global;
} scopes[] = {{"default", false}, {"global", true}};

static void reply_is_addressed_from_the_completion(void)
{
    connect_ud_pair();
    on (target)
        post_receive(target, 0, KIB);
    on (initiator) {
        initiator->attr.ah_attr.is_global |= ((const struct scope *)case_row())->is_global;
        initiator->ah = keep_ah(ibv_create_ah(initiator->pd, &initiator->attr.ah_attr));
        prepare_datagram(initiator, IBV_WR_SEND, 10);
        complete(initiator, IBV_WC_SUCCESS);
        post_receive(initiator, 0, KIB);
    }
    on (target) {
        struct ibv_wc wc = expect_datagram(target, 10);

        target->ah =
            keep_ah(ibv_create_ah_from_wc(target->pd, &wc, (struct ibv_grh *)target->buffer, PORT));
        prepare_datagram(target, IBV_WR_SEND, 200);
        target->wr.wr.ud.remote_qpn = wc.src_qp;
        complete(target, IBV_WC_SUCCESS);
    }
    on (initiator)
        expect_datagram(initiator, 200);
}

static void echo_once(struct peer parent)
{
    struct end end = default_end();

    end.init.qp_type = IBV_QPT_UD;
    end_open(&end);
    hear(parent, &end.remote, sizeof(end.remote));
    end_aim(&end, &end.remote);
    end_raise(&end, IBV_QPS_RTS);
    post_receive(&end, 0, KIB);
    tell(parent, &end.card, sizeof(end.card));
    end.remote.qp_num = expect_datagram(&end, 50).src_qp;
    prepare_datagram(&end, IBV_WR_SEND, 60);
    complete(&end, IBV_WC_SUCCESS);
    meet(parent);
}

static void one_qp_talks_to_many_processes(void)
{
    struct end end = default_end();
    struct peer peers[4];

    for (size_t i = 0; i < COUNT_OF(peers); i++)
        peers[i] = spawn(echo_once);
    end.init.qp_type = IBV_QPT_UD;
    end.context = open_device();
    end.init.send_cq = create_cq(end.context, 4, NULL);
    end_open(&end);
    end_aim(&end, &end.card);
    end_raise(&end, IBV_QPS_RTS);
    for (size_t i = 0; i < COUNT_OF(peers); i++) {
        tell(peers[i], &end.card, sizeof(end.card));
        hear(peers[i], &end.remote, sizeof(end.remote));
        end_aim(&end, &end.remote);
        post_receive(&end, 0, KIB);
        fill_pattern(end.buffer + KIB, 50, 50);
        prepare(&end, IBV_WR_SEND, 50)->sg_list[0].addr += KIB;
        complete(&end, IBV_WC_SUCCESS);
        end.last_id--;
        check_equal(expect_datagram(&end, 60).src_qp, end.remote.qp_num);
        meet(peers[i]);
    }
}

static void high_bit_of_a_qkey_means_the_senders_own(void)
{
    connect_ud_pair();
    on (target)
        post_receive(target, 0, KIB);
    on (initiator) {
        prepare_datagram(initiator, IBV_WR_SEND, 10);
        initiator->wr.wr.ud.remote_qkey = 0x80000000;
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target)
        expect_datagram(target, 10);
}

/* The prepared datagram is sent and lost, and the receive that was waiting takes the next one. */
static void check_vanishes(void)
{
    on (target)
        post_receive(target, 0, target->size);
    on (initiator) {
        complete(initiator, IBV_WC_SUCCESS);
        prepare_datagram(initiator, IBV_WR_SEND, 77);
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target)
        expect_datagram(target, 77);
}

static void wrong_qkey_vanishes(void)
{
    connect_ud_pair();
    on (initiator)
        prepare(initiator, IBV_WR_SEND, 8)->wr.ud.remote_qkey = 0x1234;
    check_vanishes();
    expect_explanation("qkey|Q_Key", hex(0x1234), hex(QKEY));
}

static void wrong_qp_number_vanishes(void)
{
    connect_ud_pair();
    on (initiator)
        prepare(initiator, IBV_WR_SEND, 8)->wr.ud.remote_qpn ^= 0x800000;
    check_vanishes();
    expect_explanation(hex(target->card.qp_num ^ 0x800000));
}

static void more_than_the_mtu_vanishes(void)
{
    connect_ud_pair();
    on (initiator)
        prepare(initiator, IBV_WR_SEND, mtu_of(initiator) + 1);
    check_vanishes();
    on (initiator)
        expect_explanation("MTU", decimal(mtu_of(initiator)), decimal(mtu_of(initiator) + 1));
}

static void datagram_without_a_receive_vanishes(void)
{
    connect_ud_pair();
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target) {
        expect_explanation(hex(target->qp->qp_num), "receive");
        expect_no_completion(target->cq);
    }
    check_datagram(IBV_WR_SEND, 20);
}

static void no_room_for_the_header(void)
{
    struct ibv_wc wc;

    connect_ud_pair();
    on (target)
        post_receive(target, 0, 100);
    on (initiator) {
        prepare_datagram(initiator, IBV_WR_SEND, 100);
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target) {
        expect_explanation(hex(target->qp->qp_num), decimal(GRH_SIZE), decimal(100));
        /* Some adapters drop it, and some fail the receive. */
        is_readable(target->context->async_fd, WATCH_MS);
        check(ibv_poll_cq(target->cq, 1, &wc) == 0 || wc.status == IBV_WC_LOC_LEN_ERR);
        check_zeros(target->buffer + 100, KIB);
    }
}

static void datagrams_to_a_dead_process_succeed(void)
{
    connect_ud_pair();
    check_datagram(IBV_WR_SEND, 8);
    on (initiator) {
        kill_target();
        for (int i = 0; i < 200; i++)
            perform(initiator, IBV_WR_SEND, 1000);
    }
}

/* A datagram is never held back for its receiver's sake. */
static void datagrams_to_a_stopped_process_complete(void)
{
    connect_ud_pair();
    check_datagram(IBV_WR_SEND, 8);
    on (initiator) {
        stop_child(target_process());
        for (int i = 0; i < 2000; i++)
            perform(initiator, IBV_WR_SEND, 1000);
        resume_child(target_process());
    }
}

static void only_sends_are_offered(void)
{
    connect_ud_pair();
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);

        int error = try_post(initiator);

        if (error)
            check_equal(error, EINVAL);
        else
            expect_completion(initiator->cq, IBV_WC_LOC_QP_OP_ERR);
    }
}

static void address_handles_are_checked_and_hold_their_pd(void)
{
    struct end end = default_end();

    end_open(&end);

    struct ibv_pd *pd = create_pd(end.context);
    struct ibv_ah_attr address = address_of(end.context, &end.card);

    keep_ah(ibv_create_ah(pd, &address));
    check_equal(ibv_dealloc_pd(pd), EBUSY);
    address.port_num = 99;
    check_refused(ibv_create_ah(pd, &address), EINVAL);
    address.port_num = PORT;
    address.is_global = 1;
    address.grh.sgid_index = 255;
    check(!ibv_create_ah(pd, &address));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(payload_follows_forty_bytes, interfaces),
        PAIR_CASE(header_may_have_a_piece_of_its_own),
        PAIR_CASE(global_route_fills_the_header),
        PAIR_CASE_FOR_EACH(reply_is_addressed_from_the_completion, scopes),
        CASE(one_qp_talks_to_many_processes),
        CASE(high_bit_of_a_qkey_means_the_senders_own),
        PAIR_CASE(wrong_qkey_vanishes),
        PAIR_CASE(wrong_qp_number_vanishes),
        PAIR_CASE(more_than_the_mtu_vanishes),
        PAIR_CASE(datagram_without_a_receive_vanishes),
        PAIR_CASE(no_room_for_the_header),
        CASE(datagrams_to_a_dead_process_succeed),
        CASE(datagrams_to_a_stopped_process_complete),
        CASE(only_sends_are_offered),
        CASE(address_handles_are_checked_and_hold_their_pd),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
