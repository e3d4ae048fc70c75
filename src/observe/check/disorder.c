/* Lateness and disorder, as far as the specification allows them. */
#include "base/random.h"
#include "observe/check/check.h"

/* Long beside the instructions after a post, and short enough for a suite to bear. */
#define SHORTEST_HOLD 50
#define LONGEST_HOLD 300
/* Longer than a hold, so that the answer to a message can complete before the message does. */
#define LONGEST_LAG 800
/* Long enough for a program that posts slowly to overtake itself. */
#define LONGEST_DETOUR 3000
/* How far into a CQ a completion may jump from. */
#define REACH 64

#define EVERY_BYTE_SET UINT32_C(0x40404040)
#define FIRST_TURNS 200
#define LATER_TURNS_APART 1024
/* Apart from the faults' sequences. */
#define FIRST_SEQUENCE 1000

uint32_t vb_check_draw(enum vb_choice choice, uint32_t bound)
{
    static _Atomic uint64_t draws[VB_CHOICE_COUNT];

    return (uint32_t)(vb_mix(vb_mix(vb_seed(), FIRST_SEQUENCE + choice), draws[choice]++) % bound);
}

bool vb_check_is_turn(_Atomic uint32_t *visits)
{
    if (!visits || (*visits < FIRST_TURNS && ++*visits))
        return true;
    return vb_check_draw(VB_TURNS, LATER_TURNS_APART) == 0;
}

uint32_t vb_check_hold(void)
{
    return SHORTEST_HOLD + vb_check_draw(VB_HOLDS, LONGEST_HOLD - SHORTEST_HOLD);
}

uint32_t vb_check_detour(void)
{
    return vb_check_draw(VB_DETOURS, vb_check_draw(VB_DETOURS, 4) ? LONGEST_HOLD : LONGEST_DETOUR);
}

uint32_t vb_check_lag(const struct vb_requester *requester)
{
    const struct vb_qp *qp = vb_qp_with(requester->qpc);

    if (!vb_sq_has_in_flight(&requester->sq) ||
        !vb_audited(qp, vb_sq_oldest(&requester->sq)->index)->is_late)
        return 0;
    return vb_check_draw(VB_LAGS, 2) ? vb_check_draw(VB_LAGS, LONGEST_LAG) : 0;
}

static struct vb_completion *at(struct vb_cq *cq, uint32_t place)
{
    return &cq->ring[(cq->first + place) & cq->mask];
}

static bool share_a_queue(const struct ibv_wc *one, const struct ibv_wc *other)
{
    if (vb_wc_is_of_tags(one) || vb_wc_is_of_tags(other))
        return one->opcode & other->opcode & IBV_WC_RECV;
    return one->qp_num == other->qp_num && !((one->opcode ^ other->opcode) & IBV_WC_RECV);
}

/*
 * Only each work queue keeps its order, so the oldest completion of any may come next. But a flush
 * overtakes nothing: programs post one to learn that all before it have been polled.
 */
static void shuffle(struct vb_cq *cq, int room)
{
    if (vb_load_relaxed(&cq->count) < 2 || cq->object.epoch != vb_epoch ||
        !vb_rule_is_on(VB_RULE_CQ_ORDER))
        return;
    vb_lock(&cq->lock);
    for (uint32_t next = 0, count = cq->count; (int)next < room && next + 1 < count; next++) {
        const struct ibv_wc *chosen =
            &at(cq, next + vb_check_draw(VB_ORDERS, VB_MIN(count - next, REACH)))->wc;
        uint32_t place = next;

        while (!share_a_queue(&at(cq, place)->wc, chosen))
            place++;
        if (at(cq, place)->wc.status != IBV_WC_SUCCESS)
            continue;

        struct vb_completion moved = *at(cq, place);

        for (; place > next; place--)
            *at(cq, place) = *at(cq, place - 1);
        *at(cq, next) = moved;
    }
    vb_unlock(&cq->lock);
}

/* Of a failed completion, ibv_poll_cq(3) defines only wr_id, status, qp_num and vendor_err. */
static void spoil(struct ibv_wc *wc)
{
    uint32_t garbage = vb_check_draw(VB_GARBAGE, UINT32_MAX) | EVERY_BYTE_SET;

    /* It is no opcode at all, and even a test of IBV_WC_RECV misleads. */
    if (!vb_personality()->vouches_for_opcodes)
        wc->opcode = (enum ibv_wc_opcode)((garbage & INT32_MAX & ~IBV_WC_RECV) |
                                          (~wc->opcode & IBV_WC_RECV));
    wc->byte_len = wc->imm_data = wc->src_qp = wc->wc_flags = garbage;
    wc->pkey_index = wc->slid = (uint16_t)garbage;
    wc->sl = wc->dlid_path_bits = (uint8_t)garbage;
}

static void note_polled(struct vb_cq *cq, struct ibv_wc *wcs, int count, int room)
{
    bool is_empty = count < room;

    if (vb_load_relaxed(&cq->audit.was_found_empty) != is_empty)
        vb_store_relaxed(&cq->audit.was_found_empty, is_empty);
    if (count <= 0)
        return;
    vb_progress_lock();
    vb_check_polled(wcs, count);
    vb_progress_unlock();
    for (struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
        /* The two statuses of tag matching are part of its protocol, and come with every field. */
        if (wc->status != IBV_WC_SUCCESS && wc->status < IBV_WC_TM_ERR &&
            vb_rule_is_on(VB_RULE_UNDEFINED_FIELDS))
            spoil(wc);
    }
}

int vb_check_poll(struct ibv_cq *cq, int room, struct ibv_wc *wcs)
{
    shuffle(vb_cq_of(cq), room);

    int taken = vb_cq_poll(cq, room, wcs);

    note_polled(vb_cq_of(cq), wcs, taken, room);
    return taken;
}

int vb_check_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
    struct vb_cq *own = vb_cq_of(ibv_cq_ex_to_cq(cq));

    shuffle(own, 1);

    int error = vb_cq_start_poll(cq, attr);

    note_polled(own, &own->current, !error, 1);
    return error;
}

int vb_check_next_poll(struct ibv_cq_ex *cq)
{
    struct vb_cq *own = vb_cq_of(ibv_cq_ex_to_cq(cq));

    shuffle(own, 1);

    int error = vb_cq_next_poll(cq);

    note_polled(own, &own->current, !error, 1);
    return error;
}
