#include "region/peer_memory/backing.h"

#include <inttypes.h>

#include "base/settings.h"
#include "memory/keys.h"
#include "region/peer_memory/adapter_memory.h"
#include "region/peer_memory/import.h"
#include "region/peer_memory/pins.h"

#define fail(error, ...) (vb_because(why, __VA_ARGS__), (error))

static bool writes(const struct vb_registration *wanted)
{
    return wanted->access & (VB_LOCAL_WRITE | VB_MW_BIND);
}

/* The mapping is the device's own, so the pages at a region's edges can be shared too. */
static int share_mapping(const struct vb_registration *wanted, size_t page_size,
                         struct vb_backing *backing, char *why)
{
    uintptr_t start = vb_round_down(backing->address, page_size);
    uintptr_t end = vb_round_up(backing->address + wanted->length, page_size);

    if (backing->dma_buf < 0)
        return vb_pages_acquire(start, end - start, writes(wanted), &backing->share, why);
    vb_because(why, "it is in a kernel dma-buf, so each access lies between two sync calls");
    return 0;
}

static int check_bounds(const struct vb_registration *wanted, uint64_t size, const char *what,
                        char *why)
{
    uint64_t offset = (uintptr_t)wanted->address;

    if (offset <= size && wanted->length <= size - offset)
        return 0;
    return fail(EINVAL, "the %s has only %" PRIu64 " bytes", what, size);
}

static int from_dma_buf(const struct vb_registration *wanted, struct vb_backing *backing, char *why)
{
    int error = vb_import_hold(wanted->fd, writes(wanted), &backing->import, why);

    if (error || (error = check_bounds(wanted, backing->import->length, "buffer", why)))
        return error;
    backing->address = (uintptr_t)backing->import->aperture.base + (uintptr_t)wanted->address;
    backing->dma_buf = backing->import->dma_buf;
    return share_mapping(wanted, backing->import->page_size, backing, why);
}

static int from_adapter(const struct vb_registration *wanted, struct vb_backing *backing, char *why)
{
    const struct vb_dm *dm = vb_dm_of(wanted->dm);
    int error = check_bounds(wanted, dm->length, "device memory", why);

    if (error)
        return error;
    backing->address = (uintptr_t)dm->bytes + (uintptr_t)wanted->address;
    return share_mapping(wanted, vb_page_size(), backing, why);
}

static int from_client(const struct vb_registration *wanted, struct vb_backing *backing, char *why)
{
    struct vb_pin *pin = backing->pin;

    if (wanted->access & (IBV_ACCESS_ON_DEMAND | VB_FLUSH_PERSISTENT))
        return fail(EOPNOTSUPP, "it is memory of peer memory client \"%s\", which cannot be %s",
                    pin->client->name,
                    wanted->access & IBV_ACCESS_ON_DEMAND ? "paged on demand" : "made persistent");

    int error = vb_pin_map(pin, writes(wanted), why);

    if (error)
        return error;
    pthread_mutex_lock(&pin->mutex);
    backing->address = (uintptr_t)pin->aperture.base + (pin->address - (uintptr_t)pin->range.start);
    backing->dma_buf = pin->dma_buf;
    error = vb_pin_check(pin, why);
    if (!error)
        error = share_mapping(wanted, pin->range.pages.page_size, backing, why);
    pthread_mutex_unlock(&pin->mutex);
    return error;
}

/* In Linux's order, so a range that is both too long and unmapped gives ENOMEM. */
static int pin_pages(const struct vb_registration *wanted, size_t length,
                     struct vb_backing *backing, char *why)
{
    int error =
        wanted->is_charged ? 0 : vb_memlock_charge(backing->address, length, &backing->charge, why);

    if (!error && writes(wanted))
        error = vb_memlock_check_files(backing->address, length, why);
    if (!error)
        error = vb_umem_get(backing->address, length, writes(wanted), &backing->umem, why);
    if (!error)
        vb_memlock_confirm(backing->charge);
    return error;
}

static int from_address(const struct vb_registration *wanted, struct vb_backing *backing, char *why)
{
    bool is_everything = wanted->length == SIZE_MAX;
    /* An empty region still has its page pinned, which must be there. */
    size_t length = VB_MAX(wanted->length, 1);
    int error = is_everything ? 0 : vb_pin_take(backing->address, length, &backing->pin, why);

    if (error)
        return error;
    if (backing->pin)
        return from_client(wanted, backing, why);
    if (!(wanted->access & IBV_ACCESS_ON_DEMAND))
        return pin_pages(wanted, length, backing, why);
    vb_because(why, "it is paged on demand, so its pages may change");
    return 0;
}

int vb_backing_acquire(const struct vb_registration *wanted, struct vb_backing *backing,
                       char why[VB_SENTENCE_MAX])
{
    int error = 0;

    *backing = (struct vb_backing){.address = (uintptr_t)wanted->address, .dma_buf = -1};
    switch (wanted->source) {
    case VB_FROM_ADDRESS:
        error = from_address(wanted, backing, why);
        break;
    case VB_FROM_DMA_BUF:
        error = from_dma_buf(wanted, backing, why);
        break;
    case VB_FROM_ADAPTER:
        error = from_adapter(wanted, backing, why);
        break;
    case VB_FROM_NOWHERE:
        vb_because(why, "it is a null region");
        break;
    }
    if (error)
        vb_backing_release(backing);
    return error;
}

const struct vb_share *vb_backing_share(const struct vb_backing *backing)
{
    if (backing->import && backing->dma_buf >= 0 && vb_settings()->route == VB_ROUTE_MAPPED)
        return &backing->import->share;
    return backing->share;
}

void vb_backing_release(const struct vb_backing *backing)
{
    vb_umem_put(backing->umem);
    vb_memlock_refund(backing->charge);
    vb_pages_release(backing->share);
    if (backing->pin)
        vb_pin_release(backing->pin);
    if (backing->import)
        vb_import_drop(backing->import);
}
