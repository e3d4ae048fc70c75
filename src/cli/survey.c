#include "cli/survey.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/settings.h"
#include "device/census.h"

const char *const vb_gauge_route_names[4] = {"mapped", "copy", "message", "tcp"};

#define bound(text) ((text)[sizeof(text) - 1] = '\0', vb_make_printable(text))

static bool read_gauges(const struct vb_resident *resident, struct vb_surveyed *process)
{
    process->time = vb_now();
    process->gauges = vb_resident_gauges(resident, &process->gauge_count);
    if (!process->gauges)
        return false;
    for (struct vb_gauge *gauge = process->gauges; gauge < process->gauges + process->gauge_count;
         gauge++) {
        bound(gauge->type);
        bound(gauge->state);
        bound(gauge->peer);
        bound(gauge->error);
    }
    return true;
}

static void describe(const struct vb_presence *presence, struct vb_surveyed *process)
{
    size_t length =
        vb_resident_text(process->pid, "cmdline", process->command, sizeof(process->command));

    for (size_t i = 0; i + 1 < length; i++)
        process->command[i] = process->command[i] ?: ' ';
    vb_resident_text(process->pid, "comm", process->name, sizeof(process->name));
    process->name[strcspn(process->name, "\n")] = '\0';
    process->identity = presence->identity;
    process->device =
        vb_setting_table[VB_SETTING_DEVICE].choices[VB_MIN(presence->personality, VB_DEVICE_MLX5)];
}

static int look_at(const struct vb_resident *resident, void *context)
{
    struct vb_survey *survey = context;
    struct vb_surveyed process = {resident->pid};
    struct vb_surveyed *grown = reallocarray(survey->processes, survey->count + 1, sizeof(process));

    if (grown)
        survey->processes = grown;
    if (!grown || !read_gauges(resident, &process))
        return ENOMEM;
    describe(&resident->presence, &process);
    survey->processes[survey->count++] = process;
    return 0;
}

bool vb_survey_take(struct vb_survey *survey)
{
    *survey = (struct vb_survey){0};

    int error = vb_census_take(look_at, survey);

    if (error) {
        vb_print("the processes in /proc cannot be listed: %s", strerror(error));
        vb_survey_free(survey);
    }
    return !error;
}

void vb_survey_free(struct vb_survey *survey)
{
    for (size_t i = 0; i < survey->count; i++)
        free(survey->processes[i].gauges);
    free(survey->processes);
    *survey = (struct vb_survey){0};
}

struct vb_label vb_gauge_name(const struct vb_gauge *gauge)
{
    struct vb_label label;

    if (gauge->number)
        snprintf(label.text, sizeof(label.text), "%#x", gauge->number);
    else
        snprintf(label.text, sizeof(label.text), "%s", *gauge->address ? gauge->address : "-");
    return label;
}

struct vb_label vb_gauge_peer(const struct vb_gauge *gauge)
{
    struct vb_label label = {"-"};

    if (gauge->peer_number)
        snprintf(label.text, sizeof(label.text), "%#x%s%s", gauge->peer_number,
                 *gauge->peer ? " in " : "", gauge->peer);
    return label;
}

struct vb_label vb_gauge_routes(const struct vb_gauge *gauge)
{
    struct vb_label label = {""};

    for (unsigned i = 0; i < VB_COUNT(vb_gauge_route_names); i++) {
        if (gauge->routes & 1U << i)
            vb_append(label.text, sizeof(label.text), "%s%s", *label.text ? "+" : "",
                      vb_gauge_route_names[i]);
    }
    return *label.text ? label : (struct vb_label){"-"};
}

/* The counts were not read at one instant. */
static uint32_t outstanding(uint64_t begun, uint64_t ended, uint32_t depth)
{
    return begun > ended ? (uint32_t)VB_MIN(begun - ended, depth) : 0;
}

uint32_t vb_gauge_sends(const struct vb_gauge *gauge)
{
    return outstanding(gauge->requests_due, gauge->requests, gauge->send_depth);
}

uint32_t vb_gauge_receives(const struct vb_gauge *gauge)
{
    return outstanding(gauge->receives_posted, gauge->receives, gauge->receive_depth);
}
