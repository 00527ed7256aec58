/* What the examples share: skipping, and checking a result. Include it after cuda_core.h. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <stdio.h>
#include <stdlib.h>

enum { EXIT_SKIPPED = 77 };

/* Whether a call failed only because this machine lacks something. */
static inline bool is_lacking(cucore_status status) {
    return status == CUCORE_ERROR_NO_DRIVER || status == CUCORE_ERROR_NO_DEVICE ||
           status == CUCORE_ERROR_NO_COMPILER || status == CUCORE_ERROR_UNSUPPORTED;
}

/* As CUCORE_CHECK, but what the machine lacks ends the program with EXIT_SKIPPED. */
#define REQUIRE(...) require_at((__VA_ARGS__), __FILE__, __LINE__)

static inline void require_at(cucore_status status, const char *file, int line) {
    if (is_lacking(status)) {
        puts(cucore_last_error()->message);
        exit(EXIT_SKIPPED);
    }
    cucore_exit_on_error(status, file, line);
}

/* As CUCORE_CHECK, for cuBLAS, cuSPARSE and cuFFT, which all return 0 for success. */
#define CHECK_LIBRARY(...) check_library_at((int)(__VA_ARGS__), __FILE__, __LINE__)

static inline void check_library_at(int status, const char *file, int line) {
    if (status == 0) return;
    printf("%s:%d: the library returned status %d\n", file, line, status);
    exit(EXIT_FAILURE);
}

static inline void expect(bool holds, const char *what) {
    printf("%s: %s\n", holds ? "checked" : "WRONG", what);
    if (!holds) exit(EXIT_FAILURE);
}

#endif
