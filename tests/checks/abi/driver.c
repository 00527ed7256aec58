/* Compiles only if src/driver/ declares what NVIDIA's headers do. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

/* With this, cuda.h declares each symbol under its exported name, superseded ones too. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaGL.h>
#include <cudaGLTypedefs.h>
#include <cudaTypedefs.h>
#include <nvJitLink.h>
#include <nvrtc.h>
#include <nvvm.h>

#include "mirror.h"

#define SAME(a, b) __builtin_types_compatible_p(a, b)
#define THEIRS(name) name

/* Older headers lack this call, so only newer ones check it. */
#if CUDA_VERSION < 13020
CUresult cuFuncGetParamCount(CUfunction, size_t *);
typedef __typeof__(&cuFuncGetParamCount) PFN_cuFuncGetParamCount_v13020;
#endif

#define DRIVER_CALL(name, suffix, version, parameters)                             \
    _Static_assert(SAME(PFN_cu##name##_v##version, CUresult(*) parameters),        \
                   "prototype of cu" #name);                                       \
    _Static_assert(SAME(PFN_cu##name##_v##version, __typeof__(&cu##name##suffix)), \
                   "cu" #name #suffix " is not version " #version);
CUCOREI_DRIVER_CALLS(DRIVER_CALL, THEIRS)
CUCOREI_DRIVER_SECOND_VERSIONS(DRIVER_CALL, THEIRS)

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
HANDLE(CU_LAUNCH_PARAM_BUFFER_POINTER);
HANDLE(CU_LAUNCH_PARAM_BUFFER_SIZE);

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

MIRROR(CUDA_ARRAY3D_DESCRIPTOR);
MEMBER(CUDA_ARRAY3D_DESCRIPTOR, Width);
MEMBER(CUDA_ARRAY3D_DESCRIPTOR, Height);
MEMBER(CUDA_ARRAY3D_DESCRIPTOR, Depth);
MEMBER(CUDA_ARRAY3D_DESCRIPTOR, Format);
MEMBER(CUDA_ARRAY3D_DESCRIPTOR, NumChannels);
MEMBER(CUDA_ARRAY3D_DESCRIPTOR, Flags);

MIRROR(CUDA_RESOURCE_DESC);
MEMBER(CUDA_RESOURCE_DESC, resType);
MEMBER(CUDA_RESOURCE_DESC, flags);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.array.hArray, res.array);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.mipmap.hMipmappedArray, res.array);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.linear.devPtr, res.memory.devPtr);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.linear.format, res.memory.format);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.linear.numChannels, res.memory.numChannels);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.linear.sizeInBytes, res.memory.width);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.pitch2D.devPtr, res.memory.devPtr);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.pitch2D.format, res.memory.format);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.pitch2D.numChannels, res.memory.numChannels);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.pitch2D.width, res.memory.width);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.pitch2D.height, res.memory.height);
RENAMED_MEMBER(CUDA_RESOURCE_DESC, res.pitch2D.pitchInBytes, res.memory.pitchInBytes);

MIRROR(CUDA_TEXTURE_DESC);
MEMBER(CUDA_TEXTURE_DESC, addressMode);
MEMBER(CUDA_TEXTURE_DESC, filterMode);
MEMBER(CUDA_TEXTURE_DESC, flags);
MEMBER(CUDA_TEXTURE_DESC, maxAnisotropy);
MEMBER(CUDA_TEXTURE_DESC, mipmapFilterMode);
MEMBER(CUDA_TEXTURE_DESC, mipmapLevelBias);
MEMBER(CUDA_TEXTURE_DESC, minMipmapLevelClamp);
MEMBER(CUDA_TEXTURE_DESC, maxMipmapLevelClamp);
MEMBER(CUDA_TEXTURE_DESC, borderColor);

MIRROR(CUDA_EXTERNAL_MEMORY_HANDLE_DESC);
MEMBER(CUDA_EXTERNAL_MEMORY_HANDLE_DESC, type);
MEMBER(CUDA_EXTERNAL_MEMORY_HANDLE_DESC, handle.fd);
MEMBER(CUDA_EXTERNAL_MEMORY_HANDLE_DESC, handle.win32.handle);
MEMBER(CUDA_EXTERNAL_MEMORY_HANDLE_DESC, handle.win32.name);
MEMBER(CUDA_EXTERNAL_MEMORY_HANDLE_DESC, size);
MEMBER(CUDA_EXTERNAL_MEMORY_HANDLE_DESC, flags);

