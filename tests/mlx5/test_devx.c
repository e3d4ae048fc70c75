/* DEVX: the firmware's commands, and queues in the program's own memory. */
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mlx5/devx.h"
#include "support/holdings.h"

#define QPN_MASK 0xffffff

enum {
    BAD_OPERATION = 0x02,
    BAD_PARAMETER = 0x03,
    BAD_RESOURCE = 0x05,
    BAD_QP_STATE = 0x10,
    BAD_INPUT_LENGTH = 0x50,
};

enum {
    COMPLETION_EVENT = 0x00,
    LAST_WQE_EVENT = 0x13,
    SRQ_LIMIT_EVENT = 0x14,
};

static struct cqe pass_message(void)
{
    static uint64_t seed;
    uint16_t index = post_raw_receive(responder, KIB, KIB);

    fill_pattern(initiator->buffer, 100, ++seed);
    build_transfer(requester, MLX5_OPCODE_SEND, 0, 100);
    check_equal(be32toh(perform_wqe(requester).ok.srqn_uidx), USER_INDEX);

    struct cqe cqe = expect_cqe(&responder->cq, MLX5_CQE_RESP_SEND, index);

    check_pattern(initiator->buffer + KIB + be32toh(cqe.ok.byte_cnt) - 100, 100, seed);
    check_equal(be32toh(cqe.ok.srqn_uidx), USER_INDEX);
    check_equal(be32toh(cqe.ok.sop_drop_qpn) & QPN_MASK, responder->number);
    if (responder->rq.is_linked)
        free_receive(&responder->rq, index);
    return cqe;
}

static int try_general(struct command command, size_t out_size)
{
    return mlx5dv_devx_general_cmd(initiator->context, command.in, command.size, out, out_size);
}

#define capability(bit, width) get_field(out + 16, AT(bit, width))

static const struct link {
    const char *name;
    bool is_roce;
} links[] = {{"InfiniBand"}, {"RoCE", true}};

static void check_addresses(bool is_roce)
{
    struct command command = bare_command(QUERY_ROCE_ADDRESS);

    set_field(command.in, AT(0x40, 16), gid_index(initiator->context));
    check_equal(try_general(command, sizeof(out)), is_roce ? 0 : EREMOTEIO);
    if (is_roce) {
        check(!memcmp(out + 16, &initiator->card.gid, sizeof(union ibv_gid)));
        check_equal(capability(0xd8, 8), 2); /* roce_version */
    } else {
        check_equal(try_general(bare_command(QUERY_HCA_VPORT_CONTEXT), sizeof(out)), 0);
        check_equal(capability(0x180, 64), be64toh(initiator->card.gid.global.interface_id));
    }
}

static void capabilities_agree_with_the_verbs(void)
{
    bool is_roce = ((const struct link *)case_row())->is_roce;
    struct command command = bare_command(QUERY_HCA_CAP);

    if (is_roce)
        use_roce();
    open_context();

    struct ibv_device_attr device = query_device(initiator->context);

    set_field(command.in, OP_MOD, 1);
    check_equal(try_general(command, sizeof(out)), 0);
    /* A request of the verbs may take several blocks. */
    check(1 << capability(0x88, 8) >= device.max_qp_wr);
    check_equal(1 << capability(0x9b, 5), device.max_qp);
    check_equal(1 << capability(0xc8, 8), device.max_cqe + 1);
    check_equal(1 << capability(0x14a, 6), device.max_qp_init_rd_atom);
    check_equal(1 << capability(0x1c3, 5), query_port(initiator->context).max_msg_sz);
    check_equal(capability(0x1b6, 2), is_roce); /* port_type */
    check_equal(capability(0x1b8, 8), device.phys_port_cnt);
    /* dct, fixed_buffer_size and log_max_rmp */
    check(capability(0x21a, 1) && capability(0x108, 1) && capability(0x383, 5));
    /* general_obj_types, tag_matching and striding_rq */
    check(!capability(0x400, 64) && !capability(0x5f0, 1) && !capability(0x201, 1));
    set_field(command.in, OP_MOD, 3 << 1 | 1);
    check_equal(try_general(command, sizeof(out)), 0);
    /* The host's order, all four operations, and 4 or 8 bytes. */
    check(capability(0x40, 2) == 1 && capability(0x90, 16) == 0xf && capability(0xb0, 16) == 12);
    memset(out, 0xee, sizeof(out));
    check_equal(try_general(command, 20), 0);
    check_equal(out[20], 0xee);
    check_addresses(is_roce);
}

