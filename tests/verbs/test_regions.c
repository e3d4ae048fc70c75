/* Registering memory, and taking it back. */
#include <string.h>
#include <sys/mman.h>

#include "support/support.h"

static void region_describes_itself(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    uint8_t *bytes = (uint8_t *)allocate_pages(64 * KIB) + 3;
    struct ibv_mr *mr = register_memory(pd, bytes, 50000, FULL_ACCESS);
    struct ibv_mr *again = register_memory(pd, bytes, 50000, FULL_ACCESS);

    check(mr->addr == bytes && mr->pd == pd && mr->context == pd->context);
    check_equal(mr->length, 50000);
    check(mr->rkey != again->rkey && mr->lkey != again->lkey);
    if (is_verbatim())
        check_equal(mr->lkey, mr->rkey);
}

static void contents_survive_registration(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    uint8_t *bytes = allocate_pages(MIB);

    fill_pattern(bytes, MIB, 1);

    struct ibv_mr *mr = register_memory(pd, bytes + 100, MIB - 200, FULL_ACCESS);

    check_pattern(bytes, MIB, 1);
    fill_pattern(bytes, MIB, 2);
    dispose(mr);
    check_pattern(bytes, MIB, 2);
}

static const struct bad_access {
    const char *name;
    unsigned access;
} bad_accesses[] = {
    {"REMOTE_WRITE", IBV_ACCESS_REMOTE_WRITE},
    {"REMOTE_ATOMIC", IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_REMOTE_READ},
};

static void remote_changes_need_local_write(void)
{
    const struct bad_access *row = case_row();

    check_refused(ibv_reg_mr(create_pd(open_device()), allocate_pages(KIB), KIB, row->access),
                  EINVAL);
    expect_explanation(row->name, "LOCAL_WRITE");
}

static void only_optional_flags_are_ignored(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    void *bytes = allocate_pages(KIB);

    register_memory(pd, bytes, KIB, FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
    check(!ibv_reg_mr(pd, bytes, KIB, IBV_ACCESS_OPTIONAL_FIRST >> 1));
}

static void unmapped_memory_is_refused(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    size_t page = page_size();
    uint8_t *pages = map_pages(3 * page, PROT_READ | PROT_WRITE);

    check_equal(munmap(pages + page, page), 0);
    check_refused(ibv_reg_mr(pd, pages, 3 * page, FULL_ACCESS), EFAULT);
    expect_explanation(hex((uintptr_t)pages + page), "not mapped|unmapped");
    check_refused(ibv_reg_mr(pd, pages + page - 4, 5, 0), EFAULT);
    check_refused(ibv_reg_mr(pd, NULL, page, 0), EFAULT);
    check(!ibv_reg_mr(pd, pages, SIZE_MAX - page, 0));
    register_memory(pd, pages + page - 4, 4, FULL_ACCESS);
}

static void protected_memory_is_refused(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    void *readable = map_pages(page_size(), PROT_READ);

    check_refused(ibv_reg_mr(pd, readable, page_size(), IBV_ACCESS_LOCAL_WRITE), EFAULT);
    expect_explanation(hex((uintptr_t)readable), "writable|read-only");
    check_refused(ibv_reg_mr(pd, map_pages(page_size(), PROT_NONE), page_size(), 0), EFAULT);
}

static void read_only_memory_can_be_read(void)
{
    const size_t size = target->size;

    start_pair();
    on (target) {
        target->buffer = map_pages(size, PROT_READ | PROT_WRITE);
        fill_pattern(target->buffer, size, 1);
        check_equal(mprotect(target->buffer, size, PROT_READ), 0);
        target->access = IBV_ACCESS_REMOTE_READ;
    }
    connect_pair();
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_READ, size);
        check_pattern(initiator->buffer, size, 1);
    }
    on (target)
        perform(target, IBV_WR_RDMA_WRITE, size);
}

#define IOVA UINT64_C(0x7700000000)

