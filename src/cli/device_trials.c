#include "cli/device_trials.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <verbatim/mailbox.h>

#include "adapter/port.h"
#include "base/clock.h"

#define PORT_NUMBER 1
#define MESSAGE_SIZE (64 * VB_KIB)
#define REGION_SIZE (2 * MESSAGE_SIZE)
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define PATIENCE (5 * VB_SECOND)
/* A request that needs no help from its target is done by the time that it has been posted. */
#define PATIENCE_WITH_STOPPED_TARGET (200 * VB_MILLISECOND)

/* The command is not linked with the library, since it must run to say that one is missing. */
#define CALL(name) ((__typeof__(name) *)find_call(#name))

struct trial {
    const char *folder;
    enum vb_route_kind route;
};

/* What each end tells the other. */
struct card {
    pid_t pid;
    uint32_t qp_number;
    uint32_t rkey;
    uint64_t address;
    union ibv_gid gid;
};

struct end {
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    struct card peer;
};

static void *library;

static void *find_call(const char *name)
{
    void *call = dlsym(library, name);

    if (!call)
        vb_conclude(false, "%s", dlerror());
    return call;
}

static void require_zero(int error, const char *call)
{
    errno = error;
    vb_require(error == 0, call);
}

static void *load(const struct trial *trial, const char *file)
{
    char path[2 * PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", trial->folder, file);

    void *loaded = dlopen(path, RTLD_NOW);

    if (!loaded)
        vb_conclude(false, "%s", dlerror());
    return loaded;
}

/* A target opens the last device, so that with several the trial goes from one to another. */
static struct ibv_pd *open_device(const struct trial *trial, bool is_target)
{
    const struct vb_setting *route = &vb_setting_table[VB_SETTING_ROUTE];
    const struct vb_setting *device = &vb_setting_table[VB_SETTING_DEVICE];
    const char *adapter = getenv(device->variable);

    setenv(route->variable, route->choices[trial->route], true);
    /* The routes do not depend on the adapter, and the trials need RC and atomics. */
    if (adapter && !strcmp(adapter, device->choices[VB_DEVICE_EFA]))
        unsetenv(device->variable);
    load(trial, "libverbatim-hooks.so"); /* without which no page is adopted */
    library = load(trial, "libibverbs.so.1");

    int count;
    struct ibv_device **devices = CALL(ibv_get_device_list)(&count);

    vb_require(devices && devices[0], "ibv_get_device_list");

    struct ibv_context *context = CALL(ibv_open_device)(devices[is_target ? count - 1 : 0]);

    vb_require(context, "ibv_open_device");

    struct ibv_pd *pd = CALL(ibv_alloc_pd)(context);

    vb_require(pd, "ibv_alloc_pd");
    return pd;
}

static struct ibv_mr *create_region(struct ibv_pd *pd)
{
    void *memory =
        mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    vb_require(memory != MAP_FAILED, "mmap");
    memset(memory, 0, REGION_SIZE);

    struct ibv_mr *mr = CALL(ibv_reg_mr)(pd, memory, REGION_SIZE, ACCESS);

    vb_require(mr, "ibv_reg_mr");
    return mr;
}

static struct ibv_qp *create_qp(struct ibv_pd *pd)
{
    struct ibv_cq *cq = CALL(ibv_create_cq)(pd->context, 1, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 1, .max_send_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
    };

    vb_require(cq, "ibv_create_cq");

    struct ibv_qp *qp = CALL(ibv_create_qp)(pd, &init);

    vb_require(qp, "ibv_create_qp");
    return qp;
}

static void connect_qp(struct ibv_qp *qp, const struct card *peer)
{
    static const int masks[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                        IBV_QP_MAX_QP_RD_ATOMIC,
    };
    struct ibv_qp_attr attr = {
        .port_num = PORT_NUMBER,
        .qp_access_flags = ACCESS,
        .ah_attr = {.is_global = 1,
                    .grh = {.dgid = peer->gid, .hop_limit = 1},
                    .port_num = PORT_NUMBER},
        .path_mtu = IBV_MTU_256,
        .dest_qp_num = peer->qp_number,
        .max_dest_rd_atomic = 1,
        .max_rd_atomic = 1,
    };

    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        require_zero(CALL(ibv_modify_qp)(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]),
                     "ibv_modify_qp");
}

static struct end connect_end(int peer, const struct trial *trial, bool is_target)
{
    struct ibv_pd *pd = open_device(trial, is_target);
    struct end end = {.mr = create_region(pd)};

    end.qp = create_qp(pd);
    end.peer = (struct card){getpid(), end.qp->qp_num, end.mr->rkey, (uintptr_t)end.mr->addr};
    vb_require(CALL(ibv_query_gid)(pd->context, PORT_NUMBER, 0, &end.peer.gid) == 0,
               "ibv_query_gid");
    vb_swap(peer, &end.peer, sizeof(end.peer));
    connect_qp(end.qp, &end.peer);
    vb_meet(peer);
    return end;
}

