#include "cli/options.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cluster.h"
#include "base/run/suppressions.h"
#include "link/host.h"
#include "link/tcp/inheritance.h"
#include "observe/trace/trace.h"
#include "packet/icrc.h"

#define LONGEST_TIME 86400

/* After the first, as in enum vb_cluster_kind. */
static const char *const cluster_kinds[] = {"auto", "namespaces", "loopback", NULL};

/* They have no variables. */
static const struct vb_setting own_options[VB_OWN_OPTION_COUNT] = {
    [VB_OPTION_JSON] = {"json", .help = "print JSON"},
    [VB_OPTION_TIMEOUT] = {"timeout", .help = "how long a run may take before it counts as hung",
                           "SECONDS"},
    [VB_OPTION_INTERVAL] = {"interval", .help = "the time between readings (default: 1)",
                            "SECONDS"},
    [VB_OPTION_COUNT] = {"count", .help = "stop after N readings", "N", UINT32_MAX, 1, 1},
    [VB_OPTION_HOSTS] = {"hosts", .help = "how many hosts the cluster has (default: 2)", "N",
                         VB_MAX_HOSTS, 2, 1},
    [VB_OPTION_KIND] = {"kind", NULL, cluster_kinds,
                        "what keeps the hosts apart (default: namespaces, where they are allowed)"},
    [VB_OPTION_LINGER] = {"linger", .help = "how long to wait for what PROGRAM leaves running",
                          "SECONDS"},
    [VB_OPTION_OUTPUT] = {"output", .help = "write the page there, and not to the standard output",
                          "FILE"},
    [VB_OPTION_CALL] = {"call",
                        .help = "fail only these calls, as in ibv_reg_mr or 'ibv_*,!*_query_*'",
                        "PATTERNS"},
    [VB_OPTION_ACCEPT_ABORTS] = {"accept-aborts",
                                 .help = "take an abort after a failed call for no bug"},
    [VB_OPTION_JOBS] = {"jobs", .help = "how many attempts to make at a time (default: 1)", "N",
                        VB_MAX_JOBS, 1, 1},
    [VB_OPTION_JUNIT] = {"junit", .help = "also write the results there, as JUnit XML", "FILE"},
    [VB_OPTION_HOST] = {"host", .help = "only on this host of the cluster, or on its links",
                        "HOST"},
    [VB_OPTION_PID] = {"pid", .help = "only in this process", "PID"},
    [VB_OPTION_PROGRAM] = {"program", .help = "only in the processes of this program", "NAME"},
    [VB_OPTION_BETWEEN] = {"between", .help = "the links between two ends, such as h1 or h1/vbt0",
                           "END END"},
    [VB_OPTION_FROM] = {"from", .help = "the links from this end, one way", "END"},
    [VB_OPTION_TO] = {"to", .help = "the links to this end, one way", "END"},
    [VB_OPTION_CHAOS] = {"chaos",
                         .help = "draw link and device faults from the seed, and play them",
                         .valid_text = "--chaos alone, or --chaos-file FILE"},
    [VB_OPTION_CHAOS_TIME] = {"chaos-time", .help = "the time that they span (default: 10)",
                              "SECONDS"},
    [VB_OPTION_CHAOS_FAULTS] = {"chaos-faults", .help = "how many are drawn (default: 12)", "N",
                                VB_FAULTS_MAX, 1, 1},
    [VB_OPTION_CHAOS_KINDS] = {"chaos-kinds",
                               .help = "some of partition, delay, loss, rate, port, unplug and "
                                       "power (default: all but power)",
                               "KIND,..."},
    [VB_OPTION_CHAOS_FILE] = {"chaos-file", .help = "play a schedule that was printed or saved",
                              "FILE"},
    [VB_OPTION_CHAOS_SAVE] = {"chaos-save", .help = "save the schedule, and then each shorter one",
                              "FILE"},
    [VB_OPTION_SHRINK] = {"shrink",
                          .help = "after a failure, rerun to find the faults that matter"},
};

bool vb_options_has(const struct vb_options *options, enum vb_own_option id)
{
    return options->own[id] || options->files[id] || *options->texts[id];
}

const char *vb_own_option_name(enum vb_own_option id)
{
    return own_options[id].option;
}

