#include "base/settings.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/report.h"
#include "base/rules.h"

static const char *const devices[] = {"ib", "roce", "mlx5", "mlx5-roce", "efa", NULL};
static const char *const mtus[] = {"auto", "256", "512", "1024", "2048", "4096", "interface", NULL};
static const char *const routes[] = {"auto", "copy", "message", NULL};
static const char *const sharing[] = {"auto", "always", NULL};
static const char *const wires[] = {"auto", "roce", NULL};
static const char *const on_or_off[] = {"on", "off", NULL};
static const char *const rpma_libraries[] = {"verbatim", "system", NULL};
/* In pairs: off, then on. */
static const char *const switch_words[] = {"0",  "1",  "false", "true", "off",
                                           "on", "no", "yes",   NULL};

/* It becomes part of paths, and of lists such as UCX_NET_DEVICES=vbt0:1,vbt1:1. */
static bool is_name_prefix(const char *text)
{
    static const char others[] = "0123456789_-";
    size_t length = 0;

    for (; text[length]; length++) {
        char lower = (char)(text[length] | ('a' ^ 'A'));

        if ((lower < 'a' || lower > 'z') && (length == 0 || !strchr(others, text[length])))
            return false;
    }
    return length <= VB_NAME_PREFIX_MAX;
}

static bool is_rule_list(const char *text)
{
    return vb_rules_parse(text, &(uint32_t){0});
}

static bool is_subnet_list(const char *text)
{
    return vb_subnets_parse(text, &(struct vb_subnets){0});
}

static void list_rules(char *text, size_t size)
{
    vb_rules_list(VB_RULE_COUNT, text, size);
}

