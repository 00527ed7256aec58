#include "values_internal.h"

/* ---- The least, greatest and mean of a view's values ----
 *
 * Each batch is added up plainly, which is quick, and too short to drift. The batches' sums go into
 * a total that keeps its own rounding errors. A batch with values so large that the total might
 * overflow is scaled down, and goes into a second total. Scaling all of them would lose the
 * smallest doubles. */

/* No view has this many elements. It is a power of two, so scaling by it rounds nothing. */
#define CUCOREI_TALLY_SCALE 18446744073709551616.0
/* That many values up to this one can be added without overflow. */
#define CUCOREI_TALLY_LARGEST_UNSCALED 1e288

typedef struct cucorei_long_sum {
    double rounded, lost;
} cucorei_long_sum;

typedef struct cucorei_values_sum {
    size_t finite, nans;
    double min, max; /* These mean nothing while no value is finite. */
    cucorei_long_sum unscaled, scaled;
} cucorei_values_sum;

/* The steps are volatile, or -ffast-math would work out that nothing is ever lost. */
static void cucorei_long_sum_add(cucorei_long_sum *sum, double term) {
    bool term_is_larger = cucorei_double_abs(term) > cucorei_double_abs(sum->rounded);
    double larger = term_is_larger ? term : sum->rounded;
    double smaller = term_is_larger ? sum->rounded : term;
    volatile double rounded = larger + smaller;
    volatile double kept = rounded - larger;
    volatile double lost = smaller - kept;
    sum->rounded = rounded;
    sum->lost += lost;
}

static double cucorei_long_sum_divide(const cucorei_long_sum *sum, size_t count) {
    return (sum->rounded + sum->lost) / (double)count;
}

/* Counts the NaNs, moves the finite numbers to the front, and gives how many of those there are. */
static size_t cucorei_values_sum_keep_finite(cucorei_values_sum *tally, double *numbers,
                                             size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (cucorei_double_is_finite(numbers[i]))
            numbers[kept++] = numbers[i];
        else if (cucorei_double_is_nan(numbers[i]))
            tally->nans++;
    }
    return kept;
}

static void cucorei_values_sum_add_scaled(cucorei_values_sum *tally, const double *numbers,
                                          size_t count) {
    for (size_t i = 0; i < count; i++)
        cucorei_long_sum_add(&tally->scaled, numbers[i] / CUCOREI_TALLY_SCALE);
}

/* Takes in one or more finite numbers. */
static void cucorei_values_sum_add(cucorei_values_sum *tally, const double *numbers, size_t count) {
    double min = numbers[0], max = numbers[0], sum = 0;
    for (size_t i = 0; i < count; i++) {
        min = CUCOREI_MIN(min, numbers[i]);
        max = CUCOREI_MAX(max, numbers[i]);
        sum += numbers[i];
    }
    if (min < -CUCOREI_TALLY_LARGEST_UNSCALED || max > CUCOREI_TALLY_LARGEST_UNSCALED)
        cucorei_values_sum_add_scaled(tally, numbers, count);
    else
        cucorei_long_sum_add(&tally->unscaled, sum);
    if (!tally->finite || min < tally->min) tally->min = min;
    if (!tally->finite || max > tally->max) tally->max = max;
    tally->finite += count;
}

static double cucorei_values_sum_get_mean(const cucorei_values_sum *tally) {
    /* This is volatile so that it is not scaled up before the division. */
    volatile double scaled = cucorei_long_sum_divide(&tally->scaled, tally->finite);
    double mean =
        scaled * CUCOREI_TALLY_SCALE + cucorei_long_sum_divide(&tally->unscaled, tally->finite);
    /* Rounding must not put the mean of equal values beside them. */
    if (mean < tally->min) return tally->min;
    return mean > tally->max ? tally->max : mean;
}

static cucore_status cucorei_values_summarise(cucorei_values_reader *reader,
                                              cucore_view_stats *stats) {
    const double none = cucorei_double_of_bits(CUCOREI_FLOAT64_NAN);
    cucorei_values_sum tally;
    memset(&tally, 0, sizeof tally);
    for (size_t index = 0; index < reader->count; index += reader->batch_count) {
        CUCOREI_TRY(cucorei_values_read_batch(reader, index));
        size_t finite =
            cucorei_values_sum_keep_finite(&tally, reader->numbers, reader->batch_count);
        if (finite) cucorei_values_sum_add(&tally, reader->numbers, finite);
    }
    stats->min = tally.finite ? tally.min : none;
    stats->max = tally.finite ? tally.max : none;
    stats->mean = tally.finite ? cucorei_values_sum_get_mean(&tally) : none;
    stats->nans = tally.nans;
    stats->infinities = reader->count - tally.finite - tally.nans;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_get_stats(cucore_stream *stream, const cucore_view *view,
                                                  cucore_view_stats *stats) {
    cucorei_values_reader *reader = NULL;
    CUCOREI_ENTER_WITH(stats);
    CUCOREI_TRY(cucorei_values_check(view, "view"));
    CUCOREI_TRY(cucorei_values_open(stream, view, &reader));
    cucore_status status = cucorei_values_summarise(reader, stats);
    cucorei_values_close(reader);
    return status;
}
