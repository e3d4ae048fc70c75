/*
 * Users keep seeds, so a change to what is drawn, or to the order of the draws, changes their
 * tests. That is also why no expression has two draws: C leaves their order open.
 */
#include "cli/chaos/draw.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"

#define SEPARATORS ", \t"
#define SHORTEST_MS 20
#define MOST_RESULTS 4

/* Each fault has a sequence of its own, so asking for more leaves the others as they were. */
struct drawing {
    const struct vb_shape *shape;
    uint64_t seed;
    uint64_t step;
    char text[VB_SPEC_MAX];
};

#define add(drawing, ...) vb_append((drawing)->text, VB_SPEC_MAX, __VA_ARGS__)

static unsigned draw_below(struct drawing *drawing, unsigned bound)
{
    return (unsigned)(vb_mix(drawing->seed, drawing->step++) % bound);
}

static bool draw_one_in(struct drawing *drawing, unsigned count)
{
    return draw_below(drawing, count) == 0;
}

/*
 * Lengths range over several doublings, so that some outages outlast a timeout and some do not. The
 * lesser of two draws favours the long ones, which are those that cause a failover.
 */
static unsigned draw_length(struct drawing *drawing, unsigned longest)
{
    unsigned doublings = VB_MAX(vb_log2_ceil(longest / SHORTEST_MS), 1);
    unsigned first = draw_below(drawing, doublings);
    unsigned second = draw_below(drawing, doublings);
    unsigned top = longest >> VB_MIN(first, second);

    return top - draw_below(drawing, top / 2);
}

/* The first tenth is left for starting up. Times are in milliseconds. */
static void add_times(struct drawing *drawing, unsigned span)
{
    unsigned length = draw_length(drawing, span / 3);
    unsigned start = span / 10 + draw_below(drawing, span - span / 10 - length);

    add(drawing, "after=%ums,for=%ums", start, length);
}

/* With --name h or --name rdma2, a device's name would read as a host's or as another device's. */
static bool can_name_devices(const struct vb_shape *shape)
{
    char name[VB_NAME_PREFIX_MAX + 2] = "";
    struct vb_end end;

    vb_append(name, sizeof(name), "%s1", shape->prefix);
    return vb_end_parse(name, strlen(name), &end) && strcmp(end.prefix, shape->prefix) == 0;
}

static void add_link_between_hosts(struct drawing *drawing)
{
    const struct vb_shape *shape = drawing->shape;
    unsigned near = draw_below(drawing, shape->host_count);
    unsigned far = (near + 1 + draw_below(drawing, shape->host_count - 1U)) % shape->host_count;
    char rail[VB_NAME_PREFIX_MAX + 8] = "";

    if (shape->device_count > 1 && draw_one_in(drawing, 2))
        vb_append(rail, sizeof(rail), "/%s%u", can_name_devices(shape) ? shape->prefix : "",
                  draw_below(drawing, shape->device_count));
    if (draw_one_in(drawing, 4))
        add(drawing, ",from=h%u%s,to=h%u", near + 1, rail, far + 1);
    else if (shape->host_count > 2 && draw_one_in(drawing, 3))
        add(drawing, ",between=h%u%s+*", near + 1, rail);
    else if (*rail)
        add(drawing, ",between=h%u%s+h%u", near + 1, rail, far + 1);
    else
        add(drawing, ",between=h%u+h%u", VB_MIN(near, far) + 1, VB_MAX(near, far) + 1);
}

/* With one host and one device there is nothing to choose, and the fault is on all traffic. */
static void add_link(struct drawing *drawing)
{
    const struct vb_shape *shape = drawing->shape;

    if (shape->host_count > 1)
        add_link_between_hosts(drawing);
    else if (shape->device_count > 1 && can_name_devices(shape))
        add(drawing, ",between=%s%u+*", shape->prefix, draw_below(drawing, shape->device_count));
}

static void add_device(struct drawing *drawing)
{
    const struct vb_shape *shape = drawing->shape;

    if (shape->host_count > 1)
        add(drawing, ",host=h%u", 1 + draw_below(drawing, shape->host_count));
    if (shape->device_count > 1)
        add(drawing, ",device=%u", draw_below(drawing, shape->device_count));
}

static void add_port(struct drawing *drawing)
{
    add_device(drawing);
    if (drawing->shape->port_count > 1)
        add(drawing, ",port=%u", 1 + draw_below(drawing, drawing->shape->port_count));
}

/* Never h1, which runs the script. */
static void add_other_host(struct drawing *drawing)
{
    add(drawing, ",host=h%u", 2 + draw_below(drawing, drawing->shape->host_count - 1U));
}

