#include "link/tcp/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/system.h"

#define DIGITS (2 * sizeof(struct vb_secret))
#define FILE_MAX 4096
#define QUOTED_MAX 200
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define REMEDY "verbatim keygen makes one"

static int digit_value(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    digit |= 'a' - 'A';
    return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

/* The length of what pasting or an editor may have put here, or 0. */
static size_t filler_at(const char *text)
{
    if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        return strlen(BYTE_ORDER_MARK);
    if (!strncmp(text, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
        return strlen(NO_BREAK_SPACE);
    return strspn(text, " \t\r\n");
}

static bool decode(const char *text, size_t length, const char *name, struct vb_secret *secret,
                   char *why)
{
    size_t digits = 0;

    *secret = (struct vb_secret){0};
    for (size_t at = 0; at < length;) {
        size_t filler = filler_at(&text[at]);

        if (filler) {
            at += filler;
            continue;
        }

        int value = digit_value(text[at++]);

        if (value < 0)
            return vb_because(
                why, "%s is not a key, since byte %zu is no hexadecimal digit: " REMEDY, name, at);
        if (digits < DIGITS)
            secret->bytes[digits / 2] |= (uint8_t)(digits % 2 ? value : value << 4);
        digits++;
    }
    return digits == DIGITS ||
           vb_because(why,
                      "%s is not a key, since it has %zu hexadecimal digits and not %zu: " REMEDY,
                      name, digits, DIGITS);
}

static bool read_open(int fd, const char *name, struct vb_secret *secret, char *why)
{
    char text[FILE_MAX + 1] = "";
    struct stat status;

    if (fstat(fd, &status) != 0)
        return vb_because(why, "key file %s cannot be read: %m", name);
    if (!S_ISREG(status.st_mode))
        return vb_because(why, "key file %s is not a regular file, which each process can read",
                          name);
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return vb_because(why, "key file %s has mode %04o, which lets others at it: chmod 600 it",
                          name, status.st_mode & ALLPERMS);
    if (status.st_size > FILE_MAX)
        return vb_because(why, "%s is not a key, since it has %lld bytes: " REMEDY, name,
                          (long long)status.st_size);

    bool good = vb_read_at(fd, text, (size_t)status.st_size, 0)
                    ? decode(text, (size_t)status.st_size, name, secret, why)
                    : vb_because(why, "key file %s cannot be read: %m", name);

    explicit_bzero(text, sizeof(text));
    return good;
}

bool vb_secret_read(const char *path, struct vb_secret *secret, char why[VB_SENTENCE_MAX])
{
    char name[QUOTED_MAX];
    int fd = vb_fd_make(
        syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));

    vb_quote(path, name, sizeof(name));
    if (fd < 0)
        return vb_because(why, "key file %s cannot be read: %m", name);

    bool good = read_open(fd, name, secret, why);

    vb_fd_close(fd);
    return good;
}

static bool fill(int fd)
{
    struct vb_secret secret;
    char text[DIGITS + sizeof("\n")];

    if (getrandom(&secret, sizeof(secret), 0) != sizeof(secret))
        return false;
    for (size_t i = 0; i < sizeof(secret); i++)
        snprintf(&text[2 * i], sizeof(text) - 2 * i, "%02x\n", secret.bytes[i]);
    errno = ENOSPC; /* what a short write means */
    /* Whatever the umask took away. */
    return fchmod(fd, S_IRUSR | S_IWUSR) == 0 && vb_write_at(fd, text, DIGITS + 1, 0) &&
           fsync(fd) == 0;
}

bool vb_secret_create(const char *path, char why[VB_SENTENCE_MAX])
{
    char name[QUOTED_MAX];
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);

    vb_quote(path, name, sizeof(name));
    if (fd < 0 && errno == EEXIST)
        return vb_because(why, "%s exists already, and a key is never written over a file", name);

    bool written = fd >= 0 && fill(fd);

    if (!written)
        vb_because(why, "%s cannot be written: %m", name);
    if (!written && fd >= 0)
        unlink(path);
    if (fd >= 0)
        vb_close(fd);
    return written;
}
