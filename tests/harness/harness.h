/* What a test case uses.
 *
 *     TEST(host_buffers_need_no_stream) {
 *         cucore_buffer *buffer;
 *         CHECK_OK(cucore_buffer_create(cucore_mr_host(), 64, NULL, &buffer));
 *         CHECK_EQ(cucore_buffer_size(buffer), 64);
 *         cucore_release(buffer);
 *     }
 *
 * Before each case the library is started with a counting allocator and a recording log. After it,
 * the library is shut down, and any object, host block, violation, simulated handle or simulated
 * memory that is left fails the case. */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#include "cuda_core.h"

#include "../kernels/kernels.h"
#include "gate.h"
#include "os.h"
#include "raw.h"

/* ---- Cases ---- */

#define TEST(name) HARNESS_CASE(name, NULL, true, false)
/* Runs in a process of its own, with "NAME=value NAME=value" (or "") added to the environment. It
 * may call exit; the exit status decides. */
#define TEST_ISOLATED(name, environment) HARNESS_CASE(name, environment, true, false)
/* The same, but the harness neither starts nor stops the library, nor loads the driver. */
#define TEST_ISOLATED_BARE(name, environment) HARNESS_CASE(name, environment, false, false)
/* Other cases run at the same time in other processes, but none runs beside one of these. They are
 * for a case that measures time or the device's free memory, or that uses that memory up. */
#define TEST_ALONE(name) HARNESS_CASE(name, NULL, true, true)
#define TEST_ISOLATED_ALONE(name, environment) HARNESS_CASE(name, environment, true, true)

/* Not a case, but a second process for one to start. It is set up and judged as a case is, and its
 * exit status is 0 if it passed. Its standard input is a Unix socket, or on Windows a pipe, to the
 * process that started it. */
#define HELPER(name) HARNESS_CASE(name, HARNESS_HELPER, true, false)
#define HELPER_BARE(name) HARNESS_CASE(name, HARNESS_HELPER, false, false)
harness_child harness_start_helper(const char *name, const char *environment);

