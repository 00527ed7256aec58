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

CUCOREI_SHARED void cucorei_nvrtc_get_archs(cucorei_nvrtc_archs *known) {
    if (cucorei_nvrtc.GetNumSupportedArchs(&known->count) ||
        known->count > (int)CUCOREI_COUNT(known->numbers) ||
        cucorei_nvrtc.GetSupportedArchs(known->numbers))
        known->count = 0;
}

/* Lowers the target to the newest architecture that NVRTC supports and the device can run. If that
 * is not the device's own, a cubin target becomes PTX, which the driver then compiles for the
 * device. */
static cucore_status cucorei_nvrtc_fit_target(cucorei_build_target *target) {
    cucorei_nvrtc_archs known;
    if (cucorei_nvrtc_version.major > cucorei_driver.version / 1000)
        return CUCOREI_UNSUPPORTED(
            "a driver for CUDA %d cannot load what NVRTC %d makes; update it, "
            "or `" CUCOREI_PIP_NVRTC_12 "`",
            cucorei_driver.version / 1000, cucorei_nvrtc_version.major);
    cucorei_nvrtc_get_archs(&known);
    int device_arch = (int)strtol(target->arch, NULL, 10);
    int best = known.count ? 0 : device_arch;
    for (int i = 0; i < known.count; i++)
        if (known.numbers[i] <= device_arch && known.numbers[i] > best) best = known.numbers[i];
    if (!best)
        return CUCOREI_UNSUPPORTED(
            "NVRTC %d.%d cannot compile for a device as old as sm_%d; name "
            "an older NVRTC in CUDA_CORE_NVRTC, or `" CUCOREI_PIP_NVRTC_12 "`",
            cucorei_nvrtc_version.major, cucorei_nvrtc_version.minor, device_arch);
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

/* One compilation by NVRTC. It owns all that it points to but the build. */
typedef struct cucorei_nvrtc_job {
    cucorei_build *build;
    cucorei_toolkit_headers toolkit;
    cucorei_include_scan *scan;
    cucorei_blob flags;   /* They are strings. */
    cucorei_blob source;  /* It is empty unless the build's source had to be rewritten. */
    cucorei_blob headers; /* These are strings: each header's name, and then its text. */
    cucorei_pch_slot pch;

    /* These belong to one attempt. */
    cucorei_nvrtcProgram program;
    const char **flag_list;
    int flag_count;
} cucorei_nvrtc_job;

/* Scans the source's includes, which the headers in memory, the disk cache and precompiled headers
 * all depend on. If the scan has a gap, the last two are not used. */
static cucore_status cucorei_nvrtc_prepare_headers(cucorei_nvrtc_job *job) {
    cucorei_build *build = job->build;
    bool precompiles = build->options.pch_dir && cucorei_nvrtc_is_at_least(12, 8);
    size_t start = build->probes.size;
    int count = 0;
    cucorei_toolkit_find_headers(&job->toolkit);
    job->scan = (cucorei_include_scan *)cucorei_alloc_zeroed(sizeof *job->scan);
    CUCOREI_GOT(job->scan && !job->toolkit.folders.failed);
    job->scan->build = build;
    job->scan->toolkit = &job->toolkit;
    job->scan->takes_probes = build->cacheable || precompiles;
    const char **flags = cucorei_blob_list_strings(&job->flags, &count);
    CUCOREI_GOT(flags);
    cucore_status status = cucorei_scan_run(job->scan, flags);
    cucorei_alloc_free(flags);
    CUCOREI_TRY(status);
    CUCOREI_TRY(
        cucorei_supply_texts(job->scan, !job->scan->may_be_blind, &job->source, &job->headers));
    CUCOREI_BLOB_EACH_STRING(folder, &job->toolkit.folders) {
        cucorei_blob_append_string(&job->flags, "--include-path=", folder);
    }
    if (job->scan->gap[0])
        cucorei_build_forgo_cache(build, "%s", job->scan->gap);
    else if (precompiles && build->probes.size > start)
        cucorei_pch_begin(build,
                          cucorei_bytes_at(build->probes.data + start, build->probes.size - start),
                          &job->pch, &job->flags);
    return CUCORE_OK;
}

static cucore_status cucorei_nvrtc_create_program(cucorei_nvrtc_job *job) {
    const cucorei_build *build = job->build;
    const char *source = job->source.size ? job->source.data : (const char *)build->source.data;
    size_t count = 0, i = 0;
    CUCOREI_BLOB_EACH_STRING(string, &job->headers) count++;
    count /= 2;
    /* One array has the headers' names, followed by their texts. */
    const char **strings = (const char **)cucorei_alloc_zeroed((2 * count + 1) * sizeof(char *));
    CUCOREI_GOT(strings);
    CUCOREI_BLOB_EACH_STRING(string, &job->headers) {
        strings[i / 2 + i % 2 * count] = string;
        i++;
    }
    cucore_status status = CUCOREI_NVRTC(
        CreateProgram, (&job->program, source, build->name, (int)count, strings + count, strings));
    cucorei_alloc_free(strings);
    CUCOREI_TRY(status);
    for (const char *const *name = build->options.name_expressions; name && *name; name++)
        CUCOREI_TRY(CUCOREI_NVRTC(AddNameExpression, (job->program, *name)));
    return CUCORE_OK;
}

static int cucorei_nvrtc_compile_program(void *argument) {
    const cucorei_nvrtc_job *job = (const cucorei_nvrtc_job *)argument;
    return cucorei_nvrtc.CompileProgram(job->program, job->flag_count, job->flag_list);
}

static void cucorei_nvrtc_end_attempt(cucorei_nvrtc_job *job) {
    if (job->program) cucorei_nvrtc.DestroyProgram(&job->program);
    cucorei_alloc_free(job->flag_list);
    job->program = NULL;
    job->flag_list = NULL;
}

/* Compiles a new program, and makes NVRTC's log the build's. *result receives NVRTC's verdict. */
static cucore_status cucorei_nvrtc_attempt(cucorei_nvrtc_job *job, cucorei_nvrtcResult *result) {
    size_t size = 0;
    cucorei_nvrtc_end_attempt(job);
    job->flag_list = cucorei_blob_list_strings(&job->flags, &job->flag_count);
    CUCOREI_GOT(job->flag_list);
    CUCOREI_TRY(cucorei_nvrtc_create_program(job));
    cucorei_settings_save(!cucorei_nvrtc_is_at_least(12, 4));
    cucore_status status = cucorei_tool_run(cucorei_nvrtc_compile_program, job, result);
    cucorei_settings_restore(cucorei_tools[CUCOREI_LIBRARY_NVRTC].path);
    CUCOREI_TRY(status);
    CUCOREI_TRY(CUCOREI_NVRTC(GetProgramLogSize, (job->program, &size)));
    job->build->log.size = 0;
    char *log = cucorei_build_open_log(job->build, size);
    CUCOREI_GOT(log);
    status = CUCOREI_NVRTC(GetProgramLog, (job->program, log));
    cucorei_build_close_log(job->build);
    return status;
}

static cucore_status cucorei_nvrtc_run(cucorei_nvrtc_job *job, cucore_code **code) {
    cucorei_build *build = job->build;
    cucorei_nvrtcResult result = CUCOREI_NVRTC_SUCCESS;
    cucorei_nvrtc_add_flags(build, &job->flags);
    CUCOREI_TRY(cucorei_nvrtc_prepare_headers(job));
    CUCOREI_TRY(cucorei_nvrtc_attempt(job, &result));
    /* A standard header could hide a file that the scan did not see, so there it is a last resort.
     */
    if (result && job->scan->may_be_blind && strstr(build->log.data, "cannot open source file")) {
        CUCOREI_TRY(cucorei_supply_texts(job->scan, true, &job->source, &job->headers));
        CUCOREI_TRY(cucorei_nvrtc_attempt(job, &result));
    }
    /* NVRTC refuses a function or variable that is not marked for the device, even a mere
     * declaration. Headers that are shared with C have those, and so has cuda.h. Its cure is not
     * given from the start, since it also changes what some valid sources mean. */
    if (result && strstr(build->log.data, "Consider using -default-device")) {
        cucorei_blob_append_string(&job->flags, "", "--device-as-default-execution-space");
        CUCOREI_TRY(cucorei_nvrtc_attempt(job, &result));
    }
    if (!result) return cucorei_nvrtc_get_output(build, job->program, code);
    if (!build->log.size) return cucorei_nvrtc_checked(result, "nvrtcCompileProgram");
    return cucorei_nvrtc_explain_failure(job->scan, result);
}

CUCOREI_SHARED cucore_status cucorei_build_compile_cuda(cucorei_build *build, cucore_code **code) {
    cucorei_nvrtc_job job;
    CUCOREI_TRY(cucorei_build_use_tool(build, CUCOREI_LIBRARY_NVRTC, false));
    if (!build->target.is_explicit) CUCOREI_TRY(cucorei_nvrtc_fit_target(&build->target));
    memset(&job, 0, sizeof job);
    job.build = build;
    cucore_status status = cucorei_nvrtc_run(&job, code);
    cucorei_nvrtc_end_attempt(&job);
    /* The probes alone would miss a change that has been undone again. */
    const cucorei_found_header *changed =
        job.scan && job.scan->takes_probes ? cucorei_scan_find_change(job.scan) : NULL;
    if (changed)
        cucorei_build_forgo_cache(build, "%s changed while it was being made", changed->path);
    cucorei_pch_end(&job.pch, changed != NULL);
    if (job.scan) cucorei_scan_free(job.scan);
    cucorei_alloc_free(job.toolkit.folders.data);
    cucorei_alloc_free(job.flags.data);
    cucorei_alloc_free(job.source.data);
    cucorei_alloc_free(job.headers.data);
    return status;
}
