#include "support/objects.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/across.h"

static struct ibv_device **list_devices(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    if (!devices || !devices[0])
        fail_case("there is no RDMA device: run this under `verbatim run`");
    return devices;
}

/* One kind has a ConnectX's name, and any can be removed. */
bool is_verbatim(void)
{
    if (is_across_devices())
        return false;
    if (getenv("VERBATIM_DEVICE"))
        return true;

    struct ibv_device **devices = list_devices();
    bool ours = strncmp(ibv_get_device_name(devices[0]), "vbt", 3) == 0;

    ibv_free_device_list(devices);
    return ours;
}

void require_verbatim(const char *because)
{
    if (!is_verbatim())
        skip_case("only for Verbatim: %s", because);
}

void require_feature(bool present, const char *name)
{
    if (present)
        return;
    if (is_verbatim())
        fail_case("the device lacks %s", name);
    skip_case("the device lacks %s", name);
}

bool is_route_auto(void)
{
    const char *route = getenv("VERBATIM_ROUTE");

    return !route || !*route || strcmp(route, "auto") == 0;
}

static int close_device(void *context)
{
    return ibv_close_device(context);
}

struct ibv_context *open_device(void)
{
    struct ibv_device **devices = list_devices();
    struct ibv_context *context = ibv_open_device(devices[0]);

    ibv_free_device_list(devices);
    check(context);
    return keep(context, close_device);
}

struct ibv_device_attr query_device(struct ibv_context *context)
{
    struct ibv_device_attr attr;

    check_equal(ibv_query_device(context, &attr), 0);
    return attr;
}

struct ibv_port_attr query_port(struct ibv_context *context)
{
    struct ibv_port_attr attr;

    check_equal(ibv_query_port(context, PORT, &attr), 0);
    return attr;
}

uint64_t hw_counter(const char *name)
{
    char text[128];

    snprintf(text, sizeof(text), "/sys/class/infiniband/vbt0/ports/1/hw_counters/%s", name);

    FILE *file = fopen(text, "re");

    check(file && fgets(text, sizeof(text), file));
    fclose(file);
    return strtoull(text, NULL, 10);
}

uint8_t ipv6_gid_index(struct ibv_context *context)
{
    for (int index = 0; index < query_port(context).gid_tbl_len; index++) {
        union ibv_gid gid;

        if (ibv_query_gid(context, PORT, index, &gid) == 0 && gid.raw[0] == 0xfd)
            return (uint8_t)index;
    }
    fail_case("the port has no GID for its IPv6 address");
}

uint8_t gid_index(struct ibv_context *context)
{
    bool is_ethernet = query_port(context).link_layer == IBV_LINK_LAYER_ETHERNET;

    return (uint8_t)number_from_environment("RDMA_GID_INDEX", is_ethernet);
}

static int destroy_pd(void *pd)
{
    return ibv_dealloc_pd(pd);
}

struct ibv_pd *keep_pd(struct ibv_pd *pd)
{
    check(pd);
    return keep(pd, destroy_pd);
}

struct ibv_pd *create_pd(struct ibv_context *context)
{
    return keep_pd(ibv_alloc_pd(context));
}

static int destroy_channel(void *channel)
{
    return ibv_destroy_comp_channel(channel);
}

struct ibv_comp_channel *create_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);

    check(channel);
    return keep(channel, destroy_channel);
}

static int destroy_cq(void *cq)
{
    return ibv_destroy_cq(cq);
}

struct ibv_cq *keep_cq(struct ibv_cq *cq)
{
    check(cq);
    return keep(cq, destroy_cq);
}

struct ibv_cq *create_cq(struct ibv_context *context, int size, struct ibv_comp_channel *channel)
{
    return keep_cq(ibv_create_cq(context, size, NULL, channel, 0));
}

static int destroy_qp(void *qp)
{
    return ibv_destroy_qp(qp);
}

struct ibv_qp *keep_qp(struct ibv_qp *qp)
{
    check(qp);
    return keep(qp, destroy_qp);
}

struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    return keep_qp(ibv_create_qp(pd, init));
}

static int destroy_mr(void *mr)
{
    return ibv_dereg_mr(mr);
}

struct ibv_mr *keep_mr(struct ibv_mr *mr)
{
    check(mr);
    return keep(mr, destroy_mr);
}

struct ibv_mr *register_memory(struct ibv_pd *pd, void *address, size_t length, unsigned access)
{
    return keep_mr(ibv_reg_mr(pd, address, length, access));
}

static int destroy_ah(void *ah)
{
    return ibv_destroy_ah(ah);
}

struct ibv_ah *keep_ah(struct ibv_ah *ah)
{
    check(ah);
    return keep(ah, destroy_ah);
}

static int destroy_srq(void *srq)
{
    return ibv_destroy_srq(srq);
}

struct ibv_srq *keep_srq(struct ibv_srq *srq)
{
    check(srq);
    return keep(srq, destroy_srq);
}

static int free_pages(void *pages)
{
    free(pages);
    return 0;
}

void *allocate_pages(size_t length)
{
    void *pages = NULL;

    check_equal(posix_memalign(&pages, page_size(), length), 0);
    return keep(memset(pages, 0, length), free_pages);
}

void *map_pages(size_t length, int protection)
{
    void *pages =
        mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    check(pages != MAP_FAILED);
    return pages;
}

size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

enum ibv_qp_state qp_state(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    check_equal(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
    return attr.qp_state;
}

void move_qp(struct ibv_qp *qp, enum ibv_qp_state state)
{
    check_equal(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE), 0);
}
