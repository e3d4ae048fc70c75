/*
 * What the files of rsockets share. They reach the device only through the public verbs and rdmacm
 * calls. Functions return 0 or an errno value, and hold the socket's lock unless they say
 * otherwise.
 *
 * The calling thread moves the data. The dispatcher, a thread, does the rest of what a kernel
 * would: it makes and ends connections, and attends to the sockets that nobody is polling.
 */
#pragma once

#include <pthread.h>
#include <rdma/rsocket.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/report.h"
#include "rdmacm/rsocket/address.h"
#include "rdmacm/rsocket/cursor.h"
#include "rdmacm/rsocket/protocol.h"

/* Deadlines, by vb_now(). */
#define VB_RS_AT_ONCE UINT64_C(0)
#define VB_RS_NEVER UINT64_MAX

#define VB_RS_MAX_INLINE 256
#define VB_RS_RESOLVE_MS 2000

#define VB_RS_READABLE (POLLIN | POLLRDNORM)
#define VB_RS_WRITABLE (POLLOUT | POLLWRNORM)

/* Events beside those of poll(2), which no program sees. */
enum {
    VB_RS_CAN_POST = 1 << 16, /* the send queue has room, whether or not the peer has */
    VB_RS_DRAINED = 1 << 17,  /* all that was sent has arrived, or never will */
};

enum vb_rs_state {
    VB_RS_FREE,
    VB_RS_INHERITED, /* by the child of a fork, which can only close it */
    VB_RS_CLOSING,
    VB_RS_IDLE,
    VB_RS_LISTENING,
    VB_RS_CONNECTING,
    VB_RS_CONNECTED,
};

/* An accepted socket starts with those of its listener. */
struct vb_rs_options {
    int send_buffer;
    int receive_buffer;
    int send_queue;
    int receive_queue;
    int inline_size;
    int mappings;
    int reuses_address;
    int is_v6_only;
    int type_of_service;
    int keeps_alive;
    int keep_idle;
    int keep_interval;
    int keep_count;
    int has_urgent_inline;
    int has_no_delay;
    struct linger linger;
    struct timeval send_timeout;
    struct timeval receive_timeout;
};

/* A copy of an event of the connection manager, which has been acknowledged. */
struct vb_rs_event {
    enum rdma_cm_event_type type;
    int status;
    struct rdma_cm_id *id;
    struct vb_rs_hello hello;
    struct rdma_ud_param found; /* of a datagram lookup, without its private data */
};

/* One call that sends or receives. */
struct vb_rs_transfer {
    const char *call;
    struct vb_rs_cursor bytes;
    int flags;
    bool has_address;
    union vb_rs_address address; /* of the other end of a datagram */
    size_t excess;               /* the bytes of a datagram that did not fit */
    uint64_t offset;             /* for riowrite */
};

struct vb_rs_socket;

/* What makes a socket a stream, a listener, a datagram socket or an epoll set. */
struct vb_rs_kind {
    /* Takes the completions that have come, and gives the events that hold now. */
    int (*poll)(struct vb_rs_socket *socket);
    /* Has the dispatcher hear of whatever the socket or its sleepers wait for. May be NULL. */
    void (*arm)(struct vb_rs_socket *socket);
    void (*handle)(struct vb_rs_socket *socket, const struct vb_rs_event *event);
    /*
     * Each does what it can at once. It gives EAGAIN if the call could wait for more, and
     * EINPROGRESS if it has only stopped to let another thread have the lock.
     */
    int (*send)(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer);
    int (*receive)(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer);
    /* Nothing more will be sent. If it is not NULL, `poll` gives VB_RS_DRAINED in time. */
    void (*finish)(struct vb_rs_socket *socket);
    /* Frees all but the id. */
    void (*destroy)(struct vb_rs_socket *socket);
};

