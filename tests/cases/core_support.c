#define _POSIX_C_SOURCE 200809L
#include "core_support.h"

#include <time.h>

void nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void await_flag(const atomic_bool *flag) {
    while (!*flag) nap();
}

/* ---- The watchdog ---- */

static struct {
    pthread_t thread;
    bool running;
    double patience;              /* in seconds */
    const char *_Atomic expected; /* NULL tells the thread to end */
    atomic_uint periods;
} watchdog;

static void *watch(void *unused) {
    unsigned period = watchdog.periods;
    double start = seconds_now();
    for (const char *what = watchdog.expected; what; what = watchdog.expected) {
        if (period != watchdog.periods) {
            period = watchdog.periods;
            start = seconds_now();
        }
        if (seconds_now() - start > watchdog.patience) {
            FAIL("stuck for %.0f s in %s", watchdog.patience, what);
            _Exit(1);
        }
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    }
    return unused;
}

void watchdog_expect(const char *what) {
    watchdog.periods++;
    watchdog.expected = what;
    if (watchdog.running) return;
    watchdog.patience = sim() ? 10 : 30; /* A GPU may be busy with other programs. */
    CHECK_EQ(pthread_create(&watchdog.thread, NULL, watch, NULL), 0);
    watchdog.running = true;
}

void watchdog_stop(void) {
    watchdog.expected = NULL;
    if (watchdog.running) pthread_join(watchdog.thread, NULL);
    watchdog.running = false;
}

scene watched_scene_open(void) {
    scene self = scene_open();
    watchdog_expect("the case");
    return self;
}

void watched_scene_close(scene *self) {
    watchdog_expect("closing the scene");
    scene_close(self);
    watchdog_stop();
}

/* ---- Tasks ---- */

static void *run_task(void *user) {
    task *self = user;
    self->started = true;
    self->function(self->argument);
    self->ended = true;
    return NULL;
}

void task_start(task *self, void (*function)(void *), void *argument) {
    *self = (task){.function = function, .argument = argument};
    if (pthread_create(&self->thread, NULL, run_task, self) != 0) abort();
    await_flag(&self->started);
}

void task_start_paused(task *self, const char *entry_point, void (*function)(void *),
                       void *argument) {
    size_t before = sim()->paused_count();
    sim()->pause_call(entry_point, 1);
    task_start(self, function, argument);
    while (sim()->paused_count() == before && !self->ended) nap();
    if (self->ended) FAIL("the task ended without a call of %s to pause in", entry_point);
}

bool task_ends_soon(task *self) {
    double deadline = seconds_now() + (sim() ? 0.005 : 0.03);
    while (!self->ended && seconds_now() < deadline) nap();
    return self->ended;
}

void task_finish(task *self) {
    pthread_join(self->thread, NULL);
}

/* ---- The interpreter ---- */

void interpreter_start_locked(interpreter *self) {
    self->wanted = false;
    self->calls = 0;
    CHECK_EQ(pthread_mutex_init(&self->lock, NULL), 0);
    pthread_mutex_lock(&self->lock);
}

void interpreter_unlock(interpreter *self) {
    pthread_mutex_unlock(&self->lock);
}

void interpreter_call(void *user) {
    interpreter *self = user;
    self->wanted = true;
    pthread_mutex_lock(&self->lock);
    self->calls++;
    pthread_mutex_unlock(&self->lock);
}

/* ---- The rest ---- */

cucore_buffer *buffer_owned_by(void *owner, void (*release)(void *)) {
    static char byte;
    cucore_buffer *buffer;
    cucore_buffer_options options = {.location = {CUCORE_MEMORY_HOST, 0}};
    CHECK_OK(cucore_buffer_from_handle(&byte, 1, cucore_owner_ref(owner, NULL, release), &options,
                                       &buffer));
    return buffer;
}

void free_nothing(void *self, void *pointer, size_t size, cucore_stream *stream) {
    (void)self;
    (void)pointer;
    (void)size;
    (void)stream;
}

void do_nothing(void *unused) {
    (void)unused;
}

void collect(void *unused) {
    (void)unused;
    cucore_collect();
}

void sync_context(void *context) {
    CHECK_OK(cucore_context_sync(context));
}

void capture_nothing(void *stream) {
    begin_capture(stream);
    cucore_release(end_capture(stream));
}

void finish_unnoticed(const scene *s, cucore_stream *stream) {
    push_context(s);
    CHECK_RAW(raw()->cuStreamSynchronize(cucore_stream_handle(stream)));
    pop_context();
}

cucore_stream *kept_blocking_stream(scene *s) {
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(s->context, &(cucore_stream_options){.blocking = true}, &stream));
    return rig_keep(&s->rig, stream);
}

cucore_mr_stats default_stats(cucore_context *context) {
    cucore_mr_stats stats;
    CHECK_OK(cucore_mr_get_stats(cucore_context_mr(context), &stats));
    return stats;
}