const struct vb_setting vb_setting_table[VB_SETTING_COUNT] = {
    [VB_SETTING_DEVICE] = {"device", "VERBATIM_DEVICE", devices, "the kind of adapter to be"},
    [VB_SETTING_DEVICES] = {"devices", "VERBATIM_DEVICES", NULL, "how many devices there are", "N",
                            VB_MAX_DEVICES, 1, 1},
    [VB_SETTING_PORTS] = {"ports", "VERBATIM_PORTS", NULL, "how many ports each device has", "N",
                          VB_MAX_PORTS_PER_DEVICE, 1, 1},
    [VB_SETTING_NAME] =
        {"name", "VERBATIM_NAME", NULL,
         "name the devices PREFIX0, PREFIX1 and so on (default: " VB_USUAL_NAME_PREFIX " or mlx5_)",
         "PREFIX", .is_valid = is_name_prefix,
         "a letter and then up to 19 letters, digits, underscores or hyphens"},
    [VB_SETTING_MTU] = {"mtu", "VERBATIM_MTU", mtus,
                        "the ports' active_mtu, or what fits in their interfaces' MTU"},
    [VB_SETTING_MEMLOCK] = {"memlock", "VERBATIM_MEMLOCK", NULL,
                            "refuse registrations as Linux does: past ulimit -l, or of a file"},
    [VB_SETTING_ROUTE] = {"route", "VERBATIM_ROUTE", routes,
                          "the fastest route that bytes may take"},
    [VB_SETTING_SHARE] = {"share", "VERBATIM_SHARE", sharing,
                          "always: promise that no thread touches a range during ibv_reg_mr"},
    [VB_SETTING_QUIET] = {"quiet", "VERBATIM_QUIET", NULL, "do not explain failures on stderr"},
    [VB_SETTING_VERBOSE] = {"verbose", "VERBATIM_VERBOSE", NULL,
                            "say which route each region got, and explain every refusal"},
    [VB_SETTING_FABRIC] = {"fabric", "VERBATIM_FABRIC", NULL,
                           "make libfabric, Open MPI and MPICH use the provider"},
    [VB_SETTING_DMABUF] = {"dmabuf", "VERBATIM_DMABUF", on_or_off,
                           "whether dma-bufs can be registered"},
    [VB_SETTING_RPMA] = {"rpma", "VERBATIM_RPMA", rpma_libraries, "whose librpma programs get"},
    [VB_SETTING_KEY] = {"key", "VERBATIM_KEY", NULL,
                        "reach the other hosts and users that have this key", "FILE"},
    [VB_SETTING_LISTEN] = {"listen", "VERBATIM_LISTEN", NULL,
                           "go by this address, and listen there", "ADDRESS|INTERFACE"},
    [VB_SETTING_PORT] = {"port", "VERBATIM_PORT", NULL, "the TCP port, the same on every host", "N",
                         UINT16_MAX, 4791, 1},
    [VB_SETTING_ENCRYPT] = {"encrypt", "VERBATIM_ENCRYPT", NULL,
                            "encrypt and authenticate all that goes to other hosts"},
    [VB_SETTING_WIRE] = {"wire", "VERBATIM_WIRE", wires,
                         "roce: speak RoCE v2 to --peers on UDP port 4791, with no key"},
    [VB_SETTING_PEERS] = {"peers", "VERBATIM_PEERS", NULL,
                          "the addresses that --wire roce reaches and is open to; may be repeated",
                          "CIDR,...", .is_valid = is_subnet_list,
                          "up to 256 IP addresses or subnets, as in 10.0.0.0/24,fd00::2"},
    [VB_SETTING_FAULT] = {"fault", "VERBATIM_FAULT", NULL,
                          "make something fail, as in ibv_reg_mr:nth=2:ENOMEM; may be repeated",
                          "WHAT:WHEN:RESULT"},
    [VB_SETTING_FAULT_FILE] = {"fault-file", "VERBATIM_FAULT_FILE", NULL,
                               "read more faults from a file, one to a line", "FILE"},
    [VB_SETTING_SEED] = {"seed", "VERBATIM_SEED", NULL,
                         "repeat the random choices of faults and of the checker", "N", UINT64_MAX},
    [VB_SETTING_CHECK] = {"check", "VERBATIM_CHECK", NULL,
                          "complete work late, and report the bugs that a fast device hides"},
    [VB_SETTING_SKIP_RULES] = {"skip-rules", "VERBATIM_SKIP_RULES", NULL,
                               "switch off rules of the checker, such as leftover; may be repeated",
                               "RULE,...", .is_valid = is_rule_list, "any of ", list_rules},
    [VB_SETTING_SUPPRESSIONS] = {"suppressions", "VERBATIM_SUPPRESSIONS", NULL,
                                 "hide the checker's reports that a file lists", "FILE"},
    [VB_SETTING_WRITE_SUPPRESSIONS] = {"write-suppressions", "VERBATIM_WRITE_SUPPRESSIONS", NULL,
                                       "add a line to such a file for each report", "FILE"},
    [VB_SETTING_ERROR_EXITCODE] = {"error-exitcode", "VERBATIM_ERROR_EXITCODE", NULL,
                                   "exit with N after a report, or a fault that never fired", "N",
                                   UINT8_MAX},
    [VB_SETTING_REQUIRE_TRAFFIC] = {"require-traffic", "VERBATIM_REQUIRE_TRAFFIC", NULL,
                                    "fail a run in which no work request completed"},
    [VB_SETTING_TRACE] = {"trace", "VERBATIM_TRACE", NULL,
                          "record the traffic as RoCE v2 packets, for Wireshark", "FILE.pcap"},
    [VB_SETTING_LOG] = {"log", VB_LOG_VARIABLE, NULL,
                        "record explanations, reports, faults and changes of state, as JSON lines",
                        "FILE"},
};

static int parse_number(const struct vb_setting *setting, const char *text, size_t length,
                        uint64_t *value)
{
    uint64_t number = length ? 0 : setting->usual;

    for (size_t i = 0; i < length; i++) {
        if (!isdigit((unsigned char)text[i]) || __builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, (uint64_t)(text[i] - '0'), &number))
            return EINVAL;
    }
    if (number < setting->minimum || number > setting->maximum)
        return EINVAL;
    *value = number;
    return 0;
}

