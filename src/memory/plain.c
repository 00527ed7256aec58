#pragma once
#include "resource.c"

/* ---- Plain resources: one driver allocation for each buffer ---- */

static cucorei_CUresult cucorei_plain_block(int32_t kind, cucorei_block *block) {
    cucorei_CUdeviceptr address = 0;
    if (kind == CUCORE_MEMORY_PINNED)
        return cucorei_cu.MemHostAlloc(&block->pointer, block->size,
                                       CUCOREI_CU_MEMHOSTALLOC_PORTABLE);
    cucorei_CUresult result =
        kind == CUCORE_MEMORY_MANAGED
            ? cucorei_cu.MemAllocManaged(&address, block->size, CUCOREI_CU_MEM_ATTACH_GLOBAL)
            : cucorei_cu.MemAlloc(&address, block->size);
    block->pointer = (void *)(uintptr_t)address;
    return result;
}

static cucorei_CUcontext cucorei_plain_context(const cucore_mr *mr) {
    return ((const cucore_context *)mr->object.parent)->state->handle;
}

static cucore_status cucorei_plain_allocate_here(const cucore_mr *mr, cucorei_block *block) {
    char what[96];
    cucorei_catch_up(CUCOREI_MAY_BLOCK);
    cucorei_CUresult result = cucorei_plain_block(mr->location.kind, block);
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) {
        cucorei_catch_up(CUCOREI_WAITS_FOR_WORK);
        result = cucorei_plain_block(mr->location.kind, block);
    }
    if (result == CUCOREI_CUDA_SUCCESS) return CUCORE_OK;
    snprintf(what, sizeof what, "allocating %zu bytes of %s memory", block->size,
             cucorei_kind_name(mr->location.kind));
    return cucorei_checked(result, what);
}

static cucore_status cucorei_plain_allocate(cucore_mr *mr, size_t size, bool exact,
                                            cucore_stream *stream, cucorei_block *block) {
    (void)exact, (void)stream;
    block->size = size;
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_RETURN_IN(cucorei_plain_context(mr), cucorei_plain_allocate_here(mr, block));
}

static void cucorei_plain_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_scope scope;
    (void)stream;
    (void)cucorei_enter(cucorei_plain_context(mr), &scope);
    cucorei_leave(&scope, mr->location.kind == CUCORE_MEMORY_PINNED
                              ? CUCOREI_CU(MemFreeHost, (block.pointer))
                              : CUCOREI_CU(MemFree, (cucorei_address(block.pointer))));
}

static cucore_status cucorei_create_plain_mr(cucore_context *context, int32_t kind,
                                             const char *label, cucore_mr **mr) {
    static const cucorei_mr_methods methods = {cucorei_plain_allocate, cucorei_plain_deallocate,
                                               NULL, NULL};
    CUCOREI_GOT(*mr = CUCOREI_NEW(cucore_mr, cucorei_mr_class, context, label));
    (*mr)->methods = &methods;
    (*mr)->location =
        cucorei_location(kind, kind == CUCORE_MEMORY_DEVICE ? context->state->device : 0);
    (*mr)->frees_block = true;
    cucorei_adopt(*mr, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_create_plain(cucore_context *context,
                                                   const cucore_mr_plain_options *options,
                                                   cucore_mr **mr) {
    int32_t kind =
        options && options->kind ? (int32_t)options->kind : (int32_t)CUCORE_MEMORY_DEVICE;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_check_location(cucorei_location(kind, 0)));
    if (kind == CUCORE_MEMORY_HOST)
        return CUCOREI_INVALID("ordinary host memory comes from cucore_mr_host");
    return cucorei_create_plain_mr(context, kind, CUCOREI_OPTION(options, label), mr);
}
