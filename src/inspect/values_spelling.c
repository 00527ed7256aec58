#include "values_internal.h"

/* ---- Spelling elements for print ----
 *
 * The rules are those that NumPy follows with its default options. All the floats of an array share
 * one notation. It is scientific if some are very large or very small, or if they are far apart.
 * Each has the fewest digits that identify it, but no more than eight after the point. The points
 * line up: plain notation is padded with spaces, and scientific notation with further digits. */

enum { CUCOREI_MOST_FRACTION_DIGITS = 8, CUCOREI_LEAST_EXPONENT_DIGITS = 2 };

#define CUCOREI_SMALLEST_PLAIN 1e-4
#define CUCOREI_WIDEST_PLAIN_RATIO 1000.0

/* ---- One number, with no padding ---- */

static bool cucorei_spelling_is_for_floats(int type) {
    return type != CUCOREI_BOOL && !cucorei_element_is_integer(type);
}

static int cucorei_spelling_type_for(int type) {
    return cucorei_numpy_lacks_type(type) ? (int)CUCOREI_FLOAT32 : type;
}

/* Gives the magnitude from which floats of a type are in scientific notation. */
static double cucorei_spelling_plain_limit(int type, bool is_scalar) {
    if (type == CUCOREI_FLOAT16) return 1e3;
    if (type == CUCOREI_FLOAT32) return 1e6;
    return is_scalar ? 1e16 : 1e8;
}

/* Spells an element that is not a finite float, and says whether it was such a one. */
static bool cucorei_spell_without_point(const cucorei_values_reader *reader, size_t position,
                                        char text[CUCOREI_SPELLING_SIZE]) {
    double value = reader->numbers[position];
    if (reader->type == CUCOREI_BOOL) {
        snprintf(text, CUCOREI_SPELLING_SIZE, "%s", value != 0 ? "True" : "False");
    } else if (cucorei_element_is_integer(reader->type)) {
        cucorei_exact_integer integer = cucorei_values_get_integer(reader, position);
        snprintf(text, CUCOREI_SPELLING_SIZE, "%s%llu", integer.is_negative ? "-" : "",
                 (unsigned long long)integer.magnitude);
    } else if (cucorei_double_is_nan(value)) {
        snprintf(text, CUCOREI_SPELLING_SIZE, "nan");
    } else if (!cucorei_double_is_finite(value)) {
        snprintf(text, CUCOREI_SPELLING_SIZE, "%sinf", cucorei_double_has_sign(value) ? "-" : "");
    } else {
        return false;
    }
    return true;
}

static int cucorei_decimal_count_fraction_digits(const cucorei_decimal *decimal) {
    int count = decimal->count - 1 - decimal->exponent;
    return CUCOREI_MAX(count, 0);
}

/* Appends a decimal as in "12.5", "0.01" or "300.". */
static void cucorei_spell_plain(const cucorei_decimal *decimal, char text[CUCOREI_SPELLING_SIZE]) {
    int lowest = -cucorei_decimal_count_fraction_digits(decimal);
    for (int power = CUCOREI_MAX(decimal->exponent, 0); power >= lowest; power--) {
        int index = decimal->exponent - power;
        bool is_significant = index >= 0 && index < decimal->count;
        cucorei_message_append(text, CUCOREI_SPELLING_SIZE, "%c%s",
                               is_significant ? decimal->digits[index] : '0', power ? "" : ".");
    }
}

/* Appends a decimal as in "1.25e+01". */
static void cucorei_spell_scientific(const cucorei_decimal *decimal, const char *point,
                                     int exponent_digits, char text[CUCOREI_SPELLING_SIZE]) {
    cucorei_message_append(text, CUCOREI_SPELLING_SIZE, "%c%s%se%+.*d", decimal->digits[0], point,
                           decimal->digits + 1, exponent_digits, decimal->exponent);
}

static void cucorei_spell_sign(double value, char text[CUCOREI_SPELLING_SIZE]) {
    snprintf(text, CUCOREI_SPELLING_SIZE, "%s", cucorei_double_has_sign(value) ? "-" : "");
}

CUCOREI_SHARED void cucorei_spell_scalar(const cucorei_values_reader *reader,
                                         char text[CUCOREI_SPELLING_SIZE]) {
    if (cucorei_spell_without_point(reader, 0, text)) return;
    int type = cucorei_spelling_type_for(reader->type);
    double value = reader->numbers[0], magnitude = cucorei_double_abs(value);
    cucorei_decimal decimal = cucorei_decimal_shortest(value, type, CUCOREI_MOST_DIGITS);
    bool is_small = magnitude > 0 && magnitude < CUCOREI_SMALLEST_PLAIN;
    cucorei_spell_sign(value, text);
    if (is_small || magnitude >= cucorei_spelling_plain_limit(type, true)) {
        const char *point = decimal.count > 1 ? "." : "";
        cucorei_spell_scientific(&decimal, point, CUCOREI_LEAST_EXPONENT_DIGITS, text);
        return;
    }
    cucorei_spell_plain(&decimal, text);
    if (!cucorei_decimal_count_fraction_digits(&decimal))
        cucorei_message_append(text, CUCOREI_SPELLING_SIZE, "0");
}

/* ---- The elements of an array ---- */

