/* When the driver is loaded, and what is said of one that is absent or will not do. */
#include "support.h"

static void *find_nothing(void *lookups, const char *name) {
    (void)name;
    ++*(size_t *)lookups;
    return NULL;
}

/* Starts the library on a machine with no driver. Gives the count of symbols asked for. */
static const size_t *start_without_driver(void) {
    static size_t lookups;
    cucore_config config = harness_config();
    config.user = &lookups;
    config.find_driver_symbol = find_nothing;
    harness_restart(&config);
    return &lookups;
}

static void check_every_way_in_fails(cucore_status status, const char *message) {
    counting_owner owner = {0};
    cucore_context *context = STALE;
    cucore_stream *stream = STALE;
    cucore_code *code;
    drv_library library = STALE;
    int count = 1, version = 1;
    CHECK_FAILS(cucore_device_count(&count), status, message);
    CHECK_FAILS(cucore_driver_version(&version), status, message);
    CHECK_FAILS(cucore_context_create(NULL, &context), status, message);
    CHECK_FAILS(cucore_stream_from_handle(NULL, NULL, counted_by(&owner), &stream), status,
                message);
    CHECK_OK(cucore_code_from_bytes(CUCORE_CODE_PTX, ".version 8.0", 12, NULL, &code));
    CHECK_FAILS(cucore_code_handle(code, &library), status, message);
    cucore_release(code);
    CHECK(!count && !version && !context && !stream && !library);
    CHECK(owner.retains == 0 && owner.releases == 0);
}

TEST_ISOLATED(with_no_driver_every_way_in_says_so, "") {
    start_without_driver();
    check_every_way_in_fails(CUCORE_ERROR_NO_DRIVER, "not a CUDA driver: it has no cuInit");
}

TEST_ISOLATED(the_toolkits_stub_is_named_with_its_path, "SIM_INIT_RESULT=34") {
    NEEDS_SIM();
    check_every_way_in_fails(CUCORE_ERROR_NO_DRIVER, HARNESS_DRIVER_FILE " is the toolkit's stub");
    CHECK(strpbrk(cucore_last_error()->message, "/\\") != NULL);
    CHECK_EQ(cucore_last_error()->native, DRV_ERROR_STUB_LIBRARY);
}

TEST_ISOLATED(too_old_a_driver_is_named_with_both_versions, "SIM_DRIVER_VERSION=11080") {
    NEEDS_SIM();
    harness_restart(&(cucore_config){0}); /* the library's own loader, which sees every symbol */
    check_every_way_in_fails(CUCORE_ERROR_NO_DRIVER, "supports CUDA 11.8, and 12.0 is needed");
}

TEST_ISOLATED(a_driver_that_does_not_start_is_reported_with_its_result, "SIM_INIT_RESULT=803") {
    NEEDS_SIM();
    check_every_way_in_fails(CUCORE_ERROR_NO_DRIVER, "did not start (CUresult 803)");
    CHECK_EQ(cucore_last_error()->native, DRV_ERROR_SYSTEM_DRIVER_MISMATCH);
}

TEST_ISOLATED(a_missing_required_symbol_is_named, "SIM_HIDE=cuMemcpyAsync") {
    NEEDS_SIM();
    check_every_way_in_fails(CUCORE_ERROR_NO_DRIVER, "has no cuMemcpyAsync");
}

TEST_ISOLATED(a_driver_with_no_device_is_told_from_no_driver,
              "SIM_DEVICES=0 CUDA_VISIBLE_DEVICES=-1") {
    if (!raw()) SKIP("needs a driver");
    check_every_way_in_fails(CUCORE_ERROR_NO_DEVICE, "CUDA_VISIBLE_DEVICES");
}

TEST_ISOLATED(a_failed_start_is_not_remembered, "") {
    int count;
    NEEDS_SIM();
    sim()->fail_call("cuInit", 1, DRV_ERROR_UNKNOWN);
    CHECK_FAILS(cucore_device_count(&count), CUCORE_ERROR_NO_DRIVER, "did not start");
    CHECK_OK(cucore_device_count(&count));
    CHECK_EQ(count, 1);
}

static void count_devices(void *unused) {
    int count;
    (void)unused;
    CHECK_OK(cucore_device_count(&count));
    CHECK(count > 0);
}

TEST(threads_that_race_to_the_driver_load_it_once) {
    NEEDS_DEVICE();
    size_t starts = sim() ? sim()->call_count("cuInit") : 0;
    run_on_threads(8, count_devices, NULL);
    if (sim()) CHECK_EQ(sim()->call_count("cuInit"), starts + 1);
}

TEST_ISOLATED(a_12_0_driver_lacks_only_names_and_argument_checks, "SIM_DRIVER_VERSION=12000") {
    NEEDS_SIM();
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer(&r, 16);
    cucore_kernel *fills[3] = {rig_kernel(&r, "fill_u32")};
    drv_function function;
    int version;
    CHECK_OK(cucore_driver_version(&version));
    CHECK_EQ(version, 12000);
    CHECK_OK(cucore_kernel_get_function(fills[0], r.context, &function));
    CHECK_OK(
        cucore_kernel_from_handle(cucore_kernel_handle(fills[0]), cucore_borrowed(), &fills[1]));
    CHECK_OK(cucore_kernel_from_function(r.context, function, cucore_borrowed(), &fills[2]));
    for (unsigned i = 0; i < LENGTH(fills); i++) {
        CHECK_CONTAINS(cucore_kernel_name(fills[i]), i ? "(unnamed)" : "fill_u32");
        CHECK_OK(cucore_launch(r.stream, fills[i], cucore_cover(4), CUCORE_ARGS(buffer, i, 4)));
        CHECK(holds_words(r.stream, buffer, i));
    }
    CHECK_INVALID(cucore_launch(r.stream, fills[0], cucore_cover(4),
                                CUCORE_ARGS((cucore_buffer *)NULL, 1, 4)),
                  "argument 1 is a NULL buffer");
    cucore_release(fills[1]);
    cucore_release(fills[2]);
    rig_close(&r);
}