/* There is one for each descriptor number that has been used, and it is never freed. */
struct vb_rs_socket {
    pthread_mutex_t mutex;
    atomic_uint contenders;
    int fd;
    _Atomic(enum vb_rs_state) state;
    uint32_t life;          /* counts closes */
    atomic_uint id_serial;  /* counts the ids that it has destroyed */
    uint64_t changes;       /* counts what may have changed its events */
    struct vb_list watches; /* of the threads that sleep */
    struct vb_node in_backlog;

    /* The rest starts as zeros in each life. */
    const struct vb_rs_kind *kind;
    union {
        struct vb_rs_stream *stream;
        struct vb_rs_listener *listener;
        struct vb_rs_datagrams *datagrams;
        struct vb_rs_set *set;
    };
    struct rdma_cm_id *id;
    struct vb_rs_socket *acceptor; /* to be told when the handshake ends */
    int family;
    int type;  /* 0 for an epoll set */
    int error; /* SO_ERROR */
    bool is_nonblocking;
    bool is_bound;
    bool is_shut_for_reading;
    bool is_shut_for_writing;
    bool owes_connect_result; /* rconnect has returned before the outcome was known */
    bool has_route;
    union vb_rs_address binding; /* what `local` was before connecting */
    union vb_rs_address local;
    union vb_rs_address peer;
    struct ibv_path_data route;
    struct vb_rs_options options;
};

/* The error of a call that has failed and set errno. */
static inline int vb_rs_errno(void)
{
    int error = errno;

    return error ? error : EIO;
}

/* For the rdmacm calls, which give -1. */
static inline int vb_rs_check(int result)
{
    return result == 0 ? 0 : vb_rs_errno();
}

/* For the exported calls. */
static inline int vb_rs_result(int error)
{
    if (!error)
        return 0;
    errno = error;
    return -1;
}

static inline int vb_rs_take_error(struct vb_rs_socket *socket)
{
    int error = socket->error;

    socket->error = 0;
    return error;
}

