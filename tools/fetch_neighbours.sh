#!/bin/sh
# usage: tools/fetch_neighbours.sh BUILD
# Installs what `make portability` holds the header against in BUILD/neighbours, unless it is there:
# the first and the last CUDA 12 with pip, and an old and the newest DLPack.
set -eu
folder=${1:?usage: tools/fetch_neighbours.sh BUILD}/neighbours
mkdir -p "$folder"
cd "$folder"

# Leaves the wheels as pip lays them out, and gathers their headers in include/ as a toolkit does.
fetch_cuda() {
    wheels='nvidia-cuda-cccl-cu12~=12.9.0' # the early ones lack every header that has no suffix
    for part in cuda-runtime cuda-nvrtc cuda-nvcc nvjitlink nvtx; do
        wheels="$wheels nvidia-$part-cu12~=$1.0"
    done
    # shellcheck disable=SC2086
    python3 -m pip install --quiet --no-deps --no-compile --target partial $wheels
    mkdir partial/include
    for headers in partial/nvidia/*/include partial/nvidia/cuda_nvcc/nvvm/include; do
        cp -Rlf "$headers/." partial/include
    done
}

fetch_dlpack() {
    if [ "$1" != 1.4 ]; then
        micromamba create --quiet --yes --no-deps --prefix "$PWD/partial" --channel conda-forge "dlpack=$1"
        return
    fi
    # conda-forge does not have this version, but tvm-ffi's wheel carries its header.
    python3 -m pip install --quiet --no-deps --no-compile --target partial apache-tvm-ffi==0.1.16
    cp -R partial/tvm_ffi/3rdparty/dlpack/include partial/include
}

for package in cuda-12.0 cuda-12.9 dlpack-0.8 dlpack-1.4; do
    [ -d $package ] && continue
    rm -rf partial
    "fetch_${package%-*}" "${package#*-}"
    mv partial $package
done
