/* One small kernel for the examples, as source, and as PTX for machines without NVRTC. */
#ifndef SAXPY_KERNEL_H
#define SAXPY_KERNEL_H

#define SAXPY_SOURCE                                                                   \
    "extern \"C\" __global__ void saxpy(float a, const float *x, float *y, int n) {\n" \
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"                             \
    "    if (i < n) y[i] = a * x[i] + y[i];\n"                                         \
    "}\n"

#define SAXPY_PTX                                                                           \
    ".version 8.0\n"                                                                        \
    ".target sm_50\n"                                                                       \
    ".address_size 64\n"                                                                    \
    ".visible .entry saxpy(.param .f32 a, .param .u64 x, .param .u64 y, .param .u32 n) {\n" \
    "    .reg .pred outside;\n"                                                             \
    "    .reg .s32 block, width, thread, i, count;\n"                                       \
    "    .reg .u64 at_x, at_y;\n"                                                           \
    "    .reg .f32 factor, xi, yi;\n"                                                       \
    "    mov.u32 block, %ctaid.x;\n"                                                        \
    "    mov.u32 width, %ntid.x;\n"                                                         \
    "    mov.u32 thread, %tid.x;\n"                                                         \
    "    mad.lo.s32 i, block, width, thread;\n"                                             \
    "    ld.param.u32 count, [n];\n"                                                        \
    "    setp.ge.s32 outside, i, count;\n"                                                  \
    "    @outside ret;\n"                                                                   \
    "    ld.param.f32 factor, [a];\n"                                                       \
    "    ld.param.u64 at_x, [x];\n"                                                         \
    "    ld.param.u64 at_y, [y];\n"                                                         \
    "    mad.wide.s32 at_x, i, 4, at_x;\n"                                                  \
    "    mad.wide.s32 at_y, i, 4, at_y;\n"                                                  \
    "    ld.f32 xi, [at_x];\n"                                                              \
    "    ld.f32 yi, [at_y];\n"                                                              \
    "    fma.rn.f32 yi, factor, xi, yi;\n"                                                  \
    "    st.f32 [at_y], yi;\n"                                                              \
    "    ret;\n"                                                                            \
    "}\n"

#endif
