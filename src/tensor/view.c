#include "internal.h"

/* ---- Views: making and measuring ----
 *
 * A view is a plain struct whose fields the program may change, so every public function checks it
 * afresh with cucorei_view_check. A view that has passed is called valid, and arithmetic on its
 * shape and strides cannot overflow. */

CUCOREI_SHARED void cucorei_dims_append(char *text, size_t capacity, const int64_t *values,
                                        int count) {
    for (int i = 0; i < count; i++)
        cucorei_message_append(text, capacity, "%s%lld", i ? ", " : "", (long long)values[i]);
}

CUCOREI_SHARED const char *cucorei_dims_format(cucorei_dims_text *list, const int64_t *values,
                                               int count) {
    list->text[0] = '\0';
    cucorei_dims_append(list->text, sizeof list->text, values, count);
    return list->text;
}

CUCOREI_SHARED cucore_status cucorei_location_refuse_kind(int32_t type) {
    static const char *const names[] = {
        NULL,      NULL,   NULL,       NULL,        "OpenCL",    NULL,    NULL,     "Vulkan",
        "Metal",   "VPI",  "ROCm",     "ROCm host", "extension", NULL,    "oneAPI", "WebGPU",
        "Hexagon", "MAIA", "Trainium", "TPU",       "TPU host",  "Ascend"};
    const char *name = type >= 0 && type < (int32_t)CUCOREI_COUNT(names) ? names[type] : NULL;
    return CUCOREI_UNSUPPORTED("device type %d (%s) is not host, device, pinned or managed memory",
                               (int)type, name ? name : "unknown");
}

/* Sets the error message for what is wrong with a view. */
static CUCOREI_COLD void cucorei_flaw_set_error(cucorei_flaw flaw, const cucore_view *view,
                                                const char *name) {
    cucorei_dims_text shape, strides;
    char dtype[CUCORE_DTYPE_NAME_SIZE];
    /* After an earlier flaw, the rank cannot be trusted, so the shape is not printed. */
    int ndim = flaw >= CUCOREI_FLAW_NEGATIVE_EXTENT ? view->ndim : 0;
    cucorei_dims_format(&shape, view->shape, ndim);
    switch (flaw) {
    case CUCOREI_FLAW_NONE: break;
    case CUCOREI_FLAW_UNKNOWN_DEVICE:
        (void)cucorei_location_refuse_kind(view->location.kind);
        break;
    case CUCOREI_FLAW_UNKNOWN_DTYPE:
        (void)CUCOREI_UNSUPPORTED("%s has the unknown dtype %s", name,
                                  cucore_dtype_name(view->dtype, dtype));
        break;
    case CUCOREI_FLAW_BAD_RANK:
        (void)CUCOREI_INVALID("%s has rank %d; the limits are 0 and %d", name, view->ndim,
                              CUCORE_MAX_DIMS);
        break;
    case CUCOREI_FLAW_NO_SHAPE:
        (void)CUCOREI_INVALID("%s has rank %d, but its shape is NULL", name, view->ndim);
        break;
    case CUCOREI_FLAW_NEGATIVE_DEVICE:
        (void)CUCOREI_INVALID("%s is on the negative device %d", name, (int)view->location.device);
        break;
    case CUCOREI_FLAW_NEGATIVE_EXTENT:
        (void)CUCOREI_INVALID("%s has a negative extent in its shape [%s]", name, shape.text);
        break;
    case CUCOREI_FLAW_SHAPE_OVERFLOWS:
        (void)CUCOREI_INVALID("%s has the shape [%s], whose size overflows 2^63 bits", name,
                              shape.text);
        break;
    case CUCOREI_FLAW_STRIDES_OVERFLOW:
        (void)CUCOREI_INVALID(
            "%s has the shape [%s] with strides (%s) or an offset whose addresses overflow", name,
            shape.text, cucorei_dims_format(&strides, view->strides, ndim));
        break;
    case CUCOREI_FLAW_NO_DATA:
        (void)CUCOREI_INVALID("%s has the shape [%s], but its data is NULL", name, shape.text);
        break;
    }
}

CUCOREI_SHARED inline cucore_status cucorei_flaw_report(cucorei_flaw flaw, const cucore_view *view,
                                                        const char *name) {
    if (flaw) cucorei_flaw_set_error(flaw, view, name);
    return cucorei_flaw_status(flaw);
}

