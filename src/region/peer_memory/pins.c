#include "region/peer_memory/pins.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "execute/revoke.h"
#include "execute/windows.h"
#include "memory/dma_buf.h"

#define blame_client(error, format, ...)                                                           \
    (vb_because(why, "peer memory client \"%s\" " format, pin->client->name, __VA_ARGS__), (error))

/* Clients that were written for a kernel tend to negate theirs. */
static int positive(int error)
{
    return error < 0 ? -error : error;
}

static int check_run(struct vb_pin *pin, size_t index, char *why)
{
    const struct verbatim_peer_pages *pages = &pin->range.pages;
    const struct verbatim_peer_run *run = &pages->runs[index];

    if (run->length == 0 || run->length % pages->page_size != 0)
        return blame_client(EPROTO, "gave run %zu a length of %" PRIu64 ", with pages of %zu bytes",
                            index, run->length, pages->page_size);
    if (run->fd < 0 || (index && run->fd == run[-1].fd) || !vb_is_dma_buf(run->fd))
        return 0;
    if (pin->dma_buf >= 0 && pin->dma_buf != run->fd)
        return blame_client(EOPNOTSUPP, "gave runs in two dma-bufs, descriptors %d and %d",
                            pin->dma_buf, run->fd);
    pin->dma_buf = run->fd;
    return 0;
}

static int check_pages(struct vb_pin *pin, char *why)
{
    struct verbatim_peer_range *range = &pin->range;
    size_t page_size = range->pages.page_size;
    uint64_t covered = 0;
    int error = 0;

    if (!vb_is_power_of_two(page_size) || page_size < vb_page_size() || page_size > VB_GIB)
        return blame_client(EPROTO,
                            "gave a page size of %zu, and not a power of two from %zu to 1 GiB",
                            page_size, vb_page_size());
    range->start = (const void *)vb_round_down(pin->address, page_size);
    range->length = vb_round_up(pin->address + pin->length, page_size) - (uintptr_t)range->start;
    for (size_t i = 0; range->pages.runs && i < range->pages.run_count && !error; i++) {
        error = check_run(pin, i, why);
        if (__builtin_add_overflow(covered, range->pages.runs[i].length, &covered))
            covered = UINT64_MAX;
    }
    if (!error && covered != range->length)
        return blame_client(EPROTO, "gave runs of %" PRIu64 " bytes in all, for pages of %zu",
                            covered, range->length);
    return error;
}

static void discard(struct vb_pin *pin)
{
    if (pin->client)
        vb_clients_delist(pin);
    pthread_mutex_destroy(&pin->mutex);
    free(pin);
}

static int get_pages(struct vb_pin *pin, char *why)
{
    const struct verbatim_peer_client *client = pin->client;
    int error = positive(client->ops.pin(client->context, (const void *)pin->address, pin->length,
                                         &pin->range.pages, &pin->handle));

    if (error)
        return blame_client(error, "could not pin it: %s", strerror(error));
    pin->range.client_name = client->name;
    error = check_pages(pin, why);
    if (error)
        client->ops.release(client->context, pin->handle);
    return error;
}

int vb_pin_take(uintptr_t address, size_t length, struct vb_pin **pin, char why[VB_SENTENCE_MAX])
{
    *pin = NULL;
    if (!vb_clients_exist())
        return 0;

    struct vb_pin *made = malloc(sizeof(*made));

    if (!made) {
        vb_because(why, "the process is out of memory");
        return ENOMEM;
    }
    *made = (struct vb_pin){.address = address, .length = length, .epoch = vb_epoch, .dma_buf = -1};
    pthread_mutex_init(&made->mutex, NULL);

    bool claimed = vb_clients_enlist(made);
    int error = claimed ? get_pages(made, why) : 0;

    if (claimed && !error)
        *pin = made;
    else
        discard(made);
    return error;
}

static int map_run(const struct vb_pin *pin, const struct verbatim_peer_run *run, char *at,
                   int protection)
{
    const struct verbatim_peer_client *client = pin->client;

    if (client->ops.map)
        return positive(client->ops.map(client->context, pin->handle, run, at, protection));
    if (mmap(at, run->length, protection, MAP_SHARED | MAP_FIXED, run->fd, (off_t)run->offset) ==
        MAP_FAILED)
        return errno;
    return 0;
}

static int map_runs(const struct vb_pin *pin, bool writable, struct vb_aperture *aperture,
                    char *why)
{
    const struct verbatim_peer_pages *pages = &pin->range.pages;

    if (vb_aperture_reserve(pin->range.length, pages->page_size, aperture) != 0) {
        vb_because(why, "the process has no addresses or mappings left for %zu bytes",
                   pin->range.length);
        return ENOMEM;
    }

    char *at = aperture->base;

    for (size_t i = 0; i < pages->run_count; at += pages->runs[i++].length) {
        int error = map_run(pin, &pages->runs[i], at, PROT_READ | (writable ? PROT_WRITE : 0));

        if (error)
            return blame_client(error, "gave %zu run%s, and run %zu could not be mapped%s: %s%s",
                                pages->run_count, vb_plural(pages->run_count), i,
                                writable ? " for writing" : "", strerror(error),
                                error == ENOMEM ? " (each counts against vm.max_map_count)" : "");
    }
    vb_aperture_seclude(aperture);
    return 0;
}

int vb_pin_check(const struct vb_pin *pin, char why[VB_SENTENCE_MAX])
{
    return pin->is_revoked ? blame_client(ESTALE, "has %s", "revoked it") : 0;
}

int vb_pin_map(struct vb_pin *pin, bool writable, char why[VB_SENTENCE_MAX])
{
    struct vb_aperture made = {0};

    pthread_mutex_lock(&pin->mutex);

    int error = vb_pin_check(pin, why);
    bool is_mapped = pin->aperture.base;

    pthread_mutex_unlock(&pin->mutex);
    if (error || is_mapped)
        return error;
    error = map_runs(pin, writable, &made, why);
    pthread_mutex_lock(&pin->mutex);
    if (pin->is_revoked)
        error = vb_pin_check(pin, why);
    if (!error && !pin->aperture.base) {
        pin->aperture = made;
        made = (struct vb_aperture){0};
    }
    pthread_mutex_unlock(&pin->mutex);
    vb_aperture_close(&made);
    return error;
}

void vb_pin_release(struct vb_pin *pin)
{
    pthread_mutex_lock(&pin->mutex);
    vb_aperture_close(&pin->aperture);
    pthread_mutex_unlock(&pin->mutex);
    pin->client->ops.release(pin->client->context, pin->handle);
    discard(pin);
}

static void revoke_pin(struct vb_pin *pin, void *context)
{
    struct vb_revocation *revocation = context;

    pthread_mutex_lock(&pin->mutex);
    if (pin->key && !pin->is_revoked) {
        vb_key_mark_revoked(pin->key);
        vb_region_revoke(pin->key, revocation->call);
        vb_windows_revoke(pin->key, revocation->call);
        vb_key_retire(pin->key);
        revocation->key = pin->key;
        revocation->regions++;
    }
    vb_aperture_empty(&pin->aperture);
    pin->is_revoked = true;
    pthread_mutex_unlock(&pin->mutex);
}

void vb_pins_revoke(struct verbatim_peer_client *client, uintptr_t address, size_t length,
                    struct vb_revocation *revocation)
{
    vb_client_visit(client, address, length, revoke_pin, revocation);
}
