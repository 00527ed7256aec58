/* Each host allocation and each driver call is failed in turn, for every kind of memory. */
#include "memory_support.h"
#include "safety_trial.h"

static struct {
    cucore_context *context;
    cucore_stream *stream;
    cucore_mr *mr;
    cucore_buffer *buffer;
} made;

static void start(void) {
    memset(&made, 0, sizeof made);
    MAKE(made.context, cucore_context_create(NULL, &made.context));
    MAKE(made.stream, cucore_stream_create(made.context, NULL, &made.stream));
}

static void start_with(flavour which) {
    start();
    MAKE(made.mr, create_mr(made.context, which, &made.mr));
    STEP(cucore_context_set_mr(made.context, made.mr));
    MAKE(made.buffer, cucore_buffer_create(NULL, SMALL, made.stream, &made.buffer));
}

static cucore_span word(size_t index) {
    return cucore_span_slice(cucore_span_of(made.buffer), 4 * index, 4);
}

static void finish(void) {
    unsigned value = 21, seen = 0;
    STEP(cucore_fill(made.stream, word(0), &value, sizeof value));
    STEP(cucore_copy_batch(made.stream, &(cucore_copy_item){word(1), word(0)}, 1));
    STEP(cucore_copy(made.stream, cucore_span_raw(&seen, sizeof seen), word(1)));
    STEP(cucore_stream_sync(made.stream));
    CHECK_EQ(seen, value);
    cucore_release(made.context);
    cucore_release(made.mr);
    cucore_release(made.stream);
    cucore_release(made.buffer);
}

static void use_pool(flavour which) {
    cucore_mr_stats stats;
    start_with(which);
    STEP(cucore_mr_set_idle_limit(made.mr, 8 * MIB));
    STEP(cucore_mr_trim(made.mr));
    STEP(cucore_mr_get_stats(made.mr, &stats));
    CHECK_EQ(stats.in_use, SMALL);
    finish();
}

static void use_shared_pool(void) {
    use_pool(system_has(SHARED_DEVICE_POOL) ? SHARED_DEVICE_POOL : DEVICE_POOL);
}

static void use_pinned_pool(void) {
    use_pool(PINNED_POOL);
}

static void use_growth(void) {
    start_with(VIRTUAL_DEVICE);
    STEP(cucore_buffer_grow(made.buffer, PAGE + 1));
    STEP(cucore_buffer_set_access(made.buffer, 0, CUCORE_ACCESS_READ_WRITE));
    STEP(cucore_stream_write_value(made.stream, word(PAGE / 4 - 1), 1));
    STEP(cucore_stream_wait_value(made.stream, word(PAGE / 4 - 1), CUCORE_WAIT_EQUAL, 1));
    finish();
}

static void use_node(void) {
    start_with(PLAIN_ON_A_NODE);
    finish();
}

static void use_managed(void) {
    const cucore_location device = {CUCORE_MEMORY_DEVICE, 0};
    cucore_managed_info info;
    start_with(PLAIN_MANAGED);
    STEP(cucore_managed_advise(word(0), CUCORE_ADVICE_PREFER, device));
    STEP(cucore_managed_prefetch(made.stream, word(0), device));
    STEP(cucore_managed_get_info(word(0), &info));
    CHECK_EQ(info.preferred.kind, CUCORE_MEMORY_DEVICE);
    finish();
}

static counting_owner owner;

static void use_registration(void) {
    static unsigned memory[SMALL / sizeof(unsigned)];
    owner.retains = owner.releases = 0;
    start();
    MAKE(made.buffer, cucore_buffer_register(made.context, memory, sizeof memory,
                                             counted_by(&owner), NULL, &made.buffer));
    finish();
}

static void check_owner(void) {
    CHECK(owner.retains == 1 && owner.releases == 1);
}

FAIL_IN_TURN(a_shared_pool, .run = use_shared_pool)
FAIL_IN_TURN(a_pinned_pool, .run = use_pinned_pool)
FAIL_IN_TURN(a_growing_buffer, .run = use_growth)
FAIL_IN_TURN(memory_on_a_node, .run = use_node)
FAIL_IN_TURN(managed_memory, .run = use_managed)
FAIL_IN_TURN(a_registration, .run = use_registration, .check = check_owner)
