/*
 * What the files of this front share. It translates between upstream's conventions and the core's.
 */
#pragma once

#include <errno.h>

#include "adapter/imports.h"
#include "qp/post.h"

/* For the calls that return an errno value. Programs also print it with perror(3). */
static inline int as_status(int error)
{
    if (error)
        errno = error;
    return error;
}

static inline int as_minus_one(int error)
{
    return as_status(error) ? -1 : 0;
}

/* `made` is evaluated after `call`, and only if that succeeded. */
#define as_pointer(call, made) (as_status(call) ? NULL : (made))

/*
 * What Linux does with each object that a call names: it returns 0, or ENOENT if the handle is not
 * the object's. `kind` is as in vb_qp_of(). Whether `public` may be NULL is for the core to say.
 */
#define look_up(kind, public, call)                                                                \
    ((public) ? vb_object_check_handle(&vb_##kind##_of(public)->object, (public)->context,         \
                                       (public)->handle, call)                                     \
              : 0)

/* As vb_unless_injected(), for a call on an object that has a handle. */
#define on_object(kind, public, call, work)                                                        \
    vb_unless_injected(call, look_up(kind, public, call) ?: (work))

/* As on_object(), for a call that fails once the object's device has been removed. */
#define on_live_object(kind, public, call, work)                                                   \
    on_object(kind, public, call, vb_context_check((public)->context, call) ?: (work))

/* As on_object(), for a call that makes something, and so needs the object's device. */
#define make_on(kind, public, call, work)                                                          \
    vb_unless_injected_on((public)->context, call, look_up(kind, public, call) ?: (work))

/* As on_object(), for a call that destroys what may have been imported. */
#define destroy_shared(kind, public, call)                                                         \
    on_object(kind, public, call,                                                                  \
              vb_##kind##_of(public)->object.sharing.original                                      \
                  ? vb_alias_destroy(&vb_##kind##_of(public)->object)                              \
                  : vb_##kind##_destroy(public))

/* What imported device memory stands for, or else `dm` itself. */
struct ibv_dm *original_dm(struct ibv_dm *dm);

/* Exports a function that only newer headers declare, under a name that no header does. */
#define EXPORTED_AS(symbol) __asm__(#symbol)

/* Each fills in its part of the tables through which programs make inlined calls. */
void offer_queries(struct verbs_context *verbs);
void offer_memory(struct verbs_context *verbs);
void offer_completion_queues(struct verbs_context *verbs);
void offer_queues(struct verbs_context *verbs);

/* The members of struct vb_front. */
struct ibv_cq_ex *create_cq_with(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
                                 const struct vb_cq_options *options);
struct ibv_qp *create_qp_with(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                              const struct vb_qp_options *options);
void builder_set_dc_address(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t target, uint64_t key,
                            uint16_t stream);
void builder_refuse(struct ibv_qp_ex *qp, int error, const char *clause);
struct vb_vendor_request *builder_add_request(struct ibv_qp_ex *qp, uint32_t opcode);

/* Returns 0, or EOPNOTSUPP if a type of queue pair lacks one of those IBV_QP_EX_WITH operations. */
int builder_check(enum ibv_qp_type type, uint64_t operations);

/* Gives a queue pair the ibv_wr_* calls. Returns 0 or ENOMEM. */
int builder_attach(struct vb_qp *qp, uint64_t operations);