static void a_queue_pair_goes_through_its_states(void)
{
    if (((const struct link *)case_row())->is_roce)
        use_roce();
    open_sides();
    make_qp(&near, RC_SERVICE);
    make_qp(&far, RC_SERVICE);
    for (int round = 0; round < 2; round++) {
        check_equal(query(&near, QP_STATE), 0);
        check_equal(try_modify_by(&near, step_of(&near, RTR2RTS_QP)), EREMOTEIO);
        check_equal(get_field(out, STATUS), BAD_QP_STATE);
        raise_side(&near);
        raise_side(&far);
        check(query(&near, QP_STATE) == 3 && query(&near, REMOTE_QPN) == responder->number);
        check(query(&near, RETRY_COUNT) == 6 && query(&near, QP_MTU) == IBV_MTU_1024);
        for (int i = 0; i < 3 * QUEUE_LENGTH; i++)
            pass_message();

        struct command command = step_of(&far, RTS2RTS_QP);

        set_field(command.in, QP_RWE, 0);
        check(try_modify_by(&far, command) == 0 && query(&far, QP_RWE));
        set_field(command.in, OPT_PARAM_MASK, 1 << 3);
        check(try_modify_by(&far, command) == 0 && !query(&far, QP_RWE));

        uint16_t index = post_raw_receive(responder, 0, 8);

        step(&far, TO_ERR_QP);
        check_equal(query(&far, QP_STATE), 6);
        expect_syndrome(&responder->cq, MLX5_CQE_RESP_ERR, index, WR_FLUSH_ERR);
        step(&near, TO_RST_QP);
        step(&far, TO_RST_QP);
        requester->posted = responder->rq.posted = 0;
        requester->dv.dbrec[MLX5_SND_DBR] = responder->dv.dbrec[MLX5_RCV_DBR] = 0;
    }
}

/* UCX makes its UD QPs by the verbs, and may move any by commands. */
static void commands_move_a_qp_of_the_verbs(void)
{
    open_side(&near);
    near.numbers.qp = initiator->qp->qp_num;
    for (int opcode = RST2INIT_QP; opcode <= RTR2RTS_QP; opcode++) {
        struct command command = step_of(&near, (uint16_t)opcode);

        check_equal(mlx5dv_devx_qp_modify(initiator->qp, command.in, command.size, out, 16), 0);
    }
    perform(initiator, IBV_WR_RDMA_WRITE, 8);
    check_equal(mlx5dv_devx_qp_query(initiator->qp, step_of(&near, QUERY_QP).in, 16, out, 272), 0);
    check_equal(get_field(out, QP_STATE), 3);
}

static const struct pool {
    const char *name;
    uint8_t service;
    bool is_cyclic;
    bool is_basic;
} pools[] = {
    {"RC, linked", RC_SERVICE},
    {"UD, cyclic", UD_SERVICE, true},
    {"DC, cyclic with no links", DCI_SERVICE, true, true},
};

static void pools_feed_queue_pairs_and_dcts(void)
{
    const struct pool *pool = case_row();

    open_sides();

    struct command command = rmp_command(&far.numbers);

    set_field(command.in, RMP_WQ_TYPE, pool->is_cyclic);
    set_field(command.in, RMP_BASIC_CYCLIC, pool->is_basic);
    set_field(command.in, RMP_LOG_STRIDE, pool->is_basic ? 4 : 5);
    make_rmp(&far, command);
    make_qp(&near, pool->service);
    if (pool->service == DCI_SERVICE) {
        make_cq(&far, cq_command(&far.numbers));
        command = dct_command(&far.numbers, ACCESS_KEY);
        set_field(command.in, DCT_USER_INDEX, USER_INDEX);
        create(&command, &responder->number);
    } else {
        make_qp(&far, pool->service);
        raise_side(&far);
    }
    raise_side(&near);
    initiator->remote.qp_num = responder->number;
    if (pool->service != RC_SERVICE)
        set_destination(requester, address_of(initiator->context, &initiator->card),
                        pool->service == DCI_SERVICE ? ACCESS_KEY : 0, COMPACT_AV_SIZE);
    for (int i = 0; i < 3 * QUEUE_LENGTH; i++)
        pass_message();
    expect_silence();
}

