#include "qp/vendor.h"

#include <stdlib.h>

/* A list of one, and then the largest inline data. */
#define WIDE_STRIDE (sizeof(struct vb_wqe) + sizeof(struct ibv_sge) + VB_UMR_ROOM)
#define BOUNCE_SIZE 4096

_Static_assert(VB_UMR_ROOM >= VB_MAX_RAW_WQE + VB_MAX_SGE / 2 * sizeof(struct ibv_sge),
               "a list with inline elements fits too");
_Static_assert(WIDE_STRIDE % _Alignof(struct vb_wqe) == 0, "every slot is aligned");

/* The lists of the requests that it holds stay in the old slots, which are kept. */
static void move_to(struct vb_send_queue *sq, char *slots, uint32_t key)
{
    const struct vb_send_queue old = {sq->slots, sq->stride, sq->depth};

    sq->slots = slots;
    sq->stride = WIDE_STRIDE;
    sq->inline_key = key;
    for (uint32_t i = sq->posted - VB_MIN(sq->posted, sq->depth); i != sq->posted; i++)
        *vb_sq_at(sq, i) = *vb_sq_at(&old, i);
}

int vb_qp_widen(struct vb_qp *qp, const char *call)
{
    struct vb_send_queue *sq = vb_qp_sq(qp);
    size_t size = sq->depth * WIDE_STRIDE;
    uint32_t key;

    if (sq->inline_key || !size)
        return 0;

    char *slots = malloc(size);
    int error = slots ? vb_key_create(&key) : vb_refuse_memory(call);

    if (error) {
        free(slots);
        return error;
    }
    vb_key_publish(key,
                   &(struct vb_key_range){(uintptr_t)slots, size, (uintptr_t)slots, qp->qpc.domain},
                   VB_KEY_REGION | VB_KEY_PLAIN);
    vb_lock(&qp->qpc.lock);
    move_to(sq, slots, key);
    vb_unlock(&qp->qpc.lock);
    return 0;
}

/* The key gives peers no right, and the queue pair has let go of all that it lent. */
void vb_qp_free_wide_slots(struct vb_qp *qp)
{
    const struct vb_send_queue *sq = vb_qp_sq(qp);

    if (!sq->inline_key)
        return;
    atomic_fetch_and(&vb_own_key(sq->inline_key)->state, ~(uint64_t)VB_KEY_PLAIN);
    vb_key_revoke(sq->inline_key, "ibv_destroy_qp");
    vb_key_retire(sq->inline_key);
    vb_key_destroy(sq->inline_key);
    free(sq->slots);
}

static bool copy(const struct vb_memcpy *work, uint32_t domain, char *why)
{
    struct vb_piece piece = {work->from.length};
    struct vb_pace pace = {0};
    char bounce[BOUNCE_SIZE];

    for (; piece.offset < piece.total; piece.offset += piece.length) {
        piece.length = VB_MIN(piece.total - piece.offset, BOUNCE_SIZE);
        if (!vb_sges_load((struct vb_sges){&work->from, 1}, domain, piece, &pace, bounce, why) ||
            !vb_sges_store((struct vb_sges){&work->to, 1}, domain, piece, bounce, why))
            return false;
    }
    return true;
}

enum ibv_wc_status vb_vendor_execute(const struct vb_qpc *qpc, const struct vb_wqe *wqe,
                                     char why[VB_SENTENCE_MAX])
{
    if (wqe->opcode == VB_WR_NOP)
        return IBV_WC_SUCCESS;

    const void *work = (const void *)wqe->sges.items[0].addr;

    if (wqe->opcode == VB_WR_MEMCPY)
        return copy(work, qpc->domain, why) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
    if (wqe->opcode == VB_WR_CHANGE_MKEY)
        return vb_mkey_change(work, qpc->domain, why) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;

    const struct vb_malformation *malformation = work;

    vb_because(why, "%s", malformation->why);
    return malformation->status;
}
