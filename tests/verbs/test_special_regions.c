/* Regions that change, start at zero, discard what they get, or are paged in on demand. */
#include <sys/mman.h>

#include "support/support.h"

static void reregister(struct end *end, int changes, struct ibv_pd *pd, unsigned access)
{
    int error = ibv_rereg_mr(end->mr, changes, pd, end->buffer, end->size, (int)access);

    require_feature(!error || errno != EOPNOTSUPP, "ibv_rereg_mr");
    check_equal(error, 0);
    end_offer(end, end->mr);
}

static void expect_denied(enum ibv_wr_opcode opcode, uint64_t offset)
{
    on (initiator) {
        prepare(initiator, opcode, 8)->wr.rdma.remote_addr += offset;
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
}

static void reregistration_moves_a_region(void)
{
    uint8_t *old_buffer = NULL;

    start_pair();
    on (target)
        target->buffer = map_pages(target->size, PROT_READ | PROT_WRITE);
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 30000);
    on (target) {
        old_buffer = target->buffer;
        fill_pattern(old_buffer, target->size, 1);
    }
    target->size = 30000;
    on (target) {
        target->buffer = map_pages(target->size, PROT_READ | PROT_WRITE);
        reregister(target, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, 0);
        check(target->mr->addr == target->buffer && target->mr->length == target->size);
    }
    check_transfer(IBV_WR_RDMA_WRITE, 30000);
    check_transfer(IBV_WR_SEND, 30000);
    on (target)
        check_pattern(old_buffer, 64 * KIB, 1);
    expect_denied(IBV_WR_RDMA_WRITE, 30000);
}

static void reregistration_changes_rights(void)
{
    target->access = IBV_ACCESS_REMOTE_READ;
    connect_pair();
    check_transfer(IBV_WR_RDMA_READ, 20000);
    on (target)
        reregister(target, IBV_REREG_MR_CHANGE_ACCESS, NULL,
                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    check_transfer(IBV_WR_RDMA_WRITE, 20000);
    expect_denied(IBV_WR_RDMA_READ, 0);
}

static void reregistration_changes_the_pd(void)
{
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 8);
    on (target) {
        struct ibv_pd *other = create_pd(target->context);

        reregister(target, IBV_REREG_MR_CHANGE_PD, other, 0);
        check(target->mr->pd == other);
        check_equal(ibv_dealloc_pd(other), EBUSY);
    }
    expect_denied(IBV_WR_RDMA_WRITE, 0);
    on (target)
        reregister(target, IBV_REREG_MR_CHANGE_PD, target->pd, 0);
    reconnect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 8);
}

static void bad_reregistration_is_refused(void)
{
    connect_pair();
    on (target) {
        check_equal(ibv_rereg_mr(target->mr, 1 << 20, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
        check_equal(ibv_rereg_mr(target->mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 0, 0),
                    IBV_REREG_MR_ERR_INPUT);
    }
    check_transfer(IBV_WR_RDMA_WRITE, 8);
    on (target)
        check(ibv_rereg_mr(target->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
                           IBV_ACCESS_REMOTE_WRITE) != 0);
}

static struct ibv_mr *by_flag(struct end *end)
{
    require_verbatim("most adapters ignore the flag on host memory, whatever the manual says");
    return ibv_reg_mr(end->pd, end->buffer, end->size, FULL_ACCESS | IBV_ACCESS_ZERO_BASED);
}

static struct ibv_mr *by_iova(struct end *end)
{
    return ibv_reg_mr_iova(end->pd, end->buffer, end->size, 0, FULL_ACCESS);
}

static const struct zero_basing {
    const char *name;
    struct ibv_mr *(*make)(struct end *end);
} zero_basings[] = {{"IBV_ACCESS_ZERO_BASED", by_flag}, {"an iova of 0", by_iova}};

static void zero_based_region_takes_offsets(void)
{
    connect_pair();
    on (target) {
        end_offer(target, keep_mr(((const struct zero_basing *)case_row())->make(target)));
        target->card.address = 0;
    }
    check_transfer(IBV_WR_RDMA_WRITE, target->size);
    check_transfer(IBV_WR_RDMA_READ, 100, .remote_offset = 5000);
    check_transfer(IBV_WR_ATOMIC_CMP_AND_SWP, 8);
    expect_denied(IBV_WR_RDMA_WRITE, target->size - 7);
}

static struct ibv_sge null_sge(struct end *end, size_t length)
{
    struct ibv_mr *mr = ibv_alloc_null_mr(end->pd);

    require_feature(mr, "null regions");
    check_equal(mr->length, SIZE_MAX);
    /* A real address, which must be neither read nor written. */
    return (struct ibv_sge){(uintptr_t)end->buffer, (uint32_t)length, keep_mr(mr)->lkey};
}

static const struct length {
    const char *name;
    size_t bytes;
} lengths[] = {{"8 bytes", 8}, {"20,000 bytes", 20000}};

static void null_region_reads_zeros_and_discards_writes(void)
{
    size_t length = ((const struct length *)case_row())->bytes;

    target->init.cap.max_recv_sge = 2;
    connect_pair();
    on (target) {
        struct ibv_sge sges[] = {null_sge(target, length), sge_at(target, length, length)};

        fill_pattern(target->buffer, length, 1);
        check_equal(try_post_receive(target, sges, 2), 0);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, 2 * length, 2);
        prepare(initiator, IBV_WR_RDMA_READ, length)->sg_list[0] = null_sge(initiator, length);
        complete(initiator, IBV_WC_SUCCESS);
        perform(initiator, IBV_WR_SEND, 2 * length);
        check_pattern(initiator->buffer, length, 2);
    }
    on (target) {
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, 2 * length);
        check_pattern(target->buffer, length, 1);
        check_pattern_from(target->buffer + length, length, 2, length);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, length)->sg_list[0] = null_sge(initiator, length);
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target)
        check_zeros(target->buffer, length);
}

