/* Peers that are missing, close, exit, stop or are killed. */
#include <unistd.h>

#include "fabric/side.h"

#define REGION_SIZE (256 * KIB)

static char bytes[4 * MIB];
static char *region;

static void greet_parent(struct peer parent)
{
    struct fid_mr *mr;

    receiver->mr_mode = FI_MR_ALLOCATED;
    open_side(receiver);
    region = new_buffer(REGION_SIZE);
    check_equal(
        fi_mr_reg(receiver->domain, region, REGION_SIZE, FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL), 0);
    keep_fid(&mr->fid);
    tell(parent, &receiver->address, sizeof(receiver->address));
    hear(parent, &sender->address, sizeof(sender->address));
    receiver->peer = insert_address(receiver, &sender->address);
    warm_up(receiver, receiver->peer);
    be_warmed_up(receiver);
    meet(parent);
}

static fi_addr_t greet_child(struct peer child)
{
    hear(child, &receiver->address, sizeof(receiver->address));
    tell(child, &sender->address, sizeof(sender->address));

    fi_addr_t address = insert_address(sender, &receiver->address);

    be_warmed_up(sender);
    warm_up(sender, address);
    meet(child);
    return address;
}

static void stand_by(struct peer parent)
{
    greet_parent(parent);
    meet(parent);
}

static void check_failed_send(void *context, int error, const char *cause)
{
    struct fi_cq_err_entry entry = failure(sender->tx, context, error);
    char text[80];

    check_equal(entry.flags, FI_TAGGED | FI_SEND);
    check(!entry.len && !entry.buf && !entry.data && !entry.tag && !entry.olen);
    check(strstr(fi_cq_strerror(sender->tx, entry.prov_errno, entry.err_data, text, sizeof(text)),
                 cause));
}

static void sends_to_a_missing_endpoint_fail(void)
{
    open_side(sender);
    open_side(receiver);

    union address stale = receiver->address;

    /* The port is held, but by another endpoint than the address was for. */
    dispose(&receiver->ep->fid);
    receiver->service = decimal(ntohs(stale.four.sin_port));
    open_side(receiver);
    POST(
        fi_tsenddata(sender->ep, bytes, 8, NULL, 3, insert_address(sender, &stale), 4, CONTEXT(1)));
    check_failed_send(CONTEXT(1), FI_EHOSTUNREACH, "no endpoint");
    dispose(&receiver->ep->fid);
    sender->peer = insert_address(sender, &receiver->address);
    POST(fi_tsend(sender->ep, bytes, 8, NULL, sender->peer, 4, CONTEXT(2)));
    check_failed_send(CONTEXT(2), FI_EHOSTUNREACH, "no endpoint");
    POST(fi_inject(sender->ep, bytes, 8, sender->peer));
    check_equal(failure(sender->tx, 0, FI_EHOSTUNREACH).flags, FI_MSG | FI_SEND);
    check_equal(fi_cntr_readerr(sender->sent), 3);
    check_equal(fi_cntr_read(sender->sent), 0);
    expect_empty(sender->tx);
    expect_line("cannot be reached", decimal(ntohs(stale.four.sin_port)));
}

static void a_failed_inject_with_no_counter_gives_an_error_entry(void)
{
    sender->has_no_sent_counter = true;
    connect_sides();
    at (sender) {
        POST(fi_tinject(sender->ep, bytes, 8, sender->peer, 4));
        POST(fi_inject_write(sender->ep, bytes, 8, sender->peer, 0, 1));
        check_equal(failure(sender->tx, 0, FI_EACCES).flags, FI_RMA | FI_WRITE);
        expect_empty(sender->tx);
    }
}

static void a_closing_peer_fails_what_is_outstanding(void)
{
    connect_sides();
    at (sender)
        POST(fi_tsend(sender->ep, bytes, MIB, NULL, sender->peer, 4, CONTEXT(1)));
    step();
    at (receiver) {
        POST(fi_inject(receiver->ep, "bye", 3, receiver->peer));
        dispose(&receiver->ep->fid);
    }
    step();
    at (sender) {
        check_failed_send(CONTEXT(1), FI_ECONNRESET, "closed");
        POST(fi_recv(sender->ep, bytes, 8, NULL, sender->peer, NULL));
        check_equal(completion(sender->rx, 0).len, 3);
    }
}

