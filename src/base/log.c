#include "internal.h"

/* ---- The log ----
 *
 * Messages go to the user's hook or, without one, to stderr. They pass through the thread's
 * backlog, which lets them wait for the last unlock, and keeps their text off the stack. Up to
 * eight can wait there. */

CUCOREI_SHARED void cucorei_message_format(char *text, size_t capacity, const char *format,
                                           va_list arguments) {
    if ((size_t)vsnprintf(text, capacity, format, arguments) >= capacity)
        memcpy(text + capacity - sizeof "...", "...", sizeof "...");
}

static void cucorei_log_write(const cucorei_log_entry *entry) {
    const cucore_config *config = &cucorei_globals.config;
    if (config->log) {
        cucorei_callback saved = cucorei_callback_begin();
        /* The parentheses keep tgmath.h's macro of this name out. */
        (config->log)(config->user, entry->level, &entry->error);
        cucorei_callback_end(saved);
        return;
    }
    /* One write keeps the line whole, and spares the 8 KiB of stack that fprintf takes here. */
    size_t length = strlen(entry->line);
    entry->line[length] = '\n';
    fwrite(entry->line, 1, length + 1, stderr);
}

CUCOREI_SHARED void cucorei_log_deliver(void) {
    cucorei_log_backlog *backlog = &cucorei_me.backlog;
    while (backlog->delivered < backlog->count)
        cucorei_log_write(&backlog->entries[backlog->delivered++]);
    backlog->count = 0;
    backlog->delivered = 0;
    backlog->text_used = 0;
}

/* Logs a message about the public function in progress. Under a lock, it is lost if the backlog is
 * full, which takes a run of failures. */
static void cucorei_log_format(cucore_log_level level, cucore_status status, int native,
                               const char *format, va_list arguments) {
    enum { LEAST_ROOM = 128 };
    cucorei_log_backlog *backlog = &cucorei_me.backlog;
    size_t room = sizeof backlog->text - backlog->text_used;
    if (backlog->count == CUCOREI_COUNT(backlog->entries) || room < LEAST_ROOM) return;

    cucorei_log_entry *entry = &backlog->entries[backlog->count++];
    entry->level = level;
    entry->error.status = status;
    entry->error.native = native;
    entry->error.function = cucorei_me.function ? cucorei_me.function : "cucore_fail";
    entry->line = backlog->text + backlog->text_used;
    size_t prefix = (size_t)snprintf(entry->line, room, "%.64s: ", entry->error.function);
    entry->error.message = entry->line + prefix;
    cucorei_message_format(entry->line + prefix, room - prefix, format, arguments);
    backlog->text_used += strlen(entry->line) + 1;

    if (cucorei_me.locks)
        cucorei_me.put_off_by_lock = true;
    else
        cucorei_log_deliver();
}

CUCOREI_SHARED CUCOREI_PRINTF(3) void cucorei_log_failure(cucore_status status, int native,
                                                          const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cucorei_log_format(CUCORE_LOG_ERROR, status, native, format, arguments);
    va_end(arguments);
}

CUCOREI_SHARED CUCOREI_COLD CUCOREI_PRINTF(2) void cucorei_log_complain(cucore_log_level level,
                                                                        const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cucorei_log_format(level, CUCORE_ERROR_INVALID_ARGUMENT, 0, format, arguments);
    va_end(arguments);
}
