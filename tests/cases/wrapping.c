/* _from_handle and _handle: every type with every kind of ownership. */
#include "support.h"

/* One wrappable type, behind signatures that are the same for all. */
typedef struct wrappable {
    void *(*create)(rig *r);       /* a handle of an engine's own, with r's context current */
    void (*destroy)(void *handle); /* NULL where the rig owns it */
    cucore_status (*wrap)(rig *r, void *handle, cucore_ownership ownership, void **object);
    void *(*handle_of)(void *object);
    void (*use)(rig *r, void *object); /* does work with it, and waits */
    bool can_be_owned;
    sim_resource counted_as; /* if it can be owned */
} wrappable;

static void check_fills(cucore_stream *stream, cucore_kernel *fill) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(NULL, 16, stream, &buffer));
    fill_words(stream, buffer, 0);
    CHECK_OK(cucore_launch(stream, fill, cucore_cover(4), CUCORE_ARGS(buffer, 42, 4)));
    CHECK(holds_words(stream, buffer, 42));
    cucore_release(buffer);
}

/* Defines a type's `wrap`. The call names r, handle, ownership and made. */
#define DEFINE_WRAP(name, type, ...)                                                             \
    static cucore_status name(rig *r, void *handle, cucore_ownership ownership, void **object) { \
        type *made = STALE;                                                                      \
        cucore_status status = __VA_ARGS__;                                                      \
        (void)r;                                                                                 \
        *object = made;                                                                          \
        return status;                                                                           \
    }

/* ---- Contexts ---- */

static void *create_context(rig *r) {
    drv_context handle, popped;
    CHECK_RAW(raw()->cuCtxCreate_v2(&handle, 0, cucore_context_device(r->context)));
    CHECK_RAW(raw()->cuCtxPopCurrent_v2(&popped));
    return handle;
}

static void destroy_context(void *handle) {
    CHECK_RAW(raw()->cuCtxDestroy_v2(handle));
}

DEFINE_WRAP(wrap_context, cucore_context, cucore_context_from_handle(handle, ownership, &made))

static void *handle_of_context(void *object) {
    return cucore_context_handle(object);
}

static void use_context(rig *r, void *object) {
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(object, NULL, &stream));
    check_fills(stream, rig_kernel(r, "fill_u32"));
    cucore_release(stream);
    CHECK_OK(cucore_context_sync(object));
}

static const wrappable contexts = {create_context,    destroy_context, wrap_context,
                                   handle_of_context, use_context,     true,
                                   SIM_CONTEXTS};

/* ---- Streams ---- */

static void *create_stream(rig *r) {
    drv_stream handle;
    (void)r;
    CHECK_RAW(raw()->cuStreamCreate(&handle, 0));
    return handle;
}

static void destroy_stream(void *handle) {
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
}

DEFINE_WRAP(wrap_stream, cucore_stream,
            cucore_stream_from_handle(r->context, handle, ownership, &made))

static void *handle_of_stream(void *object) {
    return cucore_stream_handle(object);
}

static void use_stream(rig *r, void *object) {
    check_fills(object, rig_kernel(r, "fill_u32"));
}

static const wrappable streams = {create_stream, destroy_stream, wrap_stream, handle_of_stream,
                                  use_stream,    true,           SIM_STREAMS};

static void *legacy_stream(rig *r) {
    (void)r;
    return CUCORE_STREAM_LEGACY;
}

static const wrappable default_streams = {
    .create = legacy_stream, .wrap = wrap_stream, .handle_of = handle_of_stream, .use = use_stream};

/* ---- Events ---- */

static void *create_event(rig *r) {
    drv_event handle;
    (void)r;
    CHECK_RAW(raw()->cuEventCreate(&handle, 0));
    return handle;
}

static void destroy_event(void *handle) {
    CHECK_RAW(raw()->cuEventDestroy_v2(handle));
}

