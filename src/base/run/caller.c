#include "base/run/caller.h"

#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <unwind.h>

#include "base/fork.h"

#define SHOWN 3
#define REMEMBERED 8
#define NO_SLOT UINT32_MAX

/* The unwinder that backtrace(3) uses, which also says where each frame lies. */
static struct {
    __typeof__(_Unwind_Backtrace) *walk;
    __typeof__(_Unwind_GetIP) *return_address;
    __typeof__(_Unwind_GetCFA) *frame_end;
} unwinder;

static struct {
    pthread_mutex_t mutex;
    void *tree;
} callers;

/* Unwinding takes microseconds, and a look at the return addresses of a recent stack does not. */
static VB_THREAD_LOCAL struct recent {
    struct {
        const uintptr_t *base;
        struct vb_caller *caller;
    } stacks[REMEMBERED];
    unsigned next;
} recent;

static void forget_callers(void)
{
    vb_disown(callers);
    recent = (struct recent){0};
}

static void load_unwinder(void)
{
    void *library = dlopen("libgcc_s.so.1", RTLD_NOW);

    if (!library)
        return;
    unwinder.return_address = dlsym(library, "_Unwind_GetIP");
    unwinder.frame_end = dlsym(library, "_Unwind_GetCFA");
    if (unwinder.return_address && unwinder.frame_end)
        __atomic_store_n(&unwinder.walk, dlsym(library, "_Unwind_Backtrace"), __ATOMIC_RELEASE);
}

void vb_callers_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    vb_on_fork(forget_callers);
    pthread_once(&once, load_unwinder);
}

struct walk {
    struct vb_caller *caller;
    unsigned count;
    const uintptr_t *base;
    const uintptr_t *frame; /* where the frame that was last passed begins */
};

/* On x86-64 it is the last word of the frame. One that is signed, as on Arm, is not found. */
__attribute__((no_sanitize("address", "thread"))) static uint32_t find_slot(
    const struct walk *walk, const uintptr_t *frame_end, uintptr_t address)
{
    /* A signal handler may run on another stack. */
    if (frame_end < walk->frame || frame_end - walk->frame > (ptrdiff_t)(64 * VB_KIB))
        return NO_SLOT;
    for (const uintptr_t *word = frame_end; word > walk->frame && word > walk->base;) {
        if (*--word == address)
            return (uint32_t)(word - walk->base);
    }
    return NO_SLOT;
}

static _Unwind_Reason_Code take_frame(struct _Unwind_Context *context, void *argument)
{
    struct walk *walk = argument;
    uintptr_t address = unwinder.return_address(context);
    const uintptr_t *frame_end = (const uintptr_t *)unwinder.frame_end(context);

    if (!address)
        return _URC_END_OF_STACK;
    /* Those up to `base` are the unwinding's own. */
    if (!walk->count && frame_end <= walk->base)
        return _URC_NO_REASON;
    walk->caller->frames[walk->count] = (void *)address;
    walk->caller->slots[walk->count++] = find_slot(walk, frame_end, address);
    walk->frame = frame_end;
    return walk->count < VB_CALLER_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* Each return address fixes the size of the next frame, so no word is read outside the stack. */
__attribute__((no_sanitize("address", "thread"))) static bool is_on_stack(
    const struct vb_caller *caller, const uintptr_t *base)
{
    for (unsigned i = 0; i < VB_CALLER_FRAMES && caller->frames[i]; i++) {
        if (caller->slots[i] == NO_SLOT || base[caller->slots[i]] != (uintptr_t)caller->frames[i])
            return false;
    }
    return true;
}

static int compare(const void *one, const void *other)
{
    return memcmp(one, other, VB_CALLER_FRAMES * sizeof(void *));
}

static struct vb_caller *unwind(const uintptr_t *base)
{
    __typeof__(unwinder.walk) walk = __atomic_load_n(&unwinder.walk, __ATOMIC_ACQUIRE);
    struct vb_caller *made = calloc(1, sizeof(*made));

    if (!made)
        return NULL;
    if (walk)
        walk(take_frame, &(struct walk){made, 0, base, base});
    pthread_mutex_lock(&callers.mutex);

    struct vb_caller **place = tsearch(made, &callers.tree, compare);
    struct vb_caller *known = place ? *place : NULL;

    pthread_mutex_unlock(&callers.mutex);
    /* With alloca(3), one caller has stacks of several shapes. */
    if (known && walk && memcmp(known->slots, made->slots, sizeof(made->slots)) == 0) {
        unsigned next = recent.next++ % REMEMBERED;

        recent.stacks[next].base = base;
        recent.stacks[next].caller = known;
    }
    if (known != made)
        free(made);
    return known;
}

VB_NOINLINE struct vb_caller *vb_caller(void)
{
    const uintptr_t *base = __builtin_frame_address(0);

    for (unsigned i = 0; i < REMEMBERED; i++) {
        if (recent.stacks[i].base == base && is_on_stack(recent.stacks[i].caller, base))
            return recent.stacks[i].caller;
    }
    return unwind(base);
}

struct vb_locations *vb_caller_locate(const struct vb_caller *caller, unsigned enough)
{
    return caller ? vb_locations_find(caller->frames, VB_CALLER_FRAMES, enough) : NULL;
}

static void describe(const struct vb_location *location, char text[VB_SENTENCE_MAX])
{
    if (!location->function)
        vb_append(text, VB_SENTENCE_MAX, "%s+%#lx", location->module, location->offset);
    else if (location->source)
        vb_append(text, VB_SENTENCE_MAX, "%s (%s)", location->function, location->source);
    else
        vb_append(text, VB_SENTENCE_MAX, "%s (%s+%#lx)", location->function, location->module,
                  location->offset);
}

/* The innermost location is always shown. Of the others, only names are worth the room. */
struct vb_caller_text vb_caller_format(const struct vb_caller *caller)
{
    struct vb_caller_text result = {""};
    struct vb_locations *locations = vb_caller_locate(caller, SHOWN);

    for (unsigned i = 0, shown = 0; locations && i < locations->count && shown < SHOWN; i++) {
        if (shown && !locations->items[i].function)
            continue;
        if (shown++)
            vb_append(result.text, sizeof(result.text), ", called from ");
        describe(&locations->items[i], result.text);
    }
    vb_locations_free(locations);
    vb_make_printable(result.text);
    return *result.text ? result : (struct vb_caller_text){"an unknown place"};
}
