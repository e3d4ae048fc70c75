#include "network/relay.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define HIDDEN_PORT 4792
#define CONNECTIONS_MAX 64

static void inspect(struct relay *relay, uint8_t *bytes, size_t length)
{
    size_t start = relay->seen_length;

    if (relay->corrupt_at && relay->corrupt_at - start < length)
        bytes[relay->corrupt_at - start] ^= 1;
    check(length <= sizeof(relay->seen) - start);
    memcpy(&relay->seen[start], bytes, length);
    relay->seen_length += length;
}

/* Each connection has two neighbouring places, of which the first is the initiator's. */
static bool carry(struct relay *relay, const struct pollfd *ends, size_t from)
{
    uint8_t bytes[4096];
    ssize_t length = read(ends[from].fd, bytes, sizeof(bytes));

    if (length > 0 && from % 2 == 0)
        inspect(relay, bytes, (size_t)length);
    return length > 0 && send(ends[from ^ 1].fd, bytes, (size_t)length, MSG_NOSIGNAL) == length;
}

static void hang_up(struct pollfd *end)
{
    if (end->fd >= 0)
        close(end->fd);
    *end = (struct pollfd){-1};
}

static void *run(void *argument)
{
    struct relay *relay = argument;
    struct pollfd ends[2 * CONNECTIONS_MAX + 1] = {{relay->listener, POLLIN}};
    size_t count = 0; /* the listener comes after them */

    while (poll(ends, count + 1, -1) > 0 && !(ends[count].revents & POLLHUP)) {
        for (size_t from = 0; from < count; from++) {
            if (ends[from].revents && !carry(relay, ends, from)) {
                hang_up(&ends[from]);
                hang_up(&ends[from ^ 1]);
            }
        }

        int accepted = ends[count].revents ? accept(relay->listener, NULL, NULL) : -1;

        if (accepted < 0)
            continue;
        check(count / 2 < CONNECTIONS_MAX);
        ends[count + 2] = ends[count];
        ends[count++] = (struct pollfd){accepted, POLLIN};
        ends[count++] = (struct pollfd){connect_to_other_host(HIDDEN_PORT), POLLIN};
    }
    while (count)
        hang_up(&ends[--count]);
    return NULL;
}

void relay_start(struct relay *relay)
{
    setenv("VERBATIM_PORT", decimal(HIDDEN_PORT), true);
    relay->listener = listen_on_port(DEFAULT_PORT);
    relay->thread = start_thread(run, relay);
}

void relay_stop(struct relay *relay)
{
    shutdown(relay->listener, SHUT_RDWR);
    join_thread(relay->thread);
    close(relay->listener);
}
