#include "loader/paths/ucx.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "adapter/personality.h"

/* The empty section keeps an indented first line from being read as the rest of ours. */
#define DEFAULT "UCX_FENCE_MODE=weak\n[]\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Python wheels rename it to libucs-HASH.so. */
static int is_libucs(struct dl_phdr_info *library, size_t size, void *unused)
{
    const char *name = basename(library->dlpi_name);

    return !strncmp(name, "libucs.", strlen("libucs.")) ||
           !strncmp(name, "libucs-", strlen("libucs-"));
}

/* With DEVX it has a real flush key. */
static bool will_use_devx(void)
{
    const char *choice = getenv("UCX_IB_MLX5_DEVX") ?: "try";

    return vb_personality()->has_direct_verbs && strcasecmp(choice, "n") != 0 &&
           strcasecmp(choice, "no") != 0 && strcasecmp(choice, "off") != 0 &&
           strcmp(choice, "0") != 0;
}

bool vb_ucx_is_first_file(const char *path, const char *mode)
{
    static atomic_bool has_been_read;

    return path && !strcmp(basename(path), "ucx.conf") && !strcmp(mode, "r") &&
           dl_iterate_phdr(is_libucs, NULL) && !will_use_devx() &&
           !atomic_exchange(&has_been_read, true);
}

/* UCX skips a byte order mark only on the first line. */
static void append(FILE *joined, FILE *file)
{
    char start[sizeof(BYTE_ORDER_MARK)] = "";
    size_t length = fread(start, 1, strlen(BYTE_ORDER_MARK), file);

    if (strcmp(start, BYTE_ORDER_MARK) != 0)
        fwrite(start, 1, length, joined);
    for (int byte; (byte = getc(file)) != EOF;)
        putc(byte, joined);
}

FILE *vb_ucx_prepend_default(FILE *file)
{
    struct stat status = {0};

    if (file && (fstat(fileno(file), &status) != 0 || S_ISFIFO(status.st_mode)))
        return file;

    FILE *joined = fmemopen(NULL, sizeof(DEFAULT) + (size_t)status.st_size, "w+");

    if (!joined)
        return file;
    fputs(DEFAULT, joined);
    if (file) {
        append(joined, file);
        fclose(file);
    }
    rewind(joined);
    return joined;
}
