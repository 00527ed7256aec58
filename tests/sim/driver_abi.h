/* The driver's types and constants as the tests see them. They are written apart from the
 * library's own mirrors, so that a mistake in one does not hide in the other. The names clash with
 * nothing in cuda.h. */
#ifndef SIM_DRIVER_ABI_H
#define SIM_DRIVER_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef struct CUctx_st *drv_context;
typedef struct CUstream_st *drv_stream;
typedef struct CUevent_st *drv_event;
typedef struct CUmemPoolHandle_st *drv_pool;
typedef struct CUlib_st *drv_library;
typedef struct CUmod_st *drv_module;
typedef struct CUlinkState_st *drv_linker;
typedef struct CUkern_st *drv_kernel;
typedef struct CUfunc_st *drv_function;
typedef struct CUgraph_st *drv_graph;
typedef struct CUgraphNode_st *drv_graph_node;
typedef struct CUgraphExec_st *drv_graph_exec;
typedef struct CUuserObject_st *drv_user_object;
typedef unsigned long long drv_address;
typedef unsigned long long drv_physical;
typedef void (*drv_host_function)(void *);
typedef size_t (*drv_shared_size_function)(int);

#define DRV_STREAM_LEGACY ((drv_stream)1)
#define DRV_STREAM_PER_THREAD ((drv_stream)2)

static inline drv_address drv_address_of(const void *pointer) {
    return (uintptr_t)pointer;
}

static inline void *drv_pointer_to(drv_address address) {
    return (void *)(uintptr_t)address;
}

/* clang-format off */
#define DRV_ERRORS(X) \
    X(INVALID_VALUE, 1, "invalid argument") \
    X(OUT_OF_MEMORY, 2, "out of memory") \
    X(NOT_INITIALIZED, 3, "the driver is not initialised") \
    X(DEINITIALIZED, 4, "the driver is shutting down") \
    X(STUB_LIBRARY, 34, "the driver is a stub") \
    X(NO_DEVICE, 100, "there is no device") \
    X(INVALID_DEVICE, 101, "no device has this ordinal") \
    X(INVALID_IMAGE, 200, "the image is not valid") \
    X(INVALID_CONTEXT, 201, "the context is missing or not valid") \
    X(ALREADY_MAPPED, 208, "the resource is mapped already") \
    X(NO_BINARY_FOR_GPU, 209, "the image has no code for this device") \
    X(NOT_MAPPED, 211, "the resource is not mapped") \
    X(NOT_MAPPED_AS_ARRAY, 212, "the resource is no image") \
    X(NOT_MAPPED_AS_POINTER, 213, "the resource is no buffer") \
    X(ECC_UNCORRECTABLE, 214, "memory has an error that cannot be corrected") \
    X(PEER_ACCESS_UNSUPPORTED, 217, "the devices are not peers") \
    X(INVALID_PTX, 218, "the PTX does not compile") \
    X(INVALID_GRAPHICS_CONTEXT, 219, "no graphics context is current") \
    X(UNSUPPORTED_PTX_VERSION, 222, "the PTX is newer than the driver") \
    X(CONTAINED, 226, "an error on the device was contained") \
    X(OPERATING_SYSTEM, 304, "a call to the operating system failed") \
    X(INVALID_HANDLE, 400, "the handle is not valid") \
    X(ILLEGAL_STATE, 401, "the object is in the wrong state") \
    X(NOT_FOUND, 500, "nothing has this name") \
    X(NOT_READY, 600, "work is still pending") \
    X(ILLEGAL_ADDRESS, 700, "a kernel used an illegal address") \
    X(LAUNCH_OUT_OF_RESOURCES, 701, "the launch needs too many resources") \
    X(LAUNCH_TIMEOUT, 702, "a kernel ran for too long") \
    X(PEER_ACCESS_ALREADY_ENABLED, 704, "peer access is already enabled") \
    X(PEER_ACCESS_NOT_ENABLED, 705, "peer access is not enabled") \
    X(CONTEXT_IS_DESTROYED, 709, "the context was destroyed") \
    X(ASSERT, 710, "an assertion failed in a kernel") \
    X(HOST_MEMORY_ALREADY_REGISTERED, 712, "the memory is already registered") \
    X(HOST_MEMORY_NOT_REGISTERED, 713, "the memory is not registered") \
    X(HARDWARE_STACK_ERROR, 714, "a kernel spoilt its stack") \
    X(ILLEGAL_INSTRUCTION, 715, "a kernel ran an illegal instruction") \
    X(MISALIGNED_ADDRESS, 716, "a kernel used a misaligned address") \
    X(INVALID_ADDRESS_SPACE, 717, "a kernel used the wrong address space") \
    X(INVALID_PC, 718, "a kernel jumped outside its code") \
    X(LAUNCH_FAILED, 719, "a kernel failed") \
    X(COOPERATIVE_LAUNCH_TOO_LARGE, 720, "the cooperative grid is too large") \
    X(TENSOR_MEMORY_LEAK, 721, "a kernel left tensor memory allocated") \
    X(NOT_PERMITTED, 800, "the call is not permitted") \
    X(UNSUPPORTED_LIMIT, 215, "the limit is not supported") \
    X(NOT_SUPPORTED, 801, "the call is not supported") \
    X(SYSTEM_DRIVER_MISMATCH, 803, "the kernel module and the driver differ") \
    X(MPS_CLIENT_TERMINATED, 810, "the MPS server ended this client") \
    X(LOSSY_QUERY, 402, "the answer would leave something out") \
    X(STREAM_CAPTURE_UNSUPPORTED, 900, "the call is not allowed during a capture") \
    X(STREAM_CAPTURE_INVALIDATED, 901, "an earlier error broke the capture") \
    X(STREAM_CAPTURE_MERGE, 902, "the call would merge two captures") \
    X(STREAM_CAPTURE_UNMATCHED, 903, "the capture began on another stream") \
    X(STREAM_CAPTURE_UNJOINED, 904, "a forked stream was not joined") \
    X(STREAM_CAPTURE_ISOLATION, 905, "the dependency lies outside the capture") \
    X(STREAM_CAPTURE_IMPLICIT, 906, "the legacy stream would depend on a capture") \
    X(CAPTURED_EVENT, 907, "the event was last recorded in a capture") \
    X(STREAM_CAPTURE_WRONG_THREAD, 908, "the capture began on another thread") \
    X(EXTERNAL_DEVICE, 911, "another device reported an error") \
    X(INVALID_CLUSTER_SIZE, 912, "the cluster size is not valid") \
    X(INVALID_RESOURCE_CONFIGURATION, 915, "the resources do not allow it") \
    X(UNKNOWN, 999, "unknown error")

