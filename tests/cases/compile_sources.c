/* Source from files and bytes, as editors save it, and in the other languages. */
#include "compile_support.h"

#define PATH "mes noyaux/d\xC3\xA9j\xC3\xA0 vu.cu"

static cucore_status from_file(const char *path, cucore_language language, cucore_code **code) {
    cucore_status status =
        cucore_code_compile_file(NULL, path, &OPTIONS(.arch = "sm_90", .language = language), code);
    lend(*code);
    return status;
}

/* Bit 0 adds a byte order mark, bit 1 makes CR LF, and bit 2 drops the last newline. */
static void put_in_form(const char *path, const char *text, unsigned form) {
    char bytes[4096] = "\xEF\xBB\xBF", *end = bytes + (form & 1 ? 3 : 0);
    for (; *text && !(form & 4 && !text[1]); *end++ = *text++)
        if (form & 2 && *text == '\n') *end++ = '\r';
    put_bytes(path, bytes, (size_t)(end - bytes));
}

static void check_every_form(const char *text, cucore_language language) {
    const unsigned forms[] = {0, 1, 2, 4, 7};
    cucore_code *codes[LENGTH(forms)];
    scratch_enter();
    for (size_t i = 0; i < LENGTH(forms); i++) {
        put_in_form(PATH, text, forms[i]);
        put_in_form("mes noyaux/\xC3\xA0 c\xC3\xB4t\xC3\xA9.h", "#define V \\\n 42\n",
                    forms[i] & 6);
        CHECK_OK(from_file(PATH, language, &codes[i]));
        CHECK(code_has(codes[i], ".text.put") && same_code(codes[0], codes[i]));
    }
    scratch_leave();
}

TEST(compile_gives_the_same_code_however_cuda_was_saved) {
    NEEDS_NVRTC();
    check_every_form("#include \"\xC3\xA0 c\xC3\xB4t\xC3\xA9.h\"\n"
                     "extern \"C\" __global__ void put(int *p) { *p = V; } // fin\n",
                     CUCORE_LANGUAGE_CUDA);
}

TEST(compile_gives_the_same_code_however_ptx_was_saved) {
    needs_nvjitlink();
    check_every_form(small_ptx, CUCORE_LANGUAGE_PTX);
}

TEST(compile_gives_the_same_code_however_nvvm_ir_was_saved) {
    needs_nvvm();
    check_every_form(small_nvvm, CUCORE_LANGUAGE_NVVM);
}

TEST(compile_names_what_is_wrong_with_a_file) {
    static const char little[] = "\xFF\xFE/\0/\0", big[] = "\xFE\xFF\0/\0/";
    cucore_code *code;
    scratch_enter();
    for (int language = 0; language <= CUCORE_LANGUAGE_NVVM; language++)
        for (size_t i = 0; i < 4; i++) {
            put_bytes(PATH, (i & 1 ? big : little) + (i & 2), 6 - (i & 2));
            CHECK_INVALID(from_file(PATH, (cucore_language)language, &code), "is UTF-16");
        }
    put_text(PATH, "// a remark\r__global__ void k() {}\r");
    CHECK_INVALID(from_file(PATH, 0, &code), "CR alone");
    put_text(PATH, "// a remark\r.version 8.0\r");
    CHECK_INVALID(cucore_code_from_file(CUCORE_CODE_PTX, PATH, NULL, &code), "CR alone");
    const cucore_header headers[] = {{"n.h", "// a remark\r#define N 4\r"}, {NULL, NULL}};
    cucore_compile_options options = {.arch = "sm_90", .headers = headers};
    CHECK_INVALID(cucore_code_compile(NULL, "#include <n.h>", &options, &code), "CR alone");
    CHECK_FAILS(from_file("absent.cu", 0, &code), CUCORE_ERROR_NOT_FOUND, "\"absent.cu\" cannot");
    CHECK_INVALID(from_file("mes noyaux", 0, &code), "not a regular file");
    CHECK_INVALID(from_file(NULL, 0, &code), "path is NULL");
    CHECK(harness_os_resize_file(PATH, (size_t)CUCORE_MAX_CODE_SIZE + 1));
    CHECK_INVALID(from_file(PATH, 0, &code), "the limit is 2147483648");
    scratch_leave();
}

TEST(compile_names_a_header_that_nvrtc_cannot_read) {
    const char *source = "#warning first\n#include \"v.h\"\n";
    NEEDS_NVRTC();
    scratch_enter();
    put_bytes("v.h", "\xFF\xFE/\0/\0\n\0", 8);
    CHECK_FAILS(compile_status(source, OPTIONS(0)), CUCORE_ERROR_COMPILE, "v.h\" is UTF-16");
    put_bytes("v.h", "\xFE\xFF\0/\0/\0\n", 8);
    CHECK_FAILS(compile_status(source, OPTIONS(0)), CUCORE_ERROR_COMPILE, "v.h\" is UTF-16");
    put_text("v.h", "// a remark\r#define N 4\r");
    CHECK_FAILS(compile_status("#include \"v.h\"\nenum { M = N };", OPTIONS(0)),
                CUCORE_ERROR_COMPILE, "v.h\" has lines that end in CR alone");
    put_text("v.h", "`\n");
    CHECK_FAILS(compile_status(source, OPTIONS(0)), CUCORE_ERROR_COMPILE, "unrecognized token");
    scratch_leave();
}

