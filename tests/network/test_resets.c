/* Connections that are reset at random, under traffic whose every byte and count is checked. */
#include <stdatomic.h>
#include <string.h>

#include "network/fixture.h"

#define SLOTS 4
#define LONGEST (160 * KIB)
#define REQUESTS_PER_ROUND 4

/* The target's counter is at the start of its first. */
struct slot {
    uint64_t word;
    uint8_t sent[LONGEST];
    uint8_t fetched[LONGEST];
};

static atomic_uint resets_left;
static _Atomic uint64_t rounds_done;

static size_t length_of(uint64_t round)
{
    uint64_t random = round + 1;

    return 1 + random_below(&random, round % 3 ? 200 : LONGEST);
}

static struct slot *slot_of(const struct end *end, uint64_t round)
{
    return (struct slot *)end->buffer + round % SLOTS;
}

static void post_between(struct end *end, enum ibv_wr_opcode opcode, const void *own, size_t length,
                         size_t remote_offset)
{
    prepare(end, opcode, length)->sg_list->addr = (uintptr_t)own;
    if (opcode != IBV_WR_SEND)
        redirect(end, end->remote.address + remote_offset, end->remote.rkey);
    if (is_atomic(opcode))
        end->wr.wr.atomic.compare_add = 1;
    post(end);
}

static void post_round(struct end *end, uint64_t round)
{
    struct slot *slot = slot_of(end, round);
    size_t length = length_of(round);
    size_t there = (size_t)(slot->sent - end->buffer);

    fill_pattern(slot->sent, length, round);
    post_between(end, IBV_WR_RDMA_WRITE, slot->sent, length, there);
    post_between(end, IBV_WR_RDMA_READ, slot->fetched, length, there);
    post_between(end, IBV_WR_ATOMIC_FETCH_AND_ADD, &slot->word, sizeof(slot->word), 0);
    post_between(end, IBV_WR_SEND, slot->sent, length, 0);
}

static void finish_round(struct end *end, uint64_t round)
{
    const struct slot *slot = slot_of(end, round);

    for (uint64_t i = 1; i <= REQUESTS_PER_ROUND; i++)
        expect_id(end->cq, IBV_WC_SUCCESS, round * REQUESTS_PER_ROUND + i);
    check_pattern(slot->fetched, length_of(round), round);
    check_equal(slot->word, round);
    rounds_done++;
}

static void post_receive_for(struct end *end, uint64_t round)
{
    post_receive(end, (size_t)(slot_of(end, round)->fetched - end->buffer), LONGEST);
}

/* Most resets follow some progress, and the others may hit the handshake that mends the last. */
static void *reset_at_random(void *seed)
{
    uint64_t random = number_from_environment("TEST_SEED", 1) + (uintptr_t)seed;

    while (resets_left) {
        uint64_t before = rounds_done;

        if (random_below(&random, 4))
            wait_until(rounds_done != before);
        pause_at_random(&random, 1500);
        resets_left -= reset_connection();
    }
    return NULL;
}

static void drive(struct end *end, struct peer peer)
{
    uint64_t round = 0;

    for (; round < SLOTS || resets_left || !has_spoken(peer); round++) {
        if (round >= SLOTS)
            finish_round(end, round - SLOTS);
        post_round(end, round);
    }
    for (uint64_t last = round - SLOTS; last < round; last++)
        finish_round(end, last);
    perform(end, IBV_WR_SEND_WITH_IMM, 0);
    hear_number(peer);
    tell_number(peer, round);
}

static void follow(struct end *end, struct peer peer)
{
    bool has_told = false;

    for (uint64_t round = 0; round < SLOTS; round++)
        post_receive_for(end, round);
    for (;; rounds_done++) {
        struct ibv_wc wc = expect_completion(end->cq, IBV_WC_SUCCESS);

        if (wc.wc_flags & IBV_WC_WITH_IMM)
            break;
        check_equal(wc.byte_len, length_of(rounds_done));
        check_pattern(slot_of(end, rounds_done)->fetched, wc.byte_len, rounds_done);
        post_receive_for(end, rounds_done);
        if (!resets_left && !has_told)
            tell_number(peer, has_told = true);
    }
    check_equal(hear_number(peer), rounds_done);
    check_equal(slot_of(end, 0)->word, rounds_done);
}

static void resets_lose_repeat_and_reorder_nothing(void)
{
    choose_sealing(case_row());

    struct end end = default_end();
    struct peer peer;
    bool is_target = fork_peer(&peer);

    end.size = SLOTS * sizeof(struct slot);
    end_connect(&end, peer);
    resets_left = number_from_environment("TEST_ROUNDS", 200) / 2;

    pthread_t resetter = start_thread(reset_at_random, (void *)(uintptr_t)is_target);

    (is_target ? follow : drive)(&end, peer);
    join_thread(resetter);
    meet(peer);
    expect_silence();
}

static void idle_connection_is_mended_from_either_end(void)
{
    connect_pair();
    for (int turn = 0; turn < 6; turn++) {
        check_transfer(IBV_WR_SEND, 100);
        on (turn % 2 ? target : initiator)
            wait_until(reset_connection());
    }
    check_transfer(IBV_WR_RDMA_READ, 20000);
    expect_silence();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(resets_lose_repeat_and_reorder_nothing, sealings),
        CASE(idle_connection_is_mended_from_either_end),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
