/* A packet as a capture shows it. */
#pragma once

#include "packet/icrc.h"

#define VB_LONGEST_PACKET (14 + 40 + 8 + 12 + 40 + VB_LONGEST_PAYLOAD + VB_ICRC_SIZE)

/* Writes a MAC address that is locally administered, and ends as the IP address does. Gives its
 * end. */
uint8_t *vb_put_mac(uint8_t *place, const struct vb_host *host);

/* Writes it from the Ethernet header to the ICRC, and gives its size. */
size_t vb_ethernet_write(const struct vb_packet *packet, uint8_t bytes[VB_LONGEST_PACKET]);

/* The UDP port that an adapter might send a queue pair's packets from. */
static inline uint16_t vb_source_port_of(uint32_t qp_number)
{
    return (uint16_t)(0xc000 | (qp_number ^ qp_number >> 12));
}