/* Ends the case. Only on the case's own thread, and before it holds anything. */
#define SKIP(why) harness_skip(why)
#define NEEDS_SIM() (sim() ? (void)0 : SKIP("needs the simulated driver"))
#define NEEDS_REAL_GPU() (!sim() && raw_has_device() ? (void)0 : SKIP("needs a real GPU"))
#define NEEDS_DEVICE() (raw_has_device() ? (void)0 : SKIP("needs a device, real or simulated"))
/* The name is that of an attribute of device 0, without DRV_DEVICE_ATTRIBUTE_. */
#define DEVICE_HAS(name) (raw_attribute(DRV_DEVICE_ATTRIBUTE_##name) != 0)
#define NEEDS_ATTRIBUTE(name) (NEEDS_DEVICE(), DEVICE_HAS(name) ? (void)0 : SKIP("needs " #name))
#define NEEDS_POOLS() NEEDS_ATTRIBUTE(MEMORY_POOLS_SUPPORTED)
#define NEEDS_DRIVER(version) \
    (NEEDS_DEVICE(), raw_driver_version() >= (version) ? (void)0 : SKIP("needs driver " #version))
/* A fault on a GPU can leave other programs' OpenGL stuck; see docs/graphics.md. */
#define NEEDS_LEAVE_TO_FAULT() \
    (sim() || getenv("GPU_FAULTS") ? NEEDS_DEVICE() : SKIP("faults a GPU only with GPU_FAULTS=1"))
#define NEEDS_POSIX(what) (HARNESS_ON_WINDOWS ? SKIP("Windows has no " what) : (void)0)
#define NEEDS_FORK() NEEDS_POSIX("fork")
#define NEEDS_DESCRIPTORS() NEEDS_POSIX("file descriptors to pass")

/* ---- Checks ----
 * Each argument is evaluated once. A failure on the case's own thread ends the case. On another
 * thread it fails the case and carries on. In a forked child or at exit it ends the process. */

#define CHECK(...) ((__VA_ARGS__) ? (void)0 : harness_fail(HARNESS_HERE, "%s", #__VA_ARGS__))
/* For integers, floating-point numbers and pointers. */
#define CHECK_EQ(a, b) harness_check_equal(HARNESS_HERE, #a, #b, HARNESS_VALUE(a), HARNESS_VALUE(b))
#define CHECK_CONTAINS(text, part) harness_check_contains(HARNESS_HERE, #text, text, part)
#define CHECK_OK(...) harness_check_status(HARNESS_HERE, #__VA_ARGS__, (__VA_ARGS__), CUCORE_OK, "")
#define CHECK_FAILS(call, status, message_part) \
    harness_check_status(HARNESS_HERE, #call, call, status, message_part)
/* A call through raw() must succeed. */
#define CHECK_RAW(...) harness_check_raw(HARNESS_HERE, #__VA_ARGS__, (__VA_ARGS__))
/* The simulator must have seen a violation, the latest with this in its message. Clears them. */
#define CHECK_VIOLATION(message_part) harness_check_violation(HARNESS_HERE, message_part)
#define FAIL(...) harness_fail(HARNESS_HERE, __VA_ARGS__)

/* ---- The library under test ---- */

cucore_config harness_config(void); /* what each case starts with */
/* Shuts the library down, which must leave nothing, and starts it with config (NULL: the usual). */
void harness_restart(const cucore_config *config);
void harness_restart_with_manual_collect(void);
/* For a case that leaks on purpose, as when it makes a destroying call fail. The cases after it get
 * a new process. Violations still count. */
void harness_allow_leaks(void);

void harness_fail_allocation(size_t nth); /* from now: 1 is the next; 0 disarms */
bool harness_allocation_failed(void);     /* since it was last armed */
size_t harness_allocation_count(void);
size_t harness_live_blocks(void);

size_t harness_log_count(void);
size_t harness_log_count_at(cucore_log_level level);
size_t harness_log_matches(const char *part); /* in "function: message", of the first 1,024 */
void harness_log_clear(void);

/* ---- What the macros expand to ---- */

typedef struct harness_case {
    const char *name, *file;
    int line;
    void (*run)(void);
    const char *environment; /* NULL unless it is isolated */
    bool wrapped, alone;
} harness_case;

typedef struct harness_place {
    const char *file;
    int line;
} harness_place;

typedef struct harness_value {
    enum { HARNESS_UNSIGNED, HARNESS_NEGATIVE, HARNESS_REAL, HARNESS_POINTER } kind;
    unsigned long long bits;
    double real;
} harness_value;

#define HARNESS_HELPER "HARNESS_HELPER=1"
#define HARNESS_HERE ((harness_place){__FILE__, __LINE__})

#define HARNESS_CASE(name, environment, wrapped, alone)                                           \
    static void case_##name(void);                                                                \
    __attribute__((constructor)) static void register_##name(void) {                              \
        harness_register(                                                                         \
            (harness_case){#name, __FILE__, __LINE__, case_##name, environment, wrapped, alone}); \
    }                                                                                             \
    static void case_##name(void)

/* clang-format off */
#define HARNESS_VALUE(x) _Generic((x), \
    char: harness_signed, signed char: harness_signed, short: harness_signed, \
    int: harness_signed, long: harness_signed, long long: harness_signed, \
    bool: harness_unsigned, unsigned char: harness_unsigned, unsigned short: harness_unsigned, \
    unsigned: harness_unsigned, unsigned long: harness_unsigned, \
    unsigned long long: harness_unsigned, \
    float: harness_real, double: harness_real, default: harness_pointer)(x)
/* clang-format on */

harness_value harness_signed(long long value);
harness_value harness_unsigned(unsigned long long value);
harness_value harness_real(double value);
harness_value harness_pointer(const volatile void *value);

void harness_register(harness_case test);
_Noreturn void harness_skip(const char *why);
/* The analyzer need not follow a case past a failed check. */
#if defined(__clang_analyzer__)
__attribute__((analyzer_noreturn))
#endif
void harness_fail(harness_place place, const char *format, ...) HARNESS_PRINTF(2, 3);
void harness_check_equal(harness_place place, const char *a_text, const char *b_text,
                         harness_value a, harness_value b);
void harness_check_contains(harness_place place, const char *expression, const char *text,
                            const char *part);
void harness_check_status(harness_place place, const char *call, cucore_status status,
                          cucore_status expected, const char *message_part);
void harness_check_raw(harness_place place, const char *call, int result);
void harness_check_violation(harness_place place, const char *message_part);

#endif
