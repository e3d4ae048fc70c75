#include "cli/report/lines.h"

#include <stdlib.h>
#include <string.h>

#include "base/report.h"
#include "base/utf8.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
/* Chromium's longest string is twice this. */
#define LARGEST_LOG (256 * VB_MIB)

/* The lines of one sort. */
struct tally {
    size_t count;
    size_t first; /* its number */
};

struct survey {
    struct tally whole;
    struct tally cut;     /* it is of a log, but has lost an end or run into another */
    struct tally foreign; /* nothing in it is of a log */
    struct tally newer;
};

/* A crash of the machine leaves runs of nulls in a file, and Windows adds carriage returns. */
static bool copy_text(FILE *from, FILE *to)
{
    char block[64 * VB_KIB];
    size_t total = 0;

    for (size_t length; total <= LARGEST_LOG && (length = fread(block, 1, sizeof(block), from));
         total += length) {
        for (size_t i = 0; i < length; i++)
            block[i] = (unsigned char)block[i] < ' ' && block[i] != '\n' ? ' ' : block[i];
        fwrite(block, 1, length, to);
    }
    return total <= LARGEST_LOG;
}

static bool load(struct vb_log_text *log, char why[VB_SENTENCE_MAX])
{
    FILE *from = fopen(log->path, "re");
    size_t length;
    FILE *to = from ? open_memstream(&log->text, &length) : NULL;
    bool is_read = to || vb_because(why, "%m");

    if (to && !copy_text(from, to))
        is_read =
            vb_because(why, "a browser cannot show more than %d MiB, so choose lines with grep",
                       (int)(LARGEST_LOG / VB_MIB));
    else if (to && (ferror(from) || ferror(to)))
        is_read = vb_because(why, "%m");
    if (to && fclose(to) != 0)
        is_read = vb_because(why, "%m");
    if (from)
        fclose(from);
    if (is_read && !strncmp(log->text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        memset(log->text, ' ', strlen(BYTE_ORDER_MARK));
    return is_read;
}

/* A member's name cannot be mistaken for a string's contents, whose quotes are escaped. */
static struct tally *sort_of(struct survey *survey, const char *line, size_t length)
{
    const char *version = strstr(line, "\"v\":");

    if (!version || !strstr(line, "\"time\":"))
        return &survey->foreign;
    if (strtol(version + strlen("\"v\":"), NULL, 10) > VB_LOG_VERSION)
        return &survey->newer;
    if (*line != '{' || line[length - 1] != '}' || strstr(version + 1, "\"v\":"))
        return &survey->cut;
    return &survey->whole;
}

static struct survey survey_lines(char *text)
{
    struct survey survey = {0};

    for (size_t number = 1; *text; number++) {
        char *end = strchrnul(text, '\n');
        char ending = *end;
        const char *line = text + strspn(text, " ");
        size_t length = (size_t)(end - line);

        while (length && line[length - 1] == ' ')
            length--;
        *end = '\0';

        struct tally *tally = length ? sort_of(&survey, line, length) : NULL;

        if (tally && !tally->count++)
            tally->first = number;
        *end = ending;
        text = end + (ending != '\0');
    }
    return survey;
}

static void warn(const char *name, struct tally tally, const char *trouble, const char *outcome)
{
    if (tally.count == 1)
        vb_print("line %zu of %s is %s: %s", tally.first, name, trouble, outcome);
    else if (tally.count)
        vb_print("line %zu of %s and %zu more are %s: %s", tally.first, name, tally.count - 1,
                 trouble, outcome);
}

static bool check(const struct survey *survey, const char *name, char why[VB_SENTENCE_MAX])
{
    if (survey->whole.count + survey->cut.count == 0) {
        if (survey->newer.count)
            return vb_because(why, "a newer Verbatim wrote it, and this one reads version %d",
                              VB_LOG_VERSION);
        return vb_because(why, survey->foreign.count ? "it is not a log that --log wrote"
                                                     : "it is empty");
    }
    warn(name, survey->cut, "cut short or damaged", "the page shows what can be read");
    warn(name, survey->foreign, "unreadable", "the page lists such lines as they are");
    warn(name, survey->newer, "from a newer Verbatim", "the page lists such lines as they are");
    return true;
}

bool vb_log_text_read(struct vb_log_text *log, const char *path)
{
    char name[VB_SENTENCE_MAX / 2];
    char why[VB_SENTENCE_MAX];

    *log = (struct vb_log_text){path};
    vb_quote(path, name, sizeof(name));
    if (load(log, why)) {
        struct survey survey = survey_lines(log->text);

        if (check(&survey, name, why))
            return true;
    }
    vb_print("no report can be made of %s: %s", name, why);
    return false;
}

void vb_write_inert(FILE *page, const char *text)
{
    while (*text) {
        int length = vb_utf8_length((const unsigned char *)text);

        if (!length || *text == '<')
            fputs(length ? "\\u003c" : "\\ufffd", page);
        for (int i = 0; *text != '<' && i < length; i++)
            putc_unlocked(text[i], page);
        text += length ?: 1;
    }
}
