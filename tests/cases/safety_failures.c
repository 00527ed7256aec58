/* Each host allocation and each driver call is failed in turn, in scenarios over every part. */
#include "safety_trial.h"

enum { WORDS = SMALL / sizeof(unsigned) };

/* What the running scenario has made. */
static struct {
    cucore_context *context;
    cucore_stream *home, *other;
    cucore_buffer *result;
    cucore_code *code;
    cucore_kernel *copy;
    recorder calls;
    counting_owner owner, call;
    int resources, queued_calls;
    void *objects[64];
    size_t object_count;
} made;

/* As MAKE, and the object is released by finish. */
#define KEEP(output, ...)                           \
    do {                                            \
        MAKE(output, __VA_ARGS__);                  \
        made.objects[made.object_count++] = output; \
    } while (0)

static void start(bool separate) {
    cucore_context_options options = {.label = "context", .separate = separate};
    cucore_stream_options labelled = {.label = "home"};
    memset(&made, 0, sizeof made);
    KEEP(made.context, cucore_context_create(&options, &made.context));
    KEEP(made.home, cucore_stream_create(made.context, &labelled, &made.home));
    KEEP(made.other, cucore_stream_create(made.context, NULL, &made.other));
    KEEP(made.result, cucore_buffer_create(NULL, SMALL, made.home, &made.result));
}

static void load_kernel(void) {
    KEEP(made.code, cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx,
                                           sizeof test_kernels_ptx - 1, NULL, &made.code));
    KEEP(made.copy, cucore_kernel_from_code(made.code, "copy_u32", &made.copy));
}

static cucore_mr *custom_resource(cucore_memory_kind kind) {
    cucore_mr *mr;
    cucore_mr_custom_options options = recorder_options(&made.calls, kind);
    KEEP(mr, cucore_mr_create_custom(&options, &mr));
    made.resources++;
    return mr;
}

static void fill(cucore_stream *stream, cucore_buffer *buffer, unsigned value) {
    cucore_span words = cucore_span_slice(cucore_span_of(buffer), 0, SMALL);
    STEP(cucore_fill(stream, words, &value, sizeof value));
}

static void copy_to_result(cucore_stream *stream, cucore_kernel *kernel, cucore_buffer *source) {
    STEP(cucore_launch(stream, kernel, cucore_cover(WORDS),
                       CUCORE_ARGS(made.result, source, WORDS)));
}

static void queue_call(cucore_stream *stream) {
    STEP(cucore_stream_call(stream, count_retain, &made.call, count_release));
    made.queued_calls++;
}

static void expect_result(cucore_stream *stream, unsigned value) {
    unsigned words[WORDS] = {0};
    STEP(cucore_copy(stream, cucore_span_raw(words, SMALL), cucore_span_of(made.result)));
    CHECK_EQ(words[0], value);
    CHECK_EQ(words[WORDS - 1], value);
}

static void finish(void) {
    for (size_t i = 0; i < made.object_count; i++) cucore_release(made.objects[i]);
}

static void check_callbacks(void) {
    CHECK_EQ(made.calls.deallocations, made.calls.allocations);
    CHECK_EQ(made.calls.destructions, made.resources);
    CHECK_EQ(made.owner.releases, made.owner.retains);
    CHECK_EQ(made.call.releases, made.queued_calls);
}

