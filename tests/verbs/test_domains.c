/* Parent and thread domains. */
#include <stdlib.h>
#include <string.h>

#include "support/support.h"

static int destroy_td(void *td)
{
    return ibv_dealloc_td(td);
}

static struct ibv_td *create_td(struct ibv_context *context)
{
    struct ibv_td *td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0});

    require_feature(td, "thread domains");
    return keep(td, destroy_td);
}

static struct ibv_pd *create_parent(struct ibv_parent_domain_init_attr init)
{
    struct ibv_pd *parent = ibv_alloc_parent_domain(init.pd->context, &init);

    require_feature(parent, "parent domains");
    return keep_pd(parent);
}

/* The region is in the plain domain, and the QP in its parent. */
static void open_in_parent(struct end *end, struct ibv_parent_domain_init_attr init)
{
    end_open_device(end);
    end->buffer = allocate_pages(end->size);
    end->mr = register_memory(end->pd, end->buffer, end->size, FULL_ACCESS);
    init.pd = end->pd;
    init.td = create_td(end->context);
    end->pd = create_parent(init);
    end_open(end);
}

static void parent_stands_for_its_pd(void)
{
    start_pair();
    on (initiator)
        open_in_parent(initiator, (struct ibv_parent_domain_init_attr){0});
    on (target)
        open_in_parent(target, (struct ibv_parent_domain_init_attr){0});
    connect_pair();
    for (size_t i = 0; i < COUNT_OF(rc_operations); i++)
        check_transfer(rc_operations[i].opcode, 8);
}

static void parent_holds_its_parts_and_is_held_by_its_objects(void)
{
    struct ibv_context *context = open_device();
    struct ibv_parent_domain_init_attr init = {create_pd(context), create_td(context)};
    struct ibv_pd *parent = create_parent(init);
    struct ibv_cq_init_attr_ex cq_init = {
        .cqe = 1,
        .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
        .parent_domain = parent,
    };

    check_equal(ibv_dealloc_pd(init.pd), EBUSY);
    check_equal(ibv_dealloc_td(init.td), EBUSY);
    keep_cq(ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &cq_init)));
    check_equal(ibv_dealloc_pd(parent), EBUSY);
    init.pd = NULL;
    check_refused(ibv_alloc_parent_domain(context, &init), EINVAL);
}

static void *allocate(struct ibv_pd *pd, void *outstanding, size_t size, size_t alignment,
                      uint64_t resource)
{
    void *memory = NULL;

    check_equal(posix_memalign(&memory, alignment < 8 ? 8 : alignment, size), 0);
    ++*(int *)outstanding;
    return memset(memory, 0, size);
}

static void release(struct ibv_pd *pd, void *outstanding, void *memory, uint64_t resource)
{
    --*(int *)outstanding;
    free(memory);
}

static void what_an_allocator_gives_is_returned(void)
{
    size_t mark = kept_so_far();
    struct end ends[] = {default_end(), default_end()};
    int outstanding = 0;
    struct ibv_parent_domain_init_attr init = {
        .comp_mask =
            IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
        .alloc = allocate,
        .free = release,
        .pd_context = &outstanding,
    };

    open_in_parent(&ends[0], init);
    connect_ends(&ends[0], &ends[1]);
    perform(&ends[0], IBV_WR_RDMA_WRITE, 8);
    check(outstanding > 0);
    dispose_since(mark);
    check_equal(outstanding, 0);
}

static void unprotected_allocation_may_be_allowed(void)
{
    const uint32_t allow_cc_unprotected_alloc = 1 << 2;
    struct ibv_parent_domain_init_attr init = {.comp_mask = allow_cc_unprotected_alloc};

    require_verbatim("older libraries do not know the bit");
    open_in_parent(initiator, init);
    connect_ends(initiator, target);
    perform(initiator, IBV_WR_RDMA_WRITE, 8);
    init = (struct ibv_parent_domain_init_attr){target->pd, .comp_mask = 1 << 3};
    check_refused(ibv_alloc_parent_domain(target->context, &init), EINVAL);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(parent_stands_for_its_pd),
        CASE(parent_holds_its_parts_and_is_held_by_its_objects),
        CASE(what_an_allocator_gives_is_returned),
        CASE(unprotected_allocation_may_be_allowed),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
