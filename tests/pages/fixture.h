/* Registering memory as the device does, and reaching it as a peer does. */
#pragma once

#include "memory/pages.h"
#include "pages/observe.h"
#include "support/case.h"
#include "support/holdings.h"
#include "support/pattern.h"
#include "support/process.h"

/* The clause of the latest attempt. */
extern _Thread_local char why[VB_SENTENCE_MAX];

int try_acquire(const void *address, size_t length, bool writable, struct vb_share **share);

/* The range must be valid. NULL if none of it is shared. */
struct vb_share *acquire(const void *address, size_t length);

/* Every whole page of the range must be shared. */
#define share_all(address, length) TRACED(acquire_whole(address, length))
#define expect_unshared(address, length, words) TRACED(acquire_nothing(address, length, words))

struct vb_share *acquire_whole(const void *address, size_t length);
void acquire_nothing(const void *address, size_t length, const char *words);

uint8_t *map_as_peer(const struct vb_share *share);
void unmap_as_peer(uint8_t *view, const struct vb_share *share);

/* A write by either side must reach the other. Changes nothing in the end. */
#define check_reachable(share) TRACED(exchange_through(share))
void exchange_through(const struct vb_share *share);

size_t arena_bytes(void);

/* The ways in which a process can be fit to adopt pages, as rows for CASE_FOR_EACH. */
struct setting {
    const char *name;
    void (*enter)(void);
};

extern const struct setting settings[6];

/* Enters the setting that is the case's row. */
void enter_setting(void);
