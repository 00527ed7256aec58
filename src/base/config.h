#pragma once
#include "error.h"

/* ---- Set-up ---- */

typedef enum cucore_log_level {
    CUCORE_LOG_ERROR,
    CUCORE_LOG_WARNING,
    CUCORE_LOG_INFO
} cucore_log_level;

/* The hooks may be called on several threads at once. Apart from on_shortage, they must not call
 * this library back (cucore_status_name aside).
 *
 * log and find_driver_symbol run with none of the library's locks held. With manual_collect, the
 * calls that empty the blocking queue still finish all that has no callback. */
typedef struct cucore_config {
    void *user; /* passed to each hook */
    /* Gets every failure. Without it, those that no status can carry go to stderr. */
    void (*log)(void *user, cucore_log_level level, const cucore_error *error);
    /* Give both or neither. They serve all of the library's host memory, cucore_mr_host's too. They
     * may be called while other threads of this library wait, so they must not take a lock that is
     * held around calls to it. */
    void *(*allocate)(void *user, size_t size);
    void (*deallocate)(void *user, void *pointer);
    /* Replaces dlopen of the driver. name is the exact exported one, such as "cuMemAlloc_v2". */
    void *(*find_driver_symbol)(void *user, const char *name);
    /* The threads in a copy of ordinary host memory, the caller's included. 0 chooses. */
    unsigned copy_threads;
    /* Deferred callbacks run only in cucore_collect and cucore_shutdown. */
    bool manual_collect;
    /* For memory checkers: each device buffer is one driver allocation of its exact size.
     * Setting CUDA_CORE_NO_CACHE=1 in the environment does the same. */
    bool no_cache;
    /* NVRTC's file or folder; no other place is then tried. NULL: CUDA_CORE_NVRTC in the
     * environment, else a search. The string must last until cucore_shutdown. */
    const char *nvrtc_path;
    /* Only cucore_collect_blocking, a context's sync and trim, cucore_shutdown and the retry after
     * running out of memory empty the blocking queue. Other calls then wait for unrelated work only
     * where the driver itself does, as on code's first use. */
    bool never_stall;
    /* Is called before an allocation of `bytes` fails for lack of memory or for a budget. mr is
     * lent, and is NULL for an array. The hook may call the library, since no lock is held, and is
     * not called again from inside itself. If it returns true, the allocation is tried again.
     * Should that fail too, the hook is asked again only if it has released something. */
    bool (*on_shortage)(void *user, cucore_mr *mr, size_t bytes);
    /* Checks each launch's arguments, and looks for races and overruns: see "Validation"
     * below. Setting CUDA_CORE_VALIDATE=1 in the environment does the same. */
    bool validate;
} cucore_config;

/* Optional, before any other use or after cucore_shutdown. Does not touch the driver. */
CUDA_CORE_API cucore_status cucore_init(const cucore_config *config);

/* This is optional, and no other thread may be in the library. It waits for deferred work, and for
 * each context in which its frees are pending. It frees the library's own memory. It logs and
 * counts the objects that are still held, and leaves them alone.
 *
 * That wait is a cucore_context_sync, so it breaks a capture that someone else has open in the
 * context. A cucore_context_sync after the release of your last buffer, and before that of its
 * stream, leaves no frees pending.
 *
 * If you use OpenGL, call this on the GL thread with its context still current, unless a
 * cucore_context_sync there has finished every release. Elsewhere, a queued unmapping or
 * unregistration fails and is logged.
 *
 * On Windows, each environment value that the library has read is kept until exit, outside the
 * allocation hooks. */
CUDA_CORE_API size_t cucore_shutdown(void);
