/* Every call of the vocabulary can be made to fail by its own convention, and changes nothing. */
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/faults/spec.h"
#include "cm/fixture.h"
#include "faults/fixture.h"
#include "mlx5/commands.h"
#include "mlx5/raw.h"

/* No call gives it by itself. */
#define INJECTED EDOM

static bool tried[256];
static struct verbatim_fault *armed;

static void arm(const char *name)
{
    note("%s", name);
    for (unsigned i = 0; i < vb_subject_count; i++)
        tried[i] |= strcmp(vb_subjects[i].name, name) == 0;
    armed = add_fault("%s:nth=1:EDOM", name);
    errno = 0;
}

static void disarm(bool has_failed_rightly)
{
    check(has_failed_rightly);
    check_equal(verbatim_fault_fired(armed), 1);
    dispose(armed);
}

/* One for each convention. They make the call fail. */
#define no_object(call, ...) (arm(#call), disarm(!call(__VA_ARGS__) && errno == INJECTED))
#define gives_errno(call, ...) (arm(#call), disarm(call(__VA_ARGS__) == INJECTED))
#define gives_minus_one(call, ...)                                                                 \
    (arm(#call), disarm(call(__VA_ARGS__) == -1 && errno == INJECTED))

/* These then make it again, which must work as if for the first time. */
#define made(call, ...)                                                                            \
    (no_object(call, __VA_ARGS__), call(__VA_ARGS__) ?: (fail_case(#call), NULL))
#define done(call, ...) (gives_errno(call, __VA_ARGS__), check_equal(call(__VA_ARGS__), 0))
#define done_or_minus_one(call, ...)                                                               \
    (gives_minus_one(call, __VA_ARGS__), check_ok(call(__VA_ARGS__)))

static void try_queries(struct ibv_context *context)
{
    struct ibv_device_attr_ex device;
    struct ibv_port_attr port;
    struct ibv_gid_entry entry;
    struct ibv_async_event event;
    __be16 pkey;

    done(ibv_query_device, context, &device.orig_attr);
    done(ibv_query_device_ex, context, NULL, &device);
    done(ibv_query_port, context, PORT, &port);
    done_or_minus_one(ibv_query_gid, context, PORT, 0, &entry.gid);
    done(ibv_query_gid_ex, context, PORT, 0, &entry, 0);
    done_or_minus_one(ibv_query_pkey, context, PORT, 0, &pkey);
    done(ibv_query_rt_values_ex, context, &(struct ibv_values_ex){0});
    done(mlx5dv_query_device, context, &(struct mlx5dv_context){0});
    gives_minus_one(ibv_get_async_event, context, &event);
}

static void try_memory(struct ibv_pd *pd)
{
    char *pages = allocate_pages(page_size());
    int file = memfd_create("buffer", 0);
    struct ibv_td *td = made(ibv_alloc_td, pd->context, &(struct ibv_td_init_attr){0});
    struct ibv_pd *parent =
        made(ibv_alloc_parent_domain, pd->context, &(struct ibv_parent_domain_init_attr){pd, td});
    struct ibv_mr *mr = made(ibv_reg_mr, pd, pages, 64, IBV_ACCESS_ON_DEMAND);
    struct ibv_dm *dm = made(ibv_alloc_dm, pd->context, &(struct ibv_alloc_dm_attr){64});
    struct ibv_mw *mw = made(ibv_alloc_mw, pd, IBV_MW_TYPE_1);

    check_ok(ftruncate(file, 4096));
    keep_mr(made(ibv_reg_dmabuf_mr, pd, 0, 64, 0, file, 0));
    keep_mr(made(ibv_alloc_null_mr, pd));
    dispose(keep_mr(made(ibv_reg_dm_mr, pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED)));
    done(ibv_advise_mr, pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0,
         &(struct ibv_sge){(uintptr_t)pages, 8, mr->lkey}, 1);
    done_or_minus_one(ibv_rereg_mr, mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages, 8, 0);
    no_object(ibv_import_device, pd->context->cmd_fd);
    ibv_unimport_pd(made(ibv_import_pd, pd->context, pd->handle));
    ibv_unimport_mr(made(ibv_import_mr, pd, mr->handle));
    ibv_unimport_dm(made(ibv_import_dm, pd->context, dm->handle));
    done(ibv_dereg_mr, mr);
    done(ibv_dealloc_mw, mw);
    done(ibv_free_dm, dm);
    done(ibv_dealloc_pd, parent);
    done(ibv_dealloc_td, td);
    close(file);
}

static void try_data_path(struct ibv_qp *qp, struct ibv_srq *srq)
{
    struct ibv_send_wr send = {0};
    struct ibv_send_wr *bad_send = NULL;
    struct ibv_recv_wr receive = {0};
    struct ibv_recv_wr *bad_receive = NULL;
    struct ibv_mw *mw = ibv_alloc_mw(qp->pd, IBV_MW_TYPE_1);
    struct ibv_wc wc;
    struct ibv_cq *cq;
    void *context;

    gives_errno(ibv_post_send, qp, &send, &bad_send);
    done(ibv_post_recv, qp, &receive, &bad_receive);
    check(bad_send == &send && bad_receive == &receive);
    done(ibv_post_srq_recv, srq, &receive, &bad_receive);
    gives_errno(ibv_post_srq_ops, srq, &(struct ibv_ops_wr){0}, &(struct ibv_ops_wr *){NULL});
    gives_errno(ibv_bind_mw, qp, mw, &(struct ibv_mw_bind){0});
    done(ibv_req_notify_cq, qp->send_cq, 0);
    gives_minus_one(ibv_get_cq_event, qp->send_cq->channel, &cq, &context);
    arm("ibv_poll_cq");
    disarm(ibv_poll_cq(qp->send_cq, 1, &wc) == -INJECTED);
    check_ok(ibv_dealloc_mw(mw));
}

static void try_queues(struct ibv_pd *pd)
{
    const union ibv_gid group = {.raw = {0xff, 0x12, [15] = 1}};
    struct ibv_comp_channel *channel = made(ibv_create_comp_channel, pd->context);
    struct ibv_cq *cq = made(ibv_create_cq, pd->context, 8, NULL, channel, 0);
    struct ibv_srq *srq = made(ibv_create_srq, pd, &(struct ibv_srq_init_attr){.attr = {4, 1}});
    struct ibv_qp_init_attr init = {NULL, cq, cq, NULL, {1, 1, 1, 1}, IBV_QPT_UD};
    struct ibv_qp_attr attr = {IBV_QPS_INIT, .port_num = PORT};
    struct ibv_qp *qp = made(ibv_create_qp, pd, &init);
    struct ibv_ah *ah = made(ibv_create_ah, pd, &(struct ibv_ah_attr){.dlid = 1, .port_num = PORT});
    struct ibv_xrcd_init_attr file = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
                                      O_CREAT};
    struct ibv_xrcd *xrcd = made(ibv_open_xrcd, pd->context, &file);
    uint32_t reserved;

    no_object(ibv_create_cq_ex, pd->context, &(struct ibv_cq_init_attr_ex){8});
    no_object(mlx5dv_create_cq, pd->context, &(struct ibv_cq_init_attr_ex){8}, NULL);
    no_object(ibv_open_qp, pd->context, &(struct ibv_qp_open_attr){0});
    done(ibv_resize_cq, cq, 64);
    done(ibv_modify_qp, qp, &attr, required_mask(IBV_QPT_UD, IBV_QPS_INIT));
    done(ibv_query_qp, qp, &attr, IBV_QP_STATE, &init);
    done(ibv_modify_srq, srq, &(struct ibv_srq_attr){0}, IBV_SRQ_LIMIT);
    done(ibv_query_srq, srq, &(struct ibv_srq_attr){0});
    done(ibv_attach_mcast, qp, &group, 0xc001);
    done(ibv_detach_mcast, qp, &group, 0xc001);
    done(mlx5dv_map_ah_to_qp, ah, qp->qp_num);
    done(mlx5dv_reserved_qpn_alloc, pd->context, &reserved);
    done(mlx5dv_reserved_qpn_dealloc, pd->context, reserved);
    gives_errno(mlx5dv_dci_stream_id_reset, qp, 0);
    try_data_path(qp, srq);
    done(ibv_close_xrcd, xrcd);
    done(ibv_destroy_ah, ah);
    done(ibv_destroy_qp, qp);
    done(ibv_destroy_srq, srq);
    done(ibv_destroy_cq, cq);
    done(ibv_destroy_comp_channel, channel);
}

static void try_commands(struct ibv_pd *pd, struct numbers numbers)
{
    struct ibv_context *context = pd->context;
    struct ibv_cq *cq = create_cq(context, 1, NULL);
    struct ibv_qp *qp =
        create_qp(pd, &(struct ibv_qp_init_attr){NULL, cq, cq, NULL, {1, 1, 1, 1}, IBV_QPT_RC});
    const struct path nowhere = {0};
    uint8_t out[272];

    numbers.cq = expose_cq(cq).dv.cqn;

    struct command command = qp_command(&numbers, RC_SERVICE);
    struct mlx5dv_devx_obj *object =
        made(mlx5dv_devx_obj_create, context, command.in, command.size, out, sizeof(out));

    numbers.qp = (uint32_t)get_field(out, NUMBER);
    command = step_command(&numbers, RST2INIT_QP, &nowhere);
    done(mlx5dv_devx_obj_modify, object, command.in, command.size, out, sizeof(out));
    command = step_command(&numbers, QUERY_QP, &nowhere);
    done(mlx5dv_devx_obj_query, object, command.in, command.size, out, sizeof(out));
    done(mlx5dv_devx_obj_destroy, object);
    numbers.qp = qp->qp_num;
    command = step_command(&numbers, RST2INIT_QP, &nowhere);
    done(mlx5dv_devx_qp_modify, qp, command.in, command.size, out, sizeof(out));
    command = step_command(&numbers, QUERY_QP, &nowhere);
    done(mlx5dv_devx_qp_query, qp, command.in, command.size, out, sizeof(out));
    command = bare_command(QUERY_HCA_CAP);
    done(mlx5dv_devx_general_cmd, context, command.in, command.size, out, sizeof(out));
}

static void try_devx(struct ibv_pd *pd)
{
    struct mlx5dv_mkey_init_attr key = {pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 1};
    struct mlx5dv_devx_umem_in memory = {allocate_pages(UMEM_SIZE), UMEM_SIZE, 0, UINT64_MAX};
    struct mlx5dv_devx_umem *umem =
        made(mlx5dv_devx_umem_reg, pd->context, memory.addr, UMEM_SIZE, 0);
    struct mlx5dv_devx_uar *uar = made(mlx5dv_devx_alloc_uar, pd->context, 0);

    no_object(mlx5dv_devx_umem_reg_ex, pd->context, &memory);
    check_ok(mlx5dv_destroy_mkey(made(mlx5dv_create_mkey, &key)));
    mlx5dv_devx_destroy_event_channel(made(mlx5dv_devx_create_event_channel, pd->context, 0));
    try_commands(pd, (struct numbers){number_of_pd(pd), umem->umem_id, uar->page_id});
    mlx5dv_devx_free_uar(uar);
    check_ok(mlx5dv_devx_umem_dereg(umem));
}

static void try_verbs(void)
{
    size_t mark = kept_so_far();
    struct ibv_device **devices = made(ibv_get_device_list, NULL);
    struct ibv_context *context = made(ibv_open_device, devices[0]);
    struct ibv_pd *pd = keep_pd(made(ibv_alloc_pd, context));

    gives_errno(ibv_fork_init);
    try_queries(context);
    try_memory(pd);
    try_queues(pd);
    try_devx(pd);
    dispose_since(mark);
    done_or_minus_one(ibv_close_device, context);
    ibv_free_device_list(devices);
}

static void try_connecting(struct rdma_event_channel *channel, struct rdma_cm_id *id)
{
    struct rdma_cm_id *listener = create_id(channel, RDMA_PS_TCP);
    int mask;

    done_or_minus_one(rdma_bind_addr, listener, at (LOOPBACK, 0));
    done_or_minus_one(rdma_listen, listener, 1);
    done_or_minus_one(rdma_resolve_addr, id, NULL, at (LOOPBACK, port_of(listener)), 1000);
    expect_event(channel, ADDR_RESOLVED);
    done_or_minus_one(rdma_resolve_route, id, 1000);
    expect_event(channel, ROUTE_RESOLVED);
    done_or_minus_one(rdma_init_qp_attr, id, &(struct ibv_qp_attr){IBV_QPS_INIT}, &mask);
    done_or_minus_one(rdma_connect, id, bare_terms());

    struct rdma_cm_id *accepted = expect_request(channel).id;

    gives_minus_one(rdma_reject, accepted, NULL, 0);
    done_or_minus_one(rdma_accept, accepted, bare_terms());
    gives_minus_one(rdma_notify, accepted, IBV_EVENT_COMM_EST);
    expect_event(channel, CONNECT_RESPONSE);
    done_or_minus_one(rdma_establish, id);
    expect_event(channel, ESTABLISHED);
    done_or_minus_one(rdma_disconnect, id);
    expect_event(channel, DISCONNECTED);
}

static void try_connection_manager(void)
{
    size_t mark = kept_so_far();
    struct rdma_event_channel *channel = made(rdma_create_event_channel);
    struct rdma_addrinfo hints = {RAI_PASSIVE, .ai_port_space = RDMA_PS_UDP};
    struct rdma_addrinfo *info;
    struct rdma_cm_event *event;
    struct rdma_cm_id *id;

    rdma_free_devices(made(rdma_get_devices, NULL));
    done_or_minus_one(rdma_getaddrinfo, LOOPBACK, "0", &hints, &info);
    done_or_minus_one(rdma_create_ep, &id, info, NULL, NULL);
    done_or_minus_one(rdma_create_qp, id, NULL,
                      &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1}, IBV_QPT_UD});
    done_or_minus_one(rdma_create_srq, id, NULL, &(struct ibv_srq_init_attr){.attr = {4, 1}});
    done_or_minus_one(rdma_join_multicast, id, at ("239.7.7.7", 0), NULL);
    check_ok(rdma_ack_cm_event(id->event));
    id->event = NULL;
    done_or_minus_one(rdma_leave_multicast, id, at ("239.7.7.7", 0));
    gives_minus_one(rdma_get_request, id, &id);
    rdma_destroy_ep(id);
    rdma_freeaddrinfo(info);

    done_or_minus_one(rdma_create_id, NULL, &id, NULL, RDMA_PS_TCP);
    done_or_minus_one(rdma_migrate_id, id, channel);
    done_or_minus_one(rdma_set_option, id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){0}, 1);
    gives_minus_one(rdma_get_cm_event, channel, &event);
    try_connecting(channel, id);
    done_or_minus_one(rdma_destroy_id, id);
    dispose_since(mark);
    rdma_destroy_event_channel(channel);
}

/* test_fabric has libfabric's. */
static void each_call_fails_once(void)
{
    try_verbs();
    try_connection_manager();
    for (unsigned i = 0; i < vb_subject_count; i++) {
        if (vb_subjects[i].target == VB_ON_CALL && !tried[i] &&
            strncmp(vb_subjects[i].name, "fi_", 3) != 0)
            fail_case("%s was not tried", vb_subjects[i].name);
    }
}

static void the_libraries_own_calls_are_not_counted(void)
{
    struct verbatim_fault *faults[] = {
        add_fault("ibv_alloc_pd:always:EDOM"),
        add_fault("ibv_open_device:always:EDOM"),
        add_fault("ibv_query_port:always:EDOM"),
    };

    create_id(create_event_channel(), RDMA_PS_TCP);
    check(strcmp(port_file("state"), "4: ACTIVE\n") == 0);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        check_equal(verbatim_fault_fired(faults[i]), 0);
}

static void a_call_can_be_slow(void)
{
    struct ibv_context *context = open_device();
    uint64_t start = now_ms();

    add_fault("ibv_alloc_pd:always:delay=20ms");
    create_pd(context);
    check(now_ms() - start >= 20);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(each_call_fails_once),
        CASE(the_libraries_own_calls_are_not_counted),
        CASE(a_call_can_be_slow),
    };

    setenv("VERBATIM_DEVICE", "mlx5", true);
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
