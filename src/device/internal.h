#pragma once
#include "device.h"
#include "context.h"
#include "stream.h"
#include "event.h"
#include "trace.h"
#include "../base/internal.h"
#include "../driver/internal.h"

/* The device layer: devices, contexts, streams and events, and the tracking that lets objects
 * outlive the work that uses them.
 *
 * A call that queues work on the caller's stream does so between cucorei_work_begin and
 * cucorei_work_end, and gives each object that the work touches to cucorei_work_uses. A destroy
 * step asks cucorei_tracked_outlive_uses, or cucorei_tracked_outlive_all_work, whether that work is
 * over.
 *
 * The library uses a stream that the caller did not pass only during a visit, and begins a capture
 * or takes a handle away only during a change. claim.c explains both. A release must not wait, so
 * it only tries to visit, and leaves an errand if it cannot. errands.c explains that. */

/* ---- Devices (device.c) ---- */

/* Loads the driver if need be, and counts the devices. Fails if there are none. */
CUCOREI_SHARED cucore_status cucorei_device_count(int *count);

/* Checks that a device ordinal exists, loading the driver if need be. A CUdevice is the same number
 * as its ordinal, so a checked ordinal can be passed to the driver as it is. */
CUCOREI_SHARED cucore_status cucorei_device_check(int device);

/* Reads one attribute of a device. The driver must be loaded already. */
CUCOREI_SHARED cucore_status cucorei_device_get_attribute(int device, int attribute, int *value);

/* Reads an attribute that an older driver may not know, although that driver may have the feature
 * that the attribute describes. With such a driver, *value is set to `otherwise`. */
CUCOREI_SHARED cucore_status cucorei_device_get_attribute_or(int device, int attribute,
                                                             int otherwise, int *value);

/* Fails with CUCORE_ERROR_UNSUPPORTED if a boolean attribute says that the device lacks a feature.
 * `what` describes the feature in the message. If the driver is too old to know the attribute, the
 * feature is assumed to be there. */
CUCOREI_SHARED cucore_status cucorei_device_require_feature(int device, int attribute,
                                                            const char *what);

/* Reads a device's compute capability, such as 9 and 0 for sm_90. */
CUCOREI_SHARED cucore_status cucorei_device_get_capability(int device, int *major, int *minor);

/* Writes a device's UUID as nvidia-smi does: "GPU", then groups of 4, 2, 2, 2 and 6 bytes in
 * hexadecimal, each after a hyphen. The text is cut to fit. */
CUCOREI_SHARED void cucorei_device_format_uuid(const unsigned char *uuid, char *text,
                                               size_t capacity);

/* Finds the device that has this UUID, in which case `wanted` only stands for it in the error
 * message. If uuid is NULL, finds the device whose PCI id is `wanted`. If no device matches, the
 * message lists the ones that exist. */
CUCOREI_SHARED cucore_status cucorei_device_find(const void *uuid, const char *wanted, int *device);

/* ---- What all wrappers of one CUcontext share (state.c) ---- */

enum { CUCOREI_MAX_SPARE_EVENTS = 256 };

/* Creating an event costs far more than recording one, so each shard keeps some for reuse. */
typedef struct CUCOREI_LINE_ALIGNED cucorei_spare_events {
    cucorei_lock lock;
    cucorei_atomic count; /* It is written under the lock, and may be read without. */
    cucorei_CUevent events[CUCOREI_MAX_SPARE_EVENTS];
} cucorei_spare_events;

/* These are the handles whose destruction is put off. scrap.c explains why. */
typedef enum cucorei_scrap_kind {
    CUCOREI_SCRAP_EXECUTABLE,
    CUCOREI_SCRAP_EVENT,
    CUCOREI_SCRAP_STREAM,
    CUCOREI_SCRAP_TEXTURE,
    CUCOREI_SCRAP_KINDS
} cucorei_scrap_kind;

/* A context has these streams of the library's own. Each is created on first need. */
typedef enum cucorei_state_stream {
    CUCOREI_PRIVATE_STREAM,  /* It is for what cannot be on the program's, and is never captured. */
    CUCOREI_FREEING_STREAM,  /* It is only for frees of memory that nothing uses, so it is idle. */
    CUCOREI_OBSERVER_STREAM, /* Validation reads guards on it. It never waits for another. */
    CUCOREI_STATE_STREAMS
} cucorei_state_stream;

typedef struct cucorei_context_state {
    cucorei_object object;
    cucorei_CUcontext handle;
    /* Unlike the handle it is never reused, and a device reset changes it. */
    unsigned long long id;
    int device;
    size_t memory;             /* The size of the device's memory, in bytes. */
    bool primary;              /* It is the device's primary context, which we have retained. */
    bool reads_host_memory;    /* Its kernels and copies reach ordinary host memory directly. */
    bool keeps_host_addresses; /* It has registered memory at the address that the host has. */
    bool has_other_devices;    /* The machine has, so the program may have one of those current. */
    bool held_by_list;         /* It is primary, and no shutdown has dropped that hold yet. */
    cucorei_atomic owns_handle;
    cucorei_atomic green;           /* The CUgreenCtx behind it, if there is one that we know of. */
    cucorei_atomic open_captures;   /* How many captures that this library began are open. */
    cucorei_atomic foreign_streams; /* How many wrappers of others' streams are alive. */
    /* Waits for the whole context are numbered. These are the latest to begin and to end. */
    cucorei_atomic syncs_begun, sync_ended;
    cucorei_atomic synced_at; /* The latest to end began at this moment. See lease.c. */
    cucorei_atomic streams[CUCOREI_STATE_STREAMS];
    cucorei_atomic has_callback_thread; /* The driver is known to have started that. */
    cucorei_atomic knows_of_gaps; /* The program has been warned that scans miss some nodes. */
    cucorei_atomic attachments[CUCOREI_STATE_ATTACHMENTS];
    cucorei_spare_events *spare_events; /* There is one list for each shard. */
    cucorei_lock scrap_lock;
    cucorei_atomic
        scrap[CUCOREI_SCRAP_KINDS]; /* The first of each kind. The lock guards changes. */
    struct cucorei_context_state *next;
} cucorei_context_state;

/* Finds or makes the state of a context, and holds it. */
CUCOREI_SHARED cucore_status cucorei_state_hold(cucorei_CUcontext handle,
                                                cucorei_context_state **state);

/* Gives the number of the latest wait to end for the context with this id, or 0 if that has gone.
 */
CUCOREI_SHARED uint64_t cucorei_state_last_sync(unsigned long long id);

/* Whether a destroy step may leave some of its work to a later call. With no work pending, the
 * program may destroy a borrowed handle as soon as its releases have returned, so nothing that
 * could need one may be left. */
CUCOREI_SHARED bool cucorei_step_may_leave_work(void);

/* Gives one of the state's own streams, or NULL if that has not been needed yet. */
static inline cucorei_CUstream cucorei_state_get_stream(const cucorei_context_state *state,
                                                        cucorei_state_stream which) {
    return (cucorei_CUstream)cucorei_atomic_load_pointer(&state->streams[which]);
}

/* Gives it too, but creates it if need be. The context must be current. */
CUCOREI_SHARED cucore_status cucorei_state_need_stream(cucorei_context_state *state,
                                                       cucorei_state_stream which,
                                                       cucorei_CUstream *stream);

/* Whether the device has been reset, which takes a primary context's streams and events with it. */
CUCOREI_SHARED bool cucorei_state_was_reset(const cucorei_context_state *state);

