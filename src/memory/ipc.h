#pragma once
#include "buffer.h"
#include "pools.h"
#include "../device/event.h"

/* ---- Sharing with other processes on this machine ----
 *
 * The exporter must keep what it exported until every importer has released its import and, for
 * plain memory, called cucore_context_sync. Nothing here orders work: use a shared event, or
 * synchronise first.
 *
 * An import cannot be exported again. These are the errors:
 *   - CUCORE_ERROR_INVALID_ARGUMENT: a descriptor that is short, damaged or of another kind of
 *     object; a range beyond the allocation; a file descriptor of the wrong kind.
 *   - CUCORE_ERROR_UNSUPPORTED: a newer format; a descriptor from another machine, or of this
 *     process's own buffer or event; something that cannot be exported.
 *   - CUCORE_ERROR_NOT_FOUND: a pool that has not been imported; an exporter that has ended,
 *     which is checked only at import and within one PID namespace; a closed socket. */

#define CUCORE_IPC_SIZE 192

/* A descriptor is plain bytes, which you can send by MPI, a pipe or a file. The functions that
 * import one take a pointer to it and the number of bytes that arrived. */
typedef struct cucore_ipc_descriptor {
    unsigned char bytes[CUCORE_IPC_SIZE];
} cucore_ipc_descriptor;

/* Exports a buffer or sub-buffer of plain device memory, or of a pool that was created with ipc. */
CUDA_CORE_API cucore_status cucore_buffer_to_ipc(cucore_buffer *buffer,
                                                 cucore_ipc_descriptor *descriptor);

/* Imports a buffer, which owns its import and holds the context. Imports of one allocation share a
 * mapping. If the buffer is from a pool, import the pool first. After its last release, plain
 * memory is unmapped in a later call that may block, such as cucore_context_sync. */
CUDA_CORE_API cucore_status cucore_buffer_from_ipc(cucore_context *context, const void *descriptor,
                                                   size_t size, cucore_buffer **buffer);

/* Exports a buffer or sub-buffer of a virtual resource that was created with ipc. It must not be
 * empty, nor have grown by a page, and it cannot grow afterwards. *fd is a new close-on-exec file
 * descriptor, which the caller must close. It is -1 on failure. */
CUDA_CORE_API cucore_status cucore_buffer_to_ipc_fd(cucore_buffer *buffer,
                                                    cucore_ipc_descriptor *descriptor, int *fd);

/* Imports such a buffer, which holds the context and maps the memory anew. That memory lasts for as
 * long as any process has a buffer of it or its file descriptor, so the exporter need not wait. The
 * caller keeps fd, and may close it at once. Can block. */
CUDA_CORE_API cucore_status cucore_buffer_from_ipc_fd(cucore_context *context,
                                                      const void *descriptor, size_t size, int fd,
                                                      cucore_buffer **buffer);

/* Exports an event that was created with ipc. */
CUDA_CORE_API cucore_status cucore_event_to_ipc(cucore_event *event,
                                                cucore_ipc_descriptor *descriptor);

/* Imports an event, which is owned and holds the context. */
CUDA_CORE_API cucore_status cucore_event_from_ipc(cucore_context *context, const void *descriptor,
                                                  size_t size, cucore_event **event);

/* Exports a pool that was created with ipc. *fd is a new close-on-exec file descriptor, which the
 * caller must close. It is -1 on failure. */
CUDA_CORE_API cucore_status cucore_mr_to_ipc(cucore_mr *mr, cucore_ipc_descriptor *descriptor,
                                             int *fd);

/* Imports a pool as an owned resource, so that its buffers can be imported. The resource cannot
 * allocate. If the process has that pool already, this gives another reference to it. The caller
 * keeps fd, and may close it at once.
 *
 * Only the exporter reads the pool's statistics or trims it. A pinned pool stays with the driver
 * until the process ends, and so may the memory that was imported from it. Importing it again
 * costs nothing more, for up to 256 pools. */
CUDA_CORE_API cucore_status cucore_mr_from_ipc(cucore_context *context, const void *descriptor,
                                               size_t size, int fd, cucore_mr **mr);

/* Lends the UUID of a shared pool: 16 bytes that are the same in every process. Returns NULL for
 * any other resource. */
CUDA_CORE_API const unsigned char *cucore_mr_uuid(const cucore_mr *mr);

/* Gives a reference to the shared pool with that UUID, if this process still holds it. */
CUDA_CORE_API cucore_status cucore_mr_from_uuid(const void *uuid, cucore_mr **mr);

/* These pass a descriptor over a blocking Unix socket, together with fd unless that is -1. The
 * sender must still close its fd. The receiver gets a close-on-exec one that it must close, or -1
 * if none came. If the receiver passes NULL for fd, any that comes is closed. */
CUDA_CORE_API cucore_status cucore_ipc_send(int socket, const cucore_ipc_descriptor *descriptor,
                                            int fd);
CUDA_CORE_API cucore_status cucore_ipc_receive(int socket, cucore_ipc_descriptor *descriptor,
                                               int *fd);
