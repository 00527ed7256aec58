/* Uploads and downloads that do not wait, asking a buffer about its work, and packed batches. */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "core_support.h"

static unsigned char *random_bytes(size_t size, uint64_t seed) {
    unsigned char *bytes = malloc(size);
    CHECK(bytes != NULL);
    fill_random(bytes, size, seed);
    return bytes;
}

static bool is_done(cucore_buffer *buffer) {
    bool done = true;
    CHECK_OK(cucore_buffer_query(buffer, &done));
    return done;
}

static scene scene_with_threads(unsigned threads) {
    cucore_config config = harness_config();
    config.copy_threads = threads;
    harness_restart(&config);
    return scene_open();
}

TEST(uploads_and_downloads_of_any_size_arrive_whole) {
    const size_t sizes[] = {1, 4097, 256 * KIB, 512 * KIB + 1, 3 * MIB - 1, 17 * MIB + 5};
    for (unsigned threads = 1; threads <= 3; threads += 2) {
        scene s = scene_with_threads(threads);
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            size_t size = sizes[i];
            unsigned char *bytes = random_bytes(size + 1, size);
            cucore_span whole = cucore_span_of(rig_buffer(&s.rig, size + 2));
            cucore_buffer *back;
            CHECK_OK(cucore_fill(s.other, whole, "\x55", 1));
            CHECK_OK(
                cucore_upload(s.other, cucore_span_slice(whole, 1, size + 1), bytes + 1, size));
            CHECK_OK(cucore_download(s.other, whole, &back));
            CHECK_OK(cucore_buffer_sync(back));
            const unsigned char *found = cucore_buffer_handle(back);
            CHECK_EQ(cucore_buffer_location(back).kind, CUCORE_MEMORY_PINNED);
            CHECK_EQ(cucore_buffer_size(back), size + 2);
            CHECK(found[0] == 0x55 && found[size + 1] == 0x55);
            CHECK(memcmp(found + 1, bytes + 1, size) == 0);
            cucore_release(back);
            free(bytes);
        }
        scene_close(&s);
    }
}

/* One array is the source of all the frames, and each has a result of its own. */
TEST(a_frame_loop_queues_behind_a_busy_stream_and_keeps_every_frame) {
    enum { FRAMES = 40 };
    scene s = scene_open();
    cucore_buffer *results[FRAMES];
    unsigned words[WORDS];
    CHECK_OK(cucore_context_warm_up(s.context, 0));
    gate_close(s.gate, cucore_stream_handle(s.home));
    forbid_waiting(true);
    for (unsigned frame = 0; frame < FRAMES; frame++) {
        cucore_buffer *image = new_buffer(s.home, SMALL);
        for (size_t i = 0; i < WORDS; i++) words[i] = frame;
        CHECK_OK(cucore_upload(s.home, cucore_span_of(image), words, sizeof words));
        CHECK_OK(cucore_download(s.home, cucore_span_of(image), &results[frame]));
        cucore_release(image);
        CHECK(!is_done(results[frame]));
    }
    cucore_release(results[0]);
    forbid_waiting(false);
    gate_open(s.gate);
    for (unsigned frame = 1; frame < FRAMES; frame++) {
        const unsigned *found = cucore_buffer_handle(results[frame]);
        CHECK_OK(cucore_buffer_sync(results[frame]));
        CHECK(is_done(results[frame]) && found[0] == frame && found[WORDS - 1] == frame);
        cucore_release(results[frame]);
    }
    scene_close(&s);
}

TEST(transfers_reuse_their_pinned_memory_until_a_trim) {
    NEEDS_SIM();
    scene s = scene_open();
    unsigned char *bytes = random_bytes(MIB, 1);
    cucore_span device = cucore_span_of(rig_buffer(&s.rig, MIB));
    size_t before = sim()->live(SIM_PINNED_BYTES);
    cucore_buffer *kept;
    CHECK_OK(cucore_download(s.home, cucore_span_of(s.result), &kept));
    for (int turn = 0; turn < 30; turn++) {
        cucore_buffer *back;
        CHECK_OK(cucore_upload(s.home, device, bytes, MIB));
        CHECK_OK(cucore_download(s.home, device, &back));
        CHECK_OK(cucore_buffer_sync(back));
        cucore_release(back);
    }
    CHECK(sim()->live(SIM_PINNED_BYTES) <= before + 3 * MIB);
    CHECK_OK(cucore_context_trim(s.context));
    CHECK_EQ(sim()->live(SIM_PINNED_BYTES), before + MIB);
    CHECK_EQ(*(const unsigned *)cucore_buffer_handle(kept), 0);
    cucore_release(kept);
    CHECK_OK(cucore_context_trim(s.context));
    CHECK_EQ(sim()->live(SIM_PINNED_BYTES), before);
    free(bytes);
    scene_close(&s);
}

