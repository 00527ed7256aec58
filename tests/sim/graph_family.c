/* The real driver shares host state between a graph, its clones and their executables, and does not
 * guard it. It has been seen to crash when one thread destroys a clone while another edits the
 * original. So two threads that are inside calls on one such family at once are a violation.
 *
 * The simulator's lock would keep those calls apart. Each therefore spends a moment without the
 * lock before it does its work, and is compared with the other calls that are at that point. */
#include "graph.h"

/* It keeps handles and not pointers, since the lock is dropped while it is listed. */
struct visit {
    const char *entry_point;
    const void *handles[2];
    bool launches;
    struct visit *next;
};

static struct visit *visits;
static struct turns turns;

/* What a handle of a graph, a node or an executable stands for. */
struct member {
    const struct graph *graph; /* NULL if the handle is none of those */
    unsigned long long family; /* for an executable, that of the graph that it was made from */
};

static struct member member_named(const void *handle) {
    const struct executable *executable = handle_peek(handle, HANDLE_GRAPH_EXEC);
    if (executable) return (struct member){executable->plan, executable->family};
    const struct node *node = handle_peek(handle, HANDLE_GRAPH_NODE);
    struct graph *graph = node ? node->graph : handle_peek(handle, HANDLE_GRAPH);
    if (!graph) return (struct member){0};
    graph = graph_root(graph);
    return (struct member){graph, graph->family};
}

/* A child node is a clone, so a graph is also in the families of its children. */
static bool graph_is_in(const struct graph *graph, unsigned long long family) {
    if (graph->family == family) return true;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct action *action = &graph->nodes.items[i]->action;
        for (size_t j = 0; j < action->graph_count; j++) {
            if (graph_is_in(action->graphs[j], family)) return true;
        }
    }
    return false;
}

static bool member_is_in(struct member member, unsigned long long family) {
    return member.family == family || graph_is_in(member.graph, family);
}

static bool is_in_a_family_of(struct member member, const struct graph *graph) {
    if (member_is_in(member, graph->family)) return true;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct action *action = &graph->nodes.items[i]->action;
        for (size_t j = 0; j < action->graph_count; j++) {
            if (is_in_a_family_of(member, action->graphs[j])) return true;
        }
    }
    return false;
}

static bool are_related(const void *first, const void *second) {
    struct member a = member_named(first), b = member_named(second);
    if (!a.graph || !b.graph) return false;
    return member_is_in(a, b.family) || is_in_a_family_of(a, b.graph);
}

static bool collide(const struct visit *a, const struct visit *b) {
    if (a->launches && b->launches) return a->handles[0] == b->handles[0];
    for (size_t i = 0; i < COUNT_OF(a->handles); i++) {
        for (size_t j = 0; j < COUNT_OF(b->handles); j++) {
            if (are_related(a->handles[i], b->handles[j])) return true;
        }
    }
    return false;
}

static void pay_visit(struct visit visit) {
    for (const struct visit *other = visits; other; other = other->next) {
        if (collide(&visit, other))
            violation(0, "another thread is inside %s on the same family of graphs",
                      other->entry_point);
    }
    visit.next = visits;
    visits = &visit;
    dispatch_pause_if_chosen();
    if (threads_take_turns(&turns)) os_yield();
    struct visit **link = &visits;
    while (*link != &visit) link = &(*link)->next;
    *link = visit.next;
}

void family_visit(const void *handle, const void *other) {
    pay_visit((struct visit){.entry_point = this_thread.entry_point, .handles = {handle, other}});
}

void family_visit_to_launch(drv_graph_exec handle) {
    pay_visit((struct visit){
        .entry_point = this_thread.entry_point, .handles = {handle}, .launches = true});
}
