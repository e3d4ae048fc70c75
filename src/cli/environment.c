#include "cli/environment.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cluster.h"
#include "base/report.h"
#include "cli/libraries.h"
#include "link/tcp/inheritance.h"

#define LINK_ORDER_FLAG "verify_asan_link_order="

/* Once the options are in the environment. */
static bool is_default(enum vb_setting_id id)
{
    const struct vb_setting *setting = &vb_setting_table[id];
    const char *text = getenv(setting->variable);
    uint64_t value = 0;

    return !text || vb_setting_parse(setting, text, &value) != 0 || value == 0;
}

/* The user's own preloads stay first, so that a tracer of verbs calls can wrap ours. */
static void write_preloads(FILE *value, char *old, const char *folder)
{
    while (old) {
        const char *entry = strsep(&old, " :");

        if (*entry && !vb_libraries_replace(entry))
            fprintf(value, "%s:", entry);
    }
    vb_libraries_list(folder, is_default(VB_SETTING_RPMA), vb_cluster(), value);
}

/* An empty entry means the working directory: keep the user's, and add none. */
static void write_library_path(FILE *value, char *old, const char *folder)
{
    fputs(folder, value);
    if (!*old)
        return;
    while (old) {
        const char *entry = strsep(&old, ":;");

        if (strcmp(entry, folder) != 0)
            fprintf(value, ":%s", entry);
    }
}

/* libfabric splits this one only at colons. */
static void write_provider_path(FILE *value, char *old, const char *folder)
{
    if (*old == '@')
        fputc(*old++, value);
    fputs(folder, value);
    while (old) {
        const char *entry = strsep(&old, ":");

        if (*entry && strcmp(entry, folder) != 0)
            fprintf(value, ":%s", entry);
    }
}

/* Without the flag, a program built with gcc's AddressSanitizer aborts under any preload. */
static void write_asan_options(FILE *value, char *old, const char *folder)
{
    if (!strstr(old, LINK_ORDER_FLAG))
        fprintf(value, LINK_ORDER_FLAG "0%s", *old ? ":" : "");
    fputs(old, value);
}

static const struct loader_variable {
    const char *name;
    void (*write)(FILE *value, char *old, const char *folder); /* may cut `old` up */
} loader_variables[] = {
    {"LD_PRELOAD", write_preloads},
    {"LD_LIBRARY_PATH", write_library_path},
    {"ASAN_OPTIONS", write_asan_options},
    {"FI_PROVIDER_PATH", write_provider_path},
};

/* No MPI picks a provider unasked, nor uses one between the ranks of a host. */
static const char *const fabric_variables[][2] = {
    {"FI_PROVIDER", "verbatim"},
    /* This picks cm, which outranks ob1. Open MPI 5.0.7 has no windows unless ob1 was tried too. */
    {"OMPI_MCA_pml", "^ucx"},
    {"OMPI_MCA_mtl", "ofi"},
    {"OMPI_MCA_btl", "self,ofi"},
    {"OMPI_MCA_opal_common_ofi_provider_include", "verbatim"},
    {"MPIR_CVAR_CH4_NETMOD", "ofi"},
    {"MPIR_CVAR_NOLOCAL", "1"},
};

static size_t fabric_variable_count(void)
{
    return is_default(VB_SETTING_FABRIC) ? 0 : VB_COUNT(fabric_variables);
}

static bool extend(const struct loader_variable *variable, const char *folder)
{
    const char *current = getenv(variable->name);
    char *old = strdup(current ? current : "");
    char *text = NULL;
    size_t length;
    FILE *value = old ? open_memstream(&text, &length) : NULL;

    if (value)
        variable->write(value, old, folder);

    bool done = value && fclose(value) == 0 && setenv(variable->name, text, true) == 0;

    free(text);
    free(old);
    return done;
}

static bool has_provider(const char *folder)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/libverbatim-fi.so", folder);
    return access(path, F_OK) == 0;
}

int vb_environment_apply(const char *folder, const struct vb_options *options)
{
    bool done = true;

    for (unsigned id = 0; done && id < VB_SETTING_COUNT; id++) {
        if (options->values[id])
            done = setenv(vb_setting_table[id].variable, options->values[id], true) == 0;
    }
    if (done && fabric_variable_count() && !has_provider(folder)) {
        vb_print("--fabric cannot be used: this Verbatim was built without the libfabric provider");
        return ENOENT;
    }
    for (size_t i = 0; done && i < VB_COUNT(loader_variables); i++)
        done = extend(&loader_variables[i], folder);
    for (size_t i = 0; done && i < fabric_variable_count(); i++)
        done = setenv(fabric_variables[i][0], fabric_variables[i][1], true) == 0;
    if (options->values[VB_SETTING_KEY])
        vb_secret_export(options->values[VB_SETTING_KEY]);
    if (!done)
        vb_print("the environment could not be set: %m");
    return done ? 0 : ENOMEM;
}

static void print_export(const char *name)
{
    printf("export %s='", name);
    for (const char *text = getenv(name); text && *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*text);
    }
    puts("';");
}

void vb_environment_print(const struct vb_options *options)
{
    for (size_t i = 0; i < VB_COUNT(loader_variables); i++)
        print_export(loader_variables[i].name);
    for (unsigned id = 0; id < VB_SETTING_COUNT; id++) {
        if (options->values[id])
            print_export(vb_setting_table[id].variable);
    }
    for (size_t i = 0; i < fabric_variable_count(); i++)
        print_export(fabric_variables[i][0]);
}
