#include "region/peer_memory/adapter_memory.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "base/users.h"
#include "memory/arena.h"
#include "memory/copy.h"

#define BLOCK 64
#define BLOCK_COUNT (VB_MAX_DM_SIZE / BLOCK)
#define COPY_UNIT 4
#define MOST_LOG_ALIGN 32

/* A device's memory lies in the arena, so peers map it as they do any other shared memory. */
static struct adapter_memory {
    char *base; /* NULL until it is first used */
    size_t used_blocks;
    bool is_used[BLOCK_COUNT];
} memories[VB_MAX_DEVICES];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* The mappings are not inherited. Only those in use are cleared, so that a child copies little. */
static void forget_memories(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (struct adapter_memory *memory = memories; memory < memories + VB_MAX_DEVICES; memory++) {
        if (memory->base)
            memset(memory, 0, sizeof(*memory));
    }
}

static void close_memories(void)
{
    for (struct adapter_memory *memory = memories; memory < memories + VB_MAX_DEVICES; memory++) {
        if (memory->base) {
            munmap(memory->base, VB_MAX_DM_SIZE);
            memory->base = NULL;
        }
    }
}

static struct adapter_memory *memory_of(const struct ibv_context *context)
{
    return &memories[vb_device_of(context)->index];
}

static size_t blocks_for(size_t length)
{
    return vb_round_up(length, BLOCK) / BLOCK;
}

/* Holds the mutex. */
static int map_memory(struct adapter_memory *memory)
{
    uint64_t offset;
    int error = vb_arena_open();

    if (error)
        return error;
    if (vb_arena_reserve(VB_MAX_DM_SIZE, &offset) == 0)
        memory->base = vb_map_shared(vb_arena_fd(), offset, VB_MAX_DM_SIZE, true);
    return memory->base ? 0 : vb_refuse_memory("ibv_alloc_dm");
}

/* Holds the mutex. */
static void mark(struct adapter_memory *memory, size_t first, size_t count, bool is_used)
{
    memset(&memory->is_used[first], is_used, count);
    memory->used_blocks += is_used ? count : -count;
}

/* Gives BLOCK_COUNT if there is none. Holds the mutex. */
static size_t find_gap(const struct adapter_memory *memory, size_t count, size_t step)
{
    for (size_t first = 0; first + count <= BLOCK_COUNT;) {
        const bool *obstacle = memrchr(&memory->is_used[first], true, count);

        if (!obstacle)
            return first;
        first = vb_round_up((size_t)(obstacle - memory->is_used) + 1, step);
    }
    return BLOCK_COUNT;
}

/* Holds the mutex. */
static int take_blocks(struct adapter_memory *memory, const struct ibv_alloc_dm_attr *attr,
                       char **bytes)
{
    int error = memory->base ? 0 : map_memory(memory);

    if (error)
        return error;

    uint64_t alignment = VB_MAX(UINT64_C(1) << attr->log_align_req, BLOCK);
    size_t count = blocks_for(VB_MIN(attr->length, VB_MAX_DM_SIZE + 1));
    size_t first = find_gap(memory, count, alignment / BLOCK);

    if (first == BLOCK_COUNT)
        return vb_refuse(ENOMEM,
                         "ibv_alloc_dm of %zu bytes, aligned to %" PRIu64 ", was refused: they do "
                         "not fit in max_dm_size, %" PRIu64 " bytes of which %zu are in use",
                         attr->length, alignment, VB_MAX_DM_SIZE, memory->used_blocks * BLOCK);
    mark(memory, first, count, true);
    *bytes = memset(memory->base + first * BLOCK, 0, count * BLOCK);
    return 0;
}

static int check_copy(const struct vb_dm *dm, uint64_t offset, size_t length, const char *call)
{
    int error = vb_object_check(&dm->object, call);

    if (error)
        return error;
    if (offset > dm->length || length > dm->length - offset)
        return vb_refuse(EFAULT,
                         "%s of %zu bytes at offset %" PRIu64 " was refused: the device memory has "
                         "%zu bytes",
                         call, length, offset, dm->length);
    if ((offset | length) % COPY_UNIT != 0)
        return vb_refuse(EINVAL,
                         "%s of %zu bytes at offset %" PRIu64 " was refused: both must be "
                         "multiples of %d",
                         call, length, offset, COPY_UNIT);
    return 0;
}

static int copy_in(struct ibv_dm *dm, uint64_t offset, const void *host, size_t length)
{
    int error = check_copy(vb_dm_of(dm), offset, length, "ibv_memcpy_to_dm");

    if (!error && length)
        vb_copy_in_order(vb_dm_of(dm)->bytes + offset, host, length);
    return error;
}

static int copy_out(void *host, struct ibv_dm *dm, uint64_t offset, size_t length)
{
    int error = check_copy(vb_dm_of(dm), offset, length, "ibv_memcpy_from_dm");

    if (!error && length)
        memcpy(host, vb_dm_of(dm)->bytes + offset, length);
    return error;
}

static int destroy(struct vb_object *object)
{
    return vb_dm_destroy(&vb_container_of(object, struct vb_dm, object)->ibv);
}

int vb_dm_create(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr,
                 struct ibv_dm **dm)
{
    if (attr->comp_mask || attr->length == 0)
        return vb_refuse(EINVAL, "ibv_alloc_dm was refused: %s",
                         attr->comp_mask ? "comp_mask must be 0" : "the length is 0");

    int error =
        vb_check_limit("ibv_alloc_dm", "log_align_req", attr->log_align_req, MOST_LOG_ALIGN);

    if (error)
        return error;

    struct adapter_memory *memory = memory_of(context);
    struct vb_dm *made = vb_object_new(struct vb_dm, context, VB_KIND_DM, destroy);

    if (!made)
        return ENOMEM;
    vb_on_fork(forget_memories);
    vb_on_stop(VB_STOP_MEMORY, close_memories);
    pthread_mutex_lock(&mutex);
    error = take_blocks(memory, attr, &made->bytes);
    pthread_mutex_unlock(&mutex);
    if (error) {
        vb_object_free(&made->object, made);
        return error;
    }
    made->length = attr->length;
    made->ibv =
        (struct ibv_dm){context, copy_in, copy_out, IBV_DM_MASK_HANDLE, made->object.handle};
    *dm = &made->ibv;
    return 0;
}

int vb_dm_destroy(struct ibv_dm *dm)
{
    struct vb_dm *own = vb_dm_of(dm);
    int error = vb_object_check(&own->object, "ibv_free_dm");

    if (!error)
        error = vb_users_check(&own->users, "ibv_free_dm", "device memory");
    if (error)
        return error;

    struct adapter_memory *memory = memory_of(dm->context);

    pthread_mutex_lock(&mutex);
    mark(memory, (size_t)(own->bytes - memory->base) / BLOCK, blocks_for(own->length), false);
    pthread_mutex_unlock(&mutex);
    vb_object_free(&own->object, own);
    return 0;
}
