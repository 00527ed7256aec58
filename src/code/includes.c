#include "internal.h"

/* ---- Finding the headers that a source can include ----
 *
 * NVRTC does not say which headers it read, but the disk cache must know. So must supply.c, which
 * hands NVRTC the headers that it could not read or find by itself. A scan finds them with much
 * less than a preprocessor: it follows every #include, whatever condition that stands under. It may
 * therefore find too many headers, but never too few.
 *
 * The scan keeps a list of the headers that it has found, and reads them in turn, which makes the
 * list longer. directives.c reads one header's text, and include_macros.c works out the names that
 * a macro can stand for. This file looks for each name where NVRTC would, and records a probe for
 * each place that it tries. */

/* A scan that has tried more paths than this gives up, and the result is not cached. */
enum { CUCOREI_SCAN_MAX_PATHS = 50000 };

CUCOREI_SHARED CUCOREI_PRINTF(2) void cucorei_scan_note_gap(cucorei_include_scan *scan,
                                                            const char *format, ...) {
    va_list arguments;
    if (scan->gap[0]) return;
    va_start(arguments, format);
    cucorei_message_format(scan->gap, sizeof scan->gap, format, arguments);
    va_end(arguments);
}

CUCOREI_SHARED void cucorei_scan_remember(cucorei_include_scan *scan, cucorei_table *table,
                                          uintptr_t key, void *value) {
    if (!cucorei_table_put(table, key, value)) scan->failed = true;
}

CUCOREI_SHARED void cucorei_scan_add_key(cucorei_include_scan *scan, cucorei_table *set,
                                         uintptr_t key) {
    cucorei_scan_remember(scan, set, key, scan); /* any value but NULL would do */
}

/* Adds a header to the end of the list, or gives NULL if memory runs out. `text` is NULL for one on
 * disk. */
static cucorei_found_header *cucorei_scan_add(cucorei_include_scan *scan, const char *path,
                                              const char *text, cucorei_header_origin origin) {
    cucorei_found_header *header =
        (cucorei_found_header *)cucorei_alloc_zeroed(sizeof *header + strlen(path) + 1);
    if (!header) {
        scan->failed = true;
        return NULL;
    }
    header->path = (const char *)memcpy(header + 1, path, strlen(path) + 1);
    header->text = text;
    header->origin = origin;
    *(scan->last ? &scan->last->next : &scan->first) = header;
    scan->last = header;
    return header;
}

/* Takes a probe and records it, if the build wants probes. */
static void cucorei_scan_probe(cucorei_include_scan *scan, const char *path, uint64_t kind) {
    if (scan->takes_probes)
        cucorei_build_add_probe(scan->build, cucorei_probe_take(path, kind, &scan->contents), path);
}

/* Returns whether a path has been tried before, and notes that it has been now. */
static bool cucorei_scan_has_tried(cucorei_include_scan *scan, const char *path) {
    uintptr_t key = cucorei_key_of_bytes(path, strlen(path));
    if (cucorei_table_find(&scan->tried, key)) return true;
    cucorei_scan_add_key(scan, &scan->tried, key);
    return false;
}

/* Returns whether the first folder in a name such as "cub/cub.cuh" is missing. `name` points into
 * `path`. One probe for that folder then stands for hundreds of names, which keeps a hit quick. */
static bool cucorei_scan_lacks_folder(cucorei_include_scan *scan, char *path, const char *name) {
    cucorei_file_info facts;
    const char *slash = strchr(name, '/');
    if (!slash || slash == name) return false;
    path[slash - path] = '\0';
    bool is_missing = !cucorei_file_get_info(path, &facts);
    if (is_missing && !cucorei_scan_has_tried(scan, path))
        cucorei_scan_probe(scan, path, CUCOREI_PROBE_NO_FOLDER);
    path[slash - path] = '/';
    return is_missing;
}

/* Gives the header for a file that exists. Through "..", one file can have endlessly many paths, so
 * it is known by its own identity and that of the folder in which its neighbours are looked for. */
static cucorei_found_header *cucorei_scan_add_file(cucorei_include_scan *scan, const char *path,
                                                   uint64_t identity,
                                                   cucorei_header_origin origin) {
    cucorei_file_info folder = {0, 0, 0, 0, false};
    cucorei_path_join(scan->spare_path, path, cucorei_path_folder_length(path), ".");
    cucorei_file_get_info(scan->spare_path, &folder);
    uintptr_t key = (cucorei_scramble(identity) + folder.identity) * 2 + 1;
    cucorei_found_header *header = (cucorei_found_header *)cucorei_table_find(&scan->files, key);
    if (header) {
        /* The header's own probe is of its first path, and this one might come to lead elsewhere.
         */
        cucorei_scan_probe(scan, path, cucorei_header_probe_kind(header));
        return header;
    }
    header = cucorei_scan_add(scan, path, NULL, origin);
    if (header) cucorei_scan_remember(scan, &scan->files, key, header);
    return header;
}

