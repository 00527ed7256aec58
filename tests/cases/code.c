/* Compiling, code from bytes, and loading. */
#include <stdio.h>
#include <stdlib.h>

#include "support.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define PTX_SIZE (sizeof test_kernels_ptx - 1)

/* One of the test kernels, so that the simulator can run it too. */
static const char fill_source[] =
    "extern \"C\" __global__ void fill_u32(unsigned *p, unsigned value, int n) {\n"
    "    if (threadIdx.x < n) p[threadIdx.x] = value;\n"
    "}\n";

static cucore_code *compile(const char *source, cucore_compile_options options) {
    cucore_code *code;
    if (!options.arch) options.arch = "sm_90";
    CHECK_OK(cucore_code_compile(NULL, source, &options, &code));
    return code;
}

static cucore_status try_compile(const char *source, cucore_compile_options options) {
    cucore_code *code = STALE;
    cucore_status status = cucore_code_compile(NULL, source, &options, &code);
    CHECK_EQ(code != NULL, status == CUCORE_OK);
    cucore_release(code);
    return status;
}

static cucore_code *from_bytes(cucore_code_kind kind, const void *bytes, size_t size) {
    cucore_code *code;
    CHECK_OK(cucore_code_from_bytes(kind, bytes, size, NULL, &code));
    return code;
}

/* From a block of exactly that size, so that a sanitizer sees any read past its end. */
static cucore_status try_bytes(cucore_code_kind kind, const void *bytes, size_t size) {
    cucore_code *code = STALE;
    void *exact = malloc(size ? size : 1);
    CHECK(exact != NULL);
    cucore_status status =
        cucore_code_from_bytes(kind, memcpy(exact, bytes, size), size, NULL, &code);
    free(exact);
    CHECK_EQ(code != NULL, status == CUCORE_OK);
    cucore_release(code);
    return status;
}

/* Takes over the reference to the code. */
static void check_runs(rig *r, cucore_code *code, const char *name) {
    cucore_buffer *buffer = rig_buffer(r, 16);
    cucore_kernel *kernel;
    CHECK_OK(cucore_kernel_from_code(rig_keep(r, code), name, &kernel));
    fill_words(r->stream, buffer, 0);
    CHECK_OK(cucore_launch(r->stream, rig_keep(r, kernel), cucore_cover(4),
                           CUCORE_ARGS(buffer, 42u, 4)));
    CHECK(holds_words(r->stream, buffer, 42));
}

/* ---- Compiling ---- */

TEST(source_compiles_to_a_cubin_for_the_contexts_device_and_runs) {
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_code *code;
    size_t size;
    CHECK_OK(cucore_code_compile(r.context, test_kernels_source, NULL, &code));
    const void *bytes = cucore_code_bytes(code, &size);
    CHECK_EQ(cucore_code_kind_of(code), CUCORE_CODE_CUBIN);
    CHECK(memcmp(bytes, "\177ELF", 4) == 0);
    check_runs(&r, code, "fill_u32");
    check_runs(&r, from_bytes(CUCORE_CODE_CUBIN, bytes, size), "fill_u32");
    rig_close(&r);
}

TEST(the_target_and_arch_decide_what_is_made) {
    const char *rows[][2] = {{"sm_80", ".target sm_80\n"},
                             {"compute_86", ".target sm_86\n"},
                             {"sm_90a", ".target sm_90a\n"}};
    size_t size;
    NEEDS_NVRTC();
    for (size_t i = 0; i < LENGTH(rows); i++) {
        cucore_code *code = compile(
            fill_source, (cucore_compile_options){.arch = rows[i][0], .target = CUCORE_CODE_PTX});
        const char *text = cucore_code_bytes(code, &size);
        CHECK_EQ(cucore_code_kind_of(code), CUCORE_CODE_PTX);
        CHECK_CONTAINS(text, rows[i][1]);
        CHECK_EQ(size, strlen(text));
        cucore_release(code);
    }
    cucore_code *code = compile(fill_source, (cucore_compile_options){.target = CUCORE_CODE_LTOIR});
    CHECK_EQ(cucore_code_kind_of(code), CUCORE_CODE_LTOIR);
    CHECK(cucore_code_bytes(code, &size) && size > 0);
    cucore_release(code);
}

