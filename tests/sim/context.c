/* Contexts, and each thread's stack of them. */
#include "graphics.h"

static struct context *newest;
static struct context *primaries[MAX_DEVICES];
static size_t created_count;

size_t context_count(void) {
    return created_count;
}

struct context *context_current(void) {
    return this_thread.context_depth ? this_thread.contexts[this_thread.context_depth - 1] : NULL;
}

int context_require(void) {
    struct context *context = context_current();
    if (!context) return violation(DRV_ERROR_INVALID_CONTEXT, "no context is current");
    if (context->active) return DRV_SUCCESS;
    return violation(DRV_ERROR_CONTEXT_IS_DESTROYED, "the current context was destroyed");
}

static struct context *context_create(int device) {
    struct context *context = new_zeroed(sizeof *context);
    context->handle = handle_open(HANDLE_CONTEXT, context, NULL);
    context->device = device;
    context->older = newest;
    newest = context;
    return context;
}

static void activate(struct context *context) {
    if (!context->active) context->id = new_id();
    context->active = true;
}

/* Returns how many handles and allocations went with it. */
static size_t deactivate(struct context *context) {
    context->active = false;
    memset(context->reaches, 0, sizeof context->reaches);
    size_t count = registrations_destroy_all(context); /* first, since it has arrays */
    count += textures_destroy_all(context) + arrays_destroy_all(context) +
             externals_destroy_all(context);
    return count + streams_destroy_all(context) + events_destroy_all(context) +
           modules_unload_all(context) + allocations_free_all(context);
}

static int push(struct context *context) {
    if (this_thread.context_depth == MAX_CONTEXT_DEPTH)
        return violation(DRV_ERROR_OUT_OF_MEMORY, "contexts are pushed and not popped");
    this_thread.contexts[this_thread.context_depth++] = context;
    return DRV_SUCCESS;
}

int sim_cuDevicePrimaryCtxRetain(drv_context *handle, int device) {
    TRY(device_check(device));
    if (!primaries[device]) primaries[device] = context_create(device);
    struct context *context = primaries[device];
    context->primary = true;
    context->retain_count++;
    activate(context);
    *handle = context->handle;
    return DRV_SUCCESS;
}

int sim_cuDevicePrimaryCtxRelease_v2(int device) {
    TRY(device_check(device));
    struct context *context = primaries[device];
    if (!context || context->retain_count == 0)
        return violation(DRV_ERROR_INVALID_CONTEXT, "the primary context is not retained");
    if (--context->retain_count > 0) return DRV_SUCCESS;
    note_wait("the last release of a primary context");
    TRY(queue_wait_for_context(context));
    /* Another thread may have retained it during the wait. */
    if (context->retain_count == 0) process.live[SIM_ABANDONED] += deactivate(context);
    return DRV_SUCCESS;
}

int sim_cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    TRY(device_check(device));
    *flags = 0;
    *active = primaries[device] && primaries[device]->active;
    return DRV_SUCCESS;
}

int sim_cuDevicePrimaryCtxReset_v2(int device) {
    TRY(device_check(device));
    if (!primaries[device]) return DRV_SUCCESS;
    TRY(queue_wait_for_context(primaries[device]));
    deactivate(primaries[device]);
    return DRV_SUCCESS;
}

int sim_cuCtxCreate_v2(drv_context *handle, unsigned flags, int device) {
    TRY(device_check(device));
    unsigned scheduling = flags & 7;
    if (flags > 0xFF || (scheduling & (scheduling - 1))) return DRV_ERROR_INVALID_VALUE;
    struct context *context = context_create(device);
    context->flags = flags;
    activate(context);
    created_count++;
    *handle = context->handle;
    return push(context);
}

int sim_cuCtxDestroy_v2(drv_context handle) {
    struct context *context = handle_find(handle, HANDLE_CONTEXT);
    if (!context) return DRV_ERROR_INVALID_CONTEXT;
    if (context->primary) return violation(DRV_ERROR_INVALID_CONTEXT, "it is a primary context");
    if (context->green) return violation(DRV_ERROR_INVALID_CONTEXT, "it is a green context");
    handle_close(handle);
    created_count--;
    if (context_current() == context) this_thread.context_depth--;
    TRY(queue_wait_for_context(context));
    deactivate(context);
    return DRV_SUCCESS;
}

struct context *context_create_green(struct green *green, int device) {
    struct context *context = context_create(device);
    context->green = green;
    activate(context);
    created_count++;
    return context;
}

/* Does not wait. The real driver leaves its streams behind, which can only be destroyed then. */
void context_destroy_green(struct context *context) {
    handle_close(context->handle);
    created_count--;
    if (streams_destroy_all(context)) violation(0, "a green context goes before its streams");
    deactivate(context);
    context->green = NULL;
    context->was_green = true;
}

const struct context *context_family(const struct context *context) {
    return context->green || context->was_green ? primaries[context->device] : context;
}

int sim_cuCtxGetCurrent(drv_context *handle) {
    *handle = context_current() ? context_current()->handle : NULL;
    return DRV_SUCCESS;
}

int sim_cuCtxSetCurrent(drv_context handle) {
    struct context *context = handle ? handle_find(handle, HANDLE_CONTEXT) : NULL;
    if (handle && !context) return DRV_ERROR_INVALID_CONTEXT;
    if (context_current()) this_thread.context_depth--;
    return context ? push(context) : DRV_SUCCESS;
}

int sim_cuCtxPushCurrent_v2(drv_context handle) {
    struct context *context = handle_find(handle, HANDLE_CONTEXT);
    return context ? push(context) : DRV_ERROR_INVALID_CONTEXT;
}

int sim_cuCtxPopCurrent_v2(drv_context *handle) {
    if (!context_current()) return context_require();
    if (handle) *handle = context_current()->handle;
    this_thread.context_depth--;
    return DRV_SUCCESS;
}

int sim_cuCtxGetDevice(int *device) {
    if (!context_current()) return DRV_ERROR_INVALID_CONTEXT; /* a fair question: no violation */
    TRY(context_require());
    *device = context_current()->device;
    return DRV_SUCCESS;
}

int sim_cuCtxGetId(drv_context handle, unsigned long long *id) {
    if (!handle) TRY(context_require());
    struct context *context = handle ? handle_find(handle, HANDLE_CONTEXT) : context_current();
    if (!context) return DRV_ERROR_INVALID_CONTEXT;
    if (!context->active) return DRV_ERROR_CONTEXT_IS_DESTROYED;
    *id = context->id;
    return DRV_SUCCESS;
}

int sim_cuCtxGetFlags(unsigned *flags) {
    *flags = context_current()->flags;
    return DRV_SUCCESS;
}

int sim_cuCtxSynchronize(void) {
    TRY(capture_check_context_sync(context_current()));
    TRY(queue_wait_for_context(context_current()));
    pools_trim_to_threshold();
    return DRV_SUCCESS;
}
