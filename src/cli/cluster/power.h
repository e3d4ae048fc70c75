/* The keeper's hold on its hosts: which are up, and bringing them up and down. */
#pragma once

#include "base/cluster.h"
#include "base/report.h"

/* Boots them all for the first time. Each keeps `lifeline` open. On failure `why` gets a clause. */
bool vb_power_on(int lifeline, char why[VB_SENTENCE_MAX]);

/*
 * Kills the hosts that are up and are to be off, in silence, and boots the others that are not up.
 * `is_off` is indexed by their numbers. On failure `why` gets a clause.
 */
bool vb_power_set(const bool is_off[VB_MAX_HOSTS + 1], char why[VB_SENTENCE_MAX]);

/*
 * Reaps what has died, and kills the rest of any host that is among it. Returns whether someone had
 * killed such a host, which unlike one that failed is worth booting again.
 */
bool vb_power_reap(void);

/* Asks every process of every host to end, and gives them a moment. */
void vb_power_shut_down(void);

/* Kills every process of every host. The hosts that are still up remove the folder as they end. */
void vb_power_off(void);
