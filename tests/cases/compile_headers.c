/* Which header an #include finds, and the standard headers that the library supplies. */
#include <stdio.h>

#include "compile_support.h"

#define BOM "\xEF\xBB\xBF"

/* The source must compile without a word, and make V this value. */
static void check_v(const char *source, int value, cucore_compile_options options) {
    char text[512], log[LOG_SIZE] = "";
    snprintf(text, sizeof text, "%s\nstatic_assert(V == %d, \"another header\");\n", source, value);
    options.target = CUCORE_CODE_PTX;
    options.log = copy_log;
    options.user = log;
    compiled(text, options);
    if (log[0]) FAIL("%s", log);
}

static const char uses_c_headers[] =
    "#include <assert.h>\n#include <float.h>\n#include <inttypes.h>\n#include <limits.h>\n"
    "#include <math.h>\n#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n"
    "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <cassert>\n"
    "#include <cfloat>\n#include <climits>\n#include <cmath>\n#include <cstddef>\n"
    "#include <cstdint>\n#include <cstdio>\n#include <cstdlib>\n#include <cstring>\n"
    "#include <algorithm>\n#include <cinttypes>\n#include <cstdbool>\n#include <sys/types.h>\n"
    "#if UINT64_C(1) && LONG_MAX\nstatic_assert(std::clamp<uint>(9, 1, std::min(4, 5)) == 4, "
    "\"\");\n#endif\n"
    "struct pair { _Bool flag; std::uint64_t wide; };\n"
    "_Static_assert(offsetof(pair, wide) == 8 && sizeof(int_least16_t) == 2, \"layout\");\n"
    "static_assert(INT8_MIN == -128 && UINT16_MAX == 65535 && INT32_MIN < 0, \"limits\");\n"
    "static_assert(SIZE_MAX == ~0ULL && PTRDIFF_MAX == INT64_MAX && CHAR_BIT == 8, \"sizes\");\n"
    "static_assert(1 + FLT_EPSILON > 1 && 1 + FLT_EPSILON / 2 == 1, \"float\");\n"
    "static_assert(1 + DBL_EPSILON > 1 && 1 + DBL_EPSILON / 2 == 1, \"double\");\n"
    "static_assert(INFINITY > FLT_MAX && HUGE_VAL > DBL_MAX && NAN != NAN, \"beyond\");\n"
    "static_assert(sizeof(sqrt(1.f)) == 4 && sizeof(std::sqrt(1)) == 8, \"overloads\");\n"
    "__global__ void k(double *x, uint64_t *n) {\n"
    "    char text[8] = \"abcdef\";\n"
    "    std::memmove(text + 1, text, 3);\n"
    "    n[0] = 7000 + 100 * !strcmp(text, \"aabcef\") + 10 * (memcmp(\"a\", \"b\", 1) < 0) +\n"
    "           std::strlen(text);\n"
    "    x[0] = fmax((float)x[1], M_PI) + sin(n[1]);\n"
    "    printf(\"%\" PRIu64, n[1]);\n"
    "}\n";

TEST(a_kernel_can_include_the_standard_c_headers) {
    const int standards[] = {17, 14}; /* The second is too old to use libcu++. */
    NEEDS_NVRTC();
    scratch_enter();
    for (size_t i = 0; i < LENGTH(standards); i++) {
        char log[LOG_SIZE] = "";
        const char *ptx =
            ptx_of(uses_c_headers, OPTIONS(.standard = standards[i], .log = copy_log, .user = log));
        CHECK_CONTAINS(ptx, "0d400921FB54442D18"); /* This is M_PI. */
        if (log[0]) FAIL("%s", log);
    }
    scratch_leave();
}

TEST(the_string_functions_of_kernels_are_right) {
    NEEDS_REAL_GPU();
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_code *code;
    const char *source =
        "#include <string.h>\n"
        "__global__ void put(unsigned *p) {\n"
        "    char text[8] = \"abcdef\";\n"
        "    memmove(text + 1, text, 3);\n"
        "    memmove(text + 3, text + 4, 3);\n"
        "    *p = 100 * !strcmp(text, \"aabef\") + 10 * (strcmp(text, \"b\") < 0) +\n"
        "         strlen(text);\n"
        "}\n";
    CHECK_OK(cucore_code_compile(r.context, source, NULL, &code));
    check_stores(&r, rig_keep(&r, code), "put", 115);
    rig_close(&r);
}

