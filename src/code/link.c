#include "internal.h"

/* ---- Linking with nvJitLink or the driver ----
 *
 * nvJitLink is preferred. The driver's own linker is used if the options ask for it, or if
 * nvJitLink is not installed or does not suit the machine, and the build needs nothing that only
 * nvJitLink can do. */

/* Returns the size of an input as linkers want it, which for PTX includes the terminating NUL. */
static size_t cucorei_link_input_size(const cucore_code *input) {
    return input->kind == CUCORE_CODE_PTX ? input->size + 1 : input->size;
}

enum { CUCOREI_LINK_INPUT_NAME_SIZE = 32 };

/* Returns what a linker's diagnostics should call an input: its label or, if it has none, a text
 * with its index, which is written into `name`. */
static const char *cucorei_link_input_name(const cucore_code *input, size_t index,
                                           char name[CUCOREI_LINK_INPUT_NAME_SIZE]) {
    snprintf(name, CUCOREI_LINK_INPUT_NAME_SIZE, "input %zu", index);
    return input->object.label ? input->object.label : name;
}

static void cucorei_nvjitlink_add_flags(const cucorei_build *build, cucorei_blob *flags) {
    const cucore_compile_options *options = &build->options;
    cucorei_blob_append_string(flags, "-arch=sm_", build->target.arch);
    /* nvJitLink's own cache would write files, and start the driver to do so. */
    cucorei_flags_add_switch(flags, cucorei_nvjitlink.can_skip_cache, "-no-cache");
    cucorei_flags_add_switch(flags, build->lto, "-lto");
    cucorei_flags_add_switch(flags, build->target.kind == CUCORE_CODE_PTX, "-ptx");
    cucorei_flags_add_number(flags, "-maxrregcount=", options->max_registers);
    cucorei_flags_add_switch(flags, options->debug, "-g");
    cucorei_flags_add_switch(flags, options->line_info && !options->debug, "-lineinfo");
    cucorei_flags_add_fast_math(flags, options->fast_math && build->lto);
    /* When the source is NVVM IR, the user's flags were meant for libNVVM and not for the
     * linker. */
    if (options->language != CUCORE_LANGUAGE_NVVM)
        cucorei_blob_append_strings(flags, "", options->flags);
}

/* Appends one of nvJitLink's two logs to the build's log, given the functions that read it. */
static void cucorei_nvjitlink_read_log(cucorei_build *build, cucorei_nvJitLinkHandle linker,
                                       int (*get_size)(cucorei_nvJitLinkHandle, size_t *),
                                       int (*get_text)(cucorei_nvJitLinkHandle, char *)) {
    size_t size = 0;
    if (!linker || get_size(linker, &size) != 0 || !size) return;
    char *log = cucorei_build_open_log(build, size + 1);
    if (log) get_text(linker, log);
    cucorei_build_close_log(build);
}

/* One link by nvJitLink, as cucorei_tool_run is given it. */
typedef struct cucorei_nvjitlink_job {
    const cucorei_build *build;
    const char **flags;
    int count;
    cucorei_nvJitLinkHandle linker; /* It is NULL until it has been created. */
} cucorei_nvjitlink_job;

/* Creates the linker, adds every input to it, and completes the link. */
static int cucorei_nvjitlink_link_inputs(void *argument) {
    cucorei_nvjitlink_job *job = (cucorei_nvjitlink_job *)argument;
    const cucorei_build *build = job->build;
    /* This table is indexed by cucore_code_kind. */
    static const int types[] = {CUCOREI_NVJITLINK_INPUT_CUBIN,  CUCOREI_NVJITLINK_INPUT_PTX,
                                CUCOREI_NVJITLINK_INPUT_LTOIR,  CUCOREI_NVJITLINK_INPUT_FATBIN,
                                CUCOREI_NVJITLINK_INPUT_OBJECT, CUCOREI_NVJITLINK_INPUT_LIBRARY};
    char name[CUCOREI_LINK_INPUT_NAME_SIZE];
    int result = cucorei_nvjitlink.Create(&job->linker, (uint32_t)job->count, job->flags);
    for (size_t i = 0; i < build->input_count && !result; i++) {
        const cucore_code *input = build->inputs[i];
        result = cucorei_nvjitlink.AddData(job->linker, types[input->kind], input->bytes,
                                           cucorei_link_input_size(input),
                                           cucorei_link_input_name(input, i, name));
    }
    return result ? result : cucorei_nvjitlink.Complete(job->linker);
}

