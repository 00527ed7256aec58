#pragma once
#include "code.c"
#include "flags.c"

/* ---- Compiling with NVRTC ---- */

static cucore_status cucorei_nvrtc_status(cucorei_nvrtcResult result) {
    return result == CUCOREI_NVRTC_ERROR_OUT_OF_MEMORY ? CUCORE_ERROR_OUT_OF_MEMORY
                                                       : CUCORE_ERROR_COMPILE;
}

static cucore_status cucorei_nvrtc_checked(cucorei_nvrtcResult result, const char *what) {
    if (result == CUCOREI_NVRTC_SUCCESS) return CUCORE_OK;
    cucorei_set_error(cucorei_nvrtc_status(result), result, "%s failed with nvrtcResult %d", what,
                      result);
    return cucorei_nvrtc_status(result);
}

#define CUCOREI_NVRTC(name, arguments) \
    cucorei_nvrtc_checked(cucorei_nvrtc.name arguments, "nvrtc" #name)

/* Whether a line starts a diagnostic that is an error. Quoted source is indented. */
static bool cucorei_is_error_line(const char *line) {
    for (const char *at = line; *line != ' ' && *at && *at != '\n'; at++) {
        if (strncmp(at, "warning", 7) == 0 && at > line && at[-1] == ' ') return false;
        if (strncmp(at, "error", 5) == 0 && at > line && at[-1] == ' ') return true;
    }
    return false;
}

/* The first error and its quoted source, so that warnings do not crowd it out of a message. */
static const char *cucorei_first_error(const char *log, int *length) {
    const char *line = log;
    while (*line && !cucorei_is_error_line(line)) {
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    if (!*line) line = log;
    const char *end = strstr(line, "\n\n");
    if (!end) end = line + strlen(line);
    while (end > line && end[-1] == '\n') end--;
    *length = (int)CUCOREI_MIN((size_t)(end - line), (size_t)CUCOREI_MESSAGE_SIZE);
    return line;
}

static cucore_status cucorei_report_compilation(cucorei_nvrtcResult result, const char *log,
                                                const cucore_compile_options *options) {
    if (*log && options->log) {
        cucorei_callback saved = cucorei_callback_begin();
        options->log(options->user, log);
        cucorei_callback_end(saved);
    }
    if (result == CUCOREI_NVRTC_SUCCESS || !*log)
        return cucorei_nvrtc_checked(result, "nvrtcCompileProgram");
    char hint[512] = "";
    int length = 0;
    const char *error = cucorei_first_error(log, &length);
    if (options->arch && strstr(log, "--gpu-architecture"))
        cucorei_explain_arch(options->arch, hint, sizeof hint);
    cucorei_set_error(cucorei_nvrtc_status(result), result, "%.*s%s", length, error, hint);
    return cucorei_nvrtc_status(result);
}

static cucore_status cucorei_run_compiler(cucorei_nvrtcProgram program,
                                          const cucorei_strings *flags,
                                          const cucore_compile_options *options) {
    size_t size = 0;
    for (const char *const *name = options->name_expressions; name && *name; name++) {
        if (!**name) return CUCOREI_INVALID("a name expression is empty");
        CUCOREI_TRY(CUCOREI_NVRTC(AddNameExpression, (program, *name)));
    }
    cucorei_nvrtcResult result =
        cucorei_nvrtc.CompileProgram(program, (int)flags->count, (const char *const *)flags->items);
    CUCOREI_TRY(CUCOREI_NVRTC(GetProgramLogSize, (program, &size)));
    char *log = (char *)cucorei_allocate(size + 1);
    CUCOREI_GOT(log);
    cucore_status status = CUCOREI_NVRTC(GetProgramLog, (program, log));
    if (status == CUCORE_OK) status = cucorei_report_compilation(result, log, options);
    cucorei_free(log);
    return status;
}

/* Writes the pairs of names to `pairs` if that is not NULL, and counts their bytes. */
static cucore_status cucorei_pair_names(cucorei_nvrtcProgram program, const char *const *names,
                                        char *pairs, size_t *size) {
    for (*size = 0; *names; names++) {
        const char *pair[2] = {*names, NULL};
        CUCOREI_TRY(CUCOREI_NVRTC(GetLoweredName, (program, pair[0], &pair[1])));
        for (int i = 0; i < 2; i++) {
            if (pairs) memcpy(pairs + *size, pair[i], strlen(pair[i]) + 1);
            *size += strlen(pair[i]) + 1;
        }
    }
    return CUCORE_OK;
}

static cucore_status cucorei_keep_names(cucorei_nvrtcProgram program, const char *const *names,
                                        cucore_code *code) {
    size_t size = 0;
    if (!names) return CUCORE_OK;
    CUCOREI_TRY(cucorei_pair_names(program, names, NULL, &size));
    CUCOREI_GOT(code->names = (char *)cucorei_allocate(size + 1));
    return cucorei_pair_names(program, names, code->names, &size);
}

static cucore_status cucorei_take_output(cucorei_nvrtcProgram program, cucore_code_kind kind,
                                         const cucore_compile_options *options,
                                         cucore_code **code) {
    const struct {
        cucorei_nvrtcResult (*size)(cucorei_nvrtcProgram, size_t *);
        cucorei_nvrtcResult (*bytes)(cucorei_nvrtcProgram, char *);
    } getters[] = {{cucorei_nvrtc.GetCUBINSize, cucorei_nvrtc.GetCUBIN},
                   {cucorei_nvrtc.GetPTXSize, cucorei_nvrtc.GetPTX},
                   {cucorei_nvrtc.GetLTOIRSize, cucorei_nvrtc.GetLTOIR}};
    cucore_code *fresh = NULL;
    size_t size = 0;
    CUCOREI_TRY(
        cucorei_nvrtc_checked(getters[kind].size(program, &size), "measuring NVRTC's output"));
    if (size <= 1)
        return CUCOREI_INVALID(
            "NVRTC made no code of the target's kind; the flags ask for another");
    CUCOREI_TRY(cucorei_new_code(kind, size, options->label, &fresh));
    if (kind == CUCORE_CODE_PTX) fresh->size--; /* NVRTC counts its NUL */
    cucore_status status =
        cucorei_nvrtc_checked(getters[kind].bytes(program, fresh->bytes), "reading NVRTC's output");
    if (status == CUCORE_OK) status = cucorei_keep_names(program, options->name_expressions, fresh);
    if (status != CUCORE_OK) return cucorei_discard(fresh, status);
    *code = fresh;
    return CUCORE_OK;
}

/* NVRTC takes the name for a path, and looks for headers beside it. A label is no path. */
static void cucorei_source_name(const char *label, char *name, size_t capacity) {
    snprintf(name, capacity, "%s", label && *label ? label : "source");
    for (; *name; name++)
        if ((unsigned char)*name < ' ' || strchr("/\\\"", *name)) *name = '_';
}

static cucore_status cucorei_compile_program(const char *source, const cucorei_strings *flags,
                                             cucore_code_kind kind,
                                             const cucore_compile_options *options,
                                             cucore_code **code) {
    cucorei_nvrtcProgram program = NULL;
    char name[128];
    cucorei_source_name(options->label, name, sizeof name);
    CUCOREI_TRY(CUCOREI_NVRTC(CreateProgram, (&program, source, name, 0, NULL, NULL)));
    cucore_status status = cucorei_run_compiler(program, flags, options);
    if (status == CUCORE_OK) status = cucorei_take_output(program, kind, options, code);
    cucorei_nvrtc.DestroyProgram(&program);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_compile(cucore_context *context, const char *source,
                                                const cucore_compile_options *options,
                                                cucore_code **code) {
    cucore_compile_options defaults;
    cucorei_strings flags = {NULL, 0, 0, false};
    cucorei_target target;
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(source);
    if (!options) options = (cucore_compile_options *)memset(&defaults, 0, sizeof defaults);
    cucorei_bytes text = cucorei_bytes_at(source, strlen(source));
    CUCOREI_TRY(cucorei_check_code_size(text.size, "source"));
    CUCOREI_TRY(cucorei_clean_text(&text, "source"));
    CUCOREI_TRY(cucorei_choose_target(context, options, &target));
    cucore_status status = cucorei_make_flags(options, &target, &flags);
    if (status == CUCORE_OK)
        status =
            cucorei_compile_program((const char *)text.data, &flags, target.kind, options, code);
    cucorei_free_strings(&flags);
    return status;
}
