/* Links to processes that share no memory with this one: on another host, or of another user. */
#include <stdio.h>
#include <stdlib.h>

#include "link/net/network.h"

struct vb_link *vb_link_new_far(const struct vb_host *host)
{
    struct vb_link *link = vb_link_new();

    if (!link || vb_table_add(&vb_links, link, &link->index) != 0) {
        free(link);
        return NULL;
    }
    link->is_far = true;
    link->far.is_distant = host != NULL;
    if (host)
        link->far.host = *host;
    snprintf(link->peer, sizeof(link->peer), "%s", host ? vb_host_text(host) : "another user");
    return link;
}

void vb_link_end_far(struct vb_link *link, int error, const char *clause)
{
    link->far.error = error;
    vb_append(link->loss, sizeof(link->loss), "%s %s", link->peer, clause);
    vb_link_lose(link);
    vb_link_put(link);
}

bool vb_link_is_far(const struct vb_link *link)
{
    return link->is_far;
}

bool vb_link_is_connecting(struct vb_link *link)
{
    vb_lock(&link->lock);

    bool is_connecting = link->is_far && !link->far.was_connected;

    vb_unlock(&link->lock);
    return is_connecting;
}

bool vb_link_is_distant(const struct vb_link *link)
{
    return link->far.is_distant;
}

bool vb_link_leads_to(const struct vb_link *link, const struct vb_host *other_host)
{
    return link->far.is_distant && vb_host_equals(&link->far.host, other_host);
}

bool vb_link_comes_from(const struct vb_link *link, const struct vb_host *address)
{
    return vb_link_leads_to(link, address);
}

struct vb_host vb_link_local_address(const struct vb_link *link)
{
    return vb_host_own();
}

struct vb_host vb_link_host(const struct vb_link *link)
{
    return link->far.is_distant ? link->far.host : vb_host_own();
}

int vb_link_dial_error(const struct vb_link *link)
{
    return link->far.was_connected ? 0 : link->far.error;
}

enum vb_interest vb_link_report(struct vb_link *link, const struct vb_silence *silence)
{
    enum vb_interest greatest = VB_INDIFFERENT;

    for (unsigned id = 0; id < VB_SERVICE_COUNT; id++) {
        const struct vb_service *service = vb_services[id];
        enum vb_interest interest =
            service && service->endure ? service->endure(link, silence) : VB_INDIFFERENT;

        greatest = VB_MAX(greatest, interest);
    }
    return greatest;
}

bool vb_link_begin_loan(struct vb_link *link, uint32_t length, bool urgent)
{
    if (!link->is_far)
        return false;
    vb_lock(&link->lock);
    link->open_length = length;
    if (link->far.stream && vb_list_is_empty(&link->outbox) &&
        vb_stream_reserve(link, length, urgent, true))
        return true;
    vb_unlock(&link->lock);
    return false;
}

void vb_link_lend(struct vb_link *link, enum vb_service_id id, const void *header,
                  const struct vb_loan *loan)
{
    vb_stream_commit(link, id, header, loan);
    vb_unlock(&link->lock);
}

void vb_link_recall(struct vb_link *link, const void *lender)
{
    if (!link->is_far)
        return;
    vb_lock(&link->lock);
    if (link->far.stream)
        vb_stream_recall(link->far.stream, lender);
    vb_unlock(&link->lock);
}
