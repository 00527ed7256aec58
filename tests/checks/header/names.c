/* Uses each name that programs already rely on, as they use it. If this stops compiling or linking,
 * as C11 or as C++11, so do they. Only main is run. */
#include "fields.h"

#include "cuda_core.h" /* again, after dlpack.h, for the functions on a DLTensor */

#define OK CUCORE_CHECK

static_assert(CUCORE_OK == 0 && CUCORE_ERROR_INVALID_ARGUMENT == 1 &&
                  CUCORE_ERROR_OUT_OF_MEMORY == 2 && CUCORE_ERROR_NO_DRIVER == 3 &&
                  CUCORE_ERROR_NO_DEVICE == 4 && CUCORE_ERROR_NO_COMPILER == 5 &&
                  CUCORE_ERROR_UNSUPPORTED == 6 && CUCORE_ERROR_NOT_FOUND == 7 &&
                  CUCORE_ERROR_COMPILE == 8 && CUCORE_ERROR_CONSUMED == 9 &&
                  CUCORE_ERROR_DEVICE_LOST == 10 && CUCORE_ERROR_DRIVER == 11,
              "statuses");
static_assert(CUCORE_LOG_ERROR == 0 && CUCORE_LOG_WARNING == 1 && CUCORE_LOG_INFO == 2, "levels");
static_assert(CUCORE_BORROWED == 0 && CUCORE_MR_DEALLOCATES == 1 && CUCORE_OWNER_REF == 2 &&
                  CUCORE_OWNED == 3,
              "ownership");
static_assert(CUCORE_MEMORY_HOST == 1 && CUCORE_MEMORY_DEVICE == 2 && CUCORE_MEMORY_PINNED == 3 &&
                  CUCORE_MEMORY_MANAGED == 13,
              "memory");
static_assert(CUCORE_COPY_IF_NEEDED == 0 && CUCORE_COPY_NEVER == 1 && CUCORE_COPY_ALWAYS == 2,
              "copy modes");
static_assert(CUCORE_CODE_CUBIN == 0 && CUCORE_CODE_PTX == 1 && CUCORE_CODE_LTOIR == 2 &&
                  CUCORE_CODE_FATBIN == 3 && CUCORE_CODE_OBJECT == 4 && CUCORE_CODE_LIBRARY == 5,
              "kinds of code");
static_assert(sizeof(cucore_memory_kind) == sizeof(int32_t), "a location holds one");
static_assert(CUCORE_MAX_DIMS == 64, "dimensions");

void set_up(const cucore_config *config, int *devices, size_t *leaks) {
    OK(cucore_init(config));
    OK(cucore_device_count(devices));
    cucore_collect();
    *leaks = cucore_shutdown();
}

void queue_work(const cucore_context_options *where, const cucore_stream_options *how,
                const cucore_event_options *timing) {
    cucore_context *context;
    cucore_stream *stream;
    cucore_event *event;
    OK(cucore_context_create(where, &context));
    OK(cucore_stream_create(context, how, &stream));
    OK(cucore_event_create(context, timing, &event));
    OK(cucore_stream_record(stream, event));
    OK(cucore_stream_wait_event(stream, event));
    OK(cucore_stream_wait_stream(stream, stream));
    OK(cucore_stream_call(stream, cucore_retain, event, cucore_release_later));
    OK(cucore_stream_sync(stream));
    OK(cucore_context_sync(context));
    OK(cucore_context_trim(context));
}

void wrap_again(const cucore_context *old_context, const cucore_stream *old_stream,
                const cucore_event *old_event, const cucore_kernel *old_kernel) {
    struct CUctx_st *raw_context = cucore_context_handle(old_context);
    struct CUstream_st *raw_stream = cucore_stream_handle(old_stream);
    struct CUevent_st *raw_event = cucore_event_handle(old_event);
    struct CUkern_st *raw_kernel = cucore_kernel_handle(old_kernel);
    cucore_context *context;
    cucore_stream *stream;
    cucore_event *event;
    cucore_kernel *kernel;
    OK(cucore_context_from_handle(raw_context, cucore_borrowed(), &context));
    OK(cucore_stream_from_handle(context, raw_stream, cucore_ownership_of(old_stream), &stream));
    OK(cucore_event_from_handle(context, raw_event, cucore_owned(), &event));
    OK(cucore_kernel_from_handle(
        raw_kernel, cucore_owner_ref(context, cucore_retain, cucore_release), &kernel));
    OK(cucore_stream_detach(stream));
}

