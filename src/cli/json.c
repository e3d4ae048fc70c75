#include "cli/json.h"

#include <stdio.h>

#include "base/json.h"

void vb_json_string(const char *text)
{
    if (!text) {
        fputs("null", stdout);
        return;
    }
    putchar('"');
    for (char escaped[VB_JSON_CHARACTER_MAX]; *text; fputs(escaped, stdout))
        text = vb_json_escape(text, escaped);
    putchar('"');
}

void vb_json_member(const char *name, const char *text)
{
    printf(", \"%s\": ", name);
    vb_json_string(text);
}
