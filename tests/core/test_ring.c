/* The ring that links are made of. */
#include <stdlib.h>

#include "link/ring.h"
#include "support/case.h"
#include "support/pattern.h"
#include "support/process.h"

#define HEADER_WORDS (VB_HEADER_SIZE / sizeof(uint64_t))
#define OFFSETS 251

static struct vb_ring ring;
static struct vb_producer producer = {&ring};
static struct vb_consumer consumer = {&ring};
/* Frame n carries these bytes from n % OFFSETS on. */
static char bytes[VB_PAYLOAD_MAX + OFFSETS];

static bool try_push(uint64_t number, uint32_t length)
{
    uint64_t header[HEADER_WORDS] = {number, [HEADER_WORDS - 1] = ~number};
    void *room = vb_ring_reserve(&producer, length);

    if (room) {
        memcpy(room, bytes + number % OFFSETS, length);
        vb_ring_push(&producer, number % VB_SERVICE_COUNT, header, length);
    }
    return room;
}

static void pop_expecting(uint64_t number, uint32_t length)
{
    struct vb_ring_frame frame;

    check(vb_ring_has_frame(&consumer));
    check(vb_ring_read(&consumer, &frame));
    check_equal(frame.header[0], number);
    check_equal(frame.header[HEADER_WORDS - 1], ~number);
    check_equal(frame.service, number % VB_SERVICE_COUNT);
    check_equal(frame.length, length);
    check_equal(memcmp(frame.payload, bytes + number % OFFSETS, length), 0);
    vb_ring_pop(&consumer);
}

/* Every length up to a page, every one near the largest, and a mix that leaves gaps at the end. */
#define FRAMES 8000

static uint32_t length_of(uint32_t number)
{
    if (number <= 4096)
        return number;
    if (number <= 4096 + 2 * VB_CACHE_LINE)
        return VB_PAYLOAD_MAX - (number - 4097);
    return number * 7919 % (number % 3 ? 2 * VB_RING_INLINE : VB_PAYLOAD_MAX);
}

static void *produce(void *unused)
{
    for (uint32_t number = 0; number < FRAMES; number++)
        wait_until(try_push(number, length_of(number)));
    return NULL;
}

static const struct start {
    const char *name;
    uint32_t position;
    uint32_t bulk_position;
} starts[] = {
    {"when new", 0, 0},
    {"while the lap wraps", 254 * VB_RING_SLOTS, 0},
    {"while the counters wrap", -3 * VB_RING_SLOTS, -3 * VB_RING_BULK},
};

static void start_at(const struct start *start)
{
    producer.produced = producer.consumed = consumer.consumed = start->position;
    producer.bulk_head = producer.bulk_tail = start->bulk_position;
    ring.consumed = start->position;
    for (uint32_t i = 0; i < VB_RING_SLOTS; i++)
        ring.slots[i].lap = vb_ring_lap(start->position - VB_RING_SLOTS);
}

static void frames_of_every_size_cross_between_threads(void)
{
    start_at(case_row());

    pthread_t thread = start_thread(produce, NULL);

    for (uint32_t number = 0; number < FRAMES; number++) {
        wait_until(vb_ring_has_frame(&consumer));
        pop_expecting(number, length_of(number));
    }
    join_thread(thread);
    check(!vb_ring_has_frame(&consumer));
}

static const struct filling {
    const char *name;
    uint32_t length;
    uint32_t capacity;
} fillings[] = {
    {"slots", VB_RING_INLINE, VB_RING_SLOTS},
    {"bulk", VB_PAYLOAD_MAX, VB_RING_BULK / VB_PAYLOAD_MAX},
};

static void fill(const struct filling *filling)
{
    for (uint32_t number = 0; number < filling->capacity; number++)
        check(try_push(number, filling->length));
    check(!vb_ring_reserve(&producer, filling->length));
}

static void each_pop_makes_room_for_one(void)
{
    const struct filling *filling = case_row();

    fill(filling);
    for (uint32_t number = 0; number < 3 * filling->capacity; number++) {
        pop_expecting(number, filling->length);
        check(try_push(number + filling->capacity, filling->length));
        check(!vb_ring_reserve(&producer, filling->length));
    }
}

static void impossible_consumer_position_makes_no_room(void)
{
    const struct filling *filling = case_row();
    const uint32_t lies[] = {filling->capacity + 1, 2 * VB_RING_SLOTS, INT32_MAX, UINT32_MAX};

    fill(filling);
    for (size_t i = 0; i < COUNT_OF(lies); i++) {
        ring.consumed = lies[i];
        check(!vb_ring_reserve(&producer, filling->length));
    }
    for (uint32_t number = 0; number < filling->capacity; number++)
        pop_expecting(number, filling->length);
    check(try_push(0, filling->length));

    ring.consumed = 1;
    vb_ring_refresh(&producer);
    check_equal(producer.consumed, filling->capacity);
}

#define LAST_LINE (VB_RING_BULK / VB_CACHE_LINE - 1)

static const struct slot {
    const char *name;
    uint32_t length;
    uint16_t bulk_line;
    uint8_t service;
    bool is_good;
} slots[] = {
    {"inline, whatever its line", VB_RING_INLINE, UINT16_MAX, 0, true},
    {"up to the end", 2 * VB_CACHE_LINE, LAST_LINE - 1, 0, true},
    {"a byte past the end", 2 * VB_CACHE_LINE + 1, LAST_LINE - 1, 0, false},
    {"far past the end", VB_RING_INLINE + 1, UINT16_MAX, 0, false},
    {"a byte too long", VB_PAYLOAD_MAX + 1, 0, 0, false},
    {"so long that it wraps", UINT32_MAX, 1, 0, false},
    {"for no service", 0, 0, VB_SERVICE_COUNT, false},
};

static void slots_are_bounded(void)
{
    const struct slot *slot = case_row();
    struct vb_ring_frame frame;

    check(try_push(0, 0));
    ring.slots[0].length = slot->length;
    ring.slots[0].bulk_line = slot->bulk_line;
    ring.slots[0].service = slot->service;
    check_equal(vb_ring_read(&consumer, &frame), slot->is_good);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(frames_of_every_size_cross_between_threads, starts),
        CASE_FOR_EACH(each_pop_makes_room_for_one, fillings),
        CASE_FOR_EACH(impossible_consumer_position_makes_no_room, fillings),
        CASE_FOR_EACH(slots_are_bounded, slots),
    };

    fill_pattern(bytes, sizeof(bytes), 1);
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
