/* rsetsockopt, rgetsockopt and rfcntl, and the defaults that an administrator may have set. */
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "rdmacm/rsocket/socket.h"

#define DEFAULTS_FOLDER "/etc/rdma/rsocket/"
#define MAX_POLLING_MICROSECONDS 1000000
/* What TCP gives before it has a connection. */
#define DEFAULT_SEGMENT_SIZE 536

enum traits {
    IS_FLAG = 1 << 0,
    IS_CLAMPED = 1 << 1,   /* where others refuse a value out of range */
    SIZES_QUEUES = 1 << 2, /* so it is fixed once a stream starts to connect */
};

/* One that is a field of struct vb_rs_options. */
struct option {
    int level;
    int number;
    const char *name;
    size_t offset;
    size_t size;
    enum traits traits;
    int least;
    int most;
    const char *file; /* with its default */
};

#define OPTION(level, name, field, ...)                                                            \
    {                                                                                              \
        level, name, #name, offsetof(struct vb_rs_options, field),                                 \
            sizeof(((struct vb_rs_options *)NULL)->field), __VA_ARGS__                             \
    }
#define SIZE (IS_CLAMPED | SIZES_QUEUES)

static const struct option options[] = {
    OPTION(SOL_SOCKET, SO_SNDBUF, send_buffer, SIZE, VB_RS_MIN_BUFFER, VB_RS_MAX_BUFFER,
           "wmem_default"),
    OPTION(SOL_SOCKET, SO_RCVBUF, receive_buffer, SIZE, VB_RS_MIN_BUFFER, VB_RS_MAX_BUFFER,
           "mem_default"),
    OPTION(SOL_RDMA, RDMA_SQSIZE, send_queue, SIZE, VB_RS_MIN_QUEUE, VB_RS_MAX_QUEUE,
           "sqsize_default"),
    OPTION(SOL_RDMA, RDMA_RQSIZE, receive_queue, SIZE, VB_RS_MIN_QUEUE, VB_RS_MAX_QUEUE,
           "rqsize_default"),
    OPTION(SOL_RDMA, RDMA_INLINE, inline_size, SIZE, 0, VB_RS_MAX_INLINE, "inline_default"),
    OPTION(SOL_RDMA, RDMA_IOMAPSIZE, mappings, SIZE, 0, VB_RS_MAX_MAPPINGS, "iomap_size"),
    OPTION(SOL_SOCKET, SO_REUSEADDR, reuses_address, IS_FLAG),
    OPTION(SOL_SOCKET, SO_KEEPALIVE, keeps_alive, IS_FLAG),
    OPTION(SOL_SOCKET, SO_OOBINLINE, has_urgent_inline, IS_FLAG),
    OPTION(SOL_SOCKET, SO_LINGER, linger),
    OPTION(SOL_SOCKET, SO_SNDTIMEO, send_timeout),
    OPTION(SOL_SOCKET, SO_RCVTIMEO, receive_timeout),
    OPTION(IPPROTO_IP, IP_TOS, type_of_service, 0, 0, UINT8_MAX),
    OPTION(IPPROTO_IPV6, IPV6_V6ONLY, is_v6_only, IS_FLAG),
    OPTION(IPPROTO_TCP, TCP_NODELAY, has_no_delay, IS_FLAG),
    OPTION(IPPROTO_TCP, TCP_KEEPIDLE, keep_idle, 0, 1, INT16_MAX),
    OPTION(IPPROTO_TCP, TCP_KEEPINTVL, keep_interval, 0, 1, INT16_MAX),
    OPTION(IPPROTO_TCP, TCP_KEEPCNT, keep_count, 0, 1, INT8_MAX),
};

static struct vb_rs_options defaults = {
    .send_buffer = 256 * 1024,
    .receive_buffer = 512 * 1024,
    .send_queue = 128,
    .receive_queue = 256,
    .inline_size = 64,
    .keep_idle = 7200,
    .keep_interval = 75,
    .keep_count = 9,
};
/* A wake-up passes through two more threads, and takes about half of this. */
static int polling_microseconds = 100;

static pthread_once_t once = PTHREAD_ONCE_INIT;

