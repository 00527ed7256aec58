#pragma once
#include "files.c"

/* ---- Growable byte buffers ---- */

/* A growable array of bytes. A zeroed blob is empty, and its user frees `data` with
 * cucorei_alloc_free. A blob can also serve as a list of strings, stored one after another with
 * their NULs.
 *
 * When an allocation fails, the thread's error is set, `failed` becomes true, and all later
 * additions do nothing. A caller can therefore make many additions and check once at the end. */
typedef struct cucorei_blob {
    char *data; /* NULL until the first addition; each addition puts a NUL after the bytes */
    size_t size, capacity;
    bool failed;
} cucorei_blob;

/* Lengthens the blob by `size` uninitialised bytes and returns their address, or NULL if the blob
 * has failed. The earlier contents may move. */
static char *cucorei_blob_extend(cucorei_blob *blob, size_t size) {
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

/* Appends a copy of the bytes to the blob. A failure is recorded in blob->failed. */
static void cucorei_blob_append(cucorei_blob *blob, const void *bytes, size_t size) {
    char *place = cucorei_blob_extend(blob, size);
    if (place && size) memcpy(place, bytes, size);
}

/* Appends prefix followed by text to the blob as one string, including its NUL. */
static void cucorei_blob_append_string(cucorei_blob *blob, const char *prefix, const char *text) {
    cucorei_blob_append(blob, prefix, strlen(prefix));
    cucorei_blob_append(blob, text, strlen(text) + 1);
}

/* Appends each of the texts to the blob as a string of its own, with prefix before it. `texts` is
 * an array that ends with NULL, or is NULL itself. */
static void cucorei_blob_append_strings(cucorei_blob *blob, const char *prefix,
                                        const char *const *texts) {
    for (; texts && *texts; texts++) cucorei_blob_append_string(blob, prefix, *texts);
}

/* Loops over the strings of a blob, declaring `string` as the loop's variable. The body must not
 * add to the blob. */
#define CUCOREI_BLOB_EACH_STRING(string, blob)                                              \
    for (const char *string = (blob)->data; string && string < (blob)->data + (blob)->size; \
         string += strlen(string) + 1)

/* Returns a NULL-terminated array of pointers to the blob's strings, and stores their number in
 * *count. The caller frees the array, whose pointers are valid until the blob changes. Returns
 * NULL, with the error set, if the blob has failed or memory runs out. */
static const char **cucorei_blob_list_strings(const cucorei_blob *blob, int *count) {
    size_t total = 0;
    *count = 0;
    if (blob->failed) return NULL;
    CUCOREI_BLOB_EACH_STRING(string, blob) total++;
    const char **list = (const char **)cucorei_alloc_zeroed((total + 1) * sizeof(char *));
    if (!list) return NULL;
    CUCOREI_BLOB_EACH_STRING(string, blob) list[(*count)++] = string;
    return list;
}

/* Replaces the blob's contents with those of a file. Returns false if the file is not a regular
 * file, has more than `limit` bytes or cannot be read, or if memory runs out. Only the last of
 * these sets the error and blob->failed. */
static bool cucorei_blob_try_read_file(const char *path, size_t limit, cucorei_blob *blob) {
    cucorei_file_info facts;
    blob->size = 0;
    if (!cucorei_file_get_info(path, &facts) || !facts.regular || facts.size > limit) return false;
    return cucorei_blob_extend(blob, facts.size) &&
           cucorei_file_read_exactly(path, blob->data, facts.size);
}

/* Replaces the blob's contents with those of a file that the user asked for, which may have at most
 * `limit` bytes. Unlike cucorei_blob_try_read_file, this sets an error that explains any failure.
 * The caller frees the blob's data even after a failure. */
static cucore_status cucorei_blob_read_file(const char *path, size_t limit, cucorei_blob *blob) {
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
