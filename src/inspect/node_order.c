#include "checks.h"

/* ---- The order inside a graph ----
 *
 * Here only the edges count, and they are read from the driver. So it makes no difference who
 * began a capture, or how its streams were joined, raw events included.
 *
 * Each node gets a point that follows those of the nodes that it depends on. It carries on the
 * actor of one of those if it can, so a graph has about as many actors as it is wide. The body of
 * a loop or a branch is a graph of its own, whose nodes are compared only with each other. */

CUCOREI_SHARED cucorei_verdict cucorei_footprint_destroy(cucorei_object *object) {
    cucorei_alloc_free(((cucorei_footprint *)object)->accesses.data);
    cucorei_alloc_free(((cucorei_footprint *)object)->input_uses.data);
    return CUCOREI_DONE;
}

CUCOREI_SHARED cucorei_footprint *cucorei_footprint_add(cucorei_holdings *holdings,
                                                        cucorei_deed *deed) {
    cucorei_footprint *footprint =
        CUCOREI_NEW(cucorei_footprint, cucorei_footprint_class, NULL, NULL);
    if (!footprint) return NULL;
    footprint->author = cucorei_author_of(deed);
    footprint->accesses = deed->accesses;
    footprint->input_uses = deed->input_uses;
    memset(&deed->accesses, 0, sizeof deed->accesses);
    memset(&deed->input_uses, 0, sizeof deed->input_uses);
    bool is_added = cucorei_holdings_add(holdings, footprint) == CUCORE_OK;
    cucorei_object_drop(footprint);
    return is_added ? footprint : NULL;
}

typedef struct cucorei_node_place {
    cucorei_point point;
    uint64_t rank;   /* It is 0 until the point is set. */
    bool is_waiting; /* The search has gone on to the nodes that it depends on. */
} cucorei_node_place;

static cucorei_node_place *cucorei_node_order_find(const cucorei_node_order *order,
                                                   cucorei_CUgraphNode node) {
    return (cucorei_node_place *)cucorei_table_find(&order->places, (uintptr_t)node);
}

/* Gives a node its point, once all that it depends on have theirs. */
static bool cucorei_node_place_settle(const cucorei_node_order *order, cucorei_node_place *place,
                                      const cucorei_node_side *before) {
    uint64_t rank = 0;
    for (size_t i = 0; i < before->count; i++) {
        cucorei_node_place *earlier = cucorei_node_order_find(order, before->others[i]);
        if (!earlier->rank) return false; /* The graph has a cycle. */
        rank = CUCOREI_MAX(rank, earlier->rank);
        if (before->count == 1 && earlier->point.tick == earlier->point.actor->ticks)
            cucorei_point_assign(&place->point, &earlier->point);
        else
            cucorei_point_follow(&place->point, &earlier->point);
    }
    if (!place->point.actor && !cucorei_point_continue_any(&place->point)) return false;
    cucorei_point_advance(&place->point);
    place->rank = rank + 1;
    return true;
}

/* Takes one step of a search for the node on top of a stack. At its first visit it pushes the nodes
 * that it depends on, and at its second it is settled and popped. */
static bool cucorei_node_order_step(cucorei_node_order *order, cucorei_blob *stack) {
    cucorei_CUgraphNode node;
    cucorei_node_side before;
    memcpy(&node, stack->data + stack->size - sizeof(void *), sizeof(void *));
    cucorei_node_place *place = (cucorei_node_place *)cucorei_table_need_value(
        &order->places, (uintptr_t)node, sizeof *place);
    if (!place) return false;
    size_t depth = stack->size;
    bool goes_on = true;
    if (!place->rank) {
        goes_on = cucorei_node_get_side(node, true, &before) == CUCORE_OK;
        for (size_t i = 0; goes_on && !place->is_waiting && i < before.count; i++)
            if (!cucorei_node_order_find(order, before.others[i]))
                cucorei_blob_append(stack, &before.others[i], sizeof(void *));
        place->is_waiting = true;
        goes_on = goes_on && !stack->failed;
        if (goes_on && stack->size == depth)
            goes_on = cucorei_node_place_settle(order, place, &before);
        cucorei_node_side_free(&before);
    }
    if (stack->size == depth) stack->size -= sizeof(void *);
    return goes_on;
}

