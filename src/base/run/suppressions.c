#include "base/run/suppressions.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/run/record.h"
#include "base/system.h"
#include "base/text_file.h"

#define TITLE "verbatim-suppressions"
#define VERSION "1"
#define HEAD TITLE " " VERSION "\n# RULE LOCATION..., from the innermost call outwards\n"

/* Spreadsheets save columns with these. */
#define SEPARATORS " \t\v\f,;\"'"
#define NO_BREAK_SPACE "\xc2\xa0"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

#define LOCATIONS_WRITTEN 3
#define LONGEST_PATTERN 200

/* Leaves the words of a line, each with one space after it. `words` has room for that. */
static void normalise(const char *line, char *words)
{
    char *end = words;

    for (const char *next = line;; next++) {
        size_t blank = strchr(SEPARATORS, *next)                ? 1
                       : strncmp(next, NO_BREAK_SPACE, 2) == 0  ? 2
                       : strncmp(next, BYTE_ORDER_MARK, 3) == 0 ? 3 /* where files were joined */
                                                                : 0;

        if (!blank)
            *end++ = *next;
        else if (end > words && end[-1] != ' ')
            *end++ = ' ';
        if (!*next)
            break;
        next += blank ? blank - 1 : 0;
    }
    *end = '\0';
}

static const char *quote_word(const char *word, size_t length, char quoted[80])
{
    char copy[80];

    snprintf(copy, sizeof(copy), "%.*s", (int)length, word);
    return vb_quote(copy, quoted, 80);
}

static bool check_version(const char *rest, char *why)
{
    char quoted[80];

    return strcmp(rest, VERSION " ") == 0 ||
           vb_because(why, "its version is %s, and this Verbatim reads version " VERSION,
                      quote_word(rest, strlen(rest) - (*rest != '\0'), quoted));
}

static bool parse_rule(const char *name, size_t length, uint32_t *rules, char *why)
{
    enum vb_rule rule = vb_rule_find(name, length);
    bool is_any = length == 1 && *name == '*';
    char quoted[80];

    *rules = is_any ? (1U << VB_REPORTING_RULES) - 1 : 1U << rule;
    if (is_any || rule < VB_REPORTING_RULES)
        return true;
    if (rule < VB_RULE_COUNT)
        return vb_because(why, "%s makes no reports: switch it off with --skip-rules",
                          vb_rule_names[rule]);
    vb_because(why, "%s is not a rule: use *, ", quote_word(name, length, quoted));
    vb_rules_list(VB_REPORTING_RULES, why, VB_SENTENCE_MAX);
    return false;
}

/* Whether a byte can be part of a pattern. */
static bool is_plain(char byte)
{
    return byte > ' ' && byte <= '~' && !strchr(SEPARATORS "#()/\\", byte);
}

/* A pattern that could match nothing would leave the user wondering. */
static bool check_patterns(const char *patterns, char *why)
{
    char quoted[80];

    if (!*patterns)
        return vb_because(why, "the rule needs a location after it, or * for any");
    for (const char *word = patterns, *next = word; *next; next++) {
        if (*next == ' ')
            word = next + 1;
        else if (!is_plain(*next))
            return vb_because(why,
                              "%s is not a location: give a function without parentheses, or a "
                              "file or library without its folder, and ? for an unusual character",
                              quote_word(word, strcspn(word, " "), quoted));
    }
    return true;
}

struct reader {
    struct vb_suppressions *suppressions;
    bool has_version;
    char why[VB_SENTENCE_MAX];
};

static bool parse(struct reader *reader, const char *words)
{
    struct vb_suppressions *all = reader->suppressions;
    size_t length = strcspn(words, " :");
    const char *rest = words + length + strspn(words + length, " :");
    struct vb_suppression *made = &all->items[all->count];

    if (!*words)
        return true;
    if (length == strlen(TITLE) && strncasecmp(words, TITLE, length) == 0)
        return reader->has_version = check_version(rest, reader->why);
    if (!reader->has_version)
        return vb_because(reader->why,
                          "the file must begin with the line \"" TITLE " " VERSION "\"");
    if (!parse_rule(words, length, &made->rules, reader->why) || !check_patterns(rest, reader->why))
        return false;
    made->patterns = rest;
    all->rules |= made->rules;
    all->count++;
    return true;
}

