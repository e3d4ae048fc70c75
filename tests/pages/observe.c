#include "pages/observe.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "support/pattern.h"
#include "support/process.h"

#define NOBODY 65534
#define MAPPING_QUERY _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104)

uint8_t *map_untouched(size_t length)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    uint8_t *area = mmap(NULL, length + 2 * PAGE, PROT_NONE, flags, -1, 0);

    check(area != MAP_FAILED);
    check_equal(mprotect(area + PAGE, length, READ_WRITE), 0);
    return area + PAGE;
}

uint8_t *map_pattern(size_t length, uint64_t seed)
{
    uint8_t *pages = map_untouched(length);

    fill_pattern(pages, length, seed);
    return pages;
}

static bool parse_range(const char *line, uintptr_t *start, uintptr_t *end)
{
    char *rest;

    *start = strtoull(line, &rest, 16);
    *end = *rest == '-' ? strtoull(rest + 1, NULL, 16) : 0;
    return *end != 0;
}

bool has_flag(const void *address, const char *flag)
{
    FILE *smaps = fopen("/proc/thread-self/smaps", "re");
    bool inside = false;
    char line[512];
    uintptr_t start, end;

    check(smaps);
    while (fgets(line, sizeof(line), smaps)) {
        if (parse_range(line, &start, &end)) {
            inside = start <= (uintptr_t)address && (uintptr_t)address < end;
        } else if (inside && strncmp(line, "VmFlags:", 8) == 0) {
            fclose(smaps);
            return strstr(line + 8, flag) != NULL;
        }
    }
    fail_case("%p is not mapped", address);
}

bool is_shared(const void *address)
{
    return has_flag(address, "ms");
}

size_t mappings_in(const void *address, size_t length)
{
    FILE *maps = fopen("/proc/thread-self/maps", "re");
    size_t count = 0;
    char line[512];
    uintptr_t start, end;

    check(maps);
    while (fgets(line, sizeof(line), maps))
        count += parse_range(line, &start, &end) && start < (uintptr_t)address + length &&
                 (uintptr_t)address < end;
    fclose(maps);
    return count;
}

bool is_mapped(const void *address)
{
    return mappings_in(address, 1) != 0;
}

size_t all_mappings(void)
{
    return mappings_in(NULL, SIZE_MAX);
}

size_t resident_pages(const void *address, size_t length)
{
    unsigned char *pages = malloc(length / PAGE);
    size_t count = 0;

    check(pages);
    check_equal(mincore((void *)address, length, pages), 0);
    for (size_t i = 0; i < length / PAGE; i++)
        count += pages[i] & 1;
    free(pages);
    return count;
}

uint64_t page_faults(void)
{
    struct rusage usage;

    check_equal(getrusage(RUSAGE_THREAD, &usage), 0);
    return (uint64_t)(usage.ru_minflt + usage.ru_majflt);
}

size_t status_number(const char *label)
{
    FILE *status = fopen("/proc/self/status", "re");
    char line[256] = "";

    check(status);
    while (strncmp(line, label, strlen(label)) != 0)
        check(fgets(line, sizeof(line), status));
    fclose(status);
    return strtoul(line + strlen(label), NULL, 10);
}

static void add_filter(long number, uint32_t field, uint32_t value, int error)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, field),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (uint32_t)error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(steps), steps};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        skip_case("seccomp filters are not available");
}

void block_call(long number, int error)
{
    add_filter(number, offsetof(struct seccomp_data, nr), (uint32_t)number, error);
}

void block_call_with(long number, unsigned argument, uint32_t value, int error)
{
    add_filter(number, offsetof(struct seccomp_data, args) + argument * sizeof(uint64_t), value,
               error);
}

size_t shared_memory_in_use(void)
{
    char path[32];
    char target[64];
    struct stat status;

    for (int fd = 0; fd < 256; fd++) {
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);

        ssize_t length = readlink(path, target, sizeof(target) - 1);

        target[length < 0 ? 0 : length] = '\0';
        if (strcmp(target, "/memfd:verbatim (deleted)") == 0 && fstat(fd, &status) == 0)
            return (size_t)status.st_blocks * 512;
    }
    fail_case("the process has no arena");
}

void become_ordinary(void)
{
    if (geteuid() == 0)
        become_user(NOBODY);
}

static bool has_userfaultfd(int flags)
{
    struct uffdio_api api = {.api = UFFD_API};
    int fd = (int)syscall(SYS_userfaultfd, flags);
    bool complete = fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0 &&
                    (api.features & UFFD_FEATURE_WP_HUGETLBFS_SHMEM);

    if (fd >= 0)
        close(fd);
    return complete;
}

void require_userfaultfd(bool privileged)
{
    if (!has_userfaultfd(privileged ? 0 : UFFD_USER_MODE_ONLY))
        skip_case("this process has no %suserfaultfd that protects shared memory",
                  privileged ? "privileged " : "");
    if (!privileged && has_userfaultfd(0))
        block_call_with(SYS_userfaultfd, 0, O_CLOEXEC, EPERM);
}

void require_mapping_queries(void)
{
    int fd = open("/proc/self/maps", O_RDONLY);

    if (ioctl(fd, MAPPING_QUERY, NULL) != 0 && errno == ENOTTY)
        skip_case("the kernel is older than 6.11, and has no PROCMAP_QUERY");
    close(fd);
}

void block_mapping_queries(void)
{
    block_call_with(SYS_ioctl, 1, MAPPING_QUERY, ENOTTY);
}

static bool sleeps_in(int thread, long call)
{
    char text[64];

    snprintf(text, sizeof(text), "/proc/self/task/%d/syscall", thread);

    FILE *file = fopen(text, "re");

    check(file && fgets(text, sizeof(text), file));
    fclose(file);
    return text[0] != 'r' && strtol(text, NULL, 10) == call;
}

void await_sleep_in(int thread, long call)
{
    wait_until(sleeps_in(thread, call));
}

static void *sleep_for_good(void *id)
{
    *(atomic_int *)id = gettid();
    for (;;)
        ppoll(NULL, 0, NULL, NULL);
    return NULL;
}

void start_sleeper(void)
{
    atomic_int id = 0;
    pthread_t thread;

    check_equal(pthread_create(&thread, NULL, sleep_for_good, &id), 0);
    check_equal(pthread_detach(thread), 0);
    wait_until(atomic_load(&id) != 0);
    await_sleep_in(id, SYS_ppoll);
}

struct writer {
    pthread_t thread;
    uint8_t *pages;
    size_t length;
    _Atomic uint64_t laps;
    atomic_bool stop;
};

static void *write_laps(void *argument)
{
    struct writer *writer = argument;
    size_t stride = PAGE;

    for (uint64_t lap = 0; !writer->stop; writer->laps = ++lap) {
        for (size_t at = 0; at < writer->length; at += stride) {
            volatile uint64_t *count = (uint64_t *)(writer->pages + at);

            check_equal(*count, lap);
            *count = lap + 1;
        }
    }
    return NULL;
}

struct writer *start_writer(uint8_t *pages, size_t length)
{
    struct writer *writer = malloc(sizeof(*writer));

    check(writer);
    *writer = (struct writer){.pages = pages, .length = length};
    check_equal(pthread_create(&writer->thread, NULL, write_laps, writer), 0);
    await_lap(writer);
    return writer;
}

void await_lap(struct writer *writer)
{
    uint64_t laps = writer->laps;

    wait_until(writer->laps >= laps + 2);
}

void stop_writer(struct writer *writer)
{
    await_lap(writer);
    writer->stop = true;
    check_equal(pthread_join(writer->thread, NULL), 0);
    free(writer);
}
