/* A peer memory client, as a user would write one. Its pages are shuffled over two memfds. */
#pragma once

#include <verbatim/peer_memory.h>

#include "exporters.h"

#define MOCK_PAGE ((size_t)getpagesize())

struct mock_client {
    /* Settings. */
    size_t size;
    bool maps_by_itself;     /* so it shows no descriptors */
    struct dma_buf *dma_buf; /* if set, holds all the pages, in order */
    int pin_error;
    void (*after_pin)(struct mock_client *mock, struct verbatim_peer_pages *pages);
    void (*before_map)(struct mock_client *mock);

    struct verbatim_peer_client *client;
    uint8_t *base; /* which the CPU cannot touch */
    int fds[2];
    unsigned pins;
    unsigned maps;
    unsigned releases;
};

/* Registers a client named "mock", and keeps it. */
struct mock_client *start_mock_client(struct mock_client settings);

void mock_client_copy(const struct mock_client *mock, size_t offset, void *bytes, size_t length,
                      bool writes);
