/* What a program writes to its standard output, for the part `programs` to read. */
#ifndef PROGRAM_OUTCOME_H
#define PROGRAM_OUTCOME_H

#include <stdint.h>

typedef struct program_outcome {
    double job, main_loop; /* in nanoseconds */
    uint64_t digest;
} program_outcome;

#endif
