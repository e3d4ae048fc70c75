/* What a key allows, and what is said of what it does not. */
#include <byteswap.h>
#include <string.h>

#include "memory/keys.h"
#include "support/case.h"

#define DOMAIN 7
#define ADDRESS 0x5000000
#define TOP UINT64_MAX

static uint32_t publish(uint64_t start, uint64_t length)
{
    struct vb_key_range range = {start, length, ADDRESS, DOMAIN};
    uint32_t key;

    check_equal(vb_key_create(&key), 0);
    vb_key_publish(key, &range, VB_REMOTE_READ | VB_KEY_REGION | VB_KEY_PLAIN);
    return key;
}

static void destroy(uint32_t key)
{
    vb_key_revoke(key, "the test");
    vb_key_retire(key);
    vb_key_destroy(key);
}

static struct vb_access read_of(uint32_t key, uint64_t start, uint64_t length)
{
    return (struct vb_access){key, DOMAIN, VB_KEY_LIVE | VB_REMOTE_READ, start, length};
}

static void expect_refusal(struct vb_access access, const char *words)
{
    char why[VB_SENTENCE_MAX];
    void *memory;

    check(!vb_key_resolve(&access, 0, "read", &memory, why));
    if (!strstr(why, words))
        fail_case("\"%s\" lacks \"%s\"", why, words);
}

static const struct edge {
    const char *name;
    uint64_t key_start;
    uint64_t key_length;
    uint64_t start;
    uint64_t length;
    const char *refusal;
} edges[] = {
    {"all of it", 1000, 100, 1000, 100},
    {"the last byte", 1000, 100, 1099, 1},
    {"nothing, at the end", 1000, 100, 1100, 0},
    {"a byte too many", 1000, 100, 1000, 101, "ends 1 byte past"},
    {"the byte before", 1000, 100, 999, 1, "starts 1 byte before"},
    {"the byte after", 1000, 100, 1100, 1, "ends 1 byte past"},
    {"nothing, past the end", 1000, 100, 1102, 0, "starts 2 bytes past"},
    {"a length that wraps to the start", 1000, 100, 1050, TOP - 49, "ends 18446744073709551516"},
    {"a start that wraps into it", 0, 100, TOP, 2, "past that, at 0xffffffffffffffff"},
    {"a length that fits in 32 bits", 1000, 100, 1000, (UINT64_C(1) << 32) + 1, "ends 4294967197"},
    {"a start that fits in 32 bits", 0, 100, UINT64_C(1) << 32, 1, "starts 4294967196"},
    {"the top of the address space", TOP - 100, 100, TOP - 1, 1},
    {"round the top", TOP - 100, 100, TOP - 1, 3, "ends 2 bytes past"},
    {"zero, from the top", TOP - 100, 100, 0, 1, "before that"},
    {"the end of everything", 0, TOP, TOP - 8, 8},
    {"round the end of everything", 0, TOP, TOP - 8, 16, "ends 8 bytes past"},
};

static void range_is_exact(void)
{
    const struct edge *edge = case_row();
    uint32_t key = publish(edge->key_start, edge->key_length);
    struct vb_access access = read_of(key, edge->start, edge->length);
    uint64_t address = 0;

    check_equal(vb_key_allows(vb_own_key(key), access, &address), !edge->refusal);
    if (edge->refusal)
        expect_refusal(access, edge->refusal);
    else
        check_equal(address, ADDRESS + (edge->start - edge->key_start));
}

static void every_bit_of_a_key_counts(void)
{
    uint32_t key = publish(0, 8);

    for (unsigned bit = 0; bit < 32; bit++)
        expect_refusal(read_of(key ^ UINT32_C(1) << bit, 0, 8), "unknown");
    expect_refusal(read_of(0, 0, 0), "unknown");
    expect_refusal(read_of(bswap_32(key), 0, 8), "bytes swapped");
}

static void domain_and_rights_must_match(void)
{
    struct vb_access access = read_of(publish(0, 8), 0, 8);

    access.domain = VB_DEVICE_DOMAIN;
    expect_refusal(access, "another protection domain");
    access.domain = DOMAIN;
    access.flags |= VB_REMOTE_ATOMIC;
    expect_refusal(access, "without IBV_ACCESS_REMOTE_ATOMIC");
}

static void stale_key_misses_when_its_place_is_reused(void)
{
    uint32_t stale = publish(0, 8);
    uint32_t key;
    unsigned others = 0;

    destroy(stale);
    expect_refusal(read_of(stale, 0, 8), "deregistered");
    while (vb_key_index(key = publish(0, 8)) != vb_key_index(stale)) {
        check(++others < 10000);
        destroy(key);
    }
    check(others >= 1000);
    expect_refusal(read_of(stale, 0, 8), "the key in its place");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(range_is_exact, edges),
        CASE(every_bit_of_a_key_counts),
        CASE(domain_and_rights_must_match),
        CASE(stale_key_misses_when_its_place_is_reused),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
