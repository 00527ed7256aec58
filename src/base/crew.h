#pragma once
#include "atomic.h"

/* ---- The system's threads, and the state of the crew, which crew.c explains ---- */

#if !defined(_WIN32)
#include <pthread.h>

typedef pthread_t cucorei_os_thread;
typedef void *cucorei_os_thread_result;

/* <semaphore.h> would add its names to the program's file. */
typedef struct cucorei_os_semaphore {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    unsigned count;
} cucorei_os_semaphore;
#else
typedef void *cucorei_os_thread;
typedef unsigned cucorei_os_thread_result;
typedef void *cucorei_os_semaphore;
#endif

/* Where a chore's pieces are offered and taken. */
typedef struct cucorei_board {
    cucorei_atomic offered, taken;
    const struct cucorei_chore *chore;
} cucorei_board;

/* The leader zeroes this, and sets the first three fields. */
typedef struct cucorei_chore {
    void (*run)(void *user, size_t piece);
    void *user;
    bool may_be_slow; /* A slow piece does not mean that the host is busy. */
    cucorei_board *board;
    cucorei_board own_board; /* It is for a leader without the crew. */
    uint64_t first;          /* The board's count when the chore began. */
    uint64_t own_pieces;     /* The leader has done this many itself. */
    /* These are the leader's times, in nanoseconds. */
    uint64_t time_on_pieces, longest_piece;
    uint64_t time_on_helpers; /* It spent this on waking them and on waiting for them. */
} cucorei_chore;

enum { CUCOREI_MOST_HELPERS = 15 };

typedef struct CUCOREI_LINE_ALIGNED cucorei_crew {
    cucorei_board board;
    cucorei_atomic wanted, awake; /* These count helpers. */
    cucorei_atomic is_dismissed;
    cucorei_atomic rests_until;
    cucorei_atomic has_leader; /* Whoever sets this may use the rest. */
    bool has_bell;
    unsigned count;
    uint64_t credit;           /* Earlier gains cover a loss of this many nanoseconds. */
    uint64_t rest_per_loss;    /* The latest rest was this many times as long as its loss. */
    cucorei_os_semaphore bell; /* Each ring wakes one helper. */
    cucorei_os_thread threads[CUCOREI_MOST_HELPERS];
} cucorei_crew;
