#include "tensor_support.h"

/* ---- Views ---- */

cucore_view host_view(void *data, cucore_dtype dtype, int ndim, const int64_t *shape,
                      const int64_t *strides) {
    cucore_view view;
    CHECK_OK(cucore_view_from_pointer(data, ON_HOST, dtype, ndim, shape, strides, &view));
    return view;
}

cucore_view words_of(cucore_buffer *buffer) {
    cucore_view view;
    int64_t words = (int64_t)(cucore_buffer_size(buffer) / sizeof(unsigned));
    CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_UINT32, 1, &words, NULL, &view));
    return view;
}

cucore_buffer *buffer_of_kind(rig *r, cucore_memory_kind kind, size_t size) {
    cucore_buffer *buffer;
    void *memory = rig_memory(r, kind, size);
    CHECK_OK(cucore_buffer_from_handle(memory, size, cucore_borrowed(), NULL, &buffer));
    return rig_keep(r, buffer);
}

void check_view_is(harness_place place, const cucore_view *view, const char *expected) {
    char text[256];
    if (strcmp(cucore_view_describe(view, text, sizeof text), expected) != 0)
        harness_fail(place, "the view is \"%s\", not \"%s\"", text, expected);
}

bool is_zeroed(const void *data, size_t size) {
    const unsigned char *bytes = data;
    while (size && !bytes[size - 1]) size--;
    return !size;
}

cucore_view stale_view(void) {
    return (cucore_view){.data = STALE, .buffer = STALE, .ndim = 1, .shape = {7}, .strides = {7}};
}

int64_t bit_offset_of(const cucore_view *view, size_t nth) {
    int64_t elements = 0, rest = (int64_t)nth;
    for (int axis = view->ndim - 1; axis >= 0; axis--) {
        elements += rest % view->shape[axis] * view->strides[axis];
        rest /= view->shape[axis];
    }
    size_t bits = cucore_dtype_bits(view->dtype);
    return elements * (int64_t)(view->padded ? (bits + 7) / 8 * 8 : bits);
}

int64_t random_below(uint64_t *seed, int64_t limit) {
    return (int64_t)next_random(seed) % limit;
}

void shuffle_axes(uint64_t *seed, int *axes, int count) {
    for (int i = 0; i < count; i++) {
        int64_t other = random_below(seed, i + 1);
        axes[i] = i;
        axes[i] = axes[other];
        axes[other] = i;
    }
}

/* ---- A tensor from someone else ---- */

static void delete_versioned(DLManagedTensorVersioned *tensor) {
    foreign_tensor *self = tensor->manager_ctx;
    memset(tensor, 0xDD, sizeof *tensor);
    self->deletions++;
}

static void delete_legacy(DLManagedTensor *tensor) {
    foreign_tensor *self = tensor->manager_ctx;
    memset(tensor, 0xDD, sizeof *tensor);
    self->deletions++;
}

void describe_tensor(foreign_tensor *self, void *data, cucore_location location, cucore_dtype dtype,
                     int ndim, const int64_t *shape, const int64_t *strides) {
    memset(self, 0, sizeof *self);
    for (int axis = 0; axis < ndim; axis++) {
        self->shape[axis] = shape[axis];
        self->strides[axis] = strides ? strides[axis] : 0;
    }
    self->described = (DLTensor){.data = data,
                                 .device = {(DLDeviceType)location.kind, location.device},
                                 .ndim = ndim,
                                 .dtype = {dtype.code, dtype.bits, dtype.lanes},
                                 .shape = shape ? self->shape : NULL,
                                 .strides = strides ? self->strides : NULL};
}

cucore_dlpack offer_tensor(foreign_tensor *self, bool legacy) {
    self->offers++;
    self->legacy = (DLManagedTensor){self->described, self, delete_legacy};
    self->versioned =
        (DLManagedTensorVersioned){{1, 3}, self, delete_versioned, self->flags, self->described};
    return legacy ? (cucore_dlpack){.legacy = &self->legacy}
                  : (cucore_dlpack){.versioned = &self->versioned};
}

/* ---- Order ---- */

void produce_slowly(scene *s, cucore_stream *stream, cucore_buffer *buffer, unsigned value) {
    gate_close(s->gate, cucore_stream_handle(stream));
    queue_fill(s, stream, buffer, value);
    forbid_waiting(true);
}

void check_consumer_follows(scene *s, cucore_stream *consumer, cucore_buffer *buffer,
                            unsigned value) {
    bool done = true;
    forbid_waiting(false);
    /* By address, so that the library has no buffer to order the launch by. */
    CHECK_OK(cucore_launch(consumer, s->copy, cucore_cover(SMALL_WORDS),
                           CUCORE_ARGS(cucore_buffer_handle(s->result),
                                       cucore_buffer_handle(buffer), (int)SMALL_WORDS)));
    let_work_run();
    CHECK_OK(cucore_stream_query(consumer, &done));
    CHECK(!done);
    gate_open(s->gate);
    CHECK_OK(cucore_stream_sync(consumer));
    CHECK(holds_words(s->home, s->result, value));
}

void check_consumer_is_free(scene *s, cucore_stream *consumer) {
    bool done = false;
    forbid_waiting(false);
    for (int i = 0; i < 200 && !done; i++) {
        let_work_run();
        CHECK_OK(cucore_stream_query(consumer, &done));
    }
    CHECK(done);
    gate_open(s->gate);
    CHECK_OK(cucore_context_sync(s->context));
}