static int refuse_value(const struct vb_setting *setting, const char *name, const char *text)
{
    char line[VB_SENTENCE_MAX];

    vb_setting_complaint(setting, name, text, line, sizeof(line));
    vb_print("%s", line);
    return EINVAL;
}

static void list_choices(const struct vb_setting *setting, char *text, size_t size)
{
    if (setting->operand)
        vb_append(text, size, " %s", setting->operand);
    for (unsigned i = 0; setting->choices && setting->choices[i]; i++)
        vb_append(text, size, "%s%s", i ? "|" : " ", setting->choices[i]);
}

/* `argument` is "--name" or "--name=value". */
static const struct vb_setting *find_in(const struct vb_setting *table, size_t count,
                                        const char *argument)
{
    size_t length = strcspn(argument, "=");

    if (strncmp(argument, "--", 2) != 0)
        return NULL;
    for (const struct vb_setting *setting = table; setting < table + count; setting++) {
        if (strlen(setting->option) == length - 2 &&
            !strncmp(setting->option, argument + 2, length - 2))
            return setting;
    }
    return NULL;
}

/* Since 0 means that an option was not given, no time at all is one nanosecond. */
static int take_seconds(const char *name, const char *text, double least, uint64_t *nanoseconds)
{
    char quoted[80];
    char *end;
    double seconds = strtod(text, &end);

    if (end != text && seconds >= least && seconds <= LONGEST_TIME &&
        (!*end || strcmp(end, "s") == 0)) {
        *nanoseconds = (uint64_t)(seconds * VB_SECOND) ?: 1;
        return 0;
    }
    vb_print("%s cannot be %s: use a number of seconds from %g to %d", name,
             vb_quote(text, quoted, sizeof(quoted)), least, LONGEST_TIME);
    return EINVAL;
}

/* Faults add up, where another option's last value wins. */
static int take_faults(enum vb_setting_id id, const char *text, const char *origin,
                       struct vb_options *options)
{
    bool is_good = id == VB_SETTING_FAULT ? vb_specs_read(&options->faults, text, origin)
                                          : vb_specs_read_file(&options->faults, text);

    return is_good ? 0 : EINVAL;
}

/* These add up too. Gives the whole list. */
static const char *take_rules(const char *text, struct vb_options *options)
{
    char *list = options->rule_list;

    vb_rules_parse(text, &options->skipped_rules);
    *list = '\0';
    for (enum vb_rule rule = 0; rule < VB_RULE_COUNT; rule++) {
        if (options->skipped_rules & 1U << rule)
            vb_append(list, sizeof(options->rule_list), "%s%s", *list ? "," : "",
                      vb_rule_names[rule]);
    }
    return list;
}

/* These add up too. Gives the whole list, or NULL having said that it is too long. */
static const char *take_peers(const char *text, struct vb_options *options)
{
    char *list = options->peer_list;
    bool fits = strlen(list) + strlen(text) + 1 < sizeof(options->peer_list);

    vb_append(list, sizeof(options->peer_list), "%s%s", *list ? "," : "", text);
    if (fits && vb_subnets_parse(list, &(struct vb_subnets){0}))
        return list;
    vb_print("--peers has more than %d addresses and subnets", VB_SUBNETS_MAX);
    return NULL;
}

static int take_list(enum vb_own_option id, const char *text, struct vb_options *options)
{
    char *list = options->texts[id];
    const char *other_end = id == VB_OPTION_BETWEEN ? *options->operands : "";

    if (id == VB_OPTION_BETWEEN && (*list || !other_end || !*other_end || *other_end == '-')) {
        vb_print("--between takes two ends, once, as in --between h1 h2 or --between h1,h2 h3");
        return EINVAL;
    }
    if (strlen(list) + strlen(text) + strlen(other_end) + 1 >= VB_OPTION_TEXT_MAX) {
        vb_print("--%s has more than %d characters", own_options[id].option,
                 VB_OPTION_TEXT_MAX - 2);
        return EINVAL;
    }
    if (id == VB_OPTION_BETWEEN)
        options->other_end = *options->operands++;
    vb_append(list, VB_OPTION_TEXT_MAX, "%s%s", *list ? "," : "", text);
    return 0;
}

static int take_value(const struct vb_setting *setting, const char *text,
                      struct vb_options *options)
{
    char name[VB_SENTENCE_MAX];
    uint64_t value;

