/* Addresses of both families: in fi_getinfo, in address vectors, and as sources. */
#include <arpa/inet.h>
#include <stdio.h>

#include "fabric/side.h"

#define TEXT_MAX 80

/* Of the blocks that are set aside for examples. Nothing is sent to them. */
#define FAR_FOUR "198.51.100.255"
#define FAR_SIX "2001:db8::ffff"

static const struct family {
    const char *name;
    uint32_t format;
    enum fi_av_type av_type;
    size_t size;
    const char *loopback;
    const char *wildcard;
    const char *text; /* of the loopback address */
} families[] = {
    {"ipv4_map", FI_SOCKADDR_IN, FI_AV_MAP, 16, "127.0.0.1", "0.0.0.0",
     "fi_sockaddr_in://127.0.0.1"},
    {"ipv6_table", FI_SOCKADDR_IN6, FI_AV_TABLE, 28, "::1", "::", "fi_sockaddr_in6://[::1]"},
};

static const struct family *choose_family(void)
{
    const struct family *family = case_row();

    sender->addr_format = receiver->addr_format = family->format;
    sender->av_type = receiver->av_type = family->av_type;
    return family;
}

static void check_text(const void *address, const char *expected)
{
    char text[TEXT_MAX];
    size_t size = sizeof(text);

    note("%s", fi_av_straddr(sender->av, address, text, &size));
    check(!strcmp(text, expected));
    check_equal(size, strlen(expected) + 1);
}

static void check_entry(fi_addr_t index, const char *expected)
{
    union address found;
    size_t size = sizeof(found);

    check_equal(fi_av_lookup(sender->av, index, &found, &size), 0);
    check_text(&found, expected);
}

static void check_source(struct side *side, fi_addr_t directed, fi_addr_t expected)
{
    fi_addr_t source;

    POST(fi_recv(side->ep, NULL, 0, NULL, directed, CONTEXT(1)));
    await_completion(side->rx, CONTEXT(1), &source);
    check_equal(source, expected);
}

static void messages_find_their_way(void)
{
    const struct family *family = choose_family();

    open_sides();
    at (sender) {
        check_equal(sender->info->addr_format, family->format);
        check_equal(sender->info->src_addrlen, family->size);
        POST(fi_inject(sender->ep, NULL, 0, sender->peer));
    }
    at (receiver)
        check_source(receiver, receiver->peer, receiver->peer);
}

static void vectors_hold_what_they_are_given(void)
{
    const struct family *family = choose_family();
    char array[3 * sizeof(union address) + 1] = {0};
    union address found;
    fi_addr_t indices[3];
    int errors[3];
    char text[TEXT_MAX];
    size_t size = sizeof(found);

    receiver->node = family->loopback;
    open_side(sender);
    open_side(receiver);
    memcpy(array + 1, &sender->address, family->size);
    memcpy(array + 1 + 2 * family->size, &receiver->address, family->size);
    check_equal(fi_av_insert(sender->av, array + 1, 3, indices, FI_SYNC_ERR, errors), 2);
    check(indices[0] == 0 && indices[1] == FI_ADDR_NOTAVAIL && indices[2] == 1);
    check(errors[0] == 0 && errors[1] == FI_EINVAL && errors[2] == 0);
    check_equal(fi_av_lookup(sender->av, 1, &found, &size), 0);
    check(size == family->size && !memcmp(&found, &receiver->address, size));
    snprintf(text, sizeof(text), "%s:%u", family->text, ntohs(found.four.sin_port));
    check_text(&found, text);

    /* An index that is used again leads to its new address. */
    warm_up(sender, 0);
    be_warmed_up(sender);
    check_equal(fi_av_remove(sender->av, indices, 1, 0), 0);
    check_equal(fi_inject(sender->ep, NULL, 0, 0), -FI_EINVAL);
    check_equal(fi_av_insertsvc(sender->av, text, NULL, indices, 0, NULL), 1);
    check_equal(indices[0], 0);
    warm_up(sender, 0);
    be_warmed_up(receiver);
    check_equal(fi_av_remove(sender->av, NULL, 1, 0), -FI_EINVAL);
    check_equal(fi_av_lookup(sender->av, 0, &found, NULL), -FI_EINVAL);
}

/* The server listens on the wildcard, and the client knows it by another of the host's names. */
static void a_server_is_found_by_node_and_service(void)
{
    const struct family *family = choose_family();
    struct fi_info *info;

    open_side(sender);
    open_side(receiver);
    dispose(&receiver->ep->fid);
    receiver->node = family->wildcard;
    receiver->service = decimal(ntohs(receiver->address.four.sin_port));

    uint16_t port = receiver->address.four.sin_port;

    open_side(receiver);
    check_equal(receiver->address.four.sin_port, port);
    check(family->format == FI_SOCKADDR_IN
              ? receiver->address.four.sin_addr.s_addr != INADDR_ANY
              : !IN6_IS_ADDR_UNSPECIFIED(&receiver->address.six.sin6_addr));
    sender->addr_format = FI_FORMAT_UNSPEC;
    check_equal(fi_getinfo(FI_VERSION(1, 9), family->loopback, decimal(ntohs(port)), 0,
                           hints_for(sender), &info),
                0);
    check_equal(info->addr_format, family->format);
    check(info->src_addrlen == family->size && info->dest_addrlen == family->size);
    sender->peer = insert_address(sender, info->dest_addr);
    fi_freeinfo(info);
    POST(fi_inject(sender->ep, NULL, 0, sender->peer));
    check_source(receiver, FI_ADDR_UNSPEC, FI_ADDR_NOTAVAIL);
    POST(fi_inject(receiver->ep, NULL, 0, insert_address(receiver, &sender->address)));
    check_source(sender, sender->peer, sender->peer);
}

