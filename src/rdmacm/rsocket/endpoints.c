/* The queue pairs of a datagram socket. */
#include <stdlib.h>

#include "base/run/holdings.h"
#include "rdmacm/rsocket/datagrams.h"

#define BATCH_SIZE 32

static uint32_t mtu_of(const struct ibv_port_attr *port)
{
    return UINT32_C(128) << port->active_mtu;
}

static int raise_to_mtus(struct ibv_context *context, uint32_t *mtu)
{
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    int error = ibv_query_device(context, &device);

    for (uint8_t number = 1; !error && number <= device.phys_port_cnt; number++) {
        error = ibv_query_port(context, number, &port);
        *mtu = error ? *mtu : VB_MAX(*mtu, mtu_of(&port));
    }
    return error;
}

int vb_rs_largest_mtu(uint32_t *mtu)
{
    struct ibv_context **contexts = rdma_get_devices(NULL);
    int error = contexts ? 0 : vb_rs_errno();

    *mtu = 0;
    for (size_t i = 0; !error && contexts[i]; i++)
        error = raise_to_mtus(contexts[i], mtu);
    rdma_free_devices(contexts);
    return error;
}

static char *slot(const struct vb_rs_endpoint *endpoint, uint64_t index)
{
    return endpoint->buffer.bytes + index * (endpoint->mtu + VB_CACHE_LINE);
}

static int post_receive(struct vb_rs_endpoint *endpoint, uint64_t index)
{
    struct ibv_sge buffer = {(uintptr_t)slot(endpoint, index),
                             sizeof(struct ibv_grh) + endpoint->mtu, endpoint->buffer.mr->lkey};
    struct ibv_recv_wr receive = {.wr_id = index, .sg_list = &buffer, .num_sge = 1};
    struct ibv_recv_wr *refused;

    return ibv_post_recv(endpoint->qp, &receive, &refused);
}

