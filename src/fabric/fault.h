/* Why an operation failed: the provider's code in an error entry. */
#pragma once

#include "base/faults/plan.h"

/* These travel in frames. */
enum vb_fi_fault {
    VB_FI_OK,
    VB_FI_UNREACHABLE,
    VB_FI_PEER_CLOSED,
    VB_FI_PEER_LOST,
    VB_FI_BAD_FRAME,
    VB_FI_NO_MEMORY,
    VB_FI_TRUNCATED,
    VB_FI_CANCELLED,
    VB_FI_NO_MESSAGE,
    VB_FI_BAD_KEY,
    VB_FI_OUT_OF_BOUNDS,
    VB_FI_FORBIDDEN,
    VB_FI_UNMAPPED,
    VB_FI_BAD_ADDRESS,
    VB_FI_TARGET_FULL,
    VB_FI_ACCESS_CUT,
    VB_FI_LINK_DOWN,
    VB_FI_FAULT_COUNT,
    /* Plus the error that was asked for. These stay in their process. */
    VB_FI_INJECTED_FAULT = 1000,
    VB_FI_LAST_INJECTED_FAULT = 1999,
};

/*
 * Counts an operation for injected faults, with its completion's flags, and sleeps if they say so.
 */
struct vb_verdict vb_fi_judge(uint64_t class, bool is_datagram);

/* Such as FI_ETRUNC. */
int vb_fi_fault_error(enum vb_fi_fault fault);

/* Takes any number. Also copies the text to `buffer`, if there is one, and then returns that. */
const char *vb_fi_fault_text(int fault, char *buffer, size_t size);

/* For a status that a peer sent. */
static inline enum vb_fi_fault vb_fi_fault_from(uint8_t status)
{
    return status < VB_FI_FAULT_COUNT ? (enum vb_fi_fault)status : VB_FI_BAD_FRAME;
}