CUCOREI_SHARED uint64_t cucorei_node_order_rank(cucorei_node_order *order,
                                                cucorei_CUgraphNode node) {
    cucorei_blob stack = {NULL, 0, 0, false};
    CUCOREI_ASSERT_VALIDATION_LOCKED();
    if (!cucorei_node_order_find(order, node)) cucorei_blob_append(&stack, &node, sizeof(void *));
    while (stack.size && cucorei_node_order_step(order, &stack)) continue;
    cucorei_alloc_free(stack.data);
    const cucorei_node_place *place = cucorei_node_order_find(order, node);
    return place ? place->rank : 0;
}

CUCOREI_SHARED void cucorei_node_order_check(cucorei_node_order *order, cucorei_CUgraphNode node,
                                             const cucorei_footprint *footprint) {
    if (!cucorei_node_order_rank(order, node)) return;
    const cucorei_point *point = &cucorei_node_order_find(order, node)->point;
    CUCOREI_BLOB_EACH(const cucorei_access, access, &footprint->accesses) {
        cucorei_blob *history = (cucorei_blob *)cucorei_table_need_value(
            &order->histories, (uintptr_t)access->memory, sizeof *history);
        if (history) cucorei_history_add(history, access, &footprint->author, point);
    }
}

CUCOREI_SHARED void cucorei_node_order_free(cucorei_node_order *order) {
    CUCOREI_TABLE_EACH(cucorei_node_place, place, &order->places)
        cucorei_point_clear(&place->point);
    CUCOREI_TABLE_EACH(cucorei_blob, history, &order->histories) cucorei_history_free(history);
    cucorei_table_free_values(&order->places);
    cucorei_table_free_values(&order->histories);
}

/* The record of a capture's holdings has an order for each graph or body that it has added to. */
typedef struct cucorei_capture_facts {
    cucorei_record record;
    cucorei_table orders;
} cucorei_capture_facts;

static void cucorei_capture_facts_empty(cucorei_record *record) {
    cucorei_table *orders = &((cucorei_capture_facts *)record)->orders;
    CUCOREI_TABLE_EACH(cucorei_node_order, order, orders) cucorei_node_order_free(order);
    cucorei_table_free_values(orders);
}

static void cucorei_capture_check(const cucorei_holdings *holdings,
                                  const cucorei_footprint *footprint) {
    cucorei_validation_lock();
    cucorei_capture_facts *facts = (cucorei_capture_facts *)cucorei_record_need(
        holdings, sizeof *facts, cucorei_capture_facts_empty);
    cucorei_node_order *order = NULL;
    if (facts)
        order = (cucorei_node_order *)cucorei_table_need_value(
            &facts->orders, (uintptr_t)footprint->graph, sizeof *order);
    if (order) cucorei_node_order_check(order, footprint->node, footprint);
    cucorei_validation_unlock();
}

/* A call that adds several nodes adds them in a row, so the last can stand for them all. */
static cucore_status cucorei_capture_note_last_node(cucorei_deed *deed) {
    cucore_stream *stream = deed->venue.stream;
    cucorei_holdings *holdings = NULL;
    cucorei_capture_info info;
    CUCOREI_TRY(cucorei_stream_get_capture_place(stream, &info));
    if (info.status != CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE || info.last_count != 1)
        return CUCORE_OK;
    cucorei_CUgraphNode node = info.last[0];
    CUCOREI_TRY(cucorei_holdings_hold_for_stream(stream, &holdings));
    cucorei_footprint *footprint = cucorei_footprint_add(holdings, deed);
    if (footprint) {
        footprint->graph = info.graph;
        footprint->node = node;
        cucorei_capture_check(holdings, footprint);
    }
    cucorei_object_drop(holdings);
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_capture_note_deed(cucorei_deed *deed) {
    cucorei_scope scope;
    if (!cucorei_deed_leaves_footprint(deed)) return;
    if (cucorei_scope_enter(deed->state->handle, &scope) != CUCORE_OK) return;
    cucorei_scope_leave(&scope, cucorei_capture_note_last_node(deed));
}
