#pragma once
#include "args.h"
#include "kernel.h"

/* ---- Launching ---- */

/* Holds any CUlaunchAttribute. An object that its value refers to, such as an event, is borrowed. A
 * launch is refused if a field of its config sets the same attribute. */
typedef struct cucore_launch_attribute {
    int id; /* a CUlaunchAttributeID */
    union {
        unsigned char bytes[64]; /* a CUlaunchAttributeValue */
        int integer;
        void *pointer;
    } value;
} cucore_launch_attribute;

/* Sets any CUstreamAttrID for the stream's later work, such as a window of memory that is to
 * persist in the L2 cache. That memory is borrowed. It is refused during a capture. */
CUDA_CORE_API cucore_status cucore_stream_set_attribute(cucore_stream *stream,
                                                        const cucore_launch_attribute *attribute);

#define CUCORE_MAX_LAUNCH_ATTRIBUTES 16

typedef struct cucore_launch_config {
    unsigned grid[3]; /* counted in blocks, even with clusters; a trailing 0 means 1 */
    unsigned block[3];
    unsigned cluster[3];
    size_t shared_bytes; /* dynamic shared memory; the kernel's limit is raised if necessary */
    bool cooperative;
    /* Set this instead of grid to launch enough blocks for this many threads. If block is 0, a
     * block size that suits the kernel is chosen. If neither grid nor threads is set, nothing is
     * launched. */
    size_t threads;
    size_t rows, layers; /* with threads, the number of threads along y and z; 0 means 1 */
    const cucore_launch_attribute *attributes;
    unsigned attribute_count;
    int priority; /* on the scale of a stream's priority; 0 means the stream's own */
    /* Asks for a programmatic dependent launch: the kernel may start before the one ahead of it has
     * finished, and must call cudaGridDependencySynchronize to wait for that one's results. */
    bool programmatic;
} cucore_launch_config;

/* These three return a config that covers the given extent with threads, by setting .threads, .rows
 * and .layers. If any argument is 0, the config launches nothing. */
CUCOREI_API_INLINE cucore_launch_config cucore_cover_3d(size_t width, size_t height, size_t depth) {
    size_t threads = height && depth ? width : 0;
    size_t rows = height > 1 ? height : 0, layers = depth > 1 ? depth : 0;
    cucore_launch_config config = {{0},  {0},    {0},  0, false, threads,
                                   rows, layers, NULL, 0, 0,     false};
    return config;
}

CUCOREI_API_INLINE cucore_launch_config cucore_cover_2d(size_t width, size_t height) {
    return cucore_cover_3d(width, height, 1);
}

CUCOREI_API_INLINE cucore_launch_config cucore_cover(size_t threads) {
    return cucore_cover_3d(threads, 1, 1);
}

/* Queues a kernel on a stream. With a driver for CUDA 12.4 or later, the number and sizes of the
 * arguments are checked against the kernel. This blocks only on the code's first use in a context.
 * It can be captured, and the graph then keeps the kernel and the arguments' memory alive.
 *
 * With a grid, a block of 0 is one thread. A cluster needs sm_90, and must divide the grid. A
 * grid, a block or shared memory past its limit is refused, and so is a cooperative grid that
 * does not fit.
 *
 * A kernel may require one size of block, through __block_size__ or .reqntid. cucore_cover, a
 * block of 0 or 1, and the occupancy functions all take that size, and any other is refused. The
 * library reads it from the image, so give the block yourself for a kernel that was wrapped from
 * a handle or is compressed in a fatbin. */
CUDA_CORE_API cucore_status cucore_launch(cucore_stream *stream, cucore_kernel *kernel,
                                          cucore_launch_config config, cucore_args args);

/* Launches as cucore_launch does, with the arguments as cuLaunchKernel takes them: an array with
 * the address of each. Their number and sizes cannot be checked. `buffers` lists the buffers that
 * the kernel uses, which then outlive the launch as if they were its arguments. */
CUDA_CORE_API cucore_status cucore_launch_raw(cucore_stream *stream, cucore_kernel *kernel,
                                              const cucore_launch_config *config,
                                              void *const *parameters,
                                              cucore_buffer *const *buffers, size_t buffer_count);
