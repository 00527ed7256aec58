/* What linked.cu offers to C, which cannot name a __global__ function itself. */
#ifndef LINKED_H
#define LINKED_H

#ifdef __cplusplus
extern "C" {
#endif

/* The address by which the CUDA runtime knows the kernel negate(float *x, int count). */
extern const void *const negate_address;

#ifdef __cplusplus
}
#endif

#endif
