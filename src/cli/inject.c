/* The options that say where a fault strikes become conditions in its text. */
#include "cli/inject.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/faults/board.h"
#include "cli/injection.h"

/* Stands for whatever is wrong with a link, where only its ends matter. */
#define ANY_FAULT "link:now:down"

/* Conditions to add to a fault, each set of which makes another fault. */
struct places {
    unsigned count;
    char items[VB_FAULTS_MAX][VB_SPEC_MAX];
};

static bool refuse_crowd(void)
{
    vb_print("there can be at most %d faults at one time", VB_FAULTS_MAX);
    return false;
}

/* Writes an end as a fault's text has it, where a colon separates the parts. */
static bool spell_end(const char *option, const char *given, char end[VB_SPEC_MAX])
{
    const char *colon = strchr(given, ':');
    bool is_ipv6 = colon && *given != '[' && colon != strrchr(given, ':');
    char quoted[80];

    snprintf(end, VB_SPEC_MAX, is_ipv6 ? "[%s]" : "%s", given);
    if (colon && colon == strrchr(given, ':') && colon - given < VB_SPEC_MAX - 1)
        end[colon - given] = '/';
    if (strcmp(option, "host") == 0 ? vb_host_parse(end, strlen(end))
                                    : vb_end_parse(end, strlen(end), &(struct vb_end){0}))
        return true;
    vb_print("--%s cannot be %s: use %s", option, vb_quote(given, quoted, sizeof(quoted)),
             strcmp(option, "host") == 0
                 ? "a host of the cluster, such as h2"
                 : "a host, a device or both, as in h1/vbt0, an IP address or *");
    return false;
}

/* Follows each of the places by `joint` and each end in a list, which has commas between them. */
static bool multiply(struct places *places, const char *joint, const char *option, const char *list)
{
    const struct places before = *places;
    char copy[VB_OPTION_TEXT_MAX];
    char end[VB_SPEC_MAX];

    if (!*list)
        return true;
    snprintf(copy, sizeof(copy), "%s", list);
    places->count = 0;
    for (char *rest = copy; rest;) {
        if (!spell_end(option, strsep(&rest, ","), end))
            return false;
        if (places->count + before.count > VB_FAULTS_MAX)
            return refuse_crowd();
        for (unsigned i = 0; i < before.count; i++) {
            char *place = memcpy(places->items[places->count++], before.items[i], VB_SPEC_MAX);

            vb_append(place, VB_SPEC_MAX, "%s%s", joint, end);
        }
    }
    return true;
}

static bool read_places(const struct vb_options *options, struct places *places)
{
    *places = (struct places){1};
    return multiply(places, ",host=", "host", options->texts[VB_OPTION_HOST]) &&
           multiply(places, ",between=", "between", options->texts[VB_OPTION_BETWEEN]) &&
           multiply(places, "+", "between", options->other_end ?: "") &&
           multiply(places, ",from=", "from", options->texts[VB_OPTION_FROM]) &&
           multiply(places, ",to=", "to", options->texts[VB_OPTION_TO]);
}

static bool put_at(const struct vb_spec *spec, const char *place, struct vb_specs *placed)
{
    int split = (int)vb_spec_end_of_when(spec);
    char text[2 * VB_SPEC_MAX];
    struct vb_mistake mistake;

    if (placed->count == VB_FAULTS_MAX)
        return refuse_crowd();
    snprintf(text, sizeof(text), "%.*s%s%s", split, spec->text, place, spec->text + split);
    if (vb_spec_parse(text, &placed->items[placed->count++], &mistake))
        return true;
    vb_print("fault %s was refused: %s", text, mistake.why);
    return false;
}

static bool put_everywhere(const struct vb_specs *specs, const struct places *places,
                           struct vb_specs *placed)
{
    placed->count = 0;
    for (unsigned i = 0; i < specs->count * places->count; i++) {
        if (!put_at(&specs->items[i / places->count], places->items[i % places->count], placed))
            return false;
    }
    return true;
}

static bool read_pids(const char *list, struct vb_choice *choice)
{
    char quoted[80];

    for (const char *rest = *list ? list : NULL; rest;) {
        char *end;
        long pid = strtol(rest, &end, 10);

        if (pid <= 0 || pid > INT32_MAX || (*end && *end != ',') ||
            choice->pid_count == VB_CHOSEN_PIDS_MAX) {
            vb_print("--pid cannot be %s: use up to %d process ids, with commas between",
                     vb_quote(list, quoted, sizeof(quoted)), VB_CHOSEN_PIDS_MAX);
            return false;
        }
        choice->pids[choice->pid_count++] = (pid_t)pid;
        rest = *end ? end + 1 : NULL;
    }
    return true;
}

static bool read_choice(const struct vb_options *options, struct vb_choice *choice)
{
    const char *given = options->texts[VB_OPTION_PROGRAM];
    const char *program = basename(given);
    char quoted[80];

    *choice = (struct vb_choice){*given ? program : NULL};
    if (*given && (!*program || strchr(given, ',') || strlen(program) >= VB_PROGRAM_NAME_MAX)) {
        vb_print("--program cannot be %s: use one name, of up to %d characters",
                 vb_quote(given, quoted, sizeof(quoted)), VB_PROGRAM_NAME_MAX - 1);
        return false;
    }
    return read_pids(options->texts[VB_OPTION_PID], choice);
}

int vb_inject_command(const struct vb_options *options)
{
    struct vb_choice choice;
    struct vb_specs placed;
    struct places places;

    if (!read_places(options, &places) || !put_everywhere(&options->faults, &places, &placed) ||
        !read_choice(options, &choice))
        return VB_STATUS_USAGE;
    if (placed.count)
        return vb_inject_faults(&placed, &choice);
    vb_print("there is no fault to inject: give one such as link:now:down (see verbatim faults)");
    return VB_STATUS_USAGE;
}

int vb_heal_command(const struct vb_options *options)
{
    struct vb_specs specs = options->faults;
    enum vb_healing healing = VB_HEAL_THESE;
    struct vb_choice choice;
    struct vb_specs placed;
    struct places places;

    if (!read_places(options, &places) || !read_choice(options, &choice))
        return VB_STATUS_USAGE;
    if (!options->has_own_faults) {
        healing = *options->texts[VB_OPTION_HOST] ? VB_HEAL_HOSTS
                  : **places.items                ? VB_HEAL_LINKS
                                                  : VB_HEAL_ANYTHING;
        vb_specs_read(&specs, ANY_FAULT, "heal");
    }
    if (!put_everywhere(&specs, &places, &placed))
        return VB_STATUS_USAGE;
    return vb_heal_faults(&placed, healing, &choice);
}
