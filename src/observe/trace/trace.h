/*
 * --trace: a pcap file with the RoCE wire's packets, and those that an adapter would send for
 * frames.
 *
 * A process records what it sends, and what it gets from a process that is not writing the same
 * file. Its lock is taken under any other.
 */
#pragma once

#include "adapter/observer.h"
#include "cm/cm.h"
#include "link/link.h"
#include "packet/ethernet.h"

/*
 * For the command: makes an empty trace, unless a program is writing this one. False and a clause.
 */
bool vb_trace_begin(const char *path, char why[VB_SENTENCE_MAX]);

/* Returns 0 or an error that it has explained. */
int vb_trace_open(void);

extern const struct vb_observer vb_tracer VB_HIDDEN;

/* Packets that are added under the lock stay together in the file. */
void vb_trace_lock(void);
void vb_trace_add(const struct vb_packet *packet);
void vb_trace_unlock(void);

/* Whether the process at the other end records what it sends in our file. */
bool vb_trace_is_shared_with(const struct vb_link *link);

/* Its hook for the connection manager. */
void vb_trace_cm(const struct vb_link *link, bool is_sent, const struct vb_cm_id *id,
                 const struct vb_cm_header *header, const struct vb_cm_body *body);
