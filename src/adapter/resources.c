#include "adapter/resources.h"

static struct vb_resource_table *own_table(void)
{
    return (struct vb_resource_table *)(vb_tables + VB_AT_RESOURCES);
}

static bool is_listed(const struct vb_listing *listing)
{
    return listing->kind != VB_NO_RESOURCE && vb_tables && listing->identity == vb_identity;
}

/* Holds the mutex. */
static struct vb_resource *take_record(struct vb_resource_table *table, enum vb_resource_kind kind,
                                       uint8_t device)
{
    struct vb_resource_summary *summary = &table->summary;
    uint32_t index = summary->first_free ? summary->first_free - 1 : summary->end;

    if (index == VB_RESOURCES_LISTED)
        return NULL;
    if (summary->first_free)
        summary->first_free = table->records[index].next_free;
    else
        summary->end++;
    table->records[index] = (struct vb_resource){
        .kind = kind, .device = device, .id = 1 + (uint32_t)vb_identity / 4 + index};
    return &table->records[index];
}

struct vb_resource *vb_resource_list(struct vb_listing *listing, enum vb_resource_kind kind)
{
    if (vb_tables_open() != 0)
        return NULL;

    struct vb_resource_table *table = own_table();

    pthread_mutex_lock(&table->mutex);
    if (!is_listed(listing)) {
        table->summary.counts[listing->device][kind]++;
        *listing = (struct vb_listing){take_record(table, kind, listing->device), kind,
                                       listing->device, vb_identity};
    }
    pthread_mutex_unlock(&table->mutex);
    return listing->record;
}

void vb_resource_unlist(struct vb_listing *listing)
{
    if (!is_listed(listing))
        return;

    struct vb_resource_table *table = own_table();

    pthread_mutex_lock(&table->mutex);
    table->summary.counts[listing->device][listing->kind]--;
    if (listing->record) {
        *listing->record = (struct vb_resource){.next_free = table->summary.first_free};
        table->summary.first_free = (uint32_t)(listing->record - table->records) + 1;
    }
    *listing = (struct vb_listing){.device = listing->device};
    pthread_mutex_unlock(&table->mutex);
}

struct vb_resource *vb_resource_of(const struct vb_listing *listing)
{
    return is_listed(listing) ? listing->record : NULL;
}

uint32_t vb_resource_id(const struct vb_listing *listing)
{
    const struct vb_resource *record = vb_resource_of(listing);

    return record ? record->id : 0;
}
