/* A second copy of the library in the process. */
#define CUDA_CORE_STATIC
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

void mark_in_another_copy(const char *name) {
    cucore_mark(name);
}
