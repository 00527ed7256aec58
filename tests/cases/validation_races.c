/* Races between eager work: what makes an order, what counts as work, and which bytes it names. */
#include "compile_support.h"
#undef LIST /* tensor_support.h has one of its own. */

#include "graphics_support.h"
#include "validation_support.h"

/* ---- The report ---- */

TEST(a_race_is_reported_with_both_sides_and_its_cure) {
    scene s = validated_scene_open();
    queue_fill(&s, s.home, named_buffer(&s, "unrelated"), 1);
    cucore_buffer *positions = named_buffer(&s, "positions");
    queue_fill(&s, s.home, positions, 1);
    queue_read(&s, s.other, positions);
    CHECK_WARNED(
        "cucore_launch: race on bytes 0 to 4096 of buffer \"positions\": kernel copy_u32 (argument "
        "2) on stream \"other\" reads what kernel fill_u32 (argument 1) on stream \"home\" may "
        "still be writing. Between them, call cucore_stream_wait_stream for stream \"other\" to "
        "follow stream \"home\"",
        "cucore_stream_assume_after");
    validated_scene_close(&s);
}

TEST(a_race_is_reported_once_for_a_place) {
    scene s = validated_scene_open();
    for (int i = 0; i < 10; i++) {
        WRITE(&s, s.home, s.result);
        READ(&s, s.other, s.result);
    }
    CHECK_WARNED("buffer \"result\"");
    cucore_buffer *namesake = named_buffer(&s, "result");
    WRITE(&s, s.home, namesake);
    READ(&s, s.other, namesake);
    CHECK_QUIET();
    WRITE(&s, s.home, (cucore_buffer *)labelled(namesake, "another"));
    CHECK_WARNED("buffer \"another\"", "writes what", "may still be reading");
    validated_scene_close(&s);
}

TEST(a_race_is_reported_without_labels_and_though_the_work_has_happened_to_end) {
    restart_validating();
    scene s = scene_open();
    WRITE(&s, s.home, s.result);
    finish_unnoticed(&s, s.home);
    WRITE(&s, s.other, s.result);
    CHECK_WARNED("of a buffer with no label", "(argument 1) on stream ");
    validated_scene_close(&s);
}

/* ---- Each kind of order ----
 * Each of these makes the other stream's later work follow the work so far at home. */

static cucore_event *recorded(scene *s, cucore_stream *stream) {
    cucore_event *event = kept_event(s);
    CHECK_OK(cucore_stream_record(stream, event));
    return event;
}

static cucore_span new_word(scene *s) {
    cucore_buffer *word = pinned_buffer(s, "word");
    memset(cucore_buffer_handle(word), 0, 4);
    return bytes_of(word, 0, 4);
}

static void by_a_stream_wait(scene *s) {
    CHECK_OK(cucore_stream_wait_stream(s->other, s->home));
}

static void by_an_event(scene *s) {
    CHECK_OK(cucore_stream_wait_event(s->other, recorded(s, s->home)));
}

static void by_a_third_stream(scene *s) {
    cucore_stream *third = rig_stream(&s->rig);
    CHECK_OK(cucore_stream_wait_stream(third, s->home));
    CHECK_OK(cucore_stream_wait_event(s->other, recorded(s, third)));
}

static void by_a_new_home(scene *s) {
    CHECK_OK(cucore_buffer_set_stream(rig_buffer(&s->rig, SMALL), s->other));
}

static void by_a_stream_sync(scene *s) {
    CHECK_OK(cucore_stream_sync(s->home));
}

static void by_the_sync_of_a_follower(scene *s) {
    cucore_stream *third = rig_stream(&s->rig);
    CHECK_OK(cucore_stream_wait_stream(third, s->home));
    CHECK_OK(cucore_stream_sync(third));
}

static void by_the_sync_of_another_wrapper(scene *s) {
    CHECK_OK(
        cucore_stream_sync(rig_keep(&s->rig, borrow_stream(s, cucore_stream_handle(s->home)))));
}

static void by_an_event_sync(scene *s) {
    CHECK_OK(cucore_event_sync(recorded(s, s->home)));
}

