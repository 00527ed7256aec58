/* Every entry point that the simulator exports and the harness can call. To add one, add a row here
 * and define sim_<name> with the same parameters.
 *
 * X(exact exported name, first driver version, traits, (parameters), (arguments))
 *
 * The traits are enforced before the function runs:
 *   ANY_TIME  works before cuInit and after a kernel fault
 *   CONTEXT   needs a current context
 *   WAITS     is of the kind that can wait for the GPU
 *   UNSAFE    breaks captures unless the thread's capture mode allows it
 *   GRAPH     acts on a family of graphs, so its function starts with family_visit */
#ifndef SIM_ENTRY_POINTS_H
#define SIM_ENTRY_POINTS_H

#include "entry_points_graphs.h"
#include "entry_points_system.h"
#include "graphics_abi.h"

/* clang-format off */
#define DRV_ENTRY_POINTS(X) \
    DRV_GRAPH_ENTRY_POINTS(X) \
    DRV_SYSTEM_ENTRY_POINTS(X) \
    /* Start-up and devices */ \
    X(cuInit, 12000, ANY_TIME, (unsigned flags), (flags)) \
    X(cuDriverGetVersion, 12000, ANY_TIME, (int *version), (version)) \
    X(cuGetErrorName, 12000, ANY_TIME, (int code, const char **name), (code, name)) \
    X(cuGetErrorString, 12000, ANY_TIME, (int code, const char **text), (code, text)) \
    X(cuGetExportTable, 12000, 0, (const void **table, const drv_uuid *id), (table, id)) \
    X(cuDeviceGetCount, 12000, 0, (int *count), (count)) \
    X(cuDeviceGet, 12000, 0, (int *device, int ordinal), (device, ordinal)) \
    X(cuDeviceGetName, 12000, 0, (char *name, int size, int device), (name, size, device)) \
    X(cuDeviceGetUuid_v2, 12000, 0, (drv_uuid *uuid, int device), (uuid, device)) \
    X(cuDeviceGetPCIBusId, 12000, 0, (char *id, int size, int device), (id, size, device)) \
    X(cuDeviceTotalMem_v2, 12000, 0, (size_t *bytes, int device), (bytes, device)) \
    X(cuDeviceGetAttribute, 12000, 0, \
      (int *value, int attribute, int device), (value, attribute, device)) \
    /* Contexts */ \
    X(cuDevicePrimaryCtxRetain, 12000, 0, (drv_context *handle, int device), (handle, device)) \
    X(cuDevicePrimaryCtxRelease_v2, 12000, 0, (int device), (device)) \
    X(cuDevicePrimaryCtxGetState, 12000, 0, \
      (int device, unsigned *flags, int *active), (device, flags, active)) \
    X(cuDevicePrimaryCtxReset_v2, 12000, WAITS | UNSAFE, (int device), (device)) \
    X(cuCtxCreate_v2, 12000, 0, \
      (drv_context *handle, unsigned flags, int device), (handle, flags, device)) \
    X(cuCtxDestroy_v2, 12000, WAITS | UNSAFE, (drv_context handle), (handle)) \
    X(cuCtxGetCurrent, 12000, 0, (drv_context *handle), (handle)) \
    X(cuCtxSetCurrent, 12000, 0, (drv_context handle), (handle)) \
    X(cuCtxPushCurrent_v2, 12000, 0, (drv_context handle), (handle)) \
    X(cuCtxPopCurrent_v2, 12000, 0, (drv_context *handle), (handle)) \
    X(cuCtxGetDevice, 12000, 0, (int *device), (device)) \
    X(cuCtxGetId, 12000, 0, (drv_context handle, unsigned long long *id), (handle, id)) \
    X(cuCtxGetFlags, 12000, CONTEXT, (unsigned *flags), (flags)) \
    X(cuCtxSynchronize, 12000, CONTEXT | WAITS, (void), ()) \
    X(cuCtxGetStreamPriorityRange, 12000, CONTEXT, (int *least, int *greatest), (least, greatest)) \
    /* Streams */ \
    X(cuStreamCreate, 12000, CONTEXT, (drv_stream *handle, unsigned flags), (handle, flags)) \
    X(cuStreamCreateWithPriority, 12000, CONTEXT, \
      (drv_stream *handle, unsigned flags, int priority), (handle, flags, priority)) \
    X(cuStreamDestroy_v2, 12000, UNSAFE, (drv_stream handle), (handle)) \
    X(cuStreamGetCtx, 12000, 0, (drv_stream handle, drv_context *context), (handle, context)) \
    X(cuStreamGetCtx_v2, 12050, 0, \
      (drv_stream handle, drv_context *context, drv_green *green), (handle, context, green)) \
    X(cuStreamGetId, 12000, 0, (drv_stream handle, unsigned long long *id), (handle, id)) \
    X(cuStreamGetFlags, 12000, 0, (drv_stream handle, unsigned *flags), (handle, flags)) \
    X(cuStreamGetPriority, 12000, 0, (drv_stream handle, int *priority), (handle, priority)) \
    X(cuStreamQuery, 12000, UNSAFE, (drv_stream handle), (handle)) \
    X(cuStreamSynchronize, 12000, UNSAFE, (drv_stream handle), (handle)) \
    X(cuLaunchHostFunc, 12000, 0, \
      (drv_stream handle, drv_host_function function, void *argument), \
      (handle, function, argument)) \
    /* Events */ \
    X(cuEventCreate, 12000, CONTEXT, (drv_event *handle, unsigned flags), (handle, flags)) \
    X(cuEventDestroy_v2, 12000, UNSAFE, (drv_event handle), (handle)) \
    X(cuEventRecord, 12000, 0, (drv_event handle, drv_stream on), (handle, on)) \
    X(cuEventRecordWithFlags, 12000, 0, \
      (drv_event handle, drv_stream on, unsigned flags), (handle, on, flags)) \
    X(cuStreamWaitEvent, 12000, 0, \
      (drv_stream on, drv_event handle, unsigned flags), (on, handle, flags)) \
    X(cuEventQuery, 12000, UNSAFE, (drv_event handle), (handle)) \
    X(cuEventSynchronize, 12000, WAITS | UNSAFE, (drv_event handle), (handle)) \
    X(cuEventElapsedTime, 12000, UNSAFE, \
      (float *milliseconds, drv_event start, drv_event end), (milliseconds, start, end)) \
    X(cuEventElapsedTime_v2, 12080, UNSAFE, \
      (float *milliseconds, drv_event start, drv_event end), (milliseconds, start, end)) \
    /* Memory */ \
    X(cuMemGetInfo_v2, 12000, CONTEXT, (size_t *available, size_t *total), (available, total)) \
    X(cuMemAlloc_v2, 12000, CONTEXT | UNSAFE, \
      (drv_address *address, size_t size), (address, size)) \
    X(cuMemFree_v2, 12000, UNSAFE, (drv_address address), (address)) \
    X(cuMemAllocManaged, 12000, CONTEXT | UNSAFE, \
      (drv_address *address, size_t size, unsigned flags), (address, size, flags)) \
    X(cuMemHostAlloc, 12000, CONTEXT | UNSAFE, \
      (void **pointer, size_t size, unsigned flags), (pointer, size, flags)) \
    X(cuMemAllocHost_v2, 12000, CONTEXT | UNSAFE, (void **pointer, size_t size), (pointer, size)) \
    X(cuMemFreeHost, 12000, WAITS | UNSAFE, (void *pointer), (pointer)) \
    X(cuMemHostRegister_v2, 12000, CONTEXT | UNSAFE, \
      (void *pointer, size_t size, unsigned flags), (pointer, size, flags)) \
    X(cuMemHostUnregister, 12000, WAITS | UNSAFE, (void *pointer), (pointer)) \
    X(cuPointerGetAttribute, 12000, 0, \
      (void *value, int attribute, drv_address address), (value, attribute, address)) \
    X(cuPointerGetAttributes, 12000, 0, \
      (unsigned count, int *attributes, void **values, drv_address address), \
      (count, attributes, values, address)) \
    /* Pools */ \
    X(cuMemPoolCreate, 12000, UNSAFE, \
      (drv_pool *handle, const drv_pool_properties *properties), (handle, properties)) \
    X(cuDeviceGetMemPool, 12000, 0, (drv_pool *handle, int device), (handle, device)) \
    X(cuMemPoolDestroy, 12000, UNSAFE, (drv_pool handle), (handle)) \
    X(cuMemPoolSetAttribute, 12000, UNSAFE, \
      (drv_pool handle, int attribute, void *value), (handle, attribute, value)) \
    X(cuMemPoolGetAttribute, 12000, UNSAFE, \
      (drv_pool handle, int attribute, void *value), (handle, attribute, value)) \
    X(cuMemPoolTrimTo, 12000, UNSAFE, (drv_pool handle, size_t keep), (handle, keep)) \
    X(cuMemAllocAsync, 12000, 0, \
      (drv_address *address, size_t size, drv_stream on), (address, size, on)) \
    X(cuMemAllocFromPoolAsync, 12000, 0, \
      (drv_address *address, size_t size, drv_pool handle, drv_stream on), \
      (address, size, handle, on)) \
    X(cuMemFreeAsync, 12000, 0, (drv_address address, drv_stream on), (address, on)) \
    /* Access between devices */ \
    X(cuDeviceCanAccessPeer, 12000, 0, (int *can, int device, int peer), (can, device, peer)) \
    X(cuCtxEnablePeerAccess, 12000, CONTEXT | UNSAFE, \
      (drv_context peer, unsigned flags), (peer, flags)) \
    X(cuCtxDisablePeerAccess, 12000, CONTEXT | UNSAFE, (drv_context peer), (peer)) \
    X(cuMemPoolSetAccess, 12000, UNSAFE, \
      (drv_pool handle, const drv_access *list, size_t count), (handle, list, count)) \
    X(cuMemPoolGetAccess, 12000, UNSAFE, \
      (int *flags, drv_pool handle, drv_location *location), (flags, handle, location)) \
    /* Managed memory */ \
    X(cuMemAdvise, 12000, CONTEXT | UNSAFE, \
      (drv_address start, size_t size, int advice, int device), (start, size, advice, device)) \
    X(cuMemPrefetchAsync, 12000, 0, \
      (drv_address start, size_t size, int device, drv_stream on), (start, size, device, on)) \
    X(cuMemDiscardBatchAsync, 13000, 0, \
      (drv_address *starts, size_t *sizes, size_t count, unsigned long long flags, drv_stream on), \
      (starts, sizes, count, flags, on)) \
    X(cuMemRangeGetAttribute, 12000, CONTEXT | UNSAFE, \
      (void *value, size_t value_size, int attribute, drv_address start, size_t size), \
      (value, value_size, attribute, start, size)) \
    /* Virtual memory */ \
    X(cuMemGetAllocationGranularity, 12000, 0, \
      (size_t *size, const drv_physical_properties *properties, int option), \
      (size, properties, option)) \
    X(cuMemAddressReserve, 12000, 0, \
      (drv_address *start, size_t size, size_t alignment, drv_address hint, \
       unsigned long long flags), \
      (start, size, alignment, hint, flags)) \
    X(cuMemAddressFree, 12000, 0, (drv_address start, size_t size), (start, size)) \
    X(cuMemCreate, 12000, 0, \
      (drv_physical *handle, size_t size, const drv_physical_properties *properties, \
       unsigned long long flags), \
      (handle, size, properties, flags)) \
    X(cuMemRelease, 12000, 0, (drv_physical handle), (handle)) \
    X(cuMemMap, 12000, 0, \
      (drv_address start, size_t size, size_t offset, drv_physical handle, \
       unsigned long long flags), \
      (start, size, offset, handle, flags)) \
    X(cuMemUnmap, 12000, 0, (drv_address start, size_t size), (start, size)) \
    X(cuMemSetAccess, 12000, 0, \
      (drv_address start, size_t size, const drv_access *list, size_t count), \
      (start, size, list, count)) \
    X(cuMemGetAccess, 12000, 0, \
      (unsigned long long *flags, const drv_location *location, drv_address address), \
      (flags, location, address)) \
    /* Values */ \
    X(cuStreamWriteValue32_v2, 12000, 0, \
      (drv_stream on, drv_address word, uint32_t value, unsigned flags), (on, word, value, flags)) \
    X(cuStreamWriteValue64_v2, 12000, 0, \
      (drv_stream on, drv_address word, uint64_t value, unsigned flags), (on, word, value, flags)) \
    X(cuStreamWaitValue32_v2, 12000, 0, \
      (drv_stream on, drv_address word, uint32_t value, unsigned flags), (on, word, value, flags)) \
    X(cuStreamWaitValue64_v2, 12000, 0, \
      (drv_stream on, drv_address word, uint64_t value, unsigned flags), (on, word, value, flags)) \
    /* Between processes */ \
    X(cuMemPoolExportToShareableHandle, 12000, UNSAFE, \
      (void *fd, drv_pool handle, int type, unsigned long long flags), (fd, handle, type, flags)) \
    X(cuMemPoolImportFromShareableHandle, 12000, UNSAFE, \
      (drv_pool *handle, void *fd, int type, unsigned long long flags), (handle, fd, type, flags)) \
    X(cuMemPoolExportPointer, 12000, UNSAFE, \
      (drv_ipc_handle *data, drv_address address), (data, address)) \
    X(cuMemPoolImportPointer, 12000, UNSAFE, \
      (drv_address *address, drv_pool handle, drv_ipc_handle *data), (address, handle, data)) \
    X(cuIpcGetMemHandle, 12000, CONTEXT | UNSAFE, \
      (drv_ipc_handle *data, drv_address address), (data, address)) \
    X(cuIpcOpenMemHandle_v2, 12000, CONTEXT | UNSAFE, \
      (drv_address *address, drv_ipc_handle data, unsigned flags), (address, data, flags)) \
    X(cuIpcCloseMemHandle, 12000, CONTEXT | WAITS | UNSAFE, (drv_address address), (address)) \
    X(cuIpcGetEventHandle, 12000, UNSAFE, \
      (drv_ipc_handle *data, drv_event handle), (data, handle)) \
    X(cuIpcOpenEventHandle, 12000, CONTEXT | UNSAFE, \
      (drv_event *handle, drv_ipc_handle data), (handle, data)) \
    /* Copies and fills */ \
    X(cuMemcpyPeerAsync, 12000, 0, \
      (drv_address target, drv_context to, drv_address source, drv_context from, size_t size, \
       drv_stream on), \
      (target, to, source, from, size, on)) \
    X(cuMemcpyBatchAsync_v2, 13000, 0, \
      (drv_address *targets, drv_address *sources, size_t *sizes, size_t count, \
       drv_copy_attributes *attributes, size_t *firsts, size_t attribute_count, drv_stream on), \
      (targets, sources, sizes, count, attributes, firsts, attribute_count, on)) \
    X(cuMemcpy, 12000, CONTEXT | WAITS, \
      (drv_address target, drv_address source, size_t size), (target, source, size)) \
    X(cuMemcpyAsync, 12000, 0, \
      (drv_address target, drv_address source, size_t size, drv_stream on), \
      (target, source, size, on)) \
    X(cuMemcpy3DAsync_v2, 12000, 0, (const drv_copy_3d *copy, drv_stream on), (copy, on)) \
    X(cuMemsetD8Async, 12000, 0, \
      (drv_address target, unsigned char value, size_t count, drv_stream on), \
      (target, value, count, on)) \
    X(cuMemsetD16Async, 12000, 0, \
      (drv_address target, unsigned short value, size_t count, drv_stream on), \
      (target, value, count, on)) \
    X(cuMemsetD32Async, 12000, 0, \
      (drv_address target, unsigned value, size_t count, drv_stream on), \
      (target, value, count, on)) \
    X(cuMemsetD2D8Async, 12000, 0, \
      (drv_address target, size_t pitch, unsigned char value, size_t count, size_t rows, \
       drv_stream on), \
      (target, pitch, value, count, rows, on)) \
    X(cuMemsetD2D16Async, 12000, 0, \
      (drv_address target, size_t pitch, unsigned short value, size_t count, size_t rows, \
       drv_stream on), \
      (target, pitch, value, count, rows, on)) \
    X(cuMemsetD2D32Async, 12000, 0, \
      (drv_address target, size_t pitch, unsigned value, size_t count, size_t rows, \
       drv_stream on), \
      (target, pitch, value, count, rows, on)) \
    /* Code and launches */ \
    X(cuLibraryLoadData, 12000, 0, \
      (drv_library *handle, const void *image, int *jit_options, void **jit_values, \
       unsigned jit_count, int *options, void **values, unsigned count), \
      (handle, image, jit_options, jit_values, jit_count, options, values, count)) \
    X(cuLibraryUnload, 12000, WAITS | UNSAFE, (drv_library handle), (handle)) \
    X(cuLibraryGetKernel, 12000, 0, \
      (drv_kernel *kernel, drv_library handle, const char *name), (kernel, handle, name)) \
    X(cuLibraryGetModule, 12000, CONTEXT, \
      (drv_module *module, drv_library handle), (module, handle)) \
    X(cuLibraryGetGlobal, 12000, CONTEXT, \
      (drv_address *address, size_t *size, drv_library handle, const char *name), \
      (address, size, handle, name)) \
    X(cuLibraryGetManaged, 12000, CONTEXT, \
      (drv_address *address, size_t *size, drv_library handle, const char *name), \
      (address, size, handle, name)) \
    X(cuLibraryGetKernelCount, 12040, 0, (unsigned *count, drv_library handle), (count, handle)) \
    X(cuLibraryEnumerateKernels, 12040, 0, \
      (drv_kernel *kernels, unsigned room, drv_library handle), (kernels, room, handle)) \
    X(cuLinkCreate_v2, 12000, CONTEXT, \
      (unsigned count, int *options, void **values, drv_linker *handle), \
      (count, options, values, handle)) \
    X(cuLinkAddData_v2, 12000, CONTEXT, \
      (drv_linker handle, int type, void *data, size_t size, const char *name, unsigned count, \
       int *options, void **values), \
      (handle, type, data, size, name, count, options, values)) \
    X(cuLinkComplete, 12000, CONTEXT, \
      (drv_linker handle, void **image, size_t *size), (handle, image, size)) \
    X(cuLinkDestroy, 12000, 0, (drv_linker handle), (handle)) \
    X(cuKernelGetFunction, 12000, CONTEXT, \
      (drv_function *function, drv_kernel handle), (function, handle)) \
    X(cuKernelGetName, 12030, 0, (const char **name, drv_kernel handle), (name, handle)) \
    X(cuModuleLoadData, 12000, CONTEXT, (drv_module *handle, const void *image), (handle, image)) \
    X(cuModuleGetFunction, 12000, 0, \
      (drv_function *function, drv_module handle, const char *name), (function, handle, name)) \
    X(cuModuleUnload, 12000, WAITS | UNSAFE, (drv_module handle), (handle)) \
    X(cuFuncGetAttribute, 12000, 0, \
      (int *value, int attribute, drv_function handle), (value, attribute, handle)) \
    X(cuFuncSetAttribute, 12000, 0, \
      (drv_function handle, int attribute, int value), (handle, attribute, value)) \
    X(cuFuncGetParamCount, 13020, 0, (drv_function handle, size_t *count), (handle, count)) \
    X(cuFuncGetParamInfo, 12040, 0, \
      (drv_function handle, size_t index, size_t *offset, size_t *size), \
      (handle, index, offset, size)) \
    X(cuFuncGetName, 12030, 0, (const char **name, drv_function handle), (name, handle)) \
    X(cuOccupancyMaxPotentialBlockSize, 12000, CONTEXT, \
      (int *grid, int *block, drv_function handle, drv_shared_size_function shared_for_block, \
       size_t shared, int block_limit), \
      (grid, block, handle, shared_for_block, shared, block_limit)) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, 12000, CONTEXT, \
      (int *blocks, drv_function handle, int threads, size_t shared), \
      (blocks, handle, threads, shared)) \
    X(cuOccupancyAvailableDynamicSMemPerBlock, 12000, CONTEXT, \
      (size_t *shared, drv_function handle, int blocks, int threads), \
      (shared, handle, blocks, threads)) \
    X(cuOccupancyMaxPotentialClusterSize, 12000, CONTEXT, \
      (int *blocks, drv_function handle, const drv_launch_config *config), \
      (blocks, handle, config)) \
    X(cuOccupancyMaxActiveClusters, 12000, CONTEXT, \
      (int *clusters, drv_function handle, const drv_launch_config *config), \
      (clusters, handle, config)) \
    X(cuLaunchKernel, 12000, 0, \
      (drv_function handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
       unsigned block_y, unsigned block_z, unsigned shared, drv_stream on, void **arguments, \
       void **extra), \
      (handle, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, on, arguments, extra)) \
    X(cuLaunchKernelEx, 12000, 0, \
      (const drv_launch_config *config, drv_function handle, void **arguments, void **extra), \
      (config, handle, arguments, extra)) \
    /* Arrays, textures and other APIs' objects */ \
    X(cuArray3DCreate_v2, 12000, CONTEXT | UNSAFE, \
      (drv_array *handle, const drv_array_shape *shape), (handle, shape)) \
    X(cuArray3DGetDescriptor_v2, 12000, CONTEXT, \
      (drv_array_shape *shape, drv_array handle), (shape, handle)) \
    X(cuArrayDestroy, 12000, CONTEXT | WAITS | UNSAFE, (drv_array handle), (handle)) \
    X(cuMipmappedArrayCreate, 12000, CONTEXT | UNSAFE, \
      (drv_mipmap *handle, const drv_array_shape *shape, unsigned levels), \
      (handle, shape, levels)) \
    X(cuMipmappedArrayGetLevel, 12000, CONTEXT, \
      (drv_array *level, drv_mipmap handle, unsigned index), (level, handle, index)) \
    X(cuMipmappedArrayDestroy, 12000, CONTEXT | WAITS | UNSAFE, (drv_mipmap handle), (handle)) \
    X(cuTexObjectCreate, 12000, CONTEXT | UNSAFE, \
      (drv_texture *handle, const drv_texels *texels, const drv_sampler *sampler, \
       const void *view), \
      (handle, texels, sampler, view)) \
    X(cuTexObjectDestroy, 12000, CONTEXT | UNSAFE, (drv_texture handle), (handle)) \
    X(cuTexObjectGetTextureDesc, 12000, CONTEXT, \
      (drv_sampler *sampler, drv_texture handle), (sampler, handle)) \
    X(cuTexObjectGetResourceDesc, 12000, CONTEXT, \
      (drv_texels *texels, drv_texture handle), (texels, handle)) \
    X(cuSurfObjectCreate, 12000, CONTEXT | UNSAFE, \
      (drv_texture *handle, const drv_texels *texels), (handle, texels)) \
    X(cuSurfObjectDestroy, 12000, CONTEXT | UNSAFE, (drv_texture handle), (handle)) \
    X(cuGLGetDevices_v2, 12000, 0, \
      (unsigned *count, int *found, unsigned capacity, int list), (count, found, capacity, list)) \
    X(cuGraphicsGLRegisterBuffer, 12000, CONTEXT | WAITS | UNSAFE, \
      (drv_graphics *handle, unsigned name, unsigned flags), (handle, name, flags)) \
    X(cuGraphicsGLRegisterImage, 12000, CONTEXT | WAITS | UNSAFE, \
      (drv_graphics *handle, unsigned name, unsigned target, unsigned flags), \
      (handle, name, target, flags)) \
    X(cuGraphicsUnregisterResource, 12000, CONTEXT | WAITS | UNSAFE, \
      (drv_graphics handle), (handle)) \
    X(cuGraphicsMapResources, 12000, CONTEXT, \
      (unsigned count, drv_graphics *handles, drv_stream on), (count, handles, on)) \
    X(cuGraphicsUnmapResources, 12000, CONTEXT, \
      (unsigned count, drv_graphics *handles, drv_stream on), (count, handles, on)) \
    X(cuGraphicsResourceGetMappedPointer_v2, 12000, CONTEXT, \
      (drv_address *address, size_t *size, drv_graphics handle), (address, size, handle)) \
    X(cuGraphicsResourceGetMappedMipmappedArray, 12000, CONTEXT, \
      (drv_mipmap *mipmap, drv_graphics handle), (mipmap, handle)) \
    X(cuImportExternalMemory, 12000, CONTEXT | WAITS | UNSAFE, \
      (drv_external *handle, const drv_memory_import *import), (handle, import)) \
    X(cuDestroyExternalMemory, 12000, CONTEXT | WAITS | UNSAFE, (drv_external handle), (handle)) \
    X(cuExternalMemoryGetMappedBuffer, 12000, CONTEXT | WAITS | UNSAFE, \
      (drv_address *address, drv_external handle, const drv_external_range *asked), \
      (address, handle, asked)) \
    X(cuExternalMemoryGetMappedMipmappedArray, 12000, CONTEXT | WAITS | UNSAFE, \
      (drv_mipmap *mipmap, drv_external handle, const drv_external_image *asked), \
      (mipmap, handle, asked)) \
    X(cuImportExternalSemaphore, 12000, CONTEXT | WAITS | UNSAFE, \
      (drv_semaphore *handle, const drv_semaphore_import *import), (handle, import)) \
    X(cuDestroyExternalSemaphore, 12000, CONTEXT | WAITS | UNSAFE, \
      (drv_semaphore handle), (handle)) \
    X(cuSignalExternalSemaphoresAsync, 12000, 0, \
      (const drv_semaphore *handles, const drv_semaphore_value *values, unsigned count, \
       drv_stream on), \
      (handles, values, count, on)) \
    X(cuWaitExternalSemaphoresAsync, 12000, 0, \
      (const drv_semaphore *handles, const drv_semaphore_value *values, unsigned count, \
       drv_stream on), \
      (handles, values, count, on)) \
    /* Capture and graphs */ \
    X(cuStreamBeginCapture_v2, 12000, 0, (drv_stream handle, int mode), (handle, mode)) \
    X(cuStreamEndCapture, 12000, 0, (drv_stream handle, drv_graph *graph), (handle, graph)) \
    X(cuStreamIsCapturing, 12000, 0, (drv_stream handle, int *status), (handle, status)) \
    X(cuStreamGetCaptureInfo_v2, 12000, 0, \
      (drv_stream handle, int *status, uint64_t *id, drv_graph *graph, \
       const drv_graph_node **dependencies, size_t *count), \
      (handle, status, id, graph, dependencies, count)) \
    X(cuThreadExchangeStreamCaptureMode, 12000, 0, (int *mode), (mode)) \
    X(cuGraphInstantiateWithFlags, 12000, CONTEXT | UNSAFE | GRAPH, \
      (drv_graph_exec *exec, drv_graph handle, unsigned long long flags), (exec, handle, flags)) \
    X(cuGraphClone, 12000, GRAPH, (drv_graph *clone, drv_graph handle), (clone, handle)) \
    X(cuGraphLaunch, 12000, GRAPH, (drv_graph_exec handle, drv_stream on), (handle, on)) \
    X(cuGraphDestroy, 12000, UNSAFE | GRAPH, (drv_graph handle), (handle)) \
    X(cuGraphExecDestroy, 12000, UNSAFE | GRAPH, (drv_graph_exec handle), (handle)) \
    X(cuUserObjectCreate, 12000, 0, \
      (drv_user_object *handle, void *argument, drv_host_function destructor, unsigned count, \
       unsigned flags), \
      (handle, argument, destructor, count, flags)) \
    X(cuUserObjectRelease, 12000, 0, (drv_user_object handle, unsigned count), (handle, count)) \
    X(cuGraphRetainUserObject, 12000, 0, \
      (drv_graph graph, drv_user_object handle, unsigned count, unsigned flags), \
      (graph, handle, count, flags))
/* clang-format on */

#endif
