#include "internal.h"

/* ---- Sharing buffers ----
 *
 * The driver shares whole allocations, in one way for memory from a pool and in another for plain
 * device memory. So a buffer's descriptor has the driver's handle of the allocation, and the
 * buffer's offset and size within it.
 *
 * An imported buffer is owned by an import object, which has a share of a mapping. Importing one
 * allocation of a pool twice gives the same address, which the first free would unmap. So all
 * imports of an allocation share one mapping, which counts them and is found in a global table. One
 * lock covers the counting, the mapping and the unmapping. */

static cucore_status cucorei_ipc_export_pool_buffer(const cucore_buffer *buffer,
                                                    const cucorei_pool *pool,
                                                    cucorei_ipc_fields *ipc) {
    cucorei_CUmemPoolPtrExportData handle = {{0}}; /* The driver does not fill all of it. */
    CUCOREI_TRY(
        CUCOREI_CU(MemPoolExportPointer, (&handle, cucorei_to_deviceptr(buffer->root->pointer))));
    memcpy(ipc->handle, &handle, sizeof handle);
    memcpy(ipc->pool, pool->shared->uuid, sizeof ipc->pool);
    ipc->address = (uintptr_t)buffer->root->pointer;
    ipc->offset = (uintptr_t)buffer->pointer - ipc->address;
    return CUCORE_OK;
}

/* Exports the whole allocation that contains a buffer, and notes the buffer's offset in it. */
static cucore_status cucorei_ipc_export_plain_buffer(const cucore_buffer *buffer,
                                                     cucorei_ipc_fields *ipc) {
    cucorei_CUipcMemHandle handle = {{0}};
    cucore_pointer_info allocation;
    CUCOREI_TRY(cucorei_pointer_find_allocation(buffer->pointer, &allocation));
    CUCOREI_TRY(CUCOREI_CU(IpcGetMemHandle, (&handle, cucorei_to_deviceptr(allocation.base))));
    memcpy(ipc->handle, &handle, sizeof handle);
    ipc->offset = (uintptr_t)buffer->pointer - (uintptr_t)allocation.base;
    return CUCORE_OK;
}

static cucore_status cucorei_ipc_check_plain_export(const cucore_buffer *buffer) {
    int capable = 0;
    if (cucorei_mr_shares_virtual_memory(cucorei_buffer_mr(buffer->root)))
        return CUCOREI_UNSUPPORTED("virtual memory is exported by cucore_buffer_to_ipc_fd");
    if (buffer->location.kind == CUCORE_MEMORY_DEVICE)
        CUCOREI_TRY(cucorei_pointer_get_attribute(
            buffer->pointer, CUCOREI_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, &capable));
    if (capable) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED(
        "this %s memory cannot be exported; allocate it from a pool with ipc, or as plain device "
        "memory (the default resource and imports are neither)",
        cucorei_memory_kind_name(buffer->location.kind));
}

/* Fills in the fields that say where a buffer's memory is. `pool` is NULL for plain memory. */
static cucore_status cucorei_ipc_export_buffer(cucore_buffer *buffer, const cucorei_pool *pool,
                                               cucorei_ipc_fields *ipc) {
    cucore_context *context = NULL;
    if (pool)
        CUCOREI_RETURN_IN(pool->state->handle, cucorei_ipc_export_pool_buffer(buffer, pool, ipc));
    CUCOREI_TRY(cucorei_ipc_check_plain_export(buffer));
    CUCOREI_TRY(cucorei_buffer_context(buffer, &context));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_ipc_export_plain_buffer(buffer, ipc));
}

