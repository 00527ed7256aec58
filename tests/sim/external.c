/* Another API's memory and semaphores. Each is a file, with its contents and then a trailer. */
#include <stdatomic.h>

#include "graphics.h"

enum export_kind { PLAIN_MEMORY = 0x51A10, DEDICATED_MEMORY, BINARY, TIMELINE };

static int export_file(uint64_t size, uint64_t kind) {
    int file = os_create_file(size + sizeof kind);
    os_write_end(file, kind);
    return file;
}

int external_export_memory(size_t size, bool dedicated) {
    return export_file(size, dedicated ? DEDICATED_MEMORY : PLAIN_MEMORY);
}

int external_export_semaphore(bool timeline) {
    return export_file(sizeof(uint64_t), timeline ? TIMELINE : BINARY);
}

/* Each type of descriptor is followed by that of the same object's handle on Windows. */
static bool is_native(int type, int descriptor_type) {
    return type == descriptor_type + OS_FILES_ARE_HANDLES;
}

/* Closes the caller's descriptor, but only if it succeeds. A handle stays the caller's. */
static int import_file(drv_os_handle handle, uint64_t size, uint64_t kind, int *file) {
    int given = OS_FILES_ARE_HANDLES ? (int)(intptr_t)handle.win32[0] : handle.fd;
    uint64_t found_kind, found_size;
    if (!os_read_end(given, &found_kind, &found_size)) return DRV_ERROR_UNKNOWN;
    if (found_kind != kind || found_size != size) return DRV_ERROR_INVALID_VALUE;
    *file = os_duplicate(given, false);
    if (!OS_FILES_ARE_HANDLES) os_close(given);
    return DRV_SUCCESS;
}

struct external {
    drv_external handle;
    struct context *context;
    int file;
    uint64_t size;
    struct allocation **ranges; /* held */
    size_t range_count;
};

int sim_cuImportExternalMemory(drv_external *handle, const drv_memory_import *import) {
    int file;
    if (!is_native(import->type, DRV_EXTERNAL_FD)) return DRV_ERROR_NOT_SUPPORTED;
    if (import->flags > DRV_EXTERNAL_DEDICATED) return DRV_ERROR_INVALID_VALUE;
    TRY(import_file(import->handle, import->size, import->flags ? DEDICATED_MEMORY : PLAIN_MEMORY,
                    &file));
    struct external *made = new_zeroed(sizeof *made);
    *made = (struct external){.context = context_current(), .file = file, .size = import->size};
    *handle = made->handle = handle_open(HANDLE_EXTERNAL, made, made->context);
    return DRV_SUCCESS;
}

static void destroy_external(void *object) {
    struct external *external = object;
    for (size_t i = 0; i < external->range_count; i++) allocation_release(external->ranges[i]);
    handle_close(external->handle);
    os_close(external->file);
    free(external->ranges);
    free(external);
}

int sim_cuDestroyExternalMemory(drv_external handle) {
    struct external *external = handle_find(handle, HANDLE_EXTERNAL);
    if (!external) return DRV_ERROR_INVALID_HANDLE;
    TRY(queue_wait_for_context(external->context));
    for (size_t i = 0; i < external->range_count; i++) {
        if (external->ranges[i]->state != MEMORY_FREED && !process.call_was_failed)
            violation(0, "the memory is destroyed before a buffer or array of it");
    }
    destroy_external(external);
    return DRV_SUCCESS;
}

static int map_range(drv_external handle, uint64_t offset, uint64_t size,
                     struct allocation **range) {
    struct external *external = handle_find(handle, HANDLE_EXTERNAL);
    if (!external) return DRV_ERROR_INVALID_HANDLE;
    if (!size || offset > external->size || size > external->size - offset)
        return DRV_ERROR_INVALID_VALUE;
    size_t slack = offset % os_whole_pages(1);
    char *pages = os_map_file(external->file, offset - slack, slack + size, NULL);
    *range = allocation_add(MEMORY_DEVICE, external->context->device, pages + slack, size,
                            BACKING_EXTERNAL);
    (*range)->references++;
    external->ranges = grow_array(external->ranges, external->range_count, sizeof(void *));
    external->ranges[external->range_count++] = *range;
    return DRV_SUCCESS;
}

int sim_cuExternalMemoryGetMappedBuffer(drv_address *address, drv_external handle,
                                        const drv_external_range *asked) {
    struct allocation *range;
    if (asked->flags) return DRV_ERROR_INVALID_VALUE;
    TRY(map_range(handle, asked->offset, asked->size, &range));
    range->context = context_current();
    *address = range->start;
    return DRV_SUCCESS;
}

