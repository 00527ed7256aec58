#pragma once
#include "api.h"

/* ---- Errors ---- */

typedef enum cucore_status {
    CUCORE_OK = 0,
    CUCORE_ERROR_INVALID_ARGUMENT,
    CUCORE_ERROR_OUT_OF_MEMORY,
    CUCORE_ERROR_NO_DRIVER, /* absent, a stub, too old, or unusable after fork() or during exit */
    CUCORE_ERROR_NO_DEVICE,
    CUCORE_ERROR_NO_COMPILER,
    CUCORE_ERROR_UNSUPPORTED, /* well-formed, but not possible with this driver, device or format */
    CUCORE_ERROR_NOT_FOUND,
    CUCORE_ERROR_COMPILE,
    CUCORE_ERROR_CONSUMED,    /* a DLPack tensor that was already taken */
    CUCORE_ERROR_DEVICE_LOST, /* a kernel fault, or a lost GPU, has ended CUDA for this process */
    CUCORE_ERROR_DRIVER
} cucore_status;

typedef struct cucore_error {
    cucore_status status;
    int native;           /* the driver's, a compiler's or NVML's own code, or 0 */
    const char *function; /* the public function that failed */
    const char *message;  /* names the bad value, the limit and, where known, the cure */
} cucore_error;

/* This thread's latest failure, valid until its next one. Never NULL, nor are its strings. */
CUDA_CORE_API const cucore_error *cucore_last_error(void);

/* The enumerator's name, such as "CUCORE_ERROR_COMPILE". */
CUDA_CORE_API const char *cucore_status_name(cucore_status status);

/* For callbacks: copies the message into this thread's error and returns status. */
CUDA_CORE_API cucore_status cucore_fail(cucore_status status, const char *message);

/* For prototypes: evaluates the call once; on failure prints place and message, then exits. */
#define CUCORE_CHECK(...) cucore_exit_on_error((__VA_ARGS__), __FILE__, __LINE__)
CUDA_CORE_API void cucore_exit_on_error(cucore_status status, const char *file, int line);
