/* Bad arguments: each gets its documented code and a message, and changes nothing. */
#include <stdarg.h>
#include <stdlib.h>
#include <syslog.h>

#include "rpma/fixture.h"

#define refused(call, code, words) (take_message(), check_equal(call, code), expect_message(words))
#define invalid(call, words) refused(call, RPMA_E_INVAL, words)
#define missing(call) invalid(call, " is NULL")

/* For a call of an object and an output. */
#define needs_both(call, object, output) (missing(call(NULL, output)), missing(call(object, NULL)))
/* For a call that ends an object. */
#define needs_pointer(call, type) (missing(call(NULL)), ok(call(&(struct type *){NULL})))

#define DESCRIPTOR_SIZE 23
#define SHORTEST_DESCRIPTOR 21

/* Outputs. Nothing may be written to them. */
static struct {
    void *pointer;
    size_t size;
    uint32_t count;
    int number;
    bool flag;
    char bytes[32];
    struct rpma_conn_private_data data;
    enum rpma_conn_event event;
    enum rpma_log_level level;
    struct ibv_wc wc;
} out;

#define OBJECT ((void *)&out.pointer)

static void check_outputs_untouched(void)
{
    check_zeros(&out, sizeof(out));
}

static void devices_and_peers(void)
{
    const enum rpma_util_ibv_context_type local = RPMA_UTIL_IBV_CONTEXT_LOCAL;
    struct ibv_context *context;
    struct rpma_peer_cfg *cfg;

    capture_log();
    ok(rpma_utils_get_ibv_context(own_address(), local, &context));
    missing(rpma_utils_get_ibv_context(NULL, local, OBJECT));
    missing(rpma_utils_get_ibv_context(own_address(), local, NULL));
    invalid(rpma_utils_get_ibv_context(own_address(), 2, OBJECT), "no type 2");
    refused(rpma_utils_get_ibv_context("0.0.0.0", local, OBJECT), RPMA_E_PROVIDER, "0.0.0.0");
    needs_both(rpma_utils_ibv_context_is_odp_capable, context, &out.number);
    needs_both(rpma_peer_new, context, OBJECT);
    needs_pointer(rpma_peer_delete, rpma_peer);

    ok(rpma_peer_cfg_new(&cfg));
    missing(rpma_peer_cfg_new(NULL));
    needs_pointer(rpma_peer_cfg_delete, rpma_peer_cfg);
    missing(rpma_peer_cfg_set_direct_write_to_pmem(NULL, true));
    needs_both(rpma_peer_cfg_get_direct_write_to_pmem, cfg, &out.flag);
    needs_both(rpma_peer_cfg_get_descriptor_size, cfg, &out.size);
    needs_both(rpma_peer_cfg_get_descriptor, cfg, out.bytes);
    missing(rpma_peer_cfg_from_descriptor(NULL, 1, OBJECT));
    missing(rpma_peer_cfg_from_descriptor("\1", 1, NULL));
    invalid(rpma_peer_cfg_from_descriptor("\1", 0, OBJECT), "empty");
    for (int byte = 2; byte <= UINT8_MAX; byte++)
        invalid(rpma_peer_cfg_from_descriptor(&(uint8_t){byte}, 1, OBJECT), "garbled");
    ok(rpma_peer_cfg_delete(&cfg));
    check_outputs_untouched();
}

static void a_peer_that_is_in_use_is_kept(void)
{
    struct rpma_peer *peer = the_peer();

    new_region();
    check_equal(rpma_peer_delete(&peer), RPMA_E_PROVIDER);
    check(peer == the_peer());
    new_region();
}

