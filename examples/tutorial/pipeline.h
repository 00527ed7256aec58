/* Plays the video with several frames on their way at once. Steps 3 to 6 share it. */
#ifndef PIPELINE_H
#define PIPELINE_H

#include "cuda_core.h"
#include "video.h"

enum { IN_FLIGHT = 3 };

/* Queues all the work for one frame, and returns the buffer in which the result will arrive. */
static inline cucore_buffer *submit(cucore_stream *stream, cucore_kernel *stamp,
                                    cucore_buffer *mark, const float *pixels) {
    cucore_buffer *frame, *result;
    CUCORE_CHECK(cucore_buffer_create(NULL, FRAME_BYTES, stream, &frame));
    CUCORE_CHECK(cucore_upload(stream, cucore_span_of(frame), pixels, FRAME_BYTES));
    CUCORE_CHECK(
        cucore_launch(stream, stamp, cucore_cover(PIXELS), CUCORE_ARGS(0.5f, mark, frame, PIXELS)));
    CUCORE_CHECK(cucore_download(stream, cucore_span_of(frame), &result));
    cucore_release(frame); /* The queued work keeps it. */
    return result;
}

static inline void finish(int number, cucore_buffer *result) {
    CUCORE_CHECK(cucore_buffer_sync(result));
    show(number, (const float *)cucore_buffer_handle(result));
    cucore_release(result);
}

/* The frames take turns on the streams. */
static inline void play(cucore_stream **streams, int stream_count, cucore_kernel *stamp,
                        cucore_buffer *mark) {
    cucore_buffer *results[IN_FLIGHT];
    for (int i = 0; i < FRAMES + IN_FLIGHT; i++) {
        cucore_buffer **slot = &results[i % IN_FLIGHT];
        if (i >= IN_FLIGHT) finish(i - IN_FLIGHT, *slot);
        if (i < FRAMES) *slot = submit(streams[i % stream_count], stamp, mark, decode(i));
    }
}

#endif
