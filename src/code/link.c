#pragma once
#include "build.c"
#include "definitions.c"

/* ---- Linking, through nvJitLink or the driver ---- */

/* Linkers read PTX up to a NUL, which they want counted. */
static size_t cucorei_input_size(const cucore_code *input) {
    return input->size + (input->kind == CUCORE_CODE_PTX);
}

static const char *cucorei_input_name(const cucore_code *input, size_t index, char name[32]) {
    snprintf(name, 32, "input %zu", index);
    return input->object.label ? input->object.label : name;
}

static void cucorei_add_link_flags(const cucorei_build *build, cucorei_blob *flags) {
    const cucore_compile_options *options = &build->options;
    cucorei_add_string(flags, "-arch=sm_", build->target.arch);
    cucorei_add_switch(flags, build->lto, "-lto");
    cucorei_add_switch(flags, build->target.kind == CUCORE_CODE_PTX, "-ptx");
    cucorei_add_number(flags, "-maxrregcount=", options->max_registers);
    cucorei_add_switch(flags, options->debug, "-g");
    cucorei_add_switch(flags, options->line_info && !options->debug, "-lineinfo");
    cucorei_add_fast_math(flags, options->fast_math && build->lto);
    /* Those of NVVM IR were libNVVM's. */
    if (options->language != CUCORE_LANGUAGE_NVVM) cucorei_add_strings(flags, "", options->flags);
}

static void cucorei_read_link_log(cucorei_build *build, cucorei_nvJitLinkHandle linker,
                                  bool errors) {
    size_t size = 0;
    if (!linker ||
        (errors ? cucorei_nvjitlink.GetErrorLogSize : cucorei_nvjitlink.GetInfoLogSize)(linker,
                                                                                        &size) ||
        !size)
        return;
    char *log = cucorei_open_log(build, size + 1);
    if (log) (errors ? cucorei_nvjitlink.GetErrorLog : cucorei_nvjitlink.GetInfoLog)(linker, log);
    cucorei_close_log(build);
}

static cucorei_nvJitLinkResult cucorei_feed_nvjitlink(const cucorei_build *build,
                                                      cucorei_nvJitLinkHandle linker) {
    static const int types[] = {CUCOREI_NVJITLINK_INPUT_CUBIN,  CUCOREI_NVJITLINK_INPUT_PTX,
                                CUCOREI_NVJITLINK_INPUT_LTOIR,  CUCOREI_NVJITLINK_INPUT_FATBIN,
                                CUCOREI_NVJITLINK_INPUT_OBJECT, CUCOREI_NVJITLINK_INPUT_LIBRARY};
    char name[32];
    for (size_t i = 0; i < build->input_count; i++) {
        const cucore_code *input = build->inputs[i];
        cucorei_nvJitLinkResult result = cucorei_nvjitlink.AddData(
            linker, types[input->kind], input->bytes, cucorei_input_size(input),
            cucorei_input_name(input, i, name));
        if (result) return result;
    }
    return cucorei_nvjitlink.Complete(linker);
}

static cucore_status cucorei_take_linked(const cucorei_build *build, cucorei_nvJitLinkHandle linker,
                                         cucore_code **code) {
    bool ptx = build->target.kind == CUCORE_CODE_PTX;
    size_t size = 0;
    CUCOREI_TRY(cucorei_tool_result(build,
                                    (ptx ? cucorei_nvjitlink.GetLinkedPtxSize
                                         : cucorei_nvjitlink.GetLinkedCubinSize)(linker, &size),
                                    "measuring nvJitLink's output", ""));
    CUCOREI_TRY(cucorei_new_output(build, build->target.kind, size, code));
    char *bytes = (*code)->bytes;
    CUCOREI_TRY(cucorei_tool_result(build,
                                    ptx ? cucorei_nvjitlink.GetLinkedPtx(linker, bytes)
                                        : cucorei_nvjitlink.GetLinkedCubin(linker, bytes),
                                    "reading nvJitLink's output", ""));
    if (ptx) (*code)->size = strlen(bytes);
    return CUCORE_OK;
}

static cucore_status cucorei_run_nvjitlink(cucorei_build *build, const char **flags, int count,
                                           cucore_code **code) {
    cucorei_nvJitLinkHandle linker = NULL;
    char hint[512] = "";
    cucorei_nvJitLinkResult result = cucorei_nvjitlink.Create(&linker, (uint32_t)count, flags);
    if (!result) result = cucorei_feed_nvjitlink(build, linker);
    for (int i = 0; result && i < count; i++)
        cucorei_append(hint, sizeof hint, "%s %s", i ? "" : "; its options were", flags[i]);
    cucorei_read_link_log(build, linker, true);
    cucorei_read_link_log(build, linker, false);
    cucore_status status = cucorei_tool_result(build, result, "nvJitLink", hint);
    if (status == CUCORE_OK) status = cucorei_take_linked(build, linker, code);
    if (linker) cucorei_nvjitlink.Destroy(&linker);
    return status;
}

static cucore_status cucorei_link_with_nvjitlink(cucorei_build *build, cucore_code **code) {
    cucorei_blob flags = {NULL, 0, 0, false};
    int count = 0;
    cucorei_add_link_flags(build, &flags);
    const char **list = cucorei_list_strings(&flags, &count);
    cucore_status status =
        list ? cucorei_run_nvjitlink(build, list, count, code) : CUCORE_ERROR_OUT_OF_MEMORY;
    cucorei_free(list);
    cucorei_free(flags.data);
    return status;
}

typedef struct cucorei_driver_link {
    unsigned count;
    cucorei_CUjit_option options[8];
    void *values[8];
    char errors[16384], notes[16384];
} cucorei_driver_link;

