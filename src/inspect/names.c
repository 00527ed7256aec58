#include "internal.h"

/* ---- Names ---- */

CUCOREI_SHARED void cucorei_name_set(cucorei_name *name, const char *text) {
    size_t length = 0;
    while (text && length < sizeof name->text - 1 && text[length]) length++;
    /* In UTF-8, each byte of a character but its first starts with the bits 10. */
    while (length && (text[length] & 0xC0) == 0x80) length--;
    if (length) memcpy(name->text, text, length);
    name->text[length] = '\0';
}

CUCOREI_SHARED void cucorei_name_set_label(cucorei_name *name, const void *object) {
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    cucorei_name_set(name, object ? ((const cucorei_object *)object)->label : NULL);
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
}

CUCOREI_SHARED void cucorei_message_append_object(char *text, size_t capacity, const char *noun,
                                                  const char *label) {
    if (label && *label)
        cucorei_message_append(text, capacity, "%s \"%.63s\"", noun, label);
    else
        cucorei_message_append(text, capacity, "%s %s with no label", cucorei_message_article(noun),
                               noun);
}
