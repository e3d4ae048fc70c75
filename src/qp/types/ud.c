/* Unreliable datagrams (UD). */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

#include "qp/ah.h"
#include "qp/types/types.h"
#include "wire/multicast.h"

#define AT_INIT (VB_QP_PLACE | IBV_QP_QKEY)
#define AT_RTS (IBV_QP_CUR_STATE | IBV_QP_QKEY)

/* Linux knows an attachment by its GID and its LID together, even on RoCE. */
struct attachment {
    union ibv_gid gid;
    uint16_t lid;
};

/* A queue pair's `part`, under the progress lock. NULL until it is first attached. */
struct attachments {
    uint32_t count;
    struct attachment items[];
};

static const char *check_request(const struct vb_qp *qp, const struct ibv_send_wr *wr, bool built)
{
    if (!wr->wr.ud.ah)
        return "it has no address handle";
    return vb_personality()->has_plain_requests ? vb_check_plain_request(qp, wr) : NULL;
}

static void read_request(struct vb_wqe *wqe, const struct ibv_send_wr *wr)
{
    wqe->destination = vb_ah_destination(wr->wr.ud.ah, wr->wr.ud.remote_qpn);
    wqe->key = wr->wr.ud.remote_qkey;
    wqe->has_left_host = false;
}

static void query(struct vb_qp *qp, struct ibv_qp_attr *attr)
{
    vb_qp_attributes(qp, attr);
    attr->path_mtu = vb_port_mtu(qp->qpc.port);
}

const struct vb_qp_type vb_ud = {
    .transport =
        {
            .qpc = {vb_qp_raise_event, vb_qp_enter_error},
            .transport = VB_UD,
            .partner = VB_UD,
            .opcodes = VB_DATAGRAM_OPCODES,
            .is_datagram = true,
            .roams = true,
            .advance = vb_sender_advance,
            .complete = vb_sender_complete,
            .fail_requester = vb_sender_fail_queue,
            .reroute = vb_sender_reroute,
        },
    .verbs_type = IBV_QPT_UD,
    .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB,
    .has_send_queue = true,
    .has_receives = true,
    .rules.masks =
        {
            [VB_RESET_TO_INIT] = {AT_INIT},
            [VB_INIT_TO_INIT] = {0, AT_INIT},
            [VB_INIT_TO_RTR] = {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
            [VB_RTR_TO_RTS] = {IBV_QP_SQ_PSN, AT_RTS},
            [VB_RTS_TO_RTS] = {0, AT_RTS},
            [VB_RTS_TO_SQD] = {0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
            [VB_SQD_TO_RTS] = {0, AT_RTS},
            [VB_SQD_TO_SQD] = {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
            [VB_SQE_TO_RTS] = {0, AT_RTS},
        },
    .check_request = check_request,
    .read_request = read_request,
    .query = query,
};

static int check_ud(const struct vb_qp *qp, const char *call)
{
    if (qp->type == &vb_ud)
        return vb_object_check(&qp->object, call);
    return vb_refuse(EINVAL, "%s was refused: the QP is of type %s, and not UD", call,
                     vb_transport_name(qp->type->transport.transport));
}

static int check_group(const union ibv_gid *gid, uint16_t lid)
{
    const struct ibv_ah_attr by_gid = {.grh.dgid = *gid, .is_global = 1};
    const struct ibv_ah_attr by_lid = {.dlid = lid};
    char text[INET6_ADDRSTRLEN];

    if (!vb_address_is_multicast(&by_gid))
        return vb_refuse(EINVAL, "ibv_attach_mcast was refused: GID %s is not a multicast address",
                         inet_ntop(AF_INET6, gid, text, sizeof(text)));
    if (!vb_personality()->is_roce && !vb_address_is_multicast(&by_lid))
        return vb_refuse(
            EINVAL,
            "ibv_attach_mcast was refused: the LID is %#x, and a group's is from 0xc000 "
            "to 0xfffe",
            lid);
    return 0;
}

/* A `lid` of NULL matches any. */
static struct attachment *find_attachment(struct attachments *list, const union ibv_gid *gid,
                                          const uint16_t *lid)
{
    for (uint32_t i = 0; list && i < list->count; i++) {
        if (!memcmp(&list->items[i].gid, gid, sizeof(*gid)) && (!lid || list->items[i].lid == *lid))
            return &list->items[i];
    }
    return NULL;
}

static int add_attachment(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    struct attachments *list = qp->part;
    uint32_t count = list ? list->count : 0;

    if (find_attachment(list, gid, &lid))
        return 0;
    list = realloc(list, sizeof(*list) + (count + 1) * sizeof(list->items[0]));
    if (!list)
        return vb_refuse_memory("ibv_attach_mcast");
    list->items[count] = (struct attachment){*gid, lid};
    list->count = count + 1;
    qp->part = list;
    return 0;
}

static int remove_attachment(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    struct attachments *list = qp->part;
    struct attachment *found = find_attachment(list, gid, &lid);
    char text[INET6_ADDRSTRLEN];

    if (found) {
        *found = list->items[--list->count];
        return 0;
    }
    inet_ntop(AF_INET6, gid, text, sizeof(text));
    found = find_attachment(list, gid, NULL);
    if (!found)
        return vb_refuse(EINVAL,
                         "QP %#x: ibv_detach_mcast was refused: the QP is not attached to %s",
                         qp->qpc.number, text);
    return vb_refuse(
        EINVAL,
        "QP %#x: ibv_detach_mcast was refused: the LID is %#x, and the QP was attached "
        "to %s with LID %#x",
        qp->qpc.number, lid, text, found->lid);
}

/* Takes the queue pair out of the group, unless it is still attached under some LID. */
static void leave_if_detached(struct vb_qp *qp, const union ibv_gid *gid)
{
    if (!find_attachment(qp->part, gid, NULL))
        vb_multicast_leave(&qp->receiver.responder, gid);
    vb_roce_leave_empty_groups();
}

int vb_ud_attach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    int error = check_ud(qp, "ibv_attach_mcast") ?: check_group(gid, lid) ?: vb_multicast_start();

    if (error)
        return error;
    vb_progress_lock();
    error = vb_multicast_join(&qp->receiver.responder, gid) ?: vb_roce_join_group(qp->qpc.port, gid) ?: add_attachment(qp, gid, lid);
    if (error)
        leave_if_detached(qp, gid);
    vb_progress_unlock();
    vb_links_spread_names();
    return error;
}

int vb_ud_detach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    int error = check_ud(qp, "ibv_detach_mcast");

    if (error)
        return error;
    vb_progress_lock();
    error = remove_attachment(qp, gid, lid);
    leave_if_detached(qp, gid);
    vb_progress_unlock();
    return error;
}
