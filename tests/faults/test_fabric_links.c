/* Faults of links, as libfabric's endpoints meet them. */
#include "fabric/side.h"
#include "faults/fixture.h"

#define DELAY_MS 40
#define KEY 7

static char bytes[64];

static void send_tag(uint64_t tag)
{
    POST(fi_tsend(sender->ep, bytes, 8, NULL, sender->peer, tag, CONTEXT(tag)));
}

static void await_any_tag(void)
{
    POST(fi_trecv(receiver->ep, bytes + 8, 8, NULL, FI_ADDR_UNSPEC, 0, ~UINT64_C(0), CONTEXT(9)));
}

static void expect_tag(uint64_t tag)
{
    await_any_tag();
    check_equal(completion(receiver->rx, 9).tag, tag);
}

/* Gives the receiver's bytes. */
static char *offer_region(size_t size)
{
    char *buffer = new_buffer(size);
    struct fid_mr *mr;

    at (receiver) {
        check_equal(fi_mr_reg(receiver->domain, buffer, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                              KEY, 0, &mr, NULL),
                    0);
        keep_fid(&mr->fid);
    }
    step();
    return buffer;
}

static const struct holder {
    const char *name;
    bool is_sender;
} holders[] = {{"the initiator", true}, {"the target", false}};

static struct verbatim_fault *add_to_holder(const char *spec)
{
    const struct holder *row = case_row();
    struct verbatim_fault *fault = NULL;

    step();
    at (row->is_sender ? sender : receiver)
        fault = add_fault("%s", spec);
    step();
    return fault;
}

/* The first two writes get the initiator direct access, which the fault must take away. */
static void operations_fail_if_the_link_stays_down(void)
{
    sender->wait = FI_WAIT_UNSPEC;
    connect_sides();

    char *region = offer_region(8);

    for (int i = 0; i < 2 && is_here(sender); i++) {
        POST(fi_write(sender->ep, bytes, 8, NULL, sender->peer, 0, KEY, CONTEXT(1)));
        completion(sender->tx, 1);
    }

    struct verbatim_fault *fault = add_to_holder("link:now:down");

    at (sender) {
        POST(fi_write(sender->ep, new_pattern(8, 1), 8, NULL, sender->peer, 0, KEY, CONTEXT(1)));
        send_tag(2);
        for (int i = 0; i < 2; i++) {
            struct fi_cq_err_entry entry = {0};

            check_equal(
                fi_cq_sread(sender->tx, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS),
                -FI_EAVAIL);
            check_equal(fi_cq_readerr(sender->tx, &entry, 0), 1);
            check_equal(entry.err, FI_ETIMEDOUT);
        }
        expect_line("2 operations", "link has stayed down");
    }
    step();
    if (fault)
        dispose(fault);
    step();
    at (sender) {
        send_tag(3);
        completion(sender->tx, 3);
    }
    at (receiver) {
        expect_tag(3);
        check_zeros(region, 8);
    }
    step();
}

static void a_short_outage_loses_nothing(void)
{
    connect_sides();

    struct verbatim_fault *fault = add_to_holder("link:now:down");

    at (sender) {
        char injected[8];

        fill_pattern(injected, sizeof(injected), 1);
        POST(fi_tinject(sender->ep, injected, sizeof(injected), sender->peer, 1));
        fill_pattern(injected, sizeof(injected), 2);
        send_tag(2);
        expect_empty(sender->tx);
    }
    step();
    at (receiver) {
        await_any_tag();
        expect_empty(receiver->rx);
    }
    step();
    if (fault)
        dispose(fault);
    at (sender)
        completion(sender->tx, 2);
    at (receiver) {
        check_equal(completion(receiver->rx, 9).tag, 1);
        check_pattern(bytes + 8, 8, 1);
        expect_tag(2);
    }
    step();
}

static void check_nothing_passes_until_healed(const char *spec)
{
    connect_sides();

    struct verbatim_fault *fault = add_to_holder(spec);

    at (sender) {
        send_tag(1);
        expect_empty(sender->tx);
    }
    step();
    if (fault)
        dispose(fault);
    at (sender)
        completion(sender->tx, 1);
    at (receiver)
        expect_tag(1);
    step();
}

