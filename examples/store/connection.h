/* A server that lends its memory, and a client's connection to one. The store's bug is not here. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>

/* Lends the memory to one client at a time, for ever. */
__attribute__((noreturn)) void serve(void *memory, size_t size);

/* What a server tells its client, in network byte order. */
struct region {
    uint64_t address;
    uint64_t rkey;
};

struct connection {
    /* Given: */
    const char *host;
    void *buffer; /* laid out as the server's memory is */
    size_t size;

    struct rdma_cm_id *id; /* NULL unless it is connected */
    struct ibv_mr *mr;
    struct region remote;
};

static inline bool is_connected(const struct connection *connection)
{
    return connection->id;
}

/* Gives up after a moment. */
bool try_to_connect(struct connection *connection);

/* Does nothing if it is not connected. */
void disconnect(struct connection *connection);

/* Fills part of the buffer from the same part of the server's memory. A failure disconnects. */
bool read_remote(struct connection *connection, void *part, size_t size);

/* Copies part of the buffer to the same part of the server's memory. A failure disconnects. */
bool write_remote(struct connection *connection, void *part, size_t size);
