#include "wire/frame/backlog.h"

#include <stdlib.h>

#include "wire/frame/datagram.h"

/* Since the program last gave a waiting message a receive. */
#define LONGEST_WAIT (200 * VB_MILLISECOND)
#define TICK VB_MILLISECOND
/* For each so many bytes that wait, a sender pauses for so long. */
#define PAUSE_BYTES (256 * VB_KIB)
#define PAUSE_MICROSECONDS 200
#define MOST_BYTES (64 * VB_MIB)

struct kept {
    struct vb_node node;
    struct vb_frame frame;
    uint32_t length;
    _Alignas(uint64_t) char payload[];
};

struct vb_backlog {
    struct vb_timer timer;
    struct vb_frame_responder *frames;
    struct vb_list kept;
    size_t bytes;
    uint64_t waiting_since;
    /* The latest sender that was asked to pause, and until when. */
    uint32_t paused_qp;
    uint64_t paused_until;
};

static struct kept *first_of(const struct vb_backlog *backlog)
{
    return backlog->kept.first ? vb_container_of(backlog->kept.first, struct kept, node) : NULL;
}

static void discard_first(struct vb_backlog *backlog)
{
    struct kept *kept = vb_container_of(vb_list_take_first(&backlog->kept), struct kept, node);

    backlog->bytes -= sizeof(*kept) + kept->length;
    free(kept);
}

void vb_backlog_drop(struct vb_frame_responder *frames)
{
    struct vb_backlog *backlog = frames->backlog;

    if (!backlog)
        return;
    while (first_of(backlog))
        discard_first(backlog);
    vb_timer_cancel(&backlog->timer);
    free(backlog);
    frames->backlog = NULL;
}

static void ask_for_pause(struct vb_backlog *backlog, const struct vb_arrival *arrival)
{
    struct vb_frame pause = {.kind = VB_FRAME_PAUSE,
                             .target = arrival->frame->source,
                             .source = backlog->frames->common.executor.qpc->number,
                             .immediate = backlog->bytes / PAUSE_BYTES * PAUSE_MICROSECONDS};
    uint64_t now = pause.immediate ? vb_now() : 0;

    if (!pause.immediate || (pause.target == backlog->paused_qp && now < backlog->paused_until))
        return;
    backlog->paused_qp = pause.target;
    backlog->paused_until = now + pause.immediate * VB_MICROSECOND / 2;
    vb_frame_send(arrival->path, &pause, NULL, 0);
}

void vb_backlog_append(struct vb_frame_responder *frames, const struct vb_arrival *arrival)
{
    struct vb_backlog *backlog = frames->backlog;
    size_t size = sizeof(struct kept) + arrival->length;
    struct kept *kept = backlog->bytes + size <= MOST_BYTES ? malloc(size) : NULL;

    if (!kept) {
        vb_qpc_explain(frames->common.executor.qpc,
                       "a message from QP %#x was dropped: %zu bytes already wait for receives",
                       arrival->frame->source, backlog->bytes);
        return;
    }
    *kept = (struct kept){.frame = *arrival->frame, .length = arrival->length};
    memcpy(kept->payload, arrival->payload, arrival->length);
    vb_list_append(&backlog->kept, &kept->node);
    backlog->bytes += size;
    ask_for_pause(backlog, arrival);
}

/* After a search for a receive. */
static bool program_is_behind(const struct vb_executor *executor)
{
    return vb_load_relaxed(&executor->receive.cq->count) != 0;
}

static bool takes_receive(const struct vb_frame *frame)
{
    return frame->kind != VB_FRAME_REQUEST ||
           (frame->piece == 0 && frame->code < VB_WR_COUNT &&
            (vb_operations[frame->code].traits & VB_TAKES_RECEIVE));
}

/* If it must, the next receive that is posted has it tried again. */
static bool must_wait(struct vb_backlog *backlog, const struct vb_frame *frame)
{
    struct vb_executor *executor = &backlog->frames->common.executor;

    if (!vb_qpc_responds(executor->qpc) || !takes_receive(frame))
        return false;
    while (!vb_executor_find_receive(executor, executor->srq)) {
        uint64_t now = vb_now();

        if (!backlog->waiting_since)
            backlog->waiting_since = now;
        if (!program_is_behind(executor) || now - backlog->waiting_since >= LONGEST_WAIT)
            return false;
        if (vb_frames_starve(backlog->frames, executor->srq, NULL))
            return true;
    }
    backlog->waiting_since = 0;
    return false;
}

static void act_on(struct vb_frame_responder *frames, const struct kept *kept)
{
    struct vb_arrival arrival = {NULL, &kept->frame, kept->payload, kept->length,
                                 vb_frame_offset(&kept->frame)};

    if (kept->frame.kind == VB_FRAME_REQUEST)
        vb_frames_execute_kept(&frames->common, &arrival);
    else
        vb_datagram_accept(frames, &arrival);
}

void vb_backlog_advance(struct vb_frame_responder *frames)
{
    struct vb_backlog *backlog = frames->backlog;
    struct vb_qpc *qpc = frames->common.executor.qpc;
    struct kept *kept;

    vb_lock(&qpc->lock);
    while ((kept = first_of(backlog)) && !must_wait(backlog, &kept->frame)) {
        act_on(frames, kept);
        discard_first(backlog);
    }
    if (!kept)
        vb_backlog_drop(frames);
    vb_unlock(&qpc->lock);
}

static void tick(struct vb_timer *timer)
{
    vb_timer_start(timer, TICK);
    vb_backlog_advance(vb_container_of(timer, struct vb_backlog, timer)->frames);
}

bool vb_backlog_begin(struct vb_frame_responder *frames, const struct vb_arrival *arrival)
{
    const struct vb_executor *executor = &frames->common.executor;
    struct vb_backlog *backlog = frames->backlog || arrival->is_part || !program_is_behind(executor)
                                     ? NULL
                                     : malloc(sizeof(*backlog));

    if (!backlog)
        return false;
    *backlog =
        (struct vb_backlog){.timer.expire = tick, .frames = frames, .waiting_since = vb_now()};
    frames->backlog = backlog;
    vb_backlog_append(frames, arrival);
    vb_timer_start(&backlog->timer, TICK);
    /* A receive that has come to an SRQ since the search is found at the first tick. */
    vb_frames_starve(frames, executor->srq, NULL);
    return true;
}
