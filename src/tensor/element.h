#pragma once
#include <stdbool.h>
#include <string.h>

/* ---- Converting one element ----
 *
 * The host and the GPU both run this text, so that they agree. An element travels as its bits.
 *
 * A float is rounded to the nearest, and to even on a tie, exactly once. The narrow formats are
 * reached by way of a float32. So a wider value is first rounded "to odd": toward zero, with the
 * last bit set if anything was lost. A second rounding then gives what a single one would.
 *
 * NaNs are told by their bits, since a program may build this with -ffast-math. */

#if !defined(CUCOREI_IN_KERNEL)
#define CUCOREI_ELEMENT_FUNCTION static inline
#endif

/* The lowest two bits of each number are the logarithm of the type's size. */
typedef enum cucorei_element_type {
    CUCOREI_UINT8,
    CUCOREI_UINT16,
    CUCOREI_UINT32,
    CUCOREI_UINT64,
    CUCOREI_INT8,
    CUCOREI_INT16,
    CUCOREI_INT32,
    CUCOREI_INT64,
    CUCOREI_FLOAT8_E5M2,
    CUCOREI_FLOAT16,
    CUCOREI_FLOAT32,
    CUCOREI_FLOAT64,
    CUCOREI_FLOAT8_E4M3,
    CUCOREI_BFLOAT16,
    CUCOREI_BOOL = 16,
    CUCOREI_ELEMENT_TYPES
} cucorei_element_type;

CUCOREI_ELEMENT_FUNCTION int cucorei_element_log(int type) {
    return type & 3;
}

CUCOREI_ELEMENT_FUNCTION bool cucorei_element_is_integer(int type) {
    return type <= CUCOREI_INT64;
}

CUCOREI_ELEMENT_FUNCTION bool cucorei_element_is_signed(int type) {
    return type >= CUCOREI_INT8;
}

CUCOREI_ELEMENT_FUNCTION unsigned long long cucorei_element_top_bit(int type) {
    return 1ull << ((8 << cucorei_element_log(type)) - 1);
}

