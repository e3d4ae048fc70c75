/* What the examples share: meeting the other side, and waiting. Any failure ends the program. */
#pragma once

#include <librpma.h>

#define check(call) check_result(call, #call)
#define ALWAYS RPMA_F_COMPLETION_ALWAYS
#define ON_ERROR RPMA_F_COMPLETION_ON_ERROR

/* A client's hold on a server's memory, and a buffer of its own to move bytes through. */
struct server {
    struct rpma_peer *peer;
    struct rpma_conn *conn;
    struct rpma_mr_remote *memory;
    size_t size;
    struct rpma_mr_local *buffer;
};

void check_result(int result, const char *call);

/* Maps a file that has room for `size` bytes, and whose name will outlast a power cut. */
void *map_file(const char *path, size_t size);

/* Offers memory to one client, and returns when that has left. */
void serve(const char *address, const char *port, void *memory, size_t size, int usage);

struct server connect_to(const char *address, const char *port, void *buffer, size_t size);
void disconnect_from(struct server *server);

/* Waits for the next operation that was posted with ALWAYS. */
void await(const struct server *server);
