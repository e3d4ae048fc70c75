/* The commands that ask about the device. A capability that is not set here reads as 0. */
#include "base/settings.h"
#include "memory/mkeys.h"
#include "mlx5/devx/command.h"
#include "packet/ethernet.h"
#include "raw/cq.h"

enum {
    GENERAL_PAGE = 0x0,
    ATOMIC_PAGE = 0x3,
    PAGE_COUNT = 0x40
};

enum {
    PORT_TYPE = FIELD(0x1b6, 2),
    NUM_PORTS = FIELD(0x1b8, 8),
    ROCE = FIELD(0x21d, 1),
    LOG_UAR_PAGE_SZ = FIELD(0x490, 16),
    ATOMIC_OPERATIONS = FIELD(0x90, 16),
    ATOMIC_SIZE_QP = FIELD(0xb0, 16),
    ATOMIC_SIZE_DC = FIELD(0xd0, 16),
};

#define LOG(limit) (31 - __builtin_clz(limit))

struct capability {
    uint32_t field;
    uint32_t value;
};

static const struct capability general[] = {
    {FIELD(0x80, 8), LOG(VB_MAX_SRQ_WR)},         /* log_max_srq_sz */
    {FIELD(0x88, 8), LOG(VB_MAX_QP_WR)},          /* log_max_qp_sz */
    {FIELD(0x9b, 5), LOG(VB_MAX_QP)},             /* log_max_qp */
    {FIELD(0xc8, 8), LOG(VB_MAX_CQE + 1)},        /* log_max_cq_sz */
    {FIELD(0xdb, 5), LOG(VB_MAX_CQ)},             /* log_max_cq */
    {FIELD(0xea, 6), LOG(VB_MAX_MR)},             /* log_max_mkey */
    {FIELD(0x100, 8), VB_MAX_MKEY_DEPTH},         /* max_indirection */
    {FIELD(0x108, 1), 1},                         /* fixed_buffer_size */
    {FIELD(0x109, 7), 63},                        /* log_max_mrw_sz */
    {FIELD(0x11a, 6), LOG(VB_MAX_MKEY_ENTRIES)},  /* log_max_klm_list_size */
    {FIELD(0x12a, 6), LOG(VB_MAX_RD_ATOMIC)},     /* log_max_ra_req_dc */
    {FIELD(0x13a, 6), LOG(VB_MAX_RD_ATOMIC)},     /* log_max_ra_res_dc */
    {FIELD(0x14a, 6), LOG(VB_MAX_RD_ATOMIC)},     /* log_max_ra_req_qp */
    {FIELD(0x15a, 6), LOG(VB_MAX_RD_ATOMIC)},     /* log_max_ra_res_qp */
    {FIELD(0x1a8, 1), 1},                         /* device_memory */
    {FIELD(0x1ab, 5), VB_ACK_DELAY},              /* local_ca_ack_delay */
    {FIELD(0x1c3, 5), 30},                        /* log_max_msg */
    {FIELD(0x1fc, 4), 1},                         /* cqe_version */
    {FIELD(0x200, 1), 1},                         /* compact_address_vector */
    {FIELD(0x215, 1), 1},                         /* sctr_data_cqe */
    {FIELD(0x21a, 1), 1},                         /* dct */
    {FIELD(0x21e, 1), 1},                         /* atomic */
    {FIELD(0x220, 1), 1},                         /* cq_oi */
    {FIELD(0x23d, 1), 1},                         /* ud */
    {FIELD(0x23e, 1), 1},                         /* uc */
    {FIELD(0x23f, 1), 1},                         /* rc */
    {FIELD(0x258, 8), 12},                        /* log_pg_sz */
    {FIELD(0x260, 1), 1},                         /* bf */
    {FIELD(0x26b, 5), LOG(2 * VB_DOORBELL_SIZE)}, /* log_bf_reg_size */
    {FIELD(0x290, 16), 1024},                     /* max_wqe_sz_sq */
    {FIELD(0x2b0, 16), 512},                      /* max_wqe_sz_rq */
    {FIELD(0x2d0, 16), 1024},                     /* max_wqe_sz_sq_dc */
    {FIELD(0x32b, 5), LOG(VB_MAX_PD)},            /* log_max_pd */
    {FIELD(0x380, 1), 1},                         /* basic_cyclic_rcv_wqe */
    {FIELD(0x383, 5), LOG(VB_MAX_SRQ)},           /* log_max_rmp */
    {FIELD(0x3db, 5), LOG(VB_MAX_SRQ_WR)},        /* log_max_wq_sz */
    {FIELD(0x4c0, 32), 1000},                     /* device_frequency_mhz */
    {FIELD(0x4e0, 32), 1000000},                  /* device_frequency_khz */
    {FIELD(0x58b, 5), VB_MAX_LOG_STREAMS},        /* log_max_dci_stream_channels */
    {FIELD(0x593, 5), VB_MAX_LOG_FAILED_STREAMS}, /* log_max_dci_errored_streams */
    {FIELD(0x5b0, 1), 1},                         /* enhanced_cqe_compression */
    {FIELD(0x5bc, 1), 1},                         /* mini_cqe_resp_stride_index */
    {FIELD(0x5be, 1), 1},                         /* cqe_compression_128b */
    {FIELD(0x5bf, 1), 1},                         /* cqe_compression */
    {FIELD(0x5d0, 16), VB_CQES_PER_TURN},         /* cqe_compression_max_num */
};

