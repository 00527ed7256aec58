#pragma once
#include "code.h"

/* ---- Kernels ---- */

/* Finds a kernel by its extern "C" name, its mangled name, or one of the code's name expressions.
 * With a driver for CUDA 12.4 or later, the name of a C++ kernel will do too, such as "step" or
 * "physics::step", if only one kernel has it. The kernel works in every context, and keeps the code
 * alive. This loads the code, so it can block.
 *
 * If there is no such kernel, the result is CUCORE_ERROR_NOT_FOUND, and the message lists the
 * candidates. */
CUDA_CORE_API cucore_status cucore_kernel_from_code(cucore_code *code, const char *name,
                                                    cucore_kernel **kernel);

/* Wraps a CUkernel. The ownership must be borrowed or owner_ref, since a kernel cannot be destroyed
 * apart from its code. To keep that code loaded, pass cucore_owner_ref(code, cucore_retain,
 * cucore_release). Any other owner is released once the kernel's launches have finished, which
 * costs each launch an event. This does not block. */
CUDA_CORE_API cucore_status cucore_kernel_from_handle(struct CUkern_st *handle,
                                                      cucore_ownership ownership,
                                                      cucore_kernel **kernel);

/* Wraps a CUfunction, with ownership as for cucore_kernel_from_handle. The kernel works only in the
 * function's own context, which it keeps alive. A NULL context means the current one. */
CUDA_CORE_API cucore_status cucore_kernel_from_function(cucore_context *context,
                                                        struct CUfunc_st *function,
                                                        cucore_ownership ownership,
                                                        cucore_kernel **kernel);

/* Returns the kernel's CUkernel, or NULL if the kernel was made from a CUfunction. */
CUDA_CORE_API struct CUkern_st *cucore_kernel_handle(const cucore_kernel *kernel);
/* Returns the kernel's name, which belongs to the kernel. With a driver older than CUDA 12.3, a
 * kernel that wraps a handle is called "(unnamed)". */
CUDA_CORE_API const char *cucore_kernel_name(const cucore_kernel *kernel);

/* Gives the kernel's CUfunction in one context, without passing on ownership. The kernel's first
 * use in a context, here or by a launch, waits for the kernels that are running there. */
CUDA_CORE_API cucore_status cucore_kernel_get_function(cucore_kernel *kernel,
                                                       cucore_context *context,
                                                       struct CUfunc_st **function);
