#include "internal.h"

/* ---- What loaded code contains ---- */

CUCOREI_SHARED bool cucorei_driver_can_list_kernels(void) {
    return cucorei_cu.LibraryGetKernelCount && cucorei_cu.LibraryEnumerateKernels &&
           cucorei_cu.KernelGetName;
}

/* Gives the handles of loaded code's kernels, in an array that ends with NULL. The caller must free
 * the array, even after a failure. */
static cucore_status cucorei_code_enumerate_kernels(cucore_code *code, cucorei_CUkernel **kernels,
                                                    unsigned *count) {
    CUCOREI_ASSERT_RELAXED();
    cucorei_CUlibrary library = (cucorei_CUlibrary)cucorei_atomic_load_pointer(&code->handle);
    CUCOREI_TRY(cucorei_code_load_checked(
        code, CUCOREI_ASSEMBLING(LibraryGetKernelCount, (count, library))));
    *kernels =
        (cucorei_CUkernel *)cucorei_alloc_zeroed(((size_t)*count + 1) * sizeof(cucorei_CUkernel));
    CUCOREI_GOT(*kernels);
    if (!*count) return CUCORE_OK;
    return cucorei_code_load_checked(
        code, CUCOREI_ASSEMBLING(LibraryEnumerateKernels, (*kernels, *count, library)));
}

static int cucorei_code_compare_kernel_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Sets code->kernels to the sorted symbols of these kernels, unless another thread has set it
 * first. The strings belong to the driver, and last as long as the CUlibrary. */
static cucore_status cucorei_code_store_kernels(cucore_code *code, const cucorei_CUkernel *kernels,
                                                unsigned count) {
    cucorei_kernel_list *list = (cucorei_kernel_list *)cucorei_alloc_zeroed(
        sizeof *list + count * sizeof *list->keys + ((size_t)count + 1) * sizeof(char *));
    cucore_status status = CUCORE_OK;
    CUCOREI_GOT(list);
    list->count = count;
    list->keys = (cucorei_kernel_key *)(list + 1);
    list->symbols = (const char **)(list->keys + count);
    for (unsigned i = 0; i < count && status == CUCORE_OK; i++)
        status = CUCOREI_CU(KernelGetName, (&list->symbols[i], kernels[i]));
    if (status == CUCORE_OK) {
        qsort(list->symbols, count, sizeof(char *), cucorei_code_compare_kernel_names);
        cucorei_kernel_list_index(list);
    }
    if (status != CUCORE_OK || !cucorei_atomic_compare_swap(&code->kernels, 0, (uintptr_t)list))
        cucorei_alloc_free(list);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_code_get_kernels(cucore_code *code,
                                                      const cucorei_kernel_list **list) {
    cucorei_CUkernel *kernels = NULL;
    cucore_status status = CUCORE_OK;
    unsigned count = 0;
    CUCOREI_ASSERT(cucorei_atomic_load(&code->handle));
    if (!cucorei_driver_can_list_kernels()) {
        (void)cucorei_driver_too_old(12040, "listing kernels");
        return CUCORE_ERROR_UNSUPPORTED;
    }
    if (!cucorei_atomic_load(&code->kernels)) {
        int mode = cucorei_capture_mode_relax();
        status = cucorei_code_enumerate_kernels(code, &kernels, &count);
        if (status == CUCORE_OK) status = cucorei_code_store_kernels(code, kernels, count);
        cucorei_capture_mode_restore(mode);
        cucorei_alloc_free(kernels);
    }
    *list = (const cucorei_kernel_list *)cucorei_atomic_load_pointer(&code->kernels);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_list_kernels(cucore_code *code, const char *const **names,
                                                     size_t *count) {
    const cucorei_kernel_list *kernels = NULL;
    cucorei_CUlibrary library = NULL;
    if (count) *count = 0;
    CUCOREI_ENTER_WITH(names);
    CUCOREI_TRY(cucorei_code_load(code, &library));
    CUCOREI_TRY(cucorei_code_get_kernels(code, &kernels));
    /* The driver lists no kernels, and reports no failure, for code that it cannot run. */
    if (!kernels->count)
        CUCOREI_TRY(cucorei_code_check_devices(code, CUCOREI_CUDA_ERROR_NO_BINARY_FOR_GPU));
    *names = kernels->symbols;
    if (count) *count = kernels->count;
    return CUCORE_OK;
}

/* Loads the code into the current context. The driver may still load each kernel lazily, so this
 * also asks for every kernel's function, if the driver can list them. */
static cucore_status cucorei_code_load_into_context(cucore_code *code, cucorei_CUlibrary library) {
    cucorei_CUkernel *kernels = NULL;
    cucorei_CUfunction function = NULL;
    cucorei_CUmodule module = NULL;
    unsigned count = 0;
    CUCOREI_ASSERT_CURRENT(NULL);
    CUCOREI_TRY(
        cucorei_code_load_checked(code, CUCOREI_ASSEMBLING(LibraryGetModule, (&module, library))));
    if (!cucorei_driver_can_list_kernels()) return CUCORE_OK;
    cucore_status status = cucorei_code_enumerate_kernels(code, &kernels, &count);
    for (unsigned i = 0; status == CUCORE_OK && i < count; i++)
        status = cucorei_code_load_checked(
            code, CUCOREI_ASSEMBLING(KernelGetFunction, (&function, kernels[i])));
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
    cucorei_CUresult result =
        CUCOREI_ASSEMBLING(LibraryGetGlobal, (&address, &size, library, symbol));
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
    cucorei_buffer_enlist(*buffer);
    return CUCORE_OK;
}
