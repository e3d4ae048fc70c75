/* Nothing crosses a port that is down, in either direction and on any kind of queue pair. */
#include <endian.h>
#include <unistd.h>

#include "mlx5/fixture.h"
#include "support/xrc.h"

/* After the other, whose counter() it hides. */
#include "faults/fixture.h"

#define LONG_MESSAGE (4 * MIB)

static struct verbatim_fault *take_down(struct end *end)
{
    struct verbatim_fault *fault = add_fault("port:now:down");

    expect_async_event(end->context, IBV_EVENT_PORT_ERR);
    return fault;
}

static struct dc_address dc_target;

static void connect_xrc(void)
{
    connect_xrc_pair(-1);
}

static void connect_dc(void)
{
    open_dc_pair(dci_attr(0, 0));
    on (initiator)
        dc_target = aim_at(initiator, &target->card);
}

static const struct row {
    const char *name;
    void (*connect)(void);
    enum ibv_qp_type type;
    bool is_target_down;
} transports[] = {
    {"RC out", connect_pair, IBV_QPT_RC}, {"RC in", connect_pair, IBV_QPT_RC, true},
    {"UC out", connect_pair, IBV_QPT_UC}, {"UC in", connect_pair, IBV_QPT_UC, true},
    {"UD out", connect_pair, IBV_QPT_UD}, {"UD in", connect_pair, IBV_QPT_UD, true},
    {"XRC out", connect_xrc, IBV_QPT_RC}, {"XRC in", connect_xrc, IBV_QPT_RC, true},
    {"DC out", connect_dc, IBV_QPT_RC},   {"DC in", connect_dc, IBV_QPT_RC, true},
};

static void send_message(enum ibv_wc_status status)
{
    if (dc_target.ah) {
        perform_at(initiator, dc_target, IBV_WR_SEND, 8, status);
        return;
    }
    prepare(initiator, IBV_WR_SEND, 8);
    complete(initiator, status);
}

