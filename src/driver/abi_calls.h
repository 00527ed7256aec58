#pragma once
#include "abi_graphics.h"
#include "abi_graphs.h"
#include "abi_system.h"

/* ---- The entry points of the driver and the compilers ----
 *
 * Each library's functions are written as a list, from which the loaders make a struct of function
 * pointers and a table of symbols. In a row, T(name) stands for our mirror of NVIDIA's type of that
 * name.
 *
 * A row of the driver's list is X(name without "cu", suffix of the exported symbol, CUDA version
 * that introduced this prototype, parameters). A symbol is looked up by its exact name, so a newer
 * driver cannot change its signature. A function that is newer than CUCOREI_OLDEST_DRIVER may be
 * missing, in which case its pointer is NULL, and only the feature that needs it fails. */

/* The oldest CUDA version that a driver may support, as 1000 * major + 10 * minor. */
enum { CUCOREI_OLDEST_DRIVER = 12000 };

/* clang-format off */
#define CUCOREI_DRIVER_CALLS(X, T) \
    X(Init, , 2000, (unsigned)) \
    X(DriverGetVersion, , 2020, (int *)) \
    X(GetErrorName, , 6000, (T(CUresult), const char **)) \
    X(GetErrorString, , 6000, (T(CUresult), const char **)) \
    X(DeviceGetCount, , 2000, (int *)) \
    X(DeviceGetName, , 2000, (char *, int, T(CUdevice))) \
    X(DeviceGetUuid, _v2, 11040, (T(CUuuid) *, T(CUdevice))) \
    X(DeviceGetPCIBusId, , 4010, (char *, int, T(CUdevice))) \
    X(DeviceTotalMem, _v2, 3020, (size_t *, T(CUdevice))) \
    X(DeviceGetAttribute, , 2000, (int *, T(CUdevice_attribute), T(CUdevice))) \
    X(DevicePrimaryCtxRetain, , 7000, (T(CUcontext) *, T(CUdevice))) \
    X(DevicePrimaryCtxRelease, _v2, 11000, (T(CUdevice))) \
    X(DevicePrimaryCtxGetState, , 7000, (T(CUdevice), unsigned *, int *)) \
    X(CtxCreate, _v2, 3020, (T(CUcontext) *, unsigned, T(CUdevice))) \
    X(CtxDestroy, _v2, 4000, (T(CUcontext))) \
    X(CtxGetCurrent, , 4000, (T(CUcontext) *)) \
    X(CtxSetCurrent, , 4000, (T(CUcontext))) \
    X(CtxPushCurrent, _v2, 4000, (T(CUcontext))) \
    X(CtxPopCurrent, _v2, 4000, (T(CUcontext) *)) \
    X(CtxGetDevice, , 2000, (T(CUdevice) *)) \
    X(CtxGetId, , 12000, (T(CUcontext), unsigned long long *)) \
    X(CtxSynchronize, , 2000, (void)) \
    X(StreamCreateWithPriority, , 5050, (T(CUstream) *, unsigned, int)) \
    X(StreamDestroy, _v2, 4000, (T(CUstream))) \
    X(StreamGetCtx, , 9020, (T(CUstream), T(CUcontext) *)) \
    X(StreamGetFlags, , 5050, (T(CUstream), unsigned *)) \
    X(StreamGetId, , 12000, (T(CUstream), unsigned long long *)) \
    X(StreamGetPriority, , 5050, (T(CUstream), int *)) \
    X(StreamQuery, , 2000, (T(CUstream))) \
    X(StreamSynchronize, , 2000, (T(CUstream))) \
    X(StreamWaitEvent, , 3020, (T(CUstream), T(CUevent), unsigned)) \
    X(LaunchHostFunc, , 10000, (T(CUstream), T(CUhostFn), void *)) \
    X(EventCreate, , 2000, (T(CUevent) *, unsigned)) \
    X(EventDestroy, _v2, 4000, (T(CUevent))) \
    X(EventRecord, , 2000, (T(CUevent), T(CUstream))) \
    X(EventQuery, , 2000, (T(CUevent))) \
    X(EventSynchronize, , 2000, (T(CUevent))) \
    X(EventElapsedTime, , 2000, (float *, T(CUevent), T(CUevent))) \
    X(MemGetInfo, _v2, 3020, (size_t *, size_t *)) \
    X(MemAlloc, _v2, 3020, (T(CUdeviceptr) *, size_t)) \
    X(MemAllocManaged, , 6000, (T(CUdeviceptr) *, size_t, unsigned)) \
    X(MemFree, _v2, 3020, (T(CUdeviceptr))) \
    X(MemHostAlloc, , 2020, (void **, size_t, unsigned)) \
    X(MemFreeHost, , 2000, (void *)) \
    X(MemPoolCreate, , 11020, (T(CUmemoryPool) *, const T(CUmemPoolProps) *)) \
    X(DeviceGetMemPool, , 11020, (T(CUmemoryPool) *, T(CUdevice))) \
    X(MemPoolDestroy, , 11020, (T(CUmemoryPool))) \
    X(MemPoolSetAttribute, , 11020, (T(CUmemoryPool), T(CUmemPool_attribute), void *)) \
    X(MemPoolGetAttribute, , 11020, (T(CUmemoryPool), T(CUmemPool_attribute), void *)) \
    X(MemPoolTrimTo, , 11020, (T(CUmemoryPool), size_t)) \
    X(MemAllocFromPoolAsync, , 11020, (T(CUdeviceptr) *, size_t, T(CUmemoryPool), T(CUstream))) \
    X(MemFreeAsync, , 11020, (T(CUdeviceptr), T(CUstream))) \
    X(PointerGetAttributes, , 7000, (unsigned, T(CUpointer_attribute) *, void **, \
        T(CUdeviceptr))) \
    X(MemcpyAsync, , 4000, (T(CUdeviceptr), T(CUdeviceptr), size_t, T(CUstream))) \
    X(Memcpy3DAsync, _v2, 3020, (const T(CUDA_MEMCPY3D) *, T(CUstream))) \
    X(MemsetD8Async, , 3020, (T(CUdeviceptr), unsigned char, size_t, T(CUstream))) \
    X(MemsetD16Async, , 3020, (T(CUdeviceptr), unsigned short, size_t, T(CUstream))) \
    X(MemsetD32Async, , 3020, (T(CUdeviceptr), unsigned, size_t, T(CUstream))) \
    X(MemsetD2D8Async, , 3020, \
      (T(CUdeviceptr), size_t, unsigned char, size_t, size_t, T(CUstream))) \
    X(MemsetD2D16Async, , 3020, \
      (T(CUdeviceptr), size_t, unsigned short, size_t, size_t, T(CUstream))) \
    X(MemsetD2D32Async, , 3020, (T(CUdeviceptr), size_t, unsigned, size_t, size_t, T(CUstream))) \
    X(MemcpyPeerAsync, , 4000, (T(CUdeviceptr), T(CUcontext), T(CUdeviceptr), T(CUcontext), \
        size_t, T(CUstream))) \
    X(MemcpyBatchAsync, _v2, 13000, (T(CUdeviceptr) *, T(CUdeviceptr) *, size_t *, size_t, \
        T(CUmemcpyAttributes) *, size_t *, size_t, T(CUstream))) \
    X(MemHostRegister, _v2, 6050, (void *, size_t, unsigned)) \
    X(MemHostUnregister, , 4000, (void *)) \
    X(MemPoolSetAccess, , 11020, (T(CUmemoryPool), const T(CUmemAccessDesc) *, size_t)) \
    X(MemPoolGetAccess, , 11020, (T(CUmemAccess_flags) *, T(CUmemoryPool), T(CUmemLocation) *)) \
    X(MemAdvise, , 8000, (T(CUdeviceptr), size_t, T(CUmem_advise), T(CUdevice))) \
    X(MemPrefetchAsync, , 8000, (T(CUdeviceptr), size_t, T(CUdevice), T(CUstream))) \
    X(MemDiscardBatchAsync, , 13000, (T(CUdeviceptr) *, size_t *, size_t, unsigned long long, \
        T(CUstream))) \
    X(MemRangeGetAttribute, , 8000, (void *, size_t, T(CUmem_range_attribute), T(CUdeviceptr), \
        size_t)) \
    X(MemGetAllocationGranularity, , 10020, (size_t *, const T(CUmemAllocationProp) *, \
        T(CUmemAllocationGranularity_flags))) \
    X(MemAddressReserve, , 10020, (T(CUdeviceptr) *, size_t, size_t, T(CUdeviceptr), unsigned \
        long long)) \
    X(MemAddressFree, , 10020, (T(CUdeviceptr), size_t)) \
    X(MemCreate, , 10020, (T(CUmemGenericAllocationHandle) *, size_t, const \
        T(CUmemAllocationProp) *, unsigned long long)) \
    X(MemRelease, , 10020, (T(CUmemGenericAllocationHandle))) \
    X(MemMap, , 10020, (T(CUdeviceptr), size_t, size_t, T(CUmemGenericAllocationHandle), \
        unsigned long long)) \
    X(MemUnmap, , 10020, (T(CUdeviceptr), size_t)) \
    X(MemSetAccess, , 10020, (T(CUdeviceptr), size_t, const T(CUmemAccessDesc) *, size_t)) \
    X(MemGetAccess, , 10020, (unsigned long long *, const T(CUmemLocation) *, T(CUdeviceptr))) \
    X(MemRetainAllocationHandle, , 11000, (T(CUmemGenericAllocationHandle) *, void *)) \
    X(MemExportToShareableHandle, , 10020, (void *, T(CUmemGenericAllocationHandle), \
        T(CUmemAllocationHandleType), unsigned long long)) \
    X(MemImportFromShareableHandle, , 10020, (T(CUmemGenericAllocationHandle) *, void *, \
        T(CUmemAllocationHandleType))) \
    X(MemHostGetDevicePointer, _v2, 3020, (T(CUdeviceptr) *, void *, unsigned)) \
    X(DeviceGetLuid, , 10000, (char *, unsigned *, T(CUdevice))) \
    X(CtxSetLimit, , 3010, (T(CUlimit), size_t)) \
    X(CtxGetLimit, , 3010, (size_t *, T(CUlimit))) \
    X(StreamSetAttribute, , 11000, (T(CUstream), T(CUstreamAttrID), \
        const T(CUkernelNodeAttrValue) *)) \
    X(LogsDumpToMemory, , 12090, (unsigned *, char *, size_t *, unsigned)) \
    X(DeviceCanAccessPeer, , 4000, (int *, T(CUdevice), T(CUdevice))) \
    X(CtxEnablePeerAccess, , 4000, (T(CUcontext), unsigned)) \
    X(CtxDisablePeerAccess, , 4000, (T(CUcontext))) \
    X(StreamWriteValue32, _v2, 11070, (T(CUstream), T(CUdeviceptr), T(cuuint32_t), unsigned)) \
    X(StreamWriteValue64, _v2, 11070, (T(CUstream), T(CUdeviceptr), T(cuuint64_t), unsigned)) \
    X(StreamWaitValue32, _v2, 11070, (T(CUstream), T(CUdeviceptr), T(cuuint32_t), unsigned)) \
    X(StreamWaitValue64, _v2, 11070, (T(CUstream), T(CUdeviceptr), T(cuuint64_t), unsigned)) \
    X(MemPoolExportToShareableHandle, , 11020, (void *, T(CUmemoryPool), \
        T(CUmemAllocationHandleType), unsigned long long)) \
    X(MemPoolImportFromShareableHandle, , 11020, (T(CUmemoryPool) *, void *, \
        T(CUmemAllocationHandleType), unsigned long long)) \
    X(MemPoolExportPointer, , 11020, (T(CUmemPoolPtrExportData) *, T(CUdeviceptr))) \
    X(MemPoolImportPointer, , 11020, (T(CUdeviceptr) *, T(CUmemoryPool), \
        T(CUmemPoolPtrExportData) *)) \
    X(IpcGetMemHandle, , 4010, (T(CUipcMemHandle) *, T(CUdeviceptr))) \
    X(IpcOpenMemHandle, _v2, 11000, (T(CUdeviceptr) *, T(CUipcMemHandle), unsigned)) \
    X(IpcCloseMemHandle, , 4010, (T(CUdeviceptr))) \
    X(IpcGetEventHandle, , 4010, (T(CUipcEventHandle) *, T(CUevent))) \
    X(IpcOpenEventHandle, , 4010, (T(CUevent) *, T(CUipcEventHandle))) \
    X(LibraryLoadData, , 12000, (T(CUlibrary) *, const void *, T(CUjit_option) *, void **, \
        unsigned, T(CUlibraryOption) *, void **, unsigned)) \
    X(LibraryUnload, , 12000, (T(CUlibrary))) \
    X(LibraryGetKernel, , 12000, (T(CUkernel) *, T(CUlibrary), const char *)) \
    X(LibraryGetModule, , 12000, (T(CUmodule) *, T(CUlibrary))) \
    X(LibraryGetGlobal, , 12000, (T(CUdeviceptr) *, size_t *, T(CUlibrary), const char *)) \
    X(LibraryGetManaged, , 12000, (T(CUdeviceptr) *, size_t *, T(CUlibrary), const char *)) \
    X(LibraryGetKernelCount, , 12040, (unsigned *, T(CUlibrary))) \
    X(LibraryEnumerateKernels, , 12040, (T(CUkernel) *, unsigned, T(CUlibrary))) \
    X(LinkCreate, _v2, 6050, (unsigned, T(CUjit_option) *, void **, T(CUlinkState) *)) \
    X(LinkAddData, _v2, 6050, (T(CUlinkState), T(CUjitInputType), void *, size_t, const char *, \
        unsigned, T(CUjit_option) *, void **)) \
    X(LinkComplete, , 5050, (T(CUlinkState), void **, size_t *)) \
    X(LinkDestroy, , 5050, (T(CUlinkState))) \
    X(KernelGetFunction, , 12000, (T(CUfunction) *, T(CUkernel))) \
    X(KernelGetName, , 12030, (const char **, T(CUkernel))) \
    X(FuncGetName, , 12030, (const char **, T(CUfunction))) \
    X(FuncGetAttribute, , 2020, (int *, T(CUfunction_attribute), T(CUfunction))) \
    X(FuncSetAttribute, , 9000, (T(CUfunction), T(CUfunction_attribute), int)) \
    X(FuncGetParamCount, , 13020, (T(CUfunction), size_t *)) \
    X(FuncGetParamInfo, , 12040, (T(CUfunction), size_t, size_t *, size_t *)) \
    X(OccupancyMaxPotentialBlockSize, , 6050, (int *, int *, T(CUfunction), \
        T(CUoccupancyB2DSize), size_t, int)) \
    X(OccupancyMaxActiveBlocksPerMultiprocessor, , 6050, (int *, T(CUfunction), int, size_t)) \
    X(OccupancyAvailableDynamicSMemPerBlock, , 10020, (size_t *, T(CUfunction), int, int)) \
    X(OccupancyMaxPotentialClusterSize, , 11070, (int *, T(CUfunction), const T(CUlaunchConfig) \
        *)) \
    X(OccupancyMaxActiveClusters, , 11070, (int *, T(CUfunction), const T(CUlaunchConfig) *)) \
    X(LaunchKernelEx, , 11060, (const T(CUlaunchConfig) *, T(CUfunction), void **, void **)) \
    X(Array3DCreate, _v2, 3020, (T(CUarray) *, const T(CUDA_ARRAY3D_DESCRIPTOR) *)) \
    X(Array3DGetDescriptor, _v2, 3020, (T(CUDA_ARRAY3D_DESCRIPTOR) *, T(CUarray))) \
    X(ArrayDestroy, , 2000, (T(CUarray))) \
    X(MipmappedArrayCreate, , 5000, (T(CUmipmappedArray) *, const T(CUDA_ARRAY3D_DESCRIPTOR) *, \
        unsigned)) \
    X(MipmappedArrayGetLevel, , 5000, (T(CUarray) *, T(CUmipmappedArray), unsigned)) \
    X(MipmappedArrayDestroy, , 5000, (T(CUmipmappedArray))) \
    X(TexObjectCreate, , 5000, (T(CUtexObject) *, const T(CUDA_RESOURCE_DESC) *, const \
        T(CUDA_TEXTURE_DESC) *, const T(CUDA_RESOURCE_VIEW_DESC) *)) \
    X(TexObjectDestroy, , 5000, (T(CUtexObject))) \
    X(SurfObjectCreate, , 5000, (T(CUsurfObject) *, const T(CUDA_RESOURCE_DESC) *)) \
    X(SurfObjectDestroy, , 5000, (T(CUsurfObject))) \
    X(GraphicsUnregisterResource, , 3000, (T(CUgraphicsResource))) \
    X(GraphicsMapResources, , 3000, (unsigned, T(CUgraphicsResource) *, T(CUstream))) \
    X(GraphicsUnmapResources, , 3000, (unsigned, T(CUgraphicsResource) *, T(CUstream))) \
    X(GraphicsResourceGetMappedPointer, _v2, 3020, (T(CUdeviceptr) *, size_t *, \
        T(CUgraphicsResource))) \
    X(GraphicsResourceGetMappedMipmappedArray, , 5000, (T(CUmipmappedArray) *, \
        T(CUgraphicsResource))) \
    X(GraphicsGLRegisterBuffer, , 3000, (T(CUgraphicsResource) *, unsigned, unsigned)) \
    X(GraphicsGLRegisterImage, , 3000, (T(CUgraphicsResource) *, unsigned, unsigned, unsigned)) \
    X(GLGetDevices, _v2, 6050, (unsigned *, T(CUdevice) *, unsigned, T(CUGLDeviceList))) \
    X(ImportExternalMemory, , 10000, (T(CUexternalMemory) *, const \
        T(CUDA_EXTERNAL_MEMORY_HANDLE_DESC) *)) \
    X(DestroyExternalMemory, , 10000, (T(CUexternalMemory))) \
    X(ExternalMemoryGetMappedBuffer, , 10000, (T(CUdeviceptr) *, T(CUexternalMemory), const \
        T(CUDA_EXTERNAL_MEMORY_BUFFER_DESC) *)) \
    X(ExternalMemoryGetMappedMipmappedArray, , 10000, (T(CUmipmappedArray) *, \
        T(CUexternalMemory), const T(CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC) *)) \
    X(ImportExternalSemaphore, , 10000, (T(CUexternalSemaphore) *, const \
        T(CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC) *)) \
    X(DestroyExternalSemaphore, , 10000, (T(CUexternalSemaphore))) \
    X(SignalExternalSemaphoresAsync, , 10000, (const T(CUexternalSemaphore) *, const \
        T(CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS) *, unsigned, T(CUstream))) \
    X(WaitExternalSemaphoresAsync, , 10000, (const T(CUexternalSemaphore) *, const \
        T(CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS) *, unsigned, T(CUstream))) \
    X(StreamBeginCapture, _v2, 10010, (T(CUstream), T(CUstreamCaptureMode))) \
    X(StreamEndCapture, , 10000, (T(CUstream), T(CUgraph) *)) \
    X(StreamIsCapturing, , 10000, (T(CUstream), T(CUstreamCaptureStatus) *)) \
    X(StreamGetCaptureInfo, _v2, 11030, (T(CUstream), T(CUstreamCaptureStatus) *, T(cuuint64_t) \
        *, T(CUgraph) *, const T(CUgraphNode) **, size_t *)) \
    X(ThreadExchangeStreamCaptureMode, , 10010, (T(CUstreamCaptureMode) *)) \
    X(GraphInstantiateWithFlags, , 11040, (T(CUgraphExec) *, T(CUgraph), unsigned long long)) \
    X(GraphLaunch, , 10000, (T(CUgraphExec), T(CUstream))) \
    X(GraphDestroy, , 10000, (T(CUgraph))) \
    X(GraphExecDestroy, , 10000, (T(CUgraphExec))) \
    X(GraphCreate, , 10000, (T(CUgraph) *, unsigned)) \
    X(GraphClone, , 10000, (T(CUgraph) *, T(CUgraph))) \
    X(GraphNodeFindInClone, , 10000, (T(CUgraphNode) *, T(CUgraphNode), T(CUgraph))) \
    X(GraphUpload, , 11010, (T(CUgraphExec), T(CUstream))) \
    X(GraphExecUpdate, _v2, 12000, (T(CUgraphExec), T(CUgraph), T(CUgraphExecUpdateResultInfo) \
        *)) \
    X(GraphDebugDotPrint, , 11030, (T(CUgraph), const char *, unsigned)) \
    X(GraphAddNode, , 12020, (T(CUgraphNode) *, T(CUgraph), const T(CUgraphNode) *, size_t, \
        T(CUgraphNodeParams) *)) \
    X(GraphNodeSetParams, , 12020, (T(CUgraphNode), T(CUgraphNodeParams) *)) \
    X(GraphExecNodeSetParams, , 12020, (T(CUgraphExec), T(CUgraphNode), T(CUgraphNodeParams) *)) \
    X(GraphExecKernelNodeSetParams, _v2, 12000, (T(CUgraphExec), T(CUgraphNode), const \
        T(CUDA_KERNEL_NODE_PARAMS) *)) \
    X(GraphKernelNodeGetParams, _v2, 12000, (T(CUgraphNode), T(CUDA_KERNEL_NODE_PARAMS) *)) \
    X(GraphMemcpyNodeGetParams, , 10000, (T(CUgraphNode), T(CUDA_MEMCPY3D) *)) \
    X(GraphMemsetNodeGetParams, , 10000, (T(CUgraphNode), T(CUDA_MEMSET_NODE_PARAMS) *)) \
    X(GraphChildGraphNodeGetGraph, , 10000, (T(CUgraphNode), T(CUgraph) *)) \
    X(GraphKernelNodeSetAttribute, , 11000, (T(CUgraphNode), T(CUkernelNodeAttrID), const \
        T(CUkernelNodeAttrValue) *)) \
    X(GraphNodeSetEnabled, , 11060, (T(CUgraphExec), T(CUgraphNode), unsigned)) \
    X(GraphDestroyNode, , 10000, (T(CUgraphNode))) \
    X(GraphNodeGetType, , 10000, (T(CUgraphNode), T(CUgraphNodeType) *)) \
    X(GraphGetNodes, , 10000, (T(CUgraph), T(CUgraphNode) *, size_t *)) \
    X(GraphNodeGetDependencies, , 10000, (T(CUgraphNode), T(CUgraphNode) *, size_t *)) \
    X(GraphNodeGetDependentNodes, , 10000, (T(CUgraphNode), T(CUgraphNode) *, size_t *)) \
    X(GraphAddDependencies, , 10000, (T(CUgraph), const T(CUgraphNode) *, const T(CUgraphNode) \
        *, size_t)) \
    X(GraphRemoveDependencies, , 10000, (T(CUgraph), const T(CUgraphNode) *, const \
        T(CUgraphNode) *, size_t)) \
    X(GraphConditionalHandleCreate, , 12030, (T(CUgraphConditionalHandle) *, T(CUgraph), \
        T(CUcontext), unsigned, unsigned)) \
    X(StreamBeginCaptureToGraph, , 12030, (T(CUstream), T(CUgraph), const T(CUgraphNode) *, \
        const T(CUgraphEdgeData) *, size_t, T(CUstreamCaptureMode))) \
    X(StreamUpdateCaptureDependencies, , 11030, (T(CUstream), T(CUgraphNode) *, size_t, \
        unsigned)) \
    X(MemAllocAsync, , 11020, (T(CUdeviceptr) *, size_t, T(CUstream))) \
    X(DeviceGetGraphMemAttribute, , 11040, (T(CUdevice), T(CUgraphMem_attribute), void *)) \
    X(DeviceGraphMemTrim, , 11040, (T(CUdevice))) \
    X(GetProcAddress, _v2, 12000, (const char *, void **, int, T(cuuint64_t), \
        T(CUdriverProcAddressQueryResult) *)) \
    X(DeviceGetDevResource, , 12040, (T(CUdevice), T(CUdevResource) *, T(CUdevResourceType))) \
    X(CtxGetDevResource, , 12040, (T(CUcontext), T(CUdevResource) *, T(CUdevResourceType))) \
    X(DevSmResourceSplitByCount, , 12040, (T(CUdevResource) *, unsigned *, \
        const T(CUdevResource) *, T(CUdevResource) *, unsigned, unsigned)) \
    X(DevResourceGenerateDesc, , 12040, (T(CUdevResourceDesc) *, T(CUdevResource) *, unsigned)) \
    X(GreenCtxCreate, , 12040, (T(CUgreenCtx) *, T(CUdevResourceDesc), T(CUdevice), unsigned)) \
    X(GreenCtxDestroy, , 12040, (T(CUgreenCtx))) \
    X(CtxFromGreenCtx, , 12040, (T(CUcontext) *, T(CUgreenCtx))) \
    X(TensorMapEncodeTiled, , 12000, (T(CUtensorMap) *, T(CUtensorMapDataType), T(cuuint32_t), \
        void *, const T(cuuint64_t) *, const T(cuuint64_t) *, const T(cuuint32_t) *, \
        const T(cuuint32_t) *, T(CUtensorMapInterleave), T(CUtensorMapSwizzle), \
        T(CUtensorMapL2promotion), T(CUtensorMapFloatOOBfill))) \
    X(TensorMapEncodeIm2col, , 12000, (T(CUtensorMap) *, T(CUtensorMapDataType), T(cuuint32_t), \
        void *, const T(cuuint64_t) *, const T(cuuint64_t) *, const int *, const int *, \
        T(cuuint32_t), T(cuuint32_t), const T(cuuint32_t) *, T(CUtensorMapInterleave), \
        T(CUtensorMapSwizzle), T(CUtensorMapL2promotion), T(CUtensorMapFloatOOBfill))) \
    X(TensorMapEncodeIm2colWide, , 12080, (T(CUtensorMap) *, T(CUtensorMapDataType), \
        T(cuuint32_t), void *, const T(cuuint64_t) *, const T(cuuint64_t) *, int, int, \
        T(cuuint32_t), T(cuuint32_t), const T(cuuint32_t) *, T(CUtensorMapInterleave), \
        T(CUtensorMapIm2ColWideMode), T(CUtensorMapSwizzle), T(CUtensorMapL2promotion), \
        T(CUtensorMapFloatOOBfill))) \
    X(TensorMapReplaceAddress, , 12000, (T(CUtensorMap) *, void *)) \
    X(CheckpointProcessGetState, , 12080, (int, T(CUprocessState) *)) \
    X(CheckpointProcessGetRestoreThreadId, , 12080, (int, int *)) \
    X(CheckpointProcessLock, , 12080, (int, T(CUcheckpointLockArgs) *)) \
    X(CheckpointProcessCheckpoint, , 12080, (int, T(CUcheckpointCheckpointArgs) *)) \
    X(CheckpointProcessRestore, , 12080, (int, T(CUcheckpointRestoreArgs) *)) \
    X(CheckpointProcessUnlock, , 12080, (int, T(CUcheckpointUnlockArgs) *)) \
    X(UserObjectCreate, , 11030, (T(CUuserObject) *, void *, T(CUhostFn), unsigned, unsigned)) \
    X(UserObjectRelease, , 11030, (T(CUuserObject), unsigned)) \
    X(GraphRetainUserObject, , 11030, (T(CUgraph), T(CUuserObject), unsigned, unsigned))