static void by_a_timing(scene *s) {
    cucore_event *start = recorded(s, s->home);
    float milliseconds;
    CHECK_OK(cucore_event_elapsed(start, recorded(s, s->home), &milliseconds));
}

static void by_a_context_sync(scene *s) {
    CHECK_OK(cucore_context_sync(s->context));
}

static void by_a_trim(scene *s) {
    CHECK_OK(cucore_context_trim(s->context));
}

static void by_a_stream_query(scene *s) {
    for (bool done = false; !done; let_work_run()) CHECK_OK(cucore_stream_query(s->home, &done));
}

static void by_an_event_query(scene *s) {
    cucore_event *event = recorded(s, s->home);
    for (bool done = false; !done; let_work_run()) CHECK_OK(cucore_event_query(event, &done));
}

static cucore_buffer *downloaded(scene *s) {
    cucore_buffer *bytes;
    CHECK_OK(cucore_download(s->home, cucore_span_of(rig_buffer(&s->rig, 4)), &bytes));
    return rig_keep(&s->rig, bytes);
}

static void by_a_buffer_sync(scene *s) {
    CHECK_OK(cucore_buffer_sync(downloaded(s)));
}

static void by_a_buffer_query(scene *s) {
    cucore_buffer *bytes = downloaded(s);
    for (bool done = false; !done; let_work_run()) CHECK_OK(cucore_buffer_query(bytes, &done));
}

static void by_a_read(scene *s) {
    unsigned word;
    CHECK_OK(cucore_read(s->home, &word, rig_buffer(&s->rig, 4), sizeof word));
}

static void by_a_copy_to_ordinary_memory(scene *s) {
    unsigned word;
    CHECK_OK(cucore_copy(s->home, cucore_span_raw(&word, sizeof word),
                         cucore_span_of(rig_buffer(&s->rig, 4))));
}

static void by_looking_at_values(scene *s) {
    cucore_view view = words_of(rig_buffer(&s->rig, 4));
    cucore_view_stats stats;
    CHECK_OK(cucore_view_get_stats(s->home, &view, &stats));
}

static void by_assumption(scene *s) {
    cucore_stream_assume_after(s->other, s->home);
}

static void by_assuming_a_wait_on_the_host(scene *s) {
    finish_unnoticed(s, s->home);
    cucore_stream_assume_after(NULL, s->home);
}

TEST(each_kind_of_order_covers_the_work_before_it_and_no_later_work) {
    static void (*const orders[])(scene *) = {by_a_stream_wait,
                                              by_an_event,
                                              by_a_third_stream,
                                              by_a_new_home,
                                              by_a_stream_sync,
                                              by_the_sync_of_a_follower,
                                              by_the_sync_of_another_wrapper,
                                              by_an_event_sync,
                                              by_a_timing,
                                              by_a_context_sync,
                                              by_a_trim,
                                              by_a_stream_query,
                                              by_an_event_query,
                                              by_a_buffer_sync,
                                              by_a_buffer_query,
                                              by_a_read,
                                              by_a_copy_to_ordinary_memory,
                                              by_looking_at_values,
                                              by_assumption,
                                              by_assuming_a_wait_on_the_host};
    scene s = validated_scene_open();
    for (size_t i = 0; i < LENGTH(orders); i++) {
        start_afresh(&s);
        WRITE(&s, s.home, bytes_of(s.result, 0, 8));
        orders[i](&s);
        WRITE(&s, s.home, bytes_of(s.result, 8, 16));
        READ(&s, s.other, bytes_of(s.result, 0, 8));
        if (warning_count()) FAIL("order %zu does not count", i);
        READ(&s, s.other, bytes_of(s.result, 8, 16));
        CHECK_WARNED("bytes 8 to 16");
    }
    validated_scene_close(&s);
}

