/* Each host allocation and each driver call is failed in turn, in the tensor layer. */
#include "tensor_support.h"

#include "safety_trial.h"

#define FAIL_TENSORS_IN_TURN(name)                                        \
    static const scenario name##_scenario = {name, check_owners, 0};      \
    TEST(name##_survive_each_failed_allocation) {                         \
        fail_each_allocation(&name##_scenario);                           \
    }                                                                     \
    TEST(name##_survive_each_object_that_finds_no_room) {                 \
        fail_each_new_object(&name##_scenario);                           \
    }                                                                     \
    TEST(name##_survive_each_failed_driver_call) {                        \
        fail_each_driver_call(&name##_scenario, DRV_ERROR_UNKNOWN);       \
        fail_each_driver_call(&name##_scenario, DRV_ERROR_OUT_OF_MEMORY); \
    }

enum { SIDE = 32, VALUE = 9 };

static struct {
    cucore_context *context;
    cucore_stream *home, *other;
    cucore_buffer *buffer;
    cucore_view matrix;
    framework object;
} made;

static void start(void) {
    const unsigned value = VALUE;
    MAKE(made.context, cucore_context_create(NULL, &made.context));
    MAKE(made.home, cucore_stream_create(made.context, NULL, &made.home));
    MAKE(made.other, cucore_stream_create(made.context, NULL, &made.other));
    MAKE(made.buffer, cucore_view_create(NULL, CUCORE_UINT32, SHAPE(SIDE, SIDE), made.home,
                                         &made.matrix, &made.buffer));
    STEP(cucore_fill(made.home, cucore_span_of(made.buffer), &value, sizeof value));
    STEP(cucore_view_permute(&made.matrix, NULL, &made.matrix));
    framework_open(&made.object, made.matrix.data, ON_DEVICE);
    made.object.stream = cucore_stream_handle(made.home);
}

static void finish(void) {
    STEP(cucore_context_sync(made.context));
    cucore_release(made.buffer);
    cucore_release(made.other);
    cucore_release(made.home);
    cucore_release(made.context);
}

/* Each tensor that the framework gave was deleted once, and each hold on it let go. */
static void check_owners(void) {
    CHECK_EQ(atomic_load(&made.object.tensor.deletions), made.object.tensor.offers);
    CHECK_EQ(atomic_load(&made.object.owner.releases), atomic_load(&made.object.owner.retains));
}

/* Reads every other word, which no single copy can. Releases the view's buffer. */
static void check_and_release(const cucore_view *view) {
    static unsigned words[2 * SMALL_WORDS];
    cucore_view target = host_view(words, CUCORE_UINT32, SHAPE(SMALL_WORDS), LIST(2));
    memset(words, 0, sizeof words);
    CHECK_OK(cucore_view_reshape(&target, view->ndim, view->shape, &target));
    STEP(cucore_view_copy(made.other, &target, view));
    for (size_t i = 0; i < LENGTH(words); i++) CHECK_EQ(words[i], i % 2 ? 0 : VALUE);
    STEP(cucore_stream_sync(made.other));
    cucore_release(view->buffer);
}

static void import_from(void *self, const cucore_protocols *protocols,
                        cucore_import_options options) {
    cucore_view view;
    cucore_buffer *buffer;
    options.stream = made.other;
    MAKE(buffer, cucore_view_from_object(self, protocols, &options, &view, &buffer));
    check_and_release(&view);
}

/* Our own view as the object, so that each step is an export and an import. */
static void tensor_exports(void) {
    const cucore_import_options options[] = {{.legacy = true},
                                             {.copy = CUCORE_COPY_ALWAYS},
                                             {.location = ON_HOST},
                                             {.location = IN_PINNED}};
    start();
    for (size_t i = 0; i < LENGTH(options); i++)
        import_from(&made.matrix, cucore_view_protocols(), options[i]);
    finish();
}
FAIL_TENSORS_IN_TURN(tensor_exports)

static void tensor_imports(void) {
    framework *object = &made.object;
    start();
    import_from(object, &object->protocols, (cucore_import_options){0});
    import_from(object, &object->protocols, (cucore_import_options){.location = ON_HOST});
    framework_limit(object, true);
    import_from(object, &object->protocols, (cucore_import_options){.location = ON_HOST});
    framework_limit(object, false);
    import_from(object, &object->protocols, (cucore_import_options){.copy = CUCORE_COPY_ALWAYS});
    finish();
}
FAIL_TENSORS_IN_TURN(tensor_imports)

static void framework_streams_and_resources(void) {
    framework *object = &made.object;
    cucore_array_interface_export exported;
    cucore_stream *named, *legacy;
    cucore_buffer *buffer;
    cucore_view view;
    cucore_mr *mr;
    start();
    MAKE(named, cucore_stream_from_object(NULL, object, &object->protocols, &named));
    STEP(cucore_view_to_cuda_array_interface(&made.matrix, named, &exported));
    MAKE(view.data, cucore_view_from_cuda_array_interface(&exported.array, NULL, &view));
    MAKE(view.data, cucore_view_from_pointer(made.matrix.data, (cucore_location){0}, CUCORE_BOOL, 0,
                                             NULL, NULL, &view));
    object->stream = NULL;
    MAKE(legacy, cucore_stream_from_exchange(&object->exchange, 0, &legacy));
    MAKE(mr, cucore_mr_from_exchange(&object->exchange, ON_DEVICE, &mr));
    MAKE(buffer, cucore_buffer_create(mr, SMALL, made.other, &buffer));
    view = words_of(buffer);
    check_and_release(&view);
    cucore_release(mr);
    cucore_release(legacy);
    cucore_release(named);
    finish();
}
FAIL_TENSORS_IN_TURN(framework_streams_and_resources)