/* Gives the header with this name in a folder, of which `length` characters count, or NULL. */
static cucorei_found_header *cucorei_scan_try(cucorei_include_scan *scan, const char *folder,
                                              size_t length, const char *name,
                                              cucorei_header_origin origin) {
    char *path = scan->path;
    cucorei_file_info facts;
    if (!cucorei_path_join(path, folder, length, name)) {
        cucorei_scan_note_gap(scan, "the path of \"%.64s\" is too long", name);
        return NULL;
    }
    uintptr_t key = cucorei_key_of_bytes(path, strlen(path));
    void *known = cucorei_table_find(&scan->paths, key);
    if (known) return known == scan ? NULL : (cucorei_found_header *)known;
    if (scan->paths.count >= CUCOREI_SCAN_MAX_PATHS) {
        scan->may_be_blind = true;
        cucorei_scan_note_gap(scan, "it has over %d paths to check", CUCOREI_SCAN_MAX_PATHS);
        return NULL;
    }
    cucorei_found_header *header = NULL;
    if (cucorei_file_get_info(path, &facts) && facts.regular)
        header = cucorei_scan_add_file(scan, path, facts.identity, origin);
    else if (!cucorei_scan_lacks_folder(scan, path, path + strlen(path) - strlen(name)))
        cucorei_scan_probe(scan, path, CUCOREI_PROBE_ABSENT);
    /* The scan itself is the value that stands for no file. */
    cucorei_scan_remember(scan, &scan->paths, key, header ? (void *)header : (void *)scan);
    return header;
}

/* Gives the first header with this name in a list of folders, or NULL. */
static cucorei_found_header *cucorei_scan_try_folders(cucorei_include_scan *scan,
                                                      const cucorei_blob *folders, const char *name,
                                                      cucorei_header_origin origin) {
    CUCOREI_BLOB_EACH_STRING(folder, folders) {
        cucorei_found_header *header = cucorei_scan_try(scan, folder, strlen(folder), name, origin);
        if (header) return header;
    }
    return NULL;
}

/* Gives a header of the toolkit's or else one of our standard headers, or NULL. */
static cucorei_found_header *cucorei_scan_try_toolkit(cucorei_include_scan *scan,
                                                      const char *name) {
    const char *text = cucorei_standard_header_find(name);
    cucorei_found_header *header = NULL;
    /* Only the probes need the toolkit's headers, since NVRTC reads those without help. */
    if (scan->takes_probes && (!text || cucorei_toolkit_may_have(scan->toolkit, name)))
        header =
            cucorei_scan_try_folders(scan, &scan->toolkit->folders, name, CUCOREI_FROM_TOOLKIT);
    if (header || !text) return header;
    uintptr_t key = cucorei_key_of_bytes(name, strlen(name));
    header = (cucorei_found_header *)cucorei_table_find(&scan->standard, key);
    if (header) return header;
    header = cucorei_scan_add(scan, name, text, CUCOREI_FROM_TOOLKIT);
    if (header) cucorei_scan_remember(scan, &scan->standard, key, header);
    return header;
}

CUCOREI_SHARED cucorei_found_header *cucorei_scan_resolve(cucorei_include_scan *scan,
                                                          const char *name,
                                                          const cucorei_found_header *beside,
                                                          bool *is_hidden) {
    cucorei_found_header *header = (cucorei_found_header *)cucorei_table_find(
        &scan->in_memory, cucorei_key_of_bytes(name, strlen(name)));
    *is_hidden = false;
    if (header) return header;
    if (cucorei_path_is_absolute(name))
        return cucorei_scan_try(scan, "", 0, name, CUCOREI_FROM_PROGRAM);
    cucorei_found_header *neighbour = NULL;
    if (beside && !scan->ignores_neighbours)
        neighbour = cucorei_scan_try(scan, beside->path, cucorei_path_folder_length(beside->path),
                                     name, beside->origin);
    if (neighbour && !beside->has_no_folder) return neighbour;
    header = cucorei_scan_try_folders(scan, &scan->folders, name, CUCOREI_FROM_PROGRAM);
    *is_hidden = header && neighbour && header != neighbour;
    if (header || neighbour) return header ? header : neighbour;
    return cucorei_scan_try_toolkit(scan, name);
}

/* #include_next skips some folders. Which ones does not matter if the name is followed in all. */
static void cucorei_scan_follow_everywhere(cucorei_include_scan *scan, const char *name) {
    CUCOREI_BLOB_EACH_STRING(folder, &scan->folders) {
        cucorei_scan_try(scan, folder, strlen(folder), name, CUCOREI_FROM_PROGRAM);
    }
    CUCOREI_BLOB_EACH_STRING(folder, &scan->toolkit->folders) {
        cucorei_scan_try(scan, folder, strlen(folder), name, CUCOREI_FROM_TOOLKIT);
    }
}

