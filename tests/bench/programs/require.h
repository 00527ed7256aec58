/* How the programs give up. */
#ifndef PROGRAM_REQUIRE_H
#define PROGRAM_REQUIRE_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "expected %s\n", what);
    exit(1);
}

/* The CUDA runtime, cuBLAS and cuSPARSE all return 0 for success. */
#define MUST(...) must_at((int)(__VA_ARGS__), __FILE__, __LINE__)

static inline void must_at(int status, const char *file, int line) {
    if (status == 0) return;
    fprintf(stderr, "%s:%d: the call gave %d\n", file, line, status);
    exit(1);
}

#endif
