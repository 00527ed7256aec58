#pragma once
#include "../device/context.h"

/* ---- Object code ---- */

typedef enum cucore_code_kind {
    CUCORE_CODE_CUBIN = 0,
    CUCORE_CODE_PTX,
    CUCORE_CODE_LTOIR,
    CUCORE_CODE_FATBIN,
    CUCORE_CODE_OBJECT,
    CUCORE_CODE_LIBRARY
} cucore_code_kind;

#define CUCORE_MAX_CODE_SIZE ((size_t)1 << 31) /* of source text, and of an image */

typedef struct cucore_code_options {
    const char *label;
} cucore_code_options;

/* Copies the bytes and checks the image's own lengths against size. PTX needs no terminator. Does
 * not touch the driver. Once loaded, code is unloaded by a later call that may block. */
CUDA_CORE_API cucore_status cucore_code_from_bytes(cucore_code_kind kind, const void *bytes,
                                                   size_t size, const cucore_code_options *options,
                                                   cucore_code **code);

/* Code that is loaded already, and has no bytes. Borrowed, owner_ref or owned. Does not block. */
CUDA_CORE_API cucore_status cucore_code_from_handle(struct CUlib_st *handle,
                                                    cucore_ownership ownership, cucore_code **code);

/* Lends the image, which a NUL follows. size may be NULL. */
CUDA_CORE_API const void *cucore_code_bytes(const cucore_code *code, size_t *size);
CUDA_CORE_API cucore_code_kind cucore_code_kind_of(const cucore_code *code);

/* Loads it on first use, which can block; the handle is the same each time, for every context. */
CUDA_CORE_API cucore_status cucore_code_handle(cucore_code *code, struct CUlib_st **handle);
