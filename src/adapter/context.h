/* An open device: its asynchronous events, and the objects that closing it destroys. */
#pragma once

#include <errno.h>

#include "adapter/abi.h"
#include "adapter/device.h"
#include "adapter/limits.h"
#include "adapter/resources.h"
#include "base/event_queue.h"
#include "base/fork.h"
#include "base/report.h"

/* Users come before what they use, which is the order of destruction. */
enum vb_kind {
    VB_KIND_QP,
    VB_KIND_SRQ,
    VB_KIND_MKEY,
    VB_KIND_MW,
    VB_KIND_MR,
    VB_KIND_DM,
    VB_KIND_ALLOCATOR,
    VB_KIND_AH,
    VB_KIND_CQ,
    VB_KIND_USER_MEMORY,
    VB_KIND_UAR,
    VB_KIND_XRCD,
    VB_KIND_PARENT_DOMAIN,
    VB_KIND_PD,
    VB_KIND_TD,
    VB_KIND_COUNT,
};

struct vb_cq_options;
struct vb_qp_options;
struct vb_vendor_request;

/* What the verbs front does for a vendor's. A creation that fails sets errno and gives NULL. */
struct vb_front {
    struct ibv_cq_ex *(*create_cq)(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
                                   const struct vb_cq_options *options);
    struct ibv_qp *(*create_qp)(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                                const struct vb_qp_options *options);
    /* For the request that is being built. */
    void (*set_dc_address)(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t target, uint64_t key,
                           uint16_t stream);
    void (*refuse_batch)(struct ibv_qp_ex *qp, int error, const char *clause);
    /* Adds a request to the batch of a QP that takes a vendor's, with the room of one. */
    struct vb_vendor_request *(*add_request)(struct ibv_qp_ex *qp, uint32_t opcode);
};

struct vb_context {
    struct verbs_context verbs;
    const struct vb_front *front;
    struct vb_event_queue events;
    struct vb_node node;
    struct vb_list objects[VB_KIND_COUNT];
    struct vb_listing listing;
    /* A context and those imported from it share their objects, which last until all are closed. */
    struct vb_context *first;
    struct vb_context *next;
    uint32_t open_count; /* of them, in the first */
    uint32_t epoch;
    bool holds_core;
    bool is_closed;
    bool closing; /* so nobody is left to acknowledge events */
    bool has_orphans;
    atomic_bool is_disassociated; /* its device has been removed, and may be back */
};

/* What keeps an object from being destroyed. Starts zeroed. */
struct vb_users {
    uint32_t counts[VB_KIND_COUNT];
    const struct vb_listing *listing; /* that shows their number, or NULL */
};

/* The epoch of an object whose device has been closed. */
#define VB_ORPHANED UINT32_MAX

/* For imports.c. An *alias* is an imported structure, which stands for an object but is none. */
struct vb_sharing {
    struct vb_object *original; /* of an alias; NULL once that is gone */
    struct vb_list aliases;     /* of an original, by their `node` */
    uint16_t offset;            /* of the object, in what was allocated */
    bool is_unimported;
    bool outlives_destruction; /* which an alias has asked for */
    bool is_gone;              /* so the structure is good only for unimporting */
};

/* In place of an asynchronous event's type: an armed CQ has a completion. */
#define VB_EVENT_COMPLETION (-1)

/* Gets the events of an object that DEVX made, in place of its context and channel. */
struct vb_listener {
    void (*hear)(struct vb_listener *listener, int event_type); /* under any lock */
};

struct vb_object {
    struct vb_node node;
    struct vb_context *context;
    int (*destroy)(struct vb_object *object);
    enum vb_kind kind;
    uint32_t epoch;
    bool holds_core;
    uint32_t number; /* that the program knows it by, or 0 */
    uint32_t handle; /* that the kernel would know it by */
    struct vb_users *used[4];
    struct vb_event_source events;
    struct vb_listener *listener; /* or NULL */
    struct vb_listing listing;
    struct vb_sharing sharing;
};

static inline struct vb_context *vb_context_of(struct ibv_context *context)
{
    return vb_container_of(context, struct vb_context, verbs.context);
}

/* The caller fills in the tables of operations. */
int vb_context_open(struct vb_device *device, struct vb_context **context);
void vb_context_close(struct vb_context *context);

/* Has a context that is new share the objects of one that is open, and take over `command_fd`. */
void vb_context_join(struct vb_context *context, struct vb_context *other, int command_fd);

static inline bool vb_contexts_are_one(struct ibv_context *one, struct ibv_context *other)
{
    return vb_context_of(one)->first == vb_context_of(other)->first;
}

