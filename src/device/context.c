#include "internal.h"

/* ---- Contexts ---- */

CUCOREI_SHARED cucorei_verdict cucorei_context_destroy(cucorei_object *object) {
    cucore_context *context = (cucore_context *)object;
    cucorei_object *built_in = (cucorei_object *)cucorei_atomic_load_pointer(
        &context->attachments[CUCOREI_CONTEXT_BUILT_IN_MR]);
    cucore_context *anchor = (cucore_context *)cucorei_atomic_load_pointer(&context->anchor);
    if (built_in) cucorei_slot_free(built_in);
    /* The owner's release may destroy the context, so these two must be done with it by then. */
    cucorei_object_drop_now(
        cucorei_atomic_load_pointer(&context->attachments[CUCOREI_CONTEXT_CHOSEN_MR]));
    cucorei_object_drop_now(context->state);
    /* An anchor has taken the owner over. */
    if (anchor) object->ownership.kind = CUCORE_BORROWED;
    cucorei_object_drop(anchor);
    return CUCOREI_DONE;
}

CUCOREI_SHARED void cucorei_profiler_label_handle(void (*name)(void *, const char *),
                                                  const cucorei_context_state *state, void *handle,
                                                  const char *label) {
    cucorei_diversion diversion;
    cucorei_scope scope;
    if (!name || !cucorei_driver_in_reach()) return;
    cucorei_diversion_begin(&diversion, cucorei_me.function);
    if (cucorei_scope_enter(state->handle, &scope) == CUCORE_OK) {
        name(handle, label ? label : "");
        (void)cucorei_scope_leave(&scope, CUCORE_OK);
    }
    cucorei_diversion_end(&diversion);
}

CUCOREI_SHARED void cucorei_context_tell_profiler(const cucore_context *context) {
    cucorei_profiler_label_handle(cucorei_nvtx_NameCuContextA(), context->state,
                                  context->state->handle, context->object.label);
}

