/* Every path of fetch(), with no mock: each case is one fault, and the error that it must give. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <verbatim/fault.h>

#include "../loopback.h"
#include "fetch.h"

static const struct {
    const char *fault;
    int error;
} cases[] = {
    {"read:always:delay=1ms", 0},          {"read:nth=1:drop", 0}, /* the adapter sends it again */
    {"ibv_reg_mr:nth=1:ENOMEM", ENOMEM},   {"ibv_post_send:nth=1:ENOMEM", ENOMEM},
    {"read:nth=1:REM_ACCESS_ERR", EACCES}, {"port:now:down", ECONNRESET},
    {"qp:nth=1:fatal", ECONNRESET},
};

int main(void)
{
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        struct loopback loop = {0};
        struct verbatim_fault *fault;
        char word[8] = "";

        loopback_open(&loop);
        memcpy(loop.far.buffer, "remote", sizeof("remote"));
        must(verbatim_fault_add(cases[i].fault, &fault) == 0);

        int error =
            fetch(loop.near.qp, word, sizeof(word), (uintptr_t)loop.far.buffer, loop.far.mr->rkey);

        must(error == cases[i].error && verbatim_fault_fired(fault) == 1);
        must(strcmp(word, error ? "" : "remote") == 0);
        verbatim_fault_remove(fault);
        loopback_close(&loop);
        printf("ok: %s\n", cases[i].fault);
    }
    return 0;
}
