/*
 * Which cluster and host a process is in. A variable names the cluster's folder, which has a file
 * that describes it. The host is the one whose process is among the ancestors. Another variable
 * names it too, but launchers such as MPICH's copy their own environment to the other hosts.
 */
#pragma once

#include <netinet/in.h>

#include "base/settings.h"

#define VB_CLUSTER_VARIABLE "VERBATIM_CLUSTER"
#define VB_HOST_VARIABLE "VERBATIM_HOST"
/* A host's process is called this and the host's name. */
#define VB_HOST_PROCESS_PREFIX "vb-"
#define VB_CLUSTER_FILE "cluster"
#define VB_CLUSTER_VERSION 1

/* In the folder of a host. With namespaces only the boot id is used. */
#define VB_BOOT_ID_FILE "boot_id"
#define VB_HOSTNAME_FILE "hostname"
#define VB_INTERFACES_FOLDER "net"
#define VB_PORTS_FILE "ports"

#define VB_MAX_HOSTS 250
/* A rail is one subnet, which joins the ports in the same slot of every host. */
#define VB_MAX_RAILS (VB_MAX_DEVICES * VB_MAX_PORTS_PER_DEVICE)
#define VB_RAIL_PREFIX_LENGTH 24
/* It has them all. */
#define VB_CLUSTER_SUBNET "198.18.0.0/16"
/* A rail's interface is this and the rail's number. */
#define VB_RAIL_NAME "eth"
#define VB_RAIL_MTU 1500
#define VB_LOOPBACK_INDEX 1
/* Without namespaces. With them, the kernel chooses. */
#define VB_FIRST_RAIL_INDEX 2

/* Short enough that a socket in a host's folder has a path which fits a sockaddr_un. */
#define VB_CLUSTER_FOLDER_MAX 88

enum vb_cluster_kind {
    VB_CLUSTER_NAMESPACES = 1,
    VB_CLUSTER_LOOPBACK,
};

/* Also the layout of VB_CLUSTER_FILE. */
struct vb_cluster {
    uint32_t version;
    uint32_t kind;
    uint64_t id; /* random */
    uint32_t host_count;
    uint32_t rail_count;
    uint32_t loopback_block; /* the second byte of the loopback kind's real addresses */
    uint32_t host;           /* this process's, from 1; 0 if it only looks on from outside */
    int32_t keeper;          /* the parent of the hosts' processes */
    uint32_t unused;
    char folder[VB_CLUSTER_FOLDER_MAX];
};

_Static_assert(sizeof(struct vb_cluster) == 128, "a new layout needs a new VB_CLUSTER_VERSION");

/* As the variables were when the process was loaded. NULL if they name no cluster that exists. */
const struct vb_cluster *vb_cluster(void);

/* For the command, which makes the cluster that it is then in. NULL leaves it. */
void vb_cluster_enter(const struct vb_cluster *cluster);

/* Whether this process is on a host of a cluster of that kind. */
bool vb_is_on_cluster_host(enum vb_cluster_kind kind);

/* The number in a name such as "h2", or 0 if the cluster has no such host. */
unsigned vb_cluster_find_host(const char *name);

/* 198.18.RAIL.HOST, in the range that RFC 2544 sets aside for test networks. */
struct in_addr vb_cluster_address(unsigned host, unsigned rail);

/* Whether an address is in that range, though no host may have it. */
bool vb_cluster_spans(struct in_addr address);

/* The inverse of vb_cluster_address(). Returns false if no host has the address. */
bool vb_cluster_locate(struct in_addr address, unsigned *host, unsigned *rail);

struct vb_mac {
    uint8_t bytes[6];
};

struct vb_mac vb_cluster_mac(unsigned host, unsigned rail);

/*
 * What goes into the names of abstract sockets, to keep apart the hosts that share one network
 * namespace. It is empty for any other process.
 */
const char *vb_cluster_scope(void);

struct vb_cluster_path {
    char text[VB_CLUSTER_FOLDER_MAX + 64];
};

/* A file of a host, or with 0 of the whole cluster. It lasts until the end of the statement. */
#define vb_cluster_path(host, file) (vb_cluster_format_path(host, file).text)

struct vb_cluster_path vb_cluster_format_path(unsigned host, const char *file);
