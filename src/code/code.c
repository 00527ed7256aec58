#include "internal.h"

/* ---- Object code ----
 *
 * A code object owns a copy of an image, and needs no driver until something asks for its
 * CUlibrary. It is then loaded once, under its own lock. A CUlibrary belongs to no context: the
 * driver loads it into each context when it is first used there, and may only then find that the
 * image is bad. */

CUCOREI_SHARED cucorei_verdict cucorei_code_destroy(cucorei_object *object) {
    cucore_code *code = (cucore_code *)object;
    cucorei_CUlibrary handle = (cucorei_CUlibrary)cucorei_atomic_load_pointer(&code->handle);
    if (handle && object->ownership.kind == CUCORE_OWNED) {
        /* Unloading waits for running kernels. That is why this step must be allowed to block, and
         * also why launches of the code's kernels need not be tracked. */
        if (!cucorei_step_may_block()) return CUCOREI_BLOCKING;
        /* NVIDIA does not say that an executable may be destroyed after its kernels. */
        cucorei_scrap_destroy_everywhere();
        CUCOREI_CLEAN_UP(LibraryUnload, (handle));
    }
    cucorei_alloc_free(code->bytes);
    cucorei_alloc_free(code->names.data);
    cucorei_alloc_free(code->jit_log);
    cucorei_alloc_free(cucorei_atomic_load_pointer(&code->kernels));
    cucorei_alloc_free(cucorei_atomic_load_pointer(&code->archs));
    cucorei_alloc_free(cucorei_atomic_load_pointer(&code->signatures));
    return CUCOREI_DONE;
}

