#pragma once
#include "dlpack.h"

/* ---- DLPack's structs, under private names ----
 *
 * To the compiler these are different types from DLPack's own. So they are always moved with
 * memcpy, and never reached by a cast, through which an optimiser may read stale data. */

/* The version of DLPack that these structs mirror, and that exported tensors carry. */
enum { CUCOREI_DLPACK_MAJOR_VERSION = 1, CUCOREI_DLPACK_MINOR_VERSION = 4 };

enum {
    CUCOREI_DLPACK_FLAG_BITMASK_READ_ONLY = 1,
    CUCOREI_DLPACK_FLAG_BITMASK_IS_COPIED = 2,
    CUCOREI_DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED = 4
};

typedef struct cucorei_DLPackVersion {
    uint32_t major, minor;
} cucorei_DLPackVersion;

typedef struct cucorei_DLTensor {
    void *data;
    cucore_location device;
    int32_t ndim;
    cucore_dtype dtype;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} cucorei_DLTensor;

typedef struct cucorei_DLManagedTensor {
    cucorei_DLTensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *);
} cucorei_DLManagedTensor;

typedef struct cucorei_DLManagedTensorVersioned {
    cucorei_DLPackVersion version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *);
    uint64_t flags; /* from here on, another major version may differ */
    cucorei_DLTensor dl_tensor;
} cucorei_DLManagedTensorVersioned;

typedef struct cucorei_DLPackExchangeAPIHeader {
    cucorei_DLPackVersion version;
    const void *prev_api;
} cucorei_DLPackExchangeAPIHeader;

typedef struct cucorei_DLPackExchangeAPI {
    cucorei_DLPackExchangeAPIHeader header;
    int (*managed_tensor_allocator)(cucorei_DLTensor *, struct DLManagedTensorVersioned **, void *,
                                    void (*)(void *, const char *, const char *));
    int (*managed_tensor_from_py_object_no_sync)(void *, struct DLManagedTensorVersioned **);
    int (*managed_tensor_to_py_object_no_sync)(struct DLManagedTensorVersioned *, void **);
    int (*dltensor_from_py_object_no_sync)(void *, cucorei_DLTensor *);
    int (*current_work_stream)(int32_t, int32_t, void **);
} cucorei_DLPackExchangeAPI;
