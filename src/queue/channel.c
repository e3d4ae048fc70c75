/* Completion channels, and the arming of the CQs that report to them. */
#include <errno.h>
#include <stdlib.h>

#include "adapter/hotplug.h"
#include "adapter/observer.h"
#include "base/run/holdings.h"
#include "link/progress.h"
#include "queue/cq.h"

struct vb_cq_event {
    struct vb_event event;
    struct vb_cq *cq;
};

static struct vb_channel *channel_of(struct ibv_comp_channel *channel)
{
    return vb_container_of(channel, struct vb_channel, ibv);
}

static void free_events(struct vb_list *events)
{
    for (struct vb_node *node; (node = vb_list_take_first(events));)
        free(vb_container_of(node, struct vb_cq_event, event.node));
}

int vb_channel_create(struct ibv_context *context, struct ibv_comp_channel **channel)
{
    static const struct vb_event_kind kind = {"completion event", "ibv_ack_cq_events"};
    struct vb_channel *made = calloc(1, sizeof(*made));
    int error = made ? vb_event_queue_open(&made->events, &kind)
                     : vb_refuse_memory("ibv_create_comp_channel");

    if (error) {
        free(made);
        return error;
    }
    made->ibv = (struct ibv_comp_channel){context, made->events.fd};
    made->epoch = vb_epoch;
    vb_hold(made, "completion channel", "ibv_destroy_comp_channel");
    *channel = &made->ibv;
    return 0;
}

static int check_epoch(const struct vb_channel *channel, const char *call)
{
    return channel->epoch == vb_epoch ? 0 : vb_refuse_inherited(call);
}

int vb_channel_destroy(struct ibv_comp_channel *channel)
{
    const char *call = "ibv_destroy_comp_channel";
    struct vb_channel *own = channel_of(channel);
    struct vb_list leftovers;
    int error = vb_users_check(&own->users, call, "channel");

    if (error)
        return error;
    vb_event_queue_close(&own->events, &leftovers);
    free_events(&leftovers);
    vb_let_go(own);
    free(own);
    return 0;
}

int vb_channel_take(struct ibv_comp_channel *channel, struct vb_cq **cq)
{
    struct vb_event *event;
    int error = check_epoch(channel_of(channel), "ibv_get_cq_event");

    if (!error && vb_raw_ops)
        vb_raw_ops->hand_over();
    if (!error)
        error = vb_event_queue_take(&channel_of(channel)->events, &event);
    if (error)
        return error;
    *cq = vb_container_of(event, struct vb_cq_event, event)->cq;
    free(vb_container_of(event, struct vb_cq_event, event));
    return 0;
}

/* A CQ that is being destroyed lets go of its channel under the lock that the visit holds. */
static void end_channels_of(struct vb_context *context, void *unused)
{
    if (!context->is_disassociated)
        return;
    vb_list_each (node, &context->objects[VB_KIND_CQ]) {
        const struct vb_cq *cq = vb_container_of(node, struct vb_cq, object.node);

        if (cq->object.epoch == vb_epoch && cq->ibv.channel &&
            vb_object_uses(&cq->object, &channel_of(cq->ibv.channel)->users))
            vb_event_queue_end(&channel_of(cq->ibv.channel)->events);
    }
}

static void end_channels(const struct vb_device *removed)
{
    vb_contexts_each(end_channels_of, NULL);
}

int vb_cq_join_channel(struct vb_cq *cq, struct ibv_comp_channel *channel)
{
    int error = channel ? check_epoch(channel_of(channel), "ibv_create_cq") : 0;

    if (!channel || error)
        return error;
    if (channel->context != cq->ibv.context)
        return vb_refuse(EBADF, "ibv_create_cq was refused: the channel is of another context");
    vb_on_device_loss(VB_LOSS_OF_CHANNELS, end_channels);
    cq->ibv.channel = channel;
    vb_object_use(&cq->object, &channel_of(channel)->users);
    __atomic_fetch_add(&channel->refcnt, 1, __ATOMIC_RELAXED);
    return 0;
}

void vb_cq_leave_channel(struct vb_cq *cq)
{
    struct vb_list withdrawn = {0};

    if (!cq->ibv.channel)
        return;

    struct vb_channel *channel = channel_of(cq->ibv.channel);

    vb_event_queue_withdraw(&channel->events, &cq->channel_events, &withdrawn);
    free_events(&withdrawn);
    if (!cq->object.context->closing)
        vb_event_queue_settle(&channel->events, &cq->channel_events, "ibv_destroy_cq");
    vb_let_leak(&cq->channel_events);
    free(cq->next_event);
    __atomic_fetch_sub(&channel->ibv.refcnt, 1, __ATOMIC_RELAXED);
}

