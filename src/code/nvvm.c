#include "internal.h"

/* ---- Compiling NVVM IR with libNVVM ---- */

static void cucorei_nvvm_add_flags(const cucorei_build *build, cucorei_blob *flags) {
    cucorei_blob_append_string(flags, "-arch=compute_", build->target.arch);
    cucorei_flags_add_switch(flags, build->target.kind == CUCORE_CODE_LTOIR, "-gen-lto");
    cucorei_flags_add_switch(flags, build->options.debug, "-g");
    cucorei_flags_add_switch(flags, build->options.debug, "-opt=0");
    cucorei_flags_add_fast_math(flags, build->options.fast_math);
    cucorei_blob_append_strings(flags, "", build->options.flags);
}

/* One compilation by libNVVM, as cucorei_tool_run is given it. */
typedef struct cucorei_nvvm_job {
    const cucorei_build *build;
    cucorei_nvvmProgram program;
    const char **flags;
    int count;
    cucorei_blob libdevice; /* It is empty if the file was not found. */
} cucorei_nvvm_job;

/* Reads libdevice, the toolkit's library of mathematical functions, if it can be found. */
static void cucorei_nvvm_read_libdevice(cucorei_build *build, cucorei_blob *bitcode) {
    char path[CUCOREI_PATH_SIZE];
    if (!cucorei_toolkit_find_libdevice(path)) return;
    cucorei_probe probe = cucorei_probe_take(path, CUCOREI_PROBE_CONTENTS, bitcode);
    cucorei_build_add_probe(build, probe, path);
    if (probe.kind != CUCOREI_PROBE_CONTENTS) bitcode->size = 0;
}

static int cucorei_nvvm_compile(void *argument) {
    const cucorei_nvvm_job *job = (const cucorei_nvvm_job *)argument;
    const cucorei_build *build = job->build;
    cucorei_nvvmResult result = cucorei_nvvm.AddModuleToProgram(
        job->program, (const char *)build->source.data, build->source.size, build->name);
    /* The compiler trusts its input, so the IR is verified first. */
    if (!result) result = cucorei_nvvm.VerifyProgram(job->program, job->count, job->flags);
    /* libNVVM takes only the functions of libdevice that the IR calls. */
    if (!result && job->libdevice.size)
        result = cucorei_nvvm.LazyAddModuleToProgram(job->program, job->libdevice.data,
                                                     job->libdevice.size, "libdevice");
    return result ? result : cucorei_nvvm.CompileProgram(job->program, job->count, job->flags);
}

/* Verifies and compiles the build's source, and appends libNVVM's log to the build's. */
static cucore_status cucorei_nvvm_run(cucorei_build *build, cucorei_nvvmProgram program,
                                      const char **flags, int count) {
    cucorei_nvvm_job job = {build, program, flags, count, {NULL, 0, 0, false}};
    cucorei_nvvmResult result = 0;
    size_t size = 0;
    cucorei_nvvm_read_libdevice(build, &job.libdevice);
    cucore_status status = job.libdevice.failed
                               ? CUCORE_ERROR_OUT_OF_MEMORY
                               : cucorei_tool_run(cucorei_nvvm_compile, &job, &result);
    cucorei_alloc_free(job.libdevice.data);
    CUCOREI_TRY(status);
    if (cucorei_nvvm.GetProgramLogSize(program, &size) == 0) {
        char *log = cucorei_build_open_log(build, size + 1);
        if (log) cucorei_nvvm.GetProgramLog(program, log);
    }
    cucorei_build_close_log(build);
    return cucorei_build_check_result(build, result, "libNVVM", "");
}

/* Creates code from the compiled program. libNVVM makes LTO-IR or PTX, and never a cubin. */
static cucore_status cucorei_nvvm_get_output(const cucorei_build *build,
                                             cucorei_nvvmProgram program, cucore_code **code) {
    size_t size = 0;
    CUCOREI_TRY(cucorei_build_check_result(build,
                                           cucorei_nvvm.GetCompiledResultSize(program, &size),
                                           "measuring libNVVM's output", ""));
    cucore_code_kind kind =
        build->target.kind == CUCORE_CODE_LTOIR ? CUCORE_CODE_LTOIR : CUCORE_CODE_PTX;
    CUCOREI_TRY(cucorei_build_new_output(build, kind, size, code));
    return cucorei_build_check_result(build,
                                      cucorei_nvvm.GetCompiledResult(program, (*code)->bytes),
                                      "reading libNVVM's output", "");
}

CUCOREI_SHARED cucore_status cucorei_build_compile_nvvm(cucorei_build *build, cucore_code **code) {
    cucorei_blob flags = {NULL, 0, 0, false};
    cucorei_nvvmProgram program = NULL;
    int count = 0;
    CUCOREI_TRY(cucorei_build_use_tool(build, CUCOREI_LIBRARY_NVVM, false));
    CUCOREI_TRY(cucorei_build_check_result(build, cucorei_nvvm.CreateProgram(&program),
                                           "nvvmCreateProgram", ""));
    cucorei_nvvm_add_flags(build, &flags);
    const char **list = cucorei_blob_list_strings(&flags, &count);
    cucore_status status =
        list ? cucorei_nvvm_run(build, program, list, count) : CUCORE_ERROR_OUT_OF_MEMORY;
    if (status == CUCORE_OK) status = cucorei_nvvm_get_output(build, program, code);
    cucorei_nvvm.DestroyProgram(&program);
    cucorei_alloc_free(list);
    cucorei_alloc_free(flags.data);
    return status == CUCORE_OK ? cucorei_build_assemble_ptx(build, code) : status;
}
