/* References, labels and ownership records, which all types share. */
#include "support.h"

static cucore_buffer *object_owned_by(cucore_ownership ownership) {
    static char memory[8];
    cucore_buffer *buffer;
    cucore_buffer_options options = {.location = {CUCORE_MEMORY_HOST, 0}};
    CHECK_OK(cucore_buffer_from_handle(memory, sizeof memory, ownership, &options, &buffer));
    return buffer;
}

TEST(an_object_lives_until_its_last_reference_goes) {
    counting_owner owner = {0};
    cucore_buffer *object = object_owned_by(counted_by(&owner));
    cucore_retain(object);
    cucore_release(object);
    CHECK_EQ(owner.releases, 0);
    cucore_release(object);
    CHECK_EQ(owner.retains, 1);
    CHECK_EQ(owner.releases, 1);
}

TEST(null_is_quietly_accepted_as_an_object) {
    cucore_retain(NULL);
    cucore_release(NULL);
    cucore_release_later(NULL);
    cucore_collect();
    CHECK_EQ(strlen(cucore_label(NULL)), 0);
    CHECK_EQ(cucore_ownership_of(NULL).kind, CUCORE_BORROWED);
    CHECK_EQ(harness_log_count(), 0);
}

TEST(a_pointer_that_is_no_object_is_logged_and_left_untouched) {
    cucore_buffer *object = object_owned_by(cucore_borrowed());
    char local = 0;
    void *strangers[] = {&local, (char *)object + 8, STALE};
    for (size_t i = 0; i < LENGTH(strangers); i++) {
        harness_log_clear();
        cucore_retain(strangers[i]);
        cucore_release(strangers[i]);
        cucore_release_later(strangers[i]);
        CHECK_EQ(strlen(cucore_label(strangers[i])), 0);
        CHECK_EQ(cucore_ownership_of(strangers[i]).kind, CUCORE_BORROWED);
        CHECK_INVALID(cucore_set_label(strangers[i], "x"), "not a live object");
        CHECK_EQ(harness_log_matches("not a live object"), 6);
    }
    CHECK_EQ(cucore_buffer_size(object), 8);
    cucore_release(object);
}

TEST(a_second_release_is_logged_and_ignored) {
    counting_owner owner = {0};
    cucore_buffer *object = object_owned_by(counted_by(&owner));
    cucore_release(object);
    cucore_release(object);
    CHECK_EQ(owner.releases, 1);
    CHECK_EQ(harness_log_matches("not a live object"), 1);
}

TEST(a_second_release_cannot_take_an_object_from_its_holder) {
    rig r = rig_open();
    cucore_stream *stream;
    cucore_buffer *buffer;
    CHECK_OK(cucore_stream_create(r.context, &(cucore_stream_options){.label = "io"}, &stream));
    CHECK_OK(cucore_buffer_create(NULL, 64, stream, &buffer));
    cucore_release(stream);
    cucore_release(stream);
    CHECK_EQ(harness_log_matches("stream \"io\" was released more often than it was retained"), 1);
    fill_words(cucore_buffer_stream(buffer), buffer, 5);
    CHECK(holds_words(cucore_buffer_stream(buffer), buffer, 5));
    cucore_release(buffer);
    rig_close(&r);
}

TEST(an_object_of_the_wrong_type_or_a_released_one_is_refused) {
    cucore_buffer *object = object_owned_by(cucore_borrowed()), *part;
    CHECK_INVALID(cucore_stream_sync((cucore_stream *)object), "stream is a buffer, not a stream");
    CHECK_EQ(cucore_stream_handle((cucore_stream *)object), NULL);
    cucore_release(object);
    CHECK_INVALID(cucore_buffer_from_buffer(object, 0, 0, &part), "was it released");
}

TEST(release_later_runs_nothing_until_collect) {
    counting_owner owner = {0};
    cucore_release_later(object_owned_by(counted_by(&owner)));
    CHECK_EQ(owner.releases, 0);
    cucore_collect();
    CHECK_EQ(owner.releases, 1);
}

TEST(a_later_allocation_runs_what_was_deferred) {
    counting_owner owner = {0};
    cucore_buffer *buffer;
    cucore_release_later(object_owned_by(counted_by(&owner)));
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 8, NULL, &buffer));
    CHECK_EQ(owner.releases, 1);
    cucore_release(buffer);
}

TEST(manual_collect_keeps_deferred_callbacks_for_collect_and_shutdown) {
    counting_owner owner = {0};
    harness_restart_with_manual_collect();
    cucore_release_later(object_owned_by(counted_by(&owner)));
    cucore_release(object_owned_by(cucore_borrowed()));
    CHECK_EQ(owner.releases, 0);
    cucore_collect();
    CHECK_EQ(owner.releases, 1);
    cucore_release_later(object_owned_by(counted_by(&owner)));
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(owner.releases, 2);
}

static void retain_and_release(void *object) {
    for (int i = 0; i < 10000; i++) {
        cucore_retain(object);
        cucore_release(object);
    }
    cucore_release(object);
}

