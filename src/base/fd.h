/*
 * The device's own file descriptors, which no child may keep and which the program may close.
 *
 * Each open file carries a tag, so one that has taken the number of ours is never mistaken for it.
 */
#pragma once

#include "base/fork.h"

/*
 * Gives a new descriptor a number above 2, if it can. A daemon that has closed its standard streams
 * may still print, and expects its next files to take their numbers.
 */
int vb_fd_lift(int fd);

/* Both do nothing for -1. The second is false for a descriptor that is closed, or another file. */
void vb_fd_tag(int fd);
bool vb_fd_is_ours(int fd);

/* Lifts and tags a descriptor, and has children close it. It may be -1. It keeps errno. */
int vb_fd_keep(int fd);

/* The same for the result of a call that never waits, with no fork between the two. */
#define vb_fd_make(call)                                                                           \
    __extension__({                                                                                \
        vb_forks_exclude();                                                                        \
        int made_ = vb_fd_keep((int)(call));                                                       \
        vb_forks_admit();                                                                          \
        made_;                                                                                     \
    })

/* Closes one that was kept or tagged, if it is still ours. It keeps errno. */
void vb_fd_close(int fd);

/* In the child of a fork. The first writes only to the stack. */
void vb_fds_close_inherited(void);
void vb_fds_forget(void);
