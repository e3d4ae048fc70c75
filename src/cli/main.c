/* The verbatim command. */
#include <stdio.h>
#include <string.h>

#include "base/report.h"
#include "cli/chaos/chaos.h"
#include "cli/cluster/cluster.h"
#include "cli/cluster/on.h"
#include "cli/doctor.h"
#include "cli/environment.h"
#include "cli/inject.h"
#include "cli/libraries.h"
#include "cli/log_file.h"
#include "cli/options.h"
#include "cli/ps.h"
#include "cli/report/report.h"
#include "cli/status.h"
#include "cli/supervisor.h"
#include "cli/sweep/sweep.h"
#include "cli/vocabulary.h"
#include "link/tcp/secret.h"

#define COMMAND_NAMES                                                                              \
    "run, env, cluster, on, sweep, inject, heal, ps, top, report, faults, doctor or keygen"
#define PROGRAM "-- PROGRAM [ARGUMENT...]"
#define JSON (1U << VB_OPTION_JSON)
#define SWEEP_OPTIONS                                                                              \
    (1U << VB_OPTION_TIMEOUT | 1U << VB_OPTION_CALL | 1U << VB_OPTION_PROGRAM |                    \
     1U << VB_OPTION_ACCEPT_ABORTS | 1U << VB_OPTION_JOBS | 1U << VB_OPTION_JUNIT)

struct command {
    const char *name;
    unsigned options;     /* with VB_TAKES_SETTINGS, it sets up the environment first */
    const char *operands; /* NULL if it takes none, and in brackets if it needs none */
    const char *help;
    int (*perform)(const struct vb_options *options);
};

static char library_folder[PATH_MAX];

static int print_environment(const struct vb_options *options)
{
    vb_environment_print(options);
    return VB_STATUS_OK;
}

static int print_vocabulary(const struct vb_options *options)
{
    vb_vocabulary_print();
    return VB_STATUS_OK;
}

static int examine(const struct vb_options *options)
{
    return vb_doctor(library_folder) ? VB_STATUS_OK : VB_STATUS_UNHEALTHY;
}

static const struct command commands[] = {
    {"run", 1U << VB_OPTION_LINGER | VB_CHAOS_OPTIONS | VB_TAKES_SETTINGS, PROGRAM,
     "run PROGRAM, with the device in it and its children", vb_run},
    {"env", VB_TAKES_SETTINGS, NULL, "print the same environment, for eval \"$(verbatim env)\"",
     print_environment},
    {"cluster", 1U << VB_OPTION_HOSTS | 1U << VB_OPTION_KIND | VB_CHAOS_OPTIONS | VB_TAKES_SETTINGS,
     "[" PROGRAM "]", "bring up hosts h1 to hN on this machine, and run PROGRAM or a shell on h1",
     vb_cluster_run},
    {"sweep", JSON | SWEEP_OPTIONS | VB_TAKES_SETTINGS, PROGRAM,
     "fail each control call in turn, and say which made PROGRAM crash, hang or leak", vb_sweep},
    {"inject", VB_PLACE_OPTIONS | VB_TAKES_FAULTS, "FAULT...",
     "strike running processes, and return once the faults are in force", vb_inject_command},
    {"heal", VB_PLACE_OPTIONS | VB_TAKES_FAULTS, "[FAULT...]",
     "lift those injected faults, or all of them", vb_heal_command},
    {"ps", JSON, NULL, "list your processes with their QPs, CQs, peers and last errors", vb_ps},
    {"top", JSON | 1U << VB_OPTION_INTERVAL | 1U << VB_OPTION_COUNT, NULL, "show their rates",
     vb_top},
    {"report", 1U << VB_OPTION_OUTPUT, "LOG...",
     "make an HTML page of what --log recorded, with a timeline", vb_report},
    {"faults", 0, NULL, "list what --fault and inject can make fail, and how", print_vocabulary},
    {"doctor", VB_TAKES_SETTINGS, NULL, "try each route, and say which are open here and why not",
     examine},
};

static enum vb_status print_help(void)
{
    puts("Verbatim is an RDMA adapter made of software.\n\nUsage:");
    for (const struct command *command = commands; command < commands + VB_COUNT(commands);
         command++) {
        printf("  verbatim %s", command->name);
        vb_options_print_usage(command->options);
        printf("%s%s\n      %s\n", command->operands ? " " : "",
               command->operands ? command->operands : "", command->help);
    }
    puts("  verbatim on HOST [" PROGRAM "]\n      run PROGRAM or a shell on a host of the cluster");
    puts("  verbatim keygen FILE\n      write a new key, which admits those who have it");
    puts("  verbatim --help | --version");
    vb_options_print_help();
    return VB_STATUS_OK;
}

