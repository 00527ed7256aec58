/* Kernels whose results show that a launch was of the kind asked for. Only a GPU can run them. */
#include "launch_support.h"

static const char source[] =
    "#define KERNEL extern \"C\" __global__ void\n"
    "#define INDEX(axis) (blockIdx.axis * blockDim.axis + threadIdx.axis)\n"
    "namespace tuning { __constant__ unsigned step; }\n"
    "template <int N> __global__ void scale(unsigned *out) { *out = N * tuning::step; }\n"
    "KERNEL visit(unsigned *cells, unsigned w, unsigned h, unsigned d) {\n"
    "    if (INDEX(x) < w && INDEX(y) < h && INDEX(z) < d)\n"
    "        atomicAdd(&cells[(INDEX(z) * h + INDEX(y)) * w + INDEX(x)], 1);\n"
    "}\n"
    "KERNEL meet(unsigned *arrived, unsigned *seen) {\n"
    "    if (threadIdx.x) return;\n"
    "    atomicAdd(arrived, 1);\n"
    "    long long deadline = clock64() + 2000000000;\n"
    "    while (*(volatile unsigned *)arrived < gridDim.x && clock64() < deadline) {}\n"
    "    seen[blockIdx.x] = *(volatile unsigned *)arrived;\n"
    "}\n"
    "__device__ unsigned cluster_size() {\n"
    "    unsigned size;\n"
    "    asm(\"mov.u32 %0, %%cluster_nctarank;\" : \"=r\"(size));\n"
    "    return size;\n"
    "}\n"
    "KERNEL any_cluster(unsigned *out) { *out = cluster_size(); }\n"
    "KERNEL __cluster_dims__(2, 2) own_cluster(unsigned *out) { *out = cluster_size(); }\n"
    "KERNEL lead(unsigned *value) {\n"
    "    asm volatile(\"griddepcontrol.launch_dependents;\");\n"
    "    for (long long end = clock64() + 2000000; clock64() < end;) {}\n"
    "    *value = 20;\n"
    "}\n"
    "KERNEL follow(volatile unsigned *value) {\n"
    "    asm volatile(\"griddepcontrol.wait;\" ::: \"memory\");\n"
    "    *value = *value + 1;\n"
    "}\n";

static rig open_compiled(void) {
    static const char *const expressions[] = {"scale<3>", "&tuning::step", NULL};
    NEEDS_CLUSTERS();
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_release(r.code);
    CHECK_OK(cucore_code_compile(
        r.context, source, &(cucore_compile_options){.name_expressions = expressions}, &r.code));
    return r;
}

static cucore_buffer *zeroed_words(rig *r, size_t count) {
    cucore_buffer *buffer = rig_buffer(r, 4 * count);
    fill_words(r->stream, buffer, 0);
    return buffer;
}

TEST(a_cubins_missing_kernel_lists_symbols_and_name_expressions) {
    rig r = open_compiled();
    cucore_kernel *kernel;
    CHECK_FAILS(cucore_kernel_from_code(r.code, "scale<4>", &kernel), CUCORE_ERROR_NOT_FOUND,
                "any_cluster follow lead meet own_cluster visit. Its name expressions are: "
                "\"scale<3>\" \"&tuning::step\"");
    rig_close(&r);
}

TEST(a_kernel_reads_a_constant_that_was_found_by_its_name_expression) {
    NEEDS_REAL_GPU();
    rig r = open_compiled();
    cucore_buffer *out = zeroed_words(&r, 1);
    cucore_span step;
    CHECK_OK(cucore_code_get_variable(r.code, r.context, "&tuning::step", &step));
    CHECK_OK(cucore_copy(r.stream, step, cucore_span_raw(&(unsigned){5}, 4)));
    CHECK_OK(
        cucore_launch(r.stream, rig_kernel(&r, "scale<3>"), cucore_cover(1), CUCORE_ARGS(out)));
    CHECK(holds_words(r.stream, out, 15));
    rig_close(&r);
}

TEST(cover_3d_visits_every_cell_once) {
    NEEDS_REAL_GPU();
    rig r = open_compiled();
    for (unsigned depth = 1; depth <= 5; depth += 4) {
        cucore_buffer *cells = zeroed_words(&r, (size_t)37 * 11 * depth);
        CHECK_OK(cucore_launch(r.stream, rig_kernel(&r, "visit"), cucore_cover_3d(37, 11, depth),
                               CUCORE_ARGS(cells, 37, 11, depth)));
        CHECK(holds_words(r.stream, cells, 1));
    }
    rig_close(&r);
}