/* As UCX reads it: a block has up to seven, and each is like the last whole CQE. */
static uint32_t take_compressed(struct raw_cq *cq, struct mlx5_cqe64 *title, uint32_t first)
{
    struct cqe cqe = peek_cqe(cq);
    bool is_block = mlx5dv_get_cqe_format(&cqe.ok) == 3;
    uint32_t count = is_block ? mlx5dv_get_cqe_opcode(&cqe.ok) + 1U : 1;

    if (!is_block)
        *title = cqe.ok;
    /* UCX gives each entry of a block its title's lap. */
    check_equal((uint8_t)((cq->consumed + count - 1) / cq->dv.cqe_cnt), title->signature);
    for (uint32_t i = 0; i < count; i++) {
        const uint8_t *mini = cqe.bytes + (size_t)8 * i;
        bool is_request = mlx5dv_get_cqe_opcode(title) == MLX5_CQE_REQ;

        if (is_block) {
            title->byte_cnt = htobe32((uint32_t)get_field(mini, AT(32, 32)));
            title->wqe_counter = htobe16((uint16_t)(is_request ? get_field(mini, AT(0, 16))
                                                               : be16toh(title->wqe_counter) + 1U));
        }
        check_equal(be16toh(title->wqe_counter), first + i);
        if (!is_request)
            check_equal(be32toh(title->byte_cnt), 100 + first + i);
        else if (is_block)
            check_equal(mini[2], MLX5_OPCODE_SEND);
    }
    consume(cq, count);
    return count;
}

static void enhanced_compression_is_as_ucx_reads_it(void)
{
    struct side *const sides[] = {&near, &far};
    uint32_t longest[COUNT_OF(sides)] = {0};

    open_sides();
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        struct command command = cq_command(&sides[i]->numbers);

        set_field(command.in, CQE_SZ, i);
        set_field(command.in, CQE_COMP_EN, 1);
        set_field(command.in, CQE_COMP_LAYOUT, 1);
        make_cq(sides[i], command);
    }
    connect_sides();
    for (uint32_t burst = 1; burst < QUEUE_LENGTH; burst++) {
        uint32_t first = requester->posted;

        for (uint32_t i = first; i < first + burst; i++) {
            post_raw_receive(responder, KIB, KIB);
            build_transfer(requester, MLX5_OPCODE_SEND, 0, 100 + i);
            write_wqe(requester);
        }
        ring(requester);
        for (size_t i = 0; i < COUNT_OF(sides); i++) {
            struct mlx5_cqe64 title = {0};

            for (uint32_t next = first, count; next < first + burst; next += count) {
                count = take_compressed(&sides[i]->raw->cq, &title, next);
                longest[i] = count > longest[i] ? count : longest[i];
            }
        }
    }
    check(longest[0] == 7 && longest[1] == 7);
}

static void a_collapsed_cq_has_only_the_last_cqe(void)
{
    open_side(&near);

    struct command command = cq_command(&near.numbers);

    set_field(command.in, CQ_COLLAPSED, 1);
    make_cq(&near, command);
    make_qp(&near, RC_SERVICE);
    raise_side(&near);
    start_wqe(requester, MLX5_OPCODE_NOP, SIGNALLED);
    for (int i = 0; i < 3 * QUEUE_LENGTH; i++) {
        const uint64_t *last = (uint64_t *)entry_at(&requester->cq, 0) + 7;
        uint16_t index = post_wqe(requester);

        wait_until((uint16_t)(be64toh(__atomic_load_n(last, __ATOMIC_ACQUIRE)) >> 16) == index);
    }
    check_equal(entry_at(&requester->cq, 1)[63], 0xff);
}