static void use_memory(void) {
    cucore_buffer *source, *uncached, *part, *host, *wrapped;
    cucore_stream *user;
    cucore_mr_stats stats;
    void *pointer;
    start(false);
    cucore_mr *custom = custom_resource(CUCORE_MEMORY_DEVICE);
    MAKE(source, cucore_buffer_create(custom, SMALL, made.home, &source));
    MAKE(uncached, cucore_buffer_create(NULL, LARGE, made.home, &uncached));
    KEEP(part, cucore_buffer_from_buffer(uncached, SMALL, SMALL, &part));
    cucore_release(uncached);
    KEEP(host, cucore_buffer_create(cucore_mr_host(), SMALL, made.other, &host));
    KEEP(wrapped, cucore_buffer_from_handle(cucore_buffer_handle(made.result), SMALL,
                                            counted_by(&made.owner), NULL, &wrapped));
    STEP(cucore_set_label(wrapped, "wrapped"));
    fill(NULL, host, 7);
    STEP(cucore_copy(made.other, cucore_span_of(source), cucore_span_of(host)));
    for (int i = 0; i < 3; i++) {
        KEEP(user, cucore_stream_create(made.context, NULL, &user));
        STEP(cucore_stream_wait_stream(user, made.other));
        STEP(cucore_copy(user, cucore_span_of(part), cucore_span_of(source)));
    }
    cucore_release(source);
    STEP(cucore_buffer_set_stream(made.result, user));
    STEP(cucore_copy(user, cucore_span_of(wrapped), cucore_span_of(part)));
    STEP(cucore_buffer_mark_used(host, user));
    expect_result(user, 7);

    MAKE(pointer, cucore_mr_allocate(NULL, SMALL, made.home, &pointer));
    cucore_mr_deallocate(NULL, pointer, SMALL, made.home);
    STEP(cucore_mr_get_stats(cucore_buffer_mr(part), &stats));
    STEP(cucore_mr_set_idle_limit(cucore_buffer_mr(part), stats.idle_limit / 2));
    STEP(cucore_context_trim(made.context));
    fill(made.other, part, 8); /* so that the releases find work pending */
    fill(made.other, wrapped, 8);
    STEP(cucore_buffer_mark_used(made.result, made.other)); /* which is the memory of `wrapped` */
    finish();
    CHECK_EQ(made.owner.retains, 1);
}
FAIL_IN_TURN(memory_use, use_memory, check_callbacks, 0)

static void use_events_and_kernels(void) {
    cucore_event *events[2];
    cucore_buffer *source;
    cucore_device_info info;
    bool done;
    float milliseconds;
    start(sim() != NULL); /* a real separate context is too slow to create so often */
    load_kernel();
    STEP(cucore_device_get_info(0, &info));
    for (size_t i = 0; i < LENGTH(events); i++)
        KEEP(events[i], cucore_event_create(made.context, &(cucore_event_options){.timing = true},
                                            &events[i]));
    MAKE(source, cucore_buffer_create(NULL, SMALL, made.home, &source));
    fill(made.home, source, 7);
    STEP(cucore_stream_record(made.home, events[0]));
    STEP(cucore_stream_wait_event(made.other, events[0]));
    copy_to_result(made.other, made.copy, source);
    cucore_release(source);
    KEEP(source, cucore_buffer_create(NULL, SMALL, made.home, &source));
    fill(made.home, source, 8);
    STEP(cucore_stream_sync(made.home));
    queue_call(made.other);
    STEP(cucore_stream_record(made.other, events[1]));
    STEP(cucore_event_query(events[1], &done));
    STEP(cucore_event_elapsed(events[0], events[1], &milliseconds));
    STEP(cucore_stream_query(made.other, &done));
    CHECK_EQ(made.call.retains, 1);
    expect_result(made.other, 7);
    queue_call(made.home);
    finish();
}
FAIL_IN_TURN(launching, use_events_and_kernels, check_callbacks, 0)

static void queue_forked_work(cucore_mr *mr) {
    cucore_buffer *scratch;
    MAKE(scratch, cucore_buffer_create(mr, SMALL, made.home, &scratch));
    fill(made.home, scratch, 7);
    STEP(cucore_stream_wait_stream(made.other, made.home));
    copy_to_result(made.other, made.copy, scratch);
    queue_call(made.other);
    STEP(cucore_stream_wait_stream(made.home, made.other));
    cucore_release(scratch);
}

/* A failed end cannot be repeated. The driver's would have ended the capture, the injected not. */
static cucore_graph *end_capture_or_give_up(void) {
    cucore_graph *graph = STALE;
    trial_begin_step();
    if (!trial_failed(HARNESS_HERE, cucore_stream_end_capture(made.home, &graph), &graph))
        return graph;
    raw()->cuStreamEndCapture(cucore_stream_handle(made.home), NULL);
    return NULL;
}

