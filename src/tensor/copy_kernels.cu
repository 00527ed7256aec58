/* The kernels behind cucore_view_copy. tools/generate_copy_ptx.sh turns them into copy_ptx.h.
 *
 * This is plain C, and a block's phases are functions of their own, so that the simulated driver
 * can run the same text on the host. */
#include "kernel_abi.h"

#ifdef __CUDACC__
#define HELPER static __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#endif

typedef struct __attribute__((aligned(16))) widest {
    unsigned long long low, high;
} widest;

/* size is a constant wherever speed matters, which leaves one instruction. */
HELPER widest load_word(const char *at, int size) {
    widest value = {0, 0};
    if (size == 16) return *(const widest *)at;
    if (size == 8) value.low = *(const unsigned long long *)at;
    if (size == 4) value.low = *(const unsigned *)at;
    if (size == 2) value.low = *(const unsigned short *)at;
    if (size == 1) value.low = *(const unsigned char *)at;
    return value;
}

HELPER void store_word(char *at, widest value, int size) {
    if (size == 16) *(widest *)at = value;
    if (size == 8) *(unsigned long long *)at = value.low;
    if (size == 4) *(unsigned *)at = (unsigned)value.low;
    if (size == 2) *(unsigned short *)at = (unsigned short)value.low;
    if (size == 1) *(unsigned char *)at = (unsigned char)value.low;
}

typedef struct place {
    long long target, source;
    unsigned index; /* what is left of it for the slower axes */
} place;

/* Returns the position along this axis. */
HELPER unsigned step_along(place *at, const cucorei_quick_axis *axis) {
    unsigned rest = (unsigned)((unsigned long long)at->index * axis->magic >> axis->shift);
    unsigned position = at->index - rest * axis->extent;
    at->index = rest;
    at->target += position * axis->target;
    at->source += position * axis->source;
    return position;
}

/* All loads come before any store, to have several in flight. A thread past the end repeats the
 * last word, which is cheaper than a branch around each. */
HELPER void move_words(char *target, const char *source, const place *places, int size) {
    widest values[CUCOREI_COPY_UNROLL];
    UNROLLED for (int i = 0; i < CUCOREI_COPY_UNROLL; i++) values[i] =
        load_word(source + places[i].source, size);
    UNROLLED for (int i = 0; i < CUCOREI_COPY_UNROLL; i++)
        store_word(target + places[i].target, values[i], size);
}

HELPER void copy_words(char *target, const char *source, const cucorei_quick_plan *plan,
                       unsigned block, unsigned thread) {
    place places[CUCOREI_COPY_UNROLL];
    unsigned first = block * CUCOREI_COPY_BLOCK * CUCOREI_COPY_UNROLL + thread;
    if (first >= plan->count) return;
    UNROLLED for (int i = 0; i < CUCOREI_COPY_UNROLL; i++) {
        unsigned index = first + (unsigned)i * CUCOREI_COPY_BLOCK;
        place start = {0, 0, index < plan->count ? index : first};
        places[i] = start;
    }
    ROLLED for (int axis = 0; axis < plan->axis_count; axis++) {
        UNROLLED for (int i = 0; i < CUCOREI_COPY_UNROLL; i++)
            step_along(&places[i], &plan->axes[axis]);
    }
    if (plan->word == 4)
        move_words(target, source, places, 4);
    else if (plan->word == 16)
        move_words(target, source, places, 16);
    else if (plan->word == 2)
        move_words(target, source, places, 2);
    else if (plan->word == 8)
        move_words(target, source, places, 8);
    else
        move_words(target, source, places, 1);
}

/* A block's tile is read along the source's fastest axis and written along the target's. */
typedef struct tile {
    place corner;
    int width, height; /* across and down; less than a whole tile at the edges */
} tile;

enum { TILE_ROWS_AT_ONCE = CUCOREI_COPY_BLOCK / CUCOREI_TILE, TILE_LOADS_IN_FLIGHT = 8 };

HELPER int tile_side(const cucorei_axis *axis, unsigned position) {
    long long left = axis->extent - (long long)position * CUCOREI_TILE;
    return left < CUCOREI_TILE ? (int)left : CUCOREI_TILE;
}

HELPER tile find_tile(const cucorei_quick_plan *plan, unsigned block) {
    tile found = {{0, 0, block}, 0, 0};
    found.width = tile_side(&plan->across, step_along(&found.corner, &plan->axes[0]));
    found.height = tile_side(&plan->down, step_along(&found.corner, &plan->axes[1]));
    ROLLED for (int axis = 2; axis < plan->axis_count; axis++)
        step_along(&found.corner, &plan->axes[axis]);
    return found;
}

