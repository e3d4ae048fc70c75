/* Puts over UCX with a fence between them, which must keep them in order. */
#include <err.h>
#include <stdio.h>
#include <ucp/api/ucp.h>

#define WORDS 4096
/* UCX's strong fence goes to the peer only while puts are outstanding. */
#define PUTS 100

static const ucp_request_param_t plain;
static ucp_worker_h workers[2];
static long first[WORDS];
static long second[WORDS];
static long target[WORDS];

static void require(ucs_status_t status, const char *what)
{
    if (status != UCS_OK)
        errx(1, "%s: %s", what, ucs_status_string(status));
}

static void flush(ucp_ep_h endpoint)
{
    ucs_status_ptr_t request = ucp_ep_flush_nbx(endpoint, &plain);
    ucs_status_t status = UCS_PTR_STATUS(request);

    while (status == UCS_INPROGRESS) {
        ucp_worker_progress(workers[0]);
        ucp_worker_progress(workers[1]);
        status = ucp_request_check_status(request);
    }
    require(status, "flush");
}

static void put(ucp_ep_h endpoint, const long *words, size_t count, ucp_rkey_h key)
{
    ucs_status_ptr_t request =
        ucp_put_nbx(endpoint, words, count * sizeof(*words), (uintptr_t)target, key, &plain);

    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    else
        require(UCS_PTR_STATUS(request), "put");
}

static ucp_ep_h connect_workers(ucp_context_h context)
{
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_address_t *address;
    ucp_ep_h endpoint;
    size_t size;

    for (int i = 0; i < 2; i++)
        require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &workers[i]), "worker");
    require(ucp_worker_get_address(workers[1], &address, &size), "address");
    peer.address = address;
    require(ucp_ep_create(workers[0], &peer, &endpoint), "endpoint");
    flush(endpoint);
    return endpoint;
}

static ucp_rkey_h expose_target(ucp_context_h context, ucp_ep_h endpoint)
{
    ucp_mem_map_params_t range = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = target,
        .length = sizeof(target),
    };
    ucp_mem_h memory;
    ucp_rkey_h key;
    void *packed;
    size_t size;

    require(ucp_mem_map(context, &range, &memory), "map");
    require(ucp_rkey_pack(context, memory, &packed, &size), "pack");
    require(ucp_ep_rkey_unpack(endpoint, packed, &key), "unpack");
    return key;
}

int main(void)
{
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_RMA};
    ucp_context_h context;

    require(ucp_init(&features, NULL, &context), "ucp_init");

    ucp_ep_h endpoint = connect_workers(context);
    ucp_rkey_h key = expose_target(context, endpoint);

    for (int i = 0; i < WORDS; i++) {
        first[i] = i + 1;
        second[i] = -first[i];
    }
    for (int i = 0; i < PUTS; i++)
        put(endpoint, first, WORDS, key);
    require(ucp_worker_fence(workers[0]), "fence");
    put(endpoint, second, 2, key);
    flush(endpoint);
    for (int i = 0; i < WORDS; i++) {
        if (target[i] != (i < 2 ? second : first)[i])
            errx(1, "word %d is %ld", i, target[i]);
    }
    puts("the puts kept their order");
    return 0;
}