static void read_number(const char *path, int least, int most, int *value)
{
    FILE *file = fopen(path, "re");
    char text[32] = "";
    char *end;

    if (!file)
        return;

    long number = strtol(fgets(text, sizeof(text), file) ?: text, &end, 10);

    fclose(file);
    if (end == text || end[strspn(end, " \t\r\n")] || number < 0)
        vb_explain("%s is ignored: it does not hold one number, of 0 or more", path);
    else
        *value = (int)VB_MAX(least, VB_MIN(number, most));
}

static void read_defaults(void)
{
    char path[PATH_MAX];

    for (const struct option *option = options; option < options + VB_COUNT(options); option++) {
        if (!option->file)
            continue;
        snprintf(path, sizeof(path), DEFAULTS_FOLDER "%s", option->file);
        read_number(path, option->least, option->most, (int *)((char *)&defaults + option->offset));
    }
    read_number(DEFAULTS_FOLDER "polling_time", 0, MAX_POLLING_MICROSECONDS, &polling_microseconds);
    read_number("/proc/sys/net/ipv6/bindv6only", 0, 1, &defaults.is_v6_only);
}

struct vb_rs_options vb_rs_default_options(void)
{
    pthread_once(&once, read_defaults);
    return defaults;
}

uint64_t vb_rs_polling_time(void)
{
    pthread_once(&once, read_defaults);
    return (uint64_t)polling_microseconds * VB_MICROSECOND;
}

static bool has_level(const struct vb_rs_socket *socket, int level)
{
    return (level != IPPROTO_TCP || socket->type == SOCK_STREAM) &&
           (level != IPPROTO_IPV6 || socket->family == AF_INET6);
}

static const struct option *find(const struct vb_rs_socket *socket, int level, int number)
{
    for (const struct option *option = options; option < options + VB_COUNT(options); option++) {
        if (option->level == level && option->number == number && has_level(socket, level))
            return option;
    }
    return NULL;
}

static int refuse_unknown(const char *call, int level, int number)
{
    return vb_refuse_probe(ENOPROTOOPT, "%s was refused: this rsocket has no option %d at level %d",
                           call, number, level);
}

static bool has_queues(const struct vb_rs_socket *socket)
{
    return socket->type == SOCK_STREAM &&
           (socket->state == VB_RS_CONNECTING || socket->state == VB_RS_CONNECTED);
}

static int set_number(struct vb_rs_socket *socket, const struct option *option, int value)
{
    int *field = (int *)((char *)&socket->options + option->offset);

    if (option->traits & IS_FLAG)
        value = value != 0;
    else if ((option->traits & IS_CLAMPED) && value >= 0)
        value = VB_MAX(option->least, VB_MIN(value, option->most));
    else if (value < option->least || value > option->most)
        return vb_refuse(EINVAL, "%s was refused: it is %d, and its range is %d to %d",
                         option->name, value, option->least, option->most);
    if (value == *field)
        return 0;
    if (field == &socket->options.is_v6_only && socket->is_bound)
        return vb_refuse(EINVAL, "IPV6_V6ONLY was refused: rsocket %d is bound already",
                         socket->fd);
    if (!(option->traits & SIZES_QUEUES) || !has_queues(socket)) {
        *field = value;
        return 0;
    }
    /* Programs set these on every socket that they accept, and TCP lets them size its buffers. */
    return vb_refuse_probe(option->level == SOL_RDMA ? EISCONN : 0,
                           "%s stays at %d, since rsocket %d has its queues already", option->name,
                           *field, socket->fd);
}

static int check_timeout(const struct option *option, const void *value)
{
    struct timeval time;

    memcpy(&time, value, sizeof(time));
    if (time.tv_sec >= 0 && time.tv_usec >= 0 && time.tv_usec < 1000000)
        return 0;
    return vb_refuse(EDOM, "%s was refused: %jd s and %jd microseconds are no timeout",
                     option->name, (intmax_t)time.tv_sec, (intmax_t)time.tv_usec);
}

