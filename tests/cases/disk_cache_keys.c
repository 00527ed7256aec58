/* What makes a hit and what makes a miss. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <unistd.h>
#include <utime.h>

#include "compile_support.h"

#define KERNEL "\n__global__ void k(int *p) { *p = V; }\n"

static bool hits(const char *source, cucore_compile_options options) {
    options.cache_dir = "cache";
    return cucore_code_was_cached(compiled(source, options));
}

TEST(disk_cache_misses_when_any_one_input_changes) {
    NEEDS_NVRTC();
    const char *source = "__global__ void k() {}";
    const char *repeated = tools_are_recent() ? "--dlink-time-opt" : "-DNOT_TWICE";
    const cucore_compile_options rows[] = {{0},
                                           {.label = "other"},
                                           {.arch = "sm_80"},
                                           {.arch = "sm_90a"},
                                           {.target = CUCORE_CODE_PTX},
                                           {.target = CUCORE_CODE_LTOIR},
                                           {.defines = LIST("AB")},
                                           {.defines = LIST("A", "B")},
                                           {.include_dirs = LIST("AB")},
                                           {.name_expressions = LIST("k")},
                                           {.flags = LIST("-DAB")},
                                           {.flags = LIST("-I/compile-time/pre-pch")},
                                           {.flags = LIST(repeated), .target = CUCORE_CODE_LTOIR},
                                           {.headers = (cucore_header[]){{"a", "//"}, {0}}},
                                           {.headers = (cucore_header[]){{"b", "//"}, {0}}},
                                           {.headers = (cucore_header[]){{"b", "///"}, {0}}},
                                           {.standard = 20},
                                           {.max_registers = 64},
                                           {.fast_math = true},
                                           {.debug = true},
                                           {.line_info = true},
                                           {.relocatable = true}};
    scratch_enter();
    for (int round = 0; round < 2; round++)
        for (size_t i = 0; i < LENGTH(rows); i++)
            if (hits(source, rows[i]) != round) FAIL("row %zu in round %d", i, round);
    CHECK(!hits("__global__ void j() {}", rows[0]));
    CHECK(hits("\xEF\xBB\xBF__global__ void j() {}", OPTIONS(.cache_limit = MIB)));
    CHECK_INVALID(compile_status(source, OPTIONS(.cache_dir = "")), "cache_dir is empty");
    CHECK(!cucore_code_was_cached(NULL));
    scratch_leave();
}

TEST(disk_cache_misses_for_another_device) {
    NEEDS_SIM();
    NEEDS_NVRTC();
    rig r = rig_open();
    scratch_enter();
    for (int i = 0; i < 4; i++) {
        cucore_code *code;
        sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, i % 2 ? 50 : 9);
        CHECK_OK(cucore_code_compile(r.context, callee_cuda, &OPTIONS(.cache_dir = "c"), &code));
        CHECK_EQ(cucore_code_was_cached(lend(code)), i / 2);
        CHECK_EQ(cucore_code_kind_of(code), i % 2 ? CUCORE_CODE_PTX : CUCORE_CODE_CUBIN);
    }
    scratch_leave();
    rig_close(&r);
}

TEST(disk_cache_hit_has_the_bytes_names_and_log_of_the_miss) {
    const char *source = "#warning take care\ntemplate <int> __global__ void k() {}";
    char logs[2][LOG_SIZE] = {"", ""};
    cucore_code *codes[2];
    NEEDS_NVRTC();
    scratch_enter();
    for (int i = 0; i < 2; i++) {
        codes[i] = compiled(source, OPTIONS(.cache_dir = "a/b c/\xC3\xA9", .label = "mine",
                                            .name_expressions = LIST("k<1>", "k<2>"),
                                            .log = copy_log, .user = logs[i]));
        CHECK_EQ(cucore_code_was_cached(codes[i]), i);
        CHECK_CONTAINS(cucore_code_lowered_name(codes[i], "k<2>"), "_Z1kILi2EEvv");
        CHECK_CONTAINS(cucore_label(codes[i]), "mine");
        CHECK_CONTAINS(logs[i], "take care");
    }
    CHECK(same_code(codes[0], codes[1]) && strcmp(logs[0], logs[1]) == 0);
    CHECK_FAILS(compile_status("?", OPTIONS(.cache_dir = "failed")), CUCORE_ERROR_COMPILE, "");
    CHECK_EQ(files_in("failed", "").count, 0);
    scratch_leave();
}

typedef struct header_story {
    const char *source;
    const char *files[3][2]; /* at first; they make V 1111 */
    const char *change;      /* the file that then makes it 2222 */
    const char *flag, *value;
    bool uncached;
} header_story;

