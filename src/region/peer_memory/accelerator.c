/* The emulated accelerator of <verbatim/accelerator.h>: a peer memory client like any other. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <verbatim/accelerator.h>

#include "base/fd.h"
#include "base/fork.h"
#include "base/system.h"
#include "memory/device_addresses.h"
#include "region/peer_memory/allocation_file.h"
#include "region/peer_memory/pins.h"

#define PAGE VERBATIM_ACCELERATOR_PAGE_SIZE
#define CAPACITY (256 * VB_GIB)
#define SMALLEST_CAPACITY (256 * VB_MIB)

struct allocation {
    struct vb_node node;
    uintptr_t address;
    size_t size; /* as it was asked for */
    struct vb_layout layout;
    int fd;
    _Atomic uint32_t holds; /* the list's, and those of pins and copies */
    /* Under the mutex. */
    bool is_exported;
    bool is_going; /* it keeps its addresses until its regions have been revoked */
};

struct pinned {
    struct allocation *allocation;
    struct verbatim_peer_run runs[];
};

static struct accelerator {
    pthread_mutex_t mutex;
    struct vb_list allocations; /* in the order of their addresses */
    struct allocation *last_found;
} accelerator;

/* Like every client, it outlives a fork. */
static struct verbatim_peer_client *client;

/* The parent's addresses stay reserved, so that they fault and are never taken for the child's. */
static void forget_allocations(void)
{
    vb_disown(accelerator);
    vb_store_relaxed(&vb_device_addresses.length, 0);
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    vb_on_fork(forget_allocations);
}

static struct allocation *allocation_of(struct vb_node *node)
{
    return node ? vb_container_of(node, struct allocation, node) : NULL;
}

static bool holds_address(const struct allocation *allocation, uintptr_t address)
{
    return address - allocation->address < allocation->layout.length;
}

/* Holds the mutex. */
static struct allocation *find(uintptr_t address)
{
    struct allocation *found = accelerator.last_found;

    if (!found || !holds_address(found, address)) {
        found = allocation_of(accelerator.allocations.first);
        while (found && !holds_address(found, address))
            found = allocation_of(found->node.next);
    }
    accelerator.last_found = found;
    return found && !found->is_going ? found : NULL;
}

static struct allocation *hold(uintptr_t address)
{
    pthread_mutex_lock(&accelerator.mutex);

    struct allocation *allocation = find(address);

    if (allocation)
        allocation->holds++;
    pthread_mutex_unlock(&accelerator.mutex);
    return allocation;
}

static void drop(struct allocation *allocation)
{
    if (--allocation->holds)
        return;
    vb_fd_close(allocation->fd);
    free(allocation);
}

static const char *describe_stray(uintptr_t address)
{
    return vb_is_device_address(address) ? "accelerator memory that is not allocated, or was freed"
                                         : "not the accelerator's memory";
}

/*
 * Programs round regions out to whole pages, so a pin may reach past the size that was asked for.
 */
static int hold_range(const void *start, size_t length, bool whole_pages, const char *call,
                      struct allocation **held)
{
    uintptr_t address = (uintptr_t)start;
    struct allocation *allocation = hold(address);

    if (!allocation)
        return vb_refuse(EINVAL, "%s of %zu bytes at %p was refused: that is %s", call, length,
                         start, describe_stray(address));

    size_t size = whole_pages ? allocation->layout.length : allocation->size;
    size_t offset = address - allocation->address;

    if (offset < size && length <= size - offset) {
        *held = allocation;
        return 0;
    }
    vb_explain("%s of %zu bytes at %p was refused: it runs past the end of the accelerator's "
               "allocation of %zu bytes at %p",
               call, length, start, allocation->size, (void *)allocation->address);
    drop(allocation);
    return EINVAL;
}

static bool claim(void *context, const void *address, size_t length)
{
    return vb_is_device_address((uintptr_t)address);
}

