#pragma once
#include "config.h"
#include "thread.c"

/* ---- Errors and the log ---- */

static cucore_config cucorei_config;

#define CUCOREI_TRY(call)                                                     \
    do {                                                                      \
        cucore_status cucorei_tried = (call);                                 \
        if (CUCOREI_RARELY(cucorei_tried != CUCORE_OK)) return cucorei_tried; \
    } while (0)

/* Opens a public function that can fail, so that its failures carry its name. */
#define CUCOREI_ENTER() (cucorei_me.function = __func__)

/* The same, for a function with an output: checks that, and zeroes it. */
#define CUCOREI_ENTER_WITH(output)           \
    do {                                     \
        CUCOREI_ENTER();                     \
        CUCOREI_NEED(output);                \
        memset(output, 0, sizeof *(output)); \
    } while (0)

#define CUCOREI_NEED(pointer)                                                             \
    do {                                                                                  \
        if (!(pointer)) return cucorei_say_null(#pointer), CUCORE_ERROR_INVALID_ARGUMENT; \
    } while (0)

/* An expression whose value is visibly status, for compilers and analysers alike. */
#define CUCOREI_FAIL(status, ...) (cucorei_set_error(status, 0, __VA_ARGS__), (status))
#define CUCOREI_INVALID(...) (cucorei_say_invalid(__VA_ARGS__), CUCORE_ERROR_INVALID_ARGUMENT)
#define CUCOREI_UNSUPPORTED(...) CUCOREI_FAIL(CUCORE_ERROR_UNSUPPORTED, __VA_ARGS__)

static cucorei_failure *cucorei_my_failure(void) {
    return cucorei_me.diverted ? cucorei_me.diverted : &cucorei_me.last;
}

static void cucorei_log(cucore_log_level level, const cucore_error *error, bool has_no_status) {
    if (cucorei_config.log)
        (cucorei_config.log)(cucorei_config.user, level, error); /* not tgmath.h's macro */
    else if (has_no_status)
        fprintf(stderr, "%s: %s\n", error->function, error->message);
}

static void cucorei_describe(cucorei_failure *failure, cucore_status status, int native,
                             const char *format, va_list arguments) {
    char text[CUCOREI_MESSAGE_SIZE]; /* an argument may be the previous message */
    if (vsnprintf(text, sizeof text, format, arguments) >= (int)sizeof text)
        memcpy(text + sizeof text - 4, "...", 4);
    memcpy(failure->text, text, strlen(text) + 1);
    failure->error.status = status;
    failure->error.native = native;
    failure->error.function = cucorei_me.function ? cucorei_me.function : "cucore_fail";
    failure->error.message = failure->text;
}

static void cucorei_raise(cucore_status status, int native, const char *format, va_list arguments) {
    cucorei_failure *failure = cucorei_my_failure();
    cucorei_describe(failure, status, native, format, arguments);
    cucorei_me.failures++;
    cucorei_log(CUCORE_LOG_ERROR, &failure->error, cucorei_me.diverted != NULL);
}

static CUCOREI_COLD CUCOREI_PRINTF(3) void cucorei_set_error(cucore_status status, int native,
                                                             const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cucorei_raise(status, native, format, arguments);
    va_end(arguments);
}

/* The two commonest errors have functions of their own, which keeps hundreds of checks short. */
static CUCOREI_COLD CUCOREI_PRINTF(1) void cucorei_say_invalid(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cucorei_raise(CUCORE_ERROR_INVALID_ARGUMENT, 0, format, arguments);
    va_end(arguments);
}

static CUCOREI_COLD void cucorei_say_null(const char *name) {
    cucorei_say_invalid("%s is NULL", name);
}

/* Says which of many things the error that was just set is about, and passes status on. */
static CUCOREI_COLD cucore_status cucorei_blame(const char *thing, size_t index,
                                                cucore_status status) {
    const cucore_error *error = &cucorei_my_failure()->error;
    cucorei_set_error(status, error->native, "%s %zu: %s", thing, index, error->message);
    return status;
}

/* For trouble in a function that returns no status. Leaves the last error alone. */
static CUCOREI_COLD CUCOREI_PRINTF(2) void cucorei_complain(cucore_log_level level,
                                                            const char *format, ...) {
    cucorei_failure failure;
    va_list arguments;
    va_start(arguments, format);
    cucorei_describe(&failure, CUCORE_ERROR_INVALID_ARGUMENT, 0, format, arguments);
    va_end(arguments);
    cucorei_log(level, &failure.error, true);
}

/* While one lasts, failures go to the log and leave the caller's last error alone. */
typedef struct cucorei_diversion {
    cucorei_failure *outer;
    const char *function;
    cucorei_failure scratch;
} cucorei_diversion;

static inline void cucorei_divert_errors(cucorei_diversion *diversion, const char *function) {
    diversion->outer = cucorei_me.diverted;
    diversion->function = cucorei_me.function;
    diversion->scratch.error.status = CUCORE_OK;
    diversion->scratch.error.message = NULL;
    cucorei_me.diverted = &diversion->scratch;
    cucorei_me.function = function;
}

static inline void cucorei_end_diversion(const cucorei_diversion *diversion) {
    cucorei_me.diverted = diversion->outer;
    cucorei_me.function = diversion->function;
}

/* Appends to a message under construction, as far as there is room. */
static CUCOREI_PRINTF(3) void cucorei_append(char *text, size_t capacity, const char *format, ...) {
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, capacity - used, format, arguments);
    va_end(arguments);
}

