#pragma once
#include "graph.h"
#include "node.h"
#include "../base/internal.h"
#include "../driver/internal.h"
#include "../device/internal.h"
#include "../memory/internal.h"
#include "../code/internal.h"

/* The graph layer: captures, graphs and their nodes.
 *
 * Every driver call on a graph or its executable is made under the lock of the graph's family, as a
 * rule inside an edit. Whatever can be done beforehand is, such as loading a node's kernel. A graph
 * holds all that its nodes use, and what a change replaces is kept until the launches before it
 * have finished. */

/* ---- What a graph is (state.c) ---- */

/* This is what we know of one node. A captured node gets its record when it is first asked for. */
typedef struct cucorei_node {
    cucorei_CUgraph graph; /* The graph or body that it is in. */
    cucore_node_kind kind;
    cucorei_holdings *holdings; /* Its own, which the graph's hold. A captured node has none. */
    uint32_t attributes;        /* A bit for each launch attribute that we set. */
    bool disabled;
    /* For an allocation node; its holdings hold this. */
    struct cucorei_allocation_node *allocation;
    cucorei_CUgraph *bodies; /* For a conditional node; the driver's array. */
    unsigned body_count;
} cucorei_node;

/* This is the part of a graph that an update exchanges. */
typedef struct cucorei_graph_definition {
    cucorei_CUgraph handle;
    cucorei_holdings *holdings; /* It is held, and its members may be holdings in turn. */
    cucorei_table nodes;        /* A cucorei_node for each handle that we have met. */
    /* For a copy, this is held, and leads to the graph it came from. */
    struct cucorei_family *source;
} cucorei_graph_definition;

typedef enum cucorei_graph_health {
    CUCOREI_GRAPH_INTACT = 0,
    CUCOREI_GRAPH_BROKEN, /* A change failed half way, so it can only be released. */
    CUCOREI_GRAPH_LOST /* A broken capture took its handle, which is no longer ours to destroy. */
} cucorei_graph_health;

/* How much the next launch has to prepare. A change sets a graph back, and a launch moves it on. */
typedef enum cucorei_graph_stage {
    CUCOREI_GRAPH_EDITED = 0, /* It has no executable, or one that is behind the definition. */
    /* The executable is up to date, but has not run since it changed. */
    CUCOREI_GRAPH_INSTANTIATED,
    CUCOREI_GRAPH_LAUNCHED /* There is nothing to prepare. */
} cucorei_graph_stage;

/* What has become of the driver's handles of a graph that is being destroyed. See family.c. */
typedef enum cucorei_graph_disposal {
    CUCOREI_HANDLES_IN_USE = 0,
    CUCOREI_HANDLES_RELEASED, /* The graph is in its family's list. */
    CUCOREI_HANDLES_DESTROYED
} cucorei_graph_disposal;

/* The lock of the graph's family guards all fields that are not atomic. A body of a conditional
 * node has only a handle and a generation: all else is in its root, which is the whole graph. */
struct cucore_graph {
    /* The parent is its context or, for a body, its root. The home is where it was last launched.
     */
    cucorei_tracked tracked;
    cucorei_graph_definition definition;
    cucorei_CUgraphExec executable;
    struct cucorei_family *family; /* It is held. */
    uint64_t last_lane;           /* Where its latest launch was, if that stream is not its home. */
    cucorei_atomic generation;    /* It counts updates. A body from before the latest is dead. */
    cucorei_atomic public_handle; /* What cucore_graph_handle gives, which must not wait. */
    cucorei_atomic disposal;      /* A cucorei_graph_disposal. */
    uint32_t captures;            /* So many open captures add to it. */
    uint32_t disabled;            /* So many of its nodes are disabled. */
    uint8_t health;               /* A cucorei_graph_health. */
    uint8_t stage;                /* A cucorei_graph_stage. */
    uint8_t flags;                /* The driver's, for instantiating. */
    bool is_body;
    /* It was made from this very definition, so its nodes can change. */
    bool executable_knows_nodes;
    bool executable_is_new; /* The latest launch was of an earlier one. */
};

