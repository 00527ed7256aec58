/* Statuses, the last error, the hooks, cucore_init and cucore_shutdown. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support.h"

/* ---- Errors ---- */

TEST(every_status_is_named_as_its_enumerator) {
#define CHECK_NAME(status) CHECK(strcmp(cucore_status_name(status), #status) == 0)
    CHECK_NAME(CUCORE_OK);
    CHECK_NAME(CUCORE_ERROR_INVALID_ARGUMENT);
    CHECK_NAME(CUCORE_ERROR_OUT_OF_MEMORY);
    CHECK_NAME(CUCORE_ERROR_NO_DRIVER);
    CHECK_NAME(CUCORE_ERROR_NO_DEVICE);
    CHECK_NAME(CUCORE_ERROR_NO_COMPILER);
    CHECK_NAME(CUCORE_ERROR_UNSUPPORTED);
    CHECK_NAME(CUCORE_ERROR_NOT_FOUND);
    CHECK_NAME(CUCORE_ERROR_COMPILE);
    CHECK_NAME(CUCORE_ERROR_CONSUMED);
    CHECK_NAME(CUCORE_ERROR_DEVICE_LOST);
    CHECK_NAME(CUCORE_ERROR_DRIVER);
    CHECK_CONTAINS(cucore_status_name((cucore_status)99), "not a cucore_status");
}

TEST(a_failure_names_its_function_and_is_logged_once) {
    CHECK_INVALID(cucore_device_count(NULL), "count is NULL");
    CHECK(strcmp(cucore_last_error()->function, "cucore_device_count") == 0);
    CHECK_EQ(cucore_last_error()->native, 0);
    CHECK_EQ(harness_log_count(), 1);
    CHECK_EQ(harness_log_count_at(CUCORE_LOG_ERROR), 1);
    CHECK_EQ(harness_log_matches("cucore_device_count: count is NULL"), 1);
}

TEST(the_last_error_survives_successes_and_logged_trouble) {
    cucore_buffer *buffer;
    CHECK_INVALID(cucore_device_count(NULL), "count is NULL");
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 8, NULL, &buffer));
    cucore_release(buffer);
    cucore_release(&buffer);
    cucore_mr_deallocate(NULL, &buffer, 8, NULL);
    CHECK_EQ(harness_log_count(), 3);
    CHECK_CONTAINS(cucore_last_error()->function, "cucore_device_count");
    CHECK_CONTAINS(cucore_last_error()->message, "count is NULL");
}

static void fail_from_a_clean_slate(void *unused) {
    (void)unused;
    const cucore_error *error = cucore_last_error();
    CHECK(error->status == CUCORE_OK && error->native == 0);
    CHECK(*error->function == '\0' && *error->message == '\0');
    CHECK_FAILS(cucore_fail(CUCORE_ERROR_COMPILE, "theirs"), CUCORE_ERROR_COMPILE, "theirs");
}

TEST(each_thread_has_its_own_last_error) {
    cucore_fail(CUCORE_ERROR_NOT_FOUND, "mine");
    run_on_threads(2, fail_from_a_clean_slate, NULL);
    CHECK_EQ(cucore_last_error()->status, CUCORE_ERROR_NOT_FOUND);
    CHECK_CONTAINS(cucore_last_error()->message, "mine");
}

TEST(fail_copies_its_message_as_it_is) {
    char message[] = "100%s of %d";
    CHECK_EQ(cucore_fail(CUCORE_ERROR_DRIVER, message), CUCORE_ERROR_DRIVER);
    message[0] = '\0';
    CHECK(strcmp(cucore_last_error()->message, "100%s of %d") == 0);
    CHECK_FAILS(cucore_fail(CUCORE_ERROR_COMPILE, cucore_last_error()->message),
                CUCORE_ERROR_COMPILE, "100%s of %d");
    CHECK_EQ(cucore_fail(CUCORE_OK, "no failure"), CUCORE_OK);
    CHECK_EQ(cucore_last_error()->status, CUCORE_ERROR_COMPILE);
    CHECK_EQ(cucore_fail(CUCORE_ERROR_DRIVER, NULL), CUCORE_ERROR_DRIVER);
    CHECK_EQ(strlen(cucore_last_error()->message), 0);
}

TEST(a_very_long_message_is_cut_visibly) {
    static char message[100000];
    memset(message, 'x', sizeof message - 1);
    CHECK_FAILS(cucore_fail(CUCORE_ERROR_DRIVER, message), CUCORE_ERROR_DRIVER, "xxx...");
    CHECK(strlen(cucore_last_error()->message) < sizeof message - 1);
}

