/*
 * Peer memory: memory of another device, such as a GPU, that ibv_reg_mr() takes by its address.
 * A client speaks for that device. Link with -lverbatim, and run under `verbatim run`.
 *
 * Each call returns 0 or an errno value. One that fails explains why on stderr, sets what it would
 * have given to NULL, and changes nothing else. All are safe to call from many threads. A child of
 * fork() keeps the clients, and cannot use its parent's ranges (EIO).
 */
#ifndef VERBATIM_PEER_MEMORY_H
#define VERBATIM_PEER_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct verbatim_peer_client;

/* Pages that are contiguous in the device: a stretch of a file that can be mapped shared. */
struct verbatim_peer_run {
    uint64_t offset;
    uint64_t length; /* a multiple of the page size */
    int fd;          /* may be -1 if the client has a `map` */
};

/* In the order of their addresses, the runs cover every page that a range touches, and no more. */
struct verbatim_peer_pages {
    size_t page_size; /* a power of two, from the system's page size to 1 GiB */
    size_t run_count;
    const struct verbatim_peer_run *runs;
};

/*
 * They are called from the program's threads, several at once, with no lock of Verbatim's held. So
 * they may take a lock under which the client also calls verbatim_peer_revoke().
 */
struct verbatim_peer_ops {
    /* Whether a range is the client's. No two clients may claim the same addresses. */
    bool (*claim)(void *context, const void *address, size_t length);

    /*
     * Keeps the pages of a claimed range where they are, and lists them. The list and its
     * descriptors must last until `release`. `*pin` is the client's own. Returns 0, or an errno
     * value for the program.
     */
    int (*pin)(void *context, const void *address, size_t length, struct verbatim_peer_pages *pages,
               void **pin);

    /*
     * Maps one run shared, in place of what is at `at`, with mmap's `protection`. Verbatim unmaps
     * it. Returns 0 or an errno value. If it is NULL, Verbatim maps the run's descriptor.
     */
    int (*map)(void *context, void *pin, const struct verbatim_peer_run *run, void *at,
               int protection);

    /* Ends a pin. It is called once for each, revoked or not, and never by a revocation. */
    void (*release)(void *context, void *pin);
};

/*
 * Copies `name`, which explanations use, and `ops`. EINVAL: a NULL argument or operation, or a name
 * that is not 1 to 31 printable ASCII characters. ENOSPC: there are 64 clients already.
 */
int verbatim_peer_client_register(const char *name, const struct verbatim_peer_ops *ops,
                                  void *context, struct verbatim_peer_client **client);

/* EBUSY until all of its pins have been released. Afterwards none of its operations is called. */
int verbatim_peer_client_unregister(struct verbatim_peer_client *client);

/*
 * Takes back each of the client's pins that has a byte in the range. When it returns, their keys
 * and the windows on them are invalid, their views fault, and nothing reads or writes their pages.
 * The program still has to deregister its regions.
 */
int verbatim_peer_revoke(struct verbatim_peer_client *client, const void *address, size_t length);

/* A pinned range. Verbatim owns it, and may add fields at the end. */
struct verbatim_peer_range {
    const void *start; /* of its first page */
    size_t length;     /* of all its pages */
    const char *client_name;
    struct verbatim_peer_pages pages;
};

/* Pins a range as ibv_reg_mr() would. ENXIO if no client claims it. */
int verbatim_peer_pin(const void *address, size_t length, const struct verbatim_peer_range **range);

/*
 * Gives one shared, read-only view of all the runs, in which the first byte is that of `start`. It
 * is the same view each time, and lasts until the range is unpinned. ESTALE if it was revoked.
 */
int verbatim_peer_map(const struct verbatim_peer_range *range, const void **view);

int verbatim_peer_unpin(const struct verbatim_peer_range *range);

#ifdef __cplusplus
}
#endif

#endif