static const struct paging {
    const char *name;
    uint64_t capability;
} pagings[] = {{"explicit", IBV_ODP_SUPPORT}, {"implicit", IBV_ODP_SUPPORT_IMPLICIT}};

static void open_on_demand(struct end *end, uint64_t capability)
{
    struct ibv_device_attr_ex attr;
    bool implicit = capability == IBV_ODP_SUPPORT_IMPLICIT;

    end_open_device(end);
    check_equal(ibv_query_device_ex(end->context, NULL, &attr), 0);
    require_feature(attr.odp_caps.general_caps & capability, "this kind of on-demand paging");
    end->buffer = map_pages(end->size, PROT_READ | PROT_WRITE);
    end->mr = register_memory(end->pd, implicit ? NULL : end->buffer,
                              implicit ? SIZE_MAX : end->size, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
}

static void connect_on_demand(void)
{
    uint64_t capability = ((const struct paging *)case_row())->capability;

    start_pair();
    on (initiator)
        open_on_demand(initiator, capability);
    on (target)
        open_on_demand(target, capability);
    connect_pair();
    on (target)
        target->card.address = (uintptr_t)target->buffer;
}

static void replace_pages(struct end *end, int protection)
{
    check(mmap(end->buffer, end->size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
               0) == end->buffer);
}

static void on_demand_key_follows_the_address_space(void)
{
    connect_on_demand();
    for (size_t i = 0; i < COUNT_OF(rc_operations); i++) {
        check_transfer(rc_operations[i].opcode, 8);
        on (initiator)
            replace_pages(initiator, PROT_READ | PROT_WRITE);
        on (target)
            replace_pages(target, PROT_READ | PROT_WRITE);
        check_transfer(rc_operations[i].opcode, i < BULK_OPERATION_COUNT ? 50000 : 8);
    }
}

static void missing_remote_page_is_an_error_not_a_crash(void)
{
    connect_on_demand();
    on (target)
        replace_pages(target, PROT_NONE);
    for (size_t i = 2; i < COUNT_OF(rc_operations); i += 2) {
        on (initiator) {
            prepare(initiator, rc_operations[i].opcode, 8);
            complete(initiator, IBV_WC_REM_ACCESS_ERR);
        }
        reconnect_pair();
    }
}

static void missing_local_page_is_an_error_not_a_crash(void)
{
    connect_on_demand();
    on (initiator)
        replace_pages(initiator, PROT_NONE);
    for (size_t i = 0; i < COUNT_OF(rc_operations); i += 2) {
        on (target)
            post_receive(target, 0, 8);
        on (initiator) {
            prepare(initiator, rc_operations[i].opcode, 8);
            complete(initiator, IBV_WC_LOC_PROT_ERR);
        }
        reconnect_pair();
    }
}

static void missing_receive_page_is_an_error_not_a_crash(void)
{
    connect_on_demand();
    on (target) {
        replace_pages(target, PROT_READ);
        post_receive(target, 0, 8);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, IBV_WC_REM_OP_ERR);
    }
    on (target)
        expect_completion(target->cq, IBV_WC_LOC_PROT_ERR);
}

static int advise(struct end *end, enum ibv_advise_mr_advice advice, struct ibv_sge sge)
{
    return ibv_advise_mr(end->pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1);
}

static bool is_resident(void *page)
{
    unsigned char state;

    check_equal(mincore(page, 1, &state), 0);
    return state & 1;
}

static void advice_brings_pages_in(void)
{
    struct end end = default_end();

    open_on_demand(&end, IBV_ODP_SUPPORT);

    struct ibv_sge whole = sge_at(&end, 0, end.size);

    check_equal(advise(&end, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, whole), 0);
    check(!is_resident(end.buffer));
    check_equal(advise(&end, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, whole), 0);
    check(is_resident(end.buffer));
    check_equal(advise(&end, IBV_ADVISE_MR_ADVICE_PREFETCH, whole), 0);
    check_equal(advise(&end, IBV_ADVISE_MR_ADVICE_PREFETCH, sge_at(&end, 1, end.size)), EFAULT);

    whole.lkey = register_memory(end.pd, end.buffer, end.size, IBV_ACCESS_ON_DEMAND)->lkey;
    check(advise(&end, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, whole) > 0);
    whole.lkey = register_memory(end.pd, end.buffer, end.size, FULL_ACCESS)->lkey;
    check(advise(&end, IBV_ADVISE_MR_ADVICE_PREFETCH, whole) > 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(reregistration_moves_a_region),
        PAIR_CASE(reregistration_changes_rights),
        PAIR_CASE(reregistration_changes_the_pd),
        CASE(bad_reregistration_is_refused),
        PAIR_CASE_FOR_EACH(zero_based_region_takes_offsets, zero_basings),
        PAIR_CASE_FOR_EACH(null_region_reads_zeros_and_discards_writes, lengths),
        PAIR_CASE_FOR_EACH(on_demand_key_follows_the_address_space, pagings),
        PAIR_CASE_FOR_EACH(missing_remote_page_is_an_error_not_a_crash, pagings),
        PAIR_CASE_FOR_EACH(missing_local_page_is_an_error_not_a_crash, pagings),
        PAIR_CASE_FOR_EACH(missing_receive_page_is_an_error_not_a_crash, pagings),
        CASE(advice_brings_pages_in),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