static int start_qp(struct vb_rs_endpoint *endpoint)
{
    struct ibv_qp_attr init = {IBV_QPS_INIT, .qkey = RDMA_UDP_QKEY, .port_num = endpoint->port_num};

    return ibv_modify_qp(endpoint->qp, &init,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
               ?: ibv_modify_qp(endpoint->qp, &(struct ibv_qp_attr){IBV_QPS_RTR}, IBV_QP_STATE)
               ?: ibv_modify_qp(endpoint->qp, &(struct ibv_qp_attr){IBV_QPS_RTS},
                                IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static int create_qp(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint,
                     uint32_t receives)
{
    struct ibv_context *context = endpoint->pd->context;
    int error = vb_rs_cq_create(&endpoint->send_cq, socket, context, endpoint->slot_count)
                    ?: vb_rs_cq_create(&endpoint->receive_cq, socket, context, receives);
    struct ibv_qp_init_attr attr = {
        .send_cq = endpoint->send_cq.ibv,
        .recv_cq = endpoint->receive_cq.ibv,
        .cap = {endpoint->slot_count, receives, 1, 1},
        .qp_type = IBV_QPT_UD,
        .sq_sig_all = true,
    };

    if (error)
        return error;
    endpoint->qp = ibv_create_qp(endpoint->pd, &attr);
    error = endpoint->qp ? start_qp(endpoint) : vb_rs_errno();
    for (uint32_t i = 0; i < receives && !error; i++)
        error = post_receive(endpoint, endpoint->slot_count + i);
    return error;
}

static int equip(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint)
{
    struct ibv_port_attr port;
    int error = ibv_query_port(endpoint->pd->context, endpoint->port_num, &port);

    if (error)
        return error;
    endpoint->mtu = mtu_of(&port);

    uint32_t fitting =
        VB_MIN((uint32_t)socket->options.receive_buffer / endpoint->mtu, VB_RS_MAX_QUEUE);
    uint32_t receives = VB_MAX((uint32_t)socket->options.receive_queue, fitting);
    size_t size = (size_t)(endpoint->slot_count + receives) * (endpoint->mtu + VB_CACHE_LINE);

    return vb_rs_buffer_create(&endpoint->buffer, endpoint->pd, size, IBV_ACCESS_LOCAL_WRITE)
               ?: create_qp(socket, endpoint, receives);
}

int vb_rs_endpoint_for(struct vb_rs_socket *socket, const struct rdma_cm_id *id,
                       struct vb_rs_endpoint **result)
{
    vb_list_each (node, &socket->datagrams->endpoints) {
        *result = vb_container_of(node, struct vb_rs_endpoint, node);
        if ((*result)->pd == id->pd && (*result)->port_num == id->port_num)
            return 0;
    }

    uint32_t slots = (uint32_t)socket->options.send_queue;
    struct vb_rs_endpoint *endpoint =
        calloc(1, sizeof(*endpoint) + slots * sizeof(struct vb_rs_target *));

    if (!endpoint)
        return vb_refuse(ENOMEM, "there is no memory for an rsocket's queue pair");
    endpoint->pd = id->pd;
    endpoint->port_num = id->port_num;
    endpoint->free_slots = endpoint->slot_count = slots;

    int error = equip(socket, endpoint);

    if (error) {
        vb_rs_endpoint_destroy(endpoint);
        return error;
    }
    vb_list_append(&socket->datagrams->endpoints, &endpoint->node);
    *result = endpoint;
    return 0;
}

void vb_rs_target_release(struct vb_rs_target *target)
{
    if (!target || --target->users)
        return;
    ibv_destroy_ah(target->ah);
    free(target);
}

void vb_rs_endpoint_destroy(struct vb_rs_endpoint *endpoint)
{
    vb_own_work_begin();
    if (endpoint->qp)
        ibv_destroy_qp(endpoint->qp);
    for (uint32_t i = 0; i < endpoint->slot_count; i++)
        vb_rs_target_release(endpoint->targets[i]);
    vb_rs_cq_destroy(&endpoint->send_cq);
    vb_rs_cq_destroy(&endpoint->receive_cq);
    vb_rs_buffer_destroy(&endpoint->buffer);
    vb_own_work_end();
    free(endpoint);
}

/* A send that fails stops the send queue, though the next datagram may be sound. */
static void resume_sending(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint)
{
    socket->error = EIO;
    ibv_modify_qp(endpoint->qp, &(struct ibv_qp_attr){IBV_QPS_RTS}, IBV_QP_STATE);
}

bool vb_rs_endpoint_take_sends(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint)
{
    struct ibv_wc wcs[BATCH_SIZE];
    uint32_t free_before = endpoint->free_slots;

    for (int count = BATCH_SIZE;
         count == BATCH_SIZE && endpoint->free_slots < endpoint->slot_count;) {
        count = ibv_poll_cq(endpoint->send_cq.ibv, BATCH_SIZE, wcs);
        for (int i = 0; i < count; i++) {
            vb_rs_target_release(endpoint->targets[wcs[i].wr_id]);
            endpoint->targets[wcs[i].wr_id] = NULL;
            endpoint->free_slots++;
            if (wcs[i].status != IBV_WC_SUCCESS && wcs[i].status != IBV_WC_WR_FLUSH_ERR)
                resume_sending(socket, endpoint);
        }
    }
    /* The first slot is still in a cache. */
    if (endpoint->free_slots == endpoint->slot_count)
        endpoint->next_slot = 0;
    return endpoint->free_slots != free_before;
}

int vb_rs_endpoint_send(struct vb_rs_socket *socket, struct vb_rs_target *target,
                        struct vb_rs_cursor *bytes)
{
    struct vb_rs_endpoint *endpoint = target->endpoint;
    size_t length = bytes->left;

    if (length > endpoint->mtu - sizeof(target->header))
        return vb_refuse(EMSGSIZE,
                         "rsocket %d cannot send a datagram of %zu bytes: the MTU of %u leaves "
                         "room for %zu",
                         socket->fd, length, endpoint->mtu, endpoint->mtu - sizeof(target->header));
    if (!endpoint->free_slots)
        return EAGAIN;

    char *copy = slot(endpoint, endpoint->next_slot);
    struct ibv_send_wr *refused;
    struct ibv_send_wr request = {
        .wr_id = endpoint->next_slot,
        .sg_list = &(struct ibv_sge){(uintptr_t)copy, (uint32_t)(sizeof(target->header) + length),
                                     endpoint->buffer.mr->lkey},
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .wr.ud = {target->ah, target->qp_num, target->qkey},
    };
    struct vb_rs_cursor rest = *bytes;

    memcpy(copy, &target->header, sizeof(target->header));
    vb_rs_gather(&rest, copy + sizeof(target->header), length);

    int error = ibv_post_send(endpoint->qp, &request, &refused);

    if (error)
        return error;
    *bytes = rest;
    target->users++;
    endpoint->targets[endpoint->next_slot] = target;
    endpoint->next_slot = (endpoint->next_slot + 1) % endpoint->slot_count;
    endpoint->free_slots--;
    return 0;
}

bool vb_rs_endpoint_take_next(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint)
{
    if (ibv_poll_cq(endpoint->receive_cq.ibv, 1, &endpoint->next) != 1)
        return false;
    endpoint->has_next = endpoint->next.status == IBV_WC_SUCCESS;
    if (!endpoint->has_next)
        socket->error = EIO;
    return true;
}

const char *vb_rs_endpoint_next(const struct vb_rs_endpoint *endpoint, size_t *length)
{
    *length = endpoint->next.byte_len - sizeof(struct ibv_grh);
    return slot(endpoint, endpoint->next.wr_id) + sizeof(struct ibv_grh);
}

void vb_rs_endpoint_drop_next(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint)
{
    endpoint->has_next = false;
    socket->error = post_receive(endpoint, endpoint->next.wr_id) ?: socket->error;
}
