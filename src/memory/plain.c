#include "internal.h"

/* ---- Plain resources: one driver allocation for each buffer ---- */

static cucorei_CUresult cucorei_plain_ask_driver(const cucore_mr *mr, size_t size, void *result) {
    void **pointer = (void **)result;
    cucorei_CUdeviceptr address = 0;
    if (mr->location.kind == CUCORE_MEMORY_PINNED)
        return cucorei_cu.MemHostAlloc(pointer, size, CUCOREI_CU_MEMHOSTALLOC_PORTABLE);
    cucorei_CUresult outcome =
        mr->location.kind == CUCORE_MEMORY_MANAGED
            ? cucorei_cu.MemAllocManaged(&address, size, CUCOREI_CU_MEM_ATTACH_GLOBAL)
            : cucorei_cu.MemAlloc(&address, size);
    *pointer = (void *)(uintptr_t)address;
    return outcome;
}

static cucore_status cucorei_plain_allocate(cucore_mr *mr, size_t size, cucore_stream *stream,
                                            cucorei_block *block) {
    (void)stream;
    block->size = size;
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_RETURN_IN(
        cucorei_mr_state(mr)->handle,
        cucorei_shortage_allocate_or_retry(mr, cucorei_plain_ask_driver, size, &block->pointer));
}

static void cucorei_plain_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_scope scope;
    (void)stream;
    (void)cucorei_scope_enter_anyway(cucorei_mr_state(mr)->handle, &scope);
    cucore_status status = mr->location.kind == CUCORE_MEMORY_PINNED
                               ? CUCOREI_CU(MemFreeHost, (block.pointer))
                               : CUCOREI_CU(MemFree, (cucorei_to_deviceptr(block.pointer)));
    cucorei_scope_leave(&scope, status);
}

CUCOREI_SHARED cucore_status cucorei_plain_mr_create(cucore_context *context, int32_t kind,
                                                     const char *label, cucore_mr **mr) {
    static const cucorei_mr_methods methods = {CUCOREI_READY_ON_RETURN,
                                               CUCOREI_FREES_BLOCKING,
                                               cucorei_plain_allocate,
                                               cucorei_plain_deallocate,
                                               NULL,
                                               NULL,
                                               NULL};
    *mr = cucorei_mr_new_in_context(context, kind, &methods, label);
    CUCOREI_GOT(*mr);
    cucorei_object_adopt(*mr, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_create_plain(cucore_context *context,
                                                   const cucore_mr_plain_options *options,
                                                   cucore_mr **mr) {
    int32_t kind;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_memory_kind_choose(options ? (int)options->kind : 0, &kind));
    if (options) CUCOREI_TRY(cucorei_numa_check(kind, options->numa));
    if (options && options->numa.chosen) {
        /* cuMemHostAlloc cannot be told a node, so this uses virtual memory. A reserve of 1 byte
         * makes each range no larger than its block. */
        cucore_mr_virtual_options on_node = {options->label, CUCORE_MEMORY_PINNED, 1, options->numa,
                                             false};
        return cucorei_virtual_mr_create(context, kind, &on_node, mr);
    }
    CUCOREI_TRY(cucorei_driver_need());
    if (kind == CUCORE_MEMORY_MANAGED)
        CUCOREI_TRY(cucorei_device_require_feature(
            context->state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, "managed memory"));
    return cucorei_plain_mr_create(context, kind, CUCOREI_OPTION(options, label), mr);
}
