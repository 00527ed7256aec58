#!/bin/sh
# The disk cache across processes, an old nvJitLink, and linking what nvcc makes.
. tests/checks/lib/check.sh
sources=$PWD/tests/checks/compilers

set -e
c11 "$sources/tool.c" -o "$scratch/tool" -pthread -ldl
mkdir "$scratch/mock" "$scratch/other"
c11 -shared -fPIC "$sources/nvjitlink.c" -o "$scratch/mock/libnvJitLink.so.12"
c11 -shared -fPIC -Wl,-soname,libnvrtc.so.13 tests/checks/loaders/nvrtc.c \
    -o "$scratch/mock/libnvrtc.so.13" -ldl
echo 'int builtins;' | c11 -shared -fPIC -Wl,-soname,libnvrtc-builtins.so.13.4 -x c - \
    -o "$scratch/mock/libnvrtc-builtins.so.13.4"
cd "$scratch"
cp mock/* other
echo 'extern "C" __device__ int twice(int);
extern "C" __global__ void put(int *p) { *p = twice(21); }' >caller.cu
echo 'extern "C" __device__ int twice(int x) { return 2 * x; }' >callee.cu
echo '__global__ void k() {}' >k.cu
echo '.version 8.0' >k.ptx
printf '\355CN\177' >k.ltoir
set +e

# cached NAME TEXT NAME=VALUE...
cached() {
    name=$1 text=$2
    shift 2
    check "$name" prints 0 "$text" env CACHE=cache CUDA_CORE_NVRTC="$scratch/mock" "$@" ./tool k.cu
}

cached 'the first process compiles' 'miss, with NVRTC'
cached 'a hit in a new process does not load NVRTC' 'hit, without NVRTC'
cached 'a hit repeats the log' 'compiled by'
cached 'another compiler is a miss' 'miss, with' CUDA_CORE_NVRTC="$scratch/other"
touch -t 200001010000 mock/libnvrtc.so.13
cached 'a replaced compiler is a miss' 'miss, with'
cached 'and then a hit' 'hit, without'
echo >>mock/libnvrtc.so.13 && touch -t 200001010000 mock/libnvrtc.so.13
cached 'so is one of the same age and another size' 'miss, with'
rm mock/libnvrtc.so.13
check 'a compiler that is gone is missed' prints 1 NO_COMPILER \
    env CACHE=cache CUDA_CORE_NVRTC="$scratch/mock" ./tool k.cu

# The entry depends on v.h, and on there being no absent.h.
printf '#define V 1\n' >v.h
entry=$sources/version1.cucore
check 'a version 1 entry is read, and written the same' \
    prints 0 'kind 1, the image, _Z1kILi1EEvv, the log' ./tool --entry "$entry"
: >absent.h
check 'and its probes count' prints 1 '' ./tool --entry "$entry"

check 'nvJitLink with only suffixed names' prints 0 'old linker got -arch=sm_90 and no more' \
    env CUDA_CORE_NVJITLINK="$scratch/mock" ./tool k.ptx
check 'it is given LTO-IR' prints 0 'old linker got -arch=sm_90 -lto and no more' \
    env CUDA_CORE_NVJITLINK="$scratch/mock" ./tool k.ltoir
check 'nvJitLink is found beside NVRTC' prints 0 'old linker' \
    env CUDA_CORE_NVRTC="$scratch/mock" ./tool k.ptx
mkdir -p wheels/nvidia/cuda_nvrtc/lib wheels/nvidia/nvjitlink/lib
cp mock/libnvJitLink.so.12 wheels/nvidia/nvjitlink/lib
check "and in the wheel beside NVRTC's" prints 0 'old linker' \
    env CUDA_CORE_NVRTC="$scratch/wheels/nvidia/cuda_nvrtc/lib" ./tool k.ptx

nvcc() {
    "$CUDA_HOME/bin/nvcc" -rdc=true "$@"
}

make_inputs() {
    nvcc -arch=sm_90 -cubin caller.cu && nvcc -arch=sm_90 -c --keep callee.cu &&
        ar rc callee.a callee.o && nvcc -arch=sm_90 -cubin callee.cu &&
        nvcc -arch=sm_90 -dlto -ltoir callee.cu && nvcc -arch=sm_90 -dlto -fatbin callee.cu -o lto.fatbin
}

if ! nvcc -arch=sm_90 -ptx k.cu -o /dev/null >/dev/null 2>&1; then
    skip 'linking what nvcc makes' "there is no working nvcc in $CUDA_HOME/bin"
    finish
fi
check 'nvcc makes every kind' make_inputs
check 'a call needs its callee' prints 1 "Undefined reference to 'twice'" ./tool caller.cubin
for kind in cubin ptx ltoir fatbin o a; do
    check "links callee.$kind" prints 0 'has put' ./tool caller.cubin callee.$kind
    head -c $(($(wc -c <callee.$kind) - 20)) callee.$kind >short.$kind
    check "refuses it cut short" prints 1 ERROR ./tool caller.cubin short.$kind
done
"$CUDA_HOME/bin/nvcc" -arch=sm_90 -c k.cu && "$CUDA_HOME/bin/nvcc" -arch=sm_90 -fatbin k.cu
nvcc -arch=sm_100 -c callee.cu -o later.o
check 'an object without -dc is refused' prints 1 'nvcc -dc' ./tool k.o
check 'so is such a fatbin' prints 1 'nvcc -dc' ./tool k.fatbin
check 'an object for another GPU is named' \
    prints 1 'input 1 has sm_100, compute_100, but the link is for sm_90' ./tool caller.cubin later.o
check 'links LTO-IR inside a fatbin' prints 0 'has put' env LTO=1 ./tool caller.cubin lto.fatbin
check 'the installed NVRTC fills the cache' prints 0 'miss, with NVRTC' env CACHE=cache ./tool k.cu
check 'and is not loaded for a hit' prints 0 'hit, without NVRTC' env CACHE=cache ./tool k.cu
finish