static void settings(void)
{
    struct rpma_conn_cfg *cfg = new_cfg();
    struct rpma_srq_cfg *srq_cfg;
    uint32_t size;

    capture_log();
    missing(rpma_conn_cfg_new(NULL));
    needs_pointer(rpma_conn_cfg_delete, rpma_conn_cfg);
    missing(rpma_conn_cfg_set_timeout(NULL, 1));
    invalid(rpma_conn_cfg_set_timeout(cfg, -1), "negative");
    missing(rpma_conn_cfg_set_cq_size(NULL, 1));
    missing(rpma_conn_cfg_set_rcq_size(NULL, 1));
    missing(rpma_conn_cfg_set_sq_size(NULL, 1));
    missing(rpma_conn_cfg_set_rq_size(NULL, 1));
    missing(rpma_conn_cfg_set_compl_channel(NULL, true));
    missing(rpma_conn_cfg_set_srq(NULL, NULL));
    needs_both(rpma_conn_cfg_get_timeout, cfg, &out.number);
    needs_both(rpma_conn_cfg_get_cq_size, cfg, &out.count);
    needs_both(rpma_conn_cfg_get_rcq_size, cfg, &out.count);
    needs_both(rpma_conn_cfg_get_sq_size, cfg, &out.count);
    needs_both(rpma_conn_cfg_get_rq_size, cfg, &out.count);
    needs_both(rpma_conn_cfg_get_compl_channel, cfg, &out.flag);
    needs_both(rpma_conn_cfg_get_srq, cfg, OBJECT);

    ok(rpma_srq_cfg_new(&srq_cfg));
    missing(rpma_srq_cfg_new(NULL));
    needs_pointer(rpma_srq_cfg_delete, rpma_srq_cfg);
    missing(rpma_srq_cfg_set_rq_size(NULL, 1));
    missing(rpma_srq_cfg_set_rcq_size(NULL, 1));
    needs_both(rpma_srq_cfg_get_rq_size, srq_cfg, &out.count);
    needs_both(rpma_srq_cfg_get_rcq_size, srq_cfg, &out.count);
    check(rpma_srq_cfg_get_rq_size(srq_cfg, &size) == 0 && size == 100);
    check(rpma_srq_cfg_get_rcq_size(srq_cfg, &size) == 0 && size == 100);
    ok(rpma_srq_cfg_set_rq_size(srq_cfg, UINT32_MAX));
    refused(rpma_srq_new(the_peer(), srq_cfg, OBJECT), RPMA_E_PROVIDER, "4294967295 receives");
    ok(rpma_srq_cfg_delete(&srq_cfg));
    check_outputs_untouched();
}

static void regions(void)
{
    struct region region = new_region();
    struct rpma_peer *peer = the_peer();
    const int prefetch = IBV_ADVISE_MR_ADVICE_PREFETCH;

    missing(rpma_mr_reg(NULL, region.bytes, 8, 1, OBJECT));
    missing(rpma_mr_reg(peer, NULL, 8, 1, OBJECT));
    missing(rpma_mr_reg(peer, region.bytes, 8, 1, NULL));
    invalid(rpma_mr_reg(peer, region.bytes, 0, 1, OBJECT), "size is 0");
    invalid(rpma_mr_reg(peer, region.bytes, 8, 0, OBJECT), "usage 0");
    invalid(rpma_mr_reg(peer, region.bytes, 8, 0x101, OBJECT), "usage 0x101");
    refused(rpma_mr_reg(peer, map_pages(KIB, PROT_NONE), KIB, EVERY_USAGE, OBJECT), RPMA_E_PROVIDER,
            "ibv_reg_mr");
    needs_pointer(rpma_mr_dereg, rpma_mr_local);
    needs_pointer(rpma_mr_remote_delete, rpma_mr_remote);
    needs_both(rpma_mr_get_ptr, region.local, OBJECT);
    needs_both(rpma_mr_get_size, region.local, &out.size);
    needs_both(rpma_mr_get_descriptor_size, region.local, &out.size);
    needs_both(rpma_mr_get_descriptor, region.local, out.bytes);
    needs_both(rpma_mr_remote_get_size, region.remote, &out.size);
    needs_both(rpma_mr_remote_get_flush_type, region.remote, &out.number);
    missing(rpma_mr_advise(NULL, 0, 8, prefetch, 0));
    invalid(rpma_mr_advise(region.local, REGION_SIZE, 1, prefetch, 0), "outside");
    invalid(rpma_mr_advise(region.local, 1, SIZE_MAX, prefetch, 0), "outside");
    ok(rpma_mr_advise(region.local, 0, REGION_SIZE, prefetch, IBV_ADVISE_MR_FLAG_FLUSH));
    refused(rpma_mr_advise(region.local, 0, 8, 99, 0), RPMA_E_NOSUPP, "ibv_advise_mr");
    if (is_verbatim())
        invalid(rpma_mr_advise(region.local, 0, 8, prefetch, 0x80), "ibv_advise_mr");
    check_outputs_untouched();
}

