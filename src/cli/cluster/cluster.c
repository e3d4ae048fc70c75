#include "cli/cluster/cluster.h"

#include "base/faults/board.h"
#include <sys/wait.h>

#include "base/random.h"
#include "cli/cluster/folder.h"
#include "cli/cluster/keeper.h"
#include "cli/cluster/namespaces.h"
#include "cli/cluster/on.h"
#include "cli/cluster/variables.h"
#include "cli/environment.h"
#include "cli/injection.h"
#include "cli/libraries.h"
#include "cli/program.h"
#include "cli/supervisor.h"
#include "link/tcp/sodium.h"

#define USUAL_HOST_COUNT 2
#define SCRIPT_HOST 1

static const struct vb_options *given;

static void enter_new_cluster(enum vb_cluster_kind kind, uint32_t host_count, uint32_t rail_count)
{
    struct vb_cluster cluster = {VB_CLUSTER_VERSION, kind, vb_random(), host_count, rail_count};

    vb_folder_name(&cluster);
    vb_cluster_enter(&cluster);
}

static bool start_as(enum vb_cluster_kind kind, struct vb_keeper *keeper, char *why)
{
    struct vb_cluster cluster = *vb_cluster();

    cluster.kind = kind;
    vb_cluster_enter(&cluster);
    return vb_keeper_start(keeper, why);
}

/* `wanted` is a kind, or 0 for the best that the machine allows. Returns false having said why. */
static bool start(enum vb_cluster_kind wanted, struct vb_keeper *keeper)
{
    char obstacle[VB_SENTENCE_MAX];
    char why[VB_SENTENCE_MAX];

    if (wanted != VB_CLUSTER_LOOPBACK && start_as(VB_CLUSTER_NAMESPACES, keeper, obstacle))
        return true;
    if (wanted == VB_CLUSTER_NAMESPACES) {
        vb_print("the hosts cannot have namespaces (%s): %s", obstacle, vb_namespaces_remedy());
        return false;
    }
    if (!start_as(VB_CLUSTER_LOOPBACK, keeper, why)) {
        vb_print("the cluster cannot be started: %s", why);
        return false;
    }
    if (!wanted)
        vb_explain("without namespaces (%s) this cluster runs on loopback addresses, "
                   "so " VB_LOOPBACK_LOSSES ": for the full kind, %s",
                   obstacle, vb_namespaces_remedy());
    return true;
}

/* Every host is up. Gives a wait status. */
static int start_script(char **arguments)
{
    struct vb_cluster cluster = *vb_cluster();
    enum vb_status injected =
        given->schedule ? vb_inject_faults(given->schedule, &(struct vb_choice){0}) : VB_STATUS_OK;

    if (injected != VB_STATUS_OK)
        return W_EXITCODE((int)injected, 0);
    /* Only a caller on a host passes its environment on. */
    cluster.host = SCRIPT_HOST;
    vb_cluster_enter(&cluster);
    return vb_run_on(SCRIPT_HOST, arguments);
}

static int run_cluster(char **arguments)
{
    char libraries[PATH_MAX];
    struct vb_keeper keeper;

    enter_new_cluster(VB_CLUSTER_NAMESPACES,
                      (uint32_t)given->own[VB_OPTION_HOSTS] ?: USUAL_HOST_COUNT,
                      (uint32_t)(vb_options_value(given, VB_SETTING_DEVICES) *
                                 vb_options_value(given, VB_SETTING_PORTS)));
    /* Again, since a cluster has one more library to preload. */
    if (vb_libraries_find(libraries) != 0 || vb_environment_apply(libraries, given) != 0)
        return VB_STATUS_FAILED;
    if (!vb_cluster_set_variables()) {
        vb_print("the environment could not be set: %m");
        return VB_STATUS_FAILED;
    }
    if (!start((enum vb_cluster_kind)given->own[VB_OPTION_KIND], &keeper))
        return VB_STATUS_FAILED;

    const struct vb_shape shape = vb_options_shape(given);

    if (!vb_cluster_board_create(&shape)) {
        vb_print("%s cannot be filled: %m", vb_cluster()->folder);
        vb_keeper_stop(&keeper);
        return VB_STATUS_FAILED;
    }

    int status = start_script(arguments);

    vb_keeper_stop(&keeper);
    return vb_end_like(status);
}

int vb_cluster_run(const struct vb_options *options)
{
    char why[VB_SENTENCE_MAX];

    if (!vb_sodium_load(why)) {
        vb_print("the hosts could not reach each other: %s", why);
        return VB_STATUS_FAILED;
    }
    given = options;
    vb_program_substitute(run_cluster);
    return vb_run(options);
}

static void try_namespaces(int peer, const void *argument)
{
    struct vb_keeper keeper;
    char why[VB_SENTENCE_MAX];

    enter_new_cluster(VB_CLUSTER_NAMESPACES, 1, 1);
    if (!vb_keeper_start(&keeper, why))
        vb_conclude(false, "%s", why);
    vb_keeper_stop(&keeper);
    vb_conclude(true, "network, mount, UTS and IPC");
}

struct vb_finding vb_try_cluster_namespaces(void)
{
    return vb_try(try_namespaces, NULL, NULL);
}
