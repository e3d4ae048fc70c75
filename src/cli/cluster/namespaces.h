/*
 * The namespaces of the full kind of cluster. There is no PID namespace, so that a pid means the
 * same to a debugger, to `verbatim inject` and to the programs, inside the cluster and outside.
 */
#pragma once

#include "base/report.h"

/*
 * Moves this process into a new network namespace, which for the keeper becomes the switch. Unless
 * it is root it first makes a user namespace, in which it is the same user.
 */
bool vb_namespaces_enter_network(char why[VB_SENTENCE_MAX]);

/* Gives a host its network, name, boot id, /etc/hosts, /dev/shm and System V objects. */
bool vb_namespaces_enter_host(char why[VB_SENTENCE_MAX]);

/* Gives up the capabilities that a new user namespace lent to an ordinary user. */
void vb_namespaces_drop_capabilities(void);

/* What would most likely allow them on this machine, such as "run sysctl ...". */
const char *vb_namespaces_remedy(void);

/* Writes to a file that exists, such as one under /proc. On failure `why` gets a clause. */
bool vb_write_setting(const char *path, const char *text, char why[VB_SENTENCE_MAX]);
