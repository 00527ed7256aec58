/* Paths are UTF-8 everywhere. The harness reaches the same files by other means. */
#include <stdlib.h>

#include "compile_support.h"

/* Western Windows can spell the first in its code page, would spell the second wrongly, and cannot
 * spell the rest. The last needs two units of UTF-16. */
static const char *const names[] = {"déjà vu", "Łódź", "ядро", "東京", "🚀"};

enum { PATH_SIZE = 64 };

static const char *path_of(char path[PATH_SIZE], size_t name, const char *ending) {
    snprintf(path, PATH_SIZE, "%s/%s%s", names[name], names[name], ending);
    return path;
}

TEST(code_is_read_from_a_path_in_any_script) {
    char path[PATH_SIZE];
    cucore_code *code;
    scratch_enter();
    for (size_t i = 0; i < LENGTH(names); i++) {
        CHECK_FAILS(cucore_code_from_file(CUCORE_CODE_PTX, path_of(path, i, ".ptx"), NULL, &code),
                    CUCORE_ERROR_NOT_FOUND, path);
        put_text(path, small_ptx);
        CHECK_OK(cucore_code_from_file(CUCORE_CODE_PTX, path, NULL, &code));
        CHECK(code_has(lend(code), small_ptx));
    }
    scratch_leave();
}

TEST(bytes_that_are_not_utf_8_name_no_other_file) {
    cucore_code *code;
    scratch_enter();
    put_text("\xEF\xBF\xBD.ptx", small_ptx); /* the replacement character */
    CHECK_FAILS(cucore_code_from_file(CUCORE_CODE_PTX, "\xE9.ptx", NULL, &code),
                CUCORE_ERROR_NOT_FOUND, "cannot be read");
    scratch_leave();
}

TEST(a_dot_file_is_written_to_a_path_in_any_script) {
    rig r = rig_open();
    char path[PATH_SIZE];
    cucore_graph *graph;
    size_t size;
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    rig_keep(&r, graph);
    scratch_enter();
    for (size_t i = 0; i < LENGTH(names); i++) {
        CHECK_INVALID(cucore_graph_write_dot(graph, path_of(path, i, ".dot"), false), path);
        CHECK(harness_os_make_folder(names[i]));
        CHECK_OK(cucore_graph_write_dot(graph, path, false));
        char *text = get_bytes(path, &size);
        CHECK_CONTAINS(text, "digraph");
        free(text);
    }
    scratch_leave();
    rig_close(&r);
}

static bool is_cached(const char *folder, const char *source, size_t limit) {
    return cucore_code_was_cached(
        compiled(source, OPTIONS(.language = CUCORE_LANGUAGE_PTX, .target = CUCORE_CODE_PTX,
                                 .cache_dir = folder, .cache_limit = limit)));
}

TEST(the_disk_cache_stores_and_evicts_under_a_path_in_any_script) {
    enum { LIMIT = 3000 }; /* room for one of these entries */
    char folder[PATH_SIZE], ledger[PATH_SIZE], first[2000], second[2000];
    size_t size;
    snprintf(first, sizeof first, "%s//%1500d\n", small_ptx, 1);
    snprintf(second, sizeof second, "%s//%1500d\n", small_ptx, 2);
    scratch_enter();
    for (size_t i = 0; i < LENGTH(names); i++) {
        CHECK(!is_cached(path_of(folder, i, ""), first, LIMIT));
        free(get_bytes(path_of(ledger, i, "/ledger.cucore"), &size));
        CHECK(size > 0 && is_cached(folder, first, LIMIT));
        CHECK(!is_cached(folder, second, LIMIT));
        CHECK_EQ(files_in(folder, "").count, 1);
    }
    scratch_leave();
}
