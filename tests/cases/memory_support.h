/* What the cases about kinds of memory share. Whatever goes wrong in here fails the case. */
#ifndef MEMORY_SUPPORT_H
#define MEMORY_SUPPORT_H

#include "safety_support.h"

#define PAGE (2 * MIB) /* of virtual memory */
#define CHECK_NOT_FOUND(call, part) CHECK_FAILS(call, CUCORE_ERROR_NOT_FOUND, part)
#define CHECK_NO_ROOM(call, part) CHECK_FAILS(call, CUCORE_ERROR_OUT_OF_MEMORY, part)

/* Every resource that the library can make. */
typedef enum flavour {
    DEVICE_POOL,
    PINNED_POOL,
    MANAGED_POOL,
    SHARED_DEVICE_POOL,
    SHARED_PINNED_POOL,
    PLAIN_DEVICE,
    PLAIN_PINNED,
    PLAIN_MANAGED,
    PLAIN_ON_A_NODE,
    VIRTUAL_DEVICE,
    VIRTUAL_PINNED,
    FLAVOUR_COUNT
} flavour;

cucore_memory_kind kind_of(flavour which);
bool system_has(flavour which); /* the operating system, with a driver that is new enough */
bool driver_has(flavour which); /* as its version and the device's attributes say */
#define NEEDS_FLAVOUR(which) (NEEDS_DEVICE(), driver_has(which) ? (void)0 : SKIP("needs " #which))
/* No attribute tells this, but integrated devices lack it. */
#define NEEDS_PLAIN_MEMORY_IPC() \
    (NEEDS_DEVICE(), DEVICE_HAS(INTEGRATED) ? SKIP("needs IPC of plain memory") : (void)0)
cucore_status create_mr(cucore_context *context, flavour which, cucore_mr **mr);

cucore_mr *new_mr(cucore_context *context, flavour which);
cucore_buffer *buffer_from(cucore_mr *mr, size_t size, cucore_stream *home);
/* These lend, until rig_close. */
cucore_mr *rig_mr(rig *self, flavour which);
cucore_buffer *rig_buffer_of(rig *self, flavour which, size_t size);
cucore_buffer *rig_slice(rig *self, cucore_buffer *buffer, size_t offset, size_t size);
cucore_stream *rig_legacy_stream(rig *self);

void fill_by_kernel(rig *self, cucore_buffer *buffer, unsigned value);         /* and waits */
unsigned word_at(cucore_stream *stream, cucore_buffer *buffer, size_t offset); /* waits */
int driver_version(void);
size_t calls_to(const char *entry_point); /* always 0 on a real driver */

#endif