static const struct kind {
    const char *name;
    unsigned weight;
    const char *subject;
    void (*add_place)(struct drawing *drawing);
    const char *results[MOST_RESULTS + 1];
    /* Then it is drawn only on request, since a script has to start them again. */
    bool ends_processes;
} kinds[] = {
    {"partition", 5, "link", add_link, {"down"}},
    {"delay", 2, "link", add_link, {"delay=200us", "delay=1ms", "delay=5ms", "delay=20ms"}},
    {"loss", 2, "link", add_link, {"loss=0.1%", "loss=1%", "loss=5%", "loss=20%"}},
    {"rate", 1, "link", add_link, {"rate=10Mbit", "rate=100Mbit", "rate=1Gbit"}},
    {"port", 2, "port", add_port, {"down"}},
    {"unplug", 1, "device", add_device, {"unplugged"}},
    {"power", 1, "host", add_other_host, {"off"}, true},
};

static unsigned usual_kinds(void)
{
    unsigned set = 0;

    for (unsigned i = 0; i < VB_COUNT(kinds); i++)
        set |= kinds[i].ends_processes ? 0 : 1U << i;
    return set;
}

static const struct kind *find_kind(const char *name, size_t length)
{
    for (const struct kind *kind = kinds; kind < kinds + VB_COUNT(kinds); kind++) {
        if (strlen(kind->name) == length && strncasecmp(kind->name, name, length) == 0)
            return kind;
    }
    return NULL;
}

static void refuse_kind(const char *name, size_t length)
{
    char word[VB_SPEC_MAX] = "";
    char quoted[80];
    char others[VB_SENTENCE_MAX] = "";

    vb_append(word, sizeof(word), "%.*s", (int)length, name);
    for (unsigned i = 1; i < VB_COUNT(kinds); i++)
        vb_append(others, sizeof(others), "%s%s", i + 1 < VB_COUNT(kinds) ? ", " : " or ",
                  kinds[i].name);
    vb_print("--chaos-kinds cannot have %s: use %s%s, with commas between them",
             vb_quote(word, quoted, sizeof(quoted)), kinds[0].name, others);
}

unsigned vb_chaos_kinds_parse(const char *names, const struct vb_shape *shape)
{
    unsigned set = 0;

    if (!*names)
        return usual_kinds();
    names += strspn(names, SEPARATORS);
    do {
        size_t length = strcspn(names, SEPARATORS);
        const struct kind *kind = find_kind(names, length);

        if (!kind) {
            refuse_kind(names, length);
            return 0;
        }
        if (kind->ends_processes && shape->host_count < 2) {
            vb_print("--chaos-kinds %s needs a cluster of two hosts or more, since h1 stays on",
                     kind->name);
            return 0;
        }
        set |= 1U << (kind - kinds);
        names += length + strspn(names + length, SEPARATORS);
    } while (*names);
    return set;
}

static const struct kind *draw_kind(struct drawing *drawing, unsigned set)
{
    const struct kind *chosen = NULL;
    unsigned total = 0;

    /* Weighted reservoir sampling. */
    for (unsigned i = 0; i < VB_COUNT(kinds); i++) {
        if (set >> i & 1 && draw_below(drawing, total += kinds[i].weight) < kinds[i].weight)
            chosen = &kinds[i];
    }
    return chosen;
}

static void draw_fault(struct drawing *drawing, const struct vb_chaos_terms *terms)
{
    const struct kind *kind = draw_kind(drawing, terms->kinds);
    unsigned result_count = 1;

    while (kind->results[result_count])
        result_count++;
    add(drawing, "%s:", kind->subject);
    add_times(drawing, (unsigned)(terms->span / VB_MILLISECOND));
    kind->add_place(drawing);
    add(drawing, ":%s", kind->results[draw_below(drawing, result_count)]);
}

/* qsort(3) need not be stable, so a tie is settled by the text. */
static int compare_beginnings(const void *first, const void *second)
{
    const struct vb_spec *a = first;
    const struct vb_spec *b = second;

    if (a->when.after == b->when.after)
        return strcmp(a->text, b->text);
    return a->when.after < b->when.after ? -1 : 1;
}

bool vb_chaos_draw(struct vb_schedule *schedule, const struct vb_chaos_terms *terms)
{
    struct vb_specs *faults = &schedule->faults;

    for (unsigned i = 0; i < terms->count; i++) {
        struct drawing drawing = {&terms->shape, vb_mix(schedule->seed, i)};

        draw_fault(&drawing, terms);
        if (!vb_specs_read(faults, drawing.text, "--chaos"))
            return false;
    }
    qsort(faults->items, faults->count, sizeof(*faults->items), compare_beginnings);
    return true;
}