CUCOREI_SHARED cucore_graph *cucorei_graph_root(cucore_graph *graph);
CUCOREI_SHARED cucore_context *cucorei_graph_context(cucore_graph *graph);
CUCOREI_SHARED void cucorei_graph_set_handle(cucore_graph *graph, cucorei_CUgraph handle);

/* ---- Families of graphs (family.c) ---- */

typedef struct cucorei_family {
    cucorei_object object;
    cucorei_lock lock;
    cucorei_atomic leader; /* It is held, and set only once, under this family's lock. */
    unsigned depth;        /* Of the tree that leads here; the global lock of families guards it. */
    /* In a head, this counts the open captures into any member. The driver adds their nodes without
     * our lock, so no member's handles are destroyed meanwhile. */
    cucorei_atomic open_captures;
    cucorei_atomic released; /* The families of the graphs whose handles wait to be destroyed. */
    struct cucorei_family *next_released;
    /* The graph that it was made for, until that one's handles are destroyed. */
    cucore_graph *graph;
} cucorei_family;

CUCOREI_SHARED cucorei_verdict cucorei_family_destroy(cucorei_object *object);

static const cucorei_class cucorei_family_class = {"family of graphs", cucorei_family_destroy, NULL,
                                                   CUCOREI_INTERNAL};

/* Gives the head of a family. It stays the head only while its lock is held. */
CUCOREI_SHARED cucorei_family *cucorei_family_head(cucorei_family *family);

/* Asserts that this thread holds the lock of a graph's family. */
#define CUCOREI_ASSERT_GRAPH_LOCKED(graph) \
    CUCOREI_ASSERT_HELD(&cucorei_family_head(cucorei_graph_root(graph)->family)->lock)

/* Takes the lock of a family's head, and gives that head. Without `waits`, it gives NULL if the
 * lock is taken. It then destroys what was released, in each list on the way to the head, since any
 * of those families may have been the head at the time of the release. */
CUCOREI_SHARED cucorei_family *cucorei_family_lock(cucorei_family *family, bool waits);

/* Makes one head join another, unless a race has made that the wrong thing to do. No other thread
 * may be working on the joining family: the caller holds its lock, or it is new. */
CUCOREI_SHARED bool cucorei_family_join(cucorei_family *joining, cucorei_family *head);

/* Makes two graphs relatives. If their families are equally deep, the second's joins the first's.
 */
CUCOREI_SHARED void cucorei_family_merge(cucore_graph *first, cucore_graph *second);

/* Sees to the driver's handles of a graph that is being destroyed, and says whether they have gone.
 */
CUCOREI_SHARED bool cucorei_family_dispose(cucore_graph *graph);

/* ---- Making, editing and destroying a graph object (edit.c) ---- */

CUCOREI_SHARED cucorei_verdict cucorei_graph_destroy(cucorei_object *object);

static const cucorei_class cucorei_graph_class = {"graph", cucorei_graph_destroy, NULL,
                                                  CUCOREI_TRACKED};

/* Gives a borrowed graph that has no handle yet, and no relatives. */
CUCOREI_SHARED cucore_status cucorei_graph_new(cucore_context *context, const char *label,
                                               cucore_graph **created);

/* This keeps the holdings of a node that has changed or gone, for the launches that came before. */
typedef struct cucorei_retired {
    cucorei_tracked tracked;    /* The parent is its context. */
    cucorei_holdings *holdings; /* It is held, and may be NULL. */
} cucorei_retired;

/* An edit is one call's work on a graph or a body, under its family's lock and in a scope of its
 * context. */
typedef struct cucorei_edit {
    cucore_graph *graph, *root;
    cucorei_family *head;
    cucorei_scope scope;
    cucorei_retired *retired; /* If the edit has made one, it is held until the end. */
} cucorei_edit;

