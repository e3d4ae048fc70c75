#include "base/random.h"

#include <pthread.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/settings.h"

uint64_t vb_random(void)
{
    uint64_t value;

    if (syscall(SYS_getrandom, &value, sizeof(value), GRND_NONBLOCK) == sizeof(value))
        return value;

    /* Early boot, or a sandbox without the call. */
    value = (vb_now() ^ (uint64_t)getpid() << 40) * UINT64_C(0x9e3779b97f4a7c15);
    return value ^ value >> 32;
}

uint64_t vb_seed_make(void)
{
    return vb_random() % 1000000000;
}

static _Atomic uint64_t seed_in_use;

static void choose_seed(void)
{
    seed_in_use = vb_settings()->has_seed ? vb_settings()->seed : vb_seed_make();
}

uint64_t vb_seed(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, choose_seed);
    return seed_in_use;
}

void vb_seed_set(uint64_t seed)
{
    vb_seed();
    seed_in_use = seed;
}
