/* The blocks of a cluster run together and can read each other's shared memory. Here they reverse
 * a stretch of an array that spans the whole cluster, in place. It needs sm_90 or later. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"

enum { BLOCK = 128, CLUSTER = 4, STRETCH = BLOCK * CLUSTER, COUNT = 8 * STRETCH };

static const char source[] =
    "#include <cooperative_groups.h>\n"
    "extern \"C\" __global__ void reverse(int *x) {\n"
    "    extern __shared__ int tile[];\n"
    "    auto cluster = cooperative_groups::this_cluster();\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    tile[threadIdx.x] = x[i];\n"
    "    cluster.sync();\n"
    "    int opposite = cluster.num_blocks() - 1 - cluster.block_rank();\n"
    "    x[i] = cluster.map_shared_rank(tile, opposite)[blockDim.x - 1 - threadIdx.x];\n"
    "    cluster.sync(); // no block may leave while another reads its tile\n"
    "}\n";

static cucore_kernel *build_kernel(cucore_context *gpu) {
    cucore_code *code;
    cucore_kernel *kernel;
    cucore_status status = cucore_code_compile(gpu, source, NULL, &code);
    if (status && strstr(cucore_last_error()->message, "open source file"))
        status = CUCORE_ERROR_NO_COMPILER; /* NVRTC is here, but the toolkit's headers are not */
    REQUIRE(status);
    REQUIRE(cucore_kernel_from_code(code, "reverse", &kernel));
    cucore_release(code);
    return kernel;
}

int main(void) {
    static int values[COUNT];
    cucore_span host = cucore_span_raw(values, sizeof values);
    cucore_device_info device;
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_buffer *x;
    REQUIRE(cucore_device_get_info(0, &device));
    if (device.major < 9) {
        printf("clusters need sm_90 or later, and this device is %s\n", device.arch);
        return EXIT_SKIPPED;
    }
    REQUIRE(cucore_context_create(NULL, &gpu));
    cucore_kernel *reverse = build_kernel(gpu);

    cucore_launch_config config = {.grid = {COUNT / BLOCK}, /* in blocks, not in clusters */
                                   .block = {BLOCK},
                                   .cluster = {CLUSTER},
                                   .shared_bytes = BLOCK * sizeof(int)};
    unsigned at_once;
    REQUIRE(cucore_occupancy_clusters(reverse, gpu, config, &at_once));
    printf("%s runs %u such clusters at once\n", device.name, at_once);

    for (int i = 0; i < COUNT; i++) values[i] = i;
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, host.size, stream, &x));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(x), host));
    CUCORE_CHECK(cucore_launch(stream, reverse, config, CUCORE_ARGS(x)));
    CUCORE_CHECK(cucore_copy(stream, host, cucore_span_of(x)));

    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += values[i] != i / STRETCH * STRETCH + STRETCH - 1 - i % STRETCH;
    expect(wrong == 0, "each cluster has reversed its stretch");

    CUCORE_RELEASE(x, stream, reverse, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
