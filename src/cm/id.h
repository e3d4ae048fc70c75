/*
 * The insides of the connection manager. The progress lock guards all of it, and every function
 * here holds that lock unless it says otherwise.
 */
#pragma once

#include "adapter/resources.h"
#include "cm/cm.h"
#include "cm/wire.h"
#include "link/progress.h"

enum vb_cm_state {
    VB_CM_IDLE,
    VB_CM_BOUND,
    VB_CM_LISTENING,
    VB_CM_ADDRESS_RESOLVED,
    VB_CM_ROUTE_RESOLVED,
    VB_CM_REQUEST_SENT,
    VB_CM_REQUEST_RECEIVED,
    VB_CM_REPLY_SENT,
    VB_CM_REPLY_RECEIVED,
    VB_CM_ESTABLISHED,
    VB_CM_DISCONNECT_SENT,
    VB_CM_DISCONNECT_RECEIVED,
    VB_CM_TIMEWAIT,
    VB_CM_CLOSED,
    VB_CM_STATE_COUNT,
};

/* Sets of states. */
#define VB_CM_IN(state) (1U << VB_CM_##state)
#define VB_CM_ANY_STATE (~0U)
/* Those in which an id has, or has had, a peer. */
#define VB_CM_PAIRED (~(VB_CM_IN(REQUEST_SENT) - 1))

struct vb_cm_channel {
    struct rdma_event_channel visible;
    struct vb_event_queue queue;
    uint32_t epoch;
    /* Counts the program and each thread that is taking an event. At 0 the descriptor closes. */
    atomic_uint users;
    bool closing; /* the program is done with it */
    bool closed;
    bool was_blocking;
    pthread_t closer;
    struct vb_list ids; /* the channel is not freed while it has any */
};

/* In a path record, the bits of an MTU or a lifetime that are not its selector. */
#define VB_CM_RECORD_VALUE 0x3f

struct vb_cm_path {
    struct vb_port *port; /* NULL until the id has an address other than the wildcard */
    union ibv_gid remote_gid;
    uint16_t remote_lid;
    uint8_t gid_index;
    uint8_t mtu;
    uint8_t service_level;
    uint8_t traffic_class;
    uint8_t packet_lifetime;
    uint8_t ack_timeout;
    uint32_t flow_label;
};

/* What rdma_set_option has set. */
struct vb_cm_options {
    bool is_reusable;
    bool has_one_family;
    bool has_chosen_family; /* or else `has_one_family` follows from the address that is bound */
    bool has_ack_timeout;
    uint8_t ack_timeout;
    uint8_t type_of_service;
};

/* What this side's queue pair is to be given. */
struct vb_cm_terms {
    bool serves_reads;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t retry_count;
    uint8_t rnr_retry_count;
    uint32_t qp_number;
    uint32_t remote_qp_number;
    uint32_t send_psn;
    uint32_t receive_psn;
    uint64_t remote_guid;
    struct ibv_ece remote_ece;
};

struct vb_cm_id {
    enum vb_cm_state state;
    const char *ending; /* once closed, why: it completes "this one ..." */
    enum rdma_port_space space;
    enum ibv_qp_type qp_type;
    uint32_t epoch;
    bool is_passive; /* it came of a request */
    bool has_lost_device;
    void *owner;
    struct vb_node node; /* once it is the program's */
    struct vb_listing listing;

    struct {
        struct vb_cm_channel *channel; /* NULL in a request that is not adopted yet */
        struct vb_node node;
        struct vb_event_source source;
        bool abandoned; /* no more are wanted */
        bool muted;     /* a request has none until it is accepted */
        bool migrating; /* they wait in `parked` */
        struct vb_list parked;
    } events;

    struct vb_cm_address local;
    struct vb_cm_address remote;
    struct vb_cm_path path;
    struct vb_cm_terms terms;
    struct vb_cm_options options;

    struct {
        struct vb_cm_port *port;
        struct vb_node node;
        bool is_named;          /* the program chose the port's number */
        uint64_t mark;          /* that other processes see, or 0 */
        struct vb_claim *claim; /* of a listener's address, if another process has the port */
    } binding;

