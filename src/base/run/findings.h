/* Which of the checker's findings are reported. A NULL caller stands for an unknown place. */
#pragma once

#include "base/rules.h"
#include "base/run/caller.h"
#include "base/settings.h"

/* Reads the suppressions, once. Returns 0 or an error that it has explained. */
int vb_findings_prepare(void);

static inline bool vb_rule_is_on(enum vb_rule rule)
{
    return !(vb_settings()->skipped_rules & 1U << rule);
}

/* Whether the rule is on, and no suppression hides it at that place. */
bool vb_rule_binds(enum vb_rule rule, struct vb_caller *caller);

/*
 * Notes that a place has broken a rule, and writes its suppression if that was asked for. Returns
 * whether it is to be reported, which it is once.
 */
bool vb_finding_note(enum vb_rule rule, struct vb_caller *caller);