static void describe_device(const struct vb_device *device, uint8_t *page)
{
    for (size_t i = 0; i < VB_COUNT(general); i++)
        put(page, general[i].field, general[i].value);
    put(page, PORT_TYPE, vb_personality()->is_roce);
    put(page, ROCE, vb_personality()->is_roce);
    put(page, NUM_PORTS, device->port_count);
    put(page, LOG_UAR_PAGE_SZ, vb_log2_ceil(vb_page_size()) - 12);
}

/* The RoCE wire has no packets for the masked operations, which are the only ones of 4 bytes. */
static void describe_atomics(uint8_t *page)
{
    bool has_masks = !vb_settings()->roce_peers.count;
    uint32_t sizes = sizeof(uint64_t) | (has_masks ? sizeof(uint32_t) : 0);

    put(page, FIELD(0x40, 2), 1); /* atomic_req_8B_endianness_mode: the host's */
    put(page, FIELD(0x46, 1), 1); /* that is supported */
    put(page, ATOMIC_OPERATIONS, has_masks ? 0xf : 0x3);
    put(page, ATOMIC_SIZE_QP, sizes);
    put(page, ATOMIC_SIZE_DC, sizes);
}

/* The lowest bit asks for the current values or the greatest, which are the same. */
enum status query_hca_cap(const struct command *command)
{
    uint32_t page = get(command->in, OP_MOD) >> 1;

    if (page == GENERAL_PAGE)
        describe_device(vb_device_of(command->context), command->out + HEADER_SIZE);
    else if (page == ATOMIC_PAGE)
        describe_atomics(command->out + HEADER_SIZE);
    return check_field(command, "the type in op_mod", page, PAGE_COUNT - 1);
}

/* A device with one port is asked about port 0. */
static enum status query_port(const struct command *command, uint32_t field, uint8_t *number,
                              struct ibv_port_attr *port)
{
    *number = (uint8_t)VB_MAX(get(command->in, field), 1);
    return status_of(ibv_query_port(command->context, *number, port));
}

enum status query_vport_context(const struct command *command)
{
    uint8_t *context = command->out + HEADER_SIZE;
    const struct vb_device *device = vb_device_of(command->context);
    struct ibv_port_attr port;
    uint8_t number;
    enum status status = query_port(command, FIELD(0x4c, 4), &number, &port);

    if (status)
        return status;
    put(context, FIELD(0x110, 4), port.phys_state);
    put(context, FIELD(0x118, 4), port.state);
    put(context, FIELD(0x11c, 4), port.state); /* vport_state */
    put(context, FIELD(0x180, 64), be64toh(vb_port_of(device, number)->guid));
    put(context, FIELD(0x1c0, 64), be64toh(ibv_get_device_guid(command->context->device)));
    put(context, FIELD(0x200, 32), port.port_cap_flags);
    put(context, FIELD(0x300, 16), port.lid);
    put(context, FIELD(0x318, 3), port.lmc);
    put(context, FIELD(0x31b, 5), port.subnet_timeout);
    put(context, FIELD(0x320, 16), port.sm_lid);
    return SUCCESS;
}

enum status query_roce_address(const struct command *command)
{
    uint8_t *address = command->out + HEADER_SIZE;
    uint32_t index = get(command->in, FIELD(0x40, 16));
    struct ibv_gid_entry entry;
    struct ibv_port_attr port;
    uint8_t number;
    enum status status = query_port(command, FIELD(0x5c, 4), &number, &port);

    if (status)
        return status;
    if (!vb_personality()->is_roce ||
        ibv_query_gid_ex(command->context, number, index, &entry, 0) != 0)
        return fail(command, BAD_PARAMETER, "port %u has no RoCE address %u", number, index);

    const struct vb_host host = vb_gid_address(&entry.gid);

    memcpy(address, &entry.gid, sizeof(entry.gid));
    vb_put_mac(address + 0x90 / 8, &host);
    put(address, FIELD(0xd4, 4),
        !IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)entry.gid.raw));           /* roce_l3_type */
    put(address, FIELD(0xd8, 8), entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 0); /* roce_version */
    return SUCCESS;
}

/* Zeros say that the ports are not bonded. */
enum status query_lag(const struct command *command)
{
    return SUCCESS;
}
