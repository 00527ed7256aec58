/* Copies from and to files. */
#include <stdlib.h>

#include "compile_support.h"
#include "core_support.h"

#define PATH "gewichte \xC3\xA4 100%s.bin"

static void check_round_trip(rig *r, cucore_stream *stream, cucore_memory_kind kind, size_t size) {
    enum { FIRST = 7, SECOND = 1001 };
    cucore_span span = cucore_span_raw(rig_memory(r, kind, size), size);
    size_t length = size + SECOND + 5, found_length;
    char *bytes = malloc(length);
    CHECK(bytes != NULL);
    fill_random(bytes, length, size);
    put_bytes(PATH, bytes, length);
    CHECK_OK(cucore_copy_from_file(stream, span, PATH, FIRST));
    CHECK_OK(cucore_copy_to_file(stream, PATH, SECOND, span));
    memmove(bytes + SECOND, bytes + FIRST, size);
    char *found = get_bytes(PATH, &found_length);
    CHECK(found_length == length && memcmp(found, bytes, length) == 0);
    free(found);
    free(bytes);
}

TEST(parts_of_a_file_are_copied_from_and_to_all_kinds_of_memory) {
    cucore_config config = harness_config();
    config.copy_threads = 3;
    harness_restart(&config);
    rig r = rig_open();
    scratch_enter();
    check_round_trip(&r, r.stream, CUCORE_MEMORY_DEVICE, 1);
    check_round_trip(&r, r.stream, CUCORE_MEMORY_DEVICE, 17 * MIB + 3);
    check_round_trip(&r, r.stream, CUCORE_MEMORY_MANAGED, MIB + 1);
    check_round_trip(&r, r.stream, CUCORE_MEMORY_PINNED, 5000);
    check_round_trip(&r, NULL, CUCORE_MEMORY_HOST, 5000);
    scratch_leave();
    rig_close(&r);
}

TEST(a_file_is_created_and_gets_what_the_stream_has_written) {
    scene s = scene_open();
    size_t size;
    scratch_enter();
    hold_up(&s, cucore_stream_handle(s.home));
    queue_fill(&s, s.home, s.result, 0x07070707);
    CHECK_OK(cucore_copy_to_file(s.home, "new", 2, cucore_span_of(s.result)));
    char *found = get_bytes("new", &size);
    CHECK(size == SMALL + 2 && found[1] == 0 && found[2] == 7 && found[size - 1] == 7);
    free(found);
    scratch_leave();
    scene_close(&s);
}

TEST(a_file_that_will_not_do_is_named_and_changes_nothing) {
    scene s = scene_open();
    cucore_span span = cucore_span_of(s.result);
    scratch_enter();
    put_text("folder/short", "abc");
    CHECK_NOT_FOUND(cucore_copy_from_file(s.home, span, PATH, 0), PATH);
    CHECK_NOT_FOUND(cucore_copy_to_file(s.home, "no/such", 0, span), "no/such");
    CHECK_INVALID(cucore_copy_from_file(s.home, span, "folder/short", 1),
                  "\"folder/short\" has 3 bytes, too few for 4096 at offset 1");
    CHECK_INVALID(cucore_copy_from_file(s.home, span, "folder", 0), "\"folder\"");
    CHECK_INVALID(cucore_copy_to_file(s.home, "folder", 0, span), "\"folder\"");
    CHECK_INVALID(cucore_copy_from_file(s.home, span, NULL, 0), "path is NULL");
    CHECK_INVALID(cucore_copy_from_file(s.home, cucore_span_of(NULL), "folder/short", 0), "target");
    CHECK_INVALID(cucore_copy_to_file(s.home, "new", UINT64_MAX, span), "offset");
    CHECK_INVALID(cucore_copy_to_file(NULL, "new", 0, span), "stream is NULL");
    begin_capture(s.home);
    CHECK_UNSUPPORTED(cucore_copy_to_file(s.home, "new", 0, span), "a file");
    queue_fill(&s, s.home, s.result, 1);
    cucore_release(end_capture(s.home));
    CHECK_NOT_FOUND(cucore_copy_from_file(s.home, span, "new", 0), "new");
    CHECK_OK(cucore_copy_from_file(s.home, cucore_span_slice(span, 0, 0), "folder/short", 3));
    CHECK(holds_words(s.home, s.result, 0));
    scratch_leave();
    scene_close(&s);
}

TEST(a_full_disk_stops_a_copy_to_a_file) {
    NEEDS_POSIX("/dev/full");
    rig r = rig_open();
    cucore_span span = cucore_span_of(rig_buffer(&r, 9 * MIB));
    CHECK_INVALID(cucore_copy_to_file(r.stream, "/dev/full", 0, span),
                  "cannot write \"/dev/full\"");
    rig_close(&r);
}