/* Refuses a graph that is broken, and a body whose graph has been updated since. */
CUCOREI_SHARED cucore_status cucorei_graph_check_intact(cucore_graph *graph);

/* Ends an edit, and passes the status on. */
CUCOREI_SHARED cucore_status cucorei_edit_end(cucorei_edit *edit, cucore_status status);

/* Begins an edit, unless the graph is broken. If this fails there is nothing to end. */
CUCOREI_SHARED cucore_status cucorei_edit_lock(cucorei_edit *edit, cucore_graph *graph);

/* Checks an argument of a public function, and begins an edit of it. Edits can retire objects
 * without end, so each also takes a look at the deferred queue. If this fails there is nothing to
 * end. */
CUCOREI_SHARED cucore_status cucorei_edit_begin(cucorei_edit *edit, cucore_graph *graph);

/* Makes a call inside an edit, which it may refer to as `edit`, and returns its status from the
 * calling function. */
#define CUCOREI_RETURN_EDITING(graph, call)            \
    do {                                               \
        cucorei_edit edit;                             \
        CUCOREI_TRY(cucorei_edit_begin(&edit, graph)); \
        return cucorei_edit_end(&edit, call);          \
    } while (0)

/* Refuses a graph that a capture is still adding to. */
CUCOREI_SHARED cucore_status cucorei_graph_need_no_capture(cucore_graph *root);

/* Refuses a body, and a graph that a capture is still adding to. */
CUCOREI_SHARED cucore_status cucorei_graph_need_whole(cucore_graph *graph);

/* Notes that a graph has gained or lost nodes or edges. */
CUCOREI_SHARED void cucorei_graph_note_reshaped(cucore_graph *root);

/* Notes that a graph is broken or lost, so that every later call refuses it. */
CUCOREI_SHARED void cucorei_graph_break(cucore_graph *root, cucorei_graph_health health);

/* Makes an object that has had no work of its own outlive the launches of a graph so far. */
CUCOREI_SHARED void cucorei_graph_pass_launches_to(cucorei_tracked *keeper, cucore_graph *launched);

/* Comes before a change that will retire a node's holdings, so that nothing can fail after it. */
CUCOREI_SHARED cucore_status cucorei_edit_prepare_retirement(cucorei_edit *edit);

/* Lets go of a node's holdings once the launches so far have finished. */
CUCOREI_SHARED void cucorei_edit_retire(const cucorei_edit *edit, cucorei_node *node);

/* ---- What the library knows of a graph's nodes (node_table.c) ---- */

/* The driver's types, by cucore_node_kind. */
static const unsigned char cucorei_node_types[] = {
    CUCOREI_CU_GRAPH_NODE_TYPE_EMPTY,       CUCOREI_CU_GRAPH_NODE_TYPE_KERNEL,
    CUCOREI_CU_GRAPH_NODE_TYPE_MEMCPY,      CUCOREI_CU_GRAPH_NODE_TYPE_MEMSET,
    CUCOREI_CU_GRAPH_NODE_TYPE_HOST,        CUCOREI_CU_GRAPH_NODE_TYPE_EVENT_RECORD,
    CUCOREI_CU_GRAPH_NODE_TYPE_WAIT_EVENT,  CUCOREI_CU_GRAPH_NODE_TYPE_GRAPH,
    CUCOREI_CU_GRAPH_NODE_TYPE_MEM_ALLOC,   CUCOREI_CU_GRAPH_NODE_TYPE_MEM_FREE,
    CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL, CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL,
    CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL};

/* A record that cucorei_node_file cannot fail to take; or NULL with the error set. */
CUCOREI_SHARED cucorei_node *cucorei_node_new(cucorei_graph_definition *definition,
                                              cucorei_CUgraph graph, cucore_node_kind kind);

