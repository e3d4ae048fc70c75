#include "mock_client.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/objects.h"
#include "support/process.h"

static struct verbatim_peer_run place_of(const struct mock_client *mock, size_t page)
{
    size_t place = (mock->size / MOCK_PAGE - 1 - page) / 2;

    return (struct verbatim_peer_run){place * MOCK_PAGE, MOCK_PAGE, mock->fds[page % 2]};
}

static bool claim(void *context, const void *address, size_t length)
{
    const struct mock_client *mock = context;

    return (uintptr_t)address - (uintptr_t)mock->base < mock->size;
}

static int pin(void *context, const void *address, size_t length, struct verbatim_peer_pages *pages,
               void **handle)
{
    struct mock_client *mock = context;
    size_t offset = (size_t)((const uint8_t *)address - mock->base);
    size_t first = offset / MOCK_PAGE;
    size_t count = (offset + length - 1) / MOCK_PAGE - first + 1;

    if (mock->pin_error)
        return mock->pin_error;

    struct verbatim_peer_run *runs = calloc(count, sizeof(*runs));

    check(runs);
    for (size_t i = 0; i < count; i++) {
        runs[i] = place_of(mock, first + i);
        /* Numbers of its own, which only its `map` understands. */
        if (mock->maps_by_itself)
            runs[i] = (struct verbatim_peer_run){first + i, MOCK_PAGE, -1};
    }
    if (mock->dma_buf)
        runs[0] =
            (struct verbatim_peer_run){first * MOCK_PAGE, count * MOCK_PAGE, mock->dma_buf->fd};
    *pages = (struct verbatim_peer_pages){MOCK_PAGE, mock->dma_buf ? 1 : count, runs};
    *handle = runs;
    mock->pins++;
    if (mock->after_pin)
        mock->after_pin(mock, pages);
    return 0;
}

static int map(void *context, void *handle, const struct verbatim_peer_run *run, void *at,
               int protection)
{
    struct mock_client *mock = context;
    struct verbatim_peer_run place = place_of(mock, run->offset);

    mock->maps++;
    if (mock->before_map)
        mock->before_map(mock);
    check(mmap(at, run->length, protection, MAP_SHARED | MAP_FIXED, place.fd,
               (off_t)place.offset) == at);
    return 0;
}

static void release(void *context, void *handle)
{
    struct mock_client *mock = context;

    mock->releases++;
    free(handle);
}

static int stop(void *object)
{
    struct mock_client *mock = object;

    check_equal(verbatim_peer_client_unregister(mock->client), 0);
    check_equal(mock->releases, mock->pins);
    free(mock);
    return 0;
}

struct mock_client *start_mock_client(struct mock_client settings)
{
    struct verbatim_peer_ops ops = {claim, pin, settings.maps_by_itself ? map : NULL, release};
    struct mock_client *mock = malloc(sizeof(*mock));

    check(mock);
    *mock = settings;
    mock->base = map_pages(mock->size, PROT_NONE);
    for (size_t i = 0; i < COUNT_OF(mock->fds); i++)
        mock->fds[i] = make_memfd(mock->size);
    check_equal(verbatim_peer_client_register("mock", &ops, mock, &mock->client), 0);
    return keep(mock, stop);
}

void mock_client_copy(const struct mock_client *mock, size_t offset, void *bytes, size_t length,
                      bool writes)
{
    if (mock->dma_buf) {
        dma_buf_copy(*mock->dma_buf, offset, bytes, length, writes);
        return;
    }
    for (size_t done = 0, part; done < length; done += part) {
        struct verbatim_peer_run place = place_of(mock, (offset + done) / MOCK_PAGE);
        size_t inside = (offset + done) % MOCK_PAGE;

        part = MOCK_PAGE - inside < length - done ? MOCK_PAGE - inside : length - done;
        dma_buf_copy((struct dma_buf){-1, place.fd}, place.offset + inside, (char *)bytes + done,
                     part, writes);
    }
}
