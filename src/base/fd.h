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

/* Marks a descriptor as ours. It may be -1. */
void vb_fd_tag(int fd);

/* False for -1, for a descriptor that is closed, and for another file under the same number. */
bool vb_fd_is_ours(int fd);

/* Lifts and tags a descriptor, and has children close it. It may be -1. It keeps errno. */
int vb_fd_keep(int fd);

/* As vb_fd_keep(), for the result of a call that never waits, with no fork between the two. */
#define vb_fd_make(call)                                                                           \
    __extension__({                                                                                \
        vb_forks_exclude();                                                                        \
        int made_ = vb_fd_keep((int)(call));                                                       \
        vb_forks_admit();                                                                          \
        made_;                                                                                     \
    })

/* Closes one that was kept or tagged, if it is still ours. It keeps errno. */
void vb_fd_close(int fd);

/* In the child of a fork: closes those that were kept. It writes only to the stack. */
void vb_fds_close_inherited(void);

/* In the child of a fork: empties the list of those that were kept. */
void vb_fds_forget(void);
