#include "adapter/context.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "adapter/event_log.h"
#include "adapter/imports.h"
#include "adapter/personality.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/run/holdings.h"
#include "base/settings.h"
#include "base/users.h"
#include "link/progress.h"

static const struct {
    const char *name;
    const char *limit_name;
    uint32_t limit;
    const char *releasing_call;
} kinds[VB_KIND_COUNT] = {
    [VB_KIND_QP] = {"QP", "max_qp", VB_MAX_QP, "ibv_destroy_qp"},
    [VB_KIND_SRQ] = {"SRQ", "max_srq", VB_MAX_SRQ, "ibv_destroy_srq"},
    [VB_KIND_MKEY] = {"mkey", "max_mr", VB_MAX_MR, "mlx5dv_destroy_mkey"},
    [VB_KIND_USER_MEMORY] = {"DEVX umem", "max_mr", VB_MAX_MR, "mlx5dv_devx_umem_dereg"},
    [VB_KIND_UAR] = {"UAR", "of its doorbell pages", VB_MAX_UAR, "mlx5dv_devx_free_uar"},
    [VB_KIND_MW] = {"memory window", "max_mw", VB_MAX_MW, "ibv_dealloc_mw"},
    [VB_KIND_MR] = {"memory region", "max_mr", VB_MAX_MR, "ibv_dereg_mr"},
    [VB_KIND_DM] = {"block of device memory", "max_dm_size", VB_MAX_DM_SIZE, "ibv_free_dm"},
    [VB_KIND_ALLOCATOR] = {"mailbox allocator", "max_mr", VB_MAX_MR,
                           "verbatim_mailbox_allocator_destroy"},
    [VB_KIND_AH] = {"address handle", "max_ah", VB_MAX_AH, "ibv_destroy_ah"},
    [VB_KIND_CQ] = {"CQ", "max_cq", VB_MAX_CQ, "ibv_destroy_cq"},
    [VB_KIND_XRCD] = {"XRC domain", "max_pd", VB_MAX_PD, "ibv_close_xrcd"},
    [VB_KIND_PARENT_DOMAIN] = {"parent domain", "max_pd", VB_MAX_PD, "ibv_dealloc_pd"},
    [VB_KIND_PD] = {"PD", "max_pd", VB_MAX_PD, "ibv_dealloc_pd"},
    [VB_KIND_TD] = {"thread domain", "max_pd", VB_MAX_PD, "ibv_dealloc_td"},
};

struct async_event {
    struct vb_event event;
    struct ibv_async_event public;
};

/* Guards the list of contexts, their lists of objects, and the counts. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct vb_list contexts;
static uint32_t counts[VB_MAX_DEVICES][VB_KIND_COUNT];
static uint32_t last_handle;
static struct vb_list orphans;

static void lock_contexts(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock_contexts(void)
{
    pthread_mutex_unlock(&mutex);
}

/* For changes, which a child must not find half made. */
void vb_objects_lock(void)
{
    lock_contexts();
    vb_forks_exclude();
}

void vb_objects_unlock(void)
{
    vb_forks_admit();
    unlock_contexts();
}

/* A child may go on using contexts, as libraries that cache them make it do. */
static void renew_contexts(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    vb_list_each (node, &contexts) {
        struct vb_event_queue *events = &vb_container_of(node, struct vb_context, node)->events;

        if (vb_fd_is_ours(events->fd))
            vb_event_queue_renew(events);
        else
            *events = (struct vb_event_queue){.fd = -1, .kind = events->kind};
        vb_fd_tag(events->fd);
    }
}

/* The mutex is also taken where there is no context. */
__attribute__((constructor)) static void register_fork_hook(void)
{
    vb_on_fork(renew_contexts);
}

/* The connection manager's own context and PD are never closed, so they must not count. */
static bool hold_core(void)
{
    if (!vb_is_own_work())
        vb_core_hold();
    return !vb_is_own_work();
}

