/* Faults of the libfabric provider. */
#include "fabric/side.h"
#include "faults/fixture.h"

/* It fails once, and then works. */
#define twice(call, ...)                                                                           \
    (add_fault(#call ":nth=1:FI_EOTHER"), check_equal(call(__VA_ARGS__), -FI_EOTHER),              \
     check(call(__VA_ARGS__) >= 0))

static char bytes[64];

static void each_call_fails_once(void)
{
    struct side side = default_side();
    struct fi_info *hints = hints_for(&side);
    struct fid_eq *eq;
    struct fid_mr *mr;
    size_t length = sizeof(side.address);

    /* libfabric passes over a provider that fails. */
    add_fault("fi_getinfo:always:FI_ENOMEM");
    check_equal(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &side.info), -FI_ENODATA);
    dispose_since(kept_so_far() - 1);
    check_equal(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &side.info), 0);
    twice(fi_fabric, side.info->fabric_attr, &side.fabric, NULL);
    twice(fi_eq_open, side.fabric, &(struct fi_eq_attr){0}, &eq, NULL);
    twice(fi_domain, side.fabric, side.info, &side.domain, NULL);
    twice(fi_av_open, side.domain, &(struct fi_av_attr){0}, &side.av, NULL);
    twice(fi_cq_open, side.domain, &(struct fi_cq_attr){0}, &side.tx, NULL);
    twice(fi_cntr_open, side.domain, &(struct fi_cntr_attr){0}, &side.sent, NULL);
    twice(fi_mr_reg, side.domain, bytes, sizeof(bytes), FI_SEND, 0, 0, 0, &mr, NULL);
    twice(fi_endpoint, side.domain, side.info, &side.ep, NULL);
    twice(fi_ep_bind, side.ep, &side.av->fid, 0);
    check_equal(fi_ep_bind(side.ep, &side.tx->fid, FI_TRANSMIT | FI_RECV), 0);
    twice(fi_enable, side.ep);
    check_equal(fi_getname(&side.ep->fid, &side.address, &length), 0);
    twice(fi_av_insert, side.av, &side.address, 1, NULL, 0, NULL);

    struct fid *all[] = {&side.ep->fid, &mr->fid,          &side.sent->fid, &side.tx->fid,
                         &side.av->fid, &side.domain->fid, &eq->fid,        &side.fabric->fid};

    for (size_t i = 0; i < COUNT_OF(all); i++)
        twice(fi_close, all[i]);
    fi_freeinfo(side.info);
}

static void send_tag(uint64_t tag)
{
    POST(fi_tsend(sender->ep, bytes, 8, NULL, sender->peer, tag, CONTEXT(tag)));
}

static void expect_tag(uint64_t tag)
{
    POST(fi_trecv(receiver->ep, bytes + 8, 8, NULL, FI_ADDR_UNSPEC, 0, ~UINT64_C(0), CONTEXT(9)));
    check_equal(completion(receiver->rx, 9).tag, tag);
}

static void a_send_is_cancelled(void)
{
    connect_sides();
    at (sender) {
        add_fault("send:nth=2:FI_ECANCELED");
        for (uint64_t tag = 1; tag <= 3; tag++) {
            send_tag(tag);
            if (tag != 2) {
                completion(sender->tx, tag);
                continue;
            }

            struct fi_cq_err_entry entry = failure(sender->tx, 2, FI_ECANCELED);

            check_equal(entry.flags, FI_TAGGED | FI_SEND);
            check(strstr(fi_cq_strerror(sender->tx, entry.prov_errno, NULL, NULL, 0), "injected"));
        }
        check_equal(fi_cntr_readerr(sender->sent), 1);
    }
    at (receiver) {
        expect_tag(1);
        expect_tag(3);
    }
    step();
}

static void an_inject_fails_later_and_a_full_queue_at_once(void)
{
    connect_sides();
    at (sender) {
        add_fault("fi_send:nth=1:FI_EAGAIN");
        add_fault("fi_send:nth=2:FI_EIO");
        check_equal(fi_tinject(sender->ep, bytes, 8, sender->peer, 1), -FI_EAGAIN);
        check_equal(fi_tinject(sender->ep, bytes, 8, sender->peer, 1), 0);
        check_equal(fi_cntr_readerr(sender->sent), 1);
        check_equal(failure(sender->tx, 0, FI_EIO).flags, FI_TAGGED | FI_SEND);
        expect_empty(sender->tx);
    }
    step();
}

static void a_receive_fails_and_leaves_its_message(void)
{
    connect_sides();
    at (sender)
        send_tag(1);
    at (receiver) {
        add_fault("fi_recv:nth=1:FI_ETRUNC");
        POST(fi_trecv(receiver->ep, bytes + 8, 8, NULL, FI_ADDR_UNSPEC, 1, 0, CONTEXT(5)));
        check_equal(failure(receiver->rx, 5, FI_ETRUNC).flags, FI_TAGGED | FI_RECV);
        check_equal(fi_cntr_readerr(receiver->received), 1);
        expect_tag(1);
    }
    at (sender)
        completion(sender->tx, 1);
    step();
}

static void accesses_fail(void)
{
    connect_sides();
    at (sender) {
        add_fault("write:always:FI_EACCES");
        add_fault("read:always:FI_EIO");
        add_fault("atomic:always:FI_ETIMEDOUT");
        POST(fi_write(sender->ep, bytes, 8, NULL, sender->peer, 0, 0, CONTEXT(1)));
        POST(fi_read(sender->ep, bytes, 8, NULL, sender->peer, 0, 0, CONTEXT(2)));
        POST(fi_atomic(sender->ep, bytes, 1, NULL, sender->peer, 0, 0, FI_UINT8, FI_SUM,
                       CONTEXT(3)));
        check_equal(failure(sender->tx, 1, FI_EACCES).flags, FI_RMA | FI_WRITE);
        check_equal(failure(sender->tx, 2, FI_EIO).flags, FI_RMA | FI_READ);
        check_equal(failure(sender->tx, 3, FI_ETIMEDOUT).flags, FI_ATOMIC | FI_WRITE);
    }
    step();
}

static void a_datagram_is_lost(void)
{
    sender->type = receiver->type = FI_EP_DGRAM;
    sender->caps = receiver->caps = FI_MSG;
    open_sides();
    at (receiver)
        POST(fi_recv(receiver->ep, bytes + 8, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(9)));
    step();
    at (sender) {
        add_fault("fi_send:nth=1:drop");
        for (size_t length = 1; length <= 2; length++) {
            POST(fi_send(sender->ep, bytes, length, NULL, sender->peer, CONTEXT(length)));
            completion(sender->tx, length);
        }
    }
    at (receiver)
        check_equal(completion(receiver->rx, 9).len, 2);
    step();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(each_call_fails_once),
        CASE(a_send_is_cancelled),
        CASE(an_inject_fails_later_and_a_full_queue_at_once),
        CASE(a_receive_fails_and_leaves_its_message),
        CASE(accesses_fail),
        CASE(a_datagram_is_lost),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
