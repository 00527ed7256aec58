/* Finding a kernel by the name that it has in the source, and making one from source in one call.
 */
#include "compile_support.h"
#include "launch_support.h"

#define ENTRY(symbol) ".visible .entry " symbol "() { ret; }\n"

static void check_finds(const rig *r, const char *name, const char *symbol) {
    cucore_kernel *by_name, *by_symbol;
    CHECK_OK(cucore_kernel_from_code(r->code, name, &by_name));
    CHECK_OK(cucore_kernel_from_code(r->code, symbol, &by_symbol));
    CHECK_EQ(cucore_kernel_handle(by_name), cucore_kernel_handle(by_symbol));
    CHECK(strcmp(cucore_kernel_name(by_name), name) == 0);
    CHECK_OK(cucore_launch(r->stream, by_name, cucore_cover(1), CUCORE_NO_ARGS));
    cucore_release(by_name);
    cucore_release(by_symbol);
}

static void check_misses(const rig *r, const char *name, const char *message) {
    cucore_kernel *kernel = STALE;
    CHECK_FAILS(cucore_kernel_from_code(r->code, name, &kernel), CUCORE_ERROR_NOT_FOUND, message);
    CHECK_EQ(kernel, NULL);
}

TEST(a_cpp_kernel_is_found_by_its_plain_or_qualified_name) {
    rig r = rig_open();
    rig_use_ptx(&r, PTX_HEAD ENTRY("_ZN5outer12_GLOBAL__N_15inner5emptyIfEEvv"));
    const char *names[] = {"empty", "inner::empty", "outer::inner::empty", "::outer::inner::empty"};
    for (size_t i = 0; i < LENGTH(names); i++)
        check_finds(&r, names[i], "_ZN5outer12_GLOBAL__N_15inner5emptyIfEEvv");
    check_misses(&r, "mpty", "It has: outer::inner::empty (_ZN5outer");
    check_misses(&r, "::empty", "no kernel \"::empty\"");
    check_misses(&r, "outer::empty", "no kernel");
    check_misses(&r, "", "no kernel");
    check_misses(&r, "empty<float>", "name_expressions");
    rig_use_ptx(&r, PTX_HEAD ENTRY("_ZL5emptyv") ENTRY("_ZN1a5emptyEv"));
    check_finds(&r, "empty", "_ZL5emptyv");
    check_finds(&r, "a::empty", "_ZN1a5emptyEv");
    rig_close(&r);
}

TEST(a_name_that_several_kernels_have_is_refused_with_them_all) {
    rig r = rig_open();
    rig_use_ptx(&r, PTX_HEAD ENTRY("_ZN1a5emptyEv") ENTRY("_ZN1b5emptyEv") ENTRY("_Z5otherv"));
    check_misses(&r, "empty", "of one: a::empty (_ZN1a5emptyEv) b::empty (_ZN1b5emptyEv)");
    check_finds(&r, "b::empty", "_ZN1b5emptyEv");
    rig_close(&r);
}

TEST_ISOLATED(an_old_driver_needs_a_kernels_symbol, "SIM_DRIVER_VERSION=12000") {
    NEEDS_SIM();
    rig r = rig_open();
    rig_use_ptx(&r, PTX_HEAD ENTRY("_Z5emptyv"));
    check_misses(&r, "empty", "before CUDA 12.4, declare it extern \"C\"");
    check_finds(&r, "_Z5emptyv", "_Z5emptyv");
    rig_close(&r);
}

static const char fill_source[] =
    CUCORE_SOURCE(template <class T> __global__ void fill_u32(T *p, T value, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) p[i] = value;
    });

TEST(a_kernel_is_made_from_source_in_one_call) {
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer(&r, 40);
    const cucore_compile_options listed = {.name_expressions = LIST("fill_u32<unsigned>")};
    const struct {
        const char *name;
        const cucore_compile_options *options;
    } ways[] = {{"fill_u32<unsigned>", NULL}, {NULL, &listed}, {"fill_u32<unsigned>", &listed}};
    for (unsigned i = 0; i < LENGTH(ways); i++) {
        cucore_kernel *kernel;
        CHECK_OK(cucore_kernel_from_source(r.context, fill_source, ways[i].name, ways[i].options,
                                           &kernel));
        CHECK_OK(cucore_launch(r.stream, kernel, cucore_cover(10), CUCORE_ARGS(buffer, i, 10)));
        cucore_release(kernel);
        CHECK(holds_words(r.stream, buffer, i));
    }
    rig_close(&r);
}

TEST(making_a_kernel_from_source_names_what_is_wrong) {
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_kernel *kernel = STALE;
    const cucore_compile_options ptx = {.language = CUCORE_LANGUAGE_PTX, .target = CUCORE_CODE_PTX};
    CHECK_INVALID(cucore_kernel_from_source(r.context, NULL, "k", NULL, &kernel), "source is NULL");
    CHECK_EQ(kernel, NULL);
    CHECK_FAILS(cucore_kernel_from_source(r.context, "?", "k", NULL, &kernel), CUCORE_ERROR_COMPILE,
                "error");
    CHECK_FAILS(cucore_kernel_from_source(r.context, fill_source, NULL, NULL, &kernel),
                CUCORE_ERROR_NOT_FOUND, "a template makes one only for each instance");
    CHECK_FAILS(
        cucore_kernel_from_source(r.context, PTX_HEAD ENTRY("a") ENTRY("b"), NULL, &ptx, &kernel),
        CUCORE_ERROR_NOT_FOUND, "several kernels, so name one: a b");
    rig_close(&r);
}
