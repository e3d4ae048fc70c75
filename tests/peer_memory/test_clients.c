/* <verbatim/peer_memory.h>: what clients are asked, and what callers get of their ranges. */
#include <string.h>

#include "memories.h"

static struct ibv_pd *open_pd(void)
{
    return create_pd(open_device());
}

static int unpin(void *range)
{
    return verbatim_peer_unpin(range);
}

static const struct verbatim_peer_range *pin_range(const void *address, size_t length)
{
    const struct verbatim_peer_range *range;

    check_equal(verbatim_peer_pin(address, length, &range), 0);
    return keep((void *)range, unpin);
}

static const uint8_t *view_of(const struct verbatim_peer_range *range)
{
    const void *view;

    check_equal(verbatim_peer_map(range, &view), 0);
    return view;
}

static void only_claimed_addresses_go_through_a_client(void)
{
    struct ibv_pd *pd = open_pd();
    struct mock_client *first = start_mock_client((struct mock_client){MEMORY_SIZE});
    struct mock_client *second =
        start_mock_client((struct mock_client){MEMORY_SIZE, .maps_by_itself = true});

    register_memory(pd, allocate_pages(MEMORY_SIZE), MEMORY_SIZE, FULL_ACCESS);
    register_memory(pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND);
    check_equal(first->pins + second->pins, 0);

    struct ibv_mr *mr = register_memory(pd, second->base + 1, 2 * MOCK_PAGE, FULL_ACCESS);

    check(mr->addr == second->base + 1 && mr->length == 2 * MOCK_PAGE);
    check(first->pins == 0 && second->pins == 1 && second->maps == 3 && second->releases == 0);
    dispose(mr);
    check_equal(second->releases, 1);
    expect_silence();
}

static void reregistration_moves_a_region_between_clients_and_the_host(void)
{
    struct mock_client *mock = start_mock_client((struct mock_client){MEMORY_SIZE});
    uint8_t *host = allocate_pages(MEMORY_SIZE);
    struct ibv_mr *mr = register_memory(open_pd(), host, MEMORY_SIZE, FULL_ACCESS);

    check_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, mock->base, 100, 0), 0);
    check(mock->pins == 1 && mock->releases == 0);
    mock->pin_error = EAGAIN;
    check(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, mock->base, 200, 0) != 0);
    check(errno == EAGAIN && mr->length == 100 && mock->releases == 0);
    check_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, host, 100, 0), 0);
    check_equal(mock->releases, 1);
}

/* More than a region shares with its peers, or than they map. */
static void view_has_all_the_runs_however_many(void)
{
    const size_t count = 5000;
    struct mock_client *mock = start_mock_client((struct mock_client){(count + 2) * MOCK_PAGE});
    const struct verbatim_peer_range *range =
        pin_range(mock->base + MOCK_PAGE + 1, count * MOCK_PAGE - 2);

    check(range->start == mock->base + MOCK_PAGE && range->length == count * MOCK_PAGE);
    check(range->pages.page_size == MOCK_PAGE && range->pages.run_count == count);
    check(strcmp(range->client_name, "mock") == 0);

    const uint8_t *view = view_of(range);

    check(view_of(range) == view);
    /* Written after the mapping, so the view is shared. */
    for (size_t page = 0; page < count; page += page % 7 + 1) {
        mock_client_copy(mock, (page + 1) * MOCK_PAGE + 8, &page, sizeof(page), true);
        check(memcmp(view + page * MOCK_PAGE + 8, &page, sizeof(page)) == 0);
    }
    check(cpu_can_read(view + range->length - 1));
    check(!cpu_can_write(view) && !cpu_can_write(view + range->length - 1));
    register_memory(open_pd(), mock->base, mock->size, FULL_ACCESS);
}

static void revocation_takes_the_pins_that_it_touches(void)
{
    struct mock_client *mock = start_mock_client((struct mock_client){MEMORY_SIZE});
    struct mock_client *other = start_mock_client((struct mock_client){MEMORY_SIZE});
    const struct verbatim_peer_range *ranges[4];
    const uint8_t *views[COUNT_OF(ranges)];
    const void *view = mock;

    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        ranges[i] = pin_range(mock->base + 100 * i, 100);
        views[i] = view_of(ranges[i]);
    }
    check_equal(verbatim_peer_revoke(other->client, mock->base, MEMORY_SIZE), 0);
    check_equal(verbatim_peer_revoke(mock->client, mock->base + 50, 0), 0);
    check_equal(verbatim_peer_revoke(mock->client, mock->base + 100, 200), 0);
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        check_equal(cpu_can_read(views[i]), i == 0 || i == 3);
    check_equal(verbatim_peer_map(ranges[1], &view), ESTALE);
    check(!view);
    expect_explanation("verbatim_peer_map", "mock", "revoked");
    check_equal(verbatim_peer_revoke(mock->client, NULL, SIZE_MAX), 0);
    check(!cpu_can_read(views[0]) && !cpu_can_read(views[3]));
    check_equal(mock->releases, 0);
    check(cpu_can_read(view_of(pin_range(mock->base, 100))));
}

