#pragma once
#include "code.h"

/* ---- Compiling and linking ----
 *
 * These block. context may be NULL where options name an arch, since they need no GPU; the code
 * does not hold it. NVRTC, nvJitLink and libNVVM are each loaded on first use. */

typedef enum cucore_language {
    CUCORE_LANGUAGE_CUDA = 0, /* CUDA C++ */
    CUCORE_LANGUAGE_PTX,
    CUCORE_LANGUAGE_NVVM /* NVVM IR, as text or bitcode; for LTO, list kernels in @llvm.used */
} cucore_language;

/* A header in memory, which #include finds by this name. */
typedef struct cucore_header {
    const char *name, *source;
} cucore_header;

typedef struct cucore_compile_options {  /* lists end with NULL */
    const char *label;                   /* also the source's name in diagnostics */
    const char *arch;                    /* "sm_90"; NULL: the context's device */
    cucore_code_kind target;             /* cubin, PTX, or LTO-IR for link-time optimisation */
    const char *const *defines;          /* "N=4" */
    const char *const *include_dirs;     /* the toolkit's own come after these */
    const char *const *name_expressions; /* "saxpy<float>", which is then a kernel's name */
    const char *const *flags;            /* passed to the compiler as they are */
    const char *cache_dir;               /* created if need be; NULL: no file is written */
    void (*log)(void *user, const char *text); /* the compiler's whole log, if it wrote one */
    void *user;
    const cucore_header *headers; /* ends with a NULL name */
    cucore_language language;
    int standard;           /* of C++: 11, 14, 17, 20 ...; 0: NVRTC's default */
    unsigned max_registers; /* for each thread; 0: no limit */
    bool fast_math, debug, line_info;
    bool relocatable;    /* for cucore_code_link */
    const char *pch_dir; /* for precompiled headers, from NVRTC 12.8 on; never trimmed */
    size_t cache_limit;  /* bytes in cache_dir; 0: 1 GiB */
} cucore_compile_options;

CUDA_CORE_API cucore_status cucore_code_compile(cucore_context *context, const char *source,
                                                const cucore_compile_options *options,
                                                cucore_code **code);

/* For source that has no terminator, and for bitcode. */
CUDA_CORE_API cucore_status cucore_code_compile_bytes(cucore_context *context, const void *source,
                                                      size_t size,
                                                      const cucore_compile_options *options,
                                                      cucore_code **code);

/* path is UTF-8, and is the source's name. Headers are looked for beside it too. */
CUDA_CORE_API cucore_status cucore_code_compile_file(cucore_context *context, const char *path,
                                                     const cucore_compile_options *options,
                                                     cucore_code **code);

/* What cucore_compile_options has too means the same here. */
typedef struct cucore_link_options {
    const char *label;
    const char *arch;
    cucore_code_kind target;  /* cubin; or PTX, if all inputs are LTO-IR */
    const char *const *flags; /* for nvJitLink */
    const char *cache_dir;
    void (*log)(void *user, const char *text);
    void *user;
    unsigned max_registers;
    bool fast_math, debug, line_info;
    bool lto; /* for LTO-IR inside fatbins, objects and libraries; an LTO-IR input implies it */
    bool use_driver; /* the driver's linker, even where there is nvJitLink */
    size_t cache_limit;
} cucore_link_options;

/* Links code of any kinds with nvJitLink or, if there is none, with the driver, which needs a
 * context and takes no LTO-IR. The result has the inputs' name expressions, and holds nothing. */
CUDA_CORE_API cucore_status cucore_code_link(cucore_context *context, cucore_code *const *inputs,
                                             size_t count, const cucore_link_options *options,
                                             cucore_code **code);

/* Whether it came out of the disk cache. */
CUDA_CORE_API bool cucore_code_was_cached(const cucore_code *code);
