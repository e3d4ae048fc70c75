#include "cli/facilities.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "memory/arena.h"
#include "memory/hooks.h"
#include "memory/pages.h"

#define REGION_SIZE VB_MIB
#define ADOPTION_ATTEMPTS 20
#define ADOPTION_PAUSE (5 * VB_MILLISECOND)

static void open_arena(int peer, const void *argument)
{
    int error = vb_arena_open();

    if (error)
        vb_conclude(false, "a sealed, sparse memfd could not be made: %s", strerror(error));
    vb_require(vb_map_shared(vb_arena_fd(), 0, vb_page_size(), true), "mmap");
    vb_conclude(true, "memfd");
}

struct vb_finding vb_try_shared_memory(void)
{
    return vb_try(open_arena, NULL, NULL);
}

struct abstract_name {
    struct sockaddr_un address;
    socklen_t length;
};

static int unix_socket(void)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    vb_require(fd >= 0, "socket");
    return fd;
}

static void listen_on_abstract_name(int peer, const void *argument)
{
    struct abstract_name name = {{AF_UNIX}};
    struct sockaddr *address = (struct sockaddr *)&name.address;
    int fd = unix_socket();

    /* Not one of the kernel's choice, since gVisor cannot choose. */
    snprintf(name.address.sun_path + 1, sizeof(name.address.sun_path) - 1,
             "verbatim/doctor/%" PRIx64, vb_random());
    name.length =
        (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name.address.sun_path + 1));
    vb_require(bind(fd, address, name.length) == 0, "bind");
    vb_require(listen(fd, 1) == 0, "listen");
    vb_swap(peer, &name, sizeof(name));
    vb_meet(peer);
}

static void dial_abstract_name(int peer, const void *argument)
{
    struct abstract_name name = {0};

    vb_swap(peer, &name, sizeof(name));
    vb_require(connect(unix_socket(), (struct sockaddr *)&name.address, name.length) == 0,
               "connect");
    vb_conclude(true, "peers must share a network namespace");
}

struct vb_finding vb_try_abstract_sockets(void)
{
    return vb_try(listen_on_abstract_name, dial_abstract_name, NULL);
}

/* Forked from one parent, both siblings have it at the same address. */
static volatile pid_t copied_word;

/* 0 also where the kernel has no Yama. */
static int ptrace_scope(void)
{
    FILE *file = fopen("/proc/sys/kernel/yama/ptrace_scope", "r");
    int digit = file ? fgetc(file) : EOF;

    if (file)
        fclose(file);
    return digit == EOF ? 0 : digit - '0';
}

static _Noreturn void explain_refused_copy(const char *call)
{
    int error = errno;
    int scope = ptrace_scope();

    if (error == EPERM && scope)
        vb_conclude(false, "%s: %s (kernel.yama.ptrace_scope is %d)", call, strerror(error), scope);
    vb_conclude(false, "%s: %s (%s)", call, strerror(error),
                "a container's system call filter or a security module may forbid it");
}

static void copy_to_sibling(int peer, const void *argument)
{
    pid_t sibling = getpid();
    pid_t echo = 0;
    struct iovec remote = {(void *)&copied_word, sizeof(copied_word)};

    vb_swap(peer, &sibling, sizeof(sibling));
    if (process_vm_writev(sibling, &(struct iovec){&sibling, sizeof(sibling)}, 1, &remote, 1, 0) <
        0)
        explain_refused_copy("process_vm_writev");
    if (process_vm_readv(sibling, &(struct iovec){&echo, sizeof(echo)}, 1, &remote, 1, 0) < 0)
        explain_refused_copy("process_vm_readv");
    vb_conclude(echo == sibling, "process_vm_writev and process_vm_readv%s",
                echo == sibling ? "" : " disagree");
}

static void be_copied_to(int peer, const void *argument)
{
    vb_swap(peer, &(pid_t){getpid()}, sizeof(pid_t));
    vb_meet(peer);
}

struct vb_finding vb_try_copying(void)
{
    return vb_try(copy_to_sibling, be_copied_to, NULL);
}

static void *keep_company(void *company)
{
    sem_t never;

    sem_init(&never, 0, 0);
    for (;;) {
        if (*(const enum vb_company *)company == VB_SLEEPING_THREAD)
            sem_wait(&never);
    }
    return NULL;
}

static void adopt(int peer, const void *company)
{
    enum vb_company kind = *(const enum vb_company *)company;
    char *region =
        mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct vb_share *share = NULL;
    char why[VB_SENTENCE_MAX];
    pthread_t thread;

    vb_require(region != MAP_FAILED, "mmap");
    memset(region, 1, REGION_SIZE);
    /* A program would have them, and this makes none of the calls that they are for. */
    vb_hooks_are_loaded = true;
    errno = kind == VB_NO_OTHER_THREAD ? 0 : pthread_create(&thread, NULL, keep_company, &kind);
    vb_require(errno == 0, "pthread_create");
    /* A new thread takes a moment to fall asleep. */
    for (unsigned left = kind == VB_SLEEPING_THREAD ? ADOPTION_ATTEMPTS : 1; left && !share;
         left--) {
        nanosleep(&(struct timespec){.tv_nsec = ADOPTION_PAUSE}, NULL);
        vb_pages_acquire((uintptr_t)region, REGION_SIZE, true, &share, why);
    }
    vb_conclude(share, "%s", why);
}

struct vb_finding vb_try_adoption(enum vb_company company)
{
    return vb_try(adopt, NULL, &company);
}
