#include "guest/fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NUMBERS 64
#define CONTENTS "the program's own"

static bool was_open[NUMBERS];
static struct rlimit first_limit;

struct footprint take_footprint(void)
{
    return (struct footprint){count_descriptors(), count_threads(), count_shared_mappings()};
}

void expect_footprint(struct footprint expected)
{
    check_equal(count_descriptors(), expected.descriptors);
    check_equal(count_shared_mappings(), expected.shared_mappings);
    /* The kernel lists a thread for a moment after it can be joined. */
    wait_until(count_threads() == expected.threads);
}

static bool is_open(int fd)
{
    return fcntl(fd, F_GETFD) >= 0;
}

void note_descriptors(void)
{
    for (int fd = 0; fd < NUMBERS; fd++)
        was_open[fd] = is_open(fd);
}

/* Every other one is an eventfd, which has the same inode as several of the device's. */
void close_all_and_reuse(void)
{
    for (int fd = 0; fd < NUMBERS; fd++) {
        if (was_open[fd])
            continue;
        close(fd);
        check_equal(fd % 2 ? eventfd(1, EFD_NONBLOCK) : memfd_create("own", 0), fd);
        if (fd % 2 == 0)
            check_equal(write(fd, CONTENTS, sizeof(CONTENTS)), sizeof(CONTENTS));
    }
}

static void check_file(int fd)
{
    char contents[2 * sizeof(CONTENTS)];
    eventfd_t count;

    note("descriptor %d", fd);
    if (fd % 2) {
        check_equal(eventfd_read(fd, &count), 0);
        check_equal(count, 1);
        check_equal(eventfd_write(fd, 1), 0);
    } else {
        check_equal(pread(fd, contents, sizeof(contents), 0), sizeof(CONTENTS));
        check(strcmp(contents, CONTENTS) == 0);
    }
}

static void check_files(void)
{
    for (int fd = 0; fd < NUMBERS; fd++) {
        if (!was_open[fd])
            check_file(fd);
    }
}

void expect_files_unharmed(void)
{
    pid_t child = fork_dependent();

    if (child == 0) {
        check_files();
        _exit(0);
    }
    check_equal(await_exit(child), 0);
    check_files();
}

void leave_descriptors(int count)
{
    int limit = 0;

    for (; count > 0; limit++)
        count -= !is_open(limit);
    check_equal(getrlimit(RLIMIT_NOFILE, &first_limit), 0);
    check_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)limit, first_limit.rlim_max}), 0);
}

void restore_descriptors(void)
{
    check_equal(setrlimit(RLIMIT_NOFILE, &first_limit), 0);
}

uint64_t cpu_us(void)
{
    struct timespec used;

    check_equal(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used), 0);
    return (uint64_t)used.tv_sec * 1000000 + (uint64_t)used.tv_nsec / 1000;
}

int await_exit(pid_t child)
{
    int status;

    for (uint64_t start = now_ms(); waitpid(child, &status, WNOHANG) != child; usleep(500))
        keep_waiting(start, "the child to exit");
    if (WIFSIGNALED(status))
        fail_case("process %d ended with a signal: %s", child, strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status);
}