static void an_unplugged_device_passes_nothing_until_it_is_back(void)
{
    check_nothing_passes_until_healed("device:now:unplugged");
}

static void a_port_that_is_down_passes_nothing_until_it_is_back(void)
{
    check_nothing_passes_until_healed("port:now:down");
}

/* Were each delayed behind the last, the 64 would take five seconds. */
static void a_delay_is_paid_once_each_way_by_many_messages(void)
{
    connect_sides();
    add_fault("link:now:delay=%dms", DELAY_MS);
    step();
    at (sender) {
        uint64_t start = now_ms();

        for (uint64_t tag = 1; tag <= 64; tag++)
            send_tag(tag);
        completion(sender->tx, 1);
        check(now_ms() - start >= 2 * DELAY_MS);
        for (uint64_t tag = 2; tag <= 64; tag++)
            completion(sender->tx, tag);
        check(now_ms() - start < 32 * DELAY_MS);
    }
    for (uint64_t tag = 1; tag <= 64 && is_here(receiver); tag++)
        expect_tag(tag);
    step();
}

/* 1 MiB at 100 Mbit/s takes 83.9 ms. */
static void a_rate_limits_data_either_way(void)
{
    connect_sides();
    offer_region(MIB);
    add_fault("link:now:rate=100Mbit");
    step();
    at (sender) {
        char *back = new_buffer(MIB);
        uint64_t start = now_ms();

        POST(fi_write(sender->ep, new_pattern(MIB, 1), MIB, NULL, sender->peer, 0, KEY, NULL));
        completion(sender->tx, 0);
        check(now_ms() - start >= 83 && now_ms() - start < 830);
        start = now_ms();
        POST(fi_read(sender->ep, back, MIB, NULL, sender->peer, 0, KEY, NULL));
        completion(sender->tx, 0);
        check(now_ms() - start >= 83 && now_ms() - start < 830);
        check_pattern(back, MIB, 1);
    }
    step();
}

static void reliable_messages_outlast_losses_in_order(void)
{
    verbatim_fault_seed(7);
    connect_sides();

    struct verbatim_fault *fault = add_fault("link:now:loss=20%%");

    step();
    at (sender) {
        for (uint64_t tag = 1; tag <= 64; tag++)
            send_tag(tag);
        for (uint64_t tag = 1; tag <= 64; tag++)
            completion(sender->tx, tag);
    }
    for (uint64_t tag = 1; tag <= 64 && is_here(receiver); tag++)
        expect_tag(tag);
    check(verbatim_fault_fired(fault) >= 4);
    step();
}

static void datagrams_are_lost(void)
{
    uint64_t lost = 0;

    sender->type = receiver->type = FI_EP_DGRAM;
    sender->caps = receiver->caps = FI_MSG;
    verbatim_fault_seed(7);
    open_sides();
    at (receiver) {
        for (int i = 0; i < 60; i++)
            POST(fi_recv(receiver->ep, bytes + 8, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(9)));
    }
    step();
    at (sender) {
        struct verbatim_fault *fault = add_fault("link:now:loss=50%%");

        for (int i = 0; i < 60; i++) {
            POST(fi_send(sender->ep, bytes, 8, NULL, sender->peer, CONTEXT(1)));
            completion(sender->tx, 1);
        }
        lost = verbatim_fault_fired(fault);
        check(lost >= 15 && lost <= 45);
    }
    share(sender, &lost, sizeof(lost));
    at (receiver) {
        for (uint64_t i = lost; i < 60; i++)
            completion(receiver->rx, 9);
        expect_empty(receiver->rx);
    }
    step();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(operations_fail_if_the_link_stays_down, holders),
        CASE_FOR_EACH(a_short_outage_loses_nothing, holders),
        CASE_FOR_EACH(an_unplugged_device_passes_nothing_until_it_is_back, holders),
        CASE_FOR_EACH(a_port_that_is_down_passes_nothing_until_it_is_back, holders),
        PAIR_CASE(a_delay_is_paid_once_each_way_by_many_messages),
        PAIR_CASE(a_rate_limits_data_either_way),
        CASE(reliable_messages_outlast_losses_in_order),
        CASE(datagrams_are_lost),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
