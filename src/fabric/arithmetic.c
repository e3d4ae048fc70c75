#include "fabric/arithmetic.h"

#include <complex.h>
#include <string.h>

typedef unsigned __int128 uint128;

union element {
    uint8_t bits8;
    uint16_t bits16;
    uint32_t bits32;
    uint64_t bits64;
    uint128 bits128;
    float single_real;
    double double_real;
    long double long_real;
    float complex single_complex;
    double complex double_complex;
    long double complex long_complex;
};

#define BIT(op) (UINT32_C(1) << (op))
#define COMPLEX_OPS                                                                                \
    (BIT(FI_SUM) | BIT(FI_PROD) | BIT(FI_LOR) | BIT(FI_LAND) | BIT(FI_LXOR) |                      \
     BIT(FI_ATOMIC_READ) | BIT(FI_ATOMIC_WRITE) | BIT(FI_CSWAP) | BIT(FI_CSWAP_NE))
#define REAL_OPS                                                                                   \
    (COMPLEX_OPS | BIT(FI_MIN) | BIT(FI_MAX) | BIT(FI_CSWAP_LE) | BIT(FI_CSWAP_LT) |               \
     BIT(FI_CSWAP_GE) | BIT(FI_CSWAP_GT))
#define INTEGER_OPS (REAL_OPS | BIT(FI_BOR) | BIT(FI_BAND) | BIT(FI_BXOR) | BIT(FI_MSWAP))

static const struct datatype {
    uint8_t size;
    bool is_signed;
    uint32_t ops;
} datatypes[] = {
    [FI_INT8] = {1, true, INTEGER_OPS},
    [FI_UINT8] = {1, false, INTEGER_OPS},
    [FI_INT16] = {2, true, INTEGER_OPS},
    [FI_UINT16] = {2, false, INTEGER_OPS},
    [FI_INT32] = {4, true, INTEGER_OPS},
    [FI_UINT32] = {4, false, INTEGER_OPS},
    [FI_INT64] = {8, true, INTEGER_OPS},
    [FI_UINT64] = {8, false, INTEGER_OPS},
    [FI_FLOAT] = {sizeof(float), true, REAL_OPS},
    [FI_DOUBLE] = {sizeof(double), true, REAL_OPS},
    [FI_FLOAT_COMPLEX] = {sizeof(float complex), true, COMPLEX_OPS},
    [FI_DOUBLE_COMPLEX] = {sizeof(double complex), true, COMPLEX_OPS},
    [FI_LONG_DOUBLE] = {sizeof(long double), true, REAL_OPS},
    [FI_LONG_DOUBLE_COMPLEX] = {sizeof(long double complex), true, COMPLEX_OPS},
    [VB_FI_INT128] = {16, true, INTEGER_OPS},
    [VB_FI_UINT128] = {16, false, INTEGER_OPS},
};

size_t vb_fi_atomic_size(unsigned datatype, unsigned op)
{
    return datatype < VB_COUNT(datatypes) && op <= FI_MSWAP && (datatypes[datatype].ops & BIT(op))
               ? datatypes[datatype].size
               : 0;
}

/* How one value stands to another. With a NaN, or unequal complex numbers, none holds. */
struct relation {
    bool less;
    bool equal;
    bool greater;
};

static uint128 get_integer(const union element *element, size_t size)
{
    return size == 1   ? element->bits8
           : size == 2 ? element->bits16
           : size == 4 ? element->bits32
           : size == 8 ? element->bits64
                       : element->bits128;
}

static void set_integer(union element *element, size_t size, uint128 value)
{
    if (size == 1)
        element->bits8 = (uint8_t)value;
    else if (size == 2)
        element->bits16 = (uint16_t)value;
    else if (size == 4)
        element->bits32 = (uint32_t)value;
    else if (size == 8)
        element->bits64 = (uint64_t)value;
    else
        element->bits128 = value;
}

/* Exact for every floating type. */
static long double complex widen(unsigned datatype, const union element *element)
{
    switch (datatype) {
    case FI_FLOAT:
        return element->single_real;
    case FI_DOUBLE:
        return element->double_real;
    case FI_LONG_DOUBLE:
        return element->long_real;
    case FI_FLOAT_COMPLEX:
        return element->single_complex;
    case FI_DOUBLE_COMPLEX:
        return element->double_complex;
    default:
        return element->long_complex;
    }
}

static struct relation relate(unsigned datatype, const union element *one,
                              const union element *other)
{
    const struct datatype *type = &datatypes[datatype];

    if (type->ops == INTEGER_OPS) {
        uint128 sign = (uint128)type->is_signed << (8 * type->size - 1);
        uint128 a = get_integer(one, type->size) ^ sign;
        uint128 b = get_integer(other, type->size) ^ sign;

        return (struct relation){.less = (a < b), .equal = (a == b), .greater = (a > b)};
    }

    long double complex a = widen(datatype, one);
    long double complex b = widen(datatype, other);

    return (struct relation){
        .less = (__real__ a < __real__ b), .equal = (a == b), .greater = (__real__ a > __real__ b)};
}

