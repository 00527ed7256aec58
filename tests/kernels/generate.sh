#!/bin/sh
# Rewrites kernels.h from kernels.cu. Needs nvcc and ptxas.
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# nvcc stamps its own PTX version and target, which older drivers and GPUs refuse. 8.0 is that of
# CUDA 12.0, sm_50 is its oldest target, and ptxas confirms that the code needs nothing newer.
nvcc -ptx -arch=compute_75 kernels.cu -o "$scratch/nvcc.ptx"
sed -e 's/^\.version .*/.version 8.0/' -e 's/^\.target .*/.target sm_50/' \
    -e '/^[[:space:]]*\/\//d' -e '/^[[:space:]]*$/d' \
    "$scratch/nvcc.ptx" >"$scratch/kernels.ptx"
ptxas -arch=sm_75 "$scratch/kernels.ptx" -o "$scratch/kernels.cubin"

c_string() {
    printf '\nstatic const char %s[] =\n' "$1"
    expand "$2" | sed -e 's/[\\"]/\\&/g' -e 's/.*/    "&\\n"/' -e '$s/$/;/'
}

{
    echo '/* Generated from kernels.cu by generate.sh. Do not edit. */'
    echo '/* clang-format off */'
    printf '#ifndef TEST_KERNELS_H\n#define TEST_KERNELS_H\n\n#include <stdbool.h>\n\n'
    sed -n '/BEGIN shared/,/END shared/p' kernels.cu | sed -e '1d' -e '$d'
    printf '\n#pragma GCC diagnostic push\n#pragma GCC diagnostic ignored "-Woverlength-strings"\n'
    c_string test_kernels_source kernels.cu
    c_string test_kernels_ptx "$scratch/kernels.ptx"
    printf '\n#pragma GCC diagnostic pop\n\n#endif\n'
} >"$scratch/kernels.h"
cp "$scratch/kernels.h" kernels.h
