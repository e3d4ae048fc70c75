/*
 * --trace: frames, written to a pcap file as the RoCE v2 packets that an adapter would send.
 *
 * A process records what it sends, and what it gets from a process that is not writing the same
 * file. Its lock is taken under any other. None of this is called unless vb_is_traced.
 */
#pragma once

#include "cm/cm.h"
#include "wire/frame/frames.h"

/*
 * For the command: makes an empty trace, unless a program is writing this one. False and a clause.
 */
bool vb_trace_begin(const char *path, char why[VB_SENTENCE_MAX]);

/* Returns 0 or an error that it has explained. */
int vb_trace_open(void);

/* Before the frame is on its way, so that the file has it before its answer. `to` may be NULL. */
void vb_trace_sent(const struct ibv_ah_attr *to, const struct vb_frame *frame, const void *payload,
                   uint32_t length);

/* These hold the progress lock. `id` is that of this end, or NULL. */
void vb_trace_reply(const struct vb_frame *frame, const void *payload, uint32_t length);
void vb_trace_arrival(const struct vb_arrival *arrival);
void vb_trace_cm(const struct vb_link *link, bool is_sent, const struct vb_cm_id *id,
                 const struct vb_cm_header *header, const struct vb_cm_body *body);