CUDA_CORE_API cucore_status cucore_buffer_to_ipc(cucore_buffer *buffer,
                                                 cucore_ipc_descriptor *descriptor) {
    cucorei_ipc_fields ipc;
    CUCOREI_ENTER_WITH(descriptor);
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    CUCOREI_TRY(cucorei_driver_need());
    const cucorei_pool *pool = cucorei_mr_shared_pool(cucorei_buffer_mr(buffer->root));
    memset(&ipc, 0, sizeof ipc);
    ipc.memory_kind = (uint32_t)buffer->location.kind;
    ipc.read_only = buffer->read_only;
    ipc.size = buffer->size;
    cucorei_ipc_kind kind = CUCOREI_IPC_EMPTY_BUFFER;
    if (buffer->size) {
        kind = pool ? CUCOREI_IPC_POOL_BUFFER : CUCOREI_IPC_PLAIN_BUFFER;
        CUCOREI_TRY(cucorei_ipc_export_buffer(buffer, pool, &ipc));
    }
    cucorei_ipc_encode(&ipc, kind, descriptor);
    return CUCORE_OK;
}

/* One allocation of another process, as it is mapped in this one. */
typedef struct cucorei_ipc_mapping {
    struct {
        /* This is the pool's resource or, for plain memory, the context's state. */
        const void *within;
        /* This is the address in the exporter or, for plain memory, the driver's handle. */
        unsigned char name[64];
    } key;
    unsigned char handle[64];         /* The driver's handle, from the descriptor. */
    struct cucorei_ipc_mapping *next; /* The next mapping whose key has the same hash. */
    size_t imports;                   /* How many imports share it. */
    cucorei_CUdeviceptr base;         /* Where the allocation starts in this process. */
} cucorei_ipc_mapping;

/* The owner of an imported buffer. Its parent is the pool's resource, or else the context. */
typedef struct cucorei_ipc_import {
    cucorei_object object;
    cucorei_ipc_mapping *mapping; /* It is NULL until the memory has been mapped. */
    cucorei_CUcontext context;
    bool plain; /* The memory is not from a pool. */
} cucorei_ipc_import;

/* Gives a mapping's key in the table. */
static uintptr_t cucorei_ipc_mapping_hash(const cucorei_ipc_mapping *mapping) {
    return cucorei_key_of_bytes(&mapping->key, sizeof mapping->key);
}

/* Gives up the lock of the mappings. If nothing is mapped any more, it frees the table's memory. */
static void cucorei_ipc_mappings_unlock(void) {
    cucorei_table *table = &cucorei_globals.ipc_mappings;
    cucorei_table_entry *unused = table->count ? NULL : table->entries;
    if (unused) memset(table, 0, sizeof *table);
    cucorei_global_lock_release(CUCOREI_RANK_IPC_MAPPINGS);
    cucorei_alloc_free(unused);
}

static void cucorei_ipc_mapping_unlist(const cucorei_ipc_mapping *mapping) {
    cucorei_table *table = &cucorei_globals.ipc_mappings;
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_IPC_MAPPINGS);
    uintptr_t hash = cucorei_ipc_mapping_hash(mapping);
    cucorei_ipc_mapping *first = (cucorei_ipc_mapping *)cucorei_table_remove(table, hash);
    cucorei_ipc_mapping **link = &first;
    while (*link && *link != mapping) link = &(*link)->next;
    *link = mapping->next;
    if (first) cucorei_table_insert(table, hash)->value = first;
}

/* Gives up an import's share of its mapping. The last one unmaps it. For plain memory that waits
 * for kernels, so it is done after the unlock, which is safe because the driver counts those
 * mappings. */
static cucorei_verdict cucorei_ipc_mapping_leave(const cucorei_ipc_import *import) {
    cucorei_ipc_mapping *mapping = import->mapping;
    CUCOREI_ASSERT_CURRENT(import->context);
    cucorei_global_lock_acquire(CUCOREI_RANK_IPC_MAPPINGS);
    bool last = mapping->imports == 1;
    if (last && import->plain && !cucorei_step_may_block()) {
        cucorei_ipc_mappings_unlock();
        return CUCOREI_BLOCKING;
    }
    mapping->imports--;
    if (last) cucorei_ipc_mapping_unlist(mapping);
    if (last && !import->plain) (void)CUCOREI_CU(MemFree, (mapping->base));
    cucorei_ipc_mappings_unlock();
    if (last && import->plain) (void)CUCOREI_CU(IpcCloseMemHandle, (mapping->base));
    if (last) cucorei_alloc_free(mapping);
    return CUCOREI_DONE;
}

