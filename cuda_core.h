/* cuda_core.h - CUDA from C in one file, with no toolkit needed to build.  MIT licence, at the end.
 *
 * In exactly one C or C++ file, define CUDA_CORE_IMPLEMENTATION before including it. Build with
 * `cc main.c` (before glibc 2.34, add -ldl -pthread). The driver and NVRTC are loaded at run time.
 *
 *     cucore_context *context;  cucore_stream *stream;  cucore_buffer *x;
 *     cucore_code *code;        cucore_kernel *kernel;  float host[1000];
 *     CUCORE_CHECK(cucore_context_create(NULL, &context));
 *     CUCORE_CHECK(cucore_stream_create(context, NULL, &stream));
 *     CUCORE_CHECK(cucore_code_compile(context, source, NULL, &code));
 *     CUCORE_CHECK(cucore_kernel_from_code(code, "fill", &kernel));
 *     CUCORE_CHECK(cucore_buffer_create(NULL, sizeof host, stream, &x));
 *     CUCORE_CHECK(cucore_launch(stream, kernel, cucore_cover(1000), CUCORE_ARGS(x, 2.0f, 1000)));
 *     CUCORE_CHECK(cucore_copy(stream, cucore_span_raw(host, sizeof host), cucore_span_of(x)));
 *     cucore_release(x);  ...and the other four, in any order.
 *
 * The same everywhere:
 *   - What can fail returns a cucore_status, and cucore_last_error() says why. Outputs come last,
 *     and are zeroed on failure. A failed call leaves nothing behind and takes nothing over.
 *   - Options are structs in which zero is the default. NULL stands for all defaults.
 *   - _create and _from_* give you one reference, which cucore_release drops. Getters lend, do not
 *     block, and give zero for a NULL object. Every object holds what it depends on.
 *   - A call acts on its object's context, from any thread, and leaves your current context alone.
 *     Objects may be shared between threads unless a comment says otherwise.
 *
 * Build switches: CUDA_CORE_STATIC makes every function static; CUDA_CORE_API replaces their
 * linkage, say for a DLL. CUDA_CORE_NO_COMPILE, _NO_IPC, _NO_TENSOR, _NO_GRAPH, _NO_GRAPHICS and
 * _NO_SYSTEM each leave a layer out. Names that start with cucorei_ or CUCOREI_ are private.
 *
 * This file is generated from src/ by `make header`. */

#ifndef CUDA_CORE_H
#define CUDA_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define CUCORE_VERSION_MAJOR 0
#define CUCORE_VERSION_MINOR 1
#define CUCORE_VERSION_PATCH 0

#if defined(CUDA_CORE_API)
#elif defined(CUDA_CORE_STATIC) && defined(__GNUC__)
#define CUDA_CORE_API static __attribute__((unused))
#elif defined(CUDA_CORE_STATIC)
#define CUDA_CORE_API static
#elif defined(__cplusplus)
#define CUDA_CORE_API extern "C"
#else
#define CUDA_CORE_API extern
#endif

/* Says that only the address is taken, or GCC warns of a target that is not initialised yet. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__) && !defined(__CUDACC__)
#define CUCOREI_ADDRESS_ONLY __attribute__((access(none, 1)))
#else
#define CUCOREI_ADDRESS_ONLY
#endif

/* The driver's handles, by struct tag: a CUstream or a cudaStream_t passes without a cast. */
struct CUctx_st;
struct CUstream_st;
struct CUevent_st;
struct CUlib_st;
struct CUkern_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUmemPoolHandle_st;
struct CUarray_st;
struct CUmipmappedArray_st;
struct CUgraphicsResource_st;
struct CUextMemory_st;
struct CUextSemaphore_st;

typedef struct cucore_context cucore_context;
typedef struct cucore_stream cucore_stream;
typedef struct cucore_event cucore_event;
typedef struct cucore_mr cucore_mr; /* memory resource */
typedef struct cucore_buffer cucore_buffer;
typedef struct cucore_code cucore_code; /* object code */
typedef struct cucore_kernel cucore_kernel;
typedef struct cucore_graph cucore_graph;
typedef struct cucore_array cucore_array;
typedef struct cucore_texture cucore_texture;
typedef struct cucore_surface cucore_surface;

/* ---- Errors ---- */

typedef enum cucore_status {
    CUCORE_OK = 0,
    CUCORE_ERROR_INVALID_ARGUMENT,
    CUCORE_ERROR_OUT_OF_MEMORY,
    CUCORE_ERROR_NO_DRIVER, /* absent, a stub, too old, or unusable after fork() or during exit */
    CUCORE_ERROR_NO_DEVICE,
    CUCORE_ERROR_NO_COMPILER,
    CUCORE_ERROR_UNSUPPORTED, /* well-formed, but not possible with this driver, device or format */
    CUCORE_ERROR_NOT_FOUND,
    CUCORE_ERROR_COMPILE,
    CUCORE_ERROR_CONSUMED,    /* a DLPack tensor that was already taken */
    CUCORE_ERROR_DEVICE_LOST, /* a kernel fault has ended CUDA for this process */
    CUCORE_ERROR_DRIVER
} cucore_status;

typedef struct cucore_error {
    cucore_status status;
    int native;           /* the CUresult or nvrtcResult behind it, or 0 */
    const char *function; /* the public function that failed */
    const char *message;  /* names the bad value, the limit and, where known, the cure */
} cucore_error;

/* This thread's latest failure, valid until its next one. Never NULL, nor are its strings. */
CUDA_CORE_API const cucore_error *cucore_last_error(void);

/* The enumerator's name, such as "CUCORE_ERROR_COMPILE". */
CUDA_CORE_API const char *cucore_status_name(cucore_status status);

/* For callbacks: copies the message into this thread's error and returns status. */
CUDA_CORE_API cucore_status cucore_fail(cucore_status status, const char *message);

/* For prototypes: evaluates the call once; on failure prints place and message, then exits. */
#define CUCORE_CHECK(...) cucore_exit_on_error((__VA_ARGS__), __FILE__, __LINE__)
CUDA_CORE_API void cucore_exit_on_error(cucore_status status, const char *file, int line);

/* ---- Set-up ---- */

typedef enum cucore_log_level {
    CUCORE_LOG_ERROR,
    CUCORE_LOG_WARNING,
    CUCORE_LOG_INFO
} cucore_log_level;

/* The hooks may be called on several threads at once, and must not call this library back
 * (cucore_status_name aside). */
typedef struct cucore_config {
    void *user; /* passed to each hook */
    /* Gets every failure. Without it, those that no status can carry go to stderr. */
    void (*log)(void *user, cucore_log_level level, const cucore_error *error);
    /* Both or neither. They serve all of the library's host memory, cucore_mr_host's too. */
    void *(*allocate)(void *user, size_t size);
    void (*deallocate)(void *user, void *pointer);
    /* Replaces dlopen of the driver. name is the exact exported one, such as "cuMemAlloc_v2". */
    void *(*find_driver_symbol)(void *user, const char *name);
    /* For large copies of ordinary host memory: 0 chooses, 1 leaves it to the driver. */
    unsigned copy_threads;
    /* Deferred callbacks run only in cucore_collect and cucore_shutdown. */
    bool manual_collect;
    /* For memory checkers: each device buffer is one driver allocation of its exact size.
     * Setting CUDA_CORE_NO_CACHE=1 in the environment does the same. */
    bool no_cache;
    /* NVRTC's file or folder; no other place is then tried. NULL: CUDA_CORE_NVRTC in the
     * environment, else a search. The string must last until cucore_shutdown. */
    const char *nvrtc_path;
} cucore_config;

/* Optional, before any other use or after cucore_shutdown. Does not touch the driver. */
CUDA_CORE_API cucore_status cucore_init(const cucore_config *config);

/* Optional, with no other thread in the library. Waits for deferred work, frees the library's own
 * memory, and logs and counts the objects still held, which it leaves alone. */
CUDA_CORE_API size_t cucore_shutdown(void);

/* ---- Objects and ownership ---- */

/* Adds a reference to any of this library's objects. NULL is fine. */
CUDA_CORE_API void cucore_retain(void *object);

/* Drops a reference, in any order and on any thread. It never waits for the GPU and never breaks
 * a capture: what cannot be done now is queued. NULL is fine; a pointer that is not a live object
 * of this copy of the library is logged and ignored. */
CUDA_CORE_API void cucore_release(void *object);

/* The same, but only queues the work: for host callbacks that this library did not start. */
CUDA_CORE_API void cucore_release_later(void *object);

/* Runs the deferred releases that are due. Never waits. */
CUDA_CORE_API void cucore_collect(void);

/* Lends the label given at creation, or "". */
CUDA_CORE_API const char *cucore_label(const void *object);
/* Copies a new label, for messages, the leak report and profilers. Not while another thread uses
 * the object. */
CUDA_CORE_API cucore_status cucore_set_label(void *object, const char *label);

typedef enum cucore_ownership_kind {
    CUCORE_BORROWED = 0,   /* the caller keeps the handle alive; nothing happens at release */
    CUCORE_MR_DEALLOCATES, /* buffers only: as.mr.mr frees it, ordered on as.mr.stream */
    CUCORE_OWNER_REF,      /* as.owner.object is held until the handle is no longer needed */
    CUCORE_OWNED           /* not for buffers: the library destroys the handle */
} cucore_ownership_kind;

/* Who keeps a handle alive. Every _from_handle takes one; a failed call takes nothing over. */
typedef struct cucore_ownership {
    cucore_ownership_kind kind;
    union {
        struct {
            cucore_mr *mr;
            cucore_stream *stream;
        } mr;
        struct {
            void *object;
            void (*retain)(void *);
            void (*release)(void *);
        } owner;
    } as;
} cucore_ownership;

CUDA_CORE_API cucore_ownership cucore_borrowed(void);
CUDA_CORE_API cucore_ownership cucore_mr_deallocates(cucore_mr *mr, cucore_stream *stream);
/* With retain NULL, a successful call takes over the caller's reference. release runs exactly
 * once, with no lock held, on a thread that called the library. */
CUDA_CORE_API cucore_ownership cucore_owner_ref(void *object, void (*retain)(void *),
                                                void (*release)(void *));
CUDA_CORE_API cucore_ownership cucore_owned(void);

/* The record of any object; what it names is lent. */
CUDA_CORE_API cucore_ownership cucore_ownership_of(const void *object);

/* ---- Devices ----
 *
 * A device is its ordinal. These load the driver, create no context and never wait for the GPU. */

typedef struct cucore_device_info {
    char name[256];
    unsigned char uuid[16];
    char uuid_text[48]; /* "GPU-" and 36 characters, as nvidia-smi prints it */
    char pci_id[32];    /* "0000:3B:00.0" */
    char arch[16];      /* "sm_90" */
    int major, minor;   /* the compute capability */
    int multiprocessors;
    size_t memory; /* in bytes, used or not */
} cucore_device_info;

/* With a driver but no device: CUCORE_ERROR_NO_DEVICE, and a count of 0. */
CUDA_CORE_API cucore_status cucore_device_count(int *count);
CUDA_CORE_API cucore_status cucore_device_get_info(int device, cucore_device_info *info);
/* attribute is any CUdevice_attribute. */
CUDA_CORE_API cucore_status cucore_device_get_attribute(int device, int attribute, int *value);
/* uuid is 16 bytes, as Vulkan, OpenGL and cucore_device_info give them. */
CUDA_CORE_API cucore_status cucore_device_find_by_uuid(const void *uuid, int *device);
/* pci_id is "domain:bus:device.function" in hexadecimal; domain and function may be left out. */
CUDA_CORE_API cucore_status cucore_device_find_by_pci_id(const char *pci_id, int *device);
/* The newest CUDA version that the driver supports, as 1000 * major + 10 * minor. */
CUDA_CORE_API cucore_status cucore_driver_version(int *version);

/* ---- Contexts ---- */

typedef struct cucore_context_options {
    const char *label;
    int device;
    bool separate;  /* a new context, which the CUDA runtime does not share */
    unsigned flags; /* CU_CTX_* flags; only for a separate one */
} cucore_context_options;

/* By default the device's primary context, the one that the CUDA runtime uses too; that is kept
 * until cucore_shutdown. A separate one is owned, and destroyed by a later call that may block.
 * Can block. It is not made current: no call here needs that. */
CUDA_CORE_API cucore_status cucore_context_create(const cucore_context_options *options,
                                                  cucore_context **context);

/* Borrowed, owner_ref, or owned (not a primary context). All wrappers of one handle share its
 * memory pool, and an owned handle lasts until the last of them has gone. A borrowed one must
 * outlast every object that was made or used in it. Does not block. */
CUDA_CORE_API cucore_status cucore_context_from_handle(struct CUctx_st *handle,
                                                       cucore_ownership ownership,
                                                       cucore_context **context);

CUDA_CORE_API struct CUctx_st *cucore_context_handle(const cucore_context *context);
/* Its device's ordinal, or -1 for NULL. */
CUDA_CORE_API int cucore_context_device(const cucore_context *context);

/* Waits for all work in the context, then runs the deferred releases. The driver breaks any
 * capture in the context for this, so it is refused while one of this library's is open. */
CUDA_CORE_API cucore_status cucore_context_sync(cucore_context *context);

/* ---- Streams ---- */

typedef struct cucore_stream_options {
    const char *label;
    int priority; /* lower runs first; 0 is the lowest, and the driver clamps the highest */
} cucore_stream_options;

/* The handles of the default streams, for cucore_stream_from_handle. */
#define CUCORE_STREAM_LEGACY ((struct CUstream_st *)1)
#define CUCORE_STREAM_PER_THREAD ((struct CUstream_st *)2)

/* An owned stream that does not synchronise with the legacy one, and holds its context. The driver
 * now and then blocks here. Releasing a stream lets its work finish, and ends its open capture. */
CUDA_CORE_API cucore_status cucore_stream_create(cucore_context *context,
                                                 const cucore_stream_options *options,
                                                 cucore_stream **stream);

/* Borrowed, owner_ref, or owned (not a default stream). context may be NULL: then it is the
 * handle's own, or for a default stream the current one. A NULL handle is the legacy default
 * stream. A borrowed handle that is the home of any memory must last until this wrapper and that
 * memory have gone, or until cucore_stream_detach. Does not block; allowed during a capture. */
CUDA_CORE_API cucore_status cucore_stream_from_handle(cucore_context *context,
                                                      struct CUstream_st *handle,
                                                      cucore_ownership ownership,
                                                      cucore_stream **stream);

CUDA_CORE_API struct CUstream_st *cucore_stream_handle(const cucore_stream *stream);
CUDA_CORE_API cucore_context *cucore_stream_context(const cucore_stream *stream);
CUDA_CORE_API cucore_status cucore_stream_get_priority(cucore_stream *stream, int *priority);

/* Afterwards the library never touches the borrowed handle, and the wrapper takes no new work.
 * Frees still to come go to a stream of the library's own, which follows the work queued so far.
 * Blocks no more than cucore_stream_create. Refused during a capture. */
CUDA_CORE_API cucore_status cucore_stream_detach(cucore_stream *stream);

/* Waits for the stream's work, then runs the deferred releases that are due. During a capture
 * this and cucore_stream_query are refused, and the capture stays valid. */
CUDA_CORE_API cucore_status cucore_stream_sync(cucore_stream *stream);
/* Whether all its work has finished. Does not block. */
CUDA_CORE_API cucore_status cucore_stream_query(cucore_stream *stream, bool *done);

/* Later work on stream comes after the work queued so far on other. Does not block. Can be
 * captured: a stream that waits for a capturing one joins that capture. */
CUDA_CORE_API cucore_status cucore_stream_wait_stream(cucore_stream *stream, cucore_stream *other);

/* function runs in stream order on a driver thread, where it may retain and release but not use
 * CUDA. release (may be NULL) gets the argument once function can run no more, and not if this call
 * fails. Does not block. Can be captured: the graph then holds the argument. */
CUDA_CORE_API cucore_status cucore_stream_call(cucore_stream *stream, void (*function)(void *),
                                               void *argument, void (*release)(void *));

/* ---- Events ---- */

typedef struct cucore_event_options {
    const char *label;
    bool timing; /* for cucore_event_elapsed; makes recording slower */
    bool ipc;    /* can be shared with other processes; excludes timing */
} cucore_event_options;

/* An owned event that holds its context. Does not block. */
CUDA_CORE_API cucore_status cucore_event_create(cucore_context *context,
                                                const cucore_event_options *options,
                                                cucore_event **event);

/* Borrowed, owner_ref or owned. context is the handle's; NULL: the current one. Does not block. */
CUDA_CORE_API cucore_status cucore_event_from_handle(cucore_context *context,
                                                     struct CUevent_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_event **event);

CUDA_CORE_API struct CUevent_st *cucore_event_handle(const cucore_event *event);
CUDA_CORE_API cucore_context *cucore_event_context(const cucore_event *event);

/* The stream must be of the event's context. Does not block. Can be captured, and the graph holds
 * the event; until it is next recorded outside a capture it only orders that capture's streams. */
CUDA_CORE_API cucore_status cucore_stream_record(cucore_stream *stream, cucore_event *event);

/* Does not block. Can be captured, and the graph holds the event: if that was last recorded outside
 * the capture, each launch waits for its latest record. The driver does not say where others have
 * recorded an event, so one whose handle they have must have been recorded inside the capture. */
CUDA_CORE_API cucore_status cucore_stream_wait_event(cucore_stream *stream, cucore_event *event);

/* Whether the work before its latest record has finished; true if it has none. Does not block. */
CUDA_CORE_API cucore_status cucore_event_query(cucore_event *event, bool *done);
/* Waits for that work, then runs the deferred releases that are due. */
CUDA_CORE_API cucore_status cucore_event_sync(cucore_event *event);
/* Waits for both events, which need timing, and gives the time from start to end. */
CUDA_CORE_API cucore_status cucore_event_elapsed(cucore_event *start, cucore_event *end,
                                                 float *milliseconds);

/* ---- Ranges and marks for NVIDIA's profilers (NVTX) ----
 * With no profiler attached these do nothing. They never fail, load the driver or wait for the GPU.
 * They mark time on the host, so a capture does not record them. A name is plain text, needed only
 * during the call; NULL stands for "". */

/* Whether a profiler is attached, for skipping the work of making a name. Decided on first use. */
CUDA_CORE_API bool cucore_is_profiled(void);

/* These nest, and each thread has its own stack. */
CUDA_CORE_API void cucore_range_push(const char *name);
CUDA_CORE_API void cucore_range_pop(void);

/* These may overlap, and end on any thread. The id is the profiler's, or 0 with none. */
CUDA_CORE_API uint64_t cucore_range_start(const char *name);
CUDA_CORE_API void cucore_range_end(uint64_t id);

CUDA_CORE_API void cucore_mark(const char *name);

/* ---- Memory resources ---- */

/* The values are DLPack's device types. */
typedef enum cucore_memory_kind {
    CUCORE_MEMORY_HOST = 1,
    CUCORE_MEMORY_DEVICE = 2,
    CUCORE_MEMORY_PINNED = 3,
    CUCORE_MEMORY_MANAGED = 13
} cucore_memory_kind;

typedef struct cucore_location {
    int32_t kind; /* a cucore_memory_kind */
    int32_t device;
} cucore_location;

typedef struct cucore_pointer_info {
    cucore_location location;
    /* The driver's allocation around it. Ordinary memory has neither, and a pinned pool no base. */
    void *base;
    size_t size;
} cucore_pointer_info;

/* Says what any pointer is. Loads the driver if there is one; with none, all memory is ordinary. */
CUDA_CORE_API cucore_status cucore_pointer_get_info(const void *pointer, cucore_pointer_info *info);

/* What a device may do with some memory. */
typedef enum cucore_access {
    CUCORE_ACCESS_NONE = 0,
    CUCORE_ACCESS_READ = 1,
    CUCORE_ACCESS_READ_WRITE = 3
} cucore_access;

/* For pinned memory. Zero leaves the node to the library. */
typedef struct cucore_numa {
    bool chosen;
    int node;
} cucore_numa;

/* allocate and deallocate run with the stream's context current, and in relaxed capture mode.
 * During a capture, a stream-ordered allocate gets a stream of the library's own, and any other
 * must leave its stream alone. While a stream-ordered deallocate runs,
 * cucore_stream_begin_capture and cucore_stream_detach on its stream wait for it. */
typedef struct cucore_mr_custom_options {
    const char *label;
    cucore_location location; /* zero: ask the driver about each allocation */
    bool stream_ordered; /* false: deallocate is called only once the GPU is done with the memory */
    void *self;
    /* May be NULL, for a resource that only frees. Never asked for 0 bytes. */
    cucore_status (*allocate)(void *self, size_t size, cucore_stream *stream, void **pointer);
    void (*deallocate)(void *self, void *pointer, size_t size, cucore_stream *stream);
    void (*destroy)(void *self); /* may be NULL; runs after the last deallocate */
} cucore_mr_custom_options;

/* Lends the resource for ordinary memory, which needs no driver and no stream. */
CUDA_CORE_API cucore_mr *cucore_mr_host(void);

/* Lends the context's default resource. Unless it was replaced, that is device memory from a cache
 * for each stream over a private pool, and retaining it retains the context. NULL, with the error
 * set, if it could not be made. */
CUDA_CORE_API cucore_mr *cucore_context_mr(cucore_context *context);

/* Replaces the default for this context object and its streams, and holds mr; NULL brings the
 * built-in one back. Buffers keep the resource that they came from. Not while another thread uses
 * the default. A custom resource that retains the context must be replaced before either can go. */
CUDA_CORE_API cucore_status cucore_context_set_mr(cucore_context *context, cucore_mr *mr);

/* The device's free and total bytes, as the driver counts them. Either output may be NULL. */
CUDA_CORE_API cucore_status cucore_context_get_memory(cucore_context *context, size_t *available,
                                                      size_t *total);

/* Takes over options->self, if it succeeds. Does not touch the driver. */
CUDA_CORE_API cucore_status cucore_mr_create_custom(const cucore_mr_custom_options *options,
                                                    cucore_mr **mr);

typedef struct cucore_mr_plain_options {
    const char *label;
    cucore_memory_kind kind; /* device, pinned or managed; zero: device */
    cucore_numa numa;        /* from driver 12.2 on; each buffer then takes whole pages of 2 MiB */
} cucore_mr_plain_options;

/* One driver allocation for each buffer, ready on return. Holds the context. Allocating from it can
 * block; a free waits for the work that named the memory, and then for a call that may block. */
CUDA_CORE_API cucore_status cucore_mr_create_plain(cucore_context *context,
                                                   const cucore_mr_plain_options *options,
                                                   cucore_mr **mr);

CUDA_CORE_API cucore_location cucore_mr_location(const cucore_mr *mr);

/* Memory without a buffer, so without use tracking; otherwise as cucore_buffer_create. */
CUDA_CORE_API cucore_status cucore_mr_allocate(cucore_mr *mr, size_t size, cucore_stream *stream,
                                               void **pointer);
/* Frees what cucore_mr_allocate gave for this size, after the work queued on stream. As safe as
 * cucore_release; during a capture the graph holds the memory. */
CUDA_CORE_API void cucore_mr_deallocate(cucore_mr *mr, void *pointer, size_t size,
                                        cucore_stream *stream);

/* Waits as cucore_context_sync does, then gives its built-in resource's idle memory, and the
 * staging memory of large copies, back to the driver. */
CUDA_CORE_API cucore_status cucore_context_trim(cucore_context *context);

/* ---- Buffers ----
 *
 * A buffer outlives the work that names it. Its free is ordered on its home stream; work on any
 * other stream comes after the allocation and before the free; a graph holds what it captured.
 * The order of reads and writes between streams is still the caller's job. */

/* Allocates in order on stream, which becomes its home. mr NULL: the default of the stream's
 * context. Only device memory needs a stream. The buffer holds both. With the default resource it
 * blocks only to retry after out-of-memory. During a capture it gives ordinary memory, which the
 * graph holds. A size of 0 gives a buffer with a NULL handle. */
CUDA_CORE_API cucore_status cucore_buffer_create(cucore_mr *mr, size_t size, cucore_stream *stream,
                                                 cucore_buffer **buffer);

typedef struct cucore_buffer_options {
    const char *label;
    /* NULL: the stream's, else the primary context of the memory's device. */
    cucore_context *context;
    /* The owner frees in order on this stream, so work there need not delay its release. */
    cucore_stream *stream;
    /* Zero: the resource's, else ask the driver; with no driver, host. */
    cucore_location location;
    bool read_only;
} cucore_buffer_options;

/* Borrowed, owner_ref or mr_deallocates. An owner is released once the work that named the buffer
 * has finished; a resource gets back this very pointer, size and stream. Holds the context, stream
 * and resource that it is given. Does not block. */
CUDA_CORE_API cucore_status cucore_buffer_from_handle(void *pointer, size_t size,
                                                      cucore_ownership ownership,
                                                      const cucore_buffer_options *options,
                                                      cucore_buffer **buffer);

/* A sub-buffer, whose owner is the parent. Work that names it counts as naming the parent. */
CUDA_CORE_API cucore_status cucore_buffer_from_buffer(cucore_buffer *parent, size_t offset,
                                                      size_t size, cucore_buffer **buffer);

CUDA_CORE_API void *cucore_buffer_handle(const cucore_buffer *buffer);
CUDA_CORE_API size_t cucore_buffer_size(const cucore_buffer *buffer);
CUDA_CORE_API cucore_location cucore_buffer_location(const cucore_buffer *buffer);
CUDA_CORE_API bool cucore_buffer_is_read_only(const cucore_buffer *buffer);
/* These lend, and give NULL where there is none. A sub-buffer answers as its parent does. */
CUDA_CORE_API cucore_stream *cucore_buffer_stream(const cucore_buffer *buffer);
CUDA_CORE_API cucore_mr *cucore_buffer_mr(const cucore_buffer *buffer);
CUDA_CORE_API cucore_context *cucore_buffer_context(cucore_buffer *buffer);

/* Makes stream the home, and has it wait for the work queued on the old one. Not for a sub-buffer,
 * nor while another thread uses the buffer. Does not block. Refused during a capture. */
CUDA_CORE_API cucore_status cucore_buffer_set_stream(cucore_buffer *buffer, cucore_stream *stream);

/* Says that work queued on stream so far, by other means than this library, uses the buffer.
 * Does not block. During a capture, the graph holds the buffer. */
CUDA_CORE_API cucore_status cucore_buffer_mark_used(cucore_buffer *buffer, cucore_stream *stream);

/* ---- Spans, copies and fills ---- */

/* A range of bytes, by value. With a buffer it is kept alive while work uses it; without, it is
 * borrowed. A span itself holds nothing. */
typedef struct cucore_span {
    void *data;
    size_t size;
    cucore_buffer *buffer;
} cucore_span;

CUDA_CORE_API cucore_span cucore_span_of(cucore_buffer *buffer);
CUDA_CORE_API CUCOREI_ADDRESS_ONLY cucore_span cucore_span_raw(const void *data, size_t size);
/* Out of range: a span that every call refuses. */
CUDA_CORE_API cucore_span cucore_span_slice(cucore_span span, size_t offset, size_t size);

/* Ordered on stream, which may be NULL where all is host memory (that is checked once the library
 * has loaded the driver). Sizes must be equal, and only host spans may overlap. Where one side is
 * ordinary host memory the call can block, is finished with that side on return, and cannot be
 * captured; it may read that side before earlier work on the stream has run. The driver also blocks
 * from pinned to pinned memory. All else does not block. */
CUDA_CORE_API cucore_status cucore_copy(cucore_stream *stream, cucore_span target,
                                        cucore_span source);

typedef struct cucore_copy_item {
    cucore_span target, source;
} cucore_copy_item;

/* Many copies, each as cucore_copy, in no order among themselves: none may write what another
 * names. From driver 13.0 on they go to the GPU together. A bad item refuses them all. */
CUDA_CORE_API cucore_status cucore_copy_batch(cucore_stream *stream, const cucore_copy_item *items,
                                              size_t count);

#define CUCORE_MAX_PATTERN 1024

/* Repeats a pattern of 1 to CUCORE_MAX_PATTERN bytes, which must divide the target's size and is
 * read before the call returns. Blocks, and can be captured, as cucore_copy. */
CUDA_CORE_API cucore_status cucore_fill(cucore_stream *stream, cucore_span target,
                                        const void *pattern, size_t pattern_size);

/* ---- Pools ---- */

typedef struct cucore_mr_pool_options {
    const char *label;
    cucore_memory_kind kind; /* device, pinned (driver 12.2) or managed (13.0); zero: device */
    size_t max_size;         /* 0: none. The driver (12.2) rounds it up, to 32 MiB on an H100 */
    size_t idle_limit;       /* as cucore_mr_set_idle_limit; 0: the default */
    bool ipc;                /* device or pinned memory that other processes can import; on Linux */
    cucore_numa numa;
} cucore_mr_pool_options;

/* An owned pool that holds the context. Device memory is allocated and freed in stream order; the
 * other kinds are ready on return, and are freed once the work that named them has finished.
 * Creating it blocks no more than cucore_stream_create; allocating, only after out-of-memory. */
CUDA_CORE_API cucore_status cucore_mr_create_pool(cucore_context *context,
                                                  const cucore_mr_pool_options *options,
                                                  cucore_mr **mr);

typedef struct cucore_mr_handle_options {
    const char *label;
    cucore_memory_kind kind; /* what the pool holds, which the driver does not tell; zero: device */
} cucore_mr_handle_options;

/* Someone else's CUmemoryPool, whose settings are left alone. Borrowed, owner_ref or owned. context
 * is one of the pool's device; NULL: the current one. Otherwise as cucore_mr_create_pool. */
CUDA_CORE_API cucore_status cucore_mr_from_handle(cucore_context *context,
                                                  struct CUmemPoolHandle_st *handle,
                                                  cucore_ownership ownership,
                                                  const cucore_mr_handle_options *options,
                                                  cucore_mr **mr);

/* NULL for a resource that is no pool. */
CUDA_CORE_API struct CUmemPoolHandle_st *cucore_mr_handle(const cucore_mr *mr);

typedef struct cucore_mr_stats { /* in bytes */
    size_t in_use;               /* handed out, with rounding */
    size_t cached;               /* idle in the library's caches */
    size_t reserved;             /* taken from the device: both, and what is idle in the pool */
    size_t idle_limit;           /* 0 for a foreign pool, until one is set */
} cucore_mr_stats;

/* The rest is for pools, a context's built-in resource among them. Only trimming blocks. */
CUDA_CORE_API cucore_status cucore_mr_get_stats(cucore_mr *mr, cucore_mr_stats *stats);

/* How much freed memory is kept for reuse past a synchronisation; the pool's release threshold
 * follows from it. By default a sixteenth of the device's memory, and 2 GiB at most. */
CUDA_CORE_API cucore_status cucore_mr_set_idle_limit(cucore_mr *mr, size_t bytes);

/* Gives back all idle memory, but for frees that are still pending on a stream. */
CUDA_CORE_API cucore_status cucore_mr_trim(cucore_mr *mr);

/* For all of the pool's memory, present and future. */
CUDA_CORE_API cucore_status cucore_mr_set_access(cucore_mr *mr, int device, cucore_access access);
CUDA_CORE_API cucore_status cucore_mr_get_access(cucore_mr *mr, int device, cucore_access *access);

/* ---- Peers ---- */

/* Whether kernels on device can be given access to the memory of peer. */
CUDA_CORE_API cucore_status cucore_device_can_access_peer(int device, int peer, bool *can);

/* Lets kernels in context reach the plain memory and the built-in resource of peer, or no longer.
 * Copies between devices work without it. Can block. */
CUDA_CORE_API cucore_status cucore_context_set_peer_access(cucore_context *context,
                                                           cucore_context *peer, bool enabled);

/* ---- Virtual memory: buffers that grow in place ---- */

typedef struct cucore_mr_virtual_options {
    const char *label;
    cucore_memory_kind kind; /* device, or pinned (driver 12.2); zero: device */
    /* Addresses set aside for each buffer, so how far it can grow; 0: the device's memory. */
    size_t reserve;
    cucore_numa numa;
} cucore_mr_virtual_options;

/* Its buffers take whole pages, of 2 MiB as a rule, and are ready on return. Holds the context.
 * Allocating can block; a free comes once the work that named the memory has finished. */
CUDA_CORE_API cucore_status cucore_mr_create_virtual(cucore_context *context,
                                                     const cucore_mr_virtual_options *options,
                                                     cucore_mr **mr);

/* These are for a buffer from such a resource. They can block, and are not in stream order. */

/* Keeps address, contents and access, so pending work is not disturbed; only a buffer of size 0
 * gets a new address. A failure changes nothing. Not while another thread uses the buffer. */
CUDA_CORE_API cucore_status cucore_buffer_grow(cucore_buffer *buffer, size_t size);
CUDA_CORE_API cucore_status cucore_buffer_set_access(cucore_buffer *buffer, int device,
                                                     cucore_access access);
CUDA_CORE_API cucore_status cucore_buffer_get_access(cucore_buffer *buffer, int device,
                                                     cucore_access *access);

/* ---- Pinning memory that you have ---- */

/* A pinned buffer over ordinary memory. ownership and options are as for cucore_buffer_from_handle.
 * After the release and the work that named it, the memory is unpinned by a call that may block,
 * such as cucore_context_sync. Only then is its owner released, or may borrowed memory be freed.
 * Can block. */
CUDA_CORE_API cucore_status cucore_buffer_register(cucore_context *context, void *pointer,
                                                   size_t size, cucore_ownership ownership,
                                                   const cucore_buffer_options *options,
                                                   cucore_buffer **buffer);

/* ---- Managed memory ----
 *
 * A place is a location of kind host or device. The driver rounds spans out to whole pages. */

/* The values are the driver's. */
typedef enum cucore_advice {
    CUCORE_ADVICE_READ_MOSTLY = 1,
    CUCORE_ADVICE_NOT_READ_MOSTLY,
    CUCORE_ADVICE_PREFER, /* keep it at the place */
    CUCORE_ADVICE_PREFER_NONE,
    CUCORE_ADVICE_ACCESSED_BY, /* keep it mapped for the place */
    CUCORE_ADVICE_NOT_ACCESSED_BY
} cucore_advice;

/* place may be zero for advice that names none. Does not block. */
CUDA_CORE_API cucore_status cucore_managed_advise(cucore_span span, cucore_advice advice,
                                                  cucore_location place);

/* These two are in stream order, and cannot be captured. */
CUDA_CORE_API cucore_status cucore_managed_prefetch(cucore_stream *stream, cucore_span span,
                                                    cucore_location place);
/* Says that the contents need not be kept. From driver 13.0 on, and not on the legacy stream. */
CUDA_CORE_API cucore_status cucore_managed_discard(cucore_stream *stream, cucore_span span);

/* What holds for the whole of a span; a place is zero where there is none, or several. */
typedef struct cucore_managed_info {
    bool read_mostly;
    cucore_location preferred, last_prefetched;
    bool accessed_by_host;
    uint64_t accessed_by_devices; /* a bit for each ordinal */
} cucore_managed_info;

CUDA_CORE_API cucore_status cucore_managed_get_info(cucore_span span, cucore_managed_info *info);

/* ---- Values that streams write and wait for ----
 *
 * word is 4 or 8 aligned bytes of plain device, plain pinned, registered or virtual memory: the
 * driver refuses pools, so the default resource too, and managed memory. Neither call blocks, and
 * both can be captured. The driver's scheduler does not see the order that they make. */

/* The values are the driver's. */
typedef enum cucore_comparison {
    CUCORE_WAIT_AT_LEAST = 0, /* word - value, as a signed number, is not negative */
    CUCORE_WAIT_EQUAL,
    CUCORE_WAIT_ANY_BIT, /* word & value is not 0 */
    CUCORE_WAIT_NOR      /* ~(word | value) is not 0 */
} cucore_comparison;

CUDA_CORE_API cucore_status cucore_stream_write_value(cucore_stream *stream, cucore_span word,
                                                      uint64_t value);
CUDA_CORE_API cucore_status cucore_stream_wait_value(cucore_stream *stream, cucore_span word,
                                                     cucore_comparison comparison, uint64_t value);

/* ---- Sharing with other processes on this machine ----
 *
 * The exporter keeps what it exported until every importer has released its import and, for plain
 * memory, called cucore_context_sync. Nothing here waits for the GPU or orders work: use a shared
 * event, or synchronise first. */

#define CUCORE_IPC_SIZE 192

/* Plain bytes, for MPI, a pipe or a file. Importers take a pointer and the size that arrived. */
typedef struct cucore_ipc_descriptor {
    unsigned char bytes[CUCORE_IPC_SIZE];
} cucore_ipc_descriptor;

/* For a buffer or sub-buffer of plain device memory, or of a pool with ipc. */
CUDA_CORE_API cucore_status cucore_buffer_to_ipc(cucore_buffer *buffer,
                                                 cucore_ipc_descriptor *descriptor);

/* The buffer owns its import, and holds the context. Imports of one allocation share a mapping. If
 * it is from a pool, that must have been imported first. The last release of plain memory unmaps it
 * in a later call that may block, such as cucore_context_sync. */
CUDA_CORE_API cucore_status cucore_buffer_from_ipc(cucore_context *context, const void *descriptor,
                                                   size_t size, cucore_buffer **buffer);

/* For an event that was created with ipc. */
CUDA_CORE_API cucore_status cucore_event_to_ipc(cucore_event *event,
                                                cucore_ipc_descriptor *descriptor);

/* An owned event that holds the context. */
CUDA_CORE_API cucore_status cucore_event_from_ipc(cucore_context *context, const void *descriptor,
                                                  size_t size, cucore_event **event);

/* For a pool that was created with ipc. *fd is a new close-on-exec file descriptor, which the
 * caller closes; -1 on failure. */
CUDA_CORE_API cucore_status cucore_mr_to_ipc(cucore_mr *mr, cucore_ipc_descriptor *descriptor,
                                             int *fd);

/* An owned resource for importing the pool's buffers; it cannot allocate. If the process has that
 * pool already, this is another reference to it. The caller keeps fd, and may close it at once. */
CUDA_CORE_API cucore_status cucore_mr_from_ipc(cucore_context *context, const void *descriptor,
                                               size_t size, int fd, cucore_mr **mr);

/* Lends the 16 bytes that name a shared pool in every process; NULL for any other resource. */
CUDA_CORE_API const unsigned char *cucore_mr_uuid(const cucore_mr *mr);

/* Gives a reference to the shared pool of that name, if this process still holds it. */
CUDA_CORE_API cucore_status cucore_mr_from_uuid(const void *uuid, cucore_mr **mr);

/* These pass a descriptor over a blocking Unix socket, and with it fd, unless that is -1. The
 * sender still closes its fd. The receiver's is close-on-exec and its to close; -1 if none came. If
 * fd is NULL, one that comes is closed. */
CUDA_CORE_API cucore_status cucore_ipc_send(int socket, const cucore_ipc_descriptor *descriptor,
                                            int fd);
CUDA_CORE_API cucore_status cucore_ipc_receive(int socket, cucore_ipc_descriptor *descriptor,
                                               int *fd);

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

/* ---- Kernels ---- */

/* name is an extern "C" name, a mangled one, or one of the code's name expressions. The kernel
 * works in every context, and holds the code, which this loads: so it can block. */
CUDA_CORE_API cucore_status cucore_kernel_from_code(cucore_code *code, const char *name,
                                                    cucore_kernel **kernel);

/* Borrowed or owner_ref: a kernel is never destroyed by itself. To keep its code loaded, pass
 * cucore_owner_ref(code, cucore_retain, cucore_release). Any other owner is released once the
 * launches have finished, which costs each of them an event. Does not block. */
CUDA_CORE_API cucore_status cucore_kernel_from_handle(struct CUkern_st *handle,
                                                      cucore_ownership ownership,
                                                      cucore_kernel **kernel);

/* The same for a CUfunction, which works only in its own context; NULL: the current one. The
 * kernel holds the context. */
CUDA_CORE_API cucore_status cucore_kernel_from_function(cucore_context *context,
                                                        struct CUfunc_st *function,
                                                        cucore_ownership ownership,
                                                        cucore_kernel **kernel);

/* NULL for a kernel made from a CUfunction. */
CUDA_CORE_API struct CUkern_st *cucore_kernel_handle(const cucore_kernel *kernel);
/* Lends its name; "(unnamed)" for a foreign one on a driver before 12.3. */
CUDA_CORE_API const char *cucore_kernel_name(const cucore_kernel *kernel);

/* Lends the kernel as a CUfunction of one context. Its first use in a context, here or by a launch,
 * waits for the kernels that are running there. */
CUDA_CORE_API cucore_status cucore_kernel_get_function(cucore_kernel *kernel,
                                                       cucore_context *context,
                                                       struct CUfunc_st **function);

/* ---- Kernel arguments ----
 *
 * CUCORE_ARGS(2.0f, buffer, span, &view, pointer, n) in C11 and C++11 takes up to 32 arguments,
 * each evaluated once and keeping its size, and is valid only inside the call. A buffer, span or
 * view arrives as a pointer, a texture or surface as its handle, and each outlives the launch. A
 * struct goes in CUCORE_BY_VALUE(lvalue). C99, and any longer list, fills an array with the
 * constructors below and passes cucore_args_of(count, array). */

typedef enum cucore_arg_kind {
    CUCORE_ARG_UNSET = 0,
    CUCORE_ARG_SCALAR,
    CUCORE_ARG_BYTES,
    CUCORE_ARG_BUFFER,
    CUCORE_ARG_SPAN,
    CUCORE_ARG_HOST_SPAN, /* of a view that says host, buffer or not */
    CUCORE_ARG_DEAD       /* of an object that is NULL or was released */
} cucore_arg_kind;

/* Made by the constructors; the fields are not for use. */
typedef struct cucore_arg {
    cucore_arg_kind kind;
    size_t size;
    union {
        uint64_t scalar; /* its first bytes */
        const volatile void *pointer;
    } as;
    const cucore_buffer *buffer;
} cucore_arg;

typedef struct cucore_args {
    size_t count;
    const struct cucore_arg *items;
} cucore_args;

static inline cucore_args cucore_args_of(size_t count, const cucore_arg *items) {
    cucore_args args = {count, items};
    return args;
}

#define CUCORE_NO_ARGS cucore_args_of(0, NULL)

static inline cucore_arg cucorei_arg(cucore_arg_kind kind, const volatile void *pointer,
                                     size_t size, const cucore_buffer *buffer) {
    cucore_arg arg;
    arg.kind = kind;
    arg.size = size;
    arg.as.pointer = pointer;
    arg.buffer = buffer;
    return arg;
}

/* Any value, read during the launch call. */
static inline cucore_arg cucore_arg_bytes(const void *value, size_t size) {
    return cucorei_arg(CUCORE_ARG_BYTES, value, size, NULL);
}
#define CUCORE_BY_VALUE(...) cucore_arg_bytes(&(__VA_ARGS__), sizeof(__VA_ARGS__))

/* A bare address: keeping its memory alive is the caller's business. */
static inline CUCOREI_ADDRESS_ONLY cucore_arg cucore_arg_pointer(const volatile void *pointer) {
    cucore_arg arg = cucorei_arg(CUCORE_ARG_SCALAR, NULL, sizeof pointer, NULL);
    arg.as.pointer = pointer;
    return arg;
}
static inline cucore_arg cucore_arg_buffer(const cucore_buffer *buffer) {
    return cucorei_arg(CUCORE_ARG_BUFFER, NULL, 0, buffer);
}
static inline cucore_arg cucore_arg_span(cucore_span span) {
    return cucorei_arg(CUCORE_ARG_SPAN, span.data, span.size, span.buffer);
}
struct cucore_view;
CUDA_CORE_API cucore_arg cucore_arg_view(const struct cucore_view *view);
CUDA_CORE_API cucore_arg cucore_arg_texture(const cucore_texture *texture);
CUDA_CORE_API cucore_arg cucore_arg_surface(const cucore_surface *surface);

/* cucore_arg_int, cucore_arg_float and so on: X(name, type) */
/* clang-format off */
#define CUCOREI_SCALARS(X)                                                                      \
    X(bool, bool) X(char, char) X(schar, signed char) X(uchar, unsigned char) X(short, short)   \
    X(ushort, unsigned short) X(int, int) X(uint, unsigned) X(long, long) X(ulong, unsigned long) \
    X(llong, long long) X(ullong, unsigned long long) X(float, float) X(double, double)
/* clang-format on */

#define CUCOREI_SCALAR_CONSTRUCTOR(name, type)                            \
    static inline cucore_arg cucore_arg_##name(type value) {              \
        uint64_t bits = 0;                                                \
        memcpy(&bits, &value, sizeof value);                              \
        cucore_arg arg = {CUCORE_ARG_SCALAR, sizeof value, {bits}, NULL}; \
        return arg;                                                       \
    }
CUCOREI_SCALARS(CUCOREI_SCALAR_CONSTRUCTOR)
CUCOREI_SCALAR_CONSTRUCTOR(size, size_t)

/* These would reach the kernel as the address of a host object, so they do not compile. */
/* clang-format off */
#define CUCOREI_NOT_ARGUMENTS(X)                                                             \
    X(cucore_buffer **) X(cucore_buffer *const *) X(const cucore_buffer **) X(cucore_span *) \
    X(const cucore_span *) X(struct cucore_view **) X(const struct cucore_view **)           \
    X(cucore_stream *) X(cucore_event *) X(cucore_context *) X(cucore_kernel *)          \
    X(cucore_array *) X(const cucore_array *) X(cucore_texture **) X(cucore_surface **)
/* clang-format on */

static inline cucore_arg cucorei_arg_itself(cucore_arg arg) {
    return arg;
}

#if defined(__cplusplus)
extern "C++" {
#define CUCOREI_OVERLOAD(name, type)                      \
    static inline cucore_arg cucorei_to_arg(type value) { \
        return cucore_arg_##name(value);                  \
    }
#define CUCOREI_FORBID(type) cucore_arg cucorei_to_arg(type) = delete;
CUCOREI_SCALARS(CUCOREI_OVERLOAD)
CUCOREI_OVERLOAD(ushort, char16_t)
CUCOREI_OVERLOAD(pointer, const volatile void *)
CUCOREI_OVERLOAD(pointer, decltype(nullptr))
CUCOREI_OVERLOAD(buffer, const cucore_buffer *)
CUCOREI_OVERLOAD(span, cucore_span)
CUCOREI_OVERLOAD(texture, const cucore_texture *)
CUCOREI_OVERLOAD(surface, const cucore_surface *)
CUCOREI_OVERLOAD(view, const cucore_view *)
CUCOREI_NOT_ARGUMENTS(CUCOREI_FORBID)

template <typename T, bool is_enum = __is_enum(T)> struct cucorei_converter {
    static cucore_arg convert(const T &value) {
        return cucorei_to_arg(value);
    }
};
template <typename T> struct cucorei_converter<T, true> { /* keeps its size, not promoted */
    static cucore_arg convert(T value) {
        return cucorei_to_arg(static_cast<__underlying_type(T)>(value));
    }
};
template <> struct cucorei_converter<cucore_arg, false> {
    static cucore_arg convert(cucore_arg arg) {
        return cucorei_arg_itself(arg);
    }
};

template <size_t N> struct cucorei_arg_list {
    cucore_arg items[N];
    cucore_args args() const {
        return cucore_args_of(N, items);
    }
};
template <typename... T> static inline cucorei_arg_list<sizeof...(T)> cucorei_pack(T... values) {
    return {{cucorei_converter<T>::convert(values)...}};
}
}
#define CUCORE_ARGS(...) cucorei_pack(__VA_ARGS__).args()

#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L
struct cucorei_pass_a_buffer_or_span_itself_not_its_address {
    int unused;
};
cucore_arg cucorei_not_an_argument(struct cucorei_pass_a_buffer_or_span_itself_not_its_address);

/* clang-format off */
#define CUCOREI_CHOOSE(name, type) type: cucore_arg_##name,
#define CUCOREI_FORBID(type) type: cucorei_not_an_argument,
#define CUCOREI_ARG(x) _Generic((x),                                                   \
    CUCOREI_SCALARS(CUCOREI_CHOOSE) CUCOREI_NOT_ARGUMENTS(CUCOREI_FORBID)              \
    cucore_buffer *: cucore_arg_buffer, const cucore_buffer *: cucore_arg_buffer,      \
    struct cucore_view *: cucore_arg_view, const struct cucore_view *: cucore_arg_view, \
    cucore_texture *: cucore_arg_texture, const cucore_texture *: cucore_arg_texture,  \
    cucore_surface *: cucore_arg_surface, const cucore_surface *: cucore_arg_surface,  \
    cucore_span: cucore_arg_span, cucore_arg: cucorei_arg_itself, default: cucore_arg_pointer)(x)
/* clang-format on */

/* Without this, MSVC passes __VA_ARGS__ on as one argument. */
#define CUCOREI_EXPAND(...) __VA_ARGS__
#define CUCOREI_MAP1(x) CUCOREI_ARG(x)
#define CUCOREI_MAP2(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP1(__VA_ARGS__))
#define CUCOREI_MAP3(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP2(__VA_ARGS__))
#define CUCOREI_MAP4(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP3(__VA_ARGS__))
#define CUCOREI_MAP5(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP4(__VA_ARGS__))
#define CUCOREI_MAP6(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP5(__VA_ARGS__))
#define CUCOREI_MAP7(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP6(__VA_ARGS__))
#define CUCOREI_MAP8(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP7(__VA_ARGS__))
#define CUCOREI_MAP9(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP8(__VA_ARGS__))
#define CUCOREI_MAP10(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP9(__VA_ARGS__))
#define CUCOREI_MAP11(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP10(__VA_ARGS__))
#define CUCOREI_MAP12(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP11(__VA_ARGS__))
#define CUCOREI_MAP13(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP12(__VA_ARGS__))
#define CUCOREI_MAP14(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP13(__VA_ARGS__))
#define CUCOREI_MAP15(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP14(__VA_ARGS__))
#define CUCOREI_MAP16(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP15(__VA_ARGS__))
#define CUCOREI_MAP17(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP16(__VA_ARGS__))
#define CUCOREI_MAP18(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP17(__VA_ARGS__))
#define CUCOREI_MAP19(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP18(__VA_ARGS__))
#define CUCOREI_MAP20(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP19(__VA_ARGS__))
#define CUCOREI_MAP21(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP20(__VA_ARGS__))
#define CUCOREI_MAP22(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP21(__VA_ARGS__))
#define CUCOREI_MAP23(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP22(__VA_ARGS__))
#define CUCOREI_MAP24(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP23(__VA_ARGS__))
#define CUCOREI_MAP25(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP24(__VA_ARGS__))
#define CUCOREI_MAP26(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP25(__VA_ARGS__))
#define CUCOREI_MAP27(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP26(__VA_ARGS__))
#define CUCOREI_MAP28(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP27(__VA_ARGS__))
#define CUCOREI_MAP29(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP28(__VA_ARGS__))
#define CUCOREI_MAP30(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP29(__VA_ARGS__))
#define CUCOREI_MAP31(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP30(__VA_ARGS__))
#define CUCOREI_MAP32(x, ...) CUCOREI_ARG(x), CUCOREI_EXPAND(CUCOREI_MAP31(__VA_ARGS__))
#define CUCOREI_33RD(_1, _2, _3, _4, _5, _6, _7, _8, _9, _10, _11, _12, _13, _14, _15, _16, _17,   \
                     _18, _19, _20, _21, _22, _23, _24, _25, _26, _27, _28, _29, _30, _31, _32, n, \
                     ...)                                                                          \
    n
#define CUCOREI_LENGTH(...)                                                                        \
    CUCOREI_EXPAND(CUCOREI_33RD(__VA_ARGS__, 32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20,   \
                                19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, \
                                0))
#define CUCOREI_ARGS_OF(n, ...) \
    cucore_args_of(n, (const cucore_arg[]){CUCOREI_EXPAND(CUCOREI_MAP##n(__VA_ARGS__))})
#define CUCOREI_ARGS_COUNTED(n, ...) CUCOREI_ARGS_OF(n, __VA_ARGS__)
#define CUCORE_ARGS(...) CUCOREI_ARGS_COUNTED(CUCOREI_LENGTH(__VA_ARGS__), __VA_ARGS__)
#endif

/* ---- Launching ---- */

/* Any CUlaunchAttribute. What its value names, such as an event, is borrowed. One that a field of
 * the config sets too is refused. */
typedef struct cucore_launch_attribute {
    int id; /* a CUlaunchAttributeID */
    union {
        unsigned char bytes[64]; /* a CUlaunchAttributeValue */
        int integer;
        void *pointer;
    } value;
} cucore_launch_attribute;

#define CUCORE_MAX_LAUNCH_ATTRIBUTES 16

typedef struct cucore_launch_config {
    unsigned grid[3]; /* in blocks, with clusters too; a trailing 0 means 1 */
    unsigned block[3];
    unsigned cluster[3];
    size_t shared_bytes; /* dynamic; a large amount is opted into for you */
    bool cooperative;
    /* In place of grid: enough blocks for this many, of a size that suits the kernel if block is 0.
     * With neither, nothing is launched. */
    size_t threads;
    size_t rows, layers; /* with threads, how many along y and z; 0 means 1 */
    const cucore_launch_attribute *attributes;
    unsigned attribute_count;
    int priority; /* as a stream's; 0: the stream's own */
    /* Programmatic dependent launch: it may start before the kernel ahead of it has finished, and
     * waits for that one's results with cudaGridDependencySynchronize. */
    bool programmatic;
} cucore_launch_config;

/* Configs with .threads, .rows and .layers. If any argument is 0, nothing is launched. */
static inline cucore_launch_config cucore_cover_3d(size_t width, size_t height, size_t depth) {
    size_t threads = height && depth ? width : 0;
    size_t rows = height > 1 ? height : 0, layers = depth > 1 ? depth : 0;
    cucore_launch_config config = {{0},  {0},    {0},  0, false, threads,
                                   rows, layers, NULL, 0, 0,     false};
    return config;
}

static inline cucore_launch_config cucore_cover_2d(size_t width, size_t height) {
    return cucore_cover_3d(width, height, 1);
}

static inline cucore_launch_config cucore_cover(size_t threads) {
    return cucore_cover_3d(threads, 1, 1);
}

/* From driver 12.4 on, the count and sizes of the arguments are checked against the kernel. Blocks
 * only on the code's first use in a context. Can be captured: the graph holds kernel and memory. */
CUDA_CORE_API cucore_status cucore_launch(cucore_stream *stream, cucore_kernel *kernel,
                                          cucore_launch_config config, cucore_args args);

/* ---- Asking about a kernel ----
 *
 * The answers are for one context. These block only on the code's first use there. */

typedef struct cucore_kernel_info {
    unsigned max_threads; /* in a block */
    unsigned registers;   /* for each thread */
    size_t local_bytes;   /* for each thread */
    size_t constant_bytes, static_shared_bytes;
    size_t max_dynamic_shared_bytes; /* that a launch may ask for */
    int parameter_count;             /* -1 before driver 12.4 */
} cucore_kernel_info;

CUDA_CORE_API cucore_status cucore_kernel_get_info(cucore_kernel *kernel, cucore_context *context,
                                                   cucore_kernel_info *info);

typedef struct cucore_parameter {
    size_t offset, size;
} cucore_parameter;

/* From driver 12.4 on. index counts from 0. */
CUDA_CORE_API cucore_status cucore_kernel_get_parameter(cucore_kernel *kernel,
                                                        cucore_context *context, size_t index,
                                                        cucore_parameter *parameter);

/* attribute is any CUfunction_attribute. The limit on dynamic shared memory is only ever raised,
 * since a launch on another thread may count on it. */
CUDA_CORE_API cucore_status cucore_kernel_get_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int *value);
CUDA_CORE_API cucore_status cucore_kernel_set_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int value);

/* How many blocks of the config's size and shared memory one multiprocessor runs at once. */
CUDA_CORE_API cucore_status cucore_occupancy_blocks(cucore_kernel *kernel, cucore_context *context,
                                                    cucore_launch_config config, unsigned *blocks);

/* How much dynamic shared memory each of `blocks` such blocks on one multiprocessor can have. */
CUDA_CORE_API cucore_status cucore_occupancy_shared_bytes(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned blocks, size_t *bytes);

/* The largest cluster for the config, and how many of the config's own the device runs at once. */
CUDA_CORE_API cucore_status cucore_occupancy_cluster_size(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned *blocks);
CUDA_CORE_API cucore_status cucore_occupancy_clusters(cucore_kernel *kernel,
                                                      cucore_context *context,
                                                      cucore_launch_config config,
                                                      unsigned *clusters);

typedef struct cucore_occupancy_options {
    size_t shared_bytes; /* dynamic, for each block */
    /* In place of that. It must not call CUDA or this library. */
    size_t (*shared_for_block)(int threads);
    unsigned max_threads; /* in a block; 0: the kernel's limit */
} cucore_occupancy_options;

/* A config with the block size of the best occupancy, and the smallest grid that
 * fills the device. */
CUDA_CORE_API cucore_status cucore_occupancy_suggest(cucore_kernel *kernel, cucore_context *context,
                                                     const cucore_occupancy_options *options,
                                                     cucore_launch_config *config);

/* ---- Element types ---- */

/* As in DLPack. An element has bits * lanes bits. */
typedef struct cucore_dtype {
    uint8_t code, bits;
    uint16_t lanes;
} cucore_dtype;

typedef enum cucore_dtype_code {
    CUCORE_DTYPE_INT = 0,
    CUCORE_DTYPE_UINT,
    CUCORE_DTYPE_FLOAT,
    CUCORE_DTYPE_HANDLE,
    CUCORE_DTYPE_BFLOAT,
    CUCORE_DTYPE_COMPLEX,
    CUCORE_DTYPE_BOOL,
    CUCORE_DTYPE_FLOAT8_E3M4,
    CUCORE_DTYPE_FLOAT8_E4M3,
    CUCORE_DTYPE_FLOAT8_E4M3B11FNUZ,
    CUCORE_DTYPE_FLOAT8_E4M3FN,
    CUCORE_DTYPE_FLOAT8_E4M3FNUZ,
    CUCORE_DTYPE_FLOAT8_E5M2,
    CUCORE_DTYPE_FLOAT8_E5M2FNUZ,
    CUCORE_DTYPE_FLOAT8_E8M0FNU,
    CUCORE_DTYPE_FLOAT6_E2M3FN,
    CUCORE_DTYPE_FLOAT6_E3M2FN,
    CUCORE_DTYPE_FLOAT4_E2M1FN
} cucore_dtype_code;

static inline cucore_dtype cucore_dtype_of(uint8_t code, uint8_t bits, uint16_t lanes) {
    cucore_dtype dtype = {code, bits, lanes};
    return dtype;
}

#define CUCORE_BOOL cucore_dtype_of(CUCORE_DTYPE_BOOL, 8, 1)
#define CUCORE_INT8 cucore_dtype_of(CUCORE_DTYPE_INT, 8, 1)
#define CUCORE_INT16 cucore_dtype_of(CUCORE_DTYPE_INT, 16, 1)
#define CUCORE_INT32 cucore_dtype_of(CUCORE_DTYPE_INT, 32, 1)
#define CUCORE_INT64 cucore_dtype_of(CUCORE_DTYPE_INT, 64, 1)
#define CUCORE_UINT8 cucore_dtype_of(CUCORE_DTYPE_UINT, 8, 1)
#define CUCORE_UINT16 cucore_dtype_of(CUCORE_DTYPE_UINT, 16, 1)
#define CUCORE_UINT32 cucore_dtype_of(CUCORE_DTYPE_UINT, 32, 1)
#define CUCORE_UINT64 cucore_dtype_of(CUCORE_DTYPE_UINT, 64, 1)
#define CUCORE_FLOAT16 cucore_dtype_of(CUCORE_DTYPE_FLOAT, 16, 1)
#define CUCORE_FLOAT32 cucore_dtype_of(CUCORE_DTYPE_FLOAT, 32, 1)
#define CUCORE_FLOAT64 cucore_dtype_of(CUCORE_DTYPE_FLOAT, 64, 1)
#define CUCORE_BFLOAT16 cucore_dtype_of(CUCORE_DTYPE_BFLOAT, 16, 1)
#define CUCORE_COMPLEX32 cucore_dtype_of(CUCORE_DTYPE_COMPLEX, 32, 1)
#define CUCORE_COMPLEX64 cucore_dtype_of(CUCORE_DTYPE_COMPLEX, 64, 1)
#define CUCORE_COMPLEX128 cucore_dtype_of(CUCORE_DTYPE_COMPLEX, 128, 1)
#define CUCORE_HANDLE64 cucore_dtype_of(CUCORE_DTYPE_HANDLE, 64, 1)
#define CUCORE_FLOAT8_E3M4 cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E3M4, 8, 1)
#define CUCORE_FLOAT8_E4M3 cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E4M3, 8, 1)
#define CUCORE_FLOAT8_E4M3B11FNUZ cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E4M3B11FNUZ, 8, 1)
#define CUCORE_FLOAT8_E4M3FN cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E4M3FN, 8, 1)
#define CUCORE_FLOAT8_E4M3FNUZ cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E4M3FNUZ, 8, 1)
#define CUCORE_FLOAT8_E5M2 cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E5M2, 8, 1)
#define CUCORE_FLOAT8_E5M2FNUZ cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E5M2FNUZ, 8, 1)
#define CUCORE_FLOAT8_E8M0FNU cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E8M0FNU, 8, 1)
#define CUCORE_FLOAT6_E2M3FN cucore_dtype_of(CUCORE_DTYPE_FLOAT6_E2M3FN, 6, 1)
#define CUCORE_FLOAT6_E3M2FN cucore_dtype_of(CUCORE_DTYPE_FLOAT6_E3M2FN, 6, 1)
#define CUCORE_FLOAT4_E2M1FN cucore_dtype_of(CUCORE_DTYPE_FLOAT4_E2M1FN, 4, 1)

static inline bool cucore_dtype_equal(cucore_dtype a, cucore_dtype b) {
    return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

static inline size_t cucore_dtype_bits(cucore_dtype dtype) {
    return (size_t)dtype.bits * dtype.lanes;
}

/* Of one element by itself, in bytes, rounded up. */
static inline size_t cucore_dtype_size(cucore_dtype dtype) {
    return (cucore_dtype_bits(dtype) + 7) / 8;
}

static inline bool cucore_dtype_is_known(cucore_dtype dtype) {
    unsigned bits = dtype.bits;
    bool power_of_two = bits && !(bits & (bits - 1));
    if (!dtype.lanes) return false;
    switch (dtype.code) {
    case CUCORE_DTYPE_INT:
    case CUCORE_DTYPE_UINT: return power_of_two;
    case CUCORE_DTYPE_FLOAT: return power_of_two && bits >= 16;
    case CUCORE_DTYPE_HANDLE: return bits && bits % 8 == 0;
    case CUCORE_DTYPE_BFLOAT: return bits == 16;
    case CUCORE_DTYPE_COMPLEX: return power_of_two && bits >= 32;
    case CUCORE_DTYPE_FLOAT6_E2M3FN:
    case CUCORE_DTYPE_FLOAT6_E3M2FN: return bits == 6;
    case CUCORE_DTYPE_FLOAT4_E2M1FN: return bits == 4;
    default: return dtype.code <= CUCORE_DTYPE_FLOAT8_E8M0FNU && bits == 8;
    }
}

#define CUCORE_DTYPE_NAME_SIZE 48

/* Writes a name such as "float32", "bool" or "float4_e2m1fn_x2", and returns it. */
CUDA_CORE_API const char *cucore_dtype_name(cucore_dtype dtype, char name[CUCORE_DTYPE_NAME_SIZE]);
CUDA_CORE_API cucore_status cucore_dtype_from_name(const char *name, cucore_dtype *dtype);

/* ---- Views ----
 *
 * Nothing here blocks or touches the GPU, unless its comment says so. */

#define CUCORE_MAX_DIMS 64

/* A strided array, by value. It never owns anything. */
typedef struct cucore_view {
    void *data;            /* the element at index 0, 0, ... */
    cucore_buffer *buffer; /* kept alive while work uses the view; NULL: borrowed memory */
    cucore_location location;
    cucore_dtype dtype;
    bool read_only;
    bool padded; /* each sub-byte element takes a whole byte */
    bool copied; /* the producer made this copy for us alone */
    int ndim;
    int64_t shape[CUCORE_MAX_DIMS];
    int64_t strides[CUCORE_MAX_DIMS]; /* in elements */
} cucore_view;

/* offset is in bytes. strides NULL: row-major. Refused if it reaches outside the buffer. */
CUDA_CORE_API cucore_status cucore_view_from_buffer(cucore_buffer *buffer, size_t offset,
                                                    cucore_dtype dtype, int ndim,
                                                    const int64_t *shape, const int64_t *strides,
                                                    cucore_view *view);

/* Of borrowed memory. A zero location asks the driver; with no driver, it is host memory. */
CUDA_CORE_API cucore_status cucore_view_from_pointer(void *data, cucore_location location,
                                                     cucore_dtype dtype, int ndim,
                                                     const int64_t *shape, const int64_t *strides,
                                                     cucore_view *view);

/* A row-major view of a new buffer, which is made as by cucore_buffer_create and
 * is the caller's. */
CUDA_CORE_API cucore_status cucore_view_create(cucore_mr *mr, cucore_dtype dtype, int ndim,
                                               const int64_t *shape, cucore_stream *stream,
                                               cucore_view *view, cucore_buffer **buffer);

/* Row-major, and column-major. The stride of an extent of 1 does not count; an empty
 * view is both. */
CUDA_CORE_API bool cucore_view_is_contiguous(const cucore_view *view);
CUDA_CORE_API bool cucore_view_is_fortran_contiguous(const cucore_view *view);

/* Its elements, and the bytes from the lowest to the highest that it reaches; 0 if it
 * is not valid. */
CUDA_CORE_API size_t cucore_view_count(const cucore_view *view);
CUDA_CORE_API size_t cucore_view_extent(const cucore_view *view);
/* Those bytes, gaps included. A span does not carry read_only, unless the buffer does. */
CUDA_CORE_API cucore_span cucore_view_span(const cucore_view *view);

/* Writes one line such as "float32[2, 3] strides (1, 2) on device 0", cut to fit,
 * and returns it. */
CUDA_CORE_API const char *cucore_view_describe(const cucore_view *view, char *text,
                                               size_t capacity);

/* What a function expects of a view. Zero accepts anything. */
typedef struct cucore_view_requirements {
    const char *name; /* of the argument, for the message */
    cucore_dtype dtype;
    int ndim;             /* 0 accepts any rank, unless shape is given */
    const int64_t *shape; /* ndim extents; -1 accepts any */
    bool contiguous, fortran_contiguous, writable;
    cucore_location location; /* for device memory, a device of -1 accepts any */
} cucore_view_requirements;

/* CUCORE_ERROR_INVALID_ARGUMENT, with a message that lists all that differs. */
CUDA_CORE_API cucore_status cucore_view_check(const cucore_view *view,
                                              const cucore_view_requirements *requirements);

/* Copies between any two layouts of one dtype and shape, which may overlap. stream, blocking and
 * capture are as for cucore_copy. The first strided copy in a context loads the kernels that this
 * header carries, which can block; NVRTC is not needed. */
CUDA_CORE_API cucore_status cucore_view_copy(cucore_stream *stream, const cucore_view *target,
                                             const cucore_view *source);

/* Other layouts of the same memory. result may be view, and is zeroed on failure even so. A
 * negative axis counts from the last. */

/* As Python's start:stop:step, clamped alike; INT64_MAX and INT64_MIN stand for the two ends. */
CUDA_CORE_API cucore_status cucore_view_slice(const cucore_view *view, int axis, int64_t start,
                                              int64_t stop, int64_t step, cucore_view *result);
/* Axis i of the result is axes[i] of the view. NULL reverses them. */
CUDA_CORE_API cucore_status cucore_view_permute(const cucore_view *view, const int *axes,
                                                cucore_view *result);
/* In row-major order; one extent may be -1. CUCORE_ERROR_UNSUPPORTED if it would take a copy. */
CUDA_CORE_API cucore_status cucore_view_reshape(const cucore_view *view, int ndim,
                                                const int64_t *shape, cucore_view *result);
/* By NumPy's rules. The result is read-only if it repeats elements. */
CUDA_CORE_API cucore_status cucore_view_broadcast(const cucore_view *view, int ndim,
                                                  const int64_t *shape, cucore_view *result);
/* Removes, and inserts, an axis of extent 1. */
CUDA_CORE_API cucore_status cucore_view_squeeze(const cucore_view *view, int axis,
                                                cucore_view *result);
CUDA_CORE_API cucore_status cucore_view_unsqueeze(const cucore_view *view, int axis,
                                                  cucore_view *result);
/* The same bits as another dtype. If its size differs, the last axis must be dense,
 * and is scaled. */
CUDA_CORE_API cucore_status cucore_view_reinterpret(const cucore_view *view, cucore_dtype dtype,
                                                    cucore_view *result);

/* ---- DLPack ---- */

struct DLManagedTensor;
struct DLManagedTensorVersioned;
struct DLPackExchangeAPI;

/* What Python carries in a capsule: one of the two is set, and taking it clears it. */
typedef struct cucore_dlpack {
    struct DLManagedTensorVersioned *versioned;
    struct DLManagedTensor *legacy;
} cucore_dlpack;

typedef enum cucore_copy_mode {
    CUCORE_COPY_IF_NEEDED = 0,
    CUCORE_COPY_NEVER,
    CUCORE_COPY_ALWAYS
} cucore_copy_mode;

/* The arguments of __dlpack__. */
typedef struct cucore_dlpack_request {
    bool legacy; /* no max_version was given: the consumer knows no versioned tensors */
    uint32_t max_major, max_minor; /* 0, 0: ours; below 1.0: legacy too */
    /* The consumer's: 0 not given (legacy, on a GPU), -1 no ordering, 1 legacy, 2 per-thread, else
     * a handle. */
    intptr_t stream;
    cucore_copy_mode copy;
    cucore_location location; /* zero: where it is */
} cucore_dlpack_request;

/* stream is where the data is being produced; NULL says that it is ready. The consumer's stream is
 * ordered after it without blocking; a consumer that reads on the host has none, so for it this
 * waits. The tensor holds the view's buffer until its deleter runs, which is as safe as
 * cucore_release. A copy is made, on stream, to reach another location, and where a legacy tensor
 * could not say read-only or padded. Can be captured if the consumer's stream is in the capture. */
CUDA_CORE_API cucore_status cucore_view_to_dlpack(const cucore_view *view, cucore_stream *stream,
                                                  const cucore_dlpack_request *request,
                                                  cucore_dlpack *tensor);

/* Always takes the tensor, on failure too. *buffer holds it and spans the lowest to the highest
 * byte that the view reaches; view->buffer is *buffer. The deleter runs once that is released and
 * the work that named it has finished. Orders no stream, does not block, and loads no driver. */
CUDA_CORE_API cucore_status cucore_view_from_dlpack(cucore_dlpack *tensor,
                                                    const cucore_buffer_options *options,
                                                    cucore_view *view, cucore_buffer **buffer);

/* Runs the deleter of a tensor that no one has taken. NULL, or a taken one, is fine. */
CUDA_CORE_API void cucore_dlpack_discard(cucore_dlpack *tensor);

/* ---- Array interfaces ---- */

/* __cuda_array_interface__ and __array_interface__. */
typedef struct cucore_array_interface {
    int version;
    void *data;
    bool read_only;
    const char *typestr;
    int ndim;
    const int64_t *shape;
    const int64_t *strides; /* in bytes; NULL: row-major */
    intptr_t stream;        /* the producer's, numbered as in a request; 0: none */
    const void *mask;       /* anything but NULL is refused */
} cucore_array_interface;

/* Views of borrowed memory. The first asks the driver where that is, and orders stream (NULL: the
 * legacy one) after the producer's without blocking. */
CUDA_CORE_API cucore_status cucore_view_from_cuda_array_interface(
    const cucore_array_interface *array, cucore_stream *stream, cucore_view *view);
CUDA_CORE_API cucore_status cucore_view_from_array_interface(const cucore_array_interface *array,
                                                             cucore_view *view);

/* An array interface with room for what it points to, so it must not be copied.
 * It holds nothing. */
typedef struct cucore_array_export {
    cucore_array_interface array;
    char typestr[8];
    int64_t shape[CUCORE_MAX_DIMS], strides[CUCORE_MAX_DIMS];
} cucore_array_export;

/* stream is where the data is being produced, or NULL. The first names it to the consumer; the
 * second is for memory that the host can read, and waits for it. */
CUDA_CORE_API cucore_status cucore_view_to_cuda_array_interface(const cucore_view *view,
                                                                cucore_stream *stream,
                                                                cucore_array_export *exported);
CUDA_CORE_API cucore_status cucore_view_to_array_interface(const cucore_view *view,
                                                           cucore_stream *stream,
                                                           cucore_array_export *exported);

/* ---- Foreign objects ---- */

/* One table for each foreign type. A protocol is a method: NULL means not offered, so asking costs
 * nothing and has no effect. The library calls a method at most once an import and never retries.
 * What an array interface points to must last until the import returns. */
typedef struct cucore_protocols {
    cucore_status (*cuda_stream)(void *self, int *version, struct CUstream_st **stream);
    cucore_status (*dlpack_device)(void *self, cucore_location *location);
    cucore_status (*dlpack)(void *self, const cucore_dlpack_request *request,
                            cucore_dlpack *tensor);
    const struct DLPackExchangeAPI *dlpack_exchange;
    cucore_status (*cuda_array_interface)(void *self, cucore_array_interface *array);
    cucore_status (*array_interface)(void *self, cucore_array_interface *array);
    void (*retain)(void *self); /* with no retain, the object is borrowed */
    void (*release)(void *self);
} cucore_protocols;

typedef struct cucore_import_options {
    cucore_stream *stream; /* where the data will be used; NULL: the legacy default stream */
    cucore_copy_mode copy;
    bool legacy;              /* ask without a version, for producers from before DLPack 1.0 */
    bool unordered;           /* ask for no ordering at all */
    cucore_location location; /* where it is wanted; zero: where it is */
} cucore_import_options;

/* Calls cuda_stream once, and accepts version 0. The object is the stream's owner; the rest is as
 * for cucore_stream_from_handle. */
CUDA_CORE_API cucore_status cucore_stream_from_object(cucore_context *context, void *self,
                                                      const cucore_protocols *protocols,
                                                      cucore_stream **stream);

/* Takes the first that is offered: the exchange table (not for COPY_ALWAYS or legacy), dlpack, the
 * CUDA array interface, the array interface. An error from the one it chose is final. *buffer is
 * the caller's, and holds the tensor or the object. The stream is ordered after the producer's
 * without blocking; only a copy to or from ordinary memory blocks. Can be captured. */
CUDA_CORE_API cucore_status cucore_view_from_object(void *self, const cucore_protocols *protocols,
                                                    const cucore_import_options *options,
                                                    cucore_view *view, cucore_buffer **buffer);

/* Our own objects as foreign ones, say for another copy of this header. self is a cucore_stream, a
 * cucore_buffer (a vector of uint8), or a cucore_view. Memory is produced on its home stream. */
CUDA_CORE_API const cucore_protocols *cucore_stream_protocols(void);
CUDA_CORE_API const cucore_protocols *cucore_buffer_protocols(void);
CUDA_CORE_API const cucore_protocols *cucore_view_protocols(void);

/* ---- The rest of a framework's exchange table ----
 *
 * Each calls into the framework, so in Python the GIL must be held. None blocks. */

/* A view that allocates nothing, orders nothing, and lasts until control returns
 * to the framework. */
CUDA_CORE_API cucore_status cucore_view_from_exchange(void *self,
                                                      const struct DLPackExchangeAPI *exchange,
                                                      cucore_view *view);

/* The stream that the framework is queueing work on now, borrowed. */
CUDA_CORE_API cucore_status cucore_stream_from_exchange(const struct DLPackExchangeAPI *exchange,
                                                        int device, cucore_stream **stream);

/* The framework's allocator, with its alignment. Memory goes back once the GPU is done with it. */
CUDA_CORE_API cucore_status cucore_mr_from_exchange(const struct DLPackExchangeAPI *exchange,
                                                    cucore_location location, cucore_mr **mr);

/* ---- Capture and graphs ----
 *
 * A graph holds the buffers, kernels, events and host calls that its nodes name, until its last
 * launch has finished. What a change or an update replaces goes once the launches
 * before it have. */

/* The driver's own handle, lent until the node is removed, or its graph is updated or released. */
typedef struct CUgraphNode_st cucore_node;

typedef struct cucore_capture_options {
    const char *label; /* for a new graph */
    /* From driver 12.3 on: adds to this graph or body, after these nodes. If the capture breaks,
     * the driver takes the whole graph with it, and every later call refuses that. */
    cucore_graph *graph;
    cucore_node *const *after;
    size_t after_count;
} cucore_capture_options;

/* From here on, work on the stream is recorded and not run; so is work on a stream that waits for
 * it, which it must wait for in turn before the end. Other streams and threads are not restricted.
 * Not for the legacy stream. Does not block. */
CUDA_CORE_API cucore_status cucore_stream_begin_capture(cucore_stream *stream,
                                                        const cucore_capture_options *options);

/* Ends the capture, on failure too, from any thread (for the per-thread stream, its own). Gives the
 * new graph, or another reference to the one that was added to. */
CUDA_CORE_API cucore_status cucore_stream_end_capture(cucore_stream *stream, cucore_graph **graph);

/* Whether the stream is part of a capture, whoever began it. */
CUDA_CORE_API cucore_status cucore_stream_is_capturing(cucore_stream *stream, bool *capturing);

/* Lends the graph of the capture that was begun on this stream, for adding nodes; else NULL. */
CUDA_CORE_API cucore_graph *cucore_stream_graph(cucore_stream *stream);

typedef struct cucore_graph_options {
    const char *label;
} cucore_graph_options;

/* An owned, empty graph that holds its context. Does not block. */
CUDA_CORE_API cucore_status cucore_graph_create(cucore_context *context,
                                                const cucore_graph_options *options,
                                                cucore_graph **graph);

/* An owned copy that holds the same things. The driver cannot copy conditional or allocation nodes.
 */
CUDA_CORE_API cucore_status cucore_graph_from_graph(cucore_graph *source,
                                                    const cucore_graph_options *options,
                                                    cucore_graph **graph);

/* Borrowed, owner_ref or owned. context is where it will be instantiated; NULL: the current one.
 * Does not block. */
CUDA_CORE_API cucore_status cucore_graph_from_handle(cucore_context *context,
                                                     struct CUgraph_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_graph **graph);

/* What the caller makes from the handle holds nothing. An update changes it. */
CUDA_CORE_API struct CUgraph_st *cucore_graph_handle(const cucore_graph *graph);

/* Instantiates on first use and after a change of shape, which can block. Launches of one graph run
 * one after another. Cannot be captured: add the graph as a child. */
CUDA_CORE_API cucore_status cucore_graph_launch(cucore_stream *stream, cucore_graph *graph);

/* Does all of that but the launch, so that the first is as quick as the rest. */
CUDA_CORE_API cucore_status cucore_graph_upload(cucore_stream *stream, cucore_graph *graph);

typedef struct cucore_instantiate_options {
    bool node_priorities; /* kernels run at their own priority, not the stream's */
    bool device_launch;   /* kernels may launch it once it is uploaded, unseen by the library */
} cucore_instantiate_options;

/* Instantiates now, and with these options from here on. Can block. */
CUDA_CORE_API cucore_status cucore_graph_instantiate(cucore_graph *graph,
                                                     const cucore_instantiate_options *options);

/* Lends the executable, made if need be, until the graph next changes. */
CUDA_CORE_API cucore_status cucore_graph_get_executable(cucore_graph *graph,
                                                        struct CUgraphExec_st **executable);

/* These make the graph a copy of source, or the result of the stream's capture, which the second
 * ends. Its executable is updated in place if the shape allows, as *in_place (may be NULL) then
 * says, and is made anew if not. Pending launches are not affected. A failure leaves the graph as
 * it was. */
CUDA_CORE_API cucore_status cucore_graph_update(cucore_graph *graph, cucore_graph *source,
                                                bool *in_place);
CUDA_CORE_API cucore_status cucore_graph_update_from_capture(cucore_graph *graph,
                                                             cucore_stream *stream, bool *in_place);

/* For Graphviz. */
CUDA_CORE_API cucore_status cucore_graph_write_dot(cucore_graph *graph, const char *path,
                                                   bool verbose);

typedef struct cucore_mr_graph_options {
    const char *label;
} cucore_mr_graph_options;

/* Device memory that a graph allocates each time it runs, so only during one of this library's
 * captures. Released on the way, and used on no other stream, it is freed there too. Otherwise it
 * is valid from a launch until the next, and is freed once both graph and buffer have gone. */
CUDA_CORE_API cucore_status cucore_mr_create_graph(cucore_context *context,
                                                   const cucore_mr_graph_options *options,
                                                   cucore_mr **mr);

/* What the device has set aside for all graphs, and giving the idle part of it back. */
CUDA_CORE_API cucore_status cucore_device_get_graph_memory(int device, cucore_mr_stats *stats);
CUDA_CORE_API cucore_status cucore_device_trim_graph_memory(int device);

/* ---- Nodes ----
 *
 * Adding and changing nodes needs driver 12.2. A change takes effect at the next launch. These
 * block only as a launch does, on a kernel's first use. */

/* Each with the fields of the options that it reads. */
typedef enum cucore_node_kind {
    CUCORE_NODE_EMPTY = 0,
    CUCORE_NODE_KERNEL,   /* kernel, config, args */
    CUCORE_NODE_COPY,     /* target, source; not ordinary host memory */
    CUCORE_NODE_FILL,     /* target, pattern of 1, 2 or 4 bytes */
    CUCORE_NODE_CALL,     /* function, argument, release: as cucore_stream_call */
    CUCORE_NODE_RECORD,   /* event */
    CUCORE_NODE_WAIT,     /* event */
    CUCORE_NODE_CHILD,    /* child, as it is now */
    CUCORE_NODE_ALLOCATE, /* size */
    CUCORE_NODE_FREE,     /* allocation */
    CUCORE_NODE_IF,       /* condition; driver 12.3. Of 2 bodies (12.8), the second is the else */
    CUCORE_NODE_WHILE,    /* condition; driver 12.3 */
    CUCORE_NODE_SWITCH,   /* condition, bodies; driver 12.8 */
    CUCORE_NODE_OTHER     /* only ever an answer */
} cucore_node_kind;

typedef struct cucore_node_options {
    cucore_node_kind kind;
    cucore_node *const *after;
    size_t after_count;
    /* In place of after: a stream that is capturing into this graph. The node becomes its next
     * work. */
    cucore_stream *stream;

    cucore_kernel *kernel;
    cucore_launch_config config;
    cucore_args args; /* in C++, CUCORE_ARGS lasts only to the end of its statement */
    cucore_span target, source;
    const void *pattern;
    size_t pattern_size;
    void (*function)(void *);
    void *argument;
    void (*release)(void *);
    cucore_event *event;
    cucore_graph *child;
    size_t size;
    cucore_node *allocation;
    uint64_t condition;
    unsigned bodies; /* 0: one */
} cucore_node_options;

/* node may be NULL. */
CUDA_CORE_API cucore_status cucore_graph_add_node(cucore_graph *graph,
                                                  const cucore_node_options *options,
                                                  cucore_node **node);

/* Gives a kernel, copy, fill, call, event or child node new fields of its kind; its place stays. */
CUDA_CORE_API cucore_status cucore_graph_set_node(cucore_graph *graph, cucore_node *node,
                                                  const cucore_node_options *options);

/* For a kernel, copy or fill node that is in no body. A copy of the graph has it enabled. */
CUDA_CORE_API cucore_status cucore_graph_enable_node(cucore_graph *graph, cucore_node *node,
                                                     bool enabled);

/* Not a conditional node. In a graph that allocates, the driver removes neither nodes nor edges. */
CUDA_CORE_API cucore_status cucore_graph_remove_node(cucore_graph *graph, cucore_node *node);

CUDA_CORE_API cucore_status cucore_graph_add_dependency(cucore_graph *graph, cucore_node *before,
                                                        cucore_node *after);
CUDA_CORE_API cucore_status cucore_graph_remove_dependency(cucore_graph *graph, cucore_node *before,
                                                           cucore_node *after);

/* These write up to capacity nodes, and give how many there are. */
CUDA_CORE_API cucore_status cucore_graph_list_nodes(cucore_graph *graph, cucore_node **nodes,
                                                    size_t capacity, size_t *count);
CUDA_CORE_API cucore_status cucore_graph_list_dependencies(cucore_graph *graph, cucore_node *node,
                                                           cucore_node **nodes, size_t capacity,
                                                           size_t *count);
CUDA_CORE_API cucore_status cucore_graph_list_dependents(cucore_graph *graph, cucore_node *node,
                                                         cucore_node **nodes, size_t capacity,
                                                         size_t *count);

CUDA_CORE_API cucore_status cucore_graph_get_node_kind(cucore_graph *graph, cucore_node *node,
                                                       cucore_node_kind *kind);

/* The node of a copy that stands for one of its source. */
CUDA_CORE_API cucore_status cucore_graph_find_copied_node(cucore_graph *copy, cucore_node *original,
                                                          cucore_node **node);

/* What an allocation node gives the nodes after it. If none frees it, it is valid from a launch
 * until the next, and goes with the graph. */
CUDA_CORE_API cucore_status cucore_graph_get_allocation(cucore_graph *graph, cucore_node *node,
                                                        cucore_span *span);

/* For one conditional node of this graph. Each launch starts it at `initial`; a kernel takes it as
 * a cudaGraphConditionalHandle, and sets it with cudaGraphSetConditional. */
CUDA_CORE_API cucore_status cucore_graph_add_condition(cucore_graph *graph, unsigned initial,
                                                       uint64_t *condition);

/* A body of a conditional node, to fill with nodes or by capture. It holds the whole graph, and is
 * launched only as part of that. */
CUDA_CORE_API cucore_status cucore_graph_from_body(cucore_graph *graph, cucore_node *node,
                                                   unsigned index, cucore_graph **body);

/* ---- Arrays: images in the GPU's own layout ----
 *
 * An array outlives the work that names it, directly or through a texture or surface, as a buffer
 * does. Destroying one waits for unrelated kernels, so it is left to a call that may block. */

typedef struct cucore_array_shape {
    /* Integers of 8, 16 or 32 bits, float16 or float32, with 1, 2 or 4 lanes as its channels. Zero
     * for a foreign array of any other format, which can be sampled but not copied. */
    cucore_dtype dtype;
    size_t width, height, depth; /* 0: the array does not have that axis */
    size_t layers;               /* of 1-D or 2-D images; 0: not layered */
    unsigned levels;             /* 0: not mipmapped */
    bool cubemap;                /* layers is then the number of faces: 6, or a multiple */
    bool surface;                /* kernels can write to it */
    bool gather;                 /* for tex2Dgather */
    bool color_attachment;       /* of external memory that the other API renders to */
} cucore_array_shape;

typedef struct cucore_array_options {
    const char *label;
} cucore_array_options;

/* An owned array that holds its context. Can block. */
CUDA_CORE_API cucore_status cucore_array_create(cucore_context *context,
                                                const cucore_array_shape *shape,
                                                const cucore_array_options *options,
                                                cucore_array **array);

/* Borrowed, owner_ref or owned. context is the handle's; NULL: the current one. The driver does not
 * tell a mipmapped array's levels. These do not block. */
CUDA_CORE_API cucore_status cucore_array_from_handle(cucore_context *context,
                                                     struct CUarray_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_array **array);
CUDA_CORE_API cucore_status cucore_array_from_mipmapped_handle(cucore_context *context,
                                                               struct CUmipmappedArray_st *handle,
                                                               unsigned levels,
                                                               cucore_ownership ownership,
                                                               cucore_array **array);

/* One level, as an array that is not mipmapped and keeps the parent's memory. */
CUDA_CORE_API cucore_status cucore_array_from_level(cucore_array *parent, unsigned level,
                                                    cucore_array **array);

/* Of a mipmapped array, the first gives level 0. The second gives NULL for any other. */
CUDA_CORE_API struct CUarray_st *cucore_array_handle(const cucore_array *array);
CUDA_CORE_API struct CUmipmappedArray_st *cucore_array_mipmapped_handle(const cucore_array *array);
CUDA_CORE_API cucore_array_shape cucore_array_shape_of(const cucore_array *array);
CUDA_CORE_API cucore_context *cucore_array_context(const cucore_array *array);

/* As cucore_buffer_mark_used. */
CUDA_CORE_API cucore_status cucore_array_mark_used(cucore_array *array, cucore_stream *stream);

/* A box of elements in one level. NULL is all of level 0. */
typedef struct cucore_region {
    size_t x, y, z;              /* z counts layers too */
    size_t width, height, depth; /* 0: to the end */
    unsigned level;
} cucore_region;

/* A span holds the region's elements densely, x first. These block, and can be captured, as
 * cucore_copy. */
CUDA_CORE_API cucore_status cucore_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                 const cucore_region *region, cucore_span source);
CUDA_CORE_API cucore_status cucore_copy_from_array(cucore_stream *stream, cucore_span target,
                                                   cucore_array *source,
                                                   const cucore_region *region);

/* A view has any strides, and the region's shape: depth, height, width, where axes of 1 may be left
 * out. Its dtype is the array's, or that of one channel with the channels as a last axis. */
CUDA_CORE_API cucore_status cucore_view_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                      const cucore_region *region,
                                                      const cucore_view *source);
CUDA_CORE_API cucore_status cucore_view_copy_from_array(cucore_stream *stream,
                                                        const cucore_view *target,
                                                        cucore_array *source,
                                                        const cucore_region *region);

/* Between regions of one size and dtype that do not overlap. Does not block. Can be captured. */
CUDA_CORE_API cucore_status cucore_array_copy(cucore_stream *stream, cucore_array *target,
                                              const cucore_region *target_region,
                                              cucore_array *source,
                                              const cucore_region *source_region);

/* ---- Textures and surfaces ----
 *
 * Each goes into CUCORE_ARGS as it is, arrives as a cudaTextureObject_t or cudaSurfaceObject_t, and
 * outlives that launch. It holds its context and the memory behind it, so a mapped image stays
 * mapped until its textures and surfaces are released too. None of these blocks. */

typedef enum cucore_address_mode {
    CUCORE_ADDRESS_CLAMP = 0,
    CUCORE_ADDRESS_BORDER,
    CUCORE_ADDRESS_WRAP, /* these two need normalized_coordinates */
    CUCORE_ADDRESS_MIRROR
} cucore_address_mode;

typedef struct cucore_texture_options {
    const char *label;
    cucore_address_mode address[3];
    bool normalized_coordinates; /* from 0 to 1, rather than in elements */
    bool normalized_values;      /* integers of 8 or 16 bits are read as floats up to 1 */
    bool linear, linear_levels;  /* filter between elements, and levels; for floats */
    bool srgb, seamless_cubemap;
    bool exact_trilinear;                   /* without the hardware's shortcuts */
    unsigned max_anisotropy;                /* up to 16 */
    float level_bias, min_level, max_level; /* max_level 0: the last */
    float border[4];
} cucore_texture_options;

CUDA_CORE_API cucore_status cucore_texture_from_array(cucore_array *array,
                                                      const cucore_texture_options *options,
                                                      cucore_texture **texture);

/* Over device memory: a dense view of rank 1 for tex1Dfetch, or one of rank 2 with dense rows for
 * tex2D. Its dtype's lanes are the channels. The device wants the data aligned, to 512 bytes as a
 * rule, and the rows to 32. */
CUDA_CORE_API cucore_status cucore_texture_from_view(cucore_context *context,
                                                     const cucore_view *view,
                                                     const cucore_texture_options *options,
                                                     cucore_texture **texture);

typedef struct cucore_surface_options {
    const char *label;
} cucore_surface_options;

/* Over level 0 of an array that was made for surfaces. */
CUDA_CORE_API cucore_status cucore_surface_from_array(cucore_array *array,
                                                      const cucore_surface_options *options,
                                                      cucore_surface **surface);

/* Borrowed, owner_ref or owned. context is the handle's; NULL: the current one. */
CUDA_CORE_API cucore_status cucore_texture_from_handle(cucore_context *context,
                                                       unsigned long long handle,
                                                       cucore_ownership ownership,
                                                       cucore_texture **texture);
CUDA_CORE_API cucore_status cucore_surface_from_handle(cucore_context *context,
                                                       unsigned long long handle,
                                                       cucore_ownership ownership,
                                                       cucore_surface **surface);

CUDA_CORE_API unsigned long long cucore_texture_handle(const cucore_texture *texture);
CUDA_CORE_API unsigned long long cucore_surface_handle(const cucore_surface *surface);

/* ---- OpenGL ----
 *
 * The driver does all of this only on a thread whose current GL context has the object. A release
 * on any other thread is queued, and is finished by a later call on such a thread. */

typedef struct cucore_graphics cucore_graphics; /* a registered buffer or image */

typedef struct cucore_graphics_options {
    const char *label;
    bool read_only;       /* CUDA will not write to it */
    bool discard;         /* CUDA will write all of it, and needs nothing that it held */
    bool surface, gather; /* for an image, as in cucore_array_shape */
    /* How many of an image's levels to map, which the driver does not tell; 0: the first. */
    unsigned levels;
} cucore_graphics_options;

/* The CUDA device that runs the current GL context. */
CUDA_CORE_API cucore_status cucore_device_find_by_gl_context(int *device);

/* These own the registration, hold the context, and wait for the kernels running there. So does
 * unregistering: after the release, call cucore_context_sync on the GL thread before you delete the
 * GL object or its context. target is GL_TEXTURE_2D, GL_RENDERBUFFER or the like. */
CUDA_CORE_API cucore_status cucore_graphics_from_gl_buffer(cucore_context *context, unsigned name,
                                                           const cucore_graphics_options *options,
                                                           cucore_graphics **graphics);
CUDA_CORE_API cucore_status cucore_graphics_from_gl_image(cucore_context *context, unsigned name,
                                                          unsigned target,
                                                          const cucore_graphics_options *options,
                                                          cucore_graphics **graphics);

/* One that is registered already, with any API, and not mapped. Borrowed, owner_ref or owned.
 * context is the handle's; NULL: the current one. Does not block. */
CUDA_CORE_API cucore_status cucore_graphics_from_handle(cucore_context *context,
                                                        struct CUgraphicsResource_st *handle,
                                                        cucore_ownership ownership,
                                                        const cucore_graphics_options *options,
                                                        cucore_graphics **graphics);
CUDA_CORE_API struct CUgraphicsResource_st *cucore_graphics_handle(const cucore_graphics *graphics);

/* Maps it after the GL work so far. The result holds it, and its release unmaps in order on stream,
 * after the work that named it; later GL work follows that. Neither blocks. Cannot be captured. */
CUDA_CORE_API cucore_status cucore_buffer_from_graphics(cucore_graphics *graphics,
                                                        cucore_stream *stream,
                                                        cucore_buffer **buffer);
CUDA_CORE_API cucore_status cucore_array_from_graphics(cucore_graphics *graphics,
                                                       cucore_stream *stream, cucore_array **array);

#define CUCORE_MAX_MAPPED 256

typedef struct cucore_mapped { /* one of the two is set */
    cucore_buffer *buffer;
    cucore_array *array;
} cucore_mapped;

/* The same for up to CUCORE_MAX_MAPPED at once, which costs little more than one. */
CUDA_CORE_API cucore_status cucore_graphics_map(cucore_stream *stream,
                                                cucore_graphics *const *graphics, size_t count,
                                                cucore_mapped *mapped);

/* Releases and clears them all, with one driver call for those that this unmaps. */
CUDA_CORE_API void cucore_graphics_unmap(cucore_mapped *mapped, size_t count);

/* ---- Memory and semaphores of Vulkan and Direct3D 12 ----
 *
 * The caller always keeps the handle that it passes, whether the call succeeds or not, and may
 * close it at once. Each object holds its context. Destroying one waits for unrelated kernels, so
 * it is left to a call that may block, such as cucore_context_sync: make one before the other API
 * destroys its own object. */

typedef struct cucore_external_memory cucore_external_memory;
typedef struct cucore_semaphore cucore_semaphore;

typedef enum cucore_external_kind {
    CUCORE_EXTERNAL_FD = 0, /* Vulkan's opaque kinds */
    CUCORE_EXTERNAL_WIN32,
    CUCORE_EXTERNAL_WIN32_KMT,
    CUCORE_EXTERNAL_D3D12_HEAP, /* these two are memory */
    CUCORE_EXTERNAL_D3D12_RESOURCE,
    CUCORE_EXTERNAL_D3D12_FENCE
} cucore_external_kind;

typedef struct cucore_external_handle {
    cucore_external_kind kind;
    int fd;
    void *win32;      /* for every other kind; or NULL, and then */
    const void *name; /* a UTF-16 string */
} cucore_external_handle;

typedef struct cucore_external_memory_options {
    const char *label;
    bool dedicated; /* it was allocated for one image or buffer alone */
} cucore_external_memory_options;

/* size is that of the whole allocation. The context must be on the device that has it: see
 * cucore_device_find_by_uuid. Can block. */
CUDA_CORE_API cucore_status cucore_external_memory_create(
    cucore_context *context, cucore_external_handle handle, size_t size,
    const cucore_external_memory_options *options, cucore_external_memory **memory);

/* These hold the memory, and can block. shape must be what the other API made; an image has at
 * least one level. */
CUDA_CORE_API cucore_status cucore_buffer_from_external(cucore_external_memory *memory,
                                                        size_t offset, size_t size,
                                                        cucore_buffer **buffer);
CUDA_CORE_API cucore_status cucore_array_from_external(cucore_external_memory *memory,
                                                       size_t offset,
                                                       const cucore_array_shape *shape,
                                                       cucore_array **array);

typedef struct cucore_semaphore_options {
    const char *label;
    bool timeline; /* a Direct3D fence is one anyway */
} cucore_semaphore_options;

/* It outlives its signals and waits. Can block. */
CUDA_CORE_API cucore_status cucore_semaphore_create(cucore_context *context,
                                                    cucore_external_handle handle,
                                                    const cucore_semaphore_options *options,
                                                    cucore_semaphore **semaphore);

/* A binary semaphore ignores value, and its signal must have been submitted before its wait.
 * Neither blocks. Both can be captured. */
CUDA_CORE_API cucore_status cucore_stream_signal_semaphore(cucore_stream *stream,
                                                           cucore_semaphore *semaphore,
                                                           uint64_t value);
CUDA_CORE_API cucore_status cucore_stream_wait_semaphore(cucore_stream *stream,
                                                         cucore_semaphore *semaphore,
                                                         uint64_t value);

/* Borrowed, owner_ref or owned. context is the handle's; NULL: the current one. These
 * do not block. */
CUDA_CORE_API cucore_status cucore_external_memory_from_handle(cucore_context *context,
                                                               struct CUextMemory_st *handle,
                                                               cucore_ownership ownership,
                                                               cucore_external_memory **memory);
CUDA_CORE_API cucore_status cucore_semaphore_from_handle(cucore_context *context,
                                                         struct CUextSemaphore_st *handle,
                                                         cucore_ownership ownership,
                                                         cucore_semaphore **semaphore);

CUDA_CORE_API struct CUextMemory_st *
cucore_external_memory_handle(const cucore_external_memory *memory);
CUDA_CORE_API struct CUextSemaphore_st *cucore_semaphore_handle(const cucore_semaphore *semaphore);

/* ---- Private: the arithmetic of layouts, inline for the sake of the DLTensor converters ---- */

typedef enum cucorei_flaw {
    CUCOREI_FLAWLESS = 0,
    CUCOREI_UNKNOWN_DEVICE, /* these two are well-formed, but unsupported */
    CUCOREI_UNKNOWN_DTYPE,
    CUCOREI_BAD_RANK,
    CUCOREI_NO_SHAPE,
    CUCOREI_NEGATIVE_DEVICE,
    CUCOREI_NEGATIVE_EXTENT,
    CUCOREI_SHAPE_OVERFLOWS,
    CUCOREI_STRIDES_OVERFLOW,
    CUCOREI_NO_DATA
} cucorei_flaw;

typedef struct cucorei_extent {
    int64_t count;
    int64_t low, high; /* the first byte reached, and the one after the last, counted from data */
} cucorei_extent;

/* False on overflow. INT64_MIN counts as one, so that every product can be negated. */
static inline bool cucorei_multiply(int64_t a, int64_t b, int64_t *product) {
#if defined(__GNUC__)
    return !__builtin_mul_overflow(a, b, product) && *product != INT64_MIN;
#else
    *product = 0;
    if (!a || !b) return true;
    if (a == INT64_MIN || b == INT64_MIN || (a < 0 ? -a : a) > INT64_MAX / (b < 0 ? -b : b))
        return false;
    *product = a * b;
    return true;
#endif
}

/* How far apart neighbouring elements are. */
static inline int64_t cucorei_item_bits(const cucore_view *view) {
    return (int64_t)(view->padded ? 8 * cucore_dtype_size(view->dtype)
                                  : cucore_dtype_bits(view->dtype));
}

static inline cucorei_flaw cucorei_count_elements(const cucore_view *view, int64_t *count) {
    int64_t product = 1, bits;
    bool empty = false;
    for (int axis = 0; axis < view->ndim; axis++) {
        int64_t extent = view->shape[axis];
        if (extent > 0 && cucorei_multiply(product, extent, &product)) continue;
        if (extent) return extent < 0 ? CUCOREI_NEGATIVE_EXTENT : CUCOREI_SHAPE_OVERFLOWS;
        empty = true;
    }
    if (!cucorei_multiply(product, 8 * (int64_t)cucore_dtype_size(view->dtype), &bits))
        return CUCOREI_SHAPE_OVERFLOWS;
    *count = empty ? 0 : product;
    return CUCOREI_FLAWLESS;
}

static inline cucorei_flaw cucorei_find_reach(const cucore_view *view, cucorei_extent *extent) {
    int64_t item = cucorei_item_bits(view), below = 0, step, bits;
    uint64_t width = 0; /* in elements, as are below and step */
    for (int axis = 0; axis < view->ndim; axis++) {
        if (!cucorei_multiply(view->strides[axis], view->shape[axis] - 1, &step))
            return CUCOREI_STRIDES_OVERFLOW;
        if ((width += (uint64_t)(step < 0 ? -step : step)) > INT64_MAX)
            return CUCOREI_STRIDES_OVERFLOW;
        if (step < 0) below -= step;
    }
    if (!cucorei_multiply((int64_t)width, item, &bits) || bits > INT64_MAX - item - 7)
        return CUCOREI_STRIDES_OVERFLOW;
    extent->low = -(int64_t)((uint64_t)(below * item + 7) / 8);
    extent->high = (int64_t)((uint64_t)(bits - below * item + item + 7) / 8);
    uintptr_t address = (uintptr_t)view->data;
    bool wraps = address < (uint64_t)-extent->low || address > UINTPTR_MAX - (uint64_t)extent->high;
    return wraps ? CUCOREI_STRIDES_OVERFLOW : CUCOREI_FLAWLESS;
}

/* Its location, dtype and rank. */
static inline cucorei_flaw cucorei_check_nature(const cucore_view *view) {
    int32_t kind = view->location.kind;

    if (kind != CUCORE_MEMORY_HOST && kind != CUCORE_MEMORY_DEVICE &&
        kind != CUCORE_MEMORY_PINNED && kind != CUCORE_MEMORY_MANAGED)
        return CUCOREI_UNKNOWN_DEVICE;
    if (kind == CUCORE_MEMORY_DEVICE && view->location.device < 0) return CUCOREI_NEGATIVE_DEVICE;
    if (!cucore_dtype_is_known(view->dtype)) return CUCOREI_UNKNOWN_DTYPE;
    return view->ndim < 0 || view->ndim > CUCORE_MAX_DIMS ? CUCOREI_BAD_RANK : CUCOREI_FLAWLESS;
}

/* All but its data and strides. */
static inline cucorei_flaw cucorei_measure_shape(const cucore_view *view, cucorei_extent *extent) {
    cucorei_flaw flaw = cucorei_check_nature(view);
    extent->count = extent->low = extent->high = 0;
    return flaw ? flaw : cucorei_count_elements(view, &extent->count);
}

/* Most views are so far from every limit that one pass with no checks measures them. */
static inline bool cucorei_measure_modest(const cucore_view *view, cucorei_extent *extent) {
    uint64_t count = 1, above = 0, all = 0, item = cucore_dtype_bits(view->dtype);
    if (cucorei_check_nature(view)) return false;
    for (int axis = 0; axis < view->ndim; axis++) {
        uint64_t last = (uint64_t)view->shape[axis] - 1, stride = (uint64_t)view->strides[axis];
        count *= last + 1;
        above += last * stride;
        all |=
            last | stride | count | above; /* a negative stride, or an extent of 0, is huge here */
    }
    if (all >> 32 || item % 8 || (uintptr_t)view->data - 1 >= INT64_MAX) return false;
    extent->count = (int64_t)count;
    extent->low = 0;
    extent->high = (int64_t)((above + 1) * (item / 8));
    return true;
}

/* In a flawless view, every offset and size fits an int64_t even when counted in bits. */
static inline cucorei_flaw cucorei_measure(const cucore_view *view, cucorei_extent *extent) {
    if (cucorei_measure_modest(view, extent)) return CUCOREI_FLAWLESS;
    cucorei_flaw flaw = cucorei_measure_shape(view, extent);
    if (flaw || !extent->count) return flaw;
    return view->data ? cucorei_find_reach(view, extent) : CUCOREI_NO_DATA;
}

/* Sets the layout, for cucorei_measure to judge. strides NULL: row-major. */
static inline cucorei_flaw cucorei_lay_out(cucore_view *view, int ndim, const int64_t *shape,
                                           const int64_t *strides) {
    uint64_t dense = 1; /* wraps around for a shape that will be refused */
    view->ndim = ndim;
    if (ndim < 0 || ndim > CUCORE_MAX_DIMS) return CUCOREI_BAD_RANK;
    if (ndim && !shape) return CUCOREI_NO_SHAPE;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        view->shape[axis] = shape[axis];
        view->strides[axis] = strides ? strides[axis] : (int64_t)dense;
        if (shape[axis]) dense *= (uint64_t)shape[axis];
    }
    return CUCOREI_FLAWLESS;
}

/* Some producers divide a negative byte stride by the item size as if it were unsigned. */
static inline void cucorei_repair_strides(cucore_view *view) {
    int64_t size = cucorei_item_bits(view) % 8 ? 0 : cucorei_item_bits(view) / 8;
    for (int axis = 0; axis < view->ndim && size > 1; axis++) {
        int64_t stride = view->strides[axis], bytes;
        if (stride > INT32_MAX && !cucorei_multiply(stride, size, &bytes) &&
            (uint64_t)stride <= UINT64_MAX / (uint64_t)size)
            view->strides[axis] = (int64_t)((uint64_t)stride * (uint64_t)size) / size;
    }
}

/* Completes a view whose data, location, dtype and flags come from a DLTensor. */
static inline cucorei_flaw cucorei_lay_out_tensor(cucore_view *view, uint64_t byte_offset, int ndim,
                                                  const int64_t *shape, const int64_t *strides,
                                                  cucorei_extent *extent) {
    cucorei_flaw flaw = cucorei_lay_out(view, ndim, shape, strides);
    if (flaw) return flaw;
    if (byte_offset > UINTPTR_MAX - (uintptr_t)view->data) return CUCOREI_STRIDES_OVERFLOW;
    if (view->data) view->data = (void *)((uintptr_t)view->data + byte_offset);
    if (view->location.kind != CUCORE_MEMORY_DEVICE) view->location.device = 0;
    if (cucorei_measure_modest(view, extent)) return CUCOREI_FLAWLESS;
    cucorei_repair_strides(view);
    return cucorei_measure(view, extent);
}

static inline cucore_status cucorei_status_of_flaw(cucorei_flaw flaw) {
    if (!flaw) return CUCORE_OK;
    return flaw <= CUCOREI_UNKNOWN_DTYPE ? CUCORE_ERROR_UNSUPPORTED : CUCORE_ERROR_INVALID_ARGUMENT;
}

static inline bool cucorei_is_padded(const cucore_view *view) {
    return view->padded && cucore_dtype_bits(view->dtype) % 8;
}

#endif /* CUDA_CORE_H */

/* ---- Views and DLTensors ----
 *
 * These need DLPack's own header, and no implementation: they allocate nothing, call nothing and
 * set no last error. If dlpack.h came second, include this header again after it. */

#if defined(DLPACK_DLPACK_H_) && !defined(CUCOREI_DLTENSOR_CONVERTERS)
#define CUCOREI_DLTENSOR_CONVERTERS

/* The view borrows the tensor's memory. */
static inline cucore_status cucore_view_from_dltensor(const DLTensor *tensor, cucore_view *view) {
    cucorei_extent extent;
    if (view) memset(view, 0, sizeof *view);
    if (!view || !tensor) return CUCORE_ERROR_INVALID_ARGUMENT;
    view->data = tensor->data;
    memcpy(&view->location, &tensor->device, sizeof view->location);
    view->dtype = cucore_dtype_of(tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
    cucorei_flaw flaw = cucorei_lay_out_tensor(view, tensor->byte_offset, tensor->ndim,
                                               tensor->shape, tensor->strides, &extent);
    if (flaw) memset(view, 0, sizeof *view);
    return cucorei_status_of_flaw(flaw);
}

/* The tensor borrows the view's shape and strides. A DLTensor cannot say read-only or padded, so
 * such a view is CUCORE_ERROR_UNSUPPORTED: clear read_only first if the reader only reads. */
static inline cucore_status cucore_view_to_dltensor(cucore_view *view, DLTensor *tensor) {
    cucorei_extent extent;
    if (tensor) memset(tensor, 0, sizeof *tensor);
    if (!view || !tensor) return CUCORE_ERROR_INVALID_ARGUMENT;
    cucorei_flaw flaw = cucorei_measure(view, &extent);
    if (flaw) return cucorei_status_of_flaw(flaw);
    if (view->read_only || cucorei_is_padded(view)) return CUCORE_ERROR_UNSUPPORTED;
    tensor->data = extent.count ? view->data : NULL;
    memcpy(&tensor->device, &view->location, sizeof view->location);
    if (view->location.kind != CUCORE_MEMORY_DEVICE) tensor->device.device_id = 0;
    memcpy(&tensor->dtype, &view->dtype, sizeof view->dtype);
    tensor->ndim = view->ndim;
    tensor->shape = view->shape;
    tensor->strides = view->strides;
    return CUCORE_OK;
}
#endif

/* ================================ The implementation ================================ */

#if defined(CUDA_CORE_IMPLEMENTATION) && !defined(CUCOREI_IMPLEMENTED)
#define CUCOREI_IMPLEMENTED

/* All but the hot paths is built for size. Before version 12, GCC forgets other flags over this. */
#if defined(__OPTIMIZE__) && __GNUC__ >= 12 && !defined(__clang__) && !defined(__CUDACC__)
#define CUCOREI_FOR_SIZE
#pragma GCC push_options
#pragma GCC optimize("Os")
#endif

/* A layer that is left out takes those on top of it along, and leaves helpers below it unused. */
#if defined(CUDA_CORE_NO_TENSOR) && !defined(CUDA_CORE_NO_GRAPHICS)
#define CUDA_CORE_NO_GRAPHICS
#endif
#if defined(__GNUC__) && \
    (defined(CUDA_CORE_NO_IPC) || defined(CUDA_CORE_NO_COMPILE) || defined(CUDA_CORE_NO_GRAPH) || \
     defined(CUDA_CORE_NO_GRAPHICS) || defined(CUDA_CORE_NO_SYSTEM))
#define CUCOREI_PARTIAL
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-variable"
#endif

/* ---- What differs between compilers: attributes and atomics ---- */

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define CUCOREI_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CUCOREI_MIN(a, b) ((a) < (b) ? (a) : (b))
#define CUCOREI_MAX(a, b) ((a) > (b) ? (a) : (b))
#define CUCOREI_STATIC_ASSERT(name, holds) typedef char cucorei_assert_##name[(holds) ? 1 : -1]
#define CUCOREI_MIB ((size_t)1 << 20)
#define CUCOREI_CACHE_LINE 64

/* Touched only through the functions below. Loads acquire, stores release, the rest do both. */
typedef uint64_t cucorei_atomic;

/* QUICK marks a function whose speed matters, and HOT what must become part of one. APART and COLD
 * keep what is rare out of them. */
#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define CUCOREI_THREAD_LOCAL __declspec(thread)
#define CUCOREI_COLD __declspec(noinline)
#define CUCOREI_HOT __forceinline
#define CUCOREI_QUICK
#define CUCOREI_APART __declspec(noinline)
#define CUCOREI_FORGET(variable) (void)0
#define CUCOREI_PRINTF(position)
#define CUCOREI_LINE_ALIGNED __declspec(align(64))

static inline uint64_t cucorei_load(const cucorei_atomic *word) {
#if defined(_M_ARM64)
    return __ldar64((volatile unsigned __int64 *)word);
#else
    uint64_t value = *(const volatile uint64_t *)word;
    _ReadWriteBarrier();
    return value;
#endif
}
static inline uint64_t cucorei_swap(cucorei_atomic *word, uint64_t value) {
    return (uint64_t)_InterlockedExchange64((volatile __int64 *)word, (__int64)value);
}
static inline void cucorei_store(cucorei_atomic *word, uint64_t value) {
    cucorei_swap(word, value);
}
static inline uint64_t cucorei_fetch_add(cucorei_atomic *word, uint64_t value) {
    return (uint64_t)_InterlockedExchangeAdd64((volatile __int64 *)word, (__int64)value);
}
static inline bool cucorei_replace(cucorei_atomic *word, uint64_t from, uint64_t to) {
    return (uint64_t)_InterlockedCompareExchange64((volatile __int64 *)word, (__int64)to,
                                                   (__int64)from) == from;
}
static inline unsigned cucorei_lowest_bit(uint64_t bits) {
    unsigned long index;
    _BitScanForward64(&index, bits);
    return index;
}
static inline unsigned cucorei_highest_bit(uint64_t bits) {
    unsigned long index;
    _BitScanReverse64(&index, bits);
    return index;
}
#else
#define CUCOREI_THREAD_LOCAL __thread
#define CUCOREI_COLD __attribute__((cold, noinline))
#if defined(CUCOREI_FOR_SIZE)
#define CUCOREI_HOT inline
#define CUCOREI_QUICK __attribute__((optimize("O2"), flatten))
#else
#define CUCOREI_HOT inline __attribute__((always_inline))
#define CUCOREI_QUICK
#endif
#define CUCOREI_APART __attribute__((noinline))
#define CUCOREI_FORGET(variable) __asm__("" : "+r"(variable))
#if defined(__MINGW32__) && !defined(__clang__)
#define CUCOREI_PRINTF(position) __attribute__((format(gnu_printf, position, (position) + 1)))
#else
#define CUCOREI_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
#endif
#define CUCOREI_LINE_ALIGNED __attribute__((aligned(CUCOREI_CACHE_LINE)))

static inline uint64_t cucorei_load(const cucorei_atomic *word) {
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}
static inline uint64_t cucorei_swap(cucorei_atomic *word, uint64_t value) {
    return __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL);
}
static inline void cucorei_store(cucorei_atomic *word, uint64_t value) {
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}
static inline uint64_t cucorei_fetch_add(cucorei_atomic *word, uint64_t value) {
    return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
}
static inline bool cucorei_replace(cucorei_atomic *word, uint64_t from, uint64_t to) {
    return __atomic_compare_exchange_n(word, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}
static inline unsigned cucorei_lowest_bit(uint64_t bits) {
    return (unsigned)__builtin_ctzll(bits);
}
static inline unsigned cucorei_highest_bit(uint64_t bits) {
    return 63u - (unsigned)__builtin_clzll(bits);
}
#endif

/* CUDA has no 32-bit hosts, so a pointer fits an atomic word exactly. */
CUCOREI_STATIC_ASSERT(pointers_have_64_bits, sizeof(void *) == sizeof(cucorei_atomic));

static inline uint64_t cucorei_fetch_sub(cucorei_atomic *word, uint64_t value) {
    return cucorei_fetch_add(word, 0 - value);
}
static inline void *cucorei_load_pointer(const cucorei_atomic *word) {
    return (void *)(uintptr_t)cucorei_load(word);
}
static inline void cucorei_store_pointer(cucorei_atomic *word, const void *pointer) {
    cucorei_store(word, (uintptr_t)pointer);
}

static inline void cucorei_raise_to(cucorei_atomic *word, uint64_t value) {
    uint64_t seen = cucorei_load(word);
    while (seen < value && !cucorei_replace(word, seen, value)) seen = cucorei_load(word);
}

/* Given a constant size, GCC clears with `rep stos`, which takes longer to start than a whole
 * allocation may. The C library does better. */
static inline void cucorei_zero(void *memory, size_t size) {
    CUCOREI_FORGET(size);
    memset(memory, 0, size);
}

/* Keys that differ in any bit differ in the top bits of this. */
static inline uint64_t cucorei_scramble(uint64_t key) {
    return key * UINT64_C(0x9E3779B97F4A7C15);
}

/* One of 64. */
static inline unsigned cucorei_bucket_of(uint64_t key) {
    return (unsigned)(cucorei_scramble(key) >> 58);
}

/* ---- The operating system: Linux ---- */

#if !defined(_WIN32)
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <time.h>

/* A strict -std= hides these, and a header comes too late to define _GNU_SOURCE. */
typedef struct cucorei_dl_info {
    const char *file;
    void *base;
    const char *symbol;
    void *address;
} cucorei_dl_info;
extern int cucorei_dladdr(const void *, cucorei_dl_info *) __asm__("dladdr");
extern int cucorei_sched_getaffinity(int, size_t, void *) __asm__("sched_getaffinity");
extern int cucorei_clock_gettime(int, int64_t *) __asm__("clock_gettime");
extern int cucorei_usleep(unsigned) __asm__("usleep");

static void *cucorei_library_open(const char *path) {
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static void cucorei_library_close(void *library) {
    dlclose(library);
}

static const char *cucorei_library_failure(void) {
    const char *reason = dlerror();
    return reason ? reason : "no reason given";
}

static void *cucorei_library_symbol(void *library, const char *name) {
    return dlsym(library, name);
}

/* The file that holds a loaded symbol, or "". */
static void cucorei_library_path(const void *symbol, char *path, size_t capacity) {
    cucorei_dl_info info;
    snprintf(path, capacity, "%s", cucorei_dladdr(symbol, &info) && info.file ? info.file : "");
}

static FILE *cucorei_file_open(const char *path) {
    return fopen(path, "rbe");
}

static void cucorei_yield(void) {
    sched_yield();
}

/* Changes every few milliseconds, and is very quick to read. */
static uint64_t cucorei_tick(void) {
    enum { MONOTONIC_COARSE = 6 };
    int64_t now[2] = {0, 0};
    cucorei_clock_gettime(MONOTONIC_COARSE, now);
    return (uint64_t)now[0] * 1000000000 + (uint64_t)now[1];
}

static void cucorei_nap(void) {
    cucorei_usleep(50);
}

/* Fills and returns text, which is "" if the file cannot be read. */
static char *cucorei_read_small_file(const char *path, char *text, size_t capacity) {
    FILE *file = cucorei_file_open(path);
    text[file ? fread(text, 1, capacity - 1, file) : 0] = '\0';
    if (file) fclose(file);
    return text;
}

/* How many cores a container's quota pays for, which may be far fewer than it can see. */
static unsigned cucorei_quota_cores(void) {
    char text[64], *rest = text;
    unsigned long quota =
        strtoul(cucorei_read_small_file("/sys/fs/cgroup/cpu.max", text, sizeof text), &rest, 10);
    unsigned long period = strtoul(rest, NULL, 10);
    return quota && period ? (unsigned)CUCOREI_MAX(quota / period, 1) : UINT_MAX;
}

static unsigned cucorei_usable_cores(void) {
    static cucorei_atomic quota;
    uint64_t mask[64] = {0};
    unsigned cores = 0;
    if (cucorei_sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
    for (size_t i = 0; i < CUCOREI_COUNT(mask); i++)
        for (uint64_t bits = mask[i]; bits; bits &= bits - 1) cores++;
    if (!cucorei_load(&quota)) cucorei_store(&quota, cucorei_quota_cores());
    return (unsigned)CUCOREI_MIN(cores, cucorei_load(&quota));
}

typedef pthread_t cucorei_os_thread;
typedef void *cucorei_os_thread_result;

static bool cucorei_thread_start(cucorei_os_thread *thread, cucorei_os_thread_result (*run)(void *),
                                 void *argument) {
    return pthread_create(thread, NULL, run, argument) == 0;
}

static void cucorei_thread_join(cucorei_os_thread thread) {
    pthread_join(thread, NULL);
}

static void cucorei_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}
#endif

/* ---- The operating system: Windows ---- */

#if defined(_WIN32)
#include <process.h>

/* Spelled to agree with windows.h, which may come before or after this header. */
#ifdef __cplusplus
extern "C" {
#endif
struct HINSTANCE__;
typedef long long (*cucorei_far_proc)();
__declspec(dllimport) struct HINSTANCE__ *LoadLibraryExW(const wchar_t *, void *, unsigned long);
__declspec(dllimport) int FreeLibrary(struct HINSTANCE__ *);
__declspec(dllimport) cucorei_far_proc GetProcAddress(struct HINSTANCE__ *, const char *);
__declspec(dllimport) int GetModuleHandleExW(unsigned long, const wchar_t *, struct HINSTANCE__ **);
__declspec(dllimport) unsigned long GetModuleFileNameW(struct HINSTANCE__ *, wchar_t *,
                                                       unsigned long);
__declspec(dllimport) int MultiByteToWideChar(unsigned, unsigned long, const char *, int, wchar_t *,
                                              int);
__declspec(dllimport) int WideCharToMultiByte(unsigned, unsigned long, const wchar_t *, int, char *,
                                              int, const char *, int *);
__declspec(dllimport) unsigned long GetLastError(void);
__declspec(dllimport) unsigned long long GetTickCount64(void);
__declspec(dllimport) int SwitchToThread(void);
__declspec(dllimport) void Sleep(unsigned long);
__declspec(dllimport) void *GetCurrentProcess(void);
__declspec(dllimport) int GetProcessAffinityMask(void *, unsigned long long *,
                                                 unsigned long long *);
__declspec(dllimport) unsigned long WaitForSingleObject(void *, unsigned long);
__declspec(dllimport) int CloseHandle(void *);
#ifdef __cplusplus
}
#endif

enum { CUCOREI_UTF8 = 65001, CUCOREI_WIDE_PATH = 4096 };

static bool cucorei_widen_path(const char *path, wchar_t *wide) {
    if (!MultiByteToWideChar(CUCOREI_UTF8, 0, path, -1, wide, CUCOREI_WIDE_PATH)) return false;
    for (; *wide; wide++)
        if (*wide == L'/') *wide = L'\\';
    return true;
}

static void *cucorei_library_open(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    return cucorei_widen_path(path, wide) ? LoadLibraryExW(wide, NULL, 0) : NULL;
}

static void cucorei_library_close(void *library) {
    FreeLibrary((struct HINSTANCE__ *)library);
}

static const char *cucorei_library_failure(void) {
    return GetLastError() == 126 ? "no such module" : "the module could not be loaded";
}

static void *cucorei_library_symbol(void *library, const char *name) {
    return (void *)(uintptr_t)GetProcAddress((struct HINSTANCE__ *)library, name);
}

static void cucorei_library_path(const void *symbol, char *path, size_t capacity) {
    const unsigned long from_address_uncounted = 6;
    struct HINSTANCE__ *module;
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (!GetModuleHandleExW(from_address_uncounted, (const wchar_t *)symbol, &module) ||
        !GetModuleFileNameW(module, wide, CUCOREI_WIDE_PATH) ||
        !WideCharToMultiByte(CUCOREI_UTF8, 0, wide, -1, path, (int)capacity, NULL, NULL))
        path[0] = '\0';
}

static FILE *cucorei_file_open(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    return cucorei_widen_path(path, wide) ? _wfopen(wide, L"rb") : NULL;
}

static void cucorei_yield(void) {
    SwitchToThread();
}

static uint64_t cucorei_tick(void) {
    return GetTickCount64();
}

static void cucorei_nap(void) {
    Sleep(1);
}

static unsigned cucorei_usable_cores(void) {
    unsigned long long mask, system;
    unsigned cores = 0;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &mask, &system)) return 1;
    for (; mask; mask &= mask - 1) cores++;
    return cores;
}

typedef void *cucorei_os_thread;
typedef unsigned cucorei_os_thread_result;

static bool cucorei_thread_start(cucorei_os_thread *thread, cucorei_os_thread_result (*run)(void *),
                                 void *argument) {
    *thread = (void *)_beginthreadex(NULL, 0, run, argument, 0, NULL);
    return *thread != NULL;
}

static void cucorei_thread_join(cucorei_os_thread thread) {
    WaitForSingleObject(thread, ULONG_MAX);
    CloseHandle(thread);
}

static void cucorei_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
}
#endif

/* ---- Locks, and what the library knows about each thread ---- */

/* Free when zero. Taking it is one atomic instruction and leaving it a plain store, which a mutex
 * cannot match; a waiter soon sleeps, so it also serves for the rare long hold. */
typedef cucorei_atomic cucorei_lock;

static CUCOREI_COLD void cucorei_back_off(unsigned attempt) {
    if (attempt > 400)
        cucorei_nap();
    else if (attempt > 200)
        cucorei_yield();
}

static CUCOREI_COLD void cucorei_contend(cucorei_lock *lock) {
    unsigned attempt = 0;
    do
        while (cucorei_load(lock)) cucorei_back_off(attempt++);
    while (cucorei_swap(lock, 1));
}

static inline void cucorei_acquire(cucorei_lock *lock) {
    if (cucorei_swap(lock, 1)) cucorei_contend(lock);
}

static inline void cucorei_unlock(cucorei_lock *lock) {
    cucorei_store(lock, 0);
}

enum { CUCOREI_MESSAGE_SIZE = 2048, CUCOREI_SHARDS = 16 };

typedef struct cucorei_failure {
    cucore_error error;
    char text[CUCOREI_MESSAGE_SIZE];
} cucorei_failure;

/* How much a release on this thread may do at the moment. */
typedef enum cucorei_patience {
    CUCOREI_NEVER_WAITS = 0,
    CUCOREI_MAY_BLOCK,      /* may make the driver calls that wait for unrelated kernels */
    CUCOREI_WAITS_FOR_WORK, /* may also wait for the work that uses an object */
} cucorei_patience;

/* Needs no destructor, so nothing of ours runs when a thread or the process ends. */
typedef struct cucorei_thread {
    const char *function;    /* the public function in progress */
    unsigned number;         /* from 1, in order of arrival; 0 until it needs one */
    unsigned failures;       /* counts them, to tell whether a callback set the error */
    unsigned callback_depth; /* users' callbacks in progress */
    unsigned next_bucket;    /* where its next look at the deferred queue starts */
    unsigned fruitless;      /* its looks there in a row, made or spared, that found nothing due */
    uint64_t last_look;      /* as a tick */
    unsigned pinned_streams; /* see cucorei_stream_pin */
    bool only_queues;        /* releases are queued, not run */
    bool shutting_down;      /* so a release that cannot finish gets no later chance */
    bool in_stream_call;     /* on a driver thread, where CUDA is forbidden */
    cucorei_patience patience; /* of the release in progress */
    cucorei_failure *diverted; /* during a release, stands in for `last` */
    cucorei_failure last;
} cucorei_thread;

static CUCOREI_THREAD_LOCAL cucorei_thread cucorei_me;

static inline unsigned cucorei_my_number(void) {
    static cucorei_atomic arrivals;
    if (!cucorei_me.number)
        cucorei_me.number =
            1 + (unsigned)CUCOREI_MIN(cucorei_fetch_add(&arrivals, 1), UINT_MAX - 1);
    return cucorei_me.number;
}

/* Threads take turns over the shards, so that up to CUCOREI_SHARDS of them never contend. */
static inline unsigned cucorei_my_shard(void) {
    return cucorei_my_number() % CUCOREI_SHARDS;
}

/* ---- A 128-bit hash, against accidents and not against forgery ----
 *
 * Stored data depends on these very values. */

typedef struct cucorei_hash {
    uint64_t low, high;
} cucorei_hash;

/* Each step can be undone, so no difference in the input is lost in it. */
static inline void cucorei_hash_word(cucorei_hash *hash, uint64_t word) {
    uint64_t low = (hash->low ^ word) * UINT64_C(0x9E3779B97F4A7C15) + 1;
    uint64_t high = (hash->high + (low ^ low >> 32)) * UINT64_C(0xD6E8FEB86659FD93);
    hash->low = high ^ high >> 29;
    hash->high = low;
}

/* The length goes in too, so that neighbouring inputs cannot run into each other. */
static void cucorei_hash_bytes(cucorei_hash *hash, const void *bytes, size_t size) {
    uint64_t word = 0;
    size_t done = 0;
    for (; size - done >= sizeof word; done += sizeof word) {
        memcpy(&word, (const char *)bytes + done, sizeof word);
        cucorei_hash_word(hash, word);
    }
    word = 0;
    if (size > done) memcpy(&word, (const char *)bytes + done, size - done);
    cucorei_hash_word(hash, word);
    cucorei_hash_word(hash, size);
    cucorei_hash_word(hash, 0);
}

/* NULL differs from "". */
static void cucorei_hash_text(cucorei_hash *hash, const char *text) {
    cucorei_hash_bytes(hash, text, text ? strlen(text) + 1 : 0);
}

static uint64_t cucorei_checksum(const void *bytes, size_t size) {
    cucorei_hash hash = {0, 0};
    cucorei_hash_bytes(&hash, bytes, size);
    return hash.low;
}

/* ---- The operating system: other processes, and the descriptors that pass between them ---- */

/* Names a process for good. What cannot be found out is 0. */
typedef struct cucorei_identity {
    uint64_t boot;  /* this machine, since it was started */
    uint64_t realm; /* where the pid is valid */
    uint64_t pid, started;
} cucorei_identity;

#if defined(_WIN32)
#include <time.h>
enum { CUCOREI_HAS_DESCRIPTORS = 0 };

#ifdef __cplusplus
extern "C" {
#endif
__declspec(dllimport) void *OpenProcess(unsigned long, int, unsigned long);
#ifdef __cplusplus
}
#endif

static cucorei_identity cucorei_find_my_identity(void) {
    cucorei_identity me = {0, 0, (uint64_t)_getpid(), 0};
    return me;
}

static bool cucorei_has_ended(const cucorei_identity *who) {
    const unsigned long synchronize = 0x100000, no_such_process = 87;
    void *process = OpenProcess(synchronize, 0, (unsigned long)who->pid);
    if (!process) return GetLastError() == no_such_process;
    bool ended = WaitForSingleObject(process, 0) == 0;
    CloseHandle(process);
    return ended;
}

static void cucorei_close_on_exec(int fd) {
    (void)fd;
}
static void cucorei_close_descriptor(int fd) {
    (void)fd;
}

static int cucorei_copy_descriptor(int fd) {
    (void)fd;
    errno = ENOSYS;
    return -1;
}

static bool cucorei_descriptor_is_open(int fd) {
    (void)fd;
    return false;
}

static long long cucorei_transfer(int socket, bool sending, void *bytes, size_t size, int *fd) {
    (void)socket, (void)sending, (void)bytes, (void)size, (void)fd;
    errno = ENOSYS;
    return -1;
}

#else
enum { CUCOREI_HAS_DESCRIPTORS = 1 };

/* Linux's own layouts. <unistd.h> and <sys/socket.h> would take names such as pause and shutdown
 * away from the file that includes this one. */
typedef struct cucorei_socket_piece {
    void *bytes;
    size_t size;
} cucorei_socket_piece;

typedef struct cucorei_socket_rights {
    size_t length;
    int level, type, fds[2];
} cucorei_socket_rights;

typedef struct cucorei_socket_message {
    void *name;
    unsigned name_length;
    cucorei_socket_piece *pieces;
    size_t piece_count;
    cucorei_socket_rights *rights;
    size_t rights_length;
    int flags;
} cucorei_socket_message;

extern int cucorei_getpid(void) __asm__("getpid");
extern int cucorei_kill(int, int) __asm__("kill");
extern int cucorei_close(int) __asm__("close");
extern int cucorei_fcntl(int, int, ...) __asm__("fcntl");
extern long cucorei_readlink(const char *, char *, size_t) __asm__("readlink");
extern long cucorei_sendmsg(int, const cucorei_socket_message *, int) __asm__("sendmsg");
extern long cucorei_recvmsg(int, cucorei_socket_message *, int) __asm__("recvmsg");

/* When a process started, or 0. *gone is set for one that has ended but not been waited for. */
static uint64_t cucorei_start_time(uint64_t pid, bool *gone) {
    enum { STATE_FIELD = 3, THREADS_FIELD = 20, START_FIELD = 22 };
    char path[48], text[1024];
    snprintf(path, sizeof path, "/proc/%llu/stat", (unsigned long long)pid);
    const char *at = strrchr(cucorei_read_small_file(path, text, sizeof text), ')');
    bool zombie = at && at[1] && (at[2] == 'Z' || at[2] == 'X');
    for (int field = STATE_FIELD; at && (at = strchr(at + 1, ' ')) != NULL; field++) {
        if (field == THREADS_FIELD) *gone = zombie && strtoul(at, NULL, 10) <= 1;
        if (field == START_FIELD) return strtoull(at, NULL, 10);
    }
    return 0;
}

static cucorei_identity cucorei_find_my_identity(void) {
    cucorei_identity me = {0, 0, (uint64_t)cucorei_getpid(), 0};
    char text[64];
    bool gone = false;
    if (*cucorei_read_small_file("/proc/sys/kernel/random/boot_id", text, sizeof text))
        me.boot = cucorei_checksum(text, strlen(text));
    long length = cucorei_readlink("/proc/self/ns/pid", text, sizeof text);
    if (length > 0) me.realm = cucorei_checksum(text, (size_t)length);
    me.started = cucorei_start_time(me.pid, &gone);
    return me;
}

/* For a process of our own realm. Its pid may be another's by now. */
static bool cucorei_has_ended(const cucorei_identity *who) {
    bool gone = false;
    uint64_t started = cucorei_start_time(who->pid, &gone);
    if (started) return gone || (who->started && who->started != started);
    return who->pid <= INT_MAX && cucorei_kill((int)who->pid, 0) != 0 && errno == ESRCH;
}

static void cucorei_close_on_exec(int fd) {
    enum { SET_FLAGS = 2, CLOSE_ON_EXEC = 1 };
    cucorei_fcntl(fd, SET_FLAGS, CLOSE_ON_EXEC);
}

static void cucorei_close_descriptor(int fd) {
    cucorei_close(fd);
}

/* Close-on-exec, or -1. Where the limit allows, its number is well past the lowest free one and
 * differs from call to call, so that no other thread gets it soon after it is closed. */
static int cucorei_copy_descriptor(int fd) {
    enum { DUPLICATE_CLOSE_ON_EXEC = 1030, GAP = 64 };
    static cucorei_atomic copies;
    int lowest = cucorei_fcntl(fd, DUPLICATE_CLOSE_ON_EXEC, 3);
    if (lowest < 0) return -1;
    int gap = GAP + (int)(cucorei_fetch_add(&copies, 1) % GAP);
    int apart = cucorei_fcntl(fd, DUPLICATE_CLOSE_ON_EXEC, lowest + gap);
    if (apart < 0) return lowest;
    cucorei_close(lowest);
    return apart;
}

static bool cucorei_descriptor_is_open(int fd) {
    enum { GET_FLAGS = 1 };
    return cucorei_fcntl(fd, GET_FLAGS) >= 0;
}

/* One sendmsg or recvmsg, with *fd unless that is negative. Gives the bytes moved, or -1. */
static long long cucorei_transfer(int socket, bool sending, void *bytes, size_t size, int *fd) {
    enum { SOCKET_LEVEL = 1, RIGHTS = 1, NO_SIGPIPE = 0x4000, CLOSE_ON_EXEC = 0x40000000 };
    const size_t with_one = offsetof(cucorei_socket_rights, fds) + sizeof(int);
    cucorei_socket_piece piece = {bytes, size};
    cucorei_socket_rights rights = {sending ? with_one : 0, SOCKET_LEVEL, RIGHTS, {*fd, -1}};
    bool has_rights = sending == (*fd >= 0);
    cucorei_socket_message message = {
        NULL, 0, &piece, 1, has_rights ? &rights : NULL, has_rights ? with_one : 0, 0};
    if (sending) return cucorei_sendmsg(socket, &message, NO_SIGPIPE);
    long moved = cucorei_recvmsg(socket, &message, CLOSE_ON_EXEC);
    if (moved >= 0 && rights.length == with_one && rights.level == SOCKET_LEVEL &&
        rights.type == RIGHTS)
        *fd = rights.fds[0];
    return moved;
}
#endif

/* Only asked with the driver in reach, so never in a child that inherited the answer. */
static cucorei_identity cucorei_my_identity(void) {
    static cucorei_lock lock;
    static cucorei_identity known;
    cucorei_acquire(&lock);
    if (!known.pid) known = cucorei_find_my_identity();
    cucorei_identity me = known;
    cucorei_unlock(&lock);
    return me;
}

/* ---- Errors and the log ---- */

static cucore_config cucorei_config;

#define CUCOREI_TRY(call)                                     \
    do {                                                      \
        cucore_status cucorei_tried = (call);                 \
        if (cucorei_tried != CUCORE_OK) return cucorei_tried; \
    } while (0)

/* Opens a public function that can fail, so that its failures carry its name. */
#define CUCOREI_ENTER() (cucorei_me.function = __func__)

/* The same, for a function with an output: checks that, and zeroes it. */
#define CUCOREI_ENTER_WITH(output)           \
    do {                                     \
        CUCOREI_ENTER();                     \
        CUCOREI_NEED(output);                \
        memset(output, 0, sizeof *(output)); \
    } while (0)

#define CUCOREI_NEED(pointer)                                           \
    do {                                                                \
        if (!(pointer)) return CUCOREI_INVALID("%s is NULL", #pointer); \
    } while (0)

/* An expression whose value is visibly status, for compilers and analysers alike. */
#define CUCOREI_FAIL(status, ...) (cucorei_set_error(status, 0, __VA_ARGS__), (status))
#define CUCOREI_INVALID(...) CUCOREI_FAIL(CUCORE_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define CUCOREI_UNSUPPORTED(...) CUCOREI_FAIL(CUCORE_ERROR_UNSUPPORTED, __VA_ARGS__)

static cucorei_failure *cucorei_my_failure(void) {
    return cucorei_me.diverted ? cucorei_me.diverted : &cucorei_me.last;
}

static void cucorei_log(cucore_log_level level, const cucore_error *error, bool has_no_status) {
    if (cucorei_config.log)
        cucorei_config.log(cucorei_config.user, level, error);
    else if (has_no_status)
        fprintf(stderr, "%s: %s\n", error->function, error->message);
}

static void cucorei_describe(cucorei_failure *failure, cucore_status status, int native,
                             const char *format, va_list arguments) {
    char text[CUCOREI_MESSAGE_SIZE]; /* an argument may be the previous message */
    if (vsnprintf(text, sizeof text, format, arguments) >= (int)sizeof text)
        memcpy(text + sizeof text - 4, "...", 4);
    memcpy(failure->text, text, strlen(text) + 1);
    failure->error.status = status;
    failure->error.native = native;
    failure->error.function = cucorei_me.function ? cucorei_me.function : "cucore_fail";
    failure->error.message = failure->text;
}

static CUCOREI_COLD CUCOREI_PRINTF(3) void cucorei_set_error(cucore_status status, int native,
                                                             const char *format, ...) {
    cucorei_failure *failure = cucorei_my_failure();
    va_list arguments;
    va_start(arguments, format);
    cucorei_describe(failure, status, native, format, arguments);
    va_end(arguments);
    cucorei_me.failures++;
    cucorei_log(CUCORE_LOG_ERROR, &failure->error, cucorei_me.diverted != NULL);
}

/* Says which of many things the error that was just set is about, and passes status on. */
static CUCOREI_COLD cucore_status cucorei_blame(const char *thing, size_t index,
                                                cucore_status status) {
    const cucore_error *error = &cucorei_my_failure()->error;
    cucorei_set_error(status, error->native, "%s %zu: %s", thing, index, error->message);
    return status;
}

/* For trouble in a function that returns no status. Leaves the last error alone. */
static CUCOREI_COLD CUCOREI_PRINTF(2) void cucorei_complain(cucore_log_level level,
                                                            const char *format, ...) {
    cucorei_failure failure;
    va_list arguments;
    va_start(arguments, format);
    cucorei_describe(&failure, CUCORE_ERROR_INVALID_ARGUMENT, 0, format, arguments);
    va_end(arguments);
    cucorei_log(level, &failure.error, true);
}

/* While one lasts, failures go to the log and leave the caller's last error alone. */
typedef struct cucorei_diversion {
    cucorei_failure *outer;
    const char *function;
    cucorei_failure scratch;
} cucorei_diversion;

static inline void cucorei_divert_errors(cucorei_diversion *diversion, const char *function) {
    diversion->outer = cucorei_me.diverted;
    diversion->function = cucorei_me.function;
    diversion->scratch.error.status = CUCORE_OK;
    diversion->scratch.error.message = NULL;
    cucorei_me.diverted = &diversion->scratch;
    cucorei_me.function = function;
}

static inline void cucorei_end_diversion(const cucorei_diversion *diversion) {
    cucorei_me.diverted = diversion->outer;
    cucorei_me.function = diversion->function;
}

/* Appends to a message under construction, as far as there is room. */
static CUCOREI_PRINTF(3) void cucorei_append(char *text, size_t capacity, const char *format, ...) {
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, capacity - used, format, arguments);
    va_end(arguments);
}

CUDA_CORE_API const cucore_error *cucore_last_error(void) {
    static const cucore_error none = {CUCORE_OK, 0, "", ""};
    const cucore_error *error = &cucorei_my_failure()->error;
    return error->message ? error : &none;
}

CUDA_CORE_API const char *cucore_status_name(cucore_status status) {
    switch (status) {
    case CUCORE_OK: return "CUCORE_OK";
    case CUCORE_ERROR_INVALID_ARGUMENT: return "CUCORE_ERROR_INVALID_ARGUMENT";
    case CUCORE_ERROR_OUT_OF_MEMORY: return "CUCORE_ERROR_OUT_OF_MEMORY";
    case CUCORE_ERROR_NO_DRIVER: return "CUCORE_ERROR_NO_DRIVER";
    case CUCORE_ERROR_NO_DEVICE: return "CUCORE_ERROR_NO_DEVICE";
    case CUCORE_ERROR_NO_COMPILER: return "CUCORE_ERROR_NO_COMPILER";
    case CUCORE_ERROR_UNSUPPORTED: return "CUCORE_ERROR_UNSUPPORTED";
    case CUCORE_ERROR_NOT_FOUND: return "CUCORE_ERROR_NOT_FOUND";
    case CUCORE_ERROR_COMPILE: return "CUCORE_ERROR_COMPILE";
    case CUCORE_ERROR_CONSUMED: return "CUCORE_ERROR_CONSUMED";
    case CUCORE_ERROR_DEVICE_LOST: return "CUCORE_ERROR_DEVICE_LOST";
    case CUCORE_ERROR_DRIVER: return "CUCORE_ERROR_DRIVER";
    }
    return "(not a cucore_status)";
}

CUDA_CORE_API cucore_status cucore_fail(cucore_status status, const char *message) {
    if (!cucorei_me.callback_depth) CUCOREI_ENTER();
    if (status != CUCORE_OK) cucorei_set_error(status, 0, "%s", message ? message : "");
    return status;
}

CUDA_CORE_API void cucore_exit_on_error(cucore_status status, const char *file, int line) {
    if (status == CUCORE_OK) return;
    const cucore_error *error = cucore_last_error();
    fprintf(stderr, "%s:%d: %s", file, line, cucore_status_name(status));
    if (error->status == status) fprintf(stderr, " in %s: %s", error->function, error->message);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

/* ---- Configuration and host allocation ---- */

static cucorei_atomic cucorei_in_use; /* from first use until shutdown: cucore_init is too late */

static void cucorei_note_use(void) {
    if (!cucorei_load(&cucorei_in_use)) cucorei_store(&cucorei_in_use, 1);
}

CUDA_CORE_API cucore_status cucore_init(const cucore_config *config) {
    CUCOREI_ENTER();
    if (config && !config->allocate != !config->deallocate)
        return CUCOREI_INVALID("give both allocate and deallocate, or neither");
    if (cucorei_load(&cucorei_in_use))
        return CUCOREI_INVALID("the library is in use; call this first, or after cucore_shutdown");
    memset(&cucorei_config, 0, sizeof cucorei_config);
    if (config) cucorei_config = *config;
    return CUCORE_OK;
}

/* Stands before each block, since a block may outlive the configuration that allocated it. */
typedef struct cucorei_allocation {
    void *start;
    void (*deallocate)(void *user, void *pointer);
    void *user;
} cucorei_allocation;

/* Uninitialised memory, or NULL with no error set. alignment is a power of two, 8 or more. */
static void *cucorei_try_allocate(size_t size, size_t alignment) {
    size_t extra = sizeof(cucorei_allocation) + alignment - 1;
    if (size > (size_t)PTRDIFF_MAX - extra) return NULL;
    cucorei_note_use();
    cucorei_allocation record = {NULL, cucorei_config.deallocate, cucorei_config.user};
    record.start = cucorei_config.allocate ? cucorei_config.allocate(record.user, size + extra)
                                           : malloc(size + extra);
    if (!record.start) return NULL;
    char *block = (char *)record.start + extra;
    block -= (uintptr_t)block % alignment;
    memcpy(block - sizeof record, &record, sizeof record);
    return block;
}

static CUCOREI_APART void cucorei_free(void *block) {
    if (!block) return;
    cucorei_allocation record;
    memcpy(&record, (char *)block - sizeof record, sizeof record);
    if (record.deallocate)
        record.deallocate(record.user, record.start);
    else
        free(record.start);
}

/* Uninitialised memory, or NULL with the error set. */
static CUCOREI_APART void *cucorei_allocate_aligned(size_t size, size_t alignment) {
    void *block = cucorei_try_allocate(size, alignment);
    if (!block)
        cucorei_set_error(CUCORE_ERROR_OUT_OF_MEMORY, 0, "out of host memory for %zu bytes", size);
    return block;
}

/* Zeroed memory, or NULL with the error set. */
static void *cucorei_allocate(size_t size) {
    void *block = cucorei_allocate_aligned(size, 16);
    return block ? memset(block, 0, size) : NULL;
}

/* Passes on a failed allocation, whose error is set already. */
#define CUCOREI_GOT(allocated)                               \
    do {                                                     \
        if (!(allocated)) return CUCORE_ERROR_OUT_OF_MEMORY; \
    } while (0)

/* A copy with a NUL after it, or NULL with the error set. */
static CUCOREI_APART char *cucorei_duplicate(const void *bytes, size_t size) {
    char *copy = (char *)cucorei_allocate_aligned(size + 1, 16);
    if (!copy) return NULL;
    memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

/* The variable's value, or NULL if it is unset or empty. */
static const char *cucorei_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* ---- The operating system: files and folders. Paths are UTF-8. Nothing here sets the error. ----
 */

#include <sys/stat.h>

typedef struct cucorei_file_facts {
    uint64_t size, changed; /* in bytes, in nanoseconds */
    uint64_t identity;      /* the same under every name; 0 if the system does not tell */
    bool regular;
} cucorei_file_facts;

typedef void (*cucorei_visit_file)(void *argument, const char *name);

#if defined(_WIN32)
#include <direct.h>
#include <io.h>
#include <sys/utime.h>

#ifdef __cplusplus
extern "C" {
#endif
__declspec(dllimport) int MoveFileExW(const wchar_t *, const wchar_t *, unsigned long);
#ifdef __cplusplus
}
#endif

static bool cucorei_is_separator(char c) {
    return c == '/' || c == '\\';
}

static bool cucorei_examine_file(const char *path, cucorei_file_facts *facts) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    struct _stat64 found;
    if (!cucorei_widen_path(path, wide) || _wstat64(wide, &found) != 0) return false;
    facts->size = (uint64_t)found.st_size;
    facts->changed = (uint64_t)found.st_mtime * 1000000000;
    facts->identity = 0;
    facts->regular = (found.st_mode & _S_IFMT) == _S_IFREG;
    return true;
}

static FILE *cucorei_file_open_to_write(const char *path, bool append) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    return cucorei_widen_path(path, wide) ? _wfopen(wide, append ? L"ab" : L"wb") : NULL;
}

static void cucorei_make_folder(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (cucorei_widen_path(path, wide)) (void)_wmkdir(wide);
}

static bool cucorei_replace_file(const char *from, const char *to) {
    const unsigned long replace_existing = 1;
    wchar_t old_name[CUCOREI_WIDE_PATH], new_name[CUCOREI_WIDE_PATH];
    return cucorei_widen_path(from, old_name) && cucorei_widen_path(to, new_name) &&
           MoveFileExW(old_name, new_name, replace_existing);
}

static void cucorei_remove_file(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (cucorei_widen_path(path, wide)) _wremove(wide);
}

static void cucorei_touch_file(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (cucorei_widen_path(path, wide)) _wutime64(wide, NULL);
}

static void cucorei_list_folder(const char *folder, cucorei_visit_file visit, void *argument) {
    wchar_t wide[CUCOREI_WIDE_PATH + 2];
    struct _wfinddata64_t found;
    char name[1024];
    if (!cucorei_widen_path(folder, wide)) return;
    memcpy(wide + wcslen(wide), L"\\*", sizeof L"\\*");
    intptr_t search = _wfindfirst64(wide, &found);
    if (search == -1) return;
    do
        if (WideCharToMultiByte(CUCOREI_UTF8, 0, found.name, -1, name, sizeof name, NULL, NULL))
            visit(argument, name);
    while (_wfindnext64(search, &found) == 0);
    _findclose(search);
}

#else
#include <dirent.h>
#include <utime.h>

static bool cucorei_is_separator(char c) {
    return c == '/';
}

static bool cucorei_examine_file(const char *path, cucorei_file_facts *facts) {
    struct stat found;
    int64_t changed[2]; /* a strict -std= gives the nanoseconds no portable name */
    if (stat(path, &found) != 0) return false;
    memcpy(changed, (const char *)&found + offsetof(struct stat, st_mtime), sizeof changed);
    facts->size = (uint64_t)found.st_size;
    facts->changed = (uint64_t)changed[0] * 1000000000 + (uint64_t)changed[1];
    facts->identity = cucorei_scramble(found.st_dev) + found.st_ino;
    facts->regular = S_ISREG(found.st_mode);
    return true;
}

static FILE *cucorei_file_open_to_write(const char *path, bool append) {
    return fopen(path, append ? "abe" : "wbe");
}

static void cucorei_make_folder(const char *path) {
    mkdir(path, 0777);
}

static bool cucorei_replace_file(const char *from, const char *to) {
    return rename(from, to) == 0;
}

static void cucorei_remove_file(const char *path) {
    remove(path);
}

static void cucorei_touch_file(const char *path) {
    utime(path, NULL);
}

static void cucorei_list_folder(const char *folder, cucorei_visit_file visit, void *argument) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;)
        visit(argument, entry->d_name);
    closedir(listing);
}
#endif

enum { CUCOREI_PATH_SIZE = 4096 };

/* False if it does not fit. An empty folder is the working one. */
static bool cucorei_join_path(char path[CUCOREI_PATH_SIZE], const char *folder,
                              size_t folder_length, const char *name) {
    bool bare = !folder_length || cucorei_is_separator(folder[folder_length - 1]);
    return folder_length < CUCOREI_PATH_SIZE &&
           (unsigned)snprintf(path, CUCOREI_PATH_SIZE, "%.*s%s%s", (int)folder_length, folder,
                              bare ? "" : "/", name) < CUCOREI_PATH_SIZE;
}

/* The length of a path's folder, with its last separator. */
static size_t cucorei_folder_length(const char *path) {
    size_t length = strlen(path);
    while (length && !cucorei_is_separator(path[length - 1])) length--;
    return length;
}

static bool cucorei_file_exists(const char *path) {
    cucorei_file_facts facts;
    return cucorei_examine_file(path, &facts) && facts.regular;
}

static void cucorei_make_folders(const char *folder) {
    char path[CUCOREI_PATH_SIZE];
    if (!cucorei_join_path(path, folder, strlen(folder), "")) return;
    for (char *end = path; *end; end++) {
        if (end == path || !cucorei_is_separator(*end)) continue;
        *end = '\0';
        cucorei_make_folder(path);
        *end = '/';
    }
}

/* Fills size bytes. False if the file has fewer, or more. */
static bool cucorei_read_exactly(const char *path, void *bytes, size_t size) {
    FILE *file = cucorei_file_open(path);
    if (!file) return false;
    bool whole = fread(bytes, 1, size, file) == size && fgetc(file) == EOF;
    fclose(file);
    return whole;
}

static bool cucorei_write_file(const char *path, const void *bytes, size_t size, bool append) {
    FILE *file = cucorei_file_open_to_write(path, append);
    if (!file) return false;
    bool whole = fwrite(bytes, 1, size, file) == size;
    return fclose(file) == 0 && whole;
}

/* ---- Bytes that grow ---- */

/* A NUL follows the bytes, once there are any. After a failed allocation it stays failed, with the
 * error set, so that a run of additions needs one check. */
typedef struct cucorei_blob {
    char *data;
    size_t size, capacity;
    bool failed;
} cucorei_blob;

/* Makes room for more bytes, and gives where they go; or NULL. */
static char *cucorei_extend(cucorei_blob *blob, size_t size) {
    if (!blob->failed && size >= blob->capacity - blob->size) {
        size_t capacity = CUCOREI_MAX(2 * blob->capacity, blob->size + size + 256);
        char *data = (char *)cucorei_allocate_aligned(capacity, 16);
        blob->failed = !data;
        if (!data) return NULL;
        if (blob->size) memcpy(data, blob->data, blob->size);
        cucorei_free(blob->data);
        blob->data = data;
        blob->capacity = capacity;
    }
    if (blob->failed) return NULL;
    blob->data[blob->size += size] = '\0';
    return blob->data + blob->size - size;
}

static void cucorei_add_bytes(cucorei_blob *blob, const void *bytes, size_t size) {
    char *place = cucorei_extend(blob, size);
    if (place && size) memcpy(place, bytes, size);
}

/* Adds prefix and text as one string, with its NUL. */
static void cucorei_add_string(cucorei_blob *blob, const char *prefix, const char *text) {
    cucorei_add_bytes(blob, prefix, strlen(prefix));
    cucorei_add_bytes(blob, text, strlen(text) + 1);
}

static void cucorei_add_strings(cucorei_blob *blob, const char *prefix, const char *const *texts) {
    for (; texts && *texts; texts++) cucorei_add_string(blob, prefix, *texts);
}

#define CUCOREI_EACH_STRING(string, blob)                                                   \
    for (const char *string = (blob)->data; string && string < (blob)->data + (blob)->size; \
         string += strlen(string) + 1)

/* An array of a blob's strings, for the caller to free; or NULL with the error set. */
static const char **cucorei_list_strings(const cucorei_blob *blob, int *count) {
    size_t total = 0;
    *count = 0;
    if (blob->failed) return NULL;
    CUCOREI_EACH_STRING(string, blob) total++;
    const char **list = (const char **)cucorei_allocate((total + 1) * sizeof(char *));
    if (list) CUCOREI_EACH_STRING(string, blob) list[(*count)++] = string;
    return list;
}

/* Makes the blob a file's contents. False if that is no regular file, is longer than the limit or
 * cannot be read; the error is set only if the blob has failed. */
static bool cucorei_read_file(const char *path, size_t limit, cucorei_blob *blob) {
    cucorei_file_facts facts;
    blob->size = 0;
    if (!cucorei_examine_file(path, &facts) || !facts.regular || facts.size > limit) return false;
    return cucorei_extend(blob, facts.size) && cucorei_read_exactly(path, blob->data, facts.size);
}

/* The same, for a file that the caller named. */
static cucore_status cucorei_need_file(const char *path, size_t limit, cucorei_blob *blob) {
    cucorei_file_facts facts;
    CUCOREI_NEED(path);
    errno = 0;
    if (cucorei_read_file(path, limit, blob)) return CUCORE_OK;
    if (blob->failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    const char *reason = errno ? strerror(errno) : "it changed meanwhile";
    bool exists = cucorei_examine_file(path, &facts);
    if (exists && !facts.regular) return CUCOREI_INVALID("\"%s\" is not a regular file", path);
    if (exists && facts.size > limit)
        return CUCOREI_INVALID("\"%s\" has %llu bytes, and the limit is %zu", path,
                               (unsigned long long)facts.size, limit);
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND, "\"%s\" cannot be read: %s", path, reason);
}

/* ---- A hash table from addresses to pointers. The caller locks, and frees the entries. ---- */

typedef struct cucorei_entry {
    uintptr_t key; /* 0: vacant */
    void *value;
} cucorei_entry;

typedef struct cucorei_table {
    cucorei_entry *entries;
    size_t count, capacity; /* a power of two, and at most half used */
} cucorei_table;

static size_t cucorei_home_entry(const cucorei_table *table, uintptr_t key) {
    return (size_t)(cucorei_scramble(key) >> 32) & (table->capacity - 1);
}

/* Where the key is, or would go. */
static cucorei_entry *cucorei_table_place(const cucorei_table *table, uintptr_t key) {
    size_t i = cucorei_home_entry(table, key);
    while (table->entries[i].key && table->entries[i].key != key)
        i = (i + 1) & (table->capacity - 1);
    return &table->entries[i];
}

static bool cucorei_table_grow(cucorei_table *table) {
    cucorei_table larger = {NULL, table->count, table->capacity ? 2 * table->capacity : 16};
    larger.entries = (cucorei_entry *)cucorei_allocate(larger.capacity * sizeof(cucorei_entry));
    if (!larger.entries) return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->entries[i].key)
            *cucorei_table_place(&larger, table->entries[i].key) = table->entries[i];
    cucorei_free(table->entries);
    *table = larger;
    return true;
}

/* Makes sure that the next insertion cannot fail. False with the error set. */
static bool cucorei_table_reserve(cucorei_table *table) {
    return 2 * table->count < table->capacity || cucorei_table_grow(table);
}

static void *cucorei_table_find(const cucorei_table *table, uintptr_t key) {
    return table->count && key ? cucorei_table_place(table, key)->value : NULL;
}

/* The key's entry, whose value is NULL if it is new; or NULL with the error set. */
static cucorei_entry *cucorei_table_insert(cucorei_table *table, uintptr_t key) {
    if (!cucorei_table_reserve(table)) return NULL;
    cucorei_entry *entry = cucorei_table_place(table, key);
    table->count += !entry->key;
    entry->key = key;
    return entry;
}

/* The value that it had, or NULL. Later entries move up, so that no search stops short. */
static void *cucorei_table_remove(cucorei_table *table, uintptr_t key) {
    cucorei_entry *entry = table->count ? cucorei_table_place(table, key) : NULL;
    if (!entry || !entry->key) return NULL;
    void *value = entry->value;
    size_t mask = table->capacity - 1, gap = (size_t)(entry - table->entries);
    for (size_t i = (gap + 1) & mask; table->entries[i].key; i = (i + 1) & mask) {
        if (((i - cucorei_home_entry(table, table->entries[i].key)) & mask) < ((i - gap) & mask))
            continue;
        table->entries[gap] = table->entries[i];
        gap = i;
    }
    memset(&table->entries[gap], 0, sizeof *entry);
    table->count--;
    return value;
}

/* ---- Calling users' code ---- */

/* Sets this thread's capture mode and gives back the old one. Unset until the driver is loaded. */
typedef int (*cucorei_mode_exchange)(int *mode);
static cucorei_atomic cucorei_exchange_capture_mode;

/* Set in a forked child and once exit has begun. Never cleared. */
static cucorei_atomic cucorei_driver_gone;

enum { CUCOREI_MODE_UNCHANGED = -1, CUCOREI_MODE_RELAXED = 2 };

static bool cucorei_swap_capture_mode(int *mode) {
    cucorei_mode_exchange exchange =
        (cucorei_mode_exchange)(uintptr_t)cucorei_load(&cucorei_exchange_capture_mode);
    if (!exchange || cucorei_load(&cucorei_driver_gone) || cucorei_me.in_stream_call) return false;
    return exchange(mode) == 0;
}

/* Under anyone's global capture, on any thread, a free or a query breaks that capture unless the
 * calling thread is in relaxed mode. Returns the mode to restore. */
static int cucorei_relax(void) {
    int mode = CUCOREI_MODE_RELAXED;
    return cucorei_swap_capture_mode(&mode) ? mode : CUCOREI_MODE_UNCHANGED;
}

static CUCOREI_APART void cucorei_restore_mode(int mode) {
    if (mode != CUCOREI_MODE_UNCHANGED) cucorei_swap_capture_mode(&mode);
}

/* What a callback would disturb by calling the library. */
typedef struct cucorei_callback {
    const char *function;
    unsigned failures;
    cucorei_patience patience;
} cucorei_callback;

static cucorei_callback cucorei_callback_begin(void) {
    cucorei_callback saved = {cucorei_me.function, cucorei_me.failures, cucorei_me.patience};
    cucorei_me.callback_depth++;
    cucorei_me.patience = CUCOREI_NEVER_WAITS;
    return saved;
}

static void cucorei_callback_end(cucorei_callback saved) {
    cucorei_me.callback_depth--;
    cucorei_me.function = saved.function;
    cucorei_me.patience = saved.patience;
}

/* Ends a callback that returned a status, which is passed on with its own message if it set one. */
static cucore_status cucorei_callback_result(cucorei_callback saved, cucore_status status,
                                             const char *name) {
    cucorei_callback_end(saved);
    if (status == CUCORE_OK) return status;
    cucore_error *error = &cucorei_my_failure()->error;
    if (cucorei_me.failures != saved.failures && error->status == status)
        error->function = saved.function;
    else
        cucorei_set_error(status, 0, "%s returned %s", name, cucore_status_name(status));
    return status;
}

/* Calls an owner's retain or release, or a deleter: they often free, so in relaxed mode. */
static CUCOREI_APART void cucorei_call_back(void (*function)(void *), void *argument) {
    if (!function) return;
    int mode = cucorei_relax();
    cucorei_callback saved = cucorei_callback_begin();
    function(argument);
    cucorei_callback_end(saved);
    cucorei_restore_mode(mode);
}

/* ---- The object table ----
 *
 * Every object lives in a slot of one size, in a few chunks that double. So creating one calls no
 * malloc, any pointer can be checked without being followed, and leaks can be listed without a
 * list that all threads would share. */

typedef struct cucorei_object cucorei_object;

/* What an object's destroy step answers. It is run again until it says DONE. */
typedef enum cucorei_verdict {
    CUCOREI_DONE,
    CUCOREI_LATER,    /* waits for the GPU or a capture: see cucorei_later */
    CUCOREI_BLOCKING, /* needs a driver call that waits for unrelated kernels */
} cucorei_verdict;

enum {
    CUCOREI_INTERNAL = 1, /* the program never sees it */
    CUCOREI_TRACKED = 2   /* starts with a cucorei_tracked, and outlives the work that names it */
};

typedef struct cucorei_class {
    const char *name;
    cucorei_verdict (*destroy)(cucorei_object *object);
    void (*abandon)(cucorei_object *object); /* optional: the program let go, others may not have */
    unsigned traits;
} cucorei_class;

struct cucorei_object {
    const cucorei_class *type; /* NULL while the slot is free */
    cucorei_atomic counts;     /* the program's references, and above them the library's holds */
    cucorei_object *counter;   /* whose counts it uses: its own as a rule, NULL if immortal */
    cucorei_object *parent;    /* held, and dropped after all else */
    char *label;
    cucore_ownership ownership;
    cucorei_object *next, *child; /* links of the free list or the deferred queue */
    uint64_t lane, order;         /* its place in the deferred queue */
    unsigned shard;               /* the free list that it goes back to */
    bool hidden;                  /* the library's own, whatever its class: never a leak */
    bool host_only;               /* destroying it needs no driver */
};

enum { CUCOREI_SLOT_SIZE = 320, CUCOREI_FIRST_CHUNK_SLOTS = 64, CUCOREI_MAX_CHUNKS = 26 };

#define CUCOREI_FITS_A_SLOT(type) CUCOREI_STATIC_ASSERT(type, sizeof(type) <= CUCOREI_SLOT_SIZE)

typedef struct CUCOREI_LINE_ALIGNED cucorei_free_slots {
    cucorei_lock lock;
    cucorei_object *first;
} cucorei_free_slots;

/* Each of a process's first threads keeps one free slot to itself, which takes no lock. */
enum { CUCOREI_POCKETS = 256 };

typedef struct CUCOREI_LINE_ALIGNED cucorei_pocket {
    cucorei_object *slot;
} cucorei_pocket;

static struct {
    cucorei_free_slots shards[CUCOREI_SHARDS];
    cucorei_pocket pockets[CUCOREI_POCKETS];
    char *chunks[CUCOREI_MAX_CHUNKS];
    cucorei_atomic chunk_count;
    cucorei_atomic immortal; /* the one object that is static: the host resource */
    cucorei_lock growing;
    size_t used_of_last_chunk;
} cucorei_slots;

static size_t cucorei_chunk_slots(size_t chunk) {
    return (size_t)CUCOREI_FIRST_CHUNK_SLOTS << chunk;
}

static cucorei_object *cucorei_slot_at(size_t chunk, size_t index) {
    return (cucorei_object *)(void *)(cucorei_slots.chunks[chunk] + index * CUCOREI_SLOT_SIZE);
}

static bool cucorei_add_chunk(size_t chunk) {
    size_t size = cucorei_chunk_slots(chunk) * CUCOREI_SLOT_SIZE;
    if (chunk == CUCOREI_MAX_CHUNKS) size = SIZE_MAX;
    char *memory = (char *)cucorei_allocate_aligned(size, CUCOREI_CACHE_LINE);
    if (!memory) return false;
    cucorei_slots.chunks[chunk] = (char *)memset(memory, 0, size);
    cucorei_slots.used_of_last_chunk = 0;
    cucorei_store(&cucorei_slots.chunk_count, chunk + 1);
    return true;
}

static cucorei_object *cucorei_fresh_slot(void) {
    cucorei_object *slot = NULL;
    cucorei_acquire(&cucorei_slots.growing);
    size_t count = cucorei_load(&cucorei_slots.chunk_count);
    if (count && cucorei_slots.used_of_last_chunk < cucorei_chunk_slots(count - 1))
        slot = cucorei_slot_at(count - 1, cucorei_slots.used_of_last_chunk++);
    else if (cucorei_add_chunk(count))
        slot = cucorei_slot_at(count, cucorei_slots.used_of_last_chunk++);
    cucorei_unlock(&cucorei_slots.growing);
    return slot;
}

static CUCOREI_HOT cucorei_object *cucorei_recycled_slot(unsigned thread) {
    cucorei_free_slots *list = &cucorei_slots.shards[thread % CUCOREI_SHARDS];
    cucorei_object *slot = thread < CUCOREI_POCKETS ? cucorei_slots.pockets[thread].slot : NULL;
    if (slot) {
        cucorei_slots.pockets[thread].slot = NULL;
        return slot;
    }
    cucorei_acquire(&list->lock);
    if ((slot = list->first) != NULL) list->first = slot->next;
    cucorei_unlock(&list->lock);
    return slot;
}

static CUCOREI_HOT void cucorei_free_slot(cucorei_object *slot) {
    cucorei_free_slots *list = &cucorei_slots.shards[slot->shard];
    if (slot->label) cucorei_free(slot->label);
    slot->type = NULL;
    unsigned thread = cucorei_my_number();
    if (thread < CUCOREI_POCKETS && !cucorei_slots.pockets[thread].slot) {
        cucorei_slots.pockets[thread].slot = slot;
        return;
    }
    cucorei_acquire(&list->lock);
    slot->next = list->first;
    list->first = slot;
    cucorei_unlock(&list->lock);
}

/* The live object at this address, or NULL. Safe on any pointer, a device pointer too. */
static inline cucorei_object *cucorei_find_object(const void *pointer) {
    if (!pointer) return NULL;
    size_t count = cucorei_load(&cucorei_slots.chunk_count);
    for (size_t chunk = 0; chunk < count; chunk++) {
        size_t offset = (uintptr_t)pointer - (uintptr_t)cucorei_slots.chunks[chunk];
        if (offset >= cucorei_chunk_slots(chunk) * CUCOREI_SLOT_SIZE) continue;
        cucorei_object *object = (cucorei_object *)(uintptr_t)pointer;
        return offset % CUCOREI_SLOT_SIZE == 0 && object->type ? object : NULL;
    }
    cucorei_object *immortal = (cucorei_object *)cucorei_load_pointer(&cucorei_slots.immortal);
    return pointer == immortal ? immortal : NULL;
}

/* Counts the live objects that visit accepts. Only while no other thread uses the library. */
static size_t cucorei_count_objects(bool (*visit)(cucorei_object *object)) {
    size_t accepted = 0;
    for (size_t chunk = 0; chunk < cucorei_load(&cucorei_slots.chunk_count); chunk++)
        for (size_t i = 0; i < cucorei_chunk_slots(chunk); i++) {
            cucorei_object *object = cucorei_slot_at(chunk, i);
            accepted += object->type && visit(object);
        }
    return accepted;
}

static void cucorei_free_chunks(void) {
    size_t count = cucorei_swap(&cucorei_slots.chunk_count, 0);
    for (size_t chunk = 0; chunk < count; chunk++) cucorei_free(cucorei_slots.chunks[chunk]);
    memset(cucorei_slots.shards, 0, sizeof cucorei_slots.shards);
    memset(cucorei_slots.pockets, 0, sizeof cucorei_slots.pockets);
}

/* ---- The deferred queues ----
 *
 * An object whose destroy step cannot finish waits here, linked through its own slot, so queueing
 * never allocates. Objects that wait for the same thing, a stream as a rule, share a lane: a heap
 * by order, whose root is due first. Asking the root answers for all, however many wait. */

enum { CUCOREI_LANE_BUCKETS = 64 };

#define CUCOREI_READY_LANE UINT64_C(0) /* waits only for a thread that may run it */

static struct {
    cucorei_atomic occupied; /* a bit for each bucket with a lane: all that hot paths read */
    cucorei_lock lock;
    cucorei_object *lanes[CUCOREI_LANE_BUCKETS]; /* roots, linked by next */
    /* In order of arrival, so that a context goes after what it held. */
    cucorei_object *blocking, *last_blocking;
} cucorei_queue;

/* The ready lane has its bucket to itself, so that running it asks the driver nothing. */
static unsigned cucorei_lane_bucket(uint64_t lane) {
    return lane == CUCOREI_READY_LANE ? 0 : CUCOREI_MAX(cucorei_bucket_of(lane), 1u);
}

/* A destroy step's answer while it waits. */
static cucorei_verdict cucorei_later(cucorei_object *object, uint64_t lane, uint64_t order) {
    object->lane = lane;
    object->order = order;
    return CUCOREI_LATER;
}

/* Joins two pairing heaps; a wins a tie. The result's next is the caller's to set. */
static cucorei_object *cucorei_meld(cucorei_object *a, cucorei_object *b) {
    if (!a || !b) return a ? a : b;
    cucorei_object *root = b->order < a->order ? b : a;
    cucorei_object *other = root == a ? b : a;
    other->next = root->child;
    root->child = other;
    return root;
}

/* Takes the root out of its heap, and returns what is left. */
static cucorei_object *cucorei_without_root(cucorei_object *root) {
    cucorei_object *pairs = NULL, *heap = NULL;
    while (root->child) {
        cucorei_object *first = root->child, *second = first->next;
        root->child = second ? second->next : NULL;
        cucorei_object *pair = cucorei_meld(first, second);
        pair->next = pairs;
        pairs = pair;
    }
    while (pairs) {
        cucorei_object *pair = pairs;
        pairs = pair->next;
        heap = cucorei_meld(heap, pair);
    }
    return heap;
}

/* Queues one object, or a whole heap of one lane. */
static CUCOREI_APART void cucorei_enqueue(cucorei_object *heap) {
    unsigned bucket = cucorei_lane_bucket(heap->lane);
    cucorei_acquire(&cucorei_queue.lock);
    cucorei_object **link = &cucorei_queue.lanes[bucket];
    while (*link && (*link)->lane != heap->lane) link = &(*link)->next;
    cucorei_object *following = *link ? (*link)->next : NULL;
    *link = cucorei_meld(*link, heap);
    (*link)->next = following;
    uint64_t occupied = cucorei_load(&cucorei_queue.occupied);
    cucorei_store(&cucorei_queue.occupied, occupied | UINT64_C(1) << bucket);
    cucorei_unlock(&cucorei_queue.lock);
}

static CUCOREI_APART void cucorei_enqueue_blocking(cucorei_object *object) {
    cucorei_acquire(&cucorei_queue.lock);
    object->next = NULL;
    *(cucorei_queue.blocking ? &cucorei_queue.last_blocking->next : &cucorei_queue.blocking) =
        object;
    cucorei_queue.last_blocking = object;
    cucorei_unlock(&cucorei_queue.lock);
}

static cucorei_object *cucorei_take_lanes(unsigned bucket) {
    cucorei_acquire(&cucorei_queue.lock);
    cucorei_object *lanes = cucorei_queue.lanes[bucket];
    cucorei_queue.lanes[bucket] = NULL;
    uint64_t occupied = cucorei_load(&cucorei_queue.occupied);
    cucorei_store(&cucorei_queue.occupied, occupied & ~(UINT64_C(1) << bucket));
    cucorei_unlock(&cucorei_queue.lock);
    return lanes;
}

static cucorei_object *cucorei_take_blocking(void) {
    cucorei_acquire(&cucorei_queue.lock);
    cucorei_object *object = cucorei_queue.blocking;
    if (object) cucorei_queue.blocking = object->next;
    cucorei_unlock(&cucorei_queue.lock);
    return object;
}

/* ---- Destroying objects, now or later ---- */

#define CUCOREI_REFERENCE UINT64_C(1)    /* in counts: one of the program's */
#define CUCOREI_HOLD (UINT64_C(1) << 32) /* in counts: one of the library's */

static void cucorei_destroy(cucorei_object *object);

static inline void cucorei_hold(void *held) {
    cucorei_object *object = held ? ((cucorei_object *)held)->counter : NULL;
    if (object) cucorei_fetch_add(&object->counts, CUCOREI_HOLD);
}

/* For weak lists: holds the object unless it is already on its way out. */
static bool cucorei_try_hold(cucorei_object *object) {
    for (uint64_t counts; (counts = cucorei_load(&object->counts)) != 0;)
        if (cucorei_replace(&object->counts, counts, counts + CUCOREI_HOLD)) return true;
    return false;
}

static inline void cucorei_drop(void *held) {
    cucorei_object *object = held ? ((cucorei_object *)held)->counter : NULL;
    if (object && cucorei_fetch_sub(&object->counts, CUCOREI_HOLD) == CUCOREI_HOLD)
        cucorei_destroy(object);
}

static void cucorei_drop_later(void *held) {
    bool outer = cucorei_me.only_queues;
    cucorei_me.only_queues = true;
    cucorei_drop(held);
    cucorei_me.only_queues = outer;
}

/* Happens after the destroy step, unless that has more to drop afterwards and calls it itself. */
static inline void cucorei_release_owner(cucorei_object *object) {
    if (object->ownership.kind != CUCORE_OWNER_REF) return;
    object->ownership.kind = CUCORE_BORROWED;
    cucorei_call_back(object->ownership.as.owner.release, object->ownership.as.owner.object);
}

static CUCOREI_HOT void cucorei_finish(cucorei_object *object) {
    cucorei_object *parent = object->parent;
    cucorei_release_owner(object);
    cucorei_free_slot(object);
    cucorei_drop(parent);
}

/* With the driver gone, what needs it stays where it is. An owner that is one of our own objects is
 * still let go, or the leak report would blame the program for that reference. */
static CUCOREI_COLD cucorei_verdict cucorei_leave_behind(cucorei_object *object) {
    if (object->ownership.kind == CUCORE_OWNER_REF &&
        object->ownership.as.owner.release == cucore_release)
        cucorei_release_owner(object);
    return CUCOREI_DONE;
}

/* Runs the destroy step once. */
static CUCOREI_HOT cucorei_verdict cucorei_step(cucorei_object *object) {
    if (!object->host_only && cucorei_load(&cucorei_driver_gone))
        return cucorei_leave_behind(object);
    cucorei_diversion diversion;
    cucorei_divert_errors(&diversion, "cucore_release");
    cucorei_verdict verdict = object->type->destroy(object);
    if (verdict == CUCOREI_DONE) cucorei_finish(object);
    cucorei_end_diversion(&diversion);
    return verdict;
}

static inline void cucorei_requeue(cucorei_object *object, cucorei_verdict verdict) {
    if (verdict == CUCOREI_LATER)
        cucorei_enqueue(object);
    else if (verdict == CUCOREI_BLOCKING)
        cucorei_enqueue_blocking(object);
}

static CUCOREI_APART void cucorei_destroy(cucorei_object *object) {
    cucorei_requeue(object, cucorei_me.only_queues ? cucorei_later(object, CUCOREI_READY_LANE, 0)
                                                   : cucorei_step(object));
}

/* Destroys a lane's objects in order, up to the first that still waits there. True if any moved. */
static bool cucorei_collect_lane(cucorei_object *heap) {
    uint64_t lane = heap->lane;
    bool moved = false;
    while (heap) {
        cucorei_object *first = heap;
        heap = cucorei_without_root(first);
        cucorei_verdict verdict = cucorei_step(first);
        if (verdict == CUCOREI_LATER && first->lane == lane) {
            heap = cucorei_meld(first, heap);
            if (heap != first) continue; /* it now waits for something later than the others */
            cucorei_enqueue(heap);
            break;
        }
        cucorei_requeue(first, verdict);
        moved = true;
    }
    return moved;
}

static bool cucorei_collect_bucket(unsigned bucket) {
    bool moved = false;
    if (!(cucorei_load(&cucorei_queue.occupied) >> bucket & 1)) return false;
    for (cucorei_object *lane = cucorei_take_lanes(bucket), *next; lane; lane = next) {
        next = lane->next;
        moved |= cucorei_collect_lane(lane);
    }
    return moved;
}

/* Looks at up to `limit` occupied buckets, going on from where this thread last stopped. */
static bool cucorei_collect_buckets(unsigned limit) {
    uint64_t left = cucorei_load(&cucorei_queue.occupied);
    bool moved = false;
    for (; left && limit; limit--) {
        uint64_t ahead = left & (UINT64_MAX << cucorei_me.next_bucket);
        unsigned bucket = cucorei_lowest_bit(ahead ? ahead : left);
        left &= ~(UINT64_C(1) << bucket);
        cucorei_me.next_bucket = (bucket + 1) % CUCOREI_LANE_BUCKETS;
        moved |= cucorei_collect_bucket(bucket);
    }
    return moved;
}

/* Deferred work runs in the outermost call only: a callback may hold its owner's locks. */
static bool cucorei_is_outermost(void) {
    return !cucorei_me.callback_depth && !cucorei_me.only_queues && !cucorei_me.diverted;
}

/* A look costs several allocations. While the same work stays pending, a busy thread looks only now
 * and then; one that has paused looks at once. */
static bool cucorei_is_time_to_look(void) {
    enum { EAGER_LOOKS = 16, CALLS_PER_LOOK = 128 };
    if (++cucorei_me.fruitless < EAGER_LOOKS) return true;
    uint64_t now = cucorei_tick();
    bool due = now != cucorei_me.last_look || cucorei_me.fruitless % CALLS_PER_LOOK == 0;
    cucorei_me.last_look = now;
    return due;
}

static CUCOREI_APART void cucorei_look_at_queue(void) {
    if (cucorei_config.manual_collect || !cucorei_is_outermost()) return;
    if (cucorei_is_time_to_look() && cucorei_collect_buckets(8)) cucorei_me.fruitless = 0;
    while (cucorei_collect_bucket(cucorei_lane_bucket(CUCOREI_READY_LANE))) continue;
}

/* What allocation, import and release do in passing: a bounded look at the cheap queue. */
static inline void cucorei_collect_some(void) {
    if (cucorei_load(&cucorei_queue.occupied)) cucorei_look_at_queue();
}

static bool cucorei_collect_blocking(bool callbacks) {
    bool moved = false;
    cucorei_me.only_queues = !callbacks; /* what these objects held then waits its turn */
    for (cucorei_object *object; (object = cucorei_take_blocking()) != NULL; moved = true)
        cucorei_requeue(object, cucorei_step(object));
    cucorei_me.only_queues = false;
    return moved;
}

/* Empties the queues as far as patience allows. Without callbacks, only the blocking one. */
static void cucorei_collect_all(cucorei_patience patience, bool callbacks) {
    if (!cucorei_is_outermost()) return;
    cucorei_me.fruitless = 0;
    cucorei_me.patience = patience;
    for (bool moved = true; moved;) {
        moved = callbacks && cucorei_collect_buckets(CUCOREI_LANE_BUCKETS);
        if (patience != CUCOREI_NEVER_WAITS) moved |= cucorei_collect_blocking(callbacks);
    }
    cucorei_me.patience = CUCOREI_NEVER_WAITS;
}

/* What calls that wait anyway do in passing. */
static void cucorei_catch_up(cucorei_patience patience) {
    cucorei_collect_all(patience, !cucorei_config.manual_collect);
}

CUDA_CORE_API void cucore_collect(void) {
    cucorei_collect_all(CUCOREI_NEVER_WAITS, true);
}

/* ---- Fork and exit ---- */

enum { CUCOREI_FORKED = 1, CUCOREI_EXITING = 2 }; /* values of cucorei_driver_gone */

static cucorei_atomic cucorei_driver_started; /* not even shutdown undoes that */

/* A child may go on using host memory, so it must not inherit one of these locks taken. */
static void cucorei_each_shared_lock(void (*apply)(cucorei_lock *)) {
    apply(&cucorei_slots.growing);
    for (size_t i = 0; i < CUCOREI_SHARDS; i++) apply(&cucorei_slots.shards[i].lock);
    apply(&cucorei_queue.lock);
}

static void cucorei_before_fork(void) {
    cucorei_each_shared_lock(cucorei_acquire);
}

static void cucorei_after_fork(void) {
    cucorei_each_shared_lock(cucorei_unlock);
}

static void cucorei_after_fork_in_child(void) {
    cucorei_after_fork();
    if (cucorei_load(&cucorei_driver_started)) cucorei_store(&cucorei_driver_gone, CUCOREI_FORKED);
}

static void cucorei_watch_for_fork(void) {
    static cucorei_atomic watching;
    if (!cucorei_load(&watching) && !cucorei_swap(&watching, 1))
        cucorei_on_fork(cucorei_before_fork, cucorei_after_fork, cucorei_after_fork_in_child);
}

static void cucorei_note_exit(void) {
    cucorei_store(&cucorei_driver_gone, CUCOREI_EXITING);
}

/* Handlers run last first, so ours then runs before the driver's own. */
static void cucorei_note_driver_started(void) {
    if (!cucorei_swap(&cucorei_driver_started, 1)) atexit(cucorei_note_exit);
}

/* ---- Objects: creation, references and the ownership record ---- */

static CUCOREI_COLD cucorei_object *cucorei_first_use_of_slot(void) {
    cucorei_watch_for_fork();
    return cucorei_fresh_slot();
}

/* A zeroed object that holds its parent, or NULL with the error set. It starts with one reference,
 * or one hold if its class is internal, and is borrowed until cucorei_adopt: up to then,
 * cucorei_discard undoes it and takes nothing of the caller's with it. */
static CUCOREI_HOT void *cucorei_new(const cucorei_class *type, size_t size, void *parent,
                                     const char *label) {
    unsigned thread = cucorei_my_number();
    cucorei_object *object = cucorei_recycled_slot(thread);
    if (!object) object = cucorei_first_use_of_slot();
    if (!object) return NULL;
    cucorei_zero(object, size);
    object->shard = thread % CUCOREI_SHARDS;
    if (label && (object->label = cucorei_duplicate(label, strlen(label))) == NULL) {
        cucorei_free_slot(object);
        return NULL;
    }
    object->type = type;
    object->counts = type->traits & CUCOREI_INTERNAL ? CUCOREI_HOLD : CUCOREI_REFERENCE;
    object->counter = object;
    object->hidden = type->traits & CUCOREI_INTERNAL;
    object->parent = (cucorei_object *)parent;
    cucorei_hold(parent);
    return object;
}

#define CUCOREI_NEW(type, class_, parent, label) \
    ((type *)cucorei_new(&(class_), sizeof(type), parent, label))

/* An option's value, or its default where there are no options. */
#define CUCOREI_OPTION(options, field) ((options) ? (options)->field : 0)

/* Gives up on an object that no one else has seen, and passes the reason on. */
static cucore_status cucorei_discard(void *created, cucore_status status) {
    cucorei_object *object = (cucorei_object *)created;
    object->counts = 0;
    cucorei_destroy(object);
    return status;
}

/* Turns the reference that a new object starts with into a hold, for the library's own use. */
static void cucorei_keep_private(void *created) {
    cucorei_fetch_add(&((cucorei_object *)created)->counts, CUCOREI_HOLD - CUCOREI_REFERENCE);
}

/* The reverse, for an object that was found in a weak list. */
static void cucorei_hand_out(void *held) {
    cucorei_fetch_sub(&((cucorei_object *)held)->counts, CUCOREI_HOLD - CUCOREI_REFERENCE);
}

/* As cucorei_keep_private, for an object that the program will never be lent. */
static void cucorei_hide(void *created) {
    ((cucorei_object *)created)->hidden = true;
    cucorei_keep_private(created);
}

static inline bool cucorei_is(const void *pointer, const cucorei_class *type) {
    return pointer && ((const cucorei_object *)pointer)->type == type;
}

static const char *cucorei_article(const char *noun) {
    return strchr("aeiou", noun[0]) ? "an" : "a";
}

static CUCOREI_COLD void cucorei_wrong_object(const void *pointer, const cucorei_class *type,
                                              const char *name) {
    const cucorei_object *object = cucorei_find_object(pointer);
    if (!pointer)
        (void)CUCOREI_INVALID("%s is NULL", name);
    else if (object)
        (void)CUCOREI_INVALID("%s is %s %s, not %s %s", name, cucorei_article(object->type->name),
                              object->type->name, cucorei_article(type->name), type->name);
    else
        (void)CUCOREI_INVALID("%s is not a live %s; was it released?", name, type->name);
}

#define CUCOREI_EXPECT(pointer, class_)                         \
    do {                                                        \
        if (!cucorei_is(pointer, &(class_))) {                  \
            cucorei_wrong_object(pointer, &(class_), #pointer); \
            return CUCORE_ERROR_INVALID_ARGUMENT;               \
        }                                                       \
    } while (0)

/* The object behind a void pointer from the program; anything else but NULL is logged. */
static inline cucorei_object *cucorei_recognise(const void *pointer, const char *function) {
    cucorei_object *object = cucorei_find_object(pointer);
    if (object || !pointer) return object;
    cucorei_me.function = function;
    cucorei_complain(CUCORE_LOG_ERROR, "%p is not a live object of this library; ignored", pointer);
    return NULL;
}

CUDA_CORE_API void cucore_retain(void *object) {
    cucorei_object *found = cucorei_recognise(object, __func__);
    if (found && found->counter) cucorei_fetch_add(&found->counter->counts, CUCOREI_REFERENCE);
}

static CUCOREI_COLD void cucorei_released_too_often(const cucorei_object *object) {
    cucorei_me.function = "cucore_release";
    cucorei_complain(CUCORE_LOG_ERROR,
                     "%s \"%s\" was released more often than it was retained; ignored",
                     object->type->name, object->label ? object->label : "");
}

static CUCOREI_HOT void cucorei_unreference(cucorei_object *object) {
    uint64_t counts = cucorei_load(&object->counts);
    if (counts == CUCOREI_REFERENCE && !object->type->abandon) {
        cucorei_store(&object->counts, 0); /* no one else can reach it, so there is no race */
        cucorei_destroy(object);
        return;
    }
    /* The reference becomes a hold first, so that the object outlives its abandon hook. */
    for (;; counts = cucorei_load(&object->counts)) {
        if (counts % CUCOREI_HOLD == 0) {
            cucorei_released_too_often(object);
            return;
        }
        if (cucorei_replace(&object->counts, counts, counts - CUCOREI_REFERENCE + CUCOREI_HOLD))
            break;
    }
    if (counts % CUCOREI_HOLD == 1 && object->type->abandon) object->type->abandon(object);
    cucorei_drop(object);
}

static CUCOREI_APART void cucorei_unreference_later(cucorei_object *object) {
    bool outer = cucorei_me.only_queues;
    cucorei_me.only_queues = true;
    cucorei_unreference(object);
    cucorei_me.only_queues = outer;
}

/* Owners can form a chain of any length. Past this depth the queue goes on in place
 * of the stack. */
enum { CUCOREI_MAX_CALLBACK_DEPTH = 32 };

static CUCOREI_HOT void cucorei_release_object(cucorei_object *object) {
    if (cucorei_me.callback_depth > CUCOREI_MAX_CALLBACK_DEPTH)
        cucorei_unreference_later(object);
    else
        cucorei_unreference(object);
    cucorei_collect_some();
}

CUDA_CORE_API CUCOREI_QUICK void cucore_release(void *object) {
    cucorei_object *found = cucorei_recognise(object, __func__);
    if (found && found->counter) cucorei_release_object(found->counter);
}

CUDA_CORE_API void cucore_release_later(void *object) {
    cucorei_object *found = cucorei_recognise(object, __func__);
    if (found && found->counter) cucorei_unreference_later(found->counter);
}

CUDA_CORE_API const char *cucore_label(const void *object) {
    const cucorei_object *found = cucorei_recognise(object, __func__);
    return found && found->label ? found->label : "";
}

/* cucore_set_label is in the device layer, since it also tells a profiler. */
static cucore_status cucorei_set_label(void *object, const char *label) {
    cucorei_object *found = cucorei_find_object(object);
    if (!found) return CUCOREI_INVALID("%p is not a live object of this library", object);
    if (!found->counter) return CUCOREI_INVALID("the host resource cannot be labelled");
    char *copy = label ? cucorei_duplicate(label, strlen(label)) : NULL;
    if (label) CUCOREI_GOT(copy);
    cucorei_free(found->label);
    found->label = copy;
    return CUCORE_OK;
}

static inline cucore_ownership cucorei_ownership(cucore_ownership_kind kind) {
    cucore_ownership ownership;
    memset(&ownership, 0, sizeof ownership);
    ownership.kind = kind;
    return ownership;
}

CUDA_CORE_API cucore_ownership cucore_borrowed(void) {
    return cucorei_ownership(CUCORE_BORROWED);
}

CUDA_CORE_API cucore_ownership cucore_owned(void) {
    return cucorei_ownership(CUCORE_OWNED);
}

CUDA_CORE_API cucore_ownership cucore_mr_deallocates(cucore_mr *mr, cucore_stream *stream) {
    cucore_ownership ownership = cucorei_ownership(CUCORE_MR_DEALLOCATES);
    ownership.as.mr.mr = mr;
    ownership.as.mr.stream = stream;
    return ownership;
}

CUDA_CORE_API cucore_ownership cucore_owner_ref(void *object, void (*retain)(void *),
                                                void (*release)(void *)) {
    cucore_ownership ownership = cucorei_ownership(CUCORE_OWNER_REF);
    ownership.as.owner.object = object;
    ownership.as.owner.retain = retain;
    ownership.as.owner.release = release;
    return ownership;
}

CUDA_CORE_API cucore_ownership cucore_ownership_of(const void *object) {
    const cucorei_object *found = cucorei_recognise(object, __func__);
    return found ? found->ownership : cucore_borrowed();
}

/* Borrowed and owner_ref fit every type; `also` is the one further kind that fits this one. */
static cucore_status cucorei_check_ownership(const cucore_ownership *ownership, const char *type,
                                             cucore_ownership_kind also) {
    static const char *const names[] = {"borrowed", "mr_deallocates", "owner_ref", "owned"};
    unsigned kind = (unsigned)ownership->kind;
    if (kind >= CUCOREI_COUNT(names)) return CUCOREI_INVALID("%u is no ownership kind", kind);
    if (kind != CUCORE_BORROWED && kind != CUCORE_OWNER_REF && kind != (unsigned)also)
        return CUCOREI_INVALID("ownership %s does not fit %s %s; use borrowed or owner_ref%s%s",
                               names[kind], cucorei_article(type), type, also ? " or " : "",
                               also ? names[also] : "");
    if (kind == CUCORE_OWNER_REF && ownership->as.owner.retain && !ownership->as.owner.release)
        return CUCOREI_INVALID("ownership owner_ref has a retain but no release");
    return CUCORE_OK;
}

/* The record of a handle that one of the library's own objects stands behind. Takes over a hold. */
static cucore_ownership cucorei_held_by(void *held) {
    return cucore_owner_ref(held, NULL, cucorei_drop);
}

/* The last step of every constructor, after all that can fail. */
static inline void cucorei_adopt(void *created, cucore_ownership ownership) {
    ((cucorei_object *)created)->ownership = ownership;
    if (ownership.kind == CUCORE_OWNER_REF)
        cucorei_call_back(ownership.as.owner.retain, ownership.as.owner.object);
}

/* ---- The driver's and NVRTC's types and constants, under private names ----
 *
 * These are lists so that a test can hold each line against NVIDIA's headers. */

/* X(their name, what it is to us) */
#define CUCOREI_ABI_TYPES(X)                                      \
    X(CUresult, int)                                              \
    X(CUdevice, int)                                              \
    X(CUdeviceptr, unsigned long long)                            \
    X(cuuint64_t, uint64_t)                                       \
    X(CUcontext, struct CUctx_st *)                               \
    X(CUstream, struct CUstream_st *)                             \
    X(CUevent, struct CUevent_st *)                               \
    X(CUmemoryPool, struct CUmemPoolHandle_st *)                  \
    X(CUlibrary, struct CUlib_st *)                               \
    X(CUkernel, struct CUkern_st *)                               \
    X(CUfunction, struct CUfunc_st *)                             \
    X(CUgraph, struct CUgraph_st *)                               \
    X(CUgraphNode, struct CUgraphNode_st *)                       \
    X(CUgraphExec, struct CUgraphExec_st *)                       \
    X(CUuserObject, struct CUuserObject_st *)                     \
    X(CUdevice_attribute, int)                                    \
    X(CUfunction_attribute, int)                                  \
    X(CUpointer_attribute, int)                                   \
    X(CUmemPool_attribute, int)                                   \
    X(CUjit_option, int)                                          \
    X(CUlibraryOption, int)                                       \
    X(CUstreamCaptureMode, int)                                   \
    X(CUstreamCaptureStatus, int)                                 \
    X(cuuint32_t, uint32_t)                                       \
    X(CUmemGenericAllocationHandle, unsigned long long)           \
    X(CUmemAccess_flags, int)                                     \
    X(CUmem_advise, int)                                          \
    X(CUmem_range_attribute, int)                                 \
    X(CUmemAllocationGranularity_flags, int)                      \
    X(CUmemAllocationHandleType, int)                             \
    X(CUmodule, struct CUmod_st *)                                \
    X(CUlinkState, struct CUlinkState_st *)                       \
    X(CUjitInputType, int)                                        \
    X(nvJitLinkResult, int)                                       \
    X(nvJitLinkInputType, int)                                    \
    X(nvJitLinkHandle, struct nvJitLink *)                        \
    X(nvvmResult, int)                                            \
    X(nvvmProgram, struct _nvvmProgram *)                         \
    X(CUarray, struct CUarray_st *)                               \
    X(CUmipmappedArray, struct CUmipmappedArray_st *)             \
    X(CUtexObject, unsigned long long)                            \
    X(CUsurfObject, unsigned long long)                           \
    X(CUgraphicsResource, struct CUgraphicsResource_st *)         \
    X(CUexternalMemory, struct CUextMemory_st *)                  \
    X(CUexternalSemaphore, struct CUextSemaphore_st *)            \
    X(CUGLDeviceList, int)                                        \
    X(CUDA_RESOURCE_VIEW_DESC, struct CUDA_RESOURCE_VIEW_DESC_st) \
    X(CUkernelNodeAttrID, int)                                    \
    X(CUgraphNodeType, int)                                       \
    X(CUgraphMem_attribute, int)                                  \
    X(CUgraphConditionalHandle, uint64_t)                         \
    X(CUgraphEdgeData, struct CUgraphEdgeData_st)                 \
    X(nvrtcResult, int)                                           \
    X(nvrtcProgram, struct _nvrtcProgram *)

#define CUCOREI_DEFINE_TYPE(name, type) typedef type cucorei_##name;
CUCOREI_ABI_TYPES(CUCOREI_DEFINE_TYPE)

/* X(their name, value) */
#define CUCOREI_ABI_CONSTANTS(X)                                    \
    X(CUDA_SUCCESS, 0)                                              \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                  \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                  \
    X(CUDA_ERROR_DEINITIALIZED, 4)                                  \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                                  \
    X(CUDA_ERROR_NO_DEVICE, 100)                                    \
    X(CUDA_ERROR_INVALID_IMAGE, 200)                                \
    X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                            \
    X(CUDA_ERROR_ECC_UNCORRECTABLE, 214)                            \
    X(CUDA_ERROR_INVALID_PTX, 218)                                  \
    X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                      \
    X(CUDA_ERROR_NOT_FOUND, 500)                                    \
    X(CUDA_ERROR_NOT_READY, 600)                                    \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                              \
    X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                               \
    X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)                         \
    X(CUDA_ERROR_ASSERT, 710)                                       \
    X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714)                         \
    X(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715)                          \
    X(CUDA_ERROR_MISALIGNED_ADDRESS, 716)                           \
    X(CUDA_ERROR_INVALID_ADDRESS_SPACE, 717)                        \
    X(CUDA_ERROR_INVALID_PC, 718)                                   \
    X(CUDA_ERROR_LAUNCH_FAILED, 719)                                \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)                                \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                      \
    X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 2)                       \
    X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5)                        \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                 \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)             \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)             \
    X(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 88)               \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)    \
    X(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 115)              \
    X(CU_STREAM_NON_BLOCKING, 1)                                    \
    X(CU_EVENT_DISABLE_TIMING, 2)                                   \
    X(CU_EVENT_INTERPROCESS, 4)                                     \
    X(CU_EVENT_WAIT_EXTERNAL, 1)                                    \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                            \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                             \
    X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                           \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                         \
    X(CU_GRAPH_USER_OBJECT_MOVE, 1)                                 \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                              \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                          \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                           \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                       \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)                                  \
    X(CU_MEM_ATTACH_GLOBAL, 1)                                      \
    X(CU_MEMORYTYPE_HOST, 1)                                        \
    X(CU_MEMORYTYPE_DEVICE, 2)                                      \
    X(CU_MEMORYTYPE_UNIFIED, 4)                                     \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                             \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                               \
    X(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4)                         \
    X(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 5)                      \
    X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                   \
    X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                       \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)           \
    X(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 2)                           \
    X(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                     \
    X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)                  \
    X(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, 705)                      \
    X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712)               \
    X(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 83)                       \
    X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102) \
    X(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 134)                        \
    X(CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED, 142)    \
    X(CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED, 144)         \
    X(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)          \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                    \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                          \
    X(CU_MEM_ALLOCATION_TYPE_MANAGED, 2)                            \
    X(CU_MEM_LOCATION_TYPE_HOST, 2)                                 \
    X(CU_MEM_LOCATION_TYPE_HOST_NUMA, 3)                            \
    X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                  \
    X(CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 7)                          \
    X(CU_MEM_ACCESS_FLAGS_PROT_READ, 1)                             \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                        \
    X(CU_MEMHOSTREGISTER_PORTABLE, 1)                               \
    X(CU_MEMHOSTREGISTER_READ_ONLY, 8)                              \
    X(CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, 1)                         \
    X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                        \
    X(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 1)                        \
    X(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, 2)                 \
    X(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, 3)                        \
    X(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, 4)             \
    X(CU_DEVICE_CPU, -1)                                            \
    X(CU_DEVICE_INVALID, -2)                                        \
    X(CUDA_ERROR_INVALID_HANDLE, 400)                               \
    X(CUDA_ERROR_UNKNOWN, 999)                                      \
    X(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, 720)                 \
    X(CUDA_ERROR_INVALID_CLUSTER_SIZE, 912)                         \
    X(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 120)                      \
    X(CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES, 2)                        \
    X(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 3)                        \
    X(CU_FUNC_ATTRIBUTE_NUM_REGS, 4)                                \
    X(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 11)                 \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)     \
    X(CU_LAUNCH_ATTRIBUTE_PRIORITY, 8)                              \
    X(CU_JIT_MAX_REGISTERS, 0)                                      \
    X(CU_JIT_INFO_LOG_BUFFER, 3)                                    \
    X(CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, 4)                         \
    X(CU_JIT_ERROR_LOG_BUFFER, 5)                                   \
    X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                        \
    X(CU_JIT_TARGET, 9)                                             \
    X(CU_JIT_GENERATE_DEBUG_INFO, 11)                               \
    X(CU_JIT_GENERATE_LINE_INFO, 13)                                \
    X(CU_JIT_INPUT_CUBIN, 0)                                        \
    X(CU_JIT_INPUT_PTX, 1)                                          \
    X(CU_JIT_INPUT_FATBINARY, 2)                                    \
    X(CU_JIT_INPUT_OBJECT, 3)                                       \
    X(CU_JIT_INPUT_LIBRARY, 4)                                      \
    X(CU_COMPUTE_ACCELERATED_TARGET_BASE, 0x10000)                  \
    X(NVJITLINK_INPUT_CUBIN, 1)                                     \
    X(NVJITLINK_INPUT_PTX, 2)                                       \
    X(NVJITLINK_INPUT_LTOIR, 3)                                     \
    X(NVJITLINK_INPUT_FATBIN, 4)                                    \
    X(NVJITLINK_INPUT_OBJECT, 5)                                    \
    X(NVJITLINK_INPUT_LIBRARY, 6)                                   \
    X(CUDA_ERROR_ALREADY_MAPPED, 208)                               \
    X(CUDA_ERROR_NOT_MAPPED_AS_POINTER, 213)                        \
    X(CUDA_ERROR_INVALID_GRAPHICS_CONTEXT, 219)                     \
    X(CUDA_ERROR_OPERATING_SYSTEM, 304)                             \
    X(CU_MEMORYTYPE_ARRAY, 3)                                       \
    X(CU_GL_DEVICE_LIST_ALL, 1)                                     \
    X(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 14)                    \
    X(CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT, 51)              \
    X(CU_AD_FORMAT_UNSIGNED_INT8, 1)                                \
    X(CU_AD_FORMAT_UNSIGNED_INT16, 2)                               \
    X(CU_AD_FORMAT_UNSIGNED_INT32, 3)                               \
    X(CU_AD_FORMAT_SIGNED_INT8, 8)                                  \
    X(CU_AD_FORMAT_SIGNED_INT16, 9)                                 \
    X(CU_AD_FORMAT_SIGNED_INT32, 10)                                \
    X(CU_AD_FORMAT_HALF, 16)                                        \
    X(CU_AD_FORMAT_FLOAT, 32)                                       \
    X(CUDA_ARRAY3D_LAYERED, 1)                                      \
    X(CUDA_ARRAY3D_SURFACE_LDST, 2)                                 \
    X(CUDA_ARRAY3D_CUBEMAP, 4)                                      \
    X(CUDA_ARRAY3D_TEXTURE_GATHER, 8)                               \
    X(CUDA_ARRAY3D_COLOR_ATTACHMENT, 32)                            \
    X(CU_RESOURCE_TYPE_ARRAY, 0)                                    \
    X(CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, 1)                          \
    X(CU_RESOURCE_TYPE_LINEAR, 2)                                   \
    X(CU_RESOURCE_TYPE_PITCH2D, 3)                                  \
    X(CU_TR_ADDRESS_MODE_WRAP, 0)                                   \
    X(CU_TR_ADDRESS_MODE_CLAMP, 1)                                  \
    X(CU_TR_ADDRESS_MODE_MIRROR, 2)                                 \
    X(CU_TR_ADDRESS_MODE_BORDER, 3)                                 \
    X(CU_TRSF_READ_AS_INTEGER, 1)                                   \
    X(CU_TRSF_NORMALIZED_COORDINATES, 2)                            \
    X(CU_TRSF_SRGB, 16)                                             \
    X(CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION, 32)                   \
    X(CU_TRSF_SEAMLESS_CUBEMAP, 64)                                 \
    X(CU_GRAPHICS_REGISTER_FLAGS_READ_ONLY, 1)                      \
    X(CU_GRAPHICS_REGISTER_FLAGS_WRITE_DISCARD, 2)                  \
    X(CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST, 4)                   \
    X(CU_GRAPHICS_REGISTER_FLAGS_TEXTURE_GATHER, 8)                 \
    X(CUDA_EXTERNAL_MEMORY_DEDICATED, 1)                            \
    X(CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, 1)                  \
    X(CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE, 5)             \
    X(CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD, 1)               \
    X(CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D12_FENCE, 4)             \
    X(CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD, 9)   \
    X(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, 910)                    \
    X(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH, 1)           \
    X(CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH, 4)                 \
    X(CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY, 8)             \
    X(CU_GRAPH_NODE_TYPE_KERNEL, 0)                                 \
    X(CU_GRAPH_NODE_TYPE_MEMCPY, 1)                                 \
    X(CU_GRAPH_NODE_TYPE_MEMSET, 2)                                 \
    X(CU_GRAPH_NODE_TYPE_HOST, 3)                                   \
    X(CU_GRAPH_NODE_TYPE_GRAPH, 4)                                  \
    X(CU_GRAPH_NODE_TYPE_EMPTY, 5)                                  \
    X(CU_GRAPH_NODE_TYPE_WAIT_EVENT, 6)                             \
    X(CU_GRAPH_NODE_TYPE_EVENT_RECORD, 7)                           \
    X(CU_GRAPH_NODE_TYPE_MEM_ALLOC, 10)                             \
    X(CU_GRAPH_NODE_TYPE_MEM_FREE, 11)                              \
    X(CU_GRAPH_NODE_TYPE_CONDITIONAL, 13)                           \
    X(CU_GRAPH_COND_TYPE_IF, 0)                                     \
    X(CU_GRAPH_COND_TYPE_WHILE, 1)                                  \
    X(CU_GRAPH_COND_TYPE_SWITCH, 2)                                 \
    X(CU_GRAPH_COND_ASSIGN_DEFAULT, 1)                              \
    X(CU_STREAM_SET_CAPTURE_DEPENDENCIES, 1)                        \
    X(CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE, 1)                          \
    X(CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, 0)                        \
    X(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, 2)                    \
    X(NVRTC_SUCCESS, 0)                                             \
    X(NVRTC_ERROR_OUT_OF_MEMORY, 1)

#define CUCOREI_DEFINE_CONSTANT(name, value) CUCOREI_##name = (value),
enum { CUCOREI_ABI_CONSTANTS(CUCOREI_DEFINE_CONSTANT) CUCOREI_ABI_CONSTANTS_END };

#define CUCOREI_CU_STREAM_LEGACY ((cucorei_CUstream)1)
#define CUCOREI_CU_STREAM_PER_THREAD ((cucorei_CUstream)2)

typedef void (*cucorei_CUhostFn)(void *);
typedef size_t (*cucorei_CUoccupancyB2DSize)(int);

typedef struct cucorei_CUuuid {
    char bytes[16];
} cucorei_CUuuid;

typedef struct cucorei_CUmemLocation {
    int type, id;
} cucorei_CUmemLocation;

typedef struct cucorei_CUmemAccessDesc {
    cucorei_CUmemLocation location;
    int flags;
} cucorei_CUmemAccessDesc;

typedef struct cucorei_CUmemPoolProps {
    int allocType, handleTypes;
    cucorei_CUmemLocation location;
    void *win32SecurityAttributes;
    size_t maxSize;
    unsigned char reserved[56];
} cucorei_CUmemPoolProps;

typedef struct cucorei_CUmemAllocationProp {
    int type, requestedHandleTypes;
    cucorei_CUmemLocation location;
    void *win32HandleMetaData;
    unsigned char allocFlags[8];
} cucorei_CUmemAllocationProp;

typedef struct cucorei_CUmemcpyAttributes {
    int srcAccessOrder;
    cucorei_CUmemLocation srcLocHint, dstLocHint;
    unsigned flags;
} cucorei_CUmemcpyAttributes;

typedef struct cucorei_CUmemPoolPtrExportData {
    unsigned char reserved[64];
} cucorei_CUmemPoolPtrExportData;

typedef struct cucorei_CUipcMemHandle {
    char reserved[64];
} cucorei_CUipcMemHandle;

typedef struct cucorei_CUipcEventHandle {
    char reserved[64];
} cucorei_CUipcEventHandle;

typedef struct cucorei_box_side {
    size_t x, y, z, level; /* x in bytes */
    int type;
    const void *host;
    cucorei_CUdeviceptr device;
    struct CUarray_st *array;
    void *reserved;
    size_t pitch, height;
} cucorei_box_side;

typedef struct cucorei_CUDA_MEMCPY3D {
    cucorei_box_side src, dst;
    size_t WidthInBytes, Height, Depth;
} cucorei_CUDA_MEMCPY3D;

typedef union cucorei_CUkernelNodeAttrValue {
    char pad[64];
    void *alignment;
    int integer;
    unsigned clusterDim[3];
} cucorei_CUkernelNodeAttrValue;

typedef struct cucorei_CUlaunchAttribute {
    int id;
    cucorei_CUkernelNodeAttrValue value;
} cucorei_CUlaunchAttribute;

typedef struct cucorei_CUlaunchConfig {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    cucorei_CUstream hStream;
    cucorei_CUlaunchAttribute *attrs;
    unsigned numAttrs;
} cucorei_CUlaunchConfig;

static inline cucorei_CUdeviceptr cucorei_address(const void *pointer) {
    return (uintptr_t)pointer;
}

/* ---- The driver's structs for arrays, textures and other APIs' objects ---- */

typedef struct cucorei_CUDA_ARRAY3D_DESCRIPTOR {
    size_t Width, Height, Depth;
    int Format;
    unsigned NumChannels, Flags;
} cucorei_CUDA_ARRAY3D_DESCRIPTOR;

typedef struct cucorei_CUDA_RESOURCE_DESC {
    int resType;
    union {
        void *array; /* mipmapped or not */
        struct {
            cucorei_CUdeviceptr devPtr;
            int format;
            unsigned numChannels;
            size_t width; /* of linear memory, in bytes */
            size_t height, pitchInBytes;
        } memory;
        int reserved[32];
    } res;
    unsigned flags;
} cucorei_CUDA_RESOURCE_DESC;

typedef struct cucorei_CUDA_TEXTURE_DESC {
    int addressMode[3], filterMode;
    unsigned flags, maxAnisotropy;
    int mipmapFilterMode;
    float mipmapLevelBias, minMipmapLevelClamp, maxMipmapLevelClamp, borderColor[4];
    int reserved[12];
} cucorei_CUDA_TEXTURE_DESC;

typedef union cucorei_os_handle {
    int fd;
    struct {
        void *handle;
        const void *name;
    } win32;
} cucorei_os_handle;

typedef struct cucorei_CUDA_EXTERNAL_MEMORY_HANDLE_DESC {
    int type;
    cucorei_os_handle handle;
    unsigned long long size;
    unsigned flags, reserved[16];
} cucorei_CUDA_EXTERNAL_MEMORY_HANDLE_DESC;

typedef struct cucorei_CUDA_EXTERNAL_MEMORY_BUFFER_DESC {
    unsigned long long offset, size;
    unsigned flags, reserved[16];
} cucorei_CUDA_EXTERNAL_MEMORY_BUFFER_DESC;

typedef struct cucorei_CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC {
    unsigned long long offset;
    cucorei_CUDA_ARRAY3D_DESCRIPTOR arrayDesc;
    unsigned numLevels, reserved[16];
} cucorei_CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC;

typedef struct cucorei_CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC {
    int type;
    cucorei_os_handle handle;
    unsigned flags, reserved[16];
} cucorei_CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC;

typedef struct cucorei_CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS {
    unsigned long long value, reserved[17];
} cucorei_CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS;

typedef struct cucorei_CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS {
    unsigned long long value, reserved[17];
} cucorei_CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS;

/* ---- The driver's structs for graphs ---- */

typedef struct cucorei_CUgraphExecUpdateResultInfo {
    int result;
    cucorei_CUgraphNode errorNode, errorFromNode;
} cucorei_CUgraphExecUpdateResultInfo;

typedef struct cucorei_CUgraphNodeParams {
    int type, reserved0[3];
    union {
        long long reserved1[29];
        struct {
            cucorei_CUfunction func;
            unsigned grid[3], block[3], sharedMemBytes;
            void **kernelParams, **extra;
            cucorei_CUkernel kern;
            cucorei_CUcontext ctx;
        } kernel;
        struct {
            int flags, reserved;
            cucorei_CUcontext copyCtx;
            cucorei_CUDA_MEMCPY3D copyParams;
        } copy;
        struct {
            cucorei_CUdeviceptr dst;
            size_t pitch;
            unsigned value, elementSize;
            size_t width, height;
            cucorei_CUcontext ctx;
        } fill;
        struct {
            cucorei_CUhostFn fn;
            void *userData;
        } host;
        cucorei_CUgraph graph;
        cucorei_CUevent event;
        struct {
            cucorei_CUmemPoolProps poolProps;
            const cucorei_CUmemAccessDesc *accessDescs;
            size_t accessDescCount, bytesize;
            cucorei_CUdeviceptr dptr;
        } alloc;
        cucorei_CUdeviceptr freed;
        struct {
            cucorei_CUgraphConditionalHandle handle;
            int type;
            unsigned size;
            cucorei_CUgraph *phGraph_out;
            cucorei_CUcontext ctx;
        } conditional;
    } as;
    long long reserved2;
} cucorei_CUgraphNodeParams;

/* ---- The entry points ----
 *
 * X(name without "cu", suffix of the exported symbol, version of this prototype, parameters).
 * A symbol is looked up by its exact name, so a newer driver cannot change its signature. Those
 * newer than CUCOREI_OLDEST_DRIVER may be missing, and are NULL then. T names an ABI type. */

enum { CUCOREI_OLDEST_DRIVER = 12000 };

/* clang-format off */
#define CUCOREI_DRIVER_CALLS(X, T) \
    X(Init, , 2000, (unsigned)) \
    X(DriverGetVersion, , 2020, (int *)) \
    X(GetErrorName, , 6000, (T(CUresult), const char **)) \
    X(GetErrorString, , 6000, (T(CUresult), const char **)) \
    X(DeviceGetCount, , 2000, (int *)) \
    X(DeviceGetName, , 2000, (char *, int, T(CUdevice))) \
    X(DeviceGetUuid, _v2, 11040, (T(CUuuid) *, T(CUdevice))) \
    X(DeviceGetPCIBusId, , 4010, (char *, int, T(CUdevice))) \
    X(DeviceTotalMem, _v2, 3020, (size_t *, T(CUdevice))) \
    X(DeviceGetAttribute, , 2000, (int *, T(CUdevice_attribute), T(CUdevice))) \
    X(DevicePrimaryCtxRetain, , 7000, (T(CUcontext) *, T(CUdevice))) \
    X(DevicePrimaryCtxRelease, _v2, 11000, (T(CUdevice))) \
    X(DevicePrimaryCtxGetState, , 7000, (T(CUdevice), unsigned *, int *)) \
    X(CtxCreate, _v2, 3020, (T(CUcontext) *, unsigned, T(CUdevice))) \
    X(CtxDestroy, _v2, 4000, (T(CUcontext))) \
    X(CtxGetCurrent, , 4000, (T(CUcontext) *)) \
    X(CtxPushCurrent, _v2, 4000, (T(CUcontext))) \
    X(CtxPopCurrent, _v2, 4000, (T(CUcontext) *)) \
    X(CtxGetDevice, , 2000, (T(CUdevice) *)) \
    X(CtxGetId, , 12000, (T(CUcontext), unsigned long long *)) \
    X(CtxSynchronize, , 2000, (void)) \
    X(StreamCreateWithPriority, , 5050, (T(CUstream) *, unsigned, int)) \
    X(StreamDestroy, _v2, 4000, (T(CUstream))) \
    X(StreamGetCtx, , 9020, (T(CUstream), T(CUcontext) *)) \
    X(StreamGetId, , 12000, (T(CUstream), unsigned long long *)) \
    X(StreamGetPriority, , 5050, (T(CUstream), int *)) \
    X(StreamQuery, , 2000, (T(CUstream))) \
    X(StreamSynchronize, , 2000, (T(CUstream))) \
    X(StreamWaitEvent, , 3020, (T(CUstream), T(CUevent), unsigned)) \
    X(LaunchHostFunc, , 10000, (T(CUstream), T(CUhostFn), void *)) \
    X(EventCreate, , 2000, (T(CUevent) *, unsigned)) \
    X(EventDestroy, _v2, 4000, (T(CUevent))) \
    X(EventRecord, , 2000, (T(CUevent), T(CUstream))) \
    X(EventQuery, , 2000, (T(CUevent))) \
    X(EventSynchronize, , 2000, (T(CUevent))) \
    X(EventElapsedTime, , 2000, (float *, T(CUevent), T(CUevent))) \
    X(MemGetInfo, _v2, 3020, (size_t *, size_t *)) \
    X(MemAlloc, _v2, 3020, (T(CUdeviceptr) *, size_t)) \
    X(MemAllocManaged, , 6000, (T(CUdeviceptr) *, size_t, unsigned)) \
    X(MemFree, _v2, 3020, (T(CUdeviceptr))) \
    X(MemHostAlloc, , 2020, (void **, size_t, unsigned)) \
    X(MemFreeHost, , 2000, (void *)) \
    X(MemPoolCreate, , 11020, (T(CUmemoryPool) *, const T(CUmemPoolProps) *)) \
    X(MemPoolDestroy, , 11020, (T(CUmemoryPool))) \
    X(MemPoolSetAttribute, , 11020, (T(CUmemoryPool), T(CUmemPool_attribute), void *)) \
    X(MemPoolGetAttribute, , 11020, (T(CUmemoryPool), T(CUmemPool_attribute), void *)) \
    X(MemPoolTrimTo, , 11020, (T(CUmemoryPool), size_t)) \
    X(MemAllocFromPoolAsync, , 11020, (T(CUdeviceptr) *, size_t, T(CUmemoryPool), T(CUstream))) \
    X(MemFreeAsync, , 11020, (T(CUdeviceptr), T(CUstream))) \
    X(PointerGetAttributes, , 7000, (unsigned, T(CUpointer_attribute) *, void **, \
        T(CUdeviceptr))) \
    X(MemcpyAsync, , 4000, (T(CUdeviceptr), T(CUdeviceptr), size_t, T(CUstream))) \
    X(Memcpy3DAsync, _v2, 3020, (const T(CUDA_MEMCPY3D) *, T(CUstream))) \
    X(MemsetD8Async, , 3020, (T(CUdeviceptr), unsigned char, size_t, T(CUstream))) \
    X(MemsetD16Async, , 3020, (T(CUdeviceptr), unsigned short, size_t, T(CUstream))) \
    X(MemsetD32Async, , 3020, (T(CUdeviceptr), unsigned, size_t, T(CUstream))) \
    X(MemcpyPeerAsync, , 4000, (T(CUdeviceptr), T(CUcontext), T(CUdeviceptr), T(CUcontext), \
        size_t, T(CUstream))) \
    X(MemcpyBatchAsync, _v2, 13000, (T(CUdeviceptr) *, T(CUdeviceptr) *, size_t *, size_t, \
        T(CUmemcpyAttributes) *, size_t *, size_t, T(CUstream))) \
    X(MemHostRegister, _v2, 6050, (void *, size_t, unsigned)) \
    X(MemHostUnregister, , 4000, (void *)) \
    X(MemPoolSetAccess, , 11020, (T(CUmemoryPool), const T(CUmemAccessDesc) *, size_t)) \
    X(MemPoolGetAccess, , 11020, (T(CUmemAccess_flags) *, T(CUmemoryPool), T(CUmemLocation) *)) \
    X(MemAdvise, , 8000, (T(CUdeviceptr), size_t, T(CUmem_advise), T(CUdevice))) \
    X(MemPrefetchAsync, , 8000, (T(CUdeviceptr), size_t, T(CUdevice), T(CUstream))) \
    X(MemDiscardBatchAsync, , 13000, (T(CUdeviceptr) *, size_t *, size_t, unsigned long long, \
        T(CUstream))) \
    X(MemRangeGetAttribute, , 8000, (void *, size_t, T(CUmem_range_attribute), T(CUdeviceptr), \
        size_t)) \
    X(MemGetAllocationGranularity, , 10020, (size_t *, const T(CUmemAllocationProp) *, \
        T(CUmemAllocationGranularity_flags))) \
    X(MemAddressReserve, , 10020, (T(CUdeviceptr) *, size_t, size_t, T(CUdeviceptr), unsigned \
        long long)) \
    X(MemAddressFree, , 10020, (T(CUdeviceptr), size_t)) \
    X(MemCreate, , 10020, (T(CUmemGenericAllocationHandle) *, size_t, const \
        T(CUmemAllocationProp) *, unsigned long long)) \
    X(MemRelease, , 10020, (T(CUmemGenericAllocationHandle))) \
    X(MemMap, , 10020, (T(CUdeviceptr), size_t, size_t, T(CUmemGenericAllocationHandle), \
        unsigned long long)) \
    X(MemUnmap, , 10020, (T(CUdeviceptr), size_t)) \
    X(MemSetAccess, , 10020, (T(CUdeviceptr), size_t, const T(CUmemAccessDesc) *, size_t)) \
    X(MemGetAccess, , 10020, (unsigned long long *, const T(CUmemLocation) *, T(CUdeviceptr))) \
    X(DeviceCanAccessPeer, , 4000, (int *, T(CUdevice), T(CUdevice))) \
    X(CtxEnablePeerAccess, , 4000, (T(CUcontext), unsigned)) \
    X(CtxDisablePeerAccess, , 4000, (T(CUcontext))) \
    X(StreamWriteValue32, _v2, 11070, (T(CUstream), T(CUdeviceptr), T(cuuint32_t), unsigned)) \
    X(StreamWriteValue64, _v2, 11070, (T(CUstream), T(CUdeviceptr), T(cuuint64_t), unsigned)) \
    X(StreamWaitValue32, _v2, 11070, (T(CUstream), T(CUdeviceptr), T(cuuint32_t), unsigned)) \
    X(StreamWaitValue64, _v2, 11070, (T(CUstream), T(CUdeviceptr), T(cuuint64_t), unsigned)) \
    X(MemPoolExportToShareableHandle, , 11020, (void *, T(CUmemoryPool), \
        T(CUmemAllocationHandleType), unsigned long long)) \
    X(MemPoolImportFromShareableHandle, , 11020, (T(CUmemoryPool) *, void *, \
        T(CUmemAllocationHandleType), unsigned long long)) \
    X(MemPoolExportPointer, , 11020, (T(CUmemPoolPtrExportData) *, T(CUdeviceptr))) \
    X(MemPoolImportPointer, , 11020, (T(CUdeviceptr) *, T(CUmemoryPool), \
        T(CUmemPoolPtrExportData) *)) \
    X(IpcGetMemHandle, , 4010, (T(CUipcMemHandle) *, T(CUdeviceptr))) \
    X(IpcOpenMemHandle, _v2, 11000, (T(CUdeviceptr) *, T(CUipcMemHandle), unsigned)) \
    X(IpcCloseMemHandle, , 4010, (T(CUdeviceptr))) \
    X(IpcGetEventHandle, , 4010, (T(CUipcEventHandle) *, T(CUevent))) \
    X(IpcOpenEventHandle, , 4010, (T(CUevent) *, T(CUipcEventHandle))) \
    X(LibraryLoadData, , 12000, (T(CUlibrary) *, const void *, T(CUjit_option) *, void **, \
        unsigned, T(CUlibraryOption) *, void **, unsigned)) \
    X(LibraryUnload, , 12000, (T(CUlibrary))) \
    X(LibraryGetKernel, , 12000, (T(CUkernel) *, T(CUlibrary), const char *)) \
    X(LibraryGetModule, , 12000, (T(CUmodule) *, T(CUlibrary))) \
    X(LibraryGetGlobal, , 12000, (T(CUdeviceptr) *, size_t *, T(CUlibrary), const char *)) \
    X(LibraryGetManaged, , 12000, (T(CUdeviceptr) *, size_t *, T(CUlibrary), const char *)) \
    X(LibraryGetKernelCount, , 12040, (unsigned *, T(CUlibrary))) \
    X(LibraryEnumerateKernels, , 12040, (T(CUkernel) *, unsigned, T(CUlibrary))) \
    X(LinkCreate, _v2, 6050, (unsigned, T(CUjit_option) *, void **, T(CUlinkState) *)) \
    X(LinkAddData, _v2, 6050, (T(CUlinkState), T(CUjitInputType), void *, size_t, const char *, \
        unsigned, T(CUjit_option) *, void **)) \
    X(LinkComplete, , 5050, (T(CUlinkState), void **, size_t *)) \
    X(LinkDestroy, , 5050, (T(CUlinkState))) \
    X(KernelGetFunction, , 12000, (T(CUfunction) *, T(CUkernel))) \
    X(KernelGetName, , 12030, (const char **, T(CUkernel))) \
    X(FuncGetName, , 12030, (const char **, T(CUfunction))) \
    X(FuncGetAttribute, , 2020, (int *, T(CUfunction_attribute), T(CUfunction))) \
    X(FuncSetAttribute, , 9000, (T(CUfunction), T(CUfunction_attribute), int)) \
    X(FuncGetParamInfo, , 12040, (T(CUfunction), size_t, size_t *, size_t *)) \
    X(OccupancyMaxPotentialBlockSize, , 6050, (int *, int *, T(CUfunction), \
        T(CUoccupancyB2DSize), size_t, int)) \
    X(OccupancyMaxActiveBlocksPerMultiprocessor, , 6050, (int *, T(CUfunction), int, size_t)) \
    X(OccupancyAvailableDynamicSMemPerBlock, , 10020, (size_t *, T(CUfunction), int, int)) \
    X(OccupancyMaxPotentialClusterSize, , 11070, (int *, T(CUfunction), const T(CUlaunchConfig) \
        *)) \
    X(OccupancyMaxActiveClusters, , 11070, (int *, T(CUfunction), const T(CUlaunchConfig) *)) \
    X(LaunchKernelEx, , 11060, (const T(CUlaunchConfig) *, T(CUfunction), void **, void **)) \
    X(Array3DCreate, _v2, 3020, (T(CUarray) *, const T(CUDA_ARRAY3D_DESCRIPTOR) *)) \
    X(Array3DGetDescriptor, _v2, 3020, (T(CUDA_ARRAY3D_DESCRIPTOR) *, T(CUarray))) \
    X(ArrayDestroy, , 2000, (T(CUarray))) \
    X(MipmappedArrayCreate, , 5000, (T(CUmipmappedArray) *, const T(CUDA_ARRAY3D_DESCRIPTOR) *, \
        unsigned)) \
    X(MipmappedArrayGetLevel, , 5000, (T(CUarray) *, T(CUmipmappedArray), unsigned)) \
    X(MipmappedArrayDestroy, , 5000, (T(CUmipmappedArray))) \
    X(TexObjectCreate, , 5000, (T(CUtexObject) *, const T(CUDA_RESOURCE_DESC) *, const \
        T(CUDA_TEXTURE_DESC) *, const T(CUDA_RESOURCE_VIEW_DESC) *)) \
    X(TexObjectDestroy, , 5000, (T(CUtexObject))) \
    X(SurfObjectCreate, , 5000, (T(CUsurfObject) *, const T(CUDA_RESOURCE_DESC) *)) \
    X(SurfObjectDestroy, , 5000, (T(CUsurfObject))) \
    X(GraphicsUnregisterResource, , 3000, (T(CUgraphicsResource))) \
    X(GraphicsMapResources, , 3000, (unsigned, T(CUgraphicsResource) *, T(CUstream))) \
    X(GraphicsUnmapResources, , 3000, (unsigned, T(CUgraphicsResource) *, T(CUstream))) \
    X(GraphicsResourceGetMappedPointer, _v2, 3020, (T(CUdeviceptr) *, size_t *, \
        T(CUgraphicsResource))) \
    X(GraphicsResourceGetMappedMipmappedArray, , 5000, (T(CUmipmappedArray) *, \
        T(CUgraphicsResource))) \
    X(GraphicsGLRegisterBuffer, , 3000, (T(CUgraphicsResource) *, unsigned, unsigned)) \
    X(GraphicsGLRegisterImage, , 3000, (T(CUgraphicsResource) *, unsigned, unsigned, unsigned)) \
    X(GLGetDevices, _v2, 6050, (unsigned *, T(CUdevice) *, unsigned, T(CUGLDeviceList))) \
    X(ImportExternalMemory, , 10000, (T(CUexternalMemory) *, const \
        T(CUDA_EXTERNAL_MEMORY_HANDLE_DESC) *)) \
    X(DestroyExternalMemory, , 10000, (T(CUexternalMemory))) \
    X(ExternalMemoryGetMappedBuffer, , 10000, (T(CUdeviceptr) *, T(CUexternalMemory), const \
        T(CUDA_EXTERNAL_MEMORY_BUFFER_DESC) *)) \
    X(ExternalMemoryGetMappedMipmappedArray, , 10000, (T(CUmipmappedArray) *, \
        T(CUexternalMemory), const T(CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC) *)) \
    X(ImportExternalSemaphore, , 10000, (T(CUexternalSemaphore) *, const \
        T(CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC) *)) \
    X(DestroyExternalSemaphore, , 10000, (T(CUexternalSemaphore))) \
    X(SignalExternalSemaphoresAsync, , 10000, (const T(CUexternalSemaphore) *, const \
        T(CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS) *, unsigned, T(CUstream))) \
    X(WaitExternalSemaphoresAsync, , 10000, (const T(CUexternalSemaphore) *, const \
        T(CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS) *, unsigned, T(CUstream))) \
    X(StreamBeginCapture, _v2, 10010, (T(CUstream), T(CUstreamCaptureMode))) \
    X(StreamEndCapture, , 10000, (T(CUstream), T(CUgraph) *)) \
    X(StreamIsCapturing, , 10000, (T(CUstream), T(CUstreamCaptureStatus) *)) \
    X(StreamGetCaptureInfo, _v2, 11030, (T(CUstream), T(CUstreamCaptureStatus) *, T(cuuint64_t) \
        *, T(CUgraph) *, const T(CUgraphNode) **, size_t *)) \
    X(ThreadExchangeStreamCaptureMode, , 10010, (T(CUstreamCaptureMode) *)) \
    X(GraphInstantiateWithFlags, , 11040, (T(CUgraphExec) *, T(CUgraph), unsigned long long)) \
    X(GraphLaunch, , 10000, (T(CUgraphExec), T(CUstream))) \
    X(GraphDestroy, , 10000, (T(CUgraph))) \
    X(GraphExecDestroy, , 10000, (T(CUgraphExec))) \
    X(GraphCreate, , 10000, (T(CUgraph) *, unsigned)) \
    X(GraphClone, , 10000, (T(CUgraph) *, T(CUgraph))) \
    X(GraphNodeFindInClone, , 10000, (T(CUgraphNode) *, T(CUgraphNode), T(CUgraph))) \
    X(GraphUpload, , 11010, (T(CUgraphExec), T(CUstream))) \
    X(GraphExecUpdate, _v2, 12000, (T(CUgraphExec), T(CUgraph), T(CUgraphExecUpdateResultInfo) \
        *)) \
    X(GraphDebugDotPrint, , 11030, (T(CUgraph), const char *, unsigned)) \
    X(GraphAddNode, , 12020, (T(CUgraphNode) *, T(CUgraph), const T(CUgraphNode) *, size_t, \
        T(CUgraphNodeParams) *)) \
    X(GraphNodeSetParams, , 12020, (T(CUgraphNode), T(CUgraphNodeParams) *)) \
    X(GraphExecNodeSetParams, , 12020, (T(CUgraphExec), T(CUgraphNode), T(CUgraphNodeParams) *)) \
    X(GraphKernelNodeSetAttribute, , 11000, (T(CUgraphNode), T(CUkernelNodeAttrID), const \
        T(CUkernelNodeAttrValue) *)) \
    X(GraphNodeSetEnabled, , 11060, (T(CUgraphExec), T(CUgraphNode), unsigned)) \
    X(GraphDestroyNode, , 10000, (T(CUgraphNode))) \
    X(GraphNodeGetType, , 10000, (T(CUgraphNode), T(CUgraphNodeType) *)) \
    X(GraphGetNodes, , 10000, (T(CUgraph), T(CUgraphNode) *, size_t *)) \
    X(GraphNodeGetDependencies, , 10000, (T(CUgraphNode), T(CUgraphNode) *, size_t *)) \
    X(GraphNodeGetDependentNodes, , 10000, (T(CUgraphNode), T(CUgraphNode) *, size_t *)) \
    X(GraphAddDependencies, , 10000, (T(CUgraph), const T(CUgraphNode) *, const T(CUgraphNode) \
        *, size_t)) \
    X(GraphRemoveDependencies, , 10000, (T(CUgraph), const T(CUgraphNode) *, const \
        T(CUgraphNode) *, size_t)) \
    X(GraphConditionalHandleCreate, , 12030, (T(CUgraphConditionalHandle) *, T(CUgraph), \
        T(CUcontext), unsigned, unsigned)) \
    X(StreamBeginCaptureToGraph, , 12030, (T(CUstream), T(CUgraph), const T(CUgraphNode) *, \
        const T(CUgraphEdgeData) *, size_t, T(CUstreamCaptureMode))) \
    X(StreamUpdateCaptureDependencies, , 11030, (T(CUstream), T(CUgraphNode) *, size_t, \
        unsigned)) \
    X(MemAllocAsync, , 11020, (T(CUdeviceptr) *, size_t, T(CUstream))) \
    X(DeviceGetGraphMemAttribute, , 11040, (T(CUdevice), T(CUgraphMem_attribute), void *)) \
    X(DeviceGraphMemTrim, , 11040, (T(CUdevice))) \
    X(UserObjectCreate, , 11030, (T(CUuserObject) *, void *, T(CUhostFn), unsigned, unsigned)) \
    X(UserObjectRelease, , 11030, (T(CUuserObject), unsigned)) \
    X(GraphRetainUserObject, , 11030, (T(CUgraph), T(CUuserObject), unsigned, unsigned))

/* X(name without "nvrtc", parameters). These are the same in NVRTC 12 and 13. */
#define CUCOREI_NVRTC_CALLS(X, T) \
    X(Version, (int *, int *)) \
    X(GetNumSupportedArchs, (int *)) \
    X(GetSupportedArchs, (int *)) \
    X(CreateProgram, (T(nvrtcProgram) *, const char *, const char *, int, const char *const *, \
        const char *const *)) \
    X(DestroyProgram, (T(nvrtcProgram) *)) \
    X(AddNameExpression, (T(nvrtcProgram), const char *)) \
    X(GetLoweredName, (T(nvrtcProgram), const char *, const char **)) \
    X(CompileProgram, (T(nvrtcProgram), int, const char *const *)) \
    X(GetProgramLogSize, (T(nvrtcProgram), size_t *)) \
    X(GetProgramLog, (T(nvrtcProgram), char *)) \
    X(GetCUBINSize, (T(nvrtcProgram), size_t *)) \
    X(GetCUBIN, (T(nvrtcProgram), char *)) \
    X(GetPTXSize, (T(nvrtcProgram), size_t *)) \
    X(GetPTX, (T(nvrtcProgram), char *)) \
    X(GetLTOIRSize, (T(nvrtcProgram), size_t *)) \
    X(GetLTOIR, (T(nvrtcProgram), char *))

/* X(name without "nvJitLink", parameters) */
#define CUCOREI_NVJITLINK_CALLS(X, T) \
    X(Create, (T(nvJitLinkHandle) *, uint32_t, const char **)) \
    X(Destroy, (T(nvJitLinkHandle) *)) \
    X(AddData, (T(nvJitLinkHandle), T(nvJitLinkInputType), const void *, size_t, const char *)) \
    X(Complete, (T(nvJitLinkHandle))) \
    X(GetLinkedCubinSize, (T(nvJitLinkHandle), size_t *)) \
    X(GetLinkedCubin, (T(nvJitLinkHandle), void *)) \
    X(GetLinkedPtxSize, (T(nvJitLinkHandle), size_t *)) \
    X(GetLinkedPtx, (T(nvJitLinkHandle), char *)) \
    X(GetErrorLogSize, (T(nvJitLinkHandle), size_t *)) \
    X(GetErrorLog, (T(nvJitLinkHandle), char *)) \
    X(GetInfoLogSize, (T(nvJitLinkHandle), size_t *)) \
    X(GetInfoLog, (T(nvJitLinkHandle), char *))

/* X(name without "nvvm", parameters) */
#define CUCOREI_NVVM_CALLS(X, T) \
    X(CreateProgram, (T(nvvmProgram) *)) \
    X(DestroyProgram, (T(nvvmProgram) *)) \
    X(AddModuleToProgram, (T(nvvmProgram), const char *, size_t, const char *)) \
    X(LazyAddModuleToProgram, (T(nvvmProgram), const char *, size_t, const char *)) \
    X(VerifyProgram, (T(nvvmProgram), int, const char **)) \
    X(CompileProgram, (T(nvvmProgram), int, const char **)) \
    X(GetCompiledResultSize, (T(nvvmProgram), size_t *)) \
    X(GetCompiledResult, (T(nvvmProgram), char *)) \
    X(GetProgramLogSize, (T(nvvmProgram), size_t *)) \
    X(GetProgramLog, (T(nvvmProgram), char *))
/* clang-format on */

#define CUCOREI_ABI_TYPE(name) cucorei_##name

/* Where a table of function pointers keeps one symbol. */
typedef struct cucorei_symbol {
    const char *name;
    size_t offset;
    bool required;
} cucorei_symbol;

/* Fills a table, and returns the first required symbol that is missing, or NULL. */
static const char *cucorei_resolve(void *table, const cucorei_symbol *symbols, size_t count,
                                   void *(*find)(void *, const char *), void *source) {
    const char *missing = NULL;
    for (size_t i = 0; i < count; i++) {
        void *address = find(source, symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
        if (!address && symbols[i].required && !missing) missing = symbols[i].name;
    }
    return missing;
}

/* ---- Loading and calling the driver ---- */

#if defined(_WIN32)
#define CUCOREI_DRIVER_FILE "nvcuda.dll"
#else
#define CUCOREI_DRIVER_FILE "libcuda.so.1" /* the bare name would find the toolkit's stub */
#endif

#define CUCOREI_DRIVER_MEMBER(name, suffix, version, parameters) cucorei_CUresult(*name) parameters;
typedef struct cucorei_driver_calls {
    CUCOREI_DRIVER_CALLS(CUCOREI_DRIVER_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_driver_calls;

#define CUCOREI_DRIVER_SYMBOL(name, suffix, version, parameters) \
    {"cu" #name #suffix, offsetof(cucorei_driver_calls, name), (version) <= CUCOREI_OLDEST_DRIVER},
static const cucorei_symbol cucorei_driver_symbols[] = {
    CUCOREI_DRIVER_CALLS(CUCOREI_DRIVER_SYMBOL, CUCOREI_ABI_TYPE)};

CUCOREI_STATIC_ASSERT(relaxed_mode,
                      (int)CUCOREI_MODE_RELAXED == (int)CUCOREI_CU_STREAM_CAPTURE_MODE_RELAXED);

#define CUCOREI_DRIVER_SINCE(name, suffix, version, parameters) cucorei_since_##name = (version),
enum { CUCOREI_DRIVER_CALLS(CUCOREI_DRIVER_SINCE, CUCOREI_ABI_TYPE) cucorei_since_end };

static cucorei_driver_calls cucorei_cu;

static struct {
    cucorei_atomic loaded;
    cucorei_lock lock;
    int version; /* 1000 * major + 10 * minor */
} cucorei_driver;

/* After one of these the driver fails every call until the process ends. */
static bool cucorei_is_fatal(cucorei_CUresult result) {
    switch (result) {
    case CUCOREI_CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUCOREI_CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUCOREI_CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUCOREI_CUDA_ERROR_ASSERT:
    case CUCOREI_CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUCOREI_CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUCOREI_CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUCOREI_CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUCOREI_CUDA_ERROR_INVALID_PC:
    case CUCOREI_CUDA_ERROR_LAUNCH_FAILED: return true;
    default: return false;
    }
}

static cucore_status cucorei_status_of(cucorei_CUresult result) {
    switch (result) {
    case CUCOREI_CUDA_ERROR_OUT_OF_MEMORY: return CUCORE_ERROR_OUT_OF_MEMORY;
    case CUCOREI_CUDA_ERROR_DEINITIALIZED: return CUCORE_ERROR_NO_DRIVER;
    case CUCOREI_CUDA_ERROR_NO_DEVICE: return CUCORE_ERROR_NO_DEVICE;
    case CUCOREI_CUDA_ERROR_NOT_FOUND: return CUCORE_ERROR_NOT_FOUND;
    case CUCOREI_CUDA_ERROR_INVALID_PTX: return CUCORE_ERROR_COMPILE;
    case CUCOREI_CUDA_ERROR_INVALID_IMAGE: return CUCORE_ERROR_INVALID_ARGUMENT;
    case CUCOREI_CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUCOREI_CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUCOREI_CUDA_ERROR_NOT_SUPPORTED: return CUCORE_ERROR_UNSUPPORTED;
    default: return cucorei_is_fatal(result) ? CUCORE_ERROR_DEVICE_LOST : CUCORE_ERROR_DRIVER;
    }
}

static CUCOREI_COLD void cucorei_report_result(cucore_status status, cucorei_CUresult result,
                                               const char *what) {
    const char *name = NULL, *meaning = NULL;
    cucorei_cu.GetErrorName(result, &name);
    cucorei_cu.GetErrorString(result, &meaning);
    cucorei_set_error(status, result, "%s failed with %s (%d): %s%s", what,
                      name ? name : "an unknown error", result, meaning ? meaning : "no details",
                      cucorei_is_fatal(result) ? ". A kernel has faulted, perhaps an earlier one, "
                                                 "and this process cannot use CUDA again; "
                                                 "compute-sanitizer can find where"
                                               : "");
}

static CUCOREI_COLD cucore_status cucorei_failed(cucorei_CUresult result, const char *what) {
    cucore_status status = cucorei_status_of(result);
    cucorei_report_result(status, result, what);
    return status;
}

static inline cucore_status cucorei_checked(cucorei_CUresult result, const char *what) {
    return result == CUCOREI_CUDA_SUCCESS ? CUCORE_OK : cucorei_failed(result, what);
}

/* Calls the driver, and turns its result into a status with the error set. */
#define CUCOREI_CU(name, arguments) cucorei_checked(cucorei_cu.name arguments, "cu" #name)

/* The same, where one result has a likelier cause than the driver's own words suggest. */
static cucore_status cucorei_explained(cucorei_CUresult result, const char *what,
                                       cucorei_CUresult known, cucore_status status,
                                       const char *explanation) {
    if (result != known) return cucorei_checked(result, what);
    cucorei_set_error(status, result, "%s", explanation);
    return status;
}

#define CUCOREI_CU_OR(name, arguments, known, status, explanation)                       \
    cucorei_explained(cucorei_cu.name arguments, "cu" #name, CUCOREI_CUDA_ERROR_##known, \
                      CUCORE_ERROR_##status, explanation)

/* For the driver's queries, where "not ready" is an answer. */
static cucore_status cucorei_checked_query(cucorei_CUresult result, const char *what, bool *done) {
    *done = result == CUCOREI_CUDA_SUCCESS;
    return result == CUCOREI_CUDA_ERROR_NOT_READY ? CUCORE_OK : cucorei_checked(result, what);
}

/* An attempt to load the driver. It says why it failed without setting the error, since a missing
 * driver is no failure to a caller that only wants to know. */
typedef struct cucorei_driver_attempt {
    cucorei_CUresult result;
    char origin[CUCOREI_PATH_SIZE];
    char reason[CUCOREI_MESSAGE_SIZE];
} cucorei_driver_attempt;

#define CUCOREI_GIVE_UP(attempt, status, ...) \
    (cucorei_append((attempt)->reason, sizeof(attempt)->reason, __VA_ARGS__), (status))

static cucore_status cucorei_start_driver(cucorei_driver_attempt *attempt, const char *missing) {
    const char *origin = attempt->origin;
    int version = 0;
    if (!cucorei_cu.Init || !cucorei_cu.DriverGetVersion)
        return CUCOREI_GIVE_UP(attempt, CUCORE_ERROR_NO_DRIVER,
                               "%s is not a CUDA driver: it has no %s", origin, missing);
    attempt->result = cucorei_cu.Init(0);
    if (attempt->result == CUCOREI_CUDA_ERROR_STUB_LIBRARY)
        return CUCOREI_GIVE_UP(
            attempt, CUCORE_ERROR_NO_DRIVER,
            "%s is the toolkit's stub, which is only for linking; take its folder "
            "off the library search path, and install the NVIDIA driver",
            origin);
    if (attempt->result == CUCOREI_CUDA_ERROR_NO_DEVICE)
        return CUCOREI_GIVE_UP(attempt, CUCORE_ERROR_NO_DEVICE,
                               "the driver in %s finds no CUDA device; check nvidia-smi, "
                               "CUDA_VISIBLE_DEVICES, and that a container was given the GPU",
                               origin);
    if (!attempt->result) attempt->result = cucorei_cu.DriverGetVersion(&version);
    if (attempt->result)
        return CUCOREI_GIVE_UP(
            attempt, CUCORE_ERROR_NO_DRIVER,
            "the driver in %s did not start (CUresult %d); check nvidia-smi, and "
            "reboot if the driver was just updated",
            origin, attempt->result);
    if (version < CUCOREI_OLDEST_DRIVER)
        return CUCOREI_GIVE_UP(attempt, CUCORE_ERROR_NO_DRIVER,
                               "the driver in %s is too old: it supports CUDA %d.%d, and 12.0 is "
                               "needed; install NVIDIA driver 525 or later",
                               origin, version / 1000, version % 1000 / 10);
    if (missing)
        return CUCOREI_GIVE_UP(attempt, CUCORE_ERROR_NO_DRIVER,
                               "the driver in %s has no %s, which every CUDA 12 driver has; "
                               "reinstall the NVIDIA driver",
                               origin, missing);
    cucorei_driver.version = version;
    return CUCORE_OK;
}

/* The library is never closed: the driver does not survive being unloaded. */
static cucore_status cucorei_open_driver(cucorei_driver_attempt *attempt) {
    void *(*find)(void *, const char *) = cucorei_config.find_driver_symbol;
    void *source = cucorei_config.user;
    snprintf(attempt->origin, sizeof attempt->origin, "find_driver_symbol");
    if (!find) {
        find = cucorei_library_symbol;
        source = cucorei_library_open(CUCOREI_DRIVER_FILE);
        if (!source)
            return CUCOREI_GIVE_UP(attempt, CUCORE_ERROR_NO_DRIVER,
                                   "no CUDA driver: " CUCOREI_DRIVER_FILE " is not on the library "
                                   "search path (%s); install the NVIDIA driver, or give the "
                                   "container a GPU",
                                   cucorei_library_failure());
        cucorei_library_path(find(source, "cuInit"), attempt->origin, sizeof attempt->origin);
        if (!attempt->origin[0])
            snprintf(attempt->origin, sizeof attempt->origin, CUCOREI_DRIVER_FILE);
    }
    return cucorei_start_driver(attempt, cucorei_resolve(&cucorei_cu, cucorei_driver_symbols,
                                                         CUCOREI_COUNT(cucorei_driver_symbols),
                                                         find, source));
}

static CUCOREI_COLD cucore_status cucorei_load_driver(bool quietly) {
    cucorei_driver_attempt attempt;
    cucore_status status = CUCORE_OK;
    attempt.result = 0;
    attempt.reason[0] = '\0';
    cucorei_note_use();
    cucorei_watch_for_fork();
    cucorei_acquire(&cucorei_driver.lock);
    if (!cucorei_load(&cucorei_driver.loaded) &&
        (status = cucorei_open_driver(&attempt)) == CUCORE_OK) {
        cucorei_store(&cucorei_exchange_capture_mode,
                      (uintptr_t)cucorei_cu.ThreadExchangeStreamCaptureMode);
        cucorei_note_driver_started();
        cucorei_store(&cucorei_driver.loaded, 1);
    }
    cucorei_unlock(&cucorei_driver.lock);
    if (status != CUCORE_OK && !quietly)
        cucorei_set_error(status, attempt.result, "%s", attempt.reason);
    return status;
}

static CUCOREI_COLD cucore_status cucorei_driver_out_of_reach(void) {
    if (cucorei_me.in_stream_call)
        return CUCOREI_UNSUPPORTED("CUDA cannot be used inside a cucore_stream_call; "
                                   "only retain and release can");
    if (cucorei_load(&cucorei_driver_gone) == CUCOREI_FORKED)
        return CUCOREI_FAIL(CUCORE_ERROR_NO_DRIVER,
                            "CUDA cannot be used in a child that was "
                            "forked after the driver started; exec, or fork earlier");
    return CUCOREI_FAIL(CUCORE_ERROR_NO_DRIVER, "CUDA cannot be used once the process is exiting");
}

static inline bool cucorei_driver_in_reach(void) {
    return !cucorei_load(&cucorei_driver_gone) && !cucorei_me.in_stream_call;
}

/* Whether the driver can be called, without loading it. */
static inline bool cucorei_driver_is_running(void) {
    return cucorei_driver_in_reach() && cucorei_load(&cucorei_driver.loaded);
}

/* Comes before the first driver call of every public function. */
static inline cucore_status cucorei_need_driver(void) {
    if (!cucorei_driver_in_reach()) return cucorei_driver_out_of_reach();
    return cucorei_load(&cucorei_driver.loaded) ? CUCORE_OK : cucorei_load_driver(false);
}

static CUCOREI_COLD cucore_status cucorei_driver_too_old(int version, const char *what) {
    return CUCOREI_UNSUPPORTED("%s needs a driver for CUDA %d.%d, and this one supports %d.%d",
                               what, version / 1000, version % 1000 / 10,
                               cucorei_driver.version / 1000, cucorei_driver.version % 1000 / 10);
}

/* For a feature that is newer than the oldest driver. Needs the driver loaded. */
#define CUCOREI_NEED_VERSION(since, what)                                               \
    do {                                                                                \
        if (cucorei_driver.version < (since))                                           \
            return (void)cucorei_driver_too_old(since, what), CUCORE_ERROR_UNSUPPORTED; \
    } while (0)

/* The same, for one that has an entry point of its own. */
#define CUCOREI_NEED_CALL(name, what)                                                          \
    do {                                                                                       \
        CUCOREI_NEED_VERSION(cucorei_since_##name, what);                                      \
        if (!cucorei_cu.name)                                                                  \
            return CUCOREI_UNSUPPORTED("%s needs cu%s, which this driver lacks", what, #name); \
    } while (0)

/* A stretch of driver calls with a context current and captures out of harm's way. */
typedef struct cucorei_scope {
    bool pushed;
    int mode;
} cucorei_scope;

static inline cucorei_scope cucorei_no_scope(void) {
    cucorei_scope scope = {false, CUCOREI_MODE_UNCHANGED};
    return scope;
}

/* Makes the context current until cucorei_leave, which is harmless after a failure. */
static CUCOREI_APART cucore_status cucorei_make_current(cucorei_CUcontext context,
                                                        cucorei_scope *scope) {
    cucorei_CUcontext current = NULL;
    *scope = cucorei_no_scope();
    CUCOREI_TRY(CUCOREI_CU(CtxGetCurrent, (&current)));
    if (current == context) return CUCORE_OK;
    CUCOREI_TRY(CUCOREI_CU(CtxPushCurrent, (context)));
    scope->pushed = true;
    return CUCORE_OK;
}

/* The same, in relaxed mode. With no context, only that. */
static CUCOREI_APART cucore_status cucorei_enter(cucorei_CUcontext context, cucorei_scope *scope) {
    *scope = cucorei_no_scope();
    if (context) CUCOREI_TRY(cucorei_make_current(context, scope));
    scope->mode = cucorei_relax();
    return CUCORE_OK;
}

static CUCOREI_APART void cucorei_pop_context(void) {
    cucorei_CUcontext popped;
    if (cucorei_cu.CtxPopCurrent(&popped) != CUCOREI_CUDA_SUCCESS)
        cucorei_complain(CUCORE_LOG_WARNING, "the caller's context could not be restored");
}

/* Puts the thread back as it was, and passes status on. */
static inline cucore_status cucorei_leave(const cucorei_scope *scope, cucore_status status) {
    if (scope->mode != CUCOREI_MODE_UNCHANGED) cucorei_restore_mode(scope->mode);
    if (scope->pushed) cucorei_pop_context();
    return status;
}

/* Returns the status of `call`, made in a scope. */
#define CUCOREI_RETURN_IN(context, call)                     \
    do {                                                     \
        cucorei_scope cucorei_inner;                         \
        CUCOREI_TRY(cucorei_enter(context, &cucorei_inner)); \
        return cucorei_leave(&cucorei_inner, call);          \
    } while (0)

/* One driver call of a release, which has no one to fail: the log hears of it. */
#define CUCOREI_CLEAN_UP(name, arguments)   \
    do {                                    \
        int cucorei_mode = cucorei_relax(); \
        (void)CUCOREI_CU(name, arguments);  \
        cucorei_restore_mode(cucorei_mode); \
    } while (0)

/* ---- Finding and loading the toolkit's libraries ---- */

#if defined(_WIN32)
#define CUCOREI_LIST_SEPARATOR ";"
#define CUCOREI_LOADER_PATH "PATH"
#else
#define CUCOREI_LIST_SEPARATOR ":"
#define CUCOREI_LOADER_PATH "LD_LIBRARY_PATH"
#endif

typedef struct cucorei_tool_kind {
    const char *name, *variable; /* that names its place */
    const char *files[2];        /* of CUDA 13, then of 12 */
    const char *wheel, *package; /* the folder of its CUDA 12 wheel; what pip calls it now */
    bool (*accept)(void *library,
                   const char **symbol); /* fills its table, and names a symbol in it */
} cucorei_tool_kind;

typedef struct cucorei_tool {
    cucorei_atomic loaded;
    cucorei_lock lock;
    char path[CUCOREI_PATH_SIZE]; /* of the file, once loaded */
    cucorei_hash stamp;           /* its size and time then */
} cucorei_tool;

/* A walk over the places where one major version of a tool may be. */
typedef struct cucorei_search {
    const cucorei_tool_kind *kind;
    cucorei_tool *tool;
    const char *file;
    char path[CUCOREI_PATH_SIZE]; /* the folder being looked at; each level appends to it */
    char rejected[512];           /* the latest file that was there but would not do */
} cucorei_search;

typedef bool (*cucorei_finder)(cucorei_search *search);

static bool cucorei_reject_tool(cucorei_search *search, const char *path, const char *why) {
    search->rejected[0] = '\0';
    cucorei_append(search->rejected, sizeof search->rejected, " (%s would not do: %s)", path, why);
    return false;
}

static bool cucorei_open_tool(cucorei_search *search, const char *path) {
    const char *symbol = NULL;
    char why[64];
    void *library = cucorei_library_open(path);
    if (!library) {
        const char *failure = cucorei_library_failure();
        return cucorei_file_exists(path) && cucorei_reject_tool(search, path, failure);
    }
    if (search->kind->accept(library, &symbol)) {
        cucorei_library_path(cucorei_library_symbol(library, symbol), search->tool->path,
                             sizeof search->tool->path);
        cucorei_file_facts facts = {0, 0, 0, false};
        cucorei_examine_file(search->tool->path, &facts);
        search->tool->stamp.low = facts.size;
        search->tool->stamp.high = facts.changed;
        return true;
    }
    cucorei_library_close(library);
    snprintf(why, sizeof why, "it is not %s 12 or later", search->kind->name);
    return cucorei_reject_tool(search, path, why);
}

/* Runs a finder one level further down. */
static bool cucorei_look_in(cucorei_search *search, const char *part, cucorei_finder finder) {
    size_t length = strlen(search->path);
    cucorei_append(search->path, sizeof search->path, "%s", part);
    bool found = finder(search);
    search->path[length] = '\0';
    return found;
}

static bool cucorei_tool_at(cucorei_search *search) {
    return cucorei_open_tool(search, search->path);
}

static bool cucorei_tool_in_folder(cucorei_search *search) {
    char name[64] = "/";
    cucorei_append(name, sizeof name, "%s", search->file);
    return cucorei_look_in(search, name, cucorei_tool_at);
}

/* A toolkit, a conda prefix, or the folder of one wheel. */
static bool cucorei_tool_in_prefix(cucorei_search *search) {
#if defined(_WIN32)
    static const char *const folders[] = {"/bin",         "/bin/x64",  "/bin/x86_64",
                                          "/Library/bin", "/nvvm/bin", "/nvvm/bin/x64"};
#else
    static const char *const folders[] = {"/lib64", "/lib", "/nvvm/lib64"};
#endif
    for (size_t i = 0; i < CUCOREI_COUNT(folders); i++)
        if (cucorei_look_in(search, folders[i], cucorei_tool_in_folder)) return true;
    return false;
}

static bool cucorei_tool_in_packages(cucorei_search *search) {
    return cucorei_look_in(search, "/nvidia/cu13", cucorei_tool_in_prefix) ||
           cucorei_look_in(search, search->kind->wheel, cucorei_tool_in_prefix);
}

/* The wheels of a Python installation or environment. */
static bool cucorei_tool_in_python(cucorei_search *search) {
    for (int minor = 24; minor >= 8; minor--)
        for (int debian = 0; debian < 2; debian++) {
            char packages[48];
            snprintf(packages, sizeof packages, "/lib/python3.%d/%s-packages", minor,
                     debian ? "dist" : "site");
            if (cucorei_look_in(search, packages, cucorei_tool_in_packages)) return true;
        }
    return cucorei_look_in(search, "/Lib/site-packages", cucorei_tool_in_packages);
}

/* Looks below each folder that a variable lists. */
static bool cucorei_look_under(cucorei_search *search, const char *variable, const char *below,
                               cucorei_finder finder) {
    for (const char *list = cucorei_environment(variable); list && *list;) {
        size_t length = strcspn(list, CUCOREI_LIST_SEPARATOR);
        snprintf(search->path, sizeof search->path, "%.*s", (int)length, list);
        if (length && cucorei_look_in(search, below, finder)) return true;
        list += length + (list[length] != '\0');
    }
    return false;
}

static bool cucorei_search_everywhere(cucorei_search *search) {
    if (cucorei_open_tool(search, search->file) ||
        cucorei_look_under(search, "CUDA_HOME", "", cucorei_tool_in_prefix) ||
        cucorei_look_under(search, "CUDA_PATH", "", cucorei_tool_in_prefix) ||
        cucorei_look_under(search, "CONDA_PREFIX", "", cucorei_tool_in_prefix) ||
        cucorei_look_under(search, "VIRTUAL_ENV", "", cucorei_tool_in_python) ||
        cucorei_look_under(search, "CONDA_PREFIX", "", cucorei_tool_in_python) ||
        cucorei_look_under(search, "PYTHONPATH", "", cucorei_tool_in_packages) ||
        cucorei_look_under(search, "HOME", "/.local", cucorei_tool_in_python) ||
        cucorei_look_under(search, "PATH", "/..", cucorei_tool_in_python))
        return true;
    search->path[0] = '\0';
    return cucorei_look_in(search, "/usr/local/cuda", cucorei_tool_in_prefix);
}

static bool cucorei_tool_as_named(cucorei_search *search) {
    if (cucorei_file_exists(search->path)) return cucorei_tool_at(search);
    return cucorei_tool_in_folder(search) || cucorei_tool_in_prefix(search);
}

/* Beside a file, or in the folder or prefix of that name. */
static bool cucorei_tool_near(cucorei_search *search) {
    if (cucorei_file_exists(search->path)) search->path[cucorei_folder_length(search->path)] = '\0';
    return cucorei_tool_in_folder(search) || cucorei_tool_in_prefix(search) ||
           cucorei_look_in(search, "/..", cucorei_tool_in_prefix);
}

/* A CUDA 12 driver cannot load what the tools of CUDA 13 make. */
static bool cucorei_prefers_older_tools(void) {
    return cucorei_driver_is_running() && cucorei_driver.version < 13000;
}

/* named is the only place tried; near_by, if there is none, is the first. Either may be NULL. */
static bool cucorei_find_tool(cucorei_search *search, const char *named, const char *near_by) {
    for (int i = named || near_by ? 0 : 2; i < (named ? 2 : 4); i++) {
        search->file = search->kind->files[(i + cucorei_prefers_older_tools()) % 2];
        search->path[0] = '\0';
        if (named   ? cucorei_look_in(search, named, cucorei_tool_as_named)
            : i < 2 ? cucorei_look_in(search, near_by, cucorei_tool_near)
                    : cucorei_search_everywhere(search))
            return true;
    }
    return false;
}

static CUCOREI_COLD cucore_status cucorei_no_tool(const cucorei_search *search, const char *named) {
    const cucorei_tool_kind *kind = search->kind;
    if (named)
        return CUCOREI_FAIL(CUCORE_ERROR_NO_COMPILER,
                            "no %s at \"%s\"%s; correct %s, or unset it to have %s searched for",
                            kind->name, named, search->rejected,
                            named == cucorei_config.nvrtc_path ? "nvrtc_path" : kind->variable,
                            kind->name);
    return CUCOREI_FAIL(
        CUCORE_ERROR_NO_COMPILER,
        "no %s: neither %s nor %s is on the library search path, under CUDA_HOME, CUDA_PATH, "
        "CONDA_PREFIX or /usr/local/cuda, or in a wheel under VIRTUAL_ENV, PYTHONPATH, ~/.local or "
        "a Python on PATH%s; install the CUDA toolkit, or `pip install %s`, or name the file in %s",
        kind->name, kind->files[0], kind->files[1], search->rejected, kind->package,
        kind->variable);
}

/* Quietly, a tool that is missing sets no error. */
static cucore_status cucorei_need_tool(const cucorei_tool_kind *kind, cucorei_tool *tool,
                                       const char *named, const char *near_by, bool quietly) {
    cucorei_search search;
    if (cucorei_load(&tool->loaded)) return CUCORE_OK;
    cucorei_note_use();
    search.kind = kind;
    search.tool = tool;
    search.rejected[0] = '\0';
    cucorei_acquire(&tool->lock);
    bool found = cucorei_load(&tool->loaded) || cucorei_find_tool(&search, named, near_by);
    cucorei_store(&tool->loaded, found);
    cucorei_unlock(&tool->lock);
    return found ? CUCORE_OK : quietly ? CUCORE_ERROR_NO_COMPILER : cucorei_no_tool(&search, named);
}

/* All that a user sets to steer the search, so that a cache can tell without searching. */
static void cucorei_hash_search(cucorei_hash *hash) {
    static const char *const variables[] = {
        "CUDA_CORE_NVRTC",   "CUDA_CORE_NVJITLINK", "CUDA_CORE_NVVM",
        CUCOREI_LOADER_PATH, "CUDA_HOME",           "CUDA_PATH",
        "CONDA_PREFIX",      "VIRTUAL_ENV",         "PYTHONPATH"};
    for (size_t i = 0; i < CUCOREI_COUNT(variables); i++)
        cucorei_hash_text(hash, cucorei_environment(variables[i]));
    cucorei_hash_text(hash, cucorei_config.nvrtc_path);
    cucorei_hash_word(hash, cucorei_prefers_older_tools());
}

/* ---- NVRTC, nvJitLink and libNVVM, each loaded on first use ---- */

#if defined(_WIN32)
#define CUCOREI_NVRTC_FILES \
    { "nvrtc64_130_0.dll", "nvrtc64_120_0.dll" }
#define CUCOREI_NVJITLINK_FILES \
    { "nvJitLink_130_0.dll", "nvJitLink_120_0.dll" }
#define CUCOREI_NVVM_FILES \
    { "nvvm64_40_0.dll", "nvvm64.dll" }
#define CUCOREI_BUILTINS_FILE "nvrtc-builtins64_%d%d.dll"
#else
#define CUCOREI_NVRTC_FILES \
    { "libnvrtc.so.13", "libnvrtc.so.12" }
#define CUCOREI_NVJITLINK_FILES \
    { "libnvJitLink.so.13", "libnvJitLink.so.12" }
#define CUCOREI_NVVM_FILES \
    { "libnvvm.so.4", "libnvvm.so" }
#define CUCOREI_BUILTINS_FILE "libnvrtc-builtins.so.%d.%d"
#endif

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

static cucorei_nvrtc_calls cucorei_nvrtc;
static cucorei_nvjitlink_calls cucorei_nvjitlink;
static cucorei_nvvm_calls cucorei_nvvm;

typedef enum cucorei_tool_name {
    CUCOREI_NVRTC_TOOL,
    CUCOREI_NVJITLINK_TOOL,
    CUCOREI_NVVM_TOOL,
    CUCOREI_TOOLS
} cucorei_tool_name;

static cucorei_tool cucorei_tools[CUCOREI_TOOLS];

static struct { int major, minor; } cucorei_compiler; /* NVRTC's version */

static bool cucorei_nvrtc_is_at_least(int major, int minor) {
    return cucorei_compiler.major > major ||
           (cucorei_compiler.major == major && cucorei_compiler.minor >= minor);
}

/* NVRTC opens its builtins by bare name, which finds a library that is loaded already. */
static void cucorei_preload_builtins(void *library) {
    char path[CUCOREI_PATH_SIZE];
    cucorei_library_path(cucorei_library_symbol(library, "nvrtcVersion"), path, sizeof path);
    path[cucorei_folder_length(path)] = '\0';
    cucorei_append(path, sizeof path, CUCOREI_BUILTINS_FILE, cucorei_compiler.major,
                   cucorei_compiler.minor);
    cucorei_library_open(path);
}

#define CUCOREI_NVRTC_SYMBOL(name, parameters) \
    {"nvrtc" #name, offsetof(cucorei_nvrtc_calls, name), true},
#define CUCOREI_NVJITLINK_SYMBOL(name, parameters) \
    {"nvJitLink" #name, offsetof(cucorei_nvjitlink_calls, name), true},
#define CUCOREI_NVVM_SYMBOL(name, parameters) \
    {"nvvm" #name, offsetof(cucorei_nvvm_calls, name), true},

static bool cucorei_accept_nvrtc(void *library, const char **symbol) {
    static const cucorei_symbol symbols[] = {
        CUCOREI_NVRTC_CALLS(CUCOREI_NVRTC_SYMBOL, CUCOREI_ABI_TYPE)};
    *symbol = symbols[0].name;
    if (cucorei_resolve(&cucorei_nvrtc, symbols, CUCOREI_COUNT(symbols), cucorei_library_symbol,
                        library) ||
        cucorei_nvrtc.Version(&cucorei_compiler.major, &cucorei_compiler.minor) != 0 ||
        cucorei_compiler.major < 12)
        return false;
    cucorei_preload_builtins(library);
    return true;
}

/* Before 12.3 it has only suffixed names. */
static void *cucorei_nvjitlink_symbol(void *library, const char *name) {
    char suffixed[64];
    void *address = cucorei_library_symbol(library, name);
    snprintf(suffixed, sizeof suffixed, "__%s_12_0", name);
    return address ? address : cucorei_library_symbol(library, suffixed);
}

static bool cucorei_accept_nvjitlink(void *library, const char **symbol) {
    static const cucorei_symbol symbols[] = {
        CUCOREI_NVJITLINK_CALLS(CUCOREI_NVJITLINK_SYMBOL, CUCOREI_ABI_TYPE)};
    *symbol = cucorei_library_symbol(library, symbols[0].name) ? symbols[0].name
                                                               : "__nvJitLinkCreate_12_0";
    return !cucorei_resolve(&cucorei_nvjitlink, symbols, CUCOREI_COUNT(symbols),
                            cucorei_nvjitlink_symbol, library);
}

static bool cucorei_accept_nvvm(void *library, const char **symbol) {
    static const cucorei_symbol symbols[] = {
        CUCOREI_NVVM_CALLS(CUCOREI_NVVM_SYMBOL, CUCOREI_ABI_TYPE)};
    *symbol = symbols[0].name;
    return !cucorei_resolve(&cucorei_nvvm, symbols, CUCOREI_COUNT(symbols), cucorei_library_symbol,
                            library);
}

/* The others are looked for beside NVRTC first, since a linker must be as new as the compiler. */
static cucore_status cucorei_need_compiler(cucorei_tool_name name, bool quietly) {
    static const cucorei_tool_kind kinds[CUCOREI_TOOLS] = {
        {"NVRTC", "CUDA_CORE_NVRTC", CUCOREI_NVRTC_FILES, "/nvidia/cuda_nvrtc", "nvidia-cuda-nvrtc",
         cucorei_accept_nvrtc},
        {"nvJitLink", "CUDA_CORE_NVJITLINK", CUCOREI_NVJITLINK_FILES, "/nvidia/nvjitlink",
         "nvidia-nvjitlink", cucorei_accept_nvjitlink},
        {"libNVVM", "CUDA_CORE_NVVM", CUCOREI_NVVM_FILES, "/nvidia/cuda_nvcc", "nvidia-nvvm",
         cucorei_accept_nvvm}};
    const cucorei_tool *nvrtc = &cucorei_tools[CUCOREI_NVRTC_TOOL];
    const char *place = cucorei_config.nvrtc_path ? cucorei_config.nvrtc_path
                                                  : cucorei_environment(kinds[0].variable);
    if (name == CUCOREI_NVRTC_TOOL)
        return cucorei_need_tool(&kinds[name], &cucorei_tools[name], place, NULL, quietly);
    return cucorei_need_tool(&kinds[name], &cucorei_tools[name],
                             cucorei_environment(kinds[name].variable),
                             cucorei_load(&nvrtc->loaded) ? nvrtc->path : place, quietly);
}

/* Finds one of the toolkit's files: from the folder of a loaded tool, then in a toolkit's prefix.
 */
static bool cucorei_find_toolkit_file(cucorei_tool_name name, const char *const *beside,
                                      const char *in_prefix, char path[CUCOREI_PATH_SIZE]) {
    const char *tool = cucorei_tools[name].path;
    const char *prefixes[] = {cucorei_environment("CUDA_HOME"), cucorei_environment("CUDA_PATH"),
                              "/usr/local/cuda"};
    for (; *beside; beside++)
        if (cucorei_join_path(path, tool, cucorei_folder_length(tool), *beside) &&
            cucorei_file_exists(path))
            return true;
    for (size_t i = 0; i < CUCOREI_COUNT(prefixes); i++)
        if (prefixes[i] && cucorei_join_path(path, prefixes[i], strlen(prefixes[i]), in_prefix) &&
            cucorei_file_exists(path))
            return true;
    return false;
}

/* The folder of cuda_fp16.h or, for libcu++, of cuda/. Needs NVRTC loaded. */
static bool cucorei_find_toolkit_headers(bool libcudacxx, char folder[CUCOREI_PATH_SIZE]) {
    static const char *const runtime[] = {"../include/cuda_fp16.h",
                                          "../../include/cuda_fp16.h",
                                          "../../cuda_runtime/include/cuda_fp16.h",
                                          "../targets/x86_64-linux/include/cuda_fp16.h",
                                          "../targets/sbsa-linux/include/cuda_fp16.h",
                                          NULL};
    static const char *const wheel[] = {"../../cuda_cccl/include/cuda/atomic", NULL};
    if (libcudacxx && cucorei_find_toolkit_file(CUCOREI_NVRTC_TOOL, wheel, "", folder)) {
        folder[strlen(folder) - strlen("/cuda/atomic")] = '\0';
        return true;
    }
    if (!cucorei_find_toolkit_file(CUCOREI_NVRTC_TOOL, runtime, "include/cuda_fp16.h", folder))
        return false;
    folder[cucorei_folder_length(folder) - 1] = '\0';
    if (libcudacxx)
        cucorei_append(folder, CUCOREI_PATH_SIZE,
                       "/cccl"); /* before CUDA 13, it is beside the rest */
    return true;
}

/* Needs libNVVM loaded. */
static bool cucorei_find_libdevice(char path[CUCOREI_PATH_SIZE]) {
    static const char *const places[] = {"../libdevice/libdevice.10.bc",
                                         "../../libdevice/libdevice.10.bc",
                                         "../nvvm/libdevice/libdevice.10.bc", NULL};
    return cucorei_find_toolkit_file(CUCOREI_NVVM_TOOL, places, "nvvm/libdevice/libdevice.10.bc",
                                     path);
}

/* ---- NVTX: a profiler names a library, which fills in tables of functions that we lend it ---- */

#define CUCOREI_NVTX_CONSTANTS(X) \
    X(NVTX_VERSION, 3)            \
    X(NVTX_ETID_CALLBACKS, 1) X(NVTX_ETID_VERSIONINFO, 3) X(NVTX_CB_MODULE_SIZE, 7)

/* Each module's number, and the length of its table. Tools fill in those we never call, too. */
#define CUCOREI_NVTX_MODULES(X) \
    X(CORE, 1, 16) X(CUDA, 2, 9) X(OPENCL, 3, 15) X(CUDART, 4, 7) X(CORE2, 5, 16) X(SYNC, 6, 7)
enum { CUCOREI_NVTX_LONGEST = 16 };

/* clang-format off */
#define CUCOREI_NVTX_CALLS(X)                                \
    X(CORE, MarkA, 2, void, (const char *))                  \
    X(CORE, RangeStartA, 5, uint64_t, (const char *))        \
    X(CORE, RangeEnd, 7, void, (uint64_t))                   \
    X(CORE, RangePushA, 9, int, (const char *))              \
    X(CORE, RangePop, 11, int, (void))                       \
    X(CUDA, NameCuContextA, 3, void, (void *, const char *)) \
    X(CUDA, NameCuStreamA, 5, void, (void *, const char *))  \
    X(CUDA, NameCuEventA, 7, void, (void *, const char *))
/* clang-format on */

#define CUCOREI_NVTX_CONSTANT(name, value) CUCOREI_##name = (value),
#define CUCOREI_NVTX_MODULE(name, number, length) CUCOREI_NVTX_##name = (number),
#define CUCOREI_NVTX_LENGTH(name, number, length) length,
enum { CUCOREI_NVTX_CONSTANTS(CUCOREI_NVTX_CONSTANT) CUCOREI_NVTX_MODULES(CUCOREI_NVTX_MODULE) };

typedef void (*cucorei_nvtx_function)(void);

typedef struct cucorei_NvtxExportTableCallbacks {
    size_t struct_size;
    int (*GetModuleFunctionTable)(unsigned, cucorei_nvtx_function ***, unsigned *);
} cucorei_NvtxExportTableCallbacks;

typedef struct cucorei_NvtxExportTableVersionInfo {
    size_t struct_size;
    uint32_t version, reserved0;
    void (*SetInjectionNvtxVersion)(uint32_t);
} cucorei_NvtxExportTableVersionInfo;

typedef int (*cucorei_nvtx_initializer)(const void *(*)(uint32_t));

enum { CUCOREI_NVTX_UNKNOWN, CUCOREI_NVTX_STARTING, CUCOREI_NVTX_ABSENT, CUCOREI_NVTX_ATTACHED };

/* Each copy of this header has its own, as each module that uses NVIDIA's headers does. */
static struct {
    cucorei_atomic state;
    cucorei_nvtx_function functions[CUCOREI_NVTX_CB_MODULE_SIZE][CUCOREI_NVTX_LONGEST];
    cucorei_nvtx_function *tables[CUCOREI_NVTX_CB_MODULE_SIZE][CUCOREI_NVTX_LONGEST + 1];
} cucorei_nvtx;

static int cucorei_nvtx_lend_table(unsigned module, cucorei_nvtx_function ***table,
                                   unsigned *length) {
    static const unsigned lengths[] = {0, CUCOREI_NVTX_MODULES(CUCOREI_NVTX_LENGTH)};
    if (!module || module >= CUCOREI_COUNT(lengths)) return 0;
    for (unsigned i = 1; i < lengths[module]; i++)
        cucorei_nvtx.tables[module][i] = &cucorei_nvtx.functions[module][i];
    if (table) *table = cucorei_nvtx.tables[module];
    if (length) *length = lengths[module];
    return 1;
}

static void cucorei_nvtx_ignore_version(uint32_t version) {
    (void)version;
}

static const void *cucorei_nvtx_export_table(uint32_t id) {
    static const cucorei_NvtxExportTableCallbacks callbacks = {sizeof callbacks,
                                                               cucorei_nvtx_lend_table};
    static const cucorei_NvtxExportTableVersionInfo version = {sizeof version, CUCOREI_NVTX_VERSION,
                                                               0, cucorei_nvtx_ignore_version};
    if (id == CUCOREI_NVTX_ETID_CALLBACKS) return &callbacks;
    return id == CUCOREI_NVTX_ETID_VERSIONINFO ? &version : NULL;
}

/* A tool that has run stays loaded even if it declines: it may have left threads or handlers. */
static bool cucorei_nvtx_attach(const char *path) {
    void *library = cucorei_library_open(path);
    void *entry = library ? cucorei_library_symbol(library, "InitializeInjectionNvtx2") : NULL;
    if (library && !entry) cucorei_library_close(library);
    return entry && ((cucorei_nvtx_initializer)(uintptr_t)entry)(cucorei_nvtx_export_table);
}

/* A child has none of the tool's threads, and may have inherited its locks taken. */
static void cucorei_nvtx_leave_behind(void) {
    cucorei_store(&cucorei_nvtx.state, CUCOREI_NVTX_ABSENT);
}

static CUCOREI_COLD void cucorei_nvtx_start(void) {
    static CUCOREI_THREAD_LOCAL bool attaching; /* the tool may itself be built on this header */
    const char *path = cucorei_environment("NVTX_INJECTION64_PATH");
    if (attaching) return;
    if (!path || cucorei_load(&cucorei_driver_gone)) {
        cucorei_replace(&cucorei_nvtx.state, CUCOREI_NVTX_UNKNOWN, CUCOREI_NVTX_ABSENT);
    } else {
        /* First, or a child could wait for ever for a thread that it does not have. */
        cucorei_on_fork(NULL, NULL, cucorei_nvtx_leave_behind);
        attaching =
            cucorei_replace(&cucorei_nvtx.state, CUCOREI_NVTX_UNKNOWN, CUCOREI_NVTX_STARTING);
        if (attaching)
            cucorei_store(&cucorei_nvtx.state,
                          cucorei_nvtx_attach(path) ? CUCOREI_NVTX_ATTACHED : CUCOREI_NVTX_ABSENT);
        attaching = false;
    }
    while (cucorei_load(&cucorei_nvtx.state) == CUCOREI_NVTX_STARTING) cucorei_nap();
}

static CUCOREI_HOT bool cucorei_is_profiled(void) {
    uint64_t state = cucorei_load(&cucorei_nvtx.state);
    if (state == CUCOREI_NVTX_ABSENT) return false;
    if (state != CUCOREI_NVTX_ATTACHED) cucorei_nvtx_start();
    return cucorei_load(&cucorei_nvtx.state) == CUCOREI_NVTX_ATTACHED;
}

/* cucorei_nvtx_NAME() gives the tool's function, or NULL if no tool wants that call. */
#define CUCOREI_NVTX_GETTER(module, name, index, result, parameters)                             \
    typedef result(*cucorei_nvtx_##name##_type) parameters;                                      \
    static CUCOREI_HOT cucorei_nvtx_##name##_type cucorei_nvtx_##name(void) {                    \
        if (!cucorei_is_profiled()) return NULL;                                                 \
        return (cucorei_nvtx_##name##_type)cucorei_nvtx.functions[CUCOREI_NVTX_##module][index]; \
    }
CUCOREI_NVTX_CALLS(CUCOREI_NVTX_GETTER)

/* ---- Devices ---- */

static cucore_status cucorei_device_count(int *count) {
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(CUCOREI_CU(DeviceGetCount, (count)));
    if (*count) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_NO_DEVICE, "the driver finds no CUDA device; check nvidia-smi "
                                                "and CUDA_VISIBLE_DEVICES");
}

/* A CUdevice is its ordinal, so a checked ordinal goes to the driver as it is. */
static cucore_status cucorei_check_device(int device) {
    int count = 0;
    if (device < 0) return CUCOREI_INVALID("device %d is negative", device);
    CUCOREI_TRY(cucorei_device_count(&count));
    if (device < count) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_NO_DEVICE, "there is no device %d: the devices are 0 to %d",
                        device, count - 1);
}

static cucore_status cucorei_device_attribute(int device, int attribute, int *value) {
    return CUCOREI_CU(DeviceGetAttribute, (value, attribute, device));
}

/* For attributes that are newer than what they speak of: an older driver gives `otherwise`. */
static cucore_status cucorei_newer_attribute(int device, int attribute, int otherwise, int *value) {
    cucorei_CUresult result = cucorei_cu.DeviceGetAttribute(value, attribute, device);
    if (result != CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return cucorei_checked(result, "cuDeviceGetAttribute");
    *value = otherwise;
    return CUCORE_OK;
}

static cucore_status cucorei_need_feature(int device, int attribute, const char *what) {
    int has = 0;
    CUCOREI_TRY(cucorei_newer_attribute(device, attribute, 1, &has));
    return has ? CUCORE_OK : CUCOREI_UNSUPPORTED("device %d does not support %s", device, what);
}

static cucore_status cucorei_compute_capability(int device, int *major, int *minor) {
    CUCOREI_TRY(cucorei_device_attribute(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, major));
    return cucorei_device_attribute(device, CUCOREI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                    minor);
}

static void cucorei_format_uuid(const unsigned char *uuid, char *text, size_t capacity) {
    snprintf(text, capacity, "GPU");
    for (int i = 0; i < 16; i++)
        cucorei_append(text, capacity, "%s%02x", i <= 10 && i != 2 && i % 2 == 0 ? "-" : "",
                       uuid[i]);
}

static cucore_status cucorei_describe_device(int device, cucore_device_info *info) {
    cucorei_CUuuid uuid;
    memset(info, 0, sizeof *info);
    CUCOREI_TRY(CUCOREI_CU(DeviceGetName, (info->name, sizeof info->name, device)));
    CUCOREI_TRY(CUCOREI_CU(DeviceGetUuid, (&uuid, device)));
    CUCOREI_TRY(CUCOREI_CU(DeviceGetPCIBusId, (info->pci_id, sizeof info->pci_id, device)));
    CUCOREI_TRY(CUCOREI_CU(DeviceTotalMem, (&info->memory, device)));
    CUCOREI_TRY(cucorei_compute_capability(device, &info->major, &info->minor));
    memcpy(info->uuid, uuid.bytes, sizeof info->uuid);
    cucorei_format_uuid(info->uuid, info->uuid_text, sizeof info->uuid_text);
    snprintf(info->arch, sizeof info->arch, "sm_%d", 10 * info->major + info->minor);
    return cucorei_device_attribute(device, CUCOREI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                    &info->multiprocessors);
}

CUDA_CORE_API cucore_status cucore_device_count(int *count) {
    CUCOREI_ENTER_WITH(count);
    return cucorei_device_count(count);
}

CUDA_CORE_API cucore_status cucore_device_get_info(int device, cucore_device_info *info) {
    cucore_device_info found;
    CUCOREI_ENTER_WITH(info);
    CUCOREI_TRY(cucorei_check_device(device));
    CUCOREI_TRY(cucorei_describe_device(device, &found));
    *info = found;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_device_get_attribute(int device, int attribute, int *value) {
    CUCOREI_ENTER_WITH(value);
    CUCOREI_TRY(cucorei_check_device(device));
    cucorei_CUresult result = cucorei_cu.DeviceGetAttribute(value, attribute, device);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return CUCOREI_INVALID("this driver knows no device attribute %d", attribute);
    return cucorei_checked(result, "cuDeviceGetAttribute");
}

/* A PCI address as one number, whatever its case and leading zeros; UINT64_MAX if it is none. */
static uint64_t cucorei_parse_pci_id(const char *text) {
    uint64_t address = 0;
    int fields = 0;
    for (bool function = false;; text++) {
        size_t digits = strspn(text, "0123456789abcdefABCDEF");
        unsigned long field = strtoul(text, NULL, 16);
        if (!digits || digits > 8 || (fields && field > 0xFF)) return UINT64_MAX;
        address = address << 8 | field;
        text += digits;
        fields += !function;
        if (!*text) return fields < 2 ? UINT64_MAX : function ? address : address << 8;
        if (function || (*text != '.' && (*text != ':' || fields == 3))) return UINT64_MAX;
        function = *text == '.';
    }
}

/* Finds a device by its UUID or, with none, by its PCI address. */
static cucore_status cucorei_find_device(const void *uuid, const char *wanted, int *device) {
    char seen[CUCOREI_MESSAGE_SIZE / 2] = "";
    int count = 0;
    CUCOREI_TRY(cucorei_device_count(&count));
    for (int i = 0; i < count; i++) {
        cucore_device_info info;
        CUCOREI_TRY(cucorei_describe_device(i, &info));
        if (uuid ? memcmp(uuid, info.uuid, sizeof info.uuid) == 0
                 : cucorei_parse_pci_id(wanted) == cucorei_parse_pci_id(info.pci_id)) {
            *device = i;
            return CUCORE_OK;
        }
        cucorei_append(seen, sizeof seen, " %s", uuid ? info.uuid_text : info.pci_id);
    }
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND, "no device is %s; there is:%s", wanted, seen);
}

CUDA_CORE_API cucore_status cucore_device_find_by_uuid(const void *uuid, int *device) {
    char text[48];
    CUCOREI_ENTER_WITH(device);
    CUCOREI_NEED(uuid);
    cucorei_format_uuid((const unsigned char *)uuid, text, sizeof text);
    return cucorei_find_device(uuid, text, device);
}

CUDA_CORE_API cucore_status cucore_device_find_by_pci_id(const char *pci_id, int *device) {
    CUCOREI_ENTER_WITH(device);
    CUCOREI_NEED(pci_id);
    if (cucorei_parse_pci_id(pci_id) == UINT64_MAX)
        return CUCOREI_INVALID("\"%.64s\" is not a PCI id such as 0000:3B:00.0", pci_id);
    return cucorei_find_device(NULL, pci_id, device);
}

CUDA_CORE_API cucore_status cucore_driver_version(int *version) {
    CUCOREI_ENTER_WITH(version);
    CUCOREI_TRY(cucorei_need_driver());
    *version = cucorei_driver.version;
    return CUCORE_OK;
}

/* ---- What all wrappers of one CUcontext share ---- */

typedef struct cucorei_state cucorei_state;

/* A point in a stream's work. Counted, since one serves every object that a call names. */
typedef struct cucorei_marker {
    cucorei_CUevent event;
    cucorei_atomic users;
    cucorei_atomic reached;
    uint64_t lane;  /* which stream */
    uint64_t order; /* a marker covers all of its lane's with a lower one */
    cucorei_state *state;
    cucore_context *context; /* held, unless primary */
    unsigned shard;
    struct cucorei_marker *next; /* while spare */
} cucorei_marker;

typedef struct CUCOREI_LINE_ALIGNED cucorei_spare_markers {
    cucorei_lock lock;
    cucorei_marker *first;
    size_t count;
} cucorei_spare_markers;

/* Objects that higher layers keep for a context. They hold nothing, and go when it goes. */
typedef enum cucorei_part {
    CUCOREI_POOL_PART,
    CUCOREI_STAGING_PART,
    CUCOREI_COPY_KERNELS_PART,
    CUCOREI_PARTS
} cucorei_part;

struct cucorei_state {
    cucorei_object object;
    cucorei_CUcontext handle;
    unsigned long long id; /* never reused, unlike the handle, and new after a device reset */
    int device;
    size_t memory;          /* the device's, in bytes */
    bool primary;           /* we have retained it, and the list holds this until shutdown */
    bool reads_host_memory; /* its kernels and copies reach ordinary host memory directly */
    bool emptied;           /* only the handle is left to destroy */
    cucorei_atomic owns_handle;
    cucorei_atomic open_captures; /* those begun through this library */
    cucorei_atomic legacy_pins;   /* see cucorei_stream_pin */
    cucorei_atomic side_stream;
    cucorei_atomic parts[CUCOREI_PARTS];
    cucorei_spare_markers *spares; /* one list for each shard */
    cucorei_state *next;
};
CUCOREI_FITS_A_SLOT(cucorei_state);

static struct {
    cucorei_lock lock;
    cucorei_state *first; /* weak, except for primary contexts */
} cucorei_states;

static void cucorei_unlist_state(const cucorei_state *state) {
    cucorei_acquire(&cucorei_states.lock);
    cucorei_state **link = &cucorei_states.first;
    while (*link && *link != state) link = &(*link)->next;
    if (*link) *link = state->next;
    cucorei_unlock(&cucorei_states.lock);
}

/* A device reset takes a primary context's streams and events with it. */
static bool cucorei_was_reset(const cucorei_state *state) {
    unsigned long long id = state->id;
    if (!state->primary) return false;
    return cucorei_cu.CtxGetId(state->handle, &id) == CUCOREI_CUDA_ERROR_CONTEXT_IS_DESTROYED ||
           id != state->id;
}

/* Does not wait, and cannot be put off: a borrowed context may be destroyed right afterwards. */
static void cucorei_empty_state(cucorei_state *state) {
    cucorei_CUstream side = (cucorei_CUstream)cucorei_load_pointer(&state->side_stream);
    bool reset = cucorei_was_reset(state);
    cucorei_unlist_state(state);
    for (int part = 0; part < CUCOREI_PARTS; part++)
        cucorei_drop(cucorei_load_pointer(&state->parts[part]));
    for (size_t shard = 0; state->spares && shard < CUCOREI_SHARDS; shard++)
        for (cucorei_marker *marker = state->spares[shard].first, *next; marker; marker = next) {
            next = marker->next;
            if (!reset) CUCOREI_CLEAN_UP(EventDestroy, (marker->event));
            cucorei_free(marker);
        }
    cucorei_free(state->spares);
    if (side && !reset) CUCOREI_CLEAN_UP(StreamDestroy, (side));
    state->emptied = true;
}

static cucorei_verdict cucorei_destroy_state(cucorei_object *object) {
    cucorei_state *state = (cucorei_state *)object;
    if (!state->emptied) cucorei_empty_state(state);
    if (!state->primary && !cucorei_load(&state->owns_handle)) return CUCOREI_DONE;
    if (cucorei_me.patience == CUCOREI_NEVER_WAITS) return CUCOREI_BLOCKING;
    if (state->primary)
        CUCOREI_CLEAN_UP(DevicePrimaryCtxRelease, (state->device));
    else
        CUCOREI_CLEAN_UP(CtxDestroy, (state->handle));
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_state_class = {"context state", cucorei_destroy_state, NULL,
                                                  CUCOREI_INTERNAL};

/* Retains the context if it is its device's primary one, without starting one that is not. */
static cucore_status cucorei_retain_if_primary(cucorei_state *state) {
    cucorei_CUcontext primary = NULL;
    unsigned flags = 0;
    int active = 0;
    CUCOREI_TRY(CUCOREI_CU(DevicePrimaryCtxGetState, (state->device, &flags, &active)));
    if (!active) return CUCORE_OK;
    CUCOREI_TRY(CUCOREI_CU(DevicePrimaryCtxRetain, (&primary, state->device)));
    state->primary = primary == state->handle;
    return state->primary ? CUCORE_OK : CUCOREI_CU(DevicePrimaryCtxRelease, (state->device));
}

static cucore_status cucorei_fill_state(cucorei_state *state) {
    const size_t size = CUCOREI_SHARDS * sizeof *state->spares;
    int pageable = 0;
    CUCOREI_GOT(state->spares =
                    (cucorei_spare_markers *)cucorei_allocate_aligned(size, CUCOREI_CACHE_LINE));
    memset(state->spares, 0, size);
    CUCOREI_TRY(CUCOREI_CU(CtxGetDevice, (&state->device)));
    CUCOREI_TRY(cucorei_device_attribute(
        state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, &pageable));
    state->reads_host_memory = pageable != 0;
    CUCOREI_TRY(CUCOREI_CU(DeviceTotalMem, (&state->memory, state->device)));
    return cucorei_retain_if_primary(state);
}

/* Holds the listed state with this id. If there is none, lists `fresh`, which may be NULL. */
static cucorei_state *cucorei_listed_state(unsigned long long id, cucorei_state *fresh) {
    cucorei_acquire(&cucorei_states.lock);
    cucorei_state *state = cucorei_states.first;
    while (state && !(state->id == id && cucorei_try_hold(&state->object))) state = state->next;
    if (!state && fresh) {
        fresh->next = cucorei_states.first;
        cucorei_states.first = state = fresh;
        cucorei_hold(state);
        if (state->primary) cucorei_hold(state);
    }
    cucorei_unlock(&cucorei_states.lock);
    return state;
}

/* Finds or makes the state of a context, and holds it. */
static cucore_status cucorei_state_of(cucorei_CUcontext handle, cucorei_state **state) {
    unsigned long long id = 0;
    cucorei_scope scope;
    CUCOREI_TRY(CUCOREI_CU(CtxGetId, (handle, &id)));
    if ((*state = cucorei_listed_state(id, NULL)) != NULL) return CUCORE_OK;
    cucorei_state *fresh = CUCOREI_NEW(cucorei_state, cucorei_state_class, NULL, NULL);
    CUCOREI_GOT(fresh);
    fresh->handle = handle;
    fresh->id = id;
    cucore_status status = cucorei_enter(handle, &scope);
    if (status == CUCORE_OK) status = cucorei_leave(&scope, cucorei_fill_state(fresh));
    if (status == CUCORE_OK) *state = cucorei_listed_state(id, fresh);
    cucorei_drop(fresh);
    return status;
}

/* Publishes an object made on first use. If another thread was quicker, drops it for theirs. */
static void *cucorei_publish(cucorei_atomic *place, void *object) {
    if (!cucorei_replace(place, 0, (uintptr_t)object)) cucorei_drop(object);
    return cucorei_load_pointer(place);
}

/* The library's own stream. Nothing that waits is queued there, so syncing it is quick, and it is
 * never captured. Needs the context current. */
static cucore_status cucorei_side_stream(cucorei_state *state, cucorei_CUstream *side) {
    if (!cucorei_load(&state->side_stream)) {
        CUCOREI_TRY(
            CUCOREI_CU(StreamCreateWithPriority, (side, CUCOREI_CU_STREAM_NON_BLOCKING, 0)));
        if (!cucorei_replace(&state->side_stream, 0, (uintptr_t)*side))
            CUCOREI_CLEAN_UP(StreamDestroy, (*side));
    }
    *side = (cucorei_CUstream)cucorei_load_pointer(&state->side_stream);
    return CUCORE_OK;
}

/* ---- Contexts ---- */

struct cucore_context {
    cucorei_object object;
    cucorei_state *state;     /* held; not as the parent, since it must go before the owner does */
    cucorei_atomic mr;        /* its default resource, made on first use, which shares its counts */
    cucorei_atomic chosen_mr; /* held: stands in for that, if set */
    cucorei_atomic anchor;    /* held, once made: see cucorei_anchor_of */
};

static cucorei_verdict cucorei_destroy_context(cucorei_object *object) {
    cucore_context *context = (cucore_context *)object;
    cucorei_object *mr = (cucorei_object *)cucorei_load_pointer(&context->mr);
    if (mr) cucorei_free_slot(mr);
    cucorei_drop(cucorei_load_pointer(&context->chosen_mr));
    cucorei_drop(context->state);
    if (cucorei_load(&context->anchor)) object->ownership.kind = CUCORE_BORROWED;
    cucorei_drop(cucorei_load_pointer(&context->anchor));
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_context_class = {"context", cucorei_destroy_context, NULL, 0};

/* Passes a label to a profiler's function, if there is one. The tool may ask the driver about the
 * handle, so its context is made current; a failure to do that is only logged. */
static void cucorei_name_handle(void (*name)(void *, const char *), const cucorei_state *state,
                                void *handle, const char *label) {
    cucorei_diversion diversion;
    cucorei_scope scope;
    if (!name || !cucorei_driver_in_reach()) return;
    cucorei_divert_errors(&diversion, cucorei_me.function);
    if (cucorei_enter(state->handle, &scope) == CUCORE_OK) {
        name(handle, label ? label : "");
        (void)cucorei_leave(&scope, CUCORE_OK);
    }
    cucorei_end_diversion(&diversion);
}

static void cucorei_name_context(const cucore_context *context) {
    cucorei_name_handle(cucorei_nvtx_NameCuContextA(), context->state, context->state->handle,
                        context->object.label);
}

static cucore_status cucorei_wrap_context(cucorei_CUcontext handle, const char *label,
                                          cucore_context **context) {
    cucore_context *fresh = CUCOREI_NEW(cucore_context, cucorei_context_class, NULL, label);
    CUCOREI_GOT(fresh);
    cucore_status status = cucorei_state_of(handle, &fresh->state);
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    *context = fresh;
    return CUCORE_OK;
}

/* Lends what a resource holds in place of its context, which may come to hold the resource: a
 * second wrapper, that takes over the owner. NULL with the error set. */
static cucore_context *cucorei_anchor_of(cucore_context *context) {
    if (cucorei_load(&context->anchor))
        return (cucore_context *)cucorei_load_pointer(&context->anchor);
    cucore_context *anchor = CUCOREI_NEW(cucore_context, cucorei_context_class, NULL, NULL);
    if (!anchor) return NULL;
    cucorei_hide(anchor);
    cucorei_hold(anchor->state = context->state);
    if (cucorei_publish(&context->anchor, anchor) == anchor)
        anchor->object.ownership = context->object.ownership;
    return (cucore_context *)cucorei_load_pointer(&context->anchor);
}

static cucore_status cucorei_primary_context(int device, const char *label,
                                             cucore_context **context) {
    cucorei_CUcontext handle = NULL;
    CUCOREI_TRY(cucorei_check_device(device));
    CUCOREI_TRY(CUCOREI_CU(DevicePrimaryCtxRetain, (&handle, device)));
    cucore_status status = cucorei_wrap_context(handle, label, context);
    (void)CUCOREI_CU(DevicePrimaryCtxRelease, (device)); /* the state has retained it for itself */
    return status;
}

static cucore_status cucorei_separate_context(const cucore_context_options *options,
                                              cucore_context **context) {
    cucorei_CUcontext handle = NULL, popped;
    cucorei_CUresult result = cucorei_cu.CtxCreate(&handle, options->flags, options->device);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return CUCOREI_INVALID("the driver refuses the context flags 0x%x", options->flags);
    CUCOREI_TRY(cucorei_checked(result, "cuCtxCreate"));
    cucore_status status = CUCOREI_CU(CtxPopCurrent, (&popped));
    if (status == CUCORE_OK) status = cucorei_wrap_context(handle, options->label, context);
    if (status == CUCORE_OK)
        cucorei_store(&(*context)->state->owns_handle, 1);
    else
        cucorei_cu.CtxDestroy(handle);
    return status;
}

CUDA_CORE_API cucore_status cucore_context_create(const cucore_context_options *options,
                                                  cucore_context **context) {
    CUCOREI_ENTER_WITH(context);
    if (options && options->separate) {
        CUCOREI_TRY(cucorei_check_device(options->device));
        cucorei_catch_up(CUCOREI_MAY_BLOCK); /* or released contexts would pile up */
        CUCOREI_TRY(cucorei_separate_context(options, context));
    } else {
        if (options && options->flags)
            return CUCOREI_INVALID("flags need a separate context: the primary one is shared with "
                                   "the rest of the process");
        CUCOREI_TRY(cucorei_primary_context(CUCOREI_OPTION(options, device),
                                            CUCOREI_OPTION(options, label), context));
    }
    cucorei_adopt(*context, cucore_owned());
    if ((*context)->object.label) cucorei_name_context(*context);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_context_from_handle(struct CUctx_st *handle,
                                                       cucore_ownership ownership,
                                                       cucore_context **context) {
    cucore_context *fresh = NULL;
    CUCOREI_ENTER_WITH(context);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "context", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_wrap_context(handle, NULL, &fresh));
    if (ownership.kind == CUCORE_OWNED) {
        if (fresh->state->primary)
            return cucorei_discard(fresh, CUCOREI_INVALID("ownership owned does not fit a primary "
                                                          "context; use borrowed or owner_ref"));
        cucorei_store(&fresh->state->owns_handle, 1);
    }
    cucorei_adopt(fresh, ownership);
    *context = fresh;
    return CUCORE_OK;
}

/* A hold on the given context or, with none, on a borrowed wrapper of the handle. */
static cucore_status cucorei_hold_context(cucore_context *given, cucorei_CUcontext handle,
                                          cucore_context **context) {
    if (given) {
        cucorei_hold(*context = given);
        return CUCORE_OK;
    }
    CUCOREI_TRY(cucorei_wrap_context(handle, NULL, context));
    cucorei_keep_private(*context);
    return CUCORE_OK;
}

static cucore_status cucorei_current_context(const char *needed_for, cucorei_CUcontext *handle) {
    CUCOREI_TRY(CUCOREI_CU(CtxGetCurrent, (handle)));
    if (*handle) return CUCORE_OK;
    return CUCOREI_INVALID("%s needs a context, but none was given and none is current",
                           needed_for);
}

/* For handles that do not know their context. Loads the driver. */
static cucore_status cucorei_hold_given_or_current(cucore_context **held, const char *needed_for) {
    cucore_context *context = *held;
    cucorei_CUcontext current = NULL;
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    if (!context) CUCOREI_TRY(cucorei_current_context(needed_for, &current));
    return cucorei_hold_context(context, current, held);
}

/* Holds the context that others mean by a device (-1: any): the current one, else the primary. */
static cucore_status cucorei_hold_context_on(int device, cucore_context **context) {
    cucorei_CUcontext current = NULL;
    int current_device = -1;
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(CUCOREI_CU(CtxGetCurrent, (&current)));
    if (current) CUCOREI_TRY(CUCOREI_CU(CtxGetDevice, (&current_device)));
    if (current && (device < 0 || device == current_device))
        return cucorei_hold_context(NULL, current, context);
    CUCOREI_TRY(cucorei_primary_context(CUCOREI_MAX(device, 0), NULL, context));
    cucorei_keep_private(*context);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUctx_st *cucore_context_handle(const cucore_context *context) {
    return cucorei_is(context, &cucorei_context_class) ? context->state->handle : NULL;
}

CUDA_CORE_API int cucore_context_device(const cucore_context *context) {
    return cucorei_is(context, &cucorei_context_class) ? context->state->device : -1;
}

static cucore_status cucorei_sync_context(cucore_context *context) {
    cucorei_scope scope;
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    if (cucorei_load(&context->state->open_captures))
        return CUCOREI_UNSUPPORTED("waiting for the context would break a capture that is open in "
                                   "it; end the capture first");
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK) status = cucorei_leave(&scope, CUCOREI_CU(CtxSynchronize, ()));
    cucorei_catch_up(CUCOREI_MAY_BLOCK);
    return status;
}

CUDA_CORE_API cucore_status cucore_context_sync(cucore_context *context) {
    CUCOREI_ENTER();
    return cucorei_sync_context(context);
}

/* ---- Markers: kept events, which say whether work has finished ---- */

enum { CUCOREI_MAX_SPARE_MARKERS = 256 }; /* for each shard */

static CUCOREI_APART cucore_status cucorei_create_marker(cucorei_state *state,
                                                         cucorei_marker **marker) {
    cucorei_scope scope;
    cucorei_marker *fresh = (cucorei_marker *)cucorei_allocate(sizeof *fresh);
    CUCOREI_GOT(fresh);
    cucore_status status = cucorei_make_current(state->handle, &scope);
    if (status == CUCORE_OK)
        status = CUCOREI_CU(EventCreate, (&fresh->event, CUCOREI_CU_EVENT_DISABLE_TIMING));
    if (status == CUCORE_OK)
        *marker = fresh;
    else
        cucorei_free(fresh);
    cucorei_leave(&scope, status);
    return status;
}

/* A marker of this context with one user, not yet recorded. */
static inline cucore_status cucorei_take_marker(cucore_context *context, cucorei_marker **marker) {
    cucorei_state *state = context->state;
    unsigned shard = cucorei_my_shard();
    cucorei_spare_markers *spares = &state->spares[shard];
    cucorei_acquire(&spares->lock);
    cucorei_marker *taken = spares->first;
    if (taken) spares->first = taken->next, spares->count--;
    cucorei_unlock(&spares->lock);
    if (!taken) CUCOREI_TRY(cucorei_create_marker(state, &taken));
    taken->users = 1;
    taken->reached = 0;
    taken->shard = shard;
    taken->state = state;
    taken->context = state->primary ? NULL : context; /* spares all threads a shared count */
    cucorei_hold(taken->context);
    *marker = taken;
    return CUCORE_OK;
}

static inline cucorei_marker *cucorei_share_marker(cucorei_marker *marker) {
    if (marker) cucorei_fetch_add(&marker->users, 1);
    return marker;
}

/* May run users' callbacks through the context, so not under a lock. */
static CUCOREI_APART void cucorei_drop_marker(cucorei_marker *marker) {
    if (!marker || (cucorei_load(&marker->users) != 1 && cucorei_fetch_sub(&marker->users, 1) != 1))
        return;
    cucore_context *context = marker->context;
    cucorei_spare_markers *spares = &marker->state->spares[marker->shard];
    cucorei_acquire(&spares->lock);
    bool kept = spares->count < CUCOREI_MAX_SPARE_MARKERS;
    if (kept) marker->next = spares->first, spares->first = marker, spares->count++;
    cucorei_unlock(&spares->lock);
    if (!kept) {
        CUCOREI_CLEAN_UP(EventDestroy, (marker->event));
        cucorei_free(marker);
    }
    cucorei_drop(context);
}

/* The order is drawn after the work is queued and before the event is recorded, from a counter
 * that all wrappers of the stream share. So a higher one covers a lower, whichever threads race. */
static inline cucore_status cucorei_record_marker(cucorei_marker *marker, cucorei_CUstream stream,
                                                  uint64_t lane) {
    static struct CUCOREI_LINE_ALIGNED { cucorei_atomic next; } orders[CUCOREI_LANE_BUCKETS];
    marker->lane = lane;
    marker->order = cucorei_fetch_add(&orders[cucorei_bucket_of(lane)].next, 1);
    return CUCOREI_CU(EventRecord, (marker->event, stream));
}

/* A release tries a failed call again later, unless the GPU will never run anything again. */
static bool cucorei_worth_retrying(cucore_status status) {
    return status != CUCORE_OK && status != CUCORE_ERROR_DEVICE_LOST &&
           status != CUCORE_ERROR_NO_DRIVER;
}

/* For a destroy step whose driver call needs the context. Unless it gives DONE, there is no scope,
 * and the step is to be tried again. */
static cucorei_verdict cucorei_enter_to_destroy(cucorei_object *object, cucorei_CUcontext context,
                                                cucorei_scope *scope) {
    if (!cucorei_worth_retrying(cucorei_enter(context, scope))) return CUCOREI_DONE;
    return cucorei_later(object, (uintptr_t)object | 1, 0);
}

/* Whether the work before the marker can no longer touch memory. Waits only if this thread may. */
static CUCOREI_APART bool cucorei_marker_reached(cucorei_marker *marker) {
    if (!marker || cucorei_load(&marker->reached)) return true;
    bool reached = false;
    int mode = cucorei_relax();
    cucorei_CUresult result = cucorei_me.patience == CUCOREI_WAITS_FOR_WORK
                                  ? cucorei_cu.EventSynchronize(marker->event)
                                  : cucorei_cu.EventQuery(marker->event);
    cucorei_restore_mode(mode);
    cucore_status status = cucorei_checked_query(result, "cuEventQuery", &reached);
    if (status != CUCORE_OK) reached = !cucorei_worth_retrying(status);
    if (reached) cucorei_store(&marker->reached, 1);
    return reached;
}

static cucore_status cucorei_wait_for_marker(cucorei_CUstream stream, cucorei_marker *marker) {
    if (!marker || cucorei_load(&marker->reached)) return CUCORE_OK;
    return CUCOREI_CU(StreamWaitEvent, (stream, marker->event, 0));
}

/* ---- A stream's state, and how the library queues work of its own there ---- */

struct cucore_stream {
    cucorei_object object; /* the parent is its context */
    cucorei_state *state;
    cucorei_atomic handle; /* changes only when it is detached */
    bool is_default;       /* the handle means something only with the context current */
    bool per_thread;       /* ... and something else on each thread */
    bool fleeting;         /* wraps the side stream, so caches nothing and must never wait */
    cucorei_atomic detached;
    /* A stream whose handle no one else has seen captures only through this library, so until
     * this is set the driver need not be asked. */
    cucorei_atomic may_capture;
    cucorei_atomic lane;  /* 0 until needed, since asking for a stream's id breaks its capture */
    cucorei_atomic *pins; /* shared by all wrappers of its handle */
    /* Memory allocated here is stamped with the epoch, which each sync and fence advances. */
    cucorei_atomic epoch;
    cucorei_atomic settled; /* allocations up to this epoch are known to have happened */
    cucorei_lock lock;      /* for the fence */
    cucorei_marker *fence;  /* comes after the allocations up to fence_epoch */
    uint64_t fence_epoch;
    cucorei_atomic capture; /* held: the capture begun here through this library, while open */
    cucorei_atomic awaited,
        awaited_in;           /* the marker that it last waited for in a capture, and which */
    cucorei_atomic abandoned; /* borrowed, and released by the program: it caches no more */
    cucorei_atomic cache;     /* the memory layer's */
    bool (*empty_cache)(cucore_stream *stream, bool and_free); /* false if it cannot yet */
};
CUCOREI_FITS_A_SLOT(cucore_stream);

static inline cucore_context *cucorei_stream_context(const cucore_stream *stream) {
    return (cucore_context *)stream->object.parent;
}

static inline cucorei_CUstream cucorei_stream_handle(const cucore_stream *stream) {
    return (cucorei_CUstream)cucorei_load_pointer(&stream->handle);
}

static inline bool cucorei_is_legacy(const cucore_stream *stream) {
    return stream->is_default && !stream->per_thread;
}

static inline void cucorei_expect_captures(cucore_stream *stream) {
    if (!cucorei_load(&stream->may_capture)) cucorei_store(&stream->may_capture, 1);
}

/* The driver queues work on an explicit stream whichever context is current. */
static CUCOREI_HOT cucore_status cucorei_stream_scope(const cucore_stream *stream,
                                                      cucorei_scope *scope) {
    *scope = cucorei_no_scope();
    return stream->is_default ? cucorei_make_current(stream->state->handle, scope) : CUCORE_OK;
}

typedef enum cucorei_stream_mode {
    CUCOREI_EAGER = 0,
    CUCOREI_CAPTURING,
    CUCOREI_SHUT_OUT /* the legacy stream, while a stream that synchronises with it captures */
} cucorei_stream_mode;

static CUCOREI_COLD cucore_status cucorei_mode_of_capture(cucorei_CUresult result,
                                                          cucorei_stream_mode *mode) {
    if (result == CUCOREI_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        *mode = CUCOREI_SHUT_OUT;
        return CUCORE_OK;
    }
    CUCOREI_TRY(cucorei_checked(result, "cuStreamIsCapturing"));
    *mode = CUCOREI_CAPTURING;
    return CUCORE_OK;
}

/* Needs the stream's scope. */
static CUCOREI_HOT cucore_status cucorei_get_stream_mode(const cucore_stream *stream,
                                                         cucorei_stream_mode *mode) {
    cucorei_CUstreamCaptureStatus capture = CUCOREI_CU_STREAM_CAPTURE_STATUS_NONE;
    *mode = CUCOREI_EAGER;
    if (!cucorei_load(&stream->may_capture)) return CUCORE_OK;
    cucorei_CUresult result = cucorei_cu.StreamIsCapturing(cucorei_stream_handle(stream), &capture);
    return result || capture ? cucorei_mode_of_capture(result, mode) : CUCORE_OK;
}

static CUCOREI_COLD cucore_status cucorei_refuse_in_capture(cucorei_stream_mode mode,
                                                            const char *what) {
    if (mode == CUCOREI_SHUT_OUT)
        return CUCOREI_UNSUPPORTED("the legacy default stream cannot be used while a blocking "
                                   "stream is being captured");
    return CUCOREI_UNSUPPORTED("%s is not possible while the stream is being captured; the capture "
                               "is still valid",
                               what);
}

static inline cucore_status cucorei_need_eager(const cucore_stream *stream, const char *what) {
    cucorei_stream_mode mode;
    CUCOREI_TRY(cucorei_get_stream_mode(stream, &mode));
    return mode == CUCOREI_EAGER ? CUCORE_OK : cucorei_refuse_in_capture(mode, what);
}

/* Names the driver's stream, whichever wrapper stands for it. Even and not 0, so that it is no
 * other kind of lane. Needs the stream's scope, and no capture. */
static inline cucore_status cucorei_stream_lane(cucore_stream *stream, uint64_t *lane) {
    unsigned long long id = 0;
    if ((*lane = cucorei_load(&stream->lane)) != 0) return CUCORE_OK;
    CUCOREI_TRY(CUCOREI_CU(StreamGetId, (cucorei_stream_handle(stream), &id)));
    *lane = 2 * (id + 1);
    if (!stream->per_thread) cucorei_store(&stream->lane, *lane);
    return CUCORE_OK;
}

/* A destroy step's answer while a capture keeps it off the stream. */
static cucorei_verdict cucorei_after_capture(cucorei_object *object, const cucore_stream *stream) {
    return cucorei_later(object, (uintptr_t)stream | 1, 0);
}

/* A marker after all work queued so far. Needs the stream's scope, and no capture. */
static CUCOREI_APART cucore_status cucorei_mark_stream(cucore_stream *stream,
                                                       cucorei_marker **marker) {
    cucorei_marker *taken = NULL;
    uint64_t lane = 0;
    CUCOREI_TRY(cucorei_stream_lane(stream, &lane));
    CUCOREI_TRY(cucorei_take_marker(cucorei_stream_context(stream), &taken));
    cucore_status status = cucorei_record_marker(taken, cucorei_stream_handle(stream), lane);
    if (status == CUCORE_OK)
        *marker = taken;
    else
        cucorei_drop_marker(taken);
    return status;
}

#define CUCOREI_STREAM_CLOSED UINT64_MAX /* in pins */

/* Using the legacy stream breaks the capture of any blocking one, so its pins keep all from
 * beginning. */
static cucorei_atomic *cucorei_pins_of(cucore_stream *stream) {
    return cucorei_is_legacy(stream) ? &stream->state->legacy_pins : stream->pins;
}

/* The library reaches a home stream unasked, from any thread. A pin keeps its handle from being
 * detached, and its capture from beginning, meanwhile. Unpin whatever this returns. */
static cucore_status cucorei_stream_pin(cucore_stream *stream, cucorei_scope *scope,
                                        cucorei_stream_mode *mode) {
    for (unsigned attempt = 0;; cucorei_back_off(attempt++)) {
        uint64_t pins = cucorei_load(cucorei_pins_of(stream));
        if (pins != CUCOREI_STREAM_CLOSED &&
            cucorei_replace(cucorei_pins_of(stream), pins, pins + 1))
            break;
    }
    cucorei_me.pinned_streams++;
    *mode = CUCOREI_EAGER;
    CUCOREI_TRY(cucorei_enter(stream->state->handle, scope));
    return cucorei_get_stream_mode(stream, mode);
}

static cucore_status cucorei_stream_unpin(cucore_stream *stream, const cucorei_scope *scope,
                                          cucore_status status) {
    cucorei_me.pinned_streams--;
    cucorei_fetch_sub(cucorei_pins_of(stream), 1);
    return cucorei_leave(scope, status);
}

/* Runs `action` on a pinned stream for a release. False if that must be tried again later. */
static CUCOREI_APART bool cucorei_visit_stream(cucore_stream *stream,
                                               cucore_status (*action)(cucore_stream *, void *),
                                               void *argument) {
    cucorei_scope scope;
    cucorei_stream_mode mode;
    cucore_status status = cucorei_stream_pin(stream, &scope, &mode);
    bool reached = mode == CUCOREI_EAGER && !cucorei_worth_retrying(status);
    if (reached) status = action(stream, argument);
    cucorei_stream_unpin(stream, &scope, status);
    return reached && !cucorei_worth_retrying(status);
}

/* Both or neither, since whoever has one of these pins may be about to take the other. */
static bool cucorei_close_stream(cucore_stream *stream) {
    if (!cucorei_replace(stream->pins, 0, CUCOREI_STREAM_CLOSED)) return false;
    if (cucorei_replace(&stream->state->legacy_pins, 0, CUCOREI_STREAM_CLOSED)) return true;
    cucorei_store(stream->pins, 0);
    return false;
}

/* Runs `change` with the context current, and with no pin on the stream. */
static cucore_status cucorei_change_stream(cucore_stream *stream,
                                           cucore_status (*change)(cucore_stream *, void *),
                                           void *argument) {
    cucorei_scope scope;
    if (cucorei_me.pinned_streams)
        return CUCOREI_UNSUPPORTED("not possible inside a memory resource's deallocate");
    CUCOREI_TRY(cucorei_enter(stream->state->handle, &scope));
    for (unsigned attempt = 0; !cucorei_close_stream(stream);) cucorei_back_off(attempt++);
    cucore_status status = change(stream, argument);
    cucorei_store(&stream->state->legacy_pins, 0);
    cucorei_store(stream->pins, 0);
    return cucorei_leave(&scope, status);
}

/* Records a fence after every allocation so far. Needs the stream's scope, and no capture. */
static cucore_status cucorei_renew_fence(cucore_stream *stream) {
    cucorei_marker *marker = NULL;
    uint64_t epoch = cucorei_fetch_add(&stream->epoch, 1);
    CUCOREI_TRY(cucorei_mark_stream(stream, &marker));
    cucorei_acquire(&stream->lock);
    cucorei_marker *unwanted = marker;
    if (epoch > stream->fence_epoch) {
        unwanted = stream->fence;
        stream->fence = marker;
        stream->fence_epoch = epoch;
    }
    cucorei_unlock(&stream->lock);
    cucorei_drop_marker(unwanted);
    return CUCORE_OK;
}

/* For cucorei_change_stream, before the stream begins or joins a capture: from then on no other
 * stream could be ordered after what was allocated here. */
static cucore_status cucorei_prepare_for_capture(cucore_stream *stream) {
    if (cucorei_is_legacy(stream))
        return CUCOREI_UNSUPPORTED("the legacy default stream can neither be captured nor wait for "
                                   "captured work; use a stream of your own");
    cucorei_expect_captures(stream);
    return stream->per_thread ? CUCORE_OK : cucorei_renew_fence(stream);
}

/* Shares the fence if it comes after the allocations of this epoch, else gives NULL. */
static cucorei_marker *cucorei_fence_after(cucore_stream *stream, uint64_t epoch) {
    cucorei_acquire(&stream->lock);
    cucorei_marker *fence =
        stream->fence_epoch >= epoch ? cucorei_share_marker(stream->fence) : NULL;
    cucorei_unlock(&stream->lock);
    return fence;
}

/* ---- Streams ---- */

static cucore_status cucorei_destroy_stream_handle(cucore_stream *stream, void *unused) {
    (void)unused;
    (void)CUCOREI_CU(StreamDestroy, (cucorei_stream_handle(stream)));
    return CUCORE_OK;
}

static cucorei_verdict cucorei_destroy_stream(cucorei_object *object) {
    cucore_stream *stream = (cucore_stream *)object;
    bool ours = object->ownership.kind == CUCORE_OWNED ||
                (cucorei_load(&stream->detached) && !stream->is_default);
    if ((cucorei_load(&stream->cache) && !stream->empty_cache(stream, true)) ||
        (ours && !cucorei_visit_stream(stream, cucorei_destroy_stream_handle, NULL)))
        return cucorei_after_capture(object, stream);
    cucorei_drop_marker(stream->fence);
    return CUCOREI_DONE;
}

static void cucorei_abandon_stream(cucorei_object *object) {
    cucore_stream *stream = (cucore_stream *)object;
    cucorei_diversion diversion;
    /* An open capture holds buffers, which hold their home stream: the last hold would never go. */
    if (cucorei_load(&stream->capture))
        cucorei_drop((void *)(uintptr_t)cucorei_swap(&stream->capture, 0));
    /* A deferred release may hold the wrapper for longer than the program keeps the handle. */
    if (object->ownership.kind != CUCORE_BORROWED || stream->is_default) return;
    cucorei_store(&stream->abandoned, 1);
    if (!cucorei_load(&stream->cache) || cucorei_me.only_queues || !cucorei_driver_in_reach())
        return;
    cucorei_divert_errors(&diversion, "cucore_release");
    stream->empty_cache(stream, false);
    cucorei_end_diversion(&diversion);
}

static const cucorei_class cucorei_stream_class = {"stream", cucorei_destroy_stream,
                                                   cucorei_abandon_stream, 0};

/* A stream that may be given work, with the driver in reach. */
static CUCOREI_HOT cucore_status cucorei_check_stream(const cucore_stream *stream) {
    CUCOREI_EXPECT(stream, cucorei_stream_class);
    if (cucorei_load(&stream->detached))
        return CUCOREI_INVALID("the stream was detached from its handle, and takes no more work");
    return cucorei_driver_in_reach() ? CUCORE_OK : cucorei_driver_out_of_reach();
}

static bool cucorei_is_default_stream(cucorei_CUstream handle) {
    return !handle || handle == CUCOREI_CU_STREAM_LEGACY || handle == CUCOREI_CU_STREAM_PER_THREAD;
}

/* A borrowed wrapper, or NULL with the error set. */
static cucore_stream *cucorei_new_stream(cucore_context *context, cucorei_CUstream handle,
                                         const char *label) {
    static struct CUCOREI_LINE_ALIGNED { cucorei_atomic count; } pins[64];
    cucore_stream *stream = CUCOREI_NEW(cucore_stream, cucorei_stream_class, context, label);
    if (!stream) return NULL;
    stream->pins = &pins[cucorei_bucket_of((uintptr_t)handle)].count;
    stream->state = context->state;
    stream->handle = (uintptr_t)handle;
    stream->is_default = cucorei_is_default_stream(handle);
    stream->per_thread = handle == CUCOREI_CU_STREAM_PER_THREAD;
    stream->epoch = 1;
    return stream;
}

/* A default stream is everyone's, and a detached one no longer has the program's handle. */
static void cucorei_name_stream(const cucore_stream *stream) {
    if (stream->is_default || cucorei_load(&stream->detached)) return;
    cucorei_name_handle(cucorei_nvtx_NameCuStreamA(), stream->state, cucorei_stream_handle(stream),
                        stream->object.label);
}

static cucore_status cucorei_create_stream(cucore_context *context,
                                           const cucore_stream_options *options,
                                           cucore_stream **stream) {
    cucorei_CUstream handle = NULL;
    CUCOREI_TRY(CUCOREI_CU(StreamCreateWithPriority, (&handle, CUCOREI_CU_STREAM_NON_BLOCKING,
                                                      CUCOREI_OPTION(options, priority))));
    if ((*stream = cucorei_new_stream(context, handle, CUCOREI_OPTION(options, label))) == NULL) {
        cucorei_cu.StreamDestroy(handle);
        return CUCORE_ERROR_OUT_OF_MEMORY;
    }
    cucorei_adopt(*stream, cucore_owned());
    if ((*stream)->object.label) cucorei_name_stream(*stream);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_stream_create(cucore_context *context,
                                                 const cucore_stream_options *options,
                                                 cucore_stream **stream) {
    CUCOREI_ENTER_WITH(stream);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_RETURN_IN(context->state->handle, cucorei_create_stream(context, options, stream));
}

/* A borrowed wrapper of someone else's stream, in the given context or else its own. */
static cucore_status cucorei_wrap_stream(cucore_context *given, cucorei_CUstream handle,
                                         cucore_stream **stream) {
    cucorei_CUcontext own = NULL;
    cucore_context *context = NULL;
    if (given) CUCOREI_EXPECT(given, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    if (!cucorei_is_default_stream(handle))
        CUCOREI_TRY(CUCOREI_CU(StreamGetCtx, (handle, &own)));
    else if (!given)
        CUCOREI_TRY(cucorei_current_context("a default stream", &own));
    if (given && own && own != given->state->handle)
        return CUCOREI_INVALID("the stream belongs to another context than the one given");
    CUCOREI_TRY(cucorei_hold_context(given, own, &context));
    *stream = cucorei_new_stream(context, handle, NULL);
    cucorei_drop(context);
    CUCOREI_GOT(*stream);
    (*stream)->may_capture = 1;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_stream_from_handle(cucore_context *context,
                                                      struct CUstream_st *handle,
                                                      cucore_ownership ownership,
                                                      cucore_stream **stream) {
    CUCOREI_ENTER_WITH(stream);
    CUCOREI_TRY(cucorei_is_default_stream(handle)
                    ? cucorei_check_ownership(&ownership, "default stream", CUCORE_BORROWED)
                    : cucorei_check_ownership(&ownership, "stream", CUCORE_OWNED));
    CUCOREI_TRY(cucorei_wrap_stream(context, handle, stream));
    cucorei_adopt(*stream, ownership);
    return CUCORE_OK;
}

/* Whoever has the handle can begin a capture on it. */
static cucorei_CUstream cucorei_expose_stream(const cucore_stream *stream) {
    cucorei_expect_captures((cucore_stream *)(uintptr_t)stream);
    return cucorei_stream_handle(stream);
}

CUDA_CORE_API struct CUstream_st *cucore_stream_handle(const cucore_stream *stream) {
    return cucorei_is(stream, &cucorei_stream_class) ? cucorei_expose_stream(stream) : NULL;
}

CUDA_CORE_API cucore_context *cucore_stream_context(const cucore_stream *stream) {
    return cucorei_is(stream, &cucorei_stream_class) ? cucorei_stream_context(stream) : NULL;
}

CUDA_CORE_API cucore_status cucore_stream_get_priority(cucore_stream *stream, int *priority) {
    CUCOREI_ENTER_WITH(priority);
    CUCOREI_TRY(cucorei_check_stream(stream));
    CUCOREI_RETURN_IN(stream->state->handle,
                      CUCOREI_CU(StreamGetPriority, (cucorei_stream_handle(stream), priority)));
}

/* The successor takes over as the home of the stream's memory, so nothing else has to know. */
static cucore_status cucorei_hand_over(cucore_stream *stream, void *place) {
    cucorei_CUstream *successor = (cucorei_CUstream *)place;
    if (cucorei_load(&stream->detached)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_need_eager(stream, "detaching"));
    CUCOREI_TRY(cucorei_renew_fence(stream));
    CUCOREI_TRY(cucorei_wait_for_marker(*successor, stream->fence));
    cucorei_store_pointer(&stream->handle, *successor);
    cucorei_store(&stream->lane, 0);
    cucorei_store(&stream->detached, 1);
    *successor = NULL;
    return CUCORE_OK;
}

/* Creating a stream can wait, so that comes before releases are shut out. */
static cucore_status cucorei_replace_handle(cucore_stream *stream) {
    cucorei_CUstream successor = NULL;
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_enter(stream->state->handle, &scope));
    cucore_status status =
        CUCOREI_CU(StreamCreateWithPriority, (&successor, CUCOREI_CU_STREAM_NON_BLOCKING, 0));
    if (status == CUCORE_OK) status = cucorei_change_stream(stream, cucorei_hand_over, &successor);
    if (successor) cucorei_cu.StreamDestroy(successor);
    return cucorei_leave(&scope, status);
}

CUDA_CORE_API cucore_status cucore_stream_detach(cucore_stream *stream) {
    cucore_status status = CUCORE_OK;
    CUCOREI_ENTER();
    CUCOREI_EXPECT(stream, cucorei_stream_class);
    if (stream->object.ownership.kind == CUCORE_OWNED)
        return CUCOREI_INVALID("the library owns this stream; only a foreign one can be detached");
    CUCOREI_TRY(cucorei_need_driver());
    if (!stream->is_default) status = cucorei_replace_handle(stream);
    if (status == CUCORE_ERROR_DEVICE_LOST) {
        /* No work will run again, but the dead handle could still crash the driver. */
        cucorei_store_pointer(&stream->handle, CUCOREI_CU_STREAM_LEGACY);
        stream->is_default = true;
    }
    if (stream->is_default) cucorei_store(&stream->detached, 1);
    return status;
}

/* Needs the stream's scope, relaxed mode, and no capture. */
static cucore_status cucorei_drain_stream(cucore_stream *stream) {
    uint64_t epoch = cucorei_fetch_add(&stream->epoch, 1);
    CUCOREI_TRY(CUCOREI_CU(StreamSynchronize, (cucorei_stream_handle(stream))));
    cucorei_raise_to(&stream->settled, epoch);
    return CUCORE_OK;
}

static cucore_status cucorei_stream_is_idle(const cucore_stream *stream, bool *idle) {
    return cucorei_checked_query(cucorei_cu.StreamQuery(cucorei_stream_handle(stream)),
                                 "cuStreamQuery", idle);
}

/* Waits for the stream or, given somewhere to put the answer, only asks. */
static CUCOREI_APART cucore_status cucorei_sync_stream(cucore_stream *stream, bool *done) {
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_check_stream(stream));
    cucore_status status = cucorei_enter(stream->is_default ? stream->state->handle : NULL, &scope);
    if (status == CUCORE_OK) status = cucorei_need_eager(stream, done ? "a query" : "waiting");
    if (status == CUCORE_OK)
        status = done ? cucorei_stream_is_idle(stream, done) : cucorei_drain_stream(stream);
    cucorei_leave(&scope, status);
    cucorei_catch_up(CUCOREI_NEVER_WAITS);
    return status;
}

CUDA_CORE_API cucore_status cucore_stream_sync(cucore_stream *stream) {
    CUCOREI_ENTER();
    return cucorei_sync_stream(stream, NULL);
}

CUDA_CORE_API cucore_status cucore_stream_query(cucore_stream *stream, bool *done) {
    CUCOREI_ENTER_WITH(done);
    return cucorei_sync_stream(stream, done);
}

/* ---- What a capture, and then its graph, keeps alive ---- */

typedef struct cucorei_holdings {
    cucorei_object object;
    cucorei_cuuint64_t capture_id;
    struct cucorei_holdings *next; /* in its bucket of cucorei_captures */
    cucorei_lock lock;
    cucorei_table members; /* each held, and its own key */
    bool foreign;          /* its graph is launched behind our back */
} cucorei_holdings;

/* Weak, by the driver's capture id, which every stream that joins a capture reports. */
static struct {
    cucorei_lock lock;
    cucorei_holdings *buckets[64];
} cucorei_captures;

static cucorei_holdings **cucorei_capture_bucket(cucorei_cuuint64_t id) {
    return &cucorei_captures.buckets[cucorei_bucket_of(id)];
}

static void cucorei_list_holdings(cucorei_holdings *holdings, cucorei_cuuint64_t id) {
    cucorei_acquire(&cucorei_captures.lock);
    holdings->capture_id = id;
    holdings->next = *cucorei_capture_bucket(id);
    *cucorei_capture_bucket(id) = holdings;
    cucorei_unlock(&cucorei_captures.lock);
}

static void cucorei_unlist_holdings(const cucorei_holdings *holdings) {
    cucorei_acquire(&cucorei_captures.lock);
    cucorei_holdings **link = cucorei_capture_bucket(holdings->capture_id);
    while (*link && *link != holdings) link = &(*link)->next;
    if (*link) *link = holdings->next;
    cucorei_unlock(&cucorei_captures.lock);
}

static cucorei_holdings *cucorei_hold_listed_holdings(cucorei_cuuint64_t id) {
    cucorei_acquire(&cucorei_captures.lock);
    cucorei_holdings *found = *cucorei_capture_bucket(id);
    while (found && !(found->capture_id == id && cucorei_try_hold(&found->object)))
        found = found->next;
    cucorei_unlock(&cucorei_captures.lock);
    return found;
}

static cucorei_verdict cucorei_destroy_holdings(cucorei_object *object) {
    cucorei_holdings *holdings = (cucorei_holdings *)object;
    cucorei_unlist_holdings(holdings);
    for (size_t i = 0; i < holdings->members.capacity; i++)
        cucorei_drop(holdings->members.entries[i].value);
    cucorei_free(holdings->members.entries);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_holdings_class = {"graph's holdings", cucorei_destroy_holdings,
                                                     NULL, CUCOREI_INTERNAL};

static CUCOREI_APART cucore_status cucorei_add_to_holdings(cucorei_holdings *holdings,
                                                           void *member) {
    cucorei_acquire(&holdings->lock);
    cucorei_entry *entry = cucorei_table_insert(&holdings->members, (uintptr_t)member);
    if (entry && !entry->value) cucorei_hold(entry->value = member);
    cucorei_unlock(&holdings->lock);
    return entry ? CUCORE_OK : CUCORE_ERROR_OUT_OF_MEMORY;
}

/* The caller gets the hold. */
static void *cucorei_take_from_holdings(cucorei_holdings *holdings, void *member) {
    cucorei_acquire(&holdings->lock);
    member = member ? cucorei_table_remove(&holdings->members, (uintptr_t)member) : NULL;
    cucorei_unlock(&holdings->lock);
    return member;
}

/* A user object follows the graph into its clones, its executables and their launches. Its
 * destructor runs inside a driver call or on a driver thread, where CUDA is forbidden. */
static cucore_status cucorei_give_to_foreign_graph(cucorei_holdings *holdings,
                                                   cucorei_CUgraph graph) {
    cucorei_CUuserObject user_object = NULL;
    CUCOREI_TRY(CUCOREI_CU(UserObjectCreate, (&user_object, holdings, cucorei_drop_later, 1,
                                              CUCOREI_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)));
    cucorei_hold(holdings);
    cucore_status status = CUCOREI_CU(GraphRetainUserObject,
                                      (graph, user_object, 1, CUCOREI_CU_GRAPH_USER_OBJECT_MOVE));
    if (status != CUCORE_OK) cucorei_cu.UserObjectRelease(user_object, 1);
    return status;
}

typedef struct cucorei_capture_info {
    cucorei_CUstreamCaptureStatus status;
    cucorei_cuuint64_t id;
    cucorei_CUgraph graph;           /* borrowed from the driver, as are */
    const cucorei_CUgraphNode *last; /* the nodes that the next work comes after */
    size_t last_count;
} cucorei_capture_info;

static cucorei_holdings *cucorei_new_holdings(void) {
    return CUCOREI_NEW(cucorei_holdings, cucorei_holdings_class, NULL, NULL);
}

static cucore_status cucorei_get_capture_info(const cucore_stream *stream,
                                              cucorei_capture_info *info) {
    memset(info, 0, sizeof *info);
    return CUCOREI_CU(StreamGetCaptureInfo, (cucorei_stream_handle(stream), &info->status,
                                             &info->id, &info->graph, NULL, NULL));
}

/* Holds the holdings of the capture that a stream is part of, whoever began it. */
static cucore_status cucorei_holdings_of(const cucore_stream *stream, cucorei_holdings **holdings) {
    cucorei_capture_info info;
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_get_capture_info(stream, &info));
    if (info.status != CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUCOREI_FAIL(CUCORE_ERROR_DRIVER, "the stream's capture was broken by an earlier "
                                                 "call; end it, and the stream is usable again");
    if ((*holdings = cucorei_hold_listed_holdings(info.id)) != NULL) return CUCORE_OK;
    cucorei_holdings *fresh = cucorei_new_holdings();
    CUCOREI_GOT(fresh);
    fresh->foreign = true;
    cucore_status status = cucorei_enter(stream->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, cucorei_give_to_foreign_graph(fresh, info.graph));
    if (status == CUCORE_OK)
        cucorei_list_holdings(*holdings = fresh, info.id);
    else
        cucorei_drop(fresh);
    return status;
}

/* ---- Use tracking: objects that outlive the work that names them ----
 *
 * Work on an object's home stream costs nothing, since its end is ordered there too. For each other
 * stream it keeps a marker after the latest work there. */

typedef struct cucorei_use {
    uint64_t lane;
    cucorei_marker *marker; /* NULL until the first work has been queued */
    size_t calls;           /* in progress: they count on finding this entry */
} cucorei_use;

enum { CUCOREI_INLINE_USES = 2 };

typedef struct cucorei_tracked {
    cucorei_object object;
    cucore_stream *home;   /* held; may be NULL */
    uint64_t birth;        /* home's epoch when it was allocated there; 0 if usable at once */
    cucorei_marker *point; /* on home: its birth, if that is a per-thread stream; later its end */
    struct cucorei_tracked
        *also;         /* work that names this one, which then has no home, names that too */
    uint64_t born_in;  /* 1 + the capture whose graph allocates it, and frees it in order on home */
    cucorei_lock lock; /* for the uses */
    uint32_t count, spill_capacity;
    cucorei_use *spill; /* replaces inline_uses once they are too few */
    cucorei_use inline_uses[CUCOREI_INLINE_USES];
    bool home_marked; /* point is its end */
} cucorei_tracked;

static inline cucorei_use *cucorei_uses(cucorei_tracked *tracked) {
    return tracked->spill ? tracked->spill : tracked->inline_uses;
}

static cucorei_use *cucorei_find_use(cucorei_tracked *tracked, uint64_t lane) {
    cucorei_use *uses = cucorei_uses(tracked);
    for (uint32_t i = 0; i < tracked->count; i++)
        if (uses[i].lane == lane) return &uses[i];
    return NULL;
}

/* An entry for a new lane: a free one, else one whose work has finished, else one of a larger
 * array. So streams that come and go do not pile up. Its old marker is the caller's to drop. */
static cucorei_use *cucorei_vacant_use(cucorei_tracked *tracked) {
    cucorei_use *uses = cucorei_uses(tracked);
    uint32_t capacity = tracked->spill ? tracked->spill_capacity : (uint32_t)CUCOREI_INLINE_USES;
    if (tracked->count < capacity) return &uses[tracked->count++];
    for (uint32_t i = 0; i < tracked->count; i++)
        if (!uses[i].calls && cucorei_marker_reached(uses[i].marker)) return &uses[i];
    cucorei_use *larger = (cucorei_use *)cucorei_allocate(sizeof *uses * 2 * capacity);
    if (!larger) return NULL;
    memcpy(larger, uses, capacity * sizeof *uses);
    cucorei_free(tracked->spill);
    tracked->spill = larger;
    tracked->spill_capacity = 2 * capacity;
    return &larger[tracked->count++];
}

/* Reserves the lane's entry for one call, so that nothing can fail once its work is queued.
 * *known says whether earlier work there has come after the allocation already. */
static cucore_status cucorei_open_use(cucorei_tracked *tracked, uint64_t lane, bool *known) {
    cucorei_marker *stale = NULL;
    cucorei_acquire(&tracked->lock);
    cucorei_use *use = cucorei_find_use(tracked, lane);
    if (!use && (use = cucorei_vacant_use(tracked)) != NULL) {
        stale = use->marker;
        use->marker = NULL;
        use->lane = lane;
    }
    tracked->object.host_only = false;
    if (use) use->calls++, *known = use->marker != NULL;
    cucorei_unlock(&tracked->lock);
    cucorei_drop_marker(stale);
    return use ? CUCORE_OK : CUCORE_ERROR_OUT_OF_MEMORY;
}

/* marker is NULL if the call queued nothing after all. */
static void cucorei_close_use(cucorei_tracked *tracked, uint64_t lane, cucorei_marker *marker) {
    cucorei_marker *stale = NULL;
    cucorei_acquire(&tracked->lock);
    cucorei_use *use = cucorei_find_use(tracked, lane);
    if (use) use->calls--;
    if (use && marker && (!use->marker || use->marker->order < marker->order)) {
        stale = use->marker;
        use->marker = cucorei_share_marker(marker);
    }
    cucorei_unlock(&tracked->lock);
    cucorei_drop_marker(stale);
}

/* Notes that the object has just been allocated in order on its home. Recording an event here would
 * cost more than the allocation, so that waits until another stream asks. Needs home's scope. */
static inline cucore_status cucorei_note_birth(cucorei_tracked *tracked) {
    if (tracked->home->per_thread) return cucorei_mark_stream(tracked->home, &tracked->point);
    tracked->birth = cucorei_load(&tracked->home->epoch);
    return CUCORE_OK;
}

/* Shares a marker after the object's allocation. It stays NULL where none is needed, and where
 * none can be had: then *unknown is set. */
static cucore_status cucorei_find_birth(const cucorei_tracked *tracked, const cucore_stream *stream,
                                        cucorei_marker **marker, bool *unknown) {
    cucore_stream *home = tracked->home;
    cucorei_scope scope;
    cucorei_stream_mode mode;
    *unknown = false;
    if ((*marker = cucorei_share_marker(tracked->point)) != NULL) return CUCORE_OK;
    if (!home || home == stream || tracked->birth <= cucorei_load(&home->settled)) return CUCORE_OK;
    if ((*marker = cucorei_fence_after(home, tracked->birth)) != NULL) return CUCORE_OK;
    cucore_status status = cucorei_stream_pin(home, &scope, &mode);
    if (status == CUCORE_OK && mode == CUCOREI_EAGER) status = cucorei_renew_fence(home);
    CUCOREI_TRY(cucorei_stream_unpin(home, &scope, status));
    *marker = cucorei_fence_after(home, tracked->birth);
    *unknown = !*marker;
    return CUCORE_OK;
}

/* Makes a stream wait for the object's allocation. Needs that stream's scope. */
static cucore_status cucorei_await_birth(const cucorei_tracked *tracked, cucore_stream *stream) {
    cucorei_marker *birth = NULL;
    bool unknown = false;
    CUCOREI_TRY(cucorei_find_birth(tracked, stream, &birth, &unknown));
    if (unknown)
        return CUCOREI_UNSUPPORTED(
            "the buffer's allocation may still be pending on its home stream, which someone else "
            "is capturing, so other work cannot be ordered after it; call cucore_stream_sync on "
            "the home stream before the capture begins");
    cucore_status status = cucorei_wait_for_marker(cucorei_stream_handle(stream), birth);
    cucorei_drop_marker(birth);
    return status;
}

/* The rest is for destroy steps, when no other thread can reach the object. */

static inline bool cucorei_has_markers(const cucorei_tracked *tracked) {
    return tracked->count || tracked->point;
}

/* Makes the home stream wait for the work on all others. Needs it pinned. */
static cucore_status cucorei_gather_uses(cucorei_tracked *tracked) {
    cucorei_CUstream home = cucorei_stream_handle(tracked->home);
    for (uint32_t i = 0; i < tracked->count; i++)
        CUCOREI_TRY(cucorei_wait_for_marker(home, cucorei_uses(tracked)[i].marker));
    return cucorei_wait_for_marker(home, tracked->point);
}

static cucore_status cucorei_mark_end(cucore_stream *home, void *object) {
    cucorei_tracked *tracked = (cucorei_tracked *)object;
    cucorei_marker *end = NULL;
    bool idle = false;
    /* A fresh event need not be complete at once, even on an idle stream. */
    CUCOREI_TRY(cucorei_stream_is_idle(home, &idle));
    if (idle) return CUCORE_OK;
    CUCOREI_TRY(cucorei_wait_for_marker(cucorei_stream_handle(home), tracked->point));
    CUCOREI_TRY(cucorei_mark_stream(home, &end));
    cucorei_drop_marker(tracked->point);
    tracked->point = end;
    return CUCORE_OK;
}

/* DONE once the work on other streams has finished, and with `home_too` the work there. */
static cucorei_verdict cucorei_outlive_work(cucorei_tracked *tracked, bool home_too) {
    cucorei_object *object = &tracked->object;
    if (home_too && tracked->home && !tracked->home_marked) {
        if (!cucorei_visit_stream(tracked->home, cucorei_mark_end, tracked))
            return cucorei_after_capture(object, tracked->home);
        tracked->home_marked = true;
    }
    for (; tracked->count; tracked->count--) {
        cucorei_marker *marker = cucorei_uses(tracked)[tracked->count - 1].marker;
        if (!cucorei_marker_reached(marker))
            return cucorei_later(object, marker->lane, marker->order);
        cucorei_drop_marker(marker);
    }
    if (!home_too || cucorei_marker_reached(tracked->point)) return CUCOREI_DONE;
    return cucorei_later(object, tracked->point->lane, tracked->point->order);
}

static inline void cucorei_stop_tracking(cucorei_tracked *tracked) {
    for (uint32_t i = 0; i < tracked->count; i++)
        cucorei_drop_marker(cucorei_uses(tracked)[i].marker);
    if (tracked->point) cucorei_drop_marker(tracked->point);
    if (tracked->spill) cucorei_free(tracked->spill);
    cucorei_drop(tracked->home);
}

/* ---- One call's work on a stream ----
 *
 * Every call that queues work goes: begin, name what the work needs, call the driver, end. That is
 * all it takes for those objects to outlive the work, eager or captured. */

enum { CUCOREI_INLINE_NAMES = 32 };

typedef struct cucorei_work {
    cucore_stream *stream;
    cucorei_CUstream handle;
    cucorei_scope scope;
    cucorei_holdings *capture; /* held, if the stream is being captured */
    cucorei_marker *marker;    /* taken once something away from its home is named */
    uint64_t lane;
    size_t count, capacity;
    cucorei_tracked **named; /* each with an open use */
    cucorei_tracked *inline_names[CUCOREI_INLINE_NAMES];
} cucorei_work;

static CUCOREI_COLD cucore_status cucorei_work_join_capture(cucorei_work *work,
                                                            cucorei_stream_mode mode) {
    if (mode == CUCOREI_SHUT_OUT) return cucorei_refuse_in_capture(mode, "");
    return cucorei_holdings_of(work->stream, &work->capture);
}

/* If this fails there is nothing to end. */
static CUCOREI_HOT cucore_status cucorei_work_begin(cucorei_work *work, cucore_stream *stream) {
    cucorei_stream_mode mode;
    CUCOREI_TRY(cucorei_check_stream(stream));
    work->stream = stream;
    work->handle = cucorei_stream_handle(stream);
    work->capture = NULL;
    work->marker = NULL;
    CUCOREI_TRY(cucorei_stream_scope(stream, &work->scope));
    cucore_status status = cucorei_get_stream_mode(stream, &mode);
    if (status == CUCORE_OK && mode != CUCOREI_EAGER)
        status = cucorei_work_join_capture(work, mode);
    return status == CUCORE_OK ? status : cucorei_leave(&work->scope, status);
}

/* For the few driver calls that need the stream's context current and relaxed mode,
 * until the end. */
static cucore_status cucorei_work_enter(cucorei_work *work) {
    cucorei_leave(&work->scope, CUCORE_OK);
    return cucorei_enter(work->stream->state->handle, &work->scope);
}

/* For what the driver itself keeps alive for eager work, but a graph must hold. */
static inline cucore_status cucorei_work_needs(const cucorei_work *work, void *object) {
    return work->capture ? cucorei_add_to_holdings(work->capture, object) : CUCORE_OK;
}

static cucore_status cucorei_work_make_room(cucorei_work *work) {
    if (!work->marker) {
        work->named = work->inline_names;
        work->count = 0;
        work->capacity = CUCOREI_INLINE_NAMES;
        CUCOREI_TRY(cucorei_stream_lane(work->stream, &work->lane));
        return cucorei_take_marker(cucorei_stream_context(work->stream), &work->marker);
    }
    if (work->count < work->capacity) return CUCORE_OK;
    cucorei_tracked **larger =
        (cucorei_tracked **)cucorei_allocate(2 * work->count * sizeof(void *));
    CUCOREI_GOT(larger);
    memcpy(larger, work->named, work->count * sizeof(void *));
    if (work->named != work->inline_names) cucorei_free(work->named);
    work->named = larger;
    work->capacity *= 2;
    return CUCORE_OK;
}

static cucore_status cucorei_work_uses_away(cucorei_work *work, cucorei_tracked *tracked) {
    bool known = false;
    CUCOREI_TRY(cucorei_work_make_room(work));
    CUCOREI_TRY(cucorei_open_use(tracked, work->lane, &known));
    work->named[work->count++] = tracked;
    return known ? CUCORE_OK : cucorei_await_birth(tracked, work->stream);
}

/* Keeps a marker that a graph waits for from being recorded again. */
static cucorei_verdict cucorei_destroy_awaited(cucorei_object *object) {
    cucorei_stop_tracking((cucorei_tracked *)object);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_awaited_class = {"awaited allocation", cucorei_destroy_awaited,
                                                    NULL, CUCOREI_INTERNAL};

static cucore_status cucorei_capture_wait(const cucorei_work *work, cucorei_marker *marker) {
    cucore_stream *stream = work->stream;
    if (cucorei_load(&stream->awaited_in) == work->capture->capture_id &&
        cucorei_load_pointer(&stream->awaited) == marker)
        return CUCORE_OK;
    cucorei_tracked *keeper = CUCOREI_NEW(cucorei_tracked, cucorei_awaited_class, NULL, NULL);
    CUCOREI_GOT(keeper);
    keeper->point = cucorei_share_marker(marker);
    cucore_status status = cucorei_work_needs(work, keeper);
    cucorei_drop(keeper);
    CUCOREI_TRY(status);
    CUCOREI_TRY(
        CUCOREI_CU(StreamWaitEvent, (work->handle, marker->event, CUCOREI_CU_EVENT_WAIT_EXTERNAL)));
    cucorei_store_pointer(&stream->awaited, stream->per_thread ? NULL : marker);
    cucorei_store(&stream->awaited_in, work->capture->capture_id);
    return CUCORE_OK;
}

/* Our own graphs follow an allocation at their first launch. We never see a foreign one launched,
 * so it gets a node that waits, unless the allocation has happened or its stream is
 * out of reach. */
static CUCOREI_COLD cucore_status cucorei_work_captures(const cucorei_work *work,
                                                        cucorei_tracked *tracked) {
    cucorei_marker *birth = NULL;
    bool unknown = false;
    if (tracked->born_in == work->capture->capture_id + 1 && tracked->home == work->stream)
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_needs(work, tracked));
    if (!work->capture->foreign) return CUCORE_OK;
    CUCOREI_TRY(cucorei_find_birth(tracked, NULL, &birth, &unknown));
    cucore_status status =
        cucorei_marker_reached(birth) ? CUCORE_OK : cucorei_capture_wait(work, birth);
    cucorei_drop_marker(birth);
    return status;
}

static inline bool cucorei_is_at_home(const cucorei_work *work, const cucorei_tracked *tracked) {
    return !work->capture && tracked->home == work->stream && !work->stream->per_thread;
}

static CUCOREI_APART cucore_status cucorei_work_tracks(cucorei_work *work,
                                                       cucorei_tracked *tracked) {
    for (; tracked && !cucorei_is_at_home(work, tracked); tracked = tracked->also)
        CUCOREI_TRY(work->capture ? cucorei_work_captures(work, tracked)
                                  : cucorei_work_uses_away(work, tracked));
    return CUCORE_OK;
}

/* For memory and the like. NULL is fine. */
static CUCOREI_HOT cucore_status cucorei_work_uses(cucorei_work *work, cucorei_tracked *tracked) {
    if (!tracked) return CUCORE_OK;
    return cucorei_is_at_home(work, tracked) ? CUCORE_OK : cucorei_work_tracks(work, tracked);
}

/* The work is queued but has no marker. Waiting for it is safe, and failing that so is a leak. */
static CUCOREI_COLD cucore_status cucorei_work_unmarked(const cucorei_work *work) {
    int mode = cucorei_relax();
    cucore_status status = cucorei_drain_stream(work->stream);
    cucorei_restore_mode(mode);
    for (size_t i = 0; cucorei_worth_retrying(status) && i < work->count; i++)
        cucorei_hold(work->named[i]);
    return status;
}

static CUCOREI_APART cucore_status cucorei_work_note_uses(cucorei_work *work, cucore_status status,
                                                          bool pending) {
    if (pending && cucorei_record_marker(work->marker, work->handle, work->lane) != CUCORE_OK) {
        status = cucorei_work_unmarked(work);
        pending = false;
    }
    for (size_t i = 0; i < work->count; i++)
        cucorei_close_use(work->named[i], work->lane, pending ? work->marker : NULL);
    if (work->named != work->inline_names) cucorei_free(work->named);
    cucorei_drop_marker(work->marker);
    return status;
}

/* pending: whether any of the work may still be running. Passes status on. */
static CUCOREI_HOT cucore_status cucorei_work_finish(cucorei_work *work, cucore_status status,
                                                     bool pending) {
    if (work->marker) status = cucorei_work_note_uses(work, status, pending);
    cucorei_drop(work->capture);
    return cucorei_leave(&work->scope, status);
}

/* For work of one driver call, which is queued exactly if that succeeded. */
static CUCOREI_HOT cucore_status cucorei_work_end(cucorei_work *work, cucore_status status) {
    return cucorei_work_finish(work, status, status == CUCORE_OK);
}

/* ---- Events, and streams that wait ---- */

/* Where this library last recorded an event. */
enum { CUCOREI_NOT_RECORDED = 0, CUCOREI_RECORDED_EAGERLY, CUCOREI_RECORDED_IN_CAPTURE };

struct cucore_event {
    cucorei_object object; /* the parent is its context */
    cucorei_CUevent handle;
    bool untimed;           /* known to have no timing */
    cucorei_atomic exposed; /* others have the handle, and may have recorded it since */
    cucorei_atomic recorded;
    cucorei_atomic
        shared; /* other processes may record it, which is never in one of our captures */
};

static cucorei_state *cucorei_event_state(const cucore_event *event) {
    return ((cucore_context *)event->object.parent)->state;
}

static cucorei_verdict cucorei_destroy_event(cucorei_object *object) {
    if (object->ownership.kind == CUCORE_OWNED)
        CUCOREI_CLEAN_UP(EventDestroy, (((cucore_event *)object)->handle));
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_event_class = {"event", cucorei_destroy_event, NULL, 0};

static void cucorei_name_event(const cucore_event *event) {
    cucorei_name_handle(cucorei_nvtx_NameCuEventA(), cucorei_event_state(event), event->handle,
                        event->object.label);
}

static cucore_status cucorei_create_event(cucore_context *context,
                                          const cucore_event_options *options,
                                          cucore_event **event) {
    cucorei_scope scope;
    unsigned flags =
        CUCOREI_OPTION(options, timing) ? 0u : (unsigned)CUCOREI_CU_EVENT_DISABLE_TIMING;
    if (CUCOREI_OPTION(options, ipc)) flags |= CUCOREI_CU_EVENT_INTERPROCESS;
    cucore_event *fresh =
        CUCOREI_NEW(cucore_event, cucorei_event_class, context, CUCOREI_OPTION(options, label));
    CUCOREI_GOT(fresh);
    fresh->untimed = !CUCOREI_OPTION(options, timing);
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, CUCOREI_CU(EventCreate, (&fresh->handle, flags)));
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    cucorei_adopt(*event = fresh, cucore_owned());
    if (fresh->object.label) cucorei_name_event(fresh);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_event_create(cucore_context *context,
                                                const cucore_event_options *options,
                                                cucore_event **event) {
    CUCOREI_ENTER_WITH(event);
    CUCOREI_EXPECT(context, cucorei_context_class);
    if (options && options->ipc && options->timing)
        return CUCOREI_INVALID("an event cannot have both ipc and timing");
    CUCOREI_TRY(cucorei_need_driver());
    return cucorei_create_event(context, options, event);
}

CUDA_CORE_API cucore_status cucore_event_from_handle(cucore_context *context,
                                                     struct CUevent_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_event **event) {
    CUCOREI_ENTER_WITH(event);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "event", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_hold_given_or_current(&context, "an event"));
    *event = CUCOREI_NEW(cucore_event, cucorei_event_class, context, NULL);
    cucorei_drop(context);
    CUCOREI_GOT(*event);
    (*event)->handle = handle;
    (*event)->exposed = 1;
    cucorei_adopt(*event, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUevent_st *cucore_event_handle(const cucore_event *event) {
    if (!cucorei_is(event, &cucorei_event_class)) return NULL;
    cucorei_store(&((cucore_event *)(uintptr_t)event)->exposed, 1);
    return event->handle;
}

CUDA_CORE_API cucore_context *cucore_event_context(const cucore_event *event) {
    return cucorei_is(event, &cucorei_event_class) ? (cucore_context *)event->object.parent : NULL;
}

static cucore_status cucorei_record_event(cucore_stream *stream, cucore_event *event) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucore_status status = CUCORE_OK;
    if (cucorei_event_state(event) != stream->state)
        status = CUCOREI_INVALID("an event can only be recorded on a stream of its own context");
    if (status == CUCORE_OK) status = cucorei_work_needs(&work, event);
    if (status == CUCORE_OK) status = CUCOREI_CU(EventRecord, (event->handle, work.handle));
    if (status == CUCORE_OK)
        cucorei_store(&event->recorded,
                      work.capture ? CUCOREI_RECORDED_IN_CAPTURE : CUCOREI_RECORDED_EAGERLY);
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_stream_record(cucore_stream *stream, cucore_event *event) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(event, cucorei_event_class);
    return cucorei_record_event(stream, event);
}

static cucore_status cucorei_join_capture(cucore_stream *stream, void *event) {
    CUCOREI_TRY(cucorei_prepare_for_capture(stream));
    return CUCOREI_CU(StreamWaitEvent,
                      (cucorei_stream_handle(stream), ((cucore_event *)event)->handle, 0));
}

static cucore_status cucorei_wait_for_event(cucore_stream *stream, cucore_event *event) {
    cucorei_work work;
    uint64_t recorded = cucorei_load(&event->recorded);
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    if (recorded == CUCOREI_RECORDED_IN_CAPTURE && !work.capture)
        return cucorei_work_end(&work, cucorei_change_stream(stream, cucorei_join_capture, event));
    if (cucorei_load(&event->exposed)) cucorei_expect_captures(stream);
    /* Without the flag, a wait for work outside the capture breaks it. With it, one for work inside
     * is silently lost, so it is not given where others may have recorded the event since. */
    bool outside = cucorei_load(&event->shared)
                       ? recorded != CUCOREI_RECORDED_IN_CAPTURE
                       : recorded == CUCOREI_RECORDED_EAGERLY && !cucorei_load(&event->exposed);
    unsigned flags = work.capture && outside ? (unsigned)CUCOREI_CU_EVENT_WAIT_EXTERNAL : 0u;
    cucore_status status = cucorei_work_needs(&work, event);
    if (status == CUCORE_OK)
        status = CUCOREI_CU(StreamWaitEvent, (work.handle, event->handle, flags));
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_stream_wait_event(cucore_stream *stream, cucore_event *event) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(event, cucorei_event_class);
    return cucorei_wait_for_event(stream, event);
}

/* A graph may go on waiting for the event, so it gets one that no later call records again. */
static CUCOREI_COLD cucore_status cucorei_wait_in_capture(cucore_stream *stream,
                                                          cucore_stream *other) {
    cucore_event *event = NULL;
    CUCOREI_TRY(cucorei_create_event(cucorei_stream_context(other), NULL, &event));
    cucorei_keep_private(event);
    cucore_status status = cucorei_record_event(other, event);
    if (status == CUCORE_OK) status = cucorei_wait_for_event(stream, event);
    cucorei_drop(event);
    return status;
}

/* Records nothing if the stream turns out not to be eager. */
static inline cucore_status cucorei_record_kept_event(cucore_stream *stream, cucorei_CUevent event,
                                                      cucorei_stream_mode *mode) {
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_stream_scope(stream, &scope));
    cucore_status status = cucorei_get_stream_mode(stream, mode);
    if (status == CUCORE_OK && *mode == CUCOREI_EAGER)
        status = CUCOREI_CU(EventRecord, (event, cucorei_stream_handle(stream)));
    return cucorei_leave(&scope, status);
}

static cucore_status cucorei_wait_for_stream(cucore_stream *stream, cucore_stream *other) {
    cucorei_stream_mode mode = CUCOREI_CAPTURING;
    cucorei_marker *kept = NULL;
    cucorei_work work;
    CUCOREI_TRY(cucorei_check_stream(other));
    if (stream == other) return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucore_status status =
        work.capture ? CUCORE_OK : cucorei_take_marker(cucorei_stream_context(other), &kept);
    if (kept) status = cucorei_record_kept_event(other, kept->event, &mode);
    if (status == CUCORE_OK)
        status = kept && mode == CUCOREI_EAGER
                     ? CUCOREI_CU(StreamWaitEvent, (work.handle, kept->event, 0))
                     : cucorei_wait_in_capture(stream, other);
    cucorei_drop_marker(kept);
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API CUCOREI_QUICK cucore_status cucore_stream_wait_stream(cucore_stream *stream,
                                                                    cucore_stream *other) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(other, cucorei_stream_class);
    return cucorei_wait_for_stream(stream, other);
}

/* Waits for the event or, given somewhere to put the answer, only asks. */
static cucore_status cucorei_sync_event(const cucore_event *event, bool *done) {
    CUCOREI_EXPECT(event, cucorei_event_class);
    CUCOREI_TRY(cucorei_need_driver());
    if (cucorei_load(&event->recorded) == CUCOREI_RECORDED_IN_CAPTURE)
        return CUCOREI_UNSUPPORTED("the event was last recorded in a capture, where it marks no "
                                   "point in time; record it on a stream that is not capturing");
    int mode = cucorei_relax();
    cucore_status status =
        done ? cucorei_checked_query(cucorei_cu.EventQuery(event->handle), "cuEventQuery", done)
             : CUCOREI_CU(EventSynchronize, (event->handle));
    cucorei_restore_mode(mode);
    cucorei_catch_up(CUCOREI_NEVER_WAITS);
    return status;
}

CUDA_CORE_API cucore_status cucore_event_query(cucore_event *event, bool *done) {
    CUCOREI_ENTER_WITH(done);
    return cucorei_sync_event(event, done);
}

CUDA_CORE_API cucore_status cucore_event_sync(cucore_event *event) {
    CUCOREI_ENTER();
    return cucorei_sync_event(event, NULL);
}

static cucore_status cucorei_await_timed_event(const cucore_event *event, const char *name) {
    if (event->untimed) return CUCOREI_INVALID("%s was created without timing", name);
    if (!cucorei_load(&event->recorded) && !cucorei_load(&event->exposed))
        return CUCOREI_INVALID("%s was never recorded", name);
    return cucorei_sync_event(event, NULL);
}

CUDA_CORE_API cucore_status cucore_event_elapsed(cucore_event *start, cucore_event *end,
                                                 float *milliseconds) {
    CUCOREI_ENTER_WITH(milliseconds);
    CUCOREI_EXPECT(start, cucorei_event_class);
    CUCOREI_EXPECT(end, cucorei_event_class);
    CUCOREI_TRY(cucorei_await_timed_event(start, "start"));
    CUCOREI_TRY(cucorei_await_timed_event(end, "end"));
    CUCOREI_RETURN_IN(cucorei_event_state(start)->handle,
                      CUCOREI_CU(EventElapsedTime, (milliseconds, start->handle, end->handle)));
}

/* ---- Host calls in stream order ----
 *
 * A call is tracked like memory, rather than released when it has run: a graph runs it many times,
 * and after a kernel fault the driver does not run it at all. */

typedef struct cucorei_call {
    cucorei_tracked tracked;
    void (*function)(void *);
    void *argument;
    cucorei_atomic running;
} cucorei_call;
CUCOREI_FITS_A_SLOT(cucorei_call);

static cucorei_verdict cucorei_destroy_call(cucorei_object *object) {
    cucorei_call *call = (cucorei_call *)object;
    cucorei_verdict verdict = cucorei_outlive_work(&call->tracked, false);
    if (verdict != CUCOREI_DONE) return verdict;
    /* A fault elsewhere counts as the end of all work, but this may be under way. */
    if (cucorei_load(&call->running)) return cucorei_later(object, (uintptr_t)call | 1, 0);
    cucorei_stop_tracking(&call->tracked);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_call_class = {"host call", cucorei_destroy_call, NULL,
                                                 CUCOREI_INTERNAL | CUCOREI_TRACKED};

static void cucorei_run_call(void *argument) {
    cucorei_call *call = (cucorei_call *)argument;
    bool outer = cucorei_me.only_queues;
    cucorei_fetch_add(&call->running, 1);
    cucorei_me.in_stream_call = cucorei_me.only_queues = true;
    call->function(call->argument);
    cucorei_me.in_stream_call = false;
    cucorei_me.only_queues = outer;
    cucorei_fetch_sub(&call->running, 1);
}

CUDA_CORE_API cucore_status cucore_stream_call(cucore_stream *stream, void (*function)(void *),
                                               void *argument, void (*release)(void *)) {
    cucorei_work work;
    CUCOREI_ENTER();
    CUCOREI_NEED(function);
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucorei_call *call = CUCOREI_NEW(cucorei_call, cucorei_call_class, NULL, NULL);
    if (!call) return cucorei_work_end(&work, CUCORE_ERROR_OUT_OF_MEMORY);
    call->function = function;
    call->argument = argument;
    cucore_status status = cucorei_work_uses(&work, &call->tracked);
    if (status == CUCORE_OK)
        status = CUCOREI_CU(LaunchHostFunc, (work.handle, cucorei_run_call, call));
    status = cucorei_work_end(&work, status);
    if (status == CUCORE_OK) cucorei_adopt(call, cucore_owner_ref(argument, NULL, release));
    /* Through the queue, so that release is a deferred callback however soon function runs. */
    cucorei_drop_later(call);
    cucorei_collect_some();
    return status;
}

/* ---- Ranges, marks and labels ---- */

CUDA_CORE_API bool cucore_is_profiled(void) {
    return cucorei_is_profiled();
}

CUDA_CORE_API void cucore_range_push(const char *name) {
    cucorei_nvtx_RangePushA_type push = cucorei_nvtx_RangePushA();
    if (push) push(name ? name : "");
}

CUDA_CORE_API void cucore_range_pop(void) {
    cucorei_nvtx_RangePop_type pop = cucorei_nvtx_RangePop();
    if (pop) pop();
}

CUDA_CORE_API uint64_t cucore_range_start(const char *name) {
    cucorei_nvtx_RangeStartA_type start = cucorei_nvtx_RangeStartA();
    return start ? start(name ? name : "") : 0;
}

CUDA_CORE_API void cucore_range_end(uint64_t id) {
    cucorei_nvtx_RangeEnd_type end = cucorei_nvtx_RangeEnd();
    if (end) end(id);
}

CUDA_CORE_API void cucore_mark(const char *name) {
    cucorei_nvtx_MarkA_type mark = cucorei_nvtx_MarkA();
    if (mark) mark(name ? name : "");
}

CUDA_CORE_API cucore_status cucore_set_label(void *object, const char *label) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_set_label(object, label));
    if (cucorei_is(object, &cucorei_context_class)) cucorei_name_context((cucore_context *)object);
    if (cucorei_is(object, &cucorei_stream_class)) cucorei_name_stream((cucore_stream *)object);
    if (cucorei_is(object, &cucorei_event_class)) cucorei_name_event((cucore_event *)object);
    return CUCORE_OK;
}

/* ---- Shutdown ---- */

static bool cucorei_is_live(cucorei_object *object) {
    return object->type != NULL;
}

static bool cucorei_needs_contexts(cucorei_object *object) {
    return !object->host_only && !object->hidden;
}

static bool cucorei_report_leak(cucorei_object *object) {
    uint64_t references = cucorei_load(&object->counts) % CUCOREI_HOLD;
    if (object->hidden || object->counter != object) return false;
    /* Once the driver has gone, releases leave their objects where they are. */
    if (!references && cucorei_load(&cucorei_driver_gone)) return false;
    const char *label = object->label ? object->label : "";
    if (references)
        cucorei_complain(CUCORE_LOG_WARNING, "leak: %s \"%s\" still has %u reference%s",
                         object->type->name, label, (unsigned)references,
                         references > 1 ? "s" : "");
    else
        cucorei_complain(CUCORE_LOG_WARNING,
                         "leak: %s \"%s\" is still held by another object, a tensor or a graph",
                         object->type->name, label);
    return true;
}

static void cucorei_release_primary_contexts(void) {
    for (cucorei_state *state = cucorei_states.first, *next; state; state = next) {
        next = state->next;
        if (state->primary) cucorei_drop(state);
    }
    cucorei_collect_all(CUCOREI_WAITS_FOR_WORK, true);
}

CUDA_CORE_API size_t cucore_shutdown(void) {
    CUCOREI_ENTER();
    if (!cucorei_is_outermost()) {
        cucorei_complain(CUCORE_LOG_ERROR, "cannot shut down from inside a callback; ignored");
        return 0;
    }
    cucorei_me.shutting_down = true;
    cucorei_collect_all(CUCOREI_WAITS_FOR_WORK, true);
    cucorei_me.shutting_down = false;
    size_t leaks = cucorei_count_objects(cucorei_report_leak);
    /* What has leaked may still be used, and needs its contexts, its slots and the driver. */
    if (cucorei_driver_in_reach() && !cucorei_count_objects(cucorei_needs_contexts))
        cucorei_release_primary_contexts();
    if (!cucorei_count_objects(cucorei_is_live)) {
        cucorei_free_chunks();
        cucorei_store(&cucorei_driver.loaded, 0);
        cucorei_store(&cucorei_exchange_capture_mode, 0);
    }
    for (int tool = 0; tool < CUCOREI_TOOLS; tool++) cucorei_store(&cucorei_tools[tool].loaded, 0);
    cucorei_store(&cucorei_in_use, 0);
    return leaks;
}

/* ---- Where memory is ---- */

static inline cucore_location cucorei_location(int32_t kind, int32_t device) {
    cucore_location location = {kind, device};
    return location;
}

/* NULL for anything that is not one of the four kinds. */
static const char *cucorei_kind_name(int32_t kind) {
    switch (kind) {
    case CUCORE_MEMORY_HOST: return "host";
    case CUCORE_MEMORY_DEVICE: return "device";
    case CUCORE_MEMORY_PINNED: return "pinned";
    case CUCORE_MEMORY_MANAGED: return "managed";
    default: return NULL;
    }
}

static inline bool cucorei_is_host_memory(int32_t kind) {
    return kind == CUCORE_MEMORY_HOST || kind == CUCORE_MEMORY_PINNED;
}

/* Accepts zero too, which leaves it open. */
static cucore_status cucorei_check_location(cucore_location location) {
    if (location.kind && !cucorei_kind_name(location.kind))
        return CUCOREI_INVALID("%d is no cucore_memory_kind", (int)location.kind);
    if (location.device < 0) return CUCOREI_INVALID("device %d is negative", (int)location.device);
    return CUCORE_OK;
}

/* Asks the driver, if it is running. If it is not, all memory is ordinary. */
static inline cucore_status cucorei_locate(const void *pointer, cucore_location *location) {
    cucorei_CUpointer_attribute questions[] = {CUCOREI_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                               CUCOREI_CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                               CUCOREI_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    int type = 0, managed = 0, device = 0;
    void *answers[] = {&type, &managed, &device};
    if (pointer && cucorei_driver_is_running())
        CUCOREI_TRY(
            CUCOREI_CU(PointerGetAttributes, (3, questions, answers, cucorei_address(pointer))));
    if (managed)
        *location = cucorei_location(CUCORE_MEMORY_MANAGED, 0);
    else if (type == CUCOREI_CU_MEMORYTYPE_DEVICE)
        *location = cucorei_location(CUCORE_MEMORY_DEVICE, device);
    else
        *location = cucorei_location(type ? CUCORE_MEMORY_PINNED : CUCORE_MEMORY_HOST, 0);
    return CUCORE_OK;
}

/* Fills in a location that was left open, loading the driver if there is one. */
static inline cucore_status cucorei_settle_location(const void *pointer,
                                                    cucore_location *location) {
    if (location->kind) return CUCORE_OK;
    if (pointer && !cucorei_driver_is_running()) {
        if (!cucorei_driver_in_reach()) return cucorei_driver_out_of_reach();
        (void)cucorei_load_driver(true);
    }
    return cucorei_locate(pointer, location);
}

/* The kind that a resource's options ask for. */
static cucore_status cucorei_choose_kind(int asked, int32_t *kind) {
    *kind = asked ? asked : (int)CUCORE_MEMORY_DEVICE;
    CUCOREI_TRY(cucorei_check_location(cucorei_location(*kind, 0)));
    return *kind == CUCORE_MEMORY_HOST
               ? CUCOREI_INVALID("ordinary host memory comes from cucore_mr_host")
               : CUCORE_OK;
}

static cucore_status cucorei_check_numa(int32_t kind, cucore_numa numa) {
    if (!numa.chosen && numa.node) return CUCOREI_INVALID("numa has a node, but chosen is false");
    if (numa.node < 0) return CUCOREI_INVALID("NUMA node %d is negative", numa.node);
    return numa.chosen && kind != CUCORE_MEMORY_PINNED
               ? CUCOREI_INVALID("only pinned memory has a NUMA node")
               : CUCORE_OK;
}

/* Where the driver is to put memory: on the device, or on the chosen or else its nearest node. */
static cucore_status cucorei_choose_place(int32_t kind, int device, cucore_numa numa,
                                          cucorei_CUmemLocation *place) {
    place->type = CUCOREI_CU_MEM_LOCATION_TYPE_DEVICE;
    place->id = device;
    if (kind != CUCORE_MEMORY_PINNED) return CUCORE_OK;
    CUCOREI_NEED_VERSION(12020, "pinned memory from a pool or a NUMA node");
    if (!numa.chosen)
        CUCOREI_TRY(cucorei_newer_attribute(device, CUCOREI_CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 0,
                                            &numa.node));
    place->type = CUCOREI_CU_MEM_LOCATION_TYPE_HOST_NUMA;
    place->id = CUCOREI_MAX(numa.node, 0);
    return CUCORE_OK;
}

/* For the first call that names a place. */
static cucore_status cucorei_checked_place(cucorei_CUresult result, cucorei_CUmemLocation place,
                                           const char *what) {
    if (result != CUCOREI_CUDA_ERROR_INVALID_VALUE ||
        place.type != CUCOREI_CU_MEM_LOCATION_TYPE_HOST_NUMA)
        return cucorei_checked(result, what);
    return CUCOREI_INVALID("the driver refuses NUMA node %d; does this machine have it?", place.id);
}

static cucorei_CUmemAccessDesc cucorei_access_for(int device, cucore_access access) {
    cucorei_CUmemAccessDesc grant = {{CUCOREI_CU_MEM_LOCATION_TYPE_DEVICE, device}, (int)access};
    return grant;
}

static cucore_status cucorei_check_access(cucore_access access) {
    if (access == CUCORE_ACCESS_NONE || access == CUCORE_ACCESS_READ ||
        access == CUCORE_ACCESS_READ_WRITE)
        return CUCORE_OK;
    return CUCOREI_INVALID("%d is no cucore_access", (int)access);
}

CUCOREI_STATIC_ASSERT(access_is_the_drivers,
                      (int)CUCORE_ACCESS_READ == (int)CUCOREI_CU_MEM_ACCESS_FLAGS_PROT_READ &&
                          (int)CUCORE_ACCESS_READ_WRITE ==
                              (int)CUCOREI_CU_MEM_ACCESS_FLAGS_PROT_READWRITE);

static cucore_status cucorei_pointer_attribute(const void *pointer,
                                               cucorei_CUpointer_attribute question, void *answer) {
    return CUCOREI_CU(PointerGetAttributes, (1, &question, &answer, cucorei_address(pointer)));
}

/* The allocation around a pointer, as far as the driver tells. */
static cucore_status cucorei_find_allocation(const void *pointer, cucore_pointer_info *info) {
    cucorei_CUdeviceptr base = 0;
    size_t size = 0;
    CUCOREI_TRY(
        cucorei_pointer_attribute(pointer, CUCOREI_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, &base));
    CUCOREI_TRY(cucorei_pointer_attribute(pointer, CUCOREI_CU_POINTER_ATTRIBUTE_RANGE_SIZE, &size));
    /* For a pinned pool it answers with an address from elsewhere. */
    info->base = cucorei_address(pointer) - base < size ? (void *)(uintptr_t)base : NULL;
    info->size = size;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_pointer_get_info(const void *pointer,
                                                    cucore_pointer_info *info) {
    cucore_pointer_info found = {{0, 0}, NULL, 0};
    CUCOREI_ENTER_WITH(info);
    CUCOREI_NEED(pointer);
    CUCOREI_TRY(cucorei_settle_location(pointer, &found.location));
    if (found.location.kind != CUCORE_MEMORY_HOST)
        CUCOREI_TRY(cucorei_find_allocation(pointer, &found));
    *info = found;
    return CUCORE_OK;
}

/* ---- The resource interface, and the host and custom resources ---- */

enum { CUCOREI_ALIGNMENT = 256 };

/* What a resource hands out and takes back. It may be larger than what was asked for. */
typedef struct cucorei_block {
    void *pointer;
    size_t size;
} cucorei_block;

typedef struct cucorei_mr_methods {
    /* size is not 0. The stream, if any, is in scope and not capturing. With `exact`, the block
     * must be of block_size(size), since the caller will not remember any other. */
    cucore_status (*allocate)(cucore_mr *mr, size_t size, bool exact, cucore_stream *stream,
                              cucorei_block *block);
    /* In a scope of the stream's context. If the resource is stream-ordered, the
     * stream is pinned. */
    void (*deallocate)(cucore_mr *mr, cucorei_block block, cucore_stream *stream);
    /* Optional: deallocates if that takes no driver call, and then nothing of the
     * above is needed. */
    bool (*recycle)(cucore_mr *mr, cucorei_block block, cucore_stream *stream);
    size_t (*block_size)(const cucore_mr *mr, size_t size); /* optional */
} cucorei_mr_methods;

struct cucore_mr {
    cucorei_object object;
    const cucorei_mr_methods *methods;
    cucore_location location;
    bool stream_ordered;     /* frees in order on the stream */
    bool allocates_in_order; /* its memory is usable only from that point of the stream on */
    bool in_graphs;          /* allocates and frees as nodes of a capture */
    bool frees_block;        /* deallocate waits for unrelated kernels */
    void *self;              /* the methods' own */
    bool (*can_free_here)(
        const cucore_mr *mr);        /* optional: false leaves a free to another thread */
    void (*close)(cucore_mr *mr);    /* optional: lets go of self */
    cucore_mr_custom_options custom; /* zero for the library's resources */
};
CUCOREI_FITS_A_SLOT(cucore_mr);

/* A custom resource's destroy is its owner's release. */
static cucorei_verdict cucorei_destroy_mr(cucorei_object *object) {
    cucore_mr *mr = (cucore_mr *)object;
    if (mr->close) mr->close(mr);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_mr_class = {"memory resource", cucorei_destroy_mr, NULL, 0};

/* One of the library's resources in a context, borrowed so far; or NULL with the error set. */
static cucore_mr *cucorei_new_mr(cucore_context *context, int32_t kind,
                                 const cucorei_mr_methods *methods, const char *label) {
    cucore_context *anchor = cucorei_anchor_of(context);
    cucore_mr *mr = anchor ? CUCOREI_NEW(cucore_mr, cucorei_mr_class, anchor, label) : NULL;
    if (!mr) return NULL;
    mr->methods = methods;
    mr->location =
        cucorei_location(kind, kind == CUCORE_MEMORY_DEVICE ? context->state->device : 0);
    return mr;
}

/* Only for those. */
static cucorei_state *cucorei_mr_state(const cucore_mr *mr) {
    return ((const cucore_context *)mr->object.parent)->state;
}

static cucore_status cucorei_host_allocate(cucore_mr *mr, size_t size, bool exact,
                                           cucore_stream *stream, cucorei_block *block) {
    (void)mr, (void)exact, (void)stream;
    block->size = size;
    CUCOREI_GOT(block->pointer = cucorei_allocate_aligned(size, CUCOREI_ALIGNMENT));
    return CUCORE_OK;
}

static void cucorei_host_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    (void)mr, (void)stream;
    cucorei_free(block.pointer);
}

CUDA_CORE_API cucore_mr *cucore_mr_host(void) {
    static const cucorei_mr_methods methods = {cucorei_host_allocate, cucorei_host_deallocate, NULL,
                                               NULL};
    static cucore_mr host;
    if (cucorei_load(&cucorei_slots.immortal)) return &host;
    cucorei_acquire(&cucorei_slots.growing);
    if (!host.methods) {
        host.object.type = &cucorei_mr_class;
        host.object.ownership = cucore_owned();
        host.methods = &methods;
        host.location = cucorei_location(CUCORE_MEMORY_HOST, 0);
        cucorei_store_pointer(&cucorei_slots.immortal, &host);
    }
    cucorei_unlock(&cucorei_slots.growing);
    return &host;
}

static cucore_status cucorei_custom_allocate(cucore_mr *mr, size_t size, bool exact,
                                             cucore_stream *stream, cucorei_block *block) {
    cucorei_scope scope;
    void *pointer = NULL;
    (void)exact;
    if (!mr->custom.allocate) return CUCOREI_UNSUPPORTED("this memory resource has no allocate");
    if (!mr->stream_ordered && mr->location.kind != CUCORE_MEMORY_HOST)
        cucorei_catch_up(CUCOREI_MAY_BLOCK);
    CUCOREI_TRY(cucorei_enter(stream ? stream->state->handle : NULL, &scope));
    cucorei_callback saved = cucorei_callback_begin();
    cucore_status status = mr->custom.allocate(mr->custom.self, size, stream, &pointer);
    CUCOREI_TRY(
        cucorei_leave(&scope, cucorei_callback_result(saved, status, "the resource's allocate")));
    if (!pointer)
        return CUCOREI_FAIL(CUCORE_ERROR_OUT_OF_MEMORY,
                            "the resource's allocate gave NULL for %zu bytes", size);
    block->pointer = pointer;
    block->size = size;
    return CUCORE_OK;
}

static void cucorei_custom_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_callback saved = cucorei_callback_begin();
    mr->custom.deallocate(mr->custom.self, block.pointer, block.size, stream);
    cucorei_callback_end(saved);
}

static cucore_status cucorei_create_custom_mr(const cucore_mr_custom_options *options,
                                              cucore_mr **mr) {
    static const cucorei_mr_methods methods = {cucorei_custom_allocate, cucorei_custom_deallocate,
                                               NULL, NULL};
    CUCOREI_NEED(options);
    CUCOREI_NEED(options->deallocate);
    CUCOREI_TRY(cucorei_check_location(options->location));
    cucore_mr *fresh = CUCOREI_NEW(cucore_mr, cucorei_mr_class, NULL, options->label);
    CUCOREI_GOT(fresh);
    fresh->object.host_only = true;
    fresh->methods = &methods;
    fresh->location = options->location;
    fresh->allocates_in_order = fresh->stream_ordered = options->stream_ordered;
    fresh->custom = *options;
    cucorei_adopt(*mr = fresh, cucore_owner_ref(options->self, NULL, options->destroy));
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_create_custom(const cucore_mr_custom_options *options,
                                                    cucore_mr **mr) {
    CUCOREI_ENTER_WITH(mr);
    return cucorei_create_custom_mr(options, mr);
}

CUDA_CORE_API cucore_location cucore_mr_location(const cucore_mr *mr) {
    return cucorei_is(mr, &cucorei_mr_class) ? mr->location : cucorei_location(0, 0);
}

static inline cucore_status cucorei_check_home(cucore_location location,
                                               const cucore_stream *stream) {
    if (stream || location.kind != CUCORE_MEMORY_DEVICE) return CUCORE_OK;
    return CUCOREI_INVALID("stream is NULL, but a resource that frees device memory "
                           "(mr_deallocates) needs the stream to free it on");
}

/* Needs the context's scope. */
static cucore_status cucorei_hold_side_stream(cucore_context *context, cucore_stream **side) {
    cucorei_CUstream handle = NULL;
    CUCOREI_TRY(cucorei_side_stream(context->state, &handle));
    CUCOREI_GOT(*side = cucorei_new_stream(context, handle, NULL));
    cucorei_hide(*side);
    (*side)->fleeting = true;
    return CUCORE_OK;
}

/* On a capturing stream an allocation would become a node of the graph. Made on the side stream,
 * it is ordinary memory, and ready wherever the graph is launched. */
static CUCOREI_COLD cucore_status cucorei_allocate_aside(cucore_mr *mr, size_t size,
                                                         cucore_context *context,
                                                         cucorei_block *block) {
    cucore_stream *side = NULL;
    CUCOREI_TRY(cucorei_hold_side_stream(context, &side));
    cucore_status status = mr->methods->allocate(mr, size, true, side, block);
    if (status == CUCORE_OK && (status = cucorei_drain_stream(side)) != CUCORE_OK)
        mr->methods->deallocate(mr, *block, side);
    cucorei_drop(side);
    return status;
}

static inline cucore_status cucorei_allocate_for(const cucorei_work *work, cucore_mr *mr,
                                                 size_t size, bool exact, cucorei_block *block) {
    cucore_stream *stream = work->stream;
    if (!work->capture || !mr->stream_ordered)
        return mr->methods->allocate(mr, size, exact, stream, block);
    CUCOREI_RETURN_IN(stream->state->handle,
                      cucorei_allocate_aside(mr, size, cucorei_stream_context(stream), block));
}

/* ---- One stream's idle blocks, by size class ----
 *
 * A block freed on a stream can be handed out again on that stream at once, with no driver call.
 * This is only the bookkeeping. The caller takes the lock. */

enum {
    CUCOREI_SIZE_CLASSES = 120, /* 8 to a doubling, so rounding wastes an eighth at most */
    /* A request also takes a block from this many classes above its own. Classes then lend to each
     * other, which halves the idle memory needed for the same hit rate. */
    CUCOREI_CLASS_REACH = 4,
    CUCOREI_IDLE_EIGHTHS = 3 /* a cache keeps this many eighths of what its stream has in use ... */
};
#define CUCOREI_CACHE_FLOOR (32 * CUCOREI_MIB) /* ... or this much, if that is more */
/* The driver's pool grows in steps of this size, so rounding up to it costs no request its room. */
#define CUCOREI_LARGEST_CACHED (32 * CUCOREI_MIB)

typedef struct cucorei_cache_node {
    void *pointer;
    uint32_t next; /* an index; 0 ends a list */
} cucorei_cache_node;

typedef struct cucorei_bin {
    uint32_t first, count;
    uint64_t last_taken;
} cucorei_bin;

typedef struct cucorei_cache {
    cucorei_lock lock;
    size_t idle, live;
    size_t granted; /* its share of the pool's idle limit */
    uint64_t clock;
    cucorei_cache_node *nodes;
    uint32_t node_capacity, spare_node;
    cucorei_bin bins[CUCOREI_SIZE_CLASSES];
    struct cucorei_pool *pool; /* held */
    cucore_stream *stream;     /* weak, as is the list of a pool's caches */
    struct cucorei_cache *next, **link;
} cucorei_cache;

/* For sizes from 1 to CUCOREI_LARGEST_CACHED. */
static inline unsigned cucorei_size_class(size_t size) {
    size_t units = (size - 1) / CUCOREI_ALIGNMENT;
    unsigned shift = cucorei_highest_bit(units | 8) - 3;
    return 8 * shift + (unsigned)(units >> shift);
}

static inline size_t cucorei_class_size(unsigned size_class) {
    unsigned shift = size_class < 16 ? 0 : size_class / 8 - 1;
    return ((size_t)(size_class - 8 * shift + 1) << shift) * CUCOREI_ALIGNMENT;
}

static CUCOREI_HOT cucorei_block cucorei_cache_pop(cucorei_cache *cache, unsigned size_class) {
    cucorei_bin *bin = &cache->bins[size_class];
    uint32_t index = bin->first;
    cucorei_block block = {cache->nodes[index].pointer, cucorei_class_size(size_class)};
    bin->first = cache->nodes[index].next;
    bin->count--;
    cache->nodes[index].next = cache->spare_node;
    cache->spare_node = index;
    cache->idle -= block.size;
    return block;
}

static CUCOREI_HOT bool cucorei_cache_take(cucorei_cache *cache, size_t size, bool exact,
                                           cucorei_block *block) {
    unsigned size_class = cucorei_size_class(size);
    unsigned last = CUCOREI_MIN(size_class + (exact ? 0u : (unsigned)CUCOREI_CLASS_REACH),
                                CUCOREI_SIZE_CLASSES - 1u);
    while (!cache->bins[size_class].first)
        if (size_class++ == last) return false;
    *block = cucorei_cache_pop(cache, size_class);
    cache->bins[size_class].last_taken = ++cache->clock;
    cache->live += block->size;
    return true;
}

static inline size_t cucorei_cache_wants(const cucorei_cache *cache) {
    return CUCOREI_MAX(cache->live / 8 * CUCOREI_IDLE_EIGHTHS, CUCOREI_CACHE_FLOOR);
}

static inline size_t cucorei_cache_limit(const cucorei_cache *cache) {
    return CUCOREI_MIN(cache->granted, cucorei_cache_wants(cache));
}

/* A block may come back on another stream than it left on, so this is an estimate. */
static inline void cucorei_cache_note_free(cucorei_cache *cache, size_t size) {
    cache->live -= CUCOREI_MIN(size, cache->live);
}

static CUCOREI_HOT bool cucorei_cache_put(cucorei_cache *cache, cucorei_block block) {
    uint32_t index = cache->spare_node;
    if (!index || cache->idle + block.size > cucorei_cache_limit(cache)) return false;
    cucorei_bin *bin = &cache->bins[cucorei_size_class(block.size)];
    cache->spare_node = cache->nodes[index].next;
    cache->nodes[index].pointer = block.pointer;
    cache->nodes[index].next = bin->first;
    bin->first = index;
    bin->count++;
    cache->idle += block.size;
    return true;
}

/* Without the memory for it, the next block is simply not cached. */
static void cucorei_cache_add_nodes(cucorei_cache *cache) {
    uint32_t old = cache->node_capacity, capacity = old ? 2 * old : 32;
    if (capacity < old) return;
    cucorei_cache_node *nodes =
        (cucorei_cache_node *)cucorei_try_allocate(capacity * sizeof *nodes, 16);
    if (!nodes) return;
    if (old) memcpy(nodes, cache->nodes, old * sizeof *nodes);
    cucorei_free(cache->nodes);
    cache->nodes = nodes;
    cache->node_capacity = capacity;
    for (uint32_t i = CUCOREI_MAX(old, 1); i < capacity; i++) {
        nodes[i].next = cache->spare_node;
        cache->spare_node = i;
    }
}

/* Gives up a block of the class that has kept most bytes idle for longest. There must be one. */
static cucorei_block cucorei_cache_evict(cucorei_cache *cache) {
    unsigned worst = 0;
    double worst_waste = 0;
    for (unsigned i = 0; i < CUCOREI_SIZE_CLASSES; i++) {
        const cucorei_bin *bin = &cache->bins[i];
        if (!bin->count) continue;
        double waste = (double)(bin->count * cucorei_class_size(i)) *
                       (double)(cache->clock - bin->last_taken + 1);
        if (waste > worst_waste) worst = i, worst_waste = waste;
    }
    return cucorei_cache_pop(cache, worst);
}

/* ---- A pool of the driver's, and how much it keeps ---- */

typedef struct cucorei_pool {
    cucorei_object object;
    cucorei_CUmemoryPool handle; /* NULL on a device without pools */
    cucorei_state *state;
    int32_t kind;
    int device; /* where device memory is: the state's, unless the pool was imported */
    bool caching;
    bool foreign;  /* others allocate from it too */
    bool imported; /* only its exporter allocates from it */
    bool owns_handle;
    size_t max_size;           /* 0: none */
    cucore_stream *own_stream; /* held by the resource: for memory that must be ready on return */
    struct cucorei_shared_pool *shared; /* its entry in the registry, if it has ipc */
    cucorei_atomic peers;               /* a bit for each other device that was given access here */
    cucorei_atomic tuned;               /* we set its release threshold */
    cucorei_atomic idle_limit;
    cucorei_atomic granted;          /* to all caches */
    cucorei_atomic taken;            /* from the driver's pool: in use, or cached */
    cucorei_atomic taken_when_tuned; /* when the release threshold was last set */
    cucorei_lock lock;               /* for the list */
    cucorei_cache *caches;
} cucorei_pool;
CUCOREI_FITS_A_SLOT(cucorei_pool);

static void cucorei_close_pool(cucorei_pool *pool) {
    if (!pool->handle || !pool->owns_handle) return;
    /* The driver gives a later pool this handle, with the access that it has now. */
    for (uint64_t peers = cucorei_load(&pool->peers); peers; peers &= peers - 1) {
        cucorei_CUmemAccessDesc none =
            cucorei_access_for((int)cucorei_lowest_bit(peers), CUCORE_ACCESS_NONE);
        CUCOREI_CLEAN_UP(MemPoolSetAccess, (pool->handle, &none, 1));
    }
    CUCOREI_CLEAN_UP(MemPoolDestroy, (pool->handle));
    pool->handle = NULL;
}

static cucorei_verdict cucorei_destroy_pool(cucorei_object *object) {
    cucorei_close_pool((cucorei_pool *)object);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_pool_class = {"pool", cucorei_destroy_pool, NULL,
                                                 CUCOREI_INTERNAL};

/* At a synchronisation the driver shrinks a pool to its threshold, which counts memory in use too.
 * Following that memory keeps a fixed allowance idle. Needs relaxed mode. */
static cucore_status cucorei_tune_pool(cucorei_pool *pool) {
    uint64_t taken = cucorei_load(&pool->taken);
    cucorei_cuuint64_t threshold =
        taken + CUCOREI_MIN(cucorei_load(&pool->idle_limit) / 8 * (pool->caching ? 3 : 7), ~taken);
    cucorei_store(&pool->tuned, 1);
    cucorei_store(&pool->taken_when_tuned, taken);
    return CUCOREI_CU(MemPoolSetAttribute,
                      (pool->handle, CUCOREI_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
}

/* change wraps around for memory given back. Needs relaxed mode. */
static void cucorei_note_taken(cucorei_pool *pool, uint64_t change) {
    uint64_t taken = cucorei_fetch_add(&pool->taken, change) + change;
    uint64_t tuned = cucorei_load(&pool->taken_when_tuned);
    uint64_t drift = CUCOREI_MAX(taken, tuned) - CUCOREI_MIN(taken, tuned);
    if (cucorei_load(&pool->tuned) && drift > cucorei_load(&pool->idle_limit) / 8)
        (void)cucorei_tune_pool(pool);
}

/* With no handle yet, or NULL with the error set. */
static cucorei_pool *cucorei_new_pool(cucorei_state *state, int32_t kind) {
    cucorei_pool *pool = CUCOREI_NEW(cucorei_pool, cucorei_pool_class, NULL, NULL);
    if (!pool) return NULL;
    pool->state = state;
    pool->kind = kind;
    pool->device = state->device;
    return pool;
}

static bool cucorei_caches_are_wanted(void) {
    const char *no_cache = cucorei_environment("CUDA_CORE_NO_CACHE");
    return !cucorei_config.no_cache && (!no_cache || strcmp(no_cache, "0") == 0);
}

/* Needs the context's scope. */
static cucore_status cucorei_open_pool(cucorei_pool *pool, const cucorei_CUmemPoolProps *properties,
                                       size_t idle_limit) {
    cucorei_CUmemoryPool handle = NULL;
    CUCOREI_TRY(cucorei_checked_place(cucorei_cu.MemPoolCreate(&handle, properties),
                                      properties->location, "cuMemPoolCreate"));
    pool->handle = handle;
    pool->owns_handle = true;
    pool->max_size = properties->maxSize;
    pool->idle_limit =
        idle_limit ? idle_limit : CUCOREI_MIN(pool->state->memory / 16, 2048 * CUCOREI_MIB);
    return cucorei_tune_pool(pool);
}

static cucore_status cucorei_open_built_in_pool(cucorei_pool *pool) {
    cucorei_CUmemPoolProps properties;
    int supported = 0;
    CUCOREI_TRY(cucorei_device_attribute(
        pool->state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, &supported));
    if (!supported) return CUCORE_OK;
    pool->caching = cucorei_caches_are_wanted();
    memset(&properties, 0, sizeof properties);
    properties.allocType = CUCOREI_CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CUCOREI_CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = pool->state->device;
    return cucorei_open_pool(pool, &properties, 0);
}

/* The built-in one; NULL until it is first asked for. */
static inline cucorei_pool *cucorei_pool_of(const cucorei_state *state) {
    return (cucorei_pool *)cucorei_load_pointer(&state->parts[CUCOREI_POOL_PART]);
}

/* Needs the context's scope. */
static cucore_status cucorei_need_pool(cucorei_state *state) {
    if (cucorei_pool_of(state)) return CUCORE_OK;
    cucorei_pool *pool = cucorei_new_pool(state, CUCORE_MEMORY_DEVICE);
    CUCOREI_GOT(pool);
    cucore_status status = cucorei_open_built_in_pool(pool);
    if (status != CUCORE_OK) return cucorei_discard(pool, status);
    cucorei_publish(&state->parts[CUCOREI_POOL_PART], pool);
    return CUCORE_OK;
}

/* Needs the stream pinned. */
static void cucorei_free_to_pool(cucorei_pool *pool, cucorei_block block,
                                 const cucore_stream *stream) {
    (void)CUCOREI_CU(MemFreeAsync, (cucorei_address(block.pointer), cucorei_stream_handle(stream)));
    cucorei_note_taken(pool, 0 - (uint64_t)block.size);
}

/* ---- The caches in front of a pool ----
 *
 * A stream has one cache: for its context's built-in pool or, if it is the private stream of
 * another pool, for that. Half of the idle limit is shared out among the caches; the driver's pool
 * may keep the rest. */

/* Moves a cache's share of the idle limit to `wanted`, or as near as there is room.
 * Needs its lock. */
static void cucorei_regrant(cucorei_pool *pool, cucorei_cache *cache, size_t wanted) {
    for (;;) {
        uint64_t total = cucorei_load(&pool->granted), others = total - cache->granted;
        uint64_t budget = cucorei_load(&pool->idle_limit) / 2;
        size_t share = CUCOREI_MIN(wanted, budget - CUCOREI_MIN(others, budget));
        if (!cucorei_replace(&pool->granted, total, others + share)) continue;
        cache->granted = share;
        return;
    }
}

static inline cucorei_cache *cucorei_cache_of(const cucore_stream *stream) {
    return (cucorei_cache *)cucorei_load_pointer(&stream->cache);
}

/* Frees blocks until `room` bytes more would fit. Needs the stream pinned, and the cache's lock,
 * which it lets go of around each driver call. */
static void cucorei_shrink_cache(cucorei_pool *pool, cucorei_cache *cache, size_t room) {
    while (cache->idle && cache->idle + room > cucorei_cache_limit(cache)) {
        cucorei_block block = cucorei_cache_evict(cache);
        cucorei_unlock(&cache->lock);
        cucorei_free_to_pool(pool, block, cache->stream);
        cucorei_acquire(&cache->lock);
    }
}

/* Keeps a block that did not fit at first sight, if room can be made. Needs the stream pinned. */
static bool cucorei_make_room_for(cucorei_pool *pool, cucorei_cache *cache, cucorei_block block) {
    cucorei_acquire(&cache->lock);
    cucorei_cache_note_free(cache, block.size);
    size_t wanted = CUCOREI_MIN(2 * (cache->idle + block.size), cucorei_cache_wants(cache));
    if (cucorei_load(&cache->stream->abandoned)) wanted = 0;
    if (wanted > cache->granted || wanted < cache->granted / 2)
        cucorei_regrant(pool, cache, wanted);
    cucorei_shrink_cache(pool, cache, block.size <= cucorei_cache_limit(cache) ? block.size : 0);
    if (!cache->spare_node) cucorei_cache_add_nodes(cache);
    bool kept = cucorei_cache_put(cache, block);
    cucorei_unlock(&cache->lock);
    return kept;
}

/* For cucorei_visit_stream. With `drain`, also waits until the frees have happened. */
static cucore_status cucorei_flush_cache(cucore_stream *stream, void *drain) {
    cucorei_cache *cache = cucorei_cache_of(stream);
    cucorei_pool *pool = cache->pool;
    cucorei_acquire(&cache->lock);
    cucorei_regrant(pool, cache, 0);
    cucorei_shrink_cache(pool, cache, 0);
    cucorei_unlock(&cache->lock);
    return drain ? cucorei_drain_stream(stream) : CUCORE_OK;
}

/* An empty cache does not touch its stream: a borrowed handle may be dead by now. */
static bool cucorei_empty_cache(cucore_stream *stream, bool and_free) {
    cucorei_cache *cache = cucorei_cache_of(stream);
    cucorei_pool *pool = cache->pool;
    cucorei_acquire(&cache->lock);
    cucorei_regrant(pool, cache, 0);
    bool empty = !cache->idle;
    cucorei_unlock(&cache->lock);
    if (!empty && !cucorei_visit_stream(stream, cucorei_flush_cache, NULL)) return false;
    if (!and_free) return true;
    cucorei_acquire(&pool->lock);
    *cache->link = cache->next;
    if (cache->next) cache->next->link = cache->link;
    cucorei_unlock(&pool->lock);
    cucorei_store(&stream->cache, 0);
    cucorei_free(cache->nodes);
    cucorei_free(cache);
    cucorei_drop(pool);
    return true;
}

/* The stream's cache, made if need be; NULL if it cannot have one. */
static cucorei_cache *cucorei_need_cache(cucorei_pool *pool, cucore_stream *stream) {
    if (stream != pool->own_stream &&
        (pool != cucorei_pool_of(stream->state) || stream->per_thread || stream->fleeting))
        return NULL;
    if (cucorei_cache_of(stream)) return cucorei_cache_of(stream);
    cucorei_cache *cache = (cucorei_cache *)cucorei_try_allocate(sizeof *cache, CUCOREI_CACHE_LINE);
    if (!cache) return NULL;
    memset(cache, 0, sizeof *cache);
    cache->stream = stream;
    cucorei_acquire(&pool->lock);
    bool first = !cucorei_cache_of(stream);
    if (first) {
        cucorei_hold(cache->pool = pool);
        cache->link = &pool->caches;
        if ((cache->next = pool->caches) != NULL) cache->next->link = &cache->next;
        pool->caches = cache;
        stream->empty_cache = cucorei_empty_cache;
        cucorei_store_pointer(&stream->cache, cache);
    }
    cucorei_unlock(&pool->lock);
    if (!first) cucorei_free(cache);
    return cucorei_cache_of(stream);
}

/* Holds the stream of the next cache in the list whose stream may still be touched. */
static cucore_stream *cucorei_next_caching_stream(cucorei_pool *pool, const cucore_stream *after) {
    cucorei_acquire(&pool->lock);
    cucorei_cache *cache = after ? cucorei_cache_of(after)->next : pool->caches;
    while (cache &&
           (cucorei_load(&cache->stream->abandoned) || !cucorei_try_hold(&cache->stream->object)))
        cache = cache->next;
    cucorei_unlock(&pool->lock);
    return cache ? cache->stream : NULL;
}

/* Stream by stream, since waiting for the whole context would break others' captures. */
static void cucorei_flush_caches(cucorei_pool *pool, bool drain) {
    for (cucore_stream *stream = cucorei_next_caching_stream(pool, NULL), *next; stream;
         stream = next) {
        cucorei_visit_stream(stream, cucorei_flush_cache, drain ? pool : NULL);
        next = cucorei_next_caching_stream(pool, stream);
        cucorei_drop(stream);
    }
}

static size_t cucorei_cached_bytes(cucorei_pool *pool) {
    size_t cached = 0;
    cucorei_acquire(&pool->lock);
    for (cucorei_cache *cache = pool->caches; cache; cache = cache->next) {
        cucorei_acquire(&cache->lock);
        cached += cache->idle;
        cucorei_unlock(&cache->lock);
    }
    cucorei_unlock(&pool->lock);
    return cached;
}

/* Waits for the streams that have allocated here. Needs relaxed mode. */
static cucore_status cucorei_trim_pool(cucorei_pool *pool) {
    cucorei_flush_caches(pool, true);
    return pool->handle ? CUCOREI_CU(MemPoolTrimTo, (pool->handle, 0)) : CUCORE_OK;
}

/* ---- Running out of memory. Allocators call this in their context's scope. ---- */

/* Waits for deferred frees, and gives back what the context keeps idle. */
static cucore_status cucorei_reclaim(const cucorei_state *state) {
    cucorei_pool *pool = cucorei_pool_of(state);
    cucorei_catch_up(CUCOREI_WAITS_FOR_WORK);
    return pool ? cucorei_trim_pool(pool) : CUCORE_OK;
}

/* pool is the one that was asked, if any. */
static CUCOREI_COLD cucore_status cucorei_out_of_memory(const cucorei_state *state, int32_t kind,
                                                        cucorei_pool *pool, size_t size) {
    char text[256] = "";
    size_t available = 0, total = 0;
    if (kind == CUCORE_MEMORY_DEVICE) {
        cucorei_cu.MemGetInfo(&available, &total);
        cucorei_append(text, sizeof text,
                       "memory on device %d: %zu bytes asked for, %zu of %zu free", state->device,
                       size, available, state->memory);
    } else {
        cucorei_append(text, sizeof text, "%s memory: %zu bytes asked for", cucorei_kind_name(kind),
                       size);
    }
    cucorei_pool *cached = kind == CUCORE_MEMORY_DEVICE ? cucorei_pool_of(state) : pool;
    cucorei_append(text, sizeof text, ", %zu cached", cached ? cucorei_cached_bytes(cached) : 0);
    if (pool && pool->max_size)
        cucorei_append(text, sizeof text, "; the pool has %zu in use, and its max_size is %zu",
                       (size_t)cucorei_load(&pool->taken), pool->max_size);
    cucorei_set_error(CUCORE_ERROR_OUT_OF_MEMORY, CUCOREI_CUDA_ERROR_OUT_OF_MEMORY, "out of %s",
                      text);
    return CUCORE_ERROR_OUT_OF_MEMORY;
}

/* An allocation that is not stream-ordered, tried again once all that can be freed has been. */
static cucore_status cucorei_allocate_patiently(const cucore_mr *mr,
                                                cucorei_CUresult (*attempt)(const cucore_mr *,
                                                                            size_t, void *),
                                                size_t size, void *result) {
    const cucorei_state *state = cucorei_mr_state(mr);
    char what[96];
    cucorei_catch_up(CUCOREI_MAY_BLOCK);
    cucorei_CUresult outcome = attempt(mr, size, result);
    if (outcome == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) {
        CUCOREI_TRY(cucorei_reclaim(state));
        outcome = attempt(mr, size, result);
    }
    if (outcome == CUCOREI_CUDA_SUCCESS) return CUCORE_OK;
    if (outcome == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY)
        return cucorei_out_of_memory(state, mr->location.kind, NULL, size);
    snprintf(what, sizeof what, "allocating %zu bytes of %s memory", size,
             cucorei_kind_name(mr->location.kind));
    return cucorei_checked(outcome, what);
}

static cucore_status cucorei_get_memory(const cucorei_state *state, size_t bytes[2]) {
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_RETURN_IN(state->handle, CUCOREI_CU(MemGetInfo, (&bytes[0], &bytes[1])));
}

CUDA_CORE_API cucore_status cucore_context_get_memory(cucore_context *context, size_t *available,
                                                      size_t *total) {
    size_t bytes[2] = {0, 0};
    CUCOREI_ENTER();
    if (available) *available = 0;
    if (total) *total = 0;
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_get_memory(context->state, bytes));
    if (available) *available = bytes[0];
    if (total) *total = bytes[1];
    return CUCORE_OK;
}

/* ---- Allocating from a pool ---- */

static inline bool cucorei_is_cacheable(const cucorei_pool *pool, size_t size) {
    return pool->caching && size <= CUCOREI_LARGEST_CACHED;
}

static size_t cucorei_pooled_block_size(const cucore_mr *mr, size_t size) {
    bool rounded = size && cucorei_is_cacheable((const cucorei_pool *)mr->self, size);
    return rounded ? cucorei_class_size(cucorei_size_class(size)) : size;
}

/* The cache that a block of this size could be in, if the stream has one yet. */
static inline cucorei_cache *cucorei_cache_for(const cucore_mr *mr, size_t size,
                                               const cucore_stream *stream) {
    cucorei_cache *cache = cucorei_cache_of(stream);
    return cache && cache->pool == mr->self && cucorei_is_cacheable(cache->pool, size) ? cache
                                                                                       : NULL;
}

static cucorei_CUresult cucorei_ask_driver_for(const cucorei_pool *pool,
                                               const cucore_stream *stream, cucorei_block *block) {
    cucorei_CUdeviceptr address = 0;
    cucorei_CUresult result =
        pool->handle ? cucorei_cu.MemAllocFromPoolAsync(&address, block->size, pool->handle,
                                                        cucorei_stream_handle(stream))
                     : cucorei_cu.MemAlloc(&address, block->size);
    block->pointer = (void *)(uintptr_t)address;
    return result;
}

/* Needs the context's scope. */
static cucore_status cucorei_allocate_from_driver(cucore_mr *mr, size_t size, cucore_stream *stream,
                                                  cucorei_block *block) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    if (pool->imported)
        return CUCOREI_UNSUPPORTED("only the process that made a pool allocates from it");
    if (size > (pool->kind == CUCORE_MEMORY_DEVICE ? pool->state->memory : (size_t)PTRDIFF_MAX))
        return cucorei_out_of_memory(pool->state, pool->kind, pool, size);
    if (!pool->handle) cucorei_catch_up(CUCOREI_MAY_BLOCK);
    block->size = cucorei_pooled_block_size(mr, size);
    cucorei_CUresult result = cucorei_ask_driver_for(pool, stream, block);
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) {
        CUCOREI_TRY(cucorei_reclaim(pool->state));
        CUCOREI_TRY(cucorei_drain_stream(stream));
        if (!pool->foreign) CUCOREI_TRY(cucorei_trim_pool(pool));
        result = cucorei_ask_driver_for(pool, stream, block);
    }
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY)
        return cucorei_out_of_memory(pool->state, pool->kind, pool, size);
    CUCOREI_TRY(cucorei_checked(result, pool->handle ? "allocating from a pool" : "cuMemAlloc"));
    cucorei_note_taken(pool, block->size);
    cucorei_cache *cache = pool->handle ? cucorei_need_cache(pool, stream) : NULL;
    if (cache && cucorei_is_cacheable(pool, size)) {
        cucorei_acquire(&cache->lock);
        cache->live += block->size;
        cucorei_unlock(&cache->lock);
    }
    return CUCORE_OK;
}

static CUCOREI_APART cucore_status cucorei_allocate_afresh(cucore_mr *mr, size_t size,
                                                           cucore_stream *stream,
                                                           cucorei_block *block) {
    const cucorei_state *state = ((cucorei_pool *)mr->self)->state;
    /* A default stream's handle needs its own context current; plain memory needs the pool's. */
    if (stream->state != state && (stream->is_default || !mr->stream_ordered))
        return CUCOREI_UNSUPPORTED("this stream cannot allocate from another context's resource");
    CUCOREI_RETURN_IN(state->handle, cucorei_allocate_from_driver(mr, size, stream, block));
}

static CUCOREI_HOT bool cucorei_take_cached(const cucore_mr *mr, size_t size, bool exact,
                                            const cucore_stream *stream, cucorei_block *block) {
    cucorei_cache *cache = cucorei_cache_for(mr, size, stream);
    if (!cache) return false;
    cucorei_acquire(&cache->lock);
    bool hit = cucorei_cache_take(cache, size, exact, block);
    cucorei_unlock(&cache->lock);
    return hit;
}

static CUCOREI_QUICK cucore_status cucorei_pooled_allocate(cucore_mr *mr, size_t size, bool exact,
                                                           cucore_stream *stream,
                                                           cucorei_block *block) {
    return cucorei_take_cached(mr, size, exact, stream, block)
               ? CUCORE_OK
               : cucorei_allocate_afresh(mr, size, stream, block);
}

static CUCOREI_QUICK bool cucorei_pooled_recycle(cucore_mr *mr, cucorei_block block,
                                                 cucore_stream *stream) {
    cucorei_cache *cache = cucorei_cache_for(mr, block.size, stream);
    if (!cache) return false;
    cucorei_acquire(&cache->lock);
    bool kept = cucorei_cache_put(cache, block);
    if (kept) cucorei_cache_note_free(cache, block.size);
    cucorei_unlock(&cache->lock);
    return kept;
}

static void cucorei_pooled_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    cucorei_cache *cache = cucorei_need_cache(pool, stream);
    if (!cache || !cucorei_is_cacheable(pool, block.size) ||
        !cucorei_make_room_for(pool, cache, block))
        cucorei_free_to_pool(pool, block, stream);
}

static void cucorei_unpooled_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    (void)stream;
    (void)CUCOREI_CU(MemFree, (cucorei_address(block.pointer)));
    cucorei_note_taken((cucorei_pool *)mr->self, 0 - (uint64_t)block.size);
}

static const cucorei_mr_methods cucorei_pooled_methods = {
    cucorei_pooled_allocate, cucorei_pooled_deallocate, cucorei_pooled_recycle,
    cucorei_pooled_block_size};

/* For a device without pools. */
static const cucorei_mr_methods cucorei_unpooled_methods = {
    cucorei_pooled_allocate, cucorei_unpooled_deallocate, NULL, NULL};

/* Memory that the host can read goes through the pool's own stream, where nothing ever waits: it
 * comes back only once it is idle. */
static cucore_status cucorei_ready_allocate(cucore_mr *mr, size_t size, bool exact,
                                            cucore_stream *stream, cucorei_block *block) {
    cucorei_scope scope;
    stream = ((cucorei_pool *)mr->self)->own_stream;
    CUCOREI_TRY(cucorei_need_driver());
    if (cucorei_take_cached(mr, size, exact, stream, block)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_enter(stream->state->handle, &scope));
    cucore_status status = cucorei_allocate_from_driver(mr, size, stream, block);
    if (status == CUCORE_OK && (status = cucorei_drain_stream(stream)) != CUCORE_OK)
        cucorei_free_to_pool((cucorei_pool *)mr->self, *block, stream);
    return cucorei_leave(&scope, status);
}

static void cucorei_ready_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    stream = ((cucorei_pool *)mr->self)->own_stream;
    if (!cucorei_pooled_recycle(mr, block, stream)) cucorei_pooled_deallocate(mr, block, stream);
}

static const cucorei_mr_methods cucorei_ready_methods = {
    cucorei_ready_allocate, cucorei_ready_deallocate, NULL, cucorei_pooled_block_size};

/* NULL for any other resource. */
static cucorei_pool *cucorei_pool_behind(const cucore_mr *mr) {
    bool pooled = mr && (mr->methods->allocate == cucorei_pooled_allocate ||
                         mr->methods == &cucorei_ready_methods);
    return pooled ? (cucorei_pool *)mr->self : NULL;
}

/* ---- A context's default resource ---- */

static CUCOREI_COLD cucore_status cucorei_create_default_mr(cucore_context *context) {
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_enter(context->state->handle, &scope));
    CUCOREI_TRY(cucorei_leave(&scope, cucorei_need_pool(context->state)));
    cucorei_pool *pool = cucorei_pool_of(context->state);
    cucore_mr *mr = CUCOREI_NEW(cucore_mr, cucorei_mr_class, NULL, NULL);
    CUCOREI_GOT(mr);
    mr->object.counter = &context->object;
    mr->object.ownership = cucore_owned();
    mr->methods = pool->handle ? &cucorei_pooled_methods : &cucorei_unpooled_methods;
    mr->location = cucorei_location(CUCORE_MEMORY_DEVICE, context->state->device);
    mr->allocates_in_order = mr->stream_ordered = pool->handle != NULL;
    mr->frees_block = !pool->handle;
    mr->self = pool;
    if (!cucorei_replace(&context->mr, 0, (uintptr_t)mr)) cucorei_free_slot(&mr->object);
    return CUCORE_OK;
}

static inline cucore_status cucorei_default_mr(cucore_context *context, cucore_mr **mr) {
    if ((*mr = (cucore_mr *)cucorei_load_pointer(&context->chosen_mr)) != NULL) return CUCORE_OK;
    if (!cucorei_load(&context->mr)) CUCOREI_TRY(cucorei_create_default_mr(context));
    *mr = (cucore_mr *)cucorei_load_pointer(&context->mr);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_mr *cucore_context_mr(cucore_context *context) {
    cucore_mr *mr = NULL;
    CUCOREI_ENTER();
    if (cucorei_is(context, &cucorei_context_class))
        (void)cucorei_default_mr(context, &mr);
    else
        cucorei_wrong_object(context, &cucorei_context_class, "context");
    return mr;
}

CUDA_CORE_API cucore_status cucore_context_set_mr(cucore_context *context, cucore_mr *mr) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(context, cucorei_context_class);
    if (mr) CUCOREI_EXPECT(mr, cucorei_mr_class);
    if (mr && mr->object.counter == &context->object) mr = NULL; /* it would hold itself */
    cucorei_hold(mr);
    cucorei_drop((void *)(uintptr_t)cucorei_swap(&context->chosen_mr, (uintptr_t)mr));
    return CUCORE_OK;
}

/* ---- Resources over pools of one's own, and over other people's ---- */

/* The pools that other processes can name, by UUID. Weak. */
typedef struct cucorei_shared_pool {
    unsigned char uuid[16];
    cucore_mr *mr;
    struct cucorei_shared_pool *next;
} cucorei_shared_pool;

static struct {
    cucorei_lock lock;
    cucorei_shared_pool *first;
} cucorei_registry;

static void cucorei_unregister_pool(cucorei_pool *pool) {
    cucorei_acquire(&cucorei_registry.lock);
    cucorei_shared_pool **link = &cucorei_registry.first;
    while (*link && *link != pool->shared) link = &(*link)->next;
    if (*link) *link = pool->shared->next;
    if (pool->imported) cucorei_close_pool(pool); /* before it can be imported anew */
    cucorei_unlock(&cucorei_registry.lock);
    cucorei_free(pool->shared);
}

/* These two need the lock. The newest entry of a name comes first. */
static cucorei_shared_pool *cucorei_find_shared_pool(const void *uuid) {
    cucorei_shared_pool *entry = cucorei_registry.first;
    while (entry && memcmp(entry->uuid, uuid, sizeof entry->uuid) != 0) entry = entry->next;
    return entry;
}

static void cucorei_list_shared_pool(cucorei_shared_pool *entry) {
    entry->next = cucorei_registry.first;
    cucorei_registry.first = entry;
}

/* Holds the resource with this UUID, if there is one. */
static cucore_mr *cucorei_listed_pool(const void *uuid) {
    cucorei_acquire(&cucorei_registry.lock);
    const cucorei_shared_pool *entry = cucorei_find_shared_pool(uuid);
    cucore_mr *mr = entry && cucorei_try_hold(&entry->mr->object) ? entry->mr : NULL;
    cucorei_unlock(&cucorei_registry.lock);
    return mr;
}

/* Gives the resource an entry, which is not listed yet. */
static cucore_status cucorei_name_pool(cucore_mr *mr, const void *uuid) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    CUCOREI_GOT(pool->shared = (cucorei_shared_pool *)cucorei_allocate(sizeof *pool->shared));
    memcpy(pool->shared->uuid, uuid, sizeof pool->shared->uuid);
    pool->shared->mr = mr;
    return CUCORE_OK;
}

static void cucorei_close_pool_mr(cucore_mr *mr) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    if (pool->shared) cucorei_unregister_pool(pool);
    cucorei_drop(pool->own_stream);
    cucorei_drop(pool);
}

/* A borrowed resource whose pool has no handle yet. Needs the context's scope. */
static cucore_status cucorei_new_pool_mr(cucore_context *context, int32_t kind, const char *label,
                                         cucore_mr **created) {
    bool ordered = kind == CUCORE_MEMORY_DEVICE;
    cucore_mr *mr = cucorei_new_mr(
        context, kind, ordered ? &cucorei_pooled_methods : &cucorei_ready_methods, label);
    CUCOREI_GOT(mr);
    cucorei_pool *pool = cucorei_new_pool(context->state, kind);
    if (!pool) return cucorei_discard(mr, CUCORE_ERROR_OUT_OF_MEMORY);
    mr->self = pool;
    mr->close = cucorei_close_pool_mr;
    mr->allocates_in_order = mr->stream_ordered = ordered;
    cucore_status status = ordered ? CUCORE_OK
                                   : cucorei_create_stream((cucore_context *)mr->object.parent,
                                                           NULL, &pool->own_stream);
    if (status != CUCORE_OK) return cucorei_discard(mr, status);
    if (!ordered) cucorei_hide(pool->own_stream);
    *created = mr;
    return CUCORE_OK;
}

/* A pinned pool starts out of every device's reach. Needs relaxed mode. */
static cucore_status cucorei_let_device_in(const cucorei_pool *pool, int device) {
    cucorei_CUmemAccessDesc all = cucorei_access_for(device, CUCORE_ACCESS_READ_WRITE);
    return CUCOREI_CU(MemPoolSetAccess, (pool->handle, &all, 1));
}

/* Some systems have pinned pools but no NUMA nodes. */
static cucore_status cucorei_place_pinned_pool(int device, const cucore_mr_pool_options *options,
                                               cucorei_CUmemLocation *place) {
    int on_node = 0, anywhere = 0;
    CUCOREI_TRY(cucorei_newer_attribute(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED, 1, &on_node));
    if (on_node) return CUCORE_OK;
    CUCOREI_TRY(cucorei_newer_attribute(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED, 0, &anywhere));
    place->type = CUCOREI_CU_MEM_LOCATION_TYPE_HOST;
    if (anywhere && !options->ipc && !options->numa.chosen) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED(
        "device %d does not support %spinned pools; cucore_mr_create_plain gives pinned memory",
        device, anywhere ? "IPC or NUMA nodes for " : "");
}

static cucore_status cucorei_describe_pool(int device, int32_t kind,
                                           const cucore_mr_pool_options *options,
                                           cucorei_CUmemPoolProps *properties) {
    memset(properties, 0, sizeof *properties);
    CUCOREI_TRY(cucorei_need_feature(device, CUCOREI_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
                                     "pools; use cucore_mr_create_plain"));
    if (options->max_size) CUCOREI_NEED_VERSION(12020, "a pool's max_size");
    if (kind == CUCORE_MEMORY_MANAGED) CUCOREI_NEED_VERSION(13000, "a managed pool");
    CUCOREI_TRY(cucorei_choose_place(kind, device, options->numa, &properties->location));
    properties->allocType = kind == CUCORE_MEMORY_MANAGED ? CUCOREI_CU_MEM_ALLOCATION_TYPE_MANAGED
                                                          : CUCOREI_CU_MEM_ALLOCATION_TYPE_PINNED;
    properties->handleTypes = options->ipc ? CUCOREI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
    properties->maxSize = options->max_size;
    return kind == CUCORE_MEMORY_PINNED
               ? cucorei_place_pinned_pool(device, options, &properties->location)
               : CUCORE_OK;
}

static cucore_status cucorei_export_descriptor(const cucorei_pool *pool, int *fd) {
    CUCOREI_TRY(
        CUCOREI_CU(MemPoolExportToShareableHandle,
                   (fd, pool->handle, CUCOREI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)));
    cucorei_close_on_exec(*fd);
    return CUCORE_OK;
}

/* No other pool on any machine has its UUID: that comes from who, when and how many. */
static cucore_status cucorei_share_pool(cucore_mr *mr) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    int fd = -1;
    /* The driver exports no buffer until its pool has been. */
    CUCOREI_TRY(cucorei_export_descriptor(pool, &fd));
    cucorei_close_descriptor(fd);
    static cucorei_atomic count;
    cucorei_identity me = cucorei_my_identity();
    cucorei_hash uuid = {(uintptr_t)&count, cucorei_fetch_add(&count, 1)};
    cucorei_hash_word(&uuid, (uint64_t)time(NULL));
    cucorei_hash_bytes(&uuid, &me, sizeof me);
    CUCOREI_TRY(cucorei_name_pool(mr, &uuid));
    cucorei_acquire(&cucorei_registry.lock);
    cucorei_list_shared_pool(pool->shared);
    cucorei_unlock(&cucorei_registry.lock);
    return CUCORE_OK;
}

static cucore_status cucorei_create_pool_mr(cucore_context *context, int32_t kind,
                                            const cucore_mr_pool_options *options,
                                            cucore_mr **created) {
    cucorei_CUmemPoolProps properties;
    cucore_mr *mr = NULL;
    CUCOREI_TRY(cucorei_describe_pool(context->state->device, kind, options, &properties));
    CUCOREI_TRY(cucorei_new_pool_mr(context, kind, options->label, &mr));
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    /* Rounding would count against max_size, and an importer checks sizes. */
    pool->caching =
        pool->own_stream && !options->max_size && !options->ipc && cucorei_caches_are_wanted();
    cucore_status status = cucorei_open_pool(pool, &properties, options->idle_limit);
    if (status == CUCORE_OK && kind == CUCORE_MEMORY_PINNED)
        status = cucorei_let_device_in(pool, pool->device);
    if (status == CUCORE_OK && options->ipc) status = cucorei_share_pool(mr);
    if (status != CUCORE_OK) return cucorei_discard(mr, status);
    cucorei_adopt(*created = mr, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_create_pool(cucore_context *context,
                                                  const cucore_mr_pool_options *options,
                                                  cucore_mr **mr) {
    cucore_mr_pool_options defaults;
    int32_t kind;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_EXPECT(context, cucorei_context_class);
    if (!options) options = (cucore_mr_pool_options *)memset(&defaults, 0, sizeof defaults);
    CUCOREI_TRY(cucorei_choose_kind((int)options->kind, &kind));
    CUCOREI_TRY(cucorei_check_numa(kind, options->numa));
    if (kind == CUCORE_MEMORY_MANAGED && (options->ipc || options->max_size))
        return CUCOREI_UNSUPPORTED("a managed pool can have neither ipc nor a max_size");
    if (options->ipc && !CUCOREI_HAS_DESCRIPTORS)
        return CUCOREI_UNSUPPORTED(
            "pools are shared only on Linux; plain device memory is everywhere");
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_RETURN_IN(context->state->handle, cucorei_create_pool_mr(context, kind, options, mr));
}

CUDA_CORE_API cucore_status cucore_mr_from_handle(cucore_context *context,
                                                  struct CUmemPoolHandle_st *handle,
                                                  cucore_ownership ownership,
                                                  const cucore_mr_handle_options *options,
                                                  cucore_mr **mr) {
    cucorei_scope scope;
    int32_t kind;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "pool", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_choose_kind(options ? (int)options->kind : 0, &kind));
    CUCOREI_TRY(cucorei_hold_given_or_current(&context, "a pool"));
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(
            &scope, cucorei_new_pool_mr(context, kind, CUCOREI_OPTION(options, label), mr));
    cucorei_drop(context);
    CUCOREI_TRY(status);
    cucorei_pool *pool = (cucorei_pool *)(*mr)->self;
    pool->handle = handle;
    pool->foreign = true;
    pool->owns_handle = ownership.kind == CUCORE_OWNED;
    cucorei_adopt(*mr, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUmemPoolHandle_st *cucore_mr_handle(const cucore_mr *mr) {
    const cucorei_pool *pool = cucorei_is(mr, &cucorei_mr_class) ? cucorei_pool_behind(mr) : NULL;
    return pool ? pool->handle : NULL;
}

/* ---- A pool's figures, idle memory and peers ---- */

static cucore_status cucorei_expect_pool(const cucore_mr *mr, cucorei_pool **pool) {
    CUCOREI_EXPECT(mr, cucorei_mr_class);
    if ((*pool = cucorei_pool_behind(mr)) != NULL) return cucorei_need_driver();
    return CUCOREI_UNSUPPORTED("this is for a pool or a context's default resource, not a host, "
                               "plain, virtual or custom one");
}

static cucore_status cucorei_expect_local_pool(const cucore_mr *mr, cucorei_pool **pool) {
    CUCOREI_TRY(cucorei_expect_pool(mr, pool));
    return (*pool)->imported
               ? CUCOREI_UNSUPPORTED("an imported pool's memory is managed by its exporter")
               : CUCORE_OK;
}

static cucore_status cucorei_pool_figure(const cucorei_pool *pool, int attribute,
                                         cucorei_cuuint64_t *bytes) {
    CUCOREI_RETURN_IN(NULL, CUCOREI_CU(MemPoolGetAttribute, (pool->handle, attribute, bytes)));
}

CUDA_CORE_API cucore_status cucore_mr_get_stats(cucore_mr *mr, cucore_mr_stats *stats) {
    cucorei_pool *pool = NULL;
    CUCOREI_ENTER_WITH(stats);
    CUCOREI_TRY(cucorei_expect_local_pool(mr, &pool));
    cucorei_cuuint64_t taken = cucorei_load(&pool->taken), reserved = taken;
    if (pool->handle)
        CUCOREI_TRY(
            cucorei_pool_figure(pool, CUCOREI_CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    if (pool->foreign)
        CUCOREI_TRY(cucorei_pool_figure(pool, CUCOREI_CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &taken));
    stats->cached = cucorei_cached_bytes(pool);
    stats->in_use = taken - CUCOREI_MIN(stats->cached, taken);
    stats->reserved = reserved;
    stats->idle_limit = cucorei_load(&pool->idle_limit);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_set_idle_limit(cucore_mr *mr, size_t bytes) {
    cucorei_pool *pool = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_expect_local_pool(mr, &pool));
    if (!pool->handle) return CUCORE_OK; /* plain memory is never kept */
    if (bytes < cucorei_swap(&pool->idle_limit, bytes)) cucorei_flush_caches(pool, false);
    CUCOREI_RETURN_IN(NULL, cucorei_tune_pool(pool));
}

CUDA_CORE_API cucore_status cucore_mr_trim(cucore_mr *mr) {
    cucorei_pool *pool = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_expect_local_pool(mr, &pool));
    cucorei_catch_up(CUCOREI_MAY_BLOCK);
    CUCOREI_RETURN_IN(pool->state->handle, cucorei_trim_pool(pool));
}

static cucore_status cucorei_need_peers(int device, int peer) {
    int can = 0;
    CUCOREI_TRY(CUCOREI_CU(DeviceCanAccessPeer, (&can, device, peer)));
    return can ? CUCORE_OK
               : CUCOREI_UNSUPPORTED("device %d cannot reach the memory of device %d; copies "
                                     "between them still work",
                                     device, peer);
}

static cucore_status cucorei_set_pool_access(cucorei_pool *pool, int device, cucore_access access) {
    cucorei_CUmemAccessDesc grant = cucorei_access_for(device, access);
    bool own = device == pool->device;
    if (pool->kind == CUCORE_MEMORY_DEVICE && own)
        return access == CUCORE_ACCESS_READ_WRITE
                   ? CUCORE_OK
                   : CUCOREI_INVALID("device %d is the pool's own, and always has full access",
                                     device);
    if (pool->kind == CUCORE_MEMORY_DEVICE && access)
        CUCOREI_TRY(cucorei_need_peers(device, pool->device));
    for (uint64_t peers;
         access && !own && device < 64 && !((peers = cucorei_load(&pool->peers)) >> device & 1);)
        cucorei_replace(&pool->peers, peers, peers | UINT64_C(1) << device);
    CUCOREI_RETURN_IN(NULL, CUCOREI_CU(MemPoolSetAccess, (pool->handle, &grant, 1)));
}

static cucore_status cucorei_expect_access_control(const cucore_mr *mr, int device,
                                                   cucorei_pool **pool) {
    CUCOREI_TRY(cucorei_expect_pool(mr, pool));
    CUCOREI_TRY(cucorei_check_device(device));
    if ((*pool)->kind == CUCORE_MEMORY_MANAGED)
        return CUCOREI_UNSUPPORTED("every device reaches managed memory");
    return (*pool)->handle ? CUCORE_OK
                           : CUCOREI_UNSUPPORTED(
                                 "this device has no pools; use cucore_context_set_peer_access");
}

CUDA_CORE_API cucore_status cucore_mr_set_access(cucore_mr *mr, int device, cucore_access access) {
    cucorei_pool *pool = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_access(access));
    CUCOREI_TRY(cucorei_expect_access_control(mr, device, &pool));
    return cucorei_set_pool_access(pool, device, access);
}

CUDA_CORE_API cucore_status cucore_mr_get_access(cucore_mr *mr, int device, cucore_access *access) {
    cucorei_CUmemAccessDesc grant = cucorei_access_for(device, CUCORE_ACCESS_NONE);
    cucorei_pool *pool = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(access);
    CUCOREI_TRY(cucorei_expect_access_control(mr, device, &pool));
    CUCOREI_TRY(cucorei_enter(NULL, &scope));
    CUCOREI_TRY(cucorei_leave(
        &scope, CUCOREI_CU(MemPoolGetAccess, (&grant.flags, pool->handle, &grant.location))));
    *access = (cucore_access)grant.flags;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_device_can_access_peer(int device, int peer, bool *can) {
    int answer = 1;
    CUCOREI_ENTER_WITH(can);
    CUCOREI_TRY(cucorei_check_device(device));
    CUCOREI_TRY(cucorei_check_device(peer));
    if (device != peer) CUCOREI_TRY(CUCOREI_CU(DeviceCanAccessPeer, (&answer, device, peer)));
    *can = answer != 0;
    return CUCORE_OK;
}

/* Needs the scope of the context that is to have the access. */
static cucore_status cucorei_switch_peer(const cucorei_state *peer, bool enabled, bool *changed) {
    cucorei_CUresult result = enabled ? cucorei_cu.CtxEnablePeerAccess(peer->handle, 0)
                                      : cucorei_cu.CtxDisablePeerAccess(peer->handle);
    *changed = result == CUCOREI_CUDA_SUCCESS;
    if (result == CUCOREI_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ||
        result == CUCOREI_CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
        return CUCORE_OK;
    return cucorei_checked(result, "changing peer access");
}

/* The driver's peer access leaves pools out. */
static cucore_status cucorei_set_peer_access(int device, cucorei_state *peer, bool enabled) {
    cucorei_pool *pool = cucorei_pool_of(peer);
    bool changed = false;
    CUCOREI_TRY(cucorei_switch_peer(peer, enabled, &changed));
    cucore_status status =
        pool->handle ? cucorei_set_pool_access(
                           pool, device, enabled ? CUCORE_ACCESS_READ_WRITE : CUCORE_ACCESS_NONE)
                     : CUCORE_OK;
    if (status != CUCORE_OK && changed) (void)cucorei_switch_peer(peer, !enabled, &changed);
    return status;
}

CUDA_CORE_API cucore_status cucore_context_set_peer_access(cucore_context *context,
                                                           cucore_context *peer, bool enabled) {
    cucorei_scope scope;
    CUCOREI_ENTER();
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_EXPECT(peer, cucorei_context_class);
    int device = context->state->device;
    if (device == peer->state->device)
        return CUCOREI_INVALID("both contexts are on device %d", device);
    CUCOREI_TRY(cucorei_need_driver());
    if (enabled) CUCOREI_TRY(cucorei_need_peers(device, peer->state->device));
    CUCOREI_TRY(cucorei_enter(peer->state->handle, &scope));
    CUCOREI_TRY(cucorei_leave(&scope, cucorei_need_pool(peer->state)));
    CUCOREI_RETURN_IN(context->state->handle,
                      cucorei_set_peer_access(device, peer->state, enabled));
}

/* ---- Buffers ---- */

struct cucore_buffer {
    cucorei_tracked tracked;
    void *pointer;
    size_t size;
    size_t block_size;   /* as its resource knows it */
    cucore_buffer *root; /* itself, or the buffer that a sub-buffer's chain ends in */
    cucore_location location;
    cucorei_atomic context; /* held, if given or asked for; else it is the home's */
    bool holds_mr;          /* false where the home keeps the resource alive anyway */
    bool moved;             /* to a home that its owner knows nothing of */
    bool read_only;
};
CUCOREI_FITS_A_SLOT(cucore_buffer);

static inline const cucore_ownership *cucorei_buffer_record(const cucore_buffer *buffer) {
    return &buffer->tracked.object.ownership;
}

static inline cucore_mr *cucorei_buffer_mr(const cucore_buffer *buffer) {
    const cucore_ownership *record = cucorei_buffer_record(buffer);
    return record->kind == CUCORE_MR_DEALLOCATES ? record->as.mr.mr : NULL;
}

/* What work on this buffer is noted on. Borrowed memory has no free to put off. NULL is fine. */
static inline cucorei_tracked *cucorei_tracking(const cucore_buffer *buffer) {
    if (!buffer || cucorei_buffer_record(buffer->root)->kind == CUCORE_BORROWED) return NULL;
    return &buffer->root->tracked;
}

static inline cucorei_block cucorei_buffer_block(const cucore_buffer *buffer) {
    cucorei_block block = {buffer->pointer, buffer->block_size};
    return block;
}

static cucore_status cucorei_free_on_home(cucore_stream *home, void *object) {
    cucore_buffer *buffer = (cucore_buffer *)object;
    cucore_mr *mr = cucorei_buffer_mr(buffer);
    if (cucorei_worth_retrying(cucorei_gather_uses(&buffer->tracked))) return CUCORE_ERROR_DRIVER;
    mr->methods->deallocate(mr, cucorei_buffer_block(buffer), home);
    return CUCORE_OK;
}

static CUCOREI_APART cucorei_verdict cucorei_free_when_idle(cucore_buffer *buffer, cucore_mr *mr) {
    cucore_stream *home = buffer->tracked.home;
    const cucore_context *context = home ? cucorei_stream_context(home)
                                         : (cucore_context *)cucorei_load_pointer(&buffer->context);
    cucorei_scope scope = cucorei_no_scope();
    if (mr->frees_block && cucorei_me.patience == CUCOREI_NEVER_WAITS) return CUCOREI_BLOCKING;
    cucorei_CUcontext handle = context ? context->state->handle : NULL;
    if (mr->object.counter &&
        cucorei_enter_to_destroy(&buffer->tracked.object, handle, &scope) != CUCOREI_DONE)
        return CUCOREI_LATER;
    mr->methods->deallocate(mr, cucorei_buffer_block(buffer), home);
    cucorei_leave(&scope, CUCORE_OK);
    return CUCOREI_DONE;
}

static inline cucorei_verdict cucorei_give_back(cucore_buffer *buffer, cucore_mr *mr) {
    cucorei_tracked *tracked = &buffer->tracked;
    cucore_stream *home = tracked->home;
    if (mr->methods->recycle && !cucorei_has_markers(tracked) &&
        mr->methods->recycle(mr, cucorei_buffer_block(buffer), home))
        return CUCOREI_DONE;
    if (mr->can_free_here && !mr->can_free_here(mr))
        return cucorei_later(&tracked->object, (uintptr_t)mr | 1, 0);
    bool on_home = home && mr->stream_ordered;
    /* A custom resource cannot know that "the" per-thread stream is another thread's by now. */
    if (!on_home || home->fleeting || (home->per_thread && mr->custom.deallocate)) {
        cucorei_verdict verdict = cucorei_outlive_work(tracked, !on_home || !home->fleeting);
        if (verdict != CUCOREI_DONE) return verdict;
    }
    if (!on_home) return cucorei_free_when_idle(buffer, mr);
    if (cucorei_visit_stream(home, cucorei_free_on_home, buffer)) return CUCOREI_DONE;
    return cucorei_after_capture(&tracked->object, home);
}

static CUCOREI_QUICK cucorei_verdict cucorei_destroy_buffer(cucorei_object *object) {
    cucore_buffer *buffer = (cucore_buffer *)object;
    cucore_mr *mr = cucorei_buffer_mr(buffer);
    cucorei_verdict verdict = mr && buffer->pointer
                                  ? cucorei_give_back(buffer, mr)
                                  : cucorei_outlive_work(&buffer->tracked, buffer->moved);
    if (verdict != CUCOREI_DONE) return verdict;
    cucorei_release_owner(object); /* it may need the stream and the context */
    if (buffer->holds_mr) cucorei_drop(mr);
    cucorei_stop_tracking(&buffer->tracked);
    cucorei_drop(cucorei_load_pointer(&buffer->context));
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_buffer_class = {"buffer", cucorei_destroy_buffer, NULL,
                                                   CUCOREI_TRACKED};

/* A borrowed buffer of no memory yet, or NULL with the error set. */
static CUCOREI_HOT cucore_buffer *cucorei_new_buffer(size_t size, cucore_stream *home,
                                                     const char *label) {
    cucore_buffer *buffer = CUCOREI_NEW(cucore_buffer, cucorei_buffer_class, NULL, label);
    if (!buffer) return NULL;
    buffer->root = buffer;
    buffer->size = size;
    buffer->tracked.object.host_only = !home;
    cucorei_hold(buffer->tracked.home = home);
    return buffer;
}

/* From here on, the buffer's release frees the block. */
static CUCOREI_HOT void cucorei_own_block(cucore_buffer *buffer, cucore_mr *mr,
                                          cucorei_block block) {
    cucore_stream *home = buffer->tracked.home;
    cucore_ownership *record = &buffer->tracked.object.ownership;
    buffer->pointer = block.pointer;
    buffer->block_size = block.size;
    /* Its count would be one that all threads share. */
    buffer->holds_mr = !home || mr->object.counter != home->object.parent;
    if (buffer->holds_mr) cucorei_hold(mr);
    if (!home && mr->object.counter && !mr->object.host_only)
        buffer->tracked.object.host_only = false;
    record->kind = CUCORE_MR_DEALLOCATES;
    record->as.mr.mr = mr;
    record->as.mr.stream = home;
}

static inline cucorei_block cucorei_block_of(const cucore_mr *mr, void *pointer, size_t size) {
    cucorei_block block = {pointer,
                           mr->methods->block_size ? mr->methods->block_size(mr, size) : size};
    return block;
}

/* Checks the arguments of an allocation, and fills in the default resource. */
static CUCOREI_HOT cucore_status cucorei_choose_mr(cucore_mr **chosen, cucore_stream *stream) {
    cucore_mr *mr = *chosen;
    if (stream) CUCOREI_TRY(cucorei_check_stream(stream));
    if (!mr && !stream)
        return CUCOREI_INVALID(
            "mr and stream are both NULL; for host memory, pass cucore_mr_host()");
    if (!mr) return cucorei_default_mr(cucorei_stream_context(stream), chosen);
    CUCOREI_EXPECT(mr, cucorei_mr_class);
    return cucorei_check_home(mr->location, stream);
}

static CUCOREI_HOT cucore_status cucorei_fill_buffer(cucore_buffer *buffer, cucore_mr *mr) {
    cucore_stream *home = buffer->tracked.home;
    cucorei_block block = {NULL, 0};
    cucorei_work work;
    if (!home || !buffer->size) {
        if (buffer->size) CUCOREI_TRY(mr->methods->allocate(mr, buffer->size, false, NULL, &block));
        cucorei_own_block(buffer, mr, block);
        return CUCORE_OK;
    }
    CUCOREI_TRY(cucorei_work_begin(&work, home));
    cucore_status status = cucorei_allocate_for(&work, mr, buffer->size, false, &block);
    if (status == CUCORE_OK) {
        cucorei_own_block(buffer, mr, block);
        if (work.capture && mr->in_graphs)
            buffer->tracked.born_in = work.capture->capture_id + 1;
        else if (work.capture)
            status = cucorei_work_needs(&work, buffer);
        else if (mr->allocates_in_order)
            status = cucorei_note_birth(&buffer->tracked);
    }
    return cucorei_work_end(&work, status);
}

/* For a resource that does not say where its memory is. */
static CUCOREI_APART cucore_status cucorei_locate_fresh(cucore_buffer *buffer) {
    CUCOREI_TRY(cucorei_settle_location(buffer->pointer, &buffer->location));
    return cucorei_check_home(buffer->location, buffer->tracked.home);
}

static CUCOREI_HOT cucore_status cucorei_create_buffer(cucore_mr *mr, size_t size,
                                                       cucore_stream *stream,
                                                       cucore_buffer **buffer) {
    CUCOREI_TRY(cucorei_choose_mr(&mr, stream));
    cucorei_collect_some();
    cucore_buffer *fresh = cucorei_new_buffer(size, stream, NULL);
    CUCOREI_GOT(fresh);
    fresh->location = mr->location;
    cucore_status status = cucorei_fill_buffer(fresh, mr);
    if (status == CUCORE_OK && !fresh->location.kind) status = cucorei_locate_fresh(fresh);
    if (status == CUCORE_OK)
        *buffer = fresh;
    else
        cucorei_unreference(&fresh->tracked.object); /* a graph may hold it already */
    return status;
}

CUDA_CORE_API CUCOREI_QUICK cucore_status cucore_buffer_create(cucore_mr *mr, size_t size,
                                                               cucore_stream *stream,
                                                               cucore_buffer **buffer) {
    CUCOREI_ENTER_WITH(buffer);
    return cucorei_create_buffer(mr, size, stream, buffer);
}

CUDA_CORE_API void *cucore_buffer_handle(const cucore_buffer *buffer) {
    return cucorei_is(buffer, &cucorei_buffer_class) ? buffer->pointer : NULL;
}

CUDA_CORE_API size_t cucore_buffer_size(const cucore_buffer *buffer) {
    return cucorei_is(buffer, &cucorei_buffer_class) ? buffer->size : 0;
}

CUDA_CORE_API cucore_location cucore_buffer_location(const cucore_buffer *buffer) {
    return cucorei_is(buffer, &cucorei_buffer_class) ? buffer->location : cucorei_location(0, 0);
}

CUDA_CORE_API bool cucore_buffer_is_read_only(const cucore_buffer *buffer) {
    return cucorei_is(buffer, &cucorei_buffer_class) && buffer->read_only;
}

CUDA_CORE_API cucore_stream *cucore_buffer_stream(const cucore_buffer *buffer) {
    cucore_stream *home =
        cucorei_is(buffer, &cucorei_buffer_class) ? buffer->root->tracked.home : NULL;
    return home && !home->fleeting ? home : NULL;
}

CUDA_CORE_API cucore_mr *cucore_buffer_mr(const cucore_buffer *buffer) {
    return cucorei_is(buffer, &cucorei_buffer_class) ? cucorei_buffer_mr(buffer->root) : NULL;
}

/* Lends it. The primary context is taken only now, so that wrapping a pointer starts none. */
static cucore_status cucorei_buffer_context(cucore_buffer *buffer, cucore_context **context) {
    cucore_buffer *root = buffer->root;
    *context = (cucore_context *)cucorei_load_pointer(&root->context);
    if (!*context && root->tracked.home) *context = cucorei_stream_context(root->tracked.home);
    if (*context || root->location.kind == CUCORE_MEMORY_HOST) return CUCORE_OK;
    CUCOREI_TRY(cucorei_primary_context(root->location.device, NULL, context));
    cucorei_keep_private(*context);
    *context = (cucore_context *)cucorei_publish(&root->context, *context);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_context *cucore_buffer_context(cucore_buffer *buffer) {
    cucore_context *context = NULL;
    CUCOREI_ENTER();
    if (cucorei_is(buffer, &cucorei_buffer_class)) (void)cucorei_buffer_context(buffer, &context);
    return context;
}

/* ---- Buffers over memory that exists already, and memory without a buffer ---- */

static cucore_status cucorei_check_range(const void *data, size_t size) {
    if (!data && size) return CUCOREI_INVALID("the pointer is NULL, but the size is %zu", size);
    if (size > (size_t)PTRDIFF_MAX || (uintptr_t)data + size < size)
        return CUCOREI_INVALID("%zu bytes from %p reach past the end of memory", size, data);
    return CUCORE_OK;
}

/* Checks the options, and completes them from the ownership record and the driver. */
static inline cucore_status cucorei_settle_options(const void *pointer,
                                                   const cucore_ownership *ownership,
                                                   cucore_buffer_options *options) {
    if (options->context) CUCOREI_EXPECT(options->context, cucorei_context_class);
    CUCOREI_TRY(cucorei_check_location(options->location));
    const cucore_mr *mr = NULL;
    if (ownership->kind == CUCORE_MR_DEALLOCATES) {
        cucore_stream *recorded = ownership->as.mr.stream;
        CUCOREI_EXPECT(ownership->as.mr.mr, cucorei_mr_class);
        if (options->stream && recorded && options->stream != recorded)
            return CUCOREI_INVALID("options name another stream than mr_deallocates does");
        mr = ownership->as.mr.mr;
        if (recorded) options->stream = recorded;
        if (!options->location.kind) options->location = mr->location;
        CUCOREI_TRY(cucorei_check_home(mr->location, options->stream));
    }
    if (options->stream) CUCOREI_TRY(cucorei_check_stream(options->stream));
    CUCOREI_TRY(cucorei_settle_location(pointer, &options->location));
    return mr ? cucorei_check_home(options->location, options->stream) : CUCORE_OK;
}

/* Its owner allocated it in order on its home, as far as anyone can tell. */
static cucore_status cucorei_note_foreign_birth(cucorei_tracked *tracked) {
    cucorei_work work;
    if (!tracked->home->per_thread) return cucorei_note_birth(tracked);
    CUCOREI_TRY(cucorei_work_begin(&work, tracked->home));
    return cucorei_work_end(&work, work.capture ? CUCORE_OK : cucorei_note_birth(tracked));
}

static inline void cucorei_set_memory(cucore_buffer *buffer, void *pointer,
                                      cucore_location location, bool read_only) {
    buffer->pointer = pointer;
    buffer->location = location;
    buffer->read_only = read_only;
    if (location.kind != CUCORE_MEMORY_HOST) buffer->tracked.object.host_only = false;
}

static inline cucore_status cucorei_wrap_memory(void *pointer, size_t size,
                                                cucore_ownership ownership,
                                                cucore_buffer_options options,
                                                cucore_buffer **buffer) {
    CUCOREI_TRY(cucorei_settle_options(pointer, &ownership, &options));
    cucorei_collect_some();
    cucore_mr *mr = ownership.kind == CUCORE_MR_DEALLOCATES ? ownership.as.mr.mr : NULL;
    cucore_buffer *fresh = cucorei_new_buffer(size, options.stream, options.label);
    CUCOREI_GOT(fresh);
    if (options.stream && (mr ? mr->allocates_in_order : ownership.kind == CUCORE_OWNER_REF)) {
        cucore_status status = cucorei_note_foreign_birth(&fresh->tracked);
        if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    }
    cucorei_set_memory(fresh, pointer, options.location, options.read_only);
    fresh->context = (uintptr_t)options.context;
    cucorei_hold(options.context);
    if (options.context) fresh->tracked.object.host_only = false;
    if (mr)
        cucorei_own_block(fresh, mr, cucorei_block_of(mr, pointer, size));
    else
        cucorei_adopt(fresh, ownership);
    *buffer = fresh;
    return CUCORE_OK;
}

static inline cucore_buffer_options cucorei_buffer_options(const cucore_buffer_options *given) {
    static const cucore_buffer_options defaults = {NULL, NULL, NULL, {0, 0}, false};
    return given ? *given : defaults;
}

CUDA_CORE_API cucore_status cucore_buffer_from_handle(void *pointer, size_t size,
                                                      cucore_ownership ownership,
                                                      const cucore_buffer_options *options,
                                                      cucore_buffer **buffer) {
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "buffer", CUCORE_MR_DEALLOCATES));
    CUCOREI_TRY(cucorei_check_range(pointer, size));
    if (pointer && !size && ownership.kind == CUCORE_MR_DEALLOCATES)
        return CUCOREI_INVALID("size is 0, but nothing of that size is ever allocated");
    return cucorei_wrap_memory(pointer, size, ownership, cucorei_buffer_options(options), buffer);
}

/* NULL stays NULL: even adding 0 to it is undefined. */
static inline void *cucorei_offset(const void *pointer, int64_t bytes) {
    return (void *)((uintptr_t)pointer + (uint64_t)bytes);
}

CUDA_CORE_API cucore_status cucore_buffer_from_buffer(cucore_buffer *parent, size_t offset,
                                                      size_t size, cucore_buffer **buffer) {
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_EXPECT(parent, cucorei_buffer_class);
    if (offset > parent->size || size > parent->size - offset)
        return CUCOREI_INVALID("%zu bytes at offset %zu reach outside a buffer of %zu bytes", size,
                               offset, parent->size);
    cucore_buffer *fresh = cucorei_new_buffer(size, NULL, NULL);
    CUCOREI_GOT(fresh);
    fresh->pointer = cucorei_offset(parent->pointer, (int64_t)offset);
    fresh->root = parent->root;
    fresh->location = parent->location;
    fresh->read_only = parent->read_only;
    cucorei_adopt(*buffer = fresh, cucore_owner_ref(parent, cucore_retain, cucore_release));
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_allocate(cucore_mr *mr, size_t size, cucore_stream *stream,
                                               void **pointer) {
    cucorei_block block = {NULL, 0};
    cucorei_work work;
    CUCOREI_ENTER_WITH(pointer);
    CUCOREI_TRY(cucorei_choose_mr(&mr, stream));
    cucorei_collect_some();
    if (size && stream) {
        CUCOREI_TRY(cucorei_work_begin(&work, stream));
        CUCOREI_TRY(cucorei_work_end(&work, cucorei_allocate_for(&work, mr, size, true, &block)));
    } else if (size) {
        CUCOREI_TRY(mr->methods->allocate(mr, size, true, NULL, &block));
    }
    *pointer = block.pointer;
    return CUCORE_OK;
}

/* Captured work may have named the memory by its address, so the graph must hold it. */
static cucore_status cucorei_leave_to_capture(cucore_buffer *buffer, cucore_stream *stream) {
    cucorei_holdings *holdings = NULL;
    cucorei_stream_mode mode = CUCOREI_EAGER;
    cucorei_scope scope;
    if (!stream || !cucorei_driver_in_reach() || cucorei_load(&stream->detached)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_stream_scope(stream, &scope));
    cucore_status status = CUCORE_OK;
    if (cucorei_get_stream_mode(stream, &mode) != CUCORE_OK)
        (void)cucorei_get_stream_mode(stream, &mode); /* there is no later chance */
    if (mode == CUCOREI_CAPTURING) status = cucorei_holdings_of(stream, &holdings);
    if (holdings) status = cucorei_add_to_holdings(holdings, buffer);
    cucorei_drop(holdings);
    /* A broken capture makes no graph, and the free then waits only for its end. */
    return cucorei_leave(&scope, status == CUCORE_ERROR_OUT_OF_MEMORY ? status : CUCORE_OK);
}

/* The memory becomes a buffer for a moment, so that it is freed as every buffer is. */
static cucore_status cucorei_deallocate(cucore_mr *mr, void *pointer, size_t size,
                                        cucore_stream *stream) {
    if (stream) CUCOREI_EXPECT(stream, cucorei_stream_class);
    if (!mr && stream) CUCOREI_TRY(cucorei_default_mr(cucorei_stream_context(stream), &mr));
    CUCOREI_EXPECT(mr, cucorei_mr_class);
    CUCOREI_TRY(cucorei_check_home(mr->location, stream));
    if (!size) return CUCOREI_INVALID("size is 0, but nothing of that size is ever allocated");
    cucore_buffer *buffer = cucorei_new_buffer(size, stream, NULL);
    CUCOREI_GOT(buffer);
    cucorei_own_block(buffer, mr, cucorei_block_of(mr, pointer, size));
    if (!mr->in_graphs)
        CUCOREI_TRY(cucorei_leave_to_capture(buffer, stream)); /* a leak, not a dangling pointer */
    cucorei_unreference(&buffer->tracked.object);
    return CUCORE_OK;
}

CUDA_CORE_API void cucore_mr_deallocate(cucore_mr *mr, void *pointer, size_t size,
                                        cucore_stream *stream) {
    cucorei_diversion diversion;
    cucorei_divert_errors(&diversion, __func__);
    if (pointer) (void)cucorei_deallocate(mr, pointer, size, stream);
    cucorei_end_diversion(&diversion);
    cucorei_collect_some();
}

/* ---- Telling a buffer about streams ---- */

static cucore_status cucorei_mark_old_home(cucore_stream *home, cucorei_marker **marker) {
    cucorei_scope scope;
    cucorei_stream_mode mode;
    cucore_status status = cucorei_stream_pin(home, &scope, &mode);
    if (status == CUCORE_OK)
        status = mode == CUCOREI_EAGER ? cucorei_mark_stream(home, marker)
                                       : cucorei_refuse_in_capture(mode, "leaving a home stream");
    return cucorei_stream_unpin(home, &scope, status);
}

/* Orders the new home after the old. Gives the birth that a per-thread home needs to remember. */
static cucore_status cucorei_follow_old_home(const cucorei_work *work,
                                             const cucorei_tracked *tracked,
                                             cucorei_marker **birth) {
    cucorei_marker *departure = NULL;
    if (work->capture)
        return cucorei_refuse_in_capture(CUCOREI_CAPTURING, "becoming a home stream");
    CUCOREI_TRY(cucorei_wait_for_marker(work->handle, tracked->point));
    if (tracked->home) CUCOREI_TRY(cucorei_mark_old_home(tracked->home, &departure));
    cucore_status status = cucorei_wait_for_marker(work->handle, departure);
    cucorei_drop_marker(departure);
    return status == CUCORE_OK && work->stream->per_thread
               ? cucorei_mark_stream(work->stream, birth)
               : status;
}

static void cucorei_move_home(cucore_buffer *buffer, cucore_stream *stream, cucorei_marker *birth) {
    cucorei_tracked *tracked = &buffer->tracked;
    cucore_stream *old = tracked->home;
    cucore_mr *mr = cucorei_buffer_mr(buffer);
    /* The old home kept these alive. */
    if (mr && !buffer->holds_mr) cucorei_hold(mr), buffer->holds_mr = true;
    if (old && !cucorei_load(&buffer->context) && old->object.parent != stream->object.parent) {
        cucorei_hold(old->object.parent);
        cucorei_store_pointer(&buffer->context, old->object.parent);
    }
    if (mr) tracked->object.ownership.as.mr.stream = stream;
    if (tracked->object.ownership.kind == CUCORE_OWNER_REF && !buffer->moved) {
        buffer->moved = true;
        if (old) cucorei_hold(tracked->object.parent = &old->object); /* the owner frees there */
    }
    if (tracked->birth || tracked->point) tracked->birth = cucorei_load(&stream->epoch);
    cucorei_drop_marker(tracked->point);
    tracked->point = birth;
    tracked->object.host_only = false;
    cucorei_hold(tracked->home = stream);
    cucorei_drop(old);
}

CUDA_CORE_API cucore_status cucore_buffer_set_stream(cucore_buffer *buffer, cucore_stream *stream) {
    cucorei_marker *birth = NULL;
    cucorei_work work;
    CUCOREI_ENTER();
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    CUCOREI_TRY(cucorei_check_stream(stream));
    if (buffer->root != buffer)
        return CUCOREI_INVALID("a sub-buffer has its parent's home stream; change it there");
    if (buffer->tracked.home == stream) return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    CUCOREI_TRY(cucorei_work_end(&work, cucorei_follow_old_home(&work, &buffer->tracked, &birth)));
    cucorei_move_home(buffer, stream, birth);
    return CUCORE_OK;
}

static cucore_status cucorei_mark_used(cucore_buffer *buffer, cucore_stream *stream) {
    cucorei_work work;
    bool idle = false;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucore_status status = CUCORE_OK;
    if (!work.capture && buffer->root->tracked.home != stream) {
        /* A fresh event need not be complete at once, which would put off the release for nothing.
         */
        int mode = cucorei_relax();
        status = cucorei_stream_is_idle(stream, &idle);
        cucorei_restore_mode(mode);
    }
    if (status == CUCORE_OK && !idle) status = cucorei_work_uses(&work, cucorei_tracking(buffer));
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_buffer_mark_used(cucore_buffer *buffer, cucore_stream *stream) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    return cucorei_mark_used(buffer, stream);
}

/* ---- Virtual memory ----
 *
 * A block is the mapped start of a range of `reserve` bytes, or of its own size if that is more.
 * Each physical handle is dropped once mapped, and one call unmaps any run of mappings, so a
 * block's pointer and size are all that is needed to undo it. */

typedef struct cucorei_virtual {
    cucorei_CUmemAllocationProp properties;
    size_t page, reserve;
} cucorei_virtual;

static size_t cucorei_virtual_block_size(const cucore_mr *mr, size_t size) {
    size_t page = ((const cucorei_virtual *)mr->self)->page;
    return (CUCOREI_MIN(size, (size_t)PTRDIFF_MAX) + page - 1) / page * page;
}

static size_t cucorei_range_for(const cucore_mr *mr, size_t mapped) {
    return CUCOREI_MAX(((const cucorei_virtual *)mr->self)->reserve, mapped);
}

static cucorei_CUresult cucorei_create_pages(const cucore_mr *mr, size_t size, void *pages) {
    return cucorei_cu.MemCreate((cucorei_CUmemGenericAllocationHandle *)pages, size,
                                &((const cucorei_virtual *)mr->self)->properties, 0);
}

static cucore_status cucorei_access_at(cucorei_CUdeviceptr address,
                                       cucorei_CUmemAccessDesc *grant) {
    unsigned long long flags = 0;
    CUCOREI_TRY(CUCOREI_CU(MemGetAccess, (&flags, &grant->location, address)));
    grant->flags = (int)flags;
    return CUCORE_OK;
}

/* New pages get the access that the start of the block has; the first get the owner's alone. */
static cucore_status cucorei_open_pages(const cucore_mr *mr, cucorei_CUdeviceptr base,
                                        size_t offset, size_t size) {
    cucorei_CUmemAccessDesc host = {((const cucorei_virtual *)mr->self)->properties.location,
                                    CUCORE_ACCESS_READ_WRITE};
    int count = 0;
    if (mr->location.kind == CUCORE_MEMORY_PINNED)
        CUCOREI_TRY(CUCOREI_CU(MemSetAccess, (base + offset, size, &host, 1)));
    CUCOREI_TRY(cucorei_device_count(&count));
    for (int device = 0; device < count; device++) {
        cucorei_CUmemAccessDesc grant = cucorei_access_for(
            device,
            device == cucorei_mr_state(mr)->device ? CUCORE_ACCESS_READ_WRITE : CUCORE_ACCESS_NONE);
        if (offset) CUCOREI_TRY(cucorei_access_at(base, &grant));
        if (grant.flags) CUCOREI_TRY(CUCOREI_CU(MemSetAccess, (base + offset, size, &grant, 1)));
    }
    return CUCORE_OK;
}

/* Backs part of a range. Needs the context's scope. */
static cucore_status cucorei_map_pages(const cucore_mr *mr, cucorei_CUdeviceptr base, size_t offset,
                                       size_t size) {
    cucorei_CUmemGenericAllocationHandle pages = 0;
    CUCOREI_TRY(cucorei_allocate_patiently(mr, cucorei_create_pages, size, &pages));
    cucore_status status = CUCOREI_CU(MemMap, (base + offset, size, 0, pages, 0));
    cucorei_CUresult dropped = cucorei_cu.MemRelease(pages);
    CUCOREI_TRY(status);
    status = cucorei_checked(dropped, "cuMemRelease");
    if (status == CUCORE_OK) status = cucorei_open_pages(mr, base, offset, size);
    if (status != CUCORE_OK) cucorei_cu.MemUnmap(base + offset, size);
    return status;
}

static cucore_status cucorei_reserve_and_map(const cucore_mr *mr, cucorei_block *block) {
    size_t range = cucorei_range_for(mr, block->size);
    cucorei_CUdeviceptr base = 0;
    if (mr->location.kind == CUCORE_MEMORY_DEVICE && block->size > cucorei_mr_state(mr)->memory)
        return cucorei_out_of_memory(cucorei_mr_state(mr), CUCORE_MEMORY_DEVICE, NULL, block->size);
    cucorei_CUresult result = cucorei_cu.MemAddressReserve(&base, range, 0, 0, 0);
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY || result == CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return CUCOREI_FAIL(
            CUCORE_ERROR_OUT_OF_MEMORY,
            "out of addresses for a range of %zu bytes; is the resource's reserve too large?",
            range);
    CUCOREI_TRY(cucorei_checked(result, "cuMemAddressReserve"));
    cucore_status status = cucorei_map_pages(mr, base, 0, block->size);
    if (status != CUCORE_OK) cucorei_cu.MemAddressFree(base, range);
    block->pointer = (void *)(uintptr_t)base;
    return status;
}

static cucore_status cucorei_virtual_allocate(cucore_mr *mr, size_t size, bool exact,
                                              cucore_stream *stream, cucorei_block *block) {
    (void)exact, (void)stream;
    block->size = cucorei_virtual_block_size(mr, size);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_RETURN_IN(cucorei_mr_state(mr)->handle, cucorei_reserve_and_map(mr, block));
}

static void cucorei_virtual_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_CUdeviceptr base = cucorei_address(block.pointer);
    (void)stream;
    if (CUCOREI_CU(MemUnmap, (base, block.size)) == CUCORE_OK)
        (void)CUCOREI_CU(MemAddressFree, (base, cucorei_range_for(mr, block.size)));
}

static const cucorei_mr_methods cucorei_virtual_methods = {
    cucorei_virtual_allocate, cucorei_virtual_deallocate, NULL, cucorei_virtual_block_size};

static void cucorei_close_virtual_mr(cucore_mr *mr) {
    cucorei_free(mr->self);
}

static cucore_status cucorei_describe_virtual(const cucorei_state *state, int32_t kind,
                                              cucore_numa numa, cucorei_virtual *self) {
    cucorei_CUmemAllocationProp *properties = &self->properties;
    cucorei_CUmemGenericAllocationHandle trial = 0;
    CUCOREI_TRY(cucorei_need_feature(
        state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
        "virtual memory"));
    CUCOREI_TRY(cucorei_choose_place(kind, state->device, numa, &properties->location));
    properties->type = CUCOREI_CU_MEM_ALLOCATION_TYPE_PINNED;
    CUCOREI_TRY(
        cucorei_checked_place(cucorei_cu.MemGetAllocationGranularity(&self->page, properties, 0),
                              properties->location, "cuMemGetAllocationGranularity"));
    if (!numa.chosen) return CUCORE_OK;
    /* Only an allocation shows whether the node exists. */
    CUCOREI_TRY(cucorei_checked_place(cucorei_cu.MemCreate(&trial, self->page, properties, 0),
                                      properties->location, "cuMemCreate"));
    return CUCOREI_CU(MemRelease, (trial));
}

static cucore_status cucorei_create_virtual_mr(cucore_context *context, int32_t kind,
                                               const cucore_mr_virtual_options *options,
                                               cucore_mr **created) {
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_need_driver());
    cucore_mr *mr = cucorei_new_mr(context, kind, &cucorei_virtual_methods, options->label);
    CUCOREI_GOT(mr);
    cucorei_virtual *self = (cucorei_virtual *)(mr->self = cucorei_allocate(sizeof *self));
    mr->close = cucorei_close_virtual_mr;
    if (!self) return cucorei_discard(mr, CUCORE_ERROR_OUT_OF_MEMORY);
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope,
                               cucorei_describe_virtual(context->state, kind, options->numa, self));
    if (status != CUCORE_OK) return cucorei_discard(mr, status);
    self->reserve = cucorei_virtual_block_size(mr, options->reserve ? options->reserve
                                                                    : context->state->memory);
    cucorei_adopt(*created = mr, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_create_virtual(cucore_context *context,
                                                     const cucore_mr_virtual_options *options,
                                                     cucore_mr **mr) {
    cucore_mr_virtual_options defaults;
    int32_t kind;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_EXPECT(context, cucorei_context_class);
    if (!options) options = (cucore_mr_virtual_options *)memset(&defaults, 0, sizeof defaults);
    CUCOREI_TRY(cucorei_choose_kind((int)options->kind, &kind));
    CUCOREI_TRY(cucorei_check_numa(kind, options->numa));
    if (kind == CUCORE_MEMORY_MANAGED)
        return CUCOREI_INVALID("virtual memory is device or pinned memory, not managed");
    return cucorei_create_virtual_mr(context, kind, options, mr);
}

static cucore_status cucorei_expect_virtual(const cucore_buffer *buffer, cucore_mr **mr) {
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    if ((*mr = cucorei_buffer_mr(buffer)) != NULL && (*mr)->methods == &cucorei_virtual_methods)
        return cucorei_need_driver();
    return CUCOREI_UNSUPPORTED("this is for a whole buffer from cucore_mr_create_virtual");
}

static cucore_status cucorei_extend_block(const cucore_mr *mr, size_t size, cucorei_block *block) {
    size_t mapped = block->size, range = cucorei_range_for(mr, mapped);
    block->size = cucorei_virtual_block_size(mr, size);
    if (!block->pointer) return size ? cucorei_reserve_and_map(mr, block) : CUCORE_OK;
    if (size > range)
        return CUCOREI_INVALID("%zu bytes are past the %zu that were reserved for the buffer", size,
                               range);
    return block->size > mapped ? cucorei_map_pages(mr, cucorei_address(block->pointer), mapped,
                                                    block->size - mapped)
                                : CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_buffer_grow(cucore_buffer *buffer, size_t size) {
    cucore_mr *mr = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_expect_virtual(buffer, &mr));
    if (size < buffer->size)
        return CUCOREI_INVALID("a buffer of %zu bytes cannot shrink to %zu", buffer->size, size);
    cucorei_block block = cucorei_buffer_block(buffer);
    CUCOREI_TRY(cucorei_enter(cucorei_mr_state(mr)->handle, &scope));
    CUCOREI_TRY(cucorei_leave(&scope, cucorei_extend_block(mr, size, &block)));
    buffer->pointer = block.pointer;
    buffer->block_size = block.size;
    buffer->size = size;
    return CUCORE_OK;
}

static cucore_status cucorei_expect_mapped(const cucore_buffer *buffer, int device,
                                           cucore_mr **mr) {
    CUCOREI_TRY(cucorei_expect_virtual(buffer, mr));
    if (!buffer->pointer) return CUCOREI_INVALID("the buffer is empty");
    return cucorei_check_device(device);
}

CUDA_CORE_API cucore_status cucore_buffer_set_access(cucore_buffer *buffer, int device,
                                                     cucore_access access) {
    cucorei_CUmemAccessDesc grant = cucorei_access_for(device, access);
    cucore_mr *mr = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_access(access));
    CUCOREI_TRY(cucorei_expect_mapped(buffer, device, &mr));
    if (access && mr->location.kind == CUCORE_MEMORY_DEVICE && device != mr->location.device)
        CUCOREI_TRY(cucorei_need_peers(device, mr->location.device));
    CUCOREI_RETURN_IN(cucorei_mr_state(mr)->handle,
                      CUCOREI_CU(MemSetAccess, (cucorei_address(buffer->pointer),
                                                buffer->block_size, &grant, 1)));
}

CUDA_CORE_API cucore_status cucore_buffer_get_access(cucore_buffer *buffer, int device,
                                                     cucore_access *access) {
    cucorei_CUmemAccessDesc grant = cucorei_access_for(device, CUCORE_ACCESS_NONE);
    cucore_mr *mr = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(access);
    CUCOREI_TRY(cucorei_expect_mapped(buffer, device, &mr));
    CUCOREI_TRY(cucorei_enter(cucorei_mr_state(mr)->handle, &scope));
    CUCOREI_TRY(cucorei_leave(&scope, cucorei_access_at(cucorei_address(buffer->pointer), &grant)));
    *access = (cucore_access)grant.flags;
    return CUCORE_OK;
}

/* ---- Plain resources: one driver allocation for each buffer ---- */

static cucorei_CUresult cucorei_plain_block(const cucore_mr *mr, size_t size, void *result) {
    void **pointer = (void **)result;
    cucorei_CUdeviceptr address = 0;
    if (mr->location.kind == CUCORE_MEMORY_PINNED)
        return cucorei_cu.MemHostAlloc(pointer, size, CUCOREI_CU_MEMHOSTALLOC_PORTABLE);
    cucorei_CUresult outcome =
        mr->location.kind == CUCORE_MEMORY_MANAGED
            ? cucorei_cu.MemAllocManaged(&address, size, CUCOREI_CU_MEM_ATTACH_GLOBAL)
            : cucorei_cu.MemAlloc(&address, size);
    *pointer = (void *)(uintptr_t)address;
    return outcome;
}

static cucore_status cucorei_plain_allocate(cucore_mr *mr, size_t size, bool exact,
                                            cucore_stream *stream, cucorei_block *block) {
    (void)exact, (void)stream;
    block->size = size;
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_RETURN_IN(cucorei_mr_state(mr)->handle,
                      cucorei_allocate_patiently(mr, cucorei_plain_block, size, &block->pointer));
}

static void cucorei_plain_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_scope scope;
    (void)stream;
    (void)cucorei_enter(cucorei_mr_state(mr)->handle, &scope);
    cucorei_leave(&scope, mr->location.kind == CUCORE_MEMORY_PINNED
                              ? CUCOREI_CU(MemFreeHost, (block.pointer))
                              : CUCOREI_CU(MemFree, (cucorei_address(block.pointer))));
}

static cucore_status cucorei_create_plain_mr(cucore_context *context, int32_t kind,
                                             const char *label, cucore_mr **mr) {
    static const cucorei_mr_methods methods = {cucorei_plain_allocate, cucorei_plain_deallocate,
                                               NULL, NULL};
    CUCOREI_GOT(*mr = cucorei_new_mr(context, kind, &methods, label));
    (*mr)->frees_block = true;
    cucorei_adopt(*mr, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_create_plain(cucore_context *context,
                                                   const cucore_mr_plain_options *options,
                                                   cucore_mr **mr) {
    int32_t kind;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_choose_kind(options ? (int)options->kind : 0, &kind));
    if (options) CUCOREI_TRY(cucorei_check_numa(kind, options->numa));
    if (options && options->numa.chosen) { /* cuMemHostAlloc cannot be told a node */
        cucore_mr_virtual_options on_node = {options->label, CUCORE_MEMORY_PINNED, 1,
                                             options->numa};
        return cucorei_create_virtual_mr(context, kind, &on_node, mr);
    }
    CUCOREI_TRY(cucorei_need_driver());
    if (kind == CUCORE_MEMORY_MANAGED)
        CUCOREI_TRY(cucorei_need_feature(
            context->state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, "managed memory"));
    return cucorei_create_plain_mr(context, kind, CUCOREI_OPTION(options, label), mr);
}

/* ---- Pinning the caller's memory ---- */

/* Owns the pinned buffer. Its parent is a host buffer with the caller's record, which
 * so goes last. */
typedef struct cucorei_registration {
    cucorei_object object;
    cucore_context *context; /* held */
    void *pointer;           /* NULL unless it is pinned */
} cucorei_registration;

static cucore_status cucorei_unpin(const cucorei_registration *registration) {
    CUCOREI_RETURN_IN(registration->context->state->handle,
                      CUCOREI_CU(MemHostUnregister, (registration->pointer)));
}

static cucorei_verdict cucorei_destroy_registration(cucorei_object *object) {
    cucorei_registration *registration = (cucorei_registration *)object;
    if (registration->pointer && cucorei_me.patience == CUCOREI_NEVER_WAITS)
        return CUCOREI_BLOCKING;
    if (registration->pointer && cucorei_worth_retrying(cucorei_unpin(registration)))
        (void)cucorei_unpin(registration);
    cucorei_drop(registration->context);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_registration_class = {
    "registration", cucorei_destroy_registration, NULL, CUCOREI_INTERNAL};

static cucore_status cucorei_pin(void *pointer, size_t size, bool read_only) {
    unsigned flags = CUCOREI_CU_MEMHOSTREGISTER_PORTABLE;
    cucorei_catch_up(CUCOREI_MAY_BLOCK); /* the same memory may be waiting to be unpinned */
    cucorei_CUresult result = cucorei_cu.MemHostRegister(pointer, size, flags);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE && read_only)
        result =
            cucorei_cu.MemHostRegister(pointer, size, flags | CUCOREI_CU_MEMHOSTREGISTER_READ_ONLY);
    if (result == CUCOREI_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
        return CUCOREI_INVALID("some of the %zu bytes at %p are registered already", size, pointer);
    return cucorei_explained(result, "cuMemHostRegister", CUCOREI_CUDA_ERROR_INVALID_VALUE,
                             CUCORE_ERROR_INVALID_ARGUMENT,
                             "the driver cannot pin this memory: it must be ordinary, mapped, and "
                             "writable unless options say read_only");
}

/* All that can fail once the pinned buffer exists. Needs the context's scope. */
static cucore_status cucorei_register(cucore_buffer *pinned, cucore_context *context,
                                      cucore_ownership ownership, cucore_buffer_options options) {
    cucorei_registration *registration =
        CUCOREI_NEW(cucorei_registration, cucorei_registration_class, NULL, NULL);
    cucore_buffer *memory = NULL;
    CUCOREI_GOT(registration);
    cucorei_hold(registration->context = context);
    cucorei_adopt(pinned, cucorei_held_by(registration));
    if (pinned->size) CUCOREI_TRY(cucorei_pin(pinned->pointer, pinned->size, options.read_only));
    options.location = cucorei_location(CUCORE_MEMORY_HOST, 0);
    cucore_status status =
        cucorei_wrap_memory(pinned->pointer, pinned->size, ownership, options, &memory);
    if (status != CUCORE_OK && pinned->size) cucorei_cu.MemHostUnregister(pinned->pointer);
    CUCOREI_TRY(status);
    cucorei_hide(memory);
    registration->object.parent = &memory->tracked.object;
    if (pinned->size) registration->pointer = pinned->pointer;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_buffer_register(cucore_context *context, void *pointer,
                                                   size_t size, cucore_ownership ownership,
                                                   const cucore_buffer_options *options,
                                                   cucore_buffer **buffer) {
    cucore_buffer_options outer = {CUCOREI_OPTION(options, label),
                                   context,
                                   NULL,
                                   {CUCORE_MEMORY_PINNED, 0},
                                   options && options->read_only};
    cucore_buffer *pinned = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "buffer", CUCORE_MR_DEALLOCATES));
    CUCOREI_TRY(cucorei_check_range(pointer, size));
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_wrap_memory(pointer, size, cucore_borrowed(), outer, &pinned));
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(
            &scope, cucorei_register(pinned, context, ownership, cucorei_buffer_options(options)));
    if (status != CUCORE_OK) return cucorei_discard(pinned, status);
    *buffer = pinned;
    return CUCORE_OK;
}

/* ---- Spans ---- */

static inline cucore_span cucorei_span(const void *data, size_t size, cucore_buffer *buffer) {
    cucore_span span = {(void *)(uintptr_t)data, size, buffer};
    return span;
}

#define CUCOREI_REFUSED_SIZE SIZE_MAX

CUDA_CORE_API cucore_span cucore_span_of(cucore_buffer *buffer) {
    if (!cucorei_is(buffer, &cucorei_buffer_class))
        return cucorei_span(NULL, CUCOREI_REFUSED_SIZE, NULL);
    return cucorei_span(buffer->pointer, buffer->size, buffer);
}

CUDA_CORE_API cucore_span cucore_span_raw(const void *data, size_t size) {
    cucore_span span = {(void *)(uintptr_t)data, size, NULL};
    return span;
}

CUDA_CORE_API cucore_span cucore_span_slice(cucore_span span, size_t offset, size_t size) {
    bool refused = span.size == CUCOREI_REFUSED_SIZE || (span.size && !span.data);
    if (refused || offset > span.size || size > span.size - offset)
        return cucorei_span(NULL, CUCOREI_REFUSED_SIZE, NULL);
    return cucorei_span(cucorei_offset(span.data, (int64_t)offset), size, span.buffer);
}

static inline bool cucorei_buffer_contains(const cucore_buffer *buffer, const void *data,
                                           size_t size) {
    size_t offset = (uintptr_t)data - (uintptr_t)buffer->pointer;
    return !size || (offset <= buffer->size && size <= buffer->size - offset);
}

static inline cucore_status cucorei_check_span(const cucore_span *span, const char *name) {
    if (span->size == CUCOREI_REFUSED_SIZE)
        return CUCOREI_INVALID("%s is a span of no buffer, or a slice that is out of range", name);
    if (!span->buffer) return cucorei_check_range(span->data, span->size);
    if (!cucorei_is(span->buffer, &cucorei_buffer_class))
        return CUCOREI_INVALID("the buffer of %s is not a live buffer; was it released?", name);
    if (cucorei_buffer_contains(span->buffer, span->data, span->size)) return CUCORE_OK;
    return CUCOREI_INVALID("%s reaches outside its buffer of %zu bytes", name, span->buffer->size);
}

static inline cucore_status cucorei_check_target(const cucore_span *target) {
    CUCOREI_TRY(cucorei_check_span(target, "target"));
    if (!target->buffer || !target->buffer->read_only) return CUCORE_OK;
    return CUCOREI_INVALID("target is read-only");
}

/* One side of a copy or fill. */
typedef struct cucorei_side {
    cucore_span span;
    int32_t kind;   /* what the memory is */
    int32_t device; /* -1: not looked up */
    bool ordinary;  /* what the caller takes it for: a "CPU" tensor may in fact be pinned */
} cucorei_side;

/* location is what the caller says, or zero. */
static inline cucore_status cucorei_side_at(const cucore_span *span, cucore_location location,
                                            cucorei_side *side) {
    bool said_host = location.kind == CUCORE_MEMORY_HOST;
    if (!location.kind || said_host) CUCOREI_TRY(cucorei_locate(span->data, &location));
    side->span = *span;
    side->device = location.device;
    side->kind = said_host && location.kind == CUCORE_MEMORY_MANAGED ? (int32_t)CUCORE_MEMORY_PINNED
                                                                     : location.kind;
    side->ordinary =
        said_host ? side->kind != CUCORE_MEMORY_DEVICE : side->kind == CUCORE_MEMORY_HOST;
    return CUCORE_OK;
}

static inline cucore_status cucorei_side_of(const cucore_span *span, cucorei_side *side) {
    return cucorei_side_at(span, span->buffer ? span->buffer->location : cucorei_location(0, 0),
                           side);
}

static cucore_status cucorei_refuse_ordinary_in_capture(void) {
    return cucorei_refuse_in_capture(CUCOREI_CAPTURING,
                                     "using ordinary host memory, rather than pinned,");
}

/* Ordinary memory is not tracked, since the call is finished with it on return. */
static inline cucore_status cucorei_work_uses_side(cucorei_work *work, const cucorei_side *side) {
    if (!side->ordinary) return cucorei_work_uses(work, cucorei_tracking(side->span.buffer));
    return work->capture ? cucorei_refuse_ordinary_in_capture() : CUCORE_OK;
}

/* Begins work that names both sides. If this fails there is nothing to end. */
static inline cucore_status cucorei_work_begin_copy(cucorei_work *work, cucore_stream *stream,
                                                    const cucorei_side *target,
                                                    const cucorei_side *source) {
    CUCOREI_TRY(cucorei_work_begin(work, stream));
    cucore_status status = cucorei_work_uses_side(work, source);
    if (status == CUCORE_OK) status = cucorei_work_uses_side(work, target);
    if (status != CUCORE_OK) cucorei_work_finish(work, status, false);
    return status;
}

static cucore_status cucorei_check_streamless(const cucorei_side *side) {
    if (cucorei_is_host_memory(side->kind)) return CUCORE_OK;
    return CUCOREI_INVALID("stream is NULL, but %s memory needs one",
                           cucorei_kind_name(side->kind));
}

/* Waits for the stream of some work that is not being captured. */
static cucore_status cucorei_work_drain(const cucorei_work *work) {
    CUCOREI_RETURN_IN(NULL, cucorei_drain_stream(work->stream));
}

/* ---- Large copies of ordinary host memory ----
 *
 * The driver moves such memory through pinned buffers on one thread, so one core's memcpy sets the
 * pace. Here several threads do, each with two chunks: one crosses the bus while the other is
 * filled or emptied. They live for one copy, so fork, exit and unloading need not know of them. */

enum { CUCOREI_MAX_COPY_THREADS = 16, CUCOREI_DEFAULT_COPY_THREADS = 12 };
#define CUCOREI_CHUNK (2 * CUCOREI_MIB)
#define CUCOREI_SMALLEST_STAGED (16 * CUCOREI_MIB) /* below it, starting the threads costs more */
/* Pinning the chunks takes as long as the driver needs for this much, so it is not
 * done for less. */
#define CUCOREI_STAGING_PAYS_FROM (128 * CUCOREI_MIB)

typedef struct cucorei_staging {
    cucorei_object object;
    unsigned long long context_id;
    cucorei_atomic busy; /* one copy at a time fills the bus; another goes to the driver */
    cucorei_atomic bytes_offered;
    void *chunk_pairs[CUCOREI_MAX_COPY_THREADS];
} cucorei_staging;
CUCOREI_FITS_A_SLOT(cucorei_staging);

/* Blocks. The context may have been destroyed since, and taken the memory with it. */
static cucore_status cucorei_free_chunk_pair(const cucorei_staging *staging, void *pair) {
    cucorei_CUcontext context = NULL;
    unsigned long long id = 0;
    CUCOREI_TRY(cucorei_pointer_attribute(pair, CUCOREI_CU_POINTER_ATTRIBUTE_CONTEXT, &context));
    if (context) CUCOREI_TRY(CUCOREI_CU(CtxGetId, (context, &id)));
    if (!context || id != staging->context_id) return CUCORE_OK;
    CUCOREI_RETURN_IN(context, CUCOREI_CU(MemFreeHost, (pair)));
}

static void cucorei_empty_staging(cucorei_staging *staging) {
    for (size_t i = 0; i < CUCOREI_MAX_COPY_THREADS && staging->chunk_pairs[i]; i++) {
        if (cucorei_worth_retrying(cucorei_free_chunk_pair(staging, staging->chunk_pairs[i])))
            (void)cucorei_free_chunk_pair(staging, staging->chunk_pairs[i]);
        staging->chunk_pairs[i] = NULL;
    }
    cucorei_store(&staging->bytes_offered, 0);
}

static cucorei_verdict cucorei_destroy_staging(cucorei_object *object) {
    cucorei_staging *staging = (cucorei_staging *)object;
    if (staging->chunk_pairs[0] && cucorei_me.patience == CUCOREI_NEVER_WAITS)
        return CUCOREI_BLOCKING;
    cucorei_empty_staging(staging);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_staging_class = {"staging area", cucorei_destroy_staging, NULL,
                                                    CUCOREI_INTERNAL};

static cucorei_staging *cucorei_staging_of(const cucorei_state *state) {
    return (cucorei_staging *)cucorei_load_pointer(&state->parts[CUCOREI_STAGING_PART]);
}

static void cucorei_trim_staging(const cucorei_state *state) {
    cucorei_staging *staging = cucorei_staging_of(state);
    if (!staging || cucorei_swap(&staging->busy, 1)) return;
    cucorei_empty_staging(staging);
    cucorei_store(&staging->busy, 0);
}

typedef struct cucorei_staged_copy {
    char *host;
    cucorei_CUdeviceptr device;
    size_t size, chunk;
    bool upload;
    cucorei_CUstream side;
    cucorei_atomic next; /* the offset of the first chunk that no thread has taken */
    cucorei_atomic failure;
} cucorei_staged_copy;

typedef struct cucorei_copier {
    cucorei_staged_copy *copy;
    char *chunks;
    cucorei_marker *crossed[2];
    cucorei_os_thread thread;
} cucorei_copier;

/* What one of a copier's two chunks holds. */
typedef struct cucorei_piece {
    size_t offset, size;
} cucorei_piece;

static cucorei_CUresult cucorei_start_piece(const cucorei_copier *copier, unsigned turn,
                                            cucorei_piece *piece) {
    cucorei_staged_copy *copy = copier->copy;
    char *chunk = copier->chunks + turn * CUCOREI_CHUNK;
    piece->offset = cucorei_fetch_add(&copy->next, copy->chunk);
    piece->size =
        piece->offset < copy->size ? CUCOREI_MIN(copy->chunk, copy->size - piece->offset) : 0;
    if (!piece->size) return CUCOREI_CUDA_SUCCESS;
    cucorei_CUdeviceptr device = copy->device + piece->offset, pinned = cucorei_address(chunk);
    if (copy->upload) memcpy(chunk, copy->host + piece->offset, piece->size);
    cucorei_CUresult result = cucorei_cu.MemcpyAsync(
        copy->upload ? device : pinned, copy->upload ? pinned : device, piece->size, copy->side);
    return result ? result : cucorei_cu.EventRecord(copier->crossed[turn]->event, copy->side);
}

static cucorei_CUresult cucorei_finish_piece(const cucorei_copier *copier, unsigned turn,
                                             cucorei_piece piece) {
    if (!piece.size) return CUCOREI_CUDA_SUCCESS;
    cucorei_CUresult result = cucorei_cu.EventSynchronize(copier->crossed[turn]->event);
    if (!result && !copier->copy->upload)
        memcpy(copier->copy->host + piece.offset, copier->chunks + turn * CUCOREI_CHUNK,
               piece.size);
    return result;
}

static cucorei_os_thread_result cucorei_run_copier(void *argument) {
    const cucorei_copier *copier = (const cucorei_copier *)argument;
    cucorei_piece pieces[2];
    int mode = cucorei_relax();
    cucorei_CUresult result = cucorei_start_piece(copier, 0, &pieces[0]);
    for (unsigned turn = 0; !result && pieces[turn].size; turn ^= 1) {
        result = cucorei_start_piece(copier, turn ^ 1, &pieces[turn ^ 1]);
        if (!result) result = cucorei_finish_piece(copier, turn, pieces[turn]);
    }
    if (result) cucorei_store(&copier->copy->failure, (uint64_t)result);
    cucorei_restore_mode(mode);
    return 0;
}

/* The caller is the first copier, and does the share of any thread that cannot be started. */
static cucore_status cucorei_run_copiers(cucorei_staged_copy *copy, cucorei_copier *copiers,
                                         unsigned count) {

    unsigned started = 1;
    while (started < count &&
           cucorei_thread_start(&copiers[started].thread, cucorei_run_copier, &copiers[started]))
        started++;
    cucorei_run_copier(&copiers[0]);
    while (--started) cucorei_thread_join(copiers[started].thread);
    cucorei_CUresult failure = (cucorei_CUresult)cucorei_load(&copy->failure);
    if (failure) cucorei_cu.StreamSynchronize(copy->side); /* pieces may still be crossing */
    return cucorei_checked(failure, "a staged copy");
}

/* How many threads pay for this copy; 1 leaves it to the driver. */
static inline unsigned cucorei_copy_threads(size_t size) {
    if (size < CUCOREI_SMALLEST_STAGED) return 1;
    unsigned threads = cucorei_config.copy_threads;
    if (!threads) {
        unsigned cores = cucorei_usable_cores();
        threads = cores < 3 ? 1 : CUCOREI_MIN(cores, (unsigned)CUCOREI_DEFAULT_COPY_THREADS);
    }
    threads = CUCOREI_MIN(threads, (unsigned)CUCOREI_MAX_COPY_THREADS);
    return (unsigned)CUCOREI_MIN(threads, size / CUCOREI_CHUNK);
}

/* The staging area with chunks for *threads copiers, or for fewer; NULL if the driver should copy.
 * Needs the context's scope. */
static cucorei_staging *cucorei_claim_staging(cucorei_state *state, size_t size,
                                              unsigned *threads) {
    cucorei_staging *staging = cucorei_staging_of(state);
    if (!staging) {
        if ((staging = CUCOREI_NEW(cucorei_staging, cucorei_staging_class, NULL, NULL)) == NULL)
            return NULL;
        staging->context_id = state->id;
        staging = (cucorei_staging *)cucorei_publish(&state->parts[CUCOREI_STAGING_PART], staging);
    }
    bool pays =
        cucorei_fetch_add(&staging->bytes_offered, size) + size >= CUCOREI_STAGING_PAYS_FROM;
    if ((!pays && !cucorei_config.copy_threads) || cucorei_swap(&staging->busy, 1)) return NULL;
    unsigned ready = 0;
    for (void *pair = NULL; ready < *threads; ready++) {
        if (staging->chunk_pairs[ready]) continue;
        if (cucorei_cu.MemHostAlloc(&pair, 2 * CUCOREI_CHUNK, 0) != CUCOREI_CUDA_SUCCESS) break;
        staging->chunk_pairs[ready] = pair;
    }
    if ((*threads = ready) > 1) return staging;
    cucorei_store(&staging->busy, 0);
    return NULL;
}

/* Needs the context's scope, and the caller's stream drained. The copy is finished on return. */
static cucore_status cucorei_copy_through(const cucorei_staging *staging, cucore_context *context,
                                          cucorei_staged_copy *copy, unsigned threads) {
    cucorei_copier copiers[CUCOREI_MAX_COPY_THREADS];
    memset(copiers, 0, sizeof copiers);
    /* Several pieces for each thread, or filling and crossing would not overlap. */
    copy->chunk = CUCOREI_CHUNK;
    while (copy->chunk > CUCOREI_CHUNK / 4 && copy->size / copy->chunk < 4 * (size_t)threads)
        copy->chunk /= 2;
    cucore_status status = cucorei_side_stream(context->state, &copy->side);
    for (unsigned i = 0; i < threads; i++) {
        copiers[i].copy = copy;
        copiers[i].chunks = (char *)staging->chunk_pairs[i];
        for (int turn = 0; turn < 2 && status == CUCORE_OK; turn++)
            status = cucorei_take_marker(context, &copiers[i].crossed[turn]);
    }
    if (status == CUCORE_OK && threads) status = cucorei_run_copiers(copy, copiers, threads);
    for (unsigned i = 0; i < 2 * threads; i++) cucorei_drop_marker(copiers[i / 2].crossed[i % 2]);
    return status;
}

/* Leaves *copied false where the driver should do it after all. Needs the context's scope. */
static cucore_status cucorei_try_staged_copy(cucore_stream *stream, cucorei_staged_copy *copy,
                                             unsigned threads, bool *copied) {
    CUCOREI_TRY(cucorei_drain_stream(stream));
    cucorei_staging *staging = cucorei_claim_staging(stream->state, copy->size, &threads);
    if (!staging) return CUCORE_OK;
    cucore_status status =
        cucorei_copy_through(staging, cucorei_stream_context(stream), copy, threads);
    cucorei_store(&staging->busy, 0);
    *copied = true;
    return status;
}

/* ---- Copies ---- */

static inline cucore_status cucorei_driver_copy(const cucorei_work *work, void *target,
                                                const void *source, size_t size) {
    return CUCOREI_CU(MemcpyAsync,
                      (cucorei_address(target), cucorei_address(source), size, work->handle));
}

static inline bool cucorei_are_peers(const cucorei_side *a, const cucorei_side *b) {
    return a->kind == CUCORE_MEMORY_DEVICE && b->kind == CUCORE_MEMORY_DEVICE &&
           a->device != b->device && a->device >= 0 && b->device >= 0;
}

static cucore_status cucorei_hold_side_context(const cucorei_side *side, cucore_context **context) {
    if (side->span.buffer) CUCOREI_TRY(cucorei_buffer_context(side->span.buffer, context));
    if (!*context || (*context)->state->device != side->device) {
        *context = NULL;
        return cucorei_hold_context_on(side->device, context);
    }
    cucorei_hold(*context);
    return CUCORE_OK;
}

/* Without peer access, the driver copies between two devices' pools only if it is told the
 * contexts. */
static CUCOREI_APART cucore_status cucorei_peer_copy(const cucorei_work *work,
                                                     const cucorei_side *target,
                                                     const cucorei_side *source) {
    cucore_context *to = NULL, *from = NULL;
    CUCOREI_TRY(cucorei_hold_side_context(target, &to));
    cucore_status status = cucorei_hold_side_context(source, &from);
    if (status == CUCORE_OK) {
        status =
            CUCOREI_CU(MemcpyPeerAsync, (cucorei_address(target->span.data), to->state->handle,
                                         cucorei_address(source->span.data), from->state->handle,
                                         source->span.size, work->handle));
        cucorei_drop(from);
    }
    cucorei_drop(to);
    return status;
}

/* A bare pointer that was not looked up may be from another device's pool. */
static CUCOREI_COLD cucore_status cucorei_copy_refused(const cucorei_work *work,
                                                       const cucorei_side *target,
                                                       const cucorei_side *source,
                                                       cucorei_CUresult result) {
    cucorei_side to, from;
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE && source->device < 0 && !work->capture) {
        CUCOREI_TRY(cucorei_side_of(&target->span, &to));
        CUCOREI_TRY(cucorei_side_of(&source->span, &from));
        if (cucorei_are_peers(&to, &from)) return cucorei_peer_copy(work, &to, &from);
    }
    return cucorei_checked(result, "cuMemcpyAsync");
}

/* A copy with no ordinary memory. The driver cannot capture its peer copy. */
static inline cucore_status cucorei_direct_copy(const cucorei_work *work,
                                                const cucorei_side *target,
                                                const cucorei_side *source) {
    if (cucorei_are_peers(target, source) && !work->capture)
        return cucorei_peer_copy(work, target, source);
    cucorei_CUresult result =
        cucorei_cu.MemcpyAsync(cucorei_address(target->span.data),
                               cucorei_address(source->span.data), source->span.size, work->handle);
    return result == CUCOREI_CUDA_SUCCESS ? CUCORE_OK
                                          : cucorei_copy_refused(work, target, source, result);
}

static cucore_status cucorei_stage(const cucorei_work *work, const cucorei_side *target,
                                   const cucorei_side *source, unsigned threads, bool *copied) {
    cucorei_staged_copy copy;
    memset(&copy, 0, sizeof copy);
    copy.upload = source->ordinary;
    copy.host = (char *)(copy.upload ? source : target)->span.data;
    copy.device = cucorei_address((copy.upload ? target : source)->span.data);
    copy.size = source->span.size;
    CUCOREI_RETURN_IN(work->stream->state->handle,
                      cucorei_try_staged_copy(work->stream, &copy, threads, copied));
}

/* A copy with ordinary memory on at least one side. Sets *pending if it is still under way. */
static cucore_status cucorei_copy_ordinary(const cucorei_work *work, const cucorei_side *target,
                                           const cucorei_side *source, bool *pending) {
    const cucorei_side *host = source->ordinary ? source : target;
    const cucorei_side *other = source->ordinary ? target : source;
    size_t size = source->span.size;
    if (cucorei_is_host_memory(other->kind)) {
        CUCOREI_TRY(cucorei_work_drain(work));
        memmove(target->span.data, source->span.data, size);
        return CUCORE_OK;
    }
    bool pageable = host->kind == CUCORE_MEMORY_HOST && other->kind == CUCORE_MEMORY_DEVICE;
    unsigned threads = pageable ? cucorei_copy_threads(size) : 1;
    bool copied = false;
    if (threads > 1) CUCOREI_TRY(cucorei_stage(work, target, source, threads, &copied));
    if (copied) return CUCORE_OK;
    CUCOREI_TRY(cucorei_driver_copy(work, target->span.data, source->span.data, size));
    *pending = true;
    /* Memory that the device cannot reach is read, or written, before the driver returns. */
    if (!pageable || work->stream->state->reads_host_memory)
        CUCOREI_TRY(cucorei_work_drain(work));
    else if (host == source)
        return CUCORE_OK;
    *pending = false;
    return CUCORE_OK;
}

static inline bool cucorei_spans_overlap(const cucore_span *a, const cucore_span *b) {
    return (uintptr_t)a->data < (uintptr_t)b->data + b->size &&
           (uintptr_t)b->data < (uintptr_t)a->data + a->size;
}

static inline cucore_status cucorei_check_apart(const cucorei_side *target,
                                                const cucorei_side *source) {
    if (target->span.data == source->span.data ||
        !cucorei_spans_overlap(&target->span, &source->span))
        return CUCORE_OK;
    return CUCOREI_INVALID("target and source overlap, which the GPU cannot copy");
}

static cucore_status cucorei_copy_sides(cucore_stream *stream, const cucorei_side *target,
                                        const cucorei_side *source) {
    cucorei_work work;
    bool ordinary = target->ordinary || source->ordinary, pending = false;
    if (!stream) {
        CUCOREI_TRY(cucorei_check_streamless(target));
        CUCOREI_TRY(cucorei_check_streamless(source));
        /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): both spans were checked */
        memmove(target->span.data, source->span.data, source->span.size);
        return CUCORE_OK;
    }
    if (!ordinary && target->span.data == source->span.data) return CUCORE_OK;
    if (!ordinary) CUCOREI_TRY(cucorei_check_apart(target, source));
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, target, source));
    if (!ordinary) return cucorei_work_end(&work, cucorei_direct_copy(&work, target, source));
    cucore_status status = cucorei_copy_ordinary(&work, target, source, &pending);
    return cucorei_work_finish(&work, status, pending);
}

static inline bool cucorei_is_device_buffer(const cucore_span *span) {
    return span->buffer && span->buffer->location.kind == CUCORE_MEMORY_DEVICE;
}

/* Looking a pointer up adds a twentieth to a small copy. Between a device buffer and a bare pointer
 * the driver does the right thing whatever that is, unless the copy is captured
 * or worth staging. */
static inline cucore_status cucorei_location_matters(cucore_stream *stream,
                                                     const cucore_span *target,
                                                     const cucore_span *source, bool *matters) {
    cucorei_stream_mode mode = CUCOREI_CAPTURING;
    if (stream && !stream->is_default && !stream->state->reads_host_memory &&
        source->size < CUCOREI_SMALLEST_STAGED &&
        (target->buffer ? cucorei_is_device_buffer(target) && !source->buffer
                        : cucorei_is_device_buffer(source)))
        CUCOREI_TRY(cucorei_get_stream_mode(stream, &mode));
    *matters = mode != CUCOREI_EAGER;
    return CUCORE_OK;
}

static inline cucore_status cucorei_check_copy(const cucore_span *target,
                                               const cucore_span *source) {
    CUCOREI_TRY(cucorei_check_target(target));
    CUCOREI_TRY(cucorei_check_span(source, "source"));
    if (target->size == source->size) return CUCORE_OK;
    return CUCOREI_INVALID(
        "target has %zu bytes but source has %zu; cucore_span_slice takes a part", target->size,
        source->size);
}

static cucore_status cucorei_copy(cucore_stream *stream, cucore_span target, cucore_span source) {
    cucorei_side to = {target, CUCORE_MEMORY_DEVICE, -1, false},
                 from = {source, CUCORE_MEMORY_DEVICE, -1, false};
    bool look_up = true;
    CUCOREI_TRY(cucorei_check_copy(&target, &source));
    if (stream) CUCOREI_TRY(cucorei_check_stream(stream));
    if (!source.size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_location_matters(stream, &target, &source, &look_up));
    if (look_up) CUCOREI_TRY(cucorei_side_of(&target, &to));
    if (look_up) CUCOREI_TRY(cucorei_side_of(&source, &from));
    return cucorei_copy_sides(stream, &to, &from);
}

CUDA_CORE_API cucore_status cucore_copy(cucore_stream *stream, cucore_span target,
                                        cucore_span source) {
    CUCOREI_ENTER();
    return cucorei_copy(stream, target, source);
}

/* ---- Batches of copies ---- */

enum { CUCOREI_BATCH = 256 }; /* copies for each driver call */

typedef struct cucorei_batch {
    cucorei_CUdeviceptr targets[CUCOREI_BATCH], sources[CUCOREI_BATCH];
    size_t sizes[CUCOREI_BATCH], count;
} cucorei_batch;

static cucore_status cucorei_sides_of_item(const cucore_copy_item *item, cucorei_side *to,
                                           cucorei_side *from) {
    CUCOREI_TRY(cucorei_side_of(&item->target, to));
    return cucorei_side_of(&item->source, from);
}

/* Refuses all that cucorei_copy would, so that no part of a bad batch is queued. */
static cucore_status cucorei_check_item(const cucore_copy_item *item, const cucorei_work *work) {
    cucorei_side to, from;
    CUCOREI_TRY(cucorei_check_copy(&item->target, &item->source));
    if (!item->source.size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_sides_of_item(item, &to, &from));
    if (!work) CUCOREI_TRY(cucorei_check_streamless(&to));
    if (!work) return cucorei_check_streamless(&from);
    if (to.ordinary || from.ordinary)
        return work->capture ? cucorei_refuse_ordinary_in_capture() : CUCORE_OK;
    return cucorei_check_apart(&to, &from);
}

static cucore_status cucorei_check_items(const cucore_copy_item *items, size_t count,
                                         const cucorei_work *work) {
    for (size_t i = 0; i < count; i++) {
        cucore_status status = cucorei_check_item(&items[i], work);
        if (status != CUCORE_OK) return cucorei_blame("item", i, status);
    }
    return CUCORE_OK;
}

static cucore_status cucorei_flush_batch(const cucorei_work *work, cucorei_batch *batch) {
    cucorei_CUmemcpyAttributes in_order = {
        CUCOREI_CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, {0, 0}, {0, 0}, 0};
    size_t count = batch->count, first = 0;
    batch->count = 0;
    if (!count) return CUCORE_OK;
    return CUCOREI_CU(MemcpyBatchAsync, (batch->targets, batch->sources, batch->sizes, count,
                                         &in_order, &first, 1, work->handle));
}

static cucore_status cucorei_queue_item(cucorei_work *work, const cucore_copy_item *item,
                                        cucorei_batch *batch) {
    cucorei_side to, from;
    bool pending = false;
    if (!item->source.size || item->target.data == item->source.data) return CUCORE_OK;
    CUCOREI_TRY(cucorei_sides_of_item(item, &to, &from));
    CUCOREI_TRY(cucorei_work_uses_side(work, &from));
    CUCOREI_TRY(cucorei_work_uses_side(work, &to));
    if (to.ordinary || from.ordinary) return cucorei_copy_ordinary(work, &to, &from, &pending);
    if (!cucorei_cu.MemcpyBatchAsync || work->capture || cucorei_is_legacy(work->stream) ||
        cucorei_are_peers(&to, &from))
        return cucorei_direct_copy(work, &to, &from);
    batch->targets[batch->count] = cucorei_address(to.span.data);
    batch->sources[batch->count] = cucorei_address(from.span.data);
    batch->sizes[batch->count] = from.span.size;
    return ++batch->count == CUCOREI_BATCH ? cucorei_flush_batch(work, batch) : CUCORE_OK;
}

static cucore_status cucorei_queue_items(cucorei_work *work, const cucore_copy_item *items,
                                         size_t count) {
    cucorei_batch batch;
    batch.count = 0;
    CUCOREI_TRY(cucorei_check_items(items, count, work));
    CUCOREI_TRY(cucorei_work_enter(work));
    for (size_t i = 0; i < count; i++) CUCOREI_TRY(cucorei_queue_item(work, &items[i], &batch));
    return cucorei_flush_batch(work, &batch);
}

CUDA_CORE_API cucore_status cucore_copy_batch(cucore_stream *stream, const cucore_copy_item *items,
                                              size_t count) {
    cucorei_work work;
    CUCOREI_ENTER();
    if (count) CUCOREI_NEED(items);
    if (stream) {
        CUCOREI_TRY(cucorei_work_begin(&work, stream));
        return cucorei_work_finish(&work, cucorei_queue_items(&work, items, count),
                                   true); /* after a failure part of it may be queued */
    }
    CUCOREI_TRY(cucorei_check_items(items, count, NULL));
    for (size_t i = 0; i < count; i++)
        CUCOREI_TRY(cucorei_copy(NULL, items[i].target, items[i].source));
    return CUCORE_OK;
}

/* ---- Fills ---- */

typedef struct cucorei_pattern {
    unsigned char bytes[CUCORE_MAX_PATTERN]; /* a copy: the caller's may lie inside the target */
    size_t size;
} cucorei_pattern;

/* Eight zero bytes are one zero byte, which the driver sets at full speed. */
static void cucorei_shorten_pattern(cucorei_pattern *pattern) {
    for (size_t period = 1; period <= 4 && period < pattern->size; period *= 2)
        if (pattern->size % period == 0 &&
            memcmp(pattern->bytes, pattern->bytes + period, pattern->size - period) == 0)
            pattern->size = period;
}

static void cucorei_fill_host(cucore_span target, const cucorei_pattern *pattern) {
    char *data = (char *)target.data;
    if (pattern->size == 1) {
        memset(data, pattern->bytes[0], target.size);
        return;
    }
    memcpy(data, pattern->bytes, pattern->size);
    for (size_t done = pattern->size; done < target.size; done *= 2)
        memcpy(data + done, data, CUCOREI_MIN(done, target.size - done));
}

/* width is 1, 2 or 4, and the address a multiple of it. */
static cucore_status cucorei_driver_fill(const cucorei_work *work, cucorei_CUdeviceptr address,
                                         const unsigned char *value, size_t width, size_t count) {
    uint16_t half;
    uint32_t word;
    if (width == 1) return CUCOREI_CU(MemsetD8Async, (address, *value, count, work->handle));
    memcpy(&half, value, sizeof half);
    if (width == 2) return CUCOREI_CU(MemsetD16Async, (address, half, count, work->handle));
    memcpy(&word, value, sizeof word);
    return CUCOREI_CU(MemsetD32Async, (address, word, count, work->handle));
}

/* A pattern that the driver cannot repeat is set once, piece by piece, and then doubled by copies.
 * No host memory is involved, so this can be captured. */
static cucore_status cucorei_fill_device(const cucorei_work *work, cucore_span target,
                                         const cucorei_pattern *pattern) {
    cucorei_CUdeviceptr address = cucorei_address(target.data);
    size_t width = (size_t)1 << cucorei_lowest_bit(address | pattern->size | 4);
    if (width == pattern->size)
        return cucorei_driver_fill(work, address, pattern->bytes, width, target.size / width);
    for (size_t done = 0; done < pattern->size; done += width)
        CUCOREI_TRY(cucorei_driver_fill(work, address + done, pattern->bytes + done, width, 1));
    for (size_t done = pattern->size; done < target.size; done *= 2)
        CUCOREI_TRY(cucorei_driver_copy(work, (char *)target.data + done, target.data,
                                        CUCOREI_MIN(done, target.size - done)));
    return CUCORE_OK;
}

static cucore_status cucorei_fill_side(cucore_stream *stream, const cucorei_side *side,
                                       const cucorei_pattern *pattern) {
    cucorei_work work;
    if (!stream) {
        CUCOREI_TRY(cucorei_check_streamless(side));
        cucorei_fill_host(side->span, pattern);
        return CUCORE_OK;
    }
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, side, side));
    if (!side->ordinary) /* after a failure part of it may be queued */
        return cucorei_work_finish(&work, cucorei_fill_device(&work, side->span, pattern), true);
    cucore_status status = cucorei_work_drain(&work);
    if (status == CUCORE_OK) cucorei_fill_host(side->span, pattern);
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_fill(cucore_stream *stream, cucore_span target,
                                        const void *pattern, size_t pattern_size) {
    cucorei_pattern copy;
    cucorei_side side;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_target(&target));
    CUCOREI_NEED(pattern);
    if (!pattern_size || pattern_size > CUCORE_MAX_PATTERN)
        return CUCOREI_INVALID("a pattern has 1 to %d bytes, not %zu", CUCORE_MAX_PATTERN,
                               pattern_size);
    if (target.size % pattern_size)
        return CUCOREI_INVALID("a pattern of %zu bytes does not divide a target of %zu",
                               pattern_size, target.size);
    if (stream) CUCOREI_TRY(cucorei_check_stream(stream));
    if (!target.size) return CUCORE_OK;
    memcpy(copy.bytes, pattern, copy.size = pattern_size);
    cucorei_shorten_pattern(&copy);
    CUCOREI_TRY(cucorei_side_of(&target, &side));
    return cucorei_fill_side(stream, &side, &copy);
}

/* ---- Managed memory ---- */

static cucore_status cucorei_check_managed(const cucore_span *span) {
    cucore_location location = span->buffer ? span->buffer->location : cucorei_location(0, 0);
    if (!span->size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_settle_location(span->data, &location));
    if (location.kind == CUCORE_MEMORY_MANAGED) return cucorei_need_driver();
    return CUCOREI_INVALID("span is %s memory, not managed", cucorei_kind_name(location.kind));
}

static cucore_status cucorei_place_to_ordinal(cucore_location place, int *ordinal) {
    *ordinal = place.kind == CUCORE_MEMORY_DEVICE ? place.device : CUCOREI_CU_DEVICE_CPU;
    if (place.kind == CUCORE_MEMORY_DEVICE) return cucorei_check_device(place.device);
    return place.kind == CUCORE_MEMORY_HOST
               ? CUCORE_OK
               : CUCOREI_INVALID("place must be of kind host or device, not %d", (int)place.kind);
}

static cucore_location cucorei_ordinal_to_place(int ordinal) {
    if (ordinal >= 0) return cucorei_location(CUCORE_MEMORY_DEVICE, ordinal);
    return cucorei_location(ordinal == CUCOREI_CU_DEVICE_CPU ? CUCORE_MEMORY_HOST : 0, 0);
}

/* Runs `action` in the scope of some context: managed memory is the same in all. */
static cucore_status cucorei_with_managed(cucore_span span,
                                          cucore_status (*action)(cucore_span, void *),
                                          void *argument) {
    cucore_context *context = NULL;
    cucorei_scope scope;
    const cucore_mr *mr = cucore_buffer_mr(span.buffer);
    if (mr && mr->object.parent)
        cucorei_hold(context = (cucore_context *)mr->object.parent);
    else
        CUCOREI_TRY(cucorei_hold_context_on(-1, &context));
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK) status = cucorei_leave(&scope, action(span, argument));
    cucorei_drop(context);
    return status;
}

static cucore_status cucorei_advise(cucore_span span, void *argument) {
    const int *advice_and_ordinal = (const int *)argument;
    return CUCOREI_CU(MemAdvise, (cucorei_address(span.data), span.size, advice_and_ordinal[0],
                                  advice_and_ordinal[1]));
}

CUDA_CORE_API cucore_status cucore_managed_advise(cucore_span span, cucore_advice advice,
                                                  cucore_location place) {
    int advice_and_ordinal[2] = {(int)advice, CUCOREI_CU_DEVICE_CPU};
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_span(&span, "span"));
    if (advice < CUCORE_ADVICE_READ_MOSTLY || advice > CUCORE_ADVICE_NOT_ACCESSED_BY)
        return CUCOREI_INVALID("%d is no cucore_advice", (int)advice);
    if (advice == CUCORE_ADVICE_PREFER || advice >= CUCORE_ADVICE_ACCESSED_BY)
        CUCOREI_TRY(cucorei_place_to_ordinal(place, &advice_and_ordinal[1]));
    CUCOREI_TRY(cucorei_check_managed(&span));
    return span.size ? cucorei_with_managed(span, cucorei_advise, advice_and_ordinal) : CUCORE_OK;
}

/* Begins work on a span that is not empty. If this fails there is nothing to end. */
static cucore_status cucorei_work_begin_managed(cucorei_work *work, cucore_stream *stream,
                                                const cucore_span *span, const char *what) {
    CUCOREI_TRY(cucorei_check_managed(span));
    CUCOREI_TRY(cucorei_work_begin(work, stream));
    cucore_status status = work->capture ? cucorei_refuse_in_capture(CUCOREI_CAPTURING, what)
                                         : cucorei_work_uses(work, cucorei_tracking(span->buffer));
    if (status == CUCORE_OK) status = cucorei_work_enter(work);
    return status == CUCORE_OK ? status : cucorei_work_end(work, status);
}

CUDA_CORE_API cucore_status cucore_managed_prefetch(cucore_stream *stream, cucore_span span,
                                                    cucore_location place) {
    cucorei_work work;
    int ordinal = 0;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_span(&span, "span"));
    CUCOREI_TRY(cucorei_check_stream(stream));
    CUCOREI_TRY(cucorei_place_to_ordinal(place, &ordinal));
    if (!span.size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_begin_managed(&work, stream, &span, "prefetching"));

    return cucorei_work_end(&work, CUCOREI_CU(MemPrefetchAsync, (cucorei_address(span.data),
                                                                 span.size, ordinal, work.handle)));
}

CUDA_CORE_API cucore_status cucore_managed_discard(cucore_stream *stream, cucore_span span) {
    cucorei_CUdeviceptr address = cucorei_address(span.data);
    cucorei_work work;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_target(&span));
    CUCOREI_TRY(cucorei_check_stream(stream));
    CUCOREI_NEED_CALL(MemDiscardBatchAsync, "discarding managed memory");
    if (cucorei_is_legacy(stream))
        return CUCOREI_UNSUPPORTED("the driver discards nothing on the legacy default stream");
    if (!span.size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_begin_managed(&work, stream, &span, "discarding"));

    return cucorei_work_end(
        &work, CUCOREI_CU(MemDiscardBatchAsync, (&address, &span.size, 1, 0, work.handle)));
}

static cucore_status cucorei_ask_range(cucore_span span, int attribute, int *answers,
                                       size_t count) {
    return CUCOREI_CU(MemRangeGetAttribute, (answers, count * sizeof *answers, attribute,
                                             cucorei_address(span.data), span.size));
}

static cucore_status cucorei_read_managed_info(cucore_span span, void *argument) {
    cucore_managed_info *info = (cucore_managed_info *)argument;
    int read_mostly = 0, preferred = 0, prefetched = 0, accessors[65];
    CUCOREI_TRY(
        cucorei_ask_range(span, CUCOREI_CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, &read_mostly, 1));
    CUCOREI_TRY(
        cucorei_ask_range(span, CUCOREI_CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, &preferred, 1));
    CUCOREI_TRY(cucorei_ask_range(span, CUCOREI_CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION,
                                  &prefetched, 1));
    CUCOREI_TRY(cucorei_ask_range(span, CUCOREI_CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, accessors,
                                  CUCOREI_COUNT(accessors)));
    info->read_mostly = read_mostly != 0;
    info->preferred = cucorei_ordinal_to_place(preferred);
    info->last_prefetched = cucorei_ordinal_to_place(prefetched);
    for (size_t i = 0; i < CUCOREI_COUNT(accessors); i++) {
        if (accessors[i] == CUCOREI_CU_DEVICE_CPU) info->accessed_by_host = true;
        if (accessors[i] >= 0 && accessors[i] < 64)
            info->accessed_by_devices |= UINT64_C(1) << accessors[i];
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_managed_get_info(cucore_span span, cucore_managed_info *info) {
    CUCOREI_ENTER_WITH(info);
    CUCOREI_TRY(cucorei_check_span(&span, "span"));
    CUCOREI_TRY(cucorei_check_managed(&span));
    return span.size ? cucorei_with_managed(span, cucorei_read_managed_info, info) : CUCORE_OK;
}

/* ---- Values that streams write and wait for ---- */

static cucore_status cucorei_check_word(const cucore_span *word, uint64_t value) {
    CUCOREI_TRY(cucorei_check_span(word, "word"));
    if ((word->size != 4 && word->size != 8) || (uintptr_t)word->data % word->size)
        return CUCOREI_INVALID("word must be 4 or 8 aligned bytes, not %zu at %p", word->size,
                               word->data);
    return word->size == 8 || value <= UINT32_MAX
               ? CUCORE_OK
               : CUCOREI_INVALID("%llu does not fit a word of 4 bytes", (unsigned long long)value);
}

/* comparison NULL: a write. */
static cucorei_CUresult cucorei_value_operation(cucorei_CUstream stream, const cucore_span *word,
                                                const cucore_comparison *comparison,
                                                uint64_t value) {
    cucorei_CUdeviceptr address = cucorei_address(word->data);
    unsigned flags = comparison ? (unsigned)*comparison : 0;
    if (word->size == 4)
        return (comparison ? cucorei_cu.StreamWaitValue32 : cucorei_cu.StreamWriteValue32)(
            stream, address, (uint32_t)value, flags);
    return (comparison ? cucorei_cu.StreamWaitValue64
                       : cucorei_cu.StreamWriteValue64)(stream, address, value, flags);
}

static cucore_status cucorei_queue_value(cucore_stream *stream, const cucore_span *word,
                                         const cucore_comparison *comparison, uint64_t value) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucore_status status = cucorei_work_uses(&work, cucorei_tracking(word->buffer));
    if (status == CUCORE_OK) status = cucorei_work_enter(&work);
    if (status == CUCORE_OK)
        status = cucorei_explained(
            cucorei_value_operation(work.handle, word, comparison, value),
            "queueing a value's write or wait", CUCOREI_CUDA_ERROR_INVALID_VALUE,
            CUCORE_ERROR_INVALID_ARGUMENT,
            "the driver refuses this word: it cannot be ordinary, managed or pool memory, nor from "
            "the default resource; use cucore_mr_create_plain");
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_stream_write_value(cucore_stream *stream, cucore_span word,
                                                      uint64_t value) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_word(&word, value));
    CUCOREI_TRY(cucorei_check_target(&word));
    return cucorei_queue_value(stream, &word, NULL, value);
}

CUDA_CORE_API cucore_status cucore_stream_wait_value(cucore_stream *stream, cucore_span word,
                                                     cucore_comparison comparison, uint64_t value) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_word(&word, value));
    if ((unsigned)comparison > CUCORE_WAIT_NOR)
        return CUCOREI_INVALID("%d is no cucore_comparison", (int)comparison);
    return cucorei_queue_value(stream, &word, &comparison, value);
}

/* ---- Giving idle memory back ---- */

CUDA_CORE_API cucore_status cucore_context_trim(cucore_context *context) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_sync_context(context));
    cucorei_trim_staging(context->state);
    cucorei_pool *pool = cucorei_pool_of(context->state);
    if (!pool) return CUCORE_OK;
    cucorei_flush_caches(pool, false);
    CUCOREI_TRY(cucorei_sync_context(context)); /* for those frees, and the deferred ones */
    CUCOREI_RETURN_IN(context->state->handle, cucorei_trim_pool(pool));
}

#if !defined(CUDA_CORE_NO_IPC)

/* ---- IPC descriptors, and passing them on ---- */

#define CUCOREI_IPC_MAGIC "cucoreIP"
enum { CUCOREI_IPC_VERSION = 1 };

typedef enum cucorei_ipc_kind {
    CUCOREI_IPC_POOL = 1,
    CUCOREI_IPC_EVENT,
    CUCOREI_IPC_PLAIN_BUFFER,
    CUCOREI_IPC_POOL_BUFFER,
    CUCOREI_IPC_EMPTY_BUFFER
} cucorei_ipc_kind;

/* The format, which docs/sharing.md gives too. It has no padding. */
typedef struct cucorei_ipc {
    char magic[8];
    uint32_t version, kind;
    uint32_t memory_kind, read_only;
    uint64_t offset, size;
    cucorei_identity exporter;
    unsigned char pool[16];
    unsigned char handle[64]; /* the driver's; for a pool of device memory, its device's UUID */
    uint64_t address;         /* of a pool's allocation, in the exporter */
    unsigned char reserved[24];
    uint64_t checksum; /* of all before it */
} cucorei_ipc;
CUCOREI_STATIC_ASSERT(ipc_size, sizeof(cucorei_ipc) == CUCORE_IPC_SIZE);

static void cucorei_seal_ipc(cucorei_ipc *ipc, cucorei_ipc_kind kind,
                             cucore_ipc_descriptor *descriptor) {
    memcpy(ipc->magic, CUCOREI_IPC_MAGIC, sizeof ipc->magic);
    ipc->version = CUCOREI_IPC_VERSION;
    ipc->kind = (uint32_t)kind;
    ipc->exporter = cucorei_my_identity();
    ipc->checksum = cucorei_checksum(ipc, offsetof(cucorei_ipc, checksum));
    memcpy(descriptor, ipc, sizeof *ipc);
}

static const char *cucorei_ipc_noun(uint32_t kind) {
    return kind == CUCOREI_IPC_POOL    ? "a pool"
           : kind == CUCOREI_IPC_EVENT ? "an event"
                                       : "a buffer";
}

static bool cucorei_kinds_agree(const cucorei_ipc *ipc) {
    bool on_device = ipc->memory_kind == CUCORE_MEMORY_DEVICE;
    switch (ipc->kind) {
    case CUCOREI_IPC_POOL:
    case CUCOREI_IPC_POOL_BUFFER: return on_device || ipc->memory_kind == CUCORE_MEMORY_PINNED;
    case CUCOREI_IPC_PLAIN_BUFFER: return on_device;
    case CUCOREI_IPC_EMPTY_BUFFER: return cucorei_kind_name((int32_t)ipc->memory_kind) != NULL;
    default: return ipc->kind == CUCOREI_IPC_EVENT;
    }
}

/* Any of the kinds of buffer serves for another. Does not touch the driver. */
static cucore_status cucorei_parse_ipc(const void *descriptor, size_t size, cucorei_ipc_kind wanted,
                                       cucorei_ipc *ipc) {
    CUCOREI_NEED(descriptor);
    if (size < sizeof *ipc)
        return CUCOREI_INVALID("the descriptor is cut short: it has %zu of %zu bytes", size,
                               sizeof *ipc);
    memcpy(ipc, descriptor, sizeof *ipc);
    if (memcmp(ipc->magic, CUCOREI_IPC_MAGIC, sizeof ipc->magic) != 0)
        return CUCOREI_INVALID("these bytes are no IPC descriptor: the magic number is missing");
    if (ipc->version > CUCOREI_IPC_VERSION)
        return CUCOREI_UNSUPPORTED(
            "the descriptor has format version %u, and this library reads up to %d; update it",
            (unsigned)ipc->version, CUCOREI_IPC_VERSION);
    if (!ipc->version || !cucorei_kinds_agree(ipc) ||
        ipc->checksum != cucorei_checksum(ipc, offsetof(cucorei_ipc, checksum)))
        return CUCOREI_INVALID("the descriptor is damaged");
    if (CUCOREI_MIN(ipc->kind, (uint32_t)CUCOREI_IPC_PLAIN_BUFFER) == (uint32_t)wanted)
        return CUCORE_OK;
    return CUCOREI_INVALID("the descriptor is of %s, not %s", cucorei_ipc_noun(ipc->kind),
                           cucorei_ipc_noun(wanted));
}

/* The driver would import some things from a process that has ended, and names no
 * cause for others. */
static cucore_status cucorei_check_exporter(const cucorei_ipc *ipc) {
    const cucorei_identity *exporter = &ipc->exporter;
    cucorei_identity me = cucorei_my_identity();
    if (exporter->boot && me.boot && exporter->boot != me.boot)
        return CUCOREI_UNSUPPORTED("the descriptor is from another machine, or from before a "
                                   "restart; between machines, copy with MPI or NCCL");
    if (memcmp(exporter, &me, sizeof me) == 0)
        return CUCOREI_UNSUPPORTED("this process exported it, and the driver imports only from "
                                   "others; use the object itself");
    if (exporter->realm != me.realm || !cucorei_has_ended(exporter)) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND, "the exporter, process %llu, has ended",
                        (unsigned long long)exporter->pid);
}

/* Moves a whole descriptor. *fd goes with its first bytes. */
static cucore_status cucorei_transfer_all(int socket, bool sending, unsigned char *bytes, int *fd) {
    if (!CUCOREI_HAS_DESCRIPTORS)
        return CUCOREI_UNSUPPORTED(
            "Unix sockets are for Linux; send the descriptor's bytes any other way");
    for (size_t done = 0; done < CUCORE_IPC_SIZE;) {
        long long moved =
            cucorei_transfer(socket, sending, bytes + done, CUCORE_IPC_SIZE - done, fd);
        if (moved < 0 && errno == EINTR) continue;
        if (!moved || (moved < 0 && (errno == EPIPE || errno == ECONNRESET)))
            return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                                "the other process closed the socket after %zu of %d bytes", done,
                                CUCORE_IPC_SIZE);
        if (moved < 0)
            return CUCOREI_INVALID("%s on socket %d failed: %s", sending ? "sending" : "receiving",
                                   socket, strerror(errno));
        done += (size_t)moved;
        if (sending) *fd = -1;
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_ipc_send(int socket, const cucore_ipc_descriptor *descriptor,
                                            int fd) {
    CUCOREI_ENTER();
    CUCOREI_NEED(descriptor);
    cucore_ipc_descriptor copy = *descriptor;
    return cucorei_transfer_all(socket, true, copy.bytes, &fd);
}

CUDA_CORE_API cucore_status cucore_ipc_receive(int socket, cucore_ipc_descriptor *descriptor,
                                               int *fd) {
    cucore_ipc_descriptor arrived;
    int received = -1;
    if (fd) *fd = -1;
    CUCOREI_ENTER_WITH(descriptor);
    cucore_status status = cucorei_transfer_all(socket, false, arrived.bytes, &received);
    if (status == CUCORE_OK) *descriptor = arrived;
    if (status == CUCORE_OK && fd)
        *fd = received;
    else if (received >= 0)
        cucorei_close_descriptor(received);
    return status;
}

/* ---- Sharing pools and events ---- */

/* NULL for any other resource, and for none. */
static cucorei_pool *cucorei_shared_pool_behind(const cucore_mr *mr) {
    cucorei_pool *pool = cucorei_pool_behind(mr);
    return pool && pool->shared ? pool : NULL;
}

CUDA_CORE_API const unsigned char *cucore_mr_uuid(const cucore_mr *mr) {
    const cucorei_pool *pool =
        cucorei_is(mr, &cucorei_mr_class) ? cucorei_shared_pool_behind(mr) : NULL;
    return pool ? pool->shared->uuid : NULL;
}

static cucore_status cucorei_hold_shared_pool(const void *uuid, cucore_mr **mr) {
    char text[48];
    if ((*mr = cucorei_listed_pool(uuid)) != NULL) return CUCORE_OK;
    cucorei_format_uuid((const unsigned char *)uuid, text, sizeof text);
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                        "this process holds no pool with the UUID %s; import it with "
                        "cucore_mr_from_ipc, and keep it",
                        text + strlen("GPU-"));
}

CUDA_CORE_API cucore_status cucore_mr_from_uuid(const void *uuid, cucore_mr **mr) {
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_NEED(uuid);
    if (!cucorei_driver_in_reach()) return cucorei_driver_out_of_reach();
    CUCOREI_TRY(cucorei_hold_shared_pool(uuid, mr));
    cucorei_hand_out(*mr);
    return CUCORE_OK;
}

static cucore_status cucorei_export_pool(const cucorei_pool *pool,
                                         cucore_ipc_descriptor *descriptor, int *fd) {
    cucorei_CUuuid device;
    cucorei_ipc ipc;
    int exported = -1;
    CUCOREI_TRY(CUCOREI_CU(DeviceGetUuid, (&device, pool->state->device)));
    CUCOREI_TRY(cucorei_export_descriptor(pool, &exported));
    *fd = exported;
    memset(&ipc, 0, sizeof ipc);
    ipc.memory_kind = (uint32_t)pool->kind;
    memcpy(ipc.pool, pool->shared->uuid, sizeof ipc.pool);
    memcpy(ipc.handle, &device, sizeof device);
    cucorei_seal_ipc(&ipc, CUCOREI_IPC_POOL, descriptor);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_to_ipc(cucore_mr *mr, cucore_ipc_descriptor *descriptor,
                                             int *fd) {
    if (fd) *fd = -1;
    CUCOREI_ENTER_WITH(descriptor);
    CUCOREI_NEED(fd);
    CUCOREI_EXPECT(mr, cucorei_mr_class);
    const cucorei_pool *pool = cucorei_shared_pool_behind(mr);
    if (!pool || pool->imported)
        return CUCOREI_UNSUPPORTED(
            "only a pool that this process created with ipc can be exported");
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_RETURN_IN(pool->state->handle, cucorei_export_pool(pool, descriptor, fd));
}

/* Access to an imported pool is not the exporter's: each device here must be given its own. */
static cucore_status cucorei_admit_importer(cucorei_pool *pool, int device) {
    return device == pool->device ? cucorei_let_device_in(pool, device)
                                  : cucorei_set_pool_access(pool, device, CUCORE_ACCESS_READ_WRITE);
}

/* All of an import but its handle. */
static cucore_status cucorei_describe_imported_pool(cucore_mr *mr, const cucorei_ipc *ipc) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    char device[48];
    cucorei_format_uuid(ipc->handle, device, sizeof device);
    if (pool->kind == CUCORE_MEMORY_DEVICE) { /* the ordinals of the two processes may differ */
        CUCOREI_TRY(cucorei_find_device(ipc->handle, device, &pool->device));
        mr->location.device = pool->device;
    }
    pool->imported = pool->owns_handle = true;
    return cucorei_name_pool(mr, ipc->pool);
}

/* A process must not have two imports of one pool, or the driver destroys neither. So this takes
 * the handle of one that is on its way out. Needs the registry's lock. */
static cucore_status cucorei_open_imported_pool(cucorei_pool *pool, cucorei_shared_pool *dying,
                                                int fd) {
    cucorei_pool *old = dying ? (cucorei_pool *)dying->mr->self : NULL;
    cucorei_CUmemoryPool handle = NULL;
    if (old && old->imported && old->handle) {
        pool->handle = old->handle;
        pool->peers = cucorei_load(&old->peers);
        old->handle = NULL;
        return cucorei_admit_importer(pool, pool->state->device);
    }
    cucorei_CUresult result = cucorei_cu.MemPoolImportFromShareableHandle(
        &handle, (void *)(intptr_t)fd, CUCOREI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE || result == CUCOREI_CUDA_ERROR_UNKNOWN)
        return CUCOREI_INVALID("fd %d is no pool's; it must come from cucore_mr_to_ipc, over a "
                               "Unix socket or by inheritance",
                               fd);
    CUCOREI_TRY(cucorei_checked(result, "cuMemPoolImportFromShareableHandle"));
    pool->handle = handle;
    return cucorei_admit_importer(pool, pool->state->device);
}

/* Holds the resource that has the pool: mr, unless another thread was quicker. */
static cucore_status cucorei_list_import(cucore_mr *mr, int fd, cucore_mr **held) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    cucore_status status = CUCORE_OK;
    cucorei_acquire(&cucorei_registry.lock);
    cucorei_shared_pool *entry = cucorei_find_shared_pool(pool->shared->uuid);
    if (entry && cucorei_try_hold(&entry->mr->object)) {
        *held = entry->mr;
    } else if ((status = cucorei_open_imported_pool(pool, entry, fd)) == CUCORE_OK) {
        cucorei_list_shared_pool(pool->shared);
        cucorei_hold(*held = mr);
    } else {
        cucorei_close_pool(pool);
    }
    cucorei_unlock(&cucorei_registry.lock);
    return status;
}

/* Holds the result. Needs the context's scope. */
static cucore_status cucorei_import_pool(cucore_context *context, const cucorei_ipc *ipc, int fd,
                                         cucore_mr **held) {
    cucore_mr *mr = NULL;
    if ((*held = cucorei_listed_pool(ipc->pool)) != NULL) return CUCORE_OK;
    CUCOREI_TRY(cucorei_check_exporter(ipc));
    CUCOREI_TRY(cucorei_new_pool_mr(context, (int32_t)ipc->memory_kind, NULL, &mr));
    cucorei_adopt(mr, cucore_owned());
    cucorei_keep_private(mr);
    cucore_status status = cucorei_describe_imported_pool(mr, ipc);
    if (status == CUCORE_OK) status = cucorei_list_import(mr, fd, held);
    cucorei_drop(mr);
    return status;
}

CUDA_CORE_API cucore_status cucore_mr_from_ipc(cucore_context *context, const void *descriptor,
                                               size_t size, int fd, cucore_mr **mr) {
    cucore_mr *held = NULL;
    cucorei_scope scope;
    cucorei_ipc ipc;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_TRY(cucorei_parse_ipc(descriptor, size, CUCOREI_IPC_POOL, &ipc));
    CUCOREI_EXPECT(context, cucorei_context_class);
    if (fd < 0) return CUCOREI_INVALID("fd is %d; a pool needs its file descriptor too", fd);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_enter(context->state->handle, &scope));
    cucore_status status = cucorei_import_pool(context, &ipc, fd, &held);
    cucorei_pool *pool = cucorei_pool_behind(held);
    if (pool && pool->imported && pool->state->device != context->state->device)
        status =
            cucorei_admit_importer(pool, context->state->device); /* it was imported for another */
    if (cucorei_leave(&scope, status) != CUCORE_OK) return cucorei_drop(held), status;
    cucorei_hand_out(*mr = held);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_event_to_ipc(cucore_event *event,
                                                cucore_ipc_descriptor *descriptor) {
    cucorei_CUipcEventHandle handle = {{0}};
    cucorei_scope scope;
    cucorei_ipc ipc;
    CUCOREI_ENTER_WITH(descriptor);
    CUCOREI_EXPECT(event, cucorei_event_class);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_enter(cucorei_event_state(event)->handle, &scope));
    cucorei_CUresult result = cucorei_cu.IpcGetEventHandle(&handle, event->handle);
    cucorei_leave(&scope, CUCORE_OK);
    if (result == CUCOREI_CUDA_ERROR_INVALID_HANDLE || result == CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return CUCOREI_UNSUPPORTED(
            "only an event that this process created with ipc can be exported");
    CUCOREI_TRY(cucorei_checked(result, "cuIpcGetEventHandle"));
    cucorei_store(&event->shared, 1);
    memset(&ipc, 0, sizeof ipc);
    memcpy(ipc.handle, &handle, sizeof handle);
    cucorei_seal_ipc(&ipc, CUCOREI_IPC_EVENT, descriptor);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_event_from_ipc(cucore_context *context, const void *descriptor,
                                                  size_t size, cucore_event **event) {
    cucorei_CUipcEventHandle handle;
    cucorei_scope scope;
    cucorei_ipc ipc;
    CUCOREI_ENTER_WITH(event);
    CUCOREI_TRY(cucorei_parse_ipc(descriptor, size, CUCOREI_IPC_EVENT, &ipc));
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_check_exporter(&ipc));
    memcpy(&handle, ipc.handle, sizeof handle);
    cucore_event *fresh = CUCOREI_NEW(cucore_event, cucorei_event_class, context, NULL);
    CUCOREI_GOT(fresh);
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, CUCOREI_CU(IpcOpenEventHandle, (&fresh->handle, handle)));
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    fresh->untimed = true;
    fresh->shared = 1;
    cucorei_adopt(*event = fresh, cucore_owned());
    return CUCORE_OK;
}

/* ---- Sharing buffers ---- */

static cucore_status cucorei_export_pool_buffer(const cucore_buffer *buffer,
                                                const cucorei_pool *pool, cucorei_ipc *ipc) {
    cucorei_CUmemPoolPtrExportData handle = {{0}}; /* the driver does not fill all of it */
    CUCOREI_TRY(
        CUCOREI_CU(MemPoolExportPointer, (&handle, cucorei_address(buffer->root->pointer))));
    memcpy(ipc->handle, &handle, sizeof handle);
    memcpy(ipc->pool, pool->shared->uuid, sizeof ipc->pool);
    ipc->address = (uintptr_t)buffer->root->pointer;
    ipc->offset = (uintptr_t)buffer->pointer - ipc->address;
    return CUCORE_OK;
}

/* The driver's handle names the whole allocation. */
static cucore_status cucorei_export_plain_buffer(const cucore_buffer *buffer, cucorei_ipc *ipc) {
    cucorei_CUipcMemHandle handle = {{0}};
    cucore_pointer_info allocation;
    CUCOREI_TRY(cucorei_find_allocation(buffer->pointer, &allocation));
    CUCOREI_TRY(CUCOREI_CU(IpcGetMemHandle, (&handle, cucorei_address(allocation.base))));
    memcpy(ipc->handle, &handle, sizeof handle);
    ipc->offset = (uintptr_t)buffer->pointer - (uintptr_t)allocation.base;
    return CUCORE_OK;
}

static cucore_status cucorei_check_plain_export(const cucore_buffer *buffer) {
    int capable = 0;
    if (buffer->location.kind == CUCORE_MEMORY_DEVICE)
        CUCOREI_TRY(cucorei_pointer_attribute(
            buffer->pointer, CUCOREI_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, &capable));
    if (capable) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED(
        "this %s memory cannot be exported; allocate it from a pool with ipc, or as plain device "
        "memory (the default resource and imports are neither)",
        cucorei_kind_name(buffer->location.kind));
}

static cucore_status cucorei_export_buffer(cucore_buffer *buffer, const cucorei_pool *pool,
                                           cucorei_ipc *ipc) {
    cucore_context *context = NULL;
    if (pool) CUCOREI_RETURN_IN(pool->state->handle, cucorei_export_pool_buffer(buffer, pool, ipc));
    CUCOREI_TRY(cucorei_check_plain_export(buffer));
    CUCOREI_TRY(cucorei_buffer_context(buffer, &context));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_export_plain_buffer(buffer, ipc));
}

CUDA_CORE_API cucore_status cucore_buffer_to_ipc(cucore_buffer *buffer,
                                                 cucore_ipc_descriptor *descriptor) {
    cucorei_ipc ipc;
    CUCOREI_ENTER_WITH(descriptor);
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    CUCOREI_TRY(cucorei_need_driver());
    const cucorei_pool *pool = cucorei_shared_pool_behind(cucorei_buffer_mr(buffer->root));
    memset(&ipc, 0, sizeof ipc);
    ipc.memory_kind = (uint32_t)buffer->location.kind;
    ipc.read_only = buffer->read_only;
    ipc.size = buffer->size;
    if (buffer->size) CUCOREI_TRY(cucorei_export_buffer(buffer, pool, &ipc));
    cucorei_seal_ipc(&ipc,
                     !buffer->size ? CUCOREI_IPC_EMPTY_BUFFER
                     : pool        ? CUCOREI_IPC_POOL_BUFFER
                                   : CUCOREI_IPC_PLAIN_BUFFER,
                     descriptor);
    return CUCORE_OK;
}

/* One allocation of another process, as it is mapped here. Importing a pool's twice gives one
 * address, which the first free would unmap, so one lock covers counting, mapping and unmapping. */
typedef struct cucorei_mapping {
    struct {
        const void *within;     /* the pool's resource, or for plain memory the context's state */
        unsigned char name[64]; /* its address in the exporter, or for plain memory the handle */
    } key;
    unsigned char handle[64];
    struct cucorei_mapping *next; /* with the same hash */
    size_t imports;
    cucorei_CUdeviceptr base;
} cucorei_mapping;

static struct {
    cucorei_lock lock;
    cucorei_table table;
} cucorei_mappings;

/* Owns an imported buffer. Its parent is the pool's resource, or else the context. */
typedef struct cucorei_ipc_import {
    cucorei_object object;
    cucorei_mapping *mapping;
    cucorei_CUcontext context;
    bool plain;
} cucorei_ipc_import;

static uintptr_t cucorei_mapping_hash(const cucorei_mapping *mapping) {
    return cucorei_checksum(&mapping->key, sizeof mapping->key) | 1;
}

/* Needs the lock. Leaves no memory behind once nothing is mapped. */
static void cucorei_tidy_mappings(uintptr_t hash) {
    cucorei_table *table = &cucorei_mappings.table;
    if (table->count && !cucorei_table_place(table, hash)->value) cucorei_table_remove(table, hash);
    if (table->count) return;
    cucorei_free(table->entries);
    memset(table, 0, sizeof *table);
}

static void cucorei_unlist_mapping(const cucorei_mapping *mapping) {
    cucorei_entry *entry =
        cucorei_table_place(&cucorei_mappings.table, cucorei_mapping_hash(mapping));
    cucorei_mapping *first = (cucorei_mapping *)entry->value, **link = &first;
    while (*link != mapping) link = &(*link)->next;
    *link = mapping->next;
    entry->value = first;
    cucorei_tidy_mappings(entry->key);
}

static cucore_status cucorei_unmap(const cucorei_ipc_import *import) {
    cucorei_CUdeviceptr base = import->mapping->base;
    cucorei_scope scope;
    if (cucorei_worth_retrying(cucorei_enter(import->context, &scope)))
        CUCOREI_TRY(cucorei_enter(import->context, &scope)); /* there is no later chance */
    return cucorei_leave(&scope, import->plain ? CUCOREI_CU(IpcCloseMemHandle, (base))
                                               : CUCOREI_CU(MemFree, (base)));
}

/* Closing plain memory waits for kernels, so it is done outside the lock: the driver counts those.
 */
static cucorei_verdict cucorei_destroy_import(cucorei_object *object) {
    cucorei_ipc_import *import = (cucorei_ipc_import *)object;
    if (!import->mapping) return CUCOREI_DONE;
    cucorei_acquire(&cucorei_mappings.lock);
    bool last = import->mapping->imports == 1;
    bool must_wait = last && import->plain && cucorei_me.patience == CUCOREI_NEVER_WAITS;
    if (!last) import->mapping->imports--;
    if (last && !must_wait) cucorei_unlist_mapping(import->mapping);
    if (last && !import->plain) (void)cucorei_unmap(import);
    cucorei_unlock(&cucorei_mappings.lock);
    if (must_wait) return CUCOREI_BLOCKING;
    if (last && import->plain) (void)cucorei_unmap(import);
    if (last) cucorei_free(import->mapping);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_ipc_import_class = {"import", cucorei_destroy_import, NULL,
                                                       CUCOREI_INTERNAL};

static cucore_status cucorei_open_mapping(const cucorei_ipc_import *import,
                                          cucorei_mapping *mapping) {
    cucorei_CUmemPoolPtrExportData pooled;
    cucorei_CUipcMemHandle plain;
    memcpy(&pooled, mapping->handle, sizeof pooled);
    memcpy(&plain, mapping->handle, sizeof plain);
    cucorei_CUresult result =
        import->plain ? cucorei_cu.IpcOpenMemHandle(&mapping->base, plain,
                                                    CUCOREI_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
                      : cucorei_cu.MemPoolImportPointer(
                            &mapping->base,
                            cucore_mr_handle((const cucore_mr *)import->object.parent), &pooled);
    if (result != CUCOREI_CUDA_ERROR_INVALID_HANDLE && result != CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return cucorei_checked(result, "mapping the exporter's memory");
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                        "the driver cannot find the exporter's memory; it may have been freed, or "
                        "the exporter may have ended");
}

/* Needs the lock, and the context's scope. */
static cucore_status cucorei_join_mapping(cucorei_ipc_import *import,
                                          const cucorei_mapping *wanted) {
    cucorei_entry *entry =
        cucorei_table_insert(&cucorei_mappings.table, cucorei_mapping_hash(wanted));
    CUCOREI_GOT(entry);
    cucorei_mapping *mapping = (cucorei_mapping *)entry->value;
    while (mapping && memcmp(&mapping->key, &wanted->key, sizeof wanted->key) != 0)
        mapping = mapping->next;
    if (!mapping) {
        CUCOREI_GOT(mapping = (cucorei_mapping *)cucorei_duplicate(wanted, sizeof *wanted));
        cucore_status status = cucorei_open_mapping(import, mapping);
        if (status != CUCORE_OK) cucorei_free(mapping);
        CUCOREI_TRY(status);
        mapping->next = (cucorei_mapping *)entry->value;
        entry->value = mapping;
    }
    mapping->imports++;
    import->mapping = mapping;
    return CUCORE_OK;
}

/* Gives the import its mapping. Needs the context's scope. */
static cucore_status cucorei_map_import(cucorei_ipc_import *import, const void *within,
                                        const cucorei_ipc *ipc) {
    cucorei_mapping wanted;
    memset(&wanted, 0, sizeof wanted);
    wanted.key.within = within;
    memcpy(wanted.handle, ipc->handle, sizeof ipc->handle);
    if (import->plain)
        memcpy(wanted.key.name, ipc->handle, sizeof ipc->handle);
    else
        memcpy(wanted.key.name, &ipc->address, sizeof ipc->address);
    cucorei_acquire(&cucorei_mappings.lock);
    cucore_status status = cucorei_join_mapping(import, &wanted);
    cucorei_tidy_mappings(cucorei_mapping_hash(&wanted));
    cucorei_unlock(&cucorei_mappings.lock);
    return status;
}

static cucore_status cucorei_wrap_import(cucorei_ipc_import *import, const cucorei_ipc *ipc,
                                         cucore_buffer_options options, cucore_buffer **buffer) {
    char *base = (char *)(uintptr_t)import->mapping->base;
    cucore_pointer_info allocation;
    CUCOREI_TRY(cucorei_find_allocation(base, &allocation));
    if (ipc->offset > allocation.size || ipc->size > allocation.size - ipc->offset)
        return CUCOREI_INVALID(
            "the descriptor's %llu bytes at offset %llu reach beyond an allocation of %zu",
            (unsigned long long)ipc->size, (unsigned long long)ipc->offset, allocation.size);
    return cucorei_wrap_memory(base + ipc->offset, ipc->size, cucorei_held_by(import), options,
                               buffer);
}

/* mr is NULL for plain memory. */
static cucore_status cucorei_import_buffer(cucore_mr *mr, const cucorei_ipc *ipc,
                                           cucore_buffer_options options, cucore_buffer **buffer) {
    const cucorei_state *state = mr ? cucorei_mr_state(mr) : options.context->state;
    cucorei_ipc_import *import = CUCOREI_NEW(cucorei_ipc_import, cucorei_ipc_import_class,
                                             mr ? (void *)mr : (void *)options.context, NULL);
    cucorei_scope scope;
    CUCOREI_GOT(import);
    import->plain = !mr;
    import->context = state->handle;
    if (mr) options.location = mr->location;
    cucore_status status = cucorei_enter(state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(
            &scope, cucorei_map_import(import, mr ? (const void *)mr : (const void *)state, ipc));
    if (status == CUCORE_OK) status = cucorei_wrap_import(import, ipc, options, buffer);
    if (status != CUCORE_OK) cucorei_drop(import);
    return status;
}

CUDA_CORE_API cucore_status cucore_buffer_from_ipc(cucore_context *context, const void *descriptor,
                                                   size_t size, cucore_buffer **buffer) {
    cucore_buffer_options options = {NULL, context, NULL, {0, 0}, false};
    cucore_mr *mr = NULL;
    cucorei_ipc ipc;
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_parse_ipc(descriptor, size, CUCOREI_IPC_PLAIN_BUFFER, &ipc));
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    options.read_only = ipc.read_only != 0;
    if (ipc.kind == CUCOREI_IPC_EMPTY_BUFFER) {
        options.location =
            cucorei_location((int32_t)ipc.memory_kind,
                             ipc.memory_kind == CUCORE_MEMORY_DEVICE ? context->state->device : 0);
        return cucorei_wrap_memory(NULL, 0, cucore_borrowed(), options, buffer);
    }
    CUCOREI_TRY(cucorei_check_exporter(&ipc));
    if (ipc.kind == CUCOREI_IPC_POOL_BUFFER) CUCOREI_TRY(cucorei_hold_shared_pool(ipc.pool, &mr));
    cucore_status status = cucorei_import_buffer(mr, &ipc, options, buffer);
    cucorei_drop(mr);
    return status;
}

#endif /* CUDA_CORE_NO_IPC */

/* ---- Checking images and text ----
 *
 * The driver takes an image without its length, and crashes on one that is cut short. */

typedef struct cucorei_bytes {
    const unsigned char *data;
    size_t size;
} cucorei_bytes;

static cucorei_bytes cucorei_bytes_at(const void *data, size_t size) {
    cucorei_bytes bytes = {(const unsigned char *)data, size};
    return bytes;
}

static bool cucorei_starts_with(cucorei_bytes bytes, const char *prefix) {
    return bytes.size >= strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

static bool cucorei_has_range(cucorei_bytes bytes, uint64_t offset, uint64_t size) {
    return offset <= bytes.size && size <= bytes.size - offset;
}

/* A little-endian field, whose range the caller has checked. */
static uint64_t cucorei_field(cucorei_bytes bytes, uint64_t offset, unsigned width) {
    uint64_t value = 0;
    while (width--) value = value << 8 | bytes.data[offset + width];
    return value;
}

static cucore_status cucorei_need_range(cucorei_bytes image, uint64_t offset, uint64_t size,
                                        const char *part) {
    if (cucorei_has_range(image, offset, size)) return CUCORE_OK;
    return CUCOREI_INVALID("the image is cut short or damaged: it has %zu bytes, but its %s takes "
                           "%llu from offset %llu",
                           image.size, part, (unsigned long long)size, (unsigned long long)offset);
}

static cucore_status cucorei_check_elf_sections(cucorei_bytes image) {
    enum { ENTRY = 64, NO_BITS = 8, FIRST_OF_VENDOR = 0x70000000 };
    uint64_t table = cucorei_field(image, 40, 8), count = cucorei_field(image, 60, 2);
    if (!table || cucorei_field(image, 58, 2) != ENTRY)
        return CUCOREI_INVALID("the image is damaged: it has no ELF section table");
    CUCOREI_TRY(cucorei_need_range(image, table, ENTRY, "section table"));
    if (!count) count = cucorei_field(image, table + 32, 4); /* too many for the header */
    CUCOREI_TRY(cucorei_need_range(image, table, count * ENTRY, "section table"));
    for (uint64_t entry = table; entry < table + count * ENTRY; entry += ENTRY) {
        uint64_t type = cucorei_field(image, entry + 4, 4);
        /* Some of NVIDIA's own types, such as shared memory, have a size but no bytes. */
        bool stored = type && type != NO_BITS && type < FIRST_OF_VENDOR;
        if (type != NO_BITS)
            CUCOREI_TRY(cucorei_need_range(image, cucorei_field(image, entry + 24, 8),
                                           stored ? cucorei_field(image, entry + 32, 8) : 0,
                                           "section"));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_check_elf(cucorei_bytes image) {
    if (!cucorei_starts_with(image, "\177ELF\2\1"))
        return CUCOREI_INVALID(
            "these %zu bytes are no cubin: they do not start as a 64-bit ELF file "
            "does; for PTX text, the kind is CUCORE_CODE_PTX",
            image.size);
    CUCOREI_TRY(cucorei_need_range(image, 0, 64, "header"));
    CUCOREI_TRY(cucorei_need_range(image, cucorei_field(image, 32, 8),
                                   cucorei_field(image, 54, 2) * cucorei_field(image, 56, 2),
                                   "program table"));
    return cucorei_check_elf_sections(image);
}

/* For a checked cubin, or no bytes. */
static bool cucorei_is_relocatable(cucorei_bytes image) {
    return image.size >= 64 && cucorei_field(image, 16, 2) == 1;
}

/* A fatbin is a header and a row of entries; both give the size of themselves and
 * of what follows. */
static cucore_status cucorei_check_fatbin(cucorei_bytes image) {
    enum { HEADER = 16 };
    if (!cucorei_starts_with(image, "\x50\xED\x55\xBA"))
        return CUCOREI_INVALID("these %zu bytes are no fatbin: its magic number is missing",
                               image.size);
    CUCOREI_TRY(cucorei_need_range(image, 0, HEADER, "header"));
    uint64_t entry = cucorei_field(image, 6, 2), length = cucorei_field(image, 8, 8);
    CUCOREI_TRY(cucorei_need_range(image, entry, length, "body"));
    for (image.size = entry + length; entry < image.size;) {
        CUCOREI_TRY(cucorei_need_range(image, entry, HEADER, "entry"));
        uint64_t header = cucorei_field(image, entry + 4, 4),
                 payload = cucorei_field(image, entry + 8, 8);
        if (header < HEADER) return CUCOREI_INVALID("the image is damaged: an entry has no header");
        CUCOREI_TRY(cucorei_need_range(image, entry + header, payload, "entry"));
        entry += header + payload;
    }
    return CUCORE_OK;
}

/* Drops a UTF-8 byte order mark, which editors add and the driver refuses. */
static cucore_status cucorei_clean_text(cucorei_bytes *text, const char *what) {
    bool unmarked_wide = text->size >= 4 && !text->data[0] != !text->data[1] &&
                         !text->data[0] == !text->data[2] && !text->data[1] == !text->data[3];
    if (unmarked_wide || cucorei_starts_with(*text, "\xFF\xFE") ||
        cucorei_starts_with(*text, "\xFE\xFF"))
        return CUCOREI_INVALID("the %s is UTF-16; save it as UTF-8", what);
    if (cucorei_starts_with(*text, "\xEF\xBB\xBF"))
        *text = cucorei_bytes_at(text->data + 3, text->size - 3);
    return CUCORE_OK;
}

static const char *cucorei_without_mark(const char *text) {
    return strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? text + 3 : text;
}

static cucore_status cucorei_check_ptx(cucorei_bytes *text) {
    CUCOREI_TRY(cucorei_clean_text(text, "PTX"));
    const unsigned char *end = (const unsigned char *)memchr(text->data, 0, text->size);
    size_t length = end ? (size_t)(end - text->data) : text->size;
    for (size_t i = length; i < text->size; i++)
        if (text->data[i])
            return CUCOREI_INVALID("this is no PTX: it goes on after a NUL at byte %zu", length);
    for (size_t i = 0; i < length; i++)
        if (cucorei_starts_with(cucorei_bytes_at(text->data + i, length - i), ".version"))
            return CUCORE_OK;
    return CUCOREI_INVALID("this is no PTX: it has no .version line; CUDA C++ source goes to "
                           "cucore_code_compile");
}

static cucore_status cucorei_check_code_size(size_t size, const char *what) {
    if (size <= CUCORE_MAX_CODE_SIZE) return CUCORE_OK;
    return CUCOREI_INVALID("the %s has %zu bytes, and the limit is %zu", what, size,
                           CUCORE_MAX_CODE_SIZE);
}

/* The other kinds go only to a linker, which is told their length. */
static cucore_status cucorei_check_image(cucore_code_kind kind, cucorei_bytes *image) {
    if ((unsigned)kind > CUCORE_CODE_LIBRARY)
        return CUCOREI_INVALID("%d is no cucore_code_kind", (int)kind);
    if (!image->size) return CUCOREI_INVALID("the image is empty");
    CUCOREI_TRY(cucorei_check_code_size(image->size, "image"));
    if (kind == CUCORE_CODE_CUBIN) return cucorei_check_elf(*image);
    if (kind == CUCORE_CODE_FATBIN) return cucorei_check_fatbin(*image);
    return kind == CUCORE_CODE_PTX ? cucorei_check_ptx(image) : CUCORE_OK;
}

/* A row of members, each with a header that gives its size in decimal, and padded to be even. */
static cucore_status cucorei_check_archive(cucorei_bytes image) {
    enum { MAGIC = 8, HEADER = 60, SIZE_FIELD = 48 };
    if (!cucorei_starts_with(image, "!<arch>\n"))
        return CUCOREI_INVALID("these %zu bytes are no static library", image.size);
    for (uint64_t at = MAGIC; at < image.size;) {
        char digits[11] = "";
        CUCOREI_TRY(cucorei_need_range(image, at, HEADER, "member"));
        memcpy(digits, image.data + at + SIZE_FIELD, sizeof digits - 1);
        uint64_t size = strtoull(digits, NULL, 10);
        CUCOREI_TRY(cucorei_need_range(image, at += HEADER, size, "member"));
        cucorei_bytes member = cucorei_bytes_at(image.data + at, size);
        if (cucorei_starts_with(member, "\177ELF")) CUCOREI_TRY(cucorei_check_elf(member));
        at += size + size % 2;
    }
    return CUCORE_OK;
}

/* A linker trusts the lengths inside its inputs too. */
static cucore_status cucorei_check_link_input(cucore_code_kind kind, cucorei_bytes image) {
    if (kind == CUCORE_CODE_OBJECT && cucorei_starts_with(image, "\177ELF"))
        return cucorei_check_elf(image);
    if (kind == CUCORE_CODE_OBJECT && !cucorei_starts_with(image, "\x64\x86"))
        return CUCOREI_INVALID("these %zu bytes are no ELF or COFF object file", image.size);
    if (kind == CUCORE_CODE_LIBRARY) return cucorei_check_archive(image);
    if (kind == CUCORE_CODE_LTOIR && !cucorei_starts_with(image, "\xED\x43\x4E\x7F"))
        return CUCOREI_INVALID("these %zu bytes are no LTO-IR: its magic number is missing",
                               image.size);
    return CUCORE_OK;
}

/* ---- Object code ---- */

/* The driver assembles PTX when it is first needed, and writes its complaints here then. */
typedef struct cucorei_jit_log {
    cucorei_CUjit_option options[2];
    void *values[2];
    char text[1024];
} cucorei_jit_log;

struct cucore_code {
    cucorei_object object;
    cucore_code_kind kind;
    char *bytes;
    size_t size;
    cucorei_blob names; /* strings: each name expression, then its lowered name */
    bool was_cached;
    cucorei_jit_log *jit_log;
    cucorei_atomic kernel_names; /* once they have been asked for */
    cucorei_lock loading;
    cucorei_atomic handle;
};

static cucorei_verdict cucorei_destroy_code(cucorei_object *object) {
    cucore_code *code = (cucore_code *)object;
    cucorei_CUlibrary handle = (cucorei_CUlibrary)cucorei_load_pointer(&code->handle);
    if (handle && object->ownership.kind == CUCORE_OWNED) {
        /* Unloading waits for running kernels, so launches need not be tracked. */
        if (cucorei_me.patience == CUCOREI_NEVER_WAITS) return CUCOREI_BLOCKING;
        CUCOREI_CLEAN_UP(LibraryUnload, (handle));
    }
    cucorei_free(code->bytes);
    cucorei_free(code->names.data);
    cucorei_free(code->jit_log);
    cucorei_free(cucorei_load_pointer(&code->kernel_names));
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_code_class = {"code", cucorei_destroy_code, NULL, 0};

/* With room for an image and a NUL after it. */
static cucore_status cucorei_new_code(cucore_code_kind kind, size_t size, const char *label,
                                      cucore_code **code) {
    cucore_code *fresh = CUCOREI_NEW(cucore_code, cucorei_code_class, NULL, label);
    CUCOREI_GOT(fresh);
    fresh->object.host_only = true;
    fresh->kind = kind;
    fresh->size = size;
    if ((fresh->bytes = (char *)cucorei_allocate_aligned(size + 1, 16)) == NULL)
        return cucorei_discard(fresh, CUCORE_ERROR_OUT_OF_MEMORY);
    fresh->bytes[size] = '\0';
    cucorei_adopt(*code = fresh, cucore_owned());
    return CUCORE_OK;
}

static cucore_status cucorei_code_from_bytes(cucore_code_kind kind, cucorei_bytes image,
                                             const char *label, cucore_code **code) {
    CUCOREI_TRY(cucorei_check_image(kind, &image));
    CUCOREI_TRY(cucorei_new_code(kind, image.size, label, code));
    memcpy((*code)->bytes, image.data, image.size);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_code_from_bytes(cucore_code_kind kind, const void *bytes,
                                                   size_t size, const cucore_code_options *options,
                                                   cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(bytes);
    return cucorei_code_from_bytes(kind, cucorei_bytes_at(bytes, size),
                                   CUCOREI_OPTION(options, label), code);
}

CUDA_CORE_API cucore_status cucore_code_from_file(cucore_code_kind kind, const char *path,
                                                  const cucore_code_options *options,
                                                  cucore_code **code) {
    cucorei_blob file = {NULL, 0, 0, false};
    CUCOREI_ENTER_WITH(code);
    cucore_status status = cucorei_need_file(path, CUCORE_MAX_CODE_SIZE, &file);
    if (status == CUCORE_OK)
        status = cucorei_code_from_bytes(kind, cucorei_bytes_at(file.data, file.size),
                                         CUCOREI_OPTION(options, label), code);
    cucorei_free(file.data);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_from_handle(struct CUlib_st *handle,
                                                    cucore_ownership ownership,
                                                    cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "code object", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_GOT(*code = CUCOREI_NEW(cucore_code, cucorei_code_class, NULL, NULL));
    (*code)->handle = (uintptr_t)handle;
    cucorei_adopt(*code, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API const void *cucore_code_bytes(const cucore_code *code, size_t *size) {
    bool valid = cucorei_is(code, &cucorei_code_class);
    if (size) *size = valid ? code->size : 0;
    return valid ? code->bytes : NULL;
}

CUDA_CORE_API cucore_code_kind cucore_code_kind_of(const cucore_code *code) {
    return cucorei_is(code, &cucorei_code_class) ? code->kind : CUCORE_CODE_CUBIN;
}

CUDA_CORE_API const char *cucore_code_lowered_name(const cucore_code *code,
                                                   const char *expression) {
    if (!expression || !cucorei_is(code, &cucorei_code_class)) return NULL;
    CUCOREI_EACH_STRING(entry, &code->names) {
        bool found = strcmp(entry, expression) == 0;
        entry += strlen(entry) + 1;
        if (found) return entry;
    }
    return NULL;
}

static const char *cucorei_symbol_for(const cucore_code *code, const char *name) {
    const char *lowered = cucore_code_lowered_name(code, name);
    return lowered ? lowered : name;
}

static CUCOREI_COLD cucore_status cucorei_load_failed(const cucore_code *code,
                                                      cucorei_CUresult result) {
    cucore_status status = cucorei_status_of(result);
    if (code->jit_log && code->jit_log->text[0] && status == CUCORE_ERROR_COMPILE) {
        cucorei_set_error(status, result,
                          "the driver cannot assemble the PTX (CUDA_ERROR_INVALID_PTX): %s",
                          code->jit_log->text);
        return status;
    }
    bool relocatable = code->kind == CUCORE_CODE_CUBIN &&
                       cucorei_is_relocatable(cucorei_bytes_at(code->bytes, code->size));
    return cucorei_checked(result, relocatable
                                       ? "loading a relocatable cubin, which must be linked first,"
                                       : "loading the code");
}

/* The driver reads an image lazily, so any of several calls may be the one to refuse it. */
static cucore_status cucorei_checked_load(const cucore_code *code, cucorei_CUresult result) {
    const char *version =
        code->kind == CUCORE_CODE_PTX && result == CUCOREI_CUDA_ERROR_UNSUPPORTED_PTX_VERSION
            ? strstr(code->bytes, ".version")
            : NULL;
    if (!version) return result ? cucorei_load_failed(code, result) : CUCORE_OK;
    cucorei_set_error(
        CUCORE_ERROR_UNSUPPORTED, result,
        "the PTX (%.*s) is newer than the driver, which supports CUDA %d.%d; compile to "
        "a cubin, use an older compiler, or update the driver",
        (int)CUCOREI_MIN(strcspn(version, "\r\n"), 24), version, cucorei_driver.version / 1000,
        cucorei_driver.version % 1000 / 10);
    return CUCORE_ERROR_UNSUPPORTED;
}

static cucorei_jit_log *cucorei_new_jit_log(void) {
    cucorei_jit_log *log = (cucorei_jit_log *)cucorei_allocate(sizeof *log);
    if (!log) return NULL;
    log->options[0] = CUCOREI_CU_JIT_ERROR_LOG_BUFFER;
    log->options[1] = CUCOREI_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES;
    log->values[0] = log->text;
    log->values[1] = (void *)(sizeof log->text - 1);
    return log;
}

static cucore_status cucorei_load_once(cucore_code *code) {
    cucorei_CUlibrary handle = NULL;
    if (cucorei_load(&code->handle)) return CUCORE_OK;
    if (code->kind == CUCORE_CODE_PTX && !code->jit_log)
        CUCOREI_GOT(code->jit_log = cucorei_new_jit_log());
    cucorei_jit_log *log = code->jit_log;
    CUCOREI_TRY(cucorei_checked_load(
        code, cucorei_cu.LibraryLoadData(&handle, code->bytes, log ? log->options : NULL,
                                         log ? log->values : NULL, log ? 2 : 0, NULL, NULL, 0)));
    code->object.host_only = false;
    cucorei_store_pointer(&code->handle, handle);
    return CUCORE_OK;
}

static cucore_status cucorei_load_code(cucore_code *code, cucorei_CUlibrary *handle) {
    static const char *const unlinked[] = {
        NULL, NULL, "LTO-IR", NULL, "an object file", "a static library"};
    CUCOREI_EXPECT(code, cucorei_code_class);
    if (unlinked[code->kind])
        return CUCOREI_UNSUPPORTED("this code is %s, which must be linked before it can be loaded",
                                   unlinked[code->kind]);
    CUCOREI_TRY(cucorei_need_driver());
    if (!cucorei_load(&code->handle)) {
        cucorei_catch_up(CUCOREI_MAY_BLOCK); /* unloads what was released, or it would pile up */
        int mode = cucorei_relax();
        cucorei_acquire(&code->loading);
        cucore_status status = cucorei_load_once(code);
        cucorei_unlock(&code->loading);
        cucorei_restore_mode(mode);
        CUCOREI_TRY(status);
    }
    *handle = (cucorei_CUlibrary)cucorei_load_pointer(&code->handle);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_code_handle(cucore_code *code, struct CUlib_st **handle) {
    CUCOREI_ENTER_WITH(handle);
    return cucorei_load_code(code, handle);
}

/* ---- What loaded code contains ---- */

static bool cucorei_can_list_kernels(void) {
    return cucorei_cu.LibraryGetKernelCount && cucorei_cu.LibraryEnumerateKernels &&
           cucorei_cu.KernelGetName;
}

/* An array with a NULL after the last, for the caller to free even on failure. Needs relaxed mode.
 */
static cucore_status cucorei_enumerate_kernels(cucore_code *code, cucorei_CUkernel **kernels,
                                               unsigned *count) {
    cucorei_CUlibrary library = (cucorei_CUlibrary)cucorei_load_pointer(&code->handle);
    CUCOREI_TRY(cucorei_checked_load(code, cucorei_cu.LibraryGetKernelCount(count, library)));
    CUCOREI_GOT(*kernels = (cucorei_CUkernel *)cucorei_allocate(((size_t)*count + 1) *
                                                                sizeof(cucorei_CUkernel)));
    return *count ? cucorei_checked_load(
                        code, cucorei_cu.LibraryEnumerateKernels(*kernels, *count, library))
                  : CUCORE_OK;
}

static int cucorei_compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The strings are the driver's, and last as long as the library. */
static cucore_status cucorei_name_kernels(cucore_code *code, const cucorei_CUkernel *kernels,
                                          unsigned count) {
    const char **names = (const char **)cucorei_allocate(((size_t)count + 1) * sizeof(char *));
    cucore_status status = CUCORE_OK;
    CUCOREI_GOT(names);
    for (unsigned i = 0; i < count && status == CUCORE_OK; i++)
        status = CUCOREI_CU(KernelGetName, (&names[i], kernels[i]));
    if (status == CUCORE_OK) qsort(names, count, sizeof *names, cucorei_compare_names);
    if (status != CUCORE_OK || !cucorei_replace(&code->kernel_names, 0, (uintptr_t)names))
        cucorei_free(names);
    return status;
}

/* For loaded code. */
static cucore_status cucorei_kernel_names(cucore_code *code, const char *const **names) {
    cucorei_CUkernel *kernels = NULL;
    cucore_status status = CUCORE_OK;
    unsigned count = 0;
    if (!cucorei_load(&code->kernel_names)) {
        int mode = cucorei_relax();
        status = cucorei_enumerate_kernels(code, &kernels, &count);
        if (status == CUCORE_OK) status = cucorei_name_kernels(code, kernels, count);
        cucorei_restore_mode(mode);
        cucorei_free(kernels);
    }
    *names = (const char *const *)cucorei_load_pointer(&code->kernel_names);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_list_kernels(cucore_code *code, const char *const **names,
                                                     size_t *count) {
    cucorei_CUlibrary library = NULL;
    if (count) *count = 0;
    CUCOREI_ENTER_WITH(names);
    CUCOREI_TRY(cucorei_load_code(code, &library));
    if (!cucorei_can_list_kernels()) return cucorei_driver_too_old(12040, "listing kernels");
    CUCOREI_TRY(cucorei_kernel_names(code, names));
    while (count && *names && (*names)[*count]) ++*count;
    return CUCORE_OK;
}

static CUCOREI_COLD cucore_status cucorei_no_such_kernel(cucore_code *code, const char *name) {
    const char *const *names = NULL;
    char list[CUCOREI_MESSAGE_SIZE] = "";
    if (cucorei_can_list_kernels()) CUCOREI_TRY(cucorei_kernel_names(code, &names));
    if (names) cucorei_append(list, sizeof list, *names ? ". It has:" : ". It has no kernels");
    for (; names && *names; names++) cucorei_append(list, sizeof list, " %s", *names);
    CUCOREI_EACH_STRING(expression, &code->names) {
        cucorei_append(list, sizeof list, "%s \"%s\"",
                       expression == code->names.data ? ". Its name expressions are:" : "",
                       expression);
        expression += strlen(expression) + 1;
    }
    cucorei_set_error(
        CUCORE_ERROR_NOT_FOUND, CUCOREI_CUDA_ERROR_NOT_FOUND,
        "the code has no kernel \"%s\"; declare it extern \"C\", or list it in name_expressions%s",
        name, list);
    return CUCORE_ERROR_NOT_FOUND;
}

/* Needs the context's scope. */
static cucore_status cucorei_load_into_context(cucore_code *code, cucorei_CUlibrary library) {
    cucorei_CUkernel *kernels = NULL;
    cucorei_CUfunction function = NULL;
    cucorei_CUmodule module = NULL;
    unsigned count = 0;
    CUCOREI_TRY(cucorei_checked_load(code, cucorei_cu.LibraryGetModule(&module, library)));
    if (!cucorei_can_list_kernels()) return CUCORE_OK;
    cucore_status status = cucorei_enumerate_kernels(code, &kernels, &count);
    for (unsigned i = 0; status == CUCORE_OK && i < count; i++)
        status = cucorei_checked_load(code, cucorei_cu.KernelGetFunction(&function, kernels[i]));
    cucorei_free(kernels);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_load(cucore_code *code, cucore_context *context) {
    cucorei_CUlibrary library = NULL;
    CUCOREI_ENTER();
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_load_code(code, &library));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_load_into_context(code, library));
}

static cucore_status cucorei_find_variable(cucore_code *code, cucorei_CUlibrary library,
                                           const char *name, cucore_span *span) {
    const char *symbol = cucorei_symbol_for(code, name);
    cucorei_CUdeviceptr address = 0;
    size_t size = 0;
    cucorei_CUresult result = cucorei_cu.LibraryGetGlobal(&address, &size, library, symbol);
    if (result == CUCOREI_CUDA_ERROR_NOT_FOUND)
        result = cucorei_cu.LibraryGetManaged(&address, &size, library, symbol);
    if (result == CUCOREI_CUDA_ERROR_NOT_FOUND)
        return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                            "the code has no variable \"%s\"; one that is static or in a namespace "
                            "needs a name expression, such as \"&table\"",
                            name);
    CUCOREI_TRY(cucorei_checked_load(code, result));
    *span = cucorei_span((void *)(uintptr_t)address, size, NULL);
    return CUCORE_OK;
}

static cucore_status cucorei_get_variable(cucore_code *code, cucore_context *context,
                                          const char *name, cucore_span *span) {
    cucorei_CUlibrary library = NULL;
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_NEED(name);
    CUCOREI_TRY(cucorei_load_code(code, &library));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_find_variable(code, library, name, span));
}

CUDA_CORE_API cucore_status cucore_code_get_variable(cucore_code *code, cucore_context *context,
                                                     const char *name, cucore_span *span) {
    CUCOREI_ENTER_WITH(span);
    return cucorei_get_variable(code, context, name, span);
}

CUDA_CORE_API cucore_status cucore_buffer_from_code(cucore_code *code, cucore_context *context,
                                                    const char *name, cucore_buffer **buffer) {
    cucore_buffer_options options = {name, context, NULL, {0, 0}, false};
    cucore_span span = {NULL, 0, NULL};
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_get_variable(code, context, name, &span));
    return cucorei_wrap_memory(span.data, span.size,
                               cucore_owner_ref(code, cucore_retain, cucore_release), options,
                               buffer);
}

#if !defined(CUDA_CORE_NO_COMPILE)

/* ---- One compilation or link: what it makes, what it says, and what it read ---- */

typedef struct cucorei_target {
    cucore_code_kind kind;
    char arch[16]; /* what follows "sm_" or "compute_" */
    bool named;    /* by the caller, rather than taken from the device */
} cucorei_target;

typedef struct cucorei_build {
    cucore_compile_options options; /* a link's too */
    cucore_context *context;
    cucorei_target target;
    const char *name;           /* the source's */
    cucorei_bytes source;       /* a NUL follows it */
    cucore_code *const *inputs; /* a link's */
    size_t input_count;
    bool lto, use_driver;
    cucorei_blob log;
    cucorei_blob probes; /* every file that the result depends on, and every one that it would */
    bool cacheable;      /* false once that list cannot be known */
} cucorei_build;

static cucore_status cucorei_named_target(const char *arch, cucorei_target *target) {
    bool is_virtual = strncmp(arch, "compute_", 8) == 0;
    const char *number = is_virtual ? arch + 8 : strncmp(arch, "sm_", 3) == 0 ? arch + 3 : "";
    size_t digits = strspn(number, "0123456789");
    if (digits < 2 || digits > 4 || strlen(number) > digits + 1)
        return CUCOREI_INVALID("arch \"%.64s\" is not of the form sm_90 or compute_90", arch);
    if (is_virtual && target->kind == CUCORE_CODE_CUBIN)
        return CUCOREI_INVALID("arch %s gives no cubin; say sm_%s, or make the target PTX", arch,
                               number);
    snprintf(target->arch, sizeof target->arch, "%s", number);
    target->named = true;
    return CUCORE_OK;
}

/* What was asked for. Loads no compiler. */
static cucore_status cucorei_choose_target(cucorei_build *build) {
    const cucore_context *context = build->context;
    cucorei_target *target = &build->target;
    int major = 0, minor = 0;
    target->kind = build->options.target;
    if ((unsigned)target->kind > CUCORE_CODE_LTOIR)
        return CUCOREI_INVALID("the target must be cubin, PTX or LTO-IR, not kind %d",
                               (int)target->kind);
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    if (build->options.arch) return cucorei_named_target(build->options.arch, target);
    if (!context)
        return CUCOREI_INVALID("context is NULL and options name no arch; give one of them");
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_compute_capability(context->state->device, &major, &minor));
    snprintf(target->arch, sizeof target->arch, "%d", 10 * major + minor);
    return CUCORE_OK;
}

static void cucorei_add_number(cucorei_blob *flags, const char *prefix, unsigned number) {
    char digits[16];
    snprintf(digits, sizeof digits, "%02u", number); /* as in c++03 */
    if (number) cucorei_add_string(flags, prefix, digits);
}

static void cucorei_add_switch(cucorei_blob *flags, bool set, const char *flag) {
    if (set) cucorei_add_string(flags, "", flag);
}

/* nvJitLink and libNVVM spell it out. */
static void cucorei_add_fast_math(cucorei_blob *flags, bool set) {
    static const char *const parts[] = {"-ftz=1", "-prec-div=0", "-prec-sqrt=0", "-fma=1", NULL};
    if (set) cucorei_add_strings(flags, "", parts);
}

/* Room for `size` bytes of a tool's log, which cucorei_close_log then cuts at their
 * NUL; or NULL. */
static char *cucorei_open_log(cucorei_build *build, size_t size) {
    char *text = cucorei_extend(&build->log, size);
    return text ? (char *)memset(text, 0, size) : NULL;
}

static void cucorei_close_log(cucorei_build *build) {
    if (build->log.data) build->log.size = strlen(build->log.data);
}

/* As in "error:", "fatal   :" and "warning #177-D:", and not as in a file's name. */
static bool cucorei_is_severity(const char *at, const char *word) {
    if (strncmp(at, word, strlen(word)) != 0) return false;
    at += strlen(word);
    at += strspn(at, " ");
    return *at == ':' || *at == '#';
}

/* Whether a line starts a diagnostic that is an error. Quoted source is indented. */
static bool cucorei_is_error_line(const char *line) {
    for (const char *at = line; *line != ' ' && *at && *at != '\n'; at++) {
        if (at > line && at[-1] != ' ') continue;
        if (cucorei_is_severity(at, "warning")) return false;
        if (cucorei_is_severity(at, "error") || cucorei_is_severity(at, "fatal")) return true;
    }
    return false;
}

/* The first error and its quoted source, so that warnings do not crowd it out of a message. */
static const char *cucorei_first_error(const char *log, int *length) {
    const char *line = log;
    while (*line && !cucorei_is_error_line(line)) {
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    if (!*line) line = log;
    const char *end = strstr(line, "\n\n");
    if (!end) end = line + strlen(line);
    while (end > line && end[-1] == '\n') end--;
    *length = (int)CUCOREI_MIN((size_t)(end - line), (size_t)CUCOREI_MESSAGE_SIZE);
    return line;
}

/* A tool's result, with its first diagnostic as the message. */
static cucore_status cucorei_tool_result(const cucorei_build *build, int result, const char *what,
                                         const char *hint) {
    int length = 0;
    if (build->log.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    if (!result) return CUCORE_OK;
    const char *error = build->log.size ? cucorei_first_error(build->log.data, &length) : NULL;
    if (error)
        cucorei_set_error(CUCORE_ERROR_COMPILE, result, "%.*s%s", length, error, hint);
    else
        cucorei_set_error(CUCORE_ERROR_COMPILE, result, "%s failed with result %d%s", what, result,
                          hint);
    return CUCORE_ERROR_COMPILE;
}

/* Code with room for a tool's output, whose size counts the NUL after PTX. */
static cucore_status cucorei_new_output(const cucorei_build *build, cucore_code_kind kind,
                                        size_t size, cucore_code **code) {
    if (size <= 1)
        return CUCOREI_INVALID(
            "the compiler made no code of the target's kind; the flags ask for another");
    CUCOREI_TRY(cucorei_new_code(kind, size, build->options.label, code));
    if (kind == CUCORE_CODE_PTX) (*code)->size--;
    return CUCORE_OK;
}

static void cucorei_hash_headers(cucorei_hash *hash, const cucore_header *header) {
    for (; header && header->name; header++) {
        cucorei_hash_text(hash, header->name);
        cucorei_hash_text(hash, cucorei_without_mark(header->source));
    }
}

typedef enum cucorei_probe_kind {
    CUCOREI_PROBE_ABSENT = CUCOREI_TOOLS, /* below it: the file of that tool, by size and time */
    CUCOREI_PROBE_CONTENTS
} cucorei_probe_kind;

/* Stored as it is. A path and its NUL follow. */
typedef struct cucorei_probe {
    uint64_t kind;
    cucorei_hash value;
} cucorei_probe;

/* What a file is now. Its contents stay in `scratch`. */
static cucorei_probe cucorei_take_probe(const char *path, uint64_t kind, cucorei_blob *scratch) {
    cucorei_probe probe = {CUCOREI_PROBE_ABSENT, {0, 0}};
    cucorei_file_facts facts;
    if (kind < CUCOREI_TOOLS && cucorei_examine_file(path, &facts)) {
        probe.kind = kind;
        probe.value.low = facts.size;
        probe.value.high = facts.changed;
    } else if (kind >= CUCOREI_TOOLS && cucorei_read_file(path, CUCORE_MAX_CODE_SIZE, scratch)) {
        probe.kind = CUCOREI_PROBE_CONTENTS;
        cucorei_hash_bytes(&probe.value, scratch->data, scratch->size);
    }
    return probe;
}

static void cucorei_note_probe(cucorei_build *build, cucorei_probe probe, const char *path) {
    cucorei_add_bytes(&build->probes, &probe, sizeof probe);
    cucorei_add_string(&build->probes, "", path);
}

/* Loads a tool, and notes that the result is its work. */
static cucore_status cucorei_use_tool(cucorei_build *build, cucorei_tool_name name, bool quietly) {
    const char *path = cucorei_tools[name].path;
    CUCOREI_TRY(cucorei_need_compiler(name, quietly));
    if (!build->cacheable) return CUCORE_OK;
    cucorei_blob unread = {NULL, 0, 0, false};
    cucorei_probe probe = cucorei_take_probe(path, name, &unread);
    build->cacheable = probe.kind == name &&
                       memcmp(&probe.value, &cucorei_tools[name].stamp, sizeof probe.value) ==
                           0; /* or it was replaced under us */
    cucorei_note_probe(build, probe, path);
    return CUCORE_OK;
}

/* ---- Which files a source can include ----
 *
 * NVRTC does not say what it read. So this follows every #include, whatever condition it stands
 * under, into every folder where it could be found: too many files at worst, and never too few.
 * Where a macro names the file, the result is not cached. */

enum { CUCOREI_MAX_PROBES = 50000 };

typedef struct cucorei_scan {
    cucorei_build *build;
    cucorei_blob folders; /* strings */
    size_t toolkit_from;  /* where the toolkit's start among them */
    cucorei_table seen;   /* paths probed, and files scanned */
    cucorei_blob waiting; /* strings: '0' for a user's file or '1' for the toolkit's, and a path */
    cucorei_blob text, contents;
    const char *macro; /* in text: the name of the one that this line defines, or NULL */
    bool failed;
} cucorei_scan;

static bool cucorei_is_new(cucorei_scan *scan, cucorei_hash key) {
    if (scan->seen.count > CUCOREI_MAX_PROBES) scan->build->cacheable = false;
    cucorei_entry *entry = scan->failed ? NULL : cucorei_table_insert(&scan->seen, key.low | 1);
    scan->failed = !entry;
    if (!entry || entry->value) return false;
    entry->value = scan;
    return true;
}

static void cucorei_add_candidate(cucorei_scan *scan, const char *folder, size_t length,
                                  const char *name, bool toolkit) {
    char path[CUCOREI_PATH_SIZE];
    cucorei_hash key = {0, 0};
    if (!cucorei_join_path(path, folder, length, name)) scan->build->cacheable = false;
    cucorei_hash_text(&key, path);
    if (cucorei_is_new(scan, key)) cucorei_add_string(&scan->waiting, toolkit ? "1" : "0", path);
}

/* includer is NULL for a name in angle brackets. */
static void cucorei_add_candidates(cucorei_scan *scan, const char *name, const char *includer,
                                   bool toolkit) {
    if (cucorei_is_separator(name[0]) || (name[0] && name[1] == ':'))
        cucorei_add_candidate(scan, "", 0, name, false);
    if (includer)
        cucorei_add_candidate(scan, includer, cucorei_folder_length(includer), name, toolkit);
    CUCOREI_EACH_STRING(folder, &scan->folders)
    cucorei_add_candidate(scan, folder, strlen(folder), name,
                          (size_t)(folder - scan->folders.data) >= scan->toolkit_from);
}

static const char *cucorei_skip_blanks(const char *at) {
    for (;;) {
        at += strspn(at, " \t\f\v");
        const char *end = at[0] == '/' && at[1] == '*' ? strstr(at + 2, "*/") : NULL;
        if (!end) return at;
        at = end + 2;
    }
}

static size_t cucorei_word_length(const char *at) {
    size_t length = 0;
    while (at[length] == '_' || (unsigned)(at[length] | 32) - 'a' < 26 ||
           (unsigned)at[length] - '0' < 10)
        length++;
    return length;
}

static bool cucorei_word_is(const char *word, size_t length, const char *wanted) {
    return length == strlen(wanted) && memcmp(word, wanted, length) == 0;
}

/* False if what stands there is no "name" or <name>. */
static bool cucorei_scan_name(cucorei_scan *scan, const char *at, const char *includer,
                              bool toolkit) {
    char name[CUCOREI_PATH_SIZE];
    if (*at != '"' && *at != '<') return false;
    size_t length = strcspn(at + 1, *at == '"' ? "\"\n" : ">\n");
    if (length >= sizeof name) return false;
    memcpy(name, at + 1, length);
    name[length] = '\0';
    cucorei_add_candidates(scan, name, *at == '"' ? includer : NULL, toolkit);
    return true;
}

/* at is just after a '#'. One in the middle of a line is only followed, in case it is not. */
static bool cucorei_scan_directive(cucorei_scan *scan, const char *at, bool starts_line,
                                   const char *includer, bool toolkit) {
    size_t length = cucorei_word_length(at = cucorei_skip_blanks(at));
    if (cucorei_word_is(at, length, "define")) scan->macro = cucorei_skip_blanks(at + length);
    bool reads = cucorei_word_is(at, length, "include") ||
                 cucorei_word_is(at, length, "include_next") ||
                 cucorei_word_is(at, length, "import") || cucorei_word_is(at, length, "embed");
    return !reads || cucorei_scan_name(scan, cucorei_skip_blanks(at + length), includer, toolkit) ||
           !starts_line;
}

/* libcu++ wraps __has_include in a macro whose name ends the same. */
static bool cucorei_is_wrapper(const char *word, size_t length) {
    return *word == '_' && length > 11 && strncmp(word + length - 11, "HAS_INCLUDE", 11) == 0;
}

/* Whether this is the parameter of a wrapper that is being defined; its uses are scanned. */
static bool cucorei_is_wrapped_name(const char *macro, const char *name) {
    size_t length = macro ? cucorei_word_length(macro) : 0, size = cucorei_word_length(name);
    return length && cucorei_is_wrapper(macro, length) && macro[length] == '(' &&
           name[size] == ')' && strncmp(macro + length + 1, name, size + 1) == 0;
}

static bool cucorei_scan_word(cucorei_scan *scan, const char *word, size_t length,
                              const char *includer, bool toolkit) {
    bool asks = strncmp(word, "__has_include", 13) == 0 || cucorei_is_wrapper(word, length);
    const char *after = asks ? cucorei_skip_blanks(word + length) : "";
    if (*after == '(') {
        const char *name = cucorei_skip_blanks(after + 1);
        return cucorei_scan_name(scan, name, includer, toolkit) || toolkit ||
               cucorei_is_wrapped_name(scan->macro, name);
    }
    if (asks && scan->macro) return toolkit; /* it gets another name */
    return toolkit || !(cucorei_word_is(word, length, "__DATE__") ||
                        cucorei_word_is(word, length, "__TIME__") ||
                        cucorei_word_is(word, length, "__TIMESTAMP__"));
}

/* Copies text with its continued lines joined. A NUL would hide what follows, so it becomes a
 * space. */
static char *cucorei_splice(cucorei_blob *copy, const char *text, size_t size) {
    copy->size = 0;
    char *start = cucorei_extend(copy, size), *out = start;
    if (!start) return NULL;
    for (size_t i = 0; i < size; i++) {
        size_t gap = text[i] == '\\' ? strspn(text + i + 1, " \t\r") : 0;
        if (text[i] == '\\' && text[i + 1 + gap] == '\n')
            i += 1 + gap;
        else
            *out++ = (char)(text[i] ? text[i] : ' ');
    }
    *out = '\0';
    return start;
}

/* A NUL follows the text. */
static void cucorei_scan_text(cucorei_scan *scan, const char *text, size_t size, const char *path,
                              bool toolkit) {
    bool starts_line = true;
    const char *at = cucorei_splice(&scan->text, text, size);
    /* Trigraphs can spell a directive, or continue a line. */
    bool known = toolkit || !at || !(strstr(at, "?\?=") || strstr(at, "?\?/"));
    scan->macro = NULL;
    for (size_t length; at && *at && known; at += length ? length : 1) {
        bool digraph = at[0] == '%' && at[1] == ':';
        if ((length = cucorei_word_length(at)) != 0)
            known = *at != '_' || cucorei_scan_word(scan, at, length, path, toolkit);
        else if (*at == '#' || digraph)
            known = cucorei_scan_directive(scan, at + 1 + digraph, starts_line, path, toolkit);
        if (*at == '\n') scan->macro = NULL;
        if (*at == '\n' || *at == '\r' || (*at == '/' && at > scan->text.data && at[-1] == '*'))
            starts_line = true;
        else if ((unsigned char)*at > ' ' && (unsigned char)*at < 0x80)
            starts_line = false;
    }
    if (!known) scan->build->cacheable = false;
}

/* A file has endless names through "..", so it is scanned once for each folder that it is in. */
static void cucorei_scan_file(cucorei_scan *scan, const char *path, bool toolkit) {
    cucorei_probe probe = cucorei_take_probe(path, CUCOREI_PROBE_CONTENTS, &scan->contents);
    cucorei_file_facts facts = {0, 0, 0, false};
    char folder[CUCOREI_PATH_SIZE];
    cucorei_note_probe(scan->build, probe, path);
    if (probe.kind == CUCOREI_PROBE_ABSENT) return;
    if (cucorei_join_path(folder, path, cucorei_folder_length(path), "."))
        cucorei_examine_file(folder, &facts);
    cucorei_hash_word(&probe.value, facts.identity);
    if (!facts.identity) cucorei_hash_text(&probe.value, path);
    if (cucorei_is_new(scan, probe.value))
        cucorei_scan_text(scan, scan->contents.data, scan->contents.size, path, toolkit);
}

/* The value of a flag in any of NVRTC's spellings, or NULL. */
static const char *cucorei_flag_value(const char *const *flag, const char *name) {
    const char *rest = *flag + strspn(*flag, " ");
    if (strncmp(rest, name, strlen(name)) != 0) return NULL;
    rest += strlen(name);
    return *rest ? rest + strspn(rest, "= ") : flag[1];
}

/* NVRTC drops the spaces at the end of a flag. False if it does not fit. */
static bool cucorei_trim_value(char trimmed[CUCOREI_PATH_SIZE], const char *value) {
    size_t length = strlen(value);
    while (length && value[length - 1] == ' ') length--;
    snprintf(trimmed, CUCOREI_PATH_SIZE, "%.*s", (int)length, value);
    return length < CUCOREI_PATH_SIZE;
}

/* Whether it is that flag, in its short or its long spelling. */
static bool cucorei_path_flag(cucorei_scan *scan, const char *const *flag, const char *brief,
                              const char *full, char path[CUCOREI_PATH_SIZE]) {
    const char *value = cucorei_flag_value(flag, brief);
    if (!value) value = cucorei_flag_value(flag, full);
    if (value && !cucorei_trim_value(path, value)) scan->build->cacheable = false;
    return value != NULL;
}

/* A define may ask for the time, or give __has_include another name. */
static void cucorei_scan_flag_text(cucorei_scan *scan, const char *flag) {
    if (strstr(flag, "__has_include") || strstr(flag, "__DATE__") || strstr(flag, "__TIME"))
        scan->build->cacheable = false;
    cucorei_scan_text(scan, flag, strlen(flag), "", false);
}

/* Finds the folders among all the flags, of which those from toolkit_from on are the toolkit's. */
static void cucorei_scan_flags(cucorei_scan *scan, const char *const *flags, size_t toolkit_from) {
    const char *name = scan->build->name;
    char path[CUCOREI_PATH_SIZE];
    cucorei_add_bytes(&scan->folders, name, cucorei_folder_length(name));
    cucorei_add_bytes(&scan->folders, "", 1);
    scan->toolkit_from = SIZE_MAX;
    for (size_t i = 0; flags[i]; i++) {
        if (i == toolkit_from) scan->toolkit_from = scan->folders.size;
        if (cucorei_path_flag(scan, flags + i, "-I", "--include-path", path))
            cucorei_add_string(&scan->folders, "", path);
    }
    for (size_t i = 0; flags[i]; i++) {
        if (cucorei_path_flag(scan, flags + i, "-include", "--pre-include", path))
            cucorei_add_candidates(scan, path, "", false);
        cucorei_scan_flag_text(scan, flags[i]);
    }
}

/* Adds what the source can include to the build's probes. */
static cucore_status cucorei_probe_includes(cucorei_build *build, const char *const *flags,
                                            size_t toolkit_from) {
    char path[CUCOREI_PATH_SIZE + 1];
    cucorei_scan scan;
    memset(&scan, 0, sizeof scan);
    scan.build = build;
    cucorei_scan_flags(&scan, flags, toolkit_from);
    cucorei_scan_text(&scan, (const char *)build->source.data, build->source.size, build->name,
                      false);
    for (const cucore_header *header = build->options.headers; header && header->name; header++)
        cucorei_scan_text(&scan, header->source, strlen(header->source), header->name, false);
    for (size_t done = 0; done < scan.waiting.size && build->cacheable && !scan.waiting.failed;
         done += strlen(path) + 1) {
        snprintf(path, sizeof path, "%s",
                 scan.waiting.data + done); /* the list moves as it grows */
        cucorei_scan_file(&scan, path + 1, path[0] == '1');
    }
    bool failed = scan.failed || scan.folders.failed || scan.waiting.failed || scan.text.failed ||
                  scan.contents.failed;
    void *blocks[] = {scan.folders.data, scan.seen.entries, scan.waiting.data, scan.text.data,
                      scan.contents.data};
    for (size_t i = 0; i < CUCOREI_COUNT(blocks); i++) cucorei_free(blocks[i]);
    return failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}

/* ---- CUDA C++, through NVRTC ---- */

static cucore_status cucorei_nvrtc_checked(cucorei_nvrtcResult result, const char *what) {
    cucore_status status = result == CUCOREI_NVRTC_ERROR_OUT_OF_MEMORY ? CUCORE_ERROR_OUT_OF_MEMORY
                                                                       : CUCORE_ERROR_COMPILE;
    if (result == CUCOREI_NVRTC_SUCCESS) return CUCORE_OK;
    cucorei_set_error(status, result, "%s failed with nvrtcResult %d", what, result);
    return status;
}

#define CUCOREI_NVRTC(name, arguments) \
    cucorei_nvrtc_checked(cucorei_nvrtc.name arguments, "nvrtc" #name)

typedef struct cucorei_archs {
    int count, numbers[128];
} cucorei_archs;

/* None, if NVRTC does not say. */
static void cucorei_get_known_archs(cucorei_archs *known) {
    if (cucorei_nvrtc.GetNumSupportedArchs(&known->count) ||
        known->count > (int)CUCOREI_COUNT(known->numbers) ||
        cucorei_nvrtc.GetSupportedArchs(known->numbers))
        known->count = 0;
}

static void cucorei_explain_arch(const char *arch, char *text, size_t capacity) {
    cucorei_archs known;
    cucorei_get_known_archs(&known);
    cucorei_append(text, capacity, "; arch is %s, and NVRTC %d.%d knows", arch,
                   cucorei_compiler.major, cucorei_compiler.minor);
    for (int i = 0; i < known.count; i++)
        cucorei_append(text, capacity, " sm_%d", known.numbers[i]);
}

/* A device that is newer than NVRTC gets PTX for the best architecture that NVRTC knows. */
static cucore_status cucorei_fit_target(cucorei_target *target) {
    cucorei_archs known;
    cucorei_get_known_archs(&known);
    int own = (int)strtol(target->arch, NULL, 10), best = known.count ? 0 : own;
    for (int i = 0; i < known.count; i++)
        if (known.numbers[i] <= own && known.numbers[i] > best) best = known.numbers[i];
    if (!best)
        return CUCOREI_UNSUPPORTED("NVRTC %d.%d cannot compile for a device as old as sm_%d; name "
                                   "an older NVRTC in CUDA_CORE_NVRTC",
                                   cucorei_compiler.major, cucorei_compiler.minor, own);
    if (best != own && target->kind == CUCORE_CODE_CUBIN) target->kind = CUCORE_CODE_PTX;
    snprintf(target->arch, sizeof target->arch, "%d", best);
    return CUCORE_OK;
}

static void cucorei_add_nvrtc_flags(const cucorei_build *build, cucorei_blob *flags) {
    const cucore_compile_options *options = &build->options;
    cucore_code_kind kind = build->target.kind;
    cucorei_add_string(
        flags, kind == CUCORE_CODE_CUBIN ? "--gpu-architecture=sm_" : "--gpu-architecture=compute_",
        build->target.arch);
    cucorei_add_switch(flags, kind == CUCORE_CODE_LTOIR, "--dlink-time-opt");
    /* NVRTC's own cache would write files, and start the driver to do so. */
    cucorei_add_switch(flags, cucorei_nvrtc_is_at_least(12, 9), "--no-cache");
    cucorei_add_number(flags, "--std=c++", (unsigned)options->standard);
    cucorei_add_number(flags, "--maxrregcount=", options->max_registers);
    cucorei_add_switch(flags, options->fast_math, "--use_fast_math");
    cucorei_add_switch(flags, options->debug, "--device-debug");
    cucorei_add_switch(flags, options->line_info && !options->debug, "--generate-line-info");
    cucorei_add_switch(flags, options->relocatable, "--relocatable-device-code=true");
    cucorei_add_strings(flags, "--define-macro=", options->defines);
    cucorei_add_strings(flags, "--include-path=", options->include_dirs);
    cucorei_add_strings(flags, "", options->flags);
}

/* Gives how many flags it added. */
static size_t cucorei_add_toolkit_folders(cucorei_blob *flags) {
    char folder[CUCOREI_PATH_SIZE];
    size_t added = 0;
    for (int libcudacxx = 0; libcudacxx < 2; libcudacxx++)
        if (cucorei_find_toolkit_headers(libcudacxx, folder))
            cucorei_add_string(flags, "--include-path=", folder), added++;
    return added;
}

/* NVRTC would go on using a precompiled header whose source has changed, so each state of the
 * headers has a folder of its own. */
static void cucorei_add_pch_flags(const cucorei_build *build, cucorei_hash headers,
                                  cucorei_blob *flags) {
    const char *parent = build->options.pch_dir;
    char name[24], folder[CUCOREI_PATH_SIZE];
    cucorei_hash_headers(&headers, build->options.headers);
    snprintf(name, sizeof name, "%016llx", (unsigned long long)headers.low);
    if (!cucorei_join_path(folder, parent, strlen(parent), name)) return;
    cucorei_make_folders(folder);
    cucorei_add_string(flags, "", "--pch");
    cucorei_add_string(flags, "--pch-dir=", folder);
}

/* Finds what the source can include, for the cache and for precompiled headers. Where that cannot
 * be known, neither is used. The last `toolkit` flags are the toolkit's. */
static cucore_status cucorei_survey_headers(cucorei_build *build, cucorei_blob *flags,
                                            size_t toolkit) {
    bool caching = build->cacheable;
    bool precompiling = build->options.pch_dir && cucorei_nvrtc_is_at_least(12, 8);
    size_t start = build->probes.size;
    cucorei_hash headers = {0, 0};
    int count = 0;
    if (!caching && !precompiling) return CUCORE_OK;
    const char **list = cucorei_list_strings(flags, &count);
    CUCOREI_GOT(list);
    build->cacheable = true;
    cucore_status status = cucorei_probe_includes(build, list, (size_t)count - toolkit);
    cucorei_free(list);
    if (build->probes.size > start)
        cucorei_hash_bytes(&headers, build->probes.data + start, build->probes.size - start);
    if (build->probes.failed) status = CUCORE_ERROR_OUT_OF_MEMORY;
    if (status == CUCORE_OK && precompiling && build->cacheable)
        cucorei_add_pch_flags(build, headers, flags);
    build->cacheable = build->cacheable && caching;
    return status;
}

static cucore_status cucorei_create_program(const cucorei_build *build,
                                            cucorei_nvrtcProgram *program) {
    const cucore_header *headers = build->options.headers;
    size_t count = 0;
    while (headers && headers[count].name) count++;
    const char **texts = (const char **)cucorei_allocate((2 * count + 1) * sizeof(char *));
    CUCOREI_GOT(texts);
    for (size_t i = 0; i < count; i++) {
        texts[i] = cucorei_without_mark(headers[i].source);
        texts[count + i] = headers[i].name;
    }
    cucore_status status =
        CUCOREI_NVRTC(CreateProgram, (program, (const char *)build->source.data, build->name,
                                      (int)count, texts, texts + count));
    cucorei_free(texts);
    return status;
}

/* NVRTC reads headers on disk itself, and calls a byte order mark an unrecognized token. */
static cucore_status cucorei_check_header_marks(const char *log, cucorei_nvrtcResult result) {
    static const char complaint[] = "(1): error: unrecognized token\n  ";
    int length = 0;
    const char *error = cucorei_first_error(log, &length), *end = strstr(error, complaint);
    if (!end || end >= error + length) return CUCORE_OK;
    const char *text = end + strlen(complaint);
    bool wide = strncmp(text, "\xFF\xFE", 2) == 0 || strncmp(text, "\xFE\xFF", 2) == 0;
    if (!wide && cucorei_without_mark(text) == text) return CUCORE_OK;
    cucorei_set_error(CUCORE_ERROR_COMPILE, result,
                      "header \"%.*s\" %s, which NVRTC cannot read; save it as UTF-8 with no mark",
                      (int)(end - error), error, wide ? "is UTF-16" : "has a byte order mark");
    return CUCORE_ERROR_COMPILE;
}

static cucore_status cucorei_run_nvrtc(cucorei_build *build, cucorei_nvrtcProgram program,
                                       const char **flags, int count) {
    char hint[512] = "";
    size_t size = 0;
    for (const char *const *name = build->options.name_expressions; name && *name; name++)
        CUCOREI_TRY(CUCOREI_NVRTC(AddNameExpression, (program, *name)));
    cucorei_nvrtcResult result = cucorei_nvrtc.CompileProgram(program, count, flags);
    CUCOREI_TRY(CUCOREI_NVRTC(GetProgramLogSize, (program, &size)));
    char *log = cucorei_open_log(build, size);
    CUCOREI_GOT(log);
    cucore_status status = CUCOREI_NVRTC(GetProgramLog, (program, log));
    cucorei_close_log(build);
    CUCOREI_TRY(status);
    if (!*log) return cucorei_nvrtc_checked(result, "nvrtcCompileProgram");
    if (result) CUCOREI_TRY(cucorei_check_header_marks(log, result));
    if (result && build->options.arch && strstr(log, "--gpu-architecture"))
        cucorei_explain_arch(build->options.arch, hint, sizeof hint);
    return cucorei_tool_result(build, result, "nvrtcCompileProgram", hint);
}

static cucore_status cucorei_take_nvrtc_output(const cucorei_build *build,
                                               cucorei_nvrtcProgram program, cucore_code **code) {
    const struct {
        cucorei_nvrtcResult (*size)(cucorei_nvrtcProgram, size_t *);
        cucorei_nvrtcResult (*bytes)(cucorei_nvrtcProgram, char *);
    } getters[] = {{cucorei_nvrtc.GetCUBINSize, cucorei_nvrtc.GetCUBIN},
                   {cucorei_nvrtc.GetPTXSize, cucorei_nvrtc.GetPTX},
                   {cucorei_nvrtc.GetLTOIRSize, cucorei_nvrtc.GetLTOIR}};
    cucore_code_kind kind = build->target.kind;
    size_t size = 0;
    CUCOREI_TRY(
        cucorei_nvrtc_checked(getters[kind].size(program, &size), "measuring NVRTC's output"));
    CUCOREI_TRY(cucorei_new_output(build, kind, size, code));
    CUCOREI_TRY(cucorei_nvrtc_checked(getters[kind].bytes(program, (*code)->bytes),
                                      "reading NVRTC's output"));
    for (const char *const *name = build->options.name_expressions; name && *name; name++) {
        const char *lowered = NULL;
        CUCOREI_TRY(CUCOREI_NVRTC(GetLoweredName, (program, *name, &lowered)));
        cucorei_add_string(&(*code)->names, "", *name);
        cucorei_add_string(&(*code)->names, "", lowered);
    }
    return CUCORE_OK;
}

static cucore_status cucorei_compile_program(cucorei_build *build, const char **flags, int count,
                                             cucore_code **code) {
    cucorei_nvrtcProgram program = NULL;
    CUCOREI_TRY(cucorei_create_program(build, &program));
    cucore_status status = cucorei_run_nvrtc(build, program, flags, count);
    if (status == CUCORE_OK) status = cucorei_take_nvrtc_output(build, program, code);
    cucorei_nvrtc.DestroyProgram(&program);
    return status;
}

/* As every step of a build, it leaves the code that it made in *code even on failure. */
static cucore_status cucorei_compile_cuda(cucorei_build *build, cucore_code **code) {
    cucorei_blob flags = {NULL, 0, 0, false};
    int count = 0;
    CUCOREI_TRY(cucorei_use_tool(build, CUCOREI_NVRTC_TOOL, false));
    if (!build->target.named) CUCOREI_TRY(cucorei_fit_target(&build->target));
    cucorei_add_nvrtc_flags(build, &flags);
    cucore_status status =
        cucorei_survey_headers(build, &flags, cucorei_add_toolkit_folders(&flags));
    const char **list = status == CUCORE_OK ? cucorei_list_strings(&flags, &count) : NULL;
    status = list ? cucorei_compile_program(build, list, count, code) : CUCORE_ERROR_OUT_OF_MEMORY;
    cucorei_free(list);
    cucorei_free(flags.data);
    return status;
}

/* ---- Symbols that two inputs of a link both define ----
 *
 * nvJitLink 13.0 reports them to stderr alone, and then succeeds or crashes. This sees those of
 * cubins and PTX. nvJitLink does refuse those of LTO-IR. */

typedef struct cucorei_definitions {
    cucorei_table owners; /* by a name's hash, its input's index plus one */
    size_t input;
} cucorei_definitions;

static cucore_status cucorei_define(cucorei_definitions *seen, const char *name, size_t length) {
    cucorei_entry *entry = cucorei_table_insert(&seen->owners, cucorei_checksum(name, length) | 1);
    CUCOREI_GOT(entry);
    size_t owner = (uintptr_t)entry->value;
    entry->value = (void *)(uintptr_t)(seen->input + 1);
    if (!owner || owner == seen->input + 1) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_COMPILE,
                        "inputs %zu and %zu both define '%.*s'; define it once, or make it static "
                        "or inline",
                        owner - 1, seen->input, (int)CUCOREI_MIN(length, (size_t)512), name);
}

/* The bytes of a checked cubin's section; none if it has no such section of that type. */
static cucorei_bytes cucorei_elf_section(cucorei_bytes image, uint64_t index, uint64_t type) {
    uint64_t entry = cucorei_field(image, 40, 8) + 64 * index;
    if (index >= cucorei_field(image, 60, 2) || cucorei_field(image, entry + 4, 4) != type)
        return cucorei_bytes_at(image.data, 0);
    return cucorei_bytes_at(image.data + cucorei_field(image, entry + 24, 8),
                            cucorei_field(image, entry + 32, 8));
}

static cucore_status cucorei_define_symbols(cucorei_definitions *seen, cucorei_bytes symbols,
                                            cucorei_bytes strings) {
    enum { ENTRY = 24, GLOBAL = 1, FIRST_RESERVED = 0xFF00 };
    for (size_t at = 0; cucorei_has_range(symbols, at, ENTRY); at += ENTRY) {
        uint64_t name = cucorei_field(symbols, at, 4), section = cucorei_field(symbols, at + 6, 2);
        if (symbols.data[at + 4] >> 4 != GLOBAL || !section || section >= FIRST_RESERVED ||
            name >= strings.size)
            continue;
        const char *text = (const char *)strings.data + name; /* a NUL follows the image */
        CUCOREI_TRY(cucorei_define(seen, text, strlen(text)));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_define_cubin(cucorei_definitions *seen, cucorei_bytes image) {
    enum { SYMBOLS = 2, STRINGS = 3 };
    for (uint64_t i = 0; i < cucorei_field(image, 60, 2); i++) {
        uint64_t link = cucorei_field(image, cucorei_field(image, 40, 8) + 64 * i + 40, 4);
        CUCOREI_TRY(cucorei_define_symbols(seen, cucorei_elf_section(image, i, SYMBOLS),
                                           cucorei_elf_section(image, link, STRINGS)));
    }
    return CUCORE_OK;
}

/* Moves to the next word, string or mark that is in no comment, and gives its length. */
static size_t cucorei_ptx_token(const char **text) {
    for (const char *at = *text;;) {
        *text = at += strspn(at, " \t\r\n");
        if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else if (*at == '"') {
            size_t length = 1 + strcspn(at + 1, "\"\n");
            return length + (at[length] != '\0');
        } else {
            size_t length = strcspn(at, " \t\r\n\"/()[]{},;=");
            return length ? length : *at != '\0';
        }
    }
}

/* After .visible, the name is the first word that is no directive, number or return parameter. */
static cucore_status cucorei_define_ptx(cucorei_definitions *seen, const char *at) {
    bool visible = false, enclosed = false;
    for (size_t length; (length = cucorei_ptx_token(&at)) != 0; at += length) {
        if (*at == '(' || *at == ')') {
            enclosed = *at == '(';
        } else if (*at == '.') {
            visible =
                (visible && strncmp(at, ".shared", 7) != 0) || strncmp(at, ".visible", 8) == 0;
        } else if (visible && !enclosed && (*at < '0' || *at > '9')) {
            visible = false;
            CUCOREI_TRY(cucorei_define(seen, at, length));
        }
    }
    return CUCORE_OK;
}

static cucore_status cucorei_check_definitions(cucore_code *const *inputs, size_t count) {
    cucorei_definitions seen = {{NULL, 0, 0}, 0};
    cucore_status status = CUCORE_OK;
    for (; count > 1 && seen.input < count && status == CUCORE_OK; seen.input++) {
        const cucore_code *input = inputs[seen.input];
        cucorei_bytes image = cucorei_bytes_at(input->bytes, input->size);
        if (input->kind == CUCORE_CODE_PTX) status = cucorei_define_ptx(&seen, input->bytes);
        if (input->kind != CUCORE_CODE_CUBIN) continue;
        status = cucorei_check_elf(image); /* one from a cache has had no check */
        if (status == CUCORE_OK) status = cucorei_define_cubin(&seen, image);
    }
    cucorei_free(seen.owners.entries);
    return status;
}

/* ---- Linking, through nvJitLink or the driver ---- */

/* Linkers read PTX up to a NUL, which they want counted. */
static size_t cucorei_input_size(const cucore_code *input) {
    return input->size + (input->kind == CUCORE_CODE_PTX);
}

static const char *cucorei_input_name(const cucore_code *input, size_t index, char name[32]) {
    snprintf(name, 32, "input %zu", index);
    return input->object.label ? input->object.label : name;
}

static void cucorei_add_link_flags(const cucorei_build *build, cucorei_blob *flags) {
    const cucore_compile_options *options = &build->options;
    cucorei_add_string(flags, "-arch=sm_", build->target.arch);
    cucorei_add_switch(flags, build->lto, "-lto");
    cucorei_add_switch(flags, build->target.kind == CUCORE_CODE_PTX, "-ptx");
    cucorei_add_number(flags, "-maxrregcount=", options->max_registers);
    cucorei_add_switch(flags, options->debug, "-g");
    cucorei_add_switch(flags, options->line_info && !options->debug, "-lineinfo");
    cucorei_add_fast_math(flags, options->fast_math && build->lto);
    /* Those of NVVM IR were libNVVM's. */
    if (options->language != CUCORE_LANGUAGE_NVVM) cucorei_add_strings(flags, "", options->flags);
}

static void cucorei_read_link_log(cucorei_build *build, cucorei_nvJitLinkHandle linker,
                                  bool errors) {
    size_t size = 0;
    if (!linker ||
        (errors ? cucorei_nvjitlink.GetErrorLogSize : cucorei_nvjitlink.GetInfoLogSize)(linker,
                                                                                        &size) ||
        !size)
        return;
    char *log = cucorei_open_log(build, size + 1);
    if (log) (errors ? cucorei_nvjitlink.GetErrorLog : cucorei_nvjitlink.GetInfoLog)(linker, log);
    cucorei_close_log(build);
}

static cucorei_nvJitLinkResult cucorei_feed_nvjitlink(const cucorei_build *build,
                                                      cucorei_nvJitLinkHandle linker) {
    static const int types[] = {CUCOREI_NVJITLINK_INPUT_CUBIN,  CUCOREI_NVJITLINK_INPUT_PTX,
                                CUCOREI_NVJITLINK_INPUT_LTOIR,  CUCOREI_NVJITLINK_INPUT_FATBIN,
                                CUCOREI_NVJITLINK_INPUT_OBJECT, CUCOREI_NVJITLINK_INPUT_LIBRARY};
    char name[32];
    for (size_t i = 0; i < build->input_count; i++) {
        const cucore_code *input = build->inputs[i];
        cucorei_nvJitLinkResult result = cucorei_nvjitlink.AddData(
            linker, types[input->kind], input->bytes, cucorei_input_size(input),
            cucorei_input_name(input, i, name));
        if (result) return result;
    }
    return cucorei_nvjitlink.Complete(linker);
}

static cucore_status cucorei_take_linked(const cucorei_build *build, cucorei_nvJitLinkHandle linker,
                                         cucore_code **code) {
    bool ptx = build->target.kind == CUCORE_CODE_PTX;
    size_t size = 0;
    CUCOREI_TRY(cucorei_tool_result(build,
                                    (ptx ? cucorei_nvjitlink.GetLinkedPtxSize
                                         : cucorei_nvjitlink.GetLinkedCubinSize)(linker, &size),
                                    "measuring nvJitLink's output", ""));
    CUCOREI_TRY(cucorei_new_output(build, build->target.kind, size, code));
    char *bytes = (*code)->bytes;
    CUCOREI_TRY(cucorei_tool_result(build,
                                    ptx ? cucorei_nvjitlink.GetLinkedPtx(linker, bytes)
                                        : cucorei_nvjitlink.GetLinkedCubin(linker, bytes),
                                    "reading nvJitLink's output", ""));
    if (ptx) (*code)->size = strlen(bytes);
    return CUCORE_OK;
}

static cucore_status cucorei_run_nvjitlink(cucorei_build *build, const char **flags, int count,
                                           cucore_code **code) {
    cucorei_nvJitLinkHandle linker = NULL;
    char hint[512] = "";
    cucorei_nvJitLinkResult result = cucorei_nvjitlink.Create(&linker, (uint32_t)count, flags);
    for (int i = 0; result && i < count; i++)
        cucorei_append(hint, sizeof hint, "%s %s", i ? "" : "; its options were", flags[i]);
    if (!result) result = cucorei_feed_nvjitlink(build, linker);
    cucorei_read_link_log(build, linker, true);
    cucorei_read_link_log(build, linker, false);
    cucore_status status = cucorei_tool_result(build, result, "nvJitLink", hint);
    if (status == CUCORE_OK) status = cucorei_take_linked(build, linker, code);
    if (linker) cucorei_nvjitlink.Destroy(&linker);
    return status;
}

static cucore_status cucorei_link_with_nvjitlink(cucorei_build *build, cucore_code **code) {
    cucorei_blob flags = {NULL, 0, 0, false};
    int count = 0;
    cucorei_add_link_flags(build, &flags);
    const char **list = cucorei_list_strings(&flags, &count);
    cucore_status status =
        list ? cucorei_run_nvjitlink(build, list, count, code) : CUCORE_ERROR_OUT_OF_MEMORY;
    cucorei_free(list);
    cucorei_free(flags.data);
    return status;
}

typedef struct cucorei_driver_link {
    unsigned count;
    cucorei_CUjit_option options[8];
    void *values[8];
    char errors[16384], notes[16384];
} cucorei_driver_link;

static void cucorei_set_jit_option(cucorei_driver_link *link, int option, uintptr_t value) {
    if (!value) return;
    link->options[link->count] = option;
    link->values[link->count++] = (void *)value;
}

static void cucorei_set_jit_options(const cucorei_build *build, cucorei_driver_link *link) {
    char *suffix = NULL;
    uintptr_t arch = strtoul(build->target.arch, &suffix, 10);
    if (*suffix == 'a') arch += CUCOREI_CU_COMPUTE_ACCELERATED_TARGET_BASE;
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_ERROR_LOG_BUFFER, (uintptr_t)link->errors);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                           sizeof link->errors - 1);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_INFO_LOG_BUFFER, (uintptr_t)link->notes);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, sizeof link->notes - 1);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_TARGET, build->target.named ? arch : 0);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_MAX_REGISTERS, build->options.max_registers);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_GENERATE_DEBUG_INFO, build->options.debug);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_GENERATE_LINE_INFO, build->options.line_info);
}

static cucorei_CUresult cucorei_feed_driver_linker(const cucorei_build *build,
                                                   cucorei_CUlinkState linker, void **cubin,
                                                   size_t *size) {
    static const int types[] = {
        CUCOREI_CU_JIT_INPUT_CUBIN,     CUCOREI_CU_JIT_INPUT_PTX,    -1,
        CUCOREI_CU_JIT_INPUT_FATBINARY, CUCOREI_CU_JIT_INPUT_OBJECT, CUCOREI_CU_JIT_INPUT_LIBRARY};
    char name[32];
    for (size_t i = 0; i < build->input_count; i++) {
        const cucore_code *input = build->inputs[i];
        cucorei_CUresult result = cucorei_cu.LinkAddData(
            linker, types[input->kind], input->bytes, cucorei_input_size(input),
            cucorei_input_name(input, i, name), 0, NULL, NULL);
        if (result) return result;
    }
    return cucorei_cu.LinkComplete(linker, cubin, size);
}

/* Needs the context's scope. */
static cucore_status cucorei_run_driver_linker(cucorei_build *build, cucorei_driver_link *link,
                                               cucore_code **code) {
    cucorei_CUlinkState linker = NULL;
    void *cubin = NULL;
    size_t size = 0;
    cucorei_set_jit_options(build, link);
    CUCOREI_TRY(CUCOREI_CU(LinkCreate, (link->count, link->options, link->values, &linker)));
    cucorei_CUresult result = cucorei_feed_driver_linker(build, linker, &cubin, &size);
    cucorei_add_bytes(&build->log, link->errors, strlen(link->errors));
    cucorei_add_bytes(&build->log, link->notes, strlen(link->notes));
    cucore_status status = result && !link->errors[0]
                               ? cucorei_checked(result, "the driver's linker")
                               : cucorei_tool_result(build, result, "", "");
    if (status == CUCORE_OK) status = cucorei_new_output(build, CUCORE_CODE_CUBIN, size, code);
    if (status == CUCORE_OK && cubin) memcpy((*code)->bytes, cubin, size);
    cucorei_cu.LinkDestroy(linker);
    return status;
}

/* What the driver's linker lacks for this build, or NULL. */
static const char *cucorei_beyond_driver_linker(const cucorei_build *build) {
    if (build->lto) return "takes no LTO-IR";
    if (!build->context) return "needs a context";
    return build->options.flags && *build->options.flags &&
                   build->options.language != CUCORE_LANGUAGE_NVVM
               ? "takes no flags"
               : NULL;
}

static cucore_status cucorei_link_with_driver(cucorei_build *build, cucore_code **code) {
    cucorei_scope scope;
    build->cacheable = false; /* the driver has a cache of its own */
    CUCOREI_TRY(cucorei_need_driver());
    cucorei_driver_link *link = (cucorei_driver_link *)cucorei_allocate(sizeof *link);
    CUCOREI_GOT(link);
    cucore_status status = cucorei_enter(build->context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, cucorei_run_driver_linker(build, link, code));
    cucorei_free(link);
    return status;
}

static cucore_status cucorei_link(cucorei_build *build, cucore_code **code) {
    const char *lack = cucorei_beyond_driver_linker(build);
    if (build->use_driver && lack) return CUCOREI_UNSUPPORTED("the driver's linker %s", lack);
    CUCOREI_TRY(cucorei_check_definitions(build->inputs, build->input_count));
    cucore_status found = build->use_driver
                              ? CUCORE_ERROR_NO_COMPILER
                              : cucorei_use_tool(build, CUCOREI_NVJITLINK_TOOL, !lack);
    if (found != CUCORE_OK && lack) return found;
    CUCOREI_TRY(found == CUCORE_OK ? cucorei_link_with_nvjitlink(build, code)
                                   : cucorei_link_with_driver(build, code));
    for (size_t i = 0; i < build->input_count; i++)
        if (build->inputs[i]->names.size)
            cucorei_add_bytes(&(*code)->names, build->inputs[i]->names.data,
                              build->inputs[i]->names.size);
    return CUCORE_OK;
}

/* Takes over PTX, and leaves it as it is or assembles it, as the target says. */
static cucore_status cucorei_assemble(cucorei_build *build, cucore_code **code) {
    cucore_code *ptx = *code;
    if (build->target.kind != CUCORE_CODE_CUBIN) return CUCORE_OK;
    *code = NULL;
    build->inputs = &ptx;
    build->input_count = 1;
    cucore_status status = cucorei_link(build, code);
    build->inputs = NULL;
    build->input_count = 0;
    return cucorei_discard(ptx, status);
}

/* ---- NVVM IR, through libNVVM ---- */

static void cucorei_add_nvvm_flags(const cucorei_build *build, cucorei_blob *flags) {
    cucorei_add_string(flags, "-arch=compute_", build->target.arch);
    cucorei_add_switch(flags, build->target.kind == CUCORE_CODE_LTOIR, "-gen-lto");
    cucorei_add_switch(flags, build->options.debug, "-g");
    cucorei_add_switch(flags, build->options.debug, "-opt=0");
    cucorei_add_fast_math(flags, build->options.fast_math);
    cucorei_add_strings(flags, "", build->options.flags);
}

/* The toolkit's mathematical functions; only those that the IR calls are taken. */
static cucorei_nvvmResult cucorei_add_libdevice(cucorei_build *build, cucorei_nvvmProgram program,
                                                cucorei_blob *bitcode) {
    char path[CUCOREI_PATH_SIZE];
    if (!cucorei_find_libdevice(path)) return 0;
    cucorei_probe probe = cucorei_take_probe(path, CUCOREI_PROBE_CONTENTS, bitcode);
    cucorei_note_probe(build, probe, path);
    return probe.kind == CUCOREI_PROBE_CONTENTS
               ? cucorei_nvvm.LazyAddModuleToProgram(program, bitcode->data, bitcode->size,
                                                     "libdevice")
               : 0;
}

static cucore_status cucorei_run_nvvm(cucorei_build *build, cucorei_nvvmProgram program,
                                      const char **flags, int count) {
    cucorei_blob libdevice = {NULL, 0, 0, false};
    size_t size = 0;
    cucorei_nvvmResult result = cucorei_nvvm.AddModuleToProgram(
        program, (const char *)build->source.data, build->source.size, build->name);
    if (!result)
        result = cucorei_nvvm.VerifyProgram(program, count, flags); /* compiling trusts its input */
    if (!result) result = cucorei_add_libdevice(build, program, &libdevice);
    if (!result && !libdevice.failed) result = cucorei_nvvm.CompileProgram(program, count, flags);
    cucorei_free(libdevice.data);
    if (libdevice.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    char *log =
        cucorei_nvvm.GetProgramLogSize(program, &size) ? NULL : cucorei_open_log(build, size + 1);
    if (log) cucorei_nvvm.GetProgramLog(program, log);
    cucorei_close_log(build);
    return cucorei_tool_result(build, result, "libNVVM", "");
}

static cucore_status cucorei_take_nvvm_output(const cucorei_build *build,
                                              cucorei_nvvmProgram program, cucore_code **code) {
    size_t size = 0;
    CUCOREI_TRY(cucorei_tool_result(build, cucorei_nvvm.GetCompiledResultSize(program, &size),
                                    "measuring libNVVM's output", ""));
    CUCOREI_TRY(cucorei_new_output(
        build, build->target.kind == CUCORE_CODE_LTOIR ? CUCORE_CODE_LTOIR : CUCORE_CODE_PTX, size,
        code));
    return cucorei_tool_result(build, cucorei_nvvm.GetCompiledResult(program, (*code)->bytes),
                               "reading libNVVM's output", "");
}

static cucore_status cucorei_compile_nvvm(cucorei_build *build, cucore_code **code) {
    cucorei_blob flags = {NULL, 0, 0, false};
    cucorei_nvvmProgram program = NULL;
    int count = 0;
    CUCOREI_TRY(cucorei_use_tool(build, CUCOREI_NVVM_TOOL, false));
    CUCOREI_TRY(
        cucorei_tool_result(build, cucorei_nvvm.CreateProgram(&program), "nvvmCreateProgram", ""));
    cucorei_add_nvvm_flags(build, &flags);
    const char **list = cucorei_list_strings(&flags, &count);
    cucore_status status =
        list ? cucorei_run_nvvm(build, program, list, count) : CUCORE_ERROR_OUT_OF_MEMORY;
    if (status == CUCORE_OK) status = cucorei_take_nvvm_output(build, program, code);
    cucorei_nvvm.DestroyProgram(&program);
    cucorei_free(list);
    cucorei_free(flags.data);
    return status == CUCORE_OK ? cucorei_assemble(build, code) : status;
}

/* ---- The disk cache: keys and entries ---- */

#define CUCOREI_ENTRY_MAGIC "cucoreCC"
enum { CUCOREI_ENTRY_VERSION = 1 };
enum {
    CUCOREI_IMAGE_SECTION,
    CUCOREI_NAMES_SECTION,
    CUCOREI_LOG_SECTION,
    CUCOREI_PROBES_SECTION,
    CUCOREI_SECTIONS
};

/* The format, which docs/code.md gives too: this, the sections, and a hash of all before it. */
typedef struct cucorei_entry_head {
    char magic[8];
    uint32_t version, kind;
    cucorei_hash key;
    uint64_t sizes[CUCOREI_SECTIONS];
} cucorei_entry_head;

static void cucorei_hash_list(cucorei_hash *key, const char *const *list) {
    for (; list && *list; list++) cucorei_hash_text(key, *list);
    cucorei_hash_text(key, NULL);
}

/* All that went in, but for files: those are the entry's probes. */
static cucorei_hash cucorei_cache_key(const cucorei_build *build) {
    const cucore_compile_options *options = &build->options;
    const uint64_t words[] = {CUCOREI_ENTRY_VERSION,
                              (uint64_t)build->target.kind,
                              build->target.named,
                              (uint64_t)options->language,
                              (uint64_t)options->standard,
                              options->max_registers,
                              options->fast_math,
                              options->debug,
                              options->line_info,
                              options->relocatable,
                              build->lto,
                              build->use_driver,
                              build->input_count};
    const char *const *lists[] = {options->defines, options->include_dirs,
                                  options->name_expressions, options->flags};
    cucorei_hash key = {0, 0};
    cucorei_hash_bytes(&key, words, sizeof words);
    cucorei_hash_text(&key, build->target.arch);
    cucorei_hash_text(&key, build->name);
    cucorei_hash_bytes(&key, build->source.data, build->source.size);
    for (size_t i = 0; i < CUCOREI_COUNT(lists); i++) cucorei_hash_list(&key, lists[i]);
    for (size_t i = 0; i < build->input_count; i++) {
        cucorei_hash_word(&key, (uint64_t)build->inputs[i]->kind);
        cucorei_hash_bytes(&key, build->inputs[i]->bytes, build->inputs[i]->size);
        cucorei_hash_bytes(&key, build->inputs[i]->names.data, build->inputs[i]->names.size);
    }
    cucorei_hash_search(&key);
    cucorei_hash_headers(&key, options->headers);
    return key;
}

/* Whether a flag makes a tool read or write files of which we know nothing. */
static bool cucorei_flag_names_files(const char *flag) {
    static const char *const harmless[] = {"-I", "-D", "--include-path", "--define-macro",
                                           "--dlink-time-opt"};
    static const char *const parts[] = {"-pch", "-time", "-optf", "-options-file"};
    for (size_t i = 0; i < CUCOREI_COUNT(harmless); i++)
        if (strncmp(flag, harmless[i], strlen(harmless[i])) == 0) return false;
    for (size_t i = 0; i < CUCOREI_COUNT(parts); i++)
        if (strstr(flag, parts[i])) return true;
    return *flag == '@';
}

static bool cucorei_flags_name_files(const char *const *flags) {
    while (flags && *flags && !cucorei_flag_names_files(*flags)) flags++;
    return flags && *flags;
}

static void cucorei_pack_entry(const cucorei_build *build, const cucore_code *code,
                               cucorei_hash key, cucorei_blob *entry) {
    const void *sections[CUCOREI_SECTIONS] = {code->bytes, code->names.data, build->log.data,
                                              build->probes.data};
    cucorei_entry_head head = {{0},
                               CUCOREI_ENTRY_VERSION,
                               (uint32_t)code->kind,
                               key,
                               {code->size, code->names.size, build->log.size, build->probes.size}};
    cucorei_hash seal = {0, 0};
    memcpy(head.magic, CUCOREI_ENTRY_MAGIC, sizeof head.magic);
    cucorei_add_bytes(entry, &head, sizeof head);
    for (int i = 0; i < CUCOREI_SECTIONS; i++)
        if (sections[i]) cucorei_add_bytes(entry, sections[i], head.sizes[i]);
    cucorei_hash_bytes(&seal, entry->data, entry->size);
    cucorei_add_bytes(entry, &seal, sizeof seal);
}

static bool cucorei_holds_pairs(cucorei_bytes names) {
    size_t strings = 0;
    for (size_t i = 0; i < names.size; i++) strings += !names.data[i];
    return strings % 2 == 0 && (!names.size || !names.data[names.size - 1]);
}

/* False for anything but a whole entry with this key. */
static bool cucorei_unpack_entry(cucorei_bytes entry, cucorei_hash key, cucore_code_kind *kind,
                                 cucorei_bytes sections[CUCOREI_SECTIONS]) {
    cucorei_entry_head head;
    cucorei_hash seal = {0, 0};
    size_t offset = sizeof head;
    if (entry.size < sizeof head + sizeof seal) return false;
    memcpy(&head, entry.data, sizeof head);
    cucorei_hash_bytes(&seal, entry.data, entry.size -= sizeof seal);
    if (memcmp(&seal, entry.data + entry.size, sizeof seal) != 0 ||
        !cucorei_starts_with(entry, CUCOREI_ENTRY_MAGIC) || head.version != CUCOREI_ENTRY_VERSION ||
        head.kind > CUCORE_CODE_LTOIR || memcmp(&head.key, &key, sizeof key) != 0)
        return false;
    for (int i = 0; i < CUCOREI_SECTIONS; offset += head.sizes[i++]) {
        if (!cucorei_has_range(entry, offset, head.sizes[i])) return false;
        sections[i] = cucorei_bytes_at(entry.data + offset, head.sizes[i]);
    }
    *kind = (cucore_code_kind)head.kind;
    return offset == entry.size && sections[CUCOREI_IMAGE_SECTION].size &&
           cucorei_holds_pairs(sections[CUCOREI_NAMES_SECTION]);
}

/* A tool that is loaded already would be the one to compile, whichever file it is. */
static bool cucorei_probe_holds(cucorei_probe then, const char *path, cucorei_blob *scratch) {
    if (then.kind < CUCOREI_TOOLS && cucorei_load(&cucorei_tools[then.kind].loaded))
        return memcmp(&then.value, &cucorei_tools[then.kind].stamp, sizeof then.value) == 0;
    cucorei_probe now = cucorei_take_probe(path, then.kind, scratch);
    return !scratch->failed && memcmp(&now, &then, sizeof now) == 0;
}

/* Whether every file is still what it was, or still absent. */
static cucore_status cucorei_check_probes(cucorei_bytes probes, bool *hold) {
    cucorei_blob scratch = {NULL, 0, 0, false};
    cucorei_probe probe;
    *hold = !probes.size || !probes.data[probes.size - 1];
    for (size_t at = 0; *hold && at < probes.size;) {
        if (!(*hold = probes.size - at > sizeof probe)) break;
        const char *path = (const char *)probes.data + at + sizeof probe;
        memcpy(&probe, probes.data + at, sizeof probe);
        *hold = cucorei_probe_holds(probe, path, &scratch);
        at += sizeof probe + strlen(path) + 1;
    }
    cucorei_free(scratch.data);
    return scratch.failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}

/* ---- The disk cache: its folder ----
 *
 * Processes share it with no lock. Trouble with a file costs only the caching. A ledger, to which
 * each writer appends its entry's size, spares them from listing the folder until it is full. */

#define CUCOREI_ENTRY_SUFFIX ".cucore"
#define CUCOREI_LEDGER "ledger" CUCOREI_ENTRY_SUFFIX
#define CUCOREI_DEFAULT_CACHE_LIMIT (1024 * CUCOREI_MIB)
/* Marks the record of a whole count. A ledger that has none was cut, and is not believed. */
#define CUCOREI_LEDGER_COUNTED (UINT64_C(1) << 63)
enum { CUCOREI_KEY_DIGITS = 32 };

typedef struct cucorei_cached_file {
    cucorei_file_facts facts;
    char name[64];
} cucorei_cached_file;

static bool cucorei_entry_path(const char *folder, cucorei_hash key, const char *ending,
                               char path[CUCOREI_PATH_SIZE]) {
    cucorei_cached_file file;
    snprintf(file.name, sizeof file.name, "%016llx%016llx" CUCOREI_ENTRY_SUFFIX "%s",
             (unsigned long long)key.high, (unsigned long long)key.low, ending);
    return cucorei_join_path(path, folder, strlen(folder), file.name);
}

typedef struct cucorei_listing {
    const char *folder;
    cucorei_blob files;
    uint64_t total;
} cucorei_listing;

/* Only entries, and what a writer left when it was killed: the folder may hold other things. */
static void cucorei_list_entry(void *argument, const char *name) {
    cucorei_listing *listing = (cucorei_listing *)argument;
    cucorei_cached_file file;
    char path[CUCOREI_PATH_SIZE];
    if (strspn(name, "0123456789abcdef") != CUCOREI_KEY_DIGITS ||
        strlen(name) >= sizeof file.name ||
        strncmp(name + CUCOREI_KEY_DIGITS, CUCOREI_ENTRY_SUFFIX, strlen(CUCOREI_ENTRY_SUFFIX)) != 0)
        return;
    if (!cucorei_join_path(path, listing->folder, strlen(listing->folder), name) ||
        !cucorei_examine_file(path, &file.facts))
        return;
    memcpy(file.name, name, strlen(name) + 1);
    cucorei_add_bytes(&listing->files, &file, sizeof file);
    listing->total += file.facts.size;
}

static int cucorei_compare_ages(const void *a, const void *b) {
    uint64_t first = ((const cucorei_cached_file *)a)->facts.changed,
             second = ((const cucorei_cached_file *)b)->facts.changed;
    return (first > second) - (first < second);
}

/* Counts afresh. If the folder is too full, it goes a tenth under the limit, to stay so a while. */
static cucore_status cucorei_evict_entries(const char *folder, const char *ledger, uint64_t limit) {
    cucorei_listing listing = {folder, {NULL, 0, 0, false}, 0};
    char path[CUCOREI_PATH_SIZE];
    /* First, so that a racing entry counts twice at worst. */
    cucorei_write_file(ledger, "", 0, false);
    cucorei_list_folder(folder, cucorei_list_entry, &listing);
    cucorei_cached_file *files = (cucorei_cached_file *)(void *)listing.files.data;
    size_t count = listing.total > limit ? listing.files.size / sizeof *files : 0;
    if (count) qsort(files, count, sizeof *files, cucorei_compare_ages);
    for (size_t i = 0; i < count && listing.total > (i + 1 < count ? limit - limit / 10 : limit);
         i++) {
        if (cucorei_join_path(path, folder, strlen(folder), files[i].name))
            cucorei_remove_file(path);
        listing.total -= files[i].facts.size;
    }
    uint64_t record = listing.total | CUCOREI_LEDGER_COUNTED;
    if (!listing.files.failed) cucorei_write_file(ledger, &record, sizeof record, true);
    cucorei_free(files);
    return listing.files.failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}

static cucore_status cucorei_account_for(const char *folder, uint64_t size, uint64_t limit) {
    cucorei_blob sizes = {NULL, 0, 0, false};
    char ledger[CUCOREI_PATH_SIZE];
    uint64_t total = 0, counted = 0;
    if (!cucorei_join_path(ledger, folder, strlen(folder), CUCOREI_LEDGER)) return CUCORE_OK;
    bool trusted =
        cucorei_file_exists(ledger) && cucorei_write_file(ledger, &size, sizeof size, true) &&
        cucorei_read_file(ledger, (size_t)64 << 10, &sizes) && sizes.size % sizeof size == 0;
    for (size_t at = 0; trusted && at < sizes.size; at += sizeof size) {
        memcpy(&size, sizes.data + at, sizeof size);
        counted |= size & CUCOREI_LEDGER_COUNTED;
        size &= ~CUCOREI_LEDGER_COUNTED;
        trusted = size <= limit - total;
        total += size;
    }
    cucorei_free(sizes.data);
    if (sizes.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    return trusted && counted ? CUCORE_OK : cucorei_evict_entries(folder, ledger, limit);
}

/* Readers see the old entry or the new one, and never a part. */
static bool cucorei_write_entry(const char *folder, cucorei_hash key, const cucorei_blob *entry) {
    static cucorei_atomic count;
    char path[CUCOREI_PATH_SIZE], temporary[CUCOREI_PATH_SIZE], ending[24];
    cucorei_identity me = cucorei_find_my_identity();
    me.started += cucorei_scramble(cucorei_fetch_add(&count, 1) + (uintptr_t)&count);
    snprintf(ending, sizeof ending, ".%016llx",
             (unsigned long long)cucorei_checksum(&me, sizeof me));
    if (!cucorei_entry_path(folder, key, "", path) ||
        !cucorei_entry_path(folder, key, ending, temporary))
        return false;
    cucorei_make_folders(folder);
    if (cucorei_write_file(temporary, entry->data, entry->size, false) &&
        cucorei_replace_file(temporary, path))
        return true;
    cucorei_remove_file(temporary);
    return false;
}

static cucore_status cucorei_cache_store(const cucorei_build *build, cucorei_hash key,
                                         const cucore_code *code) {
    const char *folder = build->options.cache_dir;
    size_t limit =
        build->options.cache_limit ? build->options.cache_limit : CUCOREI_DEFAULT_CACHE_LIMIT;
    cucorei_blob entry = {NULL, 0, 0, false};
    bool unchanged = false; /* while the compiler ran */
    CUCOREI_TRY(
        cucorei_check_probes(cucorei_bytes_at(build->probes.data, build->probes.size), &unchanged));
    if (!unchanged) return CUCORE_OK;
    cucorei_pack_entry(build, code, key, &entry);
    bool written = !entry.failed && entry.size <= limit && cucorei_write_entry(folder, key, &entry);
    cucorei_free(entry.data);
    if (entry.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    return written ? cucorei_account_for(folder, entry.size, limit) : CUCORE_OK;
}

/* Leaves *code NULL if the entry will not do. */
static cucore_status cucorei_open_entry(cucorei_build *build, cucorei_bytes entry, cucorei_hash key,
                                        cucore_code **code) {
    cucorei_bytes sections[CUCOREI_SECTIONS];
    cucore_code_kind kind;
    bool current = false;
    if (!cucorei_unpack_entry(entry, key, &kind, sections)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_check_probes(sections[CUCOREI_PROBES_SECTION], &current));
    if (!current) return CUCORE_OK;
    CUCOREI_TRY(
        cucorei_new_code(kind, sections[CUCOREI_IMAGE_SECTION].size, build->options.label, code));
    memcpy((*code)->bytes, sections[CUCOREI_IMAGE_SECTION].data, (*code)->size);
    cucorei_add_bytes(&(*code)->names, sections[CUCOREI_NAMES_SECTION].data,
                      sections[CUCOREI_NAMES_SECTION].size);
    cucorei_add_bytes(&build->log, sections[CUCOREI_LOG_SECTION].data,
                      sections[CUCOREI_LOG_SECTION].size);
    (*code)->was_cached = true;
    return CUCORE_OK;
}

static cucore_status cucorei_cache_fetch(cucorei_build *build, cucorei_hash key,
                                         cucore_code **code) {
    cucorei_blob entry = {NULL, 0, 0, false};
    char path[CUCOREI_PATH_SIZE];
    if (!cucorei_entry_path(build->options.cache_dir, key, "", path)) return CUCORE_OK;
    cucore_status status =
        cucorei_read_file(path, CUCORE_MAX_CODE_SIZE, &entry)
            ? cucorei_open_entry(build, cucorei_bytes_at(entry.data, entry.size), key, code)
            : CUCORE_OK;
    cucorei_free(entry.data);
    if (*code) cucorei_touch_file(path);
    return entry.failed ? CUCORE_ERROR_OUT_OF_MEMORY : status;
}

/* ---- Compiling and linking: the checks, the cache and the log around each tool ---- */

typedef cucore_status (*cucorei_build_step)(cucorei_build *build, cucore_code **code);

static cucore_status cucorei_fetch_or_build(cucorei_build *build, cucorei_build_step step,
                                            cucore_code **code) {
    const char *folder = build->options.cache_dir;
    cucorei_hash key = {0, 0};
    if (folder && !*folder) return CUCOREI_INVALID("cache_dir is empty; NULL turns the cache off");
    CUCOREI_TRY(cucorei_choose_target(build));
    build->cacheable = folder && !cucorei_flags_name_files(build->options.flags);
    if (build->cacheable)
        CUCOREI_TRY(cucorei_cache_fetch(build, key = cucorei_cache_key(build), code));
    if (!*code) CUCOREI_TRY(step(build, code));
    if (!*code || (*code)->names.failed || build->log.failed || build->probes.failed)
        return CUCORE_ERROR_OUT_OF_MEMORY;
    return build->cacheable && !(*code)->was_cached ? cucorei_cache_store(build, key, *code)
                                                    : CUCORE_OK;
}

/* The callback may call the library, and must not cost the caller the error. */
static void cucorei_deliver_log(const cucorei_build *build) {
    cucorei_diversion diversion;
    if (!build->log.size || !build->options.log) return;
    cucorei_divert_errors(&diversion, cucorei_me.function);
    cucorei_callback saved = cucorei_callback_begin();
    build->options.log(build->options.user, build->log.data);
    cucorei_callback_end(saved);
    cucorei_end_diversion(&diversion);
}

static cucore_status cucorei_run_build(cucorei_build *build, cucorei_build_step step,
                                       cucore_code **code) {
    cucore_code *made = NULL;
    cucore_status status = cucorei_fetch_or_build(build, step, &made);
    cucorei_deliver_log(build);
    cucorei_free(build->log.data);
    cucorei_free(build->probes.data);
    if (status != CUCORE_OK) return made ? cucorei_discard(made, status) : status;
    *code = made;
    return CUCORE_OK;
}

static cucore_status cucorei_compile_ptx(cucorei_build *build, cucore_code **code) {
    CUCOREI_TRY(
        cucorei_code_from_bytes(CUCORE_CODE_PTX, build->source, build->options.label, code));
    return cucorei_assemble(build, code);
}

static cucore_status cucorei_check_cuda_options(const cucore_compile_options *options) {
    if (options->standard < 0) return CUCOREI_INVALID("standard %d is negative", options->standard);
    for (const char *const *name = options->name_expressions; name && *name; name++)
        if (!**name) return CUCOREI_INVALID("a name expression is empty");
    for (const cucore_header *header = options->headers; header && header->name; header++) {
        if (!header->source)
            return CUCOREI_INVALID("the source of header \"%s\" is NULL", header->name);
        cucorei_bytes text = cucorei_bytes_at(header->source, strlen(header->source));
        CUCOREI_TRY(cucorei_clean_text(&text, "text of a header"));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_check_language(const cucore_compile_options *options) {
    if ((unsigned)options->language > CUCORE_LANGUAGE_NVVM)
        return CUCOREI_INVALID("%d is no cucore_language", (int)options->language);
    if (options->language == CUCORE_LANGUAGE_CUDA) return cucorei_check_cuda_options(options);
    if (options->defines || options->include_dirs || options->name_expressions ||
        options->headers || options->standard || options->pch_dir)
        return CUCOREI_INVALID(
            "defines, headers, name expressions and a standard are for CUDA C++ alone");
    if (options->language == CUCORE_LANGUAGE_PTX && options->target == CUCORE_CODE_LTOIR)
        return CUCOREI_UNSUPPORTED("PTX cannot be turned into LTO-IR");
    if (options->relocatable && options->target == CUCORE_CODE_CUBIN)
        return CUCOREI_UNSUPPORTED(
            "only CUDA C++ gives a relocatable cubin; make the target PTX, and link that");
    return CUCORE_OK;
}

static cucore_status cucorei_check_source(cucore_language language, cucorei_bytes *source) {
    CUCOREI_TRY(cucorei_check_code_size(source->size, "source"));
    if (language == CUCORE_LANGUAGE_NVVM && (cucorei_starts_with(*source, "BC\xC0\xDE") ||
                                             cucorei_starts_with(*source, "\xDE\xC0\x17\x0B")))
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_clean_text(source, "source"));
    while (source->size && !source->data[source->size - 1]) source->size--;
    size_t length = strlen((const char *)source->data);
    const char *text = (const char *)source->data, *cr = strchr(text, '\r');
    if (cr && cr[1] && !strchr(text, '\n')) /* a comment would swallow the rest */
        return CUCOREI_INVALID("the source's lines end in CR alone; save it with LF or CR LF");
    return length < source->size
               ? CUCOREI_INVALID("the source is no text: it goes on after a NUL at byte %zu",
                                 length)
               : CUCORE_OK;
}

/* NVRTC takes the name for a path, and looks for headers beside it. A label is no path. */
static const char *cucorei_name_from_label(const char *label, char name[128]) {
    snprintf(name, 128, "%s", label && *label ? label : "source");
    for (char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || strchr("/\\\"", *at)) *at = '_';
    return name;
}

/* A NUL follows the source. path is NULL if it is from no file. */
static cucore_status cucorei_compile(cucore_context *context, cucorei_bytes source,
                                     const char *path, const cucore_compile_options *options,
                                     cucore_code **code) {
    static const cucorei_build_step steps[] = {cucorei_compile_cuda, cucorei_compile_ptx,
                                               cucorei_compile_nvvm};
    cucorei_build build;
    char name[128];
    memset(&build, 0, sizeof build);
    if (options) build.options = *options;
    CUCOREI_TRY(cucorei_check_language(&build.options));
    CUCOREI_TRY(cucorei_check_source(build.options.language, &source));
    build.context = context;
    build.source = source;
    build.name = path ? path : cucorei_name_from_label(build.options.label, name);
    return cucorei_run_build(&build, steps[build.options.language], code);
}

CUDA_CORE_API cucore_status cucore_code_compile(cucore_context *context, const char *source,
                                                const cucore_compile_options *options,
                                                cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(source);
    return cucorei_compile(context, cucorei_bytes_at(source, strlen(source)), NULL, options, code);
}

CUDA_CORE_API cucore_status cucore_code_compile_bytes(cucore_context *context, const void *source,
                                                      size_t size,
                                                      const cucore_compile_options *options,
                                                      cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(source);
    CUCOREI_TRY(cucorei_check_code_size(size, "source"));
    char *copy = cucorei_duplicate(source, size);
    CUCOREI_GOT(copy);
    cucore_status status =
        cucorei_compile(context, cucorei_bytes_at(copy, size), NULL, options, code);
    cucorei_free(copy);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_compile_file(cucore_context *context, const char *path,
                                                     const cucore_compile_options *options,
                                                     cucore_code **code) {
    cucorei_blob file = {NULL, 0, 0, false};
    CUCOREI_ENTER_WITH(code);
    cucore_status status = cucorei_need_file(path, CUCORE_MAX_CODE_SIZE, &file);
    if (status == CUCORE_OK)
        status =
            cucorei_compile(context, cucorei_bytes_at(file.data, file.size), path, options, code);
    cucorei_free(file.data);
    return status;
}

static void cucorei_take_link_options(cucorei_build *build, const cucore_link_options *options) {
    cucore_compile_options *common = &build->options;
    common->label = options->label;
    common->arch = options->arch;
    common->target = options->target;
    common->flags = options->flags;
    common->cache_dir = options->cache_dir;
    common->cache_limit = options->cache_limit;
    common->log = options->log;
    common->user = options->user;
    common->max_registers = options->max_registers;
    common->fast_math = options->fast_math;
    common->debug = options->debug;
    common->line_info = options->line_info;
    build->lto = options->lto;
    build->use_driver = options->use_driver;
}

static cucore_status cucorei_check_input(const cucore_code *input) {
    CUCOREI_EXPECT(input, cucorei_code_class);
    if (!input->bytes)
        return CUCOREI_INVALID("code that was made from a handle has no bytes to link");
    cucorei_bytes image = cucorei_bytes_at(input->bytes, input->size);
    if (input->kind == CUCORE_CODE_CUBIN && !cucorei_is_relocatable(image))
        return CUCOREI_INVALID("this cubin is linked already, and nvJitLink would leave it out; "
                               "compile it with relocatable set, or nvcc -rdc=true");
    return cucorei_check_link_input(input->kind, image);
}

CUDA_CORE_API cucore_status cucore_code_link(cucore_context *context, cucore_code *const *inputs,
                                             size_t count, const cucore_link_options *options,
                                             cucore_code **code) {
    cucorei_build build;
    CUCOREI_ENTER_WITH(code);
    if (!count) return CUCOREI_INVALID("there is nothing to link");
    CUCOREI_NEED(inputs);
    memset(&build, 0, sizeof build);
    if (options) cucorei_take_link_options(&build, options);
    for (size_t i = 0; i < count; i++) {
        cucore_status status = cucorei_check_input(inputs[i]);
        if (status != CUCORE_OK) return cucorei_blame("input", i, status);
        if (inputs[i]->kind == CUCORE_CODE_LTOIR) build.lto = true;
    }
    if (build.options.target != CUCORE_CODE_CUBIN &&
        (build.options.target != CUCORE_CODE_PTX || !build.lto))
        return CUCOREI_INVALID("a link's target is a cubin or, from LTO-IR, PTX");
    build.context = context;
    build.inputs = inputs;
    build.input_count = count;
    return cucorei_run_build(&build, cucorei_link, code);
}

CUDA_CORE_API bool cucore_code_was_cached(const cucore_code *code) {
    return cucorei_is(code, &cucorei_code_class) && code->was_cached;
}

#endif /* CUDA_CORE_NO_COMPILE */

/* ---- Kernels ---- */

/* A kernel in one context, with all that a launch checks, so that a launch need not ask. */
typedef struct cucorei_binding {
    unsigned long long context_id;
    struct cucorei_binding *next;
    cucorei_CUfunction function;
    cucorei_atomic shared_allowed; /* dynamic bytes, as opted into so far */
    size_t shared_ceiling, static_shared;
    unsigned max_threads, good_threads; /* for a block */
    unsigned max_block[3], max_grid[3];
    unsigned own_cluster[3]; /* from __cluster_dims__ */
    bool has_clusters;       /* its device does */
    bool parameters_known;   /* from driver 12.4 on */
    size_t parameter_count;
    size_t *parameter_sizes; /* follows this in memory */
} cucorei_binding;

struct cucore_kernel {
    cucorei_tracked tracked; /* the parent is the context of a CUfunction */
    bool guarded;            /* a foreign owner keeps it loaded, and so must outlive its launches */
    cucorei_CUkernel handle;
    cucorei_CUfunction function; /* in place of handle */
    char *name;
    cucorei_atomic bindings; /* only ever added to, so read without a lock */
};

CUCOREI_FITS_A_SLOT(cucore_kernel);

static cucorei_verdict cucorei_destroy_kernel(cucorei_object *object) {
    cucore_kernel *kernel = (cucore_kernel *)object;
    cucorei_verdict verdict = cucorei_outlive_work(&kernel->tracked, false);
    if (verdict != CUCOREI_DONE) return verdict;
    cucorei_stop_tracking(&kernel->tracked);
    cucorei_binding *binding = (cucorei_binding *)cucorei_load_pointer(&kernel->bindings);
    for (cucorei_binding *next; binding; binding = next) {
        next = binding->next;
        cucorei_free(binding);
    }
    cucorei_free(kernel->name);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_kernel_class = {"kernel", cucorei_destroy_kernel, NULL, 0};

/* Our own code object, if that is the owner. */
static const cucore_code *cucorei_owning_code(const cucore_ownership *record) {
    const cucorei_object *owner =
        record->kind == CUCORE_OWNER_REF ? cucorei_find_object(record->as.owner.object) : NULL;
    return cucorei_is(owner, &cucorei_code_class) ? (const cucore_code *)owner : NULL;
}

static cucore_status cucorei_new_kernel(const char *name, cucore_context *context,
                                        cucore_ownership ownership, cucore_kernel **kernel) {
    cucore_kernel *fresh = CUCOREI_NEW(cucore_kernel, cucorei_kernel_class, context, NULL);
    CUCOREI_GOT(fresh);
    if (!name) name = "(unnamed)";
    if ((fresh->name = cucorei_duplicate(name, strlen(name))) == NULL)
        return cucorei_discard(fresh, CUCORE_ERROR_OUT_OF_MEMORY);
    const cucore_code *code = cucorei_owning_code(&ownership);
    fresh->guarded = (code ? code->object.ownership.kind : ownership.kind) == CUCORE_OWNER_REF;
    cucorei_adopt(*kernel = fresh, ownership);
    return CUCORE_OK;
}

static cucore_status cucorei_kernel_from_code(cucore_code *code, const char *name,
                                              cucore_kernel **kernel) {
    cucorei_CUlibrary library = NULL;
    cucorei_CUkernel handle = NULL;
    CUCOREI_TRY(cucorei_load_code(code, &library));
    int mode = cucorei_relax();
    cucorei_CUresult result =
        cucorei_cu.LibraryGetKernel(&handle, library, cucorei_symbol_for(code, name));
    cucorei_restore_mode(mode);
    if (result == CUCOREI_CUDA_ERROR_NOT_FOUND) return cucorei_no_such_kernel(code, name);
    CUCOREI_TRY(cucorei_checked_load(code, result));
    CUCOREI_TRY(cucorei_new_kernel(name, NULL,
                                   cucore_owner_ref(code, cucore_retain, cucore_release), kernel));
    (*kernel)->handle = handle;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_kernel_from_code(cucore_code *code, const char *name,
                                                    cucore_kernel **kernel) {
    CUCOREI_ENTER_WITH(kernel);
    CUCOREI_NEED(name);
    return cucorei_kernel_from_code(code, name, kernel);
}

CUDA_CORE_API cucore_status cucore_kernel_from_handle(struct CUkern_st *handle,
                                                      cucore_ownership ownership,
                                                      cucore_kernel **kernel) {
    const char *name = NULL;
    CUCOREI_ENTER_WITH(kernel);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "kernel", CUCORE_BORROWED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_need_driver());
    if (cucorei_cu.KernelGetName) CUCOREI_TRY(CUCOREI_CU(KernelGetName, (&name, handle)));
    CUCOREI_TRY(cucorei_new_kernel(name, NULL, ownership, kernel));
    (*kernel)->handle = handle;
    return CUCORE_OK;
}

static cucore_status cucorei_function_name(const cucore_context *context,
                                           cucorei_CUfunction function, const char **name) {
    if (!cucorei_cu.FuncGetName) return CUCORE_OK;
    CUCOREI_RETURN_IN(context->state->handle, CUCOREI_CU(FuncGetName, (name, function)));
}

CUDA_CORE_API cucore_status cucore_kernel_from_function(cucore_context *context,
                                                        struct CUfunc_st *function,
                                                        cucore_ownership ownership,
                                                        cucore_kernel **kernel) {
    const char *name = NULL;
    CUCOREI_ENTER_WITH(kernel);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "kernel", CUCORE_BORROWED));
    CUCOREI_NEED(function);
    CUCOREI_TRY(cucorei_hold_given_or_current(&context, "a CUfunction"));
    cucore_status status = cucorei_function_name(context, function, &name);
    if (status == CUCORE_OK) status = cucorei_new_kernel(name, context, ownership, kernel);
    if (status == CUCORE_OK) (*kernel)->function = function;
    cucorei_drop(context);
    return status;
}

CUDA_CORE_API struct CUkern_st *cucore_kernel_handle(const cucore_kernel *kernel) {
    return cucorei_is(kernel, &cucorei_kernel_class) ? kernel->handle : NULL;
}

CUDA_CORE_API const char *cucore_kernel_name(const cucore_kernel *kernel) {
    return cucorei_is(kernel, &cucorei_kernel_class) ? kernel->name : "";
}

static cucore_status cucorei_function_attribute(cucorei_CUfunction function, int attribute,
                                                size_t *value) {
    int answer = 0;
    CUCOREI_TRY(CUCOREI_CU(FuncGetAttribute, (&answer, attribute, function)));
    *value = (size_t)answer;
    return CUCORE_OK;
}

static cucore_status cucorei_read_block_limits(cucorei_binding *binding, int device) {
    /* Large enough to hide latency, small enough to spread a short grid over the device. */
    const int largest_good_block = 256;
    size_t max_threads = 0;
    int grid = 0, block = 0;
    CUCOREI_TRY(cucorei_function_attribute(
        binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &max_threads));
    CUCOREI_TRY(CUCOREI_CU(OccupancyMaxPotentialBlockSize,
                           (&grid, &block, binding->function, NULL, 0, largest_good_block)));
    binding->max_threads = (unsigned)max_threads;
    binding->good_threads = (unsigned)CUCOREI_MAX(block, 1);
    for (int axis = 0; axis < 3; axis++) {
        CUCOREI_TRY(cucorei_device_attribute(
            device, CUCOREI_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis, &block));
        CUCOREI_TRY(cucorei_device_attribute(
            device, CUCOREI_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis, &grid));
        binding->max_block[axis] = (unsigned)block;
        binding->max_grid[axis] = (unsigned)grid;
    }
    return CUCORE_OK;
}

static cucore_status cucorei_read_shared_limits(cucorei_binding *binding, int device) {
    size_t allowed = 0;
    int most = 0;
    CUCOREI_TRY(cucorei_function_attribute(
        binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, &binding->static_shared));
    CUCOREI_TRY(cucorei_function_attribute(
        binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, &allowed));
    CUCOREI_TRY(cucorei_device_attribute(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &most));
    binding->shared_allowed = allowed;
    binding->shared_ceiling = (size_t)most - CUCOREI_MIN(binding->static_shared, (size_t)most);
    return CUCORE_OK;
}

static cucore_status cucorei_read_cluster_limits(cucorei_binding *binding, int device) {
    int supported = 0;
    size_t blocks = 0;
    CUCOREI_TRY(
        cucorei_newer_attribute(device, CUCOREI_CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 0, &supported));
    binding->has_clusters = supported != 0;
    for (int axis = 0; supported && axis < 3; axis++) {
        CUCOREI_TRY(cucorei_function_attribute(
            binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis, &blocks));
        if (!blocks && !axis) break;
        binding->own_cluster[axis] = (unsigned)CUCOREI_MAX(blocks, 1); /* each is set by itself */
    }
    return CUCORE_OK;
}

/* The driver may assemble the PTX only now. */
static cucore_status cucorei_load_kernel(const cucore_kernel *kernel,
                                         cucorei_CUfunction *function) {
    const cucore_code *code = cucorei_owning_code(&kernel->tracked.object.ownership);
    cucorei_CUresult result = cucorei_cu.KernelGetFunction(function, kernel->handle);
    return code ? cucorei_checked_load(code, result)
                : cucorei_checked(result, "loading the kernel");
}

/* Counts the parameters, and stores their sizes if there is somewhere to. */
static cucore_status cucorei_read_parameters(cucorei_CUfunction function, size_t *sizes,
                                             size_t *count) {
    for (size_t offset = 0, size = 0, i = 0; cucorei_cu.FuncGetParamInfo; i++) {
        if (sizes && i == *count) break;
        cucorei_CUresult result = cucorei_cu.FuncGetParamInfo(function, i, &offset, &size);
        if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE && !sizes) break;
        CUCOREI_TRY(cucorei_checked(result, "cuFuncGetParamInfo"));
        if (sizes)
            sizes[i] = size;
        else
            *count = i + 1;
    }
    return CUCORE_OK;
}

/* Needs the context's scope. Threads that race here each add a binding, which does no harm. */
static cucore_status cucorei_add_binding(cucore_kernel *kernel, const cucorei_state *state,
                                         cucorei_binding **added) {
    cucorei_CUfunction function = kernel->function;
    size_t count = 0;
    if (!function) CUCOREI_TRY(cucorei_load_kernel(kernel, &function));
    CUCOREI_TRY(cucorei_read_parameters(function, NULL, &count));
    cucorei_binding *binding =
        (cucorei_binding *)cucorei_allocate(sizeof *binding + count * sizeof(size_t));
    CUCOREI_GOT(binding);
    binding->context_id = state->id;
    binding->function = function;
    binding->parameters_known = cucorei_cu.FuncGetParamInfo != NULL;
    binding->parameter_count = count;
    binding->parameter_sizes = (size_t *)(binding + 1);
    cucore_status status = cucorei_read_parameters(function, binding->parameter_sizes, &count);
    if (status == CUCORE_OK) status = cucorei_read_block_limits(binding, state->device);
    if (status == CUCORE_OK) status = cucorei_read_shared_limits(binding, state->device);
    if (status == CUCORE_OK) status = cucorei_read_cluster_limits(binding, state->device);
    if (status != CUCORE_OK) {
        cucorei_free(binding);
        return status;
    }
    do binding->next = (cucorei_binding *)cucorei_load_pointer(&kernel->bindings);
    while (!cucorei_replace(&kernel->bindings, (uintptr_t)binding->next, (uintptr_t)binding));
    *added = binding;
    return CUCORE_OK;
}

static CUCOREI_COLD cucore_status cucorei_bind_anew(cucore_kernel *kernel,
                                                    const cucorei_state *state,
                                                    cucorei_binding **binding) {
    if (kernel->function && ((cucore_context *)kernel->tracked.object.parent)->state != state)
        return CUCOREI_INVALID("kernel %s is a CUfunction of another context", kernel->name);
    CUCOREI_RETURN_IN(state->handle, cucorei_add_binding(kernel, state, binding));
}

static inline cucore_status cucorei_bind(cucore_kernel *kernel, const cucorei_state *state,
                                         cucorei_binding **binding) {
    cucorei_binding *found = (cucorei_binding *)cucorei_load_pointer(&kernel->bindings);
    while (found && found->context_id != state->id) found = found->next;
    *binding = found;
    return found ? CUCORE_OK : cucorei_bind_anew(kernel, state, binding);
}

static cucore_status cucorei_bind_checked(cucore_kernel *kernel, const cucore_context *context,
                                          cucorei_binding **binding) {
    CUCOREI_EXPECT(kernel, cucorei_kernel_class);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    return cucorei_bind(kernel, context->state, binding);
}

CUDA_CORE_API cucore_status cucore_kernel_get_function(cucore_kernel *kernel,
                                                       cucore_context *context,
                                                       struct CUfunc_st **function) {
    cucorei_binding *binding = NULL;
    CUCOREI_ENTER_WITH(function);
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
    *function = binding->function;
    return CUCORE_OK;
}

/* ---- From a launch config to a shape that the kernel and the device accept ---- */

typedef struct cucorei_shape {
    unsigned grid[3], block[3], cluster[3];
} cucorei_shape;

static inline bool cucorei_is_set(const unsigned dimensions[3]) {
    return (dimensions[0] | dimensions[1] | dimensions[2]) != 0;
}

static inline bool cucorei_launches_nothing(const cucore_launch_config *config) {
    return !config->threads && !config->grid[0];
}

static CUCOREI_COLD cucore_status cucorei_bad_dimensions(const cucore_kernel *kernel,
                                                         const char *what, const unsigned given[3],
                                                         const unsigned limit[3]) {
    if (given[0] > limit[0] || given[1] > limit[1] || given[2] > limit[2])
        return CUCOREI_INVALID("kernel %s: a %s of %u x %u x %u is past the limit of %u x %u x %u",
                               kernel->name, what, given[0], given[1], given[2], limit[0], limit[1],
                               limit[2]);
    return CUCOREI_INVALID("kernel %s: a %s of %u x %u x %u has a 0 that is not trailing",
                           kernel->name, what, given[0], given[1], given[2]);
}

static cucore_status cucorei_complete(const cucore_kernel *kernel, const char *what,
                                      const unsigned given[3], const unsigned limit[3],
                                      unsigned result[3]) {
    if (given[0] > limit[0] || given[1] > limit[1] || given[2] > limit[2] ||
        (!given[0] && given[1]) || (!given[1] && given[2]))
        return cucorei_bad_dimensions(kernel, what, given, limit);
    for (int axis = 0; axis < 3; axis++) result[axis] = given[axis] + !given[axis];
    return CUCORE_OK;
}

/* Whole warps along x, and the rest spread over the axes that are in use. */
static void cucorei_choose_block(const cucorei_binding *binding, const cucore_launch_config *config,
                                 unsigned block[3]) {
    bool flat = config->rows <= 1 && config->layers <= 1;
    block[0] = flat ? binding->good_threads : CUCOREI_MIN(binding->good_threads, 32u);
    unsigned rest = binding->good_threads / block[0];
    block[2] = config->layers <= 1 ? 1 : config->rows <= 1 ? rest : CUCOREI_MIN(rest, 2u);
    block[1] = rest / block[2];
}

static cucore_status cucorei_cover_with(const cucore_kernel *kernel, const cucorei_binding *binding,
                                        const cucore_launch_config *config, cucorei_shape *shape) {
    const size_t wanted[3] = {config->threads, CUCOREI_MAX(config->rows, 1),
                              CUCOREI_MAX(config->layers, 1)};
    if (cucorei_is_set(config->grid))
        return CUCOREI_INVALID("kernel %s: the config has both a grid and threads; give one",
                               kernel->name);
    for (int axis = 0; axis < 3; axis++) {
        size_t block = shape->block[axis], cluster = shape->cluster[0] ? shape->cluster[axis] : 1;
        size_t blocks = (wanted[axis] - 1) / block + 1;
        if (blocks <= binding->max_grid[axis]) blocks += (cluster - blocks % cluster) % cluster;
        if (blocks > binding->max_grid[axis])
            return CUCOREI_INVALID(
                "kernel %s: %zu threads take %zu blocks of %zu, and the limit is %u along %c",
                kernel->name, wanted[axis], blocks, block, binding->max_grid[axis], "xyz"[axis]);
        shape->grid[axis] = (unsigned)blocks;
    }
    return CUCORE_OK;
}

/* Leaves cluster[0] at 0 where there are none. */
static cucore_status cucorei_choose_cluster(const cucore_kernel *kernel,
                                            const cucorei_binding *binding, const unsigned given[3],
                                            unsigned cluster[3]) {
    const unsigned *own = binding->own_cluster;
    memcpy(cluster, own, sizeof binding->own_cluster);
    if (!cucorei_is_set(given)) return CUCORE_OK;
    if (!binding->has_clusters)
        return CUCOREI_UNSUPPORTED("kernel %s: clusters need a device of sm_90 or later",
                                   kernel->name);
    CUCOREI_TRY(cucorei_complete(kernel, "cluster", given, binding->max_grid, cluster));
    if (!own[0] || memcmp(cluster, own, sizeof binding->own_cluster) == 0) return CUCORE_OK;
    return CUCOREI_INVALID(
        "kernel %s was compiled for clusters of %u x %u x %u, and takes no others", kernel->name,
        own[0], own[1], own[2]);
}

static CUCOREI_APART cucore_status cucorei_shape_any_launch(const cucore_kernel *kernel,
                                                            const cucorei_binding *binding,
                                                            const cucore_launch_config *config,
                                                            cucorei_shape *shape) {
    if (config->grid[0] && (config->rows || config->layers))
        return CUCOREI_INVALID("kernel %s: rows and layers go with threads, not with a grid",
                               kernel->name);
    CUCOREI_TRY(cucorei_complete(kernel, "block", config->block, binding->max_block, shape->block));
    if (config->threads && !config->block[0]) cucorei_choose_block(binding, config, shape->block);
    size_t block_threads = (size_t)shape->block[0] * shape->block[1] * shape->block[2];
    if (block_threads > binding->max_threads)
        return CUCOREI_INVALID("kernel %s: a block of %zu threads is past its limit of %u",
                               kernel->name, block_threads, binding->max_threads);
    CUCOREI_TRY(cucorei_choose_cluster(kernel, binding, config->cluster, shape->cluster));
    CUCOREI_TRY(config->threads ? cucorei_cover_with(kernel, binding, config, shape)
                                : cucorei_complete(kernel, "grid", config->grid, binding->max_grid,
                                                   shape->grid));
    for (int axis = 0; axis < 3 && shape->cluster[0] && !cucorei_launches_nothing(config); axis++)
        if (shape->grid[axis] % shape->cluster[axis])
            return CUCOREI_INVALID(
                "kernel %s: clusters of %u blocks do not divide a grid of %u along %c",
                kernel->name, shape->cluster[axis], shape->grid[axis], "xyz"[axis]);
    return CUCORE_OK;
}

/* A row of blocks within the limits, the shape of most launches, is settled in a few steps. */
static inline cucore_status cucorei_shape_launch(const cucore_kernel *kernel,
                                                 const cucorei_binding *binding,
                                                 const cucore_launch_config *config,
                                                 cucorei_shape *shape) {
    unsigned threads = (unsigned)config->threads, grid = config->grid[0], block = config->block[0];
    bool is_row = (config->grid[1] | config->grid[2] | config->block[1] | config->block[2] |
                   config->rows | config->layers | binding->own_cluster[0]) == 0 &&
                  !cucorei_is_set(config->cluster) && threads == config->threads &&
                  !threads != !grid;
    if (threads && !block) block = binding->good_threads;
    if (threads) grid = (threads - 1) / block + 1;
    if (!is_row || block - 1 >= binding->max_threads || grid > binding->max_grid[0])
        return cucorei_shape_any_launch(kernel, binding, config, shape);
    cucorei_shape row = {{grid, 1, 1}, {block, 1, 1}, {0, 0, 0}};
    *shape = row;
    return CUCORE_OK;
}

/* Only ever raises the limit, and asks the driver first: several kernel objects may stand for one
 * function, and none may lower it under another's launch. Needs the context's scope. */
static cucore_status cucorei_raise_shared_limit(cucorei_binding *binding, size_t bytes) {
    static cucorei_lock lock;
    const int attribute = CUCOREI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    size_t allowed = 0;
    cucorei_acquire(&lock);
    cucore_status status = cucorei_function_attribute(binding->function, attribute, &allowed);
    if (status == CUCORE_OK && allowed < bytes)
        status = CUCOREI_CU(FuncSetAttribute, (binding->function, attribute, (int)bytes));
    if (status == CUCORE_OK) cucorei_raise_to(&binding->shared_allowed, bytes);
    cucorei_unlock(&lock);
    return status;
}

static CUCOREI_COLD cucore_status cucorei_opt_into_shared(const cucore_kernel *kernel,
                                                          cucorei_binding *binding,
                                                          const cucorei_state *state,
                                                          size_t bytes) {
    if (bytes > binding->shared_ceiling)
        return CUCOREI_INVALID(
            "kernel %s: %zu bytes of dynamic shared memory are past the limit of "
            "%zu, which is the device's less %zu static bytes",
            kernel->name, bytes, binding->shared_ceiling, binding->static_shared);
    CUCOREI_RETURN_IN(state->handle, cucorei_raise_shared_limit(binding, bytes));
}

/* A launch as the driver takes it. It points into itself. */
typedef struct cucorei_described_launch {
    cucorei_CUlaunchConfig config;
    cucorei_CUlaunchAttribute attributes[CUCORE_MAX_LAUNCH_ATTRIBUTES + 4];
} cucorei_described_launch;
CUCOREI_STATIC_ASSERT(launch_attribute,
                      sizeof(cucore_launch_attribute) == sizeof(cucorei_CUlaunchAttribute));

static cucorei_CUlaunchAttribute *cucorei_add_attribute(cucorei_CUlaunchConfig *launch, int id,
                                                        int value) {
    cucorei_CUlaunchAttribute *attribute = &launch->attrs[launch->numAttrs++];
    memset(attribute, 0, sizeof *attribute);
    attribute->id = id;
    attribute->value.integer = value;
    return attribute;
}

static const cucorei_CUlaunchAttribute *cucorei_find_attribute(const cucorei_CUlaunchConfig *launch,
                                                               int id) {
    for (unsigned i = 0; i < launch->numAttrs; i++)
        if ((int)launch->attrs[i].id == id) return &launch->attrs[i];
    return NULL;
}

/* The driver does not say which of two wins. An id of 0 is ignored. */
static cucore_status cucorei_check_attributes_differ(const cucorei_CUlaunchConfig *launch) {
    for (unsigned i = 1; i < launch->numAttrs; i++) {
        int id = (int)launch->attrs[i].id;
        if (id && cucorei_find_attribute(launch, id) != &launch->attrs[i])
            return CUCOREI_INVALID("launch attribute %d is given twice, or by a field too", id);
    }
    return CUCORE_OK;
}

static CUCOREI_COLD cucore_status cucorei_cluster_refused(const cucore_kernel *kernel,
                                                          const unsigned cluster[3]) {
    cucorei_set_error(CUCORE_ERROR_INVALID_ARGUMENT, CUCOREI_CUDA_ERROR_INVALID_CLUSTER_SIZE,
                      "kernel %s: the device refuses clusters of %u x %u x %u; the limit is 8 "
                      "blocks, unless CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED is set",
                      kernel->name, cluster[0], cluster[1], cluster[2]);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}

static CUCOREI_APART cucore_status cucorei_add_attributes(const cucorei_shape *shape,
                                                          const cucore_launch_config *config,
                                                          cucorei_CUlaunchConfig *launch) {
    if (config->attribute_count > CUCORE_MAX_LAUNCH_ATTRIBUTES)
        return CUCOREI_INVALID("%u launch attributes are past the limit of %d",
                               config->attribute_count, CUCORE_MAX_LAUNCH_ATTRIBUTES);
    if (config->attribute_count) {
        CUCOREI_NEED(config->attributes);
        memcpy(launch->attrs, config->attributes,
               (launch->numAttrs = config->attribute_count) * sizeof *launch->attrs);
    }
    if (shape->cluster[0])
        memcpy(cucorei_add_attribute(launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 0)
                   ->value.clusterDim,
               shape->cluster, sizeof shape->cluster);
    if (config->cooperative)
        cucorei_add_attribute(launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1);
    if (config->programmatic)
        cucorei_add_attribute(launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                              1);
    if (config->priority)
        cucorei_add_attribute(launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_PRIORITY, config->priority);
    return config->attribute_count ? cucorei_check_attributes_differ(launch) : CUCORE_OK;
}

static inline cucore_status cucorei_allow_shared(const cucore_kernel *kernel,
                                                 cucorei_binding *binding,
                                                 const cucorei_state *state, size_t bytes) {
    return bytes > cucorei_load(&binding->shared_allowed)
               ? cucorei_opt_into_shared(kernel, binding, state, bytes)
               : CUCORE_OK;
}

/* Checks a config, and readies the kernel for it. The stream is left NULL. */
static CUCOREI_HOT cucore_status cucorei_describe_launch(const cucore_kernel *kernel,
                                                         cucorei_binding *binding,
                                                         const cucorei_state *state,
                                                         const cucore_launch_config *config,
                                                         cucorei_described_launch *launch) {
    cucorei_shape shape;
    CUCOREI_TRY(cucorei_shape_launch(kernel, binding, config, &shape));
    CUCOREI_TRY(cucorei_allow_shared(kernel, binding, state, config->shared_bytes));
    cucorei_CUlaunchConfig described = {shape.grid[0],
                                        shape.grid[1],
                                        shape.grid[2],
                                        shape.block[0],
                                        shape.block[1],
                                        shape.block[2],
                                        (unsigned)config->shared_bytes,
                                        NULL,
                                        launch->attributes,
                                        0};
    launch->config = described;
    bool plain = !(shape.cluster[0] | config->cooperative | config->programmatic |
                   config->attribute_count | (unsigned)config->priority);
    return plain ? CUCORE_OK : cucorei_add_attributes(&shape, config, &launch->config);
}

/* ---- Launching ---- */

enum {
    CUCOREI_INLINE_PARAMETERS = 64,
    CUCOREI_MAX_PARAMETERS = 32764 /* the driver's limit in bytes, so no kernel has more */
};

/* A kernel that reads ordinary memory faults, and a fault ends CUDA for the whole process. */
static CUCOREI_COLD cucore_status cucorei_check_reachable(const cucore_kernel *kernel,
                                                          size_t position,
                                                          const cucorei_state *state,
                                                          const void *data) {
    cucore_location location;
    if (state->reads_host_memory || !data) return CUCORE_OK;
    CUCOREI_TRY(cucorei_locate(data, &location));
    if (location.kind != CUCORE_MEMORY_HOST) return CUCORE_OK;
    return CUCOREI_INVALID(
        "kernel %s: argument %zu is ordinary host memory, which this device cannot "
        "reach; copy it to a device buffer",
        kernel->name, position);
}

static CUCOREI_COLD cucore_status cucorei_bad_argument(const cucore_kernel *kernel, size_t position,
                                                       const char *problem) {
    return CUCOREI_INVALID("kernel %s: argument %zu %s", kernel->name, position, problem);
}

static inline bool cucorei_names_good_memory(const cucore_arg *arg) {
    if (arg->kind == CUCORE_ARG_BUFFER) return cucorei_is(arg->buffer, &cucorei_buffer_class);
    if (arg->size == CUCOREI_REFUSED_SIZE || (arg->size && !arg->as.pointer)) return false;
    return !arg->buffer || (cucorei_is(arg->buffer, &cucorei_buffer_class) &&
                            cucorei_buffer_contains(
                                arg->buffer, (const void *)(uintptr_t)arg->as.pointer, arg->size));
}

/* Finds where the driver can read an argument, and how long it is. position counts from 1. */
static cucore_status cucorei_read_argument(const cucore_kernel *kernel, const cucorei_state *state,
                                           const cucore_arg *arg, size_t position, void **value,
                                           size_t *size) {
    *size = arg->size;
    *value = (void *)(uintptr_t)&arg->as;
    if (arg->kind == CUCORE_ARG_SCALAR) return CUCORE_OK;
    if (arg->kind == CUCORE_ARG_BYTES) {
        *value = (void *)(uintptr_t)arg->as.pointer;
        return *value ? CUCORE_OK : cucorei_bad_argument(kernel, position, "has its value at NULL");
    }
    if (arg->kind == CUCORE_ARG_DEAD)
        return cucorei_bad_argument(kernel, position, "is a NULL or released object");
    if (arg->kind < CUCORE_ARG_BUFFER || arg->kind > CUCORE_ARG_HOST_SPAN)
        return cucorei_bad_argument(kernel, position, "was not made by a cucore_arg constructor");
    if (!cucorei_names_good_memory(arg))
        return cucorei_bad_argument(
            kernel, position,
            "is a NULL or released buffer, or a span or view that is out of range");
    *size = sizeof(void *);
    if (arg->kind == CUCORE_ARG_BUFFER) *value = (void *)(uintptr_t)&arg->buffer->pointer;
    bool on_host = arg->kind == CUCORE_ARG_HOST_SPAN ||
                   (arg->buffer && arg->buffer->location.kind == CUCORE_MEMORY_HOST);
    return on_host ? cucorei_check_reachable(kernel, position, state, *(void *const *)*value)
                   : CUCORE_OK;
}

static CUCOREI_APART cucore_status cucorei_check_argument(const cucore_kernel *kernel,
                                                          const cucorei_binding *binding,
                                                          const cucorei_state *state,
                                                          cucore_args args, size_t i,
                                                          void **value) {
    size_t size;
    CUCOREI_TRY(cucorei_read_argument(kernel, state, &args.items[i], i + 1, value, &size));
    if (!binding->parameters_known || size == binding->parameter_sizes[i]) return CUCORE_OK;
    return CUCOREI_INVALID(
        "kernel %s: argument %zu of %zu has %zu bytes, but the kernel takes %zu there%s",
        kernel->name, i + 1, args.count, size, binding->parameter_sizes[i],
        size == 8 && binding->parameter_sizes[i] == 4
            ? "; is it a double for a float, or a size_t for an int?"
            : "");
}

/* Where the value is, for a number or a device buffer of the right size; else NULL. Sets *away for
 * a buffer that work on `home` would have to be noted on. */
static inline const void *cucorei_usual_argument(const cucore_arg *arg, size_t size,
                                                 const cucore_stream *home, bool *away) {
    const cucore_buffer *buffer = arg->buffer;
    if (arg->kind == CUCORE_ARG_SCALAR) return arg->size == size && !buffer ? &arg->as : NULL;
    if (arg->kind != CUCORE_ARG_BUFFER || size != sizeof(void *) ||
        !cucorei_is(buffer, &cucorei_buffer_class) || buffer->location.kind == CUCORE_MEMORY_HOST)
        return NULL;
    if (buffer->root->tracked.home != home) *away = true;
    return &buffer->pointer;
}

/* Leaves *away alone only if all memory that they name is at home on `home`. */
static CUCOREI_HOT cucore_status cucorei_read_arguments(const cucore_kernel *kernel,
                                                        const cucorei_binding *binding,
                                                        const cucorei_state *state,
                                                        cucore_args args, void **values,
                                                        const cucore_stream *home, bool *away) {
    const size_t *sizes = binding->parameter_sizes;
    bool known = binding->parameters_known;
    if (known && args.count != binding->parameter_count)
        return CUCOREI_INVALID("kernel %s takes %zu arguments, but %zu were given", kernel->name,
                               binding->parameter_count, args.count);
    for (size_t i = 0; i < args.count; i++) {
        if (known && (values[i] = (void *)(uintptr_t)cucorei_usual_argument(
                          &args.items[i], sizes[i], home, away)) != NULL)
            continue;
        CUCOREI_TRY(cucorei_check_argument(kernel, binding, state, args, i, &values[i]));
        *away = true;
    }
    return CUCORE_OK;
}

static CUCOREI_APART cucore_status cucorei_work_launches(cucorei_work *work, cucore_kernel *kernel,
                                                         cucore_args args) {
    CUCOREI_TRY(kernel->guarded ? cucorei_work_uses(work, &kernel->tracked)
                                : cucorei_work_needs(work, kernel));
    for (size_t i = 0; i < args.count; i++)
        CUCOREI_TRY(cucorei_work_uses(work, cucorei_tracking(args.items[i].buffer)));
    return CUCORE_OK;
}

/* All of its blocks must be running at once. Needs the context's scope. */
static cucore_status cucorei_too_large_to_cooperate(const cucore_kernel *kernel,
                                                    const cucorei_binding *binding,
                                                    const cucorei_state *state,
                                                    const cucorei_CUlaunchConfig *launch) {
    int each = 0, multiprocessors = 0;
    CUCOREI_TRY(CUCOREI_CU(OccupancyMaxActiveBlocksPerMultiprocessor,
                           (&each, binding->function,
                            (int)(launch->blockDimX * launch->blockDimY * launch->blockDimZ),
                            launch->sharedMemBytes)));
    CUCOREI_TRY(cucorei_device_attribute(
        state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &multiprocessors));
    cucorei_set_error(
        CUCORE_ERROR_INVALID_ARGUMENT, CUCOREI_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        "kernel %s: a cooperative grid of %llu blocks is past the limit of %d, which is %d on each "
        "of %d multiprocessors",
        kernel->name, (unsigned long long)launch->gridDimX * launch->gridDimY * launch->gridDimZ,
        each * multiprocessors, each, multiprocessors);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}

static CUCOREI_COLD cucore_status cucorei_launch_failed(const cucore_kernel *kernel,
                                                        const cucorei_binding *binding,
                                                        const cucorei_state *state,
                                                        const cucorei_CUlaunchConfig *launch,
                                                        cucorei_CUresult result) {
    char text[512];
    if (result == CUCOREI_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        CUCOREI_RETURN_IN(state->handle,
                          cucorei_too_large_to_cooperate(kernel, binding, state, launch));
    const cucorei_CUlaunchAttribute *cluster =
        cucorei_find_attribute(launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    if (result == CUCOREI_CUDA_ERROR_INVALID_CLUSTER_SIZE && cluster)
        return cucorei_cluster_refused(kernel, cluster->value.clusterDim);
    snprintf(text, sizeof text, "launching kernel %s", kernel->name);
    return cucorei_checked(result, text);
}

static inline cucore_status cucorei_queue_launch(cucorei_work *work, cucore_kernel *kernel,
                                                 const cucore_launch_config *config,
                                                 cucore_args args, void **values) {
    const cucorei_state *state = work->stream->state;
    cucorei_binding *binding = NULL;
    cucorei_described_launch launch;
    bool away = work->capture || work->stream->per_thread || kernel->guarded;
    CUCOREI_TRY(cucorei_bind(kernel, state, &binding));
    CUCOREI_TRY(cucorei_read_arguments(kernel, binding, state, args, values, work->stream, &away));
    CUCOREI_TRY(cucorei_describe_launch(kernel, binding, state, config, &launch));
    if (cucorei_launches_nothing(config)) return CUCORE_OK;
    if (away) CUCOREI_TRY(cucorei_work_launches(work, kernel, args));
    launch.config.hStream = work->handle;
    /* Even with no attributes, this is a little quicker than cuLaunchKernel. */
    cucorei_CUresult result =
        cucorei_cu.LaunchKernelEx(&launch.config, binding->function, values, NULL);
    return result == CUCOREI_CUDA_SUCCESS
               ? CUCORE_OK
               : cucorei_launch_failed(kernel, binding, state, &launch.config, result);
}

static inline cucore_status cucorei_check_argument_count(cucore_args args) {
    if (args.count) CUCOREI_NEED(args.items);
    if (args.count <= CUCOREI_MAX_PARAMETERS) return CUCORE_OK;
    return CUCOREI_INVALID("%zu arguments are past the limit of %d", args.count,
                           CUCOREI_MAX_PARAMETERS);
}

static inline cucore_status cucorei_launch(cucore_stream *stream, cucore_kernel *kernel,
                                           const cucore_launch_config *config, cucore_args args) {
    void *inline_values[CUCOREI_INLINE_PARAMETERS], **values = inline_values;
    cucorei_work work;
    CUCOREI_EXPECT(kernel, cucorei_kernel_class);
    CUCOREI_TRY(cucorei_check_argument_count(args));
    if (args.count > CUCOREI_INLINE_PARAMETERS)
        CUCOREI_GOT(values = (void **)cucorei_allocate(args.count * sizeof(void *)));
    cucore_status status = cucorei_work_begin(&work, stream);
    if (status == CUCORE_OK)
        status = cucorei_work_end(&work, cucorei_queue_launch(&work, kernel, config, args, values));
    if (values != inline_values) cucorei_free(values);
    return status;
}

CUDA_CORE_API CUCOREI_QUICK cucore_status cucore_launch(cucore_stream *stream,
                                                        cucore_kernel *kernel,
                                                        cucore_launch_config config,
                                                        cucore_args args) {
    CUCOREI_ENTER();
    return cucorei_launch(stream, kernel, &config, args);
}

/* ---- A kernel's attributes, parameters and occupancy ---- */

static cucore_status cucorei_read_kernel_info(const cucorei_binding *binding,
                                              cucore_kernel_info *info) {
    size_t registers = 0, local = 0, constant = 0;
    CUCOREI_TRY(cucorei_function_attribute(binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_NUM_REGS,
                                           &registers));
    CUCOREI_TRY(cucorei_function_attribute(binding->function,
                                           CUCOREI_CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, &local));
    CUCOREI_TRY(cucorei_function_attribute(binding->function,
                                           CUCOREI_CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES, &constant));
    cucore_kernel_info found = {binding->max_threads,
                                (unsigned)registers,
                                local,
                                constant,
                                binding->static_shared,
                                binding->shared_ceiling,
                                binding->parameters_known ? (int)binding->parameter_count : -1};
    *info = found;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_kernel_get_info(cucore_kernel *kernel, cucore_context *context,
                                                   cucore_kernel_info *info) {
    cucorei_binding *binding = NULL;
    CUCOREI_ENTER_WITH(info);
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_read_kernel_info(binding, info));
}

CUDA_CORE_API cucore_status cucore_kernel_get_parameter(cucore_kernel *kernel,
                                                        cucore_context *context, size_t index,
                                                        cucore_parameter *parameter) {
    cucorei_binding *binding = NULL;
    CUCOREI_ENTER_WITH(parameter);
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
    CUCOREI_NEED_CALL(FuncGetParamInfo, "a kernel's parameter");
    if (index >= binding->parameter_count)
        return CUCOREI_INVALID("kernel %s has %zu parameters, so none of index %zu", kernel->name,
                               binding->parameter_count, index);
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU(FuncGetParamInfo,
                                 (binding->function, index, &parameter->offset, &parameter->size)));
}

CUDA_CORE_API cucore_status cucore_kernel_get_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int *value) {
    cucorei_binding *binding = NULL;
    char problem[64];
    CUCOREI_ENTER_WITH(value);
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
    snprintf(problem, sizeof problem, "this driver knows no kernel attribute %d", attribute);
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU_OR(FuncGetAttribute, (value, attribute, binding->function),
                                    INVALID_VALUE, INVALID_ARGUMENT, problem));
}

CUDA_CORE_API cucore_status cucore_kernel_set_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int value) {
    cucorei_binding *binding = NULL;
    char problem[128];
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
    if (attribute == CUCOREI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0)
        return cucorei_allow_shared(kernel, binding, context->state, (size_t)value);
    snprintf(problem, sizeof problem,
             "kernel attribute %d is unknown or read-only, or cannot be %d", attribute, value);
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU_OR(FuncSetAttribute, (binding->function, attribute, value),
                                    INVALID_VALUE, INVALID_ARGUMENT, problem));
}

typedef struct cucorei_question {
    cucorei_binding *binding;
    cucorei_described_launch launch;
    int block_threads;
} cucorei_question;

/* The grid does not matter to occupancy, so a config may leave it out. */
static cucore_status cucorei_pose(cucore_kernel *kernel, cucore_context *context,
                                  cucore_launch_config config, cucorei_question *question) {
    const cucorei_CUlaunchConfig *launch = &question->launch.config;
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &question->binding));
    if (cucorei_launches_nothing(&config)) config.threads = 1;
    CUCOREI_TRY(cucorei_describe_launch(kernel, question->binding, context->state, &config,
                                        &question->launch));
    question->block_threads = (int)(launch->blockDimX * launch->blockDimY * launch->blockDimZ);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_occupancy_blocks(cucore_kernel *kernel, cucore_context *context,
                                                    cucore_launch_config config, unsigned *blocks) {
    cucorei_question question;
    CUCOREI_ENTER_WITH(blocks);
    CUCOREI_TRY(cucorei_pose(kernel, context, config, &question));
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU(OccupancyMaxActiveBlocksPerMultiprocessor,
                                 ((int *)blocks, question.binding->function, question.block_threads,
                                  config.shared_bytes)));
}

static cucore_status cucorei_count_blocks(const cucorei_question *question, size_t shared_bytes,
                                          int *blocks) {
    return CUCOREI_CU(OccupancyMaxActiveBlocksPerMultiprocessor,
                      (blocks, question->binding->function, question->block_threads, shared_bytes));
}

/* The driver's own answer can overlook what it reserves for each block, and then one block fewer
 * fits, so it is only where the search starts. Needs the context's scope. */
static cucore_status cucorei_share_out(const cucorei_question *question, int blocks,
                                       size_t *bytes) {
    const size_t step = 128; /* the finest unit in which shared memory is allotted */
    size_t share = 0;
    int fit = 0;
    CUCOREI_TRY(cucorei_count_blocks(question, 0, &fit));
    if (fit < blocks)
        return CUCOREI_INVALID("%d blocks of %d threads are past a multiprocessor's limit of %d",
                               blocks, question->block_threads, fit);
    CUCOREI_TRY(CUCOREI_CU(OccupancyAvailableDynamicSMemPerBlock,
                           (&share, question->binding->function, blocks, question->block_threads)));
    for (share = CUCOREI_MIN(share, question->binding->shared_ceiling); share;
         share -= CUCOREI_MIN(share, step)) {
        CUCOREI_TRY(cucorei_count_blocks(question, share, &fit));
        if (fit >= blocks) break;
    }
    *bytes = share;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_occupancy_shared_bytes(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned blocks, size_t *bytes) {
    cucorei_question question;
    CUCOREI_ENTER_WITH(bytes);
    if (!blocks || blocks > INT_MAX)
        return CUCOREI_INVALID("blocks is %u, and must be from 1 to %d", blocks, INT_MAX);
    CUCOREI_TRY(cucorei_pose(kernel, context, config, &question));
    /* The driver answers within what has been opted into. */
    CUCOREI_TRY(cucorei_allow_shared(kernel, question.binding, context->state,
                                     question.binding->shared_ceiling));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_share_out(&question, (int)blocks, bytes));
}

static cucore_status cucorei_pose_for_clusters(cucore_kernel *kernel, cucore_context *context,
                                               cucore_launch_config config,
                                               cucorei_question *question) {
    CUCOREI_TRY(cucorei_pose(kernel, context, config, question));
    return question->binding->has_clusters
               ? CUCORE_OK
               : CUCOREI_UNSUPPORTED("clusters need a device of sm_90 or later");
}

CUDA_CORE_API cucore_status cucore_occupancy_cluster_size(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned *blocks) {
    cucorei_question question;
    CUCOREI_ENTER_WITH(blocks);
    CUCOREI_TRY(cucorei_pose_for_clusters(kernel, context, config, &question));
    const unsigned *own = question.binding->own_cluster; /* which the driver overlooks here */
    if ((*blocks = own[0] * own[1] * own[2]) != 0) return CUCORE_OK;
    CUCOREI_RETURN_IN(context->state->handle, CUCOREI_CU(OccupancyMaxPotentialClusterSize,
                                                         ((int *)blocks, question.binding->function,
                                                          &question.launch.config)));
}

CUDA_CORE_API cucore_status cucore_occupancy_clusters(cucore_kernel *kernel,
                                                      cucore_context *context,
                                                      cucore_launch_config config,
                                                      unsigned *clusters) {
    cucorei_question question;
    CUCOREI_ENTER_WITH(clusters);
    CUCOREI_TRY(cucorei_pose_for_clusters(kernel, context, config, &question));
    if (!cucorei_is_set(config.cluster) && !question.binding->own_cluster[0])
        return CUCOREI_INVALID("neither the config nor kernel %s has a cluster size", kernel->name);
    CUCOREI_RETURN_IN(
        context->state->handle,
        CUCOREI_CU(OccupancyMaxActiveClusters,
                   ((int *)clusters, question.binding->function, &question.launch.config)));
}

CUDA_CORE_API cucore_status cucore_occupancy_suggest(cucore_kernel *kernel, cucore_context *context,
                                                     const cucore_occupancy_options *options,
                                                     cucore_launch_config *config) {
    cucore_occupancy_options asked = {0, NULL, 0};
    cucorei_binding *binding = NULL;
    cucorei_scope scope;
    int grid = 0, block = 0;
    CUCOREI_ENTER_WITH(config);
    if (options) asked = *options;
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
    CUCOREI_TRY(cucorei_allow_shared(kernel, binding, context->state,
                                     asked.shared_for_block ? binding->shared_ceiling
                                                            : asked.shared_bytes));
    CUCOREI_TRY(cucorei_enter(context->state->handle, &scope));
    CUCOREI_TRY(cucorei_leave(
        &scope,
        CUCOREI_CU(OccupancyMaxPotentialBlockSize,
                   (&grid, &block, binding->function, asked.shared_for_block, asked.shared_bytes,
                    (int)CUCOREI_MIN(asked.max_threads, binding->max_threads)))));
    if (!block)
        return CUCOREI_INVALID("kernel %s: no block size leaves room for that much shared memory",
                               kernel->name);
    config->grid[0] = (unsigned)grid;
    config->block[0] = (unsigned)block;
    config->shared_bytes =
        asked.shared_for_block ? asked.shared_for_block(block) : asked.shared_bytes;
    return CUCORE_OK;
}

#if !defined(CUDA_CORE_NO_TENSOR)

/* ---- Element types: names, and NumPy's type strings ---- */

/* By code. Where the width is not part of the family, it follows the name. */
static const struct {
    const char *name;
    uint8_t bits;
    char letter; /* in a type string */
} cucorei_dtype_families[] = {{"int", 0, 'i'},          {"uint", 0, 'u'},
                              {"float", 0, 'f'},        {"handle", 0, 0},
                              {"bfloat", 0, 0},         {"complex", 0, 'c'},
                              {"bool", 8, 'b'},         {"float8_e3m4", 8, 0},
                              {"float8_e4m3", 8, 0},    {"float8_e4m3b11fnuz", 8, 0},
                              {"float8_e4m3fn", 8, 0},  {"float8_e4m3fnuz", 8, 0},
                              {"float8_e5m2", 8, 0},    {"float8_e5m2fnuz", 8, 0},
                              {"float8_e8m0fnu", 8, 0}, {"float6_e2m3fn", 6, 0},
                              {"float6_e3m2fn", 6, 0},  {"float4_e2m1fn", 4, 0}};

CUDA_CORE_API const char *cucore_dtype_name(cucore_dtype dtype, char name[CUCORE_DTYPE_NAME_SIZE]) {
    if (!name) return "";
    if (!cucore_dtype_is_known(dtype)) {
        snprintf(name, CUCORE_DTYPE_NAME_SIZE, "(code %d, %d bits, %d lanes)", dtype.code,
                 dtype.bits, dtype.lanes);
        return name;
    }
    snprintf(name, CUCORE_DTYPE_NAME_SIZE, "%s", cucorei_dtype_families[dtype.code].name);
    if (!cucorei_dtype_families[dtype.code].bits)
        cucorei_append(name, CUCORE_DTYPE_NAME_SIZE, "%d", dtype.bits);
    if (dtype.lanes > 1) cucorei_append(name, CUCORE_DTYPE_NAME_SIZE, "_x%d", dtype.lanes);
    return name;
}

/* Guesses the numbers for each family, and sees whether that spells the name. */
CUDA_CORE_API cucore_status cucore_dtype_from_name(const char *name, cucore_dtype *dtype) {
    char spelled[CUCORE_DTYPE_NAME_SIZE];
    CUCOREI_ENTER_WITH(dtype);
    CUCOREI_NEED(name);
    const char *suffix = strstr(name, "_x");
    uint8_t bits = (uint8_t)strtoul(name + strcspn(name, "0123456789"), NULL, 10);
    uint16_t lanes = (uint16_t)(suffix ? strtoul(suffix + 2, NULL, 10) : 1);
    for (size_t code = 0; code < CUCOREI_COUNT(cucorei_dtype_families); code++) {
        uint8_t fixed = cucorei_dtype_families[code].bits;
        cucore_dtype guess = cucore_dtype_of((uint8_t)code, fixed ? fixed : bits, lanes);
        if (!cucore_dtype_is_known(guess) || strcmp(cucore_dtype_name(guess, spelled), name) != 0)
            continue;
        *dtype = guess;
        return CUCORE_OK;
    }
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                        "\"%.64s\" names no dtype; names look like float32, "
                        "bfloat16 or float8_e4m3fn",
                        name);
}

/* A byte order, a letter and a size in bytes, such as "<f4". CUDA's hosts are little-endian. */
static cucore_status cucorei_parse_typestr(const char *typestr, cucore_dtype *dtype) {
    CUCOREI_NEED(typestr);
    bool headed = typestr[0] && strchr("<>|=", typestr[0]) && typestr[1];
    size_t digits = headed ? strspn(typestr + 2, "0123456789") : 0;
    if (headed && strchr("OSUVMmt", typestr[1]))
        return CUCOREI_UNSUPPORTED("type string \"%.32s\" is not a number type that DLPack has",
                                   typestr);
    if (!digits || digits > 4 || typestr[2 + digits] || !strchr("iufcb", typestr[1]))
        return CUCOREI_INVALID("type string \"%.32s\" is malformed; it should look like \"<f4\"",
                               typestr);
    unsigned long size = strtoul(typestr + 2, NULL, 10);
    uint8_t code = 0;
    while (cucorei_dtype_families[code].letter != typestr[1]) code++;
    *dtype = cucore_dtype_of(code, (uint8_t)(8 * size), 1);
    /* "<f16" is the x87's long double, not IEEE's 128 bits. */
    if (size > (typestr[1] == 'c' ? 16u : 8u) || !cucore_dtype_is_known(*dtype))
        return CUCOREI_UNSUPPORTED("type string \"%s\" has a size that DLPack has no such type of",
                                   typestr);
    if (typestr[0] == '>' && size > 1)
        return CUCOREI_UNSUPPORTED("type string \"%s\" has a foreign byte order: big-endian",
                                   typestr);
    return CUCORE_OK;
}

/* The dtype must be known. */
static cucore_status cucorei_format_typestr(cucore_dtype dtype, char *typestr, size_t capacity) {
    char letter = cucorei_dtype_families[dtype.code].letter, name[CUCORE_DTYPE_NAME_SIZE];
    bool spelled = letter == 'c' ? dtype.bits >= 64 : letter && dtype.bits >= 8 && dtype.bits <= 64;
    if (!spelled || dtype.lanes != 1)
        return CUCOREI_UNSUPPORTED("an array interface has no type string for %s; use DLPack",
                                   cucore_dtype_name(dtype, name));
    snprintf(typestr, capacity, "%c%c%d", dtype.bits == 8 ? '|' : '<', letter, dtype.bits / 8);
    return CUCORE_OK;
}

/* ---- Views: making and measuring ---- */

static void cucorei_append_list(char *text, size_t capacity, const int64_t *values, int count) {
    for (int i = 0; i < count; i++)
        cucorei_append(text, capacity, "%s%lld", i ? ", " : "", (long long)values[i]);
}

/* Room for a list of CUCORE_MAX_DIMS ordinary extents. */
typedef struct cucorei_list_text {
    char text[448];
} cucorei_list_text;

static const char *cucorei_list(cucorei_list_text *list, const int64_t *values, int count) {
    list->text[0] = '\0';
    cucorei_append_list(list->text, sizeof list->text, values, count);
    return list->text;
}

static cucore_status cucorei_refuse_device(int32_t type) {
    static const char *const names[] = {NULL,     NULL,        NULL,        NULL,      "OpenCL",
                                        NULL,     NULL,        "Vulkan",    "Metal",   "VPI",
                                        "ROCm",   "ROCm host", "extension", NULL,      "oneAPI",
                                        "WebGPU", "Hexagon",   "MAIA",      "Trainium"};
    const char *name = type >= 0 && type < (int32_t)CUCOREI_COUNT(names) ? names[type] : NULL;
    return CUCOREI_UNSUPPORTED("device type %d (%s) is not host, device, pinned or managed memory",
                               (int)type, name ? name : "unknown");
}

static CUCOREI_COLD void cucorei_explain_flaw(cucorei_flaw flaw, const cucore_view *view,
                                              const char *name) {
    cucorei_list_text shape, strides;
    char dtype[CUCORE_DTYPE_NAME_SIZE];
    int ndim = flaw >= CUCOREI_NEGATIVE_EXTENT ? view->ndim : 0;
    cucorei_list(&shape, view->shape, ndim);
    switch (flaw) {
    case CUCOREI_FLAWLESS: break;
    case CUCOREI_UNKNOWN_DEVICE: (void)cucorei_refuse_device(view->location.kind); break;
    case CUCOREI_UNKNOWN_DTYPE:
        (void)CUCOREI_UNSUPPORTED("%s has the unknown dtype %s", name,
                                  cucore_dtype_name(view->dtype, dtype));
        break;
    case CUCOREI_BAD_RANK:
        (void)CUCOREI_INVALID("%s has rank %d; the limits are 0 and %d", name, view->ndim,
                              CUCORE_MAX_DIMS);
        break;
    case CUCOREI_NO_SHAPE:
        (void)CUCOREI_INVALID("%s has rank %d, but its shape is NULL", name, view->ndim);
        break;
    case CUCOREI_NEGATIVE_DEVICE:
        (void)CUCOREI_INVALID("%s is on the negative device %d", name, (int)view->location.device);
        break;
    case CUCOREI_NEGATIVE_EXTENT:
        (void)CUCOREI_INVALID("%s has a negative extent in its shape [%s]", name, shape.text);
        break;
    case CUCOREI_SHAPE_OVERFLOWS:
        (void)CUCOREI_INVALID("%s has the shape [%s], whose size overflows 2^63 bits", name,
                              shape.text);
        break;
    case CUCOREI_STRIDES_OVERFLOW:
        (void)CUCOREI_INVALID(
            "%s has the shape [%s] with strides (%s) or an offset whose addresses overflow", name,
            shape.text, cucorei_list(&strides, view->strides, ndim));
        break;
    case CUCOREI_NO_DATA:
        (void)CUCOREI_INVALID("%s has the shape [%s], but its data is NULL", name, shape.text);
        break;
    }
}

static inline cucore_status cucorei_refuse_flaw(cucorei_flaw flaw, const cucore_view *view,
                                                const char *name) {
    if (flaw) cucorei_explain_flaw(flaw, view, name);
    return cucorei_status_of_flaw(flaw);
}

static inline cucore_span cucorei_span_reached(const cucore_view *view,
                                               const cucorei_extent *extent) {
    return cucorei_span(cucorei_offset(view->data, extent->low),
                        (size_t)(extent->high - extent->low), view->buffer);
}

/* A view's fields are public, so every call checks it afresh. */
static inline cucore_status cucorei_check_view(const cucore_view *view, const char *name,
                                               cucorei_extent *extent) {
    if (!view) return CUCOREI_INVALID("%s is NULL", name);
    if (!view->location.kind)
        return CUCOREI_INVALID("%s has no location; did the call that made it fail?", name);
    CUCOREI_TRY(cucorei_refuse_flaw(cucorei_measure(view, extent), view, name));
    cucore_span span = cucorei_span_reached(view, extent);
    return cucorei_check_span(&span, name);
}

static inline bool cucorei_is_read_only(const cucore_view *view) {
    return view->read_only || (view->buffer && view->buffer->read_only);
}

/* The last step of a function whose output is a view that it has written to. */
static inline cucore_status cucorei_zero_on_failure(cucore_view *view, cucore_status status) {
    if (status != CUCORE_OK) memset(view, 0, sizeof *view);
    return status;
}

/* Starts a view with a layout and no memory. shape and strides may lie in *view. */
static cucore_status cucorei_shape_view(cucore_dtype dtype, int ndim, const int64_t *shape,
                                        const int64_t *strides, cucore_view *view,
                                        cucorei_extent *extent) {
    cucore_view fresh;
    memset(&fresh, 0, sizeof fresh);
    fresh.location.kind = CUCORE_MEMORY_HOST;
    fresh.dtype = dtype;
    cucorei_flaw flaw = cucorei_lay_out(&fresh, ndim, shape, strides);
    *view = fresh;
    return cucorei_refuse_flaw(flaw ? flaw : cucorei_measure_shape(view, extent), view, "the view");
}

static void cucorei_place_view(cucore_view *view, cucore_buffer *buffer, size_t offset) {
    view->data = cucorei_offset(buffer->pointer, (int64_t)offset);
    view->buffer = buffer;
    view->location = buffer->location;
    view->read_only = buffer->read_only;
}

static cucore_status cucorei_view_from_buffer(cucore_buffer *buffer, size_t offset,
                                              cucore_dtype dtype, int ndim, const int64_t *shape,
                                              const int64_t *strides, cucore_view *view) {
    cucorei_extent extent;
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    if (offset > buffer->size)
        return CUCOREI_INVALID("offset %zu is outside a buffer of %zu bytes", offset, buffer->size);
    CUCOREI_TRY(cucorei_shape_view(dtype, ndim, shape, strides, view, &extent));
    cucorei_place_view(view, buffer, offset);
    return cucorei_check_view(view, "the view", &extent);
}

CUDA_CORE_API cucore_status cucore_view_from_buffer(cucore_buffer *buffer, size_t offset,
                                                    cucore_dtype dtype, int ndim,
                                                    const int64_t *shape, const int64_t *strides,
                                                    cucore_view *view) {
    CUCOREI_ENTER();
    CUCOREI_NEED(view);
    return cucorei_zero_on_failure(
        view, cucorei_view_from_buffer(buffer, offset, dtype, ndim, shape, strides, view));
}

/* Gives a shaped view borrowed memory. */
static cucore_status cucorei_point_view(cucore_view *view, void *data, cucore_location location) {
    cucorei_extent extent;
    view->data = data;
    if (location.kind) view->location = location;
    CUCOREI_TRY(cucorei_check_view(view, "the view", &extent));
    CUCOREI_TRY(cucorei_settle_location(data, &location));
    view->location = location;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_from_pointer(void *data, cucore_location location,
                                                     cucore_dtype dtype, int ndim,
                                                     const int64_t *shape, const int64_t *strides,
                                                     cucore_view *view) {
    cucorei_extent extent;
    CUCOREI_ENTER();
    CUCOREI_NEED(view);
    cucore_status status = cucorei_shape_view(dtype, ndim, shape, strides, view, &extent);
    return cucorei_zero_on_failure(
        view, status == CUCORE_OK ? cucorei_point_view(view, data, location) : status);
}

/* Gives a dense view of `count` elements a new buffer, which is the caller's to release. */
static cucore_status cucorei_allocate_view(cucore_view *view, int64_t count, cucore_mr *mr,
                                           cucore_stream *stream) {
    cucore_buffer *buffer = NULL;
    CUCOREI_TRY(cucorei_create_buffer(mr, ((size_t)(count * cucorei_item_bits(view)) + 7) / 8,
                                      stream, &buffer));
    cucorei_place_view(view, buffer, 0);
    return CUCORE_OK;
}

/* The same for device memory that the caller did not ask for by name. They may destroy a borrowed
 * stream's handle without a thought for it, so such a stream does not become its home. */
static cucore_status cucorei_allocate_unseen(cucore_view *view, int64_t count,
                                             cucore_stream *stream) {
    cucore_stream *side = NULL;
    cucorei_scope scope;
    if (stream->object.ownership.kind != CUCORE_BORROWED || stream->is_default)
        return cucorei_allocate_view(view, count, NULL, stream);
    CUCOREI_TRY(cucorei_enter(stream->state->handle, &scope));
    CUCOREI_TRY(
        cucorei_leave(&scope, cucorei_hold_side_stream(cucorei_stream_context(stream), &side)));
    cucore_status status = cucorei_allocate_view(view, count, NULL, side);
    cucorei_drop(side);
    return status;
}

CUDA_CORE_API cucore_status cucore_view_create(cucore_mr *mr, cucore_dtype dtype, int ndim,
                                               const int64_t *shape, cucore_stream *stream,
                                               cucore_view *view, cucore_buffer **buffer) {
    cucorei_extent extent;
    CUCOREI_ENTER();
    if (buffer) *buffer = NULL;
    CUCOREI_NEED(view);
    cucore_status status = cucorei_shape_view(dtype, ndim, shape, NULL, view, &extent);
    if (!buffer) status = CUCOREI_INVALID("buffer is NULL");
    if (status == CUCORE_OK) status = cucorei_allocate_view(view, extent.count, mr, stream);
    if (status == CUCORE_OK) *buffer = view->buffer;
    return cucorei_zero_on_failure(view, status);
}

static bool cucorei_measure_quietly(const cucore_view *view, cucorei_extent *extent) {
    return view && !cucorei_measure(view, extent);
}

static bool cucorei_is_dense_in_order(const cucore_view *view, bool row_major) {
    cucorei_extent extent;
    int64_t dense = 1;
    if (!cucorei_measure_quietly(view, &extent)) return false;
    for (int i = 0; i < view->ndim && extent.count; i++) {
        int axis = row_major ? view->ndim - 1 - i : i;
        if (view->shape[axis] != 1 && view->strides[axis] != dense) return false;
        dense *= view->shape[axis];
    }
    return true;
}

CUDA_CORE_API bool cucore_view_is_contiguous(const cucore_view *view) {
    return cucorei_is_dense_in_order(view, true);
}

CUDA_CORE_API bool cucore_view_is_fortran_contiguous(const cucore_view *view) {
    return cucorei_is_dense_in_order(view, false);
}

CUDA_CORE_API size_t cucore_view_count(const cucore_view *view) {
    cucorei_extent extent;
    return cucorei_measure_quietly(view, &extent) ? (size_t)extent.count : 0;
}

CUDA_CORE_API size_t cucore_view_extent(const cucore_view *view) {
    cucorei_extent extent;
    return cucorei_measure_quietly(view, &extent) ? (size_t)(extent.high - extent.low) : 0;
}

CUDA_CORE_API cucore_span cucore_view_span(const cucore_view *view) {
    cucorei_extent extent;
    return cucorei_measure_quietly(view, &extent) ? cucorei_span_reached(view, &extent)
                                                  : cucore_span_of(NULL);
}

/* A span that starts at the first element. It is given its size only to have it refused. */
CUDA_CORE_API cucore_arg cucore_arg_view(const cucore_view *view) {
    cucore_span span = cucore_view_span(view);
    bool inside = span.size != CUCOREI_REFUSED_SIZE &&
                  (!cucorei_is(span.buffer, &cucorei_buffer_class) ||
                   cucorei_buffer_contains(span.buffer, span.data, span.size));
    if (!inside) return cucore_arg_span(cucore_span_of(NULL));
    cucore_arg arg = cucore_arg_span(cucorei_span(view->data, 0, view->buffer));
    if (view->location.kind == CUCORE_MEMORY_HOST) arg.kind = CUCORE_ARG_HOST_SPAN;
    return arg;
}

/* ---- Views: describing and checking ---- */

static void cucorei_append_location(char *text, size_t capacity, cucore_location location) {
    const char *kind = cucorei_kind_name(location.kind);
    if (location.kind != CUCORE_MEMORY_DEVICE)
        cucorei_append(text, capacity, "in %s memory", kind ? kind : "unknown");
    else if (location.device < 0)
        cucorei_append(text, capacity, "on a device");
    else
        cucorei_append(text, capacity, "on device %d", (int)location.device);
}

CUDA_CORE_API const char *cucore_view_describe(const cucore_view *view, char *text,
                                               size_t capacity) {
    char dtype[CUCORE_DTYPE_NAME_SIZE];
    if (!text || !capacity) return "";
    if (!view || view->ndim < 0 || view->ndim > CUCORE_MAX_DIMS) {
        snprintf(text, capacity, "(not a view)");
        return text;
    }
    snprintf(text, capacity, "%s[", cucore_dtype_name(view->dtype, dtype));
    cucorei_append_list(text, capacity, view->shape, view->ndim);
    cucorei_append(text, capacity, "] ");
    if (!cucore_view_is_contiguous(view)) {
        cucorei_append(text, capacity, "strides (");
        cucorei_append_list(text, capacity, view->strides, view->ndim);
        cucorei_append(text, capacity, ") ");
    }
    cucorei_append_location(text, capacity, view->location);
    cucorei_append(text, capacity, "%s%s", view->read_only ? ", read-only" : "",
                   view->padded ? ", padded" : "");
    return text;
}

static bool cucorei_has_shape(const cucore_view *view, int ndim, const int64_t *shape) {
    if (view->ndim != ndim) return false;
    for (int axis = 0; shape && axis < ndim; axis++)
        if (shape[axis] != -1 && shape[axis] != view->shape[axis]) return false;
    return true;
}

static bool cucorei_is_at(cucore_location actual, cucore_location wanted) {
    return actual.kind == wanted.kind && (wanted.kind != CUCORE_MEMORY_DEVICE ||
                                          wanted.device < 0 || wanted.device == actual.device);
}

/* Appends ", ..." for each requirement that the view does not meet. */
static void cucorei_list_unmet(const cucore_view *view, const cucore_view_requirements *wanted,
                               char *text, size_t capacity) {
    char dtype[CUCORE_DTYPE_NAME_SIZE];
    cucorei_list_text shape;
    if (wanted->dtype.bits && !cucore_dtype_equal(view->dtype, wanted->dtype))
        cucorei_append(text, capacity, ", of dtype %s", cucore_dtype_name(wanted->dtype, dtype));
    if ((wanted->ndim || wanted->shape) && !cucorei_has_shape(view, wanted->ndim, wanted->shape)) {
        cucorei_append(text, capacity, ", of rank %d", wanted->ndim);
        if (wanted->shape)
            cucorei_append(text, capacity, " and shape [%s]",
                           cucorei_list(&shape, wanted->shape, wanted->ndim));
    }
    if (wanted->contiguous && !cucore_view_is_contiguous(view))
        cucorei_append(text, capacity, ", contiguous");
    if (wanted->fortran_contiguous && !cucore_view_is_fortran_contiguous(view))
        cucorei_append(text, capacity, ", Fortran-contiguous");
    if (wanted->writable && cucorei_is_read_only(view))
        cucorei_append(text, capacity, ", writable");
    if (wanted->location.kind && !cucorei_is_at(view->location, wanted->location)) {
        cucorei_append(text, capacity, ", ");
        cucorei_append_location(text, capacity, wanted->location);
    }
}

CUDA_CORE_API cucore_status cucore_view_check(const cucore_view *view,
                                              const cucore_view_requirements *requirements) {
    char unmet[CUCOREI_MESSAGE_SIZE / 2], actual[CUCOREI_MESSAGE_SIZE / 2];
    const char *name = requirements && requirements->name ? requirements->name : "the view";
    cucorei_extent extent;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_view(view, name, &extent));
    if (!requirements) return CUCORE_OK;
    if (requirements->ndim < 0 || requirements->ndim > CUCORE_MAX_DIMS)
        return CUCOREI_INVALID("the required rank is %d; the limits are 0 and %d",
                               requirements->ndim, CUCORE_MAX_DIMS);
    unmet[0] = '\0';
    cucorei_list_unmet(view, requirements, unmet, sizeof unmet);
    if (!unmet[0]) return CUCORE_OK;
    return CUCOREI_INVALID("%s must be %s; it is %s", name, unmet + 2,
                           cucore_view_describe(view, actual, sizeof actual));
}

/* ---- Views: other layouts of the same memory ----
 *
 * Each of these changes a copy of a view that is known to be flawless. */

/* The body of a public function: `change` works on `changed`, which has `extent`. */
#define CUCOREI_RETURN_CHANGED_VIEW(change)                                      \
    do {                                                                         \
        CUCOREI_ENTER();                                                         \
        CUCOREI_NEED(result);                                                    \
        cucorei_extent extent;                                                   \
        cucore_status status = cucorei_check_view(view, "view", &extent);        \
        if (status != CUCORE_OK) return cucorei_zero_on_failure(result, status); \
        cucore_view changed = *view;                                             \
        return cucorei_deliver_view(&changed, change, result);                   \
    } while (0)

static cucore_status cucorei_deliver_view(const cucore_view *changed, cucore_status status,
                                          cucore_view *result) {
    cucorei_extent extent;
    if (status == CUCORE_OK) status = cucorei_check_view(changed, "the result", &extent);
    *result = *changed;
    return cucorei_zero_on_failure(result, status);
}

/* Makes a negative axis count from the end. */
static cucore_status cucorei_check_axis(int *axis, int ndim) {
    if (*axis < -ndim || *axis >= ndim)
        return CUCOREI_INVALID("axis %d is out of range for rank %d", *axis, ndim);
    if (*axis < 0) *axis += ndim;
    return CUCORE_OK;
}

static int64_t cucorei_clamp_index(int64_t index, int64_t extent, int64_t step) {
    if (index < 0) index += extent;
    return step > 0 ? CUCOREI_MAX(0, CUCOREI_MIN(index, extent))
                    : CUCOREI_MAX(-1, CUCOREI_MIN(index, extent - 1));
}

static cucore_status cucorei_slice(cucore_view *view, bool empty, int axis, int64_t start,
                                   int64_t stop, int64_t step) {
    CUCOREI_TRY(cucorei_check_axis(&axis, view->ndim));
    if (!step) return CUCOREI_INVALID("step is 0");
    start = cucorei_clamp_index(start, view->shape[axis], step);
    stop = cucorei_clamp_index(stop, view->shape[axis], step);
    bool some = step > 0 ? start < stop : start > stop;
    view->shape[axis] = some ? (stop - start + (step > 0 ? -1 : 1)) / step + 1 : 0;
    if (empty || !some) return CUCORE_OK;
    int64_t bits = start * view->strides[axis] * cucorei_item_bits(view);
    if (bits % 8)
        return CUCOREI_UNSUPPORTED("the slice would start inside a byte, at packed element %lld",
                                   (long long)start);
    view->data = cucorei_offset(view->data, bits / 8);
    if (view->shape[axis] > 1) view->strides[axis] *= step;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_slice(const cucore_view *view, int axis, int64_t start,
                                              int64_t stop, int64_t step, cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_slice(&changed, !extent.count, axis, start, stop, step));
}

static cucore_status cucorei_permute(cucore_view *permuted, const cucore_view *view,
                                     const int *axes) {
    uint64_t seen = 0;
    for (int i = 0; i < view->ndim; i++) {
        int axis = axes ? axes[i] : view->ndim - 1 - i;
        CUCOREI_TRY(cucorei_check_axis(&axis, view->ndim));
        if (seen >> axis & 1) return CUCOREI_INVALID("axes names axis %d twice", axis);
        seen |= UINT64_C(1) << axis;
        permuted->shape[i] = view->shape[axis];
        permuted->strides[i] = view->strides[axis];
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_permute(const cucore_view *view, const int *axes,
                                                cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_permute(&changed, view, axes));
}

/* Gives the view a row-major shape of `count` elements, working out an extent of -1. */
static cucore_status cucorei_take_shape(cucore_view *view, int64_t count, int ndim,
                                        const int64_t *shape) {
    cucorei_list_text list;
    int64_t known = 0;
    int open = 0;
    CUCOREI_TRY(cucorei_refuse_flaw(cucorei_lay_out(view, ndim, shape, NULL), view, "the result"));
    while (open < ndim && shape[open] != -1) open++;
    if (open < ndim) view->shape[open] = 1;
    CUCOREI_TRY(cucorei_refuse_flaw(cucorei_count_elements(view, &known), view, "the result"));
    if (open < ndim ? !known || count % known : known != count)
        return CUCOREI_INVALID("%lld elements cannot have the shape [%s]", (long long)count,
                               cucorei_list(&list, shape, ndim));
    if (open < ndim) view->shape[open] = count / known;
    (void)cucorei_lay_out(view, ndim, view->shape, NULL);
    return CUCORE_OK;
}

/* From the last axis on, the new axes are carved out of runs of old ones that have no gaps. */
static cucore_status cucorei_reshape(cucore_view *reshaped, const cucore_view *view, int64_t count,
                                     int ndim, const int64_t *shape) {
    cucorei_list_text list;
    int64_t left = 1, stride = 1; /* of the run being carved */
    CUCOREI_TRY(cucorei_take_shape(reshaped, count, ndim, shape));
    for (int axis = ndim - 1, old = view->ndim - 1; axis >= 0 && count; axis--) {
        int64_t extent = reshaped->shape[axis], end = 0;
        for (; left % extent && old >= 0; left *= view->shape[old--]) {
            if (left == 1)
                stride = view->strides[old];
            else if (view->shape[old] != 1 &&
                     (!cucorei_multiply(left, stride, &end) || view->strides[old] != end))
                return CUCOREI_UNSUPPORTED(
                    "strides (%s) cannot be reshaped so without a copy; cucore_view_copy makes one",
                    cucorei_list(&list, view->strides, view->ndim));
        }
        reshaped->strides[axis] = stride;
        left /= extent;
        if (!cucorei_multiply(stride, extent, &stride)) stride = 1; /* the run is used up */
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_reshape(const cucore_view *view, int ndim,
                                                const int64_t *shape, cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_reshape(&changed, view, extent.count, ndim, shape));
}

static cucore_status cucorei_broadcast(cucore_view *wide, const cucore_view *view, int ndim,
                                       const int64_t *shape) {
    cucorei_list_text from, to;
    CUCOREI_TRY(cucorei_refuse_flaw(cucorei_lay_out(wide, ndim, shape, NULL), wide, "the result"));
    bool fits = ndim >= view->ndim;
    for (int axis = 0; fits && axis < ndim; axis++) {
        int old = axis - (ndim - view->ndim);
        bool kept = old >= 0 && view->shape[old] == shape[axis];
        fits = kept || old < 0 || view->shape[old] == 1;
        wide->strides[axis] = kept ? view->strides[old] : 0;
        if (!kept && shape[axis] > 1) wide->read_only = true;
    }
    if (fits) return CUCORE_OK;
    return CUCOREI_INVALID("the shape [%s] cannot be broadcast to [%s]",
                           cucorei_list(&from, view->shape, view->ndim),
                           cucorei_list(&to, shape, ndim));
}

CUDA_CORE_API cucore_status cucore_view_broadcast(const cucore_view *view, int ndim,
                                                  const int64_t *shape, cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_broadcast(&changed, view, ndim, shape));
}

static cucore_status cucorei_squeeze(cucore_view *view, int axis) {
    CUCOREI_TRY(cucorei_check_axis(&axis, view->ndim));
    if (view->shape[axis] != 1)
        return CUCOREI_INVALID("axis %d has extent %lld, not 1", axis,
                               (long long)view->shape[axis]);
    for (view->ndim--; axis < view->ndim; axis++) {
        view->shape[axis] = view->shape[axis + 1];
        view->strides[axis] = view->strides[axis + 1];
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_squeeze(const cucore_view *view, int axis,
                                                cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_squeeze(&changed, axis));
}

static cucore_status cucorei_unsqueeze(cucore_view *view, int axis) {
    if (view->ndim == CUCORE_MAX_DIMS)
        return CUCOREI_INVALID("the view has rank %d already, the limit", CUCORE_MAX_DIMS);
    CUCOREI_TRY(cucorei_check_axis(&axis, view->ndim + 1));
    for (int i = view->ndim++; i > axis; i--) {
        view->shape[i] = view->shape[i - 1];
        view->strides[i] = view->strides[i - 1];
    }
    view->shape[axis] = 1;
    /* Any stride would do; this one keeps a contiguous view so for consumers that
     * compare them all. */
    if (axis + 1 == view->ndim ||
        !cucorei_multiply(view->shape[axis + 1], view->strides[axis + 1], &view->strides[axis]))
        view->strides[axis] = 1;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_unsqueeze(const cucore_view *view, int axis,
                                                  cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_unsqueeze(&changed, axis));
}

/* Counts the same bits in items of another width, if that comes out even. */
static bool cucorei_rescale(int64_t *items, int64_t from_bits, int64_t to_bits) {
    int64_t bits = 0;
    if (!cucorei_multiply(*items, from_bits, &bits) || bits % to_bits) return false;
    *items = bits / to_bits;
    return true;
}

static cucore_status cucorei_reinterpret(cucore_view *view, cucore_dtype dtype) {
    int64_t from = cucorei_item_bits(view), to = (int64_t)cucore_dtype_bits(dtype);
    int last = view->ndim - 1;
    view->padded = cucorei_is_padded(view); /* on whole bytes the flag meant nothing */
    view->dtype = dtype;
    if (!cucore_dtype_is_known(dtype))
        return cucorei_refuse_flaw(CUCOREI_UNKNOWN_DTYPE, view, "the result");
    view->padded = cucorei_is_padded(view) && cucorei_item_bits(view) == from;
    if (view->padded || from == to) return CUCORE_OK;
    if (last < 0 || (view->shape[last] > 1 && view->strides[last] != 1))
        return CUCOREI_INVALID(
            "to go from items of %d bits to %d, the view needs a last axis of stride 1", (int)from,
            (int)to);
    view->strides[last] = 1;
    bool even = cucorei_rescale(&view->shape[last], from, to);
    for (int axis = 0; even && axis < last; axis++)
        even = cucorei_rescale(&view->strides[axis], from, to) || view->shape[axis] <= 1;
    if (even) return CUCORE_OK;
    return CUCOREI_INVALID(
        "in items of %d bits, the last extent or a stride is no whole number of items of %d",
        (int)from, (int)to);
}

CUDA_CORE_API cucore_status cucore_view_reinterpret(const cucore_view *view, cucore_dtype dtype,
                                                    cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_reinterpret(&changed, dtype));
}

/* ---- What the copy kernels are told; copy_kernels.cu includes this too ---- */

enum {
    CUCOREI_COPY_BLOCK = 256, /* threads */
    CUCOREI_COPY_UNROLL = 4,  /* words for each thread of cucorei_copy_words */
    CUCOREI_TILE = 64,        /* the side of a tile of cucorei_copy_tiles, in words */
    CUCOREI_QUICK_AXES = 6,
    CUCOREI_PLAN_AXES = 65 /* a view's, and one for the bytes of an element */
};

typedef struct cucorei_axis {
    long long extent;
    long long target, source; /* strides */
} cucorei_axis;

/* Any copy: the fastest axis first, and none of extent 1. */
typedef struct cucorei_plan {
    long long count; /* of words, or of packed elements */
    int axis_count;
    int word;                     /* bytes moved at once; 0 for packed elements */
    int source_bits, target_bits; /* of a packed element; the strides are then in bits, not bytes */
    cucorei_axis axes[CUCOREI_PLAN_AXES];
} cucorei_plan;

/* An axis whose division is a multiplication: index / extent = index * magic >> shift. */
typedef struct cucorei_quick_axis {
    long long target, source;
    unsigned extent, magic, shift;
} cucorei_quick_axis;

/* A copy of under 2^31 words, or tiles, in few axes. */
typedef struct cucorei_quick_plan {
    unsigned count;
    int axis_count, word;
    cucorei_quick_axis axes[CUCOREI_QUICK_AXES];
    /* For tiles: the axes that are fastest in the target and in the source. axes[0] and axes[1]
     * step over the tiles along them. */
    cucorei_axis across, down;
} cucorei_quick_plan;

/* Generated by tools/embed_kernels.sh from src/tensor/copy_kernels.cu, checksum 1112313097-10442. */
/* clang-format off */
#define CUCOREI_COPY_PTX_SIZE 24416

/* The first character of each stands for the rest, here and in the text. */
static const char cucorei_copy_ptx_words[][22] = {
    "A%rd", "B;add.s64 A", "C,%r", "D.s32 %", "E.global.u",
    "Fmul.lo.s64 A", "G;cvt.s64.s32 A", "H,A", "I;ld.param.u64 A", "J32 %r",
    "Kcucorei_copy_", "M;setp.ltDp", "N;st.shared.u", "O;addDr", "P bra L",
    "Q;cvt.u32.u64 %r", "Rparam", "S;bra.uni L", "T;mov.u", "U;selp.bJ",
    "V64 A", "WC1", "X,[A", "YH2", "Zsetp.",
    "j;@%p", "! [%r22", "#;ldE", "$.global.v2.u64 ", "&;mul.wide.u32 A",
    "'Ktiles_R_", "*;cvt.u64.u32 A", "=H1", "^22", "`;cvta.toEV",
    "|16", "~ %rs",
};

/* In rows, since C guarantees only short string literals. */
static const char cucorei_copy_ptx[][89] = {
    ".version 8.0\n.target sm_75\n.address_size 64\n.extern .shared .align | .b8 shared[];.visib",
    "le .entry Kwords(\n.R .u64 Kwords_R_0,\n.R .u64 Kwords_R_1,\n.R .align 8 .b8 Kwords_R_2[256",
    "]\n)\n.maxntid 256,1,1\n{\n.reg .pred %p<11>;.reg .b|~<9>;.reg .bJ<55>;.reg .bV<155>I30,[Kwo",
    "rds_R_0]I31,[Kwords_R_1];mov.bV32,Kwords_R_2TJ20,%ctaid.x;shl.bJ21C20,10TJ^,%tid.xO53C21",
    "C^;ld.R.uJ23,[Kwords_R_2];Zge.u32 %p1C53C23j1P0_13;ld.R.v2.u32 {%r24C25}X32]TV21,0M2C25,",
    "1TV^Y1TV23Y1TV24Y1TV25Y1TV26Y1TV153Y1TV28Y1j2P0_4TJ54,0TV21,0O27C53,256O28C53,512O29C53,",
    "768;ld.R.uJ4X32+4];Zlt.u32 %p3C29C24U50C29C53,%p3;Zlt.u32 %p4C28C24U51C28C53,%p4;Zlt.u32",
    " %p5C27C24U52C27C53,%p5TV138H32;L0_3:\nld.R.v2.u32 {%r33C34}X138+32];ld.R.uJ37X138+40]&49",
    "C34C53;shr.uV50H49C37Q14H50;mul.loDr38C33W4;subDr39C53C38*51C39I52X138+|];F53H52H51B28H5",
    "3Y8I54X138+24];F55H54H51B153=53H55&56C34C52;shr.uV57H56C37Q15H57;mul.loDr40C33W5;subDr41",
    "C52C40*58C41;F59H52H58B26H59Y6;F60H54H58B25Y5H60&61C34C51;shr.uV62H61C37Q|H62;mul.loDr42",
    "C33W6;subDr43C51C42*63C43;F64H52H63B24H64Y4;F65H54H63B23Y3H65&66C34C50;shr.uV67H66C37Q17",
    "H67;mul.loDr44C33W7;subDr45C50C44*68C45;F69H52H68B21H69Y1;F70H54H68B^Y2H70B138=38,32O54C",
    "54,1M6C54C4TJ50W7TJ51W6TJ52W5TJ53W4j6P0_3;L0_4:\nld.R.uJ19X32+8];ZeqDp7W9,4`72H31B29H72=5",
    "3j7P0_12S0_5;L0_12:\nldEJ46X29]B130H72Y5#J47X130]B131H72Y3#J48X131]B132H72Y2#J49X132]`133",
    "H30B134=33Y8;stE32 [A134]C46B135=33Y6;stE32 [A135]C47B136=33Y4;stE32 [A136]C48B137=33Y1;",
    "stE32 [A137]C49S0_13;L0_5:\nZeqDp8W9,|j8P0_11S0_6;L0_11:\nld${A104=05}X29]B109H72Y5;ld${A1",
    "10=11}X109]B114H72Y3;ld${A115=|}X114]B119H72Y2;ld${A120=21}X119]`124H30B125=24Y8;st$[A12",
    "5],{A104=05}B126=24Y6;st$[A126],{A110=11}B127=24Y4;st$[A127],{A115=|}B128=24Y1;st$[A128]",
    ",{A120=21}S0_13;L0_6:\nZeqDp9W9,2j9P0_10S0_7;L0_10:\nldE|~5X29]B96H72Y5#|~6X96]B97H72Y3#|~",
    "7X97]B98H72Y2#|~8X98]`99H30B100H99Y8;stE| [A100]Cs5B101H99Y6;stE| [A101]Cs6B102H99Y4;stE",
    "| [A102]Cs7B103H99Y1;stE| [A103]Cs8S0_13;L0_7:\nZeqDp10W9,8j10P0_9S0_8;L0_9:\nldEV82X29]B8",
    "4H72Y5#V85X84]B86H72Y3#V87X86]B88H72Y2#V89X88]`90H30B91H90Y8;stE64 [A91]H82B92H90Y6;stE6",
    "4 [A92]H85B93H90Y4;stE64 [A93]H87B94H90Y1;stE64 [A94]H89S0_13;L0_8:\nldE8~1X29]B74H72Y5#8",
    "~2X74]B75H72Y3#8~3X75]B76H72Y2#8~4X76]`77H30B78H77Y8;stE8 [A78]Cs1B79H77Y6;stE8 [A79]Cs2",
    "B80H77Y4;stE8 [A80]Cs3B81H77Y1;stE8 [A81]Cs4;L0_13:\nret;}\n.visible .entry Ktiles(\n.R .u6",
    "4 '0,\n.R .u64 '1,\n.R .align 8 .b8 '2[256]\n)\n.maxntid 256,1,1\n{\n.reg .pred %p<58>;.reg .b",
    "|~<19>;.reg .bJ<231>;.reg .bV<271>I55,['0]I56,['1];mov.bV258,'2`2H56`3H55TJ58,%ctaid.xB4",
    "Y58,32;ld.R.v2.u32 {%r59C60},['2+32]&58C60C58;ld.R.uJ63,['2+40];shr.uV59H58C63Q64H59;mul",
    ".loDr65C59C64;subDr66C58C65*60C66I61,['2+|];F62H61H60I63,['2+24];F64H63H60&65C66,64I66,[",
    "'2+208];sub.sV67H66H65;min.sV68H67,64Q1H68;and.bV69H59,4294967295;ld.R.v2.u32 {%r67C68},",
    "['2+64]*70C68;F71H69H70;ld.R.uJ71,['2+72];shr.uV72H71C71Q219H72;mul.loDr72C67C219;subDr7",
    "3C64C72*73C73I74,['2+48];F75H74H73B262H75H62I76,['2+56];F77H76H73B261H77H64&78C73,64I79,",
    "['2+232];sub.sV80H79H78;min.sV81H80,64Q3H81;ld.R.uJ4,['2+4]M1C4,3j1P1_3TJ218,2;L1_2:\nld.",
    "R.v2.u32 {%r75C76}X258+96]&82C76C219;ld.R.uJ79X258+104];shr.uV83H82C79Q7H83;mul.loDr80C7",
    "5C7;subDr81C219C80*84C81I85X258+80];F86H85H84B262H86Y62I87X258+88];F88H87H84B261H88Y61B2",
    "58Y58,32O218C218,1M2C218C4TJ219C7j2P1_2;L1_3:\nld.R.uJ9X4+-24];ZeqDp3C9,4j3P1_30S1_4;L1_3",
    "0:\nmov.uJ45,%tid.x;shrDr176C45,31;shr.uJ177W76,26O178C45W77;and.bJ179W78,-64;subDr46C45W",
    "79;ZgeDp45C46C3j45P1_34;shrDr47W78,6;ZgeDp46C47Wj46P1_34I218X4+2|]G219C46;F^0Y18Y19B45Y2",
    "0Y61I46X4+192]O^9C47,28G269C47;shl.bJ183C46,2;mad.loDr184C47,260W83TJ185,sharedO186W85W8",
    "4O^8W86,4|0;L1_33:\nF^1H46Y69B^2H45Y21B^3YY^#J187X^3]O188C^9,-24M47W88WO189C^9,-28U190W88",
    "W89,%p47G^4W90;F^5H46Y24B^6H45Y25B^7YY26#J191X^7]O192C^9,-20M48W92WU193W92W89,%p48G^8W93",
    ";F^9H46Y28B230H45Y29B231YY30#J194X231]O195C^9,-|M49W95WU196W95W89,%p49G232W96;F233H46Y32",
    "B234H45Y33B235YY34#J197X235]O198C^9,-12M50W98WU199W98W89,%p50G236W99;F237H46Y36B238H45Y3",
    "7B239YY38#J200X239]O201C^9,-8M51C201WU202C201W89,%p51G240C202;F241H46Y40B242H45Y41B243YY",
    "42#J203X243]O204C^9,-4M52C204WU205C204W89,%p52G244C205;F245H46Y44B246H45Y45B247YY46#J206",
    "X247]M53C^9WU207C^9W89,%p53G248C207;F249H46Y48B250H45Y49B251YY50#J208X251]N32!8+-4|0]W87",
    "N32!8+-3120]W91N32!8+-2080]W94N32!8+-1040]W97N32!8]C200N32!8+1040]C203N32!8+2080]C206N32",
    "!8+3120]C208O52C^9,32O209C^9,4B269Y69,32O^8C^8,8320M54C209WTJ^9C52j54P1_33;L1_34:\nbar.sy",
    "nc 0;ZgeDp55C46Wj55P1_38;shrDr54W78,6;ZgeDp56C54C3j56P1_38I252X4+184]I50X4+208]G270C54;s",
    "hl.bJ213C54,2;mad.loDr214C46,260C213TJ215,sharedO230C215C214G253C46;F254Y52Y53B52Y54Y62;",
    "L1_37:\nF255H50Y70B256H52Y55B257H3Y56;ld.shared.uJ2|,[%r230];stE32 [A257]C2|B270Y70,4Q217",
    "Y70O230C230,|M57C217C3j57P1_37S1_38;L1_4:\nZeqDp4C9,2j4P1_^S1_5;L1_^:\nmov.uJ32,%tid.x;shr",
    "Dr143C32,31;shr.uJ144W43,26O145C32W44;and.bJ146W45,-64;subDr33C32W46;ZgeDp32C33C3j32P1_2",
    "6;shrDr34W45,6;ZgeDp33C34Wj33P1_26I178X4+2|]G179C33;F180=78=79B35=80Y61I36X4+192]O^6C34,",
    "28G267C34;shl.bJ150C33,1;mad.loDr151C34,130W50TJ152,sharedO153W52W51O^5W53,2080;L1_25:\nF",
    "181H36Y67B182H35=81B183Y=82#|~10X183]O154C^6,-24M34W54WO155C^6,-28U156W54W55,%p34G184W56",
    ";F185H36=84B186H35=85B187Y=86#|~11X187]O157C^6,-20M35W57WU158W57W55,%p35G188W58;F189H36=",
    "88B190H35=89B191Y=90#|~12X191]O159C^6,-|M36W59WU|0W59W55,%p36G192W60;F193H36=92B194H35=9",
    "3B195Y=94#|~13X195]O|1C^6,-12M37W61WU|2W61W55,%p37G196W62;F197H36=96B198H35=97B199Y=98#|",
    "~14X199]O|3C^6,-8M38W63WU|4W63W55,%p38G200W64;F201H36Y00B202H35Y01B203YY02#|~15X203]O|5C",
    "^6,-4M39W65WU|6W65W55,%p39G204W66;F205H36Y04B206H35Y05B207YY06#|~|X207]M40C^6WU|7C^6W55,",
    "%p40G208W67;F209H36Y08B210H35Y09B211YY10#|~17X211]N|!5+-2080]Cs10N|!5+-1560]Cs11N|!5+-10",
    "40]Cs12N|!5+-520]Cs13N|!5]Cs14N|!5+520]Cs15N|!5+1040]Cs|N|!5+1560]Cs17O39C^6,32O|8C^6,4B",
    "267Y67,32O^5C^5,4|0M41W68WTJ^6C39j41P1_25;L1_26:\nbar.sync 0;ZgeDp42C33Wj42P1_38;shrDr41W",
    "45,6;ZgeDp43C41C3j43P1_38I212X4+184]I40X4+208]G268C41;shl.bJ172C41,1;mad.loDr173C33,130W",
    "72TJ174,sharedO^7W74W73G213C33;F214Y12Y13B42Y14Y62;L1_29:\nF215H40Y68B2|H42Y15B217H3Y|;ld",
    ".shared.u|~18,[%r^7];stE| [A217]Cs18B268Y68,4Q175Y68O^7C^7,8M44W75C3j44P1_29S1_38;L1_5:\n",
    "ZeqDp5C9,8TJ10,%tid.x;shrDr82W0,31;shr.uJ83C82,26O84W0C83;and.bJ85C84,-64;subDr11W0C85j5",
    "P1_14S1_6;L1_14:\nZgeDp19W1C3j19P1_18;shrDr21C84,6;ZgeDp20C21Wj20P1_18I129X4+2|]G130W1;F1",
    "31=29=30B25=31Y61I26X4+192]O^3C21,28G265C21;shl.bJ117W1,3;mad.loDr118C21,520W17TJ119,sha",
    "redO120W19W18O^2W20,8320;L1_17:\nF132Y6Y65B133Y5=32B134Y=33#V135X134]O121C^3,-24M21W21WO1",
    "^C^3,-28U123W21W^,%p21G136W23;F137Y6=36B138Y5=37B139Y=38#V140X139]O124C^3,-20M^W24WU125W",
    "24W^,%p^G141W25;F142Y6=41B143Y5=42B144Y=43#V145X144]O126C^3,-|M23W26WU127W26W^,%p23G146W",
    "27;F147Y6=46B148Y5=47B149Y=48#V150X149]O128C^3,-12M24W28WU129W28W^,%p24G151W29;F152Y6=51",
    "B153Y5=52B154Y=53#V155X154]O130C^3,-8M25W30WU131W30W^,%p25G156W31;F157Y6=56B158Y5=57B159",
    "Y=58#V|0X159]O132C^3,-4M26W32WU133W32W^,%p26G|1W33;F|2Y6=61B|3Y5=62B|4Y=63#V|5X|4]M27C^3",
    "WU134C^3W^,%p27G|6W34;F|7Y6=66B|8Y5=67B|9Y=68#V170X|9]N64!2+-8320]=35N64!2+-6240]=40N64!",
    "2+-4|0]=45N64!2+-2080]=50N64!2]=55N64!2+2080]=60N64!2+4|0]=65N64!2+6240]=70O26C^3,32O135",
    "C^3,4B265Y65,32O^2C^2,|640M28W35WTJ^3C26j28P1_17;L1_18:\nbar.sync 0;ZgeDp29W1Wj29P1_38;sh",
    "rDr28C84,6;ZgeDp30C28C3j30P1_38I171X4+184]I30X4+208]G266C28;shl.bJ139C28,3;mad.loDr140W1",
    ",520W39TJ141,sharedO^4W41W40G172W1;F173=71=72B32=73Y62;L1_21:\nF174H30Y66B175H32=74B176H3",
    "=75;ld.shared.uV177,[%r^4];stE64 [A176]=77B266Y66,4Q142Y66O^4C^4,32M31W42C3j31P1_21S1_38",
    ";L1_6:\nZgeDp6W1C3j6P1_10;shrDr12C84,6;ZgeDp7W2Wj7P1_10I89X4+2|]G90W1;F91H89H90B15H91Y61I",
    "|X4+192]O^1W2,28G263W2;mad.loDr89W2,65W1TJ90,sharedO91C90C89O^0C91,1040;L1_9:\nF92=6Y63B9",
    "3=5H92B94YH93#8~1X94]O92C^1,-24M8C92WO93C^1,-28U94C92C93,%p8G95C94;F96=6H95B97=5H96B98YH",
    "97#8~2X98]O95C^1,-20M9C95WU96C95C93,%p9G99C96;F100=6H99B101=5=00B102Y=01#8~3X102]O97C^1,",
    "-|M10C97WU98C97C93,%p10G103C98;F104=6=03B105=5=04B106Y=05#8~4X106]O99C^1,-12M11C99WU100C",
    "99C93,%p11G107W00;F108=6=07B109=5=08B110Y=09#8~5X110]O101C^1,-8M12W01WU102W01C93,%p12G11",
    "1W02;F112=6=11B113=5=12B114Y=13#8~6X114]O103C^1,-4M13W03WU104W03C93,%p13G115W04;F1|=6=15",
    "B117=5=|B118Y=17#8~7X118]M14C^1WU105C^1C93,%p14G119W05;F120=6=19B121=5=20B1^Y=21#8~8X1^]",
    "N8!0+-1040]Cs1N8!0+-780]Cs2N8!0+-520]Cs3N8!0+-260]Cs4N8!0]Cs5N8!0+260]Cs6N8!0+520]Cs7N8!",
    "0+780]Cs8O17C^1,32O106C^1,4B263Y63,32O^0C^0,2080M15W06WTJ^1W7j15P1_9;L1_10:\nbar.sync 0;Z",
    "geDp|W1Wj|P1_38;shrDr19C84,6;ZgeDp17W9C3j17P1_38I123X4+184]I20X4+208]G264W9TJ110,shared;",
    "mad.loDr20W1,65W10G124W1;F125=23=24B^=25Y62;L1_13:\nF126Y0Y64B127Y2=26B128H3=27Q111Y64O11",
    "2C20W11;ld.shared.u8~9,[%r112];stE8 [A128]Cs9B264Y64,4Q113Y64M18W13C3j18P1_13;L1_38:\nret",
    ";}\n.visible .entry Kanything(\n.R .u64 Kanything_R_0,\n.R .u64 Kanything_R_1,\n.R .align 8 ",
    ".b8 Kanything_R_2[1584]\n)\n.maxntid 256,1,1\n{\n.reg .pred %p<^>;.reg .bJ<36>;.reg .bV<91>I",
    "43,[Kanything_R_0]I44,[Kanything_R_1];mov.bV45,Kanything_R_2TJ8,%ctaid.x&46C8,256TJ9,%ti",
    "d.x*47C9B77H46H47I48,[Kanything_R_2];Zge.s64 %p1H77H48j1P2_36;L2_1:\nld.R.uJ1X45+8]TV79,0",
    "M2W,1TJ34,0TV78H45TV80H79TV81H77j2P2_6;L2_2:\nld.R.uV9X78+24];or.bV53H81H9;and.bV54H53,-4",
    "294967296;Zeq.s64 %p3H54,0j3P2_4;div.sV82H81H9S2_5;L2_4:\ncvt.u32.u64 %r11H9Q12H81;div.uJ",
    "13W2W1*82W3;L2_5:\nF55H82H9;sub.sV56H81H55I57X78+32];F58H56H57B80H58H80I59X78+40];F60H56H",
    "59B79H60H79B78H78,24O34C34,1M4C34WTV81H82j4P2_2;L2_6:\nld.R.uJ4X45+12];ZeqDp5C4,0j5P2_28`",
    "63H43B18H63H80`64H44B19H64H79TV84,0;ZeqDp6C4,|j6P2_37;ZneDp7C4,8j7P2_10#V84X19];L2_10:\nZ",
    "neDp8C4,4j8P2_12#32 A84X19];L2_12:\nZneDp9C4,2j9P2_14#| A84X19];L2_14:\nZneDp10C4,1j10P2_|",
    "#8 A84X19];L2_|:\nmov.uV33,0S2_17;L2_28:\nadd.sV36H45,|;ld.R.uJ14X45+20]M17W4,1j17P2_35TJ3",
    "5,0;L2_30:\nshr.sV68H80,3B69H43H68;and.bV39H69,-4Q|H69;and.bJ17W6,3Q18H80;and.bJ19W8,7;bf",
    "i.bJ20W7W9,3,29TJ21,1;shl.bJ6C21C20;ld.R.uJ^X45+|];ZgeDp18C35C^j18P2_33;shr.sV71H79,3`72",
    "H44B73H72H71;ld.global.s8 %r23X73]Q24H79;and.bJ25C24,7;shl.bJ27C21C25;and.bJ28C27C23;Zeq",
    "Dp19C28,0j19P2_33;atom.or.bJ29X39]C6S2_34;L2_33:\nnot.bJ30C6;atom.and.bJ31X39]C30;L2_34:\n",
    "addDr35C35,1B80H80,1B79H79,1;ld.R.uJ32X36+4]M20C35C32j20P2_30S2_35;L2_37:\nld${A84H33}X19",
    "];L2_17:\nZgtDp11C4,3j11P2_21S2_18;L2_21:\nZeqDp12C4,4j12P2_26;ZeqDp13C4,8j13P2_27j6P2_24S",
    "2_35;L2_24:\nst$[A18],{A84H33}S2_35;L2_18:\nZeqDp15C4,1j15P2_25;ZeqDp|C4,2j|P2_20S2_35;L2_",
    "20:\nstE| [A18]H84S2_35;L2_26:\nstE32 [A18]H84S2_35;L2_27:\nstE64 [A18]H84S2_35;L2_25:\nstE8",
    " [A18]H84;L2_35:\nmov.uJ33,%nctaid.x&74C33,256B77H77H74I76X45];Zlt.s64 %p21H77H76j21P2_1;",
    "L2_36:\nret;}\n",
};
/* clang-format on */

/* ---- Reducing a copy between two layouts to as few axes as possible ---- */

/* A plan, and where its offsets count from. */
typedef struct cucorei_route {
    char *target;
    const char *source;
    cucorei_plan plan;
} cucorei_route;

static inline long long cucorei_magnitude(long long value) {
    return value < 0 ? -value : value;
}

/* Keeps the axes in the target's order, the fastest first. */
static void cucorei_insert_axis(cucorei_plan *plan, long long extent, long long target,
                                long long source) {
    cucorei_axis axis = {extent, target, source};
    int i = plan->axis_count++;
    for (; i && cucorei_magnitude(plan->axes[i - 1].target) > cucorei_magnitude(target); i--)
        plan->axes[i] = plan->axes[i - 1];
    plan->axes[i] = axis;
}

static bool cucorei_continues(long long stride, long long extent, long long next_stride) {
    int64_t end = 0;
    return cucorei_multiply(stride, extent, &end) && end == next_stride;
}

static void cucorei_merge_axes(cucorei_plan *plan) {
    int kept = 0;
    for (int i = 0; i < plan->axis_count; i++) {
        cucorei_axis axis = plan->axes[i], *last = &plan->axes[kept ? kept - 1 : 0];
        if (axis.extent == 1) continue;
        if (kept && cucorei_continues(last->target, last->extent, axis.target) &&
            cucorei_continues(last->source, last->extent, axis.source))
            last->extent *= axis.extent;
        else
            plan->axes[kept++] = axis;
    }
    plan->axis_count = kept;
}

static bool cucorei_starts_with_run(const cucorei_plan *plan, long long target, long long source) {
    return plan->axis_count && plan->axes[0].target == target && plan->axes[0].source == source;
}

/* In bits. An axis along which the target runs backwards is walked from its other end, if that is
 * a whole number of bytes away. */
static void cucorei_route_elements(const cucore_view *target, const cucore_view *source,
                                   cucorei_route *route) {
    cucorei_plan *plan = &route->plan;
    route->target = (char *)target->data;
    route->source = (const char *)source->data;
    plan->axis_count = plan->word = 0;
    plan->count = 1;
    plan->target_bits = (int)cucorei_item_bits(target);
    plan->source_bits = (int)cucorei_item_bits(source);
    for (int axis = 0; axis < target->ndim; axis++) {
        long long extent = target->shape[axis];
        if (extent == 1) continue;
        long long to = target->strides[axis] * plan->target_bits,
                  from = source->strides[axis] * plan->source_bits;
        if (to < 0 && (to | from) % 8 == 0) {
            route->target += to / 8 * (extent - 1);
            route->source += from / 8 * (extent - 1);
            to = -to, from = -from;
        }
        cucorei_insert_axis(plan, extent, to, from);
        plan->count *= extent;
    }
    cucorei_merge_axes(plan);
}

/* Turns bits into bytes if the copy is made of whole ones. axes[0] then is their run, however
 * short. */
static bool cucorei_route_bytes(cucorei_plan *plan) {
    int first = cucorei_starts_with_run(plan, plan->target_bits, plan->source_bits);
    long long run = plan->target_bits * (first ? plan->axes[0].extent : 1), all = run;
    for (int i = first; i < plan->axis_count; i++)
        all |= plan->axes[i].target | plan->axes[i].source;
    if (all % 8 || plan->target_bits != plan->source_bits) return false;
    if (!first)
        memmove(plan->axes + 1, plan->axes, (size_t)plan->axis_count++ * sizeof *plan->axes);
    for (int i = 1; i < plan->axis_count; i++) plan->axes[i].target /= 8, plan->axes[i].source /= 8;
    plan->axes[0].extent = run / 8;
    plan->axes[0].target = plan->axes[0].source = plan->word = 1;
    plan->count = plan->count * plan->target_bits / 8;
    return true;
}

/* The views are flawless, not empty, and of one dtype and shape. */
static void cucorei_find_route(const cucore_view *target, const cucore_view *source,
                               cucorei_route *route) {
    cucorei_route_elements(target, source, route);
    (void)cucorei_route_bytes(&route->plan);
}

static bool cucorei_is_one_run(const cucorei_plan *plan) {
    return plan->word && plan->axis_count == 1;
}

/* For a kernel: counts a route of bytes in the widest words that all its addresses allow. */
static void cucorei_widen_words(cucorei_route *route) {
    cucorei_plan *plan = &route->plan;
    uint64_t all =
        (uintptr_t)route->target | (uintptr_t)route->source | (uint64_t)plan->axes[0].extent | 16;
    for (int i = 1; i < plan->axis_count; i++)
        all |= (uint64_t)(plan->axes[i].target | plan->axes[i].source);
    plan->word = 1 << cucorei_lowest_bit(all);
    plan->axes[0].target = plan->axes[0].source = plan->word;
    plan->axes[0].extent /= plan->word;
    plan->count /= plan->word;
    cucorei_merge_axes(plan);
}

/* The axis along which the source is densest. */
static int cucorei_fastest_source_axis(const cucorei_plan *plan, int first) {
    int fastest = first;
    for (int i = first + 1; i < plan->axis_count; i++)
        if (plan->axes[i].source &&
            cucorei_magnitude(plan->axes[i].source) < cucorei_magnitude(plan->axes[fastest].source))
            fastest = i;
    return fastest;
}

/* Takes an axis out of the plan. */
static cucorei_axis cucorei_take_axis(cucorei_plan *plan, int index) {
    cucorei_axis none = {1, 0, 0};
    if (index >= plan->axis_count) return none;
    cucorei_axis axis = plan->axes[index];
    memmove(plan->axes + index, plan->axes + index + 1,
            (size_t)(--plan->axis_count - index) * sizeof axis);
    return axis;
}

/* ---- Strided copies on the host ---- */

/* The innermost part of a copy: runs of bytes along two axes. */
typedef struct cucorei_sheet {
    size_t run;
    cucorei_axis across, down;
} cucorei_sheet;

static inline void cucorei_copy_runs(char *target, const char *source, cucorei_axis across,
                                     size_t run) {
    for (long long i = 0; i < across.extent; i++)
        memcpy(target + i * across.target, source + i * across.source, run);
}

/* With a constant size, memcpy is one instruction. */
static CUCOREI_QUICK void cucorei_copy_row(char *target, const char *source, cucorei_axis across,
                                           size_t run) {
    switch (run) {
    case 1: cucorei_copy_runs(target, source, across, 1); break;
    case 2: cucorei_copy_runs(target, source, across, 2); break;
    case 4: cucorei_copy_runs(target, source, across, 4); break;
    case 8: cucorei_copy_runs(target, source, across, 8); break;
    default: cucorei_copy_runs(target, source, across, run);
    }
}

/* A transpose goes in narrow strips, so that the source's lines are still cached for
 * the next row. */
static void cucorei_copy_sheet(char *target, const char *source, const cucorei_sheet *sheet) {
    bool transposed =
        cucorei_magnitude(sheet->down.source) < cucorei_magnitude(sheet->across.source);
    long long width = transposed && sheet->down.extent > 1 ? 16 : sheet->across.extent;
    cucorei_axis strip = sheet->across;
    for (long long start = 0; start < sheet->across.extent; start += width) {
        strip.extent = CUCOREI_MIN(width, sheet->across.extent - start);
        for (long long row = 0; row < sheet->down.extent; row++)
            cucorei_copy_row(target + start * strip.target + row * sheet->down.target,
                             source + start * strip.source + row * sheet->down.source, strip,
                             sheet->run);
    }
}

/* DLPack packs elements from a byte's lowest bit up. Padding is written as zeros. */
static void cucorei_copy_bits(const cucorei_route *route, long long to, long long from) {
    for (int i = 0; i < route->plan.target_bits; i++, to++, from++) {
        unsigned char *byte = (unsigned char *)route->target + (to >> 3);
        unsigned bit = i < route->plan.source_bits
                           ? (unsigned char)route->source[from >> 3] >> (from & 7) & 1
                           : 0;
        *byte = (unsigned char)((*byte & ~(1u << (to & 7))) | bit << (to & 7));
    }
}

/* Target and source do not overlap. Uses the plan up. */
static void cucorei_copy_on_host(cucorei_route *route) {
    cucorei_plan *plan = &route->plan;
    long long positions[CUCOREI_PLAN_AXES] = {0}, to = 0, from = 0;
    cucorei_sheet sheet = {0, {0, 0, 0}, {0, 0, 0}};
    if (plan->word) {
        sheet.run = (size_t)cucorei_take_axis(plan, 0).extent;
        sheet.across = cucorei_take_axis(plan, 0);
        sheet.down = cucorei_take_axis(plan, cucorei_fastest_source_axis(plan, 0));
    }
    for (int i;;) {
        if (plan->word)
            cucorei_copy_sheet(route->target + to, route->source + from, &sheet);
        else
            cucorei_copy_bits(route, to, from);
        for (i = 0; i < plan->axis_count && ++positions[i] == plan->axes[i].extent; i++) {
            to -= plan->axes[i].target * (positions[i] - 1);
            from -= plan->axes[i].source * (positions[i] - 1);
            positions[i] = 0;
        }
        if (i == plan->axis_count) return;
        to += plan->axes[i].target;
        from += plan->axes[i].source;
    }
}

/* ---- Strided copies on the GPU ---- */

typedef enum cucorei_copy_kernel {
    CUCOREI_COPY_WORDS,
    CUCOREI_COPY_TILES,
    CUCOREI_COPY_ANYTHING,
    CUCOREI_COPY_KERNELS
} cucorei_copy_kernel;

typedef struct cucorei_copy_kernels {
    cucorei_object object;
    cucore_kernel *kernels[CUCOREI_COPY_KERNELS];
} cucorei_copy_kernels;

static cucorei_verdict cucorei_destroy_copy_kernels(cucorei_object *object) {
    for (int i = 0; i < CUCOREI_COPY_KERNELS; i++)
        cucorei_drop(((cucorei_copy_kernels *)object)->kernels[i]);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_copy_kernels_class = {
    "copy kernels", cucorei_destroy_copy_kernels, NULL, CUCOREI_INTERNAL};

/* Writes text with its abbreviations spelled out, and returns the end of what it wrote. */
static char *cucorei_spell_out(char *out, const char *text, const char *const *meanings) {
    for (; *text; text++)
        if (meanings[*text & 127])
            out = cucorei_spell_out(out, meanings[*text & 127], meanings);
        else
            *out++ = *text;
    return out;
}

static void cucorei_write_copy_ptx(char *out) {
    const char *meanings[128] = {NULL};
    for (size_t i = 0; i < CUCOREI_COUNT(cucorei_copy_ptx_words); i++)
        meanings[cucorei_copy_ptx_words[i][0] & 127] = cucorei_copy_ptx_words[i] + 1;
    for (size_t i = 0; i < CUCOREI_COUNT(cucorei_copy_ptx); i++)
        out = cucorei_spell_out(out, cucorei_copy_ptx[i], meanings);
    *out = 0;
}

static cucore_status cucorei_load_copy_kernels(cucorei_copy_kernels *set) {
    static const char *const names[] = {"cucorei_copy_words", "cucorei_copy_tiles",
                                        "cucorei_copy_anything"};
    cucore_code *code = NULL;
    CUCOREI_TRY(cucorei_new_code(CUCORE_CODE_PTX, CUCOREI_COPY_PTX_SIZE + 1, NULL, &code));
    cucorei_hide(code);
    cucorei_write_copy_ptx((char *)code->bytes);
    cucore_status status = CUCORE_OK;
    for (int i = 0; i < CUCOREI_COPY_KERNELS && status == CUCORE_OK; i++)
        if ((status = cucorei_kernel_from_code(code, names[i], &set->kernels[i])) == CUCORE_OK)
            cucorei_hide(set->kernels[i]);
    cucorei_drop(code);
    return status;
}

static cucore_status cucorei_get_copy_kernel(cucorei_state *state, cucorei_copy_kernel which,
                                             cucore_kernel **kernel) {
    cucorei_atomic *part = &state->parts[CUCOREI_COPY_KERNELS_PART];
    if (!cucorei_load(part)) {
        cucorei_copy_kernels *set =
            CUCOREI_NEW(cucorei_copy_kernels, cucorei_copy_kernels_class, NULL, NULL);
        CUCOREI_GOT(set);
        cucore_status status = cucorei_load_copy_kernels(set);
        if (status != CUCORE_OK) return cucorei_discard(set, status);
        cucorei_publish(part, set);
    }
    *kernel = ((cucorei_copy_kernels *)cucorei_load_pointer(part))->kernels[which];
    return CUCORE_OK;
}

/* Rounding the multiplier up is exact for every index under 2^31. */
static void cucorei_add_quick_axis(cucorei_quick_plan *quick, long long extent, long long target,
                                   long long source) {
    cucorei_quick_axis *axis = &quick->axes[quick->axis_count++];
    axis->target = target;
    axis->source = source;
    axis->extent = (unsigned)extent;
    axis->shift = 31 + cucorei_highest_bit(2 * (uint64_t)extent - 1);
    axis->magic = (unsigned)(((UINT64_C(1) << axis->shift) - 1) / (uint64_t)extent + 1);
    quick->count *= axis->extent;
}

static void cucorei_add_tiled_axis(cucorei_quick_plan *quick, cucorei_axis axis) {
    long long tiles = (axis.extent - 1) / CUCOREI_TILE + 1, step = tiles > 1 ? CUCOREI_TILE : 0;
    cucorei_add_quick_axis(quick, tiles, axis.target * step, axis.source * step);
}

/* Tiles pay where the two sides are dense along different axes, and neither of those is short. */
static cucorei_copy_kernel cucorei_plan_quickly(cucorei_plan *plan, cucorei_quick_plan *quick) {
    const long long shortest_tiled = 16;
    int down = cucorei_fastest_source_axis(plan, 0);
    bool tiled = down && plan->word <= 8 && plan->axes[0].extent >= shortest_tiled &&
                 plan->axes[down].extent >= shortest_tiled;
    memset(quick, 0, sizeof *quick);
    quick->count = 1;
    quick->word = plan->word;
    if (tiled) {
        quick->down = cucorei_take_axis(plan, down);
        quick->across = cucorei_take_axis(plan, 0);
        cucorei_add_tiled_axis(quick, quick->across);
        cucorei_add_tiled_axis(quick, quick->down);
    }
    for (int i = 0; i < plan->axis_count; i++)
        cucorei_add_quick_axis(quick, plan->axes[i].extent, plan->axes[i].target,
                               plan->axes[i].source);
    return tiled ? CUCOREI_COPY_TILES : CUCOREI_COPY_WORDS;
}

/* The GPU reaches both sides, which do not overlap. Uses the plan up. */
static cucore_status cucorei_copy_on_device(cucore_stream *stream, cucorei_route *route,
                                            cucore_buffer *target, cucore_buffer *source) {
    cucorei_plan *plan = &route->plan;
    cucorei_quick_plan quick;
    cucorei_copy_kernel which = CUCOREI_COPY_ANYTHING;
    cucore_kernel *kernel = NULL;
    if (plan->word) cucorei_widen_words(route);
    if (plan->word && plan->axis_count <= CUCOREI_QUICK_AXES && plan->count <= INT32_MAX)
        which = cucorei_plan_quickly(plan, &quick);
    size_t threads =
        (size_t)CUCOREI_MIN(plan->count, INT32_MAX); /* past that they go round again */
    if (which == CUCOREI_COPY_TILES) threads = (size_t)quick.count * CUCOREI_COPY_BLOCK;
    if (which == CUCOREI_COPY_WORDS) threads = (threads - 1) / CUCOREI_COPY_UNROLL + 1;
    cucore_launch_config config = cucore_cover(threads);
    config.block[0] = CUCOREI_COPY_BLOCK;
    if (which == CUCOREI_COPY_TILES)
        config.shared_bytes = (size_t)plan->word * CUCOREI_TILE * (CUCOREI_TILE + 1);
    cucore_arg args[3] = {cucore_arg_span(cucorei_span(route->target, 0, target)),
                          cucore_arg_span(cucorei_span(route->source, 0, source)),
                          which == CUCOREI_COPY_ANYTHING ? CUCORE_BY_VALUE(*plan)
                                                         : CUCORE_BY_VALUE(quick)};
    CUCOREI_TRY(cucorei_get_copy_kernel(stream->state, which, &kernel));
    return cucorei_launch(stream, kernel, &config, cucore_args_of(3, args));
}

/* ---- Copies between views: choosing the way ----
 *
 * What no one step can do goes through a dense scratch array, in two steps that can. */

/* A flawless view that is not empty, and its memory. */
typedef struct cucorei_operand {
    const cucore_view *view;
    cucorei_side side;
} cucorei_operand;

static cucore_status cucorei_operand_of(const cucore_view *view, cucorei_operand *operand) {
    cucore_span span = cucore_view_span(view);
    operand->view = view;
    return cucorei_side_at(&span, view->location, &operand->side);
}

static cucore_status cucorei_copy_views(cucore_stream *stream, const cucore_view *target,
                                        const cucore_view *source);

/* A dense layout with the view's order of axes. Packed elements are padded, so that it is all
 * bytes. */
static void cucorei_dense_like(const cucore_view *view, cucore_view *dense) {
    *dense = *view;
    dense->padded = true;
    for (int axis = 0; axis < view->ndim; axis++) {
        dense->strides[axis] = 1;
        if (view->shape[axis] == 1) continue;
        for (int other = 0; other < view->ndim; other++) {
            if (view->shape[other] == 1) continue;
            long long mine = cucorei_magnitude(view->strides[axis]),
                      theirs = cucorei_magnitude(view->strides[other]);
            if (theirs < mine || (theirs == mine && other > axis))
                dense->strides[axis] *= view->shape[other];
        }
    }
}

static cucore_status cucorei_copy_by_way_of(cucore_stream *stream, const cucore_view *target,
                                            const cucore_view *source, const cucore_view *model,
                                            bool on_host) {
    cucore_view scratch;
    cucorei_dense_like(model, &scratch);
    int64_t count = (int64_t)cucore_view_count(model);
    CUCOREI_TRY(on_host ? cucorei_allocate_view(&scratch, count, cucore_mr_host(), NULL)
                        : cucorei_allocate_unseen(&scratch, count, stream));
    cucore_status status = cucorei_copy_views(stream, &scratch, source);
    if (status == CUCORE_OK) status = cucorei_copy_views(stream, target, &scratch);
    cucorei_unreference(&scratch.buffer->tracked.object);
    return status;
}

static cucore_status cucorei_copy_host_route(cucore_stream *stream, const cucorei_operand *target,
                                             const cucorei_operand *source, cucorei_route *route) {
    cucorei_work work;
    if (stream) {
        CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, &target->side, &source->side));
        CUCOREI_TRY(cucorei_work_finish(&work, cucorei_work_drain(&work), false));
    }
    cucorei_copy_on_host(route);
    return CUCORE_OK;
}

static cucorei_box_side cucorei_pitched_side(const void *data, int32_t kind, long long pitch,
                                             long long height) {
    cucorei_box_side side;
    memset(&side, 0, sizeof side);
    side.type =
        kind == CUCORE_MEMORY_HOST ? CUCOREI_CU_MEMORYTYPE_HOST : CUCOREI_CU_MEMORYTYPE_UNIFIED;
    side.device = cucorei_address(side.host = data);
    side.pitch = (size_t)pitch;
    side.height = (size_t)height;
    return side;
}

/* The driver takes a slice's pitch as a whole number of rows. */
static bool cucorei_holds_rows(long long slice, long long pitch, long long rows) {
    return slice % pitch == 0 && slice / pitch >= rows && slice / pitch <= INT32_MAX;
}

/* Long rows cross the bus at full speed by DMA, and need no scratch array. */
static bool cucorei_suits_pitched_copy(const cucorei_plan *plan) {
    const long long shortest_row = 1024;
    const cucorei_axis *rows = &plan->axes[1], *slices = &plan->axes[2];
    if (!plan->word || plan->axis_count < 2 || plan->axis_count > 3 ||
        plan->axes[0].extent < shortest_row ||
        CUCOREI_MIN(rows->target, rows->source) < plan->axes[0].extent ||
        CUCOREI_MAX(rows->target, rows->source) > INT32_MAX)
        return false;
    return plan->axis_count == 2 ||
           (cucorei_holds_rows(slices->target, rows->target, rows->extent) &&
            cucorei_holds_rows(slices->source, rows->source, rows->extent));
}

static cucore_status cucorei_queue_box(cucore_stream *stream, const cucorei_side *target,
                                       const cucorei_side *source,
                                       const cucorei_CUDA_MEMCPY3D *copy) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, target, source));
    cucore_status status = cucorei_work_enter(&work);
    if (status == CUCORE_OK) status = CUCOREI_CU(Memcpy3DAsync, (copy, work.handle));
    bool pending = status == CUCORE_OK;
    if (pending && (target->ordinary || source->ordinary))
        pending = (status = cucorei_work_drain(&work)) != CUCORE_OK;
    return cucorei_work_finish(&work, status, pending);
}

static cucore_status cucorei_copy_pitched(cucore_stream *stream, const cucorei_operand *target,
                                          const cucorei_operand *source,
                                          const cucorei_route *route) {
    const cucorei_axis *axes = route->plan.axes;
    bool deep = route->plan.axis_count == 3;
    cucorei_CUDA_MEMCPY3D copy;
    copy.src = cucorei_pitched_side(route->source, source->side.kind, axes[1].source,
                                    deep ? axes[2].source / axes[1].source : axes[1].extent);
    copy.dst = cucorei_pitched_side(route->target, target->side.kind, axes[1].target,
                                    deep ? axes[2].target / axes[1].target : axes[1].extent);
    copy.WidthInBytes = (size_t)axes[0].extent;
    copy.Height = (size_t)axes[1].extent;
    copy.Depth = deep ? (size_t)axes[2].extent : 1;
    return cucorei_queue_box(stream, &target->side, &source->side, &copy);
}

/* The GPU rearranges far faster than the host, so dense host memory crosses the bus as it is. */
static cucore_status cucorei_copy_across(cucore_stream *stream, const cucorei_operand *target,
                                         const cucorei_operand *source, cucorei_route *spare) {
    const cucore_view *host = (source->side.ordinary ? source : target)->view;
    const cucore_view *other = (source->side.ordinary ? target : source)->view;
    cucore_view dense;
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, &target->side,
                                        &source->side)); /* refuses a capture up front */
    CUCOREI_TRY(cucorei_work_finish(&work, CUCORE_OK, false));
    cucorei_dense_like(host, &dense);
    cucorei_find_route(&dense, host, spare);
    bool as_it_is = cucorei_is_one_run(&spare->plan);
    return cucorei_copy_by_way_of(stream, target->view, source->view, as_it_is ? host : other,
                                  !as_it_is);
}

/* Dense packed elements are whole bytes and a few bits more, and only those need the slow way. */
static cucore_status cucorei_copy_packed_run(cucore_stream *stream, const cucore_view *target,
                                             const cucore_view *source,
                                             const cucorei_route *route) {
    cucore_view parts[2] = {*target, *source};
    int64_t count = route->plan.count;
    int64_t lengths[2] = {count / 8 * 8, count % 8};
    parts[0].data = route->target;
    parts[1].data = (void *)(uintptr_t)route->source;
    for (int piece = 0; piece < 2; piece++) {
        for (int i = 0; i < 2; i++) {
            (void)cucorei_lay_out(&parts[i], 1, &lengths[piece], NULL);
            if (piece)
                parts[i].data =
                    cucorei_offset(parts[i].data, lengths[0] / 8 * cucorei_item_bits(target));
        }
        CUCOREI_TRY(cucorei_copy_views(stream, &parts[0], &parts[1]));
    }
    return CUCORE_OK;
}

static bool cucorei_is_elsewhere(const cucore_view *view, const cucore_stream *stream) {
    return view->location.kind == CUCORE_MEMORY_DEVICE &&
           view->location.device != stream->state->device;
}

static bool cucorei_is_long_packed_run(const cucorei_plan *plan) {
    return !plan->word && plan->axis_count == 1 && plan->count > 8 &&
           plan->target_bits == plan->source_bits &&
           cucorei_starts_with_run(plan, plan->target_bits, plan->source_bits);
}

static cucore_status cucorei_copy_views(cucore_stream *stream, const cucore_view *target,
                                        const cucore_view *source) {
    cucorei_operand to, from;
    cucorei_route route;
    CUCOREI_TRY(cucorei_operand_of(target, &to));
    CUCOREI_TRY(cucorei_operand_of(source, &from));
    if (!stream) CUCOREI_TRY(cucorei_check_streamless(&to.side));
    if (!stream) CUCOREI_TRY(cucorei_check_streamless(&from.side));
    bool ordinary = to.side.ordinary || from.side.ordinary;
    int hosts = cucorei_is_host_memory(to.side.kind) + cucorei_is_host_memory(from.side.kind);
    bool on_host = hosts == 2 && (ordinary || !stream);
    if (cucorei_spans_overlap(&to.side.span, &from.side.span))
        return cucorei_copy_by_way_of(stream, target, source, target, on_host);
    cucorei_find_route(target, source, &route);
    if (cucorei_is_one_run(&route.plan)) return cucorei_copy_sides(stream, &to.side, &from.side);
    if (cucorei_is_long_packed_run(&route.plan))
        return cucorei_copy_packed_run(stream, target, source, &route);
    if (on_host) return cucorei_copy_host_route(stream, &to, &from, &route);
    if (hosts == 1 && cucorei_suits_pitched_copy(&route.plan))
        return cucorei_copy_pitched(stream, &to, &from, &route);
    if (ordinary) return cucorei_copy_across(stream, &to, &from, &route);
    /* A kernel that reached for another device's memory would fault. */
    if (cucorei_is_elsewhere(source, stream) || cucorei_is_elsewhere(target, stream))
        return CUCOREI_UNSUPPORTED(
            "a strided copy needs a stream of the device that its memory is on; "
            "between devices, copy a contiguous view");
    return cucorei_copy_on_device(stream, &route, target->buffer, source->buffer);
}

static cucore_status cucorei_check_view_target(const cucore_view *target) {
    if (cucorei_is_read_only(target)) return CUCOREI_INVALID("target is read-only");
    for (int axis = 0; axis < target->ndim; axis++)
        if (target->shape[axis] > 1 && !target->strides[axis])
            return CUCOREI_INVALID("target has a stride of 0 on axis %d, so its elements overlap",
                                   axis);
    return CUCORE_OK;
}

static cucore_status cucorei_check_pair(const cucore_view *target, const cucore_view *source) {
    char names[2][CUCORE_DTYPE_NAME_SIZE];
    cucorei_list_text shapes[2];
    if (cucorei_is_read_only(target)) return CUCOREI_INVALID("target is read-only");
    if (!cucore_dtype_equal(target->dtype, source->dtype))
        return CUCOREI_INVALID("target has dtype %s but source has %s; a copy does not convert",
                               cucore_dtype_name(target->dtype, names[0]),
                               cucore_dtype_name(source->dtype, names[1]));
    if (target->ndim != source->ndim ||
        memcmp(target->shape, source->shape, (size_t)target->ndim * sizeof(int64_t)) != 0)
        return CUCOREI_INVALID(
            "target has shape [%s] but source has [%s]; cucore_view_broadcast repeats a source",
            cucorei_list(&shapes[0], target->shape, target->ndim),
            cucorei_list(&shapes[1], source->shape, source->ndim));
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_copy(cucore_stream *stream, const cucore_view *target,
                                             const cucore_view *source) {
    cucorei_extent extent;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_view(target, "target", &extent));
    CUCOREI_TRY(cucorei_check_view(source, "source", &extent));
    CUCOREI_TRY(cucorei_check_pair(target, source));
    if (stream) CUCOREI_TRY(cucorei_check_stream(stream));
    if (!extent.count) return CUCORE_OK;
    CUCOREI_TRY(cucorei_check_view_target(target));
    return cucorei_copy_views(stream, target, source);
}

/* ---- DLPack's structs, under private names ----
 *
 * To the compiler these are other types than DLPack's own, so they are moved with memcpy and never
 * cast to: through a cast, an optimiser may read stale data. */

enum { CUCOREI_DLPACK_MAJOR_VERSION = 1, CUCOREI_DLPACK_MINOR_VERSION = 3 };

enum {
    CUCOREI_DLPACK_FLAG_BITMASK_READ_ONLY = 1,
    CUCOREI_DLPACK_FLAG_BITMASK_IS_COPIED = 2,
    CUCOREI_DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED = 4
};

typedef struct cucorei_DLPackVersion {
    uint32_t major, minor;
} cucorei_DLPackVersion;

typedef struct cucorei_DLTensor {
    void *data;
    cucore_location device;
    int32_t ndim;
    cucore_dtype dtype;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} cucorei_DLTensor;

typedef struct cucorei_DLManagedTensor {
    cucorei_DLTensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *);
} cucorei_DLManagedTensor;

typedef struct cucorei_DLManagedTensorVersioned {
    cucorei_DLPackVersion version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *);
    uint64_t flags; /* from here on, another major version may differ */
    cucorei_DLTensor dl_tensor;
} cucorei_DLManagedTensorVersioned;

typedef struct cucorei_DLPackExchangeAPIHeader {
    cucorei_DLPackVersion version;
    const void *prev_api;
} cucorei_DLPackExchangeAPIHeader;

typedef struct cucorei_DLPackExchangeAPI {
    cucorei_DLPackExchangeAPIHeader header;
    int (*managed_tensor_allocator)(cucorei_DLTensor *, struct DLManagedTensorVersioned **, void *,
                                    void (*)(void *, const char *, const char *));
    int (*managed_tensor_from_py_object_no_sync)(void *, struct DLManagedTensorVersioned **);
    int (*managed_tensor_to_py_object_no_sync)(struct DLManagedTensorVersioned *, void **);
    int (*dltensor_from_py_object_no_sync)(void *, cucorei_DLTensor *);
    int (*current_work_stream)(int32_t, int32_t, void **);
} cucorei_DLPackExchangeAPI;

/* ---- Taking DLPack tensors ---- */

static void cucorei_delete_versioned(void *tensor) {
    cucorei_DLManagedTensorVersioned managed;
    memcpy(&managed, tensor, offsetof(cucorei_DLManagedTensorVersioned, flags));
    if (managed.deleter) managed.deleter((struct DLManagedTensorVersioned *)tensor);
}

static void cucorei_delete_legacy(void *tensor) {
    cucorei_DLManagedTensor managed;
    memcpy(&managed, tensor, sizeof managed);
    if (managed.deleter) managed.deleter((struct DLManagedTensor *)tensor);
}

static inline cucore_dlpack cucorei_take_tensor(cucore_dlpack *tensor) {
    cucore_dlpack taken = {NULL, NULL};
    if (!tensor) return taken;
    taken.versioned = tensor->versioned;
    CUCOREI_FORGET(taken.versioned); /* one load of both would stall behind the producer's store */
    taken.legacy = tensor->legacy;
    memset(tensor, 0, sizeof *tensor);
    return taken;
}

/* Whatever the deleter does, the caller's error stays the last one. */
static CUCOREI_APART void cucorei_discard_tensor(cucore_dlpack taken) {
    cucorei_diversion diversion;
    cucorei_divert_errors(&diversion, "cucore_dlpack_discard");
    if (taken.versioned) cucorei_call_back(cucorei_delete_versioned, taken.versioned);
    if (taken.legacy) cucorei_call_back(cucorei_delete_legacy, taken.legacy);
    cucorei_end_diversion(&diversion);
}

CUDA_CORE_API void cucore_dlpack_discard(cucore_dlpack *tensor) {
    cucorei_discard_tensor(cucorei_take_tensor(tensor));
}

/* Fills a zeroed view. */
static CUCOREI_HOT cucore_status cucorei_read_dltensor(const cucorei_DLTensor *tensor,
                                                       uint64_t flags, cucore_view *view,
                                                       cucorei_extent *extent) {
    view->data = tensor->data;
    view->location = tensor->device;
    view->dtype = tensor->dtype;
    view->read_only = flags & CUCOREI_DLPACK_FLAG_BITMASK_READ_ONLY;
    view->copied = flags & CUCOREI_DLPACK_FLAG_BITMASK_IS_COPIED;
    view->padded = flags & CUCOREI_DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
    cucorei_flaw flaw = cucorei_lay_out_tensor(view, tensor->byte_offset, tensor->ndim,
                                               tensor->shape, tensor->strides, extent);
    return cucorei_refuse_flaw(flaw, view, "the tensor");
}

static inline cucore_status cucorei_read_versioned(const struct DLManagedTensorVersioned *tensor,
                                                   cucorei_DLManagedTensorVersioned *managed) {
    if (!tensor)
        return CUCOREI_FAIL(CUCORE_ERROR_CONSUMED,
                            "the tensor was consumed already: each can be taken once");
    memcpy(&managed->version, tensor, sizeof managed->version);
    if (managed->version.major != CUCOREI_DLPACK_MAJOR_VERSION)
        return CUCOREI_UNSUPPORTED(
            "the tensor is of DLPack %u.%u, and this library reads major version %d",
            (unsigned)managed->version.major, (unsigned)managed->version.minor,
            CUCOREI_DLPACK_MAJOR_VERSION);
    memcpy(managed, tensor, sizeof *managed);
    return CUCORE_OK;
}

static CUCOREI_HOT cucore_status cucorei_read_tensor(cucore_dlpack taken, cucore_view *view,
                                                     cucorei_extent *extent) {
    cucorei_DLManagedTensorVersioned managed;
    if (taken.versioned && taken.legacy)
        return CUCOREI_INVALID("the tensor is both versioned and legacy");
    if (taken.legacy) {
        memcpy(&managed.dl_tensor, taken.legacy, sizeof managed.dl_tensor);
        managed.flags = 0;
    } else {
        CUCOREI_TRY(cucorei_read_versioned(taken.versioned, &managed));
    }
    return cucorei_read_dltensor(&managed.dl_tensor, managed.flags, view, extent);
}

/* Gives a flawless view a buffer over all that it reaches. */
static inline cucore_status cucorei_wrap_view(cucore_view *view, const cucorei_extent *extent,
                                              cucore_ownership ownership,
                                              cucore_buffer_options options) {
    cucore_span span = cucorei_span_reached(view, extent);
    if (!options.location.kind) options.location = view->location;
    view->read_only = options.read_only = options.read_only || view->read_only;
    view->location = options.location;
    return cucorei_wrap_memory(span.data, span.size, ownership, options, &view->buffer);
}

static inline cucore_ownership cucorei_tensor_owner(cucore_dlpack taken) {
    return taken.versioned ? cucore_owner_ref(taken.versioned, NULL, cucorei_delete_versioned)
                           : cucore_owner_ref(taken.legacy, NULL, cucorei_delete_legacy);
}

/* Fills a zeroed view, whose buffer is then the caller's. Takes the tensor, on failure too. */
static CUCOREI_APART cucore_status cucorei_import_tensor(cucore_dlpack taken,
                                                         cucore_buffer_options options,
                                                         cucore_view *view) {
    cucorei_extent extent;
    cucore_status status = cucorei_read_tensor(taken, view, &extent);
    if (status == CUCORE_OK)
        status = cucorei_wrap_view(view, &extent, cucorei_tensor_owner(taken), options);
    if (status != CUCORE_OK) cucorei_discard_tensor(taken);
    return status;
}

/* The same with no options, where all that wrapping would check is known already. */
static inline cucore_status cucorei_import_plainly(cucore_dlpack taken, cucore_view *view) {
    cucorei_extent extent;
    CUCOREI_TRY(cucorei_read_tensor(taken, view, &extent));
    cucorei_collect_some();
    CUCOREI_GOT(view->buffer = cucorei_new_buffer((size_t)(extent.high - extent.low), NULL, NULL));
    cucorei_object *object = &view->buffer->tracked.object;
    cucorei_set_memory(view->buffer, cucorei_offset(view->data, extent.low), view->location,
                       view->read_only);
    object->ownership.kind = CUCORE_OWNER_REF;
    object->ownership.as.owner.object =
        taken.versioned ? (void *)taken.versioned : (void *)taken.legacy;
    object->ownership.as.owner.release =
        taken.versioned ? cucorei_delete_versioned : cucorei_delete_legacy;
    return CUCORE_OK;
}

/* For functions that give a view and the buffer behind it. */
static inline cucore_status cucorei_clear_outputs(cucore_view *view, cucore_buffer **buffer) {
    if (view) cucorei_zero(view, sizeof *view);
    if (buffer) *buffer = NULL;
    CUCOREI_NEED(view);
    CUCOREI_NEED(buffer);
    return CUCORE_OK;
}

CUDA_CORE_API CUCOREI_QUICK cucore_status
cucore_view_from_dlpack(cucore_dlpack *tensor, const cucore_buffer_options *options,
                        cucore_view *view, cucore_buffer **buffer) {
    cucore_dlpack taken = cucorei_take_tensor(tensor);
    CUCOREI_ENTER();
    cucore_status status = cucorei_clear_outputs(view, buffer);
    if (status != CUCORE_OK) {
        cucorei_discard_tensor(taken);
        return status;
    }
    CUCOREI_NEED(tensor);
    status = options ? cucorei_import_tensor(taken, *options, view)
                     : cucorei_import_plainly(taken, view);
    if (status != CUCORE_OK && !options) cucorei_discard_tensor(taken);
    CUCOREI_TRY(cucorei_zero_on_failure(view, status));
    *buffer = view->buffer;
    return CUCORE_OK;
}

/* ---- What exports and imports share: stream numbers, and moving a view elsewhere ---- */

enum { CUCOREI_NO_ORDERING = -1, CUCOREI_NO_STREAM = 0, CUCOREI_LEGACY_STREAM = 1 };

/* The driver follows a handle without a check, and nothing lives in the first page. */
static inline bool cucorei_could_be_stream(intptr_t number) {
    return number >= 0 && (number <= 2 || number >= 4096);
}

static inline cucore_status cucorei_check_stream_number(intptr_t number) {
    if (number == CUCOREI_NO_ORDERING || cucorei_could_be_stream(number)) return CUCORE_OK;
    return CUCOREI_INVALID(
        "stream %lld is neither a handle nor -1, 0, 1 (legacy) or 2 (per-thread)",
        (long long)number);
}

static inline intptr_t cucorei_number_of(cucorei_CUstream handle) {
    return handle ? (intptr_t)handle : (intptr_t)CUCOREI_LEGACY_STREAM;
}

static inline bool cucorei_has_number(const cucore_stream *stream, intptr_t number) {
    return cucorei_number_of(cucorei_stream_handle(stream)) == number;
}

/* Holds a borrowed wrapper of a numbered stream. A default one is taken in the given context. */
static cucore_status cucorei_hold_numbered_stream(cucore_context *context, intptr_t number,
                                                  cucore_stream **stream) {
    cucorei_CUstream handle = (cucorei_CUstream)number;
    CUCOREI_TRY(
        cucorei_wrap_stream(cucorei_is_default_stream(handle) ? context : NULL, handle, stream));
    cucorei_keep_private(*stream);
    return CUCORE_OK;
}

/* Holds the given stream or, with none, the legacy stream that goes with memory
 * at this location. */
static cucore_status cucorei_hold_given_or_legacy(cucore_stream *given, cucore_location location,
                                                  cucore_stream **stream) {
    cucore_context *context = NULL;
    cucorei_hold(*stream = given);
    if (given) return CUCORE_OK;
    CUCOREI_TRY(cucorei_hold_context_on(
        location.kind == CUCORE_MEMORY_DEVICE ? location.device : -1, &context));
    cucore_status status = cucorei_hold_numbered_stream(context, CUCOREI_LEGACY_STREAM, stream);
    cucorei_drop(context);
    return status;
}

/* Orders one of our streams and a numbered one, either way round, without blocking. */
static CUCOREI_APART cucore_status cucorei_order_with(cucore_stream *ours, intptr_t number,
                                                      bool ours_first) {
    cucore_stream *theirs = NULL;
    if (cucorei_has_number(ours, number)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_hold_numbered_stream(cucorei_stream_context(ours), number, &theirs));
    cucore_status status =
        ours_first ? cucorei_wait_for_stream(theirs, ours) : cucorei_wait_for_stream(ours, theirs);
    cucorei_drop(theirs);
    return status;
}

static inline cucore_status cucorei_check_copy_mode(cucore_copy_mode mode) {
    return (unsigned)mode <= CUCORE_COPY_ALWAYS
               ? CUCORE_OK
               : CUCOREI_INVALID("%d is no cucore_copy_mode", (int)mode);
}

/* A location that was asked for, in DLPack's numbering; zero is fine. */
static inline cucore_status cucorei_check_destination(cucore_location location) {
    if (location.kind && !cucorei_kind_name(location.kind))
        return cucorei_refuse_device(location.kind);
    return cucorei_check_location(location);
}

/* Pinned memory is host memory as it is, and managed memory is both host and device memory. */
static inline bool cucorei_serves_as(cucore_location actual, cucore_location wanted) {
    if (actual.kind == wanted.kind)
        return actual.kind != CUCORE_MEMORY_DEVICE || actual.device == wanted.device;
    if (actual.kind == CUCORE_MEMORY_MANAGED) return wanted.kind != CUCORE_MEMORY_PINNED;
    return actual.kind == CUCORE_MEMORY_PINNED && wanted.kind == CUCORE_MEMORY_HOST;
}

static cucore_status cucorei_allocate_at(cucore_view *view, int64_t count, cucore_location location,
                                         cucore_stream *stream) {
    cucore_mr *plain = NULL;
    if (location.kind == CUCORE_MEMORY_HOST)
        return cucorei_allocate_view(view, count, cucore_mr_host(), NULL);
    if (location.kind == CUCORE_MEMORY_DEVICE) {
        if (location.device == stream->state->device)
            return cucorei_allocate_unseen(view, count, stream);
        return CUCOREI_UNSUPPORTED(
            "a copy to device %d needs a stream there, and this one is on device %d",
            (int)location.device, stream->state->device);
    }
    CUCOREI_TRY(
        cucorei_create_plain_mr(cucorei_stream_context(stream), location.kind, NULL, &plain));
    cucore_status status = cucorei_allocate_view(view, count, plain, NULL);
    cucorei_unreference(&plain->object);
    return status;
}

/* A packed row-major copy of a flawless view, whose buffer is the caller's. stream may be NULL only
 * from host memory to ordinary memory. */
static cucore_status cucorei_copy_to(const cucore_view *view, cucore_location location,
                                     cucore_stream *stream, cucore_view *copy) {
    cucorei_extent extent;
    CUCOREI_TRY(cucorei_shape_view(view->dtype, view->ndim, view->shape, NULL, copy, &extent));
    CUCOREI_TRY(cucorei_allocate_at(copy, extent.count, location, stream));
    copy->copied = true;
    cucore_status status = extent.count ? cucorei_copy_views(stream, copy, view) : CUCORE_OK;
    if (status != CUCORE_OK) cucorei_unreference(&copy->buffer->tracked.object);
    return status;
}

/* Holds the stream for such a copy, which stays NULL if it needs none. */
static cucore_status cucorei_hold_copying_stream(cucore_stream *given, cucore_location from,
                                                 cucore_location to, cucore_stream **stream) {
    *stream = NULL;
    if (!given && cucorei_is_host_memory(from.kind) && to.kind == CUCORE_MEMORY_HOST)
        return CUCORE_OK;
    return cucorei_hold_given_or_legacy(given, to.kind == CUCORE_MEMORY_DEVICE ? to : from, stream);
}

/* ---- Giving DLPack tensors ---- */

static void cucorei_end_export(void *block, void *buffer) {
    cucorei_free(block);
    if (buffer) cucorei_release_object((cucorei_object *)buffer);
}

static CUCOREI_QUICK void cucorei_versioned_deleter(struct DLManagedTensorVersioned *tensor) {
    cucorei_DLManagedTensorVersioned managed;
    if (!tensor) return;
    memcpy(&managed, tensor, offsetof(cucorei_DLManagedTensorVersioned, deleter));
    cucorei_end_export(tensor, managed.manager_ctx);
}

static void cucorei_legacy_deleter(struct DLManagedTensor *tensor) {
    cucorei_DLManagedTensor managed;
    if (!tensor) return;
    memcpy(&managed, tensor, sizeof managed);
    cucorei_end_export(tensor, managed.manager_ctx);
}

/* What a request comes to for one view. */
typedef struct cucorei_terms {
    bool legacy, copy;
    cucore_location location;
    intptr_t stream;
} cucorei_terms;

/* Copies one field of a mirror. Copying all of one that was only just filled stalls the processor.
 */
#define CUCOREI_PUT(block, mirror, field)                                            \
    memcpy((block) + ((char *)&(mirror).field - (char *)&(mirror)), &(mirror).field, \
           sizeof(mirror).field)

static inline void cucorei_put_dltensor(char *place, const cucore_view *view, bool empty,
                                        cucore_location location, int64_t *lists) {
    cucorei_DLTensor tensor = {empty ? NULL : view->data, location, view->ndim, view->dtype, lists,
                               lists + view->ndim,        0};
    for (int axis = 0; axis < tensor.ndim; axis++) {
        tensor.shape[axis] = view->shape[axis];
        tensor.strides[axis] = view->strides[axis];
    }
    CUCOREI_PUT(place, tensor, data);
    CUCOREI_PUT(place, tensor, device);
    CUCOREI_PUT(place, tensor, ndim);
    CUCOREI_PUT(place, tensor, dtype);
    CUCOREI_PUT(place, tensor, shape);
    CUCOREI_PUT(place, tensor, strides);
    CUCOREI_PUT(place, tensor, byte_offset);
}

static inline void cucorei_put_legacy(char *block, const cucore_view *view) {
    cucorei_DLManagedTensor managed;
    managed.manager_ctx = view->buffer;
    managed.deleter = cucorei_legacy_deleter;
    CUCOREI_PUT(block, managed, manager_ctx);
    CUCOREI_PUT(block, managed, deleter);
}

static inline void cucorei_put_versioned(char *block, const cucore_view *view, bool copied) {
    cucorei_DLManagedTensorVersioned managed;
    managed.version.major = CUCOREI_DLPACK_MAJOR_VERSION;
    managed.version.minor = CUCOREI_DLPACK_MINOR_VERSION;
    managed.manager_ctx = view->buffer;
    managed.deleter = cucorei_versioned_deleter;
    managed.flags = 0;
    if (cucorei_is_read_only(view)) managed.flags |= CUCOREI_DLPACK_FLAG_BITMASK_READ_ONLY;
    if (copied) managed.flags |= CUCOREI_DLPACK_FLAG_BITMASK_IS_COPIED;
    if (cucorei_is_padded(view))
        managed.flags |= CUCOREI_DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
    CUCOREI_PUT(block, managed, version);
    CUCOREI_PUT(block, managed, manager_ctx);
    CUCOREI_PUT(block, managed, deleter);
    CUCOREI_PUT(block, managed, flags);
}

/* One block: the managed tensor of either kind, then its shape, then its strides. */
static CUCOREI_HOT cucore_status cucorei_make_tensor(const cucore_view *view, bool empty,
                                                     const cucorei_terms *terms,
                                                     cucore_dlpack *tensor) {
    const size_t head = sizeof(cucorei_DLManagedTensorVersioned);
    char *block =
        (char *)cucorei_allocate_aligned(head + 2 * (size_t)view->ndim * sizeof(int64_t), 8);
    CUCOREI_GOT(block);
    cucorei_put_dltensor(
        block + (terms->legacy ? 0 : offsetof(cucorei_DLManagedTensorVersioned, dl_tensor)), view,
        empty, terms->location, (int64_t *)(void *)(block + head));
    if (view->buffer) cucorei_fetch_add(&view->buffer->tracked.object.counts, CUCOREI_REFERENCE);
    if (terms->legacy) {
        cucorei_put_legacy(block, view);
        tensor->legacy = (struct DLManagedTensor *)(void *)block;
    } else {
        cucorei_put_versioned(block, view, terms->copy);
        tensor->versioned = (struct DLManagedTensorVersioned *)(void *)block;
    }
    return CUCORE_OK;
}

/* Why the view cannot be handed over as it is, or NULL. */
static inline const char *cucorei_reason_to_copy(const cucore_view *view,
                                                 const cucorei_terms *terms) {
    if (!cucorei_serves_as(view->location, terms->location))
        return "the data is not at the location asked for";
    if (terms->legacy && cucorei_is_read_only(view)) return "a legacy tensor cannot say read-only";
    return terms->legacy && cucorei_is_padded(view) ? "a legacy tensor cannot say padded" : NULL;
}

static inline cucore_status cucorei_agree_terms(const cucore_view *view,
                                                const cucore_dlpack_request *request,
                                                cucorei_terms *terms) {
    static const cucore_dlpack_request defaults = {false, 0, 0, 0, CUCORE_COPY_IF_NEEDED, {0, 0}};
    if (!request) request = &defaults;
    CUCOREI_TRY(cucorei_check_copy_mode(request->copy));
    CUCOREI_TRY(cucorei_check_stream_number(request->stream));
    CUCOREI_TRY(cucorei_check_destination(request->location));
    terms->legacy = request->legacy || (!request->max_major && request->max_minor);
    terms->stream = request->stream;
    terms->location = request->location.kind ? request->location : view->location;
    if (terms->location.kind != CUCORE_MEMORY_DEVICE) terms->location.device = 0;
    const char *reason = cucorei_reason_to_copy(view, terms);
    if (reason && request->copy == CUCORE_COPY_NEVER)
        return CUCOREI_UNSUPPORTED("%s, and the request forbids a copy", reason);
    terms->copy = reason || request->copy == CUCORE_COPY_ALWAYS;
    return CUCORE_OK;
}

/* Makes the data ready for the consumer. */
static inline cucore_status cucorei_order_consumer(cucore_stream *producer,
                                                   const cucorei_terms *terms) {
    int32_t kind = terms->location.kind;
    if (!producer || terms->stream == CUCOREI_NO_ORDERING) return CUCORE_OK;
    if (kind == CUCORE_MEMORY_HOST ||
        (kind == CUCORE_MEMORY_PINNED && terms->stream == CUCOREI_NO_STREAM))
        return cucorei_sync_stream(producer, NULL);
    return cucorei_order_with(producer, cucorei_number_of((cucorei_CUstream)terms->stream), true);
}

static CUCOREI_APART cucore_status cucorei_export_copy(const cucore_view *view, bool empty,
                                                       cucore_stream *given,
                                                       const cucorei_terms *terms,
                                                       cucore_dlpack *tensor) {
    cucore_stream *stream = NULL;
    cucore_view copy;
    CUCOREI_TRY(cucorei_hold_copying_stream(given, view->location, terms->location, &stream));
    cucore_status status = cucorei_copy_to(view, terms->location, stream, &copy);
    if (status == CUCORE_OK) {
        /* A consumer that orders for itself cannot know of a stream that we chose. */
        bool unknown = stream && !given && terms->stream == CUCOREI_NO_ORDERING;
        status =
            unknown ? cucorei_sync_stream(stream, NULL) : cucorei_order_consumer(stream, terms);
        if (status == CUCORE_OK) status = cucorei_make_tensor(&copy, empty, terms, tensor);
        cucorei_unreference(&copy.buffer->tracked.object);
    }
    cucorei_drop(stream);
    return status;
}

static inline cucore_status cucorei_export(const cucore_view *view, cucore_stream *stream,
                                           const cucore_dlpack_request *request,
                                           cucore_dlpack *tensor) {
    cucorei_extent extent;
    cucorei_terms terms;
    CUCOREI_TRY(cucorei_check_view(view, "view", &extent));
    CUCOREI_TRY(cucorei_agree_terms(view, request, &terms));
    if (stream) CUCOREI_TRY(cucorei_check_stream(stream));
    if (terms.copy) return cucorei_export_copy(view, !extent.count, stream, &terms, tensor);
    CUCOREI_TRY(cucorei_order_consumer(stream, &terms));
    return cucorei_make_tensor(view, !extent.count, &terms, tensor);
}

CUDA_CORE_API CUCOREI_QUICK cucore_status
cucore_view_to_dlpack(const cucore_view *view, cucore_stream *stream,
                      const cucore_dlpack_request *request, cucore_dlpack *tensor) {
    CUCOREI_ENTER_WITH(tensor);
    return cucorei_export(view, stream, request, tensor);
}

/* ---- The CUDA array interface and the array interface ---- */

enum { CUCOREI_ARRAY_INTERFACE_VERSION = 3 };

/* Fills a view, which is taken to be of host memory so far. */
static cucore_status cucorei_read_array(const cucore_array_interface *array, cucore_view *view) {
    cucorei_extent extent;
    cucore_dtype dtype;
    CUCOREI_NEED(array);
    if (array->version < 0 || array->version > CUCOREI_ARRAY_INTERFACE_VERSION)
        return CUCOREI_UNSUPPORTED(
            "the array interface is of version %d, and this library reads up to %d", array->version,
            CUCOREI_ARRAY_INTERFACE_VERSION);
    if (array->mask) return CUCOREI_UNSUPPORTED("the array has a mask, which a view cannot carry");
    CUCOREI_TRY(cucorei_parse_typestr(array->typestr, &dtype));
    CUCOREI_TRY(
        cucorei_shape_view(dtype, array->ndim, array->shape, array->strides, view, &extent));
    int64_t size = (int64_t)cucore_dtype_size(dtype);
    for (int axis = 0; array->strides && axis < view->ndim; axis++) {
        if (view->strides[axis] % size && view->shape[axis] > 1 && extent.count)
            return CUCOREI_UNSUPPORTED(
                "the stride of axis %d is %lld bytes, which the item size of %d does not divide",
                axis, (long long)view->strides[axis], (int)size);
        view->strides[axis] /= size;
    }
    view->read_only = array->read_only;
    return cucorei_point_view(view, array->data, cucorei_location(CUCORE_MEMORY_HOST, 0));
}

/* An empty array has no pointer to ask about, so it is taken to be on the consumer's device. */
static cucore_status cucorei_read_cuda_array(const cucore_array_interface *array,
                                             const cucore_stream *consumer, cucore_view *view) {
    CUCOREI_TRY(cucorei_read_array(array, view));
    CUCOREI_TRY(cucorei_check_stream_number(array->stream));
    view->location =
        view->data ? cucorei_location(0, 0)
                   : cucorei_location(CUCORE_MEMORY_DEVICE, consumer ? consumer->state->device : 0);
    return cucorei_settle_location(view->data, &view->location);
}

/* Orders the consumer's stream (NULL: the legacy one) after the producer's, if it named one. */
static cucore_status cucorei_follow_producer(cucore_stream *given, cucore_location location,
                                             intptr_t producer) {
    cucore_stream *consumer = NULL;
    if (producer <= CUCOREI_NO_STREAM || (!given && producer == CUCOREI_LEGACY_STREAM))
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_hold_given_or_legacy(given, location, &consumer));
    cucore_status status = cucorei_order_with(consumer, producer, false);
    cucorei_drop(consumer);
    return status;
}

CUDA_CORE_API cucore_status cucore_view_from_cuda_array_interface(
    const cucore_array_interface *array, cucore_stream *stream, cucore_view *view) {
    CUCOREI_ENTER_WITH(view);
    if (stream) CUCOREI_TRY(cucorei_check_stream(stream));
    cucore_status status = cucorei_read_cuda_array(array, stream, view);
    if (status == CUCORE_OK)
        status = cucorei_follow_producer(stream, view->location, array->stream);
    return cucorei_zero_on_failure(view, status);
}

CUDA_CORE_API cucore_status cucore_view_from_array_interface(const cucore_array_interface *array,
                                                             cucore_view *view) {
    CUCOREI_ENTER_WITH(view);
    return cucorei_zero_on_failure(view, cucorei_read_array(array, view));
}

/* `unreachable` is the kind of memory that this interface's consumers cannot read. */
static cucore_status cucorei_check_array_export(const cucore_view *view,
                                                const cucore_stream *stream, int32_t unreachable) {
    cucorei_extent extent;
    char typestr[8];
    CUCOREI_TRY(cucorei_check_view(view, "view", &extent));
    CUCOREI_TRY(cucorei_format_typestr(view->dtype, typestr, sizeof typestr));
    if (view->location.kind == unreachable)
        return CUCOREI_UNSUPPORTED("this array interface is not for %s memory",
                                   cucorei_kind_name(unreachable));
    return stream ? cucorei_check_stream(stream) : CUCORE_OK;
}

static void cucorei_write_array(const cucore_view *view, cucore_array_export *exported) {
    cucore_array_interface *array = &exported->array;
    (void)cucorei_format_typestr(view->dtype, exported->typestr, sizeof exported->typestr);
    for (int axis = 0; axis < view->ndim; axis++) {
        exported->shape[axis] = view->shape[axis];
        /* Only a stride that is never stepped along can overflow. */
        if (!cucorei_multiply(view->strides[axis], (int64_t)cucore_dtype_size(view->dtype),
                              &exported->strides[axis]))
            exported->strides[axis] = 0;
    }
    array->version = CUCOREI_ARRAY_INTERFACE_VERSION;
    array->data = cucore_view_count(view) ? view->data : NULL;
    array->read_only = cucorei_is_read_only(view);
    array->typestr = exported->typestr;
    array->ndim = view->ndim;
    array->shape = exported->shape;
    array->strides = cucore_view_is_contiguous(view) ? NULL : exported->strides;
}

CUDA_CORE_API cucore_status cucore_view_to_cuda_array_interface(const cucore_view *view,
                                                                cucore_stream *stream,
                                                                cucore_array_export *exported) {
    CUCOREI_ENTER_WITH(exported);
    CUCOREI_TRY(cucorei_check_array_export(view, stream, CUCORE_MEMORY_HOST));
    cucorei_write_array(view, exported);
    if (stream) exported->array.stream = cucorei_number_of(cucorei_expose_stream(stream));
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_to_array_interface(const cucore_view *view,
                                                           cucore_stream *stream,
                                                           cucore_array_export *exported) {
    CUCOREI_ENTER_WITH(exported);
    CUCOREI_TRY(cucorei_check_array_export(view, stream, CUCORE_MEMORY_DEVICE));
    if (stream) CUCOREI_TRY(cucorei_sync_stream(stream, NULL));
    cucorei_write_array(view, exported);
    return CUCORE_OK;
}

/* ---- A framework's exchange table ---- */

enum { CUCOREI_MAX_EXCHANGE_VERSIONS = 64 }; /* a chain that is longer is a loop */

/* Copies the table of our major version out of the chain, if it has one. */
static bool cucorei_find_exchange(const void *link, cucorei_DLPackExchangeAPI *table) {
    for (int i = 0; link && i < CUCOREI_MAX_EXCHANGE_VERSIONS; i++, link = table->header.prev_api) {
        memcpy(&table->header, link, sizeof table->header);
        if (table->header.version.major != CUCOREI_DLPACK_MAJOR_VERSION) continue;
        memcpy(table, link, sizeof *table);
        return true;
    }
    return false;
}

static cucore_status cucorei_need_exchange(const struct DLPackExchangeAPI *exchange,
                                           cucorei_DLPackExchangeAPI *table) {
    CUCOREI_NEED(exchange);
    if (cucorei_find_exchange(exchange, table)) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED("the exchange table has no form of DLPack's major version %d",
                               CUCOREI_DLPACK_MAJOR_VERSION);
}

/* Its functions give no reason; in Python they leave an exception. One that is absent fails too. */
#define CUCOREI_ASK_EXCHANGE(table, function, arguments)                                           \
    do {                                                                                           \
        if (!(table)->function)                                                                    \
            return CUCOREI_UNSUPPORTED("the exchange table has no %s", #function);                 \
        cucorei_callback cucorei_saved = cucorei_callback_begin();                                 \
        bool cucorei_failed = (table)->function arguments != 0;                                    \
        CUCOREI_TRY(cucorei_callback_result(cucorei_saved,                                         \
                                            cucorei_failed ? CUCORE_ERROR_UNSUPPORTED : CUCORE_OK, \
                                            "the exchange table's " #function));                   \
    } while (0)

static cucore_status cucorei_current_work_stream(const cucorei_DLPackExchangeAPI *table,
                                                 cucore_location location, intptr_t *number) {
    void *handle = NULL;
    CUCOREI_ASK_EXCHANGE(table, current_work_stream, (location.kind, location.device, &handle));
    if (!cucorei_could_be_stream((intptr_t)handle))
        return CUCOREI_INVALID("the framework's current stream is %lld, which is no handle",
                               (long long)(intptr_t)handle);
    *number = cucorei_number_of((cucorei_CUstream)handle);
    return CUCORE_OK;
}

static cucore_status cucorei_follow_framework(const cucorei_DLPackExchangeAPI *table,
                                              cucore_location location, cucore_stream *consumer) {
    intptr_t producer = 0;
    if (cucorei_is_host_memory(location.kind)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_current_work_stream(table, location, &producer));
    return cucorei_follow_producer(consumer, location, producer);
}

static cucore_status cucorei_take_from_exchange(void *self, const cucorei_DLPackExchangeAPI *table,
                                                cucore_dlpack *tensor) {
    CUCOREI_ASK_EXCHANGE(table, managed_tensor_from_py_object_no_sync, (self, &tensor->versioned));
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_from_exchange(void *self,
                                                      const struct DLPackExchangeAPI *exchange,
                                                      cucore_view *view) {
    cucorei_DLPackExchangeAPI table;
    cucorei_DLTensor tensor;
    cucorei_extent extent;
    CUCOREI_ENTER_WITH(view);
    CUCOREI_TRY(cucorei_need_exchange(exchange, &table));
    memset(&tensor, 0, sizeof tensor);
    CUCOREI_ASK_EXCHANGE(&table, dltensor_from_py_object_no_sync, (self, &tensor));
    return cucorei_zero_on_failure(view, cucorei_read_dltensor(&tensor, 0, view, &extent));
}

CUDA_CORE_API cucore_status cucore_stream_from_exchange(const struct DLPackExchangeAPI *exchange,
                                                        int device, cucore_stream **stream) {
    cucore_location location = cucorei_location(CUCORE_MEMORY_DEVICE, device);
    cucorei_DLPackExchangeAPI table;
    cucore_context *context = NULL;
    intptr_t number = 0;
    CUCOREI_ENTER_WITH(stream);
    CUCOREI_TRY(cucorei_check_location(location));
    CUCOREI_TRY(cucorei_need_exchange(exchange, &table));
    CUCOREI_TRY(cucorei_current_work_stream(&table, location, &number));
    if (cucorei_is_default_stream((cucorei_CUstream)number))
        CUCOREI_TRY(cucorei_hold_context_on(device, &context));
    cucore_status status = cucorei_wrap_stream(context, (cucorei_CUstream)number, stream);
    cucorei_drop(context);
    return status;
}

/* The framework's allocator deals in tensors, and a resource in pointers. */
typedef struct cucorei_exchange_allocator {
    cucorei_DLPackExchangeAPI table;
    cucore_location location;
    cucorei_lock lock;
    cucorei_table tensors; /* by their data */
} cucorei_exchange_allocator;

static void cucorei_allocator_failed(void *reported, const char *kind, const char *message) {
    *(bool *)reported = true;
    (void)CUCOREI_FAIL(CUCORE_ERROR_OUT_OF_MEMORY, "the framework's allocator failed: %s: %s",
                       kind ? kind : "", message ? message : "");
}

static cucore_status cucorei_keep_allocation(cucorei_exchange_allocator *allocator,
                                             cucore_dlpack tensor, size_t size,
                                             cucore_stream *stream, void **pointer) {
    cucorei_extent extent;
    cucore_view view;
    memset(&view, 0, sizeof view);
    CUCOREI_TRY(cucorei_read_tensor(tensor, &view, &extent));
    if ((uint64_t)extent.high < size)
        return CUCOREI_INVALID(
            "the framework's allocator gave %lld bytes, where %zu were asked for",
            (long long)extent.high, size);
    /* The memory may have been freed only in order on the framework's stream. */
    CUCOREI_TRY(cucorei_follow_framework(&allocator->table, allocator->location, stream));
    cucorei_acquire(&allocator->lock);
    cucorei_entry *entry = cucorei_table_insert(&allocator->tensors, (uintptr_t)view.data);
    if (entry) entry->value = tensor.versioned;
    cucorei_unlock(&allocator->lock);
    CUCOREI_GOT(entry);
    *pointer = view.data;
    return CUCORE_OK;
}

static cucore_status cucorei_exchange_allocate(void *self, size_t size, cucore_stream *stream,
                                               void **pointer) {
    cucorei_exchange_allocator *allocator = (cucorei_exchange_allocator *)self;
    int64_t length = (int64_t)CUCOREI_MIN(size, (size_t)INT64_MAX), stride = 1;
    cucorei_DLTensor prototype = {NULL, allocator->location, 1, CUCORE_UINT8, &length, &stride, 0};
    cucore_dlpack tensor = {NULL, NULL};
    bool reported = false;
    if (allocator->table.managed_tensor_allocator(&prototype, &tensor.versioned, &reported,
                                                  cucorei_allocator_failed) != 0 ||
        !tensor.versioned) {
        if (!reported) cucorei_allocator_failed(&reported, "error", "it gave no reason");
        return CUCORE_ERROR_OUT_OF_MEMORY;
    }
    cucore_status status = cucorei_keep_allocation(allocator, tensor, size, stream, pointer);
    if (status != CUCORE_OK) cucorei_discard_tensor(tensor);
    return status;
}

static void cucorei_exchange_deallocate(void *self, void *pointer, size_t size,
                                        cucore_stream *stream) {
    cucorei_exchange_allocator *allocator = (cucorei_exchange_allocator *)self;
    (void)size, (void)stream;
    cucorei_acquire(&allocator->lock);
    void *tensor = cucorei_table_remove(&allocator->tensors, (uintptr_t)pointer);
    cucorei_unlock(&allocator->lock);
    if (tensor)
        cucorei_delete_versioned(tensor);
    else
        (void)CUCOREI_INVALID("%p was not allocated by this resource", pointer);
}

static void cucorei_exchange_destroy(void *self) {
    cucorei_free(((cucorei_exchange_allocator *)self)->tensors.entries);
    cucorei_free(self);
}

CUDA_CORE_API cucore_status cucore_mr_from_exchange(const struct DLPackExchangeAPI *exchange,
                                                    cucore_location location, cucore_mr **mr) {
    cucorei_DLPackExchangeAPI table;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_TRY(cucorei_need_exchange(exchange, &table));
    CUCOREI_TRY(cucorei_check_destination(location));
    if (!location.kind)
        return CUCOREI_INVALID("location is zero; say where the framework should allocate");
    if (!table.managed_tensor_allocator)
        return CUCOREI_UNSUPPORTED("the exchange table has no managed_tensor_allocator");
    cucorei_exchange_allocator *allocator =
        (cucorei_exchange_allocator *)cucorei_allocate(sizeof *allocator);
    CUCOREI_GOT(allocator);
    allocator->table = table;
    allocator->location = location;
    cucore_mr_custom_options options = {NULL,
                                        location,
                                        false,
                                        allocator,
                                        cucorei_exchange_allocate,
                                        cucorei_exchange_deallocate,
                                        cucorei_exchange_destroy};
    cucore_status status = cucorei_create_custom_mr(&options, mr);
    if (status == CUCORE_OK)
        (*mr)->allocates_in_order = !cucorei_is_host_memory(location.kind);
    else
        cucorei_free(allocator);
    return status;
}

/* ---- Streams and views from foreign objects ---- */

/* Calls one of an object's methods, and returns from the caller if that fails. */
#define CUCOREI_ASK_OBJECT(protocols, method, arguments)                                      \
    do {                                                                                      \
        cucorei_callback cucorei_saved = cucorei_callback_begin();                            \
        cucore_status cucorei_answer = (protocols)->method arguments;                         \
        CUCOREI_TRY(                                                                          \
            cucorei_callback_result(cucorei_saved, cucorei_answer, "the object's " #method)); \
    } while (0)

static cucore_status cucorei_check_protocols(const cucore_protocols *protocols) {
    CUCOREI_NEED(protocols);
    return protocols->retain && !protocols->release
               ? CUCOREI_INVALID("the protocols have a retain but no release")
               : CUCORE_OK;
}

static cucore_ownership cucorei_object_owner(void *self, const cucore_protocols *protocols) {
    return protocols->retain ? cucore_owner_ref(self, protocols->retain, protocols->release)
                             : cucore_borrowed();
}

CUDA_CORE_API cucore_status cucore_stream_from_object(cucore_context *context, void *self,
                                                      const cucore_protocols *protocols,
                                                      cucore_stream **stream) {
    cucorei_CUstream handle = NULL;
    int version = -1;
    CUCOREI_ENTER_WITH(stream);
    CUCOREI_TRY(cucorei_check_protocols(protocols));
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    if (!protocols->cuda_stream)
        return CUCOREI_UNSUPPORTED("the object does not offer cuda_stream");
    CUCOREI_ASK_OBJECT(protocols, cuda_stream, (self, &version, &handle));
    if (version != 0)
        return CUCOREI_UNSUPPORTED("the object's cuda_stream is of version %d, and only 0 is known",
                                   version);
    if (!cucorei_could_be_stream((intptr_t)handle))
        return CUCOREI_INVALID("the object's cuda_stream gave %lld, which is no handle",
                               (long long)(intptr_t)handle);
    CUCOREI_TRY(cucorei_wrap_stream(context, handle, stream));
    cucorei_adopt(*stream, cucorei_object_owner(self, protocols));
    return CUCORE_OK;
}

/* One import. Each way of doing it leaves a buffer in the view as soon as it holds anything. */
typedef struct cucorei_import {
    void *self;
    const cucore_protocols *protocols;
    cucore_import_options options;
    cucore_view *view;
} cucorei_import;

static cucore_status cucorei_import_given(const cucorei_import *import, cucore_dlpack tensor) {
    if (!tensor.versioned && !tensor.legacy)
        return CUCOREI_INVALID("the producer reported success, but gave no tensor");
    return cucorei_import_tensor(tensor, cucorei_buffer_options(NULL), import->view);
}

static cucore_status cucorei_import_by_exchange(const cucorei_import *import,
                                                const cucorei_DLPackExchangeAPI *table) {
    cucore_dlpack tensor = {NULL, NULL};
    CUCOREI_TRY(cucorei_take_from_exchange(import->self, table, &tensor));
    CUCOREI_TRY(cucorei_import_given(import, tensor));
    if (import->options.unordered) return CUCORE_OK;
    return cucorei_follow_framework(table, import->view->location, import->options.stream);
}

/* A producer that does not say where its memory is is taken to be on a GPU. */
static intptr_t cucorei_stream_to_request(const cucore_import_options *options,
                                          cucore_location destination) {
    if (cucorei_is_host_memory(destination.kind)) return CUCOREI_NO_STREAM;
    if (options->unordered) return CUCOREI_NO_ORDERING;
    if (options->stream) return cucorei_number_of(cucorei_expose_stream(options->stream));
    return CUCOREI_LEGACY_STREAM;
}

/* Some producers call pinned memory "CPU" in the tensor itself. A copy of it need not be pinned. */
static void cucorei_restore_pinned(const cucore_import_options *options, cucore_view *view) {
    bool moved = options->location.kind && options->location.kind != CUCORE_MEMORY_PINNED;
    if (view->location.kind != CUCORE_MEMORY_HOST || view->copied || moved) return;
    view->location = view->buffer->location = cucorei_location(CUCORE_MEMORY_PINNED, 0);
    view->buffer->tracked.object.host_only = false; /* its deleter needs the driver */
}

static cucore_status cucorei_import_by_dlpack(const cucorei_import *import) {
    const cucore_import_options *options = &import->options;
    cucore_location source = cucorei_location(0, 0);
    cucore_dlpack tensor = {NULL, NULL};
    cucore_view *view = import->view;
    if (import->protocols->dlpack_device)
        CUCOREI_ASK_OBJECT(import->protocols, dlpack_device, (import->self, &source));
    if (source.kind && !cucorei_kind_name(source.kind)) return cucorei_refuse_device(source.kind);
    cucore_dlpack_request request = {options->legacy, 0, 0, 0, options->copy, options->location};
    request.stream =
        cucorei_stream_to_request(options, options->location.kind ? options->location : source);
    if (!options->legacy)
        request.max_major = CUCOREI_DLPACK_MAJOR_VERSION,
        request.max_minor = CUCOREI_DLPACK_MINOR_VERSION;
    CUCOREI_ASK_OBJECT(import->protocols, dlpack, (import->self, &request, &tensor));
    CUCOREI_TRY(cucorei_import_given(import, tensor));
    /* A legacy tensor has no flag for it, and some producers set none. */
    if (options->copy == CUCORE_COPY_ALWAYS) view->copied = true;
    if (source.kind == CUCORE_MEMORY_PINNED) cucorei_restore_pinned(options, view);
    if (request.stream != CUCOREI_NO_STREAM || options->unordered ||
        cucorei_is_host_memory(view->location.kind))
        return CUCORE_OK;
    /* It stayed on the GPU after all, where being given no stream means the legacy one. */
    return cucorei_follow_producer(options->stream, view->location, CUCOREI_LEGACY_STREAM);
}

static cucore_status cucorei_import_by_array(const cucorei_import *import, bool cuda) {
    const cucore_import_options *options = &import->options;
    cucore_view *view = import->view;
    cucore_array_interface array;
    cucorei_extent extent;
    memset(&array, 0, sizeof array);
    if (cuda)
        CUCOREI_ASK_OBJECT(import->protocols, cuda_array_interface, (import->self, &array));
    else
        CUCOREI_ASK_OBJECT(import->protocols, array_interface, (import->self, &array));
    CUCOREI_TRY(cuda ? cucorei_read_cuda_array(&array, options->stream, view)
                     : cucorei_read_array(&array, view));
    if (cuda && !options->unordered)
        CUCOREI_TRY(cucorei_follow_producer(options->stream, view->location, array.stream));
    CUCOREI_TRY(cucorei_check_view(view, "the array", &extent));
    return cucorei_wrap_view(view, &extent, cucorei_object_owner(import->self, import->protocols),
                             cucorei_buffer_options(NULL));
}

static cucore_status cucorei_import_as_offered(const cucorei_import *import) {
    const cucore_protocols *protocols = import->protocols;
    bool negotiates = import->options.legacy || import->options.copy == CUCORE_COPY_ALWAYS;
    cucorei_DLPackExchangeAPI table;
    if (!negotiates && cucorei_find_exchange(protocols->dlpack_exchange, &table))
        return cucorei_import_by_exchange(import, &table);
    if (protocols->dlpack) return cucorei_import_by_dlpack(import);
    if (protocols->cuda_array_interface) return cucorei_import_by_array(import, true);
    if (protocols->array_interface) return cucorei_import_by_array(import, false);
    return CUCOREI_UNSUPPORTED("the object offers neither DLPack nor an array interface%s",
                               protocols->dlpack_exchange
                                   ? ", and its exchange table is of another major version "
                                     "or cannot serve these options"
                                   : "");
}

static cucore_status cucorei_replace_with_copy(cucore_view *view, cucore_location location,
                                               cucore_stream *given) {
    cucore_stream *stream = NULL;
    cucore_view copy;
    CUCOREI_TRY(cucorei_hold_copying_stream(given, view->location, location, &stream));
    cucore_status status = cucorei_copy_to(view, location, stream, &copy);
    cucorei_drop(stream);
    CUCOREI_TRY(status);
    cucorei_unreference(&view->buffer->tracked.object);
    *view = copy;
    return CUCORE_OK;
}

/* What the producer could not be asked for, or did not do, is done here. */
static cucore_status cucorei_meet_options(const cucore_import_options *options, cucore_view *view) {
    cucore_location location = options->location.kind ? options->location : view->location;
    bool misplaced = !cucorei_serves_as(view->location, location);
    if (options->copy == CUCORE_COPY_NEVER && view->copied)
        return CUCOREI_UNSUPPORTED("the producer made a copy, and the options forbid one");
    if (options->copy == CUCORE_COPY_NEVER && misplaced)
        return CUCOREI_UNSUPPORTED(
            "the data is not at the location asked for, and the options forbid a copy");
    if (!misplaced && (view->copied || options->copy != CUCORE_COPY_ALWAYS)) return CUCORE_OK;
    return cucorei_replace_with_copy(view, location, options->stream);
}

CUDA_CORE_API cucore_status cucore_view_from_object(void *self, const cucore_protocols *protocols,
                                                    const cucore_import_options *options,
                                                    cucore_view *view, cucore_buffer **buffer) {
    cucorei_import import = {
        self, protocols, {NULL, CUCORE_COPY_IF_NEEDED, false, false, {0, 0}}, view};
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_clear_outputs(view, buffer));
    CUCOREI_TRY(cucorei_check_protocols(protocols));
    if (options) import.options = *options;
    CUCOREI_TRY(cucorei_check_copy_mode(import.options.copy));
    CUCOREI_TRY(cucorei_check_destination(import.options.location));
    if (import.options.stream) CUCOREI_TRY(cucorei_check_stream(import.options.stream));
    cucore_status status = cucorei_import_as_offered(&import);
    if (status == CUCORE_OK) status = cucorei_meet_options(&import.options, view);
    if (status == CUCORE_OK)
        *buffer = view->buffer;
    else if (view->buffer)
        cucorei_unreference(&view->buffer->tracked.object);
    return cucorei_zero_on_failure(view, status);
}

/* ---- Our own objects as foreign ones ----
 *
 * The caller may be another copy of the library, so each method is a public function
 * of this one. */

static cucore_status cucorei_offer_stream(void *self, int *version, struct CUstream_st **handle) {
    cucorei_me.function = "cucore_stream_protocols";
    CUCOREI_NEED(version);
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_check_stream((const cucore_stream *)self));
    *version = 0;
    *handle = cucorei_expose_stream((const cucore_stream *)self);
    return CUCORE_OK;
}

static cucore_status cucorei_offer_view_location(void *self, cucore_location *location) {
    cucorei_extent extent;
    cucorei_me.function = "cucore_view_protocols";
    CUCOREI_NEED(location);
    CUCOREI_TRY(cucorei_check_view((const cucore_view *)self, "self", &extent));
    *location = ((const cucore_view *)self)->location;
    return CUCORE_OK;
}

/* A detached home takes no work, but the stream that succeeded it follows all that it had. */
static cucore_status cucorei_offer_from_successor(const cucore_view *view, cucore_stream *home,
                                                  const cucore_dlpack_request *request,
                                                  cucore_dlpack *tensor) {
    cucore_stream *successor = NULL;
    CUCOREI_TRY(cucore_stream_from_handle(cucorei_stream_context(home), cucorei_stream_handle(home),
                                          cucore_owner_ref(home, cucore_retain, cucore_release),
                                          &successor));
    cucore_status status = cucore_view_to_dlpack(view, successor, request, tensor);
    cucore_release(successor);
    return status;
}

static cucore_status cucorei_offer_view(void *self, const cucore_dlpack_request *request,
                                        cucore_dlpack *tensor) {
    const cucore_view *view = (const cucore_view *)self;
    cucore_stream *home = view ? cucore_buffer_stream(view->buffer) : NULL;
    if (home && cucorei_load(&home->detached))
        return cucorei_offer_from_successor(view, home, request, tensor);
    return cucore_view_to_dlpack(view, home, request, tensor);
}

static cucore_status cucorei_view_of_bytes(void *self, cucore_view *view) {
    int64_t size = (int64_t)cucore_buffer_size((const cucore_buffer *)self);
    return cucore_view_from_buffer((cucore_buffer *)self, 0, CUCORE_UINT8, 1, &size, NULL, view);
}

static cucore_status cucorei_offer_buffer_location(void *self, cucore_location *location) {
    cucore_view view;
    CUCOREI_TRY(cucorei_view_of_bytes(self, &view));
    return cucorei_offer_view_location(&view, location);
}

static cucore_status cucorei_offer_buffer(void *self, const cucore_dlpack_request *request,
                                          cucore_dlpack *tensor) {
    cucore_view view;
    CUCOREI_TRY(cucorei_view_of_bytes(self, &view));
    return cucorei_offer_view(&view, request, tensor);
}

CUDA_CORE_API const cucore_protocols *cucore_stream_protocols(void) {
    static const cucore_protocols protocols = {
        cucorei_offer_stream, NULL, NULL, NULL, NULL, NULL, cucore_retain, cucore_release};
    return &protocols;
}

CUDA_CORE_API const cucore_protocols *cucore_buffer_protocols(void) {
    static const cucore_protocols protocols = {NULL,
                                               cucorei_offer_buffer_location,
                                               cucorei_offer_buffer,
                                               NULL,
                                               NULL,
                                               NULL,
                                               cucore_retain,
                                               cucore_release};
    return &protocols;
}

CUDA_CORE_API const cucore_protocols *cucore_view_protocols(void) {
    static const cucore_protocols protocols = {
        NULL, cucorei_offer_view_location, cucorei_offer_view, NULL, NULL, NULL, NULL, NULL};
    return &protocols;
}

#endif /* CUDA_CORE_NO_TENSOR */

#if !defined(CUDA_CORE_NO_GRAPH)

/* ---- A graph's state, and how it is reached ----
 *
 * The driver runs an executable's launches one after another, so only the first after a change
 * needs to follow the allocations of what the graph holds, and only the latest needs to be
 * outlived. */

/* What we know of one node. Captured nodes get theirs when they are first named. */
typedef struct cucorei_node {
    cucorei_CUgraph graph; /* which body it is in */
    cucore_node_kind kind;
    cucorei_holdings *holdings; /* its own, among the graph's; NULL for a captured one */
    uint32_t attributes;        /* a bit for each launch attribute that we set */
    bool disabled;
    struct cucorei_allocation_node *allocation; /* among those holdings */
    cucorei_CUgraph *bodies;                    /* the driver's array */
    unsigned body_count;
} cucorei_node;

/* What an update exchanges. */
typedef struct cucorei_definition {
    cucorei_CUgraph handle;
    cucorei_holdings *holdings; /* held; its members may be holdings in turn */
    cucorei_table nodes;
} cucorei_definition;

/* A body has only a handle and a generation: all else is its root's. */
struct cucore_graph {
    cucorei_tracked tracked; /* the parent is its context, or a body's root; the home is where it
                                was last launched */
    cucorei_definition definition;
    cucorei_CUgraphExec executable;
    cucorei_lock lock;   /* the driver's graphs are not thread-safe */
    uint64_t last_lane;  /* of its latest launch, if that made no home */
    uint32_t generation; /* counts updates */
    uint32_t captures;   /* open ones that add to it */
    uint32_t disabled;   /* nodes */
    uint8_t flags;       /* for instantiating */
    bool is_body, broken;
    bool stale;   /* the executable is behind the definition */
    bool keyed;   /* the executable knows the definition's nodes */
    bool renewed; /* the latest launch was of an earlier executable */
    bool ready;   /* the next launch has nothing to prepare */
};
CUCOREI_FITS_A_SLOT(cucore_graph);

static cucorei_verdict cucorei_destroy_graph(cucorei_object *object) {
    cucore_graph *graph = (cucore_graph *)object;
    const cucorei_definition *definition = &graph->definition;
    cucorei_verdict verdict = cucorei_outlive_work(&graph->tracked, true);
    if (verdict != CUCOREI_DONE) return verdict;
    if (graph->executable) CUCOREI_CLEAN_UP(GraphExecDestroy, (graph->executable));
    if (object->ownership.kind == CUCORE_OWNED && !graph->broken)
        CUCOREI_CLEAN_UP(GraphDestroy, (definition->handle));
    for (size_t i = 0; i < definition->nodes.capacity; i++)
        cucorei_free(definition->nodes.entries[i].value);
    cucorei_free(definition->nodes.entries);
    cucorei_drop(definition->holdings);
    cucorei_stop_tracking(&graph->tracked);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_graph_class = {"graph", cucorei_destroy_graph, NULL,
                                                  CUCOREI_TRACKED};

static cucore_graph *cucorei_root_of(cucore_graph *graph) {
    return graph->is_body ? (cucore_graph *)graph->tracked.object.parent : graph;
}

static cucore_context *cucorei_graph_context(cucore_graph *graph) {
    return (cucore_context *)cucorei_root_of(graph)->tracked.object.parent;
}

/* A borrowed graph with no handle. */
static cucore_status cucorei_new_graph(cucore_context *context, const char *label,
                                       cucore_graph **created) {
    cucore_graph *graph = CUCOREI_NEW(cucore_graph, cucorei_graph_class, context, label);
    CUCOREI_GOT(graph);
    graph->flags = CUCOREI_CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    if ((graph->definition.holdings = cucorei_new_holdings()) == NULL)
        return cucorei_discard(graph, CUCORE_ERROR_OUT_OF_MEMORY);
    *created = graph;
    return CUCORE_OK;
}

/* One call's work on a graph, under its root's lock and in its context's scope. */
typedef struct cucorei_edit {
    cucore_graph *graph, *root;
    cucorei_scope scope;
    void *garbage; /* dropped at the end, since that may run callbacks */
} cucorei_edit;

/* Needs the root's lock. */
static cucore_status cucorei_check_intact(const cucore_graph *graph, const cucore_graph *root) {
    if (root->broken)
        return CUCOREI_INVALID(
            "the graph was lost to a broken capture or a failed change; release it");
    return graph->generation == root->generation
               ? CUCORE_OK
               : CUCOREI_INVALID("the body is from before its graph was updated");
}

static cucore_status cucorei_edit_end(cucorei_edit *edit, cucore_status status) {
    cucorei_unlock(&edit->root->lock);
    cucorei_leave(&edit->scope, status);
    cucorei_drop(edit->garbage);
    return status;
}

/* If this fails there is nothing to end. */
static cucore_status cucorei_edit_begin(cucorei_edit *edit, cucore_graph *graph) {
    CUCOREI_EXPECT(graph, cucorei_graph_class);
    CUCOREI_TRY(cucorei_need_driver());
    cucorei_collect_some();
    edit->graph = graph;
    edit->root = cucorei_root_of(graph);
    edit->garbage = NULL;
    CUCOREI_TRY(cucorei_enter(cucorei_graph_context(graph)->state->handle, &edit->scope));
    cucorei_acquire(&edit->root->lock);
    cucore_status status = cucorei_check_intact(graph, edit->root);
    return status == CUCORE_OK ? status : cucorei_edit_end(edit, status);
}

/* Returns the status of `call`, which may name `edit`. */
#define CUCOREI_RETURN_EDITING(graph, call)            \
    do {                                               \
        cucorei_edit edit;                             \
        CUCOREI_TRY(cucorei_edit_begin(&edit, graph)); \
        return cucorei_edit_end(&edit, call);          \
    } while (0)

static cucore_status cucorei_need_closed(const cucore_graph *root) {
    return root->captures ? CUCOREI_INVALID("a capture into the graph is still open") : CUCORE_OK;
}

static cucore_status cucorei_need_whole(const cucore_graph *graph) {
    if (graph->is_body) return CUCOREI_INVALID("this is for a whole graph, not a body");
    return cucorei_need_closed(graph);
}

static void cucorei_note_reshaped(cucore_graph *root) {
    root->stale = true;
    root->ready = root->keyed = false;
}

/* Makes a graph that was never launched last as long as the launches of another so far. */
static void cucorei_outlast(cucore_graph *keeper, cucore_graph *launched) {
    cucorei_tracked *from = &launched->tracked, *to = &keeper->tracked;
    const cucorei_use *latest = from->home ? NULL : cucorei_find_use(from, launched->last_lane);
    cucorei_hold(to->home = from->home);
    if (!latest) return;
    to->inline_uses[0].marker = cucorei_share_marker(latest->marker);
    to->count = 1;
}

/* Made before a change, so that nothing can fail after it. The edit's end drops it. */
static cucore_status cucorei_prepare_retirement(cucorei_edit *edit) {
    CUCOREI_GOT(edit->garbage = CUCOREI_NEW(cucore_graph, cucorei_graph_class,
                                            edit->root->tracked.object.parent, NULL));
    cucorei_hide(edit->garbage);
    return CUCORE_OK;
}

/* Lets go of a node's holdings once the launches so far have finished. */
static void cucorei_retire(const cucorei_edit *edit, cucorei_node *node) {
    cucore_graph *keeper = (cucore_graph *)edit->garbage;
    keeper->definition.holdings = (cucorei_holdings *)cucorei_take_from_holdings(
        edit->root->definition.holdings, node->holdings);
    node->holdings = NULL;
    if (keeper->definition.holdings) cucorei_outlast(keeper, edit->root);
}

/* The driver's types, by cucore_node_kind. */
static const unsigned char cucorei_node_types[] = {
    CUCOREI_CU_GRAPH_NODE_TYPE_EMPTY,       CUCOREI_CU_GRAPH_NODE_TYPE_KERNEL,
    CUCOREI_CU_GRAPH_NODE_TYPE_MEMCPY,      CUCOREI_CU_GRAPH_NODE_TYPE_MEMSET,
    CUCOREI_CU_GRAPH_NODE_TYPE_HOST,        CUCOREI_CU_GRAPH_NODE_TYPE_EVENT_RECORD,
    CUCOREI_CU_GRAPH_NODE_TYPE_WAIT_EVENT,  CUCOREI_CU_GRAPH_NODE_TYPE_GRAPH,
    CUCOREI_CU_GRAPH_NODE_TYPE_MEM_ALLOC,   CUCOREI_CU_GRAPH_NODE_TYPE_MEM_FREE,
    CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL, CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL,
    CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL};

/* A record that cucorei_file_node cannot fail to take; or NULL with the error set. */
static cucorei_node *cucorei_new_node(cucorei_definition *definition, cucorei_CUgraph graph,
                                      cucore_node_kind kind) {
    cucorei_node *node = cucorei_table_reserve(&definition->nodes)
                             ? (cucorei_node *)cucorei_allocate(sizeof *node)
                             : NULL;
    if (!node) return NULL;
    node->graph = graph;
    node->kind = kind;
    return node;
}

static void cucorei_file_node(cucorei_definition *definition, cucorei_CUgraphNode handle,
                              cucorei_node *node) {
    cucorei_entry *entry = cucorei_table_insert(&definition->nodes, (uintptr_t)handle);
    if (!entry) return;
    cucorei_free(entry->value); /* of a node that was destroyed behind our back */
    entry->value = node;
}

static cucore_status cucorei_meet_node(const cucorei_edit *edit, cucorei_CUgraphNode handle) {
    cucorei_definition *definition = &edit->root->definition;
    cucore_node_kind kind = CUCORE_NODE_OTHER;
    cucorei_CUgraphNodeType type = 0;
    if (cucorei_table_find(&definition->nodes, (uintptr_t)handle)) return CUCORE_OK;
    CUCOREI_TRY(CUCOREI_CU(GraphNodeGetType, (handle, &type)));
    for (int i = 0; i < CUCORE_NODE_IF; i++)
        if (cucorei_node_types[i] == type) kind = (cucore_node_kind)i;
    cucorei_node *node = cucorei_new_node(definition, edit->graph->definition.handle, kind);
    CUCOREI_GOT(node);
    cucorei_file_node(definition, handle, node);
    return CUCORE_OK;
}

static cucore_status cucorei_meet_all_nodes(const cucorei_edit *edit) {
    size_t count = 0;
    CUCOREI_TRY(CUCOREI_CU(GraphGetNodes, (edit->graph->definition.handle, NULL, &count)));
    if (!count) return CUCORE_OK;
    cucorei_CUgraphNode *handles =
        (cucorei_CUgraphNode *)cucorei_allocate(count * sizeof(cucorei_CUgraphNode));
    CUCOREI_GOT(handles);
    cucore_status status =
        CUCOREI_CU(GraphGetNodes, (edit->graph->definition.handle, handles, &count));
    for (size_t i = 0; i < count && status == CUCORE_OK; i++)
        status = cucorei_meet_node(edit, handles[i]);
    cucorei_free(handles);
    return status;
}

/* The driver would follow any pointer, so each is looked up first. */
static cucore_status cucorei_find_node(const cucorei_edit *edit, cucore_node *handle,
                                       cucorei_node **node) {
    const cucorei_table *nodes = &edit->root->definition.nodes;
    if (!handle) return CUCOREI_INVALID("a node is NULL");
    if (!cucorei_table_find(nodes, (uintptr_t)handle)) CUCOREI_TRY(cucorei_meet_all_nodes(edit));
    *node = (cucorei_node *)cucorei_table_find(nodes, (uintptr_t)handle);
    if (*node && (*node)->graph == edit->graph->definition.handle) return CUCORE_OK;
    return CUCOREI_INVALID("%p is no node of this graph", (void *)handle);
}

static cucore_status cucorei_check_nodes(const cucorei_edit *edit, cucore_node *const *after,
                                         size_t count) {
    cucorei_node *node = NULL;
    if (count) CUCOREI_NEED(after);
    for (size_t i = 0; i < count; i++) CUCOREI_TRY(cucorei_find_node(edit, after[i], &node));
    return CUCORE_OK;
}

/* ---- Memory that graphs allocate ---- */

/* Held by its graph, and by its buffer if it has one. */
typedef struct cucorei_allocation_node {
    cucorei_object object; /* the parent is its context */
    cucorei_block block;
    cucorei_cuuint64_t capture_id;
    cucorei_atomic freed_in_graph;
    cucorei_atomic outstanding; /* a launch has left it allocated */
} cucorei_allocation_node;

static cucorei_verdict cucorei_destroy_allocation_node(cucorei_object *object) {
    const cucorei_allocation_node *allocation = (const cucorei_allocation_node *)object;
    cucorei_scope scope;
    if (!cucorei_load(&allocation->outstanding)) return CUCOREI_DONE;
    cucorei_CUcontext context = ((cucore_context *)object->parent)->state->handle;
    if (cucorei_enter_to_destroy(object, context, &scope) != CUCOREI_DONE) return CUCOREI_LATER;
    /* For such memory this does not wait. */
    cucorei_leave(&scope, CUCOREI_CU(MemFree, (cucorei_address(allocation->block.pointer))));
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_allocation_node_class = {
    "graph's allocation", cucorei_destroy_allocation_node, NULL, CUCOREI_INTERNAL};

/* Lends one that the holdings hold, with no memory yet. */
static cucore_status cucorei_add_allocation(cucorei_holdings *holdings, cucore_context *context,
                                            cucorei_allocation_node **allocation) {
    CUCOREI_TRY(cucorei_need_feature(context->state->device,
                                     CUCOREI_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
                                     "allocating in graphs"));
    CUCOREI_GOT(*allocation = CUCOREI_NEW(cucorei_allocation_node, cucorei_allocation_node_class,
                                          context, NULL));
    (*allocation)->capture_id = holdings->capture_id;
    cucore_status status = cucorei_add_to_holdings(holdings, *allocation);
    cucorei_drop(*allocation);
    return status;
}

/* A graph resource's allocations that the program still has, by address. */
typedef struct cucorei_graph_memory {
    cucorei_lock lock;
    cucorei_table allocations; /* held */
} cucorei_graph_memory;

/* Needs the lock. */
static cucore_status cucorei_capture_allocation(cucorei_graph_memory *memory,
                                                cucorei_allocation_node *allocation,
                                                const cucore_stream *stream, size_t size) {
    cucorei_CUdeviceptr address = 0;
    CUCOREI_GOT(cucorei_table_reserve(&memory->allocations));
    CUCOREI_TRY(CUCOREI_CU(MemAllocAsync, (&address, size, cucorei_stream_handle(stream))));
    allocation->block.pointer = (void *)(uintptr_t)address;
    allocation->block.size = size;
    cucorei_entry *entry = cucorei_table_insert(&memory->allocations, (uintptr_t)address);
    if (entry) cucorei_hold(entry->value = allocation);
    return CUCORE_OK;
}

static cucore_status cucorei_allocate_in_capture(cucore_mr *mr, size_t size, cucore_stream *stream,
                                                 cucorei_block *block) {
    cucorei_graph_memory *memory = (cucorei_graph_memory *)mr->self;
    cucorei_allocation_node *allocation = NULL;
    cucorei_capture_info info;
    CUCOREI_TRY(cucorei_get_capture_info(stream, &info));
    cucorei_holdings *holdings = info.status ? cucorei_hold_listed_holdings(info.id) : NULL;
    cucore_status status = CUCORE_OK;
    if (holdings && !holdings->foreign)
        status = cucorei_add_allocation(holdings, cucorei_stream_context(stream), &allocation);
    else
        status = CUCOREI_UNSUPPORTED("a graph resource allocates only during a capture that "
                                     "cucore_stream_begin_capture began");
    if (status == CUCORE_OK && allocation) {
        cucorei_acquire(&memory->lock);
        status = cucorei_capture_allocation(memory, allocation, stream, size);
        cucorei_unlock(&memory->lock);
        *block = allocation->block;
    }
    cucorei_drop(holdings);
    return status;
}

static cucore_status cucorei_graph_allocate(cucore_mr *mr, size_t size, bool exact,
                                            cucore_stream *stream, cucorei_block *block) {
    (void)exact;
    if (stream->state->device != mr->location.device)
        return CUCOREI_INVALID("the stream is on another device than the graph resource");
    /* The driver would break the capture over it. */
    if (size > stream->state->memory)
        return CUCOREI_FAIL(CUCORE_ERROR_OUT_OF_MEMORY, "%zu bytes are more than the device's %zu",
                            size, stream->state->memory);
    CUCOREI_RETURN_IN(stream->state->handle, cucorei_allocate_in_capture(mr, size, stream, block));
}

static void cucorei_graph_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_graph_memory *memory = (cucorei_graph_memory *)mr->self;
    (void)stream;
    cucorei_acquire(&memory->lock);
    void *allocation = cucorei_table_remove(&memory->allocations, (uintptr_t)block.pointer);
    cucorei_unlock(&memory->lock);
    cucorei_drop(allocation);
}

/* The next allocation may get the same address, so this one leaves the table under
 * the same lock. */
static cucorei_allocation_node *cucorei_capture_free(cucorei_graph_memory *memory, void *pointer,
                                                     const cucore_stream *stream) {
    cucorei_allocation_node *allocation =
        (cucorei_allocation_node *)cucorei_table_find(&memory->allocations, (uintptr_t)pointer);
    cucorei_capture_info info;
    if (!allocation || cucorei_get_capture_info(stream, &info) != CUCORE_OK ||
        info.status != CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE ||
        info.id != allocation->capture_id ||
        CUCOREI_CU(MemFreeAsync, (cucorei_address(pointer), cucorei_stream_handle(stream))) !=
            CUCORE_OK)
        return NULL;
    cucorei_store(&allocation->freed_in_graph, 1);
    return (cucorei_allocation_node *)cucorei_table_remove(&memory->allocations,
                                                           (uintptr_t)pointer);
}

/* Makes the free a node, if the capture that allocated the block is still open. */
static bool cucorei_graph_recycle(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_graph_memory *memory = (cucorei_graph_memory *)mr->self;
    cucorei_scope scope;
    if (cucorei_enter(stream->state->handle, &scope) != CUCORE_OK) return false;
    cucorei_acquire(&memory->lock);
    cucorei_allocation_node *freed = cucorei_capture_free(memory, block.pointer, stream);
    cucorei_unlock(&memory->lock);
    cucorei_leave(&scope, CUCORE_OK);
    cucorei_drop(freed);
    return freed != NULL;
}

static void cucorei_close_graph_mr(cucore_mr *mr) {
    cucorei_graph_memory *memory = (cucorei_graph_memory *)mr->self;
    for (size_t i = 0; i < memory->allocations.capacity; i++)
        cucorei_drop(memory->allocations.entries[i].value);
    cucorei_free(memory->allocations.entries);
    cucorei_free(memory);
}

CUDA_CORE_API cucore_status cucore_mr_create_graph(cucore_context *context,
                                                   const cucore_mr_graph_options *options,
                                                   cucore_mr **mr) {
    static const cucorei_mr_methods methods = {cucorei_graph_allocate, cucorei_graph_deallocate,
                                               cucorei_graph_recycle, NULL};
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_need_feature(context->state->device,
                                     CUCOREI_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
                                     "allocating in graphs"));
    cucore_mr *fresh =
        cucorei_new_mr(context, CUCORE_MEMORY_DEVICE, &methods, CUCOREI_OPTION(options, label));
    CUCOREI_GOT(fresh);
    if ((fresh->self = cucorei_allocate(sizeof(cucorei_graph_memory))) == NULL)
        return cucorei_discard(fresh, CUCORE_ERROR_OUT_OF_MEMORY);
    fresh->close = cucorei_close_graph_mr;
    fresh->in_graphs = true;
    cucorei_adopt(*mr = fresh, cucore_owned());
    return CUCORE_OK;
}

static cucore_status cucorei_read_graph_memory(int device, cucore_mr_stats *stats) {
    cucorei_cuuint64_t used = 0, reserved = 0;
    CUCOREI_TRY(CUCOREI_CU(DeviceGetGraphMemAttribute,
                           (device, CUCOREI_CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used)));
    CUCOREI_TRY(CUCOREI_CU(DeviceGetGraphMemAttribute,
                           (device, CUCOREI_CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved)));
    stats->in_use = used;
    stats->reserved = reserved;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_device_get_graph_memory(int device, cucore_mr_stats *stats) {
    CUCOREI_ENTER_WITH(stats);
    CUCOREI_TRY(cucorei_check_device(device));
    CUCOREI_RETURN_IN(NULL, cucorei_read_graph_memory(device, stats));
}

CUDA_CORE_API cucore_status cucore_device_trim_graph_memory(int device) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_device(device));
    cucorei_catch_up(CUCOREI_NEVER_WAITS);
    CUCOREI_RETURN_IN(NULL, CUCOREI_CU(DeviceGraphMemTrim, (device)));
}

/* ---- Instantiating and launching ---- */

static cucore_status cucorei_disable_nodes(const cucorei_definition *definition,
                                           cucorei_CUgraphExec executable) {
    for (size_t i = 0; i < definition->nodes.capacity; i++) {
        const cucorei_entry *entry = &definition->nodes.entries[i];
        if (entry->value && ((const cucorei_node *)entry->value)->disabled)
            CUCOREI_TRY(
                CUCOREI_CU(GraphNodeSetEnabled, (executable, (cucorei_CUgraphNode)entry->key, 0)));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_instantiate(const cucorei_definition *definition, unsigned flags,
                                         cucorei_CUgraphExec *made) {
    cucorei_CUgraphExec executable = NULL;
    CUCOREI_TRY(
        CUCOREI_CU_OR(GraphInstantiateWithFlags, (&executable, definition->handle, flags),
                      INVALID_VALUE, INVALID_ARGUMENT,
                      "the driver cannot instantiate the graph: it has a cycle, a condition with "
                      "no node, or a node that its place or the options do not allow"));
    cucore_status status = cucorei_disable_nodes(definition, executable);
    if (status == CUCORE_OK)
        *made = executable;
    else
        cucorei_cu.GraphExecDestroy(executable);
    return status;
}

/* The driver lets its pending launches finish. */
static void cucorei_drop_executable(cucore_graph *graph) {
    if (!graph->executable) return;
    if (cucorei_cu.GraphExecDestroy(graph->executable) != CUCOREI_CUDA_SUCCESS)
        CUCOREI_CLEAN_UP(GraphExecDestroy, (graph->executable));
    graph->executable = NULL;
    graph->renewed = true;
    graph->ready = false;
}

/* Which nodes are disabled is the executable's own business, which an update does not reach. */
static cucore_status cucorei_update_in_place(const cucore_graph *graph, cucorei_CUgraph definition,
                                             bool *done) {
    cucorei_CUgraphExecUpdateResultInfo why;
    *done = false;
    if (!graph->executable || graph->disabled) return CUCORE_OK;
    cucorei_CUresult result = cucorei_cu.GraphExecUpdate(graph->executable, definition, &why);
    *done = result == CUCOREI_CUDA_SUCCESS;
    return result == CUCOREI_CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE
               ? CUCORE_OK
               : cucorei_checked(result, "cuGraphExecUpdate");
}

/* Brings the executable up to date. Needs the lock, and the context's scope. */
static cucore_status cucorei_refresh(cucore_graph *graph) {
    bool current = graph->executable && !graph->stale;
    CUCOREI_TRY(cucorei_check_intact(graph, graph));
    CUCOREI_TRY(cucorei_need_whole(graph));
    if (!current) CUCOREI_TRY(cucorei_update_in_place(graph, graph->definition.handle, &current));
    if (!current) {
        cucorei_drop_executable(graph); /* first: a graph that allocates can have only one */
        CUCOREI_TRY(cucorei_instantiate(&graph->definition, graph->flags, &graph->executable));
        graph->keyed = true;
    }
    graph->stale = false;
    return CUCORE_OK;
}

/* Before a launch, has the stream follow each allocation. With none, after it, notes the graph's
 * own. */
static CUCOREI_APART cucore_status cucorei_walk_holdings(const cucorei_holdings *holdings,
                                                         cucore_stream *stream) {
    for (size_t i = 0; i < holdings->members.capacity; i++) {
        cucorei_object *member = (cucorei_object *)holdings->members.entries[i].value;
        cucorei_allocation_node *allocation = (cucorei_allocation_node *)member;
        if (cucorei_is(member, &cucorei_holdings_class))
            CUCOREI_TRY(cucorei_walk_holdings((const cucorei_holdings *)member, stream));
        if (member && stream && member->type->traits & CUCOREI_TRACKED)
            CUCOREI_TRY(cucorei_await_birth((const cucorei_tracked *)member, stream));
        if (!stream && cucorei_is(member, &cucorei_allocation_node_class) &&
            allocation->block.pointer)
            cucorei_store(&allocation->outstanding, !cucorei_load(&allocation->freed_in_graph));
    }
    return CUCORE_OK;
}

/* The driver does not order a new executable after the old one. */
static cucore_status cucorei_follow_last_launch(cucore_graph *graph, const cucorei_work *work) {
    cucorei_tracked *tracked = &graph->tracked;
    const cucorei_use *latest = cucorei_find_use(tracked, graph->last_lane);
    cucorei_marker *end = NULL;
    if (!tracked->home)
        return cucorei_wait_for_marker(work->handle, latest ? latest->marker : NULL);
    if (tracked->home != work->stream) CUCOREI_TRY(cucorei_mark_old_home(tracked->home, &end));
    cucore_status status = cucorei_wait_for_marker(work->handle, end);
    cucorei_drop_marker(end);
    return status;
}

static CUCOREI_COLD cucore_status cucorei_prepare_launch(cucore_graph *graph,
                                                         const cucorei_work *work) {
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_enter(cucorei_graph_context(graph)->state->handle, &scope));
    CUCOREI_TRY(cucorei_leave(&scope, cucorei_refresh(graph)));
    if (graph->renewed) CUCOREI_TRY(cucorei_follow_last_launch(graph, work));
    return cucorei_walk_holdings(graph->definition.holdings, work->stream);
}

/* Needs the graph's lock. A marker for each launch would add a tenth to its cost, so a stream of
 * our own becomes the home instead, and is marked at the release. *old_home is for the caller to
 * drop. */
static inline cucore_status cucorei_queue_graph(cucorei_work *work, cucore_graph *graph,
                                                bool launches, cucore_stream **old_home) {
    cucore_stream *home = work->stream->object.ownership.kind == CUCORE_OWNED ? work->stream : NULL;
    if (work->capture)
        return cucorei_refuse_in_capture(CUCOREI_CAPTURING,
                                         "launching a graph, rather than adding it as a child,");
    if (!graph->ready) CUCOREI_TRY(cucorei_prepare_launch(graph, work));
    if (!launches) return CUCOREI_CU(GraphUpload, (graph->executable, work->handle));
    if (!home) CUCOREI_TRY(cucorei_work_uses(work, &graph->tracked));
    CUCOREI_TRY(CUCOREI_CU(GraphLaunch, (graph->executable, work->handle)));
    if (!graph->ready) (void)cucorei_walk_holdings(graph->definition.holdings, NULL);
    graph->ready = true;
    graph->renewed = false;
    if (!home) graph->last_lane = work->lane;
    if (graph->tracked.home != home) {
        *old_home = graph->tracked.home;
        cucorei_hold(graph->tracked.home = home);
    }
    return CUCORE_OK;
}

static inline cucore_status cucorei_launch_graph(cucore_stream *stream, cucore_graph *graph,
                                                 bool launches) {
    cucore_stream *old_home = NULL;
    cucorei_work work;
    CUCOREI_EXPECT(graph, cucorei_graph_class);
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucorei_acquire(&graph->lock);
    cucore_status status =
        cucorei_work_end(&work, cucorei_queue_graph(&work, graph, launches, &old_home));
    cucorei_unlock(&graph->lock);
    cucorei_drop(old_home);
    return status;
}

CUDA_CORE_API CUCOREI_QUICK cucore_status cucore_graph_launch(cucore_stream *stream,
                                                              cucore_graph *graph) {
    CUCOREI_ENTER();
    return cucorei_launch_graph(stream, graph, true);
}

CUDA_CORE_API cucore_status cucore_graph_upload(cucore_stream *stream, cucore_graph *graph) {
    CUCOREI_ENTER();
    return cucorei_launch_graph(stream, graph, false);
}

/* A graph that is launched again frees what its last launch left, unless kernels launch it. */
static cucore_status cucorei_instantiate_with(cucore_graph *graph,
                                              const cucore_instantiate_options *options) {
    uint8_t old = graph->flags;
    CUCOREI_TRY(cucorei_need_whole(graph));
    graph->flags = options && options->device_launch
                       ? CUCOREI_CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH
                       : CUCOREI_CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    if (options && options->node_priorities)
        graph->flags |= CUCOREI_CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    if (graph->flags != old) cucorei_drop_executable(graph);
    cucore_status status = cucorei_refresh(graph);
    if (status != CUCORE_OK) graph->flags = old;
    return status;
}

CUDA_CORE_API cucore_status cucore_graph_instantiate(cucore_graph *graph,
                                                     const cucore_instantiate_options *options) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_EDITING(graph, cucorei_instantiate_with(graph, options));
}

static cucore_status cucorei_get_executable(cucore_graph *graph, cucorei_CUgraphExec *executable) {
    CUCOREI_TRY(cucorei_refresh(graph));
    *executable = graph->executable;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_get_executable(cucore_graph *graph,
                                                        struct CUgraphExec_st **executable) {
    CUCOREI_ENTER_WITH(executable);
    CUCOREI_RETURN_EDITING(graph, cucorei_get_executable(graph, executable));
}

/* ---- Whole graphs: making, copying and updating ---- */

CUDA_CORE_API cucore_status cucore_graph_create(cucore_context *context,
                                                const cucore_graph_options *options,
                                                cucore_graph **graph) {
    cucore_graph *fresh = NULL;
    CUCOREI_ENTER_WITH(graph);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_new_graph(context, CUCOREI_OPTION(options, label), &fresh));
    cucore_status status = CUCOREI_CU(GraphCreate, (&fresh->definition.handle, 0));
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    cucorei_adopt(*graph = fresh, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_from_handle(cucore_context *context,
                                                     struct CUgraph_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_graph **graph) {
    CUCOREI_ENTER_WITH(graph);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "graph", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_hold_given_or_current(&context, "a graph"));
    cucore_status status = cucorei_new_graph(context, NULL, graph);
    cucorei_drop(context);
    CUCOREI_TRY(status);
    (*graph)->definition.handle = handle;
    cucorei_adopt(*graph, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUgraph_st *cucore_graph_handle(const cucore_graph *graph) {
    return cucorei_is(graph, &cucorei_graph_class) && !graph->broken ? graph->definition.handle
                                                                     : NULL;
}

/* The copy shares each node's holdings, so that changing a node in one leaves the other alone. */
static cucore_status cucorei_copy_nodes(const cucorei_definition *source,
                                        cucorei_definition *copy) {
    for (size_t i = 0; i < source->nodes.capacity; i++) {
        const cucorei_node *node = (const cucorei_node *)source->nodes.entries[i].value;
        cucorei_CUgraphNode handle = NULL;
        if (!node || !node->holdings) continue;
        CUCOREI_TRY(
            CUCOREI_CU(GraphNodeFindInClone,
                       (&handle, (cucorei_CUgraphNode)source->nodes.entries[i].key, copy->handle)));
        cucorei_node *twin = cucorei_new_node(copy, copy->handle, node->kind);
        CUCOREI_GOT(twin);
        twin->holdings = node->holdings;
        twin->attributes = node->attributes;
        cucorei_file_node(copy, handle, twin);
    }
    return CUCORE_OK;
}

static cucore_status cucorei_copy_definition(cucore_graph *source, cucore_graph *copy) {
    const cucorei_table *members = &source->definition.holdings->members;
    CUCOREI_TRY(cucorei_need_whole(source));
    CUCOREI_TRY(CUCOREI_CU_OR(
        GraphClone, (&copy->definition.handle, source->definition.handle), NOT_SUPPORTED,
        UNSUPPORTED, "the driver cannot copy a graph that has conditional or allocation nodes"));
    cucorei_adopt(copy, cucore_owned());
    for (size_t i = 0; i < members->capacity; i++)
        if (members->entries[i].value)
            CUCOREI_TRY(
                cucorei_add_to_holdings(copy->definition.holdings, members->entries[i].value));
    return cucorei_copy_nodes(&source->definition, &copy->definition);
}

static cucore_status cucorei_copy_graph(cucore_graph *source, const char *label,
                                        cucore_graph **graph) {
    cucore_graph *copy = NULL;
    cucorei_edit edit;
    CUCOREI_TRY(cucorei_edit_begin(&edit, source));
    cucore_status status = cucorei_new_graph(cucorei_graph_context(source), label, &copy);
    if (status == CUCORE_OK) status = cucorei_copy_definition(source, copy);
    if (cucorei_edit_end(&edit, status) != CUCORE_OK)
        return copy ? cucorei_discard(copy, status) : status;
    *graph = copy;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_from_graph(cucore_graph *source,
                                                    const cucore_graph_options *options,
                                                    cucore_graph **graph) {
    CUCOREI_ENTER_WITH(graph);
    return cucorei_copy_graph(source, CUCOREI_OPTION(options, label), graph);
}

/* The donor leaves with the old definition, and keeps that for the launches so far. */
static cucore_status cucorei_exchange_definitions(cucore_graph *graph, cucore_graph *donor,
                                                  bool *in_place) {
    cucorei_CUgraphExec executable = NULL;
    CUCOREI_TRY(cucorei_need_whole(graph));
    if (cucorei_graph_context(graph)->state != cucorei_graph_context(donor)->state)
        return CUCOREI_INVALID("the update is of another context than the graph");
    if (!donor->disabled)
        CUCOREI_TRY(cucorei_update_in_place(graph, donor->definition.handle, in_place));
    if (graph->executable && !*in_place) {
        CUCOREI_TRY(cucorei_instantiate(&donor->definition, graph->flags, &executable));
        cucorei_drop_executable(graph);
        graph->executable = executable;
    }
    cucorei_definition definition = graph->definition;
    cucore_ownership ownership = graph->tracked.object.ownership;
    graph->definition = donor->definition;
    graph->tracked.object.ownership = donor->tracked.object.ownership;
    donor->definition = definition;
    donor->tracked.object.ownership = ownership;
    cucorei_outlast(donor, graph);
    graph->disabled = donor->disabled;
    graph->keyed = !*in_place;
    graph->stale = graph->ready = false;
    graph->generation++;
    donor->generation++;
    return CUCORE_OK;
}

/* Takes over the donor, which is new, on failure too. in_place may be NULL. */
static cucore_status cucorei_update_graph(cucore_graph *graph, cucore_graph *donor,
                                          bool *in_place) {
    cucorei_edit edit;
    bool done = false;
    cucore_status status = cucorei_edit_begin(&edit, graph);
    if (status == CUCORE_OK)
        status = cucorei_edit_end(&edit, cucorei_exchange_definitions(graph, donor, &done));
    cucorei_unreference(&donor->tracked.object);
    if (in_place) *in_place = done;
    return status;
}

CUDA_CORE_API cucore_status cucore_graph_update(cucore_graph *graph, cucore_graph *source,
                                                bool *in_place) {
    cucore_graph *copy = NULL;
    CUCOREI_ENTER();
    if (in_place) *in_place = false;
    CUCOREI_EXPECT(graph, cucorei_graph_class);
    CUCOREI_TRY(cucorei_copy_graph(source, NULL, &copy));
    return cucorei_update_graph(graph, copy, in_place);
}

static cucore_status cucorei_write_dot(const cucore_graph *graph, const char *path, bool verbose) {
    cucorei_CUresult result = cucorei_cu.GraphDebugDotPrint(
        graph->definition.handle, path, verbose ? CUCOREI_CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE : 0);
    if (result == CUCOREI_CUDA_ERROR_OPERATING_SYSTEM)
        return CUCOREI_INVALID("\"%s\" cannot be written", path);
    return cucorei_checked(result, "cuGraphDebugDotPrint");
}

CUDA_CORE_API cucore_status cucore_graph_write_dot(cucore_graph *graph, const char *path,
                                                   bool verbose) {
    CUCOREI_ENTER();
    CUCOREI_NEED(path);
    CUCOREI_RETURN_EDITING(graph, cucorei_write_dot(graph, path, verbose));
}

/* ---- From a node's options to the driver's parameters, and what they name ---- */

/* Made before the graph is locked, since that may load a kernel or copy another graph. */
typedef struct cucorei_draft {
    cucorei_CUgraphNodeParams params;
    cucorei_work work; /* on no stream: it only gathers, into its capture, the node's holdings */
    cucore_context *context;
    cucorei_described_launch launch;
    void **values;
    cucorei_call *call;  /* held */
    cucore_graph *child; /* a copy, of which we have the reference */
    cucorei_allocation_node *allocation;
} cucorei_draft;

static cucore_status cucorei_draft_kernel(cucorei_draft *draft,
                                          const cucore_node_options *options) {
    const cucorei_state *state = draft->context->state;
    const cucorei_CUlaunchConfig *config = &draft->launch.config;
    cucorei_binding *binding = NULL;
    bool away = true;
    CUCOREI_TRY(cucorei_check_argument_count(options->args));
    CUCOREI_TRY(cucorei_bind_checked(options->kernel, draft->context, &binding));
    CUCOREI_GOT(draft->values =
                    (void **)cucorei_allocate((options->args.count + 1) * sizeof(void *)));
    CUCOREI_TRY(cucorei_read_arguments(options->kernel, binding, state, options->args,
                                       draft->values, NULL, &away));
    CUCOREI_TRY(
        cucorei_describe_launch(options->kernel, binding, state, &options->config, &draft->launch));
    if (cucorei_launches_nothing(&options->config))
        return CUCOREI_INVALID("the config launches nothing; disable the node instead");
    if (options->config.programmatic)
        return CUCOREI_UNSUPPORTED("a programmatic launch becomes a node only by capture");
    const unsigned sizes[] = {config->gridDimX,  config->gridDimY,  config->gridDimZ,
                              config->blockDimX, config->blockDimY, config->blockDimZ};
    memcpy(draft->params.as.kernel.grid, sizes, sizeof draft->params.as.kernel.grid);
    memcpy(draft->params.as.kernel.block, sizes + 3, sizeof draft->params.as.kernel.block);
    draft->params.as.kernel.func = binding->function;
    draft->params.as.kernel.sharedMemBytes = config->sharedMemBytes;
    draft->params.as.kernel.kernelParams = draft->values;
    return cucorei_work_launches(&draft->work, options->kernel, options->args);
}

static cucore_status cucorei_draft_side(cucorei_draft *draft, const cucore_span *span,
                                        cucorei_side *side) {
    if (!span->size) return CUCOREI_INVALID("a node cannot copy or fill 0 bytes");
    CUCOREI_TRY(cucorei_side_of(span, side));
    if (side->ordinary)
        return CUCOREI_UNSUPPORTED("a node cannot use ordinary host memory; use pinned");
    return cucorei_work_uses(&draft->work, cucorei_tracking(span->buffer));
}

static cucore_status cucorei_draft_copy(cucorei_draft *draft, const cucore_node_options *options) {
    cucorei_CUDA_MEMCPY3D *copy = &draft->params.as.copy.copyParams;
    cucorei_side to, from;
    CUCOREI_TRY(cucorei_check_copy(&options->target, &options->source));
    CUCOREI_TRY(cucorei_draft_side(draft, &options->target, &to));
    CUCOREI_TRY(cucorei_draft_side(draft, &options->source, &from));
    CUCOREI_TRY(cucorei_check_apart(&to, &from));
    draft->params.as.copy.copyCtx = draft->context->state->handle;
    copy->src.type = copy->dst.type = CUCOREI_CU_MEMORYTYPE_UNIFIED;
    copy->src.device = cucorei_address(from.span.data);
    copy->dst.device = cucorei_address(to.span.data);
    copy->WidthInBytes = from.span.size;
    copy->Height = copy->Depth = 1;
    return CUCORE_OK;
}

static cucore_status cucorei_draft_fill(cucorei_draft *draft, const cucore_node_options *options) {
    size_t width = options->pattern_size;
    cucorei_side side;
    CUCOREI_TRY(cucorei_check_target(&options->target));
    CUCOREI_NEED(options->pattern);
    if (width != 1 && width != 2 && width != 4)
        return CUCOREI_INVALID(
            "a node's pattern has 1, 2 or 4 bytes, not %zu; capture cucore_fill for others", width);
    if (((uintptr_t)options->target.data | options->target.size) % width)
        return CUCOREI_INVALID(
            "a pattern of %zu bytes does not divide the target's address and size", width);
    CUCOREI_TRY(cucorei_draft_side(draft, &options->target, &side));
    memcpy(&draft->params.as.fill.value, options->pattern, width);
    draft->params.as.fill.dst = cucorei_address(options->target.data);
    draft->params.as.fill.elementSize = (unsigned)width;
    draft->params.as.fill.width = options->target.size / width;
    draft->params.as.fill.height = 1;
    draft->params.as.fill.ctx = draft->context->state->handle;
    return CUCORE_OK;
}

static cucore_status cucorei_draft_call(cucorei_draft *draft, const cucore_node_options *options) {
    CUCOREI_NEED(options->function);
    CUCOREI_GOT(draft->call = CUCOREI_NEW(cucorei_call, cucorei_call_class, NULL, NULL));
    draft->call->function = options->function;
    draft->call->argument = options->argument;
    draft->params.as.host.fn = cucorei_run_call;
    draft->params.as.host.userData = draft->call;
    return cucorei_work_needs(&draft->work, draft->call);
}

static cucore_status cucorei_draft_event(cucorei_draft *draft, const cucore_node_options *options) {
    CUCOREI_EXPECT(options->event, cucorei_event_class);
    if (options->kind == CUCORE_NODE_RECORD &&
        cucorei_event_state(options->event) != draft->context->state)
        return CUCOREI_INVALID("an event can only be recorded in a graph of its own context");
    draft->params.as.event = options->event->handle;
    return cucorei_work_needs(&draft->work, options->event);
}

static cucore_status cucorei_draft_child(cucorei_draft *draft, const cucore_node_options *options) {
    CUCOREI_TRY(cucorei_copy_graph(options->child, NULL, &draft->child));
    draft->params.as.graph = draft->child->definition.handle;
    return cucorei_work_needs(&draft->work, draft->child->definition.holdings);
}

static cucore_status cucorei_draft_allocation(cucorei_draft *draft,
                                              const cucore_node_options *options) {
    cucorei_CUmemPoolProps *properties = &draft->params.as.alloc.poolProps;
    if (!options->size) return CUCOREI_INVALID("a node cannot allocate 0 bytes");
    properties->allocType = CUCOREI_CU_MEM_ALLOCATION_TYPE_PINNED;
    properties->location =
        cucorei_access_for(draft->context->state->device, CUCORE_ACCESS_NONE).location;
    draft->params.as.alloc.bytesize = options->size;
    return cucorei_add_allocation(draft->work.capture, draft->context, &draft->allocation);
}

static cucore_status cucorei_draft_conditional(cucorei_draft *draft,
                                               const cucore_node_options *options) {
    const unsigned most[] = {2, 1, 1u << 20};
    unsigned bodies = CUCOREI_MAX(options->bodies, 1u),
             type = (unsigned)options->kind - CUCORE_NODE_IF;
    CUCOREI_NEED_VERSION(12030, "a conditional node");
    if (options->kind == CUCORE_NODE_SWITCH || bodies > 1)
        CUCOREI_NEED_VERSION(12080, "an else or a switch");
    if (bodies > most[type])
        return CUCOREI_INVALID("%u bodies are past this kind's limit of %u", bodies, most[type]);
    draft->params.as.conditional.handle = options->condition;
    draft->params.as.conditional.type = CUCOREI_CU_GRAPH_COND_TYPE_IF + (int)type;
    draft->params.as.conditional.size = bodies;
    draft->params.as.conditional.ctx = draft->context->state->handle;
    return CUCORE_OK;
}

/* Ends a draft, whatever became of it. */
static cucore_status cucorei_end_draft(cucorei_draft *draft, const cucore_node_options *options,
                                       cucore_status status) {
    if (status == CUCORE_OK && draft->call)
        cucorei_adopt(draft->call, cucore_owner_ref(options->argument, NULL, options->release));
    if (draft->child) cucorei_unreference(&draft->child->tracked.object);
    cucorei_drop(draft->work.capture);
    cucorei_drop(draft->call);
    cucorei_free(draft->values);
    return status;
}

/* The draft must be ended even if this fails. A free node is completed from the graph. */
static cucore_status cucorei_begin_draft(cucorei_draft *draft, cucore_graph *graph,
                                         const cucore_node_options *options) {
    memset(draft, 0, offsetof(cucorei_draft, launch.attributes));
    memset(&draft->values, 0, sizeof *draft - offsetof(cucorei_draft, values));
    CUCOREI_EXPECT(graph, cucorei_graph_class);
    CUCOREI_NEED(options);
    if ((unsigned)options->kind >= CUCORE_NODE_OTHER)
        return CUCOREI_INVALID("%d is no cucore_node_kind that can be made", (int)options->kind);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_NEED_CALL(GraphAddNode, "adding or changing a node");
    draft->context = cucorei_graph_context(graph);
    draft->params.type = cucorei_node_types[options->kind];
    CUCOREI_GOT(draft->work.capture = cucorei_new_holdings());
    switch (options->kind) {
    case CUCORE_NODE_KERNEL: return cucorei_draft_kernel(draft, options);
    case CUCORE_NODE_COPY: return cucorei_draft_copy(draft, options);
    case CUCORE_NODE_FILL: return cucorei_draft_fill(draft, options);
    case CUCORE_NODE_CALL: return cucorei_draft_call(draft, options);
    case CUCORE_NODE_RECORD:
    case CUCORE_NODE_WAIT: return cucorei_draft_event(draft, options);
    case CUCORE_NODE_CHILD: return cucorei_draft_child(draft, options);
    case CUCORE_NODE_ALLOCATE: return cucorei_draft_allocation(draft, options);
    default:
        return options->kind >= CUCORE_NODE_IF ? cucorei_draft_conditional(draft, options)
                                               : CUCORE_OK;
    }
}

/* ---- Adding, changing and removing nodes ---- */

static uint32_t cucorei_attribute_bit(int id) {
    return (unsigned)id < 32 ? UINT32_C(1) << id : 0;
}

static cucore_status cucorei_set_attributes(cucorei_CUgraphNode handle, cucorei_node *node,
                                            const cucorei_CUlaunchConfig *launch) {
    for (unsigned i = 0; i < launch->numAttrs; i++) {
        node->attributes |= cucorei_attribute_bit(launch->attrs[i].id);
        CUCOREI_TRY(CUCOREI_CU(GraphKernelNodeSetAttribute,
                               (handle, launch->attrs[i].id, &launch->attrs[i].value)));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_clear_attributes(cucorei_CUgraphNode handle, cucorei_node *node) {
    static const cucorei_CUkernelNodeAttrValue zero = {{0}};
    for (; node->attributes; node->attributes &= node->attributes - 1)
        CUCOREI_TRY(CUCOREI_CU(GraphKernelNodeSetAttribute,
                               (handle, (int)cucorei_lowest_bit(node->attributes), &zero)));
    return CUCORE_OK;
}

/* Where a new node goes. */
static cucore_status cucorei_find_place(const cucorei_edit *edit,
                                        const cucore_node_options *options,
                                        cucorei_capture_info *place) {
    place->last = options->after;
    place->last_count = options->after_count;
    if (!options->stream) return cucorei_check_nodes(edit, options->after, options->after_count);
    if (options->after_count)
        return CUCOREI_INVALID("the options have both a stream and nodes to come after; give one");
    CUCOREI_TRY(cucorei_check_stream(options->stream));
    CUCOREI_TRY(CUCOREI_CU(StreamGetCaptureInfo,
                           (cucorei_stream_handle(options->stream), &place->status, &place->id,
                            &place->graph, &place->last, &place->last_count)));
    if (place->status == CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE &&
        place->graph == edit->graph->definition.handle)
        return CUCORE_OK;
    return CUCOREI_INVALID("the stream is not capturing into this graph, or its capture is broken");
}

static cucore_status cucorei_find_allocation_node(const cucorei_edit *edit, cucore_node *handle,
                                                  cucorei_allocation_node **allocation) {
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_find_node(edit, handle, &node));
    return (*allocation = node->allocation) != NULL
               ? CUCORE_OK
               : CUCOREI_INVALID("the node was not added as an allocation");
}

/* Leaves no node behind if it fails, as far as the driver lets it. */
static cucore_status cucorei_insert_node(const cucorei_edit *edit,
                                         const cucore_node_options *options, cucorei_draft *draft,
                                         const cucorei_capture_info *place, cucorei_node *node,
                                         cucorei_CUgraphNode *added) {
    cucorei_CUgraphNode handle = NULL;
    CUCOREI_TRY(CUCOREI_CU_OR(
        GraphAddNode, (&handle, node->graph, place->last, place->last_count, &draft->params),
        INVALID_VALUE, INVALID_ARGUMENT,
        "the driver refuses the node: a dependency is repeated, its condition is another graph's "
        "or is taken, its allocation is freed already, or a body cannot have its kind"));
    cucore_status status = cucorei_set_attributes(handle, node, &draft->launch.config);
    if (status == CUCORE_OK && options->stream)
        status = CUCOREI_CU(StreamUpdateCaptureDependencies,
                            (cucorei_stream_handle(options->stream), &handle, 1,
                             CUCOREI_CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    if (status == CUCORE_OK)
        *added = handle;
    else if (cucorei_cu.GraphDestroyNode(handle) != CUCOREI_CUDA_SUCCESS)
        edit->root->broken = true; /* it names what we will not hold */
    return status;
}

static void cucorei_complete_node(cucorei_node *node, const cucorei_draft *draft) {
    node->holdings = draft->work.capture;
    if (node->kind >= CUCORE_NODE_IF) {
        node->bodies = draft->params.as.conditional.phGraph_out;
        node->body_count = draft->params.as.conditional.size;
    }
    if ((node->allocation = draft->allocation) == NULL) return;
    node->allocation->block.pointer = (void *)(uintptr_t)draft->params.as.alloc.dptr;
    node->allocation->block.size = draft->params.as.alloc.bytesize;
}

static cucore_status cucorei_add_node(cucorei_edit *edit, const cucore_node_options *options,
                                      cucorei_draft *draft, cucorei_CUgraphNode *added) {
    cucorei_definition *definition = &edit->root->definition;
    cucorei_allocation_node *freed = NULL;
    cucorei_capture_info place;
    CUCOREI_TRY(cucorei_find_place(edit, options, &place));
    if (options->kind == CUCORE_NODE_FREE)
        CUCOREI_TRY(cucorei_find_allocation_node(edit, options->allocation, &freed));
    if (freed) draft->params.as.freed = cucorei_address(freed->block.pointer);
    cucorei_node *node =
        cucorei_new_node(definition, edit->graph->definition.handle, options->kind);
    CUCOREI_GOT(node);
    cucore_status status = cucorei_add_to_holdings(definition->holdings, draft->work.capture);
    if (status == CUCORE_OK)
        status = cucorei_insert_node(edit, options, draft, &place, node, added);
    cucorei_note_reshaped(edit->root);
    if (status != CUCORE_OK) {
        edit->garbage = cucorei_take_from_holdings(definition->holdings, draft->work.capture);
        cucorei_free(node);
        return status;
    }
    if (freed) cucorei_store(&freed->freed_in_graph, 1);
    cucorei_complete_node(node, draft);
    cucorei_file_node(definition, *added, node);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_add_node(cucore_graph *graph,
                                                  const cucore_node_options *options,
                                                  cucore_node **node) {
    cucorei_CUgraphNode added = NULL;
    cucorei_draft draft;
    cucorei_edit edit;
    CUCOREI_ENTER();
    cucore_status status = cucorei_begin_draft(&draft, graph, options);
    if (status == CUCORE_OK && (status = cucorei_edit_begin(&edit, graph)) == CUCORE_OK)
        status = cucorei_edit_end(&edit, cucorei_add_node(&edit, options, &draft, &added));
    if (node) *node = added;
    return cucorei_end_draft(&draft, options, status);
}

/* Changes the executable too if that is quick, and else leaves it to the next launch. */
static cucore_status cucorei_apply_draft(const cucorei_edit *edit, cucorei_CUgraphNode handle,
                                         cucorei_node *node, cucorei_draft *draft) {
    cucore_graph *root = edit->root;
    bool simple = !node->attributes && !draft->launch.config.numAttrs;
    bool quick = simple && root->executable && root->keyed && !root->stale && !edit->graph->is_body;
    root->stale = true;
    root->ready = false;
    cucore_status status = cucorei_clear_attributes(handle, node);
    if (status == CUCORE_OK) status = CUCOREI_CU(GraphNodeSetParams, (handle, &draft->params));
    if (status == CUCORE_OK) status = cucorei_set_attributes(handle, node, &draft->launch.config);
    if (status != CUCORE_OK && !simple)
        root->broken = true; /* the node is neither the old nor the new */
    if (status == CUCORE_OK && quick)
        root->stale = cucorei_cu.GraphExecNodeSetParams(root->executable, handle, &draft->params) !=
                      CUCOREI_CUDA_SUCCESS;
    return status;
}

static cucore_status cucorei_set_node(cucorei_edit *edit, cucore_node *handle,
                                      cucore_node_kind kind, cucorei_draft *draft) {
    cucorei_holdings *all = edit->root->definition.holdings;
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_find_node(edit, handle, &node));
    if (kind == CUCORE_NODE_EMPTY || kind > CUCORE_NODE_CHILD)
        return CUCOREI_UNSUPPORTED(
            "only kernel, copy, fill, call, event and child nodes can be changed");
    if (kind != node->kind)
        return CUCOREI_INVALID("the node is of kind %d, and cannot become one of kind %d",
                               (int)node->kind, (int)kind);
    CUCOREI_TRY(cucorei_prepare_retirement(edit));
    CUCOREI_TRY(cucorei_add_to_holdings(all, draft->work.capture));
    cucore_status status = cucorei_apply_draft(edit, handle, node, draft);
    if (status != CUCORE_OK) {
        cucorei_drop(
            cucorei_take_from_holdings(all, draft->work.capture)); /* the draft holds them still */
        return status;
    }
    cucorei_retire(edit, node);
    node->holdings = draft->work.capture;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_set_node(cucore_graph *graph, cucore_node *node,
                                                  const cucore_node_options *options) {
    cucorei_draft draft;
    cucorei_edit edit;
    CUCOREI_ENTER();
    cucore_status status = cucorei_begin_draft(&draft, graph, options);
    if (status == CUCORE_OK && (status = cucorei_edit_begin(&edit, graph)) == CUCORE_OK)
        status = cucorei_edit_end(&edit, cucorei_set_node(&edit, node, options->kind, &draft));
    return cucorei_end_draft(&draft, options, status);
}

static void cucorei_note_enabled(cucore_graph *root, cucorei_node *node, bool enabled) {
    root->disabled += (uint32_t)!enabled - (uint32_t)node->disabled;
    node->disabled = !enabled;
}

static cucore_status cucorei_enable_node(const cucorei_edit *edit, cucore_node *handle,
                                         bool enabled) {
    cucore_graph *root = edit->root;
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_find_node(edit, handle, &node));
    if (edit->graph->is_body || node->kind < CUCORE_NODE_KERNEL || node->kind > CUCORE_NODE_FILL)
        return CUCOREI_UNSUPPORTED(
            "only kernel, copy and fill nodes outside bodies can be disabled");
    if (node->disabled == !enabled) return CUCORE_OK;
    if (root->executable && root->keyed)
        CUCOREI_TRY(CUCOREI_CU(GraphNodeSetEnabled, (root->executable, handle, enabled)));
    else
        cucorei_drop_executable(root);
    cucorei_note_enabled(root, node, enabled);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_enable_node(cucore_graph *graph, cucore_node *node,
                                                     bool enabled) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_EDITING(graph, cucorei_enable_node(&edit, node, enabled));
}

static cucore_status cucorei_remove_node(cucorei_edit *edit, cucore_node *handle) {
    cucore_graph *root = edit->root;
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_find_node(edit, handle, &node));
    CUCOREI_TRY(cucorei_need_closed(root));
    if (node->bodies) return CUCOREI_UNSUPPORTED("a conditional node cannot be removed");
    CUCOREI_TRY(cucorei_prepare_retirement(edit));
    CUCOREI_TRY(CUCOREI_CU_OR(GraphDestroyNode, (handle), NOT_SUPPORTED, UNSUPPORTED,
                              "the driver removes no node from a graph that allocates"));
    if (node->disabled) cucorei_drop_executable(root);
    cucorei_note_enabled(root, node, true);
    cucorei_retire(edit, node);
    cucorei_free(cucorei_table_remove(&root->definition.nodes, (uintptr_t)handle));
    cucorei_note_reshaped(root);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_remove_node(cucore_graph *graph, cucore_node *node) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_EDITING(graph, cucorei_remove_node(&edit, node));
}

static cucore_status cucorei_get_allocation(const cucorei_edit *edit, cucore_node *handle,
                                            cucore_span *span) {
    cucorei_allocation_node *allocation = NULL;
    CUCOREI_TRY(cucorei_find_allocation_node(edit, handle, &allocation));
    *span = cucorei_span(allocation->block.pointer, allocation->block.size, NULL);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_get_allocation(cucore_graph *graph, cucore_node *node,
                                                        cucore_span *span) {
    CUCOREI_ENTER_WITH(span);
    CUCOREI_RETURN_EDITING(graph, cucorei_get_allocation(&edit, node, span));
}

/* ---- A graph's edges, its conditions and bodies, and listing its nodes ---- */

static cucore_status cucorei_change_edge(const cucorei_edit *edit, cucore_node *before,
                                         cucore_node *after, bool adds) {
    cucore_node *const ends[] = {before, after};
    cucorei_CUgraph graph = edit->graph->definition.handle;
    CUCOREI_TRY(cucorei_check_nodes(edit, ends, 2));
    if (before == after) return CUCOREI_INVALID("a node cannot come after itself");
    CUCOREI_TRY(
        adds
            ? CUCOREI_CU_OR(GraphAddDependencies, (graph, &before, &after, 1), INVALID_VALUE,
                            INVALID_ARGUMENT, "the graph has this dependency already")
            : CUCOREI_CU_OR(GraphRemoveDependencies, (graph, &before, &after, 1), INVALID_VALUE,
                            INVALID_ARGUMENT, "the graph has no such dependency, or it allocates"));
    cucorei_note_reshaped(edit->root);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_add_dependency(cucore_graph *graph, cucore_node *before,
                                                        cucore_node *after) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_EDITING(graph, cucorei_change_edge(&edit, before, after, true));
}

CUDA_CORE_API cucore_status cucore_graph_remove_dependency(cucore_graph *graph, cucore_node *before,
                                                           cucore_node *after) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_EDITING(graph, cucorei_change_edge(&edit, before, after, false));
}

typedef enum cucorei_relation {
    CUCOREI_ALL_NODES,
    CUCOREI_DEPENDENCIES,
    CUCOREI_DEPENDENTS
} cucorei_relation;

static cucore_status cucorei_ask_for_nodes(const cucorei_edit *edit, cucorei_relation relation,
                                           cucore_node *of, cucore_node **nodes, size_t *count) {
    if (relation == CUCOREI_ALL_NODES)
        return CUCOREI_CU(GraphGetNodes, (edit->graph->definition.handle, nodes, count));
    return relation == CUCOREI_DEPENDENCIES
               ? CUCOREI_CU(GraphNodeGetDependencies, (of, nodes, count))
               : CUCOREI_CU(GraphNodeGetDependentNodes, (of, nodes, count));
}

static cucore_status cucorei_list_nodes(const cucorei_edit *edit, cucorei_relation relation,
                                        cucore_node *of, cucore_node **nodes, size_t capacity,
                                        size_t *count) {
    size_t total = 0;
    if (capacity) CUCOREI_NEED(nodes);
    if (relation != CUCOREI_ALL_NODES) CUCOREI_TRY(cucorei_check_nodes(edit, &of, 1));
    CUCOREI_TRY(cucorei_ask_for_nodes(edit, relation, of, NULL, &total));
    if ((capacity = CUCOREI_MIN(capacity, total)) != 0)
        CUCOREI_TRY(cucorei_ask_for_nodes(edit, relation, of, nodes, &capacity));
    *count = total;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_list_nodes(cucore_graph *graph, cucore_node **nodes,
                                                    size_t capacity, size_t *count) {
    CUCOREI_ENTER_WITH(count);
    CUCOREI_RETURN_EDITING(
        graph, cucorei_list_nodes(&edit, CUCOREI_ALL_NODES, NULL, nodes, capacity, count));
}

CUDA_CORE_API cucore_status cucore_graph_list_dependencies(cucore_graph *graph, cucore_node *node,
                                                           cucore_node **nodes, size_t capacity,
                                                           size_t *count) {
    CUCOREI_ENTER_WITH(count);
    CUCOREI_RETURN_EDITING(
        graph, cucorei_list_nodes(&edit, CUCOREI_DEPENDENCIES, node, nodes, capacity, count));
}

CUDA_CORE_API cucore_status cucore_graph_list_dependents(cucore_graph *graph, cucore_node *node,
                                                         cucore_node **nodes, size_t capacity,
                                                         size_t *count) {
    CUCOREI_ENTER_WITH(count);
    CUCOREI_RETURN_EDITING(
        graph, cucorei_list_nodes(&edit, CUCOREI_DEPENDENTS, node, nodes, capacity, count));
}

static cucore_status cucorei_get_node_kind(const cucorei_edit *edit, cucore_node *handle,
                                           cucore_node_kind *kind) {
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_find_node(edit, handle, &node));
    *kind = node->kind;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_get_node_kind(cucore_graph *graph, cucore_node *node,
                                                       cucore_node_kind *kind) {
    CUCOREI_ENTER_WITH(kind);
    CUCOREI_RETURN_EDITING(graph, cucorei_get_node_kind(&edit, node, kind));
}

CUDA_CORE_API cucore_status cucore_graph_find_copied_node(cucore_graph *copy, cucore_node *original,
                                                          cucore_node **node) {
    CUCOREI_ENTER_WITH(node);
    CUCOREI_NEED(original);
    CUCOREI_RETURN_EDITING(
        copy, CUCOREI_CU_OR(GraphNodeFindInClone, (node, original, copy->definition.handle),
                            INVALID_VALUE, NOT_FOUND, "the graph has no copy of this node"));
}

static cucore_status cucorei_add_condition(const cucorei_edit *edit, unsigned initial,
                                           uint64_t *condition) {
    CUCOREI_NEED_CALL(GraphConditionalHandleCreate, "a condition");
    cucorei_note_reshaped(edit->root);
    return CUCOREI_CU(GraphConditionalHandleCreate,
                      (condition, edit->graph->definition.handle,
                       cucorei_graph_context(edit->graph)->state->handle, initial,
                       CUCOREI_CU_GRAPH_COND_ASSIGN_DEFAULT));
}

CUDA_CORE_API cucore_status cucore_graph_add_condition(cucore_graph *graph, unsigned initial,
                                                       uint64_t *condition) {
    CUCOREI_ENTER_WITH(condition);
    CUCOREI_RETURN_EDITING(graph, cucorei_add_condition(&edit, initial, condition));
}

static cucore_status cucorei_get_body(const cucorei_edit *edit, cucore_node *handle, unsigned index,
                                      cucore_graph **body) {
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_find_node(edit, handle, &node));
    if (index >= node->body_count)
        return CUCOREI_INVALID("the node has %u bodies, so none of index %u", node->body_count,
                               index);
    CUCOREI_GOT(*body = CUCOREI_NEW(cucore_graph, cucorei_graph_class, edit->root, NULL));
    (*body)->definition.handle = node->bodies[index];
    (*body)->generation = edit->root->generation;
    (*body)->is_body = true;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_from_body(cucore_graph *graph, cucore_node *node,
                                                   unsigned index, cucore_graph **body) {
    CUCOREI_ENTER_WITH(body);
    CUCOREI_RETURN_EDITING(graph, cucorei_get_body(&edit, node, index, body));
}

/* ---- Captures begun through this library ---- */

typedef struct cucorei_capture {
    cucorei_object object; /* the parent is its stream */
    cucore_graph *graph; /* a reference; made beforehand, so that ending cannot run out of memory */
    cucorei_holdings *holdings;            /* held, and the graph's or among those */
    const cucore_capture_options *options; /* while it begins */
    bool adds;                             /* to a graph that was there before */
    const cucorei_thread *thread; /* for a per-thread stream, the only one that can end it */
    bool open;
} cucorei_capture;

/* Needs the stream's scope. */
static cucore_status cucorei_close_capture(cucore_stream *stream, cucorei_capture *capture) {
    cucorei_capture_info info;
    cucorei_CUgraph handle = NULL;
    capture->open = false;
    cucorei_fetch_sub(&stream->state->open_captures, 1);
    if (cucorei_get_capture_info(stream, &info) == CUCORE_OK &&
        (!info.status || (info.status == CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE &&
                          info.id != capture->holdings->capture_id))) {
        cucorei_hold(capture->holdings); /* the graph is someone else's now, and we cannot know how
                                            long it lives */
        return CUCOREI_INVALID(
            "the capture was ended through the driver, so what it named is never freed");
    }
    cucorei_CUresult result = cucorei_cu.StreamEndCapture(cucorei_stream_handle(stream), &handle);
    cucorei_unlist_holdings(capture->holdings);
    return cucorei_checked(result,
                           "the capture was broken, and the stream is usable again: ending it");
}

/* A broken capture's graph is gone. If that is a body, the driver crashes on any use
 * of the rest. */
static cucore_status cucorei_end_capture(cucorei_capture *capture) {
    cucore_stream *stream = (cucore_stream *)capture->object.parent;
    cucore_graph *root = cucorei_root_of(capture->graph);
    cucorei_scope scope;
    (void)cucorei_enter(stream->state->handle, &scope); /* it must end whatever fails */
    cucorei_acquire(&root->lock);
    cucore_status status = cucorei_close_capture(stream, capture);
    if (!capture->adds && status == CUCORE_OK) cucorei_adopt(root, cucore_owned());
    if (status != CUCORE_OK) root->broken = true;
    root->captures--;
    cucorei_note_reshaped(root);
    cucorei_unlock(&root->lock);
    return cucorei_leave(&scope, status);
}

static bool cucorei_is_out_of_reach(const cucorei_capture *capture) {
    return capture->open && capture->thread && capture->thread != &cucorei_me;
}

static cucorei_verdict cucorei_destroy_capture(cucorei_object *object) {
    cucorei_capture *capture = (cucorei_capture *)object;
    if (cucorei_is_out_of_reach(capture)) return cucorei_later(object, (uintptr_t)capture | 1, 0);
    if (capture->open) (void)cucorei_end_capture(capture);
    cucorei_drop(capture->holdings);
    if (capture->graph) cucorei_unreference(&capture->graph->tracked.object);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_capture_class = {"capture", cucorei_destroy_capture, NULL,
                                                    CUCOREI_INTERNAL};

static cucore_status cucorei_start_recording(cucorei_CUstream stream,
                                             const cucorei_capture *capture) {
    const int mode = CUCOREI_CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!capture->adds) return CUCOREI_CU(StreamBeginCapture, (stream, mode));
    return CUCOREI_CU(StreamBeginCaptureToGraph,
                      (stream, capture->graph->definition.handle, capture->options->after, NULL,
                       capture->options->after_count, mode));
}

static cucore_status cucorei_open_capture(cucore_stream *stream, void *argument) {
    cucorei_capture *capture = (cucorei_capture *)argument;
    cucorei_CUstream handle = cucorei_stream_handle(stream);
    cucorei_CUgraph unwanted = NULL;
    cucorei_capture_info info;
    CUCOREI_TRY(cucorei_need_eager(stream, "beginning another capture"));
    if (cucorei_load(&stream->capture))
        return CUCOREI_INVALID("a capture begun through this stream has not been ended through it");
    CUCOREI_TRY(cucorei_prepare_for_capture(stream));
    CUCOREI_TRY(cucorei_start_recording(handle, capture));
    cucore_status status = cucorei_get_capture_info(stream, &info);
    if (status != CUCORE_OK) {
        if (!cucorei_cu.StreamEndCapture(handle, &unwanted) && !capture->adds)
            cucorei_cu.GraphDestroy(unwanted);
        return status;
    }
    cucorei_list_holdings(capture->holdings, info.id);
    capture->graph->definition.handle = info.graph;
    cucorei_root_of(capture->graph)->captures++;
    cucorei_note_reshaped(cucorei_root_of(capture->graph));
    capture->open = true;
    capture->thread = stream->per_thread ? &cucorei_me : NULL;
    cucorei_fetch_add(&stream->state->open_captures, 1);
    cucorei_store_pointer(&stream->capture, capture);
    return CUCORE_OK;
}

static cucore_status cucorei_begin_adding(cucorei_edit *edit, cucore_stream *stream,
                                          cucorei_capture *capture) {
    cucorei_holdings *all = edit->root->definition.holdings;
    CUCOREI_NEED_CALL(StreamBeginCaptureToGraph, "capturing into a graph");
    if (cucorei_graph_context(edit->graph)->state != stream->state)
        return CUCOREI_INVALID("the graph is of another context than the stream");
    CUCOREI_TRY(cucorei_check_nodes(edit, capture->options->after, capture->options->after_count));
    capture->adds = true;
    cucore_retain(capture->graph = edit->graph);
    CUCOREI_GOT(capture->holdings = cucorei_new_holdings());
    CUCOREI_TRY(cucorei_add_to_holdings(all, capture->holdings));
    cucore_status status = cucorei_change_stream(stream, cucorei_open_capture, capture);
    if (status != CUCORE_OK) edit->garbage = cucorei_take_from_holdings(all, capture->holdings);
    return status;
}

static cucore_status cucorei_begin_capture(cucore_stream *stream, cucorei_capture *capture,
                                           const cucore_capture_options *options) {
    capture->options = options;
    if (options && options->graph)
        CUCOREI_RETURN_EDITING(options->graph, cucorei_begin_adding(&edit, stream, capture));
    if (options && options->after_count)
        return CUCOREI_INVALID("nodes to come after need their graph");
    CUCOREI_TRY(cucorei_new_graph(cucorei_stream_context(stream), CUCOREI_OPTION(options, label),
                                  &capture->graph));
    cucorei_hold(capture->holdings = capture->graph->definition.holdings);
    return cucorei_change_stream(stream, cucorei_open_capture, capture);
}

CUDA_CORE_API cucore_status cucore_stream_begin_capture(cucore_stream *stream,
                                                        const cucore_capture_options *options) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_stream(stream));
    if (cucorei_load(&stream->object.counts) % CUCOREI_HOLD == 0)
        return CUCOREI_INVALID(
            "the stream is only lent; retain it, since its last release ends its capture");
    cucorei_capture *capture = CUCOREI_NEW(cucorei_capture, cucorei_capture_class, stream, NULL);
    CUCOREI_GOT(capture);
    cucore_status status = cucorei_begin_capture(stream, capture, options);
    if (status != CUCORE_OK) cucorei_drop(capture);
    return status;
}

static cucore_status cucorei_finish_capture(cucore_stream *stream, cucore_graph **graph) {
    CUCOREI_TRY(cucorei_check_stream(stream));
    cucorei_capture *capture = (cucorei_capture *)(uintptr_t)cucorei_swap(&stream->capture, 0);
    if (!capture)
        return CUCOREI_INVALID(
            "no capture was begun with cucore_stream_begin_capture on this stream");
    if (cucorei_is_out_of_reach(capture)) {
        cucorei_store_pointer(&stream->capture, capture);
        return CUCOREI_INVALID(
            "a capture of the per-thread stream can only be ended by its thread");
    }
    cucore_status status = cucorei_end_capture(capture);
    if (status == CUCORE_OK) {
        *graph = capture->graph;
        capture->graph = NULL;
    }
    cucorei_drop(capture);
    return status;
}

CUDA_CORE_API cucore_status cucore_stream_end_capture(cucore_stream *stream, cucore_graph **graph) {
    CUCOREI_ENTER_WITH(graph);
    return cucorei_finish_capture(stream, graph);
}

static const cucorei_capture *cucorei_capture_on(const cucore_stream *stream) {
    return cucorei_is(stream, &cucorei_stream_class)
               ? (const cucorei_capture *)cucorei_load_pointer(&stream->capture)
               : NULL;
}

CUDA_CORE_API cucore_graph *cucore_stream_graph(cucore_stream *stream) {
    const cucorei_capture *capture = cucorei_capture_on(stream);
    return capture ? capture->graph : NULL;
}

CUDA_CORE_API cucore_status cucore_graph_update_from_capture(cucore_graph *graph,
                                                             cucore_stream *stream,
                                                             bool *in_place) {
    const cucorei_capture *capture = cucorei_capture_on(stream);
    cucore_graph *captured = NULL;
    CUCOREI_ENTER();
    if (in_place) *in_place = false;
    CUCOREI_EXPECT(graph, cucorei_graph_class);
    if (capture && (capture->adds || capture->graph == graph))
        return CUCOREI_INVALID("an update needs a capture of a new graph; this one is still open");
    CUCOREI_TRY(cucorei_finish_capture(stream, &captured));
    return cucorei_update_graph(graph, captured, in_place);
}

CUDA_CORE_API cucore_status cucore_stream_is_capturing(cucore_stream *stream, bool *capturing) {
    cucorei_stream_mode mode = CUCOREI_EAGER;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(capturing);
    CUCOREI_TRY(cucorei_check_stream(stream));
    CUCOREI_TRY(cucorei_stream_scope(stream, &scope));
    CUCOREI_TRY(cucorei_leave(&scope, cucorei_get_stream_mode(stream, &mode)));
    *capturing = mode == CUCOREI_CAPTURING;
    return CUCORE_OK;
}

#endif /* CUDA_CORE_NO_GRAPH */

#if !defined(CUDA_CORE_NO_GRAPHICS)

/* ---- Arrays ---- */

/* A handle whose destruction waits for unrelated kernels. It owns a buffer, which so tracks it. */
typedef enum cucorei_storage_kind {
    CUCOREI_PLAIN_ARRAY,
    CUCOREI_MIPMAPPED_ARRAY,
    CUCOREI_MAPPED_RANGE
} cucorei_storage_kind;

typedef struct cucorei_storage {
    cucorei_object object; /* the parent is its context, or holds that */
    cucorei_CUcontext context;
    cucorei_storage_kind kind;
    void *handle; /* NULL until it is ours */
} cucorei_storage;

static cucore_status cucorei_free_storage(const cucorei_storage *storage) {
    if (storage->kind == CUCOREI_PLAIN_ARRAY)
        return CUCOREI_CU(ArrayDestroy, ((cucorei_CUarray)storage->handle));
    if (storage->kind == CUCOREI_MIPMAPPED_ARRAY)
        return CUCOREI_CU(MipmappedArrayDestroy, ((cucorei_CUmipmappedArray)storage->handle));
    return CUCOREI_CU(MemFree, (cucorei_address(storage->handle)));
}

static cucorei_verdict cucorei_destroy_storage(cucorei_object *object) {
    const cucorei_storage *storage = (const cucorei_storage *)object;
    cucorei_scope scope;
    if (!storage->handle) return CUCOREI_DONE;
    if (cucorei_me.patience == CUCOREI_NEVER_WAITS) return CUCOREI_BLOCKING;
    if (cucorei_enter_to_destroy(object, storage->context, &scope) != CUCOREI_DONE)
        return CUCOREI_LATER;
    cucorei_leave(&scope, cucorei_free_storage(storage));
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_storage_class = {"storage", cucorei_destroy_storage, NULL,
                                                    CUCOREI_INTERNAL};

/* A borrowed buffer of no memory yet, on the context's device. */
static cucore_status cucorei_new_backing(cucore_context *context, cucore_buffer **buffer) {
    cucore_buffer_options options = {
        NULL, context, NULL, {CUCORE_MEMORY_DEVICE, context->state->device}, false};
    return cucorei_wrap_memory(NULL, 0, cucore_borrowed(), options, buffer);
}

/* Gives such a buffer storage with no handle yet, and lends that; or NULL with the error set. */
static cucorei_storage *cucorei_add_storage(cucore_buffer *buffer, void *parent,
                                            cucorei_storage_kind kind) {
    cucorei_storage *storage = CUCOREI_NEW(cucorei_storage, cucorei_storage_class, parent, NULL);
    if (!storage) return NULL;
    storage->context = ((cucore_context *)cucorei_load_pointer(&buffer->context))->state->handle;
    storage->kind = kind;
    cucorei_adopt(buffer, cucorei_held_by(storage));
    return storage;
}

struct cucore_array {
    cucorei_object object;  /* the parent is its context */
    cucore_buffer *backing; /* held: it keeps the handles alive, and is what work names */
    cucorei_CUarray handle;
    cucorei_CUmipmappedArray mipmapped;
    cucore_array_shape shape;
};
CUCOREI_FITS_A_SLOT(cucore_array);

/* Its record is only for show: the backing has the one that counts. */
static cucorei_verdict cucorei_destroy_array(cucorei_object *object) {
    object->ownership.kind = CUCORE_BORROWED;
    cucorei_drop(((cucore_array *)object)->backing);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_array_class = {"array", cucorei_destroy_array, NULL, 0};

static cucorei_state *cucorei_array_state(const cucore_array *array) {
    return ((cucore_context *)array->object.parent)->state;
}

typedef struct cucorei_format {
    uint8_t code, bits, format;
} cucorei_format;

static const cucorei_format cucorei_formats[] = {
    {CUCORE_DTYPE_UINT, 8, CUCOREI_CU_AD_FORMAT_UNSIGNED_INT8},
    {CUCORE_DTYPE_UINT, 16, CUCOREI_CU_AD_FORMAT_UNSIGNED_INT16},
    {CUCORE_DTYPE_UINT, 32, CUCOREI_CU_AD_FORMAT_UNSIGNED_INT32},
    {CUCORE_DTYPE_INT, 8, CUCOREI_CU_AD_FORMAT_SIGNED_INT8},
    {CUCORE_DTYPE_INT, 16, CUCOREI_CU_AD_FORMAT_SIGNED_INT16},
    {CUCORE_DTYPE_INT, 32, CUCOREI_CU_AD_FORMAT_SIGNED_INT32},
    {CUCORE_DTYPE_FLOAT, 16, CUCOREI_CU_AD_FORMAT_HALF},
    {CUCORE_DTYPE_FLOAT, 32, CUCOREI_CU_AD_FORMAT_FLOAT}};

static cucore_status cucorei_format_of(cucore_dtype dtype, int *format) {
    char name[CUCORE_DTYPE_NAME_SIZE];
    for (size_t i = 0; i < CUCOREI_COUNT(cucorei_formats); i++) {
        *format = cucorei_formats[i].format;
        if (cucorei_formats[i].code == dtype.code && cucorei_formats[i].bits == dtype.bits &&
            (dtype.lanes == 1 || dtype.lanes == 2 || dtype.lanes == 4))
            return CUCORE_OK;
    }
    return CUCOREI_UNSUPPORTED("dtype %s is no image format: those are integers of 8, 16 or 32 "
                               "bits, float16 and float32, in 1, 2 or 4 lanes",
                               cucore_dtype_name(dtype, name));
}

static unsigned cucorei_most_levels(const cucore_array_shape *shape) {
    return 1 + cucorei_highest_bit(shape->width | shape->height | shape->depth | 1);
}

static cucore_status cucorei_check_array_shape(const cucore_array_shape *shape) {
    CUCOREI_NEED(shape);
    if (!shape->width || (shape->depth && !shape->height))
        return CUCOREI_INVALID("an array of %zu x %zu x %zu has a 0 that is not trailing",
                               shape->width, shape->height, shape->depth);
    if (shape->depth && shape->layers)
        return CUCOREI_INVALID("an array has depth or layers, not both");
    if (shape->cubemap && (shape->width != shape->height || !shape->layers || shape->layers % 6))
        return CUCOREI_INVALID("a cubemap has square faces, and a multiple of 6 layers");
    if (shape->gather && (!shape->height || shape->depth || shape->layers))
        return CUCOREI_INVALID("gather is for a 2-D array with no layers");
    if (shape->levels <= cucorei_most_levels(shape)) return CUCORE_OK;
    return CUCOREI_INVALID("%u levels are past the limit of %u for this size", shape->levels,
                           cucorei_most_levels(shape));
}

static cucore_status cucorei_describe_array(const cucore_array_shape *shape,
                                            cucorei_CUDA_ARRAY3D_DESCRIPTOR *described) {
    CUCOREI_TRY(cucorei_check_array_shape(shape));
    bool layered = shape->layers > (shape->cubemap ? 6u : 0u);
    described->Width = shape->width;
    described->Height = shape->height;
    described->Depth = shape->depth | shape->layers;
    described->NumChannels = shape->dtype.lanes;
    described->Flags = (unsigned)(layered * CUCOREI_CUDA_ARRAY3D_LAYERED |
                                  shape->cubemap * CUCOREI_CUDA_ARRAY3D_CUBEMAP |
                                  shape->surface * CUCOREI_CUDA_ARRAY3D_SURFACE_LDST |
                                  shape->gather * CUCOREI_CUDA_ARRAY3D_TEXTURE_GATHER |
                                  shape->color_attachment * CUCOREI_CUDA_ARRAY3D_COLOR_ATTACHMENT);
    return cucorei_format_of(shape->dtype, &described->Format);
}

/* Completes an array that has one of its handles. Needs the context's scope. */
static cucore_status cucorei_complete_array(cucore_array *array, unsigned levels) {
    cucorei_CUDA_ARRAY3D_DESCRIPTOR described;
    cucore_array_shape *shape = &array->shape;
    if (array->mipmapped)
        CUCOREI_TRY(CUCOREI_CU(MipmappedArrayGetLevel, (&array->handle, array->mipmapped, 0)));
    CUCOREI_TRY(CUCOREI_CU(Array3DGetDescriptor, (&described, array->handle)));
    for (size_t i = 0; i < CUCOREI_COUNT(cucorei_formats); i++)
        if (cucorei_formats[i].format == described.Format)
            shape->dtype = cucore_dtype_of(cucorei_formats[i].code, cucorei_formats[i].bits,
                                           (uint16_t)described.NumChannels);
    shape->width = described.Width;
    shape->height = described.Height;
    *(described.Flags & (CUCOREI_CUDA_ARRAY3D_LAYERED | CUCOREI_CUDA_ARRAY3D_CUBEMAP)
          ? &shape->layers
          : &shape->depth) = described.Depth;
    shape->cubemap = described.Flags & CUCOREI_CUDA_ARRAY3D_CUBEMAP;
    shape->surface = described.Flags & CUCOREI_CUDA_ARRAY3D_SURFACE_LDST;
    shape->gather = described.Flags & CUCOREI_CUDA_ARRAY3D_TEXTURE_GATHER;
    shape->color_attachment = described.Flags & CUCOREI_CUDA_ARRAY3D_COLOR_ATTACHMENT;
    shape->levels = levels;
    return levels <= cucorei_most_levels(shape) ? CUCORE_OK : cucorei_check_array_shape(shape);
}

/* An array with a borrowed backing and no handle. */
static cucore_status cucorei_new_array(cucore_context *context, const char *label,
                                       cucore_array **created) {
    cucore_array *array = CUCOREI_NEW(cucore_array, cucorei_array_class, context, label);
    CUCOREI_GOT(array);
    cucore_status status = cucorei_new_backing(context, &array->backing);
    if (status != CUCORE_OK) return cucorei_discard(array, status);
    cucorei_hide(array->backing);
    *created = array;
    return CUCORE_OK;
}

/* The last step of each constructor. */
static cucore_status cucorei_finish_array(cucore_array *fresh, cucore_status status,
                                          cucore_ownership record, cucore_array **array) {
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    fresh->object.ownership = record;
    *array = fresh;
    return CUCORE_OK;
}

static cucorei_CUresult cucorei_allocate_array(cucore_array *array,
                                               const cucorei_CUDA_ARRAY3D_DESCRIPTOR *described,
                                               unsigned levels) {
    return levels ? cucorei_cu.MipmappedArrayCreate(&array->mipmapped, described, levels)
                  : cucorei_cu.Array3DCreate(&array->handle, described);
}

/* Needs the context's scope. */
static cucore_status cucorei_create_array(cucore_array *array, const cucore_array_shape *shape,
                                          const cucorei_CUDA_ARRAY3D_DESCRIPTOR *described) {
    cucorei_storage *storage =
        cucorei_add_storage(array->backing, array->object.parent,
                            shape->levels ? CUCOREI_MIPMAPPED_ARRAY : CUCOREI_PLAIN_ARRAY);
    CUCOREI_GOT(storage);
    cucorei_catch_up(CUCOREI_MAY_BLOCK);
    cucorei_CUresult result = cucorei_allocate_array(array, described, shape->levels);
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) {
        CUCOREI_TRY(cucorei_reclaim(cucorei_array_state(array)));
        result = cucorei_allocate_array(array, described, shape->levels);
    }
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return CUCOREI_INVALID("an array of %zu x %zu x %zu is past the device's limits, which are "
                               "its attributes CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE* and _SURFACE*",
                               described->Width, described->Height, described->Depth);
    CUCOREI_TRY(cucorei_checked(result, "creating an array"));
    storage->handle = shape->levels ? (void *)array->mipmapped : (void *)array->handle;
    return cucorei_complete_array(array, shape->levels);
}

CUDA_CORE_API cucore_status cucore_array_create(cucore_context *context,
                                                const cucore_array_shape *shape,
                                                const cucore_array_options *options,
                                                cucore_array **array) {
    cucorei_CUDA_ARRAY3D_DESCRIPTOR described;
    cucore_array *fresh = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(array);
    CUCOREI_TRY(cucorei_describe_array(shape, &described));
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_new_array(context, CUCOREI_OPTION(options, label), &fresh));
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, cucorei_create_array(fresh, shape, &described));
    return cucorei_finish_array(fresh, status, cucore_owned(), array);
}

static cucore_status cucorei_take_array(cucore_array *array, unsigned levels,
                                        cucore_ownership ownership) {
    CUCOREI_TRY(cucorei_complete_array(array, levels));
    if (ownership.kind != CUCORE_OWNED) {
        cucorei_adopt(array->backing, ownership);
        return CUCORE_OK;
    }
    cucorei_storage *storage =
        cucorei_add_storage(array->backing, array->object.parent,
                            levels ? CUCOREI_MIPMAPPED_ARRAY : CUCOREI_PLAIN_ARRAY);
    CUCOREI_GOT(storage);
    storage->handle = levels ? (void *)array->mipmapped : (void *)array->handle;
    return CUCORE_OK;
}

/* handle is a mipmapped one if there are levels. */
static cucore_status cucorei_wrap_array(cucore_context *context, void *handle, unsigned levels,
                                        cucore_ownership ownership, cucore_array **array) {
    cucore_array *fresh = NULL;
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "array", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_hold_given_or_current(&context, "an array"));
    cucore_status status = cucorei_new_array(context, NULL, &fresh);
    cucorei_drop(context);
    CUCOREI_TRY(status);
    if (levels)
        fresh->mipmapped = (cucorei_CUmipmappedArray)handle;
    else
        fresh->handle = (cucorei_CUarray)handle;
    status = cucorei_enter(cucorei_array_state(fresh)->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, cucorei_take_array(fresh, levels, ownership));
    return cucorei_finish_array(fresh, status, ownership, array);
}

CUDA_CORE_API cucore_status cucore_array_from_handle(cucore_context *context,
                                                     struct CUarray_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_array **array) {
    CUCOREI_ENTER_WITH(array);
    return cucorei_wrap_array(context, handle, 0, ownership, array);
}

CUDA_CORE_API cucore_status cucore_array_from_mipmapped_handle(cucore_context *context,
                                                               struct CUmipmappedArray_st *handle,
                                                               unsigned levels,
                                                               cucore_ownership ownership,
                                                               cucore_array **array) {
    CUCOREI_ENTER_WITH(array);
    if (!levels) return CUCOREI_INVALID("a mipmapped array has at least 1 level");
    return cucorei_wrap_array(context, handle, levels, ownership, array);
}

static size_t cucorei_at_level(size_t extent, unsigned level) {
    return extent ? CUCOREI_MAX(extent >> level, 1) : 0;
}

static cucore_status cucorei_find_level(const cucore_array *array, unsigned level,
                                        cucorei_CUarray *handle, cucore_array_shape *shape) {
    CUCOREI_EXPECT(array, cucorei_array_class);
    if (level && level >= array->shape.levels)
        return CUCOREI_INVALID("there is no level %u in an array of %u", level,
                               CUCOREI_MAX(array->shape.levels, 1u));
    *handle = array->handle;
    *shape = array->shape;
    shape->width = cucorei_at_level(shape->width, level);
    shape->height = cucorei_at_level(shape->height, level);
    shape->depth = cucorei_at_level(shape->depth, level);
    shape->levels = 0;
    CUCOREI_TRY(cucorei_need_driver());
    if (!level) return CUCORE_OK;
    CUCOREI_RETURN_IN(cucorei_array_state(array)->handle,
                      CUCOREI_CU(MipmappedArrayGetLevel, (handle, array->mipmapped, level)));
}

CUDA_CORE_API cucore_status cucore_array_from_level(cucore_array *parent, unsigned level,
                                                    cucore_array **array) {
    cucorei_CUarray handle = NULL;
    cucore_array_shape shape;
    CUCOREI_ENTER_WITH(array);
    CUCOREI_TRY(cucorei_find_level(parent, level, &handle, &shape));
    CUCOREI_GOT(*array =
                    CUCOREI_NEW(cucore_array, cucorei_array_class, parent->object.parent, NULL));
    (*array)->handle = handle;
    (*array)->shape = shape;
    cucorei_hold((*array)->backing = parent->backing);
    (*array)->object.ownership = cucore_owner_ref(parent->backing, NULL, NULL);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUarray_st *cucore_array_handle(const cucore_array *array) {
    return cucorei_is(array, &cucorei_array_class) ? array->handle : NULL;
}

CUDA_CORE_API struct CUmipmappedArray_st *cucore_array_mipmapped_handle(const cucore_array *array) {
    return cucorei_is(array, &cucorei_array_class) && array->shape.levels ? array->mipmapped : NULL;
}

CUDA_CORE_API cucore_array_shape cucore_array_shape_of(const cucore_array *array) {
    static const cucore_array_shape none = {{0, 0, 0}, 0, 0, 0, 0, 0, false, false, false, false};
    return cucorei_is(array, &cucorei_array_class) ? array->shape : none;
}

CUDA_CORE_API cucore_context *cucore_array_context(const cucore_array *array) {
    return cucorei_is(array, &cucorei_array_class) ? (cucore_context *)array->object.parent : NULL;
}

CUDA_CORE_API cucore_status cucore_array_mark_used(cucore_array *array, cucore_stream *stream) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(array, cucorei_array_class);
    return cucorei_mark_used(array->backing, stream);
}

/* ---- Copies to, from and between arrays ---- */

/* A region that lies inside its array. */
typedef struct cucorei_box {
    cucorei_box_side side;
    size_t extents[3]; /* x, y, z, in elements */
    cucore_dtype dtype;
    cucore_buffer *backing;
} cucorei_box;

static cucore_status cucorei_find_box(const cucore_array *array, const cucore_region *region,
                                      cucorei_box *box) {
    static const cucore_region whole = {0, 0, 0, 0, 0, 0, 0};
    cucore_array_shape shape;
    if (!region) region = &whole;
    memset(box, 0, sizeof *box);
    CUCOREI_TRY(cucorei_find_level(array, region->level, &box->side.array, &shape));
    if (!shape.dtype.bits)
        return CUCOREI_UNSUPPORTED("the array's format has no dtype, so it cannot be copied");
    const size_t starts[3] = {region->x, region->y, region->z},
                 asked[3] = {region->width, region->height, region->depth};
    const size_t limits[3] = {shape.width, CUCOREI_MAX(shape.height, 1),
                              CUCOREI_MAX(shape.depth | shape.layers, 1)};
    for (int axis = 0; axis < 3; axis++) {
        if (starts[axis] >= limits[axis] || asked[axis] > limits[axis] - starts[axis])
            return CUCOREI_INVALID(
                "the region takes %zu from %zu along %c, where level %u of the array has %zu",
                asked[axis], starts[axis], "xyz"[axis], region -> level, limits[axis]);
        box->extents[axis] = asked[axis] ? asked[axis] : limits[axis] - starts[axis];
    }
    box->dtype = shape.dtype;
    box->backing = array->backing;
    box->side.type = CUCOREI_CU_MEMORYTYPE_ARRAY;
    box->side.x = region->x * cucore_dtype_size(shape.dtype);
    box->side.y = region->y;
    box->side.z = region->z;
    return CUCORE_OK;
}

static size_t cucorei_row_bytes(const cucorei_box *box) {
    return box->extents[0] * cucore_dtype_size(box->dtype);
}

static cucore_status cucorei_check_writable(const cucorei_box *box) {
    return box->backing->read_only ? CUCOREI_INVALID("target is read-only") : CUCORE_OK;
}

/* other is what the work is to know of the other side, which the driver knows as `there`. */
static cucore_status cucorei_copy_box(cucore_stream *stream, const cucorei_box *box,
                                      const cucorei_side *other, cucorei_box_side there,
                                      bool inwards) {
    cucorei_CUDA_MEMCPY3D copy = {inwards ? there : box->side, inwards ? box->side : there,
                                  cucorei_row_bytes(box), box->extents[1], box->extents[2]};
    cucorei_side array = {{NULL, 0, box->backing}, CUCORE_MEMORY_DEVICE, -1, false};
    if (inwards) CUCOREI_TRY(cucorei_check_writable(box));
    return cucorei_queue_box(stream, &array, other, &copy);
}

static cucore_status cucorei_copy_span_box(cucore_stream *stream, const cucorei_box *box,
                                           cucore_span span, bool inwards) {
    size_t size = cucorei_row_bytes(box) * box->extents[1] * box->extents[2];
    cucorei_side side;
    CUCOREI_TRY(inwards ? cucorei_check_span(&span, "source") : cucorei_check_target(&span));
    if (span.size != size)
        return CUCOREI_INVALID("the region of %zu x %zu x %zu has %zu bytes, but the span has %zu",
                               box->extents[0], box->extents[1], box->extents[2], size, span.size);
    CUCOREI_TRY(cucorei_side_of(&span, &side));
    return cucorei_copy_box(stream, box, &side,
                            cucorei_pitched_side(span.data, side.kind,
                                                 (long long)cucorei_row_bytes(box),
                                                 (long long)box->extents[1]),
                            inwards);
}

CUDA_CORE_API cucore_status cucore_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                 const cucore_region *region, cucore_span source) {
    cucorei_box box;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_find_box(target, region, &box));
    return cucorei_copy_span_box(stream, &box, source, true);
}

CUDA_CORE_API cucore_status cucore_copy_from_array(cucore_stream *stream, cucore_span target,
                                                   cucore_array *source,
                                                   const cucore_region *region) {
    cucorei_box box;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_find_box(source, region, &box));
    return cucorei_copy_span_box(stream, &box, target, false);
}

/* Matches a view's axes with channels, x, y and z, and gives its stride in bytes along each. */
static cucore_status cucorei_match_view(const cucore_view *view, const cucorei_box *box,
                                        long long strides[4]) {
    char names[2][CUCORE_DTYPE_NAME_SIZE];
    cucorei_list_text shape;
    bool whole = cucore_dtype_equal(view->dtype, box->dtype), fits = true;
    if (!whole &&
        !cucore_dtype_equal(view->dtype, cucore_dtype_of(box->dtype.code, box->dtype.bits, 1)))
        return CUCOREI_INVALID(
            "the view has dtype %s but the array has %s; a copy does not convert",
            cucore_dtype_name(view->dtype, names[0]), cucore_dtype_name(box->dtype, names[1]));
    const size_t extents[4] = {whole ? 1u : box->dtype.lanes, box->extents[0], box->extents[1],
                               box->extents[2]};
    long long item = (long long)cucore_dtype_size(view->dtype);
    int axis = view->ndim - 1;
    for (int i = 0; i < 4; i++) {
        while (axis >= 0 && view->shape[axis] == 1) axis--;
        strides[i] = i ? strides[i - 1] * (long long)extents[i - 1] : item;
        if (extents[i] == 1) continue;
        if (!(fits = axis >= 0 && (size_t)view->shape[axis] == extents[i])) break;
        strides[i] = view->strides[axis--] * item;
    }
    while (axis >= 0 && view->shape[axis] == 1) axis--;
    if (fits && axis < 0) return CUCORE_OK;
    return CUCOREI_INVALID(
        "the view has shape [%s], but the region is [%zu, %zu, %zu] with %zu channels",
        cucorei_list(&shape, view->shape, view->ndim), extents[3], extents[2], extents[1],
        extents[0]);
}

/* For layouts that the driver cannot copy. */
static cucore_status cucorei_copy_box_by_way_of(cucore_stream *stream, const cucorei_box *box,
                                                const cucore_view *view, bool inwards) {
    cucorei_extent extent;
    cucore_view dense;
    CUCOREI_TRY(cucorei_shape_view(view->dtype, view->ndim, view->shape, NULL, &dense, &extent));
    CUCOREI_TRY(cucorei_allocate_unseen(&dense, extent.count, stream));
    cucore_status status = inwards ? cucorei_copy_views(stream, &dense, view) : CUCORE_OK;
    if (status == CUCORE_OK)
        status = cucorei_copy_span_box(stream, box, cucore_view_span(&dense), inwards);
    if (status == CUCORE_OK && !inwards) status = cucorei_copy_views(stream, view, &dense);
    cucorei_unreference(&dense.buffer->tracked.object);
    return status;
}

static cucore_status cucorei_copy_view_box(cucore_stream *stream, const cucore_array *array,
                                           const cucore_region *region, const cucore_view *view,
                                           bool inwards) {
    cucorei_operand operand;
    cucorei_extent extent;
    cucorei_box box;
    long long strides[4];
    CUCOREI_TRY(cucorei_find_box(array, region, &box));
    CUCOREI_TRY(cucorei_check_view(view, inwards ? "source" : "target", &extent));
    CUCOREI_TRY(inwards ? cucorei_check_writable(&box) : cucorei_check_view_target(view));
    CUCOREI_TRY(cucorei_match_view(view, &box, strides));
    CUCOREI_TRY(cucorei_check_stream(stream));
    bool pitched = strides[0] == (long long)cucore_dtype_size(view->dtype) &&
                   strides[1] == (long long)cucore_dtype_size(box.dtype) &&
                   strides[2] >= (long long)cucorei_row_bytes(&box) && strides[2] <= INT32_MAX &&
                   cucorei_holds_rows(strides[3], strides[2], (long long)box.extents[1]);
    if (!pitched) return cucorei_copy_box_by_way_of(stream, &box, view, inwards);
    CUCOREI_TRY(cucorei_operand_of(view, &operand));
    return cucorei_copy_box(
        stream, &box, &operand.side,
        cucorei_pitched_side(view->data, operand.side.kind, strides[2], strides[3] / strides[2]),
        inwards);
}

CUDA_CORE_API cucore_status cucore_view_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                      const cucore_region *region,
                                                      const cucore_view *source) {
    CUCOREI_ENTER();
    return cucorei_copy_view_box(stream, target, region, source, true);
}

CUDA_CORE_API cucore_status cucore_view_copy_from_array(cucore_stream *stream,
                                                        const cucore_view *target,
                                                        cucore_array *source,
                                                        const cucore_region *region) {
    CUCOREI_ENTER();
    return cucorei_copy_view_box(stream, source, region, target, false);
}

static bool cucorei_ranges_meet(size_t a, size_t b, size_t length) {
    return a < b + length && b < a + length;
}

CUDA_CORE_API cucore_status cucore_array_copy(cucore_stream *stream, cucore_array *target,
                                              const cucore_region *target_region,
                                              cucore_array *source,
                                              const cucore_region *source_region) {
    cucorei_box to, from;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_find_box(target, target_region, &to));
    CUCOREI_TRY(cucorei_find_box(source, source_region, &from));
    if (!cucore_dtype_equal(to.dtype, from.dtype))
        return CUCOREI_INVALID("the arrays' dtypes differ; a copy does not convert");
    if (memcmp(to.extents, from.extents, sizeof to.extents) != 0)
        return CUCOREI_INVALID(
            "the target's region is %zu x %zu x %zu but the source's is %zu x %zu x %zu",
            to.extents[0], to.extents[1], to.extents[2], from.extents[0], from.extents[1],
            from.extents[2]);
    if (to.side.array == from.side.array &&
        cucorei_ranges_meet(to.side.x, from.side.x, cucorei_row_bytes(&to)) &&
        cucorei_ranges_meet(to.side.y, from.side.y, to.extents[1]) &&
        cucorei_ranges_meet(to.side.z, from.side.z, to.extents[2]))
        return CUCOREI_INVALID("target and source overlap, which the GPU cannot copy");
    cucorei_side other = {{NULL, 0, from.backing}, CUCORE_MEMORY_DEVICE, -1, false};
    return cucorei_copy_box(stream, &to, &other, from.side, true);
}

/* ---- Textures and surfaces ---- */

/* Either of them. It starts as a buffer does, so that an argument can name it. */
typedef struct cucorei_image {
    cucore_buffer buffer;   /* the parent is its context */
    cucore_buffer *backing; /* held; may be NULL */
    unsigned long long handle;
    bool is_surface;
} cucorei_image;
CUCOREI_FITS_A_SLOT(cucorei_image);

static cucorei_verdict cucorei_free_image(cucorei_image *image) {
    cucorei_object *object = &image->buffer.tracked.object;
    cucorei_scope scope;
    if (object->ownership.kind != CUCORE_OWNED) return CUCOREI_DONE;
    if (cucorei_enter_to_destroy(object, ((cucore_context *)object->parent)->state->handle,
                                 &scope) != CUCOREI_DONE)
        return CUCOREI_LATER;
    cucorei_leave(&scope, image->is_surface ? CUCOREI_CU(SurfObjectDestroy, (image->handle))
                                            : CUCOREI_CU(TexObjectDestroy, (image->handle)));
    return CUCOREI_DONE;
}

/* The backing knows of the work itself, and a mapped one must be unmapped in order now. */
static cucorei_verdict cucorei_destroy_image(cucorei_object *object) {
    cucorei_image *image = (cucorei_image *)object;
    cucore_buffer *backing = image->backing;
    image->backing = NULL;
    cucorei_verdict verdict = cucorei_outlive_work(&image->buffer.tracked, false);
    if (verdict == CUCOREI_DONE) verdict = cucorei_free_image(image);
    if (verdict == CUCOREI_DONE) cucorei_stop_tracking(&image->buffer.tracked);
    cucorei_drop(backing);
    return verdict;
}

static const cucorei_class cucorei_texture_class = {"texture", cucorei_destroy_image, NULL,
                                                    CUCOREI_TRACKED};
static const cucorei_class cucorei_surface_class = {"surface", cucorei_destroy_image, NULL,
                                                    CUCOREI_TRACKED};

static cucorei_image *cucorei_new_image(const cucorei_class *type, cucore_context *context,
                                        cucore_buffer *backing, const char *label) {
    cucorei_image *image = CUCOREI_NEW(cucorei_image, *type, context, label);
    if (!image) return NULL;
    image->buffer.root = &image->buffer;
    image->buffer.tracked.also = cucorei_tracking(backing);
    image->is_surface = type == &cucorei_surface_class;
    cucorei_hold(image->backing = backing);
    return image;
}

/* sampler is NULL for a surface. */
static cucore_status cucorei_create_image(cucorei_image *image,
                                          const cucorei_CUDA_RESOURCE_DESC *resource,
                                          const cucorei_CUDA_TEXTURE_DESC *sampler) {
    cucorei_scope scope;
    CUCOREI_GOT(image);
    cucore_status status = cucorei_enter(
        ((cucore_context *)image->buffer.tracked.object.parent)->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(
            &scope, sampler
                        ? CUCOREI_CU_OR(TexObjectCreate, (&image->handle, resource, sampler, NULL),
                                        INVALID_VALUE, INVALID_ARGUMENT,
                                        "the driver refuses the texture: its size is past the "
                                        "device's limits, or its options do not suit its format")
                        : CUCOREI_CU(SurfObjectCreate, (&image->handle, resource)));
    if (status != CUCORE_OK) return cucorei_discard(image, status);
    cucorei_adopt(image, cucore_owned());
    return CUCORE_OK;
}

static cucore_status cucorei_check_sampler(const cucore_texture_options *options,
                                           cucore_dtype dtype) {
    bool integers = dtype.bits && dtype.code != CUCORE_DTYPE_FLOAT;
    for (int axis = 0; axis < 3; axis++) {
        if ((unsigned)options->address[axis] > CUCORE_ADDRESS_MIRROR)
            return CUCOREI_INVALID("%d is no cucore_address_mode", (int)options->address[axis]);
        if (options->address[axis] >= CUCORE_ADDRESS_WRAP && !options->normalized_coordinates)
            return CUCOREI_INVALID("wrapping and mirroring need normalized_coordinates");
    }
    if (options->normalized_values && integers && dtype.bits > 16)
        return CUCOREI_INVALID("normalized_values is for integers of 8 or 16 bits");
    if ((options->linear || options->linear_levels) && integers && !options->normalized_values)
        return CUCOREI_INVALID("integers can be filtered only with normalized_values");
    return options->max_anisotropy <= 16
               ? CUCORE_OK
               : CUCOREI_INVALID("a max_anisotropy of %u is past the limit of 16",
                                 options->max_anisotropy);
}

static cucore_status cucorei_describe_sampler(const cucore_texture_options *options,
                                              cucore_dtype dtype, unsigned levels,
                                              cucorei_CUDA_TEXTURE_DESC *sampler) {
    static const int modes[] = {CUCOREI_CU_TR_ADDRESS_MODE_CLAMP, CUCOREI_CU_TR_ADDRESS_MODE_BORDER,
                                CUCOREI_CU_TR_ADDRESS_MODE_WRAP, CUCOREI_CU_TR_ADDRESS_MODE_MIRROR};
    cucore_texture_options defaults;
    if (!options) options = (cucore_texture_options *)memset(&defaults, 0, sizeof defaults);
    CUCOREI_TRY(cucorei_check_sampler(options, dtype));
    bool as_integers =
        dtype.bits && dtype.code != CUCORE_DTYPE_FLOAT && !options->normalized_values;
    memset(sampler, 0, sizeof *sampler);
    for (int axis = 0; axis < 3; axis++) sampler->addressMode[axis] = modes[options->address[axis]];
    sampler->filterMode = options->linear;
    sampler->mipmapFilterMode = options->linear_levels;
    sampler->flags =
        (unsigned)(as_integers * CUCOREI_CU_TRSF_READ_AS_INTEGER |
                   options->normalized_coordinates * CUCOREI_CU_TRSF_NORMALIZED_COORDINATES |
                   options->srgb * CUCOREI_CU_TRSF_SRGB |
                   options->exact_trilinear * CUCOREI_CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION |
                   options->seamless_cubemap * CUCOREI_CU_TRSF_SEAMLESS_CUBEMAP);
    sampler->maxAnisotropy = options->max_anisotropy;
    sampler->mipmapLevelBias = options->level_bias;
    sampler->minMipmapLevelClamp = options->min_level;
    sampler->maxMipmapLevelClamp =
        options->max_level > 0 || !levels ? options->max_level : (float)(levels - 1);
    memcpy(sampler->borderColor, options->border, sizeof options->border);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_texture_from_array(cucore_array *array,
                                                      const cucore_texture_options *options,
                                                      cucore_texture **texture) {
    cucorei_CUDA_RESOURCE_DESC resource;
    cucorei_CUDA_TEXTURE_DESC sampler;
    CUCOREI_ENTER_WITH(texture);
    CUCOREI_EXPECT(array, cucorei_array_class);
    bool mipmapped = array->shape.levels > 1;
    CUCOREI_TRY(
        cucorei_describe_sampler(options, array->shape.dtype, array->shape.levels, &sampler));
    if (mipmapped && !CUCOREI_OPTION(options, normalized_coordinates))
        return CUCOREI_INVALID("a texture of several levels needs normalized_coordinates");
    CUCOREI_TRY(cucorei_need_driver());
    memset(&resource, 0, sizeof resource);
    resource.resType =
        mipmapped ? CUCOREI_CU_RESOURCE_TYPE_MIPMAPPED_ARRAY : CUCOREI_CU_RESOURCE_TYPE_ARRAY;
    resource.res.array = mipmapped ? (void *)array->mipmapped : (void *)array->handle;
    cucorei_image *image = cucorei_new_image(&cucorei_texture_class, cucore_array_context(array),
                                             array->backing, CUCOREI_OPTION(options, label));
    CUCOREI_TRY(cucorei_create_image(image, &resource, &sampler));
    *texture = (cucore_texture *)(void *)image;
    return CUCORE_OK;
}

static cucore_status cucorei_check_alignment(int device, int attribute, size_t bytes,
                                             const char *what) {
    int alignment = 1;
    CUCOREI_TRY(cucorei_device_attribute(device, attribute, &alignment));
    if (alignment <= 0 || bytes % (size_t)alignment == 0) return CUCORE_OK;
    return CUCOREI_INVALID("a texture's %s must be a multiple of %d bytes, and is %zu past one",
                           what, alignment, bytes % (size_t)alignment);
}

static cucore_status cucorei_describe_texels(const cucore_view *view, int device,
                                             cucorei_CUDA_RESOURCE_DESC *resource) {
    size_t item = cucore_dtype_size(view->dtype), width = (size_t)view->shape[view->ndim - 1];
    bool pitched = view->ndim == 2;
    /* The stride of a single row means nothing, so it gets one that suits any device. */
    int64_t stride =
        pitched && view->shape[0] > 1 ? view->strides[0] : (int64_t)((width + 511) / 512 * 512);
    memset(resource, 0, sizeof *resource);
    CUCOREI_TRY(cucorei_format_of(view->dtype, &resource->res.memory.format));
    if ((width > 1 && view->strides[view->ndim - 1] != 1) || stride < (int64_t)width)
        return CUCOREI_INVALID("a texture needs dense rows that follow one another");
    resource->resType =
        pitched ? CUCOREI_CU_RESOURCE_TYPE_PITCH2D : CUCOREI_CU_RESOURCE_TYPE_LINEAR;
    resource->res.memory.devPtr = cucorei_address(view->data);
    resource->res.memory.numChannels = view->dtype.lanes;
    resource->res.memory.width = pitched ? width : width * item;
    resource->res.memory.height = pitched ? (size_t)view->shape[0] : 0;
    resource->res.memory.pitchInBytes = pitched ? (size_t)stride * item : 0;
    CUCOREI_TRY(cucorei_check_alignment(device, CUCOREI_CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT,
                                        (uintptr_t)view->data, "address"));
    return cucorei_check_alignment(device, CUCOREI_CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT,
                                   resource->res.memory.pitchInBytes, "row stride");
}

CUDA_CORE_API cucore_status cucore_texture_from_view(cucore_context *context,
                                                     const cucore_view *view,
                                                     const cucore_texture_options *options,
                                                     cucore_texture **texture) {
    cucorei_CUDA_RESOURCE_DESC resource;
    cucorei_CUDA_TEXTURE_DESC sampler;
    cucorei_extent extent;
    CUCOREI_ENTER_WITH(texture);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_check_view(view, "view", &extent));
    if (!extent.count || view->ndim < 1 || view->ndim > 2)
        return CUCOREI_INVALID("a texture needs a view of rank 1 or 2 that is not empty");
    if (view->location.kind == CUCORE_MEMORY_HOST)
        return CUCOREI_INVALID("a texture cannot be over ordinary host memory");
    CUCOREI_TRY(cucorei_describe_sampler(options, view->dtype, 0, &sampler));
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_describe_texels(view, context->state->device, &resource));
    cucorei_image *image = cucorei_new_image(&cucorei_texture_class, context, view->buffer,
                                             CUCOREI_OPTION(options, label));
    CUCOREI_TRY(cucorei_create_image(image, &resource, &sampler));
    *texture = (cucore_texture *)(void *)image;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_surface_from_array(cucore_array *array,
                                                      const cucore_surface_options *options,
                                                      cucore_surface **surface) {
    cucorei_CUDA_RESOURCE_DESC resource;
    CUCOREI_ENTER_WITH(surface);
    CUCOREI_EXPECT(array, cucorei_array_class);
    if (!array->shape.surface)
        return CUCOREI_INVALID("the array was not made for surfaces; set surface in its shape, or "
                               "in its graphics options");
    CUCOREI_TRY(cucorei_need_driver());
    memset(&resource, 0, sizeof resource);
    resource.res.array = array->handle;
    cucorei_image *image = cucorei_new_image(&cucorei_surface_class, cucore_array_context(array),
                                             array->backing, CUCOREI_OPTION(options, label));
    CUCOREI_TRY(cucorei_create_image(image, &resource, NULL));
    *surface = (cucore_surface *)(void *)image;
    return CUCORE_OK;
}

static cucore_status cucorei_wrap_image(const cucorei_class *type, cucore_context *context,
                                        unsigned long long handle, cucore_ownership ownership,
                                        void **wrapped) {
    CUCOREI_TRY(cucorei_check_ownership(&ownership, type->name, CUCORE_OWNED));
    if (!handle) return CUCOREI_INVALID("handle is 0");
    CUCOREI_TRY(cucorei_hold_given_or_current(&context, "a texture or surface"));
    cucorei_image *image = cucorei_new_image(type, context, NULL, NULL);
    cucorei_drop(context);
    CUCOREI_GOT(image);
    image->handle = handle;
    cucorei_adopt(*wrapped = image, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_texture_from_handle(cucore_context *context,
                                                       unsigned long long handle,
                                                       cucore_ownership ownership,
                                                       cucore_texture **texture) {
    void *image = NULL;
    CUCOREI_ENTER_WITH(texture);
    CUCOREI_TRY(cucorei_wrap_image(&cucorei_texture_class, context, handle, ownership, &image));
    *texture = (cucore_texture *)image;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_surface_from_handle(cucore_context *context,
                                                       unsigned long long handle,
                                                       cucore_ownership ownership,
                                                       cucore_surface **surface) {
    void *image = NULL;
    CUCOREI_ENTER_WITH(surface);
    CUCOREI_TRY(cucorei_wrap_image(&cucorei_surface_class, context, handle, ownership, &image));
    *surface = (cucore_surface *)image;
    return CUCORE_OK;
}

static unsigned long long cucorei_image_handle(const void *image, const cucorei_class *type) {
    return cucorei_is(image, type) ? ((const cucorei_image *)image)->handle : 0;
}

CUDA_CORE_API unsigned long long cucore_texture_handle(const cucore_texture *texture) {
    return cucorei_image_handle(texture, &cucorei_texture_class);
}

CUDA_CORE_API unsigned long long cucore_surface_handle(const cucore_surface *surface) {
    return cucorei_image_handle(surface, &cucorei_surface_class);
}

static cucore_arg cucorei_image_argument(const void *image, const cucorei_class *type) {
    if (!cucorei_is(image, type)) return cucorei_arg(CUCORE_ARG_DEAD, NULL, 0, NULL);
    cucore_arg arg = cucore_arg_ullong(((const cucorei_image *)image)->handle);
    arg.buffer = &((const cucorei_image *)image)->buffer;
    return arg;
}

CUDA_CORE_API cucore_arg cucore_arg_texture(const cucore_texture *texture) {
    return cucorei_image_argument(texture, &cucorei_texture_class);
}

CUDA_CORE_API cucore_arg cucore_arg_surface(const cucore_surface *surface) {
    return cucorei_image_argument(surface, &cucorei_surface_class);
}

/* ---- Graphics resources: registering ---- */

struct cucore_graphics {
    cucorei_object object; /* the parent is its context */
    cucorei_CUgraphicsResource handle;
    cucore_mr *mr; /* shares its counts; "frees" what was mapped by unmapping it */
    cucorei_atomic mapped;
    cucorei_atomic is_gl; /* a foreign one is taken for that once a GL context is current with it */
    unsigned levels;
    bool read_only;
    bool is_image; /* known from its first mapping on */
};

static cucorei_state *cucorei_graphics_state(const cucore_graphics *graphics) {
    return ((cucore_context *)graphics->object.parent)->state;
}

static cucorei_CUresult cucorei_ask_gl(int *device) {
    unsigned count = 0;
    cucorei_CUresult result =
        cucorei_cu.GLGetDevices(&count, device, 1, CUCOREI_CU_GL_DEVICE_LIST_ALL);
    return result || count ? result : (int)CUCOREI_CUDA_ERROR_NO_DEVICE;
}

/* The second is what comes of a machine whose GL libraries the driver cannot use. */
static bool cucorei_lacks_gl(cucorei_CUresult result) {
    return result == CUCOREI_CUDA_ERROR_INVALID_GRAPHICS_CONTEXT ||
           result == CUCOREI_CUDA_ERROR_OPERATING_SYSTEM;
}

/* An unmap that fails for want of a GL context cannot be made again, so this comes first. */
static bool cucorei_can_reach(const cucore_graphics *graphics) {
    int device = 0;
    if (!cucorei_load(&graphics->is_gl) || cucorei_me.shutting_down) return true;
    cucorei_CUresult result = cucorei_ask_gl(&device);
    return !cucorei_lacks_gl(result) && result != CUCOREI_CUDA_ERROR_NO_DEVICE;
}

static cucore_status cucorei_checked_gl(cucorei_CUresult result, const char *what) {
    if (result == CUCOREI_CUDA_ERROR_NO_DEVICE)
        return CUCOREI_FAIL(
            CUCORE_ERROR_NO_DEVICE,
            "the current GL context runs on no CUDA device; make it on the NVIDIA GPU");
    if (!cucorei_lacks_gl(result)) return cucorei_checked(result, what);
    cucorei_set_error(
        CUCORE_ERROR_INVALID_ARGUMENT, result,
        "%s needs a GL context of the NVIDIA driver current on this thread, and there is none",
        what);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}

CUDA_CORE_API cucore_status cucore_device_find_by_gl_context(int *device) {
    int found = 0;
    CUCOREI_ENTER_WITH(device);
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_checked_gl(cucorei_ask_gl(&found), "finding its device"));
    *device = found;
    return CUCORE_OK;
}

static cucorei_verdict cucorei_destroy_graphics(cucorei_object *object) {
    cucore_graphics *graphics = (cucore_graphics *)object;
    cucorei_scope scope;
    if (object->ownership.kind == CUCORE_OWNED) {
        if (!cucorei_can_reach(graphics)) return cucorei_later(object, (uintptr_t)graphics | 1, 0);
        if (cucorei_me.patience == CUCOREI_NEVER_WAITS) return CUCOREI_BLOCKING;
        if (cucorei_enter_to_destroy(object, cucorei_graphics_state(graphics)->handle, &scope) !=
            CUCOREI_DONE)
            return CUCOREI_LATER;
        cucorei_leave(&scope,
                      cucorei_checked_gl(cucorei_cu.GraphicsUnregisterResource(graphics->handle),
                                         "unregistering"));
    }
    if (graphics->mr) cucorei_free_slot(&graphics->mr->object);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_graphics_class = {"graphics resource", cucorei_destroy_graphics,
                                                     NULL, 0};

/* A borrowed one with no handle, or NULL with the error set. */
static cucore_graphics *cucorei_new_graphics(cucore_context *context,
                                             const cucore_graphics_options *options) {
    cucore_graphics *graphics = CUCOREI_NEW(cucore_graphics, cucorei_graphics_class, context,
                                            CUCOREI_OPTION(options, label));
    if (!graphics) return NULL;
    if ((graphics->mr = CUCOREI_NEW(cucore_mr, cucorei_mr_class, NULL, NULL)) == NULL) {
        (void)cucorei_discard(graphics, CUCORE_OK);
        return NULL;
    }
    graphics->mr->object.counter = &graphics->object;
    graphics->mr->location = cucorei_location(CUCORE_MEMORY_DEVICE, context->state->device);
    graphics->mr->self = graphics;
    graphics->levels = CUCOREI_OPTION(options, levels);
    graphics->read_only = options && options->read_only;
    return graphics;
}

/* target is 0 for a buffer. Needs the context's scope. */
static cucore_status cucorei_register_gl(cucore_graphics *graphics, unsigned name, unsigned target,
                                         unsigned flags) {
    const char *noun = target ? "image" : "buffer";
    cucorei_catch_up(CUCOREI_MAY_BLOCK); /* an earlier registration of it may be waiting to go */
    cucorei_CUresult result =
        target ? cucorei_cu.GraphicsGLRegisterImage(&graphics->handle, name, target, flags)
               : cucorei_cu.GraphicsGLRegisterBuffer(&graphics->handle, name, flags);
    int device = 0;
    graphics->is_gl = 1;
    /* With no GL context, registering says only that a value is invalid. */
    cucorei_CUresult reach = result ? cucorei_ask_gl(&device) : result;
    if (reach == CUCOREI_CUDA_ERROR_INVALID_GRAPHICS_CONTEXT ||
        reach == CUCOREI_CUDA_ERROR_NO_DEVICE)
        return cucorei_checked_gl(reach, "registering");
    if (result == CUCOREI_CUDA_ERROR_INVALID_HANDLE)
        return CUCOREI_INVALID("the current GL context has no %s named %u; has it been bound yet?",
                               noun, name);
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY)
        return CUCOREI_FAIL(CUCORE_ERROR_OUT_OF_MEMORY,
                            "GL %s %u has no storage yet, or the device is out of memory", noun,
                            name);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE && target)
        return CUCOREI_UNSUPPORTED(
            "CUDA cannot use GL image %u with target 0x%X: it must be a texture or renderbuffer "
            "with storage, in an uncompressed colour format of 8, 16 or 32 bits a channel, such as "
            "GL_RGBA8 or GL_R32F",
            name, target);
    return cucorei_checked_gl(result, "registering");
}

static cucore_status cucorei_graphics_from_gl(cucore_context *context, unsigned name,
                                              unsigned target,
                                              const cucore_graphics_options *options,
                                              cucore_graphics **graphics) {
    cucore_graphics_options asked = {NULL, false, false, false, false, 0};
    cucorei_scope scope;
    if (options) asked = *options;
    CUCOREI_EXPECT(context, cucorei_context_class);
    if (asked.read_only && asked.discard)
        return CUCOREI_INVALID("read_only and discard exclude each other");
    if (!target && (asked.surface || asked.gather || asked.levels))
        return CUCOREI_INVALID("surface, gather and levels are for images");
    if (!name) return CUCOREI_INVALID("0 is no GL object's name");
    CUCOREI_TRY(cucorei_need_driver());
    unsigned flags = (unsigned)(asked.read_only * CUCOREI_CU_GRAPHICS_REGISTER_FLAGS_READ_ONLY |
                                asked.discard * CUCOREI_CU_GRAPHICS_REGISTER_FLAGS_WRITE_DISCARD |
                                asked.surface * CUCOREI_CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST |
                                asked.gather * CUCOREI_CU_GRAPHICS_REGISTER_FLAGS_TEXTURE_GATHER);
    cucore_graphics *fresh = cucorei_new_graphics(context, options);
    CUCOREI_GOT(fresh);
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, cucorei_register_gl(fresh, name, target, flags));
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    cucorei_adopt(*graphics = fresh, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graphics_from_gl_buffer(cucore_context *context, unsigned name,
                                                           const cucore_graphics_options *options,
                                                           cucore_graphics **graphics) {
    CUCOREI_ENTER_WITH(graphics);
    return cucorei_graphics_from_gl(context, name, 0, options, graphics);
}

CUDA_CORE_API cucore_status cucore_graphics_from_gl_image(cucore_context *context, unsigned name,
                                                          unsigned target,
                                                          const cucore_graphics_options *options,
                                                          cucore_graphics **graphics) {
    CUCOREI_ENTER_WITH(graphics);
    if (!target)
        return CUCOREI_INVALID("target is 0; it is GL_TEXTURE_2D, GL_RENDERBUFFER or the like");
    return cucorei_graphics_from_gl(context, name, target, options, graphics);
}

static void cucorei_guess_api(cucore_graphics *graphics) {
    int device = 0;
    if (!cucorei_load(&graphics->is_gl) && cucorei_ask_gl(&device) == CUCOREI_CUDA_SUCCESS)
        cucorei_store(&graphics->is_gl, 1);
}

CUDA_CORE_API cucore_status cucore_graphics_from_handle(cucore_context *context,
                                                        struct CUgraphicsResource_st *handle,
                                                        cucore_ownership ownership,
                                                        const cucore_graphics_options *options,
                                                        cucore_graphics **graphics) {
    CUCOREI_ENTER_WITH(graphics);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "graphics resource", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_hold_given_or_current(&context, "a graphics resource"));
    *graphics = cucorei_new_graphics(context, options);
    cucorei_drop(context);
    CUCOREI_GOT(*graphics);
    (*graphics)->handle = handle;
    cucorei_guess_api(*graphics);
    cucorei_adopt(*graphics, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUgraphicsResource_st *
cucore_graphics_handle(const cucore_graphics *graphics) {
    return cucorei_is(graphics, &cucorei_graphics_class) ? graphics->handle : NULL;
}

/* ---- Graphics resources: mapping ----
 *
 * What is mapped is a buffer of a stream-ordered resource whose free is the unmap. So it comes
 * after the work on other streams, and stays out of captures, as every such free does. */

/* The unmaps that one cucore_graphics_unmap has gathered. */
typedef struct cucorei_unmapping {
    cucore_stream *stream; /* held, as are the resources */
    unsigned count;
    cucore_graphics *resources[CUCORE_MAX_MAPPED];
} cucorei_unmapping;

static CUCOREI_THREAD_LOCAL cucorei_unmapping *cucorei_my_unmapping;

static cucore_status cucorei_unmap_now(cucore_stream *stream, cucore_graphics *const *resources,
                                       unsigned count) {
    cucorei_CUgraphicsResource handles[CUCORE_MAX_MAPPED];
    for (unsigned i = 0; i < count; i++) handles[i] = resources[i]->handle;
    cucorei_CUresult result =
        cucorei_cu.GraphicsUnmapResources(count, handles, cucorei_stream_handle(stream));
    for (unsigned i = 0; i < count; i++) cucorei_store(&resources[i]->mapped, 0);
    return cucorei_checked_gl(result, "unmapping");
}

static void cucorei_unmap_block(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucore_graphics *graphics = (cucore_graphics *)mr->self;
    cucorei_unmapping *batch = cucorei_my_unmapping;
    (void)block;
    if (batch && batch->stream == stream && batch->count < CUCORE_MAX_MAPPED)
        cucorei_hold(batch->resources[batch->count++] = graphics);
    else
        (void)cucorei_unmap_now(stream, &graphics, 1);
}

static cucore_status cucorei_refuse_allocation(cucore_mr *mr, size_t size, bool exact,
                                               cucore_stream *stream, cucorei_block *block) {
    (void)mr, (void)size, (void)exact, (void)stream, (void)block;
    return CUCOREI_UNSUPPORTED("the resource of a mapped buffer only unmaps");
}

static bool cucorei_can_unmap_here(const cucore_mr *mr) {
    const cucorei_unmapping *batch = cucorei_my_unmapping;
    /* The driver has answered for the first of a batch. */
    if (batch && batch->count && cucorei_load(&batch->resources[0]->is_gl)) return true;
    return cucorei_can_reach((const cucore_graphics *)mr->self);
}

/* For a resource that this thread has claimed. */
static void cucorei_ready_for_mapping(cucore_graphics *graphics) {
    static const cucorei_mr_methods methods = {cucorei_refuse_allocation, cucorei_unmap_block, NULL,
                                               NULL};
    cucore_mr *mr = graphics->mr;
    cucorei_guess_api(graphics);
    if (mr->methods) return;
    mr->methods = &methods;
    mr->can_free_here = cucorei_can_unmap_here;
    mr->allocates_in_order = mr->stream_ordered = true;
}

static void cucorei_unclaim(cucore_graphics *const *resources, size_t count) {
    while (count--) cucorei_store(&resources[count]->mapped, 0);
}

static cucore_status cucorei_claim_one(cucore_graphics *graphics, const cucore_stream *stream) {
    CUCOREI_EXPECT(graphics, cucorei_graphics_class);
    if (cucorei_graphics_state(graphics) != stream->state)
        return CUCOREI_INVALID("the stream is of another context than the graphics resource");
    if (cucorei_load(&graphics->mapped))
        cucorei_catch_up(CUCOREI_NEVER_WAITS); /* its unmap may be queued */
    if (cucorei_swap(&graphics->mapped, 1))
        return CUCOREI_INVALID(
            "the graphics resource is mapped already; release the buffer or array that it gave, "
            "and every texture, surface or graph that holds that");
    cucorei_ready_for_mapping(graphics);
    return CUCORE_OK;
}

static cucore_status cucorei_claim(cucore_graphics *const *resources, size_t count,
                                   const cucore_stream *stream) {
    for (size_t i = 0; i < count; i++) {
        cucore_status status = cucorei_claim_one(resources[i], stream);
        if (status == CUCORE_OK) continue;
        cucorei_unclaim(resources, i);
        return count > 1 ? cucorei_blame("resource", i, status) : status;
    }
    return CUCORE_OK;
}

/* Gives objects that are borrowed so far. The address differs from one map to the next. */
static cucore_status cucorei_describe_mapped(cucore_graphics *graphics, cucore_stream *stream,
                                             cucore_mapped *mapped) {
    cucorei_CUdeviceptr address = 0;
    size_t size = 0;
    cucorei_CUresult result =
        graphics->is_image
            ? (int)CUCOREI_CUDA_ERROR_NOT_MAPPED_AS_POINTER
            : cucorei_cu.GraphicsResourceGetMappedPointer(&address, &size, graphics->handle);
    bool image = graphics->is_image = result == CUCOREI_CUDA_ERROR_NOT_MAPPED_AS_POINTER;
    if (!image) CUCOREI_TRY(cucorei_checked(result, "cuGraphicsResourceGetMappedPointer"));
    cucore_buffer *buffer = mapped->buffer = cucorei_new_buffer(image ? 0 : size, stream, NULL);
    CUCOREI_GOT(buffer);
    /* A buffer with no pointer has nothing to free, so an image's gets one that no one sees. */
    cucorei_set_memory(buffer, image ? (void *)graphics : (void *)(uintptr_t)address,
                       graphics->mr->location, graphics->read_only);
    CUCOREI_TRY(cucorei_note_birth(&buffer->tracked));
    if (!image) return CUCORE_OK;
    CUCOREI_GOT(mapped->array =
                    CUCOREI_NEW(cucore_array, cucorei_array_class, graphics->object.parent, NULL));
    cucorei_hide(mapped->array->backing = buffer);
    mapped->buffer = NULL;
    CUCOREI_TRY(CUCOREI_CU(GraphicsResourceGetMappedMipmappedArray,
                           (&mapped->array->mipmapped, graphics->handle)));
    return cucorei_complete_array(mapped->array, graphics->levels);
}

static void cucorei_own_mapped(cucore_graphics *graphics, const cucore_mapped *mapped) {
    cucore_buffer *buffer = mapped->array ? mapped->array->backing : mapped->buffer;
    cucorei_block block = {buffer->pointer, buffer->size};
    cucorei_own_block(buffer, graphics->mr, block);
    if (mapped->array) mapped->array->object.ownership = buffer->tracked.object.ownership;
}

static void cucorei_discard_mapped(cucore_mapped *mapped, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (mapped[i].array) (void)cucorei_discard(mapped[i].array, CUCORE_OK);
        if (mapped[i].buffer) (void)cucorei_discard(mapped[i].buffer, CUCORE_OK);
    }
    memset(mapped, 0, count * sizeof *mapped);
}

static cucore_status cucorei_map_claimed(cucorei_work *work, cucore_graphics *const *resources,
                                         unsigned count, cucore_mapped *mapped,
                                         const cucorei_class *wanted) {
    cucorei_CUgraphicsResource handles[CUCORE_MAX_MAPPED];
    if (work->capture)
        return cucorei_refuse_in_capture(CUCOREI_CAPTURING, "mapping a graphics resource");
    CUCOREI_TRY(cucorei_work_enter(work));
    for (unsigned i = 0; i < count; i++) handles[i] = resources[i]->handle;
    cucorei_CUresult result = cucorei_cu.GraphicsMapResources(count, handles, work->handle);
    if (result == CUCOREI_CUDA_ERROR_ALREADY_MAPPED)
        return CUCOREI_INVALID("the graphics resource is mapped already, through its handle");
    CUCOREI_TRY(cucorei_checked_gl(result, "mapping"));
    cucore_status status = CUCORE_OK;
    for (unsigned i = 0; i < count && status == CUCORE_OK; i++)
        status = cucorei_describe_mapped(resources[i], work->stream, &mapped[i]);
    if (status == CUCORE_OK && wanted &&
        (wanted == &cucorei_array_class) != (mapped->array != NULL))
        status = CUCOREI_INVALID("the graphics resource is %s",
                                 mapped->array ? "an image, which maps as an array"
                                               : "a buffer, not an image");
    if (status != CUCORE_OK) {
        cucorei_discard_mapped(mapped, count);
        cucorei_cu.GraphicsUnmapResources(count, handles, work->handle);
        return status;
    }
    for (unsigned i = 0; i < count; i++) cucorei_own_mapped(resources[i], &mapped[i]);
    return CUCORE_OK;
}

/* mapped is zeroed already. wanted is NULL, or the class that a single result must have. */
static cucore_status cucorei_map(cucore_stream *stream, cucore_graphics *const *resources,
                                 size_t count, cucore_mapped *mapped, const cucorei_class *wanted) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_check_stream(stream));
    cucorei_collect_some();
    CUCOREI_TRY(cucorei_claim(resources, count, stream));
    cucore_status status = cucorei_work_begin(&work, stream);
    if (status == CUCORE_OK)
        status = cucorei_work_end(
            &work, cucorei_map_claimed(&work, resources, (unsigned)count, mapped, wanted));
    if (status != CUCORE_OK) cucorei_unclaim(resources, count);
    return status;
}

CUDA_CORE_API cucore_status cucore_graphics_map(cucore_stream *stream,
                                                cucore_graphics *const *graphics, size_t count,
                                                cucore_mapped *mapped) {
    CUCOREI_ENTER();
    if (count > CUCORE_MAX_MAPPED)
        return CUCOREI_INVALID("%zu resources are past the limit of %d for one call", count,
                               CUCORE_MAX_MAPPED);
    if (!count) return CUCORE_OK;
    CUCOREI_NEED(mapped);
    memset(mapped, 0, count * sizeof *mapped);
    CUCOREI_NEED(graphics);
    return cucorei_map(stream, graphics, count, mapped, NULL);
}

CUDA_CORE_API cucore_status cucore_buffer_from_graphics(cucore_graphics *graphics,
                                                        cucore_stream *stream,
                                                        cucore_buffer **buffer) {
    cucore_mapped mapped = {NULL, NULL};
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_map(stream, &graphics, 1, &mapped, &cucorei_buffer_class));
    *buffer = mapped.buffer;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_array_from_graphics(cucore_graphics *graphics,
                                                       cucore_stream *stream,
                                                       cucore_array **array) {
    cucore_mapped mapped = {NULL, NULL};
    CUCOREI_ENTER_WITH(array);
    CUCOREI_TRY(cucorei_map(stream, &graphics, 1, &mapped, &cucorei_array_class));
    *array = mapped.array;
    return CUCORE_OK;
}

typedef struct cucorei_mapped_list {
    cucore_mapped *items;
    size_t count;
    cucorei_unmapping *batch;
} cucorei_mapped_list;

static void cucorei_release_mapped(const cucorei_mapped_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        cucore_mapped item = list->items[i];
        memset(&list->items[i], 0, sizeof item);
        cucore_release(item.buffer);
        cucore_release(item.array);
    }
}

/* For cucorei_visit_stream: the pin lasts from the first release to the one unmap. */
static cucore_status cucorei_unmap_together(cucore_stream *stream, void *argument) {
    const cucorei_mapped_list *list = (const cucorei_mapped_list *)argument;
    cucorei_my_unmapping = list->batch;
    cucorei_release_mapped(list);
    cucorei_my_unmapping = NULL;
    if (list->batch->count)
        (void)cucorei_unmap_now(stream, list->batch->resources, list->batch->count);
    return CUCORE_OK;
}

static cucore_stream *cucorei_mapped_on(const cucore_mapped *mapped) {
    return cucore_buffer_stream(
        cucorei_is(mapped->array, &cucorei_array_class) ? mapped->array->backing : mapped->buffer);
}

CUDA_CORE_API void cucore_graphics_unmap(cucore_mapped *mapped, size_t count) {
    cucorei_unmapping batch;
    cucorei_mapped_list list = {mapped, mapped ? count : 0, &batch};
    cucorei_diversion diversion;
    batch.count = 0;
    batch.stream = list.count > 1 && !cucorei_my_unmapping && !cucorei_me.only_queues &&
                           cucorei_driver_in_reach()
                       ? cucorei_mapped_on(mapped)
                       : NULL;
    cucorei_hold(batch.stream);
    cucorei_divert_errors(&diversion, __func__);
    if (!batch.stream || !cucorei_visit_stream(batch.stream, cucorei_unmap_together, &list))
        cucorei_release_mapped(&list);
    cucorei_end_diversion(&diversion);
    while (batch.count) cucorei_drop(batch.resources[--batch.count]);
    cucorei_drop(batch.stream);
    cucorei_collect_some();
}

/* ---- External memory ---- */

/* The driver closes a descriptor that it imports, so it gets a copy. */
static cucore_status cucorei_lend_os_handle(const cucore_external_handle *given,
                                            cucorei_os_handle *lent) {
    if (given->kind != CUCORE_EXTERNAL_FD) {
        if (CUCOREI_HAS_DESCRIPTORS)
            return CUCOREI_UNSUPPORTED("Win32 and Direct3D handles are for Windows");
        lent->win32.handle = given->win32;
        lent->win32.name = given->name;
        return !given->win32 != !given->name
                   ? CUCORE_OK
                   : CUCOREI_INVALID("give the handle's win32 or its name, and not both");
    }
    if ((lent->fd = cucorei_copy_descriptor(given->fd)) >= 0) return CUCORE_OK;
    return CUCOREI_INVALID("fd %d cannot be used: %s", given->fd, strerror(errno));
}

static cucore_status cucorei_checked_import(cucorei_CUresult result,
                                            const cucore_external_handle *given,
                                            const cucorei_os_handle *lent, const char *likely) {
    /* Some of the driver's failures close the copy, and some do not. */
    if (result && given->kind == CUCORE_EXTERNAL_FD && cucorei_descriptor_is_open(lent->fd))
        cucorei_close_descriptor(lent->fd);
    if (result != CUCOREI_CUDA_ERROR_INVALID_VALUE && result != CUCOREI_CUDA_ERROR_UNKNOWN)
        return cucorei_checked(result, "importing the handle");
    cucorei_set_error(
        CUCORE_ERROR_INVALID_ARGUMENT, result,
        "the driver refuses the handle: it must have been exported on this context's device, %s",
        likely);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}

struct cucore_external_memory {
    cucorei_object object; /* the parent is its context */
    cucorei_CUexternalMemory handle;
    size_t size; /* SIZE_MAX if unknown */
};

static cucore_context *cucorei_external_context(const cucore_external_memory *memory) {
    return (cucore_context *)memory->object.parent;
}

static cucorei_verdict cucorei_destroy_external_memory(cucorei_object *object) {
    const cucore_external_memory *memory = (const cucore_external_memory *)object;
    cucorei_scope scope;
    if (object->ownership.kind != CUCORE_OWNED) return CUCOREI_DONE;
    if (cucorei_me.patience == CUCOREI_NEVER_WAITS) return CUCOREI_BLOCKING;
    if (cucorei_enter_to_destroy(object, cucorei_external_context(memory)->state->handle, &scope) !=
        CUCOREI_DONE)
        return CUCOREI_LATER;
    cucorei_leave(&scope, CUCOREI_CU(DestroyExternalMemory, (memory->handle)));
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_external_memory_class = {
    "external memory", cucorei_destroy_external_memory, NULL, 0};

/* Needs the context's scope. */
static cucore_status cucorei_import_memory(cucore_external_memory *memory,
                                           const cucore_external_handle *handle, bool dedicated) {
    cucorei_CUDA_EXTERNAL_MEMORY_HANDLE_DESC described;
    memset(&described, 0, sizeof described);
    described.type = CUCOREI_CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD + (int)handle->kind;
    described.size = memory->size;
    if (dedicated || described.type == CUCOREI_CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE)
        described.flags = CUCOREI_CUDA_EXTERNAL_MEMORY_DEDICATED;
    cucorei_catch_up(CUCOREI_MAY_BLOCK);
    CUCOREI_TRY(cucorei_lend_os_handle(handle, &described.handle));
    return cucorei_checked_import(cucorei_cu.ImportExternalMemory(&memory->handle, &described),
                                  handle, &described.handle,
                                  "from memory of this size, and dedicated if that is");
}

CUDA_CORE_API cucore_status cucore_external_memory_create(
    cucore_context *context, cucore_external_handle handle, size_t size,
    const cucore_external_memory_options *options, cucore_external_memory **memory) {
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(memory);
    CUCOREI_EXPECT(context, cucorei_context_class);
    if ((unsigned)handle.kind > CUCORE_EXTERNAL_D3D12_RESOURCE)
        return CUCOREI_INVALID("%d is no cucore_external_kind of memory", (int)handle.kind);
    if (!size) return CUCOREI_INVALID("size is 0");
    CUCOREI_TRY(cucorei_need_driver());
    cucore_external_memory *fresh =
        CUCOREI_NEW(cucore_external_memory, cucorei_external_memory_class, context,
                    CUCOREI_OPTION(options, label));
    CUCOREI_GOT(fresh);
    fresh->size = size;
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(
            &scope, cucorei_import_memory(fresh, &handle, options && options->dedicated));
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    cucorei_adopt(*memory = fresh, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_external_memory_from_handle(cucore_context *context,
                                                               struct CUextMemory_st *handle,
                                                               cucore_ownership ownership,
                                                               cucore_external_memory **memory) {
    CUCOREI_ENTER_WITH(memory);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "external memory", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_hold_given_or_current(&context, "external memory"));
    *memory = CUCOREI_NEW(cucore_external_memory, cucorei_external_memory_class, context, NULL);
    cucorei_drop(context);
    CUCOREI_GOT(*memory);
    (*memory)->handle = handle;
    (*memory)->size = SIZE_MAX;
    cucorei_adopt(*memory, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUextMemory_st *
cucore_external_memory_handle(const cucore_external_memory *memory) {
    return cucorei_is(memory, &cucorei_external_memory_class) ? memory->handle : NULL;
}

static cucore_status cucorei_check_external_range(const cucore_external_memory *memory,
                                                  size_t offset, size_t size) {
    CUCOREI_EXPECT(memory, cucorei_external_memory_class);
    if (offset <= memory->size && size <= memory->size - offset) return cucorei_need_driver();
    return CUCOREI_INVALID("%zu bytes at offset %zu reach outside external memory of %zu bytes",
                           size, offset, memory->size);
}

static cucore_status cucorei_map_external_range(cucore_external_memory *memory, size_t offset,
                                                size_t size, cucore_buffer *buffer) {
    cucorei_CUDA_EXTERNAL_MEMORY_BUFFER_DESC described = {offset, size, 0, {0}};
    cucorei_CUdeviceptr address = 0;
    cucorei_storage *storage = cucorei_add_storage(buffer, memory, CUCOREI_MAPPED_RANGE);
    CUCOREI_GOT(storage);
    cucorei_catch_up(CUCOREI_MAY_BLOCK);
    if (size)
        CUCOREI_TRY(CUCOREI_CU_OR(ExternalMemoryGetMappedBuffer,
                                  (&address, memory->handle, &described), INVALID_VALUE,
                                  INVALID_ARGUMENT,
                                  "the driver refuses the range: it must not reach outside the "
                                  "external memory, and may need aligning"));
    buffer->pointer = storage->handle = (void *)(uintptr_t)address;
    buffer->size = size;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_buffer_from_external(cucore_external_memory *memory,
                                                        size_t offset, size_t size,
                                                        cucore_buffer **buffer) {
    cucore_buffer *fresh = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_check_external_range(memory, offset, size));
    CUCOREI_TRY(cucorei_new_backing(cucorei_external_context(memory), &fresh));
    cucore_status status = cucorei_enter(cucorei_external_context(memory)->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, cucorei_map_external_range(memory, offset, size, fresh));
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    *buffer = fresh;
    return CUCORE_OK;
}

static cucore_status
cucorei_map_external_image(cucore_external_memory *memory,
                           const cucorei_CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC *described,
                           cucore_array *array) {
    cucorei_storage *storage = cucorei_add_storage(array->backing, memory, CUCOREI_MIPMAPPED_ARRAY);
    CUCOREI_GOT(storage);
    cucorei_catch_up(CUCOREI_MAY_BLOCK);
    CUCOREI_TRY(CUCOREI_CU_OR(
        ExternalMemoryGetMappedMipmappedArray, (&array->mipmapped, memory->handle, described),
        INVALID_VALUE, INVALID_ARGUMENT,
        "an image of this shape does not fit the external memory at this offset"));
    storage->handle = array->mipmapped;
    return cucorei_complete_array(array, described->numLevels);
}

CUDA_CORE_API cucore_status cucore_array_from_external(cucore_external_memory *memory,
                                                       size_t offset,
                                                       const cucore_array_shape *shape,
                                                       cucore_array **array) {
    cucorei_CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC described;
    cucore_array *fresh = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(array);
    memset(&described, 0, sizeof described);
    CUCOREI_TRY(cucorei_describe_array(shape, &described.arrayDesc));
    CUCOREI_TRY(cucorei_check_external_range(memory, offset, 1));
    described.offset = offset;
    described.numLevels = CUCOREI_MAX(shape->levels, 1u);
    CUCOREI_TRY(cucorei_new_array(cucorei_external_context(memory), NULL, &fresh));
    cucore_status status = cucorei_enter(cucorei_array_state(fresh)->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, cucorei_map_external_image(memory, &described, fresh));
    return cucorei_finish_array(fresh, status, cucore_owned(), array);
}

/* ---- External semaphores ---- */

struct cucore_semaphore {
    cucorei_tracked tracked; /* the parent is its context */
    cucorei_CUexternalSemaphore handle;
    cucorei_atomic home_chosen;
};
CUCOREI_FITS_A_SLOT(cucore_semaphore);

static cucorei_verdict cucorei_destroy_semaphore(cucorei_object *object) {
    cucore_semaphore *semaphore = (cucore_semaphore *)object;
    cucorei_scope scope;
    cucorei_verdict verdict = cucorei_outlive_work(&semaphore->tracked, true);
    if (verdict != CUCOREI_DONE) return verdict;
    if (object->ownership.kind == CUCORE_OWNED) {
        if (cucorei_me.patience == CUCOREI_NEVER_WAITS) return CUCOREI_BLOCKING;
        if (cucorei_enter_to_destroy(object, ((cucore_context *)object->parent)->state->handle,
                                     &scope) != CUCOREI_DONE)
            return CUCOREI_LATER;
        cucorei_leave(&scope, CUCOREI_CU(DestroyExternalSemaphore, (semaphore->handle)));
    }
    cucorei_stop_tracking(&semaphore->tracked);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_semaphore_class = {"semaphore", cucorei_destroy_semaphore, NULL,
                                                      CUCOREI_TRACKED};

static cucore_status cucorei_semaphore_type(cucore_external_kind kind, bool timeline, int *type) {
    *type = (timeline ? CUCOREI_CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD
                      : CUCOREI_CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD) +
            (int)((unsigned)kind % 8);
    if (kind == CUCORE_EXTERNAL_D3D12_FENCE)
        *type = CUCOREI_CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D12_FENCE;
    else if ((unsigned)kind >
             (unsigned)(timeline ? CUCORE_EXTERNAL_WIN32 : CUCORE_EXTERNAL_WIN32_KMT))
        return CUCOREI_INVALID("%d is no cucore_external_kind of a %s semaphore", (int)kind,
                               timeline ? "timeline" : "binary");
    return CUCORE_OK;
}

/* Needs the context's scope. */
static cucore_status cucorei_import_semaphore(cucore_semaphore *semaphore,
                                              const cucore_external_handle *handle, int type) {
    cucorei_CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC described;
    memset(&described, 0, sizeof described);
    described.type = type;
    cucorei_catch_up(CUCOREI_MAY_BLOCK);
    CUCOREI_TRY(cucorei_lend_os_handle(handle, &described.handle));
    return cucorei_checked_import(
        cucorei_cu.ImportExternalSemaphore(&semaphore->handle, &described), handle,
        &described.handle, "from a semaphore, and timeline must say which kind");
}

CUDA_CORE_API cucore_status cucore_semaphore_create(cucore_context *context,
                                                    cucore_external_handle handle,
                                                    const cucore_semaphore_options *options,
                                                    cucore_semaphore **semaphore) {
    cucorei_scope scope;
    int type = 0;
    CUCOREI_ENTER_WITH(semaphore);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_semaphore_type(handle.kind, options && options->timeline, &type));
    CUCOREI_TRY(cucorei_need_driver());
    cucore_semaphore *fresh = CUCOREI_NEW(cucore_semaphore, cucorei_semaphore_class, context,
                                          CUCOREI_OPTION(options, label));
    CUCOREI_GOT(fresh);
    cucore_status status = cucorei_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, cucorei_import_semaphore(fresh, &handle, type));
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    cucorei_adopt(*semaphore = fresh, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_semaphore_from_handle(cucore_context *context,
                                                         struct CUextSemaphore_st *handle,
                                                         cucore_ownership ownership,
                                                         cucore_semaphore **semaphore) {
    CUCOREI_ENTER_WITH(semaphore);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "semaphore", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_hold_given_or_current(&context, "a semaphore"));
    *semaphore = CUCOREI_NEW(cucore_semaphore, cucorei_semaphore_class, context, NULL);
    cucorei_drop(context);
    CUCOREI_GOT(*semaphore);
    (*semaphore)->handle = handle;
    cucorei_adopt(*semaphore, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUextSemaphore_st *cucore_semaphore_handle(const cucore_semaphore *semaphore) {
    return cucorei_is(semaphore, &cucorei_semaphore_class) ? semaphore->handle : NULL;
}

/* Its first stream becomes its home, if that is ours, so that a frame there records no event. */
static void cucorei_choose_home(cucore_semaphore *semaphore, cucore_stream *stream) {
    if (cucorei_load(&semaphore->home_chosen)) return;
    cucorei_acquire(&semaphore->tracked.lock);
    if (!cucorei_load(&semaphore->home_chosen) && stream->object.ownership.kind == CUCORE_OWNED)
        cucorei_hold(semaphore->tracked.home = stream);
    cucorei_store(&semaphore->home_chosen, 1);
    cucorei_unlock(&semaphore->tracked.lock);
}

static cucore_status cucorei_queue_semaphore(cucore_stream *stream, cucore_semaphore *semaphore,
                                             uint64_t value, bool signals) {
    cucorei_CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS signalled = {value, {0}};
    cucorei_CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS awaited = {value, {0}};
    cucorei_work work;
    CUCOREI_EXPECT(semaphore, cucorei_semaphore_class);
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucorei_choose_home(semaphore, stream);
    cucore_status status = semaphore->tracked.object.ownership.kind == CUCORE_BORROWED
                               ? CUCORE_OK
                               : cucorei_work_uses(&work, &semaphore->tracked);
    if (status == CUCORE_OK)
        status = signals ? CUCOREI_CU(SignalExternalSemaphoresAsync,
                                      (&semaphore->handle, &signalled, 1, work.handle))
                         : CUCOREI_CU(WaitExternalSemaphoresAsync,
                                      (&semaphore->handle, &awaited, 1, work.handle));
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_stream_signal_semaphore(cucore_stream *stream,
                                                           cucore_semaphore *semaphore,
                                                           uint64_t value) {
    CUCOREI_ENTER();
    return cucorei_queue_semaphore(stream, semaphore, value, true);
}

CUDA_CORE_API cucore_status cucore_stream_wait_semaphore(cucore_stream *stream,
                                                         cucore_semaphore *semaphore,
                                                         uint64_t value) {
    CUCOREI_ENTER();
    return cucorei_queue_semaphore(stream, semaphore, value, false);
}

#endif /* CUDA_CORE_NO_GRAPHICS */

#if !defined(CUDA_CORE_NO_SYSTEM)

#endif /* CUDA_CORE_NO_SYSTEM */

#if defined(CUCOREI_PARTIAL)
#pragma GCC diagnostic pop
#endif
#if defined(CUCOREI_FOR_SIZE)
#pragma GCC pop_options
#endif
#endif /* CUDA_CORE_IMPLEMENTATION */

/*
MIT License

Copyright (c) 2026 The cuda_core.h authors

Permission is hereby granted, free of charge, to any person obtaining a copy
of this software and associated documentation files (the "Software"), to deal
in the Software without restriction, including without limitation the rights
to use, copy, modify, merge, publish, distribute, sublicense, and/or sell
copies of the Software, and to permit persons to whom the Software is
furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in all
copies or substantial portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR
IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY,
FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE
AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER
LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM,
OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE
SOFTWARE.

*/
