/* Where validation gets the types of a kernel's parameters from. */
#include "compile_support.h"
#include "validation_support.h"

#define SAXPY_BODY " { if (n) *y += a * *x; }\n"
#define SAXPY "__global__ void saxpy(float a, const float *x, float *y, int n)" SAXPY_BODY
#define C_SAXPY "extern \"C\" " SAXPY

static scene compiling_scene_open(void) {
    NEEDS_NVRTC();
    return validated_scene_open();
}

static cucore_code *compile(scene *s, const char *source, cucore_compile_options options) {
    cucore_code *code;
    CHECK_OK(cucore_code_compile(s->context, source, &options, &code));
    return rig_keep(&s->rig, code);
}

/* Of such a copy, validation knows only the bytes. */
static cucore_code *copy_of(scene *s, const cucore_code *code) {
    cucore_code *copy;
    size_t size;
    const void *bytes = cucore_code_bytes(code, &size);
    CHECK_OK(cucore_code_from_image(bytes, size, NULL, &copy));
    return rig_keep(&s->rig, copy);
}

/* The kernel must be known to take (float, const float *, float *, int). */
static void check_saxpy_is_known(scene *s, cucore_kernel *saxpy) {
    cucore_buffer *constants = read_only_buffer(s, "constants");
    cucore_view floats = matrix_of(s->result, CUCORE_FLOAT32, 4, 4);
    cucore_view doubles = matrix_of(s->result, CUCORE_FLOAT64, 4, 4);
    CHECK_OK(TRY_LAUNCH(s, saxpy, 2.0F, constants, &floats, 0));
    CHECK_REFUSED(TRY_LAUNCH(s, saxpy, 2, NULL, NULL, 0), "saxpy", "argument 1 is an integer");
    CHECK_REFUSED(TRY_LAUNCH(s, saxpy, 2.0F, 0.0, NULL, 0),
                  "argument 2 is a double, but the kernel takes a pointer");
    CHECK_REFUSED(TRY_LAUNCH(s, saxpy, 2.0F, &doubles, NULL, 0),
                  "argument 2 is a view of 64-bit floats", "a pointer to 32-bit floats",
                  "cucore_view_convert");
    CHECK_REFUSED(TRY_LAUNCH(s, saxpy, 2.0F, NULL, constants, 0),
                  "argument 3 is read-only memory of buffer \"constants\"",
                  "not const; make it so");
    CHECK_REFUSED(TRY_LAUNCH(s, saxpy, 2.0F, NULL, NULL, 0.0F), "argument 4 is a float");
}

TEST(validation_knows_the_types_in_source) {
    static const struct {
        const char *source, *name;
    } cases[] = {
        {C_SAXPY, "saxpy"},
        {SAXPY, "saxpy"},
        {"namespace a { namespace b {" SAXPY "} }", "a::b::saxpy"},
        {"template <class T, int N> __global__ void saxpy(T a, const T *__restrict__ x, T *y, "
         "int n)" SAXPY_BODY,
         "saxpy<float, 3>"},
    };
    scene s = compiling_scene_open();
    for (size_t i = 0; i < LENGTH(cases); i++) {
        cucore_kernel *kernel;
        CHECK_OK(
            cucore_kernel_from_source(s.context, cases[i].source, cases[i].name, NULL, &kernel));
        check_saxpy_is_known(&s, rig_keep(&s.rig, kernel));
    }
    validated_scene_close(&s);
}

TEST(validation_knows_the_types_in_linked_code) {
    needs_nvjitlink();
    scene s = compiling_scene_open();
    cucore_compile_options ways[] = {{.relocatable = true}, {.target = CUCORE_CODE_LTOIR}};
    for (size_t i = 0; i < LENGTH(ways); i++) {
        cucore_code *inputs[2], *code;
        CHECK_OK(cucore_code_compile(s.context, callee_cuda, &ways[i], &inputs[0]));
        CHECK_OK(cucore_code_compile(s.context, C_SAXPY, &ways[i], &inputs[1]));
        CHECK_OK(cucore_code_link(s.context, inputs, 2, NULL, &code));
        cucore_release(inputs[0]);
        cucore_release(inputs[1]);
        check_saxpy_is_known(&s, kernel_in(&s, rig_keep(&s.rig, code), "saxpy"));
    }
    validated_scene_close(&s);
}

