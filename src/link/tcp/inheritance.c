#include "link/tcp/inheritance.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/system.h"
#include "link/tcp/sodium.h"

#define VARIABLE "VERBATIM_INHERITED_KEY"
#define BOOT_ID_LENGTH 36

/* What the variable holds, in hexadecimal. */
struct exported {
    uint64_t nonce;
    struct {
        struct vb_secret secret;
        uint64_t zero; /* unless it was made for another file, or on another host */
    } masked;
};

static struct {
    char path[PATH_MAX];
    struct vb_secret secret;
} early;

/* Not through the settings, which the program may yet change in its environment. */
__attribute__((constructor)) static void read_early(void)
{
    const char *path = secure_getenv(vb_setting_table[VB_SETTING_KEY].variable);
    char why[VB_SENTENCE_MAX];

    if (path && geteuid() == 0 && vb_secret_read(path, &early.secret, why))
        snprintf(early.path, sizeof(early.path), "%s", path);
}

/*
 * Masks or unmasks. Environments end up in logs, so the mask comes from the kernel's random id of
 * this boot, which only those on the host can read.
 */
static bool toggle_mask(struct exported *exported, const char *path)
{
    struct {
        uint64_t nonce;
        char boot_id[BOOT_ID_LENGTH];
    } __attribute__((packed)) seed = {exported->nonce};
    uint8_t mask[sizeof(exported->masked)];
    char why[VB_SENTENCE_MAX];
    int fd = vb_fd_make(
        syscall(SYS_openat, AT_FDCWD, "/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
    bool has_seed = vb_read_at(fd, seed.boot_id, sizeof(seed.boot_id), 0);

    vb_fd_close(fd);
    if (!has_seed || !vb_sodium_load(why))
        return false;
    vb_sodium.crypto_generichash(mask, sizeof(mask), (const uint8_t *)path, strlen(path),
                                 (const uint8_t *)&seed, sizeof(seed));
    for (size_t i = 0; i < sizeof(mask); i++)
        ((uint8_t *)&exported->masked)[i] ^= mask[i];
    return true;
}

void vb_secret_export(const char *path)
{
    struct exported exported = {.nonce = vb_random()};
    char text[2 * sizeof(exported) + 1] = "";
    char why[VB_SENTENCE_MAX];

    if (geteuid() != 0 || !vb_secret_read(path, &exported.masked.secret, why) ||
        !toggle_mask(&exported, path))
        return;
    for (size_t i = 0; i < sizeof(exported); i++)
        vb_append(text, sizeof(text), "%02x", ((const uint8_t *)&exported)[i]);
    setenv(VARIABLE, text, true);
}

static bool inherit(const char *path, struct vb_secret *secret)
{
    const char *text = secure_getenv(VARIABLE);
    struct exported exported;

    if (!text || strlen(text) != 2 * sizeof(exported))
        return false;
    for (size_t i = 0; i < sizeof(exported); i++)
        ((uint8_t *)&exported)[i] =
            (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);

    bool is_good = toggle_mask(&exported, path) && exported.masked.zero == 0;

    if (is_good)
        *secret = exported.masked.secret;
    explicit_bzero(&exported, sizeof(exported));
    return is_good;
}

bool vb_secret_find(const char *path, struct vb_secret *secret, char why[VB_SENTENCE_MAX])
{
    char failure[VB_SENTENCE_MAX];

    if (vb_secret_read(path, secret, failure))
        return true;
    /* A file that is there to be read, and is no good, is not papered over. */
    if (faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) == 0)
        return vb_because(why, "%s", failure);
    if (early.path[0] && strcmp(path, early.path) == 0) {
        *secret = early.secret;
        return true;
    }
    return inherit(path, secret) || vb_because(why, "%s", failure);
}
