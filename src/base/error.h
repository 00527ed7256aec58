#pragma once
#include "api.h"

/* ---- Errors ---- */

CUCOREI_EXTENSION typedef enum CUCOREI_NODISCARD cucore_status {
    CUCORE_OK = 0,
    CUCORE_ERROR_INVALID_ARGUMENT,
    CUCORE_ERROR_OUT_OF_MEMORY,
    /* The driver is absent, a stub or too old, or cannot be used after fork() or during exit. */
    CUCORE_ERROR_NO_DRIVER,
    CUCORE_ERROR_NO_DEVICE,
    CUCORE_ERROR_NO_COMPILER,
    /* The request is well-formed, but is not possible with this driver, device or format. */
    CUCORE_ERROR_UNSUPPORTED,
    CUCORE_ERROR_NOT_FOUND,
    CUCORE_ERROR_COMPILE,
    CUCORE_ERROR_CONSUMED,    /* the DLPack tensor has already been taken */
    CUCORE_ERROR_DEVICE_LOST, /* a kernel fault, or a lost GPU, has ended CUDA for this process */
    CUCORE_ERROR_DRIVER
} cucore_status;

typedef struct cucore_error {
    cucore_status status;
    int native;           /* the result code of the driver, a compiler or NVML, or 0 */
    const char *function; /* the public function that failed */
    const char *message;  /* names the bad value, the limit and, where known, the cure */
} cucore_error;

/* Returns this thread's latest failure, which stays valid until the thread's next failure. Neither
 * the result nor its strings are ever NULL.
 *
 * A message has at most 2,047 bytes. From driver 12.9 on, one about a failed driver call ends
 * with the reason from the driver's log, if that has one. */
CUDA_CORE_API const cucore_error *cucore_last_error(void);

/* Returns the name of a status, such as "CUCORE_ERROR_COMPILE". */
CUDA_CORE_API const char *cucore_status_name(cucore_status status);

/* Lets a callback report a failure: copies the message into this thread's error, and returns
 * status.
 *
 * The library passes a status from one of your callbacks on unchanged. */
CUDA_CORE_API cucore_status cucore_fail(cucore_status status, const char *message);

/* Evaluates a call once. If it fails, prints the file, the line and the message, and exits the
 * process. This is meant for prototypes. */
#define CUCORE_CHECK(...) cucore_exit_on_error((__VA_ARGS__), __FILE__, __LINE__)
CUDA_CORE_API void cucore_exit_on_error(cucore_status status, const char *file, int line);
