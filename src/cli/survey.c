#include "cli/survey.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "adapter/census.h"
#include "base/clock.h"
#include "base/cluster.h"
#include "base/settings.h"

const char *const vb_stats_route_names[5] = {"mapped", "copy", "message", "tcp", "roce"};

#define bound(text) ((text)[sizeof(text) - 1] = '\0', vb_make_printable(text))

static bool read_stats(const struct vb_resident *resident, struct vb_surveyed *process)
{
    process->time = vb_now();
    process->stats = vb_resident_stats(resident, &process->stats_count);
    if (!process->stats)
        return false;
    for (struct vb_stats *stats = process->stats; stats < process->stats + process->stats_count;
         stats++) {
        bound(stats->type);
        bound(stats->state);
        bound(stats->peer);
        bound(stats->error);
        bound(stats->device);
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
    if (presence->host)
        snprintf(process->host, sizeof(process->host), "h%u", presence->host);
    process->identity = presence->identity;
    process->personality = vb_setting_table[VB_SETTING_DEVICE]
                               .choices[VB_MIN(presence->personality, VB_DEVICE_KIND_COUNT - 1)];
}

static int look_at(const struct vb_resident *resident, void *context)
{
    if (vb_cluster() && resident->presence.cluster != vb_cluster()->id)
        return 0;

    struct vb_survey *survey = context;
    struct vb_surveyed process = {resident->pid};
    struct vb_surveyed *grown = reallocarray(survey->processes, survey->count + 1, sizeof(process));

    if (grown)
        survey->processes = grown;
    if (!grown || !read_stats(resident, &process))
        return ENOMEM;
    if (!vb_cq_survey_take(resident, process.stats, process.stats_count, &process.cqs)) {
        free(process.stats);
        return ENOMEM;
    }
    describe(&resident->presence, &process);
    survey->processes[survey->count] = process;
    return vb_fault_list_of_process(resident, &survey->processes[survey->count++].faults) ? 0
                                                                                          : ENOMEM;
}

bool vb_survey_take(struct vb_survey *survey)
{
    *survey = (struct vb_survey){0};

    int error =
        vb_fault_list_of_cluster(&survey->faults) ? vb_census_take(look_at, survey) : ENOMEM;

    if (error) {
        vb_print("the processes in /proc cannot be listed: %s", strerror(error));
        vb_survey_free(survey);
    }
    return !error;
}

void vb_survey_free(struct vb_survey *survey)
{
    for (size_t i = 0; i < survey->count; i++) {
        free(survey->processes[i].stats);
        vb_cq_survey_free(&survey->processes[i].cqs);
        free(survey->processes[i].faults.items);
    }
    free(survey->faults.items);
    free(survey->processes);
    *survey = (struct vb_survey){0};
}

struct vb_label vb_stats_name(const struct vb_stats *stats)
{
    struct vb_label label;

    if (stats->number)
        snprintf(label.text, sizeof(label.text), "%#x", stats->number);
    else
        snprintf(label.text, sizeof(label.text), "%s", *stats->address ? stats->address : "-");
    return label;
}

struct vb_label vb_stats_port(const struct vb_stats *stats)
{
    struct vb_label label = {"-"};

    if (stats->port_number)
        snprintf(label.text, sizeof(label.text), "%s:%u", stats->device, stats->port_number);
    return label;
}

bool vb_uses_other_ports(const struct vb_surveyed *process)
{
    for (uint32_t i = 0; i < process->stats_count; i++) {
        if (process->stats[i].port_number &&
            strcmp(vb_stats_port(&process->stats[i]).text, VB_USUAL_NAME_PREFIX "0:1") != 0)
            return true;
    }
    return false;
}

struct vb_label vb_stats_peer(const struct vb_stats *stats)
{
    struct vb_label label = {"-"};

    if (stats->peer_number)
        snprintf(label.text, sizeof(label.text), "%#x%s%s", stats->peer_number,
                 *stats->peer ? " in " : "", stats->peer);
    return label;
}

struct vb_label vb_stats_routes(const struct vb_stats *stats)
{
    struct vb_label label = {""};

    for (unsigned i = 0; i < VB_COUNT(vb_stats_route_names); i++) {
        if (stats->routes & 1U << i)
            vb_append(label.text, sizeof(label.text), "%s%s", *label.text ? "+" : "",
                      vb_stats_route_names[i]);
    }
    return *label.text ? label : (struct vb_label){"-"};
}

/* The counts were not read at one instant. */
static uint32_t outstanding(uint64_t begun, uint64_t ended, uint32_t depth)
{
    return begun > ended ? (uint32_t)VB_MIN(begun - ended, depth) : 0;
}

uint32_t vb_stats_sends(const struct vb_stats *stats)
{
    return outstanding(stats->requests_due, stats->requests, stats->send_depth);
}

uint32_t vb_stats_receives(const struct vb_stats *stats)
{
    return outstanding(stats->receives_posted, stats->receives, stats->receive_depth);
}
