/* Prints the ABI of the dlpack.h that is given with -include, and asserts its types. */
#include <stdio.h>

#include "dlpack/dlpack.h" /* does nothing after the other: they share an include guard */

#ifndef CONSTANTS
#define CONSTANTS
#endif

#define IS(type, ...) _Static_assert(__builtin_types_compatible_p(type, __VA_ARGS__), #type)
#define CONSTANT(name) printf(#name " = %lld in %zu bytes\n", (long long)(name), sizeof(name))
#define TYPE(type) printf(#type ": %zu bytes, aligned to %zu\n", sizeof(type), _Alignof(type))
#define MEMBER(type, member, ...)                     \
    IS(__typeof__(((type *)0)->member), __VA_ARGS__); \
    printf(#type "." #member " at %zu\n", offsetof(type, member))

IS(DLPackManagedTensorAllocator, int (*)(DLTensor *, DLManagedTensorVersioned **, void *,
                                         void (*)(void *, const char *, const char *)));
IS(DLPackManagedTensorFromPyObjectNoSync, int (*)(void *, DLManagedTensorVersioned **));
IS(DLPackManagedTensorToPyObjectNoSync, int (*)(DLManagedTensorVersioned *, void **));
IS(DLPackDLTensorFromPyObjectNoSync, int (*)(void *, DLTensor *));
IS(DLPackCurrentWorkStream, int (*)(DLDeviceType, int32_t, void **));

int main(void) {
    CONSTANTS
    TYPE(DLDeviceType);
    TYPE(DLDataTypeCode);

    TYPE(DLPackVersion);
    MEMBER(DLPackVersion, major, uint32_t);
    MEMBER(DLPackVersion, minor, uint32_t);

    TYPE(DLDevice);
    MEMBER(DLDevice, device_type, DLDeviceType);
    MEMBER(DLDevice, device_id, int32_t);

    TYPE(DLDataType);
    MEMBER(DLDataType, code, uint8_t);
    MEMBER(DLDataType, bits, uint8_t);
    MEMBER(DLDataType, lanes, uint16_t);

    TYPE(DLTensor);
    MEMBER(DLTensor, data, void *);
    MEMBER(DLTensor, device, DLDevice);
    MEMBER(DLTensor, ndim, int32_t);
    MEMBER(DLTensor, dtype, DLDataType);
    MEMBER(DLTensor, shape, int64_t *);
    MEMBER(DLTensor, strides, int64_t *);
    MEMBER(DLTensor, byte_offset, uint64_t);

    TYPE(struct DLManagedTensor);
    MEMBER(DLManagedTensor, dl_tensor, DLTensor);
    MEMBER(DLManagedTensor, manager_ctx, void *);
    MEMBER(DLManagedTensor, deleter, void (*)(DLManagedTensor *));

    TYPE(struct DLManagedTensorVersioned);
    MEMBER(DLManagedTensorVersioned, version, DLPackVersion);
    MEMBER(DLManagedTensorVersioned, manager_ctx, void *);
    MEMBER(DLManagedTensorVersioned, deleter, void (*)(DLManagedTensorVersioned *));
    MEMBER(DLManagedTensorVersioned, flags, uint64_t);
    MEMBER(DLManagedTensorVersioned, dl_tensor, DLTensor);

    TYPE(struct DLPackExchangeAPIHeader);
    MEMBER(DLPackExchangeAPIHeader, version, DLPackVersion);
    MEMBER(DLPackExchangeAPIHeader, prev_api, DLPackExchangeAPIHeader *);

    TYPE(struct DLPackExchangeAPI);
    MEMBER(DLPackExchangeAPI, header, DLPackExchangeAPIHeader);
    MEMBER(DLPackExchangeAPI, managed_tensor_allocator, DLPackManagedTensorAllocator);
    MEMBER(DLPackExchangeAPI, managed_tensor_from_py_object_no_sync,
           DLPackManagedTensorFromPyObjectNoSync);
    MEMBER(DLPackExchangeAPI, managed_tensor_to_py_object_no_sync,
           DLPackManagedTensorToPyObjectNoSync);
    MEMBER(DLPackExchangeAPI, dltensor_from_py_object_no_sync, DLPackDLTensorFromPyObjectNoSync);
    MEMBER(DLPackExchangeAPI, current_work_stream, DLPackCurrentWorkStream);
    return 0;
}
