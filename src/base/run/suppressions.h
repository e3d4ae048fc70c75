/* Files of suppressions, each line of which hides a rule's reports from some place. */
#pragma once

#include "base/rules.h"
#include "base/run/locations.h"

struct vb_suppression {
    uint32_t rules;       /* a bit for each */
    const char *patterns; /* with a space after each */
};

struct vb_suppressions {
    uint32_t rules; /* that any of them names */
    size_t count;
    struct vb_suppression *items;
    char *text;
};

/* Returns false having said what is wrong, and where. */
bool vb_suppressions_read(const char *path, struct vb_suppressions *suppressions);
void vb_suppressions_free(struct vb_suppressions *suppressions);

/* Whether some line for the rule has patterns that match locations, in their order. */
bool vb_suppressions_hide(const struct vb_suppressions *suppressions, enum vb_rule rule,
                          const struct vb_locations *locations);

/* Makes a file to add to, or checks the one that is there. Returns false having said why not. */
bool vb_suppressions_begin(const char *path);

/* Adds the line that would hide a report, unless it is there. It does not call malloc. */
void vb_suppressions_add(const char *path, enum vb_rule rule, const struct vb_locations *locations);

/* Adds a line unless it is there, or with NULL only the file's head. Processes may do so at once.
 */
bool vb_suppressions_add_line(const char *path, const char *line);
