/* Streams and views from foreign objects: which protocol is taken, and what it is asked. */
#include "tensor_support.h"

#define WITH(...) (&(cucore_import_options){__VA_ARGS__})

static unsigned words[SMALL_WORDS];

static cucore_view take(framework *object, const cucore_import_options *options) {
    cucore_view view;
    cucore_buffer *buffer;
    CHECK_OK(cucore_view_from_object(object, &object->protocols, options, &view, &buffer));
    CHECK(buffer && view.buffer == buffer);
    return view;
}

static void check_refused(framework *object, const cucore_import_options *options,
                          cucore_status status, const char *why) {
    cucore_view view = stale_view();
    cucore_buffer *buffer = STALE;
    CHECK_FAILS(cucore_view_from_object(object, &object->protocols, options, &view, &buffer),
                status, why);
    CHECK(!buffer && is_zeroed(&view, sizeof view));
}

/* ---- Streams ---- */

TEST(a_stream_from_an_object_asks_once_and_holds_the_object) {
    rig r = rig_open();
    framework object;
    cucore_stream *stream;
    cucore_buffer *buffer;
    framework_open(&object, words, ON_HOST);
    object.stream = cucore_stream_handle(r.stream);
    CHECK_OK(cucore_stream_from_object(NULL, &object, &object.protocols, &stream));
    CHECK_EQ(cucore_stream_handle(stream), object.stream);
    CHECK_EQ(cucore_ownership_of(stream).as.owner.object, &object);
    CHECK_OK(cucore_buffer_create(NULL, SMALL, stream, &buffer));
    cucore_release(stream);
    CHECK(object.owner.retains == 1 && object.owner.releases == 0);
    cucore_release(buffer);
    await_count(&object.owner.releases, 1);
    CHECK_CALLS(&object, "stream ");
    rig_close(&r);
}

TEST(an_objects_default_stream_needs_a_context_and_no_retain_borrows) {
    rig r = rig_open();
    framework object;
    cucore_stream *stream;
    framework_open(&object, words, ON_HOST);
    CHECK_INVALID(cucore_stream_from_object(NULL, &object, &object.protocols, &stream), "context");
    object.protocols.retain = NULL;
    CHECK_OK(cucore_stream_from_object(r.context, &object, &object.protocols, &stream));
    CHECK_EQ(cucore_ownership_of(stream).kind, CUCORE_BORROWED);
    CHECK_OK(cucore_stream_sync(rig_keep(&r, stream)));
    rig_close(&r);
    CHECK(object.owner.retains == 0 && object.owner.releases == 0);
}

static void check_stream_refused(framework *object, cucore_status status, const char *why,
                                 const char *calls) {
    cucore_stream *stream = STALE;
    CHECK_FAILS(cucore_stream_from_object(NULL, object, &object->protocols, &stream), status, why);
    CHECK(!stream && object->owner.retains == 0);
    CHECK_CALLS(object, calls);
}

TEST(a_bad_answer_about_a_stream_is_refused_and_holds_nothing) {
    framework object;
    cucore_stream *stream;
    framework_open(&object, words, ON_HOST);
    object.stream = (drv_stream)(uintptr_t)7;
    check_stream_refused(&object, CUCORE_ERROR_INVALID_ARGUMENT, "7, which is no handle",
                         "stream ");
    object.stream_version = 1;
    check_stream_refused(&object, CUCORE_ERROR_UNSUPPORTED, "version 1", "stream ");
    object.failing = "stream";
    check_stream_refused(&object, CUCORE_ERROR_NOT_FOUND, "the framework raised", "stream ");
    object.protocols.cuda_stream = NULL;
    check_stream_refused(&object, CUCORE_ERROR_UNSUPPORTED, "does not offer cuda_stream", "");
    object.protocols.release = NULL;
    check_stream_refused(&object, CUCORE_ERROR_INVALID_ARGUMENT, "retain but no release", "");
    CHECK_INVALID(cucore_stream_from_object(NULL, &object, NULL, &stream), "protocols");
    CHECK_INVALID(cucore_stream_from_object(NULL, &object, &object.protocols, NULL), "stream");
}

/* ---- Choosing a protocol ---- */

static void check_takes_by(framework *object, const cucore_import_options *options,
                           const char *calls) {
    cucore_view view = take(object, options);
    CHECK_EQ(view.data, words);
    CHECK_CALLS(object, calls);
    CHECK_EQ(object->tensor.deletions + object->owner.releases, 0);
    cucore_release(view.buffer);
    CHECK_EQ(atomic_exchange(&object->tensor.deletions, 0) +
                 atomic_exchange(&object->owner.releases, 0),
             1);
}

