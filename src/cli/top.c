/* Rates, from the difference between two surveys. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "cli/json.h"
#include "cli/ps.h"
#include "cli/status.h"
#include "cli/survey.h"

#define CLEAR_SCREEN "\033[H\033[2J"
#define COLUMNS "%7s %-15s %-10s %-11s %-5s %-14s %10s %10s %10s %10s"

/* Each is per second. */
struct rates {
    double requests;
    double request_bytes;
    double receives;
    double receive_bytes;
};

struct row {
    struct vb_surveyed *process;
    const struct vb_stats *stats;
    struct rates rates;
};

static const struct vb_surveyed *find_again(const struct vb_survey *earlier,
                                            const struct vb_surveyed *process)
{
    for (size_t i = 0; i < earlier->count; i++) {
        if (earlier->processes[i].identity == process->identity)
            return &earlier->processes[i];
    }
    return NULL;
}

static double rate(uint64_t now, uint64_t then, double seconds)
{
    return now > then ? (double)(now - then) / seconds : 0;
}

/* What is new since the earlier survey has done all its work since then. */
static struct rates rates_of(const struct vb_surveyed *process, uint32_t index,
                             const struct vb_surveyed *before, uint64_t interval)
{
    static const struct vb_stats nothing;
    const struct vb_stats *now = &process->stats[index];
    bool is_old =
        before && index < before->stats_count && before->stats[index].serial == now->serial;
    const struct vb_stats *then = is_old ? &before->stats[index] : &nothing;
    double seconds = (double)(before ? process->time - before->time : interval) / VB_SECOND;

    return (struct rates){
        rate(now->requests, then->requests, seconds),
        rate(now->request_bytes, then->request_bytes, seconds),
        rate(now->receives, then->receives, seconds),
        rate(now->receive_bytes, then->receive_bytes, seconds),
    };
}

static int busiest_first(const void *one, const void *other)
{
    const struct row *left = one;
    const struct row *right = other;
    double lead =
        left->rates.requests + left->rates.receives - right->rates.requests - right->rates.receives;

    if (lead != 0)
        return lead > 0 ? -1 : 1;
    if (left->process != right->process)
        return left->process < right->process ? -1 : 1;
    return (left->stats > right->stats) - (left->stats < right->stats);
}

/* NULL without memory. */
static struct row *make_rows(const struct vb_survey *earlier, const struct vb_survey *survey,
                             uint64_t interval, size_t *count)
{
    size_t most = 1;

    for (size_t i = 0; i < survey->count; i++)
        most += survey->processes[i].stats_count;

    struct row *rows = calloc(most, sizeof(*rows));

    *count = 0;
    for (size_t i = 0; rows && i < survey->count; i++) {
        struct vb_surveyed *process = &survey->processes[i];
        const struct vb_surveyed *before = find_again(earlier, process);

        for (uint32_t index = 0; index < process->stats_count; index++) {
            if (process->stats[index].serial)
                rows[(*count)++] = (struct row){process, &process->stats[index],
                                                rates_of(process, index, before, interval)};
        }
    }
    if (rows)
        qsort(rows, *count, sizeof(*rows), busiest_first);
    return rows;
}

static struct vb_label scaled(double value)
{
    static const char *const prefixes[] = {"", " k", " M", " G", " T"};
    struct vb_label label;
    size_t power = 0;

    for (; value >= 999.5 && power + 1 < VB_COUNT(prefixes); power++)
        value /= 1000;
    snprintf(label.text, sizeof(label.text), "%.3g%s", value, prefixes[power]);
    return label;
}

