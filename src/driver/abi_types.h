#pragma once
#include "../base/compiler.h"

/* ---- The driver's and NVRTC's types and constants, under private names ----
 *
 * The library builds without NVIDIA's headers, so it declares what it needs of them itself. Each
 * mirror has NVIDIA's name with cucorei_ or CUCOREI_ before it, and the same size, layout or value.
 * The types and constants are written as lists, so that a test can check each line against NVIDIA's
 * headers.
 *
 * It includes no header of DLPack's or of Windows either, and public signatures name others'
 * types by their struct tags. tests/checks/abi.sh holds the mirrors against the real headers. */

/* Each row is X(NVIDIA's name for a type, an equivalent C type). */
#define CUCOREI_ABI_TYPES(X)                                            \
    X(CUresult, int)                                                    \
    X(CUdevice, int)                                                    \
    X(CUdeviceptr, unsigned long long)                                  \
    X(cuuint64_t, uint64_t)                                             \
    X(CUcontext, struct CUctx_st *)                                     \
    X(CUstream, struct CUstream_st *)                                   \
    X(CUevent, struct CUevent_st *)                                     \
    X(CUmemoryPool, struct CUmemPoolHandle_st *)                        \
    X(CUlibrary, struct CUlib_st *)                                     \
    X(CUkernel, struct CUkern_st *)                                     \
    X(CUfunction, struct CUfunc_st *)                                   \
    X(CUgraph, struct CUgraph_st *)                                     \
    X(CUgraphNode, struct CUgraphNode_st *)                             \
    X(CUgraphExec, struct CUgraphExec_st *)                             \
    X(CUuserObject, struct CUuserObject_st *)                           \
    X(CUdevice_attribute, int)                                          \
    X(CUfunction_attribute, int)                                        \
    X(CUpointer_attribute, int)                                         \
    X(CUmemPool_attribute, int)                                         \
    X(CUlimit, int)                                                     \
    X(CUstreamAttrID, int)                                              \
    X(CUjit_option, int)                                                \
    X(CUlibraryOption, int)                                             \
    X(CUstreamCaptureMode, int)                                         \
    X(CUstreamCaptureStatus, int)                                       \
    X(cuuint32_t, uint32_t)                                             \
    X(CUmemGenericAllocationHandle, unsigned long long)                 \
    X(CUmemAccess_flags, int)                                           \
    X(CUmem_advise, int)                                                \
    X(CUmem_range_attribute, int)                                       \
    X(CUmemAllocationGranularity_flags, int)                            \
    X(CUmemAllocationHandleType, int)                                   \
    X(CUmodule, struct CUmod_st *)                                      \
    X(CUlinkState, struct CUlinkState_st *)                             \
    X(CUjitInputType, int)                                              \
    X(nvJitLinkResult, int)                                             \
    X(nvJitLinkInputType, int)                                          \
    X(nvJitLinkHandle, struct nvJitLink *)                              \
    X(nvvmResult, int)                                                  \
    X(nvvmProgram, struct _nvvmProgram *)                               \
    X(CUarray, struct CUarray_st *)                                     \
    X(CUmipmappedArray, struct CUmipmappedArray_st *)                   \
    X(CUtexObject, unsigned long long)                                  \
    X(CUsurfObject, unsigned long long)                                 \
    X(CUgraphicsResource, struct CUgraphicsResource_st *)               \
    X(CUexternalMemory, struct CUextMemory_st *)                        \
    X(CUexternalSemaphore, struct CUextSemaphore_st *)                  \
    X(CUGLDeviceList, int)                                              \
    X(CUDA_RESOURCE_VIEW_DESC, struct CUDA_RESOURCE_VIEW_DESC_st)       \
    X(CUkernelNodeAttrID, int)                                          \
    X(CUgraphNodeType, int)                                             \
    X(CUgraphMem_attribute, int)                                        \
    X(CUgraphConditionalHandle, uint64_t)                               \
    X(CUgreenCtx, struct CUgreenCtx_st *)                               \
    X(CUdevResourceDesc, struct CUdevResourceDesc_st *)                 \
    X(CUdevResourceType, int)                                           \
    X(CUtensorMap, struct CUtensorMap_st)                               \
    X(CUtensorMapDataType, int)                                         \
    X(CUtensorMapInterleave, int)                                       \
    X(CUtensorMapSwizzle, int)                                          \
    X(CUtensorMapL2promotion, int)                                      \
    X(CUtensorMapFloatOOBfill, int)                                     \
    X(CUtensorMapIm2ColWideMode, int)                                   \
    X(CUprocessState, int)                                              \
    X(CUcheckpointCheckpointArgs, struct CUcheckpointCheckpointArgs_st) \
    X(CUcheckpointUnlockArgs, struct CUcheckpointUnlockArgs_st)         \
    X(CUdriverProcAddressQueryResult, int)                              \
    X(nvrtcResult, int)                                                 \
    X(nvrtcProgram, struct _nvrtcProgram *)

