/* The controls of the simulated driver, a strict test double that is loaded as libcuda.so.1.
 *
 * Queued work runs only when something waits for it. What would be undefined on a GPU is a
 * violation here: it is printed, counted, and makes the exit status non-zero unless it is cleared.
 *
 * A graph, its clones, the graphs that have one of them as a child, and the executables that were
 * made or updated from any of these are a family. Two threads inside calls on one family at once
 * are a violation, unless they launch or upload different executables. Work that is captured
 * through a stream is no such call. pause_call makes an overlap certain.
 *
 * Read from the environment when the library is loaded:
 *   SIM_MACHINE         a profile from the table in machines.c; default h100
 *   SIM_DEVICES         0, 1 or 2, in place of the profile's count
 *   SIM_DRIVER_VERSION  such as 12040, in place of the profile's
 *   SIM_INIT_RESULT     what cuInit returns; with 34 every call does, as in the toolkit's stub
 *   SIM_HIDE            entry points, separated by commas, that find_symbol does not find */
#ifndef SIM_H
#define SIM_H

#include <stdbool.h>
#include <stddef.h>

#include "graphics_abi.h"

/* The name of the one exported sim_controls. A driver without it is a real one. */
#define SIM_CONTROLS_SYMBOL "simulated_driver_controls"

enum { SIM_POISON = 0xDD, SIM_UNINITIALISED = 0xCD }; /* the bytes of freed and of new memory */
enum { SIM_EXIT_VIOLATIONS = 70 };
enum { SIM_ATTRIBUTE_UNKNOWN = -12345 }; /* as an override: the driver rejects the attribute */

typedef enum sim_resource {
    SIM_CONTEXTS, /* primary contexts are not counted */
    SIM_STREAMS,
    SIM_EVENTS,
    SIM_POOLS,
    SIM_LIBRARIES,
    SIM_MODULES,
    SIM_LINKERS,
    SIM_GRAPHS,
    SIM_GRAPH_EXECS,
    SIM_USER_OBJECTS,
    SIM_DEVICE_BYTES, /* until the free has run */
    SIM_PINNED_BYTES, /* registered memory too */
    SIM_MANAGED_BYTES,
    SIM_ARRAYS,
    SIM_MIPMAPS,
    SIM_TEXTURES,
    SIM_SURFACES,
    SIM_REGISTRATIONS,
    SIM_EXTERNAL_MEMORIES,
    SIM_SEMAPHORES,
    SIM_GL_OBJECTS,
    SIM_RESERVATIONS,
    SIM_MAPPINGS,
    SIM_PHYSICAL_HANDLES,
    SIM_IMPORTS,   /* of other processes' allocations */
    SIM_ABANDONED, /* handles and allocations that went with a primary context's last release */
    SIM_RESOURCE_COUNT
} sim_resource;

typedef enum sim_gl_context {
    SIM_GL_NONE,
    SIM_GL_ON_NO_DEVICE,
    SIM_GL_ON_DEVICE_0,
    SIM_GL_ON_DEVICE_1
} sim_gl_context;

typedef struct sim_gl_object {
    unsigned target;       /* 0: a buffer */
    size_t size;           /* of a buffer; 0: it has no storage */
    drv_array_shape shape; /* of an image; format 0 stands for a depth or packed one */
    unsigned levels;
} sim_gl_object;

/* Entry points go by their exact exported names. An unknown name aborts. */
typedef struct sim_controls {
    size_t (*violation_count)(void);
    const char *(*last_violation)(void); /* "" if none; valid until this thread asks again */
    void (*clear_violations)(void);

    /* Makes the nth call from now (1 is the next) of the named entry point, or of any if name is
     * NULL, return code and do nothing else. An nth of 0 disarms. */
    void (*fail_call)(const char *name, size_t nth, int code);
    const char *(*failed_call)(void);       /* where the latest fail_call fired, or NULL */
    size_t (*call_count)(const char *name); /* since load; NULL: of all entry points */

    /* While set, any call on this thread of the kind that can wait is a violation. */
    void (*must_not_wait)(bool forbidden);

    size_t (*live)(sim_resource resource);
    const char *(*resource_name)(sim_resource resource);
    size_t (*pending_count)(void); /* of operations queued and not yet run */
    bool (*has_faulted)(void);

    /* Whether the latest launch that was accepted had the attribute, and its first int. */
    bool (*launch_attribute)(int id, int *value);

    unsigned (*event_flags)(drv_event event);

    void (*set_device_memory)(int device, size_t bytes);
    void (*set_attribute)(int device, int attribute, int value);
    void (*set_peers)(bool possible); /* whether the devices can reach each other */

    /* OpenGL. The context is this thread's. An object starts as zeros; an image's levels lie
     * densely one after another. Reading and writing come after the latest unmap, as
     * GL work does. */
    void (*gl_make_current)(sim_gl_context context);
    unsigned (*gl_create)(const sim_gl_object *object); /* gives its name */
    void (*gl_delete)(unsigned name);
    void (*gl_read)(unsigned name, void *bytes, size_t size);
    void (*gl_write)(unsigned name, const void *bytes, size_t size);
    unsigned (*gl_register_flags)(unsigned name); /* all ones if it is not registered */

    /* Vulkan. Each gives a descriptor for the caller to close. Its file starts with the memory, or
     * with the semaphore's value as a uint64_t, to be read and written as the other API would. */
    int (*export_memory)(size_t size, bool dedicated);
    int (*export_semaphore)(bool timeline);

    /* The real driver can run a user object's destructor long after the synchronisation that ended
     * its last launch. By default that synchronisation waits for it; while this is set, it is put
     * off until run_pending. */
    void (*delay_destructors)(bool delayed);
    void (*run_pending)(void); /* all that is not behind a closed gate */

    /* Undoes fail_call, pause_call, must_not_wait, delay_destructors and the three setters, and
     * leaves this thread with no current context, of CUDA or GL, and in the global capture mode. */
    void (*restore_defaults)(void);

    /* For cucore_config.find_driver_symbol. Hides what is newer than the driver's version or is
     * named in SIM_HIDE. */
    void *(*find_symbol)(void *user, const char *name);

    /* Makes the nth call from now (1 is the next) of the named entry point stop, on whichever
     * thread, before it has any effect. Other threads can use the driver meanwhile. Once it has
     * stopped, a further call can be chosen. Resuming lets them all go on, and disarms. */
    void (*pause_call)(const char *name, size_t nth);
    size_t (*paused_count)(void); /* of threads that have stopped, and not been resumed */
    void (*resume_calls)(void);

    /* Makes a launch block while its stream has so many pending, with all that follows from that
     * for other threads; see congestion.c. 0 means no limit, and restore_defaults goes back to
     * that. */
    void (*limit_queues)(size_t launches);
    size_t (*blocked_count)(void); /* of threads that are blocked in such a launch */

    /* Has work run after 20 fruitless queries, rather than 1,000. restore_defaults ends it. */
    void (*run_when_polled)(void);

    /* Of calls that have failed, as compute-sanitizer would report them: "not ready" is an answer.
     */
    size_t (*failure_count)(void);

    /* Makes every call from now on give the code, which must be one of DRV_FATAL_ERRORS. Pending
     * work never runs. Nothing undoes this, so the harness gives the next case a new process. */
    void (*fail_for_good)(int code);
} sim_controls;

#endif
