/*
 * The names and addresses of this host's interfaces. libc's calls for these each open a socket,
 * which a child that another thread forks meanwhile would keep. None here is a cancellation point.
 */
#pragma once

#include <ifaddrs.h>
#include <net/if.h>
#include <stdint.h>

/* As if_nametoindex(3). */
uint32_t vb_interface_index(const char *name);

/* As if_indextoname(3). */
char *vb_interface_name(uint32_t index, char name[IF_NAMESIZE]);

/*
 * As getifaddrs(3), for freeifaddrs(). Only the name, flags, address and netmask of IP addresses
 * can be relied on. NULL if they cannot be had.
 */
struct ifaddrs *vb_host_list_addresses(void);
