#include "memory/sleepers.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>

#define SIGNALS 64
#define BIT(number) (UINT64_C(1) << ((number)-1))
/* Only a thread that is running raises these, or has libc send them (32 and 33). */
#define SYNCHRONOUS                                                                                \
    (BIT(SIGILL) | BIT(SIGTRAP) | BIT(SIGBUS) | BIT(SIGFPE) | BIT(SIGSEGV) | BIT(SIGSYS) |         \
     BIT(32) | BIT(33))

typedef void handler(int number, siginfo_t *details, void *context);

/* The kernel's, since runtimes and sanitizers hook libc's sigaction(). */
struct action {
    handler *handler;
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

_Atomic uint32_t vb_sleep_marks[VB_SLEEP_MARKS];
_Atomic uint32_t vb_sleep_gate;
VB_THREAD_LOCAL uint32_t vb_sleeper_id;

static VB_THREAD_LOCAL bool is_holding;
static uint64_t held_signals;
static _Atomic(handler *) programs_handlers[SIGNALS + 1];

void vb_sleep_await_gate(void)
{
    int saved_errno = errno;

    while (!is_holding && vb_sleep_gate)
        syscall(SYS_futex, &vb_sleep_gate, FUTEX_WAIT_PRIVATE, 1, NULL);
    errno = saved_errno;
}

static void handle_after_gate(int number, siginfo_t *details, void *context)
{
    _Atomic uint32_t *mark = vb_sleep_mark_of(vb_sleeper_id);
    uint32_t interrupted = atomic_exchange(mark, 0);

    vb_sleep_await_gate();
    programs_handlers[number](number, details, context);
    vb_store_release(mark, interrupted);
}

static bool get_action(int number, struct action *action)
{
    return syscall(SYS_rt_sigaction, number, NULL, action, sizeof(action->mask)) == 0;
}

static void set_handler(int number, struct action action, handler *wanted)
{
    action.handler = wanted;
    syscall(SYS_rt_sigaction, number, &action, NULL, sizeof(action.mask));
}

void vb_sleepers_hold(void)
{
    is_holding = true;
    vb_store_relaxed(&vb_sleep_gate, 1);
    vb_fence(); /* pairs with the one in vb_sleep_end() */
}

bool vb_sleepers_hold_handlers(uint64_t signals)
{
    struct action action;

    held_signals = signals & ~SYNCHRONOUS;
    for (int number = 1; number <= SIGNALS; number++) {
        if (!(held_signals & BIT(number)) || !get_action(number, &action) ||
            (uintptr_t)action.handler <= (uintptr_t)SIG_IGN || action.handler == handle_after_gate)
            continue;
        programs_handlers[number] = action.handler;
        set_handler(number, action, handle_after_gate);
    }
    return held_signals != 0;
}

void vb_sleepers_release(void)
{
    struct action action;

    for (int number = 1; number <= SIGNALS; number++) {
        if ((held_signals & BIT(number)) && get_action(number, &action) &&
            action.handler == handle_after_gate)
            set_handler(number, action, programs_handlers[number]);
    }
    held_signals = 0;
    is_holding = false;
    vb_store_release(&vb_sleep_gate, 0);
    syscall(SYS_futex, &vb_sleep_gate, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void vb_sleepers_forget(void)
{
    vb_sleeper_id = 0;
}