CUDA_CORE_API const cucore_error *cucore_last_error(void) {
    static const cucore_error none = {CUCORE_OK, 0, "", ""};
    const cucore_error *error = &cucorei_my_failure()->error;
    return error->message ? error : &none;
}

CUDA_CORE_API const char *cucore_status_name(cucore_status status) {
    switch (status) {
    case CUCORE_OK: return "CUCORE_OK";
    case CUCORE_ERROR_INVALID_ARGUMENT: return "CUCORE_ERROR_INVALID_ARGUMENT";
    case CUCORE_ERROR_OUT_OF_MEMORY: return "CUCORE_ERROR_OUT_OF_MEMORY";
    case CUCORE_ERROR_NO_DRIVER: return "CUCORE_ERROR_NO_DRIVER";
    case CUCORE_ERROR_NO_DEVICE: return "CUCORE_ERROR_NO_DEVICE";
    case CUCORE_ERROR_NO_COMPILER: return "CUCORE_ERROR_NO_COMPILER";
    case CUCORE_ERROR_UNSUPPORTED: return "CUCORE_ERROR_UNSUPPORTED";
    case CUCORE_ERROR_NOT_FOUND: return "CUCORE_ERROR_NOT_FOUND";
    case CUCORE_ERROR_COMPILE: return "CUCORE_ERROR_COMPILE";
    case CUCORE_ERROR_CONSUMED: return "CUCORE_ERROR_CONSUMED";
    case CUCORE_ERROR_DEVICE_LOST: return "CUCORE_ERROR_DEVICE_LOST";
    case CUCORE_ERROR_DRIVER: return "CUCORE_ERROR_DRIVER";
    }
    return "(not a cucore_status)";
}

CUDA_CORE_API cucore_status cucore_fail(cucore_status status, const char *message) {
    if (!cucorei_me.callback_depth) CUCOREI_ENTER();
    if (status != CUCORE_OK) cucorei_set_error(status, 0, "%s", message ? message : "");
    return status;
}

CUDA_CORE_API void cucore_exit_on_error(cucore_status status, const char *file, int line) {
    if (status == CUCORE_OK) return;
    const cucore_error *error = cucore_last_error();
    fprintf(stderr, "%s:%d: %s", file, line, cucore_status_name(status));
    if (error->status == status) fprintf(stderr, " in %s: %s", error->function, error->message);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}