/* Creates code from the output of a completed link. */
static cucore_status cucorei_nvjitlink_get_output(const cucorei_build *build,
                                                  cucorei_nvJitLinkHandle linker,
                                                  cucore_code **code) {
    bool is_ptx = build->target.kind == CUCORE_CODE_PTX;
    size_t size = 0;
    cucorei_nvJitLinkResult result = is_ptx ? cucorei_nvjitlink.GetLinkedPtxSize(linker, &size)
                                            : cucorei_nvjitlink.GetLinkedCubinSize(linker, &size);
    CUCOREI_TRY(cucorei_build_check_result(build, result, "measuring nvJitLink's output", ""));
    CUCOREI_TRY(cucorei_build_new_output(build, build->target.kind, size, code));
    char *bytes = (*code)->bytes;
    result = is_ptx ? cucorei_nvjitlink.GetLinkedPtx(linker, bytes)
                    : cucorei_nvjitlink.GetLinkedCubin(linker, bytes);
    CUCOREI_TRY(cucorei_build_check_result(build, result, "reading nvJitLink's output", ""));
    if (is_ptx) (*code)->size = strlen(bytes);
    return CUCORE_OK;
}

/* Returns the architecture that nvJitLink links for. The last flag that names one decides. */
static unsigned long cucorei_nvjitlink_find_arch(const char **flags, int count) {
    const char *prefix = "-arch=sm_";
    unsigned long arch = 0;
    for (int i = 0; i < count; i++)
        if (strncmp(flags[i], prefix, strlen(prefix)) == 0)
            arch = strtoul(flags[i] + strlen(prefix), NULL, 10);
    return arch;
}

/* Whether any version of nvJitLink might link a cubin of one architecture for another. */
static bool cucorei_arch_may_link_for(unsigned long arch, unsigned long wanted) {
    /* These are embedded chips, which share no code with the rest of their major version. */
    static const unsigned long apart[] = {53, 62, 72, 87, 88, 101};
    if (arch == wanted) return true;
    for (size_t i = 0; i < CUCOREI_COUNT(apart); i++)
        if (arch == apart[i] || wanted == apart[i]) return false;
    return arch / 10 == wanted / 10 && arch < wanted;
}

/* Refuses cubins that cannot suit the architecture. When nvJitLink 12.9 or 13.0 refuses one itself,
 * it keeps a lock, and each later link on another thread waits for ever. */
static cucore_status cucorei_nvjitlink_check_cubins(const cucorei_build *build,
                                                    unsigned long wanted) {
    for (size_t i = 0; i < build->input_count; i++) {
        const cucore_code *input = build->inputs[i];
        if (input->kind != CUCORE_CODE_CUBIN) continue;
        unsigned arch = cucorei_cubin_get_arch(cucorei_bytes_at(input->bytes, input->size)).number;
        if (!arch || cucorei_arch_may_link_for(arch, wanted)) continue;
        return CUCOREI_FAIL(CUCORE_ERROR_COMPILE,
                            "input %zu is a cubin for sm_%u, but the link is for sm_%lu; compile "
                            "it for that, or to PTX",
                            i, arch, wanted);
    }
    return CUCORE_OK;
}

/* Appends to the message of a failed link that an input has nothing for its architecture, if so. */
static void cucorei_link_explain_archs(const cucorei_build *build, unsigned wanted, char *text,
                                       size_t capacity) {
    for (size_t i = 0; i < build->input_count; i++) {
        const cucore_code *input = build->inputs[i];
        if (cucorei_code_may_suit(input, wanted)) continue;
        cucorei_message_append(text, capacity, "; input %zu has ", i);
        cucorei_code_append_archs(input, text, capacity);
        cucorei_message_append(text, capacity,
                               ", but the link is for sm_%u: compile it with nvcc -arch=sm_%u",
                               wanted, wanted);
        return;
    }
}

