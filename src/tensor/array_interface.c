#include "internal.h"

/* ---- The CUDA array interface and the array interface ----
 *
 * These are Python's __cuda_array_interface__ and __array_interface__, which have the same fields
 * but for the stream. Unlike DLPack they count strides in bytes, do not say which device the memory
 * is on, and pass no ownership. */

enum { CUCOREI_ARRAY_INTERFACE_VERSION = 3 };

static cucore_status cucorei_array_interface_refuse_version(const cucore_array_interface *array) {
    return CUCOREI_UNSUPPORTED(
        "the array interface is of version %d, and this library reads up to %d", array->version,
        CUCOREI_ARRAY_INTERFACE_VERSION);
}

CUCOREI_SHARED cucore_status cucorei_array_interface_read(const cucore_array_interface *array,
                                                          cucore_view *view) {
    cucorei_view_bounds extent;
    cucore_dtype dtype;
    CUCOREI_NEED(array);
    /* NumPy asks consumers to accept later versions. */
    if (array->version < 0) return cucorei_array_interface_refuse_version(array);
    if (array->mask) return CUCOREI_UNSUPPORTED("the array has a mask, which a view cannot carry");
    CUCOREI_TRY(cucorei_dtype_parse_typestr(array->typestr, &dtype));
    CUCOREI_TRY(cucorei_view_init(dtype, array->ndim, array->shape, array->strides, view, &extent));
    int64_t size = (int64_t)cucore_dtype_size(dtype);
    for (int axis = 0; array->strides && axis < view->ndim; axis++) {
        if (view->strides[axis] % size && view->shape[axis] > 1 && extent.count)
            return CUCOREI_UNSUPPORTED(
                "the stride of axis %d is %lld bytes, which the item size of %d does not divide",
                axis, (long long)view->strides[axis], (int)size);
        view->strides[axis] /= size;
    }
    view->read_only = array->read_only;
    return cucorei_view_set_pointer(view, array->data, cucorei_location(CUCORE_MEMORY_HOST, 0));
}

CUCOREI_SHARED cucore_status cucorei_array_interface_read_cuda(const cucore_array_interface *array,
                                                               const cucore_stream *consumer,
                                                               cucore_view *view) {
    /* A later version of this one may have other rules for streams, as version 3 had. */
    if (array && array->version > CUCOREI_ARRAY_INTERFACE_VERSION)
        return cucorei_array_interface_refuse_version(array);
    CUCOREI_TRY(cucorei_array_interface_read(array, view));
    CUCOREI_TRY(cucorei_stream_number_check(array->stream));
    if (!view->data) {
        view->location =
            cucorei_location(CUCORE_MEMORY_DEVICE, consumer ? consumer->state->device : 0);
        return CUCORE_OK;
    }
    view->location = cucorei_location(0, 0);
    return cucorei_location_resolve(view->data, &view->location);
}

CUCOREI_SHARED cucore_status cucorei_stream_wait_for_producer(cucore_stream *given,
                                                              cucore_location location,
                                                              intptr_t producer) {
    cucore_stream *consumer = NULL;
    if (producer <= CUCOREI_STREAM_NUMBER_NONE ||
        (!given && producer == CUCOREI_STREAM_NUMBER_LEGACY))
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_stream_hold_or_legacy(given, location, &consumer));
    cucore_status status = cucorei_stream_order_with_number(consumer, producer, location, false);
    cucorei_object_drop(consumer);
    return status;
}

CUDA_CORE_API cucore_status cucore_view_from_cuda_array_interface(
    const cucore_array_interface *array, cucore_stream *stream, cucore_view *view) {
    CUCOREI_ENTER_WITH(view);
    if (stream) CUCOREI_TRY(cucorei_stream_check(stream));
    cucore_status status = cucorei_array_interface_read_cuda(array, stream, view);
    if (status == CUCORE_OK)
        status = cucorei_stream_wait_for_producer(stream, view->location, array->stream);
    return cucorei_view_zero_on_failure(view, status);
}

