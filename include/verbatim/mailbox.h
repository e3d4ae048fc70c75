/*
 * Mailboxes: buffers of one size, cut from slabs of registered memory that peers on the same host
 * reach at memory speed. Link with -lverbatim, and run under `verbatim run`.
 *
 * Each call returns 0 or an errno value. One that fails explains why on stderr, sets the handle
 * that it would have given to NULL, and changes nothing else. All are safe to call from many
 * threads. A child of fork() cannot use its parent's allocators (EIO), and does not inherit their
 * memory.
 */
#ifndef VERBATIM_MAILBOX_H
#define VERBATIM_MAILBOX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_pd;
struct verbatim_mailbox_allocator;

enum verbatim_pages {
    VERBATIM_PAGES_PLAIN,
    VERBATIM_PAGES_TRANSPARENT_HUGE,
    VERBATIM_PAGES_HUGETLB,
};

enum verbatim_mailbox_flags {
    /* Fail with ENOMEM where a slab would get plain pages. Needs a page size of 2 MiB or more. */
    VERBATIM_MAILBOX_REQUIRE_HUGE_PAGES = 1 << 0,
};

/* The allocator owns it, and may add fields at the end. Its memory is at `base` + `offset`. */
struct verbatim_mailbox {
    void *base;    /* of its slab, aligned to the pages that the slab really has */
    size_t offset; /* a multiple of the mailbox size */
    uint32_t key;  /* the slab's lkey and rkey, which allows writes, reads and atomics */
    uint32_t slab; /* counts the allocator's slabs from 0 */
    enum verbatim_pages pages;
};

/*
 * Makes an allocator and its first slab, registered in `pd`. A slab holds `mailboxes_per_slab`
 * mailboxes, and is rounded up to `page_size`: the system's page size, or a power of two from 2 MiB
 * to 512 MiB. With one of those a slab gets hugetlb pages if the host has some to spare, else
 * transparent huge pages, else plain ones. A slab may be up to 1 TiB, in up to 2^24 mailboxes.
 *
 * EINVAL: a NULL argument, a bad page size, a zero size or count, a slab past the limits, or an
 * unknown flag. ENOMEM: no memory, or no huge pages where they are required.
 */
int verbatim_mailbox_allocator_create(struct ibv_pd *pd, size_t page_size, size_t mailbox_size,
                                      size_t mailboxes_per_slab, unsigned flags,
                                      struct verbatim_mailbox_allocator **allocator);

/* Deregisters and unmaps every slab. EBUSY while mailboxes are out. */
int verbatim_mailbox_allocator_destroy(struct verbatim_mailbox_allocator *allocator);

/* Gives the smallest kind of pages that any slab has got. */
int verbatim_mailbox_allocator_pages(struct verbatim_mailbox_allocator *allocator,
                                     enum verbatim_pages *pages);

/*
 * Takes the mailbox that was freed last, as it was left. If there is none it takes the next new
 * one, which holds zeros, and adds a slab if it has to.
 */
int verbatim_mailbox_alloc(struct verbatim_mailbox_allocator *allocator,
                           const struct verbatim_mailbox **mailbox);

/* EINVAL if the mailbox is free already, or is another allocator's. */
int verbatim_mailbox_free(struct verbatim_mailbox_allocator *allocator,
                          const struct verbatim_mailbox *mailbox);

#ifdef __cplusplus
}
#endif

#endif
