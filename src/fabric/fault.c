#include "fabric/fault.h"

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdio.h>

#include "base/clock.h"

static const struct {
    int error;
    const char *text;
} faults[VB_FI_FAULT_COUNT] = {
    [VB_FI_OK] = {0, "there was no fault"},
    [VB_FI_UNREACHABLE] = {FI_EHOSTUNREACH, "no endpoint within reach has the address"},
    [VB_FI_PEER_CLOSED] = {FI_ECONNRESET, "the peer closed its endpoint"},
    [VB_FI_PEER_LOST] = {FI_ECONNRESET,
                         "the peer's process has exited, or the connection was lost"},
    [VB_FI_BAD_FRAME] = {FI_EIO, "one end sent a malformed frame"},
    [VB_FI_NO_MEMORY] = {FI_ENOMEM, "one end ran out of memory"},
    [VB_FI_TRUNCATED] = {FI_ETRUNC, "the message is longer than the receive buffer"},
    [VB_FI_CANCELLED] = {FI_ECANCELED, "the operation was cancelled"},
    [VB_FI_NO_MESSAGE] = {FI_ENOMSG, "no message matches the peek"},
    [VB_FI_BAD_KEY] = {FI_EACCES, "the target has no region with the key"},
    [VB_FI_OUT_OF_BOUNDS] = {FI_EACCES, "the bytes are not all inside the target's region"},
    [VB_FI_FORBIDDEN] = {FI_EACCES, "the target's region or endpoint does not allow the access"},
    [VB_FI_UNMAPPED] = {FI_EFAULT, "the target has no usable memory at that part of its region"},
    [VB_FI_BAD_ADDRESS] = {FI_EINVAL, "the address is not an IPv4 or IPv6 socket address"},
    [VB_FI_TARGET_FULL] = {FI_ENOSPC, "the target's completion queue has no room for the CQ data"},
    [VB_FI_ACCESS_CUT] = {FI_ETRUNC,
                          "the source of the read or write is longer than its destination"},
    [VB_FI_LINK_DOWN] = {FI_ETIMEDOUT, "the link has stayed down, by a fault or with its port"},
};

struct vb_verdict vb_fi_judge(uint64_t class, bool is_datagram)
{
    const char *subject = class & FI_SEND     ? "fi_send"
                          : class & FI_RECV   ? "fi_recv"
                          : class & FI_ATOMIC ? "fi_atomic"
                          : class & FI_READ   ? "fi_read"
                                              : "fi_write";
    struct vb_occasion occasion = {VB_ON_FABRIC, {subject}, is_datagram ? VB_IS_DATAGRAM : 0};
    struct vb_verdict verdict = vb_faults_judge(&occasion, "an operation of %s", subject);

    if (verdict.microseconds)
        vb_sleep(verdict.microseconds * VB_MICROSECOND);
    return verdict;
}

int vb_fi_fault_error(enum vb_fi_fault fault)
{
    return fault < VB_FI_FAULT_COUNT ? faults[fault].error : (int)fault - VB_FI_INJECTED_FAULT;
}

const char *vb_fi_fault_text(int fault, char *buffer, size_t size)
{
    const char *text = fault >= 0 && fault < VB_FI_FAULT_COUNT
                           ? faults[fault].text
                           : "the code is not one of this provider's";

    if (fault > VB_FI_INJECTED_FAULT && fault <= VB_FI_LAST_INJECTED_FAULT)
        text = "a fault was injected";
    if (!buffer || !size)
        return text;
    snprintf(buffer, size, "%s", text);
    return buffer;
}