#define DRV_ERROR_ENUMERATOR(name, value, text) DRV_ERROR_##name = value,
enum { DRV_SUCCESS = 0, DRV_ERRORS(DRV_ERROR_ENUMERATOR) };
/* clang-format on */

/* The errors after which a process can no longer use the driver, as an array's elements. */
#define DRV_FATAL_ERRORS 214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911

enum { DRV_STREAM_NON_BLOCKING = 1 };
enum { DRV_EVENT_BLOCKING_SYNC = 1, DRV_EVENT_DISABLE_TIMING = 2, DRV_EVENT_INTERPROCESS = 4 };
enum { DRV_EVENT_RECORD_EXTERNAL = 1, DRV_EVENT_WAIT_EXTERNAL = 1 };
enum {
    DRV_STREAM_CAPTURE_MODE_GLOBAL,
    DRV_STREAM_CAPTURE_MODE_THREAD_LOCAL,
    DRV_STREAM_CAPTURE_MODE_RELAXED
};
enum {
    DRV_STREAM_CAPTURE_STATUS_NONE,
    DRV_STREAM_CAPTURE_STATUS_ACTIVE,
    DRV_STREAM_CAPTURE_STATUS_INVALIDATED
};
enum { DRV_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1, DRV_GRAPH_USER_OBJECT_MOVE = 1 };
enum { DRV_MEM_ATTACH_GLOBAL = 1, DRV_MEM_ATTACH_HOST = 2 };
enum { DRV_MEMORYTYPE_HOST = 1, DRV_MEMORYTYPE_DEVICE = 2, DRV_MEMORYTYPE_UNIFIED = 4 };
enum { DRV_MEM_ALLOCATION_TYPE_PINNED = 1, DRV_MEM_ALLOCATION_TYPE_MANAGED };
enum { DRV_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1 };
enum { DRV_MEM_ACCESS_NONE = 0, DRV_MEM_ACCESS_READ = 1, DRV_MEM_ACCESS_READ_WRITE = 3 };
enum { DRV_MEMHOSTREGISTER_READ_ONLY = 8 };
enum { DRV_MEMCPY_SRC_ACCESS_ORDER_STREAM = 1 };
enum { DRV_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1 };
enum { DRV_DEVICE_CPU = -1, DRV_DEVICE_INVALID = -2 };
enum { DRV_WAIT_VALUE_GEQ, DRV_WAIT_VALUE_EQ, DRV_WAIT_VALUE_AND, DRV_WAIT_VALUE_NOR };
enum {
    DRV_MEM_ADVISE_SET_READ_MOSTLY = 1,
    DRV_MEM_ADVISE_UNSET_READ_MOSTLY,
    DRV_MEM_ADVISE_SET_PREFERRED_LOCATION,
    DRV_MEM_ADVISE_UNSET_PREFERRED_LOCATION,
    DRV_MEM_ADVISE_SET_ACCESSED_BY,
    DRV_MEM_ADVISE_UNSET_ACCESSED_BY
};
enum {
    DRV_MEM_RANGE_ATTRIBUTE_READ_MOSTLY = 1,
    DRV_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION,
    DRV_MEM_RANGE_ATTRIBUTE_ACCESSED_BY,
    DRV_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION
};
enum {
    DRV_MEM_LOCATION_TYPE_DEVICE = 1,
    DRV_MEM_LOCATION_TYPE_HOST,
    DRV_MEM_LOCATION_TYPE_HOST_NUMA
};
enum {
    DRV_LAUNCH_ATTRIBUTE_IGNORE = 0,
    DRV_LAUNCH_ATTRIBUTE_COOPERATIVE = 2,
    DRV_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
    DRV_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE = 5,
    DRV_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    DRV_LAUNCH_ATTRIBUTE_PRIORITY = 8,
    DRV_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN = 10
};
enum { DRV_JIT_ERROR_LOG_BUFFER = 5, DRV_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6 };
enum { DRV_JIT_INPUT_CUBIN, DRV_JIT_INPUT_PTX, DRV_JIT_INPUT_FATBINARY };