TEST(a_device_newer_than_nvrtc_gets_ptx_and_an_older_one_is_refused) {
    NEEDS_SIM();
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_code *code;
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 50);
    CHECK_OK(cucore_code_compile(r.context, fill_source, NULL, &code));
    CHECK_EQ(cucore_code_kind_of(rig_keep(&r, code)), CUCORE_CODE_PTX);
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 3);
    CHECK_UNSUPPORTED(cucore_code_compile(r.context, fill_source, NULL, &code), "as old as sm_30");
    rig_close(&r);
}

TEST(defines_and_flags_reach_the_compiler) {
    const char *source = "static_assert(A + B + C == 6 && __cplusplus == 201402L, \"not given\");";
    cucore_compile_options options = {.arch = "sm_90"};
    NEEDS_NVRTC();
    options.defines = LIST("A", "B=(1 + 1)");
    options.flags = LIST("-DC=3", "--std=c++14");
    CHECK_OK(try_compile(source, options));
    options.flags = LIST("-DC=3");
    CHECK_FAILS(try_compile(source, options), CUCORE_ERROR_COMPILE, "not given");
}

TEST(headers_are_found_in_include_dirs_even_with_spaces) {
    const char *source = "#include <seven.h>\nstatic_assert(SEVEN == 7, \"\");";
    const char *folder = "my headers";
    NEEDS_NVRTC();
    CHECK(harness_os_enter_new_folder("cucore") && harness_os_make_folder(folder));
    FILE *header = fopen("my headers/seven.h", "w");
    CHECK(header && fputs("#define SEVEN 7\n", header) >= 0 && fclose(header) == 0);
    cucore_status status = try_compile(
        source, (cucore_compile_options){.arch = "sm_90", .include_dirs = LIST(folder)});
    CHECK(harness_os_leave_folder());
    CHECK_OK(status);
    CHECK_FAILS(try_compile(source, (cucore_compile_options){.arch = "sm_90"}),
                CUCORE_ERROR_COMPILE, "seven.h");
}

TEST(a_name_expression_is_a_kernels_name) {
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_code *code;
    cucore_compile_options options = {.name_expressions = LIST("&fill_u32")};
    CHECK_OK(cucore_code_compile(r.context, fill_source, &options, &code));
    check_runs(&r, code, "&fill_u32");
    rig_close(&r);
}

TEST(templates_are_instantiated_by_name_expressions) {
    const char *source = "template <int N> __global__ void put(unsigned *p, unsigned, int n) {\n"
                         "    if (threadIdx.x < n) p[threadIdx.x] = N;\n"
                         "}\n";
    NEEDS_REAL_GPU();
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_code *code;
    cucore_compile_options options = {.name_expressions = LIST("put<1>", "put<42>", "put<2>")};
    CHECK_OK(cucore_code_compile(r.context, source, &options, &code));
    cucore_retain(code);
    check_runs(&r, code, "put<42>");
    check_runs(&r, code, "_Z3putILi42EEvPjji");
    rig_close(&r);
}

static void keep_log(void *kept, const char *text) {
    snprintf(kept, 4096, "%s", text);
}

TEST(a_compile_error_gives_label_line_and_cause_ahead_of_warnings) {
    const char *source = "#warning only a warning\n"
                         "__global__ void k() { undeclared_name = 1; }\n";
    char log[4096] = "";
    cucore_compile_options options = {
        .label = "blur.cu", .arch = "sm_90", .log = keep_log, .user = log};
    NEEDS_NVRTC();
    CHECK_FAILS(try_compile(source, options), CUCORE_ERROR_COMPILE, "blur.cu(2): error");
    CHECK_CONTAINS(cucore_last_error()->message, "undeclared_name");
    CHECK(!strstr(cucore_last_error()->message, "only a warning"));
    CHECK(cucore_last_error()->native != 0);
    CHECK_CONTAINS(log, "only a warning");
    CHECK_CONTAINS(log, "undeclared_name");
}

