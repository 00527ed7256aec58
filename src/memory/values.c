#pragma once
#include "span.c"
#include "special.h"

/* ---- Values that streams write and wait for ---- */

static cucore_status cucorei_check_word(const cucore_span *word, uint64_t value) {
    CUCOREI_TRY(cucorei_check_span(word, "word"));
    if ((word->size != 4 && word->size != 8) || (uintptr_t)word->data % word->size)
        return CUCOREI_INVALID("word must be 4 or 8 aligned bytes, not %zu at %p", word->size,
                               word->data);
    return word->size == 8 || value <= UINT32_MAX
               ? CUCORE_OK
               : CUCOREI_INVALID("%llu does not fit a word of 4 bytes", (unsigned long long)value);
}

/* comparison NULL: a write. */
static cucorei_CUresult cucorei_value_operation(cucorei_CUstream stream, const cucore_span *word,
                                                const cucore_comparison *comparison,
                                                uint64_t value) {
    cucorei_CUdeviceptr address = cucorei_address(word->data);
    unsigned flags = comparison ? (unsigned)*comparison : 0;
    if (word->size == 4)
        return (comparison ? cucorei_cu.StreamWaitValue32 : cucorei_cu.StreamWriteValue32)(
            stream, address, (uint32_t)value, flags);
    return (comparison ? cucorei_cu.StreamWaitValue64
                       : cucorei_cu.StreamWriteValue64)(stream, address, value, flags);
}

static cucore_status cucorei_queue_value(cucore_stream *stream, const cucore_span *word,
                                         const cucore_comparison *comparison, uint64_t value) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucore_status status = cucorei_work_uses(&work, cucorei_tracking(word->buffer));
    if (status == CUCORE_OK) status = cucorei_work_enter(&work);
    if (status == CUCORE_OK)
        status = cucorei_explained(
            cucorei_value_operation(work.handle, word, comparison, value),
            "queueing a value's write or wait", CUCOREI_CUDA_ERROR_INVALID_VALUE,
            CUCORE_ERROR_INVALID_ARGUMENT,
            "the driver refuses this word: it cannot be ordinary, managed or pool memory, nor from "
            "the default resource; use cucore_mr_create_plain");
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_stream_write_value(cucore_stream *stream, cucore_span word,
                                                      uint64_t value) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_word(&word, value));
    CUCOREI_TRY(cucorei_check_target(&word));
    return cucorei_queue_value(stream, &word, NULL, value);
}

CUDA_CORE_API cucore_status cucore_stream_wait_value(cucore_stream *stream, cucore_span word,
                                                     cucore_comparison comparison, uint64_t value) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_word(&word, value));
    if ((unsigned)comparison > CUCORE_WAIT_NOR)
        return CUCOREI_INVALID("%d is no cucore_comparison", (int)comparison);
    return cucorei_queue_value(stream, &word, &comparison, value);
}
