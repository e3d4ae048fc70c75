/*
 * An append-only log of lines, kept in the files of several servers.
 *
 * A file starts with its tail: how many bytes of records count. A record is made durable first, and
 * is then committed by one atomic write of the tail. So a crash at any moment leaves whole records,
 * and among them all that were acknowledged.
 */
#include <endian.h>
#include <err.h>
#include <string.h>
#include <sys/param.h>

#include "common.h"

#define LOG_SIZE (16 << 20)
#define RECORDS 4096 /* where they start: a torn write of one must not reach the tail's block */
#define MOST_REPLICAS 8
#define PERSISTENT RPMA_FLUSH_TYPE_PERSISTENT

static struct server replicas[MOST_REPLICAS];
static int replica_count;
static union {
    char line[4096];
    uint64_t tail;
} buffer;

#define for_each_replica(each)                                                                     \
    for (struct server * (each) = replicas; (each) < replicas + replica_count; (each)++)

/* Puts the buffer at this place among the records of every replica. */
static void replicate(uint64_t place, size_t length, int flags)
{
    size_t at = RECORDS + place;

    if (place > LOG_SIZE - RECORDS - length)
        errx(1, "the log is full");
    for_each_replica (each) {
        check(rpma_write(each->conn, each->memory, at, each->buffer, 0, length, ON_ERROR, NULL));
        check(rpma_flush(each->conn, each->memory, at, length, PERSISTENT, flags, NULL));
    }
}

static void commit(uint64_t tail)
{
    uint64_t stored = htole64(tail);

    for_each_replica (each) {
        check(rpma_atomic_write(each->conn, each->memory, 0, (char *)&stored, ON_ERROR, NULL));
        check(rpma_flush(each->conn, each->memory, 0, sizeof(stored), PERSISTENT, ALWAYS, NULL));
    }
    for_each_replica (each)
        await(each);
}

static void fetch(struct server *from, size_t at, size_t length)
{
    check(rpma_read(from->conn, from->buffer, 0, from->memory, at, length, ALWAYS, NULL));
    await(from);
}

/* Brings replicas that are new, or that missed the last commit, up to the longest. */
static uint64_t recover(void)
{
    struct server *longest = replicas;
    uint64_t lowest = UINT64_MAX;
    uint64_t highest = 0;

    for_each_replica (each) {
        fetch(each, 0, sizeof(buffer.tail));
        longest = le64toh(buffer.tail) > highest ? each : longest;
        highest = MAX(highest, le64toh(buffer.tail));
        lowest = MIN(lowest, le64toh(buffer.tail));
    }
    for (size_t length; lowest < highest; lowest += length) {
        length = MIN(highest - lowest, sizeof(buffer));
        fetch(longest, RECORDS + lowest, length);
        replicate(lowest, length, ALWAYS);
        for_each_replica (each)
            await(each);
    }
    commit(highest);
    return highest;
}

static void append(char **servers, int count)
{
    for (; replica_count < count; servers += 2)
        replicas[replica_count++] = connect_to(servers[0], servers[1], &buffer, sizeof(buffer));
    for (uint64_t tail = recover(); fgets(buffer.line, sizeof(buffer.line), stdin);) {
        size_t length = strlen(buffer.line);

        if (length == 0 || buffer.line[length - 1] != '\n')
            errx(1, "a record is a line of text, of less than %zu bytes", sizeof(buffer.line));
        replicate(tail, length, ON_ERROR);
        commit(tail += length);
        printf("committed %s", buffer.line);
        fflush(stdout);
    }
    for_each_replica (each)
        disconnect_from(each);
}

static void print(const char *path)
{
    static char log[LOG_SIZE];
    FILE *file = fopen(path, "rb");
    uint64_t tail;

    if (!file)
        err(1, "%s", path);

    size_t size = fread(log, 1, sizeof(log), file);

    memcpy(&tail, log, sizeof(tail));
    if (size != LOG_SIZE || le64toh(tail) > LOG_SIZE - RECORDS)
        errx(1, "%s is not a log", path);
    fwrite(log + RECORDS, 1, le64toh(tail), stdout);
    fclose(file);
}

int main(int argc, char **argv)
{
    if (argc == 5 && !strcmp(argv[1], "serve"))
        serve(argv[2], argv[3], map_file(argv[4], LOG_SIZE), LOG_SIZE,
              RPMA_MR_USAGE_READ_SRC | RPMA_MR_USAGE_WRITE_DST |
                  RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT);
    else if (argc >= 4 && argc % 2 == 0 && argc <= 2 + 2 * MOST_REPLICAS &&
             !strcmp(argv[1], "append"))
        append(argv + 2, argc / 2 - 1);
    else if (argc == 3 && !strcmp(argv[1], "print"))
        print(argv[2]);
    else
        errx(2, "give: serve ADDRESS PORT FILE, or: append (ADDRESS PORT)..., or: print FILE");
    return 0;
}
