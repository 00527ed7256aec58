#pragma once
#include "buffer.h"
#include "pools.h"
#include "../device/event.h"

/* ---- Sharing with other processes on this machine ----
 *
 * The exporter keeps what it exported until every importer has released its import and, for plain
 * memory, called cucore_context_sync. Nothing here waits for the GPU or orders work: use a shared
 * event, or synchronise first. */

#define CUCORE_IPC_SIZE 192

/* Plain bytes, for MPI, a pipe or a file. Importers take a pointer and the size that arrived. */
typedef struct cucore_ipc_descriptor {
    unsigned char bytes[CUCORE_IPC_SIZE];
} cucore_ipc_descriptor;

/* For a buffer or sub-buffer of plain device memory, or of a pool with ipc. */
CUDA_CORE_API cucore_status cucore_buffer_to_ipc(cucore_buffer *buffer,
                                                 cucore_ipc_descriptor *descriptor);

/* The buffer owns its import, and holds the context. Imports of one allocation share a mapping. If
 * it is from a pool, that must have been imported first. The last release of plain memory unmaps it
 * in a later call that may block, such as cucore_context_sync. */
CUDA_CORE_API cucore_status cucore_buffer_from_ipc(cucore_context *context, const void *descriptor,
                                                   size_t size, cucore_buffer **buffer);

/* For an event that was created with ipc. */
CUDA_CORE_API cucore_status cucore_event_to_ipc(cucore_event *event,
                                                cucore_ipc_descriptor *descriptor);

/* An owned event that holds the context. */
CUDA_CORE_API cucore_status cucore_event_from_ipc(cucore_context *context, const void *descriptor,
                                                  size_t size, cucore_event **event);

/* For a pool that was created with ipc. *fd is a new close-on-exec file descriptor, which the
 * caller closes; -1 on failure. */
CUDA_CORE_API cucore_status cucore_mr_to_ipc(cucore_mr *mr, cucore_ipc_descriptor *descriptor,
                                             int *fd);

/* An owned resource for importing the pool's buffers; it cannot allocate. If the process has that
 * pool already, this is another reference to it. The caller keeps fd, and may close it at once. */
CUDA_CORE_API cucore_status cucore_mr_from_ipc(cucore_context *context, const void *descriptor,
                                               size_t size, int fd, cucore_mr **mr);

/* Lends the 16 bytes that name a shared pool in every process; NULL for any other resource. */
CUDA_CORE_API const unsigned char *cucore_mr_uuid(const cucore_mr *mr);

/* Gives a reference to the shared pool of that name, if this process still holds it. */
CUDA_CORE_API cucore_status cucore_mr_from_uuid(const void *uuid, cucore_mr **mr);

/* These pass a descriptor over a blocking Unix socket, and with it fd, unless that is -1. The
 * sender still closes its fd. The receiver's is close-on-exec and its to close; -1 if none came. If
 * fd is NULL, one that comes is closed. */
CUDA_CORE_API cucore_status cucore_ipc_send(int socket, const cucore_ipc_descriptor *descriptor,
                                            int fd);
CUDA_CORE_API cucore_status cucore_ipc_receive(int socket, cucore_ipc_descriptor *descriptor,
                                               int *fd);
