/*
 * A ping-pong of 8 bytes over TCP or UDP, in which both sides poll without pause. The client prints
 * the mean nanoseconds one way.
 *
 *     socket_floor tcp|udp PORT            the server
 *     socket_floor tcp|udp PORT ADDRESS    the client
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define WARMING_TRIPS 2000
#define TIMED_TRIPS 30000

static int meet(const char *port, const char *server)
{
    struct sockaddr_in address = {AF_INET, htons((uint16_t)strtoul(port, NULL, 10))};
    const struct sockaddr *generic = (const struct sockaddr *)&address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    if (fd < 0)
        err(1, "socket");
    if (server && inet_pton(AF_INET, server, &address.sin_addr) != 1)
        errx(2, "\"%s\" is not an IPv4 address", server);
    if (server ? connect(fd, generic, sizeof(address)) != 0
               : bind(fd, generic, sizeof(address)) != 0 || listen(fd, 1) != 0)
        err(1, "port %s", port);

    int connection = server ? fd : accept(fd, NULL, NULL);

    if (connection < 0 ||
        setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0)
        err(1, "the connection");
    return connection;
}

/* Each end has the addresses of its TCP connection. Neither sends before both are bound. */
static int change_to_udp(int connection)
{
    struct sockaddr_in own;
    struct sockaddr_in other;
    socklen_t length = sizeof(own);
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    char token = 0;

    if (fd < 0 || getsockname(connection, (struct sockaddr *)&own, &length) != 0 ||
        getpeername(connection, (struct sockaddr *)&other, &length) != 0 ||
        bind(fd, (struct sockaddr *)&own, length) != 0 ||
        connect(fd, (struct sockaddr *)&other, length) != 0 ||
        send(connection, &token, 1, 0) != 1 || recv(connection, &token, 1, 0) != 1)
        err(1, "the UDP socket");
    return fd;
}

static void hit(int fd)
{
    uint64_t ball = 0;

    if (send(fd, &ball, sizeof(ball), 0) != sizeof(ball))
        err(1, "send");
}

static void await_ball(int fd)
{
    uint64_t ball;
    ssize_t length;

    while ((length = recv(fd, &ball, sizeof(ball), MSG_DONTWAIT)) < 0 && errno == EAGAIN)
        continue;
    if (length != sizeof(ball))
        errx(1, "the other side has gone");
}

static void play(int fd, bool serves, unsigned trips)
{
    while (trips--) {
        if (serves)
            await_ball(fd);
        hit(fd);
        if (!serves)
            await_ball(fd);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4)
        errx(2, "give tcp or udp, a port, and for the client an address");

    int fd = meet(argv[2], argv[3]);
    bool serves = argc == 3;

    if (strcmp(argv[1], "udp") == 0)
        fd = change_to_udp(fd);
    play(fd, serves, WARMING_TRIPS);

    uint64_t start = vb_now();

    play(fd, serves, TIMED_TRIPS);
    if (!serves)
        printf("%f\n", (double)(vb_now() - start) / (2 * TIMED_TRIPS));
    return 0;
}
