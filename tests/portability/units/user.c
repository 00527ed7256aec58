/* Uses the header's macros, which no compiler looks into until then. In C, C++ and CUDA C++. */
#include "cuda_core.h"

typedef struct pair {
    int first, second;
} pair;

cucore_status launch(cucore_stream *stream, cucore_kernel *kernel, cucore_buffer *buffer,
                     cucore_texture *texture) {
    const int64_t shape[] = {4};
    pair both = {1, 2};
    cucore_view view;
    CUCORE_CHECK(cucore_view_from_buffer(buffer, 0, CUCORE_FLOAT32, 1, shape, NULL, &view));
    CUCORE_CHECK(cucore_launch(stream, kernel, cucore_cover(4), CUCORE_NO_ARGS));
#if defined(__cplusplus) || __STDC_VERSION__ >= 201112L
    return cucore_launch(stream, kernel, cucore_cover(4),
                         CUCORE_ARGS(2.0f, 4, buffer, cucore_span_of(buffer), &view, texture, shape,
                                     CUCORE_BY_VALUE(both)));
#else
    cucore_arg items[] = {cucore_arg_texture(texture), CUCORE_BY_VALUE(both)};
    return cucore_launch(stream, kernel, cucore_cover(4), cucore_args_of(2, items));
#endif
}