typedef struct traffic {
    cucore_context *context;
    atomic_uint next;
} traffic;

static void send_own_words_there_and_back(void *user) {
    traffic *self = user;
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(self->context, NULL, &stream));
    cucore_buffer *device = new_buffer(stream, SMALL);
    for (int turn = 0; turn < 100; turn++) {
        unsigned word = self->next++;
        cucore_buffer *back;
        CHECK_OK(cucore_upload(stream, cucore_span_of(device), &word, sizeof word));
        CHECK_OK(cucore_download(stream, cucore_span_of(device), &back));
        CHECK_OK(cucore_buffer_sync(back));
        CHECK_EQ(*(const unsigned *)cucore_buffer_handle(back), word);
        cucore_release(back);
    }
    CUCORE_RELEASE(device, stream);
}

TEST(threads_upload_and_download_through_one_stock) {
    rig r = rig_open();
    traffic all = {r.context, 0};
    run_on_threads(6, send_own_words_there_and_back, &all);
    rig_close(&r);
}

typedef struct flood {
    cucore_stream *stream;
    cucore_span target;
    const void *bytes;
} flood;

static void upload_once_more(void *user) {
    const flood *self = user;
    CHECK_OK(cucore_upload(self->stream, self->target, self->bytes, self->target.size));
}

TEST(past_the_limit_an_upload_waits_for_its_own_stream_and_no_other) {
    const size_t size = 32 * MIB;
    scene s = watched_scene_open();
    unsigned char *bytes = random_bytes(size, 2);
    flood stuck = {s.home, cucore_span_of(rig_buffer(&s.rig, size)), bytes};
    flood other = {s.other, cucore_span_of(rig_buffer(&s.rig, size)), bytes};
    task uploader;
    CHECK_OK(cucore_stream_sync(s.home));
    gate_close(s.gate, cucore_stream_handle(s.home));
    forbid_waiting(true);
    for (size_t sent = 0; sent < CUCORE_MAX_BYTES_IN_FLIGHT; sent += size) upload_once_more(&stuck);
    forbid_waiting(false);
    upload_once_more(&other);
    task_start(&uploader, upload_once_more, &stuck);
    CHECK(!task_ends_soon(&uploader));
    gate_open(s.gate);
    task_finish(&uploader);
    CHECK_EQ(word_at(s.home, stuck.target.buffer, 0), *(const unsigned *)(const void *)bytes);
    free(bytes);
    watched_scene_close(&s);
}

TEST(a_transfer_that_makes_no_sense_is_refused) {
    scene s = scene_open();
    cucore_span device = cucore_span_of(s.result);
    cucore_span pinned = cucore_span_of(rig_buffer_of(&s.rig, PLAIN_PINNED, SMALL));
    cucore_buffer *back = STALE;
    char bytes[SMALL + 1] = {0};
    CHECK_INVALID(cucore_upload(NULL, device, bytes, 1), "stream is NULL");
    CHECK_INVALID(cucore_upload(s.home, device, NULL, 1), "source is NULL");
    CHECK_INVALID(cucore_upload(s.home, device, bytes, sizeof bytes), "target has 4096 bytes");
    CHECK_INVALID(cucore_upload(s.home, device, device.data, 1), "device memory");
    CHECK_INVALID(cucore_upload(s.home, pinned, bytes, 1), "target is pinned");
    CHECK_INVALID(cucore_download(NULL, device, &back), "stream is NULL");
    CHECK_INVALID(cucore_download(s.home, device, NULL), "NULL");
    CHECK_INVALID(cucore_download(s.home, cucore_span_raw(bytes, 1), &back), "cucore_copy");
    CHECK_INVALID(cucore_download(s.home, cucore_span_of(NULL), &back), "no buffer");
    CHECK_EQ(back, NULL);
    begin_capture(s.home);
    CHECK_UNSUPPORTED(cucore_upload(s.home, device, bytes, 1), "an upload");
    CHECK_UNSUPPORTED(cucore_download(s.home, device, &back), "a download");
    queue_fill(&s, s.home, s.result, 1);
    cucore_release(end_capture(s.home));

    CHECK_OK(cucore_upload(s.home, device, NULL, 0));
    CHECK_OK(cucore_download(s.home, cucore_span_slice(device, 0, 0), &back));
    CHECK(is_done(back) && cucore_buffer_size(back) == 0);
    cucore_release(back);
    scene_close(&s);
}

