#!/bin/sh
# Holds the private declarations of the driver's, NVRTC's and NVTX's ABI against NVIDIA's headers,
# and those of DLPack's against dlpack/dlpack.h. Work queues need the headers of CUDA 13.1: either
# in CUDA_HOME, or in CUDA_13_1_INCLUDE, say from pip's nvidia-cuda-runtime.
# With OLDER_CUDA_HOME, NVIDIA's headers are that toolkit's, and what was only added later, up to
# CUDA_HOME's, is left out.
. tests/checks/lib/check.sh
include=${OLDER_CUDA_HOME:-$CUDA_HOME}/include

# names_in FOLDER: all that its headers declare.
names_in() {
    grep -E '^#(include <|define __CUDA)' tests/checks/abi/driver.c |
        $CC -E -dD -P -isystem "$1" -idirafter tests/checks/abi -x c - |
        grep -oE '[A-Za-z_][A-Za-z0-9_]*' | sort -u
}

without_newer_assertions() {
    names_in "$include" >"$scratch/known"
    names_in "$CUDA_HOME/include" | comm -13 "$scratch/known" - >"$scratch/newer"
    awk -v newer="$scratch/newer" -f tests/checks/abi/older.awk
}

# Each of these takes a copy of src/.
declarations_agree() {
    set -- -I "$@" -isystem "$include" -idirafter tests/checks/abi tests/checks/abi/driver.c
    if [ -n "${OLDER_CUDA_HOME:-}" ]; then
        c11 -E -P "$@" >"$scratch/all.i" &&
            without_newer_assertions <"$scratch/all.i" >"$scratch/older.i" &&
            c11 -fsyntax-only -w "$scratch/older.i"
    else
        c11 -fsyntax-only -Wno-unused-function "$@"
    fi
}

dlpack_mirrors_agree() {
    c11 -fsyntax-only -I"$1" tests/checks/abi/dlpack.c
}

nvtx_agrees() {
    c11 -fsyntax-only -Wno-unused-function -D_DEFAULT_SOURCE -I"$1" -isystem "$include" \
        tests/checks/abi/nvtx.c
}

suffixes_agree() {
    cat "$include/cudaTypedefs.h" "$include/cudaGLTypedefs.h" >"$scratch/typedefs.h"
    printf '#include "driver/abi_calls.c"\n%s\n%s\n' \
        '#define ROW(name, suffix, version, parameters) @ cu##name version suffix' \
        'CUCOREI_DRIVER_CALLS(ROW, T)' | $CC -E -P -I"$1" -x c - | tail -n 1 | tr @ '\n' |
        awk -v newest="$(sed -n 's/^#define CUDA_VERSION //p' "$include/cuda.h")" \
            -f tests/checks/abi/suffixes.awk "$scratch/typedefs.h" -
}

mirrors_are_listed() {
    mirrors=$(grep -rhoE '(struct|union) cucorei_(CU|DL|Nvtx|nvrtc[A-Z])\w* \{' "$1") || return
    for mirror in $(echo "$mirrors" | sed 's/.* cucorei_//; s/ {//'); do
        grep -q "^MIRROR($mirror)" tests/checks/abi/*.c && continue
        echo "cucorei_$mirror has no MIRROR line in tests/checks/abi/"
        return 1
    done
}

# notices TEST FILE EDIT COMPLAINT: after a sed edit to a copy of src/FILE, the test must fail.
notices() {
    rm -rf "$scratch/src" && cp -R src "$scratch/src" && sed "$3" "src/$2" >"$scratch/src/$2"
    check "$1 notices $3" prints 1 "$4" "$1" "$scratch/src"
}

check 'every mirror struct has a check' mirrors_are_listed src
notices mirrors_are_listed driver/abi_types.c 's/struct cucorei_CUuuid/&2/' CUuuid2
check 'DLPack mirrors' dlpack_mirrors_agree src
notices dlpack_mirrors_agree tensor/mirrors.c 's/int32_t ndim/int16_t ndim/' DLTensor.ndim

for header in cuda.h cudaTypedefs.h nvrtc.h nvJitLink.h nvvm.h; do
    [ -f "$include/$header" ] && continue
    lacking "NVIDIA's headers" "no $header in $include; set CUDA_HOME"
    finish
done

check 'prototypes, types, constants and mirrors' declarations_agree src
if [ -f "${CUDA_13_1_INCLUDE:-}/cuda.h" ]; then
    check 'the same for CUDA 13.1' declarations_agree src -isystem "$CUDA_13_1_INCLUDE"
fi
check 'symbol suffixes' suffixes_agree src
notices declarations_agree driver/abi_calls.c '/X(Init,/s/unsigned/int/' cuInit
notices declarations_agree driver/abi_types.c '/X(CUdevice,/s/int/long/' CUdevice
notices declarations_agree driver/abi_types.c 's/NOT_READY, 600/NOT_READY, 601/' NOT_READY
notices declarations_agree driver/abi_types.c 's/gridDimX, gridDimY/gridDimY, gridDimX/' gridDimX
notices declarations_agree driver/abi_types.c 's/CUstream)2/CUstream)3/' PER_THREAD
notices suffixes_agree driver/abi_calls.c 's/X(CtxDestroy, _v2/X(CtxDestroy, /' cuCtxDestroy

if [ -f "$include/nvtx3/nvToolsExt.h" ]; then
    check "NVTX's tables" nvtx_agrees src
    notices nvtx_agrees driver/nvtx.c 's/RangePop, 11/RangePop, 10/' nvtxRangePop
else
    lacking "NVTX's tables" "no nvtx3/nvToolsExt.h in $include; set CUDA_HOME"
fi
finish
