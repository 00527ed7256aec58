#pragma once
#include "internal.h"

/* Profiles. A recording is what one profile has learnt. A context's timer feeds the recordings that
 * are attached to it, from events of its own (timer.c) or from CUPTI's records (activity.c). Times
 * are in nanoseconds, on the clock of cucorei_os_fine_time. */

/* ---- What a profile has learnt (recording.c) ---- */

typedef enum cucorei_span_kind {
    CUCOREI_SPAN_KERNEL,
    CUCOREI_SPAN_COPY, /* Or a fill. */
    CUCOREI_SPAN_GRAPH,
    CUCOREI_SPAN_ZONE
} cucorei_span_kind;

static const char *const cucorei_span_kind_names[] = {"kernel", "copy", "graph", "zone"};

/* One piece of finished work, as a timer reports it. The texts are only lent. */
typedef struct cucorei_report {
    cucorei_span_kind kind;
    const char *name;
    const char *symbol; /* It tells two kernels of one name apart, and may be NULL. */
    const char *label, *stream_label;
    unsigned long long context_id;
    uint64_t stream_id;
    unsigned branch; /* It counts the branches of a graph that was launched there, or is 0. */
    int device;
    unsigned depth; /* How many zones a zone is inside. */
    size_t bytes;
    bool lacks_bytes; /* It is a kernel whose arguments are not known, such as one in a graph. */
    uint64_t start, duration;
} cucorei_report;

typedef struct cucorei_tally {
    cucore_profile_row row; /* Its name follows this struct. */
    cucorei_span_kind kind;
    bool lacks_bytes; /* One of its reports did. */
    size_t index;     /* They are numbered as they come, and so are tracks. */
} cucorei_tally;

/* The part of a timeline for one stream, or for one branch of its graphs. */
typedef struct cucorei_track {
    size_t index;
    int device;
    uint64_t stream_id;
    unsigned branch;
    cucorei_name label;
} cucorei_track;

/* One piece of work on the timeline. What it points to lasts as long as the recording. */
typedef struct cucorei_timed_span {
    const cucorei_tally *tally;
    const char *label;
    uint32_t track, depth;
    size_t bytes;
    uint64_t start, duration; /* The start counts from the recording's. */
} cucorei_timed_span;

typedef struct cucorei_memory_sample {
    uint64_t time;
    size_t bytes;
} cucorei_memory_sample;

/* An array that keeps only the latest of its elements. */
typedef struct cucorei_ring {
    cucorei_blob elements;
    size_t added;
} cucorei_ring;

/* The global lock of recordings guards all of this. */
typedef struct cucorei_recording {
    cucorei_name label;
    bool zones_only;
    const char *without_cupti; /* It says why events time the work, or is NULL if CUPTI does. */
    uint64_t began;
    cucorei_table tallies, tracks, labels;
    cucorei_ring spans, samples;
    size_t memory, peak_memory;
    size_t lost;    /* Pieces of work that were not timed. */
    size_t unnamed; /* Those whose name, label or stream came after too many others. */
} cucorei_recording;

CUCOREI_SHARED void cucorei_recordings_lock(void);
CUCOREI_SHARED void cucorei_recordings_unlock(void);

/* Gives an empty recording, or NULL with the error set. */
CUCOREI_SHARED cucorei_recording *cucorei_recording_new(const char *label, bool zones_only);
CUCOREI_SHARED void cucorei_recording_free(cucorei_recording *recording);

/* These two need the lock. */
CUCOREI_SHARED void cucorei_recording_add(cucorei_recording *recording,
                                          const cucorei_report *report);
CUCOREI_SHARED void cucorei_recording_add_memory(cucorei_recording *recording, size_t bytes,
                                                 bool is_taken);

/* A copy of a recording, which can be read without the lock. */
typedef struct cucorei_snapshot {
    cucorei_recording totals;  /* Its tables and rings are not to be followed. */
    cucorei_tally *tallies;    /* They are sorted, longest in total first. */
    cucorei_track *tracks;     /* They are in the order of their numbers. */
    cucorei_timed_span *spans; /* These two are sorted by time. */
    cucorei_memory_sample *samples;
    size_t tally_count, track_count, span_count, sample_count;
} cucorei_snapshot;

/* Takes one, with or without the timeline. The caller frees it even after a failure. */
CUCOREI_SHARED cucore_status cucorei_snapshot_take(const cucorei_recording *recording,
                                                   bool with_timeline, cucorei_snapshot *snapshot);
CUCOREI_SHARED void cucorei_snapshot_free(const cucorei_snapshot *snapshot);

/* ---- Timing one context's work with events (timer.c) ---- */

/* One zone or deed, from its start until its time has been read. */
typedef struct cucorei_timing {
    struct cucorei_timing *next;
    cucorei_CUevent start, end;
    cucorei_span_kind kind;
    unsigned depth;
    size_t bytes;
    uint64_t stream_id;
    cucorei_name name, label, stream_label;
} cucorei_timing;

