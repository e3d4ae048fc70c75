#pragma once

#include <stdint.h>

/* The length of the UTF-8 character at `text`, or 0 if it is ill-formed. */
static inline int vb_utf8_length(const unsigned char *text)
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