int vb_setting_parse(const struct vb_setting *setting, const char *text, uint64_t *value)
{
    const char *const *words = setting->choices ? setting->choices : switch_words;

    if (setting->is_valid && !setting->is_valid(text))
        return EINVAL;
    while (isspace((unsigned char)*text))
        text++;

    size_t length = strlen(text);

    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    if (setting->maximum)
        return parse_number(setting, text, length, value);
    if (setting->operand) {
        *value = 0;
        return 0;
    }
    for (unsigned i = 0; words[i]; i++) {
        if (length == 0 || (strlen(words[i]) == length && !strncasecmp(words[i], text, length))) {
            *value = setting->choices ? i : i % 2;
            return 0;
        }
    }
    return EINVAL;
}

void vb_setting_complaint(const struct vb_setting *setting, const char *name, const char *text,
                          char *line, size_t size)
{
    const char *const *choices = setting->choices;
    char quoted[80];

    snprintf(line, size, "%s cannot be %s: use ", name, vb_quote(text, quoted, sizeof(quoted)));
    if (setting->maximum)
        vb_append(line, size, "a number from %u to %" PRIu64, setting->minimum, setting->maximum);
    else if (setting->valid_text)
        vb_append(line, size, "%s", setting->valid_text);
    else if (setting->operand)
        vb_append(line, size, "--%s %s", setting->option, setting->operand);
    else
        vb_append(line, size, "%s", choices ? choices[0] : "1 or 0");
    if (setting->list_words)
        setting->list_words(line, size);
    for (unsigned i = 1; choices && choices[i]; i++)
        vb_append(line, size, "%s%s", choices[i + 1] ? ", " : " or ", choices[i]);
}

static struct vb_settings settings;

static uint64_t read_variable(enum vb_setting_id id)
{
    const struct vb_setting *setting = &vb_setting_table[id];
    const char *text = secure_getenv(setting->variable);
    uint64_t value = setting->usual;

    if (text && vb_setting_parse(setting, text, &value) != 0) {
        char line[VB_SENTENCE_MAX];

        vb_setting_complaint(setting, setting->variable, text, line, sizeof(line));
        vb_print("%s", line);
        settings.error = EINVAL;
    }
    return value;
}

/* A copy, since the program may change its environment. NULL if it is not set. */
static const char *read_text(enum vb_setting_id id, char *copy, size_t size)
{
    const char *text = secure_getenv(vb_setting_table[id].variable);

    snprintf(copy, size, "%s", text ? text : "");
    return *copy ? copy : NULL;
}

enum vb_device_kind vb_device_on_ethernet(enum vb_device_kind device)
{
    return device == VB_DEVICE_MLX5 || device == VB_DEVICE_MLX5_ROCE ? VB_DEVICE_MLX5_ROCE
                                                                     : VB_DEVICE_ROCE;
}

const char *vb_usual_name_prefix(enum vb_device_kind device)
{
    return device == VB_DEVICE_MLX5_ROCE ? "mlx5_" : VB_USUAL_NAME_PREFIX;
}

static const char *read_name_prefix(void)
{
    static char prefix[VB_NAME_PREFIX_MAX + 1];
    const char *text = secure_getenv(vb_setting_table[VB_SETTING_NAME].variable);

    read_variable(VB_SETTING_NAME); /* which complains of a bad one */
    return text && is_name_prefix(text) && read_text(VB_SETTING_NAME, prefix, sizeof(prefix))
               ? prefix
               : vb_usual_name_prefix(settings.device);
}

/*
 * Valgrind's memcheck cannot see a peer write to this process, and takes the moving of whole pages
 * for a use of their unset bytes. With frames, each process moves only its own messages.
 */
static enum vb_route_kind fastest_route(void)
{
    const char *preloads = getenv("LD_PRELOAD");

    return preloads && strstr(preloads, "/vgpreload_memcheck-") ? VB_ROUTE_MESSAGE
                                                                : VB_ROUTE_MAPPED;
}

