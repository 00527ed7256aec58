/* What the simulator's files share. Unless it says otherwise, every function here is called with
 * the lock held. One that waits drops the lock meanwhile, so it must hold a reference to whatever
 * it uses afterwards. An int result is a driver result code. */
#ifndef SIM_INTERNAL_H
#define SIM_INTERNAL_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "entry_points.h"
#include "sim.h"

#pragma GCC visibility push(hidden)

#include "os.h"

#define DECLARE_ENTRY_POINT(name, since, traits, parameters, arguments) int sim_##name parameters;
DRV_ENTRY_POINTS(DECLARE_ENTRY_POINT)

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define TRY(call)                               \
    do {                                        \
        int tried = (call);                     \
        if (tried != DRV_SUCCESS) return tried; \
    } while (0)

enum { MAX_DEVICES = 2, MAX_CONTEXT_DEPTH = 64, MAX_WORK_USES = 4, LIMIT_COUNT = 7 };

struct allocation;
struct capture;
struct capture_point;
struct context;
struct event;
struct graph;
struct green;
struct machine;
struct op;
struct pool;
struct stream;

/* ---- process.c: global and per-thread state, violations ---- */

struct process {
    const struct machine *machine;
    int device_count, driver_version, init_result;
    int fatal_error; /* what every call gives from now on, or 0 */
    bool initialised, forked, delay_destructors, no_peers, runs_when_polled;
    bool call_was_failed; /* by fail_call, so what it should have undone may be left */
    size_t live[SIM_RESOURCE_COUNT];
    size_t violation_count;
    char last_violation[400];
    char hidden_symbols[1024];
};

struct thread {
    unsigned long long id;
    const char *entry_point; /* the call in progress */
    struct context *contexts[MAX_CONTEXT_DEPTH];
    size_t context_depth;
    int capture_mode;
    unsigned long long news; /* counts the work that it queues, and its first queries of events */
    sim_gl_context gl_context;
    bool must_not_wait, in_callback;
    bool must_pause; /* the call in progress was chosen by pause_call, and has yet to stop */
};

extern struct process process;
extern _Thread_local struct thread this_thread;

_Noreturn void fatal(const char *format, ...) OS_PRINTF(1, 2);
int violation(int result, const char *format, ...) OS_PRINTF(2, 3); /* returns result */
int not_simulated(const char *what);
void note_wait(const char *what);
unsigned long long new_id(void);
void *new_zeroed(size_t size);
void *grow_array(void *items, size_t count, size_t item_size); /* makes room for one more */

/* ---- dispatch.c: the exported functions ---- */

void dispatch_fail_call(const char *name, size_t nth, int code);
const char *dispatch_failed_call(void);
size_t dispatch_call_count(const char *name);
size_t dispatch_failure_count(void);
void dispatch_pause_call(const char *name, size_t nth);
void dispatch_pause_if_chosen(void); /* drops the lock meanwhile */
size_t dispatch_paused_count(void);
void dispatch_resume_calls(void);
void *dispatch_find_symbol(void *user, const char *name); /* needs no lock */

/* Whether calls of one kind have lately come from several threads. Yielding is slow on a busy
 * machine, so a thread that is alone with such calls does not. */
struct turns {
    unsigned long long latest_thread;
    unsigned calls_left;
};
bool threads_take_turns(struct turns *turns);

/* ---- log.c: the driver's error log ---- */

int log_reason(int result, const char *reason); /* returns result */
void log_failure(int result);

/* ---- starvation.c ---- */

void starvation_pass_through(drv_stream handle); /* drops the lock meanwhile */
void starvation_await_gap(void);                 /* drops the lock meanwhile */

/* ---- congestion.c ---- */

void congestion_set_limit(size_t launches);
size_t congestion_blocked_count(void);
/* These three drop the lock meanwhile, so they come before a call looks up its objects. */
int congestion_await_room(drv_stream handle);
void congestion_pass_stream(drv_stream handle);
void congestion_pass_all(void);

/* ---- handles.c ---- */