/* Whether a hold on the state keeps its context alive. Any other may be destroyed by the program as
 * soon as its last wrapper has gone. */
static inline bool cucorei_state_is_ours(const cucorei_context_state *state) {
    return state->primary || cucorei_atomic_load(&state->owns_handle);
}

/* Holds the next state in the list that is ours, and drops `after`. That is NULL to begin with, and
 * the result is NULL at the end. */
CUCOREI_SHARED cucorei_context_state *cucorei_state_hold_next(cucorei_context_state *after);

/* ---- Scrap: handles that wait to be destroyed (scrap.c) ---- */

typedef struct cucorei_scrap {
    void *handle;
    /* It is called in the context's scope. It gives false if the handle cannot go yet. */
    bool (*destroy)(const struct cucorei_scrap *scrap);
    void *companion; /* An object that `destroy` needs, which is held. It may be NULL. */
} cucorei_scrap;

/* Leaves a copy of `scrap` with the context. Without host memory for that the result is false, and
 * the caller must destroy the handle itself. */
CUCOREI_SHARED bool cucorei_scrap_add(cucorei_context_state *state, cucorei_scrap_kind kind,
                                      cucorei_scrap scrap);

/* Does the same, but destroys the handle at once if it cannot be left. */
CUCOREI_SHARED void cucorei_scrap_leave(cucorei_context_state *state, cucorei_scrap_kind kind,
                                        cucorei_scrap scrap);

/* These get rid of an event or a stream that nothing uses any more, without waiting. */
CUCOREI_SHARED void cucorei_scrap_event(cucorei_context_state *state, cucorei_CUevent event);
CUCOREI_SHARED void cucorei_scrap_stream(cucorei_context_state *state, cucorei_CUstream stream);

/* Destroys a few handles of one kind. This goes with creating one, so that they do not pile up. */
CUCOREI_SHARED void cucorei_scrap_destroy_some(cucorei_context_state *state,
                                               cucorei_scrap_kind kind);

/* Destroys all of a context's scrap. A dying context also forgets what cannot be destroyed. */
CUCOREI_SHARED void cucorei_scrap_destroy_all(cucorei_context_state *state);

/* Destroys the scrap of every context that is ours. */
CUCOREI_SHARED void cucorei_scrap_destroy_everywhere(void);

/* ---- Spare events (spare_events.c) ---- */

/* Gives an event without timing, which the caller gives back to the same shard. */
CUCOREI_SHARED cucore_status cucorei_spare_event_take(cucorei_context_state *state, unsigned shard,
                                                      cucorei_CUevent *event);

/* Keeps an event for reuse, or scraps it if the shard has enough. */
CUCOREI_SHARED void cucorei_spare_event_give_back(cucorei_context_state *state, unsigned shard,
                                                  cucorei_CUevent event);

/* Whether an event can be taken without creating one, which may wait for other threads. */
CUCOREI_SHARED bool cucorei_spare_event_is_at_hand(const cucorei_context_state *state);

/* Creates spare events, until this thread's shard has `count` of them. */
CUCOREI_SHARED cucore_status cucorei_spare_events_stock(cucorei_context_state *state, size_t count);

/* Makes sure that there is a spare event, for an object whose release may want one. */
static inline cucore_status cucorei_spare_event_reserve(cucorei_context_state *state) {
    return cucorei_spare_event_is_at_hand(state) ? CUCORE_OK : cucorei_spare_events_stock(state, 1);
}

/* ---- Contexts (context.c) ---- */

struct cucore_context {
    cucorei_object object;
    /* It is held, but not as the parent, since it must go before the owner. */
    cucorei_context_state *state;
    cucorei_atomic anchor; /* It is held, once it has been made. See cucorei_context_anchor. */
    cucorei_atomic attachments[CUCOREI_CONTEXT_ATTACHMENTS];
};

CUCOREI_SHARED cucorei_verdict cucorei_context_destroy(cucorei_object *object);

static const cucorei_class cucorei_context_class = {"context", cucorei_context_destroy, NULL, 0,
                                                    NULL};

/* Gives the state of the context that is an object's parent. */
static inline cucorei_context_state *cucorei_parent_state(const cucorei_object *object) {
    CUCOREI_ASSERT(cucorei_object_is(object->parent, &cucorei_context_class));
    return ((const cucore_context *)object->parent)->state;
}

/* Passes a label to a profiler's function, if there is one. The tool may ask the driver about the
 * handle, so its context is made current; a failure to do that is only logged. */
CUCOREI_SHARED void cucorei_profiler_label_handle(void (*name)(void *, const char *),
                                                  const cucorei_context_state *state, void *handle,
                                                  const char *label);

CUCOREI_SHARED void cucorei_context_tell_profiler(const cucore_context *context);

/* Gives a reference to a new wrapper of a handle. It is borrowed until it is adopted. */
CUCOREI_SHARED cucore_status cucorei_context_wrap(cucorei_CUcontext handle, const char *label,
                                                  cucore_context **context);

/* Lends the context's anchor, or gives NULL with the error set. A memory resource needs its
 * context, but the context may come to hold the resource as its default, and the two would never
 * go. So a resource holds the anchor instead. That is a second wrapper, which takes over the owner.
 */
CUCOREI_SHARED cucore_context *cucorei_context_anchor(cucore_context *context);

/* Gives a reference to a new wrapper of a device's primary context, which is started if need be. */
CUCOREI_SHARED cucore_status cucorei_context_create_primary(int device, const char *label,
                                                            cucore_context **context);

/* Holds the given context. If that is NULL, it holds a new borrowed wrapper of the handle. */
CUCOREI_SHARED cucore_status cucorei_context_hold(cucore_context *given, cucorei_CUcontext handle,
                                                  cucore_context **context);

/* Gives the current context. If there is none, the error says that `needed_for` needs one. */
CUCOREI_SHARED cucore_status cucorei_context_get_current(const char *needed_for,
                                                         cucorei_CUcontext *handle);

/* Checks and holds the context in *held. If that is NULL, it holds a wrapper of the current context
 * and stores it there. This is for handles that do not know their context. It loads the driver. */
CUCOREI_SHARED cucore_status cucorei_context_hold_or_current(cucore_context **held,
                                                             const char *needed_for);

/* Holds the context that other libraries mean when they name a device. That is the current context
 * if it is on the device, and otherwise the primary one. A device of -1 stands for any. */
CUCOREI_SHARED cucore_status cucorei_context_hold_for_device(int device, cucore_context **context);

/* Blocks this thread until all the work in a context has finished, and counts that wait. */
CUCOREI_SHARED cucore_status cucorei_state_sync(cucorei_context_state *state);

/* Does all that cucore_context_sync does. */
CUCOREI_SHARED cucore_status cucorei_context_sync(cucore_context *context);

/* ---- Markers: points in a stream's work (marker.c) ---- */

typedef struct cucorei_marker {
    /* The parent is its context, unless that is a primary one. Those last until shutdown anyway,
     * and a hold on one would be a count that all threads share. */
    cucorei_object object;
    cucorei_context_state *state;
    cucorei_CUevent event;
    unsigned shard; /* The spare events that its event came from. */
    uint64_t lane;  /* The lane of the stream that it was recorded on. */
    uint64_t order; /* It follows the work that its lane's markers of lower order stand for. */
    cucorei_atomic reached; /* It is known to have been reached. */
} cucorei_marker;

/* Gives a held marker of this context, which has not been recorded yet. */
CUCOREI_SHARED cucore_status cucorei_marker_create(cucore_context *context,
                                                   cucorei_marker **marker);

