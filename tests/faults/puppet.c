/*
 * Takes the steps that its arguments name, and prints how each has gone. A step that begins with
 * "!" is a shell's command, to which this process is $PPID. So a test can put `verbatim inject`
 * exactly between two calls.
 */
#include <errno.h>
#include <netdb.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CLUSTER_PORT "7471"
/* 17 ms, so that a partition is noticed in a seventh of a second. */
#define ACK_TIMEOUT 12
#define PATIENCE_MS 10000
#define ROUND_TRIPS 301
#define DRAWS 48

struct card {
    uint64_t address;
    uint32_t rkey;
};

static struct connection {
    struct rdma_cm_id *id;
    struct card remote;
} connections[16];

static unsigned connection_count;
static struct ibv_context *context;
static char port[8] = CLUSTER_PORT;
static char buffer[64];

static void require(int holds, const char *what)
{
    if (holds)
        return;
    printf("%s: %s\n", what, strerror(errno));
    exit(1);
}

static struct rdma_cm_id *new_id(void)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id = NULL;

    require(channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0, "rdma_create_id");
    return id;
}

static void give_qp(struct rdma_cm_id *id)
{
    struct ibv_qp_init_attr init = {.cap = {4, 1, 1, 1, 8}, .qp_type = IBV_QPT_RC};
    uint8_t timeout = ACK_TIMEOUT;

    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof(timeout));
    require(rdma_create_qp(id, NULL, &init) == 0, "rdma_create_qp");
}

static void accept_request(struct rdma_cm_id *id)
{
    give_qp(id);

    struct ibv_mr *mr = rdma_reg_write(id, buffer, sizeof(buffer));

    require(mr != NULL, "ibv_reg_mr");

    struct card card = {(uintptr_t)buffer, mr->rkey};

    rdma_accept(id, &(struct rdma_conn_param){&card, sizeof(card), .retry_count = 7});
}

/* Says its port on `ready`, and accepts whoever comes, for ever. */
static void serve(int ready)
{
    struct sockaddr_in any = {AF_INET, htons((uint16_t)strtol(port, NULL, 10))};
    struct rdma_cm_id *listener = new_id();

    require(rdma_bind_addr(listener, (struct sockaddr *)&any) == 0 && rdma_listen(listener, 8) == 0,
            "rdma_listen");
    dprintf(ready, "%u\n", ntohs(rdma_get_src_port(listener)));
    for (struct rdma_cm_event *event; rdma_get_cm_event(listener->channel, &event) == 0;) {
        if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
            accept_request(event->id);
        rdma_ack_cm_event(event);
    }
    require(0, "rdma_get_cm_event");
}

static void serve_here(const char *unused)
{
    serve(STDOUT_FILENO);
}

/* Starts a server beside this process, which commands know as $SERVER. */
static void spawn_server(const char *unused)
{
    char pid[16];
    int ready[2];

    require(pipe(ready) == 0, "pipe");
    strcpy(port, "0");

    pid_t child = fork();

    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        serve(ready[1]);
    }
    require(child > 0 && read(ready[0], port, sizeof(port) - 1) > 0, "fork");
    port[strcspn(port, "\n")] = '\0';
    snprintf(pid, sizeof(pid), "%d", child);
    setenv("SERVER", pid, 1);
}

/* Keeps the peer's card, if the event has one. */
static enum rdma_cm_event_type next_event(struct connection *connection)
{
    struct rdma_cm_event *event;

    require(rdma_get_cm_event(connection->id->channel, &event) == 0, "rdma_get_cm_event");

    enum rdma_cm_event_type type = event->event;

    if (type == RDMA_CM_EVENT_ESTABLISHED)
        memcpy(&connection->remote, event->param.conn.private_data, sizeof(struct card));
    rdma_ack_cm_event(event);
    return type;
}

static void connect_to(const char *host)
{
    struct connection *connection = &connections[connection_count++];
    struct rdma_cm_id *id = connection->id = new_id();
    struct addrinfo *found;

    require(getaddrinfo(host, port, &(struct addrinfo){.ai_family = AF_INET}, &found) == 0, host);
    require(rdma_resolve_addr(id, NULL, found->ai_addr, PATIENCE_MS) == 0 &&
                next_event(connection) == RDMA_CM_EVENT_ADDR_RESOLVED &&
                rdma_resolve_route(id, PATIENCE_MS) == 0 &&
                next_event(connection) == RDMA_CM_EVENT_ROUTE_RESOLVED,
            "resolving");
    freeaddrinfo(found);
    give_qp(id);
    require(rdma_connect(id, &(struct rdma_conn_param){.retry_count = 7}) == 0, "rdma_connect");
    puts(rdma_event_str(next_event(connection)) + strlen("RDMA_CM_EVENT_"));
}