TEST(a_transfer_says_when_no_memory_can_be_pinned) {
    NEEDS_SIM();
    scene s = scene_open();
    cucore_buffer *back;
    sim()->fail_call("cuMemHostAlloc", 1, DRV_ERROR_OUT_OF_MEMORY);
    CHECK_NO_ROOM(cucore_download(s.home, cucore_span_of(s.result), &back), "pin no more");
    scene_close(&s);
}

TEST(a_buffer_knows_of_its_work_on_every_stream) {
    scene s = scene_open();
    cucore_buffer *buffer =
        rig_keep(&s.rig, buffer_from(rig_mr(&s.rig, PLAIN_PINNED), SMALL, NULL));
    CHECK(is_done(buffer));
    for (int turn = 0; turn < 2; turn++) {
        cucore_stream *slow = turn ? s.home : s.other, *quick = turn ? s.other : s.home;
        /* These are enough uses for the stream's ledger to take the buffer's marker over. */
        for (int i = 0; i < 8; i++) queue_read(&s, slow, buffer);
        gate_close(s.gate, cucore_stream_handle(slow));
        queue_fill(&s, slow, buffer, 5);
        queue_read(&s, quick, buffer);
        CHECK_OK(cucore_stream_sync(quick));
        CHECK(!is_done(buffer) && !is_done(rig_slice(&s.rig, buffer, 4, 4)));
        gate_open(s.gate);
        CHECK_OK(cucore_buffer_sync(buffer));
        CHECK(is_done(buffer));
        CHECK_EQ(*(const unsigned *)cucore_buffer_handle(buffer), 5);
    }
    scene_close(&s);
}

TEST(a_buffer_whose_work_is_not_all_recorded_is_not_asked) {
    NEEDS_DRIVER(12020);
    scene s = scene_open();
    cucore_buffer *buffer =
        rig_keep(&s.rig, buffer_from(rig_mr(&s.rig, PLAIN_PINNED), SMALL, NULL));
    cucore_buffer *borrowed;
    cucore_stream *stream;
    cucore_input *input;
    bool done = true;
    CHECK_INVALID(cucore_buffer_query(NULL, &done), "buffer is NULL");
    CHECK(!done);
    CHECK_INVALID(cucore_buffer_query(buffer, NULL), "NULL");
    CHECK_INVALID(cucore_buffer_sync(s.result), "home stream");
    CHECK_OK(cucore_buffer_from_handle(&done, 1, cucore_borrowed(), NULL, &borrowed));
    CHECK_INVALID(cucore_buffer_sync(rig_keep(&s.rig, borrowed)), "borrowed");

    CHECK_OK(cucore_input_create(CUCORE_ARG(buffer), &input));
    for (int is_input = 0; is_input < 2; is_input++) {
        cucore_arg target = is_input ? CUCORE_ARG(input) : CUCORE_ARG(buffer);
        begin_capture(s.home);
        CHECK_OK(cucore_launch(s.home, s.fill, cucore_cover(WORDS),
                               CUCORE_ARGS(target, 1u, (int)WORDS)));
        cucore_graph *graph = end_capture(s.home);
        CHECK_OK(cucore_graph_launch(s.home, graph));
        CHECK_INVALID(cucore_buffer_query(buffer, &done), "a graph holds");
        cucore_release(graph);
        CHECK_OK(cucore_context_sync(s.context));
        CHECK(is_done(buffer));
    }
    cucore_release(input);

    CHECK_OK(cucore_stream_create(s.context, NULL, &stream));
    CHECK(cucore_use(stream, buffer) != NULL);
    CHECK_INVALID(cucore_buffer_sync(buffer), "cucore_use");
    cucore_release(stream);
    CHECK_OK(cucore_buffer_sync(buffer));
    scene_close(&s);
}

/* The items need several blocks. They have every alignment and many sizes, but for some stretches
 * that are evenly spaced. */
