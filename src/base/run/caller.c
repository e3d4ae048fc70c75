#include "base/run/caller.h"

#include <execinfo.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/fork.h"

#define SHOWN 3

static struct {
    pthread_mutex_t mutex;
    void *tree;
} callers;

static void forget_callers(void)
{
    vb_disown(callers);
}

void vb_callers_prepare(void)
{
    void *frame;

    vb_on_fork(forget_callers);
    backtrace(&frame, 1);
}

static int compare(const void *one, const void *other)
{
    return memcmp(one, other, VB_CALLER_FRAMES * sizeof(void *));
}

struct vb_caller *vb_caller(void)
{
    struct vb_caller *made = calloc(1, sizeof(*made));

    if (!made)
        return NULL;
    backtrace(made->frames, VB_CALLER_FRAMES);
    pthread_mutex_lock(&callers.mutex);

    struct vb_caller **place = tsearch(made, &callers.tree, compare);
    struct vb_caller *known = place ? *place : NULL;

    pthread_mutex_unlock(&callers.mutex);
    if (known != made)
        free(made);
    return known;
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