static cucore_status cucorei_nvjitlink_run(cucorei_build *build, const char **flags, int count,
                                           cucore_code **code) {
    cucorei_nvjitlink_job job = {build, flags, count, NULL};
    unsigned long arch = cucorei_nvjitlink_find_arch(flags, count);
    cucorei_nvJitLinkResult result = 0;
    char hint[768] = "";
    CUCOREI_TRY(cucorei_nvjitlink_check_cubins(build, arch));
    CUCOREI_TRY(cucorei_tool_run(cucorei_nvjitlink_link_inputs, &job, &result));
    cucorei_nvJitLinkHandle linker = job.linker;
    if (result) cucorei_link_explain_archs(build, (unsigned)arch, hint, sizeof hint);
    for (int i = 0; result && i < count; i++)
        cucorei_message_append(hint, sizeof hint, "%s %s", i ? "" : "; its options were", flags[i]);
    cucorei_nvjitlink_read_log(build, linker, cucorei_nvjitlink.GetErrorLogSize,
                               cucorei_nvjitlink.GetErrorLog);
    cucorei_nvjitlink_read_log(build, linker, cucorei_nvjitlink.GetInfoLogSize,
                               cucorei_nvjitlink.GetInfoLog);
    cucore_status status = cucorei_build_check_result(build, result, "nvJitLink", hint);
    if (status == CUCORE_OK) status = cucorei_nvjitlink_get_output(build, linker, code);
    if (linker) cucorei_nvjitlink.Destroy(&linker);
    return status;
}

static cucore_status cucorei_link_with_nvjitlink(cucorei_build *build, cucore_code **code) {
    cucorei_blob flags = {NULL, 0, 0, false};
    int count = 0;
    cucorei_nvjitlink_add_flags(build, &flags);
    const char **list = cucorei_blob_list_strings(&flags, &count);
    cucore_status status =
        list ? cucorei_nvjitlink_run(build, list, count, code) : CUCORE_ERROR_OUT_OF_MEMORY;
    cucorei_alloc_free(list);
    cucorei_alloc_free(flags.data);
    return status;
}

static int cucorei_nvjitlink_try_flag(void *flag) {
    const char *flags[] = {(const char *)flag};
    cucorei_nvJitLinkHandle linker = NULL;
    int result = cucorei_nvjitlink.Create(&linker, 1, flags);
    if (linker) cucorei_nvjitlink.Destroy(&linker);
    return result;
}

/* Whether nvJitLink can link for the context's own device, which may be newer than it is, and for
 * its driver, which may be older. */
static bool cucorei_nvjitlink_suits(const cucorei_build *build) {
    char flag[32];
    int result = 0;
    if (build->target.is_explicit) return true;
    if ((int)cucorei_nvjitlink.major > cucorei_driver.version / 1000) return false;
    snprintf(flag, sizeof flag, "-arch=sm_%s", build->target.arch);
    return cucorei_tool_run(cucorei_nvjitlink_try_flag, flag, &result) != CUCORE_OK || !result;
}

/* The options of one link by the driver, and the buffers into which the driver writes its logs.
 * They must last until the link state is destroyed. */
typedef struct cucorei_driver_link {
    unsigned count; /* how many options and values are in use */
    cucorei_CUjit_option options[8];
    void *values[8];
    char errors[16384], notes[16384];
} cucorei_driver_link;

/* Adds an option, unless its value is 0, which leaves the driver's default in place. */
static void cucorei_driver_link_add_option(cucorei_driver_link *link, int option, uintptr_t value) {
    if (!value) return;
    link->options[link->count] = option;
    link->values[link->count] = (void *)value;
    link->count++;
}