/* Guards the lists of objects and of aliases, and keeps forks out. */
void vb_objects_lock(void);
void vb_objects_unlock(void);

const char *vb_kind_name(enum vb_kind kind);

/* Returns 0, or EIO having explained that the context is disassociated. It may be NULL. */
int vb_context_check(struct ibv_context *context, const char *call);

/* As vb_unless_injected(), for a call that Linux would pass to the context's driver. */
#define vb_unless_injected_in(context, call, work)                                                 \
    (vb_context_check(context, call) ?: vb_unless_injected(call, work))

/* As vb_unless_injected_in(), for a call that makes something: see vb_inject_on(). */
#define vb_unless_injected_on(context, call, work)                                                 \
    (vb_context_check(context, call) ?: vb_inject_on((context) ? vb_device_of(context) : NULL, call) ?: (work))

/* False once the program has closed its descriptor. */
bool vb_context_is_intact(const struct vb_context *context);

/* How many objects of a kind a process may have on a device. */
uint32_t vb_most_of(enum vb_kind kind);

/*
 * Allocates `size` zeroed bytes with an object at `offset`, unless there are as many of its kind as
 * the device allows. NULL means ENOMEM, which has been explained.
 */
void *vb_object_create(struct ibv_context *context, enum vb_kind kind, size_t size, size_t offset,
                       int (*destroy)(struct vb_object *object));

#define vb_object_new(type, context, kind, destroy)                                                \
    ((type *)vb_object_create(context, kind, sizeof(type), offsetof(type, object), destroy))

/*
 * Lists a PD or a CQ, and its context with it: a program that only queries the device is spared an
 * arena. Gives the object's record, or NULL.
 */
struct vb_resource *vb_object_list(struct vb_object *object, enum vb_resource_kind kind,
                                   struct vb_users *users);

/* Drops the object's waiting events, and waits for the others to be acknowledged. */
void vb_object_settle(struct vb_object *object, const char *call);

/* Frees `whole`, which vb_object_create() gave, unless its device is being closed. */
void vb_object_free(struct vb_object *object, void *whole);

/* Explains that `call` was given a parent's object (EIO), or one of a closed device (EBADF). */
VB_COLD int vb_object_refuse(const struct vb_object *object, const char *call);

/* Returns 0, or the error of vb_object_refuse() for an object that cannot be used. */
VB_INLINE int vb_object_check(const struct vb_object *object, const char *call)
{
    return vb_likely(object->epoch == vb_epoch) ? 0 : vb_object_refuse(object, call);
}

/* As vb_object_check(), for the kinds that a child may keep. */
static inline int vb_object_check_open(const struct vb_object *object, const char *call)
{
    return object->epoch == VB_ORPHANED ? vb_object_refuse(object, call) : 0;
}

/* Linux finds an object by the context and handle in the program's structure. Returns 0 or ENOENT.
 */
int vb_object_check_handle(const struct vb_object *object, const struct ibv_context *context,
                           uint32_t handle, const char *call);

/* Counts an object among some users, once, until it is freed. */
void vb_object_use(struct vb_object *object, struct vb_users *users);

/* Takes an object out of all the users that it is counted among. */
void vb_object_use_nothing(struct vb_object *object);

/* The answer lasts only within vb_contexts_each(). */
bool vb_object_uses(const struct vb_object *object, const struct vb_users *users);

/* Returns 0, or EBUSY having said which objects still use `what`. */
int vb_users_check(const struct vb_users *users, const char *call, const char *what);

/* Queues an asynchronous event about an object, under any lock. */
void vb_raise(struct vb_object *object, struct ibv_async_event event);

/* Queues an event of a device, or of one of its ports, in each context of that device. */
void vb_raise_everywhere(const struct vb_device *device, struct ibv_async_event event);

/* `visit` may make no object, nor any context. */
void vb_contexts_each(void (*visit)(struct vb_context *context, void *argument), void *argument);

/* Under --check, where the program made the object with a number. NULL if there is none. */
struct vb_caller *vb_maker_of(enum vb_kind kind, uint32_t number);

/* Returns 0 or the errno value of a read. */
int vb_context_take_event(struct vb_context *context, struct ibv_async_event *event);
void vb_object_acknowledge(struct vb_object *object);

/* Explains that `call` found no memory. Returns ENOMEM. */
static inline int vb_refuse_memory(const char *call)
{
    return vb_refuse(ENOMEM, "%s was refused: the process is out of memory", call);
}

/* Returns 0, or EINVAL having explained that `field` is above `limit`. */
int vb_check_limit(const char *call, const char *field, uint64_t value, uint64_t limit);
