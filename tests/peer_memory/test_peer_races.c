/* Registrations, views and revocations from several threads at once. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <verbatim/accelerator.h>
#include <verbatim/peer_memory.h>

#include "memory/keys.h"
#include "support/support.h"

#define SIZE (2 * (size_t)VERBATIM_ACCELERATOR_PAGE_SIZE)
#define ROUNDS ((unsigned)number_from_environment("TEST_ROUNDS", 300))

static struct ibv_pd *pd;
static atomic_bool done;

/* A client that pins and revokes under one lock of its own, as a driver would. */
static struct {
    pthread_mutex_t mutex;
    struct verbatim_peer_client *client;
    struct verbatim_peer_run run;
    void *base;
    bool is_allocated;
    unsigned pins;
    unsigned releases;
} driver = {PTHREAD_MUTEX_INITIALIZER};

static bool claim(void *context, const void *address, size_t length)
{
    return address == driver.base;
}

static int pin(void *context, const void *address, size_t length, struct verbatim_peer_pages *pages,
               void **handle)
{
    pthread_mutex_lock(&driver.mutex);

    bool is_allocated = driver.is_allocated;

    driver.pins += is_allocated;
    pthread_mutex_unlock(&driver.mutex);
    *pages = (struct verbatim_peer_pages){SIZE, 1, &driver.run};
    return is_allocated ? 0 : EFAULT;
}

static void release(void *context, void *handle)
{
    pthread_mutex_lock(&driver.mutex);
    driver.releases++;
    pthread_mutex_unlock(&driver.mutex);
}

static const struct verbatim_peer_ops ops = {claim, pin, NULL, release};

static void *register_and_check(void *successes)
{
    uint64_t random = (uint64_t)gettid();

    for (; !done; pause_at_random(&random, 50)) {
        struct ibv_mr *mr = ibv_reg_mr(pd, driver.base, SIZE, FULL_ACCESS);

        check(mr || errno == EFAULT || errno == ESTALE);
        if (!mr)
            continue;
        pause_at_random(&random, 50);
        pthread_mutex_lock(&driver.mutex);
        check(driver.is_allocated || !vb_key_has(vb_own_key(mr->lkey), mr->lkey, VB_KEY_LIVE));
        pthread_mutex_unlock(&driver.mutex);
        check_equal(ibv_dereg_mr(mr), 0);
        (*(atomic_uint *)successes)++;
    }
    return NULL;
}

static void start_driver(void)
{
    check_equal(setenv("VERBATIM_QUIET", "1", true), 0);
    pd = create_pd(open_device());
    driver.base = (void *)vb_round_up((uintptr_t)map_pages(2 * SIZE, PROT_NONE), SIZE);
    driver.run = (struct verbatim_peer_run){0, SIZE, memfd_create("test", MFD_CLOEXEC)};
    check_equal(ftruncate(driver.run.fd, SIZE), 0);
}

static void no_key_survives_a_revocation(void)
{
    atomic_uint successes = 0;
    uint64_t random = 1;

    start_driver();
    check_equal(verbatim_peer_client_register("driver", &ops, NULL, &driver.client), 0);

    pthread_t threads[] = {start_thread(register_and_check, &successes),
                           start_thread(register_and_check, &successes)};

    for (unsigned round = 0; round < ROUNDS || successes < ROUNDS / 4; round++) {
        pthread_mutex_lock(&driver.mutex);
        driver.is_allocated = !driver.is_allocated;
        if (!driver.is_allocated)
            check_equal(verbatim_peer_revoke(driver.client, driver.base, SIZE), 0);
        pthread_mutex_unlock(&driver.mutex);
        pause_at_random(&random, 200);
    }
    done = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
    check_equal(driver.releases, driver.pins);
    check_equal(verbatim_peer_client_unregister(driver.client), 0);
}

static void client_that_has_left_is_not_called(void)
{
    atomic_uint successes = 0;
    uint64_t random = 1;

    start_driver();
    driver.is_allocated = true;

    pthread_t thread = start_thread(register_and_check, &successes);

    for (unsigned round = 0; round < ROUNDS / 4 || successes == 0; round++) {
        check_equal(verbatim_peer_client_register("driver", &ops, NULL, &driver.client), 0);
        pause_at_random(&random, 100);
        wait_until(verbatim_peer_client_unregister(driver.client) == 0);
        /* With no lock, so that ThreadSanitizer sees any later call. */
        check_equal(driver.releases, driver.pins);
    }
    done = true;
    join_thread(thread);
}

static void *use_the_accelerator(void *seed)
{
    for (unsigned round = 0; round < ROUNDS / 4; round++) {
        uint64_t mark = (uintptr_t)seed << 32 | round;
        const struct verbatim_peer_range *range;
        const void *view;
        void *device;

        check_equal(verbatim_accelerator_alloc(SIZE, 0, &device), 0);
        check_equal(verbatim_accelerator_copy_in(device, &mark, sizeof(mark)), 0);

        struct ibv_mr *mr = ibv_reg_mr(pd, device, SIZE, FULL_ACCESS);

        check(mr && verbatim_peer_pin(device, SIZE, &range) == 0);
        check_equal(verbatim_peer_map(range, &view), 0);
        /* Another thread's free of these addresses, earlier, must not have reached this pin. */
        check(*(const uint64_t *)view == mark);
        check(vb_key_has(vb_own_key(mr->lkey), mr->lkey, VB_KEY_LIVE));
        check_equal(verbatim_accelerator_free(device), 0);
        check(!vb_key_has(vb_own_key(mr->lkey), mr->lkey, VB_KEY_LIVE));
        check(ibv_dereg_mr(mr) == 0 && verbatim_peer_unpin(range) == 0);
    }
    return NULL;
}

static void threads_share_the_accelerators_addresses(void)
{
    pthread_t threads[3];

    start_driver();
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(use_the_accelerator, (void *)i);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(no_key_survives_a_revocation),
        CASE(client_that_has_left_is_not_called),
        CASE(threads_share_the_accelerators_addresses),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
