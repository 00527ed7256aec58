/* Every kind of memory through the one resource interface, and what is special about each. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "example.h"

#define MIB ((size_t)1 << 20)

static cucore_context *gpu;
static cucore_stream *stream;

/* False, with the reason, for a feature that this driver or device does not have. */
static bool available(cucore_status status) {
    if (is_lacking(status))
        printf("left out: %s\n", cucore_last_error()->message);
    else
        CUCORE_CHECK(status);
    return status == CUCORE_OK;
}

static cucore_buffer *filled(cucore_mr *mr, size_t size, int value) {
    cucore_buffer *buffer;
    CUCORE_CHECK(cucore_buffer_create(mr, size, stream, &buffer));
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(buffer), &value, sizeof value));
    return buffer;
}

static int first_of(cucore_buffer *buffer) {
    int value = 0;
    CUCORE_CHECK(cucore_stream_sync(stream));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_raw(&value, sizeof value),
                             cucore_span_slice(cucore_span_of(buffer), 0, sizeof value)));
    return value;
}

static void pool_as_default(void) {
    cucore_mr_pool_options options = {.label = "scratch", .max_size = 64 * MIB};
    cucore_mr *pool;
    cucore_mr_stats stats;
    cucore_buffer *too_large;
    if (!available(cucore_mr_create_pool(gpu, &options, &pool))) return;
    CUCORE_CHECK(cucore_context_set_mr(gpu, pool));
    cucore_buffer *buffer = filled(NULL, MIB, 1);
    CUCORE_CHECK(cucore_mr_get_stats(pool, &stats));
    expect(first_of(buffer) == 1 && stats.in_use == MIB, "a pool serves as the default resource");
    expect(cucore_buffer_create(NULL, 256 * MIB, stream, &too_large) == CUCORE_ERROR_OUT_OF_MEMORY,
           "it keeps to its limit");
    printf("  (%s)\n", cucore_last_error()->message);
    CUCORE_CHECK(cucore_context_set_mr(gpu, NULL));
    cucore_release(pool); /* the buffer holds it */
    cucore_release(buffer);
}

static void pinned_pool(void) {
    cucore_mr_pool_options options = {.kind = CUCORE_MEMORY_PINNED};
    cucore_mr *pool;
    cucore_buffer *pinned;
    if (!available(cucore_mr_create_pool(gpu, &options, &pool))) return;
    cucore_buffer *device = filled(NULL, MIB, 2);
    CUCORE_CHECK(cucore_buffer_create(pool, MIB, stream, &pinned));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(pinned), cucore_span_of(device)));
    cucore_release(device); /* its memory outlives the copy */
    CUCORE_CHECK(cucore_stream_sync(stream));
    expect(*(int *)cucore_buffer_handle(pinned) == 2, "the host reads pinned memory in place");
    cucore_release(pinned);
    cucore_release(pool);
}

static void registered_memory(void) {
    int *mine = aligned_alloc(64 << 10, MIB), value = 3;
    cucore_buffer *pinned;
    if (!available(cucore_buffer_register(gpu, mine, MIB, cucore_owner_ref(mine, NULL, free), NULL,
                                          &pinned))) {
        free(mine); /* a failed call takes nothing over */
        return;
    }
    cucore_buffer *device = filled(NULL, MIB, value);
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(pinned), cucore_span_of(device)));
    CUCORE_CHECK(cucore_stream_sync(stream));
    expect(mine[0] == value, "memory of our own is pinned where it lies");
    cucore_release(device);
    cucore_release(pinned); /* it is unpinned, and only then freed */
}

static void managed_memory(void) {
    cucore_mr_plain_options options = {.kind = CUCORE_MEMORY_MANAGED};
    cucore_location host = {CUCORE_MEMORY_HOST, 0};
    cucore_mr *managed;
    cucore_managed_info info;
    if (!available(cucore_mr_create_plain(gpu, &options, &managed))) return;
    cucore_buffer *buffer = filled(managed, MIB, 4);
    cucore_span all = cucore_span_of(buffer);
    CUCORE_CHECK(cucore_managed_advise(all, CUCORE_ADVICE_PREFER, host));
    CUCORE_CHECK(cucore_managed_prefetch(stream, all, host));
    CUCORE_CHECK(cucore_stream_sync(stream));
    CUCORE_CHECK(cucore_managed_get_info(all, &info));
    expect(*(int *)all.data == 4 && info.preferred.kind == CUCORE_MEMORY_HOST,
           "managed memory follows advice to the host");
    cucore_release(buffer);
    cucore_release(managed);
}

static void virtual_memory(void) {
    cucore_mr_virtual_options options = {.reserve = 64 * MIB};
    cucore_mr *growable;
    if (!available(cucore_mr_create_virtual(gpu, &options, &growable))) return;
    cucore_buffer *buffer = filled(growable, MIB, 5);
    void *address = cucore_buffer_handle(buffer);
    CUCORE_CHECK(cucore_buffer_grow(buffer, 8 * MIB));
    expect(cucore_buffer_handle(buffer) == address && first_of(buffer) == 5,
           "a virtual buffer grows in place");
    cucore_release(buffer);
    cucore_release(growable);
}

int main(void) {
    REQUIRE(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    pool_as_default();
    pinned_pool();
    registered_memory();
    managed_memory();
    virtual_memory();
    cucore_release(stream);
    cucore_release(gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
