/* The device's threads take neither the core nor the priority of the thread that starts them. */
#include <dirent.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/support.h"

/* Less than the kernel lets a real-time thread have before it throttles it. */
#define SPIN_MS 700

static int first_core(const cpu_set_t *cores)
{
    int core = 0;

    while (!CPU_ISSET(core, cores))
        core++;
    return core;
}

/* Gives the cores that it had. */
static cpu_set_t pin(int policy)
{
    cpu_set_t all;
    cpu_set_t one;

    check_equal(sched_getaffinity(0, sizeof(all), &all), 0);
    if (CPU_COUNT(&all) < 2)
        skip_case("it takes two cores");
    CPU_ZERO(&one);
    CPU_SET(first_core(&all), &one);
    check_equal(sched_setaffinity(0, sizeof(one), &one), 0);
    if (sched_setscheduler(0, policy, &(struct sched_param){policy != SCHED_OTHER}) != 0)
        skip_case("this user may have no real-time thread");
    return all;
}

static void avoid_first_core(void)
{
    cpu_set_t cores;

    check_equal(sched_getaffinity(0, sizeof(cores), &cores), 0);
    CPU_CLR(first_core(&cores), &cores);
    sched_setaffinity(0, sizeof(cores), &cores);
}

static pid_t other_thread(void)
{
    DIR *threads = opendir("/proc/self/task");
    pid_t found = 0;

    check(threads);
    for (struct dirent *entry; (entry = readdir(threads));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

        found = thread && thread != getpid() ? thread : found;
    }
    closedir(threads);
    check(found);
    return found;
}

static const struct policy {
    const char *name;
    int number;
} policies[] = {{"ordinary", SCHED_OTHER}, {"FIFO", SCHED_FIFO}, {"round robin", SCHED_RR}};

static void service_thread_is_ordinary_and_not_pinned(void)
{
    const struct policy *policy = case_row();
    cpu_set_t expected = pin(policy->number);
    struct end end = default_end();
    cpu_set_t cores;

    end_open(&end);
    require_verbatim("an adapter needs no thread");
    if (policy->number != SCHED_OTHER)
        CPU_CLR(first_core(&expected), &expected);
    check_equal(sched_getscheduler(other_thread()), SCHED_OTHER);
    check_equal(sched_getaffinity(other_thread(), sizeof(cores), &cores), 0);
    check(CPU_EQUAL(&cores, &expected));
    check_equal(sched_getscheduler(0), policy->number);
}

static void write_lands_while_a_real_time_thread_spins(void)
{
    struct end end = default_end();
    struct peer peer;
    bool spins = fork_peer(&peer);

    if (spins)
        pin(SCHED_FIFO);
    else
        avoid_first_core();
    end_connect(&end, peer);
    if (!spins)
        perform(&end, IBV_WR_RDMA_READ, 8);
    end.buffer[0] = !spins;
    meet(peer);
    if (!spins)
        perform(&end, IBV_WR_RDMA_WRITE, 1);
    for (uint64_t start = now_ms(); !__atomic_load_n(end.buffer, __ATOMIC_ACQUIRE);)
        check(now_ms() - start < SPIN_MS);
    meet(peer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(service_thread_is_ordinary_and_not_pinned, policies),
        CASE(write_lands_while_a_real_time_thread_spins),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
