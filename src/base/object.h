#pragma once
#include "error.h"

/* ---- Objects and ownership ---- */

/* Adds a reference to any of this library's objects. NULL is fine. */
CUDA_CORE_API void cucore_retain(void *object);

/* Drops a reference, in any order and on any thread. It never waits for the GPU, never makes other
 * work wait and never breaks a capture: what cannot be done now is queued. docs/waiting.md names
 * the few exceptions. NULL is fine. A pointer that is not a live object of this copy of the library
 * is logged and ignored. That does not make a second release harmless, since a newer object may
 * have the same address by then. */
CUDA_CORE_API void cucore_release(void *object);

/* A statement that releases each object of the list, from left to right. The whole list is
 * evaluated first. */
#define CUCORE_RELEASE(...)                                                            \
    do {                                                                               \
        void *const cucorei_listed[] = {__VA_ARGS__};                                  \
        for (size_t cucorei_i = 0; cucorei_i < sizeof cucorei_listed / sizeof(void *); \
             cucorei_i++)                                                              \
            cucore_release(cucorei_listed[cucorei_i]);                                 \
    } while (0)

/* Drops a reference, and queues all that follows from that. It is for host callbacks that this
 * library did not start, where CUDA is forbidden. */
CUDA_CORE_API void cucore_release_later(void *object);

/* Runs the deferred releases that are due, and their callbacks. It does not wait for kernels, but
 * it can wait for room in the queue of a stream that another thread has filled through its handle.
 */
CUDA_CORE_API void cucore_collect(void);

/* Does that, and also runs the releases in the blocking queue, say at a loading screen. This can
 * wait for running kernels. With manual_collect, it leaves callbacks to cucore_collect. */
CUDA_CORE_API void cucore_collect_blocking(void);

/* What has been released and not yet destroyed, in the whole process. The bytes are those of
 * buffers and arrays. What a waiting graph holds is counted only once the graph has gone. */
typedef struct cucore_pending {
    size_t objects, bytes;
    size_t blocking_objects, blocking_bytes; /* The part of those that is in the blocking queue. */
} cucore_pending;

CUDA_CORE_API cucore_pending cucore_get_pending(void);

/* Lends the label given at creation, or "". */
CUDA_CORE_API const char *cucore_label(const void *object);
/* Copies a new label, for messages, the leak report and profilers. Not while another thread uses
 * the object. */
CUDA_CORE_API cucore_status cucore_set_label(void *object, const char *label);

typedef enum cucore_ownership_kind {
    CUCORE_BORROWED = 0,   /* the caller keeps the handle alive; nothing happens at release */
    CUCORE_MR_DEALLOCATES, /* buffers only: as.mr.mr frees it, ordered on as.mr.stream */
    CUCORE_OWNER_REF,      /* as.owner.object is held until the handle is no longer needed */
    CUCORE_OWNED           /* not for buffers: the library destroys the handle */
} cucore_ownership_kind;

/* Who keeps a handle alive. Every _from_handle takes one; a failed call takes nothing over. */
typedef struct cucore_ownership {
    cucore_ownership_kind kind;
    union {
        struct {
            cucore_mr *mr;
            cucore_stream *stream;
        } mr;
        struct {
            void *object;
            void (*retain)(void *);
            void (*release)(void *);
        } owner;
    } as;
} cucore_ownership;

CUDA_CORE_API cucore_ownership cucore_borrowed(void);
CUDA_CORE_API cucore_ownership cucore_mr_deallocates(cucore_mr *mr, cucore_stream *stream);
/* With retain NULL, a successful call takes over the caller's reference. release runs exactly
 * once, with no lock held, on a thread that called the library. */
CUDA_CORE_API cucore_ownership cucore_owner_ref(void *object, void (*retain)(void *),
                                                void (*release)(void *));
CUDA_CORE_API cucore_ownership cucore_owned(void);

/* The record of any object; what it names is lent. */
CUDA_CORE_API cucore_ownership cucore_ownership_of(const void *object);
