/* Compiles only if src/tensor/ declares what dlpack/dlpack.h does, which dlpack.sh holds against
 * upstream's. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "dlpack/dlpack.h"
#include "mirror.h"

#define EQUAL(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), "value of " #theirs)
#define CONSTANT(name) EQUAL(CUCOREI_##name, name)

CONSTANT(DLPACK_MAJOR_VERSION);
CONSTANT(DLPACK_MINOR_VERSION);
CONSTANT(DLPACK_FLAG_BITMASK_READ_ONLY);
CONSTANT(DLPACK_FLAG_BITMASK_IS_COPIED);
CONSTANT(DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED);

EQUAL(CUCORE_MEMORY_HOST, kDLCPU);
EQUAL(CUCORE_MEMORY_DEVICE, kDLCUDA);
EQUAL(CUCORE_MEMORY_PINNED, kDLCUDAHost);
EQUAL(CUCORE_MEMORY_MANAGED, kDLCUDAManaged);

EQUAL(CUCORE_DTYPE_INT, kDLInt);
EQUAL(CUCORE_DTYPE_UINT, kDLUInt);
EQUAL(CUCORE_DTYPE_FLOAT, kDLFloat);
EQUAL(CUCORE_DTYPE_HANDLE, kDLOpaqueHandle);
EQUAL(CUCORE_DTYPE_BFLOAT, kDLBfloat);
EQUAL(CUCORE_DTYPE_COMPLEX, kDLComplex);
EQUAL(CUCORE_DTYPE_BOOL, kDLBool);
EQUAL(CUCORE_DTYPE_FLOAT8_E3M4, kDLFloat8_e3m4);
EQUAL(CUCORE_DTYPE_FLOAT8_E4M3, kDLFloat8_e4m3);
EQUAL(CUCORE_DTYPE_FLOAT8_E4M3B11FNUZ, kDLFloat8_e4m3b11fnuz);
EQUAL(CUCORE_DTYPE_FLOAT8_E4M3FN, kDLFloat8_e4m3fn);
EQUAL(CUCORE_DTYPE_FLOAT8_E4M3FNUZ, kDLFloat8_e4m3fnuz);
EQUAL(CUCORE_DTYPE_FLOAT8_E5M2, kDLFloat8_e5m2);
EQUAL(CUCORE_DTYPE_FLOAT8_E5M2FNUZ, kDLFloat8_e5m2fnuz);
EQUAL(CUCORE_DTYPE_FLOAT8_E8M0FNU, kDLFloat8_e8m0fnu);
EQUAL(CUCORE_DTYPE_FLOAT6_E2M3FN, kDLFloat6_e2m3fn);
EQUAL(CUCORE_DTYPE_FLOAT6_E3M2FN, kDLFloat6_e3m2fn);
EQUAL(CUCORE_DTYPE_FLOAT4_E2M1FN, kDLFloat4_e2m1fn);
EQUAL(CUCORE_DTYPE_BCOMPLEX, kDLBcomplex);

MIRROR(DLPackVersion);
MEMBER(DLPackVersion, major);
MEMBER(DLPackVersion, minor);

MIRROR(DLTensor);
MEMBER(DLTensor, data);
MEMBER(DLTensor, device);
MEMBER(DLTensor, ndim);
MEMBER(DLTensor, dtype);
MEMBER(DLTensor, dtype.code);
MEMBER(DLTensor, dtype.bits);
MEMBER(DLTensor, dtype.lanes);
MEMBER(DLTensor, shape);
MEMBER(DLTensor, strides);
MEMBER(DLTensor, byte_offset);
RENAMED_MEMBER(DLTensor, device.device_type, device.kind);
RENAMED_MEMBER(DLTensor, device.device_id, device.device);

MIRROR(DLManagedTensor);
MEMBER(DLManagedTensor, dl_tensor);
MEMBER(DLManagedTensor, manager_ctx);
MEMBER(DLManagedTensor, deleter);

MIRROR(DLManagedTensorVersioned);
MEMBER(DLManagedTensorVersioned, version);
MEMBER(DLManagedTensorVersioned, manager_ctx);
MEMBER(DLManagedTensorVersioned, deleter);
MEMBER(DLManagedTensorVersioned, flags);
MEMBER(DLManagedTensorVersioned, dl_tensor);

MIRROR(DLPackExchangeAPIHeader);
MEMBER(DLPackExchangeAPIHeader, version);
MEMBER(DLPackExchangeAPIHeader, prev_api);

MIRROR(DLPackExchangeAPI);
MEMBER(DLPackExchangeAPI, header);
MEMBER(DLPackExchangeAPI, managed_tensor_allocator);
MEMBER(DLPackExchangeAPI, managed_tensor_from_py_object_no_sync);
MEMBER(DLPackExchangeAPI, managed_tensor_to_py_object_no_sync);
MEMBER(DLPackExchangeAPI, dltensor_from_py_object_no_sync);
MEMBER(DLPackExchangeAPI, current_work_stream);