MIRROR(CUDA_EXTERNAL_MEMORY_BUFFER_DESC);
MEMBER(CUDA_EXTERNAL_MEMORY_BUFFER_DESC, offset);
MEMBER(CUDA_EXTERNAL_MEMORY_BUFFER_DESC, size);

MIRROR(CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC);
MEMBER(CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC, offset);
MEMBER(CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC, arrayDesc);
MEMBER(CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC, numLevels);

MIRROR(CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC);
MEMBER(CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC, type);
MEMBER(CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC, handle.fd);
MEMBER(CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC, handle.win32.name);

MIRROR(CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS);
RENAMED_MEMBER(CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS, params.fence.value, value);

MIRROR(CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS);
RENAMED_MEMBER(CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS, params.fence.value, value);

MIRROR(CUkernelNodeAttrValue);

MIRROR(CUgraphExecUpdateResultInfo);
MEMBER(CUgraphExecUpdateResultInfo, result);

MIRROR(CUgraphEdgeData);

MIRROR(CUDA_KERNEL_NODE_PARAMS);
MEMBER(CUDA_KERNEL_NODE_PARAMS, func);
RENAMED_MEMBER(CUDA_KERNEL_NODE_PARAMS, gridDimX, grid[0]);
RENAMED_MEMBER(CUDA_KERNEL_NODE_PARAMS, blockDimX, block[0]);
MEMBER(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes);
MEMBER(CUDA_KERNEL_NODE_PARAMS, kernelParams);
MEMBER(CUDA_KERNEL_NODE_PARAMS, extra);

MIRROR(CUDA_MEMSET_NODE_PARAMS);
MEMBER(CUDA_MEMSET_NODE_PARAMS, dst);

MIRROR(CUgraphNodeParams);
MEMBER(CUgraphNodeParams, type);
RENAMED_MEMBER(CUgraphNodeParams, kernel.func, as.kernel.func);
RENAMED_MEMBER(CUgraphNodeParams, kernel.sharedMemBytes, as.kernel.sharedMemBytes);
RENAMED_MEMBER(CUgraphNodeParams, kernel.kernelParams, as.kernel.kernelParams);
RENAMED_MEMBER(CUgraphNodeParams, kernel.ctx, as.kernel.ctx);
RENAMED_MEMBER(CUgraphNodeParams, kernel.gridDimX, as.kernel.grid[0]);
RENAMED_MEMBER(CUgraphNodeParams, kernel.blockDimX, as.kernel.block[0]);
RENAMED_MEMBER(CUgraphNodeParams, memcpy.copyCtx, as.copy.copyCtx);
RENAMED_MEMBER(CUgraphNodeParams, memcpy.copyParams, as.copy.copyParams);
RENAMED_MEMBER(CUgraphNodeParams, memset.dst, as.fill.dst);
RENAMED_MEMBER(CUgraphNodeParams, memset.pitch, as.fill.pitch);
RENAMED_MEMBER(CUgraphNodeParams, memset.value, as.fill.value);
RENAMED_MEMBER(CUgraphNodeParams, memset.elementSize, as.fill.elementSize);
RENAMED_MEMBER(CUgraphNodeParams, memset.width, as.fill.width);
RENAMED_MEMBER(CUgraphNodeParams, memset.height, as.fill.height);
RENAMED_MEMBER(CUgraphNodeParams, memset.ctx, as.fill.ctx);
RENAMED_MEMBER(CUgraphNodeParams, host.fn, as.host.fn);
RENAMED_MEMBER(CUgraphNodeParams, host.userData, as.host.userData);
RENAMED_MEMBER(CUgraphNodeParams, graph.graph, as.graph);
RENAMED_MEMBER(CUgraphNodeParams, eventWait.event, as.event);
RENAMED_MEMBER(CUgraphNodeParams, eventRecord.event, as.event);
RENAMED_MEMBER(CUgraphNodeParams, free.dptr, as.freed);
RENAMED_MEMBER(CUgraphNodeParams, alloc.poolProps, as.alloc.poolProps);
RENAMED_MEMBER(CUgraphNodeParams, alloc.bytesize, as.alloc.bytesize);
RENAMED_MEMBER(CUgraphNodeParams, alloc.dptr, as.alloc.dptr);
RENAMED_MEMBER(CUgraphNodeParams, conditional.handle, as.conditional.handle);
RENAMED_MEMBER(CUgraphNodeParams, conditional.type, as.conditional.type);
RENAMED_MEMBER(CUgraphNodeParams, conditional.size, as.conditional.size);
RENAMED_MEMBER(CUgraphNodeParams, conditional.phGraph_out, as.conditional.phGraph_out);
RENAMED_MEMBER(CUgraphNodeParams, conditional.ctx, as.conditional.ctx);

