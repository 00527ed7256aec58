/* A user's program. It prints the version, once the string and the number agree. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include <stdio.h>

#if CUCORE_VERSION < 100
#error "CUCORE_VERSION cannot be compared"
#endif

int main(void) {
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", CUCORE_VERSION / 10000,
             CUCORE_VERSION / 100 % 100, CUCORE_VERSION % 100);
    if (strcmp(version, CUCORE_VERSION_STRING) != 0) return 1;
    printf("version %s: %s\n", CUCORE_VERSION_STRING, cucore_status_name(CUCORE_OK));
    return 0;
}
