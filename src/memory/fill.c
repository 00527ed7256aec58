#include "internal.h"

/* ---- Fills ---- */

enum { CUCOREI_FILL_WIDEST_MEMSET = 4 }; /* the driver repeats values of 1, 2 or 4 bytes */

/* A private copy of a fill's pattern, since the caller's may lie inside the target. */
typedef struct cucorei_fill_pattern {
    unsigned char bytes[CUCORE_MAX_PATTERN];
    size_t size;
} cucorei_fill_pattern;

/* Shortens a pattern that only repeats its first 1, 2 or 4 bytes, because the driver sets those at
 * full speed. For example, eight zero bytes become one. */
static void cucorei_fill_shorten_pattern(cucorei_fill_pattern *pattern) {
    for (size_t period = 1; period <= CUCOREI_FILL_WIDEST_MEMSET && period < pattern->size;
         period *= 2)
        if (pattern->size % period == 0 &&
            memcmp(pattern->bytes, pattern->bytes + period, pattern->size - period) == 0)
            pattern->size = period;
}

/* Fills host memory at once, by writing the pattern and then doubling what has been written. */
static void cucorei_fill_host(cucore_span target, const cucorei_fill_pattern *pattern) {
    char *data = (char *)target.data;
    if (!data) return; /* Only an empty span has no address. */
    if (pattern->size == 1) {
        memset(data, pattern->bytes[0], target.size);
        return;
    }
    memcpy(data, pattern->bytes, pattern->size);
    for (size_t done = pattern->size; done < target.size; done *= 2)
        memcpy(data + done, data, CUCOREI_MIN(done, target.size - done));
}

/* Queues a fill with `count` copies of a value of `width` bytes, at addresses that are aligned to
 * that and `pitch` bytes apart. */
static cucore_status cucorei_fill_queue_memset(const cucorei_work *work,
                                               cucorei_CUdeviceptr address,
                                               const unsigned char *value, size_t width,
                                               size_t pitch, size_t count) {
    uint32_t word = 0;
    memcpy(&word, value, width);
    uint16_t half = (uint16_t)word;
    cucorei_CUstream stream = work->handle;
    CUCOREI_ASSERT((width == 1 || width == 2 || width == 4) && address % width == 0);
    if (pitch == 1) return CUCOREI_CU(MemsetD8Async, (address, *value, count, stream));
    if (width == 1) return CUCOREI_CU(MemsetD2D8Async, (address, pitch, *value, 1, count, stream));
    if (pitch == 2) return CUCOREI_CU(MemsetD16Async, (address, half, count, stream));
    if (width == 2) return CUCOREI_CU(MemsetD2D16Async, (address, pitch, half, 1, count, stream));
    if (pitch == 4) return CUCOREI_CU(MemsetD32Async, (address, word, count, stream));
    return CUCOREI_CU(MemsetD2D32Async, (address, pitch, word, 1, count, stream));
}

/* Queues a fill of memory that the GPU can reach. A pattern that the driver cannot repeat is
 * written piece by piece, each as a column of a 2-D fill. That is slow, so it covers only the start
 * of a large target, which copies then double. No host memory is involved, so this can be captured.
 */
static cucore_status cucorei_fill_device(const cucorei_work *work, cucore_span target,
                                         const cucorei_fill_pattern *pattern) {
    void *on_device = NULL;
    CUCOREI_TRY(cucorei_address_for_device(work->stream->state, target.data, &on_device));
    cucorei_CUdeviceptr address = cucorei_to_deviceptr(on_device);
    /* This is the widest value that both the address and the pattern's size are multiples of. */
    size_t width =
        (size_t)1 << cucorei_lowest_bit(address | pattern->size | CUCOREI_FILL_WIDEST_MEMSET);
    size_t count = target.size / pattern->size;
    if (width < pattern->size) count = CUCOREI_MIN(count, CUCOREI_MIB / pattern->size);
    for (size_t done = 0; done < pattern->size; done += width)
        CUCOREI_TRY(cucorei_fill_queue_memset(work, address + done, pattern->bytes + done, width,
                                              pattern->size, count));
    for (size_t done = count * pattern->size; done < target.size; done *= 2)
        CUCOREI_TRY(cucorei_copy_queue_raw(work, (char *)target.data + done, target.data,
                                           CUCOREI_MIN(done, target.size - done)));
    return CUCORE_OK;
}

static cucore_status cucorei_fill_operand(cucore_stream *stream, const cucorei_operand *target,
                                          const cucorei_fill_pattern *pattern) {
    cucorei_work work;
    if (!stream) {
        CUCOREI_TRY(cucorei_operand_check_without_stream(target));
        cucorei_fill_host(target->span, pattern);
        return CUCORE_OK;
    }
#if !defined(CUDA_CORE_NO_TENSOR)
    bool is_done = false;
    if (pattern->size > CUCOREI_FILL_WIDEST_MEMSET && cucorei_operand_is_local(target, stream))
        CUCOREI_TRY(
            cucorei_hook_try_fill(stream, &target->span, pattern->bytes, pattern->size, &is_done));
    if (is_done) return CUCORE_OK;
#endif
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, target, target));
    if (!target->ordinary) {
        /* The work counts as pending even after a failure, since part of it may be queued. */
        return cucorei_work_finish(&work, cucorei_fill_device(&work, target->span, pattern), true);
    }
    cucore_status status = cucorei_work_sync_stream(&work);
    if (status == CUCORE_OK) cucorei_fill_host(target->span, pattern);
    return cucorei_work_end(&work, status);
}

CUCOREI_SHARED cucore_status cucorei_fill_span(cucore_stream *stream, cucore_span target,
                                               const void *pattern, size_t pattern_size) {
    cucorei_fill_pattern copy;
    cucorei_operand operand;
    copy.size = pattern_size;
    memcpy(copy.bytes, pattern, pattern_size);
    cucorei_fill_shorten_pattern(&copy);
    CUCOREI_TRY(cucorei_operand_init(&target, &operand));
    return cucorei_fill_operand(stream, &operand, &copy);
}

CUDA_CORE_API cucore_status cucore_fill(cucore_stream *stream, cucore_span target,
                                        const void *pattern, size_t pattern_size) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_span_check_target(&target));
    CUCOREI_NEED(pattern);
    CUCOREI_TRY(cucorei_data_check(pattern, "pattern"));
    if (!pattern_size || pattern_size > CUCORE_MAX_PATTERN)
        return CUCOREI_INVALID("a pattern has 1 to %d bytes, not %zu", CUCORE_MAX_PATTERN,
                               pattern_size);
    if (target.size % pattern_size)
        return CUCOREI_INVALID("a pattern of %zu bytes does not divide a target of %zu",
                               pattern_size, target.size);
    if (stream) CUCOREI_TRY(cucorei_stream_check(stream));
    if (!target.size) return CUCORE_OK;
    CUCOREI_RETURN_DEED(CUCOREI_FILLS, stream, &target, NULL,
                        cucorei_fill_span(stream, target, pattern, pattern_size));
}