    snprintf(name, sizeof(name), "--%s", setting->option);
    if (!text) {
        vb_append(name, sizeof(name), " needs a value:");
        list_choices(setting, name, sizeof(name));
        vb_print("%s", name);
        return EINVAL;
    }
    /* Empty means the default in a variable, but here it is most likely an unset shell variable. */
    if (text[strspn(text, " \t\n\v\f\r")] == '\0' || vb_setting_parse(setting, text, &value) != 0)
        return refuse_value(setting, name, text);
    if (!setting->variable && (VB_LIST_OPTIONS & 1U << (setting - own_options)))
        return take_list((enum vb_own_option)(setting - own_options), text, options);
    if (!setting->variable) {
        uint64_t *own = &options->own[setting - own_options];
        double least = setting == &own_options[VB_OPTION_LINGER] ? 0 : 0.001;

        if (setting->operand && !strcmp(setting->operand, "FILE")) {
            options->files[setting - own_options] = text;
            return 0;
        }
        *own = value;
        return setting->operand && !setting->maximum ? take_seconds(name, text, least, own) : 0;
    }

    enum vb_setting_id id = (enum vb_setting_id)(setting - vb_setting_table);

    if (id == VB_SETTING_SUPPRESSIONS && options->values[id]) {
        vb_print("--suppressions takes one file: join several with cat");
        return EINVAL;
    }
    if (id == VB_SETTING_PEERS && !(text = take_peers(text, options)))
        return EINVAL;
    if (id == VB_SETTING_SKIP_RULES)
        text = take_rules(text, options);
    else if (setting->choices)
        text = setting->choices[value];
    else if (!setting->operand)
        text = value ? "1" : "0";
    options->values[id] = text;
    if (id != VB_SETTING_FAULT && id != VB_SETTING_FAULT_FILE)
        return 0;
    options->has_own_faults = true;
    return take_faults(id, text, name, options);
}

/* The bits of which a command must have one, to take a row of the settings table. */
static unsigned takers_of(const struct vb_setting *setting)
{
    bool gives_faults = setting == &vb_setting_table[VB_SETTING_FAULT] ||
                        setting == &vb_setting_table[VB_SETTING_FAULT_FILE];

    return VB_TAKES_SETTINGS | (gives_faults ? VB_TAKES_FAULTS : 0);
}

/* Consumes one option, and its value, from the front of the operands. */
static int take_option(const char *command, unsigned taken, struct vb_options *options)
{
    const char *argument = *options->operands++;
    const struct vb_setting *own = find_in(own_options, VB_OWN_OPTION_COUNT, argument);
    const struct vb_setting *setting =
        own ? own : find_in(vb_setting_table, VB_SETTING_COUNT, argument);
    const char *equals = strchr(argument, '=');
    char quoted[80];

    if (!strcmp(argument, "--help") || !strcmp(argument, "-h")) {
        options->help = true;
        return 0;
    }
    if (!setting) {
        vb_print("there is no option %s: see verbatim --help",
                 vb_quote(argument, quoted, sizeof(quoted)));
        return EINVAL;
    }
    if (!(taken & (own ? 1U << (own - own_options) : takers_of(setting)))) {
        vb_print("%s does not take --%s: see verbatim --help", command, setting->option);
        return EINVAL;
    }
    if (equals)
        return take_value(setting, equals + 1, options);
    if (!setting->choices && !setting->operand)
        return take_value(setting, "1", options);
    if (!*options->operands || !strcmp(*options->operands, "--"))
        return take_value(setting, NULL, options);
    return take_value(setting, *options->operands++, options);
}

static int check_variables(const struct vb_options *options)
{
    for (unsigned id = 0; id < VB_SETTING_COUNT; id++) {
        const struct vb_setting *setting = &vb_setting_table[id];
        const char *text = getenv(setting->variable);
        uint64_t value;

        if (!options->values[id] && text && vb_setting_parse(setting, text, &value) != 0)
            return refuse_value(setting, setting->variable, text);
    }
    return 0;
}

/* NULL if neither the option nor its variable is set. */
static const char *text_in_force(const struct vb_options *options, enum vb_setting_id id)
{
    const char *text =
        options->values[id] ? options->values[id] : getenv(vb_setting_table[id].variable);

    return text && *text ? text : NULL;
}