CUCOREI_SHARED inline cucore_status cucorei_view_check(const cucore_view *view, const char *name,
                                                       cucorei_view_bounds *extent) {
    if (!view) return CUCOREI_INVALID("%s is NULL", name);
    if (!view->location.kind)
        return CUCOREI_INVALID("%s has no location; did the call that made it fail?", name);
    CUCOREI_TRY(cucorei_flaw_report(cucorei_view_measure(view, extent), view, name));
    cucore_span span = cucorei_view_span(view, extent);
    return cucorei_span_check(&span, name);
}

CUCOREI_SHARED cucore_status cucorei_view_init(cucore_dtype dtype, int ndim, const int64_t *shape,
                                               const int64_t *strides, cucore_view *view,
                                               cucorei_view_bounds *extent) {
    cucore_view fresh;
    memset(&fresh, 0, sizeof fresh);
    fresh.location.kind = CUCORE_MEMORY_HOST;
    fresh.dtype = dtype;
    cucorei_flaw flaw = cucorei_view_set_layout(&fresh, ndim, shape, strides);
    *view = fresh;
    if (!flaw) flaw = cucorei_view_measure_shape(view, extent);
    return cucorei_flaw_report(flaw, view, "the view");
}

/* Points a view at a buffer's memory, `offset` bytes in, without checking that it fits. */
static void cucorei_view_set_buffer(cucore_view *view, cucore_buffer *buffer, size_t offset) {
    view->data = cucorei_pointer_offset(buffer->pointer, (int64_t)offset);
    view->buffer = buffer;
    view->location = buffer->location;
    view->read_only = buffer->read_only;
}

static cucore_status cucorei_view_from_buffer(cucore_buffer *buffer, size_t offset,
                                              cucore_dtype dtype, int ndim, const int64_t *shape,
                                              const int64_t *strides, cucore_view *view) {
    cucorei_view_bounds extent;
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    if (offset > buffer->size)
        return CUCOREI_INVALID("offset %zu is outside a buffer of %zu bytes", offset, buffer->size);
    CUCOREI_TRY(cucorei_view_init(dtype, ndim, shape, strides, view, &extent));
    cucorei_view_set_buffer(view, buffer, offset);
    return cucorei_view_check(view, "the view", &extent);
}

CUDA_CORE_API cucore_status cucore_view_from_buffer(cucore_buffer *buffer, size_t offset,
                                                    cucore_dtype dtype, int ndim,
                                                    const int64_t *shape, const int64_t *strides,
                                                    cucore_view *view) {
    CUCOREI_ENTER();
    CUCOREI_NEED(view);
    return cucorei_view_zero_on_failure(
        view, cucorei_view_from_buffer(buffer, offset, dtype, ndim, shape, strides, view));
}