static int pin(void *context, const void *address, size_t length, struct verbatim_peer_pages *pages,
               void **handle)
{
    struct allocation *allocation;

    if (hold_range(address, length, true, "a pin", &allocation) != 0)
        return EFAULT;

    uint64_t at = vb_round_down((uintptr_t)address - allocation->address, PAGE);
    uint64_t end = vb_round_up((uintptr_t)address + length - allocation->address, PAGE);
    size_t count = (end - 1) / allocation->layout.stretch - at / allocation->layout.stretch + 1;
    struct pinned *pinned = malloc(sizeof(*pinned) + count * sizeof(pinned->runs[0]));

    if (!pinned) {
        drop(allocation);
        return ENOMEM;
    }
    pinned->allocation = allocation;
    for (size_t i = 0; i < count; at += pinned->runs[i++].length)
        pinned->runs[i] = vb_layout_run(allocation->layout, allocation->fd, at, end);
    *pages = (struct verbatim_peer_pages){PAGE, count, pinned->runs};
    *handle = pinned;
    return 0;
}

static void release(void *context, void *handle)
{
    struct pinned *pinned = handle;

    drop(pinned->allocation);
    free(pinned);
}

/* Holds the mutex. A limit on the address space leaves it a smaller capacity. */
static int start_up(char *why)
{
    static const struct verbatim_peer_ops ops = {.claim = claim, .pin = pin, .release = release};
    struct vb_aperture addresses;
    int error = client ? 0 : verbatim_peer_client_register("accelerator", &ops, NULL, &client);

    if (error) {
        vb_because(why, "its peer memory client could not be registered");
        return error;
    }
    for (size_t size = CAPACITY; size >= SMALLEST_CAPACITY; size /= 4) {
        if (vb_aperture_reserve(size, 2 * VB_MIB, &addresses) == 0) {
            vb_device_addresses.start = (uintptr_t)addresses.base;
            vb_device_addresses.length = addresses.length;
            return 0;
        }
    }
    vb_because(why, "the process has no addresses left for the accelerator (ulimit -v)");
    return ENOMEM;
}

/* Holds the mutex. Freed addresses come back at once, as a GPU's do, to catch stale caches. */
static int place(struct allocation *made, char *why)
{
    uintptr_t end = vb_device_addresses.start + vb_device_addresses.length;
    struct vb_node *previous = NULL;

    made->address = vb_device_addresses.start;
    vb_list_each (node, &accelerator.allocations) {
        const struct allocation *next = allocation_of(node);

        if (next->address - made->address >= made->layout.length)
            break;
        made->address = next->address + next->layout.length;
        previous = node;
    }
    if (end - made->address < made->layout.length) {
        vb_because(why, "the accelerator's %zu bytes have no gap that large",
                   (size_t)vb_device_addresses.length);
        return ENOMEM;
    }
    vb_list_insert_after(&accelerator.allocations, previous, &made->node);
    return 0;
}

static int allocate(size_t size, bool contiguous, void **address, char *why)
{
    struct allocation *made = malloc(sizeof(*made));

    if (!made) {
        vb_because(why, "the process is out of memory");
        return ENOMEM;
    }
    *made = (struct allocation){
        .size = size, .layout = vb_layout_choose(vb_round_up(size, PAGE), contiguous), .holds = 1};

    int error = vb_allocation_file_create(made->layout, &made->fd, why);

    if (error) {
        free(made);
        return error;
    }
    pthread_mutex_lock(&accelerator.mutex);
    error = vb_device_addresses.length ? 0 : start_up(why);
    if (!error && !(error = place(made, why)))
        *address = (void *)made->address;
    pthread_mutex_unlock(&accelerator.mutex);
    if (error)
        drop(made);
    return error;
}

int verbatim_accelerator_alloc(size_t size, unsigned flags, void **address)
{
    char why[VB_SENTENCE_MAX];
    int error = size > CAPACITY ? ENOMEM : EINVAL;

    if (!address)
        return vb_refuse(EINVAL, "%s was refused: an argument is NULL", __func__);
    *address = NULL;
    if (size == 0 || size > CAPACITY)
        vb_because(why, "an allocation has from 1 to %zu bytes", (size_t)CAPACITY);
    else if (flags & ~(unsigned)VERBATIM_ACCELERATOR_CONTIGUOUS)
        vb_because(why, "flags %#x are unknown", flags);
    else
        error = allocate(size, flags & VERBATIM_ACCELERATOR_CONTIGUOUS, address, why);
    return error ? vb_refuse(error, "%s of %zu bytes was refused: %s", __func__, size, why) : 0;
}