static struct ibv_mr *register_at_iova(struct end *end)
{
    return keep_mr(ibv_reg_mr_iova2(end->pd, end->buffer, end->size, IOVA, FULL_ACCESS));
}

static void iova_replaces_the_remote_address(void)
{
    connect_pair();
    on (target) {
        end_offer(target, register_at_iova(target));
        target->card.address = IOVA;
    }
    check_transfer(IBV_WR_RDMA_WRITE, 10000, .remote_offset = 5000);
    check_transfer(IBV_WR_RDMA_READ, 100, .remote_offset = target->size - 100);
    check_transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, .remote_offset = 8192);
    on (target)
        target->card.address = (uintptr_t)target->buffer;
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
}

static const struct length {
    const char *name;
    uint32_t bytes;
} lengths[] = {{"8 bytes", 8}, {"60 bytes", 60}, {"20,000 bytes", 20000}};

static void iova_replaces_the_local_address(void)
{
    uint32_t length = ((const struct length *)case_row())->bytes;

    connect_pair();
    on (target) {
        struct ibv_sge sge = {IOVA + 300, length, register_at_iova(target)->lkey};

        check_equal(try_post_receive(target, &sge, 1), 0);
    }
    on (initiator) {
        fill_pattern(initiator->buffer + 700, length, 1);
        prepare(initiator, IBV_WR_SEND, length);
        initiator->sges[0] =
            (struct ibv_sge){IOVA + 700, length, register_at_iova(initiator)->lkey};
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target) {
        expect_completion(target->cq, IBV_WC_SUCCESS);
        check_pattern(target->buffer + 300, length, 1);
    }
}

static void overlapping_regions_go_in_any_order(void)
{
    struct ibv_mr *middle = NULL;

    connect_pair();
    on (target) {
        middle = register_memory(target->pd, target->buffer + 10000, 30000, FULL_ACCESS);
        end_offer(target, middle);
        dispose(target->mr);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, 30000, 1);
        perform(initiator, IBV_WR_RDMA_WRITE, 30000);
    }
    on (target) {
        target->mr = register_memory(target->pd, target->buffer, target->size, FULL_ACCESS);
        end_offer(target, target->mr);
        dispose(middle);
    }
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_READ, initiator->size);
        check_zeros(initiator->buffer, 10000);
        check_pattern(initiator->buffer + 10000, 30000, 1);
    }
}

/* A peer that has used an address must not go on using the pages that were once there. */
static void an_address_can_be_reused(void)
{
    const size_t size = target->size;

    start_pair();
    on (target)
        target->buffer = map_pages(size, PROT_READ | PROT_WRITE);
    connect_pair();
    for (int round = 0; round < 20; round++) {
        check_transfer(IBV_WR_RDMA_WRITE, size);
        check_transfer(IBV_WR_RDMA_READ, size);
        on (target) {
            dispose(target->mr);
            check(mmap(target->buffer, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == target->buffer);
            target->mr = register_memory(target->pd, target->buffer, size, FULL_ACCESS);
            end_offer(target, target->mr);
        }
    }
}

/* On hardware the bytes are in place before the completion exists. */
static void message_is_in_place_after_deregistration(void)
{
    uint32_t length = ((const struct length *)case_row())->bytes;

    connect_pair();
    on (target) {
        post_receive(target, 0, length);
        post_receive(target, length, length);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, length, 1);
        perform(initiator, IBV_WR_SEND, length);
        perform(initiator, IBV_WR_SEND, length);
    }
    on (target) {
        dispose(target->mr);
        check_pattern(target->buffer, length, 1);
        check_pattern(target->buffer + length, length, 1);
        memset(target->buffer, 0, target->size);
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, length);
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, length);
        check_zeros(target->buffer, target->size);
    }
}

