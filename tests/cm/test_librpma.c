/* The system's own librpma, on the device: it is run with --rpma system. */
#include <dlfcn.h>
#include <librpma.h>
#include <stdio.h>

#include "cm/fixture.h"

#define REGION_SIZE (64 * KIB)
#define TEXT_OFFSET 5000

static const char text[] = "Read from another process's memory, word for word.";

static struct rpma_peer *open_peer(enum rpma_util_ibv_context_type type)
{
    struct ibv_context *context;
    struct rpma_peer *peer;

    check_equal(rpma_utils_get_ibv_context(stand_in(LOOPBACK), type, &context), 0);
    check_equal(rpma_peer_new(context, &peer), 0);
    return peer;
}

static void expect_connection_event(struct rpma_conn *connection, enum rpma_conn_event expected)
{
    enum rpma_conn_event event;

    check_equal(rpma_conn_next_event(connection, &event), 0);
    check_equal(event, expected);
}

/* librpma cannot tell which port it was given, so it gets one that the device just picked. */
static void pick_port(char *port, size_t size)
{
    struct rdma_cm_id *id = listen_on(NULL, RDMA_PS_TCP, LOOPBACK);

    snprintf(port, size, "%u", port_of(id));
    dispose(id);
}

static void serve_text(struct peer client)
{
    struct rpma_peer *peer = open_peer(RPMA_UTIL_IBV_CONTEXT_LOCAL);
    char *memory = allocate_pages(REGION_SIZE);
    struct rpma_mr_local *region;
    struct rpma_ep *endpoint;
    struct rpma_conn_req *request;
    struct rpma_conn *connection;
    char descriptor[64];
    size_t size;
    char port[8] = "";

    memcpy(memory + TEXT_OFFSET, text, sizeof(text));
    check_equal(rpma_mr_reg(peer, memory, REGION_SIZE, RPMA_MR_USAGE_READ_SRC, &region), 0);
    check_equal(rpma_mr_get_descriptor_size(region, &size), 0);
    check(size <= sizeof(descriptor));
    check_equal(rpma_mr_get_descriptor(region, descriptor), 0);

    pick_port(port, sizeof(port));
    check_equal(rpma_ep_listen(peer, stand_in(LOOPBACK), port, &endpoint), 0);
    tell(client, port, sizeof(port));
    check_equal(rpma_ep_next_conn_req(endpoint, NULL, &request), 0);
    check_equal(rpma_conn_req_connect(&request, &(struct rpma_conn_private_data){descriptor, size},
                                      &connection),
                0);
    expect_connection_event(connection, RPMA_CONN_ESTABLISHED);
    expect_connection_event(connection, RPMA_CONN_CLOSED);

    check_equal(rpma_conn_disconnect(connection), 0);
    check_equal(rpma_conn_delete(&connection), 0);
    check_equal(rpma_ep_shutdown(&endpoint), 0);
    check_equal(rpma_mr_dereg(&region), 0);
    check_equal(rpma_peer_delete(&peer), 0);
}

static void read_whole_region(struct rpma_conn *connection, struct rpma_mr_local *destination)
{
    struct rpma_conn_private_data descriptor;
    struct rpma_mr_remote *source;
    struct rpma_cq *cq;
    struct ibv_wc completion;
    size_t size;

    check_equal(rpma_conn_get_private_data(connection, &descriptor), 0);
    check_equal(rpma_mr_remote_from_descriptor(descriptor.ptr, descriptor.len, &source), 0);
    check_equal(rpma_mr_remote_get_size(source, &size), 0);
    check_equal(size, REGION_SIZE);
    check_equal(
        rpma_read(connection, destination, 0, source, 0, size, RPMA_F_COMPLETION_ALWAYS, NULL), 0);
    check_equal(rpma_conn_get_cq(connection, &cq), 0);
    check_equal(rpma_cq_wait(cq), 0);
    check_equal(rpma_cq_get_wc(cq, 1, &completion, NULL), 0);
    check_equal(completion.status, IBV_WC_SUCCESS);
    check_equal(completion.opcode, IBV_WC_RDMA_READ);
    check_equal(rpma_mr_remote_delete(&source), 0);
}

static void read_to_volatile(void)
{
    struct peer server = spawn(serve_text);
    struct rpma_peer *peer = open_peer(RPMA_UTIL_IBV_CONTEXT_REMOTE);
    char *memory = allocate_pages(REGION_SIZE);
    struct rpma_mr_local *region;
    struct rpma_conn_req *request;
    struct rpma_conn *connection;
    char port[8];
    Dl_info library;

    check(dladdr(dlsym(RTLD_DEFAULT, "rpma_read"), &library));
    check(!strstr(library.dli_fname, "/rpma/librpma.so") &&
          !strstr(library.dli_fname, "verbatim-"));
    hear(server, port, sizeof(port));
    check_equal(rpma_mr_reg(peer, memory, REGION_SIZE, RPMA_MR_USAGE_READ_DST, &region), 0);
    check_equal(rpma_conn_req_new(peer, stand_in(LOOPBACK), port, NULL, &request), 0);
    check_equal(rpma_conn_req_connect(&request, NULL, &connection), 0);
    expect_connection_event(connection, RPMA_CONN_ESTABLISHED);

    read_whole_region(connection, region);
    check(strcmp(memory + TEXT_OFFSET, text) == 0);

    check_equal(rpma_conn_disconnect(connection), 0);
    expect_connection_event(connection, RPMA_CONN_CLOSED);
    check_equal(rpma_conn_delete(&connection), 0);
    check_equal(rpma_mr_dereg(&region), 0);
    check_equal(rpma_peer_delete(&peer), 0);
    join_child(server);
    expect_silence();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(read_to_volatile)};

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
