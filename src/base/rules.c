#include "base/rules.h"

#include <string.h>

#define SEPARATORS ", \t\r\n"

const char *const vb_rule_names[VB_RULE_COUNT] = {
    [VB_RULE_CHANGED] = "buffer-changed",   [VB_RULE_DEREGISTERED] = "region-deregistered",
    [VB_RULE_UNMAPPED] = "memory-unmapped", [VB_RULE_STALE] = "stale-region",
    [VB_RULE_OVERLAP] = "receives-overlap", [VB_RULE_OVERRUN] = "cq-overrun",
    [VB_RULE_READ_DEPTH] = "read-depth",    [VB_RULE_MISSED_WAKEUP] = "missed-wakeup",
    [VB_RULE_LEFTOVER] = "leftover",        [VB_RULE_DELAYS] = "delays",
    [VB_RULE_CQ_ORDER] = "cq-order",        [VB_RULE_UNDEFINED_FIELDS] = "undefined-fields",
    [VB_RULE_RNR_TIMER] = "rnr-timer",      [VB_RULE_RELAXED_ORDERING] = "relaxed-ordering",
    [VB_RULE_SRD_ORDER] = "srd-order",
};

/* Not tolower(3), which follows the program's locale. */
static int fold(char letter)
{
    return letter == '_' ? '-' : letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

enum vb_rule vb_rule_find(const char *name, size_t length)
{
    for (enum vb_rule rule = 0; rule < VB_RULE_COUNT; rule++) {
        const char *known = vb_rule_names[rule];
        size_t same = 0;

        while (same < length && known[same] && fold(name[same]) == known[same])
            same++;
        if (same == length && !known[same])
            return rule;
    }
    return VB_RULE_COUNT;
}

bool vb_rules_parse(const char *list, uint32_t *rules)
{
    for (size_t length; *(list += strspn(list, SEPARATORS)); list += length) {
        length = strcspn(list, SEPARATORS);

        enum vb_rule rule = vb_rule_find(list, length);

        if (rule == VB_RULE_COUNT)
            return false;
        *rules |= 1U << rule;
    }
    return true;
}

void vb_rules_list(unsigned count, char *text, size_t size)
{
    for (unsigned i = 0; i < count; i++)
        vb_append(text, size, "%s%s",
                  i == 0          ? ""
                  : i + 1 < count ? ", "
                                  : " or ",
                  vb_rule_names[i]);
}
