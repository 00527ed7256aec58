/* An exact model of the types that convert. It works in long doubles, which hold them all. */
#ifndef TENSOR_NUMBERS_H
#define TENSOR_NUMBERS_H

#include "tensor_support.h"

typedef struct number_type {
    cucore_dtype dtype;
    int mantissa_bits; /* It is 0 for all but floats. */
} number_type;

enum { NUMBER_TYPES = 15 };
extern const number_type number_types[NUMBER_TYPES];

long double number_decode(const number_type *type, const void *element);
/* Whether an element is what a value should become in its type. */
bool number_is_right(const number_type *type, const void *element, long double value);
/* Writes an element that is likely to be at or beside a tie, a limit or a special value. */
void number_make_awkward(const number_type *type, void *element, uint64_t *seed);

#endif
