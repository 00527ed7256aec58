/* One thread has the tensor memory accelerator (TMA) fetch a box of a matrix into shared memory.
 * The box hangs over the matrix's corner, and the hardware fills in zeros. It needs sm_90. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"

enum { ROWS = 20, COLUMNS = 40, BOX_ROWS = 8, BOX_COLUMNS = 16, TOP = 15, LEFT = 28 };

static const char source[] =
    "struct alignas(64) Map { char opaque[128]; }; // CUtensorMap, without cuda.h\n"
    "extern \"C\" __global__ void load_box(const __grid_constant__ Map map, int *out,\n"
    "                                    int x, int y, unsigned bytes) {\n"
    "    __shared__ alignas(128) int box[1024];\n"
    "    __shared__ unsigned long long barrier;\n"
    "    unsigned to = __cvta_generic_to_shared(box), bar = __cvta_generic_to_shared(&barrier);\n"
    "    asm volatile(\"{ .reg .pred done;\"\n"
    "        \"mbarrier.init.shared.b64 [%0], 1;\"\n"
    "        \"fence.proxy.async;\"\n"
    "        \"mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;\"\n"
    "        \"cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes\"\n"
    "        \"    [%2], [%3, {%4, %5}], [%0];\"\n"
    "        \"again: mbarrier.try_wait.parity.shared.b64 done, [%0], 0;\"\n"
    "        \"@!done bra again; }\"\n"
    "        :: \"r\"(bar), \"r\"(bytes), \"r\"(to), \"l\"(&map), \"r\"(x), \"r\"(y) : "
    "\"memory\");\n"
    "    for (unsigned i = 0; i < bytes / 4; i++) out[i] = box[i];\n"
    "}\n";

int main(void) {
    static int values[ROWS][COLUMNS], box[BOX_ROWS][BOX_COLUMNS];
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_buffer *memory, *out;
    cucore_view matrix;
    cucore_tensor_map *map;
    cucore_code *code;
    cucore_kernel *kernel;
    for (int y = 0; y < ROWS; y++)
        for (int x = 0; x < COLUMNS; x++) values[y][x] = 100 * y + x;
    REQUIRE(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_view_create(NULL, CUCORE_INT32, 2, (int64_t[]){ROWS, COLUMNS}, stream,
                                    &matrix, &memory));
    CUCORE_CHECK(
        cucore_copy(stream, cucore_span_of(memory), cucore_span_raw(values, sizeof values)));
    REQUIRE(cucore_tensor_map_create_tiled(gpu, &matrix, (unsigned[]){BOX_ROWS, BOX_COLUMNS}, NULL,
                                           &map));
    cucore_release(memory); /* the map holds it */

    REQUIRE(cucore_code_compile(gpu, source, NULL, &code));
    REQUIRE(cucore_kernel_from_code(code, "load_box", &kernel));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof box, stream, &out));
    cucore_launch_config one_thread = {.grid = {1}, .block = {1}};
    CUCORE_CHECK(cucore_launch(stream, kernel, one_thread,
                               CUCORE_ARGS(map, out, LEFT, TOP, (unsigned)sizeof box)));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_raw(box, sizeof box), cucore_span_of(out)));

    int wrong = 0;
    for (int y = TOP; y < TOP + BOX_ROWS; y++)
        for (int x = LEFT; x < LEFT + BOX_COLUMNS; x++)
            wrong += box[y - TOP][x - LEFT] != (y < ROWS && x < COLUMNS ? values[y][x] : 0);
    expect(wrong == 0, "the box has the matrix's corner, and zeros beyond it");

    CUCORE_RELEASE(map, out, kernel, code, stream, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
