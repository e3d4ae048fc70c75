#include "base/json.h"

#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

const char *vb_json_escape(const char *text, char escaped[VB_JSON_CHARACTER_MAX])
{
    const unsigned char *first = (const unsigned char *)text;
    int length = vb_utf8_length(first);

    if (!length || *first < ' ' || *first == 0x7f) {
        snprintf(escaped, VB_JSON_CHARACTER_MAX, "\\u%04x", length ? *first : 0xfffd);
        return text + 1;
    }
    if (*first == '"' || *first == '\\')
        *escaped++ = '\\';
    memcpy(escaped, text, (size_t)length);
    escaped[length] = '\0';
    return text + length;
}