/* The timings on one stream. */
typedef struct cucorei_timed_lane {
    cucorei_timing *first, *last; /* Both of their events have been recorded. */
    cucorei_timing *zone;         /* The innermost that is open. The others follow it. */
    size_t untimed_zones;         /* So many more are open inside that. */
} cucorei_timed_lane;

/* A context can have the program's profile, and that of the whole process. */
typedef enum cucorei_owner { CUCOREI_BY_PROGRAM, CUCOREI_BY_PROCESS, CUCOREI_OWNERS } cucorei_owner;

typedef struct cucorei_timer {
    cucorei_context_state *state;
    /* Changing these three takes the locks of tracing and of recordings. */
    struct cucorei_timer *next;
    cucorei_recording *recordings[CUCOREI_OWNERS];
    uint32_t cupti_id;         /* CUPTI's number for the context. */
    cucorei_atomic wants;      /* A cucorei_timer_wants, which follows from the recordings. */
    const char *without_cupti; /* As in a recording. It is under the lock of tracing. */
    cucorei_atomic has_met_process_profile;
    cucorei_atomic anchored_at; /* When the anchor was last related to the host's clock. */

    cucorei_lock lock; /* It guards the rest. */
    cucorei_table lanes;
    cucorei_timing *spares;
    size_t timings;         /* How many there are, spare or not. */
    size_t uncollected;     /* How many have ended since the last collection. */
    cucorei_CUevent anchor; /* An event that has been reached, */
    uint64_t anchor_time;   /* and when that was. */
} cucorei_timer;

/* Each level includes zones. */
typedef enum cucorei_timer_wants {
    CUCOREI_WANTS_NOTHING = 0,
    CUCOREI_WANTS_ZONES,
    CUCOREI_WANTS_EVENTS,
    CUCOREI_WANTS_CUPTI
} cucorei_timer_wants;

CUCOREI_SHARED void cucorei_timer_lock(cucorei_timer *timer);

/* Gives a timer that is in no list yet, and whose anchor has not been set. */
CUCOREI_SHARED cucore_status cucorei_timer_new(cucorei_context_state *state, cucorei_timer **timer);

/* Gives a spare timing, which is made if need be. It is NULL if there are too many. */
CUCOREI_SHARED cucore_status cucorei_timing_try_take(cucorei_timer *timer, cucorei_timing **timing);

/* Makes enough spare timings for a frame's zones. Creating an event waits for any thread that is
 * blocked on a full queue, which a zone in a shipped program should not. */
CUCOREI_SHARED cucore_status cucorei_timer_stock(cucorei_timer *timer);

/* Makes a timing a spare one again. */
CUCOREI_SHARED void cucorei_timing_discard(cucorei_timer *timer, cucorei_timing *timing);

/* These need the timer's lock. The first gives a stream's timings, or NULL without memory. */
CUCOREI_SHARED cucorei_timed_lane *cucorei_timer_need_lane(cucorei_timer *timer, uint64_t lane);
CUCOREI_SHARED void cucorei_timing_give_back(cucorei_timer *timer, cucorei_timing *timing);

/* Takes a timing over once its end has been recorded, and now and then collects. */
CUCOREI_SHARED void cucorei_timing_submit(cucorei_timer *timer, uint64_t lane,
                                          cucorei_timing *timing);

/* Counts a piece of work that could not be timed. */
CUCOREI_SHARED void cucorei_timer_note_loss(cucorei_timer *timer, cucorei_span_kind kind);

/* Reports the timings whose work has finished. It never waits for the GPU. */
CUCOREI_SHARED void cucorei_timer_collect(cucorei_timer *timer);

/* Passes a report to a timer's recordings. This needs the lock of recordings. */
CUCOREI_SHARED void cucorei_timer_report(const cucorei_timer *timer, cucorei_report *report);

/* Relates the GPU's clock to the host's, which waits for an event on an idle stream. */
CUCOREI_SHARED cucore_status cucorei_timer_set_anchor(cucorei_timer *timer, bool is_patient);

/* Gives up on all open and unfinished timings, and gives their number. */
CUCOREI_SHARED size_t cucorei_timer_abandon(cucorei_timer *timer);

/* Frees a timer that is in no list. */
CUCOREI_SHARED void cucorei_timer_free(cucorei_timer *timer);

/* ---- Timing deeds and zones (zones.c) ---- */

CUCOREI_SHARED void cucorei_profiles_begin_deed(cucorei_deed *deed, const cucorei_notice *notice);
CUCOREI_SHARED void cucorei_profiles_end_deed(cucorei_deed *deed, bool is_done);

/* ---- CUPTI's records of kernels and copies (activity.c) ---- */

/* What a deed knows of its work and CUPTI does not, and the driver calls that it has made. */
typedef struct cucorei_traced_deed {
    cucorei_timing words; /* It has no events. */
    size_t call_count;
    uint32_t calls[256];
} cucorei_traced_deed;

/* These count CUPTI's users, under the lock of tracing. The first gives NULL, or else says why it
 * cannot be used. The second hands over all records, and if it was the last user, gives CUPTI up.
 */
