/* Libraries, modules, and the kernels and functions in them. */
#include "code.h"

void library_release(struct library *library) {
    if (--library->references == 0) free(library);
}

static void *load(enum handle_kind kind, struct image image, struct context *context) {
    struct library *library = new_zeroed(sizeof *library);
    library->references = 1;
    library->context = context;
    library->image = image;
    return library->handle = handle_open(kind, library, context);
}

static void kernel_destroy(struct kernel *kernel) {
    while (kernel->functions) {
        struct function *function = kernel->functions;
        kernel->functions = function->next;
        handle_close(function->handle);
        free(function);
    }
    handle_close(kernel->handle);
    free(kernel->symbol);
    free(kernel);
}

static void unload(void *object) {
    struct library *library = object;
    while (library->kernels) {
        struct kernel *kernel = library->kernels;
        library->kernels = kernel->next;
        kernel_destroy(kernel);
    }
    variables_free(library);
    if (library->module) handle_close(library->module);
    free(library->image.bytes);
    handle_close(library->handle);
    library->handle = NULL;
    library_release(library);
}

size_t modules_unload_all(struct context *context) {
    return handles_destroy_owned(context, HANDLE_MODULE, unload);
}

static int wait_and_unload(void *handle, enum handle_kind kind) {
    struct library *library = handle_find(handle, kind);
    if (!library) return DRV_ERROR_INVALID_HANDLE;
    TRY(queue_wait_for_context(library->context));
    library = handle_find(handle, kind); /* the wait dropped the lock */
    if (!library) return DRV_ERROR_INVALID_HANDLE;
    unload(library);
    return DRV_SUCCESS;
}

static struct kernel *kernel_open(struct library *library, const char *name) {
    for (struct kernel *kernel = library->kernels; kernel; kernel = kernel->next) {
        if (strcmp(kernel->symbol, name) == 0) return kernel;
    }
    struct kernel *kernel = new_zeroed(sizeof *kernel);
    *kernel = (struct kernel){
        .library = library, .host = host_kernel_named(name), .next = library->kernels};
    kernel->symbol = memcpy(new_zeroed(strlen(name) + 1), name, strlen(name) + 1);
    if (!kernel->host) {
        kernel->stand_in.name = kernel->symbol;
        kernel->host = &kernel->stand_in;
    }
    kernel->handle = handle_open(HANDLE_KERNEL, kernel, NULL);
    return library->kernels = kernel;
}

/* A library belongs to no context, so it has kernels if any device can run them. */
static int check_arch_of_any_device(const struct library *library) {
    for (int device = 1; device < process.device_count; device++) {
        if (image_check_arch(&library->image, device) == DRV_SUCCESS) return DRV_SUCCESS;
    }
    return image_check_arch(&library->image, 0);
}

static int kernel_named(struct library *library, const char *name, struct kernel **found) {
    TRY(image_check(&library->image, library->log));
    TRY(check_arch_of_any_device(library));
    if (!image_has_kernel(&library->image, name)) return DRV_ERROR_NOT_FOUND;
    *found = kernel_open(library, name);
    if (!(*found)->stand_in.name) return DRV_SUCCESS;
    /* No violation: a program with kernels of its own may take this as a reason to skip. */
    fprintf(stderr, "simulated driver: %s is not one of the kernels it can run\n", name);
    return DRV_ERROR_NOT_SUPPORTED;
}

static struct function *existing_function(const struct kernel *kernel,
                                          const struct context *context) {
    struct function *function = kernel->functions;
    while (function && function->context_id != context->id) function = function->next;
    return function;
}

int kernel_check_arch(const void *handle, const struct context *context) {
    const struct kernel *kernel = handle_peek(handle, HANDLE_KERNEL);
    if (!kernel || existing_function(kernel, context)) return DRV_SUCCESS;
    return image_check_arch(&kernel->library->image, context->device);
}

