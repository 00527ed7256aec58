#pragma once
#include "state.c"

/* ---- Families of graphs ----
 *
 * The driver's graphs are not safe to share between threads, and it ties a copy to its source:
 * destroying one while another thread edits the other crashes inside the driver. An executable that
 * was updated from a graph, and a graph that has another as a child, are tied to those too. So all
 * such relatives form a family, which has one lock.
 *
 * Each graph starts as a family of its own. When two become related, one family joins the other and
 * points to it as its leader. The lock that counts is that of the family at the end of those links,
 * its head. The shallower tree always joins the deeper, so the way there is short.
 *
 * A release must not wait for that lock, which may be held while a large graph is instantiated. So
 * it puts the graph in a list, and whoever takes the lock next destroys the driver's handles. */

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
    cucore_graph
        *graph; /* The graph that it was made for, until that one's handles are destroyed. */
} cucorei_family;

static cucorei_family *cucorei_family_leader(const cucorei_family *family) {
    return (cucorei_family *)cucorei_atomic_load_pointer(&family->leader);
}

static cucorei_verdict cucorei_family_destroy(cucorei_object *object) {
    const cucorei_family *family = (const cucorei_family *)object;
    CUCOREI_ASSERT(!cucorei_atomic_load(&family->released));
    cucorei_object_drop(cucorei_family_leader(family));
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_family_class = {"family of graphs", cucorei_family_destroy, NULL,
                                                   CUCOREI_INTERNAL};

/* Gives the head of a family. It stays the head only while its lock is held. */
static inline cucorei_family *cucorei_family_head(cucorei_family *family) {
    while (CUCOREI_RARELY(cucorei_family_leader(family))) family = cucorei_family_leader(family);
    return family;
}

/* Asserts that this thread holds the lock of a graph's family. */
#define CUCOREI_ASSERT_GRAPH_LOCKED(graph) \
    CUCOREI_ASSERT_HELD(&cucorei_family_head(cucorei_graph_root(graph)->family)->lock)

/* The thread that released the graph may free it as soon as its disposal says so. */
static void cucorei_graph_destroy_handles(cucore_graph *graph) {
    CUCOREI_ASSERT_GRAPH_LOCKED(graph);
    if (graph->executable) CUCOREI_CLEAN_UP(GraphExecDestroy, (graph->executable));
    if (graph->tracked.object.ownership.kind == CUCORE_OWNED && graph->health != CUCOREI_GRAPH_LOST)
        CUCOREI_CLEAN_UP(GraphDestroy, (graph->definition.handle));
    graph->family->graph = NULL;
    cucorei_atomic_store(&graph->disposal, CUCOREI_HANDLES_DESTROYED);
}

static CUCOREI_NOINLINE void cucorei_family_destroy_released(cucorei_family *family) {
    cucorei_diversion diversion;
    if (cucorei_atomic_load(&cucorei_family_head(family)->open_captures)) return;
    cucorei_diversion_begin(&diversion, "cucore_release");
    cucorei_family *released =
        (cucorei_family *)cucorei_atomic_swap_pointer(&family->released, NULL);
    while (released) {
        cucore_graph *graph = released->graph;
        released = released->next_released;
        cucorei_graph_destroy_handles(graph);
    }
    cucorei_diversion_end(&diversion);
}

/* Takes the lock of a family's head, and gives that head. Without `waits`, it gives NULL if the
 * lock is taken. It then destroys what was released, in each list on the way to the head, since any
 * of those families may have been the head at the time of the release. */
static inline cucorei_family *cucorei_family_lock(cucorei_family *family, bool waits) {
    cucorei_family *head = family;
    for (;;) {
        head = cucorei_family_head(head);
        if (waits)
            cucorei_lock_acquire(&head->lock, CUCOREI_RANK_GRAPH);
        else if (!cucorei_lock_try_acquire(&head->lock, CUCOREI_RANK_GRAPH))
            return NULL;
        if (!cucorei_family_leader(head)) break;
        cucorei_lock_release(&head->lock);
    }
    for (cucorei_family *each = family; each; each = cucorei_family_leader(each))
        if (CUCOREI_RARELY(cucorei_atomic_load(&each->released)))
            cucorei_family_destroy_released(each);
    return head;
}

/* Makes one head join another, unless a race has made that the wrong thing to do. No other thread
 * may be working on the joining family: the caller holds its lock, or it is new. */
static bool cucorei_family_join(cucorei_family *joining, cucorei_family *head) {
    cucorei_global_lock_acquire(CUCOREI_RANK_FAMILIES);
    bool joins = !cucorei_family_leader(head) && joining->depth <= head->depth;
    if (joins) {
        head->depth = CUCOREI_MAX(head->depth, joining->depth + 1);
        cucorei_atomic_add(&head->open_captures, cucorei_atomic_load(&joining->open_captures));
        cucorei_object_hold(head);
        cucorei_atomic_store_pointer(&joining->leader, head);
    }
    cucorei_global_lock_release(CUCOREI_RANK_FAMILIES);
    return joins;
}

/* Makes two graphs relatives. If their families are equally deep, the second's joins the first's.
 */
static void cucorei_family_merge(cucore_graph *first, cucore_graph *second) {
    cucorei_family *staying = cucorei_graph_root(first)->family;
    cucorei_family *joining = cucorei_graph_root(second)->family;
    while (cucorei_family_head(staying) != cucorei_family_head(joining)) {
        cucorei_family *locked = cucorei_family_lock(joining, true);
        cucorei_family *head = cucorei_family_head(staying);
        bool merged = head == locked || cucorei_family_join(locked, head);
        cucorei_lock_release(&locked->lock);
        if (merged) return;
        joining = staying;
        staying = locked;
    }
}

/* Sees to the driver's handles of a graph that is being destroyed, and says whether they have gone.
 */
static bool cucorei_family_dispose(cucore_graph *graph) {
    cucorei_family *family = graph->family;
    if (cucorei_atomic_load(&graph->disposal) == CUCOREI_HANDLES_IN_USE) {
        cucorei_atomic *list = &cucorei_family_head(family)->released;
        cucorei_atomic_store(&graph->disposal, CUCOREI_HANDLES_RELEASED);
        do family->next_released = (cucorei_family *)cucorei_atomic_load_pointer(list);
        while (!cucorei_atomic_compare_swap(list, (uintptr_t)family->next_released,
                                            (uintptr_t)family));
    }
    if (cucorei_atomic_load(&graph->disposal) == CUCOREI_HANDLES_RELEASED) {
        cucorei_family *head = cucorei_family_lock(family, cucorei_step_may_block());
        if (head) cucorei_lock_release(&head->lock);
    }
    return cucorei_atomic_load(&graph->disposal) == CUCOREI_HANDLES_DESTROYED;
}
