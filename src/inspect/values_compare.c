#include "values_internal.h"

/* ---- Comparing two views within a tolerance ---- */

typedef struct cucorei_comparison {
    cucorei_values_reader *got, *wanted;
    double relative, absolute;
    size_t differing, worst;
    uint64_t worst_distance; /* These are a double's bits, in which a NaN is the largest. */
} cucorei_comparison;

static double cucorei_integer_distance(cucorei_exact_integer a, cucorei_exact_integer b) {
    uint64_t larger = CUCOREI_MAX(a.magnitude, b.magnitude);
    uint64_t smaller = CUCOREI_MIN(a.magnitude, b.magnitude);
    if (a.is_negative == b.is_negative) return (double)(larger - smaller);
    bool sum_fits = larger <= UINT64_MAX - smaller;
    return sum_fits ? (double)(larger + smaller) : (double)larger + (double)smaller;
}

/* Equal infinities are no distance apart. All NaNs give the same NaN, so that none is worse than
 * another. */
static double cucorei_double_distance(double a, double b) {
    if (cucorei_double_is_finite(a) && cucorei_double_is_finite(b))
        return cucorei_double_abs(a - b);
    if (cucorei_double_is_nan(a) || cucorei_double_is_nan(b))
        return cucorei_double_of_bits(CUCOREI_FLOAT64_NAN);
    if (cucorei_bits_of_double(a) == cucorei_bits_of_double(b)) return 0;
    return cucorei_double_of_bits(CUCOREI_FLOAT64_INFINITY);
}

static bool cucorei_comparison_tolerates(const cucorei_comparison *comparison, double distance,
                                         double wanted) {
    if (!cucorei_double_magnitude_bits(distance)) return true;
    if (cucorei_double_is_nan(distance) || !cucorei_double_is_finite(wanted)) return false;
    return distance <= comparison->absolute + comparison->relative * cucorei_double_abs(wanted);
}

/* Compares the two readers' batches, which start at this index. */
static void cucorei_comparison_add_batch(cucorei_comparison *comparison, size_t index) {
    const cucorei_values_reader *got = comparison->got, *wanted = comparison->wanted;
    bool are_integers =
        cucorei_element_is_integer(got->type) && cucorei_element_is_integer(wanted->type);
    CUCOREI_ASSERT(got->batch_count == wanted->batch_count);
    for (size_t i = 0; i < got->batch_count; i++) {
        double distance = are_integers
                              ? cucorei_integer_distance(cucorei_values_get_integer(got, i),
                                                         cucorei_values_get_integer(wanted, i))
                              : cucorei_double_distance(got->numbers[i], wanted->numbers[i]);
        if (cucorei_comparison_tolerates(comparison, distance, wanted->numbers[i])) continue;
        comparison->differing++;
        if (cucorei_bits_of_double(distance) <= comparison->worst_distance) continue;
        comparison->worst_distance = cucorei_bits_of_double(distance);
        comparison->worst = index + i;
    }
}

static cucore_status cucorei_comparison_run(cucorei_comparison *comparison) {
    cucorei_values_reader *got = comparison->got;
    for (size_t index = 0; index < got->count; index += got->batch_count) {
        CUCOREI_TRY(cucorei_values_read_batch(got, index));
        CUCOREI_TRY(cucorei_values_read_batch(comparison->wanted, index));
        cucorei_comparison_add_batch(comparison, index);
    }
    return CUCORE_OK;
}

static cucore_status cucorei_comparison_check_tolerance(double tolerance, const char *name) {
    if (!cucorei_double_is_nan(tolerance) && tolerance >= 0) return CUCORE_OK;
    return CUCOREI_INVALID("the %s tolerance is %g; it must be 0 or more", name, tolerance);
}

CUDA_CORE_API cucore_status cucore_view_compare(cucore_stream *stream, const cucore_view *got,
                                                const cucore_view *wanted, double relative,
                                                double absolute, size_t *differing, size_t *worst) {
    cucorei_comparison comparison = {NULL, NULL, relative, absolute, 0, 0, 0};
    if (worst) *worst = 0;
    CUCOREI_ENTER_WITH(differing);
    CUCOREI_TRY(cucorei_values_check(got, "got"));
    CUCOREI_TRY(cucorei_values_check(wanted, "wanted"));
    CUCOREI_TRY(cucorei_view_check_same_shape(got, "got", wanted, "wanted"));
    CUCOREI_TRY(cucorei_comparison_check_tolerance(relative, "relative"));
    CUCOREI_TRY(cucorei_comparison_check_tolerance(absolute, "absolute"));
    CUCOREI_TRY(cucorei_values_open(stream, got, &comparison.got));
    cucore_status status = cucorei_values_open(stream, wanted, &comparison.wanted);
    if (status == CUCORE_OK) status = cucorei_comparison_run(&comparison);
    cucorei_values_close(comparison.wanted);
    cucorei_values_close(comparison.got);
    CUCOREI_TRY(status);
    *differing = comparison.differing;
    if (worst) *worst = comparison.worst;
    return CUCORE_OK;
}
