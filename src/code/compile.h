#pragma once
#include "code.h"

/* ---- Compiling ---- */

typedef struct cucore_compile_options { /* lists end with NULL */
    const char *label;                  /* also the source's name in diagnostics */
    const char *arch;                   /* "sm_90"; NULL: the context's device */
    cucore_code_kind target;            /* cubin, PTX or LTO-IR */
    const char *const *defines;         /* "N=4" */
    const char *const *include_dirs;
    const char *const *name_expressions;       /* "saxpy<float>", which is then a kernel's name */
    const char *const *flags;                  /* passed to NVRTC as they are */
    const char *cache_dir;                     /* reserved for the disk cache; no file is written */
    void (*log)(void *user, const char *text); /* the compiler's whole log, if it wrote one */
    void *user;
} cucore_compile_options;

/* Compiles CUDA C++ with NVRTC, which is loaded on first use. context may be NULL where options
 * name an arch: compiling needs no GPU. The code does not hold the context. */
CUDA_CORE_API cucore_status cucore_code_compile(cucore_context *context, const char *source,
                                                const cucore_compile_options *options,
                                                cucore_code **code);
