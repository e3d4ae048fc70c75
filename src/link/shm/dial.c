/* Finding a link to a name on this host, or making one of a connection to or from its socket. */
#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/settings.h"
#include "link/names.h"
#include "link/shm/internal.h"

#define FIRST_PROBE (25 * VB_MILLISECOND)
#define TAKES_NO_MORE "takes no more connections: it is out of descriptors (ulimit -n) or memory"

static void append_user(char *text, uid_t uid)
{
    struct passwd entry;
    struct passwd *found = NULL;
    char strings[1024];

    vb_append(text, VB_SENTENCE_MAX, "user %u", uid);
    if (getpwuid_r(uid, &entry, strings, sizeof(strings), &found) == 0 && found)
        vb_append(text, VB_SENTENCE_MAX, " (%.32s)", found->pw_name);
}

static void describe_other_user(uid_t uid, char *why)
{
    int cancelling;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    snprintf(why, VB_SENTENCE_MAX, "it belongs to ");
    if (uid == geteuid())
        vb_append(why, VB_SENTENCE_MAX, "a user that this user namespace cannot name");
    else
        append_user(why, uid);
    vb_append(why, VB_SENTENCE_MAX, ", and this process to ");
    append_user(why, geteuid());
    vb_append(why, VB_SENTENCE_MAX, ": " VB_SECRET_ADVICE);
    pthread_setcancelstate(cancelling, NULL);
}

/* Takes over the socket. */
static int admit(int fd, struct vb_shm_link **shm, pid_t *pid, char why[VB_SENTENCE_MAX])
{
    struct ucred peer;
    bool is_welcome = vb_peer_is_own_user(fd, &peer);

    *pid = peer.pid;
    if (!is_welcome) {
        describe_other_user(peer.uid, why);
        vb_fd_close(fd);
        return EACCES;
    }

    int error = errno = vb_shm_open(fd, peer.pid, shm);

    if (error)
        snprintf(why, VB_SENTENCE_MAX, "no link could be made: %m");
    return error;
}

void vb_shm_accept(int fd)
{
    char why[VB_SENTENCE_MAX];
    struct vb_shm_link *shm;
    pid_t pid;
    int error = admit(fd, &shm, &pid, why);

    /* If the other user has the secret too, it comes back with a handoff. */
    if (error && (error != EACCES || !vb_settings()->secret_file))
        vb_explain("a connection from process %d was refused: %s", pid, why);
}

static bool leads_to(const struct vb_shm_link *shm, struct vb_name name)
{
    if (shm->link.loss[0])
        return false;
    return shm->remote ? vb_shm_shows(shm, name) : vb_link_was_dialled_as(&shm->link, name);
}

struct vb_link *vb_shm_find(struct vb_name name)
{
    for (uint32_t i = 0; i < vb_links.end; i++) {
        struct vb_shm_link *shm = vb_shm_link_at(i);

        if (shm && leads_to(shm, name))
            return &shm->link;
    }
    return NULL;
}

/* A silent peer may be stopped, and is then waited for. One that is full turns the probe away. */
static void probe(struct vb_timer *timer)
{
    struct vb_shm_link *shm = vb_container_of(timer, struct vb_shm_link, probe);
    struct vb_link *link = &shm->link;
    int fd = -1;
    int error = vb_name_connect(link->dialled, VB_FOR_LINK, &fd);

    vb_fd_close(fd);
    if (error != EAGAIN || link->loss[0]) {
        shm->probe_interval *= 2;
        vb_timer_start(timer, shm->probe_interval);
        return;
    }
    snprintf(link->loss, sizeof(link->loss), "process %d " TAKES_NO_MORE, link->pid);
    link->dial_error = error;
    vb_shm_break(shm);
}

int vb_shm_dial(struct vb_name name, struct vb_link **link, char why[VB_SENTENCE_MAX])
{
    struct vb_shm_link *shm;
    pid_t pid;
    int fd = -1;
    int error = errno = vb_name_connect(name, VB_FOR_LINK, &fd);

    if (error == ECONNREFUSED)
        snprintf(why, VB_SENTENCE_MAX, "no process on this host has it");
    else if (error == EAGAIN)
        snprintf(why, VB_SENTENCE_MAX, "its process " TAKES_NO_MORE);
    else if (error)
        snprintf(why, VB_SENTENCE_MAX, "its process could not be reached: %m");
    else
        error = admit(fd, &shm, &pid, why);
    if (error)
        return error;
    shm->link.was_dialled = true;
    shm->link.dialled = name;
    shm->probe.expire = probe;
    shm->probe_interval = FIRST_PROBE;
    vb_timer_start(&shm->probe, FIRST_PROBE);
    *link = &shm->link;
    return 0;
}
