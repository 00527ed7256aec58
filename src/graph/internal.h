#pragma once
#include "graph.h"
#include "node.h"
#include "flow.h"
#include "../base/internal.h"
#include "../driver/internal.h"
#include "../device/internal.h"
#include "../memory/internal.h"
#include "../code/internal.h"

/* The graph layer: captures, graphs and their nodes.
 *
 * Every driver call on a graph or its executable is made under the lock of the graph's family, as a
 * rule inside an edit. Slow preparation, such as loading a node's kernel, is done before the lock
 * is taken. A graph holds every object that its nodes use. When a change replaces such an object,
 * it is kept until the launches from before the change have finished. */

/* ---- What a graph is (state.c) ---- */

/* This is what we know of one node. A captured node gets its record when it is first asked for. */
typedef struct cucorei_node {
    cucorei_CUgraph graph; /* The graph or body that it is in. */
    cucore_node_kind kind;
    /* The objects that this node uses. These holdings are a member of the graph's holdings, which
     * keep them alive. A captured node has none, since the capture's holdings cover all its
     * nodes. */
    cucorei_holdings *holdings;
    uint32_t attributes; /* A bit for each launch attribute that we set. */
    bool disabled;
    bool is_changed; /* It is in its graph's list of changed nodes. */
    bool is_old;     /* It was there before the captures that are open now began. */
    struct cucorei_node *next_changed;
    cucorei_site *site; /* It is NULL unless the node uses inputs. Holdings keep it alive. */
    uint64_t fed_in;    /* The round in which it last got their values. */
    /* The memory of an allocation node, or else NULL. The node's holdings keep it alive. */
    struct cucorei_allocation_node *allocation;
    cucorei_CUgraph *bodies; /* A conditional node's bodies, in an array that the driver owns. */
    unsigned body_count;
} cucorei_node;

/* This is the part of a graph that an update exchanges. */
typedef struct cucorei_graph_definition {
    cucorei_CUgraph handle;
    cucorei_holdings *holdings; /* It is held, and its members may be holdings in turn. */
    cucorei_table nodes;        /* A cucorei_node for each handle that we have met. */
    cucorei_table feeds;        /* A feed for each input that its nodes use. See feeds.c. */
    /* In a copy, this is the family that was made for the original graph, and it is held. It leads
     * to the original for as long as that exists. In any other graph it is NULL. */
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
    /* It has run, and all that differs since are the listed nodes, which were changed in place. */
    CUCOREI_GRAPH_PATCHED,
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
    /* The parent is its context or, for a body, its root. The home is the stream of its latest
     * launch if the library owns that stream, and NULL otherwise. */
    cucorei_tracked tracked;
    cucorei_graph_definition definition;
    cucorei_CUgraphExec executable;
    struct cucorei_family *family; /* It is held. */
    /* The lane of its latest launch, if it has no home. With one, the end epoch marks that launch.
     */
    uint64_t last_lane;
    /* The nodes which have got new holdings since its latest launch, update or change of shape. */
    cucorei_node *changed;
    cucorei_atomic generation;    /* It counts updates. A body from before the latest is dead. */
    cucorei_atomic public_handle; /* What cucore_graph_handle gives, which must not wait. */
    uint32_t captures;            /* How many open captures are adding to it. */
    uint32_t disabled_count;      /* How many of its nodes are disabled. */
    uint16_t switches; /* It counts the times that one was disabled or enabled, which is no edit. */
    uint8_t health;    /* A cucorei_graph_health. */
    uint8_t stage;     /* A cucorei_graph_stage. */
    uint8_t flags;     /* The driver's flags for instantiating it. */
    bool is_body;
    /* The executable was instantiated from this very definition, in its present shape. Only then
     * does the driver accept our node handles for changing the executable's nodes directly. */
    bool executable_knows_nodes;
    /* An executable has been destroyed since the latest launch, so the driver will not order the
     * next launch after that one by itself. */
    bool executable_is_new;
    bool executable_was_lent; /* The program may have launched it too. */
    bool was_fed_by_update; /* New inputs have needed an update of this definition's executable. */
};

/* Gives the whole graph that a body is part of. A graph that is not a body is its own root. */
CUCOREI_SHARED cucore_graph *cucorei_graph_root(cucore_graph *graph);

/* Lends the context of a graph or a body. */
CUCOREI_SHARED cucore_context *cucorei_graph_context(cucore_graph *graph);

