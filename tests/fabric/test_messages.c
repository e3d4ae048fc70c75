/* Sends and receives: every call, every size, and what their completions say. */
#include "fabric/side.h"

#define TAG UINT64_C(0xfedcba9876543210)
#define DATA UINT64_C(0x8877665544332211)
#define INJECT_MAX 4096

/* On both sides of each change of method. */
static const size_t sizes[] = {0,    1,    16,    17,    33,      80,      81,
                               4096, 4097, 65536, 65537, MIB + 3, 16 * MIB};

enum form {
    SIMPLE,
    VECTOR,
    MESSAGE,
    WITH_DATA,
    INJECT,
    INJECT_WITH_DATA,
    FORM_COUNT
};

static ssize_t send_plain(enum form form, char *bytes, size_t size, const struct iovec *iov)
{
    struct fid_ep *ep = sender->ep;
    fi_addr_t to = sender->peer;

    switch (form) {
    case SIMPLE:
        return fi_send(ep, bytes, size, NULL, to, CONTEXT(1));
    case VECTOR:
        return fi_sendv(ep, iov, NULL, 8, to, CONTEXT(1));
    case MESSAGE:
        return fi_sendmsg(ep, &(struct fi_msg){iov, NULL, 8, to, CONTEXT(1), DATA}, 0);
    case WITH_DATA:
        return fi_senddata(ep, bytes, size, NULL, DATA, to, CONTEXT(1));
    case INJECT:
        return fi_inject(ep, bytes, size, to);
    default:
        return fi_injectdata(ep, bytes, size, DATA, to);
    }
}

static ssize_t send_tagged(enum form form, char *bytes, size_t size, const struct iovec *iov)
{
    struct fid_ep *ep = sender->ep;
    fi_addr_t to = sender->peer;

    switch (form) {
    case SIMPLE:
        return fi_tsend(ep, bytes, size, NULL, to, TAG, CONTEXT(1));
    case VECTOR:
        return fi_tsendv(ep, iov, NULL, 8, to, TAG, CONTEXT(1));
    case MESSAGE:
        return fi_tsendmsg(ep, &(struct fi_msg_tagged){iov, NULL, 8, to, TAG, 0, CONTEXT(1), DATA},
                           0);
    case WITH_DATA:
        return fi_tsenddata(ep, bytes, size, NULL, DATA, to, TAG, CONTEXT(1));
    case INJECT:
        return fi_tinject(ep, bytes, size, to, TAG);
    default:
        return fi_tinjectdata(ep, bytes, size, DATA, to, TAG);
    }
}

static void post_receive(bool tagged, enum form form, char *bytes, size_t size)
{
    struct fid_ep *ep = receiver->ep;
    fi_addr_t from = receiver->peer;
    struct iovec iov[7];
    struct fi_msg plain = {iov, NULL, 7, from, CONTEXT(2)};
    struct fi_msg_tagged with_tag = {iov, NULL, 7, from, TAG ^ 0xff, 0xff, CONTEXT(2)};

    split(bytes, size, iov, 7, size + 1);
    if (form % 3 == 0)
        POST(tagged ? fi_trecvv(ep, iov, NULL, 7, from, TAG, 0, CONTEXT(2))
                    : fi_recvv(ep, iov, NULL, 7, from, CONTEXT(2)));
    else if (form % 3 == 1)
        POST(tagged ? fi_trecvmsg(ep, &with_tag, 0) : fi_recvmsg(ep, &plain, 0));
    else
        POST(tagged ? fi_trecv(ep, bytes, size, NULL, from, TAG, 0, CONTEXT(2))
                    : fi_recv(ep, bytes, size, NULL, from, CONTEXT(2)));
}

static void check_received(bool tagged, enum form form, const char *bytes, size_t size)
{
    bool has_data = form == WITH_DATA || form == INJECT_WITH_DATA;
    fi_addr_t source;
    struct fi_cq_tagged_entry entry = await_completion(receiver->rx, CONTEXT(2), &source);

    check_equal(entry.flags,
                FI_RECV | (tagged ? FI_TAGGED : FI_MSG) | (has_data ? FI_REMOTE_CQ_DATA : 0));
    check_equal(entry.len, size);
    check_equal(entry.buf, bytes);
    check_equal(entry.data, has_data ? DATA : 0);
    check_equal(entry.tag, tagged ? TAG : 0);
    check_equal(source, receiver->peer);
    check_pattern(bytes, size, size + form);
    check_equal(bytes[size], 0);
}

