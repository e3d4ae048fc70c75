/* A daemon's habits, on the libfabric provider. */
#include <unistd.h>

#include "fabric/side.h"
#include "guest/fixture.h"

static void send_to_self(void)
{
    size_t mark = kept_so_far();
    struct side side = default_side();
    char *sent = new_pattern(KIB, 1);
    char *received = new_buffer(KIB);

    open_side(&side);

    fi_addr_t self = insert_address(&side, &side.address);

    POST(fi_recv(side.ep, received, KIB, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
    POST(fi_send(side.ep, sent, KIB, NULL, self, CONTEXT(2)));
    completion(side.rx, 1);
    completion(side.tx, 2);
    check_pattern(received, KIB, 1);
    dispose_since(mark);
}

static void every_descriptor_may_be_closed_and_reused(void)
{
    struct side side = default_side();
    struct fi_info *info;

    /* libfabric's other providers may keep what they open to look for devices. */
    check_equal(fi_getinfo(fi_version(), NULL, NULL, 0, hints_for(&side), &info), 0);
    keep_info(info);

    struct footprint before = take_footprint();

    note_descriptors();
    send_to_self();
    expect_footprint(before);
    close_all_and_reuse();
    send_to_self();
    expect_files_unharmed();
}

static void messages_outlive_the_senders_last_close(void)
{
    char *buffer = new_buffer(8);
    size_t mark = kept_so_far();

    connect_sides();
    at(sender)
    {
        for (uint64_t i = 0; i < 20; i++)
            POST(fi_inject(sender->ep, &i, sizeof(i), sender->peer));
        dispose_since(mark);
    }
    step();
    at(receiver)
    {
        for (uint64_t i = 0; i < 20; i++) {
            POST(fi_recv(receiver->ep, buffer, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
            completion(receiver->rx, 1);
            check_equal(*(uint64_t *)buffer, i);
        }
    }
}

static void send_fails_if_the_peer_has_no_descriptor(void)
{
    open_sides();
    at(receiver) leave_descriptors(0);
    step();
    at(sender)
    {
        POST(fi_send(sender->ep, new_buffer(8), 8, NULL, sender->peer, CONTEXT(1)));
        failure(sender->tx, 1, FI_EHOSTUNREACH);
    }
    step();
    at(receiver) restore_descriptors();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(every_descriptor_may_be_closed_and_reused),
        CASE(messages_outlive_the_senders_last_close),
        CASE(send_fails_if_the_peer_has_no_descriptor),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
