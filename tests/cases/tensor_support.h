/* What the tensor cases share. Whatever goes wrong in here fails the case. */
#ifndef TENSOR_SUPPORT_H
#define TENSOR_SUPPORT_H

#include "dlpack/dlpack.h" /* first, for the DLTensor converters */

#include "safety_support.h"

#define LIST(...) ((int64_t[]){__VA_ARGS__})
/* A rank and a shape, as two arguments. */
#define SHAPE(...) (int)LENGTH(LIST(__VA_ARGS__)), LIST(__VA_ARGS__)

#define ON_HOST ((cucore_location){CUCORE_MEMORY_HOST, 0})
#define ON_DEVICE ((cucore_location){CUCORE_MEMORY_DEVICE, 0})
#define IN_PINNED ((cucore_location){CUCORE_MEMORY_PINNED, 0})
#define IN_MANAGED ((cucore_location){CUCORE_MEMORY_MANAGED, 0})

enum { SMALL_WORDS = SMALL / sizeof(unsigned) };

/* ---- Views ---- */

cucore_view host_view(void *data, cucore_dtype dtype, int ndim, const int64_t *shape,
                      const int64_t *strides);
cucore_view words_of(cucore_buffer *buffer);
/* Memory from outside the library, in a buffer that the rig lends. */
cucore_buffer *buffer_of_kind(rig *r, cucore_memory_kind kind, size_t size);

/* Compares the whole of the view's description. */
#define CHECK_VIEW(view, text) check_view_is(HARNESS_HERE, view, text)
void check_view_is(harness_place place, const cucore_view *view, const char *expected);
bool is_zeroed(const void *data, size_t size);
cucore_view stale_view(void); /* to see that a failure zeroes it */

/* The naive model: how many bits from data the nth element lies, in row-major order. */
int64_t bit_offset_of(const cucore_view *view, size_t nth);
int64_t random_below(uint64_t *seed, int64_t limit);
void shuffle_axes(uint64_t *seed, int *axes, int count);

/* ---- A tensor from someone else ---- */

/* It points into itself. Its deleters count, and poison the struct that they are given. */
typedef struct foreign_tensor {
    DLManagedTensorVersioned versioned;
    DLManagedTensor legacy;
    DLTensor described; /* what the next offer will say */
    uint64_t flags;
    int64_t shape[CUCORE_MAX_DIMS], strides[CUCORE_MAX_DIMS];
    int offers;
    atomic_int deletions;
} foreign_tensor;

/* strides NULL stays NULL. */
void describe_tensor(foreign_tensor *self, void *data, cucore_location location, cucore_dtype dtype,
                     int ndim, const int64_t *shape, const int64_t *strides);
cucore_dlpack offer_tensor(foreign_tensor *self, bool legacy);

/* ---- A framework ---- */

/* One object, which can offer its tensor by every protocol, and notes what it is asked. */
typedef struct framework {
    counting_owner owner; /* first, so that count_retain takes the object itself */
    foreign_tensor tensor;
    cucore_array_interface array;
    cucore_location claimed; /* by dlpack_device */
    drv_stream stream;       /* that it is working on */
    int stream_version;
    bool answers_legacy, answers_nothing;
    const char *failing;           /* the method that fails, as it is named in calls */
    char calls[256];               /* the methods so far, each followed by a space */
    cucore_dlpack_request request; /* the latest */
    cucore_protocols protocols;    /* all of them, for the case to take some away */
    DLPackExchangeAPI exchange;
} framework;

/* A vector of SMALL_WORDS. One framework at a time: the exchange table has no other way to it. The
 * table's allocator hands out the same memory. */
void framework_open(framework *self, void *data, cucore_location location);
/* Leaves it the array interfaces, and if asked dlpack, but no exchange table. */
void framework_limit(framework *self, bool dlpack);
/* Compares all of the calls, and forgets them. */
#define CHECK_CALLS(self, expected) check_calls_are(HARNESS_HERE, self, expected)
void check_calls_are(harness_place place, framework *self, const char *expected);

/* ---- Order ---- */

/* Closes the gate on the stream, and queues a fill behind it. Until the gate opens, waiting is
 * forbidden. */
void produce_slowly(scene *s, cucore_stream *stream, cucore_buffer *buffer, unsigned value);
/* Reads the buffer on the consumer, which must stay behind the gate and then see the value. */
void check_consumer_follows(scene *s, cucore_stream *consumer, cucore_buffer *buffer,
                            unsigned value);
/* The consumer must be able to finish while the gate is closed. Then opens it. */
void check_consumer_is_free(scene *s, cucore_stream *consumer);

#endif
