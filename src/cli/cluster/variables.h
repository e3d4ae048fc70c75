/* What a cluster adds to the environment of `verbatim run`. */
#pragma once

#include <stdbool.h>

/* Sets those that are the same on every host. False and errno on failure. */
bool vb_cluster_set_variables(void);

/* Sets those that are this host's own. False and errno on failure. */
bool vb_cluster_set_host_variables(void);

/* Takes on another host's environment, but for this host's own. Returns false having said why. */
bool vb_cluster_adopt_variables(char **variables);
