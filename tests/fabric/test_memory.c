/* Registration, reads, writes and atomics. */
#include <complex.h>
#include <sys/mman.h>

#include "fabric/side.h"

#define READ_WRITE (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct region {
    char *bytes; /* only at the receiver */
    struct fid_mr *mr;
    uint64_t start;
    uint64_t key;
};

static const struct mode {
    const char *name;
    int mr_mode;
} modes[] = {{"basic", VB_FI_MR_BASIC}, {"scalable", 0}, {"allocated", FI_MR_ALLOCATED}};

static void connect_in_mode(int mr_mode)
{
    sender->mr_mode = receiver->mr_mode = mr_mode;
    sender->threading = receiver->threading = FI_THREAD_DOMAIN;
    connect_sides();
}

static struct region expose_at(char *bytes, size_t size, uint64_t access, uint64_t key)
{
    struct region region = {bytes};

    at (receiver) {
        check_equal(fi_mr_reg(receiver->domain, bytes, size, access, 0, key, 0, &region.mr, NULL),
                    0);
        keep_fid(&region.mr->fid);
        region.key = fi_mr_key(region.mr);
        region.start = receiver->mr_mode == VB_FI_MR_BASIC ? (uintptr_t)bytes : 0;
        check(receiver->mr_mode == VB_FI_MR_BASIC || region.key == key);
    }
    share(receiver, &region, sizeof(region));
    return region;
}

static struct region expose(size_t size, uint64_t access, uint64_t key)
{
    return expose_at(new_buffer(is_here(receiver) ? size : 0), size, access, key);
}

static void transfer(bool writing, int form, char *bytes, size_t size, const struct region *region)
{
    struct fid_ep *ep = sender->ep;
    uint64_t start = region->start + 1;
    struct iovec iov[8];
    struct fi_rma_iov targets[] = {{start, size / 3, region->key},
                                   {start + size / 3, size - size / 3, region->key}};
    struct fi_msg_rma message = {iov, NULL, 8, sender->peer, targets, 2, CONTEXT(1)};

    split(bytes, size, iov, 8, size);
    if (form == 0)
        POST(writing
                 ? fi_write(ep, bytes, size, NULL, sender->peer, start, region->key, CONTEXT(1))
                 : fi_read(ep, bytes, size, NULL, sender->peer, start, region->key, CONTEXT(1)));
    else if (form == 1)
        POST((writing ? fi_writev : fi_readv)(ep, iov, NULL, 8, sender->peer, start, region->key,
                                              CONTEXT(1)));
    else
        POST((writing ? fi_writemsg : fi_readmsg)(ep, &message, FI_DELIVERY_COMPLETE));
    check_equal(completion(sender->tx, 1).flags, FI_RMA | (writing ? FI_WRITE : FI_READ));
}

/* The target makes no call meanwhile. */
static void writes_and_reads(void)
{
    static const size_t sizes[] = {0, 1, 57, 4096, 70001, 16 * MIB};
    const struct mode *mode = case_row();

    connect_in_mode(mode->mr_mode);

    struct region region = expose(16 * MIB + 2, READ_WRITE, UINT64_C(0xabcdef0123456789));
    char *bytes = new_buffer(is_here(sender) ? 16 * MIB : 0);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (int form = 0; form < 3; form++) {
            if (sizes[i] == 16 * MIB && form != mode - modes)
                continue;
            note("form %d, %zu bytes", form, sizes[i]);
            at (sender) {
                fill_pattern(bytes, sizes[i], i + form);
                transfer(true, form, bytes, sizes[i], &region);
            }
            step();
            at (receiver) {
                check_pattern(region.bytes + 1, sizes[i], i + form);
                check(!region.bytes[0] && !region.bytes[sizes[i] + 1]);
            }
            at (sender) {
                memset(bytes, 0, sizes[i]);
                transfer(false, form, bytes, sizes[i], &region);
                check_pattern(bytes, sizes[i], i + form);
            }
            step();
        }
    }
    expect_silence();
}