/* For the operations that either store the operand or leave the target alone. */
static bool replaces(unsigned datatype, unsigned op, const union element *old,
                     const union element *operand, const union element *comparand)
{
    struct relation relation = relate(datatype, op >= FI_CSWAP ? comparand : operand, old);

    switch (op) {
    case FI_MIN:
    case FI_CSWAP_LT:
        return relation.less;
    case FI_MAX:
    case FI_CSWAP_GT:
        return relation.greater;
    case FI_CSWAP:
        return relation.equal;
    case FI_CSWAP_NE:
        return !relation.equal;
    case FI_CSWAP_LE:
        return relation.less || relation.equal;
    case FI_CSWAP_GE:
        return relation.greater || relation.equal;
    default:
        return op == FI_ATOMIC_WRITE;
    }
}

static bool logic(unsigned op, bool a, bool b)
{
    return op == FI_LOR ? a || b : op == FI_LAND ? a && b : a != b;
}

static uint128 combine_integers(unsigned op, uint128 old, uint128 operand, uint128 mask)
{
    switch (op) {
    case FI_SUM:
        return old + operand;
    case FI_PROD:
        return old * operand;
    case FI_BOR:
        return old | operand;
    case FI_BAND:
        return old & operand;
    case FI_BXOR:
        return old ^ operand;
    case FI_MSWAP:
        return (operand & mask) | (old & ~mask);
    default:
        return logic(op, old, operand);
    }
}

/* In the type's own precision, so that the result is rounded once. */
static void combine_floats(unsigned datatype, unsigned op, union element *value,
                           const union element *operand)
{
#define COMBINE(member)                                                                            \
    (value->member = op == FI_SUM    ? value->member + operand->member                             \
                     : op == FI_PROD ? value->member * operand->member                             \
                                     : logic(op, value->member != 0, operand->member != 0))
    if (datatype == FI_FLOAT)
        COMBINE(single_real);
    else if (datatype == FI_DOUBLE)
        COMBINE(double_real);
    else if (datatype == FI_LONG_DOUBLE)
        COMBINE(long_real);
    else if (datatype == FI_FLOAT_COMPLEX)
        COMBINE(single_complex);
    else if (datatype == FI_DOUBLE_COMPLEX)
        COMBINE(double_complex);
    else
        COMBINE(long_complex);
#undef COMBINE
}

/* Returns whether the target is to be written. */
static bool compute(unsigned datatype, unsigned op, union element *value,
                    const union element *operand, const union element *comparand)
{
    size_t size = datatypes[datatype].size;

    if (op != FI_MSWAP && (op < FI_SUM || op > FI_BXOR)) {
        if (!replaces(datatype, op, value, operand, comparand))
            return false;
        memcpy(value, operand, sizeof(*value));
    } else if (datatypes[datatype].ops == INTEGER_OPS) {
        set_integer(value, size,
                    combine_integers(op, get_integer(value, size), get_integer(operand, size),
                                     get_integer(comparand, size)));
    } else {
        combine_floats(datatype, op, value, operand);
    }
    return true;
}

static void load(const void *target, size_t size, union element *value)
{
    if (!vb_fi_is_lock_free(target, size))
        memcpy(value, target, size);
    else if (size == 1)
        value->bits8 = atomic_load((const _Atomic uint8_t *)target);
    else if (size == 2)
        value->bits16 = atomic_load((const _Atomic uint16_t *)target);
    else if (size == 4)
        value->bits32 = atomic_load((const _Atomic uint32_t *)target);
    else
        value->bits64 = atomic_load((const _Atomic uint64_t *)target);
}

/* If the target has changed, it gives that in `old` and returns false. */
static bool store(void *target, size_t size, union element *old, const union element *value)
{
    if (!vb_fi_is_lock_free(target, size)) {
        memcpy(target, value, size);
        return true;
    }
    if (size == 1)
        return atomic_compare_exchange_weak((_Atomic uint8_t *)target, &old->bits8, value->bits8);
    if (size == 2)
        return atomic_compare_exchange_weak((_Atomic uint16_t *)target, &old->bits16,
                                            value->bits16);
    if (size == 4)
        return atomic_compare_exchange_weak((_Atomic uint32_t *)target, &old->bits32,
                                            value->bits32);
    return atomic_compare_exchange_weak((_Atomic uint64_t *)target, &old->bits64, value->bits64);
}

void vb_fi_atomic_apply(unsigned datatype, unsigned op, char *target, const char *operands,
                        const char *comparands, char *fetched, size_t length)
{
    size_t size = datatypes[datatype].size;
    union element operand;
    union element comparand;
    union element old;
    union element value;

    memset(&operand, 0, sizeof(operand));
    comparand = old = operand;
    for (size_t at = 0; at < length; at += size) {
        if (vb_fi_atomic_operands(op) >= 1)
            memcpy(&operand, operands + at, size);
        if (vb_fi_atomic_operands(op) == 2)
            memcpy(&comparand, comparands + at, size);
        load(target + at, size, &old);
        do
            memcpy(&value, &old, sizeof(value));
        while (compute(datatype, op, &value, &operand, &comparand) &&
               !store(target + at, size, &old, &value));
        if (fetched)
            memcpy(fetched + at, &old, size);
    }
}
