/* Destroying objects that are in use, have events outstanding, or have work under way. */
#include <stdatomic.h>

#include "support/support.h"

/* A device may keep this many mappings that it no longer needs. A leak goes on growing. */
#define CACHED_MAPPINGS 100

static void pd_in_use_is_busy(void)
{
    struct end end = default_end();

    end_open(&end);
    check_equal(ibv_dealloc_pd(end.pd), EBUSY);
    dispose(end.qp);
    check_equal(ibv_dealloc_pd(end.pd), EBUSY);
    expect_explanation("PD|protection domain", "region|MR");
    create_qp(end.pd, &end.init);
    dispose(end.mr);
    check_equal(ibv_dealloc_pd(end.pd), EBUSY);
    expect_explanation("PD|protection domain", "QP|queue pair");
}

static void cq_in_use_is_busy_and_still_works(void)
{
    target->with_channel = true;
    connect_pair();
    on (target) {
        check_equal(ibv_destroy_cq(target->cq), EBUSY);
        expect_explanation("CQ|completion queue", hex(target->qp->qp_num));
        check_equal(ibv_destroy_comp_channel(target->channel), EBUSY);
        expect_explanation("channel", "CQ|completion queue");
    }
    check_transfer(IBV_WR_SEND, 8);
}

static atomic_bool destroyed;

static void *destroy_cq(void *cq)
{
    check_equal(ibv_destroy_cq(cq), 0);
    destroyed = true;
    return NULL;
}

static void *destroy_qp(void *qp)
{
    check_equal(ibv_destroy_qp(qp), 0);
    destroyed = true;
    return NULL;
}

static void raise_cq_event(void)
{
    initiator->with_channel = true;
    connect_pair();
    on (initiator) {
        check_equal(ibv_req_notify_cq(initiator->cq, 0), 0);
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        check(is_readable(initiator->channel->fd, PATIENCE_MS));
        dispose(initiator->qp);
    }
}

static void destroying_a_cq_waits_for_acknowledgements(void)
{
    struct ibv_cq *cq;
    void *cq_context;

    raise_cq_event();
    on (initiator) {
        check_equal(ibv_get_cq_event(initiator->channel, &cq, &cq_context), 0);
        forget(cq);

        pthread_t destroyer = start_thread(destroy_cq, cq);

        expect_explanation("ibv_ack_cq_events|acknowledg", decimal(1));
        expect_no_async_event(initiator->context);
        check(!destroyed);
        ibv_ack_cq_events(cq, 1);
        join_thread(destroyer);
    }
}

static void destroying_a_cq_withdraws_its_unread_events(void)
{
    raise_cq_event();
    on (initiator) {
        dispose(initiator->cq);
        check(!is_readable(initiator->channel->fd, 0));
    }
}

static void raise_qp_event(void)
{
    connect_pair();
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8)->wr.rdma.remote_addr--;
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
    on (target)
        check(is_readable(target->context->async_fd, PATIENCE_MS));
}

static void destroying_a_qp_waits_for_acknowledgements(void)
{
    struct ibv_async_event event;

    raise_qp_event();
    on (target) {
        check_equal(ibv_get_async_event(target->context, &event), 0);
        forget(target->qp);

        pthread_t destroyer = start_thread(destroy_qp, target->qp);

        expect_explanation("ibv_ack_async_event|acknowledg", hex(target->card.qp_num));
        expect_no_async_event(target->context);
        check(!destroyed);
        ibv_ack_async_event(&event);
        join_thread(destroyer);
    }
}

static void destroying_a_qp_withdraws_its_unread_events(void)
{
    struct ibv_async_event event;

    raise_qp_event();
    on (target) {
        dispose(target->qp);
        set_nonblocking(target->context->async_fd);
        check_equal(ibv_get_async_event(target->context, &event), -1);
        check_equal(errno, EAGAIN);
    }
}

static void destroyed_qp_receives_nothing(void)
{
    initiator->attr.timeout = 8;
    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
    on (target) {
        post_receive(target, 0, 8);
        dispose(target->qp);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
    }
    on (target) {
        expect_no_completion(target->cq);
        check_zeros(target->buffer, 8);
    }
}

static void destroyed_qp_sends_nothing(void)
{
    connect_pair();
    on (initiator) {
        post_send(initiator, IBV_WR_SEND, 8);
        expect_no_completion(initiator->cq);
        dispose(initiator->qp);
        expect_no_completion(initiator->cq);
    }
    on (target) {
        post_receive(target, 0, 8);
        expect_no_completion(target->cq);
    }
}

static void message_outlives_its_sender(void)
{
    connect_pair();
    on (initiator)
        post_receive(initiator, 0, 32);
    on (target) {
        fill_pattern(target->buffer, 32, 1);
        perform(target, IBV_WR_SEND, 32);
    }
    on (initiator) {
        size_t descriptors = count_descriptors();

        kill_target();
        /* The device has noticed once it lets go of something. */
        for (int i = 0; i < 5 && count_descriptors() == descriptors; i++)
            expect_no_async_event(initiator->context);
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        check_pattern(initiator->buffer, 32, 1);
    }
}

