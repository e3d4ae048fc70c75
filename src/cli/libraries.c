#include "cli/libraries.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/report.h"
#include "cli/layout.h"

#define CORE_FILE "libverbatim.so.0"
#define HOST_FILE "libverbatim-host.so"
#define RPMA_FILE "rpma/librpma.so.0"
#define RPMA_LINK VB_LINK_PREFIX "librpma.so.0"

static const char *const drop_in_files[] = {VB_DROP_IN_FILES NULL};

/* The loader splits its variables at : and ; and expands $ names in them, and has no escapes. */
static const char *const reserved_texts[] = {
    ":", ";", "$ORIGIN", "${ORIGIN}", "$LIB", "${LIB}", "$PLATFORM", "${PLATFORM}",
};

static bool holds(const char *folder, const char *file)
{
    char path[2 * PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", folder, file);
    return access(path, R_OK) == 0;
}

/* A build tree has the libraries beside the command. */
static int locate(char folder[PATH_MAX])
{
    char command[PATH_MAX];
    char installed[2 * PATH_MAX];
    char quoted[VB_SENTENCE_MAX];

    if (!realpath("/proc/self/exe", command)) {
        vb_print("the command cannot find its libraries without /proc/self/exe: %m");
        return ENOENT;
    }

    const char *beside = dirname(command);

    snprintf(installed, sizeof(installed), "%s/../" VB_PRIVATE_LIBDIR, beside);
    if (realpath(holds(beside, CORE_FILE) ? beside : installed, folder) && holds(folder, CORE_FILE))
        return 0;
    vb_print("there is no readable " CORE_FILE " in %s, nor in ../" VB_PRIVATE_LIBDIR " from there",
             vb_quote(beside, quoted, sizeof(quoted)));
    return ENOENT;
}

/* The loader would only warn, and the program would run on the system's library. */
static bool is_readable(const char *folder, const char *file)
{
    char quoted[VB_SENTENCE_MAX];

    if (holds(folder, file))
        return true;
    vb_print("%s in %s cannot be read: %m", file, vb_quote(folder, quoted, sizeof(quoted)));
    return false;
}

static int check(const char *folder)
{
    char quoted[VB_SENTENCE_MAX];

    vb_quote(folder, quoted, sizeof(quoted));
    for (size_t i = 0; i < VB_COUNT(reserved_texts); i++) {
        if (strstr(folder, reserved_texts[i])) {
            vb_print("the dynamic loader cannot take a path with \"%s\" in it: move %s elsewhere",
                     reserved_texts[i], quoted);
            return EINVAL;
        }
    }
    for (const char *const *file = drop_in_files; *file; file++) {
        if (!is_readable(folder, *file))
            return ENOENT;
    }
    return is_readable(folder, HOST_FILE) && is_readable(folder, RPMA_FILE) ? 0 : ENOENT;
}

int vb_libraries_find(char folder[PATH_MAX])
{
    int error = locate(folder);

    return error ? error : check(folder);
}

/*
 * Absolute paths beat a program's DT_RPATH, but LD_PRELOAD is split at spaces. LD_LIBRARY_PATH is
 * not, so such a folder is reached through that, by names that no DT_RPATH folder can hold.
 */
static void list_file(const char *separator, const char *folder, const char *file, FILE *list)
{
    if (strchr(folder, ' '))
        fprintf(list, "%s" VB_LINK_PREFIX "%s", separator, file);
    else
        fprintf(list, "%s%s/%s", separator, folder, file);
}

void vb_libraries_list(const char *folder, bool with_rpma, bool for_cluster, FILE *list)
{
    for (const char *const *file = drop_in_files; *file; file++)
        list_file(file == drop_in_files ? "" : ":", folder, *file, list);
    if (for_cluster)
        list_file(":", folder, HOST_FILE, list);
    if (with_rpma && strchr(folder, ' '))
        fputs(":" RPMA_LINK, list);
    else if (with_rpma)
        fprintf(list, ":%s/" RPMA_FILE, folder);
}

/* Any other librpma works on the device, so one that the user has preloaded stays. */
static bool is_our_rpma(const char *entry)
{
    const char *found = strstr(entry, "/" RPMA_FILE);

    return !strcmp(entry, RPMA_LINK) || (found && !strcmp(found, "/" RPMA_FILE));
}

bool vb_libraries_replace(const char *entry)
{
    const char *slash = strrchr(entry, '/');
    const char *name = slash ? slash + 1 : entry;

    if (!strncmp(name, VB_LINK_PREFIX, strlen(VB_LINK_PREFIX)))
        name += strlen(VB_LINK_PREFIX);
    for (const char *const *file = drop_in_files; *file; file++) {
        if (!strcmp(name, *file))
            return true;
    }
    return !strcmp(name, HOST_FILE) || is_our_rpma(entry);
}
