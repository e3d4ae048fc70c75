#include "base/subnets.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ", \t\r\n"
#define MAPPED_BITS 96

static const uint8_t mapped[MAPPED_BITS / 8] = {[10] = 0xff, 0xff};

static bool parse_one(char *text, struct vb_subnet *subnet)
{
    const char *address = strsep(&text, "/");
    unsigned long skipped = 0;

    if (inet_pton(AF_INET, address, subnet->address + sizeof(mapped)) == 1) {
        memcpy(subnet->address, mapped, sizeof(mapped));
        skipped = MAPPED_BITS;
    } else if (inet_pton(AF_INET6, address, subnet->address) != 1) {
        return false;
    }
    if (text && (!*text || text[strspn(text, "0123456789")] || strlen(text) > 3))
        return false;

    unsigned long length = text ? skipped + strtoul(text, NULL, 10) : 128;

    subnet->prefix_length = (uint8_t)length;
    return length <= 128;
}

bool vb_subnets_parse(const char *text, struct vb_subnets *subnets)
{
    subnets->count = 0;
    while (*(text += strspn(text, SEPARATORS))) {
        char item[INET6_ADDRSTRLEN + sizeof("/128")] = "";
        size_t length = strcspn(text, SEPARATORS);

        if (length >= sizeof(item) || subnets->count == VB_SUBNETS_MAX ||
            !parse_one(memcpy(item, text, length), &subnets->items[subnets->count++])) {
            subnets->count = 0;
            return false;
        }
        text += length;
    }
    return true;
}

static bool has(const struct vb_subnet *subnet, const uint8_t *address)
{
    size_t whole = subnet->prefix_length / 8;
    unsigned rest = subnet->prefix_length % 8;

    return memcmp(subnet->address, address, whole) == 0 &&
           (!rest || (subnet->address[whole] ^ address[whole]) >> (8 - rest) == 0);
}

bool vb_subnets_have(const struct vb_subnets *subnets, const uint8_t address[16])
{
    unsigned shortest = memcmp(address, mapped, sizeof(mapped)) == 0 ? MAPPED_BITS : 0;

    for (uint32_t i = 0; i < subnets->count; i++) {
        if (subnets->items[i].prefix_length >= shortest && has(&subnets->items[i], address))
            return true;
    }
    return false;
}