static void cucorei_set_jit_option(cucorei_driver_link *link, int option, uintptr_t value) {
    if (!value) return;
    link->options[link->count] = option;
    link->values[link->count++] = (void *)value;
}

static void cucorei_set_jit_options(const cucorei_build *build, cucorei_driver_link *link) {
    char *suffix = NULL;
    uintptr_t arch = strtoul(build->target.arch, &suffix, 10);
    if (*suffix == 'a') arch += CUCOREI_CU_COMPUTE_ACCELERATED_TARGET_BASE;
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_ERROR_LOG_BUFFER, (uintptr_t)link->errors);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                           sizeof link->errors - 1);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_INFO_LOG_BUFFER, (uintptr_t)link->notes);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, sizeof link->notes - 1);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_TARGET, build->target.named ? arch : 0);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_MAX_REGISTERS, build->options.max_registers);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_GENERATE_DEBUG_INFO, build->options.debug);
    cucorei_set_jit_option(link, CUCOREI_CU_JIT_GENERATE_LINE_INFO, build->options.line_info);
}

static cucorei_CUresult cucorei_feed_driver_linker(const cucorei_build *build,
                                                   cucorei_CUlinkState linker, void **cubin,
                                                   size_t *size) {
    static const int types[] = {
        CUCOREI_CU_JIT_INPUT_CUBIN,     CUCOREI_CU_JIT_INPUT_PTX,    -1,
        CUCOREI_CU_JIT_INPUT_FATBINARY, CUCOREI_CU_JIT_INPUT_OBJECT, CUCOREI_CU_JIT_INPUT_LIBRARY};
    char name[32];
    for (size_t i = 0; i < build->input_count; i++) {
        const cucore_code *input = build->inputs[i];
        cucorei_CUresult result = cucorei_cu.LinkAddData(
            linker, types[input->kind], input->bytes, cucorei_input_size(input),
            cucorei_input_name(input, i, name), 0, NULL, NULL);
        if (result) return result;
    }
    return cucorei_cu.LinkComplete(linker, cubin, size);
}

/* Needs the context's scope. */
static cucore_status cucorei_run_driver_linker(cucorei_build *build, cucorei_driver_link *link,
                                               cucore_code **code) {
    cucorei_CUlinkState linker = NULL;
    void *cubin = NULL;
    size_t size = 0;
    cucorei_set_jit_options(build, link);
    CUCOREI_TRY(CUCOREI_CU(LinkCreate, (link->count, link->options, link->values, &linker)));
    cucorei_CUresult result = cucorei_feed_driver_linker(build, linker, &cubin, &size);
    /* The driver can log an undefined symbol and still report success. */
    if (!result && strstr(link->errors, "error")) result = CUCOREI_CUDA_ERROR_INVALID_IMAGE;
    cucorei_add_bytes(&build->log, link->errors, strlen(link->errors));
    cucorei_add_bytes(&build->log, link->notes, strlen(link->notes));
    cucore_status status = result && !link->errors[0]
                               ? cucorei_checked(result, "the driver's linker")
                               : cucorei_tool_result(build, result, "", "");
    if (status == CUCORE_OK) status = cucorei_new_output(build, CUCORE_CODE_CUBIN, size, code);
    if (status == CUCORE_OK && cubin) memcpy((*code)->bytes, cubin, size);
    cucorei_cu.LinkDestroy(linker);
    return status;
}

/* What the driver's linker lacks for this build, or NULL. */
static const char *cucorei_beyond_driver_linker(const cucorei_build *build) {
    if (build->lto) return "takes no LTO-IR";
    if (!build->context) return "needs a context";
    return build->options.flags && *build->options.flags &&
                   build->options.language != CUCORE_LANGUAGE_NVVM
               ? "takes no flags"
               : NULL;
}

static cucore_status cucorei_link_with_driver(cucorei_build *build, cucore_code **code) {
    cucorei_scope scope;
    build->cacheable = false; /* the driver has a cache of its own */
    CUCOREI_TRY(cucorei_need_driver());
    cucorei_driver_link *link = (cucorei_driver_link *)cucorei_allocate(sizeof *link);
    CUCOREI_GOT(link);
    cucore_status status = cucorei_enter(build->context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, cucorei_run_driver_linker(build, link, code));
    cucorei_free(link);
    return status;
}

static cucore_status cucorei_link(cucorei_build *build, cucore_code **code) {
    const char *lack = cucorei_beyond_driver_linker(build);
    if (build->use_driver && lack) return CUCOREI_UNSUPPORTED("the driver's linker %s", lack);
    CUCOREI_TRY(cucorei_check_definitions(build->inputs, build->input_count));
    cucore_status found = build->use_driver
                              ? CUCORE_ERROR_NO_COMPILER
                              : cucorei_use_tool(build, CUCOREI_NVJITLINK_TOOL, !lack);
    if (found != CUCORE_OK && lack) return found;
    CUCOREI_TRY(found == CUCORE_OK ? cucorei_link_with_nvjitlink(build, code)
                                   : cucorei_link_with_driver(build, code));
    for (size_t i = 0; i < build->input_count; i++)
        if (build->inputs[i]->names.size)
            cucorei_add_bytes(&(*code)->names, build->inputs[i]->names.data,
                              build->inputs[i]->names.size);
    return CUCORE_OK;
}

/* Takes over PTX, and leaves it as it is or assembles it, as the target says. */
static cucore_status cucorei_assemble(cucorei_build *build, cucore_code **code) {
    cucore_code *ptx = *code;
    if (build->target.kind != CUCORE_CODE_CUBIN) return CUCORE_OK;
    *code = NULL;
    build->inputs = &ptx;
    build->input_count = 1;
    cucore_status status = cucorei_link(build, code);
    build->inputs = NULL;
    build->input_count = 0;
    return cucorei_discard(ptx, status);
}
