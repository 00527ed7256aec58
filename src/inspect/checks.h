#pragma once
#include "internal.h"

/* Validation. One global lock guards all that it knows, and its holder never waits for the GPU.
 * Unless a comment says otherwise, a function here that is given no notice or deed needs that lock.
 *
 * deed.c turns a call's arguments into accesses. clocks.c has the vector clocks, history.c finds
 * races with them, and types.c says where a kernel's types come from.
 *
 * If host memory runs out, a check is left undone. Only a lost order would make for false reports,
 * so after that no more races are reported. */

/* ---- Points in time, and the order between them (clocks.c) ---- */

/* An actor does its work in order. It is a stream or, in a graph, a chain of nodes. */
typedef struct cucorei_actor {
    size_t users;
    uint64_t number;   /* A clock's entries are sorted by this. */
    uint64_t ticks;    /* It counts its pieces of work. */
    uint64_t finished; /* The host has waited for so many of them. */
} cucorei_actor;

typedef struct cucorei_clock cucorei_clock;

/* A point comes after `tick` pieces of its actor's work, and after all that its clock knows of. It
 * counts as a user of both. A zeroed point comes after nothing. */
typedef struct cucorei_point {
    cucorei_actor *actor;
    uint64_t tick;
    cucorei_clock *clock;
} cucorei_point;

/* Gives a point with no actor a new one, and says whether it could. */
CUCOREI_SHARED bool cucorei_point_start(cucorei_point *point);

/* Moves a point with an actor past one more piece of work. */
static inline void cucorei_point_advance(cucorei_point *point) {
    point->tick = ++point->actor->ticks;
}

/* Makes one point the same as another. */
CUCOREI_SHARED void cucorei_point_assign(cucorei_point *point, const cucorei_point *value);

CUCOREI_SHARED void cucorei_point_clear(cucorei_point *point);

/* Whether the work just before `earlier` is over by the time of `later`. */
CUCOREI_SHARED bool cucorei_point_precedes(const cucorei_point *earlier,
                                           const cucorei_point *later);

/* Makes a point come after another too. */
CUCOREI_SHARED void cucorei_point_follow(cucorei_point *point, cucorei_point *earlier);

/* Notes that the host has waited for all work before a point. */
CUCOREI_SHARED void cucorei_point_finish(const cucorei_point *point);

/* Whether it has. */
static inline bool cucorei_point_is_finished(const cucorei_point *point) {
    return !point->actor || point->tick <= point->actor->finished;
}

/* Gives a point with no actor one whose latest work it follows, or else a new one. */
CUCOREI_SHARED bool cucorei_point_continue_any(cucorei_point *point);

/* ---- What validation knows (records.c) ---- */

/* What is known of one object starts with this. It goes when the object does. */
typedef struct cucorei_record {
    void (*empty)(struct cucorei_record *record); /* It frees what the record points to. */
} cucorei_record;

/* A buffer whose memory has been freed lately. */
typedef struct cucorei_freed_buffer {
    uintptr_t start;
    size_t size;
    cucorei_name label;
    const void *waiting; /* The buffer, while its memory waits for a check. It is only compared. */
} cucorei_freed_buffer;

enum { CUCOREI_FREED_BUFFERS_KEPT = 256 };

typedef struct cucorei_validation_state {
    cucorei_table records; /* A record for each of some objects. */
    cucorei_table lanes;   /* The point that each stream has reached. See order.c. */
    size_t lanes_to_sweep; /* That table is swept when it has so many. */
    bool has_value_waits;  /* Some stream may still be waiting for a value. */
    uint64_t actors;       /* It numbers them. */
    bool is_blind;         /* An order has been lost. */

    cucorei_table places; /* It has a key for each warning so far. */
    cucorei_blob outbox;  /* The warnings that have yet to be logged, as strings. */

    cucorei_object *first_dead, *last_dead; /* The quarantine. */
    size_t dead_count;
    cucorei_freed_buffer *freed; /* A ring. */
    size_t freed_count;

    cucorei_table written; /* The facts of each buffer whose guards are to be checked. */
    struct cucorei_launch_entry *launches; /* A ring. See faults.c. */
    uint32_t launch_count;
    cucorei_atomic has_seen_graph_memory; /* Some graph allocates. This needs no lock. */
} cucorei_validation_state;

CUCOREI_SHARED cucorei_validation_state cucorei_validation;

CUCOREI_SHARED void cucorei_validation_lock(void);

/* Gives up the lock and, if the thread has no other, logs the warnings that have come up. */
CUCOREI_SHARED void cucorei_validation_unlock(void);

#define CUCOREI_ASSERT_VALIDATION_LOCKED() CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_VALIDATION)

/* These two need no lock. The second frees all that validation knows. */
CUCOREI_SHARED void cucorei_validation_start(void);
CUCOREI_SHARED void cucorei_validation_stop(void);

