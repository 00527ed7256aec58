#pragma once
#include "../base/api.h"

/* ---- Ranges and marks for NVIDIA's profilers (NVTX) ----
 * With no profiler attached these do nothing. They never fail, load the driver or wait for the GPU.
 * They mark time on the host, so a capture does not record them. A name is plain text, needed only
 * during the call; NULL stands for "".
 *
 * Ranges are in NVTX's default domain, and nest with those of other code in the process. A
 * profiler attaches by naming its library in NVTX_INJECTION64_PATH, which is read once, at the
 * first of these calls or labels. One that is linked in statically is not found. A child that is
 * forked after that, or after the driver started, reports nothing. */

/* Whether a profiler is attached, for skipping the work of making a name. Decided on first use. */
CUDA_CORE_API bool cucore_is_profiled(void);

/* These nest, and each thread has its own stack. */
CUDA_CORE_API void cucore_range_push(const char *name);
CUDA_CORE_API void cucore_range_pop(void);

/* These may overlap, and end on any thread. The id is the profiler's, or 0 with none. */
CUDA_CORE_API uint64_t cucore_range_start(const char *name);
CUDA_CORE_API void cucore_range_end(uint64_t id);

CUDA_CORE_API void cucore_mark(const char *name);
