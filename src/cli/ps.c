#include "cli/ps.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/json.h"
#include "cli/status.h"
#include "cli/survey.h"

#define COLUMNS "  %-10s %-11s %-7s %-28s %-14s %11s %11s"
#define CQ_COLUMNS "  %-10s %-11s %-10s "
#define QPS_SHOWN 4

static struct vb_label fill_of(uint32_t used, uint32_t depth)
{
    struct vb_label label = {"-"};

    if (depth)
        snprintf(label.text, sizeof(label.text), "%u/%u", used, depth);
    return label;
}

static void print_cq_table(const struct vb_cq_survey *survey)
{
    if (survey->count)
        printf(CQ_COLUMNS "QPS\n", "CQ", "HOLDS", "ARMED");
    for (const struct vb_surveyed_cq *cq = survey->cqs; cq < survey->cqs + survey->count; cq++) {
        char id[16];

        snprintf(id, sizeof(id), "%u", cq->id);
        printf(CQ_COLUMNS "%s", id, fill_of(cq->held, cq->size).text, cq->armed ?: "no",
               cq->qp_count ? "" : "-");
        for (uint32_t i = 0; i < VB_MIN(cq->qp_count, QPS_SHOWN); i++)
            printf("%s%#x", i ? " " : "", cq->qps[i]);
        printf(cq->qp_count > QPS_SHOWN ? " and %u more\n" : "\n", cq->qp_count - QPS_SHOWN);
    }
}

static void print_text(struct vb_surveyed *process)
{
    bool has_heading = false;
    bool shows_ports = vb_uses_other_ports(process);

    vb_make_printable(process->command);
    printf("%d (%s)%s%s: %s\n", process->pid, process->personality, *process->host ? " on " : "",
           process->host, process->command);
    for (const struct vb_stats *stats = process->stats;
         stats < process->stats + process->stats_count; stats++) {
        if (!stats->serial)
            continue;
        if (!has_heading)
            printf(COLUMNS " %12s %12s%s\n", "QP", "TYPE", "STATE", "PEER", "ROUTES", "SEND QUEUE",
                   "RECV QUEUE", "COMPLETED", "RECEIVED", shows_ports ? "  PORT" : "");
        has_heading = true;
        printf(COLUMNS " %12" PRIu64 " %12" PRIu64, vb_stats_name(stats).text, stats->type,
               stats->state, vb_stats_peer(stats).text, vb_stats_routes(stats).text,
               fill_of(vb_stats_sends(stats), stats->send_depth).text,
               fill_of(vb_stats_receives(stats), stats->receive_depth).text, stats->requests,
               stats->receives);
        printf(shows_ports ? "  %s\n" : "\n", vb_stats_port(stats).text);
        if (*stats->error)
            printf("    last error: %s\n", stats->error);
    }
    print_cq_table(&process->cqs);
    vb_fault_list_print(&process->faults, "  fault");
}

static void print_queues(const struct vb_stats *stats)
{
    printf("{\"qp_num\": %u", stats->number);
    printf(stats->peer_number ? ", \"peer_qp_num\": %u" : ", \"peer_qp_num\": null",
           stats->peer_number);
    vb_json_member("peer", *stats->peer ? stats->peer : NULL);
    printf(", \"send_queue\": {\"used\": %u, \"depth\": %u}", vb_stats_sends(stats),
           stats->send_depth);
    printf(", \"receive_queue\": {\"used\": %u, \"depth\": %u}", vb_stats_receives(stats),
           stats->receive_depth);
    vb_json_member("device", stats->device);
    printf(", \"port\": %u", stats->port_number);
}

static void print_stats(const struct vb_stats *stats)
{
    const char *separator = "";

    if (stats->number) {
        print_queues(stats);
    } else {
        printf("{\"address\": ");
        vb_json_string(*stats->address ? stats->address : NULL);
    }
    vb_json_member("type", stats->type);
    vb_json_member("state", stats->state);
    printf(", \"routes\": [");
    for (unsigned i = 0; i < VB_COUNT(vb_stats_route_names); i++) {
        if (stats->routes & 1U << i) {
            printf("%s\"%s\"", separator, vb_stats_route_names[i]);
            separator = ", ";
        }
    }
    printf("], \"requests\": %" PRIu64 ", \"request_bytes\": %" PRIu64 ", \"receives\": %" PRIu64
           ", \"receive_bytes\": %" PRIu64,
           stats->requests, stats->request_bytes, stats->receives, stats->receive_bytes);
    vb_json_member("last_error", *stats->error ? stats->error : NULL);
    putchar('}');
}

static void print_stats_array(const struct vb_surveyed *process, const char *name, bool of_qps)
{
    const char *separator = "";

    printf(", \"%s\": [", name);
    for (const struct vb_stats *stats = process->stats;
         stats < process->stats + process->stats_count; stats++) {
        if (!stats->serial || !stats->number == of_qps)
            continue;
        printf("%s\n    ", separator);
        print_stats(stats);
        separator = ",";
    }
    putchar(']');
}

static void print_cq_array(const struct vb_cq_survey *survey)
{
    printf(", \"cqs\": [");
    for (const struct vb_surveyed_cq *cq = survey->cqs; cq < survey->cqs + survey->count; cq++) {
        printf("%s\n    {\"cqn\": %u, \"used\": %u, \"depth\": %u", cq == survey->cqs ? "" : ",",
               cq->id, cq->held, cq->size);
        vb_json_member("armed", cq->armed);
        printf(", \"qp_nums\": [");
        for (uint32_t i = 0; i < cq->qp_count; i++)
            printf("%s%u", i ? ", " : "", cq->qps[i]);
        printf("]}");
    }
    putchar(']');
}

static void print_json(const struct vb_survey *survey)
{
    printf("{\"processes\": [");
    for (size_t i = 0; i < survey->count; i++) {
        const struct vb_surveyed *process = &survey->processes[i];

        printf("%s\n  {\"pid\": %d", i ? "," : "", process->pid);
        vb_json_member("host", *process->host ? process->host : NULL);
        vb_json_member("name", process->name);
        vb_json_member("command", process->command);
        vb_json_member("device", process->personality);
        print_stats_array(process, "qps", true);
        print_stats_array(process, "endpoints", false);
        print_cq_array(&process->cqs);
        vb_fault_list_print_json(&process->faults);
        putchar('}');
    }
    putchar(']');
    if (vb_cluster())
        vb_fault_list_print_json(&survey->faults);
    puts("}");
}

int vb_ps(const struct vb_options *options)
{
    struct vb_survey survey;

    if (!vb_survey_take(&survey))
        return VB_STATUS_FAILED;
    if (options->own[VB_OPTION_JSON])
        print_json(&survey);
    else
        vb_fault_list_print(&survey.faults, "Fault of the cluster");
    if (!options->own[VB_OPTION_JSON] && !survey.count)
        puts("No process is using the device.");
    for (size_t i = 0; !options->own[VB_OPTION_JSON] && i < survey.count; i++)
        print_text(&survey.processes[i]);
    vb_survey_free(&survey);
    return VB_STATUS_OK;
}