static void read_checker_settings(void)
{
    static char suppression_file[PATH_MAX + 1];
    static char new_suppression_file[PATH_MAX + 1];
    const char *skipped = secure_getenv(vb_setting_table[VB_SETTING_SKIP_RULES].variable);

    settings.checks = read_variable(VB_SETTING_CHECK);
    read_variable(VB_SETTING_SKIP_RULES); /* which complains of a bad one */
    vb_rules_parse(skipped ? skipped : "", &settings.skipped_rules);
    settings.suppression_file =
        read_text(VB_SETTING_SUPPRESSIONS, suppression_file, sizeof(suppression_file));
    settings.new_suppression_file = read_text(VB_SETTING_WRITE_SUPPRESSIONS, new_suppression_file,
                                              sizeof(new_suppression_file));
}

/* After the device and the MTU, which it changes. */
static void read_wire_settings(void)
{
    const char *peers = secure_getenv(vb_setting_table[VB_SETTING_PEERS].variable);

    read_variable(VB_SETTING_PEERS); /* which complains of a bad one */
    settings.speaks_roce = read_variable(VB_SETTING_WIRE);
    if (!settings.speaks_roce)
        return;
    if (vb_subnets_parse(peers ? peers : "", &settings.roce_peers) && !settings.roce_peers.count) {
        vb_print("VERBATIM_WIRE=roce needs VERBATIM_PEERS, the addresses that it is open to");
        settings.error = EINVAL;
    }
    if (settings.device == VB_DEVICE_EFA) {
        vb_print("VERBATIM_WIRE=roce cannot be used with VERBATIM_DEVICE=efa");
        settings.error = EINVAL;
    }
    settings.device = vb_device_on_ethernet(settings.device);
    if (settings.mtu == VB_MTU_AUTO)
        settings.mtu = VB_MTU_OF_INTERFACE;
}

static void read_environment(void)
{
    /* A value that does not fit its buffer is too long to name a file or an interface. */
    static char secret_file[PATH_MAX + 1];
    static char trace_file[PATH_MAX + 1];
    static char listen[64];
    char seed[2];

    settings.device = (enum vb_device_kind)read_variable(VB_SETTING_DEVICE);
    settings.mtu = (enum vb_mtu_choice)read_variable(VB_SETTING_MTU);
    read_wire_settings();
    settings.device_count = (uint32_t)read_variable(VB_SETTING_DEVICES);
    settings.ports_per_device = (uint32_t)read_variable(VB_SETTING_PORTS);
    settings.name_prefix = read_name_prefix();
    settings.enforces_memlock = read_variable(VB_SETTING_MEMLOCK);
    settings.route = (enum vb_route_kind)read_variable(VB_SETTING_ROUTE);
    if (settings.route == VB_ROUTE_MAPPED)
        settings.route = fastest_route();
    settings.shares_always = read_variable(VB_SETTING_SHARE);
    settings.quiet = read_variable(VB_SETTING_QUIET);
    settings.verbose = read_variable(VB_SETTING_VERBOSE);
    settings.hides_dmabuf = read_variable(VB_SETTING_DMABUF);
    settings.secret_file = read_text(VB_SETTING_KEY, secret_file, sizeof(secret_file));
    settings.listen = read_text(VB_SETTING_LISTEN, listen, sizeof(listen));
    settings.port = (uint16_t)read_variable(VB_SETTING_PORT);
    settings.encrypt = read_variable(VB_SETTING_ENCRYPT);
    settings.has_seed = read_text(VB_SETTING_SEED, seed, sizeof(seed));
    settings.seed = read_variable(VB_SETTING_SEED);
    read_checker_settings();
    settings.error_status = (uint8_t)read_variable(VB_SETTING_ERROR_EXITCODE);
    settings.requires_traffic = read_variable(VB_SETTING_REQUIRE_TRAFFIC);
    settings.trace_file = read_text(VB_SETTING_TRACE, trace_file, sizeof(trace_file));
}

const struct vb_settings *vb_settings(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_environment);
    return &settings;
}
