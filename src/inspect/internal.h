#pragma once
#include "validation.h"
#include "profile.h"
#include "memory_list.h"
#include "../base/internal.h"
#include "../driver/internal.h"
#include "../device/internal.h"
#include "../memory/internal.h"
#include "../code/internal.h"
#include "../tensor/internal.h"
#include "../graph/internal.h"

/* The inspect layer: validation, profiles, and looking at memory and values.
 *
 * It learns what the program does from the notices of base/observer.h. It runs hushed: its own
 * failures reach neither the log nor the last error, and never fail the program's call. This header
 * has what validation and profiles share. checks.h and timing.h have what is their own. */

/* ---- Names (names.c) ---- */

/* Names and labels are copied, since they are wanted after their objects have gone. */
typedef struct cucorei_name {
    char text[64];
} cucorei_name;

/* Gives how many bytes of a UTF-8 text fit in `room`, without a part of a character at the end. A
 * malformed text loses no more than a part of a character would take. `room` is at least 3. */
CUCOREI_SHARED size_t cucorei_text_fit(const char *text, size_t room);

/* Copies a text, which may be NULL. It is cut to fit, between two characters. */
CUCOREI_SHARED void cucorei_name_set(cucorei_name *name, const char *text);

/* Copies an object's label, even while another thread changes that. */
CUCOREI_SHARED void cucorei_name_set_label(cucorei_name *name, const void *object);

/* Appends such words as `buffer "weights"`, or `a buffer with no label`. */
CUCOREI_SHARED void cucorei_message_append_object(char *text, size_t capacity, const char *noun,
                                                  const char *label);

/* ---- Tables that own their values (tables.c) ---- */

/* Makes a key of a hash. */
static inline uintptr_t cucorei_hash_to_key(cucorei_hash hash) {
    return cucorei_key_of_bytes(&hash, sizeof hash);
}

/* Gives a key's value, and makes a zeroed one of this size if need be. It is NULL without memory.
 */
CUCOREI_SHARED void *cucorei_table_need_value(cucorei_table *table, uintptr_t key, size_t size);

/* Removes and frees each value that `is_done` says so of. It may be asked twice about one. */
CUCOREI_SHARED void cucorei_table_sweep(cucorei_table *table,
                                        bool (*is_done)(void *user, cucorei_table_entry entry),
                                        void *user);

/* Frees the values and the entries, and leaves the table empty. */
CUCOREI_SHARED void cucorei_table_free_values(cucorei_table *table);

/* ---- Who is observing (observer.c) ---- */

/* The count of observers in the globals is made of these. */
enum { CUCOREI_VALIDATION_OBSERVES = 1, CUCOREI_ONE_PROFILE_OBSERVES = 2 };

static inline bool cucorei_is_validating(void) {
    return (cucorei_atomic_load(&cucorei_globals.observers) & CUCOREI_VALIDATION_OBSERVES) != 0;
}

/* Whether any profile wants more than zones. */
static inline bool cucorei_is_profiling(void) {
    return cucorei_atomic_load(&cucorei_globals.observers) >= CUCOREI_ONE_PROFILE_OBSERVES;
}

typedef struct cucorei_hush {
    cucorei_diversion diversion;
    bool was_hushed;
} cucorei_hush;

/* Between these two, a failure leaves no trace but its status. */
CUCOREI_SHARED void cucorei_hush_begin(cucorei_hush *hush);
CUCOREI_SHARED void cucorei_hush_end(const cucorei_hush *hush);

/* ---- What this layer has in one context (post.c) ---- */

typedef struct cucorei_post {
    cucorei_object object;
    cucorei_context_state *state; /* It is not held, since the post goes with it. */
    cucorei_atomic progress;      /* A pinned block, once there is one. See faults.c. */
    cucorei_atomic timer;         /* Once a profile has needed one. See timer.c. */
} cucorei_post;

static inline cucorei_post *cucorei_post_find(const cucorei_context_state *state) {
    return (cucorei_post *)cucorei_atomic_load_pointer(&state->attachments[CUCOREI_STATE_OBSERVER]);
}

/* Lends a context's post, which is made if need be. It is NULL if memory has run out. */
CUCOREI_SHARED cucorei_post *cucorei_post_need(cucorei_context_state *state);

/* ---- What a deed is, in this layer's terms (deed.c) ---- */