TEST(a_driver_failure_keeps_its_result_and_gets_the_matching_status) {
    static const struct {
        int result;
        cucore_status status;
        const char *name;
    } rows[] = {{DRV_ERROR_OUT_OF_MEMORY, CUCORE_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
                {DRV_ERROR_DEINITIALIZED, CUCORE_ERROR_NO_DRIVER, "CUDA_ERROR_DEINITIALIZED"},
                {DRV_ERROR_NO_DEVICE, CUCORE_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE"},
                {DRV_ERROR_NOT_SUPPORTED, CUCORE_ERROR_UNSUPPORTED, "CUDA_ERROR_NOT_SUPPORTED"},
                {DRV_ERROR_ILLEGAL_ADDRESS, CUCORE_ERROR_DEVICE_LOST, "A kernel has faulted"},
                {DRV_ERROR_UNKNOWN, CUCORE_ERROR_DRIVER, "CUDA_ERROR_UNKNOWN"},
                {4321, CUCORE_ERROR_DRIVER, "an unknown error (4321)"}};
    NEEDS_SIM();
    for (size_t i = 0; i < LENGTH(rows); i++) {
        int count;
        sim()->fail_call("cuDeviceGetCount", 1, rows[i].result);
        CHECK_FAILS(cucore_device_count(&count), rows[i].status, rows[i].name);
        CHECK_CONTAINS(cucore_last_error()->message, "cuDeviceGetCount failed");
        CHECK_EQ(cucore_last_error()->native, rows[i].result);
    }
}

/* Gives a helper's exit status, and what it wrote to stderr. */
static int run_child(const char *helper, char *text, size_t capacity) {
    FILE *output = harness_os_temporary_file();
    int own = dup(STDERR_FILENO);
    CHECK(output && own >= 0 && dup2(fileno(output), STDERR_FILENO) >= 0);
    harness_child child = harness_start_helper(helper, "");
    CHECK(dup2(own, STDERR_FILENO) >= 0 && close(own) == 0);
    int status = harness_child_finish(&child, 60);
    rewind(output);
    text[fread(text, 1, capacity - 1, output)] = '\0';
    fclose(output);
    return status;
}

HELPER_BARE(check_a_failing_call) {
    CUCORE_CHECK(cucore_device_count(NULL));
}

TEST_ISOLATED_BARE(check_prints_place_and_message_and_exits, "") {
    char text[1024];
    CHECK_EQ(run_child("check_a_failing_call", text, sizeof text), EXIT_FAILURE);
    CHECK_CONTAINS(text, __FILE__ ":");
    CHECK_CONTAINS(text, "CUCORE_ERROR_INVALID_ARGUMENT in cucore_device_count: count is NULL\n");
}

TEST(check_evaluates_its_call_once) {
    int calls = 0;
    CUCORE_CHECK(calls++, CUCORE_OK);
    cucore_exit_on_error(CUCORE_OK, NULL, 0);
    CHECK_EQ(calls, 1);
}

HELPER_BARE(fail_with_and_without_a_status) {
    int stranger = 0;
    cucore_device_count(NULL);
    cucore_release(&stranger);
}

TEST_ISOLATED_BARE(without_a_log_only_trouble_with_no_status_is_printed, "") {
    char text[1024];
    CHECK_EQ(run_child("fail_with_and_without_a_status", text, sizeof text), 0);
    CHECK_CONTAINS(text, "cucore_release: ");
    CHECK(!strstr(text, "count is NULL"));
}

/* ---- Set-up ---- */

TEST_ISOLATED_BARE(init_and_shutdown_are_optional_and_repeatable, "") {
    cucore_buffer *buffer;
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 8, NULL, &buffer));
    cucore_release(buffer);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_OK(cucore_init(NULL));
    CHECK_OK(cucore_init(NULL));
}

TEST(init_is_refused_while_the_library_is_in_use) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 8, NULL, &buffer));
    CHECK_INVALID(cucore_init(NULL), "the library is in use");
    CHECK_EQ(harness_log_matches("cucore_init: "), 1);
    cucore_release(buffer);
}

TEST(init_wants_both_allocator_hooks_or_neither) {
    cucore_config config = harness_config();
    config.allocate = NULL;
    CHECK_INVALID(cucore_init(&config), "both allocate and deallocate");
    config = harness_config();
    config.deallocate = NULL;
    CHECK_INVALID(cucore_init(&config), "both allocate and deallocate");
}

