/* Lists of IP subnets, such as 10.0.0.0/24,fd00::2. */
#pragma once

#include "base/compiler.h"

#define VB_SUBNETS_MAX 256

/* IPv4 is mapped into IPv6. */
struct vb_subnet {
    uint8_t address[16];
    uint8_t prefix_length;
};

struct vb_subnets {
    uint32_t count;
    struct vb_subnet items[VB_SUBNETS_MAX];
};

/* Commas or blanks separate them, and a bare address stands for itself. False for a bad list. */
bool vb_subnets_parse(const char *text, struct vb_subnets *subnets);

/* A subnet of IPv6, even ::/0, has no address of IPv4. */
bool vb_subnets_have(const struct vb_subnets *subnets, const uint8_t address[16]);
