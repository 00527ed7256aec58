#include "internal.h"

/* ---- Errors ----
 *
 * A function that can fail returns a status, and whoever first sees the failure sets this thread's
 * error with a message that names the cause. Everyone above only passes the status on. */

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
    if (!cucorei_me.is_hushed && (cucorei_globals.config.log || cucorei_me.diversions))
        cucorei_log_failure(status, native, "%s", failure->text);
}

CUCOREI_SHARED CUCOREI_COLD CUCOREI_PRINTF(3) void cucorei_error_set(cucore_status status,
                                                                     int native, const char *format,
                                                                     ...) {
    va_list arguments;
    va_start(arguments, format);
    cucorei_error_set_from_list(status, native, format, arguments);
    va_end(arguments);
}

CUCOREI_SHARED CUCOREI_COLD CUCOREI_PRINTF(1) void cucorei_error_set_invalid(const char *format,
                                                                             ...) {
    va_list arguments;
    va_start(arguments, format);
    cucorei_error_set_from_list(CUCORE_ERROR_INVALID_ARGUMENT, 0, format, arguments);
    va_end(arguments);
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_error_set_null(const char *name) {
    cucorei_error_set_invalid("%s is NULL", name);
}

CUCOREI_SHARED CUCOREI_COLD cucore_status cucorei_error_blame(const char *thing, size_t index,
                                                              cucore_status status) {
    const cucore_error *error = &cucorei_error_current()->error;
    cucorei_error_set(status, error->native, "%s %zu: %s", thing, index, error->message);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_callback_result(cucorei_callback saved, cucore_status status,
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

CUCOREI_SHARED inline void cucorei_diversion_begin(cucorei_diversion *diversion,
                                                   const char *function) {
    diversion->function = cucorei_me.function;
    cucorei_me.function = function;
    if (!cucorei_me.diversions) cucorei_me.diverted.error.message = NULL;
    cucorei_me.diversions++;
}

CUCOREI_SHARED inline void cucorei_diversion_end(const cucorei_diversion *diversion) {
    cucorei_me.diversions--;
    cucorei_me.function = diversion->function;
}

CUCOREI_SHARED CUCOREI_PRINTF(3) void cucorei_message_append(char *text, size_t capacity,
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