static int begin_freeing(void *address, const char *call, struct allocation **going)
{
    pthread_mutex_lock(&accelerator.mutex);

    struct allocation *allocation = find((uintptr_t)address);
    void *start = allocation ? (void *)allocation->address : NULL;

    if (start == address)
        allocation->is_going = true;
    pthread_mutex_unlock(&accelerator.mutex);
    if (!allocation)
        return vb_refuse(EINVAL, "%s of %p was refused: that is %s", call, address,
                         describe_stray((uintptr_t)address));
    if (start != address)
        return vb_refuse(EINVAL, "%s of %p was refused: its allocation starts at %p", call, address,
                         start);
    *going = allocation;
    return 0;
}

int verbatim_accelerator_free(void *address)
{
    struct vb_revocation revocation = {__func__};
    struct allocation *allocation;

    if (!address)
        return 0;

    int error = begin_freeing(address, __func__, &allocation);

    if (error)
        return error;
    vb_pins_revoke(client, allocation->address, allocation->layout.length, &revocation);
    if (revocation.regions)
        vb_explain("the accelerator's %zu bytes at %p were freed while registered, which revokes "
                   "%u region%s (key %#x%s) as a GPU's driver would: requests through a revoked "
                   "key fail, and ibv_dereg_mr is still due",
                   allocation->size, address, revocation.regions, vb_plural(revocation.regions),
                   revocation.key, revocation.regions > 1 ? ", ..." : "");
    pthread_mutex_lock(&accelerator.mutex);
    vb_list_remove(&accelerator.allocations, &allocation->node);
    accelerator.last_found = NULL;
    pthread_mutex_unlock(&accelerator.mutex);
    if (!allocation->is_exported)
        vb_allocation_file_discard(allocation->fd, allocation->layout);
    drop(allocation);
    return 0;
}

/* Through the descriptor, so that a bad host address is an error and not a crash. */
static int copy_run(struct verbatim_peer_run run, char *host, long system_call)
{
    for (uint64_t done = 0; done < run.length;) {
        long moved =
            syscall(system_call, run.fd, host + done, run.length - done, run.offset + done);

        if (moved <= 0 && errno != EINTR)
            return moved ? errno : EIO;
        done += (uint64_t)VB_MAX(moved, 0);
    }
    return 0;
}

static int copy(const void *device, char *host, size_t length, long system_call, const char *call)
{
    struct allocation *allocation;

    if (length == 0)
        return 0;

    int error = hold_range(device, length, false, call, &allocation);

    if (error)
        return error;

    uint64_t first = (uintptr_t)device - allocation->address;

    for (uint64_t done = 0; done < length && !error;) {
        struct verbatim_peer_run run =
            vb_layout_run(allocation->layout, allocation->fd, first + done, first + length);

        error = copy_run(run, host + done, system_call);
        done += run.length;
    }
    drop(allocation);
    if (!error)
        return 0;
    return vb_refuse(
        error, "%s of %zu bytes failed on the host's address %p: %s", call, length, (void *)host,
        vb_is_device_address((uintptr_t)host) ? "that is accelerator memory too" : strerror(error));
}

int verbatim_accelerator_copy_in(void *device, const void *host, size_t length)
{
    return copy(device, (char *)host, length, SYS_pwrite64, __func__);
}

int verbatim_accelerator_copy_out(void *host, const void *device, size_t length)
{
    return copy(device, host, length, SYS_pread64, __func__);
}

int verbatim_accelerator_export(const void *address, int *fd, uint64_t *offset)
{
    if (fd)
        *fd = -1;
    if (!fd || !offset)
        return vb_refuse(EINVAL, "%s was refused: an argument is NULL", __func__);
    pthread_mutex_lock(&accelerator.mutex);

    struct allocation *allocation = find((uintptr_t)address);
    int error = EINVAL;

    if (allocation) {
        *fd = fcntl(allocation->fd, F_DUPFD_CLOEXEC, 0);
        error = *fd < 0 ? errno : 0;
    }
    if (!error) {
        allocation->is_exported = true;
        *offset = (uintptr_t)address - allocation->address;
    }
    pthread_mutex_unlock(&accelerator.mutex);
    if (!error)
        return 0;
    return vb_refuse(error, "%s of %p was refused: %s%s", __func__, address,
                     allocation ? "" : "that is ",
                     allocation ? strerror(error) : describe_stray((uintptr_t)address));
}