TEST(validation_knows_the_types_in_code_that_was_cached_without_it) {
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_code *code;
    scratch_enter();
    CHECK_OK(cucore_code_compile(r.context, C_SAXPY, &OPTIONS(.cache_dir = "cache"), &code));
    cucore_release(code);
    rig_close(&r);

    scene s = validated_scene_open();
    for (int i = 0; i < 2; i++) {
        code = compile(&s, C_SAXPY, OPTIONS(.cache_dir = "cache"));
        CHECK(cucore_code_was_cached(code));
        check_saxpy_is_known(&s, kernel_in(&s, code, "saxpy"));
    }
    scratch_leave();
    validated_scene_close(&s);
}

static void count_log(void *count, const char *text) {
    CHECK(!strstr(text, "cucore_signature"));
    ++*(int *)count;
}

TEST(the_second_compilation_of_validation_is_not_seen) {
    scene s = compiling_scene_open();
    const char *const *names;
    size_t count;
    int logs = 0;
    cucore_code *code = compile(&s, "#warning once\n" C_SAXPY "// no end of line",
                                OPTIONS(.log = count_log, .user = &logs));
    CHECK_EQ(logs, 1);
    CHECK_OK(cucore_code_list_kernels(code, &names, &count));
    CHECK_EQ(count, 1);
    check_saxpy_is_known(&s, kernel_in(&s, code, "saxpy"));
    validated_scene_close(&s);
}

TEST(validation_reads_the_code_of_a_c_kernel_in_a_namespace) {
    scene s = compiling_scene_open();
    cucore_code *code = compile(&s, "namespace hidden {" C_SAXPY "}", OPTIONS(0));
    cucore_kernel *saxpy = kernel_in(&s, code, "saxpy");
    cucore_buffer *constants = read_only_buffer(&s, "constants");
    CHECK_EQ(harness_log_count(), 0);
    CHECK_OK(TRY_LAUNCH(&s, saxpy, 2.0F, constants, s.result, 0));
    CHECK_REFUSED(TRY_LAUNCH(&s, saxpy, 2.0F, NULL, constants, 0), "the kernel writes through");
    validated_scene_close(&s);
}

TEST(validation_knows_the_types_in_the_symbol_of_a_cubin_or_a_handle) {
    scene s = compiling_scene_open();
    cucore_kernel *kernel = kernel_in(&s, copy_of(&s, compile(&s, SAXPY, OPTIONS(0))), "saxpy");
    cucore_kernel *wrapped;
    check_saxpy_is_known(&s, kernel);
    CHECK_OK(cucore_kernel_from_handle(cucore_kernel_handle(kernel), cucore_borrowed(), &wrapped));
    check_saxpy_is_known(&s, rig_keep(&s.rig, wrapped));
    validated_scene_close(&s);
}

TEST(where_nothing_is_known_validation_checks_pointers_and_takes_them_as_read) {
    scene s = compiling_scene_open();
    cucore_kernel *saxpy = kernel_in(&s, copy_of(&s, compile(&s, C_SAXPY, OPTIONS(0))), "saxpy");
    CHECK_OK(TRY_LAUNCH(&s, saxpy, 2, (uintptr_t)&s, read_only_buffer(&s, "constants"), 0));
    CHECK_REFUSED(TRY_LAUNCH(&s, saxpy, 2.0F, NULL, (void *)s.result, 0), "argument 3");
    CHECK_OK(TRY_LAUNCH(&s, saxpy, 2.0F, NULL, s.result, 0));
    READ(&s, s.other, s.result);
    CHECK_QUIET();
    WRITE(&s, s.other, s.result);
    CHECK_WARNED("kernel saxpy (argument 3) on stream \"home\" may still be reading");
    validated_scene_close(&s);
}

