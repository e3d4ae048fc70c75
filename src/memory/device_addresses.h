/* The addresses of the emulated accelerator, at which the CPU faults as it does at a GPU's. */
#pragma once

#include "base/compiler.h"

struct vb_device_addresses {
    _Atomic uintptr_t start;
    _Atomic size_t length; /* 0 until the first allocation */
};

extern struct vb_device_addresses vb_device_addresses;

/* Needs no ordering: a thread can only have such an address once `start` and `length` are set. */
VB_INLINE bool vb_is_device_address(uintptr_t address)
{
    return address - vb_load_relaxed(&vb_device_addresses.start) <
           vb_load_relaxed(&vb_device_addresses.length);
}

VB_COLD void vb_read_device_address(uintptr_t address, size_t length);

/* An adapter's library copies inline data with the CPU, and crashes. So does this, saying why. */
VB_INLINE void vb_check_inline_source(uintptr_t address, size_t length)
{
    if (vb_unlikely(vb_is_device_address(address)) && length)
        vb_read_device_address(address, length);
}