void vb_cq_acknowledge(struct vb_cq *cq, unsigned count)
{
    if (cq->ibv.channel && cq->object.epoch == vb_epoch)
        vb_event_queue_acknowledge(&channel_of(cq->ibv.channel)->events, &cq->channel_events,
                                   count);
}

/* Holds the lock. */
static void show_arming(struct vb_cq *cq, uint32_t kind)
{
    if (!(cq->arming & VB_ARMED))
        cq->arming += VB_ARMING_SERIAL;
    cq->arming |= kind;
    vb_store_relaxed(&cq->page->arming, cq->arming);
    vb_cq_end_leases(cq);
    vb_fence(); /* pairs with the one in vb_direct_announce() */
}

/* NULL without memory. */
static struct vb_cq_event *new_event(struct vb_cq *cq)
{
    struct vb_cq_event *made = malloc(sizeof(*made));

    if (made)
        *made = (struct vb_cq_event){.event.source = &cq->channel_events, .cq = cq};
    return made;
}

/* Holds the lock. */
static int arm(struct vb_cq *cq, bool solicited_only)
{
    if (!cq->next_event && !(cq->next_event = new_event(cq)))
        return vb_refuse_memory("ibv_req_notify_cq");
    show_arming(cq, solicited_only ? VB_ARMED_FOR_SOLICITED : VB_ARMED_FOR_ANY);
    return 0;
}

uint32_t vb_cq_make_raw(struct vb_cq *cq, struct vb_raw_cq *raw)
{
    vb_lock(&cq->lock);

    uint32_t arming = cq->arming & VB_ARMED;

    cq->raw = raw;
    vb_unlock(&cq->lock);
    return arming;
}

void vb_cq_watch(struct vb_cq *cq)
{
    vb_lock(&cq->lock);
    if (!(cq->arming & VB_ARMED_FOR_ANY))
        show_arming(cq, VB_ARMED_FOR_ANY);
    vb_unlock(&cq->lock);
}

void vb_cq_notify(struct vb_cq *cq)
{
    if (cq->object.listener)
        cq->object.listener->hear(cq->object.listener, VB_EVENT_COMPLETION);
    if (!cq->ibv.channel)
        return;

    struct vb_cq_event *event = new_event(cq);

    if (event)
        vb_event_queue_push(&channel_of(cq->ibv.channel)->events, &event->event);
    else
        vb_explain("there is no memory for a completion event, so it is lost");
}

int vb_cq_arm(struct vb_cq *cq, bool solicited_only)
{
    int error = vb_object_check(&cq->object, "ibv_req_notify_cq");

    /* With no channel there is nobody to tell, which adapters do not mind. */
    if (error || !cq->ibv.channel)
        return error;
    if (cq->raw) {
        vb_raw_ops->arm(cq, solicited_only);
        return 0;
    }

    bool is_strict = vb_ask_observers(cq_arming, cq);

    vb_lock(&cq->lock);
    error = arm(cq, solicited_only);
    /*
     * The specification promises an event only for later completions, and the checker keeps to
     * that. mlx4 and mlx5 also raise one for what the CQ holds, and UCX sleeps on that.
     */
    if (!error && !is_strict) {
        vb_cq_gather_lanes(cq);
        vb_cq_fire_if_due(cq);
    }
    vb_unlock(&cq->lock);
    vb_progress_hand_over();
    return error;
}

VB_NOINLINE void vb_cq_fire(struct vb_cq *cq, struct vb_completion *cause)
{
    cq->arming &= ~(uint32_t)VB_ARMED;
    vb_store_relaxed(&cq->page->arming, cq->arming);
    if (cq->raw) {
        vb_progress_wake();
        return;
    }
    /* Programs arm again before they poll, and some count on a completion behind each event. */
    if (cause)
        cause->answers = 0;
    vb_event_queue_push(&channel_of(cq->ibv.channel)->events, &cq->next_event->event);
    cq->next_event = NULL;
}

struct vb_completion *vb_cq_find_due(struct vb_cq *cq)
{
    for (uint32_t i = 0; (cq->arming & VB_ARMED) && i < vb_load_relaxed(&cq->count); i++) {
        struct vb_completion *completion = &cq->ring[(cq->first + i) & cq->mask];

        if (completion->answers & cq->arming)
            return completion;
    }
    return NULL;
}

void vb_cq_fire_if_due(struct vb_cq *cq)
{
    struct vb_completion *cause = vb_cq_find_due(cq);

    if (cause)
        vb_cq_fire(cq, cause);
}

void vb_cq_notice(struct vb_cq *cq, uint32_t arming)
{
    vb_lock(&cq->lock);
    if ((cq->arming & VB_ARMED) && (cq->arming | VB_ARMED) == (arming | VB_ARMED)) {
        vb_cq_gather_lanes(cq);
        vb_cq_fire(cq, vb_cq_find_due(cq));
    }
    vb_unlock(&cq->lock);
}
