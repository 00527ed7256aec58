#pragma once
#include "code.h"

/* ---- Compiling and linking ----
 *
 * These functions block. They need no GPU, so context may be NULL if the options give an arch. The
 * resulting code does not keep the context alive. NVRTC, nvJitLink and libNVVM are each loaded on
 * first use.
 *
 * Text is UTF-8, and PTX is ASCII. A byte order mark, CRLF or a missing final newline makes no
 * difference. UTF-16 and lines that end in CR alone are refused. For a device that is newer than
 * NVRTC, the result is PTX for the best architecture that NVRTC knows.
 *
 * Of the tools that are found, version 13 comes first, except on a CUDA 12 driver. They are
 * chosen once, so create a context before compiling if both are installed. pip's packages are
 * looked for under VIRTUAL_ENV, CONDA_PREFIX, PYTHONPATH, ~/.local and each Python on PATH.
 * nvJitLink and libNVVM are first looked for beside NVRTC, since a linker must be as new as the
 * compiler. Headers and libdevice are looked for beside their tool, and then in the toolkit,
 * where those of NVRTC's own major version come first.
 *
 * Where less than 4 MiB of stack is free, and always on Windows, a thread of the library's runs
 * the tool. With an arch, the driver is not started, so the process may still fork; only
 * nvJitLink 12.1 to 12.4 starts it anyway.
 *
 * NVRTC changes the whole process while it runs. The library restores this once no thread is
 * compiling, but cannot prevent it meanwhile:
 *   - 12.0 to 13.0 handle SIGINT and SIGTERM, and ignore SIGXFSZ. SIGTERM ends the process with
 *     status 4. A handler that another thread installs for these may be lost.
 *   - 12.0 and 12.1 set LC_NUMERIC to "C".
 *   - All raise the limit on the stack, and 13.5 that on processor time.
 *
 * PTX that you load through raw handles is assembled in your own locale, where a decimal comma
 * turns 2.75 into 2, and the driver keeps that code in its own cache. */

typedef enum cucore_language {
    CUCORE_LANGUAGE_CUDA = 0, /* CUDA C++ */
    CUCORE_LANGUAGE_PTX,
    CUCORE_LANGUAGE_NVVM /* NVVM IR, as text or bitcode; for LTO, list kernels in @llvm.used */
} cucore_language;

/* A header in memory, which #include finds by this name.
 *
 * After all other places, #include finds these standard headers of the library's own:
 *   - stdint.h, stddef.h, stdbool.h, limits.h, float.h and sys/types.h, with their types and
 *     limits; inttypes.h, with PRId, PRIu and PRIx for 32 and 64 bits.
 *   - math.h, with the functions and the M_ constants. INFINITY and NAN are constants, not
 *     macros.
 *   - stdio.h, stdlib.h and assert.h, with printf, malloc, free, abs and assert; string.h, with
 *     memcpy, memset, memmove, memcmp, strlen and strcmp.
 *   - cstdint, cmath and the other c forms; algorithm, with min, max and clamp.
 *   - type_traits, utility and limits, with the usual parts of libcu++'s. Specialise them in
 *     cuda::std. CUDA 13 needs C++17 for them.
 *   - cuda.h, with CUtensorMap, where the toolkit's own is missing.
 *
 * Their integer types are libcu++'s. So uint64_t is unsigned long long, where nvcc on Linux has
 * unsigned long, and a function that takes one must be extern "C" to be linked with nvcc's code.
 * The int_fast types can be narrower than the host's. __has_include finds these headers, but
 * #include_next does not.
 *
 * A header that has a byte order mark, or that something of the same name would hide, is given
 * to NVRTC as a copy, and so are the files that include it. Their __FILE__ then starts with
 * "./", and #include_next cannot find them. */
typedef struct cucore_header {
    const char *name, *source;
} cucore_header;

/* Each list in these options is an array that ends with NULL.
 *
 * standard, defines, headers, include_dirs, name_expressions and pch_dir are for CUDA C++ alone,
 * and only that gives a relocatable cubin. An arch such as "compute_90" gives no cubin. A name
 * expression is later spelled exactly as it was listed. Each precompiled header serves only the
 * process that made it, though processes may share the folder. */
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
 * context's device.
 *
 * NVRTC refuses a function or a global variable that is not marked for the device. Such a source
 * is compiled again with -default-device. Put that in flags to save the first attempt. */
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
 * inputs, and keeps neither the inputs nor the context alive.
 *
 * An input that is not relocatable is refused, except inside a compressed fatbin, where the
 * linker silently leaves it out. A symbol that two inputs define is reported, but inside a
 * fatbin, an object or a library it cannot be seen beforehand, and may crash nvJitLink.
 *
 * A cubin must be for the link's architecture or an earlier minor version of it, and on Jetson
 * for the very same. Any other is refused, since once nvJitLink 12.9 or 13.0 has refused one
 * itself, it hangs on every other thread. That can still happen with 13.0, which takes no sm_100
 * cubin for sm_103, and no sm_120a for sm_121. */
CUDA_CORE_API cucore_status cucore_code_link(cucore_context *context, cucore_code *const *inputs,
                                             size_t count, const cucore_link_options *options,
                                             cucore_code **code);

/* Returns whether the code came from the disk cache.
 *
 * cache_dir is taken as it is, with no "~", and is created if need be. An unwritable or full
 * folder costs only the caching. Past cache_limit, the least recently used entries go until a
 * tenth of it is free, and those dated in the future go first. Other files there are left alone.
 *
 * An entry's key covers the source and its name, headers in memory, a link's inputs, every
 * option that shapes the code, and all that steers the search for the tools. Each hit also
 * checks every header that could be included under any condition: yours by their contents, the
 * tools and NVIDIA's headers by size and time, and each place where one was looked for in vain.
 * If a source reaches one folder by two paths, only the first is watched for new files.
 *
 * These results are never cached, and the options' log, or else the library's, says so:
 *   - The work of the driver's linker, and an entry larger than the limit.
 *   - Source that names a header through a variadic or predefined macro, gives __has_include a
 *     macro, has trigraphs, reaches a UTF-16 header, or has over 50,000 paths to check.
 *   - Source with __DATE__, __TIME__ or __TIMESTAMP__ outside the toolkit's headers.
 *   - flags that name other files: any that starts with @, or contains -pch, -time, -optf or
 *     -options-file.
 *   - A result whose headers or compiler changed while it was being made. */
CUDA_CORE_API bool cucore_code_was_cached(const cucore_code *code);
