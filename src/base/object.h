#pragma once
#include "error.h"

/* ---- Objects and ownership ---- */

/* Adds a reference to any of this library's objects. NULL is fine. */
CUDA_CORE_API void cucore_retain(void *object);

/* Drops a reference, in any order and on any thread. It never waits for the GPU, never makes other
 * work wait and never breaks a capture: what cannot be done now is queued. docs/waiting.md names
 * the few exceptions. NULL is fine. A pointer that is not a live object of this copy of the library
 * is logged and ignored. That does not make a second release harmless, since a newer object may
 * have the same address by then.
 *
 * A failure goes to the log, and the library then leaks rather than leave a dangling pointer. A
 * release takes at most 8 KiB of stack, apart from what the driver and your callbacks take.
 *
 * Your callback for the object runs before this returns, unless work is pending, a graph holds
 * the object, a capture is open, cucore_use has given it to another stream than its home, or
 * another thread is in a call on that home. To bound the stack, a release inside five nested
 * callbacks is finished only once the innermost has returned.
 *
 * The driver's handle of a released event, stream, texture or executable stays until the next
 * one of its kind is created or the blocking queue is emptied, since destroying it could wait
 * for another thread.
 *
 * The release of a graph that holds very many objects is spread over several calls. That is not
 * done with manual_collect, nor while a stream or a separate context that is not the library's
 * is wrapped, since you may destroy that handle once the release returns. A chain of objects
 * that own each other is always released whole. */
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
 *
 * Other calls run a part of those releases in passing:
 *   - An allocation, import, release or query runs a hundred or so, of at most 16 streams. While
 *     the same work stays pending, a thread that allocates in a tight loop looks only on every
 *     128th call, or after a few milliseconds.
 *   - A stream's or an event's sync runs all that are due. If more than 64 streams have releases
 *     waiting, it runs all of its own stream's and some of the others'.
 *   - cucore_collect_blocking, cucore_context_sync, cucore_shutdown and the retry after running
 *     out of memory run all, and wait for the library's own steps on other threads. The last two
 *     also wait for the GPU's work that holds up any release, in any context, which includes the
 *     functions of cucore_stream_call.
 *
 * None of them waits for your callback on another thread, since that may want a lock which you
 * hold. Only cucore_shutdown and an allocation that is short of memory give it a tenth of a second
 * at a time. A callback never runs inside another callback's run of the queue. */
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
 * the object.
 *
 * The label of a context, a stream or an event also names its handle in NVIDIA's profilers,
 * unless it is a default or a detached stream. Wrappers of one handle share that name, and the
 * latest wins. */
CUDA_CORE_API cucore_status cucore_set_label(void *object, const char *label);

typedef enum cucore_ownership_kind {
    CUCORE_BORROWED = 0,   /* the caller keeps the handle alive; nothing happens at release */
    CUCORE_MR_DEALLOCATES, /* buffers only: as.mr.mr frees it, ordered on as.mr.stream */
    CUCORE_OWNER_REF,      /* as.owner.object is held until the handle is no longer needed */
    CUCORE_OWNED           /* not for buffers: the library destroys the handle */
} cucore_ownership_kind;

/* Who keeps a handle alive. Every _from_handle takes one; a failed call takes nothing over.
 *
 * A record that does not fit the type is refused by name. */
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
