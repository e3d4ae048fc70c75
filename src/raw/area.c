#include "raw/area.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/table.h"
#include "base/users.h"
#include "link/progress.h"

#define REGISTER "mlx5dv_devx_umem_reg"

/* By id less 1, under the progress lock. */
static struct vb_table memories;

static void forget_memories(void)
{
    vb_disown(memories);
}

static void free_table(void)
{
    vb_table_free(&memories);
}

static int pin(struct vb_user_memory *memory, char *why)
{
    uintptr_t address = (uintptr_t)memory->bytes;

    if (!memory->size || address + memory->size < address ||
        address + memory->size > -(uintptr_t)vb_page_size())
        return vb_because(why, "the range is empty, or wraps around"), EINVAL;

    int error = vb_memlock_charge(address, memory->size, &memory->charge, why)
                    ?: vb_umem_get(address, memory->size, true, &memory->umem, why);

    if (!error)
        vb_memlock_confirm(memory->charge);
    return error;
}

static int enlist(struct vb_user_memory *memory)
{
    uintptr_t address = (uintptr_t)memory->bytes;
    uint32_t index;
    int error = vb_key_create(&memory->key);

    if (error)
        return error;
    /* So that making it indirect waits for vb_area_access(). */
    vb_own_key(memory->key)->receiver = VB_MANY_RECEIVERS;
    vb_umem_publish(memory->umem, memory->key,
                    &(struct vb_key_range){address, memory->size, address, VB_DEVICE_DOMAIN}, 0);
    vb_on_fork(forget_memories);
    vb_on_stop(VB_STOP_MEMORY, free_table);
    vb_progress_lock();
    if (vb_table_add(&memories, memory, &index) == 0)
        memory->id = index + 1;
    vb_progress_unlock();
    return memory->id ? 0 : vb_refuse_memory(REGISTER);
}

static void release(struct vb_user_memory *memory)
{
    if (memory->key) {
        vb_key_revoke(memory->key, "mlx5dv_devx_umem_dereg");
        vb_umem_retire(memory->key);
        vb_key_destroy(memory->key);
    }
    vb_umem_put(memory->umem);
    vb_memlock_refund(memory->charge);
    vb_object_free(&memory->object, memory);
}

static int destroy(struct vb_object *object)
{
    return vb_user_memory_destroy(vb_container_of(object, struct vb_user_memory, object));
}

int vb_user_memory_create(struct ibv_context *context, void *bytes, size_t size,
                          struct vb_user_memory **memory)
{
    struct vb_user_memory *made =
        vb_object_new(struct vb_user_memory, context, VB_KIND_USER_MEMORY, destroy);
    char why[VB_SENTENCE_MAX];

    if (!made)
        return ENOMEM;
    made->bytes = bytes;
    made->size = size;

    int error = pin(made, why);

    if (error)
        vb_explain(REGISTER " of %zu bytes at %p was refused: %s", size, bytes, why);
    else
        error = enlist(made);
    if (error)
        release(made);
    else
        *memory = made;
    return error;
}

int vb_user_memory_destroy(struct vb_user_memory *memory)
{
    const char *call = "mlx5dv_devx_umem_dereg";
    int error = vb_object_check(&memory->object, call);

    if (error)
        return error;
    vb_progress_lock();

    uint32_t users = memory->users;

    if (!users)
        vb_table_remove(&memories, memory->id - 1);
    vb_progress_unlock();
    if (users)
        return vb_refuse(EBUSY, "%s was refused: umem %u still has %u queue%s or record%s in it",
                         call, memory->id, users, vb_plural(users), vb_plural(users));
    release(memory);
    return 0;
}

/* Holds the progress lock. */
static int borrow(struct vb_area *area, struct ibv_context *context,
                  const struct vb_area_place *place, size_t size, const char *what)
{
    struct vb_user_memory *memory = vb_table_get(&memories, place->memory - 1);
    size_t alignment = size == VB_RECORD_SIZE ? sizeof(uint32_t) : 16;

    if (!memory || memory->object.context != vb_context_of(context))
        return vb_refuse(ENOENT, "%s was refused: its context has no umem %u", what, place->memory);
    if (!vb_fits(place->offset, size, memory->size) ||
        ((uintptr_t)memory->bytes + place->offset) % alignment != 0)
        return vb_refuse(EINVAL,
                         "%s was refused: it needs %zu bytes, aligned to %zu, from offset %" PRIu64
                         " of umem %u, which has %zu at %p",
                         what, size, alignment, place->offset, memory->id, memory->size,
                         (void *)memory->bytes);
    memory->users++;
    *area = (struct vb_area){memory->bytes + place->offset, memory};
    return 0;
}

int vb_area_open(struct vb_area *area, struct ibv_context *context,
                 const struct vb_area_place *place, size_t size, const char *what)
{
    if (place) {
        vb_progress_lock();

        int error = borrow(area, context, place, size, what);

        vb_progress_unlock();
        return error;
    }

    size_t alignment = size == VB_RECORD_SIZE ? VB_CACHE_LINE : vb_page_size();
    size_t whole = vb_round_up(VB_MAX(size, 1), alignment);

    *area = (struct vb_area){aligned_alloc(alignment, whole)};
    if (!area->bytes)
        return vb_refuse_memory(what);
    memset(area->bytes, 0, whole);
    return 0;
}

void vb_area_close(struct vb_area *area)
{
    if (!area->memory) {
        free(area->bytes);
        return;
    }
    vb_progress_lock();
    area->memory->users--;
    vb_progress_unlock();
}

void vb_area_visit(const struct vb_area *area, size_t offset, size_t length,
                   vb_umem_visitor *visitor, void *context)
{
    struct vb_umem_range range = {area->memory->key, (uintptr_t)area->bytes + offset, length};
    char why[VB_SENTENCE_MAX];

    if (!vb_umem_visit(range, true, visitor, context, why))
        vb_explain("a queue in umem %u is out of reach: %s", area->memory->id, why);
}
