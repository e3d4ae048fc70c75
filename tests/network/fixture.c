#include "network/fixture.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

const struct sealing sealings[2] = {{"plain", false}, {"encrypted", true}};

void choose_sealing(const struct sealing *row)
{
    setenv("VERBATIM_ENCRYPT", row->is_encrypted ? "1" : "0", true);
}

bool is_in_tcp_state(int socket, int state)
{
    struct tcp_info info;

    return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) == 0 &&
           info.tcpi_state == state;
}

size_t count_tcp_sockets(int state)
{
    size_t count = 0;

    for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++)
        count += is_in_tcp_state(fd, state);
    return count;
}

bool reset_connection(void)
{
    bool done = false;

    for (int fd = 0; fd < DESCRIPTORS_SEARCHED && !done; fd++) {
        /* The device may close its own at any moment. */
        int copy = is_in_tcp_state(fd, TCP_ESTABLISHED) ? dup(fd) : -1;

        if (copy < 0)
            continue;
        done = is_in_tcp_state(copy, TCP_ESTABLISHED) &&
               connect(copy, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) == 0;
        close(copy);
    }
    return done;
}

static void plug(char *how, char *where)
{
    char namespace[64];
    char path[4096];
    char *arguments[] = {"nsenter", namespace, "ip", "link", "set", "port2", how, where, NULL};
    int status;
    pid_t pid;

    snprintf(namespace, sizeof(namespace), "--net=%s", getenv("TEST_SWITCH"));
    snprintf(path, sizeof(path), "PATH=%s", getenv("PATH"));
    check_equal(posix_spawnp(&pid, "nsenter", NULL, NULL, arguments, (char *[]){path, NULL}), 0);
    check_equal(waitpid(pid, &status, 0), pid);
    check_equal(status, 0);
}

void partition(void)
{
    plug("nomaster", NULL);
}

void heal(void)
{
    plug("master", "switch");
}

int connect_to_other_host(unsigned port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    const char *ip = getenv("TEST_OTHER_ADDRESS");
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    check(ip && fd >= 0);
    check_equal(inet_pton(AF_INET, ip, &address.sin_addr), 1);
    check_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    return fd;
}

void limit_packets(bool to_short_ones)
{
    plug("mtu", to_short_ones ? "1280" : "1500");
}

static int open_listener(unsigned port, bool shares)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    check(fd >= 0);
    check_equal(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    check_equal(setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){shares}, sizeof(int)), 0);
    check_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    check_equal(listen(fd, 16), 0);
    return fd;
}

int listen_on_port(unsigned port)
{
    return open_listener(port, false);
}

int listen_beside_the_device(void)
{
    return open_listener(DEFAULT_PORT, true);
}

size_t await_hang_up(int socket)
{
    char bytes[4096];
    size_t total = 0;

    for (;;) {
        if (!is_readable(socket, PATIENCE_MS))
            fail_case("the connection was not closed");

        ssize_t length = read(socket, bytes, sizeof(bytes));

        if (length <= 0)
            return total;
        total += (size_t)length;
    }
}

uint64_t budget_ms(const struct end *end)
{
    return (end->attr.retry_cnt + 1U) * (UINT64_C(4096) << end->attr.timeout) / 1000000;
}

void sleep_ms(unsigned milliseconds)
{
    struct timespec pause = {milliseconds / 1000, milliseconds % 1000 * 1000000L};

    while (nanosleep(&pause, &pause) != 0)
        continue;
}
