#!/bin/sh
# The ABI check and the cases that compile, link and cache, with the first and the last CUDA 12.
. tests/portability/lib/portability.sh

# The library is told only where the wheels are, and must find the headers and libdevice itself.
with_wheels() {
    wheels=$neighbour/nvidia
    env CUDA_CORE_NVRTC="$wheels/cuda_nvrtc" CUDA_CORE_NVJITLINK="$wheels/nvjitlink" \
        CUDA_CORE_NVVM="$wheels/cuda_nvcc" LD_LIBRARY_PATH="$build/sim" REQUIRE_TOOLKIT=1 "$@"
}

# The carried kernels claim to be PTX 8.0 for sm_50, which only CUDA 12 can confirm.
assembles_for_sm_50() {
    for kernel in copy_words copy_anything copy_batch copy_tiles convert_tiles; do
        awk -v kernel="cucorei_${kernel}_ptx" '
            /^static/ { wanted = $0 ~ /cucorei_common_ptx/ || index($0, kernel) }
            wanted && sub(/^    "/, "") {
                sub(/",?$/, ""); gsub(/\\n/, "\n"); gsub(/\\"/, "\""); gsub(/[A-Z]+_TYPE/, "9")
                printf "%s", $0
            }' src/tensor/kernel_ptx.h >"$scratch/kernel.ptx"
        grep -q "entry cucorei_$kernel" "$scratch/kernel.ptx" || return
        "$neighbour/nvidia/cuda_nvcc/bin/ptxas" -arch=sm_50 -o /dev/null "$scratch/kernel.ptx" || return
    done
}

for package in cuda-12.0 cuda-12.9; do
    has_neighbour $package || continue
    if [ -f "$CUDA_HOME/include/cuda.h" ]; then
        relay $package env OLDER_CUDA_HOME="$neighbour" CUDA_13_1_INCLUDE= \
            sh tests/checks/abi.sh "$build"
    else
        lacking "$package, ABI" "no cuda.h in $CUDA_HOME/include; set CUDA_HOME"
    fi
    check "$package assembles the carried kernels for sm_50" assembles_for_sm_50
    relay $package with_wheels "$build/tests" compile_ link_ disk_cache_
done
finish
