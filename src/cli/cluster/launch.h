/*
 * What `verbatim on` says to a host, which then starts a command as if it were the caller's child:
 *
 *     caller                                       host
 *     vb_launch                               -->
 *     the folder, arguments and variables     -->  each ends with a NUL
 *     the descriptors, one by one             -->
 *     any number of vb_launch_signal          -->
 *                                             <--  an int: the command's wait status, or minus
 * errno
 *
 * If the caller hangs up before that, the command is killed.
 */
#pragma once

#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/resource.h>

/* In the host's folder. */
#define VB_LAUNCH_SOCKET "socket"

/* As many as Linux has had since 2.6.25. */
#define VB_LAUNCH_LIMITS 16

struct vb_launch {
    uint32_t version;
    uint32_t argument_count;
    uint32_t variable_count; /* 0 for a caller outside the cluster, which gets the host's */
    uint32_t descriptor_count;
    uint64_t text_size;
    uint64_t folder_device;
    uint64_t folder_inode;
    int32_t session;
    int32_t process_group;
    uint32_t umask;
    int32_t niceness;
    cpu_set_t cores;
    sigset_t blocked;
    sigset_t ignored;
    struct rlimit limits[VB_LAUNCH_LIMITS];
};

_Static_assert(sizeof(struct vb_launch) == 696, "a new layout needs a new protocol version");

struct vb_launch_signal {
    int32_t number;
    uint32_t is_from_terminal; /* which has sent it to all of the caller's process group */
};
