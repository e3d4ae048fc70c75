/* The definitions that ours hide: libc's, or those of a library that was preloaded after us. */
#pragma once

/* Each with the version to prefer, since dlsym() in older glibcs gives the oldest. */
#define VB_HIDDEN_CALLS(X)                                                                         \
    X(__open_2, NULL)                                                                              \
    X(__openat_2, NULL)                                                                            \
    X(__readlink_chk, NULL)                                                                        \
    X(__readlinkat_chk, NULL)                                                                      \
    X(__realpath_chk, NULL)                                                                        \
    X(__recv_chk, NULL)                                                                            \
    X(__recvfrom_chk, NULL)                                                                        \
    X(access, NULL)                                                                                \
    X(bind, NULL)                                                                                  \
    X(chdir, NULL)                                                                                 \
    X(connect, NULL)                                                                               \
    X(euidaccess, NULL)                                                                            \
    X(faccessat, NULL)                                                                             \
    X(fopen, NULL)                                                                                 \
    X(fstatat, NULL)                                                                               \
    X(getsockname, NULL)                                                                           \
    X(getxattr, NULL)                                                                              \
    X(glob, "GLIBC_2.27")                                                                          \
    X(lgetxattr, NULL)                                                                             \
    X(listxattr, NULL)                                                                             \
    X(llistxattr, NULL)                                                                            \
    X(lstat, NULL)                                                                                 \
    X(open, NULL)                                                                                  \
    X(openat, NULL)                                                                                \
    X(opendir, NULL)                                                                               \
    X(readlink, NULL)                                                                              \
    X(readlinkat, NULL)                                                                            \
    X(realpath, "GLIBC_2.3")                                                                       \
    X(recv, NULL)                                                                                  \
    X(recvfrom, NULL)                                                                              \
    X(recvmsg, NULL)                                                                               \
    X(scandir, NULL)                                                                               \
    X(send, NULL)                                                                                  \
    X(sendmsg, NULL)                                                                               \
    X(sendto, NULL)                                                                                \
    X(setsockopt, NULL)                                                                            \
    X(socket, NULL)                                                                                \
    X(stat, NULL)                                                                                  \
    X(statx, NULL)

#define VB_CALL_ID(name, version) VB_CALL_##name,

enum vb_call {
    VB_HIDDEN_CALLS(VB_CALL_ID) VB_CALL_COUNT
};

void *vb_next(enum vb_call call);

/* Under a name of its own in C, since libc's headers rename, inline and annotate the real one. */
#define DEFINE(type, name, ...)                                                                    \
    type our_##name(__VA_ARGS__) __asm__(#name);                                                   \
    type our_##name(__VA_ARGS__)

#define ALIAS(other, name)                                                                         \
    extern __typeof__(our_##name) our_##other __asm__(#other) __attribute__((alias(#name)))

#define NEXT(name) ((__typeof__(our_##name) *)vb_next(VB_CALL_##name))