/* Records a marker. Its order is drawn after the work was queued and before the event is recorded,
 * from a counter that all wrappers of the stream share. So a marker with a higher order comes after
 * the work that one with a lower order stands for, however the threads race. */
CUCOREI_SHARED cucore_status cucorei_marker_record(cucorei_marker *marker, cucorei_CUstream stream,
                                                   uint64_t lane);

/* Whether the work before a marker can no longer touch memory. It is true of NULL, and never waits.
 */
CUCOREI_SHARED bool cucorei_marker_is_reached(cucorei_marker *marker);

/* Blocks this thread until the marker is reached. It is false if the driver failed to wait. */
CUCOREI_SHARED bool cucorei_marker_sync(cucorei_marker *marker);

/* Asks about a marker, or waits for it, for the program. Unlike those above, it reports a fault. */
CUCOREI_SHARED cucore_status cucorei_marker_check(cucorei_marker *marker, bool waits,
                                                  bool *is_reached);

/* Gives the verdict of a destroy step that waits for a marker. A thread that may wait for work does
 * so once the object is back in the queue. */
CUCOREI_SHARED cucorei_verdict cucorei_marker_defer(cucorei_marker *marker, cucorei_object *object);

/* Makes later work on a stream come after a marker, unless that is NULL or has been reached. */
CUCOREI_SHARED cucore_status cucorei_stream_wait_marker(cucorei_CUstream stream,
                                                        cucorei_marker *marker);

/* ---- What a stream is, and what can be asked of it (stream_state.c) ---- */

/* A blocking stream is one that synchronises with the legacy stream. */
typedef enum cucorei_stream_blocking {
    CUCOREI_STREAM_BLOCKING_UNKNOWN = 0,
    CUCOREI_STREAM_NON_BLOCKING,
    CUCOREI_STREAM_BLOCKING
} cucorei_stream_blocking;

struct cucore_stream {
    cucorei_object object; /* The parent is its context. */
    cucorei_context_state *state;
    cucorei_atomic handle; /* It changes only when the stream is detached. */
    bool per_thread;       /* The handle means a different stream on each thread. */
    bool is_foreign;       /* It is counted among its state's foreign streams. */
    bool is_private;       /* It wraps the private stream, so it has no arena and must not wait. */
    cucorei_atomic blocking; /* A cucorei_stream_blocking. */
    cucorei_atomic detached;
    cucorei_atomic
        detaches_at_release; /* A graph holds memory at home here, unknown to the program. */
    cucorei_atomic exposed;  /* Others have the handle, so they may be blocked in it unseen. */
    cucorei_atomic traffic;  /* Its errands, and the calls that are in it. See errands.c. */
    /* A stream whose handle no one else has seen captures only through this library. Until this is
     * set, the driver need not be asked whether it is capturing. */
    cucorei_atomic may_capture;
    cucorei_atomic lane; /* It is 0 until needed, as asking for a stream's id breaks its capture. */

    /* fence.c explains these. */
    cucorei_atomic epoch;   /* What is allocated here now is stamped with this. */
    cucorei_atomic settled; /* The allocations up to this epoch are known to have happened. */
    cucorei_lock lock;      /* It guards the next three, and the capture among the attachments. */
    cucorei_marker *fence;  /* It is held, and comes after the allocations up to fence_epoch. */
    uint64_t fence_epoch;
    cucorei_atomic ledger; /* It is held, once it has been made. See ledger.c. */
    cucorei_atomic leases; /* The first of a list, each of which is held. See lease.c. */

    cucorei_atomic failed_use; /* The status that its next sync owes for a cucore_use, or 0. */
    /* memory/late_marks.c explains these. The two pointers are not held, and are only compared. */
    cucorei_atomic marks_checked, marked_once, waited_for, waited_epoch;

    /* The marker that it last waited for in someone else's capture, and the id of that capture. */
    cucorei_atomic awaited, awaited_in;
    cucorei_atomic attachments[CUCOREI_STREAM_ATTACHMENTS];
};

static inline cucore_context *cucorei_stream_context(const cucore_stream *stream) {
    return (cucore_context *)stream->object.parent;
}

static inline cucorei_CUstream cucorei_stream_handle(const cucore_stream *stream) {
    return (cucorei_CUstream)cucorei_atomic_load_pointer(&stream->handle);
}

/* Whether a handle is NULL, the legacy stream's or the per-thread stream's, which are 0, 1 and 2.
 * Such a handle means something only with a context current. */
static inline bool cucorei_stream_handle_is_default(cucorei_CUstream handle) {
    return (uintptr_t)handle <= (uintptr_t)CUCOREI_CU_STREAM_PER_THREAD;
}

static inline bool cucorei_stream_is_default(const cucore_stream *stream) {
    return cucorei_stream_handle_is_default(cucorei_stream_handle(stream));
}

static inline bool cucorei_stream_is_legacy(const cucore_stream *stream) {
    return cucorei_stream_is_default(stream) && !stream->per_thread;
}

/* Notes that from now on the stream may be found capturing. */
static inline void cucorei_stream_expect_captures(cucore_stream *stream) {
    if (!cucorei_atomic_load(&stream->may_capture)) cucorei_atomic_store(&stream->may_capture, 1);
}

/* Enters the scope that the stream's handle needs. Only a default stream needs any: the driver
 * queues work on the others whichever context is current. */
CUCOREI_SHARED cucore_status cucorei_stream_scope(const cucore_stream *stream,
                                                  cucorei_scope *scope);

/* Asserts that the thread is in such a scope. A stream that is detached after a kernel fault
 * becomes a default one at any moment, and nothing can be done with it any more. */
#define CUCOREI_ASSERT_STREAM_SCOPE(stream)                    \
    CUCOREI_ASSERT(!cucorei_stream_is_default(stream) ||       \
                   cucorei_atomic_load(&(stream)->detached) || \
                   cucorei_scope_is_of((stream)->state->handle))

typedef enum cucorei_stream_mode {
    CUCOREI_EAGER = 0, /* Work that is queued there runs. */
    CUCOREI_CAPTURING,
    CUCOREI_SHUT_OUT /* It is the legacy stream, and a blocking stream is being captured. */
} cucorei_stream_mode;

/* Finds out whether the stream is being captured. After a failure the mode is CUCOREI_EAGER. */
CUCOREI_SHARED cucore_status cucorei_stream_get_mode(const cucore_stream *stream,
                                                     cucorei_stream_mode *mode);

/* Asks the same for a short cut, with no scope and no error. False leaves the question open. */
CUCOREI_SHARED bool cucorei_stream_is_surely_eager(const cucore_stream *stream);

/* Sets and returns the error for doing `what` on a stream that is not eager. */
CUCOREI_SHARED cucore_status cucorei_stream_refuse_in_capture(cucorei_stream_mode mode,
                                                              const char *what);

/* Refuses to do `what` unless the stream is eager. */
static inline cucore_status cucorei_stream_need_eager(const cucore_stream *stream,
                                                      const char *what) {
    cucorei_stream_mode mode;
    CUCOREI_TRY(cucorei_stream_get_mode(stream, &mode));
    return mode == CUCOREI_EAGER ? CUCORE_OK : cucorei_stream_refuse_in_capture(mode, what);
}

/* Gives the number of an eager stream's lane in the deferred queue. It identifies the driver's
 * stream, whichever wrapper stands for it. */
CUCOREI_SHARED cucore_status cucorei_stream_lane(cucore_stream *stream, uint64_t *lane);

