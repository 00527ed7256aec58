#pragma once
#include "globals.h"

/* ---- The observer: all that the other layers know of validation and profiles ----
 *
 * They pass notices, each of which tells of one thing that happens, to one function of the inspect
 * layer. While nothing is being validated or profiled, each place that would do so costs one load
 * and one branch.
 *
 * A deed is a public call that touches memory. It gets two notices: one before, whose status can
 * refuse it, and one after. What a deed does on the way, such as launching one of the header's own
 * kernels, gets none. */

/* Each comment gives the notice's subject, and then its detail. */
typedef enum cucorei_notice_kind {
    /* These are deeds on a stream, which may be NULL or invalid. */
    CUCOREI_LAUNCHES,       /* A cucorei_launch_request. */
    CUCOREI_COPIES,         /* The target's span; the source's. NULL stands for an array. */
    CUCOREI_UPLOADS,        /* The same, but the host reads the source during the call. */
    CUCOREI_COPIES_FILE,    /* The same, but NULL stands for a file. */
    CUCOREI_FILLS,          /* The target's span. */
    CUCOREI_COPIES_VIEW,    /* The target's view; the source's. NULL stands for an array. */
    CUCOREI_FILLS_VIEW,     /* The target's view. */
    CUCOREI_COPIES_BATCH,   /* The items; their count. */
    CUCOREI_LAUNCHES_GRAPH, /* The graph. */

    /* These two deeds have no stream. */
    CUCOREI_DRAFTS_NODE, /* The draft; the node's options. */
    CUCOREI_ALLOCATES,   /* The new buffer, whose guard may be set beforehand; its resource. */

    /* These follow a call that has made an order on an eager stream, or waited on the host. */
    CUCOREI_HAS_RECORDED,     /* The event. */
    CUCOREI_WAITS_FOR_EVENT,  /* The event. */
    CUCOREI_WAITS_FOR_STREAM, /* The other stream. */
    CUCOREI_WAITS_FOR_VALUE,  /* Nothing. */
    CUCOREI_HOST_HAS_ASKED,   /* As the next, but after a query, which must not wait. */
    CUCOREI_HOST_AWAITED,     /* The stream, event, context or buffer whose work has finished. */

    CUCOREI_HAS_COMPILED, /* The new code; the cucorei_build. */
    CUCOREI_TAKES_MEMORY, /* The context's state, or NULL; a count of bytes of device memory. */
    CUCOREI_FREES_MEMORY, /* The same. */
    CUCOREI_RELEASES,     /* A dying buffer that has a guard. The answer is a verdict. */
    CUCOREI_FREES_SLOT,   /* The object. If the answer is not 0, the observer keeps the slot. */

    /* The rest come even while nothing is observed. */
    CUCOREI_STARTS,     /* The library is about to be used. Several threads may say so at once. */
    CUCOREI_SHUTS_DOWN, /* It is shutting down, and all that the program released has gone. */
    /* The observer may append to a message. The detail is a cucorei_message. */
    CUCOREI_EXPLAINS_STRANGER, /* A pointer that is no live object. */
    CUCOREI_EXPLAINS_FAULT,    /* Nothing. */
    CUCOREI_EXPLAINS_SHORTAGE  /* The state of the context that has run out of memory. */
} cucorei_notice_kind;

typedef struct cucorei_notice {
    cucorei_notice_kind kind;
    cucore_stream *stream;
    const void *subject, *detail;
    bool is_over;         /* This is the second notice of a deed, */
    cucore_status status; /* and this is how that ended. */
    uintptr_t answer;     /* It starts as 0, and is kept between the two notices of a deed. */
} cucorei_notice;

typedef struct cucorei_message {
    char *text;
    size_t capacity;
} cucorei_message;

#if defined(CUDA_CORE_NO_INSPECT)
static inline cucore_status cucorei_hook_observe(cucorei_notice *notice) {
    (void)notice;
    return CUCORE_OK;
}

static CUCOREI_INLINE bool cucorei_is_observed(void) {
    return false;
}
#else
/* Only the first notice of a deed can fail, or change this thread's error. */
CUCOREI_SHARED cucore_status cucorei_hook_observe(cucorei_notice *notice);

static CUCOREI_INLINE bool cucorei_is_observed(void) {
    return CUCOREI_RARELY(cucorei_atomic_load(&cucorei_globals.observers) != 0);
}
#endif

static inline cucorei_notice cucorei_notice_of(cucorei_notice_kind kind, cucore_stream *stream,
                                               const void *subject, const void *detail) {
    cucorei_notice notice = {kind, stream, subject, detail, false, CUCORE_OK, 0};
    return notice;
}

/* Passes on a notice that is no deed's, and gives its answer. */
static inline uintptr_t cucorei_notify(cucorei_notice_kind kind, cucore_stream *stream,
                                       const void *subject, const void *detail) {
    cucorei_notice notice = cucorei_notice_of(kind, stream, subject, detail);
    (void)cucorei_hook_observe(&notice);
    return notice.answer;
}

/* Does that for a call which has succeeded, if anything is observed. */
static CUCOREI_INLINE void cucorei_notify_success(cucore_status status, cucorei_notice_kind kind,
                                                  cucore_stream *stream, const void *subject) {
    if (cucorei_is_observed() && status == CUCORE_OK) cucorei_notify(kind, stream, subject, NULL);
}

/* Lets the observer append to a message. */
static inline void cucorei_observer_explain(cucorei_notice_kind kind, const void *subject,
                                            char *text, size_t capacity) {
    cucorei_message message;
    message.text = text;
    message.capacity = capacity;
    cucorei_notify(kind, NULL, subject, &message);
}

/* Gives the second notice of a deed, and passes the status on. */
static inline cucore_status cucorei_deed_end(cucorei_notice *notice, cucore_status status) {
    notice->is_over = true;
    notice->status = status;
    (void)cucorei_hook_observe(notice);
    return status;
}

/* Makes a call as a deed, and returns its status from the calling function. */
#define CUCOREI_RETURN_DEED(kind, stream, subject, detail, call)                        \
    do {                                                                                \
        if (!cucorei_is_observed()) return call;                                        \
        cucorei_notice cucorei_told = cucorei_notice_of(kind, stream, subject, detail); \
        CUCOREI_TRY(cucorei_hook_observe(&cucorei_told));                               \
        return cucorei_deed_end(&cucorei_told, call);                                   \
    } while (0)
