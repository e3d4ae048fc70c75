#include "adapter/gids.h"

#include <arpa/inet.h>
#include <stdlib.h>

#include "adapter/personality.h"

/* A link-local GID that is made from an IPv4 address has that after these bytes. */
static const uint8_t made_link_local[VB_HOST_IPV4_AT] = {0xfe, 0x80, [8] = 0x02, 'v', 'b', 't'};

static struct vb_gid *history;

static uint32_t entries_per_address(void)
{
    return vb_personality()->has_roce_v1 ? 2 : 1;
}

uint32_t vb_gid_table_size(void)
{
    return vb_personality()->has_only_gids ? 1 : VB_GID_ADDRESSES * entries_per_address();
}

static bool is_like(const struct vb_gid *gid, const union ibv_gid *value, bool is_roce_v1)
{
    return gid && gid->is_roce_v1 == is_roce_v1 && !memcmp(&gid->value, value, sizeof(*value));
}

int vb_gid_find(const struct vb_gid_table *table, const union ibv_gid *value, bool is_roce_v1)
{
    for (uint32_t index = 0; index < VB_GID_TABLE_MAX; index++) {
        if (is_like(vb_gid_at(table, index), value, is_roce_v1))
            return (int)index;
    }
    return -1;
}

uint32_t vb_gid_count_addresses(const struct vb_gid_table *table)
{
    uint32_t count = 0;

    for (uint32_t index = 0; index < VB_GID_TABLE_MAX; index++)
        count += vb_gid_at(table, index) != NULL;
    return count / entries_per_address();
}

/* The entry that the address has had before, or a new one. NULL if there is no memory. */
static struct vb_gid *entry_for(const struct vb_gid *model, bool is_roce_v1)
{
    struct vb_gid *gid = history;

    while (gid &&
           !(is_like(gid, &model->value, is_roce_v1) && gid->is_default == model->is_default &&
             gid->interface_index == model->interface_index &&
             vb_host_equals(&gid->netmask, &model->netmask)))
        gid = gid->next;
    if (gid || !(gid = malloc(sizeof(*gid))))
        return gid;
    *gid = (struct vb_gid){model->value, model->netmask,    model->interface_index,
                           is_roce_v1,   model->is_default, .next = history};
    history = gid;
    return gid;
}

/* As on Linux, RoCE v1 comes first, so the odd indices are v2. */
bool vb_gid_add(struct vb_gid_table *table, const struct vb_gid *model)
{
    uint32_t count = entries_per_address();
    uint32_t index = 0;
    struct vb_gid *made[2];

    while (vb_gid_at(table, index))
        index += count;
    if (index >= vb_gid_table_size())
        return false;
    for (uint32_t i = 0; i < count; i++) {
        if (!(made[i] = entry_for(model, i + 1 < count)))
            return false;
    }
    for (uint32_t i = 0; i < count; i++) {
        made[i]->is_withdrawn = model->is_withdrawn;
        vb_store_release(&table->entries[index + i], made[i]);
    }
    return true;
}

void vb_gid_remove(struct vb_gid_table *table, uint32_t index)
{
    vb_gid_at(table, index)->is_withdrawn = true;
    vb_store_relaxed(&table->entries[index], NULL);
}

void vb_gid_describe_loss(const struct vb_gid *gid, char why[VB_SENTENCE_MAX])
{
    vb_because(why, "GID %s is gone, since its address was deleted or its interface is down",
               vb_gid_text(&gid->value));
}

void vb_gid_list_indices(const struct vb_gid_table *table, char text[VB_SENTENCE_MAX])
{
    *text = '\0';
    for (uint32_t index = 0; index < VB_GID_TABLE_MAX; index++) {
        uint32_t first = index;

        if (!vb_gid_in_use(table, index))
            continue;
        while (vb_gid_in_use(table, index + 1))
            index++;
        vb_append(text, VB_SENTENCE_MAX, "%s%u", *text ? " and " : "", first);
        if (index > first)
            vb_append(text, VB_SENTENCE_MAX, " to %u", index);
    }
}

union ibv_gid vb_gid_of(const struct vb_host *address)
{
    union ibv_gid gid;

    memcpy(&gid, address, sizeof(gid));
    return gid;
}

union ibv_gid vb_gid_made_from(const struct vb_host *address)
{
    union ibv_gid gid = vb_gid_of(address);

    if (vb_host_is_ipv4(address))
        memcpy(&gid, made_link_local, sizeof(made_link_local));
    return gid;
}

bool vb_gid_is_automatic(const union ibv_gid *gid)
{
    struct vb_host address = vb_gid_address(gid);

    return vb_host_is_link_local(&address) && gid->raw[11] == 0xff && gid->raw[12] == 0xfe;
}

struct vb_host vb_gid_address(const union ibv_gid *gid)
{
    struct vb_host address;

    memcpy(&address, gid, sizeof(address));
    return memcmp(gid, made_link_local, sizeof(made_link_local)) == 0
               ? vb_host_of_ipv4(&gid->raw[VB_HOST_IPV4_AT])
               : address;
}

struct vb_host_text vb_gid_format(const union ibv_gid *gid)
{
    struct vb_host_text result;

    inet_ntop(AF_INET6, gid, result.text, sizeof(result.text));
    return result;
}
