/*
 * The core's own threads. They stand for an adapter, so they take none of the program's signals,
 * have neither the core nor the priority of the thread that starts them, and keep no process alive.
 */
#pragma once

#include <pthread.h>

/* Holds the progress lock. Returns 0 or an errno value, and prints nothing. */
int vb_thread_start(pthread_t *thread, void *(*function)(void *argument), void *argument);

/* Call it before telling a thread to end. */
void vb_thread_retire(void);