/* Returns whether the request completed in time. */
static bool perform(const struct end *end, struct ibv_send_wr *request, uint64_t patience)
{
    struct ibv_send_wr *refused;
    struct ibv_wc completion;

    require_zero(ibv_post_send(end->qp, request, &refused), "ibv_post_send");
    for (uint64_t start = vb_now(); ibv_poll_cq(end->qp->send_cq, 1, &completion) != 1;) {
        if (vb_now() - start > patience)
            return false;
        sched_yield();
    }
    if (completion.status != IBV_WC_SUCCESS)
        vb_conclude(false, "a request failed: %s", CALL(ibv_wc_status_str)(completion.status));
    return true;
}

static bool write_message(const struct end *end, char fill, uint64_t patience)
{
    struct ibv_sge source = {(uintptr_t)end->mr->addr, MESSAGE_SIZE, end->mr->lkey};
    struct ibv_send_wr request = {
        .opcode = IBV_WR_RDMA_WRITE,
        .sg_list = &source,
        .num_sge = 1,
        .wr.rdma = {end->peer.address, end->peer.rkey},
    };

    memset(end->mr->addr, fill, MESSAGE_SIZE);
    return perform(end, &request, patience);
}

static bool add_atomically(const struct end *end, uint64_t patience)
{
    struct ibv_sge result = {(uintptr_t)end->mr->addr, sizeof(uint64_t), end->mr->lkey};
    struct ibv_send_wr request = {
        .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
        .sg_list = &result,
        .num_sge = 1,
        .wr.atomic = {end->peer.address + MESSAGE_SIZE, .compare_add = 1, .rkey = end->peer.rkey},
    };

    return perform(end, &request, patience);
}

static bool is_stopped(pid_t pid)
{
    char text[512];

    snprintf(text, sizeof(text), "/proc/%d/stat", pid);

    FILE *file = fopen(text, "r");

    vb_require(file && fgets(text, sizeof(text), file), "reading /proc/PID/stat");
    fclose(file);
    return strcasestr(text, ") T ");
}

/*
 * The route shows in what can be done while the target is stopped: nothing by message, a write by
 * copy, and an atomic too where its pages are mapped.
 */
static void initiate(int peer, const void *argument)
{
    const struct trial *trial = argument;
    struct end end = connect_end(peer, trial, false);
    bool direct = trial->route != VB_ROUTE_MESSAGE;

    if (!write_message(&end, direct ? 'a' : 'z', PATIENCE))
        vb_conclude(false, "an RDMA WRITE never completed");
    if (direct) {
        vb_require(kill(end.peer.pid, SIGSTOP) == 0, "kill");
        while (!is_stopped(end.peer.pid))
            sched_yield();
        if (!write_message(&end, 'z', PATIENCE_WITH_STOPPED_TARGET) ||
            (trial->route == VB_ROUTE_MAPPED &&
             !add_atomically(&end, PATIENCE_WITH_STOPPED_TARGET)))
            vb_conclude(false, "requests took a slower route (--verbose may say why)");
        kill(end.peer.pid, SIGCONT);
    }
    vb_meet(peer);
    vb_meet(peer);
}

static void be_written_to(int peer, const void *argument)
{
    static const char *const proofs[] = {
        [VB_ROUTE_MAPPED] = "a write and an atomic reached a stopped process",
        [VB_ROUTE_COPY] = "a write reached a stopped process",
        [VB_ROUTE_MESSAGE] = "a write reached a running process",
    };
    const struct trial *trial = argument;
    const char *bytes = connect_end(peer, trial, true).mr->addr;

    vb_meet(peer);

    size_t arrived = strspn(bytes, "z");

    if (arrived != MESSAGE_SIZE)
        vb_conclude(false, "a write completed, but byte %zu of its target is wrong", arrived);
    vb_conclude(true, "%s", proofs[trial->route]);
}

struct vb_finding vb_try_route(const char *folder, enum vb_route_kind route)
{
    return vb_try(initiate, be_written_to, &(struct trial){folder, route});
}

static void ask_for_huge_pages(int peer, const void *trial)
{
    struct ibv_pd *pd = open_device(trial, false);
    struct verbatim_mailbox_allocator *allocator;
    enum verbatim_pages pages;

    require_zero(CALL(verbatim_mailbox_allocator_create)(pd, 2 * VB_MIB, 1, 1, 0, &allocator),
                 "verbatim_mailbox_allocator_create");
    require_zero(CALL(verbatim_mailbox_allocator_pages)(allocator, &pages),
                 "verbatim_mailbox_allocator_pages");
    if (pages == VERBATIM_PAGES_PLAIN)
        vb_conclude(false, "none are free (vm.nr_hugepages), and shared memory gets no transparent "
                           "ones (/sys/kernel/mm/transparent_hugepage/shmem_enabled)");
    vb_conclude(true, pages == VERBATIM_PAGES_HUGETLB ? "hugetlb" : "transparent");
}

struct vb_finding vb_try_huge_pages(const char *folder)
{
    return vb_try(ask_for_huge_pages, NULL, &(struct trial){folder, VB_ROUTE_MAPPED});
}
