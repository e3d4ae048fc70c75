#include "memory/advice.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"

#define NO_SUCH_ADVICE (-1L)

enum verdict {
    UNTRIED,
    HEEDED,
    IGNORED
};

bool vb_advice_is_heeded(void)
{
    static _Atomic enum verdict verdict;

    if (vb_load_relaxed(&verdict) == UNTRIED) {
        int saved_errno = errno;

        vb_store_relaxed(&verdict, syscall(SYS_madvise, 0L, 0L, NO_SUCH_ADVICE) ? HEEDED : IGNORED);
        errno = saved_errno;
    }
    return vb_load_relaxed(&verdict) == HEEDED;
}
