/* Compiles if ARGUMENT is something that CUCORE_ARGS takes. */
#include "cuda_core.h"

#ifndef ARGUMENT
#define ARGUMENT 1
#endif
#ifndef ARGUMENTS
#define ARGUMENTS CUCORE_ARGS(1.0f, ARGUMENT)
#endif

struct two_ints {
    int first, second;
} pair;
cucore_buffer *buffer;
cucore_span span;
cucore_view view;
cucore_array *array;
const cucore_array *const_array;
cucore_texture *texture;
cucore_surface *surface;
cucore_profile *profile;

cucore_status launch(cucore_stream *stream, cucore_kernel *kernel) {
    return cucore_launch(stream, kernel, cucore_cover(1), ARGUMENTS);
}
