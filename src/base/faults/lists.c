/* Several specs in an option, a variable or a file, and showing where one is wrong. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/faults/spec.h"
#include "base/text_file.h"

#define BLANKS " \t\r\v\f"

void vb_mistake_print(const struct vb_mistake *mistake, const char *text, const char *origin)
{
    char shown[VB_SPEC_MAX] = "";
    char marks[VB_SPEC_MAX + 1] = "";
    size_t length = strnlen(text, sizeof(shown) - 1);
    size_t start = VB_MIN(mistake->start, length);

    for (size_t i = 0; i < length; i++)
        shown[i] = text[i] == '\t' ? ' ' : text[i] < ' ' || text[i] > '~' ? '?' : text[i];
    memset(marks, ' ', start);
    memset(marks + start, '^', VB_MAX(VB_MIN(mistake->length, length - start), 1));
    vb_print_as_it_is("%s: %s.\n    %s\n    %s\n", origin, mistake->why, shown, marks);
}

static bool add(struct vb_specs *specs, char *text, const char *origin)
{
    struct vb_mistake mistake;

    text += strspn(text, BLANKS);
    for (size_t length = strlen(text); length && strchr(BLANKS, text[length - 1]);)
        text[--length] = '\0';
    if (!*text)
        return true;
    if (specs->count == VB_FAULTS_MAX) {
        vb_print("%s: there can be at most %d faults", origin, VB_FAULTS_MAX);
        return false;
    }
    if (vb_spec_parse(text, &specs->items[specs->count], &mistake)) {
        specs->count++;
        return true;
    }
    vb_make_printable(mistake.why);
    if (specs->is_terse)
        vb_print("%s: %s", origin, mistake.why);
    else
        vb_mistake_print(&mistake, text, origin);
    return false;
}

/* Cuts `rest` up. A file's lines are named in what is printed. */
static bool add_lines(struct vb_specs *specs, char *rest, const char *origin, bool is_file)
{
    for (unsigned number = 1; rest; number++) {
        char *line = vb_text_take_line(&rest);
        char place[VB_SENTENCE_MAX];

        snprintf(place, sizeof(place), is_file ? "%s, line %u" : "%s", origin, number);
        while (line) {
            if (!add(specs, strsep(&line, ";"), place))
                return false;
        }
    }
    return true;
}

bool vb_specs_read(struct vb_specs *specs, const char *text, const char *origin)
{
    char *copy = strdup(text);
    bool is_good = copy && add_lines(specs, copy, origin, false);

    if (!copy)
        vb_print("there is no memory to read %s", origin);
    free(copy);
    return is_good;
}

bool vb_specs_read_file(struct vb_specs *specs, const char *path)
{
    char name[VB_SENTENCE_MAX / 2];
    char why[VB_SENTENCE_MAX];
    char *text = vb_text_file_load(path, why);

    vb_quote(path, name, sizeof(name));
    if (!text) {
        vb_print("the faults in %s cannot be read: %s", name, why);
        return false;
    }

    bool is_good = add_lines(specs, text, name, true);

    free(text);
    return is_good;
}