static void check_packed_batch(bool warms_up) {
    enum { COUNT = 600, PITCH = 8200 };
    const size_t size = (size_t)COUNT * PITCH;
    static cucore_copy_item up[COUNT], down[COUNT];
    scene s = scene_open();
    unsigned char *source = random_bytes(size, 3), *wanted = calloc(size, 1),
                  *found = calloc(size, 1);
    cucore_span device = cucore_span_of(rig_buffer(&s.rig, size));
    uint64_t seed = 4;
    CHECK(wanted && found);
    for (size_t i = 0; i < COUNT; i++) {
        size_t at = i * PITCH + i % 3, length = next_random(&seed) % (PITCH - 2);
        if (i / 50 % 2) at = i * PITCH;
        if (i / 50 % 2) length = i / 50 * 100;
        cucore_span there = cucore_span_slice(device, at, length);
        up[i] = (cucore_copy_item){there, cucore_span_raw(source + at, length)};
        down[i] = (cucore_copy_item){cucore_span_raw(found + at, length), there};
        memcpy(wanted + at, source + at, length);
    }
    CHECK_OK(cucore_fill(s.other, device, "", 1));
    if (warms_up) CHECK_OK(cucore_context_warm_up(s.context, 0));
    size_t copies = calls_to("cuMemcpyAsync"), launches = calls_to("cuLaunchKernelEx");
    CHECK_OK(cucore_copy_batch(s.other, up, COUNT));
    memset(source, 0, size);
    CHECK_OK(cucore_copy_batch(s.other, down, COUNT));
    CHECK(calls_to("cuMemcpyAsync") < copies + 16);
    if (sim()) CHECK_EQ(calls_to("cuLaunchKernelEx") > launches, warms_up);
    CHECK(memcmp(found, wanted, size) == 0);
    CHECK_OK(cucore_read(s.other, found, device.buffer, size));
    CHECK(memcmp(found, wanted, size) == 0);
    free(source);
    free(wanted);
    free(found);
    scene_close(&s);
}

TEST(a_batch_packs_its_small_copies_of_ordinary_memory_and_loads_no_kernel) {
    NEEDS_DRIVER(13000);
    check_packed_batch(false);
}

TEST(a_batch_packs_them_for_one_kernel_after_a_warm_up) {
    check_packed_batch(true);
}

TEST(a_buffer_that_an_input_had_is_not_asked_while_its_launch_is_pending) {
    NEEDS_DRIVER(12020);
    scene s = scene_open();
    cucore_mr *pinned = rig_mr(&s.rig, PLAIN_PINNED);
    cucore_buffer *first = rig_keep(&s.rig, buffer_from(pinned, SMALL, NULL));
    cucore_input *input;
    CHECK_OK(cucore_input_create(CUCORE_ARG(first), &input));
    begin_capture(s.home);
    CHECK_OK(
        cucore_launch(s.home, s.fill, cucore_cover(WORDS), CUCORE_ARGS(input, 1u, (int)WORDS)));
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    CHECK_OK(cucore_graph_upload(s.home, graph));
    gate_close(s.gate, cucore_stream_handle(s.home));
    CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK_OK(cucore_input_set(input, CUCORE_ARG(s.result)));
    CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK_INVALID(cucore_buffer_sync(first), "a graph holds");
    gate_open(s.gate);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK(is_done(first));
    cucore_release(input);
    scene_close(&s);
}

#if !defined(_WIN32)
/* A thread of the crew that took the signal would end the process. */
TEST_ISOLATED(a_signal_that_is_blocked_after_a_staged_copy_stays_pending, "") {
    NEEDS_SIM();
    sigset_t wanted;
    int found = 0;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    scene s = scene_with_threads(3);
    unsigned char *bytes = random_bytes(MIB, 5);
    cucore_span device = cucore_span_of(rig_buffer(&s.rig, MIB));
    pthread_sigmask(SIG_UNBLOCK, &wanted, NULL);
    CHECK_OK(cucore_upload(s.home, device, bytes, MIB));
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    kill(getpid(), SIGUSR1);
    let_work_run();
    CHECK(sigwait(&wanted, &found) == 0 && found == SIGUSR1);
    free(bytes);
    scene_close(&s);
}
#endif

static void shut_down_in_the_child(void) {
    (void)cucore_shutdown();
}

/* The child has none of the crew's threads, so it would wait for ever if it tried to join them. */
TEST_ISOLATED(a_child_forked_after_a_staged_copy_can_shut_down, "") {
    NEEDS_FORK();
    scene s = scene_with_threads(3);
    unsigned char *bytes = random_bytes(MIB, 5);
    CHECK_OK(cucore_upload(s.home, cucore_span_of(rig_buffer(&s.rig, MIB)), bytes, MIB));
    free(bytes);
    scene_close(&s);
    CHECK_EQ(harness_os_run_forked(shut_down_in_the_child), 0);
}
