#pragma once
#include "dtype.h"
#include "../memory/copy.h"

/* ---- Views ----
 *
 * Nothing here blocks or touches the GPU, unless its comment says so. */

#define CUCORE_MAX_DIMS 64

/* A strided array, passed by value. A view does not keep its memory alive: keep the buffer.
 *
 * Strides may be negative or zero. Elements that are not whole bytes are packed, lowest bit
 * first, unless padded is set, and a slice of those must start at a byte. */
typedef struct cucore_view {
    void *data;            /* the element at index 0, 0, ... */
    cucore_buffer *buffer; /* kept alive while work uses the view; NULL: borrowed memory */
    cucore_location location;
    cucore_dtype dtype;
    bool read_only;
    bool padded; /* each sub-byte element takes a whole byte */
    bool copied; /* the producer made this copy for us alone */
    int ndim;
    int64_t shape[CUCORE_MAX_DIMS];
    int64_t strides[CUCORE_MAX_DIMS]; /* in elements */
} cucore_view;

/* Makes a view of a buffer, starting `offset` bytes in. If strides is NULL, the layout is
 * row-major. A view that would reach outside the buffer is refused. */
CUDA_CORE_API cucore_status cucore_view_from_buffer(cucore_buffer *buffer, size_t offset,
                                                    cucore_dtype dtype, int ndim,
                                                    const int64_t *shape, const int64_t *strides,
                                                    cucore_view *view);

/* Makes a view of borrowed memory. If location is zero, the driver is asked where the memory is.
 * With no driver, it is taken to be host memory. */
CUDA_CORE_API cucore_status cucore_view_from_pointer(void *data, cucore_location location,
                                                     cucore_dtype dtype, int ndim,
                                                     const int64_t *shape, const int64_t *strides,
                                                     cucore_view *view);

/* Creates a buffer as cucore_buffer_create does, and a row-major view of it. The caller must
 * release the buffer. */
CUDA_CORE_API cucore_status cucore_view_create(cucore_mr *mr, cucore_dtype dtype, int ndim,
                                               const int64_t *shape, cucore_stream *stream,
                                               cucore_view *view, cucore_buffer **buffer);

/* Does the same for an image of rank 2 or more, whose rows are along axis 0. Each row starts at a
 * multiple of 512 bytes, so that the view, or any range of its rows, can be a texture. The view
 * need not start where the buffer does. */
CUDA_CORE_API cucore_status cucore_view_create_pitched(cucore_mr *mr, cucore_dtype dtype, int ndim,
                                                       const int64_t *shape, cucore_stream *stream,
                                                       cucore_view *view, cucore_buffer **buffer);

/* These return whether a view is dense in row-major order, and in column-major order. The stride of
 * an axis of extent 1 does not matter, and an empty view is both. */
CUDA_CORE_API bool cucore_view_is_contiguous(const cucore_view *view);
CUDA_CORE_API bool cucore_view_is_fortran_contiguous(const cucore_view *view);

/* These return the number of a view's elements, and of the bytes from the lowest to the highest
 * that it reaches. Both return 0 for a view that is not valid. */
CUDA_CORE_API size_t cucore_view_count(const cucore_view *view);
CUDA_CORE_API size_t cucore_view_extent(const cucore_view *view);
/* Returns those bytes as a span, gaps included. With a negative stride, it begins before the
 * view's data. The span is read-only only if the buffer is: the view's own read_only is lost. */
CUDA_CORE_API cucore_span cucore_view_span(const cucore_view *view);

/* Writes one line such as "float32[2, 3] strides (1, 2) on device 0", cut to fit,
 * and returns it. */
CUDA_CORE_API const char *cucore_view_describe(const cucore_view *view, char *text,
                                               size_t capacity);

/* What a function expects of a view. A field that is zero accepts anything. */
typedef struct cucore_view_requirements {
    const char *name; /* what the message calls the view */
    cucore_dtype dtype;
    int ndim;             /* 0 accepts any rank, unless shape is given */
    const int64_t *shape; /* ndim extents; -1 accepts any */
    bool contiguous, fortran_contiguous, writable;
    cucore_location location; /* the kind must be the same; a device of -1 accepts any device */
} cucore_view_requirements;

