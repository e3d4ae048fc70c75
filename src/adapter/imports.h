/*
 * Importing, within a process. An alias has the layout of its original's type, with only the public
 * structure and the object filled in, and the original's handle.
 */
#pragma once

#include "adapter/context.h"

/* Finds an open context whose cmd_fd is the same open file as `fd`. */
int vb_context_find(int fd, struct vb_context **found);

/*
 * Gives `context` an alias, in `size` bytes, of the object that has that kind and handle in any
 * context that is one with it. The caller fills in the public structure.
 */
int vb_alias_create(struct ibv_context *context, enum vb_kind kind, uint32_t handle, size_t size,
                    struct vb_object **alias, const char *call);

/* The program is done with a structure, which may be an original's. The object lives on. */
void vb_object_unimport(struct vb_object *object);

/* Destroys the original of an alias, and unimports the alias. On failure both are as they were. */
int vb_alias_destroy(struct vb_object *alias);

/* An object has been destroyed. Holds the lock of the objects. */
void vb_aliases_outlive(struct vb_object *object);

static inline struct vb_object *vb_original(struct vb_object *object)
{
    return object->sharing.original ?: object;
}