enum handle_kind {
    HANDLE_DEAD,
    HANDLE_CONTEXT,
    HANDLE_GREEN,
    HANDLE_STREAM,
    HANDLE_EVENT,
    HANDLE_POOL,
    HANDLE_PHYSICAL,
    HANDLE_LIBRARY,
    HANDLE_MODULE,
    HANDLE_LIBRARY_MODULE,
    HANDLE_LINKER,
    HANDLE_ARRAY,
    HANDLE_MIPMAP,
    HANDLE_LEVEL,
    HANDLE_TEXTURE,
    HANDLE_SURFACE,
    HANDLE_GRAPHICS,
    HANDLE_EXTERNAL,
    HANDLE_SEMAPHORE,
    HANDLE_KERNEL,
    HANDLE_FUNCTION,
    HANDLE_GRAPH,
    HANDLE_GRAPH_NODE,
    HANDLE_GRAPH_EXEC,
    HANDLE_USER_OBJECT,
    HANDLE_KIND_COUNT
};

void *handle_open(enum handle_kind kind, void *object, struct context *owner);
void handle_close(void *handle);
void *handle_peek(const void *handle, enum handle_kind kind); /* its object, or NULL */
void *handle_find(const void *handle, enum handle_kind kind); /* the same; NULL is a violation */
size_t handle_count(enum handle_kind kind);
size_t handles_destroy_owned(struct context *owner, enum handle_kind kind, void (*destroy)(void *));

/* ---- device.c ---- */

struct device {
    size_t memory_size, memory_used;
    int attributes[DRV_DEVICE_ATTRIBUTE_MAX];
};

extern struct device devices[MAX_DEVICES];

void devices_restore_defaults(void);
int device_check(int device);
int device_arch(int device); /* such as 90 */

/* ---- machines.c: what each kind of machine has ---- */

struct setting {
    int attribute, value; /* an attribute of 0 ends a list */
};

/* What no attribute tells. */
enum machine_trait { NO_PEERS = 1, NO_PLAIN_MEMORY_IPC = 2, NO_CHECKPOINTS = 4, HAS_LUID = 8 };

struct machine {
    const char *name;
    int device_count, driver_version;
    size_t memory_size;
    const struct setting *chip, *system; /* how it differs from an H100 under Linux, or NULL */
    unsigned traits;
};

const struct machine *machine_named(const char *name); /* NULL or "" gives the default */
void machine_describe_device(const struct machine *machine, struct device *device);

/* ---- support.c: what follows from lacking something ---- */

bool machine_has(enum machine_trait trait);
bool device_has(int device, int attribute);
bool driver_knows_attribute(int attribute);
int support_require(int device, int attribute);
int support_check_migration(int device); /* of managed memory, by a prefetch or by advice */
int support_check_registration(int device, unsigned flags);
int support_check_pool(int device, const drv_pool_properties *properties);
int support_check_physical(int device, const drv_physical_properties *properties);
int support_check_plain_memory_ipc(int device);

/* ---- context.c ---- */

/* Never freed, since any thread may still have a destroyed one current. */
struct context {
    drv_context handle;
    unsigned long long id;
    int device;
    unsigned flags;
    bool primary, active;
    bool reaches[MAX_DEVICES]; /* the plain memory of its peers */
    size_t retain_count, owned_handles;
    size_t limits[LIMIT_COUNT];     /* 0: the default */
    struct stream *default_streams; /* the legacy one and each thread's own */
    struct stream *ahead_of_legacy; /* blocking streams used since the legacy stream last was */
    struct green *green;            /* NULL unless it is one */
    bool has_callback_thread;       /* a host function has been launched in it */
    bool was_green;                 /* its work may outlast it */
    struct context *older;
};

struct context *context_current(void); /* or NULL */
int context_require(void);
size_t context_count(void);
struct context *context_create_green(struct green *green, int device);
void context_destroy_green(struct context *context);
const struct context *context_family(const struct context *context); /* a green one's primary */

/* ---- green.c ---- */

drv_green green_handle(const struct green *green);

/* ---- queue.c: work, and the order it runs in ---- */

/* The head of a larger struct. Graphs share it, so it can run many times. */
struct work {
    size_t references;
    const char *name;
    void (*run)(struct work *);
    void (*dispose)(struct work *); /* may be NULL */
    struct allocation *uses[MAX_WORK_USES];
    size_t use_count;
    void *gate;                           /* an int; the work cannot run while it is zero */
    bool (*is_held)(const struct work *); /* may be NULL; it cannot run while this is true */
    bool frees_memory;
};

