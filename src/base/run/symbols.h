/* The symbol tables of ELF files. */
#pragma once

#include "base/compiler.h"

/* Whether a function that the file has a symbol for spans an address. It does not allocate. */
bool vb_symbol_covers(const char *path, uintptr_t address);