uint64_t vb_options_value(const struct vb_options *options, enum vb_setting_id id)
{
    uint64_t value = 0;

    vb_setting_parse(&vb_setting_table[id], text_in_force(options, id) ?: "", &value);
    return value;
}

/* Programs get one list, since a file such as a pipe can be read only once. */
static int gather_faults(struct vb_options *options)
{
    static const enum vb_setting_id sources[] = {VB_SETTING_FAULT, VB_SETTING_FAULT_FILE};
    const char *file_variable = getenv(vb_setting_table[VB_SETTING_FAULT_FILE].variable);
    bool has_file_variable = file_variable && *file_variable;

    for (size_t i = 0; i < VB_COUNT(sources); i++) {
        const char *text = options->values[sources[i]] ? NULL : text_in_force(options, sources[i]);

        if (text && take_faults(sources[i], text, vb_setting_table[sources[i]].variable, options))
            return EINVAL;
    }
    if (!options->has_own_faults && !has_file_variable)
        return 0;
    for (unsigned i = 0; i < options->faults.count; i++)
        vb_append(options->fault_list, sizeof(options->fault_list), "%s%s", i ? ";" : "",
                  options->faults.items[i].text);
    options->values[VB_SETTING_FAULT] = options->fault_list;
    options->values[VB_SETTING_FAULT_FILE] = has_file_variable ? "" : NULL;
    return 0;
}

/* Links stay as they are: a secret that a container mounts is replaced through one. */
static const char *make_absolute(const char *path, char absolute[PATH_MAX])
{
    if (*path == '/' || !getcwd(absolute, PATH_MAX))
        return path;
    vb_append(absolute, PATH_MAX, "/%s", path);
    return absolute;
}

static int begin_trace(struct vb_options *options)
{
    const char **path = &options->values[VB_SETTING_TRACE];
    char why[VB_SENTENCE_MAX];

    if (!*path)
        return 0;
    if (!vb_trace_begin(*path, why)) {
        vb_print("%s", why);
        return EIO;
    }
    *path = make_absolute(*path, options->trace_file);
    return 0;
}

int vb_options_begin_files(struct vb_options *options)
{
    const char *path = text_in_force(options, VB_SETTING_WRITE_SUPPRESSIONS);

    if (path && vb_options_value(options, VB_SETTING_CHECK)) {
        if (!vb_suppressions_begin(path))
            return EIO;
        options->values[VB_SETTING_WRITE_SUPPRESSIONS] =
            make_absolute(path, options->new_suppression_file);
    }
    return begin_trace(options);
}

static int check_unchecked(const struct vb_options *options)
{
    static const enum vb_setting_id needy[] = {VB_SETTING_SKIP_RULES, VB_SETTING_SUPPRESSIONS,
                                               VB_SETTING_WRITE_SUPPRESSIONS};

    for (size_t i = 0; i < VB_COUNT(needy); i++) {
        if (options->values[needy[i]]) {
            vb_print("--%s means nothing without --check", vb_setting_table[needy[i]].option);
            return EINVAL;
        }
    }
    return 0;
}

static int check_suppressions(struct vb_options *options)
{
    const char *path = text_in_force(options, VB_SETTING_SUPPRESSIONS);
    const char *written = text_in_force(options, VB_SETTING_WRITE_SUPPRESSIONS);
    struct vb_suppressions suppressions = {0};

    if (!vb_options_value(options, VB_SETTING_CHECK))
        return check_unchecked(options);
    if (!path)
        return 0;

    bool is_to_be_made = written && strcmp(path, written) == 0 && access(path, F_OK) != 0;

    if (!is_to_be_made && !vb_suppressions_read(path, &suppressions))
        return EINVAL;
    vb_suppressions_free(&suppressions);
    options->values[VB_SETTING_SUPPRESSIONS] = make_absolute(path, options->suppression_file);
    return 0;
}

static int check_keyless(const struct vb_options *options)
{
    static const enum vb_setting_id needy[] = {VB_SETTING_LISTEN, VB_SETTING_PORT,
                                               VB_SETTING_ENCRYPT};

    for (size_t i = 0; i < VB_COUNT(needy); i++) {
        if (needy[i] == VB_SETTING_LISTEN && vb_options_value(options, VB_SETTING_WIRE))
            continue;
        if (options->values[needy[i]] && strcmp(options->values[needy[i]], "0") != 0) {
            vb_print("--%s means nothing without --key, and verbatim keygen makes one",
                     vb_setting_table[needy[i]].option);
            return EINVAL;
        }
    }
    return 0;
}

