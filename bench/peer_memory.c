/*
 * peer_memory KIND: writes of 1 MiB a second, from host memory into that kind of memory in another
 * process. The writer runs on the first core that is allowed, and the target on the second.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <verbatim/accelerator.h>

#include "base/clock.h"
#include "side.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
#define DEPTH 16
#define WARMING_WRITES 100
#define TIMED_WRITES 2000
#define WRITER 0

static struct {
    uint32_t qp_numbers[2];
    uint64_t address;
    uint32_t rkey;
} * cards;

static struct ibv_mr *on_host(struct ibv_pd *pd)
{
    void *memory = need(aligned_alloc(4 * VB_KIB, VB_MIB), "aligned_alloc");

    return ibv_reg_mr(pd, memset(memory, 1, VB_MIB), VB_MIB, ACCESS);
}

static int make_memfd(void)
{
    int fd = memfd_create("bench", MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, VB_MIB) != 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) != 0)
        err(1, "memfd");
    return fd;
}

static struct ibv_mr *in_memfd(struct ibv_pd *pd)
{
    return ibv_reg_dmabuf_mr(pd, 0, VB_MIB, 0, make_memfd(), ACCESS);
}

static struct ibv_mr *in_udmabuf(struct ibv_pd *pd)
{
    struct udmabuf_create create = {.memfd = (uint32_t)make_memfd(), .size = VB_MIB};
    int fd = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &create);

    if (fd < 0)
        err(1, "/dev/udmabuf");
    return ibv_reg_dmabuf_mr(pd, 0, VB_MIB, 0, fd, ACCESS);
}

static struct ibv_mr *on_device(struct ibv_pd *pd, unsigned flags)
{
    void *address;

    must(verbatim_accelerator_alloc(VB_MIB, flags, &address), "verbatim_accelerator_alloc");
    return ibv_reg_mr(pd, address, VB_MIB, ACCESS);
}

static struct ibv_mr *contiguous(struct ibv_pd *pd)
{
    return on_device(pd, VERBATIM_ACCELERATOR_CONTIGUOUS);
}

static struct ibv_mr *scattered(struct ibv_pd *pd)
{
    return on_device(pd, 0);
}

static const struct kind {
    const char *name;
    struct ibv_mr *(*make)(struct ibv_pd *pd);
} kinds[] = {
    {"host", on_host},          {"memfd", in_memfd},      {"udmabuf", in_udmabuf},
    {"contiguous", contiguous}, {"scattered", scattered},
};

static const struct kind *kind;

static void take_own_core(unsigned rank)
{
    cpu_set_t allowed;
    cpu_set_t own;

    CPU_ZERO(&own);
    if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
        err(1, "sched_getaffinity");
    for (unsigned core = 0, seen = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &allowed) && seen++ == rank)
            CPU_SET(core, &own);
    }
    if (sched_setaffinity(0, sizeof(own), &own) != 0)
        errx(1, "two cores are needed");
}

static void write_repeatedly(const struct side *side, struct ibv_qp *qp, const struct ibv_mr *mr,
                             unsigned count)
{
    struct ibv_sge sge = {(uintptr_t)mr->addr, VB_MIB, mr->lkey};
    struct ibv_send_wr wr = {.sg_list = &sge,
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_WRITE,
                             .wr.rdma = {cards->address, cards->rkey}};
    struct ibv_send_wr *bad;

    for (unsigned i = 0; i < count; i++) {
        drain(side, i >= DEPTH);
        must(ibv_post_send(qp, &wr, &bad), "ibv_post_send");
    }
    drain(side, VB_MIN(count, DEPTH));
}

static void measure(struct side *side)
{
    take_own_core(side->rank);
    open_device(side);
    create_shared_objects(side, DEPTH);

    struct ibv_mr *mr = need(side->rank == WRITER ? on_host(side->pd) : kind->make(side->pd),
                             "registering the memory");
    struct ibv_qp *qp = create_qp(side, DEPTH);

    cards->qp_numbers[side->rank] = qp->qp_num;
    if (side->rank != WRITER) {
        cards->address = (uintptr_t)mr->addr;
        cards->rkey = mr->rkey;
    }
    meet();
    connect_qp(side, qp, cards->qp_numbers[!side->rank]);
    meet();
    if (side->rank != WRITER)
        return;
    write_repeatedly(side, qp, mr, WARMING_WRITES);

    uint64_t start = vb_now();

    write_repeatedly(side, qp, mr, TIMED_WRITES);
    printf("%f\n", (double)(TIMED_WRITES * VB_SECOND) / (double)(vb_now() - start));
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 2 && i < VB_COUNT(kinds); i++) {
        if (strcmp(argv[1], kinds[i].name) == 0)
            kind = &kinds[i];
    }
    if (!kind)
        errx(2, "name one of host, memfd, udmabuf, contiguous and scattered");
    cards = shared_memory(sizeof(*cards));
    run_sides(2, measure);
    return 0;
}