static int destroy_channel(void *channel)
{
    mlx5dv_devx_destroy_event_channel(channel);
    return 0;
}

static struct mlx5dv_devx_event_channel *create_events(uint32_t flags)
{
    struct mlx5dv_devx_event_channel *channel =
        mlx5dv_devx_create_event_channel(initiator->context, flags);

    check(channel);
    set_nonblocking(channel->fd);
    return keep(channel, destroy_channel);
}

static int subscribe(struct mlx5dv_devx_event_channel *channel, struct mlx5dv_devx_obj *object,
                     uint16_t type)
{
    return mlx5dv_devx_subscribe_devx_event(channel, object, sizeof(type), &type, 1000U + type);
}

/* With a `number`, the event has an EQE that names it. */
static void expect_event(struct mlx5dv_devx_event_channel *channel, uint16_t type, uint32_t number)
{
    uint64_t event[9];

    check(is_readable(channel->fd, PATIENCE_MS));
    check_equal(mlx5dv_devx_get_event(channel, (void *)event, sizeof(event)), number ? 72 : 8);
    check_equal(event[0], 1000 + type);
    if (number)
        check(get_field(event + 1, AT(8, 8)) == type &&
              get_field(event + 1, AT(0x1c8, 24)) == number);
    check(mlx5dv_devx_get_event(channel, (void *)event, sizeof(event)) == -1 && errno == EAGAIN);
}

static void events_reach_their_subscribers(void)
{
    int counter = eventfd(0, EFD_CLOEXEC);
    eventfd_t count;

    open_sides();

    struct mlx5dv_devx_event_channel *full = create_events(0);
    struct mlx5dv_devx_event_channel *bare =
        create_events(MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA);
    struct command command = rmp_command(&far.numbers);

    set_field(command.in, RMP_LWM, 2);
    make_rmp(&far, command);
    connect_sides();
    check(!subscribe(full, far.rmp, SRQ_LIMIT_EVENT) && !subscribe(full, far.qp, LAST_WQE_EVENT));
    check_equal(subscribe(bare, far.cq, COMPLETION_EVENT), 0);
    check_equal(mlx5dv_devx_subscribe_devx_event_fd(bare, counter, far.cq, COMPLETION_EVENT), 0);
    /* A channel that omits data tells of these three once. */
    for (; responder->cq.sequence < 3; responder->cq.sequence++) {
        arm_raw_cq(&responder->cq, false);
        pass_message();
        check(is_readable(counter, PATIENCE_MS) && eventfd_read(counter, &count) == 0 &&
              count == 1);
    }
    expect_event(bare, COMPLETION_EVENT, 0);
    expect_event(full, SRQ_LIMIT_EVENT, far.numbers.rmp);
    step(&far, TO_ERR_QP);
    expect_event(full, LAST_WQE_EVENT, far.numbers.qp);
    expect_no_async_event(initiator->context);
    check_equal(mlx5dv_devx_subscribe_devx_event_fd(bare, STDERR_FILENO, far.cq, 0), EINVAL);
    expect_explanation("descriptor 2", "not an eventfd");
    check_equal(subscribe(full, far.qp, 0x77), EINVAL);
    expect_explanation("no event", "0x77");
    check(mlx5dv_devx_get_event(full, (void *)out, 71) == -1 && errno == EINVAL);
    expect_explanation("72 bytes", "71");
    close(counter);
}

static const struct mode {
    const char *name;
    uint8_t mode;
    uint32_t lengths[3];
} modes[] = {{"KLM", KLM_MODE, {1, 5000, 1143}}, {"KSM", KSM_MODE, {2048, 2048, 2048}}};

