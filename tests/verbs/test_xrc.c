/* XRC: one connection reaches the shared receive queues of every process in a domain. */
#include <fcntl.h>
#include <stdio.h>

#include "support/support.h"
#include "support/xrc.h"

static int domain_file(void)
{
    FILE *file = tmpfile();

    check(file);
    return fileno(file);
}

static const struct interface {
    const char *name;
    uint64_t send_ops;
} interfaces[] = {{"ibv_post_send", 0}, {"ibv_wr_*", RC_SEND_OPS}};

static void every_operation_works(void)
{
    initiator->send_ops = ((const struct interface *)case_row())->send_ops;
    connect_xrc_pair(-1);
    for (size_t i = 0; i < COUNT_OF(rc_operations); i++) {
        check_transfer(rc_operations[i].opcode, 8);
        if (i < BULK_OPERATION_COUNT)
            check_transfer(rc_operations[i].opcode, 20001, 1, 2);
    }
}

static int shared_file;

/* Has an SRQ in the domain and no QP. */
static void be_neighbour(struct peer parent)
{
    struct end end = default_end();

    give_srq(&end, open_domain(&end, shared_file));
    post_receive(&end, 0, 5000);
    tell(parent, &end.card, sizeof(end.card));

    struct ibv_wc wc = expect_completion(end.cq, IBV_WC_SUCCESS);

    check_equal(wc.byte_len, 5000);
    check_equal(wc.qp_num, hear_number(parent));
    check_pattern(end.buffer, 5000, 1);
    check_pattern(end.buffer + 8192, 5000, 1);
    meet(parent);
}

static void one_connection_reaches_other_processes(void)
{
    shared_file = domain_file();
    connect_xrc_pair(shared_file);
    for (int i = 0; i < 2; i++) {
        on (initiator) {
            struct peer neighbour = spawn(be_neighbour);

            hear(neighbour, &initiator->remote, sizeof(initiator->remote));
            initiator->remote.address += 8192;
            fill_pattern(initiator->buffer, 5000, 1);
            perform(initiator, IBV_WR_RDMA_WRITE, 5000);
            perform(initiator, IBV_WR_SEND, 5000);
            tell_number(neighbour, target->card.qp_num);
            meet(neighbour);
            join_child(neighbour);
        }
        on (target)
            expect_no_completion(target->cq);
        check_transfer(IBV_WR_SEND, 5000);
    }
}

static void srq_of_another_domain_is_out_of_reach(void)
{
    connect_xrc_pair(-1);
    on (target) {
        give_srq(target, open_domain(target, -1));
        post_receive(target, 0, 8);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, IBV_WC_REM_INV_REQ_ERR);
        expect_explanation(hex(target->card.srq_num), "domain|XRCD");
    }
    on (target)
        expect_no_completion(target->cq);
}

static void unknown_srq_is_an_invalid_request(void)
{
    connect_xrc_pair(-1);
    on (initiator) {
        prepare(initiator, IBV_WR_SEND, 8)->qp_type.xrc.remote_srqn ^= 0x800000;
        complete(initiator, IBV_WC_REM_INV_REQ_ERR);
        expect_explanation(hex(target->card.srq_num ^ 0x800000), "SRQ");
    }
}

static void send_waits_for_a_receive(void)
{
    connect_xrc_pair(-1);
    on (initiator) {
        post_send(initiator, IBV_WR_SEND, 8);
        expect_no_completion(initiator->cq);
    }
    on (target)
        post_receive(target, 0, 8);
    on (initiator)
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
}

static struct ibv_qp *try_open_qp(struct end *end, struct ibv_xrcd *xrcd, uint32_t qp_num)
{
    struct ibv_qp_open_attr attr = {
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = qp_num,
        .xrcd = xrcd,
        .qp_type = IBV_QPT_XRC_RECV,
    };

    return ibv_open_qp(end->context, &attr);
}

static void opened_qp_lives_until_its_last_handle_goes(void)
{
    struct ibv_xrcd *xrcd = connect_xrc_pair(-1);

    on (target) {
        struct ibv_qp *second = keep_qp(try_open_qp(target, xrcd, target->qp->qp_num));

        check_equal(second->qp_num, target->qp->qp_num);
        check(!try_open_qp(target, open_domain(target, -1), second->qp_num));
        check(!try_open_qp(target, xrcd, second->qp_num ^ 0x800000));
        dispose(target->qp);
        target->qp = second;
    }
    check_transfer(IBV_WR_SEND, 100);
}

static void another_process_opens_the_qp(void)
{
    require_one_host("processes share no XRC domain");

    int file = domain_file();

    connect_xrc_pair(file);
    on (initiator) {
        struct ibv_xrcd *xrcd = open_domain(initiator, file);
        struct ibv_qp *qp = keep_qp(try_open_qp(initiator, xrcd, target->card.qp_num));

        check_equal(qp->qp_num, target->card.qp_num);
        dispose(qp);
    }
    check_transfer(IBV_WR_SEND, 100);
}

