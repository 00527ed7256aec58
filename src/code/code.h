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

/* The largest size in bytes of a source text or an image. */
#define CUCORE_MAX_CODE_SIZE ((size_t)1 << 31)

typedef struct cucore_code_options {
    const char *label;
} cucore_code_options;

/* Creates code from a copy of the bytes, after checking the lengths inside the image against size.
 * PTX needs no terminator. This does not call the driver. If the code has been loaded by the time
 * it is released, a later call that may block unloads it.
 *
 * The section tables and symbols of a cubin or a fatbin are checked too. Damage that leaves
 * those consistent can still crash the linker, and what a fatbin has compressed cannot be
 * checked. LTO-IR, objects, libraries and relocatable cubins load only once they are linked. PTX
 * loads unless it is newer than the driver. */
CUDA_CORE_API cucore_status cucore_code_from_bytes(cucore_code_kind kind, const void *bytes,
                                                   size_t size, const cucore_code_options *options,
                                                   cucore_code **code);

/* Creates code as cucore_code_from_bytes does, of the kind that the image's first bytes say. */
CUDA_CORE_API cucore_status cucore_code_from_image(const void *bytes, size_t size,
                                                   const cucore_code_options *options,
                                                   cucore_code **code);

/* Creates code from a file, as cucore_code_from_bytes does. The path is UTF-8. */
CUDA_CORE_API cucore_status cucore_code_from_file(cucore_code_kind kind, const char *path,
                                                  const cucore_code_options *options,
                                                  cucore_code **code);

/* Wraps a CUlibrary that is already loaded. The resulting code has no bytes. The ownership may be
 * borrowed, owner_ref or owned. This does not block. */
CUDA_CORE_API cucore_status cucore_code_from_handle(struct CUlib_st *handle,
                                                    cucore_ownership ownership, cucore_code **code);

/* Returns the code's image, which belongs to the code and is followed by a NUL. size may be
 * NULL. */
CUDA_CORE_API const void *cucore_code_bytes(const cucore_code *code, size_t *size);
CUDA_CORE_API cucore_code_kind cucore_code_kind_of(const cucore_code *code);

/* Gives the architectures in the code's image, as an array that ends with NULL and belongs to the
 * code. They are named as nvcc names them: "sm_90" for a cubin, "compute_75" for PTX and "lto_90"
 * for LTO-IR. count may be NULL. This does not call the driver. */
CUDA_CORE_API cucore_status cucore_code_list_archs(cucore_code *code, const char *const **archs,
                                                   size_t *count);

/* Gives the code's CUlibrary. The first use loads the code, which can block. The handle is the same
 * each time, and is valid in every context. */
CUDA_CORE_API cucore_status cucore_code_handle(cucore_code *code, struct CUlib_st **handle);

/* Returns the symbol that one of the code's name expressions stands for, or NULL for any other
 * text. The string belongs to the code. */
CUDA_CORE_API const char *cucore_code_lowered_name(const cucore_code *code, const char *expression);

/* The functions below load the code, so they can block. */

/* Loads the code and its kernels into a context now, which their first launches would otherwise do.
 * This waits for the kernels that are running in that context. */
CUDA_CORE_API cucore_status cucore_code_load(cucore_code *code, cucore_context *context);

/* Gives the symbols of the code's kernels as a sorted array that ends with NULL and belongs to the
 * code. count may be NULL. This needs a driver for CUDA 12.4 or later. */
CUDA_CORE_API cucore_status cucore_code_list_kernels(cucore_code *code, const char *const **names,
                                                     size_t *count);

/* Finds a __device__, __constant__ or __managed__ variable in one context, by its symbol or by a
 * name expression such as "&table". The span does not keep the variable alive: keep the code while
 * work uses it. */
CUDA_CORE_API cucore_status cucore_code_get_variable(cucore_code *code, cucore_context *context,
                                                     const char *name, cucore_span *span);

/* Finds a variable as cucore_code_get_variable does, but gives it as a buffer. The buffer keeps the
 * code and the context alive until the work that uses it has finished. */
CUDA_CORE_API cucore_status cucore_buffer_from_code(cucore_code *code, cucore_context *context,
                                                    const char *name, cucore_buffer **buffer);
