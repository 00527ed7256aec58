#pragma once
#include "values.h"
#include "../tensor/internal.h"

/* What the calls that look at a view's values share. All their arithmetic is done on the host.
 *
 * NaNs and infinities are told by their bits, since a program may build this with -ffast-math. The
 * library does not link libm, so nothing here uses math.h. */

/* ---- Numbers ---- */

/* Returns whether a cucorei_element_type is a float that is printed and saved as a float32. */
static inline bool cucorei_numpy_lacks_type(int type) {
    return type == CUCOREI_BFLOAT16 || type == CUCOREI_FLOAT8_E4M3 || type == CUCOREI_FLOAT8_E5M2;
}

#define CUCOREI_FLOAT64_SIGN (1ull << 63)
#define CUCOREI_FLOAT64_INFINITY (0x7FFull << 52)
#define CUCOREI_FLOAT64_NAN (0xFFFull << 51)

/* Gives a double's bits without the sign. These sort as the magnitudes do, with NaNs last. */
static inline uint64_t cucorei_double_magnitude_bits(double value) {
    return cucorei_bits_of_double(value) & ~CUCOREI_FLOAT64_SIGN;
}

static inline double cucorei_double_abs(double value) {
    return cucorei_double_of_bits(cucorei_double_magnitude_bits(value));
}

static inline bool cucorei_double_is_finite(double value) {
    return cucorei_double_magnitude_bits(value) < CUCOREI_FLOAT64_INFINITY;
}

static inline bool cucorei_double_is_nan(double value) {
    return cucorei_double_magnitude_bits(value) > CUCOREI_FLOAT64_INFINITY;
}

static inline bool cucorei_double_has_sign(double value) {
    return (cucorei_bits_of_double(value) & CUCOREI_FLOAT64_SIGN) != 0;
}

/* ---- Bringing a view's elements to the host (values_reader.c) ---- */

enum {
    CUCOREI_VALUES_PER_PIECE = 1 << 20, /* A piece is long enough to hide the cost of a copy. */
    CUCOREI_VALUES_PER_BATCH = 256      /* A batch is short enough to stay in the nearest cache. */
};

/* Reads a view in row-major order. It fetches one piece at a time, and turns one batch of that at a
 * time into doubles. Where they begin and end depends only on the view's shape. */
typedef struct cucorei_values_reader {
    cucore_stream *stream;
    cucore_view view;
    size_t count, element_size;
    int type; /* This is a cucorei_element_type, or -1 for complex numbers. */

    char *piece;
    size_t piece_start, piece_count;
    cucore_view piece_source, piece_target; /* They are here to spare the stack. */

    const char *batch; /* It points into the piece. */
    size_t batch_count;
    double numbers[CUCOREI_VALUES_PER_BATCH];
} cucorei_values_reader;

/* Holds any signed or unsigned integer, which a double cannot. */
typedef struct cucorei_exact_integer {
    bool is_negative;
    uint64_t magnitude;
} cucorei_exact_integer;

/* Checks that a view is valid, and has real numbers that a reader can turn into doubles. Messages
 * call it `name`. */
CUCOREI_SHARED cucore_status cucorei_values_check(const cucore_view *view, const char *name);

/* Makes a reader of a valid view, waits for the stream, and fetches the first piece. So whatever a
 * copy would refuse is refused here. The caller must close *reader, which is NULL on failure. */
CUCOREI_SHARED cucore_status cucorei_values_open(cucore_stream *stream, const cucore_view *view,
                                                 cucorei_values_reader **reader);

/* Frees a reader. NULL is fine. */
CUCOREI_SHARED void cucorei_values_close(cucorei_values_reader *reader);

/* Fetches a piece that starts with the element at this index, unless the present piece has that. */
CUCOREI_SHARED cucore_status cucorei_values_fetch(cucorei_values_reader *reader, size_t index);

/* Makes the batch start with the element at this index. The batch has at least that one. */
CUCOREI_SHARED cucore_status cucorei_values_read_batch(cucorei_values_reader *reader, size_t index);

/* Gives an element of a batch of integers. */
CUCOREI_SHARED cucorei_exact_integer cucorei_values_get_integer(const cucorei_values_reader *reader,
                                                                size_t position);

/* ---- The decimal digits of a float (values_digits.c) ---- */

enum { CUCOREI_MOST_DIGITS = 17 }; /* So many tell any double from its neighbours. */

/* A number with no sign, whose point comes after the first digit. */
typedef struct cucorei_decimal {
    char digits[CUCOREI_MOST_DIGITS + 1];
    int count, exponent;
} cucorei_decimal;

/* In all of these, `type` is CUCOREI_FLOAT16, CUCOREI_FLOAT32 or CUCOREI_FLOAT64. This one gives
 * the value of that type which is nearest to a double. */
CUCOREI_SHARED double cucorei_double_round_to(double value, int type);

/* Gives the power of ten that the first digit of a finite value stands for. */
CUCOREI_SHARED int cucorei_decimal_exponent_of(double value);

/* Gives exactly `count` digits of a finite value of the type. */
CUCOREI_SHARED cucorei_decimal cucorei_decimal_with_digits(double value, int type, int count);

/* Gives the fewest digits that tell a finite value from the others of its type. If that takes more
 * than `limit`, the value is rounded to so many. Zeros at the end are left out. */
CUCOREI_SHARED cucorei_decimal cucorei_decimal_shortest(double value, int type, int limit);

/* ---- Spelling elements for print (values_spelling.c) ---- */

enum { CUCOREI_SPELLING_SIZE = 48 };

/* How all the elements of one array are spelled, so that they line up in columns. */
typedef struct cucorei_spelling {
    int type; /* This is the elements' type, or float32 for a float that NumPy lacks. */
    bool is_scientific;
    int width; /* This is of a whole element. The fields below are only for floats. */
    int fraction_digits, exponent_digits;
} cucorei_spelling;

/* Goes through all of a reader's elements, to choose a spelling that suits them. */
CUCOREI_SHARED cucore_status cucorei_spelling_choose(cucorei_values_reader *reader,
                                                     cucorei_spelling *spelling);

/* Spells an element of the reader's batch as part of an array, padded to the spelling's width. */
CUCOREI_SHARED void cucorei_spell_element(const cucorei_spelling *spelling,
                                          const cucorei_values_reader *reader, size_t position,
                                          char text[CUCOREI_SPELLING_SIZE]);

/* Spells the batch's first element as a number that stands alone, which has rules of its own. */
CUCOREI_SHARED void cucorei_spell_scalar(const cucorei_values_reader *reader,
                                         char text[CUCOREI_SPELLING_SIZE]);
