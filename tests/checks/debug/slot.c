/* Creates an object that is EXCESS bytes larger than a slot. debug.sh only compiles this. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#if !defined(EXCESS)
#define EXCESS 0
#endif

typedef struct large {
    char bytes[CUCOREI_SLOT_SIZE + EXCESS];
} large;

large *create_large(const cucorei_class *type) {
    return CUCOREI_NEW(large, *type, NULL, NULL);
}
