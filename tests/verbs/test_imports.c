/* Importing a context, and its PDs, regions and device memory. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/support.h"

/* The case closes what this and import() give. */
static struct ibv_context *open_unkept(void)
{
    struct ibv_context *context = ibv_open_device(open_device()->device);

    check(context);
    return context;
}

static struct ibv_context *import(const struct ibv_context *context)
{
    int fd = dup(context->cmd_fd);
    struct ibv_context *imported = ibv_import_device(fd);

    require_feature(imported, "importing");
    check_equal(imported->cmd_fd, fd);
    return imported;
}

static int close_context(void *context)
{
    return ibv_close_device(context);
}

static struct ibv_context *import_kept(const struct ibv_context *context)
{
    return keep(import(context), close_context);
}

static void a_qp_on_an_imported_pd_uses_the_originals_region(void)
{
    struct end owner = default_end();

    end_open(&owner);
    target->context = import_kept(owner.context);
    target->pd = ibv_import_pd(target->context, owner.pd->handle);
    check(target->pd && target->pd->context == target->context);
    target->buffer = owner.buffer;
    target->mr = ibv_import_mr(target->pd, owner.mr->handle);
    check(target->mr && !target->mr->addr && target->mr->pd == target->pd);
    check_equal(target->mr->length, owner.size);
    check_equal(target->mr->rkey, owner.mr->rkey);
    connect_ends(initiator, target);
    initiator->remote.address = (uintptr_t)owner.buffer;
    fill_pattern(initiator->buffer, 1000, 1);
    perform(initiator, IBV_WR_RDMA_WRITE, 1000);
    check_pattern(owner.buffer, 1000, 1);
    fill_pattern(owner.buffer, 1000, 2);
    post_receive(initiator, 0, 1000);
    perform(target, IBV_WR_SEND, 1000);
    expect_completion(initiator->cq, IBV_WC_SUCCESS);
    check_pattern(initiator->buffer, 1000, 2);
    ibv_unimport_mr(target->mr);
    ibv_unimport_pd(target->pd);
    perform(initiator, IBV_WR_RDMA_READ, 8);
    expect_silence();
}

static void each_context_has_only_its_own_handles(void)
{
    struct ibv_context *contexts[] = {open_device(), open_device(), open_device()};
    struct ibv_pd *pd = create_pd(contexts[1]);
    struct ibv_mr *mr = register_memory(pd, allocate_pages(8), 8, 0);

    require_verbatim("another device's handles start anew in each context");
    for (size_t i = 0; i < COUNT_OF(contexts); i++) {
        struct ibv_pd *found = ibv_import_pd(import_kept(import_kept(contexts[i])), pd->handle);

        check_equal(found ? 0 : errno, i == 1 ? 0 : ENOENT);
        if (found)
            ibv_unimport_pd(found);
    }
    check_refused(ibv_import_pd(contexts[1], mr->handle), ENOENT);
    expect_explanation("ibv_import_pd", "no PD", hex(mr->handle));
}

static void what_is_made_on_an_import_keeps_the_original(void)
{
    struct ibv_pd *pd = ibv_alloc_pd(open_device());
    struct ibv_pd *alias = ibv_import_pd(import_kept(pd->context), pd->handle);
    struct ibv_mr *mr = ibv_reg_mr(alias, allocate_pages(8), 8, 0);

    check(mr);
    check_equal(ibv_dealloc_pd(alias), EBUSY);
    check_equal(ibv_dealloc_pd(pd), EBUSY);
    check_equal(ibv_dereg_mr(mr), 0);
    check_equal(ibv_dealloc_pd(pd), 0);
    ibv_unimport_pd(alias);
}

static void any_holder_may_destroy_and_the_others_only_unimport(void)
{
    struct ibv_pd *pd = ibv_alloc_pd(open_device());
    struct ibv_context *imported = import_kept(pd->context);
    struct ibv_pd *aliases[] = {ibv_import_pd(imported, pd->handle),
                                ibv_import_pd(imported, pd->handle)};
    void *page = allocate_pages(8);

    check_equal(ibv_dealloc_pd(aliases[0]), 0);
    check_refused(ibv_reg_mr(aliases[1], page, 8, 0), ENOENT);
    expect_explanation("ibv_reg_mr", "PD", "destroyed");
    check_equal(ibv_dealloc_pd(pd), ENOENT);
    check_refused(ibv_import_pd(imported, pd->handle), ENOENT);
    ibv_unimport_pd(aliases[1]);
    ibv_unimport_pd(pd);
}

static void deregistering_an_import_ends_the_key(void)
{
    connect_ends(initiator, target);

    struct ibv_mr *mr = ibv_reg_mr(target->pd, target->buffer, 8, FULL_ACCESS);
    struct ibv_pd *pd = ibv_import_pd(import_kept(target->context), target->pd->handle);
    struct ibv_mr *alias = ibv_import_mr(pd, mr->handle);

    initiator->remote.rkey = mr->rkey;
    ibv_unimport_mr(mr);
    perform(initiator, IBV_WR_RDMA_WRITE, 8);
    check_equal(ibv_rereg_mr(alias, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0),
                IBV_REREG_MR_ERR_INPUT);
    check_equal(ibv_dereg_mr(alias), 0);
    ibv_unimport_pd(pd);
    prepare(initiator, IBV_WR_RDMA_WRITE, 8);
    complete(initiator, IBV_WC_REM_ACCESS_ERR);
}

