/* Writes a text to the start of a server's file, and waits until it is on the disk. */
#include <err.h>
#include <string.h>

#include "common.h"

#define FILE_SIZE 4096

static void store(const char *address, const char *port, char *text)
{
    size_t length = strlen(text) + 1;
    struct server server = connect_to(address, port, text, length);

    check(rpma_write(server.conn, server.memory, 0, server.buffer, 0, length, ON_ERROR, NULL));
    check(rpma_flush(server.conn, server.memory, 0, length, RPMA_FLUSH_TYPE_PERSISTENT, ALWAYS,
                     NULL));
    await(&server);
    printf("%zu bytes are durable\n", length);
    disconnect_from(&server);
}

int main(int argc, char **argv)
{
    if (argc == 5 && !strcmp(argv[1], "serve"))
        serve(argv[2], argv[3], map_file(argv[4], FILE_SIZE), FILE_SIZE,
              RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT);
    else if (argc == 5 && !strcmp(argv[1], "store"))
        store(argv[2], argv[3], argv[4]);
    else
        errx(2, "give: serve ADDRESS PORT FILE, or: store ADDRESS PORT TEXT");
    return 0;
}