static void work_on_host_memory(void) {
    const cucore_buffer_options on_host = {.location = {CUCORE_MEMORY_HOST, 0}};
    counting_owner owner = {0};
    recorder calls = {0};
    char text[] = "......";
    cucore_mr *mr = recorder_mr(&calls, CUCORE_MEMORY_HOST);
    cucore_buffer *ours, *custom, *theirs, *part;
    cucore_code *code;
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 4, NULL, &ours));
    CHECK_OK(cucore_buffer_create(mr, 4, NULL, &custom));
    CHECK_OK(cucore_buffer_from_handle(text, 6, counted_by(&owner), &on_host, &theirs));
    CHECK_OK(cucore_buffer_from_buffer(theirs, 1, 4, &part));
    CHECK_OK(cucore_fill(NULL, cucore_span_of(ours), "ab", 2));
    CHECK_OK(cucore_copy(NULL, cucore_span_of(custom), cucore_span_of(ours)));
    CHECK_OK(cucore_copy(NULL, cucore_span_raw(text + 1, 4), cucore_span_of(custom)));
    CHECK(strcmp(text, ".abab.") == 0 && !cucore_buffer_context(part));
    CHECK_OK(cucore_code_from_bytes(CUCORE_CODE_PTX, ".version 8.0", 12, NULL, &code));
    void *objects[] = {mr, ours, custom, theirs, part, code};
    for (size_t i = 0; i < LENGTH(objects); i++) cucore_release(objects[i]);
    CHECK(owner.releases == 1 && calls.destructions == 1);
}

TEST_ISOLATED_BARE(host_memory_never_loads_the_driver, "") {
    work_on_host_memory();
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK(!harness_os_library_is_loaded(HARNESS_DRIVER_FILE));
}

TEST_ISOLATED(compiling_for_a_named_arch_needs_no_driver, "") {
    const size_t *lookups = start_without_driver();
    cucore_code *code;
    NEEDS_NVRTC();
    CHECK_OK(cucore_code_compile(NULL, "__global__ void k() {}",
                                 &(cucore_compile_options){.arch = "sm_90"}, &code));
    cucore_release(code);
    CHECK_EQ(*lookups, 0);
}

TEST_ISOLATED(with_no_driver_a_pointer_of_unknown_location_is_quietly_host_memory, "") {
    const size_t *lookups = start_without_driver();
    char memory[8];
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_from_handle(memory, 8, cucore_borrowed(), NULL, &buffer));
    CHECK(*lookups > 0);
    CHECK_EQ(cucore_buffer_location(buffer).kind, CUCORE_MEMORY_HOST);
    cucore_release(buffer);
    work_on_host_memory();
    CHECK_EQ(harness_log_count(), 0);
}

/* An engine has made the memory, and nothing so far has made this library load the driver. */
TEST(wrapping_a_pointer_of_unknown_location_loads_the_driver_to_ask) {
    drv_address address;
    char text[8] = {0};
    NEEDS_DEVICE();
    raw_enter_primary(0);
    CHECK_RAW(raw()->cuMemAlloc_v2(&address, 8));
    cucore_buffer *buffer;
    CHECK_OK(
        cucore_buffer_from_handle(drv_pointer_to(address), 8, cucore_borrowed(), NULL, &buffer));
    CHECK_EQ(cucore_buffer_location(buffer).kind, CUCORE_MEMORY_DEVICE);
    CHECK_INVALID(cucore_copy(NULL, cucore_span_raw(text, 8), cucore_span_of(buffer)), "needs one");
    cucore_release(buffer);
    CHECK_RAW(raw()->cuMemFree_v2(address));
    raw_leave_primary(0);
}

TEST_ISOLATED(bad_arguments_are_refused_before_the_driver_is_loaded, "") {
    const size_t *lookups = start_without_driver();
    cucore_ownership unfit = cucore_mr_deallocates(cucore_mr_host(), NULL);
    cucore_device_info info;
    cucore_context *context;
    cucore_stream *stream;
    cucore_buffer *buffer;
    cucore_kernel *kernel;
    int device;
    CHECK_INVALID(cucore_device_get_info(-1, &info), "negative");
    CHECK_INVALID(cucore_device_find_by_pci_id("none", &device), "not a PCI id");
    CHECK_INVALID(cucore_context_create(&(cucore_context_options){.flags = 1}, &context), "flags");
    CHECK_INVALID(cucore_context_from_handle(NULL, cucore_borrowed(), &context), "handle is NULL");
    CHECK_INVALID(cucore_stream_from_handle(NULL, STALE, unfit, &stream), "does not fit a stream");
    CHECK_INVALID(cucore_buffer_from_handle(NULL, 8, cucore_borrowed(), NULL, &buffer), "is NULL");
    CHECK_INVALID(cucore_kernel_from_handle(STALE, cucore_owned(), &kernel), "not fit a kernel");
    CHECK_EQ(*lookups, 0);
}