static void revoke_all(struct mock_client *mock)
{
    check_equal(verbatim_peer_revoke(mock->client, mock->base, mock->size), 0);
}

static void revoke_after_pin(struct mock_client *mock, struct verbatim_peer_pages *pages)
{
    revoke_all(mock);
}

static void revocation_during_a_registration_refuses_it(void)
{
    struct ibv_pd *pd = open_pd();
    struct mock_client *mock = start_mock_client(
        (struct mock_client){MEMORY_SIZE, .maps_by_itself = true, .after_pin = revoke_after_pin});

    check_refused(ibv_reg_mr(pd, mock->base, 100, FULL_ACCESS), ESTALE);
    mock->after_pin = NULL;
    mock->before_map = revoke_all;
    check_refused(ibv_reg_mr(pd, mock->base, 100, FULL_ACCESS), ESTALE);
    check_equal(count_explanations("ibv_reg_mr", "mock", "revoked"), 2);
    check_equal(mock->releases, 2);
}

static const struct bad_pages {
    const char *name;
    size_t page_size; /* in the mock's pages, as is the next */
    int extra_length;
    int extra_runs;
    int fd;
    uint64_t offset;
    int error;
    const char *fact;
} bad_pages[] = {
    {"no page size", 0, .error = EPROTO, .fact = "page size of 0"},
    {"an odd page size", 3, .error = EPROTO, .fact = "page size"},
    {"an empty run", 1, .extra_length = -1, .error = EPROTO, .fact = "run 1 a length of 0"},
    {"too many pages", 1, .extra_length = 1, .error = EPROTO, .fact = "in all"},
    {"too few runs", 1, .extra_runs = -1, .error = EPROTO, .fact = "in all"},
    {"no descriptor", 1, .fd = -1, .error = EBADF, .fact = "run 1 could not be mapped"},
    {"an odd offset", 1, .offset = 1, .error = EINVAL, .fact = "run 1 could not be mapped"},
    {"past the end of the file", 1, .offset = 64 * MIB, .error = EFAULT, .fact = "its file"},
};

static void spoil_pages(struct mock_client *mock, struct verbatim_peer_pages *pages)
{
    const struct bad_pages *row = case_row();
    struct verbatim_peer_run *run = (struct verbatim_peer_run *)&pages->runs[1];

    pages->page_size *= row->page_size;
    pages->run_count += (size_t)row->extra_runs;
    run->length += (uint64_t)row->extra_length * MOCK_PAGE;
    run->offset += row->offset;
    run->fd = row->fd ? row->fd : run->fd;
}

static void bad_pages_are_refused_and_released(void)
{
    const struct bad_pages *row = case_row();
    struct mock_client *mock =
        start_mock_client((struct mock_client){MEMORY_SIZE, .after_pin = spoil_pages});

    check_refused(ibv_reg_mr(open_pd(), mock->base, 2 * MOCK_PAGE, FULL_ACCESS), row->error);
    expect_explanation("ibv_reg_mr", hex((uintptr_t)mock->base), row->fact);
    check_equal(mock->releases, 1);
}

