#include "cli/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "link/host.h"
#include "link/net/secret.h"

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
static const struct vb_setting *find_setting(const char *argument)
{
    size_t length = strcspn(argument, "=");

    if (strncmp(argument, "--", 2) != 0)
        return NULL;
    for (unsigned id = 0; id < VB_SETTING_COUNT; id++) {
        const char *option = vb_setting_table[id].option;

        if (strlen(option) == length - 2 && !strncmp(option, argument + 2, length - 2))
            return &vb_setting_table[id];
    }
    return NULL;
}

static int take_value(const struct vb_setting *setting, const char *text,
                      struct vb_options *options)
{
    char name[VB_SENTENCE_MAX];
    unsigned value;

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

    if (setting->choices)
        text = setting->choices[value];
    else if (!setting->operand)
        text = value ? "1" : "0";
    options->values[setting - vb_setting_table] = text;
    return 0;
}

/* Consumes one option, and its value, from the front of the operands. */
static int take_option(struct vb_options *options)
{
    const char *argument = *options->operands++;
    const struct vb_setting *setting = find_setting(argument);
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
        unsigned value;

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

static int check_keyless(const struct vb_options *options)
{
    static const enum vb_setting_id needy[] = {VB_SETTING_LISTEN, VB_SETTING_PORT,
                                               VB_SETTING_ENCRYPT};

    for (size_t i = 0; i < VB_COUNT(needy); i++) {
        if (options->values[needy[i]] && strcmp(options->values[needy[i]], "0") != 0) {
            vb_print("--%s means nothing without --key, and verbatim keygen makes one",
                     vb_setting_table[needy[i]].option);
            return EINVAL;
        }
    }
    return 0;
}

/* The library would find the same, but only once the program is under way. */
static int check_network(struct vb_options *options)
{
    const char *key_file = text_in_force(options, VB_SETTING_KEY);
    char why[VB_SENTENCE_MAX];
    struct vb_secret secret;
    struct vb_home home;

    if (!key_file)
        return check_keyless(options);
    if (!vb_secret_read(key_file, &secret, why) ||
        !vb_home_find(text_in_force(options, VB_SETTING_LISTEN), &home, why)) {
        vb_print("%s", why);
        return EINVAL;
    }
    /* Links stay as they are: a secret that a container mounts is replaced through one. */
    if (*key_file != '/' && getcwd(options->key_file, sizeof(options->key_file))) {
        vb_append(options->key_file, sizeof(options->key_file), "/%s", key_file);
        key_file = options->key_file;
    }
    options->values[VB_SETTING_KEY] = key_file;
    return 0;
}

int vb_options_parse(char **arguments, struct vb_options *options)
{
    *options = (struct vb_options){.operands = arguments};
    while (*options->operands && **options->operands == '-') {
        if (!strcmp(*options->operands, "--")) {
            options->operands++;
            break;
        }

        int error = take_option(options);

        if (error || options->help)
            return error;
    }
    return 0;
}

int vb_options_check(struct vb_options *options)
{
    int error = check_variables(options);

    return error ? error : check_network(options);
}

void vb_options_print_help(void)
{
    for (unsigned id = 0; id < VB_SETTING_COUNT; id++) {
        const struct vb_setting *setting = &vb_setting_table[id];
        char usage[VB_SENTENCE_MAX];

        snprintf(usage, sizeof(usage), "--%s", setting->option);
        list_choices(setting, usage, sizeof(usage));
        printf("  %-28s %s\n      %s", usage, setting->variable, setting->help);
        if (setting->choices)
            printf(" (default: %s)", setting->choices[0]);
        if (setting->maximum)
            printf(" (default: %u)", setting->usual);
        printf("\n");
    }
}