    struct {
        struct vb_cm_remote *remote;
        struct vb_node node; /* among the ids of that remote */
        struct vb_node by_stamp;
        struct vb_node by_handle;
        struct vb_node by_qp;
        uint64_t local_handle;
        uint64_t remote_handle;
        uint64_t transaction;   /* that a MAD of ours answers */
        bool disconnect_is_due; /* as soon as the connection is established */
        bool has_disconnected;  /* before this side established the connection */
        bool shares_port;       /* its port is not one process's, so its address is dialled */
        bool may_be_stale;      /* its request went by a link that may outlive the peer's host */
        struct vb_cm_body offer;
    } peer;

    struct {
        struct vb_node node;
        struct vb_node bereft; /* its peer is lost, and its port is down so it cannot know yet */
        uint64_t since;
        uint64_t due;
        uint64_t interval;
        uint8_t resends_left;
        bool explained;
    } wait;

    /* Of a listener. Requests beyond the backlog are held, without an event, until it has room. */
    struct {
        uint32_t room;
        uint32_t held_count;
        struct vb_list held;
    } backlog;

    /* Of a request that is not adopted yet. */
    struct {
        struct vb_cm_id *listener;
        struct vb_cm_event *held_event;
    } request;
};

static inline bool vb_cm_is_datagram(const struct vb_cm_id *id)
{
    return id->qp_type == IBV_QPT_UD;
}

static inline bool vb_cm_has_device(const struct vb_cm_id *id)
{
    return id->path.port != NULL;
}

/* id.c */

/*
 * Takes the lock for `call` if the id is in one of `states`. Otherwise it explains that the call
 * needs an id that is as `wanted` says.
 */
int vb_cm_enter(struct vb_cm_id *id, const char *call, unsigned states, const char *wanted);

/* Releases the lock, and has the value `error`. */
int vb_cm_leave(int error);

int vb_cm_refuse_state(const struct vb_cm_id *id, const char *call, const char *wanted);
const struct vb_list *vb_cm_ids(void);
void vb_cm_ids_forget(void);
struct vb_cm_id *vb_cm_id_new(enum rdma_port_space space, enum ibv_qp_type qp_type);

/* Gives up the id's peer, port, requests and waiting events. */
void vb_cm_abandon(struct vb_cm_id *id, const char *ending);

/* Rejects and frees a request that the program has not seen. */
void vb_cm_discard(struct vb_cm_id *id);

/* The QP type of the other end. It needs no lock. */
enum ibv_qp_type vb_cm_partner_type(enum ibv_qp_type type);

/* Such as "RC", for explanations. It needs no lock. */
const char *vb_cm_type_name(enum ibv_qp_type type);

/* channel.c */

void vb_cm_channel_add(struct rdma_event_channel *channel, struct vb_cm_id *id);
void vb_cm_channel_remove(struct vb_cm_id *id);
void vb_cm_channels_forget(void);

/* Returns NULL, having explained, when memory is short. */
struct vb_cm_event *vb_cm_event_new(int type, int status);

/* Shows the private data of a message of `kind` in the event. */
void vb_cm_event_attach(struct vb_cm_event *event, const struct vb_cm_id *id, enum vb_cm_kind kind,
                        const struct vb_cm_body *body);
void vb_cm_event_post(struct vb_cm_id *id, struct vb_cm_event *event);

/* Logs an event, unless it has been logged before. */
void vb_cm_log_event(const struct vb_cm_id *id, struct vb_cm_event *event);

/* Makes and posts an event with no parameters. Returns 0 or ENOMEM. */
int vb_cm_report(struct vb_cm_id *id, int type, int status);

/* Drops the waiting events of one multicast membership, or with NULL all of the id's. */
void vb_cm_events_drop(struct vb_cm_id *id, const void *membership);

/* ports.c */

/* With port 0 it picks one, and if `may_listen` one that nobody else has claimed. */
int vb_cm_port_bind(struct vb_cm_id *id, const char *call, const struct vb_cm_address *address,
                    bool may_listen);

/* Shows other processes the id's present address and options. */
void vb_cm_port_update(struct vb_cm_id *id, bool may_listen);

/* Makes the id's port reachable, and the id the only one at its address. */
int vb_cm_port_open(struct vb_cm_id *id);
void vb_cm_port_unbind(struct vb_cm_id *id);

