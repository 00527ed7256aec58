/* The clock, random numbers and medians. These need nothing of the library, so the programs on the
 * CUDA runtime use them too. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <stdint.h>

double now(void); /* in nanoseconds */
uint32_t next_random(uint64_t *state);
double median(double *values, int count); /* This sorts them. */

#endif
