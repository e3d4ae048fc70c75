/* What SRD's requests do, and how they fail. */
#include <endian.h>

#include "fixture.h"

#define LONGEST_MESSAGE 8928
#define NO_AHN 0xffff

static uint16_t ahn_of(struct ibv_ah *ah)
{
    struct efadv_ah_attr attr;

    check_equal(efadv_query_ah(ah, &attr, sizeof(attr)), 0);
    return attr.ahn;
}

static void exchange_a_message(void)
{
    on (target)
        post_receive(target, 0, 64);
    on (initiator)
        perform_srd(initiator, IBV_WR_SEND, 64, IBV_WC_SUCCESS);
    on (target)
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, 64);
}

static void a_message_arrives_without_a_grh_and_names_its_sender(void)
{
    static const size_t lengths[] = {0, 1, 4097, LONGEST_MESSAGE};

    open_srd_pair(0);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        on (target)
            post_receive(target, 0, LONGEST_MESSAGE);
        on (initiator) {
            fill_pattern(initiator->buffer, lengths[i], i);
            check_equal(
                perform_srd(initiator, IBV_WR_SEND_WITH_IMM, lengths[i], IBV_WC_SUCCESS).opcode,
                IBV_WC_SEND);
        }
        on (target) {
            struct ibv_wc wc = expect_completion(target->cq, IBV_WC_SUCCESS);

            check_equal(wc.opcode, IBV_WC_RECV);
            check_equal(wc.byte_len, lengths[i]);
            check_equal(wc.wc_flags, IBV_WC_WITH_IMM);
            check_equal(be32toh(wc.imm_data), IMMEDIATE);
            check_equal(wc.src_qp, target->remote.qp_num);
            check_equal(wc.slid, ahn_of(target->ah));
            check_pattern(target->buffer, lengths[i], i);
        }
    }
    expect_silence();
}

static void writes_and_reads_move_their_bytes(void)
{
    const size_t length = initiator->size = target->size = MIB + 3;

    open_srd_pair(0);
    on (initiator) {
        fill_pattern(initiator->buffer, length, 1);
        check_equal(perform_srd(initiator, IBV_WR_RDMA_WRITE, length, IBV_WC_SUCCESS).opcode,
                    IBV_WC_RDMA_WRITE);
    }
    on (target) {
        check_pattern(target->buffer, length, 1);
        fill_pattern(target->buffer, length, 2);
    }
    on (initiator) {
        check_equal(perform_srd(initiator, IBV_WR_RDMA_READ, length, IBV_WC_SUCCESS).opcode,
                    IBV_WC_SEND);
        check_pattern(initiator->buffer, length, 2);
    }
    on (target)
        expect_no_completion(target->cq);
}

static void a_write_with_immediate_data_takes_a_receive(void)
{
    open_srd_pair(0);
    on (initiator) {
        fill_pattern(initiator->buffer, 20000, 1);
        start_srd(initiator, IBV_WR_RDMA_WRITE_WITH_IMM, 20000);
        expect_no_completion(initiator->cq);
    }
    on (target) {
        uint64_t id = post_receive(target, 0, 0);
        struct ibv_wc wc = expect_completion(target->cq, IBV_WC_SUCCESS);

        check_equal(wc.wr_id, id);
        check_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
        check_equal(wc.byte_len, 20000);
        check_pattern(target->buffer, 20000, 1);
    }
    on (initiator)
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
}

static struct ibv_cq_ex *cq;

/* Gives the end `cq`, with those readers. */
static void give_cq(struct end *end, uint64_t wc_flags)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = 256, .wc_flags = IBV_WC_STANDARD_FLAGS};
    struct efadv_cq_init_attr efa = {.wc_flags = wc_flags};

    end->context = open_device();
    cq = efadv_create_cq(end->context, &attr, &efa, sizeof(efa));
    end->cq = keep_cq(ibv_cq_ex_to_cq(cq));
}

static struct efadv_cq *start_poll(void)
{
    wait_until(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);
    check_equal(cq->status, IBV_WC_SUCCESS);
    return efadv_cq_from_ibv_cq_ex(cq);
}

static void an_unsolicited_write_takes_none(void)
{
    start_pair();
    on (target)
        give_cq(target, EFADV_WC_EX_WITH_IS_UNSOLICITED);
    open_srd_pair(EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV);
    on (initiator)
        perform_srd(initiator, IBV_WR_RDMA_WRITE_WITH_IMM, 100, IBV_WC_SUCCESS);
    on (target) {
        struct efadv_cq *efa = start_poll();

        check(efa->wc_is_unsolicited(efa));
        check_equal(be32toh(ibv_wc_read_imm_data(cq)), IMMEDIATE);
        check_equal(ibv_wc_read_byte_len(cq), 100);
        ibv_end_poll(cq);
    }
    exchange_a_message();
}

