/* Queued work as a graph of dependencies. Nothing runs until a call waits, and then only what that
 * call depends on, so missing order shows as a wrong result or a violation every time. */
#include <stdatomic.h>

#include "internal.h"

enum { GATE_PATIENCE_SECONDS = 2, HOLD_PATIENCE_SECONDS = 20 };

static struct op *newest_pending; /* the list holds a reference to each */
static size_t pending_count;

size_t queue_pending_count(void) {
    return pending_count;
}

void *work_create(size_t size, const char *name, void (*run)(struct work *)) {
    struct work *work = new_zeroed(size);
    work->references = 1;
    work->name = name;
    work->run = run;
    return work;
}

void work_use(struct work *work, struct allocation *allocation) {
    if (!allocation) return;
    if (work->use_count == MAX_WORK_USES) fatal("%s uses too many allocations", work->name);
    allocation->references++;
    work->uses[work->use_count++] = allocation;
}

void work_release(struct work *work) {
    if (!work || --work->references > 0) return;
    if (work->dispose) work->dispose(work);
    for (size_t i = 0; i < work->use_count; i++) allocation_release(work->uses[i]);
    free(work);
}

static const struct allocation *first_unusable(const struct work *work) {
    for (size_t i = 0; i < work->use_count; i++) {
        if (work->uses[i]->state != MEMORY_LIVE) return work->uses[i];
    }
    return NULL;
}

void work_run(struct work *work) {
    const struct allocation *bad = first_unusable(work);
    if (!bad) {
        work->run(work);
        return;
    }
    violation(0, "%s touches %s memory (%zu bytes at %#llx)", work->name,
              bad->state == MEMORY_FREED ? "freed" : "not yet allocated", bad->size, bad->start);
}

static struct op *op_retain(struct op *op) {
    if (op) op->references++;
    return op;
}

static void op_release(struct op *op) {
    if (op && --op->references == 0) free(op);
}

void op_assign(struct op **holder, struct op *op) {
    op_retain(op);
    op_release(*holder);
    *holder = op;
}

bool op_is_pending(const struct op *op) {
    return op && !op->done;
}

struct op *op_create(struct context *context, struct work *work) {
    struct op *op = new_zeroed(sizeof *op);
    this_thread.news++;
    op->references = 1;
    op->context = context;
    op->work = work;
    return op;
}

void op_add_dependency(struct op *op, struct op *before) {
    if (!op_is_pending(before)) return;
    op->edges = grow_array(op->edges, op->edge_count, sizeof *op->edges);
    op->edges[op->edge_count++] = (struct edge){.before = op_retain(before), .after = op};
}

static void remove_from_pending(struct op *op) {
    if (op->older) op->older->newer = op->newer;
    *(op->newer ? &op->newer->older : &newest_pending) = op->older;
    pending_count--;
    for (size_t i = 0; i < op->edge_count; i++) op_release(op->edges[i].before);
    free(op->edges);
    work_release(op->work);
    *op = (struct op){.references = op->references, .done = true, .done_at = os_seconds()};
    op_release(op);
}

/* Markers that were waiting only for op are done with it. A loop, since chains can be long. */
static void finish(struct op *op) {
    for (struct op *ready = op; ready;) {
        op = ready;
        ready = op->next_ready;
        for (struct edge *edge = op->followers; edge; edge = edge->next_follower) {
            if (--edge->after->unmet > 0 || edge->after->work) continue;
            edge->after->next_ready = ready;
            ready = edge->after;
        }
        remove_from_pending(op);
    }
}

/* The caller must have assigned op to a holder, since a marker may be done at once. */
void op_submit(struct op *op) {
    for (size_t i = 0; i < op->edge_count; i++) {
        struct edge *edge = &op->edges[i];
        edge->next_follower = edge->before->followers;
        edge->before->followers = edge;
    }
    op->unmet = op->edge_count;
    op->older = newest_pending;
    if (newest_pending) newest_pending->newer = op;
    newest_pending = op;
    pending_count++;
    if (!op->work && op->unmet == 0) finish(op);
}

static void run(struct op *op) {
    op->running = true;
    work_run(op->work);
    finish(op);
    os_signal(SIGNAL_PROGRESS);
    if (!process.delay_destructors) user_objects_destroy_finished();
}

static bool is_closed_gate(const struct op *op) {
    const struct work *work = op->work;
    return work && work->gate && !first_unusable(work) && !atomic_load((atomic_int *)work->gate);
}

