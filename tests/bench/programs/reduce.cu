/* Reductions over a block, for the programs' kernels. A block must be made of whole warps. */

enum { WARP = 32, MOST_WARPS = 32 };

/* Every thread of the block must call this, and each gets the result. */
template <class Operation> __device__ float reduce_block(float value, Operation combine) {
    __shared__ float of_warp[MOST_WARPS];
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, distance));
    __syncthreads(); /* An earlier call may still be reading of_warp. */
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned i = 1; i < blockDim.x / WARP; i++) value = combine(value, of_warp[i]);
    return value;
}

__device__ inline float block_sum(float value) {
    return reduce_block(value, [](float a, float b) { return a + b; });
}

__device__ inline float block_maximum(float value) {
    return reduce_block(value, [](float a, float b) { return fmaxf(a, b); });
}