static void print_text(const struct vb_survey *survey, const struct row *rows, size_t count)
{
    struct winsize screen = {0};
    bool is_terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0;
    size_t room = screen.ws_row > 3 ? screen.ws_row - 3U : SIZE_MAX;
    bool shows_ports = false;
    bool shows_hosts = false;

    for (size_t i = 0; i < survey->count; i++) {
        shows_ports |= vb_uses_other_ports(&survey->processes[i]);
        shows_hosts |= *survey->processes[i].host != '\0';
    }
    printf("%s%s" COLUMNS "%s\n", is_terminal ? CLEAR_SCREEN : "", shows_hosts ? "HOST " : "",
           "PID", "PROGRAM", "QP", "TYPE", "STATE", "ROUTES", "REQUESTS/s", "BYTES/s", "RECEIVES/s",
           "BYTES/s", shows_ports ? "  PORT" : "");
    room -= VB_MIN(survey->faults.count, room / 2);
    for (const struct row *row = rows; row < rows + VB_MIN(count, room); row++) {
        char pid[16];

        snprintf(pid, sizeof(pid), "%d", row->process->pid);
        vb_make_printable(row->process->name);
        if (shows_hosts)
            printf("%-4s ", *row->process->host ? row->process->host : "-");
        printf(COLUMNS, pid, row->process->name, vb_stats_name(row->stats).text, row->stats->type,
               row->stats->state, vb_stats_routes(row->stats).text,
               scaled(row->rates.requests).text, scaled(row->rates.request_bytes).text,
               scaled(row->rates.receives).text, scaled(row->rates.receive_bytes).text);
        printf(shows_ports ? "  %s\n" : "\n", vb_stats_port(row->stats).text);
    }
    if (count > room)
        printf("and %zu more\n", count - room);
    vb_fault_list_print(&survey->faults, "Fault");
}

static void print_json(const struct vb_survey *survey, const struct row *rows, size_t count)
{
    printf("{\"rates\": [");
    for (const struct row *row = rows; row < rows + count; row++) {
        printf("%s{\"pid\": %d", row == rows ? "" : ", ", row->process->pid);
        vb_json_member("host", *row->process->host ? row->process->host : NULL);
        vb_json_member("name", row->process->name);
        if (row->stats->number) {
            printf(", \"qp_num\": %u", row->stats->number);
            vb_json_member("device", row->stats->device);
            printf(", \"port\": %u", row->stats->port_number);
        } else {
            vb_json_member("address", *row->stats->address ? row->stats->address : NULL);
        }
        printf(", \"requests\": %.1f, \"request_bytes\": %.1f, \"receives\": %.1f, "
               "\"receive_bytes\": %.1f}",
               row->rates.requests, row->rates.request_bytes, row->rates.receives,
               row->rates.receive_bytes);
    }
    putchar(']');
    if (survey->faults.count)
        vb_fault_list_print_json(&survey->faults);
    puts("}");
}

/* Adds those of its processes to those of the cluster. Returns false without memory. */
static bool gather_faults(struct vb_survey *survey)
{
    bool has_room = true;

    for (size_t i = 0; has_room && i < survey->count; i++)
        has_room = vb_fault_list_merge(&survey->faults, &survey->processes[i].faults);
    return has_room;
}

/* Leaves the new survey in place of the old. */
static bool show_next(struct vb_survey *earlier, uint64_t interval, bool as_json)
{
    struct vb_survey survey;
    size_t count;

    vb_sleep(interval);
    if (!vb_survey_take(&survey))
        return false;

    struct row *rows =
        gather_faults(&survey) ? make_rows(earlier, &survey, interval, &count) : NULL;
    bool is_shown = rows;

    if (rows && as_json)
        print_json(&survey, rows, count);
    else if (rows)
        print_text(&survey, rows, count);
    else
        vb_print("there is no memory for the table");
    free(rows);
    vb_survey_free(earlier);
    *earlier = survey;
    return is_shown && fflush(stdout) == 0;
}

int vb_top(const struct vb_options *options)
{
    uint64_t interval = options->own[VB_OPTION_INTERVAL] ?: VB_SECOND;
    struct vb_survey survey;
    bool goes_on = vb_survey_take(&survey);

    for (uint64_t left = options->own[VB_OPTION_COUNT] ?: UINT64_MAX; goes_on && left; left--)
        goes_on = show_next(&survey, interval, options->own[VB_OPTION_JSON]);
    vb_survey_free(&survey);
    return goes_on ? VB_STATUS_OK : VB_STATUS_FAILED;
}
