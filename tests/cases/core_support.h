/* What the cases about locks and counts share. Whatever goes wrong in here fails the case. */
#ifndef CORE_SUPPORT_H
#define CORE_SUPPORT_H

#include <pthread.h>

#include "graph_support.h"
#include "memory_support.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED 1
#endif
#endif
#if !defined(SANITIZED)
#define SANITIZED 0
#endif

/* ---- The watchdog ----
 * A thread that is deadlocked cannot be taken back, so the watchdog fails the case and ends the
 * process. Start it only once the case can no longer be skipped. */

/* Starts it, or gives it a fresh period. `what` must be done within that, and names the failure. */
void watchdog_expect(const char *what);
void watchdog_stop(void);

scene watched_scene_open(void);
void watched_scene_close(scene *self);

/* ---- A function on a thread of its own ----
 * These wait without a limit, so they need the watchdog. */

typedef struct task {
    pthread_t thread;
    void (*function)(void *);
    void *argument;
    atomic_bool started, ended;
} task;

void task_start(task *self, void (*function)(void *), void *argument); /* returns once it runs */
/* Returns once the simulator has paused the task in its next call of the entry point. */
void task_start_paused(task *self, const char *entry_point, void (*function)(void *),
                       void *argument);
/* Gives the task time to end or to get stuck, and says whether it has ended. A slow machine can
 * make a case miss a fault this way, but never invent one. */
bool task_ends_soon(task *self);
void task_finish(task *self);

void await_flag(const atomic_bool *flag);
void nap(void); /* a fraction of a millisecond, where the system can */
double seconds_now(void);

/* ---- A callback that wants a mutex, as one that needs Python's lock does ---- */

typedef struct interpreter {
    pthread_mutex_t lock;
    atomic_bool wanted; /* a callback has asked for the lock */
    atomic_int calls;   /* how many have had it */
} interpreter;

void interpreter_start_locked(interpreter *self); /* this thread holds the lock */
void interpreter_unlock(interpreter *self);
void interpreter_call(void *self);

/* ---- Small things to do, and to do them with ---- */

/* A buffer over a byte of host memory, whose release calls release(owner). */
cucore_buffer *buffer_owned_by(void *owner, void (*release)(void *));
void do_nothing(void *unused);
void free_nothing(void *self, void *pointer, size_t size, cucore_stream *stream);
void collect(void *unused);
void sync_context(void *context);
void capture_nothing(void *stream);
/* Waits for the stream behind the library's back, so that no deferred release runs. */
void finish_unnoticed(const scene *s, cucore_stream *stream);
cucore_stream *kept_blocking_stream(scene *s); /* lent until scene_close */
cucore_mr_stats default_stats(cucore_context *context);

#endif
