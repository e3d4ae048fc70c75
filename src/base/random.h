#pragma once

#include <stdint.h>

/* For names and nonces that must differ between processes; not for secrets. */
uint64_t vb_random(void);
