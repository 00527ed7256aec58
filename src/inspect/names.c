#include "internal.h"

/* ---- Names ---- */

CUCOREI_SHARED size_t cucorei_text_fit(const char *text, size_t room) {
    enum { MOST_CONTINUATION_BYTES = 3 };
    size_t length = 0;
    CUCOREI_ASSERT(room >= MOST_CONTINUATION_BYTES);
    while (length < room && text[length]) length++;
    /* In UTF-8, each byte of a character but its first starts with the bits 10. */
    while (length + MOST_CONTINUATION_BYTES > room && (text[length] & 0xC0) == 0x80) length--;
    return length;
}

CUCOREI_SHARED void cucorei_name_set(cucorei_name *name, const char *text) {
    size_t length = text ? cucorei_text_fit(text, sizeof name->text - 1) : 0;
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
    cucorei_name name;
    cucorei_name_set(&name, label);
    if (name.text[0])
        cucorei_message_append(text, capacity, "%s \"%s\"", noun, name.text);
    else
        cucorei_message_append(text, capacity, "%s %s with no label", cucorei_message_article(noun),
                               noun);
}
