/* Whether a success of madvise can be believed. */
#pragma once

#include <stdbool.h>

/* qemu-user says that it has taken any advice, and acts on hardly any. */
bool vb_advice_is_heeded(void);
