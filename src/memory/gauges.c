#include "memory/gauges.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/users.h"
#include "memory/tables.h"

#define CAPACITY (1 << 17)
/* Under a limit on the size of files, the arena has better uses. */
#define CRAMPED_CAPACITY (1 << 11)

struct vb_gauge vb_spare_gauge;

static struct {
    pthread_mutex_t mutex;
    struct vb_gauge *all;
    uint32_t capacity;
    uint32_t first_free; /* its index plus 1 */
    uint32_t serial;
} gauges;

static void forget_gauges(void)
{
    memset(&gauges, 0, sizeof(gauges));
}

static void close_gauges(void)
{
    if (gauges.all)
        munmap(gauges.all, gauges.capacity * sizeof(struct vb_gauge));
    forget_gauges();
}

static void open_table(void)
{
    uint32_t capacity = vb_arena_has_gaps() ? CAPACITY : CRAMPED_CAPACITY;
    size_t size = capacity * sizeof(struct vb_gauge);
    uint64_t offset;

    if (vb_arena_reserve(size, &offset) != 0)
        return;
    gauges.all = vb_map_shared(vb_arena_fd(), offset, size, true);
    if (!gauges.all)
        return;
    madvise(gauges.all, size, MADV_NOHUGEPAGE);
    gauges.capacity = capacity;
    vb_presence()->gauges_offset = offset;
}

static struct vb_gauge *find_free(void)
{
    struct vb_gauge *gauge = gauges.first_free ? &gauges.all[gauges.first_free - 1] : NULL;
    uint32_t count = vb_presence()->gauge_count;

    if (gauge) {
        gauges.first_free = gauge->next_free;
        return gauge;
    }
    if (!gauges.all)
        open_table();
    if (count >= gauges.capacity)
        return &vb_spare_gauge;
    vb_presence()->gauge_count = count + 1;
    return &gauges.all[count];
}

struct vb_gauge *vb_gauge_take(void)
{
    vb_on_fork(forget_gauges);
    vb_on_stop(VB_STOP_MEMORY, close_gauges);
    pthread_mutex_lock(&gauges.mutex);

    struct vb_gauge *gauge = find_free();

    gauge->serial = ++gauges.serial;
    pthread_mutex_unlock(&gauges.mutex);
    return gauge;
}

void vb_gauge_give(struct vb_gauge *gauge)
{
    if (gauge == &vb_spare_gauge)
        return;
    pthread_mutex_lock(&gauges.mutex);
    memset(gauge, 0, sizeof(*gauge));
    gauge->next_free = gauges.first_free;
    gauges.first_free = (uint32_t)(gauge - gauges.all) + 1;
    pthread_mutex_unlock(&gauges.mutex);
}