TEST(validation_reads_a_symbol_up_to_a_pack_and_the_rest_from_the_code) {
    static const char source[] =
        "__device__ void act(float a, const float *x, float *y, int n)" SAXPY_BODY
        "template <class... T> __global__ void saxpy(float a, T... rest) { act(a, rest...); }";
    const char *name = "saxpy<const float *, float *, int>";
    scene s = compiling_scene_open();
    cucore_code *code = compile(&s, source, OPTIONS(.name_expressions = LIST(name)));
    cucore_kernel *bare = kernel_in(&s, copy_of(&s, code), cucore_code_lowered_name(code, name));
    CHECK_REFUSED(TRY_LAUNCH(&s, bare, 2, NULL, NULL, 0), "argument 1 is an integer");
    cucore_buffer *constants = read_only_buffer(&s, "constants");
    CHECK_OK(TRY_LAUNCH(&s, bare, 2.0F, NULL, constants, 0.0F));
    CHECK_REFUSED(TRY_LAUNCH(&s, kernel_in(&s, code, name), 2.0F, NULL, constants, 0),
                  "the kernel writes through");
    validated_scene_close(&s);
}

TEST(validation_finds_the_pointers_in_a_struct_of_source_but_not_of_a_cubin) {
    static const char source[] =
        "struct words { const int *source; unsigned long long index, number; int *target; };\n"
        "__global__ void take_struct(words w, int n) {\n"
        "    if (n) *w.target = w.source[w.index] + (w.number > 7);\n"
        "}";
    scene s = compiling_scene_open();
    cucore_code *code = compile(&s, source, OPTIONS(.debug = true));
    cucore_kernel *kernel = kernel_in(&s, code, "take_struct");
    mixed_words numbers = {NULL, (uintptr_t)s.result, (uintptr_t)&s, NULL};
    mixed_words bad_source = {.source = s.result}, bad_target = {.target = s.result};
    CHECK_OK(TRY_LAUNCH(&s, kernel, CUCORE_BY_VALUE(numbers), 0));
    CHECK_REFUSED(TRY_LAUNCH(&s, kernel, CUCORE_BY_VALUE(bad_source), 0), "at byte 0 of");
    CHECK_REFUSED(TRY_LAUNCH(&s, kernel, CUCORE_BY_VALUE(bad_target), 0), "at byte 24 of");
    kernel = kernel_in(&s, copy_of(&s, code), "take_struct");
    CHECK_OK(TRY_LAUNCH(&s, kernel, CUCORE_BY_VALUE(bad_target), 0));
    validated_scene_close(&s);
}

TEST(validation_lets_a_view_pass_as_the_types_that_kernels_often_read_it_as) {
    static const char source[] =
        "__global__ void take_words(const float *, const int *, const void *, const float4 *, "
        "int) {}";
    scene s = compiling_scene_open();
    cucore_kernel *kernel = kernel_in(&s, compile(&s, source, OPTIONS(0)), "take_words");
    cucore_view bytes = matrix_of(s.result, CUCORE_UINT8, 4, 4);
    cucore_view halves = matrix_of(s.result, CUCORE_FLOAT16, 4, 4);
    cucore_view floats = matrix_of(s.result, CUCORE_FLOAT32, 4, 4);
    cucore_view words = matrix_of(s.result, CUCORE_UINT32, 4, 4);
    cucore_view longs = matrix_of(s.result, CUCORE_INT64, 4, 4);
    CHECK_OK(TRY_LAUNCH(&s, kernel, &bytes, &halves, &longs, &floats, 0));
    CHECK_OK(TRY_LAUNCH(&s, kernel, cucore_view_span(&words), &floats, NULL, NULL, 0));
    CHECK_OK(TRY_LAUNCH(&s, kernel, &floats, &words, NULL, NULL, 0));
    CHECK_REFUSED(TRY_LAUNCH(&s, kernel, &words, NULL, NULL, NULL, 0), "view of 32-bit integers");
    CHECK_REFUSED(TRY_LAUNCH(&s, kernel, &halves, NULL, NULL, NULL, 0), "view of 16-bit floats");
    CHECK_REFUSED(TRY_LAUNCH(&s, kernel, NULL, &longs, NULL, NULL, 0), "to 32-bit integers");
    validated_scene_close(&s);
}