/* `name` is the file's, in quotes. */
static bool parse_lines(char *rest, const char *name, struct vb_suppressions *suppressions)
{
    struct reader reader = {suppressions};
    size_t lines = 1;

    for (const char *next = rest; *next; next++)
        lines += *next == '\n' || *next == '\r';
    suppressions->items = calloc(lines, sizeof(*suppressions->items));
    suppressions->text = malloc(strlen(rest) + 2 * lines);
    if (!suppressions->items || !suppressions->text) {
        vb_print("there is no memory to read %s", name);
        return false;
    }

    char *words = suppressions->text;

    for (unsigned number = 1; rest; number++, words += strlen(words) + 1) {
        normalise(vb_text_take_line(&rest), words);
        if (!parse(&reader, words)) {
            vb_print("%s, line %u: %s", name, number, reader.why);
            return false;
        }
    }
    return true;
}

bool vb_suppressions_read(const char *path, struct vb_suppressions *suppressions)
{
    char name[VB_SENTENCE_MAX / 2];
    char why[VB_SENTENCE_MAX];
    struct stat status;
    char stand_in[VB_RUN_PATH_MAX];
    char *text = NULL;

    *suppressions = (struct vb_suppressions){0};
    vb_quote(path, name, sizeof(name));
    if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        vb_because(why, "it is a pipe, and each process has to read it");
    else
        text = vb_text_file_load(vb_reachable_path(path, R_OK, stand_in), why);
    if (!text)
        vb_print("the suppressions in %s cannot be read: %s", name, why);

    bool is_good = text && parse_lines(text, name, suppressions);

    free(text);
    if (!is_good)
        vb_suppressions_free(suppressions);
    return is_good;
}

void vb_suppressions_free(struct vb_suppressions *suppressions)
{
    free(suppressions->items);
    free(suppressions->text);
    *suppressions = (struct vb_suppressions){0};
}

/* The pattern ends at a space. Not fnmatch(3), which may allocate. */
static bool matches(const char *pattern, const char *text, size_t length)
{
    const char *end = text + length;
    const char *after_star = NULL;
    const char *retry = NULL;

    while (text < end) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (*pattern != ' ' && (*pattern == '?' || *pattern == *text)) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == ' ';
}

static bool names(const char *pattern, const struct vb_location *location)
{
    const char *function = location->function;
    const char *source = location->source;
    char address[VB_SENTENCE_MAX];

    snprintf(address, sizeof(address), "%s+%#lx", location->module, location->offset);
    return matches(pattern, location->module, strlen(location->module)) ||
           matches(pattern, address, strlen(address)) ||
           (function && matches(pattern, function, strlen(function))) ||
           (source && (matches(pattern, source, strlen(source)) ||
                       matches(pattern, source, strcspn(source, ":"))));
}

/* Locations may lie between those that are named, since compilers differ in what they keep. */
static bool name_in_order(const char *patterns, const struct vb_locations *locations)
{
    if (strcmp(patterns, "* ") == 0)
        return true;
    for (unsigned i = 0; i < locations->count && *patterns; i++) {
        if (names(patterns, &locations->items[i]))
            patterns = strchr(patterns, ' ') + 1;
    }
    return !*patterns;
}

bool vb_suppressions_hide(const struct vb_suppressions *suppressions, enum vb_rule rule,
                          const struct vb_locations *locations)
{
    for (size_t i = 0; i < suppressions->count; i++) {
        if ((suppressions->items[i].rules & 1U << rule) &&
            name_in_order(suppressions->items[i].patterns, locations))
            return true;
    }
    return false;
}

