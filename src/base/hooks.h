#pragma once
#include "compiler.h"

/* ---- Every way in which a layer reaches one that is built on it ----
 *
 * A layer calls only the layers beneath it, but for the functions below and the methods of classes
 * and memory resources. It keeps data for a higher layer only as one of the attachments below. */

struct cucorei_object;

/* The driver layer sets this thread's capture mode, and gives back the old one. The result is false
 * if the driver cannot be called. */
CUCOREI_SHARED bool cucorei_hook_exchange_capture_mode(int *mode);

/* The device layer waits for the work before a marker. The result is false if that failed. */
CUCOREI_SHARED bool cucorei_hook_wait_for_marker(struct cucorei_object *marker);

/* The memory layer frees up to `most` of the blocks in a stream's cache. The result says what is
 * left. */
typedef enum cucorei_flush_result {
    CUCOREI_FLUSH_EMPTIED,
    CUCOREI_FLUSH_HAS_MORE,
    CUCOREI_FLUSH_REFUSED /* The stream cannot be used now, as during a capture. */
} cucorei_flush_result;
CUCOREI_SHARED cucorei_flush_result cucorei_hook_flush_cache(cucore_stream *stream, size_t most);

/* The memory layer destroys a stream's cache, which is empty. */
CUCOREI_SHARED void cucorei_hook_destroy_cache(cucore_stream *stream);

/* The memory layer says whether a resource frees by calling the user's code. */
CUCOREI_SHARED bool cucorei_hook_frees_by_callback(const cucore_mr *mr);

/* The state of a context holds these objects. They hold nothing, and go when it goes. */
typedef enum cucorei_state_attachment {
    CUCOREI_STATE_POOL,         /* The memory layer's built-in pool. */
    CUCOREI_STATE_STAGING,      /* The memory layer's staging area. */
    CUCOREI_STATE_COPY_KERNELS, /* The tensor layer's kernels. */
    CUCOREI_STATE_ATTACHMENTS
} cucorei_state_attachment;

/* A context has these memory resources. */
typedef enum cucorei_context_attachment {
    CUCOREI_CONTEXT_BUILT_IN_MR, /* It is made on first use, and is a part of the context. */
    CUCOREI_CONTEXT_CHOSEN_MR,   /* If it is set, it is held and replaces the built-in one. */
    CUCOREI_CONTEXT_ATTACHMENTS
} cucorei_context_attachment;

typedef enum cucorei_stream_attachment {
    CUCOREI_STREAM_CACHE, /* The memory layer's cache of idle blocks. */
    /* The graph layer's open capture, which is held. Taking it out needs the stream's lock. */
    CUCOREI_STREAM_CAPTURE,
    CUCOREI_STREAM_ATTACHMENTS
} cucorei_stream_attachment;
