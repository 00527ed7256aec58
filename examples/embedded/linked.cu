/* nvcc compiles this file to an object, which is linked into embedded_kernels with the CUDA
 * runtime, as in any CUDA C++ program. */
#include "linked.h"

__global__ void negate(float *x, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) x[i] = -x[i];
}

const void *const negate_address = reinterpret_cast<const void *>(negate);