CUCOREI_SHARED cucore_status cucorei_view_set_pointer(cucore_view *view, void *data,
                                                      cucore_location location) {
    cucorei_view_bounds extent;
    view->data = data;
    if (location.kind) view->location = location;
    CUCOREI_TRY(cucorei_view_check(view, "the view", &extent));
    CUCOREI_TRY(cucorei_location_resolve(data, &location));
    view->location = location;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_from_pointer(void *data, cucore_location location,
                                                     cucore_dtype dtype, int ndim,
                                                     const int64_t *shape, const int64_t *strides,
                                                     cucore_view *view) {
    cucorei_view_bounds extent;
    CUCOREI_ENTER();
    CUCOREI_NEED(view);
    cucore_status status = cucorei_view_init(dtype, ndim, shape, strides, view, &extent);
    if (status == CUCORE_OK) status = cucorei_view_set_pointer(view, data, location);
    return cucorei_view_zero_on_failure(view, status);
}

CUCOREI_SHARED cucore_status cucorei_view_allocate(cucore_view *view, int64_t count, cucore_mr *mr,
                                                   cucore_stream *stream) {
    cucore_buffer *buffer = NULL;
    size_t size = ((size_t)(count * cucorei_view_item_bits(view)) + 7) / 8;
    CUCOREI_TRY(cucorei_buffer_create(mr, size, stream, &buffer));
    cucorei_view_set_buffer(view, buffer, 0);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_view_allocate_internal(cucore_view *view, int64_t count,
                                                            cucore_stream *stream) {
    cucore_stream *internal = NULL;
    cucorei_scope scope;
    if (stream->object.ownership.kind != CUCORE_BORROWED || cucorei_stream_is_default(stream))
        return cucorei_view_allocate(view, count, NULL, stream);
    CUCOREI_TRY(cucorei_scope_enter(stream->state->handle, &scope));
    cucore_status status =
        cucorei_context_hold_private_stream(cucorei_stream_context(stream), &internal);
    CUCOREI_TRY(cucorei_scope_leave(&scope, status));
    status = cucorei_view_allocate(view, count, NULL, internal);
    cucorei_object_drop(internal);
    return status;
}

/* Pads the rows of a row-major view, and allocates its memory. */
static cucore_status cucorei_view_allocate_pitched(cucore_view *view, int64_t count, cucore_mr *mr,
                                                   cucore_stream *stream) {
    enum { ROW_ALIGNMENT = 512 }; /* No GPU asks more of a texture's address or pitch. */
    if (view->ndim < 2)
        return CUCOREI_INVALID("a pitched view needs a rank of 2 or more, not %d", view->ndim);
    if (!count) return cucorei_view_allocate(view, 0, mr, stream);
    int64_t bits = cucorei_view_item_bits(view), all_bits = 0;
    int64_t unit =
        8 * ROW_ALIGNMENT >> cucorei_lowest_bit((uint64_t)bits | UINT64_C(8) * ROW_ALIGNMENT);
    int64_t units = (count / view->shape[0] - 1) / unit + 1;
    if (!cucorei_checked_multiply(units * view->shape[0], unit * bits, &all_bits))
        return CUCOREI_INVALID("with its rows padded, the view is too large");
    view->strides[0] = units * unit;
    /* A resource may align less, so there is room to move the start. */
    cucore_buffer *buffer = NULL;
    CUCOREI_TRY(cucorei_buffer_create(mr, (size_t)(all_bits / 8) + ROW_ALIGNMENT, stream, &buffer));
    cucorei_view_set_buffer(view, buffer, (0 - (uintptr_t)buffer->pointer) % ROW_ALIGNMENT);
    return CUCORE_OK;
}

typedef cucore_status (*cucorei_view_allocator)(cucore_view *view, int64_t count, cucore_mr *mr,
                                                cucore_stream *stream);

static cucore_status cucorei_view_create(cucorei_view_allocator allocate, cucore_mr *mr,
                                         cucore_dtype dtype, int ndim, const int64_t *shape,
                                         cucore_stream *stream, cucore_view *view,
                                         cucore_buffer **buffer) {
    cucorei_view_bounds extent;
    if (buffer) *buffer = NULL;
    CUCOREI_NEED(view);
    cucore_status status = cucorei_view_init(dtype, ndim, shape, NULL, view, &extent);
    if (!buffer) status = CUCOREI_INVALID("buffer is NULL");
    if (status == CUCORE_OK) status = allocate(view, extent.count, mr, stream);
    if (status == CUCORE_OK) *buffer = view->buffer;
    return cucorei_view_zero_on_failure(view, status);
}

CUDA_CORE_API cucore_status cucore_view_create(cucore_mr *mr, cucore_dtype dtype, int ndim,
                                               const int64_t *shape, cucore_stream *stream,
                                               cucore_view *view, cucore_buffer **buffer) {
    CUCOREI_ENTER();
    return cucorei_view_create(cucorei_view_allocate, mr, dtype, ndim, shape, stream, view, buffer);
}

CUDA_CORE_API cucore_status cucore_view_create_pitched(cucore_mr *mr, cucore_dtype dtype, int ndim,
                                                       const int64_t *shape, cucore_stream *stream,
                                                       cucore_view *view, cucore_buffer **buffer) {
    CUCOREI_ENTER();
    return cucorei_view_create(cucorei_view_allocate_pitched, mr, dtype, ndim, shape, stream, view,
                               buffer);
}

/* Measures a view and returns whether it is valid, without setting an error or checking its
 * buffer. */
static bool cucorei_view_try_measure(const cucore_view *view, cucorei_view_bounds *extent) {
    return view && !cucorei_view_measure(view, extent);
}

static bool cucorei_view_is_dense(const cucore_view *view, bool row_major) {
    cucorei_view_bounds extent;
    int64_t dense = 1;
    if (!cucorei_view_try_measure(view, &extent)) return false;
    for (int i = 0; i < view->ndim && extent.count; i++) {
        int axis = row_major ? view->ndim - 1 - i : i;
        if (view->shape[axis] != 1 && view->strides[axis] != dense) return false;
        dense *= view->shape[axis];
    }
    return true;
}

CUDA_CORE_API bool cucore_view_is_contiguous(const cucore_view *view) {
    return cucorei_view_is_dense(view, true);
}

CUDA_CORE_API bool cucore_view_is_fortran_contiguous(const cucore_view *view) {
    return cucorei_view_is_dense(view, false);
}

CUDA_CORE_API size_t cucore_view_count(const cucore_view *view) {
    cucorei_view_bounds extent;
    return cucorei_view_try_measure(view, &extent) ? (size_t)extent.count : 0;
}

CUDA_CORE_API size_t cucore_view_extent(const cucore_view *view) {
    cucorei_view_bounds extent;
    return cucorei_view_try_measure(view, &extent) ? (size_t)(extent.high - extent.low) : 0;
}

CUDA_CORE_API cucore_span cucore_view_span(const cucore_view *view) {
    cucorei_view_bounds extent;
    return cucorei_view_try_measure(view, &extent) ? cucorei_view_span(view, &extent)
                                                   : cucore_span_of(NULL);
}

/* Describes a valid view's elements, and how its layout differs from a row-major one.
 *
 * Only validation and profiles read this, but it is made even while neither is on. The program, or
 * an input, may keep an argument until a profile starts, or until the library starts validating. */
static cucorei_arg_note cucorei_view_make_note(const cucore_view *view,
                                               const cucorei_view_bounds *extent) {
    cucorei_arg_note note = {CUCOREI_FORM_POINTER, CUCOREI_FORM_UNKNOWN, 0, 0, 0};
    bool is_integer = view->dtype.code == CUCORE_DTYPE_INT || view->dtype.code == CUCORE_DTYPE_UINT;
    bool is_float =
        view->dtype.code == CUCORE_DTYPE_FLOAT || view->dtype.code == CUCORE_DTYPE_BFLOAT;
    size_t size = cucore_dtype_size(view->dtype);
    int64_t inner_extent = 1, pitch = 0;
    bool is_regular = true;
    unsigned flags = view->read_only ? CUCOREI_VIEW_READ_ONLY : 0;
    if (view->dtype.lanes == 1 && is_integer) note.element_form = CUCOREI_FORM_INTEGER;
    if (view->dtype.lanes == 1 && is_float) note.element_form = CUCOREI_FORM_FLOAT;
    note.element_size = (unsigned char)CUCOREI_MIN(size, (size_t)UCHAR_MAX);
    for (int axis = view->ndim - 1; axis >= 0 && !(flags & CUCOREI_VIEW_IS_REORDERED); axis--) {
        int64_t stride = view->strides[axis];
        if (view->shape[axis] < 2) continue;
        if (stride < inner_extent) flags |= CUCOREI_VIEW_IS_REORDERED;
        if (stride > inner_extent && !pitch) pitch = stride;
        if (pitch && stride % pitch) is_regular = false;
        inner_extent += (view->shape[axis] - 1) * stride;
    }
    if ((size_t)extent->count * size < (size_t)(extent->high - extent->low))
        flags |= CUCOREI_VIEW_HAS_GAPS;
    if (is_regular && !(flags & CUCOREI_VIEW_IS_REORDERED) && size &&
        (uint64_t)pitch <= UINT_MAX / size)
        note.pitch = (unsigned)((size_t)pitch * size);
    note.flags = (unsigned char)flags;
    return note;
}

/* The argument is a span from the view's first element, since a kernel gets only that address.
 * A view that is invalid, or reaches outside its buffer, becomes a span that the launch refuses. */
CUDA_CORE_API cucore_arg cucore_arg_view(const cucore_view *view) {
    cucorei_view_bounds extent;
    if (!cucorei_view_try_measure(view, &extent)) return cucore_arg_span(cucore_span_of(NULL));
    cucore_span span = cucorei_view_span(view, &extent);
    bool inside = !cucorei_object_is(span.buffer, &cucorei_buffer_class) ||
                  cucorei_buffer_contains(span.buffer, span.data, span.size);
    if (!inside) return cucore_arg_span(cucore_span_of(NULL));
    /* With a negative stride, the view's bytes begin before its pointer. */
    size_t size = span.data == view->data ? span.size : 0;
    cucore_arg arg = cucore_arg_span(cucorei_span(view->data, size, view->buffer));
    if (span.size) arg.note = cucorei_view_make_note(view, &extent);
    if (view->location.kind == CUCORE_MEMORY_HOST) arg.kind = CUCORE_ARG_HOST_SPAN;
    return arg;
}