/* From a buffer of exactly that size, so that ASan sees a read past it. */
static int decode(const uint8_t *descriptor, size_t size)
{
    struct rpma_mr_remote *remote = NULL;
    uint8_t *copy = malloc(size ? size : 1);

    check(copy);
    memcpy(copy, descriptor, size);

    int result = rpma_mr_remote_from_descriptor(copy, size, &remote);

    check(!remote == (result != 0));
    ok(rpma_mr_remote_delete(&remote));
    free(copy);
    return result;
}

static void descriptors(void)
{
    uint8_t good[64] = {0};
    uint8_t bad[64];

    ok(rpma_mr_get_descriptor(new_region().local, good));
    check_zeros(good + DESCRIPTOR_SIZE, sizeof(good) - DESCRIPTOR_SIZE);
    missing(rpma_mr_remote_from_descriptor(NULL, DESCRIPTOR_SIZE, OBJECT));
    missing(rpma_mr_remote_from_descriptor(good, DESCRIPTOR_SIZE, NULL));
    for (size_t size = 0; size < SHORTEST_DESCRIPTOR; size++)
        invalid(decode(good, size), "at least 21");
    for (size_t size = SHORTEST_DESCRIPTOR; size <= sizeof(good); size++)
        ok(decode(good, size));
    for (size_t bit = 0; bit < 8 * DESCRIPTOR_SIZE; bit++) {
        /* Without its mark it is another implementation's, with something after it. */
        bool is_of_mark = bit / 8 == SHORTEST_DESCRIPTOR && bit % 8 >= 2;

        note("with bit %zu flipped", bit);
        memcpy(bad, good, sizeof(bad));
        bad[bit / 8] ^= 1 << bit % 8;
        check_equal(decode(bad, DESCRIPTOR_SIZE), is_of_mark ? 0 : RPMA_E_NOSUPP);
    }

    /* What can be told without the check byte: no usage, no size, and a range that wraps. */
    static const struct {
        size_t start, length;
        int byte;
    } changes[] = {{20, 1, 0}, {8, 8, 0}, {0, 8, 0xff}, {0, 21, 0}, {0, 21, 0xff}};

    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        memcpy(bad, good, sizeof(bad));
        memset(bad + changes[i].start, changes[i].byte, changes[i].length);
        refused(decode(bad, SHORTEST_DESCRIPTOR), RPMA_E_NOSUPP, "garbled");
    }
    check_outputs_untouched();
}

static void connect_fails(const struct rpma_conn_private_data *data, void *conn_ptr, int code,
                          const char *words)
{
    struct rpma_conn_req *request = new_request(NULL);

    refused(rpma_conn_req_connect(&request, data, conn_ptr), code, words);
    check(request == NULL);
}