CUCOREI_SHARED cucore_status cucorei_context_wrap(cucorei_CUcontext handle, const char *label,
                                                  cucore_context **context) {
    cucore_context *fresh = CUCOREI_NEW(cucore_context, cucorei_context_class, NULL, label);
    CUCOREI_GOT(fresh);
    cucore_status status = cucorei_state_hold(handle, &fresh->state);
    if (status != CUCORE_OK) return cucorei_object_discard(fresh, status);
    *context = fresh;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_context *cucorei_context_anchor(cucore_context *context) {
    if (cucorei_atomic_load(&context->anchor))
        return (cucore_context *)cucorei_atomic_load_pointer(&context->anchor);
    cucore_context *anchor = CUCOREI_NEW(cucore_context, cucorei_context_class, NULL, NULL);
    if (!anchor) return NULL;
    cucorei_object_hide(anchor);
    anchor->state = context->state;
    cucorei_object_hold(anchor->state);
    anchor->object.ownership = context->object.ownership;
    if (!cucorei_atomic_compare_swap(&context->anchor, 0, (uintptr_t)anchor)) {
        anchor->object.ownership = cucore_borrowed();
        cucorei_object_drop(anchor);
    }
    return (cucore_context *)cucorei_atomic_load_pointer(&context->anchor);
}

CUCOREI_SHARED cucore_status cucorei_context_create_primary(int device, const char *label,
                                                            cucore_context **context) {
    cucorei_CUcontext handle = NULL;
    CUCOREI_TRY(cucorei_device_check(device));
    /* With CUDA_MODULE_LOADING=EAGER, a new context gets all the code that is loaded. */
    CUCOREI_TRY(cucorei_result_check(CUCOREI_ASSEMBLING(DevicePrimaryCtxRetain, (&handle, device)),
                                     "cuDevicePrimaryCtxRetain"));
    cucore_status status = cucorei_context_wrap(handle, label, context);
    /* The state has retained the context for itself. */
    (void)CUCOREI_CU(DevicePrimaryCtxRelease, (device));
    return status;
}

static cucore_status cucorei_context_create_separate(const cucore_context_options *options,
                                                     cucore_context **context) {
    cucorei_CUcontext handle = NULL, popped = NULL;
    cucorei_CUresult result =
        CUCOREI_ASSEMBLING(CtxCreate, (&handle, options->flags, options->device));
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return CUCOREI_INVALID("the driver refuses the context flags 0x%x", options->flags);
    CUCOREI_TRY(cucorei_result_check(result, "cuCtxCreate"));
    cucore_status status = CUCOREI_CU(CtxPopCurrent, (&popped));
    if (status == CUCORE_OK) status = cucorei_context_wrap(handle, options->label, context);
    if (status == CUCORE_OK)
        cucorei_atomic_store(&(*context)->state->owns_handle, 1);
    else
        cucorei_cu.CtxDestroy(handle);
    return status;
}

CUDA_CORE_API cucore_status cucore_context_create(const cucore_context_options *options,
                                                  cucore_context **context) {
    CUCOREI_ENTER_WITH(context);
    if (options && options->separate) {
        CUCOREI_TRY(cucorei_device_check(options->device));
        /* Released contexts wait in the blocking lane, and would otherwise pile up there. */
        cucorei_collect_before_creating();
        CUCOREI_TRY(cucorei_context_create_separate(options, context));
    } else {
        if (options && options->flags)
            return CUCOREI_INVALID("flags need a separate context: the primary one is shared with "
                                   "the rest of the process");
        CUCOREI_TRY(cucorei_context_create_primary(CUCOREI_OPTION(options, device),
                                                   CUCOREI_OPTION(options, label), context));
    }
    cucorei_object_adopt(*context, cucore_owned());
    if ((*context)->object.label) cucorei_context_tell_profiler(*context);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_context_from_handle(struct CUctx_st *handle,
                                                       cucore_ownership ownership,
                                                       cucore_context **context) {
    cucore_context *fresh = NULL;
    CUCOREI_ENTER_WITH(context);
    CUCOREI_TRY(cucorei_ownership_check(&ownership, "context", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_context_wrap(handle, NULL, &fresh));
    if (ownership.kind == CUCORE_OWNED) {
        if (fresh->state->primary)
            return cucorei_object_discard(fresh,
                                          CUCOREI_INVALID("ownership owned does not fit a primary "
                                                          "context; use borrowed or owner_ref"));
        cucorei_atomic_store(&fresh->state->owns_handle, 1);
    }
    cucorei_object_adopt(fresh, ownership);
    *context = fresh;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_context_hold(cucore_context *given, cucorei_CUcontext handle,
                                                  cucore_context **context) {
    if (given) {
        cucorei_object_hold(given);
        *context = given;
        return CUCORE_OK;
    }
    CUCOREI_TRY(cucorei_context_wrap(handle, NULL, context));
    cucorei_object_keep_private(*context);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_context_get_current(const char *needed_for,
                                                         cucorei_CUcontext *handle) {
    CUCOREI_TRY(CUCOREI_CU(CtxGetCurrent, (handle)));
    if (*handle) return CUCORE_OK;
    return CUCOREI_INVALID("%s needs a context, but none was given and none is current",
                           needed_for);
}

CUCOREI_SHARED cucore_status cucorei_context_hold_or_current(cucore_context **held,
                                                             const char *needed_for) {
    cucore_context *context = *held;
    cucorei_CUcontext current = NULL;
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    if (!context) CUCOREI_TRY(cucorei_context_get_current(needed_for, &current));
    return cucorei_context_hold(context, current, held);
}

CUCOREI_SHARED cucore_status cucorei_context_hold_for_device(int device, cucore_context **context) {
    cucorei_CUcontext current = NULL;
    int current_device = -1;
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(CUCOREI_CU(CtxGetCurrent, (&current)));
    if (current) CUCOREI_TRY(CUCOREI_CU(CtxGetDevice, (&current_device)));
    if (current && (device < 0 || device == current_device))
        return cucorei_context_hold(NULL, current, context);
    CUCOREI_TRY(cucorei_context_create_primary(CUCOREI_MAX(device, 0), NULL, context));
    cucorei_object_keep_private(*context);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUctx_st *cucore_context_handle(const cucore_context *context) {
    return cucorei_object_is(context, &cucorei_context_class) ? context->state->handle : NULL;
}

CUDA_CORE_API int cucore_context_device(const cucore_context *context) {
    return cucorei_object_is(context, &cucorei_context_class) ? context->state->device : -1;
}

CUDA_CORE_API cucore_status cucore_context_make_current(cucore_context *context) {
    CUCOREI_ENTER();
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    return CUCOREI_CU(CtxSetCurrent, (cucore_context_handle(context)));
}

CUCOREI_SHARED cucore_status cucorei_state_sync(cucorei_context_state *state) {
    cucorei_scope scope;
    CUCOREI_ASSERT_NO_LOCKS();
    uint64_t number = cucorei_atomic_add(&state->syncs_begun, 1) + 1;
    uint64_t moment = cucorei_moment_next();
    CUCOREI_TRY(cucorei_scope_enter(state->handle, &scope));
    CUCOREI_TRY(cucorei_scope_leave(&scope, CUCOREI_CU(CtxSynchronize, ())));
    cucorei_atomic_raise_to(&state->synced_at, moment);
    cucorei_atomic_raise_to(&state->sync_ended, number);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_context_sync(cucore_context *context) {
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    if (cucorei_atomic_load(&context->state->open_captures))
        return CUCOREI_UNSUPPORTED("waiting for the context would break a capture that is open in "
                                   "it; end the capture first");
    cucorei_hook_give_up_unlikely();
    /* What was released before this call gets its fence now, so that the wait covers that. Later,
     * other threads may have made its home busy again. */
    cucorei_collect_due(CUCOREI_MAY_BLOCK);
    /* A deferred release may queue a free, and the next may then find that stream busy. So the wait
     * is repeated, but only a few times, since other threads may go on releasing. */
    enum { MOST_WAITS = 3 };
    cucore_status status = CUCORE_OK;
    for (int waits = 0; waits < MOST_WAITS && status == CUCORE_OK; waits++) {
        unsigned queued_frees = cucorei_me.queued_frees;
        status = cucorei_state_sync(context->state);
        cucorei_notify_success(status, CUCOREI_HOST_AWAITED, NULL, context);
        cucorei_collect_due(CUCOREI_MAY_BLOCK);
        if (cucorei_me.queued_frees == queued_frees) break;
        if (cucorei_atomic_load(&context->state->open_captures)) break;
    }
    cucorei_scrap_destroy_all(context->state);
    cucorei_scrap_destroy_everywhere();
    if (status == CUCORE_OK) cucorei_hook_limit_heaps(context->state);
    return status;
}

CUDA_CORE_API cucore_status cucore_context_sync(cucore_context *context) {
    CUCOREI_ENTER();
    return cucorei_context_sync(context);
}
