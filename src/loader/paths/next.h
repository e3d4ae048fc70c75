/* The definitions that ours hide: libc's, or those of a library that was preloaded after us. */
#pragma once

/* Each with the version to prefer, since dlsym() in older glibcs gives the oldest. */
#define VB_HIDDEN_CALLS(X)                                                                         \
    X(__open_2, NULL)                                                                              \
    X(__openat_2, NULL)                                                                            \
    X(__readlink_chk, NULL)                                                                        \
    X(__readlinkat_chk, NULL)                                                                      \
    X(__realpath_chk, NULL)                                                                        \
    X(access, NULL)                                                                                \
    X(chdir, NULL)                                                                                 \
    X(euidaccess, NULL)                                                                            \
    X(faccessat, NULL)                                                                             \
    X(fopen, NULL)                                                                                 \
    X(fstatat, NULL)                                                                               \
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
    X(scandir, NULL)                                                                               \
    X(stat, NULL)                                                                                  \
    X(statx, NULL)

#define VB_CALL_ID(name, version) VB_CALL_##name,

enum vb_call {
    VB_HIDDEN_CALLS(VB_CALL_ID) VB_CALL_COUNT
};

void *vb_next(enum vb_call call);
