/*
 * The network of the full kind of cluster. The keeper's namespace has a bridge for each rail, and
 * each host a veth pair to each bridge.
 *
 * Only multicast and broadcast are bridged. Hosts send all else to the bridge's own address, and
 * the keeper's namespace routes it, so that routing rules can pick out any pair of addresses. Every
 * neighbour is permanent: the kernel's one table of the others would overflow, and a host that is
 * off stays silent, where a failed ARP would have it reported as unreachable.
 */
#pragma once

#include "base/report.h"

/* For the keeper, in its new network namespace. */
bool vb_switch_create(char why[VB_SENTENCE_MAX]);

/*
 * For a host, in its new network namespace. `switch_socket` is a netlink socket that was opened in
 * the keeper's. Packets flow when it returns.
 */
bool vb_switch_plug_in(int switch_socket, char why[VB_SENTENCE_MAX]);

/* For the keeper. Nothing more passes to or from the host, and no call on it fails for that. */
void vb_switch_silence(unsigned host);

/* For the keeper. Deletes the host's interfaces, which its sockets may keep for a long time. */
void vb_switch_unplug(unsigned host);

/* The keeper's netlink socket. */
int vb_switch_socket(void);
