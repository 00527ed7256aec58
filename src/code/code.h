#pragma once
#include "../memory/copy.h"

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

/* The same, from a file. path is UTF-8. */
CUDA_CORE_API cucore_status cucore_code_from_file(cucore_code_kind kind, const char *path,
                                                  const cucore_code_options *options,
                                                  cucore_code **code);

/* Code that is loaded already, and has no bytes. Borrowed, owner_ref or owned. Does not block. */
CUDA_CORE_API cucore_status cucore_code_from_handle(struct CUlib_st *handle,
                                                    cucore_ownership ownership, cucore_code **code);

/* Lends the image, which a NUL follows. size may be NULL. */
CUDA_CORE_API const void *cucore_code_bytes(const cucore_code *code, size_t *size);
CUDA_CORE_API cucore_code_kind cucore_code_kind_of(const cucore_code *code);

/* Loads it on first use, which can block; the handle is the same each time, for every context. */
CUDA_CORE_API cucore_status cucore_code_handle(cucore_code *code, struct CUlib_st **handle);

/* Lends the symbol that one of its name expressions stands for; NULL for any other text. */
CUDA_CORE_API const char *cucore_code_lowered_name(const cucore_code *code, const char *expression);

/* The rest loads the code, so it can block. */

/* Does now what the first launches in a context would do, which waits for the kernels there. */
CUDA_CORE_API cucore_status cucore_code_load(cucore_code *code, cucore_context *context);

/* Lends its kernels' symbols, sorted, with NULL after the last. count may be NULL. From driver 12.4
 * on. */
CUDA_CORE_API cucore_status cucore_code_list_kernels(cucore_code *code, const char *const **names,
                                                     size_t *count);

/* A __device__, __constant__ or __managed__ variable in one context, by its symbol or by a name
 * expression such as "&table". The span is borrowed: keep the code while work uses it. */
CUDA_CORE_API cucore_status cucore_code_get_variable(cucore_code *code, cucore_context *context,
                                                     const char *name, cucore_span *span);

/* The same as a buffer, which holds the code and the context until its work has finished. */
CUDA_CORE_API cucore_status cucore_buffer_from_code(cucore_code *code, cucore_context *context,
                                                    const char *name, cucore_buffer **buffer);
