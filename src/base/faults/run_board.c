#include "base/faults/run_board.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

static struct vb_board board;

bool vb_run_board_export(const struct vb_specs *faults)
{
    char text[(VB_FAULTS_MAX + 1) * VB_SPEC_MAX] = "";

    vb_append(text, sizeof(text), "%" PRIu64, vb_now());
    for (unsigned i = 0; i < faults->count; i++)
        vb_append(text, sizeof(text), ";%s", faults->items[i].text);
    return setenv(VB_RUN_BOARD_VARIABLE, text, true) == 0;
}

/* An order whose text is no fault does nothing, as on any board. */
static void read_variable(void)
{
    char *rest = secure_getenv(VB_RUN_BOARD_VARIABLE);

    if (!rest)
        return;

    int saved_errno = errno;
    uint64_t given = strtoull(rest, &rest, 10);
    struct vb_orders *orders = &board.lists[1];

    while (*rest == ';' && orders->count < VB_FAULTS_MAX) {
        struct vb_order *order = &orders->items[orders->count++];
        size_t length = strcspn(++rest, ";");

        *order = (struct vb_order){orders->count, given};
        memcpy(order->text, rest, length < VB_SPEC_MAX ? length : 0);
        rest += length;
    }
    board.generation = orders->count > 0;
    errno = saved_errno;
}

const struct vb_board *vb_run_board(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_variable);
    return board.generation ? &board : NULL;
}

/* Daemons clear their environment. */
__attribute__((constructor)) static void read_early(void)
{
    vb_run_board();
}