static void listeners_and_requests(void)
{
    struct rpma_peer *peer = the_peer();
    const char *host = own_address();
    struct region region = new_region();
    struct rpma_conn_cfg *cfg = new_cfg();
    struct rpma_conn_req *request = new_request(NULL);

    missing(rpma_ep_listen(NULL, host, "1", OBJECT));
    missing(rpma_ep_listen(peer, NULL, "1", OBJECT));
    missing(rpma_ep_listen(peer, host, NULL, OBJECT));
    missing(rpma_ep_listen(peer, host, "1", NULL));
    invalid(rpma_ep_listen(peer, host, "72000", OBJECT), "\"72000\" is not between");
    refused(rpma_ep_listen(peer, host, "no\nport", OBJECT), RPMA_E_PROVIDER, "\"no?port\"");
    needs_pointer(rpma_ep_shutdown, rpma_ep);
    needs_both(rpma_ep_get_fd, the_listener(), &out.number);
    missing(rpma_ep_next_conn_req(NULL, NULL, OBJECT));
    missing(rpma_ep_next_conn_req(the_listener(), NULL, NULL));

    missing(rpma_conn_req_new(NULL, host, "1", NULL, OBJECT));
    missing(rpma_conn_req_new(peer, NULL, "1", NULL, OBJECT));
    missing(rpma_conn_req_new(peer, host, NULL, NULL, OBJECT));
    missing(rpma_conn_req_new(peer, host, "1", NULL, NULL));
    invalid(rpma_conn_req_new(peer, host, "-1", NULL, OBJECT), "\"-1\" is not between");
    ok(rpma_conn_cfg_set_sq_size(cfg, UINT32_MAX));
    refused(rpma_conn_req_new(peer, host, "1", cfg, OBJECT), RPMA_E_PROVIDER, "4294967295 sends");
    ok(rpma_conn_cfg_set_cq_size(cfg, UINT32_MAX));
    refused(rpma_conn_req_new(peer, host, "1", cfg, OBJECT), RPMA_E_PROVIDER, "4294967295 entries");
    ok(rpma_conn_cfg_set_compl_channel(cfg, true));
    ok(rpma_conn_cfg_set_srq(cfg, new_srq(4)));
    invalid(rpma_conn_req_new(peer, host, "1", cfg, OBJECT), "cannot be shared");

    needs_pointer(rpma_conn_req_delete, rpma_conn_req);
    needs_both(rpma_conn_req_get_private_data, request, &out.data);
    missing(rpma_conn_req_recv(NULL, region.local, 0, 8, NULL));
    missing(rpma_conn_req_recv(request, NULL, 0, 0, NULL));
    invalid(rpma_conn_req_recv(request, region.local, 1, REGION_SIZE, NULL), "outside");
    ok(rpma_conn_req_delete(&request));

    missing(rpma_conn_req_connect(NULL, NULL, OBJECT));
    missing(rpma_conn_req_connect(&request, NULL, OBJECT));
    connect_fails(NULL, NULL, RPMA_E_INVAL, "conn_ptr is NULL");
    connect_fails(&(struct rpma_conn_private_data){region.bytes, 0}, OBJECT, RPMA_E_INVAL,
                  "0 bytes");
    connect_fails(&(struct rpma_conn_private_data){NULL, 8}, OBJECT, RPMA_E_INVAL, "8 bytes");
    connect_fails(&(struct rpma_conn_private_data){region.bytes, 57}, OBJECT, RPMA_E_PROVIDER,
                  "57 bytes");
    check_outputs_untouched();
}

