#include "internal.h"

/* ---- What loaded code contains ---- */

static bool cucorei_driver_can_list_kernels(void) {
    return cucorei_cu.LibraryGetKernelCount && cucorei_cu.LibraryEnumerateKernels &&
           cucorei_cu.KernelGetName;
}

/* Gives the handles of loaded code's kernels, in an array that ends with NULL. The caller must free
 * the array, even after a failure. */
static cucore_status cucorei_code_enumerate_kernels(cucore_code *code, cucorei_CUkernel **kernels,
                                                    unsigned *count) {
    CUCOREI_ASSERT_RELAXED();
    cucorei_CUlibrary library = (cucorei_CUlibrary)cucorei_atomic_load_pointer(&code->handle);
    CUCOREI_TRY(cucorei_code_load_checked(code, cucorei_cu.LibraryGetKernelCount(count, library)));
    *kernels =
        (cucorei_CUkernel *)cucorei_alloc_zeroed(((size_t)*count + 1) * sizeof(cucorei_CUkernel));
    CUCOREI_GOT(*kernels);
    if (!*count) return CUCORE_OK;
    return cucorei_code_load_checked(code,
                                     cucorei_cu.LibraryEnumerateKernels(*kernels, *count, library));
}

static int cucorei_code_compare_kernel_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Sets code->kernel_names to the sorted names of these kernels, unless another thread has set it
 * first. The strings belong to the driver, and last as long as the CUlibrary. */
static cucore_status cucorei_code_store_kernel_names(cucore_code *code,
                                                     const cucorei_CUkernel *kernels,
                                                     unsigned count) {
    const char **names = (const char **)cucorei_alloc_zeroed(((size_t)count + 1) * sizeof(char *));
    cucore_status status = CUCORE_OK;
    CUCOREI_GOT(names);
    for (unsigned i = 0; i < count && status == CUCORE_OK; i++)
        status = CUCOREI_CU(KernelGetName, (&names[i], kernels[i]));
    if (status == CUCORE_OK) qsort(names, count, sizeof *names, cucorei_code_compare_kernel_names);
    if (status != CUCORE_OK ||
        !cucorei_atomic_compare_swap(&code->kernel_names, 0, (uintptr_t)names))
        cucorei_alloc_free(names);
    return status;
}

/* Gives the sorted names of loaded code's kernels, which the code keeps from the first call on. The
 * driver must be one that can list kernels. */