static void both_ends_must_agree_on_unsolicited_writes(void)
{
    start_pair();
    on (target)
        open_srd(target, EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV);
    on (initiator)
        open_srd(initiator, 0);
    on (target)
        aim_at(target, &target->remote);
    on (initiator) {
        aim_at(initiator, &initiator->remote);
        check_equal(perform_srd(initiator, IBV_WR_RDMA_WRITE_WITH_IMM, 8, IBV_WC_REM_INV_REQ_ERR)
                        .vendor_err,
                    18);
        expect_explanation("EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV", hex(initiator->remote.qp_num));
    }
}

static void a_stranger_shows_its_gid_and_may_only_send(void)
{
    start_pair();
    on (target) {
        give_cq(target, EFADV_WC_EX_WITH_SGID);
        open_srd(target, 0);
        post_receive(target, 0, 8);
    }
    on (initiator) {
        open_srd(initiator, 0);
        aim_at(initiator, &initiator->remote);
        check_equal(perform_srd(initiator, IBV_WR_RDMA_READ, 8, IBV_WC_REM_OP_ERR).vendor_err, 14);
        expect_explanation("no address handle", hex(initiator->remote.qp_num));
        perform_srd(initiator, IBV_WR_SEND, 8, IBV_WC_SUCCESS);
    }
    on (target) {
        struct efadv_cq *efa = start_poll();
        struct ibv_ah_attr sender = {.is_global = 1, .port_num = PORT};

        check_equal(ibv_wc_read_slid(cq), NO_AHN);
        check_equal(efa->wc_read_sgid(efa, &sender.grh.dgid), 0);
        check(!memcmp(&sender.grh.dgid, &target->remote.gid, sizeof(union ibv_gid)));
        ibv_end_poll(cq);
        check(target->ah = ibv_create_ah(target->pd, &sender));
    }
    on (initiator) {
        perform_srd(initiator, IBV_WR_RDMA_READ, 8, IBV_WC_SUCCESS);
        perform_srd(initiator, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
    }
    on (target)
        check_equal(ibv_destroy_ah(target->ah), 0);
    on (initiator)
        perform_srd(initiator, IBV_WR_RDMA_WRITE, 8, IBV_WC_REM_OP_ERR);
}

enum mistake {
    WRONG_RKEY,
    WRONG_QKEY,
    WRONG_QP,
    NO_RECEIVE,
};

static const struct failure {
    const char *name;
    enum mistake mistake;
    enum ibv_wr_opcode opcode;
    enum ibv_wc_status status;
    uint32_t vendor_err;
    const char *says; /* or NULL, where programs do it in their normal work */
} failures[] = {
    {"rkey of a write", WRONG_RKEY, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR, 7, "rkey"},
    {"rkey of a read", WRONG_RKEY, IBV_WR_RDMA_READ, IBV_WC_REM_ACCESS_ERR, 7, "rkey"},
    {"qkey of a send", WRONG_QKEY, IBV_WR_SEND, IBV_WC_REM_INV_RD_REQ_ERR, 9, "qkey"},
    {"qkey of a write", WRONG_QKEY, IBV_WR_RDMA_WRITE, IBV_WC_REM_INV_RD_REQ_ERR, 9, "qkey"},
    {"no such QP", WRONG_QP, IBV_WR_SEND, IBV_WC_REM_INV_RD_REQ_ERR, 9, "QP"},
    {"no receive", NO_RECEIVE, IBV_WR_SEND, IBV_WC_RNR_RETRY_EXC_ERR, 10, NULL},
};

static void post_with(enum mistake mistake, enum ibv_wr_opcode opcode)
{
    struct end mistaken = *initiator;

    mistaken.remote.rkey ^= mistake == WRONG_RKEY ? 0x100 : 0;
    mistaken.remote.qp_num ^= mistake == WRONG_QP ? 0x80 : 0;
    mistaken.attr.qkey ^= mistake == WRONG_QKEY;
    start_srd(&mistaken, opcode, 8);
}

static void a_remote_error_fails_only_its_request(void)
{
    const struct failure *row = case_row();

    initiator->attr.rnr_retry = 2;
    open_srd_pair(0);
    exchange_a_message();
    on (initiator) {
        post_with(row->mistake, row->opcode);
        check_equal(expect_completion(initiator->cq, row->status).vendor_err, row->vendor_err);
        if (row->says)
            expect_explanation(hex(initiator->qp->qp_num), row->says);
        else
            expect_silence();
        check_equal(qp_state(initiator->qp), IBV_QPS_RTS);
        perform_srd(initiator, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
    }
    exchange_a_message();
}

static void a_handle_of_another_pd_fails_only_its_request(void)
{
    struct end end = srd_end();
    struct end other = srd_end();

    open_srd(&end, 0);
    other.pd = create_pd(end.context);
    aim_at(&other, &end.card);
    end.remote = end.card;
    end.ah = other.ah;
    check_equal(perform_srd(&end, IBV_WR_RDMA_WRITE, 8, IBV_WC_WR_FLUSH_ERR).vendor_err, 1);
    expect_explanation(hex(end.qp->qp_num), "another PD");
    aim_at(&end, &end.card);
    perform_srd(&end, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
}

static void a_receive_that_is_too_short_fails_at_both_ends(void)
{
    open_srd_pair(0);
    on (target)
        post_receive(target, 0, 7);
    on (initiator)
        check_equal(perform_srd(initiator, IBV_WR_SEND, 8, IBV_WC_REM_INV_REQ_ERR).vendor_err, 11);
    on (target)
        check_equal(expect_completion(target->cq, IBV_WC_LOC_LEN_ERR).vendor_err, 6);
}

static void a_local_error_ends_the_qp(void)
{
    open_srd_pair(0);
    on (initiator) {
        uint64_t waiting = start_srd(initiator, IBV_WR_SEND, 8);

        prepare(initiator, IBV_WR_RDMA_WRITE, 8)->sg_list->lkey ^= 0x100;
        expect_id(initiator->cq, IBV_WC_LOC_PROT_ERR, post_srd(initiator));
        expect_id(initiator->cq, IBV_WC_WR_FLUSH_ERR, waiting);
        check_equal(qp_state(initiator->qp), IBV_QPS_ERR);
        prepare(initiator, IBV_WR_SEND, 8);
        check_equal(try_post_srd(initiator), EINVAL);
        move_qp(initiator->qp, IBV_QPS_RESET);
        raise_qp(initiator);
        check_equal(
            perform_srd(initiator, IBV_WR_SEND, LONGEST_MESSAGE + 1, IBV_WC_LOC_LEN_ERR).vendor_err,
            6);
        expect_explanation(decimal(LONGEST_MESSAGE + 1), "max_msg_sz");
        move_qp(initiator->qp, IBV_QPS_RESET);
        raise_qp(initiator);
        perform_srd(initiator, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
    }
}

static void a_peer_that_dies_fails_only_its_own_requests(void)
{
    open_srd_pair(0);
    exchange_a_message();
    on (initiator) {
        struct end other = srd_end();

        start_srd(initiator, IBV_WR_SEND, 8);
        start_srd(initiator, IBV_WR_SEND, 8);
        kill_target();
        check(next_completion(initiator->cq).status != IBV_WC_SUCCESS);
        check(next_completion(initiator->cq).status != IBV_WC_SUCCESS);
        open_srd(&other, 0);
        post_receive(&other, 0, 8);
        aim_at(initiator, &other.card);
        perform_srd(initiator, IBV_WR_SEND, 8, IBV_WC_SUCCESS);
        expect_completion(other.cq, IBV_WC_SUCCESS);
    }
}

static void datagrams_go_by_gid(void)
{
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    initiator->send_ops = target->send_ops = 0;
    start_pair();
    on (target) {
        end_open(target);
        raise_qp(target);
        post_receive(target, 0, GRH_SIZE + 100);
    }
    on (initiator) {
        end_open(initiator);
        raise_qp(initiator);
        aim_at(initiator, &initiator->remote);
        fill_pattern(initiator->buffer, 100, 1);
        perform(initiator, IBV_WR_SEND, 100);
    }
    on (target) {
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).src_qp, target->remote.qp_num);
        check_pattern(target->buffer + GRH_SIZE, 100, 1);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(a_message_arrives_without_a_grh_and_names_its_sender),
        PAIR_CASE(writes_and_reads_move_their_bytes),
        PAIR_CASE(a_write_with_immediate_data_takes_a_receive),
        PAIR_CASE(an_unsolicited_write_takes_none),
        CASE(both_ends_must_agree_on_unsolicited_writes),
        PAIR_CASE(a_stranger_shows_its_gid_and_may_only_send),
        PAIR_CASE_FOR_EACH(a_remote_error_fails_only_its_request, failures),
        CASE(a_handle_of_another_pd_fails_only_its_request),
        CASE(a_receive_that_is_too_short_fails_at_both_ends),
        PAIR_CASE(a_local_error_ends_the_qp),
        CASE(a_peer_that_dies_fails_only_its_own_requests),
        PAIR_CASE(datagrams_go_by_gid),
    };

    return run_efa_cases(argc, argv, cases, COUNT_OF(cases));
}
