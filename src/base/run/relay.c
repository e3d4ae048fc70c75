#include "base/run/relay.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define PATIENCE (2 * VB_SECOND)
#define LOOK_AGAIN (200 * VB_MICROSECOND)

enum slot_state {
    FREE,
    FILLING,
    FULL,
};

static struct vb_relay_slot *take_slot(struct vb_relay *relay)
{
    for (struct vb_relay_slot *slot = relay->slots; slot < relay->slots + VB_RELAY_SLOTS; slot++) {
        if (slot->state == FREE &&
            atomic_compare_exchange_strong(&slot->state, &(uint32_t){FREE}, FILLING))
            return slot;
    }
    return NULL;
}

void vb_relay_send(struct vb_relay *relay, const char *line, size_t length)
{
    uint64_t deadline = vb_now() + PATIENCE;
    struct vb_relay_slot *slot;

    while (!(slot = take_slot(relay)) && !relay->is_stalled && vb_now() < deadline)
        vb_sleep(LOOK_AGAIN);
    relay->is_stalled = !slot;
    if (!slot) {
        relay->lost++;
        return;
    }
    memcpy(slot->text, line, length);
    slot->length = (uint32_t)length;
    slot->ticket = relay->tickets++;
    slot->state = FULL;
    vb_relay_ring(relay);
}

/* A slot that is full, with a copy of its ticket, which a sender could change during a sort. */
struct waiting {
    uint64_t ticket;
    struct vb_relay_slot *slot;
};

static int by_ticket(const void *one, const void *other)
{
    uint64_t left = ((const struct waiting *)one)->ticket;
    uint64_t right = ((const struct waiting *)other)->ticket;

    return (left > right) - (left < right);
}

void vb_relay_drain(struct vb_relay *relay, int fd)
{
    struct waiting lines[VB_RELAY_SLOTS];
    size_t count = 0;
    /* A later line is left for the next time, since the scan may have passed the one before it. */
    uint64_t end = relay->tickets;

    for (struct vb_relay_slot *slot = relay->slots; slot < relay->slots + VB_RELAY_SLOTS; slot++) {
        if (slot->state == FULL && slot->ticket < end)
            lines[count++] = (struct waiting){slot->ticket, slot};
    }
    qsort(lines, count, sizeof(*lines), by_ticket);
    for (const struct waiting *line = lines; line < lines + count; line++) {
        uint32_t length = line->slot->length;

        if (length > VB_RELAY_LINE_MAX || write(fd, line->slot->text, length) != (ssize_t)length)
            relay->lost++;
        line->slot->state = FREE;
    }
}

void vb_relay_await(struct vb_relay *relay, uint32_t seen)
{
    syscall(SYS_futex, &relay->bell, FUTEX_WAIT, seen, NULL);
}

void vb_relay_ring(struct vb_relay *relay)
{
    relay->bell++;
    syscall(SYS_futex, &relay->bell, FUTEX_WAKE, 1);
}
