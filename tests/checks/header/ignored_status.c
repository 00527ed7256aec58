/* Ignores one status. With ON_PURPOSE, it says so with a cast. */
#include "cuda_core.h"

void finish(cucore_stream *stream) {
#if defined(ON_PURPOSE)
    (void)cucore_stream_sync(stream);
#else
    cucore_stream_sync(stream);
#endif
    cucore_shutdown(); /* This returns a count, which may be ignored. */
}
