#include "memory/tables.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cluster.h"
#include "base/fork.h"
#include "base/hooks.h"
#include "base/random.h"
#include "base/report.h"
#include "base/settings.h"
#include "base/users.h"

char *vb_tables;
uint64_t vb_identity;

static pthread_mutex_t opening;
static struct vb_hooks fillers;

/* The mapping is not inherited. */
static void forget_tables(void)
{
    opening = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    vb_tables = NULL;
}

static void close_tables(void)
{
    if (vb_tables)
        munmap(vb_tables, VB_TABLES_SIZE);
    vb_tables = NULL;
}

static int map_tables(void)
{
    int error = vb_arena_open();

    if (error)
        return error;

    char *tables = vb_map_shared(vb_arena_fd(), 0, VB_TABLES_SIZE, true);

    if (!tables)
        return vb_refuse(errno, "the device's tables could not be mapped: %m");
    madvise(tables, VB_TABLES_SIZE, MADV_NOHUGEPAGE);
    vb_tables = tables;
    vb_identity = vb_random();
    vb_presence()->identity = vb_identity;
    vb_presence()->identity_address = (uintptr_t)&vb_identity;
    vb_presence()->version = VB_PROTOCOL_VERSION;
    vb_presence()->pid = getpid();
    vb_presence()->descriptor = vb_arena_fd();
    vb_presence()->personality = vb_settings()->device;
    if (vb_cluster() && vb_cluster()->host) {
        vb_presence()->cluster = vb_cluster()->id;
        vb_presence()->host = vb_cluster()->host;
    }
    vb_hooks_run(&fillers);
    return 0;
}

void vb_tables_on_open(void (*fill)(void))
{
    vb_hooks_add(&fillers, fill);
}

int vb_tables_open(void)
{
    vb_on_fork(forget_tables);
    vb_on_stop(VB_STOP_MEMORY, close_tables);
    pthread_mutex_lock(&opening);

    int error = vb_tables ? 0 : map_tables();

    pthread_mutex_unlock(&opening);
    return error;
}
