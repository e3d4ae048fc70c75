/* Lateness and disorder, as far as the specification allows them. */
#include "base/random.h"
#include "observe/check/check.h"

/* Long beside the instructions after a post, and short enough for a suite to bear. */
#define SHORTEST_HOLD 50
#define LONGEST_HOLD 300
/* Longer than a hold, so that the answer to a message can complete before the message does. */
#define LONGEST_LAG 800
/* How far into a CQ a completion may jump from. */
#define REACH 64

enum stream {
    HOLDS = 1000, /* apart from those of the faults */
    LAGS,
    ORDERS,
};

static uint32_t draw(enum stream stream, uint32_t bound)
{
    static _Atomic uint64_t draws[3];

    return (uint32_t)(vb_mix(vb_mix(vb_seed(), stream), draws[stream - HOLDS]++) % bound);
}

uint32_t vb_check_hold(void)
{
    return SHORTEST_HOLD + draw(HOLDS, LONGEST_HOLD - SHORTEST_HOLD);
}

uint32_t vb_check_lag(void)
{
    return draw(LAGS, 2) ? draw(LAGS, LONGEST_LAG) : 0;
}

static struct vb_completion *at(struct vb_cq *cq, uint32_t place)
{
    return &cq->ring[(cq->first + place) & cq->mask];
}

static bool share_a_queue(const struct ibv_wc *one, const struct ibv_wc *other)
{
    return one->qp_num == other->qp_num && !((one->opcode ^ other->opcode) & IBV_WC_RECV);
}

/*
 * Only each work queue keeps its order, so the oldest completion of any may come next. But a flush
 * overtakes nothing: programs post one to learn that all before it have been polled.
 */
static void shuffle(struct vb_cq *cq, int room)
{
    if (vb_load_relaxed(&cq->count) < 2 || cq->object.epoch != vb_epoch)
        return;
    vb_lock(&cq->lock);
    for (uint32_t next = 0, count = cq->count; (int)next < room && next + 1 < count; next++) {
        const struct ibv_wc *chosen = &at(cq, next + draw(ORDERS, VB_MIN(count - next, REACH)))->wc;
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

static void note_polled(const struct ibv_wc *wcs, int count)
{
    if (count <= 0)
        return;
    vb_progress_lock();
    vb_check_polled(wcs, count);
    vb_progress_unlock();
}

int vb_check_poll(struct ibv_cq *cq, int room, struct ibv_wc *wcs)
{
    shuffle(vb_cq_of(cq), room);

    int taken = vb_cq_poll(cq, room, wcs);

    note_polled(wcs, taken);
    return taken;
}

int vb_check_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
    struct vb_cq *own = vb_cq_of(ibv_cq_ex_to_cq(cq));

    shuffle(own, 1);

    int error = vb_cq_start_poll(cq, attr);

    note_polled(&own->current, !error);
    return error;
}

int vb_check_next_poll(struct ibv_cq_ex *cq)
{
    struct vb_cq *own = vb_cq_of(ibv_cq_ex_to_cq(cq));

    shuffle(own, 1);

    int error = vb_cq_next_poll(cq);

    note_polled(&own->current, !error);
    return error;
}
