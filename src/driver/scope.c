#pragma once
#include "driver.c"

/* ---- Scopes: driver calls that leave the thread as they found it ----
 *
 * A scope makes a context current, or puts the thread in relaxed capture mode, or does both, until
 * cucorei_scope_leave undoes that. */

typedef struct cucorei_scope {
    bool pushed; /* It has pushed a context. */
    int mode;    /* The capture mode to restore, or CUCOREI_MODE_UNCHANGED. */
#if defined(CUCOREI_DEBUG)
    const void *context,
        *outer_context; /* What it stands for, if anything, and what came before. */
#endif
} cucorei_scope;

/* Asserts that a scope has made this context current or, given NULL, some context. It asks the
 * thread's own books and not the driver, so a debug build makes the same calls as any other. */
#define CUCOREI_ASSERT_CURRENT(handle) CUCOREI_ASSERT(cucorei_scope_is_of(handle))

#if defined(CUCOREI_DEBUG)
static bool cucorei_scope_is_of(const void *context) {
    return context ? cucorei_me.context == context : cucorei_me.context != NULL;
}

static void cucorei_scope_note_context(cucorei_scope *scope, const void *context) {
    scope->context = context;
    scope->outer_context = cucorei_me.context;
    cucorei_me.context = context;
}
#endif

/* Gives a scope that changes nothing, and that cucorei_scope_leave accepts. */
static inline cucorei_scope cucorei_scope_none(void) {
    cucorei_scope scope;
    memset(&scope, 0, sizeof scope);
    scope.mode = CUCOREI_MODE_UNCHANGED;
    return scope;
}

/* Makes the context current. If this fails, cucorei_scope_leave is harmless but not needed. */
static CUCOREI_NOINLINE cucore_status cucorei_scope_make_current(cucorei_CUcontext context,
                                                                 cucorei_scope *scope) {
    cucorei_CUcontext current = NULL;
    *scope = cucorei_scope_none();
    CUCOREI_TRY(CUCOREI_CU(CtxGetCurrent, (&current)));
    if (current != context) {
        CUCOREI_TRY(CUCOREI_CU(CtxPushCurrent, (context)));
        scope->pushed = true;
    }
    CUCOREI_IN_DEBUG(cucorei_scope_note_context(scope, context));
    return CUCORE_OK;
}

/* Makes the context current, unless it is NULL, and puts the thread in relaxed mode. If this fails,
 * cucorei_scope_leave is harmless but not needed. */
static CUCOREI_NOINLINE cucore_status cucorei_scope_enter(cucorei_CUcontext context,
                                                          cucorei_scope *scope) {
    *scope = cucorei_scope_none();
    if (context) CUCOREI_TRY(cucorei_scope_make_current(context, scope));
    scope->mode = cucorei_capture_mode_relax();
    return CUCORE_OK;
}

/* Enters a scope for clean-up, which goes on even if the context cannot be made current, as after a
 * kernel fault. The caller must always leave it. */
static cucore_status cucorei_scope_enter_anyway(cucorei_CUcontext context, cucorei_scope *scope) {
    cucore_status status = cucorei_scope_enter(context, scope);
    if (status == CUCORE_OK) return status;
    CUCOREI_IN_DEBUG(cucorei_scope_note_context(scope, context));
    scope->mode = cucorei_capture_mode_relax();
    return status;
}

static CUCOREI_NOINLINE void cucorei_scope_pop_context(void) {
    cucorei_CUcontext popped;
    if (cucorei_cu.CtxPopCurrent(&popped) != CUCOREI_CUDA_SUCCESS)
        cucorei_log_complain(CUCORE_LOG_WARNING, "the caller's context could not be restored");
}

/* Puts the thread back as it was before the scope, and passes the status on. */
static CUCOREI_INLINE cucore_status cucorei_scope_leave(const cucorei_scope *scope,
                                                        cucore_status status) {
    if (CUCOREI_RARELY(scope->mode != CUCOREI_MODE_UNCHANGED))
        cucorei_capture_mode_restore(scope->mode);
    if (CUCOREI_RARELY(scope->pushed)) cucorei_scope_pop_context();
    CUCOREI_IN_DEBUG(if (scope->context) cucorei_me.context = scope->outer_context);
    return status;
}

/* Makes a call in a scope of cucorei_scope_enter, and returns its status from the calling function.
 */
#define CUCOREI_RETURN_IN(context, call)                           \
    do {                                                           \
        cucorei_scope cucorei_inner;                               \
        CUCOREI_TRY(cucorei_scope_enter(context, &cucorei_inner)); \
        return cucorei_scope_leave(&cucorei_inner, call);          \
    } while (0)

/* Makes a driver call that destroys a handle and needs no context. Nothing depends on its success,
 * so a failure only goes to the log, and the handle leaks. */
#define CUCOREI_CLEAN_UP(name, arguments)                \
    do {                                                 \
        int cucorei_mode = cucorei_capture_mode_relax(); \
        (void)CUCOREI_CU(name, arguments);               \
        cucorei_capture_mode_restore(cucorei_mode);      \
    } while (0)

/* Enters a scope for a destroy step. If this gives CUCOREI_DONE, the step goes on and must leave
 * the scope. Any other verdict is the step's own, and there is no scope. */
static cucorei_verdict cucorei_step_enter_scope(cucorei_object *object, cucorei_CUcontext context,
                                                cucorei_scope *scope) {
    cucore_status status = cucorei_scope_enter_anyway(context, scope);
    cucorei_verdict verdict = cucorei_step_judge(object, status);
    if (verdict != CUCOREI_DONE) cucorei_scope_leave(scope, status);
    return verdict;
}

/* Whether a destroy step on this thread may make a driver call that waits for unrelated kernels. If
 * not, it answers CUCOREI_BLOCKING. */
static inline bool cucorei_step_may_block(void) {
    return cucorei_me.patience >= CUCOREI_MAY_BLOCK;
}

/* Does as cucorei_step_enter_scope does, for a driver call that waits for unrelated kernels. */
static cucorei_verdict cucorei_step_enter_blocking_scope(cucorei_object *object,
                                                         cucorei_CUcontext context,
                                                         cucorei_scope *scope) {
    if (!cucorei_step_may_block()) return CUCOREI_BLOCKING;
    return cucorei_step_enter_scope(object, context, scope);
}