/* Gives a held marker after all the work that is queued on an eager stream. */
CUCOREI_SHARED cucore_status cucorei_stream_mark(cucore_stream *stream, cucorei_marker **marker);

/* Asks whether all the work on an eager stream has finished. */
CUCOREI_SHARED cucore_status cucorei_stream_is_idle(const cucore_stream *stream, bool *idle);

/* ---- Claims: using a stream that the caller did not name (claim.c) ---- */

typedef enum cucorei_claim_kind {
    CUCOREI_CLAIM_VISIT = 1,
    CUCOREI_CLAIM_DEALLOCATION = 2,
    CUCOREI_CLAIM_NOTICE = 4,
    CUCOREI_CLAIM_CLOSURE = 8,
    CUCOREI_CLAIM_REQUEST = 16
} cucorei_claim_kind;

typedef struct cucorei_claim {
    const void *key; /* It is NULL while the claim is not listed. */
    cucorei_claim_kind kind;
    struct cucorei_claim *next;
    uint64_t ignored_until; /* No visit gives way to a request before this time. */
} cucorei_claim;

/* The key is the handle, unless that is a default stream's. There is one legacy stream for each
 * context, and one per-thread stream for each thread. */
CUCOREI_SHARED const void *cucorei_claim_key(const cucore_stream *stream);

/* A visit or a deallocation. Once it has begun it must be ended, whatever its status. */
typedef struct cucorei_visit {
    cucorei_claim *claim; /* It is `on_stack`, unless this is a deallocation. */
    cucorei_claim on_stack;
    cucorei_claim *outer;     /* The thread's claim before this one. */
    cucorei_scope scope;      /* It is in the stream's context, and in relaxed mode. */
    cucorei_stream_mode mode; /* The stream may be used only if this is CUCOREI_EAGER. */
    cucore_stream *stream;
    uint64_t traffic; /* What it has added to the stream's traffic. */
} cucorei_visit;

/* Claims the stream, and does not touch its handle yet. It is false if a deallocation was turned
 * away, and the mode then says that the stream is capturing. */
CUCOREI_SHARED bool cucorei_visit_claim(cucorei_visit *visit, cucore_stream *stream,
                                        cucorei_claim_kind kind);

/* Enters the scope of a claimed stream, and finds out its mode. */
CUCOREI_SHARED cucore_status cucorei_visit_enter(cucorei_visit *visit);

/* Begins a visit. */
CUCOREI_SHARED cucore_status cucorei_visit_begin(cucorei_visit *visit, cucore_stream *stream);

/* Whether a release can use the stream, given the status that its visit began with. It can after a
 * kernel fault, when the driver calls all fail but the user's deallocate must still run. */
CUCOREI_SHARED bool cucorei_visit_can_release(const cucorei_visit *visit, cucore_status status);

/* Ends a visit, and passes the status on. */
CUCOREI_SHARED cucore_status cucorei_visit_end(cucorei_visit *visit, cucore_status status);

/* Asserts that this thread has claimed the stream. No one captures or detaches one that is hidden.
 */
#define CUCOREI_ASSERT_CLAIMED(stream)        \
    CUCOREI_ASSERT((stream)->object.hidden || \
                   (cucorei_me.claim && cucorei_me.claim->key == cucorei_claim_key(stream)))

/* Stops counting this thread's claim as a lock, although it stays listed. The user's deallocate is
 * the one callback that runs under a claim, and it may call the library as any other callback may.
 */
CUCOREI_SHARED void cucorei_claim_suspend(void);

/* Counts this thread's claim as a lock again. */
CUCOREI_SHARED void cucorei_claim_resume(void);

/* Asks the driver whether a stream is a blocking one, and notes that unless it is being captured.
 */
CUCOREI_SHARED cucore_status cucorei_stream_learn_blocking(cucore_stream *stream);

/* A change is initialised, gives notice if it needs to, and closes the stream. It then does its
 * work, and ends. */
typedef struct cucorei_change {
    const void *key, *legacy_key;
    cucorei_claim claim, legacy_claim;
    bool shuts_legacy_out; /* It begins or joins a capture on a blocking stream. */
    bool closed;
} cucorei_change;

CUCOREI_SHARED void cucorei_change_init(cucorei_change *change, const cucore_stream *stream);

/* Turns new deallocations away, and waits for those that are under way. */
CUCOREI_SHARED cucore_status cucorei_change_give_notice(cucorei_change *change);

/* Starts a change that will begin or join a capture, and gives notice of it. If this fails, there
 * is nothing to end. */
CUCOREI_SHARED cucore_status cucorei_change_announce_capture(cucorei_change *change,
                                                             cucore_stream *stream);

/* Makes later visits wait, and waits for the earlier ones and for other changes of this stream. */
CUCOREI_SHARED void cucorei_change_close(cucorei_change *change);

/* Ends a change, however far it got, and passes the status on. Ending it again does nothing. */
CUCOREI_SHARED cucore_status cucorei_change_end(cucorei_change *change, cucore_status status);

#define CUCOREI_ASSERT_CLOSED(change) CUCOREI_ASSERT_HELD(&(change)->claim)

/* ---- Epochs and fences: knowing that an allocation has happened (fence.c) ---- */

/* Records a fence after every allocation so far on an eager stream. */
CUCOREI_SHARED cucore_status cucorei_fence_renew(cucore_stream *stream);

/* Holds the stream's fence if that comes after this epoch, or else gives NULL. */
CUCOREI_SHARED cucorei_marker *cucorei_fence_hold_after(cucore_stream *stream, uint64_t epoch);

/* Holds a fence after all that was stamped with an epoch, and records one if need be. The fence is
 * NULL if that has happened already. It is also NULL if the stream is being captured and has no
 * fence that would do, and then *unknown is set. */
CUCOREI_SHARED cucore_status cucorei_fence_need(cucore_stream *stream, uint64_t epoch,
                                                cucorei_marker **fence, bool *unknown);

/* Does the same if that needs no new fence, and says whether it did. */
CUCOREI_SHARED bool cucorei_fence_find(cucore_stream *stream, uint64_t epoch,
                                       cucorei_marker **fence);

/* Gives the latest epoch whose work is known to be over, without using the stream's handle. */
CUCOREI_SHARED uint64_t cucorei_stream_settled_epoch(cucore_stream *stream);

/* Asks whether an eager stream is idle, and if so ends an epoch and settles it. After a kernel
 * fault the status says so, and the stream counts as idle. */
CUCOREI_SHARED cucore_status cucorei_stream_settle_if_idle(cucore_stream *stream, bool *idle);

/* Blocks this thread until an eager stream is idle, which settles its allocations. */
CUCOREI_SHARED cucore_status cucorei_stream_drain(cucore_stream *stream);

/* Comes just before the stream begins or joins a capture. From then on no fence can be recorded
 * there, so this records one for what has been allocated. */
CUCOREI_SHARED cucore_status cucorei_fence_before_capture(const cucorei_change *change,
                                                          cucore_stream *stream);

/* ---- Errands: what a release leaves for a stream's next call (errands.c) ---- */

/* These are the flags in a stream's traffic. */
enum {
    CUCOREI_ERRAND_FENCE = 1,  /* Released objects wait for a fence. */
    CUCOREI_ERRAND_FREES = 2,  /* Released buffers wait to be freed on the stream. */
    CUCOREI_ERRAND_ARENA = 4,  /* Its arena has segments to give back. */
    CUCOREI_ERRAND_LEASES = 8, /* Released buffers wait for a marker of one of its leases. */
    CUCOREI_ERRANDS = 15,
    CUCOREI_OWES_FENCE = 16, /* Some released object has had to wait, and may need a last fence. */
    CUCOREI_PARTED = 32      /* The handle may go at any time. See parting.c. */
};