DEFINE_WRAP(wrap_event, cucore_event,
            cucore_event_from_handle(r->context, handle, ownership, &made))

static void *handle_of_event(void *object) {
    return cucore_event_handle(object);
}

static void use_event(rig *r, void *object) {
    float milliseconds;
    CHECK_RAW(raw()->cuEventRecord(cucore_event_handle(object), cucore_stream_handle(r->stream)));
    CHECK_OK(cucore_event_elapsed(object, object, &milliseconds));
    CHECK_OK(cucore_stream_record(r->stream, object));
    CHECK_OK(cucore_event_sync(object));
}

static const wrappable events = {create_event, destroy_event, wrap_event, handle_of_event,
                                 use_event,    true,          SIM_EVENTS};

/* ---- Buffers ---- */

static void *create_memory(rig *r) {
    return rig_memory(r, CUCORE_MEMORY_DEVICE, 16);
}

DEFINE_WRAP(wrap_memory, cucore_buffer,
            cucore_buffer_from_handle(handle, 16, ownership, NULL, &made))

static void *handle_of_buffer(void *object) {
    return cucore_buffer_handle(object);
}

static void use_buffer(rig *r, void *object) {
    fill_words(r->stream, object, 42);
    CHECK(holds_words(r->stream, object, 42));
}

static const wrappable buffers = {
    .create = create_memory, .wrap = wrap_memory, .handle_of = handle_of_buffer, .use = use_buffer};

/* ---- Code ---- */

static void *create_library(rig *r) {
    drv_library handle;
    (void)r;
    CHECK_RAW(raw()->cuLibraryLoadData(&handle, test_kernels_ptx, NULL, NULL, 0, NULL, NULL, 0));
    return handle;
}

static void destroy_library(void *handle) {
    CHECK_RAW(raw()->cuLibraryUnload(handle));
}

DEFINE_WRAP(wrap_library, cucore_code, cucore_code_from_handle(handle, ownership, &made))

static void *handle_of_code(void *object) {
    drv_library handle;
    CHECK_OK(cucore_code_handle(object, &handle));
    return handle;
}

static void use_code(rig *r, void *object) {
    cucore_kernel *kernel;
    size_t size;
    CHECK(cucore_code_bytes(object, &size) == NULL && size == 0);
    CHECK_OK(cucore_kernel_from_code(object, "fill_u32", &kernel));
    check_fills(r->stream, kernel);
    cucore_release(kernel);
}

static const wrappable libraries = {
    create_library, destroy_library, wrap_library, handle_of_code, use_code, true, SIM_LIBRARIES};

/* ---- Kernels and functions ---- */

static void *create_kernel(rig *r) {
    return cucore_kernel_handle(rig_kernel(r, "fill_u32"));
}

DEFINE_WRAP(wrap_kernel, cucore_kernel, cucore_kernel_from_handle(handle, ownership, &made))

static void *handle_of_kernel(void *object) {
    return cucore_kernel_handle(object);
}

static void use_kernel(rig *r, void *object) {
    CHECK_CONTAINS(cucore_kernel_name(object), raw()->cuKernelGetName ? "fill_u32" : "(unnamed)");
    check_fills(r->stream, object);
}

static const wrappable kernels = {
    .create = create_kernel, .wrap = wrap_kernel, .handle_of = handle_of_kernel, .use = use_kernel};

static void *create_function(rig *r) {
    drv_function handle;
    CHECK_OK(cucore_kernel_get_function(rig_kernel(r, "fill_u32"), r->context, &handle));
    return handle;
}

DEFINE_WRAP(wrap_function, cucore_kernel,
            cucore_kernel_from_function(r->context, handle, ownership, &made))

static void *handle_of_function(void *object) {
    cucore_context *primary;
    drv_function handle;
    CHECK_EQ(cucore_kernel_handle(object), NULL);
    CHECK_OK(cucore_context_create(NULL, &primary));
    CHECK_OK(cucore_kernel_get_function(object, primary, &handle));
    cucore_release(primary);
    return handle;
}

