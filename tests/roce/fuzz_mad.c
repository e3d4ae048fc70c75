/*
 * A libFuzzer target for the connection manager's MADs. What is read must be in the ranges that the
 * manager relies on, and be the same after it has been written and read again.
 */
#include <stdlib.h>

#include "packet/mad.h"

#define require(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_ranges(const struct vb_mad *mad)
{
    const struct vb_cm_body *body = &mad->body;

    require(mad->header.kind < VB_CM_KIND_COUNT && mad->header.cause < VB_CM_CAUSE_COUNT);
    require(body->qp_number <= VB_CM_24_BITS && body->psn <= VB_CM_24_BITS);
    require(body->retry_count <= VB_CM_RETRY_MAX && body->rnr_retry_count <= VB_CM_RETRY_MAX);
    require(body->ack_timeout <= VB_CM_TIME_MAX && body->flow_label <= VB_CM_FLOW_LABEL_MAX);
    if (mad->header.kind == VB_CM_REQUEST)
        require(body->mtu >= IBV_MTU_256 && body->mtu <= IBV_MTU_4096 && !mad->header.to);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t written[VB_MAD_SIZE];
    struct vb_mad mad = {0};
    struct vb_mad again;
    struct vb_packet packet = vb_mad_write(&mad, written);

    packet.payload = data;
    packet.length = (uint32_t)size;
    if (vb_mad_read(&packet, &mad) != VB_MAD_IS_SOUND)
        return 0;
    check_ranges(&mad);
    packet = vb_mad_write(&mad, written);
    require(vb_mad_read(&packet, &again) == VB_MAD_IS_SOUND);
    require(again.header.kind == mad.header.kind && again.header.to == mad.header.to &&
            again.header.from == mad.header.from && again.transaction == mad.transaction);
    again.body.reason = mad.body.reason; /* one that is 0 or unknown is written as a program's */
    require(memcmp(&again.body, &mad.body, sizeof(mad.body)) == 0);
    return 0;
}