CUCOREI_SHARED size_t cucorei_scan_copy_name(cucorei_include_scan *scan, const char *at) {
    if (*at != '"' && *at != '<') return 0;
    size_t length = strcspn(at + 1, *at == '"' ? "\"\n" : ">\n");
    if (length >= sizeof scan->name) return 0;
    memcpy(scan->name, at + 1, length);
    scan->name[length] = '\0';
    return length + 2;
}

CUCOREI_SHARED bool cucorei_scan_follow(cucorei_include_scan *scan, const char *at,
                                        cucorei_found_header *includer, cucorei_mention mention) {
    cucorei_include include = {includer, NULL, scan->names.size, mention, false};
    if (!cucorei_scan_copy_name(scan, at)) return false;
    scan->has_includes = true;
    include.header =
        cucorei_scan_resolve(scan, scan->name, *at == '"' ? includer : NULL, &include.is_hidden);
    if (mention == CUCOREI_MENTION_NEXT) cucorei_scan_follow_everywhere(scan, scan->name);
    bool is_own_file =
        include.header && !include.header->text && include.header->origin == CUCOREI_FROM_PROGRAM;
    bool is_from_toolkit = includer->origin == CUCOREI_FROM_TOOLKIT && !includer->text;
    if (is_own_file && !is_from_toolkit && mention != CUCOREI_MENTION_NEXT) {
        /* One forwarding header cannot stand for both this file and another of the same name. */
        if (mention == CUCOREI_MENTION_FIXED && !includer->text &&
            cucorei_standard_header_find(scan->name))
            scan->may_be_blind = true;
        cucorei_blob_append(&scan->includes, &include, sizeof include);
        cucorei_blob_append_string(&scan->names, "", scan->name);
    }
    return true;
}

/* Reads one header of the list, and follows what it includes. */
static void cucorei_scan_header(cucorei_include_scan *scan, cucorei_found_header *header) {
    if (header->text) {
        cucorei_scan_text(scan, header->text, strlen(header->text), header);
        return;
    }
    cucorei_file_info facts;
    if (cucorei_file_get_info(header->path, &facts)) header->touched = facts.touched;
    /* A header's time is taken before it is read, so that a change in between is noticed. */
    uint64_t kind = cucorei_header_probe_kind(header);
    if (kind == CUCOREI_PROBE_STAMP) cucorei_scan_probe(scan, header->path, kind);
    if (kind != CUCOREI_PROBE_STAMP && scan->build->cacheable)
        cucorei_build_add_shortcut(scan->build, header->path);
    cucorei_probe probe = cucorei_probe_take(header->path, CUCOREI_PROBE_CONTENTS, &scan->contents);
    if (kind != CUCOREI_PROBE_STAMP && scan->takes_probes)
        cucorei_build_add_probe(scan->build, probe, header->path);
    if (probe.kind != CUCOREI_PROBE_CONTENTS) {
        cucorei_scan_note_gap(scan, "\"%s\" cannot be read", header->path);
        return;
    }
    const char *text = scan->contents.data;
    header->has_bom = cucorei_text_skip_bom(text) != text;
    if (strchr(text, '\r') && !strchr(text, '\n')) scan->header_with_cr = header;
    cucorei_scan_text(scan, text, scan->contents.size, header);
}

/* Returns the value of *flag if it is the option `name`, and otherwise NULL. NVRTC accepts the
 * value directly after the name, after '=' or spaces, or as the next flag. */
static const char *cucorei_flag_get_value(const char *const *flag, const char *name) {
    const char *rest = *flag + strspn(*flag, " ");
    if (strncmp(rest, name, strlen(name)) != 0) return NULL;
    rest += strlen(name);
    return *rest ? rest + strspn(rest, "= ") : flag[1];
}

/* Returns whether *flag is the option with this short or long name. If so, its value is copied to
 * scan->path without its trailing spaces, which NVRTC drops too. */
static bool cucorei_scan_flag_value(cucorei_include_scan *scan, const char *const *flag,
                                    const char *short_name, const char *long_name) {
    const char *value = cucorei_flag_get_value(flag, short_name);
    if (!value) value = cucorei_flag_get_value(flag, long_name);
    if (!value) return false;
    size_t length = strlen(value);
    while (length && value[length - 1] == ' ') length--;
    if (length >= sizeof scan->path) cucorei_scan_note_gap(scan, "a flag is too long");
    snprintf(scan->path, sizeof scan->path, "%.*s", (int)length, value);
    return true;
}

