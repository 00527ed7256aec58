/* The kernels that the header carries. tools/generate_kernel_ptx.sh turns them into kernel_ptx.h.
 *
 * All that they do is in word_kernels.cu and tile_kernels.cu. Those are plain C, and reach memory
 * only through the functions below. So the simulated driver runs the same text on the host, with
 * functions of its own that check every access. */
#include "kernel_abi.h"

#define HELPER static __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

/* An access of any size passes its bytes in the low part of this. */
typedef struct vector {
    unsigned words[4];
} vector;

/* `size` is a constant wherever speed matters, which leaves one instruction of each of these. */
HELPER vector load(const char *at, int size) {
    uint4 all = {0, 0, 0, 0};
    if (size == 16) all = *(const uint4 *)at;
    if (size == 8) *(uint2 *)&all = *(const uint2 *)at;
    if (size == 4) all.x = *(const unsigned *)at;
    if (size == 2) all.x = *(const unsigned short *)at;
    if (size == 1) all.x = *(const unsigned char *)at;
    return {{all.x, all.y, all.z, all.w}};
}

HELPER void store(char *at, vector value, int size) {
    const unsigned *words = value.words;
    if (size == 16) *(uint4 *)at = {words[0], words[1], words[2], words[3]};
    if (size == 8) *(uint2 *)at = {words[0], words[1]};
    if (size == 4) *(unsigned *)at = words[0];
    if (size == 2) *(unsigned short *)at = (unsigned short)words[0];
    if (size == 1) *(unsigned char *)at = (unsigned char)words[0];
}

/* Shared memory is reached by its 32-bit addresses, which saves an addition for each element. The
 * move keeps nvcc from taking such an address apart again. */
HELPER unsigned shared_start(void) {
    extern __shared__ __align__(128) char shared[];
    unsigned at;
    asm("mov.u32 %0, %1;" : "=r"(at) : "r"((unsigned)__cvta_generic_to_shared(shared)));
    return at;
}

HELPER vector load_shared(unsigned at, int size) {
    return load((const char *)__cvta_shared_to_generic(at), size);
}

HELPER void store_shared(unsigned at, vector value, int size) {
    store((char *)__cvta_shared_to_generic(at), value, size);
}

HELPER unsigned multiply_high(unsigned a, unsigned b) {
    return __umulhi(a, b);
}

/* Joins the low `size` bytes of two numbers, where that is 1 or 2. The rest is left undefined. */
HELPER unsigned join(unsigned low, unsigned high, int size) {
    return __byte_perm(low, high, size == 1 ? 0x40 : 0x5410);
}

HELPER void set_bits(char *word, unsigned bits, bool on) {
    if (on)
        atomicOr((unsigned *)word, bits);
    else
        atomicAnd((unsigned *)word, ~bits);
}

HELPER unsigned widen_half(unsigned bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
    return __float_as_uint(value);
}

HELPER unsigned round_to_half(unsigned bits) {
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(__uint_as_float(bits)));
    return half;
}

#define CUCOREI_IN_KERNEL
#define CUCOREI_ELEMENT_FUNCTION HELPER
#include "element.h"
#include "word_kernels.cu"
#include "tile_kernels.cu"

#define PLAIN_KERNEL extern "C" __global__ __launch_bounds__(CUCOREI_COPY_BLOCK) void
#define TILE_KERNEL extern "C" __global__ __launch_bounds__(CUCOREI_TILE_MOST_THREADS, 3) void

PLAIN_KERNEL cucorei_copy_words(char *__restrict__ target, const char *__restrict__ source,
                                const __grid_constant__ cucorei_word_plan plan) {
    copy_words(target, source, &plan, blockIdx.x, threadIdx.x);
}

PLAIN_KERNEL cucorei_copy_anything(char *target, const char *source,
                                   const __grid_constant__ cucorei_plan plan) {
    long long threads = (long long)gridDim.x * CUCOREI_COPY_BLOCK;
    long long first = (long long)blockIdx.x * CUCOREI_COPY_BLOCK + threadIdx.x;
    ROLLED for (long long index = first; index < plan.count; index += threads) {
        copy_anything(target, source, &plan, index);
    }
}

PLAIN_KERNEL cucorei_copy_batch(const cucorei_batch_entry *entries) {
    copy_entry(entries[blockIdx.x], threadIdx.x);
}

TILE_KERNEL cucorei_copy_tiles(char *__restrict__ target, const char *__restrict__ source,
                               const __grid_constant__ cucorei_tile_plan plan) {
    tile self = find_tile(target, source, &plan, plan.log, plan.log, blockIdx.x);
    read_tile(self, false, threadIdx.x, blockDim.x);
    __syncthreads();
    write_tile(self, threadIdx.x, blockDim.x);
}

/* The library writes the numbers of a pair of types over the two names, so that the driver compiles
 * only that pair's code. That runs a sixth faster than reading the types from the plan. */
TILE_KERNEL cucorei_convert_tiles(char *__restrict__ target, const char *__restrict__ source,
                                  const __grid_constant__ cucorei_tile_plan plan) {
    int from, to;
    asm("mov.b32 %0, SOURCE_TYPE;" : "=r"(from));
    asm("mov.b32 %0, TARGET_TYPE;" : "=r"(to));
    int source_log = cucorei_element_log(from), target_log = cucorei_element_log(to);
    tile self = find_tile(target, source, &plan, source_log, target_log, blockIdx.x);
    read_tile(self, true, threadIdx.x, blockDim.x);
    __syncthreads();
    convert_tile(&plan, from, to, threadIdx.x, blockDim.x);
    __syncthreads();
    write_tile(self, threadIdx.x, blockDim.x);
}