/* No receive is posted until afterwards, since a message must not wait for one either. */
static void a_message_is_lost(void)
{
    const struct row *row = case_row();
    struct end *down = row->is_target_down ? target : initiator;
    struct verbatim_fault *fault = NULL;

    initiator->init.qp_type = target->init.qp_type = row->type;
    initiator->attr.timeout = 10;
    initiator->attr.retry_cnt = 2;
    row->connect();
    on (target)
        post_receive(target, 0, GRH_SIZE + 8);
    on (initiator)
        send_message(IBV_WC_SUCCESS);
    on (target)
        expect_completion(target->cq, IBV_WC_SUCCESS);
    on (down)
        fault = take_down(down);
    on (initiator) {
        send_message(row->type == IBV_QPT_RC ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
        expect_explanation("port", "is down");
    }
    on (down)
        dispose(fault);
    on (target) {
        post_receive(target, 0, GRH_SIZE + 8);
        expect_no_completion(target->cq);
    }
}

static void a_group_does_not_reach_a_member_that_is_down(void)
{
    union ibv_gid group = {
        .global = {htobe64(UINT64_C(0xff12) << 48), htobe64((uint64_t)getpid())}};

    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    connect_pair();
    on (target) {
        check_equal(ibv_attach_mcast(target->qp, &group, 0xc001), 0);
        post_receive(target, 0, GRH_SIZE + 8);
        take_down(target);
    }
    on (initiator) {
        struct ibv_ah_attr address = {
            .grh.dgid = group, .dlid = 0xc001, .is_global = 1, .port_num = PORT};

        initiator->ah = keep_ah(ibv_create_ah(initiator->pd, &address));
        initiator->remote.qp_num = 0xffffff;
        perform(initiator, IBV_WR_SEND, 8);
        expect_explanation("datagram", "port is down");
    }
    on (target) {
        expect_no_completion(target->cq);
        check_equal(ibv_detach_mcast(target->qp, &group, 0xc001), 0);
    }
}

static const struct reply_row {
    const char *name;
    enum ibv_wr_opcode opcode;
    size_t length;
    bool has_bad_key;
} replies[] = {
    {"ACK", IBV_WR_RDMA_WRITE, 8},
    {"response", IBV_WR_RDMA_READ, 8},
    {"long response", IBV_WR_RDMA_READ, LONG_MESSAGE},
    {"the rest of a message", IBV_WR_RDMA_WRITE, LONG_MESSAGE},
    {"NAK", IBV_WR_RDMA_WRITE, 8, true},
};

/* The target is stopped while the request leaves, so that its reply finds the port down. */
static struct verbatim_fault *post_before_outage(const struct reply_row *row)
{
    struct peer process = target_process();

    perform(initiator, IBV_WR_RDMA_WRITE, 0);
    stop_child(process);
    prepare(initiator, row->opcode, row->length)->wr.rdma.rkey ^= row->has_bad_key;
    post(initiator);

    struct verbatim_fault *fault = take_down(initiator);

    resume_child(process);
    return fault;
}

static struct end *source_of(const struct reply_row *row)
{
    return row->opcode == IBV_WR_RDMA_READ ? target : initiator;
}

static void connect_by_frames(const struct reply_row *row)
{
    setenv("VERBATIM_ROUTE", "message", true);
    initiator->size = target->size = row->length;
    connect_pair();
    on (source_of(row))
        fill_pattern(source_of(row)->buffer, row->length, 1);
}

static void a_reply_is_not_heard_and_the_retries_run_out(void)
{
    const struct reply_row *row = case_row();

    initiator->attr.timeout = 12;
    initiator->attr.retry_cnt = 1;
    connect_by_frames(row);
    on (initiator) {
        post_before_outage(row);
        expect_completion(initiator->cq, IBV_WC_RETRY_EXC_ERR);
        expect_explanation("port is down");
        if (row->opcode == IBV_WR_RDMA_READ)
            check_zeros(initiator->buffer, row->length);
    }
}

static void a_reply_is_heard_once_the_port_is_back(void)
{
    const struct reply_row *row = case_row();
    struct end *sink = source_of(row) == target ? initiator : target;

    connect_by_frames(row);
    on (initiator) {
        struct verbatim_fault *fault = post_before_outage(row);

        expect_no_completion(initiator->cq);
        expect_no_completion(initiator->cq);
        dispose(fault);
        expect_completion(initiator->cq, row->has_bad_key ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
    }
    on (sink) {
        if (!row->has_bad_key)
            check_pattern(sink->buffer, row->length, 1);
    }
}

static void an_unreliable_message_that_is_cut_off_still_completes(void)
{
    const struct reply_row row = {.opcode = IBV_WR_RDMA_WRITE, .length = 4 * LONG_MESSAGE};

    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UC;
    connect_by_frames(&row);
    on (initiator) {
        struct verbatim_fault *fault = post_before_outage(&row);

        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        dispose(fault);
    }
    on (target) {
        check_zeros(target->buffer + target->size - 8, 8);
        post_receive(target, 0, 8);
    }
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target)
        expect_completion(target->cq, IBV_WC_SUCCESS);
}

static int shared_file;

static void offer_srq(struct peer parent)
{
    struct end end = default_end();

    end_open_device(&end);
    give_srq(&end, open_domain(&end, shared_file));
    post_receive(&end, 0, 8);
    tell_number(parent, end.card.srq_num);
    meet(parent);
    expect_no_completion(end.cq);
}

static void an_xrc_target_that_is_down_passes_nothing_to_other_processes(void)
{
    require_one_host("processes share no XRC domain");
    shared_file = fileno(tmpfile());
    initiator->attr.timeout = 10;

    struct peer neighbour = spawn(offer_srq);
    uint32_t srq_number = (uint32_t)hear_number(neighbour);

    connect_xrc_pair(shared_file);
    on (target)
        take_down(target);
    on (initiator) {
        initiator->remote.srq_num = srq_number;
        send_message(IBV_WC_RETRY_EXC_ERR);
        expect_explanation("port", "is down");
        meet(neighbour);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(a_message_is_lost, transports),
        CASE(a_group_does_not_reach_a_member_that_is_down),
        CASE_FOR_EACH(a_reply_is_not_heard_and_the_retries_run_out, replies),
        CASE_FOR_EACH(a_reply_is_heard_once_the_port_is_back, replies),
        CASE(an_unreliable_message_that_is_cut_off_still_completes),
        CASE(an_xrc_target_that_is_down_passes_nothing_to_other_processes),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
