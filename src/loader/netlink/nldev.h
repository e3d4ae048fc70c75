/* The kernel's nldev protocol, in which `rdma` asks about devices. Errors are errno values. */
#pragma once

#include <rdma/rdma_netlink.h>

#include "adapter/resources.h"
#include "loader/facts.h"
#include "loader/netlink/message.h"

/* Writes the replies to a request, but for the one that concludes it. */
int vb_nldev_answer(struct vb_exchange *exchange);

/* Begins a reply with the device's index and name. */
size_t vb_nldev_begin(struct vb_exchange *exchange, const struct vb_facts *facts);

/* How many objects of each kind the host's processes have. */
int vb_nldev_summarise(struct vb_exchange *exchange, const struct vb_facts *facts);

/* The kind of object that a command lists, or VB_NO_RESOURCE. */
enum vb_resource_kind vb_nldev_kind_of(uint32_t command);

/* All objects of a kind if the request is a dump, and otherwise the one that it names. */
int vb_nldev_list(struct vb_exchange *exchange, const struct vb_facts *facts,
                  enum vb_resource_kind kind);
