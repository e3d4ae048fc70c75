/* Choosing the kind of link that leads to a name, and finding or making one. */
#include <errno.h>

#include "base/clock.h"
#include "base/settings.h"
#include "link/shm/shm.h"
#include "link/tcp/tcp.h"

#define HELLO_PATIENCE (250 * VB_MILLISECOND)

static int find_or_dial_here(struct vb_name name, struct vb_link **link, char *why)
{
    if ((*link = vb_shm_find(name)) || (*link = vb_tcp_find(NULL, name)))
        return 0;

    int error = vb_shm_dial(name, link, why);

    return error == EACCES && vb_settings()->secret_file ? vb_tcp_dial(NULL, name, NULL, link, why)
                                                         : error;
}

static int find_or_dial(const struct vb_ends *ends, struct vb_name name,
                        const struct vb_name *fallback, struct vb_link **link, char *why)
{
    char unused[VB_SENTENCE_MAX];

    if (ends && (*link = vb_tcp_find(ends, name)))
        return 0;
    if (ends && !vb_host_is_local(&ends->remote)) {
        if (vb_settings()->secret_file)
            return vb_tcp_dial(ends, name, fallback, link, why);
        vb_because(why, "%s is another host%s: " VB_SECRET_ADVICE, vb_host_text(&ends->remote),
                   vb_host_is_roce_peer(&ends->remote)
                       ? ", and --wire roce carries only RC, UC and UD, from GIDs for RoCE v2"
                       : "");
        return EHOSTUNREACH;
    }

    int error = find_or_dial_here(name, link, why);

    return error == ECONNREFUSED && fallback && find_or_dial_here(*fallback, link, unused) == 0
               ? 0
               : error;
}

int vb_link_dial_at(const struct vb_ends *ends, struct vb_name name, const struct vb_name *fallback,
                    struct vb_link **link, char why[VB_SENTENCE_MAX])
{
    struct vb_link *found;
    int error = find_or_dial(ends, name, fallback, &found, why);

    if (!error)
        *link = vb_link_get(found);
    return error;
}

int vb_link_dial(struct vb_name name, struct vb_link **link, char why[VB_SENTENCE_MAX])
{
    return vb_link_dial_at(NULL, name, NULL, link, why);
}

static bool has_met(struct vb_link *link)
{
    return link->is_far ? !vb_link_is_connecting(link) : vb_link_remote(link) != NULL;
}

void vb_link_meet(struct vb_name name)
{
    uint64_t deadline = vb_now() + HELLO_PATIENCE;
    char why[VB_SENTENCE_MAX];
    struct vb_link *link;
    unsigned round = 0;

    vb_progress_lock();
    if (vb_link_dial(name, &link, why) == 0) {
        while (!link->was_awaited && !has_met(link) && !vb_link_loss(link) && vb_now() < deadline) {
            vb_progress_unlock();
            vb_back_off(&round);
            vb_progress_lock();
        }
        link->was_awaited = true;
        vb_link_put(link);
    }
    vb_progress_unlock();
}
