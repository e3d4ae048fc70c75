/* The interfaces that a host without namespaces seems to have: lo, and one for each rail. */
#pragma once

#include <net/if.h>

#include "base/cluster.h"

#define VB_LOOPBACK_NAME "lo"

struct vb_seeming_interface {
    unsigned index;
    char name[IF_NAMESIZE];
    unsigned short flags;
    unsigned short type;
    struct vb_mac mac;
    struct sockaddr_in address;
    struct sockaddr_in netmask;
    struct sockaddr_in broadcast;
};

/* Their indices are from 1 to this. */
unsigned vb_seeming_count(void);

struct vb_seeming_interface vb_seeming_at(unsigned index);

/* 0 if there is none. The name need not end within `length`. */
unsigned vb_seeming_index_of(const char *name, size_t length);
