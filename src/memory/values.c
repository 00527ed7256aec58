#include "internal.h"

/* ---- Values that streams write and wait for ---- */

/* Checks that a span is one aligned word of 4 or 8 bytes, and that the value fits into it. */
static cucore_status cucorei_word_check(const cucore_span *word, uint64_t value) {
    CUCOREI_TRY(cucorei_span_check(word, "word"));
    if ((word->size != 4 && word->size != 8) || (uintptr_t)word->data % word->size)
        return CUCOREI_INVALID("word must be 4 or 8 aligned bytes, not %zu at %p", word->size,
                               word->data);
    if (word->size == 4 && value > UINT32_MAX)
        return CUCOREI_INVALID("%llu does not fit a word of 4 bytes", (unsigned long long)value);
    return CUCORE_OK;
}

/* Fails if the stream's device lacks words of this size, or this comparison. */
static cucore_status cucorei_word_need_support(const cucore_stream *stream, size_t size,
                                               cucore_comparison comparison) {
    CUCOREI_TRY(cucorei_stream_check(stream));
    int device = stream->state->device;
    if (size == sizeof(uint64_t))
        CUCOREI_TRY(cucorei_device_require_feature(
            device, CUCOREI_CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, "words of 8 bytes"));
    if (comparison != CUCORE_WAIT_NOR) return CUCORE_OK;
    return cucorei_device_require_feature(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR, "CUCORE_WAIT_NOR");
}

/* Begins work that uses a word, with the stream's context current, and gives its address there.
 * After a failure there is nothing to end. */
static cucore_status cucorei_word_begin_work(cucorei_work *work, cucore_stream *stream,
                                             const cucore_span *word,
                                             cucorei_CUdeviceptr *address) {
    void *on_device = NULL;
    CUCOREI_TRY(cucorei_work_begin(work, stream));
    cucore_status status = cucorei_address_for_device(stream->state, word->data, &on_device);
    *address = cucorei_to_deviceptr(on_device);
    if (status == CUCORE_OK) status = cucorei_work_uses(work, cucorei_buffer_tracked(word->buffer));
    if (status == CUCORE_OK) status = cucorei_work_enter(work);
    return status == CUCORE_OK ? status : cucorei_work_end(work, status);
}

/* Ends that work, given the result of the driver call that wrote the word or waited for it. */
static cucore_status cucorei_word_end_work(cucorei_work *work, cucorei_CUresult result) {
    cucore_status status = cucorei_result_explain(
        result, "queueing a value's write or wait", CUCOREI_CUDA_ERROR_INVALID_VALUE,
        CUCORE_ERROR_INVALID_ARGUMENT,
        "the driver refuses this word: it cannot be ordinary, managed or pool memory, nor from "
        "the default resource; use cucore_mr_create_plain");
    return cucorei_work_end(work, status);
}

CUDA_CORE_API cucore_status cucore_stream_write_value(cucore_stream *stream, cucore_span word,
                                                      uint64_t value) {
    cucorei_CUdeviceptr address = 0;
    cucorei_work work;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_word_check(&word, value));
    CUCOREI_TRY(cucorei_span_check_target(&word));
    CUCOREI_TRY(cucorei_word_need_support(stream, word.size, CUCORE_WAIT_EQUAL));
    CUCOREI_TRY(cucorei_word_begin_work(&work, stream, &word, &address));
    cucorei_CUresult result =
        word.size == 4 ? cucorei_cu.StreamWriteValue32(work.handle, address, (uint32_t)value, 0)
                       : cucorei_cu.StreamWriteValue64(work.handle, address, value, 0);
    return cucorei_word_end_work(&work, result);
}

CUDA_CORE_API cucore_status cucore_stream_wait_value(cucore_stream *stream, cucore_span word,
                                                     cucore_comparison comparison, uint64_t value) {
    cucorei_CUdeviceptr address = 0;
    unsigned flags = (unsigned)comparison;
    cucorei_work work;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_word_check(&word, value));
    if ((unsigned)comparison > CUCORE_WAIT_NOR)
        return CUCOREI_INVALID("%d is no cucore_comparison", (int)comparison);
    CUCOREI_TRY(cucorei_word_need_support(stream, word.size, comparison));
    CUCOREI_TRY(cucorei_word_begin_work(&work, stream, &word, &address));
    cucorei_CUresult result =
        word.size == 4 ? cucorei_cu.StreamWaitValue32(work.handle, address, (uint32_t)value, flags)
                       : cucorei_cu.StreamWaitValue64(work.handle, address, value, flags);
    cucore_status status = cucorei_word_end_work(&work, result);
    cucorei_notify_success(status, CUCOREI_WAITS_FOR_VALUE, stream, NULL);
    return status;
}