static void clients_refusal_reaches_the_program(void)
{
    struct ibv_pd *pd = open_pd();
    struct mock_client *mock = start_mock_client((struct mock_client){MEMORY_SIZE});

    check_refused(ibv_reg_mr(pd, mock->base, 100, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
    expect_explanation("mock", "on demand");
    mock->pin_error = EDQUOT;
    check_refused(ibv_reg_mr(pd, mock->base, 100, FULL_ACCESS), EDQUOT);
    expect_explanation("mock", "could not pin", strerror(EDQUOT));
    mock->pin_error = -EDQUOT;
    check_refused(ibv_reg_mr(pd, mock->base, 100, FULL_ACCESS), EDQUOT);
}

static bool claim_nothing(void *context, const void *address, size_t length)
{
    (*(unsigned *)context)++;
    return false;
}

static int never_pin(void *context, const void *address, size_t length,
                     struct verbatim_peer_pages *pages, void **pin)
{
    fail_case("a client was asked to pin what it did not claim");
}

static void never_release(void *context, void *pin)
{
    fail_case("a client was asked to release what it did not pin");
}

static const struct verbatim_peer_ops idle_ops = {claim_nothing, never_pin, NULL, never_release};

static void client_leaves_only_without_pins(void)
{
    struct ibv_pd *pd = open_pd();
    struct mock_client *mock = start_mock_client((struct mock_client){MEMORY_SIZE});
    struct ibv_mr *mr = register_memory(pd, mock->base, 100, FULL_ACCESS);
    struct verbatim_peer_client *client = mock->client;
    uint8_t *base = mock->base;

    revoke_all(mock);
    check_equal(verbatim_peer_client_unregister(client), EBUSY);
    expect_explanation("mock", "1 pin");
    dispose(mr);
    dispose(mock);
    check_refused(ibv_reg_mr(pd, base, 100, FULL_ACCESS), EFAULT);
    check_equal(verbatim_peer_client_unregister(client), EINVAL);
    check_equal(verbatim_peer_revoke(client, base, 100), EINVAL);
    check_equal(count_explanations("not a registered client"), 2);
}

static void there_are_64_clients_at_most(void)
{
    struct verbatim_peer_client *clients[65];
    const struct verbatim_peer_range *range;
    unsigned asked = 0;

    for (size_t i = 0; i < COUNT_OF(clients); i++)
        check_equal(verbatim_peer_client_register("idle", &idle_ops, &asked, &clients[i]),
                    i < 64 ? 0 : ENOSPC);
    check(!clients[64]);
    expect_explanation("64 clients");
    check_equal(verbatim_peer_client_unregister(clients[7]), 0);
    check_equal(verbatim_peer_pin(&asked, 1, &range), ENXIO);
    check(asked == 63 && !range);
    expect_explanation("no peer memory client claims");
    check_equal(verbatim_peer_client_register("idle", &idle_ops, &asked, &clients[64]), 0);
}

static void bad_arguments_are_refused(void)
{
    struct verbatim_peer_ops lacking = {claim_nothing, never_pin};
    struct verbatim_peer_client *client;
    const struct verbatim_peer_range *range;
    const void *view = NULL;

    check_equal(verbatim_peer_client_register(NULL, &idle_ops, NULL, &client), EINVAL);
    check_equal(verbatim_peer_client_register("a", NULL, NULL, &client), EINVAL);
    check_equal(verbatim_peer_client_register("a", &idle_ops, NULL, NULL), EINVAL);
    check_equal(verbatim_peer_client_register("a", &lacking, NULL, &client), EINVAL);
    check_equal(verbatim_peer_client_register("", &idle_ops, NULL, &client), EINVAL);
    check_equal(verbatim_peer_client_register("a\nb", &idle_ops, NULL, &client), EINVAL);
    check_equal(
        verbatim_peer_client_register("12345678901234567890123456789012", &idle_ops, NULL, &client),
        EINVAL);
    check_equal(count_explanations("printable"), 3);
    check_equal(verbatim_peer_client_unregister(NULL), EINVAL);
    check_equal(verbatim_peer_revoke(NULL, NULL, 0), EINVAL);
    check_equal(verbatim_peer_pin(&view, 0, &range), EINVAL);
    check_equal(verbatim_peer_pin(&view, SIZE_MAX, &range), EINVAL);
    check_equal(verbatim_peer_pin(&view, 1, NULL), EINVAL);
    check_equal(verbatim_peer_map(NULL, &view), EINVAL);
    check_equal(verbatim_peer_unpin(NULL), EINVAL);
}

static void child_keeps_the_clients_and_not_the_pins(void)
{
    struct mock_client *mock = start_mock_client((struct mock_client){MEMORY_SIZE});
    const struct verbatim_peer_range *range = pin_range(mock->base, 100);
    const uint8_t *view = view_of(range);
    struct peer peer;

    if (fork_peer(&peer)) {
        check(!cpu_can_read(view));
        check_equal(verbatim_peer_unpin(range), EIO);
        dispose(register_memory(open_pd(), mock->base, 100, FULL_ACCESS));
        check(mock->pins == 2 && mock->releases == 1);
        revoke_all(mock);
        check_equal(verbatim_peer_client_unregister(mock->client), 0);
        finish_process();
    }
    join_child(peer);
    check(cpu_can_read(view));
}

static void closing_the_device_releases_its_pins(void)
{
    struct mock_client *mock = start_mock_client((struct mock_client){MEMORY_SIZE});
    struct ibv_context *context = open_device();
    struct ibv_pd *pd = ibv_alloc_pd(context);

    check(pd && ibv_reg_mr(pd, mock->base, 100, FULL_ACCESS));
    dispose(context);
    check_equal(mock->releases, 1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(only_claimed_addresses_go_through_a_client),
        CASE(reregistration_moves_a_region_between_clients_and_the_host),
        CASE(view_has_all_the_runs_however_many),
        CASE(revocation_takes_the_pins_that_it_touches),
        CASE(revocation_during_a_registration_refuses_it),
        CASE_FOR_EACH(bad_pages_are_refused_and_released, bad_pages),
        CASE(clients_refusal_reaches_the_program),
        CASE(client_leaves_only_without_pins),
        CASE(there_are_64_clients_at_most),
        CASE(bad_arguments_are_refused),
        CASE(child_keeps_the_clients_and_not_the_pins),
        CASE(closing_the_device_releases_its_pins),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