CUCOREI_SHARED const char *cucorei_activity_start(cucorei_timer *timer);
CUCOREI_SHARED void cucorei_activity_stop(void);

/* Has CUPTI hand over its records, as far as they are complete. */
CUCOREI_SHARED void cucorei_activity_flush(void);

/* Gives CUPTI's number for a stream. It is the driver's only if the stream is older than CUPTI. */
CUCOREI_SHARED uint64_t cucorei_activity_get_stream_id(const cucore_stream *stream);

/* Keeps a deed's words for the records of its calls. */
CUCOREI_SHARED void cucorei_activity_note_deed(const cucorei_traced_deed *deed);

/* ---- Writing a profile (output.c, trace_file.c, timeline.c) ---- */

typedef enum cucorei_format { CUCOREI_AS_TABLE, CUCOREI_AS_JSON, CUCOREI_AS_SVG } cucorei_format;

/* Finds the format from a path's ending. The path may be NULL. */
CUCOREI_SHARED cucore_status cucorei_format_choose(const char *path, cucorei_format *format);

CUCOREI_SHARED cucore_status cucorei_recording_write(const cucorei_recording *recording,
                                                     const char *path);

/* Appends up to 255 bytes. Floats would follow the locale, so they are for cucorei_number_format.
 */
CUCOREI_SHARED CUCOREI_PRINTF(2) void cucorei_blob_print(cucorei_blob *blob, const char *format,
                                                         ...);

/* Appends a user's text so that it stays text in this format, and is valid UTF-8. */
CUCOREI_SHARED void cucorei_blob_append_escaped(cucorei_blob *blob, const char *text,
                                                cucorei_format format);

typedef struct cucorei_number_text {
    char text[32];
} cucorei_number_text;

/* Writes value / unit with so many decimals, from 1 to 3, and returns the text. */
CUCOREI_SHARED const char *cucorei_number_format(cucorei_number_text *room, uint64_t value,
                                                 uint64_t unit, int decimals);

/* Writes a track's name, which is its stream's label if it has one. */
CUCOREI_SHARED const char *cucorei_track_get_name(const cucorei_track *track, cucorei_name *room);

/* Writes how the work was timed, and what has been dropped, as sentences. */
CUCOREI_SHARED void cucorei_snapshot_describe(const cucorei_snapshot *snapshot, char *text,
                                              size_t capacity);

CUCOREI_SHARED void cucorei_snapshot_write_trace(const cucorei_snapshot *snapshot,
                                                 cucorei_blob *out);
CUCOREI_SHARED void cucorei_snapshot_write_timeline(const cucorei_snapshot *snapshot,
                                                    cucorei_blob *out);

/* ---- Starting and stopping profiles (profile.c) ---- */

typedef struct cucorei_profiling_state {
    cucorei_atomic recordings; /* How many there are. A zone costs nothing while there is none. */
    cucorei_timer *timers;     /* Changing this list takes both locks. */
    /* The rest is for the profile of the whole process, under the lock of tracing. */
    cucorei_atomic process_is_profiled;
    cucorei_recording *of_process; /* It is NULL until a context is used. */
    bool writes_at_exit;
} cucorei_profiling_state;

CUCOREI_SHARED cucorei_profiling_state cucorei_profiling;

/* Changes by 1 or -1 the counts that tell other calls that a profile is running. */
CUCOREI_SHARED void cucorei_profiling_count(int change, bool zones_only);

/* These need the lock of tracing. The first lends a context's timer, which is made if need be. */
CUCOREI_SHARED cucore_status cucorei_timer_need(cucorei_context_state *state,
                                                cucorei_timer **timer);
CUCOREI_SHARED cucore_status cucorei_timer_attach(cucorei_timer *timer, cucorei_owner owner,
                                                  cucorei_recording *recording);
CUCOREI_SHARED void cucorei_timer_detach(cucorei_timer *timer, cucorei_owner owner);

/* Lends a context's timer, or gives NULL if it has none. */
CUCOREI_SHARED cucorei_timer *cucorei_timer_find(const cucorei_context_state *state);

/* Detaches and frees the timer of a dying context. */
CUCOREI_SHARED void cucorei_timer_destroy(cucorei_timer *timer);

/* Sees to a stream, event, buffer or context that the host has just waited for. */
CUCOREI_SHARED void cucorei_profiles_note_wait(const cucorei_object *awaited);

CUCOREI_SHARED void cucorei_profiles_note_memory(cucorei_context_state *state, size_t bytes,
                                                 bool is_taken);

/* ---- The profile of the whole process (process_profile.c) ---- */

/* These are for the library's start, and for its shutdown. */
CUCOREI_SHARED void cucorei_process_profile_start(void);
CUCOREI_SHARED void cucorei_process_profile_finish(void);

/* Does what cucorei_timer_find does, once that profile has been attached if there is one. */
CUCOREI_SHARED cucorei_timer *cucorei_timer_meet(cucorei_context_state *state);
