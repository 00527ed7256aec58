#pragma once
#include "stream.h"

/* ---- Constants for other languages, which cannot use macros ---- */

/* Returns the CUCORE_VERSION that the implementation was built with. Structs grow from one version
 * to the next, so a binding should compare it with the version of its own declarations. */
CUDA_CORE_API int cucore_version(void);

/* These return CUCORE_STREAM_LEGACY and CUCORE_STREAM_PER_THREAD. */
CUDA_CORE_API struct CUstream_st *cucore_stream_legacy_handle(void);
CUDA_CORE_API struct CUstream_st *cucore_stream_per_thread_handle(void);
