#include "internal.h"

/* ---- Growable byte buffers ---- */

CUCOREI_SHARED char *cucorei_blob_extend(cucorei_blob *blob, size_t size) {
    enum { SLACK = 256, ALIGNMENT = 16 };
    if (blob->failed) return NULL;
    if (size >= blob->capacity - blob->size) {
        size_t capacity = CUCOREI_MAX(2 * blob->capacity, blob->size + size + SLACK);
        char *data = (char *)cucorei_alloc_aligned(capacity, ALIGNMENT);
        if (!data) {
            blob->failed = true;
            return NULL;
        }
        if (blob->size) memcpy(data, blob->data, blob->size);
        cucorei_alloc_free(blob->data);
        blob->data = data;
        blob->capacity = capacity;
    }
    char *added = blob->data + blob->size;
    blob->size += size;
    blob->data[blob->size] = '\0';
    return added;
}

CUCOREI_SHARED void cucorei_blob_append(cucorei_blob *blob, const void *bytes, size_t size) {
    char *place = cucorei_blob_extend(blob, size);
    if (place && size) memcpy(place, bytes, size);
}

CUCOREI_SHARED void cucorei_blob_append_text(cucorei_blob *blob, const char *text) {
    cucorei_blob_append(blob, text, strlen(text));
}

CUCOREI_SHARED void cucorei_blob_append_string(cucorei_blob *blob, const char *prefix,
                                               const char *text) {
    cucorei_blob_append_text(blob, prefix);
    cucorei_blob_append(blob, text, strlen(text) + 1);
}

CUCOREI_SHARED void cucorei_blob_append_strings(cucorei_blob *blob, const char *prefix,
                                                const char *const *texts) {
    for (; texts && *texts; texts++) cucorei_blob_append_string(blob, prefix, *texts);
}

CUCOREI_SHARED const char **cucorei_blob_list_strings(const cucorei_blob *blob, int *count) {
    size_t total = 0;
    *count = 0;
    if (blob->failed) return NULL;
    CUCOREI_BLOB_EACH_STRING(string, blob) total++;
    const char **list = (const char **)cucorei_alloc_zeroed((total + 1) * sizeof(char *));
    if (!list) return NULL;
    CUCOREI_BLOB_EACH_STRING(string, blob) list[(*count)++] = string;
    return list;
}

CUCOREI_SHARED bool cucorei_blob_try_read_file(const char *path, size_t limit, cucorei_blob *blob) {
    cucorei_file_info facts;
    blob->size = 0;
    if (!cucorei_file_get_info(path, &facts) || !facts.regular || facts.size > limit) return false;
    return cucorei_blob_extend(blob, facts.size) &&
           cucorei_file_read_exactly(path, blob->data, facts.size);
}

CUCOREI_SHARED cucore_status cucorei_blob_read_file(const char *path, size_t limit,
                                                    cucorei_blob *blob) {
    cucorei_file_info facts;
    CUCOREI_NEED(path);
    errno = 0;
    if (cucorei_blob_try_read_file(path, limit, blob)) return CUCORE_OK;
    if (blob->failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    const char *reason = errno ? strerror(errno) : "it changed meanwhile";
    bool exists = cucorei_file_get_info(path, &facts);
    if (exists && !facts.regular) return CUCOREI_INVALID("\"%s\" is not a regular file", path);
    if (exists && facts.size > limit)
        return CUCOREI_INVALID("\"%s\" has %llu bytes, and the limit is %zu", path,
                               (unsigned long long)facts.size, limit);
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND, "\"%s\" cannot be read: %s", path, reason);
}