/* Above the flags, the traffic counts the calls and the guests that are in the stream. */
#define CUCOREI_CALL (UINT64_C(1) << 8)
#define CUCOREI_GUEST (UINT64_C(1) << 36)

/* Sets flags in a stream's traffic, and gives the traffic as it was. */
CUCOREI_SHARED uint64_t cucorei_stream_set_flags(cucore_stream *stream, unsigned flags);

/* Clears flags in a stream's traffic, and gives those of them that were set. */
CUCOREI_SHARED unsigned cucorei_stream_clear_flags(cucore_stream *stream, unsigned flags);

static inline bool cucorei_stream_has_errands(const cucore_stream *stream) {
    return (cucorei_atomic_load(&stream->traffic) & CUCOREI_ERRANDS) != 0;
}

static inline bool cucorei_stream_has_parted(const cucore_stream *stream) {
    return (cucorei_atomic_load(&stream->traffic) & CUCOREI_PARTED) != 0;
}

/* These go around driver calls that may block on the stream's full queue. Each says whether the
 * stream has errands. */
CUCOREI_SHARED bool cucorei_stream_enter_call(cucore_stream *stream);
CUCOREI_SHARED bool cucorei_stream_leave_call(cucore_stream *stream);

/* How much risk of waiting a visit takes. Each level takes all that the one before does. */
typedef enum cucorei_urgency {
    CUCOREI_IF_SAFE,  /* It goes ahead only where no thread can be blocked. */
    CUCOREI_PRESSING, /* It goes ahead unless one of the library's calls is in the stream. */
    CUCOREI_INSISTING /* It always goes ahead. */
} cucorei_urgency;

/* Gives the urgency that this thread's patience and its errands allow on a stream. */
CUCOREI_SHARED cucorei_urgency cucorei_stream_urgency(const cucore_stream *stream);

/* Begins a visit to an eager stream, with at least this urgency. If it cannot, it leaves the
 * errands instead, and there is nothing to end. It never visits a stream that has parted. */
CUCOREI_SHARED bool cucorei_visit_try(cucorei_visit *visit, cucore_stream *stream,
                                      cucorei_urgency urgency, unsigned errands);

/* Runs a stream's errands, for a call that names it. Unless that is `thorough`, this takes a
 * bounded time. It does nothing under a lock, and its failures go to the log. */
CUCOREI_SHARED void cucorei_stream_run_errands(cucore_stream *stream, bool thorough);

/* ---- The last uses of a released stream's handle (parting.c) ---- */

/* Whether the program may destroy a context once it has released everything there, although the
 * library still holds this wrapper. Nothing that uses such a context should be deferred. */
static inline bool cucorei_context_may_vanish(const cucore_context *context) {
    return context->object.ownership.kind == CUCORE_BORROWED &&
           !cucorei_state_is_ours(context->state);
}

/* Whether the program may destroy the stream's handle while the wrapper is still held. */
static inline bool cucorei_stream_may_lose_handle(const cucore_stream *stream) {
    return stream->is_foreign && stream->object.ownership.kind == CUCORE_BORROWED &&
           !cucorei_atomic_load(&stream->detached);
}

/* Does all that still needs the handle of a stream that has parted. It is only for the release of
 * the stream or of memory at home there, during which the program must keep the handle alive. */
CUCOREI_SHARED void cucorei_stream_wind_up(cucore_stream *stream);

/* Sees to the capture, the errands and the arena of a stream that the program has let go of. */
CUCOREI_SHARED void cucorei_stream_take_leave(cucore_stream *stream);

/* Leaves that to the deferred queue, for a thread that may be in a host callback. */
CUCOREI_SHARED void cucorei_stream_take_leave_later(cucore_stream *stream);

/* Gives CUCOREI_DONE once a dying stream has no leases and no arena any more. */
CUCOREI_SHARED cucorei_verdict cucorei_stream_give_up_dependants(cucore_stream *stream);

/* ---- Streams (stream.c) ---- */

CUCOREI_SHARED cucorei_verdict cucorei_stream_destroy(cucorei_object *object);
CUCOREI_SHARED void cucorei_stream_abandon(cucorei_object *object);

static const cucorei_class cucorei_stream_class = {"stream", cucorei_stream_destroy,
                                                   cucorei_stream_abandon, 0, NULL};

/* Checks that an argument is a stream that may be given work, and that the driver is in reach. */
CUCOREI_SHARED cucore_status cucorei_stream_check(const cucore_stream *stream);

/* CUDA takes NULL for its default stream, so a message that refuses NULL says what to do instead.
 */
#define CUCOREI_DEFAULT_STREAM_ADVICE \
    "for the default stream, pass CUCORE_STREAM_LEGACY to cucore_stream_from_handle"

/* Gives a borrowed wrapper of a handle, or NULL with the error set. */
CUCOREI_SHARED cucore_stream *cucorei_stream_new(cucore_context *context, cucorei_CUstream handle,
                                                 const char *label);

/* Passes a stream's label to a profiler. It leaves out a default stream, which is everyone's, and a
 * detached one, which no longer has the program's handle. */
CUCOREI_SHARED void cucorei_stream_tell_profiler(const cucore_stream *stream);

/* Creates an owned stream. The context must be current. */
CUCOREI_SHARED cucore_status cucorei_stream_create(cucore_context *context,
                                                   const cucore_stream_options *options,
                                                   cucore_stream **stream);

/* Gives a borrowed wrapper of someone else's stream. If no context is given, the wrapper gets one
 * of the stream's own context. */
CUCOREI_SHARED cucore_status cucorei_stream_wrap(cucore_context *given, cucorei_CUstream handle,
                                                 cucore_stream **stream);

/* Gives the handle for others to use. They may begin a capture there, so from now on the driver is
 * asked about that before any work. */
CUCOREI_SHARED cucorei_CUstream cucorei_stream_expose(const cucore_stream *stream);

/* Does the work of cucore_stream_detach, for a stream that is no default one. */
CUCOREI_SHARED cucore_status cucorei_stream_replace_handle(cucore_stream *stream);

/* Does all that cucore_stream_sync does. */
CUCOREI_SHARED cucore_status cucorei_stream_sync(cucore_stream *stream);

/* ---- Holdings: what a capture, and then its graph, keeps alive (holdings.c) ---- */

typedef struct cucorei_holdings {
    cucorei_object object;
    cucorei_cuuint64_t capture_id;
    cucorei_cuuint64_t first_id;   /* The driver gives a capture a new id after each pause. */
    struct cucorei_holdings *next; /* The link in the list of open captures. */
    cucorei_lock lock;
    cucorei_table members; /* Each is held, and is its own key. */
    size_t dropped;        /* How many entries of that table its destroy step has been through. */
    cucorei_atomic bytes;  /* The memory of all that has been added, as it was then. */
    bool foreign;          /* Its graph is someone else's, so we do not see it being launched. */
    bool was_listed;       /* They have been those of an open capture. */
    /* The rest is only for a capture of ours, while that is open. The lock guards the tables. */
    cucorei_table notes; /* The kernel for a function's handle, and the site for a node's. */
    /* The streams that joined, and the recorded events. All are held. */
    cucorei_table participants;
    cucorei_atomic is_spoilt;     /* It has a node whose site could not be noted. */
    cucorei_atomic latest_kernel; /* The member that it has launched last, for messages. */
    cucorei_atomic depth;         /* How many loops and branches it is inside. */
} cucorei_holdings;