TEST(a_warning_that_mentions_an_error_does_not_hide_the_real_one) {
    const char *source = "#warning rounding error: see the notes\n"
                         "__global__ void k() { undeclared_name = 1; }\n";
    NEEDS_NVRTC();
    CHECK_FAILS(try_compile(source, (cucore_compile_options){.arch = "sm_90"}),
                CUCORE_ERROR_COMPILE, "undeclared_name");
}

TEST(the_log_callback_hears_of_warnings_and_of_nothing_else) {
    char log[4096] = "not called";
    cucore_compile_options options = {.label = "a/\"b\"\n", .log = keep_log, .user = log};
    NEEDS_NVRTC();
    cucore_code *code = compile(fill_source, options);
    CHECK(strcmp(cucore_label(code), options.label) == 0);
    CHECK_CONTAINS(log, "not called");
    cucore_release(code);
    cucore_release(compile("#warning take care\n", options));
    CHECK_CONTAINS(log, "take care");
}

TEST(what_the_compiler_refuses_is_named) {
    const struct {
        cucore_compile_options options;
        cucore_status status;
        const char *message;
    } rows[] = {
        {{.arch = "sm_90", .flags = LIST("--no-such-flag")}, CUCORE_ERROR_COMPILE, "no-such-flag"},
        {{.arch = "sm_90", .name_expressions = LIST("absent")}, CUCORE_ERROR_COMPILE, "absent"},
        {{.arch = "sm_90", .name_expressions = LIST("")}, CUCORE_ERROR_INVALID_ARGUMENT, "empty"},
        {{.arch = "sm_90", .flags = LIST("-dlto")}, CUCORE_ERROR_INVALID_ARGUMENT, "no code of"},
        {{.arch = "sm_11"}, CUCORE_ERROR_COMPILE, "sm_11"}};
    NEEDS_NVRTC();
    for (size_t i = 0; i < LENGTH(rows); i++)
        CHECK_FAILS(try_compile(fill_source, rows[i].options), rows[i].status, rows[i].message);
}

TEST(compile_checks_its_arguments_before_it_needs_nvrtc) {
    const char *malformed[] = {"", "90", "sm90", "sm_", "sm_9", "sm_90 -G", "SM_90", "sm_12345"};
    cucore_config config = harness_config();
    cucore_compile_options options = {.arch = "sm_90"};
    config.nvrtc_path = "/no/such/folder";
    harness_restart(&config);
    CHECK_FAILS(try_compile("", options), CUCORE_ERROR_NO_COMPILER, "/no/such/folder");
    CHECK_INVALID(try_compile(NULL, options), "source is NULL");
    CHECK_INVALID(try_compile("\xFF\xFE/\0/\0", options), "the source is UTF-16");
    CHECK_INVALID(cucore_code_compile(NULL, "", &options, NULL), "code is NULL");
    CHECK_INVALID(try_compile("", (cucore_compile_options){0}), "options name no arch");
    CHECK_INVALID(try_compile("", (cucore_compile_options){.arch = "compute_90"}), "say sm_90");
    options.target = CUCORE_CODE_FATBIN;
    CHECK_INVALID(try_compile("", options), "cubin, PTX or LTO-IR");
    for (size_t i = 0; i < LENGTH(malformed); i++)
        CHECK_INVALID(try_compile("", (cucore_compile_options){.arch = malformed[i]}),
                      "not of the form sm_90");
}

/* As a Windows editor saves it: with a byte order mark, and CR LF. The caller frees it. */
static char *in_windows_form(const char *text) {
    char *copy = calloc(2 * strlen(text) + 4, 1);
    CHECK(copy != NULL);
    for (char *end = strcpy(copy, "\xEF\xBB\xBF") + 3; *text; *end++ = *text++)
        if (*text == '\n') *end++ = '\r';
    return copy;
}

