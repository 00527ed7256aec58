#include "internal.h"

/* ---- The state of one compilation or link ----
 *
 * A build is one call of cucore_code_compile, one of its variants, or cucore_code_link. This file
 * has what the tools (NVRTC, libNVVM and the linkers) have in common: choosing the target,
 * collecting flags, keeping the log and turning it into an error message. */

/* Sets the target's architecture from text such as "sm_90a" or "compute_90". */
static cucore_status cucorei_target_parse_arch(const char *arch, cucorei_build_target *target) {
    bool is_virtual = strncmp(arch, "compute_", strlen("compute_")) == 0;
    const char *number = "";
    if (is_virtual)
        number = arch + strlen("compute_");
    else if (strncmp(arch, "sm_", strlen("sm_")) == 0)
        number = arch + strlen("sm_");
    size_t digits = strspn(number, "0123456789");
    if (digits < 2 || digits > 4 || strlen(number) > digits + 1)
        return CUCOREI_INVALID("arch \"%.64s\" is not of the form sm_90 or compute_90", arch);
    if (is_virtual && target->kind == CUCORE_CODE_CUBIN)
        return CUCOREI_INVALID("arch %s gives no cubin; say sm_%s, or make the target PTX", arch,
                               number);
    snprintf(target->arch, sizeof target->arch, "%s", number);
    target->is_explicit = true;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_build_choose_target(cucorei_build *build) {
    const cucore_context *context = build->context;
    cucorei_build_target *target = &build->target;
    int major = 0, minor = 0;
    target->kind = build->options.target;
    if ((unsigned)target->kind > CUCORE_CODE_LTOIR)
        return CUCOREI_INVALID("the target must be cubin, PTX or LTO-IR, not kind %d",
                               (int)target->kind);
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    if (build->options.arch) return cucorei_target_parse_arch(build->options.arch, target);
    if (!context)
        return CUCOREI_INVALID("context is NULL and options name no arch; give one of them");
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_device_get_capability(context->state->device, &major, &minor));
    snprintf(target->arch, sizeof target->arch, "%d", 10 * major + minor);
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_flags_add_number(cucorei_blob *flags, const char *prefix,
                                             unsigned number) {
    char digits[16];
    snprintf(digits, sizeof digits, "%02u", number); /* two digits at least, for c++03 */
    if (number) cucorei_blob_append_string(flags, prefix, digits);
}

CUCOREI_SHARED void cucorei_flags_add_switch(cucorei_blob *flags, bool set, const char *flag) {
    if (set) cucorei_blob_append_string(flags, "", flag);
}

CUCOREI_SHARED void cucorei_flags_add_fast_math(cucorei_blob *flags, bool set) {
    static const char *const parts[] = {"-ftz=1", "-prec-div=0", "-prec-sqrt=0", "-fma=1", NULL};
    if (set) cucorei_blob_append_strings(flags, "", parts);
}

CUCOREI_SHARED char *cucorei_build_open_log(cucorei_build *build, size_t size) {
    char *text = cucorei_blob_extend(&build->log, size);
    return text ? (char *)memset(text, 0, size) : NULL;
}

CUCOREI_SHARED void cucorei_build_close_log(cucorei_build *build) {
    if (build->log.data) build->log.size = strlen(build->log.data);
}

/* Returns whether the text at `at` is `word` used as a diagnostic's severity, as in "error:",
 * "fatal   :" or "warning #177-D:". The same word in a file's name does not count. */
static bool cucorei_diagnostic_has_severity(const char *at, const char *word) {
    if (strncmp(at, word, strlen(word)) != 0) return false;
    at += strlen(word);
    at += strspn(at, " ");
    return *at == ':' || *at == '#';
}

/* Returns whether a line of a log starts an error. An indented line is quoted source, and never
 * does. */
static bool cucorei_diagnostic_is_error(const char *line) {
    if (*line == ' ') return false;
    for (const char *at = line; *at && *at != '\n'; at++) {
        bool starts_word = at == line || at[-1] == ' ';
        if (!starts_word) continue;
        if (cucorei_diagnostic_has_severity(at, "warning")) return false;
        if (cucorei_diagnostic_has_severity(at, "error") ||
            cucorei_diagnostic_has_severity(at, "fatal"))
            return true;
    }
    return false;
}

CUCOREI_SHARED const char *cucorei_diagnostic_find_first_error(const char *log, int *length) {
    const char *line = log;
    while (*line && !cucorei_diagnostic_is_error(line)) {
        line += strcspn(line, "\n");
        if (*line == '\n') line++;
    }
    if (!*line) line = log;
    const char *end = strstr(line, "\n\n");
    if (!end) end = line + strlen(line);
    while (end > line && end[-1] == '\n') end--;
    *length = (int)CUCOREI_MIN((size_t)(end - line), (size_t)CUCOREI_MESSAGE_SIZE);
    return line;
}

CUCOREI_SHARED cucore_status cucorei_build_check_result(const cucorei_build *build, int result,
                                                        const char *what, const char *hint) {
    int length = 0;
    if (build->log.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    if (!result) return CUCORE_OK;
    const char *error =
        build->log.size ? cucorei_diagnostic_find_first_error(build->log.data, &length) : NULL;
    if (error)
        cucorei_error_set(CUCORE_ERROR_COMPILE, result, "%.*s%s", length, error, hint);
    else
        cucorei_error_set(CUCORE_ERROR_COMPILE, result, "%s failed with result %d%s", what, result,
                          hint);
    return CUCORE_ERROR_COMPILE;
}

CUCOREI_SHARED cucore_status cucorei_build_new_output(const cucorei_build *build,
                                                      cucore_code_kind kind, size_t size,
                                                      cucore_code **code) {
    if (size <= 1)
        return CUCOREI_INVALID(
            "the compiler made no code of the target's kind; the flags ask for another");
    CUCOREI_TRY(cucorei_code_new(kind, size, build->options.label, code));
    if (kind == CUCORE_CODE_PTX) (*code)->size--;
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_headers_hash(cucorei_hash *hash, const cucore_header *header) {
    for (; header && header->name; header++) {
        cucorei_hash_text(hash, header->name);
        cucorei_hash_text(hash, cucorei_text_skip_bom(header->source));
    }
}

CUCOREI_SHARED CUCOREI_PRINTF(2) void cucorei_build_forgo_cache(cucorei_build *build,
                                                                const char *format, ...) {
    va_list arguments;
    if (!build->cacheable) return;
    build->cacheable = false;
    va_start(arguments, format);
    cucorei_message_format(build->why_not_cached, sizeof build->why_not_cached, format, arguments);
    va_end(arguments);
}

CUCOREI_SHARED cucore_status cucorei_build_use_tool(cucorei_build *build, cucorei_library name,
                                                    bool quietly) {
    const char *path = cucorei_tools[name].path;
    CUCOREI_TRY(cucorei_tool_need(name, quietly));
    if (!build->cacheable) return CUCORE_OK;
    cucorei_blob unread = {NULL, 0, 0, false};
    cucorei_probe probe = cucorei_probe_take(path, name, &unread);
    /* If the file has changed since loading, the probe does not describe the tool that runs. */
    const cucorei_hash *loaded = &cucorei_tools[name].stamp;
    if (probe.kind != (uint64_t)name || memcmp(&probe.value, loaded, sizeof *loaded) != 0)
        cucorei_build_forgo_cache(build, "\"%s\" has changed since it was loaded", path);
    cucorei_build_add_probe(build, probe, path);
    return CUCORE_OK;
}