static void set_default_attributes(struct function *function) {
    const int *device = devices[function->context->device].attributes;
    int static_shared = function->kernel->host->static_shared;
    int *own = function->attributes;
    own[DRV_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] =
        device[DRV_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK];
    own[DRV_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] = static_shared;
    own[DRV_FUNC_ATTRIBUTE_NUM_REGS] = 16;
    own[DRV_FUNC_ATTRIBUTE_PTX_VERSION] = 75;
    own[DRV_FUNC_ATTRIBUTE_BINARY_VERSION] = device_arch(function->context->device);
    own[DRV_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] =
        device[DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] - static_shared;
    own[DRV_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT] = -1;

    const struct image *image = &function->kernel->library->image;
    const char *name = function->kernel->symbol;
    int bounds[3];
    if (image_kernel_directive(image, name, ".maxntid", bounds))
        own[DRV_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = bounds[0] * bounds[1] * bounds[2];
    image_kernel_directive(image, name, ".reqnctapercluster",
                           &own[DRV_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH]);
    own[DRV_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET] =
        image_kernel_directive(image, name, ".explicitcluster", bounds);
    image_kernel_directive(image, name, ".reqntid", function->required_block);
    function->counts_clusters = image_kernel_directive(image, name, ".blocksareclusters", bounds);
}

static struct function *function_of(struct kernel *kernel, struct context *context) {
    struct function *function = existing_function(kernel, context);
    if (function) return function;
    function = new_zeroed(sizeof *function);
    *function = (struct function){
        .kernel = kernel, .context = context, .context_id = context->id, .next = kernel->functions};
    function->handle = handle_open(HANDLE_FUNCTION, function, NULL);
    set_default_attributes(function);
    return kernel->functions = function;
}

static bool is_loaded_in(const struct library *library, const struct context *context) {
    for (const struct kernel *kernel = library->kernels; kernel; kernel = kernel->next) {
        if (existing_function(kernel, context)) return true;
    }
    return library->loaded_in == context->id;
}

static void wait_to_load(struct context *context) {
    note_wait("loading code into a context");
    queue_wait_for_gates(context);
}

struct function *function_find(drv_function handle) {
    struct function *function = handle_find(handle, HANDLE_FUNCTION);
    if (!function || (function->context->active && function->context->id == function->context_id))
        return function;
    violation(0, "the function's context was destroyed");
    return NULL;
}

struct function *function_find_in(struct context *context, void *handle) {
    struct kernel *kernel = handle_peek(handle, HANDLE_KERNEL);
    if (kernel) {
        if (!is_loaded_in(kernel->library, context)) wait_to_load(context);
        kernel = handle_find(handle, HANDLE_KERNEL); /* the wait dropped the lock */
        return kernel ? function_of(kernel, context) : NULL;
    }
    struct function *function = function_find(handle);
    if (!function || function->context == context) return function;
    violation(0, "the function belongs to another context");
    return NULL;
}

int library_find_loaded(drv_library handle, struct library **library) {
    struct context *context = context_current();
    if ((*library = handle_find(handle, HANDLE_LIBRARY)) == NULL) return DRV_ERROR_INVALID_HANDLE;
    TRY(image_check(&(*library)->image, (*library)->log));
    TRY(image_check_arch(&(*library)->image, context->device));
    if (!is_loaded_in(*library, context)) wait_to_load(context);
    *library = handle_find(handle, HANDLE_LIBRARY); /* the wait dropped the lock */
    if (!*library) return DRV_ERROR_INVALID_HANDLE;
    (*library)->loaded_in = context->id;
    return DRV_SUCCESS;
}

/* Like the real one, it does not look at the image until a kernel is asked for. */
int sim_cuLibraryLoadData(drv_library *handle, const void *image, int *jit_options,
                          void **jit_values, unsigned jit_count, int *options, void **values,
                          unsigned count) {
    struct jit_log log;
    if (!image || (count && !(options && values))) return DRV_ERROR_INVALID_VALUE;
    TRY(jit_log_find(&log, jit_options, jit_values, jit_count));
    *handle = load(HANDLE_LIBRARY, image_copy(image), NULL);
    ((struct library *)handle_find(*handle, HANDLE_LIBRARY))->log = log;
    return DRV_SUCCESS;
}

int sim_cuLibraryUnload(drv_library handle) {
    return wait_and_unload(handle, HANDLE_LIBRARY);
}

int sim_cuLibraryGetKernel(drv_kernel *kernel, drv_library handle, const char *name) {
    struct kernel *found;
    struct library *library = handle_find(handle, HANDLE_LIBRARY);
    if (!library) return DRV_ERROR_INVALID_HANDLE;
    TRY(kernel_named(library, name, &found));
    *kernel = found->handle;
    return DRV_SUCCESS;
}

int sim_cuLibraryGetModule(drv_module *module, drv_library handle) {
    struct library *library;
    TRY(library_find_loaded(handle, &library));
    if (!library->module) library->module = handle_open(HANDLE_LIBRARY_MODULE, library, NULL);
    *module = library->module;
    return DRV_SUCCESS;
}

static int open_all_kernels(drv_library handle, const struct kernel **first) {
    struct library *library = handle_find(handle, HANDLE_LIBRARY);
    size_t position = 0;
    if (!library) return DRV_ERROR_INVALID_HANDLE;
    TRY(image_check(&library->image, library->log));
    /* Code for other GPUs has no kernels to list, and that is no failure. */
    if (check_arch_of_any_device(library) != DRV_SUCCESS) position = library->image.size;
    for (char *name; (name = image_next_kernel(&library->image, &position)) != NULL; free(name))
        kernel_open(library, name);
    *first = library->kernels;
    return DRV_SUCCESS;
}

int sim_cuLibraryGetKernelCount(unsigned *count, drv_library handle) {
    const struct kernel *kernel;
    TRY(open_all_kernels(handle, &kernel));
    for (*count = 0; kernel; kernel = kernel->next) ++*count;
    return DRV_SUCCESS;
}

int sim_cuLibraryEnumerateKernels(drv_kernel *kernels, unsigned room, drv_library handle) {
    const struct kernel *kernel;
    TRY(open_all_kernels(handle, &kernel));
    for (unsigned i = 0; kernel && i < room; kernel = kernel->next) kernels[i++] = kernel->handle;
    return DRV_SUCCESS;
}

int sim_cuKernelGetFunction(drv_function *function, drv_kernel handle) {
    if (!handle_find(handle, HANDLE_KERNEL)) return DRV_ERROR_INVALID_HANDLE;
    TRY(kernel_check_arch(handle, context_current()));
    struct function *found = function_find_in(context_current(), handle);
    if (!found) return DRV_ERROR_INVALID_HANDLE;
    *function = found->handle;
    return DRV_SUCCESS;
}

int sim_cuKernelGetName(const char **name, drv_kernel handle) {
    struct kernel *kernel = handle_find(handle, HANDLE_KERNEL);
    if (!kernel) return DRV_ERROR_INVALID_HANDLE;
    *name = kernel->symbol;
    return DRV_SUCCESS;
}

int sim_cuModuleLoadData(drv_module *handle, const void *image) {
    if (!image) return DRV_ERROR_INVALID_VALUE;
    wait_to_load(context_current());
    struct image copy = image_copy(image);
    int result = image_check(&copy, (struct jit_log){0});
    if (result == DRV_SUCCESS) result = image_check_arch(&copy, context_current()->device);
    if (result == DRV_SUCCESS) {
        *handle = load(HANDLE_MODULE, copy, context_current());
    } else {
        free(copy.bytes);
    }
    return result;
}

int sim_cuModuleGetFunction(drv_function *function, drv_module handle, const char *name) {
    struct kernel *kernel;
    struct library *module = handle_find(handle, HANDLE_MODULE);
    if (!module) return DRV_ERROR_INVALID_HANDLE;
    TRY(kernel_named(module, name, &kernel));
    *function = function_of(kernel, module->context)->handle;
    return DRV_SUCCESS;
}

int sim_cuModuleUnload(drv_module handle) {
    return wait_and_unload(handle, HANDLE_MODULE);
}