static int set_field(struct vb_rs_socket *socket, const struct option *option, const void *value,
                     socklen_t size)
{
    int number;

    if (size < option->size)
        return vb_refuse(EINVAL, "%s was refused: optlen is %u, and must be %zu", option->name,
                         size, option->size);
    if (option->size == sizeof(number)) {
        memcpy(&number, value, sizeof(number));
        return set_number(socket, option, number);
    }

    int error = option->number == SO_LINGER ? 0 : check_timeout(option, value);

    if (!error)
        memcpy((char *)&socket->options + option->offset, value, option->size);
    return error;
}

static int set_route(struct vb_rs_socket *socket, const void *value, socklen_t size)
{
    if (socket->type != SOCK_STREAM || socket->state != VB_RS_IDLE)
        return vb_refuse(EINVAL,
                         "RDMA_ROUTE was refused: rsocket %d is no stream that has yet to "
                         "connect",
                         socket->fd);
    if (!size || size % sizeof(socket->route) != 0)
        return vb_refuse(EINVAL,
                         "RDMA_ROUTE was refused: optlen is %u, and must be a multiple of %zu",
                         size, sizeof(socket->route));
    /* The primary path comes first, and there is no alternate one. */
    memcpy(&socket->route, value, sizeof(socket->route));
    socket->has_route = true;
    return 0;
}

static int set(struct vb_rs_socket *socket, int level, int number, const void *value,
               socklen_t size)
{
    const struct option *option = find(socket, level, number);

    if (!value)
        return vb_refuse(EFAULT, "rsetsockopt was refused: optval is NULL");
    if (option)
        return set_field(socket, option, value, size);
    if (level == SOL_RDMA && number == RDMA_ROUTE)
        return set_route(socket, value, size);
    /* The path's MTU decides. */
    if (level == IPPROTO_TCP && number == TCP_MAXSEG && has_level(socket, level))
        return 0;
    return refuse_unknown("rsetsockopt", level, number);
}

int rsetsockopt(int fd, int level, int optname, const void *optval, socklen_t optlen)
{
    struct vb_rs_socket *socket;
    int error = vb_rs_enter("rsetsockopt", fd, false, &socket);

    if (!error) {
        error = set(socket, level, optname, optval, optlen);
        vb_rs_unlock(socket);
    }
    return vb_rs_result(error);
}

/* NULL until a stream is connected. */
static const struct ibv_sa_path_rec *path_of(const struct vb_rs_socket *socket)
{
    return socket->state == VB_RS_CONNECTED && has_queues(socket) ? socket->id->route.path_rec
                                                                  : NULL;
}

static int segment_size(const struct vb_rs_socket *socket)
{
    return path_of(socket) ? 128 << path_of(socket)->mtu : DEFAULT_SEGMENT_SIZE;
}

static struct ibv_path_data route_of(const struct ibv_sa_path_rec *path)
{
    const int exactly = 2 << 6;

    return (struct ibv_path_data){
        .flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
        .path = {.dgid = path->dgid,
                 .sgid = path->sgid,
                 .dlid = path->dlid,
                 .slid = path->slid,
                 .flowlabel_hoplimit = htobe32(be32toh(path->flow_label) << 8 | path->hop_limit),
                 .tclass = path->traffic_class,
                 .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
                 .pkey = path->pkey,
                 .qosclass_sl = htobe16(path->sl),
                 .mtu = exactly | path->mtu,
                 .rate = exactly | path->rate,
                 .packetlifetime = exactly | path->packet_life_time},
    };
}

/* Nothing is lost, sent again or timed at this level, so the rest is 0. */
static struct tcp_info info_of(struct vb_rs_socket *socket)
{
    static const uint8_t states[] = {[VB_RS_IDLE] = TCP_CLOSE,
                                     [VB_RS_LISTENING] = TCP_LISTEN,
                                     [VB_RS_CONNECTING] = TCP_SYN_SENT,
                                     [VB_RS_CONNECTED] = TCP_ESTABLISHED};
    uint32_t size = (uint32_t)segment_size(socket);
    int events = socket->state == VB_RS_CONNECTED ? socket->kind->poll(socket) : 0;