/* Before CUDA 13.1 theirs has no pointer in it, and is aligned less strictly than ours. */
#if CUDA_VERSION >= 13010
MIRROR(CUdevResource);
RENAMED_MEMBER(CUdevResource, wqConfig.device, as.wqConfig.device);
RENAMED_MEMBER(CUdevResource, wqConfig.wqConcurrencyLimit, as.wqConfig.wqConcurrencyLimit);
RENAMED_MEMBER(CUdevResource, wqConfig.sharingScope, as.wqConfig.sharingScope);
CUCOREI_ABI_CONSTANTS_13_1(CONSTANT)
#endif
CONSTANT(sizeof(CUdevResource), sizeof(cucorei_CUdevResource))
MEMBER(CUdevResource, type);
RENAMED_MEMBER(CUdevResource, sm.smCount, as.sm.smCount);
RENAMED_MEMBER(CUdevResource, sm.minSmPartitionSize, as.sm.minSmPartitionSize);
RENAMED_MEMBER(CUdevResource, sm.smCoscheduledAlignment, as.sm.smCoscheduledAlignment);

MIRROR(CUcheckpointLockArgs);
MEMBER(CUcheckpointLockArgs, timeoutMs);

MIRROR(CUcheckpointRestoreArgs);
MEMBER(CUcheckpointRestoreArgs, gpuPairs);
MEMBER(CUcheckpointRestoreArgs, gpuPairsCount);

typedef cucore_device_remap cucorei_CUcheckpointGpuPair;
MIRROR(CUcheckpointGpuPair);
RENAMED_MEMBER(CUcheckpointGpuPair, oldUuid, from);
RENAMED_MEMBER(CUcheckpointGpuPair, newUuid, to);

/* What passes to or from the driver as it is, or by arithmetic. */
#define PASSES(theirs, ours) CONSTANT((int)(theirs), (int)(ours))
PASSES(sizeof(CUtensorMap), CUCORE_TENSOR_MAP_SIZE)
PASSES(CU_PROCESS_STATE_RUNNING, CUCORE_PROCESS_RUNNING)
PASSES(CU_PROCESS_STATE_LOCKED, CUCORE_PROCESS_LOCKED)
PASSES(CU_PROCESS_STATE_CHECKPOINTED, CUCORE_PROCESS_CHECKPOINTED)
PASSES(CU_PROCESS_STATE_FAILED, CUCORE_PROCESS_FAILED)
PASSES(CU_TENSOR_MAP_SWIZZLE_NONE, CUCORE_SWIZZLE_NONE)
PASSES(CU_TENSOR_MAP_SWIZZLE_32B, CUCORE_SWIZZLE_32)
PASSES(CU_TENSOR_MAP_SWIZZLE_64B, CUCORE_SWIZZLE_64)
PASSES(CU_TENSOR_MAP_SWIZZLE_128B, CUCORE_SWIZZLE_128)
PASSES(CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B, CUCORE_SWIZZLE_128_ATOM_32)
PASSES(CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B_FLIP_8B, CUCORE_SWIZZLE_128_ATOM_32_FLIP_8)
PASSES(CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B, CUCORE_SWIZZLE_128_ATOM_64)
PASSES(CU_TENSOR_MAP_INTERLEAVE_16B, 1)
PASSES(CU_TENSOR_MAP_INTERLEAVE_32B, 2)
PASSES(CU_TENSOR_MAP_L2_PROMOTION_L2_64B, 1)
PASSES(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)
PASSES(CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 3)
PASSES(CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA, true)
PASSES(CU_TENSOR_MAP_IM2COL_WIDE_MODE_W, 0)
PASSES(CU_TENSOR_MAP_IM2COL_WIDE_MODE_W128, CUCORE_IM2COL_WIDE_128 - CUCORE_IM2COL_WIDE)
