/*
 * Usage: fabric_routes HOW BYTES CORE CORE
 * Two processes take turns to write a buffer that the other then gets and reads. Prints the bytes
 * moved in a nanosecond. HOW is one of:
 *   send         as a message
 *   posted       the same, beside 10,000 posted receives with other tags
 *   unexpected   the same, beside 10,000 unexpected messages
 *   read         with fi_read, after a short notice
 */
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/compiler.h"

#define TOTAL_BYTES (512 * VB_MIB)
#define ROUNDS_MAX 30000
#define WARM_UP 50
#define BYSTANDERS 10000
#define KEY 1

#define must(condition) ((condition) ? (void)0 : fail(#condition))

static struct fid_ep *ep;
static struct fid_cq *cq;
static bool reading;
static size_t size;
static char *out;
static char *in;

static void fail(const char *condition)
{
    fprintf(stderr, "fabric_routes: %s is false\n", condition);
    exit(1);
}

static void open_endpoint(int other)
{
    struct fi_info *hints = fi_allocinfo();
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *mr;
    char address[FI_NAME_MAX];
    size_t length = sizeof(address);

    hints->caps = FI_TAGGED | FI_RMA;
    hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
    must(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info) == 0);
    must(fi_fabric(info->fabric_attr, &fabric, NULL) == 0);
    must(fi_domain(fabric, info, &domain, NULL) == 0);
    must(fi_av_open(domain, &(struct fi_av_attr){FI_AV_TABLE}, &av, NULL) == 0);
    must(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL) == 0);
    must(fi_endpoint(domain, info, &ep, NULL) == 0);
    must(fi_ep_bind(ep, &av->fid, 0) == 0 && fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV) == 0);
    must(!reading || fi_mr_reg(domain, out, size, FI_REMOTE_READ, 0, KEY, 0, &mr, NULL) == 0);
    must(fi_enable(ep) == 0 && fi_getname(&ep->fid, address, &length) == 0);
    must(write(other, address, length) > 0 && read(other, address, length) > 0);
    must(fi_av_insert(av, address, 1, NULL, 0, NULL) == 1);
}

/* There are never more than two operations under way. Gives the context. */
static void *complete(void)
{
    struct fi_cq_entry entry;
    ssize_t result;

    while ((result = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
        ;
    must(result == 1);
    return entry.op_context;
}

static void give(char value)
{
    memset(out, value, size);
    must(fi_tsend(ep, out, reading ? 0 : size, NULL, 0, 0, out) == 0 && complete() == out);
}

static void take(char value)
{
    must(fi_trecv(ep, in, size, NULL, 0, 0, 0, in) == 0 && complete() == in);
    must(!reading || (fi_read(ep, in, size, NULL, 0, 0, KEY, in) == 0 && complete() == in));
    for (size_t at = 0; at < size; at += VB_CACHE_LINE)
        must(in[at] == value);
}

static void add_bystanders(const char *how)
{
    for (uint64_t tag = 1; !strcmp(how, "posted") && tag <= BYSTANDERS; tag++)
        must(fi_trecv(ep, NULL, 0, NULL, 0, tag, 0, NULL) == 0);
    for (uint64_t tag = 1; !strcmp(how, "unexpected") && tag <= BYSTANDERS; tag++)
        must(fi_tsend(ep, NULL, 0, NULL, 0, tag, NULL) == 0 && !complete());
}

static double play(bool leading)
{
    uint64_t rounds = VB_MIN(TOTAL_BYTES / size, ROUNDS_MAX);
    uint64_t start = 0;

    for (uint64_t round = 0; round < WARM_UP + rounds; round++) {
        start = round == WARM_UP ? vb_now() : start;
        (leading ? give : take)((char)round);
        (leading ? take : give)((char)round);
    }
    return (double)(2 * rounds * size) / (double)(vb_now() - start);
}

int main(int argc, char **argv)
{
    cpu_set_t cores;
    int ends[2];
    int status;
    char word;

    must(argc == 5 && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    reading = !strcmp(argv[1], "read");
    size = strtoul(argv[2], NULL, 10);

    pid_t child = fork();

    must(child >= 0 && size > 0 && size <= TOTAL_BYTES);
    if (!child)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    CPU_ZERO(&cores);
    CPU_SET(strtoul(argv[child ? 3 : 4], NULL, 10), &cores);
    must(sched_setaffinity(0, sizeof(cores), &cores) == 0);
    must(!posix_memalign((void **)&out, 4096, size) && !posix_memalign((void **)&in, 4096, size));
    open_endpoint(ends[!child]);
    add_bystanders(argv[1]);

    double rate = play(child);

    if (!child)
        return read(ends[1], &word, 1) != 1;
    printf("%.6f\n", rate);
    return write(ends[0], "", 1) != 1 || waitpid(child, &status, 0) != child || status;
}