/* Gives an object's record, or NULL if it has none. */
CUCOREI_SHARED void *cucorei_record_find(const void *object);

/* Gives it too, but makes a zeroed one if need be. It is NULL if memory has run out. */
CUCOREI_SHARED void *cucorei_record_need(const void *object, size_t size,
                                         void (*empty)(cucorei_record *record));

/* ---- Warnings (warnings.c) ---- */

/* Logs a warning, unless there has been one for this place. */
CUCOREI_SHARED CUCOREI_PRINTF(2) void cucorei_warn_once(cucorei_hash place, const char *format,
                                                        ...);

/* Whether there has been one, so that its words need not be put together. */
CUCOREI_SHARED bool cucorei_has_warned(cucorei_hash place);

/* Notes that an order has been lost for lack of memory. */
CUCOREI_SHARED void cucorei_validation_go_blind(void);

/* Does that for a deed, if validation is on, and takes the lock. The host may wait for a deed's
 * work through the deed itself, one of its buffers or its event, so to lose any is to lose an
 * order. */
CUCOREI_SHARED void cucorei_deed_note_loss(void);

/* ---- Released objects (quarantine.c) ---- */

/* Forgets a destroyed object's record, and says whether it keeps the slot. This takes the lock. */
CUCOREI_SHARED bool cucorei_quarantine_admit(cucorei_object *object);

/* Appends what an address was, if that is in the quarantine or is dying. This takes the lock. */
CUCOREI_SHARED void cucorei_quarantine_explain(const void *pointer, char *text, size_t capacity);

/* Remembers a dying buffer's memory, which either waits for a check or is gone. */
CUCOREI_SHARED void cucorei_freed_buffer_remember(const cucore_buffer *buffer, bool is_waiting);

/* Gives the buffer that had an address last, or NULL if none is remembered. */
CUCOREI_SHARED const cucorei_freed_buffer *cucorei_freed_buffer_find(uintptr_t address);

CUCOREI_SHARED void cucorei_quarantine_empty(void);

/* ---- The recent accesses to one buffer (history.c) ---- */

/* What makes an access, in words. */
typedef struct cucorei_author {
    cucorei_name work;   /* A kernel's name, or a function's. */
    cucorei_name stream; /* Its label. */
    uint64_t lane;       /* It is 0 in a capture, and where there is no stream. */
    bool is_kernel, has_stream, is_in_graph;
} cucorei_author;

CUCOREI_SHARED cucorei_author cucorei_author_of(const cucorei_deed *deed);

/* Appends such words as `kernel saxpy (argument 2) on stream "main"`. This needs no lock. */
CUCOREI_SHARED void cucorei_author_append(const cucorei_author *author, unsigned argument,
                                          char *text, size_t capacity);

/* One access that later ones may race with. */
typedef struct cucorei_past_access {
    cucorei_point point;
    cucorei_range range;
    cucorei_author author;
    unsigned argument;
    bool writes;
} cucorei_past_access;

/* Warns if an access races with one in a history, which is an array of cucorei_past_access. Then it
 * adds the access, unless that ends with its call, as the host's does, whose point is NULL. */
CUCOREI_SHARED void cucorei_history_add(cucorei_blob *history, const cucorei_access *access,
                                        const cucorei_author *author, const cucorei_point *point);

CUCOREI_SHARED void cucorei_history_free(cucorei_blob *history);

/* ---- The order of eager work (order.c) ---- */

typedef struct cucorei_buffer_facts {
    cucorei_record record;
    cucorei_blob history;
    /* The rest is for a buffer with guards. */
    uint32_t pattern; /* It is 0 if there are none, or once there is no more to learn from them. */
    bool is_damaged;  /* That has been reported. */
    cucorei_marker *filled; /* It follows the fill of the guards. It is held, and may be NULL. */
    cucorei_past_access last_write; /* That of the latest kernel to be given it for writing. */
} cucorei_buffer_facts;

CUCOREI_SHARED cucorei_buffer_facts *cucorei_buffer_facts_need(const void *buffer);

/* The record of an event or a graph starts with this: its latest record, or its latest launch. */
typedef struct cucorei_point_record {
    cucorei_record record;
    cucorei_point point;
} cucorei_point_record;

/* Takes the lock, for a caller that will ask for the points of streams. */
CUCOREI_SHARED void cucorei_order_lock(void);

/* Gives the point that an eager stream has reached, or NULL if memory has run out. */
CUCOREI_SHARED cucorei_point *cucorei_order_reach(const cucorei_venue *venue);

/* Notes that an event has been recorded at a point. */
CUCOREI_SHARED void cucorei_order_record(const void *event, const cucorei_point *point);