/* Lists the holdings of a capture that has just begun, or that we have just found. */
CUCOREI_SHARED void cucorei_holdings_list(cucorei_holdings *holdings, cucorei_cuuint64_t id);

/* Takes holdings out of the list, if they are there. */
CUCOREI_SHARED void cucorei_holdings_unlist(const cucorei_holdings *holdings);

/* Holds the holdings of the capture with this id, or gives NULL if none are listed. */
CUCOREI_SHARED cucorei_holdings *cucorei_holdings_hold_listed(cucorei_cuuint64_t id);

/* A graph may hold a million objects, so one step drops only some of them. */
CUCOREI_SHARED cucorei_verdict cucorei_holdings_destroy(cucorei_object *object);

static const cucorei_class cucorei_holdings_class = {"graph's holdings", cucorei_holdings_destroy,
                                                     NULL, CUCOREI_INTERNAL, NULL};

/* Makes the holdings hold an object, unless they do already. */
CUCOREI_SHARED cucore_status cucorei_holdings_add(cucorei_holdings *holdings, void *member);

CUCOREI_SHARED bool cucorei_holdings_have(cucorei_holdings *holdings, const void *object);

/* Gives the bytes of memory that a member stands for. That may be NULL, or holdings in turn. */
CUCOREI_SHARED size_t cucorei_member_bytes(const cucorei_object *member);

/* Tells the memory behind a member, which may be NULL, that a graph has taken or dropped it. */
CUCOREI_SHARED void cucorei_member_count_hold(void *member, bool is_taken);

/* Notes which member stands for one of the driver's handles. A foreign capture needs no notes. */
CUCOREI_SHARED cucore_status cucorei_holdings_note(cucorei_holdings *holdings, const void *handle,
                                                   void *member);

/* Lends the member that was noted for a handle if it is of this class, or else gives NULL. */
CUCOREI_SHARED void *cucorei_holdings_find_note(cucorei_holdings *holdings, const void *handle,
                                                const cucorei_class *type);

/* Notes a stream or an event that takes part in the capture, unless that is a foreign one. */
CUCOREI_SHARED cucore_status cucorei_holdings_add_participant(cucorei_holdings *holdings,
                                                              void *object);

/* Takes all participants out, for the caller to pass to cucorei_participants_drop in the end. */
CUCOREI_SHARED cucorei_table cucorei_holdings_take_participants(cucorei_holdings *holdings);

CUCOREI_SHARED void cucorei_participants_drop(cucorei_table participants);

/* Takes a member out, and gives it to the caller with its hold. The result is NULL if it was none.
 */
CUCOREI_SHARED void *cucorei_holdings_take(cucorei_holdings *holdings, void *member);

/* This ends the messages about a broken capture. */
#define CUCOREI_WHAT_BREAKS_CAPTURES                                                             \
    "a library may have waited for the stream, used the legacy stream, or returned a result to " \
    "the host, as cuBLAS and cuSPARSE do unless their pointer mode is DEVICE"

typedef struct cucorei_capture_info {
    cucorei_CUstreamCaptureStatus status;
    cucorei_cuuint64_t id;
    cucorei_CUgraph graph;           /* It is borrowed from the driver. */
    const cucorei_CUgraphNode *last; /* The next work comes after these, which are borrowed too. */
    size_t last_count;
} cucorei_capture_info;

/* Gives empty holdings with one hold, or NULL with the error set. */
CUCOREI_SHARED cucorei_holdings *cucorei_holdings_new(void);

/* Asks the driver about a stream's capture. The last nodes are left out. */
CUCOREI_SHARED cucore_status cucorei_stream_get_capture_info(const cucore_stream *stream,
                                                             cucorei_capture_info *info);

/* Does the same, and asks for the last nodes too. */
static inline cucore_status cucorei_stream_get_capture_place(const cucore_stream *stream,
                                                             cucorei_capture_info *info) {
    return CUCOREI_CU(StreamGetCaptureInfo,
                      (cucorei_stream_handle(stream), &info->status, &info->id, &info->graph,
                       &info->last, &info->last_count));
}

/* Holds the holdings of the capture that a stream is part of, whoever began it. */
CUCOREI_SHARED cucore_status cucorei_holdings_hold_for_stream(const cucore_stream *stream,
                                                              cucorei_holdings **holdings);

/* ---- Tracked objects, which outlive the work that uses them (tracked.c) ---- */

typedef struct cucorei_use {
    uint64_t lane;          /* The lane of the stream or, for a lease, the lane behind that. */
    cucorei_marker *marker; /* It is held, or NULL until the first work there has been queued. */
    /* If this is set, it is held, and knows of work that the marker does not. It is a lease or a
     * ledger of the stream, and is asked once the object has been released. */
    cucorei_object *deputy;
} cucorei_use;

enum { CUCOREI_INLINE_USES = 2 };

typedef struct cucorei_tracked {
    cucorei_object object;
    cucore_stream *home; /* It is held, and may be NULL. */
    /* Work that uses this object uses that one too, as with a texture and its memory. An object
     * that has this has no home. */
    struct cucorei_tracked *also;

    /* Its home's epoch when it was allocated, or 0 if it was usable at once. */
    uint64_t birth_epoch;
    cucorei_marker *birth_marker; /* It is held, and replaces the epoch if home is per-thread. */
    uint64_t born_in; /* 1 + the first id of the capture whose graph allocates it, or else 0. */

    /* Its home's epoch after its last work there. It is 0 until that is known. */
    uint64_t end_epoch;
    /* It is held, and follows the last work at home, if any was left. */
    cucorei_marker *end_marker;
    uint64_t released_at; /* The moment of its release, once a lease has needed that. */

    /* The uses are sorted by lane. They lie in inline_uses until those are too few. */
    cucorei_lock lock;
    uint32_t use_count, spill_capacity;
    uint32_t next_to_check; /* Where the search for finished uses goes on. */
    bool has_left_home;     /* Its destroy step has run before, and has set the end epoch. */
    bool end_is_marked;     /* Its destroy step has seen to the end marker. */
    uint8_t
        repeated_uses; /* It counts the uses that were not the first in their lane, up to a few. */
    bool lease_is_stuck;     /* Its destroy step could not end a lease even by waiting for room. */
    cucorei_atomic familiar; /* Some of the lanes in which it has a marker. It needs no lock. */
    cucorei_atomic graph_holds; /* How many holds on it are for graphs, whose work has no marker. */
    cucorei_use *spill;
    cucorei_use inline_uses[CUCOREI_INLINE_USES];
} cucorei_tracked;

static inline cucorei_use *cucorei_tracked_uses(cucorei_tracked *tracked) {
    return tracked->spill ? tracked->spill : tracked->inline_uses;
}

/* The per-thread stream is another one on each thread, so it never counts as the home. */
static inline bool cucorei_tracked_is_at_home(const cucorei_tracked *tracked,
                                              const cucore_stream *stream) {
    return tracked->home == stream && !stream->per_thread;
}

/* Holds the first marker that the object has in *lane or a later one, and sets *lane to that. The
 * marker is NULL if there is none. A lease that is still open is refused. */
CUCOREI_SHARED cucore_status cucorei_tracked_hold_next_marker(cucorei_tracked *tracked,
                                                              uint64_t *lane,
                                                              cucorei_marker **marker);

