#include "values_internal.h"

/* ---- The decimal digits of a float ----
 *
 * The C library does the exact arithmetic. It rounds a value to one digit, to two and so on, until
 * the digits read back as the same value. The locale's decimal point plays no part: it is skipped
 * in what snprintf writes, and strtod is given a whole number with an exponent. */

enum { CUCOREI_DECIMAL_TEXT_SIZE = 48 };

CUCOREI_SHARED double cucorei_double_round_to(double value, int type) {
    if (type == CUCOREI_FLOAT64) return value;
    if (type == CUCOREI_FLOAT32) return (double)(float)value;
    unsigned single = cucorei_element_to_odd_float(cucorei_bits_of_double(value), CUCOREI_FLOAT64);
    unsigned half = cucorei_narrow_round(single, CUCOREI_FLOAT16);
    return (double)cucorei_float_of_bits(cucorei_narrow_widen(half, CUCOREI_FLOAT16));
}

/* Gives the decimal of `count` digits that is nearest to a value with no sign. */
static cucorei_decimal cucorei_decimal_nearest(double magnitude, int count) {
    char text[CUCOREI_DECIMAL_TEXT_SIZE];
    cucorei_decimal decimal = {{0}, count, 0};
    CUCOREI_ASSERT(count >= 1 && count <= CUCOREI_MOST_DIGITS);
    snprintf(text, sizeof text, "%.*e", count - 1, magnitude);
    const char *exponent = strrchr(text, 'e');
    decimal.digits[0] = text[0];
    memcpy(decimal.digits + 1, exponent - (count - 1), (size_t)(count - 1));
    decimal.exponent = (int)strtol(exponent + 1, NULL, 10);
    return decimal;
}

/* Gives the value of the type that a decimal is read as. */
static double cucorei_decimal_read(const cucorei_decimal *decimal, int type) {
    char text[CUCOREI_DECIMAL_TEXT_SIZE];
    snprintf(text, sizeof text, "%se%d", decimal->digits, decimal->exponent - decimal->count + 1);
    /* Going by way of a double would round twice, which a float32 has enough digits to notice. */
    if (type == CUCOREI_FLOAT32) return (double)strtof(text, NULL);
    return cucorei_double_round_to(strtod(text, NULL), type);
}

/* Adds one to the last digit. */
static void cucorei_decimal_increment(cucorei_decimal *decimal) {
    for (int i = decimal->count - 1; i >= 0; i--) {
        if (decimal->digits[i] != '9') {
            decimal->digits[i]++;
            return;
        }
        decimal->digits[i] = '0';
    }
    decimal->digits[0] = '1';
    decimal->exponent++;
}

/* Looks for a decimal of `count` digits that is read as this value, and says whether there is one.
 * If there is none, *decimal is the nearest. */
static bool cucorei_decimal_identify(double value, int type, int count, cucorei_decimal *decimal) {
    double magnitude = cucorei_double_abs(value);
    *decimal = cucorei_decimal_nearest(magnitude, count);
    double read = cucorei_decimal_read(decimal, type);
    if (read >= magnitude) return read == magnitude;
    /* Floats are twice as far apart above a power of two as below it. So the decimal above such a
     * value may be read as it, although the nearer one below is not. */
    cucorei_decimal above = *decimal;
    cucorei_decimal_increment(&above);
    if (cucorei_decimal_read(&above, type) != magnitude) return false;
    *decimal = above;
    return true;
}

CUCOREI_SHARED int cucorei_decimal_exponent_of(double value) {
    return cucorei_decimal_nearest(cucorei_double_abs(value), CUCOREI_MOST_DIGITS).exponent;
}

CUCOREI_SHARED cucorei_decimal cucorei_decimal_with_digits(double value, int type, int count) {
    cucorei_decimal decimal;
    (void)cucorei_decimal_identify(value, type, count, &decimal);
    return decimal;
}

CUCOREI_SHARED cucorei_decimal cucorei_decimal_shortest(double value, int type, int limit) {
    cucorei_decimal decimal;
    int count = 1, most = CUCOREI_MIN(limit, (int)CUCOREI_MOST_DIGITS);
    while (!cucorei_decimal_identify(value, type, count, &decimal) && count < most) count++;
    while (decimal.count > 1 && decimal.digits[decimal.count - 1] == '0') decimal.count--;
    decimal.digits[decimal.count] = '\0';
    return decimal;
}
