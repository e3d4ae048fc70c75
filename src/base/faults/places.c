#include "base/faults/places.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/cluster.h"

static const uint8_t no_address[sizeof(struct in6_addr)];

/* Gives -1 unless the text is only digits, of a number up to `most`. */
static int read_number(const char *text, size_t length, int most)
{
    int number = length ? 0 : -1;

    for (size_t i = 0; i < length; i++) {
        if (!isdigit((unsigned char)text[i]) || (number = 10 * number + text[i] - '0') > most)
            return -1;
    }
    return number;
}

unsigned vb_host_parse(const char *text, size_t length)
{
    bool is_host = length > 1 && (*text == 'h' || *text == 'H');

    return is_host ? (unsigned)VB_MAX(read_number(text + 1, length - 1, UINT8_MAX), 0) : 0;
}

static bool read_address(const char *text, size_t length, uint8_t address[16])
{
    static const char ipv4_prefix[] = "::ffff:";
    char whole[sizeof(ipv4_prefix) + INET6_ADDRSTRLEN];
    bool has_brackets = length > 2 && *text == '[' && text[length - 1] == ']';

    text += has_brackets;
    length -= has_brackets ? 2 : 0;
    if (length >= INET6_ADDRSTRLEN)
        return false;
    snprintf(whole, sizeof(whole), "%s%.*s", memchr(text, ':', length) ? "" : ipv4_prefix,
             (int)length, text);
    return inet_pton(AF_INET6, whole, address) == 1;
}

static bool read_device(const char *text, size_t length, struct vb_end *end)
{
    size_t named = length;

    while (named && isdigit((unsigned char)text[named - 1]))
        named--;

    int index = read_number(text + named, length - named, UINT8_MAX - 1);

    if (index < 0 || named > VB_NAME_PREFIX_MAX || (named && !isalpha((unsigned char)*text)))
        return false;
    end->device = (uint8_t)(index + 1);
    memcpy(end->prefix, text, named);
    return true;
}

bool vb_end_parse(const char *text, size_t length, struct vb_end *end)
{
    const char *slash = memchr(text, '/', length);
    size_t first = slash ? (size_t)(slash - text) : length;

    *end = (struct vb_end){.host = (uint8_t)vb_host_parse(text, first)};
    if (slash)
        return (end->host || (first == 1 && *text == '*')) &&
               read_device(slash + 1, length - first - 1, end);
    return end->host || (length == 1 && *text == '*') || read_address(text, length, end->address) ||
           (read_device(text, length, end) && *end->prefix);
}

static bool has_address(const struct vb_end *end)
{
    return memcmp(end->address, no_address, sizeof(no_address)) != 0;
}

static bool is_any(const struct vb_end *end)
{
    return !end->host && !end->device && !has_address(end);
}

/* Whether all that `inner` stands for is part of what `outer` stands for. */
static bool covers(const struct vb_end *outer, const struct vb_end *inner)
{
    return (!outer->host || outer->host == inner->host) &&
           (!outer->device || outer->device == inner->device) &&
           (!has_address(outer) || !memcmp(outer->address, inner->address, sizeof(no_address)));
}

/* Opposite a host or an address, "*" is everyone else: what stays inside crosses no link. */
static bool admits(const struct vb_end *named, const struct vb_end *opposite,
                   const struct vb_end *end)
{
    if (!is_any(named))
        return covers(named, end);
    return !((opposite->host || has_address(opposite)) && covers(opposite, end));
}

static bool leads(const struct vb_link_set *links, const struct vb_end *from,
                  const struct vb_end *to)
{
    return admits(&links->from, &links->to, from) && admits(&links->to, &links->from, to);
}

static bool has_ends_within(const struct vb_end *from, const struct vb_end *to,
                            const struct vb_link_set *inner)
{
    return covers(from, &inner->from) && covers(to, &inner->to);
}

bool vb_link_set_contains(const struct vb_link_set *outer, const struct vb_link_set *inner)
{
    bool forwards = has_ends_within(&outer->from, &outer->to, inner);
    bool backwards = has_ends_within(&outer->to, &outer->from, inner);

    if (outer->is_both_ways)
        return forwards || backwards;
    return forwards && (backwards || !inner->is_both_ways);
}

bool vb_link_set_carries(const struct vb_link_set *links, const struct vb_end *from,
                         const struct vb_end *to)
{
    return leads(links, from, to) || (links->is_both_ways && leads(links, to, from));
}

struct vb_shape vb_shape_make(uint32_t device_count, uint32_t port_count, const char *prefix)
{
    struct vb_shape shape = {vb_cluster() ? (uint8_t)vb_cluster()->host_count : 0,
                             (uint8_t)device_count, (uint8_t)port_count};

    snprintf(shape.prefix, sizeof(shape.prefix), "%s", prefix);
    return shape;
}

struct vb_shape vb_own_shape(void)
{
    const struct vb_settings *settings = vb_settings();

    return vb_shape_make(settings->device_count, settings->ports_per_device, settings->name_prefix);
}

bool vb_end_exists(const struct vb_end *end, const struct vb_shape *shape,
                   char why[VB_SENTENCE_MAX])
{
    unsigned devices = shape->device_count;

    if (end->host && !shape->host_count)
        return vb_because(why, "there is no host h%u outside verbatim cluster", end->host);
    if (end->host > shape->host_count)
        return vb_because(why, "there is no host h%u: the last of the cluster is h%u", end->host,
                          shape->host_count);
    if (*end->prefix && strcasecmp(end->prefix, shape->prefix) != 0)
        return vb_because(why, "%s%u is neither a host, such as h1, nor a device, such as %s0",
                          end->prefix, end->device - 1U, shape->prefix);
    if (end->device > devices)
        return vb_because(why, "there %s %u device%s (--devices), and they count from 0",
                          devices == 1 ? "is" : "are", devices, vb_plural(devices));
    return true;
}