/* Whether the object is known to have had work in a lane. False leaves the question open. */
CUCOREI_SHARED bool cucorei_tracked_is_familiar(const cucorei_tracked *tracked, uint64_t lane);

/* Makes room for a lane's use, before a call queues work there. *already_ordered says whether
 * earlier work there has waited for the object's birth. */
CUCOREI_SHARED cucore_status cucorei_tracked_prepare_use(cucorei_tracked *tracked, uint64_t lane,
                                                         bool *already_ordered);

/* Puts a marker in a place that has one or none, if it is the later. It gives the other. */
static inline cucorei_marker *cucorei_marker_keep_later(cucorei_marker **place,
                                                        cucorei_marker *marker) {
    cucorei_marker *former = *place;
    if (former && former->order >= marker->order) return marker;
    *place = marker;
    return former;
}

/* Notes work that has been queued on a stream, and takes over a hold on the marker after it. *spare
 * gets the marker that is no longer needed, with its hold, or NULL. This fails only if other
 * streams have taken the room meanwhile and no more can be had, and then *spare is the marker
 * itself. */
CUCOREI_SHARED cucore_status cucorei_tracked_note_use(cucorei_tracked *tracked,
                                                      cucore_stream *stream, cucorei_marker *marker,
                                                      cucorei_marker **spare);

/* Holds the marker after the object's latest work in a lane, or gives NULL if it has none there. */
CUCOREI_SHARED cucorei_marker *cucorei_tracked_hold_marker(cucorei_tracked *tracked, uint64_t lane);

/* ---- Leases: work that the library does not see being queued (lease.c) ---- */

typedef struct cucorei_lease {
    cucorei_object object; /* The parent is its context, unless that is a primary one. */
    cucorei_context_state *state;
    bool per_thread;
    uint64_t lane;              /* On the per-thread stream, this tells the threads apart. */
    struct cucorei_lease *next; /* The link in its stream's list, under that stream's lock. */
    cucorei_atomic wanted_at;   /* The moment of the latest release that has asked for a marker. */
    cucorei_lock lock;          /* It guards the rest, but `marked_at` may be read without. */
    cucore_stream *stream;      /* It is not held, and is NULL once it has given its leases up. */
    /* The stream's work up to the moment `marked_at` comes before this held marker, or is over if
     * there is none. That moment is UINT64_MAX once no more work can come. */
    cucorei_marker *marker;
    cucorei_atomic marked_at;
} cucorei_lease;

/* Gives a number that is higher than all that it has given before, and is never 0. */
static inline uint64_t cucorei_moment_next(void) {
    return cucorei_serial_next() + 1;
}

/* Holds the lease of an eager stream, which is made if need be. */
CUCOREI_SHARED cucore_status cucorei_lease_hold(cucore_stream *stream, cucorei_lease **lease);

/* Whether a lease will get no more work, and all that it had has finished. */
CUCOREI_SHARED bool cucorei_lease_is_over(cucorei_lease *lease);

/* Says whether a lease is closed, and if so holds its last marker, which may be NULL. */
CUCOREI_SHARED bool cucorei_lease_hold_last_marker(cucorei_lease *lease, cucorei_marker **marker);

/* Records the marker that released buffers want, on a stream that is claimed and eager. */
CUCOREI_SHARED void cucorei_leases_serve(cucore_stream *stream);

/* Records the last marker on such a stream, and parts it from its leases. The result is false if
 * that has failed, and should be tried again. */
CUCOREI_SHARED bool cucorei_leases_give_up(cucore_stream *stream);

/* Whether a tracked object is under this lease. */
CUCOREI_SHARED bool cucorei_tracked_has_lease(cucorei_tracked *tracked, const cucorei_lease *lease);

/* Puts a tracked object under a lease, unless it is already. */
CUCOREI_SHARED cucore_status cucorei_tracked_add_lease(cucorei_tracked *tracked,
                                                       cucorei_lease *lease);

/* Gives the lease of a use, or NULL if it has none. */
static inline cucorei_lease *cucorei_use_lease(const cucorei_use *use) {
    return use->lane % 2 ? (cucorei_lease *)use->deputy : NULL;
}

/* Whether any use of an object that no other thread can reach has a deputy. */
CUCOREI_SHARED bool cucorei_tracked_has_deputies(cucorei_tracked *tracked);

/* Gives each use of a dying object its deputy's marker. While a lease has none, it gives the
 * verdict for the destroy step to pass on. The urgency is that of the first attempt's visits. */
CUCOREI_SHARED cucorei_verdict cucorei_tracked_recall_deputies(cucorei_tracked *tracked,
                                                               cucorei_urgency urgency);

/* ---- Ledgers: the latest uses of one stream's regular visitors (ledger.c) ---- */

typedef struct cucorei_ledger {
    cucorei_object object;
    cucorei_lock lock;
    cucorei_table markers; /* A held marker for each tracked object that has this as a deputy. */
} cucorei_ledger;

/* Lends a stream's ledger, or gives NULL if it has none yet. */
static inline cucorei_ledger *cucorei_ledger_of(const cucore_stream *stream) {
    return (cucorei_ledger *)cucorei_atomic_load_pointer(&stream->ledger);
}

/* Lends it too, but makes it if need be, with room for one more object. Without host memory the
 * result is NULL, and the failure is only logged. */
CUCOREI_SHARED cucorei_ledger *cucorei_ledger_prepare(cucore_stream *stream);

/* Makes a ledger the deputy of a use that has a marker, if it has room. The object is locked. */
CUCOREI_SHARED void cucorei_use_enter_ledger(cucorei_use *use, const cucorei_tracked *tracked,
                                             cucorei_ledger *ledger);

/* Undoes that, if the use has a ledger, and gives it the latest marker. */
CUCOREI_SHARED void cucorei_use_leave_ledger(cucorei_use *use, const cucorei_tracked *tracked);

/* ---- The birth and the end of a tracked object (lifetime.c) ---- */

/* Notes that the object has just been allocated in order on its home. As a rule that only stamps it
 * with the epoch. The per-thread stream gets a marker, since no other thread could record one there
 * later. */
CUCOREI_SHARED cucore_status cucorei_tracked_note_birth(cucorei_tracked *tracked);

/* Holds a marker after the object's birth, for work on `stream`, which may be NULL. The marker is
 * NULL if that work need not wait. It is also NULL if the home is being captured and has no fence
 * that would do, and then *unknown is set. */
CUCOREI_SHARED cucore_status cucorei_tracked_hold_birth(const cucorei_tracked *tracked,
                                                        const cucore_stream *stream,
                                                        cucorei_marker **marker, bool *unknown);

/* Makes later work on a stream wait for the object's birth. */
CUCOREI_SHARED cucore_status cucorei_tracked_await_birth(const cucorei_tracked *tracked,
                                                         cucore_stream *stream);

/* Holds a marker after all work so far on a stream that something is leaving for another. */
CUCOREI_SHARED cucore_status cucorei_stream_mark_unasked(cucore_stream *home,
                                                         cucorei_marker **marker);

/* Whether any work that the home stream knows nothing of may still use the object. */
static inline bool cucorei_tracked_has_markers(const cucorei_tracked *tracked) {
    return tracked->use_count || tracked->birth_marker || tracked->end_marker;
}

/* Makes a claimed stream wait for all such work, so that a free there comes after it. This holds up
 * the stream, so it is only for what must be queued at the release itself. */
CUCOREI_SHARED cucore_status cucorei_tracked_gather_uses(cucorei_tracked *tracked,
                                                         const cucore_stream *stream);