static enum vb_status check_operands(const struct command *command, const char *first)
{
    char quoted[80];

    if (command->options & VB_TAKES_FAULTS)
        return VB_STATUS_OK;
    if (command->operands && *command->operands != '[' && !first)
        vb_print("nothing to %s: use verbatim %s %s", *command->operands == '-' ? "run" : "read",
                 command->name, command->operands);
    else if (!command->operands && first)
        vb_print("%s takes only options, and %s is not one", command->name,
                 vb_quote(first, quoted, sizeof(quoted)));
    else
        return VB_STATUS_OK;
    return VB_STATUS_USAGE;
}

static int perform(const struct command *command, char **arguments)
{
    bool takes_settings = command->options & VB_TAKES_SETTINGS;
    bool takes_chaos = command->options & 1U << VB_OPTION_CHAOS;
    struct vb_options options;
    struct vb_chaos_plan chaos;

    if (vb_options_parse(arguments, command->name, command->options, &options) != 0)
        return VB_STATUS_USAGE;
    if (options.help)
        return print_help();
    if ((takes_settings && vb_options_check(&options) != 0) ||
        check_operands(command, options.operands[0]) != VB_STATUS_OK ||
        (takes_chaos && !vb_chaos_plan(&options, &chaos)))
        return VB_STATUS_USAGE;
    if (takes_settings &&
        (vb_libraries_find(library_folder) != 0 || vb_options_begin_files(&options) != 0 ||
         vb_log_begin(&options) != 0 || vb_environment_apply(library_folder, &options) != 0))
        return VB_STATUS_FAILED;
    if (takes_chaos && chaos.schedule.faults.count)
        return vb_chaos_run(&chaos, &options, command->perform);
    return command->perform(&options);
}

/* It takes no notice of the variables: VERBATIM_KEY may name the very file that is to be made. */
static enum vb_status make_key(char **arguments)
{
    struct vb_options options;
    char why[VB_SENTENCE_MAX];

    if (vb_options_parse(arguments, "keygen", VB_TAKES_SETTINGS, &options) != 0)
        return VB_STATUS_USAGE;
    if (options.help)
        return print_help();
    if (!options.operands[0] || options.operands[1] ||
        (options.operands != arguments && strcmp(*arguments, "--") != 0)) {
        vb_print("keygen takes one file and no options: use verbatim keygen FILE");
        return VB_STATUS_USAGE;
    }
    if (vb_secret_create(options.operands[0], why))
        return VB_STATUS_OK;
    vb_print("%s", why);
    return VB_STATUS_FAILED;
}

static bool asks_for_help(const char *word)
{
    return word && (!strcmp(word, "--help") || !strcmp(word, "-h"));
}

static int dispatch(char **arguments)
{
    const char *word = arguments[0];
    char quoted[80];

    if (asks_for_help(word) || !strcmp(word, "help"))
        return print_help();
    if (!strcmp(word, "--version")) {
        puts("verbatim " VB_VERSION);
        return VB_STATUS_OK;
    }
    if (!strcmp(word, "keygen"))
        return make_key(arguments + 1);
    if (!strcmp(word, "on"))
        return asks_for_help(arguments[1]) ? (int)print_help() : vb_on(arguments + 1);
    for (size_t i = 0; i < VB_COUNT(commands); i++) {
        if (!strcmp(word, commands[i].name))
            return perform(&commands[i], arguments + 1);
    }
    vb_print("%s is not a command: start with " COMMAND_NAMES,
             vb_quote(word, quoted, sizeof(quoted)));
    return VB_STATUS_USAGE;
}

int main(int argc, char **argv)
{
    if (argc && !strcmp(basename(argv[0]), VB_ON_ALIAS))
        return vb_on(argv + 1);
    if (argc < 2) {
        vb_print("a command is needed: " COMMAND_NAMES " (see verbatim --help)");
        return VB_STATUS_USAGE;
    }

    int status = dispatch(argv + 1);

    if (fflush(stdout) != 0 || ferror(stdout)) {
        vb_print("the output could not be written: %m");
        return VB_STATUS_FAILED;
    }
    return status;
}