TEST(the_programs_own_headers_come_before_the_standard_ones) {
    NEEDS_NVRTC();
    scratch_enter();
    put_text("mine/stdint.h", "#define V 1\n");
    check_v("#include <stdint.h>", 1, OPTIONS(.include_dirs = LIST("mine")));
    check_v("#include <stdint.h>", 2,
            OPTIONS(.headers = (cucore_header[]){{"stdint.h", "#define V 2\n"}, {0}}));
    put_text("mine/engine/all.h", "#include \\\n    \"math.h\"\n");
    put_text("mine/engine/math.h", "#include <math.h>\n#define V (int)M_PI\n");
    check_v("#include <engine/all.h>", 3, OPTIONS(.include_dirs = LIST("mine")));
    put_text("math.h", "#define V 4\n");
    check_v("#define TEXT(...) #__VA_ARGS__\n#include TEXT(math.h)", 4, OPTIONS(0));
    check_v("#define IN(...) <__VA_ARGS__>\n#include IN(limits.h)\n#define V CHAR_BIT", 8,
            OPTIONS(0));
    scratch_leave();
}

TEST(the_working_folder_comes_after_include_dirs) {
    const cucore_compile_options with_dirs = {.include_dirs = LIST("given")};
    NEEDS_NVRTC();
    scratch_enter();
    put_text("v.h", "#define V 9\n");
    put_text("given/v.h", "#define V 1\n");
    put_text("given/inner/a.h", "#undef V\n#include \"v.h\"\n");
    put_text("given/inner/v.h", "#define V 2\n");
    check_v("#include \"v.h\"", 9, OPTIONS(0));
    check_v("#include \"v.h\"", 1, with_dirs);
    check_v("#define H \"v.h\"\n#include H\nstatic_assert(V == 1, \"\");\n#include <inner/a.h>", 2,
            with_dirs);
    check_v("#include <m.h>", 1,
            OPTIONS(.include_dirs = LIST("given"),
                    .headers = (cucore_header[]){{"m.h", "#include \"v.h\"\n"}, {0}}));
    scratch_leave();
}

TEST(headers_may_start_with_a_byte_order_mark) {
    const cucore_compile_options with_dirs = {.include_dirs = LIST("d\xC3\xA9j\xC3\xA0 vu")};
    NEEDS_NVRTC();
    scratch_enter();
    put_text("d\xC3\xA9j\xC3\xA0 vu/a/all.h",
             "#include \"common.h\"\r\n#include \"../b/all.h\"\r\n");
    put_text("d\xC3\xA9j\xC3\xA0 vu/a/common.h", BOM "#pragma once\r\nenum { A = 30 };\r\n");
    put_text("d\xC3\xA9j\xC3\xA0 vu/b/all.h", BOM "#include \"common.h\"\r\n#include <a/common.h>");
    put_text("d\xC3\xA9j\xC3\xA0 vu/b/common.h", BOM "#define V (A + 4)\r\n");
    check_v("#include <a/all.h>", 34, with_dirs);
    put_text("v.h", BOM "#define V 5\n");
    check_v("", 5, OPTIONS(.flags = LIST("--pre-include=v.h")));
    put_text("v.h", BOM "\n\nwrong;\n");
    CHECK_FAILS(compile_status("#include \"v.h\"", OPTIONS(0)), CUCORE_ERROR_COMPILE, "v.h(3)");
    scratch_leave();
}

TEST(a_header_that_is_shared_with_c_may_have_unmarked_functions) {
    NEEDS_NVRTC();
    scratch_enter();
    put_text("shared.h", "#include <stdio.h>\nvoid dump(FILE *);\nstatic inline int twice(int x) { "
                         "return 2 * x; }\n");
    CHECK_CONTAINS(ptx_of("#include \"shared.h\"\n__global__ void k(int *p) { *p = twice(4321); }",
                          OPTIONS(0)),
                   "8642");
    scratch_leave();
}

TEST(a_failed_compilation_gives_the_cure) {
    NEEDS_NVRTC();
    CHECK_FAILS(compile_status("#include <vector>", OPTIONS(0)), CUCORE_ERROR_COMPILE,
                "#ifndef __CUDACC_RTC__");
    CHECK_FAILS(compile_status("#include <cuda_absent.h>", OPTIONS(0)), CUCORE_ERROR_COMPILE,
                "`pip install nvidia-cuda-nvrtc");
    CHECK_FAILS(compile_status("__device__ uint x;", OPTIONS(0)), CUCORE_ERROR_COMPILE,
                "<sys/types.h>");
    CHECK_FAILS(compile_status("kernels/blur.cu", OPTIONS(0)), CUCORE_ERROR_COMPILE,
                "cucore_code_compile_file");
    CHECK_FAILS(
        compile_status("__global__ void k() { asm(\"wgmma.fence.sync.aligned;\"); }", OPTIONS(0)),
        CUCORE_ERROR_COMPILE, "needs the arch sm_90a");
}
