#pragma once
#include "args.h"
#include "kernel.h"

/* ---- Launching ---- */

/* Any CUlaunchAttribute. What its value names, such as an event, is borrowed. One that a field of
 * the config sets too is refused. */
typedef struct cucore_launch_attribute {
    int id; /* a CUlaunchAttributeID */
    union {
        unsigned char bytes[64]; /* a CUlaunchAttributeValue */
        int integer;
        void *pointer;
    } value;
} cucore_launch_attribute;

#define CUCORE_MAX_LAUNCH_ATTRIBUTES 16

typedef struct cucore_launch_config {
    unsigned grid[3]; /* in blocks, with clusters too; a trailing 0 means 1 */
    unsigned block[3];
    unsigned cluster[3];
    size_t shared_bytes; /* dynamic; a large amount is opted into for you */
    bool cooperative;
    /* In place of grid: enough blocks for this many, of a size that suits the kernel if block is 0.
     * With neither, nothing is launched. */
    size_t threads;
    size_t rows, layers; /* with threads, how many along y and z; 0 means 1 */
    const cucore_launch_attribute *attributes;
    unsigned attribute_count;
    int priority; /* as a stream's; 0: the stream's own */
    /* Programmatic dependent launch: it may start before the kernel ahead of it has finished, and
     * waits for that one's results with cudaGridDependencySynchronize. */
    bool programmatic;
} cucore_launch_config;

/* Configs with .threads, .rows and .layers. If any argument is 0, nothing is launched. */
static inline cucore_launch_config cucore_cover_3d(size_t width, size_t height, size_t depth) {
    size_t threads = height && depth ? width : 0;
    size_t rows = height > 1 ? height : 0, layers = depth > 1 ? depth : 0;
    cucore_launch_config config = {{0},  {0},    {0},  0, false, threads,
                                   rows, layers, NULL, 0, 0,     false};
    return config;
}

static inline cucore_launch_config cucore_cover_2d(size_t width, size_t height) {
    return cucore_cover_3d(width, height, 1);
}

static inline cucore_launch_config cucore_cover(size_t threads) {
    return cucore_cover_3d(threads, 1, 1);
}

/* From driver 12.4 on, the count and sizes of the arguments are checked against the kernel. Blocks
 * only on the code's first use in a context. Can be captured: the graph holds kernel and memory. */
CUDA_CORE_API cucore_status cucore_launch(cucore_stream *stream, cucore_kernel *kernel,
                                          cucore_launch_config config, cucore_args args);