/* Sets the driver's handle of a graph, both in its definition and for cucore_graph_handle. The
 * caller holds the graph's lock, unless no other thread can see the graph yet. */
CUCOREI_SHARED void cucorei_graph_set_handle(cucore_graph *graph, cucorei_CUgraph handle);

/* Puts a node in its graph's list of changed nodes, unless it is there already. */
CUCOREI_SHARED void cucorei_graph_list_change(cucore_graph *root, cucorei_node *node);

/* Empties that list. */
CUCOREI_SHARED void cucorei_graph_forget_changes(cucore_graph *root);

/* ---- Families of graphs (family.c) ---- */

/* A family is a set of graphs that the driver ties together, and that therefore share one lock. */
typedef struct cucorei_family {
    cucorei_object object;
    cucorei_lock lock;
    /* The family that this one has joined, or NULL in a head. It is held, and is set only once,
     * under this family's lock. */
    cucorei_atomic leader;
    /* The depth of the tree of families that lead here. The global lock of families guards it. */
    unsigned depth;
    /* In a head, this counts the open captures into any member. The driver adds their nodes without
     * our lock, so no member's handles are destroyed meanwhile. */
    cucorei_atomic open_captures;
    cucorei_atomic released; /* The families of the graphs whose handles wait to be destroyed. */
    struct cucorei_family *next_released;
    /* The graph that it was made for, until that one's handles are destroyed. */
    cucore_graph *graph;
    cucorei_atomic disposal; /* That graph's cucorei_graph_disposal. */
    /* In a head, this says that some member was made from a handle of the program's. */
    cucorei_atomic has_foreign_member;
} cucorei_family;

CUCOREI_SHARED cucorei_verdict cucorei_family_destroy(cucorei_object *object);

static const cucorei_class cucorei_family_class = {"family of graphs", cucorei_family_destroy, NULL,
                                                   CUCOREI_INTERNAL, NULL};

/* Gives the head of a family. It stays the head only while its lock is held. */
CUCOREI_SHARED cucorei_family *cucorei_family_head(cucorei_family *family);

/* Asserts that this thread holds the lock of a graph's family. */
#define CUCOREI_ASSERT_GRAPH_LOCKED(graph) \
    CUCOREI_ASSERT_HELD(&cucorei_family_head(cucorei_graph_root(graph)->family)->lock)

/* Takes the lock of a family's head, and gives that head. If `waits` is false and the lock is
 * taken, it gives NULL instead. Once it has the lock, it destroys the handles of released graphs.
 * It looks for those in every family on the way to the head, since any of them may have been the
 * head at the time of a release. */
CUCOREI_SHARED cucorei_family *cucorei_family_lock(cucorei_family *family, bool waits);

/* Makes one head join another, and says whether it did. It does not if `head` has stopped being a
 * head, or if the joining tree is the deeper one. No other thread may be working on the joining
 * family: either the caller holds its lock, or it is new. */
CUCOREI_SHARED bool cucorei_family_join(cucorei_family *joining, cucorei_family *head);

/* Puts two graphs in one family. If their families are equally deep, that of the second graph joins
 * that of the first. */
CUCOREI_SHARED void cucorei_family_merge(cucore_graph *first, cucore_graph *second);

/* Has the driver's handles of a dying graph destroyed, now or by whoever next takes the family's
 * lock. Gives CUCOREI_DONE once they have gone, and until then the verdict to pass on. */
CUCOREI_SHARED cucorei_verdict cucorei_family_dispose(cucore_graph *graph);

/* ---- Making, editing and destroying a graph object (edit.c) ---- */

CUCOREI_SHARED cucorei_verdict cucorei_graph_destroy(cucorei_object *object);
CUCOREI_SHARED size_t cucorei_graph_bytes(const cucorei_object *object);

static const cucorei_class cucorei_graph_class = {"graph", cucorei_graph_destroy, NULL,
                                                  CUCOREI_TRACKED | CUCOREI_KEEPS_HOLDINGS,
                                                  cucorei_graph_bytes};

/* Creates a borrowed graph that has no handle yet, and no relatives. */
CUCOREI_SHARED cucore_status cucorei_graph_new(cucore_context *context, const char *label,
                                               cucore_graph **created);

/* This keeps what a graph no longer uses, for the launches that came before. That is the holdings
 * of a node that has changed or gone, or the former value of an input. */
typedef struct cucorei_retired {
    cucorei_tracked tracked; /* The parent is its context. */
    cucorei_object *kept;    /* It is held, and may be NULL. */
} cucorei_retired;

