#!/bin/sh
# The ABI check and the cases that compile, link and cache, with the first and the last CUDA 12.
. tests/portability/lib/portability.sh

# The library is told only where the wheels are, and must find the headers and libdevice itself.
with_wheels() {
    wheels=$neighbour/nvidia
    env CUDA_CORE_NVRTC="$wheels/cuda_nvrtc" CUDA_CORE_NVJITLINK="$wheels/nvjitlink" \
        CUDA_CORE_NVVM="$wheels/cuda_nvcc" LD_LIBRARY_PATH="$build/sim" REQUIRE_TOOLKIT=1 "$@"
}

for package in cuda-12.0 cuda-12.9; do
    has_neighbour $package || continue
    if [ -f "$CUDA_HOME/include/cuda.h" ]; then
        relay $package env OLDER_CUDA_HOME="$neighbour" CUDA_13_1_INCLUDE= \
            sh tests/checks/abi.sh "$build"
    else
        lacking "$package, ABI" "no cuda.h in $CUDA_HOME/include; set CUDA_HOME"
    fi
    relay $package with_wheels "$build/tests" compile_ link_ disk_cache_
done
finish
