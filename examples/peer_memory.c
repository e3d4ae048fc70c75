/*
 * GPU-direct RDMA with no GPU: writes into an emulated accelerator's memory, and then makes the
 * mistake of freeing that memory while it is registered.
 *
 *     cc peer_memory.c $(pkg-config --cflags --libs verbatim libibverbs)
 *     verbatim run -- ./a.out
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>
#include <verbatim/accelerator.h>
#include <verbatim/peer_memory.h>

#define PAGE ((size_t)VERBATIM_ACCELERATOR_PAGE_SIZE)

static char message[] = "across two pages";

static void *need(void *object, const char *call)
{
    if (!object)
        err(1, "%s", call);
    return object;
}

static void must(int error, const char *call)
{
    if (error)
        errx(1, "%s: %s", call, strerror(error));
}

static void connect_to(struct ibv_qp *qp, const struct ibv_qp *peer)
{
    struct ibv_qp_attr attr = {
        .port_num = 1,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .ah_attr = {.is_global = 1, .port_num = 1},
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = peer->qp_num,
        .timeout = 14,
    };
    const int masks[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                        IBV_QP_MAX_QP_RD_ATOMIC,
    };

    must(ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid), "ibv_query_gid");
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        must(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]), "ibv_modify_qp");
}

static const char *write_to(struct ibv_qp *qp, const struct ibv_mr *from, char *to, uint32_t rkey)
{
    struct ibv_sge sge = {(uintptr_t)from->addr, (uint32_t)from->length, from->lkey};
    struct ibv_send_wr *bad;
    struct ibv_send_wr wr = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {(uintptr_t)to, rkey},
    };
    struct ibv_wc wc;

    must(ibv_post_send(qp, &wr, &bad), "ibv_post_send");
    while (ibv_poll_cq(qp->send_cq, 1, &wc) == 0)
        continue;
    return ibv_wc_status_str(wc.status);
}

static void describe(const void *address, size_t length)
{
    const struct verbatim_peer_range *range;

    must(verbatim_peer_pin(address, length, &range), "verbatim_peer_pin");
    printf("%s memory: %zu runs, pages of %zu bytes\n", range->client_name, range->pages.run_count,
           range->pages.page_size);
    must(verbatim_peer_unpin(range), "verbatim_peer_unpin");
}

int main(void)
{
    struct ibv_device **devices = need(ibv_get_device_list(NULL), "ibv_get_device_list");
    struct ibv_context *context = need(devices[0] ? ibv_open_device(devices[0]) : NULL, "a device");
    struct ibv_pd *pd = need(ibv_alloc_pd(context), "ibv_alloc_pd");
    struct ibv_cq *cq = need(ibv_create_cq(context, 4, NULL, NULL, 0), "ibv_create_cq");
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = need(ibv_create_qp(pd, &init), "ibv_create_qp");
    struct ibv_qp *peer = need(ibv_create_qp(pd, &init), "ibv_create_qp");
    struct ibv_mr *host = need(ibv_reg_mr(pd, message, sizeof(message), 0), "ibv_reg_mr");
    char arrived[sizeof(message)];
    void *device;

    connect_to(qp, peer);
    connect_to(peer, qp);
    must(verbatim_accelerator_alloc(4 * PAGE, 0, &device), "verbatim_accelerator_alloc");
    describe(device, 4 * PAGE);

    /* The CPU cannot touch these addresses, but ibv_reg_mr takes them. */
    char *place = (char *)device + PAGE - 6;
    struct ibv_mr *region =
        need(ibv_reg_mr(pd, device, 4 * PAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
             "ibv_reg_mr");

    printf("write: %s\n", write_to(qp, host, place, region->rkey));
    must(verbatim_accelerator_copy_out(arrived, place, sizeof(arrived)), "copy_out");
    printf("the device holds \"%s\"\n", arrived);

    must(verbatim_accelerator_free(device), "verbatim_accelerator_free");
    printf("write after the free: %s\n", write_to(qp, host, place, region->rkey));

    ibv_free_device_list(devices);
    return ibv_dereg_mr(region) || ibv_dereg_mr(host) || ibv_destroy_qp(qp) ||
           ibv_destroy_qp(peer) || ibv_destroy_cq(cq) || ibv_dealloc_pd(pd) ||
           ibv_close_device(context);
}