/* Collects the program's include folders from the flags. Turns those that define a macro or include
 * a file into directives, in scan->preamble. */
static void cucorei_scan_flags(cucorei_include_scan *scan, const char *const *flags) {
    char *value = scan->path;
    for (; *flags; flags++) {
        if (strstr(*flags, "-no-source-include")) scan->ignores_neighbours = true;
        if (cucorei_scan_flag_value(scan, flags, "-I", "--include-path"))
            cucorei_blob_append_string(&scan->folders, "", value);
        if (cucorei_scan_flag_value(scan, flags, "-D", "--define-macro")) {
            char *equals = strchr(value, '=');
            if (equals) *equals = ' ';
            cucorei_blob_append_text(&scan->preamble, "#define ");
            cucorei_blob_append_text(&scan->preamble, value);
            cucorei_blob_append_text(&scan->preamble, equals ? "\n" : " 1\n");
        }
        if (cucorei_scan_flag_value(scan, flags, "-include", "--pre-include")) {
            cucorei_blob_append_text(&scan->preamble, "#include \"");
            cucorei_blob_append_text(&scan->preamble, value);
            cucorei_blob_append_text(&scan->preamble, "\"\n");
        }
    }
}

/* Starts the list with the texts that are in memory: the source, the headers and the flags. */
static void cucorei_scan_add_texts(cucorei_include_scan *scan) {
    const cucorei_build *build = scan->build;
    cucorei_found_header *found =
        cucorei_scan_add(scan, build->name, (const char *)build->source.data, CUCOREI_FROM_PROGRAM);
    if (found) found->has_no_folder = !build->is_from_file;
    for (const cucore_header *header = build->options.headers; header && header->name; header++) {
        uintptr_t key = cucorei_key_of_bytes(header->name, strlen(header->name));
        found = cucorei_scan_add(scan, header->name, cucorei_text_skip_bom(header->source),
                                 CUCOREI_FROM_PROGRAM);
        if (!found) return;
        found->has_no_folder = !cucorei_path_folder_length(header->name);
        cucorei_scan_remember(scan, &scan->in_memory, key, found);
    }
    if (!scan->preamble.size) return;
    scan->flags = cucorei_scan_add(scan, "a flag", scan->preamble.data, CUCOREI_FROM_PROGRAM);
    if (scan->flags) scan->flags->has_no_folder = true;
}

CUCOREI_SHARED bool cucorei_scan_has_failed(const cucorei_include_scan *scan) {
    return scan->failed || scan->folders.failed || scan->preamble.failed || scan->includes.failed ||
           scan->names.failed || scan->definitions.failed || scan->macro_includes.failed ||
           scan->text.failed || scan->contents.failed || scan->build->probes.failed;
}

CUCOREI_SHARED cucore_status cucorei_scan_run(cucorei_include_scan *scan,
                                              const char *const *flags) {
    cucorei_scan_flags(scan, flags);
    cucorei_scan_add_texts(scan);
    /* A macro can name a header that defines further macros, so the two steps take turns. */
    cucorei_found_header *header = scan->first;
    while (header && !cucorei_scan_has_failed(scan)) {
        cucorei_scan_header(scan, header);
        if (!header->next && !cucorei_scan_has_failed(scan)) cucorei_scan_follow_macros(scan);
        header = header->next;
    }
    if (scan->has_includes) cucorei_scan_probe(scan, "", CUCOREI_PROBE_STANDARD_HEADERS);
    return cucorei_scan_has_failed(scan) ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}

CUCOREI_SHARED const cucorei_found_header *
cucorei_scan_find_change(const cucorei_include_scan *scan) {
    for (const cucorei_found_header *header = scan->first; header; header = header->next) {
        cucorei_file_info facts;
        if (header->text || header->origin == CUCOREI_FROM_TOOLKIT) continue;
        if (!cucorei_file_get_info(header->path, &facts) || facts.touched != header->touched)
            return header;
    }
    return NULL;
}

CUCOREI_SHARED void cucorei_scan_free(cucorei_include_scan *scan) {
    void *owned[] = {scan->folders.data,     scan->preamble.data,    scan->includes.data,
                     scan->names.data,       scan->definitions.data, scan->macro_includes.data,
                     scan->text.data,        scan->contents.data,    scan->paths.entries,
                     scan->tried.entries,    scan->files.entries,    scan->in_memory.entries,
                     scan->standard.entries, scan->macros.entries};
    for (size_t i = 0; i < CUCOREI_COUNT(owned); i++) cucorei_alloc_free(owned[i]);
    while (scan->first) {
        cucorei_found_header *next = scan->first->next;
        cucorei_alloc_free(scan->first);
        scan->first = next;
    }
    cucorei_alloc_free(scan);
}