CUCOREI_SHARED cucore_status cucorei_code_new(cucore_code_kind kind, size_t size, const char *label,
                                              cucore_code **code) {
    cucore_code *fresh = CUCOREI_NEW(cucore_code, cucorei_code_class, NULL, label);
    CUCOREI_GOT(fresh);
    fresh->object.host_only = true;
    fresh->kind = kind;
    fresh->size = size;
    fresh->bytes = (char *)cucorei_alloc_aligned(size + 1, 16);
    if (!fresh->bytes) return cucorei_object_discard(fresh, CUCORE_ERROR_OUT_OF_MEMORY);
    fresh->bytes[size] = '\0';
    cucorei_object_adopt(fresh, cucore_owned());
    *code = fresh;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_code_from_bytes(cucore_code_kind kind, cucorei_bytes image,
                                                     const char *label, cucore_code **code) {
    CUCOREI_TRY(cucorei_image_check(kind, &image));
    CUCOREI_TRY(cucorei_code_new(kind, image.size, label, code));
    memcpy((*code)->bytes, image.data, image.size);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_code_from_bytes(cucore_code_kind kind, const void *bytes,
                                                   size_t size, const cucore_code_options *options,
                                                   cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(bytes);
    CUCOREI_TRY(cucorei_data_check(bytes, "bytes"));
    return cucorei_code_from_bytes(kind, cucorei_bytes_at(bytes, size),
                                   CUCOREI_OPTION(options, label), code);
}

CUDA_CORE_API cucore_status cucore_code_from_image(const void *bytes, size_t size,
                                                   const cucore_code_options *options,
                                                   cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(bytes);
    CUCOREI_TRY(cucorei_data_check(bytes, "bytes"));
    cucorei_bytes image = cucorei_bytes_at(bytes, size);
    return cucorei_code_from_bytes(cucorei_image_guess_kind(image), image,
                                   CUCOREI_OPTION(options, label), code);
}

CUDA_CORE_API cucore_status cucore_code_from_file(cucore_code_kind kind, const char *path,
                                                  const cucore_code_options *options,
                                                  cucore_code **code) {
    cucorei_blob file = {NULL, 0, 0, false};
    CUCOREI_ENTER_WITH(code);
    cucore_status status = cucorei_blob_read_file(path, CUCORE_MAX_CODE_SIZE, &file);
    if (status == CUCORE_OK)
        status = cucorei_code_from_bytes(kind, cucorei_bytes_at(file.data, file.size),
                                         CUCOREI_OPTION(options, label), code);
    cucorei_alloc_free(file.data);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_from_handle(struct CUlib_st *handle,
                                                    cucore_ownership ownership,
                                                    cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_TRY(cucorei_ownership_check(&ownership, "code object", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_driver_need());
    *code = CUCOREI_NEW(cucore_code, cucorei_code_class, NULL, NULL);
    CUCOREI_GOT(*code);
    (*code)->handle = (uintptr_t)handle;
    cucorei_object_adopt(*code, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API const void *cucore_code_bytes(const cucore_code *code, size_t *size) {
    bool valid = cucorei_object_is(code, &cucorei_code_class);
    if (size) *size = valid ? code->size : 0;
    return valid ? code->bytes : NULL;
}

CUDA_CORE_API cucore_code_kind cucore_code_kind_of(const cucore_code *code) {
    return cucorei_object_is(code, &cucorei_code_class) ? code->kind : CUCORE_CODE_CUBIN;
}

CUDA_CORE_API const char *cucore_code_lowered_name(const cucore_code *code,
                                                   const char *expression) {
    if (!expression || !cucorei_object_is(code, &cucorei_code_class)) return NULL;
    CUCOREI_BLOB_EACH_STRING(entry, &code->names) {
        bool found = strcmp(entry, expression) == 0;
        entry += strlen(entry) + 1; /* The lowered name follows its expression. */
        if (found) return entry;
    }
    return NULL;
}

CUCOREI_SHARED const char *cucorei_code_find_symbol(const cucore_code *code, const char *name) {
    const char *lowered = cucore_code_lowered_name(code, name);
    return lowered ? lowered : name;
}

CUCOREI_SHARED const char *cucorei_code_label(const cucore_code *code) {
    return code->object.label ? code->object.label : "(unlabelled)";
}

/* Sets and returns the error for code that a compiler newer than the driver made. */
static cucore_status cucorei_code_is_too_new(const cucore_code *code, cucorei_CUresult result) {
    const char *version = code->kind == CUCORE_CODE_PTX ? strstr(code->bytes, ".version") : NULL;
    char what[64] = "the compiler that made the code";
    if (version)
        snprintf(what, sizeof what, "the PTX (%.*s)",
                 (int)CUCOREI_MIN(strcspn(version, "\r\n"), 24), version);
    int major = cucorei_driver.version / 1000, minor = cucorei_driver.version % 1000 / 10;
    cucorei_error_set(CUCORE_ERROR_UNSUPPORTED, result,
                      "%s is newer than the driver, which supports CUDA %d.%d; update the driver, "
                      "compile to a cubin with a compiler of CUDA %d, or use one no newer than "
                      "%d.%d. To get NVRTC, `%s`",
                      what, major, minor, major, major, minor, cucorei_nvrtc_pip_command(major));
    return CUCORE_ERROR_UNSUPPORTED;
}

/* Sets and returns the error for an image that the driver refused. For PTX that does not assemble,
 * the message quotes the driver's log. */
static CUCOREI_COLD cucore_status cucorei_code_load_failed(const cucore_code *code,
                                                           cucorei_CUresult result) {
    cucore_status status = cucorei_result_to_status(result);
    cucorei_bytes image = cucorei_bytes_at(code->bytes, code->size);
    bool is_cubin = code->kind == CUCORE_CODE_CUBIN && code->bytes;
    bool blames_image = result == CUCOREI_CUDA_ERROR_NO_BINARY_FOR_GPU ||
                        result == CUCOREI_CUDA_ERROR_INVALID_PTX ||
                        result == CUCOREI_CUDA_ERROR_INVALID_IMAGE;
    if (blames_image) CUCOREI_TRY(cucorei_code_check_devices(code, result));
    bool needs_newer_driver =
        is_cubin && cucorei_driver.version < 13000 && cucorei_cubin_needs_cuda_13(image);
    if (result == CUCOREI_CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
        (blames_image && needs_newer_driver))
        return cucorei_code_is_too_new(code, result);
    if (code->jit_log && code->jit_log->text[0] && status == CUCORE_ERROR_COMPILE) {
        cucorei_error_set(status, result,
                          "the driver cannot assemble the PTX (CUDA_ERROR_INVALID_PTX): %s",
                          code->jit_log->text);
        return status;
    }
    return cucorei_result_check(result,
                                is_cubin && cucorei_elf_is_relocatable(image)
                                    ? "loading a relocatable cubin, which must be linked first,"
                                    : "loading the code");
}

CUCOREI_SHARED cucore_status cucorei_code_load_checked(const cucore_code *code,
                                                       cucorei_CUresult result) {
    return result == CUCOREI_CUDA_SUCCESS ? CUCORE_OK : cucorei_code_load_failed(code, result);
}

static cucorei_jit_log *cucorei_jit_log_new(void) {
    cucorei_jit_log *log = (cucorei_jit_log *)cucorei_alloc_zeroed(sizeof *log);
    if (!log) return NULL;
    log->options[0] = CUCOREI_CU_JIT_ERROR_LOG_BUFFER;
    log->options[1] = CUCOREI_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES;
    log->values[0] = log->text;
    log->values[1] = (void *)(sizeof log->text - 1);
    return log;
}

/* Loads the code, unless another thread has done so. For PTX, *fresh_log is a new log. If the code
 * has no log yet, it takes that one over and sets *fresh_log to NULL. */
static cucore_status cucorei_code_load_locked(cucore_code *code, cucorei_jit_log **fresh_log) {
    cucorei_CUlibrary handle = NULL;
    CUCOREI_ASSERT_HELD(&code->loading);
    CUCOREI_ASSERT_RELAXED();
    if (cucorei_atomic_load(&code->handle)) return CUCORE_OK;
    if (!code->jit_log) {
        code->jit_log = *fresh_log;
        *fresh_log = NULL;
    }
    cucorei_jit_log *log = code->jit_log;
    CUCOREI_TRY(cucorei_code_load_checked(
        code, CUCOREI_ASSEMBLING(LibraryLoadData,
                                 (&handle, code->bytes, log ? log->options : NULL,
                                  log ? log->values : NULL, log ? 2 : 0, NULL, NULL, 0))));
    code->object.host_only = false;
    cucorei_atomic_store_pointer(&code->handle, handle);
    return CUCORE_OK;
}

/* Loads code that was not loaded when the caller looked. The log is allocated before the lock is
 * taken, because allocating may call the user's allocator. */
static cucore_status cucorei_code_load_first(cucore_code *code) {
    /* Released code is unloaded only by a call that may block, as this one may. Without this, a
     * program that loads and releases in a loop would pile it up. */
    cucorei_collect_before_creating();
    cucorei_jit_log *log = NULL;
    if (code->kind == CUCORE_CODE_PTX) {
        log = cucorei_jit_log_new();
        CUCOREI_GOT(log);
    }
    int mode = cucorei_capture_mode_relax();
    cucorei_lock_acquire(&code->loading, CUCOREI_RANK_CODE);
    cucore_status status = cucorei_code_load_locked(code, &log);
    cucorei_lock_release(&code->loading);
    cucorei_capture_mode_restore(mode);
    cucorei_alloc_free(log);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_code_load(cucore_code *code, cucorei_CUlibrary *handle) {
    CUCOREI_EXPECT(code, cucorei_code_class);
    if (!cucorei_code_kind_loads(code->kind))
        return CUCOREI_UNSUPPORTED("this code is %s, which must be linked before it can be loaded",
                                   cucorei_code_kind_describe(code->kind));
    CUCOREI_TRY(cucorei_driver_need());
    if (!cucorei_atomic_load(&code->handle)) CUCOREI_TRY(cucorei_code_load_first(code));
    *handle = (cucorei_CUlibrary)cucorei_atomic_load_pointer(&code->handle);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_code_handle(cucore_code *code, struct CUlib_st **handle) {
    CUCOREI_ENTER_WITH(handle);
    return cucorei_code_load(code, handle);
}
