/*
 * The device's persistent flush. This program's msync takes the place of libc's, so that it can see
 * each sync, hold it up, or fail it. test_disks.py does the same with real disks.
 */
#include <fcntl.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rpma/fixture.h"

#define MOST_SYNCS 64 /* at once */

/* What becomes of the syncs of a range. */
static struct fate {
    const uint8_t *_Atomic start;
    size_t length;
    bool is_held;
    int error;
} fate;

static sem_t release;
static atomic_int begun;
static atomic_int ended;
static _Atomic uintptr_t last_start;
static _Atomic size_t last_length;

int msync(void *start, size_t length, int flags)
{
    bool is_fated = fate.start && (size_t)((uint8_t *)start - fate.start) < fate.length;
    static const struct fate no_fate;
    struct fate own = is_fated ? fate : no_fate;

    check_equal(flags, MS_SYNC);
    last_start = (uintptr_t)start;
    last_length = length;
    begun++;
    if (own.is_held)
        ok(sem_wait(&release));

    int result = own.error ? -1 : (int)syscall(SYS_msync, start, length, flags);

    ended++;
    errno = own.error ? own.error : errno;
    return result;
}

static void set_fate(const uint8_t *start, size_t length, bool is_held, int error)
{
    fate.length = length;
    fate.is_held = is_held;
    fate.error = error;
    fate.start = start;
}

static struct region new_file(void)
{
    return offer(map_new_file(disk_folder(), REGION_SIZE, MAP_SHARED), REGION_SIZE, EVERY_USAGE);
}

static struct side new_client(void)
{
    return connect_link(NULL, NULL).client;
}

static void start_flush(struct side client, struct region region, size_t offset, size_t length)
{
    ok(rpma_flush(client.conn, region.remote, offset, length, PERSISTENT, ALWAYS, NULL));
}

