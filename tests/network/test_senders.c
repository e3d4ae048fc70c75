/* QP numbers are unique only on a host, so a responder has to go by the address too. */
#include "network/fixture.h"

static const struct kind {
    const char *name;
    enum ibv_qp_type type;
    enum ibv_wc_status status;
} kinds[] = {{"RC", IBV_QPT_RC, IBV_WC_RETRY_EXC_ERR}, {"UC", IBV_QPT_UC, IBV_WC_SUCCESS}};

static void be_impatient(struct end *end, enum ibv_qp_type type)
{
    end->init.qp_type = type;
    end->attr.timeout = 12;
    end->attr.retry_cnt = 1;
    end->with_channel = true; /* so that a message would draw the answer to its own link */
}

/* It is connected to the sender's number, and to its PSN, but on the host of `elsewhere`. */
static void mistake_the_host(struct end *end, const struct card *sender,
                             const struct card *elsewhere)
{
    struct card card = *sender;

    card.lid = elsewhere->lid;
    card.gid = elsewhere->gid;
    end_aim(end, &card);
    end_raise(end, IBV_QPS_RTS);
}

static void check_untouched(struct end *victim)
{
    expect_explanation("address vector", hex(victim->card.qp_num), "another address");
    expect_no_completion(victim->cq);
    check_zeros(victim->buffer, 8);
    check_equal(qp_state(victim->qp), IBV_QPS_RTS);
}

static void request_from_another_host_is_not_taken_for_a_neighbours(void)
{
    const struct kind *kind = case_row();

    be_impatient(initiator, kind->type);
    be_impatient(target, kind->type);
    open_pair();
    on (target) {
        mistake_the_host(target, &initiator->card, &target->card);
        post_receive(target, 0, 8);
    }
    on (initiator) {
        end_raise(initiator, IBV_QPS_RTS);
        fill_pattern(initiator->buffer, 8, 1);
        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, kind->status);
    }
    on (target) {
        check_untouched(target);
        /* Its own path still leads to its own host, where there is nobody. */
        prepare(target, IBV_WR_RDMA_WRITE, 8);
        complete(target, kind->status);
        expect_explanation("no QP", hex(initiator->card.qp_num));
    }
}

static void request_from_a_neighbour_is_not_taken_for_another_hosts(void)
{
    const struct kind *kind = case_row();
    struct end neighbour = default_end();

    be_impatient(&neighbour, kind->type);
    be_impatient(target, kind->type);
    open_pair();
    on (target) {
        end_open(&neighbour);
        mistake_the_host(target, &neighbour.card, &initiator->card);
        end_aim(&neighbour, &target->card);
        end_raise(&neighbour, IBV_QPS_RTS);
        fill_pattern(neighbour.buffer, 8, 1);
        prepare(&neighbour, IBV_WR_RDMA_WRITE, 8);
        complete(&neighbour, kind->status);
        check_untouched(target);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(request_from_another_host_is_not_taken_for_a_neighbours, kinds),
        CASE_FOR_EACH(request_from_a_neighbour_is_not_taken_for_another_hosts, kinds),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