/* Gives the digits that a finite float needs in the spelling's notation. */
static cucorei_decimal cucorei_spelling_get_digits(const cucorei_spelling *spelling, double value) {
    int before_point = spelling->is_scientific ? 1 : 1 + cucorei_decimal_exponent_of(value);
    return cucorei_decimal_shortest(value, spelling->type,
                                    before_point + CUCOREI_MOST_FRACTION_DIGITS);
}

static cucore_status cucorei_spelling_choose_notation(cucorei_values_reader *reader,
                                                      cucorei_spelling *spelling) {
    double least = 0, greatest = 0;
    for (size_t index = 0; index < reader->count; index += reader->batch_count) {
        CUCOREI_TRY(cucorei_values_read_batch(reader, index));
        for (size_t i = 0; i < reader->batch_count; i++) {
            double magnitude = cucorei_double_abs(reader->numbers[i]);
            if (!cucorei_double_is_finite(magnitude) || magnitude == 0) continue;
            if (least == 0 || magnitude < least) least = magnitude;
            if (magnitude > greatest) greatest = magnitude;
        }
    }
    if (greatest == 0) return CUCORE_OK;
    /* NumPy makes these comparisons in the array's own type. */
    int type = spelling->type;
    spelling->is_scientific =
        greatest >= cucorei_spelling_plain_limit(type, false) ||
        least < cucorei_double_round_to(CUCOREI_SMALLEST_PLAIN, type) ||
        cucorei_double_round_to(greatest / least, type) > CUCOREI_WIDEST_PLAIN_RATIO;
    return CUCORE_OK;
}

/* Makes room after the point for a finite float, and gives how much it needs before the point. */
static int cucorei_spelling_fit_float(cucorei_spelling *spelling, double value) {
    cucorei_decimal decimal = cucorei_spelling_get_digits(spelling, value);
    if (spelling->is_scientific) {
        int exponent_digits = abs(decimal.exponent) < 100 ? CUCOREI_LEAST_EXPONENT_DIGITS : 3;
        spelling->exponent_digits = CUCOREI_MAX(spelling->exponent_digits, exponent_digits);
        decimal.exponent = 0; /* What remains to be measured is the part before the "e". */
    }
    int fraction_digits = cucorei_decimal_count_fraction_digits(&decimal);
    spelling->fraction_digits = CUCOREI_MAX(spelling->fraction_digits, fraction_digits);
    return (cucorei_double_has_sign(value) ? 1 : 0) + 1 + CUCOREI_MAX(decimal.exponent, 0);
}

static cucore_status cucorei_spelling_choose_width(cucorei_values_reader *reader,
                                                   cucorei_spelling *spelling) {
    char text[CUCOREI_SPELLING_SIZE];
    int before_point = 0;
    for (size_t index = 0; index < reader->count; index += reader->batch_count) {
        CUCOREI_TRY(cucorei_values_read_batch(reader, index));
        for (size_t i = 0; i < reader->batch_count; i++) {
            if (cucorei_spell_without_point(reader, i, text)) {
                spelling->width = CUCOREI_MAX(spelling->width, (int)strlen(text));
                continue;
            }
            int needed = cucorei_spelling_fit_float(spelling, reader->numbers[i]);
            before_point = CUCOREI_MAX(before_point, needed);
        }
    }
    int float_width = before_point + (int)strlen(".") + spelling->fraction_digits;
    if (spelling->is_scientific) float_width += (int)strlen("e+") + spelling->exponent_digits;
    spelling->width = CUCOREI_MAX(spelling->width, float_width);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_spelling_choose(cucorei_values_reader *reader,
                                                     cucorei_spelling *spelling) {
    memset(spelling, 0, sizeof *spelling);
    spelling->type = cucorei_spelling_type_for(reader->type);
    /* There is room for "False" even if all are true. */
    if (reader->type == CUCOREI_BOOL) spelling->width = (int)strlen("False");
    if (cucorei_spelling_is_for_floats(reader->type))
        CUCOREI_TRY(cucorei_spelling_choose_notation(reader, spelling));
    return cucorei_spelling_choose_width(reader, spelling);
}

/* Spells a finite float, with its padding on the right but not that on the left. */
static void cucorei_spell_float(const cucorei_spelling *spelling, double value,
                                char text[CUCOREI_SPELLING_SIZE]) {
    cucorei_spell_sign(value, text);
    if (spelling->is_scientific) {
        cucorei_decimal padded =
            cucorei_decimal_with_digits(value, spelling->type, 1 + spelling->fraction_digits);
        cucorei_spell_scientific(&padded, ".", spelling->exponent_digits, text);
        return;
    }
    cucorei_decimal decimal = cucorei_spelling_get_digits(spelling, value);
    int spaces = spelling->fraction_digits - cucorei_decimal_count_fraction_digits(&decimal);
    cucorei_spell_plain(&decimal, text);
    cucorei_message_append(text, CUCOREI_SPELLING_SIZE, "%*s", spaces, "");
}

CUCOREI_SHARED void cucorei_spell_element(const cucorei_spelling *spelling,
                                          const cucorei_values_reader *reader, size_t position,
                                          char text[CUCOREI_SPELLING_SIZE]) {
    char unpadded[CUCOREI_SPELLING_SIZE];
    if (!cucorei_spell_without_point(reader, position, unpadded))
        cucorei_spell_float(spelling, reader->numbers[position], unpadded);
    snprintf(text, CUCOREI_SPELLING_SIZE, "%*s", spelling->width, unpadded);
}
