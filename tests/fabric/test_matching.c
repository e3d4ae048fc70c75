/* Which receive a message goes to: tags, masks, sources, peeks and cancellation. */
#include "fabric/side.h"

#define MANY 10000

static void send_and_deliver(uint64_t tag, uint64_t value)
{
    struct iovec iov = {&value, sizeof(value)};

    POST(fi_tsendmsg(sender->ep, &(struct fi_msg_tagged){&iov, NULL, 1, sender->peer, tag},
                     FI_DELIVERY_COMPLETE));
    completion(sender->tx, 0);
}

static void ten_thousand_tags(void)
{
    connect_sides();

    uint64_t *in = (uint64_t *)new_buffer(2 * MANY * sizeof(*in));

    at (receiver) {
        for (uint64_t tag = 0; tag < MANY; tag++)
            POST(fi_trecv(receiver->ep, &in[tag], 8, NULL, FI_ADDR_UNSPEC, tag << 20, 1, NULL));
    }
    step();
    at (sender) {
        for (uint64_t tag = 2 * MANY; tag-- > 0;)
            POST(fi_tinject(sender->ep, &tag, 8, sender->peer, tag << 20 | 1));
    }
    at (receiver) {
        wait_until(fi_cntr_read(receiver->received) == MANY);
        for (uint64_t tag = MANY; tag < 2 * MANY; tag++)
            POST(fi_trecv(receiver->ep, &in[tag], 8, NULL, FI_ADDR_UNSPEC, tag << 20, 3, NULL));
        check_equal(fi_cntr_read(receiver->received), 2 * MANY);
        for (uint64_t tag = 0; tag < 2 * MANY; tag++)
            check_equal(in[tag], tag);
    }
}

struct pending {
    uint64_t tag;
    uint64_t ignore;
    uint64_t number;
};

/* Takes the oldest entry that matches out of a plain list. Gives its number, or 0. */
static uint64_t take_oldest(struct pending *list, size_t *count, struct pending other)
{
    for (size_t i = 0; i < *count; i++) {
        uint64_t number = list[i].number;

        if (!((list[i].tag ^ other.tag) & ~(list[i].ignore | other.ignore))) {
            memmove(&list[i], &list[i + 1], (--*count - i) * sizeof(*list));
            return number;
        }
    }
    return 0;
}

/* With more masks than are hashed. */
static void matching_follows_two_plain_lists(void)
{
    enum {
        STEPS = 3000
    };
    static struct pending lists[2][STEPS];
    static uint64_t in[STEPS + 1];
    size_t counts[2] = {0};
    uint64_t random = 1;

    open_side(sender);
    sender->peer = insert_address(sender, &sender->address);
    for (uint64_t number = 1; number <= STEPS; number++) {
        bool sending = random_below(&random, 10) < (number / 300 % 2 ? 2 : 8);
        struct pending next = {random_below(&random, 256), sending ? 0 : random_below(&random, 10),
                               number};
        uint64_t other = take_oldest(lists[!sending], &counts[!sending], next);

        if (sending)
            send_and_deliver(next.tag, number);
        else
            POST(fi_trecv(sender->ep, &in[number], 8, NULL, FI_ADDR_UNSPEC, next.tag, next.ignore,
                          CONTEXT(number)));
        if (other) {
            completion(sender->rx, sending ? other : number);
            check_equal(in[sending ? other : number], sending ? number : other);
        } else {
            lists[sending][counts[sending]++] = next;
        }
    }
    expect_empty(sender->rx);
}

