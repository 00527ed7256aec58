#include "values_internal.h"

/* ---- Bringing a view's elements to the host ---- */

CUCOREI_SHARED cucore_status cucorei_values_check(const cucore_view *view, const char *name) {
    char dtype[CUCORE_DTYPE_NAME_SIZE];
    cucorei_view_bounds extent;
    CUCOREI_TRY(cucorei_view_check(view, name, &extent));
    if (cucorei_element_type_of(view->dtype) >= 0) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED("%s has dtype %s; values can be read only from bool, integers of 8 "
                               "to 64 bits, float16 to float64, bfloat16, float8_e4m3fn and "
                               "float8_e5m2%s",
                               name, cucore_dtype_name(view->dtype, dtype),
                               cucorei_dtype_advice(view->dtype));
}

/* Makes piece_source a box in the view, whose elements are consecutive in row-major order from
 * `index` on, and gives their number. The box has the last axes whole, as far as they fit, and then
 * a part of one more. */
static size_t cucorei_values_cut_piece(cucorei_values_reader *reader, size_t index) {
    const cucore_view *view = &reader->view;
    cucore_view *piece = &reader->piece_source;
    int64_t rest = (int64_t)index, room = CUCOREI_VALUES_PER_PIECE, offset = 0, count = 1;
    *piece = *view;
    for (int axis = view->ndim - 1; axis >= 0; axis--) {
        int64_t extent = view->shape[axis], position = rest % extent;
        int64_t taken = CUCOREI_MIN(extent - position, room);
        piece->shape[axis] = taken;
        offset += position * view->strides[axis];
        count *= taken;
        rest /= extent;
        room = taken == extent ? room / extent : 1;
    }
    piece->data = cucorei_pointer_offset(view->data, offset * (int64_t)reader->element_size);
    return (size_t)count;
}

static cucore_status cucorei_values_copy_piece(const cucorei_values_reader *reader) {
    const cucore_view *target = &reader->piece_target, *source = &reader->piece_source;
    CUCOREI_RETURN_DEED(CUCOREI_COPIES_VIEW, reader->stream, target, source,
                        cucorei_view_copy(reader->stream, target, source));
}

/* A copy to the host is complete when it returns. But only a sync reports a failed cucore_use, and
 * tells validation that the stream has finished reading. */