static void use_graphs(void) {
    cucore_graph *graph = NULL;
    cucore_stream *legacy;
    bool capturing;
    start(false);
    load_kernel();
    cucore_mr *custom = custom_resource(CUCORE_MEMORY_DEVICE);
    while (!graph) {
        STEP(cucore_stream_begin_capture(made.home, &(cucore_capture_options){.label = "graph"}));
        STEP(cucore_stream_query_capture(made.home, &capturing));
        queue_forked_work(NULL);
        queue_forked_work(custom);
        graph = end_capture_or_give_up();
    }
    KEEP(legacy, cucore_stream_from_handle(made.context, NULL, cucore_borrowed(), &legacy));
    STEP(cucore_graph_launch(legacy, graph));
    STEP(cucore_graph_launch(made.other, graph));
    cucore_release(graph);
    expect_result(made.other, 7);
    CHECK_EQ(made.call.retains, 4);
    finish();
}
FAIL_IN_TURN(capturing, use_graphs, check_callbacks, 0)

static void use_foreign_handles(void) {
    cucore_context *context;
    cucore_stream *stream, *per_thread;
    cucore_buffer *source, *scratch;
    cucore_event *own_event, *event;
    cucore_code *code;
    cucore_kernel *by_handle, *by_function;
    drv_library library;
    drv_function function;
    drv_stream handle;
    cucore_ownership counted = counted_by(&made.owner);
    start(false);
    load_kernel();
    UNFAILING(handle = engine_stream(&(scene){.context = made.context}, DRV_STREAM_NON_BLOCKING));
    KEEP(context,
         cucore_context_from_handle(cucore_context_handle(made.context), counted, &context));
    KEEP(stream, cucore_stream_from_handle(NULL, handle, counted, &stream));
    KEEP(per_thread,
         cucore_stream_from_handle(context, CUCORE_STREAM_PER_THREAD, counted, &per_thread));
    KEEP(own_event, cucore_event_create(context, NULL, &own_event));
    KEEP(event, cucore_event_from_handle(context, cucore_event_handle(own_event), counted, &event));
    MAKE(library, cucore_code_handle(made.code, &library));
    KEEP(code, cucore_code_from_handle(library, counted, &code));
    KEEP(by_handle,
         cucore_kernel_from_handle(cucore_kernel_handle(made.copy), counted, &by_handle));
    MAKE(function, cucore_kernel_get_function(by_handle, context, &function));
    KEEP(by_function, cucore_kernel_from_function(context, function, counted, &by_function));
    CHECK_EQ(made.owner.retains, 7);

    KEEP(source, cucore_buffer_create(NULL, SMALL, stream, &source));
    KEEP(scratch, cucore_buffer_create(NULL, SMALL, per_thread, &scratch));
    fill(stream, source, 7);
    STEP(cucore_stream_record(stream, event));
    STEP(cucore_stream_detach(stream));
    UNFAILING(CHECK_RAW(raw()->cuStreamDestroy_v2(handle)));
    STEP(cucore_stream_wait_event(per_thread, event));
    STEP(cucore_copy(per_thread, cucore_span_of(scratch), cucore_span_of(source)));
    copy_to_result(per_thread, by_function, scratch);
    expect_result(per_thread, 7);
    STEP(cucore_context_sync(context));
    finish();
}
FAIL_IN_TURN(wrapping, use_foreign_handles, check_callbacks, 0)

static void use_a_foreign_capture(void) {
    drv_graph handle;
    cucore_graph *graph;
    start(false);
    load_kernel();
    scene engine = {.context = made.context};
    drv_stream stream = cucore_stream_handle(made.home);
    UNFAILING(engine_begin_capture(&engine, stream, DRV_STREAM_CAPTURE_MODE_RELAXED));
    queue_forked_work(NULL);
    UNFAILING(handle = engine_end_capture(&engine, stream));
    MAKE(graph, cucore_graph_from_handle(made.context, handle, counted_by(&made.owner), &graph));
    STEP(cucore_graph_launch(made.home, graph));
    expect_result(made.home, 7);
    /* What a graph that could not be destroyed holds is never freed, so that is not tried. */
    UNFAILING(cucore_release(graph), await_count(&made.owner.releases, 1));
    UNFAILING(CHECK_RAW(raw()->cuGraphDestroy(handle)), await_count(&made.call.releases, 1));
    finish();
}
FAIL_IN_TURN(foreign_capturing, use_a_foreign_capture, check_callbacks, 0)

