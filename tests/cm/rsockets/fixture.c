#include "cm/rsockets/fixture.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

socklen_t size_of(const struct sockaddr *address)
{
    return address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

int open_socket(const char *ip, int type)
{
    int fd = rsocket(at(ip, 0)->sa_family, type, 0);

    check(fd >= 0);
    return fd;
}

void set_option(int fd, int level, int name, int value)
{
    check_ok(rsetsockopt(fd, level, name, &value, sizeof(value)));
}

int get_option(int fd, int level, int name)
{
    int value = -1;
    socklen_t size = sizeof(value);

    check_ok(rgetsockopt(fd, level, name, &value, &size));
    check_equal(size, sizeof(value));
    return value;
}

void make_nonblocking(int fd)
{
    check_ok(rfcntl(fd, F_SETFL, O_NONBLOCK));
}

void shrink_queues(int fd)
{
    set_option(fd, SOL_SOCKET, SO_SNDBUF, SMALLEST);
    set_option(fd, SOL_SOCKET, SO_RCVBUF, SMALLEST);
    set_option(fd, SOL_RDMA, RDMA_SQSIZE, SMALLEST);
    set_option(fd, SOL_RDMA, RDMA_RQSIZE, SMALLEST);
}

unsigned local_port(int fd)
{
    struct sockaddr_in6 address;

    check_ok(rgetsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    return ntohs(address.sin6_port);
}

void compare_name(int (*get)(int, struct sockaddr *, socklen_t *), int fd, const char *ip,
                  unsigned port)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof(address);

    check_ok(get(fd, (struct sockaddr *)&address, &size));
    check_equal(size, size_of(at(ip, port)));
    compare_address((struct sockaddr *)&address, ip, port);
}

int open_bound(const char *ip, int type, void (*set_up)(int fd))
{
    int fd = open_socket(ip, type);

    if (set_up)
        set_up(fd);
    check_ok(rbind(fd, AT(ip, 0)));
    return fd;
}

int open_listener(const char *ip, void (*set_up)(int fd))
{
    int fd = open_bound(ip, SOCK_STREAM, set_up);

    check_ok(rlisten(fd, 8));
    return fd;
}

int open_client(const char *ip, unsigned port, void (*set_up)(int fd))
{
    int fd = open_socket(ip, SOCK_STREAM);

    if (set_up)
        set_up(fd);
    check_ok(rconnect(fd, AT(ip, port)));
    return fd;
}

int accept_one(int listener)
{
    int fd = raccept(listener, NULL, NULL);

    check(fd >= 0);
    return fd;
}

struct ends open_ends(void (*set_up)(int fd))
{
    int listener = open_listener(LOOPBACK, set_up);
    struct ends ends = {.client = open_client(LOOPBACK, local_port(listener), set_up)};

    ends.server = accept_one(listener);
    check_ok(rclose(listener));
    return ends;
}

struct party connect_parties(const char *ip, void (*set_up)(int fd))
{
    struct party party;

    ip = server_ip(ip);
    party.is_server = fork_peer(&party.peer);
    if (!party.is_server) {
        party.fd = open_client(ip, (unsigned)hear_number(party.peer), set_up);
        return party;
    }

    int listener = open_listener(ip, set_up);

    tell_number(party.peer, local_port(listener));
    party.fd = accept_one(listener);
    check_ok(rclose(listener));
    return party;
}

int events_within(int fd, short events, int milliseconds)
{
    struct pollfd entry = {fd, events, -1};
    int ready = rpoll(&entry, 1, milliseconds);

    check_equal(ready, entry.revents != 0);
    return entry.revents;
}

void receive_text(int fd, const char *text)
{
    char got[64] = "";

    check_equal(rrecv(fd, got, strlen(text), MSG_WAITALL), strlen(text));
    if (strcmp(got, text) != 0)
        fail_case("\"%s\" came in place of \"%s\"", got, text);
}

static void fill_from(uint8_t *bytes, size_t length, uint64_t seed, size_t position)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = pattern_byte(seed, position + i);
}

size_t fill_stream(int fd)
{
    uint8_t bytes[1000];
    size_t done = 0;

    do {
        fill_from(bytes, sizeof(bytes), 1, done);

        ssize_t sent = rsend(fd, bytes, sizeof(bytes), MSG_DONTWAIT);

        check(sent > 0 || errno == EAGAIN);
        done += sent > 0 ? (size_t)sent : 0;
    } while (done < (size_t)get_option(fd, SOL_SOCKET, SO_RCVBUF));
    check_fails(rsend(fd, bytes, 1, MSG_DONTWAIT), EAGAIN);
    return done;
}

/* Small sizes are as likely as large ones. */
static size_t random_size(uint64_t *state, size_t largest, size_t left)
{
    size_t size = 1 + random_below(state, (largest >> random_below(state, 12)) + 1);

    return size < left ? size : left;
}

void send_pattern(int fd, size_t length, uint64_t seed, size_t largest)
{
    uint8_t *bytes = malloc(largest + 1);
    uint64_t state = seed;

    for (size_t done = 0, size; done < length; done += size) {
        size = random_size(&state, largest, length - done);
        fill_from(bytes, size, seed, done);
        check_equal(rsend(fd, bytes, size, 0), size);
    }
    free(bytes);
}

void receive_pattern(int fd, size_t length, uint64_t seed, size_t largest)
{
    uint8_t *bytes = malloc(largest + 1);
    uint64_t state = ~seed;

    for (size_t done = 0; done < length;) {
        ssize_t size = rrecv(fd, bytes, random_size(&state, largest, length - done), 0);

        check(size > 0);
        check_pattern_from(bytes, (size_t)size, seed, done);
        done += (size_t)size;
    }
    free(bytes);
}

struct sleeper {
    void *(*function)(void *argument);
    void *argument;
    _Atomic pid_t id;
};

static void *run_sleeper(void *argument)
{
    struct sleeper *sleeper = argument;
    void *(*function)(void *argument) = sleeper->function;

    argument = sleeper->argument;
    sleeper->id = gettid();
    return function(argument);
}

static bool is_asleep(pid_t id)
{
    char path[64];
    char text[128] = "";

    snprintf(path, sizeof(path), "/proc/self/task/%d/stat", id);

    int fd = open(path, O_RDONLY);

    check(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0);
    close(fd);
    return strstr(text, ") S ");
}

pthread_t start_sleeper(void *(*function)(void *argument), void *argument)
{
    struct sleeper sleeper = {function, argument};
    pthread_t thread = start_thread(run_sleeper, &sleeper);

    wait_until(sleeper.id && is_asleep(sleeper.id));
    return thread;
}
