/* The checker's rules by name, as --skip-rules and suppressions have them. */
#pragma once

#include "base/report.h"

enum vb_rule {
    VB_RULE_CHANGED,
    VB_RULE_DEREGISTERED,
    VB_RULE_UNMAPPED,
    VB_RULE_STALE,
    VB_RULE_OVERLAP,
    VB_RULE_OVERRUN,
    VB_RULE_READ_DEPTH,
    VB_RULE_MISSED_WAKEUP,
    VB_RULE_LEFTOVER,
    VB_REPORTING_RULES, /* the rules from here on only change what the device does */
    VB_RULE_DELAYS = VB_REPORTING_RULES,
    VB_RULE_CQ_ORDER,
    VB_RULE_UNDEFINED_FIELDS,
    VB_RULE_RNR_TIMER,
    VB_RULE_RELAXED_ORDERING,
    VB_RULE_SRD_ORDER,
    VB_RULE_COUNT,
};

extern const char *const vb_rule_names[VB_RULE_COUNT];

/* Case does not matter, and '_' is as good as '-'. Gives VB_RULE_COUNT for an unknown name. */
enum vb_rule vb_rule_find(const char *name, size_t length);

/* Adds a bit to `rules` for each name in a list with commas. False if one is unknown. */
bool vb_rules_parse(const char *list, uint32_t *rules);

/* Appends the names of the first `count` rules, as in "a, b or c". */
void vb_rules_list(unsigned count, char *text, size_t size);
