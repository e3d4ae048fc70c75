#include "cli/cluster/control.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cluster.h"
#include "cli/cluster/sockets.h"

static bool has_cluster(void)
{
    const char *folder = getenv(VB_CLUSTER_VARIABLE);
    char quoted[VB_SENTENCE_MAX / 2];

    if (vb_cluster())
        return true;
    if (folder && *folder)
        vb_print("no cluster is running in %s, which " VB_CLUSTER_VARIABLE " names",
                 vb_quote(folder, quoted, sizeof(quoted)));
    else
        vb_print("there are hosts only within verbatim cluster, or where " VB_CLUSTER_VARIABLE
                 " is set as it is there");
    return false;
}

unsigned vb_cluster_choose_host(const char *name)
{
    unsigned host = vb_cluster_find_host(name);
    char quoted[80];

    if (host || !has_cluster())
        return host;
    vb_quote(name, quoted, sizeof(quoted));
    if (vb_cluster()->host_count == 1)
        vb_print("there is no host %s: this cluster has only h1", quoted);
    else
        vb_print("there is no host %s: this cluster has h1 to h%u", quoted,
                 vb_cluster()->host_count);
    return 0;
}

static int ask(enum vb_control_kind kind, const void *items, size_t count, size_t item_size)
{
    struct vb_control_request request = {VB_CLUSTER_PROTOCOL_VERSION, kind, (uint32_t)count};
    struct vb_control_answer answer;

    if (!has_cluster())
        return EINVAL;
    if (count > VB_CONTROL_ITEMS_MAX) {
        vb_print("a cluster takes at most %u faults of one kind at a time", VB_CONTROL_ITEMS_MAX);
        return E2BIG;
    }

    int socket = vb_unix_connect(vb_cluster_path(0, VB_CONTROL_SOCKET));

    if (socket < 0) {
        vb_print("the cluster in %s cannot be reached: %m", vb_cluster()->folder);
        return errno;
    }
    if (!vb_unix_send(socket, &request, sizeof(request)) ||
        !vb_unix_send(socket, items, count * item_size) ||
        !vb_unix_receive(socket, &answer, sizeof(answer)))
        answer =
            (struct vb_control_answer){EPIPE, "the cluster has ended, or is another release's"};
    close(socket);
    if (*answer.remark)
        vb_print("%.*s", (int)sizeof(answer.remark), answer.remark);
    return answer.error;
}

int vb_cluster_impair(const struct vb_impairment *all, size_t count)
{
    return ask(VB_CONTROL_IMPAIR, all, count, sizeof(*all));
}

int vb_cluster_power(const struct vb_outage *all, size_t count)
{
    return ask(VB_CONTROL_POWER, all, count, sizeof(*all));
}