/* Sends requests until one fails. What a read brought must be the pattern, whole. */
static enum ibv_wc_status hammer(enum ibv_wr_opcode opcode, size_t length)
{
    fill_pattern(initiator->buffer, length, 1);
    for (uint64_t start = now_ms();; keep_waiting(start, "the key to stop working")) {
        prepare(initiator, opcode, length);
        if (is_atomic(opcode))
            initiator->wr.wr.atomic.compare_add = 1;
        post(initiator);

        enum ibv_wc_status status = next_completion(initiator->cq).status;

        if (status != IBV_WC_SUCCESS)
            return status;
        if (opcode == IBV_WR_RDMA_READ)
            check_pattern(initiator->buffer, length, 1);
    }
}

static const struct assault {
    const char *name;
    enum ibv_wr_opcode opcode;
    size_t length;
} assaults[] = {
    {"small writes", IBV_WR_RDMA_WRITE, 8},
    {"large writes", IBV_WR_RDMA_WRITE, 256 * KIB},
    {"large reads", IBV_WR_RDMA_READ, 256 * KIB},
    {"atomics", IBV_WR_ATOMIC_FETCH_AND_ADD, 8},
};

static void deregistration_stops_all_access(void)
{
    const struct assault *assault = case_row();
    uint64_t random = 1;

    initiator->size = target->size = 256 * KIB;
    connect_pair();
    for (int round = 0; round < 20; round++) {
        on (target) {
            fill_pattern(target->buffer, assault->length, 1);
            end_offer(target, target->mr);
        }
        on (initiator)
            perform(initiator, assault->opcode, is_atomic(assault->opcode) ? 8 : 0);
        if (is_here(initiator)) {
            check_equal(hammer(assault->opcode, assault->length), IBV_WC_REM_ACCESS_ERR);
        } else {
            pause_at_random(&random, 500);
            dispose(target->mr);
            memset(target->buffer, 0, assault->length);
        }
        reconnect_pair();
        on (target) {
            check_zeros(target->buffer, target->size);
            target->mr = register_memory(target->pd, target->buffer, target->size, FULL_ACCESS);
        }
    }
}

/* The request is waiting for a receive when its source goes. */
static void deregistration_stops_a_waiting_send(void)
{
    connect_pair();
    on (initiator) {
        post_send(initiator, IBV_WR_SEND, 20000);
        expect_no_completion(initiator->cq);
        dispose(initiator->mr);
        fill_pattern(initiator->buffer, 20000, 1);
    }
    on (target)
        post_receive(target, 0, 20000);
    on (initiator)
        expect_completion(initiator->cq, IBV_WC_LOC_PROT_ERR);
    on (target)
        check_zeros(target->buffer, 20000);
}

static void keys_are_not_soon_reused(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    void *bytes = allocate_pages(KIB);
    uint32_t keys[200];

    require_verbatim("adapters may reuse a key at once");
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        struct ibv_mr *mr = register_memory(pd, bytes, KIB, FULL_ACCESS);

        keys[i] = mr->rkey;
        dispose(mr);
        for (size_t earlier = 0; earlier < i; earlier++)
            check(keys[earlier] != keys[i]);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(region_describes_itself),
        CASE(contents_survive_registration),
        CASE_FOR_EACH(remote_changes_need_local_write, bad_accesses),
        CASE(only_optional_flags_are_ignored),
        CASE(unmapped_memory_is_refused),
        CASE(protected_memory_is_refused),
        PAIR_CASE(read_only_memory_can_be_read),
        PAIR_CASE(iova_replaces_the_remote_address),
        PAIR_CASE_FOR_EACH(iova_replaces_the_local_address, lengths),
        PAIR_CASE(overlapping_regions_go_in_any_order),
        PAIR_CASE(an_address_can_be_reused),
        PAIR_CASE_FOR_EACH(message_is_in_place_after_deregistration, lengths),
        CASE_FOR_EACH(deregistration_stops_all_access, assaults),
        PAIR_CASE(deregistration_stops_a_waiting_send),
        CASE(keys_are_not_soon_reused),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
