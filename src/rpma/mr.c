/* Regions of this process. */
#include <stdlib.h>

#include "rpma/objects.h"

#define ALL_USAGES UINT8_MAX

static unsigned access_for(const struct rpma_peer *peer, int usage)
{
    unsigned access = 0;

    /* A peer without the native flush reads instead. */
    if (usage & (RPMA_MR_USAGE_READ_SRC | FLUSH_USAGES))
        access |= IBV_ACCESS_REMOTE_READ;
    /* Sources of writes too, since programs for earlier versions read back into them. */
    if (usage & (RPMA_MR_USAGE_READ_DST | RPMA_MR_USAGE_WRITE_SRC | RPMA_MR_USAGE_RECV))
        access |= IBV_ACCESS_LOCAL_WRITE;
    /* iWARP answers a read with a write. */
    if ((usage & RPMA_MR_USAGE_WRITE_DST) ||
        ((usage & RPMA_MR_USAGE_READ_DST) &&
         peer->pd->context->device->transport_type == IBV_TRANSPORT_IWARP))
        access |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    if ((peer->natives & NATIVE_FLUSH) && (usage & RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY))
        access |= ACCESS_FLUSH_GLOBAL;
    if ((peer->natives & NATIVE_FLUSH) && (usage & RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT))
        access |= ACCESS_FLUSH_PERSISTENT;
    return access;
}

/*
 * After a registration has failed. Linux pins no file in persistent memory (EOPNOTSUPP), nor for
 * writing one that it writes back (EFAULT). It keeps errno.
 */
static bool cannot_be_pinned(const void *address, size_t size)
{
    int error = errno;
    bool is_file =
        error == EOPNOTSUPP || (error == EFAULT && vb_rpma_is_shared_file(address, size));

    errno = error;
    return is_file;
}

int vb_rpma_register(const struct rpma_peer *peer, void *address, size_t size, int usage,
                     struct rpma_mr_local *local)
{
    unsigned access = access_for(peer, usage);
    struct ibv_mr *mr = attempt_new(ibv_reg_mr(peer->pd, address, size, access));
    bool is_pinned = mr;

    if (!mr && peer->pages_on_demand && cannot_be_pinned(address, size))
        mr = attempt_new(ibv_reg_mr(peer->pd, address, size, access | IBV_ACCESS_ON_DEMAND));
    if (!mr)
        return fail(RPMA_E_PROVIDER, "ibv_reg_mr of %zu bytes at %p, with access %#x, failed: %m",
                    size, address, access);
    *local = (struct rpma_mr_local){{(uintptr_t)address, size, mr->lkey},
                                    mr,
                                    (uint8_t)usage,
                                    (uint8_t)peer->natives,
                                    is_pinned};
    return 0;
}

int rpma_mr_reg(struct rpma_peer *peer, void *ptr, size_t size, int usage,
                struct rpma_mr_local **mr_ptr)
{
    if (is_missing(peer) || is_missing(ptr) || is_missing(mr_ptr))
        return RPMA_E_INVAL;
    if (size == 0)
        return refuse("the size is 0");
    if (usage == 0 || (usage & ~ALL_USAGES))
        return refuse("usage %#x is not a set of RPMA_MR_USAGE_* bits", usage);

    struct rpma_mr_local *local = attempt_new(malloc(sizeof(*local)));
    int result = local ? vb_rpma_register(peer, ptr, size, usage, local) : out_of_memory();

    if (result) {
        free(local);
        return result;
    }
    *mr_ptr = local;
    return 0;
}

int rpma_mr_dereg(struct rpma_mr_local **mr_ptr)
{
    if (is_missing(mr_ptr))
        return RPMA_E_INVAL;
    if (!*mr_ptr)
        return 0;

    int status = attempt(ibv_dereg_mr((*mr_ptr)->mr));

    if (status)
        return provider_failed("ibv_dereg_mr", status);
    free(*mr_ptr);
    *mr_ptr = NULL;
    return 0;
}

int rpma_mr_get_ptr(const struct rpma_mr_local *mr, void **ptr)
{
    if (is_missing(mr) || is_missing(ptr))
        return RPMA_E_INVAL;
    *ptr = mr->mr->addr;
    return 0;
}

int rpma_mr_get_size(const struct rpma_mr_local *mr, size_t *size)
{
    if (is_missing(mr) || is_missing(size))
        return RPMA_E_INVAL;
    *size = mr->extent.size;
    return 0;
}

static int advise(const struct rpma_mr_local *mr, struct ibv_sge *range, int advice, uint32_t flags)
{
    int status = attempt(ibv_advise_mr(mr->mr->pd, advice, flags, range, 1));

    if (status == 0)
        return 0;

    int result = provider_failed("ibv_advise_mr", status);

    if (errno == EOPNOTSUPP)
        return RPMA_E_NOSUPP;
    return errno == EINVAL || errno == EFAULT || errno == EPERM ? RPMA_E_INVAL : result;
}

int rpma_mr_advise(struct rpma_mr_local *mr, size_t offset, size_t len, int advice, uint32_t flags)
{
    const size_t longest = UINT32_C(1) << 31;
    int result;

    if (is_missing(mr))
        return RPMA_E_INVAL;
    if (!covers(&mr->extent, offset, len))
        return refuse("%zu bytes at offset %zu are outside a region of %zu", len, offset,
                      (size_t)mr->extent.size);
    /* Programs prefetch whatever they take for persistent memory. Devices refuse pinned memory. */
    if (mr->is_pinned && (unsigned)advice <= IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT &&
        !(flags & ~IBV_ADVISE_MR_FLAG_FLUSH))
        return 0;
    do {
        struct ibv_sge range = {mr->extent.address + offset, len < longest ? len : longest,
                                mr->extent.key};

        result = advise(mr, &range, advice, flags);
        offset += range.length;
        len -= range.length;
    } while (len && !result);
    return result;
}
