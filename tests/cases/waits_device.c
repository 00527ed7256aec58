/* Devices, contexts, streams, events and the profiler's marks do not wait for the GPU. */
#include "waits_support.h"

TEST_BEHIND_GATES(devices_and_contexts_do_not_wait) {
    scene s = scene_open();
    drv_context handle = cucore_context_handle(s.context);
    cucore_context *wrapper;
    cucore_device_info info;
    int count, multiprocessors, by_uuid, by_pci_id, version;
    void *symbol;

    watch_start(&s);
    NO_WAIT(cucore_device_count(&count));
    NO_WAIT(cucore_device_get_info(0, &info));
    NO_WAIT(cucore_device_get_attribute(0, DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                        &multiprocessors));
    NO_WAIT(cucore_device_find_by_uuid(info.uuid, &by_uuid));
    NO_WAIT(cucore_device_find_by_pci_id(info.pci_id, &by_pci_id));
    NO_WAIT(cucore_driver_version(&version));
    NO_WAIT(cucore_driver_get_symbol("cuDeviceTotalMem_v2", 0, &symbol));

    NO_WAIT(cucore_context_from_handle(handle, cucore_borrowed(), &wrapper));
    NO_WAIT_CHECK(cucore_context_device(wrapper) == 0);
    NO_WAIT(cucore_context_make_current(wrapper));
    NO_WAIT(cucore_context_make_current(NULL));
    NO_WAIT_VOID(cucore_release(wrapper));

    NO_WAIT_VOID((void)cucore_is_profiled());
    NO_WAIT_VOID(cucore_range_push("outer"));
    NO_WAIT_VOID(cucore_mark("mark"));
    NO_WAIT_VOID(cucore_range_end(cucore_range_start("inner")));
    NO_WAIT_VOID(cucore_range_pop());
    watch_stop();

    CHECK(count > 0 && by_uuid == 0 && by_pci_id == 0 && symbol);
    CHECK_EQ(multiprocessors, info.multiprocessors);
    CHECK_EQ(version, driver_version());
    scene_close(&s);
}

TEST_BEHIND_GATES(streams_and_events_do_not_wait) {
    scene s = scene_open();
    drv_stream handle = engine_stream(&s, DRV_STREAM_NON_BLOCKING);
    counting_owner host_call = {0};
    cucore_event *event, *wrapper;
    cucore_stream *follower;
    int priority;
    bool done;

    watch_start(&s);
    NO_WAIT(cucore_stream_from_handle(s.context, handle, cucore_owned(), &follower));
    NO_WAIT_CHECK(cucore_stream_handle(follower) == handle);
    NO_WAIT_CHECK(cucore_stream_context(s.home) == s.context);
    NO_WAIT(cucore_stream_get_priority(s.home, &priority));
    NO_WAIT(cucore_stream_query(s.home, &done));
    NO_WAIT(cucore_stream_wait_stream(s.home, follower));
    NO_WAIT(cucore_stream_wait_stream(follower, s.home));
    NO_WAIT(cucore_stream_call(s.home, count_retain, &host_call, count_release));

    NO_WAIT(cucore_event_create(s.context, NULL, &event));
    NO_WAIT_CHECK(cucore_event_context(event) == s.context);
    NO_WAIT(cucore_stream_record(s.home, event));
    NO_WAIT(cucore_event_query(event, &done));
    NO_WAIT(cucore_stream_wait_event(follower, event));
    NO_WAIT(cucore_event_from_handle(s.context, cucore_event_handle(event), cucore_borrowed(),
                                     &wrapper));
    NO_WAIT(cucore_stream_wait_event(s.home, wrapper));
    NO_WAIT_VOID(cucore_release(wrapper));
    NO_WAIT_VOID(cucore_release(event));
    NO_WAIT_VOID(cucore_release(follower));
    watch_stop();

    await_count(&host_call.releases, 1);
    CHECK_EQ(atomic_load(&host_call.retains), 1);
    scene_close(&s);
}

TEST_BEHIND_GATES(settings_and_constants_do_not_wait) {
    scene s = scene_open();
    cucore_launch_attribute usual = {.id = 8}; /* This is the priority. */
    size_t size;
    int device;
    watch_start(&s);
    NO_WAIT(cucore_context_get_limit(s.context, 0, &size));
    NO_WAIT(cucore_stream_set_attribute(s.home, &usual));
    NO_WAIT_CHECK(cucore_version() == CUCORE_VERSION);
    NO_WAIT_CHECK(cucore_stream_legacy_handle() == CUCORE_STREAM_LEGACY);
    NO_WAIT_CHECK(cucore_stream_per_thread_handle() == CUCORE_STREAM_PER_THREAD);
    NO_WAIT_CHECK(cucore_device_find_by_luid("no LUID!", &device) != CUCORE_OK);
    watch_stop();
    scene_close(&s);
}