static void use_tensors(void) {
    cucore_buffer *source, *imported;
    cucore_view view, received, target;
    cucore_dlpack tensor;
    cucore_status status;
    const cucore_dtype words = {1, 32, 1};
    const int64_t shape[] = {WORDS};
    start(false);
    cucore_dlpack_request request = {.stream = (intptr_t)cucore_stream_handle(made.other)};
    cucore_mr *custom = custom_resource(CUCORE_MEMORY_DEVICE);
    MAKE(source, cucore_buffer_create(custom, SMALL, made.home, &source));
    fill(made.home, source, 7);
    STEP(cucore_view_from_buffer(source, 0, words, 1, shape, NULL, &view));
    STEP(cucore_view_from_buffer(made.result, 0, words, 1, shape, NULL, &target));
    for (int copy = 0; copy < 2; copy++) {
        request.copy = copy ? CUCORE_COPY_ALWAYS : CUCORE_COPY_NEVER;
        do { /* a failed import takes the tensor too */
            MAKE(tensor.versioned, cucore_view_to_dlpack(&view, made.home, &request, &tensor));
            trial_begin_step();
            imported = STALE;
            status = cucore_view_from_dlpack(&tensor, NULL, &received, &imported);
        } while (trial_failed(HARNESS_HERE, status, &imported));
        STEP(cucore_view_copy(made.other, &target, &received));
        cucore_release(imported);
    }
    cucore_release(source);
    expect_result(made.other, 7);
    finish();
}
FAIL_IN_TURN(tensor_exchange, use_tensors, check_callbacks, 0)

static void use_staging(void) {
    enum { ITEMS = 8 };
    const size_t size = 600 * KIB;
    cucore_copy_item items[ITEMS];
    cucore_buffer *host, *device, *back;
    start(false);
    KEEP(host, cucore_buffer_create(cucore_mr_host(), size, NULL, &host));
    KEEP(device, cucore_buffer_create(NULL, size, made.home, &device));
    char *bytes = cucore_buffer_handle(host);
    bytes[0] = bytes[size - 1] = 7;
    STEP(cucore_copy(made.other, cucore_span_of(device), cucore_span_of(host)));
    bytes[0] = bytes[size - 1] = 0;
    STEP(cucore_copy(made.other, cucore_span_of(host), cucore_span_of(device)));
    CHECK(bytes[0] == 7 && bytes[size - 1] == 7);
    for (size_t i = 0; i < ITEMS; i++)
        items[i] = (cucore_copy_item){cucore_span_slice(cucore_span_of(device), 1 + i, 1),
                                      cucore_span_raw(bytes, 1)};
    STEP(cucore_copy_batch(made.other, items, ITEMS));
    STEP(cucore_upload(made.other, cucore_span_of(device), "\5", 1));
    KEEP(back, cucore_download(made.other, cucore_span_of(device), &back));
    STEP(cucore_buffer_sync(back));
    CHECK(memcmp(cucore_buffer_handle(back), "\5\7\7\7\7\7\7\7\7", 1 + ITEMS) == 0);
    finish();
}

static const scenario staging = {use_staging, NULL, 2};

TEST(staging_survives_each_failed_allocation) {
    fail_each_allocation(&staging);
}

TEST(staging_survives_each_failed_driver_call) {
    fail_each_driver_call(&staging, DRV_ERROR_UNKNOWN);
}

static void use_the_compiler(void) {
    cucore_code *code;
    cucore_compile_options options = {.label = "source",
                                      .arch = "compute_90",
                                      .target = CUCORE_CODE_PTX,
                                      .defines = (const char *const[]){"N=4", NULL},
                                      .name_expressions = (const char *const[]){"k<N>", NULL}};
    const char *source = "template <int> __global__ void k() {}";
    MAKE(code, cucore_code_compile(NULL, source, &options, &code));
    CHECK_CONTAINS(cucore_code_bytes(code, NULL), ".entry");
    cucore_release(code);
}

TEST(compiling_survives_each_failed_allocation) {
    NEEDS_NVRTC();
    fail_each_allocation(&(scenario){use_the_compiler, NULL, 0});
}
