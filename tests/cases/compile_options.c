/* Each typed option of the compiler, unset and set, and the headers that it finds. */
#include <stdio.h>
#include <stdlib.h>

#include "compile_support.h"

static const char divide[] = "__global__ void k(float *p) { p[0] /= p[1]; }\n";

TEST(compile_switches_are_off_until_set) {
    const struct {
        cucore_compile_options options;
        const char *mark;
    } rows[] = {{{.fast_math = true}, "div.approx.ftz"},
                {{.debug = true}, "sm_90, debug"},
                {{.line_info = true}, ".loc\t"},
                {{.debug = true, .line_info = true}, "sm_90, debug"}};
    NEEDS_NVRTC();
    scratch_enter();
    const char *plain = ptx_of(divide, OPTIONS(0));
    for (size_t i = 0; i < LENGTH(rows); i++) {
        CHECK(!strstr(plain, rows[i].mark));
        CHECK_CONTAINS(ptx_of(divide, rows[i].options), rows[i].mark);
    }
    CHECK_CONTAINS(ptx_of(callee_cuda, OPTIONS(.relocatable = true)), ".visible .func");
    CHECK(!strstr(ptx_of(callee_cuda, OPTIONS(0)), ".visible .func"));
    CHECK_EQ(files_in(".", "").count, 0);
    scratch_leave();
}

TEST(compile_standard_sets_the_dialect) {
    const char *source = "#if __cplusplus != WANTED\n#error another dialect\n#endif\n";
    const struct {
        int standard;
        const char *define;
    } rows[] = {
        {0, "WANTED=201703"}, {3, "WANTED=199711"}, {14, "WANTED=201402"}, {20, "WANTED=202002"}};
    NEEDS_NVRTC();
    for (size_t i = 0; i < LENGTH(rows); i++)
        CHECK_OK(compile_status(
            source, OPTIONS(.standard = rows[i].standard, .defines = LIST(rows[i].define))));
    CHECK_FAILS(compile_status("", OPTIONS(.standard = 15)), CUCORE_ERROR_COMPILE, "--std");
    CHECK_INVALID(compile_status("", OPTIONS(.standard = -1)), "negative");
}

TEST(compile_max_registers_limits_a_kernel) {
    const char *source = "__global__ void k(volatile float *p) {\n"
                         "    float v[48];\n"
                         "    for (int i = 0; i < 48; i++) v[i] = p[i];\n"
                         "    for (int i = 0; i < 48; i++) p[i] = v[47 - i];\n"
                         "}\n";
    char log[LOG_SIZE] = "";
    cucore_compile_options options = {.flags = LIST("-Xptxas=-v"), .log = copy_log, .user = log};
    NEEDS_NVRTC();
    CHECK_OK(compile_status(source, options));
    CHECK(strstr(log, " registers") && !strstr(log, "Used 32 registers"));
    options.max_registers = 32;
    CHECK_OK(compile_status(source, options));
    CHECK_CONTAINS(log, "Used 32 registers");
}

/* NVRTC itself goes on using a precompiled header after its source has changed. */
TEST(compile_precompiled_headers_are_used_and_never_stale) {
    const char *source = "#include \"value.h\"\n__global__ void k(int *p) { *p = VALUE; }\n";
    char log[LOG_SIZE] = "";
    cucore_compile_options options = {.pch_dir = "p c h/deep", .log = copy_log, .user = log};
    NEEDS_NVRTC();
    scratch_enter();
    put_text("value.h", "#define VALUE 1111\n");
    CHECK_CONTAINS(ptx_of(source, options), "1111");
    bool supported = strstr(log, "creating precompiled header") != NULL;
    CHECK_EQ(files_in("p c h/deep", "").count, supported);
    CHECK_CONTAINS(ptx_of(source, options), "1111");
    if (supported) CHECK_CONTAINS(log, "using precompiled header");
    put_text("value.h", "#define VALUE 2222\n");
    CHECK_CONTAINS(ptx_of(source, options), "2222");
    source = "#define NAME \"value.h\"\n#include NAME\n__global__ void k(int *p) { *p = VALUE; }\n";
    CHECK_CONTAINS(ptx_of(source, options), "2222");
    put_text("value.h", "#define VALUE 3333\n");
    CHECK_CONTAINS(ptx_of(source, options), "3333");
    scratch_leave();
}