int sim_cuExternalMemoryGetMappedMipmappedArray(drv_mipmap *mipmap, drv_external handle,
                                                const drv_external_image *asked) {
    struct allocation *range;
    size_t size;
    if (!asked->levels) return DRV_ERROR_INVALID_VALUE;
    TRY(mipmap_measure(&asked->shape, asked->levels, &size));
    TRY(map_range(handle, asked->offset, size, &range));
    *mipmap = mipmap_create(&asked->shape, asked->levels, range)->handle;
    return DRV_SUCCESS;
}

struct semaphore {
    drv_semaphore handle;
    struct allocation *lifetime;
    _Atomic uint64_t *value;
    bool timeline;
};

int sim_cuImportExternalSemaphore(drv_semaphore *handle, const drv_semaphore_import *import) {
    bool timeline = is_native(import->type, DRV_EXTERNAL_TIMELINE_FD);
    int file;
    if (!timeline && !is_native(import->type, DRV_EXTERNAL_FD)) return DRV_ERROR_NOT_SUPPORTED;
    if (import->flags) return DRV_ERROR_INVALID_VALUE;
    TRY(import_file(import->handle, sizeof(uint64_t), timeline ? TIMELINE : BINARY, &file));
    struct semaphore *made = new_zeroed(sizeof *made);
    made->lifetime = lifetime_create();
    made->value = os_map_file(file, 0, sizeof *made->value, NULL);
    made->timeline = timeline;
    os_close(file);
    *handle = made->handle = handle_open(HANDLE_SEMAPHORE, made, context_current());
    return DRV_SUCCESS;
}

static void destroy_semaphore(void *object) {
    struct semaphore *semaphore = object;
    handle_close(semaphore->handle);
    lifetime_end(semaphore->lifetime);
    os_free_pages((void *)semaphore->value, sizeof *semaphore->value);
    free(semaphore);
}

/* It may wait, but promises nothing about the signals and waits that are pending. */
int sim_cuDestroyExternalSemaphore(drv_semaphore handle) {
    struct semaphore *semaphore = handle_find(handle, HANDLE_SEMAPHORE);
    if (!semaphore) return DRV_ERROR_INVALID_HANDLE;
    destroy_semaphore(semaphore);
    return DRV_SUCCESS;
}

size_t externals_destroy_all(struct context *context) {
    return handles_destroy_owned(context, HANDLE_EXTERNAL, destroy_external) +
           handles_destroy_owned(context, HANDLE_SEMAPHORE, destroy_semaphore);
}

struct passage {
    struct work work;
    const struct semaphore *semaphore;
    uint64_t value;
};

static void run_signal(struct work *work) {
    const struct passage *signal = (struct passage *)work;
    if (atomic_exchange(signal->semaphore->value, signal->value) > signal->value)
        violation(0, "a timeline semaphore goes backwards");
}

static void run_wait(struct work *work) {
    const struct semaphore *semaphore = ((struct passage *)work)->semaphore;
    if (!semaphore->timeline) atomic_store(semaphore->value, 0);
}

static bool is_unsignalled(const struct work *work) {
    const struct passage *wait = (const struct passage *)work;
    return atomic_load(wait->semaphore->value) < wait->value;
}

static int submit(const drv_semaphore *handles, const drv_semaphore_value *values, unsigned count,
                  drv_stream on, bool waits) {
    static const drv_semaphore_value zero;
    struct stream *stream;
    TRY(stream_find_for_work(on, &stream));
    for (unsigned i = 0; i < count; i++) {
        const struct semaphore *semaphore = handle_find(handles[i], HANDLE_SEMAPHORE);
        if (!semaphore) return DRV_ERROR_INVALID_HANDLE;
        if (memcmp(values[i].reserved, zero.reserved, sizeof zero.reserved) != 0)
            return DRV_ERROR_INVALID_VALUE;
        struct passage *passage =
            work_create(sizeof *passage, waits ? "a wait for a semaphore" : "a semaphore's signal",
                        waits ? run_wait : run_signal);
        passage->work.is_held = waits ? is_unsignalled : NULL;
        passage->semaphore = semaphore;
        passage->value = semaphore->timeline ? values[i].value : 1;
        work_use(&passage->work, semaphore->lifetime);
        stream_submit(stream, &passage->work);
    }
    return DRV_SUCCESS;
}

int sim_cuSignalExternalSemaphoresAsync(const drv_semaphore *handles,
                                        const drv_semaphore_value *values, unsigned count,
                                        drv_stream on) {
    return submit(handles, values, count, on, false);
}

int sim_cuWaitExternalSemaphoresAsync(const drv_semaphore *handles,
                                      const drv_semaphore_value *values, unsigned count,
                                      drv_stream on) {
    return submit(handles, values, count, on, true);
}