static void cucorei_driver_link_add_options(const cucorei_build *build, cucorei_driver_link *link) {
    char *suffix = NULL;
    uintptr_t arch = strtoul(build->target.arch, &suffix, 10);
    if (*suffix == 'a') arch += CUCOREI_CU_COMPUTE_ACCELERATED_TARGET_BASE;
    if (*suffix == 'f') arch += CUCOREI_CU_COMPUTE_FAMILY_TARGET_BASE;
    cucorei_driver_link_add_option(link, CUCOREI_CU_JIT_ERROR_LOG_BUFFER, (uintptr_t)link->errors);
    cucorei_driver_link_add_option(link, CUCOREI_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                                   sizeof link->errors - 1);
    cucorei_driver_link_add_option(link, CUCOREI_CU_JIT_INFO_LOG_BUFFER, (uintptr_t)link->notes);
    cucorei_driver_link_add_option(link, CUCOREI_CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
                                   sizeof link->notes - 1);
    cucorei_driver_link_add_option(link, CUCOREI_CU_JIT_TARGET,
                                   build->target.is_explicit ? arch : 0);
    cucorei_driver_link_add_option(link, CUCOREI_CU_JIT_MAX_REGISTERS,
                                   build->options.max_registers);
    cucorei_driver_link_add_option(link, CUCOREI_CU_JIT_GENERATE_DEBUG_INFO, build->options.debug);
    cucorei_driver_link_add_option(link, CUCOREI_CU_JIT_GENERATE_LINE_INFO,
                                   build->options.line_info);
}

/* Adds every input to the driver's linker, and completes the link. *cubin belongs to the linker. */
static cucorei_CUresult cucorei_driver_link_inputs(const cucorei_build *build,
                                                   cucorei_CUlinkState linker, void **cubin,
                                                   size_t *size) {
    /* This table is indexed by cucore_code_kind. LTO-IR never gets here. */
    static const int types[] = {
        CUCOREI_CU_JIT_INPUT_CUBIN,     CUCOREI_CU_JIT_INPUT_PTX,    -1,
        CUCOREI_CU_JIT_INPUT_FATBINARY, CUCOREI_CU_JIT_INPUT_OBJECT, CUCOREI_CU_JIT_INPUT_LIBRARY};
    char name[CUCOREI_LINK_INPUT_NAME_SIZE];
    for (size_t i = 0; i < build->input_count; i++) {
        const cucore_code *input = build->inputs[i];
        cucorei_CUresult result = CUCOREI_ASSEMBLING(
            LinkAddData, (linker, types[input->kind], input->bytes, cucorei_link_input_size(input),
                          cucorei_link_input_name(input, i, name), 0, NULL, NULL));
        if (result) return result;
    }
    return CUCOREI_ASSEMBLING(LinkComplete, (linker, cubin, size));
}

/* Links the inputs with the driver, and appends the driver's logs to the build's. */
static cucore_status cucorei_driver_link_run(cucorei_build *build, cucorei_driver_link *link,
                                             cucore_code **code) {
    CUCOREI_ASSERT_CURRENT(build->context->state->handle);
    CUCOREI_ASSERT_RELAXED();
    cucorei_CUlinkState linker = NULL;
    void *cubin = NULL;
    size_t size = 0;
    cucorei_driver_link_add_options(build, link);
    CUCOREI_TRY(CUCOREI_CU(LinkCreate, (link->count, link->options, link->values, &linker)));
    cucorei_CUresult result = cucorei_driver_link_inputs(build, linker, &cubin, &size);
    /* The driver can log an undefined symbol and still report success. */
    if (!result && strstr(link->errors, "error")) result = CUCOREI_CUDA_ERROR_INVALID_IMAGE;
    cucorei_blob_append(&build->log, link->errors, strlen(link->errors));
    cucorei_blob_append(&build->log, link->notes, strlen(link->notes));
    cucore_status status = result && !link->errors[0]
                               ? cucorei_result_check(result, "the driver's linker")
                               : cucorei_build_check_result(build, result, "", "");
    if (status == CUCORE_OK)
        status = cucorei_build_new_output(build, CUCORE_CODE_CUBIN, size, code);
    if (status == CUCORE_OK && cubin) memcpy((*code)->bytes, cubin, size);
    cucorei_cu.LinkDestroy(linker);
    return status;
}