static void exchange(bool tagged, enum form form, size_t size, bool receive_first, char *out,
                     char *in)
{
    struct iovec iov[8];

    note("form %d, %zu bytes", form, size);
    at (receiver) {
        memset(in, 0, size + 1);
        if (receive_first)
            post_receive(tagged, form, in, size);
    }
    step();
    at (sender) {
        fill_pattern(out, size, size + form);
        split(out, size, iov, 8, size);
        POST(tagged ? send_tagged(form, out, size, iov) : send_plain(form, out, size, iov));
        if (form >= INJECT)
            memset(out, 0, size);
    }
    step();
    at (receiver) {
        if (!receive_first) {
            check_equal(fi_cq_read(receiver->rx, NULL, 0), -FI_EAGAIN);
            post_receive(tagged, form, in, size);
        }
        check_received(tagged, form, in, size);
    }
    at (sender) {
        if (form < INJECT)
            check_equal(completion(sender->tx, 1).flags, FI_SEND | (tagged ? FI_TAGGED : FI_MSG));
    }
}

static const struct order {
    const char *name;
    bool tagged;
    bool receive_first;
} orders[] = {
    {"plain_expected", false, true},
    {"plain_unexpected", false, false},
    {"tagged_expected", true, true},
    {"tagged_unexpected", true, false},
};

static void every_call_and_size(void)
{
    const struct order *order = case_row();
    uint64_t count = 0;

    sender->threading = receiver->threading = order->tagged ? FI_THREAD_DOMAIN : FI_THREAD_SAFE;
    connect_sides();

    char *out = new_buffer(is_here(sender) ? 16 * MIB + 8 : 8) + 3;
    char *in = new_buffer(is_here(receiver) ? 16 * MIB + 8 : 8) + 5;

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (enum form form = 0; form < (sizes[i] <= INJECT_MAX ? FORM_COUNT : INJECT); form++) {
            /* The longest takes a while, so each row tries it with one call. */
            if (sizes[i] == 16 * MIB && form != (enum form)(order - orders))
                continue;
            exchange(order->tagged, form, sizes[i], order->receive_first, out, in);
            count++;
        }
    }
    at (sender) {
        wait_until(fi_cntr_read(sender->sent) == count);
        expect_empty(sender->tx);
    }
    at (receiver)
        check_equal(fi_cntr_read(receiver->received), count);
    expect_silence();
}