TEST(what_only_looks_like_an_order_is_none) {
    scene s = validated_scene_open();
    cucore_event *early = recorded(&s, s.home);
    cucore_buffer *spare = rig_buffer(&s.rig, SMALL);
    bool done = true;
    gate_close(s.gate, cucore_stream_handle(s.home));
    WRITE(&s, s.home, s.result);
    CHECK_OK(cucore_stream_wait_event(s.other, early));
    CHECK_OK(cucore_stream_wait_event(s.other, kept_event(&s)));
    CHECK_OK(cucore_stream_query(s.home, &done));
    CHECK_OK(cucore_event_query(recorded(&s, s.home), &done));
    CHECK_OK(cucore_upload(s.home, cucore_span_of(spare), &done, 1));
    CHECK_OK(cucore_stream_wait_stream(s.home, s.other));
    cucore_stream_assume_after(s.home, s.other);
    cucore_stream_assume_after(s.other, NULL);
    gate_open(s.gate);
    CHECK_OK(cucore_event_sync(early));
    CHECK_OK(cucore_stream_sync(s.other));
    READ(&s, s.other,
         rig_buffer(&s.rig, SMALL)); /* The library makes it wait for the allocation. */
    READ(&s, s.other, s.result);
    CHECK_WARNED("buffer \"result\"");
    validated_scene_close(&s);
}

TEST(work_behind_a_wait_for_a_value_is_not_compared_until_the_host_has_waited) {
    NEEDS_SIM(); /* A GPU may put both streams into one queue, and then hang. */
    scene s = validated_scene_open();
    cucore_span word = new_word(&s);
    CHECK_OK(cucore_stream_wait_value(s.other, word, CUCORE_WAIT_EQUAL, 1));
    READ(&s, s.other, s.result);
    WRITE(&s, s.home, s.result);
    CHECK_OK(cucore_stream_write_value(s.home, word, 1));
    READ(&s, s.other, s.result);
    CHECK_OK(cucore_stream_sync(s.other));
    READ(&s, s.other, s.result);
    CHECK_QUIET();
    WRITE(&s, s.home, s.result);
    CHECK_WARNED("buffer \"result\"");
    validated_scene_close(&s);
}

TEST(copies_that_are_over_on_return_race_with_nothing_later) {
    scene s = validated_scene_open();
    cucore_buffer *first = pinned_buffer(&s, "first"), *second = pinned_buffer(&s, "second"), *copy;
    cucore_buffer *ordinary = rig_keep(&s.rig, buffer_from(cucore_mr_host(), 16, NULL));
    cucore_copy_item items[] = {{bytes_of(ordinary, 0, 8), bytes_of(s.result, 0, 8)},
                                {bytes_of(second, 8, 16), bytes_of(s.result, 8, 16)}};
    char seen[16];
    CHECK_OK(cucore_buffer_from_bytes(NULL, cucore_buffer_handle(first), 8, s.home, &copy));
    CHECK_OK(cucore_fill(NULL, cucore_span_of(first), "", 1));
    CHECK_OK(cucore_copy(s.home, cucore_span_of(second), cucore_span_of(first)));
    CHECK_OK(cucore_read(NULL, seen, second, sizeof seen));
    CHECK_OK(cucore_copy_batch(s.home, items, LENGTH(items)));
    CHECK_OK(cucore_read(NULL, seen, ordinary, sizeof seen));
    CHECK_QUIET();
    WRITE(&s, s.other, s.result);
    CHECK_WARNED("bytes 8 to 16");
    cucore_release(copy);
    validated_scene_close(&s);
}

TEST(the_sync_of_a_primary_context_covers_its_green_contexts) {
    scene s = validated_scene_open();
    cucore_context *green;
    cucore_stream *stream;
    cucore_sm_set all;
    if (cucore_device_get_sms(0, &all) == CUCORE_OK) {
        CHECK_OK(cucore_context_create_green(&all, 1, NULL, &green));
        CHECK_OK(cucore_stream_create(green, NULL, &stream));
        WRITE(&s, stream, s.result);
        CHECK_OK(cucore_context_sync(s.context));
        READ(&s, s.other, s.result);
        CUCORE_RELEASE(stream, green);
    }
    validated_scene_close(&s);
}

