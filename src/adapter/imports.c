#include "adapter/imports.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/system.h"

#define IMPORT_DEVICE "ibv_import_device"

/*
 * Every context's descriptor has the same inode, and containers forbid kcmp(2). But epoll knows an
 * entry by its number and its open file, so it can tell which file a number has by now.
 */
struct search {
    int epoll;
    int number;
    struct vb_context *found;
};

static void compare(struct vb_context *context, void *argument)
{
    struct search *search = argument;

    if (!search->found && !context->is_closed &&
        dup3(context->verbs.context.cmd_fd, search->number, O_CLOEXEC) >= 0 &&
        vb_epoll_ctl(search->epoll, EPOLL_CTL_MOD, search->number, &(struct epoll_event){0}) == 0)
        search->found = context;
}

int vb_context_find(int fd, struct vb_context **found)
{
    if (!vb_fd_is_ours(fd))
        return vb_refuse(
            EINVAL, IMPORT_DEVICE " was refused: descriptor %d is not a copy of a context's cmd_fd",
            fd);

    struct search search = {vb_epoll_create(), fcntl(fd, F_DUPFD_CLOEXEC, 0)};
    int error = 0;

    if (search.epoll < 0 || search.number < 0 ||
        vb_epoll_ctl(search.epoll, EPOLL_CTL_ADD, search.number, &(struct epoll_event){0}))
        error = vb_refuse(errno, IMPORT_DEVICE " was refused: descriptor %d cannot be examined: %m",
                          fd);
    else
        vb_contexts_each(compare, &search);
    if (search.epoll >= 0)
        close(search.epoll);
    if (search.number >= 0)
        close(search.number);
    *found = search.found;
    if (error || search.found)
        return error;
    return vb_refuse(EOPNOTSUPP,
                     IMPORT_DEVICE " was refused: the context of descriptor %d has been closed, or "
                                   "is another process's, whose objects this one cannot use",
                     fd);
}

static struct vb_object *object_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_object, node);
}

static void free_structure(struct vb_object *object)
{
    free((char *)object - object->sharing.offset);
}

/* From the newest, since programs share what they have just made. */
static struct vb_object *find(const struct vb_context *first, enum vb_kind kind, uint32_t handle)
{
    for (const struct vb_context *context = first; context; context = context->next) {
        for (struct vb_node *node = context->objects[kind].last; node; node = node->previous) {
            if (object_of(node)->handle == handle)
                return object_of(node);
        }
    }
    return NULL;
}

/*
 * What was made on an imported PD still points to it, so an alias stays until its original goes,
 * and is used again meanwhile. NULL if there is no memory.
 */
static struct vb_object *alias_for(struct vb_object *original, struct vb_context *context,
                                   size_t size)
{
    vb_list_each (node, &original->sharing.aliases) {
        if (object_of(node)->sharing.is_unimported && object_of(node)->context == context) {
            object_of(node)->sharing.is_unimported = false;
            return object_of(node);
        }
    }

    char *whole = calloc(1, size);

    if (!whole)
        return NULL;

    struct vb_object *alias = (struct vb_object *)(whole + original->sharing.offset);

    *alias = (struct vb_object){
        .context = context,
        .kind = original->kind,
        .epoch = original->epoch,
        .handle = original->handle,
        .sharing = {.original = original, .offset = original->sharing.offset},
    };
    vb_list_append(&original->sharing.aliases, &alias->node);
    return alias;
}

int vb_alias_create(struct ibv_context *context, enum vb_kind kind, uint32_t handle, size_t size,
                    struct vb_object **alias, const char *call)
{
    vb_objects_lock();

    struct vb_object *original = find(vb_context_of(context)->first, kind, handle);
    /* A child of a fork may keep only PDs. */
    bool is_inherited = original && original->epoch != vb_epoch && kind != VB_KIND_PD;

    *alias = original && !is_inherited ? alias_for(original, vb_context_of(context), size) : NULL;
    vb_objects_unlock();
    if (!original)
        return vb_refuse(ENOENT, "%s was refused: the context has no %s with handle %#x", call,
                         vb_kind_name(kind), handle);
    if (is_inherited)
        return vb_refuse_inherited(call);
    return *alias ? 0 : vb_refuse_memory(call);
}

void vb_object_unimport(struct vb_object *object)
{
    vb_objects_lock();
    object->sharing.is_unimported = true;
    if (object->sharing.is_gone)
        free_structure(object);
    vb_objects_unlock();
}

int vb_alias_destroy(struct vb_object *alias)
{
    struct vb_object *original = alias->sharing.original;

    original->sharing.outlives_destruction = !original->sharing.is_unimported;
    alias->sharing.is_unimported = true;

    int error = original->destroy(original);

    if (error)
        original->sharing.outlives_destruction = alias->sharing.is_unimported = false;
    return error;
}

void vb_aliases_outlive(struct vb_object *object)
{
    bool is_orphaned = object->epoch == VB_ORPHANED;

    object->sharing.is_gone = object->sharing.outlives_destruction;
    /* As an orphan's own memory stays, so does that of its aliases. */
    vb_list_each (node, &object->sharing.aliases) {
        struct vb_object *alias = object_of(node);

        alias->sharing.original = NULL;
        if (is_orphaned && !alias->sharing.is_unimported) {
            alias->epoch = VB_ORPHANED;
            alias->context->has_orphans = true;
            continue;
        }
        vb_list_remove(&object->sharing.aliases, node);
        alias->sharing.is_gone = true;
        if (alias->sharing.is_unimported)
            free_structure(alias);
    }
}
