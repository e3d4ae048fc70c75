/*
 * Both ends of a connection in one thread, on 127.0.0.1 or at RDMA_ADDR. What a call here makes is
 * kept (see process.h). It builds against any librpma.
 */
#pragma once

#include <librpma.h>
#include <string.h>
#include <sys/mman.h>

#include "support/support.h"

#define ALWAYS RPMA_F_COMPLETION_ALWAYS
#define ON_ERROR RPMA_F_COMPLETION_ON_ERROR
#define PERSISTENT RPMA_FLUSH_TYPE_PERSISTENT
#define VISIBILITY RPMA_FLUSH_TYPE_VISIBILITY
#define EVERY_USAGE 0xff
#define REGION_SIZE (64 * KIB)

#define ok(call) check_equal(call, 0)

/* The same memory, as its owner and as the other side have it. */
struct region {
    uint8_t *bytes;
    struct rpma_mr_local *local;
    struct rpma_mr_remote *remote;
};

struct side {
    struct rpma_conn *conn;
    struct rpma_cq *cq;
};

struct link {
    struct side client;
    struct side server;
};

const char *own_address(void);

/* These are made on first use. */
struct rpma_peer *the_peer(void);
struct rpma_ep *the_listener(void);
const char *the_port(void);

/* Gives a port that nobody listens on. */
void pick_port(char port[8]);

struct region offer(void *bytes, size_t size, int usage);
struct region new_region(void);

/* A file under `folder`, without a name, mapped with `flags`. */
void *map_new_file(const char *folder, size_t size, int flags);
/* Where a file reaches a disk: TEST_DISK, or /var/tmp. Skips the case if that is in memory. */
const char *disk_folder(void);

struct rpma_conn_cfg *new_cfg(void);
struct rpma_srq *new_srq(uint32_t rcq_size);
struct rpma_conn_req *new_request(const struct rpma_conn_cfg *cfg);
struct rpma_conn_req *next_request(const struct rpma_conn_cfg *cfg);
struct side connect_request(struct rpma_conn_req **request,
                            const struct rpma_conn_private_data *data);

/* The client may flush persistently. */
struct link connect_link(const struct rpma_conn_cfg *client, const struct rpma_conn_cfg *server);
void declare_durable(struct rpma_conn *conn, bool is_durable);

#define expect_conn_event(conn, event) TRACED(await_conn_event(conn, RPMA_CONN_##event))
#define expect_wc(cq, status) TRACED(await_wc(cq, status))
#define expect_opcode(cq, wanted) check_equal(expect_wc(cq, IBV_WC_SUCCESS).opcode, wanted)
#define expect_no_wc(cq) TRACED(watch_for_wc(cq))

/* Takes over the log, and gives its last message, which it then forgets. */
void capture_log(void);
const char *take_message(void);
#define expect_message(words) TRACED(check_message(words))

void await_conn_event(struct rpma_conn *conn, enum rpma_conn_event expected);
struct ibv_wc await_wc(struct rpma_cq *cq, enum ibv_wc_status status);
void watch_for_wc(struct rpma_cq *cq);
void check_message(const char *words);
