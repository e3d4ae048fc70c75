/* What Linux and libibverbs refuse before any driver is asked. */
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/support.h"

#define GARBLE 0x5a5a5a5a
#define CONTROLLED_QKEY 0x80010000

static struct end end;
static struct ibv_srq *srq;
/* Nothing uses these, so only a bad handle keeps them from being destroyed. */
static struct {
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_mw *mw;
} spare;

static int destroy_window(void *mw)
{
    return ibv_dealloc_mw(mw);
}

static void make_objects(void)
{
    end = default_end();
    end.init.qp_type = IBV_QPT_UD;
    end.size = KIB;
    end_open(&end);
    end_aim(&end, &end.card);
    srq = keep_srq(ibv_create_srq(end.pd, &(struct ibv_srq_init_attr){.attr = {4, 1}}));
    spare.pd = create_pd(end.context);
    spare.cq = create_cq(end.context, 1, NULL);
    spare.mw = keep(ibv_alloc_mw(end.pd, IBV_MW_TYPE_1), destroy_window);
}

static int errno_unless(const void *made)
{
    return made ? 0 : errno;
}

/* Everything is destroyed when the case ends, which shows that it has survived. */
#define check_garbled(object, call)                                                                \
    do {                                                                                           \
        (object)->handle ^= GARBLE;                                                                \
        check_equal(call, ENOENT);                                                                 \
        (object)->handle ^= GARBLE;                                                                \
    } while (0)

static void garbled_handle_destroys_nothing(void)
{
    make_objects();
    check_garbled(spare.pd, ibv_dealloc_pd(spare.pd));
    expect_explanation("ibv_dealloc_pd", hex(spare.pd->handle ^ GARBLE), hex(spare.pd->handle));
    check_garbled(spare.cq, ibv_destroy_cq(spare.cq));
    check_garbled(spare.mw, ibv_dealloc_mw(spare.mw));
    check_garbled(srq, ibv_destroy_srq(srq));
    check_garbled(end.mr, ibv_dereg_mr(end.mr));
    check_garbled(end.qp, ibv_destroy_qp(end.qp));
    require_verbatim("some providers keep address handles to themselves");
    check_garbled(end.ah, ibv_destroy_ah(end.ah));
}

static void garbled_handle_changes_and_tells_nothing(void)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RESET};
    struct ibv_qp_init_attr init;
    struct ibv_srq_attr limits = {0};
    union ibv_gid group = {.raw = {0xff, 0x12}};

    require_verbatim("older kernels say EINVAL");
    make_objects();
    check_garbled(end.qp, ibv_modify_qp(end.qp, &attr, IBV_QP_STATE));
    check_garbled(end.qp, ibv_query_qp(end.qp, &attr, IBV_QP_STATE, &init));
    check_garbled(end.qp, ibv_attach_mcast(end.qp, &group, 0xc001));
    check_garbled(end.qp, ibv_detach_mcast(end.qp, &group, 0xc001));
    check_garbled(end.cq, ibv_resize_cq(end.cq, 1000));
    check_garbled(srq, ibv_modify_srq(srq, &limits, IBV_SRQ_LIMIT));
    check_garbled(srq, ibv_query_srq(srq, &limits));
    check_garbled(end.mr,
                  ibv_rereg_mr(end.mr, IBV_REREG_MR_CHANGE_PD, spare.pd, NULL, 0, 0) ? errno : 0);
    check_garbled(spare.pd,
                  ibv_rereg_mr(end.mr, IBV_REREG_MR_CHANGE_PD, spare.pd, NULL, 0, 0) ? errno : 0);
}

static void garbled_handle_makes_nothing(void)
{
    require_verbatim("older kernels say EINVAL");
    make_objects();

    struct ibv_pd *pd = end.pd;
    struct ibv_qp_init_attr init = end.init;

    init.recv_cq = spare.cq;
    init.srq = srq;
    check_garbled(pd, errno_unless(ibv_create_qp(pd, &init)));
    check_garbled(init.send_cq, errno_unless(ibv_create_qp(pd, &init)));
    check_garbled(init.recv_cq, errno_unless(ibv_create_qp(pd, &init)));
    check_garbled(init.srq, errno_unless(ibv_create_qp(pd, &init)));
    check_garbled(pd, errno_unless(ibv_reg_mr(pd, end.buffer, 8, 0)));
    check_garbled(pd, errno_unless(ibv_alloc_mw(pd, IBV_MW_TYPE_2)));
    check_garbled(pd, errno_unless(ibv_create_ah(pd, &end.attr.ah_attr)));
    check_garbled(pd,
                  errno_unless(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1}})));
    create_qp(pd, &init);
}

