#include "internal.h"

/* ---- Marking any object as used ----
 *
 * This is in the code layer because it must know of code and kernels. Those and events keep no
 * record of their work. So a keeper is marked in their place, which holds the object as its parent
 * until that work is over. */

static cucorei_verdict cucorei_keeper_destroy(cucorei_object *object) {
    cucorei_verdict verdict = cucorei_tracked_outlive_uses((cucorei_tracked *)object);
    if (verdict == CUCOREI_DONE) cucorei_tracked_finish((cucorei_tracked *)object);
    return verdict;
}

static const cucorei_class cucorei_keeper_class = {"keeper", cucorei_keeper_destroy, NULL,
                                                   CUCOREI_INTERNAL | CUCOREI_TRACKED, NULL};

static cucore_status cucorei_object_mark_through_keeper(cucorei_object *object,
                                                        cucore_stream *stream) {
    /* Keepers would pile up in a program that only marks and launches. */
    cucorei_collect_in_passing();
    cucorei_tracked *keeper = CUCOREI_NEW(cucorei_tracked, cucorei_keeper_class, object, NULL);
    CUCOREI_GOT(keeper);
    cucore_status status = cucorei_tracked_mark_used(keeper, stream);
    cucorei_object_drop(keeper);
    return status;
}

/* Says whether work on an object is tracked, and lends what tracks it. That is NULL for memory that
 * is borrowed. */
static bool cucorei_object_is_tracked(cucorei_object *object, cucorei_tracked **tracked) {
#if !defined(CUDA_CORE_NO_TENSOR)
    if (cucorei_hook_is_tensor_map(object, tracked)) return true;
#endif
#if !defined(CUDA_CORE_NO_GRAPHICS)
    if (cucorei_hook_is_array(object, tracked)) return true;
#endif
    *tracked = object->type == &cucorei_buffer_class
                   ? cucorei_buffer_tracked((cucore_buffer *)object)
                   : (cucorei_tracked *)object;
    return (object->type->traits & CUCOREI_TRACKED) && !cucorei_object_keeps_holdings(object);
}

CUDA_CORE_API cucore_status cucore_object_mark_used(void *object, cucore_stream *stream) {
    cucorei_tracked *tracked = NULL;
    CUCOREI_ENTER();
    CUCOREI_NEED(object);
    cucorei_object *found = cucorei_object_find(object);
    if (!found) return CUCOREI_INVALID("%p is not a live object of this library", object);
    if (cucorei_object_is_tracked(found, &tracked))
        return cucorei_tracked_mark_used(tracked, stream);
    const cucorei_class *type = found->type;
    if (type == &cucorei_code_class || type == &cucorei_kernel_class ||
        type == &cucorei_event_class)
        return cucorei_object_mark_through_keeper(found, stream);
    return CUCOREI_INVALID("object is %s %s, which work on a stream cannot name",
                           cucorei_message_article(type->name), type->name);
}
