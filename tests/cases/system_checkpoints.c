/* Checkpoints of a second process, and the getter for entry points. */
#include "support.h"

HELPER(keeps_words_across_a_checkpoint) {
    int go;
    rig r = rig_open();
    cucore_buffer *words = rig_buffer(&r, MIB);
    fill_words(r.stream, words, 77);
    gate *busy = rig_gate(&r);
    gate_close(busy, cucore_stream_handle(r.stream));
    harness_parent_send(1);
    CHECK(harness_parent_receive(&go));
    gate_open(busy);
    harness_parent_send(1);
    CHECK(harness_parent_receive(&go));
    CHECK(holds_words(r.stream, words, 77));
    rig_close(&r);
}

static cucore_process_state state_of(int pid) {
    cucore_process_state state;
    CHECK_OK(cucore_process_get_state(pid, &state));
    return state;
}

/* No attribute tells, so this asks about a process that does not exist. */
static void needs_checkpoints(void) {
    cucore_process_state state;
    NEEDS_DRIVER(13000);
    if (cucore_process_get_state(INT32_MAX, &state) == CUCORE_ERROR_UNSUPPORTED)
        SKIP("needs a system that has checkpoints");
}

TEST(a_checkpoint_goes_through_its_states_in_turn) {
    cucore_device_info info;
    cucore_device_remap same;
    int devices, thread;
    needs_checkpoints();
    CHECK_OK(cucore_device_count(&devices));
    if (devices != 1) SKIP("needs a single device");
    CHECK_OK(cucore_device_get_info(0, &info));
    memcpy(same.from, info.uuid, sizeof same.from);
    memcpy(same.to, info.uuid, sizeof same.to);
    harness_child child = harness_start_helper("keeps_words_across_a_checkpoint", "");
    int pid = (int)child.id;
    CHECK_EQ(harness_child_receive(&child, 20), 1);
    if (sim()) sim()->fail_call("cuCheckpointProcessLock", 1, DRV_ERROR_NOT_READY);
    CHECK_FAILS(cucore_process_lock(pid, 50), CUCORE_ERROR_DRIVER, "timeout");
    CHECK_EQ(cucore_last_error()->native, 600);
    CHECK_EQ(state_of(pid), CUCORE_PROCESS_RUNNING);
    harness_child_send(&child, 1);
    CHECK_EQ(harness_child_receive(&child, 20), 1);
    CHECK_OK(cucore_process_get_restore_thread(pid, &thread));
    CHECK(thread > 0 && thread != pid);
    CHECK_INVALID(cucore_process_checkpoint(pid), "is running, and must be locked");
    CHECK_OK(cucore_process_lock(pid, 5000));
    CHECK_INVALID(cucore_process_lock(pid, 0), "is locked, and must be running");
    CHECK_INVALID(cucore_process_restore(pid, NULL), "is locked, and must be checkpointed");
    CHECK_OK(cucore_process_checkpoint(pid));
    CHECK_INVALID(cucore_process_unlock(pid), "is checkpointed, and must be locked");
    CHECK_OK(cucore_process_restore(pid, &(cucore_restore_options){&same, 1}));
    CHECK_EQ(state_of(pid), CUCORE_PROCESS_LOCKED);
    CHECK_OK(cucore_process_unlock(pid));
    harness_child_send(&child, 1);
    CHECK_EQ(harness_child_finish(&child, 20), 0);
}

TEST(failed_checkpoint_steps_say_why_and_change_nothing) {
    const cucore_device_remap unknown = {{1}, {2}};
    cucore_process_state state;
    int pid = (int)harness_os_process_id();
    NEEDS_SIM();
    needs_checkpoints();
    CHECK_INVALID(cucore_process_lock(0, 0), "0 is no process id");
    CHECK_FAILS(cucore_process_get_state(INT32_MAX, &state), CUCORE_ERROR_DRIVER, "must exist");
    CHECK_OK(cucore_process_lock(pid, 0));
    CHECK_OK(cucore_process_checkpoint(pid));
    CHECK_INVALID(cucore_process_restore(pid, &(cucore_restore_options){NULL, 1}), "is NULL");
    CHECK_INVALID(cucore_process_restore(pid, &(cucore_restore_options){&unknown, 1}), "remaps");
    CHECK_OK(cucore_process_restore(pid, NULL));
    CHECK_OK(cucore_process_unlock(pid));
}

