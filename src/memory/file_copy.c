#include "internal.h"

/* ---- Copies from and to files ---- */

typedef struct cucorei_file_part {
    int descriptor;
    uint64_t offset;
} cucorei_file_part;

/* The host's failure is errno, or this for a file that has shrunk during the copy. */
#define CUCOREI_FILE_ENDED UINT64_MAX

static void cucorei_file_move(cucorei_staged_copy *copy, size_t offset, char *bytes, size_t size) {
    const cucorei_file_part *part = (const cucorei_file_part *)copy->host;
    while (size) {
        int64_t moved =
            cucorei_os_file_move(part->descriptor, part->offset + offset, bytes,
                                 CUCOREI_MIN(size, 1024 * CUCOREI_MIB), !copy->is_upload);
        if (moved < 0 && errno == EINTR) continue;
        if (moved <= 0) {
            cucorei_atomic_store(&copy->host_failure, moved ? (uint64_t)errno : CUCOREI_FILE_ENDED);
            return;
        }
        offset += (size_t)moved;
        bytes += moved;
        size -= (size_t)moved;
    }
}

CUCOREI_SHARED cucore_status cucorei_file_fail(const char *verb, const char *path,
                                               uint64_t failure) {
    return CUCOREI_FAIL(failure == ENOENT ? CUCORE_ERROR_NOT_FOUND : CUCORE_ERROR_INVALID_ARGUMENT,
                        "cannot %s \"%s\": %s", verb, path,
                        failure == CUCOREI_FILE_ENDED ? "it ended early" : strerror((int)failure));
}

static cucore_status cucorei_file_check_length(const cucorei_file_part *part, const char *path,
                                               size_t size) {
    int64_t length = cucorei_os_file_length(part->descriptor);
    if (length < 0) return cucorei_file_fail("read", path, (uint64_t)errno);
    if (part->offset + size <= (uint64_t)length) return CUCORE_OK;
    return CUCOREI_INVALID("\"%s\" has %lld bytes, too few for %zu at offset %llu", path,
                           (long long)length, size, (unsigned long long)part->offset);
}

/* The host reaches its own memory directly, once the stream has finished with that. */
static cucore_status cucorei_file_copy_on_host(cucore_stream *stream, const cucorei_operand *memory,
                                               cucorei_staged_copy *copy) {
    CUCOREI_TRY(cucorei_operands_await_stream(stream, memory, memory));
    cucorei_file_move(copy, 0, (char *)memory->span.data, copy->size);
    return CUCORE_OK;
}

static cucore_status cucorei_file_copy_open(cucore_stream *stream, const cucorei_operand *memory,
                                            const char *path, cucorei_file_part *part, bool reads) {
    const cucore_span *span = &memory->span;
    cucorei_staged_copy copy = cucorei_staged_copy_of(part, span->data, span->size, reads);
    copy.move = cucorei_file_move;
    copy.is_of_file = true;
    if (reads) CUCOREI_TRY(cucorei_file_check_length(part, path, span->size));
    if (!span->size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_memory_kind_is_host(memory->kind)
                    ? cucorei_file_copy_on_host(stream, memory, &copy)
                    : cucorei_stage(stream, memory, &copy));
    uint64_t failure = cucorei_atomic_load(&copy.host_failure);
    return failure ? cucorei_file_fail(reads ? "read" : "write", path, failure) : CUCORE_OK;
}

/* All that can be refused is refused before a file is created. */
static cucore_status cucorei_file_copy(cucore_stream *stream, cucore_span span, const char *path,
                                       uint64_t offset, bool reads) {
    cucorei_operand memory = cucorei_operand_on_device(span, NULL);
    CUCOREI_NEED(path);
    if (span.size > INT64_MAX || offset > INT64_MAX - span.size)
        return CUCOREI_INVALID("offset %llu is past the end of any file",
                               (unsigned long long)offset);
    CUCOREI_TRY(cucorei_host_data_check_stream(stream, "copying from or to a file"));
    if (span.size) CUCOREI_TRY(cucorei_operand_init(&span, &memory));
    if (span.size && !stream) CUCOREI_TRY(cucorei_operand_check_without_stream(&memory));
    cucorei_file_part part = {cucorei_os_file_open(path, !reads), offset};
    if (part.descriptor < 0) return cucorei_file_fail("open", path, (uint64_t)errno);
    cucore_status status = cucorei_file_copy_open(stream, &memory, path, &part, reads);
    /* Some file systems report a full disk only now. */
    bool is_closed = cucorei_os_file_close(part.descriptor);
    if (is_closed || reads || status != CUCORE_OK) return status;
    return cucorei_file_fail("write", path, (uint64_t)errno);
}

CUDA_CORE_API cucore_status cucore_copy_from_file(cucore_stream *stream, cucore_span target,
                                                  const char *path, uint64_t offset) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_span_check_target(&target));
    CUCOREI_RETURN_DEED(CUCOREI_COPIES_FILE, stream, &target, NULL,
                        cucorei_file_copy(stream, target, path, offset, true));
}

CUDA_CORE_API cucore_status cucore_copy_to_file(cucore_stream *stream, const char *path,
                                                uint64_t offset, cucore_span source) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_span_check(&source, "source"));
    CUCOREI_RETURN_DEED(CUCOREI_COPIES_FILE, stream, NULL, &source,
                        cucorei_file_copy(stream, source, path, offset, false));
}