TEST(compile_names_the_file_in_a_diagnostic) {
    cucore_code *code;
    NEEDS_NVRTC();
    scratch_enter();
    put_text(PATH, "\nint a = missing;\n");
    CHECK_FAILS(from_file(PATH, 0, &code), CUCORE_ERROR_COMPILE, PATH "(2): error");
    scratch_leave();
}

TEST(compile_with_line_info_from_a_path_with_accents_gives_ptx_that_assembles) {
    cucore_compile_options options = {.arch = "sm_90", .line_info = true, .relocatable = true};
    cucore_code *code;
    needs_nvjitlink();
    scratch_enter();
    put_text(PATH, "extern \"C\" __global__ void put(int *p) { *p = 42; }");
    for (options.target = 0; options.target <= CUCORE_CODE_LTOIR; options.target++) {
        CHECK_OK(cucore_code_compile_file(NULL, PATH, &options, &code));
        CHECK(code_has(linked(INPUTS(lend(code)), LINK_OPTIONS(.line_info = true)), ".text.put"));
    }
    scratch_leave();
}

TEST(compile_reads_only_the_bytes_that_it_is_given) {
    const char text[] = "__global__ void k() {} no code\0more";
    cucore_compile_options options = {.arch = "sm_90"};
    cucore_code *code;
    NEEDS_NVRTC();
    CHECK_OK(cucore_code_compile_bytes(NULL, text, 22, &options, &code));
    CHECK(code_has(code, "_Z1kv"));
    cucore_release(code);
    CHECK_INVALID(cucore_code_compile_bytes(NULL, text, sizeof text, &options, &code), "byte 30");
    CHECK_INVALID(cucore_code_compile_bytes(NULL, NULL, 1, &options, &code), "source is NULL");
    CHECK_INVALID(cucore_code_compile_bytes(NULL, text, CUCORE_MAX_CODE_SIZE + 1, &options, &code),
                  "the limit is");
}

TEST(compile_takes_ptx_as_source) {
    const cucore_language ptx = CUCORE_LANGUAGE_PTX;
    needs_nvjitlink();
    scratch_enter();
    CHECK_CONTAINS(ptx_of(small_ptx, OPTIONS(.language = ptx)), small_ptx);
    CHECK_FAILS(compile_status(".version 8.0\n.target sm_75\n.address_size 64\n"
                               ".entry k() { no_such; }\n",
                               OPTIONS(.language = ptx)),
                CUCORE_ERROR_COMPILE, "no_such");
    CHECK_INVALID(compile_status(callee_cuda, OPTIONS(.language = ptx)), "no PTX");
    CHECK_INVALID(compile_status(small_ptx, OPTIONS(.language = ptx, .defines = LIST("A"))),
                  "for CUDA C++ alone");
    CHECK_UNSUPPORTED(
        compile_status(small_ptx, OPTIONS(.language = ptx, .target = CUCORE_CODE_LTOIR)), "LTO-IR");
    CHECK_UNSUPPORTED(compile_status(small_ptx, OPTIONS(.language = ptx, .relocatable = true)),
                      "relocatable");
    CHECK_INVALID(compile_status("", OPTIONS(.language = 3)), "3 is no cucore_language");
    scratch_leave();
}

TEST(compile_takes_nvvm_ir_as_source) {
    cucore_compile_options options = {.language = CUCORE_LANGUAGE_NVVM, .cache_dir = "cache"};
    needs_nvvm();
    scratch_enter();
    const char *text = ptx_of(small_nvvm, options);
    CHECK(strstr(text, ".entry put") && !strstr(text, "__nv_abs"));
    CHECK(!cucore_code_was_cached(compiled(small_nvvm, options)));
    CHECK(cucore_code_was_cached(compiled(small_nvvm, options)));
    options.target = CUCORE_CODE_LTOIR;
    CHECK(code_has(linked(INPUTS(compiled(small_nvvm, options)), LINK_OPTIONS(0)), ".text.put"));
    CHECK_FAILS(compile_status("define nonsense", options), CUCORE_ERROR_COMPILE, "expected");
    CHECK_FAILS(compile_status("", options), CUCORE_ERROR_COMPILE, "");
    options.flags = LIST("-no-such-flag");
    CHECK_FAILS(compile_status(small_nvvm, options), CUCORE_ERROR_COMPILE, "no-such-flag");
    scratch_leave();
}

TEST(compile_results_of_every_language_run_fresh_and_cached) {
    const char *sources[] = {
        "#include <cuda_fp16.h>\nextern \"C\" __global__ void put(int *p) {\n"
        "    *p = __half2int_rn(__hadd(__int2half_rn(40), __int2half_rn(2)));\n"
        "}\n",
        small_ptx, small_nvvm};
    NEEDS_REAL_GPU();
    needs_nvvm();
    rig r = rig_open();
    scratch_enter();
    for (unsigned i = 0; i < 2 * LENGTH(sources); i++) {
        cucore_compile_options options = {.language = i / 2, .cache_dir = "cache"};
        cucore_code *code;
        CHECK_OK(cucore_code_compile(r.context, sources[i / 2], &options, &code));
        CHECK_EQ(cucore_code_was_cached(lend(code)), i % 2);
        check_stores(&r, code, "put", 42);
    }
    scratch_leave();
    rig_close(&r);
}