static void keys_join_regions(void)
{
    const struct mode *mode = case_row();
    const uint64_t start = 0x10000;
    struct ibv_sge entries[3];
    uint32_t index;

    open_sides();
    connect_sides();
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        entries[i] = sge_at(initiator, (48 - 16 * i) * KIB, mode->lengths[i]);

    struct command command = mkey_command(&near.numbers, mode->mode, start, entries, 3);
    struct mlx5dv_devx_obj *mkey = create(&command, &index);

    initiator->remote.address = start;
    initiator->remote.rkey = index << 8 | MKEY_TAG;
    fill_pattern(initiator->buffer, 6144, 1);
    build_transfer(requester, MLX5_OPCODE_RDMA_WRITE, 0, 6144);
    perform_wqe(requester);
    for (size_t i = 0, done = 0; i < COUNT_OF(entries); done += entries[i++].length)
        check_pattern_from((void *)entries[i].addr, entries[i].length, 1, done);
    dispose(mkey);
    expect_syndrome(&requester->cq, MLX5_CQE_REQ_ERR, post_wqe(requester), REMOTE_ACCESS_ERR);
}

/* A good command with one field changed. */
static const struct refusal {
    uint16_t opcode;
    uint32_t field;
    uint64_t value;
    uint8_t status;
    const char *fact;
} refusals[] = {
    {CREATE_CQ, OPCODE, 0x936, BAD_OPERATION, "no command 0x936"},
    {CREATE_CQ, CQE_SZ, 3, BAD_PARAMETER, "cqe_sz is 3"},
    {CREATE_CQ, LOG_CQ_SIZE, 23, BAD_PARAMETER, "log_cq_size is 23"},
    {CREATE_CQ, LOG_CQ_SIZE, 9, BAD_PARAMETER, "needs 32768 bytes"},
    {CREATE_CQ, CQ_UMEM_OFFSET, UINT64_MAX - 63, BAD_PARAMETER, "offset 18446744073709551552"},
    {CREATE_CQ, CQ_DBR_ADDR, 2, BAD_PARAMETER, "offset 2"},
    {CREATE_CQ, CQ_UMEM_ID, 0, BAD_RESOURCE, "no umem 0"},
    {CREATE_CQ, CQ_DBR_UMEM_ID, 99, BAD_RESOURCE, "no umem 99"},
    {CREATE_CQ, CQ_UAR_PAGE, 99, BAD_RESOURCE, "uar_page 99"},
    {CREATE_QP, QP_ST, 9, BAD_PARAMETER, "st is 9"},
    {CREATE_QP, QP_PD, 0xffffff, BAD_RESOURCE, "pd is 16777215"},
    {CREATE_QP, CQN_SND, 99, BAD_RESOURCE, "cqn_snd is 99"},
    {CREATE_QP, CQN_RCV, 99, BAD_RESOURCE, "cqn_rcv is 99"},
    {CREATE_QP, QP_RMPN, 0, BAD_RESOURCE, "number 0"},
    {CREATE_QP, RQ_TYPE, 2, BAD_PARAMETER, "rq_type is 2"},
    {CREATE_QP, LOG_SQ_SIZE, 15, BAD_PARAMETER, "needs 2097152 bytes"},
    {CREATE_QP, QP_UAR_PAGE, 0, BAD_RESOURCE, "uar_page 0"},
    {CREATE_RMP, RMP_STATE, 0, BAD_PARAMETER, "state is 0"},
    {CREATE_RMP, RMP_WQ_TYPE, 2, BAD_PARAMETER, "wq_type is 2"},
    {CREATE_RMP, RMP_LOG_STRIDE, 4, BAD_PARAMETER, "log_wq_stride is 4"},
    {CREATE_RMP, RMP_LOG_SIZE, 31, BAD_PARAMETER, "log_wq_sz is 31"},
    {CREATE_RMP, RMP_LWM, 99, BAD_PARAMETER, "99"},
    {CREATE_DCT, DCT_RMPN, 0, BAD_RESOURCE, "number 0"},
    {CREATE_DCT, DCT_MTU, 7, BAD_PARAMETER, "mtu"},
    {CREATE_DCT, DCT_PORT, 9, BAD_PARAMETER, "port"},
    {CREATE_MKEY, MKEY_ACCESS_MODE, 1, BAD_PARAMETER, "access_mode is 1"},
    {CREATE_MKEY, MKEY_COUNT, 2, BAD_INPUT_LENGTH, "2 entries"},
    {CREATE_MKEY, MKEY_ROOM, 0, BAD_PARAMETER, "room for 0"},
    {CREATE_MKEY, MKEY_ROOM, UINT32_MAX, BAD_PARAMETER, "room for 4294967295"},
};

