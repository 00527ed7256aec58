/* What the checks against the real graphics APIs share. They go on after a failure. */
#ifndef GRAPHICS_CHECK_H
#define GRAPHICS_CHECK_H

#include "cuda_core.h"

#include "examples/example.h"

#define HOLDS(...) holds_at((__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define REFUSED(call, status, text) refused_at(call, CUCORE_ERROR_##status, text, __LINE__)
#define RUN(check) (puts(#check), fflush(stdout), check())

static cucore_context *gpu;
static cucore_stream *stream;
static int failures;

static inline void holds_at(bool holds, const char *what, int line) {
    if (!holds) printf("  WRONG at line %d: %s\n", line, what);
    failures += !holds;
}

static inline void refused_at(cucore_status got, cucore_status wanted, const char *text, int line) {
    const cucore_error *error = cucore_last_error();
    if (got == wanted && strstr(error->message, text)) return;
    printf("  WRONG at line %d: wanted status %d and \"%s\", got %d (driver: %d): %s\n", line,
           (int)wanted, text, (int)got, got ? error->native : 0, got ? error->message : "");
    failures++;
}

/* A release has no status, so its failure shows only in the log. */
static inline void watch_log(void *user, cucore_log_level level, const cucore_error *error) {
    (void)user, (void)level;
    if (strstr(error->message, "unmapping") || strstr(error->message, "unregistering") ||
        strstr(error->message, "Destroy") || strstr(error->message, "leak"))
        holds_at(false, error->message, __LINE__);
}

static inline void start(bool (*open_api)(const void *uuid)) {
    cucore_config config = {.log = watch_log};
    cucore_device_info device;
    CUCORE_CHECK(cucore_init(&config));
    REQUIRE(cucore_device_get_info(0, &device));
    if (!open_api(device.uuid)) exit(EXIT_SKIPPED);
    CUCORE_CHECK(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
}

static inline int finish(void (*close_api)(void)) {
    cucore_release(stream);
    CUCORE_CHECK(cucore_context_sync(gpu));
    close_api();
    cucore_release(gpu);
    HOLDS(cucore_shutdown() == 0);
    printf("%d wrong\n", failures);
    return failures != 0;
}

#endif