TEST(source_may_have_a_byte_order_mark_and_crlf) {
    NEEDS_NVRTC();
    rig r = rig_open();
    char *source = in_windows_form(fill_source);
    cucore_code *code;
    CHECK_OK(cucore_code_compile(r.context, source, NULL, &code));
    free(source);
    check_runs(&r, code, "fill_u32");
    rig_close(&r);
}

/* ---- From bytes ---- */

TEST(ptx_is_copied_and_needs_no_terminator) {
    rig r = rig_open();
    char *exact = malloc(PTX_SIZE);
    cucore_code *code;
    size_t size;
    CHECK(exact != NULL);
    CHECK_OK(cucore_code_from_bytes(CUCORE_CODE_PTX, memcpy(exact, test_kernels_ptx, PTX_SIZE),
                                    PTX_SIZE, &(cucore_code_options){.label = "all"}, &code));
    free(exact);
    CHECK(strcmp(cucore_code_bytes(code, &size), test_kernels_ptx) == 0);
    CHECK(size == PTX_SIZE && cucore_code_bytes(code, NULL) != NULL);
    CHECK_CONTAINS(cucore_label(code), "all");
    check_runs(&r, code, "fill_u32");
    check_runs(&r, from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, PTX_SIZE + 1), "fill_u32");
    rig_close(&r);
}

TEST(ptx_may_have_a_byte_order_mark_and_crlf) {
    rig r = rig_open();
    char *text = in_windows_form(test_kernels_ptx);
    cucore_code *code = from_bytes(CUCORE_CODE_PTX, text, strlen(text));
    free(text);
    check_runs(&r, code, "fill_u32");
    rig_close(&r);
}

TEST(utf16_ptx_is_named_in_both_byte_orders_marked_or_not) {
    static const char little[] = "\xFF\xFE.\0v\0e\0r\0", big[] = "\xFE\xFF\0.\0v\0e\0r";
    for (size_t skip = 0; skip <= 2; skip += 2) {
        CHECK_INVALID(try_bytes(CUCORE_CODE_PTX, little + skip, 10 - skip), "the PTX is UTF-16");
        CHECK_INVALID(try_bytes(CUCORE_CODE_PTX, big + skip, 10 - skip), "the PTX is UTF-16");
    }
}

TEST(bytes_of_another_kind_than_stated_are_refused_with_advice) {
    cucore_code *code;
    CHECK_INVALID(try_bytes(CUCORE_CODE_CUBIN, test_kernels_ptx, PTX_SIZE), "is CUCORE_CODE_PTX");
    CHECK_INVALID(try_bytes(CUCORE_CODE_FATBIN, test_kernels_ptx, PTX_SIZE), "no fatbin");
    CHECK_INVALID(try_bytes(CUCORE_CODE_PTX, fill_source, sizeof fill_source),
                  "cucore_code_compile");
    CHECK_INVALID(try_bytes(CUCORE_CODE_PTX, ".version 8.0\0more", 17), "after a NUL at byte 12");
    CHECK_INVALID(try_bytes(CUCORE_CODE_PTX, "\xEF\xBB\xBF", 3), "no .version");
    CHECK_INVALID(try_bytes(CUCORE_CODE_PTX, "", 0), "the image is empty");
    CHECK_INVALID(try_bytes((cucore_code_kind)6, "x", 1), "6 is no cucore_code_kind");
    CHECK_INVALID(cucore_code_from_bytes(CUCORE_CODE_PTX, NULL, 1, NULL, &code), "bytes is NULL");
    CHECK_INVALID(cucore_code_from_bytes(CUCORE_CODE_PTX, "x", 1, NULL, NULL), "code is NULL");
    CHECK_INVALID(
        cucore_code_from_bytes(CUCORE_CODE_PTX, "x", CUCORE_MAX_CODE_SIZE + 1, NULL, &code),
        "the limit is 2147483648");
}

