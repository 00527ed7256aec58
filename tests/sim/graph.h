/* What the files about graphs and captures share. */
#ifndef SIM_GRAPH_H
#define SIM_GRAPH_H

#include "internal.h"

#pragma GCC visibility push(hidden)

struct node_list {
    struct node **items;
    size_t count;
};

/* What a node does, apart from its place. It holds all that it points to. */
struct action {
    int type;
    struct work *work;
    struct event *event;
    struct graph **graphs; /* a child, or bodies */
    drv_graph *body_handles;
    size_t graph_count;
    uint64_t condition;
    int conditional_type;
    unsigned grid[3]; /* zeros if it was captured */
};

struct node {
    drv_graph_node handle;         /* NULL in a private graph */
    unsigned long long id, origin; /* origin: the id of the node that it copies */
    struct graph *graph;
    size_t index, unmet; /* unmet: scratch */
    struct node_list before, after;
    struct node_list programmatic; /* those of `before` whose edge has data */
    struct action action;
    unsigned attributes[DRV_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN + 1][3];
    bool disabled;
};

/* A private graph, which has no handles, is a child or what an executable runs. */
struct graph {
    drv_graph handle;
    unsigned long long family; /* an id that its copies inherit */
    size_t references;         /* launches share an executable's */
    struct graph *parent;      /* of a body */
    struct node_list nodes;
    struct holds holds;
    size_t open_captures, unused_conditions; /* a root counts its bodies' too */
    bool lost;                               /* to a broken capture; it goes with the last one */
    drv_graph_exec executable;               /* the latest */
};

struct executable {
    struct graph *plan;        /* shared with pending launches, so copied before a change */
    unsigned long long family; /* of the graph that it was made from, whatever updates it */
    unsigned long long flags;
    struct op *latest_launch;
};

/* ---- graph.c ---- */

void node_list_add(struct node_list *list, struct node *node);
struct graph *graph_create(bool with_handles);
struct graph *graph_copy(const struct graph *graph, bool with_handles);
void graph_release(struct graph *graph, bool by_launch);
struct graph *graph_root(struct graph *graph);
bool graph_has(const struct graph *graph, int type); /* at any depth */
int graph_check_nodes(const struct graph *graph, const drv_graph_node *nodes, size_t count);
/* Takes the action. */
struct node *graph_add(struct graph *graph, struct action action, const drv_graph_node *after,
                       size_t count);
struct node *graph_find_copy(const struct graph *graph, unsigned long long origin); /* or NULL */
void action_release(struct action *action, bool by_launch);

/* ---- graph_family.c ---- */

/* These come first in a call, since they may drop the lock. Each handle is that of a graph, a node
 * or an executable, or is NULL. */
void family_visit(const void *handle, const void *other);
void family_visit_to_launch(drv_graph_exec handle);

/* ---- graph_node.c ---- */

drv_graph child_in(const drv_node_params *params); /* NULL unless they are of a child node */
int action_create(const struct graph *graph, drv_node_params *params, struct action *action);
int node_change(struct node *node, drv_node_params *params);
unsigned condition_value(uint64_t condition);
void conditions_reset(const struct graph *graph);

/* ---- launch.c and copy.c: what a node's work was made from ---- */

void launch_describe(struct work *work, drv_kernel_node *params);
void copy_describe(const struct work *work, drv_copy_3d *params);
void fill_describe(const struct work *work, drv_fill_node *params);

/* ---- graph_memory.c ---- */

int graph_memory_create(int device, size_t size, struct action *action, drv_address *address);
int graph_memory_create_free(drv_address address, struct action *action);
bool graph_memory_is_outstanding(const struct work *work);
void graph_memory_note_launch(const struct action *action);

/* ---- capture.c ---- */

struct node *capture_add_action(struct stream *stream, struct action action);

#pragma GCC visibility pop

#endif
