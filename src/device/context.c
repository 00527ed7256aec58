#pragma once
#include "../driver/nvtx.c"
#include "context.h"
#include "state.c"

/* ---- Contexts ---- */

struct cucore_context {
    cucorei_object object;
    cucorei_state *state; /* It is held, but not as the parent, since it must go before the owner. */
    cucorei_atomic anchor; /* It is held, once it has been made. See cucorei_anchor_of. */
    cucorei_atomic attachments[CUCOREI_CONTEXT_ATTACHMENTS];
};

static cucorei_verdict cucorei_destroy_context(cucorei_object *object) {
    cucore_context *context = (cucore_context *)object;
    cucorei_object *built_in =
        (cucorei_object *)cucorei_load_pointer(&context->attachments[CUCOREI_CONTEXT_BUILT_IN_MR]);
    cucore_context *anchor = (cucore_context *)cucorei_load_pointer(&context->anchor);
    if (built_in) cucorei_free_slot(built_in);
    cucorei_drop(cucorei_load_pointer(&context->attachments[CUCOREI_CONTEXT_CHOSEN_MR]));
    /* The owner's release may destroy the context, so the state must be done with it by then. */
    cucorei_object_drop_now(context->state);
    if (anchor) object->ownership.kind = CUCORE_BORROWED;
    cucorei_drop(anchor);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_context_class = {"context", cucorei_destroy_context, NULL, 0};

/* Passes a label to a profiler's function, if there is one. The tool may ask the driver about the
 * handle, so its context is made current; a failure to do that is only logged. */
static void cucorei_name_handle(void (*name)(void *, const char *), const cucorei_state *state,
                                void *handle, const char *label) {
    cucorei_diversion diversion;
    cucorei_scope scope;
    if (!name || !cucorei_driver_in_reach()) return;
    cucorei_divert_errors(&diversion, cucorei_me.function);
    if (cucorei_enter(state->handle, &scope) == CUCORE_OK) {
        name(handle, label ? label : "");
        (void)cucorei_leave(&scope, CUCORE_OK);
    }
    cucorei_end_diversion(&diversion);
}

static void cucorei_name_context(const cucore_context *context) {
    cucorei_name_handle(cucorei_nvtx_NameCuContextA(), context->state, context->state->handle,
                        context->object.label);
}

static cucore_status cucorei_wrap_context(cucorei_CUcontext handle, const char *label,
                                          cucore_context **context) {
    cucore_context *fresh = CUCOREI_NEW(cucore_context, cucorei_context_class, NULL, label);
    CUCOREI_GOT(fresh);
    cucore_status status = cucorei_state_of(handle, &fresh->state);
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    *context = fresh;
    return CUCORE_OK;
}

/* Lends the context's anchor, or gives NULL with the error set. A memory resource needs its context,
 * but the context may come to hold the resource as its default, and the two would never go. So a
 * resource holds the anchor instead. That is a second wrapper, which takes over the owner. */
static cucore_context *cucorei_anchor_of(cucore_context *context) {
    if (cucorei_load(&context->anchor))
        return (cucore_context *)cucorei_load_pointer(&context->anchor);
    cucore_context *anchor = CUCOREI_NEW(cucore_context, cucorei_context_class, NULL, NULL);
    if (!anchor) return NULL;
    cucorei_hide(anchor);
    anchor->state = context->state;
    cucorei_hold(anchor->state);
    anchor->object.ownership = context->object.ownership;
    if (!cucorei_replace(&context->anchor, 0, (uintptr_t)anchor)) {
        anchor->object.ownership = cucore_borrowed();
        cucorei_drop(anchor);
    }
    return (cucore_context *)cucorei_load_pointer(&context->anchor);
}

static cucore_status cucorei_primary_context(int device, const char *label,
                                             cucore_context **context) {
    cucorei_CUcontext handle = NULL;
    CUCOREI_TRY(cucorei_check_device(device));
    CUCOREI_TRY(CUCOREI_CU(DevicePrimaryCtxRetain, (&handle, device)));
    cucore_status status = cucorei_wrap_context(handle, label, context);
    (void)CUCOREI_CU(DevicePrimaryCtxRelease, (device)); /* the state has retained it for itself */
    return status;
}

static cucore_status cucorei_separate_context(const cucore_context_options *options,
                                              cucore_context **context) {
    cucorei_CUcontext handle = NULL, popped;
    cucorei_CUresult result = cucorei_cu.CtxCreate(&handle, options->flags, options->device);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return CUCOREI_INVALID("the driver refuses the context flags 0x%x", options->flags);
    CUCOREI_TRY(cucorei_checked(result, "cuCtxCreate"));
    cucore_status status = CUCOREI_CU(CtxPopCurrent, (&popped));
    if (status == CUCORE_OK) status = cucorei_wrap_context(handle, options->label, context);
    if (status == CUCORE_OK)
        cucorei_store(&(*context)->state->owns_handle, 1);
    else
        cucorei_cu.CtxDestroy(handle);
    return status;
}

CUDA_CORE_API cucore_status cucore_context_create(const cucore_context_options *options,
                                                  cucore_context **context) {
    CUCOREI_ENTER_WITH(context);
    if (options && options->separate) {
        CUCOREI_TRY(cucorei_check_device(options->device));
        cucorei_catch_up(CUCOREI_MAY_BLOCK); /* or released contexts would pile up */
        CUCOREI_TRY(cucorei_separate_context(options, context));
    } else {
        if (options && options->flags)
            return CUCOREI_INVALID("flags need a separate context: the primary one is shared with "
                                   "the rest of the process");
        CUCOREI_TRY(cucorei_primary_context(CUCOREI_OPTION(options, device),
                                            CUCOREI_OPTION(options, label), context));
    }
    cucorei_adopt(*context, cucore_owned());
    if ((*context)->object.label) cucorei_name_context(*context);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_context_from_handle(struct CUctx_st *handle,
                                                       cucore_ownership ownership,
                                                       cucore_context **context) {
    cucore_context *fresh = NULL;
    CUCOREI_ENTER_WITH(context);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "context", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_wrap_context(handle, NULL, &fresh));
    if (ownership.kind == CUCORE_OWNED) {
        if (fresh->state->primary)
            return cucorei_discard(fresh, CUCOREI_INVALID("ownership owned does not fit a primary "
                                                          "context; use borrowed or owner_ref"));
        cucorei_store(&fresh->state->owns_handle, 1);
    }
    cucorei_adopt(fresh, ownership);
    *context = fresh;
    return CUCORE_OK;
}

/* A hold on the given context or, with none, on a borrowed wrapper of the handle. */
static cucore_status cucorei_hold_context(cucore_context *given, cucorei_CUcontext handle,
                                          cucore_context **context) {
    if (given) {
        cucorei_hold(*context = given);
        return CUCORE_OK;
    }
    CUCOREI_TRY(cucorei_wrap_context(handle, NULL, context));
    cucorei_keep_private(*context);
    return CUCORE_OK;
}

static cucore_status cucorei_current_context(const char *needed_for, cucorei_CUcontext *handle) {
    CUCOREI_TRY(CUCOREI_CU(CtxGetCurrent, (handle)));
    if (*handle) return CUCORE_OK;
    return CUCOREI_INVALID("%s needs a context, but none was given and none is current",
                           needed_for);
}

/* For handles that do not know their context. Loads the driver. */
static cucore_status cucorei_hold_given_or_current(cucore_context **held, const char *needed_for) {
    cucore_context *context = *held;
    cucorei_CUcontext current = NULL;
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    if (!context) CUCOREI_TRY(cucorei_current_context(needed_for, &current));
    return cucorei_hold_context(context, current, held);
}

/* Holds the context that others mean by a device (-1: any): the current one, else the primary. */
static cucore_status cucorei_hold_context_on(int device, cucore_context **context) {
    cucorei_CUcontext current = NULL;
    int current_device = -1;
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(CUCOREI_CU(CtxGetCurrent, (&current)));
    if (current) CUCOREI_TRY(CUCOREI_CU(CtxGetDevice, (&current_device)));
    if (current && (device < 0 || device == current_device))
        return cucorei_hold_context(NULL, current, context);
    CUCOREI_TRY(cucorei_primary_context(CUCOREI_MAX(device, 0), NULL, context));
    cucorei_keep_private(*context);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUctx_st *cucore_context_handle(const cucore_context *context) {
    return cucorei_is(context, &cucorei_context_class) ? context->state->handle : NULL;
}

CUDA_CORE_API int cucore_context_device(const cucore_context *context) {
    return cucorei_is(context, &cucorei_context_class) ? context->state->device : -1;
}

CUDA_CORE_API cucore_status cucore_context_make_current(cucore_context *context) {
    CUCOREI_ENTER();
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    return CUCOREI_CU(CtxSetCurrent, (cucore_context_handle(context)));
}

static cucore_status cucorei_wait_for_context(cucorei_state *state) {
    cucorei_scope scope;
    CUCOREI_ASSERT_NO_LOCKS();
    uint64_t number = cucorei_fetch_add(&state->syncs_begun, 1) + 1;
    CUCOREI_TRY(cucorei_enter(state->handle, &scope));
    CUCOREI_TRY(cucorei_leave(&scope, CUCOREI_CU(CtxSynchronize, ())));
    cucorei_raise_to(&state->sync_ended, number);
    return CUCORE_OK;
}

static cucore_status cucorei_sync_context(cucore_context *context) {
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    if (cucorei_load(&context->state->open_captures))
        return CUCOREI_UNSUPPORTED("waiting for the context would break a capture that is open in "
                                   "it; end the capture first");
    cucore_status status = cucorei_wait_for_context(context->state);
    cucorei_catch_up(CUCOREI_MAY_BLOCK);
    return status;
}

CUDA_CORE_API cucore_status cucore_context_sync(cucore_context *context) {
    CUCOREI_ENTER();
    return cucorei_sync_context(context);
}