static cucore_status cucorei_values_await_stream(const cucorei_values_reader *reader) {
    return reader->stream ? cucorei_stream_sync(reader->stream) : CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_values_fetch(cucorei_values_reader *reader, size_t index) {
    CUCOREI_ASSERT(index < reader->count);
    if (index >= reader->piece_start && index - reader->piece_start < reader->piece_count)
        return CUCORE_OK;
    reader->piece_start = index;
    reader->piece_count = cucorei_values_cut_piece(reader, index);
    (void)cucorei_view_set_layout(&reader->piece_target, reader->view.ndim,
                                  reader->piece_source.shape, NULL);
    CUCOREI_TRY(cucorei_values_copy_piece(reader));
    return cucorei_values_await_stream(reader);
}

static cucore_status cucorei_values_fetch_first(cucorei_values_reader *reader) {
    if (!reader->count) return cucorei_values_await_stream(reader);
    size_t capacity = CUCOREI_MIN(reader->count, (size_t)CUCOREI_VALUES_PER_PIECE);
    reader->piece =
        (char *)cucorei_alloc_aligned(capacity * reader->element_size, CUCOREI_CACHE_LINE);
    CUCOREI_GOT(reader->piece);
    reader->piece_target.data = reader->piece;
    reader->piece_target.location = cucorei_location(CUCORE_MEMORY_HOST, 0);
    reader->piece_target.dtype = reader->view.dtype;
    return cucorei_values_fetch(reader, 0);
}

CUCOREI_SHARED cucore_status cucorei_values_open(cucore_stream *stream, const cucore_view *view,
                                                 cucorei_values_reader **reader) {
    *reader = NULL;
    CUCOREI_TRY(cucorei_host_data_check_stream(stream, "reading a view's values"));
    cucorei_values_reader *fresh = (cucorei_values_reader *)cucorei_alloc_zeroed(sizeof *fresh);
    CUCOREI_GOT(fresh);
    fresh->stream = stream;
    fresh->view = *view;
    fresh->count = cucore_view_count(view);
    fresh->element_size = cucore_dtype_size(view->dtype);
    fresh->type = cucorei_element_type_of(view->dtype);
    cucore_status status = cucorei_values_fetch_first(fresh);
    if (status == CUCORE_OK)
        *reader = fresh;
    else
        cucorei_values_close(fresh);
    return status;
}

CUCOREI_SHARED void cucorei_values_close(cucorei_values_reader *reader) {
    if (!reader) return;
    cucorei_alloc_free(reader->piece);
    cucorei_alloc_free(reader);
}

/* Sets each of `count` numbers to an expression of `element`, which is read from `bytes`. */
#define CUCOREI_DECODE_EACH(stored_type, expression)                  \
    for (size_t i = 0; i < count; i++) {                              \
        stored_type element;                                          \
        memcpy(&element, bytes + i * sizeof element, sizeof element); \
        numbers[i] = (double)(expression);                            \
    }

#define CUCOREI_DECODE_EACH_NARROW(stored_type, type) \
    CUCOREI_DECODE_EACH(stored_type, cucorei_float_of_bits(cucorei_narrow_widen(element, type)))

/* Each type has a loop of its own, since cucorei_element_convert would take ten times as long to
 * decide afresh for every element. */
static void cucorei_values_decode(const char *bytes, int type, double *numbers, size_t count) {
    switch (type) {
    case CUCOREI_BOOL: CUCOREI_DECODE_EACH(uint8_t, element != 0) break;
    case CUCOREI_UINT8: CUCOREI_DECODE_EACH(uint8_t, element) break;
    case CUCOREI_UINT16: CUCOREI_DECODE_EACH(uint16_t, element) break;
    case CUCOREI_UINT32: CUCOREI_DECODE_EACH(uint32_t, element) break;
    case CUCOREI_UINT64: CUCOREI_DECODE_EACH(uint64_t, element) break;
    case CUCOREI_INT8: CUCOREI_DECODE_EACH(int8_t, element) break;
    case CUCOREI_INT16: CUCOREI_DECODE_EACH(int16_t, element) break;
    case CUCOREI_INT32: CUCOREI_DECODE_EACH(int32_t, element) break;
    case CUCOREI_INT64: CUCOREI_DECODE_EACH(int64_t, element) break;
    case CUCOREI_FLOAT8_E5M2: CUCOREI_DECODE_EACH_NARROW(uint8_t, CUCOREI_FLOAT8_E5M2) break;
    case CUCOREI_FLOAT8_E4M3: CUCOREI_DECODE_EACH_NARROW(uint8_t, CUCOREI_FLOAT8_E4M3) break;
    case CUCOREI_FLOAT16: CUCOREI_DECODE_EACH_NARROW(uint16_t, CUCOREI_FLOAT16) break;
    case CUCOREI_BFLOAT16: CUCOREI_DECODE_EACH_NARROW(uint16_t, CUCOREI_BFLOAT16) break;
    case CUCOREI_FLOAT32: CUCOREI_DECODE_EACH(float, element) break;
    default: memcpy(numbers, bytes, count * sizeof *numbers);
    }
}

CUCOREI_SHARED cucore_status cucorei_values_read_batch(cucorei_values_reader *reader,
                                                       size_t index) {
    CUCOREI_ASSERT(reader->type >= 0);
    CUCOREI_TRY(cucorei_values_fetch(reader, index));
    size_t skipped = index - reader->piece_start, left = reader->piece_count - skipped;
    reader->batch = reader->piece + skipped * reader->element_size;
    reader->batch_count = CUCOREI_MIN(left, (size_t)CUCOREI_VALUES_PER_BATCH);
    cucorei_values_decode(reader->batch, reader->type, reader->numbers, reader->batch_count);
    return CUCORE_OK;
}

CUCOREI_SHARED cucorei_exact_integer cucorei_values_get_integer(const cucorei_values_reader *reader,
                                                                size_t position) {
    double number = reader->numbers[position];
    cucorei_exact_integer integer = {number < 0, 0};
    /* A double holds any narrower integer exactly. */
    if (reader->element_size < sizeof integer.magnitude) {
        integer.magnitude = (uint64_t)cucorei_double_abs(number);
        return integer;
    }
    uint64_t bits;
    memcpy(&bits, reader->batch + position * sizeof bits, sizeof bits);
    integer.magnitude = integer.is_negative ? 0 - bits : bits;
    return integer;
}
