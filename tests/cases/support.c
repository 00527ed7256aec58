#define _POSIX_C_SOURCE 200809L
#include "support.h"

#include <pthread.h>
#include <stdlib.h>

void needs_nvrtc(void) {
    cucore_code *code;
    cucore_compile_options options = {.arch = "compute_90", .target = CUCORE_CODE_PTX};
    cucore_status status = cucore_code_compile(NULL, "", &options, &code);
    cucore_release(code);
    if (status != CUCORE_ERROR_NO_COMPILER) return;
    const char *required = getenv("REQUIRE_TOOLKIT");
    if (required && strcmp(required, "1") == 0) FAIL("%s", cucore_last_error()->message);
    SKIP("needs NVRTC");
}

/* ---- The rig ---- */

struct rig_kept {
    void *pointer;
    void (*dispose)(void *);
    struct rig_kept *next;
};

static void *keep(rig *self, void *pointer, void (*dispose)(void *)) {
    struct rig_kept *kept = malloc(sizeof *kept);
    if (!kept) abort();
    *kept = (struct rig_kept){pointer, dispose, self->kept};
    self->kept = kept;
    return pointer;
}

static void enter(const rig *self) {
    CHECK_RAW(raw()->cuCtxPushCurrent_v2(cucore_context_handle(self->context)));
}

static void leave(void) {
    drv_context popped;
    CHECK_RAW(raw()->cuCtxPopCurrent_v2(&popped));
}

static void free_pinned(void *pointer) {
    CHECK_RAW(raw()->cuMemFreeHost(pointer));
}

static void free_on_device(void *pointer) {
    CHECK_RAW(raw()->cuMemFree_v2(drv_address_of(pointer)));
}

static void destroy_gate(void *self) {
    gate_destroy(self);
}

rig rig_open(void) {
    return rig_open_with(NULL);
}

rig rig_open_with(const cucore_context_options *options) {
    rig self = {0};
    NEEDS_DEVICE();
    CHECK_OK(cucore_context_create(options, &self.context));
    CHECK_OK(cucore_stream_create(self.context, NULL, &self.stream));
    CHECK_OK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx - 1,
                                    NULL, &self.code));
    return self;
}

void rig_close(rig *self) {
    CHECK_OK(cucore_context_sync(self->context));
    while (self->kept) {
        struct rig_kept kept = *self->kept;
        free(self->kept);
        self->kept = kept.next;
        /* The library's objects must cope with whatever context the case left current. */
        if (kept.dispose != cucore_release) enter(self);
        kept.dispose(kept.pointer);
        if (kept.dispose != cucore_release) leave();
    }
    cucore_release(self->code);
    cucore_release(self->stream);
    cucore_release(self->context);
    *self = (rig){0};
}

void *rig_keep(rig *self, void *object) {
    return keep(self, object, cucore_release);
}

cucore_stream *rig_stream(rig *self) {
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(self->context, NULL, &stream));
    return rig_keep(self, stream);
}

cucore_buffer *rig_buffer(rig *self, size_t size) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(NULL, size, self->stream, &buffer));
    return rig_keep(self, buffer);
}

cucore_kernel *rig_kernel(rig *self, const char *name) {
    cucore_kernel *kernel;
    drv_function function;
    CHECK_OK(cucore_kernel_from_code(self->code, name, &kernel));
    CHECK_OK(cucore_kernel_get_function(kernel, self->context, &function));
    return rig_keep(self, kernel);
}

void *rig_memory(rig *self, cucore_memory_kind kind, size_t size) {
    void *pointer = NULL;
    drv_address address = 0;
    enter(self);
    switch (kind) {
    case CUCORE_MEMORY_HOST: CHECK((pointer = malloc(size)) != NULL); break;
    case CUCORE_MEMORY_PINNED: CHECK_RAW(raw()->cuMemAllocHost_v2(&pointer, size)); break;
    case CUCORE_MEMORY_DEVICE: CHECK_RAW(raw()->cuMemAlloc_v2(&address, size)); break;
    case CUCORE_MEMORY_MANAGED:
        CHECK_RAW(raw()->cuMemAllocManaged(&address, size, DRV_MEM_ATTACH_GLOBAL));
        break;
    }
    leave();
    if (address) return keep(self, drv_pointer_to(address), free_on_device);
    return keep(self, pointer, kind == CUCORE_MEMORY_HOST ? free : free_pinned);
}

gate *rig_gate(rig *self) {
    return keep(self, gate_create(cucore_context_handle(self->context)), destroy_gate);
}

/* ---- Contents ---- */

