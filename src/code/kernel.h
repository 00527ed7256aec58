#pragma once
#include "code.h"

/* ---- Kernels ---- */

/* name is an extern "C" name, a mangled one, or one of the code's name expressions. The kernel
 * works in every context, and holds the code, which this loads: so it can block. */
CUDA_CORE_API cucore_status cucore_kernel_from_code(cucore_code *code, const char *name,
                                                    cucore_kernel **kernel);

/* Borrowed or owner_ref: a kernel is never destroyed by itself. To keep its code loaded, pass
 * cucore_owner_ref(code, cucore_retain, cucore_release). Any other owner is released once the
 * launches have finished, which costs each of them an event. Does not block. */
CUDA_CORE_API cucore_status cucore_kernel_from_handle(struct CUkern_st *handle,
                                                      cucore_ownership ownership,
                                                      cucore_kernel **kernel);

/* The same for a CUfunction, which works only in its own context; NULL: the current one. The
 * kernel holds the context. */
CUDA_CORE_API cucore_status cucore_kernel_from_function(cucore_context *context,
                                                        struct CUfunc_st *function,
                                                        cucore_ownership ownership,
                                                        cucore_kernel **kernel);

/* NULL for a kernel made from a CUfunction. */
CUDA_CORE_API struct CUkern_st *cucore_kernel_handle(const cucore_kernel *kernel);
/* Lends its name; "(unnamed)" for a foreign one on a driver before 12.3. */
CUDA_CORE_API const char *cucore_kernel_name(const cucore_kernel *kernel);

/* Lends the kernel as a CUfunction of one context. Its first use in a context, here or by a launch,
 * waits for the kernels that are running there. */
CUDA_CORE_API cucore_status cucore_kernel_get_function(cucore_kernel *kernel,
                                                       cucore_context *context,
                                                       struct CUfunc_st **function);