static void domain_belongs_to_its_inode(void)
{
    require_one_host("processes share no XRC domain");

    int file = domain_file();
    struct ibv_xrcd *xrcd = NULL;

    start_pair();
    on (initiator) {
        end_open_device(initiator);
        check(!try_domain(initiator->context, file, 0));
    }
    on (target)
        xrcd = open_domain(target, file);
    on (initiator) {
        check(!try_domain(initiator->context, file, O_CREAT | O_EXCL));
        dispose(keep(try_domain(initiator->context, file, 0), close_domain));
    }
    on (target)
        dispose(xrcd);
    on (initiator)
        keep(try_domain(initiator->context, file, O_CREAT | O_EXCL), close_domain);
}

static void domain_in_use_is_busy(void)
{
    struct ibv_xrcd *xrcd = connect_xrc_pair(-1);

    on (target) {
        check_equal(ibv_close_xrcd(xrcd), EBUSY);
        check_equal(ibv_destroy_cq(target->cq), EBUSY);
    }
    check_transfer(IBV_WR_SEND, 100);
}

static void be_deaf_neighbour(struct peer parent)
{
    struct end end = default_end();

    give_srq(&end, open_domain(&end, shared_file));
    tell(parent, &end.card, sizeof(end.card));
    hear_number(parent);
}

static void wait_for_a_receive_ends_with_the_srqs_process(void)
{
    shared_file = domain_file();
    initiator->attr.timeout = 8;
    connect_xrc_pair(shared_file);
    on (initiator) {
        struct peer neighbour = spawn(be_deaf_neighbour);

        hear(neighbour, &initiator->remote, sizeof(initiator->remote));
        post_send(initiator, IBV_WR_SEND, 8);
        expect_no_completion(initiator->cq);
        kill_child(neighbour);
        expect_completion(initiator->cq, IBV_WC_REM_INV_REQ_ERR);
    }
}

static void failed_qp_reaches_no_other_process(void)
{
    shared_file = domain_file();
    initiator->attr.timeout = 8;
    connect_xrc_pair(shared_file);
    on (target)
        move_qp(target->qp, IBV_QPS_ERR);
    on (initiator) {
        struct peer neighbour = spawn(be_deaf_neighbour);

        hear(neighbour, &initiator->remote, sizeof(initiator->remote));
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
        tell_number(neighbour, 0);
    }
}

static void qp_outlives_its_creators_handle(void)
{
    require_one_host("processes share no XRC domain");

    int file = domain_file();

    connect_xrc_pair(file);
    on (initiator)
        keep_qp(try_open_qp(initiator, open_domain(initiator, file), target->card.qp_num));
    on (target) {
        dispose(target->qp);
        post_receive(target, 0, 8);
    }
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target)
        expect_completion(target->cq, IBV_WC_SUCCESS);
}

/* The connection is in order, whichever processes its requests go to. */
static void requests_for_two_processes_complete_in_order(void)
{
    struct peer neighbour = {0};

    shared_file = domain_file();
    start_pair();
    /* Later, a leak checker in the child could miss what the service thread had in its hands. */
    on (initiator)
        neighbour = spawn(be_deaf_neighbour);
    connect_xrc_pair(shared_file);
    on (initiator) {
        struct card cards[2] = {target->card};

        hear(neighbour, &cards[1], sizeof(cards[1]));
        for (uint64_t i = 0; i < 32; i++) {
            initiator->remote = cards[i % 2];
            fill_pattern(initiator->buffer + i * KIB, KIB, i);
            prepare(initiator, IBV_WR_RDMA_WRITE, KIB)->wr.rdma.remote_addr += i * KIB;
            initiator->sges[0].addr += i * KIB;
            post(initiator);
            prepare(initiator, IBV_WR_RDMA_READ, KIB)->wr.rdma.remote_addr += i * KIB;
            initiator->sges[0].addr += (32 + i) * KIB;
            post(initiator);
        }
        for (uint64_t id = 1; id <= 64; id++)
            expect_id(initiator->cq, IBV_WC_SUCCESS, id);
        for (uint64_t i = 0; i < 32; i++)
            check_pattern(initiator->buffer + (32 + i) * KIB, KIB, i);
        tell_number(neighbour, 0);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(every_operation_works, interfaces),
        CASE(one_connection_reaches_other_processes),
        PAIR_CASE(srq_of_another_domain_is_out_of_reach),
        CASE(unknown_srq_is_an_invalid_request),
        PAIR_CASE(send_waits_for_a_receive),
        CASE(opened_qp_lives_until_its_last_handle_goes),
        CASE(another_process_opens_the_qp),
        PAIR_CASE(domain_belongs_to_its_inode),
        CASE(domain_in_use_is_busy),
        CASE(wait_for_a_receive_ends_with_the_srqs_process),
        CASE(failed_qp_reaches_no_other_process),
        CASE(qp_outlives_its_creators_handle),
        CASE(requests_for_two_processes_complete_in_order),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
