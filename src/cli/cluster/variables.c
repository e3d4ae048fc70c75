#include "cli/cluster/variables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cluster.h"
#include "cli/cluster/folder.h"
#include "cli/cluster/on.h"
#include "link/tcp/inheritance.h"

/* What execvp(3) searches if PATH is not set. */
#define USUAL_PATH "/bin:/usr/bin"

/* Each gives way to the user's own. */
static const char *const mpi_defaults[][2] = {
    {"OMPI_MCA_plm_rsh_agent", VB_ON_ALIAS},
    {"PRTE_MCA_plm_ssh_agent", VB_ON_ALIAS},
    {"HYDRA_LAUNCHER", "rsh"},
    {"HYDRA_LAUNCHER_EXEC", VB_ON_ALIAS},
    /* Each host would take the machine's cores for its own, and put its first rank on core 0. */
    {"OMPI_MCA_hwloc_base_binding_policy", "none"},
    {"PRTE_MCA_hwloc_default_binding_policy", "none"},
    {"OMPI_MCA_mpi_yield_when_idle", "1"},
};

static bool prepend_to_path(const char *folder)
{
    char *path;

    if (asprintf(&path, "%s:%s", folder, getenv("PATH") ?: USUAL_PATH) < 0)
        return false;

    bool done = setenv("PATH", path, true) == 0;

    free(path);
    return done;
}

bool vb_cluster_set_variables(void)
{
    for (size_t i = 0; i < VB_COUNT(mpi_defaults); i++) {
        if (setenv(mpi_defaults[i][0], mpi_defaults[i][1], false) != 0)
            return false;
    }
    return setenv(VB_CLUSTER_VARIABLE, vb_cluster()->folder, true) == 0 &&
           setenv(vb_setting_table[VB_SETTING_KEY].variable, vb_cluster_path(0, VB_KEY_FILE),
                  true) == 0 &&
           unsetenv(vb_setting_table[VB_SETTING_LISTEN].variable) == 0 &&
           prepend_to_path(vb_cluster_path(0, VB_COMMANDS_FOLDER));
}

bool vb_cluster_set_host_variables(void)
{
    const char *key = getenv(vb_setting_table[VB_SETTING_KEY].variable);
    char name[16];

    snprintf(name, sizeof(name), "h%u", vb_cluster()->host);
    /* What root leaves for daemons that give up root is masked with the host's boot id. */
    if (key)
        vb_secret_export(key);
    return setenv(VB_HOST_VARIABLE, name, true) == 0 &&
           (!getenv("HOSTNAME") || setenv("HOSTNAME", name, true) == 0);
}

bool vb_cluster_adopt_variables(char **variables)
{
    environ = variables;
    if (vb_cluster_set_host_variables())
        return true;
    vb_print("the environment could not be set: %m");
    return false;
}