static void directed_receives_and_sources(void)
{
    struct side stranger = default_side();
    fi_addr_t source;
    char in[2];

    open_side(sender);
    open_side(receiver);
    open_side(&stranger);
    receiver->peer = insert_address(receiver, &sender->address);
    stranger.peer = insert_address(&stranger, &receiver->address);
    POST(fi_recv(receiver->ep, &in[0], 1, NULL, receiver->peer, CONTEXT(1)));
    POST(fi_recv(receiver->ep, &in[1], 1, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
    POST(fi_inject(stranger.ep, "x", 1, stranger.peer));
    await_completion(receiver->rx, CONTEXT(2), &source);
    check_equal(source, FI_ADDR_NOTAVAIL);
    POST(fi_inject(sender->ep, "s", 1, insert_address(sender, &receiver->address)));
    await_completion(receiver->rx, CONTEXT(1), &source);
    check_equal(source, receiver->peer);
    check(!memcmp(in, "sx", 2));

    /* A message that came before its sender's address was known. */
    POST(fi_inject(stranger.ep, "y", 1, stranger.peer));
    expect_empty(receiver->rx);

    fi_addr_t late = insert_address(receiver, &stranger.address);

    POST(fi_recv(receiver->ep, in, 1, NULL, late, CONTEXT(3)));
    await_completion(receiver->rx, CONTEXT(3), &source);
    check_equal(source, late);
}

static void peek(uint64_t tag, struct fi_context *context, uint64_t flags, struct iovec *iov)
{
    POST(fi_trecvmsg(
        receiver->ep,
        &(struct fi_msg_tagged){iov, NULL, iov ? 1 : 0, FI_ADDR_UNSPEC, tag, 0, context}, flags));
}

static const struct length {
    const char *name;
    size_t size;
} lengths[] = {{"short", 1}, {"pieces", 50000}, {"long", MIB}};

static void peek_claim_and_discard(void)
{
    size_t size = ((const struct length *)case_row())->size;
    struct fi_context contexts[2];

    connect_sides();

    char *out = new_pattern(size, 4);
    struct iovec iov = {new_buffer(size), size};

    at (sender) {
        for (uint64_t tag = 1; tag <= 3; tag++)
            POST(fi_tsenddata(sender->ep, out, size, NULL, 10 * tag, sender->peer, tag, NULL));
        POST(fi_tinject(sender->ep, NULL, 0, sender->peer, 4));
    }
    at (receiver) {
        peek(4, NULL, 0, NULL);
        completion(receiver->rx, 0);
        peek(9, contexts, FI_PEEK, NULL);
        failure(receiver->rx, contexts, FI_ENOMSG);
        peek(2, contexts, FI_PEEK, NULL);

        struct fi_cq_tagged_entry entry = completion(receiver->rx, contexts);

        check(entry.len == size && entry.tag == 2 && entry.data == 20);
        check_equal(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
        for (size_t i = 0; i < 2; i++) {
            peek(2 + i, &contexts[i], FI_PEEK | FI_CLAIM, NULL);
            check_equal(completion(receiver->rx, &contexts[i]).len, size);
        }
        peek(1, NULL, FI_PEEK | FI_DISCARD, NULL);
        completion(receiver->rx, 0);
        for (uint64_t tag = 1; tag <= 3; tag++) {
            peek(tag, NULL, FI_PEEK, NULL);
            failure(receiver->rx, 0, FI_ENOMSG);
        }
        peek(0, &contexts[1], FI_CLAIM | FI_DISCARD, NULL);
        check_equal(completion(receiver->rx, &contexts[1]).tag, 3);
        peek(0, &contexts[0], FI_CLAIM, &iov);
        check_equal(completion(receiver->rx, &contexts[0]).tag, 2);
        check_pattern(iov.iov_base, size, 4);
    }
    at (sender)
        wait_until(fi_cntr_read(sender->sent) == 4);
}

static void cancelling_a_receive(void)
{
    uint64_t in[2] = {0};
    struct iovec iov = {in, sizeof(in)};

    connect_sides();
    at (receiver) {
        POST(fi_trecv(receiver->ep, &in[0], 8, NULL, FI_ADDR_UNSPEC, 1, 0, CONTEXT(1)));
        POST(fi_trecv(receiver->ep, &in[1], 8, NULL, FI_ADDR_UNSPEC, 1, 0, CONTEXT(2)));
        POST(fi_recvmsg(receiver->ep, &(struct fi_msg){&iov, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(3)},
                        FI_MULTI_RECV));
        check_equal(fi_cancel(&receiver->ep->fid, CONTEXT(1)), 0);
        check_equal(failure(receiver->rx, 1, FI_ECANCELED).flags, FI_TAGGED | FI_RECV);
        check_equal(fi_cancel(&receiver->ep->fid, CONTEXT(1)), 0);
        check_equal(fi_cancel(&receiver->ep->fid, CONTEXT(3)), 0);
        check_equal(failure(receiver->rx, 3, FI_ECANCELED).flags, FI_MSG | FI_RECV | FI_MULTI_RECV);
    }
    step();
    at (sender)
        send_and_deliver(1, 77);
    at (receiver) {
        completion(receiver->rx, 2);
        check(in[0] == 0 && in[1] == 77);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(ten_thousand_tags),        CASE(matching_follows_two_plain_lists),
        CASE(directed_receives_and_sources), PAIR_CASE_FOR_EACH(peek_claim_and_discard, lengths),
        PAIR_CASE(cancelling_a_receive),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