struct edge {
    struct op *before, *after;
    struct edge *next_follower;
};

/* One place in a stream's order. Without work it is a marker, done as soon as all before it is. */
struct op {
    size_t references;
    struct work *work;
    struct context *context;
    bool running, done;
    bool blocked; /* scratch: it is, or follows, a closed gate */
    double done_at;
    size_t unmet, edge_count, first_unmet_edge;
    struct edge *edges, *followers;
    struct op *older, *newer, *next_ready;
};

void *work_create(size_t size, const char *name, void (*run)(struct work *));
void work_use(struct work *work, struct allocation *allocation); /* NULL is ignored */
void work_run(struct work *work);
void work_release(struct work *work);

struct op *op_create(struct context *context, struct work *work); /* takes the work */
void op_add_dependency(struct op *op, struct op *before);         /* NULL is ignored */
void op_submit(struct op *op);
void op_assign(struct op **holder, struct op *op); /* moves holder's reference to op or NULL */
bool op_is_pending(const struct op *op);           /* NULL is not */
int op_wait(struct op *op);

int queue_wait_for_context(struct context *context); /* NULL: for all */
void queue_wait_for_gates(struct context *context);
void queue_run_unblocked(void);
size_t queue_pending_count(void);

/* ---- callbacks.c ---- */

void callback_run_here(drv_host_function function, void *argument);
void callback_run_on_driver_thread(drv_host_function function, void *argument); /* and waits */

/* ---- stream.c ---- */

struct stream {
    size_t references;
    drv_stream handle; /* NULL for a default stream */
    struct context *context;
    unsigned long long id, thread; /* thread: whose per-thread stream it is, or 0 */
    unsigned flags;
    int priority;
    bool legacy, is_ahead_of_legacy;
    struct op *tail;
    size_t launches_pending;       /* counted only while queues have a limit */
    struct capture_point *capture; /* NULL unless it is capturing */
    struct stream *next_default, *next_ahead_of_legacy;
    bool has_had_frees, has_had_other_work;
};

int stream_find(drv_stream handle, struct stream **stream);
int stream_find_for_work(drv_stream handle, struct stream **stream); /* checks the capture rules */
struct op *stream_append(struct stream *stream, struct work *work, struct op *also_after);
void stream_submit(struct stream *stream, struct work *work); /* appends or captures it */
size_t streams_destroy_all(struct context *context);

/* ---- event.c ---- */

unsigned event_flags_of(drv_event handle);
void event_retain(struct event *event);
void event_release(struct event *event);
void event_replay(struct event *event, struct stream *stream, bool is_record);
int event_share(drv_event handle);
void event_open_imported(drv_event *handle);
size_t events_destroy_all(struct context *context);

/* ---- allocation.c: the map of the address space ---- */

enum memory_kind { MEMORY_DEVICE, MEMORY_PINNED, MEMORY_REGISTERED, MEMORY_MANAGED };
enum memory_state { MEMORY_PROMISED, MEMORY_LIVE, MEMORY_FREED }; /* in stream order */

/* Where the bytes are. Only whole pages can be shared with another process. */
enum backing {
    BACKING_ANY,
    BACKING_PAGES,
    BACKING_SHARED,
    BACKING_IMPORTED,
    BACKING_CALLERS,
    BACKING_EXTERNAL, /* a mapping of its own of another API's file */
    BACKING_VIRTUAL
};

struct allocation {
    size_t references;
    drv_address start;
    drv_address device_start; /* differs from start only for registered memory; see registered.c */
    size_t size;
    enum memory_kind kind;
    enum memory_state state;
    enum backing backing;
    bool free_requested;
    int file;                    /* of plain memory that was exported, else 0 */
    uint64_t place;              /* in its pool's file; for imported plain memory, the file's id */
    size_t opens;                /* of imported plain memory */
    struct managed_page *advice; /* NULL until there is some */
    int device;
    struct context *context; /* NULL for pool memory */
    struct pool *pool;
    struct allocation *children[2], *next_quarantined, *next_import;
};