static const wrappable functions = {.create = create_function,
                                    .wrap = wrap_function,
                                    .handle_of = handle_of_function,
                                    .use = use_kernel};

/* ---- Graphs ---- */

static void *create_graph(rig *r) {
    drv_stream stream = cucore_stream_handle(r->stream);
    drv_function empty;
    drv_graph handle;
    CHECK_OK(cucore_kernel_get_function(rig_kernel(r, "empty"), r->context, &empty));
    CHECK_RAW(raw()->cuStreamBeginCapture_v2(stream, DRV_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_RAW(raw()->cuLaunchKernel(empty, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    CHECK_RAW(raw()->cuStreamEndCapture(stream, &handle));
    return handle;
}

static void destroy_graph(void *handle) {
    CHECK_RAW(raw()->cuGraphDestroy(handle));
}

DEFINE_WRAP(wrap_graph, cucore_graph,
            cucore_graph_from_handle(r->context, handle, ownership, &made))

static void *handle_of_graph(void *object) {
    return cucore_graph_handle(object);
}

static void use_graph(rig *r, void *object) {
    CHECK_OK(cucore_graph_launch(r->stream, object));
    CHECK_OK(cucore_stream_sync(r->stream));
}

static const wrappable graphs = {create_graph, destroy_graph, wrap_graph, handle_of_graph,
                                 use_graph,    true,          SIM_GRAPHS};

/* ---- What holds for all of them ---- */

static void *create(rig *r, const wrappable *type) {
    raw_enter_primary(0);
    void *handle = type->create(r);
    raw_leave_primary(0);
    return handle;
}

static void *wrap_and_use(rig *r, const wrappable *type, void *handle, cucore_ownership ownership) {
    void *object;
    CHECK_OK(type->wrap(r, handle, ownership, &object));
    CHECK_EQ(type->handle_of(object), handle);
    CHECK_EQ(cucore_ownership_of(object).kind, ownership.kind);
    type->use(r, object);
    CHECK_EQ(current_context(), NULL);
    return object;
}

static void check_refusals(rig *r, const wrappable *type, void *handle) {
    counting_owner owner = {0};
    void *object;
    if (type != &buffers)
        CHECK_INVALID(type->wrap(r, handle, cucore_mr_deallocates(cucore_mr_host(), NULL), &object),
                      "ownership mr_deallocates does not fit");
    if (!type->can_be_owned)
        CHECK_INVALID(type->wrap(r, handle, cucore_owned(), &object),
                      "ownership owned does not fit");
    if (type->wrap != wrap_stream)
        CHECK_INVALID(type->wrap(r, NULL, counted_by(&owner), &object), "is NULL");
    CHECK_INVALID(type->wrap(r, handle, (cucore_ownership){.kind = 4}, &object),
                  "4 is no ownership kind");
    CHECK_INVALID(type->wrap(r, handle, cucore_owner_ref(&owner, count_retain, NULL), &object),
                  "a retain but no release");
    CHECK(object == NULL && owner.retains == 0 && owner.releases == 0);
}

/* Each step uses the handle again, so none before it can have destroyed it. */
static void check_type(const wrappable *type) {
    rig r = rig_open();
    counting_owner shared = {0}, handed_over = {0};
    void *handle = create(&r, type);
    check_refusals(&r, type, handle);
    harness_log_clear();

    cucore_release(wrap_and_use(&r, type, handle, cucore_borrowed()));
    CHECK_OK(cucore_context_sync(r.context));

    void *object = wrap_and_use(&r, type, handle, counted_by(&shared));
    CHECK_EQ(cucore_ownership_of(object).as.owner.object, &shared);
    CHECK(shared.retains == 1 && shared.releases == 0);
    cucore_release(object);
    CHECK(shared.retains == 1 && shared.releases == 1);

    cucore_release(
        wrap_and_use(&r, type, handle, cucore_owner_ref(&handed_over, NULL, count_release)));
    CHECK_EQ(handed_over.releases, 1);
    CHECK_OK(cucore_context_sync(r.context));

    if (type->can_be_owned) {
        size_t before = sim() ? sim()->live(type->counted_as) : 0;
        void *second = create(&r, type);
        cucore_release(wrap_and_use(&r, type, second, cucore_owned()));
        CHECK_OK(cucore_context_sync(r.context));
        if (sim()) CHECK_EQ(sim()->live(type->counted_as), before);
    }
    if (type->destroy) type->destroy(handle);
    rig_close(&r);
    CHECK_EQ(harness_log_count(), 0);
}

TEST(a_context_is_wrapped_borrowed_shared_or_owned) {
    check_type(&contexts);
}

TEST(a_stream_is_wrapped_borrowed_shared_or_owned) {
    check_type(&streams);
}

TEST(a_default_stream_is_wrapped_borrowed_or_shared) {
    check_type(&default_streams);
}

TEST(an_event_is_wrapped_borrowed_shared_or_owned) {
    check_type(&events);
}

TEST(memory_is_wrapped_borrowed_or_shared) {
    check_type(&buffers);
}

TEST(a_library_is_wrapped_borrowed_shared_or_owned) {
    check_type(&libraries);
}

TEST(a_kernel_is_wrapped_borrowed_or_shared) {
    check_type(&kernels);
}

TEST(a_function_is_wrapped_borrowed_or_shared) {
    check_type(&functions);
}

TEST(a_graph_is_wrapped_borrowed_shared_or_owned) {
    check_type(&graphs);
}

/* ---- What is particular to one ---- */

TEST(the_primary_context_cannot_be_owned) {
    rig r = rig_open();
    cucore_context *context = STALE;
    CHECK_INVALID(
        cucore_context_from_handle(cucore_context_handle(r.context), cucore_owned(), &context),
        "owned does not fit a primary context");
    CHECK_EQ(context, NULL);
    use_context(&r, r.context);
    rig_close(&r);
}

TEST(wrappers_of_one_context_share_its_pool_and_keep_an_owned_handle) {
    rig r = rig_open();
    drv_context handle = create(&r, &contexts);
    cucore_context *owning, *borrowing;
    cucore_stream *stream;
    cucore_buffer *buffer;
    cucore_mr_stats stats;
    CHECK_OK(cucore_context_from_handle(handle, cucore_owned(), &owning));
    CHECK_OK(cucore_context_from_handle(handle, cucore_borrowed(), &borrowing));
    CHECK_OK(cucore_stream_create(owning, NULL, &stream));
    CHECK_OK(cucore_buffer_create(NULL, KIB, stream, &buffer));
    CHECK_OK(cucore_mr_get_stats(cucore_context_mr(borrowing), &stats));
    CHECK_EQ(stats.in_use, KIB);
    cucore_release(buffer);
    cucore_release(stream);
    cucore_release(owning);
    CHECK_OK(cucore_context_sync(r.context));
    use_context(&r, borrowing);
    cucore_release(borrowing);
    rig_close(&r);
}

TEST(a_stream_knows_its_own_context_and_refuses_another) {
    rig r = rig_open(), other = rig_open_with(&(cucore_context_options){.separate = true});
    drv_stream handle = cucore_stream_handle(other.stream);
    counting_owner owner = {0};
    cucore_stream *stream;
    CHECK_INVALID(cucore_stream_from_handle(r.context, handle, counted_by(&owner), &stream),
                  "belongs to another context");
    CHECK_INVALID(cucore_stream_from_handle(r.context, handle, cucore_owned(), &stream),
                  "belongs to another context");
    CHECK(owner.retains == 0 && owner.releases == 0);
    raw_enter_primary(0);
    CHECK_OK(cucore_stream_from_handle(NULL, handle, cucore_borrowed(), &stream));
    raw_leave_primary(0);
    CHECK_EQ(cucore_context_handle(cucore_stream_context(stream)),
             cucore_context_handle(other.context));
    use_stream(&other, stream);
    cucore_release(stream);
    rig_close(&other);
    rig_close(&r);
}

TEST(handles_that_do_not_know_their_context_take_the_current_one) {
    const wrappable *types[] = {&default_streams, &events, &functions, &graphs};
    rig r = rig_open(), no_context = {0};
    for (size_t i = 0; i < LENGTH(types); i++) {
        counting_owner owner = {0};
        void *handle = create(&r, types[i]), *object;
        CHECK_INVALID(types[i]->wrap(&no_context, handle, counted_by(&owner), &object),
                      "none was given and none is current");
        CHECK(object == NULL && owner.retains == 0 && owner.releases == 0);
        raw_enter_primary(0);
        CHECK_OK(types[i]->wrap(&no_context, handle, cucore_borrowed(), &object));
        raw_leave_primary(0);
        types[i]->use(&r, object);
        cucore_release(object);
        if (types[i]->destroy) types[i]->destroy(handle);
    }
    rig_close(&r);
}

TEST(a_foreign_kernel_with_its_code_as_owner_keeps_that_loaded) {
    rig r = rig_open();
    drv_kernel handle;
    cucore_kernel *kernel;
    CHECK_RAW(raw()->cuLibraryGetKernel(&handle, handle_of_code(r.code), "fill_u32"));
    CHECK_OK(cucore_kernel_from_handle(
        handle, cucore_owner_ref(r.code, cucore_retain, cucore_release), &kernel));
    cucore_release(r.code);
    r.code = NULL;
    CHECK_OK(cucore_context_sync(r.context));
    use_kernel(&r, rig_keep(&r, kernel));
    rig_close(&r);
}

TEST(a_modules_function_launches_in_its_own_context_only) {
    rig r = rig_open(), other = rig_open_with(&(cucore_context_options){.separate = true});
    drv_module module;
    drv_function function;
    cucore_kernel *kernel;
    raw_enter_primary(0);
    CHECK_RAW(raw()->cuModuleLoadData(&module, test_kernels_ptx));
    CHECK_RAW(raw()->cuModuleGetFunction(&function, module, "fill_u32"));
    CHECK_OK(cucore_kernel_from_function(r.context, function, cucore_borrowed(), &kernel));
    use_kernel(&r, kernel);
    CHECK_INVALID(cucore_launch(other.stream, kernel, cucore_cover(1), CUCORE_ARGS(NULL, 0, 0)),
                  "a CUfunction of another context");
    cucore_release(kernel);
    CHECK_RAW(raw()->cuModuleUnload(module));
    raw_leave_primary(0);
    rig_close(&other);
    rig_close(&r);
}

TEST(wrapping_needs_somewhere_to_put_the_object) {
    counting_owner owner = {0};
    cucore_ownership held = counted_by(&owner);
    CHECK_INVALID(cucore_context_from_handle(STALE, held, NULL), "context is NULL");
    CHECK_INVALID(cucore_stream_from_handle(NULL, STALE, held, NULL), "stream is NULL");
    CHECK_INVALID(cucore_event_from_handle(NULL, STALE, held, NULL), "event is NULL");
    CHECK_INVALID(cucore_buffer_from_handle(STALE, 1, held, NULL, NULL), "buffer is NULL");
    CHECK_INVALID(cucore_code_from_handle(STALE, held, NULL), "code is NULL");
    CHECK_INVALID(cucore_kernel_from_handle(STALE, held, NULL), "kernel is NULL");
    CHECK_INVALID(cucore_kernel_from_function(NULL, STALE, held, NULL), "kernel is NULL");
    CHECK_INVALID(cucore_graph_from_handle(NULL, STALE, held, NULL), "graph is NULL");
    CHECK(owner.retains == 0 && owner.releases == 0);
}
