#include "internal.h"

/* ---- A context's limits ---- */

static cucore_status cucorei_limit_check_result(cucorei_CUresult result, int limit,
                                                const char *what) {
    char reason[192] = "";
    if (result == CUCOREI_CUDA_ERROR_UNSUPPORTED_LIMIT)
        return CUCOREI_UNSUPPORTED("this device or driver has no limit %d", limit);
    if (result != CUCOREI_CUDA_ERROR_INVALID_VALUE) return cucorei_result_check(result, what);
    cucorei_driver_log_explain(result, reason, sizeof reason);
    cucorei_error_set(CUCORE_ERROR_INVALID_ARGUMENT, result,
                      "the driver refuses limit %d: it is unknown, its value is past the device's "
                      "maximum, or a kernel has used it already%s",
                      limit, reason);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}

CUDA_CORE_API cucore_status cucore_context_set_limit(cucore_context *context, int limit,
                                                     size_t value) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    if (cucorei_atomic_load(&context->state->open_captures))
        return CUCOREI_UNSUPPORTED("changing a limit would break a capture that is open in the "
                                   "context; end the capture first");
    CUCOREI_RETURN_IN(
        context->state->handle,
        cucorei_limit_check_result(cucorei_cu.CtxSetLimit(limit, value), limit, "cuCtxSetLimit"));
}

CUDA_CORE_API cucore_status cucore_context_get_limit(cucore_context *context, int limit,
                                                     size_t *value) {
    CUCOREI_ENTER_WITH(value);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_RETURN_IN(
        context->state->handle,
        cucorei_limit_check_result(cucorei_cu.CtxGetLimit(value, limit), limit, "cuCtxGetLimit"));
}