TEST(compile_finds_the_toolkits_headers_with_no_flags_and_caches_the_result) {
    const char *source = "#include <cuda_fp16.h>\n"
                         "#include <cooperative_groups.h>\n"
                         "#include <cuda/std/atomic>\n"
                         "__global__ void k(__half *h, cuda::std::atomic<int> *n) {\n"
                         "    *h = __hadd(*h, *h);\n"
                         "    *n += cooperative_groups::this_thread_block().thread_rank();\n"
                         "}\n";
    NEEDS_NVRTC();
    scratch_enter();
    cucore_code *first = compiled(source, OPTIONS(.cache_dir = "cache"));
    cucore_code *second = compiled(source, OPTIONS(.cache_dir = "cache"));
    CHECK(!cucore_code_was_cached(first) && cucore_code_was_cached(second));
    CHECK(same_code(first, second));
    scratch_leave();
}

TEST(compile_is_cached_with_the_toolkits_folders_named_as_a_users_own) {
    const char *source = "#if 0\n#include <cooperative_groups.h>\n#include <cuda/atomic>\n#endif\n";
    const char *home = getenv("CUDA_HOME") ? getenv("CUDA_HOME") : "/usr/local/cuda";
    char folders[2][512];
    NEEDS_NVRTC();
    scratch_enter();
    snprintf(folders[0], sizeof *folders, "%s/include", home);
    snprintf(folders[1], sizeof *folders, "%s/include/cccl", home);
    cucore_compile_options options = {.cache_dir = "c",
                                      .include_dirs = LIST(folders[0], folders[1])};
    for (int i = 0; i < 2; i++) CHECK_EQ(cucore_code_was_cached(compiled(source, options)), i);
    scratch_leave();
}

TEST(compile_takes_headers_from_memory_ahead_of_the_disk) {
    const char *source = "#include \"lib/a.h\"\n__global__ void k(int *p) { *p = B; }";
    cucore_header headers[] = {
        {"lib/a.h", "\xEF\xBB\xBF#include <b.h>\r\n"}, {"b.h", "#define B 1234"}, {NULL, NULL}};
    cucore_compile_options options = {.headers = headers, .include_dirs = LIST("inc")};
    NEEDS_NVRTC();
    scratch_enter();
    put_text("inc/b.h", "#define B 9999\n");
    CHECK_CONTAINS(ptx_of(source, options), "1234");
    headers[1].source = "\xFF\xFE#";
    CHECK_INVALID(compile_status(source, options), "UTF-16");
    headers[1].source = NULL;
    CHECK_INVALID(compile_status(source, options), "header \"b.h\" is NULL");
    scratch_leave();
}

TEST(compile_gives_lowered_names_for_its_expressions_alone) {
    NEEDS_NVRTC();
    scratch_enter();
    cucore_code *code = compiled("template <class T> __global__ void saxpy(T *) {}",
                                 OPTIONS(.name_expressions = LIST("saxpy<float>")));
    CHECK_CONTAINS(cucore_code_lowered_name(code, "saxpy<float>"), "_Z5saxpyIfEvPT_");
    CHECK_EQ(cucore_code_lowered_name(code, "saxpy<int>"), NULL);
    scratch_leave();
}

TEST(compile_finds_the_first_error_whatever_the_source_is_called) {
    const char *labels[] = {"warning.cu", "error.cu", "an error in fatal.cu"};
    const char *source =
        "#warning harmless\n\n__device__ int a = first;\n__device__ int b = second;\n";
    char log[LOG_SIZE];
    NEEDS_NVRTC();
    for (size_t i = 0; i < LENGTH(labels); i++) {
        CHECK_FAILS(
            compile_status(source, OPTIONS(.label = labels[i], .log = copy_log, .user = log)),
            CUCORE_ERROR_COMPILE, "\"first\" is undefined");
        CHECK(!strstr(cucore_last_error()->message, "harmless"));
        CHECK(strstr(log, "harmless") && strstr(log, "\"second\" is undefined"));
    }
}

static void fail_inside(void *calls, const char *text) {
    CHECK_CONTAINS(text, "missing");
    CHECK_INVALID(compile_status(NULL, OPTIONS(0)), "source is NULL");
    ++*(int *)calls;
}

TEST(compile_keeps_its_error_when_the_log_callback_has_one_of_its_own) {
    int calls = 0;
    NEEDS_NVRTC();
    CHECK_FAILS(
        compile_status("__device__ int a = missing;", OPTIONS(.log = fail_inside, .user = &calls)),
        CUCORE_ERROR_COMPILE, "missing");
    CHECK_EQ(calls, 1);
}