static void a_dead_peer_fails_only_its_own_operations(void)
{
    struct peer victim = spawn(stand_by);
    struct peer survivor = spawn(stand_by);

    open_side(sender);

    fi_addr_t dead = greet_child(victim);
    fi_addr_t living = greet_child(survivor);

    POST(fi_tsend(sender->ep, bytes, MIB, NULL, dead, 4, CONTEXT(1)));
    POST(fi_recv(sender->ep, bytes, 8, NULL, dead, CONTEXT(2)));
    POST(fi_recv(sender->ep, bytes, 8, NULL, living, CONTEXT(3)));
    POST(fi_recv(sender->ep, bytes, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(4)));
    kill_child(victim);
    check_failed_send(CONTEXT(1), FI_ECONNRESET, "exited");
    failure(sender->rx, 2, FI_ECONNRESET);
    POST(fi_tsend(sender->ep, bytes, 8, NULL, dead, 4, CONTEXT(5)));
    check_failed_send(CONTEXT(5), FI_EHOSTUNREACH, "no endpoint");
    check_equal(fi_cntr_readerr(sender->sent), 2);
    expect_line("1 operation", decimal((uint64_t)victim.pid), "exited");
    warm_up(sender, living);
    expect_empty(sender->rx);
    meet(survivor);
}

static void tell_address(struct peer parent)
{
    open_side(receiver);
    tell(parent, &receiver->address, sizeof(receiver->address));
}

static void an_inject_to_a_peer_that_has_exited_fails(void)
{
    struct peer child = spawn(tell_address);

    hear(child, &receiver->address, sizeof(receiver->address));
    join_child(child);
    open_side(sender);
    sender->peer = insert_address(sender, &receiver->address);
    POST(fi_inject(sender->ep, bytes, 8, sender->peer));
    POST(fi_tsend(sender->ep, bytes, 8, NULL, sender->peer, 4, CONTEXT(1)));
    check_equal(failure(sender->tx, 0, FI_EHOSTUNREACH).flags, FI_MSG | FI_SEND);
    check_failed_send(CONTEXT(1), FI_EHOSTUNREACH, "no endpoint");
    wait_until(fi_cntr_readerr(sender->sent) == 2);
}

static void a_stopped_peer_delays_only_its_own_operations(void)
{
    struct peer sleeper = spawn(stand_by);
    struct peer other = spawn(stand_by);

    open_side(sender);

    fi_addr_t stopped = greet_child(sleeper);
    fi_addr_t running = greet_child(other);

    stop_child(sleeper);
    for (int i = 0; i < 8; i++)
        POST(fi_write(sender->ep, bytes, REGION_SIZE, NULL, stopped, 0, 1, CONTEXT(1)));
    warm_up(sender, running);
    expect_empty(sender->tx);
    resume_child(sleeper);
    for (int i = 0; i < 8; i++)
        completion(sender->tx, 1);
    meet(sleeper);
    meet(other);
}

/*
 * Where the region is mapped, or the kernel copies, the target has no part after the first access.
 */
static void writes_reach_a_stopped_peer(void)
{
    const char *route = getenv("VERBATIM_ROUTE");

    require_one_host("the target takes part in every write");

    struct peer child = spawn(stand_by);

    open_side(sender);
    sender->peer = greet_child(child);
    POST(fi_write(sender->ep, bytes, 8, NULL, sender->peer, 0, 1, CONTEXT(1)));
    completion(sender->tx, 1);
    stop_child(child);
    POST(fi_write(sender->ep, bytes, REGION_SIZE, NULL, sender->peer, 0, 1, CONTEXT(2)));
    if (route && !strcmp(route, "message"))
        expect_empty(sender->tx);
    if (route && strcmp(route, "auto") != 0)
        resume_child(child);
    completion(sender->tx, 2);
    resume_child(child);
    meet(child);
}

static void expect_only_zeros(struct peer parent)
{
    greet_parent(parent);
    be_warmed_up(receiver);
    check_zeros(region, REGION_SIZE);
    meet(parent);
}

/* Between hosts the link sends from the program's buffer, and must let go of it. */
static void a_closed_endpoint_reads_its_buffers_no_more(void)
{
    struct peer child = spawn(expect_only_zeros);

    open_side(sender);
    sender->peer = greet_child(child);
    stop_child(child);
    for (int i = 0; i < 32; i++)
        POST(fi_write(sender->ep, bytes, REGION_SIZE, NULL, sender->peer, 0, 1, NULL));
    dispose(&sender->ep->fid);
    memset(bytes, 1, REGION_SIZE);
    resume_child(child);
    open_side(sender);
    warm_up(sender, insert_address(sender, &receiver->address));
    meet(child);
}

static void listen_for_a_datagram(struct peer parent)
{
    receiver->type = FI_EP_DGRAM;
    receiver->caps = FI_MSG;
    open_side(receiver);
    tell(parent, &receiver->address, sizeof(receiver->address));
    POST(fi_recv(receiver->ep, bytes, 8, NULL, FI_ADDR_UNSPEC, NULL));
    check_equal(completion(receiver->rx, 0).len, 3);
}

