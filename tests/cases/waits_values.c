/* Looking at a view's values waits for the stream, if it is given one. */
#include "compile_support.h"
#undef LIST /* tensor_support.h has one of its own. */

#include "tensor_support.h"
#include "waits_support.h"

TEST_BEHIND_GATES(reading_host_values_without_a_stream_does_not_wait) {
    unsigned words[] = {1, 2, 3};
    cucore_view view = host_view(words, CUCORE_UINT32, SHAPE(3), NULL);
    cucore_view_stats stats;
    size_t differing;
    scene s = scene_open();
    scratch_enter();

    watch_start(&s);
    NO_WAIT(cucore_view_get_stats(NULL, &view, &stats));
    NO_WAIT(cucore_view_compare(NULL, &view, &view, 0, 0, &differing, NULL));
    NO_WAIT(cucore_view_save_npy(NULL, &view, "words.npy"));
    watch_stop();

    CHECK(stats.mean == 2 && differing == 0);
    scratch_leave();
    scene_close(&s);
}

TEST(reading_values_waits_for_the_work_that_writes_them) {
    scene s = scene_open();
    cucore_buffer *buffers[] = {s.result, buffer_of_kind(&s.rig, CUCORE_MEMORY_PINNED, SMALL)};
    for (size_t i = 0; i < LENGTH(buffers); i++) {
        cucore_view view = words_of(buffers[i]);
        cucore_view_stats stats;
        hold_up(&s, cucore_stream_handle(s.home));
        queue_fill(&s, s.home, buffers[i], 7);
        CHECK_OK(cucore_view_get_stats(s.home, &view, &stats));
        CHECK(stats.min == 7 && stats.max == 7);
    }
    scene_close(&s);
}

TEST(reading_an_empty_view_waits_for_the_stream_too) {
    scene s = scene_open();
    cucore_view empty = host_view(NULL, CUCORE_UINT32, SHAPE(0), NULL);
    cucore_view_stats stats;
    bool done;
    hold_up(&s, cucore_stream_handle(s.home));
    CHECK_OK(cucore_view_get_stats(s.home, &empty, &stats));
    CHECK_OK(cucore_stream_query(s.home, &done));
    CHECK(done);
    scene_close(&s);
}
