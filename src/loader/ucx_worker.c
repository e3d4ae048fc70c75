/*
 * UCX posts to raw queues and polls them with no call of ours. So each of its workers is given a
 * progress callback, in which the program's own thread does the device's work.
 */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>

#include "adapter/personality.h"
#include "loader/interpose.h"
#include "raw/engine.h"

#define UCS_ERR_UNSUPPORTED (-22)
#define NO_CALLBACK (-1)
#define FAST_CALLBACK 1
#define LANDMARK "uct_worker_progress_register_safe"

typedef int8_t create_call(void *async, int thread_mode, void **worker);
typedef void destroy_call(void *worker);
/* A worker begins with its queue of callbacks. UCX 1.13 takes the flags, and 1.22 does not. */
typedef int register_call(void *worker, unsigned (*callback)(void *), void *argument,
                          unsigned flags);
typedef void unregister_call(void *worker, int *id);

struct worker {
    struct vb_node node;
    void *handle;
    int callback;
    unregister_call *unregister;
    destroy_call *destroy;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct vb_list workers;
static _Atomic unsigned worker_count;

static void forget_mutex(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* Opens the library that has an address. NULL for the main program. */
static void *open_at(const void *address)
{
    struct link_map *map;
    Dl_info info;

    if (!dladdr1(address, &info, (void **)&map, RTLD_DL_LINKMAP) || !*map->l_name)
        return NULL;
    return dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
}

static void *find_in(void *library, const char *name)
{
    void *function = library ? dlsym(library, name) : NULL;

    if (library)
        dlclose(library);
    return function;
}

/*
 * MPI and Python load UCX with RTLD_LOCAL, and a wheel has a copy of its own. So it is also looked
 * for among what the caller depends on: by a name that nobody interposes, since the caller may be a
 * tracer that defines this one.
 */
static void *find(const char *name, const void *caller)
{
    void *function = dlsym(RTLD_NEXT, name)
                         ?: find_in(open_at(find_in(open_at(caller), LANDMARK)), name)
                         ?: find_in(dlopen("libuct.so.0", RTLD_LAZY | RTLD_NOLOAD), name);

    /* The program must not find our failure when it asks about its own. */
    dlerror();
    return function;
}

/* A turn serves all queues, so a thread that goes round many workers takes one for each round. */
static unsigned help(void *worker)
{
    static VB_THREAD_LOCAL const void *first;
    static VB_THREAD_LOCAL unsigned others;

    if (worker != first && ++others < vb_load_relaxed(&worker_count))
        return 0;
    first = worker;
    others = 0;
    return vb_engine_help_as_stranger();
}

/* Each is noted, since its destruction may be a tail call that says nothing of its caller. */
static void note(struct worker *worker, const void *in_ucx)
{
    register_call *add = find("ucs_callbackq_add", in_ucx);

    worker->callback = NO_CALLBACK;
    worker->unregister = find("uct_worker_progress_unregister_safe", in_ucx);
    worker->destroy = find("uct_worker_destroy", in_ucx);
    /* As the first callback, it writes CQEs that the same round of progress finds. */
    if (add && worker->unregister && vb_personality()->has_direct_verbs)
        worker->callback = add(worker->handle, help, worker, FAST_CALLBACK);
    vb_on_fork(forget_mutex);
    pthread_mutex_lock(&mutex);
    vb_list_append(&workers, &worker->node);
    worker_count++;
    pthread_mutex_unlock(&mutex);
}

DEFINE(int8_t, uct_worker_create, void *async, int thread_mode, void **handle)
{
    create_call *create = find("uct_worker_create", __builtin_return_address(0));

    if (!create)
        return vb_refuse(UCS_ERR_UNSUPPORTED,
                         "uct_worker_create was called, and UCX is not loaded");

    struct worker *worker = calloc(1, sizeof(*worker));
    int8_t status = create(async, thread_mode, handle);

    if (status || !worker) {
        free(worker);
        return status;
    }
    worker->handle = *handle;
    note(worker, create);
    return status;
}

/* NULL if it was not made through us. */
static struct worker *take(const void *handle)
{
    struct worker *found = NULL;

    pthread_mutex_lock(&mutex);
    for (struct vb_node *node = workers.first; node && !found; node = node->next) {
        if (vb_container_of(node, struct worker, node)->handle == handle)
            found = vb_container_of(node, struct worker, node);
    }
    if (found) {
        vb_list_remove(&workers, &found->node);
        worker_count--;
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

DEFINE(void, uct_worker_destroy, void *handle)
{
    struct worker *worker = take(handle);
    destroy_call *destroy =
        worker ? worker->destroy
               : (destroy_call *)find("uct_worker_destroy", __builtin_return_address(0));

    if (worker && worker->callback != NO_CALLBACK)
        worker->unregister(handle, &worker->callback);
    free(worker);
    if (destroy)
        destroy(handle);
}