/* Where work is queued. */
typedef struct cucorei_venue {
    cucore_stream *stream; /* It is NULL for the host, and for a node. */
    bool is_captured;      /* If it is, the next two are not set. */
    bool is_blocking;
    uint64_t lane;
} cucorei_venue;

/* Gives the driver's id of the stream that has a lane. */
static inline uint64_t cucorei_lane_get_stream_id(uint64_t lane) {
    return lane / 2 - 1;
}

/* Checks a stream, and finds out those facts. */
CUCOREI_SHARED cucore_status cucorei_venue_find(cucore_stream *stream, cucorei_venue *venue);

/* Of each `period` bytes, only the first `width` belong to a range. A period of 0 means no gaps. */
typedef struct cucorei_comb {
    size_t period, width;
} cucorei_comb;

static inline size_t cucorei_greatest_common_divisor(size_t a, size_t b) {
    while (b) {
        size_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Some bytes of one buffer. A strided view has combs, for its innermost and its outermost gaps. */
typedef struct cucorei_range {
    uintptr_t start;
    size_t size;
    cucorei_comb combs[2];
} cucorei_range;

/* The bytes that one argument or operand names. */
typedef struct cucorei_access {
    /* This is a root buffer or, in a graph, an input. It is only compared, and never followed. */
    const void *memory;
    uintptr_t base; /* Where that buffer starts. */
    cucorei_range range;
    cucorei_name label;
    unsigned argument; /* It counts from 1, and is 0 for an operand. */
    bool writes;
    bool is_input;
    bool is_by_host;     /* It happens during the call, whatever the stream is doing. */
    bool ends_on_return; /* It is in the stream's order, but the call waits for it. */
} cucorei_access;

typedef struct cucorei_deed {
    cucorei_notice_kind kind;
    cucorei_venue venue;
    cucorei_context_state *state; /* It is NULL for the host. */
    const char *name;             /* A kernel's, or a profile's words for a kind of copy. */
    const char *function;         /* The public function, which is NULL for a node. */
    size_t bytes;
    cucorei_blob accesses;
    cucorei_blob input_uses; /* Validation lists these for a kernel that goes into a graph. */
    bool is_empty;           /* It queues nothing. */
    bool waits_for_stream;   /* The call waits for some of its work, and so for all before that. */
    bool leaves_work;        /* It does not wait for some. This is set only for a copy. */
    /* These are set for a kernel. */
    const cucore_kernel *kernel;
    const cucore_launch_config *config;
    struct cucorei_timing *timing; /* It is NULL unless a profile is timing the deed. */
    char refusal[512];             /* It is "" unless validation refuses the deed. */
} cucorei_deed;

static inline bool cucorei_deed_is_in_graph(const cucorei_deed *deed) {
    return deed->venue.is_captured || deed->kind == CUCOREI_DRAFTS_NODE;
}

/* Loops over a blob that is an array, and declares `item` as a pointer to each element. */
#define CUCOREI_BLOB_EACH(type, item, blob)         \
    for (type *item = (type *)(void *)(blob)->data; \
         item && (char *)item < (blob)->data + (blob)->size; item++)

/* Makes an access to some bytes of a live buffer. */
CUCOREI_SHARED cucorei_access cucorei_access_of(const cucore_buffer *buffer, const void *start,
                                                size_t size, bool writes);

/* Does the same for bytes that are known only by address. It is false if no buffer has them. */
CUCOREI_SHARED bool cucorei_access_find(const void *start, size_t size, bool writes,
                                        cucorei_access *access);

CUCOREI_SHARED void cucorei_deed_add(cucorei_deed *deed, const cucorei_access *access);

/* Describes a copy or a fill. An operand is NULL if there is none, or if it is no memory. */
CUCOREI_SHARED void cucorei_deed_describe_copy(cucorei_deed *deed, const cucore_span *target,
                                               const cucore_span *source);

/* Describes the deed of a first notice, as far as its arguments are valid. The result is false if
 * it is not worth observing, since it will be refused. */
CUCOREI_SHARED bool cucorei_deed_describe(cucorei_deed *deed, const cucorei_notice *notice);

/* ---- What has a context's memory (memory_list.c) ---- */

/* Appends the labels that have most of a context's memory to the message about a shortage. */
CUCOREI_SHARED void cucorei_memory_name_largest(const cucorei_context_state *state,
                                                const cucorei_message *message);

/* Adds up the device memory of a context's buffers and arrays. */
CUCOREI_SHARED cucore_status cucorei_memory_count_on_device(const cucorei_context_state *state,
                                                            size_t *bytes);
