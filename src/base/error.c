#pragma once
#include "log.c"

/* ---- Errors ----
 *
 * A function that can fail returns a status, and whoever first sees the failure sets this thread's
 * error with a message that names the cause. Everyone above only passes the status on. */

/* Returns from the calling function if the call fails. */
#define CUCOREI_TRY(call)                                                     \
    do {                                                                      \
        cucore_status cucorei_tried = (call);                                 \
        if (CUCOREI_RARELY(cucorei_tried != CUCORE_OK)) return cucorei_tried; \
    } while (0)

/* Opens a public function that can fail, so that its failures carry its name. */
#define CUCOREI_ENTER() (cucorei_me.function = __func__)

/* Opens a public function that has an output, which it checks and zeroes. */
#define CUCOREI_ENTER_WITH(output)           \
    do {                                     \
        CUCOREI_ENTER();                     \
        CUCOREI_NEED(output);                \
        memset(output, 0, sizeof *(output)); \
    } while (0)

/* Fails the calling function if an argument is NULL. */
#define CUCOREI_NEED(pointer)                     \
    do {                                          \
        if (!(pointer)) {                         \
            cucorei_error_set_null(#pointer);     \
            return CUCORE_ERROR_INVALID_ARGUMENT; \
        }                                         \
    } while (0)

/* These set the error, and have the status as their value. They are macros so that compilers and
 * analysers can see that the value is not CUCORE_OK. */
#define CUCOREI_FAIL(status, ...) (cucorei_error_set(status, 0, __VA_ARGS__), (status))
#define CUCOREI_INVALID(...) (cucorei_error_set_invalid(__VA_ARGS__), CUCORE_ERROR_INVALID_ARGUMENT)
#define CUCOREI_UNSUPPORTED(...) CUCOREI_FAIL(CUCORE_ERROR_UNSUPPORTED, __VA_ARGS__)

static cucorei_failure *cucorei_error_current(void) {
    return cucorei_me.diversions ? &cucorei_me.diverted : &cucorei_me.last;
}

/* An argument may be the previous message, so the new one is made elsewhere first. */
static CUCOREI_NOINLINE void cucorei_error_write_text(cucorei_failure *failure, const char *format,
                                                      va_list arguments) {
    char text[CUCOREI_MESSAGE_SIZE];
    cucorei_message_format(text, sizeof text, format, arguments);
    memcpy(failure->text, text, strlen(text) + 1);
}

static void cucorei_error_set_from_list(cucore_status status, int native, const char *format,
                                        va_list arguments) {
    cucorei_failure *failure = cucorei_error_current();
    cucorei_error_write_text(failure, format, arguments);
    failure->error.status = status;
    failure->error.native = native;
    failure->error.function = cucorei_me.function ? cucorei_me.function : "cucore_fail";
    failure->error.message = failure->text;
    cucorei_me.failures++;
    /* The hook gets every failure. Without one, stderr gets those that no status will report. */
    if (cucorei_globals.config.log || cucorei_me.diversions)
        cucorei_log_failure(status, native, "%s", failure->text);
}

/* Sets this thread's error, and logs it. native is the driver's or a compiler's own code, or 0. */
static CUCOREI_COLD CUCOREI_PRINTF(3) void cucorei_error_set(cucore_status status, int native,
                                                             const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cucorei_error_set_from_list(status, native, format, arguments);
    va_end(arguments);
}

/* The two commonest errors have functions of their own, which keeps hundreds of checks short. */
static CUCOREI_COLD CUCOREI_PRINTF(1) void cucorei_error_set_invalid(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cucorei_error_set_from_list(CUCORE_ERROR_INVALID_ARGUMENT, 0, format, arguments);
    va_end(arguments);
}

static CUCOREI_COLD void cucorei_error_set_null(const char *name) {
    cucorei_error_set_invalid("%s is NULL", name);
}

/* Says which of many things the error that was just set is about, and passes the status on. */
static CUCOREI_COLD cucore_status cucorei_error_blame(const char *thing, size_t index,
                                                      cucore_status status) {
    const cucore_error *error = &cucorei_error_current()->error;
    cucorei_error_set(status, error->native, "%s %zu: %s", thing, index, error->message);
    return status;
}

/* Ends a callback that returned a status, and passes that on. If the callback set an error of that
 * status, its message stays. Otherwise the message says that `name` returned the status. */
static cucore_status cucorei_callback_result(cucorei_callback saved, cucore_status status,
                                             const char *name) {
    cucorei_callback_end(saved);
    if (status == CUCORE_OK) return status;
    cucore_error *error = &cucorei_error_current()->error;
    if (cucorei_me.failures != saved.failures && error->status == status)
        error->function = saved.function;
    else
        cucorei_error_set(status, 0, "%s returned %s", name, cucore_status_name(status));
    return status;
}

/* While a diversion lasts, failures go to the log and leave the caller's last error alone. It is
 * for work that has no status to return, such as a release. */
typedef struct cucorei_diversion {
    const char *function; /* The public function that was in progress before it. */
} cucorei_diversion;

static inline void cucorei_diversion_begin(cucorei_diversion *diversion, const char *function) {
    diversion->function = cucorei_me.function;
    cucorei_me.function = function;
    if (!cucorei_me.diversions) cucorei_me.diverted.error.message = NULL;
    cucorei_me.diversions++;
}

static inline void cucorei_diversion_end(const cucorei_diversion *diversion) {
    cucorei_me.diversions--;
    cucorei_me.function = diversion->function;
}

/* Appends to a message under construction, as far as there is room. */
static CUCOREI_PRINTF(3) void cucorei_message_append(char *text, size_t capacity,
                                                     const char *format, ...) {
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, capacity - used, format, arguments);
    va_end(arguments);
}

CUDA_CORE_API const cucore_error *cucore_last_error(void) {
    static const cucore_error none = {CUCORE_OK, 0, "", ""};
    const cucore_error *error = &cucorei_error_current()->error;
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
    if (status != CUCORE_OK) cucorei_error_set(status, 0, "%s", message ? message : "");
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
