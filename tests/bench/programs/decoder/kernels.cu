#include "../reduce.cu"
#include "problem.h"

static_assert((int)POSITIONS <= THREADS, "attend has a thread for each position");

/* The numbers are finite, so rounding is one addition. */
__device__ inline bfloat16 narrow(float number) {
    return (bfloat16)((__float_as_uint(number) + 0x8000) >> 16);
}

/* This is the only kernel whose arguments change, since it leaves the position for the others. */
extern "C" __global__ void embed(decoder_state *state, const model *weights, int token,
                                 int position) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    const unsigned bits = (unsigned)weights->table[token * WIDTH + i] << 16;
    state->x[i] = __uint_as_float(bits) + 0.02f * sinf(position * i);
    if (i == 0) state->position = position;
}

/* This is one block. */
extern "C" __global__ void normalise(decoder_state *state) {
    float sum = 0;
    for (int i = threadIdx.x; i < WIDTH; i += THREADS) sum += state->x[i] * state->x[i];
    const float scale = 1 / sqrtf(block_sum(sum) / WIDTH);
    for (int i = threadIdx.x; i < WIDTH; i += THREADS)
        state->operand[i] = narrow(scale * state->x[i]);
}

extern "C" __global__ void activate(decoder_state *state) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    state->operand[i] = narrow(fmaxf(state->hidden[i], 0));
}

__device__ inline float score_of(const float *query, const float *key) {
    float sum = 0;
    for (int i = 0; i < HEAD_WIDTH; i++) sum += query[i] * key[i];
    return sum / sqrtf(HEAD_WIDTH);
}

/* Each block is one head. Its threads first take a position each. Then they form groups with a
 * thread for each column, and the groups share the positions out. */
extern "C" __global__ void attend(decoder_state *state, int layer_index) {
    enum { GROUPS = THREADS / HEAD_WIDTH };
    __shared__ float shares[THREADS], sums[THREADS];
    layer_cache *cache = &state->caches[layer_index];
    const int thread = threadIdx.x, position = state->position;
    const int first = blockIdx.x * HEAD_WIDTH, column = first + thread % HEAD_WIDTH;
    if (thread < HEAD_WIDTH) {
        cache->keys[position][column] = state->qkv[WIDTH + column];
        cache->values[position][column] = state->qkv[2 * WIDTH + column];
    }
    __syncthreads();

    float score = -INFINITY;
    if (thread <= position) score = score_of(&state->qkv[first], &cache->keys[thread][first]);
    shares[thread] = expf(score - block_maximum(score));
    const float total = block_sum(shares[thread]);

    float sum = 0;
    for (int past = thread / HEAD_WIDTH; past <= position; past += GROUPS)
        sum += shares[past] * cache->values[past][column];
    sums[thread] = sum;
    __syncthreads();
    if (thread >= HEAD_WIDTH) return;
    for (int group = 1; group < GROUPS; group++) sum += sums[group * HEAD_WIDTH + thread];
    state->operand[column] = narrow(sum / total);
}