static void append_pattern(char *line, size_t size, const char *name)
{
    vb_append(line, size, " ");
    for (size_t i = 0; name[i] && i <= LONGEST_PATTERN; i++)
        vb_append(line, size, "%c", i == LONGEST_PATTERN ? '*' : is_plain(name[i]) ? name[i] : '?');
}

/* Lines and offsets change with each edit, so it has functions, or else the library. */
static void compose(enum vb_rule rule, const struct vb_locations *locations, char *line,
                    size_t size)
{
    snprintf(line, size, "%s", vb_rule_names[rule]);
    for (unsigned i = 0, written = 0; i < locations->count && written < LOCATIONS_WRITTEN; i++) {
        const struct vb_location *location = &locations->items[i];

        if (written && !location->function)
            continue;
        append_pattern(line, size, location->function ?: location->module);
        written++;
    }
}

/* `text` is not a string. The line may have been given a comment. */
static bool has_line(const char *text, size_t size, const char *line)
{
    const char *end = text + size;
    size_t length = strlen(line);

    for (const char *at = text; (at = memmem(at, (size_t)(end - at), line, length)); at++) {
        const char *after = at + length;

        while (after < end && (*after == ' ' || *after == '\t'))
            after++;
        if ((at == text || strchr("\r\n", at[-1])) && (after == end || strchr("\r\n#", *after)))
            return true;
    }
    return false;
}

/* Holds the file's lock. `line` may be NULL. */
static bool extend(int fd, const char *line)
{
    char addition[2 * VB_SENTENCE_MAX + sizeof(HEAD) + 2] = "";
    struct stat status;

    if (fstat(fd, &status) != 0)
        return false;

    size_t size = (size_t)status.st_size;
    char *text = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : "";

    if (text == MAP_FAILED)
        return false;
    if (size && text[size - 1] != '\n')
        vb_append(addition, sizeof(addition), "\n");
    if (!memmem(text, size, TITLE, strlen(TITLE)))
        vb_append(addition, sizeof(addition), HEAD);
    if (line && !has_line(text, size, line))
        vb_append(addition, sizeof(addition), "%s\n", line);
    if (size)
        munmap(text, size);
    return syscall(SYS_write, fd, addition, strlen(addition)) == (long)strlen(addition);
}

bool vb_suppressions_add_line(const char *path, const char *line)
{
    char name[VB_SENTENCE_MAX / 2];
    char stand_in[VB_RUN_PATH_MAX];
    const char *reachable = vb_reachable_path(path, R_OK | W_OK, stand_in);
    int fd = vb_fd_make(open(reachable, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666));

    while (fd >= 0 && flock(fd, LOCK_EX) != 0 && errno == EINTR)
        continue;

    bool is_done = fd >= 0 && extend(fd, line);

    if (!is_done)
        vb_print("%s cannot be written: %m%s%s", vb_quote(path, name, sizeof(name)),
                 line ? "; it was to get the suppression " : "", line ?: "");
    /* A child of fork may have the descriptor for a moment yet. */
    if (fd >= 0)
        flock(fd, LOCK_UN);
    vb_fd_close(fd);
    return is_done;
}

bool vb_suppressions_begin(const char *path)
{
    struct vb_suppressions old = {0};
    struct stat status;
    char name[VB_SENTENCE_MAX / 2];
    bool exists = stat(path, &status) == 0;

    if (exists && !S_ISREG(status.st_mode)) {
        vb_print("%s cannot be written: it is not a regular file",
                 vb_quote(path, name, sizeof(name)));
        return false;
    }
    if (exists && !vb_suppressions_read(path, &old))
        return false;
    vb_suppressions_free(&old);
    return vb_suppressions_add_line(path, NULL);
}

void vb_suppressions_add(const char *path, enum vb_rule rule, const struct vb_locations *locations)
{
    char line[2 * VB_SENTENCE_MAX];
    int saved_errno = errno;
    int cancelling;

    compose(rule, locations, line, sizeof(line));
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    vb_suppressions_add_line(path, line);
    pthread_setcancelstate(cancelling, NULL);
    errno = saved_errno;
}
