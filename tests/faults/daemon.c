/* Does what daemons do, and what its arguments say, one step after another. */
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534

static struct ibv_context *open_device(void)
{
    static struct ibv_context *context;

    if (context)
        return context;

    struct ibv_device **devices = ibv_get_device_list(NULL);

    if (!devices || !(context = ibv_open_device(devices[0])))
        errx(3, "no device");
    ibv_free_device_list(devices);
    return context;
}

/* The parent ignores the child's status, as a script that stops its servers does. */
static int fork_and_wait(long count)
{
    while (count--) {
        if (fork() == 0)
            return 0;
    }
    while (wait(NULL) > 0)
        continue;
    exit(0);
}

/* Each is explained, with an index that counts up from 100000. */
static int provoke_refusals(long count)
{
    for (long i = 0; i < count; i++) {
        if (ibv_query_gid(open_device(), 1, (int)(100000 + i), &(union ibv_gid){0}) == 0)
            return -1;
    }
    return 0;
}

static int close_descriptors(void)
{
    for (int fd = 0; fd < 1024; fd++)
        close(fd);
    return 0;
}

static int insist_on_pd(void)
{
    if (!ibv_alloc_pd(open_device()))
        abort();
    return 0;
}

static int announce(void)
{
    printf("daemon %d\n", getpid());
    return fflush(stdout);
}

/* A step is a word, and perhaps "=" and a value. Returns 0, or -1 with errno. */
static int take(char **step, char *program)
{
    char *value = *step;
    const char *word = strsep(&value, "=");
    long number = value ? strtol(value, NULL, 10) : 1;

    if (!strcmp(word, "fork"))
        return fork_and_wait(number);
    if (!strcmp(word, "detach"))
        return daemon(1, 1);
    if (!strcmp(word, "setuid"))
        return setgid(NOBODY) ?: setuid(NOBODY);
    if (!strcmp(word, "chroot") && value)
        return chroot(value) ?: chdir("/");
    if (!strcmp(word, "close"))
        return close_descriptors();
    if (!strcmp(word, "exhaust"))
        return setrlimit(RLIMIT_NOFILE, &(struct rlimit){0});
    if (!strcmp(word, "clearenv"))
        return clearenv();
    if (!strcmp(word, "exec"))
        return *step = program, execv(program, step);
    if (!strcmp(word, "sleep"))
        return usleep((useconds_t)number * 1000);
    if (!strcmp(word, "announce"))
        return announce();
    if (!strcmp(word, "open"))
        return !open_device();
    if (!strcmp(word, "pd")) /* which it leaks, if it gets it */
        return ibv_alloc_pd(open_device()), 0;
    if (!strcmp(word, "insist"))
        return insist_on_pd();
    if (!strcmp(word, "refuse"))
        return provoke_refusals(number);
    if (!strcmp(word, "crash"))
        return raise(SIGKILL);
    errx(2, "there is no step %s", word);
}

int main(int argc, char **argv)
{
    alarm(60);
    for (char **step = argv + 1; *step; step++) {
        if (take(step, argv[0]) != 0)
            err(1, "%s", *step);
    }
    return 0;
}
