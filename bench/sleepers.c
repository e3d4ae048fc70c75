/* Preloaded, this gives a program what most real ones have: a pool of threads waiting for work. */
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

#define SLEEPERS 4

static sem_t started;
static sem_t work;

static void *wait_for_work(void *unused)
{
    sem_post(&started);
    for (;;)
        sem_wait(&work);
    return NULL;
}

__attribute__((constructor)) static void start_pool(void)
{
    sem_init(&started, 0, 0);
    sem_init(&work, 0, 0);
    for (unsigned i = 0; i < SLEEPERS; i++) {
        pthread_t thread;

        errno = pthread_create(&thread, NULL, wait_for_work, NULL);
        if (errno)
            err(1, "pthread_create");
        sem_wait(&started);
    }
}