TEST_ISOLATED(checkpoints_name_the_driver_that_they_need, "SIM_DRIVER_VERSION=12000") {
    cucore_process_state state;
    int pid = (int)harness_os_process_id(), thread;
    NEEDS_SIM();
    CHECK_UNSUPPORTED(cucore_process_get_state(pid, &state), "CUDA 12.8");
    CHECK_UNSUPPORTED(cucore_process_get_restore_thread(pid, &thread), "CUDA 12.8");
    CHECK_UNSUPPORTED(cucore_process_lock(pid, 0), "CUDA 12.8");
    CHECK_UNSUPPORTED(cucore_process_checkpoint(pid), "CUDA 12.8");
    CHECK_UNSUPPORTED(cucore_process_restore(pid, NULL), "CUDA 12.8");
    CHECK_UNSUPPORTED(cucore_process_unlock(pid), "CUDA 12.8");
}

TEST_ISOLATED(remapping_names_the_driver_that_it_needs, "SIM_DRIVER_VERSION=12080") {
    const cucore_device_remap remap = {{1}, {2}};
    NEEDS_SIM();
    CHECK_UNSUPPORTED(
        cucore_process_restore((int)harness_os_process_id(), &(cucore_restore_options){&remap, 1}),
        "CUDA 13.0");
}

static size_t total_memory_by(const char *name, int version) {
    int (*total)(size_t *, int);
    void *address;
    size_t bytes = 0;
    CHECK_OK(cucore_driver_get_symbol(name, version, &address));
    memcpy(&total, &address, sizeof total);
    CHECK_RAW(total(&bytes, 0));
    return bytes;
}

TEST(driver_symbols_are_found_by_name_or_by_version) {
    cucore_device_info info;
    void *address = STALE;
    NEEDS_DEVICE();
    CHECK_OK(cucore_device_get_info(0, &info));
    CHECK_EQ(total_memory_by("cuDeviceTotalMem_v2", 0), info.memory);
    CHECK_EQ(total_memory_by("cuDeviceTotalMem", 12000), info.memory);
    CHECK_FAILS(cucore_driver_get_symbol("cuNone", 0, &address), CUCORE_ERROR_NOT_FOUND, "cuNone");
    CHECK_EQ(address, NULL);
    CHECK_FAILS(cucore_driver_get_symbol("cuMemAlloc_v2", 12000, &address), CUCORE_ERROR_NOT_FOUND,
                "no suffix");
    CHECK_FAILS(cucore_driver_get_symbol("cuGreenCtxCreate", 12000, &address),
                CUCORE_ERROR_NOT_FOUND, "for CUDA 12.0");
    CHECK_INVALID(cucore_driver_get_symbol("cuInit", 12, &address), "no CUDA version");
    CHECK_INVALID(cucore_driver_get_symbol(NULL, 0, &address), "name is NULL");
}

/* The library does export it: only find_driver_symbol hides it. */
TEST_ISOLATED(driver_symbols_come_through_the_hook, "SIM_DRIVER_VERSION=12000") {
    void *address;
    NEEDS_SIM();
    CHECK_FAILS(cucore_driver_get_symbol("cuGreenCtxCreate", 0, &address), CUCORE_ERROR_NOT_FOUND,
                "supports CUDA 12.0");
    CHECK_UNSUPPORTED(cucore_driver_get_symbol("cuGreenCtxCreate", 12040, &address), "CUDA 12.4");
}
