/* without CALL[,CALL...] PROGRAM [ARGUMENT...]: runs a program as a strict container would. */
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"

static const struct {
    const char *name;
    unsigned number;
} calls[] = {
    {"bind", SYS_bind},
    {"memfd_create", SYS_memfd_create},
    {"process_vm_readv", SYS_process_vm_readv},
    {"process_vm_writev", SYS_process_vm_writev},
    {"unshare", SYS_unshare},
    {"userfaultfd", SYS_userfaultfd},
};

static void install(const struct sock_fprog *filter)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter) != 0)
        err(1, "prctl");
}

static void forbid(unsigned number)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    install(&(struct sock_fprog){VB_COUNT(steps), steps});
}

/* As gVisor does. A Unix socket is given a name of the kernel's choice by an address of 2 bytes. */
static void forbid_autobind(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_bind, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, sizeof(sa_family_t), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    install(&(struct sock_fprog){VB_COUNT(steps), steps});
}

static unsigned number_of(const char *name)
{
    for (size_t i = 0; i < VB_COUNT(calls); i++) {
        if (!strcmp(name, calls[i].name))
            return calls[i].number;
    }
    errx(2, "%s is not in the table of calls", name);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "use: without CALL[,CALL...] PROGRAM [ARGUMENT...]");
    for (const char *name; (name = strsep(&argv[1], ","));) {
        if (!strcmp(name, "autobind"))
            forbid_autobind();
        else
            forbid(number_of(name));
    }
    execvp(argv[2], argv + 2);
    err(127, "%s", argv[2]);
}