typedef struct engine {
    size_t blocks, largest, logged;
} engine;

/* Gives addresses that are no better aligned than they must be. */
static void *engine_allocate(void *user, size_t size) {
    engine *self = user;
    char *block = malloc(size + 8);
    self->blocks++;
    if (size > self->largest) self->largest = size;
    return block ? block + 8 : NULL;
}

static void engine_deallocate(void *user, void *pointer) {
    ((engine *)user)->blocks--;
    free((char *)pointer - 8);
}

static void engine_log(void *user, cucore_log_level level, const cucore_error *error) {
    ((engine *)user)->logged += level == CUCORE_LOG_ERROR && error->status == CUCORE_ERROR_COMPILE;
}

TEST(the_hooks_get_their_user_pointer_and_serve_host_buffers) {
    engine self = {0};
    cucore_buffer *buffer;
    harness_restart(&(cucore_config){.user = &self,
                                     .log = engine_log,
                                     .allocate = engine_allocate,
                                     .deallocate = engine_deallocate});
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 4 * MIB, NULL, &buffer));
    CHECK(self.largest >= 4 * MIB);
    CHECK_EQ((uintptr_t)cucore_buffer_handle(buffer) % 256, 0);
    cucore_fail(CUCORE_ERROR_COMPILE, "for the log");
    cucore_release(buffer);
    harness_restart(NULL);
    CHECK_EQ(self.logged, 1);
    CHECK_EQ(self.blocks, 0);
}

TEST(shutdown_reports_leaks_by_label_and_leaves_them_usable) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 8, NULL, &buffer));
    CHECK_OK(cucore_set_label(buffer, "weights"));
    cucore_retain(buffer);
    CHECK_EQ(cucore_shutdown(), 1);
    CHECK_EQ(harness_log_count_at(CUCORE_LOG_WARNING), 1);
    CHECK_EQ(harness_log_matches("leak: buffer \"weights\" still has 2 references"), 1);
    CHECK_OK(cucore_fill(NULL, cucore_span_of(buffer), "x", 1));
    CHECK(memcmp(cucore_buffer_handle(buffer), "xxxxxxxx", 8) == 0);
    cucore_release(buffer);
    cucore_release(buffer);
}

TEST(shutdown_tells_a_leak_from_what_the_leak_holds) {
    cucore_context *context;
    cucore_stream *stream;
    NEEDS_DEVICE();
    CHECK_OK(cucore_context_create(&(cucore_context_options){.label = "main"}, &context));
    CHECK_OK(cucore_stream_create(context, &(cucore_stream_options){.label = "io"}, &stream));
    cucore_release(context);
    CHECK_EQ(cucore_shutdown(), 2);
    CHECK_EQ(harness_log_matches("stream \"io\" still has 1 reference"), 1);
    CHECK_EQ(harness_log_matches("context \"main\" is still held by another object"), 1);
    CHECK_OK(cucore_stream_sync(stream));
    cucore_release(stream);
}

TEST(a_leak_is_freed_by_the_allocator_that_made_it) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 8, NULL, &buffer));
    CHECK_EQ(cucore_shutdown(), 1);
    CHECK_OK(cucore_init(NULL));
    cucore_release(buffer);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(harness_live_blocks(), 0);
}

static void shut_down(void *unused) {
    (void)unused;
    cucore_shutdown();
}

TEST(shutdown_inside_a_callback_is_logged_and_ignored) {
    char memory[8];
    cucore_buffer *buffer;
    cucore_buffer_options options = {.location = {CUCORE_MEMORY_HOST, 0}};
    CHECK_OK(cucore_buffer_from_handle(memory, sizeof memory,
                                       cucore_owner_ref(NULL, NULL, shut_down), &options, &buffer));
    cucore_release(buffer);
    CHECK_EQ(harness_log_matches("cannot shut down from inside a callback"), 1);
}

TEST(the_gpu_can_be_used_again_after_shutdown) {
    for (unsigned round = 1; round <= 2; round++) {
        rig r = rig_open();
        cucore_buffer *buffer = rig_buffer(&r, 64);
        CHECK_OK(cucore_launch(r.stream, rig_kernel(&r, "fill_u32"), cucore_cover(16),
                               CUCORE_ARGS(buffer, round, 16)));
        CHECK(holds_words(r.stream, buffer, round));
        rig_close(&r);
        harness_restart(NULL);
    }
    CHECK_EQ(harness_log_count(), 0);
}