static void connections_and_queues(void)
{
    struct rpma_srq *srq = new_srq(4);
    struct side client = connect_link(NULL, NULL).client;
    struct rpma_conn *conn = client.conn;
    struct rpma_peer_cfg *declaration;
    int fd;

    ok(rpma_peer_cfg_new(&declaration));
    needs_both(rpma_conn_apply_remote_peer_cfg, conn, declaration);
    ok(rpma_peer_cfg_delete(&declaration));
    needs_both(rpma_conn_next_event, conn, &out.event);
    needs_both(rpma_conn_get_event_fd, conn, &out.number);
    needs_both(rpma_conn_get_private_data, conn, &out.data);
    needs_both(rpma_conn_get_qp_num, conn, &out.count);
    needs_both(rpma_conn_get_cq, conn, OBJECT);
    needs_both(rpma_conn_get_rcq, conn, OBJECT);
    needs_both(rpma_conn_get_compl_fd, conn, &out.number);
    missing(rpma_conn_wait(NULL, 0, OBJECT, &out.flag));
    missing(rpma_conn_wait(conn, 0, NULL, &out.flag));
    missing(rpma_conn_disconnect(NULL));
    needs_pointer(rpma_conn_delete, rpma_conn);

    needs_both(rpma_cq_get_fd, client.cq, &out.number);
    missing(rpma_cq_wait(NULL));
    missing(rpma_cq_get_wc(NULL, 1, &out.wc, &out.number));
    missing(rpma_cq_get_wc(client.cq, 1, NULL, &out.number));
    missing(rpma_cq_get_wc(client.cq, 2, &out.wc, NULL));
    invalid(rpma_cq_get_wc(client.cq, 0, &out.wc, &out.number), "num_entries is 0");
    invalid(rpma_cq_get_wc(client.cq, -1, &out.wc, &out.number), "num_entries is -1");

    missing(rpma_srq_new(NULL, NULL, OBJECT));
    missing(rpma_srq_new(the_peer(), NULL, NULL));
    needs_pointer(rpma_srq_delete, rpma_srq);
    needs_both(rpma_srq_get_rcq, srq, OBJECT);

    ok(rpma_conn_get_event_fd(conn, &fd));
    set_nonblocking(fd);
    check_equal(rpma_conn_next_event(conn, &out.event), RPMA_E_NO_EVENT);
    ok(rpma_ep_get_fd(the_listener(), &fd));
    set_nonblocking(fd);
    check_equal(rpma_ep_next_conn_req(the_listener(), NULL, OBJECT), RPMA_E_NO_EVENT);
    check_outputs_untouched();
}

/* The arguments of an operation, of which each call takes some. */
struct arguments {
    struct rpma_conn *conn;
    struct rpma_srq *srq;
    struct rpma_mr_local *local;
    struct rpma_mr_remote *remote;
    size_t local_offset, remote_offset, length;
    int flags;
};

enum {
    LOCAL = 1,
    REMOTE = 2,
    FLAGS = 4,
    LENGTH = 8
};

static const struct call {
    const char *name;
    unsigned takes;
} calls[] = {
    {"read", LOCAL | REMOTE | FLAGS | LENGTH},
    {"write", LOCAL | REMOTE | FLAGS | LENGTH},
    {"write_with_imm", LOCAL | REMOTE | FLAGS | LENGTH},
    {"atomic_write", REMOTE | FLAGS},
    {"flush", REMOTE | FLAGS | LENGTH},
    {"send", LOCAL | FLAGS | LENGTH},
    {"send_with_imm", LOCAL | FLAGS | LENGTH},
    {"recv", LOCAL | LENGTH},
    {"srq_recv", LOCAL | LENGTH},
};

static int start(const struct call *call, struct arguments o)
{
    switch (call - calls) {
    case 0:
        return rpma_read(o.conn, o.local, o.local_offset, o.remote, o.remote_offset, o.length,
                         o.flags, NULL);
    case 1:
        return rpma_write(o.conn, o.remote, o.remote_offset, o.local, o.local_offset, o.length,
                          o.flags, NULL);
    case 2:
        return rpma_write_with_imm(o.conn, o.remote, o.remote_offset, o.local, o.local_offset,
                                   o.length, o.flags, 1, NULL);
    case 3:
        return rpma_atomic_write(o.conn, o.remote, o.remote_offset, "a string", o.flags, NULL);
    case 4:
        return rpma_flush(o.conn, o.remote, o.remote_offset, o.length, VISIBILITY, o.flags, NULL);
    case 5:
        return rpma_send(o.conn, o.local, o.local_offset, o.length, o.flags, NULL);
    case 6:
        return rpma_send_with_imm(o.conn, o.local, o.local_offset, o.length, o.flags, 1, NULL);
    case 7:
        return rpma_recv(o.conn, o.local, o.local_offset, o.length, NULL);
    default:
        return rpma_srq_recv(o.srq, o.local, o.local_offset, o.length, NULL);
    }
}

