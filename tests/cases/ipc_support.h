/* A second process that exports one of everything. Whatever goes wrong in here fails the case. */
#ifndef IPC_SUPPORT_H
#define IPC_SUPPORT_H

#include "memory_support.h"

#define SHARED_SIZE (4 * SMALL) /* each word holds its own index; a slice is the second SMALL */

typedef enum exported {
    OF_DEVICE_POOL,
    OF_PINNED_POOL,
    OF_EVENT,
    OF_POOLED,
    OF_PINNED,
    OF_PLAIN,
    OF_POOLED_SLICE,
    OF_PINNED_SLICE,
    OF_PLAIN_SLICE,
    OF_READ_ONLY,
    OF_EMPTY,
    EXPORTED_COUNT
} exported;

/* Any `exported` buffer is a request too: for its first word, after the event. */
enum { FILL_AND_RECORD = EXPORTED_COUNT, END_ABRUPTLY };
enum { FILLED = 77 }; /* what FILL_AND_RECORD puts in OF_POOLED, late */

typedef struct exporter {
    harness_child process;
    cucore_ipc_descriptor descriptors[EXPORTED_COUNT];
    int fds[OF_PINNED_POOL + 1];
} exporter;

exporter exporter_start(void); /* skips the case where pools cannot be shared */
int exporter_ask(exporter *self, int request);
void exporter_kill(exporter *self);   /* it ends without cleaning up, and stays a zombie */
void exporter_finish(exporter *self); /* it must have passed its own checks */

cucore_status import_pool(const exporter *from, cucore_context *context, exported which,
                          cucore_mr **mr);
cucore_status import_buffer(const exporter *from, cucore_context *context, exported which,
                            cucore_buffer **buffer);
cucore_status import_event(const exporter *from, cucore_context *context, cucore_event **event);
cucore_buffer *imported(const exporter *from, cucore_context *context, exported which);
void rig_import_pools(rig *self, const exporter *from);

/* Where the fields of a descriptor are. */
enum {
    AT_VERSION = 8,
    AT_KIND = 12,
    AT_MEMORY_KIND = 16,
    AT_OFFSET = 24,
    AT_SIZE = 32,
    AT_BOOT = 40,
    AT_STARTED = 64,
    AT_POOL = 72,
    AT_HANDLE = 88,
    AT_CHECKSUM = 184
};

/* A copy with one field changed, and the checksum to match. */
cucore_ipc_descriptor altered(cucore_ipc_descriptor descriptor, size_t at, uint64_t value);

#endif