#define CUCOREI_ABI_DEFINE_TYPE(name, type) typedef type cucorei_##name;
CUCOREI_ABI_TYPES(CUCOREI_ABI_DEFINE_TYPE)

/* Each row is X(NVIDIA's name for a constant, its value). */
#define CUCOREI_ABI_CONSTANTS(X)                                              \
    X(CUDA_SUCCESS, 0)                                                        \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                            \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                            \
    X(CUDA_ERROR_DEINITIALIZED, 4)                                            \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                                            \
    X(CUDA_ERROR_NO_DEVICE, 100)                                              \
    X(CUDA_ERROR_INVALID_DEVICE, 101)                                         \
    X(CUDA_ERROR_INVALID_IMAGE, 200)                                          \
    X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                      \
    X(CUDA_ERROR_ECC_UNCORRECTABLE, 214)                                      \
    X(CUDA_ERROR_INVALID_PTX, 218)                                            \
    X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                                \
    X(CUDA_ERROR_NOT_FOUND, 500)                                              \
    X(CUDA_ERROR_NOT_READY, 600)                                              \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                        \
    X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                                         \
    X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)                                   \
    X(CUDA_ERROR_ASSERT, 710)                                                 \
    X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714)                                   \
    X(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715)                                    \
    X(CUDA_ERROR_MISALIGNED_ADDRESS, 716)                                     \
    X(CUDA_ERROR_INVALID_ADDRESS_SPACE, 717)                                  \
    X(CUDA_ERROR_INVALID_PC, 718)                                             \
    X(CUDA_ERROR_LAUNCH_FAILED, 719)                                          \
    X(CUDA_ERROR_CONTAINED, 226)                                              \
    X(CUDA_ERROR_TENSOR_MEMORY_LEAK, 721)                                     \
    X(CUDA_ERROR_MPS_CLIENT_TERMINATED, 810)                                  \
    X(CUDA_ERROR_EXTERNAL_DEVICE, 911)                                        \
    X(CUDA_ERROR_UNSUPPORTED_LIMIT, 215)                                      \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)                                          \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                \
    X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 2)                                 \
    X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5)                                  \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                           \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                       \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                       \
    X(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 88)                         \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)              \
    X(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 115)                        \
    X(CU_STREAM_NON_BLOCKING, 1)                                              \
    X(CU_EVENT_DISABLE_TIMING, 2)                                             \
    X(CU_EVENT_INTERPROCESS, 4)                                               \
    X(CU_EVENT_WAIT_EXTERNAL, 1)                                              \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                      \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                       \
    X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                     \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                                   \
    X(CU_GRAPH_USER_OBJECT_MOVE, 1)                                           \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                                        \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                    \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                     \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                 \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)                                            \
    X(CU_MEM_ATTACH_GLOBAL, 1)                                                \
    X(CU_MEMORYTYPE_HOST, 1)                                                  \
    X(CU_MEMORYTYPE_DEVICE, 2)                                                \
    X(CU_MEMORYTYPE_UNIFIED, 4)                                               \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                       \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                         \
    X(CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 3)                   \
    X(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4)                                   \
    X(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 5)                                \
    X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                             \
    X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                                 \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                     \
    X(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 2)                                     \
    X(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                               \
    X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)                            \
    X(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, 705)                                \
    X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712)                         \
    X(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 83)                                 \
    X(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 89)                      \
    X(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 91)        \
    X(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 99)                        \
    X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103)   \
    X(CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES, 119)                \
    X(CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED, 125)                           \
    X(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, 122)                 \
    X(CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR, 123)                 \
    X(CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 141) \
    X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102)           \
    X(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 134)                                  \
    X(CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED, 142)              \
    X(CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED, 144)                   \
    X(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)                    \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                              \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                    \
    X(CU_MEM_ALLOCATION_TYPE_MANAGED, 2)                                      \
    X(CU_MEM_LOCATION_TYPE_HOST, 2)                                           \
    X(CU_MEM_LOCATION_TYPE_HOST_NUMA, 3)                                      \
    X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                            \
    X(CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 7)                                    \
    X(CU_MEM_ACCESS_FLAGS_PROT_READ, 1)                                       \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                  \
    X(CU_MEMHOSTREGISTER_PORTABLE, 1)                                         \
    X(CU_MEMHOSTREGISTER_DEVICEMAP, 2)                                        \
    X(CU_MEMHOSTREGISTER_READ_ONLY, 8)                                        \
    X(CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, 1)                                   \
    X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                                  \
    X(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 1)                                  \
    X(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, 2)                           \
    X(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, 3)                                  \
    X(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, 4)                       \
    X(CU_DEVICE_CPU, -1)                                                      \
    X(CU_DEVICE_INVALID, -2)                                                  \
    X(CUDA_ERROR_INVALID_HANDLE, 400)                                         \
    X(CUDA_ERROR_UNKNOWN, 999)                                                \
    X(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, 720)                           \
    X(CUDA_ERROR_INVALID_CLUSTER_SIZE, 912)                                   \
    X(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 120)                                \
    X(CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES, 2)                                  \
    X(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 3)                                  \
    X(CU_FUNC_ATTRIBUTE_NUM_REGS, 4)                                          \
    X(CU_FUNC_ATTRIBUTE_PTX_VERSION, 5)                                       \
    X(CU_FUNC_ATTRIBUTE_BINARY_VERSION, 6)                                    \
    X(CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET, 10)                         \
    X(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 11)                           \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)               \
    X(CU_LAUNCH_ATTRIBUTE_PRIORITY, 8)                                        \
    X(CU_JIT_MAX_REGISTERS, 0)                                                \
    X(CU_JIT_INFO_LOG_BUFFER, 3)                                              \
    X(CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, 4)                                   \
    X(CU_JIT_ERROR_LOG_BUFFER, 5)                                             \
    X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                  \
    X(CU_JIT_TARGET, 9)                                                       \
    X(CU_JIT_GENERATE_DEBUG_INFO, 11)                                         \
    X(CU_JIT_GENERATE_LINE_INFO, 13)                                          \
    X(CU_JIT_INPUT_CUBIN, 0)                                                  \
    X(CU_JIT_INPUT_PTX, 1)                                                    \
    X(CU_JIT_INPUT_FATBINARY, 2)                                              \
    X(CU_JIT_INPUT_OBJECT, 3)                                                 \
    X(CU_JIT_INPUT_LIBRARY, 4)                                                \
    X(CU_COMPUTE_ACCELERATED_TARGET_BASE, 0x10000)                            \
    X(CU_COMPUTE_FAMILY_TARGET_BASE, 0x20000)                                 \
    X(NVJITLINK_INPUT_CUBIN, 1)                                               \
    X(NVJITLINK_INPUT_PTX, 2)                                                 \
    X(NVJITLINK_INPUT_LTOIR, 3)                                               \
    X(NVJITLINK_INPUT_FATBIN, 4)                                              \
    X(NVJITLINK_INPUT_OBJECT, 5)                                              \
    X(NVJITLINK_INPUT_LIBRARY, 6)                                             \
    X(CUDA_ERROR_ALREADY_MAPPED, 208)                                         \
    X(CUDA_ERROR_NOT_MAPPED_AS_POINTER, 213)                                  \
    X(CUDA_ERROR_INVALID_GRAPHICS_CONTEXT, 219)                               \
    X(CUDA_ERROR_OPERATING_SYSTEM, 304)                                       \
    X(CU_MEMORYTYPE_ARRAY, 3)                                                 \
    X(CU_GL_DEVICE_LIST_ALL, 1)                                               \
    X(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 14)                              \
    X(CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT, 51)                        \
    X(CU_AD_FORMAT_UNSIGNED_INT8, 1)                                          \
    X(CU_AD_FORMAT_UNSIGNED_INT16, 2)                                         \
    X(CU_AD_FORMAT_UNSIGNED_INT32, 3)                                         \
    X(CU_AD_FORMAT_SIGNED_INT8, 8)                                            \
    X(CU_AD_FORMAT_SIGNED_INT16, 9)                                           \
    X(CU_AD_FORMAT_SIGNED_INT32, 10)                                          \
    X(CU_AD_FORMAT_HALF, 16)                                                  \
    X(CU_AD_FORMAT_FLOAT, 32)                                                 \
    X(CUDA_ARRAY3D_LAYERED, 1)                                                \
    X(CUDA_ARRAY3D_SURFACE_LDST, 2)                                           \
    X(CUDA_ARRAY3D_CUBEMAP, 4)                                                \
    X(CUDA_ARRAY3D_TEXTURE_GATHER, 8)                                         \
    X(CUDA_ARRAY3D_COLOR_ATTACHMENT, 32)                                      \
    X(CU_RESOURCE_TYPE_ARRAY, 0)                                              \
    X(CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, 1)                                    \
    X(CU_RESOURCE_TYPE_LINEAR, 2)                                             \
    X(CU_RESOURCE_TYPE_PITCH2D, 3)                                            \
    X(CU_TR_ADDRESS_MODE_WRAP, 0)                                             \
    X(CU_TR_ADDRESS_MODE_CLAMP, 1)                                            \
    X(CU_TR_ADDRESS_MODE_MIRROR, 2)                                           \
    X(CU_TR_ADDRESS_MODE_BORDER, 3)                                           \
    X(CU_TRSF_READ_AS_INTEGER, 1)                                             \
    X(CU_TRSF_NORMALIZED_COORDINATES, 2)                                      \
    X(CU_TRSF_SRGB, 16)                                                       \
    X(CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION, 32)                             \
    X(CU_TRSF_SEAMLESS_CUBEMAP, 64)                                           \
    X(CU_GRAPHICS_REGISTER_FLAGS_READ_ONLY, 1)                                \
    X(CU_GRAPHICS_REGISTER_FLAGS_WRITE_DISCARD, 2)                            \
    X(CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST, 4)                             \
    X(CU_GRAPHICS_REGISTER_FLAGS_TEXTURE_GATHER, 8)                           \
    X(CUDA_EXTERNAL_MEMORY_DEDICATED, 1)                                      \
    X(CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, 1)                            \
    X(CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE, 5)                       \
    X(CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD, 1)                         \
    X(CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D12_FENCE, 4)                       \
    X(CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD, 9)             \
    X(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, 904)                                \
    X(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, 910)                              \
    X(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH, 1)                     \
    X(CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH, 4)                           \
    X(CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY, 8)                       \
    X(CU_GRAPH_NODE_TYPE_KERNEL, 0)                                           \
    X(CU_GRAPH_NODE_TYPE_MEMCPY, 1)                                           \
    X(CU_GRAPH_NODE_TYPE_MEMSET, 2)                                           \
    X(CU_GRAPH_NODE_TYPE_HOST, 3)                                             \
    X(CU_GRAPH_NODE_TYPE_GRAPH, 4)                                            \
    X(CU_GRAPH_NODE_TYPE_EMPTY, 5)                                            \
    X(CU_GRAPH_NODE_TYPE_WAIT_EVENT, 6)                                       \
    X(CU_GRAPH_NODE_TYPE_EVENT_RECORD, 7)                                     \
    X(CU_GRAPH_NODE_TYPE_MEM_ALLOC, 10)                                       \
    X(CU_GRAPH_NODE_TYPE_MEM_FREE, 11)                                        \
    X(CU_GRAPH_NODE_TYPE_CONDITIONAL, 13)                                     \
    X(CU_GRAPH_COND_TYPE_IF, 0)                                               \
    X(CU_GRAPH_COND_TYPE_WHILE, 1)                                            \
    X(CU_GRAPH_COND_TYPE_SWITCH, 2)                                           \
    X(CU_GRAPH_COND_ASSIGN_DEFAULT, 1)                                        \
    X(CU_STREAM_SET_CAPTURE_DEPENDENCIES, 1)                                  \
    X(CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, 0)                                  \
    X(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, 2)                              \
    X(CU_EVENT_BLOCKING_SYNC, 1)                                              \
    X(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 6)                                   \
    X(CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH, 3)                                 \
    X(CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION, 915)                         \
    X(CU_DEV_RESOURCE_TYPE_SM, 1)                                             \
    X(CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING, 1)                     \
    X(CU_DEV_SM_RESOURCE_SPLIT_MAX_POTENTIAL_CLUSTER_SIZE, 2)                 \
    X(CU_GREEN_CTX_DEFAULT_STREAM, 1)                                         \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                       \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                      \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                                      \
    X(CU_TENSOR_MAP_DATA_TYPE_INT32, 3)                                       \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                                      \
    X(CU_TENSOR_MAP_DATA_TYPE_INT64, 5)                                       \
    X(CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 6)                                     \
    X(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7)                                     \
    X(CU_TENSOR_MAP_DATA_TYPE_FLOAT64, 8)                                     \
    X(CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 9)                                    \
    X(CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ, 10)                                \
    X(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 11)                                   \
    X(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ, 12)                               \
    X(CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B, 13)                               \
    X(CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B, 14)                              \
    X(CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B, 15)                              \
    X(NVRTC_SUCCESS, 0)                                                       \
    X(NVRTC_ERROR_OUT_OF_MEMORY, 1)

