#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