static cucore_stream *per_thread_stream(scene *s) {
    return rig_keep(&s->rig, borrow_stream(s, CUCORE_STREAM_PER_THREAD));
}

static bool is_a_race(scene *s, cucore_stream *first, cucore_stream *second) {
    static unsigned round;
    char label[32];
    snprintf(label, sizeof label, "round %u", round++);
    CHECK_OK(cucore_context_sync(s->context));
    labelled(s->result, label);
    WRITE(s, first, s->result);
    WRITE(s, second, s->result);
    size_t count = warning_count();
    CHECK_WARNINGS(count, NULL);
    return count > 0;
}

TEST(the_legacy_stream_is_in_order_with_blocking_streams_only) {
    scene s = validated_scene_open();
    cucore_stream *legacy = rig_legacy_stream(&s.rig), *per_thread = per_thread_stream(&s);
    cucore_stream *blocking = kept_blocking_stream(&s), *second = kept_blocking_stream(&s);
    CHECK(!is_a_race(&s, legacy, blocking) && !is_a_race(&s, blocking, legacy));
    CHECK(!is_a_race(&s, legacy, per_thread) && !is_a_race(&s, per_thread, legacy));
    CHECK(!is_a_race(&s, legacy, rig_legacy_stream(&s.rig)));
    CHECK(!is_a_race(&s, per_thread, per_thread_stream(&s)));
    CHECK(is_a_race(&s, legacy, s.home) && is_a_race(&s, s.home, legacy));
    CHECK(is_a_race(&s, blocking, second) && is_a_race(&s, blocking, per_thread));

    CHECK_OK(cucore_context_sync(s.context));
    WRITE(&s, blocking, (cucore_buffer *)labelled(s.result, "passed on"));
    WRITE(&s, legacy, NULL);
    WRITE(&s, second, s.result);
    CHECK_QUIET();

    CHECK_OK(cucore_context_sync(s.context));
    WRITE(&s, legacy, s.result);
    CHECK_OK(cucore_stream_sync(blocking));
    READ(&s, s.other, s.result);
    CHECK_WARNED("passed on");
    validated_scene_close(&s);
}

typedef struct shared_stream {
    scene *scene;
    cucore_stream *stream;
} shared_stream;

static void write_the_result(void *user) {
    shared_stream *shared = user;
    WRITE(shared->scene, shared->stream, shared->scene->result);
}

TEST(the_per_thread_streams_of_two_threads_race) {
    scene s = validated_scene_open();
    shared_stream shared = {&s, labelled(per_thread_stream(&s), "own")};
    write_the_result(&shared);
    run_on_threads(1, write_the_result, &shared);
    CHECK_WARNED("buffer \"result\"", "on stream \"own\" writes");
    validated_scene_close(&s);
}

/* ---- Each kind of work ---- */

typedef enum work_kind {
    LAUNCH,
    LAUNCH_RAW,
    LAUNCH_WITH_STRUCT,
    LAUNCH_WITH_INPUT,
    COPY,
    COPY_BY_ADDRESS,
    COPY_BATCH,
    COPY_WITH_HOST,
    TRANSFER,
    COPY_WITH_FILE,
    COPY_WITH_ARRAY,
    VIEW_COPY,
    VIEW_CONVERT,
    FILL,
    VIEW_FILL,
    WORK_KINDS
} work_kind;

static cucore_status launch_some_way(scene *s, work_kind kind, cucore_span to, cucore_span from) {
    cucore_launch_config config = cucore_cover(1);
    mixed_words words = {.source = from.data, .target = to.data};
    int zero = 0;
    void *parameters[] = {&to.data, &from.data, &zero};
    if (kind == LAUNCH) return TRY_LAUNCH(s, s->copy, to, from, 0);
    if (kind == LAUNCH_RAW)
        return cucore_launch_raw(s->home, s->copy, &config, parameters, NULL, 0);
    if (kind == LAUNCH_WITH_STRUCT)
        return TRY_LAUNCH(s, ptx_kernel(s, "take_struct"), CUCORE_BY_VALUE(words), 0);
    return TRY_LAUNCH(s, s->copy, kept_input(s, CUCORE_ARG(to)), kept_input(s, CUCORE_ARG(from)),
                      0);
}

