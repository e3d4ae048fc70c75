#include "base/random.h"

#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

uint64_t vb_random(void)
{
    uint64_t value;

    if (syscall(SYS_getrandom, &value, sizeof(value), GRND_NONBLOCK) == sizeof(value))
        return value;

    /* Early boot, or a sandbox without the call. */
    value = (vb_now() ^ (uint64_t)getpid() << 40) * UINT64_C(0x9e3779b97f4a7c15);
    return value ^ value >> 32;
}