/* Returns why the driver's linker cannot do this build, as the end of a sentence, or NULL if it
 * can. */
static const char *cucorei_driver_link_obstacle(const cucorei_build *build) {
    if (build->lto) return "takes no LTO-IR";
    if (!build->context) return "needs a context";
    bool has_flags = build->options.flags && *build->options.flags;
    if (has_flags && build->options.language != CUCORE_LANGUAGE_NVVM) return "takes no flags";
    return NULL;
}

static cucore_status cucorei_link_with_driver(cucorei_build *build, cucore_code **code) {
    cucorei_scope scope;
    cucorei_build_forgo_cache(build, "the driver's linker made it, which has a cache of its own");
    CUCOREI_TRY(cucorei_driver_need());
    cucorei_driver_link *link = (cucorei_driver_link *)cucorei_alloc_zeroed(sizeof *link);
    CUCOREI_GOT(link);
    cucore_status status = cucorei_scope_enter(build->context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(&scope, cucorei_driver_link_run(build, link, code));
    cucorei_alloc_free(link);
    return status;
}

/* Refuses the part of a fatbin that a linker would choose, and then silently leave out. */
static cucore_status cucorei_link_check_part(void *argument, const cucorei_image_part *part) {
    const cucorei_build *build = (const cucorei_build *)argument;
    unsigned arch = cucorei_arch_parse(build->target.arch).number;
    if (!part->is_linked || !cucorei_arch_may_link_for(part->arch.number, arch)) return CUCORE_OK;
    return CUCOREI_INVALID("the fatbin's code for sm_%u is linked already; compile it with nvcc "
                           "-dc, or -rdc=true",
                           part->arch.number);
}

static cucore_status cucorei_link_check_fatbins(cucorei_build *build) {
    for (size_t i = 0; i < build->input_count && !build->lto; i++) {
        if (build->inputs[i]->kind != CUCORE_CODE_FATBIN) continue;
        cucore_status status =
            cucorei_code_each_part(build->inputs[i], cucorei_link_check_part, build);
        if (status != CUCORE_OK) return cucorei_error_blame("input", i, status);
    }
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_build_link(cucorei_build *build, cucore_code **code) {
    const char *obstacle = cucorei_driver_link_obstacle(build);
    if (build->use_driver && obstacle)
        return CUCOREI_UNSUPPORTED("the driver's linker %s", obstacle);
    CUCOREI_TRY(cucorei_link_check_definitions(build->inputs, build->input_count));
    CUCOREI_TRY(cucorei_link_check_fatbins(build));
    bool use_nvjitlink = false;
    if (!build->use_driver) {
        /* A missing nvJitLink is an error only if the driver cannot take its place. */
        bool optional = !obstacle;
        cucore_status status = cucorei_build_use_tool(build, CUCOREI_LIBRARY_NVJITLINK, optional);
        if (status != CUCORE_OK && !optional) return status;
        use_nvjitlink = status == CUCORE_OK && (!optional || cucorei_nvjitlink_suits(build));
    }
    CUCOREI_TRY(use_nvjitlink ? cucorei_link_with_nvjitlink(build, code)
                              : cucorei_link_with_driver(build, code));
    for (size_t i = 0; i < build->input_count; i++) {
        const cucorei_blob *names = &build->inputs[i]->names;
        if (names->size) cucorei_blob_append(&(*code)->names, names->data, names->size);
    }
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_build_assemble_ptx(cucorei_build *build, cucore_code **code) {
    cucore_code *ptx = *code;
    if (build->target.kind != CUCORE_CODE_CUBIN) return CUCORE_OK;
    *code = NULL;
    build->inputs = &ptx;
    build->input_count = 1;
    cucore_status status = cucorei_build_link(build, code);
    build->inputs = NULL;
    build->input_count = 0;
    return cucorei_object_discard(ptx, status);
}
