#include "internal.h"

/* ---- Ranges, marks and labels ---- */

CUDA_CORE_API bool cucore_is_profiled(void) {
    return cucorei_nvtx_is_attached();
}

CUDA_CORE_API void cucore_range_push(const char *name) {
    cucorei_nvtx_RangePushA_type push = cucorei_nvtx_RangePushA();
    if (push) push(name ? name : "");
}

CUDA_CORE_API void cucore_range_pop(void) {
    cucorei_nvtx_RangePop_type pop = cucorei_nvtx_RangePop();
    if (pop) pop();
}

CUDA_CORE_API uint64_t cucore_range_start(const char *name) {
    cucorei_nvtx_RangeStartA_type start = cucorei_nvtx_RangeStartA();
    return start ? start(name ? name : "") : 0;
}

CUDA_CORE_API void cucore_range_end(uint64_t id) {
    cucorei_nvtx_RangeEnd_type end = cucorei_nvtx_RangeEnd();
    if (end) end(id);
}

CUDA_CORE_API void cucore_mark(const char *name) {
    cucorei_nvtx_MarkA_type mark = cucorei_nvtx_MarkA();
    if (mark) mark(name ? name : "");
}

CUDA_CORE_API cucore_status cucore_set_label(void *object, const char *label) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_object_set_label(object, label));
    if (cucorei_object_is(object, &cucorei_context_class))
        cucorei_context_tell_profiler((cucore_context *)object);
    if (cucorei_object_is(object, &cucorei_stream_class))
        cucorei_stream_tell_profiler((cucore_stream *)object);
    if (cucorei_object_is(object, &cucorei_event_class))
        cucorei_event_tell_profiler((cucore_event *)object);
    return CUCORE_OK;
}