static struct command good_command(uint16_t opcode)
{
    struct ibv_sge entry = sge_at(initiator, 0, 8);

    switch (opcode) {
    case CREATE_CQ:
        return cq_command(&near.numbers);
    case CREATE_QP:
        return qp_command(&near.numbers, RC_SERVICE);
    case CREATE_RMP:
        return rmp_command(&near.numbers);
    case CREATE_DCT:
        return dct_command(&near.numbers, ACCESS_KEY);
    default:
        return mkey_command(&near.numbers, KLM_MODE, 0, &entry, 1);
    }
}

static void expect_refusal(const struct command *command, uint8_t status, const char *fact)
{
    size_t said = count_explanations(fact);

    note("%s", fact);
    check_refused(try_create(command), EREMOTEIO);
    check_equal(get_field(out, STATUS), status);
    check(get_field(out, SYNDROME) && count_explanations(fact) > said);
}

/* Whatever they had taken must have been given back, or it could not be destroyed afterwards. */
static void bad_commands_get_the_firmwares_status(void)
{
    explain_everything();
    open_side(&near);
    make_rmp(&near, rmp_command(&near.numbers));
    make_qp(&near, RC_SERVICE);
    for (const struct refusal *row = refusals; row < refusals + COUNT_OF(refusals); row++) {
        struct command command = good_command(row->opcode);

        set_field(command.in, row->field, row->value);
        expect_refusal(&command, row->status, row->fact);
        command = good_command(row->opcode);
        command.size = 32;
        expect_refusal(&command, BAD_INPUT_LENGTH, "32 bytes");
    }
    check_equal(try_general(bare_command(0x7fff), 16), EREMOTEIO);
    check_equal(get_field(out, STATUS), BAD_OPERATION);

    note("what Linux refuses");
    check_equal(try_general(bare_command(QUERY_HCA_CAP), 8), EINVAL);
    expect_explanation("outlen 8");
    check_equal(try_general(good_command(CREATE_CQ), 16), EINVAL);
    expect_explanation("mlx5dv_devx_general_cmd", "CREATE_CQ");
    near.numbers.qp = initiator->qp->qp_num;
    check_equal(try_modify_by(&near, step_of(&near, RST2INIT_QP)), EINVAL);
    expect_explanation("qpn", hex(near.numbers.qp));
    check_equal(mlx5dv_devx_obj_query(near.cq, step_of(&near, QUERY_QP).in, 16, out, 272), EINVAL);
}

static void bad_memory_is_refused(void)
{
    void *gone = map_pages(page_size(), PROT_NONE);
    uint32_t eqn;

    open_context();

    struct ibv_context *context = initiator->context;

    check_refused(mlx5dv_devx_umem_reg(context, initiator->buffer, 0, 0), EINVAL);
    check_refused(mlx5dv_devx_umem_reg(context, gone, 64, IBV_ACCESS_LOCAL_WRITE), EFAULT);
    check_refused(mlx5dv_devx_umem_reg(context, initiator->buffer, 64, 1 << 15), EINVAL);
    check_equal(count_explanations("mlx5dv_devx_umem_reg"), 3);
    check_refused(mlx5dv_devx_alloc_uar(context, 7), EOPNOTSUPP);
    check_refused(mlx5dv_devx_create_event_channel(context, 2), EINVAL);
    check_equal(mlx5dv_devx_query_eqn(context, 0, &eqn), 0);
    check_equal(mlx5dv_devx_query_eqn(context, (uint32_t)context->num_comp_vectors, &eqn), EINVAL);
}

