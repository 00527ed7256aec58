/* A C program that takes the implementation from the library. It holds each function that stands
 * for a macro against that macro. */
#include "cuda_core.h"

int main(void) {
    if (cucore_version() != CUCORE_VERSION) return 1;
    if (cucore_stream_legacy_handle() != CUCORE_STREAM_LEGACY) return 2;
    if (cucore_stream_per_thread_handle() != CUCORE_STREAM_PER_THREAD) return 3;
    return cucore_cover(5).threads == 5 ? 0 : 4;
}