#define spoiled(needs, words, ...)                                                                 \
    do {                                                                                           \
        struct arguments o = good;                                                                 \
        __VA_ARGS__;                                                                               \
        if ((call->takes & (needs)) == (needs))                                                    \
            invalid(start(call, o), words);                                                        \
    } while (0)

static void spoil_each_argument(const struct call *call, struct arguments good)
{
    spoiled(0, "is NULL", o.conn = NULL, o.srq = NULL);
    spoiled(FLAGS, "flags 0", o.flags = 0);
    spoiled(FLAGS, "flags 0x4", o.flags = 4);
    spoiled(FLAGS, "flags", o.flags = -1);
    spoiled(REMOTE, "is NULL", o.remote = NULL);
    spoiled(LOCAL | REMOTE, "is NULL", o.local = NULL, o.length = 0);
    spoiled(LOCAL, "outside", o.local = NULL, o.remote = NULL);
    spoiled(LOCAL, "outside", o.local = NULL, o.remote = NULL, o.length = 0, o.local_offset = 1);
    spoiled(LOCAL | REMOTE, "outside", o.local = NULL, o.remote = NULL, o.length = 0,
            o.remote_offset = 1);
    spoiled(LOCAL, "outside", o.local_offset = REGION_SIZE - 7);
    spoiled(LOCAL, "outside", o.local_offset = SIZE_MAX - 7);
    spoiled(REMOTE, "outside", o.remote_offset = REGION_SIZE);
    spoiled(REMOTE, "outside", o.remote_offset = SIZE_MAX - 7);
    spoiled(LENGTH, "outside", o.length = REGION_SIZE + 1);
    spoiled(LOCAL, "more than one operation", o.length = (size_t)UINT32_MAX + 9);
}

static void operations(void)
{
    struct region region = new_region();
    struct region odd = offer(region.bytes + 4, 64, RPMA_MR_USAGE_WRITE_DST);
    struct rpma_srq *srq = new_srq(0);
    struct link link = connect_link(NULL, NULL);
    struct rpma_conn *conn = link.client.conn;
    struct arguments good = {conn, srq, region.local, region.remote, 0, 8, 8, ALWAYS};

    for (const struct call *call = calls; call < calls + COUNT_OF(calls); call++) {
        note("in rpma_%s", call->name);
        spoil_each_argument(call, good);
        ok(rpma_recv(link.server.conn, region.local, KIB, 8, NULL));
        ok(start(call, good));
        if (call->takes & FLAGS)
            expect_wc(link.client.cq, IBV_WC_SUCCESS);
    }
    missing(rpma_atomic_write(conn, region.remote, 0, NULL, ALWAYS, NULL));
    invalid(rpma_atomic_write(conn, odd.remote, 0, "a string", ALWAYS, NULL), "not aligned");
    invalid(rpma_flush(conn, region.remote, 0, 8, 2, ALWAYS, NULL), "no type 2");
    expect_no_wc(link.client.cq);
}