TEST(all_blocks_of_a_suggested_cooperative_grid_run_at_once) {
    NEEDS_REAL_GPU();
    rig r = open_compiled();
    cucore_kernel *meet = rig_kernel(&r, "meet");
    cucore_launch_config config;
    CHECK_OK(cucore_occupancy_suggest(meet, r.context, NULL, &config));
    config.cooperative = true;
    cucore_buffer *arrived = zeroed_words(&r, 1), *seen = zeroed_words(&r, config.grid[0]);
    CHECK_OK(cucore_launch(r.stream, meet, config, CUCORE_ARGS(arrived, seen)));
    CHECK(holds_words(r.stream, seen, config.grid[0]));
    rig_close(&r);
}

TEST(a_kernel_sees_the_cluster_of_its_config_or_of_its_cluster_dims) {
    NEEDS_REAL_GPU();
    rig r = open_compiled();
    cucore_buffer *out = zeroed_words(&r, 1);
    CHECK_OK(cucore_launch(r.stream, rig_kernel(&r, "any_cluster"),
                           CONFIG(.grid = {4, 3}, .cluster = {2, 3}), CUCORE_ARGS(out)));
    CHECK(holds_words(r.stream, out, 6));
    CHECK_OK(
        cucore_launch(r.stream, rig_kernel(&r, "own_cluster"), cucore_cover(1), CUCORE_ARGS(out)));
    CHECK(holds_words(r.stream, out, 4));
    rig_close(&r);
}

TEST(a_programmatic_launch_sees_the_results_that_it_waits_for) {
    NEEDS_REAL_GPU();
    rig r = open_compiled();
    cucore_kernel *lead = rig_kernel(&r, "lead"), *follow = rig_kernel(&r, "follow");
    cucore_buffer *value = zeroed_words(&r, 1);
    CHECK_OK(cucore_launch(r.stream, lead, CONFIG(.grid = {1}), CUCORE_ARGS(value)));
    CHECK_OK(cucore_launch(r.stream, follow, CONFIG(.grid = {1}, .programmatic = true),
                           CUCORE_ARGS(value)));
    CHECK(holds_words(r.stream, value, 21));
    rig_close(&r);
}

static const char structs_source[] =
    "struct alignas(ALIGN) block { unsigned char bytes[SIZE]; };\n"
    "extern \"C\" __global__ void weigh(char a, block b, short c, unsigned *out, block d, char e) "
    "{\n"
    "    unsigned sum = a + 2 * c + 3 * e;\n"
    "    for (int i = 0; i < SIZE; i++) sum += (i + 1) * (b.bytes[i] + 5 * d.bytes[i]);\n"
    "    *out = sum;\n"
    "}\n";

static void check_structs_arrive(rig *r, size_t size, size_t alignment) {
    unsigned char b[2000], d[2000];
    unsigned sum = 7 + 2 * 300 + 3 * 9;
    char text[512];
    for (unsigned i = 0; i < size; i++) {
        b[i] = (unsigned char)(3 * i + 1), d[i] = (unsigned char)(7 * i + 2);
        sum += (i + 1) * (b[i] + 5u * d[i]);
    }
    snprintf(text, sizeof text, "#define SIZE %zu\n#define ALIGN %zu\n%s", size, alignment,
             structs_source);
    cucore_release(r->code);
    CHECK_OK(cucore_code_compile(r->context, text, NULL, &r->code));
    cucore_buffer *out = zeroed_words(r, 1);
    CHECK_OK(cucore_launch(r->stream, rig_kernel(r, "weigh"), CONFIG(.grid = {1}),
                           CUCORE_ARGS((char)7, cucore_arg_bytes(b, size), (short)300, out,
                                       cucore_arg_bytes(d, size), (char)9)));
    CHECK(holds_words(r->stream, out, sum));
}

/* The lists end on either side of the largest that is packed. */
TEST(structs_of_any_size_and_alignment_arrive_whole) {
    static const size_t shapes[][2] = {{1, 1},    {3, 1},     {12, 4},  {48, 16}, {64, 32},
                                       {128, 64}, {128, 128}, {511, 1}, {503, 1}, {2000, 8}};
    NEEDS_REAL_GPU();
    NEEDS_NVRTC();
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(shapes); i++)
        check_structs_arrive(&r, shapes[i][0], shapes[i][1]);
    rig_close(&r);
}
