#include "cli/fault_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "adapter/fault_page.h"
#include "base/clock.h"
#include "base/system.h"
#include "cli/json.h"

/* NULL without memory. */
static struct vb_listed_fault *grow(struct vb_fault_list *list)
{
    struct vb_listed_fault *grown = reallocarray(list->items, list->count + 1, sizeof(*grown));

    list->items = grown ?: list->items;
    return grown ? &grown[list->count++] : NULL;
}

/* It leaves out one that is over. `program` may be NULL. */
static bool add(struct vb_fault_list *list, const struct vb_shown_fault *shown, const char *program)
{
    uint64_t now = vb_now();

    if (!*shown->text || shown->ends <= now)
        return true;

    struct vb_listed_fault *listed = grow(list);

    if (!listed)
        return false;
    *listed = (struct vb_listed_fault){
        .is_injected = shown->order,
        .begins_in = shown->begins - VB_MIN(shown->begins, now),
        .ends_in = shown->ends == UINT64_MAX ? 0 : shown->ends - now,
        .fired = shown->fired,
    };
    memcpy(listed->text, shown->text, VB_SPEC_MAX - 1);
    snprintf(listed->program, sizeof(listed->program), "%s", program ?: "");
    vb_make_printable(listed->text);
    vb_make_printable(listed->program);
    return true;
}

static bool add_order(struct vb_fault_list *list, const struct vb_order *order, uint64_t fired)
{
    struct vb_timed_spec timed;

    if (!vb_order_parse(order, &timed))
        return true;

    struct vb_shown_fault shown = {"", order->id, timed.begins, timed.ends, fired};

    memcpy(shown.text, order->text, sizeof(shown.text));
    return add(list, &shown, order->program);
}

/* Takes the fault of an order out of those shown, and gives it. It is zeroed if there is none. */
static struct vb_shown_fault take_shown(struct vb_shown_faults *shown, uint64_t order)
{
    struct vb_shown_fault found = {.ends = UINT64_MAX};

    for (struct vb_shown_fault *fault = shown->items; fault < shown->items + shown->end; fault++) {
        if (*fault->text && fault->order == order) {
            found = *fault;
            *fault->text = '\0';
        }
    }
    return found;
}

/* Its board has the times of what was injected, and also what the process has yet to take in. */
bool vb_fault_list_of_process(const struct vb_resident *resident, struct vb_fault_list *list)
{
    static struct vb_fault_page page;
    static struct vb_orders orders;
    bool has_room = true;

    *list = (struct vb_fault_list){0};
    if (!vb_read_at(resident->arena, &page, sizeof(page), VB_AT_FAULTS) ||
        page.version != VB_BOARD_VERSION)
        return true;
    page.shown.end = VB_MIN(page.shown.end, VB_FAULTS_MAX);
    vb_board_read(&page.board, &orders);
    for (const struct vb_order *order = orders.items; order < orders.items + orders.count;
         order++) {
        struct vb_shown_fault shown = take_shown(&page.shown, order->id);

        has_room &= !shown.ends || add_order(list, order, shown.fired);
    }
    for (uint64_t i = 0; i < page.shown.end; i++)
        has_room &= add(list, &page.shown.items[i], NULL);
    return has_room;
}

bool vb_fault_list_of_cluster(struct vb_fault_list *list)
{
    static struct vb_orders orders;
    const struct vb_cluster_board *cluster = vb_cluster_board(false);
    bool has_room = true;

    *list = (struct vb_fault_list){0};
    if (!cluster)
        return true;
    vb_board_read(&cluster->board, &orders);
    for (uint64_t i = 0; i < orders.count; i++)
        has_room &= add_order(list, &orders.items[i], 0);
    return has_room;
}

bool vb_fault_list_merge(struct vb_fault_list *list, const struct vb_fault_list *other)
{
    for (unsigned i = 0; i < other->count; i++) {
        unsigned place = 0;

        while (place < list->count && strcmp(list->items[place].text, other->items[i].text) != 0)
            place++;
        if (place < list->count)
            list->items[place].fired += other->items[i].fired;
        else if (grow(list))
            list->items[place] = other->items[i];
        else
            return false;
    }
    return true;
}

static double seconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / VB_SECOND;
}

void vb_fault_list_print(const struct vb_fault_list *list, const char *label)
{
    for (unsigned i = 0; i < list->count; i++) {
        const struct vb_listed_fault *fault = &list->items[i];

        printf("%s: %s", label, fault->text);
        if (*fault->program)
            printf(", in %s", fault->program);
        if (fault->begins_in)
            printf(", begins in %.1f s", seconds(fault->begins_in));
        else if (fault->ends_in)
            printf(", ends in %.1f s", seconds(fault->ends_in));
        if (fault->fired)
            printf(", has struck %" PRIu64 " time%s", fault->fired, vb_plural(fault->fired));
        putchar('\n');
    }
}

void vb_fault_list_print_json(const struct vb_fault_list *list)
{
    printf(", \"faults\": [");
    for (unsigned i = 0; i < list->count; i++) {
        const struct vb_listed_fault *fault = &list->items[i];

        printf("%s{\"fault\": ", i ? ", " : "");
        vb_json_string(fault->text);
        vb_json_member("program", *fault->program ? fault->program : NULL);
        printf(", \"injected\": %s, \"in_force\": %s, \"fired\": %" PRIu64 "}",
               fault->is_injected ? "true" : "false", fault->begins_in ? "false" : "true",
               fault->fired);
    }
    putchar(']');
}