TEST(an_import_takes_the_first_protocol_that_is_offered) {
    framework object;
    framework_open(&object, words, ON_HOST);
    check_takes_by(&object, NULL, "managed ");
    check_takes_by(&object, WITH(.copy = CUCORE_COPY_NEVER), "managed ");
    check_takes_by(&object, WITH(.legacy = true), "device dlpack ");
    check_takes_by(&object, WITH(.copy = CUCORE_COPY_ALWAYS), "device dlpack ");
    object.protocols.dlpack_exchange = NULL;
    check_takes_by(&object, NULL, "device dlpack ");
    object.protocols.dlpack = NULL;
    check_takes_by(&object, NULL, "cuda_array ");
    object.protocols.cuda_array_interface = NULL;
    check_takes_by(&object, NULL, "array ");
    CHECK_EQ(atomic_load(&object.owner.retains), 2);
    object.protocols.array_interface = NULL;
    check_refused(&object, NULL, CUCORE_ERROR_UNSUPPORTED, "neither DLPack nor an array interface");
}

static void check_error_is_final(framework *object, const char *method, const char *calls) {
    object->failing = method;
    check_refused(object, NULL, CUCORE_ERROR_NOT_FOUND, "the framework raised");
    CHECK_CALLS(object, calls);
}

TEST(a_producers_error_is_passed_on_and_never_retried) {
    framework object;
    framework_open(&object, words, ON_HOST);
    framework_limit(&object, true);
    check_error_is_final(&object, "device", "device ");
    check_error_is_final(&object, "dlpack", "device dlpack ");
    framework_limit(&object, false);
    check_error_is_final(&object, "cuda_array", "cuda_array ");
    object.protocols.cuda_array_interface = NULL;
    check_error_is_final(&object, "array", "array ");
    CHECK(object.owner.retains == 0 && object.tensor.deletions == 0);
}

TEST(a_bad_answer_about_a_tensor_is_refused_and_holds_nothing) {
    framework object;
    framework_open(&object, words, ON_HOST);
    framework_limit(&object, true);
    object.tensor.shape[0] = -1;
    check_refused(&object, NULL, CUCORE_ERROR_INVALID_ARGUMENT, "negative extent");
    object.answers_nothing = true;
    check_refused(&object, NULL, CUCORE_ERROR_INVALID_ARGUMENT, "gave no tensor");
    object.claimed.kind = kDLOneAPI;
    check_refused(&object, NULL, CUCORE_ERROR_UNSUPPORTED, "oneAPI");
    framework_limit(&object, false);
    check_refused(&object, NULL, CUCORE_ERROR_INVALID_ARGUMENT, "negative extent");
    CHECK_CALLS(&object, "device dlpack device dlpack device cuda_array ");
    CHECK(object.owner.retains == 0 && object.tensor.deletions == 1);
}

TEST(bad_import_options_are_refused_before_the_object_is_asked) {
    const cucore_status invalid = CUCORE_ERROR_INVALID_ARGUMENT;
    framework object;
    cucore_view view;
    cucore_buffer *buffer;
    framework_open(&object, words, ON_HOST);
    check_refused(&object, WITH(.copy = (cucore_copy_mode)3), invalid, "cucore_copy_mode");
    check_refused(&object, WITH(.location = {kDLCUDA, -1}), invalid, "negative");
    check_refused(&object, WITH(.location = {kDLOpenCL, 0}), CUCORE_ERROR_UNSUPPORTED, "OpenCL");
    CHECK_INVALID(cucore_view_from_object(&object, NULL, NULL, &view, &buffer), "protocols");
    CHECK_INVALID(cucore_view_from_object(&object, &object.protocols, NULL, NULL, &buffer), "view");
    CHECK_INVALID(cucore_view_from_object(&object, &object.protocols, NULL, &view, NULL), "buffer");
    CHECK_CALLS(&object, "");
}

/* ---- The request ---- */

static cucore_dlpack_request request_for(framework *object, const cucore_import_options *options) {
    cucore_release(take(object, options).buffer);
    return object->request;
}

