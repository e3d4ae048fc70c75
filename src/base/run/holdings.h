/*
 * What the program holds and has to give back, with where it got each thing. The list is kept only
 * under --check and in a sweep. Its lock is taken under any other.
 */
#pragma once

#include "base/run/caller.h"

bool vb_holdings_are_kept(void);

/* A thing is known by its address. The strings last for ever. */
void vb_hold(const void *thing, const char *noun, const char *releasing_call);
void vb_let_go(const void *thing);

/* For a thing that goes without having been released. It is reported all the same. */
void vb_let_leak(const void *thing);

/* NULL if it is not held. */
struct vb_caller *vb_holder_of(const void *thing);

void vb_holdings_report(void);

/* Until vb_own_work_end(), the thread's calls are our libraries' own: no fault strikes them. */
void vb_own_work_begin(void);
void vb_own_work_end(void);
bool vb_is_own_work(void);
