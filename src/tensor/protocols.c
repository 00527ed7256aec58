#include "internal.h"

/* ---- Our own objects as foreign ones ----
 *
 * These tables let a stream, a buffer or a view be passed to whatever takes a cucore_protocols. The
 * caller may be another copy of the library, so each method behaves as a public function of this
 * copy: it checks its arguments, and sets the function name that its errors carry. */

static cucore_status cucorei_protocols_get_stream(void *self, int *version,
                                                  struct CUstream_st **handle) {
    cucorei_me.function = "cucore_stream_protocols";
    CUCOREI_NEED(version);
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_stream_check((const cucore_stream *)self));
    *version = 0;
    *handle = cucorei_stream_expose((const cucore_stream *)self);
    return CUCORE_OK;
}

static cucore_status cucorei_protocols_get_view_location(void *self, cucore_location *location) {
    cucorei_view_bounds extent;
    cucorei_me.function = "cucore_view_protocols";
    CUCOREI_NEED(location);
    CUCOREI_TRY(cucorei_view_check((const cucore_view *)self, "self", &extent));
    *location = ((const cucore_view *)self)->location;
    return CUCORE_OK;
}

/* Exports a view whose buffer has a detached home stream. A detached stream accepts no work, but
 * its handle is now that of a successor, which is ordered after all the work that it had. So the
 * export goes through a temporary wrapper of that handle. */
static cucore_status cucorei_protocols_export_detached(const cucore_view *view, cucore_stream *home,
                                                       const cucore_dlpack_request *request,
                                                       cucore_dlpack *tensor) {
    cucore_stream *successor = NULL;
    CUCOREI_TRY(cucore_stream_from_handle(cucorei_stream_context(home), cucorei_stream_handle(home),
                                          cucore_borrowed(), &successor));
    cucorei_object_set_owner(successor, home);
    cucore_status status = cucore_view_to_dlpack(view, successor, request, tensor);
    cucore_release(successor);
    return status;
}

/* Exports a view, with the home stream of its buffer, if it has one, as the producer's stream. */
static cucore_status cucorei_protocols_export_view(void *self, const cucore_dlpack_request *request,
                                                   cucore_dlpack *tensor) {
    const cucore_view *view = (const cucore_view *)self;
    cucore_stream *home = view ? cucore_buffer_stream(view->buffer) : NULL;
    if (home && cucorei_atomic_load(&home->detached))
        return cucorei_protocols_export_detached(view, home, request, tensor);
    return cucore_view_to_dlpack(view, home, request, tensor);
}

/* Describes a whole buffer as a one-dimensional view of bytes. */
static cucore_status cucorei_protocols_view_buffer(void *self, cucore_view *view) {
    int64_t size = (int64_t)cucore_buffer_size((const cucore_buffer *)self);
    return cucore_view_from_buffer((cucore_buffer *)self, 0, CUCORE_UINT8, 1, &size, NULL, view);
}

static cucore_status cucorei_protocols_get_buffer_location(void *self, cucore_location *location) {
    cucore_view view;
    CUCOREI_TRY(cucorei_protocols_view_buffer(self, &view));
    return cucorei_protocols_get_view_location(&view, location);
}

static cucore_status cucorei_protocols_export_buffer(void *self,
                                                     const cucore_dlpack_request *request,
                                                     cucore_dlpack *tensor) {
    cucore_view view;
    CUCOREI_TRY(cucorei_protocols_view_buffer(self, &view));
    return cucorei_protocols_export_view(&view, request, tensor);
}

CUDA_CORE_API const cucore_protocols *cucore_stream_protocols(void) {
    static const cucore_protocols protocols = {
        cucorei_protocols_get_stream, NULL, NULL, NULL, NULL, NULL, cucore_retain, cucore_release};
    return &protocols;
}

CUDA_CORE_API const cucore_protocols *cucore_buffer_protocols(void) {
    static const cucore_protocols protocols = {NULL,
                                               cucorei_protocols_get_buffer_location,
                                               cucorei_protocols_export_buffer,
                                               NULL,
                                               NULL,
                                               NULL,
                                               cucore_retain,
                                               cucore_release};
    return &protocols;
}

CUDA_CORE_API const cucore_protocols *cucore_view_protocols(void) {
    static const cucore_protocols protocols = {NULL,
                                               cucorei_protocols_get_view_location,
                                               cucorei_protocols_export_view,
                                               NULL,
                                               NULL,
                                               NULL,
                                               NULL,
                                               NULL};
    return &protocols;
}