static void a_datagram_does_not_wait_for_its_peer(void)
{
    struct peer child = spawn(listen_for_a_datagram);

    sender->type = FI_EP_DGRAM;
    sender->caps = FI_MSG;
    open_side(sender);
    hear(child, &receiver->address, sizeof(receiver->address));
    stop_child(child);
    POST(fi_send(sender->ep, bytes, 3, NULL, insert_address(sender, &receiver->address), NULL));
    completion(sender->tx, 0);
    resume_child(child);
    join_child(child);
}

static void send_and_exit(struct peer parent)
{
    open_side(receiver);
    hear(parent, &sender->address, sizeof(sender->address));
    receiver->peer = insert_address(receiver, &sender->address);
    for (uint64_t i = 0; i < 100; i++) {
        POST(fi_send(receiver->ep, &i, sizeof(i), NULL, receiver->peer, NULL));
        completion(receiver->tx, 0);
    }
    _exit(0);
}

static void completed_sends_outlive_their_sender(void)
{
    struct peer child = spawn(send_and_exit);

    open_side(sender);
    tell(child, &sender->address, sizeof(sender->address));
    join_child(child);
    for (uint64_t i = 0, got; i < 100; i++) {
        POST(fi_recv(sender->ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, NULL));
        completion(sender->rx, 0);
        check_equal(got, i);
    }
}

static void exchange_for_ever(struct peer parent)
{
    fill_pattern(bytes, MIB, 5);
    greet_parent(parent);
    for (;;) {
        POST(fi_recv(receiver->ep, bytes + MIB, MIB, NULL, FI_ADDR_UNSPEC, NULL));
        POST(fi_send(receiver->ep, bytes, MIB, NULL, receiver->peer, NULL));
        completion(receiver->tx, 0);
        completion(receiver->rx, 0);
    }
}

/* Takes the next entry of either kind. Returns whether it was a success. */
static bool outcome(struct fid_cq *cq)
{
    struct fi_cq_err_entry entry = {0};
    ssize_t result;

    wait_until((result = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN);
    if (result == 1)
        return true;
    check_equal(fi_cq_readerr(cq, &entry, 0), 1);
    check(entry.err == FI_ECONNRESET || entry.err == FI_EHOSTUNREACH);
    return false;
}

static void a_peer_is_killed_in_the_middle_of_transfers(void)
{
    uint64_t random = number_from_environment("TEST_SEED", 1);
    struct peer children[6];

    for (size_t i = 0; i < COUNT_OF(children); i++)
        children[i] = spawn(exchange_for_ever);
    open_side(sender);
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        fi_addr_t peer = greet_child(children[i]);

        for (int round = 0; round < 2; round++) {
            memset(bytes, 0, MIB);
            POST(fi_recv(sender->ep, bytes, MIB, NULL, peer, NULL));
            POST(fi_send(sender->ep, bytes + MIB, MIB, NULL, peer, NULL));
            POST(fi_write(sender->ep, bytes + MIB, REGION_SIZE, NULL, peer, 0, 1, NULL));
            if (round == 1) {
                pause_at_random(&random, 100 * (unsigned)i + 1);
                kill_child(children[i]);
            }
            if (outcome(sender->rx))
                check_pattern(bytes, MIB, 5);
            else
                check_equal(round, 1);
            for (int operation = 0; operation < 2; operation++)
                check(outcome(sender->tx) || round == 1);
        }
    }
    expect_empty(sender->tx);
    expect_empty(sender->rx);
}

static void use_the_provider_afresh(struct peer parent)
{
    check_equal(fi_inject(sender->ep, NULL, 0, sender->peer), -FI_EIO);
    check_equal(fi_cq_read(sender->rx, NULL, 0), -FI_EIO);
    stand_by(parent);
}

static void a_child_of_fork_starts_afresh(void)
{
    open_side(sender);
    sender->peer = insert_address(sender, &sender->address);
    warm_up(sender, sender->peer);
    be_warmed_up(sender);

    struct peer child = spawn(use_the_provider_afresh);

    greet_child(child);
    meet(child);
    warm_up(sender, sender->peer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(sends_to_a_missing_endpoint_fail),
        PAIR_CASE(a_failed_inject_with_no_counter_gives_an_error_entry),
        PAIR_CASE(a_closing_peer_fails_what_is_outstanding),
        CASE(a_dead_peer_fails_only_its_own_operations),
        CASE(an_inject_to_a_peer_that_has_exited_fails),
        CASE(a_stopped_peer_delays_only_its_own_operations),
        CASE(writes_reach_a_stopped_peer),
        CASE(a_closed_endpoint_reads_its_buffers_no_more),
        CASE(a_datagram_does_not_wait_for_its_peer),
        CASE(completed_sends_outlive_their_sender),
        CASE(a_peer_is_killed_in_the_middle_of_transfers),
        CASE(a_child_of_fork_starts_afresh),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