enum {
    DRV_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1,
    DRV_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X = 2,
    DRV_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X = 5,
    DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
    DRV_DEVICE_ATTRIBUTE_MAX_PITCH = 11,
    DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    DRV_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT = 17,
    DRV_DEVICE_ATTRIBUTE_INTEGRATED = 18,
    DRV_DEVICE_ATTRIBUTE_PCI_BUS_ID = 33,
    DRV_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
    DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
    DRV_DEVICE_ATTRIBUTE_MANAGED_MEMORY = 83,
    DRV_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS = 89,
    DRV_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM = 91,
    DRV_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH = 95,
    DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    DRV_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED = 99,
    DRV_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102,
    DRV_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED = 103,
    DRV_DEVICE_ATTRIBUTE_HANDLE_TYPE_WIN32_HANDLE_SUPPORTED = 104,
    DRV_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR = 106,
    DRV_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK = 111,
    DRV_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED = 113,
    DRV_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,
    DRV_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES = 119,
    DRV_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH = 120,
    DRV_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS = 122,
    DRV_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR = 123,
    DRV_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED = 125,
    DRV_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED = 127,
    DRV_DEVICE_ATTRIBUTE_HOST_NUMA_ID = 134,
    DRV_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 141,
    DRV_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED = 142,
    DRV_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED = 144,
    DRV_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 145,
    DRV_DEVICE_ATTRIBUTE_MAX = 148
};

enum {
    DRV_POINTER_ATTRIBUTE_CONTEXT = 1,
    DRV_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    DRV_POINTER_ATTRIBUTE_DEVICE_POINTER = 3,
    DRV_POINTER_ATTRIBUTE_HOST_POINTER = 4,
    DRV_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    DRV_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    DRV_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE = 10,
    DRV_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    DRV_POINTER_ATTRIBUTE_RANGE_SIZE = 12
};

enum {
    DRV_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES = 3,
    DRV_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4,
    DRV_MEMPOOL_ATTR_RESERVED_MEM_CURRENT = 5,
    DRV_MEMPOOL_ATTR_RESERVED_MEM_HIGH = 6,
    DRV_MEMPOOL_ATTR_USED_MEM_CURRENT = 7
};

enum {
    DRV_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
    DRV_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
    DRV_FUNC_ATTRIBUTE_NUM_REGS = 4,
    DRV_FUNC_ATTRIBUTE_PTX_VERSION = 5,
    DRV_FUNC_ATTRIBUTE_BINARY_VERSION = 6,
    DRV_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    DRV_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT = 9,
    DRV_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET = 10,
    DRV_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH = 11, /* then height and depth */
    DRV_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
    DRV_FUNC_ATTRIBUTE_MAX = 16
};

typedef struct drv_uuid {
    char bytes[16];
} drv_uuid;

typedef struct drv_pool_properties {
    int allocation_type, handle_types, location_type, location_id;
    void *win32_security;
    size_t max_size;
    unsigned char reserved[56];
} drv_pool_properties;

typedef struct drv_location {
    int type, id;
} drv_location;

typedef struct drv_access {
    drv_location location;
    int flags;
} drv_access;

typedef struct drv_physical_properties {
    int allocation_type, handle_types;
    drv_location location;
    void *win32_metadata;
    unsigned char flags[8];
} drv_physical_properties;

typedef struct drv_copy_attributes {
    int source_order;
    drv_location source_hint, target_hint;
    unsigned flags;
} drv_copy_attributes;

/* For plain memory, a pool's memory or an event. */
typedef struct drv_ipc_handle {
    char bytes[64];
} drv_ipc_handle;

typedef struct drv_copy_side {
    size_t x_bytes, y, z, level;
    int memory_type;
    void *host;
    drv_address device;
    void *array, *reserved;
    size_t pitch, height;
} drv_copy_side;

typedef struct drv_copy_3d {
    drv_copy_side source, target;
    size_t width_bytes, height, depth;
} drv_copy_3d;

typedef struct drv_launch_attribute {
    int id;
    union {
        uint64_t padding[8];
        int integer, cooperative;
        unsigned cluster[3];
    } value;
} drv_launch_attribute;

typedef struct drv_launch_config {
    unsigned grid[3], block[3], shared_bytes;
    drv_stream stream;
    drv_launch_attribute *attributes;
    unsigned attribute_count;
} drv_launch_config;

#endif
