/* For compiling.sh. The first argument says what to try, and the exit status is 0 if all is well.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

/* The library sees a clock that is an hour ahead. */
#define time(unused) (time(NULL) + 3600)
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "tests/sim/sim.h"

#define EXPECT(...) ((__VA_ARGS__) ? (void)0 : give_up(#__VA_ARGS__))

static void give_up(const char *what) {
    printf("not so: %s\n", what);
    exit(1);
}

static const char ptx[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
                          ".visible .global .align 4 .f32 out;\n"
                          ".visible .entry empty() {\n"
                          "    .reg .f32 x;\n"
                          "    mov.f32 x, 2.75;\n"
                          "    st.global.f32 [out], x;\n"
                          "    ret;\n"
                          "}\n";
static const cucore_compile_options cuda = {.arch = "sm_90"};
static const cucore_compile_options assembly = {.arch = "sm_90", .language = CUCORE_LANGUAGE_PTX};

static void print_log(void *user, const char *text) {
    (void)user;
    fputs(text, stderr);
}

static void *compile_files(void *argument) {
    cucore_compile_options options = {
        .arch = "sm_90", .pch_dir = getenv("PCH_DIR"), .log = print_log};
    for (char **path = argument; *path; path++) {
        cucore_code *code;
        EXPECT(cucore_code_compile_file(NULL, *path, &options, &code) == CUCORE_OK);
        printf("%s ", cucore_code_was_cached(code) ? "hit" : "miss");
        cucore_release(code);
    }
    return NULL;
}

static void compile_on_a_small_stack(char **paths) {
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    EXPECT(pthread_create(&thread, &small, compile_files, paths) == 0);
    pthread_join(thread, NULL);
}

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)number;
    (void)info;
    (void)context;
}

/* NVRTC leaves most behind when a header is missing. */
static void *compile_well_and_badly(void *unused) {
    cucore_code *code;
    EXPECT(cucore_code_compile(NULL, "__global__ void k() {}", &cuda, &code) == CUCORE_OK);
    cucore_release(code);
    EXPECT(cucore_code_compile(NULL, "#include <absent.h>", &cuda, &code) == CUCORE_ERROR_COMPILE);
    return unused;
}

static void keep_settings(void) {
    const int signals[] = {SIGINT, SIGTERM, SIGXFSZ};
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    struct rlimit before, after;
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++) sigaction(signals[i], &action, NULL);
    getrlimit(RLIMIT_STACK, &before);
    before.rlim_cur = 6 << 20;
    EXPECT(setrlimit(RLIMIT_STACK, &before) == 0);
    for (size_t i = 0; i < 3; i++) pthread_create(&threads[i], NULL, compile_well_and_badly, NULL);
    for (size_t i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < 3; i++) {
        sigaction(signals[i], NULL, &action);
        EXPECT(action.sa_sigaction == on_signal);
        EXPECT((action.sa_flags & (SA_SIGINFO | SA_RESTART)) == SA_SIGINFO);
    }
    getrlimit(RLIMIT_STACK, &after);
    EXPECT(after.rlim_cur == before.rlim_cur);
}

static const sim_controls *simulator(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    const sim_controls *controls = driver ? dlsym(driver, SIM_CONTROLS_SYMBOL) : NULL;
    EXPECT(controls != NULL);
    return controls;
}

static void link_without_driver(void) {
    const sim_controls *sim = simulator();
    cucore_code *code;
    EXPECT(cucore_code_compile(NULL, ptx, &assembly, &code) == CUCORE_OK);
    EXPECT(sim->call_count(NULL) == 0);
}

static void expect_constant(const char *source, const cucore_compile_options *options) {
    const float constant = 2.75f;
    cucore_code *code;
    size_t size;
    EXPECT(cucore_code_compile(NULL, source, options, &code) == CUCORE_OK);
    const void *bytes = cucore_code_bytes(code, &size);
    EXPECT(memmem(bytes, size, &constant, sizeof constant) != NULL);
}

/* The simulated driver objects whenever it would assemble PTX in such a locale. */
static void use_decimal_comma(void) {
    cucore_context *context;
    cucore_code *code;
    cucore_kernel *kernel;
    cucore_span variable;
    EXPECT(setlocale(LC_NUMERIC, "de_DE") != NULL);
    expect_constant(ptx, &assembly);
    expect_constant("__global__ void k(float *x) { asm(\"mov.f32 %0, 2.75;\" : \"=f\"(*x)); }",
                    &cuda);
    CUCORE_CHECK(cucore_context_create(NULL, &context));
    CUCORE_CHECK(cucore_code_from_image(ptx, sizeof ptx, NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "empty", &kernel));
    CUCORE_CHECK(cucore_code_load(code, context));
    CUCORE_CHECK(cucore_code_get_variable(code, context, "out", &variable));
    EXPECT(simulator()->violation_count() == 0);
    EXPECT(strcmp(localeconv()->decimal_point, ",") == 0);
}

int main(int count, char **words) {
    EXPECT(count >= 2);
    if (strcmp(words[1], "settings") == 0)
        keep_settings();
    else if (strcmp(words[1], "link") == 0)
        link_without_driver();
    else if (strcmp(words[1], "locale") == 0)
        use_decimal_comma();
    else
        compile_on_a_small_stack(words + 2);
    return 0;
}
