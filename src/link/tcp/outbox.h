/*
 * The bytes of a stream that its peer has not acknowledged, kept so that a new connection can go on
 * from any of them. A long payload is not copied but lent: it is written from where it lies. It
 * does no I/O, and the caller does the locking.
 */
#pragma once

#include <sys/uio.h>

#include "base/list.h"
#include "link/tcp/cipher.h"

/* Starts zeroed, but for `cipher`. Places count from the start of the stream. */
struct vb_outbox {
    struct vb_cipher cipher;
    struct vb_list blocks;
    struct vb_block *cursor;       /* the first that may have something to write, or NULL */
    struct vb_block *spare;        /* an empty one */
    struct vb_record *open_record; /* frames may still join it */
    uint64_t acknowledged;
    uint64_t written;
    uint64_t ever_written; /* on any connection */
    uint64_t end;
    uint64_t footprint;
    uint64_t charged; /* to the blocks that are kept */
    uint32_t loans;
    uint64_t umem_changes; /* that its loans have been checked against */
};

/*
 * Room for a frame of `size` bytes, or for the front of one that has a loan. NULL if there is no
 * memory. Nothing has changed until vb_outbox_commit(), whose loan may be NULL.
 */
char *vb_outbox_reserve(struct vb_outbox *outbox, uint32_t size, bool for_loan);
void vb_outbox_commit(struct vb_outbox *outbox, uint32_t size, const struct vb_loan *loan);

/* Counts bytes of the frame just committed in `charged`, until its block is acknowledged. */
void vb_outbox_charge(struct vb_outbox *outbox, uint32_t size);

/* Lists what is to be written next, sealing it if need be. Gives how many vectors that took. */
unsigned vb_outbox_gather(struct vb_outbox *outbox, struct iovec *vectors, unsigned room);
void vb_outbox_advance(struct vb_outbox *outbox, size_t written);

/* Frees what the peer has. Returns false for a place that it cannot have reached. */
bool vb_outbox_acknowledge(struct vb_outbox *outbox, uint64_t received);

/* Goes back to what the peer has. Returns false for a place that it cannot have reached. */
bool vb_outbox_rewind(struct vb_outbox *outbox, uint64_t received);

/*
 * Ends the loans that `matches` picks, by copying them. One whose memory has been unmapped is made
 * unreadable, as is one for which there is no memory: most are never needed again.
 */
void vb_outbox_recall(struct vb_outbox *outbox,
                      bool (*matches)(const struct vb_loan *loan, const void *context),
                      const void *context);

/*
 * For when the kernel could not read the loans still to be written. Reads them as the program
 * would, which waits for pages that are being moved. Returns false if one is gone for good.
 */
bool vb_outbox_copy_unwritten(struct vb_outbox *outbox);

void vb_outbox_free(struct vb_outbox *outbox);