static void a_write_does_not_overtake_a_read(void)
{
    connect_sides();

    struct region region = expose(2 * MIB, READ_WRITE, 1);

    at (sender) {
        char *first = new_pattern(2 * MIB, 1);
        char *seen = new_buffer(2 * MIB);

        POST(fi_write(sender->ep, first, 2 * MIB, NULL, sender->peer, 0, 1, NULL));
        POST(fi_read(sender->ep, seen, 2 * MIB, NULL, sender->peer, 0, 1, NULL));
        POST(fi_write(sender->ep, "last", 4, NULL, sender->peer, 2 * MIB - 4, 1, NULL));
        POST(fi_inject(sender->ep, NULL, 0, sender->peer));
        wait_until(fi_cntr_read(sender->sent) == 4);
        check_pattern(seen, 2 * MIB, 1);
    }
    at (receiver) {
        POST(fi_recv(receiver->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
        completion(receiver->rx, 0);
        check(!memcmp(region.bytes + 2 * MIB - 4, "last", 4));
    }
}

static void remote_data_and_counters(void)
{
    receiver->remote_counted = READ_WRITE;
    connect_in_mode(FI_MR_ALLOCATED);

    struct region region = expose(8 * KIB, READ_WRITE, 1);
    char seen[8];

    at (sender) {
        POST(fi_writedata(sender->ep, "abcd", 4, NULL, UINT64_MAX, sender->peer, 0, 1, CONTEXT(1)));
        completion(sender->tx, 1);
        POST(fi_inject_writedata(sender->ep, "efg", 3, 7, sender->peer, 4, 1));
        POST(fi_inject_write(sender->ep, "h", 1, sender->peer, 7, 1));
        POST(fi_read(sender->ep, seen, 8, NULL, sender->peer, 0, 1, CONTEXT(2)));
        completion(sender->tx, 2);
        check(!memcmp(seen, "abcdefgh", 8));
    }
    at (receiver) {
        struct fi_cq_tagged_entry entry = completion(receiver->rx, 0);

        check_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
        check(entry.data == UINT64_MAX && entry.len == 4 && !memcmp(region.bytes, "abcd", 4));
        check_equal(completion(receiver->rx, 0).data, 7);
        wait_until(fi_cntr_read(receiver->remote) == 4);
        expect_empty(receiver->rx);
    }
}

static void a_region_counts_its_writes(void)
{
    connect_in_mode(FI_MR_ALLOCATED);

    struct region region = expose(8 * KIB, READ_WRITE, 1);

    for (int round = 0; round < 3; round++) {
        at (sender) {
            POST(fi_write(sender->ep, "a", 1, NULL, sender->peer, 0, 1, NULL));
            completion(sender->tx, 0);
        }
        step();
        at (receiver) {
            check_equal(fi_cntr_read(receiver->remote), round);
            if (round == 0)
                check_equal(fi_mr_bind(region.mr, &receiver->remote->fid, FI_REMOTE_WRITE), 0);
        }
        step();
    }
}

static void an_injected_write_lands_while_nobody_polls(void)
{
    connect_sides();

    struct region region = expose(8, READ_WRITE, 1);

    for (char value = 1; value <= 3; value++) {
        at (sender)
            POST(fi_inject_write(sender->ep, &value, 1, sender->peer, 0, 1));
        at (receiver)
            wait_until(*(volatile char *)region.bytes == value);
        step();
    }
}

static void expect_refusal(uint64_t address, size_t size, uint64_t key, int error,
                           const char *cause)
{
    static char bytes[100000] = "x";

    POST(fi_write(sender->ep, bytes, size, NULL, sender->peer, address, key, CONTEXT(1)));

    struct fi_cq_err_entry entry = failure(sender->tx, 1, error);

    check_equal(entry.flags, FI_RMA | FI_WRITE);
    check(strstr(fi_cq_strerror(sender->tx, entry.prov_errno, entry.err_data, NULL, 0), cause));
}

static void bad_accesses_fail_and_change_nothing(void)
{
    connect_in_mode(FI_MR_ALLOCATED);

    struct region open = expose(8 * KIB, READ_WRITE, 1);
    struct region readable = expose(8 * KIB, FI_REMOTE_READ, 2);
    char seen;

    at (sender) {
        for (uint64_t key = 1; key <= 2; key++) {
            POST(fi_read(sender->ep, &seen, 1, NULL, sender->peer, 0, key, NULL));
            completion(sender->tx, 0);
        }
        expect_refusal(0, 1, 3, FI_EACCES, "no region");
        expect_refusal(1, 8 * KIB, 1, FI_EACCES, "not all inside");
        expect_refusal(0, 100000, 1, FI_EACCES, "not all inside");
        expect_refusal(UINT64_MAX, 2, 1, FI_EACCES, "not all inside");
        expect_refusal(0, 1, 2, FI_EACCES, "does not allow");
        POST(fi_inject_write(sender->ep, "x", 1, sender->peer, 0, 3));
        check_equal(failure(sender->tx, 0, FI_EACCES).flags, FI_RMA | FI_WRITE);
        check_equal(fi_cntr_readerr(sender->sent), 6);
        check_equal(fi_cntr_read(sender->sent), 2);
        expect_empty(sender->tx);
    }
    step();
    at (receiver)
        dispose(&open.mr->fid);
    step();
    at (sender) {
        expect_refusal(0, 1, 1, FI_EACCES, "no region");
        POST(fi_read(sender->ep, &seen, 1, NULL, sender->peer, 0, 1, NULL));
        check_equal(failure(sender->tx, 0, FI_EACCES).flags, FI_RMA | FI_READ);
    }
    step();
    at (receiver) {
        check_zeros(open.bytes, 8 * KIB);
        check_zeros(readable.bytes, 8 * KIB);
    }
    expect_line("8192 bytes at 0x1", "key 0x1");
    expect_line("key 0x2", "FI_REMOTE_WRITE");
}

static void a_scalable_region_may_have_holes(void)
{
    connect_sides();

    char *pages = mmap(NULL, 128 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    check_equal(mprotect(pages + 64 * KIB, 64 * KIB, PROT_NONE), 0);
    expose_at(pages, 128 * KIB, READ_WRITE, 1);
    at (sender) {
        expect_refusal(64 * KIB, 1, 1, FI_EFAULT, "no usable memory");
        POST(fi_write(sender->ep, "x", 1, NULL, sender->peer, 5, 1, NULL));
        completion(sender->tx, 0);
    }
    step();
    at (receiver)
        check_equal(pages[5], 'x');
}

static void bad_registrations_are_refused(void)
{
    struct fid_mr *mr;

    receiver->mr_mode = FI_MR_ALLOCATED;
    open_side(receiver);

    struct region region = expose(8, READ_WRITE, 9);

    check_equal(fi_mr_reg(receiver->domain, region.bytes, 8, READ_WRITE, 0, 9, 0, &mr, NULL),
                -FI_ENOKEY);
    check_equal(fi_mr_regv(receiver->domain, NULL, 1, READ_WRITE, 0, 1, 0, &mr, NULL), -FI_EINVAL);
    check_equal(
        fi_mr_reg(receiver->domain, region.bytes, 8, READ_WRITE, 0, 1, VB_FI_MR_DMABUF, &mr, NULL),
        -FI_EBADFLAGS);
    expect_line("key 0x9", "in use");
}

static void put(enum fi_datatype type, void *to, long value)
{
#define PUT(datatype, ctype)                                                                       \
    if (type == (datatype))                                                                        \
    *(ctype *)to = (ctype)value
    PUT(FI_INT8, int8_t);
    PUT(FI_UINT8, uint8_t);
    PUT(FI_INT16, int16_t);
    PUT(FI_UINT16, uint16_t);
    PUT(FI_INT32, int32_t);
    PUT(FI_UINT32, uint32_t);
    PUT(FI_INT64, int64_t);
    PUT(FI_UINT64, uint64_t);
    PUT(FI_FLOAT, float);
    PUT(FI_DOUBLE, double);
    PUT(FI_FLOAT_COMPLEX, float complex);
    PUT(FI_DOUBLE_COMPLEX, double complex);
    PUT(FI_LONG_DOUBLE, long double);
    PUT(FI_LONG_DOUBLE_COMPLEX, long double complex);
    PUT(VB_FI_INT128, __int128);
    PUT(VB_FI_UINT128, unsigned __int128);
}

/* Long doubles have padding. */
static void check_value(enum fi_datatype type, size_t size, const void *actual, long value)
{
    long double complex expected;

    put(type, &expected, value);
    if (type == FI_LONG_DOUBLE)
        check(*(const long double *)actual == value);
    else if (type == FI_LONG_DOUBLE_COMPLEX)
        check(*(const long double complex *)actual == value);
    else
        check(!memcmp(actual, &expected, size));
}

static const struct sum {
    enum fi_op op;
    long before;
    long operand;
    long comparand;
    long after;
} sums[] = {
    {FI_MIN, 6, 3, 0, 3},          {FI_MIN, 3, 6, 0, 3},      {FI_MAX, 6, 3, 0, 6},
    {FI_MAX, 3, 6, 0, 6},          {FI_SUM, 6, 3, 0, 9},      {FI_PROD, 6, 3, 0, 18},
    {FI_LOR, 0, 3, 0, 1},          {FI_LAND, 6, 0, 0, 0},     {FI_LAND, 4, 3, 0, 1},
    {FI_BOR, 6, 3, 0, 7},          {FI_BAND, 6, 3, 0, 2},     {FI_LXOR, 6, 3, 0, 0},
    {FI_LXOR, 0, 3, 0, 1},         {FI_BXOR, 6, 3, 0, 5},     {FI_ATOMIC_READ, 6, 3, 0, 6},
    {FI_ATOMIC_WRITE, 6, 3, 0, 3}, {FI_CSWAP, 6, 3, 6, 3},    {FI_CSWAP, 6, 3, 5, 6},
    {FI_CSWAP_NE, 6, 3, 6, 6},     {FI_CSWAP_NE, 6, 3, 5, 3}, {FI_CSWAP_LE, 6, 3, 6, 3},
    {FI_CSWAP_LE, 6, 3, 7, 6},     {FI_CSWAP_LT, 6, 3, 6, 6}, {FI_CSWAP_LT, 6, 3, 5, 3},
    {FI_CSWAP_GE, 6, 3, 6, 3},     {FI_CSWAP_GE, 6, 3, 5, 6}, {FI_CSWAP_GT, 6, 3, 6, 6},
    {FI_CSWAP_GT, 6, 3, 7, 3},     {FI_MSWAP, 12, 3, 6, 10},
};

/* Returns false if the provider has no such operation. */
static bool try_sum(enum fi_datatype type, const struct sum *sum)
{
    long double complex values[4] = {0};
    struct fid_ep *ep = sender->ep;
    struct fi_atomic_attr attr;
    bool compares = sum->op >= FI_CSWAP;

    note("datatype %d, operation %d", type, sum->op);
    if (fi_query_atomic(sender->domain, type, sum->op, &attr,
                        compares ? FI_COMPARE_ATOMIC : FI_FETCH_ATOMIC) != 0)
        return false;
    put(type, &values[0], sum->before);
    put(type, &values[1], sum->operand);
    put(type, &values[2], sum->comparand);
    POST(fi_inject_atomic(ep, &values[0], 1, sender->peer, 0, 1, type, FI_ATOMIC_WRITE));
    POST(compares ? fi_compare_atomic(ep, &values[1], 1, NULL, &values[2], NULL, &values[3], NULL,
                                      sender->peer, 0, 1, type, sum->op, NULL)
                  : fi_fetch_atomic(ep, &values[1], 1, NULL, &values[3], NULL, sender->peer, 0, 1,
                                    type, sum->op, NULL));
    check_equal(completion(sender->tx, 0).flags, FI_ATOMIC | FI_READ);
    check_value(type, attr.size, &values[3], sum->before);
    POST(fi_read(ep, &values[3], attr.size, NULL, sender->peer, 0, 1, NULL));
    completion(sender->tx, 0);
    check_value(type, attr.size, &values[3], sum->after);
    return true;
}

static void every_atomic(void)
{
    size_t tried = 0;

    connect_in_mode(FI_MR_ALLOCATED);
    expose(8 * KIB, READ_WRITE, 1);
    at (sender) {
        for (enum fi_datatype type = 0; type <= VB_FI_UINT128; type++) {
            bool is_unsigned = (type <= FI_UINT64 || type >= VB_FI_INT128) && type % 2;

            for (size_t i = 0; i < COUNT_OF(sums); i++)
                tried += try_sum(type, &sums[i]);
            try_sum(type, &(struct sum){FI_MIN, 3, -2, 0, is_unsigned ? 3 : -2});
        }
        /*
         * Ten integer types have all of them; three real types lack 4, and three complex ones 16.
         */
        check_equal(tried, 16 * COUNT_OF(sums) - 3 * 4 - 3 * 16);
        check_equal(
            fi_atomic(sender->ep, &tried, 1, NULL, sender->peer, 0, 1, FI_DOUBLE, FI_BOR, NULL),
            -FI_EOPNOTSUPP);
        check_equal(
            fi_atomic(sender->ep, &tried, 2049, NULL, sender->peer, 0, 1, FI_INT64, FI_SUM, NULL),
            -FI_EMSGSIZE);
    }
}

static void atomics_take_lists(void)
{
    uint32_t operands[4] = {1, 2, 3, 4};
    uint32_t comparands[4] = {2, 0, 6, 8};
    uint32_t results[4];
    struct fi_ioc from[] = {{operands, 1}, {operands + 1, 3}};
    struct fi_ioc with[] = {{comparands, 3}, {comparands + 3, 1}};
    struct fi_ioc into[] = {{results, 2}, {results + 2, 2}};
    struct fi_rma_ioc targets[] = {{0, 1, 1}, {4, 3, 1}};

    connect_in_mode(FI_MR_ALLOCATED);

    struct region region = expose(8 * KIB, READ_WRITE, 1);
    struct fi_msg_atomic message = {from, NULL,      2,      sender->peer, targets,
                                    2,    FI_UINT32, FI_SUM, NULL,         42};

    at (sender) {
        struct fid_ep *ep = sender->ep;

        POST(fi_atomicv(ep, from, NULL, 2, sender->peer, 0, 1, FI_UINT32, FI_SUM, NULL));
        check_equal(completion(sender->tx, 0).flags, FI_ATOMIC | FI_WRITE);
        POST(fi_fetch_atomicmsg(ep, &message, into, NULL, 2, 0));
        completion(sender->tx, 0);
        check(!memcmp(results, operands, sizeof(results)));
        POST(fi_compare_atomicv(ep, from, NULL, 2, with, NULL, 2, into, NULL, 2, sender->peer, 0, 1,
                                FI_UINT32, FI_CSWAP, NULL));
        completion(sender->tx, 0);
        check(!memcmp(results, (uint32_t[]){2, 4, 6, 8}, sizeof(results)));
        POST(fi_fetch_atomicv(ep, from, NULL, 2, into, NULL, 2, sender->peer, 0, 1, FI_UINT32,
                              FI_SUM, NULL));
        completion(sender->tx, 0);
        check(!memcmp(results, (uint32_t[]){1, 4, 3, 4}, sizeof(results)));
        message.op = FI_CSWAP_NE;
        POST(fi_compare_atomicmsg(ep, &message, with, NULL, 2, into, NULL, 2, 0));
        completion(sender->tx, 0);
        message.op = FI_SUM;
        POST(fi_atomicmsg(ep, &message, FI_REMOTE_CQ_DATA));
        check_equal(fi_fetch_atomicmsg(ep, &message, into, NULL, 1, 0), -FI_EINVAL);
    }
    at (receiver) {
        struct fi_cq_tagged_entry entry = completion(receiver->rx, 0);

        check(entry.flags == (FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA) && entry.data == 42);
        check(!memcmp(region.bytes, (uint32_t[]){3, 4, 9, 12}, sizeof(results)));
    }
}

static void atomics_from_two_initiators_lose_nothing(void)
{
    enum {
        EACH = 20000
    };
    const uint64_t one = 1;

    connect_in_mode(FI_MR_ALLOCATED);

    struct region region = expose(8 * KIB, READ_WRITE, 1);

    at (receiver)
        receiver->peer = insert_address(receiver, &receiver->address);
    for (struct side *side = sender; side <= receiver; side++) {
        at (side) {
            for (int i = 0; i < EACH; i++)
                POST(fi_inject_atomic(side->ep, &one, 1, side->peer, 0, 1, FI_UINT64, FI_SUM));
            wait_until(fi_cntr_read(side->sent) == EACH);
        }
    }
    step();
    at (receiver)
        check_equal(*(uint64_t *)region.bytes, 2 * EACH);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(writes_and_reads, modes),
        PAIR_CASE(a_write_does_not_overtake_a_read),
        PAIR_CASE(remote_data_and_counters),
        PAIR_CASE(a_region_counts_its_writes),
        PAIR_CASE(an_injected_write_lands_while_nobody_polls),
        PAIR_CASE(bad_accesses_fail_and_change_nothing),
        PAIR_CASE(a_scalable_region_may_have_holes),
        CASE(bad_registrations_are_refused),
        PAIR_CASE(every_atomic),
        PAIR_CASE(atomics_take_lists),
        PAIR_CASE(atomics_from_two_initiators_lose_nothing),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