void read_back(cucore_stream *stream, cucore_buffer *buffer, void *target, size_t size) {
    CHECK_OK(cucore_copy(stream, cucore_span_raw(target, size),
                         cucore_span_slice(cucore_span_of(buffer), 0, size)));
    CHECK_OK(cucore_stream_sync(stream));
}

void fill_words(cucore_stream *stream, cucore_buffer *buffer, unsigned value) {
    CHECK_OK(cucore_fill(stream, cucore_span_of(buffer), &value, sizeof value));
}

bool holds_words(cucore_stream *stream, cucore_buffer *buffer, unsigned value) {
    size_t count = cucore_buffer_size(buffer) / sizeof value, equal = 0;
    unsigned *words = count ? calloc(count, sizeof value) : NULL;
    if (!words) return false;
    read_back(stream, buffer, words, count * sizeof value);
    while (equal < count && words[equal] == value) equal++;
    free(words);
    return equal == count;
}

uint32_t next_random(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)(*state >> 32);
}

void fill_random(void *data, size_t size, uint64_t seed) {
    unsigned char *next = data;
    for (uint32_t word; size >= sizeof word; size -= sizeof word, next += sizeof word) {
        word = next_random(&seed);
        memcpy(next, &word, sizeof word);
    }
    while (size--) *next++ = (unsigned char)next_random(&seed);
}

/* ---- The owner and the resource ---- */

void count_retain(void *owner) {
    ((counting_owner *)owner)->retains++;
}

void count_release(void *owner) {
    ((counting_owner *)owner)->releases++;
}

cucore_ownership counted_by(counting_owner *owner) {
    return cucore_owner_ref(owner, count_retain, count_release);
}

static recorded_call describe_call(const recorder *self, void *pointer, size_t size,
                                   cucore_stream *stream) {
    return (recorded_call){pointer, size, stream,
                           self->kind == CUCORE_MEMORY_DEVICE ? current_context() : NULL};
}

static cucore_status record_allocate(void *user, size_t size, cucore_stream *stream,
                                     void **pointer) {
    recorder *self = user;
    drv_address address = 0;
    if (self->kind == CUCORE_MEMORY_HOST)
        *pointer = malloc(size);
    else if (raw()->cuMemAllocAsync(&address, size, cucore_stream_handle(stream)) == DRV_SUCCESS)
        *pointer = drv_pointer_to(address);
    else
        return cucore_fail(CUCORE_ERROR_DRIVER, "the recorder could not allocate");
    self->allocated = describe_call(self, *pointer, size, stream);
    self->allocations++;
    return CUCORE_OK;
}

/* The driver's result is not checked, since this also runs after a kernel fault. */
static void record_deallocate(void *user, void *pointer, size_t size, cucore_stream *stream) {
    recorder *self = user;
    self->deallocated = describe_call(self, pointer, size, stream);
    self->deallocations++;
    if (self->kind == CUCORE_MEMORY_HOST)
        free(pointer);
    else
        raw()->cuMemFreeAsync(drv_address_of(pointer), cucore_stream_handle(stream));
}

static void record_destroy(void *user) {
    ((recorder *)user)->destructions++;
}

cucore_mr_custom_options recorder_options(recorder *self, cucore_memory_kind kind) {
    self->kind = kind;
    return (cucore_mr_custom_options){.label = "recorder",
                                      .location = {(int32_t)kind, 0},
                                      .stream_ordered = kind == CUCORE_MEMORY_DEVICE,
                                      .self = self,
                                      .allocate = record_allocate,
                                      .deallocate = record_deallocate,
                                      .destroy = record_destroy};
}

cucore_mr *recorder_mr(recorder *self, cucore_memory_kind kind) {
    cucore_mr *mr;
    cucore_mr_custom_options options = recorder_options(self, kind);
    CHECK_OK(cucore_mr_create_custom(&options, &mr));
    return mr;
}

/* ---- The rest ---- */

drv_context current_context(void) {
    drv_context context = NULL;
    raw()->cuCtxGetCurrent(&context);
    return context;
}

struct errand {
    void (*function)(void *);
    void *argument;
    atomic_bool go;
};

static void *run_errand(void *user) {
    struct errand *errand = user;
    while (!errand->go) sched_yield();
    errand->function(errand->argument);
    return NULL;
}

void run_on_threads(int count, void (*function)(void *), void *argument) {
    pthread_t threads[16];
    struct errand errand = {function, argument, false};
    CHECK(count <= (int)LENGTH(threads));
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, run_errand, &errand) != 0) abort();
    errand.go = true;
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