static cucorei_verdict cucorei_ipc_import_destroy(cucorei_object *object) {
    const cucorei_ipc_import *import = (const cucorei_ipc_import *)object;
    cucorei_scope scope;
    if (!import->mapping) return CUCOREI_DONE;
    cucorei_verdict verdict = cucorei_step_enter_scope(object, import->context, &scope);
    if (verdict != CUCOREI_DONE) return verdict;
    verdict = cucorei_ipc_mapping_leave(import);
    cucorei_scope_leave(&scope, CUCORE_OK);
    return verdict;
}

static const cucorei_class cucorei_ipc_import_class = {"import", cucorei_ipc_import_destroy, NULL,
                                                       CUCOREI_INTERNAL, NULL};

/* Has the driver map the exporter's allocation, and sets mapping->base. */
static cucore_status cucorei_ipc_mapping_open(const cucorei_ipc_import *import,
                                              cucorei_ipc_mapping *mapping) {
    cucorei_CUmemPoolPtrExportData pooled;
    cucorei_CUipcMemHandle plain;
    memcpy(&pooled, mapping->handle, sizeof pooled);
    memcpy(&plain, mapping->handle, sizeof plain);
    cucorei_CUresult result =
        import->plain ? cucorei_cu.IpcOpenMemHandle(&mapping->base, plain,
                                                    CUCOREI_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
                      : cucorei_cu.MemPoolImportPointer(
                            &mapping->base,
                            cucore_mr_handle((const cucore_mr *)import->object.parent), &pooled);
    if (result != CUCOREI_CUDA_ERROR_INVALID_HANDLE && result != CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return cucorei_result_check(result, "mapping the exporter's memory");
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                        "the driver cannot find the exporter's memory; it may have been freed, or "
                        "the exporter may have ended");
}

/* Gives the import a share of the mapping that has the same key as `wanted`. If there is none, it
 * maps and lists `wanted` itself. The table must have room for that. */
static cucore_status cucorei_ipc_mapping_join(cucorei_ipc_import *import,
                                              cucorei_ipc_mapping *wanted) {
    cucorei_table *table = &cucorei_globals.ipc_mappings;
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_IPC_MAPPINGS);
    CUCOREI_ASSERT_CURRENT(import->context);
    uintptr_t hash = cucorei_ipc_mapping_hash(wanted);
    cucorei_ipc_mapping *first = (cucorei_ipc_mapping *)cucorei_table_find(table, hash);
    cucorei_ipc_mapping *mapping = first;
    while (mapping && memcmp(&mapping->key, &wanted->key, sizeof wanted->key) != 0)
        mapping = mapping->next;
    if (!mapping) {
        mapping = wanted;
        CUCOREI_TRY(cucorei_ipc_mapping_open(import, mapping));
        mapping->next = first;
        cucorei_table_insert(table, hash)->value = mapping;
    }
    mapping->imports++;
    import->mapping = mapping;
    return CUCORE_OK;
}

/* Gives the import its mapping of the memory in a descriptor. `within` is for the mapping's key. */
static cucore_status cucorei_ipc_import_map(cucorei_ipc_import *import, const void *within,
                                            const cucorei_ipc_fields *ipc) {
    cucorei_ipc_mapping *wanted = (cucorei_ipc_mapping *)cucorei_alloc_zeroed(sizeof *wanted);
    CUCOREI_GOT(wanted);
    wanted->key.within = within;
    memcpy(wanted->handle, ipc->handle, sizeof ipc->handle);
    if (import->plain)
        memcpy(wanted->key.name, ipc->handle, sizeof ipc->handle);
    else
        memcpy(wanted->key.name, &ipc->address, sizeof ipc->address);
    cucore_status status = CUCORE_ERROR_OUT_OF_MEMORY;
    if (cucorei_table_lock_with_room(&cucorei_globals.ipc_mappings,
                                     cucorei_global_lock(CUCOREI_RANK_IPC_MAPPINGS),
                                     CUCOREI_RANK_IPC_MAPPINGS)) {
        status = cucorei_ipc_mapping_join(import, wanted);
        cucorei_ipc_mappings_unlock();
    }
    if (import->mapping != wanted) cucorei_alloc_free(wanted);
    return status;
}

