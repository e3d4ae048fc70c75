#include "memory/stats.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/users.h"
#include "memory/tables.h"

#define CAPACITY (1 << 17)
/* Under a limit on the size of files, the arena has better uses. */
#define CRAMPED_CAPACITY (1 << 11)

struct vb_stats vb_spare_stats;

static struct {
    pthread_mutex_t mutex;
    struct vb_stats *all;
    uint32_t capacity;
    uint32_t first_free; /* its index plus 1 */
    uint32_t serial;
} table;

static void forget_stats(void)
{
    memset(&table, 0, sizeof(table));
}

static void close_stats(void)
{
    if (table.all)
        munmap(table.all, table.capacity * sizeof(struct vb_stats));
    forget_stats();
}

static void open_table(void)
{
    uint32_t capacity = vb_arena_has_gaps() ? CAPACITY : CRAMPED_CAPACITY;
    size_t size = capacity * sizeof(struct vb_stats);
    uint64_t offset;

    if (vb_arena_reserve(size, &offset) != 0)
        return;
    table.all = vb_map_shared(vb_arena_fd(), offset, size, true);
    if (!table.all)
        return;
    madvise(table.all, size, MADV_NOHUGEPAGE);
    table.capacity = capacity;
    vb_presence()->stats_offset = offset;
}

static struct vb_stats *find_free(void)
{
    struct vb_stats *stats = table.first_free ? &table.all[table.first_free - 1] : NULL;
    uint32_t count = vb_presence()->stats_count;

    if (stats) {
        table.first_free = stats->next_free;
        return stats;
    }
    if (!table.all)
        open_table();
    if (count >= table.capacity)
        return &vb_spare_stats;
    vb_presence()->stats_count = count + 1;
    return &table.all[count];
}

struct vb_stats *vb_stats_take(void)
{
    vb_on_fork(forget_stats);
    vb_on_stop(VB_STOP_MEMORY, close_stats);
    pthread_mutex_lock(&table.mutex);

    struct vb_stats *stats = find_free();

    stats->serial = ++table.serial;
    pthread_mutex_unlock(&table.mutex);
    return stats;
}

uint32_t vb_stats_index(const struct vb_stats *stats)
{
    return stats == &vb_spare_stats ? UINT32_MAX : (uint32_t)(stats - table.all);
}

void vb_stats_give(struct vb_stats *stats)
{
    if (stats == &vb_spare_stats)
        return;
    pthread_mutex_lock(&table.mutex);
    memset(stats, 0, sizeof(*stats));
    stats->next_free = table.first_free;
    table.first_free = (uint32_t)(stats - table.all) + 1;
    pthread_mutex_unlock(&table.mutex);
}