TEST(a_request_names_our_version_and_no_stream_for_host_memory) {
    framework object;
    framework_open(&object, words, ON_HOST);
    framework_limit(&object, true);
    cucore_dlpack_request request = request_for(&object, WITH(.unordered = true));
    CHECK(!request.legacy && request.max_major == 1 && request.max_minor == 4);
    CHECK(!request.stream && request.copy == CUCORE_COPY_IF_NEEDED && !request.location.kind);
    request =
        request_for(&object, WITH(.copy = CUCORE_COPY_NEVER, .legacy = true, .location = ON_HOST));
    CHECK(request.legacy && !request.max_major && !request.max_minor);
    CHECK(request.copy == CUCORE_COPY_NEVER && request.location.kind == CUCORE_MEMORY_HOST);
}

TEST(a_request_numbers_the_consumers_stream) {
    scene s = scene_open();
    cucore_stream *null = rig_keep(&s.rig, borrow_stream(&s, NULL));
    cucore_stream *per_thread = rig_keep(&s.rig, borrow_stream(&s, CUCORE_STREAM_PER_THREAD));
    framework object;
    framework_open(&object, cucore_buffer_handle(s.result), ON_DEVICE);
    framework_limit(&object, true);
    CHECK_EQ(request_for(&object, NULL).stream, 1);
    CHECK_EQ(request_for(&object, WITH(.stream = null)).stream, 1);
    CHECK_EQ(request_for(&object, WITH(.stream = per_thread)).stream, 2);
    CHECK_EQ(request_for(&object, WITH(.stream = s.other)).stream,
             (intptr_t)cucore_stream_handle(s.other));
    CHECK_EQ(request_for(&object, WITH(.stream = s.other, .unordered = true)).stream, -1);
    object.protocols.dlpack_device = NULL;
    CHECK_EQ(request_for(&object, NULL).stream, 0);
    CHECK_EQ(request_for(&object, WITH(.stream = null)).stream, 1);
    scene_close(&s);
}

/* ---- What frameworks really do ---- */

TEST(a_legacy_answer_to_a_versioned_request_is_taken_as_writable) {
    framework object;
    framework_open(&object, words, ON_HOST);
    framework_limit(&object, true);
    object.answers_legacy = true;
    cucore_view view = take(&object, NULL);
    CHECK_VIEW(&view, "uint32[1024] in host memory");
    cucore_release(view.buffer);
}

TEST(a_read_only_broadcast_is_taken_as_it_is) {
    framework object;
    framework_open(&object, words, ON_HOST);
    object.tensor.strides[0] = 0;
    object.tensor.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
    cucore_view view = take(&object, NULL);
    CHECK_VIEW(&view, "uint32[1024] strides (0) in host memory, read-only");
    CHECK_EQ(cucore_buffer_size(view.buffer), sizeof *words);
    cucore_release(view.buffer);
}

TEST(pinned_memory_whose_tensor_says_cpu_is_pinned) {
    rig r = rig_open();
    const cucore_import_options *options[] = {
        NULL, WITH(.copy = CUCORE_COPY_NEVER, .location = IN_PINNED)};
    framework object;
    framework_open(&object, rig_memory(&r, CUCORE_MEMORY_PINNED, SMALL), ON_HOST);
    framework_limit(&object, true);
    object.claimed = IN_PINNED;
    for (size_t i = 0; i < LENGTH(options); i++) {
        cucore_view view = take(&object, options[i]);
        CHECK_VIEW(&view, "uint32[1024] in pinned memory");
        CHECK_EQ(cucore_buffer_location(view.buffer).kind, CUCORE_MEMORY_PINNED);
        cucore_release(view.buffer);
    }
    object.tensor.flags = DLPACK_FLAG_BITMASK_IS_COPIED;
    cucore_view copy = take(&object, NULL);
    CHECK_VIEW(&copy, "uint32[1024] in host memory");
    cucore_release(copy.buffer);
    rig_close(&r);
}

/* ---- Copies and locations ---- */

TEST(a_copy_that_an_array_interface_cannot_make_is_made_here) {
    framework object;
    fill_random(words, sizeof words, 1);
    framework_open(&object, words, ON_HOST);
    framework_limit(&object, false);
    object.protocols.cuda_array_interface = NULL;
    object.array.read_only = true;
    cucore_view view = take(&object, WITH(.copy = CUCORE_COPY_ALWAYS));
    CHECK(view.copied && !view.read_only && view.data != words);
    CHECK_EQ(memcmp(view.data, words, sizeof words), 0);
    CHECK_EQ(atomic_load(&object.owner.releases), 1);
    cucore_release(view.buffer);
}