/*
 * The id that listens at an address, or is bound to it and may yet. Failing that it gives NULL, and
 * in `other` any listener on the same port.
 */
struct vb_cm_id *vb_cm_port_find_listener(enum rdma_port_space space,
                                          const struct vb_cm_address *address,
                                          const struct vb_cm_id **other);

void vb_cm_ports_forget(void);

/* When the core stops, which has freed the claims. Holds no lock. */
void vb_cm_ports_close(void);

/* route.c */

/* Binds a new id to an address of this host. `may_listen` is as for vb_cm_port_bind(). */
int vb_cm_bind_id(struct vb_cm_id *id, const char *call, const struct vb_cm_address *address,
                  bool may_listen);

/* The device's port that has an address of this host. It needs no lock. */
struct vb_port *vb_cm_port_at(const struct vb_cm_address *address);

/*
 * Chooses the port and the GID to send from, once the id's own address is known. `is_distant` says
 * that its peer is on another host.
 */
void vb_cm_path_start(struct vb_cm_id *id, bool is_distant);

/* Looks up the GID to send from again. A port that goes down and comes up may move its GIDs. */
void vb_cm_path_find_gid(struct vb_cm_id *id);

/* The addresses that the id's messages go by, which are those of its queue pair's traffic. */
struct vb_ends vb_cm_ends(const struct vb_cm_id *id);

/* Ends a call that resolves a route, with the path that the program gives or else NULL. */
int vb_cm_route_finish(struct vb_cm_id *id, const struct ibv_path_record *given);

/* paths.c */

/* Gives the path what Linux and a subnet manager would, for the id's options. */
void vb_cm_path_choose(struct vb_cm_id *id);
void vb_cm_path_follow(struct vb_cm_id *id, const struct ibv_path_record *record);
struct ibv_ah_attr vb_cm_address_vector(const struct vb_cm_path *path);

/* peers.c */

/* Gives the id a handle, and a reference to the remote. Returns 0 or ENOMEM. */
int vb_cm_peer_attach(struct vb_cm_id *id, struct vb_cm_remote *remote);
void vb_cm_peer_detach(struct vb_cm_id *id);

/* Records the peer's handle and queue pair, from its request or its reply. */
void vb_cm_peer_identify(struct vb_cm_id *id, uint64_t remote_handle,
                         const struct vb_cm_body *body);

/* The id that is paired with one of a remote's, or NULL. */
struct vb_cm_id *vb_cm_find_by_handle(const struct vb_cm_remote *remote, uint64_t remote_handle);

/* The id that is connected with the queue pair in a request or a reply, or NULL. */
struct vb_cm_id *vb_cm_find_by_qp(const struct vb_cm_remote *remote, const struct vb_cm_body *body);
void vb_cm_peers_forget(void);

/* Whether some id has a connection with the one at that address and port. */
bool vb_cm_is_connected_with(enum rdma_port_space space, const struct vb_cm_address *remote);

/* messages.c */

/* Readies for messages, which by RoCE can come to a process that has no id. Under any lock. */
void vb_cm_prepare(void);

/* Starts the wire. It takes the lock itself. */
int vb_cm_start(void);

/* Whether the id's port is down, so that no message goes out or comes in. */
bool vb_cm_is_cut_off(const struct vb_cm_id *id);

/* Sends a DISCONNECT that is not repeated, so the wire gets it even while the port is down. */
void vb_cm_send_last_word(const struct vb_cm_id *id);

/* `body` is NULL for the kinds that have none. */
void vb_cm_send(const struct vb_cm_id *id, enum vb_cm_kind kind, const struct vb_cm_body *body);

/* A NULL `body` is sent as an empty one. */
void vb_cm_send_reject(const struct vb_cm_id *id, enum vb_cm_cause cause,
                       const struct vb_cm_body *body);

/* Answers a message that no id takes with a REJECT. A NULL `body` is sent as an empty one. */
void vb_cm_turn_away(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                     enum vb_cm_cause cause, const struct vb_cm_body *body);

/* Acts on a message that no fault holds back. */
void vb_cm_take_message(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                        const struct vb_cm_body *body);

/* waits.c */

/* Every change of state goes through here, which times the states that wait for a peer. */
void vb_cm_set_state(struct vb_cm_id *id, enum vb_cm_state state);

