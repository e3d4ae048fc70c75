/* The verbatim command. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/report.h"
#include "cli/doctor.h"
#include "cli/environment.h"
#include "cli/libraries.h"
#include "cli/options.h"
#include "cli/status.h"
#include "link/net/secret.h"

struct command {
    const char *name;
    const char *operands; /* NULL if it takes none */
    const char *help;
    enum vb_status (*perform)(const char *folder, const struct vb_options *options);
};

static enum vb_status run_program(const char *folder, const struct vb_options *options)
{
    char quoted[VB_SENTENCE_MAX];

    execvp(options->operands[0], options->operands);

    bool missing = errno == ENOENT;

    vb_print("%s cannot be run: %m", vb_quote(options->operands[0], quoted, sizeof(quoted)));
    return missing ? VB_STATUS_NOT_FOUND : VB_STATUS_CANNOT_RUN;
}

static enum vb_status print_environment(const char *folder, const struct vb_options *options)
{
    vb_environment_print(options);
    return VB_STATUS_OK;
}

static enum vb_status examine(const char *folder, const struct vb_options *options)
{
    return vb_doctor(folder) ? VB_STATUS_OK : VB_STATUS_UNHEALTHY;
}

static const struct command commands[] = {
    {"run", "-- PROGRAM [ARGUMENT...]", "become PROGRAM, with the device in it and its children",
     run_program},
    {"env", NULL, "print the same environment, for eval \"$(verbatim env)\"", print_environment},
    {"doctor", NULL, "try each route, and say which are open here and why not", examine},
};

static enum vb_status print_help(void)
{
    puts("Verbatim is an RDMA adapter made of software.\n\nUsage:");
    for (size_t i = 0; i < VB_COUNT(commands); i++) {
        const char *operands = commands[i].operands;

        printf("  verbatim %s [OPTION...]%s%s\n      %s\n", commands[i].name, operands ? " " : "",
               operands ? operands : "", commands[i].help);
    }
    puts("  verbatim keygen FILE\n      write a new key, which admits those who have it");
    puts("  verbatim --help | --version\n\nOptions, and the variables that they set:");
    vb_options_print_help();
    return VB_STATUS_OK;
}

static enum vb_status check_operands(const struct command *command, const char *first)
{
    char quoted[80];

    if (command->operands && !first)
        vb_print("nothing to run: use verbatim %s %s", command->name, command->operands);
    else if (!command->operands && first)
        vb_print("%s takes only options, and %s is not one", command->name,
                 vb_quote(first, quoted, sizeof(quoted)));
    else
        return VB_STATUS_OK;
    return VB_STATUS_USAGE;
}

static enum vb_status perform(const struct command *command, char **arguments)
{
    struct vb_options options;
    char folder[PATH_MAX];

    if (vb_options_parse(arguments, &options) != 0)
        return VB_STATUS_USAGE;
    if (options.help)
        return print_help();
    if (vb_options_check(&options) != 0 ||
        check_operands(command, options.operands[0]) != VB_STATUS_OK)
        return VB_STATUS_USAGE;
    if (vb_libraries_find(folder) != 0 || vb_environment_apply(folder, &options) != 0)
        return VB_STATUS_FAILED;
    return command->perform(folder, &options);
}

/* It takes no notice of the variables: VERBATIM_KEY may name the very file that is to be made. */
static enum vb_status make_key(char **arguments)
{
    struct vb_options options;
    char why[VB_SENTENCE_MAX];

    if (vb_options_parse(arguments, &options) != 0)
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

static enum vb_status dispatch(char **arguments)
{
    const char *word = arguments[0];
    char quoted[80];

    if (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help"))
        return print_help();
    if (!strcmp(word, "--version")) {
        puts("verbatim " VB_VERSION);
        return VB_STATUS_OK;
    }
    if (!strcmp(word, "keygen"))
        return make_key(arguments + 1);
    for (size_t i = 0; i < VB_COUNT(commands); i++) {
        if (!strcmp(word, commands[i].name))
            return perform(&commands[i], arguments + 1);
    }
    vb_print("%s is not a command: start with run, env, doctor or keygen",
             vb_quote(word, quoted, sizeof(quoted)));
    return VB_STATUS_USAGE;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        vb_print("a command is needed: run, env, doctor or keygen (see verbatim --help)");
        return VB_STATUS_USAGE;
    }

    enum vb_status status = dispatch(argv + 1);

    if (fflush(stdout) != 0 || ferror(stdout)) {
        vb_print("the output could not be written: %m");
        return VB_STATUS_FAILED;
    }
    return (int)status;
}