/* An adapter has pinned the pages, so it neither faults nor touches what is mapped there next. */
static void queues_outlast_their_mapping(void)
{
    open_sides();
    connect_sides();
    pass_message();
    post_raw_receive(responder, KIB, KIB);
    check_equal(munmap(far.memory, UMEM_SIZE), 0);
    check(mmap(far.memory, UMEM_SIZE, PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == far.memory);
    fill_pattern(initiator->buffer, 100, 99);
    perform_wqe(requester);
    check_pattern(initiator->buffer + KIB, 100, 99);
    step(&far, TO_RST_QP);
    check_zeros(far.memory, UMEM_SIZE);
    check_equal(munmap(far.memory, UMEM_SIZE), 0);
    expect_silence();
}

static void what_is_in_use_stays(void)
{
    open_sides();
    make_rmp(&far, rmp_command(&far.numbers));
    connect_sides();
    check_equal(mlx5dv_devx_obj_destroy(far.cq), EBUSY);
    check_equal(mlx5dv_devx_obj_destroy(far.rmp), EBUSY);
    check_equal(mlx5dv_devx_umem_dereg(far.umem), EBUSY);
    expect_explanation("umem", decimal(far.numbers.umem), "6 queues");
    dispose(far.uar);
    pass_message();
}

/* The structures that the library gave out are lost, as with the provider. */
static void closing_a_context_destroys_everything(void)
{
    size_t descriptors = count_descriptors();
    size_t threads = count_threads();
    uint32_t number;

    open_sides();
    make_rmp(&far, rmp_command(&far.numbers));
    connect_sides();

    static struct mlx5dv_devx_obj *others[2];
    struct command commands[] = {good_command(CREATE_MKEY), dct_command(&far.numbers, 1)};
    struct mlx5dv_devx_event_channel *channel = create_events(0);

    for (size_t i = 0; i < COUNT_OF(others); i++)
        forget(others[i] = create(&commands[i], &number));
    check_equal(subscribe(channel, near.cq, COMPLETION_EVENT), 0);
    arm_raw_cq(&requester->cq, false);
    pass_message();
    post_wqe(requester);

    void *const alive[] = {near.umem,     near.uar,      near.cq,       near.qp,
                           far.umem,      far.cq,        far.rmp,       far.qp,
                           initiator->qp, initiator->mr, initiator->cq, initiator->pd};

    for (size_t i = 0; i < COUNT_OF(alive); i++)
        forget(alive[i]);
    dispose(far.uar);
    dispose(initiator->context);
    dispose(channel);
    check_equal(count_descriptors(), descriptors);
    wait_until(count_threads() == threads);
}

/* The child's stores to a doorbell must neither wait for ever nor ring the parent's. */
static void a_child_of_fork_starts_afresh(void)
{
    struct peer peer;

    open_sides();
    connect_sides();
    pass_message();
    expect_no_cqe(&requester->cq);
    if (fork_peer(&peer)) {
        struct command command = bare_command(TO_ERR_QP);

        post_wqe(requester);
        set_field(command.in, NUMBER, near.numbers.qp);
        check(try_modify_by(&near, command) != 0);
        check(mlx5dv_devx_obj_destroy(near.qp) != 0 && mlx5dv_devx_umem_dereg(near.umem) != 0);
        *initiator = default_end();
        *requester = *responder = (struct raw_end){0};
        near = far = (struct side){0};
        open_sides();
        connect_sides();
        pass_message();
        finish_process();
    }
    join_child(peer);
    expect_no_cqe(&requester->cq);
    pass_message();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(capabilities_agree_with_the_verbs, links),
        CASE_FOR_EACH(a_queue_pair_goes_through_its_states, links),
        CASE(commands_move_a_qp_of_the_verbs),
        CASE_FOR_EACH(pools_feed_queue_pairs_and_dcts, pools),
        CASE(enhanced_compression_is_as_ucx_reads_it),
        CASE(a_collapsed_cq_has_only_the_last_cqe),
        CASE(events_reach_their_subscribers),
        CASE_FOR_EACH(keys_join_regions, modes),
        CASE(bad_commands_get_the_firmwares_status),
        CASE(bad_memory_is_refused),
        CASE(queues_outlast_their_mapping),
        CASE(what_is_in_use_stays),
        CASE(closing_a_context_destroys_everything),
        CASE(a_child_of_fork_starts_afresh),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
