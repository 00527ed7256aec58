#pragma once
#include "../base/error.h"
#include "../base/object.h"

/* ---- Contexts ---- */

typedef struct cucore_context_options {
    const char *label;
    int device;
    bool separate;  /* a new context, which the CUDA runtime does not share */
    unsigned flags; /* CU_CTX_* flags; only for a separate one */
} cucore_context_options;

/* By default the device's primary context, the one that the CUDA runtime uses too; that is kept
 * until cucore_shutdown. A separate one is owned, and destroyed by a later call that may block.
 * Can block. It is not made current: no call here needs that. */
CUDA_CORE_API cucore_status cucore_context_create(const cucore_context_options *options,
                                                  cucore_context **context);

/* Borrowed, owner_ref, or owned (not a primary context). All wrappers of one handle share its
 * memory pool, and an owned handle lasts until the last of them has gone. A borrowed one must
 * outlast every object that was made or used in it. Does not block. */
CUDA_CORE_API cucore_status cucore_context_from_handle(struct CUctx_st *handle,
                                                       cucore_ownership ownership,
                                                       cucore_context **context);

CUDA_CORE_API struct CUctx_st *cucore_context_handle(const cucore_context *context);
/* Its device's ordinal, or -1 for NULL. */
CUDA_CORE_API int cucore_context_device(const cucore_context *context);

/* For libraries that act on the current context, such as cuBLAS and the CUDA runtime: the one call
 * that changes this thread's. NULL removes that. It holds nothing, and does not block. */
CUDA_CORE_API cucore_status cucore_context_make_current(cucore_context *context);

/* Waits for all work in the context, then runs the deferred releases. The driver breaks any
 * capture in the context for this, so it is refused while one of this library's is open. */
CUDA_CORE_API cucore_status cucore_context_sync(cucore_context *context);

/* limit is any CUlimit, such as 0 for a thread's stack, 1 for printf's buffer, or 6 for the part of
 * the L2 cache that persists. The driver may round the value, and fixes the sizes of the heap and
 * of printf's buffer once a kernel has used them. Green contexts share their primary context's
 * limits.
 *
 * Set limits at the start, while no other thread uses the context: changing the stack's size beside
 * other threads' graphs has faulted a GPU. Setting one can wait for the context's work, and is
 * refused while one of this library's captures is open. */
CUDA_CORE_API cucore_status cucore_context_set_limit(cucore_context *context, int limit,
                                                     size_t value);
CUDA_CORE_API cucore_status cucore_context_get_limit(cucore_context *context, int limit,
                                                     size_t *value);
