/* Progresses a UCX worker that has no use for the device, while raw queues come and go. */
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <ucs/async/async_fwd.h>
#include <uct/api/uct.h>
#include <unistd.h>

#define ROUNDS 10

static atomic_bool is_done;

static void *progress(void *worker)
{
    while (!is_done)
        uct_worker_progress(worker);
    return NULL;
}

static int use_a_raw_cq(struct ibv_device *device)
{
    struct ibv_context *context = ibv_open_device(device);
    struct mlx5dv_cq exposed;
    struct mlx5dv_obj object = {
        .cq = {context ? ibv_create_cq(context, 8, NULL, NULL, 0) : NULL, &exposed}};

    return !object.cq.in || mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ) || usleep(2000) ||
           ibv_destroy_cq(object.cq.in) || ibv_close_device(context) || usleep(2000);
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    ucs_async_context_t *async;
    uct_worker_h worker;
    pthread_t thread;
    int round = 0;

    if (!devices || ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async) ||
        uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker) ||
        pthread_create(&thread, NULL, progress, worker))
        return 1;
    while (round < ROUNDS && use_a_raw_cq(*devices) == 0)
        round++;
    is_done = true;
    pthread_join(thread, NULL);
    uct_worker_destroy(worker);
    ucs_async_context_destroy(async);
    ibv_free_device_list(devices);
    printf("%d rounds\n", round);
    return 0;
}
