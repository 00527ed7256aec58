#include "internal.h"

/* ---- Compiling CUDA C++ with NVRTC ---- */

static cucore_status cucorei_nvrtc_checked(cucorei_nvrtcResult result, const char *what) {
    cucore_status status = result == CUCOREI_NVRTC_ERROR_OUT_OF_MEMORY ? CUCORE_ERROR_OUT_OF_MEMORY
                                                                       : CUCORE_ERROR_COMPILE;
    if (result == CUCOREI_NVRTC_SUCCESS) return CUCORE_OK;
    cucorei_error_set(status, result, "%s failed with nvrtcResult %d", what, result);
    return status;
}

/* Calls NVRTC, and turns its result into a status with the error set. */
#define CUCOREI_NVRTC(name, arguments) \
    cucorei_nvrtc_checked(cucorei_nvrtc.name arguments, "nvrtc" #name)

/* The architectures that the loaded NVRTC supports, each as a number such as 90 for sm_90. */
typedef struct cucorei_nvrtc_archs {
    int count, numbers[128];
} cucorei_nvrtc_archs;

/* Asks NVRTC which architectures it supports. The count is 0 if NVRTC does not say. */
static void cucorei_nvrtc_get_archs(cucorei_nvrtc_archs *known) {
    if (cucorei_nvrtc.GetNumSupportedArchs(&known->count) ||
        known->count > (int)CUCOREI_COUNT(known->numbers) ||
        cucorei_nvrtc.GetSupportedArchs(known->numbers))
        known->count = 0;
}

/* Appends the requested architecture, and those that NVRTC supports, to a message. */
static void cucorei_nvrtc_explain_arch(const char *arch, char *text, size_t capacity) {
    cucorei_nvrtc_archs known;
    cucorei_nvrtc_get_archs(&known);
    cucorei_message_append(text, capacity, "; arch is %s, and NVRTC %d.%d knows", arch,
                           cucorei_nvrtc_version.major, cucorei_nvrtc_version.minor);
    for (int i = 0; i < known.count; i++)
        cucorei_message_append(text, capacity, " sm_%d", known.numbers[i]);
}

/* Lowers the target to the newest architecture that NVRTC supports and the device can run. If that
 * is not the device's own, a cubin target becomes PTX, which the driver then compiles for the
 * device. */
static cucore_status cucorei_nvrtc_fit_target(cucorei_build_target *target) {
    cucorei_nvrtc_archs known;
    cucorei_nvrtc_get_archs(&known);
    int device_arch = (int)strtol(target->arch, NULL, 10);
    int best = known.count ? 0 : device_arch;
    for (int i = 0; i < known.count; i++)
        if (known.numbers[i] <= device_arch && known.numbers[i] > best) best = known.numbers[i];
    if (!best)
        return CUCOREI_UNSUPPORTED("NVRTC %d.%d cannot compile for a device as old as sm_%d; name "
                                   "an older NVRTC in CUDA_CORE_NVRTC",
                                   cucorei_nvrtc_version.major, cucorei_nvrtc_version.minor,
                                   device_arch);
    if (best != device_arch && target->kind == CUCORE_CODE_CUBIN) target->kind = CUCORE_CODE_PTX;
    snprintf(target->arch, sizeof target->arch, "%d", best);
    return CUCORE_OK;
}

static void cucorei_nvrtc_add_flags(const cucorei_build *build, cucorei_blob *flags) {
    const cucore_compile_options *options = &build->options;
    cucore_code_kind kind = build->target.kind;
    cucorei_blob_append_string(
        flags, kind == CUCORE_CODE_CUBIN ? "--gpu-architecture=sm_" : "--gpu-architecture=compute_",
        build->target.arch);
    cucorei_flags_add_switch(flags, kind == CUCORE_CODE_LTOIR, "--dlink-time-opt");
    /* NVRTC's own cache would write files, and start the driver to do so. */
    cucorei_flags_add_switch(flags, cucorei_nvrtc_is_at_least(12, 9), "--no-cache");
    cucorei_flags_add_number(flags, "--std=c++", (unsigned)options->standard);
    cucorei_flags_add_number(flags, "--maxrregcount=", options->max_registers);
    cucorei_flags_add_switch(flags, options->fast_math, "--use_fast_math");
    cucorei_flags_add_switch(flags, options->debug, "--device-debug");
    cucorei_flags_add_switch(flags, options->line_info && !options->debug, "--generate-line-info");
    cucorei_flags_add_switch(flags, options->relocatable, "--relocatable-device-code=true");
    cucorei_blob_append_strings(flags, "--define-macro=", options->defines);
    cucorei_blob_append_strings(flags, "--include-path=", options->include_dirs);
    cucorei_blob_append_strings(flags, "", options->flags);
}

/* Appends an include flag for the toolkit's runtime headers and one for libcu++, where each is
 * found. Returns how many flags it appended. */
static size_t cucorei_nvrtc_add_toolkit_folders(cucorei_blob *flags) {
    char folder[CUCOREI_PATH_SIZE];
    size_t added = 0;
    for (int libcudacxx = 0; libcudacxx < 2; libcudacxx++) {
        if (!cucorei_toolkit_find_headers(libcudacxx, folder)) continue;
        cucorei_blob_append_string(flags, "--include-path=", folder);
        added++;
    }
    return added;
}

/* Turns precompiled headers on. NVRTC would go on using one whose source has changed, so each
 * version of the headers gets a folder of its own. The folder is named after `headers`, the hash of
 * those on disk, with the in-memory ones mixed in. */
static void cucorei_nvrtc_add_pch_flags(const cucorei_build *build, cucorei_hash headers,
                                        cucorei_blob *flags) {
    const char *parent = build->options.pch_dir;
    char name[24], folder[CUCOREI_PATH_SIZE];
    cucorei_headers_hash(&headers, build->options.headers);
    snprintf(name, sizeof name, "%016llx", (unsigned long long)headers.low);
    if (!cucorei_path_join(folder, parent, strlen(parent), name)) return;
    cucorei_folder_create_with_parents(folder);
    cucorei_blob_append_string(flags, "", "--pch");
    cucorei_blob_append_string(flags, "--pch-dir=", folder);
}

/* Probes the files that the source can include, which both the disk cache and precompiled headers
 * depend on, and appends the flags for the latter. If the files cannot be known, neither feature is
 * used. The last toolkit_count flags give the toolkit's folders. */
static cucore_status cucorei_nvrtc_probe_headers(cucorei_build *build, cucorei_blob *flags,
                                                 size_t toolkit_count) {
    bool caching = build->cacheable;
    bool precompiling = build->options.pch_dir && cucorei_nvrtc_is_at_least(12, 8);
    size_t start = build->probes.size;
    cucorei_hash headers = {0, 0};
    int count = 0;
    if (!caching && !precompiling) return CUCORE_OK;
    const char **list = cucorei_blob_list_strings(flags, &count);
    CUCOREI_GOT(list);
    /* The scan answers by clearing this field, so it is set even when the disk cache is off. */
    build->cacheable = true;
    cucore_status status = cucorei_build_probe_includes(build, list, (size_t)count - toolkit_count);
    cucorei_alloc_free(list);
    if (build->probes.size > start)
        cucorei_hash_bytes(&headers, build->probes.data + start, build->probes.size - start);
    if (build->probes.failed) status = CUCORE_ERROR_OUT_OF_MEMORY;
    if (status == CUCORE_OK && precompiling && build->cacheable)
        cucorei_nvrtc_add_pch_flags(build, headers, flags);
    build->cacheable = build->cacheable && caching;
    return status;
}

static cucore_status cucorei_nvrtc_create_program(const cucorei_build *build,
                                                  cucorei_nvrtcProgram *program) {
    const cucore_header *headers = build->options.headers;
    size_t count = 0;
    while (headers && headers[count].name) count++;
    /* One array has the headers' texts, followed by their names. */
    const char **texts = (const char **)cucorei_alloc_zeroed((2 * count + 1) * sizeof(char *));
    CUCOREI_GOT(texts);
    for (size_t i = 0; i < count; i++) {
        texts[i] = cucorei_text_skip_bom(headers[i].source);
        texts[count + i] = headers[i].name;
    }
    cucore_status status =
        CUCOREI_NVRTC(CreateProgram, (program, (const char *)build->source.data, build->name,
                                      (int)count, texts, texts + count));
    cucorei_alloc_free(texts);
    return status;
}

/* Fails with a clearer message if the log's first error was caused by a header that starts with a
 * byte order mark. NVRTC reads headers on disk itself, and reports such a mark only as an
 * unrecognized token. Not every version quotes the line, so this function reads the start of the
 * file. */
static cucore_status cucorei_nvrtc_check_header_bom(const char *log, cucorei_nvrtcResult result) {
    static const char complaint[] = "(1): error: unrecognized token";
    char path[CUCOREI_PATH_SIZE], text[4] = "";
    int length = 0;
    const char *error = cucorei_diagnostic_find_first_error(log, &length);
    const char *end = strstr(error, complaint); /* the header's path comes before it */
    if (!end || end >= error + length) return CUCORE_OK;
    snprintf(path, sizeof path, "%.*s", (int)(end - error), error);
    FILE *file = cucorei_file_open(path);
    if (!file) return CUCORE_OK;
    size_t text_size = fread(text, 1, sizeof text - 1, file);
    text[text_size] = '\0';
    fclose(file);
    bool is_utf16 =
        strncmp(text, CUCOREI_BOM_UTF16_LE, 2) == 0 || strncmp(text, CUCOREI_BOM_UTF16_BE, 2) == 0;
    if (!is_utf16 && cucorei_text_skip_bom(text) == text) return CUCORE_OK;
    cucorei_error_set(CUCORE_ERROR_COMPILE, result,
                      "header \"%s\" %s, which NVRTC cannot read; save it as UTF-8 with no mark",
                      path, is_utf16 ? "is UTF-16" : "has a byte order mark");
    return CUCORE_ERROR_COMPILE;
}

/* Compiles the program, and appends NVRTC's log to the build's. */
static cucore_status cucorei_nvrtc_run(cucorei_build *build, cucorei_nvrtcProgram program,
                                       const char **flags, int count) {
    char hint[512] = "";
    size_t size = 0;
    for (const char *const *name = build->options.name_expressions; name && *name; name++)
        CUCOREI_TRY(CUCOREI_NVRTC(AddNameExpression, (program, *name)));
    cucorei_nvrtcResult result = cucorei_nvrtc.CompileProgram(program, count, flags);
    CUCOREI_TRY(CUCOREI_NVRTC(GetProgramLogSize, (program, &size)));
    char *log = cucorei_build_open_log(build, size);
    CUCOREI_GOT(log);
    cucore_status status = CUCOREI_NVRTC(GetProgramLog, (program, log));
    cucorei_build_close_log(build);
    CUCOREI_TRY(status);
    if (!*log) return cucorei_nvrtc_checked(result, "nvrtcCompileProgram");
    if (result) CUCOREI_TRY(cucorei_nvrtc_check_header_bom(log, result));
    if (result && build->options.arch && strstr(log, "--gpu-architecture"))
        cucorei_nvrtc_explain_arch(build->options.arch, hint, sizeof hint);
    return cucorei_build_check_result(build, result, "nvrtcCompileProgram", hint);
}

/* Creates code from the compiled program, with the lowered name of each name expression. */
static cucore_status cucorei_nvrtc_get_output(const cucorei_build *build,
                                              cucorei_nvrtcProgram program, cucore_code **code) {
    /* This table is indexed by cucore_code_kind. */
    const struct {
        cucorei_nvrtcResult (*size)(cucorei_nvrtcProgram, size_t *);
        cucorei_nvrtcResult (*bytes)(cucorei_nvrtcProgram, char *);
    } getters[] = {{cucorei_nvrtc.GetCUBINSize, cucorei_nvrtc.GetCUBIN},
                   {cucorei_nvrtc.GetPTXSize, cucorei_nvrtc.GetPTX},
                   {cucorei_nvrtc.GetLTOIRSize, cucorei_nvrtc.GetLTOIR}};
    cucore_code_kind kind = build->target.kind;
    size_t size = 0;
    CUCOREI_TRY(
        cucorei_nvrtc_checked(getters[kind].size(program, &size), "measuring NVRTC's output"));
    CUCOREI_TRY(cucorei_build_new_output(build, kind, size, code));
    CUCOREI_TRY(cucorei_nvrtc_checked(getters[kind].bytes(program, (*code)->bytes),
                                      "reading NVRTC's output"));
    for (const char *const *name = build->options.name_expressions; name && *name; name++) {
        const char *lowered = NULL;
        CUCOREI_TRY(CUCOREI_NVRTC(GetLoweredName, (program, *name, &lowered)));
        cucorei_blob_append_string(&(*code)->names, "", *name);
        cucorei_blob_append_string(&(*code)->names, "", lowered);
    }
    return CUCORE_OK;
}

static cucore_status cucorei_nvrtc_compile_program(cucorei_build *build, const char **flags,
                                                   int count, cucore_code **code) {
    cucorei_nvrtcProgram program = NULL;
    CUCOREI_TRY(cucorei_nvrtc_create_program(build, &program));
    cucore_status status = cucorei_nvrtc_run(build, program, flags, count);
    if (status == CUCORE_OK) status = cucorei_nvrtc_get_output(build, program, code);
    cucorei_nvrtc.DestroyProgram(&program);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_build_compile_cuda(cucorei_build *build, cucore_code **code) {
    cucorei_blob flags = {NULL, 0, 0, false};
    int count = 0;
    CUCOREI_TRY(cucorei_build_use_tool(build, CUCOREI_LIBRARY_NVRTC, false));
    if (!build->target.is_explicit) CUCOREI_TRY(cucorei_nvrtc_fit_target(&build->target));
    cucorei_nvrtc_add_flags(build, &flags);
    size_t toolkit_count = cucorei_nvrtc_add_toolkit_folders(&flags);
    cucore_status status = cucorei_nvrtc_probe_headers(build, &flags, toolkit_count);
    const char **list = status == CUCORE_OK ? cucorei_blob_list_strings(&flags, &count) : NULL;
    status =
        list ? cucorei_nvrtc_compile_program(build, list, count, code) : CUCORE_ERROR_OUT_OF_MEMORY;
    cucorei_alloc_free(list);
    cucorei_alloc_free(flags.data);
    return status;
}
