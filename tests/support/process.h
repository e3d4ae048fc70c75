/*
 * The processes of a case. Each talks to its parent over a socket pair and dies with it. When its
 * function returns, a process waits for its children, checks their exit status, and destroys what
 * it was keeping.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "support/check.h"

/* The other end of a socket pair: a child, or the parent. */
struct peer {
    pid_t pid;
    int socket;
};

/* Runs `role` in a new process. Call it from the main thread. */
struct peer spawn(void (*role)(struct peer parent));

/* The same in the manner of fork(): true in the child, where `peer` is the parent. */
bool fork_peer(struct peer *peer);

/* Messages keep their boundaries. `hear` fails if the peer ends, or is silent for too long. */
void tell(struct peer peer, const void *message, size_t size);
void hear(struct peer peer, void *message, size_t size);
void tell_number(struct peer peer, uint64_t number);
uint64_t hear_number(struct peer peer);
bool has_spoken(struct peer peer);

/* Returns when both have called it. */
void meet(struct peer peer);

/* Each returns once it has taken effect, and fails if the child had already failed. */
void join_child(struct peer child);
void kill_child(struct peer child);
void stop_child(struct peer child);
void resume_child(struct peer child);

/* A thread whose failure to start or to be joined fails the case. */
pthread_t start_thread(void *(*function)(void *argument), void *argument);
void join_thread(pthread_t thread);

/* Gives up root for another user, or skips the case if this process is not root's. */
void become_user(uid_t user);

/* Has `object` destroyed when the process finishes, latest first. `destroy` must return 0. */
void *keep(void *object, int (*destroy)(void *object));
/* Destroys a kept object now. */
void dispose(void *object);
/* Leaves a kept object to the caller. */
void forget(void *object);

/* A mark, and the disposal of everything kept since. */
size_t kept_so_far(void);
void dispose_since(size_t mark);

/* What the runner is made of. `hook` runs first in finish_process; children do not inherit it. */
pid_t fork_dependent(void);
void before_finishing(void (*hook)(void));
__attribute__((noreturn)) void finish_process(void);
