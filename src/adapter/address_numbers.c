#include "adapter/address_numbers.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "adapter/context.h"
#include "base/random.h"

#define BUCKETS 1024

struct peer {
    struct vb_node node;
    union ibv_gid gid;
    uint32_t domain;
    uint32_t handles;
    uint16_t number;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct vb_list buckets[BUCKETS];
static bool is_taken[VB_NO_AHN];
static uint32_t taken_count;
static uint32_t next_number;

/* A child keeps its parent's handles. */
static void renew_mutex(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    vb_on_fork(renew_mutex);
}

static struct vb_list *bucket_for(uint32_t domain, const union ibv_gid *gid)
{
    return &buckets[vb_mix(gid->global.interface_id, domain) % BUCKETS];
}

/* Holds the mutex. */
static struct peer *find(uint32_t domain, const union ibv_gid *gid)
{
    vb_list_each (node, bucket_for(domain, gid)) {
        struct peer *peer = vb_container_of(node, struct peer, node);

        if (peer->domain == domain && !memcmp(&peer->gid, gid, sizeof(*gid)))
            return peer;
    }
    return NULL;
}

/* Numbers go round, so that one rests before it is used again. Holds the mutex. */
static void add(struct peer *peer)
{
    while (is_taken[next_number])
        next_number = (next_number + 1) % VB_NO_AHN;
    peer->number = (uint16_t)next_number;
    vb_forks_exclude();
    is_taken[peer->number] = true;
    taken_count++;
    vb_list_append(bucket_for(peer->domain, &peer->gid), &peer->node);
    vb_forks_admit();
}

int vb_ahn_hold(uint32_t domain, const union ibv_gid *gid, bool *is_first)
{
    struct peer *spare = malloc(sizeof(*spare));

    if (!spare)
        return vb_refuse_memory("ibv_create_ah");
    *spare = (struct peer){.gid = *gid, .domain = domain};
    pthread_mutex_lock(&mutex);

    struct peer *peer = find(domain, gid);

    *is_first = !peer && taken_count < VB_NO_AHN;
    if (*is_first)
        add(peer = spare);
    if (peer)
        peer->handles++;
    pthread_mutex_unlock(&mutex);
    if (!*is_first)
        free(spare);
    return peer ? 0
                : vb_refuse(ENOMEM,
                            "ibv_create_ah was refused: this process has handles for %u "
                            "addresses, which is the limit",
                            VB_NO_AHN);
}

bool vb_ahn_release(uint32_t domain, const union ibv_gid *gid)
{
    pthread_mutex_lock(&mutex);

    struct peer *peer = find(domain, gid);
    bool is_last = peer && --peer->handles == 0;

    if (is_last) {
        vb_forks_exclude();
        is_taken[peer->number] = false;
        taken_count--;
        vb_list_remove(bucket_for(domain, gid), &peer->node);
        vb_forks_admit();
    }
    pthread_mutex_unlock(&mutex);
    if (is_last)
        free(peer);
    return is_last;
}

uint16_t vb_ahn_find(uint32_t domain, const union ibv_gid *gid)
{
    pthread_mutex_lock(&mutex);

    const struct peer *peer = find(domain, gid);
    uint16_t number = peer ? peer->number : VB_NO_AHN;

    pthread_mutex_unlock(&mutex);
    return number;
}
