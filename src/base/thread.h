#pragma once
#include "debug.h"
#include "globals.h"

/* ---- What the library knows about each thread ---- */

enum { CUCOREI_MESSAGE_SIZE = 2048 };

typedef struct cucorei_failure {
    cucore_error error;
    char text[CUCOREI_MESSAGE_SIZE];
} cucorei_failure;

/* A message that has not reached the log yet. */
typedef struct cucorei_log_entry {
    cucore_log_level level;
    cucore_error error;
    char *line; /* It reads "function: message", and the error's message points into it. */
} cucorei_log_entry;

/* The log is the user's code, so messages wait here while their thread holds a lock. */
typedef struct cucorei_log_backlog {
    unsigned count, delivered;
    size_t text_used;
    cucorei_log_entry entries[8];
    char text[CUCOREI_MESSAGE_SIZE + 128];
} cucorei_log_backlog;

/* A thread's patience says how long the destroy steps on it may wait. Each level allows all that
 * the one before does. */
typedef enum cucorei_patience {
    CUCOREI_NEVER_WAITS = 0,
    /* They may use any stream that the library is not in, and so wait for room in its queue. */
    CUCOREI_WAITS_FOR_ROOM,
    CUCOREI_AWAITS_THREADS, /* They may wait for the library's own steps on other threads. */
    CUCOREI_MAY_BLOCK,      /* They may make the driver calls that wait for unrelated kernels. */
    CUCOREI_WAITS_FOR_WORK, /* The thread waits for the work that uses an object. */
    CUCOREI_LAST_CHANCE     /* The library is shutting down, so nothing can be left for later. */
} cucorei_patience;

/* The objects whose last count this thread has dropped, and which it has yet to destroy. See
 * destroy.c. */
typedef struct cucorei_cascade {
    cucorei_object *first, *last;
    size_t entries_dropped; /* How much of graphs' holdings it has let go of. */
    bool running;           /* A loop further up the stack is working through them. */
} cucorei_cascade;

/* The numbers of a slice that was out of range. See memory/span.c. */
typedef struct cucorei_refused_slice {
    size_t ticket;
    size_t offset, size, whole_size;
} cucorei_refused_slice;

/* This needs no destructor, so nothing of ours runs when a thread or the process ends. */
typedef struct cucorei_thread {
    const char *function;    /* The public function in progress. */
    unsigned number;         /* From 1, in order of arrival. It is 0 until it is needed. */
    unsigned locks;          /* How many locks and claims it holds. */
    unsigned callback_depth; /* How many of the user's callbacks are in progress. */
    unsigned diversions;     /* While there are any, failures go to `diverted`. */
    unsigned failures;       /* It counts them, to tell whether a callback set the error. */
    bool has_synced;         /* It is running the queue for the sync of a stream or an event. */
    bool is_hushed;          /* Diverted failures do not go to the log. */
    bool put_off_by_lock;    /* A message or a destruction is waiting for the last unlock. */
    bool only_queues;        /* Objects go to the deferred queue, and are not destroyed here. */
    bool in_stream_call;     /* This is a thread of the driver's, where CUDA is forbidden. */
    bool attaching_profiler; /* A profiler is starting on this thread, and may call the library. */
    bool in_shortage_hook;   /* The program's on_shortage is running. */
    unsigned releases; /* It counts the program's releases, to tell whether that hook made any. */
    unsigned queued_frees; /* It counts the frees that it has queued on streams. */
    const void *attended;  /* The stream that its releases may wait to enter, if any. */
    void *traced_deed;     /* The observer's record of the call in progress, while CUPTI runs. */
    void *own_locale;      /* Its locale, while the library has put the C locale in its place. */
    cucorei_patience patience;
    cucorei_cascade cascade;
    struct cucorei_flight *flight; /* What it has taken from the deferred queue, if anything. */
    struct cucorei_claim *claim;   /* Its innermost claim on a stream, if any. */

    /* These pace its looks at the deferred queue. */
    uint64_t steps;     /* It counts destroy steps. */
    uint64_t own_lane;  /* The lane in which it last made an object wait, or 0. */
    uint64_t last_look; /* The time of the latest call that thought of looking. */
    unsigned fruitless; /* So many of those calls in a row have found nothing to do. */

#if defined(CUCOREI_DEBUG)
    const void *held[CUCOREI_RANK_COUNT]; /* The lock of each rank that it holds, or NULL. */
    const void *context;                  /* The context that its innermost scope made current. */
    unsigned relaxed;                     /* How many times it has asked for relaxed mode. */
#endif

    cucorei_refused_slice refused_slices[4]; /* Its latest, newest first. */
    cucorei_failure last, diverted;
    cucorei_log_backlog backlog;
} cucorei_thread;

/* cucorei_me is this thread's record. In a shared library each look at a thread-local is a call.
 * As with errno, a const function lets the compiler make that call only once. */
#if defined(__GNUC__) && defined(__PIC__) && !defined(__PIE__) && defined(__ELF__)
static __attribute__((const, noinline, unused)) cucorei_thread *cucorei_thread_find_me(void) {
    static CUCOREI_THREAD_LOCAL cucorei_thread me;
    return &me;
}
#define cucorei_me (*cucorei_thread_find_me())
#else
CUCOREI_SHARED CUCOREI_THREAD_LOCAL cucorei_thread cucorei_me;
#endif

static inline unsigned cucorei_thread_number(void) {
    if (CUCOREI_RARELY(!cucorei_me.number)) {
        uint64_t earlier = cucorei_atomic_add(&cucorei_globals.threads_seen, 1);
        cucorei_me.number = 1 + (unsigned)CUCOREI_MIN(earlier, UINT_MAX - 1);
    }
    return cucorei_me.number;
}

static inline unsigned cucorei_thread_shard(void) {
    return cucorei_thread_number() % CUCOREI_SHARDS;
}
