/* A second cable between the two hosts of tools/on_two_hosts.py. Cable N ends in interface ethN. */
#pragma once

#include "support/support.h"

#define CABLES 2

enum addressing {
    TWO_SUBNETS,
    ONE_SUBNET,
    ONE_SUBNET_ROUTED_BY_SOURCE,
    OVER_IPV6,
};

/* Call it first in a case. It undoes whatever the last case left. */
void lay_cables(enum addressing addressing);

/* The address at one end of a cable. The case's first process is not on the other host. */
const char *cable_address(unsigned cable, bool on_other_host);

/* Takes the cable's interface down on the caller's host. */
void pull_cable(unsigned cable);
void plug_cable(unsigned cable);

/* Has a cable lose all that the caller's host sends, while both of its interfaces stay up. */
void damage_cable(unsigned cable);
void mend_cable(unsigned cable);

/* This process's established TCP connections between the two addresses of a cable. */
size_t count_connections_on(unsigned cable);
