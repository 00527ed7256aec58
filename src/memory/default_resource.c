#pragma once
#include "pooled.c"

/* ---- A context's default resource ---- */

static CUCOREI_COLD cucore_status cucorei_create_default_mr(cucore_context *context) {
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_enter(context->state->handle, &scope));
    CUCOREI_TRY(cucorei_leave(&scope, cucorei_need_pool(context->state)));
    cucorei_pool *pool = cucorei_pool_of(context->state);
    cucore_mr *mr = CUCOREI_NEW(cucore_mr, cucorei_mr_class, NULL, NULL);
    CUCOREI_GOT(mr);
    mr->object.counter = &context->object;
    mr->object.ownership = cucore_owned();
    mr->methods = pool->handle ? &cucorei_pooled_methods : &cucorei_unpooled_methods;
    mr->location = cucorei_location(CUCORE_MEMORY_DEVICE, context->state->device);
    mr->allocates_in_order = mr->stream_ordered = pool->handle != NULL;
    mr->frees_block = !pool->handle;
    mr->self = pool;
    if (!cucorei_replace(&context->mr, 0, (uintptr_t)mr)) cucorei_free_slot(&mr->object);
    return CUCORE_OK;
}

static CUCOREI_TINY cucore_status cucorei_default_mr(cucore_context *context, cucore_mr **mr) {
    if ((*mr = (cucore_mr *)cucorei_load_pointer(&context->chosen_mr)) != NULL) return CUCORE_OK;
    if (!cucorei_load(&context->mr)) CUCOREI_TRY(cucorei_create_default_mr(context));
    *mr = (cucore_mr *)cucorei_load_pointer(&context->mr);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_mr *cucore_context_mr(cucore_context *context) {
    cucore_mr *mr = NULL;
    CUCOREI_ENTER();
    if (cucorei_is(context, &cucorei_context_class))
        (void)cucorei_default_mr(context, &mr);
    else
        cucorei_wrong_object(context, &cucorei_context_class, "context");
    return mr;
}

CUDA_CORE_API cucore_status cucore_context_set_mr(cucore_context *context, cucore_mr *mr) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(context, cucorei_context_class);
    if (mr) CUCOREI_EXPECT(mr, cucorei_mr_class);
    if (mr && mr->object.counter == &context->object) mr = NULL; /* it would hold itself */
    cucorei_hold(mr);
    cucorei_drop((void *)(uintptr_t)cucorei_swap(&context->chosen_mr, (uintptr_t)mr));
    return CUCORE_OK;
}
