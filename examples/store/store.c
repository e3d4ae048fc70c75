/*
 * A replicated store with a failover bug, which docs/failover.md finds. -DMENDED mends it.
 *
 * Two replicas each lend a table of values, and the client does the rest with RDMA. It writes to
 * both, and reads from the primary. When the primary is lost, the backup takes its place.
 *
 *     store replica
 *     store client PRIMARY BACKUP
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "connection.h"

#ifndef KEYS
#define KEYS 1000
#endif

/* A replica's table, or the client's buffer for one. Keys are put in order, each of them once. */
static uint64_t table[KEYS];
static unsigned key_count;

static struct connection primary, backup;

/* A backup that is not connected may lack keys, so then only the primary will do. */
static void find_primary(void)
{
    while (!is_connected(&primary)) {
        if (is_connected(&backup)) {
            struct connection lost = primary;

            primary = backup;
            backup = lost;
            warnx("%s takes over from %s", primary.host, backup.host);
        } else {
            try_to_connect(&primary);
        }
    }
}

/* Reads every value that has been put. */
static void get_all(void)
{
    do
        find_primary();
    while (!read_remote(&primary, table, key_count * sizeof(*table)));
}

static void put(uint64_t value)
{
    uint64_t *slot = &table[key_count++];

    *slot = value;
    do
        find_primary();
    while (!write_remote(&primary, slot, sizeof(*slot)));
    /* The store goes on without a backup that cannot be reached. */
    if (is_connected(&backup))
        write_remote(&backup, slot, sizeof(*slot));
}

static void bring_backup_back(void)
{
    if (is_connected(&backup) || !try_to_connect(&backup))
        return;
#ifdef MENDED
    /* It has missed what was put meanwhile, and must not take over until it has that too. */
    size_t size = key_count * sizeof(*table);

    if (!read_remote(&primary, table, size) || !write_remote(&backup, table, size)) {
        disconnect(&backup);
        return;
    }
#endif
    warnx("%s is the backup again", backup.host);
}

static uint64_t value_for(unsigned key)
{
    return 1000 + key;
}

/* Puts 100 keys a second, and checks after each that the store still has them all. */
static void run_client(const char *first_host, const char *second_host)
{
    primary = (struct connection){first_host, table, sizeof(table)};
    backup = (struct connection){second_host, table, sizeof(table)};
    while (!try_to_connect(&primary))
        ;
    while (!try_to_connect(&backup))
        ;
    while (key_count < KEYS) {
        put(value_for(key_count));
        get_all();
        for (unsigned key = 0; key < key_count; key++) {
            if (table[key] != value_for(key))
                errx(1, "key %u is lost: %s has %" PRIu64 ", and %" PRIu64 " was put", key,
                     primary.host, table[key], value_for(key));
        }
        bring_backup_back();
        usleep(10000);
    }
    printf("All %u keys are there.\n", key_count);
    disconnect(&primary);
    disconnect(&backup);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "replica") == 0)
        serve(table, sizeof(table));
    else if (argc == 4 && strcmp(argv[1], "client") == 0)
        run_client(argv[2], argv[3]);
    else
        errx(2, "usage: store replica | store client PRIMARY BACKUP");
    return 0;
}