static cucore_status cucorei_code_get_kernel_names(cucore_code *code, const char *const **names) {
    cucorei_CUkernel *kernels = NULL;
    cucore_status status = CUCORE_OK;
    unsigned count = 0;
    CUCOREI_ASSERT(cucorei_atomic_load(&code->handle));
    if (!cucorei_atomic_load(&code->kernel_names)) {
        int mode = cucorei_capture_mode_relax();
        status = cucorei_code_enumerate_kernels(code, &kernels, &count);
        if (status == CUCORE_OK) status = cucorei_code_store_kernel_names(code, kernels, count);
        cucorei_capture_mode_restore(mode);
        cucorei_alloc_free(kernels);
    }
    *names = (const char *const *)cucorei_atomic_load_pointer(&code->kernel_names);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_list_kernels(cucore_code *code, const char *const **names,
                                                     size_t *count) {
    cucorei_CUlibrary library = NULL;
    if (count) *count = 0;
    CUCOREI_ENTER_WITH(names);
    CUCOREI_TRY(cucorei_code_load(code, &library));
    if (!cucorei_driver_can_list_kernels()) return cucorei_driver_too_old(12040, "listing kernels");
    CUCOREI_TRY(cucorei_code_get_kernel_names(code, names));
    while (count && *names && (*names)[*count]) ++*count;
    return CUCORE_OK;
}

CUCOREI_SHARED CUCOREI_COLD cucore_status cucorei_code_kernel_not_found(cucore_code *code,
                                                                        const char *name) {
    const char *const *names = NULL;
    char list[CUCOREI_MESSAGE_SIZE] = "";
    if (cucorei_driver_can_list_kernels()) CUCOREI_TRY(cucorei_code_get_kernel_names(code, &names));
    if (names)
        cucorei_message_append(list, sizeof list, *names ? ". It has:" : ". It has no kernels");
    for (; names && *names; names++) cucorei_message_append(list, sizeof list, " %s", *names);
    CUCOREI_BLOB_EACH_STRING(expression, &code->names) {
        cucorei_message_append(list, sizeof list, "%s \"%s\"",
                               expression == code->names.data ? ". Its name expressions are:" : "",
                               expression);
        expression += strlen(expression) + 1; /* This skips the lowered name. */
    }
    cucorei_error_set(
        CUCORE_ERROR_NOT_FOUND, CUCOREI_CUDA_ERROR_NOT_FOUND,
        "the code has no kernel \"%s\"; declare it extern \"C\", or list it in name_expressions%s",
        name, list);
    return CUCORE_ERROR_NOT_FOUND;
}

/* Loads the code into the current context. The driver may still load each kernel lazily, so this
 * also asks for every kernel's function, if the driver can list them. */
static cucore_status cucorei_code_load_into_context(cucore_code *code, cucorei_CUlibrary library) {
    cucorei_CUkernel *kernels = NULL;
    cucorei_CUfunction function = NULL;
    cucorei_CUmodule module = NULL;
    unsigned count = 0;
    CUCOREI_ASSERT_CURRENT(NULL);
    CUCOREI_TRY(cucorei_code_load_checked(code, cucorei_cu.LibraryGetModule(&module, library)));
    if (!cucorei_driver_can_list_kernels()) return CUCORE_OK;
    cucore_status status = cucorei_code_enumerate_kernels(code, &kernels, &count);
    for (unsigned i = 0; status == CUCORE_OK && i < count; i++)
        status =
            cucorei_code_load_checked(code, cucorei_cu.KernelGetFunction(&function, kernels[i]));
    cucorei_alloc_free(kernels);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_load(cucore_code *code, cucore_context *context) {
    cucorei_CUlibrary library = NULL;
    CUCOREI_ENTER();
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_code_load(code, &library));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_code_load_into_context(code, library));
}

/* Finds a variable in the current context. Managed variables have a driver call of their own, which
 * is tried second. */
static cucore_status cucorei_code_find_variable(cucore_code *code, cucorei_CUlibrary library,
                                                const char *name, cucore_span *span) {
    const char *symbol = cucorei_code_find_symbol(code, name);
    cucorei_CUdeviceptr address = 0;
    size_t size = 0;
    CUCOREI_ASSERT_CURRENT(NULL);
    cucorei_CUresult result = cucorei_cu.LibraryGetGlobal(&address, &size, library, symbol);
    if (result == CUCOREI_CUDA_ERROR_NOT_FOUND)
        result = cucorei_cu.LibraryGetManaged(&address, &size, library, symbol);
    if (result == CUCOREI_CUDA_ERROR_NOT_FOUND)
        return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                            "the code has no variable \"%s\"; one that is static or in a namespace "
                            "needs a name expression, such as \"&table\"",
                            name);
    CUCOREI_TRY(cucorei_code_load_checked(code, result));
    *span = cucorei_span((void *)(uintptr_t)address, size, NULL);
    return CUCORE_OK;
}

static cucore_status cucorei_code_get_variable(cucore_code *code, cucore_context *context,
                                               const char *name, cucore_span *span) {
    cucorei_CUlibrary library = NULL;
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_NEED(name);
    CUCOREI_TRY(cucorei_code_load(code, &library));
    CUCOREI_RETURN_IN(context->state->handle,
                      cucorei_code_find_variable(code, library, name, span));
}

CUDA_CORE_API cucore_status cucore_code_get_variable(cucore_code *code, cucore_context *context,
                                                     const char *name, cucore_span *span) {
    CUCOREI_ENTER_WITH(span);
    return cucorei_code_get_variable(code, context, name, span);
}

CUDA_CORE_API cucore_status cucore_buffer_from_code(cucore_code *code, cucore_context *context,
                                                    const char *name, cucore_buffer **buffer) {
    cucore_buffer_options options = {name, context, NULL, {0, 0}, false};
    cucore_span span = {NULL, 0, NULL};
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_code_get_variable(code, context, name, &span));
    CUCOREI_TRY(cucorei_buffer_wrap(span.data, span.size, cucore_borrowed(), options, buffer));
    cucorei_object_set_owner(*buffer, code);
    return CUCORE_OK;
}
