#pragma once
#include "../base/internal.h"
#include "abi_types.h"
#include "abi_graphics.h"
#include "abi_graphs.h"
#include "abi_system.h"
#include "abi_calls.h"
#include "abi_nvml.h"
#include "abi_nvtx.h"
#include "abi_cupti.h"

/* The driver layer: the declarations of NVIDIA's libraries, and loading them. No other layer knows
 * a library's file or the name of a symbol.
 *
 * A public function calls cucorei_driver_need, or checks a stream, before its first driver call. It
 * calls the driver through CUCOREI_CU, which turns a result into a status and sets the error. A
 * call that needs a current context, or that could break someone's global capture, is made inside a
 * scope, which leaves the thread as it found it. */

/* ---- What the driver does ----
 *
 * The design rests on these observations of driver 580 on an H100 and an H200.
 *
 * What waits:
 *   - cuMemFree of plain memory, cuMemFreeHost, cuMemHostUnregister, cuLibraryUnload,
 *     cuCtxDestroy and a library's first use in a context wait for unrelated kernels. They stall
 *     other threads' launches too, so a clean-up thread is no cure.
 *   - While a thread is blocked on a stream's full queue, others wait if they record, query or
 *     free on that stream. They also wait, whichever stream is full, if they create or destroy
 *     an event, a stream or an executable, begin or end a capture, or create or destroy a
 *     texture. A full queue with no thread blocked on it holds up none of these.
 *   - Trimming or destroying a pool does not wait, and neither does a free and a sync on a
 *     stream that has no other work. cuMemFree of a pool's memory does not wait either, but
 *     leaves it in the pool's count of used bytes.
 *   - cuStreamBeginCapture and cuEventCreate starve while eight threads allocate and free on the
 *     legacy stream. cuEventCreate also starves while eight threads keep their own streams'
 *     queues full.
 *
 * Streams and processes:
 *   - Work on an explicit stream needs no current context. Creating a stream or an event does.
 *   - A destroyed stream's handle is reused at once; its id is not.
 *   - Freeing on a destroyed stream, destroying a stream in a forked child and loading a short
 *     image crash.
 *
 * Pools and other memory:
 *   - A thread that ends with a pool's work pending on its per-thread stream deadlocks, unless a
 *     host function has been launched before.
 *   - A pool unmaps an asynchronous free only after a sync of its own stream, of an event after
 *     it, or of the context.
 *   - Destroying a pool while its frees are pending can make a later pool's allocation crash or
 *     hang, although NVIDIA's documents allow it. A new pool can get an old one's handle, with
 *     its peer access. A buffer can be exported only once its pool has been.
 *   - Destroying an imported pinned pool leaves the GPU's mapping of its memory behind. The next
 *     pool or context to get those addresses fails with CUDA_ERROR_ALREADY_MAPPED or
 *     CUDA_ERROR_OUT_OF_MEMORY.
 *   - A copy between a layered array and device memory ignores a gap between the slices.
 *   - Some failed imports of external memory close the descriptor, and some do not.
 *
 * Captures and graphs:
 *   - Under a global capture, a free or query on any thread breaks it unless that thread is in
 *     relaxed mode. Even then cuCtxSynchronize does, and so do cuStreamGetId, cuStreamGetFlags
 *     and cuGraphLaunch on the capturing stream.
 *   - Waiting for an event of a capture that has ended breaks the capture that waits.
 *   - A user object's destructor runs inside a driver call or on a driver thread, perhaps long
 *     after a sync.
 *   - Destroying a graph's clone or its executable while another thread edits the source
 *     crashes.
 *   - A node gives its kernel's parameters in the form in which they were launched, and cuBLAS
 *     uses both. Beginning or ending a capture into a graph takes time for all its nodes.
 *   - An executable's kernel node can be changed inside a body too, and keeps its launch
 *     attributes.
 *   - The address of a graph's allocation is unknown to pointer queries until the graph has run.
 *
 * Code, launches and timing:
 *   - A launch is quicker with its arguments packed into one block than with their addresses.
 *   - No query gives a kernel's required size of block, and a block of one thread stands for it.
 *     The grid of a kernel with __block_size__ is counted in clusters. Code for another GPU
 *     loads, and lists no kernels; only a look-up fails.
 *   - The driver's linker can log an undefined symbol and still report success.
 *   - CUPTI's number for a stream is the driver's id, if the stream is older than CUPTI. Its
 *     clock follows the host's, from which that of events drifts by about 7 microseconds a second.
 */

