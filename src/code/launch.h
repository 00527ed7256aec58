#pragma once
#include "args.h"
#include "kernel.h"

/* ---- Launching ---- */

typedef struct cucore_launch_config {
    unsigned grid[3]; /* in blocks, with clusters too; a trailing 0 means 1 */
    unsigned block[3];
    unsigned cluster[3];
    size_t shared_bytes; /* dynamic; a large amount is opted into for you */
    bool cooperative;
    /* In place of grid: enough blocks for this many, of a size that suits the kernel if block is 0.
     * With neither, nothing is launched. */
    size_t threads;
} cucore_launch_config;

/* A config with .threads; cucore_cover(0) launches nothing. */
static inline cucore_launch_config cucore_cover(size_t threads) {
    cucore_launch_config config;
    memset(&config, 0, sizeof config);
    config.threads = threads;
    return config;
}

/* From driver 12.4 on, the count and sizes of the arguments are checked against the kernel. Blocks
 * only on the code's first use in a context. Can be captured: the graph holds kernel and memory. */
CUDA_CORE_API cucore_status cucore_launch(cucore_stream *stream, cucore_kernel *kernel,
                                          cucore_launch_config config, cucore_args args);
