#pragma once
#include "dlpack.h"

/* ---- Array interfaces ---- */

/* The fields of Python's __cuda_array_interface__ and __array_interface__.
 *
 * They carry only bool, integers and floats of up to 8 bytes, complex64 and complex128.
 * Big-endian data, and strides that the item size does not divide, are refused. A version above
 * 3 is read as version 3. */
typedef struct cucore_array_interface {
    int version;
    void *data;
    bool read_only;
    const char *typestr;
    int ndim;
    const int64_t *shape;
    const int64_t *strides; /* in bytes; NULL: row-major */
    intptr_t stream;        /* the producer's, numbered as in cucore_dlpack_request; 0: none */
    const void *mask;       /* anything but NULL is refused */
} cucore_array_interface;

/* These make a view of the array's memory, which is borrowed. The first asks the driver where that
 * memory is, and orders stream after the producer's without blocking. A NULL stream means the
 * legacy default stream. */
CUDA_CORE_API cucore_status cucore_view_from_cuda_array_interface(
    const cucore_array_interface *array, cucore_stream *stream, cucore_view *view);
CUDA_CORE_API cucore_status cucore_view_from_array_interface(const cucore_array_interface *array,
                                                             cucore_view *view);

/* An array interface together with the storage that it points to, so it must not be copied. It does
 * not keep the array's memory alive. */
typedef struct cucore_array_interface_export {
    cucore_array_interface array;
    char typestr[8];
    int64_t shape[CUCORE_MAX_DIMS], strides[CUCORE_MAX_DIMS];
} cucore_array_interface_export;

/* These describe a view as an array interface. stream is where the data is being produced, or NULL.
 * The first passes that stream on to the consumer. The second is for memory that the host can read,
 * and waits for the stream. */
CUDA_CORE_API cucore_status cucore_view_to_cuda_array_interface(
    const cucore_view *view, cucore_stream *stream, cucore_array_interface_export *exported);
CUDA_CORE_API cucore_status cucore_view_to_array_interface(const cucore_view *view,
                                                           cucore_stream *stream,
                                                           cucore_array_interface_export *exported);

/* ---- Foreign objects ---- */

/* The protocols that one type of foreign object offers. Each is a method, and NULL means that it is
 * not offered, so finding that out costs nothing and has no effect. The library calls a method at
 * most once in an import, and never retries. What an array interface points to must last until the
 * import returns. */
typedef struct cucore_protocols {
    cucore_status (*cuda_stream)(void *self, int *version, struct CUstream_st **stream);
    cucore_status (*dlpack_device)(void *self, cucore_location *location);
    cucore_status (*dlpack)(void *self, const cucore_dlpack_request *request,
                            cucore_dlpack *tensor);
    const struct DLPackExchangeAPI *dlpack_exchange;
    cucore_status (*cuda_array_interface)(void *self, cucore_array_interface *array);
    cucore_status (*array_interface)(void *self, cucore_array_interface *array);
    void (*retain)(void *self); /* with no retain, the object is borrowed */
    void (*release)(void *self);
} cucore_protocols;

typedef struct cucore_import_options {
    cucore_stream *stream; /* where the data will be used; NULL: the legacy default stream */
    cucore_copy_mode copy;
    bool legacy;              /* ask without a version, for producers from before DLPack 1.0 */
    bool unordered;           /* ask for no ordering at all */
    cucore_location location; /* where it is wanted; zero: where it is */
} cucore_import_options;

/* Wraps the stream of a foreign object, which becomes the stream's owner. This calls cuda_stream
 * once, and accepts only version 0. The rest is as for cucore_stream_from_handle. */
CUDA_CORE_API cucore_status cucore_stream_from_object(cucore_context *context, void *self,
                                                      const cucore_protocols *protocols,
                                                      cucore_stream **stream);

/* Imports a foreign object by the first of these that it offers: the exchange table (except with
 * CUCORE_COPY_ALWAYS or legacy), dlpack, the CUDA array interface, the array interface. If that one
 * fails, no other is tried. The caller must release *buffer, which holds the tensor or the object.
 * The options' stream is ordered after the producer's without blocking. Only a copy can block. Can
 * be captured.
 *
 * If the producer does not copy or move the data as the options ask, the library does. A
 * producer of host memory is asked for no location and no stream, and none is asked to move data
 * to pinned memory. One with no dlpack_device is sent a stream only if the options name one.
 * Managed memory that is wanted on the host may be given in place with only the stream ordered,
 * so wait for that before reading it. */
CUDA_CORE_API cucore_status cucore_view_from_object(void *self, const cucore_protocols *protocols,
                                                    const cucore_import_options *options,
                                                    cucore_view *view, cucore_buffer **buffer);

/* These tables offer this library's objects as foreign ones, for example to another copy of this
 * header. self is a cucore_stream, a cucore_buffer (which is offered as a vector of uint8), or a
 * cucore_view. The data is taken to be produced on its buffer's home stream. */
CUDA_CORE_API const cucore_protocols *cucore_stream_protocols(void);
CUDA_CORE_API const cucore_protocols *cucore_buffer_protocols(void);
CUDA_CORE_API const cucore_protocols *cucore_view_protocols(void);

/* ---- The rest of a framework's exchange table ----
 *
 * Each calls into the framework, so in Python the GIL must be held. None blocks. */

/* Makes a view of a framework's tensor, without allocating anything or ordering any stream. The
 * view is valid until control returns to the framework. */
CUDA_CORE_API cucore_status cucore_view_from_exchange(void *self,
                                                      const struct DLPackExchangeAPI *exchange,
                                                      cucore_view *view);

/* Gives a borrowed wrapper of the stream that the framework is queueing work on now. */
CUDA_CORE_API cucore_status cucore_stream_from_exchange(const struct DLPackExchangeAPI *exchange,
                                                        int device, cucore_stream **stream);

/* Creates a resource that uses the framework's allocator, and so has its alignment. Memory goes
 * back to the framework once the GPU is done with it. */
CUDA_CORE_API cucore_status cucore_mr_from_exchange(const struct DLPackExchangeAPI *exchange,
                                                    cucore_location location, cucore_mr **mr);
