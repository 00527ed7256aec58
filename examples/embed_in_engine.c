/* A host with its own context, stream, kernel, allocators and logger uses the library on those raw
 * handles, and finds its state as it left it. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "mock_engine.h"

enum { COUNT = 1000 };

/* ---- The engine's services, in the forms that the library takes ---- */

static void *heap_allocate(void *self, size_t size) {
    ((engine *)self)->heap_blocks++;
    return malloc(size);
}

static void heap_free(void *self, void *pointer) {
    ((engine *)self)->heap_blocks--;
    free(pointer);
}

static void log_line(void *self, cucore_log_level level, const cucore_error *error) {
    ((engine *)self)->errors_logged += level == CUCORE_LOG_ERROR;
    printf("[engine log] %s: %s\n", error->function, error->message);
}

static cucore_status arena_allocate(void *self, size_t size, cucore_stream *stream,
                                    void **pointer) {
    engine *host = self;
    (void)stream;
    if (size > ARENA_SIZE - host->arena_used)
        return cucore_fail(CUCORE_ERROR_OUT_OF_MEMORY, "the frame's arena is full");
    *pointer = (void *)(uintptr_t)(host->arena + host->arena_used);
    host->arena_used += (size + 255) / 256 * 256;
    host->arena_blocks++;
    return CUCORE_OK;
}

/* Called only once the GPU is done with the memory, since the resource is not stream-ordered. */
static void arena_free(void *self, void *pointer, size_t size, cucore_stream *stream) {
    engine *host = self;
    (void)pointer, (void)size, (void)stream;
    if (--host->arena_blocks == 0) host->arena_used = 0;
}

static void retain_module(void *self) {
    ((engine *)self)->module_users++;
}

static void release_module(void *self) {
    ((engine *)self)->module_users--;
}

/* ---- One frame on the engine's handles ---- */

static bool draw_frame(cucore_stream *stream, cucore_mr *arena, cucore_kernel *saxpy) {
    const float three = 3, four = 4;
    float result[COUNT];
    cucore_buffer *x, *y, *too_large;
    CUCORE_CHECK(cucore_buffer_create(arena, sizeof result, stream, &x));
    CUCORE_CHECK(cucore_buffer_create(arena, sizeof result, stream, &y));
    bool right =
        cucore_buffer_create(arena, ARENA_SIZE, stream, &too_large) == CUCORE_ERROR_OUT_OF_MEMORY;
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(x), &three, sizeof three));
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(y), &four, sizeof four));
    CUCORE_CHECK(cucore_launch(stream, saxpy, cucore_cover(COUNT), CUCORE_ARGS(2.0f, x, y, COUNT)));
    cucore_release(x); /* the arena hears of it when the kernel has finished */
    CUCORE_CHECK(cucore_copy(stream, cucore_span_raw(result, sizeof result), cucore_span_of(y)));
    cucore_release(y);
    for (int i = 0; i < COUNT; i++) right = right && result[i] == 10;
    return right;
}

static bool use_library(engine *host) {
    cucore_config config = {.user = host,
                            .log = log_line,
                            .allocate = heap_allocate,
                            .deallocate = heap_free,
                            .manual_collect = true}; /* our callbacks are not thread-safe */
    cucore_mr_custom_options arena_options = {.label = "frame arena",
                                              .location = {CUCORE_MEMORY_DEVICE, 0},
                                              .self = host,
                                              .allocate = arena_allocate,
                                              .deallocate = arena_free};
    cucore_stream *stream;
    cucore_kernel *saxpy;
    cucore_mr *arena;
    CUCORE_CHECK(cucore_init(&config));
    CUCORE_CHECK(cucore_stream_from_handle(NULL, host->stream, cucore_borrowed(), &stream));
    CUCORE_CHECK(cucore_kernel_from_function(cucore_stream_context(stream), host->saxpy,
                                             cucore_owner_ref(host, retain_module, release_module),
                                             &saxpy));
    CUCORE_CHECK(cucore_mr_create_custom(&arena_options, &arena));
    bool right = draw_frame(stream, arena, saxpy);
    CUCORE_CHECK(cucore_stream_sync(stream));
    cucore_collect(); /* once a frame */
    right = right && host->arena_used == 0;
    cucore_release(stream);
    cucore_release(saxpy);
    cucore_release(arena);
    return cucore_shutdown() == 0 && right;
}

int main(void) {
    engine host;
    if (!engine_start(&host)) {
        puts("The engine could not start: there is no CUDA driver, or no device.");
        return 77;
    }
    bool right = use_library(&host);
    bool untouched = engine_current_context(&host) == host.context && host.heap_blocks == 0 &&
                     host.module_users == 0 && host.errors_logged == 1 && engine_stop(&host);
    printf("The frame is %s, and the engine's state is %s.\n", right ? "right" : "WRONG",
           untouched ? "as it left it" : "CHANGED");
    return !(right && untouched);
}