CUCOREI_ELEMENT_FUNCTION float cucorei_float_of_bits(unsigned bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

CUCOREI_ELEMENT_FUNCTION unsigned cucorei_bits_of_float(float value) {
    unsigned bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

CUCOREI_ELEMENT_FUNCTION double cucorei_double_of_bits(unsigned long long bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

CUCOREI_ELEMENT_FUNCTION unsigned long long cucorei_bits_of_double(double value) {
    unsigned long long bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

enum { CUCOREI_FLOAT32_INFINITY = 0x7F800000, CUCOREI_FLOAT32_MAGNITUDE = 0x7FFFFFFF };

/* A format that has fewer bits of exponent than a float32. */
typedef struct cucorei_narrow_format {
    unsigned mantissa_bits, bias;
    unsigned sign;     /* The mask of the sign. All the bits below it together are a NaN. */
    unsigned overflow; /* What too large a number becomes: infinity, or NaN if there is none. */
} cucorei_narrow_format;

CUCOREI_ELEMENT_FUNCTION cucorei_narrow_format cucorei_narrow_format_of(int type) {
    const cucorei_narrow_format e4m3 = {3, 7, 0x80, 0x7F}, e5m2 = {2, 15, 0x80, 0x7C};
    const cucorei_narrow_format half = {10, 15, 0x8000, 0x7C00};
    if (type == CUCOREI_FLOAT16) return half;
    return type == CUCOREI_FLOAT8_E4M3 ? e4m3 : e5m2;
}

/* Gives the bits of the float32 that equals a float of 8 or 16 bits. */
CUCOREI_ELEMENT_FUNCTION unsigned cucorei_narrow_widen(unsigned bits, int type) {
    if (type == CUCOREI_BFLOAT16) return bits << 16;
#if defined(CUCOREI_IN_KERNEL)
    if (type == CUCOREI_FLOAT16) return widen_half(bits);
#endif
    cucorei_narrow_format format = cucorei_narrow_format_of(type);
    unsigned sign = bits & format.sign ? 1u << 31 : 0;
    unsigned magnitude = bits & (format.sign - 1);
    if (magnitude >= format.overflow) {
        bool is_nan = magnitude > format.overflow || magnitude == format.sign - 1;
        return sign | (unsigned)(is_nan ? CUCOREI_FLOAT32_MAGNITUDE : CUCOREI_FLOAT32_INFINITY);
    }
    if (magnitude >> format.mantissa_bits)
        return sign | ((magnitude << (23 - format.mantissa_bits)) + ((127 - format.bias) << 23));
    float least_subnormal = cucorei_float_of_bits((128 - format.bias - format.mantissa_bits) << 23);
    return sign | cucorei_bits_of_float((float)magnitude * least_subnormal);
}

/* Drops low bits, rounding to the nearest and to even on a tie. */
CUCOREI_ELEMENT_FUNCTION unsigned cucorei_round_off(unsigned value, unsigned dropped) {
    unsigned is_odd = value >> dropped & 1;
    return (value + (1u << (dropped - 1)) - 1 + is_odd) >> dropped;
}

/* Rounds the bits of a float32 to a float of 8 or 16 bits. A carry out of the mantissa raises the
 * exponent, as it should. */
CUCOREI_ELEMENT_FUNCTION unsigned cucorei_narrow_round(unsigned bits, int type) {
    unsigned magnitude = bits & CUCOREI_FLOAT32_MAGNITUDE;
    bool is_nan = magnitude > CUCOREI_FLOAT32_INFINITY;
    if (type == CUCOREI_BFLOAT16) return is_nan ? 0x7FFF : cucorei_round_off(bits, 16);
#if defined(CUCOREI_IN_KERNEL)
    if (type == CUCOREI_FLOAT16) return round_to_half(bits);
#endif
    cucorei_narrow_format format = cucorei_narrow_format_of(type);
    if (is_nan) return format.sign - 1;
    unsigned exponent = magnitude >> 23, least_normal_exponent = 128 - format.bias;
    unsigned dropped = 23 - format.mantissa_bits;
    if (exponent >= least_normal_exponent) {
        magnitude -= (least_normal_exponent - 1) << 23;
    } else {
        magnitude = (magnitude & 0x7FFFFF) | 0x800000;
        dropped += least_normal_exponent - exponent;
    }
    unsigned rounded = cucorei_round_off(magnitude, dropped < 25 ? dropped : 25);
    return (bits >> 31 ? format.sign : 0) | (rounded < format.overflow ? rounded : format.overflow);
}

/* From here on, an element is a float32, a float64, or an integer that is extended to 64 bits. */
CUCOREI_ELEMENT_FUNCTION double cucorei_element_to_double(unsigned long long bits, int type) {
    if (type == CUCOREI_FLOAT64) return cucorei_double_of_bits(bits);
    if (type == CUCOREI_FLOAT32) return (double)cucorei_float_of_bits((unsigned)bits);
    return type == CUCOREI_UINT64 ? (double)bits : (double)(long long)bits;
}

CUCOREI_ELEMENT_FUNCTION float cucorei_element_to_float(unsigned long long bits, int type) {
    if (type == CUCOREI_FLOAT32) return cucorei_float_of_bits((unsigned)bits);
    if (type == CUCOREI_FLOAT64) return (float)cucorei_double_of_bits(bits);
    if (type == CUCOREI_UINT64) return (float)bits;
    if (type == CUCOREI_INT64) return (float)(long long)bits;
    return type == CUCOREI_UINT32 ? (float)(unsigned)bits : (float)(int)bits;
}

/* Gives the bits of a float32 that is rounded to odd. */
CUCOREI_ELEMENT_FUNCTION unsigned cucorei_element_to_odd_float(unsigned long long bits, int type) {
    const unsigned long long unkept = 0x7FF; /* A double may lose these bits of an integer. */
    if (type == CUCOREI_UINT64 || type == CUCOREI_INT64) {
        bool is_exact = (type == CUCOREI_INT64 && bits >> 63 ? 0 - bits : bits) >> 53 == 0;
        if (!is_exact && bits & unkept) bits = (bits & ~unkept) | (unkept + 1);
    }
    double value = cucorei_element_to_double(bits, type);
    float nearest = (float)value;
    unsigned long long wanted = cucorei_bits_of_double(value) << 1; /* This drops the sign. */
    unsigned long long got = cucorei_bits_of_double((double)nearest) << 1;
    unsigned result = cucorei_bits_of_float(nearest);
    if (got == wanted || (result & CUCOREI_FLOAT32_MAGNITUDE) > CUCOREI_FLOAT32_INFINITY)
        return result;
    return (got > wanted ? result - 1 : result) | 1;
}

/* These two make an integer of a float: toward zero, saturating, and 0 for a NaN. The first is for
 * integers of up to 32 bits. It is there because many GPUs are slow with doubles. */
CUCOREI_ELEMENT_FUNCTION unsigned cucorei_float_to_integer(unsigned bits, int type) {
    bool is_signed = cucorei_element_is_signed(type);
    unsigned top = (unsigned)cucorei_element_top_bit(type);
    float value = cucorei_float_of_bits(bits);
    if ((bits & CUCOREI_FLOAT32_MAGNITUDE) > CUCOREI_FLOAT32_INFINITY) return 0;
    if (!is_signed) return value <= 0 ? 0 : value >= 2 * (float)top ? ~0u : (unsigned)value;
    return value <= -(float)top ? top : value >= (float)top ? top - 1 : (unsigned)(int)value;
}

CUCOREI_ELEMENT_FUNCTION unsigned long long cucorei_double_to_integer(double value, int type) {
    unsigned long long top = cucorei_element_top_bit(type);
    if (cucorei_bits_of_double(value) << 1 > 0x7FFull << 53) return 0;
    if (!cucorei_element_is_signed(type))
        return value <= 0 ? 0 : value >= 2 * (double)top ? ~0ull : (unsigned long long)value;
    if (value <= -(double)top) return top;
    return value >= (double)top ? top - 1 : (unsigned long long)(long long)value;
}

/* Converts an element, whose bits must be 0 beyond its size. Those of the result need not be. */
CUCOREI_ELEMENT_FUNCTION unsigned long long cucorei_element_convert(unsigned long long bits,
                                                                    int from, int to) {
    unsigned long long top = cucorei_element_top_bit(from);
    if (from == CUCOREI_BOOL) {
        bits = bits != 0;
        from = CUCOREI_UINT8;
    }
    if (to == CUCOREI_BOOL) return (cucorei_element_is_integer(from) ? bits : bits & ~top) != 0;
    if (cucorei_element_is_integer(from)) {
        if (cucorei_element_is_signed(from)) bits = (bits ^ top) - top;
        if (cucorei_element_is_integer(to)) return bits;
    } else if (cucorei_element_log(from) < 2) {
        bits = cucorei_narrow_widen((unsigned)bits, from);
        from = CUCOREI_FLOAT32;
    }
    if (cucorei_element_is_integer(to) && from == CUCOREI_FLOAT32 && cucorei_element_log(to) < 3)
        return cucorei_float_to_integer((unsigned)bits, to);
    if (cucorei_element_is_integer(to) || to == CUCOREI_FLOAT64) {
        double value = cucorei_element_to_double(bits, from);
        return to == CUCOREI_FLOAT64 ? cucorei_bits_of_double(value)
                                     : cucorei_double_to_integer(value, to);
    }
    bool fits_a_float = from == CUCOREI_FLOAT32 || cucorei_element_log(from) < 2;
    unsigned single = fits_a_float || to == CUCOREI_FLOAT32
                          ? cucorei_bits_of_float(cucorei_element_to_float(bits, from))
                          : cucorei_element_to_odd_float(bits, from);
    return to == CUCOREI_FLOAT32 ? single : cucorei_narrow_round(single, to);
}