static void device_memory_is_shared(void)
{
    struct ibv_context *context = open_device();
    struct ibv_dm *dm = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){128});
    uint8_t bytes[64];

    require_feature(dm, "device memory");

    struct ibv_dm *alias = ibv_import_dm(import_kept(context), dm->handle);
    struct ibv_mr *mr =
        ibv_reg_dm_mr(create_pd(alias->context), alias, 0, 64, IBV_ACCESS_ZERO_BASED);

    fill_pattern(bytes, sizeof(bytes), 1);
    check_equal(ibv_memcpy_to_dm(alias, 64, bytes, sizeof(bytes)), 0);
    memset(bytes, 0, sizeof(bytes));
    check_equal(ibv_memcpy_from_dm(bytes, dm, 64, sizeof(bytes)), 0);
    check_pattern(bytes, sizeof(bytes), 1);
    check_equal(ibv_memcpy_from_dm(bytes, alias, 68, sizeof(bytes)), EFAULT);
    check_equal(ibv_free_dm(dm), EBUSY);
    check_equal(ibv_dereg_mr(mr), 0);
    check_equal(ibv_free_dm(dm), 0);
    check_equal(ibv_memcpy_from_dm(bytes, alias, 0, 4), ENOENT);
    ibv_unimport_dm(alias);
}

static void objects_last_until_every_context_is_closed(void)
{
    struct ibv_context *first = open_unkept();
    struct ibv_context *second = import(first);
    struct ibv_pd *pd = ibv_alloc_pd(first);
    struct ibv_mr *mr = ibv_reg_mr(pd, allocate_pages(8), 8, FULL_ACCESS);
    const uint32_t handles[] = {pd->handle, mr->handle};
    const int fds[] = {first->cmd_fd, second->cmd_fd};

    check_equal(ibv_close_device(first), 0);
    check_equal(fcntl(fds[0], F_GETFD), -1);
    pd = ibv_import_pd(second, handles[0]);
    check(pd && (mr = ibv_import_mr(pd, handles[1])));
    check(ibv_reg_mr(pd, allocate_pages(8), 8, 0));
    check_equal(ibv_close_device(second), 0);
    check_equal(fcntl(fds[1], F_GETFD), -1);
    require_verbatim("what follows is undefined");
    check_equal(ibv_dereg_mr(mr), EBADF);
    ibv_unimport_pd(pd);
}

static void an_imported_context_has_its_own_events(void)
{
    struct ibv_context *original = open_device();

    target->context = import_kept(original);
    connect_ends(initiator, target);
    prepare(initiator, IBV_WR_RDMA_WRITE, 8)->wr.rdma.remote_addr--;
    complete(initiator, IBV_WC_REM_ACCESS_ERR);
    expect_async_event(target->context, IBV_EVENT_QP_ACCESS_ERR);
    expect_no_async_event(original);
}

static void only_the_descriptor_of_an_open_context_will_do(void)
{
    struct ibv_context *context = open_unkept();
    int fd = dup(context->cmd_fd);

    check_refused(ibv_import_device(STDERR_FILENO), EINVAL);
    check_refused(ibv_import_device(-1), EINVAL);
    require_verbatim("Linux keeps a context for as long as any descriptor of it");
    check_equal(ibv_close_device(context), 0);
    check_refused(ibv_import_device(fd), EOPNOTSUPP);
    expect_explanation("ibv_import_device", "closed", "another process");
    close(fd);
}

static struct ibv_mr *parents_region;

static void import_as_child(struct peer parent)
{
    struct ibv_pd *pd =
        ibv_import_pd(import_kept(parents_region->context), parents_region->pd->handle);

    register_memory(pd, allocate_pages(8), 8, 0);
    check_refused(ibv_import_mr(pd, parents_region->handle), EIO);
}

static void a_child_can_import_a_pd_but_no_region(void)
{
    require_verbatim("an adapter lets it import both");
    parents_region = register_memory(create_pd(open_device()), allocate_pages(8), 8, 0);
    spawn(import_as_child);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_qp_on_an_imported_pd_uses_the_originals_region),
        CASE(each_context_has_only_its_own_handles),
        CASE(what_is_made_on_an_import_keeps_the_original),
        CASE(any_holder_may_destroy_and_the_others_only_unimport),
        CASE(deregistering_an_import_ends_the_key),
        CASE(device_memory_is_shared),
        CASE(objects_last_until_every_context_is_closed),
        CASE(an_imported_context_has_its_own_events),
        CASE(only_the_descriptor_of_an_open_context_will_do),
        CASE(a_child_can_import_a_pd_but_no_region),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
