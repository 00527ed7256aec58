/* Launching with the driver's own array of parameters. */
#include "launch_support.h"
#include "safety_support.h"

enum { WORDS = SMALL / sizeof(unsigned) };

static cucore_status copy_raw(const scene *s, cucore_stream *stream, cucore_buffer *source) {
    const cucore_launch_config config = cucore_cover(WORDS);
    void *to = cucore_buffer_handle(s->result), *from = cucore_buffer_handle(source);
    int count = WORDS;
    void *parameters[] = {&to, &from, &count};
    cucore_buffer *buffers[] = {s->result, source};
    return cucore_launch_raw(stream, s->copy, &config, parameters, buffers, LENGTH(buffers));
}

TEST(a_raw_launch_keeps_its_buffers_alive) {
    scene s = scene_open();
    cucore_buffer *source = finished_buffer(&s, s.home, 7);
    gate_close(s.gate, cucore_stream_handle(s.other));
    CHECK_OK(copy_raw(&s, s.other, source));
    cucore_release(source);
    reuse_memory(&s, s.home);
    gate_open(s.gate);
    CHECK(holds_words(s.other, s.result, 7));
    scene_close(&s);
}

TEST(a_raw_launch_can_be_captured) {
    scene s = scene_open();
    cucore_buffer *source = finished_buffer(&s, s.home, 8);
    cucore_graph *graph;
    CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
    CHECK_OK(copy_raw(&s, s.home, source));
    CHECK_OK(cucore_stream_end_capture(s.home, &graph));
    cucore_release(source);
    reuse_memory(&s, s.home);
    CHECK_OK(cucore_graph_launch(s.home, rig_keep(&s.rig, graph)));
    CHECK(holds_words(s.home, s.result, 8));
    scene_close(&s);
}

TEST(a_raw_launch_refuses_what_it_can_see_is_wrong) {
    scene s = scene_open();
    const cucore_launch_config one = cucore_cover(1), none = cucore_cover(0);
    const cucore_launch_config too_wide = {.grid = {1}, .block = {2048}};
    cucore_kernel *empty = rig_kernel(&s.rig, "empty");
    cucore_buffer *missing = NULL;
    int value = 0;
    void *gap[] = {&missing, NULL, &value};
    CHECK_OK(cucore_launch_raw(s.home, empty, &one, NULL, NULL, 0));
    CHECK_OK(cucore_launch_raw(s.home, empty, &none, NULL, NULL, 0));
    CHECK_INVALID(cucore_launch_raw(NULL, empty, &one, NULL, NULL, 0), "stream is NULL");
    CHECK_INVALID(cucore_launch_raw(s.home, NULL, &one, NULL, NULL, 0), "kernel is NULL");
    CHECK_INVALID(cucore_launch_raw(s.home, empty, NULL, NULL, NULL, 0), "config is NULL");
    CHECK_INVALID(cucore_launch_raw(s.home, empty, &too_wide, NULL, NULL, 0), "past the limit");
    CHECK_INVALID(cucore_launch_raw(s.home, empty, &one, NULL, NULL, 1), "buffers is NULL");
    CHECK_INVALID(cucore_launch_raw(s.home, empty, &one, NULL, &missing, 1), "buffers[0] is NULL");
    CHECK_INVALID(cucore_launch_raw(s.home, s.copy, &none, NULL, NULL, 0), "takes 3 arguments");
    CHECK_INVALID(cucore_launch_raw(s.home, s.copy, &none, gap, NULL, 0),
                  "argument 2 has its value");
    scene_close(&s);
}