bool memory_fits(enum memory_kind kind, int device, size_t size);
void memory_count(enum memory_kind kind, int device, size_t change); /* wraps around for less */
/* Or NULL. */
struct allocation *allocation_create(enum memory_kind kind, int device, size_t size,
                                     enum backing backing);
struct allocation *allocation_add(enum memory_kind kind, int device, void *pointer, size_t size,
                                  enum backing backing);
void allocation_paint(const struct allocation *allocation, int byte);
struct allocation *allocation_overlapping(drv_address start, size_t size); /* freed ones too */
bool allocation_covers(const struct allocation *allocation, drv_address start, size_t size);
int allocation_find_for_free(drv_address address, struct allocation **allocation);
void allocation_free(struct allocation *allocation);
void allocation_release(struct allocation *allocation);
size_t allocations_free_all(struct context *context);

/* ---- registered.c ---- */

void registered_choose_device_address(struct allocation *allocation);
/* Translates a device's address of registered memory. Any other address comes back as it is. */
drv_address registered_host_address(drv_address address);
/* A violation if the address is the host's, of memory that has another on the device. */
int registered_check_device_use(drv_address address, const char *user);

/* ---- pool.c ---- */

struct pool {
    enum memory_kind kind;
    int device;
    bool destroyed, exported, imported;
    uint64_t threshold, reserved, peak_reserved, pending_frees, used, max_size;
    int access[MAX_DEVICES];
    int file; /* 0 unless it can be shared */
    uint64_t file_used;
    struct pool *next;
    bool forbids_waits;
    bool leaves_mapping; /* as an imported pinned pool does that has been mapped for a device */
    size_t miscounted;   /* freed with cuMemFree, which the real driver still reports as used */
};

struct pool *pool_create(enum memory_kind kind, int device, drv_pool *handle);
void pool_take_back(const struct allocation *allocation);
void pool_miscount(const struct allocation *allocation);
void pools_trim_to_threshold(void);
void pools_forget_access(void);
size_t pools_imported_pinned(void);

/* ---- access.c ---- */

int location_check(drv_location location, enum memory_kind *kind, int *device);
int access_check(const drv_access *access, enum memory_kind kind, int owner);
bool context_reaches(const struct context *context, const struct allocation *allocation,
                     drv_address start, size_t size);

/* ---- virtual.c ---- */

bool virtual_is_open_to(int device, drv_address start, size_t size);

/* ---- ipc.c ---- */

void ipc_open_pool_file(struct pool *pool);
void ipc_place_in_pool(struct allocation *allocation);
void ipc_let_go(struct allocation *allocation); /* of one that is shared or imported */

/* ---- capture.c ---- */

int capture_check_unsafe_call(void);
int capture_check_context_sync(struct context *context);
int capture_check_legacy_use(struct context *context);
int capture_check_intact(const struct stream *stream);
int capture_refuse(struct stream *stream); /* breaks its capture, if it has one */
int capture_refuse_event(struct capture_point *point);
void capture_add(struct stream *stream, struct work *work, struct event *event, bool is_record);
struct capture_point *capture_point_copy(const struct capture_point *point);
void capture_point_free(struct capture_point *point);
int capture_wait(struct stream *stream, const struct capture_point *point);
int capture_wait_outside(struct stream *stream);
void capture_leave(struct stream *stream);

/* ---- graph_memory.c and graph_node.c ---- */

int capture_allocate(struct stream *stream, int device, size_t size, drv_address *address);
int capture_free(struct stream *stream, drv_address address);
bool graph_memory_is_at(drv_address address);
int graph_memory_free(drv_address address);
void condition_set(uint64_t condition, unsigned value); /* for host kernels */

/* ---- user_object.c ---- */

struct holds { /* one reference to each of some user objects */
    struct user_object **objects;
    size_t count;
};

int holds_add(struct holds *holds, drv_user_object handle, unsigned count, bool move);
struct holds holds_copy(const struct holds *holds);
void holds_drop(struct holds *holds, bool by_launch);
void user_objects_destroy_released(void); /* those this call released; on this thread */
void user_objects_destroy_finished(void); /* those that launches held last; on the driver's */

/* ---- launch.c ---- */

bool latest_launch_attribute(int id, int *value);

/* ---- library.c ---- */

size_t modules_unload_all(struct context *context);

#pragma GCC visibility pop

#endif