static void check_only_whole_is_accepted(cucore_code_kind kind, const void *bytes, size_t size) {
    CHECK_OK(try_bytes(kind, bytes, size));
    for (size_t cut = 0; cut < size; cut++)
        CHECK_INVALID(try_bytes(kind, bytes, cut), cut < 6 ? "" : "cut short");
}

TEST(every_truncation_of_a_real_cubin_is_refused) {
    const char *archs[] = {"sm_75", "sm_90"};
    const char *source = "__device__ int table[4096];\n"
                         "__global__ void k(int i) {\n"
                         "    __shared__ volatile int tile[8192];\n"
                         "    tile[i] = i;\n"
                         "    table[i] = tile[i / 2];\n"
                         "}\n";
    NEEDS_NVRTC();
    for (size_t i = 0; i < LENGTH(archs); i++) {
        size_t size;
        cucore_code *code = compile(source, (cucore_compile_options){.arch = archs[i]});
        const void *bytes = cucore_code_bytes(code, &size);
        check_only_whole_is_accepted(CUCORE_CODE_CUBIN, bytes, size);
        cucore_release(code);
    }
}

TEST(a_cubin_whose_tables_point_outside_it_is_refused) {
    enum { PROGRAM_TABLE = 32, SECTION_TABLE = 40, ENTRY = 64, OFFSET = 24, SIZE = 32 };
    uint64_t sections, huge = UINT64_MAX - 7;
    size_t size;
    NEEDS_NVRTC();
    cucore_code *code = compile(fill_source, (cucore_compile_options){0});
    const char *bytes = cucore_code_bytes(code, &size);
    char *damaged = malloc(size);
    CHECK(damaged != NULL);
    memcpy(&sections, bytes + SECTION_TABLE, sizeof sections);
    const size_t fields[] = {PROGRAM_TABLE, SECTION_TABLE, sections + ENTRY + OFFSET,
                             sections + ENTRY + SIZE};
    for (size_t i = 0; i < LENGTH(fields); i++) {
        memcpy(damaged, bytes, size);
        memcpy(damaged + fields[i], &huge, sizeof huge);
        CHECK_INVALID(try_bytes(CUCORE_CODE_CUBIN, damaged, size), "damaged");
    }
    free(damaged);
    cucore_release(code);
}

TEST(a_fatbin_is_checked_entry_by_entry) {
    /* A header of 16 bytes, then two entries, each a header of 16 bytes and 8 more. */
    unsigned char fatbin[64] = {
        0x50, 0xED, 0x55, 0xBA, 1, [6] = 16, [8] = 48, [20] = 16, [24] = 8, [44] = 16, [48] = 8};
    check_only_whole_is_accepted(CUCORE_CODE_FATBIN, fatbin, sizeof fatbin);
    fatbin[48] = 9;
    CHECK_INVALID(try_bytes(CUCORE_CODE_FATBIN, fatbin, sizeof fatbin), "its entry takes 9");
    fatbin[44] = fatbin[48] = 0;
    CHECK_INVALID(try_bytes(CUCORE_CODE_FATBIN, fatbin, sizeof fatbin), "an entry has no header");
}

/* ---- Loading ---- */

TEST(code_that_needs_linking_is_kept_but_not_loaded) {
    const cucore_code_kind kinds[] = {CUCORE_CODE_LTOIR, CUCORE_CODE_OBJECT, CUCORE_CODE_LIBRARY};
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        cucore_code *code = from_bytes(kinds[i], "a\0b", 3);
        drv_library handle = STALE;
        cucore_kernel *kernel;
        CHECK_EQ(cucore_code_kind_of(code), kinds[i]);
        CHECK(memcmp(cucore_code_bytes(code, NULL), "a\0b", 4) == 0);
        CHECK_UNSUPPORTED(cucore_code_handle(code, &handle), "must be linked");
        CHECK_EQ(handle, NULL);
        CHECK_UNSUPPORTED(cucore_kernel_from_code(code, "k", &kernel), "must be linked");
        CHECK_INVALID(cucore_code_handle(code, NULL), "handle is NULL");
        CHECK_INVALID(cucore_code_handle(NULL, &handle), "code is NULL");
        cucore_release(code);
    }
}

