/* What is the same for both kinds of link: references, services, and the way to a kind's own code.
 */
#include <stdlib.h>

#include "base/fork.h"
#include "link/internal.h"
#include "link/names.h"

struct vb_table vb_links;
const struct vb_service *vb_services[VB_SERVICE_COUNT];

static uint64_t links_made;

static void forget_links(void)
{
    vb_disown(vb_links);
}

struct vb_link *vb_link_new(size_t size, const struct vb_link_ops *ops)
{
    struct vb_link *link = calloc(1, size);

    vb_on_fork(forget_links);
    if (!link || vb_table_add(&vb_links, link, &link->index) != 0) {
        free(link);
        return NULL;
    }
    link->ops = ops;
    link->serial = ++links_made;
    link->references = 1;
    return link;
}

void vb_link_discard(struct vb_link *link)
{
    vb_table_remove(&vb_links, link->index);
    free(link);
}

void vb_link_serve(enum vb_service_id id, const struct vb_service *service)
{
    vb_services[id] = service;
}

struct vb_link *vb_link_get(struct vb_link *link)
{
    link->references++;
    return link;
}

void vb_link_put(struct vb_link *link)
{
    if (--link->references == 0)
        free(link);
}

const char *vb_link_loss(const struct vb_link *link)
{
    return vb_load_acquire(&link->lost) ? link->loss : NULL;
}

uint64_t vb_link_pulse(const struct vb_link *link)
{
    return link->ops->pulse(link);
}

enum vb_liveness vb_link_liveness(const struct vb_link *link)
{
    return link->ops->liveness(link);
}

pid_t vb_link_pid(const struct vb_link *link)
{
    return link->pid;
}

const char *vb_link_peer(const struct vb_link *link)
{
    return link->peer;
}

void **vb_link_state(struct vb_link *link, enum vb_service_id id)
{
    return &link->states[id];
}

bool vb_link_is_far(const struct vb_link *link)
{
    return link->is_far;
}

int vb_link_dial_error(const struct vb_link *link)
{
    return link->dial_error;
}

bool vb_link_was_dialled_as(const struct vb_link *link, struct vb_name name)
{
    return link->was_dialled && vb_names_equal(link->dialled, name);
}

void vb_name_visit(struct vb_name name, void (*visit)(struct vb_link *link, void *context),
                   void *context)
{
    for (uint32_t i = 0; i < vb_links.end; i++) {
        struct vb_link *link = vb_table_get(&vb_links, i);

        if (link && !link->loss[0] && link->ops->speaks_for(link, name))
            visit(link, context);
    }
}

void *vb_link_reserve(struct vb_link *link, uint32_t length, bool urgent)
{
    return link->ops->reserve(link, length, urgent);
}

void vb_link_commit(struct vb_link *link, enum vb_service_id id, const void *header)
{
    link->ops->commit(link, id, header);
}

void vb_link_abandon(struct vb_link *link)
{
    link->ops->abandon(link);
}

void vb_link_send(struct vb_link *link, enum vb_service_id id, const void *header,
                  const void *payload, uint32_t length)
{
    void *room = vb_link_reserve(link, length, true);

    if (!room)
        return;
    if (length)
        memcpy(room, payload, length);
    vb_link_commit(link, id, header);
}

bool vb_link_is_stalled(struct vb_link *link)
{
    vb_lock(&link->lock);

    bool stalled = vb_load_relaxed(&link->stalled);

    vb_unlock(&link->lock);
    return stalled;
}

void vb_link_resume(struct vb_link *link)
{
    vb_lock(&link->lock);

    bool roomy = !link->closed && link->ops->flush(link);

    if (roomy)
        vb_store_relaxed(&link->stalled, false);
    vb_unlock(&link->lock);
    for (unsigned id = 0; roomy && id < VB_SERVICE_COUNT; id++) {
        if (vb_services[id] && vb_services[id]->room)
            vb_services[id]->room(link);
    }
}

bool vb_link_defer(struct vb_link *link)
{
    link->deferred = !link->draining;
    return link->deferred;
}

bool vb_link_has_deferred(const struct vb_link *link)
{
    return link->deferred;
}

void vb_link_end_batch(struct vb_link *link)
{
    for (unsigned id = 0; id < VB_SERVICE_COUNT; id++) {
        if (vb_services[id] && vb_services[id]->end_batch)
            vb_services[id]->end_batch(link);
    }
}

enum vb_interest vb_link_report(struct vb_link *link, const struct vb_silence *silence)
{
    enum vb_interest greatest = VB_INDIFFERENT;

    for (unsigned id = 0; id < VB_SERVICE_COUNT; id++) {
        const struct vb_service *service = vb_services[id];
        enum vb_interest interest = service && service->note_silence
                                        ? service->note_silence(link, silence)
                                        : VB_INDIFFERENT;

        greatest = VB_MAX(greatest, interest);
    }
    return greatest;
}

void vb_link_lose(struct vb_link *link, const char *clause)
{
    if (!link->loss[0])
        vb_append(link->loss, sizeof(link->loss), "%s %s", link->peer,
                  link->break_clause ? link->break_clause : clause);
    vb_store_release(&link->lost, true);
    vb_table_remove(&vb_links, link->index);
    for (unsigned id = 0; id < VB_SERVICE_COUNT; id++) {
        if (vb_services[id])
            vb_services[id]->lose(link);
    }
}
