#include "raw/uar.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/users.h"
#include "link/progress.h"
#include "raw/engine.h"

struct vb_list vb_uars;

/* Under the progress lock. */
static struct {
    struct vb_table table; /* the program's, by id less 1 */
    struct vb_uar *own;
} uars;

static void forget_uars(void)
{
    vb_disown(uars);
    vb_disown(vb_uars);
}

static void free_table(void)
{
    vb_table_free(&uars.table);
}

/* The page is there from the start, since only one that is can be protected. */
static int map(struct vb_uar *uar)
{
    char *page = mmap(NULL, vb_page_size(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

    vb_on_fork(forget_uars);
    vb_on_stop(VB_STOP_MEMORY, free_table);
    if (page == MAP_FAILED)
        return vb_refuse_memory("a doorbell page");
    uar->page = page;
    return 0;
}

static void unmap(struct vb_uar *uar)
{
    if (uar->page)
        munmap(uar->page, vb_page_size());
    vb_table_free(&uar->qps);
}

static int destroy(struct vb_object *object)
{
    return vb_uar_destroy(vb_container_of(object, struct vb_uar, object));
}

static int enlist(struct vb_uar *uar)
{
    uint32_t index;

    vb_progress_lock();
    if (vb_table_add(&uars.table, uar, &index) == 0)
        uar->id = index + 1;
    vb_progress_unlock();
    return uar->id ? 0 : vb_refuse_memory("mlx5dv_devx_alloc_uar");
}

int vb_uar_create(struct ibv_context *context, struct vb_uar **uar)
{
    struct vb_uar *made = vb_object_new(struct vb_uar, context, VB_KIND_UAR, destroy);

    if (!made)
        return ENOMEM;

    int error = map(made) ?: enlist(made);

    if (error) {
        unmap(made);
        vb_object_free(&made->object, made);
        return error;
    }
    *uar = made;
    return 0;
}

static void discard(struct vb_uar *uar)
{
    unmap(uar);
    if (uar->object.context)
        vb_object_free(&uar->object, uar);
    else
        free(uar);
}

/* The call has no way to fail, so one that queues still use goes with the last of them. */
int vb_uar_destroy(struct vb_uar *uar)
{
    int error = vb_object_check(&uar->object, "mlx5dv_devx_free_uar");

    if (error)
        return error;
    vb_progress_lock();
    vb_table_remove(&uars.table, uar->id - 1);
    uar->id = 0;

    bool is_unused = !uar->users;

    vb_progress_unlock();
    if (is_unused)
        discard(uar);
    return 0;
}

/* Holds the progress lock. */
static void add_user(struct vb_uar *uar)
{
    if (uar->users++)
        return;
    vb_list_append(&vb_uars, &uar->in_use);
    vb_doorbells_add(uar);
    vb_engine_review();
}

static int hold_own(struct vb_uar **uar)
{
    struct vb_uar *spare = calloc(1, sizeof(*spare));
    int error = spare ? map(spare) : vb_refuse_memory("mlx5dv_init_obj");

    if (error) {
        free(spare);
        return error;
    }
    vb_progress_lock();
    if (!uars.own)
        uars.own = spare;
    *uar = uars.own;
    add_user(*uar);
    vb_progress_unlock();
    if (*uar != spare)
        discard(spare);
    return 0;
}

int vb_uar_hold(struct ibv_context *context, uint32_t id, struct vb_uar **uar)
{
    int error = vb_progress_start();

    if (error || id == VB_DEVICE_UAR)
        return error ?: hold_own(uar);
    vb_progress_lock();

    struct vb_uar *found = vb_table_get(&uars.table, id - 1);

    if (found && found->object.context == vb_context_of(context)) {
        add_user(found);
        *uar = found;
    } else {
        error = vb_refuse(ENOENT, "a queue was refused: its context has no uar_page %u", id);
    }
    vb_progress_unlock();
    return error;
}

void vb_uar_release(struct vb_uar *uar)
{
    if (!uar)
        return;
    vb_progress_lock();

    bool is_unused = --uar->users == 0;
    bool is_unwanted = is_unused && !uar->id;

    if (is_unused) {
        vb_list_remove(&vb_uars, &uar->in_use);
        vb_doorbells_remove(uar);
        vb_engine_review();
    }
    if (is_unused && uar == uars.own)
        uars.own = NULL;
    vb_progress_unlock();
    if (is_unwanted)
        discard(uar);
}