/* Reads or writes the scene's result, at home. */
static cucore_status do_work(studio *st, work_kind kind, bool writes) {
    static char host[SMALL];
    scene *s = &st->scene;
    cucore_buffer *spare = rig_buffer(&s->rig, SMALL), *bytes;
    cucore_span to = cucore_span_of(writes ? s->result : spare);
    cucore_span from = cucore_span_of(writes ? spare : s->result);
    cucore_view to_view = words_of(to.buffer), from_view = words_of(from.buffer);
    cucore_array *row = rig_keep(&s->rig, new_row(st));
    switch (kind) {
    case COPY: return cucore_copy(s->home, to, from);
    case COPY_BY_ADDRESS:
        return cucore_copy(s->home, BYTES_AT(to.data, SMALL), BYTES_AT(from.data, SMALL));
    case COPY_BATCH: return cucore_copy_batch(s->home, &(cucore_copy_item){to, from}, 1);
    case COPY_WITH_HOST:
        return writes ? cucore_copy(s->home, to, BYTES_AT(host, SMALL))
                      : cucore_read(s->home, host, s->result, SMALL);
    case TRANSFER:
        if (writes) return cucore_upload(s->home, to, host, SMALL);
        CHECK_OK(cucore_download(s->home, from, &bytes));
        rig_keep(&s->rig, bytes);
        return CUCORE_OK;
    case COPY_WITH_FILE:
        return writes ? cucore_copy_from_file(s->home, to, "words", 0)
                      : cucore_copy_to_file(s->home, "words", 0, from);
    case COPY_WITH_ARRAY:
        return writes ? cucore_copy_from_array(s->home, to, row, NULL)
                      : cucore_copy_to_array(s->home, row, NULL, from);
    case VIEW_COPY: return cucore_view_copy(s->home, &to_view, &from_view);
    case VIEW_CONVERT:
        to_view.dtype = CUCORE_FLOAT32;
        return cucore_view_convert(s->home, &to_view, &from_view);
    case FILL: return cucore_fill(s->home, to, "abc", 4);
    case VIEW_FILL: return cucore_view_fill(s->home, &to_view, 1);
    default: return launch_some_way(s, kind, to, from);
    }
}

static void check_work_races(studio *st, work_kind kind, bool writes) {
    scene *s = &st->scene;
    for (int other_writes = 0; other_writes < 2; other_writes++) {
        start_afresh(s);
        (other_writes ? kernel_writes : kernel_reads)(s, s->other, CUCORE_ARG(s->result));
        CHECK_OK(do_work(st, kind, writes));
        if (warning_count() != (writes || other_writes))
            FAIL("work of kind %d has %zu warnings", (int)kind, warning_count());
        if (writes || other_writes)
            CHECK_WARNED("buffer \"result\"", writes ? "\" writes what" : "\" reads what");
    }
    /* The host has waited for what has reached it. */
    bool has_ended = !writes && (kind == COPY_WITH_HOST || kind == COPY_WITH_FILE);
    start_afresh(s);
    CHECK_OK(do_work(st, kind, writes));
    WRITE(s, s->other, s->result);
    if (!has_ended) CHECK_WARNED(writes ? "may still be writing" : "may still be reading");
    CHECK_QUIET();
}

TEST(each_kind_of_work_races_as_a_reader_and_as_a_writer) {
    restart_validating();
    studio st = studio_open();
    labelled(st.scene.result, "result");
    scratch_enter();
    for (work_kind kind = 0; kind < WORK_KINDS; kind++) {
        if (kind < FILL) check_work_races(&st, kind, false);
        check_work_races(&st, kind, true);
    }
    scratch_leave();
    studio_close(&st);
    CHECK_QUIET();
}