static void data_path_needs_no_handles(void)
{
    struct end one = default_end();
    struct end other = default_end();

    require_verbatim("a software device arms a CQ through the kernel");
    one.access |= IBV_ACCESS_MW_BIND;
    connect_ends(&one, &other);

    struct ibv_mw *mw = keep(ibv_alloc_mw(one.pd, IBV_MW_TYPE_1), destroy_window);
    struct ibv_mw_bind bind = {1, IBV_SEND_SIGNALED, {one.mr, one.card.address, 8, REMOTE_ACCESS}};
    uint32_t *handles[] = {&mw->handle, &one.mr->handle, &one.qp->handle, &one.cq->handle};

    for (size_t i = 0; i < COUNT_OF(handles); i++)
        *handles[i] ^= GARBLE;
    check_equal(ibv_req_notify_cq(one.cq, 0), 0);
    check_equal(ibv_bind_mw(one.qp, mw, &bind), 0);
    expect_completion(one.cq, IBV_WC_SUCCESS);
    other.remote.rkey = mw->rkey;
    perform(&other, IBV_WR_RDMA_READ, 8);
    for (size_t i = 0; i < COUNT_OF(handles); i++)
        *handles[i] ^= GARBLE;
}

static void objects_belong_to_one_context(void)
{
    struct ibv_context *other = open_device();

    make_objects();
    check_refused(ibv_create_cq(other, 1, NULL, create_channel(end.context), 0), EBADF);
    expect_explanation("ibv_create_cq", "channel", "another context");
    spare.pd->context = other;
    check_equal(ibv_dealloc_pd(spare.pd), ENOENT);
    spare.pd->context = end.context;
}

static int close_xrcd(void *xrcd)
{
    return ibv_close_xrcd(xrcd);
}

static void xrc_srq_is_made_in_one_context(void)
{
    struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
                                        O_CREAT};
    struct ibv_context *other = open_device();

    require_verbatim("on Linux the handle may name an object of the other context");
    make_objects();

    struct ibv_srq_init_attr_ex init = {
        .attr = {4, 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = end.pd,
        .xrcd = keep(ibv_open_xrcd(other, &domain), close_xrcd),
        .cq = end.cq,
    };

    check_refused(ibv_create_srq_ex(other, &init), EINVAL);
    init.pd = create_pd(other);
    check_refused(ibv_create_srq_ex(other, &init), EINVAL);
    init.cq = create_cq(other, 4, NULL);
    keep_srq(ibv_create_srq_ex(other, &init));
}

/* Returns false if the process may not have it. */
static bool set_net_raw(bool is_effective)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    check_equal(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective &= ~(uint32_t)CAP_TO_MASK(CAP_NET_RAW);
    sets[0].effective |= is_effective ? CAP_TO_MASK(CAP_NET_RAW) : 0;
    return syscall(SYS_capset, &header, sets) == 0;
}

static void controlled_qkey_needs_a_capability(void)
{
    require_verbatim("older kernels allow it");
    make_objects();
    check(set_net_raw(false));
    end.attr.qkey = CONTROLLED_QKEY;
    end.attr.qp_state = IBV_QPS_INIT;
    check_equal(ibv_modify_qp(end.qp, &end.attr, required_mask(IBV_QPT_UD, IBV_QPS_INIT)), EPERM);
    expect_explanation(hex(CONTROLLED_QKEY), "CAP_NET_RAW");
    end.attr.qkey = CONTROLLED_QKEY >> 1;
    end_raise(&end, IBV_QPS_RTS);
    end.attr.qkey = CONTROLLED_QKEY;
    check_equal(ibv_modify_qp(end.qp, &end.attr, IBV_QP_QKEY), EPERM);
    if (set_net_raw(true))
        check_equal(ibv_modify_qp(end.qp, &end.attr, IBV_QP_QKEY), 0);
}

static void unknown_mask_bits_are_unsupported(void)
{
    make_objects();
    check_equal(ibv_modify_qp(end.qp, &end.attr, 1 << 22), EOPNOTSUPP);
    expect_explanation("ibv_modify_qp", hex(1 << 22));
}

static void connected_qps_have_no_create_flags(void)
{
    require_verbatim("older kernels leave it to the driver");
    make_objects();

    struct ibv_qp_init_attr_ex init = {
        .send_cq = end.cq,
        .recv_cq = end.cq,
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
        .pd = end.pd,
        .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB,
    };

    check_refused(ibv_create_qp_ex(end.context, &init), EINVAL);
    expect_explanation("create_flags", "RC");
}

static void region_cannot_end_in_the_last_page(void)
{
    make_objects();
    check_refused(ibv_reg_mr(end.pd, (void *)-(uintptr_t)64, 8, 0), EINVAL);
}

static void reregistration_says_who_refused(void)
{
    make_objects();
    check_equal(ibv_rereg_mr(end.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, end.buffer, 0, 0),
                IBV_REREG_MR_ERR_INPUT);
    check_equal(
        ibv_rereg_mr(end.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE),
        IBV_REREG_MR_ERR_CMD);
    check_equal(ibv_rereg_mr(end.mr, 0, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_CMD);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(garbled_handle_destroys_nothing),    CASE(garbled_handle_changes_and_tells_nothing),
        CASE(garbled_handle_makes_nothing),       CASE(data_path_needs_no_handles),
        CASE(objects_belong_to_one_context),      CASE(xrc_srq_is_made_in_one_context),
        CASE(controlled_qkey_needs_a_capability), CASE(unknown_mask_bits_are_unsupported),
        CASE(connected_qps_have_no_create_flags), CASE(region_cannot_end_in_the_last_page),
        CASE(reregistration_says_who_refused),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
