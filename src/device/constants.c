#include "constants.h"

/* ---- The values of macros, as functions ---- */

CUDA_CORE_API int cucore_version(void) {
    return CUCORE_VERSION;
}

CUDA_CORE_API struct CUstream_st *cucore_stream_legacy_handle(void) {
    return CUCORE_STREAM_LEGACY;
}

CUDA_CORE_API struct CUstream_st *cucore_stream_per_thread_handle(void) {
    return CUCORE_STREAM_PER_THREAD;
}