/* These rows are later versions of functions that are in the list above too, since older drivers
 * have only the first. So our names for them keep the suffix. */
#define CUCOREI_DRIVER_SECOND_VERSIONS(X, T) \
    X(EventElapsedTime, _v2, 12080, (float *, T(CUevent), T(CUevent))) \
    X(GraphNodeGetDependencies, _v2, 12030, (T(CUgraphNode), T(CUgraphNode) *, \
        T(CUgraphEdgeData) *, size_t *)) \
    X(GraphNodeGetDependentNodes, _v2, 12030, (T(CUgraphNode), T(CUgraphNode) *, \
        T(CUgraphEdgeData) *, size_t *)) \
    X(GraphRemoveDependencies, _v2, 12030, (T(CUgraph), const T(CUgraphNode) *, \
        const T(CUgraphNode) *, const T(CUgraphEdgeData) *, size_t))

/* Each row is X(name without "nvrtc", parameters). These functions are the same in NVRTC 12 and
 * 13. */
#define CUCOREI_NVRTC_CALLS(X, T) \
    X(Version, (int *, int *)) \
    X(GetNumSupportedArchs, (int *)) \
    X(GetSupportedArchs, (int *)) \
    X(CreateProgram, (T(nvrtcProgram) *, const char *, const char *, int, const char *const *, \
        const char *const *)) \
    X(DestroyProgram, (T(nvrtcProgram) *)) \
    X(AddNameExpression, (T(nvrtcProgram), const char *)) \
    X(GetLoweredName, (T(nvrtcProgram), const char *, const char **)) \
    X(CompileProgram, (T(nvrtcProgram), int, const char *const *)) \
    X(GetProgramLogSize, (T(nvrtcProgram), size_t *)) \
    X(GetProgramLog, (T(nvrtcProgram), char *)) \
    X(GetCUBINSize, (T(nvrtcProgram), size_t *)) \
    X(GetCUBIN, (T(nvrtcProgram), char *)) \
    X(GetPTXSize, (T(nvrtcProgram), size_t *)) \
    X(GetPTX, (T(nvrtcProgram), char *)) \
    X(GetLTOIRSize, (T(nvrtcProgram), size_t *)) \
    X(GetLTOIR, (T(nvrtcProgram), char *))