int vb_context_open(struct vb_device *device, struct vb_context **context)
{
    static const struct vb_event_kind kind = {"asynchronous event", "ibv_ack_async_event"};

    if (vb_settings()->error)
        return vb_settings()->error;

    struct vb_context *made = calloc(1, sizeof(*made));
    int error =
        made ? vb_event_queue_open(&made->events, &kind) : vb_refuse_memory("ibv_open_device");

    if (error) {
        free(made);
        return error;
    }

    made->events.fd = vb_fd_lift(made->events.fd);
    vb_fd_tag(made->events.fd);

    /* No command goes through it, but programs duplicate it to share the context. */
    int command_fd = fcntl(made->events.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    made->verbs.sz = sizeof(made->verbs);
    made->verbs.context = (struct ibv_context){
        .device = &device->ibv,
        .cmd_fd = command_fd,
        .async_fd = made->events.fd,
        .num_comp_vectors = VB_COMPLETION_VECTORS,
        .abi_compat = __VERBS_ABI_IS_EXTENDED,
    };
    made->first = made;
    made->open_count = 1;
    made->epoch = vb_epoch;
    made->listing.device = (uint8_t)device->index;
    made->holds_core = hold_core();
    vb_barriers_prepare();
    vb_network_preload();
    vb_objects_lock();
    vb_list_append(&contexts, &made->node);
    vb_objects_unlock();
    vb_hold(made, "device context", "ibv_close_device");
    *context = made;
    return 0;
}

void vb_context_join(struct vb_context *context, struct vb_context *other, int command_fd)
{
    int own_fd = context->verbs.context.cmd_fd;

    vb_objects_lock();
    context->verbs.context.cmd_fd = command_fd;
    context->first = other->first;
    context->next = other->first->next;
    other->first->next = context;
    other->first->open_count++;
    vb_objects_unlock();
    vb_fd_close(own_fd);
}

const char *vb_kind_name(enum vb_kind kind)
{
    return kinds[kind].name;
}

static void free_events(struct vb_list *events)
{
    for (struct vb_node *node; (node = vb_list_take_first(events));)
        free(vb_container_of(node, struct async_event, event.node));
}

static struct vb_object *take_object(struct vb_list *objects)
{
    vb_objects_lock();

    struct vb_node *node = vb_list_take_first(objects);

    vb_objects_unlock();
    return node ? vb_container_of(node, struct vb_object, node) : NULL;
}

/*
 * libibverbs never frees an object that its device was closed under, and garbage collectors such as
 * Python's do destroy one afterwards. So its memory stays, and its context's. Holds the mutex.
 */
static void orphan(struct vb_object *object)
{
    object->epoch = VB_ORPHANED;
    object->context->has_orphans = true;
    vb_list_append(&orphans, &object->node);
}

int vb_object_refuse(const struct vb_object *object, const char *call)
{
    if (object->epoch != VB_ORPHANED)
        return vb_refuse_inherited(call);
    return vb_refuse(EBADF, "%s was refused: ibv_close_device has destroyed the %s already", call,
                     kinds[object->kind].name);
}

int vb_object_check_handle(const struct vb_object *object, const struct ibv_context *context,
                           uint32_t handle, const char *call)
{
    if (object->sharing.is_gone)
        return vb_refuse(ENOENT,
                         "%s was refused: the %s has been destroyed by another of its holders",
                         call, kinds[object->kind].name);
    if (context != &object->context->verbs.context)
        return vb_refuse(ENOENT,
                         "%s was refused: the %s's context is not the one that made it, so "
                         "something has overwritten it",
                         call, kinds[object->kind].name);
    if (handle == object->handle)
        return 0;
    return vb_refuse(ENOENT,
                     "%s was refused: the %s's handle is %#x, and was %#x when it was made, so "
                     "something has overwritten it",
                     call, kinds[object->kind].name, handle, object->handle);
}

static void destroy_with_device(struct vb_object *object)
{
    vb_let_leak(object);
    if (object->epoch == vb_epoch) {
        object->destroy(object);
        return;
    }
    vb_objects_lock();
    orphan(object);
    vb_aliases_outlive(object);
    vb_objects_unlock();
}

static void release(struct vb_context *context)
{
    bool holds_core = context->holds_core && context->epoch == vb_epoch;
    struct vb_list leftovers;

    vb_objects_lock();
    vb_list_remove(&contexts, &context->node);
    vb_objects_unlock();
    if (!vb_context_is_intact(context))
        context->events.fd = -1;
    vb_event_queue_close(&context->events, &leftovers);
    free_events(&leftovers);
    vb_resource_unlist(&context->listing);
    if (!context->has_orphans)
        free(context);
    if (holds_core)
        vb_core_release();
}

/* As the kernel does, so that peers stop reaching memory which the program may now free. */
static void destroy_objects(struct vb_context *first)
{
    for (struct vb_context *context = first; context; context = context->next)
        context->closing = true;
    for (unsigned kind = 0; kind < VB_KIND_COUNT; kind++) {
        for (struct vb_context *context = first; context; context = context->next) {
            for (struct vb_object *object; (object = take_object(&context->objects[kind]));)
                destroy_with_device(object);
        }
    }
}

void vb_context_close(struct vb_context *context)
{
    struct vb_context *first = context->first;
    int command_fd = context->verbs.context.cmd_fd;

    vb_let_go(context);
    vb_objects_lock();
    context->is_closed = true;

    bool is_last = --first->open_count == 0;

    vb_objects_unlock();
    vb_fd_close(command_fd);
    if (!is_last)
        return;
    destroy_objects(first);
    for (struct vb_context *next; first; first = next) {
        next = first->next;
        release(first);
    }
}

bool vb_context_is_intact(const struct vb_context *context)
{
    return vb_fd_is_ours(context->events.fd);
}

/* Our own queries come without an open context: see loader/facts.c. */
int vb_context_check(struct ibv_context *context, const char *call)
{
    if (!context || vb_is_own_work() || !vb_context_of(context)->is_disassociated)
        return 0;
    return vb_refuse(EIO, "%s was refused: %s has been removed since the context was opened", call,
                     context->device->name);
}

int vb_check_limit(const char *call, const char *field, uint64_t value, uint64_t limit)
{
    if (value <= limit)
        return 0;
    return vb_refuse(EINVAL, "%s was refused: %s is %" PRIu64 ", and can be at most %" PRIu64, call,
                     field, value, limit);
}

uint32_t vb_most_of(enum vb_kind kind)
{
    const struct vb_limits *limits = &vb_personality()->limits;
    const uint32_t lowered[VB_KIND_COUNT] = {
        [VB_KIND_QP] = limits->qps,
        [VB_KIND_MR] = limits->regions,
        [VB_KIND_AH] = limits->address_handles,
        [VB_KIND_CQ] = limits->cqs,
        [VB_KIND_PD] = limits->pds,
    };

    return lowered[kind] ?: kinds[kind].limit;
}

void *vb_object_create(struct ibv_context *context, enum vb_kind kind, size_t size, size_t offset,
                       int (*destroy)(struct vb_object *object))
{
    char *whole = calloc(1, size);

    if (!whole) {
        vb_explain("there is no memory for another %s", kinds[kind].name);
        return NULL;
    }

    struct vb_object *object = (struct vb_object *)(whole + offset);
    uint32_t device = vb_device_of(context)->index;
    uint32_t limit = vb_most_of(kind);

    *object = (struct vb_object){
        .context = vb_context_of(context),
        .destroy = destroy,
        .kind = kind,
        .epoch = vb_epoch,
        .listing.device = (uint8_t)device,
        .sharing.offset = (uint16_t)offset,
    };
    vb_objects_lock();

    bool allowed = counts[device][kind] < limit;

    if (allowed) {
        counts[device][kind]++;
        object->handle = ++last_handle;
        vb_list_append(&object->context->objects[kind], &object->node);
    }
    vb_objects_unlock();
    if (allowed) {
        object->holds_core = hold_core();
        vb_hold(object, kinds[kind].name, kinds[kind].releasing_call);
        return whole;
    }
    free(whole);
    vb_explain("another %s was refused: this process has %u on the device, which is the limit (%s)",
               kinds[kind].name, limit, kinds[kind].limit_name);
    return NULL;
}

struct vb_resource *vb_object_list(struct vb_object *object, enum vb_resource_kind kind,
                                   struct vb_users *users)
{
    lock_contexts();

    struct vb_resource *record = vb_resource_list(&object->listing, kind);

    if (record) {
        vb_resource_list(&object->context->listing, VB_RESOURCE_CONTEXT);
        record->parent = vb_resource_id(&object->context->listing);
        users->listing = &object->listing;
    }
    unlock_contexts();
    return record;
}

void vb_object_settle(struct vb_object *object, const char *call)
{
    struct vb_list withdrawn = {0};
    char caller[64] = "";

    if (object->number)
        vb_append(caller, sizeof(caller), "%s %#x: ", kinds[object->kind].name, object->number);
    vb_append(caller, sizeof(caller), "%s", call);
    vb_event_queue_withdraw(&object->context->events, &object->events, &withdrawn);
    free_events(&withdrawn);
    if (!object->context->closing)
        vb_event_queue_settle(&object->context->events, &object->events, caller);
    vb_let_leak(&object->events);
}

bool vb_object_uses(const struct vb_object *object, const struct vb_users *users)
{
    for (size_t i = 0; i < VB_COUNT(object->used); i++) {
        if (object->used[i] == users)
            return true;
    }
    return false;
}

/* Holds the mutex. */
static void count_user(struct vb_users *users, enum vb_kind kind, int change)
{
    struct vb_resource *record = users->listing ? vb_resource_of(users->listing) : NULL;

    users->counts[kind] += (uint32_t)change;
    if (!record)
        return;
    record->users = 0;
    for (unsigned each = 0; each < VB_KIND_COUNT; each++)
        record->users += users->counts[each];
}

void vb_object_use(struct vb_object *object, struct vb_users *users)
{
    size_t place = 0;

    if (vb_object_uses(object, users))
        return;
    while (object->used[place])
        place++;
    vb_objects_lock();
    object->used[place] = users;
    count_user(users, object->kind, 1);
    vb_objects_unlock();
}

void vb_object_use_nothing(struct vb_object *object)
{
    vb_objects_lock();
    for (size_t i = 0; i < VB_COUNT(object->used) && object->used[i]; i++) {
        count_user(object->used[i], object->kind, -1);
        object->used[i] = NULL;
    }
    vb_objects_unlock();
}

void vb_object_free(struct vb_object *object, void *whole)
{
    bool holds_core = object->holds_core && object->epoch == vb_epoch;
    bool is_orphaned = object->context->closing;
    bool is_kept = is_orphaned || object->sharing.outlives_destruction;

    vb_object_use_nothing(object);
    vb_resource_unlist(&object->listing);
    vb_let_go(object);
    vb_objects_lock();
    counts[vb_device_of(&object->context->verbs.context)->index][object->kind]--;
    vb_list_remove(&object->context->objects[object->kind], &object->node);
    if (is_orphaned)
        orphan(object);
    vb_aliases_outlive(object);
    vb_objects_unlock();
    if (!is_kept)
        free(whole);
    if (holds_core)
        vb_core_release();
}

/* Holds the mutex. */
static void name_some(char *list, const struct vb_users *users, enum vb_kind kind)
{
    uint32_t named = 0;

    vb_list_each (context, &contexts) {
        const struct vb_list *objects =
            &vb_container_of(context, struct vb_context, node)->objects[kind];

        for (struct vb_node *node = objects->first; node && named < 3; node = node->next) {
            const struct vb_object *object = vb_container_of(node, struct vb_object, node);

            if (vb_object_uses(object, users) && object->number)
                vb_append(list, VB_SENTENCE_MAX, "%s%#x", named++ ? ", " : " (", object->number);
        }
    }
    if (named)
        vb_append(list, VB_SENTENCE_MAX, named < users->counts[kind] ? ", ...)" : ")");
}

int vb_users_check(const struct vb_users *users, const char *call, const char *what)
{
    char list[VB_SENTENCE_MAX] = "";

    lock_contexts();
    for (unsigned kind = 0; kind < VB_KIND_COUNT; kind++) {
        uint32_t count = users->counts[kind];

        if (count == 0)
            continue;
        vb_append(list, sizeof(list), "%s%u %s%s", list[0] ? " and " : "", count, kinds[kind].name,
                  vb_plural(count));
        name_some(list, users, kind);
    }
    unlock_contexts();
    return list[0]
               ? vb_refuse(EBUSY, "%s was refused: the %s is still used by %s", call, what, list)
               : 0;
}

static void raise_in(struct vb_context *context, struct vb_event_source *source,
                     struct ibv_async_event event)
{
    struct async_event *raised = malloc(sizeof(*raised));

    if (!raised) {
        vb_explain("there is no memory for asynchronous event %d, so it is lost", event.event_type);
        return;
    }
    *raised = (struct async_event){.event.source = source, .public = event};
    vb_event_queue_push(&context->events, &raised->event);
}

void vb_raise(struct vb_object *object, struct ibv_async_event event)
{
    vb_log_object_event(object, event.event_type);
    if (object->listener)
        object->listener->hear(object->listener, (int)event.event_type);
    else
        raise_in(object->context, &object->events, event);
}

void vb_contexts_each(void (*visit)(struct vb_context *context, void *argument), void *argument)
{
    lock_contexts();
    vb_list_each (node, &contexts)
        visit(vb_container_of(node, struct vb_context, node), argument);
    unlock_contexts();
}

void vb_raise_everywhere(const struct vb_device *device, struct ibv_async_event event)
{
    vb_log_device_event(device, event);
    lock_contexts();
    vb_list_each (node, &contexts) {
        struct vb_context *context = vb_container_of(node, struct vb_context, node);

        if (vb_device_of(&context->verbs.context) == device && !context->is_closed &&
            !context->events.has_ended && vb_context_is_intact(context))
            raise_in(context, NULL, event);
    }
    unlock_contexts();
}

struct vb_caller *vb_maker_of(enum vb_kind kind, uint32_t number)
{
    struct vb_caller *maker = NULL;

    lock_contexts();
    vb_list_each (context, &contexts) {
        vb_list_each (node, &vb_container_of(context, struct vb_context, node)->objects[kind]) {
            const struct vb_object *object = vb_container_of(node, struct vb_object, node);

            maker = object->number == number ? vb_holder_of(object) : maker;
        }
    }
    unlock_contexts();
    return maker;
}

int vb_context_take_event(struct vb_context *context, struct ibv_async_event *event)
{
    struct vb_event *taken;
    int error = vb_event_queue_take(&context->events, &taken);

    if (error)
        return error;
    *event = vb_container_of(taken, struct async_event, event)->public;
    free(vb_container_of(taken, struct async_event, event));
    return 0;
}

void vb_object_acknowledge(struct vb_object *object)
{
    vb_event_queue_acknowledge(&object->context->events, &object->events, 1);
}