/* An edit is one call's work on a graph or a body, under its family's lock and in a scope of its
 * context. */
typedef struct cucorei_edit {
    cucore_graph *graph;  /* The graph or body that is being edited. */
    cucore_graph *root;   /* The whole graph. It differs from `graph` only for a body. */
    cucorei_family *head; /* The family whose lock the edit holds. */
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

/* Takes the lock of a graph or a body, and breaks the whole graph unless it is lost already. */
CUCOREI_SHARED void cucorei_graph_spoil(cucore_graph *graph);

/* Makes `keeper` outlive all launches of a graph so far. The keeper must have had no work of its
 * own. */
CUCOREI_SHARED void cucorei_graph_pass_launches_to(cucorei_tracked *keeper, cucore_graph *launched);

/* Allocates what cucorei_edit_retire needs. Call it before changing or removing a node, so that
 * nothing can fail once the driver has made the change. */
CUCOREI_SHARED cucore_status cucorei_edit_prepare_retirement(cucorei_edit *edit);

/* Gives a node other holdings, or none. Its former ones leave the graph, and are dropped once the
 * launches so far have finished. The edit must have called cucorei_edit_prepare_retirement. */
CUCOREI_SHARED void cucorei_edit_retire(const cucorei_edit *edit, cucorei_node *node,
                                        cucorei_holdings *successor);

/* Makes a tracked object, which may be NULL, outlive the launches so far. The graph is locked. */
CUCOREI_SHARED cucore_status cucorei_graph_retire_value(cucore_graph *graph,
                                                        cucorei_tracked *value);

/* ---- What the library knows of a graph's nodes (node_table.c) ---- */

/* The driver's node type for each cucore_node_kind that can be made. */
static const unsigned char cucorei_node_types[] = {
    CUCOREI_CU_GRAPH_NODE_TYPE_EMPTY,       CUCOREI_CU_GRAPH_NODE_TYPE_KERNEL,
    CUCOREI_CU_GRAPH_NODE_TYPE_MEMCPY,      CUCOREI_CU_GRAPH_NODE_TYPE_MEMSET,
    CUCOREI_CU_GRAPH_NODE_TYPE_HOST,        CUCOREI_CU_GRAPH_NODE_TYPE_EVENT_RECORD,
    CUCOREI_CU_GRAPH_NODE_TYPE_WAIT_EVENT,  CUCOREI_CU_GRAPH_NODE_TYPE_GRAPH,
    CUCOREI_CU_GRAPH_NODE_TYPE_MEM_ALLOC,   CUCOREI_CU_GRAPH_NODE_TYPE_MEM_FREE,
    CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL, CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL,
    CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL};

/* Allocates the record of a node in `graph`, which is the definition's handle or one of its bodies.
 * It also reserves room in the table, so that cucorei_node_file cannot fail. Returns NULL with the
 * error set if memory runs out. Until the record is stored, it is the caller's to free. */
CUCOREI_SHARED cucorei_node *cucorei_node_new(cucorei_graph_definition *definition,
                                              cucorei_CUgraph graph, cucore_node_kind kind);

/* Stores a record from cucorei_node_new under the node's handle. The definition then owns it. */
CUCOREI_SHARED void cucorei_node_file(cucorei_graph_definition *definition,
                                      cucorei_CUgraphNode handle, cucorei_node *node);

/* Lends the record of a node, and fails if the handle is not a node of the graph or body that is
 * being edited. The driver would follow any pointer, so every handle from the program is looked up
 * here before the driver sees it. */
CUCOREI_SHARED cucore_status cucorei_node_find(const cucorei_edit *edit, cucore_node *handle,
                                               cucorei_node **node);

/* Checks that each of `count` handles is a node of the graph or body that is being edited. */
CUCOREI_SHARED cucore_status cucorei_node_check_all(const cucorei_edit *edit,
                                                    cucore_node *const *after, size_t count);

/* Asks the driver for the kind of one of its nodes. A conditional node is CUCORE_NODE_OTHER, since
 * its type does not say which of the three kinds it is. */
CUCOREI_SHARED cucore_status cucorei_node_ask_kind(cucorei_CUgraphNode handle,
                                                   cucore_node_kind *kind);

/* Lists the nodes of one of the driver's graphs. The caller frees *handles, even after a failure.
 */
CUCOREI_SHARED cucore_status cucorei_node_ask_all(cucorei_CUgraph graph,
                                                  cucorei_CUgraphNode **handles, size_t *count);

/* Makes sure that a node of the graph or body that is being edited has a record, and lends that.
 * The handle must come from the driver. */
CUCOREI_SHARED cucore_status cucorei_node_meet(const cucorei_edit *edit, cucorei_CUgraphNode handle,
                                               cucorei_node **node);

/* Marks every node of the graph or body that is being edited as old. */
CUCOREI_SHARED cucore_status cucorei_node_mark_all_old(const cucorei_edit *edit);

/* ---- What a node runs (node_kernel.c) ---- */

/* Asks for a kernel node's parameters. If those have only a CUkernel, this finds its function. */
CUCOREI_SHARED cucore_status cucorei_node_ask_kernel(cucorei_CUgraphNode handle,
                                                     cucorei_CUDA_KERNEL_NODE_PARAMS *params);

/* Appends words that say where in a graph the place after the first `count` of its nodes is. They
 * name the last kernel before it, if the driver will. This sets no error. */
CUCOREI_SHARED void cucorei_nodes_describe_place(const cucorei_CUgraphNode *handles, size_t count,
                                                 char *text, size_t capacity);

/* ---- What the body of a conditional node may have (body_rules.c) ---- */

enum { CUCOREI_OBJECTION_SIZE = 512 };

/* Refuses a kind of node that a body may not have, and says what makes such nodes. */
CUCOREI_SHARED cucore_status cucorei_body_check_kind(cucore_node_kind kind);

/* Writes the same about the first such node of a body, and where that is, or "" if it has none. */
CUCOREI_SHARED cucore_status cucorei_body_find_objection(cucorei_CUgraph body,
                                                         char text[CUCOREI_OBJECTION_SIZE]);

/* Refuses a body that has such a node. */
CUCOREI_SHARED cucore_status cucorei_body_check(cucorei_CUgraph body);

/* Does that for the bodies of all the conditional nodes that the library has added. */
CUCOREI_SHARED cucore_status cucorei_body_check_all(const cucorei_graph_definition *definition);

/* ---- Giving a graph the values of its inputs (feeds.c) ---- */

/* Allocates what cucorei_feeds_connect needs for one node with this site, which may be NULL. */
CUCOREI_SHARED cucore_status cucorei_feeds_prepare(cucorei_graph_definition *definition,
                                                   const cucorei_site *site);

/* Gives a node another site, or none. `is_current` says that the node has the present values of the
 * site's inputs. This cannot fail. */
CUCOREI_SHARED void cucorei_feeds_connect(cucorei_graph_definition *definition,
                                          cucorei_CUgraphNode handle, cucorei_node *node,
                                          cucorei_site *site, bool is_current);

/* Makes the site of a child node from a private copy of the child, and adds it to the holdings. If
 * the child has no inputs, *site is left alone. */
CUCOREI_SHARED cucore_status cucorei_site_add_for_child(cucorei_holdings *holdings,
                                                        cucore_graph *child, cucorei_site **site);

/* Brings a graph's definition up to date with its inputs, before an executable is made or updated
 * from it. The caller holds the graph's lock, in a scope of its context. */
CUCOREI_SHARED cucore_status cucorei_feeds_write(cucore_graph *graph);

/* Brings a locked graph's executable up to date with its inputs, or else sets its stage back. */
CUCOREI_SHARED cucore_status cucorei_feeds_patch(cucore_graph *graph);

/* Makes a locked graph hold the present values of its inputs in place of the former ones. A stream
 * that is not NULL is made to wait for the births of those. */
CUCOREI_SHARED cucore_status cucorei_feeds_hold_values(cucore_graph *graph, cucore_stream *stream);

/* Notes that a launch has followed those waits. Later launches come after it, and need none. */
CUCOREI_SHARED void cucorei_feeds_note_launch(const cucorei_graph_definition *definition);

/* Frees the feeds of a graph whose launches have finished. */
CUCOREI_SHARED void cucorei_feeds_free(cucorei_graph_definition *definition);

/* ---- Memory that graphs allocate (memory.c) ---- */

/* This is a block of memory that a graph allocates each time it runs. The graph's holdings hold it.
 * If it came from a graph resource, so does that resource, until the program's buffer has gone. */
typedef struct cucorei_allocation_node {
    cucorei_object object; /* The parent is its context. */
    cucorei_block block;
    /* For a node that cucore_graph_add_node made, this is a hidden buffer over the block, and it is
     * held. It says where the memory is, which the driver cannot tell until the graph has run. */
    cucore_buffer *buffer;
    cucorei_cuuint64_t capture_id; /* The capture that allocated it, if any. */
    cucorei_atomic freed_in_graph; /* A later node of the graph frees it. */
    cucorei_atomic outstanding;    /* A launch has left it allocated, so we must free it. */
    /* If a graph is destroyed without having run, the driver reuses its addresses, although the
     * program may still have their buffers. Those stale buffers cannot be told from this
     * allocation's own, so the resource holds the allocation until the last of them all has gone.
     * The resource's lock guards both fields. */
    size_t stale_buffers; /* How many more buffers than one still have this address. */
    bool address_reused;  /* There has been a stale buffer at some time. */
} cucorei_allocation_node;

CUCOREI_SHARED cucorei_verdict cucorei_allocation_node_destroy(cucorei_object *object);

static const cucorei_class cucorei_allocation_node_class = {
    "graph's allocation", cucorei_allocation_node_destroy, NULL, CUCOREI_INTERNAL, NULL};

/* Creates an allocation that has no address yet, and adds it to the holdings. The result is lent.
 * Fails if the device cannot allocate in graphs. */
CUCOREI_SHARED cucore_status cucorei_allocation_node_add(cucorei_holdings *holdings,
                                                         cucore_context *context,
                                                         cucorei_allocation_node **allocation);

/* ---- Instantiating and launching (executable.c) ---- */

/* Instantiates a definition, and disables the nodes that its records say are disabled. The caller
 * holds the graph's lock, in a scope of its context. On failure, *made is left alone. */
CUCOREI_SHARED cucore_status cucorei_executable_create(const cucorei_graph_definition *definition,
                                                       unsigned flags, cucorei_CUgraphExec *made);

/* Destroys a graph's executable, if it has one, so that the next launch makes another. The driver
 * lets pending launches finish. */
CUCOREI_SHARED void cucorei_executable_destroy(cucore_graph *graph);

/* Tries to make a graph's executable match `definition` without instantiating it again, and sets
 * *done to say whether that worked. It is no error if it did not. It does not try while any node is
 * disabled, since the executable keeps that setting and an update would not reset it. */
CUCOREI_SHARED cucore_status cucorei_executable_update_in_place(cucore_graph *graph,
                                                                cucorei_CUgraph definition,
                                                                bool *done);

/* ---- Whole graphs: making, copying and updating (graph.c) ---- */

/* Checks `source`, and gives a reference to an owned copy of it. The copy is in the same family,
 * and holds the same objects. */
CUCOREI_SHARED cucore_status cucorei_graph_copy(cucore_graph *source, const char *label,
                                                cucore_graph **graph);

/* Gives a graph the definition of `donor`, which must be a new graph that nothing else uses. This
 * releases the caller's reference to the donor, on failure too. *in_place says whether the
 * executable was updated in place, and in_place may be NULL. */
CUCOREI_SHARED cucore_status cucorei_graph_update(cucore_graph *graph, cucore_graph *donor,
                                                  bool *in_place);

/* ---- From a node's options to the driver's parameters (node_params.c) ---- */

/* A draft is all that is needed to add or change a node. It is made before the graph is locked,
 * since making it may load a kernel or copy another graph. */
typedef struct cucorei_draft {
    cucorei_CUgraphNodeParams params;
    cucorei_holdings *holdings; /* It is held, and gathers all that the node uses. */
    cucore_context *context;
    /* A kernel node's launch. cucorei_draft_begin zeroes all of the draft except what lies from
     * launch.attributes up to argument_values, so the order of the fields matters. */
    cucorei_launch_description launch;
    void *few_values[32];
    /* The address of each argument of a kernel node, in few_values if there is room for them. */
    void **argument_values;
    cucorei_site *site;      /* It is NULL unless the node uses inputs. The holdings hold it. */
    cucorei_host_call *call; /* A call node's function. It is held. */
    cucore_graph *child;     /* A copy of a child node's graph. The draft has its reference. */
    cucorei_allocation_node *allocation; /* An allocation node's memory, which the holdings hold. */
} cucorei_draft;

/* Frees a draft, and passes the status on. CUCORE_OK means that the node is now in the graph, and
 * only then does the library take over a call node's argument. */
CUCOREI_SHARED cucore_status cucorei_draft_end(cucorei_draft *draft,
                                               const cucore_node_options *options,
                                               cucore_status status);

/* Checks a graph and a node's options, and drafts the node. The draft must be ended even if this
 * fails. The draft of a free node lacks its address, which can only be looked up under the graph's
 * lock. */
CUCOREI_SHARED cucore_status cucorei_draft_begin(cucorei_draft *draft, cucore_graph *graph,
                                                 const cucore_node_options *options);

/* ---- Adding, changing and removing nodes (node.c) ---- */

/* These do all that the public functions of the same names do. */
CUCOREI_SHARED cucore_status cucorei_graph_add_node(cucore_graph *graph,
                                                    const cucore_node_options *options,
                                                    cucore_node **node);
CUCOREI_SHARED cucore_status cucorei_graph_set_node(cucore_graph *graph, cucore_node *node,
                                                    const cucore_node_options *options);

/* ---- A graph's edges, its conditions and bodies (topology.c) ---- */

/* The edges on one side of a node. */
typedef struct cucorei_node_side {
    size_t count;
    cucore_node **others;           /* The node at the far end of each. */
    cucorei_CUgraphEdgeData *edges; /* This is NULL if the driver knows no data. */
} cucorei_node_side;

/* Lists the edges to one of the driver's nodes or, unless `upstream`, those from it. The caller
 * frees the side even after a failure. */
CUCOREI_SHARED cucore_status cucorei_node_get_side(cucore_node *of, bool upstream,
                                                   cucorei_node_side *side);
CUCOREI_SHARED void cucorei_node_side_free(const cucorei_node_side *side);

/* Asks how many nodes come directly after one of the driver's. */
CUCOREI_SHARED cucore_status cucorei_node_count_dependents(cucore_node *node, size_t *count);

/* Replaces a node's programmatic edges by ordinary ones, which only keeps its neighbours from
 * overlapping with it. The driver accepts such edges at a node that is disabled or cooperative, but
 * does not define them there, and graphs that had them have faulted. */
CUCOREI_SHARED cucore_status cucorei_node_make_edges_ordinary(const cucorei_edit *edit,
                                                              cucore_node *node);

/* These do the work of cucore_graph_add_condition and cucore_graph_from_body inside an edit. */
CUCOREI_SHARED cucore_status cucorei_graph_add_condition(const cucorei_edit *edit, unsigned initial,
                                                         uint64_t *condition);
CUCOREI_SHARED cucore_status cucorei_graph_get_body(const cucorei_edit *edit, cucore_node *handle,
                                                    unsigned index, cucore_graph **body);

/* ---- Scanning captured nodes (scan.c) ---- */

/* Scans the nodes that a capture with these holdings has added to the graph or body that is being
 * edited. *count gets the number of all its nodes. A failure breaks the graph. */
CUCOREI_SHARED cucore_status cucorei_scan_captured_nodes(const cucorei_edit *edit,
                                                         cucorei_holdings *holdings, size_t *count);

/* ---- Captures that this library begins (capture.c) ---- */

/* This ends the warnings about a capture or a body that has no nodes. */
#define CUCOREI_WHAT_EMPTIES_CAPTURES                                                          \
    "a library may have run its work on another stream, as cuBLAS does until cublasSetStream " \
    "has given it this one"

typedef struct cucorei_capture {
    cucorei_object object; /* The parent is its stream. */
    /* These two are held. A new graph is made beforehand, so that ending cannot run out of memory.
     * Inside a loop or a branch the graph is that one's body. It changes under the stream's lock.
     */
    cucore_graph *graph;
    cucorei_holdings *holdings;   /* They are the graph's, or a member of the graph's. */
    const cucorei_thread *thread; /* On the per-thread stream, the only thread that can end it. */
    cucorei_watch watch;
    bool adds; /* It adds to a graph that was there before. */
    bool open;
    bool is_derailed; /* It could not go on after a pause. See cucorei_capture_redirect. */
    bool was_empty;   /* It has ended, and its graph has no nodes. */
} cucorei_capture;

/* Has an open capture go on in another part of its graph, after one node there or after none.
 * Whatever fails, the stream goes on being captured, but the graph must not be launched then. */
CUCOREI_SHARED cucore_status cucorei_capture_redirect(cucorei_capture *capture, cucore_graph *into,
                                                      cucore_node *after);

/* ---- Taking a capture's streams and events along when it pauses (participants.c) ---- */

/* Does what cucorei_capture_redirect does, and takes those along. `after` is NULL on the way into a
 * body, and is the conditional node on the way out. */
CUCOREI_SHARED cucore_status cucorei_capture_move(cucorei_capture *capture, cucore_graph *into,
                                                  cucore_node *after);
