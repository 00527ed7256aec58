#!/bin/sh
# Holds the private declarations of the driver's, NVRTC's and NVTX's ABI against NVIDIA's headers,
# and those of DLPack's against dlpack/dlpack.h. Work queues need headers of CUDA 13.1 or later: either
# in CUDA_HOME, or in CUDA_13_1_INCLUDE, say from pip's nvidia-cuda-runtime. CI has the newest there.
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

# Each of these takes the folder of a joined header.
declarations_agree() {
    set -- -iquote "$@" -isystem "$include" -idirafter tests/checks/abi tests/checks/abi/driver.c
    if [ -n "${OLDER_CUDA_HOME:-}" ]; then
        c11 -E -P "$@" >"$scratch/all.i" &&
            without_newer_assertions <"$scratch/all.i" >"$scratch/older.i" &&
            c11 -fsyntax-only -w "$scratch/older.i"
    else
        c11 -fsyntax-only -Wno-unused-function "$@"
    fi
}

dlpack_mirrors_agree() {
    c11 -fsyntax-only -iquote "$1" tests/checks/abi/dlpack.c
}

nvtx_agrees() {
    c11 -fsyntax-only -Wno-unused-function -D_DEFAULT_SOURCE -iquote "$1" -isystem "$include" \
        tests/checks/abi/nvtx.c
}

# A second argument names another folder of NVIDIA's headers.
suffixes_agree() {
    theirs=${2:-$include}
    cat "$theirs/cudaTypedefs.h" "$theirs/cudaGLTypedefs.h" >"$scratch/typedefs.h"
    printf '%s\n' '#define CUDA_CORE_IMPLEMENTATION' '#include <cuda_core.h>' \
        '#define ROW(name, suffix, version, parameters) @ cu##name version suffix' \
        'CUCOREI_DRIVER_CALLS(ROW, T) CUCOREI_DRIVER_SECOND_VERSIONS(ROW, T)' |
        $CC -E -P -I"$1" -x c - | tail -n 1 | tr @ '\n' |
        awk -v newest="$(sed -n 's/^#define CUDA_VERSION //p' "$theirs/cuda.h")" \
            -f tests/checks/abi/suffixes.awk "$scratch/typedefs.h" -
}

# CUPTI's have a check of their own.
mirrors_are_listed() {
    mirrors=$(grep -rhoE '(struct|union) cucorei_(CU[^p]|CUp[^t]|DL|Nvtx|nvrtc[A-Z])\w* \{' "$1") || return
    for mirror in $(echo "$mirrors" | sed 's/.* cucorei_//; s/ {//'); do
        grep -q "^MIRROR($mirror)" tests/checks/abi/*.c && continue
        echo "cucorei_$mirror has no MIRROR line in tests/checks/abi/"
        return 1
    done
}

# notices TEST EDIT COMPLAINT: after a sed edit to a copy of the header, the test must fail.
notices() {
    mkdir -p "$scratch/edited" && sed "$2" "$joined" >"$scratch/edited/cuda_core.h"
    check "$1 notices $2" prints 1 "$3" "$1" "$scratch/edited"
}

check 'every mirror struct has a check' mirrors_are_listed "$joined_folder"
notices mirrors_are_listed 's/struct cucorei_CUuuid/&2/' CUuuid2
check 'DLPack mirrors' dlpack_mirrors_agree "$joined_folder"
notices dlpack_mirrors_agree 's/int32_t ndim/int16_t ndim/' DLTensor.ndim

for header in cuda.h cudaTypedefs.h nvrtc.h nvJitLink.h nvvm.h; do
    [ -f "$include/$header" ] && continue
    lacking "NVIDIA's headers" "no $header in $include; set CUDA_HOME"
    finish
done

check 'prototypes, types, constants and mirrors' declarations_agree "$joined_folder"
if [ -f "${CUDA_13_1_INCLUDE:-}/cuda.h" ]; then
    check 'the same for newer headers' declarations_agree "$joined_folder" -isystem "$CUDA_13_1_INCLUDE"
    check 'symbol suffixes in newer headers' suffixes_agree "$joined_folder" "$CUDA_13_1_INCLUDE"
fi
check 'symbol suffixes' suffixes_agree "$joined_folder"
notices declarations_agree '/X(Init,/s/unsigned/int/' cuInit
# One edit shows that the check can still fail with an older toolkit. The rest need only run once.
if [ -z "${OLDER_CUDA_HOME:-}" ]; then
    notices declarations_agree '/X(CUdevice,/s/int/long/' CUdevice
    notices declarations_agree 's/NOT_READY, 600/NOT_READY, 601/' NOT_READY
    notices declarations_agree 's/gridDimX, gridDimY/gridDimY, gridDimX/' gridDimX
    notices declarations_agree 's/CUstream)2/CUstream)3/' PER_THREAD
fi
notices suffixes_agree 's/X(CtxDestroy, _v2/X(CtxDestroy, /' cuCtxDestroy

if [ -f "$include/nvtx3/nvToolsExt.h" ]; then
    check "NVTX's tables" nvtx_agrees "$joined_folder"
    notices nvtx_agrees 's/RangePop, 11/RangePop, 10/' nvtxRangePop
else
    lacking "NVTX's tables" "no nvtx3/nvToolsExt.h in $include; set CUDA_HOME"
fi
finish
