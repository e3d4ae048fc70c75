#include "rpma/fixture.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <rdma/rdma_cma.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#define ENDER(name, type, call)                                                                    \
    static int name(void *object)                                                                  \
    {                                                                                              \
        return call(&(struct type *){object});                                                     \
    }

ENDER(end_peer, rpma_peer, rpma_peer_delete)
ENDER(end_listener, rpma_ep, rpma_ep_shutdown)
ENDER(end_local, rpma_mr_local, rpma_mr_dereg)
ENDER(end_remote, rpma_mr_remote, rpma_mr_remote_delete)
ENDER(end_cfg, rpma_conn_cfg, rpma_conn_cfg_delete)
ENDER(end_srq, rpma_srq, rpma_srq_delete)
ENDER(end_conn, rpma_conn, rpma_conn_delete)

static char message[1024];

static __attribute__((format(printf, 5, 6))) void keep_message(enum rpma_log_level level,
                                                               const char *file, const int line,
                                                               const char *function,
                                                               const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
}

void capture_log(void)
{
    ok(rpma_log_set_function(keep_message));
}

const char *take_message(void)
{
    static char taken[sizeof(message)];

    memcpy(taken, message, sizeof(taken));
    message[0] = '\0';
    return taken;
}

void check_message(const char *words)
{
    const char *taken = take_message();

    if (!strstr(taken, words))
        fail_case("the log's last message lacks \"%s\": %s", words, taken);
}

const char *own_address(void)
{
    const char *given = getenv("RDMA_ADDR");

    return given ? given : "127.0.0.1";
}

struct rpma_peer *the_peer(void)
{
    static struct rpma_peer *peer;
    static pid_t owner;
    struct ibv_context *context;

    if (owner == getpid())
        return peer;
    capture_log();
    ok(rpma_utils_get_ibv_context(own_address(), RPMA_UTIL_IBV_CONTEXT_LOCAL, &context));
    ok(rpma_peer_new(context, &peer));
    owner = getpid();
    return keep(peer, end_peer);
}

void pick_port(char port[8])
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    struct rdma_cm_id *id;

    check_equal(inet_pton(AF_INET, own_address(), &address.sin_addr), 1);
    ok(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
    ok(rdma_bind_addr(id, (struct sockaddr *)&address));
    snprintf(port, 8, "%u", ntohs(rdma_get_src_port(id)));
    ok(rdma_destroy_id(id));
}

static char listening_port[8];

struct rpma_ep *the_listener(void)
{
    static struct rpma_ep *listener;
    static pid_t owner;

    if (owner == getpid())
        return listener;
    pick_port(listening_port);
    ok(rpma_ep_listen(the_peer(), own_address(), listening_port, &listener));
    owner = getpid();
    return keep(listener, end_listener);
}

const char *the_port(void)
{
    the_listener();
    return listening_port;
}

struct region offer(void *bytes, size_t size, int usage)
{
    struct region region = {bytes};
    char descriptor[24];
    size_t length;

    ok(rpma_mr_reg(the_peer(), bytes, size, usage, &region.local));
    keep(region.local, end_local);
    ok(rpma_mr_get_descriptor_size(region.local, &length));
    check(length < sizeof(descriptor));
    ok(rpma_mr_get_descriptor(region.local, descriptor));
    ok(rpma_mr_remote_from_descriptor(descriptor, length, &region.remote));
    keep(region.remote, end_remote);
    return region;
}

struct region new_region(void)
{
    return offer(allocate_pages(REGION_SIZE), REGION_SIZE,
                 EVERY_USAGE & ~RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT);
}

void *map_new_file(const char *folder, size_t size, int flags)
{
    char path[4096];

    snprintf(path, sizeof(path), "%s/verbatim-XXXXXX", folder);

    int file = mkstemp(path);

    check(file >= 0);
    ok(unlink(path));
    ok(posix_fallocate(file, 0, (off_t)size));

    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);

    check(bytes != MAP_FAILED);
    close(file);
    return bytes;
}