/* Gives a bound id a moment to start listening, before the requests that it holds are rejected. */
void vb_cm_await_listening(struct vb_cm_id *id);

/* Whether a request that has found no listener should be sent again. If so, it will be. */
bool vb_cm_expects_listener(struct vb_cm_id *id);

/* After a RECEIPT. */
void vb_cm_wait_longer(struct vb_cm_id *id);

/* Has the id learn that its peer is lost once its port is up again. */
void vb_cm_withhold_loss(struct vb_cm_id *id);
void vb_cm_waits_forget(void);

/* listener.c */

void vb_cm_receive_request(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                           const struct vb_cm_body *body);

/* Takes a request off its listener's books, if it is on them. */
void vb_cm_request_unlist(struct vb_cm_id *id);
void vb_cm_turn_away_held(struct vb_cm_id *listener, enum vb_cm_cause cause);

/* faults.c */

enum vb_cm_step {
    VB_CM_RESOLVING_ADDRESS,
    VB_CM_RESOLVING_ROUTE,
    VB_CM_CONNECTING,
    VB_CM_JOINING,
};

/* Whether a step on a port is to end in failure, and if so with which event. It has explained. */
bool vb_cm_step_fails(const struct vb_port *port, enum vb_cm_step step, int *type, int *status);

/* link_faults.c. Each of its functions that holds something returns whether it has. */

/* Under any lock. */
void vb_cm_link_faults_start(void);

/* Whether nothing can leave for the id's peer. It times the id if either way is down. */
bool vb_cm_link_is_down(const struct vb_cm_id *id);

bool vb_cm_hold_outgoing(struct vb_cm_remote *remote, const struct vb_cm_id *id,
                         const struct vb_cm_header *header, const struct vb_cm_body *body);
bool vb_cm_hold_incoming(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                         const struct vb_cm_body *body);

/* The remote is lost. What it sent before arrives now, unless the link is down. */
void vb_cm_settle_held(const struct vb_cm_remote *remote);

/* An id does not hear of its peer's death while the link is down. */
bool vb_cm_hold_loss(const struct vb_cm_id *id);

/* calls.c */

/* Sends the id's request or reply, for the first time or again. */
void vb_cm_send_offer(struct vb_cm_id *id);

/* Dials, and sends the id's offer. Returns 0 if the outcome is an event, or an explained error. */
int vb_cm_send_request(struct vb_cm_id *id);

/* connection.c */

/* Takes the peer's terms from a request or a reply, and shows them in the event. */
void vb_cm_learn_terms(struct vb_cm_id *id, enum vb_cm_kind kind, const struct vb_cm_body *body,
                       struct vb_cm_event *event);
void vb_cm_receive(struct vb_cm_id *id, const struct vb_cm_header *header,
                   const struct vb_cm_body *body);

/*
 * Whether a request or a reply names a queue pair that has a connection here already. If so it has
 * been rejected, and that connection is being ended.
 */
bool vb_cm_rejects_as_stale(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                            const struct vb_cm_body *body);

/* `why` is a clause such as "process 4211 has exited". */
void vb_cm_lose_peer(struct vb_cm_id *id, const char *why);

/* For a request whose port nobody has claimed, or whose listener is in another process. */
void vb_cm_handle_no_listener(struct vb_cm_id *id);
void vb_cm_time_out(struct vb_cm_id *id);

/* For a peer whose host cannot be dialled. */
void vb_cm_handle_unreachable(struct vb_cm_id *id, int error, const char *why);

/* For a peer whose host has stopped answering. */
void vb_cm_handle_silence(struct vb_cm_id *id);

/* Ends a connection, if the id has one, so that both programs see DISCONNECTED. */
bool vb_cm_cut(struct vb_cm_id *id);

/* Ends a request that was never sent with an event of the injected fault's choice. */
void vb_cm_fail_request(struct vb_cm_id *id, int type, int status);

/* Tells the peer, as the state requires, that the id is going away. */
void vb_cm_send_farewell(struct vb_cm_id *id);
void vb_cm_close(struct vb_cm_id *id, const char *ending);
void vb_cm_become_established(struct vb_cm_id *id);
void vb_cm_start_disconnecting(struct vb_cm_id *id);
void vb_cm_enter_timewait(struct vb_cm_id *id);
