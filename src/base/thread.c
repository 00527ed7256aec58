#pragma once
#include "error.h"
#include "posix.c"
#include "windows.c"

/* ---- Locks, and what the library knows about each thread ---- */

/* Free when zero. Taking it is one atomic instruction and leaving it a plain store, which a mutex
 * cannot match; a waiter soon sleeps, so it also serves for the rare long hold. */
typedef cucorei_atomic cucorei_lock;

static CUCOREI_COLD void cucorei_back_off(unsigned attempt) {
    if (attempt > 400)
        cucorei_nap();
    else if (attempt > 200)
        cucorei_yield();
}

static CUCOREI_COLD void cucorei_contend(cucorei_lock *lock) {
    unsigned attempt = 0;
    do
        while (cucorei_load(lock)) cucorei_back_off(attempt++);
    while (cucorei_swap(lock, 1));
}

static inline void cucorei_acquire(cucorei_lock *lock) {
    if (cucorei_swap(lock, 1)) cucorei_contend(lock);
}

static inline void cucorei_unlock(cucorei_lock *lock) {
    cucorei_store(lock, 0);
}

enum { CUCOREI_MESSAGE_SIZE = 2048, CUCOREI_SHARDS = 16 };

typedef struct cucorei_failure {
    cucore_error error;
    char text[CUCOREI_MESSAGE_SIZE];
} cucorei_failure;

/* How much a release on this thread may do at the moment. */
typedef enum cucorei_patience {
    CUCOREI_NEVER_WAITS = 0,
    CUCOREI_MAY_BLOCK,      /* may make the driver calls that wait for unrelated kernels */
    CUCOREI_WAITS_FOR_WORK, /* may also wait for the work that uses an object */
} cucorei_patience;

/* Needs no destructor, so nothing of ours runs when a thread or the process ends. */
typedef struct cucorei_thread {
    const char *function;    /* the public function in progress */
    unsigned number;         /* from 1, in order of arrival; 0 until it needs one */
    unsigned failures;       /* counts them, to tell whether a callback set the error */
    unsigned callback_depth; /* users' callbacks in progress */
    unsigned next_bucket;    /* where its next look at the deferred queue starts */
    unsigned fruitless;      /* its looks there in a row, made or spared, that found nothing due */
    uint64_t last_look;      /* as a tick */
    unsigned pinned_streams; /* see cucorei_stream_pin */
    bool only_queues;        /* releases are queued, not run */
    bool shutting_down;      /* so a release that cannot finish gets no later chance */
    bool in_stream_call;     /* on a driver thread, where CUDA is forbidden */
    cucorei_patience patience; /* of the release in progress */
    cucorei_failure *diverted; /* during a release, stands in for `last` */
    cucorei_failure last;
} cucorei_thread;

#if defined(__GNUC__) && defined(__PIC__) && !defined(__PIE__) && defined(__ELF__)
/* In a shared library each look at a thread-local is a call. As with errno, a const function lets
 * the compiler make it once. */
static __attribute__((const, noinline)) cucorei_thread *cucorei_find_me(void) {
    static CUCOREI_THREAD_LOCAL cucorei_thread me;
    return &me;
}
#define cucorei_me (*cucorei_find_me())
#else
static CUCOREI_THREAD_LOCAL cucorei_thread cucorei_me;
#endif

static inline unsigned cucorei_my_number(void) {
    static cucorei_atomic arrivals;
    if (!cucorei_me.number)
        cucorei_me.number =
            1 + (unsigned)CUCOREI_MIN(cucorei_fetch_add(&arrivals, 1), UINT_MAX - 1);
    return cucorei_me.number;
}

/* Threads take turns over the shards, so that up to CUCOREI_SHARDS of them never contend. */
static inline unsigned cucorei_my_shard(void) {
    return cucorei_my_number() % CUCOREI_SHARDS;
}
