/* Reads a text out of another process's memory. */
#include <err.h>
#include <string.h>

#include "common.h"

static void fetch(const char *address, const char *port)
{
    static char text[4096];
    struct server server = connect_to(address, port, text, sizeof(text));

    if (server.size > sizeof(text))
        errx(1, "the text has %zu bytes, and there is room for %zu", server.size, sizeof(text));
    check(rpma_read(server.conn, server.buffer, 0, server.memory, 0, server.size, ALWAYS, NULL));
    await(&server);
    printf("%.*s\n", (int)server.size, text);
    disconnect_from(&server);
}

int main(int argc, char **argv)
{
    if (argc == 5 && !strcmp(argv[1], "serve"))
        serve(argv[2], argv[3], argv[4], strlen(argv[4]) + 1, RPMA_MR_USAGE_READ_SRC);
    else if (argc == 4 && !strcmp(argv[1], "fetch"))
        fetch(argv[2], argv[3]);
    else
        errx(2, "give: serve ADDRESS PORT TEXT, or: fetch ADDRESS PORT");
    return 0;
}
