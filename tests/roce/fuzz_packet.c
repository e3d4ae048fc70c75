/* A libFuzzer target for packets. One that is read must lie within its bytes, and be written back.
 */
#include <stdlib.h>

#include "packet/icrc.h"

#define require(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct vb_host ipv4 = {{[10] = 0xff, 0xff, 10, 0, 0, 1}};
    const struct vb_envelope envelope = {ipv4, ipv4};
    uint8_t written[VB_LONGEST_TRANSPORT];
    struct vb_packet packet = {0};
    struct vb_packet again = {0};

    if (vb_packet_read(data, size, &packet) != VB_NO_DEFECT)
        return 0;
    require(vb_packet_size(&packet) == size && size <= sizeof(written));
    require((const uint8_t *)packet.payload + packet.length + VB_ICRC_SIZE <= data + size);
    vb_packet_write(&packet, written);

    struct vb_sealed sealed = {&envelope, written, (uint32_t)size, (uint16_t)packet.psn};

    vb_icrc_seal(vb_crc32_by_table, sealed);
    sealed.id = 0;
    require(vb_icrc_is_right(vb_crc32_by_table, sealed));
    require(vb_packet_read(written, size, &again) == VB_NO_DEFECT);
    require(again.length == packet.length && !memcmp(again.payload, packet.payload, packet.length));
    require(again.psn == packet.psn && again.target_qp == packet.target_qp &&
            again.address == packet.address && again.dma_length == packet.dma_length &&
            again.immediate == packet.immediate && again.syndrome == packet.syndrome);
    return 0;
}
