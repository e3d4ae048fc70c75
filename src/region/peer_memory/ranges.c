/* The public calls on ranges of peer memory. */
#include <errno.h>

#include "base/fork.h"
#include "region/peer_memory/pins.h"

static struct vb_pin *pin_of(const struct verbatim_peer_range *range)
{
    return vb_container_of(range, struct vb_pin, range);
}

static int refuse_null(const char *call)
{
    return vb_refuse(EINVAL, "%s was refused: an argument is NULL", call);
}

static int check(const struct verbatim_peer_range *range, const char *call)
{
    if (!range)
        return refuse_null(call);
    return pin_of(range)->epoch == vb_epoch ? 0 : vb_refuse_inherited(call);
}

static int refuse_range(int error, const char *call, uintptr_t address, size_t length,
                        const char *why)
{
    return vb_refuse(error, "%s of %zu bytes at %p was refused: %s", call, length, (void *)address,
                     why);
}

int verbatim_peer_revoke(struct verbatim_peer_client *client, const void *address, size_t length)
{
    struct vb_revocation revocation = {__func__};
    int error = vb_client_check(client, __func__);

    if (error)
        return error;
    vb_pins_revoke(client, (uintptr_t)address, length, &revocation);
    vb_verbose("peer memory client \"%s\" revoked %zu bytes at %p, and with them %u region%s",
               client->name, length, address, revocation.regions, vb_plural(revocation.regions));
    return 0;
}

int verbatim_peer_pin(const void *address, size_t length, const struct verbatim_peer_range **range)
{
    uintptr_t start = (uintptr_t)address;
    char why[VB_SENTENCE_MAX];
    struct vb_pin *pin;

    if (!range)
        return refuse_null(__func__);
    *range = NULL;
    if (length == 0 || start + length < start)
        return refuse_range(EINVAL, __func__, start, length,
                            length ? "the range wraps around" : "the length is 0");

    int error = vb_pin_take(start, length, &pin, why);

    if (error)
        return refuse_range(error, __func__, start, length, why);
    if (!pin)
        return refuse_range(ENXIO, __func__, start, length, "no peer memory client claims it");
    *range = &pin->range;
    return 0;
}

int verbatim_peer_map(const struct verbatim_peer_range *range, const void **view)
{
    char why[VB_SENTENCE_MAX];

    if (!view)
        return refuse_null(__func__);
    *view = NULL;

    int error = check(range, __func__);

    if (error)
        return error;

    struct vb_pin *pin = pin_of(range);

    error = vb_pin_map(pin, false, why);
    if (error)
        return refuse_range(error, __func__, pin->address, pin->length, why);
    *view = pin->aperture.base;
    return 0;
}

int verbatim_peer_unpin(const struct verbatim_peer_range *range)
{
    int error = check(range, __func__);

    if (!error)
        vb_pin_release(pin_of(range));
    return error;
}