TEST(work_that_fails_or_is_empty_races_with_nothing) {
    scene s = validated_scene_open();
    WRITE(&s, s.other, s.result);
    CHECK_INVALID(cucore_fill(s.home, cucore_span_of(s.result), "abc", 3), "");
    CHECK_INVALID(TRY_LAUNCH(&s, s.fill, s.result, 1.0F, 0), "float");
    CHECK_OK(cucore_fill(s.home, bytes_of(s.result, 8, 8), "a", 1));
    CHECK_OK(cucore_launch(s.home, s.fill, cucore_cover(0), CUCORE_ARGS(s.result, 0U, 0)));
    WRITE(&s, s.home, bytes_of(s.result, 8, 8));
    WRITE(&s, s.other, s.result);
    validated_scene_close(&s);
}

TEST(the_host_races_when_it_does_not_wait) {
    scene s = validated_scene_open();
    cucore_buffer *pinned = pinned_buffer(&s, "staging");
    unsigned word;
    READ(&s, s.home, pinned);
    CHECK_OK(cucore_read(NULL, &word, pinned, sizeof word));
    CHECK_QUIET();
    CHECK_OK(cucore_fill(NULL, bytes_of(pinned, 4, 8), "a", 1));
    CHECK_WARNED("bytes 4 to 8 of buffer \"staging\": the host, in cucore_fill, writes what");

    WRITE(&s, s.home, pinned);
    CHECK_OK(cucore_read(NULL, &word, pinned, sizeof word));
    CHECK_WARNED("the host, in cucore_read, reads what kernel fill_u32",
                 "First call cucore_stream_sync on stream \"home\"");
    CHECK_OK(cucore_upload(s.home, cucore_span_of(s.result), cucore_buffer_handle(pinned), 4));
    CHECK_WARNED("the host, in cucore_upload, reads");

    start_afresh(&s);
    WRITE(&s, s.home, pinned);
    CHECK_OK(cucore_read(s.home, &word, pinned, sizeof word));
    CHECK_OK(cucore_fill(NULL, cucore_span_of(pinned), "a", 1));
    READ(&s, s.other, pinned);
    validated_scene_close(&s);
}

/* ---- Which bytes ---- */

TEST(only_the_bytes_that_both_sides_name_race) {
    scene s = validated_scene_open();
    cucore_buffer *part = rig_slice(&s.rig, s.result, 100, 100);
    char *start = cucore_buffer_handle(s.result);
    WRITE(&s, s.home, part);
    WRITE(&s, s.other, bytes_of(s.result, 0, 100));
    WRITE(&s, s.other, bytes_of(s.result, 200, 300));
    WRITE(&s, s.other, start + 99);
    WRITE(&s, s.other, start + 200);
    CHECK_QUIET();
    READ(&s, s.other, start + 199);
    CHECK_WARNED("bytes 199 to 200 of buffer \"result\"");
    WRITE(&s, s.other, bytes_of(s.result, 50, 101));
    CHECK_WARNED("bytes 100 to 101 of buffer \"result\"");
    validated_scene_close(&s);
}

static bool views_race(scene *s, cucore_view first, cucore_view second) {
    start_afresh(s);
    CHECK_OK(cucore_view_fill(s->home, &first, 1));
    CHECK_OK(cucore_view_fill(s->other, &second, 2));
    size_t count = warning_count();
    CHECK_WARNINGS(count, NULL);
    return count > 0;
}

