/* The VERBATIM_* variables. */
#include <stdlib.h>
#include <string.h>

#include "base/report.h"
#include "base/settings.h"
#include "support/case.h"
#include "support/explanation.h"

#define REFUSED 99

static const struct spelling {
    const char *name;
    enum vb_setting_id id;
    const char *text;
    unsigned value;
} spellings[] = {
    {"the first choice", VB_SETTING_ROUTE, "auto", VB_ROUTE_MAPPED},
    {"the last choice", VB_SETTING_ROUTE, "message", VB_ROUTE_MESSAGE},
    {"capitals and blanks", VB_SETTING_DEVICE, " \tRoCE\r\n", VB_DEVICE_ROCE},
    {"nothing", VB_SETTING_ROUTE, "", VB_ROUTE_MAPPED},
    {"only blanks", VB_SETTING_QUIET, "  ", 0},
    {"1", VB_SETTING_QUIET, "1", 1},
    {"0", VB_SETTING_QUIET, "0", 0},
    {"true", VB_SETTING_QUIET, "true", 1},
    {"off", VB_SETTING_QUIET, "OFF", 0},
    {"yes", VB_SETTING_QUIET, "yes", 1},
    {"half a word", VB_SETTING_ROUTE, "mess", REFUSED},
    {"more than a word", VB_SETTING_ROUTE, "copy2", REFUSED},
    {"two words", VB_SETTING_ROUTE, "copy message", REFUSED},
    {"a number for a choice", VB_SETTING_ROUTE, "1", REFUSED},
    {"another number for a switch", VB_SETTING_QUIET, "2", REFUSED},
    {"the least of a number", VB_SETTING_SEED, "0", 0},
    {"less than the least", VB_SETTING_PORT, "0", REFUSED},
    {"more than the most", VB_SETTING_ERROR_EXITCODE, "256", REFUSED},
    {"more than 64 bits", VB_SETTING_SEED, "18446744073709551616", REFUSED},
    {"a sign", VB_SETTING_SEED, "-1", REFUSED},
    {"bytes that are not ASCII", VB_SETTING_DEVICE, "\xff\xa0", REFUSED},
};

static void text_is_parsed(void)
{
    const struct spelling *spelling = case_row();
    uint64_t value = REFUSED;

    check_equal(vb_setting_parse(&vb_setting_table[spelling->id], spelling->text, &value),
                spelling->value == REFUSED ? EINVAL : 0);
    check_equal(value, spelling->value);
}

static void expect_complaint(enum vb_setting_id id, const char *text, const char *ending)
{
    char line[VB_SENTENCE_MAX];

    vb_setting_complaint(&vb_setting_table[id], "X", text, line, sizeof(line));
    if (strlen(line) < strlen(ending) || strcmp(line + strlen(line) - strlen(ending), ending) != 0)
        fail_case("%s does not end with %s", line, ending);
}

static void complaint_is_one_line_with_the_choices(void)
{
    char long_text[10000] = "";

    expect_complaint(VB_SETTING_ROUTE, "fast", "X cannot be \"fast\": use auto, copy or message");
    expect_complaint(VB_SETTING_QUIET, "\n\x1b\"%s", "\"\\x0a\\x1b\\\"%s\": use 1 or 0");
    memset(long_text, '\n', sizeof(long_text) - 1);
    expect_complaint(VB_SETTING_DEVICE, long_text,
                     "\\x0a\"...: use ib, roce, mlx5, mlx5-roce or efa");
}

static void variables_are_read_once(void)
{
    setenv("VERBATIM_DEVICE", "roce", 1);
    setenv("VERBATIM_ROUTE", "copy", 1);
    setenv("VERBATIM_VERBOSE", "on", 1);
    check_equal(vb_settings()->error, 0);
    setenv("VERBATIM_ROUTE", "message", 1);
    check_equal(vb_settings()->device, VB_DEVICE_ROCE);
    check_equal(vb_settings()->route, VB_ROUTE_COPY);
    check(vb_settings()->verbose && !vb_settings()->quiet);
    check_equal(count_explanations(""), 0);
}

static void bad_variable_is_named_even_when_quiet(void)
{
    setenv("VERBATIM_DEVICE", "roce", 1);
    setenv("VERBATIM_ROUTE", "fast", 1);
    setenv("VERBATIM_QUIET", "1", 1);
    check_equal(vb_settings()->error, EINVAL);
    check_equal(vb_settings()->device, VB_DEVICE_ROCE);
    check_equal(count_explanations("VERBATIM_ROUTE", "fast", "message"), 1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(text_is_parsed, spellings),
        CASE(complaint_is_one_line_with_the_choices),
        CASE(variables_are_read_once),
        CASE(bad_variable_is_named_even_when_quiet),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
