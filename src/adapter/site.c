#include "adapter/site.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <sys/mman.h>

#include "adapter/first_port.h"
#include "base/fork.h"
#include "base/settings.h"

#define BUCKETS 256
#define SITES_MAX 16384

struct vb_site vb_this_site;

static struct sites {
    pthread_mutex_t mutex;
    uint32_t count;
    struct vb_site *buckets[BUCKETS];
} sites;

/* Only what is set, so that a child copies no page for it. */
static void forget_sites(void)
{
    for (uint32_t block = 0; block < VB_COUNT(vb_this_site.paths); block++) {
        if (vb_load_relaxed(&vb_this_site.paths[block]))
            vb_store_relaxed(&vb_this_site.paths[block], NULL);
    }
    vb_disown(sites);
}

__attribute__((constructor)) static void watch_forks(void)
{
    vb_on_fork(forget_sites);
}

static struct vb_site **bucket_of(const struct vb_host *host)
{
    return &sites.buckets[(host->ip[15] + 31 * host->ip[14]) % BUCKETS];
}

/* This and the next hold the mutex. */
static struct vb_site *find(const struct vb_host *host)
{
    struct vb_site *site = *bucket_of(host);

    while (site && !vb_host_equals(&site->host, host))
        site = site->next;
    return site;
}

static struct vb_site *add(const struct vb_host *host)
{
    /* Few of its pages are ever touched. */
    struct vb_site *site =
        sites.count < SITES_MAX
            ? mmap(NULL, sizeof(*site), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
            : MAP_FAILED;

    if (site == MAP_FAILED)
        return NULL;
    site->host = *host;
    site->next = *bucket_of(host);
    *bucket_of(host) = site;
    sites.count++;
    return site;
}

struct vb_site *vb_site_of(const struct ibv_ah_attr *address)
{
    struct vb_host host;

    if (vb_address_is_multicast(address) ||
        (!address->is_global && address->dlid == vb_port()->lid) ||
        (address->is_global && vb_port_find_gid(vb_port(), &address->grh.dgid) >= 0))
        return &vb_this_site;
    if (!vb_address_destination(vb_port(), address, &host))
        return NULL;
    pthread_mutex_lock(&sites.mutex);

    struct vb_site *site = find(&host);

    if (!site && vb_host_is_local(&host))
        site = &vb_this_site;
    else if (!site && vb_settings()->key_file)
        site = add(&host);
    pthread_mutex_unlock(&sites.mutex);
    return site;
}

void vb_site_describe_unreachable(const struct ibv_ah_attr *address, char why[VB_SENTENCE_MAX])
{
    char gid[INET6_ADDRSTRLEN];
    struct vb_host host;

    if (address->is_global)
        vb_because(why, "its address is unreachable: GID %s is not one of this host's",
                   inet_ntop(AF_INET6, &address->grh.dgid, gid, sizeof(gid)));
    else
        vb_because(why, "its address is unreachable: it has LID %#x (dlid), and this host LID %#x",
                   address->dlid, vb_port()->lid);
    if (!vb_address_destination(vb_port(), address, &host))
        vb_append(why, VB_SENTENCE_MAX, ", and it names no other host");
    else if (!vb_settings()->key_file)
        vb_append(why, VB_SENTENCE_MAX, "; to reach %s, " VB_KEY_ADVICE, vb_host_text(&host));
    else
        vb_append(why, VB_SENTENCE_MAX, ", and there is no room for more than %u other hosts",
                  sites.count);
}