    return (struct tcp_info){.tcpi_state = events & POLLHUP     ? TCP_CLOSE
                                           : events & POLLRDHUP ? TCP_CLOSE_WAIT
                                                                : states[socket->state],
                             .tcpi_snd_mss = size,
                             .tcpi_rcv_mss = size,
                             .tcpi_pmtu = size};
}

static int give(const void *value, size_t size, void *place, socklen_t *room)
{
    *room = (socklen_t)VB_MIN(*room, size);
    memcpy(place, value, *room);
    return 0;
}

/* For the options of SOL_SOCKET that cannot be set. */
static bool get_fact(struct vb_rs_socket *socket, int number, int *value)
{
    switch (number) {
    case SO_ERROR:
        socket->kind->poll(socket);
        *value = vb_rs_take_error(socket);
        return true;
    case SO_TYPE:
        *value = socket->type;
        return true;
    case SO_DOMAIN:
        *value = socket->family;
        return true;
    case SO_PROTOCOL:
        *value = socket->type == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP;
        return true;
    case SO_ACCEPTCONN:
        *value = socket->state == VB_RS_LISTENING;
        return true;
    default:
        return false;
    }
}

static int get_route(const struct vb_rs_socket *socket, void *place, socklen_t *room)
{
    struct ibv_path_data route = path_of(socket) ? route_of(path_of(socket)) : socket->route;

    return give(&route, path_of(socket) || socket->has_route ? sizeof(route) : 0, place, room);
}

static int get(struct vb_rs_socket *socket, int level, int number, void *place, socklen_t *room)
{
    const struct option *option = find(socket, level, number);
    bool is_of_tcp = level == IPPROTO_TCP && has_level(socket, level);
    int value;

    if (!place || !room)
        return vb_refuse(EFAULT, "rgetsockopt was refused: %s is NULL",
                         place ? "optlen" : "optval");
    if (option)
        return give((char *)&socket->options + option->offset, option->size, place, room);
    if (level == SOL_SOCKET && get_fact(socket, number, &value))
        return give(&value, sizeof(value), place, room);
    if (level == SOL_RDMA && number == RDMA_ROUTE)
        return get_route(socket, place, room);
    if (is_of_tcp && number == TCP_MAXSEG)
        return give(&(int){segment_size(socket)}, sizeof(int), place, room);
    if (is_of_tcp && number == TCP_INFO)
        return give((struct tcp_info[]){info_of(socket)}, sizeof(struct tcp_info), place, room);
    return refuse_unknown("rgetsockopt", level, number);
}

int rgetsockopt(int fd, int level, int optname, void *optval, socklen_t *optlen)
{
    struct vb_rs_socket *socket;
    int error = vb_rs_enter("rgetsockopt", fd, false, &socket);

    if (!error) {
        error = get(socket, level, optname, optval, optlen);
        vb_rs_unlock(socket);
    }
    return vb_rs_result(error);
}

static int control(struct vb_rs_socket *socket, int command, int argument, int *result)
{
    switch (command) {
    case F_GETFL:
        *result = O_RDWR | (socket->is_nonblocking ? O_NONBLOCK : 0);
        return 0;
    case F_SETFL:
        if (argument & O_ASYNC)
            return vb_refuse(EINVAL, "rfcntl was refused: an rsocket cannot have O_ASYNC");
        socket->is_nonblocking = argument & O_NONBLOCK;
        return 0;
    case F_GETFD:
    case F_SETFD:
        *result = (int)syscall(SYS_fcntl, socket->fd, command, argument);
        return *result < 0 ? errno : 0;
    default:
        return vb_refuse(EOPNOTSUPP, "rfcntl was refused: an rsocket has no command %d", command);
    }
}

int rfcntl(int fd, int cmd, ...)
{
    struct vb_rs_socket *socket;
    int argument = 0;
    int result = 0;
    va_list rest;

    va_start(rest, cmd);
    if (cmd == F_SETFL || cmd == F_SETFD)
        argument = va_arg(rest, int);
    va_end(rest);

    int error = vb_rs_enter("rfcntl", fd, false, &socket);

    if (!error) {
        error = control(socket, cmd, argument, &result);
        vb_rs_unlock(socket);
    }
    return error ? vb_rs_result(error) : result;
}