/* Checks a view against requirements. If it does not meet them, this returns
 * CUCORE_ERROR_INVALID_ARGUMENT, with a message that lists every difference. */
CUDA_CORE_API cucore_status cucore_view_check(const cucore_view *view,
                                              const cucore_view_requirements *requirements);

/* Copies between any two layouts of one dtype and shape, which may overlap. The rules for the
 * stream, blocking and capture are those of cucore_copy. This header carries the kernels, so NVRTC
 * is not needed, but the first use of each in a context loads it, which can block. A pitched copy
 * to or from the host needs none, if its rows have 256 bytes or more and ascend on both sides.
 *
 * The kernels write only the target's elements. They may read the gaps between the source's, but
 * nothing outside its span. If a target's elements overlap each other, which value lands there
 * is not defined. Overlapping views, and most layouts of ordinary memory, go through a dense
 * scratch array. From 512 KiB on, ordinary memory is staged without its gaps and rearranged on
 * the GPU, except under a budget or a replaced default resource. */
CUDA_CORE_API cucore_status cucore_view_copy(cucore_stream *stream, const cucore_view *target,
                                             const cucore_view *source);

/* Does the same between bool, the integers of 8 to 64 bits, float16 to float64, bfloat16,
 * float8_e4m3fn and float8_e5m2. Floats are rounded to the nearest, and to even on a tie. They
 * become integers toward zero, saturating, and NaN becomes 0. Integers wrap. Each pair of types has
 * a kernel of its own.
 *
 * Floats are rounded once. Too large a value becomes infinity, or NaN in float8_e4m3fn. Anything
 * but zero becomes true. The host and the GPU give the same results, but for a NaN's sign and
 * payload. PyTorch agrees, except that it leaves NaN and floats outside an integer's range
 * undefined, and rounds twice on the way from wide types to narrow floats. Ordinary memory
 * crosses the bus in its own type. */
CUDA_CORE_API cucore_status cucore_view_convert(cucore_stream *stream, const cucore_view *target,
                                                const cucore_view *source);

/* Sets each element of a view of such a type to `value`, converted in that way. */
CUDA_CORE_API cucore_status cucore_view_fill(cucore_stream *stream, const cucore_view *target,
                                             double value);

/* The functions below give other layouts of the same memory. result may be the same as view, and is
 * zeroed on failure even then. A negative axis counts from the last. */

/* Slices an axis as Python's start:stop:step does, with the same clamping. INT64_MAX and INT64_MIN
 * stand for the two ends. */
CUDA_CORE_API cucore_status cucore_view_slice(const cucore_view *view, int axis, int64_t start,
                                              int64_t stop, int64_t step, cucore_view *result);
/* Reorders the axes: axis i of the result is axes[i] of the view. If axes is NULL, they are
 * reversed. */
CUDA_CORE_API cucore_status cucore_view_permute(const cucore_view *view, const int *axes,
                                                cucore_view *result);
/* Gives the elements another shape, in row-major order. One extent may be -1, and is then worked
 * out. Returns CUCORE_ERROR_UNSUPPORTED if this would need a copy. */
CUDA_CORE_API cucore_status cucore_view_reshape(const cucore_view *view, int ndim,
                                                const int64_t *shape, cucore_view *result);
/* Broadcasts by NumPy's rules. The result is read-only if it repeats elements. */
CUDA_CORE_API cucore_status cucore_view_broadcast(const cucore_view *view, int ndim,
                                                  const int64_t *shape, cucore_view *result);
/* These remove and insert an axis of extent 1. */
CUDA_CORE_API cucore_status cucore_view_squeeze(const cucore_view *view, int axis,
                                                cucore_view *result);
CUDA_CORE_API cucore_status cucore_view_unsqueeze(const cucore_view *view, int axis,
                                                  cucore_view *result);
/* Views the same bits as another dtype. If that has another size, the last axis must be dense, and
 * its extent is scaled. */
CUDA_CORE_API cucore_status cucore_view_reinterpret(const cucore_view *view, cucore_dtype dtype,
                                                    cucore_view *result);
