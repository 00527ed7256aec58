#pragma once
#include "../base/internal.h"
#include "abi_types.h"
#include "abi_graphics.h"
#include "abi_graphs.h"
#include "abi_system.h"
#include "abi_calls.h"
#include "abi_nvml.h"
#include "abi_nvtx.h"

/* The driver layer: the declarations of NVIDIA's libraries, and loading them. No other layer knows
 * a library's file or the name of a symbol.
 *
 * A public function calls cucorei_driver_need, or checks a stream, before its first driver call. It
 * calls the driver through CUCOREI_CU, which turns a result into a status and sets the error. A
 * call that needs a current context, or that could break someone's global capture, is made inside a
 * scope, which leaves the thread as it found it. */

/* ---- Loading and calling the driver (driver.c) ---- */

#define CUCOREI_DRIVER_MEMBER(name, suffix, version, parameters) cucorei_CUresult(*name) parameters;
typedef struct cucorei_driver_calls {
    CUCOREI_DRIVER_CALLS(CUCOREI_DRIVER_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_driver_calls;

#define CUCOREI_DRIVER_SINCE(name, suffix, version, parameters) cucorei_since_##name = (version),
enum { CUCOREI_DRIVER_CALLS(CUCOREI_DRIVER_SINCE, CUCOREI_ABI_TYPE) cucorei_since_end };

/* These are written once, before the driver counts as loaded. */
CUCOREI_SHARED cucorei_driver_calls cucorei_cu;

typedef struct cucorei_driver_facts {
    int version;                                   /* 1000 * major + 10 * minor */
    void *(*find)(void *source, const char *name); /* It looks up an entry point in `source`. */
    void *source;
} cucorei_driver_facts;

CUCOREI_SHARED cucorei_driver_facts cucorei_driver;

/* Fills `table`, a struct of function pointers, by calling find(source, name) for each symbol. A
 * symbol that is not found gets NULL. Returns the name of the first required symbol that is
 * missing, or NULL if none is. */
CUCOREI_SHARED const char *
cucorei_entry_points_resolve(void *table, const cucorei_entry_point *symbols, size_t count,
                             void *(*find)(void *, const char *), void *source);

CUCOREI_SHARED cucore_status cucorei_result_to_status(cucorei_CUresult result);
CUCOREI_SHARED cucore_status cucorei_result_fail(cucorei_CUresult result, const char *what);

static inline cucore_status cucorei_result_check(cucorei_CUresult result, const char *what) {
    return result == CUCOREI_CUDA_SUCCESS ? CUCORE_OK : cucorei_result_fail(result, what);
}

/* Calls the driver, and turns its result into a status with the error set. */
#define CUCOREI_CU(name, arguments) cucorei_result_check(cucorei_cu.name arguments, "cu" #name)

/* The same, where one result has a likelier cause than the driver's own words suggest. */
CUCOREI_SHARED cucore_status cucorei_result_explain(cucorei_CUresult result, const char *what,
                                                    cucorei_CUresult known, cucore_status status,
                                                    const char *explanation);

#define CUCOREI_CU_OR(name, arguments, known, status, explanation)                            \
    cucorei_result_explain(cucorei_cu.name arguments, "cu" #name, CUCOREI_CUDA_ERROR_##known, \
                           CUCORE_ERROR_##status, explanation)

/* For the driver's queries, where "not ready" is an answer. */
CUCOREI_SHARED cucore_status cucorei_result_check_query(cucorei_CUresult result, const char *what,
                                                        bool *done);

/* An attempt to load the driver. It says why it failed without setting the error, since a missing
 * driver is no failure to a caller that only wants to know. */
typedef struct cucorei_driver_attempt {
    cucorei_CUresult result;
    char origin[CUCOREI_PATH_SIZE];
    char reason[CUCOREI_MESSAGE_SIZE];
} cucorei_driver_attempt;

#define CUCOREI_GIVE_UP(attempt, status, ...) \
    (cucorei_message_append((attempt)->reason, sizeof(attempt)->reason, __VA_ARGS__), (status))

/* Loads and starts the driver. With `quietly`, a failure sets no error. This holds no lock, since
 * it can take a second and may call the user's resolver. Threads that race each start the driver,
 * which allows that, and the first to finish publishes its table. */
CUCOREI_SHARED cucore_status cucorei_driver_load(bool quietly);

/* Sets and returns the error for a thread that cucorei_driver_in_reach refuses. */
CUCOREI_SHARED cucore_status cucorei_driver_out_of_reach(void);

/* Whether this thread may call the driver, once that is loaded. */
static inline bool cucorei_driver_in_reach(void) {
    return !cucorei_driver_is_gone() && !cucorei_me.in_stream_call;
}

/* Whether the driver can be called, without loading it. */
static inline bool cucorei_driver_is_running(void) {
    return cucorei_driver_in_reach() && cucorei_library_is_loaded(CUCOREI_LIBRARY_DRIVER);
}

/* Loads the driver if need be. It comes before the first driver call of every public function. */
static inline cucore_status cucorei_driver_need(void) {
    if (!cucorei_driver_in_reach()) return cucorei_driver_out_of_reach();
    return cucorei_library_is_loaded(CUCOREI_LIBRARY_DRIVER) ? CUCORE_OK
                                                             : cucorei_driver_load(false);
}

CUCOREI_SHARED cucore_status cucorei_driver_too_old(int version, const char *what);

/* Fails the calling function if the driver is older than a feature. */
#define CUCOREI_NEED_VERSION(since, what)                                  \
    do {                                                                   \
        CUCOREI_ASSERT(cucorei_library_is_loaded(CUCOREI_LIBRARY_DRIVER)); \
        if (cucorei_driver.version < (since)) {                            \
            (void)cucorei_driver_too_old(since, what);                     \
            return CUCORE_ERROR_UNSUPPORTED;                               \
        }                                                                  \
    } while (0)

/* Fails the calling function if the driver lacks the entry point of a newer feature. */
#define CUCOREI_NEED_CALL(name, what)                                                          \
    do {                                                                                       \
        CUCOREI_NEED_VERSION(cucorei_since_##name, what);                                      \
        if (!cucorei_cu.name)                                                                  \
            return CUCOREI_UNSUPPORTED("%s needs cu%s, which this driver lacks", what, #name); \
    } while (0)

/* ---- Scopes: driver calls that leave the thread as they found it (scope.c) ---- */

typedef struct cucorei_scope {
    bool pushed; /* It has pushed a context. */
    int mode;    /* The capture mode to restore, or CUCOREI_MODE_UNCHANGED. */
#if defined(CUCOREI_DEBUG)
    const void *context,
        *outer_context; /* What it stands for, if anything, and what came before. */
#endif
} cucorei_scope;

/* Asserts that a scope has made this context current or, given NULL, some context. It asks the
 * thread's own books and not the driver, so a debug build makes the same calls as any other. */
#define CUCOREI_ASSERT_CURRENT(handle) CUCOREI_ASSERT(cucorei_scope_is_of(handle))

#if defined(CUCOREI_DEBUG)
CUCOREI_SHARED bool cucorei_scope_is_of(const void *context);
#endif

/* Gives a scope that changes nothing, and that cucorei_scope_leave accepts. */
CUCOREI_SHARED cucorei_scope cucorei_scope_none(void);

/* Makes the context current. If this fails, cucorei_scope_leave is harmless but not needed. */
CUCOREI_SHARED cucore_status cucorei_scope_make_current(cucorei_CUcontext context,
                                                        cucorei_scope *scope);

/* Makes the context current, unless it is NULL, and puts the thread in relaxed mode. If this fails,
 * cucorei_scope_leave is harmless but not needed. */
CUCOREI_SHARED cucore_status cucorei_scope_enter(cucorei_CUcontext context, cucorei_scope *scope);

/* Enters a scope for clean-up, which goes on even if the context cannot be made current, as after a
 * kernel fault. The caller must always leave it. */
CUCOREI_SHARED cucore_status cucorei_scope_enter_anyway(cucorei_CUcontext context,
                                                        cucorei_scope *scope);

/* Puts the thread back as it was before the scope, and passes the status on. */
CUCOREI_SHARED cucore_status cucorei_scope_leave(const cucorei_scope *scope, cucore_status status);

/* Makes a call in a scope of cucorei_scope_enter, and returns its status from the calling function.
 */
#define CUCOREI_RETURN_IN(context, call)                           \
    do {                                                           \
        cucorei_scope cucorei_inner;                               \
        CUCOREI_TRY(cucorei_scope_enter(context, &cucorei_inner)); \
        return cucorei_scope_leave(&cucorei_inner, call);          \
    } while (0)

/* Makes a driver call that destroys a handle and needs no context. Nothing depends on its success,
 * so a failure only goes to the log, and the handle leaks. */
#define CUCOREI_CLEAN_UP(name, arguments)                \
    do {                                                 \
        int cucorei_mode = cucorei_capture_mode_relax(); \
        (void)CUCOREI_CU(name, arguments);               \
        cucorei_capture_mode_restore(cucorei_mode);      \
    } while (0)

/* Enters a scope for a destroy step. If this gives CUCOREI_DONE, the step goes on and must leave
 * the scope. Any other verdict is the step's own, and there is no scope. */
CUCOREI_SHARED cucorei_verdict cucorei_step_enter_scope(cucorei_object *object,
                                                        cucorei_CUcontext context,
                                                        cucorei_scope *scope);

/* Whether a destroy step on this thread may make a driver call that waits for unrelated kernels. If
 * not, it answers CUCOREI_BLOCKING. */
static inline bool cucorei_step_may_block(void) {
    return cucorei_me.patience >= CUCOREI_MAY_BLOCK;
}

/* Does as cucorei_step_enter_scope does, for a driver call that waits for unrelated kernels. */
CUCOREI_SHARED cucorei_verdict cucorei_step_enter_blocking_scope(cucorei_object *object,
                                                                 cucorei_CUcontext context,
                                                                 cucorei_scope *scope);

/* ---- Finding and loading the toolkit's libraries (search.c) ---- */

#if defined(_WIN32)
#define CUCOREI_TOOLKIT_DEFAULT_PREFIX NULL /* any user may create \usr\local\cuda */
#else
#define CUCOREI_TOOLKIT_DEFAULT_PREFIX "/usr/local/cuda"
#endif

typedef struct cucorei_tool_description {
    const char *name, *variable; /* that names its place */
    const char *files[2];        /* of CUDA 13, then of 12 */
    const char *wheel, *package; /* the folder of its CUDA 12 wheel; what pip calls it now */
    bool (*accept)(void *library,
                   const char **symbol); /* fills its table, and names a symbol in it */
} cucorei_tool_description;

typedef struct cucorei_tool {
    char path[CUCOREI_PATH_SIZE]; /* of the file, once loaded */
    cucorei_hash stamp;           /* its size and time then */
} cucorei_tool;

/* Loads a compiler, unless it is loaded. With `quietly`, one that is missing sets no error. */
CUCOREI_SHARED cucore_status cucorei_tool_load(cucorei_library library,
                                               const cucorei_tool_description *kind,
                                               cucorei_tool *tool, const char *named,
                                               const char *near_by, bool quietly);

/* All that a user sets to steer the search, so that a cache can tell without searching. */
CUCOREI_SHARED void cucorei_search_hash_settings(cucorei_hash *hash);

/* ---- NVRTC, nvJitLink and libNVVM, each loaded on first use (compilers.c) ---- */

/* Every result of theirs is an int to us. */
#define CUCOREI_TOOL_MEMBER(name, parameters) int(*name) parameters;

typedef struct cucorei_nvrtc_calls {
    CUCOREI_NVRTC_CALLS(CUCOREI_TOOL_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_nvrtc_calls;

typedef struct cucorei_nvjitlink_calls {
    CUCOREI_NVJITLINK_CALLS(CUCOREI_TOOL_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_nvjitlink_calls;

typedef struct cucorei_nvvm_calls {
    CUCOREI_NVVM_CALLS(CUCOREI_TOOL_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_nvvm_calls;

CUCOREI_SHARED cucorei_nvrtc_calls cucorei_nvrtc;
CUCOREI_SHARED cucorei_nvjitlink_calls cucorei_nvjitlink;
CUCOREI_SHARED cucorei_nvvm_calls cucorei_nvvm;

CUCOREI_SHARED cucorei_tool cucorei_tools[CUCOREI_TOOL_COUNT];

CUCOREI_SHARED struct { int major, minor; } cucorei_nvrtc_version; /* NVRTC's version */

CUCOREI_SHARED bool cucorei_nvrtc_is_at_least(int major, int minor);

/* The others are looked for beside NVRTC first, since a linker must be as new as the compiler. */
CUCOREI_SHARED cucore_status cucorei_tool_need(cucorei_library name, bool quietly);

/* Finds the folder of cuda_fp16.h or, for libcu++, of cuda/. */
CUCOREI_SHARED bool cucorei_toolkit_find_headers(bool libcudacxx, char folder[CUCOREI_PATH_SIZE]);

CUCOREI_SHARED bool cucorei_toolkit_find_libdevice(char path[CUCOREI_PATH_SIZE]);

/* ---- NVML, loaded on first use (nvml.c) ---- */

CUCOREI_SHARED cucorei_nvml_calls cucorei_nvml;

CUCOREI_SHARED cucore_status cucorei_nvml_checked(cucorei_nvmlReturn_t result, const char *what);

/* Calls NVML, and turns its result into a status with the error set. */
#define CUCOREI_NVML(name, arguments) \
    cucorei_nvml_checked(cucorei_nvml.name arguments, "nvml" #name)

/* Comes before the first NVML call of every public function. */
CUCOREI_SHARED cucore_status cucorei_nvml_need(void);

/* NVML counts its starts, so the rest of the process can go on using it. */
CUCOREI_SHARED void cucorei_nvml_stop(void);

/* ---- NVTX (nvtx.c) ----
 *
 * A profiler names a library, which fills in tables of functions that we lend it. */

/* Each copy of this header has its own, as each module that uses NVIDIA's headers does. */
CUCOREI_SHARED struct {
    cucorei_nvtx_function functions[CUCOREI_NVTX_CB_MODULE_SIZE][CUCOREI_NVTX_MAX_TABLE_LENGTH];
    cucorei_nvtx_function *tables[CUCOREI_NVTX_CB_MODULE_SIZE][CUCOREI_NVTX_MAX_TABLE_LENGTH + 1];
} cucorei_nvtx;

/* Whether a profiler is attached. The first call decides that. */
CUCOREI_SHARED bool cucorei_nvtx_is_attached(void);

/* cucorei_nvtx_NAME() gives the tool's function, or NULL if no tool wants that call. */
#define CUCOREI_NVTX_GETTER(module, name, index, result, parameters)                             \
    typedef result(*cucorei_nvtx_##name##_type) parameters;                                      \
    static CUCOREI_INLINE cucorei_nvtx_##name##_type cucorei_nvtx_##name(void) {                 \
        if (!cucorei_nvtx_is_attached()) return NULL;                                            \
        return (cucorei_nvtx_##name##_type)cucorei_nvtx.functions[CUCOREI_NVTX_##module][index]; \
    }
CUCOREI_NVTX_CALLS(CUCOREI_NVTX_GETTER)