/* A thread must not be cancelled under a lock, and most of libc's calls would let it be. */
static inline int vb_rs_defer_cancellation(void)
{
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void vb_rs_restore_cancellation(int state)
{
    pthread_setcancelstate(state, NULL);
}

/* table.c */

/* NULL if it is no rsocket of this process. Holds no lock, so the answer may be out of date. */
struct vb_rs_socket *vb_rs_find(int fd);

/* A listener's lock comes before those of its backlog. No others nest. */
void vb_rs_lock(struct vb_rs_socket *socket);

static inline void vb_rs_unlock(struct vb_rs_socket *socket)
{
    pthread_mutex_unlock(&socket->mutex);
}

/* NULL unless it is a parent's rsocket, whose use it explains. Holds no lock. */
struct vb_rs_socket *vb_rs_inherited(const char *call, int fd);

/* Finds and locks what a program has named: a socket, unless `is_set`. */
int vb_rs_enter(const char *call, int fd, bool is_set, struct vb_rs_socket **socket);

/* Gives a locked socket that owns `fd`, or else closes that. Its kind has yet to be set. */
int vb_rs_open(int fd, struct vb_rs_socket **socket);

/* As vb_rs_open(), with a descriptor that only holds the number, and the dispatcher running. */
int vb_rs_open_socket(int family, int type, struct vb_rs_socket **socket);

/* Lets what was sent arrive, frees everything, and unlocks the socket. */
void vb_rs_close(struct vb_rs_socket *socket);

/* Returns whether the descriptor was a parent's rsocket. Holds no lock. */
bool vb_rs_close_inherited(int fd);

/* ids.c */

int vb_rs_create_id(struct vb_rs_socket *socket);

/* For one that is no socket's own. It may be NULL. */
void vb_rs_discard_id(struct rdma_cm_id *id);

void vb_rs_destroy_id(struct vb_rs_socket *socket);
int vb_rs_bind(struct vb_rs_socket *socket, const union vb_rs_address *address);

/* Binds to the wildcard and any port, unless the socket is bound. */
int vb_rs_bind_anywhere(struct vb_rs_socket *socket);

/* Checks an address that the program wants to reach. */
int vb_rs_import_peer(const struct vb_rs_socket *socket, const char *call,
                      const struct sockaddr *given, socklen_t length, union vb_rs_address *peer);

struct vb_rs_hello vb_rs_hello(void);

/* Rejects a request, and leaves its id to the caller. */
void vb_rs_say_no(struct rdma_cm_id *request);

/* Rejects a request, and destroys its id. */
void vb_rs_reject(struct rdma_cm_id *request);

/* Whether the peer speaks our version. `subject` is the start of the sentence if it does not. */
bool vb_rs_understands(const struct vb_rs_hello *hello, const char *subject,
                       const struct sockaddr *peer);

/* dispatcher.c */

int vb_rs_dispatcher_hold(void);

/* The last user holds no lock. */
void vb_rs_dispatcher_release(void);

/* For the ids of a user of the dispatcher. Their context is their socket. */
struct rdma_event_channel *vb_rs_event_channel(void);

enum vb_rs_arming {
    VB_RS_UNARMED,
    VB_RS_ARMED_FOR_SOLICITED,
    VB_RS_ARMED_FOR_ANY,
};

/* A CQ whose events make the dispatcher poll and arm its socket. */
struct vb_rs_cq {
    struct ibv_cq *ibv;
    struct vb_rs_socket *socket;
    _Atomic(enum vb_rs_arming) arming;
};

int vb_rs_cq_create(struct vb_rs_cq *cq, struct vb_rs_socket *socket, struct ibv_context *context,
                    uint32_t depth);
void vb_rs_cq_destroy(struct vb_rs_cq *cq);

/* Returns whether that was news, in which case the CQ must be polled once more. */
bool vb_rs_cq_arm(struct vb_rs_cq *cq, enum vb_rs_arming arming);

/* buffer.c */

/* Registered memory, which peers on this host can map whatever the program's threads do. */
struct vb_rs_buffer {
    char *bytes;
    size_t size;
    struct ibv_mr *mr;
    bool is_in_file;
};

int vb_rs_buffer_create(struct vb_rs_buffer *buffer, struct ibv_pd *pd, size_t size, int access);
void vb_rs_buffer_destroy(struct vb_rs_buffer *buffer);

/* waiting.c */

/* One thread's interest in one socket. */
struct vb_rs_watch {
    struct vb_rs_socket *socket;
    uint32_t life;
    int events;
    bool is_edge; /* it counts only once the socket's changes differ from `seen` */
    uint64_t seen;
    int found; /* POLLNVAL if the socket has been closed */
    int wake_fd;
    struct vb_node node;
};

/* Says that the events may have changed, and wakes the threads that this concerns. */
void vb_rs_notify(struct vb_rs_socket *socket, int events);

/* All the events that threads sleep for. */
int vb_rs_awaited(const struct vb_rs_socket *socket);

/*
 * Waits until a watch or an ordinary descriptor is ready, or the deadline. `plain` has room for one
 * more. Holds no lock. It may be cancelled if the caller may.
 */
int vb_rs_wait(struct vb_rs_watch *watches, size_t count, struct pollfd *plain, size_t plain_count,
               uint64_t deadline);

/* Starts a watch, if the descriptor is an open socket and no epoll set. Holds no lock. */
bool vb_rs_watch_start(struct vb_rs_watch *watch, int fd, int events);

/*
 * Unlocks the socket until it changes and has one of the events. Gives EAGAIN at the deadline,
 * EINTR, or EBADF if it was closed meanwhile. It is locked again in any case.
 */
int vb_rs_await(struct vb_rs_socket *socket, int events, uint64_t deadline);

uint64_t vb_rs_deadline_after(struct timeval time);

/* For a timeout as poll(2) has it. */
uint64_t vb_rs_deadline_in(int milliseconds);

/* For a call with those flags, on a socket with that timeout. */
uint64_t vb_rs_deadline(const struct vb_rs_socket *socket, int flags, struct timeval timeout);

/* options.c: these hold no lock */

struct vb_rs_options vb_rs_default_options(void);

/* How long a thread polls before it sleeps, in nanoseconds. */
uint64_t vb_rs_polling_time(void);