TEST(an_import_that_forbids_a_copy_refuses_one_from_either_side) {
    framework object;
    framework_open(&object, words, ON_HOST);
    check_refused(&object, WITH(.copy = CUCORE_COPY_NEVER, .location = ON_DEVICE),
                  CUCORE_ERROR_UNSUPPORTED, "not at the location asked for");
    object.tensor.flags = DLPACK_FLAG_BITMASK_IS_COPIED;
    check_refused(&object, WITH(.copy = CUCORE_COPY_NEVER), CUCORE_ERROR_UNSUPPORTED,
                  "the producer made a copy");
    CHECK_EQ(atomic_load(&object.tensor.deletions), 2);
}

TEST(host_data_that_is_wanted_on_the_device_is_copied_there) {
    rig r = rig_open();
    cucore_stream *streams[] = {r.stream, NULL};
    framework object;
    for (size_t i = 0; i < LENGTH(words); i++) words[i] = 3;
    framework_open(&object, words, ON_HOST);
    for (size_t i = 0; i < LENGTH(streams); i++) {
        cucore_view view = take(&object, WITH(.stream = streams[i], .location = ON_DEVICE));
        CHECK_VIEW(&view, "uint32[1024] on device 0");
        CHECK(view.copied && holds_words(cucore_buffer_stream(view.buffer), view.buffer, 3));
        cucore_release(view.buffer);
        CHECK_EQ(atomic_load(&object.tensor.deletions), i + 1);
    }
    rig_close(&r);
}

/* Asked for host memory it is given no stream, so a device tensor is ready on the legacy one. */
TEST(a_producer_that_ignores_the_location_is_followed_before_the_copy) {
    scene s = scene_open();
    cucore_stream *legacy = rig_keep(&s.rig, borrow_stream(&s, NULL));
    framework object;
    framework_open(&object, cucore_buffer_handle(s.result), ON_DEVICE);
    framework_limit(&object, true);
    hold_up(&s, CUCORE_STREAM_LEGACY);
    queue_fill(&s, legacy, s.result, 6);
    cucore_view view = take(&object, WITH(.stream = s.other, .location = ON_HOST));
    CHECK_EQ(object.request.stream, 0);
    CHECK_VIEW(&view, "uint32[1024] in host memory");
    CHECK_EQ(((unsigned *)view.data)[SMALL_WORDS - 1], 6);
    cucore_release(view.buffer);
    await_count(&object.tensor.deletions, 1);
    scene_close(&s);
}

/* ---- Order, where the protocol leaves it to the consumer ---- */

static void check_import_orders(bool by_exchange) {
    scene s = scene_open();
    cucore_buffer *buffer = rig_keep(&s.rig, finished_buffer(&s, s.home, 0));
    framework object;
    framework_open(&object, cucore_buffer_handle(buffer), ON_DEVICE);
    if (!by_exchange) framework_limit(&object, false);
    object.stream = cucore_stream_handle(s.home);
    produce_slowly(&s, s.home, buffer, 1);
    cucore_release(take(&object, WITH(.stream = s.other, .unordered = true)).buffer);
    check_consumer_is_free(&s, s.other);
    produce_slowly(&s, s.home, buffer, 2);
    rig_keep(&s.rig, take(&object, WITH(.stream = s.other)).buffer);
    check_consumer_follows(&s, s.other, buffer, 2);
    CHECK_CALLS(&object, by_exchange ? "managed managed work_stream " : "cuda_array cuda_array ");
    scene_close(&s);
}

TEST(an_import_by_the_exchange_table_follows_the_frameworks_stream) {
    check_import_orders(true);
}

TEST(an_import_by_the_cuda_array_interface_follows_the_stream_it_names) {
    check_import_orders(false);
}

TEST(an_import_in_the_frameworks_capture_is_held_by_its_graph) {
    scene s = scene_open();
    cucore_buffer *buffer = rig_keep(&s.rig, finished_buffer(&s, s.home, 4));
    framework object;
    framework_open(&object, cucore_buffer_handle(buffer), ON_DEVICE);
    object.stream = cucore_stream_handle(s.other);
    engine_begin_capture(&s, object.stream, DRV_STREAM_CAPTURE_MODE_GLOBAL);
    cucore_view view = take(&object, WITH(.stream = s.other));
    queue_read(&s, s.other, view.buffer);
    cucore_release(view.buffer);
    drv_graph_exec graph = engine_instantiate(&s, engine_end_capture(&s, object.stream));
    engine_launch(&s, graph, object.stream);
    CHECK(holds_words(s.other, s.result, 4));
    CHECK_EQ(atomic_load(&object.tensor.deletions), 0);
    engine_destroy(&s, graph);
    await_count(&object.tensor.deletions, 1);
    scene_close(&s);
}