TEST(references_are_counted_exactly_across_threads) {
    counting_owner owner = {0};
    cucore_buffer *object = object_owned_by(counted_by(&owner));
    for (int i = 1; i < 4; i++) cucore_retain(object);
    run_on_threads(4, retain_and_release, object);
    CHECK_EQ(owner.releases, 1);
    CHECK_EQ(harness_log_count(), 0);
}

TEST(a_long_chain_of_owners_is_released_without_exhausting_the_stack) {
    counting_owner owner = {0};
    cucore_buffer *last = object_owned_by(counted_by(&owner));
    for (int i = 0; i < 50000; i++)
        last = object_owned_by(cucore_owner_ref(last, NULL, cucore_release));
    cucore_release(last);
    CHECK_EQ(owner.releases, 1);
}

TEST(labels_are_copied_replaced_and_cleared) {
    char label[] = "first";
    cucore_buffer *object = object_owned_by(cucore_borrowed());
    CHECK_EQ(strlen(cucore_label(object)), 0);
    CHECK_OK(cucore_set_label(object, label));
    label[0] = '\0';
    CHECK_OK(cucore_set_label(object, cucore_label(object)));
    CHECK(strcmp(cucore_label(object), "first") == 0);
    harness_fail_allocation(1);
    CHECK_FAILS(cucore_set_label(object, "second"), CUCORE_ERROR_OUT_OF_MEMORY, "host memory");
    CHECK(strcmp(cucore_label(object), "first") == 0);
    CHECK_OK(cucore_set_label(object, NULL));
    CHECK_EQ(strlen(cucore_label(object)), 0);
    cucore_release(object);
}

TEST(ownership_constructors_fill_in_their_record) {
    counting_owner owner = {0};
    cucore_ownership freed = cucore_mr_deallocates(cucore_mr_host(), STALE);
    cucore_ownership held = cucore_owner_ref(&owner, count_retain, count_release);
    CHECK_EQ(cucore_borrowed().kind, (cucore_ownership){0}.kind);
    CHECK_EQ(cucore_borrowed().kind, CUCORE_BORROWED);
    CHECK_EQ(cucore_owned().kind, CUCORE_OWNED);
    CHECK(freed.kind == CUCORE_MR_DEALLOCATES && freed.as.mr.mr == cucore_mr_host());
    CHECK_EQ(freed.as.mr.stream, STALE);
    CHECK(held.kind == CUCORE_OWNER_REF && held.as.owner.object == &owner);
    CHECK(held.as.owner.retain == count_retain && held.as.owner.release == count_release);
    CHECK_EQ(owner.retains, 0);
}

TEST(what_the_library_creates_reports_who_frees_it) {
    rig r = rig_open();
    cucore_ownership buffer = cucore_ownership_of(rig_buffer(&r, 8));
    cucore_ownership kernel = cucore_ownership_of(rig_kernel(&r, "empty"));
    CHECK_EQ(cucore_ownership_of(r.context).kind, CUCORE_OWNED);
    CHECK_EQ(cucore_ownership_of(r.stream).kind, CUCORE_OWNED);
    CHECK_EQ(cucore_ownership_of(r.code).kind, CUCORE_OWNED);
    CHECK_EQ(buffer.kind, CUCORE_MR_DEALLOCATES);
    CHECK_EQ(buffer.as.mr.mr, cucore_context_mr(r.context));
    CHECK_EQ(buffer.as.mr.stream, r.stream);
    CHECK_EQ(kernel.kind, CUCORE_OWNER_REF);
    CHECK_EQ(kernel.as.owner.object, r.code);
    rig_close(&r);
}

TEST(getters_give_an_empty_answer_for_null) {
    size_t size = 1;
    CHECK_EQ(cucore_context_handle(NULL), NULL);
    CHECK_EQ(cucore_context_device(NULL), -1);
    CHECK_EQ(cucore_stream_handle(NULL), NULL);
    CHECK_EQ(cucore_stream_context(NULL), NULL);
    CHECK_EQ(cucore_event_handle(NULL), NULL);
    CHECK_EQ(cucore_event_context(NULL), NULL);
    CHECK_EQ(cucore_mr_location(NULL).kind, 0);
    CHECK_EQ(cucore_buffer_handle(NULL), NULL);
    CHECK_EQ(cucore_buffer_size(NULL), 0);
    CHECK_EQ(cucore_buffer_location(NULL).kind, 0);
    CHECK_EQ(cucore_buffer_is_read_only(NULL), false);
    CHECK_EQ(cucore_buffer_stream(NULL), NULL);
    CHECK_EQ(cucore_buffer_mr(NULL), NULL);
    CHECK_EQ(cucore_buffer_context(NULL), NULL);
    CHECK_EQ(cucore_code_bytes(NULL, &size), NULL);
    CHECK_EQ(size, 0);
    CHECK_EQ(cucore_code_kind_of(NULL), 0);
    CHECK_EQ(cucore_kernel_handle(NULL), NULL);
    CHECK_EQ(strlen(cucore_kernel_name(NULL)), 0);
    CHECK_EQ(cucore_graph_handle(NULL), NULL);
}
