#include "cli/chaos/schedule.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text_file.h"

#define BEGINNING "# Verbatim schedule, version"
#define ENDING "# End of schedule"
#define BLANKS " \t"

_Static_assert(VB_FAULTS_MAX <= 8 * sizeof(vb_fault_set), "each fault needs a bit");

struct reader {
    struct vb_schedule *schedule;
    struct vb_schedule_source *source;
    char name[VB_SENTENCE_MAX / 3];
    char place[VB_SENTENCE_MAX / 2]; /* the name, and the number of the line being read */
    bool is_framed;                  /* the text has a BEGINNING somewhere */
    bool is_inside;
    /* What a log has put before the first line, such as a time stamp. The others have the like. */
    const char *margin;
    size_t margin_length;
};

/* Has the value false. */
#define refuse(reader, format, ...) (vb_print("%s: " format, (reader)->place, ##__VA_ARGS__), false)

static bool take_word(const char **text, const char *word)
{
    const char *start = *text + strspn(*text, BLANKS);
    bool is_there = strncasecmp(start, word, strlen(word)) == 0;

    if (is_there)
        *text = start + strlen(word);
    return is_there;
}

static bool take_number(const char **text, uint64_t *number)
{
    const char *start = *text + strspn(*text, BLANKS);
    char *end;

    errno = 0;
    *number = strtoull(start, &end, 10);
    *text = end;
    return isdigit((unsigned char)*start) && errno == 0;
}

/* `rest` is what follows the BEGINNING. */
static bool read_heading(struct reader *reader, const char *rest)
{
    uint64_t version;
    bool is_good = take_number(&rest, &version);

    if (is_good && version != VB_SCHEDULE_VERSION)
        return refuse(reader, "the schedule is of version %" PRIu64 ", and this Verbatim reads %d",
                      version, VB_SCHEDULE_VERSION);
    reader->source->has_seed = is_good && take_word(&rest, ",");
    if (reader->source->has_seed)
        is_good = take_word(&rest, "seed") && take_number(&rest, &reader->schedule->seed);
    rest += strspn(rest, BLANKS);
    return (is_good && (!*rest || *rest == '#')) ||
           refuse(reader, "a schedule begins with a line such as \"" BEGINNING " %d, seed 7\"",
                  VB_SCHEDULE_VERSION);
}

static bool begin(struct reader *reader, const char *line, const char *mark)
{
    if (reader->is_inside)
        return refuse(reader, "a schedule begins, but the one before it has no \"" ENDING "\"");
    reader->is_inside = true;
    reader->margin = line;
    reader->margin_length = (size_t)(mark - line);
    while (reader->margin_length && strchr(BLANKS, line[reader->margin_length - 1]))
        reader->margin_length--;
    reader->schedule->faults.count = 0;
    reader->source->schedule_count++;
    return read_heading(reader, mark + strlen(BEGINNING));
}

static bool end(struct reader *reader)
{
    if (!reader->is_inside)
        return refuse(reader, "a schedule ends that never began, so its first lines are missing");
    reader->is_inside = false;
    return true;
}

static const char *skip_margin(const struct reader *reader, const char *line)
{
    for (size_t i = 0; i < reader->margin_length; i++) {
        unsigned char expected = (unsigned char)reader->margin[i];
        unsigned char found = (unsigned char)line[i];

        if (found != expected && !(isdigit(found) && isdigit(expected)))
            return line;
    }
    return line + reader->margin_length;
}

/* Also one with a slip in it, so that no fault that a user has added is passed over in silence. */
static bool looks_like_a_fault(const char *line)
{
    struct vb_mistake mistake;
    struct vb_spec spec;
    char text[VB_SPEC_MAX];

    snprintf(text, sizeof(text), "%.*s", (int)strcspn(line, "#;"), line);
    return vb_spec_parse(text, &spec, &mistake) ||
           sscanf(text, " %*[a-z_]:%*[a-z]=%*[^: ]:%c", &(char){0}) == 1;
}

static bool read_line(struct reader *reader, const char *line)
{
    const char *mark = strcasestr(line, BEGINNING);

    if (mark)
        return begin(reader, line, mark);
    line = skip_margin(reader, line);

    bool has_faults = reader->is_inside || !reader->is_framed;

    if (has_faults && !vb_specs_read(&reader->schedule->faults, line, reader->place))
        return false;
    if (strcasestr(line, ENDING))
        return end(reader);
    return has_faults || !looks_like_a_fault(line) ||
           refuse(reader, "this fault is outside the schedule: put it just before \"" ENDING "\"");
}

static bool read_text(struct reader *reader, char *rest)
{
    reader->is_framed = strcasestr(rest, BEGINNING);
    for (unsigned number = 1; rest; number++) {
        snprintf(reader->place, sizeof(reader->place), "%s, line %u", reader->name, number);
        if (!read_line(reader, vb_text_take_whole_line(&rest)))
            return false;
    }
    if (reader->is_inside)
        vb_print("the schedule in %s is cut short: it has no line \"" ENDING "\"", reader->name);
    else if (!reader->schedule->faults.count)
        vb_print("the schedule in %s has no faults", reader->name);
    else
        return true;
    return false;
}

bool vb_schedule_read(const char *path, struct vb_schedule *schedule,
                      struct vb_schedule_source *source)
{
    struct reader reader = {schedule, source};
    char why[VB_SENTENCE_MAX];
    char *text = vb_text_file_load(path, why);

    *schedule = (struct vb_schedule){.faults.is_terse = true};
    *source = (struct vb_schedule_source){0};
    vb_quote(path, reader.name, sizeof(reader.name));
    if (!text) {
        vb_print("the schedule in %s cannot be read: %s", reader.name, why);
        return false;
    }

    bool is_good = read_text(&reader, text);

    free(text);
    return is_good;
}

void vb_schedule_print(const struct vb_schedule *schedule, const char *indent, FILE *to)
{
    char text[(VB_FAULTS_MAX + 2) * (VB_SPEC_MAX + 8)] = "";

    vb_append(text, sizeof(text), "%s" BEGINNING " %d, seed %" PRIu64 "\n", indent,
              VB_SCHEDULE_VERSION, schedule->seed);
    for (unsigned i = 0; i < schedule->faults.count; i++)
        vb_append(text, sizeof(text), "%s%s\n", indent, schedule->faults.items[i].text);
    vb_append(text, sizeof(text), "%s" ENDING "\n", indent);
    fputs(text, to);
}

bool vb_schedule_save(const struct vb_schedule *schedule, const char *path)
{
    FILE *file = fopen(path, "we");
    char name[VB_SENTENCE_MAX / 2];

    if (file) {
        vb_schedule_print(schedule, "", file);

        bool is_written = !ferror(file);

        if (fclose(file) == 0 && is_written)
            return true;
    }
    vb_print("the schedule cannot be saved in %s: %m", vb_quote(path, name, sizeof(name)));
    return false;
}

vb_fault_set vb_schedule_begun(const struct vb_schedule *schedule, uint64_t elapsed)
{
    vb_fault_set faults = 0;

    for (unsigned i = 0; i < schedule->faults.count; i++)
        faults |= (vb_fault_set)(schedule->faults.items[i].when.after <= elapsed) << i;
    return faults;
}

void vb_schedule_select(const struct vb_schedule *schedule, vb_fault_set faults,
                        struct vb_schedule *part)
{
    part->seed = schedule->seed;
    part->faults.count = 0;
    for (unsigned i = 0; i < schedule->faults.count; i++) {
        if (faults >> i & 1)
            part->faults.items[part->faults.count++] = schedule->faults.items[i];
    }
}