static void wait_at_gate(struct op *op) {
    double deadline = os_seconds() + GATE_PATIENCE_SECONDS;
    while (is_closed_gate(op) && os_seconds() < deadline) os_sleep_briefly();
    if (!is_closed_gate(op)) return;
    violation(0, "waited %d s behind a closed gate", GATE_PATIENCE_SECONDS);
    atomic_store((atomic_int *)op->work->gate, -1); /* as the kernel reports a time-out */
}

static bool is_held(const struct op *op) {
    const struct work *work = op->work;
    return work && work->is_held && !first_unusable(work) && work->is_held(work);
}

/* What releases it may be work on another stream, the host or another process. */
static void wait_while_held(struct op *op) {
    double deadline = os_seconds() + HOLD_PATIENCE_SECONDS;
    while (is_held(op) && os_seconds() < deadline) {
        queue_run_unblocked();
        if (is_held(op)) os_sleep_briefly();
    }
    if (!is_held(op)) return;
    violation(0, "%s lasted %d s", op->work->name, HOLD_PATIENCE_SECONDS);
    op->work->is_held = NULL;
}

struct op_stack {
    struct op **ops;
    size_t count, capacity;
};

static void stack_push(struct op_stack *stack, struct op *op) {
    if (stack->count == stack->capacity)
        stack->ops = grow_array(stack->ops, stack->capacity++, sizeof *stack->ops);
    stack->ops[stack->count++] = op_retain(op);
}

static void stack_free(struct op_stack *stack) {
    while (stack->count > 0) op_release(stack->ops[--stack->count]);
    free(stack->ops);
}

static struct op *unmet_dependency(struct op *op) {
    while (op->edges[op->first_unmet_edge].before->done) op->first_unmet_edge++;
    return op->edges[op->first_unmet_edge].before;
}

/* Runs all on the stack from the top down, each after what it depends on. */
static int stack_run(struct op_stack *stack) {
    while (stack->count > 0 && !process.fatal_error) {
        struct op *op = stack->ops[stack->count - 1];
        if (op->done) {
            op_release(stack->ops[--stack->count]);
        } else if (op->unmet > 0) {
            stack_push(stack, unmet_dependency(op));
        } else if (op->running) {
            os_await(SIGNAL_PROGRESS);
        } else if (is_closed_gate(op)) {
            wait_at_gate(op);
        } else if (is_held(op)) {
            wait_while_held(op);
        } else {
            run(op);
        }
    }
    stack_free(stack);
    return process.fatal_error;
}

int op_wait(struct op *op) {
    struct op_stack stack = {0};
    if (op) stack_push(&stack, op);
    return stack_run(&stack);
}

/* The work of a green context counts as its primary context's too. */
static struct op_stack pending_newest_first(const struct context *context) {
    struct op_stack pending = {0};
    for (struct op *op = newest_pending; op; op = op->older) {
        if (!context || op->context == context || context_family(op->context) == context)
            stack_push(&pending, op);
    }
    return pending;
}

/* Takes the least kind order that the dependencies allow: frees first, then the newest work. */
static int run_unkindly(struct op_stack *newest_first) {
    struct op_stack stack = {0};
    for (size_t i = newest_first->count; i-- > 0;) stack_push(&stack, newest_first->ops[i]);
    for (size_t i = newest_first->count; i-- > 0;) {
        struct op *op = newest_first->ops[i];
        if (op->work && op->work->frees_memory) stack_push(&stack, op);
    }
    stack_free(newest_first);
    return stack_run(&stack);
}

int queue_wait_for_context(struct context *context) {
    struct op_stack pending = pending_newest_first(context);
    return run_unkindly(&pending);
}

/* For calls that wait for running kernels only. Here, gates are the only kernels that take time. */
void queue_wait_for_gates(struct context *context) {
    struct op_stack pending = pending_newest_first(context);
    for (size_t i = 0; i < pending.count; i++) wait_at_gate(pending.ops[i]);
    stack_free(&pending);
}

static bool follows_blocked(const struct op *op) {
    for (size_t i = 0; i < op->edge_count; i++) {
        if (op->edges[i].before->blocked) return true;
    }
    return false;
}

void queue_run_unblocked(void) {
    struct op_stack pending = pending_newest_first(NULL), unblocked = {0};
    for (size_t i = pending.count; i-- > 0;)
        pending.ops[i]->blocked = is_closed_gate(pending.ops[i]) || is_held(pending.ops[i]) ||
                                  follows_blocked(pending.ops[i]);
    for (size_t i = 0; i < pending.count; i++) {
        if (!pending.ops[i]->blocked) stack_push(&unblocked, pending.ops[i]);
    }
    stack_free(&pending);
    run_unkindly(&unblocked);
}
