#include "cli/json.h"

#include <stdint.h>
#include <stdio.h>

/* The length of the character at `text`, or 0 if it is ill-formed. */
static int character_length(const unsigned char *text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = *text < 0x80 ? 1 : __builtin_clz(~((uint32_t)*text << 24));
    uint32_t code = *text & 0xff >> (length + 1);

    if (*text < 0x80 || length == 1 || length > 4)
        return *text < 0x80;
    for (int i = 1; i < length; i++) {
        if (text[i] >> 6 != 2)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    return code >= least[length] && code <= 0x10ffff && code >> 11 != 0xd800 >> 11 ? length : 0;
}

void vb_json_string(const char *text)
{
    if (!text) {
        fputs("null", stdout);
        return;
    }
    putchar('"');
    for (const unsigned char *next = (const unsigned char *)text; *next;) {
        int length = character_length(next);

        if (!length || *next < ' ' || *next == 0x7f)
            printf("\\u%04x", length ? *next : 0xfffd);
        else
            printf("%s%.*s", *next == '"' || *next == '\\' ? "\\" : "", length, next);
        next += length ? length : 1;
    }
    putchar('"');
}

void vb_json_member(const char *name, const char *text)
{
    printf(", \"%s\": ", name);
    vb_json_string(text);
}
