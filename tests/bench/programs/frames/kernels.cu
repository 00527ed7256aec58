#include "../reduce.cu"
#include "problem.h"

/* This has a thread for each sample. */
extern "C" __global__ void find_edges(float *edges, const float *planes, int width, int height) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    const int x = i % width, y = i / width % height;
    const float across = x + 1 < width ? fabsf(planes[i + 1] - planes[i]) : 0;
    const float down = y + 1 < height ? fabsf(planes[i + width] - planes[i]) : 0;
    edges[i] = across + down;
}

/* This has a block for each tile. It takes the planes as one tall picture. */
extern "C" __global__ void sum_tiles(float *sums, const float *edges, int width) {
    const int columns = width / TILE;
    const float *corner = edges + (blockIdx.x / columns * width + blockIdx.x % columns) * TILE;
    float sum = 0;
    for (int i = threadIdx.x; i < TILE * TILE; i += THREADS)
        sum += corner[i / TILE * width + i % TILE];
    sum = block_sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
