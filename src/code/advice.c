#include "internal.h"

/* ---- Saying what to do about a failure of NVRTC ----
 *
 * The message is NVRTC's first error. Where that hides the real cause, advice is appended to it. */

/* Appends the requested architecture, and those that NVRTC supports, to a message. */
static void cucorei_nvrtc_explain_arch(const char *arch, char *text, size_t capacity) {
    cucorei_nvrtc_archs known;
    cucorei_nvrtc_get_archs(&known);
    cucorei_message_append(text, capacity, "; arch is %s, and NVRTC %d.%d knows", arch,
                           cucorei_nvrtc_version.major, cucorei_nvrtc_version.minor);
    for (int i = 0; i < known.count; i++)
        cucorei_message_append(text, capacity, " sm_%d", known.numbers[i]);
}

/* Fails with a clearer message if the log's first error was caused by a header that is UTF-16, or
 * has a byte order mark and was not found by the scan. NVRTC reports either only as an unrecognized
 * token. Not every version quotes the line, so this function reads the start of the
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
    bool is_utf16 = cucorei_text_has_utf16_bom(cucorei_bytes_at(text, text_size));
    if (!is_utf16 && cucorei_text_skip_bom(text) == text) return CUCORE_OK;
    cucorei_error_set(CUCORE_ERROR_COMPILE, result,
                      "header \"%s\" %s, which NVRTC cannot read; save it as UTF-8 with no mark",
                      path, is_utf16 ? "is UTF-16" : "has a byte order mark");
    return CUCORE_ERROR_COMPILE;
}

/* Returns whether the name at `name` is that of one of NVIDIA's headers, or of one of ours that
 * needs libcu++. */
static bool cucorei_header_is_nvidias(const char *name) {
    static const char *const starts[] = {
        "cuda", "cooperative_groups", "cub/", "thrust/", "mma.h\"", "crt/", "nv/", "vector_"};
    for (size_t i = 0; i < CUCOREI_COUNT(starts); i++)
        if (strncmp(name, starts[i], strlen(starts[i])) == 0) return true;
    return false;
}

/* Appends advice about a header that is missing, or about a toolkit of the wrong version. */
static void cucorei_nvrtc_explain_headers(const cucorei_include_scan *scan, const char *error,
                                          char *text, size_t capacity) {
    const char *complaint = "cannot open source file \"";
    const char *missing = strstr(error, complaint);
    int major = cucorei_nvrtc_version.major;
    if (missing && cucorei_header_is_nvidias(missing + strlen(complaint)))
        cucorei_message_append(
            text, capacity,
            "\nIf that name is right, NVIDIA's headers for NVRTC %d are missing or "
            "incomplete: set CUDA_HOME to a toolkit, or `%s`",
            major, cucorei_nvrtc_pip_command(major));
    else if (missing)
        cucorei_message_append(text, capacity,
                               "\nAdd the header's folder to include_dirs. If only the host needs "
                               "it, as with <vector>, put it under #ifndef __CUDACC_RTC__");
    else if (scan->has_includes && scan->toolkit->major && scan->toolkit->major != major)
        cucorei_message_append(text, capacity,
                               "\nNVRTC is of CUDA %d, but the only headers that were found are of "
                               "CUDA %d: set CUDA_HOME to a matching toolkit, or `%s`",
                               major, scan->toolkit->major, cucorei_nvrtc_pip_command(major));
    if (scan->header_with_cr)
        cucorei_message_append(text, capacity,
                               "\n\"%s\" has lines that end in CR alone; save it with LF or CR LF",
                               scan->header_with_cr->path);
}

/* Returns whether a source looks like the path of a file: one line, with a file's usual ending. */
static bool cucorei_source_is_a_path(const char *source) {
    const char *dot = strrchr(source, '.');
    return dot && !strpbrk(source, "\n;{") && (strcmp(dot, ".cu") == 0 || strcmp(dot, ".cuh") == 0);
}

CUCOREI_SHARED cucore_status cucorei_nvrtc_explain_failure(const cucorei_include_scan *scan,
                                                           cucorei_nvrtcResult result) {
    const cucorei_build *build = scan->build;
    const char *log = build->log.data;
    const char *arch = build->target.arch;
    char error[CUCOREI_MESSAGE_SIZE], advice[768] = "";
    int length = 0;
    CUCOREI_TRY(cucorei_nvrtc_check_header_bom(log, result));
    const char *first = cucorei_diagnostic_find_first_error(log, &length);
    snprintf(error, sizeof error, "%.*s", length, first);
    if (strstr(error, "as a __host__ function"))
        cucorei_message_append(
            advice, sizeof advice,
            "\nNVRTC takes no host code. Of CUB, include only cub/block/ and cub/warp/");
    if (strstr(error, "\"uint\" is undefined"))
        cucorei_message_append(advice, sizeof advice,
                               "\nUnlike nvcc, NVRTC needs <sys/types.h> for that");
    if (build->options.arch && strstr(log, "--gpu-architecture"))
        cucorei_nvrtc_explain_arch(build->options.arch, advice, sizeof advice);
    cucorei_arch target = cucorei_arch_parse(arch);
    if (strstr(error, "not supported on .target") && target.number >= 90 && !target.suffix)
        cucorei_message_append(advice, sizeof advice,
                               "\nAn instruction that only this chip has needs the arch sm_%sa",
                               arch);
    if (cucorei_source_is_a_path((const char *)build->source.data))
        cucorei_message_append(
            advice, sizeof advice,
            "\nThe source looks like a path; cucore_code_compile_file takes one");
    if ((build->options.line_info || build->options.debug) && strchr(build->name, '"'))
        cucorei_message_append(advice, sizeof advice,
                               "\nline_info and debug cannot record a path with a quotation mark");
    cucorei_nvrtc_explain_headers(scan, error, advice, sizeof advice);
    return cucorei_build_check_result(build, result, "nvrtcCompileProgram", advice);
}
