/*
 * An emulated accelerator, for testing GPU-direct code with no GPU. It computes nothing. Its memory
 * is host memory behind addresses that raise SIGSEGV when the CPU touches them, and that
 * ibv_reg_mr() takes through a client of <verbatim/peer_memory.h>. Link with -lverbatim, and run
 * under `verbatim run`.
 *
 * Each call returns 0 or an errno value. One that fails explains why on stderr, and sets what it
 * would have given to NULL or -1. All are safe to call from many threads. A child of fork() has
 * none of its parent's allocations.
 */
#ifndef VERBATIM_ACCELERATOR_H
#define VERBATIM_ACCELERATOR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VERBATIM_ACCELERATOR_PAGE_SIZE 65536

enum verbatim_accelerator_flags {
    /* One run. Otherwise each page is a run, or above 64 MiB there are up to 1,024 longer runs. */
    VERBATIM_ACCELERATOR_CONTIGUOUS = 1 << 0,
};

/*
 * Allocates zeros, in whole pages, at the lowest address that is free. Each allocation holds a
 * descriptor. EINVAL: no bytes, or an unknown flag. ENOMEM: past 256 GiB in all.
 */
int verbatim_accelerator_alloc(size_t size, unsigned flags, void **address);

/*
 * Revokes the regions that ibv_reg_mr() made of it. An exported descriptor, and the regions made of
 * that, keep the memory. NULL is ignored. EINVAL if no allocation starts at the address.
 */
int verbatim_accelerator_free(void *address);

/* EINVAL unless one allocation holds all the device's bytes. EFAULT if the host's are unusable. */
int verbatim_accelerator_copy_in(void *device, const void *host, size_t length);
int verbatim_accelerator_copy_out(void *host, const void *device, size_t length);

/*
 * Gives a descriptor of the allocation that holds `address`, and the offset of `address` in it, for
 * ibv_reg_dmabuf_mr() in any process. The caller closes it. Only a contiguous allocation also has
 * its bytes in order for mmap().
 */
int verbatim_accelerator_export(const void *address, int *fd, uint64_t *offset);

#ifdef __cplusplus
}
#endif

#endif
