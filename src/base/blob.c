#pragma once
#include "files.c"

/* ---- Bytes that grow ---- */

/* A NUL follows the bytes, once there are any. After a failed allocation it stays failed, with the
 * error set, so that a run of additions needs one check. */
typedef struct cucorei_blob {
    char *data;
    size_t size, capacity;
    bool failed;
} cucorei_blob;

/* Makes room for more bytes, and gives where they go; or NULL. */
static char *cucorei_extend(cucorei_blob *blob, size_t size) {
    if (!blob->failed && size >= blob->capacity - blob->size) {
        size_t capacity = CUCOREI_MAX(2 * blob->capacity, blob->size + size + 256);
        char *data = (char *)cucorei_allocate_aligned(capacity, 16);
        blob->failed = !data;
        if (!data) return NULL;
        if (blob->size) memcpy(data, blob->data, blob->size);
        cucorei_free(blob->data);
        blob->data = data;
        blob->capacity = capacity;
    }
    if (blob->failed) return NULL;
    blob->data[blob->size += size] = '\0';
    return blob->data + blob->size - size;
}

static void cucorei_add_bytes(cucorei_blob *blob, const void *bytes, size_t size) {
    char *place = cucorei_extend(blob, size);
    if (place && size) memcpy(place, bytes, size);
}

/* Adds prefix and text as one string, with its NUL. */
static void cucorei_add_string(cucorei_blob *blob, const char *prefix, const char *text) {
    cucorei_add_bytes(blob, prefix, strlen(prefix));
    cucorei_add_bytes(blob, text, strlen(text) + 1);
}

static void cucorei_add_strings(cucorei_blob *blob, const char *prefix, const char *const *texts) {
    for (; texts && *texts; texts++) cucorei_add_string(blob, prefix, *texts);
}

#define CUCOREI_EACH_STRING(string, blob)                                                   \
    for (const char *string = (blob)->data; string && string < (blob)->data + (blob)->size; \
         string += strlen(string) + 1)

/* An array of a blob's strings, for the caller to free; or NULL with the error set. */
static const char **cucorei_list_strings(const cucorei_blob *blob, int *count) {
    size_t total = 0;
    *count = 0;
    if (blob->failed) return NULL;
    CUCOREI_EACH_STRING(string, blob) total++;
    const char **list = (const char **)cucorei_allocate((total + 1) * sizeof(char *));
    if (list) CUCOREI_EACH_STRING(string, blob) list[(*count)++] = string;
    return list;
}

/* Makes the blob a file's contents. False if that is no regular file, is longer than the limit or
 * cannot be read; the error is set only if the blob has failed. */
static bool cucorei_read_file(const char *path, size_t limit, cucorei_blob *blob) {
    cucorei_file_facts facts;
    blob->size = 0;
    if (!cucorei_examine_file(path, &facts) || !facts.regular || facts.size > limit) return false;
    return cucorei_extend(blob, facts.size) && cucorei_read_exactly(path, blob->data, facts.size);
}

/* The same, for a file that the caller named. */
static cucore_status cucorei_need_file(const char *path, size_t limit, cucorei_blob *blob) {
    cucorei_file_facts facts;
    CUCOREI_NEED(path);
    errno = 0;
    if (cucorei_read_file(path, limit, blob)) return CUCORE_OK;
    if (blob->failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    const char *reason = errno ? strerror(errno) : "it changed meanwhile";
    bool exists = cucorei_examine_file(path, &facts);
    if (exists && !facts.regular) return CUCOREI_INVALID("\"%s\" is not a regular file", path);
    if (exists && facts.size > limit)
        return CUCOREI_INVALID("\"%s\" has %llu bytes, and the limit is %zu", path,
                               (unsigned long long)facts.size, limit);
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND, "\"%s\" cannot be read: %s", path, reason);
}
