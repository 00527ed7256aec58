#pragma once
#include "compiler.h"
#include "error.h"

/* ---- Every way in which a layer reaches one that is built on it ----
 *
 * A layer calls only the layers beneath it, but for the functions below and the methods of classes
 * and memory resources, and for the notices of observer.h. It keeps data for a higher layer only as
 * one of the attachments below. */

struct cucore_span;
struct cucorei_context_state;
struct cucorei_object;
struct cucorei_tracked;

/* The driver layer sets this thread's capture mode, and gives back the old one. The result is false
 * if the driver cannot be called. */
CUCOREI_SHARED bool cucorei_hook_exchange_capture_mode(int *mode);

/* The device layer waits for the work before a marker. The result is false if that failed. */
CUCOREI_SHARED bool cucorei_hook_wait_for_marker(struct cucorei_object *marker);

/* The memory layer gives back the segments that a stream's arena should not keep. The stream is
 * claimed and eager. */
CUCOREI_SHARED void cucorei_hook_tend_arena(cucore_stream *stream);

/* The memory layer makes a released stream's arena keep no idle segments from now on. The result
 * says whether it has any segments at all. */
CUCOREI_SHARED bool cucorei_hook_close_arena(cucore_stream *stream);

/* The memory layer parts a closed arena from its dying stream, whose work no longer uses it. */
CUCOREI_SHARED void cucorei_hook_orphan_arena(cucore_stream *stream);

/* The memory layer brings a context's heaps within their limits, after a wait for one of its
 * streams or events. `waited_for` is only compared with streams, and may be NULL or stale. */
CUCOREI_SHARED void cucorei_hook_settle_heaps(struct cucorei_context_state *state,
                                              const void *waited_for);

/* The memory layer brings them within their idle limits alone, after a wait for the context. */
CUCOREI_SHARED void cucorei_hook_limit_heaps(struct cucorei_context_state *state);

/* The memory layer gives back what releases have had to leave in the heaps beyond their limits. */
CUCOREI_SHARED void cucorei_hook_tend_heaps(void);

/* The memory layer holds a buffer that the program is about to release, if an open capture may have
 * its address. It leaves any other object alone. */
CUCOREI_SHARED void cucorei_hook_keep_for_captures(struct cucorei_object *object);

/* The memory layer lets go of the released buffers that open captures are unlikely to need. */
CUCOREI_SHARED void cucorei_hook_give_up_unlikely(void);

/* The memory layer warns that a buffer may have been marked only after its work on a stream. */
CUCOREI_SHARED void cucorei_hook_warn_of_late_mark(cucore_stream *stream);

#if !defined(CUDA_CORE_NO_TENSOR)
/* The tensor layer loads the header's own kernels into a context, which is current. */
CUCOREI_SHARED cucore_status cucorei_hook_load_kernels(cucore_context *context);

/* The tensor layer fills device memory with a pattern, if a kernel that is loaded can do that. */
CUCOREI_SHARED cucore_status cucorei_hook_try_fill(cucore_stream *stream,
                                                   const struct cucore_span *target,
                                                   const void *pattern, size_t size, bool *is_done);

/* It does a table of small copies likewise. That is of cucorei_batch_entry, in pinned memory. */
CUCOREI_SHARED cucore_status cucorei_hook_try_batch(cucore_stream *stream, const void *entries,
                                                    size_t count, bool *is_done);

/* The tensor layer says whether an object is a tensor map, and lends what tracks its memory. */
CUCOREI_SHARED bool cucorei_hook_is_tensor_map(void *object, struct cucorei_tracked **memory);
#endif

#if !defined(CUDA_CORE_NO_GRAPHICS)
/* The graphics layer says whether an object is an array, and lends what tracks its memory. */
CUCOREI_SHARED bool cucorei_hook_is_array(void *object, struct cucorei_tracked **memory);
#endif

/* The memory layer says whether a resource frees by calling the user's code. */
CUCOREI_SHARED bool cucorei_hook_frees_by_callback(const cucore_mr *mr);

/* The state of a context holds these objects. They hold nothing, and go when it goes. */
typedef enum cucorei_state_attachment {
    CUCOREI_STATE_OBSERVER,     /* What the inspect layer has in the context. */
    CUCOREI_STATE_POOL,         /* The memory layer's built-in pool. */
    CUCOREI_STATE_STAGING,      /* The memory layer's stock of pinned blocks. */
    CUCOREI_STATE_COPY_KERNELS, /* The tensor layer's kernels. */
    CUCOREI_STATE_FLAG_KERNEL,  /* The graph layer's kernel for loops and branches. */
    CUCOREI_STATE_ATTACHMENTS
} cucorei_state_attachment;

/* A context has these memory resources. */
typedef enum cucorei_context_attachment {
    CUCOREI_CONTEXT_BUILT_IN_MR, /* It is made on first use, and is a part of the context. */
    CUCOREI_CONTEXT_CHOSEN_MR,   /* If it is set, it is held and replaces the built-in one. */
    CUCOREI_CONTEXT_ATTACHMENTS
} cucorei_context_attachment;

typedef enum cucorei_stream_attachment {
    CUCOREI_STREAM_ARENA, /* The memory layer's part of a heap. */
    /* The graph layer's open capture, which is held. Taking it out needs the stream's lock. */
    CUCOREI_STREAM_CAPTURE,
    CUCOREI_STREAM_ATTACHMENTS
} cucorei_stream_attachment;
