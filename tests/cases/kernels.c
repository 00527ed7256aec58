/* Kernels by name, and their functions in each context. */
#include "support.h"

static void check_fills(rig *r, cucore_kernel *fill, unsigned value) {
    cucore_buffer *buffer = rig_buffer(r, 16);
    CHECK_OK(cucore_launch(r->stream, fill, cucore_cover(4), CUCORE_ARGS(buffer, value, 4)));
    CHECK(holds_words(r->stream, buffer, value));
}

TEST(a_kernel_has_its_name_and_the_drivers_handle) {
    rig r = rig_open();
    char name[] = "saxpy";
    cucore_kernel *kernel = rig_kernel(&r, name);
    drv_library library;
    drv_kernel handle;
    name[0] = '\0';
    CHECK(strcmp(cucore_kernel_name(kernel), "saxpy") == 0);
    CHECK_OK(cucore_code_handle(r.code, &library));
    CHECK_RAW(raw()->cuLibraryGetKernel(&handle, library, "saxpy"));
    CHECK_EQ(cucore_kernel_handle(kernel), handle);
    rig_close(&r);
}

TEST(a_missing_kernel_is_named_with_the_likely_cure) {
    rig r = rig_open();
    cucore_kernel *kernel = STALE;
    CHECK_FAILS(cucore_kernel_from_code(r.code, "sax", &kernel), CUCORE_ERROR_NOT_FOUND,
                "no kernel \"sax\". It has: add_u32");
    CHECK_EQ(cucore_last_error()->native, DRV_ERROR_NOT_FOUND);
    CHECK_EQ(kernel, NULL);
    check_fills(&r, rig_kernel(&r, "fill_u32"), 1);
    rig_close(&r);
}

TEST(a_kernel_keeps_its_code_loaded) {
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "fill_u32");
    cucore_release(r.code);
    r.code = NULL;
    CHECK_OK(cucore_context_sync(r.context));
    check_fills(&r, kernel, 2);
    rig_close(&r);
}

TEST(a_kernel_works_in_every_context_and_outlives_them) {
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "fill_u32");
    for (unsigned i = 1; i <= 2; i++) {
        rig other = rig_open_with(&(cucore_context_options){.separate = true});
        check_fills(&other, kernel, i);
        rig_close(&other);
        CHECK_OK(cucore_context_sync(r.context));
    }
    check_fills(&r, kernel, 3);
    rig_close(&r);
}

TEST(get_function_gives_what_the_driver_launches) {
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "fill_u32");
    cucore_buffer *buffer = rig_buffer(&r, 16);
    void *pointer = cucore_buffer_handle(buffer);
    drv_function function, again;
    CHECK_OK(cucore_kernel_get_function(kernel, r.context, &function));
    CHECK_OK(cucore_kernel_get_function(kernel, r.context, &again));
    CHECK_EQ(function, again);
    CHECK_EQ(current_context(), NULL);
    CHECK_RAW(raw()->cuLaunchKernel(function, 1, 1, 1, 4, 1, 1, 0, cucore_stream_handle(r.stream),
                                    (void *[]){&pointer, &(unsigned){4}, &(int){4}}, NULL));
    CHECK(holds_words(r.stream, buffer, 4));
    rig_close(&r);
}

typedef struct first_use {
    rig *r;
    cucore_kernel *add;
    cucore_buffer *sum;
} first_use;

static void add_one(void *user) {
    first_use *use = user;
    CHECK_OK(cucore_launch(use->r->stream, use->add, cucore_cover(1), CUCORE_ARGS(use->sum, 1, 1)));
}

TEST(threads_can_race_to_a_kernels_first_launch) {
    rig r = rig_open();
    first_use use = {&r, NULL, rig_buffer(&r, 4)};
    CHECK_OK(cucore_kernel_from_code(r.code, "add_u32", &use.add));
    fill_words(r.stream, use.sum, 0);
    run_on_threads(8, add_one, &use);
    CHECK(holds_words(r.stream, use.sum, 8));
    cucore_release(use.add);
    rig_close(&r);
}

TEST(kernel_calls_refuse_null) {
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "empty"), *made;
    drv_function function = STALE;
    CHECK_INVALID(cucore_kernel_from_code(NULL, "empty", &made), "code is NULL");
    CHECK_INVALID(cucore_kernel_from_code(r.code, NULL, &made), "name is NULL");
    CHECK_INVALID(cucore_kernel_from_code(r.code, "empty", NULL), "kernel is NULL");
    CHECK_INVALID(cucore_kernel_get_function(NULL, r.context, &function), "kernel is NULL");
    CHECK_INVALID(cucore_kernel_get_function(kernel, NULL, &function), "context is NULL");
    CHECK_INVALID(cucore_kernel_get_function(kernel, r.context, NULL), "function is NULL");
    CHECK_EQ(function, NULL);
    rig_close(&r);
}
