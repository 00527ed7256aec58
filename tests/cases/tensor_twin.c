#define CUDA_CORE_STATIC
#define CUDA_CORE_IMPLEMENTATION
#include "tensor_twin.h"

#define TWIN_ENTRY(name) cucore_##name,
const struct twin_library twin = {TWIN_FUNCTIONS(TWIN_ENTRY)};