/* Connections count from 0, in the order in which they were tried. */
static struct connection *connection_at(const char *number)
{
    return &connections[strtol(number, NULL, 10)];
}

static const char *write_over(const struct connection *connection)
{
    struct ibv_wc wc;

    errno =
        rdma_post_write(connection->id, NULL, buffer, 8, NULL, IBV_SEND_SIGNALED | IBV_SEND_INLINE,
                        connection->remote.address, connection->remote.rkey)
            ? errno
            : 0;
    if (errno)
        return strerrorname_np(errno);
    require(rdma_get_send_comp(connection->id, &wc) == 1, "rdma_get_send_comp");
    return ibv_wc_status_str(wc.status);
}

static void write_once(const char *number)
{
    puts(write_over(connection_at(number)));
}

static double now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare_times(const void *one, const void *other)
{
    return (*(const double *)one > *(const double *)other) -
           (*(const double *)one < *(const double *)other);
}

/* Prints the median of a write's round trips, in microseconds. */
static void time_writes(const char *number)
{
    const struct connection *connection = connection_at(number);
    double times[ROUND_TRIPS];

    for (int i = 0; i < ROUND_TRIPS; i++) {
        double start = now_us();

        require(strcmp(write_over(connection), "success") == 0, "a write");
        times[i] = now_us() - start;
    }
    qsort(times, ROUND_TRIPS, sizeof(*times), compare_times);
    printf("%.1f\n", times[ROUND_TRIPS / 2]);
}

static void await_cm_event(const char *number)
{
    puts(rdma_event_str(next_event(connection_at(number))) + strlen("RDMA_CM_EVENT_"));
}

static void list_devices(const char *unused)
{
    struct ibv_device **list = ibv_get_device_list(NULL);

    for (struct ibv_device **device = list; *device; device++)
        printf("%s%s", device == list ? "" : " ", ibv_get_device_name(*device));
    putchar('\n');
    ibv_free_device_list(list);
}

/* Opens the first device, having closed what it opened before. */
static void open_device(const char *unused)
{
    if (context)
        ibv_close_device(context);

    struct ibv_device **list = ibv_get_device_list(NULL);

    require(list && *list && (context = ibv_open_device(*list)), "ibv_open_device");
    ibv_free_device_list(list);
}

static void show_port(const char *unused)
{
    struct ibv_port_attr attr;
    int error = ibv_query_port(context, 1, &attr);

    puts(error ? strerrorname_np(error) : attr.state == IBV_PORT_ACTIVE ? "active" : "down");
}

static void await_async_event(const char *unused)
{
    struct ibv_async_event event;

    require(ibv_get_async_event(context, &event) == 0, "ibv_get_async_event");
    puts(ibv_event_type_str(event.event_type));
    ibv_ack_async_event(&event);
}

/* Prints which of many calls a fault has struck. */
static void show_draws(const char *unused)
{
    for (int i = 0; i < DRAWS; i++)
        putchar(ibv_query_port(context, 1, &(struct ibv_port_attr){0}) ? 'x' : '.');
    putchar('\n');
}

static void run_command(const char *command)
{
    int status = system(command); /* NOLINT(cert-env33-c): that is what the step is for */

    if (status)
        printf("status %d\n", WEXITSTATUS(status));
}

int main(int argc, char **argv)
{
    static const struct step {
        const char *start;
        void (*take)(const char *rest);
    } steps[] = {
        {"!", run_command},
        {"serve", serve_here},
        {"spawn", spawn_server},
        {"connect=", connect_to},
        {"write=", write_once},
        {"time=", time_writes},
        {"cm=", await_cm_event},
        {"devices", list_devices},
        {"open", open_device},
        {"port", show_port},
        {"event", await_async_event},
        {"draws", show_draws},
        {NULL},
    };

    setvbuf(stdout, NULL, _IOLBF, 0);
    for (char **word = argv + 1; *word; word++) {
        const struct step *step = steps;

        while (step->start && strncmp(*word, step->start, strlen(step->start)) != 0)
            step++;
        errno = EINVAL;
        require(step->start != NULL, *word);
        step->take(*word + strlen(step->start));
    }
    return 0;
}