static bool is_in_shared_memory(const char *file)
{
    char copy[PATH_MAX];
    char folder[PATH_MAX];

    snprintf(copy, sizeof(copy), "%s", file);
    if (!realpath(dirname(copy), folder))
        return false;
    vb_append(folder, sizeof(folder), "/");
    return !strncmp(folder, "/dev/shm/", strlen("/dev/shm/"));
}

static int check_files_of_cluster(const struct vb_options *options)
{
    static const enum vb_setting_id shared[] = {
        VB_SETTING_TRACE, VB_SETTING_LOG, VB_SETTING_SUPPRESSIONS, VB_SETTING_WRITE_SUPPRESSIONS};

    for (size_t i = 0; i < VB_COUNT(shared); i++) {
        const char *file = text_in_force(options, shared[i]);

        if (file && is_in_shared_memory(file)) {
            vb_print("the file of --%s cannot be in /dev/shm, of which each host has its own",
                     vb_setting_table[shared[i]].option);
            return EINVAL;
        }
    }
    return 0;
}

/* A cluster makes its own key and addresses, and overrides their variables. */
static int check_cluster(const struct vb_options *options)
{
    if (options->values[VB_SETTING_KEY])
        vb_print("cluster does not take --key: it makes its own");
    else if (options->values[VB_SETTING_LISTEN])
        vb_print("cluster does not take --listen: each host has its own addresses");
    else if (vb_cluster() && vb_cluster()->host)
        vb_print("clusters do not nest, and this is h%u of one", vb_cluster()->host);
    else
        return check_files_of_cluster(options);
    return EINVAL;
}

static int check_wire(struct vb_options *options)
{
    enum vb_device_kind device = (enum vb_device_kind)vb_options_value(options, VB_SETTING_DEVICE);
    const char *peers = text_in_force(options, VB_SETTING_PEERS);
    struct vb_subnets subnets;
    char why[VB_SENTENCE_MAX];

    if (!vb_options_value(options, VB_SETTING_WIRE)) {
        if (!options->values[VB_SETTING_PEERS])
            return 0;
        vb_print("--peers means nothing without --wire roce");
        return EINVAL;
    }
    if (!peers && options->is_for_cluster)
        peers = options->values[VB_SETTING_PEERS] = VB_CLUSTER_SUBNET;
    if (!peers || !vb_subnets_parse(peers, &subnets) || !subnets.count) {
        vb_because(why, "--wire roce needs --peers, since RoCE trusts whoever can reach it");
    } else if (options->values[VB_SETTING_DEVICE] && device == VB_DEVICE_IB) {
        vb_because(why, "--wire roce cannot be used with --device ib, which is not on Ethernet");
    } else if (device == VB_DEVICE_EFA) {
        vb_because(why, "--wire roce cannot be used with --device efa, which does not speak RoCE");
    } else if (vb_crc32_load(why) &&
               (options->is_for_cluster || vb_home_find(text_in_force(options, VB_SETTING_LISTEN),
                                                        &(struct vb_home){0}, why))) {
        options->values[VB_SETTING_DEVICE] =
            vb_setting_table[VB_SETTING_DEVICE].choices[vb_device_on_ethernet(device)];
        return 0;
    }
    vb_print("%s", why);
    return EINVAL;
}

/* The library would find the same, but only once the program is under way. */
static int check_network(struct vb_options *options)
{
    const char *secret_file = text_in_force(options, VB_SETTING_KEY);
    char why[VB_SENTENCE_MAX];
    struct vb_secret secret;
    struct vb_home home;

    if (options->is_for_cluster)
        return check_cluster(options);
    if (!secret_file)
        return check_keyless(options);
    if (!vb_secret_find(secret_file, &secret, why) ||
        !vb_home_find(text_in_force(options, VB_SETTING_LISTEN), &home, why)) {
        vb_print("%s", why);
        return EINVAL;
    }
    options->values[VB_SETTING_KEY] = make_absolute(secret_file, options->secret_file);
    return 0;
}

