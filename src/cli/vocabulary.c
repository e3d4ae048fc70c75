#include "cli/vocabulary.h"

#include <stdio.h>
#include <string.h>

#include "base/faults/spec.h"

#define WIDTH 96
#define INDENT 10

static const struct family {
    enum vb_target target;
    const char *title;
    const char *more_results;
} families[] = {
    {VB_ON_CALL, "Calls", "ERRNO delay=TIME"},
    {VB_ON_REQUEST, "Work requests", "delay=TIME"},
    {VB_ON_RECEIVE, "Receives"},
    {VB_ON_PACKET, "Packets of --wire roce"},
    {VB_ON_FABRIC, "libfabric's operations", "FI_ERRNO delay=TIME"},
    {VB_ON_CM_STEP, "The connection manager"},
    {VB_ON_LINK, "Links", "delay=TIME loss=1% rate=100Mbit"},
    {VB_ON_HOST, "Hosts of a cluster (only for verbatim inject)"},
    {VB_ON_PORT, "Ports"},
    {VB_ON_DEVICE, "Devices"},
    {VB_ON_QP, "Queue pairs"},
    {VB_ON_CQ, "Completion queues"},
    {VB_ON_SRQ, "Shared receive queues"},
};

static void print_word(const char *word, int *column)
{
    if (*column + 1 + (int)strlen(word) > WIDTH)
        *column = printf("\n%*s", INDENT, "") - 1;
    *column += printf(" %s", word);
}

static void print_family(const struct family *family)
{
    printf("\n%s\n", family->title);

    int column = printf("%-*s", INDENT, "  WHAT");

    for (unsigned i = 0; i < vb_subject_count; i++) {
        if (vb_subjects[i].target == family->target)
            print_word(vb_subjects[i].name, &column);
    }
    column = printf("\n%-*s", INDENT, "  RESULT") - 1;
    for (unsigned i = 0; i < vb_result_count; i++) {
        if (vb_result_suits(&vb_results[i], family->target))
            print_word(vb_results[i].name, &column);
    }
    if (family->more_results)
        print_word(family->more_results, &column);
    putchar('\n');
}

void vb_vocabulary_print(void)
{
    puts("A fault is WHAT:WHEN:RESULT. WHEN is always, or any of these with commas between:\n"
         "  nth=N  nth=N-M  nth=N+  every=N  p=0.01  times=N  after=TIME  for=TIME  process=N\n"
         "  device=N (from 0)  port=N (from 1)  host=hN\n"
         "  between=END+END  from=END  to=END (for a link)\n"
         "An END is such as h1, h1/vbt0, vbt0, an IP address or *.\n"
         "A TIME is such as 50us, 2ms or 1.5s.");
    for (size_t i = 0; i < VB_COUNT(families); i++)
        print_family(&families[i]);
}
