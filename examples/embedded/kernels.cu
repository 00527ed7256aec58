/* The kernels that embedded_kernels.c carries as a fatbin. They are ordinary C++, with mangled
 * names. */

namespace arithmetic {

__global__ void scale(float *x, float factor, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) x[i] *= factor;
}

__global__ void shift(float *x, float amount, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) x[i] += amount;
}

} // namespace arithmetic
