/* Splits a device's multiprocessors (SMs) between two green contexts, so that urgent work has some
 * to itself however busy the rest are. Each block notes the SM that it ran on. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"

enum { MAX_SMS = 1024, BLOCKS = 8192 };

static const char source[] = "extern \"C\" __global__ void note_sm(unsigned char *used) {\n"
                             "    unsigned sm;\n"
                             "    asm(\"mov.u32 %0, %%smid;\" : \"=r\"(sm));\n"
                             "    used[sm] = 1;\n"
                             "}\n";

/* Nothing after the first call knows that the context is green. */
static void run_on(const cucore_sm_set *sms, unsigned char used[MAX_SMS]) {
    cucore_span host = cucore_span_raw(used, MAX_SMS);
    cucore_context *context;
    cucore_stream *stream;
    cucore_code *code;
    cucore_kernel *kernel;
    cucore_buffer *notes;
    REQUIRE(cucore_context_create_green(sms, 1, NULL, &context));
    REQUIRE(cucore_code_compile(context, source, NULL, &code));
    REQUIRE(cucore_kernel_from_code(code, "note_sm", &kernel));
    CUCORE_CHECK(cucore_stream_create(context, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, host.size, stream, &notes));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(notes), host));
    cucore_launch_config config = {.grid = {BLOCKS}, .block = {1024}};
    CUCORE_CHECK(cucore_launch(stream, kernel, config, CUCORE_ARGS(notes)));
    CUCORE_CHECK(cucore_copy(stream, host, cucore_span_of(notes)));

    CUCORE_RELEASE(notes, stream, kernel, code, context);
}

int main(void) {
    static unsigned char by_urgent[MAX_SMS], by_bulk[MAX_SMS];
    cucore_sm_set all = {0}, urgent = {0}, bulk = {0};
    size_t parts;
    REQUIRE(cucore_device_get_sms(0, &all));
    REQUIRE(cucore_sm_set_split(&all, all.count / 8, NULL, &urgent, 1, &parts, &bulk));
    printf("%u SMs: %u for urgent work, %u for the rest\n", all.count, urgent.count, bulk.count);
    if (!bulk.count) {
        puts("this device has too few SMs to split");
        return EXIT_SKIPPED;
    }
    run_on(&urgent, by_urgent);
    run_on(&bulk, by_bulk);

    unsigned urgent_used = 0, bulk_used = 0, shared = 0;
    for (int sm = 0; sm < MAX_SMS; sm++) {
        urgent_used += by_urgent[sm];
        bulk_used += by_bulk[sm];
        shared += by_urgent[sm] && by_bulk[sm];
    }
    printf("the kernels ran on %u and on %u\n", urgent_used, bulk_used);
    expect(urgent_used && urgent_used <= urgent.count, "the urgent kernel kept to its part");
    expect(bulk_used && !shared, "the other kernel stayed out of it");
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
