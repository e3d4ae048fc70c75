#include "link/tcp/inbox.h"

#include "memory/copy.h"

/* Reading further ahead saves calls for short frames, and costs a copy for long ones. */
#define READ_AHEAD (16 * 1024)
#define READ_AHEAD_IN_BULK (VB_TAIL + VB_FRAME_FRONT + VB_CACHE_LINE)

static uint32_t buffered(const struct vb_inbox *inbox)
{
    return inbox->end - inbox->start;
}

static bool is_sealed(const struct vb_inbox *inbox)
{
    return inbox->cipher.kind != VB_NO_CIPHER;
}

static bool has_payload(const struct vb_prefix *prefix)
{
    return prefix->kind == VB_PREFIX_FRAME || prefix->kind == VB_PREFIX_DIVISIBLE;
}

static uint32_t size_of(const struct vb_prefix *prefix)
{
    return has_payload(prefix) ? VB_FRAME_FRONT + prefix->length + vb_wire_padding(prefix->length)
                               : sizeof(*prefix);
}

static uint32_t left_of_parts(const struct vb_inbox *inbox)
{
    return inbox->item.prefix.length - inbox->item.part.offset;
}

/* How many bytes it is worth having in the buffer. */
static size_t appetite(const struct vb_inbox *inbox)
{
    const struct vb_prefix *prefix = &inbox->item.prefix;

    if (is_sealed(inbox))
        return sizeof(inbox->buffer);
    if (inbox->is_in_parts)
        return left_of_parts(inbox) - VB_TAIL + READ_AHEAD_IN_BULK;
    if (buffered(inbox) >= sizeof(*prefix) && prefix->kind == VB_PREFIX_FRAME)
        return size_of(prefix) + READ_AHEAD;
    return inbox->expects_bulk ? READ_AHEAD_IN_BULK : READ_AHEAD;
}

struct iovec vb_inbox_space(struct vb_inbox *inbox)
{
    uint32_t length = buffered(inbox);
    uint32_t start = (uint32_t)((inbox->received - length) % VB_WIRE_ALIGNMENT);

    if (start != inbox->start)
        memmove(&inbox->buffer[start], &inbox->buffer[inbox->start], length);
    inbox->start = start;
    inbox->end = start + length;
    return (struct iovec){&inbox->buffer[inbox->end],
                          VB_MIN(start + appetite(inbox), sizeof(inbox->buffer)) - inbox->end};
}

void vb_inbox_fill(struct vb_inbox *inbox, size_t length)
{
    inbox->end += (uint32_t)length;
    inbox->received += length;
}

static bool is_sound(const struct vb_inbox *inbox, const struct vb_prefix *prefix)
{
    if (prefix->kind >= VB_PREFIX_KIND_COUNT || prefix->zero || prefix->wants_answer > 1)
        return false;
    if (!has_payload(prefix))
        return prefix->length == 0 && prefix->service < VB_SPACE_COUNT;
    if (prefix->kind == VB_PREFIX_DIVISIBLE && (is_sealed(inbox) || prefix->length <= VB_TAIL))
        return false;
    return prefix->length <= VB_PAYLOAD_MAX && prefix->service < VB_SERVICE_COUNT &&
           prefix->link_id < VB_LINKS_PER_STREAM;
}

static enum vb_parsed open_record(struct vb_inbox *inbox)
{
    struct vb_record *record = (struct vb_record *)&inbox->buffer[inbox->start];

    if (buffered(inbox) < sizeof(*record))
        return VB_PARSED_TOO_LITTLE;
    if (record->length == 0 || record->length > VB_FRAME_MAX || vb_wire_padding(record->length))
        return VB_PARSED_GARBAGE;
    if (buffered(inbox) < sizeof(*record) + record->length)
        return VB_PARSED_TOO_LITTLE;
    if (!vb_cipher_open(&inbox->cipher, record))
        return VB_PARSED_FORGERY;
    inbox->start += sizeof(*record);
    inbox->opened = record->length;
    return VB_PARSED_ITEM;
}

static enum vb_parsed peek_part(struct vb_inbox *inbox)
{
    uint32_t left = left_of_parts(inbox);

    inbox->item.part.bytes = &inbox->buffer[inbox->start];
    inbox->item.part.length =
        buffered(inbox) >= left ? left : VB_MIN(buffered(inbox), left - VB_TAIL);
    return inbox->item.part.length ? VB_PARSED_ITEM : VB_PARSED_TOO_LITTLE;
}

static enum vb_parsed peek_frame(struct vb_inbox *inbox, uint32_t available)
{
    const char *bytes = &inbox->buffer[inbox->start];
    struct vb_item *item = &inbox->item;

    if (available < sizeof(item->prefix))
        return VB_PARSED_TOO_LITTLE;
    memcpy(&item->prefix, bytes, sizeof(item->prefix));
    if (!is_sound(inbox, &item->prefix))
        return VB_PARSED_GARBAGE;

    bool divisible = item->prefix.kind == VB_PREFIX_DIVISIBLE;
    uint32_t front = VB_FRAME_FRONT + vb_wire_padding(item->prefix.length);

    /* A divisible frame's first part is never empty, and never bypasses the buffer. */
    if (available < (divisible ? front + 1 : size_of(&item->prefix)))
        return VB_PARSED_TOO_LITTLE;
    if (has_payload(&item->prefix))
        memcpy(item->header, bytes + sizeof(item->prefix), VB_HEADER_SIZE);
    item->part = (struct vb_part){bytes + VB_FRAME_FRONT, 0, item->prefix.length};
    inbox->is_in_parts = inbox->expects_bulk = divisible;
    if (!divisible)
        return VB_PARSED_ITEM;
    inbox->start += front;
    return peek_part(inbox);
}

enum vb_parsed vb_inbox_peek(struct vb_inbox *inbox)
{
    if (inbox->is_in_parts)
        return peek_part(inbox);
    if (!is_sealed(inbox))
        return peek_frame(inbox, buffered(inbox));

    enum vb_parsed parsed = inbox->opened ? VB_PARSED_ITEM : open_record(inbox);

    if (parsed != VB_PARSED_ITEM)
        return parsed;
    return peek_frame(inbox, inbox->opened) == VB_PARSED_ITEM ? VB_PARSED_ITEM : VB_PARSED_GARBAGE;
}

void vb_inbox_pop(struct vb_inbox *inbox)
{
    struct vb_item *item = &inbox->item;
    uint32_t size = inbox->is_in_parts ? item->part.length : size_of(&item->prefix);

    inbox->start += size;
    if (inbox->is_in_parts) {
        item->part.offset += size;
        inbox->is_in_parts = left_of_parts(inbox) != 0;
    } else if (is_sealed(inbox)) {
        inbox->opened -= size;
    }
}

uint32_t vb_inbox_bypassable(const struct vb_inbox *inbox)
{
    return inbox->is_in_parts && buffered(inbox) == 0 ? left_of_parts(inbox) - VB_TAIL : 0;
}

/* A frame ends at a multiple of the alignment, so its tail belongs at the start of the buffer. */
struct iovec vb_inbox_space_beyond(struct vb_inbox *inbox)
{
    return (struct iovec){inbox->buffer, READ_AHEAD_IN_BULK};
}

void vb_inbox_bypass(struct vb_inbox *inbox, size_t length)
{
    uint32_t placed = (uint32_t)VB_MIN(length, vb_inbox_bypassable(inbox));

    inbox->item.part.offset += placed;
    inbox->received += length;
    inbox->start = 0;
    inbox->end = (uint32_t)length - placed;
}
