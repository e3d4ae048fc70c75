/*
 * Descriptors that hold peer memory, and that no child may keep alive. Both take the progress lock.
 */
#pragma once

#include "base/fork.h"
#include "base/system.h"
#include "link/link.h"

static inline void vb_private_descriptor_keep(int fd)
{
    vb_progress_lock();
    vb_close_in_children(fd, true);
    vb_progress_unlock();
}

static inline void vb_private_descriptor_close(int fd)
{
    vb_progress_lock();
    vb_close_in_children(fd, false);
    vb_progress_unlock();
    vb_close(fd);
}
