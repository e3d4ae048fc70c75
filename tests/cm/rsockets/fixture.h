/* Rsockets for tests. The case closes them, or leaves that to its exit. */
#pragma once

#include <rdma/rsocket.h>
#include <unistd.h>

#include "cm/fixture.h"

/* The least that an rsocket takes, so that a little data goes round every ring and queue. */
#define SMALLEST 1

socklen_t size_of(const struct sockaddr *address);
#define AT(ip, port) at(ip, port), size_of(at(ip, port))

/* Of the family of that address. */
int open_socket(const char *ip, int type);
void set_option(int fd, int level, int name, int value);
int get_option(int fd, int level, int name);
void make_nonblocking(int fd);
void shrink_queues(int fd);
unsigned local_port(int fd);
#define check_local(fd, ip, port) TRACED(compare_name(rgetsockname, fd, ip, port))
#define check_peer(fd, ip, port) TRACED(compare_name(rgetpeername, fd, ip, port))

/* On a port of the device's choice. `set_up` may be NULL. */
int open_bound(const char *ip, int type, void (*set_up)(int fd));
int open_listener(const char *ip, void (*set_up)(int fd));
int open_client(const char *ip, unsigned port, void (*set_up)(int fd));
int accept_one(int listener);

/* Both ends of a stream, in this process. */
struct ends {
    int client;
    int server;
};

struct ends open_ends(void (*set_up)(int fd));

/* One end of a stream between two processes. The server is the child. */
struct party {
    bool is_server;
    struct peer peer;
    int fd;
};

struct party connect_parties(const char *ip, void (*set_up)(int fd));

/* What rpoll gives, once it gives anything or the time is up. */
int events_within(int fd, short events, int milliseconds);
#define events_now(fd, events) events_within(fd, events, 0)
#define await_events(fd, events) events_within(fd, events, PATIENCE_MS)

#define send_text(fd, text) check_equal(rsend(fd, text, strlen(text), 0), strlen(text))
#define expect_text(fd, text) TRACED(receive_text(fd, text))
#define expect_end(fd) check_equal(rrecv(fd, &(char){0}, 1, 0), 0)

/* Sends the pattern with seed 1 until the stream takes no more, and gives how much it took. */
size_t fill_stream(int fd);

/* Each moves that much of a pattern, in calls of random sizes up to `largest`. */
void send_pattern(int fd, size_t length, uint64_t seed, size_t largest);
void receive_pattern(int fd, size_t length, uint64_t seed, size_t largest);

/* Starts the thread, and returns once it sleeps. */
pthread_t start_sleeper(void *(*function)(void *argument), void *argument);

void compare_name(int (*get)(int, struct sockaddr *, socklen_t *), int fd, const char *ip,
                  unsigned port);
void receive_text(int fd, const char *text);
