#include "loader/netlink/message.h"

#include <stdlib.h>
#include <string.h>

const char *vb_request_find(const struct vb_exchange *exchange, uint16_t type, size_t *size)
{
    struct nlattr attribute;

    for (size_t at = 0; at + sizeof(attribute) <= exchange->attributes_length;
         at += vb_round_up(attribute.nla_len, NLA_ALIGNTO)) {
        memcpy(&attribute, exchange->attributes + at, sizeof(attribute));
        if (attribute.nla_len < sizeof(attribute) ||
            attribute.nla_len > exchange->attributes_length - at)
            return NULL;
        if ((attribute.nla_type & NLA_TYPE_MASK) == type) {
            *size = attribute.nla_len - sizeof(attribute);
            return exchange->attributes + at + sizeof(attribute);
        }
    }
    return NULL;
}

bool vb_request_u32(const struct vb_exchange *exchange, uint16_t type, uint32_t *value)
{
    size_t size;
    const char *found = vb_request_find(exchange, type, &size);

    if (!found || size != sizeof(*value))
        return false;
    memcpy(value, found, size);
    return true;
}

void vb_request_take_fixed(struct vb_exchange *exchange, void *fixed, size_t size)
{
    size_t present = VB_MIN(size, exchange->attributes_length);

    memset(mempcpy(fixed, exchange->attributes, present), 0, size - present);
    exchange->attributes += present;
    exchange->attributes_length -= present;
}

static bool make_room(struct vb_replies *replies, size_t size)
{
    if (!replies->is_cut_short && replies->capacity - replies->length < size) {
        size_t capacity = 2 * (replies->length + size);
        char *grown = realloc(replies->bytes, capacity);

        replies->is_cut_short = !grown;
        if (grown)
            *replies = (struct vb_replies){grown, replies->length, capacity};
    }
    return !replies->is_cut_short;
}

/* Gives where it begins. */
static size_t append(struct vb_replies *replies, const void *data, size_t size)
{
    size_t start = replies->length;
    size_t padded = vb_round_up(size, NLA_ALIGNTO);

    if (make_room(replies, padded)) {
        memset(mempcpy(replies->bytes + start, data, size), 0, padded - size);
        replies->length += padded;
    }
    return start;
}

static size_t begin(struct vb_exchange *exchange, uint16_t type, uint16_t flags)
{
    struct nlmsghdr header = {0, type, flags, exchange->header.nlmsg_seq, exchange->port_id};

    return append(exchange->replies, &header, sizeof(header));
}

size_t vb_reply_begin(struct vb_exchange *exchange)
{
    return begin(exchange, exchange->header.nlmsg_type, vb_is_dump(exchange) ? NLM_F_MULTI : 0);
}

size_t vb_reply_begin_with(struct vb_exchange *exchange, uint16_t type, const void *fixed,
                           size_t size)
{
    size_t start = begin(exchange, type, vb_is_dump(exchange) ? NLM_F_MULTI : 0);

    append(exchange->replies, fixed, size);
    return start;
}

void vb_reply_end(struct vb_exchange *exchange, size_t start)
{
    struct vb_replies *replies = exchange->replies;

    if (!replies->is_cut_short)
        ((struct nlmsghdr *)(replies->bytes + start))->nlmsg_len =
            (uint32_t)(replies->length - start);
}

void vb_reply_conclude(struct vb_exchange *exchange, int error)
{
    struct nlmsgerr verdict = {-error, exchange->header};
    bool ends_dump = vb_is_dump(exchange) && !error;

    if (!ends_dump && !error && !(exchange->header.nlmsg_flags & NLM_F_ACK))
        return;

    size_t start = ends_dump ? begin(exchange, NLMSG_DONE, NLM_F_MULTI)
                             : begin(exchange, NLMSG_ERROR, NLM_F_CAPPED);

    append(exchange->replies, &verdict, ends_dump ? sizeof(verdict.error) : sizeof(verdict));
    vb_reply_end(exchange, start);
}

size_t vb_nest_begin(struct vb_exchange *exchange, uint16_t type)
{
    return append(exchange->replies, &(struct nlattr){0, type}, sizeof(struct nlattr));
}

void vb_nest_end(struct vb_exchange *exchange, size_t start)
{
    struct vb_replies *replies = exchange->replies;

    if (!replies->is_cut_short)
        ((struct nlattr *)(replies->bytes + start))->nla_len = (uint16_t)(replies->length - start);
}

void vb_put(struct vb_exchange *exchange, uint16_t type, const void *value, size_t size)
{
    struct nlattr attribute = {(uint16_t)(sizeof(attribute) + size), type};

    append(exchange->replies, &attribute, sizeof(attribute));
    append(exchange->replies, value, size);
}

void vb_put_u8(struct vb_exchange *exchange, uint16_t type, uint8_t value)
{
    vb_put(exchange, type, &value, sizeof(value));
}

void vb_put_u32(struct vb_exchange *exchange, uint16_t type, uint32_t value)
{
    vb_put(exchange, type, &value, sizeof(value));
}

void vb_put_u64(struct vb_exchange *exchange, uint16_t type, uint64_t value)
{
    vb_put(exchange, type, &value, sizeof(value));
}

void vb_put_text(struct vb_exchange *exchange, uint16_t type, const char *text)
{
    vb_put(exchange, type, text, strlen(text) + 1);
}
