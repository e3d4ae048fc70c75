/*
 * The RoCE wire's responder. Everything here holds the progress lock and the QPC's, unless it says
 * otherwise.
 */
#pragma once

#include "wire/responder.h"
#include "wire/roce/roce.h"
#include "wire/roce/window.h"

/* What a READ or a WRITE names, and how far any message has got. */
struct vb_roce_message {
    bool is_under_way;
    bool is_write;
    bool is_duplicate;
    uint32_t psn;
    uint32_t key;
    uint64_t address;
    uint32_t length;
    uint32_t offset;
};

struct vb_roce_responder {
    struct vb_responder common;
    struct vb_roce_message incoming;
    uint32_t msn;
    uint32_t unacknowledged; /* packets that have not asked for an ACK */
    bool has_sent_nak;       /* and says no more until the expected PSN comes */

    /* For duplicates. */
    bool has_responded;
    uint32_t responded_psn; /* of the last request that had a response */
    uint64_t atomic_count;
    uint32_t atomic_psns[VB_ROCE_MAX_RD_ATOMIC];
    uint64_t atomic_results[VB_ROCE_MAX_RD_ATOMIC];

    /* A long READ or a persistent FLUSH takes time. */
    struct vb_roce_message reading;
    struct vb_window burst;
    struct vb_timer timer;
    struct vb_roce_flush *flush;

    /* The requests behind those, or behind a gap, in the order of their PSNs. */
    struct vb_list waiting;
    uint32_t waiting_count;
    struct vb_timer gap_timer;
    uint64_t last_loss;

    /* See acks.c. */
    struct vb_node owing;
    uint32_t owed_psn;
    uint32_t answers;     /* how many messages in a row the program has answered at once */
    uint64_t received_in; /* the batch that had the last message, until that is answered */
    uint64_t last_notice;
};

static inline struct vb_roce_responder *vb_roce_responder_of(struct vb_responder *responder)
{
    return vb_container_of(responder, struct vb_roce_responder, common);
}

static inline uint32_t vb_roce_expected_psn(const struct vb_roce_responder *roce)
{
    return vb_load_relaxed(roce->common.psn) & VB_PSN_MASK;
}

/* sequence.c */

void vb_roce_take_request(struct vb_roce_responder *roce, const struct vb_packet *request);

/* A member of struct vb_wire. */
void vb_roce_reset(struct vb_responder *responder);

/* Takes the requests that have waited, as far as it is their turn. */
void vb_roce_take_waiting(struct vb_roce_responder *roce);

/* requests.c */

/* For a request with the expected PSN. */
void vb_roce_execute(struct vb_roce_responder *roce, const struct vb_packet *request);

/* A request has been executed, and took so many PSNs. */
void vb_roce_move_psn(struct vb_roce_responder *roce, uint32_t count);

/* Readies a job for an opcode of a work request. It leaves the piece and the payload. */
void vb_roce_begin_job(struct vb_roce_responder *roce, struct vb_job *job, uint32_t opcode,
                       const struct vb_roce_message *message);

/* Does what follows from the refusal of the packet with that PSN. */
void vb_roce_turn_down(struct vb_roce_responder *roce, const struct vb_job *job,
                       enum vb_syndrome syndrome, uint32_t psn);

/* responses.c has the requests that are answered with a response. */

/* For one with the expected PSN, or for a duplicate. */
void vb_roce_respond(struct vb_roce_responder *roce, const struct vb_packet *request);

/* Drops the READ and the FLUSH that are under way. */
void vb_roce_stop_responding(struct vb_roce_responder *roce);

/* acks.c */

/* A reply of the queue pair's, after any ACK that it owes. */
struct vb_packet vb_roce_next_reply(struct vb_roce_responder *roce, uint8_t opcode, uint32_t psn);

/* Has all up to that PSN acknowledged by the end of the batch. */
void vb_roce_owe_ack(struct vb_roce_responder *roce, uint32_t psn);

void vb_roce_send_nak(struct vb_roce_responder *roce, uint8_t syndrome, uint32_t psn);

/* A receive has been completed. */
void vb_roce_note_message(struct vb_roce_responder *roce);

/* The queue pair has just sent something of its own. */
void vb_roce_ack_with_answer(struct vb_roce_responder *roce);

/* Holds only the progress lock. */
void vb_roce_begin_batch(void);

/* With `may_keep`, not those that an answer is likely to take along. Holds only the progress lock.
 */
void vb_roce_send_acks(bool may_keep);

/* A packet has come that a switch has marked. */
void vb_roce_send_notice(struct vb_roce_responder *roce);