#define flush(client, region, status)                                                              \
    (start_flush(client, region, 0, REGION_SIZE), expect_wc((client).cq, IBV_WC_##status))

/* Starts a flush of the first page, and returns when it is in the middle of its sync. */
static void hold_flush(struct side client, struct region region, int error)
{
    int before = begun;

    set_fate(region.bytes, page_size(), true, error);
    start_flush(client, region, 0, 8);
    wait_until(begun > before);
}

static void only_the_range_is_synced(void)
{
    struct region file = new_file();
    struct side client = new_client();

    start_flush(client, file, page_size() + 100, 5000);
    expect_opcode(client.cq, IBV_WC_RDMA_READ);
    check(ended == 1 && last_start == (uintptr_t)file.bytes + page_size() && last_length == 5100);

    start_flush(client, file, REGION_SIZE, 0);
    ok(rpma_flush(client.conn, file.remote, 0, 8, VISIBILITY, ALWAYS, NULL));
    expect_opcode(client.cq, IBV_WC_RDMA_READ);
    expect_opcode(client.cq, IBV_WC_RDMA_READ);
    check_equal(begun, 1);
    expect_silence();
}

static void a_huge_range_is_the_whole_region(void)
{
    const size_t size = 3000 * MIB;
    int file = open(disk_folder(), O_TMPFILE | O_RDWR, 0600);

    if (file < 0)
        skip_case("the disk has no O_TMPFILE");
    ok(ftruncate(file, (off_t)size));

    uint8_t *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    struct side client = new_client();

    check(bytes != MAP_FAILED);
    start_flush(client, offer(bytes, size, RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT), MIB, size - MIB);
    expect_opcode(client.cq, IBV_WC_RDMA_READ);
    check(last_start == (uintptr_t)bytes && last_length == size);
}

static void nothing_passes_a_flush(void)
{
    struct region file = new_file();
    struct region near = new_region();
    struct side client = new_client();

    fill_pattern(near.bytes, 100, 1);
    hold_flush(client, file, 0);
    ok(rpma_atomic_write(client.conn, file.remote, 8, "a string", ALWAYS, NULL));
    ok(rpma_write(client.conn, file.remote, 16, near.local, 0, 100, ALWAYS, NULL));
    start_flush(client, file, page_size(), 8);
    expect_no_wc(client.cq);
    check_zeros(file.bytes, 116);
    check_equal(begun, 1);

    sem_post(&release);
    expect_opcode(client.cq, IBV_WC_RDMA_READ);
    expect_opcode(client.cq, IBV_WC_RDMA_WRITE);
    expect_opcode(client.cq, IBV_WC_RDMA_WRITE);
    expect_opcode(client.cq, IBV_WC_RDMA_READ);
    check(ended == 2 && !memcmp(file.bytes + 8, "a string", 8));
    check_pattern(file.bytes + 16, 100, 1);
    expect_silence();
}

static void a_slow_sync_stalls_no_other_connection(void)
{
    struct region slow = new_file();
    struct region other_file = new_file();
    struct region near = new_region();
    struct link link = connect_link(NULL, NULL);
    struct side client = link.client;

    hold_flush(client, slow, 0);

    struct side other = new_client();

    fill_pattern(near.bytes, KIB, 1);
    ok(rpma_write(other.conn, slow.remote, 0, near.local, 0, KIB, ON_ERROR, NULL));
    ok(rpma_flush(other.conn, slow.remote, 0, KIB, VISIBILITY, ON_ERROR, NULL));
    flush(other, other_file, SUCCESS);
    check_pattern(slow.bytes, KIB, 1);
    /* Nor the other direction of its own. */
    ok(rpma_read(link.server.conn, near.local, 0, slow.remote, 0, 8, ALWAYS, NULL));
    expect_opcode(link.server.cq, IBV_WC_RDMA_READ);

    expect_no_wc(client.cq);
    sem_post(&release);
    expect_opcode(client.cq, IBV_WC_RDMA_READ);
}

static void more_syncs_than_threads_take_turns(void)
{
    struct side clients[MOST_SYNCS + 3];
    struct region file = new_file();

    for (size_t i = 0; i < COUNT_OF(clients); i++)
        clients[i] = new_client();

    size_t threads = count_threads();

    set_fate(file.bytes, REGION_SIZE, true, 0);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        start_flush(clients[i], file, 0, 8);
    wait_until(begun == MOST_SYNCS);
    expect_no_wc(clients[MOST_SYNCS].cq);
    check(begun == MOST_SYNCS && count_threads() == threads + MOST_SYNCS);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        sem_post(&release);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        expect_opcode(clients[i].cq, IBV_WC_RDMA_READ);
    check_equal(ended, COUNT_OF(clients));
}

static void *anonymous(void)
{
    return map_pages(REGION_SIZE, PROT_READ | PROT_WRITE);
}

static void *shared_anonymous(void)
{
    return mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static void *in_tmpfs(void)
{
    return map_new_file("/dev/shm", REGION_SIZE, MAP_SHARED);
}

static void *private_file(void)
{
    return map_new_file(disk_folder(), REGION_SIZE, MAP_PRIVATE);
}

static void *read_only_file(void)
{
    void *bytes = map_new_file(disk_folder(), REGION_SIZE, MAP_SHARED);

    ok(mprotect(bytes, REGION_SIZE, PROT_READ));
    return bytes;
}

static void replace_last_page(uint8_t *bytes)
{
    check(mmap(bytes + REGION_SIZE - page_size(), page_size(), PROT_READ | PROT_WRITE,
               MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
}

static void *partly_a_file(void)
{
    void *bytes = map_new_file(disk_folder(), REGION_SIZE, MAP_SHARED);

    replace_last_page(bytes);
    return bytes;
}

static const struct backing {
    const char *name;
    void *(*map)(void);
    const char *cause;
} backings[] = {
    {"anonymous", anonymous, "has no file behind it"},
    {"shared and anonymous", shared_anonymous, "only in memory"},
    {"tmpfs", in_tmpfs, "only in memory"},
    {"a private mapping", private_file, "MAP_PRIVATE|has no file behind it"},
    {"a read-only mapping", read_only_file, "read-only"},
    {"partly a file", partly_a_file, "only in memory"},
};

static void a_flush_fails_without_storage(void)
{
    const struct backing *backing = case_row();
    struct region region = offer(backing->map(), REGION_SIZE, RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT);
    struct side client = new_client();

    flush(client, region, REM_OP_ERR);
    expect_explanation("FLUSH", "remote operation error", backing->cause);
    expect_explanation("FLUSH from QP", "refused", backing->cause);
    check_equal(begun, 0);
}

static void a_flush_follows_pages_that_the_program_has_unmapped(void)
{
    struct region file = new_file();
    struct side client = new_client();

    replace_last_page(file.bytes);
    flush(client, file, SUCCESS);
    check_equal(begun, 2);
    check_equal(last_length, page_size());
    check(last_start != (uintptr_t)file.bytes + REGION_SIZE - page_size());
    ok(munmap(file.bytes + page_size(), page_size()));
    flush(client, file, SUCCESS);
    check_equal(begun, 2 + 4);
}

static void a_flush_fails_once_its_file_has_lost_the_pages(void)
{
    struct region file = new_file();
    struct side client = new_client();

    if (madvise(file.bytes + page_size(), page_size(), MADV_REMOVE) != 0)
        skip_case("the disk cannot punch holes");
    flush(client, file, REM_OP_ERR);
    expect_explanation("FLUSH", "has no file behind it");
}

static void a_failed_sync_fails_its_file_until_it_is_registered_again(void)
{
    struct region file = new_file();
    struct region twin = offer(file.bytes, REGION_SIZE, EVERY_USAGE);
    struct region other_file = new_file();
    struct side client = new_client();

    hold_flush(client, file, EIO);
    ok(rpma_atomic_write(client.conn, file.remote, 0, "a string", ALWAYS, NULL));
    sem_post(&release);
    expect_wc(client.cq, IBV_WC_REM_OP_ERR);
    expect_wc(client.cq, IBV_WC_WR_FLUSH_ERR);
    expect_explanation("FLUSH", "remote operation error", "sync of 8 bytes", "EIO");
    check_zeros(file.bytes, 8);

    fate.start = NULL;
    client = new_client();
    flush(client, other_file, SUCCESS);
    flush(client, twin, REM_OP_ERR);
    expect_explanation("FLUSH", "remote operation error", "EIO since rkey");
    client = new_client();
    flush(client, offer(file.bytes, REGION_SIZE, EVERY_USAGE), SUCCESS);
}

/* The kernel may have told the slower sync of what the quicker one lost. */
static void a_sync_waits_for_the_verdict_of_others_on_its_file(void)
{
    struct region file = new_file();
    struct side slow = new_client();
    struct side quick = new_client();

    hold_flush(slow, file, ENOSPC);
    start_flush(quick, file, page_size(), 8);
    wait_until(ended == 1);
    expect_no_wc(quick.cq);
    sem_post(&release);
    expect_wc(slow.cq, IBV_WC_REM_OP_ERR);
    expect_wc(quick.cq, IBV_WC_REM_OP_ERR);
}

static atomic_bool deregistered;

static void *deregister(void *region)
{
    ok(rpma_mr_dereg((struct rpma_mr_local **)&region));
    check_equal(ended, 1);
    deregistered = true;
    return NULL;
}

static void deregistration_waits_for_a_sync(void)
{
    struct region file = new_file();
    struct side client = new_client();

    hold_flush(client, file, 0);
    forget(file.local);

    pthread_t thread = start_thread(deregister, file.local);

    expect_no_wc(client.cq);
    check(!deregistered);
    sem_post(&release);
    join_thread(thread);
    expect_opcode(client.cq, IBV_WC_RDMA_READ);
    flush(client, file, REM_ACCESS_ERR);
    check_equal(begun, 1);
}

static void either_end_can_go_during_a_sync(void)
{
    struct region file = new_file();
    struct link first = connect_link(NULL, NULL);
    struct link second = connect_link(NULL, NULL);

    hold_flush(first.client, file, 0);
    hold_flush(second.client, file, 0);
    dispose(first.client.conn);
    dispose(second.server.conn);
    sem_post(&release);
    sem_post(&release);
    expect_wc(second.client.cq, IBV_WC_RETRY_EXC_ERR);
    fate.start = NULL;

    struct side third = new_client();

    flush(third, file, SUCCESS);
}

static void flush_a_new_file(struct peer parent)
{
    struct side client = new_client();

    fate.start = NULL;
    flush(client, new_file(), SUCCESS);
}

static void a_child_has_threads_of_its_own(void)
{
    require_one_host("a child is on another host");

    struct region file = new_file();
    struct side client = new_client();

    if (is_sanitized())
        skip_case("ASan cannot start threads in the child of a process that has some");
    flush(client, file, SUCCESS);
    hold_flush(client, file, 0);
    join_child(spawn(flush_a_new_file));
    sem_post(&release);
    expect_opcode(client.cq, IBV_WC_RDMA_READ);
}

static void a_peer_without_the_native_flush_is_read_with_a_warning(void)
{
    struct region file = new_file();
    struct side client = new_client();
    struct rpma_mr_remote *plain;
    char descriptor[24];

    ok(rpma_mr_get_descriptor(file.local, descriptor));
    ok(rpma_mr_remote_from_descriptor(descriptor, 21, &plain));
    for (int round = 0; round < 2; round++) {
        ok(rpma_flush(client.conn, plain, REGION_SIZE, 0, PERSISTENT, ALWAYS, NULL));
        expect_opcode(client.cq, IBV_WC_RDMA_READ);
        check_equal(strstr(take_message(), "not in an ordinary file") != NULL, round == 0);
    }
    check_equal(begun, 0);
    ok(rpma_mr_remote_delete(&plain));
}

static void a_file_that_cannot_be_pinned_is_paged_on_demand(void)
{
    setenv("VERBATIM_MEMLOCK", "1", true);

    struct region file = new_file();
    struct region source = new_region();
    struct side client = new_client();
    struct rpma_mr_local *refused;

    expect_explanation("ibv_reg_mr", "shared mapping of a file");
    fill_pattern(source.bytes, 100, 1);
    ok(rpma_write(client.conn, file.remote, 0, source.local, 0, 100, ON_ERROR, NULL));
    flush(client, file, SUCCESS);
    check_pattern(file.bytes, 100, 1);
    check_equal(begun, 1);

    uint8_t *holed = map_new_file(disk_folder(), REGION_SIZE, MAP_SHARED);

    ok(munmap(holed + page_size(), page_size()));
    check_equal(rpma_mr_reg(the_peer(), holed, REGION_SIZE, EVERY_USAGE, &refused),
                RPMA_E_PROVIDER);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(only_the_range_is_synced),
        CASE(a_huge_range_is_the_whole_region),
        CASE(nothing_passes_a_flush),
        CASE(a_slow_sync_stalls_no_other_connection),
        CASE(more_syncs_than_threads_take_turns),
        CASE_FOR_EACH(a_flush_fails_without_storage, backings),
        CASE(a_flush_follows_pages_that_the_program_has_unmapped),
        CASE(a_flush_fails_once_its_file_has_lost_the_pages),
        CASE(a_failed_sync_fails_its_file_until_it_is_registered_again),
        CASE(a_sync_waits_for_the_verdict_of_others_on_its_file),
        CASE(deregistration_waits_for_a_sync),
        CASE(either_end_can_go_during_a_sync),
        CASE(a_file_that_cannot_be_pinned_is_paged_on_demand),
        CASE(a_child_has_threads_of_its_own),
        CASE(a_peer_without_the_native_flush_is_read_with_a_warning),
    };

    sem_init(&release, 0, 0);
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
