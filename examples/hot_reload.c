/* Replaces a kernel while launches of the old one are still running. Compiling overlaps them and
 * the release does not wait for them; the old code is unloaded once they have finished. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"

enum { OLD_STEPS = 5 };

static const char source[] =
    "extern \"C\" __global__ void advance(int *state, long long cycles) {\n"
    "    for (long long end = clock64() + cycles; clock64() < end;) {}\n"
    "    *state = update(*state);\n"
    "}\n";

/* `update` stands for the text that someone has just edited. */
static cucore_kernel *build(cucore_context *gpu, const char *update) {
    const char *defines[] = {update, NULL};
    cucore_compile_options options = {.label = "advance.cu", .defines = defines};
    cucore_code *code;
    cucore_kernel *kernel;
    cucore_status status = cucore_code_compile(gpu, source, &options, &code);
    if (status == CUCORE_ERROR_COMPILE) {
        printf("not loaded: %s\n", cucore_last_error()->message);
        return NULL;
    }
    REQUIRE(status);
    REQUIRE(cucore_kernel_from_code(code, "advance", &kernel));
    cucore_release(code); /* the kernel holds it */
    return kernel;
}

/* An edit that does not compile leaves the kernel as it was. */
static bool reload(cucore_context *gpu, const char *update, cucore_kernel **kernel) {
    cucore_kernel *fresh = build(gpu, update);
    if (!fresh) return false;
    cucore_release(*kernel);
    *kernel = fresh;
    return true;
}

int main(void) {
    const long long slow = 150000000, quick = 0; /* about a tenth of a second, and no time */
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_buffer *state;
    cucore_kernel *advance = NULL;
    int value = 0;
    cucore_span host = cucore_span_raw(&value, sizeof value);
    REQUIRE(cucore_context_create(NULL, &gpu));
    expect(reload(gpu, "update(x)=x + 1", &advance), "the first version compiles");
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof value, stream, &state));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(state), host));

    cucore_launch_config one_thread = {.grid = {1}, .block = {1}};
    for (int i = 0; i < OLD_STEPS; i++)
        CUCORE_CHECK(cucore_launch(stream, advance, one_thread, CUCORE_ARGS(state, slow)));

    bool done;
    expect(!reload(gpu, "update(x)=x *", &advance), "a broken edit is turned down");
    expect(reload(gpu, "update(x)=x * 10", &advance), "a good one takes the old one's place");
    CUCORE_CHECK(cucore_stream_query(stream, &done));
    printf("the old launches %s\n", done ? "had finished by then" : "are still running");

    /* Here, at the new code's first use, the driver waits for them. */
    CUCORE_CHECK(cucore_launch(stream, advance, one_thread, CUCORE_ARGS(state, quick)));
    CUCORE_CHECK(cucore_copy(stream, host, cucore_span_of(state)));
    expect(value == OLD_STEPS * 10, "each launch ran the code that it was queued with");

    CUCORE_RELEASE(advance, state, stream, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