/* Checks that the descriptor's range lies inside the mapped allocation, and makes a buffer of it
 * that the import owns. */
static cucore_status cucorei_ipc_import_wrap(cucorei_ipc_import *import,
                                             const cucorei_ipc_fields *ipc,
                                             cucore_buffer_options options,
                                             cucore_buffer **buffer) {
    char *base = (char *)(uintptr_t)import->mapping->base;
    cucore_pointer_info allocation;
    CUCOREI_TRY(cucorei_pointer_find_allocation(base, &allocation));
    if (ipc->offset > allocation.size || ipc->size > allocation.size - ipc->offset)
        return CUCOREI_INVALID(
            "the descriptor's %llu bytes at offset %llu reach beyond an allocation of %zu",
            (unsigned long long)ipc->size, (unsigned long long)ipc->offset, allocation.size);
    CUCOREI_TRY(
        cucorei_buffer_wrap(base + ipc->offset, ipc->size, cucore_borrowed(), options, buffer));
    cucorei_object_set_owner(*buffer, import);
    (*buffer)->is_import = true;
    cucorei_buffer_enlist(*buffer);
    return CUCORE_OK;
}

/* Imports a buffer that is not empty. mr is the resource of its pool, or NULL for plain memory. */
static cucore_status cucorei_ipc_import_buffer(cucore_mr *mr, const cucorei_ipc_fields *ipc,
                                               cucore_buffer_options options,
                                               cucore_buffer **buffer) {
    const cucorei_context_state *state = mr ? cucorei_mr_state(mr) : options.context->state;
    cucorei_ipc_import *import = CUCOREI_NEW(cucorei_ipc_import, cucorei_ipc_import_class,
                                             mr ? (void *)mr : (void *)options.context, NULL);
    cucorei_scope scope;
    CUCOREI_GOT(import);
    import->plain = !mr;
    import->context = state->handle;
    if (mr) options.location = mr->location;
    const void *within = mr ? (const void *)mr : (const void *)state;
    cucore_status status = cucorei_scope_enter(state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(&scope, cucorei_ipc_import_map(import, within, ipc));
    if (status == CUCORE_OK) status = cucorei_ipc_import_wrap(import, ipc, options, buffer);
    cucorei_object_drop(import);
    return status;
}

CUDA_CORE_API cucore_status cucore_buffer_from_ipc(cucore_context *context, const void *descriptor,
                                                   size_t size, cucore_buffer **buffer) {
    cucore_buffer_options options = {NULL, context, NULL, {0, 0}, false};
    cucore_mr *mr = NULL;
    cucorei_ipc_fields ipc;
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_ipc_decode(descriptor, size, CUCOREI_IPC_PLAIN_BUFFER, &ipc));
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    options.read_only = ipc.read_only != 0;
    if (ipc.kind == CUCOREI_IPC_EMPTY_BUFFER) {
        options.location =
            cucorei_location((int32_t)ipc.memory_kind,
                             ipc.memory_kind == CUCORE_MEMORY_DEVICE ? context->state->device : 0);
        return cucorei_buffer_wrap(NULL, 0, cucore_borrowed(), options, buffer);
    }
    if (ipc.kind == CUCOREI_IPC_VIRTUAL_BUFFER)
        return CUCOREI_INVALID(
            "the descriptor is of virtual memory, for cucore_buffer_from_ipc_fd");
    CUCOREI_TRY(cucorei_ipc_check_exporter(&ipc));
    if (ipc.kind == CUCOREI_IPC_POOL_BUFFER) CUCOREI_TRY(cucorei_shared_pool_hold(ipc.pool, &mr));
    cucore_status status = cucorei_ipc_import_buffer(mr, &ipc, options, buffer);
    cucorei_object_drop(mr);
    return status;
}