static void a_full_queue_refuses_and_recovers(void)
{
    struct region region = new_region();
    struct side client = connect_link(NULL, NULL).client;
    int posted = 0;

    while (posted < 15 &&
           rpma_flush(client.conn, region.remote, 0, 8, VISIBILITY, ALWAYS, NULL) == 0)
        posted++;
    check(posted >= 10);
    while (posted-- > 0)
        expect_opcode(client.cq, IBV_WC_RDMA_READ);
    require_verbatim("adapters round their queues up in their own ways");
    for (int i = 0; i < 16; i++)
        ok(rpma_write(client.conn, NULL, 0, NULL, 0, 0, i ? ON_ERROR : ALWAYS, NULL));
    refused(rpma_write(client.conn, NULL, 0, NULL, 0, 0, ALWAYS, NULL), RPMA_E_PROVIDER,
            "ibv_post_send failed: Cannot allocate memory");
    refused(rpma_flush(client.conn, region.remote, 0, 8, VISIBILITY, ALWAYS, NULL), RPMA_E_PROVIDER,
            "Cannot allocate memory");
    expect_opcode(client.cq, IBV_WC_RDMA_WRITE);
    ok(rpma_flush(client.conn, region.remote, 0, 8, VISIBILITY, ALWAYS, NULL));
    expect_opcode(client.cq, IBV_WC_RDMA_READ);
}

/* These take the place of libc's, so that the system's log hears nothing of the tests. */
static int syslog_priority = -1;

void __syslog_chk(int priority, int flag, const char *format, ...);

void __syslog_chk(int priority, int flag, const char *format, ...)
{
    syslog_priority = priority;
}

void unfortified_syslog(int priority, const char *format, ...) __asm__("syslog");

void unfortified_syslog(int priority, const char *format, ...)
{
    syslog_priority = priority;
}

static void logging(void)
{
    enum rpma_log_level level;

    capture_log();
    check(rpma_log_get_threshold(RPMA_LOG_THRESHOLD, &level) == 0 &&
          level == RPMA_LOG_LEVEL_WARNING);
    check(rpma_log_get_threshold(RPMA_LOG_THRESHOLD_AUX, &level) == 0 &&
          level == RPMA_LOG_DISABLED);
    missing(rpma_log_get_threshold(RPMA_LOG_THRESHOLD, NULL));
    invalid(rpma_log_get_threshold(RPMA_LOG_THRESHOLD_MAX, &out.level), "no threshold 2");
    invalid(rpma_log_set_threshold(-1, RPMA_LOG_LEVEL_INFO), "no threshold -1");
    invalid(rpma_log_set_threshold(RPMA_LOG_THRESHOLD, -2), "no level -2");
    invalid(rpma_log_set_threshold(RPMA_LOG_THRESHOLD, 6), "no level 6");
    check_outputs_untouched();

    ok(rpma_log_set_threshold(RPMA_LOG_THRESHOLD, RPMA_LOG_LEVEL_FATAL));
    check(rpma_cq_wait(NULL) == RPMA_E_INVAL && !*take_message());
    ok(rpma_log_set_threshold(RPMA_LOG_THRESHOLD, RPMA_LOG_LEVEL_NOTICE));
    the_listener();
    expect_message("listening");

    check_equal(syslog_priority, -1);
}

static void the_default_log_is_syslog_and_then_stderr(void)
{
    FILE *real_stderr = stderr;
    char printed[200] = "";

    capture_log();
    ok(rpma_log_set_function(RPMA_LOG_USE_DEFAULT_FUNCTION));
    stderr = fmemopen(printed, sizeof(printed), "w");
    rpma_conn_disconnect(NULL);
    rpma_log_set_threshold(RPMA_LOG_THRESHOLD_AUX, RPMA_LOG_LEVEL_ERROR);
    rpma_cq_wait(NULL);
    fclose(stderr);
    stderr = real_stderr;
    check(syslog_priority == LOG_ERR && !*take_message());
    check(!strcmp(printed, "librpma: rpma_cq_wait: cq is NULL\n"));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(devices_and_peers),
        CASE(a_peer_that_is_in_use_is_kept),
        CASE(settings),
        CASE(regions),
        CASE(descriptors),
        CASE(listeners_and_requests),
        CASE(connections_and_queues),
        CASE(operations),
        CASE(a_full_queue_refuses_and_recovers),
        CASE(logging),
        CASE(the_default_log_is_syslog_and_then_stderr),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