/* In each the other side makes no call until the transfer is over. */
static void only_one_side_polls(void)
{
    open_sides();

    char *out = new_pattern(16 * MIB, 7);
    char *in = new_buffer(16 * MIB);

    for (size_t size = 1; size <= 16 * MIB; size *= 256) {
        struct iovec iov = {out, size};

        at (receiver)
            POST(fi_recv(receiver->ep, in, size, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
        step();
        at (sender) {
            POST(fi_sendmsg(sender->ep, &(struct fi_msg){&iov, NULL, 1, sender->peer, CONTEXT(1)},
                            FI_DELIVERY_COMPLETE));
            completion(sender->tx, 1);
        }
        step();
        at (receiver) {
            check_pattern(in, size, 7);
            completion(receiver->rx, 2);
            memset(in, 0, size);
        }
        at (sender)
            POST(fi_send(sender->ep, out, size, NULL, sender->peer, CONTEXT(3)));
        at (receiver) {
            POST(fi_recv(receiver->ep, in, size, NULL, FI_ADDR_UNSPEC, CONTEXT(4)));
            completion(receiver->rx, 4);
            check_pattern(in, size, 7);
        }
        step();
        at (sender)
            completion(sender->tx, 3);
    }
}

static void a_short_receive_gets_what_fits(void)
{
    static const size_t lengths[][2] = {{8, 4}, {8, 0}, {50000, 4097}, {MIB, 100}, {MIB, 70000}};

    connect_sides();

    char *out = new_pattern(MIB, 1);

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        size_t sent = lengths[i][0];
        size_t room = lengths[i][1];
        char *in = new_buffer(room + 8);

        at (sender) {
            POST(fi_tsend(sender->ep, out, sent, NULL, sender->peer, 5, CONTEXT(1)));
            POST(fi_tinject(sender->ep, out, 8, sender->peer, 5));
        }
        at (receiver) {
            POST(fi_trecv(receiver->ep, in, room, NULL, FI_ADDR_UNSPEC, 5, 0, CONTEXT(2)));

            struct fi_cq_err_entry error = failure(receiver->rx, 2, FI_ETRUNC);

            check_equal(error.len, room);
            check_equal(error.olen, sent - room);
            check_equal(error.tag, 5);
            check_pattern(in, room, 1);
            check_zeros(in + room, 8);
            check_equal(fi_cntr_readerr(receiver->received), i + 1);
            POST(fi_trecv(receiver->ep, in, 8, NULL, FI_ADDR_UNSPEC, 5, 0, CONTEXT(3)));
            check_equal(completion(receiver->rx, 3).len, 8);
        }
        at (sender)
            completion(sender->tx, 1);
    }
    expect_line("8 bytes", "cut", "4");
}

static const struct packing {
    const char *name;
    size_t size;
    size_t minimum; /* 0 for the default */
    size_t spare;
    bool receive_first;
} packings[] = {
    {"small", 100, 0, 63, true},
    {"small_unexpected", 64, 0, 0, false},
    {"large", 200000, 1000, 999, true},
    {"large_unexpected", 200000, 1000, 999, false},
};

static void multi_receive_packs_messages(void)
{
    const struct packing *row = case_row();
    size_t minimum = 0;
    size_t size = sizeof(minimum);

    connect_sides();

    char *out = new_pattern(4 * row->size, 3);
    struct iovec iov = {new_buffer(3 * row->size + row->spare), 3 * row->size + row->spare};
    struct fi_msg message = {&iov, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(2)};

    at (receiver) {
        check_equal(
            fi_getopt(&receiver->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &size),
            0);
        check_equal(minimum, 64);
        if (row->minimum)
            check_equal(fi_setopt(&receiver->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
                                  &row->minimum, size),
                        0);
        if (row->receive_first)
            POST(fi_recvmsg(receiver->ep, &message, FI_MULTI_RECV));
    }
    step();
    at (sender) {
        for (size_t i = 0; i < 4; i++)
            POST(fi_send(sender->ep, out + i * row->size, row->size, NULL, sender->peer, NULL));
    }
    step();
    at (receiver) {
        if (!row->receive_first) {
            expect_empty(receiver->rx);
            POST(fi_recvmsg(receiver->ep, &message, FI_MULTI_RECV));
        }
        for (size_t i = 0; i < 3; i++) {
            struct fi_cq_tagged_entry entry = completion(receiver->rx, 2);

            check_equal(entry.flags, FI_MSG | FI_RECV | (i == 2 ? FI_MULTI_RECV : 0));
            check_equal(entry.buf, (char *)iov.iov_base + i * row->size);
            check_equal(entry.len, row->size);
        }
        check_pattern(iov.iov_base, 3 * row->size, 3);
        expect_empty(receiver->rx);
        POST(fi_recv(receiver->ep, iov.iov_base, row->size, NULL, FI_ADDR_UNSPEC, CONTEXT(4)));
        completion(receiver->rx, 4);
        check_pattern_from(iov.iov_base, row->size, 3, 3 * row->size);
    }
}

/* The short message takes the last of the buffer, but the long one is still being written. */
static void the_last_completion_releases_a_multi_receive(void)
{
    connect_sides();

    char *out = new_pattern(4 * MIB, 3);
    struct iovec iov = {new_buffer(4 * MIB + 64), 4 * MIB + 64};

    at (sender) {
        POST(fi_send(sender->ep, out, 4 * MIB, NULL, sender->peer, NULL));
        POST(fi_sendmsg(sender->ep,
                        &(struct fi_msg){&(struct iovec){out, 8}, NULL, 1, sender->peer},
                        FI_DELIVERY_COMPLETE));
        completion(sender->tx, 0);
    }
    step();
    at (receiver) {
        POST(fi_recvmsg(receiver->ep, &(struct fi_msg){&iov, NULL, 1, FI_ADDR_UNSPEC},
                        FI_MULTI_RECV));
        check_equal(completion(receiver->rx, 0).flags, FI_MSG | FI_RECV);
        check_equal(completion(receiver->rx, 0).flags, FI_MSG | FI_RECV | FI_MULTI_RECV);
        check_pattern(iov.iov_base, 4 * MIB, 3);
    }
}

static void completion_can_be_selective(void)
{
    char bytes[8] = "abcdefg";
    struct iovec iov = {bytes, sizeof(bytes)};

    sender->cq_flags = receiver->cq_flags = FI_SELECTIVE_COMPLETION;
    connect_sides();
    at (sender) {
        POST(fi_send(sender->ep, bytes, 8, NULL, sender->peer, CONTEXT(1)));
        POST(fi_sendmsg(sender->ep, &(struct fi_msg){&iov, NULL, 1, sender->peer, CONTEXT(2)},
                        FI_COMPLETION));
        check_equal(
            fi_control(&sender->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT | FI_COMPLETION}),
            0);
        POST(fi_send(sender->ep, bytes, 8, NULL, sender->peer, CONTEXT(3)));
        completion(sender->tx, 2);
        completion(sender->tx, 3);
        check_equal(fi_cntr_read(sender->sent), 3);
    }
    at (receiver) {
        POST(fi_recv(receiver->ep, bytes, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(4)));
        POST(fi_recvmsg(receiver->ep, &(struct fi_msg){&iov, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(5)},
                        FI_COMPLETION));
        POST(fi_recv(receiver->ep, bytes, 4, NULL, FI_ADDR_UNSPEC, CONTEXT(6)));
        completion(receiver->rx, 5);
        failure(receiver->rx, 6, FI_ETRUNC);
        check_equal(fi_cntr_read(receiver->received), 2);
    }
}