/* Checks and notes one access of eager work. For the host's, the point is NULL. */
CUCOREI_SHARED void cucorei_order_access(const cucorei_access *access, const cucorei_author *author,
                                         const cucorei_point *point);

/* Sees to a deed that has succeeded, and that was neither captured nor a graph's launch. */
CUCOREI_SHARED void cucorei_order_note_deed(const cucorei_deed *deed);

/* Sees to one of the notices about order. */
CUCOREI_SHARED void cucorei_order_note(const cucorei_notice *notice);

CUCOREI_SHARED void cucorei_order_forget_all(void);

#if !defined(CUDA_CORE_NO_GRAPH)
/* ---- The order inside a graph (node_order.c) ---- */

/* What has been worked out for one of the driver's graphs, or bodies. */
typedef struct cucorei_node_order {
    cucorei_table places;    /* A cucorei_node_place for each node that has been met. */
    cucorei_table histories; /* A history for each buffer or input. */
} cucorei_node_order;

/* A footprint is what one node, or one captured call, touches. It is a member of the holdings that
 * cover that, and so goes along into copies and parents of its graph. */
typedef struct cucorei_footprint {
    cucorei_object object;
    cucorei_author author;
    cucorei_blob accesses, input_uses;
    const void *recorded; /* The event of a record node, or NULL. */
    /* Where a captured call went. Both are only compared, since they may be gone. */
    cucorei_CUgraph graph;
    cucorei_CUgraphNode node;
} cucorei_footprint;

CUCOREI_SHARED cucorei_verdict cucorei_footprint_destroy(cucorei_object *object);

static const cucorei_class cucorei_footprint_class = {"footprint", cucorei_footprint_destroy, NULL,
                                                      CUCOREI_INTERNAL, NULL};

static inline bool cucorei_deed_leaves_footprint(const cucorei_deed *deed) {
    return deed->accesses.size || deed->input_uses.size;
}

/* Moves a deed's accesses to a new member of some holdings, and lends that. It may be NULL. */
CUCOREI_SHARED cucorei_footprint *cucorei_footprint_add(cucorei_holdings *holdings,
                                                        cucorei_deed *deed);

/* Gives a number that is higher for a node than for any that it comes after, or 0 on failure. */
CUCOREI_SHARED uint64_t cucorei_node_order_rank(cucorei_node_order *order,
                                                cucorei_CUgraphNode node);

/* Checks a footprint against those that were checked before, none of which may come after it. */
CUCOREI_SHARED void cucorei_node_order_check(cucorei_node_order *order, cucorei_CUgraphNode node,
                                             const cucorei_footprint *footprint);

CUCOREI_SHARED void cucorei_node_order_free(cucorei_node_order *order);

/* Sees to a deed that has been captured. */
CUCOREI_SHARED void cucorei_capture_note_deed(cucorei_deed *deed);

/* ---- Graphs as a whole (graphs.c) ---- */

/* These see to the two notices of a node's draft. */
CUCOREI_SHARED bool cucorei_draft_describe(cucorei_deed *deed, const cucorei_notice *notice);
CUCOREI_SHARED void cucorei_draft_note_deed(cucorei_deed *deed, const cucorei_notice *notice);

/* These see to those of a graph's launch. The first checks its inputs, and any change to it. */
CUCOREI_SHARED void cucorei_graph_launch_validate(cucorei_deed *deed, cucore_graph *graph);
CUCOREI_SHARED void cucorei_graph_note_launch(const cucorei_deed *deed, const cucore_graph *graph);
#endif

/* ---- The types of a kernel's parameters (mangling.c, ptx_pointers.c, types.c) ---- */

/* As much of a C++ type as the checks need. A struct or an enum is of unknown form. */
typedef struct cucorei_type {
    unsigned char form, size; /* The form is a cucorei_form. */
    unsigned char pointee_form, pointee_size;
    bool is_const, points_to_const, is_function;
} cucorei_type;

static const cucorei_type cucorei_unknown_type = {
    CUCOREI_FORM_UNKNOWN, 0, 0, 0, false, false, false};

/* Appends a cucorei_type for each parameter in a mangled symbol, as far as it can be read. With
 * `of_argument`, it is for those of the function type among the symbol's template arguments. This
 * needs no lock. */
CUCOREI_SHARED void cucorei_symbol_read_types(const char *symbol, bool of_argument,
                                              cucorei_blob *types);

/* A word of a kernel's parameters that is an address. */
typedef struct cucorei_pointer_place {
    uint32_t parameter, offset;
    bool is_written;  /* The kernel may store through it. */
    bool is_declared; /* The parameter's type says all this, and not the kernel's code. */
} cucorei_pointer_place;

/* Reads a kernel in PTX, from its name on. It appends a cucorei_type for each parameter, and a
 * cucorei_pointer_place for each word that it sees being used as an address. This needs no lock. */