#define CUCOREI_ABI_DEFINE_CONSTANT(name, value) CUCOREI_##name = (value),
enum { CUCOREI_ABI_CONSTANTS(CUCOREI_ABI_DEFINE_CONSTANT) CUCOREI_ABI_CONSTANTS_END };

#define CUCOREI_CU_STREAM_LEGACY ((cucorei_CUstream)1)
#define CUCOREI_CU_STREAM_PER_THREAD ((cucorei_CUstream)2)
#define CUCOREI_CU_LAUNCH_PARAM_BUFFER_POINTER ((void *)1)
#define CUCOREI_CU_LAUNCH_PARAM_BUFFER_SIZE ((void *)2)

typedef void (*cucorei_CUhostFn)(void *);
typedef size_t (*cucorei_CUoccupancyB2DSize)(int);

typedef struct cucorei_CUuuid {
    char bytes[16];
} cucorei_CUuuid;

typedef struct cucorei_CUmemLocation {
    int type, id;
} cucorei_CUmemLocation;

typedef struct cucorei_CUmemAccessDesc {
    cucorei_CUmemLocation location;
    int flags;
} cucorei_CUmemAccessDesc;

typedef struct cucorei_CUmemPoolProps {
    int allocType, handleTypes;
    cucorei_CUmemLocation location;
    void *win32SecurityAttributes;
    size_t maxSize;
    unsigned char reserved[56];
} cucorei_CUmemPoolProps;

