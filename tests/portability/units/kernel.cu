/* The header beside a kernel. The runtime's stream and event pass without a cast. */
#include "user.c"

__global__ void scale(float *values, float factor) {
    values[threadIdx.x] *= factor;
}

cucore_status scale_both_ways(cudaStream_t raw, cucore_buffer *buffer, cucore_kernel *kernel,
                              cucore_event *event) {
    cucore_stream *stream;
    CUCORE_CHECK(cucore_stream_from_handle(NULL, raw, cucore_borrowed(), &stream));
    scale<<<1, 4, 0, cucore_stream_handle(stream)>>>((float *)cucore_buffer_handle(buffer), 2);
    cudaEventRecord(cucore_event_handle(event), raw);
    float2 point = make_float2(1, 2);
    return cucore_launch(stream, kernel, cucore_cover(4),
                         CUCORE_ARGS(buffer, 2.0f, CUCORE_BY_VALUE(point)));
}
