#include "checks.h"

/* ---- Warnings ----
 *
 * A mistake in a loop should be reported once. The library cannot see the program's lines, so a
 * place is a hash of the names and the labels that the warning gives. */

enum { CUCOREI_MOST_WARNINGS = 1 << 16, CUCOREI_WARNING_SIZE = 1024 };

static cucorei_atomic cucorei_warning_count;

CUCOREI_SHARED bool cucorei_has_warned(cucorei_hash place) {
    const cucorei_table *places = &cucorei_validation.places;
    CUCOREI_ASSERT_VALIDATION_LOCKED();
    return places->count == CUCOREI_MOST_WARNINGS ||
           cucorei_table_look_up(places, cucorei_hash_to_key(place));
}

CUCOREI_SHARED CUCOREI_COLD CUCOREI_PRINTF(2) void cucorei_warn_once(cucorei_hash place,
                                                                     const char *format, ...) {
    cucorei_blob *outbox = &cucorei_validation.outbox;
    cucorei_table *places = &cucorei_validation.places;
    va_list arguments;
    if (cucorei_has_warned(place) || !cucorei_table_reserve(places)) return;
    char *text = cucorei_blob_extend(outbox, CUCOREI_WARNING_SIZE);
    outbox->failed = false;
    if (!text) return;
    va_start(arguments, format);
    cucorei_message_format(text, CUCOREI_WARNING_SIZE, format, arguments);
    va_end(arguments);
    outbox->size -= CUCOREI_WARNING_SIZE - strlen(text) - 1;
    cucorei_table_insert(places, cucorei_hash_to_key(place));
    cucorei_atomic_add(&cucorei_warning_count, 1);
    if (places->count == CUCOREI_MOST_WARNINGS)
        cucorei_blob_append_string(outbox, "", "that was the last warning that validation gives");
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_validation_go_blind(void) {
    if (!cucorei_validation.is_blind)
        cucorei_log_complain(CUCORE_LOG_WARNING,
                             "validation is out of host memory, and reports no more races");
    cucorei_validation.is_blind = true;
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_deed_note_loss(void) {
    if (!cucorei_is_validating()) return;
    cucorei_validation_lock();
    cucorei_validation_go_blind();
    cucorei_validation_unlock();
}

CUDA_CORE_API size_t cucore_validation_count(void) {
    return cucorei_atomic_load(&cucorei_warning_count);
}