CUDA_CORE_API cucore_status cucore_view_from_array_interface(const cucore_array_interface *array,
                                                             cucore_view *view) {
    CUCOREI_ENTER_WITH(view);
    return cucorei_view_zero_on_failure(view, cucorei_array_interface_read(array, view));
}

/* Checks that a view can be exported as an array interface. `unreachable` is the kind of memory
 * that the consumers of this interface cannot read. */
static cucore_status cucorei_array_interface_check_export(const cucore_view *view,
                                                          const cucore_stream *stream,
                                                          int32_t unreachable) {
    cucorei_view_bounds extent;
    char typestr[8];
    CUCOREI_TRY(cucorei_view_check(view, "view", &extent));
    CUCOREI_TRY(cucorei_dtype_format_typestr(view->dtype, typestr, sizeof typestr));
    if (view->location.kind == unreachable)
        return CUCOREI_UNSUPPORTED("this array interface is not for %s memory",
                                   cucorei_memory_kind_name(unreachable));
    return stream ? cucorei_stream_check(stream) : CUCORE_OK;
}

/* Fills in an export, all but its stream, from a view that cucorei_array_interface_check_export has
 * accepted. */
static void cucorei_array_interface_write(const cucore_view *view,
                                          cucore_array_interface_export *exported) {
    cucore_array_interface *array = &exported->array;
    (void)cucorei_dtype_format_typestr(view->dtype, exported->typestr, sizeof exported->typestr);
    for (int axis = 0; axis < view->ndim; axis++) {
        exported->shape[axis] = view->shape[axis];
        /* A stride can overflow only if it is never stepped along, so 0 serves as well. */
        if (!cucorei_checked_multiply(view->strides[axis], (int64_t)cucore_dtype_size(view->dtype),
                                      &exported->strides[axis]))
            exported->strides[axis] = 0;
    }
    array->version = CUCOREI_ARRAY_INTERFACE_VERSION;
    array->data = cucore_view_count(view) ? view->data : NULL;
    array->read_only = cucorei_view_is_read_only(view);
    array->typestr = exported->typestr;
    array->ndim = view->ndim;
    array->shape = exported->shape;
    array->strides = cucore_view_is_contiguous(view) ? NULL : exported->strides;
}

CUDA_CORE_API cucore_status cucore_view_to_cuda_array_interface(
    const cucore_view *view, cucore_stream *stream, cucore_array_interface_export *exported) {
    CUCOREI_ENTER_WITH(exported);
    CUCOREI_TRY(cucorei_array_interface_check_export(view, stream, CUCORE_MEMORY_HOST));
    cucore_context *context = stream ? cucorei_stream_context(stream) : NULL;
    if (!context && view->buffer && view->location.kind == CUCORE_MEMORY_PINNED)
        context = (cucore_context *)cucorei_atomic_load_pointer(&view->buffer->root->context);
    if (context)
        CUCOREI_TRY(cucorei_address_need_same_on_device(context->state, view->data,
                                                        "the CUDA array interface"));
    intptr_t number = stream ? cucorei_stream_number_of(cucorei_stream_expose(stream)) : 0;
    /* The consumer will take a default stream's number for one of its own. */
    if (stream) CUCOREI_TRY(cucorei_stream_order_with_number(stream, number, view->location, true));
    cucorei_array_interface_write(view, exported);
    exported->array.stream = number;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_to_array_interface(
    const cucore_view *view, cucore_stream *stream, cucore_array_interface_export *exported) {
    CUCOREI_ENTER_WITH(exported);
    CUCOREI_TRY(cucorei_array_interface_check_export(view, stream, CUCORE_MEMORY_DEVICE));
    if (stream) CUCOREI_TRY(cucorei_stream_hand_to_host(stream, view->location));
    cucorei_array_interface_write(view, exported);
    return CUCORE_OK;
}
