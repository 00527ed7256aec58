#pragma once
#include "image.c"
#include "../driver/driver.c"

/* ---- Object code ---- */

struct cucore_code {
    cucorei_object object;
    cucore_code_kind kind;
    char *bytes;
    size_t size;
    char *names; /* each name expression, then its lowered name; an empty string ends them */
    cucorei_lock loading;
    cucorei_atomic handle;
};

static cucorei_verdict cucorei_destroy_code(cucorei_object *object) {
    cucore_code *code = (cucore_code *)object;
    cucorei_CUlibrary handle = (cucorei_CUlibrary)cucorei_load_pointer(&code->handle);
    if (handle && object->ownership.kind == CUCORE_OWNED) {
        /* Unloading waits for running kernels, so launches need not be tracked. */
        if (cucorei_me.patience == CUCOREI_NEVER_WAITS) return CUCOREI_BLOCKING;
        CUCOREI_CLEAN_UP(LibraryUnload, (handle));
    }
    cucorei_free(code->bytes);
    cucorei_free(code->names);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_code_class = {"code", cucorei_destroy_code, NULL, 0};

/* With room for an image and a NUL after it. */
static cucore_status cucorei_new_code(cucore_code_kind kind, size_t size, const char *label,
                                      cucore_code **code) {
    cucore_code *fresh = CUCOREI_NEW(cucore_code, cucorei_code_class, NULL, label);
    CUCOREI_GOT(fresh);
    fresh->object.host_only = true;
    fresh->kind = kind;
    fresh->size = size;
    if ((fresh->bytes = (char *)cucorei_allocate_aligned(size + 1, 16)) == NULL)
        return cucorei_discard(fresh, CUCORE_ERROR_OUT_OF_MEMORY);
    fresh->bytes[size] = '\0';
    cucorei_adopt(*code = fresh, cucore_owned());
    return CUCORE_OK;
}

static cucore_status cucorei_code_from_bytes(cucore_code_kind kind, cucorei_bytes image,
                                             const char *label, cucore_code **code) {
    CUCOREI_TRY(cucorei_check_image(kind, &image));
    CUCOREI_TRY(cucorei_new_code(kind, image.size, label, code));
    memcpy((*code)->bytes, image.data, image.size);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_code_from_bytes(cucore_code_kind kind, const void *bytes,
                                                   size_t size, const cucore_code_options *options,
                                                   cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(bytes);
    return cucorei_code_from_bytes(kind, cucorei_bytes_at(bytes, size),
                                   CUCOREI_OPTION(options, label), code);
}

CUDA_CORE_API cucore_status cucore_code_from_handle(struct CUlib_st *handle,
                                                    cucore_ownership ownership,
                                                    cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "code object", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_GOT(*code = CUCOREI_NEW(cucore_code, cucorei_code_class, NULL, NULL));
    (*code)->handle = (uintptr_t)handle;
    cucorei_adopt(*code, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API const void *cucore_code_bytes(const cucore_code *code, size_t *size) {
    bool valid = cucorei_is(code, &cucorei_code_class);
    if (size) *size = valid ? code->size : 0;
    return valid ? code->bytes : NULL;
}

CUDA_CORE_API cucore_code_kind cucore_code_kind_of(const cucore_code *code) {
    return cucorei_is(code, &cucorei_code_class) ? code->kind : CUCORE_CODE_CUBIN;
}

/* The symbol that a name expression stands for, or the name itself. */
static const char *cucorei_lowered_name(const cucore_code *code, const char *name) {
    for (const char *entry = code->names; entry && *entry;) {
        const char *lowered = entry + strlen(entry) + 1;
        if (strcmp(entry, name) == 0) return lowered;
        entry = lowered + strlen(lowered) + 1;
    }
    return name;
}

/* The driver reads an image lazily, so any of several calls may be the one to refuse it. */
static cucore_status cucorei_checked_load(const cucore_code *code, cucorei_CUresult result) {
    const char *version =
        code->kind == CUCORE_CODE_PTX && result == CUCOREI_CUDA_ERROR_UNSUPPORTED_PTX_VERSION
            ? strstr(code->bytes, ".version")
            : NULL;
    if (!version) return cucorei_checked(result, "loading the code");
    cucorei_set_error(
        CUCORE_ERROR_UNSUPPORTED, result,
        "the PTX (%.*s) is newer than the driver, which supports CUDA %d.%d; compile to "
        "a cubin, use an older compiler, or update the driver",
        (int)CUCOREI_MIN(strcspn(version, "\r\n"), 24), version, cucorei_driver.version / 1000,
        cucorei_driver.version % 1000 / 10);
    return CUCORE_ERROR_UNSUPPORTED;
}

static cucore_status cucorei_load_once(cucore_code *code) {
    cucorei_CUlibrary handle = NULL;
    if (cucorei_load(&code->handle)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_checked_load(
        code, cucorei_cu.LibraryLoadData(&handle, code->bytes, NULL, NULL, 0, NULL, NULL, 0)));
    code->object.host_only = false;
    cucorei_store_pointer(&code->handle, handle);
    return CUCORE_OK;
}

static cucore_status cucorei_load_code(cucore_code *code, cucorei_CUlibrary *handle) {
    static const char *const unlinked[] = {
        NULL, NULL, "LTO-IR", NULL, "an object file", "a static library"};
    CUCOREI_EXPECT(code, cucorei_code_class);
    if (unlinked[code->kind])
        return CUCOREI_UNSUPPORTED("this code is %s, which must be linked before it can be loaded",
                                   unlinked[code->kind]);
    CUCOREI_TRY(cucorei_need_driver());
    if (!cucorei_load(&code->handle)) {
        cucorei_catch_up(CUCOREI_MAY_BLOCK); /* unloads what was released, or it would pile up */
        int mode = cucorei_relax();
        cucorei_acquire(&code->loading);
        cucore_status status = cucorei_load_once(code);
        cucorei_unlock(&code->loading);
        cucorei_restore_mode(mode);
        CUCOREI_TRY(status);
    }
    *handle = (cucorei_CUlibrary)cucorei_load_pointer(&code->handle);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_code_handle(cucore_code *code, struct CUlib_st **handle) {
    CUCOREI_ENTER_WITH(handle);
    return cucorei_load_code(code, handle);
}
