#pragma once
#include "../tensor/view.h"

/* ---- Looking at a view's values ----
 *
 * These take a view of any layout and location, and of any dtype that cucore_view_convert knows.
 * They wait for the stream, which may be NULL for host memory, and cannot be captured. The values
 * come to the host in pieces of a few MiB, by cucore_view_copy, which may load a kernel. */

/* Prints a view on stdout as print(array) does in NumPy 2.3 and later, and flushes stdout. Of more
 * than 1000 elements, only the first and last three of each axis are fetched and shown. NumPy lacks
 * bfloat16 and float8, so they are printed as float32. */
CUDA_CORE_API cucore_status cucore_view_print(cucore_stream *stream, const cucore_view *view);

typedef struct cucore_view_stats {
    double min, max, mean; /* of the finite values; NaN if there are none */
    size_t nans, infinities;
} cucore_view_stats;

/* Summarises a view's values. */
CUDA_CORE_API cucore_status cucore_view_get_stats(cucore_stream *stream, const cucore_view *view,
                                                  cucore_view_stats *stats);

/* Counts the elements that are not close, in two views of one shape and any two dtypes. As in
 * numpy.isclose, close means equal, or |got - wanted| <= absolute + relative * |wanted| for a
 * finite `wanted`. A NaN is close to nothing. This is worked out in doubles, but two integers are
 * subtracted exactly.
 *
 * *worst is the row-major index of the counted element with the largest |got - wanted|, or 0 if
 * none is counted. A NaN is the largest, and the first wins a tie. worst may be NULL. */
CUDA_CORE_API cucore_status cucore_view_compare(cucore_stream *stream, const cucore_view *got,
                                                const cucore_view *wanted, double relative,
                                                double absolute, size_t *differing, size_t *worst);

/* Writes a view to a file for numpy.load, in row-major order. The path is UTF-8, and is used as it
 * is. This also takes complex64 and complex128, and saves bfloat16 and float8 as float32. If it
 * fails part of the way through, a new file is removed, and one that it replaced is left short. */
CUDA_CORE_API cucore_status cucore_view_save_npy(cucore_stream *stream, const cucore_view *view,
                                                 const char *path);
