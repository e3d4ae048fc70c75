/*
 * A correct program with the habits that trouble memcheck: its regions are blocks of the heap, and
 * it sends padding that it never set. It uses each transport between two processes.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cm/fixture.h"

/* From a SEND that travels in its completion, to a message of several frames. */
static const size_t lengths[] = {8, 200, 3 * KIB, 70 * KIB};

/* Under and over the size from which malloc makes a mapping of its own. */
static const struct buffer {
    const char *name;
    size_t size;
} buffers[] = {{"a small block", 100 * KIB + 8}, {"a large block", MIB + 8}};

static int release(void *block)
{
    free(block);
    return 0;
}

static void use_the_heap(size_t size)
{
    start_pair();

    struct end *end = is_here(initiator) ? initiator : target;

    end->size = size;
    end->buffer = keep(malloc(size), release);
    end->with_channel = true;
}

static void send_and_sleep(size_t length, size_t header)
{
    on (target) {
        post_receive(target, 0, header + length);
        check_ok(ibv_req_notify_cq(target->cq, false));
    }
    on (initiator) {
        initiator->buffer[0] = (uint8_t)length;
        perform(initiator, IBV_WR_SEND, length);
    }
    on (target) {
        expect_cq_event(target);
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, header + length);
        check_equal(target->buffer[header], (uint8_t)length);
    }
}

static void reliable_traffic(void)
{
    use_the_heap(((const struct buffer *)case_row())->size);
    connect_pair();
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        send_and_sleep(lengths[i], 0);
        on (initiator) {
            initiator->buffer[lengths[i] - 1] = 7;
            perform(initiator, IBV_WR_RDMA_WRITE, lengths[i]);
            perform(initiator, IBV_WR_RDMA_READ, lengths[i] + 1);
            check_equal(initiator->buffer[lengths[i] - 1], 7);
            perform(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
        }
    }
}

static void datagrams(void)
{
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    use_the_heap(buffers[0].size);
    connect_pair();
    for (size_t i = 0; i < 3; i++)
        send_and_sleep(lengths[i], GRH_SIZE);
}

static void unmapping_before_deregistering(void)
{
    const size_t size = 64 * KIB;
    uint8_t *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    use_the_heap(buffers[0].size);
    connect_pair();
    check(pages != MAP_FAILED);
    on (target) {
        memcpy(pages, target->buffer, size);
        register_memory(target->pd, pages, size, FULL_ACCESS);
        check_ok(madvise(pages, size / 2, MADV_DONTNEED));
    }
    check_ok(munmap(pages, size));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(reliable_traffic, buffers),
        CASE(datagrams),
        CASE(unmapping_before_deregistering),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