/* Each row is X(name without "nvJitLink", parameters). */
#define CUCOREI_NVJITLINK_CALLS(X, T) \
    X(Create, (T(nvJitLinkHandle) *, uint32_t, const char **)) \
    X(Destroy, (T(nvJitLinkHandle) *)) \
    X(AddData, (T(nvJitLinkHandle), T(nvJitLinkInputType), const void *, size_t, const char *)) \
    X(Complete, (T(nvJitLinkHandle))) \
    X(GetLinkedCubinSize, (T(nvJitLinkHandle), size_t *)) \
    X(GetLinkedCubin, (T(nvJitLinkHandle), void *)) \
    X(GetLinkedPtxSize, (T(nvJitLinkHandle), size_t *)) \
    X(GetLinkedPtx, (T(nvJitLinkHandle), char *)) \
    X(GetErrorLogSize, (T(nvJitLinkHandle), size_t *)) \
    X(GetErrorLog, (T(nvJitLinkHandle), char *)) \
    X(GetInfoLogSize, (T(nvJitLinkHandle), size_t *)) \
    X(GetInfoLog, (T(nvJitLinkHandle), char *))

/* Each row is X(name without "nvvm", parameters). */
#define CUCOREI_NVVM_CALLS(X, T) \
    X(CreateProgram, (T(nvvmProgram) *)) \
    X(DestroyProgram, (T(nvvmProgram) *)) \
    X(AddModuleToProgram, (T(nvvmProgram), const char *, size_t, const char *)) \
    X(LazyAddModuleToProgram, (T(nvvmProgram), const char *, size_t, const char *)) \
    X(VerifyProgram, (T(nvvmProgram), int, const char **)) \
    X(CompileProgram, (T(nvvmProgram), int, const char **)) \
    X(GetCompiledResultSize, (T(nvvmProgram), size_t *)) \
    X(GetCompiledResult, (T(nvvmProgram), char *)) \
    X(GetProgramLogSize, (T(nvvmProgram), size_t *)) \
    X(GetProgramLog, (T(nvvmProgram), char *))
/* clang-format on */

#define CUCOREI_ABI_TYPE(name) cucorei_##name

/* Describes one function of a library that is loaded at run time. */
typedef struct cucorei_entry_point {
    const char *name; /* as the library exports it */
    unsigned offset;  /* of its pointer, within the library's struct of function pointers */
    bool required;    /* the library cannot be used without it */
} cucorei_entry_point;
