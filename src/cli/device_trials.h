/* Trials of the device itself, loaded from `folder` as a program would load it. */
#pragma once

#include "base/settings.h"
#include "cli/trial.h"

/* Whether an RDMA WRITE between two processes arrives, and really takes that route. */
struct vb_finding vb_try_route(const char *folder, enum vb_route_kind route);

/* Which pages the mailbox allocator gets when it asks for huge ones. */
struct vb_finding vb_try_huge_pages(const char *folder);