CUCOREI_SHARED void cucorei_node_file(cucorei_graph_definition *definition,
                                      cucorei_CUgraphNode handle, cucorei_node *node);

/* The driver would follow any pointer, so each is looked up first. */
CUCOREI_SHARED cucore_status cucorei_node_find(const cucorei_edit *edit, cucore_node *handle,
                                               cucorei_node **node);

CUCOREI_SHARED cucore_status cucorei_node_check_all(const cucorei_edit *edit,
                                                    cucore_node *const *after, size_t count);

/* ---- Memory that graphs allocate (memory.c) ---- */

/* Held by its graph, and by its buffer if it has one. */
typedef struct cucorei_allocation_node {
    cucorei_object object; /* the parent is its context */
    cucorei_block block;
    /* held, for an explicit node: the driver cannot place it until it runs */
    cucore_buffer *buffer;
    cucorei_cuuint64_t capture_id;
    cucorei_atomic freed_in_graph;
    cucorei_atomic outstanding; /* a launch has left it allocated */
    /* The driver reuses the address of a graph that went without running, though its buffer may
     * live on. Those buffers cannot be told from this one's, so the last of them all lets go. */
    size_t stale_buffers; /* these two need the resource's lock */
    bool address_reused;
} cucorei_allocation_node;

CUCOREI_SHARED cucorei_verdict cucorei_allocation_node_destroy(cucorei_object *object);

static const cucorei_class cucorei_allocation_node_class = {
    "graph's allocation", cucorei_allocation_node_destroy, NULL, CUCOREI_INTERNAL};

/* Lends one that the holdings hold, with no memory yet. */
CUCOREI_SHARED cucore_status cucorei_allocation_node_add(cucorei_holdings *holdings,
                                                         cucore_context *context,
                                                         cucorei_allocation_node **allocation);

/* ---- Instantiating and launching (executable.c) ---- */

CUCOREI_SHARED cucore_status cucorei_executable_create(const cucorei_graph_definition *definition,
                                                       unsigned flags, cucorei_CUgraphExec *made);

/* The driver lets its pending launches finish. */
CUCOREI_SHARED void cucorei_executable_destroy(cucore_graph *graph);

/* Which nodes are disabled is the executable's own business, which an update does not reach. */
CUCOREI_SHARED cucore_status cucorei_executable_update_in_place(const cucore_graph *graph,
                                                                cucorei_CUgraph definition,
                                                                bool *done);

/* ---- Whole graphs: making, copying and updating (graph.c) ---- */

CUCOREI_SHARED cucore_status cucorei_graph_copy(cucore_graph *source, const char *label,
                                                cucore_graph **graph);

/* Takes over the donor, which is new, on failure too. in_place may be NULL. */
CUCOREI_SHARED cucore_status cucorei_graph_update(cucore_graph *graph, cucore_graph *donor,
                                                  bool *in_place);

/* ---- From a node's options to the driver's parameters, and what they name (node_params.c) ---- */

/* Made before the graph is locked, since that may load a kernel or copy another graph. */
typedef struct cucorei_draft {
    cucorei_CUgraphNodeParams params;
    cucorei_holdings *holdings; /* It is held, and gathers all that the node uses. */
    cucore_context *context;
    cucorei_launch_description launch;
    void **values;
    cucorei_host_call *call; /* held */
    cucore_graph *child;     /* a copy, of which we have the reference */
    cucorei_allocation_node *allocation;
} cucorei_draft;

/* Ends a draft, whatever became of it. */
CUCOREI_SHARED cucore_status cucorei_draft_end(cucorei_draft *draft,
                                               const cucore_node_options *options,
                                               cucore_status status);

/* The draft must be ended even if this fails. A free node is completed from the graph. */
CUCOREI_SHARED cucore_status cucorei_draft_begin(cucorei_draft *draft, cucore_graph *graph,
                                                 const cucore_node_options *options);