/* ---- Loading and calling the driver (driver.c) ---- */

/* The driver's entry points, each under its name without "cu". One that is newer than the oldest
 * supported driver may be NULL: see CUCOREI_NEED_CALL. */
#define CUCOREI_DRIVER_MEMBER(name, suffix, version, parameters) cucorei_CUresult(*name) parameters;
#define CUCOREI_DRIVER_SECOND_MEMBER(name, suffix, version, parameters) \
    CUCOREI_DRIVER_MEMBER(name##suffix, , version, parameters)
typedef struct cucorei_driver_calls {
    CUCOREI_DRIVER_CALLS(CUCOREI_DRIVER_MEMBER, CUCOREI_ABI_TYPE)
    CUCOREI_DRIVER_SECOND_VERSIONS(CUCOREI_DRIVER_SECOND_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_driver_calls;

/* Defines cucorei_since_NAME for each entry point, as the version of CUDA that introduced it. */
#define CUCOREI_DRIVER_SINCE(name, suffix, version, parameters) cucorei_since_##name = (version),
enum { CUCOREI_DRIVER_CALLS(CUCOREI_DRIVER_SINCE, CUCOREI_ABI_TYPE) cucorei_since_end };

/* The entry points of the loaded driver. They are written once, before the driver counts as loaded,
 * and so are read with no lock. */
CUCOREI_SHARED cucorei_driver_calls cucorei_cu;

typedef struct cucorei_driver_facts {
    int version;                                   /* 1000 * major + 10 * minor */
    void *(*find)(void *source, const char *name); /* It looks up an entry point in `source`. */
    void *source; /* The driver's library, or the user pointer of the program's own resolver. */
} cucorei_driver_facts;

/* The version of the loaded driver, and how to look up more of its entry points. This is written
 * together with cucorei_cu. */
CUCOREI_SHARED cucorei_driver_facts cucorei_driver;

/* Appends the reason that the driver has logged for the failure that it has just returned, if it
 * has logged one. This is in error_log.c. */
CUCOREI_SHARED void cucorei_driver_log_explain(cucorei_CUresult result, char *text,
                                               size_t capacity);

/* Fills `table`, a struct of function pointers, by calling find(source, name) for each symbol. A
 * symbol that is not found gets NULL. Returns the name of the first required symbol that is
 * missing, or NULL if none is. */
CUCOREI_SHARED const char *
cucorei_entry_points_resolve(void *table, const cucorei_entry_point *symbols, size_t count,
                             void *(*find)(void *, const char *), void *source);

/* Returns the status that stands for a failure of the driver, without setting the error. */
CUCOREI_SHARED cucore_status cucorei_result_to_status(cucorei_CUresult result);

/* Sets the error for a failure of the driver, and returns its status. The message says that `what`
 * failed, and gives the driver's own name and description of the result. */
CUCOREI_SHARED cucore_status cucorei_result_fail(cucorei_CUresult result, const char *what);

/* Turns any result of the driver into a status, and sets the error as cucorei_result_fail does if
 * it is a failure. */
static inline cucore_status cucorei_result_check(cucorei_CUresult result, const char *what) {
    return result == CUCOREI_CUDA_SUCCESS ? CUCORE_OK : cucorei_result_fail(result, what);
}

/* Calls the driver, and turns its result into a status with the error set. */
#define CUCOREI_CU(name, arguments) cucorei_result_check(cucorei_cu.name arguments, "cu" #name)

/* Checks a result as cucorei_result_check does, except that the result `known` gives this status
 * and this explanation. It is for a result whose likely cause is not what the driver's own
 * description suggests. */
CUCOREI_SHARED cucore_status cucorei_result_explain(cucorei_CUresult result, const char *what,
                                                    cucorei_CUresult known, cucore_status status,
                                                    const char *explanation);

/* Calls the driver, and checks its result with cucorei_result_explain. `known` and `status` are
 * given without their prefixes, as in INVALID_VALUE and INVALID_ARGUMENT. */
#define CUCOREI_CU_OR(name, arguments, known, status, explanation)                            \
    cucorei_result_explain(cucorei_cu.name arguments, "cu" #name, CUCOREI_CUDA_ERROR_##known, \
                           CUCORE_ERROR_##status, explanation)

/* Makes a driver call that may assemble PTX, which needs the C locale, and gives its result. The
 * driver does that lazily: when code is loaded, looked into, or first used in a context. */
#define CUCOREI_ASSEMBLING(name, arguments) \
    cucorei_locale_leave((cucorei_locale_enter(), cucorei_cu.name arguments))

/* Checks the result of a query of a stream or an event, for which "not ready" is an answer and not
 * a failure. Sets *done to whether the work has finished. */
CUCOREI_SHARED cucore_status cucorei_result_check_query(cucorei_CUresult result, const char *what,
                                                        bool *done);

/* An attempt to load the driver or NVML. It records why it failed without setting the error, since
 * a missing driver is no failure to a caller that only wants to know whether there is one. */
typedef struct cucorei_driver_attempt {
    cucorei_CUresult result;           /* The library's own code for the failure, or 0. */
    char origin[CUCOREI_PATH_SIZE];    /* Where the driver came from, for messages. */
    char reason[CUCOREI_MESSAGE_SIZE]; /* The message for the failure. */
} cucorei_driver_attempt;

/* Formats the reason why an attempt failed, and has the status as its value. */
#define CUCOREI_GIVE_UP(attempt, status, ...) \
    (cucorei_message_append((attempt)->reason, sizeof(attempt)->reason, __VA_ARGS__), (status))

/* Loads and starts the driver. With `quietly`, a failure sets no error. This holds no lock, since
 * it can take a second and may call the user's resolver. Threads that race each start the driver,
 * which allows that, and the first to finish publishes its table. */
CUCOREI_SHARED cucore_status cucorei_driver_load(bool quietly);

/* Sets and returns the error for a thread that cucorei_driver_in_reach refuses. */
CUCOREI_SHARED cucore_status cucorei_driver_out_of_reach(void);

/* Whether this thread may call the driver, once that is loaded. It may not inside a
 * cucore_stream_call, in a child that was forked after the driver started, or during exit. */
static inline bool cucorei_driver_in_reach(void) {
    return !cucorei_driver_is_gone() && !cucorei_me.in_stream_call;
}

/* Whether the driver can be called, without loading it. */
static inline bool cucorei_driver_is_running(void) {
    return cucorei_driver_in_reach() && cucorei_library_is_loaded(CUCOREI_LIBRARY_DRIVER);
}

/* Loads the driver if need be. It comes before the first driver call of every public function. */
CUCOREI_SHARED cucore_status cucorei_driver_need(void);

/* Sets and returns the error that says that `what` needs a driver of this version, which is written
 * as 1000 * major + 10 * minor. */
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
    const void *context;       /* The context that it makes current, or NULL if it has none. */
    const void *outer_context; /* The context of the scope around it. */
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
CUCOREI_SHARED cucore_status cucorei_scope_leave_inline(const cucorei_scope *scope,
                                                        cucore_status status);

/* Makes a call inside a scope of cucorei_scope_enter, and returns the call's status from the
 * calling function. */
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

/* Enters a scope as cucorei_step_enter_scope does, for a destroy step whose driver call waits for
 * unrelated kernels. Gives CUCOREI_BLOCKING if this thread may not wait now. */
CUCOREI_SHARED cucorei_verdict cucorei_step_enter_blocking_scope(cucorei_object *object,
                                                                 cucorei_CUcontext context,
                                                                 cucorei_scope *scope);

/* ---- Finding and loading the toolkit's libraries (search.c) ---- */

/* The folder where the toolkit is usually installed. Windows has none, because any user there may
 * create \usr\local\cuda and leave a library in it. */
#if defined(_WIN32)
#define CUCOREI_TOOLKIT_DEFAULT_PREFIX NULL
#else
#define CUCOREI_TOOLKIT_DEFAULT_PREFIX "/usr/local/cuda"
#endif

/* These install NVRTC together with the headers that kernels include. */
#define CUCOREI_PIP_NVRTC_13 \
    "pip install nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cuda-cccl nvidia-cuda-crt"
#define CUCOREI_PIP_NVRTC_12                                                             \
    "pip install nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12 nvidia-cuda-cccl-cu12 " \
    "nvidia-cuda-nvcc-cu12"

/* Returns the one of those that suits a major version of CUDA. */
static inline const char *cucorei_nvrtc_pip_command(int major) {
    return major < 13 ? CUCOREI_PIP_NVRTC_12 : CUCOREI_PIP_NVRTC_13;
}

/* How to find and recognise one tool. The tools are NVRTC, nvJitLink, libNVVM and CUPTI. */
typedef struct cucorei_tool_description {
    const char *name;            /* What messages call it. */
    const char *variable;        /* The environment variable that can say where it is. */
    const char *files[2];        /* The name of its file in CUDA 13, and then in CUDA 12. */
    const char *wheel;           /* The folder of its CUDA 12 wheel, below site-packages. */
    const char *pip_commands[2]; /* What installs it for CUDA 13, and then for CUDA 12. */
    /* Fills the tool's table of entry points from an open library, and returns whether the library
     * will do. Sets *symbol to the name of one of its symbols, by which its file can be found. */
    bool (*accept)(void *library, const char **symbol);
} cucorei_tool_description;

/* The file from which a tool was loaded. */
typedef struct cucorei_tool {
    char path[CUCOREI_PATH_SIZE];
    cucorei_hash stamp; /* The file's size (low) and modification time (high) when it was loaded. */
} cucorei_tool;

/* Finds and loads a tool, unless it is loaded already, and records its file in *tool. If only_at is
 * given, no other place is tried. Otherwise the search starts near the path first_near, if that is
 * given. If `quietly` is set, a missing tool gives CUCORE_ERROR_NO_COMPILER without setting the
 * error. */
CUCOREI_SHARED cucore_status cucorei_tool_load(cucorei_library library,
                                               const cucorei_tool_description *description,
                                               cucorei_tool *tool, const char *only_at,
                                               const char *first_near, bool quietly);

/* Mixes into a hash the settings that steer the search for tools, and which major version it
 * prefers. The disk cache can then notice a change of settings without searching. */
CUCOREI_SHARED void cucorei_search_hash_settings(cucorei_hash *hash);

/* ---- NVRTC, nvJitLink and libNVVM, each loaded on first use (compilers.c) ---- */

/* Declares one entry point of a tool. Each tool has its own enum of results, in which 0 is success,
 * and the library treats them all as int. */
#define CUCOREI_TOOL_MEMBER(name, parameters) int(*name) parameters;

typedef struct cucorei_nvrtc_calls {
    CUCOREI_NVRTC_CALLS(CUCOREI_TOOL_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_nvrtc_calls;

typedef struct cucorei_nvjitlink_calls {
    CUCOREI_NVJITLINK_CALLS(CUCOREI_TOOL_MEMBER, CUCOREI_ABI_TYPE)
    unsigned major;
    bool can_skip_cache; /* It can be told not to use its own cache, as it can from 12.5 on. */
} cucorei_nvjitlink_calls;

typedef struct cucorei_nvvm_calls {
    CUCOREI_NVVM_CALLS(CUCOREI_TOOL_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_nvvm_calls;

/* The entry points of each tool, which may be called once cucorei_tool_need has succeeded for
 * it. */
CUCOREI_SHARED cucorei_nvrtc_calls cucorei_nvrtc;
CUCOREI_SHARED cucorei_nvjitlink_calls cucorei_nvjitlink;
CUCOREI_SHARED cucorei_nvvm_calls cucorei_nvvm;

/* The file of each loaded tool, indexed by cucorei_library. */
CUCOREI_SHARED cucorei_tool cucorei_tools[CUCOREI_TOOL_COUNT];

/* The version of NVRTC, once that is loaded. */
CUCOREI_SHARED struct { int major, minor; } cucorei_nvrtc_version;

/* Returns whether the loaded NVRTC is of this version or a later one. */
CUCOREI_SHARED bool cucorei_nvrtc_is_at_least(int major, int minor);

/* Loads a tool if need be, with `quietly` as for cucorei_tool_load. nvJitLink and libNVVM are
 * looked for beside NVRTC first, since a linker must be at least as new as the compiler. */
CUCOREI_SHARED cucore_status cucorei_tool_need(cucorei_library name, bool quietly);

/* Runs a function that calls a tool, in the C locale and on a stack that is large enough, and gives
 * its result. That may be on another thread, so the function must not use the rest of the library.
 */
CUCOREI_SHARED cucore_status cucorei_tool_run(int (*function)(void *), void *argument, int *result);

/* ---- Finding the files that go with the compilers (toolkit.c) ---- */

/* Where NVIDIA's headers for the loaded NVRTC are. */
typedef struct cucorei_toolkit_headers {
    cucorei_blob folders; /* The include folders, as strings. */
    int major;            /* The version of CUDA that they are from, or 0 if none were found. */
    /* They share a folder with the host's C library, whose headers are of no use to kernels. */
    bool is_among_system_headers;
    bool has_early_libcudacxx; /* It is from before that library became part of CCCL. */
} cucorei_toolkit_headers;

/* Fills in a zeroed struct, whose blob the caller checks and frees. NVRTC must be loaded, since the
 * search starts from its file. */
CUCOREI_SHARED void cucorei_toolkit_find_headers(cucorei_toolkit_headers *headers);

/* Finds libdevice, the bitcode of CUDA's mathematical functions, or returns false. libNVVM must be
 * loaded, since the search starts from its file. */
CUCOREI_SHARED bool cucorei_toolkit_find_libdevice(char path[CUCOREI_PATH_SIZE]);

/* ---- NVML, loaded on first use (nvml.c) ---- */

/* NVML's entry points, which may be called once cucorei_nvml_need has succeeded. */
CUCOREI_SHARED cucorei_nvml_calls cucorei_nvml;

/* Turns a result of NVML into a status. For a failure, it sets an error that says that `what`
 * failed. */
CUCOREI_SHARED cucore_status cucorei_nvml_checked(cucorei_nvmlReturn_t result, const char *what);

/* Calls NVML, and turns its result into a status with the error set. */
#define CUCOREI_NVML(name, arguments) \
    cucorei_nvml_checked(cucorei_nvml.name arguments, "nvml" #name)

/* Loads and starts NVML if need be. It comes before the first NVML call of every public
 * function. */
CUCOREI_SHARED cucore_status cucorei_nvml_need(void);

/* Undoes this library's start of NVML, if there was one. NVML counts its starts, so the rest of the
 * process can go on using it. */
CUCOREI_SHARED void cucorei_nvml_stop(void);

/* ---- CUPTI, loaded on first use (cupti.c) ---- */

typedef struct cucorei_cupti_calls {
    CUCOREI_CUPTI_CALLS(CUCOREI_TOOL_MEMBER)
} cucorei_cupti_calls;

/* CUPTI's entry points, which may be called once cucorei_cupti_load has succeeded. */
CUCOREI_SHARED cucorei_cupti_calls cucorei_cupti;

/* Loads CUPTI if need be, for good, and says whether it is there. This sets no error. */
CUCOREI_SHARED bool cucorei_cupti_load(void);

/* ---- NVTX (nvtx.c) ----
 *
 * NVTX is how a program passes names and ranges to a profiler. nvtx.c explains how one attaches. */

/* The profiler's functions for each of NVTX's modules. The profiler is lent `tables`, whose entries
 * point into `functions`, and stores its functions through them. Each copy of this library has its
 * own tables, as does each module that uses NVIDIA's own headers. */
CUCOREI_SHARED struct {
    cucorei_nvtx_function functions[CUCOREI_NVTX_CB_MODULE_SIZE][CUCOREI_NVTX_MAX_TABLE_LENGTH];
    cucorei_nvtx_function *tables[CUCOREI_NVTX_CB_MODULE_SIZE][CUCOREI_NVTX_MAX_TABLE_LENGTH + 1];
} cucorei_nvtx;

/* Whether a profiler is attached. The first call decides that. */
CUCOREI_SHARED bool cucorei_nvtx_is_attached(void);

/* Defines cucorei_nvtx_NAME() for each call. It gives the profiler's function, or NULL if no
 * profiler is attached or wants that call. */
#define CUCOREI_NVTX_GETTER(module, name, index, result, parameters)                             \
    typedef result(*cucorei_nvtx_##name##_type) parameters;                                      \
    static CUCOREI_INLINE cucorei_nvtx_##name##_type cucorei_nvtx_##name(void) {                 \
        if (!cucorei_nvtx_is_attached()) return NULL;                                            \
        return (cucorei_nvtx_##name##_type)cucorei_nvtx.functions[CUCOREI_NVTX_##module][index]; \
    }
CUCOREI_NVTX_CALLS(CUCOREI_NVTX_GETTER)