CUCOREI_SHARED void cucorei_ptx_read_pointers(const char *entry, cucorei_blob *types,
                                              cucorei_blob *places);

/* What is known of a kernel's parameters. It does not change once it has been worked out. */
typedef struct cucorei_kernel_types {
    cucorei_record record;
    cucorei_blob types;  /* A cucorei_type for each of its first parameters. */
    cucorei_blob places; /* Each cucorei_pointer_place, sorted by parameter. */
} cucorei_kernel_types;

/* Lends that, for as long as the kernel lives. It may be NULL. This takes the lock. */
CUCOREI_SHARED const cucorei_kernel_types *
cucorei_kernel_get_types(const cucore_kernel *kernel, const cucorei_kernel_binding *binding);

#if !defined(CUDA_CORE_NO_COMPILE)
/* Learns what the compiler can tell of the kernels in new code. This takes the lock. */
CUCOREI_SHARED void cucorei_code_learn_types(cucore_code *code, const cucorei_build *build);
#endif

/* ---- Checking a launch (arguments.c, pointers.c) ---- */

/* Checks the arguments of a launch or a kernel node, and adds its accesses to the deed. */
CUCOREI_SHARED void cucorei_launch_validate(cucorei_deed *deed,
                                            const cucorei_launch_request *request);

/* One argument of a kernel in a graph that is an input. */
typedef struct cucorei_input_use {
    const cucore_input *input;
    cucorei_name kernel;
    unsigned argument;
    cucorei_type type;
} cucorei_input_use;

/* Checks the input's present value, for a launch of the graph. This needs no lock. */
CUCOREI_SHARED void cucorei_input_use_validate(cucorei_deed *deed, const cucorei_input_use *use);

/* One address that a kernel is to get. */
typedef struct cucorei_pointer {
    const void *address;
    const cucore_buffer *buffer; /* It is NULL unless the argument names one. */
    size_t size;                 /* The bytes that the argument names, or 0 if it does not say. */
    size_t pitch;                /* It is 0 unless those have gaps. */
    const cucore_input *input;   /* It is NULL unless the argument is one. */
    unsigned argument;
    unsigned form; /* The cucorei_form in which the program gave it. */
    bool is_in_struct, is_read_only, is_empty;
    cucorei_pointer_place place;
} cucorei_pointer;

/* Refuses a deed, for a problem that is worded to follow "argument 2". This needs no lock. */
CUCOREI_SHARED CUCOREI_PRINTF(3) void cucorei_deed_refuse(cucorei_deed *deed, unsigned argument,
                                                          const char *format, ...);

/* Refuses the deed if the kernel cannot use the pointer, and otherwise adds its access. */
CUCOREI_SHARED void cucorei_pointer_validate(cucorei_deed *deed, const cucorei_pointer *pointer);

/* Fills in what an argument, or an input's value, says about its memory. This needs no lock. */
CUCOREI_SHARED void cucorei_pointer_describe(cucorei_pointer *pointer, const cucore_arg *arg);

/* Gives the pointer that an input is just now. This needs no lock. */
CUCOREI_SHARED cucorei_pointer cucorei_pointer_of_input(const cucore_input *input,
                                                        unsigned argument);

/* Gives the access through a pointer, or false if it is into no buffer. This needs no lock. */
CUCOREI_SHARED bool cucorei_pointer_get_access(const cucorei_pointer *pointer,
                                               cucorei_access *access);

/* ---- Guards and poison (guards.c) ---- */

/* Sees to either notice of an allocation. */
CUCOREI_SHARED void cucorei_guards_note_allocation(const cucorei_notice *notice);

/* Notes that a kernel may have written to a buffer. */
CUCOREI_SHARED void cucorei_guards_note_write(cucorei_buffer_facts *facts,
                                              const cucorei_access *access,
                                              const cucorei_author *author,
                                              const cucorei_point *point);

/* Checks the buffers whose writers the host has waited for. This takes the lock. */
CUCOREI_SHARED void cucorei_guards_check_finished(void);

/* Checks and poisons a dying buffer once its work is over, and gives the verdict for its destroy
 * step. This takes the lock. */
CUCOREI_SHARED cucorei_verdict cucorei_guards_release(cucore_buffer *buffer);

/* ---- Naming the launch that faulted (faults.c) ---- */

/* Remembers an eager launch, and has its stream mark its end. `graph` is NULL for a kernel. */
CUCOREI_SHARED void cucorei_faults_note_launch(const cucorei_deed *deed, const void *graph);

/* Appends the launches that were running. The thread may hold any lock but validation's. */
CUCOREI_SHARED void cucorei_faults_explain(const cucorei_message *message);

/* Forgets a context's launches, since their marks are about to go. This takes the lock. */
CUCOREI_SHARED void cucorei_faults_forget(cucorei_CUcontext context);