const char *disk_folder(void)
{
    const char *given = getenv("TEST_DISK");
    const char *folder = given ? given : "/var/tmp";
    struct statfs system;

    if (statfs(folder, &system) != 0 || system.f_type == TMPFS_MAGIC || access(folder, W_OK) != 0)
        skip_case("%s is not a folder on a disk that can be written: set TEST_DISK", folder);
    return folder;
}

struct rpma_conn_cfg *new_cfg(void)
{
    struct rpma_conn_cfg *cfg;

    ok(rpma_conn_cfg_new(&cfg));
    return keep(cfg, end_cfg);
}

struct rpma_srq *new_srq(uint32_t rcq_size)
{
    struct rpma_srq_cfg *cfg;
    struct rpma_srq *srq;

    ok(rpma_srq_cfg_new(&cfg));
    ok(rpma_srq_cfg_set_rcq_size(cfg, rcq_size));
    ok(rpma_srq_new(the_peer(), cfg, &srq));
    ok(rpma_srq_cfg_delete(&cfg));
    return keep(srq, end_srq);
}

struct rpma_conn_req *new_request(const struct rpma_conn_cfg *cfg)
{
    struct rpma_conn_req *request;

    ok(rpma_conn_req_new(the_peer(), own_address(), the_port(), cfg, &request));
    return request;
}

struct rpma_conn_req *next_request(const struct rpma_conn_cfg *cfg)
{
    struct rpma_conn_req *request;
    int fd;

    ok(rpma_ep_get_fd(the_listener(), &fd));
    check(is_readable(fd, PATIENCE_MS));
    ok(rpma_ep_next_conn_req(the_listener(), cfg, &request));
    return request;
}

struct side connect_request(struct rpma_conn_req **request,
                            const struct rpma_conn_private_data *data)
{
    struct side side;

    ok(rpma_conn_req_connect(request, data, &side.conn));
    check(*request == NULL);
    keep(side.conn, end_conn);
    ok(rpma_conn_get_cq(side.conn, &side.cq));
    return side;
}

void declare_durable(struct rpma_conn *conn, bool is_durable)
{
    struct rpma_peer_cfg *declaration;

    ok(rpma_peer_cfg_new(&declaration));
    ok(rpma_peer_cfg_set_direct_write_to_pmem(declaration, is_durable));
    ok(rpma_conn_apply_remote_peer_cfg(conn, declaration));
    ok(rpma_peer_cfg_delete(&declaration));
}

struct link connect_link(const struct rpma_conn_cfg *client, const struct rpma_conn_cfg *server)
{
    struct rpma_conn_req *request = new_request(client);
    struct link link = {connect_request(&request, NULL)};

    request = next_request(server);
    link.server = connect_request(&request, NULL);
    expect_conn_event(link.client.conn, ESTABLISHED);
    expect_conn_event(link.server.conn, ESTABLISHED);
    declare_durable(link.client.conn, true);
    return link;
}

void await_conn_event(struct rpma_conn *conn, enum rpma_conn_event expected)
{
    enum rpma_conn_event event;
    int fd;

    ok(rpma_conn_get_event_fd(conn, &fd));
    check(is_readable(fd, PATIENCE_MS));
    ok(rpma_conn_next_event(conn, &event));
    check_equal(event, expected);
}

struct ibv_wc await_wc(struct rpma_cq *cq, enum ibv_wc_status status)
{
    struct ibv_wc wc;
    int result;

    wait_until((result = rpma_cq_get_wc(cq, 1, &wc, NULL)) != RPMA_E_NO_COMPLETION);
    ok(result);
    check_equal(wc.status, status);
    return wc;
}

void watch_for_wc(struct rpma_cq *cq)
{
    struct ibv_wc wc;

    for (uint64_t start = now_ms(); now_ms() - start < WATCH_MS;)
        check_equal(rpma_cq_get_wc(cq, 1, &wc, NULL), RPMA_E_NO_COMPLETION);
}