static int take_fault_operand(const char *command, struct vb_options *options)
{
    const char *text = *options->operands++;
    unsigned before = options->faults.count;
    char quoted[VB_SPEC_MAX + 16];

    options->has_own_faults = true;
    if (take_faults(VB_SETTING_FAULT, text, vb_quote(text, quoted, sizeof(quoted)), options))
        return EINVAL;
    if (options->faults.count > before)
        return 0;
    vb_print("%s takes faults, such as link:now:down, and %s is none", command, quoted);
    return EINVAL;
}

int vb_options_parse(char **arguments, const char *command, unsigned taken,
                     struct vb_options *options)
{
    *options = (struct vb_options){
        .operands = arguments, .is_for_cluster = taken & 1U << VB_OPTION_HOSTS, .log_fd = -1};
    options->faults.is_terse = taken & VB_TAKES_FAULTS;
    while (*options->operands && (**options->operands == '-' || (taken & VB_TAKES_FAULTS))) {
        if (!strcmp(*options->operands, "--")) {
            options->operands++;
            if (taken & VB_TAKES_FAULTS)
                continue;
            break;
        }

        int error = **options->operands == '-' ? take_option(command, taken, options)
                                               : take_fault_operand(command, options);

        if (error || options->help)
            return error;
    }
    return 0;
}

struct vb_shape vb_options_shape(const struct vb_options *options)
{
    struct vb_shape shape =
        vb_shape_make((uint32_t)vb_options_value(options, VB_SETTING_DEVICES),
                      (uint32_t)vb_options_value(options, VB_SETTING_PORTS),
                      text_in_force(options, VB_SETTING_NAME)
                          ?: vb_usual_name_prefix(vb_options_value(options, VB_SETTING_DEVICE)));

    if (options->is_for_cluster)
        shape.host_count =
            (uint8_t)(options->own[VB_OPTION_HOSTS] ?: own_options[VB_OPTION_HOSTS].usual);
    return shape;
}

static int check_places(const struct vb_options *options)
{
    const struct vb_shape shape = vb_options_shape(options);

    for (unsigned i = 0; i < options->faults.count; i++) {
        if (!vb_spec_check_own(&options->faults.items[i], &shape))
            return EINVAL;
    }
    return 0;
}

int vb_options_check(struct vb_options *options)
{
    int error = check_variables(options);

    if (!error)
        error = check_wire(options);
    if (!error)
        error = gather_faults(options);
    if (!error)
        error = check_places(options);
    if (!error)
        error = check_suppressions(options);
    return error ? error : check_network(options);
}

static const char *usage_of(const struct vb_setting *setting, char usage[VB_SENTENCE_MAX])
{
    snprintf(usage, VB_SENTENCE_MAX, "--%s", setting->option);
    list_choices(setting, usage, VB_SENTENCE_MAX);
    return usage;
}

void vb_options_print_usage(unsigned taken)
{
    unsigned summed_up = taken & 1U << VB_OPTION_CHAOS ? VB_CHAOS_OPTIONS : 0;
    char usage[VB_SENTENCE_MAX];

    for (unsigned id = 0; id < VB_OWN_OPTION_COUNT; id++) {
        if (taken & ~summed_up & 1U << id)
            printf(" [%s]", usage_of(&own_options[id], usage));
    }
    if (summed_up)
        printf(" [--chaos...]");
    if (taken & VB_TAKES_FAULTS)
        printf(" [--fault-file FILE]");
    if (taken & VB_TAKES_SETTINGS)
        printf(" [OPTION...]");
}

void vb_options_print_help(void)
{
    char usage[VB_SENTENCE_MAX];

    puts("\nOptions, and the variables that they set:");
    for (unsigned id = 0; id < VB_SETTING_COUNT; id++) {
        const struct vb_setting *setting = &vb_setting_table[id];

        printf("  %-28s %s\n      %s", usage_of(setting, usage), setting->variable, setting->help);
        if (setting->choices)
            printf(" (default: %s)", setting->choices[0]);
        if (setting->usual)
            printf(" (default: %u)", setting->usual);
        printf("\n");
    }
    puts("\nOptions of single commands:");
    for (unsigned id = 0; id < VB_OWN_OPTION_COUNT; id++)
        printf("  %s\n      %s\n", usage_of(&own_options[id], usage), own_options[id].help);
}