/* One word more to a row, so that a column's words fall into different banks. */
HELPER char *tile_word(char *shared, int across, int down, int size) {
    return shared + (across * (CUCOREI_TILE + 1) + down) * size;
}

/* Past an edge it reads the edge again: those words are never written. */
HELPER void read_tile(char *shared, const char *source, const cucorei_quick_plan *plan, tile at,
                      int thread, int size) {
    int down = thread % CUCOREI_TILE;
    if (down >= at.height) return;
    source += at.corner.source + down * plan->down.source;
    ROLLED for (int row = thread / CUCOREI_TILE; row < at.width;
                row += TILE_ROWS_AT_ONCE * TILE_LOADS_IN_FLIGHT) {
        widest values[TILE_LOADS_IN_FLIGHT];
        UNROLLED for (int i = 0; i < TILE_LOADS_IN_FLIGHT; i++) {
            int across = row + i * TILE_ROWS_AT_ONCE;
            values[i] =
                load_word(source + (across < at.width ? across : row) * plan->across.source, size);
        }
        UNROLLED for (int i = 0; i < TILE_LOADS_IN_FLIGHT; i++)
            store_word(tile_word(shared, row + i * TILE_ROWS_AT_ONCE, down, size), values[i], size);
    }
}

HELPER void write_tile(char *target, char *shared, const cucorei_quick_plan *plan, tile at,
                       int thread, int size) {
    int across = thread % CUCOREI_TILE;
    if (across >= at.width) return;
    target += at.corner.target + across * plan->across.target;
    ROLLED for (int down = thread / CUCOREI_TILE; down < at.height; down += TILE_ROWS_AT_ONCE)
        store_word(target + down * plan->down.target,
                   load_word(tile_word(shared, across, down, size), size), size);
}

/* Neighbouring packed elements share bytes, so each bit is set or cleared atomically. */
HELPER void move_bits(char *target, const char *source, const cucorei_plan *plan, long long to,
                      long long from) {
    ROLLED for (int i = 0; i < plan->target_bits; i++, to++, from++) {
        unsigned long long byte = (unsigned long long)(target + (to >> 3));
        unsigned *word = (unsigned *)(byte - byte % 4),
                 bit = 1u << (byte % 4 * 8 + (unsigned)(to & 7));
        if (i < plan->source_bits && source[from >> 3] >> (from & 7) & 1)
            atomicOr(word, bit);
        else
            atomicAnd(word, ~bit);
    }
}

HELPER void copy_anything(char *target, const char *source, const cucorei_plan *plan,
                          long long index) {
    long long to = 0, from = 0;
    ROLLED for (int i = 0; i < plan->axis_count; i++) {
        const cucorei_axis *axis = &plan->axes[i];
        long long rest = index / axis->extent, position = index - rest * axis->extent;
        to += position * axis->target;
        from += position * axis->source;
        index = rest;
    }
    if (plan->word)
        store_word(target + to, load_word(source + from, plan->word), plan->word);
    else
        move_bits(target, source, plan, to, from);
}

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ __launch_bounds__(CUCOREI_COPY_BLOCK) void

KERNEL cucorei_copy_words(char *target, const char *source,
                          const __grid_constant__ cucorei_quick_plan plan) {
    copy_words(target, source, &plan, blockIdx.x, threadIdx.x);
}

HELPER void copy_tile(char *target, const char *source, const cucorei_quick_plan *plan, tile at,
                      int size) {
    extern __shared__ __align__(16) char shared[];
    read_tile(shared, source, plan, at, threadIdx.x, size);
    __syncthreads();
    write_tile(target, shared, plan, at, threadIdx.x, size);
}

KERNEL cucorei_copy_tiles(char *target, const char *source,
                          const __grid_constant__ cucorei_quick_plan plan) {
    tile at = find_tile(&plan, blockIdx.x);
    if (plan.word == 4)
        copy_tile(target, source, &plan, at, 4);
    else if (plan.word == 2)
        copy_tile(target, source, &plan, at, 2);
    else if (plan.word == 8)
        copy_tile(target, source, &plan, at, 8);
    else
        copy_tile(target, source, &plan, at, 1);
}

KERNEL cucorei_copy_anything(char *target, const char *source,
                             const __grid_constant__ cucorei_plan plan) {
    long long threads = (long long)gridDim.x * CUCOREI_COPY_BLOCK;
    ROLLED for (long long index = (long long)blockIdx.x * CUCOREI_COPY_BLOCK + threadIdx.x;
                index < plan.count; index += threads) copy_anything(target, source, &plan, index);
}
#endif
