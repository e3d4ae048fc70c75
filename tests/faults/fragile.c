/* For the sweep: it survives the failure of some calls, and has a bug for each of three others. */
#include <infiniband/verbs.h>
#include <unistd.h>

static int use(struct ibv_context *context)
{
    static char buffer[64];
    struct ibv_pd *pd = ibv_alloc_pd(context);

    if (!pd)
        return 3;

    struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);

    if (!cq)
        return 4; /* without its PD */

    struct ibv_mr *mr = ibv_reg_mr(pd, buffer, sizeof(buffer), 0);
    int status = *(volatile uint32_t *)&mr->lkey == 0;

    while (ibv_resize_cq(cq, 2) != 0)
        pause();
    ibv_dereg_mr(mr);
    ibv_destroy_cq(cq);
    ibv_dealloc_pd(pd);
    return status;
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;
    int status = context ? use(context) : 2;

    if (context)
        ibv_close_device(context);
    ibv_free_device_list(devices);
    return status;
}
