/* The rows of entry_points.h for settings, shared virtual memory, green contexts, tensor maps
 * and checkpoints. */
#ifndef SIM_ENTRY_POINTS_SYSTEM_H
#define SIM_ENTRY_POINTS_SYSTEM_H

#include "system_abi.h"

/* clang-format off */
#define DRV_SYSTEM_ENTRY_POINTS(X) \
    X(cuLogsDumpToMemory, 12090, ANY_TIME, (unsigned *from, char *text, size_t *size, \
      unsigned flags), (from, text, size, flags)) \
    X(cuDeviceGetLuid, 12000, 0, (char *luid, unsigned *nodes, int device), (luid, nodes, device)) \
    X(cuCtxSetLimit, 12000, CONTEXT | WAITS | UNSAFE, (int limit, size_t value), (limit, value)) \
    X(cuCtxGetLimit, 12000, CONTEXT, (size_t *value, int limit), (value, limit)) \
    X(cuStreamSetAttribute, 12000, 0, (drv_stream on, int attribute, const void *value), \
      (on, attribute, value)) \
    X(cuMemHostGetDevicePointer_v2, 12000, CONTEXT, (drv_address *address, void *pointer, \
      unsigned flags), (address, pointer, flags)) \
    X(cuMemRetainAllocationHandle, 12000, 0, (drv_physical *handle, void *pointer), \
      (handle, pointer)) \
    X(cuMemExportToShareableHandle, 12000, 0, (void *fd, drv_physical handle, int type, \
      unsigned long long flags), (fd, handle, type, flags)) \
    X(cuMemImportFromShareableHandle, 12000, 0, (drv_physical *handle, void *fd, int type), \
      (handle, fd, type)) \
    X(cuGetProcAddress_v2, 12000, ANY_TIME, (const char *name, void **address, int version, \
      uint64_t flags, int *reason), (name, address, version, flags, reason)) \
    X(cuDeviceGetDevResource, 12040, 0, (int device, drv_device_resource *resource, int type), \
      (device, resource, type)) \
    X(cuCtxGetDevResource, 12040, 0, (drv_context handle, drv_device_resource *resource, \
      int type), (handle, resource, type)) \
    X(cuDevSmResourceSplitByCount, 12040, 0, (drv_device_resource *parts, unsigned *count, \
      const drv_device_resource *whole, drv_device_resource *rest, unsigned flags, \
      unsigned least), (parts, count, whole, rest, flags, least)) \
    X(cuDevResourceGenerateDesc, 12040, 0, (drv_descriptor *handle, \
      drv_device_resource *resources, unsigned count), (handle, resources, count)) \
    X(cuGreenCtxCreate, 12040, WAITS | UNSAFE, (drv_green *handle, drv_descriptor descriptor, \
      int device, unsigned flags), (handle, descriptor, device, flags)) \
    X(cuGreenCtxDestroy, 12040, UNSAFE, (drv_green handle), (handle)) \
    X(cuCtxFromGreenCtx, 12040, 0, (drv_context *context, drv_green handle), (context, handle)) \
    X(cuTensorMapEncodeTiled, 12000, CONTEXT, (void *target, int type, uint32_t rank, void *data, \
      const uint64_t *extents, const uint64_t *strides, const uint32_t *box, \
      const uint32_t *steps, int interleave, int swizzle, int promotion, int fill), (target, type, \
      rank, data, extents, strides, box, steps, interleave, swizzle, promotion, fill)) \
    X(cuTensorMapEncodeIm2col, 12000, CONTEXT, (void *target, int type, uint32_t rank, void *data, \
      const uint64_t *extents, const uint64_t *strides, const int *lower, const int *upper, \
      uint32_t channels, uint32_t pixels, const uint32_t *steps, int interleave, int swizzle, \
      int promotion, int fill), (target, type, rank, data, extents, strides, lower, upper, \
      channels, pixels, steps, interleave, swizzle, promotion, fill)) \
    X(cuTensorMapEncodeIm2colWide, 12080, CONTEXT, (void *target, int type, uint32_t rank, \
      void *data, const uint64_t *extents, const uint64_t *strides, int lower, int upper, \
      uint32_t channels, uint32_t pixels, const uint32_t *steps, int interleave, int mode, \
      int swizzle, int promotion, int fill), (target, type, rank, data, extents, strides, lower, \
      upper, channels, pixels, steps, interleave, mode, swizzle, promotion, fill)) \
    X(cuTensorMapReplaceAddress, 12000, CONTEXT, (void *target, void *data), (target, data)) \
    X(cuCheckpointProcessGetState, 12080, 0, (int pid, int *state), (pid, state)) \
    X(cuCheckpointProcessGetRestoreThreadId, 12080, 0, (int pid, int *thread), (pid, thread)) \
    X(cuCheckpointProcessLock, 12080, WAITS, (int pid, drv_lock_arguments *arguments), \
      (pid, arguments)) \
    X(cuCheckpointProcessCheckpoint, 12080, WAITS, (int pid, void *arguments), (pid, arguments)) \
    X(cuCheckpointProcessRestore, 12080, WAITS, (int pid, drv_restore_arguments *arguments), \
      (pid, arguments)) \
    X(cuCheckpointProcessUnlock, 12080, 0, (int pid, void *arguments), (pid, arguments))
/* clang-format on */

#endif
