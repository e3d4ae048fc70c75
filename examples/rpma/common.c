#include "common.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* What a server sends when it accepts a client. */
struct greeting {
    uint8_t region_size;
    uint8_t promise_size;
    char region[24];
    char promise[24];
};

void check_result(int result, const char *call)
{
    if (result)
        errx(1, "%s: %s", call, rpma_err_2str(result));
}

static void sync_folder_of(const char *path)
{
    char *copy = strdup(path);
    int folder = copy ? open(dirname(copy), O_RDONLY) : -1;

    if (folder < 0 || fsync(folder) != 0)
        err(1, "the folder of %s", path);
    close(folder);
    free(copy);
}

void *map_file(const char *path, size_t size)
{
    int file = open(path, O_RDWR | O_CREAT, 0644);

    /* A write to a hole, on a full disk, would be a SIGBUS. */
    if (file < 0 || (errno = posix_fallocate(file, 0, (off_t)size)) || fsync(file) != 0)
        err(1, "%s", path);
    sync_folder_of(path);

    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    if (memory == MAP_FAILED)
        err(1, "%s", path);
    close(file);
    return memory;
}

static struct rpma_peer *open_peer(const char *address, enum rpma_util_ibv_context_type type)
{
    struct ibv_context *device;
    struct rpma_peer *peer;

    check(rpma_log_set_threshold(RPMA_LOG_THRESHOLD_AUX, RPMA_LOG_LEVEL_WARNING));
    check(rpma_utils_get_ibv_context(address, type, &device));
    check(rpma_peer_new(device, &peer));
    return peer;
}

static void expect(struct rpma_conn *conn, enum rpma_conn_event expected)
{
    enum rpma_conn_event event;

    check(rpma_conn_next_event(conn, &event));
    if (event != expected)
        errx(1, "%s", rpma_utils_conn_event_2str(event));
}

static struct greeting describe(const struct rpma_mr_local *region, bool is_durable)
{
    struct greeting greeting = {0};
    struct rpma_peer_cfg *promise;
    size_t region_size;
    size_t promise_size;

    check(rpma_peer_cfg_new(&promise));
    check(rpma_peer_cfg_set_direct_write_to_pmem(promise, is_durable));
    check(rpma_peer_cfg_get_descriptor_size(promise, &promise_size));
    check(rpma_mr_get_descriptor_size(region, &region_size));
    if (region_size > sizeof(greeting.region) || promise_size > sizeof(greeting.promise))
        errx(1, "the descriptors do not fit in a greeting");
    check(rpma_peer_cfg_get_descriptor(promise, greeting.promise));
    check(rpma_mr_get_descriptor(region, greeting.region));
    check(rpma_peer_cfg_delete(&promise));
    greeting.region_size = (uint8_t)region_size;
    greeting.promise_size = (uint8_t)promise_size;
    return greeting;
}

void serve(const char *address, const char *port, void *memory, size_t size, int usage)
{
    struct rpma_peer *peer = open_peer(address, RPMA_UTIL_IBV_CONTEXT_LOCAL);
    struct rpma_mr_local *region;
    struct rpma_ep *listener;
    struct rpma_conn_req *request;
    struct rpma_conn *conn;

    check(rpma_mr_reg(peer, memory, size, usage, &region));
    check(rpma_ep_listen(peer, address, port, &listener));
    puts("listening");
    fflush(stdout);

    struct greeting greeting = describe(region, usage & RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT);
    struct rpma_conn_private_data data = {&greeting, sizeof(greeting)};

    check(rpma_ep_next_conn_req(listener, NULL, &request));
    check(rpma_conn_req_connect(&request, &data, &conn));
    expect(conn, RPMA_CONN_ESTABLISHED);
    expect(conn, RPMA_CONN_CLOSED); /* the client needs no help meanwhile */

    check(rpma_conn_disconnect(conn));
    check(rpma_conn_delete(&conn));
    check(rpma_ep_shutdown(&listener));
    check(rpma_mr_dereg(&region));
    check(rpma_peer_delete(&peer));
}

static void take_greeting(struct server *server)
{
    struct rpma_conn_private_data data;
    struct rpma_peer_cfg *promise;

    check(rpma_conn_get_private_data(server->conn, &data));

    const struct greeting *greeting = data.ptr;

    if (data.len < sizeof(*greeting))
        errx(1, "the server sent no greeting");
    check(rpma_mr_remote_from_descriptor(greeting->region, greeting->region_size, &server->memory));
    check(rpma_mr_remote_get_size(server->memory, &server->size));
    check(rpma_peer_cfg_from_descriptor(greeting->promise, greeting->promise_size, &promise));
    check(rpma_conn_apply_remote_peer_cfg(server->conn, promise));
    check(rpma_peer_cfg_delete(&promise));
}

struct server connect_to(const char *address, const char *port, void *buffer, size_t size)
{
    struct server server = {open_peer(address, RPMA_UTIL_IBV_CONTEXT_REMOTE)};
    struct rpma_conn_req *request;

    check(rpma_mr_reg(server.peer, buffer, size, RPMA_MR_USAGE_READ_DST | RPMA_MR_USAGE_WRITE_SRC,
                      &server.buffer));
    check(rpma_conn_req_new(server.peer, address, port, NULL, &request));
    check(rpma_conn_req_connect(&request, NULL, &server.conn));
    expect(server.conn, RPMA_CONN_ESTABLISHED);
    take_greeting(&server);
    return server;
}

void disconnect_from(struct server *server)
{
    check(rpma_conn_disconnect(server->conn));
    expect(server->conn, RPMA_CONN_CLOSED);
    check(rpma_conn_delete(&server->conn));
    check(rpma_mr_remote_delete(&server->memory));
    check(rpma_mr_dereg(&server->buffer));
    check(rpma_peer_delete(&server->peer));
}

void await(const struct server *server)
{
    struct rpma_cq *cq;
    struct ibv_wc completion;
    int result;

    check(rpma_conn_get_cq(server->conn, &cq));
    while ((result = rpma_cq_get_wc(cq, 1, &completion, NULL)) == RPMA_E_NO_COMPLETION)
        check(rpma_cq_wait(cq));
    check(result);
    if (completion.status != IBV_WC_SUCCESS)
        errx(1, "an operation failed: %s", ibv_wc_status_str(completion.status));
}