void move_bytes(cucore_context *context, cucore_stream *stream,
                const cucore_mr_custom_options *custom, const cucore_buffer_options *options) {
    const char pattern[4] = {1, 2, 3, 4};
    cucore_mr *mr;
    cucore_buffer *made, *wrapped;
    void *pointer;
    OK(cucore_mr_create_custom(custom, &mr));
    OK(cucore_mr_allocate(cucore_mr_host(), 4, stream, &pointer));
    cucore_mr_deallocate(cucore_mr_host(), pointer, 4, stream);
    OK(cucore_buffer_create(cucore_context_mr(context), 64, stream, &made));
    OK(cucore_buffer_from_handle(cucore_buffer_handle(made), cucore_buffer_size(made),
                                 cucore_mr_deallocates(mr, stream), options, &wrapped));
    OK(cucore_buffer_mark_used(wrapped, stream));
    OK(cucore_fill(stream, cucore_span_of(made), pattern, sizeof pattern));
    OK(cucore_copy(stream, cucore_span_slice(cucore_span_of(made), 8, 4),
                   cucore_span_raw(pattern, 4)));
}

bool exchange_tensors(cucore_buffer *buffer, cucore_stream *stream, cucore_dtype dtype,
                      const int64_t *shape, const cucore_dlpack_request *request,
                      const cucore_buffer_options *options) {
    cucore_view ours, theirs;
    cucore_dlpack capsule;
    DLTensor plain;
    OK(cucore_view_from_buffer(buffer, 0, dtype, 1, shape, shape, &ours));
    const cucore_view *source = &ours;
    const DLTensor *description = &plain;
    OK(cucore_view_to_dlpack(source, stream, request, &capsule));
    OK(cucore_view_from_dlpack(&capsule, options, &theirs, &buffer));
    cucore_dlpack_discard(&capsule);
    OK(cucore_view_to_dltensor(&theirs, &plain));
    OK(cucore_view_from_dltensor(description, &theirs));
    OK(cucore_view_copy(stream, source, source));
    return cucore_view_is_contiguous(source);
}

void import_object(cucore_context *context, void *object, const cucore_protocols *protocols,
                   const cucore_import_options *options) {
    cucore_stream *stream;
    cucore_buffer *buffer;
    cucore_view view;
    OK(cucore_stream_from_object(context, object, protocols, &stream));
    OK(cucore_view_from_object(object, protocols, options, &view, &buffer));
}

cucore_kernel *load_kernel(cucore_context *context, const cucore_compile_options *compiling,
                           const cucore_code_options *loading) {
    cucore_code *code;
    cucore_kernel *kernel;
    struct CUlib_st *library;
    size_t size;
    OK(cucore_code_compile(context, "", compiling, &code));
    const void *bytes = cucore_code_bytes((const cucore_code *)code, &size);
    OK(cucore_code_from_bytes(CUCORE_CODE_CUBIN, bytes, size, loading, &code));
    OK(cucore_code_handle(code, &library));
    OK(cucore_kernel_from_code(code, "name", &kernel));
    return kernel;
}

void replay(cucore_stream *stream, cucore_kernel *kernel, cucore_launch_config config,
            const cucore_capture_options *options) {
    cucore_graph *graph;
    OK(cucore_stream_begin_capture(stream, options));
    OK(cucore_launch(stream, kernel, config, CUCORE_NO_ARGS));
    OK(cucore_launch(stream, kernel, cucore_cover(8), CUCORE_ARGS(1, CUCORE_BY_VALUE(config))));
    OK(cucore_stream_end_capture(stream, &graph));
    OK(cucore_graph_launch(stream, graph));
}

int main(void) {
    cucore_status status = cucore_fail(CUCORE_ERROR_NOT_FOUND, "on purpose");
    const cucore_error *error = cucore_last_error();
    return error->status != status || !strstr(cucore_status_name(status), "NOT_FOUND");
}
