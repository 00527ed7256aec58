/* Questions about a function, and its settings. */
#include "code.h"

int sim_cuFuncGetAttribute(int *value, int attribute, drv_function handle) {
    struct function *function = function_find(handle);
    if (!function) return DRV_ERROR_INVALID_HANDLE;
    if (attribute < 0 || attribute >= DRV_FUNC_ATTRIBUTE_MAX) return DRV_ERROR_INVALID_VALUE;
    *value = function->attributes[attribute];
    return DRV_SUCCESS;
}

static bool can_set(const struct function *function, int attribute, int value) {
    const int *device = devices[function->context->device].attributes;
    int ceiling = device[DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] -
                  function->kernel->host->static_shared;
    switch (attribute) {
    case DRV_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return value >= 0 && value <= ceiling;
    case DRV_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: return value >= -1 && value <= 100;
    case DRV_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: return true;
    case DRV_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case DRV_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + 1:
    case DRV_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + 2:
        return value > 0 && !function->attributes[attribute];
    default: return false;
    }
}

int sim_cuFuncSetAttribute(drv_function handle, int attribute, int value) {
    struct function *function = function_find(handle);
    if (!function) return DRV_ERROR_INVALID_HANDLE;
    if (!can_set(function, attribute, value)) return DRV_ERROR_INVALID_VALUE;
    function->attributes[attribute] = value;
    return DRV_SUCCESS;
}

static size_t aligned_for(size_t size, size_t offset) {
    size_t alignment = size < 8 ? size : 8;
    return (offset + alignment - 1) / alignment * alignment;
}

size_t host_kernel_parameter_offset(const struct host_kernel *kernel, size_t index) {
    size_t start = 0;
    for (size_t i = 0; i < index; i++)
        start = aligned_for(kernel->parameters[i + 1].size, start + kernel->parameters[i].size);
    return start;
}

int sim_cuFuncGetParamCount(drv_function handle, size_t *count) {
    struct function *function = function_find(handle);
    if (!function) return DRV_ERROR_INVALID_HANDLE;
    *count = host_kernel_parameter_count(function->kernel->host);
    return DRV_SUCCESS;
}

int sim_cuFuncGetParamInfo(drv_function handle, size_t index, size_t *offset, size_t *size) {
    struct function *function = function_find(handle);
    if (!function) return DRV_ERROR_INVALID_HANDLE;
    if (index >= host_kernel_parameter_count(function->kernel->host))
        return DRV_ERROR_INVALID_VALUE;
    const struct parameter *parameters = function->kernel->host->parameters;
    if (offset) *offset = host_kernel_parameter_offset(function->kernel->host, index);
    if (size) *size = parameters[index].size;
    return DRV_SUCCESS;
}

int sim_cuFuncGetName(const char **name, drv_function handle) {
    struct function *function = function_find(handle);
    if (!function) return DRV_ERROR_INVALID_HANDLE;
    *name = function->kernel->symbol;
    return DRV_SUCCESS;
}