static void injects_count_for_a_program_that_only_reads_the_counter(void)
{
    open_sides();
    at (sender) {
        for (uint64_t i = 0; i < 1000; i++)
            POST(fi_inject(sender->ep, &i, sizeof(i), sender->peer));
        wait_until(fi_cntr_read(sender->sent) == 1000);
        expect_empty(sender->tx);
    }
    step();
    at (receiver) {
        for (uint64_t i = 0, got; i < 1000; i++) {
            POST(fi_recv(receiver->ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, NULL));
            wait_until(fi_cntr_read(receiver->received) == i + 1);
            check_equal(got, i);
        }
    }
}

static void match_complete_and_fences_wait_for_the_receive(void)
{
    connect_sides();
    at (sender) {
        POST(fi_sendmsg(sender->ep, &(struct fi_msg){.addr = sender->peer, .context = CONTEXT(1)},
                        FI_MATCH_COMPLETE));
        POST(fi_sendmsg(sender->ep, &(struct fi_msg){.addr = sender->peer, .context = CONTEXT(2)},
                        FI_FENCE));
        expect_empty(sender->tx);
    }
    step();
    at (receiver)
        POST(fi_recv(receiver->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    at (sender) {
        completion(sender->tx, 1);
        completion(sender->tx, 2);
    }
}

static void a_full_peer_refuses_and_loses_nothing(void)
{
    uint64_t count = 0;

    connect_sides();

    uint64_t *bytes = (uint64_t *)new_buffer(INJECT_MAX);

    at (sender) {
        /* A full ring refuses too, but only until the peer's service thread has emptied it. */
        for (uint64_t refused_since = now_ms(); count < 14000 || now_ms() - refused_since < 100;) {
            *bytes = count;

            ssize_t result = fi_inject(sender->ep, bytes, INJECT_MAX, sender->peer);

            check(result == 0 || result == -FI_EAGAIN);
            check(count * INJECT_MAX <= 64 * MIB &&
                  now_ms() - refused_since < (uint64_t)PATIENCE_MS);
            count += result == 0;
            refused_since = result == 0 ? now_ms() : refused_since;
        }
    }
    share(sender, &count, sizeof(count));
    at (receiver) {
        for (uint64_t i = 0; i < count; i++) {
            POST(fi_recv(receiver->ep, bytes, INJECT_MAX, NULL, FI_ADDR_UNSPEC, NULL));
            completion(receiver->rx, 0);
            check_equal(*bytes, i);
        }
    }
    at (sender)
        POST(fi_inject(sender->ep, bytes, INJECT_MAX, sender->peer));
}

/* The sender always finds a completion, so it has no cause to poll, and credit lies unread. */
static void a_sender_that_never_waits_keeps_its_credit(void)
{
    const size_t size = 32 * KIB;

    connect_sides();

    char *bytes = new_buffer(size);

    for (size_t total = 0; total < 20 * MIB; total += size) {
        at (sender) {
            POST(fi_send(sender->ep, bytes, size, NULL, sender->peer, NULL));
            completion(sender->tx, 0);
        }
        step();
        at (receiver) {
            POST(fi_recv(receiver->ep, bytes, size, NULL, FI_ADDR_UNSPEC, NULL));
            completion(receiver->rx, 0);
        }
    }
}

/* Together they are more than the receiver keeps, so most have to wait at the sender. */
static void many_long_unexpected_messages(void)
{
    const size_t count = 1200;
    const size_t size = 70000;

    connect_sides();

    char *out = new_pattern(size + count, 9);
    char *in = new_buffer(size);

    at (sender) {
        for (size_t i = 0; i < count; i++)
            POST(fi_tsend(sender->ep, out + i, size, NULL, sender->peer, i, NULL));
    }
    step();
    at (receiver) {
        for (size_t i = count; i-- > 0;) {
            POST(fi_trecv(receiver->ep, in, size, NULL, FI_ADDR_UNSPEC, i, 0, NULL));
            check_equal(completion(receiver->rx, 0).len, size);
            check(!memcmp(in, out + i, size));
        }
    }
    at (sender)
        wait_until(fi_cntr_read(sender->sent) == count);
}

static void reused_memory_is_never_stale(void)
{
    connect_sides();
    for (uint64_t round = 0; round < 4; round++) {
        size_t mark = kept_so_far();
        char *out = new_pattern(MIB, round);
        char *in = new_buffer(MIB);

        at (receiver)
            POST(fi_recv(receiver->ep, in, MIB, NULL, FI_ADDR_UNSPEC, NULL));
        at (sender) {
            POST(fi_send(sender->ep, out, MIB, NULL, sender->peer, NULL));
            completion(sender->tx, 0);
        }
        at (receiver) {
            completion(receiver->rx, 0);
            check_pattern(in, MIB, round);
        }
        dispose_since(mark);
    }
}

static void datagrams(void)
{
    sender->type = receiver->type = FI_EP_DGRAM;
    sender->caps = receiver->caps = FI_MSG | FI_TAGGED | FI_SOURCE;
    connect_sides();

    char *out = new_buffer(64 * KIB + 1);
    char *in = new_buffer(64 * KIB + 1);

    for (size_t size = 1; size <= 64 * KIB; size *= 16)
        exchange(false, SIMPLE, size, true, out, in);
    at (sender) {
        check_equal(fi_send(sender->ep, out, 64 * KIB + 1, NULL, sender->peer, NULL), -FI_EMSGSIZE);
        check_equal(fi_write(sender->ep, out, 1, NULL, sender->peer, 0, 0, NULL), -FI_EOPNOTSUPP);
    }
}

static void bad_posts_are_refused(void)
{
    static char bytes[INJECT_MAX + 1];
    struct iovec iov[9] = {{bytes, 1}};

    open_side(sender);

    struct fid_ep *ep = sender->ep;
    fi_addr_t self = insert_address(sender, &sender->address);

    check_equal(fi_sendv(ep, iov, NULL, 0, self, NULL), -FI_EINVAL);
    check_equal(fi_sendv(ep, iov, NULL, 9, self, NULL), -FI_EINVAL);
    check_equal(fi_recvv(ep, NULL, NULL, 1, self, NULL), -FI_EINVAL);
    check_equal(fi_trecvv(ep, NULL, NULL, 1, self, 0, 0, NULL), -FI_EINVAL);
    check_equal(fi_recvv(ep, iov, NULL, 9, self, NULL), -FI_EINVAL);
    expect_line("receive", "9 buffers", "limit is 8");
    check_equal(fi_send(ep, NULL, 1, NULL, self, NULL), -FI_EINVAL);
    check_equal(fi_send(ep, bytes, 1, NULL, self + 1, NULL), -FI_EINVAL);
    expect_line("0x1", "not in the address vector");
    check_equal(fi_inject(ep, bytes, sizeof(bytes), self), -FI_EMSGSIZE);
    expect_line("4097", "4096");
    check_equal(fi_trecvmsg(ep, &(struct fi_msg_tagged){0}, FI_DISCARD), -FI_EBADFLAGS);
    check_equal(fi_trecvmsg(ep, &(struct fi_msg_tagged){0}, FI_CLAIM), -FI_EINVAL);
    expect_empty(sender->tx);
    expect_empty(sender->rx);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(every_call_and_size, orders),
        PAIR_CASE(only_one_side_polls),
        PAIR_CASE(a_short_receive_gets_what_fits),
        PAIR_CASE_FOR_EACH(multi_receive_packs_messages, packings),
        PAIR_CASE(the_last_completion_releases_a_multi_receive),
        PAIR_CASE(completion_can_be_selective),
        PAIR_CASE(injects_count_for_a_program_that_only_reads_the_counter),
        PAIR_CASE(match_complete_and_fences_wait_for_the_receive),
        PAIR_CASE(a_full_peer_refuses_and_loses_nothing),
        PAIR_CASE(a_sender_that_never_waits_keeps_its_credit),
        PAIR_CASE(many_long_unexpected_messages),
        PAIR_CASE(reused_memory_is_never_stale),
        PAIR_CASE(datagrams),
        CASE(bad_posts_are_refused),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
