#include "internal.h"

/* ---- Asking about a buffer ---- */

CUDA_CORE_API void *cucore_buffer_handle(const cucore_buffer *buffer) {
    return cucorei_object_is(buffer, &cucorei_buffer_class) ? buffer->pointer : NULL;
}

CUDA_CORE_API size_t cucore_buffer_size(const cucore_buffer *buffer) {
    return cucorei_object_is(buffer, &cucorei_buffer_class) ? buffer->size : 0;
}

CUDA_CORE_API cucore_location cucore_buffer_location(const cucore_buffer *buffer) {
    return cucorei_object_is(buffer, &cucorei_buffer_class) ? buffer->location
                                                            : cucorei_location(0, 0);
}

CUDA_CORE_API bool cucore_buffer_is_read_only(const cucore_buffer *buffer) {
    return cucorei_object_is(buffer, &cucorei_buffer_class) && buffer->read_only;
}

CUDA_CORE_API cucore_stream *cucore_buffer_stream(const cucore_buffer *buffer) {
    cucore_stream *home =
        cucorei_object_is(buffer, &cucorei_buffer_class) ? buffer->root->tracked.home : NULL;
    return home && !home->is_private ? home : NULL;
}

CUDA_CORE_API cucore_mr *cucore_buffer_mr(const cucore_buffer *buffer) {
    return cucorei_object_is(buffer, &cucorei_buffer_class) ? cucorei_buffer_mr(buffer->root)
                                                            : NULL;
}

CUCOREI_SHARED cucore_status cucorei_buffer_context(cucore_buffer *buffer,
                                                    cucore_context **context) {
    cucore_buffer *root = buffer->root;
    *context = (cucore_context *)cucorei_atomic_load_pointer(&root->context);
    if (!*context && root->tracked.home) *context = cucorei_stream_context(root->tracked.home);
    if (*context || root->location.kind == CUCORE_MEMORY_HOST) return CUCORE_OK;
    CUCOREI_TRY(cucorei_context_create_primary(root->location.device, NULL, context));
    cucorei_object_keep_private(*context);
    *context = (cucore_context *)cucorei_object_publish(&root->context, *context);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_context *cucore_buffer_context(cucore_buffer *buffer) {
    cucore_context *context = NULL;
    CUCOREI_ENTER();
    if (cucorei_object_is(buffer, &cucorei_buffer_class))
        (void)cucorei_buffer_context(buffer, &context);
    return context;
}

CUDA_CORE_API cucore_context *cucore_context_of(void *object) {
    cucorei_object *found = cucorei_object_recognise(object, __func__);
    if (cucorei_object_is(found, &cucorei_buffer_class))
        return cucore_buffer_context((cucore_buffer *)found);
    /* The search starts at the whole, since the built-in resource is a part of its context. */
    found = cucorei_object_counter(found);
    while (found && !cucorei_object_is(found, &cucorei_context_class)) found = found->parent;
    return (cucore_context *)found;
}