/* Whether the home of a dying object, or any of its uses, is in a context that may vanish. */
CUCOREI_SHARED bool cucorei_tracked_may_lose_context(cucorei_tracked *tracked);

/* Gives CUCOREI_DONE once work that is queued in a lane would come after all such work, since each
 * marker is reached or in that very lane. Until then it gives the verdict for the destroy step to
 * pass on. A lane of 0 is none. */
CUCOREI_SHARED cucorei_verdict cucorei_tracked_outlive_markers(cucorei_tracked *tracked,
                                                               uint64_t lane);

/* Gives CUCOREI_DONE once the work on streams other than the home has finished. Until then it gives
 * the verdict for the destroy step to pass on. */
CUCOREI_SHARED cucorei_verdict cucorei_tracked_outlive_uses(cucorei_tracked *tracked);

/* Sets the end epoch of an object whose destroy step may have to be run again. After this, the step
 * no longer needs the handle of a home that has parted. */
CUCOREI_SHARED void cucorei_tracked_leave_home(cucorei_tracked *tracked);

/* Gives CUCOREI_DONE once all the object's work has finished, at home too. Until then it gives the
 * verdict for the destroy step to pass on. The urgency is that of the first attempt's visit. */
CUCOREI_SHARED cucorei_verdict cucorei_tracked_outlive_all_work(cucorei_tracked *tracked,
                                                                cucorei_urgency urgency);

/* Lends the marker that a deferred object waits for, or gives NULL if it has none. */
CUCOREI_SHARED cucorei_marker *cucorei_tracked_awaited_marker(cucorei_tracked *tracked);

/* Gives the most bytes that the library may keep from a program that has released them, and that
 * makes no further call. */
static inline size_t cucorei_most_hidden(const cucorei_context_state *state) {
    return state->memory / 8;
}

/* Drops the object's uses, once something else has been ordered after them. */
static inline void cucorei_tracked_forget_uses(cucorei_tracked *tracked) {
    for (uint32_t i = 0; i < tracked->use_count; i++)
        cucorei_object_drop(cucorei_tracked_uses(tracked)[i].marker);
    tracked->use_count = 0;
}

/* Drops the object's markers and its home. This is the last thing that its destroy step does. */
CUCOREI_SHARED void cucorei_tracked_finish(cucorei_tracked *tracked);

/* ---- One call's work on a stream (work.c) ---- */

enum { CUCOREI_INLINE_USED = 32 };

typedef struct cucorei_work {
    cucore_stream *stream;
    cucorei_CUstream handle;
    cucorei_scope scope;
    cucorei_holdings *capture; /* It is held if the stream is being captured, and NULL otherwise. */
    /* This is held once an object away from its home is used. The fields after it are set then. */
    cucorei_marker *marker;
    uint64_t lane;
    size_t count, capacity;
    cucorei_tracked **used; /* Each of these gets the marker as its use. */
    cucorei_tracked *inline_used[CUCOREI_INLINE_USED];
} cucorei_work;

/* Checks the stream and begins work on it. If this fails there is nothing to end. */
CUCOREI_SHARED cucore_status cucorei_work_begin(cucorei_work *work, cucore_stream *stream);
CUCOREI_SHARED cucore_status cucorei_work_begin_inline(cucorei_work *work, cucore_stream *stream);

/* Makes the stream's context current, in relaxed mode, until the work ends. A few driver calls want
 * that even on an explicit stream. */
CUCOREI_SHARED cucore_status cucorei_work_enter(cucorei_work *work);

/* Says that the work needs an object, such as an event, which the driver itself keeps alive for
 * eager work. Only a graph has to hold it. */
static inline cucore_status cucorei_work_needs(const cucorei_work *work, void *object) {
    return work->capture ? cucorei_holdings_add(work->capture, object) : CUCORE_OK;
}

/* Says that the work uses a tracked object, such as memory. NULL is fine. */
CUCOREI_SHARED cucore_status cucorei_work_uses(cucorei_work *work, cucorei_tracked *tracked);

/* This is a short cut for a call with many objects away from home. It does the same for one that
 * has had work on the stream before, and says whether it did. */
CUCOREI_SHARED bool cucorei_work_uses_again(cucorei_work *work, cucorei_tracked *tracked);

/* Ends the work, and passes the status on. `pending` says whether any of it may still be running.
 */
CUCOREI_SHARED cucore_status cucorei_work_finish(cucorei_work *work, cucore_status status,
                                                 bool pending);

/* Ends work that was one driver call, and so is pending exactly if that succeeded. */
CUCOREI_SHARED cucore_status cucorei_work_end(cucorei_work *work, cucore_status status);
CUCOREI_SHARED cucore_status cucorei_work_end_inline(cucorei_work *work, cucore_status status);

/* ---- Events, and streams that wait (event.c) ---- */

/* Where this library last recorded an event. */
typedef enum cucorei_event_whereabouts {
    CUCOREI_NOT_RECORDED = 0,
    CUCOREI_RECORDED_EAGERLY,
    CUCOREI_RECORDED_IN_CAPTURE
} cucorei_event_whereabouts;

struct cucore_event {
    cucorei_object object; /* The parent is its context. */
    cucorei_CUevent handle;
    bool untimed;            /* It is known to have no timing. */
    cucorei_atomic exposed;  /* Others have the handle, and may have recorded it since. */
    cucorei_atomic recorded; /* A cucorei_event_whereabouts. */
    /* Other processes may record it, and they never do so in one of our captures. */
    cucorei_atomic shared;
    bool imported; /* It comes from another process, whose own event must outlast it. */
    cucorei_atomic recorded_epoch; /* The epoch of its stream which the record has ended. */
    cucorei_atomic recorded_on; /* The address of the stream, which is not held and may be stale. */
};

CUCOREI_SHARED cucorei_context_state *cucorei_event_state(const cucore_event *event);
CUCOREI_SHARED cucorei_verdict cucorei_event_destroy(cucorei_object *object);

static const cucorei_class cucorei_event_class = {"event", cucorei_event_destroy, NULL, 0, NULL};

CUCOREI_SHARED void cucorei_event_tell_profiler(const cucore_event *event);

/* Does the work of cucore_stream_record, for an event that has been checked. */
CUCOREI_SHARED cucore_status cucorei_event_record(cucore_stream *stream, cucore_event *event);

/* Does all that cucore_stream_wait_stream does. */
CUCOREI_SHARED cucore_status cucorei_stream_wait_stream(cucore_stream *stream,
                                                        cucore_stream *other);

/* ---- Host calls in stream order (call.c) ---- */

/* When a thread ends while a pool's work is pending on its per-thread stream, driver 580 needs its
 * thread for host functions. If it must start that then, it deadlocks. So before such work, this
 * launches a host function that does nothing, once for each context. The stream must be eager. */
CUCOREI_SHARED cucore_status cucorei_stream_start_callback_thread(const cucore_stream *stream);

typedef struct cucorei_host_call {
    cucorei_tracked tracked;
    void (*function)(void *);
    void *argument;
    cucorei_atomic running;
} cucorei_host_call;

CUCOREI_SHARED cucorei_verdict cucorei_host_call_destroy(cucorei_object *object);

static const cucorei_class cucorei_host_call_class = {"host call", cucorei_host_call_destroy, NULL,
                                                      CUCOREI_INTERNAL | CUCOREI_TRACKED, NULL};

/* The driver calls this on a thread of its own, with a cucorei_host_call as the argument. */
CUCOREI_SHARED void cucorei_host_call_run(void *argument);
