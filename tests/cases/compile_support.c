#include "compile_support.h"

#include <stdio.h>
#include <stdlib.h>

const char small_ptx[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
                         ".visible .entry put(.param .u64 p) {\n"
                         "    .reg .b64 a;\n"
                         "    ld.param.u64 a, [p];\n"
                         "    st.u32 [a], 42;\n"
                         "    ret;\n"
                         "}\n";

const char small_nvvm[] =
    "target datalayout = \"e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-"
    "f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64\"\n"
    "target triple = \"nvptx64-nvidia-cuda\"\n"
    "declare i32 @__nv_abs(i32)\n"
    "define void @put(i32* %p) {\n"
    "  %v = call i32 @__nv_abs(i32 -42)\n"
    "  store i32 %v, i32* %p\n"
    "  ret void\n"
    "}\n"
    "@llvm.used = appending global [1 x i8*] [i8* bitcast (void (i32*)* @put to i8*)], "
    "section \"llvm.metadata\"\n"
    "!nvvm.annotations = !{!0}\n"
    "!0 = !{void (i32*)* @put, !\"kernel\", i32 1}\n"
    "!nvvmir.version = !{!1}\n"
    "!1 = !{i32 2, i32 0}\n";

const char caller_cuda[] = "extern \"C\" __device__ unsigned twice(unsigned);\n"
                           "extern \"C\" __global__ void put(unsigned *p) { *p = twice(21); }\n";
const char callee_cuda[] = "extern \"C\" __device__ unsigned twice(unsigned x) { return 2 * x; }\n";

static struct {
    cucore_code *lent[256];
    size_t count;
} scratch;

static void needs_tool(const char *source, cucore_compile_options options) {
    const char *required = getenv("REQUIRE_TOOLKIT");
    NEEDS_NVRTC();
    if (compile_status(source, options) != CUCORE_ERROR_NO_COMPILER) return;
    if (required && strcmp(required, "1") == 0) FAIL("%s", cucore_last_error()->message);
    SKIP("needs more of the toolkit than NVRTC");
}

void needs_nvjitlink(void) {
    needs_tool(small_ptx, OPTIONS(.language = CUCORE_LANGUAGE_PTX));
}

void needs_nvvm(void) {
    needs_nvjitlink();
    needs_tool("?", OPTIONS(.language = CUCORE_LANGUAGE_NVVM));
}

bool tools_are_recent(void) {
    const char *probe = "static_assert(__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1209, "
                        "\"too early\");";
    if (compile_status(probe, OPTIONS(0)) == CUCORE_OK) return true;
    CHECK_CONTAINS(cucore_last_error()->message, "failed with \"too early\"");
    return false;
}

void scratch_enter(void) {
    scratch.count = 0;
    CHECK(harness_os_enter_new_folder("cucore déjà 東京 "));
}

void scratch_leave(void) {
    while (scratch.count) cucore_release(scratch.lent[--scratch.count]);
    CHECK(harness_os_leave_folder());
}

void put_bytes(const char *path, const void *bytes, size_t size) {
    char folder[512];
    for (const char *end = path; (end = strchr(end + 1, '/')) != NULL;) {
        snprintf(folder, sizeof folder, "%.*s", (int)(end - path), path);
        harness_os_make_folder(folder);
    }
    FILE *file = harness_os_open_file(path, "wb");
    CHECK(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

void put_text(const char *path, const char *text) {
    put_bytes(path, text, strlen(text));
}

char *get_bytes(const char *path, size_t *size) {
    FILE *file = harness_os_open_file(path, "rb");
    CHECK(file && fseek(file, 0, SEEK_END) == 0);
    char *bytes = calloc((*size = (size_t)ftell(file)) + 1, 1);
    CHECK(bytes && fseek(file, 0, SEEK_SET) == 0);
    CHECK(fread(bytes, 1, *size, file) == *size && fclose(file) == 0);
    return bytes;
}

typedef struct census {
    const char *folder, *ending;
    folder_facts found;
} census;

static void count_file(void *user, const char *name, size_t size) {
    census *self = user;
    size_t length = strlen(name), tail = strlen(self->ending);
    if (name[0] == '.' || strcmp(name, "ledger.cucore") == 0 || length < tail ||
        strcmp(name + length - tail, self->ending) != 0)
        return;
    snprintf(self->found.path, sizeof self->found.path, "%s/%s", self->folder, name);
    self->found.count++;
    self->found.bytes += size;
}

folder_facts files_in(const char *folder, const char *ending) {
    census taken = {folder, ending, {0}};
    harness_os_list_folder(folder, count_file, &taken);
    return taken.found;
}

cucore_code *lend(cucore_code *code) {
    CHECK(scratch.count < LENGTH(scratch.lent));
    return scratch.lent[scratch.count++] = code;
}

static cucore_status run_compile(const char *source, cucore_compile_options options,
                                 cucore_code **code) {
    if (!options.arch) options.arch = "sm_90";
    return cucore_code_compile(NULL, source, &options, code);
}

static cucore_status run_link(cucore_code *const *inputs, cucore_link_options options,
                              cucore_code **code) {
    size_t count = 0;
    while (inputs[count]) count++;
    if (!options.arch) options.arch = "sm_90";
    return cucore_code_link(NULL, inputs, count, &options, code);
}

static cucore_status drop(cucore_status status, cucore_code *code) {
    CHECK_EQ(code != NULL, status == CUCORE_OK);
    cucore_release(code);
    return status;
}

cucore_code *compiled(const char *source, cucore_compile_options options) {
    cucore_code *code;
    CHECK_OK(run_compile(source, options, &code));
    return lend(code);
}

cucore_code *linked(cucore_code *const *inputs, cucore_link_options options) {
    cucore_code *code;
    CHECK_OK(run_link(inputs, options, &code));
    return lend(code);
}

cucore_status compile_status(const char *source, cucore_compile_options options) {
    cucore_code *code = STALE;
    cucore_status status = run_compile(source, options, &code);
    return drop(status, code);
}

cucore_status link_status(cucore_code *const *inputs, cucore_link_options options) {
    cucore_code *code = STALE;
    cucore_status status = run_link(inputs, options, &code);
    return drop(status, code);
}

const char *ptx_of(const char *source, cucore_compile_options options) {
    options.target = CUCORE_CODE_PTX;
    return cucore_code_bytes(compiled(source, options), NULL);
}

bool code_has(const cucore_code *code, const char *text) {
    size_t size, length = strlen(text);
    const char *bytes = cucore_code_bytes(code, &size);
    for (size_t at = 0; at + length <= size; at++)
        if (memcmp(bytes + at, text, length) == 0) return true;
    return false;
}

bool same_code(const cucore_code *a, const cucore_code *b) {
    size_t sizes[2];
    const void *first = cucore_code_bytes(a, &sizes[0]), *second = cucore_code_bytes(b, &sizes[1]);
    return cucore_code_kind_of(a) == cucore_code_kind_of(b) && sizes[0] == sizes[1] &&
           memcmp(first, second, sizes[0]) == 0;
}

void copy_log(void *kept, const char *text) {
    snprintf(kept, LOG_SIZE, "%s", text);
}

void check_stores(rig *r, cucore_code *code, const char *kernel, unsigned value) {
    cucore_buffer *buffer = rig_buffer(r, sizeof value);
    cucore_kernel *found;
    CHECK_OK(cucore_kernel_from_code(code, kernel, &found));
    fill_words(r->stream, buffer, 0);
    CHECK_OK(cucore_launch(r->stream, rig_keep(r, found), cucore_cover(1), CUCORE_ARGS(buffer)));
    CHECK(holds_words(r->stream, buffer, value));
}