TEST(views_that_interleave_do_not_race) {
    scene s = validated_scene_open();
    cucore_view all = matrix_of(s.result, CUCORE_UINT32, 16, 16), left_transposed;
    cucore_view left = sliced(all, 1, 0, 8, 1), right = sliced(all, 1, 8, 16, 1);
    cucore_view even = sliced(all, 1, 0, 16, 2), odd = sliced(all, 1, 1, 16, 2);
    CHECK_OK(cucore_view_permute(&left, NULL, &left_transposed));
    CHECK(!views_race(&s, left, right) && !views_race(&s, right, left_transposed));
    CHECK(!views_race(&s, even, odd) && !views_race(&s, sliced(all, 1, 15, 0, -2), even));
    CHECK(!views_race(&s, sliced(all, 0, 0, 16, 2), sliced(all, 0, 1, 16, 2)));
    CHECK(!views_race(&s, sliced(left, 1, 0, 8, 2), sliced(right, 1, 0, 8, 2)));
    CHECK(!views_race(&s, left, sliced(right, 0, 3, 4, 1)));
    CHECK(views_race(&s, left, sliced(all, 1, 7, 16, 1)) && views_race(&s, left, odd));
    CHECK(views_race(&s, even, even) && views_race(&s, right, sliced(all, 0, 3, 4, 1)));

    start_afresh(&s);
    CHECK_OK(cucore_launch(s.home, s.fill, cucore_cover(1), CUCORE_ARGS(&left, 16U, 0)));
    CHECK_OK(cucore_launch(s.other, s.fill, cucore_cover(1), CUCORE_ARGS(&right, 16U, 0)));
    CHECK_QUIET();
    CHECK_OK(cucore_launch(s.other, s.fill, cucore_cover(1), CUCORE_ARGS(&left, 16U, 0)));
    CHECK_WARNED("race on");
    validated_scene_close(&s);
}

static cucore_view random_slice(cucore_view view, int64_t widest_step, uint64_t *seed) {
    for (int axis = 0; axis < view.ndim; axis++) {
        int64_t start = random_below(seed, view.shape[axis]);
        int64_t stop = start + 1 + random_below(seed, view.shape[axis]);
        view = sliced(view, axis, start, stop, 1 + random_below(seed, widest_step));
    }
    return view;
}

static bool views_share_an_element(const cucore_view *a, const cucore_view *b) {
    int64_t distance = 8 * ((char *)b->data - (char *)a->data);
    for (size_t i = 0; i < cucore_view_count(a); i++)
        for (size_t k = 0; k < cucore_view_count(b); k++)
            if (bit_offset_of(a, i) == distance + bit_offset_of(b, k)) return true;
    return false;
}

/* Slices with steps along both axes are too intricate to be always told apart. */
TEST(random_slices_race_if_they_share_an_element_and_blocks_only_then) {
    scene s = validated_scene_open();
    cucore_view all = matrix_of(s.result, CUCORE_UINT32, 7, 9);
    uint64_t seed = 1;
    for (int i = 0; i < 2000; i++) {
        int64_t widest_step = i % 2 ? 3 : 1;
        cucore_view a = random_slice(all, widest_step, &seed);
        cucore_view b = random_slice(all, widest_step, &seed);
        bool shares = views_share_an_element(&a, &b), races = views_race(&s, a, b);
        if (shares || widest_step == 1) CHECK_EQ(races, shares);
    }
    validated_scene_close(&s);
}

TEST(a_buffer_remembers_its_latest_256_accesses) {
    scene s = validated_scene_open();
    for (size_t count = 256; count < 1200; count += 128) {
        start_afresh(&s);
        for (size_t i = 0; i < count; i++) WRITE(&s, s.home, bytes_of(s.result, i, i + 1));
        READ(&s, s.other, bytes_of(s.result, count - 256, count - 255));
        CHECK_WARNED("race on");
    }
    validated_scene_close(&s);
}

TEST(other_libraries_work_and_memory_with_no_buffer_are_not_compared) {
    scene s = validated_scene_open();
    void *bare = rig_memory(&s.rig, CUCORE_MEMORY_DEVICE, SMALL);
    library_fill(&s, s.home, cucore_use(s.home, s.result), 1);
    WRITE(&s, s.other, s.result);
    WRITE(&s, s.home, bare);
    WRITE(&s, s.other, bare);
    validated_scene_close(&s);
}

TEST(a_new_buffer_has_no_history_from_the_last_one_in_its_memory) {
    scene s = validated_scene_open();
    for (int i = 0; i < 20; i++) {
        cucore_buffer *buffer;
        cucore_mr *mr;
        CHECK_OK(cucore_mr_from_current_pool(s.context, &mr));
        buffer = buffer_from(mr, SMALL, s.home);
        WRITE(&s, i % 2 ? s.home : s.other, buffer);
        cucore_release(buffer);
        cucore_release(mr);
    }
    validated_scene_close(&s);
}