static void check_value(const header_story *story, const char *value, bool cached) {
    cucore_compile_options options = {.arch = "sm_90", .target = CUCORE_CODE_PTX};
    cucore_code *code;
    options.cache_dir = "cache";
    options.include_dirs = LIST("first", "second");
    options.flags = LIST(story->flag, story->value);
    options.headers = (cucore_header[]){{"memory.h", "#include <v.h>\n"}, {0}} +
                      !strstr(story->source, "memory.h");
    CHECK_OK(cucore_code_compile_file(NULL, "src/main.cu", &options, &code));
    if (!code_has(lend(code), value) || cucore_code_was_cached(code) != cached)
        FAIL("wanted a %s with %s when %s changes, for: %s", cached ? "hit" : "miss", value,
             story->change, story->source);
}

static void check_stories(const header_story *stories, size_t count) {
    char source[512];
    NEEDS_NVRTC();
    for (const header_story *story = stories; story < stories + count; story++) {
        scratch_enter();
        snprintf(source, sizeof source, "%s" KERNEL, story->source);
        put_text("src/main.cu", source);
        put_text("first/empty.h", "");
        for (size_t i = 0; i < LENGTH(story->files) && story->files[i][0]; i++)
            put_text(story->files[i][0], story->files[i][1]);
        check_value(story, "1111", false);
        if (!story->uncached) check_value(story, "1111", true);
        put_text(story->change, "#define V 2222\n");
        check_value(story, "2222", false);
        CHECK_EQ(files_in("cache", "").count, !story->uncached);
        CHECK_EQ(harness_log_matches("src/main.cu is not cached: "), story->uncached ? 2 : 0);
        harness_log_clear();
        scratch_leave();
    }
}

#define OLD "#define V 1111\n"
#define OR_OLD "\n#define V 2222\n#else\n" OLD "#endif"

TEST(disk_cache_counts_headers_by_content) {
    static const header_story stories[] = {
        {"#include \"v.h\"", {{"src/v.h", OLD}}, .change = "src/v.h"},
        {"#include <a.h>",
         {{"first/a.h", "#include \"in/b.h\""},
          {"first/in/b.h", "#include \"../../up/v.h\"\r\n"},
          {"up/v.h", OLD}},
         .change = "up/v.h"},
        {"#include <a.h>",
         {{"first/a.h", "#ifndef A\n#define A\n#include \"../first/a.h\"\n#include <v.h>\n#endif"},
          {"second/v.h", OLD}},
         .change = "second/v.h"},
        {"/**/ # /* c */ inc\\\nlude<v.h>", {{"first/v.h", OLD}}, .change = "first/v.h"},
        {"#include \"memory.h\"", {{"first/v.h", OLD}}, .change = "first/v.h"},
        {"#include <v.h>", {{"x y/v.h", OLD}}, "x y/v.h", .flag = "-I x y "},
        {"#include <v.h>", {{"x/v.h", OLD}}, "x/v.h", "--include-path", .value = "x"},
        {"", {{"first/v.h", OLD}}, "first/v.h", .flag = "--pre-include=v.h"}};
    check_stories(stories, LENGTH(stories));
}

TEST(disk_cache_sees_a_new_header_that_shadows_or_is_asked_for) {
    static const header_story stories[] = {
        {"#include <v.h>", {{"second/v.h", OLD}}, .change = "first/v.h"},
        {"#include \"v.h\"", {{"first/v.h", OLD}}, .change = "src/v.h"},
        {"#if __has_include(<new.h>)" OR_OLD, .change = "second/new.h"},
        {"#define _MY_HAS_INCLUDE(x) __has_include(x)\n#if _MY_HAS_INCLUDE(<new.h>)" OR_OLD,
         .change = "second/new.h"},
        {"#include <a/v.h>", {{"second/a/v.h", OLD}}, .change = "first/a/v.h"},
        {"#include <stdint.h>\n#ifndef V\n" OLD "#endif", .change = "second/stdint.h"},
        {"#include <nv/target>\n#ifndef V\n" OLD "#endif", .change = "first/nv/target"}};
    check_stories(stories, LENGTH(stories));
}