typedef struct cucorei_CUmemAllocationProp {
    int type, requestedHandleTypes;
    cucorei_CUmemLocation location;
    void *win32HandleMetaData;
    unsigned char allocFlags[8];
} cucorei_CUmemAllocationProp;

typedef struct cucorei_CUmemcpyAttributes {
    int srcAccessOrder;
    cucorei_CUmemLocation srcLocHint, dstLocHint;
    unsigned flags;
} cucorei_CUmemcpyAttributes;

typedef struct cucorei_CUmemPoolPtrExportData {
    unsigned char reserved[64];
} cucorei_CUmemPoolPtrExportData;

typedef struct cucorei_CUipcMemHandle {
    char reserved[64];
} cucorei_CUipcMemHandle;

typedef struct cucorei_CUipcEventHandle {
    char reserved[64];
} cucorei_CUipcEventHandle;

/* The source or the destination of a three-dimensional copy. NVIDIA's CUDA_MEMCPY3D has these
 * fields twice, with the prefixes src and dst. */
typedef struct cucorei_memcpy3d_operand {
    size_t x, y, z, level; /* x is in bytes */
    int type;              /* a CUmemorytype, which selects one of the next three fields */
    const void *host;
    cucorei_CUdeviceptr device;
    struct CUarray_st *array;
    void *reserved;
    size_t pitch, height;
} cucorei_memcpy3d_operand;

typedef struct cucorei_CUDA_MEMCPY3D {
    cucorei_memcpy3d_operand src, dst;
    size_t WidthInBytes, Height, Depth;
} cucorei_CUDA_MEMCPY3D;

typedef union cucorei_CUkernelNodeAttrValue {
    char pad[64];
    void *alignment;
    int integer;
    unsigned clusterDim[3];
} cucorei_CUkernelNodeAttrValue;

typedef struct cucorei_CUlaunchAttribute {
    int id;
    cucorei_CUkernelNodeAttrValue value;
} cucorei_CUlaunchAttribute;

typedef struct cucorei_CUlaunchConfig {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    cucorei_CUstream hStream;
    cucorei_CUlaunchAttribute *attrs;
    unsigned numAttrs;
} cucorei_CUlaunchConfig;

/* Converts a pointer to the integer type in which the driver takes addresses. */
static inline cucorei_CUdeviceptr cucorei_to_deviceptr(const void *pointer) {
    return (uintptr_t)pointer;
}
