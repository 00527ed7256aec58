#include "internal.h"

/* ---- The headers that NVRTC gets in memory ----
 *
 * NVRTC looks for each included name among its headers in memory first, by its exact spelling.
 * Beside the program's own, it gets our standard headers there, unless an include folder has such a
 * file.
 *
 * It also needs help with three kinds of file: one that starts with a byte order mark, which it
 * cannot read; one that a file of the same name in the working folder would hide; and one that has
 * the name of a header in memory, such as a project's own "math.h". It gets a copy of each, named
 * by the file's path so that messages and neighbours stay right. Each #include of the file is
 * rewritten to that path, so the text with that line must be supplied too, and so on up to the
 * source. Where there is no line to rewrite, as with a macro, a one-line header of that name
 * forwards to the copy.
 *
 * Most sources have no such file, and NVRTC then reads all their headers itself. */

/* Appends the name under which a file's copy is supplied. Ordinary names do not start with "./". */
static void cucorei_supply_append_path(cucorei_blob *out, const cucorei_found_header *header) {
    if (!cucorei_path_is_absolute(header->path)) cucorei_blob_append_text(out, "./");
    cucorei_blob_append_text(out, header->path);
}

static void cucorei_supply_append_quoted_path(cucorei_blob *out,
                                              const cucorei_found_header *header) {
    bool has_quote = strchr(header->path, '"') != NULL;
    cucorei_blob_append_text(out, has_quote ? "<" : "\"");
    cucorei_supply_append_path(out, header);
    cucorei_blob_append_text(out, has_quote ? ">" : "\"");
}

/* Skips blanks, comments, and backslashes that continue the line. */
static const char *cucorei_line_skip_blanks(const char *at) {
    for (;;) {
        at = cucorei_scan_skip_blanks(at);
        size_t gap = *at == '\\' ? 1 + strspn(at + 1, " \t\r") : 0;
        if (!gap || at[gap] != '\n') return at;
        at += gap + 1;
    }
}

/* Returns where the name is on a line that is an #include, or NULL for any other line. */
static const char *cucorei_line_find_included_name(const char *line) {
    const char *at = cucorei_line_skip_blanks(line);
    bool is_digraph = strncmp(at, "%:", 2) == 0;
    if (*at != '#' && !is_digraph) return NULL;
    at = cucorei_line_skip_blanks(at + (is_digraph ? 2 : 1));
    size_t length = cucorei_scan_word_length(at);
    return cucorei_word_is(at, length, "include") ? cucorei_line_skip_blanks(at + length) : NULL;
}

/* Appends a header's text as a string, with each #include of a supplied file led to its copy. */
static void cucorei_supply_append_text(cucorei_include_scan *scan,
                                       const cucorei_found_header *header, const char *text,
                                       cucorei_blob *out) {
    while (*text && header->is_supplied) {
        const char *name = cucorei_line_find_included_name(text);
        size_t length = name ? cucorei_scan_copy_name(scan, name) : 0;
        const cucorei_found_header *included = NULL;
        bool is_hidden = false;
        if (length && name[length - 1])
            included =
                cucorei_scan_resolve(scan, scan->name, *name == '"' ? header : NULL, &is_hidden);
        if (included && included->is_supplied && !included->text) {
            cucorei_blob_append(out, text, (size_t)(name - text));
            cucorei_supply_append_quoted_path(out, included);
            text = name + length;
        }
        length = strcspn(text, "\n");
        if (text[length]) length++;
        cucorei_blob_append(out, text, length);
        text += length;
    }
    cucorei_blob_append_string(out, "", text);
}

static bool cucorei_folders_have_file(cucorei_include_scan *scan, const cucorei_blob *folders,
                                      const char *name) {
    CUCOREI_BLOB_EACH_STRING(folder, folders) {
        if (cucorei_path_join(scan->path, folder, strlen(folder), name) &&
            cucorei_file_exists(scan->path))
            return true;
    }
    return false;
}

/* The names that this file gives to headers in memory. Each table has a key for each name. */
typedef struct cucorei_supplied_names {
    cucorei_table standard;  /* those of our standard headers */
    cucorei_table forwarded; /* those of one-line headers, which win where a name is in both */
} cucorei_supplied_names;

/* Chooses each standard header that the program and the toolkit lack. */
static void cucorei_supply_choose_standard(cucorei_include_scan *scan, cucorei_table *chosen) {
    for (const cucore_header *header = cucorei_standard_headers(); header->name; header++) {
        uintptr_t key = cucorei_key_of_bytes(header->name, strlen(header->name));
        bool exists = cucorei_table_find(&scan->in_memory, key) ||
                      cucorei_folders_have_file(scan, &scan->folders, header->name) ||
                      (cucorei_toolkit_may_have(scan->toolkit, header->name) &&
                       cucorei_folders_have_file(scan, &scan->toolkit->folders, header->name));
        if (!exists) cucorei_scan_add_key(scan, chosen, key);
    }
}

/* Marks a header as supplied, and returns whether it was not before. */
static bool cucorei_supply_mark(cucorei_found_header *header) {
    bool is_new = !header->is_supplied;
    header->is_supplied = true;
    return is_new;
}

