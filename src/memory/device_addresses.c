#include "memory/device_addresses.h"

#include <inttypes.h>

#include "base/report.h"

struct vb_device_addresses vb_device_addresses;

void vb_read_device_address(uintptr_t address, size_t length)
{
    vb_explain("an inline request raises SIGSEGV, as it would with a GPU: the CPU copies inline "
               "data, and its %zu byte%s at %#" PRIxPTR " %s accelerator memory, so post it with "
               "an lkey and without IBV_SEND_INLINE",
               length, vb_plural(length), address, length == 1 ? "is" : "are");
    (void)*(const volatile char *)address;
}