static void connect_write_and_destroy(struct end *base, struct peer peer)
{
    size_t mark = kept_so_far();
    struct end end = end_beside(base);

    end.size = 2 * page_size();
    end.cq = NULL;
    end_connect(&end, peer);
    post_receive(&end, 0, 0);
    post_send(&end, IBV_WR_RDMA_WRITE_WITH_IMM, end.size);
    expect_completion(end.cq, IBV_WC_SUCCESS);
    expect_completion(end.cq, IBV_WC_SUCCESS);
    meet(peer);
    dispose_since(mark);
}

static void thousands_of_connections_leak_nothing(void)
{
    struct end base = default_end();
    struct peer peer;

    fork_peer(&peer);
    end_open_device(&base);
    for (int i = 0; i < 20; i++)
        connect_write_and_destroy(&base, peer);

    size_t descriptors = count_descriptors();
    size_t mappings = count_shared_mappings();

    for (int i = 0; i < (is_sanitized() ? 3 : 20) * CACHED_MAPPINGS; i++)
        connect_write_and_destroy(&base, peer);
    /* A few may come and go with the last connection. */
    wait_until(count_descriptors() <= descriptors + 8);
    wait_until(count_shared_mappings() <= mappings + CACHED_MAPPINGS);
}

static void open_use_and_close(void)
{
    size_t mark = kept_so_far();
    struct end ends[2] = {default_end(), default_end()};

    ends[0].with_channel = true;
    connect_ends(&ends[0], &ends[1]);
    perform(&ends[0], IBV_WR_RDMA_WRITE, 8);
    dispose_since(mark);
}

static void reopening_the_device_leaks_nothing(void)
{
    open_use_and_close();

    size_t descriptors = count_descriptors();
    size_t mappings = count_shared_mappings();
    size_t threads = count_threads();

    for (int i = 0; i < 3 * CACHED_MAPPINGS; i++)
        open_use_and_close();
    wait_until(count_descriptors() <= descriptors + 8);
    wait_until(count_shared_mappings() <= mappings + CACHED_MAPPINGS);
    /* A thread that has been joined is still listed for a moment. */
    wait_until(count_threads() <= threads);
}

static void closing_the_device_ends_its_connections(void)
{
    initiator->attr.timeout = 8;
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 8);
    on (target) {
        require_verbatim("upstream's library leaks the objects that are left");
        forget(target->qp);
        forget(target->mr);
        forget(target->cq);
        forget(target->pd);
        dispose(target->context);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
    }
    on (target)
        check_zeros(target->buffer, 8);
}

/* As Python's garbage collector makes pyverbs do. */
static void destroying_after_the_device_is_closed_is_refused(void)
{
    struct end end = default_end();
    struct ibv_srq_init_attr srq_attr = {.attr = {.max_wr = 1, .max_sge = 1}};

    require_verbatim("upstream's library reads the context that it has freed");
    end_open(&end);

    struct ibv_ah_attr address = address_of(end.context, &end.card);
    struct ibv_ah *ah = ibv_create_ah(end.pd, &address);
    struct ibv_srq *srq = ibv_create_srq(end.pd, &srq_attr);
    struct ibv_mw *mw = ibv_alloc_mw(end.pd, IBV_MW_TYPE_1);
    struct ibv_td *td = ibv_alloc_td(end.context, &(struct ibv_td_init_attr){0});
    struct ibv_dm *dm = ibv_alloc_dm(end.context, &(struct ibv_alloc_dm_attr){.length = 64});

    check(ah && srq && mw && td && dm);
    forget(end.qp);
    forget(end.mr);
    forget(end.cq);
    forget(end.pd);
    dispose(end.context);
    check_equal(ibv_destroy_qp(end.qp), EBADF);
    check_equal(ibv_dereg_mr(end.mr), EBADF);
    check_equal(ibv_destroy_cq(end.cq), EBADF);
    check_equal(ibv_destroy_ah(ah), EBADF);
    check_equal(ibv_destroy_srq(srq), EBADF);
    check_equal(ibv_dealloc_mw(mw), EBADF);
    check_equal(ibv_dealloc_td(td), EBADF);
    check_equal(ibv_free_dm(dm), EBADF);
    check_equal(ibv_dealloc_pd(end.pd), EBADF);
    expect_explanation("ibv_destroy_cq", "ibv_close_device has destroyed the CQ");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(pd_in_use_is_busy),
        CASE(cq_in_use_is_busy_and_still_works),
        CASE(destroying_a_cq_waits_for_acknowledgements),
        CASE(destroying_a_cq_withdraws_its_unread_events),
        CASE(destroying_a_qp_waits_for_acknowledgements),
        CASE(destroying_a_qp_withdraws_its_unread_events),
        PAIR_CASE(destroyed_qp_receives_nothing),
        PAIR_CASE(destroyed_qp_sends_nothing),
        CASE(message_outlives_its_sender),
        CASE(thousands_of_connections_leak_nothing),
        CASE(reopening_the_device_leaks_nothing),
        CASE(closing_the_device_ends_its_connections),
        CASE(destroying_after_the_device_is_closed_is_refused),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