static void the_same_port_on_another_host_is_another_source(void)
{
    const char *nodes[] = {FAR_FOUR, FAR_SIX, "127.0.0.1"};
    fi_addr_t indices[COUNT_OF(nodes)];

    open_side(sender);
    open_side(receiver);
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        check_equal(fi_av_insertsvc(receiver->av, nodes[i],
                                    decimal(ntohs(sender->address.four.sin_port)), &indices[i], 0,
                                    NULL),
                    1);
    POST(fi_recv(receiver->ep, NULL, 0, NULL, indices[0], CONTEXT(2)));
    POST(fi_recv(receiver->ep, NULL, 0, NULL, indices[1], CONTEXT(3)));
    POST(fi_inject(sender->ep, NULL, 0, insert_address(sender, &receiver->address)));
    check_source(receiver, indices[2], indices[2]);
}

static void stray_padding_is_no_nonce(void)
{
    open_side(sender);

    union address made = sender->address;

    memset(made.four.sin_zero, 0x5a, sizeof(made.four.sin_zero));
    warm_up(sender, insert_address(sender, &made));
    be_warmed_up(sender);
}

static void ranges_count_up(void)
{
    fi_addr_t indices[4];

    open_side(sender);
    check_equal(fi_av_insertsym(sender->av, FAR_FOUR, 2, "5000", 2, indices, 0, NULL), 4);
    check_entry(indices[1], "fi_sockaddr_in://198.51.100.255:5001");
    check_entry(indices[2], "fi_sockaddr_in://198.51.101.0:5000");
    check_equal(fi_av_insertsym(sender->av, FAR_SIX, 2, "65535", 2, indices, 0, NULL), 2);
    check_entry(indices[2], "fi_sockaddr_in6://[2001:db8::1:0]:65535");
    check_equal(indices[3], FI_ADDR_NOTAVAIL);
    /* As a host's name, this ends in a number. The resolver reads it as 127.0.0.9. */
    check_equal(fi_av_insertsym(sender->av, "127.9", 2, "1", 1, indices, 0, NULL), 2);
    check_entry(indices[1], "fi_sockaddr_in://127.0.0.10:1");
    check_equal(fi_av_insertsym(sender->av, "localhost", 2, "1", 1, indices, 0, NULL), 1);
    expect_line("localhost", "counted up by 1");
    check_equal(fi_av_insertsym(sender->av, FAR_FOUR, 65535, "1", 65535, NULL, 0, NULL),
                -FI_EINVAL);
    expect_line("4294836225 addresses", "16777216");
}

static void another_host_needs_a_key(void)
{
    struct fi_info *info;

    require_one_host("there is a key");
    open_side(sender);
    check_equal(fi_getinfo(FI_VERSION(1, 9), FAR_FOUR, "1", 0, hints_for(sender), &info),
                -FI_ENODATA);
    check_equal(fi_av_insertsvc(sender->av, FAR_FOUR, "1", &sender->peer, 0, NULL), 1);
    POST(fi_send(sender->ep, NULL, 0, NULL, sender->peer, CONTEXT(1)));
    failure(sender->tx, 1, FI_EHOSTUNREACH);
    expect_line(FAR_FOUR, "--key");
}

static void hints_with_impossible_addresses_get_nothing(void)
{
    struct fi_info *hints = hints_for(sender);
    struct fi_info *info;

    check_equal(fi_getinfo(FI_VERSION(1, 9), NULL, "65536", 0, hints, &info), -FI_ENODATA);
    check_equal(fi_getinfo(FI_VERSION(1, 9), "::1", "1", 0, hints, &info), -FI_ENODATA);
    check_equal(fi_getinfo(FI_VERSION(1, 9), FAR_FOUR, "1", FI_SOURCE, hints, &info), -FI_ENODATA);
    check_equal(fi_getinfo(FI_VERSION(1, 9), "localhost", "1", FI_NUMERICHOST, hints, &info),
                -FI_ENODATA);
    hints->addr_format = FI_SOCKADDR_IB;
    check_equal(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info), -FI_ENODATA);
    expect_silence();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(messages_find_their_way, families),
        CASE_FOR_EACH(vectors_hold_what_they_are_given, families),
        CASE_FOR_EACH(a_server_is_found_by_node_and_service, families),
        CASE(the_same_port_on_another_host_is_another_source),
        CASE(stray_padding_is_no_nonce),
        CASE(ranges_count_up),
        CASE(another_host_needs_a_key),
        CASE(hints_with_impossible_addresses_get_nothing),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