typedef struct load_race {
    cucore_code *code;
    atomic_int next;
    drv_library handles[8];
} load_race;

static void load(void *user) {
    load_race *race = user;
    CHECK_OK(cucore_code_handle(race->code, &race->handles[race->next++]));
}

TEST(code_is_loaded_on_first_use_and_once_however_many_threads_ask) {
    rig r = rig_open();
    load_race race = {.code = r.code};
    drv_library handle;
    drv_kernel kernel;
    if (sim()) CHECK_EQ(sim()->live(SIM_LIBRARIES), 0);
    size_t loads = sim() ? sim()->call_count("cuLibraryLoadData") : 0;
    run_on_threads(LENGTH(race.handles), load, &race);
    CHECK_OK(cucore_code_handle(r.code, &handle));
    for (size_t i = 0; i < LENGTH(race.handles); i++) CHECK_EQ(race.handles[i], handle);
    CHECK_RAW(raw()->cuLibraryGetKernel(&kernel, handle, "saxpy"));
    if (sim()) CHECK_EQ(sim()->call_count("cuLibraryLoadData"), loads + 1);
    rig_close(&r);
}

TEST(a_failed_load_is_reported_and_tried_again) {
    NEEDS_SIM();
    rig r = rig_open();
    drv_library handle = STALE;
    sim()->fail_call("cuLibraryLoadData", 1, DRV_ERROR_OUT_OF_MEMORY);
    CHECK_FAILS(cucore_code_handle(r.code, &handle), CUCORE_ERROR_OUT_OF_MEMORY,
                "loading the code");
    CHECK_EQ(handle, NULL);
    cucore_retain(r.code);
    check_runs(&r, r.code, "fill_u32");
    rig_close(&r);
}

TEST(released_code_is_unloaded_by_the_next_load) {
    NEEDS_SIM();
    for (int i = 0; i < 3; i++) {
        cucore_code *code = from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, PTX_SIZE);
        drv_library handle;
        CHECK_OK(cucore_code_handle(code, &handle));
        CHECK_EQ(sim()->live(SIM_LIBRARIES), 1);
        cucore_release(code);
    }
}

/* Drivers differ in the step at which they first read the text. */
static cucore_status try_to_load(rig *r, const char *ptx) {
    cucore_code *code = rig_keep(r, from_bytes(CUCORE_CODE_PTX, ptx, strlen(ptx)));
    cucore_kernel *kernel;
    drv_function function;
    cucore_status status = cucore_kernel_from_code(code, "empty", &kernel);
    if (status != CUCORE_OK) return status;
    return cucore_kernel_get_function(rig_keep(r, kernel), r->context, &function);
}

TEST(ptx_newer_than_the_driver_is_refused_with_both_versions) {
    const char *ptx = ".version 99.9\n.target sm_75\n.address_size 64\n"
                      ".visible .entry empty() { ret; }\n";
    rig r = rig_open();
    char driver[32];
    int version;
    CHECK_OK(cucore_driver_version(&version));
    snprintf(driver, sizeof driver, "%d.%d", version / 1000, version % 1000 / 10);
    CHECK_UNSUPPORTED(try_to_load(&r, ptx), "99.9");
    CHECK_CONTAINS(cucore_last_error()->message, driver);
    rig_close(&r);
}

TEST(ptx_that_does_not_assemble_is_a_compile_error) {
    const char *ptx = ".version 8.0\n.target sm_75\n.address_size 64\n"
                      ".visible .entry empty() { no_such_instruction; }\n";
    NEEDS_REAL_GPU();
    rig r = rig_open();
    CHECK_FAILS(try_to_load(&r, ptx), CUCORE_ERROR_COMPILE, "CUDA_ERROR_INVALID_PTX");
    rig_close(&r);
}
