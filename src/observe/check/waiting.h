/* What the threads of this process are blocked on, as /proc shows it. In doubt, on nothing. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether a thread waits for a descriptor to be readable: in read, poll, select or epoll. */
bool vb_thread_waits_for(pid_t thread, int fd);

/* Whether any thread does. */
bool vb_any_waits_for(int fd);

bool vb_thread_is_running(pid_t thread);
