#include "support/process.h"

#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/across.h"
#include "support/hosts.h"

#define MAX_CHILDREN 128
#define MAX_KEPT 8192

struct kept {
    void *object;
    int (*destroy)(void *object);
};

static struct peer children[MAX_CHILDREN];
static size_t child_count;
static struct kept kept[MAX_KEPT];
static size_t kept_count;
/* The first entries are the parent's. They stay listed so that they do not look like leaks. */
static size_t inherited_count;
static void (*finish_hook)(void);

static void die_with(pid_t parent)
{
    check_equal(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
}

pid_t fork_dependent(void)
{
    pid_t parent = getpid();

    fflush(NULL);

    pid_t pid = fork();

    check(pid >= 0);
    if (pid == 0) {
        die_with(parent);
        while (child_count)
            close(children[--child_count].socket);
        inherited_count = kept_count;
        finish_hook = NULL;
    }
    return pid;
}

bool fork_peer(struct peer *peer)
{
    int sockets[2];

    if (resume_as_child(peer))
        return true;
    check(child_count < MAX_CHILDREN);
    check_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), 0);

    pid_t pid = fork_dependent();
    bool in_child = pid == 0;

    close(sockets[!in_child]);
    *peer = (struct peer){in_child ? getppid() : pid, sockets[in_child]};
    if (in_child)
        move_to_other_host();
    else
        children[child_count++] = *peer;
    if (in_child && is_across_devices())
        restart_as_child(*peer);
    return in_child;
}

struct peer spawn(void (*role)(struct peer parent))
{
    struct peer peer;

    if (fork_peer(&peer)) {
        role(peer);
        finish_process();
    }
    return peer;
}

static struct peer *find_child(pid_t pid)
{
    for (size_t i = 0; i < child_count; i++) {
        if (children[i].pid == pid)
            return &children[i];
    }
    return NULL;
}

/* A child that skipped or failed takes its parent the same way. */
__attribute__((noreturn)) static void lose(struct peer peer)
{
    if (!find_child(peer.pid))
        _exit(EXIT_FAILURE);
    join_child(peer);
    fail_case("process %d finished in the middle of a conversation", peer.pid);
}

void tell(struct peer peer, const void *message, size_t size)
{
    if (send(peer.socket, message, size, MSG_NOSIGNAL) != (ssize_t)size)
        lose(peer);
}

void hear(struct peer peer, void *message, size_t size)
{
    /* A child waits for as long as its parent lives. The parent outwaits a child's own waits. */
    if (find_child(peer.pid) && !is_readable(peer.socket, 2 * PATIENCE_MS))
        fail_case("process %d has said nothing for %d ms", peer.pid, 2 * PATIENCE_MS);

    ssize_t received = recv(peer.socket, message, size, MSG_TRUNC);

    if (received <= 0)
        lose(peer);
    check_equal(received, size);
}

void tell_number(struct peer peer, uint64_t number)
{
    tell(peer, &number, sizeof(number));
}

uint64_t hear_number(struct peer peer)
{
    uint64_t number;

    hear(peer, &number, sizeof(number));
    return number;
}

bool has_spoken(struct peer peer)
{
    return is_readable(peer.socket, 0);
}

void meet(struct peer peer)
{
    char token = 0;

    tell(peer, &token, 1);
    hear(peer, &token, 1);
}

static int wait_for_child(struct peer child, int options)
{
    int status;

    check_equal(waitpid(child.pid, &status, options), child.pid);
    return status;
}

static int reap(struct peer child)
{
    struct peer *entry = find_child(child.pid);

    check(entry);
    *entry = children[--child_count];

    int status = wait_for_child(child, 0);

    close(child.socket);
    return status;
}

void join_child(struct peer child)
{
    int status = reap(child);

    if (WIFSIGNALED(status))
        fail_case("process %d ended with a signal: %s", child.pid, strsignal(WTERMSIG(status)));
    if (status != 0)
        _exit(WEXITSTATUS(status));
}

void kill_child(struct peer child)
{
    check_equal(kill(child.pid, SIGKILL), 0);

    int status = reap(child);

    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        fail_case("process %d had already ended, with wait status 0x%x", child.pid, status);
}

void stop_child(struct peer child)
{
    check_equal(kill(child.pid, SIGSTOP), 0);
    check(WIFSTOPPED(wait_for_child(child, WUNTRACED)));
}

void resume_child(struct peer child)
{
    check_equal(kill(child.pid, SIGCONT), 0);
}

pthread_t start_thread(void *(*function)(void *argument), void *argument)
{
    pthread_t thread;

    check_equal(pthread_create(&thread, NULL, function, argument), 0);
    return thread;
}

void join_thread(pthread_t thread)
{
    check_equal(pthread_join(thread, NULL), 0);
}

void become_user(uid_t user)
{
    pid_t parent = getppid();

    if (geteuid() != 0 || setgroups(0, NULL) != 0 || setgid(user) != 0 || setuid(user) != 0)
        skip_case("only root can become user %u", user);
    /* A change of user clears both. */
    check_equal(prctl(PR_SET_DUMPABLE, 1), 0);
    die_with(parent);
}

void *keep(void *object, int (*destroy)(void *object))
{
    check(object);
    check(kept_count < MAX_KEPT);
    kept[kept_count++] = (struct kept){object, destroy};
    return object;
}

static struct kept take(void *object)
{
    for (size_t i = kept_count; i-- > inherited_count;) {
        struct kept entry = kept[i];

        if (entry.object == object) {
            memmove(&kept[i], &kept[i + 1], (--kept_count - i) * sizeof(entry));
            return entry;
        }
    }
    fail_case("%p is not being kept", object);
}

void dispose(void *object)
{
    check_equal(take(object).destroy(object), 0);
}

void forget(void *object)
{
    take(object);
}

size_t kept_so_far(void)
{
    return kept_count;
}

void dispose_since(size_t mark)
{
    while (kept_count > mark)
        dispose(kept[kept_count - 1].object);
}

void before_finishing(void (*hook)(void))
{
    finish_hook = hook;
}

void finish_process(void)
{
    if (finish_hook)
        finish_hook();
    while (child_count)
        join_child(children[0]);
    note("the case over, and its objects being destroyed");
    dispose_since(inherited_count);
    exit(EXIT_SUCCESS);
}
