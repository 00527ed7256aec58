/* Profiles a pipeline on two streams: one uploads the next batch while the other works on this one.
 * It prints the table and what has the memory. `profile run.svg` or `profile run.json` also writes
 * the timeline. CUDA_CORE_PROFILE=run.svg does that for a program that makes no profile itself. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"
#include "saxpy_kernel.h"

#include <string.h>

enum { COUNT = 1 << 20, BATCHES = 8, STEPS = 6 };

static const cucore_profile_row *find_row(const cucore_profile_row *rows, size_t count,
                                          const char *name) {
    static const cucore_profile_row none = {.name = ""};
    for (size_t i = 0; i < count; i++)
        if (strcmp(rows[i].name, name) == 0) return &rows[i];
    return &none;
}

static cucore_buffer *create_filled(cucore_mr *mr, cucore_stream *stream, float value,
                                    const char *label) {
    cucore_buffer *buffer;
    CUCORE_CHECK(cucore_buffer_create(mr, COUNT * sizeof value, stream, &buffer));
    CUCORE_CHECK(cucore_set_label(buffer, label));
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(buffer), &value, sizeof value));
    return buffer;
}

static void run_batch(cucore_stream *upload, cucore_stream *compute, cucore_kernel *saxpy,
                      cucore_buffer *source, cucore_buffer *total) {
    cucore_buffer *batch;
    CUCORE_CHECK(cucore_buffer_create(NULL, COUNT * sizeof(float), upload, &batch));
    CUCORE_CHECK(cucore_set_label(batch, "batch"));
    CUCORE_CHECK(cucore_copy(upload, cucore_span_of(batch), cucore_span_of(source)));
    CUCORE_CHECK(cucore_stream_wait_stream(compute, upload));
    cucore_stream_push_zone(compute, "accumulate");
    for (int step = 0; step < STEPS; step++)
        CUCORE_CHECK(cucore_launch(compute, saxpy, cucore_cover(COUNT),
                                   CUCORE_ARGS(1.0f, batch, total, (int)COUNT)));
    cucore_stream_pop_zone(compute);
    cucore_release(batch);
}

static void print_memory(cucore_context *gpu) {
    cucore_memory_row rows[8];
    size_t count;
    CUCORE_CHECK(cucore_context_list_memory(gpu, rows, 8, &count));
    for (size_t i = 0; i < count && i < 8; i++)
        printf("%zu bytes in %zu of \"%s\"\n", rows[i].bytes, rows[i].objects, rows[i].label);
}

int main(int argc, char **argv) {
    cucore_context *gpu;
    cucore_stream *upload, *compute;
    cucore_code *code;
    cucore_kernel *saxpy;
    cucore_mr *pinned;
    cucore_profile *profile;
    REQUIRE(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, SAXPY_PTX, sizeof SAXPY_PTX, NULL, &code));
    REQUIRE(cucore_kernel_from_code(code, "saxpy", &saxpy));
    REQUIRE(cucore_mr_create_pool(gpu, &(cucore_mr_pool_options){.kind = CUCORE_MEMORY_PINNED},
                                  &pinned));
    CUCORE_CHECK(cucore_stream_create(gpu, &(cucore_stream_options){.label = "upload"}, &upload));
    CUCORE_CHECK(cucore_stream_create(gpu, &(cucore_stream_options){.label = "compute"}, &compute));
    cucore_buffer *source = create_filled(pinned, NULL, 1, "source");
    cucore_buffer *total = create_filled(NULL, compute, 0, "total");
    run_batch(upload, compute, saxpy, source, total); /* The first loads the kernel. */
    CUCORE_CHECK(cucore_context_sync(gpu));

    CUCORE_CHECK(
        cucore_profile_create(gpu, &(cucore_profile_options){.label = "pipeline"}, &profile));
    for (int i = 0; i < BATCHES; i++) run_batch(upload, compute, saxpy, source, total);
    CUCORE_CHECK(cucore_context_sync(gpu)); /* A profile has only the work that has finished. */
    CUCORE_CHECK(cucore_profile_write(profile, NULL));
    if (argc > 1) CUCORE_CHECK(cucore_profile_write(profile, argv[1]));
    print_memory(gpu);

    cucore_profile_row rows[8];
    size_t count;
    CUCORE_CHECK(cucore_profile_list_rows(profile, rows, 8, &count));
    if (count > 8) count = 8;
    expect(find_row(rows, count, "saxpy")->calls == (size_t)BATCHES * STEPS,
           "each launch is there");
    expect(find_row(rows, count, "accumulate")->calls == BATCHES, "and each zone");
    expect(find_row(rows, count, "copy to device")->bytes == BATCHES * cucore_buffer_size(source),
           "and each byte of the uploads");

    cucore_view result;
    cucore_view_stats stats;
    CUCORE_CHECK(
        cucore_view_from_buffer(total, 0, CUCORE_FLOAT32, 1, &(int64_t){COUNT}, NULL, &result));
    CUCORE_CHECK(cucore_view_print(compute, &result));
    CUCORE_CHECK(cucore_view_get_stats(compute, &result, &stats));
    expect(stats.min == (1 + BATCHES) * STEPS && stats.max == stats.min && !stats.nans,
           "the total is right");

    CUCORE_RELEASE(profile, source, total, pinned, saxpy, code, upload, compute, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
