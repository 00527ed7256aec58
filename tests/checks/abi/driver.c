/* Compiles only if src/driver/ declares what NVIDIA's headers do. */
#include "driver/abi_calls.c"

/* With this, cuda.h declares each symbol under its exported name, superseded ones too. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>
#include <nvJitLink.h>
#include <nvrtc.h>
#include <nvvm.h>

#include "mirror.h"

#define SAME(a, b) __builtin_types_compatible_p(a, b)
#define THEIRS(name) name

#define DRIVER_CALL(name, suffix, version, parameters)                             \
    _Static_assert(SAME(PFN_cu##name##_v##version, CUresult(*) parameters),        \
                   "prototype of cu" #name);                                       \
    _Static_assert(SAME(PFN_cu##name##_v##version, __typeof__(&cu##name##suffix)), \
                   "cu" #name #suffix " is not version " #version);
CUCOREI_DRIVER_CALLS(DRIVER_CALL, THEIRS)

#define NVRTC_CALL(name, parameters) \
    _Static_assert(SAME(__typeof__(&nvrtc##name), nvrtcResult(*) parameters), "nvrtc" #name);
CUCOREI_NVRTC_CALLS(NVRTC_CALL, THEIRS)

#define LINKER_CALL(name, parameters)                                                 \
    _Static_assert(SAME(__typeof__(&nvJitLink##name), nvJitLinkResult(*) parameters), \
                   "nvJitLink" #name);
CUCOREI_NVJITLINK_CALLS(LINKER_CALL, THEIRS)

#define NVVM_CALL(name, parameters) \
    _Static_assert(SAME(__typeof__(&nvvm##name), nvvmResult(*) parameters), "nvvm" #name);
CUCOREI_NVVM_CALLS(NVVM_CALL, THEIRS)

/* We have int where they have an enum, which the compiler counts as unsigned. */
#define TYPE(name, type)                                                                \
    _Static_assert(sizeof(name) == sizeof(type) &&                                      \
                       (SAME(name, type) || (SAME(name, unsigned) && SAME(type, int))), \
                   "type " #name);
CUCOREI_ABI_TYPES(TYPE)
TYPE(CUhostFn, cucorei_CUhostFn)
TYPE(CUoccupancyB2DSize, cucorei_CUoccupancyB2DSize)

#define CONSTANT(name, value) _Static_assert((name) == (value), "value of " #name);
CUCOREI_ABI_CONSTANTS(CONSTANT)

/* _Static_assert cannot compare pointers, but an initialiser can, and must not divide by zero. */
#define HANDLE(name) const int same_##name = 1 / ((name) == CUCOREI_##name)
HANDLE(CU_STREAM_LEGACY);
HANDLE(CU_STREAM_PER_THREAD);

MIRROR(CUuuid);
MEMBER(CUuuid, bytes);

MIRROR(CUmemPoolProps);
MEMBER(CUmemPoolProps, allocType);
MEMBER(CUmemPoolProps, handleTypes);
MEMBER(CUmemPoolProps, location.type);
MEMBER(CUmemPoolProps, location.id);
MEMBER(CUmemPoolProps, win32SecurityAttributes);
MEMBER(CUmemPoolProps, maxSize);

MIRROR(CUlaunchAttribute);
MEMBER(CUlaunchAttribute, id);
MEMBER(CUlaunchAttribute, value);
RENAMED_MEMBER(CUlaunchAttribute, value.cooperative, value.integer);
RENAMED_MEMBER(CUlaunchAttribute, value.clusterDim.x, value.clusterDim[0]);
RENAMED_MEMBER(CUlaunchAttribute, value.clusterDim.y, value.clusterDim[1]);
RENAMED_MEMBER(CUlaunchAttribute, value.clusterDim.z, value.clusterDim[2]);

MIRROR(CUlaunchConfig);
MEMBER(CUlaunchConfig, gridDimX);
MEMBER(CUlaunchConfig, gridDimY);
MEMBER(CUlaunchConfig, gridDimZ);
MEMBER(CUlaunchConfig, blockDimX);
MEMBER(CUlaunchConfig, blockDimY);
MEMBER(CUlaunchConfig, blockDimZ);
MEMBER(CUlaunchConfig, sharedMemBytes);
MEMBER(CUlaunchConfig, hStream);
MEMBER(CUlaunchConfig, attrs);
MEMBER(CUlaunchConfig, numAttrs);

MIRROR(CUmemLocation);
MEMBER(CUmemLocation, type);
MEMBER(CUmemLocation, id);

MIRROR(CUmemAccessDesc);
MEMBER(CUmemAccessDesc, location);
MEMBER(CUmemAccessDesc, flags);

MIRROR(CUmemAllocationProp);
MEMBER(CUmemAllocationProp, type);
MEMBER(CUmemAllocationProp, requestedHandleTypes);
MEMBER(CUmemAllocationProp, location);
MEMBER(CUmemAllocationProp, allocFlags);

MIRROR(CUmemcpyAttributes);
MEMBER(CUmemcpyAttributes, srcAccessOrder);
MEMBER(CUmemcpyAttributes, flags);

MIRROR(CUmemPoolPtrExportData);

MIRROR(CUipcMemHandle);

MIRROR(CUipcEventHandle);
MIRROR(CUDA_MEMCPY3D);
RENAMED_MEMBER(CUDA_MEMCPY3D, srcXInBytes, src.x);
RENAMED_MEMBER(CUDA_MEMCPY3D, srcY, src.y);
RENAMED_MEMBER(CUDA_MEMCPY3D, srcZ, src.z);
RENAMED_MEMBER(CUDA_MEMCPY3D, srcLOD, src.level);
RENAMED_MEMBER(CUDA_MEMCPY3D, srcMemoryType, src.type);
RENAMED_MEMBER(CUDA_MEMCPY3D, srcHost, src.host);
RENAMED_MEMBER(CUDA_MEMCPY3D, srcDevice, src.device);
RENAMED_MEMBER(CUDA_MEMCPY3D, srcArray, src.array);
RENAMED_MEMBER(CUDA_MEMCPY3D, srcPitch, src.pitch);
RENAMED_MEMBER(CUDA_MEMCPY3D, srcHeight, src.height);
RENAMED_MEMBER(CUDA_MEMCPY3D, dstXInBytes, dst.x);
RENAMED_MEMBER(CUDA_MEMCPY3D, dstY, dst.y);
RENAMED_MEMBER(CUDA_MEMCPY3D, dstZ, dst.z);
RENAMED_MEMBER(CUDA_MEMCPY3D, dstLOD, dst.level);
RENAMED_MEMBER(CUDA_MEMCPY3D, dstMemoryType, dst.type);
RENAMED_MEMBER(CUDA_MEMCPY3D, dstHost, dst.host);
RENAMED_MEMBER(CUDA_MEMCPY3D, dstDevice, dst.device);
RENAMED_MEMBER(CUDA_MEMCPY3D, dstArray, dst.array);
RENAMED_MEMBER(CUDA_MEMCPY3D, dstPitch, dst.pitch);
RENAMED_MEMBER(CUDA_MEMCPY3D, dstHeight, dst.height);
MEMBER(CUDA_MEMCPY3D, WidthInBytes);
MEMBER(CUDA_MEMCPY3D, Height);
MEMBER(CUDA_MEMCPY3D, Depth);