TEST(disk_cache_follows_a_macro_that_names_a_header) {
    static const header_story stories[] = {
        {"#define H <v.h> // why\n#include H", {{"first/v.h", OLD}}, .change = "first/v.h"},
        {"#include H", {{"src/a/v.h", OLD}}, "src/a/v.h", .flag = "-DH=\"a//v.h\""},
        {"#define TEXT(x) #x\n#define NAME(x) TEXT(x)\n#define N v\t// why\n#include NAME(N.h)",
         {{"src/v.h", OLD}},
         .change = "src/v.h"},
        {"#include H", {{"src/v.h", OLD}}, "src/v.h", .flag = "-DH=\"v.h\""},
        {"#define IN(dir, f) <dir/f.h>\n#include IN( a, v )",
         {{"first/a/v.h", OLD}},
         .change = "first/a/v.h"},
        {"#define TEXT(x) #x\n#define NAME(x) TEXT(x.h)\n#define JOIN(a, b) a ## b\n"
         "#define BOTH(a, b) JOIN(a, b)\n#define N 7\n#include NAME(BOTH(v, N))",
         {{"src/v7.h", OLD}},
         .change = "src/v7.h"},
        {"#if 1\n#define H <a.h>\n#else\n#define H <b.h>\n#endif\n#include H\n#include INNER",
         {{"first/a.h", "#define INNER /* why */ <v.h>\r\n"}, {"second/v.h", OLD}},
         .change = "first/v.h"}};
    check_stories(stories, LENGTH(stories));
}

TEST(disk_cache_is_not_used_where_a_header_cannot_be_foreseen) {
    static const header_story stories[] = {
        {"#define H(...) <__VA_ARGS__>\n#include H(v.h)",
         {{"first/v.h", OLD}},
         "first/v.h",
         .uncached = true},
        {"#define H <__CUDA_ARCH__/v.h>\n#include H",
         {{"first/900/v.h", OLD}},
         "first/900/v.h",
         .uncached = true},
        {"#define H \"new.h\"\n#if __has_include(H)" OR_OLD, .change = "src/new.h",
         .uncached = true},
        {"?\?=include <v.h>", {{"first/v.h", OLD}}, "first/v.h", "-std=c++14", .uncached = true},
        {"#if HAS(<new.h>)" OR_OLD, .change = "first/new.h", .flag = "-DHAS=__has_include",
         .uncached = true},
        {"#define HAS __has_include\n#if HAS(\"new.h\")" OR_OLD, .change = "src/new.h",
         .uncached = true},
        {"#define _MY_HAS_INCLUDE(x) __has_include(H)\n#define H \"new.h\"\n"
         "#if _MY_HAS_INCLUDE(<other.h>)" OR_OLD,
         .change = "src/new.h", .uncached = true}};
    check_stories(stories, LENGTH(stories));
}

TEST(disk_cache_is_not_used_for_the_time_or_for_flags_that_name_files) {
    NEEDS_NVRTC();
    scratch_enter();
    CHECK(!hits("__device__ char t[] = __TIME__;", OPTIONS(0)));
    CHECK(!hits("__device__ char t[] = DAY;", OPTIONS(.defines = LIST("DAY=__DATE__"))));
    if (tools_are_recent()) CHECK(!hits("", OPTIONS(.flags = LIST("--time=times.csv"))));
    CHECK_EQ(files_in("cache", "").count, 0);
    scratch_leave();
}

/* The library allocates both before and after the compiler runs. */
static void *touch_header_and_allocate(void *user, size_t size) {
    utime("v.h", NULL);
    return harness_config().allocate(user, size);
}

TEST(disk_cache_is_not_used_if_a_header_is_written_to_meanwhile) {
    cucore_config config = harness_config();
    NEEDS_NVRTC();
    config.allocate = touch_header_and_allocate;
    harness_restart(&config);
    scratch_enter();
    put_text("v.h", OLD);
    CHECK(!hits("#include \"v.h\"" KERNEL, OPTIONS(0)));
    CHECK_EQ(harness_log_matches("v.h changed while it was being made"), 1);
    CHECK_EQ(files_in("cache", "").count, 0);
    scratch_leave();
}

TEST(disk_cache_hits_when_a_header_is_rewritten_as_it_was_and_fails_when_it_is_gone) {
    const char *source = "#include \"v.h\"" KERNEL;
    NEEDS_NVRTC();
    scratch_enter();
    put_text("v.h", OLD);
    CHECK(!hits(source, OPTIONS(0)));
    CHECK_EQ(unlink("v.h"), 0);
    CHECK_FAILS(compile_status(source, OPTIONS(.cache_dir = "cache")), CUCORE_ERROR_COMPILE, "v.h");
    put_text("v.h", OLD);
    CHECK(hits(source, OPTIONS(0)));
    scratch_leave();
}
