/* A plug-in with its own copy of the library, in C or in C++. */
#define CUDA_CORE_STATIC
#define CUDA_CORE_IMPLEMENTATION
#include "plugin.h"

enum { SIZE = 256 };

static offer produce(unsigned char value) {
    cucore_context *context;
    cucore_stream *stream;
    cucore_buffer *buffer;
    CUCORE_CHECK(cucore_context_create(NULL, &context));
    CUCORE_CHECK(cucore_stream_create(context, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, SIZE, stream, &buffer));
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(buffer), &value, 1));
    cucore_release(context);
    offer made = {stream, buffer, cucore_stream_protocols(), cucore_buffer_protocols(),
                  cucore_stream_handle(stream)};
    return made;
}

static bool consume(offer given, unsigned char value) {
    cucore_import_options options;
    cucore_view view;
    cucore_buffer *buffer;
    unsigned char bytes[SIZE], wanted[SIZE];
    memset(&options, 0, sizeof options);
    memset(wanted, value, SIZE);
    CUCORE_CHECK(
        cucore_stream_from_object(NULL, given.stream, given.stream_protocols, &options.stream));
    CUCORE_CHECK(
        cucore_view_from_object(given.tensor, given.tensor_protocols, &options, &view, &buffer));
    given.stream_protocols->release(given.stream);
    given.tensor_protocols->release(given.tensor);
    CUCORE_CHECK(
        cucore_copy(options.stream, cucore_span_raw(bytes, SIZE), cucore_view_span(&view)));
    bool same_stream = cucore_stream_handle(options.stream) == given.handle;
    cucore_release(buffer);
    cucore_release(options.stream);
    return same_stream && memcmp(bytes, wanted, SIZE) == 0;
}

static void add_one(void *count) {
    ++*(int *)count;
}

static void call_later(struct CUstream_st *handle, int *count) {
    cucore_stream *stream;
    CUCORE_CHECK(cucore_stream_from_handle(NULL, handle, cucore_borrowed(), &stream));
    CUCORE_CHECK(cucore_stream_call(stream, add_one, count, NULL));
    cucore_release(stream);
}

extern const plugin_calls plugin;
const plugin_calls plugin = {produce, consume, call_later, cucore_shutdown};