/* Marks what must be supplied for the sake of one #include, and adds a forwarding header to `out`
 * if it needs one. Returns whether that changed anything, since other includes may then need more.
 */
static bool cucorei_supply_consider(cucorei_include_scan *scan, const cucorei_include *include,
                                    cucorei_supplied_names *names, cucorei_blob *out) {
    const char *name = scan->names.data + include->name_at;
    uintptr_t key = cucorei_key_of_bytes(name, strlen(name));
    cucorei_found_header *header = include->header;
    bool is_forwarded = cucorei_table_find(&names->forwarded, key) != NULL;
    bool name_is_taken = is_forwarded || cucorei_table_find(&names->standard, key);
    bool needs_help = header->has_bom || include->is_hidden || name_is_taken;
    if (!needs_help && !header->is_supplied) return false;
    bool has_changed = cucorei_supply_mark(header);
    if (include->mention == CUCOREI_MENTION_PLAIN)
        return cucorei_supply_mark(include->includer) || has_changed;
    /* An absolute name may be the very name of the copy. */
    bool is_own_name = cucorei_path_is_absolute(name) && strcmp(name, header->path) == 0;
    if (is_own_name || is_forwarded) return has_changed;
    cucorei_scan_add_key(scan, &names->forwarded, key);
    cucorei_blob_append_string(out, "", name);
    cucorei_blob_append_text(out, "#include ");
    cucorei_supply_append_quoted_path(out, header);
    cucorei_blob_append_string(out, "", "\n");
    return true;
}

/* The includes were found from the source downwards, so going backwards takes few rounds. */
static void cucorei_supply_choose_files(cucorei_include_scan *scan, cucorei_supplied_names *names,
                                        cucorei_blob *out) {
    const cucorei_include *includes = (const cucorei_include *)(const void *)scan->includes.data;
    bool has_changed = true;
    while (has_changed && !scan->failed) {
        has_changed = false;
        for (size_t i = scan->includes.size / sizeof *includes; i > 0; i--)
            if (cucorei_supply_consider(scan, &includes[i - 1], names, out)) has_changed = true;
    }
}

/* Appends one of the program's headers, if it is in memory or must be supplied. */
static void cucorei_supply_append_header(cucorei_include_scan *scan,
                                         const cucorei_found_header *header, cucorei_blob *out) {
    cucorei_blob file = {NULL, 0, 0, false};
    if (header->text) {
        cucorei_blob_append_string(out, "", header->path);
        cucorei_supply_append_text(scan, header, header->text, out);
    } else if (header->is_supplied &&
               cucorei_blob_try_read_file(header->path, CUCORE_MAX_CODE_SIZE, &file)) {
        cucorei_supply_append_path(out, header);
        cucorei_blob_append(out, "", 1);
        cucorei_supply_append_text(scan, header, cucorei_text_skip_bom(file.data), out);
    }
    if (file.failed) scan->failed = true;
    cucorei_alloc_free(file.data);
}

/* Appends a standard header. The libcu++ of the first releases of CUDA 12 includes its own headers
 * by these same names, and would get ours. There each of ours therefore starts with its namesake.
 */
static void cucorei_supply_append_standard(cucorei_include_scan *scan, const cucore_header *header,
                                           cucorei_blob *out) {
    char namesake[64];
    snprintf(namesake, sizeof namesake, "cuda/std/%s", header->name);
    cucorei_blob_append_string(out, "", header->name);
    if (scan->toolkit->has_early_libcudacxx &&
        cucorei_folders_have_file(scan, &scan->toolkit->folders, namesake)) {
        cucorei_blob_append_text(out, "#include <");
        cucorei_blob_append_text(out, namesake);
        cucorei_blob_append_text(out, ">\n");
    }
    cucorei_blob_append_string(out, "", header->source);
}

CUCOREI_SHARED cucore_status cucorei_supply_texts(cucorei_include_scan *scan, bool with_standard,
                                                  cucorei_blob *source, cucorei_blob *headers) {
    cucorei_supplied_names names = {{NULL, 0, 0}, {NULL, 0, 0}};
    source->size = 0;
    headers->size = 0;
    if (with_standard && (scan->has_includes || scan->macro_includes.size))
        cucorei_supply_choose_standard(scan, &names.standard);
    cucorei_supply_choose_files(scan, &names, headers);
    if (scan->first->is_supplied)
        cucorei_supply_append_text(scan, scan->first, scan->first->text, source);
    for (const cucorei_found_header *header = scan->first->next; header; header = header->next)
        if (header->origin == CUCOREI_FROM_PROGRAM && header != scan->flags)
            cucorei_supply_append_header(scan, header, headers);
    for (const cucore_header *header = cucorei_standard_headers(); header->name; header++) {
        uintptr_t key = cucorei_key_of_bytes(header->name, strlen(header->name));
        if (cucorei_table_find(&names.standard, key) && !cucorei_table_find(&names.forwarded, key))
            cucorei_supply_append_standard(scan, header, headers);
    }
    cucorei_alloc_free(names.standard.entries);
    cucorei_alloc_free(names.forwarded.entries);
    bool has_failed = cucorei_scan_has_failed(scan) || source->failed || headers->failed;
    return has_failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}
