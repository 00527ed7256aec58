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

/* Adds libdevice, the toolkit's library of mathematical functions, to the program if it can be
 * found. libNVVM takes only the functions that the IR calls. The file is read into `bitcode`, which
 * the caller frees after compiling. */
static cucorei_nvvmResult cucorei_nvvm_add_libdevice(cucorei_build *build,
                                                     cucorei_nvvmProgram program,
                                                     cucorei_blob *bitcode) {
    char path[CUCOREI_PATH_SIZE];
    if (!cucorei_toolkit_find_libdevice(path)) return 0;
    cucorei_probe probe = cucorei_probe_take(path, CUCOREI_PROBE_CONTENTS, bitcode);
    cucorei_build_add_probe(build, probe, path);
    if (probe.kind != CUCOREI_PROBE_CONTENTS) return 0;
    return cucorei_nvvm.LazyAddModuleToProgram(program, bitcode->data, bitcode->size, "libdevice");
}

/* Verifies and compiles the build's source, and appends libNVVM's log to the build's. */
static cucore_status cucorei_nvvm_run(cucorei_build *build, cucorei_nvvmProgram program,
                                      const char **flags, int count) {
    cucorei_blob libdevice = {NULL, 0, 0, false};
    size_t size = 0;
    cucorei_nvvmResult result = cucorei_nvvm.AddModuleToProgram(
        program, (const char *)build->source.data, build->source.size, build->name);
    /* The compiler trusts its input, so the IR is verified first. */
    if (!result) result = cucorei_nvvm.VerifyProgram(program, count, flags);
    if (!result) result = cucorei_nvvm_add_libdevice(build, program, &libdevice);
    if (!result && !libdevice.failed) result = cucorei_nvvm.CompileProgram(program, count, flags);
    cucorei_alloc_free(libdevice.data);
    if (libdevice.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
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
