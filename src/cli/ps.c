#include "cli/ps.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/json.h"
#include "cli/status.h"
#include "cli/survey.h"

#define COLUMNS "  %-10s %-11s %-7s %-28s %-14s %11s %11s"

static struct vb_label fill_of(uint32_t used, uint32_t depth)
{
    struct vb_label label = {"-"};

    if (depth)
        snprintf(label.text, sizeof(label.text), "%u/%u", used, depth);
    return label;
}

static void print_text(struct vb_surveyed *process)
{
    bool has_heading = false;

    vb_make_printable(process->command);
    printf("%d (%s): %s\n", process->pid, process->device, process->command);
    for (const struct vb_gauge *gauge = process->gauges;
         gauge < process->gauges + process->gauge_count; gauge++) {
        if (!gauge->serial)
            continue;
        if (!has_heading)
            printf(COLUMNS " %12s %12s\n", "QP", "TYPE", "STATE", "PEER", "ROUTES", "SEND QUEUE",
                   "RECV QUEUE", "COMPLETED", "RECEIVED");
        has_heading = true;
        printf(COLUMNS " %12" PRIu64 " %12" PRIu64 "\n", vb_gauge_name(gauge).text, gauge->type,
               gauge->state, vb_gauge_peer(gauge).text, vb_gauge_routes(gauge).text,
               fill_of(vb_gauge_sends(gauge), gauge->send_depth).text,
               fill_of(vb_gauge_receives(gauge), gauge->receive_depth).text, gauge->requests,
               gauge->receives);
        if (*gauge->error)
            printf("    last error: %s\n", gauge->error);
    }
}

static void print_queues(const struct vb_gauge *gauge)
{
    printf("{\"qp_num\": %u", gauge->number);
    printf(gauge->peer_number ? ", \"peer_qp_num\": %u" : ", \"peer_qp_num\": null",
           gauge->peer_number);
    vb_json_member("peer", *gauge->peer ? gauge->peer : NULL);
    printf(", \"send_queue\": {\"used\": %u, \"depth\": %u}", vb_gauge_sends(gauge),
           gauge->send_depth);
    printf(", \"receive_queue\": {\"used\": %u, \"depth\": %u}", vb_gauge_receives(gauge),
           gauge->receive_depth);
}

static void print_gauge(const struct vb_gauge *gauge)
{
    const char *separator = "";

    if (gauge->number) {
        print_queues(gauge);
    } else {
        printf("{\"address\": ");
        vb_json_string(*gauge->address ? gauge->address : NULL);
    }
    vb_json_member("type", gauge->type);
    vb_json_member("state", gauge->state);
    printf(", \"routes\": [");
    for (unsigned i = 0; i < VB_COUNT(vb_gauge_route_names); i++) {
        if (gauge->routes & 1U << i) {
            printf("%s\"%s\"", separator, vb_gauge_route_names[i]);
            separator = ", ";
        }
    }
    printf("], \"requests\": %" PRIu64 ", \"request_bytes\": %" PRIu64 ", \"receives\": %" PRIu64
           ", \"receive_bytes\": %" PRIu64,
           gauge->requests, gauge->request_bytes, gauge->receives, gauge->receive_bytes);
    vb_json_member("last_error", *gauge->error ? gauge->error : NULL);
    putchar('}');
}

static void print_gauges(const struct vb_surveyed *process, const char *name, bool of_qps)
{
    const char *separator = "";

    printf(", \"%s\": [", name);
    for (const struct vb_gauge *gauge = process->gauges;
         gauge < process->gauges + process->gauge_count; gauge++) {
        if (!gauge->serial || !gauge->number == of_qps)
            continue;
        printf("%s\n    ", separator);
        print_gauge(gauge);
        separator = ",";
    }
    putchar(']');
}

static void print_json(const struct vb_survey *survey)
{
    printf("{\"processes\": [");
    for (size_t i = 0; i < survey->count; i++) {
        const struct vb_surveyed *process = &survey->processes[i];

        printf("%s\n  {\"pid\": %d", i ? "," : "", process->pid);
        vb_json_member("name", process->name);
        vb_json_member("command", process->command);
        vb_json_member("device", process->device);
        print_gauges(process, "qps", true);
        print_gauges(process, "endpoints", false);
        putchar('}');
    }
    puts("]}");
}

int vb_ps(const struct vb_options *options)
{
    struct vb_survey survey;

    if (!vb_survey_take(&survey))
        return VB_STATUS_FAILED;
    if (options->own[VB_OPTION_JSON])
        print_json(&survey);
    else if (!survey.count)
        puts("No process is using the device.");
    for (size_t i = 0; !options->own[VB_OPTION_JSON] && i < survey.count; i++)
        print_text(&survey.processes[i]);
    vb_survey_free(&survey);
    return VB_STATUS_OK;
}
