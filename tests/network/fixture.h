/* Doing things to the network between the two hosts of tools/on_two_hosts.py. */
#pragma once

#include "support/support.h"

#define DEFAULT_PORT 4791
#define DESCRIPTORS_SEARCHED 256

/* Whether streams are encrypted, as rows for CASE_FOR_EACH. Choose before opening the device. */
extern const struct sealing {
    const char *name;
    bool is_encrypted;
} sealings[2];

void choose_sealing(const struct sealing *row);

/* The states are those of <netinet/tcp.h>. */
bool is_in_tcp_state(int socket, int state);

/* How many of this process's TCP sockets are in a state. */
size_t count_tcp_sockets(int state);

/* Resets one of its connections, with whatever is queued both ways. False if it has none. */
bool reset_connection(void);

/* Has the switch drop all that passes. After a case that fails, the next one heals it. */
void partition(void);
void heal(void);

/* Has it drop, without a word, packets that the hosts' MTU allows. */
void limit_packets(bool to_short_ones);

/* A plain TCP connection to the other host. */
int connect_to_other_host(unsigned port);
int listen_on_port(unsigned port);
int listen_beside_the_device(void);

/* Reads until the other end closes, and gives how many bytes came. */
size_t await_hang_up(int socket);

/* The time that the end's retries take on an adapter. */
uint64_t budget_ms(const struct end *end);

void sleep_ms(unsigned milliseconds);
