/* The insides of an SRD queue pair. Everything here holds its lock. */
#pragma once

#include "base/index.h"
#include "qp/clients.h"
#include "qp/types/srd/srd.h"

/* The payload of a connection's first frame. */
struct vb_srd_hello {
    union ibv_gid sender;
    uint32_t qkey;
    uint32_t takes_unsolicited_writes;
};

_Static_assert(sizeof(struct vb_srd_hello) == 24, "wire layout");

/*
 * Its queue has copies of the queue pair's WQEs, whose lists and inline data stay where they are.
 * The original says where its copy is: the connection's number is its `stream`, and the place in
 * that queue its `psn`.
 */
struct vb_srd_connection {
    struct vb_cursor cursor; /* for the direct routes to move, since its peer shares none */
    struct vb_sender sender;
    struct vb_entry entry; /* in `by_destination` */
    struct vb_node idle;   /* while its queue is empty */
    struct vb_node due;    /* while it has requests that it has not tried to start */
    bool is_for_receives;  /* so a WRITE or a READ need not wait with it for one */
    bool has_responder;
    bool has_been_answered;
    bool failure_was_injected;
    uint8_t attempt;            /* in which it last asked for a responder */
    enum ibv_wc_status outcome; /* of its last request */
};

struct vb_srd {
    bool has_inline_writes;
    bool takes_unsolicited_writes;
    struct vb_table connections; /* changed under the progress lock too */
    struct vb_index by_destination;
    struct vb_list idle; /* the longest first */
    struct vb_list due;
    struct vb_clients clients;
};

static inline struct vb_srd *vb_srd_of(const struct vb_qpc *qpc)
{
    return vb_qp_with(qpc)->part;
}

static inline struct vb_srd_connection *vb_srd_connection_of(struct vb_requester *requester)
{
    return vb_container_of(requester, struct vb_srd_connection, sender.requester);
}

/* connection.c */

/*
 * Gives a copy of a WQE to the connection for its destination, which is then due. Returns VB_WAIT
 * if there was no memory for that, which has failed the queue pair.
 */
enum vb_step vb_srd_deal(struct vb_qp *qp, struct vb_wqe *wqe, bool has_progress_lock);

/* The connection has no requests left. */
void vb_srd_rest(struct vb_srd_connection *connection);

/* Has each connection drop its requests. */
void vb_srd_stop_connections(struct vb_srd *srd);

/* Holds the progress lock too. */
void vb_srd_free_connections(struct vb_srd *srd);

/* Members of the type's table. */
enum vb_step vb_srd_aim(struct vb_sender *sender, const struct vb_wqe *wqe, bool has_progress_lock);
void vb_srd_connect(struct vb_requester *requester);
void vb_srd_reroute(struct vb_requester *requester);
struct vb_requester *vb_srd_find_requester(struct vb_qpc *qpc, uint32_t connection);

/* sending.c: members of the type's table. */

bool vb_srd_advance(struct vb_requester *requester, bool has_progress_lock);
enum ibv_wc_status vb_srd_judge(struct vb_requester *requester, enum ibv_wc_status status);
void vb_srd_complete(struct vb_requester *requester, enum ibv_wc_status status);
void vb_srd_recover(struct vb_requester *requester, const char *cause);

/* receiving.c */

void vb_srd_prepare_clients(struct vb_clients *clients);

/* Members of the type's table. */
void vb_srd_hear(struct vb_qpc *qpc, const struct vb_arrival *arrival);
struct vb_responder *vb_srd_find_responder(struct vb_qpc *qpc, const struct vb_arrival *request,
                                           char why[VB_SENTENCE_MAX]);
void vb_srd_resume(struct vb_qpc *qpc);
enum vb_syndrome vb_srd_admit(struct vb_job *job, bool is_first_piece);
bool vb_srd_offer(const struct vb_qp *qp, enum vb_closure closure, struct vb_terms *terms);
