/*
 * Writes to a region with IBV_ACCESS_RELAXED_ORDERING, which may reach memory in any order.
 *
 * Some are kept back for a moment, whole or but for their end. As on PCI Express, nothing else
 * passes them: any other request makes them land first. A completion shows that they are visible,
 * so their ACKs wait too. Everything here is under the progress lock.
 */
#include <stdlib.h>

#include "observe/check/check.h"
#include "wire/roce/opcodes.h"

#define MOST_WRITES 16
#define MOST_ACKS 64
/* After a queue pair's first writes, one may be kept back this often. */
#define INTERVAL (20 * VB_MILLISECOND)
#define FIRST_WRITES 200
/* The smallest part of a write that lands by itself. */
#define LINE 64

struct kept_write {
    uint32_t qp_number;
    uint32_t domain;
    struct ibv_sge place;
    char *bytes;
};

struct kept_ack {
    struct vb_link *link;
    struct vb_frame frame;
};

static struct {
    unsigned write_count;
    unsigned ack_count;
    struct kept_write writes[MOST_WRITES];
    struct kept_ack acks[MOST_ACKS];
    struct vb_timer timer;
    uint64_t last_time;
} kept;

static void forget_kept(void)
{
    vb_disown(kept);
}

static void land_writes(void)
{
    char why[VB_SENTENCE_MAX];

    while (kept.write_count) {
        struct kept_write *write = &kept.writes[--kept.write_count];
        struct vb_piece whole = {.total = write->place.length, .length = write->place.length};

        vb_sges_store((struct vb_sges){&write->place, 1}, write->domain, whole, write->bytes, why);
        free(write->bytes);
    }
}

void vb_check_land(void)
{
    if (!kept.write_count && !kept.ack_count)
        return;
    vb_timer_cancel(&kept.timer);
    land_writes();
    for (struct kept_ack *ack = kept.acks; ack < kept.acks + kept.ack_count; ack++) {
        vb_link_send(ack->link, VB_SERVICE_TRANSPORT, &ack->frame, NULL, 0);
        vb_link_put(ack->link);
    }
    kept.ack_count = 0;
}

static void land_in_time(struct vb_timer *unused)
{
    vb_check_land();
}

static bool is_relaxed_write(uint32_t opcode, uint32_t key)
{
    return opcode == IBV_WR_RDMA_WRITE && vb_key_has(vb_own_key(key), key, VB_KEY_RELAXED);
}

/* How many bytes at the start of a piece are to land late. */
static uint32_t choose_late_part(const struct vb_job *job, const void *memory)
{
    const struct vb_qp *qp = vb_qp_find(job->executor->qpc->number);
    struct vb_audit *audit = qp ? qp->audit : NULL;
    uint32_t length = job->piece.length;
    uint32_t in_last_line = (uint32_t)(((uintptr_t)memory + length - 1) % LINE + 1);

    if (audit && audit->relaxed_writes < FIRST_WRITES)
        audit->relaxed_writes++;
    else if (vb_now() - kept.last_time < INTERVAL)
        return 0;
    if (vb_check_draw(VB_LANDINGS, 2))
        return 0;
    kept.last_time = vb_now();
    return length > in_last_line && vb_check_draw(VB_LANDINGS, 2) ? length - in_last_line : length;
}

uint32_t vb_check_relax(const struct vb_job *job, const void *memory)
{
    if (!is_relaxed_write(job->opcode, job->key) || !job->payload.bytes ||
        kept.write_count == MOST_WRITES || !vb_rule_is_on(VB_RULE_RELAXED_ORDERING))
        return 0;

    uint32_t length = choose_late_part(job, memory);
    char *bytes = length ? malloc(length) : NULL;

    if (!bytes)
        return 0;
    vb_on_fork(forget_kept);
    kept.timer.expire = land_in_time;
    if (!kept.write_count)
        vb_timer_start(&kept.timer, vb_check_hold() * VB_MICROSECOND);
    kept.writes[kept.write_count++] =
        (struct kept_write){job->executor->qpc->number,
                            job->domain,
                            {job->address + job->piece.offset, length, job->key},
                            memcpy(bytes, job->payload.bytes, length)};
    return length;
}

bool vb_check_keep_ack(struct vb_link *link, const struct vb_frame *ack)
{
    bool is_premature = false;

    for (unsigned i = 0; i < kept.write_count; i++)
        is_premature |= kept.writes[i].qp_number == ack->source;
    /* A NAK makes the writes land and leaves their ACKs, which this one must not overtake. */
    for (unsigned i = 0; i < kept.ack_count; i++)
        is_premature |= kept.acks[i].frame.source == ack->source;
    if (is_premature && kept.ack_count < MOST_ACKS) {
        kept.acks[kept.ack_count++] = (struct kept_ack){vb_link_get(link), *ack};
        return true;
    }
    if (is_premature)
        vb_check_land();
    return false;
}

/* A NAK acknowledges what came before it. The requester then goes back, and ignores older ACKs. */
void vb_check_reply(const struct vb_frame *reply, const void *payload, uint32_t length)
{
    if (reply->kind == VB_FRAME_NAK)
        land_writes();
}

void vb_check_order(const struct vb_frame *arriving)
{
    if (arriving->kind != VB_FRAME_ACK &&
        !(arriving->kind == VB_FRAME_REQUEST && is_relaxed_write(arriving->code, arriving->key)))
        vb_check_land();
}

/* Only the first packet of a write names its key, and the others follow where that went. */
void vb_check_order_packet(const struct vb_packet *arriving)
{
    uint32_t traits = vb_opcode_traits(arriving->opcode);
    uint32_t opcode = vb_roce_work_of(arriving->opcode);

    if (!(traits & VB_IS_REPLY) && (traits & VB_HAS_RETH ? !is_relaxed_write(opcode, arriving->rkey)
                                                         : opcode != IBV_WR_RDMA_WRITE))
        vb_check_land();
}

void vb_check_stop_relaxing(uint32_t key)
{
    atomic_fetch_and(&vb_own_key(key)->state, ~(uint64_t)VB_KEY_RELAXED);
    vb_check_land();
}
