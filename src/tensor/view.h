#pragma once
#include "dtype.h"
#include "../memory/copy.h"

/* ---- Views ----
 *
 * Nothing here blocks or touches the GPU, unless its comment says so. */

#define CUCORE_MAX_DIMS 64

/* A strided array, by value. It never owns anything. */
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

/* offset is in bytes. strides NULL: row-major. Refused if it reaches outside the buffer. */
CUDA_CORE_API cucore_status cucore_view_from_buffer(cucore_buffer *buffer, size_t offset,
                                                    cucore_dtype dtype, int ndim,
                                                    const int64_t *shape, const int64_t *strides,
                                                    cucore_view *view);

/* Of borrowed memory. A zero location asks the driver; with no driver, it is host memory. */
CUDA_CORE_API cucore_status cucore_view_from_pointer(void *data, cucore_location location,
                                                     cucore_dtype dtype, int ndim,
                                                     const int64_t *shape, const int64_t *strides,
                                                     cucore_view *view);

/* A row-major view of a new buffer, which is made as by cucore_buffer_create and
 * is the caller's. */
CUDA_CORE_API cucore_status cucore_view_create(cucore_mr *mr, cucore_dtype dtype, int ndim,
                                               const int64_t *shape, cucore_stream *stream,
                                               cucore_view *view, cucore_buffer **buffer);

/* Row-major, and column-major. The stride of an extent of 1 does not count; an empty
 * view is both. */
CUDA_CORE_API bool cucore_view_is_contiguous(const cucore_view *view);
CUDA_CORE_API bool cucore_view_is_fortran_contiguous(const cucore_view *view);

/* Its elements, and the bytes from the lowest to the highest that it reaches; 0 if it
 * is not valid. */
CUDA_CORE_API size_t cucore_view_count(const cucore_view *view);
CUDA_CORE_API size_t cucore_view_extent(const cucore_view *view);
/* Those bytes, gaps included. A span does not carry read_only, unless the buffer does. */
CUDA_CORE_API cucore_span cucore_view_span(const cucore_view *view);

/* Writes one line such as "float32[2, 3] strides (1, 2) on device 0", cut to fit,
 * and returns it. */
CUDA_CORE_API const char *cucore_view_describe(const cucore_view *view, char *text,
                                               size_t capacity);

/* What a function expects of a view. Zero accepts anything. */
typedef struct cucore_view_requirements {
    const char *name; /* of the argument, for the message */
    cucore_dtype dtype;
    int ndim;             /* 0 accepts any rank, unless shape is given */
    const int64_t *shape; /* ndim extents; -1 accepts any */
    bool contiguous, fortran_contiguous, writable;
    cucore_location location; /* the very kind; for device memory, a device of -1 accepts any */
} cucore_view_requirements;

/* CUCORE_ERROR_INVALID_ARGUMENT, with a message that lists all that differs. */
CUDA_CORE_API cucore_status cucore_view_check(const cucore_view *view,
                                              const cucore_view_requirements *requirements);

/* Copies between any two layouts of one dtype and shape, which may overlap. stream, blocking and
 * capture are as for cucore_copy. The first strided copy in a context loads the kernels that this
 * header carries, which can block; NVRTC is not needed. */
CUDA_CORE_API cucore_status cucore_view_copy(cucore_stream *stream, const cucore_view *target,
                                             const cucore_view *source);

/* Other layouts of the same memory. result may be view, and is zeroed on failure even so. A
 * negative axis counts from the last. */

/* As Python's start:stop:step, clamped alike; INT64_MAX and INT64_MIN stand for the two ends. */
CUDA_CORE_API cucore_status cucore_view_slice(const cucore_view *view, int axis, int64_t start,
                                              int64_t stop, int64_t step, cucore_view *result);
/* Axis i of the result is axes[i] of the view. NULL reverses them. */
CUDA_CORE_API cucore_status cucore_view_permute(const cucore_view *view, const int *axes,
                                                cucore_view *result);
/* In row-major order; one extent may be -1. CUCORE_ERROR_UNSUPPORTED if it would take a copy. */
CUDA_CORE_API cucore_status cucore_view_reshape(const cucore_view *view, int ndim,
                                                const int64_t *shape, cucore_view *result);
/* By NumPy's rules. The result is read-only if it repeats elements. */
CUDA_CORE_API cucore_status cucore_view_broadcast(const cucore_view *view, int ndim,
                                                  const int64_t *shape, cucore_view *result);
/* Removes, and inserts, an axis of extent 1. */
CUDA_CORE_API cucore_status cucore_view_squeeze(const cucore_view *view, int axis,
                                                cucore_view *result);
CUDA_CORE_API cucore_status cucore_view_unsqueeze(const cucore_view *view, int axis,
                                                  cucore_view *result);
/* The same bits as another dtype. If its size differs, the last axis must be dense,
 * and is scaled. */
CUDA_CORE_API cucore_status cucore_view_reinterpret(const cucore_view *view, cucore_dtype dtype,
                                                    cucore_view *result);
