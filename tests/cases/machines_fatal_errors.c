/* Every error that ends the driver's use means that the device is lost. Each case needs a process
 * of its own, since nothing revives the driver. */
#include "support.h"

static void do_nothing(void *unused) {
    (void)unused;
}

static void check_device_is_lost(int code) {
    counting_owner owner = {0};
    cucore_context *context;
    cucore_stream *stream;
    NEEDS_SIM();
    CHECK_OK(cucore_context_create(NULL, &context));
    CHECK_OK(cucore_stream_create(context, NULL, &stream));
    CHECK_OK(cucore_stream_call(stream, do_nothing, &owner, count_release));
    sim()->fail_for_good(code);
    CHECK_FAILS(cucore_stream_sync(stream), CUCORE_ERROR_DEVICE_LOST, "CUDA_ERROR_");
    CHECK_EQ(cucore_last_error()->native, code);
    cucore_release(stream);
    cucore_release(context);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(atomic_load(&owner.releases), 1);
}

#define FATAL_CASE(name)                                 \
    TEST_ISOLATED(the_device_is_lost_after_##name, "") { \
        check_device_is_lost(DRV_ERROR_##name);          \
    }

FATAL_CASE(ECC_UNCORRECTABLE)
FATAL_CASE(CONTAINED)
FATAL_CASE(ILLEGAL_ADDRESS)
FATAL_CASE(LAUNCH_TIMEOUT)
FATAL_CASE(ASSERT)
FATAL_CASE(HARDWARE_STACK_ERROR)
FATAL_CASE(ILLEGAL_INSTRUCTION)
FATAL_CASE(MISALIGNED_ADDRESS)
FATAL_CASE(INVALID_ADDRESS_SPACE)
FATAL_CASE(INVALID_PC)
FATAL_CASE(LAUNCH_FAILED)
FATAL_CASE(TENSOR_MEMORY_LEAK)
FATAL_CASE(MPS_CLIENT_TERMINATED)
FATAL_CASE(EXTERNAL_DEVICE)
