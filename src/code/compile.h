#pragma once
#include "code.h"

/* ---- Compiling and linking ----
 *
 * These functions block. They need no GPU, so context may be NULL if the options give an arch. The
 * resulting code does not keep the context alive. NVRTC, nvJitLink and libNVVM are each loaded on
 * first use. */

typedef enum cucore_language {
    CUCORE_LANGUAGE_CUDA = 0, /* CUDA C++ */
    CUCORE_LANGUAGE_PTX,
    CUCORE_LANGUAGE_NVVM /* NVVM IR, as text or bitcode; for LTO, list kernels in @llvm.used */
} cucore_language;

/* A header in memory, which #include finds by this name. */
typedef struct cucore_header {
    const char *name, *source;
} cucore_header;

/* Each list in these options is an array that ends with NULL. */
typedef struct cucore_compile_options {
    const char *label;                   /* also the source's name in diagnostics */
    const char *arch;                    /* such as "sm_90"; NULL means the context's device */
    cucore_code_kind target;             /* cubin, PTX, or LTO-IR for link-time optimisation */
    const char *const *defines;          /* such as "N=4" */
    const char *const *include_dirs;     /* searched before the toolkit's own folders */
    const char *const *name_expressions; /* such as "saxpy<float>", to use as a kernel's name */
    const char *const *flags;            /* passed to the compiler as they are */
    const char *cache_dir;               /* if NULL, CUDA_CORE_CACHE_DIR, or else no cache */
    void (*log)(void *user, const char *text); /* receives the compiler's whole log, if any */
    void *user;                                /* passed to log */
    const cucore_header *headers;              /* ends with a NULL name */
    cucore_language language;
    int standard;           /* the C++ standard: 11, 14, 17, 20 ...; 0 means NVRTC's default */
    unsigned max_registers; /* for each thread; 0 means no limit */
    bool fast_math, debug, line_info;
    bool relocatable;    /* makes code that can be an input of cucore_code_link */
    const char *pch_dir; /* a folder for precompiled headers (NVRTC 12.8 on); never trimmed */
    size_t cache_limit;  /* the most bytes that cache_dir may hold; 0 means 1 GiB */
} cucore_compile_options;

/* Compiles a NUL-terminated source. By default it is CUDA C++, and the result is a cubin for the
 * context's device. */
CUDA_CORE_API cucore_status cucore_code_compile(cucore_context *context, const char *source,
                                                const cucore_compile_options *options,
                                                cucore_code **code);

/* Compiles a source of the given size. Use this for text that has no terminator, and for
 * bitcode. */
CUDA_CORE_API cucore_status cucore_code_compile_bytes(cucore_context *context, const void *source,
                                                      size_t size,
                                                      const cucore_compile_options *options,
                                                      cucore_code **code);

/* Compiles a file. The path is UTF-8, and is the source's name in diagnostics. Headers are also
 * looked for in the file's folder. */
CUDA_CORE_API cucore_status cucore_code_compile_file(cucore_context *context, const char *path,
                                                     const cucore_compile_options *options,
                                                     cucore_code **code);

/* Makes a kernel's text out of code, as in CUCORE_SOURCE(__global__ void k(float *x) { ... }).
 * There can be no preprocessor lines inside it, and the program's own macros are not expanded. */
#define CUCORE_SOURCE(...) #__VA_ARGS__

/* Compiles a source as cucore_code_compile does, and finds a kernel in it as
 * cucore_kernel_from_code does. A NULL name means the only kernel there is. The instance of a
 * template, such as "saxpy<float>", need not be listed in name_expressions. */
CUDA_CORE_API cucore_status cucore_kernel_from_source(cucore_context *context, const char *source,
                                                      const char *name,
                                                      const cucore_compile_options *options,
                                                      cucore_kernel **kernel);

/* A field that cucore_compile_options also has means the same here. */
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
    bool lto; /* links the LTO-IR in fatbins, objects and libraries; an LTO-IR input implies it */
    bool use_driver; /* uses the driver's linker even if nvJitLink is installed */
    size_t cache_limit;
} cucore_link_options;

/* Links code of any kinds with nvJitLink. If nvJitLink is not installed, the driver's linker is
 * used, which needs a context and takes no LTO-IR. The result has the name expressions of all the
 * inputs, and keeps neither the inputs nor the context alive. */
CUDA_CORE_API cucore_status cucore_code_link(cucore_context *context, cucore_code *const *inputs,
                                             size_t count, const cucore_link_options *options,
                                             cucore_code **code);

/* Returns whether the code came from the disk cache. */
CUDA_CORE_API bool cucore_code_was_cached(const cucore_code *code);
