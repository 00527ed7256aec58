#include "tensor_numbers.h"

#include <math.h>

/* The tests for NaN and the like are built-ins, since MinGW's macros warn of long doubles. */

const number_type number_types[NUMBER_TYPES] = {
    {{kDLBool, 8, 1}, 0},          {{kDLUInt, 8, 1}, 0},        {{kDLUInt, 16, 1}, 0},
    {{kDLUInt, 32, 1}, 0},         {{kDLUInt, 64, 1}, 0},       {{kDLInt, 8, 1}, 0},
    {{kDLInt, 16, 1}, 0},          {{kDLInt, 32, 1}, 0},        {{kDLInt, 64, 1}, 0},
    {{kDLFloat8_e4m3fn, 8, 1}, 3}, {{kDLFloat8_e5m2, 8, 1}, 2}, {{kDLFloat, 16, 1}, 10},
    {{kDLBfloat, 16, 1}, 7},       {{kDLFloat, 32, 1}, 23},     {{kDLFloat, 64, 1}, 52}};

static uint64_t bits_of(const number_type *type, const void *element) {
    uint64_t bits = 0;
    memcpy(&bits, element, type->dtype.bits / 8u);
    return bits;
}

static int bias_of(const number_type *type) {
    return (1 << (type->dtype.bits - type->mantissa_bits - 2)) - 1;
}

static long double decode_float(const number_type *type, uint64_t bits) {
    uint64_t sign = UINT64_C(1) << (type->dtype.bits - 1), one = UINT64_C(1) << type->mantissa_bits;
    uint64_t mantissa = bits & (one - 1);
    int exponent = (int)((bits & ~sign) >> type->mantissa_bits), bias = bias_of(type);
    long double value = ldexpl((long double)(exponent ? one + mantissa : mantissa),
                               (exponent ? exponent : 1) - bias - type->mantissa_bits);
    if (type->dtype.code == kDLFloat8_e4m3fn)
        value = (bits & ~sign) == sign - 1 ? NAN : value;
    else if (exponent == 2 * bias + 1)
        value = mantissa ? NAN : INFINITY;
    return bits & sign ? -value : value;
}

long double number_decode(const number_type *type, const void *element) {
    uint64_t bits = bits_of(type, element);
    int spare = 64 - type->dtype.bits;
    if (type->mantissa_bits) return decode_float(type, bits);
    if (type->dtype.code == kDLBool) return bits != 0;
    if (type->dtype.code == kDLUInt) return (long double)bits;
    return (long double)((int64_t)(bits << spare) >> spare);
}

static long double round_to_float(const number_type *type, long double value) {
    bool has_infinity = type->dtype.code != kDLFloat8_e4m3fn;
    int bias = bias_of(type);
    if (__builtin_isfinite(value) && value != 0) {
        int exponent = ilogbl(value) < 1 - bias ? 1 - bias : ilogbl(value);
        int step = exponent - type->mantissa_bits;
        value = ldexpl(rintl(ldexpl(value, -step)), step);
    }
    if (!has_infinity) return fabsl(value) > 448 ? NAN : value;
    return fabsl(value) >= ldexpl(1, bias + 1) ? copysignl(INFINITY, value) : value;
}

bool number_is_right(const number_type *type, const void *element, long double value) {
    long double found = number_decode(type, element);
    if (type->dtype.code == kDLBool) return bits_of(type, element) == (value != 0);
    if (type->mantissa_bits) {
        long double wanted = round_to_float(type, value);
        return __builtin_isnan(wanted)
                   ? __builtin_isnan(found)
                   : found == wanted && !__builtin_signbit(found) == !__builtin_signbit(wanted);
    }
    bool is_signed = type->dtype.code == kDLInt;
    long double end = ldexpl(1, type->dtype.bits - is_signed);
    return found == (__builtin_isnan(value)
                         ? 0
                         : fmaxl(fminl(truncl(value), end - 1), is_signed ? -end : 0));
}

/* Gives a number of `width` bits that has few significant ones, or a neighbour of such a number. */
static uint64_t few_bits(uint64_t *seed, int width) {
    uint64_t bits = (uint64_t)next_random(seed) << 32 | next_random(seed);
    int dropped = (int)random_below(seed, width);
    return (bits >> (64 - width) >> dropped << dropped) + (uint64_t)random_below(seed, 3) - 1;
}

void number_make_awkward(const number_type *type, void *element, uint64_t *seed) {
    int width = type->dtype.bits;
    uint64_t bits = few_bits(seed, 1 + (int)random_below(seed, width));
    if (random_below(seed, 2)) bits = 0 - bits;
    if (type->mantissa_bits > 10) {
        int bias = bias_of(type);
        int64_t exponent = bias - 30 + random_below(seed, 100);
        if (!random_below(seed, 4)) exponent = bias - 127 + random_below(seed, 256);
        if (!random_below(seed, 20)) exponent = random_below(seed, 2) * (2 * bias + 1);
        if (width == 64 && !random_below(seed, 10)) exponent = bias - 152 + random_below(seed, 30);
        bits = ((uint64_t)exponent << type->mantissa_bits) + few_bits(seed, type->mantissa_bits);
        bits ^= (uint64_t)random_below(seed, 2) << (width - 1);
    }
    memcpy(element, &bits, (size_t)width / 8);
}
